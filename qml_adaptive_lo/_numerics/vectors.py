"""Overlaps between state vectors, and the last step from overlaps to kernel entries."""

import numpy as np

from .._types import ComplexArray, IntArray, RealArray
from .jit import compiled
from .lanes import WIDTH, lane_zeros, panel_count, product, to_lanes

_DEPTH = 128  # two panels of this many amplitudes stay in the first-level cache


def vector_overlaps(left: ComplexArray, right: ComplexArray) -> RealArray:
    """Return ``abs(left.conj() @ right.T) ** 2``."""
    out = lane_zeros(len(left), panel_count(len(right)))
    _inner_products(left, to_lanes(right[:, :, None])[:, :, 0], out)
    return squared_moduli(out, len(right))


@compiled
def _inner_products(left: ComplexArray, panels: RealArray, out: RealArray) -> None:
    right = panels.transpose(1, 0, 2, 3)
    for start in range(0, len(right), _DEPTH):
        product(left.T, right, out, start, min(start + _DEPTH, len(right)), start > 0, True)


@compiled
def squared_moduli(values: RealArray, count: int) -> RealArray:
    """Return the squared moduli of the first `count` numbers in each row of a lane matrix."""
    out = np.empty((len(values), count))
    for i in range(len(values)):
        for panel in range(count // WIDTH):
            for lane in range(WIDTH):
                re, im = values[i, panel, 0, lane], values[i, panel, 1, lane]
                out[i, np.uint64(panel * WIDTH + lane)] = re * re + im * im
        for j in range(count - count % WIDTH, count):
            re, im = values[i, j // WIDTH, 0, j % WIDTH], values[i, j // WIDTH, 1, j % WIDTH]
            out[i, j] = re * re + im * im
    return out


@compiled
def store_tile(
    out: RealArray,
    tile: RealArray,
    rows: IntArray,
    columns: IntArray,
    row_scale: RealArray,
    column_scale: RealArray,
    mirror: bool,
) -> None:
    """Normalise a tile of overlaps and write it to `out`, and to its mirror image if asked.

    A mirrored tile on the diagonal is taken from its upper triangle, so `out` is exactly symmetric.
    """
    for i in range(len(rows)):
        for j in range(len(columns)):
            tile[i, j] = min(1.0, tile[i, j] * row_scale[i] * column_scale[j])
    on_diagonal = mirror and rows[0] == columns[0]
    if on_diagonal:
        for i in range(len(rows)):
            tile[i, i] = 1.0
            for j in range(i):
                tile[i, j] = tile[j, i]
    for i in range(len(rows)):
        for j in range(len(columns)):
            out[np.uint64(rows[i]), np.uint64(columns[j])] = tile[i, j]
    if mirror and not on_diagonal:
        for j in range(len(columns)):
            for i in range(len(rows)):
                out[np.uint64(columns[j]), np.uint64(rows[i])] = tile[i, j]
