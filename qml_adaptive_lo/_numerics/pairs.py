"""Lemma 1 as one permanent, for many pairs of branches at once.

Let the left branch have the columns u, the input t and the outcome p, and the right one v, t' and
q. With the columns split into their measured rows (m) and the remaining ones (r),

    sqrt(p! q! t! t'!) <psi_p|psi_q> = Per [[ur^H vr, A], [B, 0]]

The *border* A is um^H with column l repeated p_l times, and B is vm with row l repeated q_l times.
The right-hand branches fill the lanes.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from .._runtime.tasks import checkpoint
from .._types import ComplexArray, Counts, IntArray, RealArray
from . import glynn
from .jit import in_place, inner
from .lanes import (
    WIDTH,
    add,
    clear,
    conjugate,
    constant,
    from_lanes,
    lane_zeros,
    load,
    multiply_add,
    product,
    store,
    to_lanes,
)
from .vectors import store_moduli

_SEGMENTS_PER_CALL = 4096  # about 0.1 s


class PairSum:
    """Glynn's sum between branches with outcome `p` and branches with outcome `q`.

    Arrays of branches have shape (count, modes, photons), with the measured modes first.
    """

    def __init__(self, left: ComplexArray, p: Counts, right: ComplexArray, q: Counts) -> None:
        self._left, self._panels, self._count = left, to_lanes(right), len(right)
        pad = max(0, glynn.MIN_SIGNS - right.shape[2])
        self._signs = right.shape[2] + pad
        self._border = _border(p, q, self._signs)
        self._measured, a_modes, _, self._nodes = self._border
        rows = left.shape[2] + sum(q) + pad
        self._matrix = lane_zeros(rows, self._signs + len(a_modes))
        for extra in range(1, pad + 1):
            self._matrix[rows - extra, self._signs - extra, 0] = 1.0
        self._workspace = self._matrix, lane_zeros(glynn.WORKSPACE_ROWS, rows)

    def all_pairs(self, upper: bool) -> RealArray:
        """Return the permanent's squared modulus for every pair, or for the `upper` triangle."""
        out = lane_zeros(len(self._left), len(self._panels))
        for segments in self._segments(len(self._left)):
            _add_all(self._left, self._panels, self._border, segments, upper, self._workspace, out)
        return self._moduli(out)

    def aligned_pairs(self) -> RealArray:
        """Return the same for left branch i with right branch i."""
        left, out = to_lanes(self._left), lane_zeros(1, len(self._panels))
        for segments in self._segments(1):
            _add_aligned(left, self._panels, self._border, segments, self._workspace, out)
        return self._moduli(out)[0]

    def gradients(self, d_moduli: RealArray) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate ``sum(d_moduli * all_pairs())`` by the conjugates of the two sides."""
        d_lanes = lane_zeros(len(d_moduli), len(self._panels))
        padded = np.pad(d_moduli, [(0, 0), (0, -self._count % WIDTH)])
        d_lanes[:, :, 0] = padded.reshape(len(d_moduli), -1, WIDTH)
        wanted = np.asarray(d_lanes[:, :, 0].any(axis=2))
        d_left = np.zeros_like(self._left)
        d_right = lane_zeros(*self._panels.shape[:3])
        spare = (lane_zeros(*self._matrix.shape[:2]), lane_zeros(*self._left.shape[1:]))
        # Transposing in compiled code is slow both to compile and to run.
        measured, block = self._measured, spare[0][: d_left.shape[2], : d_right.shape[2]]
        transposes = self._panels[:, measured:].swapaxes(1, 2), block.swapaxes(0, 1)
        segments, border = glynn.segment_count(self._nodes, self._signs), self._border
        for start, stop in _ranges(len(self._left), segments * len(self._panels), least=1):
            left, d_part = self._left[start:stop], (d_lanes[start:stop], wanted[start:stop])
            arrays = (*self._workspace, *spare), (left[:, measured:].mT, *transposes)
            totals = d_left[start:stop], d_right
            _add_gradients(left, self._panels, border, segments, d_part, *arrays, totals)
        return d_left, from_lanes(d_right, self._count)

    def _moduli(self, values: RealArray) -> RealArray:
        out = np.empty((len(values), self._count))
        store_moduli(values, out)
        return out

    def _segments(self, rows: int) -> Iterator[tuple[int, int]]:
        segments = glynn.segment_count(self._nodes, self._signs)
        return _ranges(segments, rows * len(self._panels))


def permanent_moduli(matrices: ComplexArray) -> RealArray:
    """Return the modulus of the permanent of each matrix in a (count, n, n) array."""
    identity = np.eye(matrices.shape[1], dtype=np.complex128)[None]
    return np.sqrt(PairSum(identity, (), matrices, ()).all_pairs(upper=False)[0])


def _ranges(count: int, segments_each: int, least: int = 16) -> Iterator[tuple[int, int]]:
    """Cut `count` items into ranges for compiled calls, with a checkpoint for Ctrl-C between them.

    Each item takes `segments_each` segments of Glynn's sum, and a range has at least `least` items.
    """
    step = max(least, _SEGMENTS_PER_CALL // max(1, segments_each))
    for start in range(0, count, step):
        yield start, min(start + step, count)
        checkpoint()


@lru_cache(maxsize=256)
def _border(p: Counts, q: Counts, signs: int) -> tuple[int, IntArray, IntArray, ComplexArray]:
    """Return k, the modes that give the columns of A and the rows of B, and Glynn's nodes."""
    nodes = glynn.quadrature(tuple(count for count in p if count), signs)
    return len(p), np.flatnonzero(p), np.repeat(np.arange(len(q)), q), nodes


@inner
def _fill(left: Any, right: RealArray, border: Any, matrix: RealArray) -> None:
    """Write the matrix of this module's docstring, with each column of A once."""
    measured, a_modes, b_modes, _ = border
    product(left, right, matrix, measured, right.shape[0], False, True)
    for column in range(len(a_modes)):
        for i in range(left.shape[1]):
            entry = conjugate(load(left, a_modes[column], i))
            store(matrix, i, matrix.shape[1] - len(a_modes) + column, entry)
    for row in range(len(b_modes)):
        for j in range(right.shape[1]):
            store(matrix, left.shape[1] + row, j, load(right, b_modes[row], j))


@in_place
def _add_all(
    left: ComplexArray,
    panels: RealArray,
    border: Any,
    segments: tuple[int, int],
    upper: bool,
    workspace: Any,
    out: RealArray,
) -> None:
    (matrix, work), nodes = workspace, border[3]
    for panel in range(len(panels)):
        right = panels[panel]
        for row in range(min(len(left), (panel + 1) * WIDTH) if upper else len(left)):
            _fill(left[row], right, border, matrix)
            value = glynn.permanent(matrix, nodes, segments[0], segments[1], work)
            add(out, row, panel, value)


@in_place
def _add_aligned(
    left: RealArray,
    panels: RealArray,
    border: Any,
    segments: tuple[int, int],
    workspace: Any,
    out: RealArray,
) -> None:
    (matrix, work), nodes = workspace, border[3]
    for panel in range(len(panels)):
        _fill(left[panel], panels[panel], border, matrix)
        value = glynn.permanent(matrix, nodes, segments[0], segments[1], work)
        add(out, 0, panel, value)


@in_place
def _add_gradients(
    left: ComplexArray,
    panels: RealArray,
    border: Any,
    segments: int,
    slopes: tuple[RealArray, Any],
    workspaces: tuple[RealArray, RealArray, RealArray, RealArray],
    transposes: tuple[ComplexArray, RealArray, RealArray],
    totals: tuple[ComplexArray, RealArray],
) -> None:
    """Add the derivatives of ``sum(d_moduli * |Per|^2)`` to `d_left` and `d_right`.

    For each left branch and each panel that is `wanted`, Glynn's sum gives the derivative by the
    matrix, which is then passed back through `_fill`.
    """
    measured, a_modes, b_modes, nodes = border
    (d_moduli, wanted), (d_left, d_right) = slopes, totals
    matrix, work, d_matrix, d_row = workspaces
    _, modes, photons = left.shape
    first_a, zero = matrix.shape[1] - len(a_modes), constant(0.0)
    block = d_matrix[:photons, : panels.shape[2]]
    d_remaining, d_panels = d_row[measured:], d_right[:, measured:]
    left_t, panels_t, block_t = transposes
    for row in range(len(left)):
        u, u_t = left[row], left_t[row]
        clear(d_row)
        for panel in range(len(panels)):
            if not wanted[row, panel]:
                continue
            v, d_v = panels[panel], d_right[panel]
            _fill(u, v, border, matrix)
            clear(d_matrix)
            glynn.add_derivative(matrix, nodes, 0, segments, work, d_matrix)
            value = zero  # a permanent is linear in its first row
            for j in range(matrix.shape[1]):
                value = multiply_add(load(matrix, 0, j), load(d_matrix, 0, j), value)
            factor = load(d_moduli, row, panel) * conjugate(value)
            for i in range(matrix.shape[0]):
                for j in range(matrix.shape[1]):
                    store(d_matrix, i, j, conjugate(factor * load(d_matrix, i, j)))
            # d_v += u @ block, and conj(d_u) += conj(v) @ block.T, on the remaining modes.
            product(u_t, block, d_panels[panel], 0, photons, True, False)
            product(panels_t[panel], block_t, d_remaining, 0, v.shape[1], True, True)
            for column in range(len(a_modes)):
                for i in range(photons):
                    add(d_row, a_modes[column], i, load(d_matrix, i, first_a + column))
            for index in range(len(b_modes)):
                for j in range(v.shape[1]):
                    add(d_v, b_modes[index], j, load(d_matrix, photons + index, j))
        for mode in range(modes):
            for i in range(photons):
                total = 0j
                for lane in range(WIDTH):
                    total += complex(d_row[mode, i, 0, lane], -d_row[mode, i, 1, lane])
                d_left[row, mode, i] = total
