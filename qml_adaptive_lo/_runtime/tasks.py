"""Run short, independent tasks: threads, clusters, Ctrl-C and progress from one mechanism.

Compiled code releases the GIL, so plain threads run it in parallel. The caller works too, and a
forked child gets new threads, so forks and nested calls are safe, as they are not in numba's pool.
"""

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from . import limits

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_SECONDS = 4e-4  # less work than this does not pay for starting a thread
_PROGRESS_DELAY = 2.0
_TASKS_IN_FLIGHT = 128


class _Cancelled(Exception):
    """Ends a worker thread after another one failed or was interrupted."""


class _Job:
    """One call by the user: its threads and its progress bar."""

    def __init__(self, label: str, seconds: float, threads: int) -> None:
        self.label, self.seconds, self.threads = label, seconds, threads
        self.cancelled = False
        self._done = 0.0
        self._start = time.monotonic()
        self._bar: Any = None

    def expect(self, seconds: float) -> None:
        """Lengthen the job if the next tasks do not fit in what is left of it."""
        self.seconds = max(self.seconds, self._done + seconds)

    def advance(self, seconds: float) -> None:
        self._done += seconds
        if time.monotonic() - self._start < _PROGRESS_DELAY:
            return
        if _quiet.get() or threading.current_thread() is not threading.main_thread():
            return
        fraction = min(1.0, self._done / max(self.seconds, 1e-12))
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=self.label,
                total=1.0,
                initial=fraction,
                leave=False,
                disable=False if "ipykernel" in sys.modules else None,  # None: only in a terminal
                bar_format="{l_bar}{bar}| {remaining} left",
            )
        self._bar.update(fraction - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class _SharedCores:
    """Our threads. While any job runs, BLAS is held to one, since its own would fight them."""

    def __init__(self) -> None:
        self.jobs = 0
        self.pool = futures.ThreadPoolExecutor(1024, "qml_adaptive_lo")  # started on demand
        self._lock = threading.Lock()
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self.jobs:
                self._limit.enter_context(_blas().limit(limits=1))
            self.jobs += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.jobs -= 1
            if not self.jobs:
                self._limit.close()


_cores = _SharedCores()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _SharedCores.__init__(_cores))

_job: ContextVar[_Job | None] = ContextVar("job", default=None)
_quiet = ContextVar("quiet", default=False)
_in_task = ContextVar("in_task", default=False)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def _cpu_count() -> int:
    from joblib import cpu_count  # respects affinity and container quotas

    return cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs` as joblib does, except that None means this process's share of the cores."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cpu_count() + 1 + n_jobs)
    # joblib and Dask tell each worker process its share through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(int(share), _cpu_count()) if share.isdigit() else _cpu_count()
    return max(1, cores // max(1, _cores.jobs))


@contextmanager
def job(label: str, seconds: float, n_jobs: int | None = None) -> Iterator[_Job]:
    """Put the tasks run inside under one progress bar. A job inside a job joins the outer one."""
    if (outer := _job.get()) is not None:
        outer.expect(seconds)
        yield outer
        return
    with ExitStack() as stack:
        if seconds > _THREAD_SECONDS:
            stack.enter_context(_cores)
        started = _Job(label, seconds, thread_count(n_jobs))
        stack.callback(started.close)
        stack.callback(_job.reset, _job.set(started))
        yield started


@contextmanager
def counted(
    label: str, function: Callable[[Item], Result], calls: int
) -> Iterator[Callable[[Item], Result]]:
    """Yield `function`, wrapped so that its `calls` move one progress bar."""
    bar = _Job(label, calls, threads=1)

    def step(item: Item) -> Result:
        token = _quiet.set(True)
        try:
            return function(item)
        finally:
            _quiet.reset(token)
            bar.advance(1)

    with closing(bar):
        yield step


def checkpoint() -> None:
    """Let Ctrl-C end a long task here. Call it a few times a second in any slow loop."""
    if (running := _job.get()) is not None:
        if running.cancelled:
            raise _Cancelled
        running.advance(0.0)


def row_slices(count: int, row_seconds: float, most: int = 512, multiple: int = 1) -> list[slice]:
    """Cut `count` rows into tasks that are short enough to interrupt."""
    size = min(most, int(0.02 / max(row_seconds, 1e-12)))
    size = max(multiple, size - size % multiple)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def run_tasks(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    seconds: float,
    *,
    threaded: bool = True,
) -> list[Result]:
    """Return ``[function(item) for item in items]``, which should take `seconds` on one core."""
    if _in_task.get() or (len(items) == 1 and seconds < _THREAD_SECONDS):
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    tickets = itertools.count()

    def work() -> None:
        _in_task.set(True)
        try:
            while (index := next(tickets)) < len(items):
                checkpoint()
                results[index] = function(items[index])
                running.advance(seconds / len(items))
        except _Cancelled:
            pass
        except BaseException:
            running.cancelled = True
            raise

    with job("Computing", seconds) as running:
        helpers = min(running.threads, len(items), 1 + int(seconds / _THREAD_SECONDS)) - 1
        started = []
        try:
            for _ in range(helpers if threaded else 0):
                started.append(_cores.pool.submit(copy_context().run, work))
            copy_context().run(work)
            for helper in started:
                if not helper.cancel():
                    helper.result()
        except BaseException:
            running.cancelled = True
            futures.wait(started)
            running.cancelled = False  # the caller may handle the error and go on
            raise
    return results


def stream_tasks(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    seconds: float,
    consume: Callable[[Item, Result], None],
    *,
    threaded: bool = True,
) -> None:
    """Hand each result to `consume` and keep none. Tasks go to the user's executor, if any."""
    executor = limits.current.get().executor
    if executor is None:
        run_tasks(lambda item: consume(item, function(item)), items, seconds, threaded=threaded)
        return
    waiting = iter(items)
    pending: dict[futures.Future[Result], Item] = {}
    with job("Computing", seconds) as running:
        try:
            while True:
                for item in itertools.islice(waiting, _TASKS_IN_FLIGHT - len(pending)):
                    pending[executor.submit(function, item)] = item
                if not pending:
                    return
                for done in futures.wait(pending, return_when=futures.FIRST_COMPLETED).done:
                    consume(pending.pop(done), done.result())
                    running.advance(seconds / len(items))
        finally:
            for future in pending:
                future.cancel()
