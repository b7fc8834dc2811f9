"""Overlaps and probabilities that are one permanent each (Lemma 1 and Eq. 27)."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .. import _costs as costs
from .._numerics import glynn
from .._numerics.lanes import WIDTH
from .._numerics.pairs import PairSum
from .._numerics.permanents import LongPermanent
from .._numerics.root_sums import PANELS
from .._runtime.limits import Work, saturate
from .._runtime.tasks import even_slices, run_tasks
from .._types import ComplexArray, Counts, RealArray
from .branches import Branches
from .floors import UNDERFLOW, amplitude_floor, couplings
from .methods import PRECISION, Method, Values, whole_lanes
from .routes import Cost, Route
from .shapes import BranchShape

# Glynn's sum is right to about 1e-15 absolutely, once the measured rows have unit norm. Bunched
# inputs t make its terms larger, and its error grows about as sqrt(t^t / t!) / 10.
_PERMANENT_FLOOR = 1e-5
_LONG_PAIR = 6  # photons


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
        modes, norms, factor = couplings(branches)
        bra = branches.columns.copy()
        bra[:, modes] /= np.maximum(norms, UNDERFLOW)[:, :, None]
        bra[:, :, 0] *= factor[:, None]
        return bra

    def overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Return one permanent for each pair. The longer side fills the lanes."""
        if _is_long_pair(left, right):
            return self.aligned_overlaps(left, right)[None]
        if len(right) < min(WIDTH, len(left)):
            return self.overlaps(right, left).T.copy()
        tile = self._pair_sum(left.prepared, left, right).all_pairs(upper=left is right)
        if (factorials := left.shape.factorials * right.shape.factorials) > 1:
            tile /= float(factorials)
        return tile

    def aligned_overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Return one permanent for each branch and its partner."""
        factorials = float(left.shape.factorials * right.shape.factorials)
        if not _is_long_pair(left, right):
            return self._pair_sum(left.prepared, left, right).aligned_pairs() / factorials
        if left is right and not left.shape.num_measurements:
            return np.ones(1)
        permanent = _pair_permanent(left.prepared[0], right.columns[0], left.shape.outcome)
        return np.array([abs(permanent) ** 2 / factorials])

    def probability_floor(self, branches: Branches) -> RealArray:
        """Refuse outcomes that interference makes rare, where Glynn's sum cancels."""
        factor = couplings(branches)[2]
        bunched = [count for count in branches.shape.input_state if count > 1]
        growth = math.prod(math.sqrt(count**count / math.factorial(count)) for count in bunched)
        cancellation = _PERMANENT_FLOOR * max(1.0, growth / 10) * factor**2
        return np.maximum(cancellation, amplitude_floor(branches))

    def overlaps_vjp(
        self, left: Branches, right: Branches, d_overlaps: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate by the conjugate columns, whose scaling in `prepare` changes no overlap."""
        factorials = float(left.shape.factorials * right.shape.factorials)
        return self._pair_sum(left.columns, left, right).gradients(d_overlaps / factorials)

    def _pair_sum(self, bra: ComplexArray, left: Branches, right: Branches) -> Any:
        """Set up Glynn's sum between the columns `bra` of `left` and the columns of `right`."""
        return PairSum(bra, left.shape.outcome, right.columns, right.shape.outcome)


@dataclass(frozen=True, eq=False)
class SelfOverlap(Method):
    """Pr[p] as the root of a state's overlap with itself, by one of the kernel's routes."""

    route: Route
    quantity = "probability"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if not (shape.is_ideal and self.route.takes(shape)):
            return None
        (row, pair, call), lanes = self.route.cost(shape).as_work(), whole_lanes(rows)
        return call + Work(lanes * (row.seconds + pair.seconds), 3 * lanes * row.num_bytes)

    def values(self, branches: Branches) -> Values:
        prepared = Branches(branches.shape, branches.columns, self.route.prepare(branches))
        chances = np.asarray(self.route.aligned_overlaps(prepared, prepared)) ** 0.5
        return Values(chances, PRECISION * self.route.probability_floor(branches))


class SinglePermanent(Method):
    """Pr[p] = |Per U[p, t]|^2 / (p! t!), if the outcome counts every photon."""

    quantity = "probability"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if not shape.is_plain or shape.num_remaining or not shape.num_photons:
            return None
        photons, terms = shape.num_photons, _long_permanent(shape.outcome, shape.photon_modes).terms
        seconds = rows * costs.LONG_PERMANENT_FACTOR * photons * saturate(terms)
        table = 32.0 * WIDTH * photons * max(PANELS, *shape.outcome, *shape.input_state)
        # The reader prices one call of any method.
        return Work(seconds + (rows - 1) * costs.LONG_PERMANENT_CALL, 8.0 * rows + table)

    def values(self, branches: Branches) -> Values:
        counts, modes = branches.shape.outcome, branches.shape.photon_modes
        return Values(np.array([abs(_amplitude(u, counts, modes)) ** 2 for u in branches.columns]))


_long_permanent = lru_cache(maxsize=256)(LongPermanent)


def _amplitude(columns: ComplexArray, counts: Counts, photon_modes: Counts) -> complex:
    """Sum a `LongPermanent`, in as many tasks as it is worth."""
    permanent = _long_permanent(counts, photon_modes)
    seconds = costs.LONG_PERMANENT_FACTOR * len(photon_modes) * permanent.terms
    parts = even_slices(permanent.steps, seconds)
    return sum(run_tasks(partial(permanent.part, columns), parts, seconds))


def _is_long_pair(left: Branches, right: Branches) -> bool:
    """Say whether to fill the lanes with the terms of one permanent, for want of more pairs."""
    sizes = [(len(side), side.shape.outcome, side.shape.num_photons) for side in (left, right)]
    return len(left) == 1 and sizes[0] == sizes[1] and left.shape.num_photons >= _LONG_PAIR


def _pair_permanent(bra: ComplexArray, ket: ComplexArray, outcome: Counts) -> complex:
    """Return the permanent of Lemma 1, for the columns of two branches with one outcome."""
    measured, photons = len(outcome), ket.shape[1]
    heralds = np.arange(measured).repeat(outcome)
    matrix = np.zeros((photons + measured, photons + len(heralds)), dtype=np.complex128)
    matrix[:photons, :photons] = bra[measured:].conj().T @ ket[measured:]
    matrix[:photons, photons:], matrix[photons:, :photons] = bra[heralds].conj().T, ket[:measured]
    modes = (*range(photons), *(photons + heralds).tolist())
    factorials = math.prod(map(math.factorial, outcome))
    return factorials * _amplitude(matrix, (1,) * photons + outcome, modes)


@lru_cache(maxsize=4096)
def _permanent_cost(shape: BranchShape) -> Cost:
    photons, modes = shape.num_photons, shape.num_modes
    signs = max(photons, glynn.MIN_SIGNS)
    rows = shape.partial_outcomes * (signs + shape.num_detected)  # of the matrix, at all nodes
    pair = (
        costs.GLYNN_PAIR
        + rows * (saturate(2 ** (signs - 1)) * costs.GLYNN_FACTOR + signs * costs.GLYNN_START)
        + photons**2 * (modes - shape.num_measurements) * costs.GLYNN_FILL
    )
    nodes = 48 * shape.partial_outcomes * (shape.num_measurements + 1)
    row = 5 * modes * photons * costs.COLUMN_ENTRY  # scaled, checked, and packed three times
    return Cost(row, pair, 16 * modes * photons, nodes, costs.GLYNN_CALL)
