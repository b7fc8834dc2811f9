"""The limits on a single call, and the setting that moves them."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from .._checks import as_positive

GIB = 2**30


class TooLargeError(ValueError):
    """A job's estimated time or memory is past the limits; see `settings`."""


class Settings(NamedTuple):
    """What `settings` has put in force."""

    max_seconds: float = 3600.0
    max_bytes: float = 8.0 * GIB
    executor: Executor | None = None


current = ContextVar("settings", default=Settings())  # noqa: B039 (immutable)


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


def within_limits(seconds: float, num_bytes: float) -> bool:
    """Say whether a job of this estimated size may run."""
    limits = current.get()
    return seconds <= limits.max_seconds and num_bytes <= limits.max_bytes


def check_limits(job: str, seconds: float, num_bytes: float, remedy: str) -> None:
    """Raise `TooLargeError`, with the estimated cost and `remedy`, if a job is past the limits."""
    if not within_limits(seconds, num_bytes):
        limits = current.get()
        parts = (seconds, 1, "s on one core"), (num_bytes, GIB, "GiB")
        cost = " and ".join(f"{saturate(n) / unit:.2g} {name}" for n, unit, name in parts if n)
        raise TooLargeError(
            f"{job} would take about {cost}; the limits are {limits.max_seconds:g} s and "
            f"{limits.max_bytes / GIB:.3g} GiB. {remedy} "
            "qml_adaptive_lo.settings(max_seconds=, max_bytes=) moves the limits."
        )


@dataclass(slots=True)
class Work:
    """An estimate of time on one core and of memory. Add the steps of a call, then `check` it.

    A sum keeps the `remedy` of the step that comes nearest the limits.
    """

    seconds: float
    num_bytes: float
    remedy: str = ""

    @property
    def allowed(self) -> bool:
        """Whether this much work is within the limits."""
        return within_limits(self.seconds, self.num_bytes)

    def check(self, job: str, remedy: str = "") -> None:
        """Raise `TooLargeError` if this much work is past the limits."""
        check_limits(job, self.seconds, self.num_bytes, remedy or self.remedy)

    def __add__(self, other: "Work") -> "Work":
        limits = current.get()
        scale = limits.max_seconds / limits.max_bytes
        ours = max(self.seconds, scale * self.num_bytes)
        theirs = max(other.seconds, scale * other.num_bytes)
        remedy = other.remedy if theirs > ours and other.remedy else self.remedy or other.remedy
        return Work(self.seconds + other.seconds, self.num_bytes + other.num_bytes, remedy)

    def __rmul__(self, repeats: float) -> "Work":
        """Repeat the work, in the same memory."""
        return Work(repeats * self.seconds, self.num_bytes, self.remedy)


def eigenproblem(size: int, remedy: str = "") -> Work:
    """Estimate the work of diagonalising a symmetric matrix."""
    return Work(2e-10 * size**3, 40.0 * size**2, remedy)


def check_eigenproblem(size: int, remedy: str) -> None:
    """Refuse to diagonalise a symmetric matrix that is past the limits."""
    eigenproblem(size, remedy).check(f"Diagonalising a {size} x {size} matrix")


def saturate(count: float) -> float:
    """Convert a count of any size to a float that is safe to multiply in a cost estimate."""
    return float(min(count, 1e150))
