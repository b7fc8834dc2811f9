"""The hits that a device would count, if it ran each pair's overlap circuit a number of times."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _costs as costs
from .._numerics.draws import Keys, binomials, row_keys, scrambled
from .._types import IntArray, RealArray
from .branches import Branches
from .routes import Cost, Estimate, WrappedRoute
from .shapes import BranchShape


def binomial_rate(hits: RealArray | IntArray, shots: RealArray | int) -> RealArray:
    """Estimate the chance of a hit for an error bar.

    Two hits and two misses are added, so that a count of zero does not claim certainty
    (Agresti and Coull, 1998).
    """
    return (hits + 2) / (shots + 4)


def entry_errors(pairs: Estimate, left: Estimate, right: Estimate) -> RealArray:
    """Return the errors of ``pairs / sqrt(outer(left, right))``, from all three to first order."""
    relative = np.add.outer(*((side.error / (2 * side.value)) ** 2 for side in (left, right)))
    error = np.sqrt(pairs.error**2 + pairs.value**2 * relative)
    return error / np.sqrt(np.outer(left.value, right.value))


def mean_of_directions(first: Estimate, second: Estimate) -> Estimate:
    """Return the geometric mean of the hit rates of (x, y) and (y, x), from R1 and R2 runs.

        ``h = sqrt(h1 h2 + (h1 / R2 + h2 / R1) / 4)``

    The plain root would fall short by a quarter of a count, and the second term makes up for that.
    Where only one direction has runs, the result is that direction's.
    """
    (h1, e1, r1), (h2, e2, r2) = (map(np.asarray, each) for each in (first, second))
    both = (r1 > 0) & (r2 > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = np.sqrt(h1 * h2 + (h1 / r2 + h2 / r1) / 4)
        # To first order the errors scale by sqrt(h2 / h1). Adding them keeps that finite at 0 hits.
        s1, s2 = h1 + e1, h2 + e2
        error = np.hypot(e1 * s2, e2 * s1) / (2 * np.sqrt(s1 * s2))
    return Estimate(np.where(both, value, h1 + h2), np.where(both, error, e1 + e2), r1 + r2)


def draw_hits(
    rates: RealArray,
    kept: RealArray | float,
    shots: int,
    seed: int,
    left: Branches,
    right: Branches,
    again: bool = False,
) -> Estimate:
    """Estimate hits per run from `shots` kept runs, which are a share `kept` of all runs.

    A pair's draw is fixed by the seed and its two branches. So it does not depend on the order of
    the rows, on the other rows, or on how a machine cuts the matrix into tiles. With `again`, it is
    a second, independent draw for the same pairs.
    """
    bras, kets = _keys(left, seed), _keys(right, seed)
    # A row's overlap with itself is measured apart from any entry, and for each order of outcomes.
    keys = bras + scrambled(kets) if rates.ndim == 1 else bras[:, None] + kets
    rates = np.maximum(rates, 0.0)
    kept = np.maximum(kept, np.maximum(rates, np.finfo(float).tiny * shots))  # despite rounding
    hits = binomials(shots, rates / kept, scrambled(keys) if again else keys)
    rate = binomial_rate(hits, shots)
    return Estimate(kept * hits / shots, kept * np.sqrt(rate * (1 - rate) / shots), shots / kept)


def _keys(branches: Branches, seed: int) -> Keys:
    shape, columns = branches.shape, branches.columns.reshape(len(branches), -1)
    counts = np.tile(shape.input_state + shape.outcome, (len(columns), 1))
    return row_keys(np.hstack([counts, columns.real, columns.imag]), seed)


@dataclass(frozen=True)
class CountedRoute(WrappedRoute):
    """An exact route, with `shots` runs of the overlap circuit for each pair of outcomes."""

    shots: int
    seed: int

    def cost(self, shape: BranchShape) -> Cost:
        cost = self.inner.cost(shape)
        return cost._replace(
            pair_seconds=cost.pair_seconds + costs.RANDOM_COUNT,
            batch_seconds=cost.batch_seconds + costs.RANDOM_STREAM,
        )

    def prepare(self, branches: Branches) -> Any:
        return self.inner.prepare(branches)

    def probability_floor(self, branches: Branches) -> RealArray | float:
        return self.inner.probability_floor(branches)

    def overlaps(self, left: Branches, right: Branches) -> Estimate:
        rates = np.asarray(self.inner.overlaps(left, right), dtype=np.float64)
        if left is right:  # the lower triangle may hold anything
            rates = np.triu(rates)
        return draw_hits(rates, self.kept(left, right, "all"), self.shots, self.seed, left, right)

    def aligned_overlaps(self, left: Branches, right: Branches) -> Estimate:
        rates = np.asarray(self.inner.aligned_overlaps(left, right), dtype=np.float64)
        kept = self.kept(left, right, "aligned")
        return draw_hits(rates, kept, self.shots, self.seed, left, right)
