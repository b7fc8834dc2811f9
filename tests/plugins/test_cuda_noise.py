"""The CUDA back end under noise, on a GPU or on numba's CUDA simulator."""

import numpy as np
import pytest
from helpers import assert_close, kernel_of, rows, small_map

from qml_adaptive_lo import Noise
from qml_adaptive_lo._numerics.generating import Series, SeriesSum
from qml_adaptive_lo.testing import noisy_reference
from qml_adaptive_lo.testing.conformance import Case
from qml_adaptive_lo_cuda import CudaBackend, device, permanents
from qml_adaptive_lo_cuda.series import GpuSeriesSum

GPU = CudaBackend("gpu")
STATES = np.array([[1, 0.3j, 0.2], [0.9, 0.1, -0.3j], [0.8j, 0.2, 0.1]])
STATES /= np.linalg.norm(STATES, axis=1, keepdims=True)
NOISES = {
    "loss": Noise(transmittance=0.3, brightness=0.8),
    "distinguishable": Noise(indistinguishability=0.85),
    "complex overlaps": Noise(overlaps=STATES.conj() @ STATES.T),
    "g2, clicks and heavy loss": Noise(g2=0.03, transmittance=0.01, detectors="threshold"),
    "dark counts and unequal detectors": Noise(dark_counts=0.02, efficiency=(0.9, 0.7, 0.8)),
}


def tiny_map(**options):
    return small_map(num_modes=3, num_photons=2, **options)


@pytest.mark.parametrize("name", NOISES)
def test_entries_match_the_reference(name):
    feature_map, x, y = Case((1, 0, 1), (1,), (1,)).feature_map(), rows(1), rows(1, seed=1)
    matrix = kernel_of(feature_map, backend=GPU, noise=NOISES[name]).evaluate(x, y)
    assert_close(matrix, noisy_reference.kernel_matrix(feature_map, NOISES[name], x, y))


@pytest.mark.parametrize(
    ("name", "outcome"), [("loss", (1,)), ("distinguishable", "all"), ("complex overlaps", (1,))]
)
def test_training_matrices_and_gradients_match_the_native_back_end(name, outcome):
    feature_map, x, d_matrix = tiny_map(outcome=outcome), rows(2), rows(2, 2, seed=1)
    (ours, pull_ours), (native, pull_native) = (
        kernel_of(feature_map, backend=b, noise=NOISES[name]).vjp(x) for b in (GPU, "native")
    )
    assert_close(ours, native)
    got, expected = pull_ours(d_matrix), pull_native(d_matrix)
    assert_close(got.weights, expected.weights)
    assert_close(got.x, expected.x)


def test_shots_errors_and_runs_match_the_native_back_end():
    options = {"noise": Noise(efficiency=(0.9, 0.7, 0.8)), "shots": 300, "seed": 2}
    ours, native = (kernel_of(tiny_map(), backend=b, **options) for b in (GPU, "native"))
    for got, expected in zip(ours.estimate(rows(2)), native.estimate(rows(2)), strict=True):
        assert_close(got, expected)


@pytest.mark.parametrize(
    ("photons", "nodes", "workspace"),
    [(3, 35, 2**30), (6, 5, 12_000), (5, 2, 12_000), (2, 0, 2**30)],
)
def test_any_series_in_any_number_of_launches(photons, nodes, workspace, monkeypatch):
    monkeypatch.setattr(permanents, "WORKSPACE_BYTES", workspace)
    rng = np.random.default_rng(photons)

    def normal(*shape):
        return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / 3

    points = rng.choice([0, 1, 0.6j], (nodes, 4))  # so that some entries stay from node to node
    series = Series(points, *normal(3, photons, photons), *rng.random((2, photons)))
    left, right, weights = normal(2, 4, 3), normal(2, 4, photons), np.array([[0.5, 0], [-1, 2]])
    ours, native = GpuSeriesSum(series, left, right), SeriesSum(series, left, right, "all")
    assert_close(ours.values("all"), native.values(), atol=1e-13)
    for got, expected in zip(ours.gradients(weights), native.gradients(weights), strict=True):
        assert_close(got, expected, atol=1e-12)


def test_the_default_gives_large_noisy_jobs_to_the_gpu():
    feature_map = small_map(num_modes=20, num_photons=10)
    kernel = kernel_of(feature_map, backend="cuda", noise=NOISES["distinguishable"])
    assert kernel.cost(rows(100)).route == "noisy cuda"


@pytest.mark.skipif(device.SIMULATED, reason="too large for the simulator")
@pytest.mark.parametrize(
    ("photons", "count", "noise"),
    [
        (10, 8, NOISES["distinguishable"]),
        (6, 24, NOISES["g2, clicks and heavy loss"]),
        (4, 300, Noise(indistinguishability=0.9, g2=0.02, dark_counts=0.01, transmittance=0.5)),
    ],
)
def test_large_jobs_match_the_native_back_end(photons, count, noise):
    feature_map = small_map(num_modes=2 * photons, num_photons=photons)
    x, d_matrix = 0.3 * rows(count), rows(count, count) / count
    (ours, pull_ours), (native, pull_native) = (
        kernel_of(feature_map, backend=b, noise=noise).vjp(x) for b in (GPU, "native")
    )
    assert_close(ours, native, atol=1e-9)
    assert_close(pull_ours(d_matrix).weights, pull_native(d_matrix).weights, atol=1e-9)


def test_unequal_heralds_leave_the_ideal_kernel_and_its_gradient():
    case = Case((1, 1, 0, 0), (2, 0), lambda x: (1, 0) if x[0] > 0 else (0, 1))
    x, y, noise = [[0.3, 0.1]], [[-0.2, 0.4]], Noise(efficiency=[0.9, 1, 0.6, 0.8])
    ours, pull_ours = kernel_of(case.feature_map(), backend=GPU, noise=noise).vjp(x, y)
    ideal, pull_ideal = kernel_of(case.feature_map()).vjp(x, y)
    assert_close(ours, ideal)
    assert_close(pull_ours([[1]]).x, pull_ideal([[1]]).x, atol=1e-8)
