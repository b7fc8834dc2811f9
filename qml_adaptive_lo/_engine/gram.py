"""Matrices of normalised overlaps (Eq. 39), filled tile by tile.

With H(x, y) the sum of ``|<psi_p(x)|psi_q(y)>|^2`` over the branches of two rows, each entry is
H(x, y) / sqrt(H(x, x) H(y, y)). That is Eq. 39 for one branch a row, and the normalised
Tr[rho(x) rho(y)] for all of them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._numerics.vectors import store_tile
from .._runtime.limits import TooLargeError, check_limits
from .._runtime.tasks import job, stream_tasks
from .._types import RealArray
from .branches import Group, Table, census
from .panels import Block, RareOutcomeError, TooRare, matching, prepare_panel, split_panels
from .planner import Plan, make_plan
from .routes import Route

_LARGEST_SIDE = 256  # a tile and its operands stay in the second-level cache


class Gram(NamedTuple):
    """A matrix of overlaps, with what later steps need to know about it."""

    values: RealArray
    errors: RealArray | None  # None if the routes are exact
    runs: float
    left_norms: RealArray  # H(x, x), which is Pr[p] squared
    right_norms: RealArray
    plan: Plan


class Tile(NamedTuple):
    """One task. It can be sent to another process."""

    plan: Plan
    left: Block
    right: Block


def gram_matrix(
    routes: Sequence[Route], left: Table, right: Table | None = None, n_jobs: int | None = None
) -> Gram:
    """Compare the rows of `left` with those of `right`, or with each other."""
    tables = [left] if right is None else [left, right]
    plan = make_plan(routes, left.census, None if right is None else right.census)
    with job("Kernel matrix", plan.seconds + sum(table.seconds for table in tables), n_jobs):
        sides = [table.groups() for table in tables]
        counted = [census(side) for side in sides]
        stale = counted != [table.census for table in tables]
        rare = None
        while routes:
            try:
                if stale:
                    plan = make_plan(routes, counted[0], None if right is None else counted[1])
                return _fill(plan, tables, sides)
            except TooRare as error:
                routes, stale, rare = [r for r in routes if r != error.route], True, error
            except TooLargeError:
                if rare is None:
                    raise
                break
        raise RareOutcomeError(str(rare))


def tiles(plan: Plan, left: Sequence[Block], right: Sequence[Block]) -> tuple[list[Tile], float]:
    """Cut two panels into tiles, and estimate their seconds. One panel twice gives a triangle."""
    blocks = [left, right]
    heights, widths = (sum(len(block.group.rows) for block in side) for side in blocks)
    pair = max(plan.row_cost(b.group.signature).pair_seconds for side in blocks for b in side)
    pair *= _effort(plan, left, right)
    seconds = pair * heights * widths / (2 if left is right else 1)
    # Long enough to hide Python, many enough to share, and short enough to interrupt.
    length = min(max(2e-4, seconds / 32), 0.05)
    area = min(length / max(pair, 1e-12), _LARGEST_SIDE**2)
    side = math.sqrt(area)
    ours = _cut(left, max(side, area / widths), plan.block_rows)
    theirs = ours if left is right else _cut(right, max(side, area / heights), plan.block_rows)
    return [
        Tile(plan, block, other)
        for index, block in enumerate(ours)
        for other in theirs[index if left is right else 0 :]
        if any(True for _ in matching(block.group, other.group))
    ], seconds


def panel_pairs(
    plan: Plan, names: Sequence[str], sides: Sequence[Sequence[Group]]
) -> Iterator[tuple[list[Block], list[Block]]]:
    """Prepare and yield pairs of panels: all of them for two sides, a triangle for one."""
    panels = [split_panels(side, plan) for side in sides]
    for index, panel in enumerate(panels[0]):
        left = prepare_panel(panel, plan, names[0])
        for other in panels[-1][index if len(sides) == 1 else 0 :]:
            if other is panel:
                yield left, left
            else:  # fresh objects: the cache may return `left` for other rows with equal circuits
                right = prepare_panel(other, plan, names[-1])
                yield left, [block.part(slice(None)) for block in right]


def _fill(plan: Plan, tables: Sequence[Table], sides: Sequence[Sequence[Group]]) -> Gram:
    shape, mirror = (tables[0].size, tables[-1].size), len(tables) == 1
    # No tile covers rows that keep different numbers of photons.
    values = np.zeros(shape) if len(plan.routes) > 1 else np.empty(shape)
    errors = None if plan.exact else np.zeros(shape)
    norms = [np.zeros((1 if plan.exact else 3, table.size)) for table in tables]
    runs: list[float] = []

    def store(tile: Tile, result: RealArray) -> None:
        rows, columns = tile.left.group.rows, tile.right.group.rows
        own = tile.left.norms[0], tile.right.norms[0]
        if errors is not None:
            result, spread, price = result
            spread = _propagate(result, spread, tile) / np.sqrt(np.outer(*own))
            if tile.left is tile.right:
                spread, price = np.triu(spread, 1) + np.triu(spread, 1).T, np.triu(price, 1)
            errors[np.ix_(rows, columns)] = spread
            if mirror:
                errors[np.ix_(columns, rows)] = spread.T
            runs.append(price.sum())
        store_tile(values, result, rows, columns, *own, mirror)

    if all(shape):
        for left, right in panel_pairs(plan, [table.name for table in tables], sides):
            for side_norms, blocks in ((norms[0], left), (norms[-1], right)):
                for block in blocks:
                    side_norms[:, block.group.rows] = block.norms
            tasks, seconds = tiles(plan, left, right)
            if not plan.exact:
                _check_effort(left, right, seconds)
            stream_tasks(_compute, tasks, seconds, store, threaded=plan.thread_safe)
    total = math.fsum(runs) + sum(side[2:].sum() for side in norms)
    return Gram(values, errors, float(total), norms[0][0], norms[-1][0], plan)


def _compute(tile: Tile) -> RealArray:
    left, right = tile.left.group, tile.right.group
    if tile.left is tile.right and len(left.rows) == 1:  # known already
        norm = tile.left.norms[:, :, None].copy()
        return norm[0] if tile.plan.exact else norm
    total, *others = (
        np.require(tile.plan.route(ours.shape).overlaps(ours, right.branches[j]), float, ["C", "W"])
        for i, j in matching(left, right)
        for ours in [left.branches[i]]
    )
    for other in others:
        total += other
    return total


def _propagate(values: RealArray, errors: RealArray, tile: Tile) -> RealArray:
    """Add the uncertainty of the two norms to that of the overlaps."""
    ours, theirs = (block.norms[1] / block.norms[0] / 2 for block in (tile.left, tile.right))
    return np.sqrt(errors**2 + values**2 * np.add.outer(ours**2, theirs**2))


def _cut(blocks: Sequence[Block], most: float, multiple: int) -> list[Block]:
    parts = []
    for block in blocks:
        count = len(block.group.rows)
        size = math.ceil(count / math.ceil(count / max(1, int(most))) / multiple) * multiple
        if size >= count:
            parts.append(block)
        else:
            parts += [block.part(slice(start, start + size)) for start in range(0, count, size)]
    return parts


def _rarest(blocks: Sequence[Block]) -> float:
    return math.sqrt(min(block.norms[0].min() for block in blocks))


def _effort(plan: Plan, left: Sequence[Block], right: Sequence[Block]) -> float:
    if plan.exact:
        return 1.0
    return max(route.effort(_rarest(left), _rarest(right)) for route in plan.routes.values())


def _check_effort(left: Sequence[Block], right: Sequence[Block], seconds: float) -> None:
    what = f"With outcomes as rare as Pr[p] = {_rarest([*left, *right]):.2g}, this estimate"
    check_limits(what, seconds, 0.0, "Ask for less accuracy, or choose a likelier outcome.")
