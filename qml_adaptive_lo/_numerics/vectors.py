"""Overlaps between state vectors, and the last step from overlaps to kernel entries."""

import numpy as np

from .._types import ComplexArray, IntArray, RealArray
from .jit import compiled
from .lanes import WIDTH, lane_zeros, product, to_lanes

_DEPTH = 128  # two panels of this many amplitudes stay in the first-level cache
_STRIP = 16  # and so do the products of this many rows
_LINE = 8  # numbers in a cache line


def vector_overlaps(left: ComplexArray, right: ComplexArray, upper: bool) -> RealArray:
    """Return ``abs(left.conj() @ right.T) ** 2``, or at least its `upper` triangle."""
    panels, out = to_lanes(right[:, :, None])[:, :, 0], np.empty((len(left), len(right)))
    # Transposing in compiled code would add seconds of compiling.
    _overlaps(left.T, panels.swapaxes(0, 1), upper, lane_zeros(_STRIP, len(panels)), out)
    return out


@compiled
def _overlaps(
    bras: ComplexArray, kets: RealArray, upper: bool, strip: RealArray, out: RealArray
) -> None:
    for top in range(0, len(out), _STRIP):
        first = top // WIDTH if upper else 0
        a, b, sums = bras[:, top : top + _STRIP], kets[:, first:], strip[:, first:]
        for start in range(0, len(kets), _DEPTH):
            product(a, b, sums, start, min(start + _DEPTH, len(kets)), start > 0, True)
        store_moduli(strip, out[top : top + _STRIP])


@compiled
def store_moduli(values: RealArray, out: RealArray) -> None:
    """Fill `out` with the squared moduli of the leading numbers of a lane matrix."""
    count = out.shape[1]
    for i in range(len(out)):
        for panel in range(count // WIDTH):
            for lane in range(WIDTH):
                re, im = values[i, panel, 0, lane], values[i, panel, 1, lane]
                out[i, np.uint64(panel * WIDTH + lane)] = re * re + im * im
        for j in range(count - count % WIDTH, count):
            re, im = values[i, j // WIDTH, 0, j % WIDTH], values[i, j // WIDTH, 1, j % WIDTH]
            out[i, j] = re * re + im * im


@compiled
def store_tile(
    out: RealArray,
    tile: RealArray,
    rows: IntArray,
    columns: IntArray,
    row_norms: RealArray,
    column_norms: RealArray,
    mirror: bool,
) -> None:
    """Normalise a tile of overlaps and write it to `out`, and to its mirror image if asked.

    The indices ascend. A mirrored tile on the diagonal is taken from its upper triangle, so `out`
    is exactly symmetric.
    """
    height, width = tile.shape
    diagonal, scales = mirror and rows[0] == columns[0], np.empty(width)
    for j in range(width):
        scales[j] = 1 / np.sqrt(column_norms[j])
    for i in range(height):
        values, line, scale = tile[i], out[rows[i]], 1 / np.sqrt(row_norms[i])
        for j in range(width):
            values[j] = min(1.0, values[j] * scale * scales[j])
        if diagonal:
            values[i] = 1.0
        if columns[-1] - columns[0] == width - 1:
            line = line[columns[0] :]
            for j in range(width):
                line[j] = values[j]
        else:
            for j in range(width):
                line[np.uint64(columns[j])] = values[j]
    if mirror:
        for top in range(0, height, 4 * _LINE):
            for j in range(width):
                line = out[columns[j]]
                for i in range(top, min(top + 4 * _LINE, j if diagonal else height)):
                    line[np.uint64(rows[np.uint64(i)])] = tile[np.uint64(i), j]
