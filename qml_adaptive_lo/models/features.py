"""What the detectors see for each row, as a scikit-learn transformer."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .. import _costs as costs
from .._checks import as_n_jobs, as_optional_integer, as_reals, as_shots
from .._engine.branches import count_shapes
from .._engine.observables.matrices import DensityMatrix
from .._engine.observables.observables import Probabilities
from .._runtime.limits import Work, saturate
from .._runtime.tasks import job
from .._seeds import row_seed
from .._types import Gradients, RealArray
from ..backends import Backend, get_backend
from ..feature_maps import FeatureMap
from ..feature_maps.adaptive import map_for_data
from ..feature_maps.base import checked_map
from ..feature_maps.compiled import CompiledFeatureMap
from ..kernels.base import differentiated
from ..kernels.measurement import OBSERVABLES, Columns, Measurement, check_differentiable, keep_of
from ..optics.noise import Noise
from .base import PhotonicEstimator, check_input_features
from .inputs import estimator_rows

_NAME_BYTES = 20.0  # for each count in the name of a pattern
_STRING_COUNTS = 6  # a name costs as much as this many counts more


class AdaptiveLinearOpticsFeatures(TransformerMixin, PhotonicEstimator):
    """Turn each row into what is measured on the M modes that the feature map leaves.

    All but "joint" are conditional on the outcomes and the patterns that the map keeps.

    ==================== ====================================================== ===========
    `observable`         Features                                               Columns
    ==================== ====================================================== ===========
    "probabilities"      ``Pr[s | p]`` for each final pattern s, in basis order C(M+N-1, N)
    "photon_numbers"     ``sum_s s_i Pr[s | p]`` for each mode i                M
    "one_body"           ``rho[i, j] = <a_j^dagger a_i>``, scaled to trace 1    M^2
    "density_matrix"     The state of the Q digits that the groups of keep hold Q^2
    "joint"              ``Pr[p, s]`` for each kept outcome p and pattern s     For each p
    "amplitudes"         The normalised state, as complex numbers               C(M+N-1, N)
    ==================== ====================================================== ===========

    N is the number of photons that remain. If it can differ, as with ``outcome="all"``, there are
    patterns for each N, from the largest. A matrix is listed row by row: real parts on
    and above the diagonal, and imaginary parts below. Time is linear in the rows.

    Parameters
    ----------
    feature_map : FeatureMap, optional
        By default, the built-in map, sized and calibrated for the data given to `fit`.
    observable : str
        One of those above.
    noise : Noise, optional
        Probabilities and photon numbers then count only the runs that report all N photons, as a
        coincidence experiment does. The one-body matrix is that of all the light that leaves.
    shots : int, optional
        Estimate from this many kept runs for each row. For a matrix, from this many in each of
        the `tomography_settings`. For "joint", from this many runs, kept or not.
    seed : int or numpy.random.Generator, optional
        A number fixes each row's counts, so equal rows share them. Otherwise every row is measured
        afresh, by default with a seed that follows ``algorithm_globals.random_seed``.
    n_jobs : int, optional
        Threads, as for the kernel.
    backend : str or Backend
        Whose methods compute the features. The cheapest that keeps its digits is used.

    Attributes
    ----------
    feature_map_ : the map in use

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> features = AdaptiveLinearOpticsFeatures(observable="photon_numbers").fit(X)
    >>> features.transform(X).shape, features.get_feature_names_out()[:2].tolist()
    ((100, 7), ['n1', 'n2'])
    """

    _layout: tuple[Any, ...]  # the fields of `Columns`, as a plain tuple since it is saved
    backend: str | Backend = "native"  # also for transformers saved in format 2

    def __init__(
        self,
        feature_map: FeatureMap | None = None,
        observable: str = "probabilities",
        *,
        noise: Noise | None = None,
        shots: int | None = None,
        seed: int | np.random.Generator | None = None,
        n_jobs: int | None = None,
        backend: str | Backend = "native",
    ) -> None:
        self.feature_map = feature_map
        self.observable = observable
        self.noise = noise
        self.shots = shots
        self.seed = seed
        self.n_jobs = n_jobs
        self.backend = backend

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Fix the columns, from the circuits' sizes. If that fails, an earlier fit is kept."""
        if not isinstance(self.observable, str) or self.observable not in OBSERVABLES:
            raise ValueError(f"observable must be one of {OBSERVABLES}; got {self.observable!r}.")
        given = None if self.feature_map is None else copy.copy(checked_map(self.feature_map))
        with self._fitting() as trial:
            rows = estimator_rows(trial, X, given, reset=True)
            own = trial.feature_map_ = (given or map_for_data(rows))._with_columns(X)
            # The ideal device keeps the most outcomes, so these columns serve under any noise.
            shapes = own.shapes(rows, "X")
            if self.observable != "one_body" and not isinstance(own, CompiledFeatureMap):
                own.work(shapes).check(f"Building {len(rows)} circuits")
                shapes = count_shapes(own.branches(rows, "X"))  # any row may hold other photons
            trial._layout = tuple(Columns.of(self.observable, own, shapes))
            trial._first_row = rows[0].copy()
            trial._set_up(own, rows)
        return self

    def transform(self, X: ArrayLike) -> RealArray:
        """Return the (rows, columns) features.

        Raises
        ------
        RareOutcomeError
            If a row's outcome is impossible, or too rare for a reliable result.
        TooLargeError
            If the job is past the limits; see `settings`.
        """
        check_is_fitted(self)
        rows = estimator_rows(self, X, self.feature_map_, reset=False)
        measurement, work = self._set_up(self.feature_map_, rows)
        work.check(f"The features of {len(rows)} rows")
        seed = 0 if self.shots is None else row_seed(self.seed)
        with job("Features", work.seconds, self.n_jobs):
            return self._typed(measurement.values(rows, "X", seed))

    def vjp(
        self,
        X: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        by_rows: bool = True,
        by_weights: bool = True,
    ) -> tuple[RealArray, Callable[[ArrayLike], Gradients]]:
        """Return the features F, and a function from dL/dF to the derivatives of any loss L.

        Reverse mode costs about three calls of `transform`. It works under `noise`, but not with
        `shots`.

        Parameters
        ----------
        X : array of shape (rows, features)
        weights : array, optional
            All of the feature map's weights, in place of its own, for this call only.
        by_rows, by_weights : bool
            Set one to False if you will not read those derivatives, as for the kernel.

        Returns
        -------
        values : ndarray of shape (rows, columns)
            The second result reads it, so leave it unchanged.
        pull_back : callable
            Takes dL/dF, and returns the `Gradients` by the rows and by the weights. For amplitudes
            it takes dL/d Re F + i dL/d Im F, as PyTorch has it.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(5, 3))
        >>> values, pull_back = AdaptiveLinearOpticsFeatures().fit(X).vjp(X)
        >>> pull_back(2 * values).x.shape  # of the sum of squares
        (5, 3)
        """
        check_is_fitted(self)
        check_differentiable(self.shots)
        own = self.feature_map_
        rows = estimator_rows(self, X, own, reset=False).copy()
        if weights is not None:
            own = own.with_weights(as_reals(weights, "weights"))
        measurement, work = self._set_up(own, rows, True, by_rows=by_rows, by_weights=by_weights)
        work.check(f"The features of {len(rows)} rows and their gradient")
        forward = partial(measurement.vjp, rows, "X", by_rows=by_rows, by_weights=by_weights)
        values, pull_back = differentiated(forward, work, self.n_jobs, "F")
        if self.observable != "amplitudes":
            return values, pull_back
        return self._typed(values), lambda d: pull_back(np.array(d, complex, order="C").view(float))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each column: ``p(2,0,1)`` for a pattern, ``n3`` for a mode, ``re_rho_1_2``.

        A joint probability is ``p(1;2,0,1)``, outcome first, and an amplitude ``a(2,0,1)``.
        """
        check_is_fitted(self)
        check_input_features(self, input_features)
        own, columns = self.feature_map_, Columns(*self._layout)
        observable = columns.new_observable(keep_of(own.shapes(self._first_row[None], "X")))
        each = _STRING_COUNTS + columns.num_modes * isinstance(observable, Probabilities)
        counts = saturate(observable.width) * each
        naming = Work(costs.FEATURE_NAME * counts, _NAME_BYTES * counts)
        naming.check("Naming the columns", "Use fewer photons or modes.")
        if isinstance(observable, Probabilities):
            letter = "a" if columns.observable == "amplitudes" else "p"
            patterns, names = observable.patterns(), []
            for (outcome, _), span in observable.spans.items():
                start = f"{letter}({_joined(outcome)};" if outcome else f"{letter}("
                names += [f"{start}{_joined(s)})" for s in patterns[span].tolist()]
        else:
            modes = own.interferometer(self._first_row).unmeasured_modes()
            if isinstance(observable, DensityMatrix):
                modes = list(range(observable.size))
            names = [f"n{mode}" for mode in modes]
            if columns.observable != "photon_numbers":
                names = [f"{'im' if i > j else 're'}_rho_{i}_{j}" for i in modes for j in modes]
        return np.array(names, dtype=object)

    def _typed(self, values: RealArray) -> Any:
        """Pair up the real and the imaginary parts of amplitudes."""
        return values.view(np.complex128) if self.observable == "amplitudes" else values

    def _set_up(
        self, feature_map: FeatureMap, rows: RealArray, backward: bool = False, **wanted: bool
    ) -> tuple[Measurement, Work]:
        """Check the settings, which may have changed since `fit`, and estimate one call."""
        as_n_jobs(self.n_jobs)
        if not isinstance(self.seed, np.random.Generator):
            as_optional_integer(self.seed, "seed")
        if self.observable != self._layout[0]:
            raise ValueError(
                f"observable={self.observable!r}, but this transformer was fitted for "
                f"{self._layout[0]!r}. Call fit again."
            )
        noise = feature_map.noise_in_force(self.noise)
        shapes, methods = feature_map.shapes(rows, "X", noise), get_backend(self.backend).methods()
        columns, shots = Columns(*self._layout), as_shots(self.shots)
        measurement = Measurement(feature_map, columns, shapes, noise, shots, methods)
        return measurement, measurement.work(shapes, backward, **wanted)


def _joined(counts: Sequence[int]) -> str:
    return ",".join(map(str, counts))
