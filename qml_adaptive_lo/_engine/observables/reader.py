"""Read an observable from batches of branches, in tasks, and differentiate the result."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from ... import _costs as costs
from ..._numerics.lanes import WIDTH
from ..._runtime.limits import Work, saturate
from ..._runtime.tasks import checkpoint, job, run_tasks, thread_count
from ..._types import ComplexArray, RealArray
from ..averaged import mean_values, mean_vjp
from ..branches import Batch, Branches, Shapes, alone, as_index, count_shapes
from ..floors import AMPLITUDE_FLOOR
from ..methods import PRECISION, Method, NoMethodError, RareOutcomeError, choose, with_fallback
from ..noise.readout import faintness
from ..shapes import BranchShape
from .matrices import Hermitian
from .observables import Observable, RawFeatures, RawSlopes

_TASK_BYTES = 2**20  # a task's arrays stay in the second-level cache
_TASK_SECONDS = 0.02  # and it is short enough to interrupt
_LANE_BYTES = 2**28  # a task fills the lanes unless that would take more
_LANE_SECONDS = 0.5  # or longer
_TOLERANCE = 1e-11  # the rounding error of a probability that is not divided by anything


class _Choice(NamedTuple):
    """The method for the branches of one shape."""

    method: Method
    task_rows: int
    work: Work  # the time for all the rows, and the memory of one task


class _Task(NamedTuple):
    batch: int
    part: slice  # of the batch
    rows: Any  # of the table, from `as_index`
    methods: Sequence[Method]  # one for each of the batch's shapes
    seconds: float


class Reader:
    """Computes an observable for rows of data, each by the cheapest of some methods.

    For each row, the features and the totals of its branches are summed, and then divided.
    """

    def __init__(self, observable: Observable, methods: Sequence[Method]) -> None:
        self.observable, self.methods = observable, tuple(methods)
        self._known: dict[tuple[BranchShape, int, bool], _Choice] = {}

    def work(self, shapes: Shapes, pull_backs: int = 0) -> Work:
        """Estimate `read`, its result, and some calls of the result's `vjp`."""
        width = saturate(self.observable.width)
        entries = sum(shapes.values()) * width
        seconds, tables, scratch = costs.ARRAY_PASS * entries * (1 + pull_backs), {}, 0.0
        for each, count in shapes.items():
            self.observable.check(each)
            for shape in each:
                method, size, work = self._choice(shape, count, pull_backs > 0)
                projection = self.observable.work(shape, method.quantity, count)
                seconds += (1 + pull_backs) * projection.seconds
                seconds += work.seconds * (1 + pull_backs * method.backward_passes)
                tables[shape.num_remaining] = projection.num_bytes
                threads = 1 if size >= count else min(-(-count // size), thread_count(None))
                copies = 16 * size * width * (size < count or len(each) > 1)
                scratch = max(scratch, threads * (work.num_bytes + copies))
        held = 8 * entries * (2 if pull_backs else 1)
        return Work(seconds, held + sum(tables.values()) + scratch, self.observable.remedy)

    def read(self, batches: Sequence[Batch], name: str | None, backward: bool = False) -> "Reading":
        """Return the features of the rows in `batches`. Errors call their table `name`, if any.

        With `backward`, only methods that have a derivative are used.
        """

        def among(methods: Sequence[Method]) -> "Reader":
            return self if methods is self.methods else Reader(self.observable, methods)

        def affordable(methods: Sequence[Method]) -> bool:
            work = among(methods).work(count_shapes(batches), int(backward))
            if not self.observable.power:  # nothing is divided, so the trouble is not rarity
                work.check(f"An exact probability for {name or 'this circuit'}")
            return work.allowed

        return with_fallback(
            self.methods, lambda methods: among(methods)._read(batches, name, backward), affordable
        )

    def read_alone(
        self, shape: BranchShape, columns: Callable[[], ComplexArray], rows: int = 1
    ) -> RealArray:
        """Return the features of branches that are no table's, once their work has been allowed."""
        if not (work := self.work({(shape,): rows})).allowed:
            work.check(f"Finding {self.observable.description} for the outcome {shape.outcome}")
        with job("Computing", work.seconds):
            return self.read([alone(Branches(shape, columns()))], None).values

    def _read(self, batches: Sequence[Batch], name: str | None, backward: bool) -> "Reading":
        observable = self.observable
        tasks = [task for item in enumerate(batches) for task in self._tasks(*item, backward)]
        size = sum(len(batch.rows) for batch in batches), observable.width
        values: Any = None if len(tasks) == 1 else np.empty(size)

        def fill(task: _Task) -> RealArray:
            nonlocal values
            batch = batches[task.batch]
            parts = (each[task.part] for each in batch.branches)
            total = reduce(RawFeatures.added, map(self._raw_features, task.methods, parts))
            self._check_digits(total, batch, task, name)
            if values is None:  # a single task, whose own array will do
                values = np.ascontiguousarray(total.features, float)
            scales = total.totals[:, None] ** -observable.power
            if isinstance(task.rows, slice):
                np.multiply(total.features, scales, out=values[task.rows])
            else:
                values[task.rows] = total.features * scales
            return total.totals

        totals = run_tasks(fill, tasks, sum(task.seconds for task in tasks))
        return Reading(values, batches, observable, list(zip(tasks, totals, strict=True)))

    def _raw_features(self, method: Method, branches: Branches) -> RawFeatures:
        """Run a method. Under noise, add the rounding of the columns to that of its own sums."""
        checkpoint()
        shape, observable = branches.shape, self.observable
        raw = observable.project(shape, method.quantity, mean_values(method, branches))
        if shape.is_ideal or shape.terms is not None or not observable.power:
            return raw
        faint = faintness(branches.unfolded, isinstance(observable, Hermitian))
        share = PRECISION * np.sqrt(AMPLITUDE_FLOOR * branches.by_draw(faint).min(axis=1))
        return raw._replace(rounding=raw.rounding + share * abs(raw.totals))

    def _choice(self, shape: BranchShape, count: int, backward: bool) -> _Choice:
        if (known := self._known.get(key := (shape, count, backward))) is None:
            quantities, width = self.observable.quantities(shape), self.observable.width
            if (best := choose(_priced(self.methods, quantities, width, *key))) is None:
                raise NoMethodError(
                    f"No method gives {self.observable.description} with {shape.extras}. Leave "
                    "one of those out, or choose another observable."
                )
            known = self._known[key] = best[1]
        return known

    def _tasks(self, index: int, batch: Batch, backward: bool) -> list[_Task]:
        self.observable.check(batch.shapes)
        count = len(batch.rows)
        choices = [self._choice(shape, count, backward) for shape in batch.shapes]
        methods = [choice.method for choice in choices]
        seconds = sum(choice.work.seconds for choice in choices) / count
        size = min(choice.task_rows for choice in choices)
        tasks = []
        for start in range(0, count, size):
            part = slice(start, start + size)
            rows = batch.rows[part]
            tasks.append(_Task(index, part, as_index(rows), methods, seconds * len(rows)))
        return tasks

    def _check_digits(self, raw: RawFeatures, batch: Batch, task: _Task, name: str | None) -> None:
        """Refuse the first row whose rounding error is too large a part of its result."""
        floors = raw.rounding / PRECISION
        divisors = raw.totals if self.observable.power else _TOLERANCE / PRECISION
        if (reliable := np.greater(divisors, floors)).all():
            return
        index = int(reliable.argmin())
        outcome = batch.shapes[0].outcome if len(batch.shapes) == 1 else "that is kept"
        place, remedy = "this circuit", "Choose a likelier outcome"
        if name is not None:
            place = f"row {batch.rows[task.part][index]} of {name}"
            remedy += ', or keep every outcome with outcome="all"'
        error = RareOutcomeError(
            f"In {place}, the outcome {outcome} has "
            f"probability {raw.totals[index]:.3g}{self.observable.total_note}. It is impossible, "
            "or too rare for a reliable result, which needs more than "
            f"{np.broadcast_to(floors, len(raw.totals))[index]:.3g}. {remedy}."
        )
        error._failed = [method for method in task.methods if not method.keeps_most_digits]
        raise error


class Reading(NamedTuple):
    """The (rows, width) features, and what their derivatives need."""

    values: RealArray
    batches: Sequence[Batch]
    observable: Observable
    tasks: Sequence[tuple[_Task, RealArray]]  # each with its rows' totals

    def vjp(self, d_values: RealArray) -> list[list[ComplexArray]]:
        """Return the derivatives by the conjugate columns of each batch's branches.

        `d_values` holds the derivatives by `values`, which must not have been changed.
        """
        out = [[np.empty_like(b.columns) for b in batch.branches] for batch in self.batches]
        observable, power = self.observable, self.observable.power

        def fill(item: tuple[_Task, RealArray]) -> None:
            task, totals = item
            # For v = f / t^a, dv = (df - a v t^(a - 1) dt) / t^a. The last factor waits for the
            # columns, which are the smallest arrays.
            d_features, values, norms = d_values[task.rows], self.values[task.rows], totals**power
            d_totals = np.zeros(len(totals))
            if power:
                d_totals -= power * norms / totals * np.vecdot(d_features, values)
            slopes = RawSlopes(d_features, d_totals, values, norms)
            for i, branches in enumerate(self.batches[task.batch].branches):
                checkpoint()
                method = task.methods[i]
                d_value = observable.project_vjp(branches.shape, method.quantity, slopes)
                d_columns = mean_vjp(method, branches[task.part], d_value)
                out[task.batch][i][task.part] = d_columns / norms[:, None, None]

        seconds = sum(task.seconds * task.methods[0].backward_passes for task, _ in self.tasks)
        run_tasks(fill, self.tasks, seconds)
        return out


@lru_cache(maxsize=4096)
def _priced(
    methods: tuple[Method, ...],
    quantities: tuple[str, ...],
    width: int,
    shape: BranchShape,
    count: int,
    backward: bool,
) -> list[tuple[Work, _Choice]]:
    """Price each of the methods that can serve."""
    able = (m for m in methods if m.quantity in quantities and (m.differentiable or not backward))
    return [(one.work, one) for method in able if (one := _in_tasks(method, shape, count, width))]


def _in_tasks(method: Method, shape: BranchShape, count: int, width: int) -> _Choice | None:
    """Cut `count` rows into tasks for a method: whole lanes, unless the rows are too large."""
    size, single, draws = min(count, WIDTH), shape.single, shape.draws
    if (work := method.offer(single, size * draws)) is None:
        return None
    if count > 1 and (double := method.cost(single, 2 * WIDTH * draws)) is not None:
        added = 2 * WIDTH - size
        row_seconds = max((double.seconds - work.seconds) / added, costs.ARRAY_PASS)
        row_bytes = max((double.num_bytes - work.num_bytes) / added, 8 * saturate(width), 1.0)
        if WIDTH * row_bytes > _LANE_BYTES or not WIDTH * row_seconds < _LANE_SECONDS:
            size = 1
        else:
            rows = int(min(_TASK_BYTES / row_bytes, _TASK_SECONDS / row_seconds))
            size = min(count, max(WIDTH, rows - rows % WIDTH))
        work = method.cost(single, size * draws) or work
    seconds = count / size * (work.seconds + costs.READER_CALL)
    return _Choice(method, size, Work(seconds, work.num_bytes))
