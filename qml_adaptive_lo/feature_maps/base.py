"""What all feature maps share: their outcomes, their parameters and the way they are saved."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._checks import as_counts, as_outcome, as_rows, check_columns
from .._engine.branches import Batch, Shapes, all_outcomes
from .._runtime.limits import Work
from .._runtime.saving import Versioned
from .._types import ComplexArray, Counts, RealArray
from ..optics import AdaptiveInterferometer, OverlapCircuit
from ..optics.drawing import draw
from ..optics.noise import as_noise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Outcome: TypeAlias = Sequence[int] | Callable[[RealArray], Sequence[int]] | Literal["all"]


class FeatureMap(Versioned, BaseEstimator, ABC):
    """Turns each row of data into an adaptive interferometer and the outcome to select.

    Parameters are checked when they are set, and a refused change leaves the map as it was.
    """

    feature_dimension: int
    outcome: Outcome
    noise: Any = None
    _columns: tuple[Any, ...] = ()  # of the DataFrame that the map was calibrated on

    @property
    def num_parameters(self) -> int:
        """The number of features, under the name that Qiskit's feature maps give it."""
        return self.feature_dimension

    @property
    def weight_values(self) -> RealArray:
        """The trainable weights in force."""
        return np.zeros(0)

    @property
    def weight_names(self) -> list[str]:
        """The name of each weight."""
        return [f"w[{index}]" for index in range(len(self.weight_values))]

    @property
    def trainable(self) -> np.ndarray:
        """A mask of the weights that training may change."""
        return np.ones(len(self.weight_values), dtype=bool)

    def with_weights(self, values: RealArray) -> Self:
        """Return a copy with all weights replaced."""
        return copy.copy(self).set_params(weights=values)

    def noise_in_force(self, noise: Any) -> Any:
        """Return `noise` if it is given and the map's own otherwise, or None if that is ideal."""
        return as_noise(self.noise if noise is None else noise)

    def checked_rows(self, data: ArrayLike, name: str) -> RealArray:
        """Return data as clean rows for this map, or say what is wrong with the argument `name`."""
        rows = as_rows(data, name, self.feature_dimension)
        check_columns(data, name, self._columns, "the data that the map was calibrated on")
        return rows

    def standardized(self, rows: RealArray) -> RealArray:
        """Return checked rows after the map's calibration, if it has any."""
        return rows

    def interferometer(self, x: ArrayLike) -> AdaptiveInterferometer:
        """Return the circuit for one row of data."""
        return self._interferometer(self._row(x, "x"))

    def overlap_circuit(self, x: ArrayLike, y: ArrayLike) -> OverlapCircuit:
        """Return the static interferometer that measures the kernel between two rows.

        Examples
        --------
        >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
        >>> circuit = AdaptiveLinearOpticsFeatureMap(2).overlap_circuit([0.1, 0.2], [0.3, 0.4])
        >>> circuit.unitary.shape, circuit.input_state
        ((9, 9), (1, 1, 1, 1, 0, 0, 0, 0, 1))
        """
        if self.outcome == "all":
            raise ValueError('An overlap circuit needs one outcome, not outcome="all". Select one.')
        (ours, p), (theirs, q) = (self._selected(*row) for row in ((x, "x"), (y, "y")))
        return ours.overlap_circuit(p, theirs, q)

    def draw(self, x: ArrayLike | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the circuit for a row, by default of zeros, with Matplotlib, and return the axes."""
        circuit, outcome = self._selected(np.zeros(self.feature_dimension) if x is None else x, "x")
        return draw(circuit, ax, "x", None if self.outcome == "all" else outcome)

    @abstractmethod
    def shapes(self, rows: RealArray, name: str, noise: Any = None) -> Shapes:
        """Count the checked rows that have each tuple of shapes, without building them all."""

    def work(self, shapes: Shapes, backward: bool = False) -> Work:
        """Estimate the work of `branches`, any set-up included."""
        entries = sum(s.num_modes * len(s.inputs) * n for each, n in shapes.items() for s in each)
        return Work(0.0, 32.0 * entries)

    @abstractmethod
    def branches(self, rows: RealArray, name: str, noise: Any = None) -> list[Batch]:
        """Return the branches of checked rows, in one batch for each tuple of shapes."""

    def vjp(
        self,
        rows: RealArray,
        batch: Batch,
        d_columns: Sequence[ComplexArray],
        *,
        by_rows: bool = True,
        by_weights: bool = True,
    ) -> tuple[RealArray, RealArray]:
        """Turn derivatives by a batch's conjugate columns into ones by its rows and the weights."""
        raise ValueError(f"{type(self).__name__} has no gradients. Use the built-in map.")

    def set_params(self, **params: Any) -> Self:
        """Change several parameters at once."""
        known = self.get_params(deep=False)
        if unknown := sorted(params.keys() - known.keys()):
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown[0]!r}; it has {list(known)}."
            )
        self._configure(**{**known, **params})
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        self.set_params(**{name: value})

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)  # no attribute is ever edited in place

    @abstractmethod
    def _configure(self, **params: Any) -> None:
        """Check all parameters, and only then store them in ``__dict__``."""

    @abstractmethod
    def _interferometer(self, row: RealArray) -> AdaptiveInterferometer:
        """Return the circuit for a checked row."""

    def _row(self, x: ArrayLike, name: str) -> RealArray:
        rows = self.checked_rows(x, name)
        if len(rows) != 1:
            raise ValueError(f"{name} must be one row; got {len(rows)}. Call once for each row.")
        return rows[0].copy()

    def _selected(self, x: ArrayLike, name: str) -> tuple[AdaptiveInterferometer, Counts]:
        circuit, row = self._interferometer(self._row(x, name)), self._row(x, name)
        return circuit, self._outcomes(row, name, circuit.num_measurements, circuit.num_photons)[0]

    def _outcomes(
        self, row: RealArray, where: str, num_measurements: int, num_photons: int
    ) -> tuple[Counts, ...]:
        """Return the outcomes that a row keeps."""
        if isinstance(self.outcome, str):
            return tuple(all_outcomes(num_measurements, num_photons))
        if callable(self.outcome):
            chosen, name = self.outcome(row.copy()), f"outcome({where})"
            return (as_outcome(chosen, name, num_measurements, num_photons),)
        return (as_outcome(self.outcome, "outcome", num_measurements, num_photons),)


def checked_map(feature_map: Any) -> FeatureMap:
    """Refuse anything else, such as a Qiskit circuit."""
    if not isinstance(feature_map, FeatureMap):
        raise ValueError(
            "feature_map must be an AdaptiveLinearOpticsFeatureMap or a CustomFeatureMap; "
            f"got {type(feature_map).__name__}."
        )
    return feature_map


def checked_outcome(outcome: Any) -> Outcome:
    """Return "all", a function, or a tuple of counts."""
    if isinstance(outcome, str) and outcome != "all":
        raise ValueError(
            f'outcome must be a tuple of counts, a function of the row or "all"; got {outcome!r}.'
        )
    return (
        outcome if isinstance(outcome, str) or callable(outcome) else as_counts(outcome, "outcome")
    )
