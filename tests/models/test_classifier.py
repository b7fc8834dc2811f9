import numpy as np
import pytest
from helpers import assert_close, moons, rows, small_map
from sklearn import datasets
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from qml_adaptive_lo import (
    AdaptiveInterferometer,
    AdaptiveLinearOpticsClassifier,
    CustomFeatureMap,
    RareOutcomeError,
    TooLargeError,
    beam_splitter,
    mesh,
)
from qml_adaptive_lo.testing import CASES, reference

X, y = moons(60)


@pytest.mark.slow
@parametrize_with_checks([AdaptiveLinearOpticsClassifier(max_iter=20)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "moons"])
def test_the_defaults_reach_92_percent(name):
    data, labels = (
        moons(300) if name == "moons" else getattr(datasets, f"load_{name}")(return_X_y=True)
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    assert (
        cross_val_score(AdaptiveLinearOpticsClassifier(), scale(data), labels, cv=folds).mean()
        >= 0.92
    )


@pytest.mark.parametrize("case", ["bunched input", "photon numbers differ by row", "all outcomes"])
def test_bin_probabilities_follow_equation_24(case):
    feature_map = CASES[case].feature_map()
    model = AdaptiveLinearOpticsClassifier(feature_map, binning=lambda s: s[0] % 2, max_iter=3).fit(
        X, y
    )
    for row, found in zip(X[:4], model.bin_probabilities(X[:4]), strict=True):
        circuit, outcome = feature_map.interferometer(row), feature_map.outcome
        last = mesh(model.weights_[:-2], len(circuit.unmeasured_modes()))
        stages = [*circuit.stages[:-1], lambda p, c=circuit, last=last: last @ c.stage(p)]
        whole = AdaptiveInterferometer(stages, circuit.input_state, circuit.measured_modes)
        bins = np.zeros(2)
        for (p, final), value in reference.joint_distribution(whole).items():
            bins[final[0] % 2] += value * (
                outcome in ("all", p) or (callable(outcome) and outcome(row) == p)
            )
        assert_close(found, bins / bins.sum())


@pytest.mark.parametrize("outcome", [(1,), "all"])
def test_the_gradient_matches_finite_differences(outcome):
    labels = np.arange(60) % 3
    fitted = AdaptiveLinearOpticsClassifier(small_map(outcome=outcome), max_iter=1).fit(X, labels)
    model, weights = fitted.model_, fitted.weights_

    def loss(w):
        return model.cross_entropy(w, *model.parts(X), labels)

    steps = 1e-6 * np.eye(len(weights))
    assert_close(
        loss(weights)[1],
        [(loss(weights + s)[0] - loss(weights - s)[0]) / 2e-6 for s in steps],
        atol=1e-6,
    )
    assert_close(loss(weights)[0], -np.log(fitted.predict_proba(X)[np.arange(60), labels]).mean())


def test_text_labels_many_classes_and_a_loss_history():
    data, labels = datasets.make_blobs(120, 2, centers=12, cluster_std=0.2, random_state=0)
    names = np.array(list("abcdefghijkl"))[labels]
    model = AdaptiveLinearOpticsClassifier().fit(1e4 * data, names)
    assert model.score(1e4 * data, names) > 0.8
    assert len(model.loss_curve_) == model.n_iter_ and (np.diff(model.loss_curve_) <= 0).all()


def test_algorithms_2_and_3_with_shots():
    model = AdaptiveLinearOpticsClassifier(small_map(), shots=1000).fit(X, y)
    assert model.score(*moons(100, seed=1)) > 0.85
    counted = model.bin_probabilities(X)
    assert_close(counted * 1000, np.round(counted * 1000))  # Eq. 25
    assert_close(counted, model.bin_probabilities(X))
    exact = model.set_params(shots=None).bin_probabilities(X)
    assert 0.7 < np.std((counted - exact) / np.sqrt(exact * (1 - exact) / 1000)) < 1.3


def at_the_dip(x):
    return AdaptiveInterferometer([beam_splitter(num_modes=3), None], (1, 1, 0))


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"binning": lambda s: 2}, ValueError, "there are 2 classes"),
        ({"binning": lambda s: "a"}, ValueError, r"binning\(.*'a'"),
        ({"sharpness": 0}, ValueError, "sharpness"),
        ({"feature_map": small_map(3)}, ValueError, "2 features.*takes 3"),
        ({"feature_map": small_map(num_modes=2)}, ValueError, "two unmeasured modes"),
        ({"feature_map": small_map(outcome=(3,))}, ValueError, "1 patterns for 2 classes"),
        ({"feature_map": CustomFeatureMap(at_the_dip, 2, outcome=(1,))}, RareOutcomeError, "row 0"),
        ({"feature_map": small_map(num_modes=40, num_photons=20)}, TooLargeError, "would take"),
    ],
)
def test_a_refused_fit_keeps_the_earlier_one(params, error, message):
    model = AdaptiveLinearOpticsClassifier(small_map(), max_iter=2).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(error, match=message):
        model.set_params(**params).fit(rows(10), ["a", "b"] * 5)
    assert_close(model.predict_proba(X), before)
    assert list(model.classes_) == [0, 1]
