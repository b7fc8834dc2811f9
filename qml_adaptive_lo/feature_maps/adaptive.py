"""The built-in feature map."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._checks import (
    as_counts,
    as_integer,
    as_optional_integer,
    as_outcome,
    as_reals,
    as_rows,
    as_vector,
)
from .._runtime.memo import Memo
from .._runtime.tasks import row_slices, run_tasks
from .._types import ComplexArray, Counts, RealArray
from ..optics import AdaptiveInterferometer
from ..optics.branches import Branches, BranchShape, Group, Table
from ..optics.interferometer import Stage
from .base import FeatureMap, Outcome, checked_outcome
from .layers import Architecture, Layers

MAX_PHASE = 1e5  # radians; rounding in a larger phase would show at 1e-9
_MOST_MODES = 10_000

_memo = Memo(2**26, max_entries=16)
_draw = lru_cache(maxsize=4)(Layers.draw)


class AdaptiveLinearOpticsFeatureMap(FeatureMap):
    """Encode rows of data in phase shifters between random mixers, with feed-forward.

    Every stage of Eq. 13 is a run of layers: a fixed Haar-random mixer, then a phase shifter on
    each mode. The phases are linear in the data and in the counts so far, so the stages after a
    measurement depend on both. Near `center`, the kernel is close to

        exp(-bandwidth^2 |x - y|^2 / feature_dimension)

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
        for a row (the paper's p_x); or "all" to keep every outcome. The circuit does not depend on
        this choice.
    bandwidth : float or array of `feature_dimension` floats
        Multiplies the data, so a larger value gives a narrower kernel.
    seed : int
        Fixes the mixers, the encoding and the default feed-forward.
    center : float or array of `feature_dimension` floats
        Subtracted from the data.
    reps : int, optional
        Each stage has ``2 * reps`` layers. By default, enough for three phases per feature.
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
        """Set `center` and `bandwidth` for data on any scale, and return the map.

        Parameters
        ----------
        X : array of shape (rows, feature_dimension)
            The training rows.
        per_feature : bool
            Whether to standardise each feature. Otherwise they share one bandwidth, which suits
            features with one unit, such as pixels.
        """
        rows = as_rows(X, "X", self.feature_dimension)
        if len(rows) < 2 or not (varies := np.ptp(rows, axis=0) > 0).any():
            raise ValueError(f"X must have at least two different rows; got shape {rows.shape}.")
        spread = rows.std(axis=0)
        shared = float(np.mean(spread**2) ** -0.5)
        # A feature that never varied says nothing, whatever its value in later rows.
        own = np.divide(1.0, spread, out=np.zeros_like(spread), where=varies)
        return self.set_params(center=rows.mean(axis=0), bandwidth=own if per_feature else shared)

    def table(self, rows: RealArray, name: str) -> Table:
        """Describe the branches of checked rows, and remember them for the next matrix."""
        if callable(self.outcome):
            return super().table(rows, name)
        signature = self._signature(rows[:0], name)
        seconds = len(signature) * len(rows) * self._row_seconds()

        def groups() -> Sequence[Group]:
            size = (
                16
                * len(rows)
                * len(signature)
                * len(signature[0].photon_modes)
                * signature[0].num_modes
            )
            arrays = (self._features(rows), self._weights)
            compute = partial(self._groups, rows, name, range(len(rows)))
            return _memo.get((self._layers, signature), arrays, size, compute)

        return Table(name, len(rows), {signature: len(rows)} if len(rows) else {}, groups, seconds)

    def pull_back(
        self, rows: RealArray, branches: Branches, slopes: ComplexArray
    ) -> tuple[RealArray, RealArray]:
        """Turn derivatives by the conjugate columns of these rows' branches into real ones.

        Returns the derivative by the weights, and the (rows, features) derivative by the data.
        """
        features, outcome = self._features(rows), branches.shape.outcome
        shifts = self._shifts(features, "X") * self._offset_shifts(outcome)
        d_phases = self._layers.pull_back(shifts, branches.columns, slopes)
        scales = self._weights[: self.feature_dimension] * self.bandwidth
        d_rows = d_phases.T @ self._layers.encoding * scales
        return self._layers.weight_gradient(d_phases, features, outcome), d_rows

    def __getstate__(self) -> dict[str, Any]:
        """Save the matrices themselves, since a seed's stream may change between libraries."""
        return {
            **super().__getstate__(),
            "_architecture": tuple(self._architecture),
            "_drawn": vars(self._layers),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.update(
            _architecture=Architecture(*state["_architecture"]), _drawn=Layers(**state["_drawn"])
        )
        self._configure(**self.get_params())

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    @property
    def _layers(self) -> Layers:
        if (layers := self._drawn) is None:
            layers = self.__dict__["_drawn"] = _draw(self._architecture)
        return layers

    @property
    def _weights(self) -> RealArray:
        return self._layers.default_weights if self.weights is None else self.weights

    def _configure(self, **params: Any) -> None:
        features = as_integer(params["feature_dimension"], "feature_dimension", 1)
        state, weights = params["input_state"], params["weights"]
        params.update(
            feature_dimension=features,
            num_modes=as_optional_integer(params["num_modes"], "num_modes", 1),
            num_photons=as_integer(params["num_photons"], "num_photons", 1),
            outcome=checked_outcome(params["outcome"]),
            bandwidth=_per_feature(params["bandwidth"], "bandwidth", features),
            seed=as_integer(params["seed"], "seed"),
            center=_per_feature(params["center"], "center", features),
            reps=as_optional_integer(params["reps"], "reps", 1),
            input_state=None if state is None else as_counts(state, "input_state"),
            num_measurements=as_optional_integer(params["num_measurements"], "num_measurements"),
        )
        if np.min(params["bandwidth"]) < 0 or not np.any(params["bandwidth"]):
            raise ValueError(f"bandwidth must be above 0; got {params['bandwidth']}.")
        architecture = _architecture(params)
        if weights is not None:
            name = "weights (None gives the defaults)"
            params["weights"] = _frozen(as_vector(weights, name, architecture.num_weights))
        if architecture != self.__dict__.get("_architecture"):
            params.update(_architecture=architecture, _drawn=None)
        self.__dict__.update(params)

    def _interferometer(self, row: RealArray) -> AdaptiveInterferometer:
        phases = self._data_phases(self._features(row[None]), "x")[:, 0]
        stage = partial(_stage, self._layers, phases, self._weights)
        stages: list[Stage] = [stage(()), *[stage] * self._architecture.num_measurements]
        return AdaptiveInterferometer(stages, self._architecture.input_state)

    def _signature(self, row: RealArray, where: str) -> tuple[BranchShape, ...]:
        _, state, measurements, *_ = self._architecture
        outcomes = self._outcomes(row, where, measurements, sum(state))
        return tuple(BranchShape(state, outcome) for outcome in outcomes)

    def _groups(self, rows: RealArray, name: str, labels: Sequence[int]) -> Sequence[Group]:
        members = defaultdict(list)
        if callable(self.outcome):
            for index, row in enumerate(rows):
                members[self._signature(row, f"{name}[{labels[index]}]")].append(index)
            return [self._group(rows, np.array(members[key]), key, name) for key in members]
        signature = self._signature(rows[:0], name)
        return [self._group(rows, np.arange(len(rows)), signature, name)] if len(rows) else []

    def _group(
        self, rows: RealArray, picks: Any, signature: Sequence[BranchShape], name: str
    ) -> Group:
        features, layers, modes = (
            self._features(rows[picks]),
            self._layers,
            signature[0].photon_modes,
        )
        offsets = [self._offset_shifts(shape.outcome) for shape in signature]
        shape = (len(signature), len(picks), signature[0].num_modes, len(modes))
        columns = np.empty(shape, dtype=np.complex128)

        def fill(part: slice) -> None:
            shifts = self._shifts(features[part], name)
            for index, offset in enumerate(offsets):
                columns[index, part] = layers.columns(shifts * offset, modes)

        seconds = self._row_seconds() * len(signature)
        run_tasks(fill, row_slices(len(picks), seconds, most=256), seconds * len(picks))
        return Group(picks, tuple(map(Branches, signature, columns)))

    def _features(self, rows: RealArray) -> RealArray:
        return (rows - self.center) * self.bandwidth

    def _data_phases(self, features: RealArray, name: str) -> RealArray:
        phases = self._layers.encoding @ (features * self._weights[: features.shape[1]]).T
        if not (largest := np.abs(phases).max(initial=0.0)) <= MAX_PHASE:
            raise ValueError(
                f"{name} gives a phase of {largest:.3g} radians, and at most {MAX_PHASE:g} can be "
                "computed reliably. Standardise the data, or call feature_map.calibrate(X)."
            )
        return phases

    def _shifts(self, features: RealArray, name: str) -> ComplexArray:
        return np.exp(1j * self._data_phases(features, name))

    def _offset_shifts(self, outcome: Counts) -> ComplexArray:
        return np.exp(1j * self._layers.offsets(self._weights, outcome))[:, None]

    def _row_seconds(self) -> float:
        photons = sum(self._architecture.input_state)
        return sum(w * (3e-8 + photons * (3e-9 + 1.5e-10 * w)) for w in self._architecture.widths)


def _stage(layers: Layers, phases: RealArray, weights: RealArray, counts: Counts) -> ComplexArray:
    return layers.stage(phases + layers.offsets(weights, counts), len(counts))


def _frozen(array: RealArray) -> RealArray:
    frozen = array.copy()
    frozen.flags.writeable = False
    return frozen


def _per_feature(value: Any, name: str, features: int) -> float | RealArray:
    array = as_reals(value, name)
    return array.item() if np.ndim(value) == 0 else _frozen(as_vector(array, name, features))


def _architecture(params: dict[str, Any]) -> Architecture:
    """Fill in the sizes that were left out, and check that the others fit together."""
    features, outcome, state = params["feature_dimension"], params["outcome"], params["input_state"]
    photons, measurements = params["num_photons"], params["num_measurements"]
    if measurements is None:
        measurements = len(outcome) if isinstance(outcome, tuple) else 1
    modes = params["num_modes"]
    if state is None:
        if modes is None:
            modes = max(
                8, 2 * photons, measurements + 4, photons + math.ceil(1.25 * features / photons)
            )
        if modes > _MOST_MODES:
            raise ValueError(f"num_modes is {modes}, and at most {_MOST_MODES} are supported.")
        state = tuple(photons // modes + (mode < photons % modes) for mode in range(modes))
    elif modes not in (None, len(state)) or not any(state):
        raise ValueError(
            f"input_state={state} must hold a photon and have num_modes={modes} entries. "
            "Leave num_modes out to take it from input_state."
        )
    if measurements > len(state):
        raise ValueError(
            f"{measurements} measurements need as many modes, but num_modes is {len(state)}. "
            "Shorten outcome, or raise num_modes."
        )
    if isinstance(outcome, tuple):
        as_outcome(outcome, "outcome", measurements, sum(state))
    shallow = Architecture(features, state, measurements, 2, params["seed"])
    reps = params["reps"] or math.ceil(3 * features / sum(shallow.widths))
    return shallow._replace(depth=2 * reps)
