import numpy as np
import pandas as pd
import pytest
from example_maps import KINDS
from helpers import assert_close, moons, rows, small_map
from qiskit_machine_learning.algorithms import NeuralNetworkClassifier
from qiskit_machine_learning.optimizers import L_BFGS_B

from qml_adaptive_lo import (
    AdaptiveLinearOpticsClassifier,
    AdaptiveLinearOpticsFeatureMap,
    AdaptiveLinearOpticsNetwork,
    Noise,
    TooLargeError,
)
from qml_adaptive_lo.testing import CASES

X, y = moons(60)


@pytest.mark.parametrize("noise", [None, Noise(indistinguishability=0.5)])
@pytest.mark.parametrize("feature_map", [None, small_map()])
def test_it_is_the_classifiers_model(feature_map, noise):
    classifier = AdaptiveLinearOpticsClassifier(feature_map, noise=noise, max_iter=5).fit(X, y)
    network = AdaptiveLinearOpticsNetwork(classifier.feature_map_, noise=noise)
    assert_close(network.forward(X, classifier.weights_), classifier.predict_proba(X))


def check_jacobians(network):
    x, weights = rows(5), rows(1, network.num_weights)[0]
    by_inputs, by_weights = network.backward(x, weights)

    def slopes(function, size):
        return np.stack([(function(s) - function(-s)) / 2e-6 for s in 1e-6 * np.eye(size)], axis=-1)

    assert_close(by_inputs, slopes(lambda s: network.forward(x + s, weights), 2), atol=1e-6)
    assert_close(
        by_weights, slopes(lambda s: network.forward(x, weights + s), len(weights)), atol=1e-6
    )


@pytest.mark.parametrize("outcome", [(1,), "all", lambda x: (int(x[0] > 0),)])
def test_both_jacobians_match_finite_differences(outcome):
    feature_map = small_map(outcome=outcome, bandwidth=[0.5, 1.5], spread=[0.8, 2.0])
    check_jacobians(AdaptiveLinearOpticsNetwork(feature_map, 3, input_gradients=True))


def test_qiskits_classifier_trains_it():
    network = AdaptiveLinearOpticsNetwork(small_map())
    start = rows(1, network.num_weights)[0]
    model = NeuralNetworkClassifier(
        network, one_hot=True, optimizer=L_BFGS_B(maxiter=40), initial_point=start
    )
    assert model.fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("kind", ["symbolic", "custom"])
def test_jacobians_on_other_maps_under_noise(kind):
    noise = Noise(indistinguishability=0.8, g2=0.02, efficiency=[0.9, 1, 0.7, 0.8])
    feature_map = KINDS[kind](outcome="all")
    check_jacobians(AdaptiveLinearOpticsNetwork(feature_map, noise=noise, input_gradients=True))


def test_inputs_of_any_shape_and_no_input_gradients_unless_asked():
    network = AdaptiveLinearOpticsNetwork(CASES["one measurement"].feature_map())
    weights = np.ones(network.num_weights)
    assert network.backward(X[:2], weights)[0] is None
    stacked = network.forward(X[:6].reshape(3, 2, 2), weights)
    assert_close(stacked.reshape(6, 2), network.forward(X[:6], weights))
    assert network.forward(X[:0], weights).shape == (0, 2)


def test_jacobians_too_large_are_refused_before_anything_is_built():
    feature_map = AdaptiveLinearOpticsFeatureMap(4, num_modes=40)
    network = AdaptiveLinearOpticsNetwork(feature_map, 10)
    with pytest.raises(TooLargeError, match="Jacobians of 200000 rows"):
        network.backward(np.zeros((200_000, 4)), np.zeros(network.num_weights))
    assert network._model.feature_map._drawn is None


@pytest.mark.parametrize(
    ("weights", "message"), [(np.ones(3), "must hold 18"), (np.full(18, 1j), "only real")]
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        AdaptiveLinearOpticsNetwork(small_map()).forward(X, weights)


def test_a_calibrated_map_refuses_reordered_columns():
    table = pd.DataFrame(X, columns=["a", "b"])
    network = AdaptiveLinearOpticsNetwork(small_map().calibrate(table))
    weights = np.ones(network.num_weights)
    assert_close(network.forward(table, weights), network.forward(X, weights))
    for method in (network.forward, network.backward):
        with pytest.raises(ValueError, match="Column 0 is 'b' in input_data"):
            method(table[["b", "a"]], weights)
