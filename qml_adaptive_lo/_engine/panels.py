"""Per-row work: cut rows into panels of bounded size, prepare them, and find their norms."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._runtime.memo import Memo
from .._runtime.tasks import row_slices, run_tasks
from .._types import RealArray
from .branches import Branches, Group
from .exact import StateRoute
from .planner import PANEL_BYTES, Plan
from .routes import Route

_memo = Memo(PANEL_BYTES + 2**25)


class RareOutcomeError(ValueError):
    """An outcome is impossible, or too rare for its conditional state to be reliable."""


class TooRare(Exception):
    """One route cannot resolve a row. Another may."""

    def __init__(self, route: Route, message: str) -> None:
        super().__init__(message)
        self.route = route


class Block(NamedTuple):
    """Prepared rows, with each row's overlap with itself."""

    group: Group
    norms: RealArray  # (1, rows), or (3, rows) with errors and runs if the route is not exact

    def part(self, rows: slice) -> "Block":
        """Return a run of the block's rows."""
        return Block(self.group.part(rows), self.norms[:, rows])


def matching(left: Group, right: Group) -> Iterator[tuple[int, int]]:
    """Yield the pairs of branches that keep equally many photons. Other pairs are orthogonal."""
    for i, ours in enumerate(left.branches):
        for j, theirs in enumerate(right.branches):
            if ours.shape.num_remaining == theirs.shape.num_remaining:
                yield i, j


def split_panels(groups: Sequence[Group], plan: Plan) -> list[list[Group]]:
    """Cut groups into panels whose prepared rows fit in `PANEL_BYTES`."""
    panels: list[list[Group]] = [[]]
    room = float(PANEL_BYTES)
    for group in groups:
        row_bytes, count = max(1.0, plan.row_cost(group.signature).row_bytes), len(group.rows)
        size = max(1, int(PANEL_BYTES / row_bytes))
        for start in range(0, count, size):
            part = group if size >= count else group.part(slice(start, start + size))
            if panels[-1] and len(part.rows) * row_bytes > room:
                panels.append([])
                room = PANEL_BYTES
            panels[-1].append(part)
            room -= len(part.rows) * row_bytes
    return panels


def prepare_panel(panel: Sequence[Group], plan: Plan, name: str) -> list[Block]:
    """Prepare a panel, or find it among the last few."""
    key = (plan.routes, [group.signature for group in panel])
    arrays = [a for group in panel for a in (group.rows, *(b.columns for b in group.branches))]
    size = sum(plan.row_cost(group.signature).row_bytes * len(group.rows) for group in panel)
    return _memo.get(key, arrays, size, lambda: [_prepare(group, plan, name) for group in panel])


def reliable_states(group: Group, name: str) -> Block:
    """Build the states of a group, or raise `RareOutcomeError`."""
    plan = Plan({shape.num_remaining: StateRoute() for shape in group.signature}, 0.0, 0.0)
    try:
        return _prepare(group, plan, name)
    except TooRare as error:
        raise RareOutcomeError(str(error)) from None


def _prepare(group: Group, plan: Plan, name: str) -> Block:
    def prepare(rows: slice) -> Block:
        part = group.part(rows)
        batches = [
            Branches(b.shape, b.columns, plan.route(b.shape).prepare(b)) for b in part.branches
        ]
        norms = sum(
            np.atleast_2d(plan.route(batches[i].shape).aligned_overlaps(batches[i], batches[j]))
            for i, j in matching(part, part)
        )
        block = Block(Group(part.rows, tuple(batches)), np.asarray(norms))
        for batch in batches:
            _check_probabilities(block, batch, plan.route(batch.shape), name)
        return block

    seconds, count = plan.row_cost(group.signature).row_seconds, len(group.rows)
    # Lanes only help the norms; a row that is slow to prepare goes alone.
    multiple = plan.block_rows if seconds < 0.02 or _pairs_dominate(plan, group) else 1
    slices = row_slices(count, seconds, multiple=multiple)
    blocks = run_tasks(prepare, slices, seconds * count, threaded=plan.thread_safe)
    if len(blocks) == 1:
        return blocks[0]
    batches = [
        Branches(b.shape, b.columns, np.concatenate([p.group.branches[i].prepared for p in blocks]))
        for i, b in enumerate(group.branches)
    ]
    return Block(Group(group.rows, tuple(batches)), np.hstack([part.norms for part in blocks]))


def _pairs_dominate(plan: Plan, group: Group) -> bool:
    cost = plan.row_cost(group.signature)
    return 2 * cost.pair_seconds > cost.row_seconds


def _check_probabilities(block: Block, branches: Branches, route: Route, name: str) -> None:
    probabilities = np.sqrt(np.maximum(block.norms[0], 0.0))
    floors = route.probability_floor(branches)
    if not (reliable := probabilities > floors).all():
        index = int(reliable.argmin())
        floor = np.broadcast_to(floors, reliable.shape)[index]
        remedy = 'keep every outcome with outcome="all"' if route.exact else "take more shots"
        raise TooRare(
            route,
            f"In row {block.group.rows[index]} of {name}, the outcome {branches.shape.outcome} has "
            f"probability {probabilities[index]:.3g}. It is impossible, or too rare for a reliable "
            f'result: the "{route.name}" route needs more than {floor:.3g}. '
            f"Choose a likelier outcome, or {remedy}.",
        )
