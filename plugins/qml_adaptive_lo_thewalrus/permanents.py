"""Many permanents from The Walrus in one compiled call."""

import math

import numpy as np

# This is the compiled routine behind perm(A, method="bbfg"). The wrapper costs microseconds a
# call, and runs the less accurate Ryser formula under any other name. permanent_repeated is no
# help with bunched photons: it repeats rows and columns alike, and rounds tiny entries to 0.
from thewalrus._permanent import perm_bbfg

from qml_adaptive_lo.backends import ComplexArray, IntArray, compiled

MAX_SIZE = 22  # past this, `permanent_error` alone would move a kernel entry by 1e-9

# Times of `minors`, as benchmarks/lemma1.py runs it.
PERMANENT_SECONDS = 1e-7  # for each permanent
ROW_SECONDS = 4e-8  # to gather and normalise a row
TERM_SECONDS = 1.6e-9  # for each row, times 2^size
# Rounding errors, relative to the terms of a permanent: a fixed part, and a part times 2^size.
_FIXED_ERROR, _TERM_ERROR = 2.5e-15, 2.5e-17


def minors(matrices: ComplexArray, rows: IntArray, columns: IntArray) -> ComplexArray:
    """Return Per(M[rows[i]][:, columns[j]]) at [..., i, j], for each matrix M of a stack."""
    *stack, height, width = matrices.shape
    # Integers overflow in The Walrus, and each other type or layout would compile again.
    flat = np.require(matrices, np.complex128, ["C", "W"]).reshape(math.prod(stack), height, width)
    return _minors(flat, rows, columns).reshape(*stack, len(rows), len(columns))


def permanents(matrices: ComplexArray) -> ComplexArray:
    """Return the permanent of each matrix of a stack."""
    every = np.arange(matrices.shape[-1])[None]
    return minors(matrices, every, every)[..., 0, 0]


def permanent_seconds(size: int) -> float:
    """Estimate the time of one permanent. It is infinite if the result would be unreliable."""
    if size > MAX_SIZE:
        return math.inf
    return PERMANENT_SECONDS + size * (ROW_SECONDS + TERM_SECONDS * 2**size)


def permanent_error(size: int) -> float:
    """Bound the rounding error of a permanent, relative to the terms that make it up.

    The Walrus adds its 2^(size - 1) terms one by one, and similar terms all round the same way.
    """
    return _FIXED_ERROR + _TERM_ERROR * 2**size


@compiled
def _minors(matrices: ComplexArray, rows: IntArray, columns: IntArray) -> ComplexArray:
    size = rows.shape[1]
    result = np.empty((len(matrices), len(rows), len(columns)), np.complex128)
    minor = np.empty((size, size), np.complex128)
    for index, i, j in np.ndindex(result.shape):
        # The formula adds rows together, so a large row would swamp a small one: normalise them.
        scale = 1.0
        for a in range(size):
            square = 0.0
            for b in range(size):
                entry = minor[a, b] = matrices[index, rows[i, a], columns[j, b]]
                square += entry.real**2 + entry.imag**2
            norm = math.sqrt(square)
            scale *= norm
            for b in range(size):
                minor[a, b] *= 1 / norm if norm else 0.0
        result[index, i, j] = scale * perm_bbfg(minor) if scale else 0.0
    return result
