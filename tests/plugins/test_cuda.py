"""The CUDA back end, on a GPU if there is one, and otherwise on numba's CUDA simulator."""

import math
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_close, kernel_of, rows, run_python, small_map
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from sklearn.base import clone

import qml_adaptive_lo
from qml_adaptive_lo import (
    AdaptiveInterferometer,
    AdaptiveLinearOpticsFeatureMap,
    CustomFeatureMap,
    RareOutcomeError,
    TooLargeError,
    beam_splitter,
)
from qml_adaptive_lo._numerics.pairs import PairSum
from qml_adaptive_lo.backends import NativeBackend
from qml_adaptive_lo.optics.components import haar_unitary
from qml_adaptive_lo.testing import reference
from qml_adaptive_lo.testing.conformance import CASES, Case, check_case, check_impossible_outcome
from qml_adaptive_lo_cuda import CudaBackend, GpuNotFoundError, device, permanents
from qml_adaptive_lo_cuda.pairs import GpuPairSum

GPU = CudaBackend("gpu")
needs_a_card = pytest.mark.skipif(device.SIMULATED, reason="too large for the simulator")


def large_map(photons):
    return AdaptiveLinearOpticsFeatureMap(4, num_modes=2 * photons, num_photons=photons)


def columns(count, modes, photons, rng):
    return np.array([haar_unitary(modes, rng)[:, :photons] for _ in range(count)])


def assert_sums_match_the_processor(left, p, right, q, weights):
    ours, theirs = GpuPairSum(left, p, right, q), PairSum(left, p, right, q)
    assert_close(ours.all_pairs(upper=False), theirs.all_pairs(upper=False), atol=1e-13)
    for got, expected in zip(ours.gradients(weights), theirs.gradients(weights), strict=True):
        assert_close(got, expected, atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_conformance(name):
    check_case(GPU, name)


def test_an_impossible_outcome_is_refused():
    check_impossible_outcome(GPU)


@settings(max_examples=12)
@given(st.integers(0, 3), st.lists(st.tuples(*[st.integers(0, 2)] * 2), max_size=2), st.integers(0))
@example(0, [], 0)
@example(0, [(2, 0)], 0)
def test_sums_between_any_two_shapes(remaining, counts, seed):
    rng, p, q = np.random.default_rng(seed), *(tuple(c[i] for c in counts) for i in (0, 1))
    left, right = (columns(n, 7, remaining + sum(outcome), rng) for n, outcome in ((2, p), (1, q)))
    assert_sums_match_the_processor(left, p, right, q, rng.normal(size=(2, 1)))


@pytest.mark.parametrize("workspace", [6_000, 120_000], ids=["parts of a sum", "several sums"])
def test_sums_cut_into_many_launches(workspace, monkeypatch):
    monkeypatch.setattr(permanents, "WORKSPACE_BYTES", workspace)
    monkeypatch.setattr(permanents, "_LEAST_STEPS", 4)
    monkeypatch.setattr(permanents, "_FAN_IN", 2)
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(3, 2)) * [[1, 0], [1, 1], [0, 1]]
    left, right = columns(3, 9, 8, rng), columns(2, 9, 8, rng)
    assert_sums_match_the_processor(left, (2,), right, (2,), weights)


@pytest.mark.parametrize("photons", [9, pytest.param(30, marks=needs_a_card)])
def test_a_dense_permanent_with_a_closed_form(photons):
    """Per(I + c w w^H) = sum_k k! c^k e_k(|w|^2), with e_k the elementary symmetric polynomials."""
    rng = np.random.default_rng(photons)
    w, c = haar_unitary(photons, rng)[:, 0], np.exp(0.6j) - 1
    symmetric = np.poly(-(abs(w) ** 2))
    expected = sum(math.factorial(k) * c**k * e for k, e in enumerate(symmetric))
    left = columns(1, 2 * photons, photons, rng)
    right = left @ (np.eye(photons) + c * np.outer(w, w.conj()))
    assert_close(GpuPairSum(left, (), right, ()).aligned_pairs(), abs(expected) ** 2, atol=1e-13)


@needs_a_card
@pytest.mark.parametrize(("photons", "count"), [(10, 1500), (24, 4)])
def test_large_matrices_match_the_native_back_end(photons, count):
    x = 0.3 * rows(count, 4)
    matrix = kernel_of(large_map(photons), backend="cuda").evaluate(x)
    assert_close(matrix, kernel_of(large_map(photons)).evaluate(x), atol=1e-11)


@needs_a_card
def test_large_gradients_match_the_native_back_end_and_repeat_exactly():
    x, d_matrix = 0.3 * rows(150, 4), rows(150, 150)
    pull_back = kernel_of(large_map(14), backend=GPU).vjp(x)[1]
    got, expected = pull_back(d_matrix), kernel_of(large_map(14)).vjp(x)[1](d_matrix)
    assert_close(got.weights, expected.weights, atol=1e-9)
    assert_close(got.x, expected.x, atol=1e-9)
    assert (pull_back(d_matrix).weights == got.weights).all()


@needs_a_card
def test_more_aligned_pairs_than_a_32_bit_table_holds():
    left, right = np.exp(1j * rows(2, 70_000))[:, :, None, None] * np.ones((2, 1))
    right[:, 1] *= rows(70_000, 1, seed=1)
    expected = abs(np.vecdot(left[:, :, 0], right[:, :, 0])) ** 2
    assert_close(GpuPairSum(left, (), right, ()).aligned_pairs(), expected)


@needs_a_card
def test_a_bunched_input_and_outcome_match_the_states():
    feature_map, x = Case((3, 3, 3, 3, 3), (2,), (4,)).feature_map(), 0.2 * rows(4)
    states = kernel_of(feature_map, backend=NativeBackend("states")).evaluate(x)
    assert_close(kernel_of(feature_map, backend=GPU).evaluate(x), states, atol=1e-9)


@pytest.mark.parametrize("outcome", [(2,), "all"])
def test_gradients_match_differences_of_the_reference(outcome):
    feature_map, x, y = small_map(outcome=outcome), rows(2), rows(1, seed=1)
    d_matrix, direction, step = rows(2, 1), rows(2, seed=2), 1e-5
    gradients = kernel_of(feature_map, backend=GPU).vjp(x, y)[1](d_matrix)
    above, below = (
        reference.kernel_matrix(feature_map, x + s * direction, y) for s in (step, -step)
    )
    slope = np.sum(d_matrix * (above - below)) / (2 * step)
    assert_close(np.sum(gradients.x * direction), slope, atol=1e-8)
    native = kernel_of(feature_map).vjp(x, y)[1](d_matrix)
    assert_close(gradients.weights, native.weights)
    assert_close(gradients.y, native.y)


def test_derivatives_where_factors_of_the_sum_are_exactly_zero():
    left = np.eye(4, 2, dtype=complex)[None]
    right = np.array([[[1, 1], [1j, 0], [1, 1j], [1, -1j]]]) / 2
    assert_sums_match_the_processor(left, (), right, (), np.ones((1, 1)))


def test_a_loss_that_no_entry_affects_has_no_gradient():
    left = columns(2, 3, 2, np.random.default_rng(0))
    assert not np.any(GpuPairSum(left, (1,), left, (1,)).gradients(np.zeros((2, 2))))


def test_weak_coupling_costs_no_digits():
    def build(x):
        mixer = Case((1, 1, 1, 0), (), ()).feature_map().interferometer(x).unitary(())
        first = beam_splitter(1e-4, num_modes=5) @ block_diag(1, mixer)
        return AdaptiveInterferometer([first, None], (0, 1, 1, 1, 0))

    feature_map = CustomFeatureMap(build, 2, outcome=(2,))
    matrix = kernel_of(feature_map, backend=GPU).evaluate(rows(3))
    assert_close(matrix, reference.kernel_matrix(feature_map, rows(3)))


def test_the_default_turns_to_states_for_a_rare_outcome():
    def build(x):
        turn = beam_splitter(x[0], modes=(1, 2), num_modes=3)
        return AdaptiveInterferometer([beam_splitter(np.pi / 4 + 1e-4, num_modes=4), turn], photons)

    photons, x = (1, 1, 1, 0), rows(3, 1)
    feature_map = CustomFeatureMap(build, 1, outcome=(1,))
    with pytest.raises(RareOutcomeError, match='"cuda" route'):
        kernel_of(feature_map, backend=GPU).evaluate(x)
    assert_close(kernel_of(feature_map, backend="cuda").evaluate(x), np.cos(x - x.T) ** 2)


def test_the_default_gives_large_jobs_to_the_gpu_and_small_ones_to_the_processor():
    assert kernel_of(large_map(20), backend="cuda").cost(rows(1000, 4)).route == "cuda"
    assert kernel_of(backend="cuda").cost(rows(10)).route != "cuda"
    assert kernel_of(backend=GPU).cost(rows(10)).route == "cuda"


def test_shots_are_those_of_the_native_back_end():
    ours, native = (kernel_of(backend=b, shots=500, seed=1) for b in (GPU, "native"))
    assert_close(ours.evaluate(rows(3)), native.evaluate(rows(3)))


def test_jobs_past_the_limits_are_refused():
    with pytest.raises(TooLargeError, match="would take about"):
        kernel_of(large_map(36), backend=GPU).evaluate(rows(1000, 4))
    with (
        qml_adaptive_lo.settings(max_seconds=1e300),
        pytest.raises(TooLargeError, match="whatever the limits"),
    ):
        kernel_of(large_map(49), backend=GPU).evaluate(rows(2, 4))


def test_ctrl_c_stops_between_launches_and_frees_the_gpu(monkeypatch):
    pauses = []

    def interrupt():
        pauses.append(None)
        if len(pauses) == 3:
            raise KeyboardInterrupt

    kernel, x = kernel_of(small_map(num_modes=8, num_photons=7), backend=GPU), rows(2, seed=5)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(permanents, "LAUNCH_SECONDS", 1e-12)
        patch.setattr(permanents, "checkpoint", interrupt)
        kernel.evaluate(x)
    with ThreadPoolExecutor(1) as pool:
        matrix = pool.submit(kernel.evaluate, x).result(timeout=60)
    assert_close(matrix, kernel_of(kernel.feature_map).evaluate(x))


def test_ctrl_c_reaches_a_thread_that_waits_for_the_gpu(monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    kernel = kernel_of(backend=GPU)
    with ThreadPoolExecutor(1) as pool:
        with device.exclusive(), monkeypatch.context() as patch:
            patch.setattr(device, "checkpoint", interrupt)
            waiting = pool.submit(kernel.evaluate, rows(2, seed=7))
            assert isinstance(waiting.exception(timeout=60), KeyboardInterrupt)
        assert pool.submit(kernel.evaluate, rows(2, seed=7)).result(timeout=60).shape == (2, 2)


def test_threads_share_the_gpu():
    kernel, tables = kernel_of(backend=GPU), [rows(2, seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(kernel.evaluate, tables)), [*map(kernel_of().evaluate, tables)])


def test_a_kernel_survives_cloning_and_saving():
    kernel = pickle.loads(pickle.dumps(clone(kernel_of(backend=GPU))))
    assert kernel.get_params()["backend__route"] == "gpu"
    assert pickle.loads(pickle.dumps(GPU.routes(None, 0))) == GPU.routes(None, 0)
    assert_close(kernel.evaluate(rows(2)), kernel_of().evaluate(rows(2)))


@pytest.mark.parametrize("route", ["permanents", None, ["gpu"]])
def test_an_unknown_route_is_refused(route):
    with pytest.raises(ValueError, match='route must be "auto" or "gpu"'):
        kernel_of(backend=CudaBackend(route)).evaluate(rows(2))


@pytest.mark.parametrize(
    ("fault", "raised", "message"),
    [
        ("CUDA_ERROR_OUT_OF_MEMORY", TooLargeError, "GPU's free memory"),
        ("CUDA_ERROR_ILLEGAL_ADDRESS", RuntimeError, "ILLEGAL_ADDRESS"),
    ],
)
def test_only_a_lack_of_memory_becomes_a_refusal(fault, raised, message, monkeypatch):
    def fail(*_):
        raise RuntimeError(f"Call to cuMemAlloc results in {fault}")

    monkeypatch.setattr(device.cuda, "device_array", fail)
    with pytest.raises(raised, match=message):
        kernel_of(backend=GPU).evaluate(rows(2, seed=6))


@needs_a_card
def test_the_card_itself_refuses_too_much_memory():
    with pytest.raises(TooLargeError, match="GPU's free memory"), device.exclusive():
        device.empty(2**40)


@pytest.mark.parametrize(
    ("versions", "cause"),
    [((12, 13, (9, 0)), "driver for CUDA 12"), ((13, 13, (7, 0)), "compute capability 7.0")],
)
def test_a_driver_or_a_card_that_is_too_old_for_the_compiler_is_named(versions, cause, monkeypatch):
    monkeypatch.setattr(device, "_cuda_versions", lambda: (versions[0], 12, versions[2]))
    assert CudaBackend().routes(None, 0)
    monkeypatch.setattr(device, "_cuda_versions", lambda: versions)
    with pytest.raises(GpuNotFoundError, match=cause + r".*new environment.*numba-cuda\[cu12\]"):
        CudaBackend().routes(None, 0)


@pytest.mark.parametrize(
    ("reason", "message"),
    [
        ("Call to cuInit results in CUDA_ERROR_NO_DEVICE (100)", "finds no NVIDIA GPU"),
        ("CUDA driver library cannot be found.", "cannot load the NVIDIA driver"),
        (None, "not CUDA's compiler"),
    ],
)
def test_what_is_missing_is_named(reason, message, monkeypatch):
    monkeypatch.setattr(device.cuda, "is_available", lambda: False)
    monkeypatch.setattr(device.cuda, "cuda_error", lambda: reason)
    with pytest.raises(GpuNotFoundError, match=message):
        CudaBackend().routes(None, 0)


@pytest.mark.slow
def test_a_process_without_the_extra_or_without_a_gpu_is_told_so():
    code = """
        import sys
        from qml_adaptive_lo.backends import get_backend

        def complaint():
            try:
                get_backend("cuda").routes(None, 0)
            except Exception as error:
                print(type(error).__name__, error)

        sys.modules["numba_cuda"] = None
        complaint()
        del sys.modules["numba_cuda"]
        complaint()
    """
    hidden = {**os.environ, "NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": "-1"}
    no_extra, no_gpu = run_python(code, env=hidden).splitlines()
    assert no_extra.startswith("BackendNotInstalledError") and ".[cuda]" in no_extra
    assert no_gpu.startswith("GpuNotFoundError") and 'backend="native"' in no_gpu
