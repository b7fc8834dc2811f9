"""The Fock basis, in descending lexicographic order, and the steps between its photon numbers."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._types import IntArray, RealArray
from .jit import compiled


def dimension(modes: int, photons: int) -> int:
    """Return the number of ways to put `photons` in `modes`."""
    return math.comb(modes + photons - 1, photons) if modes else int(photons == 0)


def log_factorial(counts: Iterable[int]) -> float:
    """Return log(s!), where s! is the product of the factorials of the counts."""
    return sum(math.lgamma(count + 1) for count in counts)


def basis(modes: int, photons: int) -> IntArray:
    """Return every way to put `photons` in `modes`, from (n, 0, ..., 0) to (0, ..., 0, n)."""
    states = np.zeros((dimension(modes, photons), modes), dtype=np.int64)
    if modes:
        _fill_basis(states, photons)
    return states


class Ladder(NamedTuple):
    """The basis states of 0, 1, ..., n photons, numbered consecutively."""

    starts: IntArray  # where each photon number begins, then the total
    up: NDArray[np.int32]  # up[state, mode] has one more photon in that mode
    root_factorials: RealArray  # sqrt(s!) for the states s of n photons


def ladder(modes: int, photons: int) -> Ladder:
    """Return the ladder up to `photons`."""
    sizes = np.array(
        [[dimension(width, count) for count in range(photons + 1)] for width in range(modes + 2)]
    )
    starts = np.concatenate([[0], sizes[modes + 1]])
    up = np.empty((starts[photons], modes), dtype=np.int32)
    roots = np.ones(starts[-1])
    if modes:
        _fill_ladder(sizes, starts, up, roots)
    return Ladder(starts, up, roots[starts[photons] :].copy())


@compiled
def _step(state: IntArray) -> None:
    """Move to the next basis state, if there is one."""
    last = len(state) - 1
    for mode in range(last - 1, -1, -1):
        if state[mode]:
            tail, state[last] = state[last], 0
            state[mode] -= 1
            state[mode + 1] = tail + 1
            return


@compiled
def _fill_basis(states: IntArray, photons: int) -> None:
    states[0, 0] = photons
    for index in range(1, len(states)):
        for mode in range(states.shape[1]):
            states[index, mode] = states[index - 1, mode]
        _step(states[index])


@compiled
def _fill_ladder(
    sizes: IntArray, starts: IntArray, up: NDArray[np.int32], roots: RealArray
) -> None:
    modes = up.shape[1]
    state = np.zeros(modes, dtype=np.int64)
    for photons in range(len(starts) - 2):
        state[modes - 1] = 0
        state[0] = photons
        for node in range(starts[photons], starts[photons + 1]):
            # A state's rank is the sum over modes j > 0 of dimension(m - j + 1, t_j - 1), where
            # t_j counts the photons from mode j on. A new photon raises t_j up to its own mode.
            child, tail = node - starts[photons] + starts[photons + 1], photons
            for mode in range(modes):
                if mode:
                    child += sizes[modes - mode, tail]
                up[node, mode] = child
                roots[child] = roots[node] * math.sqrt(state[mode] + 1)
                tail -= state[mode]
            _step(state)
