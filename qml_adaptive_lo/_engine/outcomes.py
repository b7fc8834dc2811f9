"""Sets of outcomes that can be counted, and priced from a sample, before they are listed."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._numerics import fock
from .._runtime.limits import saturate
from .._types import Counts

_HOPELESS = 1e100  # counting on would only be slow


def in_order(outcomes: Iterable[Counts]) -> list[Counts]:
    """Sort outcomes by the number of photons, and then in descending order."""
    return sorted(sorted(outcomes, reverse=True), key=sum)


class Outcomes(NamedTuple):
    """The outcomes that count `total` photons, or if `or_fewer` at most that many.

    `clicks` says for each detector whether it stops at 1.
    """

    clicks: tuple[bool, ...]
    total: int
    or_fewer: bool = False

    @property
    def size(self) -> float:
        """How many there are."""
        clicks, count = sum(self.clicks), 0.0
        for fired in range(min(clicks, self.total) + 1):
            patterns = math.comb(clicks, fired) * fock.dimension(self._free, self.total - fired)
            count += saturate(patterns)
            if count > _HOPELESS:
                break
        return count

    def listed(self) -> list[Counts]:
        """Return them all, `in_order`."""
        clicks = np.array(self.clicks, dtype=bool)
        found: list[Counts] = []
        for fired in range(min(sum(self.clicks), self.total) + 1):
            counted = fock.basis(self._free, self.total - fired)[:, int(self.or_fewer) :]
            if not len(counted):
                continue
            for firing in itertools.combinations(np.flatnonzero(clicks), fired):
                outcomes = np.zeros((len(counted), len(clicks)), dtype=np.int64)
                outcomes[:, ~clicks], outcomes[:, list(firing)] = counted, 1
                found += map(tuple, outcomes.tolist())
        return in_order(found) if clicks.any() else found

    def typical(self, count: int) -> list[Counts]:
        """Return up to `count` that cost about as much as the average one."""
        if self.size <= count:
            return self.listed()
        rng, parts = np.random.default_rng(0), len(self.clicks) + self.or_fewer
        # Equal chances for all ways to split the total: a multinomial with Dirichlet weights.
        drawn = rng.multinomial(self.total, rng.dirichlet(np.ones(parts), count))
        drawn = np.minimum(drawn[:, : len(self.clicks)], np.where(self.clicks, 1, self.total))
        return list(map(tuple, drawn.tolist()))

    @property
    def _free(self) -> int:
        """The detectors that resolve numbers, and if `or_fewer` one more for the unseen photons."""
        return self.clicks.count(False) + self.or_fewer
