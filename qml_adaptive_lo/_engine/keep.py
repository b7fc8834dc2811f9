"""Post-selection: which final patterns count."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from .. import _costs as costs
from .._numerics import fock
from .._runtime.limits import Work, saturate
from .._runtime.memo import row_cache
from .._runtime.tasks import checkpoint
from .._types import Counts, IntArray, RealArray


class Keep(ABC):
    """A test on final patterns, which hold the counts of the unmeasured modes."""

    heralds: tuple[tuple[int, int], ...] = ()  # (measurement, count) in every run that passes

    @abstractmethod
    def mask(self, finals: IntArray, outcomes: IntArray | None = None) -> np.ndarray:
        """Say which of the (count, modes) patterns pass. `outcomes` has their measured counts."""

    @abstractmethod
    def basis(self, modes: int, photons: int) -> IntArray:
        """List the patterns of this many photons that pass, in basis order."""

    def dimension(self, modes: int, photons: int) -> int:
        """Count those patterns."""
        return len(self.basis(modes, photons))

    def part_counts(self, modes: int, photons: int) -> RealArray:
        """Count, or bound, the patterns of 0 to `photons` photons that some kept one contains.

        These are the nodes that ``_numerics/states.py`` needs.
        """
        kept = self.dimension(modes, photons)
        bounds = (
            (fock.dimension(modes, n), kept * math.comb(photons, n)) for n in range(photons + 1)
        )
        return np.array([saturate(min(pair)) for pair in bounds])


@dataclass(frozen=True)
class Unbunched(Keep):
    """At most one photon in each mode."""

    def mask(self, finals: IntArray, outcomes: IntArray | None = None) -> np.ndarray:
        return np.asarray((finals <= 1).all(axis=1))

    def basis(self, modes: int, photons: int) -> IntArray:
        choices = itertools.combinations(range(modes), photons)
        key, size = (self, modes, photons), 8.0 * modes * self.dimension(modes, photons)
        return row_cache.get(key, (), size, lambda: _occupied(choices, modes, photons))

    def dimension(self, modes: int, photons: int) -> int:
        return math.comb(modes, photons)

    def part_counts(self, modes: int, photons: int) -> RealArray:
        return np.array([saturate(math.comb(modes, n)) for n in range(photons + 1)])


@dataclass(frozen=True)
class Groups(Keep):
    """One photon in each of some disjoint groups, given as places in the final pattern.

    Any other photons are in the modes that no group holds.
    """

    groups: tuple[Counts, ...]

    @property
    def size(self) -> int:
        """The number of ways to put one photon in each group."""
        return math.prod(map(len, self.groups))

    def mask(self, finals: IntArray, outcomes: IntArray | None = None) -> np.ndarray:
        return np.all([finals[:, group].sum(axis=1) == 1 for group in self.groups], axis=0)

    def basis(self, modes: int, photons: int) -> IntArray:
        if not self.dimension(modes, photons):
            return np.zeros((0, modes), dtype=np.int64)
        others, count = self.other_modes(modes), len(self.groups)
        rest = fock.basis(len(others), photons - count)
        qudits = _occupied(itertools.product(*self.groups), modes, count)
        patterns = np.repeat(qudits, len(rest), axis=0)
        patterns[:, others] = np.tile(rest, (len(qudits), 1))
        return patterns[np.lexsort(-patterns.T[::-1])]

    def dimension(self, modes: int, photons: int) -> int:
        if (spare := photons - len(self.groups)) < 0:
            return 0
        return self.size * fock.dimension(len(self.other_modes(modes)), spare)

    def part_counts(self, modes: int, photons: int) -> RealArray:
        others, spare = len(self.other_modes(modes)), photons - len(self.groups)
        rest = np.array([saturate(fock.dimension(others, n)) for n in range(spare + 1)])
        return reduce(np.convolve, ([1.0, len(group)] for group in self.groups), rest)

    def other_modes(self, modes: int) -> list[int]:
        """Return the places that are in no group."""
        return sorted(set(range(modes)).difference(*self.groups))


@dataclass(frozen=True, eq=False)
class Rule(Keep):
    """The user's own test. It is asked once about each tuple of counts.

    Attributes
    ----------
    test : callable
        Takes the counts at `places`, as a tuple.
    places : tuple of int
        Places in the final pattern. Negative ones count back from the end of the outcome.
    """

    test: Callable[[Counts], Any]
    places: tuple[int, ...]
    heralds: tuple[tuple[int, int], ...] = ()
    _bases: dict[int, IntArray] = field(default_factory=dict, repr=False)

    def mask(self, finals: IntArray, outcomes: IntArray | None = None) -> np.ndarray:
        counts = finals if outcomes is None else np.hstack([finals, outcomes])
        seen = list(map(tuple, counts[:, self.places].tolist()))
        answers = {}
        for pattern in dict.fromkeys(seen):
            checkpoint()
            answers[pattern] = answer = self.test(pattern)
            if not isinstance(answer, bool | np.bool_) and answer not in (0, 1):
                raise ValueError(f"keep({pattern}) is {answer!r}. Return True or False.")
        return np.array([answers[pattern] for pattern in seen], dtype=bool)

    def basis(self, modes: int, photons: int) -> IntArray:
        if photons not in self._bases:
            count = saturate(fock.dimension(modes, photons))
            Work(count * costs.BINNING_CALL, count * (200 + 32 * modes)).check(
                f"Asking keep about {count:.3g} patterns",
                'Use keep="unbunched" or groups of modes, or fewer photons.',
            )
            patterns = fock.basis(modes, photons)
            self._bases[photons] = patterns[self.mask(patterns)]
        return self._bases[photons]


def _occupied(choices: Any, modes: int, photons: int) -> IntArray:
    """Turn tuples of different modes into patterns with a photon in each of them."""
    if not photons:
        return np.zeros((1, modes), dtype=np.int64)
    places = np.fromiter(itertools.chain.from_iterable(choices), np.int64).reshape(-1, photons)
    patterns = np.zeros((len(places), modes), dtype=np.int64)
    np.put_along_axis(patterns, places, 1, axis=1)
    return patterns
