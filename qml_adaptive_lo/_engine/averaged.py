"""Means over the draws of a chip's phase errors, by any method or route that has none.

The state is a mixture of the draws, so each mean is of a quantity that is not yet normalised.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._numerics.lanes import WIDTH
from .._runtime.limits import Work
from .._runtime.tasks import checkpoint
from .._types import ComplexArray, RealArray
from .branches import Branches
from .methods import Method, Values
from .routes import Cost, WrappedRoute
from .runs import Runs
from .shapes import BranchShape


def mean_values(method: Method, branches: Branches) -> Values:
    """Return a method's values for each branch, averaged over any draws."""
    found = method.values(branches.unfolded)
    if branches.shape.draws == 1:
        return found
    return Values(*(branches.by_draw(a).mean(axis=1) if np.ndim(a) else a for a in found))


def mean_vjp(method: Method, branches: Branches, d_value: Any) -> ComplexArray:
    """Differentiate `mean_values` by the conjugate columns."""
    if (draws := branches.shape.draws) > 1:
        d_value = np.repeat(d_value / draws, draws, axis=0)
    return branches.shape.folded(method.vjp(branches.unfolded, d_value))


class MeanDistribution(Method):
    """The mean of the draws' distributions, which all list the same runs."""

    quantity = "distribution"
    takes_superposed = takes_phases = True

    def cost(self, runs: Runs, rows: int) -> Work | None:
        best = runs.phases and runs._replace(start=runs.start.single).distribution_method()
        return runs.start.draws * best[0] if best else None

    def values(self, runs: Runs) -> Values:
        total = 0.0
        for draw in runs.draws():
            checkpoint()
            chances, patterns = draw.distribution()
            total = total + chances
        return Values((total / runs.start.draws, patterns))


class MeanRoute(WrappedRoute):
    """The mean of the hit rates of an `inner` route, which must draw no shots.

    The two halves of Algorithm 1 are different shifters, so they err independently, even for a row
    with itself. Draws 2 i and 2 i + 1 meet in both orders, which keeps the matrix symmetric.
    """

    estimates = False
    cost_remedy = "Use fewer rows, photons or phase_draws."

    def cost(self, shape: BranchShape) -> Cost:
        one = self.inner.cost(shape.single)
        every = Cost(*(shape.draws * part for part in one))
        return every._replace(workspace_bytes=one.workspace_bytes + WIDTH * every.row_bytes)

    def prepare(self, branches: Branches) -> Any:
        return branches.by_draw(self.inner.prepare(branches.unfolded))

    def prepare_vjp(self, branches: Branches, d_prepared: ComplexArray) -> ComplexArray:
        d_draws = d_prepared.reshape(len(branches) * branches.shape.draws, *d_prepared.shape[2:])
        return branches.shape.folded(self.inner.prepare_vjp(branches.unfolded, d_draws))

    def probability_floor(self, branches: Branches) -> RealArray | float:
        floors = self.inner.probability_floor(branches.unfolded)
        return branches.by_draw(floors).max(axis=1) if np.ndim(floors) else floors

    def overlaps(self, left: Branches, right: Branches) -> RealArray:
        return _mean(self.inner.overlaps, left, right)

    def aligned_overlaps(self, left: Branches, right: Branches) -> RealArray:
        return _mean(self.inner.aligned_overlaps, left, right)

    def kept(self, left: Branches, right: Branches, pairs: str) -> RealArray | float:
        return _mean(super().kept, left, right, pairs)

    def overlaps_vjp(
        self, left: Branches, right: Branches, d_overlaps: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        d_each = d_overlaps / left.shape.draws
        parts = [self.inner.overlaps_vjp(*pair, d_each) for pair in _pairs(left, right)]
        d_left, d_right = (np.stack(side, axis=1) for side in zip(*parts, strict=True))
        return d_left, d_right.take(_partners(len(parts)), axis=1)


def _mean(function: Callable[..., Any], left: Branches, right: Branches, *more: str) -> Any:
    return sum(function(*pair, *more) for pair in _pairs(left, right)) / left.shape.draws


def _pairs(left: Branches, right: Branches) -> Iterator[tuple[Branches, Branches]]:
    """Yield each draw of `left` with its partner in `right`."""
    draws, bras, kets = left.shape.draws, left.unfolded, right.unfolded
    for draw, partner in enumerate(_partners(draws)):
        checkpoint()
        yield (
            bras[np.arange(draw, len(bras), draws)],
            kets[np.arange(partner, len(kets), draws)],
        )


def _partners(draws: int) -> list[int]:
    return [(draw ^ 1) % draws for draw in range(draws)]
