"""The explicit method's model: a trainable mesh after the feature map, then bins (Eq. 23 to 25)."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import log_softmax

from .._checks import as_integer, as_positive
from .._engine.branches import Batch, Branches, BranchShape, Shapes
from .._engine.exact import StateRoute
from .._engine.plan import check_comparable
from .._engine.prepare import reliable_states
from .._numerics import fock
from .._runtime.limits import check_limits, saturate
from .._runtime.tasks import row_slices, run_tasks
from .._types import ComplexArray, Counts, IntArray, RealArray
from ..feature_maps import FeatureMap
from ..optics.components import check_mesh_size, mesh_gradient, mesh_rows

Binning = Callable[[Counts], int]

_ROUTE = StateRoute()


class ExplicitModel:
    """Scores ``sharpness * classes * Pr(y | p) + bias``, and their derivatives.

    The weights are the angles of a `mesh` on the unmeasured modes, then a bias for each class.
    """

    def __init__(
        self,
        feature_map: FeatureMap,
        example: RealArray,
        num_classes: int,
        binning: Binning | None,
        sharpness: float,
    ) -> None:
        if binning is not None and not callable(binning):
            raise ValueError(f"binning must be None or a function of the counts; got {binning!r}.")
        circuit = feature_map.interferometer(example)
        self.feature_map, self.num_classes = feature_map, num_classes
        self.sizes = circuit.num_modes, circuit.num_measurements
        self.num_modes = circuit.num_modes - circuit.num_measurements
        self.gain = as_positive(sharpness, "sharpness") * num_classes
        self._binning, self._bins = binning, dict[int, RealArray]()
        if self.num_modes < 2:
            raise ValueError(
                f"The mesh needs two unmeasured modes, and feature_map leaves {self.num_modes}. "
                "Raise num_modes, or measure fewer."
            )
        check_mesh_size(self.num_modes)

    @property
    def num_weights(self) -> int:
        """The number of angles and biases."""
        return self.num_modes**2 + self.num_classes

    def parts(self, rows: RealArray, passes: float = 1.0) -> tuple[list[Batch], float]:
        """Cut the rows' branches into tasks, and estimate the seconds of one pass over them."""
        self._check_size(self.feature_map.shapes(rows, "X"), passes)
        parts: list[Batch] = []
        total = 0.0
        for group in self.feature_map.branches(rows, "X"):
            check_comparable(
                [self.sizes, *((s.num_modes, s.num_measurements) for s in group.shapes)]
            )
            for shape in group.shapes:
                self._fill_bins(shape, alone=len(group.branches) == 1)
            seconds = sum(_ROUTE.cost(shape).row_seconds for shape in group.shapes)
            parts += map(group.part, row_slices(len(group.rows), 8 * seconds, most=256))
            total += seconds * len(group.rows)
        run_tasks(lambda part: len(reliable_states(part, "X").rows), parts, total)
        return parts, total

    def bin_probabilities(
        self, weights: RealArray, parts: Sequence[Batch], seconds: float
    ) -> RealArray:
        """Return Pr(y | p) for each row and class."""
        unitary, _ = mesh_rows(weights[: -self.num_classes], self.num_modes)
        found = np.empty((sum(len(part.rows) for part in parts), self.num_classes))

        def fill(part: Batch) -> None:
            sums = self._forward(unitary, part)[1]
            found[part.rows] = sums / sums.sum(axis=1, keepdims=True)

        run_tasks(fill, parts, seconds)
        return found

    def log_probabilities(self, weights: RealArray, bins: RealArray) -> RealArray:
        """Turn bin probabilities into the logarithms of class probabilities."""
        return log_softmax(self.gain * bins + weights[-self.num_classes :], axis=1)

    def backward(
        self, unitary: ComplexArray, part: Batch, seed: Callable[[RealArray], RealArray]
    ) -> tuple[ComplexArray, list[ComplexArray]]:
        """Return each row's derivatives by the conjugates of the mesh and of the columns before it.

        `seed` turns the part's bin probabilities into derivatives by its scores.
        """
        batches, sums = self._forward(unitary, part)
        totals, measured = sums.sum(axis=1, keepdims=True), self.sizes[1]
        by_bins = self.gain * seed(sums / totals)
        by_sums = (by_bins - np.vecdot(by_bins, sums / totals)[:, None]) / totals
        by_unitary, by_columns = np.zeros((len(sums), *unitary.shape), np.complex128), []
        for before, after in zip(part.branches, batches, strict=True):
            by_states = after.prepared * (by_sums @ self._bins[after.shape.num_remaining].T)
            slope = _ROUTE.prepare_vjp(after, by_states)
            by_unitary += slope[:, measured:] @ before.columns[:, measured:].conj().mT
            slope[:, measured:] = unitary.conj().T @ slope[:, measured:]
            by_columns.append(slope)
        return by_unitary, by_columns

    def cross_entropy(
        self, weights: RealArray, parts: Sequence[Batch], seconds: float, labels: IntArray
    ) -> tuple[float, RealArray]:
        """Return the mean loss for class indices, and its gradient."""
        unitary, shifters = mesh_rows(weights[: -self.num_classes], self.num_modes)
        losses, errors = np.empty(len(labels)), np.empty((len(labels), self.num_classes))

        def differentiate(part: Batch) -> ComplexArray:
            def seed(bins: RealArray) -> RealArray:
                logs = self.log_probabilities(weights, bins)
                truth = labels[part.rows, None] == np.arange(self.num_classes)
                losses[part.rows], errors[part.rows] = -logs[truth], np.exp(logs) - truth
                return errors[part.rows]

            return self.backward(unitary, part, seed)[0].sum(axis=0)

        by_unitary = np.sum(run_tasks(differentiate, parts, 4 * seconds), axis=0)
        gradient = np.concatenate(
            [mesh_gradient(unitary, shifters, by_unitary), errors.sum(axis=0)]
        )
        return float(losses.mean()), gradient / len(labels)

    def _forward(self, unitary: ComplexArray, part: Batch) -> tuple[list[Branches], RealArray]:
        batches, sums, measured = [], np.zeros((len(part.rows), self.num_classes)), self.sizes[1]
        for branches in part.branches:
            columns = branches.columns.copy()
            columns[:, measured:] = unitary @ columns[:, measured:]
            states = _ROUTE.prepare(Branches(branches.shape, columns))
            batches.append(Branches(branches.shape, columns, states))
            sums += (states.real**2 + states.imag**2) @ self._bins[branches.shape.num_remaining]
        return batches, sums

    def _check_size(self, shapes: Shapes, passes: float) -> None:
        seconds, num_bytes = 0.0, 0.0
        for signature, count in shapes.items():
            for shape in signature:
                cost = _ROUTE.cost(shape)
                seconds += passes * count * cost.row_seconds
                num_bytes += (
                    2 * cost.workspace_bytes + 32 * count * shape.num_modes * shape.num_photons
                )
                num_bytes += (
                    8 * saturate(shape.dimension) * (self.num_classes + self.num_modes + 12)
                )
        what = f"Binning the states of {sum(shapes.values())} rows {passes:g} times"
        check_limits(what, seconds, num_bytes, "Use fewer photons, modes or iterations.")

    def _fill_bins(self, shape: BranchShape, alone: bool) -> None:
        """Tabulate which class each final pattern belongs to."""
        if shape.num_remaining in self._bins:
            return
        patterns = fock.basis(self.num_modes, shape.num_remaining)
        if self._binning is not None:
            classes = np.array([self._class_of(tuple(counts)) for counts in patterns.tolist()])
        elif alone and len(patterns) < self.num_classes:
            raise ValueError(
                f"The outcome {shape.outcome} leaves {len(patterns)} patterns for "
                f"{self.num_classes} classes. Raise the feature map's num_modes or num_photons."
            )
        else:
            classes = np.arange(len(patterns)) % self.num_classes
        self._bins[shape.num_remaining] = np.eye(self.num_classes)[classes]

    def _class_of(self, counts: Counts) -> int:
        assert self._binning is not None
        index = as_integer(self._binning(counts), f"binning({counts})")
        if index >= self.num_classes:
            raise ValueError(
                f"binning({counts}) is {index}, but there are {self.num_classes} classes. Return "
                "the position of a class in sorted order, from 0."
            )
        return index
