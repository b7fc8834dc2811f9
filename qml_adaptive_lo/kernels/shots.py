"""Algorithm 1's counts, drawn from their exact law, and the repair of a noisy training matrix.

For entry (x, y), the state of x is heralded T times and sent backwards through the branch of y.
The input pattern returns with probability Pr[q] K(x, y), where Pr[q] heralds y; the algorithm as
printed omits that factor. Here each column is also heralded T times, and the runs that this takes,
divided by T, estimate 1 / Pr[q] without bias.
"""

import numpy as np

from .._runtime.limits import check_limits
from .._runtime.tasks import row_slices, run_tasks
from .._types import RealArray
from ..optics.routes import Estimate

SECONDS_PER_ENTRY = 1e-7
_LARGEST_POISSON = 1e17


def check_size(entries: int) -> None:
    """Refuse a matrix whose counts and errors are past the limits."""
    job, remedy = f"Drawing counts for {entries} entries", "Pass fewer rows at a time."
    check_limits(job, SECONDS_PER_ENTRY * entries, 16.0 * entries, remedy)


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


def repair_psd(matrix: RealArray) -> RealArray:
    """Make a noisy symmetric matrix positive semi-definite, with a unit diagonal.

    Noise spreads the eigenvalues both ways, as far as the most negative one, -e. Dropping only the
    negative ones would swell the diagonal, and rescaling that would shrink every entry. So each
    eigenvalue v above e becomes sqrt(v^2 - e^2), the others go, and the diagonal is topped up.
    """
    values, vectors = np.linalg.eigh(matrix)
    if (edge := -values.min(initial=0.0)) <= 0:
        return matrix
    factor = vectors[:, values > edge] * (values[values > edge] ** 2 - edge**2) ** 0.25
    factor /= np.maximum(np.linalg.norm(factor, axis=1, keepdims=True), 1.0)
    repaired = factor @ factor.T
    np.fill_diagonal(repaired, 1.0)
    return np.clip(repaired, -1.0, 1.0, out=repaired)


def _entries_per_row(left: RealArray, right: RealArray | None) -> RealArray:
    return np.arange(len(left) - 1.0, -1, -1) if right is None else np.full(len(left), len(right))


def _runs_until(successes: RealArray, chance: RealArray, rng: np.random.Generator) -> RealArray:
    """Draw negative binomials as gamma-mixed Poissons; NumPy's own overflow for rare events."""
    mean = rng.standard_gamma(successes) * np.maximum(1 / chance - 1, 0.0)
    drawn = rng.poisson(np.minimum(mean, _LARGEST_POISSON))
    return successes + np.where(mean < _LARGEST_POISSON, drawn, mean)
