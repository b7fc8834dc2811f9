"""Read an observable from batches of branches, in tasks, and differentiate the result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _costs as costs
from .._engine.branches import Batch, BranchShape, Shapes
from .._engine.device import Device
from .._engine.prepare import RareOutcomeError
from .._numerics.lanes import WIDTH
from .._runtime.limits import Work, saturate
from .._runtime.tasks import checkpoint, run_tasks, thread_count
from .._types import ComplexArray, RealArray
from ..optics.noise import Noise
from .observables import Observable
from .sources import Source, Values

_TASK_BYTES = 2**20  # a task's arrays stay in the second-level cache
_TASK_SECONDS = 0.02  # and it is short enough to interrupt
_LANE_BYTES = 2**28  # a task fills the lanes unless that would take more
_LANE_SECONDS = 0.5  # or longer
_REMEDY = "Use fewer rows, photons or modes."


class _Task(NamedTuple):
    batch: int
    part: slice  # of the batch
    rows: Any  # of the table: a slice if they are consecutive, so that indexing copies nothing
    sources: Sequence[Source]
    seconds: float


class Reader:
    """Computes an observable for rows of data, on an ideal or a noisy device.

    For each row, the features and the totals of its branches are summed, and then divided.
    """

    def __init__(self, observable: Observable, noise: Noise | None) -> None:
        self.observable, self._noise = observable, noise
        self._device = Device() if noise is None else noise.device
        self._known: dict[BranchShape, list[Source]] = {}

    def work(self, shapes: Shapes, pull_backs: int = 0) -> Work:
        """Estimate `read`, its result, and some calls of the result's `vjp`."""
        width = saturate(self.observable.width)
        entries = sum(shapes.values()) * width
        seconds, tables, scratch = costs.ARRAY_PASS * entries * (1 + pull_backs), {}, 0.0
        for each, count in shapes.items():
            self._check(each)
            sources = [self._cheapest(shape) for shape in each]
            size = min(count, self._task_rows(sources))
            tasks = -(-count // size)
            for source in sources:
                projection = self.observable.work(source, count)
                seconds += (1 + pull_backs) * (projection.seconds + tasks * costs.READER_CALL)
                seconds += count * source.work.seconds * (1 + pull_backs * source.backward_passes)
                tables[source.shape.num_remaining] = projection.num_bytes
                own = source.work.num_bytes + size * (2 * source.row_bytes + 16 * width)
                scratch = max(scratch, own * min(tasks, thread_count(None)))
        held = 8 * entries * (2 if pull_backs else 1)
        return Work(seconds, held + sum(tables.values()) + scratch, _REMEDY)

    def read(self, batches: Sequence[Batch], name: str) -> "Reading":
        """Return the features of the rows in `batches`. Errors call their table `name`."""
        for batch in batches:
            self._check(batch.shapes)
        try:
            return self._read(batches, name)
        except RareOutcomeError:
            if not self._drop_permanents(batches):
                raise
        return self._read(batches, name)

    def _read(self, batches: Sequence[Batch], name: str) -> "Reading":
        observable = self.observable
        tasks = [task for item in enumerate(batches) for task in self._tasks(*item)]
        values = np.empty((sum(len(batch.rows) for batch in batches), observable.width))

        def fill(task: _Task) -> RealArray:
            batch, sums = batches[task.batch], None
            for source, branches in zip(task.sources, batch.branches, strict=True):
                checkpoint()
                found = observable.project(source, source.values(branches[task.part]))
                sums = found if sums is None else _added(sums, found)
            assert sums is not None
            _check_totals(batch, task.part, name, sums.totals, sums.floors)
            scales = 1 / sums.totals
            if isinstance(task.rows, slice):
                np.multiply(sums.raw, scales[:, None], out=values[task.rows])
            else:
                values[task.rows] = sums.raw * scales[:, None]
            return scales

        scales = run_tasks(fill, tasks, sum(task.seconds for task in tasks))
        return Reading(values, batches, observable, list(zip(tasks, scales, strict=True)))

    def _check(self, shapes: Sequence[BranchShape]) -> None:
        modes = shapes[0].num_modes - shapes[0].num_measurements
        if modes != self.observable.num_modes:
            raise ValueError(
                f"A row's circuit leaves {modes} modes unmeasured, where another leaves "
                f"{self.observable.num_modes}. Give every circuit the same numbers of modes and "
                "of measurements."
            )
        if self._noise is not None:
            self._noise.check_sources(shapes[0].num_photons, "this feature map")
        self.observable.check(shapes)

    def _cheapest(self, shape: BranchShape) -> Source:
        if shape not in self._known:
            self._known[shape] = self.observable.sources(shape, self._device)
        return min(self._known[shape], key=lambda s: (not s.work.allowed, s.work.seconds))

    def _drop_permanents(self, batches: Sequence[Batch]) -> bool:
        """Keep only the sources that resolve the rarest outcomes, if that is new and affordable."""
        careful = {shape: sources[:1] for shape, sources in self._known.items()}
        if all(self._cheapest(shape) is sources[0] for shape, sources in careful.items()):
            return False
        self._known = careful
        return self.work({batch.shapes: len(batch.rows) for batch in batches}).allowed

    def _task_rows(self, sources: Sequence[Source]) -> int:
        """Return how many rows make a task: whole lanes, unless the rows are too large for that."""
        seconds = max(sum(source.work.seconds for source in sources), costs.ARRAY_PASS)
        row_bytes = 8 * saturate(self.observable.width) + max(s.row_bytes for s in sources)
        if WIDTH * row_bytes > _LANE_BYTES or WIDTH * seconds > _LANE_SECONDS:
            return 1
        rows = int(min(_TASK_BYTES / max(row_bytes, 1.0), _TASK_SECONDS / seconds))
        return max(WIDTH, rows - rows % WIDTH)

    def _tasks(self, index: int, batch: Batch) -> list[_Task]:
        sources = [self._cheapest(shape) for shape in batch.shapes]
        seconds, size = sum(source.work.seconds for source in sources), self._task_rows(sources)
        tasks = []
        for start in range(0, len(batch.rows), size):
            part = slice(start, start + size)
            rows = batch.rows[part]
            run = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
            tasks.append(_Task(index, part, run, sources, seconds * len(rows)))
        return tasks


class Reading(NamedTuple):
    """The (rows, width) features, and what their derivatives need."""

    values: RealArray
    batches: Sequence[Batch]
    observable: Observable
    tasks: Sequence[tuple[_Task, RealArray]]  # each with the inverse of its rows' totals

    def vjp(self, d_values: RealArray) -> list[list[ComplexArray]]:
        """Return the derivatives by the conjugate columns of each batch's branches.

        `d_values` holds the derivatives by `values`, which must not have been changed.
        """
        out = [[np.empty_like(b.columns) for b in batch.branches] for batch in self.batches]

        def fill(item: tuple[_Task, RealArray]) -> None:
            task, scales = item
            # For v = f / t, dv = (df - v dt) / t. The factor 1 / t waits for the small arrays.
            d_features = d_values[task.rows]
            d_totals = -np.vecdot(d_features, self.values[task.rows])
            branches = self.batches[task.batch].branches
            for source, own, d_columns in zip(task.sources, branches, out[task.batch], strict=True):
                checkpoint()
                d_raw = self.observable.project_vjp(source, d_features, d_totals)
                d_columns[task.part] = scales[:, None, None] * source.vjp(own[task.part], d_raw)

        seconds = sum(task.seconds * task.sources[0].backward_passes for task, _ in self.tasks)
        run_tasks(fill, self.tasks, seconds)
        return out


def _added(first: Values, second: Values) -> Values:
    return Values(
        first.raw + second.raw, first.totals + second.totals, first.floors + second.floors
    )


def _check_totals(
    batch: Batch, part: slice, name: str, totals: RealArray, floors: RealArray | float
) -> None:
    if (reliable := totals > floors).all():
        return
    index = int(reliable.argmin())
    outcome = batch.shapes[0].outcome if len(batch.shapes) == 1 else '"all"'
    raise RareOutcomeError(
        f"In row {batch.rows[part][index]} of {name}, the outcome {outcome} is impossible, or too "
        f"rare for a reliable result: the values would be divided by {totals[index]:.3g}, and that "
        f"must be more than {np.broadcast_to(floors, len(totals))[index]:.3g}. Choose a "
        'likelier outcome, or keep every outcome with outcome="all".'
    )
