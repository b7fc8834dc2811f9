"""What a way of computing overlaps must provide."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _costs as costs
from .._numerics.lanes import WIDTH
from .._numerics.vectors import KETS_AT_ONCE, vector_overlaps
from .._runtime.limits import Work
from .._runtime.tasks import checkpoint
from .._types import ComplexArray, RealArray
from .branches import Batch, Branches
from .floors import AMPLITUDE_FLOOR
from .shapes import BranchShape

_ALIGNED_ROWS = 32
# States of fewer amplitudes stay in the second-level cache while they are multiplied.
_CACHED = 4096


class Cost(NamedTuple):
    """A route's rough cost on one core. Within a factor of two is enough."""

    row_seconds: float  # to prepare one branch
    pair_seconds: float  # for one overlap
    row_bytes: float = 0.0  # what one prepared branch holds
    workspace_bytes: float = 0.0  # what a call needs besides
    batch_seconds: float = 3e-5  # Python's share of one call of `overlaps`

    def as_work(self) -> tuple[Work, Work, Work]:
        """Return the work of a branch, of a pair and of a call. The engine reads only these."""
        row = Work(self.row_seconds, self.row_bytes)
        return row, Work(self.pair_seconds, 0.0), Work(self.batch_seconds, self.workspace_bytes)


class Estimate(NamedTuple):
    """Values with their uncertainty and price.

    Attributes
    ----------
    value : float or ndarray
    error : float or ndarray
        The standard error of each value, unless the function that returns it promises a bound.
    runs : float or ndarray
        The runs of a device that it would take, discarded ones included. Zero for a calculation.
    """

    value: Any
    error: Any
    runs: Any = 0.0


class Route(ABC):
    """One way to compute ``|<psi_p|psi_q>|^2`` between unnormalised conditional states.

    Write `cost` and `overlaps`; the rest has defaults. The caller resolves feed-forward, cuts the
    work into tiles, threads, caches and normalises. Prepared rows are reused between routes that
    compare equal, so make a route a frozen dataclass of its settings.

    Attributes
    ----------
    name : str
    exact : bool
        True if `overlaps` returns the ideal values as an array. Otherwise it returns an `Estimate`
        of three arrays of one shape, and deals with shots itself. It only sets the defaults of
        `ideal` and `estimates`.
    differentiable : bool
        Whether the route has `overlaps_vjp`, and `prepare_vjp` if it changes the columns.
    thread_safe : bool
        Whether several threads may call the route at once.
    block_rows : int
        Batches are cut at multiples of this many rows.
    tile_rows : int
        A call of `overlaps` gets at most the square of this many pairs.
    tile_seconds : float
        Tiles are at least this long. A route that asks for long ones must call `checkpoint`.
    cost_remedy : str
        What a user can do about a job past the limits, if the native back end is not the answer.
    highest_floor : float
        A bound on `probability_floor`, which is not called for likelier outcomes.
    """

    name: str
    exact = True
    differentiable = False
    thread_safe = True
    block_rows = 1
    tile_rows = 256  # a tile and its operands stay in the second-level cache
    tile_seconds = 0.0
    cost_remedy = ""
    highest_floor = math.inf

    @property
    def ideal(self) -> bool:
        """Whether the overlaps are those of the ideal circuits, to rounding."""
        return self.exact

    @property
    def estimates(self) -> bool:
        """Whether `overlaps` returns an `Estimate`, and not an array."""
        return not self.exact

    @property
    def takes_all_outcomes(self) -> bool:
        """Whether `aligned_overlaps` can compare two outcomes, as ``outcome="all"`` needs."""
        return self.ideal

    @property
    def rare_remedy(self) -> str:
        """What a user can do about an outcome below `probability_floor`."""
        if self.ideal:
            return 'Choose a likelier outcome, or keep every outcome with outcome="all".'
        return "Choose a likelier outcome" + (", or take more shots." if self.estimates else ".")

    def takes(self, shape: BranchShape) -> bool:
        """Say whether the route can compare branches of this shape. By default, not with `keep`."""
        return shape.ideal.is_plain

    @abstractmethod
    def cost(self, shape: BranchShape) -> Cost:
        """Estimate the cost for branches of this shape, without allocating anything."""

    def begin(self, left: Sequence[Batch], right: Sequence[Batch] | None) -> "Route":
        """See a whole matrix before any of it is estimated, and return the route to do that.

        A device can run all of its circuits here. `right` is None for a symmetric matrix.
        """
        return self

    def prepare(self, branches: Branches) -> Any:
        """Do the work that depends on one row only. Return an array with a row for each branch."""
        return branches.columns

    @abstractmethod
    def overlaps(self, left: Branches, right: Branches) -> RealArray | Estimate:
        """Return a new (len(left), len(right)) array for two prepared batches.

        They have the same numbers of modes, measurements and remaining photons. Their outcomes and
        input states may differ. If ``left is right``, only the upper triangle is read.
        """

    def aligned_overlaps(self, left: Branches, right: Branches) -> RealArray | Estimate:
        """Return the diagonal of `overlaps`. For a branch with itself, that is Pr[p] squared."""
        parts = [self.overlaps(left[i : i + 1], right[i : i + 1]) for i in range(len(left))]
        diagonal = np.concatenate(parts, axis=-1)[..., 0, :]
        return Estimate(*diagonal) if self.estimates else diagonal

    def probabilities(self, branches: Branches, self_overlaps: RealArray) -> RealArray:
        """Return Pr[p] for prepared branches, given their `aligned_overlaps` with themselves."""
        return np.sqrt(np.maximum(self_overlaps, 0.0))

    def probability_floor(self, branches: Branches) -> RealArray | float:
        """Return the least Pr[p] at which the entries of these prepared branches are reliable."""
        return AMPLITUDE_FLOOR

    def effort(self, left_probability: float, right_probability: float) -> float:
        """Return how many times `pair_seconds` an overlap takes at these values of Pr[p]."""
        return 1.0

    def overlaps_vjp(
        self, left: Branches, right: Branches, d_overlaps: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate ``sum(d_overlaps * overlaps)`` by the conjugates of both `prepared`."""
        raise NotImplementedError(f'The "{self.name}" route is not differentiable.')

    def aligned_overlaps_vjp(
        self, left: Branches, right: Branches, d_overlaps: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Do the same for `aligned_overlaps`."""
        cuts = (slice(start, start + _ALIGNED_ROWS) for start in range(0, len(left), _ALIGNED_ROWS))
        parts = [self.overlaps_vjp(left[i], right[i], np.diag(d_overlaps[i])) for i in cuts]
        return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])

    def prepare_vjp(self, branches: Branches, d_prepared: ComplexArray) -> ComplexArray:
        """Turn derivatives by the conjugate `prepared` into ones by the conjugate columns."""
        return d_prepared


class VectorRoute(Route):
    """A route whose `prepare` returns the unnormalised conditional states, one in each row.

    The order of the basis is free, but it must not depend on the outcome or the input state.
    """

    block_rows = KETS_AT_ONCE

    def overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Multiply the states."""
        if len(left.columns) < WIDTH or len(right.columns) < KETS_AT_ONCE:  # too thin for the lanes
            bra, ket = (left, right) if len(left) < len(right) else (right, left)
            moduli = np.abs(bra.prepared.conj() @ ket.prepared.T) ** 2
            return moduli if bra is left else moduli.T.copy()
        return vector_overlaps(left.prepared, right.prepared, upper=left is right)

    def aligned_overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Multiply each state by its partner."""
        products = np.vecdot(left.prepared, right.prepared)
        return (products * products.conj()).real

    @staticmethod
    def vector_cost(shape: BranchShape, row_seconds: float, workspace_bytes: float) -> Cost:
        """Add the cost of holding and multiplying states to that of preparing them."""
        dimension = float(min(shape.dimension, 10**150))
        amplitude = costs.VECTOR_AMPLITUDE if dimension < _CACHED else costs.VECTOR_FAR_AMPLITUDE
        pair_seconds = costs.VECTOR_PAIR + amplitude * dimension
        return Cost(row_seconds, pair_seconds, 16 * dimension, workspace_bytes, costs.VECTOR_CALL)


@dataclass(frozen=True)
class WrappedRoute(Route):
    """A route that averages an `inner` one or draws its shots, and is otherwise like it."""

    inner: Route
    exact = False

    def __post_init__(self) -> None:
        same = "name differentiable thread_safe block_rows tile_rows tile_seconds highest_floor"
        self.__dict__.update({name: getattr(self.inner, name) for name in same.split()})

    def takes(self, shape: BranchShape) -> bool:
        return self.inner.takes(shape.single)

    def kept(self, left: Branches, right: Branches, pairs: str) -> RealArray | float:
        """Return the share of the runs that count as shots: an ideal device loses none."""
        return self.inner.kept(left, right, pairs) if hasattr(self.inner, "kept") else 1.0


def overlaps_of(route: Route, left: Branches, right: Branches, upper: bool) -> Estimate:
    """Ask a route for all overlaps, or for the `upper` triangle of `left` with itself.

    `Route.overlaps` is told of a triangle by getting one object twice. The cache can return one
    object for two equal tables, so otherwise `right` is passed as a new view.
    """
    if not upper and left is right:
        right = Branches(right.shape, right.columns, right.prepared)
    return as_estimate(route.overlaps(left, left if upper else right))


def as_estimate(result: RealArray | Estimate) -> Estimate:
    """Give every route's result one form, with None for the errors and runs of a calculation."""
    value, error, runs = result if isinstance(result, Estimate) else (result, None, None)
    value = np.ascontiguousarray(value, np.float64)
    return Estimate(value if value.flags.writeable else value.copy(), error, runs)


def summed(total: Estimate, term: Estimate) -> Estimate:
    """Add two independent terms."""
    checkpoint()
    with np.errstate(invalid="ignore", over="ignore"):  # below a tile's diagonal may be anything
        if term.error is None:
            return Estimate(total.value + term.value, None, None)
        error = np.hypot(total.error, term.error)
        return Estimate(total.value + term.value, error, total.runs + term.runs)
