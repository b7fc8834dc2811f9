"""Lemma 1 as one permanent, for many pairs of branches at once.

For columns u with outcome p, and v with outcome q, split into measured and remaining rows,

    sqrt(p! q!) <psi_p|psi_q> = Per [[ur^H vr, A], [B, 0]]

where A is um^H with column l repeated p_l times, and B is vm with row l repeated q_l times. The
right-hand branches fill the lanes.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from .._types import ComplexArray, Counts, IntArray, RealArray
from . import glynn
from .jit import compiled, inner
from .lanes import (
    WIDTH,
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
from .permanents import run_ranges
from .vectors import squared_moduli


class PairSum:
    """Glynn's sum between branches with outcome `p` and branches with outcome `q`.

    Arrays of branches have shape (count, modes, photons), with the measured modes first.
    """

    def __init__(
        self,
        left: ComplexArray,
        p: Counts,
        right: ComplexArray,
        q: Counts,
        pause: Callable[[], None],
    ) -> None:
        self._left, self._panels, self._count = left, to_lanes(right), len(right)
        self._pause = pause
        pad = max(0, glynn.MIN_SIGNS - right.shape[2])
        self._signs = right.shape[2] + pad
        self._layout = _layout(p, q, self._signs)
        rows = left.shape[2] + sum(q) + pad
        self._matrix = lane_zeros(rows, self._signs + len(self._layout[1]))
        for extra in range(1, pad + 1):
            self._matrix[rows - extra, self._signs - extra, 0] = 1.0
        self._work = lane_zeros(glynn.WORKSPACE_ROWS, rows)

    def all_pairs(self) -> RealArray:
        """Return the squared modulus of the permanent for each left and each right branch."""
        out = lane_zeros(len(self._left), len(self._panels))
        for runs in self._runs(len(self._left)):
            _add_all(self._left, self._panels, self._layout, runs, self._matrix, self._work, out)
        return squared_moduli(out, self._count)

    def aligned_pairs(self) -> RealArray:
        """Return the same for left branch i with right branch i."""
        left, out = to_lanes(self._left), lane_zeros(1, len(self._panels))
        for runs in self._runs(1):
            _add_aligned(left, self._panels, self._layout, runs, self._matrix, self._work, out)
        return squared_moduli(out, self._count)[0]

    def gradients(self, weights: RealArray) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate ``sum(weights * all_pairs())`` by the conjugates of the two sides."""
        lane_weights = to_lanes(weights.T[:, :, None].astype(np.complex128))
        d_left = np.zeros_like(self._left)
        d_right = lane_zeros(*self._panels.shape[:3])
        spare = (lane_zeros(*self._matrix.shape[:2]), lane_zeros(*self._left.shape[1:]))
        runs = glynn.run_count(self._layout[3], self._signs)
        for start, stop in run_ranges(len(self._left), runs * len(self._panels), self._pause, 1):
            _add_gradients(
                self._left[start:stop],
                self._panels,
                self._layout,
                runs,
                lane_weights[:, start:stop].copy(),
                (self._matrix, self._work, *spare),
                d_left[start:stop],
                d_right,
            )
        return d_left, from_lanes(d_right, self._count)

    def _runs(self, rows: int) -> Iterator[tuple[int, int]]:
        runs = glynn.run_count(self._layout[3], self._signs)
        return run_ranges(runs, rows * len(self._panels), self._pause)


@lru_cache(maxsize=256)
def _layout(p: Counts, q: Counts, signs: int) -> tuple[int, IntArray, IntArray, ComplexArray]:
    """Return k, the modes that give the columns of A and the rows of B, and the nodes."""
    nodes = glynn.quadrature(tuple(count for count in p if count), signs)
    return len(p), np.flatnonzero(p), np.repeat(np.arange(len(q)), q), nodes


@inner
def _fill(left: Any, right: RealArray, layout: Any, matrix: RealArray) -> None:
    measured, a_modes, b_modes, _ = layout
    product(left, right, matrix, measured, right.shape[0], False, True)
    for column in range(len(a_modes)):
        for i in range(left.shape[1]):
            entry = conjugate(load(left, a_modes[column], i))
            store(matrix, i, matrix.shape[1] - len(a_modes) + column, entry)
    for row in range(len(b_modes)):
        for j in range(right.shape[1]):
            store(matrix, left.shape[1] + row, j, load(right, b_modes[row], j))


@compiled
def _add_all(
    left: ComplexArray,
    panels: RealArray,
    layout: Any,
    runs: tuple[int, int],
    matrix: RealArray,
    work: RealArray,
    out: RealArray,
) -> None:
    for panel in range(len(panels)):
        right = panels[panel]
        for row in range(len(left)):
            _fill(left[row], right, layout, matrix)
            value = glynn.permanent(matrix, layout[3], runs[0], runs[1], work)
            store(out, row, panel, load(out, row, panel) + value)


@compiled
def _add_aligned(
    left: RealArray,
    panels: RealArray,
    layout: Any,
    runs: tuple[int, int],
    matrix: RealArray,
    work: RealArray,
    out: RealArray,
) -> None:
    for panel in range(len(panels)):
        _fill(left[panel], panels[panel], layout, matrix)
        value = glynn.permanent(matrix, layout[3], runs[0], runs[1], work)
        store(out, 0, panel, load(out, 0, panel) + value)


@compiled
def _add_gradients(
    left: ComplexArray,
    panels: RealArray,
    layout: Any,
    runs: int,
    weights: RealArray,
    workspaces: tuple[RealArray, RealArray, RealArray, RealArray],
    d_left: ComplexArray,
    d_right: RealArray,
) -> None:
    measured, a_modes, b_modes, nodes = layout
    matrix, work, slope, d_row = workspaces
    _, modes, photons = left.shape
    first_a, zero = matrix.shape[1] - len(a_modes), constant(0.0)
    for row in range(len(left)):
        u = left[row]
        _clear(d_row)
        for panel in range(len(panels)):
            v, d_v = panels[panel], d_right[panel]
            _fill(u, v, layout, matrix)
            _clear(slope)
            glynn.add_derivative(matrix, nodes, 0, runs, work, slope)
            value = zero  # a permanent is linear in its first row
            for j in range(matrix.shape[1]):
                value = multiply_add(load(matrix, 0, j), load(slope, 0, j), value)
            factor = load(weights[panel], row, 0) * conjugate(value)
            for i in range(matrix.shape[0]):
                for j in range(matrix.shape[1]):
                    store(slope, i, j, conjugate(factor * load(slope, i, j)))
            block = slope[:photons, : v.shape[1]]
            # d_v += u @ block, and conj(d_u) += conj(v) @ block.T, on the remaining modes.
            product(u[measured:].T, block, d_v[measured:], 0, photons, True, False)
            v_t, block_t = v[measured:].transpose(1, 0, 2, 3), block.transpose(1, 0, 2, 3)
            product(v_t, block_t, d_row[measured:], 0, v.shape[1], True, True)
            for column in range(len(a_modes)):
                for i in range(photons):
                    mode = a_modes[column]
                    store(d_row, mode, i, load(d_row, mode, i) + load(slope, i, first_a + column))
            for index in range(len(b_modes)):
                for j in range(v.shape[1]):
                    mode = b_modes[index]
                    store(d_v, mode, j, load(d_v, mode, j) + load(slope, photons + index, j))
        for mode in range(modes):
            for i in range(photons):
                for lane in range(WIDTH):
                    d_left[row, mode, i] += complex(
                        d_row[mode, i, 0, lane], -d_row[mode, i, 1, lane]
                    )


@inner
def _clear(matrix: RealArray) -> None:
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            store(matrix, i, j, constant(0.0))
