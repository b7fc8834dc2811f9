"""Gurvits' estimator, averaged over blocks of signs that cancel most of its variance.

    Per(A) = E[ prod_j x_j prod_i sum_j A_ij x_j ]

A *block* takes the signs x_j = f_j (-1)^(u . h_j) for every word u of some bits, with random flips
f and the code words h_j = (j, j^3) in GF(2^m). Methods, "Gurvits' estimator", says why.
"""

from functools import cache
from typing import Any

import numpy as np

from .. import _costs as costs
from .._types import ComplexArray, IntArray, RealArray
from .jit import in_place, inner
from .lanes import constant, from_lanes, lane_zeros, load, multiply_add, store, to_lanes

_TRANSFORM_BITS = 6  # two passes of eight numbers, which stay in registers
TRANSFORM = 2**_TRANSFORM_BITS

# For each m, a polynomial that defines GF(2^m), as its bits.
_MODULI = {
    6: 0x43,
    7: 0x83,
    8: 0x11D,
    9: 0x211,
    10: 0x409,
    11: 0x805,
    12: 0x1053,
    13: 0x201B,
    14: 0x4443,
    15: 0x8003,
}


def field_bits(size: int) -> int:
    """Return m for a matrix of this size. A block of 4^m draws uses the whole code."""
    return max(_TRANSFORM_BITS, (size - 1).bit_length())


def block_draw_seconds(size: int) -> float:
    """Estimate the time of one draw for a `size` x `size` matrix."""
    return (size + 1) * (costs.GURVITS_ROW + costs.GURVITS_LAYER * -(-size // TRANSFORM))


def block_means(
    matrix: ComplexArray, blocks: int, draws: int, rng: np.random.Generator
) -> ComplexArray:
    """Return `blocks` unbiased estimates of a permanent, each the mean of `draws` draws.

    `draws` is a power of two, and at least `TRANSFORM`. The columns are shuffled once a call, so
    that no structure in the matrix can line up with the code's.
    """
    size = len(matrix)
    words = _code(max(1, -(-size // TRANSFORM)) * TRANSFORM)
    slots = rng.permutation(len(words))[:size]
    padded = np.zeros((size, len(words)), dtype=np.complex128)
    padded[:, slots] = matrix
    flips = 1.0 - 2.0 * (rng.random((blocks, len(words))) < 0.5)
    # The product of all the signs is itself a sign of the code.
    parity = int(np.bitwise_xor.reduce(words[slots]))
    signs = to_lanes(flips[:, :, None])
    sums = lane_zeros(len(signs), TRANSFORM, 1)
    _sum_draws(padded, words, parity, draws // TRANSFORM, signs, lane_zeros(TRANSFORM, 2), sums)
    totals = np.vecdot(_hadamard_row(parity % TRANSFORM), from_lanes(sums, blocks)[:, :, 0])
    return totals * flips[:, slots].prod(axis=1) / draws


@cache
def _code(length: int) -> IntArray:
    """Return h_j for each j below `length`: the bits of j, then those of its cube."""
    bits = field_bits(length)

    def multiply(a: IntArray, b: IntArray) -> IntArray:
        product = np.zeros_like(a)
        for bit in reversed(range(bits)):
            product = (product << 1) ^ (product >> (bits - 1)) * _MODULI[bits] ^ (b >> bit & 1) * a
        return product

    elements = np.arange(length, dtype=np.int64)
    return elements | multiply(multiply(elements, elements), elements) << bits


@cache
def _hadamard_row(index: int) -> RealArray:
    return 1.0 - 2.0 * (np.bitwise_count(np.arange(TRANSFORM) & index) % 2)


@in_place
def _sum_draws(
    matrix: ComplexArray,
    words: IntArray,
    parity: int,
    transforms: int,
    signs: RealArray,
    work: RealArray,
    sums: RealArray,
) -> None:
    """Add up the products of the row sums, for each value of the lowest six bits of u.

    Each lane is a block. The higher bits of u follow a Gray code, so one changes at each step.
    Column 0 of `work` holds a row's transform, and column 1 the products so far.
    """
    for panel in range(len(signs)):
        current, total, weight = signs[panel], sums[panel], 1.0
        for step in range(1, transforms + 1):
            for u in range(TRANSFORM):
                store(work, u, 1, constant(weight))
            for row in range(len(matrix)):
                _multiply_by_row(matrix, row, current, work)
            for u in range(TRANSFORM):
                store(total, u, 0, load(total, u, 0) + load(work, u, 1))
            changed = (step & -step) * TRANSFORM
            for j in range(len(words)):
                store(current, j, 0, (-1.0 if words[j] & changed else 1.0) * load(current, j, 0))
            weight = -weight if parity & changed else weight


@inner
def _multiply_by_row(matrix: ComplexArray, row: int, signs: RealArray, work: RealArray) -> None:
    """Multiply the products by the Walsh-Hadamard transform of one row times the signs."""
    for first in range(0, TRANSFORM, 8):
        a = b = c = d = e = f = g = h = constant(0.0)
        for j in range(first, len(signs), TRANSFORM):
            a = multiply_add(load(matrix, row, j), load(signs, j, 0), a)
            b = multiply_add(load(matrix, row, j + 1), load(signs, j + 1, 0), b)
            c = multiply_add(load(matrix, row, j + 2), load(signs, j + 2, 0), c)
            d = multiply_add(load(matrix, row, j + 3), load(signs, j + 3, 0), d)
            e = multiply_add(load(matrix, row, j + 4), load(signs, j + 4, 0), e)
            f = multiply_add(load(matrix, row, j + 5), load(signs, j + 5, 0), f)
            g = multiply_add(load(matrix, row, j + 6), load(signs, j + 6, 0), g)
            h = multiply_add(load(matrix, row, j + 7), load(signs, j + 7, 0), h)
        values = _transform_eight(a, b, c, d, e, f, g, h)
        for i in range(8):
            store(work, first + i, 0, values[i])
    for u in range(8):
        values = _transform_eight(
            load(work, u, 0),
            load(work, u + 8, 0),
            load(work, u + 16, 0),
            load(work, u + 24, 0),
            load(work, u + 32, 0),
            load(work, u + 40, 0),
            load(work, u + 48, 0),
            load(work, u + 56, 0),
        )
        for i in range(8):
            store(work, u + 8 * i, 1, values[i] * load(work, u + 8 * i, 1))


@inner
def _transform_eight(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any, h: Any) -> Any:
    a, b, c, d, e, f, g, h = a + b, a - b, c + d, c - d, e + f, e - f, g + h, g - h
    a, b, c, d, e, f, g, h = a + c, b + d, a - c, b - d, e + g, f + h, e - g, f - h
    return a + e, b + f, c + g, d + h, a - e, b - f, c - g, d - h
