"""A superposed input in every call of a circuit, against brute force and against Perceval."""

import itertools
import math
import pickle
from collections import defaultdict

import numpy as np
import perceval as pcvl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.stats import chisquare, unitary_group

from qml_adaptive_lo import (
    AdaptiveInterferometer,
    CircuitBuilder,
    Noise,
    RareOutcomeError,
    TooLargeError,
    beam_splitter,
)
from qml_adaptive_lo._engine.runs import Runs
from qml_adaptive_lo._engine.table import METHODS
from qml_adaptive_lo.testing import reference
from qml_adaptive_lo_strawberryfields import to_program

BELL = {(1, 0, 1, 0): 0.5**0.5, (0, 1, 0, 1): 0.5**0.5}


def random_state(modes, photons, seed, terms=None):
    rng, basis = np.random.default_rng(seed), reference.patterns(modes, photons)
    picks = rng.permutation(len(basis))[:terms]
    vector = rng.normal(size=(len(picks), 2)) @ [1, 1j]
    return {basis[i]: a for i, a in zip(picks, vector / np.linalg.norm(vector), strict=True)}


def adaptive(state, measured, injected=None, seed=0):
    modes, refills = len(next(iter(state))), injected or [None] * len(measured)

    def stage(counts):
        size = modes - refills[: len(counts)].count(None)
        return unitary_group.rvs(size, random_state=np.random.default_rng([seed, *counts, size]))

    return AdaptiveInterferometer([stage] * (len(measured) + 1), state, measured, injected)


def as_dict(distribution):
    chances, runs = distribution
    assert len(np.unique(runs, axis=0)) == len(runs)
    return defaultdict(float, zip(map(tuple, runs.tolist()), chances, strict=True))


def assert_same_law(found, expected):
    for run in {*found, *expected}:
        assert found[run] == pytest.approx(expected[run], abs=1e-12)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    photons=st.integers(0, 3),
    terms=st.sampled_from([1, 2, None]),
    seed=st.integers(0, 100),
    wiring=st.sampled_from(
        [
            ([], None),
            ([2], None),
            ([3, 0], None),
            ([1], [1]),
            ([1, 1], [lambda p: 1 - p[0] % 2, None]),
        ]
    ),
)
def test_ideal_calls_match_brute_force(photons, terms, seed, wiring):
    circuit = adaptive(random_state(4, photons, seed, terms), *wiring, seed=seed)
    joint = reference.joint_distribution(circuit)
    order = np.argsort(circuit.mode_order)
    runs = {tuple(np.array(p + s)[order].tolist()): value for (p, s), value in joint.items()}
    assert_same_law(as_dict(circuit.distribution()), defaultdict(float, runs))
    outcome, final = max(joint, key=joint.get)
    expected = np.array(list(reference.state(circuit, outcome).values()))
    chance = np.linalg.norm(expected) ** 2
    np.testing.assert_allclose(
        circuit.state(outcome).amplitudes, expected / chance**0.5, atol=1e-12
    )
    assert circuit.outcome_probability(outcome) == pytest.approx(chance, abs=1e-12)
    assert circuit.outcome_distribution()[outcome] == pytest.approx(chance, abs=1e-12)
    assert circuit.joint_probability(outcome, final) == pytest.approx(joint[outcome, final])
    total = sum(value for (_, s), value in joint.items() if s == final)
    assert circuit.probability(final) == pytest.approx(total, abs=1e-12)
    assert circuit.estimate_probability(final) == pytest.approx((total, 0, 0), abs=1e-12)


def test_overlaps_with_superposed_and_number_states():
    first = adaptive(random_state(4, 3, 0), [1])
    plain = AdaptiveInterferometer(first.stages, (1, 0, 1, 0), [1])
    for other, outcome in [(adaptive(random_state(4, 3, 1, 3), [1], seed=1), (1,)), (plain, (0,))]:
        expected = reference.overlap(first, (1,), other, outcome)
        assert first.overlap((1,), other, outcome) == pytest.approx(expected, abs=1e-12)


NOISES = [
    Noise(),
    Noise(transmittance=0.6),
    Noise(detectors="threshold"),
    Noise(efficiency=[0.9, 0.5, 0.7, 0.8, 1], dark_counts=0.05, transmittance=0.9),
    Noise(transmittance=[[1, 0.5, 0.7, 1, 1], 0.8], input_transmittance=[1, 1, 0.6, 1, 0.9]),
]


@pytest.mark.parametrize("injected", [None, [lambda counts: min(counts[0], 1)]])
@pytest.mark.parametrize("noise", NOISES)
def test_noise_matches_the_number_state_that_prepares_the_input(noise, injected):
    source, counts = unitary_group.rvs(5, random_state=3), (1, 1, 0, 1, 0)
    circuit = adaptive(reference.state(AdaptiveInterferometer([source], counts), ()), [1], injected)
    # The first stage prepares the state, and a mode that stays empty is measured after it.
    size = np.eye(6, dtype=complex)
    size[:5, :5] = source
    stages = [size, *(lambda p: circuit.stage(p[1:]) for _ in range(2))]
    refills = injected and [None, lambda p: injected[0](p[1:])]
    twin = AdaptiveInterferometer(stages, (*counts, 0), [5, 1], refills)
    own = noise.get_params()
    per_stage = own["transmittance"] if np.iterable(own["transmittance"]) else None
    theirs = Noise(
        transmittance=[[*own["input_transmittance"], 1], *per_stage]
        if per_stage
        else own["transmittance"],
        efficiency=[*np.broadcast_to(own["efficiency"], 5), 1],
        dark_counts=[own["dark_counts"]] * 5 + [0],
        detectors=own["detectors"],
    )
    chances, runs = twin.distribution(theirs)
    possible = runs[:, 5] == 0
    expected = as_dict((chances[possible], np.delete(runs[possible], 5, axis=1)))
    assert_same_law(as_dict(circuit.distribution(noise)), expected)
    final, groups = (1, 0, 0, 1, 0)[: 4 + bool(injected)], [(0, 3), (4, 2)][: 2 - bool(injected)]
    for method, arguments in [
        ("outcome_probability", ()),
        ("joint_probability", (final,)),
        ("one_body_matrix", ()),
        ("density_matrix", (groups,)),
    ]:
        found = getattr(circuit, method)((1,), *arguments, noise)
        np.testing.assert_allclose(
            found, getattr(twin, method)((0, 1), *arguments, theirs), atol=1e-10
        )
    assert circuit.probability(final, noise) == pytest.approx(twin.probability(final, theirs))


def test_loss_breaks_a_noon_state_as_the_closed_form_says():
    builder, share = CircuitBuilder(2), 0.6
    builder.loss(0, share)
    builder.beam_splitter((0, 1))
    found = as_dict(builder.interferometer({(2, 0): 0.5**0.5, (0, 2): 0.5**0.5}).distribution())
    assert found[1, 1] == pytest.approx((1 - share) ** 2 / 4)
    assert found[1, 0] == pytest.approx(share * (1 - share) / 2)
    assert found[0, 0] == pytest.approx((1 - share) ** 2 / 2)


def test_heavy_loss_keeps_the_digits_of_a_bell_pair():
    circuit, noise = AdaptiveInterferometer([None], BELL), Noise(transmittance=1e-8)
    expected = np.outer([1, 0, 0, 1], [1, 0, 0, 1]) / 2
    np.testing.assert_allclose(
        circuit.density_matrix((), [(0, 1), (2, 3)], noise), expected, atol=1e-12
    )


def test_the_most_photons_keep_their_digits():
    noon = {(40, 0): 0.5**0.5, (0, 40): 0.5**0.5}
    chances, runs = AdaptiveInterferometer([beam_splitter()], noon).distribution()
    expected = [2 * math.comb(40, n) / 2**40 * (n % 2 == 0) for n in runs[:, 0]]
    np.testing.assert_allclose(chances, expected, atol=1e-12)
    stage = unitary_group.rvs(2, random_state=0)
    found = AdaptiveInterferometer([stage], {(20, 20): 1}).state(()).amplitudes
    plain = AdaptiveInterferometer([stage], (20, 20)).state(()).amplitudes
    np.testing.assert_allclose(found, plain, atol=1e-9)


@pytest.mark.parametrize("noise", [None, Noise(transmittance=0.8)])
def test_kept_samples_follow_the_distribution(noise):
    circuit = adaptive(random_state(4, 3, 0), [1], [1])
    options = {"noise": noise, "min_counts": 3, "keep": "unbunched"}
    law, every = as_dict(circuit.distribution(**options)), as_dict(circuit.distribution(noise))
    assert law == {run: p for run, p in every.items() if sum(run) >= 3 and max(run[:4]) < 2}
    samples = circuit.sample(20_000, seed=1, **options)
    seen = [(samples == run).all(axis=1).sum() for run in law]
    expected = np.array(list(law.values()))
    assert chisquare(seen, expected * len(samples) / expected.sum()).pvalue > 1e-3
    np.testing.assert_array_equal(circuit.sample(10, seed=1, **options), samples[:10])


@pytest.mark.parametrize("shots", [0, 1, 2])
@pytest.mark.parametrize(("modes", "photons"), [(4, 3), (9, 4), (8, 5)])
def test_any_few_shots_are_drawn(modes, photons, shots):
    samples = adaptive(random_state(modes, photons, 0, terms=3), [1]).sample(shots, seed=0)
    assert samples.shape == (shots, modes) and (samples.sum(axis=1) == photons).all()


def test_a_state_vector_gives_what_perceval_gives():
    state = (
        pcvl.StateVector([2, 0, 1]) + 2j * pcvl.StateVector([0, 1, 2]) - pcvl.StateVector([1, 1, 1])
    )
    stage = pcvl.Unitary(pcvl.Matrix(unitary_group.rvs(3, random_state=0)))
    simulator = pcvl.SimulatorFactory.build(stage)
    expected = {tuple(run): chance for run, chance in simulator.probs(state).items()}
    found = as_dict(AdaptiveInterferometer([stage], state).distribution())
    assert_same_law(found, defaultdict(float, expected))


@pytest.mark.parametrize(("ancilla", "success"), [({(): 1}, 1 / 2), (BELL, 3 / 4)])
def test_one_ancilla_bell_pair_boosts_the_bell_measurement(ancilla, success):
    # Each path has two rails. Each pair meets on a beam splitter, and then the two pairs do.
    splitter = np.array([[1, 1j], [1j, 1]]) / 2**0.5
    network = np.kron(splitter, splitter) if ancilla is BELL else splitter
    laws = []
    for terms, sign in itertools.product([list(BELL), [(1, 0, 0, 1), (0, 1, 1, 0)]], [1, -1]):
        pair = {terms[0]: 0.5**0.5, terms[1]: sign * 0.5**0.5}
        state = {s + t: a * b for s, a in pair.items() for t, b in ancilla.items()}
        laws.append(AdaptiveInterferometer([np.kron(network, np.eye(2))], state).distribution()[0])
    unambiguous = (np.array(laws) > 1e-20).sum(axis=0) == 1
    assert np.mean(laws, axis=0)[unambiguous].sum() == pytest.approx(success, abs=1e-12)


def test_only_methods_that_declare_it_are_offered():
    circuit = adaptive(BELL, [0])
    shape = circuit.branch((1,)).shape
    assert shape.is_ideal and not shape.is_plain
    for method in (method for method in METHODS if not method.takes_superposed):
        assert method.offer(shape, 1) is method.offer(Runs(circuit, shape, ()), 1) is None


def test_the_state_is_kept_in_order_saved_and_drawn():
    circuit = AdaptiveInterferometer([None, None], dict(reversed(BELL.items())))
    assert list(circuit.input_state) == list(BELL)
    assert pickle.loads(pickle.dumps(circuit)).input_state == pytest.approx(BELL)
    labels = [text.get_text() for text in circuit.draw(Figure().subplots()).texts]
    assert labels.count("ψ") == 4


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({(1, 0): 1, (0, 1): 1}, "not normalised.* add up to 2"),
        ({(1, 0): np.nan}, "not normalised"),
        ({(1, 0): 0.6, (1, 1): 0.8}, "same numbers of modes and of photons"),
        ({(1, 0): 0.6, (1,): 0.8}, "same numbers of modes and of photons"),
        ({}, "same numbers of modes and of photons"),
        ({0: 1, 1: 0}, "Each key of input_state"),
        ({(1, 0): "1"}, "must be a number"),
        ({(41, 0): 1}, "limit is 40"),
        (pcvl.StateVector("|{0},0>") + pcvl.StateVector("|0,{1}>"), "different tags"),
    ],
)
def test_bad_states_are_refused(state, message):
    with pytest.raises(ValueError, match=message):
        AdaptiveInterferometer([None], state)


def test_what_cannot_run_is_refused_by_name():
    circuit = AdaptiveInterferometer([None, None], BELL)
    for name, value in [
        ("indistinguishability", 0.9),
        ("g2", 0.01),
        ("brightness", 0.5),
        ("overlaps", np.eye(2)),
    ]:
        with pytest.raises(ValueError, match=f"sets {name}.*superposed"):
            circuit.sample(1, noise=Noise(**{name: value}))
    with pytest.raises(ValueError, match="superposed"):
        circuit.overlap_circuit((0,), circuit, (0,))
    with pytest.raises(RareOutcomeError):
        circuit.state((2,))
    with pytest.raises(ValueError, match="No run passes"):
        circuit.sample(1, keep=[(1,), (2,)])
    with pytest.raises(TooLargeError, match="limit is 40"):
        AdaptiveInterferometer([None, None], {(40, 0): 1}, [1], injected=[1]).state((0,))
    with pytest.raises(TooLargeError):
        AdaptiveInterferometer([None], {(1, 0) * 20: 0.6, (0, 1) * 20: 0.8}).distribution()
    with pytest.raises(ValueError, match="superposed"):
        to_program(circuit, (0,))
