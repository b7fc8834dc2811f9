"""Check the built-in map's parameters, and fill in the sizes that were left out."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from .._checks import (
    as_counts,
    as_integer,
    as_optional_integer,
    as_outcome,
    as_reals,
    as_vector,
    check_circuit_size,
)
from .._types import Counts, RealArray
from .base import checked_outcome
from .layers import Architecture

MAX_PHASE = 1e5  # radians; rounding in a larger phase would show at 1e-9


def checked_parameters(given: dict[str, Any]) -> tuple[dict[str, Any], Architecture]:
    """Return immutable copies of the parameters, and the architecture that they describe."""
    features = as_integer(given["feature_dimension"], "feature_dimension", 1)
    state, weights = given["input_state"], given["weights"]
    params: dict[str, Any] = {
        "feature_dimension": features,
        "num_modes": as_optional_integer(given["num_modes"], "num_modes", 1),
        "num_photons": as_integer(given["num_photons"], "num_photons", 1),
        "outcome": checked_outcome(given["outcome"]),
        "bandwidth": _factor(given["bandwidth"], "bandwidth", features),
        "seed": as_integer(given["seed"], "seed"),
        "center": _per_feature(given["center"], "center", features),
        "spread": _factor(given["spread"], "spread", features),
        "reps": as_optional_integer(given["reps"], "reps", 1),
        "input_state": None if state is None else as_counts(state, "input_state"),
        "num_measurements": as_optional_integer(given["num_measurements"], "num_measurements"),
        "weights": None,
    }
    architecture = _architecture(params)
    if weights is not None:
        name = "weights (None gives the defaults)"
        params["weights"] = _frozen(as_vector(weights, name, architecture.num_weights))
        if (largest := abs(params["weights"][features:]).max()) > MAX_PHASE:
            raise ValueError(f"weights holds an angle of {largest:.3g}. Reduce it modulo 2 pi.")
    return params, architecture


def _frozen(array: RealArray) -> RealArray:
    frozen = array.copy()
    frozen.flags.writeable = False
    return frozen


def _per_feature(value: Any, name: str, features: int) -> float | RealArray:
    array = as_reals(value, name)
    return array.item() if np.ndim(value) == 0 else _frozen(as_vector(array, name, features))


def _factor(value: Any, name: str, features: int) -> float | RealArray:
    factor = _per_feature(value, name, features)
    if np.min(factor) < 0 or not np.any(factor):
        raise ValueError(f"{name} must be above 0, or 0 for a feature to ignore; got {factor}.")
    return factor


def _architecture(params: dict[str, Any]) -> Architecture:
    features, outcome = params["feature_dimension"], params["outcome"]
    if (measurements := params["num_measurements"]) is None:
        measurements = len(outcome) if isinstance(outcome, tuple) else 1
    state = _input_state(params, measurements)
    if measurements > len(state):
        raise ValueError(
            f"{measurements} measurements need as many modes, but num_modes is {len(state)}. "
            "Shorten outcome, or raise num_modes."
        )
    if isinstance(outcome, tuple):
        as_outcome(outcome, "outcome", measurements, sum(state))
    shallow = Architecture(features, state, measurements, 2, params["seed"])
    reps = params["reps"] or math.ceil(5 * features / shallow.num_phases)
    return replace(shallow, depth=2 * reps)


def _input_state(params: dict[str, Any], measurements: int) -> Counts:
    state, modes = params["input_state"], params["num_modes"]
    photons = params["num_photons"] if state is None else sum(state)
    if state is not None and (modes not in (None, len(state)) or not photons):
        raise ValueError(
            f"input_state={state} must hold a photon and have num_modes={modes} entries. "
            "Leave num_modes out to take it from input_state."
        )
    if modes is None:
        # The state can move in two real directions for each photon and empty mode. It needs at
        # least two for each feature, and more keep the kernel round while they are cheap.
        features = params["feature_dimension"]
        empty = math.ceil(min(4 * features, 36 + features) / photons)
        modes = len(state or ()) or max(8, 2 * photons, measurements + 4, photons + empty)
    check_circuit_size(modes, photons)
    return state or tuple(photons // modes + (mode < photons % modes) for mode in range(modes))
