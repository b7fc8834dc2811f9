"""Keep Ctrl-C, the seed and the thread count working beside exqalibur, Perceval's compiled core.

On import and in each simulation, exqalibur replaces the process's SIGINT handler and never puts it
back. Its own handler stops at most that simulation, so every later Ctrl-C would be ignored.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import Any, TypeVar

import exqalibur as xq

from qml_adaptive_lo.backends import checkpoint

T = TypeVar("T")

_WAKE_SECONDS = 0.05  # how often a waiting caller takes Ctrl-C back
_thread_count_in_use = threading.Lock()


def restore_ctrl_c() -> None:
    """Put Python's handler back in force."""
    if _settable():
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))


@contextmanager
def ctrl_c_held() -> Iterator[None]:
    """Put Ctrl-C off until the end of a short block that must not be cut in two."""
    if not _settable():
        yield
        return
    pressed: list[Any] = []
    handler = signal.signal(signal.SIGINT, lambda *event: pressed.append(event))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def run_seeded(simulate: Callable[[Callable[..., Any]], T], seed: int) -> T:
    """Return ``simulate(progress_callback)``, repeatably, and let Ctrl-C cancel it.

    exqalibur keeps a random generator for each thread, and has no way to read one. So the
    simulation gets a thread of its own, and the caller's generator is never touched. That also
    keeps KeyboardInterrupt out of the progress callback, where it would crash exqalibur.
    """
    cancelled = threading.Event()

    def work() -> T:
        # The count is global, and on several threads the samples do not repeat.
        with _thread_count_in_use:
            threads, xq.Config.compute_max_thread_count = xq.Config.compute_max_thread_count, 1
            try:
                xq.set_seed(seed)
                return simulate(lambda *_: {"cancel_requested": cancelled.is_set()})
            finally:
                xq.Config.compute_max_thread_count = threads

    try:
        with futures.ThreadPoolExecutor(1) as pool:
            try:
                running = pool.submit(work)
                while futures.wait([running], _WAKE_SECONDS).not_done:
                    restore_ctrl_c()
                    checkpoint()
            finally:
                cancelled.set()
    finally:
        restore_ctrl_c()
    return running.result()


def _settable() -> bool:
    """Only the main thread may set a handler, and only Python's own can be put back."""
    on_main = threading.current_thread() is threading.main_thread()
    return on_main and callable(signal.getsignal(signal.SIGINT))
