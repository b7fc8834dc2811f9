"""Kernels from counts that are drawn here, from the reference's hit rates."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, rows
from hypothesis import given, settings
from hypothesis import strategies as st

from qml_adaptive_lo import TooLargeError
from qml_adaptive_lo import settings as limits
from qml_adaptive_lo.kernels.counts import kernel_from_counts
from qml_adaptive_lo.kernels.repair import repair_psd
from qml_adaptive_lo.testing import CASES, reference

MAP, X = CASES["one measurement"].feature_map(), 0.5 * rows(6)
EXACT = reference.kernel_matrix(MAP, X)
CIRCUITS = [[MAP.overlap_circuit(x, y) for y in X] for x in X]
RATES = np.array([[abs(reference.amplitude(u, s, t)) ** 2 for u, t, s in row] for row in CIRCUITS])
UPPER = np.triu_indices(len(X), 1)


def test_exact_rates_give_the_exact_kernel_whatever_the_runs_of_each_circuit():
    runs = np.random.default_rng(0).uniform(1e12, 1e13, RATES.shape)
    hits = (RATES * runs).round()
    value, _, total = kernel_from_counts(hits, runs, enforce_psd=False)
    assert_close(value, EXACT, atol=1e-9)
    assert total == pytest.approx(runs.sum())
    own = np.array([hits.diagonal(), runs.diagonal()])
    test = kernel_from_counts(
        hits[:2, 2:], runs[:2, 2:], rows=tuple(own[:, :2]), columns=tuple(own[:, 2:])
    )
    assert_close(test.value, EXACT[:2, 2:], atol=1e-9)
    assert test.runs == pytest.approx(runs[:2, 2:].sum() + runs.trace())


@pytest.mark.parametrize("own_hits", [8, 100, 10_000])
@pytest.mark.parametrize("layout", ["triangle", "both directions", "test"])
def test_two_errors_cover(layout, own_hits):
    rng, runs = np.random.default_rng(1), round(own_hits / RATES.diagonal().min())
    runs = np.full(RATES.shape, runs) if layout == "both directions" else np.triu([runs] * len(X))
    scores = []
    for hits in rng.binomial(runs, RATES, (300, *RATES.shape)):
        if layout == "test":
            own, each = hits.diagonal(), runs[0, 0]
            found = kernel_from_counts(
                hits[:3, 3:], each, rows=(own[:3], each), columns=(own[3:], each)
            )
            scores += list(((found.value - EXACT[:3, 3:]) / found.error).ravel())
        else:
            found = kernel_from_counts(hits, runs, enforce_psd=False)
            scores += list((found.value - EXACT)[UPPER] / found.error[UPPER])
    assert np.mean(np.abs(scores) <= 2) >= 0.93
    assert np.std(scores) > (0.9 if own_hits > 1000 else 0.7)


@pytest.mark.parametrize("repeats", [3, 12])
def test_the_spread_between_repeats_enters_the_errors(repeats):
    rng, runs = np.random.default_rng(2), np.triu([10**6] * len(X))
    covered = []
    for _ in range(100):
        hits = rng.binomial(runs, RATES * rng.uniform(0.8, 1.2, (repeats, *RATES.shape)))
        found = [
            kernel_from_counts(*counts, enforce_psd=False)
            for counts in ((hits, runs), (hits.sum(axis=0), repeats * runs))
        ]
        covered.append([(abs(value - EXACT) <= 2 * error)[UPPER] for value, error, _ in found])
    apart, pooled = np.mean(covered, axis=(0, 2))
    assert apart >= 0.93 and pooled < 0.5


@settings(max_examples=20, deadline=None, derandomize=True)
@given(order=st.permutations(range(len(X))), seed=st.integers(0, 1000))
def test_the_order_and_the_layout_of_the_counts_do_not_matter(order, seed):
    runs = np.triu([5000] * len(X))
    hits = np.random.default_rng(seed).binomial(runs, RATES)
    expected, shuffle = kernel_from_counts(hits, runs), np.ix_(order, order)
    assert_close(kernel_from_counts(hits[shuffle], runs[shuffle]).value, expected.value[shuffle])
    mirrored = np.maximum(hits, hits.T)
    for counts in ((hits.T, runs.T), (mirrored.tolist(), 5000), (pd.DataFrame(hits), runs)):
        for found, wanted in zip(kernel_from_counts(*counts), expected, strict=True):
            assert_close(found, wanted)


def test_the_two_directions_are_averaged():
    value, _, runs = kernel_from_counts([[100, 30], [100, 100]], [[1000, 1000], [2000, 1000]])
    assert_close(value, [[1, 0.4], [0.4, 1]])
    assert runs == 5000


def test_a_training_matrix_gets_the_kernels_repair_within_the_limits():
    hits = [[100, 95, 5], [95, 100, 90], [5, 90, 100]]
    raw, repaired = (kernel_from_counts(hits, 1000, enforce_psd=flag) for flag in (False, True))
    assert np.linalg.eigvalsh(raw.value)[0] < -0.1 < -1e-12 < np.linalg.eigvalsh(repaired.value)[0]
    assert_close(repaired.value, repair_psd(raw.value, raw.error))
    assert_close(repaired.error, raw.error)
    with limits(max_bytes=10), pytest.raises(TooLargeError, match="enforce_psd=False"):
        kernel_from_counts(hits, 1000)


@pytest.mark.parametrize(
    ("hits", "runs", "options", "message"),
    [
        ([[0.4, 0.1], [0.1, 0.5]], 1, {}, r"hits\[0, 0\] is 0.4.*not rates"),
        ([[4, -1], [1, 5]], 10, {}, r"hits\[0, 1\] is -1"),
        ([[4, 1], [1, 50]], 10, {}, r"hits\[1, 1\] is 50 and runs is 10"),
        ([[4, 0], [0, 5]], [[10, -3], [10, 10]], {}, "runs is -3"),
        ([[4, np.nan], [1, 5]], 10, {}, r"hits\[0, 1\] is nan"),
        ([[4, "1"], [1, 5]], 10, {}, "only real numbers"),
        ([4, 1], 10, {}, r"2 dimensions.*\(2,\)"),
        ([[4, 1], [1, 5]], [10, 10, 10], {}, r"runs has shape \(3,\)"),
        ([[4, 1, 2], [1, 5, 2]], 10, {}, "pass rows="),
        ([[4, 1], [1, 0]], 10, {}, "no hit for entry 1"),
        ([[4, 0], [0, 5]], [[10, 0], [0, 10]], {}, "row 0 against column 1"),
        ([[40, 20], [0, 50]], 100, {}, r"runs=np\.triu"),
        ([[40, 0], [20, 50]], 100, {}, r"runs=np\.tril"),
        ([[4]], 10, {"rows": ([5], 10)}, "columns must be a pair"),
        ([[4]], 10, {"rows": ([5, 5], 10), "columns": ([5], 10)}, "2 counts, but hits has 1 rows"),
        ([[4]], 10, {"rows": ([5], 10), "columns": ([0], 10)}, "columns has no hit for entry 0"),
        ([[4]], 10, {"enforce_psd": "no"}, "enforce_psd"),
    ],
)
def test_bad_counts_are_refused(hits, runs, options, message):
    with pytest.raises(ValueError, match=message):
        kernel_from_counts(hits, runs, **options)


TABLE = np.array([[412, 301, 38], [301, 388, 61], [38, 61, 455]])


@pytest.mark.parametrize("trials", [1, 3])
def test_short_trials_do_not_spoil_a_long_run(trials):
    hits = [np.triu(1000 * TABLE), *[np.triu([[5, 2, 0], [0, 4, 1], [0, 0, 3]])] * trials]
    runs = np.triu(np.ones((3, 3))) * np.array([1e9, *[1e4] * trials])[:, None, None]
    value, error, _ = kernel_from_counts(hits, runs, enforce_psd=False)
    assert value[0, 1] == pytest.approx(301 / np.sqrt(412 * 388), abs=1e-4)
    assert 0.0016 < error[0, 1] < 0.005


@pytest.mark.parametrize(
    ("hits", "runs", "message"),
    [
        ([TABLE, 2 * TABLE, 4 * TABLE], [1e6, 2e6, 4e6], r"shape \(3, 1, 1\)"),
        (pd.DataFrame(TABLE, list("abc"), list("abc"))[list("bac")], 1e6, "different orders"),
        (pd.DataFrame(TABLE), pd.DataFrame(np.full((3, 3), 1e6))[::-1], "different labels"),
        ([[412, 301, 38], [295, 388, 61], [0, 0, 455]], 1e6, r"set runs\[2, 0\] to 0"),
    ],
)
def test_tables_that_would_be_misread_are_refused(hits, runs, message):
    with pytest.raises(ValueError, match=message):
        kernel_from_counts(hits, runs)
