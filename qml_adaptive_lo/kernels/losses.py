"""Losses for training a kernel, with analytic gradients."""

import copy
import itertools
from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from qiskit_machine_learning.utils.loss_functions import KernelLoss
from sklearn.svm import SVC

from .._checks import as_labels, as_optional_integer, as_positive
from .._types import RealArray
from .kernel import AdaptiveLinearOpticsKernel

_MOST_NUMBERED_CLASSES = 30


class DifferentiableLoss(KernelLoss):
    """A Qiskit kernel loss that can also give its gradient. It leaves the kernel unchanged."""

    def __init__(self, *, batch_size: int | None = None, seed: int | None = 0) -> None:
        self.batch_size = as_optional_integer(batch_size, "batch_size", 2)
        self._rng = np.random.default_rng(as_optional_integer(seed, "seed"))

    def evaluate(
        self,
        parameter_values: ArrayLike,
        quantum_kernel: AdaptiveLinearOpticsKernel,
        data: ArrayLike,
        labels: ArrayLike,
    ) -> float:
        """Return the loss at these weights, on the next batch."""
        kernel, rows, targets = self._batch(parameter_values, quantum_kernel, data, labels)
        return self._objective(targets, kernel.evaluate(rows))[0]

    def value_and_gradient(
        self,
        parameter_values: ArrayLike,
        quantum_kernel: AdaptiveLinearOpticsKernel,
        data: ArrayLike,
        labels: ArrayLike,
    ) -> tuple[float, RealArray]:
        """Return the loss and its gradient, at a cost independent of the number of weights."""
        kernel, rows, targets = self._batch(parameter_values, quantum_kernel, data, labels)
        return kernel._differentiate(rows, partial(self._objective, targets))

    @abstractmethod
    def _targets(self, labels: ArrayLike, count: int) -> np.ndarray:
        """Check the labels, and return them as numbers."""

    @abstractmethod
    def _objective(self, targets: np.ndarray, matrix: RealArray) -> tuple[float, RealArray]:
        """Return the loss and its derivative by the kernel matrix."""

    def _batch(
        self, weights: ArrayLike, kernel: Any, data: ArrayLike, labels: ArrayLike
    ) -> tuple[AdaptiveLinearOpticsKernel, RealArray, np.ndarray]:
        if not isinstance(kernel, AdaptiveLinearOpticsKernel):
            raise ValueError(
                f"quantum_kernel must be an AdaptiveLinearOpticsKernel; got {kernel!r}."
            )
        kernel = copy.copy(kernel)
        kernel.assign_training_parameters(weights)
        rows = kernel.feature_map.checked_rows(data, "data")
        targets = self._targets(labels, len(rows))
        if self.batch_size is None or self.batch_size >= len(rows):
            return kernel, rows, targets
        picks = self._rng.choice(len(rows), self.batch_size, replace=False)
        return kernel, rows[picks], targets[picks]


class AlignmentLoss(DifferentiableLoss):
    """One minus the centred alignment between the kernel and the labels (Cortes et al., 2012).

        ``L = 1 - <Kc, Yc> / (|Kc| |Yc|)``

    Y is 1 for two rows of one class and 0 otherwise, or y y^T if the labels are not whole numbers.
    The suffix c stands for centring of the rows and columns.

    Parameters
    ----------
    batch_size : int, optional
        Use this many random rows in each call, not all of them.
    seed : int, optional
        Fixes the sequence of batches.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(1))
    >>> X, y = [[-1.0], [-1.0], [1.0], [1.0]], ["a", "a", "b", "b"]
    >>> AlignmentLoss().evaluate(kernel.parameter_values, kernel, X, y) < 1e-12
    True
    """

    def _targets(self, labels: ArrayLike, count: int) -> np.ndarray:
        return encode_labels(labels, count)

    def _objective(self, targets: np.ndarray, matrix: RealArray) -> tuple[float, RealArray]:
        return misalignment(targets, matrix)


class SVMLoss(DifferentiableLoss):
    """The optimum of the dual SVM problem (Eq. 22), summed over all pairs of classes.

        ``L = sum_i |a_i| - a^T K a / 2,    dL/dK = -a a^T / 2``

    These are the problems that QSVC solves. For two classes it equals Qiskit's ``SVCLoss``, which
    is wrong for more.

    Parameters
    ----------
    C : float
        The SVM's regularisation parameter.
    batch_size, seed
        As for `AlignmentLoss`.
    """

    def __init__(
        self, C: float = 1.0, *, batch_size: int | None = None, seed: int | None = 0
    ) -> None:
        super().__init__(batch_size=batch_size, seed=seed)
        self.C = as_positive(C, "C")

    def _targets(self, labels: ArrayLike, count: int) -> np.ndarray:
        targets = encode_labels(labels, count)
        if targets.dtype.kind == "f":
            raise ValueError("SVMLoss needs classes, but labels are continuous. Use AlignmentLoss.")
        return targets

    def _objective(self, targets: np.ndarray, matrix: RealArray) -> tuple[float, RealArray]:
        if not np.ptp(targets):  # a batch of one class
            return 0.0, np.zeros_like(matrix)
        svm = SVC(C=self.C, kernel="precomputed", tol=1e-8).fit(matrix, targets)
        bounds = np.concatenate([[0], svm.n_support_.cumsum()])
        pairs = list(itertools.combinations(range(len(svm.classes_)), 2))
        duals = np.zeros((len(pairs), len(matrix)))
        for dual, (i, j) in zip(duals, pairs, strict=True):
            for own, row in ((i, j - 1), (j, i)):  # the layout of dual_coef_
                span = slice(bounds[own], bounds[own + 1])
                dual[svm.support_[span]] = svm.dual_coef_[row, span]
        slope = (-0.5 * duals.T) @ duals
        return float(abs(duals).sum() + np.vdot(slope, matrix)), slope


def encode_labels(labels: ArrayLike, count: int, name: str = "labels") -> np.ndarray:
    """Return class indices, or floats for a continuous target."""
    values = as_labels(labels, name)
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries for {count} rows. Give one for each.")
    distinct, indices = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError(f"{name} must hold two different values; got {distinct.tolist()}.")
    if values.dtype.kind == "f" and (distinct % 1).any():
        return values.astype(float)
    if values.dtype.kind not in "SU" and len(distinct) > _MOST_NUMBERED_CLASSES:
        raise ValueError(
            f"{name} holds {len(distinct)} different whole numbers, which could be classes or a "
            "regression target. Pass classes as text, with astype(str), or standardise a target, "
            "with sklearn.preprocessing.scale."
        )
    return indices


def misalignment(targets: np.ndarray, matrix: RealArray) -> tuple[float, RealArray]:
    """Return `AlignmentLoss` for encoded labels and a symmetric matrix, and its derivative."""
    factor = (
        targets[:, None] if targets.dtype.kind == "f" else targets[:, None] == np.unique(targets)
    )
    factor = factor - factor.mean(axis=0)  # Yc = factor @ factor.T
    means = matrix.mean(axis=0)
    means -= means.mean() / 2
    slope = matrix - means
    slope -= means[:, None]
    size, target_size = np.linalg.norm(slope), np.linalg.norm(factor.T @ factor)
    if not target_size or size < 1e-12 * len(matrix):  # a batch of one class, or a flat kernel
        return 1.0, np.zeros_like(matrix)
    alignment = np.vdot(factor, slope @ factor) / (size * target_size)
    slope *= alignment / size**2
    for rows in range(0, len(slope), 64):
        slope[rows : rows + 64] -= (factor[rows : rows + 64] / (size * target_size)) @ factor.T
    return float(1 - alignment), slope
