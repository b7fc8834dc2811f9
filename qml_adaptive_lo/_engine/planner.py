"""Choose the cheapest route for a matrix of overlaps, or refuse the job."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from .._runtime.limits import TooLargeError, check_limits, current, saturate, within_limits
from .._runtime.memo import Memo
from .branches import BranchShape, Census, Signature
from .exact import EXACT_ROUTES
from .routes import Cost, Route

PANEL_BYTES = 96 * 2**20  # the most prepared rows that one side holds at a time

_memo = Memo(0.0)


@dataclass(frozen=True)
class Plan:
    """A route for each number of remaining photons, and the estimated cost on one core."""

    routes: dict[int, Route]
    seconds: float
    num_bytes: float
    _row_costs: dict[Signature, Cost] = field(default_factory=dict)

    @cached_property
    def exact(self) -> bool:
        """Whether every route is."""
        return all(route.exact for route in self.routes.values())

    @cached_property
    def thread_safe(self) -> bool:
        """Whether every route is."""
        return all(route.thread_safe for route in self.routes.values())

    @cached_property
    def block_rows(self) -> int:
        """The number of rows that suits every route."""
        return max((route.block_rows for route in self.routes.values()), default=1)

    def route(self, shape: BranchShape) -> Route:
        """Return the route for branches of this shape."""
        return self.routes[shape.num_remaining]

    def row_cost(self, signature: Signature) -> Cost:
        """Return the cost of preparing a row with these branches, and of comparing two of them."""
        if known := self._row_costs.get(signature):
            return known
        costs = [self.route(shape).cost(shape) for shape in signature]
        partners = [shape.num_remaining for shape in signature]
        pair = sum(c.pair_seconds * partners.count(n) for c, n in zip(costs, partners, strict=True))
        row = pair + sum(cost.row_seconds for cost in costs)
        return self._row_costs.setdefault(
            signature, Cost(row, pair, sum(c.row_bytes for c in costs))
        )


Sector = list[tuple[BranchShape, int]]


def estimate_plan(routes: Sequence[Route], left: Census, right: Census | None) -> Plan:
    """Plan `left` against `right`, or against itself, whether or not that fits the limits."""
    sides = [_sectors(side) for side in ([left] if right is None else [left, right])]
    entries = sum(left.values()) * sum((left if right is None else right).values())
    chosen, seconds, workspace = {}, 1.5e-9 * entries, 0.0
    for remaining in {remaining for side in sides for remaining in side}:
        sectors = [side.get(remaining, []) for side in sides]
        options = [(*_sector_cost(route, sectors), route) for route in routes]
        time, memory, chosen[remaining] = min(
            options, key=lambda option: (not within_limits(*option[:2]), option[0])
        )
        seconds, workspace = seconds + time, max(workspace, memory)
    columns = sum(
        32 * shape.num_modes * shape.num_photons * count
        for side in sides
        for sector in side.values()
        for shape, count in sector
    )
    arrays = 1 if all(route.exact for route in chosen.values()) else 2
    return Plan(chosen, seconds, workspace + columns + 8.0 * arrays * entries)


def make_plan(routes: Sequence[Route], left: Census, right: Census | None) -> Plan:
    """Return the plan, or raise `TooLargeError` with its cost and a way out."""
    key = left, right, routes, current.get()[:2]
    return _memo.get(key, (), 0.0, lambda: _checked_plan(routes, left, right))


def _checked_plan(routes: Sequence[Route], left: Census, right: Census | None) -> Plan:
    shapes = [shape for signature in [*left, *(right or ())] for shape in signature]
    check_comparable((shape.num_modes, shape.num_measurements) for shape in shapes)
    plan = estimate_plan(routes, left, right)
    if not within_limits(plan.seconds, plan.num_bytes):
        rows, columns = sum(left.values()), sum((left if right is None else right).values())
        shape = shapes[0]
        job = (
            f"A {rows} x {columns} matrix at {shape.num_photons} photons in {shape.num_modes} modes"
        )
        remedy = _remedy(plan, left, right, rows * columns)
        if plan.seconds == math.inf:
            raise TooLargeError(f"{job} is beyond this back end, whatever the limits. {remedy}")
        check_limits(job, plan.seconds, plan.num_bytes, remedy)
    return plan


def check_comparable(sizes: Iterable[tuple[int, int]]) -> None:
    """Refuse circuits that differ in their numbers of (modes, measurements)."""
    if len(found := set(sizes)) > 1:
        raise ValueError(
            "Circuits can only be compared if they have the same numbers of modes and of "
            f"measurements, but these have (modes, measurements) = {sorted(found)}."
        )


def _remedy(plan: Plan, left: Census, right: Census | None, entries: int) -> str:
    if not within_limits(0.0, 8.0 * entries):
        return "Pass fewer rows at a time, or use AdaptiveLinearOpticsNystroem."
    native = estimate_plan(EXACT_ROUTES, left, right)
    if within_limits(native.seconds, native.num_bytes):
        return 'The exact backend="native" can run it.'
    if any(route.name == "gurvits" for route in plan.routes.values()):
        return "Use fewer rows, or ask for less accuracy with GurvitsBackend(accuracy=...)."
    return 'Use fewer rows or photons, or backend="gurvits", which estimates in polynomial time.'


def _sectors(census: Census) -> dict[int, Sector]:
    sectors = defaultdict(list)
    for signature, count in census.items():
        for shape in signature:
            sectors[shape.num_remaining].append((shape, count))
    return sectors


def _sector_cost(route: Route, sides: list[Sector]) -> tuple[float, float]:
    """Return the seconds and bytes for the branches that keep one number of photons."""
    costs = [[(route.cost(shape), count) for shape, count in side] for side in sides]
    counts = [sum(count for _, count in side) for side in costs]
    every = [item for side in costs for item in side]
    pair = sum(cost.pair_seconds * count for cost, count in every) / sum(counts)
    if not math.isfinite(pair):
        return math.inf, 0.0
    row_bytes = max(cost.row_bytes for cost, _ in every)
    panel_rows = max(1.0, PANEL_BYTES / max(1.0, row_bytes))
    prepare = [sum((c.row_seconds + c.pair_seconds) * n for c, n in side) for side in costs]
    # The right side is prepared again for each panel of the left, unless it fits in one panel.
    passes = math.ceil(counts[0] / panel_rows) if counts[-1] > panel_rows else 1
    if len(sides) == 1:
        pairs = counts[0] * (counts[0] + route.block_rows) / 2
        seconds = prepare[0] * (passes + 1) / 2
    else:
        pairs = min(counts) * max(*counts, route.block_rows)
        seconds = prepare[0] + prepare[1] * passes
    seconds += pair * pairs + every[0][0].batch_seconds * (1 + len(sides[0]) * len(sides[-1]))
    held = row_bytes * min(sum(counts), 3 * panel_rows)
    return saturate(seconds), held + max(cost.workspace_bytes for cost, _ in every)
