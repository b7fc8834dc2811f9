"""The kernel inside the real classes of Qiskit Machine Learning and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, kernel_of, moons, rows, small_map
from qiskit_machine_learning.algorithms import QSVC, QSVR, PegasosQSVC
from qiskit_machine_learning.kernels import BaseKernel, TrainableKernel
from qiskit_machine_learning.kernels.algorithms import QuantumKernelTrainer
from qiskit_machine_learning.optimizers import COBYLA
from qiskit_machine_learning.utils.loss_functions import SVCLoss
from sklearn.base import clone
from sklearn.cluster import SpectralClustering
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from qml_adaptive_lo import GaussianProcessKernel
from qml_adaptive_lo.testing import reference

X, y = moons(60)
TEST, TRUTH = moons(60, seed=1)  # the same shape as the training set
TRAINING, TESTING = (reference.kernel_matrix(small_map(), data, X) for data in (X, TEST))


def test_it_is_a_qiskit_kernel():
    assert isinstance(kernel_of(), BaseKernel) and isinstance(kernel_of(), TrainableKernel)


@pytest.mark.parametrize("model", [QSVC(quantum_kernel=kernel_of()), SVC(kernel=kernel_of())])
def test_classifiers_equal_the_precomputed_svm(model):
    expected = SVC(kernel="precomputed", tol=1e-9).fit(TRAINING, y).decision_function(TESTING)
    assert_close(
        clone(model).set_params(tol=1e-9).fit(X, y).decision_function(TEST), expected, atol=1e-6
    )


def test_qsvr_equals_the_precomputed_svm():
    expected = SVR(kernel="precomputed", tol=1e-9).fit(TRAINING, X[:, 0]).predict(TESTING)
    found = QSVR(quantum_kernel=kernel_of(), tol=1e-9).fit(X, X[:, 0]).predict(TEST)
    assert_close(found, expected, atol=1e-6)


def test_algorithms_4_and_5_with_shots():
    assert QSVC(quantum_kernel=kernel_of(shots=2000, seed=0)).fit(X, y).score(TEST, TRUTH) > 0.85


def test_pegasos_equals_its_precomputed_form():
    ours = PegasosQSVC(quantum_kernel=kernel_of(), C=100, num_steps=300, seed=0).fit(X, y)
    theirs = PegasosQSVC(precomputed=True, C=100, num_steps=300, seed=0).fit(
        TRAINING + 1, y
    )  # as Pegasos does
    assert_close(ours.decision_function(TEST), theirs.decision_function(TESTING + 1))


def test_qsvc_refuses_reordered_columns():
    model = QSVC(quantum_kernel=kernel_of()).fit(pd.DataFrame(X, columns=["a", "b"]), y)
    with pytest.raises(ValueError, match="'b' in x_vec but 'a' in y_vec"):
        model.predict(pd.DataFrame(TEST, columns=["b", "a"]))


def test_the_trainer_with_qiskits_own_loss_and_optimiser():
    kernel = kernel_of()
    start = SVCLoss().evaluate(kernel.parameter_values, kernel, X, y)
    trainer = QuantumKernelTrainer(kernel, "svc_loss", COBYLA(maxiter=60), kernel.parameter_values)
    result = trainer.fit(X, y)
    assert result.optimal_value < start
    assert_close(result.quantum_kernel.parameter_values, result.optimal_point)


@pytest.mark.slow
def test_a_parallel_grid_search_uses_each_candidates_values():
    prefix = "qsvc__quantum_kernel__feature_map__"
    grid = {
        f"{prefix}bandwidth": [0.2, 1.0],
        f"{prefix}num_modes": [4, 6],
        f"{prefix}num_photons": [2, 3],
    }
    pipeline = make_pipeline(StandardScaler(), QSVC(quantum_kernel=kernel_of()))
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2, scoring="roc_auc").fit(X, y)
    for params, score in zip(
        search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True
    ):
        feature_map = small_map(
            **{name.removeprefix(prefix): value for name, value in params.items()}
        )
        alone = make_pipeline(StandardScaler(), QSVC(quantum_kernel=kernel_of(feature_map)))
        assert_close(cross_val_score(alone, X, y, cv=3, scoring="roc_auc", n_jobs=2).mean(), score)
    assert len(set(search.cv_results_["mean_test_score"])) > 4


def test_kernel_pca_and_ridge_take_the_kernel_as_a_callable():
    x, matrix = X[:15], TRAINING[:15, :15]
    expected = KernelPCA(2, kernel="precomputed").fit_transform(matrix)
    assert_close(KernelPCA(2, kernel=kernel_of()).fit_transform(x), expected, atol=1e-8)
    expected = KernelRidge(kernel="precomputed").fit(matrix, y[:15]).predict(TESTING[:4, :15])
    assert_close(KernelRidge(kernel=kernel_of()).fit(x, y[:15]).predict(TEST[:4]), expected)


def test_spectral_clustering():
    x = 0.1 * rows(16) + np.repeat([[-1.0], [1.0]], 8, axis=0)
    found = SpectralClustering(2, affinity=kernel_of(), random_state=0).fit_predict(x)
    assert adjusted_rand_score(found, np.repeat([0, 1], 8)) == 1


def test_a_gaussian_process_finds_the_noise_level():
    kernel = ConstantKernel() * GaussianProcessKernel(kernel_of()) + WhiteKernel()
    fitted = GaussianProcessRegressor(kernel).fit(X, np.sin(X[:, 0]) + 0.2 * rows(60, 1)[:, 0])
    assert 0.01 < fitted.kernel_.k2.noise_level < 0.1
