"""Input as users hold it, and results that are never stale."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, kernel_of, rows, small_map
from qiskit.circuit import Parameter
from qiskit.circuit.library import z_feature_map
from scipy import sparse
from sklearn.base import clone

from qml_adaptive_lo import (
    AdaptiveLinearOpticsFeatures,
    Noise,
    ProjectedKernel,
    TooLargeError,
    settings,
)
from qml_adaptive_lo.backends import NativeBackend
from qml_adaptive_lo.feature_maps import FeatureMap
from qml_adaptive_lo.testing import CASES, reference

X = np.array([[0.0, 1.0], [2.0, -1.0], [1.0, 1.0]])


def read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


@pytest.mark.parametrize("feature_map", [small_map(), CASES["one measurement"].feature_map()])
@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        lambda x: x.astype(int),
        lambda x: x.astype(np.float32),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(object),
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        read_only,
        pd.DataFrame,
        lambda x: pd.DataFrame(x, columns=["a", "b"]).convert_dtypes(),
        sparse.csr_matrix,
        sparse.coo_array,
    ],
)
def test_any_form_of_data_gives_the_same_matrix(feature_map, form):
    kernel, expected = kernel_of(feature_map), reference.kernel_matrix(feature_map, X)
    assert_close(kernel.evaluate(form(X)), expected)
    assert_close(kernel.evaluate(X[:2], form(X)), expected[:2])


@pytest.mark.parametrize("columns", [["b", "a"], ["a", "c"]])
def test_columns_that_differ_are_refused_by_name(columns):
    frame = pd.DataFrame(X, columns=["a", "b"])
    for other in (pd.DataFrame(X, columns=columns), pd.Series(X[0], index=columns)):
        with pytest.raises(ValueError, match=r"Column \d is '[abc]' in x_vec but '[ab]' in y_vec"):
            kernel_of().evaluate(other, frame)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[0, 1], [np.nan, 0]], r"\[1, 0\] is nan"),
        ([[0, np.inf]], r"\[0, 1\] is inf"),
        ([[0, 1j]], "1j"),
        ([[0, "1.5"]], r"\[0, 1\] is '1.5'"),
        ([[0, None]], "None"),
        (pd.DataFrame({"a": [1, pd.NA], "b": [1, 2]}), "<NA>"),
        (np.ma.masked_equal(X, 0), "masked"),
        ([[0, 1], [2]], "ragged"),
        ([[0, 1, 2]], "3 features per row, but the feature map takes 2"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (1.0, r"shape \(\)"),
    ],
)
def test_bad_data_is_refused_and_changes_nothing(data, message):
    kernel = kernel_of()
    with pytest.raises(ValueError, match=f"x_vec.*{message}"):
        kernel.evaluate(data)
    with pytest.raises(ValueError, match=f"y_vec.*{message}"):
        kernel.evaluate(X, data)
    assert_close(kernel.evaluate(X), reference.kernel_matrix(small_map(), X))


@pytest.mark.parametrize("options", [{}, {"shots": 100}, {"backend": "gurvits"}])
def test_empty_and_one_dimensional_input(options):
    kernel = kernel_of(**options)
    assert kernel.evaluate([]).shape == kernel.evaluate(X[:0]).shape == (0, 0)
    assert kernel.evaluate(X[0], X[:0]).shape == (1, 0)
    assert kernel.evaluate(X[:0], X).shape == (0, 3)
    assert kernel.evaluate(X[0], X[1]).shape == kernel.evaluate(X[0]).shape == (1, 1)
    assert isinstance(kernel(X[0], X[1]), float)
    assert kernel(X[:1], X[1:2]).shape == (1, 1)


def test_duplicate_rows_and_shared_rows():
    matrix = kernel_of().evaluate(X[[0, 1, 0]])
    assert_close(matrix[0, 2], 1.0)
    assert_close(kernel_of().evaluate(X[:2], X[1:])[1, 0], 1.0)


def test_a_training_matrix_is_a_kernel():
    matrix = kernel_of().evaluate(rows(700))
    assert (matrix == matrix.T).all() and (matrix.diagonal() == 1).all()
    assert matrix.min() >= 0 and matrix.max() <= 1 and np.linalg.eigvalsh(matrix)[0] > -1e-10


def test_no_result_is_stale_or_shared():
    kernel, x = kernel_of(), rows(12)

    def check():
        matrix = kernel.evaluate(x)
        assert_close(matrix, reference.kernel_matrix(kernel.feature_map, x))
        previous, matrix[:] = matrix.copy(), 7.0
        return previous

    def edit_rows():
        x[5] += 1

    changes = [
        edit_rows,
        lambda: kernel.set_params(feature_map__bandwidth=0.5),
        lambda: kernel.set_params(feature_map__seed=3),
        lambda: kernel.set_params(feature_map__num_modes=4, feature_map__num_photons=2),
        lambda: setattr(kernel.feature_map, "outcome", (0,)),
        lambda: kernel.assign_training_parameters(kernel.parameter_values + 0.2),
        lambda: kernel.assign_training_parameters({kernel.training_parameters[0]: 2.0}),
        lambda: setattr(kernel, "feature_map", small_map()),
    ]
    for change in changes:
        before = check()
        change()
        assert abs(check() - before).max() > 1e-3


def test_weights_survive_clone_and_stay_private():
    feature_map = small_map()
    kernel, other = kernel_of(feature_map), kernel_of(feature_map)
    kernel.assign_training_parameters(np.full(kernel.num_training_parameters, 0.3))
    assert_close(clone(kernel).parameter_values, 0.3)
    assert_close(other.parameter_values, small_map().weight_values)
    with pytest.raises(ValueError, match="not one of this kernel's"):
        kernel.assign_training_parameters({Parameter("theta"): 1.0})


def test_num_features_follows_the_map():
    assert kernel_of().set_params(feature_map__feature_dimension=3).num_features == 3


@pytest.mark.parametrize(
    "params",
    [
        {"shots": 0},
        {"shots": 1.5},
        {"shots": 10**20},
        {"seed": -1},
        {"n_jobs": 0},
        {"enforce_psd": "no"},
        {"feature_map": z_feature_map(2)},
        {"backend__route": "fast"},
        {"feature_map__num_photons": 0},
    ],
)
def test_a_refused_setting_changes_nothing(params):
    kernel = kernel_of(backend=NativeBackend())
    before = repr(kernel)
    with pytest.raises(ValueError, match=next(iter(params)).split("__")[-1]):
        kernel.set_params(**params, **({} if "feature_map" in params else {"feature_map__seed": 5}))
    assert repr(kernel) == before


@pytest.mark.parametrize(
    ("options", "count", "message"),
    [
        ({"num_modes": 60, "num_photons": 30}, 1000, "gurvits"),
        ({"num_modes": 400, "num_photons": 200}, 2, "gurvits"),
        ({"num_modes": 60, "num_photons": 30, "outcome": lambda x: (1,)}, 1000, "gurvits"),
        ({}, 100_000, "Nystroem"),
        (
            {"outcome": "all", "num_modes": 30, "num_photons": 10, "num_measurements": 20},
            2,
            "outcomes",
        ),
    ],
)
def test_huge_jobs_are_refused_before_allocating(options, count, message):
    kernel, x = kernel_of(small_map(**options)), rows(count)
    tracemalloc.start()
    with pytest.raises(TooLargeError, match=message):
        kernel.evaluate(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7


def test_the_limits_can_be_moved():
    with settings(max_bytes=1000), pytest.raises(TooLargeError, match=r"would take about .* GiB"):
        kernel_of().evaluate(rows(50))
    assert kernel_of().evaluate(rows(50)).shape == (50, 50)


@pytest.mark.parametrize("kind", [kernel_of, AdaptiveLinearOpticsFeatures])
def test_one_setting_of_the_noise_keeps_the_rest_of_the_maps_own(kind):
    class OnADevice(FeatureMap):
        feature_dimension, noise = 2, Noise(indistinguishability=0.8)

    changed = kind(OnADevice()).set_params(noise__g2=0.01)
    assert changed.noise == Noise(indistinguishability=0.8, g2=0.01)
    assert OnADevice.noise == Noise(indistinguishability=0.8)


def test_settings_that_would_be_ignored_are_refused():
    with pytest.raises(ValueError, match="gamma=5 has no effect"):
        ProjectedKernel(feature_map=small_map(), metric="fidelity", gamma=5)
    fitted = AdaptiveLinearOpticsFeatures(small_map()).fit(X)
    with pytest.raises(ValueError, match="fit again"):
        fitted.set_params(observable="photon_numbers").transform(X)
