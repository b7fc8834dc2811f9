import numpy as np
import pytest
from helpers import assert_close, kernel_of, moons, rows
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit_machine_learning.algorithms import QSVC, QSVR
from sklearn.datasets import make_friedman1
from sklearn.kernel_ridge import KernelRidge
from sklearn.preprocessing import scale

from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, Noise
from qml_adaptive_lo.backends import GurvitsBackend
from qml_adaptive_lo.kernels.repair import repair_psd


def friedman(features):
    return [scale(part) for part in make_friedman1(450, features, noise=0.3, random_state=3)]


def ridge_score(alpha, count, features=5, **options):
    x, y = friedman(features)
    kernel = kernel_of(AdaptiveLinearOpticsFeatureMap(features), seed=0, **options)
    model = KernelRidge(alpha=alpha, kernel="precomputed").fit(kernel(x[:count]), y[:count])
    return model.score(kernel(x[count:], x[:count]), y[count:])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(2, 30), st.floats(1e-6, 1.0), st.integers(0, 1000))
def test_no_eigenvalue_is_left_below_the_noise_and_none_moves_far(size, error, seed):
    noise = error * np.triu(rows(size, size, seed), 1)
    measured = kernel_of().vjp(rows(size, seed=seed))[0] + noise + noise.T
    before = np.linalg.eigvalsh(measured)
    level = max(-before[0], 1.5 * error * np.sqrt(size - 1) if size >= 10 else 0.0)
    repaired = repair_psd(measured, error * (1 - np.eye(size)))
    after = np.linalg.eigvalsh(repaired)
    assert (repaired == repaired.T).all() and after[0] >= level - 1e-12
    assert (before - 1e-12 <= after).all() and (after <= before + 2.01 * level).all()
    assert_close(repaired @ measured, measured @ repaired)


def test_a_matrix_that_is_clear_of_its_noise_is_left_alone():
    matrix = 0.5 + 0.5 * np.eye(5)
    assert repair_psd(matrix) is repair_psd(matrix, np.full((5, 5), 0.01)) is matrix
    assert repair_psd(np.zeros((0, 0))).shape == (0, 0)


@pytest.mark.parametrize("C", [1, 30, 100])
def test_qsvc_on_moons_stays_near_the_exact_kernel(C):
    exact, counted = (
        QSVC(quantum_kernel=kernel_of(AdaptiveLinearOpticsFeatureMap(2), shots=shots, seed=0), C=C)
        .fit(*moons(300))
        .score(*moons(600, seed=1))
        for shots in (None, 3000)
    )
    assert counted > exact - 0.03


def test_qsvr_stays_near_the_exact_kernel():
    x, y = friedman(5)
    exact, counted = (
        QSVR(quantum_kernel=kernel_of(AdaptiveLinearOpticsFeatureMap(5), shots=shots, seed=0), C=10)
        .fit(x[:150], y[:150])
        .score(x[150:], y[150:])
        for shots in (None, 1000)
    )
    assert counted > exact - 0.15


@pytest.mark.parametrize("shots", [1000, 10_000])
def test_a_strong_ridge_loses_nothing_to_the_repair(shots):
    repaired, raw = (ridge_score(1.0, 150, shots=shots, enforce_psd=on) for on in (True, False))
    assert repaired > raw - 0.02


@pytest.mark.parametrize(
    ("count", "features", "options"),
    [
        (150, 5, {"shots": 3000}),
        (40, 10, {"shots": 1000}),  # its eigenvalues alone would understate the noise
        (60, 5, {"backend": GurvitsBackend(accuracy=0.1)}),
        (60, 5, {"shots": 3000, "noise": Noise(indistinguishability=0.9)}),
    ],
)
def test_a_weak_ridge_stays_near_the_exact_kernel(count, features, options):
    assert ridge_score(0.01, count, features, **options) > ridge_score(0.01, count, features) - 0.15
