"""Reverse mode through the native routes: from dL/dK to the derivative by every weight.

With K = H / sqrt(h h') and h = H(x, x), a change in the loss is sum_ij w_ij dH_ij / sqrt(h_i h_j).
Off the diagonal, w is dL/dK. On it, w_ii = -sum_j K_ij dL/dK_ij accounts for the norms.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._checks import as_reals
from .._engine.branches import Group, Table
from .._engine.gram import Tile, gram_matrix, panel_pairs, tiles
from .._engine.panels import Block, matching
from .._engine.planner import Plan, make_plan
from .._engine.routes import Route
from .._runtime.limits import check_limits
from .._runtime.tasks import job, row_slices, run_tasks
from .._types import ComplexArray, IntArray, RealArray
from ..feature_maps import AdaptiveLinearOpticsFeatureMap

Objective = Callable[[RealArray], tuple[float, RealArray]]

_BACKWARD = 3.0  # the cost of a backward pass, in forward passes
_TILES_AT_ONCE = 64


def symmetrized(objective: Objective, matrix: RealArray) -> tuple[float, RealArray]:
    """Call a user's objective on a copy of K, and return its dL/dK as a new, symmetric array."""
    value, slope = objective(matrix.copy())
    slope = as_reals(slope, "The objective's dL/dK")
    if slope.shape != matrix.shape:
        raise ValueError(
            f"The objective's dL/dK has shape {slope.shape}. Give it K's shape, {matrix.shape}."
        )
    return float(value), (slope + slope.T) / 2


def value_and_gradient(
    feature_map: AdaptiveLinearOpticsFeatureMap,
    routes: Sequence[Route],
    rows: RealArray,
    objective: Objective,
    n_jobs: int | None,
) -> tuple[float, RealArray]:
    """Differentiate an `objective`, which maps K to a loss and a new, symmetric dL/dK."""
    table = feature_map.table(rows, "data")
    plan = make_plan(routes, table.census, None)
    seconds, num_bytes = (1 + _BACKWARD) * plan.seconds, plan.num_bytes + 24.0 * len(rows) ** 2
    check_limits(
        f"A gradient on {len(rows)} rows", seconds, num_bytes, "Set the loss's batch_size."
    )
    with job("Gradient", seconds, n_jobs):
        groups = table.groups()
        gram = gram_matrix(routes, Table.of("data", groups))
        value, weights = objective(gram.values)
        np.fill_diagonal(weights, 0.0)
        np.fill_diagonal(weights, -np.vecdot(weights, gram.values))
        gradient = np.zeros_like(feature_map.weight_values)
        felt = np.asarray(weights.any(axis=1))  # an SVM's loss feels only its support vectors
        if not felt.any():
            return value, gradient
        if not felt.all():
            groups = [group.part(felt[group.rows]) for group in groups if felt[group.rows].any()]
        for left, right in panel_pairs(gram.plan, ["data"], [groups]):
            for group, slopes in _panel_slopes(gram.plan, left, right, weights):
                gradient += _pull_back(feature_map, rows, gram.plan, group, slopes)
    return value, gradient


def _panel_slopes(
    plan: Plan, left: list[Block], right: list[Block], weights: RealArray
) -> Iterator[tuple[Group, list[ComplexArray]]]:
    """Yield each group of two panels, with the derivatives that its routes gather for it."""

    def differentiate(tile: Tile) -> list[tuple[Any, ...]]:
        ours, theirs = tile.left.group, tile.right.group
        part = weights[_span(ours.rows)][:, _span(theirs.rows)] * tile.right.norms[0] ** -0.5
        part *= 2 * tile.left.norms[0, :, None] ** -0.5  # for the mirror image too
        if tile.left is tile.right:
            part = np.triu(part)
            part.flat[:: len(part) + 1] /= 2
        return [
            (i, j, *_native(plan, ours, i).gradients(ours.branches[i], theirs.branches[j], part))
            for i, j in matching(ours, theirs)
        ]

    sides = [
        {
            b.group.signature: (b.group, [np.zeros_like(x.prepared) for x in b.group.branches])
            for b in panel
        }
        for panel in ([left] if left is right else [left, right])
    ]
    tasks, seconds = tiles(plan, left, right)
    for start in range(0, len(tasks), _TILES_AT_ONCE):
        batch = tasks[start : start + _TILES_AT_ONCE]
        results = run_tasks(differentiate, batch, _BACKWARD * seconds * len(batch) / len(tasks))
        for tile, result in zip(batch, results, strict=True):  # in order, so that sums repeat
            for side, block, position in ((sides[0], tile.left, 0), (sides[-1], tile.right, 1)):
                whole, slopes = side[block.group.signature]
                first = int(whole.rows.searchsorted(block.group.rows[0]))
                span = slice(first, first + len(block.group.rows))
                for pair in result:
                    slopes[pair[position]][span] += pair[2 + position]
    for side in sides:
        yield from side.values()


def _pull_back(
    feature_map: AdaptiveLinearOpticsFeatureMap,
    rows: RealArray,
    plan: Plan,
    group: Group,
    slopes: list[ComplexArray],
) -> RealArray:
    def pull_back(span: slice) -> RealArray:
        part = group.part(span)
        by_columns = [
            _native(plan, part, i).pull_back(branches, slopes[i][span])
            for i, branches in enumerate(part.branches)
        ]
        return feature_map.pull_back(rows, part, by_columns)[0]

    seconds = _BACKWARD * (plan.row_cost(group.signature).row_seconds + 2e-6 * len(slopes))
    slices = row_slices(len(group.rows), seconds, most=256)
    return np.sum(run_tasks(pull_back, slices, seconds * len(group.rows)), axis=0)


def _native(plan: Plan, group: Group, index: int) -> Any:
    return plan.route(group.branches[index].shape)


def _span(rows: IntArray) -> slice | IntArray:
    """Return a slice for consecutive rows, since it needs no copy."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
