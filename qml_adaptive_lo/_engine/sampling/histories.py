"""Ask the user's functions about the counts of many runs, and check each answer only once."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..._types import ComplexArray, Counts, IntArray
from ..runs import Interferometer

_SMALL = 8  # modes; a larger matrix is slow to hash
_CHECKED_BYTES = 2**24


class Histories:
    """The counts so far of a batch of runs.

    Runs with equal counts share one *history*, so that a function is asked about it once. When most
    runs differ, each gets a history of its own.
    """

    def __init__(self, circuit: Interferometer, size: int) -> None:
        self._circuit = circuit
        self._columns: list[list[int]] = []  # for each measurement, its count in each history
        self._which = np.zeros(size, dtype=np.int64)  # each run's history
        self._examples = self._which[:1]  # a run for each history
        self._checked: dict[tuple[int, bytes], ComplexArray | None] = {}

    def extend(self, counts: IntArray) -> None:
        """Catch up with the (runs, measurements so far) reported counts."""
        if len(self._examples) < len(counts):
            for column in counts.T[len(self._columns) :]:
                codes = self._which * (column.max() + 1) + column
                _, self._examples, self._which = np.unique(
                    codes, return_index=True, return_inverse=True
                )
            self._columns = []
            if 2 * len(self._examples) > len(counts):
                self._examples = self._which = np.arange(len(counts))
        self._columns += counts[self._examples, len(self._columns) :].T.tolist()

    def fresh_photons(self) -> IntArray:
        """Return the photons that are injected into each run now."""
        return np.array(list(map(self._circuit.ports.fresh_photons, self._tuples())))[self._which]

    def stages(self, level: int) -> tuple[list[ComplexArray | None], IntArray]:
        """Return the different matrices that a function gives now, and which one each run gets.

        An array is known by its contents, since a function may fill the same one again.
        """
        function, size = self._circuit.stages[level], len(self._circuit.ports.stage_rows[level])
        if size > _SMALL:
            keys = list(_large_keys(map(function, self._tuples())))
        else:
            keys = [
                found.tobytes() if type(found) is np.ndarray else _other_key(found)
                for found in map(function, self._tuples())
            ]
        firsts: dict[Any, int] = {}
        earliest = np.fromiter(map(firsts.setdefault, keys, range(len(keys))), np.int64, len(keys))
        which = np.searchsorted(list(firsts.values()), earliest)
        matrices = [
            self._check(tuple([column[i] for column in self._columns]), size, key)
            for key, i in firsts.items()
        ]
        return matrices, which[self._which]

    def _tuples(self) -> Iterable[Counts]:
        return zip(*self._columns, strict=True) if self._columns else [()]

    def _check(self, counts: Counts, size: int, key: Any) -> ComplexArray | None:
        """Return the checked stage, which a loop may have met at an earlier level."""
        if not isinstance(key, bytes) or len(self._checked) * len(key) > _CHECKED_BYTES:
            return self._circuit.resolved_stage(counts)
        if (size, key) not in self._checked:
            self._checked[size, key] = self._circuit.resolved_stage(counts)
        return self._checked[size, key]


def _other_key(stage: Any) -> object:
    """Return a key for the identity, or else one that equals no other."""
    return None if stage is None else object()


def _large_keys(stages: Iterable[Any]) -> Iterator[object]:
    """Yield one bytes object for all equal arrays. A read-only array need not be read twice."""
    seen: list[bytes] = []
    frozen: dict[int, tuple[bytes, Any]] = {}  # with the array, so that its id stays its own
    for stage in stages:
        if id(stage) in frozen:
            yield frozen[id(stage)][0]
        elif type(stage) is np.ndarray:
            seen.append(stage.tobytes())
            if (first := seen.index(seen[-1])) < len(seen) - 1:
                seen.pop()
            if not stage.flags.writeable and stage.base is None:
                frozen[id(stage)] = seen[first], stage
            yield seen[first]
        else:
            yield _other_key(stage)
