"""Shots and Algorithm 1 on the Fock engine."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from qiskit_machine_learning.utils import algorithm_globals
from scipy import stats

from qml_adaptive_lo import (
    AdaptiveInterferometer,
    AdaptiveLinearOpticsKernel,
    CustomFeatureMap,
    RareOutcomeError,
    TooLargeError,
    beam_splitter,
)
from qml_adaptive_lo.testing import random_circuit, reference
from qml_adaptive_lo_strawberryfields import run_algorithm1, run_shots

slow = pytest.mark.slow

CIRCUIT = random_circuit((1, 1, 0), (1,), 0, [0.2])


def global_state():
    return np.random.get_state(legacy=False)  # noqa: NPY002


@slow
@pytest.mark.parametrize(
    ("input_state", "measured"),
    [((1, 1, 1), (1,)), ((2, 0, 0), ()), ((0, 1, 0, 1), (3, 0)), ((1, 1, 0), (1, 2, 0))],
)
def test_shot_frequencies_match_equation_27(input_state, measured):
    circuit, shots = random_circuit(input_state, measured, 3, [0.4]), 1500
    order = [*measured, *circuit.unmeasured_modes()]
    found = Counter(map(tuple, run_shots(circuit, shots, seed=0)[:, order].tolist()))
    law = {p + s: chance for (p, s), chance in reference.joint_distribution(circuit).items()}
    assert set(found) <= set(law)
    test = stats.chisquare([found[pattern] for pattern in law], [shots * c for c in law.values()])
    assert test.pvalue > 0.001


@slow
def test_each_shot_is_fed_its_own_counts():
    def switch(counts):
        return np.eye(3)[[0, 2, 1]] if counts[0] else None

    circuit = AdaptiveInterferometer([beam_splitter(num_modes=4), switch], (1, 0, 1, 0))
    assert set(map(tuple, run_shots(circuit, 30, seed=0))) == {(1, 0, 0, 1), (0, 1, 1, 0)}


@slow
def test_literal_algorithm1_matches_the_drawn_counts():
    def build(x):
        return random_circuit((1, 1, 1), (1,), 0, x)

    x, y, shots = [0.2], [0.9], 1200
    counts = run_algorithm1(build(x), (1,), build(y), (1,), shots, seed=0)
    feature_map = CustomFeatureMap(build, 1, outcome=(1,))
    drawn = [
        AdaptiveLinearOpticsKernel(feature_map=feature_map, shots=shots, seed=seed).estimate(x, y)
        for seed in range(200)
    ]
    values, runs = [one.value.item() for one in drawn], [one.runs for one in drawn]
    assert abs(counts.value - np.mean(values)) < 3 * np.std(values)
    assert abs(counts.runs + counts.other_runs - np.mean(runs)) < 3 * np.std(runs)
    # The bare hit rate, which the printed algorithm returns, is far from the kernel.
    assert np.mean(values) - counts.hits / shots > 6 * np.std(values)


@slow
@pytest.mark.parametrize(
    ("input_state", "measured", "q"), [((1, 1, 0), (1,), (0,)), ((2, 0, 1), (2,), (1,))]
)
def test_algorithm1_hits_at_the_heralding_probability_times_the_overlap(input_state, measured, q):
    other, p, shots = random_circuit(input_state, measured, 4, [0.5]), (0,), 500
    counts = run_algorithm1(CIRCUIT, p, other, q, shots, seed=1)
    ours, theirs = (reference.outcome_probability(*side) for side in ((CIRCUIT, p), (other, q)))
    hit = theirs * reference.overlap(CIRCUIT, p, other, q)
    assert counts.hits > 10
    assert stats.binomtest(counts.hits, shots, hit).pvalue > 0.001
    assert stats.binomtest(shots, counts.runs, ours).pvalue > 0.001
    assert stats.binomtest(shots, counts.other_runs, theirs).pvalue > 0.001


@slow
def test_algorithm1_never_hits_between_different_photon_numbers():
    assert run_algorithm1(CIRCUIT, (0,), CIRCUIT, (1,), 30, seed=0).hits == 0


@slow
@pytest.mark.parametrize(
    "sample",
    [
        lambda seed: run_shots(CIRCUIT, 30, seed=seed).tolist(),
        lambda seed: run_algorithm1(CIRCUIT, (1,), CIRCUIT, (1,), 10, seed=seed),
    ],
    ids=["run_shots", "run_algorithm1"],
)
def test_a_seed_reproduces_across_threads_and_the_global_state_is_kept(sample):
    before = global_state()
    with ThreadPoolExecutor(4) as pool:
        first, other, again, _ = pool.map(sample, [2**70, 1, 2**70, None])
    assert first == again == sample(2**70) != other
    np.testing.assert_equal(global_state(), before)


@slow
def test_unseeded_shots_follow_qiskits_global_seed():
    def sample():
        algorithm_globals.random_seed = 5
        return run_shots(CIRCUIT, 30).tolist()

    before = algorithm_globals.random_seed
    try:
        assert sample() == sample()
    finally:
        algorithm_globals.random_seed = before


@slow
def test_unseeded_shots_differ_although_the_global_state_is_kept():
    assert run_shots(CIRCUIT, 60).tolist() != run_shots(CIRCUIT, 60).tolist()


@slow
def test_the_global_state_is_kept_when_a_stage_fails():
    before = global_state()
    with pytest.raises(ValueError, match="not unitary"):
        run_shots(AdaptiveInterferometer([None, lambda counts: np.ones((2, 2))], (1, 0, 0)), 1)
    np.testing.assert_equal(global_state(), before)


@pytest.mark.parametrize(
    ("input_state", "shots"),
    [((1, 1, 1, 0, 0, 0, 0, 0), 1), ((1,) + (0,) * 13, 1), ((1, 0, 0), 10**9)],
    ids=["density matrix", "modes", "shots"],
)
def test_a_large_job_is_refused_with_a_way_to_run_it(input_state, shots):
    circuit = AdaptiveInterferometer([None, None], input_state)
    with pytest.raises(TooLargeError, match=r"sample\(\) can run it"):
        run_shots(circuit, shots)
    with pytest.raises(TooLargeError, match="kernel with shots="):
        run_algorithm1(circuit, (1,), circuit, (1,), shots)


@pytest.mark.parametrize(("offset", "error"), [(0, RareOutcomeError), (1e-5, TooLargeError)])
def test_algorithm1_does_not_wait_for_an_outcome_that_will_not_come(offset, error):
    circuit = AdaptiveInterferometer([beam_splitter(np.pi / 4 + offset), None], (1, 1))
    with pytest.raises(error):
        run_algorithm1(circuit, (0,), circuit, (1,), 10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: run_shots(CIRCUIT, 0), "shots must be .* got 0"),
        (lambda: run_shots(CIRCUIT, 2.5), r"shots must be .* got 2\.5"),
        (lambda: run_shots(CIRCUIT, 2, seed=-1), "seed must be .* got -1"),
        (lambda: run_shots(np.eye(2), 2), "circuit must be an AdaptiveInterferometer"),
        (lambda: run_algorithm1(CIRCUIT, (1,), None, (1,), 2), "other must be"),
        (lambda: run_algorithm1(CIRCUIT, (1, 0), CIRCUIT, (1,), 2), "one count for each"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
