"""Matrices of normalised overlaps (Eq. 39), filled tile by tile.

With H(x, y) the sum of ``|<psi_p(x)|psi_q(y)>|^2`` over the branches of two rows, each entry is
H(x, y) / sqrt(H(x, x) H(y, y)). That is Eq. 39 for one branch a row, and the normalised
Tr[rho(x) rho(y)] for all of them.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import starmap
from typing import NamedTuple

import numpy as np

from .._numerics.vectors import store_tile
from .._runtime.memo import row_cache
from .._runtime.recycling import recycled
from .._runtime.tasks import stream_tasks
from .._types import RealArray
from .branches import Batch, count_shapes, matching
from .hit_counts import entry_errors
from .methods import with_fallback
from .plan import Plan, make_plan
from .prepare import content
from .routes import Estimate, Route, overlaps_of, summed
from .tiles import Tile, walk


class Gram(NamedTuple):
    """A matrix, with what shots and derivatives need to know about it.

    The last three fields have an entry for each side: the rows, then the columns unless the matrix
    is symmetric.
    """

    values: RealArray
    errors: RealArray | None  # standard errors, if the routes estimate
    runs: float  # of a device
    plan: Plan
    probabilities: Sequence[RealArray]  # Pr[p] for each row of data
    self_overlaps: Sequence[RealArray]  # H(x, x); for one ideal branch, Pr[p] squared
    sides: Sequence[Sequence[Batch]]


def gram_matrix(plan: Plan, sides: Sequence[Sequence[Batch]], names: Sequence[str]) -> Gram:
    """Compare the rows of one side with those of a second, or with each other.

    `names` are what errors call the sides. The plan is revised if it was made from a sample that
    missed some shapes, or if a row is too rare for its route and another route is affordable.
    """
    shapes = [count_shapes(side) for side in sides]
    if shapes != plan.sides:
        plan = make_plan(plan.offered, shapes)
        plan.check()

    def fill(routes: Sequence[Route]) -> Gram:
        chosen = plan if routes is plan.offered else make_plan(routes, shapes)
        return (_cached if chosen.worth_keeping else _fill)(chosen, sides, names)

    return with_fallback(plan.offered, fill, lambda routes: make_plan(routes, shapes).work.allowed)


def _cached(plan: Plan, sides: Sequence[Sequence[Batch]], names: Sequence[str]) -> Gram:
    """Keep a costly matrix, since a grid over C asks for it again."""
    # It is kept without its batches, whose prepared rows may be much larger.
    gram = row_cache.get(
        ("matrix", plan.routes, plan.sides),
        [array for side in sides for array in content(side)],
        8.0 * math.prod(plan.shape),
        lambda: _fill(plan, sides, names)._replace(sides=()),
    )
    kept = row_cache.fits(gram.values.nbytes)
    return gram._replace(values=gram.values.copy() if kept else gram.values, sides=sides)


def _fill(plan: Plan, sides: Sequence[Sequence[Batch]], names: Sequence[str]) -> Gram:
    """Compute the matrix by a plan that fits its sides."""
    symmetric, shape = len(sides) == 1, plan.shape
    if plan.estimates:
        plan = plan.begun(sides[0], None if symmetric else sides[1])
    # No tile covers rows that keep different numbers of photons.
    values = np.zeros(shape) if len(plan.routes) > 1 else recycled(shape)
    errors = np.zeros(shape) if plan.estimates else None
    # For each side and each of its rows: Pr[p], the self-overlap, and the runs spent on that.
    by_row = [np.zeros((3, count)) for count in shape[: len(sides)]]
    runs: list[float] = []

    def store(tile: Tile, result: Estimate) -> None:
        left, right = tile.left, tile.right
        if errors is not None:
            runs.append(_store_errors(errors, tile, result, symmetric))
        down = left.self_overlaps**-0.5
        across = down if left is right else right.self_overlaps**-0.5
        store_tile(values, result.value, left.rows, right.rows, down, across, symmetric)

    steps = 0
    for left, right, tiles, seconds in walk(plan, sides, names):
        for figures, batches in zip(by_row, (left, right), strict=False):
            for batch in batches:
                figures[0][batch.rows] = batch.probabilities
                figures[1][batch.rows] = batch.self_overlaps
                if batch.runs is not None:
                    figures[2][batch.rows] = batch.runs
        stream_tasks(_tile_overlaps, tiles, seconds, store, threaded=plan.thread_safe)
        steps += 1
    if steps == 1:  # all rows were prepared at once, so a derivative need not prepare them again
        sides = [left, right][: len(sides)]
    total = math.fsum([*runs, *(figures[2].sum() for figures in by_row)]) if plan.estimates else 0.0
    chances, self_overlaps, _ = zip(*by_row, strict=True)
    return Gram(values, errors, total, plan, chances, self_overlaps, sides)


def _tile_overlaps(tile: Tile) -> Estimate:
    """Return H for every pair in a tile."""
    left, right = tile.left, tile.right
    if tile.on_diagonal and len(left.rows) == 1:  # known already
        return Estimate(left.self_overlaps[:, None].copy(), np.zeros((1, 1)), np.zeros((1, 1)))

    def term(i: int, j: int) -> Estimate:
        bra, ket, upper = left.branches[i], right.branches[j], tile.on_diagonal and i == j
        return overlaps_of(tile.plan.route(bra.shape), bra, ket, upper)

    return reduce(summed, starmap(term, matching(left, right)))


def _store_errors(errors: RealArray, tile: Tile, result: Estimate, symmetric: bool) -> float:
    """Write the standard errors of a tile's entries, and return its device runs."""
    left, right = tile.left, tile.right
    selves = [Estimate(batch.self_overlaps, batch.self_errors) for batch in (left, right)]
    spread = entry_errors(result, *selves)
    runs = result.runs
    if tile.on_diagonal:
        spread, runs = np.triu(spread, 1) + np.triu(spread, 1).T, np.triu(runs, 1)
    errors[np.ix_(left.rows, right.rows)] = spread
    if symmetric:
        errors[np.ix_(right.rows, left.rows)] = spread.T
    return float(np.sum(runs))
