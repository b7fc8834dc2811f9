"""The kernel as scikit-learn's Gaussian processes want it."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel, NormalizedKernelMixin

from .._types import RealArray
from .kernel import AdaptiveLinearOpticsKernel


class GaussianProcessKernel(NormalizedKernelMixin, Kernel):
    """Wrap a kernel for ``GaussianProcessRegressor`` and ``GaussianProcessClassifier``.

    It has no hyperparameters of its own. Combine it with ``ConstantKernel`` and ``WhiteKernel``.

    Examples
    --------
    >>> from sklearn.gaussian_process import GaussianProcessRegressor
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(1))
    >>> model = GaussianProcessRegressor(GaussianProcessKernel(kernel))
    >>> model.fit([[0.0], [1.0]], [2.0, 3.0]).predict([[1.0]]).round(6)
    array([3.])
    """

    def __init__(self, kernel: AdaptiveLinearOpticsKernel) -> None:
        self.kernel = kernel

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> RealArray | tuple[RealArray, RealArray]:
        """Return the matrix and, if asked, its empty gradient."""
        matrix = self.kernel.evaluate(X, Y)
        return (matrix, np.empty((*matrix.shape, 0))) if eval_gradient else matrix

    def is_stationary(self) -> bool:
        """Return False: the kernel does not depend on x - y alone."""
        return False

    def __repr__(self) -> str:
        return f"GaussianProcessKernel({self.kernel!r})"
