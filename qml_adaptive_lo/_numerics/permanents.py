"""Permanents: of many matrices, one in each lane; or of one, with its terms in the lanes."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from .._runtime.tasks import checkpoint
from .._types import ComplexArray, Counts, IntArray, RealArray
from . import glynn, root_sums
from .jit import compiled, in_place
from .lanes import WIDTH, add, from_lanes, lane_zeros, to_lanes

_SEGMENTS_PER_CALL = 4096  # about 0.1 s
_FEW_TERMS = 4096


def segment_ranges(count: int, segments_each: int, least: int = 16) -> Iterator[tuple[int, int]]:
    """Cut `count` items into ranges for compiled calls, with a checkpoint for Ctrl-C between them.

    Each item takes `segments_each` segments of Glynn's sum, and a range has at least `least` items.
    """
    step = max(least, _SEGMENTS_PER_CALL // max(1, segments_each))
    for start in range(0, count, step):
        yield start, min(start + step, count)
        checkpoint()


def permanents(matrices: ComplexArray) -> ComplexArray:
    """Return the permanent of each matrix in a (count, n, n) array."""
    panels, signs = _padded(matrices)
    nodes = glynn.quadrature((), signs)
    work, out = lane_zeros(glynn.WORKSPACE_ROWS, signs), lane_zeros(len(panels), 1)
    for start, stop in segment_ranges(glynn.segment_count(nodes, signs), len(panels)):
        _add_permanents(panels, nodes, start, stop, work, out)
    return from_lanes(out, len(matrices))[:, 0]


class LongPermanent:
    """The amplitude ``Per U[s, t] / sqrt(s! t!)`` of one branch, as a sum that is taken in parts.

    The sum is that of ``root_sums.py``, with roots of unity for the columns or for the rows,
    whichever has fewer `terms`. Each term is scaled to be at most 1.

    Parameters
    ----------
    counts : tuple
        The photons s in each row.
    photon_modes : tuple
        The input mode of each column of a branch. There is at least one.
    """

    def __init__(self, counts: Counts, photon_modes: Counts) -> None:
        rows = np.flatnonzero(counts), np.array([count for count in counts if count])
        columns = np.unique(photon_modes, return_index=True, return_counts=True)[1:]
        by_rows, by_columns = (
            math.prod((side + 1).tolist()) // int(side.min() + 1) for _, side in (rows, columns)
        )
        # A faint row loses no digits as a factor of the product, but does as a term of each sum.
        # So the roots go to the columns, unless that is much slower.
        self._transposed = by_columns <= by_rows + _FEW_TERMS
        (lines, t), (factors, s) = (columns, rows) if self._transposed else (rows, columns)
        self.terms: int = by_columns if self._transposed else by_rows
        self._lines, self._repeats = lines[t.argsort(kind="stable")], np.sort(t)
        self._factors, self._scales = factors.repeat(s), 1 / np.sqrt(s.repeat(s), dtype=np.float64)
        gains = [sum(c * math.log(c) - math.lgamma(c + 1) for c in side) for side in (s, t)]
        self._log_scale = (gains[0] - gains[1] - np.log(t).sum()) / 2 - math.log(self.terms)

    @cached_property
    def steps(self) -> int:
        """The length of the sum."""
        return _count_steps(self._repeats)

    def part(self, columns: ComplexArray, steps: slice) -> complex:
        """Return what some of the steps add to the amplitude of a branch's columns."""
        side = columns.T if self._transposed else columns
        matrix = side.take(self._lines, axis=0).take(self._factors, axis=1)
        total = _sum_steps(matrix, self._scales, self._repeats, steps.start, steps.stop)
        return math.exp(self._log_scale) * total


@in_place
def _count_steps(repeats: IntArray) -> int:
    return root_sums.split(repeats, len(repeats))[3]


@compiled
def _sum_steps(
    matrix: ComplexArray, scales: RealArray, repeats: IntArray, start: int, stop: int
) -> complex:
    count, factors = matrix.shape
    work = root_sums.new_sum(np.zeros((1, factors, 2, WIDTH)), count, repeats[-1])
    for g in range(count):
        work.repeats[g] = repeats[g]
        for f in range(factors):
            work.lines[g, f] = matrix[g, f] * scales[f]
    root_sums.add_steps(work, count, factors - 1, factors, start, stop - start)
    return root_sums.collect(work.totals, factors - 1)


def _padded(matrices: ComplexArray) -> tuple[RealArray, int]:
    count, rows, columns = matrices.shape
    pad = max(0, glynn.MIN_SIGNS - columns)
    padded = np.zeros((count, rows + pad, columns + pad), dtype=np.complex128)
    padded[:, :rows, :columns] = matrices
    padded[:, rows:, columns : columns + pad] = np.eye(pad)
    return to_lanes(padded), columns + pad


@in_place
def _add_permanents(
    panels: RealArray, nodes: ComplexArray, start: int, stop: int, work: RealArray, out: RealArray
) -> None:
    for index in range(len(panels)):
        value = glynn.permanent(panels[index], nodes, start, stop, work)
        add(out, index, 0, value)
