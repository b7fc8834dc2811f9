"""The two exact routes: build the states, or take one permanent for each pair."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from .. import _costs as costs
from .._numerics import fock, glynn
from .._numerics.lanes import WIDTH
from .._numerics.pairs import PairSum
from .._numerics.states import StateBuilder, table_bytes
from .._runtime.limits import saturate
from .._runtime.memo import row_cache
from .._runtime.tasks import checkpoint
from .._types import ComplexArray, RealArray
from .branches import Branches, BranchShape
from .routes import AMPLITUDE_FLOOR, Cost, Route, VectorRoute

# Glynn's sum is right to about 1e-15 absolutely, once the measured rows have unit norm. Bunched
# inputs t make its terms larger, and its error grows about as sqrt(t^t / t!) / 10.
_PERMANENT_FLOOR = 1e-5
_UNDERFLOW = 1e-100
_KEPT_LADDER = 2**17  # entries; a larger builder counts against the cache's budget
MOST_PHOTONS = 150  # past this, factorials overflow


@dataclass(frozen=True)
class StateRoute(VectorRoute):
    """Build each conditional state (Eq. 33) photon by photon, then multiply them."""

    name = "states"
    differentiable = True
    highest_floor = AMPLITUDE_FLOOR

    def cost(self, shape: BranchShape) -> Cost:
        """Count the updates of the table of amplitudes."""
        return _state_cost(shape)

    def prepare(self, branches: Branches) -> ComplexArray:
        """Return the unnormalised states, in the order of `fock_basis`."""
        return state_builder(branches.shape).states(branches.columns)

    def probability_floor(self, branches: Branches) -> RealArray:
        """Allow for weak coupling, which makes Pr[p] small and costs few digits."""
        return _amplitude_floor(*_couplings(branches)[1:])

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
        return state_builder(branches.shape).pull_back(branches.columns, d_prepared)


@dataclass(frozen=True)
class PermanentRoute(Route):
    """Evaluate Lemma 1 as one permanent for each pair, whatever the dimension of the states."""

    name = "permanents"
    differentiable = True
    block_rows = WIDTH

    def cost(self, shape: BranchShape) -> Cost:
        """Count the terms of Glynn's sum."""
        return _permanent_cost(shape)

    def prepare(self, branches: Branches) -> ComplexArray:
        """Scale the measured rows to unit norm, and move their norms onto one photon.

        That leaves the permanent as it is, and keeps weakly coupled detectors from losing digits.
        """
        if not branches.shape.num_detected:
            return branches.columns
        modes, couplings, factor = _couplings(branches)
        bra = branches.columns.copy()
        bra[:, modes] /= np.maximum(couplings, _UNDERFLOW)[:, :, None]
        bra[:, :, 0] *= factor[:, None]
        return bra

    def overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Put the longer side in the lanes."""
        if len(right) < min(WIDTH, len(left)):
            return self.overlaps(right, left).T.copy()
        tile = self._pair_sum(left.prepared, left, right).all_pairs(upper=left is right)
        if (factorials := left.shape.factorials * right.shape.factorials) > 1:
            tile /= float(factorials)
        return tile

    def aligned_overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Put both sides in the lanes."""
        factorials = float(left.shape.factorials * right.shape.factorials)
        return self._pair_sum(left.prepared, left, right).aligned_pairs() / factorials

    def probability_floor(self, branches: Branches) -> RealArray:
        """Refuse outcomes that interference makes rare, where Glynn's sum cancels."""
        _, couplings, factor = _couplings(branches)
        bunched = [count for count in branches.shape.input_state if count > 1]
        growth = math.prod(math.sqrt(count**count / math.factorial(count)) for count in bunched)
        cancellation = _PERMANENT_FLOOR * max(1.0, growth / 10) * factor**2
        return np.maximum(cancellation, _amplitude_floor(couplings, factor))

    def overlaps_vjp(
        self, left: Branches, right: Branches, d_overlaps: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate by the conjugate columns, whose scaling in `prepare` changes no overlap."""
        factorials = float(left.shape.factorials * right.shape.factorials)
        return self._pair_sum(left.columns, left, right).gradients(d_overlaps / factorials)

    def _pair_sum(self, bra: ComplexArray, left: Branches, right: Branches) -> Any:
        """Set up Glynn's sum between the columns `bra` of `left` and the columns of `right`."""
        return PairSum(bra, left.shape.outcome, right.columns, right.shape.outcome, checkpoint)


EXACT_ROUTES = (StateRoute(), PermanentRoute())


@lru_cache(maxsize=64)
def _kept_builder(shape: BranchShape) -> StateBuilder:
    return StateBuilder(shape.input_state, shape.outcome)


def state_builder(shape: BranchShape) -> StateBuilder:
    """Return the builder for a shape, which is kept for later calls if there is room."""
    if (entries := shape.dimension * shape.num_modes) < _KEPT_LADDER:
        return _kept_builder(shape)
    return row_cache.get(shape, (), 4.0 * entries, lambda: _kept_builder.__wrapped__(shape))


def _couplings(branches: Branches) -> tuple[list[int], RealArray, RealArray]:
    """Return the detectors that fire, the norms s of their rows, and the product of s^p."""
    outcome = branches.shape.outcome
    modes = [mode for mode, count in enumerate(outcome) if count]
    rows = branches.columns[:, modes]
    couplings = np.sqrt(np.vecdot(rows, rows).real)
    return modes, couplings, (couplings ** [outcome[mode] for mode in modes]).prod(axis=1)


def _amplitude_floor(couplings: RealArray, factor: RealArray) -> RealArray:
    """An error in the weakest detector's row is multiplied by all the other couplings."""
    weakest = np.maximum(couplings.min(axis=1, initial=1.0), _UNDERFLOW)
    return np.maximum(AMPLITUDE_FLOOR * np.minimum(factor / weakest, 1.0) ** 2, _UNDERFLOW)


def _patterns(shape: BranchShape) -> float:
    return saturate(math.prod(count + 1 for count in shape.outcome))


@lru_cache(maxsize=4096)
def _state_cost(shape: BranchShape) -> Cost:
    if shape.num_photons > MOST_PHOTONS:
        return Cost(math.inf, math.inf)
    modes, photons = shape.num_modes - shape.num_measurements, shape.num_remaining
    nodes = saturate(fock.dimension(modes + 1, photons))
    edges = modes * saturate(fock.dimension(modes + 1, photons - 1)) if photons else 0.0
    detectors = sum(count / (count + 1) for count in shape.outcome)  # that feed a pattern
    updates = _patterns(shape) * (edges + nodes * (1 + detectors))
    table = table_bytes(_patterns(shape) * nodes)
    in_lanes = table > 16 * _patterns(shape) * nodes
    seconds = (
        updates * (costs.STATE_UPDATE if in_lanes else costs.STATE_UPDATE_ALONE)
        + saturate(shape.dimension) * costs.STATE_AMPLITUDE
        + shape.num_modes * shape.num_photons * costs.COLUMN_ENTRY
    )
    return VectorRoute.vector_cost(shape, seconds, table + 4 * edges + 24 * nodes)


@lru_cache(maxsize=4096)
def _permanent_cost(shape: BranchShape) -> Cost:
    photons, modes = shape.num_photons, shape.num_modes
    signs = max(photons, glynn.MIN_SIGNS)
    rows = _patterns(shape) * (signs + shape.num_detected)  # of the matrix, at all nodes
    pair = (
        costs.GLYNN_PAIR
        + rows * (saturate(2 ** (signs - 1)) * costs.GLYNN_FACTOR + signs * costs.GLYNN_START)
        + photons**2 * (modes - shape.num_measurements) * costs.GLYNN_FILL
    )
    nodes = 48 * _patterns(shape) * (shape.num_measurements + 1)
    row = 5 * modes * photons * costs.COLUMN_ENTRY  # scaled, checked, and packed three times
    return Cost(row, pair, 16 * modes * photons, nodes, costs.GLYNN_CALL)
