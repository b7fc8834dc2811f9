"""Algorithm 1's counts, drawn from their exact law; see Methods, "Algorithm 1".

With noise or several outcomes there is no one heralded state, and the routes draw the counts.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import _costs as costs
from .._engine.branches import Batch, matching
from .._engine.hit_counts import binomial_rate
from .._engine.noise.route import NoisyRoute
from .._engine.plan import Plan
from .._engine.routes import Estimate, WrappedRoute
from .._runtime.limits import Work
from .._runtime.tasks import row_slices, run_tasks
from .._types import RealArray

_LARGEST_POISSON = 1e17
# The price of a device's runs is found from at most these rows, in at most this time.
_SAMPLE_ROWS, _SAMPLE_SECONDS = 32, 1.0


def counts_work(entries: int) -> Work:
    """Estimate the work of drawing counts and errors for a matrix."""
    return Work(costs.RANDOM_COUNT * entries, 16.0 * entries, "Pass fewer rows at a time.")


def runs_whole_circuits(plan: Plan) -> bool:
    """Say whether a plan's device runs are those of `circuit_runs`, and not of `expected_runs`."""
    return any(hasattr(route, "kept") for route in plan.routes.values())


def circuit_runs(
    plan: Plan, sides: Sequence[RealArray], build: Callable[[RealArray], list[Batch]], shots: int
) -> float:
    """Return the mean runs for `shots` of every overlap circuit, or NaN if that is slow to find.

    A circuit takes 1 / kept runs for each shot, where `kept` is the share of its runs that have
    enough counts. That is averaged over a few evenly spaced rows of each table in `sides`, which
    `build` turns into branches.
    """
    route: Any = next(iter(plan.routes.values()))
    slowest = 0.0  # a plug-in's pair may wait for a device, but its `kept` does not
    if isinstance(route, WrappedRoute | NoisyRoute):
        slowest = max(plan.steps(shapes)[1].seconds for side in plan.sides for shapes in side)
    if not (count := min(_SAMPLE_ROWS, int(math.sqrt(_SAMPLE_SECONDS / max(slowest, 1e-9))))):
        return math.nan

    def runs(left: Batch, right: Batch, aligned: bool) -> float:
        shape = (len(left.rows),) if aligned else (len(left.rows), len(right.rows))
        shares = (
            route.kept(left.branches[i], right.branches[j], "aligned" if aligned else "all")
            for i, j in matching(left, right)
        )
        return sum(float((np.ones(shape) / share).sum()) for share in shares)

    samples = [rows[:: math.ceil(len(rows) / count)] for rows in sides]
    batches = [build(rows) for rows in samples]
    own = sum(
        len(rows) / len(sample) * runs(batch, batch, aligned=True)
        for rows, sample, side in zip(sides, samples, batches, strict=True)
        for batch in side
    )
    sampled = sum(runs(left, right, aligned=False) for left in batches[0] for right in batches[-1])
    entries = math.comb(len(sides[0]), 2) if len(sides) == 1 else len(sides[0]) * len(sides[1])
    return shots * (own + entries * sampled / (len(samples[0]) * len(samples[-1])))


def expected_runs(left: RealArray, right: RealArray | None, shots: int) -> float:
    """Return the mean number of device runs for rows and columns with these values of Pr[p].

    Each entry heralds its row's state `shots` times, and each column is heralded `shots` times.
    """
    columns = left if right is None else right
    return shots * float((_entries_per_row(left, right) / left).sum() + (1 / columns).sum())


def draw_counts(
    exact: RealArray, left: RealArray, right: RealArray | None, shots: int, rng: np.random.Generator
) -> Estimate:
    """Overwrite a kernel matrix with what Algorithm 1 would find.

    `left` and `right` are Pr[p] for the rows and the columns. If `right` is None, the matrix is a
    training matrix: its upper triangle is measured, and its diagonal is known to be 1.
    """
    columns = np.minimum(left if right is None else right, 1.0)
    heralds = _runs_until(np.full(len(columns), float(shots)), columns, rng)
    preparations = _runs_until(float(shots) * _entries_per_row(left, right), left, rng)
    inverse, errors = heralds / shots, np.empty_like(exact)

    def draw(task: tuple[slice, np.random.Generator]) -> None:
        rows, stream = task
        part = np.s_[rows, rows.start if right is None else 0 :]
        scale = inverse[part[1]]
        hits = stream.binomial(shots, exact[part] * columns[part[1]])
        rate = binomial_rate(hits, shots)
        variance = rate * (1 - rate) * scale**2 + rate**2 * scale * (scale - 1)
        errors[part] = np.sqrt(variance / shots)
        exact[part] = np.minimum(hits * (scale / shots), 1.0)

    slices = row_slices(len(exact), costs.RANDOM_COUNT * len(columns), most=64)
    run_tasks(
        draw,
        list(zip(slices, rng.spawn(len(slices)), strict=True)),
        costs.RANDOM_COUNT * exact.size,
    )
    if right is None:
        for matrix, diagonal in ((exact, 1.0), (errors, 0.0)):
            for row in range(len(matrix)):
                matrix[row, :row], matrix[row, row] = matrix[:row, row], diagonal
    return Estimate(exact, errors, float(heralds.sum() + preparations.sum()))


def _entries_per_row(left: RealArray, right: RealArray | None) -> RealArray:
    return np.arange(len(left) - 1.0, -1, -1) if right is None else np.full(len(left), len(right))


def _runs_until(successes: RealArray, chance: RealArray, rng: np.random.Generator) -> RealArray:
    """Draw negative binomials as gamma-mixed Poissons; NumPy's own overflow for rare events."""
    mean = rng.standard_gamma(successes) * np.maximum(1 / chance - 1, 0.0)
    drawn = rng.poisson(np.minimum(mean, _LARGEST_POISSON))
    return successes + np.where(mean < _LARGEST_POISSON, drawn, mean)
