"""The setting that moves the limits on a single call."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from ._checks import as_positive
from ._runtime.limits import Settings, current


@contextmanager
def settings(
    *,
    max_seconds: float | None = None,
    max_bytes: float | None = None,
    executor: Executor | None = None,
) -> Iterator[None]:
    """Move the limits, or send Gram-matrix tiles to an executor, inside a ``with`` block.

    The settings hold in the calling thread only. Arguments left out keep their values.

    Parameters
    ----------
    max_seconds : float, optional
        Refuse calls whose estimated time on one core is longer. One hour by default.
    max_bytes : float, optional
        Refuse calls whose estimated memory, result included, is larger. 8 GiB by default.
    executor : concurrent.futures.Executor, optional
        Where tiles run in place of local threads, such as a Dask client's ``get_executor()``.

    Examples
    --------
    >>> from qml_adaptive_lo import settings
    >>> with settings(max_seconds=24 * 3600, max_bytes=64e9):
    ...     pass
    """
    if executor is not None and not isinstance(executor, Executor):
        raise ValueError(
            f"executor must be a concurrent.futures.Executor; got {executor!r}. "
            "For Dask, pass client.get_executor()."
        )
    outer = current.get()
    token = current.set(
        Settings(
            outer.max_seconds if max_seconds is None else as_positive(max_seconds, "max_seconds"),
            outer.max_bytes if max_bytes is None else as_positive(max_bytes, "max_bytes"),
            executor or outer.executor,
        )
    )
    try:
        yield
    finally:
        current.reset(token)
