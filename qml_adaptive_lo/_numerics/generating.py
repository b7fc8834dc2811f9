"""The generating function of noisy counts, summed for many circuits at once.

A circuit is a matrix W with a row for each detector and a column for each of N photons. A `Series`
lists *nodes*: vectors z with an entry for each row, and their weights w. Its sum is

    Re sum_z w Per(vacuum + diag(single_j + double_j T_jj) T),   T = base + gram * (W^H diag(z) W)

where * is entry by entry. An `Expansion` gives the chance of a pattern from the same permanent,
without nodes. W is given as a product ``left[a]^H right[b]``, so that L x R circuits need only
L + R matrices. Methods, "Noisy counts", derives both.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .. import _costs as costs
from .._runtime.tasks import checkpoint
from .._types import ComplexArray, IntArray, RealArray
from . import generating_loops as loops
from . import glynn
from .expansion import Expansion
from .lanes import WIDTH, from_lanes, lane_zeros, panel_count, to_lanes

Pairs: TypeAlias = Literal["all", "upper", "aligned"]

_HOPELESS = 400  # photons; the estimate for more would overflow
_SEGMENTS_PER_CALL = 2048  # at most about 0.05 s
_NUMBERS_PER_CALL = 2**19  # of an expansion; about as long


class Series(NamedTuple):
    """The terms of the sum in this module's docstring."""

    nodes: ComplexArray  # (count, rows + 1): z, then w
    gram: ComplexArray  # (N, N), as are the next two
    base: ComplexArray
    vacuum: ComplexArray
    single: RealArray  # (N,), as is the next
    double: RealArray


def series_seconds(nodes: float, photons: int, rows: int, inner_size: int) -> float:
    """Estimate the time of one circuit's sum, when all lanes are in use."""
    size = max(photons, glynn.MIN_SIGNS)
    node = costs.GLYNN_FACTOR * size * 2.0 ** min(size - 1, _HOPELESS) + costs.NOISY_ENTRY * size**2
    return nodes * node + costs.NOISY_ENTRY * rows * size * (size + inner_size)


class CircuitSums(ABC):
    """A number for each circuit made from (L, inner, rows) `left` and (R, inner, N) `right`.

    The loops work on `WIDTH` circuits at once. Unless the pairs are aligned, those are one matrix
    of the shorter side, *copied* `WIDTH` times, with `WIDTH` different ones of the longer side.
    """

    def __init__(self, left: ComplexArray, right: ComplexArray, pairs: Pairs) -> None:
        self._pairs, self._counts = pairs, (len(left), len(right))
        self._copied = None if pairs == "aligned" else int(len(right) < len(left))
        self._panels = self._packed(left, 0), self._packed(right, 1)

    def values(self) -> RealArray:
        """Return the (L, R) sums, or (L,) for aligned pairs. Unwanted ones may be left at 0."""
        wanted = np.ones(self._grid, dtype=bool)
        if self._pairs == "upper":
            wanted &= np.arange(len(wanted))[:, None] // WIDTH <= np.arange(wanted.shape[1])
        out = lane_zeros(*self._grid)
        self._add_values(self._tasks(wanted), out)
        values = out[:, :, 0].reshape(len(out), -1)
        if self._copied is None:
            return values[0, : self._counts[0]]
        values = values[:, : self._counts[1 - self._copied]]
        return np.ascontiguousarray(values.T if self._copied else values)

    def gradients(self, weights: RealArray) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate ``sum(weights * values())`` by the conjugates of `left` and `right`."""
        table = np.atleast_2d(weights.T if self._copied else weights)
        lanes = lane_zeros(*self._grid)
        padded = np.pad(table, [(0, 0), (0, -table.shape[1] % WIDTH)])
        lanes[:, :, 0] = padded.reshape(*self._grid, WIDTH)
        totals = lane_zeros(*self._panels[0].shape[:3]), lane_zeros(*self._panels[1].shape[:3])
        self._add_gradients(self._tasks(lanes[:, :, 0].any(axis=2)), lanes, totals)
        d_left, d_right = (
            total[..., 0, :].sum(axis=-1) + 1j * total[..., 1, :].sum(axis=-1)
            if side == self._copied
            else from_lanes(total, self._counts[side])
            for side, total in enumerate(totals)
        )
        return d_left, d_right

    @abstractmethod
    def _add_values(self, tasks: IntArray, out: RealArray) -> None: ...

    @abstractmethod
    def _add_gradients(self, tasks: IntArray, weights: RealArray, totals: loops.Pair) -> None: ...

    def _packed(self, factors: ComplexArray, side: int) -> RealArray:
        return to_lanes(np.repeat(factors, WIDTH, axis=0) if side == self._copied else factors)

    @property
    def _grid(self) -> tuple[int, int]:
        """The shape of the result, in which each entry holds `WIDTH` circuits."""
        if self._copied is None:
            return 1, panel_count(self._counts[0])
        return self._counts[self._copied], panel_count(self._counts[1 - self._copied])

    def _tasks(self, wanted: Any) -> IntArray:
        """List the `wanted` entries of the grid, each with its left and its right panel."""
        row, column = np.nonzero(wanted)
        sides = {None: (column, column), 0: (row, column), 1: (column, row)}[self._copied]
        return np.column_stack([row, column, *sides])


class ExpansionSum(CircuitSums):
    """The result of an expansion, for circuits with a column for each of its bunches."""

    def __init__(
        self, expansion: Expansion, left: ComplexArray, right: ComplexArray, pairs: Pairs
    ) -> None:
        super().__init__(left, right, pairs)
        self._expansion, self._shape = expansion, (left.shape[2], right.shape[2])

    def _add_values(self, tasks: IntArray, out: RealArray) -> None:
        work = self._workspace()
        for some in self._parts(tasks):
            loops.add_expansions(self._panels, some, self._expansion, work, out)

    def _add_gradients(self, tasks: IntArray, weights: RealArray, totals: loops.Pair) -> None:
        arrays = self._workspace(), self._workspace(), weights, totals
        for some in self._parts(tasks):
            loops.add_expansion_gradients(self._panels, some, self._expansion, *arrays)

    def _workspace(self) -> tuple[RealArray, ...]:
        (rows, bunches), table = self._shape, lane_zeros(self._expansion.size, 1)
        constants = self._expansion.constants.view(float).reshape(-1, 1, 2, 1)
        table[self._expansion.places] = constants
        terms = table[: rows * bunches**2].reshape(rows, bunches**2, 2, WIDTH)
        return lane_zeros(rows, bunches), terms, table

    def _parts(self, tasks: IntArray) -> Iterator[IntArray]:
        step = max(1, _NUMBERS_PER_CALL // self._expansion.size)
        for start in range(0, len(tasks), step):
            yield tasks[start : start + step]
            checkpoint()


class SeriesSum(CircuitSums):
    """The sum of a series, with Glynn's formula for each permanent."""

    def __init__(
        self, series: Series, left: ComplexArray, right: ComplexArray, pairs: Pairs
    ) -> None:
        self._nodes, self._photons, rows = series.nodes, right.shape[2], left.shape[2]
        size = max(self._photons, glynn.MIN_SIGNS)
        if size > self._photons:
            right = np.pad(right, [(0, 0), (0, 0), (0, size - self._photons)])
        super().__init__(left, right, pairs)
        self._tables, self._size = _tables(series, size), size
        # W, the derivatives of T by each z_i, T, the permanent's matrix, and Glynn's workspace.
        shapes = (rows, size), (rows, size * size), (size, size), (size, size)
        self._work = tuple(lane_zeros(*shape) for shape in (*shapes, (glynn.WORKSPACE_ROWS, size)))

    def gradients(self, weights: RealArray) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate, and drop the columns that were added for Glynn's formula."""
        d_left, d_right = super().gradients(weights)
        return d_left, d_right[:, :, : self._photons]

    def _add_values(self, tasks: IntArray, out: RealArray) -> None:
        for some, part in self._parts(tasks):
            loops.add_sums(self._panels, some, part, self._tables, self._work, out)

    def _add_gradients(self, tasks: IntArray, weights: RealArray, totals: loops.Pair) -> None:
        spare = tuple(lane_zeros(*array.shape[:2]) for array in self._work[:4])
        arrays = self._tables, self._work, spare, weights, totals
        for some, part in self._parts(tasks):
            loops.add_gradients(self._panels, some, part, *arrays)

    def _parts(self, tasks: IntArray) -> Iterator[tuple[IntArray, loops.Part]]:
        """Cut the work by tasks, nodes and segments of Glynn's sum, with checkpoints for Ctrl-C."""
        segments = glynn.segment_count(glynn.quadrature((), self._size), self._size)
        node_step = max(1, _SEGMENTS_PER_CALL // segments)
        task_step = max(1, 4 * _SEGMENTS_PER_CALL // (segments * max(1, len(self._nodes))))
        for task, node, segment in itertools.product(
            range(0, len(tasks), task_step),
            range(0, len(self._nodes), node_step),
            range(0, segments, _SEGMENTS_PER_CALL),
        ):
            stop = min(segment + _SEGMENTS_PER_CALL, segments)
            part = self._nodes[node : node + node_step], (segment, stop)
            yield tasks[task : task + task_step], part
            checkpoint()


def _tables(series: Series, size: int) -> loops.Tables:
    """Pad the series to `size` photons. Without extra photons, make T the permanent's matrix."""
    photons = len(series.gram)
    matrices = np.zeros((3, size, size), dtype=np.complex128)
    matrices[2] = np.eye(size)
    matrices[:, :photons, :photons] = series.gram, series.base, series.vacuum
    single, double = np.zeros((2, size))
    single[:photons], double[:photons] = series.single, series.double
    if not (extras := bool(double.any())):
        matrices[:2] *= single[:, None]
        matrices[1] += matrices[2]
    return matrices.reshape(3, -1), glynn.quadrature((), size), double, single, extras
