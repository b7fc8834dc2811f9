"""Weighted sums of the generating function of noisy counts, for many circuits at once.

A circuit is a matrix W with a row for each detector and a column for each of N photons. A `Series`
lists nodes z, with an entry for each row, and their weights w. Its sum is

    Re sum_z w Per(vacuum + diag(single + double_j T_jj) T),   T = base + gram * (W^H diag(z) W)

where * is entry by entry. W is given as a product ``left[a]^H right[b]``, so that a table of
circuits needs only a list of each factor. Neighbouring nodes mostly differ in one entry, so T is
updated and not rebuilt.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .._types import ComplexArray, IntArray, RealArray
from . import glynn
from .jit import compiled, inner
from .lanes import (
    WIDTH,
    add,
    conjugate,
    constant,
    from_lanes,
    lane_zeros,
    load,
    multiply_add,
    panel_count,
    store,
    to_lanes,
)

Pairs: TypeAlias = Literal["all", "upper", "aligned"]

FACTOR_SECONDS = 7.5e-11  # for one factor of one term of Glynn's sum, in one lane
ENTRY_SECONDS = 3.5e-10  # to update one entry of a matrix, in one lane
_HOPELESS = 400  # photons; the estimate for more would overflow
_RESTART = 32  # T is rebuilt after this many updates, so that rounding does not build up
_RUNS_PER_CALL = 2048  # at most about 0.05 s


class Series(NamedTuple):
    """The terms of the sum in this module's docstring."""

    nodes: ComplexArray  # (count, rows + 1): z, then w
    gram: ComplexArray  # (N, N), as are the next two
    base: ComplexArray
    vacuum: ComplexArray
    single: float
    double: RealArray  # (N,)


def series_seconds(nodes: float, photons: int, rows: int, inner_size: int) -> float:
    """Estimate the time of one circuit's sum, when all lanes are in use."""
    size = max(photons, glynn.MIN_SIGNS)
    node = FACTOR_SECONDS * size * 2.0 ** min(size - 1, _HOPELESS) + ENTRY_SECONDS * size**2
    return nodes * node + ENTRY_SECONDS * rows * size * (size + inner_size)


class SeriesSum:
    """A series on the circuits made from (L, inner, rows) `left` and (R, inner, N) `right`.

    Unless the pairs are aligned, the longer side fills the lanes, and each member of the other is
    copied to all of them.
    """

    def __init__(
        self,
        series: Series,
        left: ComplexArray,
        right: ComplexArray,
        pairs: Pairs,
        pause: Callable[[], None],
    ) -> None:
        self._nodes, self._pairs, self._pause = series.nodes, pairs, pause
        self._counts, self._photons = (len(left), len(right)), right.shape[2]
        size = max(self._photons, glynn.MIN_SIGNS)
        if size > self._photons:
            right = np.pad(right, [(0, 0), (0, 0), (0, size - self._photons)])
        self._copied = None if pairs == "aligned" else int(len(right) < len(left))
        self._panels = [
            to_lanes(np.repeat(factor, WIDTH, axis=0) if side == self._copied else factor)
            for side, factor in enumerate((left, right))
        ]
        self._tables, self._size = _tables(series, size), size
        rows = left.shape[2]
        shapes = (rows, size), (rows, size * size), (size, size), (size, size)
        self._work = tuple(lane_zeros(*shape) for shape in (*shapes, (glynn.WORKSPACE_ROWS, size)))

    def values(self) -> RealArray:
        """Return the (L, R) sums, or (L,) for aligned pairs. Unwanted ones may be left at 0."""
        wanted = np.ones(self._grid, dtype=bool)
        if self._pairs == "upper":
            wanted &= np.arange(len(wanted))[:, None] // WIDTH <= np.arange(wanted.shape[1])
        out = lane_zeros(*self._grid)
        for part in self._parts(wanted):
            _add_sums(*self._panels, *part, *self._tables, *self._work, out)
        values = out[:, :, 0].reshape(len(out), -1)
        if self._copied is None:
            return values[0, : self._counts[0]]
        values = values[:, : self._counts[1 - self._copied]]
        return np.ascontiguousarray(values.T if self._copied else values)

    def gradients(self, weights: RealArray) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate ``sum(weights * values())`` by the conjugates of `left` and `right`."""
        table = np.atleast_2d(weights.T if self._copied else weights)
        lanes = lane_zeros(*self._grid)
        padded = np.pad(table, [(0, 0), (0, -table.shape[1] % WIDTH)])
        lanes[:, :, 0] = padded.reshape(*self._grid, WIDTH)
        totals = [lane_zeros(*panels.shape[:3]) for panels in self._panels]
        spare = [lane_zeros(*array.shape[:2]) for array in self._work[:4]]
        for part in self._parts(np.asarray(lanes[:, :, 0].any(axis=2))):
            _add_gradients(*self._panels, *part, *self._tables, *self._work, *spare, lanes, *totals)
        d_left, d_right = (
            total[..., 0, :].sum(axis=-1) + 1j * total[..., 1, :].sum(axis=-1)
            if side == self._copied
            else from_lanes(total, self._counts[side])
            for side, total in enumerate(totals)
        )
        return d_left, d_right[:, :, : self._photons]

    @property
    def _grid(self) -> tuple[int, int]:
        """The members of the copied side, and the panels of the other."""
        if self._copied is None:
            return 1, panel_count(self._counts[0])
        return self._counts[self._copied], panel_count(self._counts[1 - self._copied])

    def _parts(self, wanted: Any) -> Iterator[tuple[IntArray, ComplexArray, tuple[int, int]]]:
        """Cut the work into tasks, nodes and runs of Glynn's sum, with a pause for Ctrl-C between.

        A task is a place in the grid, then the left and right panels that belong to it.
        """
        member, panel = np.nonzero(wanted)
        sides = {None: (panel, panel), 0: (member, panel), 1: (panel, member)}[self._copied]
        tasks = np.column_stack([member, panel, *sides])
        runs = glynn.run_count(glynn.quadrature((), self._size), self._size)
        node_step = max(1, _RUNS_PER_CALL // runs)
        task_step = max(1, 4 * _RUNS_PER_CALL // (runs * max(1, len(self._nodes))))
        for task, node, run in itertools.product(
            range(0, len(tasks), task_step),
            range(0, len(self._nodes), node_step),
            range(0, runs, _RUNS_PER_CALL),
        ):
            last_run = min(run + _RUNS_PER_CALL, runs)
            yield (
                tasks[task : task + task_step],
                self._nodes[node : node + node_step],
                (run, last_run),
            )
            self._pause()


def _tables(series: Series, size: int) -> tuple[ComplexArray, ComplexArray, RealArray, Any]:
    """Pad the series to `size` photons. Without extra photons, fold all of it into T."""
    photons = len(series.gram)
    matrices = np.zeros((3, size, size), dtype=np.complex128)
    matrices[2] = np.eye(size)
    matrices[:, :photons, :photons] = series.gram, series.base, series.vacuum
    double = np.zeros(size)
    double[:photons] = series.double
    if not double.any():
        matrices[:2] *= series.single
        matrices[1] += matrices[2]
    return matrices.reshape(3, -1), glynn.quadrature((), size), double, float(series.single)


_GRAM, _BASE, _VACUUM = range(3)  # the rows of the padded matrices


@inner
def _set_terms(
    left: RealArray, right: RealArray, matrices: ComplexArray, w: RealArray, terms: RealArray
) -> None:
    """Multiply out W, and set ``terms[i]`` to the derivative of T by z_i."""
    size = w.shape[1]
    for i in range(w.shape[0]):
        for j in range(size):
            total = constant(0.0)
            for x in range(left.shape[0]):
                total = multiply_add(conjugate(load(left, x, i)), load(right, x, j), total)
            store(w, i, j, total)
        for j in range(size):
            entry = conjugate(load(w, i, j))
            for k in range(size):
                place = j * size + k
                store(terms, i, place, load(matrices, _GRAM, place) * (entry * load(w, i, k)))


@inner
def _move(
    nodes: ComplexArray, node: int, matrices: ComplexArray, terms: RealArray, t: RealArray
) -> None:
    """Bring T from the previous node to this one. Its rows follow each other in memory."""
    fresh = node % _RESTART == 0
    if fresh:
        for place in range(terms.shape[1]):
            store(t, 0, place, load(matrices, _BASE, place))
    for i in range(terms.shape[0]):
        if fresh or nodes[node, i] != nodes[node - 1, i]:
            change = load(nodes, node, i)
            if not fresh:
                change = change - load(nodes, node - 1, i)
            for place in range(terms.shape[1]):
                store(t, 0, place, multiply_add(change, load(terms, i, place), load(t, 0, place)))


@inner
def _emit(t: RealArray, matrices: ComplexArray, double: RealArray, single: float, a: Any) -> None:
    """Set A = vacuum + diag(single + double_j T_jj) T."""
    size = t.shape[0]
    for j in range(size):
        factor = constant(single) + double[j] * load(t, j, j)
        for k in range(size):
            vacuum = load(matrices, _VACUUM, j * size + k)
            store(a, j, k, multiply_add(factor, load(t, j, k), vacuum))


@inner
def _clear(matrix: RealArray) -> None:
    for place in range(matrix.shape[0] * matrix.shape[1]):
        store(matrix, 0, place, constant(0.0))


@inner
def _has_extras(double: RealArray) -> bool:
    return double[0] != 0


@compiled
def _add_sums(
    left: RealArray,
    right: RealArray,
    tasks: IntArray,
    nodes: ComplexArray,
    runs: tuple[int, int],
    matrices: ComplexArray,
    signs: ComplexArray,
    double: RealArray,
    single: float,
    w: RealArray,
    terms: RealArray,
    t: RealArray,
    a: RealArray,
    work: RealArray,
    out: RealArray,
) -> None:
    extras = _has_extras(double)
    matrix = a if extras else t
    for task in range(len(tasks)):
        _set_terms(left[tasks[task, 2]], right[tasks[task, 3]], matrices, w, terms)
        total = constant(0.0)
        for node in range(len(nodes)):
            _move(nodes, node, matrices, terms, t)
            if extras:
                _emit(t, matrices, double, single, a)
            value = glynn.permanent(matrix, signs, runs[0], runs[1], work)
            total = multiply_add(load(nodes, node, len(w)), value, total)
        add(out, tasks[task, 0], tasks[task, 1], total)


@compiled
def _add_gradients(
    left: RealArray,
    right: RealArray,
    tasks: IntArray,
    nodes: ComplexArray,
    runs: tuple[int, int],
    matrices: ComplexArray,
    signs: ComplexArray,
    double: RealArray,
    single: float,
    w: RealArray,
    terms: RealArray,
    t: RealArray,
    a: RealArray,
    work: RealArray,
    d_w: RealArray,
    d_terms: RealArray,
    d_t: RealArray,
    d_a: RealArray,
    weights: RealArray,
    d_left: RealArray,
    d_right: RealArray,
) -> None:
    extras, rows, size = _has_extras(double), w.shape[0], w.shape[1]
    matrix = a if extras else t
    for task in range(len(tasks)):
        ours, theirs = left[tasks[task, 2]], right[tasks[task, 3]]
        _set_terms(ours, theirs, matrices, w, terms)
        _clear(d_terms)
        _clear(d_t)
        for node in range(len(nodes)):
            _move(nodes, node, matrices, terms, t)
            if extras:
                _emit(t, matrices, double, single, a)
            _clear(d_a)
            glynn.add_derivative(matrix, signs, runs[0], runs[1], work, d_a)
            _pull_emission(load(nodes, node, rows), d_a, t, extras, double, single, d_t)
            _pull_move(nodes, node, d_t, d_terms)
        # The sum is Re of sum_ijk d_terms[i, jk] gram[jk] conj(W_ij) W_ik.
        half = 0.5 * load(weights, tasks[task, 0], tasks[task, 1])
        for i in range(rows):
            for j in range(size):
                total = constant(0.0)
                for k in range(size):
                    jk, kj = j * size + k, k * size + j
                    forth = load(d_terms, i, jk) * load(matrices, _GRAM, jk)
                    back = load(d_terms, i, kj) * load(matrices, _GRAM, kj)
                    total = multiply_add(forth + conjugate(back), load(w, i, k), total)
                store(d_w, i, j, half * total)
        d_ours, d_theirs = d_left[tasks[task, 2]], d_right[tasks[task, 3]]
        for x in range(len(ours)):
            for i in range(rows):
                for j in range(size):
                    add(d_ours, x, i, load(theirs, x, j) * conjugate(load(d_w, i, j)))
                    add(d_theirs, x, j, load(ours, x, i) * load(d_w, i, j))


@inner
def _pull_emission(
    weight: Any,
    d_a: RealArray,
    t: RealArray,
    extras: bool,
    double: RealArray,
    single: float,
    d_t: RealArray,
) -> None:
    """Add `weight` times a node's derivative by T to the running total `d_t`."""
    for j in range(len(t)):
        factor = weight
        if extras:
            factor = weight * (constant(single) + double[j] * load(t, j, j))
            d_factor = constant(0.0)
            for k in range(len(t)):
                d_factor = multiply_add(load(d_a, j, k), load(t, j, k), d_factor)
            add(d_t, j, j, double[j] * (weight * d_factor))
        for k in range(len(t)):
            store(d_t, j, k, multiply_add(factor, load(d_a, j, k), load(d_t, j, k)))


@inner
def _pull_move(nodes: ComplexArray, node: int, d_t: RealArray, d_terms: RealArray) -> None:
    """Sum z_i times the derivative by T by parts: draw on the running total when z_i changes."""
    last = node == len(nodes) - 1
    for i in range(len(d_terms)):
        if last or nodes[node, i] != nodes[node + 1, i]:
            change = load(nodes, node, i)
            if not last:
                change = change - load(nodes, node + 1, i)
            for place in range(d_terms.shape[1]):
                add(d_terms, i, place, change * load(d_t, 0, place))
