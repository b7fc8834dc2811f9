"""Branches: what is left of an adaptive circuit once its outcome is fixed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from .._types import ComplexArray, IntArray
from .shapes import BranchShape


@dataclass(frozen=True, eq=False)
class Branches:
    """The branches of several rows, all of one shape. Slice it as you would an array.

    Attributes
    ----------
    shape : BranchShape
    columns : ndarray of shape (count, modes, photons)
        For each branch, the column of U^p for each of ``shape.photon_modes``. The measured modes
        come first, in order of measurement, and the others follow in ascending order. The array is
        shared with caches: do not write to it.

        A superposed input has one column for each of ``shape.inputs``, and its amplitudes fill
        extra rows on top. So they are sliced, cached and differentiated with the columns.
    prepared : ndarray with `count` rows, or None
        What the route's `prepare` returned for these branches.
    """

    shape: BranchShape
    columns: ComplexArray
    prepared: Any = None

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, rows: slice | np.ndarray) -> "Branches":
        prepared = None if self.prepared is None else self.prepared[rows]
        return Branches(self.shape, self.columns[rows], prepared)

    @property
    def unfolded(self) -> "Branches":
        """Every draw of the phase errors as a branch of its own: those of each row in turn."""
        if self.shape.phases is None:
            return self
        count, modes, _ = self.columns.shape
        draws, width = self.shape.draws, len(self.shape.inputs)
        apart = self.columns.reshape(count, modes, draws, width).swapaxes(1, 2).copy()
        if (prepared := self.prepared) is not None:
            prepared = prepared.reshape(count * draws, *prepared.shape[2:])
        return Branches(self.shape.single, apart.reshape(count * draws, modes, width), prepared)

    def by_draw(self, array: Any) -> Any:
        """Split the first axis of a result for `unfolded` into branches and draws."""
        return array.reshape(len(self), self.shape.draws, *array.shape[1:])

    @property
    def parts(self) -> tuple[ComplexArray, ComplexArray]:
        """The (count, modes, inputs) columns alone, and any (count, terms) amplitudes."""
        top, terms = self.shape.amplitude_rows, self.shape.terms
        flat = self.columns[:, :top].reshape(len(self), top * self.columns.shape[2])
        return self.columns[:, top:], flat[:, : len(terms.patterns) if terms else 0]

    def unitaries(self) -> ComplexArray:
        """Complete each branch to an m x m unitary that acts on the input state as U^p does."""
        modes, first, _ = self.shape.occupied
        occupied = self.columns[:, :, first]
        unitaries = np.empty((len(self), *[self.shape.num_modes] * 2), dtype=np.complex128)
        unitaries[:, :, modes] = occupied
        spare = np.linalg.qr(occupied, mode="complete").Q[:, :, len(modes) :]
        unitaries[:, :, np.array(self.shape.input_state) == 0] = spare
        return unitaries


# How many rows of data have each tuple of shapes. A row has one shape for each outcome it keeps.
Shapes: TypeAlias = dict[tuple[BranchShape, ...], int]


@dataclass(eq=False, slots=True)
class Batch:
    """Rows of data whose branches have the same shapes.

    Attributes
    ----------
    rows : ndarray of int
        Their ascending positions in the data.
    branches : tuple of Branches
        One for each outcome that the rows keep.
    probabilities, self_overlaps : ndarray or None
        Once the batch is prepared: Pr[p], and each row's unnormalised overlap with itself. Under
        noise, one is not the square of the other.
    self_errors, runs : ndarray or None
        If the routes estimate: the standard errors of `self_overlaps`, and the device runs spent.
    """

    rows: IntArray
    branches: tuple[Branches, ...]
    probabilities: Any = None
    self_overlaps: Any = None
    self_errors: Any = None
    runs: Any = None
    shapes: tuple[BranchShape, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.shapes = tuple([branches.shape for branches in self.branches])

    @property
    def figures(self) -> tuple[Any, ...]:
        """The arrays `probabilities`, `self_overlaps`, `self_errors` and `runs`."""
        return self.probabilities, self.self_overlaps, self.self_errors, self.runs

    def part(self, rows: slice | np.ndarray) -> "Batch":
        """Return some of the rows, by a slice or a mask."""
        figures = [None if figure is None else figure[rows] for figure in self.figures]
        return Batch(self.rows[rows], tuple([b[rows] for b in self.branches]), *figures)

    def split(self, size: int) -> list["Batch"]:
        """Cut the batch into parts of `size` rows."""
        if size >= len(self.rows):
            return [self]
        return [self.part(slice(start, start + size)) for start in range(0, len(self.rows), size)]


def alone(branches: Branches) -> Batch:
    """Return branches as rows of data that keep one outcome each."""
    return Batch(np.arange(len(branches)), (branches,))


def as_index(rows: IntArray) -> slice | IntArray:
    """Return ascending rows as a slice if they are consecutive, so that indexing copies nothing."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows


def count_shapes(batches: Sequence[Batch]) -> Shapes:
    """Count the rows of batches that all differ in their shapes."""
    return {batch.shapes: len(batch.rows) for batch in batches}


def merged(sides: Sequence[Shapes]) -> Shapes:
    """Count the rows of several tables together."""
    return {key: sum(side.get(key, 0) for side in sides) for side in sides for key in side}


def matching(left: Batch, right: Batch) -> Sequence[tuple[int, int]]:
    """List the pairs of branches that keep equally many photons. Other pairs are orthogonal."""
    if len(left.shapes) == len(right.shapes) == 1:
        return [(0, 0)] * (left.shapes[0].num_remaining == right.shapes[0].num_remaining)
    places = defaultdict(list)
    for j, shape in enumerate(right.shapes):
        places[shape.num_remaining].append(j)
    return [(i, j) for i, shape in enumerate(left.shapes) for j in places[shape.num_remaining]]
