"""What the kernels and models ask of a feature map, answered by building each row's circuit."""

import copy
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_rows
from .._dataframes import check_columns
from .._engine.branches import Batch, Shapes, count_shapes
from .._engine.device import PhaseErrors
from .._engine.ports import Ports
from .._engine.superposition import Superposition
from .._runtime.limits import Work
from .._types import ComplexArray, Counts, RealArray
from ..optics import AdaptiveInterferometer, OverlapCircuit
from ..optics.drawing import draw
from ..optics.noise import Noise, as_noise
from .building import BuildFunction
from .parameters import MapParameters
from .selection import Selection, keeps_several

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Outcome: TypeAlias = (
    Sequence[int] | Sequence[Sequence[int]] | Callable[[RealArray], Sequence[int]] | Literal["all"]
)

_SAMPLE_ROWS = 8  # the most circuits that are built to learn the shapes and the time of the others


class FeatureMap(MapParameters):
    """Turns each row of data into an adaptive interferometer and the outcome to select.

    To write your own, subclass it. As in scikit-learn, ``__init__`` stores each argument under its
    own name. It must set `feature_dimension`, and may set the other attributes below. Then define
    ``build(self, x)``, or ``build(self, x, weights)`` if there are weights, which returns an
    `AdaptiveInterferometer`.

    Attributes
    ----------
    feature_dimension : int
        It may be 0. Rows then have no columns, and the weights alone set the circuit.
    outcome : tuple, list of tuples, callable or "all"
        The counts to post-select; several that are all accepted, which leaves their mixture; a
        function that gives the counts for a row; or "all" to accept every outcome. By default
        ``()``, for a circuit with no measurement.
    keep : "unbunched", list of groups of modes, callable or perceval.PostSelect, optional
        Which final patterns count, as in `AdaptiveInterferometer.distribution`. The state is
        projected on them, and normalised.
    weights : array, mapping from names to numbers, or None
        The trainable weights. `build` receives them in the same form.
    frozen : sequence of str
        Names from `weight_names`, or shell patterns, of weights that training leaves alone.
    bandwidth, center, spread : float or array of `feature_dimension` floats
        The circuit sees ``bandwidth * (x - center) / spread``, and by default x itself. A feature
        whose spread is 0 is ignored. `calibrate` sets the last two.
    noise : Noise or None
        The noise that the map's own experiment carries. A kernel's ``noise=`` replaces it.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsKernel, beam_splitter
    >>> class Rotation(FeatureMap):
    ...     def __init__(self, gain=1.0):
    ...         self.gain = gain
    ...         self.feature_dimension = 1
    ...
    ...     def build(self, x):
    ...         return AdaptiveInterferometer([beam_splitter(self.gain * x[0])], (1, 0))
    >>> AdaptiveLinearOpticsKernel(feature_map=Rotation(gain=2.0)).evaluate([[0]], [[np.pi / 6]])
    array([[0.25]])
    """

    build: Any
    noise: Any = None
    _input: Superposition | None = None  # replaces the circuits' own input; see `StateRows`
    _build_seconds = 0.0  # the time of one call of `build`, when `shapes` last sampled it

    @property
    def mixes_outcomes(self) -> bool:
        """Whether each row keeps several outcomes, because `outcome` is a list or "all"."""
        return keeps_several(self._checked().outcome)

    def interferometer(self, x: ArrayLike = ()) -> AdaptiveInterferometer:
        """Return the circuit for one row of data, which a map with no features does not need."""
        return self._interferometer(self._row(x, "x"), "x")

    def outcomes(self, x: ArrayLike = ()) -> tuple[Counts, ...]:
        """Return the outcomes of ``interferometer(x)`` that the row keeps, heralds included."""
        return self._selected(x, "x")[1]

    def overlap_circuit(self, x: ArrayLike, y: ArrayLike) -> OverlapCircuit:
        """Return the static interferometer that measures the kernel between two rows.

        Examples
        --------
        >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
        >>> circuit = AdaptiveLinearOpticsFeatureMap(2).overlap_circuit([0.1, 0.2], [0.3, 0.4])
        >>> circuit.unitary.shape, circuit.input_state
        ((9, 9), (1, 1, 1, 1, 0, 0, 0, 0, 1))
        """
        if self.mixes_outcomes or self.keep is not None:
            raise ValueError(
                f"An overlap circuit needs one outcome and keep=None; got outcome={self.outcome!r} "
                f"and keep={self.keep!r}."
            )
        left, (p,) = self._selected(x, "x")
        right, (q,) = self._selected(y, "y")
        return left.overlap_circuit(p, right, q)

    def draw(self, x: ArrayLike | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the circuit for a row with Matplotlib, and return the axes.

        The default row is `center`.
        """
        row, outcome = self._row_to_draw(x)
        return draw(self._interferometer(row, "x"), ax, "x", outcome)

    def noise_in_force(self, noise: Any) -> Noise | None:
        """Return `noise` if it is given and the map's own otherwise, or None if that is ideal."""
        return as_noise(self.noise if noise is None else noise)

    def split_noise(self, noise: Noise | None) -> tuple[PhaseErrors | None, Noise | None]:
        """Split the noise in force into its phase errors and the rest. Either may be None."""
        if noise is None:
            return None, None
        (largest_error, lossy), rest = self._own_noise, noise.without_phases()
        return noise.phases(largest_error), rest if lossy else as_noise(rest)

    @property
    def _own_noise(self) -> tuple[float | None, bool]:
        """The `largest_error` of the map's `Circuit`, if it has one, and whether it is `lossy`."""
        return None, False

    def checked_rows(self, data: ArrayLike, name: str) -> RealArray:
        """Return data as clean rows for this map, or say what is wrong with the argument `name`."""
        rows = as_rows(data, name, self._checked().feature_dimension)
        if self._columns:
            fitted = "the data that the map was calibrated or fitted on"
            check_columns(data, name, self._columns, fitted)
        return rows

    def shapes(self, rows: RealArray, name: str, noise: Noise | None = None) -> Shapes:
        """Count the checked rows that have each tuple of shapes, from a sample of them."""
        # Two are needed for a time, since the first call may import or compile something.
        count = min(len(rows), 2 + len(rows) // 16, _SAMPLE_ROWS)
        picks, build = np.linspace(0, len(rows) - 1, count, dtype=np.int64), self._build_function()
        sample = build.branches(rows[picks], self._features(rows[picks]), name, noise, picks)
        if count:
            self._build_seconds = build.typical_seconds
        return {
            shapes: math.ceil(found * len(rows) / count)
            for shapes, found in count_shapes(sample).items()
        }

    def work(
        self,
        shapes: Shapes,
        backward: bool = False,
        *,
        by_rows: bool = True,
        by_weights: bool = True,
    ) -> Work:
        """Estimate the work of `branches`, and with `backward` that of `vjp` too.

        The time of one circuit is the one that the last call of `shapes` measured.
        """
        variables = by_rows * self.feature_dimension + by_weights * self._num_weights
        builds = 1 + backward * 2 * variables
        seconds = builds * sum(shapes.values()) * self._build_seconds
        remedy = "Use fewer rows or weights, or a PercevalFeatureMap, which builds no circuits."
        return Work(seconds, 2 * column_bytes(shapes), remedy)

    def branches(
        self,
        rows: RealArray,
        name: str,
        noise: Noise | None = None,
        outcomes: Collection[Counts] | None = None,
    ) -> list[Batch]:
        """Return the branches of checked rows, in one batch for each tuple of shapes.

        If each row keeps several outcomes, `outcomes` may pick some of them.
        """
        build, numbers = self._build_function(), np.arange(len(rows))
        return build.branches(rows, self._features(rows), name, noise, numbers, outcomes)

    def vjp(
        self,
        rows: RealArray,
        batch: Batch,
        d_columns: Sequence[ComplexArray],
        *,
        by_rows: bool = True,
        by_weights: bool = True,
    ) -> tuple[RealArray, RealArray]:
        """Turn derivatives by a batch's conjugate columns into derivatives by its inputs.

        Returns those by ``rows[batch.rows]`` and by all weights. A part that is not asked for
        may be left at zero.
        """
        features, build = self._features(rows[batch.rows]), self._build_function()
        d_features, d_weights = build.vjp(features, batch, d_columns, by_rows, by_weights)
        return d_features * self._gains, d_weights

    def _build_function(self) -> BuildFunction:
        if not callable(getattr(self, "build", None)):
            raise ValueError(
                f"{type(self).__name__} has no method build(x). Define one that returns an "
                "AdaptiveInterferometer, and that also takes weights if the map has any."
            )
        outcome, weights = self._checked().outcome, self._weights
        build = self.build if self._input is None else self._build_with_input
        return BuildFunction(build, outcome, weights, self._arranged, self._selection_for)

    def _build_with_input(self, *arguments: Any) -> Any:
        return self.build(*arguments)._with_input(self._input)

    @property
    def _ancillas(self) -> Mapping[int, int]:
        """The photons that enter some modes, whatever the input state."""
        return {}

    def _interferometer(self, row: RealArray, name: str) -> AdaptiveInterferometer:
        """Return the circuit for a checked row. Later changes to the map do not reach it."""
        return copy.copy(self)._build_function().interferometer(row, self._features(row), name)

    def _row(self, x: ArrayLike, name: str) -> RealArray:
        rows = self.checked_rows(x, name)
        if not self.feature_dimension and np.shape(x) == (0,):
            return np.zeros(0)
        if len(rows) != 1:
            raise ValueError(f"{name} must be one row; got {len(rows)}. Call once for each row.")
        return rows[0]

    def _row_to_draw(self, x: ArrayLike | None) -> tuple[RealArray, Counts | None]:
        """Return the row to draw, and its outcome unless it keeps several."""
        center = np.zeros(self._checked().feature_dimension) + self.center
        row = self._row(center if x is None else x, "x")
        return row, None if self.mixes_outcomes else self.outcomes(row)[0]

    def _selection_for(self, ports: Ports) -> Selection:
        """Return what the map keeps of a circuit with these ports."""
        # Circuits that end in the same modes share one test of `keep`, so their shapes are equal.
        modes = len(ports.input_state), tuple(ports.live_modes())
        first: Selection | None = self._selections.get(modes)
        if first is None:
            first = self._selections[modes] = Selection(ports, self.keep)
        return first if ports == first.ports and not ports.refills else first.with_ports(ports)

    def _selected(
        self, x: ArrayLike, name: str
    ) -> tuple[AdaptiveInterferometer, tuple[Counts, ...]]:
        row = self._row(x, name)
        circuit = self._interferometer(row, name)
        return circuit, self._selection_for(circuit.ports).outcomes(self.outcome, row, name)


def column_bytes(shapes: Shapes) -> float:
    """Return the size of the columns of all branches."""
    total = 0.0
    for each, rows in shapes.items():
        for s in each:
            total += 16.0 * rows * (s.amplitude_rows + s.num_modes) * len(s.inputs) * s.draws
    return total


def checked_map(feature_map: Any) -> FeatureMap:
    """Refuse anything else, such as a Qiskit circuit."""
    if not isinstance(feature_map, FeatureMap):
        raise ValueError(
            "feature_map must be an AdaptiveLinearOpticsFeatureMap, a CustomFeatureMap or another "
            f"FeatureMap; got {type(feature_map).__name__}."
        )
    return feature_map._checked()
