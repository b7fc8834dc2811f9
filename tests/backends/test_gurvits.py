from functools import partial

import numpy as np
import pytest
from helpers import assert_close, kernel_of, rows, small_map
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag, expm

from qml_adaptive_lo import AdaptiveInterferometer, CustomFeatureMap, TooLargeError, beam_splitter
from qml_adaptive_lo._numerics import sign_blocks
from qml_adaptive_lo.backends import GurvitsBackend, gurvits
from qml_adaptive_lo.optics.estimation import Blocks, estimate_by_blocks
from qml_adaptive_lo.testing import CASES, check_impossible_outcome, reference


def estimate(feature_map, *data, seed=0, **options):
    backend = GurvitsBackend(**options)
    return kernel_of(feature_map, backend=backend, seed=seed, enforce_psd=False).estimate(*data)


@pytest.mark.parametrize("case", [name for name in CASES if CASES[name].outcome != "all"])
def test_the_conformance_cases_are_within_the_accuracy(case):
    feature_map, x = CASES[case].feature_map(), np.array([[0.3, -0.8], [-0.5, 0.1], [0.5, -0.6]])
    found = estimate(feature_map, x, accuracy=0.1)
    assert_close(found.value, reference.kernel_matrix(feature_map, x), atol=0.1)


@pytest.mark.parametrize(("photons", "outcome"), [(12, (1,)), (14, (0, 1)), (16, (1,))])
def test_it_matches_the_exact_kernel_within_its_error_bars(photons, outcome):
    feature_map, x = small_map(num_modes=2 * photons, num_photons=photons, outcome=outcome), rows(7)
    exact, (value, error, runs) = kernel_of(feature_map).evaluate(x), estimate(feature_map, x)
    assert_close(value, exact, atol=0.02)
    upper = np.triu_indices(7, 1)
    assert 0.5 < np.sqrt(np.mean(((value - exact)[upper] / error[upper]) ** 2)) < 1.5
    assert (error == error.T).all() and (value == value.T).all() and runs == 0


def turned(input_state, generator, outcome=(1,)):
    """Return a map whose row x applies exp(x G), after a fixed unitary with the zeros of G."""
    mixer = expm(
        0.25 * np.sqrt(2 / len(input_state)) * skew(len(input_state), 1) * (generator != 0)
    )

    def build(x):
        stages = [expm(x[0] * generator) @ mixer, *[None] * len(outcome)]
        return AdaptiveInterferometer(stages, input_state)

    return CustomFeatureMap(build, 1, outcome=outcome)


def skew(modes, seed, real=False):
    parts = np.random.default_rng(seed).normal(size=(2, modes, modes))
    matrix = parts[0] if real else parts[0] + 1j * parts[1]
    return matrix - matrix.conj().T


PAIRED = np.kron(np.eye(7), np.ones((2, 2)))
FAMILIES = {
    "dense": turned((1,) * 12 + (0,) * 4, 0.04 * skew(16, 0)),
    "dense and orthogonal": turned((1,) * 12 + (0,) * 4, 0.5 * skew(16, 0)),
    "real": turned((1,) * 14, 0.05 * skew(14, 0, real=True), outcome=()),
    "sparse": turned((1,) * 14, 0.15 * PAIRED * skew(14, 0)),
    "near the identity": turned((1,) * 14, 0.005 * skew(14, 0)),
    "three pairs": turned((1, 2, 2, 2, 1, 1, 1, 1, 0, 0), 0.05 * skew(10, 0)),
    "a triple": turned((3,) + (1,) * 9, 0.03 * skew(10, 0), outcome=()),
    "all bunched": turned((2, 3, 2, 4, 2, 0), 0.06 * skew(6, 0)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_interval_and_the_error_bars_cover(family):
    feature_map, x, upper = (
        FAMILIES[family],
        np.linspace(-1, 1, 10)[:, None],
        np.triu_indices(10, 1),
    )
    exact = kernel_of(feature_map).evaluate(x)
    found = np.array([estimate(feature_map, x, seed=seed, accuracy=0.05)[:2] for seed in range(6)])
    misses, errors = abs(found[:, 0] - exact)[:, *upper], found[:, 1][:, *upper]
    assert np.mean(misses > 0.05) <= 0.01  # the confidence allows 0.05
    assert np.mean(misses <= 2 * errors) >= 0.9
    assert np.mean(misses <= 0.25 * errors) < 0.5  # nor are they far too wide


@pytest.mark.parametrize("pairs", [6, 11, 14])
def test_the_interval_covers_when_nearly_every_draw_is_zero(pairs):
    matrix = np.kron(np.eye(pairs), np.full((2, 2), 0.5))  # a draw is 1 with the chance 2^-pairs
    blocks = Blocks(partial(sign_blocks.block_means, matrix), 1.0, 1e-8, 4096)
    for seed in range(100):
        found = estimate_by_blocks(blocks, lambda _: 0.005, 0.05, np.random.default_rng(seed), "")
        assert abs(found.modulus - 2.0**-pairs) <= found.radius <= 0.005


def test_the_errors_cover_when_the_probabilities_are_estimated_too(monkeypatch):
    monkeypatch.setattr(gurvits, "_EXACT_SECONDS", 1e-15)
    feature_map, x, y = (
        small_map(num_modes=20, num_photons=10, outcome=(0,)),
        rows(2),
        rows(2, seed=1),
    )
    exact = kernel_of(feature_map).evaluate(x, y)
    found = np.array(
        [estimate(feature_map, x, y, seed=seed, accuracy=0.1)[:2] for seed in range(40)]
    )
    misses, errors = abs(found[:, 0] - exact), found[:, 1]
    assert misses.max() < 0.1
    assert np.mean(misses <= 2 * errors) >= 0.9 and np.mean(misses <= 0.5 * errors) < 0.55


@pytest.mark.parametrize("photons", [64, 66, 140])
def test_many_photons_match_a_closed_form(photons):
    def build(x):
        splitters = block_diag(*[beam_splitter(x[0], 0.7)] * (photons // 2))
        return AdaptiveInterferometer([splitters[:, ::-1]], (1,) * photons)

    angles = np.array([0.02, 0.05, 0.1])
    value, error, _ = estimate(CustomFeatureMap(build, 1, outcome=()), [0.0], angles[:, None])
    assert (abs(value - np.cos(2 * angles) ** photons) < 4 * error).all() and error.max() < 0.01


@settings(max_examples=15, deadline=None, derandomize=True)
@given(size=st.integers(0, 5), seed=st.integers(0, 1000))
def test_the_whole_code_cancels_all_terms_in_two_and_four_signs(size, seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(size, size)) + 1j * rng.normal(size=(size, size))
    assert_close(sign_blocks.block_means(matrix, 3, 4096, rng), reference.permanent(matrix))


@pytest.mark.parametrize("length", [64, 128, 192, 512, 1024])
def test_no_four_words_of_the_code_add_up_to_zero(length):
    words = sign_blocks._code(length)
    sums = np.bitwise_xor.outer(words, words)[np.triu_indices(length, 1)]
    assert sums.all() and len(np.unique(sums)) == len(sums)


def test_the_cost_follows_the_draws_that_are_taken(monkeypatch):
    def counted(matrix, blocks, draws, rng, original=sign_blocks.block_means):
        taken.append(blocks * draws)
        return original(matrix, blocks, draws, rng)

    monkeypatch.setattr(sign_blocks, "block_means", counted)
    for outcome, accuracy in (((0,), 0.002), ((1,), 0.005), ((2,), 0.01)):
        feature_map, taken = small_map(num_modes=100, num_photons=50, outcome=outcome), []
        estimate(feature_map, rows(6), accuracy=accuracy)
        fine, rough = (
            kernel_of(feature_map, backend=GurvitsBackend(a)).cost(rows(6)) for a in (accuracy, 0.5)
        )
        seconds = sum(taken) * sign_blocks.block_draw_seconds(50 + sum(outcome))
        assert 1 / 3 < (fine.seconds - rough.seconds) / seconds < 3


def test_a_seed_fixes_the_draws_whatever_the_threads():
    def matrix(seed, n_jobs):
        feature_map = small_map(num_modes=20, num_photons=10)
        return kernel_of(feature_map, backend="gurvits", seed=seed, n_jobs=n_jobs).evaluate(rows(6))

    np.testing.assert_array_equal(matrix(1, 1), matrix(1, 2))
    assert (matrix(1, 1) != matrix(2, 1)).any()
    assert np.linalg.eigvalsh(matrix(1, 1))[0] > -1e-12


def test_rare_outcomes_are_refused_with_their_cost():
    feature_map = small_map(num_modes=60, num_photons=30, outcome=(12,))
    with pytest.raises(TooLargeError, match=r"as rare as Pr\[p\] = .* would take about .* s"):
        estimate(feature_map, rows(10))
    check_impossible_outcome("gurvits")


def test_it_is_suggested_but_never_chosen_silently():
    with pytest.raises(TooLargeError, match='backend="gurvits"'):
        kernel_of(small_map(num_modes=100, num_photons=50)).evaluate(rows(3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": GurvitsBackend(accuracy=0)}, "accuracy"),
        ({"backend": GurvitsBackend(confidence=95)}, "confidence"),
        ({"backend": "gurvits", "shots": 10}, "shots=10"),
        ({"backend": "gurvits", "feature_map": small_map(outcome="all")}, "exact back end"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        kernel_of(**options)


def test_its_own_refusal_points_to_the_accuracy():
    kernel = kernel_of(small_map(num_modes=100, num_photons=50))
    kernel.set_params(backend="gurvits", backend__accuracy=1e-5)
    with pytest.raises(TooLargeError, match="less accuracy"):
        kernel.evaluate(rows(30))
