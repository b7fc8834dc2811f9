"""The exact routes: build the states and multiply them, or take one permanent for each pair."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .._numerics.lanes import WIDTH
from .._runtime.limits import Work, saturate
from .._types import ComplexArray, RealArray
from .branches import Branches
from .floors import AMPLITUDE_FLOOR, amplitude_floor
from .methods import cheapest
from .permanents import PermanentRoute
from .routes import Cost, VectorRoute
from .shallow import SparseRoute
from .shapes import BranchShape
from .states import StateMethod
from .table import METHODS


@dataclass(frozen=True)
class StateRoute(VectorRoute):
    """Build each conditional state (Eq. 33), then multiply them."""

    name = "states"
    differentiable = True
    highest_floor = AMPLITUDE_FLOOR

    def takes(self, shape: BranchShape) -> bool:
        """True for every ideal shape."""
        return shape.is_ideal

    def cost(self, shape: BranchShape) -> Cost:
        """Price one state as its share of `WIDTH`, by the cheapest way to build them."""
        return _state_cost(shape)

    def prepare(self, branches: Branches) -> ComplexArray:
        """Return the unnormalised states, in basis order."""
        return _state_method(branches.shape, min(len(branches), WIDTH))[1].states(branches)

    def probability_floor(self, branches: Branches) -> RealArray:
        """Allow for weak coupling, which makes Pr[p] small and costs few digits."""
        return amplitude_floor(branches)

    def overlaps_vjp(
        self, left: Branches, right: Branches, d_overlaps: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate ``sum(d_overlaps * overlaps)`` by the conjugates of the states."""
        products = left.prepared.conj() @ right.prepared.T
        products *= d_overlaps
        return (products @ right.prepared.conj()).conj(), products.T @ left.prepared

    def aligned_overlaps_vjp(
        self, left: Branches, right: Branches, d_overlaps: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Do the same for each state and its partner."""
        products = (d_overlaps * np.vecdot(left.prepared, right.prepared))[:, None]
        return products.conj() * right.prepared, products * left.prepared

    def prepare_vjp(self, branches: Branches, d_prepared: ComplexArray) -> ComplexArray:
        """Run the building of the states backwards."""
        return _state_method(branches.shape, min(len(branches), WIDTH))[1].vjp(branches, d_prepared)


EXACT_ROUTES = (StateRoute(), PermanentRoute(), SparseRoute())


@lru_cache(maxsize=4096)
def _state_method(shape: BranchShape, rows: int) -> tuple[Work, StateMethod]:
    best = cheapest(METHODS, "amplitudes", shape, rows)
    assert best is not None and isinstance(best[1], StateMethod)
    return best[0], best[1]


@lru_cache(maxsize=4096)
def _state_cost(shape: BranchShape) -> Cost:
    work = _state_method(shape, WIDTH)[0]
    if work.seconds == math.inf:
        return Cost(math.inf, math.inf)
    workspace = max(work.num_bytes - 16 * WIDTH * saturate(shape.dimension), 0.0)
    return VectorRoute.vector_cost(shape, work.seconds / WIDTH, workspace)
