"""Turn what users pass into clean values, or say what is wrong with it."""

import math
import reprlib
from collections.abc import Mapping, Set
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from ._types import ComplexArray, Counts, RealArray

UNITARITY_TOLERANCE = 1e-10
MAX_MODES = MAX_PHOTONS = 10_000


def as_integer(value: Any, name: str, minimum: int = 0) -> int:
    """Return a whole number that is at least `minimum`. 3.0 and 1e6 count as whole."""
    if type(value) is int and value >= minimum:
        return value
    if not _is_number(value) or value != int(value) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(value)


def as_optional_integer(value: Any, name: str, minimum: int = 0) -> int | None:
    """Like `as_integer`, but let None through."""
    return None if value is None else as_integer(value, name, minimum)


def as_shots(value: Any) -> int | None:
    """Return None, or a number of shots that NumPy can draw."""
    shots = as_optional_integer(value, "shots", 1)
    if shots is not None and shots > 10**15:
        raise ValueError(f"shots must be at most 1e15; got {shots}. None gives exact values.")
    return shots


def as_n_jobs(value: Any) -> int | None:
    """Return None, or a number of threads as joblib counts them."""
    if value is not None and not (_is_number(value) and value == int(value) != 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0; got {value!r}.")
    return None if value is None else int(value)


def as_positive(value: Any, name: str, below: float = math.inf) -> float:
    """Return a number strictly between 0 and `below`."""
    if not _is_number(value) or not 0 < value < below:
        bound = "" if below == math.inf else f" and below {below:g}"
        raise ValueError(f"{name} must be a number above 0{bound}; got {value!r}.")
    return float(value)


def as_counts(values: Any, name: str) -> Counts:
    """Return a sequence of whole numbers, none negative, as a tuple."""
    if isinstance(values, str | bytes | Mapping | Set) or not np.iterable(values):
        raise ValueError(
            f"{name} must be a sequence of whole numbers, such as (1,) or (0, 2); got {values!r}."
        )
    return tuple(
        value if type(value) is int and value >= 0 else as_integer(value, f"Each entry of {name}")
        for value in values
    )


def as_outcome(values: Any, name: str, num_modes: int, num_photons: int) -> Counts:
    """Return counts for `num_modes` detectors that `num_photons` photons can produce."""
    counts = as_counts(values, name)
    if len(counts) != num_modes:
        raise ValueError(
            f"{name}={counts} has {len(counts)} counts, but there are {num_modes} modes to count. "
            "Give one count for each, or change the number of measurements (num_measurements)."
        )
    if sum(counts) > num_photons:
        raise ValueError(
            f"{name}={counts} counts {sum(counts)} photons, but only {num_photons} enter the "
            "circuit. Lower the counts or add photons."
        )
    return counts


def check_circuit_size(num_modes: int, num_photons: int) -> None:
    """Refuse a circuit too large even to describe."""
    if num_modes > MAX_MODES or num_photons > MAX_PHOTONS:
        raise ValueError(
            f"num_modes={num_modes} and num_photons={num_photons} are too many: the limits are "
            f"{MAX_MODES} and {MAX_PHOTONS}. Use fewer."
        )


def as_unitary(matrix: Any, name: str, size: int) -> ComplexArray:
    """Return a private, read-only copy of a `size` x `size` unitary."""
    array = _as_array(matrix, name)
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name} must be a matrix of numbers; got {reprlib.repr(matrix)}.")
    if array.shape != (size, size):
        raise ValueError(
            f"{name} has shape {array.shape}, but it acts on {size} modes. "
            f"Give a {size} x {size} unitary."
        )
    unitary = np.array(array, dtype=np.complex128, order="C")
    if not np.isfinite(unitary).all():
        raise ValueError(f"{name} holds NaN or infinity. Give a unitary with finite entries.")
    defect = np.abs(unitary.conj().T @ unitary - np.eye(size)).max(initial=0.0)
    if defect > UNITARITY_TOLERANCE:
        raise ValueError(
            f"{name} is not unitary: U^H U differs from the identity by {defect:.2g}, and "
            f"{UNITARITY_TOLERANCE:g} is allowed. If that is only rounding, pass "
            "scipy.linalg.polar(U.astype(complex))[0], the nearest unitary."
        )
    unitary.flags.writeable = False
    return unitary


def as_reals(data: Any, name: str) -> RealArray:
    """Return finite real numbers as a C-ordered float64 array, which may share `data`'s memory."""
    if hasattr(data, "toarray"):  # SciPy's sparse formats
        data = data.toarray()
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(f"{name} has masked entries. Fill them in, or drop their rows.")
    array = _as_array(data, name)
    if array.dtype.kind not in "biuf":
        # Taken from `data` again, since NumPy turns [1, "a"] into text throughout.
        for index, value in np.ndenumerate(np.asarray(data, dtype=object)):
            if array.dtype.kind in "mM" or not isinstance(value, Real | Decimal | np.bool_):
                raise ValueError(
                    f"{_entry(name, index)} is {value!r}, but only real numbers are allowed. "
                    "Encode text and dates as numbers, fill in missing values, and split complex "
                    "numbers into two columns."
                )
    reals = np.asarray(array, dtype=np.float64, order="C")
    if not np.isfinite(reals).all():
        index = tuple(np.argwhere(~np.isfinite(reals))[0])
        raise ValueError(
            f"{_entry(name, index)} is {reals[index]}, but NaN and infinity are not allowed. "
            "Impute the value, or drop its row."
        )
    return reals


def as_rows(data: Any, name: str, width: int) -> RealArray:
    """Return data as a (rows, `width`) array. A 1-D input is one row, or none if it is empty."""
    misfit = getattr(data, "ndim", 0) == 2 and data.shape[1] != width
    rows = data if misfit else as_reals(data, name)  # refused before it is made dense
    if rows.ndim == 1:
        rows = rows[None] if rows.size else rows.reshape(0, width)
    if rows.ndim != 2:
        raise ValueError(
            f"{name} must be one row or a 2-D table of rows; got shape {rows.shape}. "
            f"Reshape it to (rows, {width})."
        )
    if rows.shape[1] != width:
        raise ValueError(
            f"{name} has {rows.shape[1]} features per row, but the feature map takes {width}. "
            f"Reshape it to (rows, {width}), or use feature_dimension={rows.shape[1]}."
        )
    return rows


def as_vector(data: Any, name: str, size: int) -> RealArray:
    """Return exactly `size` real numbers."""
    vector = as_reals(data, name)
    if vector.shape != (size,):
        raise ValueError(f"{name} must be a vector of {size} numbers; got shape {vector.shape}.")
    return vector


def as_gram(data: Any, name: str) -> RealArray:
    """Return a symmetric kernel matrix on at least two rows."""
    matrix = as_reals(data, name)
    square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] > 1
    if not (square and np.allclose(matrix, matrix.T) and matrix.trace() > 0):
        raise ValueError(
            f"{name} must be symmetric, with a positive trace and at least two rows; got shape "
            f"{matrix.shape}. Pass kernel.evaluate(X)."
        )
    return matrix


def as_labels(labels: Any, name: str) -> np.ndarray:
    """Return labels as a flat array of text or of numbers, none of them missing."""
    values = _as_array(labels, name)
    if values.ndim == 0 or values.size != len(values):
        raise ValueError(f"{name} must hold one label for each row; got shape {values.shape}.")
    if values.dtype.kind not in "biuf":
        entries = np.asarray(labels, dtype=object).ravel().tolist()  # NumPy turns NaN into "nan"
        text = [isinstance(entry, str | bytes) for entry in entries]
        if any(text) and not all(text):
            row = text.index(False)
            raise ValueError(
                f"{name}[{row}] is {entries[row]!r}, but other labels are text. Fill it in with "
                "text, or drop its row."
            )
        values = np.array(entries)
    if values.dtype.kind not in "SU":
        as_reals(values.ravel(), name)
    return values.ravel()


def column_names(data: Any) -> tuple[Any, ...]:
    """Return the labels of a DataFrame's columns, and none for other data."""
    if hasattr(data, "columns"):
        return tuple(data.columns)
    if hasattr(data, "iloc") and all(isinstance(label, str) for label in data.index):
        return tuple(data.index)  # one row of a DataFrame
    return ()


def check_columns(data: Any, name: str, expected: tuple[Any, ...], source: str) -> None:
    """Refuse a labelled table whose columns do not line up with those of `source`."""
    for position, (ours, theirs) in enumerate(zip(column_names(data), expected, strict=False)):
        if ours != theirs:
            raise ValueError(
                f"Column {position} is {ours!r} in {name} but {theirs!r} in {source}. Give both "
                f"the same columns in the same order: {reprlib.repr(list(expected))}."
            )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _as_array(data: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is ragged. Give every row the same length.") from error


def _entry(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name
