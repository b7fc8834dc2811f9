"""The limits on a single call, and the estimates that are held against them."""

import re
from concurrent.futures import Executor
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple

from .. import _costs as costs

GIB = 2**30
_SATURATED = 1e150  # an estimate stops counting here


class TooLargeError(ValueError):
    """A job's estimated time or memory is past the limits; see `settings`.

    Attributes
    ----------
    seconds, num_bytes : float or None
        The estimate, if the refusal rests on one.
    """

    seconds: float | None = None
    num_bytes: float | None = None


class Settings(NamedTuple):
    """What `settings` has put in force."""

    max_seconds: float = 3600.0
    max_bytes: float = 8.0 * GIB
    executor: Executor | None = None


current = ContextVar("settings", default=Settings())  # noqa: B039 (immutable)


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
        limits = current.get()
        return self.seconds <= limits.max_seconds and self.num_bytes <= limits.max_bytes

    def check(self, job: str, remedy: str = "") -> None:
        """Raise `TooLargeError`, with the estimate and a remedy, if it is past the limits."""
        if self.allowed:
            return
        limits, remedy = current.get(), remedy or self.remedy
        parts = (self.seconds, 1, "s on one core"), (self.num_bytes, GIB, "GiB")
        cost = " and ".join(f"{saturate(n) / unit:.2g} {name}" for n, unit, name in parts if n)
        job = re.sub(r"((?:\d+, ){12})(?:\d+, ){4,}", r"\1..., ", job)  # shortens long outcomes
        error = TooLargeError(
            f"{job} is out of reach, whatever the limits. {remedy}"
            if max(self.seconds, self.num_bytes) >= _SATURATED
            else f"{job} would take about {cost}; the limits are {limits.max_seconds:g} s and "
            f"{limits.max_bytes / GIB:.3g} GiB. {remedy} "
            "qml_adaptive_lo.settings(max_seconds=, max_bytes=) moves the limits."
        )
        error.seconds, error.num_bytes = self.seconds, self.num_bytes
        raise error

    def __add__(self, other: "Work") -> "Work":
        limits = current.get()
        scale = limits.max_seconds / limits.max_bytes
        first = max(self.seconds, scale * self.num_bytes)
        second = max(other.seconds, scale * other.num_bytes)
        remedy = other.remedy if second > first and other.remedy else self.remedy or other.remedy
        return Work(self.seconds + other.seconds, self.num_bytes + other.num_bytes, remedy)

    def __rmul__(self, repeats: float) -> "Work":
        """Repeat the work, in the same memory."""
        return Work(repeats * self.seconds, self.num_bytes, self.remedy)


def check_limits(job: str, seconds: float, num_bytes: float, remedy: str) -> None:
    """Raise `TooLargeError`, with the estimated cost and `remedy`, if a job is past the limits."""
    Work(seconds, num_bytes).check(job, remedy)


def eigenproblem(size: int, remedy: str = "") -> Work:
    """Estimate the work of diagonalising a symmetric matrix."""
    return Work(costs.EIGENPROBLEM_TERM * size**3, 40.0 * size**2, remedy)


def saturate(count: float) -> float:
    """Convert a count of any size to a float that is safe to multiply in a cost estimate."""
    return float(min(count, _SATURATED))
