"""Reverse mode through a matrix: from dL/dK to the derivatives by every branch's columns.

With K_ij = H_ij / sqrt(h_i h_j), where h is a row's overlap with itself,

    dL/dH_ij = dL/dK_ij / sqrt(h_i h_j)        dL/dh_i = -sum_j K_ij dL/dK_ij / (2 h_i)

A name ``d_x`` means dL/dx, or dL/d conj(x) if x is complex.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._runtime.tasks import checkpoint, row_slices, run_tasks
from .._types import ComplexArray, IntArray, RealArray
from . import costs
from .branches import Batch, matching
from .gram import Gram
from .plan import Plan
from .tiles import Tile, walk

_TILES_AT_ONCE = 64  # bounds the memory of derivatives that wait to be added up


class _Totals(NamedTuple):
    """The derivatives that tiles have gathered for a prepared batch."""

    batch: Batch
    d_prepared: list[ComplexArray]  # one array for each branch
    d_self_overlaps: RealArray


def gram_vjp(
    gram: Gram, d_values: RealArray, names: Sequence[str]
) -> Iterator[tuple[int, Batch, list[ComplexArray]]]:
    """Yield a side's index, some of its rows, and the derivative by each of their branches.

    Rows may come more than once, and their derivatives then add up. Rows whose entries do not
    affect the loss, such as all but the support vectors of an SVM, are left out.
    """
    plan, symmetric = gram.plan, len(gram.sides) == 1
    needed = [np.asarray(d_values.any(axis=axis)) for axis in (1, 0)]
    if symmetric:
        needed = [needed[0] | needed[1]]
    sides = [_selected(side, mask) for side, mask in zip(gram.sides, needed, strict=True)]
    if not all(sides):
        return
    differentiate = partial(_tile_vjp, gram, d_values)
    for left, right, tiles, seconds in walk(plan, sides, names):
        totals = [_zero_totals(left)]
        if not (tiles and tiles[0].on_diagonal):
            totals.append(_zero_totals(right))
        for start in range(0, len(tiles), _TILES_AT_ONCE):
            part = tiles[start : start + _TILES_AT_ONCE]
            share = costs.BACKWARD_PASSES * seconds * len(part) / len(tiles)
            results = run_tasks(differentiate, part, share, threaded=plan.thread_safe)
            for ours, theirs in results:  # in order, so that the sums repeat exactly
                _add(totals[0], ours)
                _add(totals[-1], theirs)
        for index, by_shapes in enumerate(totals):
            for total in by_shapes.values():
                yield 0 if symmetric else index, total.batch, _columns_vjp(plan, total)


def _selected(batches: Sequence[Batch], mask: np.ndarray) -> Sequence[Batch]:
    if mask.all():
        return batches
    return [batch.part(mask[batch.rows]) for batch in batches if mask[batch.rows].any()]


def _zeros(batch: Batch) -> _Totals:
    d_prepared = [np.zeros_like(branches.prepared) for branches in batch.branches]
    return _Totals(batch, d_prepared, np.zeros(len(batch.rows)))


def _zero_totals(batches: Sequence[Batch]) -> dict[object, _Totals]:
    return {batch.shapes: _zeros(batch) for batch in batches}


def _add(totals: dict[object, _Totals], part: _Totals) -> None:
    """Add what one tile found for a run of rows to the totals of their batch."""
    total = totals[part.batch.shapes]
    first = int(total.batch.rows.searchsorted(part.batch.rows[0]))
    rows = slice(first, first + len(part.batch.rows))
    total.d_self_overlaps[rows] += part.d_self_overlaps
    for whole, piece in zip(total.d_prepared, part.d_prepared, strict=True):
        whole[rows] += piece


def _tile_vjp(gram: Gram, d_values: RealArray, tile: Tile) -> tuple[_Totals, _Totals]:
    left, right = tile.left, tile.right
    values, d_tile = _entries(gram.values, left, right), _entries(d_values, left, right)
    if len(gram.sides) == 1:  # the tile stands for its mirror image too, and the diagonal is fixed
        d_tile = d_tile + _entries(d_values, right, left).T
        if tile.on_diagonal:
            d_tile = np.triu(d_tile, 1)
    if not tile.plan.ideal:  # entries are capped at 1, which only noise can take them past
        d_tile = d_tile * (values < 1)
    ours, theirs = _zeros(left), _zeros(right)
    products = d_tile * values
    ours.d_self_overlaps[:] = products.sum(axis=1) / (-2 * left.self_overlaps)
    theirs.d_self_overlaps[:] = products.sum(axis=0) / (-2 * right.self_overlaps)
    d_overlaps = np.multiply(d_tile, right.self_overlaps**-0.5, out=products)
    d_overlaps *= left.self_overlaps[:, None] ** -0.5
    for i, j in matching(left, right):
        checkpoint()
        route = tile.plan.route(left.shapes[i])
        d_left, d_right = route.overlaps_vjp(left.branches[i], right.branches[j], d_overlaps)
        ours.d_prepared[i] += d_left
        theirs.d_prepared[j] += d_right
    return ours, theirs


def _columns_vjp(plan: Plan, total: _Totals) -> list[ComplexArray]:
    """Add the share of the self-overlaps, and undo the preparation."""

    def differentiate(rows: slice) -> list[ComplexArray]:
        batch, d_prepared = total.batch.part(rows), [d[rows] for d in total.d_prepared]
        routes = [plan.route(shape) for shape in batch.shapes]
        for i, j in matching(batch, batch):
            checkpoint()
            d_left, d_right = routes[i].aligned_overlaps_vjp(
                batch.branches[i], batch.branches[j], total.d_self_overlaps[rows]
            )
            d_prepared[i] += d_left
            d_prepared[j] += d_right
        return [
            route.prepare_vjp(branches, d)
            for route, branches, d in zip(routes, batch.branches, d_prepared, strict=True)
        ]

    count = len(total.batch.rows)
    seconds = costs.BACKWARD_PASSES * plan.row_cost(total.batch.shapes).row_seconds
    slices = row_slices(count, seconds, most=256, multiple=plan.block_rows)
    parts = run_tasks(differentiate, slices, seconds * count, threaded=plan.thread_safe)
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def _entries(matrix: RealArray, left: Batch, right: Batch) -> RealArray:
    return matrix[_index(left.rows)][:, _index(right.rows)]


def _index(rows: IntArray) -> slice | IntArray:
    """Return a slice for consecutive rows, since it needs no copy."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
