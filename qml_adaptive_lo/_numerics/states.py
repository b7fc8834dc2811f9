"""Conditional states (Eq. 33), built photon by photon, and their adjoint.

A photon entering by column u multiplies the state's polynomial by sum_i u_i a_i^dagger. So the
coefficient of the powers q in the measured modes and s in the others, after j photons, is

    c(q, s) = sum_i U[i, j] c(q - e_i, s) + sum_i U[k + i, j] c(q, s - e_i)

and the amplitude of s after the outcome p is c(p, s) sqrt(p! s! / t!). The table of c has a row for
each q that exceeds p nowhere, and a column, or *node*, for each s of up to n - r photons. If only
some final patterns are wanted, the nodes are just the patterns that those contain.

The table is a lane matrix, so `WIDTH` branches are built at once. Where that would waste time or
memory it is a complex matrix, or a whole state is left to ``polynomials.py``.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from .._types import ComplexArray, Counts, IntArray, RealArray
from . import fock
from .jit import in_place
from .lanes import WIDTH, add, constant, from_lanes, lane_zeros, load, multiply_add, store, to_lanes
from .polynomials import Layout, state

CACHED_TABLE_BYTES = 2**19  # a lane table this small stays in cache, so empty lanes cost little
MOST_LANE_BYTES = 2**27  # holds 8 photons in 16 modes, whose states are 8 MB each


def lanes_for(entries: float, count: int) -> int:
    """Return how many of `count` branches are built at once, if each has this many `entries`."""
    most = MOST_LANE_BYTES if 2 * count >= WIDTH else CACHED_TABLE_BYTES
    return WIDTH if 16 * entries * WIDTH <= most or not count else 1


class StateBuilder:
    """Builds the unnormalised states that `input_state` leaves after `outcome`.

    A state has an amplitude for each of the final `patterns`, or by default for the whole basis.
    """

    def __init__(
        self, input_state: Counts, outcome: Counts, patterns: IntArray | None = None
    ) -> None:
        self._outcome, self._patterns, self._photons = outcome, patterns, sum(input_state)
        self._modes, self._left = len(input_state) - len(outcome), self._photons - sum(outcome)
        self._scale = math.exp(-fock.log_factorial(input_state) / 2)
        self._dimension, nodes = (fock.dimension(self._modes + i, self._left) for i in (0, 1))
        if patterns is not None:
            self._dimension, nodes = len(patterns), len(self._ladder[1][0]) - 1
        self.table_size = math.prod(count + 1 for count in outcome), nodes

    def states(self, columns: ComplexArray, squared: bool = False) -> Any:
        """Map (count, modes, photons) columns to amplitudes, or to their `squared` moduli."""
        size = len(columns), self._dimension
        if self._patterns is not None or self._in_lanes(columns):
            out = np.empty(size, dtype=float if squared else complex)
            _forward(*self._operands(columns), *((None, out) if squared else (out, None)))
            return out
        wholes = (state(self._layout, row[None]) for row in columns)
        if not squared:
            rows = [whole.amplitudes(self._scale) for whole in wholes]
            return rows[0][None] if len(rows) == 1 else np.array(rows)
        for whole, squares in zip(wholes, out := np.empty(size), strict=True):
            whole.squared(self._scale, squares)
        return out

    def pull_back(self, columns: ComplexArray, d_value: Any, squared: bool = False) -> ComplexArray:
        """Turn derivatives by the conjugate of `states` into ones by the conjugate columns."""
        packed, count, work = self._operands(columns)
        d_value = np.require(d_value, float if squared else complex, ["C", "W"])
        out = np.zeros_like(packed)
        d_states, d_squares = (None, d_value) if squared else (d_value, None)
        _backward(packed, count, work, d_states, d_squares, out)
        return (out if np.iscomplexobj(out) else from_lanes(out, count)).conj()

    @cached_property
    def _layout(self) -> Layout:
        outcome = np.array([self._outcome], dtype=np.int64)
        return Layout(outcome, outcome, self._modes, self._photons)

    @cached_property
    def _ladder(self) -> tuple[Any, Any, Any, RealArray]:
        """The arguments `ladder`, `into` and `out_of` of the loops, and the amplitudes' factors."""
        into = out_of = None
        if self._patterns is None:
            starts, up, roots = fock.ladder(self._modes, self._left)
        else:
            starts, into, out_of = _steps_up_to(self._patterns, len(self._outcome))
            up, roots = np.zeros((0, 0), np.int32), fock.root_factorials(self._patterns)
        scale = self._scale * math.exp(fock.log_factorial(self._outcome) / 2)
        return (*_detections(self._outcome), starts, up), into, out_of, scale * roots

    def _in_lanes(self, columns: ComplexArray) -> bool:
        return lanes_for(math.prod(self.table_size), len(columns)) > 1

    def _operands(self, columns: ComplexArray) -> tuple[Any, int, Any]:
        """Return the columns, their number and the workspace, as the compiled loops take them."""
        packed: Any
        table: Any
        if self._in_lanes(columns):
            packed, table = to_lanes(columns), lane_zeros(*self.table_size, allocate=np.empty)
        else:
            packed = np.require(columns, complex, ["C", "W"])
            table = np.empty(self.table_size, dtype=complex)
        nodes, (ladder, into, out_of, norms) = self.table_size[1], self._ladder
        # The final state's coefficients, as reals at [node, part, lane].
        final = table[-1].view(float).reshape(nodes, 2, -1)[nodes - len(norms) :]
        return packed, len(columns), (ladder, into, out_of, table, final, norms)


def _steps_up_to(patterns: IntArray, measured: int) -> tuple[IntArray, Any, Any]:
    """List the steps s -> s + e_i that lead to some patterns, as `fock.ladder` does for all.

    Return the first node of each photon number, then the steps into each node, and those out of it.
    Each list holds every node's first step, and every step's row of U and node at its other end.
    """
    from scipy.sparse import coo_array

    levels = list(fock.steps_down(patterns))[::-1]
    starts = np.cumsum([0, 1, *(above.max() + 1 for _, _, above in levels)])
    for level, (below, rows, above) in enumerate(levels):
        below += starts[level]
        rows += measured
        above += starts[level + 1]
    none = (np.zeros(0, np.uint16),) * 3  # for patterns of no photon
    below, rows, above = map(np.hstack, zip(none, *levels, strict=True))
    matrix = coo_array((rows, (below, above)), (starts[-1],) * 2)
    into, out_of = (
        (lists.indptr.astype(np.uint64), lists.data, lists.indices.astype(np.uint32))
        for lists in (matrix.tocsc(), matrix.tocsr())
    )
    return starts, into, out_of


def _detections(outcome: Counts) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """Number the patterns of detections, from none to the whole outcome.

    Returns the detectors that fire, the photons in each pattern, and for each pattern and detector
    the pattern with one photon fewer there and the one with one more, or -1 if there is none.
    """
    firing = np.flatnonzero(outcome)
    sizes = np.array(outcome, dtype=np.int64)[firing] + 1
    strides, patterns = sizes.cumprod() // sizes, np.arange(sizes.prod())[:, None]
    counts = patterns // strides % sizes
    fewer = np.where(counts > 0, patterns - strides, -1)
    more = np.where(counts + 1 < sizes, patterns + strides, -1)
    return firing, counts.sum(axis=1), fewer, more


@in_place
def _expand(u: Any, ladder: Any, into: Any, table: Any, photons: int) -> None:
    """Fill the part of the table that the first `photons` columns of `u` reach.

    A photon that is not detected takes a step of `up`, or one of `into` if that is not None.
    """
    firing, detected, fewer, _, starts, up = ladder
    modes = up.shape[1]
    measured = len(u) - modes
    for pattern in range(len(table)):
        for level in range(min(len(starts) - 1, photons + 1 - detected[pattern])):
            photon = detected[pattern] + level - 1  # the last to arrive
            for node in range(starts[level], starts[level + 1]):
                total = constant(1.0 if photon < 0 else 0.0)
                for i in range(len(firing)):
                    if fewer[pattern, i] >= 0:
                        before = load(table, fewer[pattern, i], node)
                        total = multiply_add(load(u, firing[i], photon), before, total)
                if into is not None:
                    firsts, rows, parents = into
                    for step in range(firsts[np.uint64(node)], firsts[np.uint64(node + 1)]):
                        before = load(table, pattern, parents[step])
                        total = multiply_add(load(u, rows[step], photon), before, total)
                store(table, pattern, node, total)
            for node in range(starts[max(level - 1, 0)], starts[level] if modes else 0):
                before = load(table, pattern, node)
                for mode in range(modes):
                    child, factor = up[node, mode], load(u, measured + mode, photon)
                    total = multiply_add(factor, before, load(table, pattern, child))
                    store(table, pattern, child, total)


@in_place
def _contract(u: Any, ladder: Any, out_of: Any, table: Any, d_u: Any) -> None:
    """Run `_expand` backwards, and add the derivatives by `u` to `d_u`.

    On entry, the coefficients of the final state have been replaced by the derivatives by them.
    The others are replaced in turn, so no second table is needed.
    """
    firing, detected, _, more, starts, up = ladder
    modes, remaining = up.shape[1], len(starts) - 2
    measured = len(u) - modes
    for pattern in range(len(table) - 1, -1, -1):
        for level in range(remaining - (pattern == len(table) - 1), -1, -1):
            photon = detected[pattern] + level  # the next to arrive
            for node in range(starts[level], starts[level + 1]):
                value, total = load(table, pattern, node), constant(0.0)
                for i in range(len(firing)):
                    if more[pattern, i] >= 0:
                        after = load(table, more[pattern, i], node)
                        total = multiply_add(load(u, firing[i], photon), after, total)
                        add(d_u, firing[i], photon, value * after)
                for mode in range(modes if level < remaining else 0):
                    after = load(table, pattern, up[node, mode])
                    total = multiply_add(load(u, measured + mode, photon), after, total)
                    add(d_u, measured + mode, photon, value * after)
                if out_of is not None:
                    firsts, rows, children = out_of
                    for step in range(firsts[np.uint64(node)], firsts[np.uint64(node + 1)]):
                        row, after = rows[step], load(table, pattern, children[step])
                        total = multiply_add(load(u, row, photon), after, total)
                        add(d_u, row, photon, value * after)
                store(table, pattern, node, total)


@in_place
def _forward(columns: Any, count: int, work: Any, states: Any, squares: Any) -> None:
    """Fill whichever of `states` and `squares` is not None."""
    ladder, into, _, table, final, norms = work
    for panel in range(len(columns)):
        _expand(columns[panel], ladder, into, table, columns.shape[2])
        first = panel * final.shape[2]
        for i in range(len(norms)):
            for lane in range(min(final.shape[2], count - first)):
                real, imag = norms[i] * final[i, 0, lane], norms[i] * final[i, 1, lane]
                if states is not None:
                    states[np.uint64(first + lane), i] = complex(real, imag)
                if squares is not None:
                    squares[np.uint64(first + lane), i] = real * real + imag * imag


@in_place
def _backward(columns: Any, count: int, work: Any, d_states: Any, d_squares: Any, d_u: Any) -> None:
    """Find the derivatives by the columns, from whichever derivative is not None."""
    ladder, into, out_of, table, final, norms = work
    for panel in range(len(columns)):
        _expand(columns[panel], ladder, into, table, columns.shape[2] - (d_squares is None))
        for i in range(len(norms)):
            for lane in range(final.shape[2]):
                row = np.uint64(min(panel * final.shape[2] + lane, count - 1))
                if d_states is not None:
                    factor, real, imag = norms[i], d_states[row, i].real, d_states[row, i].imag
                if d_squares is not None:
                    factor = norms[i] * norms[i] * d_squares[row, i]
                    real, imag = final[i, 0, lane], final[i, 1, lane]
                final[i, 0, lane], final[i, 1, lane] = factor * real, -factor * imag
        _contract(columns[panel], ladder, out_of, table, d_u[panel])
