"""The built-in feature map."""

import math
from collections.abc import Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import Any, Self

from numpy.typing import ArrayLike

from .._checks import as_vector
from .._engine.branches import Shapes
from .._engine.outcomes import Outcomes, in_order
from .._engine.ports import Ports
from .._engine.shapes import BranchShape
from .._numerics.phasors import MAX_ANGLE
from .._runtime.limits import Work
from .._types import Counts, RealArray
from .angles import Angles
from .architecture import Architecture, checked_sizes
from .base import FeatureMap, Outcome
from .circuit import Circuit
from .compiled import CompiledFeatureMap
from .layers import LayerAngles, Layers
from .parameters import standardized_for
from .weights import Weights, read_only
from .whitening import MOST_TERMS, fit_encoding, fitting_work, overlap_terms

_MOST_SAVED = 500  # encodings, for a map whose outcome is a function

_draw = lru_cache(maxsize=4)(Layers.draw)


class AdaptiveLinearOpticsFeatureMap(CompiledFeatureMap):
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
    outcome : tuple, list of tuples, callable or "all"
        The counts to post-select, where ``()`` is plain boson sampling; several that are accepted;
        a function that gives them for a row (the paper's p_x); or "all". The encoding is fitted to
        the outcomes that a row keeps, so `bandwidth` means the same for each.
    bandwidth : float or array of `feature_dimension` floats
        Multiplies the data, so a larger value gives a narrower kernel.
    seed : int
        Fixes the mixers, the encoding and the default feed-forward.
    center, spread : float or array of `feature_dimension` floats
        The data becomes ``(x - center) / spread``. A feature whose spread is 0 is ignored.
    reps : int, optional
        Each stage has ``2 * reps`` layers. By default, enough for five phases per feature.
    input_state : sequence of int, or mapping from such tuples to amplitudes, optional
        The photons in each mode. It replaces `num_photons`, and sets the number of modes. For a
        superposition, the encoding is fitted to the likeliest term.
    num_measurements : int, optional
        The first modes are measured, in order. By default, as many as `outcome` or `injected` has,
        or 1.
    weights : array, optional
        A scale for each feature, an offset for each phase shifter, then for each phase shifter its
        slope in each earlier count. By default ones, zeros and random angles; see `weight_names`.
    frozen : str or sequence of str
        Names or shell patterns, such as ``"*.offset"``, of weights that training leaves alone.
    feed_forward : bool
        If False there are no slopes, and the map equals the one whose slopes are all 0.
    keep : optional
        Which final patterns count, as in `FeatureMap`. It does not change the circuit.
    injected : sequence with an entry for each measurement, optional
        As in `AdaptiveInterferometer`. A mode that is refilled stays in the later layers.

    Examples
    --------
    >>> feature_map = AdaptiveLinearOpticsFeatureMap(feature_dimension=4)
    >>> feature_map.interferometer([0.1, 0.2, 0.3, 0.4])
    <AdaptiveInterferometer: 4 photons in 8 modes, measuring (0,)>
    """

    feed_forward: bool = True
    injected: Any = None
    _fitted_injected: Any = None  # the value of `injected` that `_encodings` were fitted under
    _architecture: Architecture
    _drawn: Layers | None  # the random matrices, which are drawn at their first use
    _encodings: dict[tuple[Counts, ...], RealArray]  # by the outcomes that a row keeps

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
        input_state: Any = None,
        num_measurements: int | None = None,
        weights: ArrayLike | None = None,
        frozen: str | Sequence[str] = (),
        feed_forward: bool = True,
        keep: Any = None,
        injected: Sequence[Any] | None = None,
    ) -> None:
        self.feature_dimension, self.seed, self.reps = feature_dimension, seed, reps
        self.num_modes, self.num_photons, self.input_state = num_modes, num_photons, input_state
        self.outcome, self.num_measurements = outcome, num_measurements
        self.keep, self.injected = keep, injected
        self.bandwidth, self.center, self.spread = bandwidth, center, spread
        self.weights, self.frozen, self.feed_forward = weights, frozen, feed_forward
        self._check()

    @property
    def weight_names(self) -> list[str]:
        """Names such as "scale0", "stage1.layer0.mode3.offset" and "stage1.layer0.mode3.slope0"."""
        return self._architecture.weight_names

    def work(self, shapes: Shapes, backward: bool = False, **parts: bool) -> Work:
        """Estimate the work of `branches`, with the matrices and encodings that are still to do."""
        work = super().work(shapes, backward)
        if self._drawn is None:
            work += self._architecture.drawing_work
        if callable(self.outcome):
            needed: list[tuple[Counts, ...]] = [(each[0].outcome,) for each in shapes]
        else:  # whatever the rows, so that `work({})` is the whole set-up
            needed = [self._fixed_outcomes]
        for outcomes in needed:
            if outcomes not in self._encodings:
                work += fitting_work(self._architecture, self._fitted_shapes(outcomes))
        return work

    def with_weights(self, values: ArrayLike) -> Self:
        """Return a copy of the map with all weights replaced, frozen ones included."""
        twin = super().with_weights(values)
        # No weight enters an encoding, so a training run fits each once, and not once a step.
        twin.__dict__["_encodings"] = self._encodings
        return twin

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin.__dict__["_encodings"] = self._encodings.copy()
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Save the matrices themselves, since a seed's stream may change between libraries."""
        layers, state = self._layers, super().__getstate__()
        del state["_encodings"]
        state["_drawn"] = {
            "mixers": layers.mixers,
            "default_weights": layers.default_weights,
            "fitting_weights": layers.fitting_weights,
            "start": layers.start,
            "encodings": {outcomes: self._encoding(outcomes) for outcomes in self._to_save()},
        }
        return {**state, "_architecture": astuple(self._architecture)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        sizes, matrices = Architecture(*state["_architecture"]), dict(state["_drawn"])
        encodings = dict(matrices.pop("encodings"))
        layers = Layers(**matrices, num_measurements=sizes.num_measurements, refills=sizes.refills)
        restored = {"_architecture": sizes, "_drawn": layers, "_encodings": encodings}
        super().__setstate__({**state, **restored})

    @property
    def _layers(self) -> Layers:
        if (layers := self._drawn) is None:
            layers = self.__dict__["_drawn"] = _draw(self._architecture)
        return layers

    @property
    def _circuit(self) -> Circuit:
        return self._layers.circuit

    @property
    def _num_weights(self) -> int:
        return self._architecture.num_weights

    def _default_weights(self) -> RealArray:
        return self._layers.default_weights

    def _check(self) -> None:
        params, architecture = checked_sizes(self.__dict__)
        if architecture != self.__dict__.get("_architecture"):
            params.update(_architecture=architecture, _drawn=None, _encodings={})
        if (injected := params["injected"]) != self._fitted_injected:
            params.update(_fitted_injected=injected, _encodings={})
        self.__dict__.update(params, _size=architecture.size)
        measured = tuple(range(architecture.num_measurements))
        ports = Ports(architecture.input_state, measured, injected if architecture.refills else ())
        self._select(ports.with_input(self.input_state or ports.input_state))
        super()._check()

    def _checked_weights(self, weights: Any) -> tuple[Weights, RealArray | None]:
        if weights is None:
            return None, None
        name = "weights (None gives the defaults)"
        vector = read_only(as_vector(self._by_name(weights, name), name, self._num_weights))
        if (largest := abs(vector[self.feature_dimension :]).max()) > MAX_ANGLE:
            raise ValueError(f"weights holds an angle of {largest:.3g}. Reduce it modulo 2 pi.")
        return vector, vector

    def _angles(self, outcome: Counts) -> Angles:
        kept = (outcome,) if callable(self.outcome) else self._fixed_outcomes
        key = "angles", kept[0]
        if (angles := self._cache.get(key)) is None:
            encoding = self._encoding(kept)
            angles = self._cache[key] = LayerAngles(self._layers, encoding, self._weights)
        return angles

    def _encoding(self, outcomes: tuple[Counts, ...]) -> RealArray:
        if outcomes not in self._encodings:
            self._encodings[outcomes] = fit_encoding(self._layers, self._fitted_shapes(outcomes))
        return self._encodings[outcomes]

    @property
    def _fixed_outcomes(self) -> tuple[Counts, ...]:
        """The outcomes that every row keeps, in the order of "all" whatever that of a list."""
        if (outcomes := self._cache.get("outcomes")) is None:
            listed = in_order(self._selection.fixed_outcomes(self.outcome))
            outcomes = self._cache["outcomes"] = tuple(listed)
        return outcomes

    def _fitted_shapes(self, outcomes: tuple[Counts, ...]) -> tuple[BranchShape, ...]:
        """Return the shapes that an encoding is fitted to, of a number state and with no `keep`."""
        ports = self._selection.ports.with_input(self._architecture.input_state)
        return ports.kept_shapes(outcomes, None)

    def _to_save(self) -> list[tuple[Counts, ...]]:
        """List the encodings that a saved map holds. They depend on its parameters alone.

        A function may choose any outcome, so all are saved, as far as about a second of fitting
        allows. Those that count few photons come first.
        """
        if not callable(self.outcome):
            return [self._fixed_outcomes]
        measurements = self._architecture.num_measurements
        photons = sum(self._architecture.input_state)
        while math.comb(photons + measurements, photons) > _MOST_SAVED:
            photons -= 1
        listed: list[tuple[Counts, ...]] = []
        terms = 0
        for outcome in Outcomes((False,) * measurements, photons, or_fewer=True).listed():
            overlaps = overlap_terms(self.feature_dimension, self._fitted_shapes((outcome,)))
            terms += self._architecture.whitening_terms
            terms += overlaps if overlaps <= MOST_TERMS else 0  # or else the fit skips them
            if terms > MOST_TERMS:
                break
            listed.append((outcome,))
        return listed


def map_for_data(
    rows: RealArray, least_modes: int = 0, weights: RealArray | None = None
) -> FeatureMap:
    """Return the built-in map, sized and calibrated for these rows."""
    feature_map = AdaptiveLinearOpticsFeatureMap(rows.shape[1])
    if least_modes > len(feature_map._architecture.input_state):
        feature_map.set_params(num_modes=least_modes)
    return standardized_for(feature_map, rows, weights)
