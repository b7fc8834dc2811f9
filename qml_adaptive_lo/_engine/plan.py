"""Choose the cheapest route for a matrix of overlaps, and estimate its time and memory."""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from .. import _costs as costs
from .._runtime.limits import Work, current, saturate
from .._runtime.memo import Memo
from .._types import RealArray
from .branches import Batch, Shapes
from .exact import EXACT_ROUTES
from .methods import NoMethodError, choose
from .routes import Route
from .shapes import BranchShape

PREPARED_BYTES = 96 * 2**20  # the most prepared rows that one side holds at a time
_ONE_TILE_SECONDS = 2e-4
_KEPT_SECONDS, _KEPT_ENTRY_SECONDS = 5e-3, 1e-7  # copying then adds a few percent at most

_TILE_DERIVATIVES = 5  # copies of the prepared rows, in the derivatives that wait to be added up
_plans = Memo(0.0, max_entries=8)


class Plan:
    """How one matrix will be computed. Here the routes' flags and costs are read, once.

    Attributes
    ----------
    offered : sequence of Route
        The routes that were considered.
    sides : sequence of Shapes
        The shapes of the rows and of the columns, or of the rows alone for a symmetric matrix.
    routes : dict
        The chosen route for each number of remaining photons.
    work : Work
        The estimated time on one core, and the memory, result included.
    ideal, estimates, thread_safe, block_rows, tile_rows, tile_seconds
        As in `Route`, for all the routes together.
    one_tile : bool
        Whether each side is one batch, with too little work to cut up, share or cache.
    worth_keeping : bool
        Whether the result repeats, and costs far more to compute than to copy.
    """

    def __init__(self, offered: Sequence[Route], sides: Sequence[Shapes]) -> None:
        check_comparable((shape.num_modes, shape.num_measurements) for shape in _every_shape(sides))
        self.offered, self.sides = offered, sides
        self.shape = sum(sides[0].values()), sum(sides[-1].values())
        self.ideal = all(route.ideal for route in offered)
        self.estimates = any(route.estimates for route in offered)
        self.routes, work = _choose_routes(offered, sides)
        used, entries = self.routes.values(), math.prod(self.shape)
        self.thread_safe = all(route.thread_safe for route in used)
        self.block_rows = max((route.block_rows for route in used), default=1)
        self.tile_rows = min((route.tile_rows for route in used), default=1)
        self.tile_seconds = max((route.tile_seconds for route in used), default=0.0)
        self.work = work + Work(costs.MATRIX_ENTRY * entries, 8.0 * entries * (1 + self.estimates))
        self.work.remedy = "Use fewer rows or photons." if self.work.allowed else self._remedy()
        seconds, single = self.work.seconds, len(used) == 1 and set(map(len, sides)) == {1}
        self.one_tile = single and not self.estimates and seconds < _ONE_TILE_SECONDS
        least = _KEPT_SECONDS + _KEPT_ENTRY_SECONDS * entries
        self.worth_keeping = not self.estimates and seconds > least
        self._steps: dict[tuple[BranchShape, ...], tuple[Work, Work, Work]] = {}

    @cached_property
    def backward_work(self) -> Work:
        """The work of the matrix and its derivative. dL/dK and the loss's arrays are as large."""
        sizes = (n * self.steps(s)[0].num_bytes for side in self.sides for s, n in side.items())
        held = 24.0 * math.prod(self.shape) + _TILE_DERIVATIVES * min(
            sum(sizes), 2 * PREPARED_BYTES
        )
        return (1 + costs.BACKWARD_PASSES) * self.work + Work(0.0, held)

    def route(self, shape: BranchShape) -> Route:
        """Return the route for branches of this shape."""
        return self.routes[shape.num_remaining]

    def begun(self, left: Sequence[Batch], right: Sequence[Batch] | None) -> "Plan":
        """Show the whole matrix to each route in use, once, and return the plan to go on with."""
        in_use = {id(route): route for route in self.routes.values()}
        begun, twin = {key: one.begin(left, right) for key, one in in_use.items()}, copy.copy(self)
        twin.routes, twin._steps = {n: begun[id(route)] for n, route in self.routes.items()}, {}
        return twin

    def steps(self, shapes: tuple[BranchShape, ...]) -> tuple[Work, Work, Work]:
        """Return the work of a row with a branch of each shape, of two such rows, and of a tile.

        Each branch is compared with every branch that keeps as many photons. The time for a row
        includes its overlap with itself, and that for a tile is only Python's share.
        """
        if (known := self._steps.get(shapes)) is None:
            partners, rows = Counter(shape.num_remaining for shape in shapes), Work(0.0, 0.0)
            pairs = calls = 0.0
            for shape in shapes:
                row, pair, call = self.route(shape).cost(shape).as_work()
                rows += row
                pairs += pair.seconds * partners[shape.num_remaining]
                calls += call.seconds * partners[shape.num_remaining]
            known = self._steps[shapes] = (
                rows + Work(pairs, 0.0),
                Work(pairs, 0.0),
                Work(calls, 0.0),
            )
        return known

    def effort(self, left: RealArray, right: RealArray) -> float:
        """Return how many times longer than planned the pairs take, given each side's Pr[p]."""
        # An estimate's draws grow as 1 / (Pr[p] Pr[q]), whose mean is that of the harmonic means.
        with np.errstate(divide="ignore"):
            typical = [float(1 / np.mean(1 / side)) for side in (left, right)]
        return max(route.effort(*typical) for route in self.routes.values())

    def check(self, work: Work | None = None) -> None:
        """Refuse the matrix if the `work` of the whole call, or its own, is past the limits."""
        if (work := work or self.work).allowed:
            return
        job = f"A {self.shape[0]} x {self.shape[1]} matrix"
        if shapes := _every_shape(self.sides):
            job += f" at {shapes[0].num_photons} photons in {shapes[0].num_modes} modes"
        work.check(job)

    def _remedy(self) -> str:
        shapes = _every_shape(self.sides)
        if not Work(0.0, 8.0 * math.prod(self.shape)).allowed:
            return "Pass fewer rows at a time, or use AdaptiveLinearOpticsNystroem."
        if self.offered[0].cost_remedy:
            return self.offered[0].cost_remedy
        if all(s.is_ideal for s in shapes) and _choose_routes(EXACT_ROUTES, self.sides)[1].allowed:
            return 'The exact backend="native" can run it.'
        gurvits = ', or backend="gurvits", which estimates in polynomial time'
        return f"Use fewer rows or photons{gurvits * all(shape.is_plain for shape in shapes)}."


def make_plan(routes: Sequence[Route], sides: Sequence[Shapes]) -> Plan:
    """Plan the matrix between two sides, or of one side with itself. Nothing is built."""
    limits = current.get()
    key = sides, routes, limits.max_seconds, limits.max_bytes
    return _plans.get(key, (), 0.0, lambda: Plan(routes, sides))


def check_comparable(sizes: Iterable[tuple[int, int]]) -> None:
    """Refuse circuits that differ in their numbers of (modes, measurements)."""
    if len(found := set(sizes)) > 1:
        raise ValueError(
            "Circuits can only be compared if they have the same numbers of modes and of "
            f"measurements, but these have (modes, measurements) = {sorted(found)}."
        )


def _every_shape(sides: Sequence[Shapes]) -> list[BranchShape]:
    return [shape for side in sides for shapes in side for shape in shapes]


def _choose_routes(
    routes: Sequence[Route], sides: Sequence[Shapes]
) -> tuple[dict[int, Route], Work]:
    """Branches that keep different numbers of photons never meet, so each number has its route."""
    by_remaining: dict[int, list[Counter[BranchShape]]] = defaultdict(
        lambda: [Counter() for _ in sides]
    )
    for index, side in enumerate(sides):
        for shapes, count in side.items():
            for shape in shapes:
                by_remaining[shape.num_remaining][index][shape] += count
    chosen, seconds, num_bytes = {}, 0.0, 0.0
    for remaining, counts in by_remaining.items():
        if (best := choose((_route_work(route, counts), route) for route in routes)) is None:
            raise NoMethodError(
                f'The "{routes[0].name}" route cannot compare states with '
                f'{next(chain(*counts)).extras}. Use backend="native" with no noise, or compare '
                "features."
            )
        work, chosen[remaining] = best
        seconds, num_bytes = seconds + work.seconds, max(num_bytes, work.num_bytes)
    return chosen, Work(seconds, num_bytes)


def _route_work(route: Route, sides: Sequence[Counter[BranchShape]]) -> Work | None:
    """Estimate a route's work for all the branches that `sides` counts, if it can take them."""
    if not all(map(route.takes, chain(*sides))):
        return None
    priced = [[(*route.cost(shape).as_work(), n) for shape, n in side.items()] for side in sides]
    every, counts = list(chain(*priced)), [side.total() for side in sides]
    pair_seconds = sum(pair.seconds * n for _, pair, _, n in every) / sum(counts)
    if not math.isfinite(pair_seconds):
        return Work(math.inf, 0.0)
    row_bytes = max(row.num_bytes for row, _, _, _ in every)
    rows_held = max(1.0, PREPARED_BYTES / max(1.0, row_bytes))
    prepare = [sum((row.seconds + pair.seconds) * n for row, pair, _, n in one) for one in priced]
    # The columns are prepared again for each load of rows, unless they fit in one load.
    passes = math.ceil(counts[0] / rows_held) if counts[-1] > rows_held else 1
    if len(sides) == 1:
        pairs = counts[0] * (counts[0] + route.block_rows) / 2
        seconds = prepare[0] * (passes + 1) / 2
    else:
        pairs = min(counts) * max(*counts, route.block_rows)
        seconds = prepare[0] + prepare[1] * passes
    calls = [call for _, _, call, _ in every]  # two a pair of shapes: self-overlaps, and tiles
    seconds += pair_seconds * pairs + calls[0].seconds * 2 * len(sides[0]) * len(sides[-1])
    held = row_bytes * min(2 * sum(counts), 4 * rows_held)  # a load is copied as it is joined
    return Work(saturate(seconds), held + max(call.num_bytes for call in calls))
