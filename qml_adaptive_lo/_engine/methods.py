"""What a method is, and the one rule by which a method, or a kernel's route, is chosen."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from .. import _costs as costs
from .._numerics.lanes import WIDTH
from .._runtime.limits import Work
from .._types import ComplexArray, RealArray
from .branches import Branches

T = TypeVar("T")
Result = TypeVar("Result")

PRECISION = 1e-9  # the rounding error that any normalised result may have


class RareOutcomeError(ValueError):
    """An outcome is impossible, or too rare for its conditional state to be reliable."""

    _failed: Sequence[Any] = ()  # the methods or routes that lost their digits; others may not


class NoMethodError(ValueError):
    """No method can compute a quantity under all of a branch's settings together."""


class Values(NamedTuple):
    """What a method finds.

    Attributes
    ----------
    value : ndarray
        A new array, with an entry for each branch. It is not divided by Pr[p].
    rounding : float, or ndarray with an entry for each branch
        The absolute error of the branch's total: its probability, or the trace of its matrix. A
        total below 1e9 times this is too small to divide by, and the next method is tried.
    """

    value: Any
    rounding: RealArray | float = 0.0


class Method(ABC):
    """One way to compute one quantity. Of those that can, the cheapest is used.

    With M unmeasured modes, and D final patterns s in ``shape.basis()``:

    ================ ====================================================== ===============
    `quantity`       For each branch                                        Shape
    ================ ====================================================== ===============
    "probability"    Pr[p]                                                  ()
    "amplitudes"     The state psi_p of Eq. 33, whose squared norm is Pr[p] (D,), complex
    "patterns"       Pr[p, s]                                               (D,)
    "one_body"       ``Pr[p] <a_j^dagger a_i>`` at [i, j]                   (M, M), complex
    "density_matrix" Pr[p] times the state of the Q digits of its groups    (Q, Q), complex
    ================ ====================================================== ===============

    Under noise, "coincident_one_body" is "one_body" for the runs that "patterns" covers.

    The quantities "samples", "distribution" and "marginals" belong to a whole circuit. Their
    methods get a request in place of the shape and the branches. For samples, `rows` is the shots.

    Attributes
    ----------
    quantity : str
    backward_passes : float
        The time of `vjp`, in calls of `values`.
    keeps_most_digits : bool
        True if no other method resolves rarer outcomes, so that none is tried after it.
    takes_superposed, takes_phases : bool
        Unless it is True, the method is never asked about a superposed input, or phase errors.
    """

    quantity: str
    backward_passes: float = costs.BACKWARD_PASSES
    keeps_most_digits = takes_superposed = takes_phases = False

    def offer(self, shape: Any, rows: int) -> Work | None:
        """Return `cost`, unless the method is not meant for the input. Choosers call this."""
        if shape.phases is not None and not self.takes_phases:
            return None
        return self.cost(shape, rows) if shape.terms is None or self.takes_superposed else None

    def least_seconds(self, shape: Any) -> float:
        """Bound the time from below, so that a slow `cost` need not be asked if another is less."""
        return 0.0

    @abstractmethod
    def cost(self, shape: Any, rows: int) -> Work | None:
        """Estimate one call of `values` on this many branches, or return None if it cannot be made.

        Look at all of the `BranchShape`: `is_plain` is true if it needs nothing but ideal photons
        in a number state. Within a factor of two is enough, and nothing may be allocated.
        """

    @abstractmethod
    def values(self, branches: Any) -> Values:
        """Compute the quantity for `Branches`. Several threads may call this at once."""

    def vjp(self, branches: Branches, d_value: Any) -> ComplexArray:
        """Turn dL/d value, or dL/d conj(value) if it is complex, into dL/d conj(columns).

        A method that leaves this out is passed over when a gradient is wanted.
        """
        raise NotImplementedError(f"{type(self).__name__} has no derivative.")

    @property
    def differentiable(self) -> bool:
        """Whether the method has a `vjp`."""
        return type(self).vjp is not Method.vjp


def choose(options: Iterable[tuple[Work | None, T]]) -> tuple[Work, T] | None:
    """Return the quickest option within the limits, or else the quickest, or None if none can."""
    able = [(work, option) for work, option in options if work is not None]
    if len(able) < 2:
        return able[0] if able else None
    return min(able, key=lambda pair: (not pair[0].allowed, pair[0].seconds))


def cheapest(
    methods: Sequence[Method], quantity: str, shape: Any, rows: int
) -> tuple[Work, Method] | None:
    """Return the method for one call on this many rows, with its work, or None if none can."""
    offers: list[tuple[Work | None, Method]] = []
    for method in (method for method in methods if method.quantity == quantity):
        least = method.least_seconds(shape)
        if not (least and any(w and w.seconds < least and w.allowed for w, _ in offers)):
            offers.append((method.offer(shape, rows), method))
    return choose(offers)


def with_fallback(
    offered: Sequence[T],
    compute: Callable[[Sequence[T]], Result],
    affordable: Callable[[Sequence[T]], bool],
) -> Result:
    """Return ``compute(offered)``, less any method or route for which an outcome is too rare."""
    while True:
        try:
            return compute(offered)
        except RareOutcomeError as error:
            others = [option for option in offered if option not in error._failed]
            if len(others) in (0, len(offered)):
                raise
            with suppress(NoMethodError):
                if affordable(others):
                    offered = others
                    continue
            raise


def whole_lanes(rows: int) -> int:
    """Return the rows that vectorised code pays for, since a part of a vector costs all of it."""
    return -(-rows // WIDTH) * WIDTH
