"""Read a laboratory's tables of counts: match their labels, and refuse what would be misread."""

import math
from typing import Any

import numpy as np

from .._checks import as_reals
from .._dataframes import is_numbered, label_order
from .._runtime.limits import Work
from .._types import RealArray

_ROUNDING = 1e-9  # the relative error of a count that was worked out as a rate times the runs
_TOTALS = {"all", "sum", "total", "totals", "grand total"}
_COUNT_BYTES, _COUNT_SECONDS = 64.0, 3e-7  # for all that is done with one count


class Axis:
    """An axis that several tables share. The first table with labels on it sets their order."""

    def __init__(self) -> None:
        self._labels: Any = None
        self._labelled_by = ""

    def order(self, labels: Any, name: str) -> list[int] | None:
        """Return the positions that put a table's labels in that order, or None if they are."""
        if totals := [label for label in labels if str(label).strip().lower() in _TOTALS]:
            raise ValueError(f"{name} include {totals[0]!r}, which looks like a total. Drop it.")
        if self._labels is not None:
            order = label_order(labels, name, self._labels, self._labelled_by)
            if not is_numbered(self._labels):
                return order
        self._labels, self._labelled_by = labels, name
        return None


def aligned(table: Any, name: str, axes: tuple[Axis, ...]) -> RealArray:
    """Return numbers, with NaN for blanks, whose labels follow the last of these `axes`.

    `table` is an array, a Series or a DataFrame, or a list of those.
    """
    if isinstance(table, list | tuple) and any(hasattr(part, "iloc") for part in table):
        table = [aligned(part, f"{name}[{i}]", axes) for i, part in enumerate(table)]
    if not hasattr(table, "iloc"):
        return as_reals(table, name, blanks=True)
    if table.ndim == 2:  # a spreadsheet's empty lines and trailing separators
        unnamed = np.array([str(label).startswith("Unnamed: ") for label in table.columns], bool)
        blank = table.isna().to_numpy()
        spacers = np.array([label != label for label in table.index], bool) & blank.all(axis=1)
        if spacers.any() or unnamed.any():
            table = table.iloc[~spacers, ~(unnamed & blank.all(axis=0))]
    kinds = {dtype.kind for dtype in (table.dtypes if table.ndim == 2 else [table.dtype])}
    if table.ndim == 2 and table.shape[1] <= 1 and not (kinds and kinds <= set("iuf")):
        raise ValueError(
            f"{name} has no column of numbers. If it comes from a file, check the separator, as in "
            'read_csv(path, sep=";", index_col=0).'
        )
    values = as_reals(table.astype(float) if kinds <= set("iuf") else table, name, blanks=True)
    for number, (axis, labels) in enumerate(zip(axes[-table.ndim :], table.axes, strict=True)):
        order = axis.order(labels, f"the {('rows', 'columns')[number]} of {name}")
        values = values if order is None else values.take(order, number)
    return values


def whole_counts(values: RealArray, name: str) -> RealArray:
    """Return a new array of counts, with 0 for a blank, or refuse what is not a count."""
    work = Work(_COUNT_SECONDS * values.size, _COUNT_BYTES * values.size)
    work.check(f"Reading {name}, of shape {values.shape},", "Pass fewer rows at a time.")
    counts = values.round()
    if (wrong := abs(values - counts) > _ROUNDING * values).any():
        index = tuple(np.argwhere(wrong)[0].tolist())
        raise ValueError(
            f"{name}{list(index)} is {values[index]:g}, but counts must be whole numbers of 0 or "
            "more. Give raw counts, not rates or corrected values."
        )
    return np.where(np.isnan(counts), 0.0, counts)


def hits_and_runs(
    hits: Any, runs: Any, names: tuple[str, str], axes: tuple[Axis, ...]
) -> tuple[RealArray, RealArray]:
    """Return hits and runs in one shape: a first axis of repeats, then `axes`.

    A circuit whose hits are blank was not measured, and gets 0 runs.
    """
    (hits_name, runs_name), ndim, axes = names, len(axes), (Axis(), *axes)
    given, fired = aligned(hits, hits_name, axes), aligned(runs, runs_name, axes)
    if given.ndim not in (ndim, ndim + 1) or not given.size:
        raise ValueError(
            f"{hits_name} must have {ndim} dimensions, or one more in front for repeats, and at "
            f"least one count; got shape {given.shape}."
        )
    if fired.ndim == 1 and fired.size > 1 and (ndim == 2 or fired.shape * 2 == given.shape):
        raise ValueError(
            f"{runs_name} has shape {fired.shape}, which could run along more than one axis of "
            f"{hits_name}, of shape {given.shape}. For one number in each repeat, give it the "
            f"shape {(len(fired),) + (1,) * ndim}."
        )
    try:
        fired = np.broadcast_to(fired, given.shape)
    except ValueError:
        raise ValueError(
            f"{runs_name} has shape {fired.shape}, but {hits_name} has shape {given.shape}. Give "
            "one number for all the circuits, or one for each."
        ) from None
    counted = whole_counts(given, hits_name)
    fired = np.where(np.isnan(given) | np.isnan(fired), 0.0, fired)
    if (wrong := counted > fired).any():
        index = tuple(np.argwhere(wrong)[0].tolist())
        raise ValueError(
            f"{hits_name}{list(index)} is {counted[index]:g} and {runs_name} is {fired[index]:g}. "
            "Runs count every firing of the source, the hits included."
        )
    if ndim == 2 and _ends_in_totals(counted):
        raise ValueError(
            f"The last row and column of {hits_name} are the totals of the others. Drop them."
        )
    return (counted, fired) if counted.ndim > ndim else (counted[None], fired[None])


def _ends_in_totals(counts: RealArray) -> bool:
    body = counts[..., :-1, :-1]
    return bool(
        math.prod(body.shape[-2:]) >= 4
        and body.any()
        and (body.sum(axis=-1) == counts[..., :-1, -1]).all()
        and (body.sum(axis=-2) == counts[..., -1, :-1]).all()
    )
