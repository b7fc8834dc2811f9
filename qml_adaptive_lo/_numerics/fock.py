"""The Fock basis, in descending lexicographic order, and the steps between its photon numbers."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._runtime.tasks import checkpoint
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
    return listed(range(modes), photons, np.int64)


def listed(columns: Sequence[int], photons: int, dtype: Any = np.int32) -> NDArray[Any]:
    """Return `basis`, with the counts of its mode i in the column ``columns[i]``."""
    modes = len(columns)
    states = np.empty((dimension(modes, photons), modes), dtype=dtype)
    if modes:
        states[0] = 0
        _fill_basis(states, np.array(columns), photons, np.zeros(modes, dtype=np.int64))
    return states


def graded_starts(modes: int, photons: int) -> IntArray:
    """Return at [j, d] how many patterns of j modes hold fewer than d photons.

    If patterns are listed by their number of photons, that is where those of d photons begin. The
    table has j up to `modes`, and d up to `photons` + 1.
    """
    starts = np.zeros((modes + 1, photons + 2), dtype=np.int64)
    starts[:, 1] = 1
    for count in range(2, photons + 2):
        starts[:, count] = starts[:, count - 1].cumsum()
    return starts


class Ladder(NamedTuple):
    """The patterns of 0, 1, ..., n photons, numbered in turn, and the steps a_i^dagger up them."""

    starts: IntArray  # where each photon number begins, then the total
    up: NDArray[np.int32]  # up[state, mode] has one more photon in that mode
    root_factorials: RealArray  # sqrt(s!) for the states s of n photons


def ladder(modes: int, photons: int) -> Ladder:
    """Return the ladder up to `photons`."""
    starts = np.array([0, *(dimension(modes + 1, count) for count in range(photons + 1))])
    up, roots = np.empty((starts[photons], modes), dtype=np.int32), np.ones(starts[-1])
    _fill_ladder(up, roots, np.zeros((len(up), 3), dtype=np.int32))
    return Ladder(starts, up, roots[starts[photons] :].copy())


def steps_down(patterns: IntArray) -> Iterator[tuple[Any, Any, Any]]:
    """Take one photon after another from patterns of equally many, in every possible way.

    Each round yields three arrays, with an entry for each step and sorted by the second: the
    pattern that is left, the mode that lost the photon, and the pattern before. Those that are left
    are numbered from 0, in basis order.
    """
    # A pattern is known by a few integers, which hold its counts as bit fields.
    bits, modes = int(patterns.max(initial=1)).bit_length(), np.arange(patterns.shape[1])
    words, fields = np.divmod(modes, 62 // bits)
    units = np.zeros((len(modes), words.max(initial=0) + 1), dtype=np.int64)
    units[modes, words] = 1 << bits * (62 // bits - 1 - fields)
    level = patterns.astype(np.uint8)
    for _ in range(patterns[0].sum()):
        checkpoint()
        emptied, above = level.T.nonzero()
        keys = units[emptied] - np.einsum("pm,mw->pw", level, units)[above]
        axis = 0 if keys.shape[1] > 1 else None  # NumPy sorts single integers much faster
        _, firsts, below = np.unique(keys, return_index=True, return_inverse=True, axis=axis)
        level = level[above[firsts]]
        level[np.arange(len(level)), emptied[firsts]] -= 1
        yield below.ravel().astype(np.int32), emptied.astype(np.uint16), above.astype(np.int32)


def root_factorials(patterns: IntArray) -> RealArray:
    """Return sqrt(s!) for each row s of a table of patterns."""
    factorials = np.arange(patterns.max(initial=0) + 1.0).clip(1).cumprod()
    return np.sqrt(factorials[patterns].prod(axis=1))


def lowering(modes: int, photons: int) -> Any:
    """Return all the a_i as one sparse matrix, whose row (t, i) has sqrt(t_i + 1) at t + e_i."""
    from scipy.sparse import csr_array  # which is slow to import

    if not photons:
        return csr_array((0, 1), dtype=np.complex128)
    starts, up, _ = ladder(modes, photons)
    above = (up[starts[photons - 1] :] - starts[photons]).ravel()
    roots = np.sqrt(basis(modes, photons - 1).ravel() + 1.0).astype(np.complex128)
    return csr_array((roots, above, np.arange(len(above) + 1)))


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
def _fill_basis(states: NDArray[Any], columns: IntArray, photons: int, first: IntArray) -> None:
    """List the states with one photon fewer in mode 0, then two fewer, and so on.

    Those that put a further photon in `mode`, and none before it, are copies of the last rows so
    far, from ``first[mode]`` on.
    """
    states[0, columns[0]], row = photons, 1
    for _ in range(photons):
        end = row
        for mode in range(1, len(columns)):
            earlier, block = states[first[mode] : end], states[row : row + end - first[mode]]
            first[mode], row = row, row + len(block)
            left, entered = np.uint64(columns[0]), np.uint64(columns[mode])
            for i in range(len(block)):
                for j in range(len(columns)):
                    block[i, j] = earlier[i, j]
                block[i, left], block[i, entered] = earlier[i, left] - 1, earlier[i, entered] + 1
