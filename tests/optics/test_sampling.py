"""Samples against exact distributions, by each method and under each kind of noise."""

import functools
import itertools
import math
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from devices import DEVICES, gram
from helpers import preferring
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.stats import chisquare, unitary_group

import qml_adaptive_lo
from qml_adaptive_lo import (
    AdaptiveInterferometer,
    CircuitBuilder,
    Noise,
    TooLargeError,
    beam_splitter,
)
from qml_adaptive_lo._engine.sampling import live_modes, sampler
from qml_adaptive_lo._engine.sampling.live_modes import LiveModes
from qml_adaptive_lo._engine.sampling.photon_by_photon import PhotonByPhoton
from qml_adaptive_lo._numerics import chain
from qml_adaptive_lo.testing import noisy_reference, random_circuit, reference

SHOTS = 20_000


@pytest.fixture(params=[PhotonByPhoton, LiveModes])
def method(request, monkeypatch):
    monkeypatch.setattr(live_modes, "_FEW_MEASUREMENTS", -1)
    with preferring(request.param):
        yield request.param


@pytest.fixture
def by_photon():
    with preferring(PhotonByPhoton):
        yield


@functools.cache
def haar(size, *seed):
    return unitary_group.rvs(size, random_state=np.random.default_rng([size, *seed]))


def fit(samples, distribution):
    """Return the p-value of a chi-squared test, with the rare and the unlisted patterns pooled."""
    counts = Counter(map(tuple, samples.tolist()))
    assert not any(counts[key] for key, chance in distribution.items() if chance < 1e-13)
    common = {key: p * len(samples) for key, p in distribution.items() if p * len(samples) > 5}
    seen, expected = [counts[key] for key in common], list(common.values())
    rest = [len(samples) - sum(side) + 5 for side in (seen, expected)]
    return chisquare([*seen, rest[0]], [*expected, rest[1]]).pvalue


def exact(circuit, **options):
    chances, runs = circuit.distribution(**options)
    return dict(zip(map(tuple, runs.tolist()), chances / chances.sum(), strict=True))


def refilled(input_state, measured, injected):
    sizes = len(input_state) - np.cumsum([0, *(photons is None for photons in injected)])
    stages = [lambda counts, size=size: haar(size, len(counts), *counts) for size in sizes]
    return AdaptiveInterferometer(stages, input_state, measured, injected)


@pytest.mark.parametrize(
    "circuit",
    [
        random_circuit((1, 1, 1), (), 0, [0.3]),
        random_circuit((1, 1, 1, 1), (2, 0), 0, [0.3]),
        random_circuit((2, 0, 2, 0), (1, 3), 0, [0.3]),
        random_circuit((3, 1, 0), (0, 2, 1), 0, [0.3]),
        AdaptiveInterferometer([haar(4), haar(3), lambda c: haar(2, *c)], (1, 0, 1, 1), (3, 1)),
        AdaptiveInterferometer([None, lambda c: haar(3) if c[0] else None], (1, 1, 0, 2)),
        refilled((1, 1), (0, 0, 1), (1, 2, 0)),
        refilled((1, 0, 1), (1, 1, 0), (lambda c: c[-1], 1, None)),
    ],
    ids=repr,
)
def test_samples_follow_equation_27(method, circuit):
    joint = {p + s: value for (p, s), value in reference.joint_distribution(circuit).items()}
    samples = circuit.sample(SHOTS, seed=1)
    assert samples.shape == (SHOTS, len(circuit.mode_order)) and samples.dtype == np.int64
    assert fit(samples[:, circuit.mode_order], joint) > 1e-3
    assert fit(samples[:2000, circuit.mode_order], joint) > 1e-3  # they come in no order


@functools.cache
def noisy_case(name, input_state, measured):
    circuit = random_circuit(input_state, measured, 3, [0.3])
    noise, k = DEVICES[name](3, len(measured), 3), len(measured)
    if max(input_state) > 1 and isinstance(noise.brightness, tuple):  # one value for a shared mode
        noise.set_params(brightness=(0.6, 0.6, 0.9), g2=(0.05, 0.05, 0.0))
    patterns = [c for c in itertools.product(range(4), repeat=3) if sum(c) <= 3]
    chances = {c: noisy_reference.joint_probability(circuit, c[:k], c[k:], noise) for c in patterns}
    return circuit, noise, chances


@pytest.mark.parametrize("name", DEVICES)
@pytest.mark.parametrize(("input_state", "measured"), [((1, 1, 1), (1,)), ((2, 0, 1), (2, 0))])
def test_noisy_samples_follow_the_reference(method, name, input_state, measured):
    circuit, noise, chances = noisy_case(name, input_state, measured)
    assert fit(circuit.sample(SHOTS, 0, noise)[:, circuit.mode_order], chances) > 1e-3


@pytest.mark.parametrize("name", ["distinguishable", "uneven loss", "dark counts", "everything"])
@pytest.mark.parametrize("fresh", [(2, 1), (lambda c: min(c[0], 2), 1)], ids=["fixed", "function"])
def test_noisy_samples_with_injection(method, name, fresh):
    circuit, noise = refilled((1, 0), (0, 1), fresh), DEVICES[name](2, 0, 4)
    if isinstance(noise.transmittance, tuple):
        noise.set_params(transmittance=[(0.9, 0.7), 0.8, (0.6, 1.0)])
    assert fit(circuit.sample(SHOTS, 0, noise), exact(circuit, noise=noise)) > 1e-3


@pytest.mark.parametrize(
    "options",
    [
        {"noise": Noise(transmittance=0.001, indistinguishability=0.7), "min_counts": 3},
        {"noise": Noise(transmittance=0.01, g2=0.2, dark_counts=0.002), "min_counts": 4},
        {"noise": DEVICES["everything"](4, 1, 3), "min_counts": 3, "keep": "unbunched"},
        {"noise": Noise(transmittance=0.002), "keep": [(0,), (2, 3)]},
        {"keep": lambda final: final[0] == 1},
    ],
)
def test_kept_runs(method, options):
    circuit = random_circuit((1, 1, 0, 1), (1,), 0, [0.3])
    samples, chances = circuit.sample(10_000, 0, **options), exact(circuit, **options)
    assert len(samples) == 10_000 and set(map(tuple, samples.tolist())) <= set(chances)
    assert fit(samples, chances) > 1e-3


def test_loss_between_the_gates_of_a_stage(method):
    builder = CircuitBuilder(3)
    builder.unitary(haar(3, 1), [0, 1, 2])
    builder.loss(1, 0.3)
    builder.unitary(haar(2, 1), [0, 1])
    builder.measure(0)
    builder.inject(0, 1)
    with builder.when([0], [(1,)]):
        builder.unitary(haar(3, 2), [0, 1, 2])
    builder.loss(2, 0.5)
    builder.unitary(haar(3, 3), [0, 1, 2])
    circuit, noise = builder.interferometer((1, 1, 0)), Noise(indistinguishability=0.8)
    assert fit(circuit.sample(SHOTS, 0, noise), exact(circuit, noise=noise)) > 1e-3


@pytest.mark.parametrize(
    "noise",
    [None, Noise(input_transmittance=(0.9, 0.5, 0.7, 0.6), efficiency=0.8, dark_counts=0.1)],
)
def test_a_loop_starts_from_a_superposed_input(noise, monkeypatch):
    monkeypatch.setattr(live_modes, "_FEW_MEASUREMENTS", -1)
    state = {(1, 0, 1, 0): 0.6, (0, 0, 1, 1): 0.48j, (2, 0, 0, 0): -0.64}
    stages = [haar(4), lambda counts: haar(4, *counts), haar(3)]
    circuit = AdaptiveInterferometer(stages, state, (2, 0), (1, None))
    with preferring(LiveModes):
        assert fit(circuit.sample(SHOTS, 0, noise), exact(circuit, noise=noise)) > 1e-3
    bell = {(1, 0): 0.5**0.5, (0, 1): 0.5**0.5}
    loop = AdaptiveInterferometer([beam_splitter()] * 101, bell, [0] * 100, [1] * 100)
    samples = loop.sample(100, 0)
    assert not samples[:, 2].any() and (samples.sum(axis=1) == 101).all()


def test_injected_photons_count_towards_min_counts(method):
    circuit = refilled((1, 1), (0,), (2,))
    options = {"noise": Noise(transmittance=0.001), "min_counts": 4}
    assert fit(circuit.sample(5000, 0, **options), exact(circuit)) > 1e-3


def test_nothing_passes(method, monkeypatch):
    circuit = AdaptiveInterferometer([beam_splitter()], (1, 1))
    with pytest.raises(ValueError, match="No run passes min_counts=3: too few photons"):
        circuit.sample(1, min_counts=3)
    monkeypatch.setattr(sampler, "_PATIENCE_SECONDS", 0.001)
    with pytest.raises(ValueError, match="No run passes min_counts=0 and keep, of"):
        circuit.sample(1, keep="unbunched")
    lopsided = AdaptiveInterferometer([beam_splitter(0.02)], (1, 0))
    monkeypatch.setattr(sampler, "_PATIENCE_SECONDS", 1.0)
    with qml_adaptive_lo.settings(max_seconds=2), pytest.raises(TooLargeError, match="runs pass"):
        lopsided.sample(100_000, 0, keep=[(1,)])


def test_a_seed_repeats_whatever_the_threads_batches_and_shots(method, monkeypatch):
    circuit, noise = refilled((1, 1, 1), (1, 0), (lambda c: c[0], 1)), DEVICES["clicks"](3, 2, 3)
    samples = circuit.sample(3000, 2, noise, min_counts=2)
    assert (samples != circuit.sample(3000, 2**70, noise, min_counts=2)).any()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(sampler, "_BATCH_RUNS", 77)
    np.testing.assert_array_equal(circuit.sample(500, 2, noise, min_counts=2), samples[:500])


def test_edges(method):
    assert random_circuit((1, 1, 0), (1,), 0, [0.3]).sample(0).shape == (0, 3)
    empty = random_circuit((0, 0), (1,), 0, [0.3])
    assert not empty.sample(3, noise=Noise(indistinguishability=0.5, g2=0.1)).any()
    assert 400 < empty.sample(1000, 0, Noise(dark_counts=0.25)).sum() < 600
    assert not refilled((1, 1), (0,), (0,)).sample(9, noise=Noise(efficiency=(0, 0))).any()


@settings(max_examples=15)
@given(st.lists(st.integers(0, 3), min_size=2, max_size=5), st.integers(0, 99))
def test_a_permutation_moves_every_photon_to_its_place(input_state, seed):
    order = np.random.default_rng(seed).permutation(len(input_state))
    circuit = AdaptiveInterferometer([np.eye(len(order))[order] * 1j, lambda _: None], input_state)
    with preferring(PhotonByPhoton):
        samples = circuit.sample(20, seed, Noise(indistinguishability=0.5))
    assert (samples == np.array(input_state)[order]).all()


@pytest.mark.parametrize("input_state", [(1,) * 12 + (0,) * 12, (5, 4, 3, 5, 0, 0, 0, 0, 0, 0)])
def test_many_photons_with_feed_forward(by_photon, input_state):
    modes = len(input_state)
    circuit = AdaptiveInterferometer(
        [haar(modes), lambda c: haar(modes - 1, *c), None], input_state
    )
    samples = circuit.sample(4000, seed=0)
    assert (samples.sum(axis=1) == sum(input_state)).all()
    likely = {p: circuit.outcome_probability(p) for p in itertools.product(range(4), repeat=2)}
    assert fit(samples[:, :2], likely) > 1e-3


@pytest.mark.parametrize("alike", ["indistinguishability", "overlaps"])
def test_many_partly_distinguishable_photons_that_share_modes(by_photon, alike):
    input_state, loss = (3, 1, 1, 2, 1, 1), {"transmittance": [np.linspace(0.8, 1, 6), 0.9, 1.0]}
    circuit = AdaptiveInterferometer([haar(6), lambda c: haar(5, *c), None], input_state)
    value = {"indistinguishability": 0.64, "overlaps": 0.8 + 0.2 * np.eye(9)}[alike]
    samples = circuit.sample(10_000, 0, Noise(**{alike: value}, **loss))
    expected = circuit.outcome_distribution(Noise(indistinguishability=0.64, **loss))
    assert fit(samples[:, :2], expected) > 1e-3


def test_forty_photons_meet_forty_on_a_beam_splitter(method):
    samples = AdaptiveInterferometer([beam_splitter()], (40, 40)).sample(1000, 0)
    arcsine = {(2 * k,): math.comb(2 * k, k) * math.comb(80 - 2 * k, 40 - k) for k in range(41)}
    assert not (samples % 2).any()
    assert fit(samples[:, :1], {key: ways / 4**40 for key, ways in arcsine.items()}) > 1e-3


def test_a_long_sum_pauses_for_ctrl_c_and_goes_on(by_photon, monkeypatch):
    circuit = AdaptiveInterferometer([haar(40)], (1,) * 14 + (0,) * 26)
    whole, pauses = circuit.sample(5, 0), []
    monkeypatch.setattr(chain, "_STEPS_PER_CALL", 10)
    monkeypatch.setattr(chain, "checkpoint", lambda: pauses.append(1))
    np.testing.assert_array_equal(circuit.sample(5, 0), whole)
    assert len(pauses) > 10


def test_a_hundred_bins_in_either_form_have_the_mean_counts_of_linear_optics():
    bins, coupler = 100, haar(2)
    loop = AdaptiveInterferometer([coupler] * bins, (1, 1), [0] * (bins - 1), [1] * (bins - 1))
    stages = [block_diag(coupler[:, ::-1], np.eye(bins - 1 - j)) for j in range(bins)]
    line = AdaptiveInterferometer(stages, (1,) * (bins + 1))
    for circuit in (loop, line):
        inputs = np.arange(bins + 1)
        weights = abs(circuit.unitary((0,) * (bins - 1))) ** 2
        # <n_i^2> for single photons in every input.
        squares = 2 * weights.sum(axis=1) ** 2 - 2 * (weights**2).sum(axis=1) + 1
        samples = circuit.sample(2000, 0)
        assert (samples.sum(axis=1) == len(inputs)).all()
        for power, mean in ((1, 1.0), (2, squares)):
            values = samples**power
            assert (abs(values.mean(axis=0) - mean) < 4.5 * values.std(axis=0) / 2000**0.5).all()


def test_a_long_loop_follows_the_reported_counts():
    """After a click the loop is swapped out, and else it is bypassed: a classical Markov chain."""
    swap = np.array([[0, 1j], [1, 0]])
    stages = [None, *[lambda counts: swap if counts[-1] else None] * 100]
    loop = AdaptiveInterferometer(stages, (1, 3), [0] * 100, [2] * 100)
    noise = Noise(indistinguishability=0.5, dark_counts=0.1, detectors=["threshold", "pnr"])
    assert loop.sample(50, 0, noise)[:, 2:].all()
    lossy = loop.sample(4000, 0, Noise(indistinguishability=0.5, efficiency=(0.5, 1)))
    binomial = {(c,): math.comb(2, c) / 4 for c in range(3)}
    assert fit(lossy[:, -1:], binomial) > 1e-3
    assert set(lossy[lossy[:, 2] == 0, 3]) == {0, 1, 2} and lossy[lossy[:, 2] > 0, 3].max() == 3


@pytest.mark.parametrize("modes", [3, 11])
def test_a_function_may_fill_the_same_array_again(method, modes):
    buffer = np.eye(modes - 1, dtype=complex)

    def stage(counts):
        buffer[:2, :2] = haar(2, *counts)
        return buffer

    def frozen(counts):
        return table[counts[0]]

    table = [stage((count,)).copy() for count in range(3)]
    for matrix in table:
        matrix.flags.writeable = False
    first, photons = block_diag(haar(3), np.eye(modes - 3)), (1, 1) + (0,) * (modes - 2)
    circuits = [AdaptiveInterferometer([first, f], photons) for f in (stage, frozen)]
    assert fit(circuits[0].sample(5000, 0), exact(circuits[1])) > 1e-3
    np.testing.assert_array_equal(circuits[0].sample(500, 0), circuits[1].sample(500, 0))


def test_bad_functions_and_overlaps_are_named(method):
    circuit = AdaptiveInterferometer([haar(3), lambda c: (1 + c[0]) * np.eye(2)], (1, 1, 0))
    with pytest.raises(ValueError, match=r"stages\[1\]\(\(1,\)\) is not unitary"):
        circuit.sample(100, 0)
    with pytest.raises(ValueError, match=r"overlaps has 2 rows, but [34] photons"):
        refilled((1, 1), (0,), (lambda c: c[0],)).sample(100, 0, Noise(overlaps=gram(2)))


def test_work_past_the_limits_is_refused():
    with pytest.raises(TooLargeError, match="Drawing 1000 samples"):
        AdaptiveInterferometer([haar(100)], (1, 0) * 50).sample(1000, noise=Noise(g2=0.01))
    with pytest.raises(TooLargeError, match=r"about (\d\d|\S+e\+02) s on one core and \d+ GiB"):
        AdaptiveInterferometer([haar(4)], (1, 0) * 2).sample(8 * 10**8, noise=Noise(g2=0.01))
    with pytest.raises(TooLargeError, match="Drawing 1 samples"):
        AdaptiveInterferometer([None], (1,) * 300).sample(1)
    flood = AdaptiveInterferometer([haar(30)] * 2, (1,) + (0,) * 29, [0], [lambda _: 5000])
    with pytest.raises(TooLargeError, match=r"500[01] photons"):
        flood.sample(10, 0)


def test_a_few_survivors_of_many_photons_are_easy():
    circuit = AdaptiveInterferometer([haar(300)], (1,) * 300)
    totals = circuit.sample(500, 0, Noise(transmittance=0.01)).sum(axis=1)
    assert abs(totals.mean() - 3) < 0.3


def test_dark_counts_take_no_more_memory_than_the_limit():
    circuit = AdaptiveInterferometer([haar(40)], (1, 1) + (0,) * 38)
    circuit.sample(1, 0, Noise(dark_counts=0.3))
    tracemalloc.start()
    with qml_adaptive_lo.settings(max_bytes=2e6):
        samples = circuit.sample(3000, 0, Noise(dark_counts=0.3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6 and abs(samples.sum(axis=1).mean() - 14) < 0.2


def test_stages_that_couple_more_modes_than_expected_change_the_method():
    dense = [lambda counts, j=j: haar(40 - j) if counts[0] else None for j in range(1, 6)]
    circuit = AdaptiveInterferometer([None, *dense], (1,) * 7 + (0,) * 33)
    with preferring(LiveModes), qml_adaptive_lo.settings(max_bytes=1e8):
        samples = circuit.sample(200, 0)
    assert (samples.sum(axis=1) == 7).all() and samples[:, 7:].any()
