"""The explicit method's model: a trainable mesh after the feature map, then bins (Eq. 23 to 25)."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from .. import _costs as costs
from .._checks import as_integer, as_positive
from .._engine.branches import Batch, Branches, Shapes
from .._engine.observables.observables import Bins
from .._engine.observables.reader import Reader, Reading
from .._engine.shapes import BranchShape
from .._engine.table import METHODS
from .._runtime.limits import Work, saturate
from .._runtime.tasks import checkpoint, row_slices, run_tasks
from .._types import ComplexArray, Counts, Gradients, RealArray
from ..feature_maps import FeatureMap
from ..feature_maps.linear import LinearFeatureMap
from ..kernels.base import map_gradients
from ..optics.components import check_mesh_size, mesh_gradient, mesh_rows

Binning = Callable[[Counts], int]

_SOFTMAX_PASSES = 20  # over the scores, to find the class probabilities and their derivatives


class ExplicitModel:
    """Scores ``sharpness * classes * Pr(y | p) + bias``.

    The weights are the angles of a `mesh` on the unmeasured modes, then a bias for each class.
    Saved classifiers and networks name this class and its attributes.
    """

    def __init__(
        self,
        feature_map: FeatureMap,
        example: RealArray,
        num_classes: int,
        binning: Binning | None,
        sharpness: float | None,
    ) -> None:
        if binning is not None and not callable(binning):
            raise ValueError(f"binning must be None or a function of the counts; got {binning!r}.")
        shape = next(iter(feature_map.shapes(example[None], "X")))[0]
        self.feature_map, self.num_classes = feature_map, num_classes
        self.num_modes = shape.num_modes - shape.num_measurements
        if sharpness is None:  # a trained encoding can spread the bins' probabilities further
            is_default = isinstance(feature_map, LinearFeatureMap) and feature_map.radial
            sharpness = 3.0 if is_default else 10.0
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

    def reader(self) -> Reader:
        """Return what reads Pr(y | p)."""
        return Reader(Bins(self.num_modes, self.num_classes, self._table), METHODS)

    def work(self, reader: Reader, shapes: Shapes, pull_backs: int = 0) -> Work:
        """Estimate `run` on rows of these shapes, and some calls of the result's `vjp`."""
        modes, branches, entries = self.num_modes, 0, 0
        for each, count in shapes.items():
            self._check_patterns(each)
            branches += count * len(each)
            entries += count * sum(s.num_modes * len(s.inputs) * s.draws for s in each)
        scores = sum(shapes.values()) * self.num_classes
        mesh = Work(modes * costs.MESH_COLUMN + 8 * costs.ARRAY_PASS * modes**3, 32.0 * modes**3)
        mixing = branches * costs.SMALL_PRODUCT + entries * (
            2 * costs.ARRAY_PASS + modes * costs.SMALL_PRODUCT_TERM
        )
        softmax = _SOFTMAX_PASSES * costs.ARRAY_PASS * scores
        light = Work(mixing + softmax, 48.0 * (entries + scores))
        return mesh + (1 + 2 * pull_backs) * light + reader.work(shapes, pull_backs)

    def binning_work(self, shapes: Shapes) -> Work:
        """Estimate the calls of `binning` that these shapes still need."""
        sizes = {shape.num_remaining: shape.dimension for each in shapes for shape in each}
        patterns = sum(saturate(sizes[photons]) for photons in sizes.keys() - self._bins.keys())
        return Work(0.0 if self._binning is None else costs.BINNING_CALL * patterns, 0.0)

    def run(
        self, reader: Reader, weights: RealArray, batches: Sequence[Batch], name: str
    ) -> "ModelPass":
        """Send the light of some rows through the mesh, and bin it."""
        for batch in batches:
            for shape in batch.shapes:  # in this thread, since `binning` is the user's code
                self._table(shape)
        unitary, shifters = mesh_rows(weights[: -self.num_classes], self.num_modes)
        mixed = [
            Batch(b.rows, tuple(Branches(c.shape, _mixed(unitary, c.columns)) for c in b.branches))
            for b in batches
        ]
        return ModelPass(reader.read(mixed, name, backward=True), batches, unitary, shifters)

    def log_probabilities(self, weights: RealArray, bins: RealArray) -> RealArray:
        """Turn bin probabilities into the logarithms of class probabilities."""
        scores = np.ascontiguousarray(bins.T) * self.gain + weights[-self.num_classes :, None]
        scores -= scores.max(axis=0)  # NumPy reduces a few long rows faster than many short ones
        return (scores - np.log(np.exp(scores).sum(axis=0))).T.copy()

    def _check_patterns(self, shapes: Sequence[BranchShape]) -> None:
        if self._binning is None and len(shapes) == 1 and shapes[0].dimension < self.num_classes:
            raise ValueError(
                f"The outcome {shapes[0].outcome} leaves {shapes[0].dimension} patterns for "
                f"{self.num_classes} classes. Raise the feature map's num_modes or num_photons."
            )

    def _table(self, shape: BranchShape) -> RealArray:
        """Return a one-hot row for the class of each final pattern."""
        if (photons := shape.num_remaining) not in self._bins:
            if self._binning is None:
                classes = np.arange(shape.dimension) % self.num_classes
            else:
                classes = np.array([self._class_of(tuple(s.tolist())) for s in shape.basis()])
            self._bins[photons] = (classes[:, None] == np.arange(self.num_classes)).astype(float)
        return self._bins[photons]

    def _class_of(self, counts: Counts) -> int:
        assert self._binning is not None
        index = as_integer(self._binning(counts), f"binning({counts})")
        if index >= self.num_classes:
            raise ValueError(
                f"binning({counts}) is {index}, but there are {self.num_classes} classes. Return "
                "the position of a class in sorted order, from 0."
            )
        return index


class ModelPass(NamedTuple):
    """One pass of some rows through the model, and the way back."""

    reading: Reading
    batches: Sequence[Batch]  # before the mesh
    unitary: ComplexArray
    shifters: ComplexArray  # as `mesh_rows` gives them

    @property
    def bins(self) -> RealArray:
        """Pr(y | p) for each row and class."""
        return self.reading.values

    def vjp(self, d_bins: RealArray) -> list[list[ComplexArray]]:
        """Turn derivatives by `bins` into ones by the conjugate columns of `batches`."""
        inverse = self.unitary.conj().T
        return [[_mixed(inverse, d) for d in batch] for batch in self.reading.vjp(d_bins)]

    def angle_gradient(self, d_columns: Sequence[Sequence[ComplexArray]]) -> RealArray:
        """Turn the result of `vjp` into derivatives by the mesh's angles."""
        modes = len(self.unitary)
        total = np.zeros((modes, modes), dtype=np.complex128)
        for batch, d_batch in zip(self.batches, d_columns, strict=True):
            for branches, d_light in zip(batch.branches, d_batch, strict=True):
                light = branches.columns[:, -modes:].conj()
                total += np.tensordot(d_light[:, -modes:], light, axes=([0, 2], [0, 2]))
        return mesh_gradient(self.shifters, np.eye(modes, dtype=np.complex128), total)

    def map_gradients(
        self, feature_map: FeatureMap, rows: RealArray, d_columns: Any, **wanted: bool
    ) -> Gradients:
        """Turn the result of `vjp` into derivatives by the rows and by the map's weights."""
        return map_gradients(feature_map, [rows], zip(repeat(0), self.batches, d_columns), **wanted)

    def add_row_gradients(
        self, d_columns: Sequence[Sequence[ComplexArray]], out: RealArray
    ) -> None:
        """Add each row's own part of `angle_gradient` to that row of `out`."""
        modes = len(self.unitary)
        for batch, d_batch in zip(self.batches, d_columns, strict=True):

            def add(part: slice, batch: Batch = batch, d_batch: Any = d_batch) -> None:
                for branches, d_light in zip(batch.branches, d_batch, strict=True):
                    checkpoint()
                    light = branches.columns[part, -modes:], d_light[part, -modes:]
                    out[batch.rows[part]] += mesh_gradient(self.shifters, *light)

            seconds = row_gradient_seconds(batch.shapes)
            parts = row_slices(len(batch.rows), seconds, most=128)
            run_tasks(add, parts, seconds * len(batch.rows))


def row_gradient_seconds(shapes: Sequence[BranchShape]) -> float:
    """Estimate the time that `add_row_gradients` takes for one row."""
    modes = shapes[0].num_modes - shapes[0].num_measurements
    entries = modes**2 * sum(len(shape.inputs) * shape.draws for shape in shapes)
    return 2 * len(shapes) * costs.SMALL_PRODUCT + entries * (
        4 * costs.ARRAY_PASS + modes * costs.SMALL_PRODUCT_TERM
    )


def _mixed(unitary: ComplexArray, columns: ComplexArray) -> ComplexArray:
    """Apply a unitary to the unmeasured modes, which come last."""
    out, modes = columns.copy(), len(unitary)
    np.matmul(unitary, columns[:, -modes:], out=out[:, -modes:])
    return out
