import numpy as np
import pytest
from helpers import assert_close, kernel_of, rows, small_map

from qml_adaptive_lo import TooLargeError
from qml_adaptive_lo.backends import GurvitsBackend, gurvits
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


@pytest.mark.parametrize("exact_probabilities", [True, False])
def test_over_many_seeds_it_misses_no_more_often_than_it_says(monkeypatch, exact_probabilities):
    if not exact_probabilities:
        monkeypatch.setattr(gurvits, "_EXACT_SECONDS", 1e-15)
    feature_map, x, y = small_map(outcome=(0,)), [0.1, 0.2], [0.5, -0.3]
    exact = kernel_of(feature_map)(x, y)
    found = np.array(
        [estimate(feature_map, x, y, seed=seed, accuracy=0.2)[:2] for seed in range(100)]
    )
    misses, errors = abs(found[:, 0] - exact).ravel(), found[:, 1].ravel()
    assert np.mean(misses > 0.2) <= 0.05
    assert np.mean(misses <= 1.96 * errors) >= 0.88
    assert np.mean(misses <= 0.5 * errors) < 0.55


def test_a_seed_fixes_the_draws_whatever_the_threads():
    def matrix(seed, n_jobs):
        return kernel_of(backend="gurvits", seed=seed, n_jobs=n_jobs).evaluate(rows(6))

    np.testing.assert_array_equal(matrix(1, 1), matrix(1, 2))
    assert (matrix(1, 1) != matrix(2, 1)).any()
    assert np.linalg.eigvalsh(matrix(1, 1))[0] > -1e-12


def test_rare_outcomes_are_refused_with_their_cost():
    feature_map = small_map(num_modes=60, num_photons=30, outcome=(10,))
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
