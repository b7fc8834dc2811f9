"""Line up the labelled axes of pandas' Series and DataFrames, without importing pandas."""

import itertools
import reprlib
from decimal import Decimal
from typing import Any

import numpy as np


def column_names(data: Any) -> tuple[Any, ...]:
    """Return the labels of a DataFrame's columns, and none for other data."""
    if hasattr(data, "columns"):
        return tuple(data.columns)
    if hasattr(data, "iloc") and all(isinstance(label, str) for label in data.index):
        return tuple(data.index)  # one row of a DataFrame
    return ()


def check_columns(data: Any, name: str, expected: tuple[Any, ...], other: str) -> None:
    """Refuse a labelled table whose columns do not line up with those of `other`."""
    for position, (found, wanted) in enumerate(zip(column_names(data), expected, strict=False)):
        if found != wanted:
            raise ValueError(
                f"Column {position} is {found!r} in {name} but {wanted!r} in {other}. Give both "
                f"the same columns in the same order: {reprlib.repr(list(expected))}."
            )


def label_order(labels: Any, name: str, wanted: Any, other: str) -> list[int] | None:
    """Return the position in `labels` of each `wanted` label, or None if nothing has to move.

    Labels match as a CSV file would write them, so 1 is "1". The numbers 0, 1, 2, ... that pandas
    gives an unlabelled axis match any other labels by position.
    """
    if list(labels) == list(wanted):
        return None
    keys, wanted_keys = ([_label_key(label) for label in each] for each in (labels, wanted))
    unmatched = set(keys) ^ set(wanted_keys)
    numbered = is_numbered(labels) or is_numbered(wanted)
    if keys == wanted_keys or (numbered and unmatched):
        return None
    places = {key: place for place, key in enumerate(keys)}
    if unmatched:
        odd = next(label for label in (*labels, *wanted) if _label_key(label) in unmatched)
        fault = f"have different labels: only one has {odd!r}"
    elif numbered or not len(places) == len(keys) == len(wanted_keys):
        fault = "have labels in different orders, which are repeated or may be mere positions"
    else:
        return [places[key] for key in wanted_keys]
    raise ValueError(
        f"{name} and {other} {fault}. Give both the same labels in the same order, or match them "
        "by position with .to_numpy()."
    )


def is_numbered(labels: Any) -> bool:
    """Say whether an axis has only the numbers that pandas gives by default."""
    return getattr(labels, "start", None) == 0 and labels.step == 1


def by_label(values: Any, name: str, wanted: Any, other: str) -> Any:
    """Return a Series in the order of the `wanted` labels, if there are any, and all else as is."""
    order = None
    if len(getattr(values, "axes", ())) == 1 and len(wanted):
        order = label_order(values.index, name, wanted, other)
    return values if order is None else values.iloc[order]


def by_number(table: Any) -> Any:
    """Sort each axis of a Series or DataFrame whose labels are numbers, as those of modes are.

    A list of them is sorted entry by entry, and all else is returned as it is.
    """
    if isinstance(table, list | tuple) and any(hasattr(part, "iloc") for part in table):
        return [by_number(part) for part in table]
    for axis, labels in enumerate(table.axes if hasattr(table, "iloc") else ()):
        if not is_numbered(labels) and all(str(label).strip().isdecimal() for label in labels):
            table = table.take(np.argsort(list(map(int, labels)), kind="stable"), axis=axis)
    return table


def check_same_rows(**tables: Any) -> None:
    """Refuse Series and DataFrames, such as X and y, whose labels show other rows or another order.

    They are not reordered, since scikit-learn's tools round them go by position.
    """
    indexes = {name: table.index for name, table in tables.items() if hasattr(table, "iloc")}
    for (other, wanted), (name, labels) in itertools.combinations(indexes.items(), 2):
        if label_order(labels, name, wanted, other) is not None:
            raise ValueError(
                f"{name} and {other} have their rows in different orders. Pass "
                f"{name}.loc[{other}.index], or match them by position with .to_numpy()."
            )


def _label_key(label: Any) -> str:
    try:
        return str(Decimal(str(label)).normalize())
    except ArithmeticError:  # it is not a number
        return str(label).strip()
