"""The two ways in which `ProjectedKernel` compares matrices of trace 1, with their derivatives.

Each is a route, so the engine cuts, threads and differentiates its matrix as it does any other.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import _costs as costs
from .._engine.adjoint import gram_vjp
from .._engine.branches import Branches, alone
from .._engine.gram import Gram, gram_matrix
from .._engine.observables.matrices import Hermitian
from .._engine.plan import Plan, make_plan
from .._engine.routes import Cost, Route
from .._engine.shapes import BranchShape
from .._engine.tiles import LONGEST_TILE_SECONDS
from .._numerics import fidelity
from .._numerics.lanes import WIDTH
from .._runtime.limits import Work, saturate
from .._runtime.tasks import row_slices, run_tasks
from .._types import RealArray
from .base import SIDE_NAMES

_MATRIX = BranchShape((), ())  # the shape of every row, whose "columns" are what `points` returns


@dataclass(frozen=True)
class Metric(Route):
    """A function of two `size` x `size` matrices of trace 1 that is 1 if they are equal."""

    size: int
    name = "projected"
    cost_remedy = "Use fewer rows, modes or qudits."
    highest_floor = 0.0

    @abstractmethod
    def points(self, features: Sequence[RealArray], variances: Sequence[Any]) -> list[Any]:
        """Turn each table's features, and their variances or None, into what `overlaps` takes."""

    def work(self, tables: Sequence[Any], backward: bool = False) -> Work:
        """Estimate `gram`, with `backward` its derivative too, and the copies of the features."""
        plan, entries = self._plan(tables), sum(map(len, tables)) * saturate(self.size**2)
        return (plan.backward_work if backward else plan.work) + Work(0.0, 48.0 * entries)

    def _plan(self, tables: Sequence[Any]) -> Plan:
        """Plan the matrix between two tables, or of one with itself."""
        return make_plan([self], [{(_MATRIX,): len(table)} for table in tables])

    def gram(self, features: Sequence[RealArray], variances: Sequence[Any] = (None, None)) -> Gram:
        """Compute that matrix."""
        sides = [[alone(Branches(_MATRIX, rows))] for rows in self.points(features, variances)]
        return gram_matrix(self._plan(features), sides, SIDE_NAMES)

    def gram_vjp(self, gram: Gram, d_values: RealArray) -> list[RealArray]:
        """Turn derivatives by the matrix into derivatives by each table's features."""
        totals = [np.zeros((count, self.size**2)) for count in gram.values.shape[: len(gram.sides)]]
        for side, batch, (d_features,) in gram_vjp(gram, d_values, SIDE_NAMES):
            totals[side][batch.rows] += d_features.real
        return totals

    def aligned_overlaps(self, left: Branches, right: Branches) -> RealArray:
        return np.ones(len(left))

    def aligned_overlaps_vjp(self, left: Branches, right: Branches, d_overlaps: RealArray) -> Any:
        return 0.0, 0.0

    @cached_property
    def _copies(self) -> RealArray:
        """For each feature, the entries of the matrix that it stands for: two off the diagonal."""
        return (2 - np.eye(self.size)).ravel()


@dataclass(frozen=True)
class Gaussian(Metric):
    """``exp(-gamma |rho - sigma|^2)``, from a matrix product.

    With v = sqrt(2 gamma) (rho - rho_0), a point is (v, -|v|^2 / 2, 1). Its product with another,
    whose last two entries are swapped, is the exponent. rho_0 is the first row, so that a large
    gamma cancels no digits. The variance of an estimated rho adds to its squared distance from
    every other, so it is taken from that norm.
    """

    gamma: float

    def cost(self, shape: BranchShape) -> Cost:
        width = saturate(self.size**2)
        pair = costs.GAUSSIAN_PAIR + costs.LARGE_PRODUCT_TERM * width
        return Cost(costs.ARRAY_PASS * width, pair, 8 * width, 8.0 * self.tile_rows**2)

    def points(self, features: Sequence[RealArray], variances: Sequence[Any]) -> list[Any]:
        found, weights = [], self.gamma * self._copies
        for rows, spreads in zip(features, variances, strict=False):
            points = np.ones((len(rows), len(weights) + 2))
            v = np.multiply(rows - features[0][0], np.sqrt(2 * weights), out=points[:, :-2])
            points[:, -2] = (0.0 if spreads is None else spreads @ weights) - np.vecdot(v, v) / 2
            found.append(points)
        return found

    def overlaps(self, left: Branches, right: Branches) -> RealArray:
        swapped = right.prepared.copy()
        swapped[:, -2:] = right.prepared[:, :-3:-1]
        exponents = left.prepared @ swapped.T
        with np.errstate(over="ignore"):  # the engine caps the entries at 1
            return np.exp(exponents, out=exponents)

    def gram_vjp(self, gram: Gram, d_values: RealArray) -> list[RealArray]:
        """Hand `overlaps_vjp` the derivatives by the exponents, so that it needs no exponential."""
        return super().gram_vjp(gram, d_values * gram.values)

    def overlaps_vjp(self, left: Branches, right: Branches, d_overlaps: RealArray) -> Any:
        return d_overlaps @ right.prepared, d_overlaps.T @ left.prepared

    def prepare_vjp(self, branches: Branches, d_prepared: Any) -> Any:
        d_v = d_prepared[:, :-2] - d_prepared[:, -1:] * branches.prepared[:, :-2]
        return np.sqrt(2 * self.gamma * self._copies) * d_v


@dataclass(frozen=True)
class Fidelity(Metric):
    """Uhlmann's fidelity, between square roots of matrices that are expected to have this `rank`.

    If it is to run `backward` too, the roots stay square, as the derivatives by the matrices are.
    """

    rank: int
    backward: bool
    block_rows = WIDTH

    def __post_init__(self) -> None:
        if self.backward:  # it holds several matrices for each pair of a tile
            object.__setattr__(self, "tile_rows", 32)

    def cost(self, shape: BranchShape) -> Cost:
        size, rank = min(self.size, 10**60), min(self.rank, 10**60)  # so that cubes are floats
        pair, held = costs.FIDELITY_PAIR * rank**3 + costs.SMALL_PRODUCT_TERM * size * rank**2, 0.0
        if self.backward:  # which takes most of the time, and so must set the size of a tile
            pair += costs.FIDELITY_VJP * (1 + rank**2) + 2 * costs.ARRAY_PASS * size**2 * rank
            pair /= 1 + costs.BACKWARD_PASSES
            side = min(self.tile_rows, WIDTH + math.sqrt(LONGEST_TILE_SECONDS / pair))
            held = 96.0 * size * rank * side**2
        return Cost(costs.FIDELITY_ROOT * size**2, pair, 24.0 * size**2, held)

    def points(self, features: Sequence[RealArray], variances: Sequence[Any]) -> list[Any]:
        def roots(rows: RealArray) -> Any:
            return fidelity.square_roots(Hermitian(0, self.size).matrices(rows))

        found, seconds = [], costs.FIDELITY_ROOT * self.size**2
        for rows in features:
            parts = [rows[part] for part in row_slices(len(rows), seconds)]
            found.append(np.concatenate(run_tasks(roots, parts, len(rows) * seconds)))
        return found if self.backward else list(map(fidelity.trimmed, found))

    def overlaps(self, left: Branches, right: Branches) -> RealArray:
        return fidelity.fidelities(*map(fidelity.trimmed, (left.prepared, right.prepared)))

    def overlaps_vjp(self, left: Branches, right: Branches, d_overlaps: RealArray) -> Any:
        bras, kets = fidelity.trimmed(left.prepared), fidelity.trimmed(right.prepared)
        return fidelity.fidelities_vjp(bras, kets, d_overlaps)

    def prepare_vjp(self, branches: Branches, d_prepared: Any) -> Any:
        return self._copies * Hermitian(0, self.size).features(d_prepared)
