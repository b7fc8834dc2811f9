"""Losses for training a kernel, with analytic gradients."""

import copy
from abc import abstractmethod
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from qiskit_machine_learning.utils.loss_functions import KernelLoss
from sklearn.metrics import r2_score
from sklearn.svm import SVC

from .. import _costs as costs
from .._checks import as_optional_integer, as_positive
from .._dataframes import check_same_rows
from .._runtime.limits import Work, eigenproblem
from .._seeds import resolve_seed
from .._types import RealArray
from . import objectives
from .base import PhotonicKernel, checked_kernel
from .uninformative import quietly

Kernel = TypeVar("Kernel", bound=PhotonicKernel)


class DifferentiableLoss(KernelLoss):
    """A Qiskit kernel loss that can also give its gradient. It leaves the kernel unchanged.

    It reads the matrix before `enforce_psd`. A raised diagonal lowers the loss of an SVM, so
    training on the repaired matrix would seek out rare outcomes for the sake of their noise.
    """

    prior: float | None = None  # only the likelihoods take one

    def __init__(self, *, batch_size: int | None = None, seed: int | None = 0) -> None:
        self.batch_size = as_optional_integer(batch_size, "batch_size", 2)
        self._rng = np.random.default_rng(resolve_seed(seed))

    def evaluate(
        self,
        parameter_values: ArrayLike,
        quantum_kernel: PhotonicKernel,
        data: ArrayLike,
        labels: ArrayLike,
    ) -> float:
        """Return the loss at these weights, on the next batch."""
        kernel, rows, targets = self._batch(parameter_values, quantum_kernel, data, labels, False)
        with quietly():
            value = self._objective(targets, kernel.evaluate(rows))[0]
        return value + self._penalty(kernel, quantum_kernel, labels)[0]

    def value_and_gradient(
        self,
        parameter_values: ArrayLike,
        quantum_kernel: PhotonicKernel,
        data: ArrayLike,
        labels: ArrayLike,
    ) -> tuple[float, RealArray]:
        """Return the loss and its gradient, at a cost independent of the number of weights."""
        kernel, rows, targets = self._batch(parameter_values, quantum_kernel, data, labels, True)
        value, gradient = kernel._differentiate(rows, partial(self._objective, targets))
        penalty, slope = self._penalty(kernel, quantum_kernel, labels)
        return value + penalty, gradient + slope

    @abstractmethod
    def _targets(self, labels: ArrayLike, count: int, name: str) -> np.ndarray:
        """Check the labels, and return them as class positions or as floats."""

    @abstractmethod
    def _objective(self, targets: np.ndarray, matrix: RealArray) -> tuple[float, RealArray]:
        """Return the loss and its derivative by the kernel matrix."""

    @abstractmethod
    def _objective_work(self, count: int) -> Work:
        """Estimate `_objective` on this many rows."""

    @abstractmethod
    def _score(
        self,
        kernel: PhotonicKernel,
        training: tuple[RealArray, np.ndarray],
        held_out: tuple[RealArray, np.ndarray],
    ) -> float:
        """Score this loss's model on rows and targets that it has not seen. Higher is better."""

    def _work(self, kernel: PhotonicKernel, rows: RealArray, backward: bool) -> Work:
        """Estimate one call on a batch of these checked rows."""
        batch = rows[: self.batch_size]
        return kernel._work(batch, backward=backward) + self._objective_work(len(batch))

    def _penalty(
        self, kernel: PhotonicKernel, start: PhotonicKernel, labels: Any
    ) -> tuple[float, RealArray]:
        """Return minus the log of the prior, shared among all rows, and its gradient."""
        moved = kernel.parameter_values - start.parameter_values
        precision = 0.0 if self.prior is None else 1 / (self.prior**2 * np.shape(labels)[0])
        return precision * float(moved @ moved) / 2, precision * moved

    def _batch(
        self, weights: ArrayLike, kernel: Any, data: ArrayLike, labels: ArrayLike, backward: bool
    ) -> tuple[PhotonicKernel, RealArray, np.ndarray]:
        kernel = with_values(checked_kernel(kernel, "quantum_kernel"), weights)
        kernel.enforce_psd = False
        check_same_rows(data=data, labels=labels)
        rows = kernel.feature_map.checked_rows(data, "data")
        targets = self._targets(labels, len(rows), "labels")
        self._work(kernel, rows, backward).check(
            f"{type(self).__name__} on {len(rows[: self.batch_size])} rows",
            "Lower its batch_size, or use fewer photons.",
        )
        if self.batch_size is None or self.batch_size >= len(rows):
            return kernel, rows, targets
        picks = self._rng.choice(len(rows), self.batch_size, replace=False)
        return kernel, rows[picks], targets[picks]


class AlignmentLoss(DifferentiableLoss):
    """One minus the centred alignment between the kernel and the labels (Cortes et al., 2012).

        ``L = 1 - <Kc, Yc> / (|Kc| |Yc|)``

    Y is 1 for two rows of one class and 0 otherwise, or y y^T if the labels are not whole numbers.
    The suffix c stands for centring of the rows and columns. The validation score is the alignment
    on the held-out rows.

    Parameters
    ----------
    batch_size : int, optional
        Use this many random rows in each call, not all of them.
    seed : int, optional
        Fixes the sequence of batches.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(1))
    >>> X, y = [[-1.0], [-1.0], [1.0], [1.0]], ["a", "a", "b", "b"]
    >>> AlignmentLoss().evaluate(kernel.parameter_values, kernel, X, y) < 1e-12
    True
    """

    _targets = staticmethod(objectives.encode_labels)
    _objective = staticmethod(objectives.misalignment)

    def _objective_work(self, count: int) -> Work:
        return Work(costs.ALIGNMENT_ENTRY * count**2, 8.0 * count**2)

    def _score(self, kernel: PhotonicKernel, training: Any, held_out: Any) -> float:
        picks = objectives.even_sample(held_out[1], self.batch_size)
        rows, targets = held_out[0][picks], held_out[1][picks]
        return 1 - self._objective(targets, kernel.evaluate(rows))[0]


class SVMLoss(DifferentiableLoss):
    """The optimum of the dual SVM problem (Eq. 22), summed over all pairs of classes.

        ``L = sum_i |a_i| - a^T K a / 2,    dL/dK = -a a^T / 2``

    These are the problems that QSVC solves. For two classes it equals Qiskit's ``SVCLoss``, which
    is wrong for more. The validation score is the SVM's accuracy.

    Parameters
    ----------
    C : float
        The SVM's regularisation parameter.
    batch_size, seed
        As for `AlignmentLoss`.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(1))
    >>> SVMLoss(C=3).evaluate(kernel.parameter_values, kernel, [[0.0], [0.0]], ["a", "b"]) > 5.99
    True
    """

    def __init__(
        self, C: float = 1.0, *, batch_size: int | None = None, seed: int | None = 0
    ) -> None:
        super().__init__(batch_size=batch_size, seed=seed)
        self.C = as_positive(C, "C")

    _targets = staticmethod(objectives.class_targets)

    def _objective(self, targets: np.ndarray, matrix: RealArray) -> tuple[float, RealArray]:
        return objectives.svm_dual(targets, matrix, self.C)

    def _objective_work(self, count: int) -> Work:
        return Work(costs.SVM_ENTRY * count**2, 12.0 * count**2)

    def _score(self, kernel: PhotonicKernel, training: Any, held_out: Any) -> float:
        return _svm_accuracy(self.C, kernel, training, held_out)


class MarginalLikelihoodLoss(DifferentiableLoss):
    """Minus the log marginal likelihood of a Gaussian process, for each of the n rows.

        ``L = (z^T S^-1 z + log det(2 pi S)) / (2 n),    S = K + r I``

    z holds the targets, standardised, and in each call the noise variance r takes its likeliest
    value. K has no free amplitude: with one, training drifts to a very wide kernel with a huge
    amplitude, which QSVR and kernel ridge cannot use at their usual settings. The time is cubic in
    the rows of a batch. The validation score is the R^2 of the process's mean.

    Parameters
    ----------
    prior : float, optional
        The standard deviation of a Gaussian prior on each weight, about the kernel's own. If the
        weights move by v, ``|v|^2 / (2 prior^2 N)`` is added, where N counts all the rows.
    batch_size, seed
        As for `AlignmentLoss`.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(1))
    >>> X, loss = np.linspace(-2, 2, 30)[:, None], MarginalLikelihoodLoss()
    >>> smooth, rough = (
    ...     loss.evaluate(kernel.parameter_values, kernel, X, np.sin(k * X)) for k in (1, 20)
    ... )
    >>> smooth < rough
    True
    """

    def __init__(
        self, *, prior: float | None = None, batch_size: int | None = None, seed: int | None = 0
    ) -> None:
        super().__init__(batch_size=batch_size, seed=seed)
        self.prior = None if prior is None else as_positive(prior, "prior")

    _targets = staticmethod(objectives.real_targets)
    _objective = staticmethod(objectives.negative_log_likelihood)

    def _objective_work(self, count: int) -> Work:
        return eigenproblem(count)

    def _score(self, kernel: PhotonicKernel, training: Any, held_out: Any) -> float:
        rows, targets = training
        fit = objectives.fit_gaussian(targets, kernel.evaluate(rows))
        standardized = kernel.evaluate(held_out[0], rows) @ fit.coefficients[:, 0]
        return float(r2_score(held_out[1], targets.mean() + targets.std() * standardized))


class ClassLikelihoodLoss(MarginalLikelihoodLoss):
    """`MarginalLikelihoodLoss` for c classes, and the default of `train_kernel` for them.

        ``L = (tr(Z^T S^-1 Z) + (c - 1) log det(2 pi S)) / (2 n),    S = K + r I``

    Z holds the labels as one-hot rows, centred, and scaled to a total variance of 4 (c - 1). The
    determinant charges for a narrow kernel, which `SVMLoss` rewards. The validation score is the
    accuracy of an SVM at C = 1.

    Parameters
    ----------
    prior, batch_size, seed
        As for `MarginalLikelihoodLoss`.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(1))
    >>> X, loss = np.linspace(-2, 2, 8)[:, None], ClassLikelihoodLoss(prior=0.25)
    >>> apart, mixed = (
    ...     loss.evaluate(kernel.parameter_values, kernel, X, list(y))
    ...     for y in ("aaaabbbb", "abababab")
    ... )
    >>> apart < mixed
    True
    """

    _targets = staticmethod(objectives.class_targets)

    def _score(self, kernel: PhotonicKernel, training: Any, held_out: Any) -> float:
        return _svm_accuracy(1.0, kernel, training, held_out)


def _svm_accuracy(C: float, kernel: PhotonicKernel, training: Any, held_out: Any) -> float:
    svm = SVC(C=C, kernel="precomputed").fit(kernel.evaluate(training[0]), training[1])
    return float(svm.score(kernel.evaluate(held_out[0], training[0]), held_out[1]))


def with_values(kernel: Kernel, parameter_values: ArrayLike) -> Kernel:
    """Return a copy of the kernel with these values of its training parameters."""
    twin = copy.copy(kernel)
    twin.assign_training_parameters(parameter_values)
    return twin
