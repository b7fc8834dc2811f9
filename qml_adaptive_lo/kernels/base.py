"""What the kernels share: their weights, their parameters and the way they read rows."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from qiskit.circuit import Parameter, ParameterVector
from qiskit_machine_learning.kernels import TrainableKernel
from sklearn.base import BaseEstimator

from .. import _costs as costs
from .._checks import as_n_jobs, as_reals, as_vector
from .._dataframes import by_label, check_columns, column_names
from .._runtime.limits import Work
from .._runtime.saving import Versioned
from .._runtime.tasks import job
from .._types import Gradients, RealArray
from ..backends import get_backend
from ..feature_maps import FeatureMap
from ..optics.noise import Noise, as_noise

Objective = Callable[[RealArray], tuple[float, RealArray]]
PullBack = Callable[[ArrayLike], Gradients]

SIDE_NAMES = ("x_vec", "y_vec")  # what errors call the two tables
_LEAST_JOB_SECONDS = 1e-3  # long enough for a job to hold BLAS to one thread


class PhotonicKernel(Versioned, TrainableKernel, BaseEstimator):
    """A Qiskit kernel on a photonic feature map, whose weights are its training parameters."""

    # Qiskit's base class has these two as read-only properties, and a grid search sets them.
    feature_map: FeatureMap = None  # type: ignore[assignment]
    enforce_psd = True
    n_jobs: int | None = None

    @abstractmethod
    def evaluate(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> RealArray:
        """Return the kernel between each row of `x_vec` and each row of `y_vec`."""

    @abstractmethod
    def vjp(
        self,
        x_vec: ArrayLike,
        y_vec: ArrayLike | None = None,
        *,
        by_rows: bool = True,
        by_weights: bool = True,
    ) -> tuple[RealArray, PullBack]:
        """Return the matrix K, and a function from dL/dK to the `Gradients` of any loss L."""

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
        """A Qiskit parameter for each of the feature map's weights that is not frozen."""
        count, vector = self.num_training_parameters, self.__dict__.get("_parameters")
        if vector is None or len(vector) != count:
            vector = self._parameters = ParameterVector("w", count)
        return vector

    @property
    def num_training_parameters(self) -> int:
        """The number of weights that are not frozen."""
        return int(self.feature_map.trainable.sum())

    @property
    def parameter_values(self) -> RealArray:
        """The values of `training_parameters`. They are bound from the start."""
        return self.feature_map.weight_values[self.feature_map.trainable]

    @property
    def parameter_names(self) -> list[str]:
        """The feature map's name for each of `training_parameters`."""
        names = self.feature_map.weight_names
        return [names[index] for index in np.flatnonzero(self.feature_map.trainable)]

    def assign_training_parameters(
        self, parameter_values: Mapping[Parameter | str, float] | ArrayLike
    ) -> None:
        """Set all training parameters from a sequence, or some of them from a mapping.

        Its keys are `training_parameters` or `parameter_names`. The kernel takes its own copy of
        the feature map, so other users of the map are unaffected.
        """
        weights, trainable = self.feature_map.weight_values, self.feature_map.trainable
        places = np.flatnonzero(trainable)
        if isinstance(parameter_values, Mapping):
            places = places[self._positions(list(parameter_values))]
            parameter_values = list(parameter_values.values())
        elif hasattr(parameter_values, "iloc"):
            names = self.parameter_names
            parameter_values = by_label(
                parameter_values, "parameter_values", names, "parameter_names"
            )
        weights[places] = as_vector(parameter_values, "parameter_values", len(places))
        if len(places):
            self.feature_map = self.feature_map.with_weights(weights)

    def differentiate(self, x_vec: ArrayLike, objective: Objective) -> tuple[float, RealArray]:
        """Return any loss of the training matrix, and its gradient by `training_parameters`.

        `objective` maps the matrix K to the loss and the array dL/dK. See also `vjp`.
        """
        return self._differentiate(x_vec, lambda matrix: objective(matrix.copy()))

    def set_params(self, **params: Any) -> Self:
        """Set parameters, nested ones too. If any is refused, none is changed."""
        trial = copy.copy(self)
        BaseEstimator.set_params(trial, **with_own_parts(self, params))._check()
        self.__dict__.update(trial.__dict__)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().__getstate__().items() if name != "_parameters"
        }

    @abstractmethod
    def _check(self) -> None:
        """Refuse parameters that are wrong, alone or together."""

    @abstractmethod
    def _work(self, x: RealArray, y: RealArray | None = None, backward: bool = False) -> Work:
        """Estimate one whole call on checked rows: `evaluate`, or a gradient by the weights."""

    def _differentiate(self, x_vec: ArrayLike, objective: Objective) -> tuple[float, RealArray]:
        """Differentiate an objective that leaves K unchanged."""
        # One job round all three steps. If the objective woke BLAS's threads, they would go on
        # spinning beside ours during the pull-back. The steps add their own estimates to the job.
        with job("Gradient", _LEAST_JOB_SECONDS, as_n_jobs(self.n_jobs)):
            matrix, pull_back = self.vjp(x_vec, by_rows=False)
            value, d_matrix = objective(matrix)
            return float(value), pull_back(d_matrix).weights[self.feature_map.trainable]

    def _positions(self, keys: list[Any]) -> list[int]:
        # By text, so that the parameters of a clone or of a saved kernel serve too.
        parameters = {str(parameter): i for i, parameter in enumerate(self.training_parameters)}
        names = {name: i for i, name in enumerate(self.parameter_names)}
        positions = []
        for key in keys:
            known = {**parameters, **names} if isinstance(key, str) else parameters
            if str(key) not in known:
                raise ValueError(
                    f"{key!r} is not one of this kernel's training_parameters or parameter_names."
                )
            positions.append(known[str(key)])
        return positions

    def _sides(
        self, x_vec: ArrayLike, y_vec: ArrayLike | None, merge: bool = True
    ) -> list[RealArray]:
        """Return the checked tables. If `merge`, a second that equals the first is left out."""
        x = self.feature_map.checked_rows(x_vec, "x_vec")
        if y_vec is None or (merge and y_vec is x_vec):
            return [x]
        check_columns(x_vec, "x_vec", column_names(y_vec), "y_vec")
        y = self.feature_map.checked_rows(y_vec, "y_vec")
        return [x] if merge and np.array_equal(x, y) else [x, y]


def checked_kernel(kernel: Any, name: str) -> PhotonicKernel:
    """Refuse anything but one of this package's kernels."""
    if not isinstance(kernel, PhotonicKernel):
        raise ValueError(
            f"{name} must be an AdaptiveLinearOpticsKernel or a ProjectedKernel; got "
            f"{type(kernel).__name__}. Wrap a map as AdaptiveLinearOpticsKernel(feature_map=...)."
        )
    return kernel


def differentiated(
    forward: Callable[[], tuple[RealArray, Callable[[RealArray], Gradients]]],
    work: Work,
    n_jobs: int | None,
    symbol: str = "K",
) -> tuple[RealArray, PullBack]:
    """Run `forward` as one job, and make the pull-back that it returns a second one.

    `work` covers both. The pull-back checks its argument, and errors call the values `symbol`.
    """
    forward_seconds = work.seconds / (1 + costs.BACKWARD_PASSES)
    with job("Values", forward_seconds, n_jobs):
        values, backward = forward()

    def pull_back(given: ArrayLike) -> Gradients:
        if (derivative := as_reals(given, f"dL/d{symbol}")).shape != values.shape:
            raise ValueError(
                f"dL/d{symbol} has shape {derivative.shape}. Give it {symbol}'s shape, "
                f"{values.shape}."
            )
        with job("Gradient", work.seconds - forward_seconds, n_jobs):
            return backward(derivative)

    return values, pull_back


def map_gradients(
    feature_map: FeatureMap, tables: Sequence[RealArray], slopes: Iterable[Any], **wanted: bool
) -> Gradients:
    """Turn derivatives by the columns of one or two tables' branches into `Gradients`.

    Each of `slopes` is a table's index, a batch of its rows, and the derivatives by their columns.
    """
    d_tables, d_weights = list(map(np.zeros_like, tables)), np.zeros_like(feature_map.weight_values)
    for side, batch, d_columns in slopes:
        d_rows, part = feature_map.vjp(tables[side], batch, d_columns, **wanted)
        d_tables[side][batch.rows] += d_rows
        d_weights += part
    return Gradients(d_tables[0], d_tables[1] if len(tables) == 2 else None, d_weights)


def with_own_parts(estimator: BaseEstimator, params: dict[str, Any]) -> dict[str, Any]:
    """Add to `params` a copy of each object that a nested name such as ``noise__g2`` changes.

    Other estimators may share the original. With no `noise`, the one in force is the map's own.
    """
    own = estimator.get_params(deep=False)
    values, copies = {**own, **params}, {}
    for owner in {name.partition("__")[0] for name in params if "__" in name} & own.keys():
        part = values[owner]
        if owner == "backend":
            part = get_backend(part)
        elif owner == "noise":
            part = getattr(values["feature_map"], "noise", None) if part is None else part
            part = part if isinstance(part, Noise) else as_noise(part) or Noise()
        if not hasattr(part, "set_params"):
            raise ValueError(f"{owner}={part!r} has no parameters of its own. Set {owner} too.")
        copies[owner] = copy.copy(part)
    return {**params, **copies}
