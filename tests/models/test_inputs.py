"""Every model takes its data through the kernel's check, when it is fitted and afterwards."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, moons, small_map
from qiskit_machine_learning.utils import algorithm_globals
from scipy import sparse

from qml_adaptive_lo import AdaptiveLinearOpticsKernel, models

X, y = moons(20)
TABLE = pd.DataFrame(X, columns=["a", "b"])


def classifier(feature_map, data, **options):
    model = models.AdaptiveLinearOpticsClassifier(feature_map, max_iter=2, **options)
    return model.fit(data, y).predict_proba


def features(feature_map, data):
    return models.AdaptiveLinearOpticsFeatures(feature_map).fit(data).transform


def nystroem(feature_map, data, **options):
    kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map)
    return (
        models.AdaptiveLinearOpticsNystroem(kernel, n_components=5, **options).fit(data).transform
    )


def network(feature_map, data):
    model = models.AdaptiveLinearOpticsNetwork(feature_map)
    model.backward(data, np.ones(model.num_weights))
    return lambda rows: model.forward(rows, np.ones(model.num_weights))


every_model = pytest.mark.parametrize("fit", [classifier, features, nystroem, network])


@every_model
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ma.masked_greater(X, 1), "masked"),
        (X.astype(str), "only real numbers"),
        (X + 1j, "only real numbers"),
        (np.arange(40).reshape(20, 2).astype("datetime64[D]"), "only real numbers"),
        (np.where(X > 1, np.nan, X), "NaN"),
    ],
    ids=["masked", "text", "complex", "dates", "nan"],
)
def test_what_is_not_a_number_is_refused(fit, data, message):
    with pytest.raises(ValueError, match=message):
        fit(small_map(), data)
    with pytest.raises(ValueError, match=message):
        fit(small_map(), X)(data)


@every_model
@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.asfortranarray, sparse.csr_array])
def test_any_container_gives_the_same(fit, convert):
    assert_close(fit(small_map(), convert(X))(convert(X)), fit(small_map(), X)(X))


@every_model
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_a_calibrated_map_refuses_reordered_columns_after_a_fit_on_an_array(fit):
    use = fit(small_map().calibrate(TABLE), X)
    assert_close(use(TABLE), use(X))
    with pytest.raises(ValueError, match="Column 0 is 'b'"):
        use(TABLE[["b", "a"]])


def test_masked_labels_are_refused():
    with pytest.raises(ValueError, match="masked"):
        models.AdaptiveLinearOpticsClassifier().fit(X, np.ma.masked_equal(np.arange(20) % 3, 2))


@pytest.mark.parametrize(("fit", "options"), [(classifier, {"shots": 50}), (nystroem, {})])
def test_no_seed_follows_qiskits(fit, options, monkeypatch):
    monkeypatch.setattr(algorithm_globals, "_random_seed", None)  # restored afterwards
    runs = []
    for seed in (1, 1, 2):
        algorithm_globals.random_seed = seed
        runs.append(fit(small_map(), X, seed=None, **options)(X))
    assert_close(runs[0], runs[1])
    assert (runs[0] != runs[2]).any()
