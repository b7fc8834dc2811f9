"""Tomography of qudits by linear inversion. A one-body matrix on M modes is one qudit of size M.

A setting mixes pairs of modes i and j, so that a photon leaves by the two ports with the chances

    (rho[i, i] + rho[j, j]) / 2 +- Re rho[i, j],    or the same with Im rho[i, j].

Methods, "Tomography", lists the settings. The first qudit is the most significant digit.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._types import ComplexArray, IntArray, RealArray


class _Qudit(NamedTuple):
    """One qudit's steps, as sparse matrices.

    Its d^2 *parts* are Re rho[i, j] on and above the diagonal, and Im rho[i, j] below it.
    """

    mixers: Any  # (settings * d, d): the rows of all its unitaries
    chances: Any  # from the entries of rho to the chance of each detector in each setting
    parts: Any  # from those chances to the real and imaginary parts
    entries: Any  # from the parts to the entries of rho
    settings: IntArray  # the one that measures each part


def shape(sizes: Sequence[int]) -> tuple[int, int]:
    """Return the number of settings, and of the results that each can have."""
    return math.prod(map(_count_settings, sizes)), math.prod(sizes)


def unitaries(groups: Sequence[Sequence[int]], num_modes: int) -> ComplexArray:
    """Return each setting as a unitary on all modes, for qudits in these groups of modes."""
    choices = [_qudit(len(g)).mixers.toarray().reshape(-1, len(g), len(g)) for g in groups]
    matrices = np.tile(np.eye(num_modes, dtype=complex), (math.prod(map(len, choices)), 1, 1))
    for matrix, blocks in zip(matrices, itertools.product(*choices), strict=True):
        for group, block in zip(groups, blocks, strict=True):
            matrix[np.ix_(group, group)] = block
    return matrices


def chances(matrices: ComplexArray, sizes: Sequence[int]) -> RealArray:
    """Return the (rows, settings, results) chances for (rows, results, results) states."""
    steps, counts = [_qudit(size).chances for size in sizes], list(map(_count_settings, sizes))
    return np.asarray(_unzipped(_apply(steps, _zipped(matrices, sizes, sizes)), counts, sizes).real)


def estimate(frequencies: RealArray, sizes: Sequence[int]) -> ComplexArray:
    """Undo `chances`. From frequencies, the result is unbiased, Hermitian and of trace 1."""
    qudits = list(map(_qudit, sizes))
    found = _zipped(frequencies, list(map(_count_settings, sizes)), sizes)
    return _unzipped(_apply([q.entries @ q.parts for q in qudits], found), sizes, sizes)


def variances(frequencies: RealArray, shots: RealArray | int, sizes: Sequence[int]) -> ComplexArray:
    """Estimate without bias the variances of the real and the imaginary parts of `estimate`.

    They are returned as the two parts of one array. `shots` is a number, or (rows, settings).
    """
    qudits, counts = list(map(_qudit, sizes)), list(map(_count_settings, sizes))
    found = _zipped(frequencies, counts, sizes)
    # A product of the qudits' parts is a mean over the shots of a single setting.
    squares = _apply([q.parts.power(2) for q in qudits], found)
    spreads = squares - _apply([q.parts for q in qudits], found) ** 2
    totals = np.broadcast_to(shots, frequencies.shape[:2]).reshape(len(found), *counts)
    places = np.ix_(np.arange(len(found)), *(q.settings for q in qudits))
    spreads /= np.maximum(totals[places] - 1, 1)
    # An entry adds such products from different settings, each times +-1 or +-i.
    both = _apply([abs(q.entries) for q in qudits], spreads)
    gap = _apply([q.entries.power(2).real for q in qudits], spreads)
    return _unzipped((both + gap + 1j * (both - gap)) / 2, sizes, sizes)


def _count_settings(size: int) -> int:
    return 2 * size + 1 if size > 2 else 2 * size - 1


@lru_cache(maxsize=16)
def _qudit(size: int) -> _Qudit:
    i, j = np.divmod(np.arange(size**2), size)
    on, part, mirror = i == j, i * size + j, j * size + i
    numbers = np.where(on, 2 * size, (i + j) % size + size * (i > j))
    used, settings = np.unique(numbers, return_inverse=True)

    def two_a_row(columns: Any, values: Any, width: int) -> Any:
        places = np.tile(np.arange(len(columns[0])), 2), np.concatenate(columns)
        return sparse.csr_array((np.concatenate(values), places), (len(columns[0]), width))

    # In each setting, detector a sees mode a, and mode b at some phase.
    number, a = np.repeat(used, size), np.tile(np.arange(size), len(used))
    b = np.where(number < 2 * size, (number - a) % size, a)
    phases, weights = np.where(number < size, np.sign(b - a), 1j * (a != b)), 1 / (1 + (a != b))
    diagonal = two_a_row((a * (size + 1), b * (size + 1)), (weights, 1 - weights), size**2)
    across = two_a_row((a * size + b, b * size + a), (phases.conj() / 2, phases / 2), size**2)
    halves, ports = np.full(size**2, 0.5), (settings * size + i, settings * size + j)
    return _Qudit(
        two_a_row((a, b), (weights**0.5, phases * weights**0.5), size),
        diagonal + across,
        two_a_row(ports, (halves, np.where(on, 0.5, -0.5)), len(a)),
        two_a_row((part, mirror), (np.where(i > j, 1j, 1), (i > j) - 1j * (i < j)), size**2),
        settings,
    )


def _apply(steps: Sequence[Any], array: Any) -> Any:
    """Apply a matrix to each axis after the first."""
    for axis, step in enumerate(steps, 1):
        moved = np.moveaxis(array, axis, 0)
        array = np.moveaxis(
            (step @ moved.reshape(len(moved), -1)).reshape(-1, *moved.shape[1:]), 0, axis
        )
    return array


def _zipped(array: Any, down: Sequence[int], across: Sequence[int]) -> Any:
    """Regroup the digits of (rows, down, across) matrices into one axis for each qudit."""
    order = 1 + np.arange(2 * len(down)).reshape(2, -1).T.ravel()
    digits = array.reshape(len(array), *down, *across).transpose(0, *order)
    return digits.reshape(len(array), *np.multiply(down, across))


def _unzipped(array: Any, down: Sequence[int], across: Sequence[int]) -> ComplexArray:
    """Undo `_zipped`."""
    order = 1 + np.arange(2 * len(down)).reshape(-1, 2).T.ravel()
    digits = array.reshape(len(array), *np.transpose([down, across]).ravel()).transpose(0, *order)
    return np.asarray(digits.reshape(len(array), math.prod(down), math.prod(across)))
