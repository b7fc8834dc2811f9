"""Keep Ctrl-C working beside exqalibur.

On import and in each simulation, exqalibur replaces the process's SIGINT handler and never puts it
back. Its own handler stops at most that simulation, so every later Ctrl-C would be ignored.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def restore_ctrl_c() -> None:
    """Put Python's handler back in force."""
    if _settable():
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))


@contextmanager
def interruptible(job: Any) -> Iterator[None]:
    """Let Ctrl-C cancel a local Perceval job, whose sampler would ignore it.

    The job's progress callback takes the signal back. An exception inside that callback crashes
    exqalibur, so the signal is only noted, and raised again once the job has ended.
    """
    if not _settable():
        yield
        return
    pressed: list[Any] = []

    def progress(*_: Any) -> dict[str, bool]:
        restore_ctrl_c()
        return {"cancel_requested": bool(pressed)}

    job.set_progress_callback(progress)
    handler = signal.signal(signal.SIGINT, lambda *event: pressed.append(event))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def _settable() -> bool:
    """Only the main thread may set a handler, and only Python's own can be put back."""
    on_main = threading.current_thread() is threading.main_thread()
    return on_main and callable(signal.getsignal(signal.SIGINT))
