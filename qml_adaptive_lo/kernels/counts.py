"""A kernel matrix, with error bars, from the counts that a laboratory measured."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, stdtrit

from .._checks import as_flag, as_reals
from .._engine.counting import binomial_rate, entry_errors
from .._engine.routes import Estimate
from .._runtime.limits import check_eigenproblem
from .._types import RealArray
from .repair import repair_psd
from .usefulness import warn_if_uninformative

# Two parts may be the two directions of one pair, whose difference is not chance.
_FEWEST_PARTS_FOR_SPREAD = 3
# If both triangles were measured, the chance that one gets this many hits and the other none is
# about 1 in 500.
_LOPSIDED_HITS = 10
_LOPSIDED_CHANCE = 1e-9  # the same for one pair, of which a matrix has many


def kernel_from_counts(
    hits: ArrayLike,
    runs: ArrayLike,
    *,
    rows: tuple[ArrayLike, ArrayLike] | None = None,
    columns: tuple[ArrayLike, ArrayLike] | None = None,
    enforce_psd: bool = True,
) -> Estimate:
    """Turn measured counts into a kernel matrix with standard errors.

    With h(x, y) the hits per run of ``feature_map.overlap_circuit(x, y)``,

        ``K(x, y) = min(1, h(x, y) / sqrt(h(x, x) h(y, y)))``

    The time is linear in the entries, and cubic in the rows for `enforce_psd`.

    Parameters
    ----------
    hits : array of shape (rows, columns) or (repeats, rows, columns)
        How often each pair's circuit showed its accepted pattern. Without `rows` and `columns` it
        is a training matrix, with each row against itself on the diagonal. A pair that was measured
        in both directions gets their mean. The spread between repeats enters the errors.
    runs : number or array that broadcasts to `hits`
        How often the source fired for each circuit. 0 marks a circuit that was not measured.
    rows, columns : pair of arrays, optional
        For a test matrix, the (hits, runs) of each row and of each column against itself, with
        hits of shape (count,) or (repeats, count).
    enforce_psd : bool
        Repair a training matrix as the kernel does.

    Returns
    -------
    Estimate
        The matrix, the standard errors of its entries before the repair, and all the runs.

    Examples
    --------
    >>> value, error, runs = kernel_from_counts([[400, 150], [0, 900]], [[1e4, 1e4], [0, 1e4]])
    >>> value.round(2), error.round(2), runs
    (array([[1.  , 0.25],
           [0.25, 1.  ]]), array([[0.  , 0.02],
           [0.02, 0.  ]]), 30000.0)
    >>> kernel_from_counts([[100, 300]], 1e4, rows=([400], 1e4), columns=([400, 900], 1e4)).value
    array([[0.25, 0.5 ]])
    """
    repair = as_flag(enforce_psd, "enforce_psd")
    _check_labels(hits, runs)
    counted, fired = _as_counts(hits, runs, "hits", "runs", ndim=2)
    if rows is None and columns is None:
        return _training_matrix(counted, fired, repair)
    _check_measured(fired)
    left = _own_rates(rows, "rows", counted.shape[1])
    right = _own_rates(columns, "columns", counted.shape[2])
    value, error = _normalised(hit_rates(counted, fired), left, right)
    return Estimate(value, error, float(fired.sum() + left.runs.sum() + right.runs.sum()))


def hit_rates(hits: RealArray, runs: RealArray, weights: RealArray | None = None) -> Estimate:
    """Average the hits per run over the first axis, which lists the parts of each measurement.

    By default the parts have the `weights` of `_part_weights`. The error is the binomial one, or
    that from the spread between the parts if it is larger, as it is when a device drifts or its
    phases are noisy. The spread is widened by Student's factor, so that two errors cover 95%
    however few the parts.
    """
    weights = _part_weights(runs) if weights is None else weights / weights.sum(axis=0)
    parts, total = np.count_nonzero(runs, axis=0), runs.sum(axis=0)
    per_run = np.divide(1.0, runs, out=np.zeros_like(runs), where=runs > 0)
    rates, squares = hits * per_run, weights**2
    mean, smoothed = (weights * rates).sum(axis=0), binomial_rate(hits.sum(axis=0), total)
    error = np.sqrt(smoothed * (1 - smoothed) * (squares * per_run).sum(axis=0))
    if len(hits) >= _FEWEST_PARTS_FOR_SPREAD:
        enough = parts >= _FEWEST_PARTS_FOR_SPREAD
        scatter = (squares * (rates - mean) ** 2).sum(axis=0)
        spread = np.sqrt(enough * scatter / np.maximum(1 - squares.sum(axis=0), 1e-16))
        student = stdtrit(np.arange(1, len(hits)), ndtr(2.0))[np.maximum(parts - 2, 0)] / 2
        error = np.maximum(error, student * spread)
    return Estimate(mean, error, total)


def _part_weights(runs: RealArray) -> RealArray:
    """Weigh parts by their runs, but equally if they are at least half as long as the longest.

    Parts of similar length may be different circuits, whose plain mean is wanted. That costs at
    most 6% in the error. The weights sum to 1, or to 0 where nothing was measured.
    """
    capped = np.minimum(runs, runs.max(axis=0) / 2)
    return np.divide(capped, capped.sum(axis=0), out=np.zeros_like(runs), where=runs > 0)


def _training_matrix(hits: RealArray, runs: RealArray, repair: bool) -> Estimate:
    _, size, width = hits.shape
    if size != width:
        raise ValueError(
            f"hits has {size} rows and {width} columns, but a training matrix is square. For a "
            "test matrix, pass rows=(hits, runs) and columns=(hits, runs) for each against itself."
        )
    if repair:
        check_eigenproblem(size, "Use fewer rows, or enforce_psd=False.")
    own = _own_rates((hits.diagonal(0, 1, 2), runs.diagonal(0, 1, 2)), "The diagonal", size)
    if np.array_equal(hits, hits.mT) and np.array_equal(runs, runs.mT):
        hits, runs = np.triu(hits), np.triu(runs)  # one measurement, written down twice
    _check_triangles(hits, runs)
    # Each pair takes its two directions as parts. The diagonal has only one.
    both_hits, both_runs, weights = (
        np.concatenate([a, a.mT * ~np.eye(size, dtype=bool)])
        for a in (hits, runs, _part_weights(runs))
    )
    _check_measured(both_runs)
    value, error = _normalised(hit_rates(both_hits, both_runs, weights), own, own)
    value, error = (np.triu(a, 1) + np.triu(a, 1).T for a in (value, error))
    np.fill_diagonal(value, 1.0)
    warn_if_uninformative(value, error)
    return Estimate(repair_psd(value, error) if repair else value, error, float(runs.sum()))


def _normalised(pairs: Estimate, left: Estimate, right: Estimate) -> tuple[RealArray, RealArray]:
    """Divide by the two rows' own rates, and propagate all three errors to first order."""
    scale = np.sqrt(np.outer(left.value, right.value))
    return np.minimum(pairs.value / scale, 1.0), entry_errors(pairs, left, right)


def _own_rates(counts: Any, name: str, size: int) -> Estimate:
    """Check the (hits, runs) of `size` rows against themselves, and return their rates."""
    if not (isinstance(counts, tuple | list) and len(counts) == 2):
        raise ValueError(
            f"{name} must be a pair (hits, runs), for each of the {size} {name} of a test matrix "
            f"against itself; got {counts!r}."
        )
    hits, runs = _as_counts(counts[0], counts[1], f"{name}[0]", f"{name}[1]", ndim=1)
    if hits.shape[1] != size:
        raise ValueError(
            f"{name}[0] has {hits.shape[1]} counts, but hits has {size} {name}. Give one for each."
        )
    if not (seen := hits.any(axis=0)).all():
        raise ValueError(
            f"{name} has no hit for entry {seen.argmin()} against itself, so its entries cannot be "
            "normalised. Measure that circuit for longer, or choose a likelier outcome."
        )
    return hit_rates(hits, runs)


def _as_counts(
    hits: Any, runs: Any, hits_name: str, runs_name: str, *, ndim: int
) -> tuple[RealArray, RealArray]:
    """Return hits and runs in one shape: a first axis of repeats, then `ndim` more."""
    counted, fired = as_reals(hits, hits_name), as_reals(runs, runs_name)
    if counted.ndim not in (ndim, ndim + 1):
        raise ValueError(
            f"{hits_name} must have {ndim} dimensions, or one more in front for repeats; got shape "
            f"{counted.shape}."
        )
    if fired.ndim == 1 and fired.size > 1 and (ndim == 2 or fired.shape * 2 == counted.shape):
        raise ValueError(
            f"{runs_name} has shape {fired.shape}, which could run along more than one axis of "
            f"{hits_name}, of shape {counted.shape}. For one number in each repeat, give it the "
            f"shape {(len(fired),) + (1,) * ndim}."
        )
    try:
        fired = np.broadcast_to(fired, counted.shape)
    except ValueError:
        raise ValueError(
            f"{runs_name} has shape {fired.shape}, but {hits_name} has shape {counted.shape}. Give "
            "one number for all the circuits, or one for each."
        ) from None
    for wrong, remedy in (
        ((counted < 0) | (counted % 1 != 0), "Give raw counts, not rates or corrected values."),
        (counted > fired, "Runs count every firing of the source, the hits included."),
    ):
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            raise ValueError(
                f"{hits_name}{list(index)} is {counted[index]:g} and {runs_name} is "
                f"{fired[index]:g}, but hits must be whole numbers from 0 to the runs. {remedy}"
            )
    return (counted, fired) if counted.ndim > ndim else (counted[None], fired[None])


def _check_labels(hits: Any, runs: Any) -> None:
    """Refuse DataFrames whose labels show that their rows or columns are not in one order."""
    axes = [[list(axis) for axis in getattr(table, "axes", [])] for table in (hits, runs)]
    if len(axes[0]) == 2 and (rows := axes[0][0]) != axes[0][1] and set(rows) == set(axes[0][1]):
        raise ValueError(
            "hits has the same labels on its rows and its columns, but in different orders. Pass "
            "hits[hits.index]."
        )
    if all(axes) and axes[0] != axes[1]:
        raise ValueError("hits and runs have different labels. Pass runs.reindex_like(hits).")


def _check_measured(runs: RealArray) -> None:
    if not (measured := runs.any(axis=0)).all():
        row, column = np.argwhere(~measured)[0]
        raise ValueError(
            f"runs is 0 for row {row} against column {column}, so that pair was never measured. "
            "Measure it, or drop one of the two."
        )


def _check_triangles(hits: RealArray, runs: RealArray) -> None:
    """Refuse circuits that were left blank but given runs, which would halve their entries."""
    for kept, filled, blank in (
        ("triu", np.triu(hits, 1), np.tril(hits, -1)),
        ("tril", np.tril(hits, -1), np.triu(hits, 1)),
    ):
        if not blank.any() and filled[runs.mT > 0].sum() >= _LOPSIDED_HITS:
            raise ValueError(
                "hits is all zero on one side of its diagonal, but runs says that those circuits "
                f"were measured. If they were not, pass runs=np.{kept}(np.full(hits.shape, runs))."
            )
    counted, fired = hits.sum(axis=0), runs.sum(axis=0)
    share = fired / np.maximum(fired + fired.T, np.finfo(float).tiny)
    if (lopsided := (counted.T == 0) & (share**counted < _LOPSIDED_CHANCE)).any():
        i, j = np.argwhere(lopsided)[0]
        raise ValueError(
            f"hits[{j}, {i}] is 0 and hits[{i}, {j}] is {counted[i, j]:g}, but runs says that both "
            f"were measured. If the first was not, set runs[{j}, {i}] to 0."
        )
