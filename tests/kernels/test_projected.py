import pickle

import numpy as np
import pytest
from example_maps import KINDS, by_sign
from helpers import assert_close, kernel_of, moons, rows, small_map
from hypothesis import given
from hypothesis import strategies as st
from qiskit_machine_learning.algorithms import QSVC, QSVR, PegasosQSVC
from scipy.linalg import sqrtm
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from qml_adaptive_lo import (
    AdaptiveInterferometer,
    AdaptiveLinearOpticsFeatureMap,
    AlignmentLoss,
    CustomFeatureMap,
    GaussianProcessKernel,
    Noise,
    ProjectedKernel,
    TooLargeError,
    beam_splitter,
    diagnose,
    settings,
    train_kernel,
)
from qml_adaptive_lo._engine import plan
from qml_adaptive_lo._numerics import fidelity
from qml_adaptive_lo.testing import CASES, noisy_reference, reference

X, y = moons(80)
NOISE = Noise(indistinguishability=0.8, g2=0.03, brightness=0.7)
both_metrics = pytest.mark.parametrize("metric", ["gaussian", "fidelity"])


def projected(feature_map=None, **options):
    return ProjectedKernel(feature_map=feature_map or small_map(), **options)


@both_metrics
@pytest.mark.parametrize("noise", [Noise(), NOISE])
@pytest.mark.parametrize("case", ["one measurement", "outcomes differ by row"])
def test_entries_equal_the_reference(case, noise, metric):
    feature_map = CASES[case].feature_map()
    if metric == "fidelity" and noise.is_ideal and case != "one measurement":
        expected = reference.kernel_matrix(feature_map, X[:4])  # one photon, in a pure state
    else:
        rhos = [
            noisy_reference.one_body_matrix(
                feature_map.interferometer(x), *feature_map.outcomes(x), noise
            )
            for x in X[:4]
        ]
        gamma = 2**2 if case == "one measurement" else 3**2
        formulas = {
            "gaussian": lambda a, b: np.exp(-gamma * np.linalg.norm(a - b) ** 2),
            "fidelity": lambda a, b: np.trace(sqrtm(sqrtm(a) @ b @ sqrtm(a))).real ** 2,
        }
        expected = np.array([[formulas[metric](a, b) for b in rhos] for a in rhos])
    kernel = projected(feature_map, metric=metric, noise=noise, enforce_psd=False)
    assert_close(kernel.evaluate(X[:4]), expected)
    assert_close(kernel.evaluate(X[:1], X[:4]), expected[:1])


@given(st.integers(1, 7), st.integers(1, 7), st.integers(1, 7), st.sampled_from([1.0, 1e-2]))
def test_fidelities_of_any_ranks_equal_lapacks(modes, left_rank, right_rank, decay):
    def factors(count, rank):
        a = rows(count * modes, 2 * rank, seed=count).view(complex).reshape(count, modes, rank)
        a *= decay ** np.minimum(np.arange(rank), 2)
        return a / np.linalg.norm(a, axis=(1, 2), keepdims=True)

    left, right = factors(3, left_rank), factors(11, right_rank)
    expected = np.linalg.norm(left.conj().mT[:, None] @ right, "nuc", axis=(2, 3)) ** 2
    roots = [fidelity.trimmed(fidelity.square_roots(a @ a.conj().mT)) for a in (left, right)]
    assert roots[0].shape[2] == min(modes, left_rank)
    assert_close(fidelity.fidelities(*roots), expected, atol=1e-9)


@both_metrics
def test_tasks_make_one_symmetric_matrix(metric, monkeypatch):
    kernel, seeds = projected(metric=metric, enforce_psd=False), rows(30, 30)
    whole, pull_back = kernel.vjp(X[:30])
    expected = pull_back(seeds)
    monkeypatch.setattr(plan, "PREPARED_BYTES", 5000)  # several loads, and so several tiles
    monkeypatch.setattr(plan, "_ONE_TILE_SECONDS", 0.0)
    plan._plans.clear()
    tiled, pull_back = kernel.set_params(n_jobs=2).vjp(X[:30])
    assert (tiled == tiled.T).all() and (tiled.diagonal() == 1).all()
    assert_close(tiled, whole)
    assert_close(pull_back(seeds).x, expected.x)
    assert_close(kernel.evaluate(X[:11], X[:30]), whole[:11])


@both_metrics
@pytest.mark.parametrize("square", [True, False])
@pytest.mark.parametrize(
    ("feature_map", "noise"),
    [
        (small_map(), None),
        (small_map(outcome=()), None),
        (small_map(outcome=lambda x: (1 + (x[0] > 0),)), None),  # the ranks differ
        (small_map(outcome="all"), NOISE),
        (KINDS["symbolic"](by_sign), None),
        (KINDS["custom"](), NOISE),
    ],
)
def test_gradients_match_finite_differences(feature_map, noise, square, metric):
    tables, seeds = [X[:5]] if square else [X[:5], X[5:9]], rows(5, 5 if square else 4)
    kernel = projected(feature_map, metric=metric, noise=noise, enforce_psd=False)
    gradients = kernel.vjp(*tables)[1](seeds)
    steps = [rows(*table.shape, seed=i + 1) for i, table in enumerate(tables)]
    turn = rows(1, len(feature_map.weight_values), seed=3)[0]

    def loss(h):
        moved = feature_map.with_weights(feature_map.weight_values + h * turn)
        shifted = (table + h * step for table, step in zip(tables, steps, strict=True))
        return np.sum(seeds * clone(kernel).set_params(feature_map=moved).evaluate(*shifted))

    found = gradients.weights @ turn + sum(map(np.vdot, gradients[:2], steps))
    assert_close(found, (loss(1e-6) - loss(-1e-6)) / 2e-6, atol=1e-5)
    assert (gradients.y is None) == square


@pytest.mark.parametrize("photons", [2, 4, 7])
def test_the_default_gamma_learns_at_any_number_of_photons(photons):
    data, labels = load_wine(return_X_y=True)
    kernel = projected(AdaptiveLinearOpticsFeatureMap(13, num_photons=photons))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for model in (QSVC(quantum_kernel=kernel), SVC(kernel=kernel)):
        assert cross_val_score(model, scale(data), labels, cv=folds).mean() > 0.95


def test_it_concentrates_far_less_than_the_overlap():
    feature_map = AdaptiveLinearOpticsFeatureMap(2, num_photons=8, bandwidth=30.0)
    left, right = X[:10], X[10:20]
    overlaps = kernel_of(feature_map).evaluate(left, right)
    assert np.median(projected(feature_map).evaluate(left, right)) > 100 * np.median(overlaps)


@both_metrics
@pytest.mark.parametrize("options", [{}, {"noise": NOISE}, {"shots": 1000, "seed": 0}])
def test_qiskits_and_scikit_learns_models_learn(metric, options):
    kernel, (test, truth) = projected(metric=metric, **options), moons(200, seed=1)
    assert QSVC(quantum_kernel=kernel, C=30).fit(X, y).score(test, truth) > 0.88
    target, expected = (np.sin(data[:, 0]) + data[:, 1] for data in (X, test))
    assert QSVR(quantum_kernel=kernel, C=10).fit(X, target).score(test, expected) > 0.9
    process = GaussianProcessRegressor(GaussianProcessKernel(kernel), alpha=0.01, optimizer=None)
    assert process.fit(X, target).score(test, expected) > 0.9


def test_pegasos_which_starts_with_no_rows():
    model = PegasosQSVC(quantum_kernel=projected(), C=100, num_steps=200, seed=0)
    assert model.fit(X, y).score(X, y) > 0.85


def test_a_search_is_saved_and_leaves_the_kernel_alone():
    kernel = projected()
    grid = {
        "quantum_kernel__gamma": [0.1, 10.0],
        "quantum_kernel__noise__indistinguishability": [0.9],
        "quantum_kernel__feature_map__bandwidth": [2.0],
    }
    search = GridSearchCV(QSVC(quantum_kernel=kernel), grid, cv=2).fit(X, y)
    assert search.best_params_["quantum_kernel__gamma"] == 10.0
    assert (kernel.gamma, kernel.noise, kernel.feature_map.bandwidth) == (None, None, 1.0)
    loaded = pickle.loads(pickle.dumps(search))
    assert_close(loaded.decision_function(X + 0.1), search.decision_function(X + 0.1))


@both_metrics
def test_it_is_trained_and_diagnosed(metric):
    kernel, loss = projected(small_map(bandwidth=4.0), metric=metric), AlignmentLoss()
    trained = train_kernel(kernel, X[:30], y[:30], loss)
    assert isinstance(trained, ProjectedKernel)
    assert diagnose(trained, X, y).alignment[0] > diagnose(kernel, X, y).alignment[0] + 0.1


def test_only_a_training_matrix_that_needs_it_is_repaired():
    kernel = projected(metric="fidelity")
    raw = clone(kernel).set_params(enforce_psd=False).evaluate(X)
    assert np.linalg.eigvalsh(raw)[0] < -1e-4 < 0 < np.linalg.eigvalsh(kernel.evaluate(X))[0]
    assert_close(kernel.evaluate(X[:5], X), raw[:5])
    assert np.linalg.eigvalsh(projected(shots=50, seed=0).evaluate(X))[0] > 0
    assert (projected().evaluate(X).diagonal() == 1).all()


@pytest.mark.parametrize("shots", [100, 1000])
def test_with_shots_the_gaussians_entries_scatter_about_the_exact_ones(shots):
    kernel, sides = projected(AdaptiveLinearOpticsFeatureMap(2)), (X[:40], X[40:])
    exact = kernel.evaluate(*sides)
    counted = [kernel.set_params(shots=shots, seed=seed).evaluate(*sides) for seed in range(5)]
    ratios = np.array(counted) / exact
    assert abs(np.median(ratios) - 1) < 0.2 * ratios.std()
    assert np.mean(counted) == pytest.approx(exact.mean(), rel=0.05)


@pytest.mark.parametrize(
    "params",
    [{"metric": "trace"}, {"gamma": 0}, {"gamma": "scale"}, {"shots": 0.5}, {"enforce_psd": None}],
)
def test_a_refused_setting_changes_nothing(params):
    kernel = projected(gamma=2.0)
    with pytest.raises(ValueError, match=next(iter(params))):
        kernel.set_params(**params)
    assert_close(kernel.evaluate(X[:3]), projected(gamma=2.0).evaluate(X[:3]))


def test_what_it_cannot_do_is_refused_by_name():
    with pytest.raises(ValueError, match="shots=None"):
        projected(shots=10).vjp(X)
    with settings(max_bytes=1e8), pytest.raises(TooLargeError, match="5000 x 5000"):
        projected().evaluate(rows(5000))

    def build(x):
        return AdaptiveInterferometer([beam_splitter(x[1])], (1, int(x[0] > 0)))

    kernel = projected(CustomFeatureMap(build, 2, outcome=()))
    with pytest.raises(ValueError, match=r"have \[1, 2\]. Give gamma"):
        kernel.evaluate([[1, 0]], [[-1, 0]])
    assert_close(kernel.set_params(gamma=1)([1, 0], [-1, 0]), np.exp(-0.5))


def test_a_list_of_every_outcome_is_the_same_as_all():
    listed, every = (small_map(outcome=outcome) for outcome in ([(0,), (1,), (2,), (3,)], "all"))
    assert_close(projected(listed).evaluate(X[:4]), projected(every).evaluate(X[:4]))
