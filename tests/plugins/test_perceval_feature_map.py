"""Perceval's circuits and experiments as feature maps, against Perceval's own results."""

import pickle

import numpy as np
import perceval as pcvl
import pytest
from helpers import kernel_of, rows
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import unitary_group
from sklearn.base import clone

from qml_adaptive_lo import AdaptiveLinearOpticsClassifier, train_kernel
from qml_adaptive_lo.testing import random_circuit, reference
from qml_adaptive_lo_perceval import PercevalFeatureMap, to_perceval


def parameters(*names):
    return [pcvl.P(name) for name in names]


def mixer(modes, seed):
    return pcvl.Unitary(unitary_group.rvs(modes, random_state=seed))


def random_angle(rng, symbols):
    a, b = (symbols[i] for i in rng.choice(len(symbols), 2, replace=False))
    number = float(rng.uniform(-7, 7))
    kinds = [
        lambda: number,
        lambda: a,
        lambda: a * b - number,
        lambda: -a / 3 + number * b**2,
        lambda: pcvl.Expression(f"sin({a.name}) * exp(-{b.name} / 2) + {number}", {a, b}),
    ]
    return kinds[rng.integers(len(kinds))]()


def random_components(rng, modes, symbols, depth=2):
    """Return a circuit of every kind of component, with circuits nested in it."""
    circuit = pcvl.Circuit(modes)
    for kind in rng.integers(7 if depth else 6, size=5):
        size = int(rng.integers(2, modes + 1))
        if kind < 3:
            angles = [random_angle(rng, symbols) for _ in range(rng.integers(6))]
            component = pcvl.BS(*angles, convention=pcvl.BSConvention(kind))
        elif kind == 3:
            component = pcvl.PS(random_angle(rng, symbols))
        elif kind == 4:
            component = pcvl.PERM(rng.permutation(size).tolist())
        elif kind == 5:
            component = mixer(size, rng)
        else:
            component = random_components(rng, size, symbols, depth - 1).barrier()
        circuit.add(int(rng.integers(modes - component.m + 1)), component)
    return circuit


def random_ansatz(seed, modes=4):
    """Return a circuit in x0, x1, a and b, and those parameters."""
    rng, symbols = np.random.default_rng(seed), parameters("x0", "x1", "a", "b")
    circuit = pcvl.Circuit(modes).add(0, mixer(modes, rng))
    for mode, symbol in enumerate(symbols):
        circuit.add(mode % modes, pcvl.PS(symbol))
    return circuit.add(0, random_components(rng, modes, symbols)), symbols


def feed_forward_experiment():
    """Return an experiment with both configurators, one inside another, and its parameters."""
    x0, x1, a, b = symbols = parameters("x0", "x1", "a", "b")
    first = pcvl.Circuit(5).add(0, mixer(5, 0)).add(1, pcvl.PS(x0)).add(2, pcvl.PS(a))
    experiment = pcvl.Experiment(first.add(0, mixer(5, 1)))

    template = pcvl.Circuit(2).add(0, pcvl.BS.H(pcvl.P("t"), phi_tl=pcvl.P("f")))
    above = pcvl.FFConfigurator(1, -1, template, {"t": 0.4, "f": 1.0})
    above.add_configuration([1], {"t": 2.0, "f": -0.5})
    inner = pcvl.Experiment(pcvl.Circuit(4).add(3, pcvl.PS(x1 * b)).add(0, mixer(4, 2)))
    inner.add(3, pcvl.Detector.pnr()).add(3, above)

    provider = pcvl.FFCircuitProvider(1, 0, pcvl.Circuit(4).add(1, pcvl.BS.Ry(a + x1)))
    provider.add_configuration([1], inner)
    provider.add_configuration([2], pcvl.BS(b))  # smaller than the others
    experiment.add(0, pcvl.Detector.pnr()).add(0, provider).add(1, mixer(3, 3))
    experiment.with_input(pcvl.FockState([1, 0, 1, 1, 0]))
    return experiment, symbols


def assign(symbols, feature_map, row):
    values = dict(zip(feature_map.weight_names, feature_map.weight_values, strict=True))
    values |= {f"x{i}": value for i, value in enumerate(row)}
    for symbol in symbols:
        symbol.set_value(float(values[symbol.name]))


def simulated(experiment):
    """Return Perceval's probability of each pattern on the modes that are not heralded."""
    result = pcvl.Processor("SLOS", experiment).probs(precision=0)
    return {tuple(state): p * result["global_perf"] for state, p in result["results"].items()}


def joint_by_mode(circuit):
    """Return each pattern's probability by brute force, with the modes in their own order."""
    back, joint = np.argsort(circuit.mode_order), reference.joint_distribution(circuit)
    return {tuple(np.array(p + s)[back].tolist()): chance for (p, s), chance in joint.items()}


def assert_same_distribution(ours, theirs):
    for pattern in ours.keys() | theirs.keys():
        assert ours.get(pattern, 0) == pytest.approx(theirs.get(pattern, 0), abs=1e-12), pattern


@given(seed=st.integers(0, 2**32), modes=st.integers(2, 6))
def test_random_circuits_have_percevals_unitary(seed, modes):
    circuit, symbols = random_ansatz(seed, modes)
    feature_map = PercevalFeatureMap(circuit, input_state=(1,) * modes, seed=seed)
    row = np.random.default_rng(seed).uniform(0, 2 * np.pi, 2)
    ours = feature_map.interferometer(row).unitary(())
    assign(symbols, feature_map, row)
    assert_allclose(ours, circuit.compute_unitary(), 0, 1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_gives_the_kernel_of_percevals_states(seed):
    circuit, symbols = random_ansatz(seed)
    feature_map = PercevalFeatureMap(circuit, input_state=(2, 0, 1, 0))
    x = np.random.default_rng(seed).uniform(0, 2 * np.pi, (11, 2))
    states = []
    for row in x:
        assign(symbols, feature_map, row)
        backend = pcvl.SLOSBackend()
        backend.set_circuit(circuit)
        backend.set_input_state(pcvl.FockState([2, 0, 1, 0]))
        states.append([backend.prob_amplitude(pcvl.FockState(s)) for s in reference.patterns(4, 3)])
    expected = abs(np.conj(states) @ np.transpose(states)) ** 2
    assert_allclose(kernel_of(feature_map).evaluate(x), expected, 0, 1e-12)


@pytest.mark.parametrize("convention", pcvl.BSConvention)
@pytest.mark.parametrize("flips", [{"h": True}, {"v": True}])
def test_an_inverted_circuit_is_read_as_perceval_computes_it(convention, flips):
    symbols = parameters("x0", "a")
    circuit = pcvl.Circuit(2).add(0, pcvl.BS(symbols[0], 0.3, convention=convention))
    circuit.add(0, pcvl.PS(symbols[1])).inverse(**flips)
    feature_map = PercevalFeatureMap(circuit, input_state=(1, 0))
    assign(symbols, feature_map, [0.8])
    assert_allclose(
        feature_map.interferometer([0.8]).unitary(()), circuit.compute_unitary(), 0, 1e-12
    )


def test_values_are_not_wrapped_into_a_parameters_bounds():
    (x,) = parameters("x")  # set_value(-1) would give the second shifter pi - 0.5
    circuit = pcvl.Circuit(2).add(0, pcvl.PS(x)).add(1, pcvl.PS(x / 2))
    unitary = PercevalFeatureMap(circuit, input_state=(1, 0)).interferometer([-1.0]).unitary(())
    assert_allclose(unitary, np.diag(np.exp([-1j, -0.5j])), 0, 1e-15)


def test_feed_forward_matches_percevals_simulation():
    experiment, symbols = feed_forward_experiment()
    feature_map = PercevalFeatureMap(experiment, outcome="all")
    circuit = feature_map.interferometer([0.7, 1.9])
    assert circuit.measured_modes == (0, 4) and sorted(feature_map.weight_names) == ["a", "b"]
    ours = joint_by_mode(circuit)
    assign(symbols, feature_map, [0.7, 1.9])
    assert_same_distribution(ours, simulated(experiment))


def test_a_configurator_may_read_several_modes_and_a_mode_may_feed_several():
    x0, a = symbols = parameters("x0", "a")
    experiment = pcvl.Experiment(mixer(5, 0)).add(2, pcvl.PS(x0)).add(0, mixer(5, 1))
    experiment.add(1, pcvl.Detector.pnr()).add(0, pcvl.Detector.pnr())
    single = pcvl.FFCircuitProvider(1, 1, pcvl.BS(a)).add_configuration([0], pcvl.BS.H())
    pair = pcvl.FFCircuitProvider(2, 0, mixer(3, 2)).add_configuration([1, 0], mixer(3, 3))
    experiment.add(1, single).add(0, pair).with_input(pcvl.FockState([1, 1, 0, 1, 0]))
    feature_map = PercevalFeatureMap(experiment, outcome=(0, 1))
    circuit = feature_map.interferometer([0.5])
    assert circuit.measured_modes == (1, 0)
    ours = joint_by_mode(circuit)
    assign(symbols, feature_map, [0.5])
    assert_same_distribution(ours, simulated(experiment))


@pytest.mark.parametrize("outcome", [(1, 1), (0, 1), (2, 0), "all"])
def test_the_feed_forward_kernel_matches_brute_force(outcome):
    feature_map = PercevalFeatureMap(feed_forward_experiment()[0], outcome=outcome)
    expected = reference.kernel_matrix(feature_map, rows(4))
    assert_allclose(kernel_of(feature_map).evaluate(rows(4)), expected, 0, 1e-10)


def test_an_exported_circuit_is_read_back():
    circuit = random_circuit((1, 0, 2, 0), (2, 0), 1, [0.3, 0.9])
    experiment = to_perceval(circuit).add(3, pcvl.PS(pcvl.P("x")))
    again = PercevalFeatureMap(experiment, outcome="all").interferometer([0.0])
    for outcome in reference.outcomes(circuit):
        assert_allclose(
            again.unitary(outcome), circuit.unitary(outcome)[circuit.mode_order], 0, 1e-12
        )


def test_the_heralds_of_a_catalogue_gate_are_filled_in():
    x0, a = symbols = parameters("x0", "a")
    experiment = pcvl.Experiment(4).add(0, pcvl.BS.Ry(x0)).add(2, pcvl.BS(a))
    experiment.add(0, pcvl.catalog["heralded cz"].build_experiment()).add(2, pcvl.BS.H())
    feature_map = PercevalFeatureMap(experiment, input_state=(1, 0, 1, 0))
    circuit = feature_map.interferometer([1.1])
    assert circuit.input_state == (1, 0, 1, 0, 1, 1) and circuit.measured_modes == (4, 5)
    ours = {final: abs(value) ** 2 for final, value in reference.state(circuit, (1, 1)).items()}
    # The gate succeeds equally for all inputs, so only the first qubit's rotation is compared.
    assert kernel_of(feature_map).evaluate([[1.1]], [[0.3]]).item() == pytest.approx(
        np.cos(0.4) ** 2
    )
    assign(symbols, feature_map, [1.1])
    experiment.with_input(pcvl.FockState([1, 0, 1, 0]))
    assert_same_distribution(ours, simulated(experiment))


@pytest.mark.parametrize("source", ["circuit", "feed-forward"])
def test_gradients_match_finite_differences(source):
    if source == "circuit":
        feature_map = PercevalFeatureMap(random_ansatz(5)[0], input_state=(1, 0, 1, 0))
    else:
        feature_map = PercevalFeatureMap(feed_forward_experiment()[0], outcome="all")
    x, y, direction, weights = rows(3), rows(2, seed=1), rows(3, seed=2), feature_map.weight_values

    def loss(x, y, weights):
        return np.vdot(direction, kernel_of(feature_map.with_weights(weights)).evaluate(x, y))

    gradients, point = kernel_of(feature_map).vjp(x, y)[1](direction), (x, y, weights)
    for which, gradient in enumerate(gradients):
        assert abs(gradient).max() > 1e-3
        for index in np.ndindex(gradient.shape):
            up, down = ([value.copy() for value in point] for _ in range(2))
            up[which][index] += 1e-6
            down[which][index] -= 1e-6
            assert gradient[index] == pytest.approx((loss(*up) - loss(*down)) / 2e-6, abs=1e-7)


def test_features_are_ordered_by_number_or_by_a_list():
    circuit = pcvl.Circuit(4)
    for mode, name in enumerate(["x10", "xi", "x2", "x1"]):
        circuit.add(mode, pcvl.PS(pcvl.P(name)))

    def phases(row, **options):
        feature_map = PercevalFeatureMap(circuit, input_state=(1, 0, 0, 0), **options)
        return np.angle(np.diag(feature_map.interferometer(row).unitary(())))

    assert_allclose(phases([0.1, 0.2, 0.3], weights={"xi": 1}), [0.3, 1, 0.2, 0.1])
    listed = phases([0.1, 0.2], features=["x2", "xi"], weights={"x1": 1, "x10": 2})
    assert_allclose(listed, [2, 0.2, 0.1, 1])


def test_where_weights_start():
    held, overridden, drawn, x = parameters("held", "overridden", "drawn", "x")
    held.set_value(0.25)
    overridden.set_value(0.5)
    x.set_value(3.0)
    constant, reflectivity = pcvl.P("constant", 0.75), pcvl.P("r", min_v=0, max_v=1)
    circuit = pcvl.Circuit(2).add(0, pcvl.BS(pcvl.BS.r_to_theta(reflectivity), held, overridden))
    circuit.add(0, pcvl.PS(drawn)).add(1, pcvl.PS(x * constant))
    feature_map = PercevalFeatureMap(circuit, input_state=(1, 0), weights={"overridden": 1.5})
    start = dict(zip(feature_map.weight_names, feature_map.weight_values, strict=True))
    assert start == {"held": 0.25, "overridden": 1.5, "r": 0.5, "drawn": start["drawn"]}
    ours = feature_map.interferometer([2.0]).unitary(())
    circuit.assign({**start, "x": 2.0})
    assert_allclose(ours, circuit.compute_unitary(), 0, 1e-12)


def test_the_users_circuit_is_neither_changed_nor_followed():
    experiment, symbols = feed_forward_experiment()
    template = pcvl.Circuit(2).add(0, pcvl.BS(pcvl.P("inner")))
    experiment.add(1, pcvl.CompiledCircuit("chip", template, [0.3]))

    def described():
        return repr([symbols, template.get_parameters(), experiment.components])

    before = described()
    feature_map = PercevalFeatureMap(experiment, outcome=(1, 1))
    expected = kernel_of(feature_map).evaluate(rows(3))
    assert described() == before and experiment.min_photons_filter is None
    experiment.add(1, pcvl.BS(symbols[0]))
    symbols[2].set_value(0.1)
    for later in (feature_map, clone(feature_map), clone(feature_map).set_params(bandwidth=1)):
        assert_array_equal(kernel_of(later).evaluate(rows(3)), expected)


def test_a_saved_map_holds_none_of_percevals_objects():
    processor = pcvl.Processor("SLOS", feed_forward_experiment()[0], pcvl.NoiseModel(g2=0.1))
    feature_map = PercevalFeatureMap(processor, outcome=(1, 1))
    saved = pickle.dumps(feature_map)
    assert b"perceval." not in saved.replace(b"qml_adaptive_lo_perceval.", b"")
    loaded = pickle.loads(saved)
    assert loaded.noise.g2 == 0.1
    assert_array_equal(
        kernel_of(loaded).evaluate(rows(3)), kernel_of(feature_map).evaluate(rows(3))
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_reflectivity_is_trained_inside_its_bounds(seed):
    circuit = pcvl.Circuit(2)
    for i in range(2):
        circuit //= pcvl.BS(pcvl.BS.r_to_theta(pcvl.P(f"r{i}", min_v=0, max_v=1)))
        circuit //= pcvl.PS(pcvl.P(f"x{i}"))
    feature_map, x = PercevalFeatureMap(circuit, input_state=(1, 0)), rows(30, seed=seed)
    trained = train_kernel(kernel_of(feature_map), x, x[:, 0] > 0)
    assert trained.loss_curve_[-1] < trained.loss_curve_[0]
    classifier = AdaptiveLinearOpticsClassifier(feature_map, train_feature_map=True, weight_decay=0)
    for weights in (
        trained.parameter_values,
        classifier.fit(x, x[:, 0] > 0).feature_map_.weight_values,
    ):
        assert ((weights > 0) & (weights < 1)).all()
