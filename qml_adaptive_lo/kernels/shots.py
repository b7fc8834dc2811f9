"""Algorithm 1's counts, drawn from their exact law.

For entry (x, y), the state of x is heralded T times and sent backwards through the branch of y.
The input pattern returns with probability Pr[q] K(x, y), where Pr[q] heralds y; the algorithm as
printed omits that factor. Here each column is also heralded T times, and the runs that this takes,
divided by T, estimate 1 / Pr[q] without bias.
"""

import numpy as np

from .._engine.routes import Estimate
from .._runtime.limits import Work
from .._runtime.tasks import row_slices, run_tasks
from .._types import RealArray

SECONDS_PER_ENTRY = 1e-7
_LARGEST_POISSON = 1e17


def work(entries: int) -> Work:
    """Estimate the work of drawing counts and errors for a matrix."""
    return Work(SECONDS_PER_ENTRY * entries, 16.0 * entries, "Pass fewer rows at a time.")


def expected_runs(left: RealArray, right: RealArray | None, shots: int) -> float:
    """Return the mean number of device runs for rows and columns with these values of Pr[p]."""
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
        # Two hits and two misses are added, so that a count of zero does not claim certainty.
        rate = (hits + 2) / (shots + 4)
        variance = rate * (1 - rate) * scale**2 + rate**2 * scale * (scale - 1)
        errors[part] = np.sqrt(variance / shots)
        exact[part] = np.minimum(hits * (scale / shots), 1.0)

    slices = row_slices(len(exact), SECONDS_PER_ENTRY * len(columns), most=64)
    run_tasks(
        draw, list(zip(slices, rng.spawn(len(slices)), strict=True)), SECONDS_PER_ENTRY * exact.size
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
