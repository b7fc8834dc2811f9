"""Train a kernel's weights by their analytic gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import ArrayLike
from qiskit_machine_learning.optimizers import SPSA, Optimizer, OptimizerResult
from qiskit_machine_learning.utils.loss_functions import KernelLoss

from .._checks import as_integer, as_positive, as_vector
from .._dataframes import by_label, check_same_rows
from .._numerics.adam import adam
from .._runtime.limits import Work
from .._runtime.tasks import counted
from .._types import RealArray
from .base import PhotonicKernel, checked_kernel
from .losses import (
    ClassLikelihoodLoss,
    DifferentiableLoss,
    Kernel,
    MarginalLikelihoodLoss,
    with_values,
)
from .objectives import encode_labels
from .uninformative import quietly
from .validation import EarlyStopping, Validation, checked_validation

# Of the default losses. The time of a step is cubic in the batch.
_BATCH_SIZE, _CLASS_PRIOR, _REAL_PRIOR = 256, 0.25, 0.5


class GradientOptimizer:
    """Adam on the analytic gradient of one of this package's losses.

    Pass it to `train_kernel` or to Qiskit's ``QuantumKernelTrainer``. All steps together must be
    within the limits; see `settings`.

    Parameters
    ----------
    max_iter : int
        The number of steps.
    learning_rate : float
        The size of the first step in each weight. It falls linearly to zero.
    validation : pair (X, y), or callable, optional
        Held-out data, on which each loss scores its own model after every step. Or a function from
        a kernel to a score, where higher is better. The result then has the weights that scored
        best, which may be the initial ones.
    patience : int
        With `validation`, stop after this many steps in a row without a better score.

    Attributes
    ----------
    loss_curve_ : list of float
        The loss before each step of the last run, on that step's batch.
    validation_curve_ : list of float
        The score at the start and after each step. It is empty without `validation`.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
    >>> X, y = make_moons(100, noise=0.2, random_state=0)
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(2))
    >>> optimizer = GradientOptimizer(validation=(X[60:], y[60:]), patience=5)
    >>> len(train_kernel(kernel, X[:60], y[:60], optimizer=optimizer).loss_curve_) < 100
    True
    """

    validation: Validation | None = None  # these two also serve optimisers saved without them
    patience = 20

    def __init__(
        self,
        max_iter: int = 100,
        learning_rate: float = 0.1,
        *,
        validation: Validation | None = None,
        patience: int = patience,
    ) -> None:
        self.max_iter = as_integer(max_iter, "max_iter", 1)
        self.learning_rate = as_positive(learning_rate, "learning_rate")
        self.validation = checked_validation(validation)
        self.patience = as_integer(patience, "patience", 1)

    def __call__(
        self, fun: Callable[..., float], x0: ArrayLike, jac: Any = None, bounds: Any = None
    ) -> OptimizerResult:
        """Minimise what the trainer passes: a loss's `evaluate`, bound to the kernel and data."""
        # The trainer never passes a gradient, so it is found through the loss.
        loss = getattr(getattr(fun, "func", None), "__self__", None)
        if not (isinstance(fun, partial) and isinstance(loss, DifferentiableLoss)):
            raise ValueError(
                "GradientOptimizer needs one of this package's losses, such as SVMLoss(); got "
                f"{type(loss or fun).__name__}. Or use a Qiskit optimiser."
            )
        kernel = _trainable(fun.keywords["quantum_kernel"], "quantum_kernel")
        data, labels = fun.keywords["data"], fun.keywords["labels"]
        rows = kernel.feature_map.checked_rows(data, "data")
        work, stopping = loss._work(kernel, rows, backward=True), None
        if self.validation is not None:
            stopping = EarlyStopping(self.validation, self.patience, loss, kernel, data, labels)
            work += stopping.work
        _check_steps(kernel, rows, work, self.max_iter, "max_iter")
        x0 = by_label(x0, "initial_point", kernel.parameter_names, "parameter_names")
        start = as_vector(x0, "initial_point", kernel.num_training_parameters)

        differentiate = partial(
            loss.value_and_gradient, quantum_kernel=kernel, data=rows, labels=labels
        )
        limits = kernel.feature_map.weight_bounds[:, kernel.feature_map.trainable]
        with counted("Training", differentiate, self.max_iter) as step, quietly():
            if stopping is not None:
                stopping(start)
            point, curve = adam(step, start, self.max_iter, self.learning_rate, limits, stopping)
        result = OptimizerResult()
        result.x = point if stopping is None else stopping.best
        result.fun, result.nit, result.nfev = fun(result.x), len(curve), len(curve) + 1
        self.loss_curve_ = curve
        self.validation_curve_ = [] if stopping is None else stopping.scores
        return result


def train_kernel(
    kernel: Kernel,
    X: ArrayLike,
    y: ArrayLike,
    loss: KernelLoss | None = None,
    optimizer: GradientOptimizer | Optimizer | None = None,
) -> Kernel:
    """Return a copy of the kernel with trained weights, starting from those in force.

    It works on any feature map with weights, and under noise. Frozen weights keep their values.

    Parameters
    ----------
    kernel : AdaptiveLinearOpticsKernel or ProjectedKernel
    X : array of shape (rows, features)
    y : array of shape (rows,)
        Text and whole numbers are classes, and other numbers are a real target.
    loss : KernelLoss, optional
        By default ``ClassLikelihoodLoss(prior=0.25)`` for classes, and
        ``MarginalLikelihoodLoss(prior=0.5)`` for a real target, on batches of 256 rows.
    optimizer : GradientOptimizer or Optimizer, optional
        `GradientOptimizer` by default. Qiskit's optimisers need no gradients, so ``SPSA`` can train
        a kernel with shots.

    Returns
    -------
    kernel
        Its ``loss_curve_`` and ``validation_curve_`` are those of `GradientOptimizer`. With another
        optimiser, the loss curve holds every value that was evaluated.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
    >>> X, y = make_moons(60, noise=0.1, random_state=0)
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(2))
    >>> curve = train_kernel(kernel, X, y).loss_curve_
    >>> curve[-1] < curve[0]
    True
    """
    rows = checked_kernel(kernel, "kernel").feature_map.checked_rows(X, "X")
    check_same_rows(X=X, y=y)
    if loss is None:
        real = encode_labels(y, len(rows), "y").dtype.kind == "f"
        kind = MarginalLikelihoodLoss if real else ClassLikelihoodLoss
        loss = kind(prior=_REAL_PRIOR if real else _CLASS_PRIOR, batch_size=_BATCH_SIZE)
    elif isinstance(loss, DifferentiableLoss):
        loss._targets(y, len(rows), "y")
    elif not isinstance(loss, KernelLoss):
        raise ValueError(f"loss must be a kernel loss, such as SVMLoss(); got {loss!r}.")
    optimizer = GradientOptimizer() if optimizer is None else optimizer
    start = _trainable(kernel, "kernel").parameter_values
    trial = with_values(kernel, start)  # Qiskit's own losses assign weights to it
    if not isinstance(loss, DifferentiableLoss):
        trial.enforce_psd = False  # as our losses do, since the repair would reward noise
    bound = partial(loss.evaluate, quantum_kernel=trial, data=X, labels=y)
    if isinstance(optimizer, GradientOptimizer):
        point = optimizer(bound, start).x
        losses, scores = optimizer.loss_curve_, optimizer.validation_curve_
    else:
        if isinstance(loss, DifferentiableLoss):
            work = loss._work(trial, rows, backward=False)
        else:
            work = trial._work(rows)
        _check_steps(kernel, rows, work, _evaluations(optimizer), "maxiter")
        (point, losses), scores = _minimize(optimizer, bound, start), []
    trained = with_values(kernel, point)
    trained.loss_curve_, trained.validation_curve_ = losses, scores
    return trained


def _trainable(kernel: PhotonicKernel, name: str) -> PhotonicKernel:
    if not checked_kernel(kernel, name).num_training_parameters:
        raise ValueError(
            f"{name} has nothing to train: its {type(kernel.feature_map).__name__} has no weights, "
            "or they are all frozen. Give the map weights=, or freeze fewer of them."
        )
    return kernel


def _check_steps(
    kernel: PhotonicKernel, rows: RealArray, work: Work, steps: int, setting: str
) -> None:
    """Refuse the whole run, given the `work` of its first step, which also sets up the map."""
    shapes = kernel.feature_map.shapes(rows[:1], "X")
    setup = kernel.feature_map.work(dict.fromkeys(shapes, 0)).seconds
    total = Work(setup + steps * max(work.seconds - setup, 0.0), work.num_bytes)
    remedy = f"Lower the loss's batch_size or the optimiser's {setting}, or use fewer photons."
    total.check(f"Training for {steps} steps", remedy)


def _evaluations(optimizer: Any) -> int:
    """Return how often one of Qiskit's optimisers may evaluate the loss, as far as it says."""
    if not isinstance(optimizer, Optimizer):
        if not callable(optimizer):
            raise ValueError(
                "optimizer must be a GradientOptimizer, one of Qiskit's optimisers, or a function "
                f"like scipy.optimize.minimize; got {optimizer!r}."
            )
        return 1
    try:
        settings = optimizer.settings
    except NotImplementedError:  # the default in Qiskit's base class
        return 1
    steps = settings.get("maxiter") or settings.get("options", {}).get("maxiter") or 1
    return int(steps) * (2 if isinstance(optimizer, SPSA) else 1)


def _minimize(
    optimizer: Any, loss: Callable[[RealArray], float], start: RealArray
) -> tuple[RealArray, list[float]]:
    """Run an optimiser that needs no gradient. Return its point, and every value that it saw."""
    values = []

    def recorded(weights: RealArray) -> float:
        values.append(float(loss(weights)))
        return values[-1]

    minimize = optimizer.minimize if isinstance(optimizer, Optimizer) else optimizer
    with counted("Training", recorded, _evaluations(optimizer)) as step, quietly():
        return minimize(step, start).x, values
