"""What a way of computing overlaps must provide."""

import zlib
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from .._numerics.lanes import WIDTH
from .._numerics.vectors import vector_overlaps
from .._types import ComplexArray, RealArray
from .branches import Branches, BranchShape

# Amplitudes carry a rounding error near 1e-16, and entries must be right to 1e-9.
AMPLITUDE_FLOOR = 1e-12


class Cost(NamedTuple):
    """A route's rough cost on one core. Within a factor of two is enough."""

    row_seconds: float  # to prepare one branch
    pair_seconds: float  # for one overlap
    row_bytes: float = 0.0  # what one prepared branch holds
    workspace_bytes: float = 0.0  # what a call needs besides
    batch_seconds: float = 3e-5  # Python's share of the work on one batch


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
        of three arrays of one shape, and deals with shots itself.
    thread_safe : bool
        Whether several threads may call the route at once.
    block_rows : int
        Batches are cut at multiples of this many rows.
    """

    name: str
    exact = True
    thread_safe = True
    block_rows = 1

    @abstractmethod
    def cost(self, shape: BranchShape) -> Cost:
        """Estimate the cost for branches of this shape, without allocating anything."""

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
        return diagonal if self.exact else Estimate(*diagonal)

    def probability_floor(self, branches: Branches) -> RealArray | float:
        """Return the least Pr[p] at which the entries of these prepared branches are reliable."""
        return AMPLITUDE_FLOOR

    def effort(self, left_probability: float, right_probability: float) -> float:
        """Return how many times `pair_seconds` an overlap takes at these values of Pr[p]."""
        return 1.0


class VectorRoute(Route):
    """A route whose `prepare` returns the unnormalised conditional states, one in each row.

    The order of the basis is free, but it must not depend on the outcome or the input state.
    """

    block_rows = WIDTH

    def overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Multiply the states."""
        if min(len(left), len(right)) < WIDTH:  # too thin to pay for packing into lanes
            bra, ket = (left, right) if len(left) < len(right) else (right, left)
            moduli = _squared(bra.prepared.conj() @ ket.prepared.T)
            return moduli if bra is left else moduli.T.copy()
        return vector_overlaps(left.prepared, right.prepared, upper=left is right)

    def aligned_overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Multiply each state by its partner."""
        return _squared(np.vecdot(left.prepared, right.prepared))

    @staticmethod
    def vector_cost(shape: BranchShape, row_seconds: float, workspace_bytes: float) -> Cost:
        """Add the cost of holding and multiplying states to that of preparing them."""
        dimension = float(min(shape.dimension, 10**150))
        return Cost(row_seconds, 1.5e-9 + 1.15e-10 * dimension, 16 * dimension, workspace_bytes)


def seeded_rng(seed: int, *arrays: np.ndarray) -> np.random.Generator:
    """Return a random stream that a seed and the data fix, whichever thread asks for it."""
    checksums = [zlib.crc32(array.tobytes()) for array in arrays]
    return np.random.default_rng([seed, *checksums])


def _squared(values: ComplexArray) -> RealArray:
    return values.real**2 + values.imag**2
