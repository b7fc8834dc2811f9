import numpy as np
import pytest
from helpers import assert_close, kernel_of, moons, rows, small_map
from qiskit_machine_learning.algorithms import QSVC
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from qml_adaptive_lo import (
    AdaptiveLinearOpticsNystroem,
    Noise,
    ProjectedKernel,
    TooLargeError,
    settings,
)


@parametrize_with_checks([AdaptiveLinearOpticsNystroem(n_components=10)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_products_with_the_landmarks_are_the_kernel():
    x, many = rows(25), rows(10_000, seed=1)
    transformer = AdaptiveLinearOpticsNystroem(kernel_of()).fit(x)
    found = transformer.transform(many) @ transformer.transform(x).T
    assert_close(found, kernel_of().evaluate(many, x), atol=1e-4)


@pytest.mark.parametrize("shots", [None, 1000])
def test_a_linear_model_matches_qsvc(shots):
    train, test = moons(1500), moons(3000, seed=1)
    transformer = AdaptiveLinearOpticsNystroem(kernel_of(shots=shots, seed=0), n_components=100)
    linear = make_pipeline(transformer, LinearSVC()).fit(*train).score(*test)
    assert linear > QSVC(quantum_kernel=kernel_of()).fit(*train).score(*test) - (
        0.03 if shots else 0.01
    )


def test_a_result_too_large_is_refused():
    transformer = AdaptiveLinearOpticsNystroem(kernel_of()).fit(rows(300))
    with settings(max_bytes=1e8), pytest.raises(TooLargeError, match="in slices"):
        transformer.transform(np.zeros((100_000, 2)))


@pytest.mark.parametrize(
    "kernel",
    [
        kernel_of(shots=3000, seed=0),
        kernel_of(noise=Noise(indistinguishability=0.7, g2=0.05)),
        ProjectedKernel(feature_map=small_map()),
        ProjectedKernel(feature_map=small_map(), metric="fidelity"),
    ],
    ids=["shots", "noise", "gaussian", "fidelity"],
)
def test_no_repair_reaches_the_features(kernel):
    transformer = AdaptiveLinearOpticsNystroem(kernel).fit(rows(100))
    landmarks, raw = transformer.components_, clone(kernel).set_params(enforce_psd=False)
    features = transformer.transform(landmarks)  # the one table that is a training matrix
    assert_close(features, raw.evaluate(landmarks) @ transformer.normalization_)
    errors = features @ features.T - raw.set_params(shots=None).evaluate(landmarks)
    assert np.sqrt(np.mean(errors**2)) < 0.03 and errors.diagonal().mean() < 0.02


def test_a_fit_too_large_is_refused():
    with settings(max_bytes=1e8), pytest.raises(TooLargeError, match="Lower n_components"):
        AdaptiveLinearOpticsNystroem(n_components=3000).fit(rows(3000))


@pytest.mark.filterwarnings("ignore:The entries of this training matrix")
def test_a_matrix_of_pure_noise_is_refused():
    kernel = kernel_of(small_map(outcome=(2,), bandwidth=5.0), shots=1, seed=0)
    with pytest.raises(ValueError, match="more shots"):
        AdaptiveLinearOpticsNystroem(kernel).fit(rows(30))
