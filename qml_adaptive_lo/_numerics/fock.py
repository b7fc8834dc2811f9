"""The Fock basis, in descending lexicographic order, and the steps between its photon numbers."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._types import IntArray, RealArray
from .jit import in_place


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
    starts = np.array([0, *(dimension(modes + 1, count) for count in range(photons + 1))])
    up, roots = np.empty((starts[photons], modes), dtype=np.int32), np.ones(starts[-1])
    _fill_ladder(up, roots, np.zeros((len(up), 3), dtype=np.int32))
    return Ladder(starts, up, roots[starts[photons] :].copy())


def lowering(modes: int, photons: int) -> tuple[IntArray, RealArray]:
    """For each pattern t of one photon fewer and each mode i, return t + e_i and sqrt(t_i + 1)."""
    if not photons:
        return np.zeros((0, modes), dtype=np.int64), np.zeros((0, modes))
    starts, up, _ = ladder(modes, photons)
    return up[starts[photons - 1] :] - starts[photons], np.sqrt(basis(modes, photons - 1) + 1)


@in_place
def _fill_ladder(up: NDArray[np.int32], roots: RealArray, history: NDArray[np.int32]) -> None:
    """Number the states in basis order: each in turn is extended by each mode from its last on.

    `history` holds a state's last occupied mode, the photons there, and the state with one fewer.
    """
    child = 0
    for state in range(len(up)):
        last, repeats, parent = history[state, 0], history[state, 1], history[state, 2]
        for mode in range(up.shape[1]):
            if mode < last:  # numbered already, with the two photons in the other order
                up[state, mode] = up[up[parent, mode], last]
                continue
            child, count = child + 1, repeats + 1 if mode == last else 1
            up[state, mode], roots[child] = child, roots[state] * math.sqrt(count)
            if child < len(up):
                history[child, 0], history[child, 1], history[child, 2] = mode, count, state


@in_place
def _step(state: IntArray) -> None:
    """Move to the next basis state, if there is one."""
    last = len(state) - 1
    for mode in range(last - 1, -1, -1):
        if state[mode]:
            tail, state[last] = state[last], 0
            state[mode] -= 1
            state[mode + 1] = tail + 1
            return


@in_place
def _fill_basis(states: IntArray, photons: int) -> None:
    states[0, 0] = photons
    for index in range(1, len(states)):
        for mode in range(states.shape[1]):
            states[index, mode] = states[index - 1, mode]
        _step(states[index])
