"""The Qiskit Machine Learning kernel."""

import copy
import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Parameter, ParameterVector
from qiskit_machine_learning.kernels import TrainableKernel
from sklearn.base import BaseEstimator

from .._checks import (
    as_n_jobs,
    as_optional_integer,
    as_reals,
    as_shots,
    as_vector,
    check_columns,
    column_names,
)
from .._engine.gram import gram_matrix
from .._engine.routes import Estimate, Route, seeded_rng
from .._runtime.limits import check_eigenproblem
from .._runtime.saving import Versioned
from .._runtime.tasks import job
from .._types import RealArray
from ..backends import Backend, NativeBackend, get_backend
from ..feature_maps import AdaptiveLinearOpticsFeatureMap, FeatureMap
from ..feature_maps.base import checked_map
from . import shots as counting
from .cost import CostReport, cost_report
from .gradients import Objective, symmetrized, value_and_gradient
from .repair import repair_psd


class AdaptiveLinearOpticsKernel(Versioned, TrainableKernel, BaseEstimator):
    """The overlap between the states that an adaptive interferometer leaves (Eq. 39).

        ``K(x, y) = |<psi_p(x)|psi_q(y)>|^2 / (Pr[p] Pr[q])``

    Pass it to ``QSVC(quantum_kernel=...)``, or wherever Qiskit Machine Learning takes a kernel. On
    an exact back end with no shots, every entry is within 1e-9 of the truth.

    Parameters
    ----------
    feature_map : AdaptiveLinearOpticsFeatureMap or CustomFeatureMap
    backend : str or Backend
        "native", "gurvits", "thewalrus", "strawberryfields", "perceval", or an instance.
    shots : int, optional
        Estimate each entry from this many heralded states, by Algorithm 1. The counts are drawn
        from their exact law, so the time does not grow with `shots`.
    seed : int, optional
        Makes estimates repeatable: the same seed and data give the same matrix.
    enforce_psd : bool
        Make an estimated or noisy training matrix positive semi-definite, with a unit diagonal.
        An exact one is so already.
    n_jobs : int, optional
        Threads, counted as in joblib. By default, this process's share of the cores.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(2))
    >>> kernel.evaluate([[0.0, 0.0], [0.1, 0.2], [1.0, -1.0]]).shape
    (3, 3)
    """

    # Qiskit's base class has these two as read-only properties, and a grid search sets them.
    feature_map: FeatureMap = None  # type: ignore[assignment]
    enforce_psd = True

    def __init__(
        self,
        *,
        feature_map: FeatureMap,
        backend: str | Backend = "native",
        shots: int | None = None,
        seed: int | None = None,
        enforce_psd: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        # The base constructors only store values that would go stale, so they are not called.
        self.feature_map = feature_map
        self.backend = backend
        self.shots = shots
        self.seed = seed
        self.enforce_psd = enforce_psd
        self.n_jobs = n_jobs
        self._check()

    def evaluate(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> RealArray:
        """Return the kernel between each row of `x_vec` and each row of `y_vec`.

        Parameters
        ----------
        x_vec : array of shape (rows, features), or one row
        y_vec : array of shape (columns, features), or one row, optional
            `x_vec` by default.

        Returns
        -------
        ndarray of shape (rows, columns)

        Raises
        ------
        RareOutcomeError
            If a row's outcome is impossible, or too rare for a reliable result.
        TooLargeError
            If the job is past the limits; see `settings`.
        """
        return self._estimate(x_vec, y_vec).value

    def estimate(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> Estimate:
        """Return what `evaluate` does, with standard errors and the number of device runs.

        The errors are those of the entries as measured, before `enforce_psd` moves them.

        Examples
        --------
        >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
        >>> feature_map = AdaptiveLinearOpticsFeatureMap(2)
        >>> kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map, shots=10_000, seed=1)
        >>> value, error, runs = kernel.estimate([0.0, 0.0], [0.5, 0.5])
        >>> bool(error[0, 0] < 0.03), runs > 20_000
        (True, True)
        """
        value, error, runs = self._estimate(x_vec, y_vec)
        return Estimate(value, np.zeros_like(value) if error is None else error, runs)

    def cost(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> CostReport:
        """Say what `evaluate` would cost, even if it would be refused.

        Examples
        --------
        >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
        >>> feature_map = AdaptiveLinearOpticsFeatureMap(4, num_photons=8, outcome=(2,))
        >>> cost = AdaptiveLinearOpticsKernel(feature_map=feature_map).cost(np.zeros((500, 4)))
        >>> cost.lemma_terms, cost.state_dimension, cost.route
        (784, 38760, 'permanents')
        """
        routes, sides = self._check(), [s for s in self._rows(x_vec, y_vec) if s is not None]
        return cost_report(self.feature_map, routes, sides, self.shots or 1)

    def __call__(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> RealArray | float:
        """Act as a scikit-learn kernel: a matrix for two tables, and a number for two rows."""
        matrix = self.evaluate(x_vec, y_vec)
        rows_only = matrix.size == 1 and np.ndim(x_vec) == 1 and np.ndim(y_vec) == 1  # type: ignore[arg-type]
        return matrix.item() if rows_only else matrix

    @property
    def num_features(self) -> int:
        """The number of features in a row."""
        return self.feature_map.feature_dimension

    @property
    def training_parameters(self) -> ParameterVector:
        """A Qiskit parameter for each of the feature map's weights."""
        count, vector = self.num_training_parameters, self.__dict__.get("_parameters")
        if vector is None or len(vector) != count:
            vector = self._parameters = ParameterVector("w", count)
        return vector

    @property
    def num_training_parameters(self) -> int:
        """The number of the feature map's weights."""
        return len(self.feature_map.weight_values)

    @property
    def parameter_values(self) -> RealArray:
        """The weights in force. They are bound from the start, to the map's defaults."""
        return self.feature_map.weight_values

    def assign_training_parameters(
        self, parameter_values: Mapping[Parameter, float] | ArrayLike
    ) -> None:
        """Set all weights from a sequence, or some from a mapping over `training_parameters`.

        The kernel takes its own copy of the feature map, so other users of the map are unaffected.
        """
        weights = self.parameter_values
        if isinstance(parameter_values, Mapping):
            # By name, so that the parameters of a clone or of a saved kernel serve too.
            places = {str(parameter): i for i, parameter in enumerate(self.training_parameters)}
            if unknown := [key for key in parameter_values if str(key) not in places]:
                raise ValueError(f"{unknown[0]!r} is not one of this kernel's training_parameters.")
            values = as_reals(list(parameter_values.values()), "parameter_values")
            weights[[places[str(key)] for key in parameter_values]] = values
        else:
            weights = as_vector(parameter_values, "parameter_values", len(weights))
        if len(weights):
            self.feature_map = copy.copy(self.feature_map).set_params(weights=weights)

    def differentiate(self, x_vec: ArrayLike, objective: Objective) -> tuple[float, RealArray]:
        """Return any loss of the training matrix, and its gradient by the weights.

        `objective` maps the matrix K to the loss and the array dL/dK. Reverse mode runs through the
        native routes, whichever exact back end is set.
        """
        rows = self.feature_map.checked_rows(x_vec, "x_vec")
        return self._differentiate(rows, partial(symmetrized, objective))

    def set_params(self, **params: Any) -> Self:
        """Set parameters, nested ones too. If any is refused, none is changed."""
        trial = copy.copy(self)
        for owner, resolve in (("feature_map", checked_map), ("backend", get_backend)):
            if any(name.startswith(f"{owner}__") for name in params):
                setattr(trial, owner, copy.copy(resolve(params.pop(owner, getattr(self, owner)))))
        BaseEstimator.set_params(trial, **params)._check()
        self.__dict__.update(trial.__dict__)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_parameters"
        }

    def _check(self) -> Sequence[Route]:
        """Check the parameters, and return the back end's routes."""
        checked_map(self.feature_map)
        as_n_jobs(self.n_jobs)
        shots = as_shots(self.shots)
        if not isinstance(self.enforce_psd, bool | np.bool_):
            raise ValueError(f"enforce_psd must be True or False; got {self.enforce_psd!r}.")
        routes = get_backend(self.backend).routes(shots, self._draw_seed())
        if self.feature_map.outcome == "all" and (
            shots or not all(route.exact for route in routes)
        ):
            raise ValueError(
                'outcome="all" needs an exact back end and shots=None, since Algorithm 1 and the '
                "estimators compare post-selected states. Select an outcome, or drop those."
            )
        return routes

    def _differentiate(self, rows: RealArray, objective: Objective) -> tuple[float, RealArray]:
        """Differentiate an objective that leaves K alone, and returns a new, symmetric dL/dK."""
        exact = all(route.exact for route in self._check()) and self.shots is None
        if not (exact and isinstance(self.feature_map, AdaptiveLinearOpticsFeatureMap)):
            raise ValueError(
                "Gradients need an AdaptiveLinearOpticsFeatureMap, an exact back end and "
                f"shots=None; got {self!r}. Train such a kernel, then change its settings."
            )
        native = self.backend if isinstance(self.backend, NativeBackend) else NativeBackend()
        routes = native.routes(None, 0)
        return value_and_gradient(self.feature_map, routes, rows, objective, self.n_jobs)

    def _draw_seed(self) -> int:
        seed = as_optional_integer(self.seed, "seed")
        return secrets.randbits(63) if seed is None else seed

    def _rows(
        self, x_vec: ArrayLike, y_vec: ArrayLike | None
    ) -> tuple[RealArray, RealArray | None]:
        """Check both arguments. The second comes back as None if it is the first again."""
        x = self.feature_map.checked_rows(x_vec, "x_vec")
        if y_vec is None or y_vec is x_vec:
            return x, None
        check_columns(x_vec, "x_vec", column_names(y_vec), "y_vec")
        y = self.feature_map.checked_rows(y_vec, "y_vec")
        return x, None if np.array_equal(x, y) else y

    def _estimate(self, x_vec: ArrayLike, y_vec: ArrayLike | None) -> Estimate:
        routes = self._check()
        x, y = self._rows(x_vec, y_vec)
        exact = self.shots is None and all(route.exact for route in routes)
        repair = self.enforce_psd and y is None and not exact
        if repair:
            check_eigenproblem(len(x), "Use fewer rows, or enforce_psd=False.")
        if self.shots is not None:
            counting.check_size(len(x) * len(x if y is None else y))
        left = self.feature_map.table(x, "x_vec")
        right = None if y is None else self.feature_map.table(y, "y_vec")
        gram = gram_matrix(routes, left, right, self.n_jobs)
        result = Estimate(gram.values, gram.errors, gram.runs)
        if self.shots is not None and gram.errors is None and gram.values.size:
            rng = seeded_rng(self._draw_seed(), x, x[:0] if y is None else y)
            chances = np.sqrt(gram.left_norms), None if y is None else np.sqrt(gram.right_norms)
            with job("Shots", counting.SECONDS_PER_ENTRY * gram.values.size, self.n_jobs):
                result = counting.draw_counts(gram.values, *chances, int(self.shots), rng)
        return result._replace(value=repair_psd(result.value)) if repair else result
