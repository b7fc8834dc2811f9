"""The permanents that an (n - 1) x n matrix leaves when each column is struck out in turn.

They are found up to one common factor. Equal rows shorten Glynn's sum over the rows, and equal
columns the sum over the columns, so the shorter one is taken.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .._types import ComplexArray, IntArray
from .jit import inner
from .root_sums import Sum, add_steps, collect

FEW = 6  # columns, up to which Laplace's expansion is quicker than setting up a sum

_SIZES = np.array([subset.bit_count() for subset in range(2**FEW)])
_SHORT = 64  # terms of a sum, below which setting it up takes most of the time
_MINOR_COST = 2.5  # a term of the sum over the rows, relative to one over the columns


class Minors(NamedTuple):
    """A matrix, its minors, and room to work.

    The last three arrays have one row about the matrix's equal rows, and one about its columns.
    """

    matrix: ComplexArray
    values: ComplexArray  # row 0 for the minors, and row 1 for 2^FEW smaller permanents
    keys: IntArray  # equal for equal rows
    firsts: IntArray  # a row from each group of equal ones
    repeats: IntArray  # the size of each group


@inner
def few_minors(matrix: ComplexArray, size: int, values: ComplexArray) -> None:
    """Find the minors from the permanent of the first rows on each set of columns."""
    everything, values[1, 0] = (1 << size) - 1, 1.0
    for subset in range(1, everything):
        total, rest, row = 0j, subset, _SIZES[subset] - 1
        while rest:
            total += matrix[row, trailing_zeros(rest)] * values[1, subset - (rest & -rest)]
            rest &= rest - 1
        values[1, subset] = total
    for c in range(size):
        values[0, c] = values[1, everything - (1 << c)]


@inner
def many_minors(minors: Minors, size: int, work: Sum, start: int, most: int) -> tuple[int, int]:
    """Take up to `most` steps of the sum, and return the step reached and the steps in all.

    After the last step the minors are ready. Equal columns may have their total on one of them.
    """
    matrix, values, keys, firsts, repeats = minors
    count, terms = _group(keys[0], size - 1, firsts[0], repeats[0])
    side = int(np.intp(0))  # a literal 0 would have numba compile the sum twice
    if terms > _SHORT:
        columns, column_terms = _group(keys[1], size, firsts[1], repeats[1])
        if column_terms < _MINOR_COST * terms:
            side, count = 1, columns
    factors, width = size - side, size + side * (count - 1)
    for g in range(count):
        line, work.repeats[g] = firsts[side, g], repeats[side, g]
        if side:  # the last factor of minor e is z_e
            for f in range(width):
                work.lines[g, f] = matrix[f, line] if f < factors else f - factors == g
        else:
            for f in range(size):
                work.lines[g, f] = matrix[line, f]
    stop, steps = add_steps(work, count, factors, width, start, most)
    if stop == steps:
        for c in range(size):
            values[0, c] = 0j if side else collect(work.totals, c)
        for g in range(count * side):
            values[0, firsts[1, g]] = collect(work.totals, factors + g)
        largest = 0.0
        for c in range(size):
            largest = max(largest, abs(values[0, c].real) + abs(values[0, c].imag))
        for c in range(size):  # so that their squares cannot overflow
            values[0, c] *= 1 / largest
    return stop, steps


@inner
def _group(keys: IntArray, size: int, firsts: IntArray, repeats: IntArray) -> tuple[int, float]:
    """Group equal keys, the smallest group first. Return the groups, and the terms of their sum."""
    count, terms = 0, 1.0
    for i in range(size):
        earlier = equal = 0
        for j in range(size):
            equal += keys[j] == keys[i]
            earlier += (keys[j] == keys[i]) & (j < i)
        if not earlier:
            place = count
            while place and repeats[place - 1] > equal:
                firsts[place], repeats[place] = firsts[place - 1], repeats[place - 1]
                place -= 1
            firsts[place], repeats[place] = i, equal
            count, terms = count + 1, terms * (equal + 1)
    return count, terms / (repeats[0] + 1)
