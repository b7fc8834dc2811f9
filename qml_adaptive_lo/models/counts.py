"""Features and projected kernels, with error bars, from the counts that a laboratory measured."""

import copy
import re
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._checks import as_counts
from .._dataframes import by_number, is_numbered
from .._engine.observables.matrices import Hermitian
from .._engine.observables.observables import Observable, Probabilities
from .._engine.observables.shots import Tomography, draw_work
from .._engine.routes import Estimate
from .._numerics import tomography
from .._numerics.draws import seeded_rng
from .._runtime.limits import Work, eigenproblem, saturate
from .._runtime.tasks import checkpoint, job
from .._types import ComplexArray, Counts, IntArray, RealArray
from ..kernels.count_tables import Axis, aligned, whole_counts
from ..kernels.projected import ProjectedKernel
from ..kernels.repair import repair_psd
from ..kernels.uninformative import warn_if_uninformative
from .features import AdaptiveLinearOpticsFeatures

_RESAMPLES = 50  # so that a standard error is itself known to 10%
_MATRICES = ("one_body", "density_matrix")
_COUNTED = ("probabilities", "photon_numbers", *_MATRICES)


def tomography_settings(model: AdaptiveLinearOpticsFeatures | ProjectedKernel) -> ComplexArray:
    """Return the unitaries to put before the last detectors, to measure a model's matrices.

    Each mixes disjoint pairs of modes on balanced beam splitters. A one-body matrix on M modes
    takes 2 M + 1 settings, or 3 if M = 2. A density matrix takes every combination of its qudits'
    settings, so 3^q for q qubits.

    Parameters
    ----------
    model : ProjectedKernel, or a fitted AdaptiveLinearOpticsFeatures
        With the observable "one_body" or "density_matrix".

    Returns
    -------
    ndarray of shape (settings, M, M)
        They act on the unmeasured modes, in ascending order.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> feature_map = AdaptiveLinearOpticsFeatureMap(1, num_modes=3, num_photons=2, outcome=(1,))
    >>> tomography_settings(ProjectedKernel(feature_map=feature_map))[1].round(1)
    array([[0.7+0.j , 0. +0.7j],
           [0. +0.7j, 0.7+0.j ]])
    """
    observable = _counted_observable(model, "model", _MATRICES)
    assert isinstance(observable, Hermitian)
    reader = Tomography(observable)
    count = saturate(reader.shape[0])
    work = Work(1e-5 * count * len(reader.groups), 40.0 * count * observable.num_modes**2)
    work.check(f"Listing {count:.3g} settings", "Use fewer modes or qudits.")
    return tomography.unitaries(reader.groups, observable.num_modes)


def features_from_counts(counts: Any, features: AdaptiveLinearOpticsFeatures) -> Estimate:
    """Turn measured counts into the columns that a transformer finds from its own shots.

    Parameters
    ----------
    counts : DataFrame, list of mappings, or array
        For each row, how often the unmeasured modes showed each pattern, in the runs that reported
        the outcome. Columns or keys name the patterns, as ``(2, 0, 1)``, ``"|2,0,1>"`` or
        ``"p(2,0,1)"``. A pattern that is missing or blank was never seen. One that the features do
        not keep, as when a photon is lost, is discarded. An array has the columns of the
        "probabilities". For a matrix, give the counts that `projected_kernel_from_counts` takes.
    features : AdaptiveLinearOpticsFeatures
        Fitted, for "probabilities", "photon_numbers", "one_body" or "density_matrix".

    Returns
    -------
    Estimate
        The (rows, columns) features, their standard errors, and the number of counts kept.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> feature_map = AdaptiveLinearOpticsFeatureMap(1, num_modes=3, num_photons=2, outcome=(1,))
    >>> features = AdaptiveLinearOpticsFeatures(feature_map).fit([[0.0]])
    >>> value, error, runs = features_from_counts([{(0, 1): 75, (1, 0): 25, (0, 0): 40}], features)
    >>> value, error.round(2), runs
    (array([[0.25, 0.75]]), array([[0.05, 0.05]]), 100.0)
    """
    observable = _counted_observable(features, "features", _COUNTED)
    if isinstance(observable, Hermitian):
        table = _tomography_counts(counts, "counts", Tomography(observable), (Axis(), Axis()))
        value, variances = _read_matrices(table, Tomography(observable))
        shots = table.sum(axis=2).min(axis=1, keepdims=True)
    else:
        assert isinstance(observable, Probabilities)
        outcome_varies = callable(features.feature_map_.outcome)
        table, patterns = _pattern_counts(counts, observable, outcome_varies)
        shots = table.sum(axis=1, keepdims=True)
        value = squares = table / shots
        if features.observable == "photon_numbers":
            value, squares = value @ patterns, value @ patterns**2
        variances = (squares - value**2) / shots
    # The second term keeps a count of zero from claiming certainty, as in `binomial_rate`.
    return Estimate(value, np.sqrt(np.maximum(variances, 0.0) + 2 / shots**2), float(table.sum()))


def projected_kernel_from_counts(
    counts: Any, kernel: ProjectedKernel, columns: Any = None
) -> Estimate:
    """Turn tomography counts into the matrix that a `ProjectedKernel` finds from its own shots.

    The errors are the root mean square change over 50 resamplings, so it costs 51 matrices.

    Parameters
    ----------
    counts : array of shape (rows, settings, results), or a DataFrame for each row
        The counts in each of `tomography_settings`. For "one_body", a result is the mode of one
        photon. For "density_matrix", it is the qudits' digits, the first the most significant.
    kernel : ProjectedKernel
        Its observable, `metric`, `gamma` and `enforce_psd` apply. Nothing is simulated.
    columns : array of shape (columns, settings, results), optional
        For a test matrix, the counts of the training rows.

    Returns
    -------
    Estimate
        The matrix, the standard errors of its entries before the repair, and the number of counts.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> feature_map = AdaptiveLinearOpticsFeatureMap(1, num_modes=3, num_photons=2, outcome=(1,))
    >>> kernel = ProjectedKernel(feature_map=feature_map, metric="fidelity")
    >>> zero, plus = [[500, 500], [500, 500], [1000, 0]], [[1000, 0], [500, 500], [500, 500]]
    >>> value, error, _ = projected_kernel_from_counts([zero], kernel, [plus])
    >>> value.round(2), error.round(2)
    (array([[0.5]]), array([[0.02]]))
    """
    if not isinstance(kernel, ProjectedKernel):
        raise ValueError(f"kernel must be a ProjectedKernel; got {type(kernel).__name__}.")
    (measurement, metric, _), axes = _setup_of(kernel), (Axis(), Axis())
    given = {"counts": counts} if columns is None else {"counts": counts, "columns": columns}
    reader = measurement.tomography
    sides = [_tomography_counts(table, name, reader, axes) for name, table in given.items()]
    height, width, repairs = len(sides[0]), len(sides[-1]), kernel.enforce_psd and columns is None
    work = (1 + _RESAMPLES) * metric.work(sides)
    work += draw_work(sum(map(len, sides)), _RESAMPLES * sides[0][0].size)
    work += eigenproblem(height if repairs else 0) + Work(0.0, 40.0 * height * width)
    work.check(f"A {height} x {width} projected kernel matrix from counts", "Use fewer rows.")

    def matrix(tables: Any, noise_copies: int) -> RealArray:
        checkpoint()
        features, variances = zip(*(_read_matrices(one, reader) for one in tables), strict=True)
        return metric.gram(features, [noise_copies * each for each in variances]).values

    with job("Kernel matrix", work.seconds, kernel.n_jobs):
        value = matrix(sides, 1)
        # Resampled counts hold the noise of the measured ones, and their own.
        redrawn = zip(*map(_resampled, sides), strict=True)
        error = np.sqrt(sum((matrix(tables, 2) - value) ** 2 for tables in redrawn) / _RESAMPLES)
    if columns is None:
        warn_if_uninformative(value, error)
    return Estimate(repair_psd(value) if repairs else value, error, float(sum(map(np.sum, sides))))


def _counted_observable(model: Any, name: str, observables: tuple[str, ...]) -> Observable:
    """Return what a model counts when it has shots."""
    known = isinstance(model, AdaptiveLinearOpticsFeatures | ProjectedKernel)
    if not known or model.observable not in observables:
        raise ValueError(
            f"{name} must be an AdaptiveLinearOpticsFeatures or a ProjectedKernel whose observable "
            f"is one of {observables}; got {getattr(model, 'observable', type(model).__name__)!r}."
        )
    if isinstance(model, ProjectedKernel):
        return _setup_of(model).measurement.observable
    check_is_fitted(model)
    counted = copy.copy(model).set_params(shots=1)
    return counted._set_up(model.feature_map_, model._first_row[None])[0].observable


def _setup_of(kernel: ProjectedKernel) -> Any:
    """Plan the kernel with shots for a typical row, which fixes the sizes and the default gamma."""
    row = np.full((1, kernel.num_features), kernel.feature_map.center)
    return copy.copy(kernel).set_params(shots=1)._set_up([row])


def _pattern_counts(
    counts: Any, observable: Probabilities, outcome_varies: bool
) -> tuple[RealArray, IntArray]:
    """Return how often each row showed each of the patterns that are kept, and those patterns."""
    labels: Any = getattr(counts, "columns", range(0))
    listed = isinstance(counts, list | tuple) and all(hasattr(row, "items") for row in counts)
    if listed:
        counts = [dict(row.items()) for row in counts]
        labels = list(dict.fromkeys(label for row in counts for label in row))
    else:
        counts = aligned(counts, "counts", (Axis(), Axis()))
    num_rows = len(np.atleast_1d(counts))
    entries = saturate(observable.width + len(labels)) * (num_rows + observable.num_modes)
    remedy = "Pass fewer rows at a time, or use a map that keeps fewer patterns."
    Work(1e-7 * entries, 64.0 * entries).check("Reading the counts", remedy)
    if listed:
        counts = [[row.get(label, 0) for label in labels] for row in counts]
        counts = aligned(counts, "counts", ())
    patterns, table = observable.patterns(), whole_counts(counts, "counts")
    width = observable.width if is_numbered(labels) else len(labels)
    if table.ndim != 2 or table.shape[1] != width:
        raise ValueError(
            f"counts has shape {table.shape}. Give a row for each row of data, and a column for "
            f"each of the {observable.width} patterns, or name the patterns in its columns or keys."
        )
    if not is_numbered(labels):
        places = {pattern: i for i, pattern in enumerate(map(tuple, patterns.tolist()))}
        found = [places.get(_as_pattern(label, observable.num_modes), -1) for label in labels]
        kept = np.zeros((len(table), observable.width + 1))  # the last takes what is discarded
        np.add.at(kept.T, np.array(found, dtype=int), table.T)
        table = kept[:, :-1]
    totals = np.sum([table[:, span].any(axis=1) for span in observable.spans.values()], axis=0)
    if (wrong := (totals == 0) | (outcome_varies & (totals > 1))).any():
        fault = "several totals of photons" if totals[wrong][0] else "no pattern that is kept"
        raise ValueError(
            f"Row {wrong.argmax()} of counts has {fault}. Give the runs in which all the photons "
            "that its outcome leaves were counted."
        )
    return table, patterns


def _as_pattern(label: Any, num_modes: int) -> Counts:
    numbers = map(int, re.findall(r"\d+", label)) if isinstance(label, str) else label
    if len(pattern := as_counts(numbers, "Each pattern of counts")) != num_modes:
        raise ValueError(
            f"counts has the label {label!r}, but a pattern lists the {num_modes} unmeasured "
            "modes, with commas between them. Leave out the heralds, and any other columns."
        )
    return pattern


def _tomography_counts(counts: Any, name: str, reader: Tomography, axes: Any) -> RealArray:
    """Return checked (rows, settings, results) counts."""
    given, shape = aligned(by_number(counts), name, axes), reader.shape
    if given.shape[1:] != shape or not len(given):
        raise ValueError(
            f"{name} has shape {given.shape}, but each row needs the shape {shape}: the settings "
            "of tomography_settings, by their results."
        )
    table = whole_counts(given, name)
    if not (seen := table.any(axis=2)).all():
        row, setting = np.argwhere(~seen)[0]
        raise ValueError(
            f"{name} is empty for row {row} in setting {setting}. Measure that, or drop the row."
        )
    return table


def _read_matrices(counts: RealArray, reader: Tomography) -> tuple[RealArray, RealArray]:
    """Return the features that tomography counts give, and their variances."""
    shots = counts.sum(axis=2)
    found = counts / shots[:, :, None]
    return reader.features(found), reader.variances(found, shots)


def _resampled(counts: RealArray) -> RealArray:
    """Draw each row's counts again, `_RESAMPLES` times, from a stream that those counts fix."""
    tables = np.empty((_RESAMPLES, *counts.shape))
    for index, row in enumerate(counts):
        chances = (row + 0.5) / (row + 0.5).sum(axis=1, keepdims=True)  # a 0 is not a certainty
        shots = row.sum(axis=1).astype(np.int64)
        tables[:, index] = seeded_rng(0, row).multinomial(shots, chances, tables.shape[::2])
    return tables
