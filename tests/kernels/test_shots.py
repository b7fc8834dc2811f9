import numpy as np
import pytest
from helpers import assert_close, kernel_of, rows, small_map

from qml_adaptive_lo.backends import NativeBackend
from qml_adaptive_lo.testing import reference

X, Y = rows(3), rows(4, seed=1)


def test_estimates_converge_as_one_over_root_shots():
    exact = reference.kernel_matrix(small_map(), X, Y)
    scaled = [
        np.sqrt(
            shots
            * np.mean(
                [(kernel_of(shots=shots, seed=s).evaluate(X, Y) - exact) ** 2 for s in range(60)]
            )
        )
        for shots in (10**3, 10**6, 10**12)
    ]
    np.testing.assert_allclose(scaled, scaled[-1], rtol=0.2)


@pytest.mark.parametrize("shots", [300, 10**5])
@pytest.mark.parametrize("other", [Y, None])
def test_error_bars_cover_at_their_stated_rate(shots, other):
    exact = reference.kernel_matrix(small_map(), X, other)
    kernels = (kernel_of(shots=shots, seed=seed, enforce_psd=False) for seed in range(400))
    value, error = np.array([kernel.estimate(X, other)[:2] for kernel in kernels]).swapaxes(0, 1)
    distances = abs(value - exact)[error > 0] / error[error > 0]
    assert 0.93 < np.mean(distances < 1.96) < 0.98
    assert 0.64 < np.mean(distances < 1) < 0.74


@pytest.mark.parametrize("other", [Y, None])
def test_runs_include_the_discarded_ones(other):
    def inverse(data):
        return np.array(
            [1 / reference.outcome_probability(small_map().interferometer(x), (1,)) for x in data]
        )

    entries = [2, 1, 0] if other is None else [4, 4, 4]
    expected = 10**6 * (inverse(X) @ entries + inverse(X if other is None else Y).sum())
    kernel = kernel_of(shots=10**6, seed=0)
    np.testing.assert_allclose(kernel.estimate(X, other).runs, expected, rtol=3e-3)
    np.testing.assert_allclose(kernel.cost(X, other).device_runs, expected)


def test_a_seed_repeats_and_the_global_state_is_untouched():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again = (kernel_of(shots=50, seed=1, n_jobs=n).evaluate(rows(200)) for n in (1, 2))
    assert_close(first, again)
    assert (kernel_of(shots=50).evaluate(X) != kernel_of(shots=50).evaluate(X)).any()
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


@pytest.mark.filterwarnings("ignore::qml_adaptive_lo.UninformativeKernelWarning")
@pytest.mark.parametrize("shots", [1, 20])
def test_enforce_psd_repairs_a_training_matrix(shots):
    x = np.vstack([rows(30), rows(2)])  # with duplicates
    raw = kernel_of(shots=shots, seed=0, enforce_psd=False).evaluate(x)
    matrix = kernel_of(shots=shots, seed=0).evaluate(x, x.copy())
    assert np.linalg.eigvalsh(raw)[0] < -0.1 and (raw == raw.T).all()
    assert matrix.dtype == np.float64 and (matrix == matrix.T).all()
    assert (matrix.diagonal() >= 1).all()
    assert np.linalg.eigvalsh(matrix)[0] >= -np.linalg.eigvalsh(raw)[0] - 1e-12


def test_the_repaired_matrix_stays_within_its_error_bars():
    x = rows(300)
    exact, (value, error, _) = kernel_of().evaluate(x), kernel_of(shots=1000, seed=0).estimate(x)
    assert np.mean(abs(value - exact) <= 1.96 * error) > 0.95
    assert abs((value - exact)[exact > 0.8].mean()) < 0.025


@pytest.mark.parametrize("route", ["states", "permanents"])
def test_all_outcomes_are_measured_by_one_circuit_for_each_pair_of_them(route):
    feature_map = small_map(num_measurements=2, outcome="all")
    kernel = kernel_of(feature_map, backend=NativeBackend(route), shots=10**10, enforce_psd=False)
    value, error, runs = kernel.set_params(seed=0).estimate(X)
    assert (abs(value - reference.kernel_matrix(feature_map, X)) <= 4 * error + 1e-12).all()
    assert 0 < error.max() < 1e-4
    # Outcomes with 0, 1, 2 and 3 photons; three pairs of rows, and each row with itself.
    assert runs == kernel.cost(X).device_runs == 10**10 * (1 + 4 + 9 + 16) * 6


def test_an_exact_kernel_has_no_errors_or_runs():
    value, error, runs = kernel_of().estimate(X)
    assert value.shape == error.shape and not error.any() and runs == 0
