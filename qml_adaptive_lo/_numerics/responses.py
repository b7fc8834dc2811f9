"""What detectors report, given the distribution of the photons that arrive.

A detector's *response* R[t, c] is the chance that t photons make it report c. The chance of the
reported pattern c is ``sum_t Pr[t] prod_i R_i[t_i, c_i]``. That sum is taken one detector at a
time, depth first, so patterns that begin alike share their work. Only patterns that the photons can
produce are visited, in descending lexicographic order.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._runtime.tasks import checkpoint
from .._types import IntArray, RealArray
from . import fock
from .jit import in_place
from .polynomials import Layout, Polynomial, add_multiple

_PATTERNS_PER_PAUSE = 2**19


def response_table(efficiency: RealArray, noticed: Sequence[RealArray]) -> RealArray:
    """Return R[detector, t, c], for up to as many photons t as `noticed` has rows.

    ``noticed[i]`` is detector i's response to the photons that it notices, which it does with the
    chance ``efficiency[i]`` for each.
    """
    size, kept = len(noticed[0]), efficiency[:, None, None]
    table = np.zeros((len(noticed), size, size + 1))
    for row, response in zip(table, noticed, strict=True):
        row[:, : response.shape[1]] = response
    for first in range(1, size):  # one more of the photons in each later row may be missed
        table[:, first:] = kept * table[:, first:] + (1 - kept) * table[:, first - 1 : -1]
    return table


class Reports:
    """The patterns of at least `min_counts` that detectors with these responses can report.

    Attributes
    ----------
    least, most : ndarray of shape (detectors, counts)
        The fewest and the most photons that can make a detector report a count in such a pattern.
        If none can, the fewest are more than there are.
    spare : int
        The most counts that the detectors can report beyond the photons that arrive.
    ways : ndarray of shape (detectors + 1, photons + 1, min_counts + 1)
        How many patterns the detectors from one on have, with at most so many photons and at least
        so many counts.
    """

    def __init__(self, table: RealArray, min_counts: int) -> None:
        possible, (detectors, size, counts) = table > 0, table.shape
        self.table, self.photons = table, size - 1
        self.least = np.where(possible.any(axis=1), possible.argmax(axis=1), counts + 1)
        self.spare = int((np.arange(counts) - self.least).max(axis=1).sum())
        self.min_counts = min(min_counts, self.photons + self.spare + 1)
        most = self.photons - possible[:, ::-1].argmax(axis=1)
        self.most = np.minimum(
            most, np.arange(counts) + self.photons + self.spare - self.min_counts
        )
        self.ways = np.zeros((detectors + 1, size, self.min_counts + 1))
        _count_ways(self.ways, self.least)

    def left(self, outcomes: IntArray) -> tuple[IntArray, IntArray]:
        """Return the most photons that each outcome leaves, and what it lacks of `min_counts`."""
        used = self.least[np.arange(outcomes.shape[1]), outcomes].sum(axis=1)
        return self.photons - used, np.maximum(self.min_counts - outcomes.sum(axis=1), 0)

    def sizes(self, outcomes: IntArray) -> RealArray:
        """Count the patterns that begin with each outcome."""
        photons, lacking = self.left(outcomes.clip(max=self.photons + 1))
        possible = (photons >= 0) & (outcomes <= self.photons + 1).all(axis=1)
        return possible * self.ways[outcomes.shape[1], photons.clip(0), lacking]

    def coefficients(self, outcomes: IntArray) -> tuple[RealArray, RealArray]:
        """Bound the terms, and the coefficients, of each outcome's `Layout`, without making it."""
        from scipy.special import binom

        places, room = (np.arange(outcomes.shape[1]), outcomes), self.left(outcomes)[0]
        least, most = self.least[places] + 1.0, self.most[places] + 1.0
        free, unsure = len(self.table) - outcomes.shape[1], (most > least).sum(axis=1)

        def count(modes: int) -> RealArray:
            boxed = most.prod(axis=1) * binom(modes + room, room)
            return np.minimum(boxed, least.prod(axis=1) * binom(modes + unsure + room, room))

        return count(0), count(free)


class ReportBlock:
    """The reported patterns that begin with some outcomes, of shape (outcomes, k).

    Attributes
    ----------
    layout : Layout
        For the polynomial of the arrivals that can lead to the outcomes.
    size : int
        The number of patterns.
    """

    def __init__(self, reports: Reports, outcomes: IntArray) -> None:
        measured, (photons, lacking) = np.arange(outcomes.shape[1]), reports.left(outcomes)
        free = len(reports.table) - len(measured)
        least, most = reports.least[measured, outcomes], reports.most[measured, outcomes]
        self.layout = layout = Layout(least, most, free, reports.photons)
        self.size = int(reports.sizes(outcomes).sum())
        self._chances = reports.table[measured, layout.powers, outcomes[layout.owners]].prod(axis=1)
        # One array holds each outcome's polynomial in the free modes, then one in each smaller
        # number j of modes. In each, the part of degree d begins at graded[j, d].
        graded = fock.graded_starts(free, int(photons.max()))
        sizes = np.concatenate([graded[free, photons + 1], graded[:free, -1][::-1]])
        self._starts, self._entries = sizes.cumsum() - sizes, sizes.sum()
        self._graded = graded[free]
        self._tables = reports.table, reports.least, reports.most, reports.ways, graded
        self._beginnings = outcomes, photons, lacking, self._starts

    def fill(
        self,
        chances: RealArray,
        patterns: NDArray[np.int32],
        arrivals: Polynomial,
        columns: IntArray,
    ) -> None:
        """Write each pattern and its chance. Detector i's count goes to ``columns[i]``."""
        sums, steps = np.zeros(self._entries), self.layout.steps
        for degree, part in arrivals.parts.items():
            _sum_terms(sums, self._starts, self._graded, part, degree, self._chances, steps)
        path, place = np.zeros((len(columns) + 1, 4), dtype=np.int64), (-1, -1)
        for first in range(0, self.size, _PATTERNS_PER_PAUSE):
            rows = slice(first, first + _PATTERNS_PER_PAUSE)
            out = chances[rows], patterns[rows], columns
            place = _walk(out, sums, self._tables, self._beginnings, path, *place)
            checkpoint()


@in_place
def _count_ways(ways: RealArray, least: IntArray) -> None:
    """Fill `Reports.ways`, from the last detector back."""
    for photons in range(ways.shape[1]):
        ways[-1, photons, 0] = 1.0
    for mode in range(len(least) - 1, -1, -1):
        for count in range(least.shape[1]):
            for photons in range(least[mode, count], ways.shape[1]):
                later = ways[mode + 1, photons - least[mode, count]]
                for lacking in range(ways.shape[2]):
                    ways[mode, photons, lacking] += later[max(lacking - count, 0)]


@in_place
def _sum_terms(
    sums: Any, origins: Any, graded: Any, part: Any, degree: int, chances: Any, steps: Any
) -> None:
    """Add each term's block to its outcome's sum, times the chance that it leads there."""
    owners, detected, _, starts, _, _ = steps
    for term in range(len(owners)):
        start, stop = starts[degree, term], starts[degree, term + 1]
        if start < stop:
            place = origins[owners[term]] + graded[degree - detected[term]]
            add_multiple(sums, place, chances[term], part, start, stop - start)


@in_place
def _walk(
    out: Any, sums: Any, tables: Any, beginnings: Any, path: IntArray, outcome: int, mode: int
) -> tuple[int, int]:
    """Fill `out` with chances and patterns, and return the outcome and detector to go on from.

    For each detector, `path` holds the count that it reports; the photons left, and the counts
    lacking, before it; and where in `sums` the polynomial in its mode and the later ones is.
    """
    (chances, patterns, columns), (table, least, most, ways, graded) = out, tables
    outcomes, first_photons, first_lacking, starts = beginnings
    measured, modes, row = outcomes.shape[1], len(table), 0
    while row < len(chances):
        if mode < measured:  # start on the next outcome
            outcome, mode = outcome + 1, measured
            for i in range(measured):
                path[i, 0] = outcomes[outcome, i]
            photons, lacking = first_photons[outcome], first_lacking[outcome]
            place = starts[outcome]
        elif mode == modes:  # the pattern is complete
            chances[row] = sums[path[mode, 3]]
            for i in range(modes):
                patterns[row, np.uint64(columns[i])] = path[i, 0]
            row, mode = row + 1, mode - 1
            continue
        else:  # try this detector's next lower count, and sum over the photons that give it
            count = path[mode, 0] = path[mode, 0] - 1
            if count < 0:
                mode -= 1
                continue
            photons, lacking = path[mode, 1] - least[mode, count], max(path[mode, 2] - count, 0)
            if photons < 0 or not ways[mode + 1, photons, lacking]:
                continue
            before, after = graded[modes - mode], graded[modes - mode - 1]
            place = starts[len(outcomes) + mode - measured]
            for i in range(after[photons + 1]):
                sums[np.uint64(place + i)] = 0.0
            for arrived in range(least[mode, count], min(most[mode, count], path[mode, 1]) + 1):
                for degree in range(path[mode, 1] - arrived + 1 if mode + 1 < modes else 1):
                    start, origin = after[degree], path[mode, 3] + before[degree + arrived]
                    chance, size = table[mode, arrived, count], after[degree + 1] - start
                    add_multiple(sums, place + start, chance, sums, origin + start, size)
            mode += 1
        path[mode, 0] = photons + 2  # past any count, even with a dark one
        path[mode, 1], path[mode, 2], path[mode, 3] = photons, lacking, place
    return outcome, mode
