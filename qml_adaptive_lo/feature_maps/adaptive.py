"""The built-in feature map."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, fields
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_rows, column_names
from .._engine.branches import Batch, BranchShape, Shapes
from .._runtime.limits import Work
from .._runtime.memo import row_cache
from .._types import ComplexArray, Counts, IntArray, RealArray
from ..optics import AdaptiveInterferometer
from ..optics.interferometer import Stage
from .base import FeatureMap, Outcome
from .layers import Architecture, Layers
from .parameters import MAX_PHASE, checked_parameters

_draw = lru_cache(maxsize=4)(Layers.draw)


class AdaptiveLinearOpticsFeatureMap(FeatureMap):
    """Encode rows of data in phase shifters between random mixers, with feed-forward.

    Every stage of Eq. 13 is a run of layers: a fixed Haar-random mixer, then a phase shifter on
    each mode. The phases are linear in the data and in the counts so far, so the stages after a
    measurement depend on both. Near `center`, the kernel is close to

        ``exp(-bandwidth^2 |x - y|^2 / feature_dimension)``

    which by default is scikit-learn's RBF kernel on standardised data. For data on any other
    scale, call `calibrate`.

    Parameters
    ----------
    feature_dimension : int
    num_modes : int, optional
        By default, enough for the state to hold all features.
    num_photons : int
        One photon enters each of the first modes, and they wrap round if there are more photons.
    outcome : tuple, callable or "all"
        The counts to post-select, where ``()`` is plain boson sampling; a function that gives them
        for a row (the paper's p_x); or "all" to keep every outcome. The encoding is fitted to the
        outcome that a row keeps, so `bandwidth` means the same for each.
    bandwidth : float or array of `feature_dimension` floats
        Multiplies the data, so a larger value gives a narrower kernel.
    seed : int
        Fixes the mixers, the encoding and the default feed-forward.
    center, spread : float or array of `feature_dimension` floats
        The data becomes ``(x - center) / spread``. A feature whose spread is 0 is ignored.
    reps : int, optional
        Each stage has ``2 * reps`` layers. By default, enough for five phases per feature.
    input_state : sequence of int, optional
        The photons in each mode. It replaces `num_photons`, and sets the number of modes.
    num_measurements : int, optional
        The first modes are measured, in order. By default, the length of a tuple `outcome`, or 1.
    weights : array, optional
        A scale for each feature, an offset for each phase shifter, then for each phase shifter its
        slope in each earlier count. By default ones, zeros and random angles; see `weight_values`.

    Examples
    --------
    >>> feature_map = AdaptiveLinearOpticsFeatureMap(feature_dimension=4)
    >>> feature_map.interferometer([0.1, 0.2, 0.3, 0.4])
    <AdaptiveInterferometer: 4 photons in 8 modes, measuring (0,)>
    """

    bandwidth: float | RealArray
    center: float | RealArray
    spread: float | RealArray
    weights: RealArray | None
    _architecture: Architecture
    _drawn: Layers | None

    def __init__(
        self,
        feature_dimension: int,
        *,
        num_modes: int | None = None,
        num_photons: int = 4,
        outcome: Outcome = (1,),
        bandwidth: float | ArrayLike = 1.0,
        seed: int = 0,
        center: float | ArrayLike = 0.0,
        spread: float | ArrayLike = 1.0,
        reps: int | None = None,
        input_state: Sequence[int] | None = None,
        num_measurements: int | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        self._configure(**{name: value for name, value in locals().items() if name != "self"})

    @property
    def weight_values(self) -> RealArray:
        """A copy of the weights in force: `weights`, or the defaults."""
        return self._weights.copy()

    def calibrate(self, X: ArrayLike, per_feature: bool = True) -> Self:
        """Set `center` and `spread` for data on any scale, and return the map.

        Parameters
        ----------
        X : array of shape (rows, feature_dimension)
            The training rows.
        per_feature : bool
            Whether to standardise each feature. Otherwise they share one spread, which suits
            features with one unit, such as pixels.
        """
        rows = as_rows(X, "X", self.feature_dimension)
        if len(rows) < 2 or not (varies := _varies(rows)).any():
            raise ValueError(f"X must have at least two different rows; got shape {rows.shape}.")
        # A feature that never varied says nothing, whatever its value in later rows.
        own = rows.std(axis=0) * varies
        spread = own if per_feature else np.sqrt(np.mean(own**2))
        self.set_params(center=rows.mean(axis=0), spread=spread)
        self.__dict__["_columns"] = column_names(X)
        return self

    def standardized(self, rows: RealArray) -> RealArray:
        """Return ``(rows - center) / spread`` for checked rows."""
        return (rows - self.center) * self._gains

    def shapes(self, rows: RealArray, name: str, noise: Any = None) -> Shapes:
        """Count the checked rows that keep each outcome."""
        return {shapes: len(picks) for shapes, picks in self._members(rows, name).items()}

    def work(self, shapes: Shapes, backward: bool = False) -> Work:
        """Estimate the work of drawing the matrices, unless that is done, and of the branches."""
        count = sum(len(each) * rows for each, rows in shapes.items())
        work = super().work(shapes) + Work(count * self._architecture.row_seconds, 0.0)
        if self._drawn is not None:
            return work
        remedy = "Use fewer modes or reps, or reduce the features first, for example with PCA."
        return work + Work(*self._architecture.setup_cost, remedy)

    def branches(self, rows: RealArray, name: str, noise: Any = None) -> list[Batch]:
        """Send the photons of each checked row through the layers."""
        members, state = self._members(rows, name), self._architecture.input_state
        count = sum(len(shapes) * len(picks) for shapes, picks in members.items())
        return row_cache.get(
            (self._layers, list(members)),
            [self._features(rows) * self._scales, self._weights, *members.values()],
            16 * count * len(state) * sum(state),
            lambda: [self._group(rows, name, *member) for member in members.items()],
        )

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
        phases = self._data_phases(rows, "X", batch.shapes, batch.rows)
        parts = [
            self._layers.pull_back(phases, self._weights, branches, d)
            for branches, d in zip(batch.branches, d_columns, strict=True)
        ]
        d_phases, d_weights = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        d_inputs = d_phases.T @ self._layers.encoding(batch.shapes)
        d_weights[: self.feature_dimension] = (d_inputs * self._features(rows[batch.rows])).sum(0)
        return d_inputs * (self._scales * self.bandwidth * self._gains), d_weights

    def __getstate__(self) -> dict[str, Any]:
        """Save the matrices themselves, since a seed's stream may change between libraries."""
        matrices = {field.name: getattr(self._layers, field.name) for field in fields(Layers)}
        if not callable(self.outcome):
            signature = self._signature(np.zeros(0), "")
            outcomes = tuple(shape.outcome for shape in signature)
            matrices["encodings"] = {outcomes: self._layers.encoding(signature)}
        sizes = astuple(self._architecture)
        return {**super().__getstate__(), "_architecture": sizes, "_drawn": matrices}

    def __setstate__(self, state: dict[str, Any]) -> None:
        sizes, matrices = Architecture(*state["_architecture"]), Layers(**state["_drawn"])
        super().__setstate__({**state, "_architecture": sizes, "_drawn": matrices})
        self._configure(**self.get_params())

    @property
    def _layers(self) -> Layers:
        if (layers := self._drawn) is None:
            layers = self.__dict__["_drawn"] = _draw(self._architecture)
        return layers

    @property
    def _weights(self) -> RealArray:
        return self._layers.default_weights if self.weights is None else self.weights

    @property
    def _scales(self) -> RealArray:
        return self._weights[: self.feature_dimension]

    @property
    def _gains(self) -> float | RealArray:
        return (self.spread > 0) / (self.spread + (self.spread == 0))

    def _configure(self, **params: Any) -> None:
        params, architecture = checked_parameters(params)
        if architecture != self.__dict__.get("_architecture"):
            params.update(_architecture=architecture, _drawn=None)
        if np.ndim(params["center"]) == np.ndim(params["spread"]) == 0:
            params.update(_columns=())
        self.__dict__.update(params)

    def _interferometer(self, row: RealArray) -> AdaptiveInterferometer:
        phases = self._data_phases(row[None], "x", self._signature(row, "x"), np.array([0]))
        stage = partial(self._layers.stage, phases[:, 0], self._weights)
        stages: list[Stage] = [stage(()), *[stage] * self._architecture.num_measurements]
        return AdaptiveInterferometer(stages, self._architecture.input_state)

    def _signature(self, row: RealArray, where: str) -> tuple[BranchShape, ...]:
        state = self._architecture.input_state
        outcomes = self._outcomes(row, where, self._architecture.num_measurements, sum(state))
        return _shapes(state, outcomes)

    def _members(self, rows: RealArray, name: str) -> dict[tuple[BranchShape, ...], IntArray]:
        """Sort the rows by the outcomes that they keep."""
        if len(rows) and not callable(self.outcome):
            return {self._signature(rows[0], name): np.arange(len(rows))}
        members = defaultdict(list)
        for index, row in enumerate(rows):
            members[self._signature(row, f"{name}[{index}]")].append(index)
        return {signature: np.array(picks) for signature, picks in members.items()}

    def _group(
        self, rows: RealArray, name: str, signature: tuple[BranchShape, ...], picks: IntArray
    ) -> Batch:
        self._layers.encoding(signature)  # fitted here, and not by each thread
        phases, seconds = (
            partial(self._data_phases, rows, name, signature),
            self._architecture.row_seconds,
        )
        return self._layers.group(picks, phases, self._weights, signature, seconds)

    def _features(self, rows: RealArray) -> RealArray:
        return self.standardized(rows) * self.bandwidth

    def _data_phases(
        self, rows: RealArray, name: str, signature: tuple[BranchShape, ...], picks: IntArray
    ) -> RealArray:
        phases = self._layers.encoding(signature) @ (self._features(rows[picks]) * self._scales).T
        if not (largest := np.abs(phases).max()) <= MAX_PHASE:
            raise ValueError(
                f"{name} gives a phase of {largest:.3g} radians, and at most {MAX_PHASE:g} can be "
                "computed reliably. Standardise the data, or call feature_map.calibrate(X)."
            )
        return phases


@lru_cache(maxsize=256)
def _shapes(input_state: Counts, outcomes: tuple[Counts, ...]) -> tuple[BranchShape, ...]:
    """Return the same objects each time, since they remember what is derived from them."""
    return tuple(BranchShape(input_state, outcome) for outcome in outcomes)


def map_for_data(rows: RealArray, least_modes: int = 0) -> FeatureMap:
    """Return the built-in map, sized and calibrated for these rows."""
    feature_map = AdaptiveLinearOpticsFeatureMap(rows.shape[1])
    if least_modes > len(feature_map._architecture.input_state):
        feature_map.set_params(num_modes=least_modes)
    return feature_map.calibrate(rows) if _varies(rows).any() else feature_map


def _varies(rows: RealArray) -> np.ndarray:
    """Say which features differ between the rows by more than rounding."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    return high - low > 1e-14 * np.maximum(abs(low), abs(high))
