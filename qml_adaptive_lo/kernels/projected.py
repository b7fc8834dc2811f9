"""Kernels between the one-body or density matrices of the conditional states."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_flag, as_n_jobs, as_optional_integer, as_positive, as_shots
from .._engine.branches import Shapes, merged
from .._engine.observables.matrices import Hermitian
from .._runtime.limits import Work, eigenproblem
from .._runtime.tasks import job
from .._seeds import row_seed
from .._types import Gradients, RealArray
from ..backends import Backend, get_backend
from ..feature_maps import FeatureMap
from ..feature_maps.base import checked_map
from ..optics.noise import Noise
from .base import SIDE_NAMES, PhotonicKernel, PullBack, differentiated
from .measurement import Columns, Measurement, check_differentiable
from .metrics import Fidelity, Gaussian, Metric
from .repair import repair_psd
from .uninformative import warn_if_uninformative

_CHOICES = {"metric": ("gaussian", "fidelity"), "observable": ("one_body", "density_matrix")}


class _Setup(NamedTuple):
    measurement: Measurement
    metric: Metric
    work: Work


class ProjectedKernel(PhotonicKernel):
    """Compare two rows by a small matrix rho of trace 1: their one-body or their density matrix.

        ``K(x, y) = exp(-gamma |rho(x) - rho(y)|^2)``, in the Frobenius norm, or

        ``K(x, y) = Tr[sqrt(sqrt(rho(x)) rho(y) sqrt(rho(x)))]^2``, Uhlmann's fidelity.

    The overlap of whole states can fall as the inverse of their dimension, while these matrices
    stay small. The circuits are simulated once for each row, not for each pair. Pass it wherever
    Qiskit Machine Learning takes a kernel.

    Parameters
    ----------
    feature_map : FeatureMap
    gamma : float, optional
        For the Gaussian. By default N^2, where N photons remain: all those that enter, if the
        outcome is a function or several. That is gamma = 1 on the matrices before they are scaled.
        For density matrices it is 1.
    metric : {"gaussian", "fidelity"}
    observable : {"one_body", "density_matrix"}
        ``rho[i, j] = <a_j^dagger a_i>``, or the state of the qudits in the groups of the map's
        `keep`. With more than one photon, only the second has the fidelity of the states.
    noise : Noise, optional
        By default, the noise that the feature map's own experiment carries, if any.
    shots : int, optional
        Estimate each row's matrix by tomography, as `AdaptiveLinearOpticsFeatures` does. The
        Gaussian then takes the estimates' variances from each squared distance. The fidelity keeps
        a bias: for the default map it is low by 0.1 at 100 shots, and by 0.02 at 1,000.
    seed : int or numpy.random.Generator, optional
        As for `AdaptiveLinearOpticsFeatures`: a number fixes each row's counts.
    enforce_psd : bool
        Neither a Gaussian with shots nor the fidelity of mixed states need be positive
        semi-definite. If a training matrix is not, raise its eigenvalues, and so its diagonal.
    n_jobs : int, optional
        Threads, counted as in joblib. By default, this process's share of the cores.
    backend : str or Backend
        Whose methods find the matrices.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> kernel = ProjectedKernel(feature_map=AdaptiveLinearOpticsFeatureMap(2))
    >>> kernel.evaluate([[0.0, 0.0], [0.1, 0.2], [1.0, -1.0]]).diagonal()
    array([1., 1., 1.])
    """

    # For kernels saved in format 2, whose models were fitted with the variances left in.
    backend: str | Backend = "native"
    observable = "one_body"
    _subtracts_variance = False

    def __init__(
        self,
        *,
        feature_map: FeatureMap,
        gamma: float | None = None,
        metric: str = "gaussian",
        observable: str = "one_body",
        noise: Noise | None = None,
        shots: int | None = None,
        seed: int | np.random.Generator | None = None,
        enforce_psd: bool = True,
        n_jobs: int | None = None,
        backend: str | Backend = "native",
    ) -> None:
        self.feature_map = feature_map
        self.gamma = gamma
        self.metric = metric
        self.observable = observable
        self.noise = noise
        self.shots = shots
        self.seed = seed
        self.enforce_psd = enforce_psd
        self.n_jobs = n_jobs
        self.backend = backend
        self._subtracts_variance = True
        self._check()

    def evaluate(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> RealArray:
        """Return the kernel between each row of `x_vec` and each row of `y_vec`.

        The arguments and the errors are those of `AdaptiveLinearOpticsKernel.evaluate`.
        """
        self._check()
        sides = self._sides(x_vec, y_vec)
        if not all(map(len, sides)):
            return np.zeros((len(sides[0]), len(sides[-1])))
        measurement, metric, work = self._set_up(sides)
        work.check(f"A {len(sides[0])} x {len(sides[-1])} projected kernel matrix")
        seed = 0 if self.shots is None else row_seed(self.seed)

        def measured(rows: RealArray, name: str) -> tuple[RealArray, RealArray | None]:
            if self.shots is None or not self._subtracts_variance:
                return measurement.values(rows, name, seed), None
            found, reader = measurement.frequencies(rows, name, seed), measurement.tomography
            return reader.features(found), reader.variances(found, self.shots)

        with job("Kernel matrix", work.seconds, self.n_jobs):
            matrix = metric.gram(*zip(*map(measured, sides, SIDE_NAMES), strict=True)).values
        if len(sides) == 1:
            warn_if_uninformative(matrix)
        return repair_psd(matrix) if self._repairs(sides) else matrix

    def vjp(
        self,
        x_vec: ArrayLike,
        y_vec: ArrayLike | None = None,
        *,
        by_rows: bool = True,
        by_weights: bool = True,
    ) -> tuple[RealArray, PullBack]:
        """Return the matrix K, and a function from dL/dK to the derivatives of any loss L.

        It is called as `AdaptiveLinearOpticsKernel.vjp` is, and K is the matrix before
        `enforce_psd`.
        """
        self._check()
        check_differentiable(self.shots)
        sides = [rows.copy() for rows in self._sides(x_vec, y_vec, merge=False)]
        if not all(map(len, sides)):
            raise ValueError("A gradient needs at least one row on each side; got an empty table.")
        wanted = {"by_rows": by_rows, "by_weights": by_weights}
        measurement, metric, work = self._set_up(sides, True, **wanted)
        work.check(f"A {len(sides[0])} x {len(sides[-1])} projected kernel matrix's gradient")

        def forward() -> tuple[RealArray, Callable[[RealArray], Gradients]]:
            readings = [measurement.vjp(x, SIDE_NAMES[i], **wanted) for i, x in enumerate(sides)]
            gram = metric.gram([features for features, _ in readings])

            def backward(d_values: RealArray) -> Gradients:
                d_features = metric.gram_vjp(gram, d_values)
                first, *rest = (pull(d) for (_, pull), d in zip(readings, d_features, strict=True))
                if not rest:
                    return first
                return Gradients(first.x, rest[0].x, first.weights + rest[0].weights)

            return gram.values, backward

        return differentiated(forward, work, self.n_jobs)

    def _set_up(self, sides: list[RealArray], backward: bool = False, **wanted: bool) -> _Setup:
        """Estimate the whole call. Nothing is built, and nothing is refused for its size."""
        feature_map, noise = self.feature_map, self.feature_map.noise_in_force(self.noise)
        shapes = [feature_map.shapes(rows, SIDE_NAMES[i], noise) for i, rows in enumerate(sides)]
        both = merged(shapes)
        columns, shots = Columns.of(self.observable, feature_map, both), as_shots(self.shots)
        # A pull-back runs later, on the map as it is now.
        current = copy.copy(feature_map) if backward else feature_map
        methods = get_backend(self.backend).methods()
        measurement = Measurement(current, columns, both, noise, shots, methods)
        observable, photons = measurement.observable, max(each[0].num_photons for each in both)
        assert isinstance(observable, Hermitian)
        metric: Metric
        if self.metric == "gaussian":
            metric = Gaussian(observable.size, self._gamma(both))
        else:  # the light stays in the span of the photons' columns, unless estimated or mixed
            spanned = self.observable == "one_body" and not (shots or feature_map.mixes_outcomes)
            spanned = spanned and all(each[0].draws == 1 for each in both)
            rank = min(observable.size, photons) if spanned else observable.size
            metric = Fidelity(observable.size, rank, backward)
        work = measurement.work(both, backward, **wanted) + metric.work(sides, backward)
        if self._repairs(sides) and not backward:
            work += eigenproblem(len(sides[0]), "Use fewer rows, or enforce_psd=False.")
        return _Setup(measurement, metric, work)

    def _work(self, x: RealArray, y: RealArray | None = None, backward: bool = False) -> Work:
        if backward:
            check_differentiable(self.shots)
        sides = [x] if y is None else [x, y]
        return self._set_up(sides, backward).work if all(map(len, sides)) else Work(0.0, 0.0)

    def _gamma(self, shapes: Shapes) -> float:
        """Return `gamma`, or its default, which must not depend on the rows of a call."""
        if self.gamma is not None or self.observable == "density_matrix":
            return float(self.gamma or 1.0)
        if self.feature_map.mixes_outcomes or callable(self.feature_map.outcome):
            photons = {max(shape.num_photons for shape in each) for each in shapes}
        else:
            photons = {each[0].num_remaining for each in shapes}
        if len(photons) > 1:
            raise ValueError(
                "The default gamma follows the number of photons, but these rows' circuits have "
                f"{sorted(photons)}. Give gamma."
            )
        return float(max(1, *photons)) ** 2

    def _repairs(self, sides: list[RealArray]) -> bool:
        indefinite = self.metric == "fidelity" or (self.shots and self._subtracts_variance)
        return bool(self.enforce_psd and indefinite) and len(sides) == 1

    def _check(self) -> None:
        checked_map(self.feature_map).noise_in_force(self.noise)
        for name, choices in _CHOICES.items():
            if not isinstance(value := getattr(self, name), str) or value not in choices:
                raise ValueError(f"{name} must be one of {choices}; got {value!r}.")
        if self.gamma is not None:
            as_positive(self.gamma, "gamma")
            if self.metric == "fidelity":
                raise ValueError(
                    f'gamma={self.gamma!r} has no effect with metric="fidelity". Leave it out, and '
                    "tune the feature map's bandwidth."
                )
        as_flag(self.enforce_psd, "enforce_psd")
        as_shots(self.shots)
        if not isinstance(self.seed, np.random.Generator):
            as_optional_integer(self.seed, "seed")
        as_n_jobs(self.n_jobs)
        get_backend(self.backend).methods()
