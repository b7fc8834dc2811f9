"""Turn what users pass into clean values, or say what is wrong with it."""

import math
import reprlib
from collections.abc import Mapping, Set
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from ._runtime.limits import Work
from ._types import ComplexArray, Counts, RealArray

UNITARITY_TOLERANCE = 1e-10  # a matrix this close to unitary is used as it is
ROUNDING_TOLERANCE = 1e-3  # and one this close, as four decimals leave it, is made unitary
MAX_MODES = MAX_PHOTONS = 10_000


class NotRealError(ValueError, TypeError):
    """Data holds something other than real numbers. scikit-learn expects either base class."""


def as_integer(value: Any, name: str, minimum: int = 0) -> int:
    """Return a whole number that is at least `minimum`. 3.0 and 1e6 count as whole."""
    if type(value) is int and value >= minimum:
        return value
    number = finite_number(value)
    if number is None or number != int(number) or number < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(number)


def as_optional_integer(value: Any, name: str, minimum: int = 0) -> int | None:
    """Like `as_integer`, but let None through."""
    return None if value is None else as_integer(value, name, minimum)


def as_flag(value: Any, name: str) -> bool:
    """Return True or False, and take nothing else for them."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def as_shots(value: Any) -> int | None:
    """Return None, or a number of shots that NumPy can draw."""
    shots = as_optional_integer(value, "shots", 1)
    if shots is not None and shots > 10**15:
        raise ValueError(f"shots must be at most 1e15; got {shots}. None gives exact values.")
    return shots


def as_n_jobs(value: Any) -> int | None:
    """Return None, or a number of threads as joblib counts them."""
    if value is None:
        return None
    number = finite_number(value)
    if not number or number != int(number):
        raise ValueError(f"n_jobs must be None or a whole number other than 0; got {value!r}.")
    return int(number)


def as_positive(value: Any, name: str, below: float = math.inf) -> float:
    """Return a number strictly between 0 and `below`."""
    number = finite_number(value)
    if number is None or not 0 < number < below:
        bound = "" if below == math.inf else f" and below {below:g}"
        raise ValueError(f"{name} must be a number above 0{bound}; got {value!r}.")
    return float(number)


def as_counts(values: Any, name: str) -> Counts:
    """Return a sequence of whole numbers, none negative, as a tuple."""
    if type(values) is tuple and set(map(type, values)) <= {int} and min(values, default=0) >= 0:
        return values
    is_table = getattr(values, "ndim", 1) > 1  # a DataFrame would give its columns' labels
    if is_table or isinstance(values, str | bytes | Mapping | Set) or not np.iterable(values):
        raise ValueError(
            f"{name} must be a sequence of whole numbers, such as (1,) or (0, 2); got {values!r}."
        )
    return tuple(as_integer(value, f"Each entry of {name}") for value in values)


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
    """Return a private, read-only copy of a `size` x `size` unitary.

    A matrix that was rounded, in a file or to single precision, becomes the nearest unitary.
    """
    array = _as_array(matrix, name)
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name} must be a matrix of numbers; got {reprlib.repr(matrix)}.")
    if array.shape != (size, size):
        raise ValueError(
            f"{name} has shape {array.shape}, but it acts on {size} modes. "
            f"Give a {size} x {size} unitary."
        )
    unitary = np.array(array, dtype=np.complex128, order="C")
    if not math.isfinite(np.vdot(unitary, unitary).real) and not np.isfinite(unitary).all():
        raise ValueError(f"{name} holds NaN or infinity. Give a unitary with finite entries.")
    errors = unitary.conj().T.dot(unitary).ravel()
    errors[:: size + 1] -= 1
    close = np.vdot(errors, errors).real <= UNITARITY_TOLERANCE**2  # the quicker of two tests
    if not close and (defect := np.abs(errors).max()) > UNITARITY_TOLERANCE:
        left, gains, right = np.linalg.svd(unitary)
        # A loss that is spread over many modes hides in the entries, but not in the gains.
        if (defect := max(defect, np.abs(gains - 1).max())) > ROUNDING_TOLERANCE:
            raise ValueError(
                f"{name} is not unitary: it is off by {defect:.2g}, and {ROUNDING_TOLERANCE:g} is "
                "allowed for rounding. Give more digits, or describe a loss with "
                "Noise(transmittance=...)."
            )
        unitary = left @ right
    unitary.flags.writeable = False
    return unitary


def as_reals(data: Any, name: str, *, blanks: bool = False) -> RealArray:
    """Return finite real numbers as a C-ordered float64 array, which may share `data`'s memory.

    With `blanks`, NaN is allowed too.
    """
    array = _as_array(data, name)
    if array.dtype.kind not in "biuf":
        # Taken from `data` again, since NumPy turns [1, "a"] into text throughout.
        entries = np.asarray(data, dtype=object) if isinstance(data, list | tuple) else array
        for index, value in np.ndenumerate(entries):
            if array.dtype.kind in "mM" or not isinstance(value, Real | Decimal | np.bool_):
                raise _not_real(_entry(name, index), value)
    reals = np.asarray(array, dtype=np.float64, order="C")
    if not (allowed := ~np.isinf(reals) if blanks else np.isfinite(reals)).all():
        index = tuple(np.argwhere(~allowed)[0])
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
    """Return labels as a flat array of text, numbers or intervals, none of them missing.

    One-hot rows become the position of their 1. Intervals are what ``pandas.cut`` gives.
    """
    values = _as_array(labels, name)
    if values.ndim == 2 and values.shape[1] > 1:
        return _one_hot_positions(as_reals(values, name), name)
    if values.ndim == 0 or values.size != len(values):
        raise ValueError(f"{name} must hold one label for each row; got shape {values.shape}.")
    if values.dtype.kind not in "biufmM":
        entries = np.asarray(labels, dtype=object).ravel().tolist()  # NumPy turns NaN into "nan"
        for kind, matches in (
            ("text", [isinstance(entry, str | bytes) for entry in entries]),
            ("intervals", [hasattr(entry, "closed_right") for entry in entries]),
        ):
            if all(matches):
                return np.array(entries)
            if any(matches):
                row = matches.index(False)
                raise ValueError(
                    f"{name}[{row}] is {entries[row]!r}, but other labels are {kind}. Fill it "
                    "in, or drop its row."
                )
        values = np.array(entries)
    as_reals(values.ravel(), name)
    return values.ravel()


def is_one_hot(labels: Any) -> bool:
    """Say whether labels that passed `as_labels` came as one-hot rows."""
    shape = labels.shape if hasattr(labels, "shape") else np.asarray(labels).shape
    return len(shape) == 2 and shape[1] > 1


def finite_number(value: Any) -> Any:
    """Return a finite real number, also out of a 0-D array or tensor, and None for all else."""
    if getattr(value, "shape", None) == () and hasattr(value, "tolist"):
        value = value.tolist()
    real = isinstance(value, Real) and not isinstance(value, bool)
    return value if real and math.isfinite(value) else None


def _as_array(data: Any, name: str) -> np.ndarray:
    """Convert any container, unless that would drop a mask or pass the memory limit."""
    if type(data) is np.ndarray and data.dtype.kind in "fc" and data.flags.c_contiguous:
        return data
    parts = data if isinstance(data, list | tuple) else [data]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise ValueError(f"{name} has masked entries. Fill them in, or drop their rows.")
    if isinstance(shape := getattr(data, "shape", None), tuple):
        job = f"Making a dense array of {name}, of shape {tuple(shape)},"
        Work(0.0, 8.0 * math.prod(shape)).check(job, "Pass fewer rows or features at a time.")
    if hasattr(data, "toarray"):  # SciPy's sparse formats
        return np.asarray(data.toarray())
    if hasattr(data, "detach"):  # a PyTorch tensor, on any device
        narrow = data.is_floating_point() and data.element_size() < 4  # NumPy has no bfloat16
        return np.asarray((data.float() if narrow else data).numpy(force=True))
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is ragged. Give every row the same length.") from error


def _not_real(entry: str, value: Any) -> NotRealError:
    # scikit-learn's checks look for "Complex data not supported" and "argument must be".
    if isinstance(value, complex | np.complexfloating):
        remedy = "Complex data not supported: split each number into two columns."
    else:
        remedy = (
            "The argument must be free of strings, dates and missing values: encode them as "
            "numbers, or fill them in."
        )
    return NotRealError(f"{entry} is {value!r}, but only real numbers are allowed. {remedy}")


def _one_hot_positions(table: RealArray, name: str) -> np.ndarray:
    wrong = ((table != 0).sum(axis=1) != 1) | (table.sum(axis=1) != 1)
    if wrong.any():
        row = wrong.argmax()
        raise ValueError(
            f"{name} must hold one label for each row, or one-hot rows; got shape {table.shape}, "
            f"and {name}[{row}] is {reprlib.repr(table[row].tolist())}. Pass a single column."
        )
    return np.asarray(table.argmax(axis=1))


def _entry(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name
