"""Train a kernel's weights by their analytic gradient."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import ArrayLike
from qiskit_machine_learning.optimizers import Optimizer, OptimizerResult

from .._checks import as_integer, as_positive, as_reals
from .._numerics.adam import adam
from .._runtime.tasks import counted
from .kernel import AdaptiveLinearOpticsKernel
from .losses import DifferentiableLoss, SVMLoss


class GradientOptimizer:
    """Adam on the analytic gradient of `AlignmentLoss` or `SVMLoss`, for ``QuantumKernelTrainer``.

    Parameters
    ----------
    max_iter : int
        The number of steps.
    learning_rate : float
        The size of the first step in each weight. It falls linearly to zero.
    """

    def __init__(self, max_iter: int = 100, learning_rate: float = 0.1) -> None:
        self.max_iter = as_integer(max_iter, "max_iter", 1)
        self.learning_rate = as_positive(learning_rate, "learning_rate")

    def __call__(
        self, fun: Callable[..., float], x0: ArrayLike, jac: Any = None, bounds: Any = None
    ) -> OptimizerResult:
        """Minimise what the trainer passes: a loss's `evaluate`, bound to the kernel and data."""
        # The trainer never passes a gradient, so it is found through the loss.
        loss = getattr(getattr(fun, "func", None), "__self__", None)
        if not (isinstance(fun, partial) and isinstance(loss, DifferentiableLoss)):
            raise ValueError(
                f"GradientOptimizer needs loss=AlignmentLoss() or SVMLoss(); got {loss or fun!r}."
            )
        differentiate = partial(loss.value_and_gradient, **fun.keywords)
        result = OptimizerResult()
        with counted("Training", differentiate, self.max_iter) as step:
            result.x, _ = adam(
                step, as_reals(x0, "initial_point"), self.max_iter, self.learning_rate
            )
        result.fun, result.nit, result.nfev = fun(result.x), self.max_iter, self.max_iter + 1
        return result


def train_kernel(
    kernel: AdaptiveLinearOpticsKernel,
    X: ArrayLike,
    y: ArrayLike,
    loss: DifferentiableLoss | None = None,
    optimizer: GradientOptimizer | Optimizer | None = None,
) -> AdaptiveLinearOpticsKernel:
    """Return a copy of the kernel with trained weights, starting from those in force.

    By default the loss is ``SVMLoss(batch_size=512)``, and the optimiser is `GradientOptimizer`.
    Qiskit's optimisers work too, without gradients.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> X, y = make_moons(60, noise=0.1, random_state=0)
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(2))
    >>> trained, loss = train_kernel(kernel, X, y), SVMLoss()
    >>> before, after = (loss.evaluate(k.parameter_values, k, X, y) for k in (kernel, trained))
    >>> after < before / 2
    True
    """
    loss = loss or SVMLoss(batch_size=512)
    bound = partial(loss.evaluate, quantum_kernel=kernel, data=X, labels=y)
    trained = copy.copy(kernel)
    optimizer = optimizer or GradientOptimizer()
    minimize = optimizer.minimize if isinstance(optimizer, Optimizer) else optimizer
    trained.assign_training_parameters(minimize(bound, kernel.parameter_values).x)
    return trained
