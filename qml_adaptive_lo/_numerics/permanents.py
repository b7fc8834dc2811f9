"""One large permanent, with the terms of its sum in the lanes."""

import math
from functools import cached_property

import numpy as np

from .._types import ComplexArray, Counts, IntArray, RealArray
from . import root_sums
from .jit import compiled, in_place
from .lanes import WIDTH

_FEW_TERMS = 4096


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
