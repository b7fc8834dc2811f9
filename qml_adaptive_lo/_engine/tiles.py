"""The one walk over a matrix, which its values and its derivatives both follow.

Prepared rows can be large, so only as many are prepared at a time as fit in `PREPARED_BYTES`: a
*load*. Each pair of loads is cut into tiles, and each tile is one task.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._runtime.limits import Work
from . import plan as planning
from .branches import Batch, matching
from .plan import Plan
from .prepare import prepare, prepare_rows

_SHARES = 32  # tiles in a small matrix, so that threads finish together
_SHORTEST_SECONDS = 3e-4  # so that handing tiles out takes little of the time
LONGEST_TILE_SECONDS = 0.05  # so that Ctrl-C is prompt
_WORK_PER_CALL = 8  # a tile takes at least this many times the Python that starts it


class Tile(NamedTuple):
    """Prepared rows against prepared columns. It can be sent to another process."""

    plan: Plan
    left: Batch
    right: Batch
    on_diagonal: bool  # of a symmetric matrix, so that only its upper triangle counts


def walk(
    plan: Plan, sides: Sequence[Sequence[Batch]], names: Sequence[str]
) -> Iterator[tuple[Sequence[Batch], Sequence[Batch], list[Tile], float]]:
    """Yield prepared rows and columns, the tiles between them, and the tiles' estimated seconds.

    With one side the matrix is symmetric, and only its upper triangle is covered.
    """
    symmetric = len(sides) == 1
    if plan.one_tile:
        down = prepare_rows(plan, sides[0][0], names[0])
        across = down if symmetric else prepare_rows(plan, sides[1][0], names[1])
        yield [down], [across], [Tile(plan, down, across, symmetric)], 0.0
        return
    loads = [_loads(plan, side) for side in sides]
    for i, rows in enumerate(loads[0] if loads[-1] else []):
        left = prepare(plan, rows, names[0])
        for j in range(i if symmetric else 0, len(loads[-1])):
            on_diagonal = symmetric and i == j
            right = left if on_diagonal else prepare(plan, loads[-1][j], names[-1])
            yield left, right, *_tiles(plan, left, right, on_diagonal)


def _loads(plan: Plan, batches: Sequence[Batch]) -> list[list[Batch]]:
    """Cut batches into loads."""
    loads: list[list[Batch]] = []
    room = 0.0
    for batch in batches:
        row_bytes = max(1.0, plan.steps(batch.shapes)[0].num_bytes)
        for part in batch.split(max(1, int(planning.PREPARED_BYTES / row_bytes))):
            if len(part.rows) * row_bytes > room:
                loads.append([])
                room = planning.PREPARED_BYTES
            loads[-1].append(part)
            room -= len(part.rows) * row_bytes
    return loads


def _tiles(
    plan: Plan, left: Sequence[Batch], right: Sequence[Batch], on_diagonal: bool
) -> tuple[list[Tile], float]:
    """Cut a load of rows against a load of columns into tiles, and estimate their total time."""
    height, width = (sum([len(batch.rows) for batch in side]) for side in (left, right))
    _, pairs_of, calls = zip(*(plan.steps(batch.shapes) for batch in (*left, *right)), strict=True)
    pair_seconds = max(1e-12, *(pair.seconds for pair in pairs_of))
    call_seconds = max(call.seconds for call in calls)
    pairs = height * width / (2 if on_diagonal else 1)
    if plan.estimates:
        pair_seconds *= _checked_effort(plan, left, right, pair_seconds * pairs)
    seconds = pair_seconds * pairs
    shortest = max(_SHORTEST_SECONDS, plan.tile_seconds, _WORK_PER_CALL * call_seconds)
    length = max(shortest, min(seconds / _SHARES, LONGEST_TILE_SECONDS))
    area = min(length / pair_seconds, plan.tile_rows**2)
    side = math.sqrt(area)
    down = _cut(left, max(side, area / width), plan.block_rows)
    across = down if on_diagonal else _cut(right, max(side, area / height), plan.block_rows)
    tiles = [
        Tile(plan, down[i], across[j], on_diagonal and i == j)
        for i in range(len(down))
        for j in range(i if on_diagonal else 0, len(across))
        if matching(down[i], across[j])
    ]
    return tiles, seconds


def _cut(batches: Sequence[Batch], most: float, multiple: int) -> list[Batch]:
    """Cut each batch into nearly equal parts of about `most` rows."""
    parts = []
    for batch in batches:
        count = math.ceil(len(batch.rows) / max(1, int(most)))
        parts += batch.split(math.ceil(len(batch.rows) / count / multiple) * multiple)
    return parts


def _checked_effort(
    plan: Plan, left: Sequence[Batch], right: Sequence[Batch], seconds: float
) -> float:
    """Return how much longer rare outcomes make an estimate, which the plan could not know."""
    sides = [np.concatenate([batch.probabilities for batch in side]) for side in (left, right)]
    effort = plan.effort(*sides)
    job = f"With outcomes as rare as Pr[p] = {min(map(np.min, sides)):.2g}, this estimate"
    Work(seconds * effort, 0.0).check(job, "Ask for less accuracy, or choose a likelier outcome.")
    return effort
