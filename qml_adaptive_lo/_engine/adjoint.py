"""Reverse mode through a matrix: from dL/dK to the derivatives by every branch's columns.

With K_ij = H_ij / sqrt(h_i h_j), where h is a row's overlap with itself,

    dL/dH_ij = dL/dK_ij / sqrt(h_i h_j)        dL/dh_i = -sum_j K_ij dL/dK_ij / (2 h_i)

A name ``d_x`` means dL/dx, or dL/d conj(x) if x is complex.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from .. import _costs as costs
from .._runtime.tasks import checkpoint, row_slices, run_tasks
from .._types import ComplexArray, RealArray
from .branches import Batch, as_index, matching
from .gram import Gram
from .plan import Plan
from .tiles import Tile, walk

_TILES_AT_ONCE = 64  # bounds the memory of derivatives that wait to be added up

Derivatives = list[ComplexArray]  # one array for each branch of a batch


def gram_vjp(
    gram: Gram, d_values: RealArray, names: Sequence[str]
) -> Iterator[tuple[int, Batch, Derivatives]]:
    """Yield a side's index, some of its rows, and the derivatives by their columns.

    Rows may come more than once, and their derivatives then add up. Rows whose entries do not
    affect the loss, such as all but the support vectors of an SVM, are left out.
    """
    plan, symmetric = gram.plan, len(gram.sides) == 1
    if not plan.ideal:  # entries are capped at 1, which only noise can take them past
        d_values = d_values * (gram.values < 1)
    matters = d_values != 0
    needed = [np.asarray(matters.any(axis=axis)) for axis in (1, 0)]
    sums = [np.vecdot(d_values, gram.values), np.einsum("ij,ij->j", d_values, gram.values)]
    if symmetric:  # each row is also a column, and the diagonal is fixed at 1
        needed, sums = [needed[0] | needed[1]], [sums[0] + sums[1] - 2 * d_values.diagonal()]
    sides = [_selected(side, mask) for side, mask in zip(gram.sides, needed, strict=True)]
    if not all(sides):
        return
    d_self = [total / (-2 * h) for total, h in zip(sums, gram.self_overlaps, strict=True)]
    differentiate = partial(_tile_vjp, d_values, d_self[0] if symmetric else None)
    for left, right, tiles, seconds in walk(plan, sides, names):
        loads = [left] if tiles and tiles[0].on_diagonal else [left, right]
        totals = [{batch.shapes: (batch, _zeros(batch)) for batch in load} for load in loads]
        for start in range(0, len(tiles), _TILES_AT_ONCE):
            part = tiles[start : start + _TILES_AT_ONCE]
            share = costs.BACKWARD_PASSES * seconds * len(part) / len(tiles)
            results = run_tasks(differentiate, part, share, threaded=plan.thread_safe)
            for tile, (d_left, d_right) in zip(part, results, strict=True):  # in a fixed order
                _add(*totals[0][tile.left.shapes], tile.left, d_left)
                _add(*totals[-1][tile.right.shapes], tile.right, d_right)
        for side, by_shapes in enumerate(totals):
            for batch, d_prepared in by_shapes.values():
                if symmetric:  # the self-overlaps were on the diagonal of the tiles
                    yield 0, batch, _columns_vjp(plan, batch, d_prepared, np.zeros(0))
                else:
                    d_selves = d_self[side][batch.rows]
                    yield side, batch, _columns_vjp(plan, batch, d_prepared, d_selves)
                    d_self[side][batch.rows] = 0.0  # in case these rows are loaded again


def _selected(batches: Sequence[Batch], mask: np.ndarray) -> Sequence[Batch]:
    if mask.all():
        return batches
    return [batch.part(mask[batch.rows]) for batch in batches if mask[batch.rows].any()]


def _zeros(batch: Batch) -> Derivatives:
    return [np.zeros_like(branches.prepared) for branches in batch.branches]


def _add(batch: Batch, totals: Derivatives, part: Batch, terms: Derivatives) -> None:
    """Add what one tile found for some consecutive rows of a batch to the batch's totals."""
    first = int(batch.rows.searchsorted(part.rows[0]))
    for total, term in zip(totals, terms, strict=True):
        total[first : first + len(part.rows)] += term


def _tile_vjp(
    d_values: RealArray, d_diagonal: RealArray | None, tile: Tile
) -> tuple[Derivatives, Derivatives]:
    """Differentiate by the prepared rows and columns. `d_diagonal` is for a symmetric matrix."""
    left, right = tile.left, tile.right
    d_tile = _entries(d_values, left, right)
    if d_diagonal is not None:  # the tile stands for its mirror image too
        d_tile = d_tile + _entries(d_values, right, left).T
    d_overlaps = np.outer(left.self_overlaps**-0.5, right.self_overlaps**-0.5)
    d_overlaps *= d_tile
    if d_diagonal is not None and tile.on_diagonal:
        np.copyto(d_overlaps, 0.0, where=np.tri(len(d_overlaps), dtype=bool))
        np.fill_diagonal(d_overlaps, d_diagonal[left.rows])
    d_left, d_right = _zeros(left), _zeros(right)
    for i, j in matching(left, right):
        checkpoint()
        route = tile.plan.route(left.shapes[i])
        d_bra, d_ket = route.overlaps_vjp(left.branches[i], right.branches[j], d_overlaps)
        d_left[i] += d_bra
        d_right[j] += d_ket
    return d_left, d_right


def _columns_vjp(
    plan: Plan, batch: Batch, d_prepared: Derivatives, d_self: RealArray
) -> Derivatives:
    """Turn derivatives by a batch's prepared rows into ones by its columns.

    `d_self` is dL/dh for the rows, or empty if the tiles have counted it already.
    """
    routes = [plan.route(shape) for shape in batch.shapes]

    def differentiate(rows: slice) -> Derivatives:
        branches, d_part = batch.part(rows).branches, [d[rows] for d in d_prepared]
        for i, j in matching(batch, batch) if d_self[rows].any() else ():
            checkpoint()
            d_bra, d_ket = routes[i].aligned_overlaps_vjp(branches[i], branches[j], d_self[rows])
            d_part[i] += d_bra
            d_part[j] += d_ket
        return [route.prepare_vjp(branches[i], d_part[i]) for i, route in enumerate(routes)]

    count = len(batch.rows)
    seconds = costs.BACKWARD_PASSES * plan.steps(batch.shapes)[0].seconds
    slices = row_slices(count, seconds, most=256, multiple=plan.block_rows)
    parts = run_tasks(differentiate, slices, seconds * count, threaded=plan.thread_safe)
    return [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]


def _entries(matrix: RealArray, left: Batch, right: Batch) -> RealArray:
    return matrix[as_index(left.rows)][:, as_index(right.rows)]
