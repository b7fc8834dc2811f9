"""A Gaussian process on an exact kernel that is not positive semi-definite."""

import numpy as np
import pytest
from helpers import rows, small_map
from sklearn.gaussian_process import GaussianProcessRegressor

from qml_adaptive_lo import GaussianProcessKernel, ProjectedKernel


@pytest.mark.parametrize("bandwidth", [0.5, [0.5, 0.6, 0.4]])
def test_the_likelihoods_gradient_follows_the_repair(bandwidth):
    fidelity, x = ProjectedKernel(feature_map=small_map(3), metric="fidelity"), rows(50, 3)
    kernel = GaussianProcessKernel(fidelity, bandwidth)
    assert kernel(x).diagonal().min() > 1 + 1e-6
    model = GaussianProcessRegressor(kernel, alpha=1e-3, optimizer=None).fit(x, np.sin(x[:, 0]))
    likelihood, theta = model.log_marginal_likelihood, kernel.theta
    steps = 1e-4 * np.eye(len(theta))
    expected = [(likelihood(theta + step) - likelihood(theta - step)) / 2e-4 for step in steps]
    assert likelihood(theta, eval_gradient=True)[1] == pytest.approx(expected, rel=1e-3)
