import numpy as np
import pytest
from helpers import assert_close, kernel_of, rows
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.stats import unitary_group

from qml_adaptive_lo import (
    AdaptiveInterferometer,
    CircuitBuilder,
    CustomFeatureMap,
    RareOutcomeError,
    TooLargeError,
    beam_splitter,
)
from qml_adaptive_lo._engine.shallow import SparseRoute
from qml_adaptive_lo._numerics.pairs import PairSum
from qml_adaptive_lo._numerics.sparse import SparsePermanent
from qml_adaptive_lo.backends import NativeBackend

EXPONENTIAL = NativeBackend("permanents")


def brick_map(modes, depth, state, measured=(), **options):
    """The third layer starts at the identity, so that its entries only happen to be 0."""
    builder, rng = CircuitBuilder(modes), np.random.default_rng(0)
    for layer in range(depth):
        for mode in range(layer % 2, modes - 1, 2):
            if layer == 2:
                angle = builder.parameter(f"w{mode % 3}") * builder.parameter("x0")
                builder.rotation((mode, mode + 1), angle)
            else:
                builder.phase(mode, rng.normal() / 4 * builder.parameter(f"x{mode // 2 % 2}"))
                builder.unitary(unitary_group.rvs(2, random_state=rng), (mode, mode + 1))
    for mode in measured:
        builder.rotation((mode + 1, mode + 2), 0.4 * builder.measure(mode))
    feature_map = builder.feature_map(state, **options)
    return feature_map.with_weights(0 * feature_map.weight_values)


class SparseOnly(NativeBackend):
    def routes(self, shots, seed):
        return [SparseRoute()]


@given(st.integers(0, 10**6), st.sampled_from([((), ()), ((1, 0), (0, 1)), ((2, 0), (1, 1))]))
def test_any_pattern_of_zeros_equals_glynns_sum(seed, outcomes):
    rng, (p, q) = np.random.default_rng(seed), outcomes
    masks = rng.random((2, 7, 5)) < 0.4
    left, right = masks[:, None] * (rng.normal(size=(2, 5, 7, 5, 2)) @ [0.4, 0.4j])
    dense = PairSum(left, p, right, q)
    sparse, pairs = SparsePermanent(masks[0], p, masks[1], q), np.argwhere(np.ones((5, 5)))
    moduli = abs(sparse.values(left, right, pairs)) ** 2
    assert_close(moduli, dense.all_pairs(upper=False).ravel())
    d_moduli = rng.normal(size=(5, 5))
    found = sparse.gradients(left, right, pairs, d_moduli.ravel())
    assert_close(found, masks[:, None] * dense.gradients(d_moduli))


@pytest.mark.parametrize("outcome", [(1,), "all"])
@pytest.mark.parametrize("state", [(1, 0) * 12, (2, 0, 0, 0) * 6])
def test_the_kernel_and_its_gradient_equal_the_exponential_route(state, outcome):
    feature_map, X = brick_map(24, 3, state, measured=(9,), outcome=outcome), rows(5)
    kept = [(count,) for count in range(5)] if outcome == "all" else outcome
    dense = kernel_of(brick_map(24, 3, state, measured=(9,), outcome=kept), backend=EXPONENTIAL)
    sparse = kernel_of(feature_map, backend=SparseOnly())
    (found, pull), (expected, dense_pull) = sparse.vjp(X), dense.vjp(X)
    assert_close(found, expected)
    assert_close(sparse.evaluate(X[:2], X[2:]), expected[:2, 2:])
    ours, theirs = pull(rows(5, 5)), dense_pull(rows(5, 5))
    assert abs(theirs.weights).min() > 1e-5
    assert_close(ours.weights, theirs.weights)
    assert_close(ours.x, theirs.x)


def test_twenty_photons_equal_the_exponential_route():
    feature_map = brick_map(20, 4, (1,) * 20).set_params(weights=[0.3, 0.7, 1.1])
    found = kernel_of(feature_map).evaluate(rows(2))
    assert_close(found, kernel_of(feature_map, backend=EXPONENTIAL).evaluate(rows(2)))


def test_a_build_function_has_the_gradient_of_entries_that_happen_to_be_zero():
    def layer(angles, first):
        splitters = [beam_splitter(angle, 0.7) for angle in angles]
        return block_diag(np.eye(first), *splitters, np.eye(first))

    def build(x, weights):
        stage = layer(np.linspace(0.3, 0.9, 29), 1) @ layer(np.linspace(0.5, 1, 30) + x[0] / 9, 0)
        return AdaptiveInterferometer([layer([weights[0] * x[0]] * 30, 0) @ stage], (1, 0) * 30)

    def entry(weight):
        return kernel_of(CustomFeatureMap(build, 1, outcome=(), weights=[weight]))

    X = [[0.0], [1.0]]
    expected = (entry(1e-6).evaluate(X) - entry(-1e-6).evaluate(X)).sum() / 2e-6
    assert abs(expected) > 0.1
    assert_close(entry(0.0).vjp(X)[1](np.ones((2, 2))).weights, [expected], atol=1e-7)


def test_a_path_that_no_circuit_shows_refuses_the_gradient():
    def build(x, weights):
        stage = block_diag(*[beam_splitter(x[0]) @ beam_splitter(0.3, 1.0)] * 20)
        link = beam_splitter(weights[0] * (abs(weights[0]) < 5e-4))
        return AdaptiveInterferometer([stage @ block_diag(1, link, np.eye(37))], (1,) * 40)

    pull_back = kernel_of(CustomFeatureMap(build, 1, outcome=(), weights=[0.0])).vjp(
        rows(2, 1) / 20
    )[1]
    with pytest.raises(ValueError, match="weight 0 sends light where no row's circuit does"):
        pull_back(np.ones((2, 2)))


@pytest.mark.parametrize("blocks", [25, 50])
def test_separate_blocks_multiply(blocks):
    def block(x, seed):
        mixers = unitary_group.rvs(6, 2, random_state=seed)
        return mixers[0] * np.exp(0.03j * x[0] * np.arange(6)) @ mixers[1]

    def circuit(x, seeds):
        stages = [block_diag(*(block(x, seed) for seed in seeds)), *[None] * len(seeds)]
        return AdaptiveInterferometer(stages, state * len(seeds), range(0, 6 * len(seeds), 6))

    state, X, seeds = (1, 1, 0, 1, 1, 0), [[0.0], [1.0]], range(blocks)
    whole = CustomFeatureMap(lambda x: circuit(x, seeds), 1, outcome=(1,) * blocks)
    parts = [[circuit(x, [seed]) for x in X] for seed in seeds]
    expected = np.prod([first.overlap((1,), second, (1,)) for first, second in parts])
    assert 0.01 < expected < 0.99
    assert_close(kernel_of(whole).evaluate(X)[0, 1], expected)
    first, final = circuit(X[0], seeds), (0, 2, 0, 1, 0)
    assert_close(first.overlap((1,) * blocks, circuit(X[1], seeds), (1,) * blocks), expected)
    chance = np.prod([one.outcome_probability((1,)) for one, _ in parts])
    assert first.outcome_probability((1,) * blocks) == pytest.approx(chance, rel=1e-10, abs=0)
    joint = np.prod([one.joint_probability((1,), final) for one, _ in parts])
    found = first.joint_probability((1,) * blocks, final * blocks)
    assert found == pytest.approx(joint, rel=1e-10, abs=0)


def test_a_perceval_circuit_takes_the_sparse_route():
    pcvl = pytest.importorskip("perceval")
    from qml_adaptive_lo_perceval import PercevalFeatureMap

    circuit = pcvl.Circuit(60)
    for mode in range(0, 60, 2):
        circuit.add(mode, pcvl.BS(pcvl.P(f"x{mode}")))
    kernel, X = kernel_of(PercevalFeatureMap(circuit, input_state=(1, 0) * 30)), rows(2, 30) / 4
    assert_close(kernel.evaluate(X)[0, 1], np.prod(np.cos((X[0] - X[1]) / 2) ** 2))


def test_an_outcome_that_interference_forbids_is_refused():
    def build(x):
        stage = block_diag(beam_splitter(np.pi / 4 + 1e-7), *[beam_splitter(x[0])] * 24)
        return AdaptiveInterferometer([stage, None], (1,) * 50)

    with pytest.raises(RareOutcomeError, match='"sparse" route'):
        kernel_of(CustomFeatureMap(build, 1, outcome=(1,))).evaluate(rows(2, 1))


def test_a_deep_circuit_is_refused_at_once():
    with pytest.raises(TooLargeError):
        kernel_of(brick_map(100, 16, (1,) * 100)).evaluate(rows(2))
