import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, moons, rows, small_map
from qiskit_machine_learning.algorithms import NeuralNetworkClassifier
from qiskit_machine_learning.optimizers import L_BFGS_B

from qml_adaptive_lo import AdaptiveLinearOpticsClassifier, AdaptiveLinearOpticsNetwork
from qml_adaptive_lo.testing import CASES

X, y = moons(60)


def test_it_is_the_classifiers_model():
    classifier = AdaptiveLinearOpticsClassifier(small_map(), max_iter=5).fit(X, y)
    network = AdaptiveLinearOpticsNetwork(small_map())
    assert_close(network.forward(X, classifier.weights_), classifier.predict_proba(X))


@pytest.mark.parametrize("outcome", [(1,), "all", lambda x: (int(x[0] > 0),)])
def test_both_jacobians_match_finite_differences(outcome):
    feature_map = small_map(outcome=outcome, bandwidth=[0.5, 1.5], spread=[0.8, 2.0])
    network = AdaptiveLinearOpticsNetwork(feature_map, 3, input_gradients=True)
    x, weights = rows(5), rows(1, network.num_weights)[0]
    by_inputs, by_weights = network.backward(x, weights)

    def slopes(function, size):
        return np.stack([(function(s) - function(-s)) / 2e-6 for s in 1e-6 * np.eye(size)], axis=-1)

    assert_close(by_inputs, slopes(lambda s: network.forward(x + s, weights), 2), atol=1e-6)
    assert_close(
        by_weights, slopes(lambda s: network.forward(x, weights + s), len(weights)), atol=1e-6
    )


def test_qiskits_classifier_trains_it():
    network = AdaptiveLinearOpticsNetwork(small_map())
    start = rows(1, network.num_weights)[0]
    model = NeuralNetworkClassifier(
        network, one_hot=True, optimizer=L_BFGS_B(maxiter=40), initial_point=start
    )
    assert model.fit(X, y).score(X, y) > 0.9


def test_a_custom_map_has_no_input_gradients():
    network = AdaptiveLinearOpticsNetwork(CASES["one measurement"].feature_map())
    weights = np.ones(network.num_weights)
    assert network.backward(X[:2], weights)[0] is None
    network.input_gradients = True
    with pytest.raises(ValueError, match="input_gradients=True needs"):
        network.backward(X[:2], weights)


def test_a_calibrated_map_refuses_reordered_columns():
    table = pd.DataFrame(X, columns=["a", "b"])
    network = AdaptiveLinearOpticsNetwork(small_map().calibrate(table))
    weights = np.ones(network.num_weights)
    assert_close(network.forward(table, weights), network.forward(X, weights))
    for method in (network.forward, network.backward):
        with pytest.raises(ValueError, match="Column 0 is 'b' in input_data"):
            method(table[["b", "a"]], weights)
