"""The work on each row alone: prepare its branches, and find Pr[p] and its self-overlap."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from .. import _costs as costs
from .._runtime.memo import row_cache
from .._runtime.tasks import row_slices, run_tasks
from .._types import IntArray, RealArray
from .branches import Batch, Branches, matching
from .methods import RareOutcomeError
from .plan import Plan
from .routes import Route, as_estimate, summed


def prepare(plan: Plan, batches: Sequence[Batch], name: str) -> Sequence[Batch]:
    """Return the batches prepared for the plan's routes. Errors call their table `name`."""
    if batches[0].self_overlaps is not None:
        return batches
    rows = [(plan.steps(batch.shapes)[0], len(batch.rows)) for batch in batches]

    def compute() -> list[Batch]:
        return [_prepare_batch(plan, batch, name) for batch in batches]

    if sum(row.seconds * count for row, count in rows) < costs.CACHE_SECONDS:
        return compute()
    num_bytes = sum(row.num_bytes * count for row, count in rows)
    key = plan.routes, [batch.shapes for batch in batches]
    return row_cache.get(key, content(batches), num_bytes, compute)


def content(batches: Sequence[Batch]) -> list[np.ndarray]:
    """Return the arrays that, with their shapes, tell batches apart in the cache."""
    return [a for batch in batches for a in (batch.rows, *(b.columns for b in batch.branches))]


def _prepare_batch(plan: Plan, batch: Batch, name: str) -> Batch:
    (row, pair, call), count = plan.steps(batch.shapes), len(batch.rows)
    # A row that is slow to prepare goes alone, unless the time is in its self-overlap, which
    # shares its lanes with others. Tasks are made long enough to outweigh the calls in them.
    slow = row.seconds > max(0.02, 2 * pair.seconds)
    least = min(count, int(call.seconds / max(row.seconds, 1e-12)))
    multiple = (1 if slow else plan.block_rows) * (1 + least // plan.block_rows)
    slices = row_slices(count, row.seconds, multiple=multiple)
    parts = [batch] if len(slices) == 1 else [batch.part(rows) for rows in slices]
    task = partial(prepare_rows, plan, name=name)
    prepared = run_tasks(task, parts, row.seconds * count, threaded=plan.thread_safe)
    return prepared[0] if len(prepared) == 1 else _joined(batch, prepared)


def prepare_rows(plan: Plan, batch: Batch, name: str) -> Batch:
    """Prepare a batch as one task, or raise `RareOutcomeError`."""
    if batch.self_overlaps is not None:
        return batch
    routes = [plan.routes[shape.num_remaining] for shape in batch.shapes]
    branches = [
        Branches(b.shape, b.columns, routes[i].prepare(b)) for i, b in enumerate(batch.branches)
    ]
    total = probabilities = None
    for i, j in matching(batch, batch):
        term = as_estimate(routes[i].aligned_overlaps(branches[i], branches[j]))
        total = term if total is None else summed(total, term)
        if i == j:
            chances = routes[i].probabilities(branches[i], term.value)
            probabilities = chances if probabilities is None else probabilities + chances
    assert total is not None
    least = total.value.min()
    for i, route in enumerate(routes):
        if not least > route.highest_floor**2:
            _check_floor(route, branches[i], total.value, batch.rows, name)
    return Batch(batch.rows, tuple(branches), probabilities, *total)


def _joined(batch: Batch, parts: Sequence[Batch]) -> Batch:
    """Put the prepared parts of a batch together again."""
    branches = tuple(
        Branches(b.shape, b.columns, np.concatenate([part.branches[i].prepared for part in parts]))
        for i, b in enumerate(batch.branches)
    )
    figures = zip(*(part.figures for part in parts), strict=True)
    return Batch(batch.rows, branches, *(None if f[0] is None else np.hstack(f) for f in figures))


def _check_floor(
    route: Route, branches: Branches, self_overlaps: RealArray, rows: IntArray, name: str
) -> None:
    """Refuse the first of the `rows` of table `name` that is not above the route's floor."""
    # Entries are divided by these roots, which with one ideal branch are Pr[p].
    roots, floors = np.sqrt(np.maximum(self_overlaps, 0.0)), route.probability_floor(branches)
    if (reliable := roots > floors).all():
        return
    index = int(reliable.argmin())
    figure = "probability" if route.ideal else "a hit rate with itself whose root is"
    error = RareOutcomeError(
        f"In row {rows[index]} of {name}, the outcome {branches.shape.outcome} has {figure} "
        f"{roots[index]:.3g}. It is impossible, or too rare for a reliable result: the "
        f'"{route.name}" route needs more than {np.broadcast_to(floors, len(rows))[index]:.3g}. '
        f"{route.rare_remedy}"
    )
    error._failed = [route]
    raise error
