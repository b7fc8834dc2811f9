"""Glynn's sum for one matrix with repeated rows, with the terms of the sum in the lanes.

The matrix L may be a matrix of amplitudes or its transpose, so its rows g are called *lines* and
its columns f *factors*. Line g stands t_g times. With x_f = sum_g z_g L[g, f], the permanent is
proportional to

    sum_z (prod_g z_g) prod_f x_f

where z_g runs over sqrt(t_g) times the (t_g + 1)-th roots of unity. The product is homogeneous, so
the line with the least t_g needs only its first root. That line must come first.

The share of x_f from the first few lines is tabulated once, for every choice of their roots, in up
to `PANELS` vectors. The roots of the other lines turn like the digits of an odometer. Each of its
positions is a *step*, so that a long sum can be taken in parts.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from .._types import ComplexArray, IntArray, RealArray
from .jit import compiled, inner
from .lanes import WIDTH, add, constant, line_start, load, multiply_add, store

PANELS = 16  # enough to hide the odometer, and few enough to stay in the first cache

_FEW = 8
_ROOTS = np.array([t**0.5 * np.exp(2j * np.pi * np.arange(_FEW) / (t + 1)) for t in range(_FEW)])


class Sum(NamedTuple):
    """The matrix of a sum, its results, and room to work. A last column holds prod_g z_g."""

    lines: ComplexArray  # L
    repeats: IntArray  # t, ascending
    totals: RealArray  # a lane matrix of one row, to which the results are added
    table: RealArray  # [f, panel]: the tabulated lines' share of x_f
    products: RealArray  # [f, panel]
    digits: IntArray  # the root of each line of the odometer
    shares: ComplexArray  # [g, f]: the share of x_f from line g on


@compiled
def empty_lanes(rows: int, columns: int) -> RealArray:
    """Return a lane matrix that starts on a cache line, and is not yet filled."""
    size = 2 * WIDTH * rows * columns
    buffer = np.empty(size + 8)
    start = line_start(buffer)
    return buffer[start : start + size].reshape(rows, columns, 2, WIDTH)


@compiled
def new_sum(totals: RealArray, lines: int, most_repeats: int) -> Sum:
    """Return room for a matrix with up to this many lines, and a column for each total."""
    width, panels = totals.shape[1] + 1, max(PANELS, most_repeats + 1)
    numbers, whole = np.zeros((2, lines + 1, width), np.complex128), np.zeros((2, lines), np.int64)
    tables = empty_lanes(width, panels), empty_lanes(width, panels)
    return Sum(numbers[0], whole[0], totals, tables[0], tables[1], whole[1], numbers[1])


@inner
def _root(repeats: int, digit: int) -> complex:
    """Return sqrt(t) exp(2 pi i digit / (t + 1)) for a line that stands t times."""
    if repeats < _FEW:
        return _ROOTS[repeats, digit]
    return cmath.rect(math.sqrt(repeats), 2 * math.pi * digit / (repeats + 1))


@inner
def split(repeats: IntArray, count: int) -> tuple[int, int, int, int]:
    """Divide `count` lines into three parts, by where their choices of root are held.

    Lines below `within` vary from lane to lane, and have `terms` choices. Those below `across` vary
    from panel to panel. The rest are the odometer's, and have `steps` choices. Return those four.
    """
    within, terms, steps = 1, 1, 1
    while within < count and terms < WIDTH:
        within, terms = within + 1, terms * (repeats[within] + 1)
    across, panels = within, (terms + WIDTH - 1) // WIDTH
    while across < count and panels * (repeats[across] + 1) <= PANELS:
        across, panels = across + 1, panels * (repeats[across] + 1)
    for g in range(across, count):
        steps *= repeats[g] + 1
    return within, across, terms, steps


@inner
def _tabulate(work: Sum, width: int, within: int, across: int, terms: int) -> int:
    """Fill the table, and return its number of panels. Spare lanes have the weight 0."""
    lines, repeats, _, table, roots, _, shares = work
    panels, stride = (terms + WIDTH - 1) // WIDTH, 1
    for g in range(within):
        radix, digit, held = repeats[g] + 1 if g else 1, 0, 0
        for i in range(panels * WIDTH):
            z = _root(repeats[g], digit) if i < terms else 0j
            roots[0, i // WIDTH, 0, i % WIDTH], roots[0, i // WIDTH, 1, i % WIDTH] = z.real, z.imag
            held += 1
            if held == stride:
                digit, held = digit + 1 if digit + 1 < radix else 0, 0
        stride *= radix
        for p in range(panels):
            zs = load(roots, 0, p)
            store(table, width, p, zs * load(table, width, p) if g else zs)
            for f in range(width):
                before = load(table, f, p) if g else constant(0.0)
                store(table, f, p, multiply_add(zs, load(lines, g, f), before))
    for g in range(within, across):
        for digit in range(repeats[g], -1, -1):  # digit 0 overwrites what the others read
            shares[0, 0] = _root(repeats[g], digit)
            zs = load(shares, 0, 0)
            for p in range(panels):
                store(table, width, digit * panels + p, zs * load(table, width, p))
            for f in range(width):
                share = zs * load(lines, g, f)
                for p in range(panels):
                    store(table, f, digit * panels + p, load(table, f, p) + share)
        panels *= repeats[g] + 1
    return panels


@inner
def _turn(work: Sum, width: int, across: int, count: int, step: int, afresh: bool) -> None:
    """Bring the odometer to a step: from the one before, or `afresh`."""
    lines, repeats, _, _, _, digits, shares = work
    if afresh:
        for f in range(width + 1):
            shares[count, f] = f == width
        for g in range(across, count):
            step, digits[g] = divmod(step, repeats[g] + 1)
        last = count - 1
    else:
        last = across
        while digits[last] == repeats[last]:
            digits[last], last = 0, last + 1
        digits[last] += 1
    for g in range(last, across - 1, -1):
        z = _root(repeats[g], digits[g])
        shares[g, width] = z * shares[g + 1, width]
        for f in range(width):
            shares[g, f] = shares[g + 1, f] + z * lines[g, f]


@inner
def add_steps(
    work: Sum, count: int, factors: int, width: int, start: int, most: int
) -> tuple[int, int]:
    """Add up to `most` steps to the totals, and return the step reached and the steps in all.

    L has `count` lines and `width` columns, and there are two cases:

    - If ``width == factors``, total f gets the sum with x_f left out of the product: a minor.
    - Otherwise each later column e gives a sum of its own, with x_e as one more factor, in total e.
    """
    _, repeats, totals, table, products, _, shares = work
    within, across, terms, steps = split(repeats, count)
    panels, stop = _tabulate(work, width, within, across, terms), min(steps, start + most)
    for p in range(panels):
        store(products, width, p, constant(0.0))
    for step in range(start, stop):
        _turn(work, width, across, count, step, step == start)
        for p in range(panels):
            store(products, 0, p, load(table, width, p) * load(shares, across, width))
        if width == factors:
            # A term is the product of the factors before f, times that of the factors after it.
            for f in range(factors - 1):
                share = load(shares, across, f)
                for p in range(panels):
                    store(products, f + 1, p, load(products, f, p) * (load(table, f, p) + share))
            for p in range(panels):
                store(products, width, p, constant(1.0))
            for f in range(factors - 1, -1, -1):
                share, total = load(shares, across, f), constant(0.0)
                for p in range(panels):
                    after = load(products, width, p)
                    total = total + load(products, f, p) * after
                    store(products, width, p, after * (load(table, f, p) + share))
                add(totals, 0, f, total)
            continue
        for f in range(0, factors - 1, 2):
            first, second = load(shares, across, f), load(shares, across, f + 1)
            for p in range(panels):
                pair = (load(table, f, p) + first) * (load(table, f + 1, p) + second)
                store(products, 0, p, load(products, 0, p) * pair)
        total = constant(0.0)
        for p in range(panels):
            product = load(products, 0, p)
            if factors % 2:
                last = factors - 1
                product = product * (load(table, last, p) + load(shares, across, last))
            total = total + product
            add(products, width, p, product)
        for e in range(factors, width):  # the odometer's share of each last factor
            add(totals, 0, e, total * load(shares, across, e))
    for e in range(factors, width):  # and the table's
        for p in range(panels):
            add(totals, 0, e, load(products, width, p) * load(table, e, p))
    return stop, steps


@inner
def collect(totals: RealArray, column: int) -> complex:
    """Return the sum of a total's lanes, and clear it."""
    value = 0j
    for lane in range(WIDTH):
        value += complex(totals[0, column, 0, lane], totals[0, column, 1, lane])
    store(totals, 0, column, constant(0.0))
    return value
