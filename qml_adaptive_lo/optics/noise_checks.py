"""Turn the settings of `Noise` into numbers and tuples, or say what is wrong with them."""

import math
import reprlib
from collections.abc import Mapping, Set
from typing import Any, TypeAlias

import numpy as np

from .._checks import as_integer, finite_number
from .._dataframes import by_number, check_same_rows
from .._engine.ports import Ports
from .._types import Counts
from .detectors import as_detector

Rates: TypeAlias = float | tuple[float, ...]

_GRAM_TOLERANCE = 1e-6  # room for overlaps computed in single precision


def in_order(settings: dict[str, Any]) -> dict[str, Any]:
    """Sort pandas settings that are labelled by number, and refuse other labels that disagree."""
    settings = {name: by_number(value) for name, value in settings.items()}
    by_mode = ("efficiency", "dark_counts", "detectors", "input_transmittance")
    tables = {name: settings[name] for name in by_mode}
    if hasattr(settings["transmittance"], "columns"):
        tables["transmittance.T"] = settings["transmittance"].T
    check_same_rows(**tables)
    check_same_rows(brightness=settings["brightness"], g2=settings["g2"])
    if hasattr(overlaps := settings["overlaps"], "columns"):
        check_same_rows(**{"overlaps": overlaps, "overlaps.T": overlaps.T})
    return settings


def as_rate(value: Any, name: str, excluded: int | None = None) -> float:
    """Return a number from 0 to 1. One of the two ends may be `excluded`."""
    if (number := finite_number(value)) is None or not 0 <= number <= 1 or number == excluded:
        bounds = {None: "from 0 to 1", 0: "above 0 and at most 1", 1: "at least 0 and below 1"}
        raise ValueError(
            f"{name} must be a number {bounds[excluded]}; got {reprlib.repr(value)}. "
            "Give a fraction, not a percentage, decibels or a rate per second."
        )
    return float(number)


def as_rates(value: Any, name: str, excluded: int | None = None) -> Rates:
    """Return one number from 0 to 1, or a list of them. In a list, a single entry may be 0."""
    if not is_sequence(value):
        return as_rate(value, name, excluded)
    return tuple(as_rate(entry, f"{name}[{i}]", excluded or None) for i, entry in enumerate(value))


def as_radians(value: Any, name: str, most: float = math.pi) -> float:
    """Return an angle from 0 to `most`."""
    if (number := finite_number(value)) is None or not 0 <= number <= most:
        raise ValueError(
            f"{name} must be one number from 0 to {most:.4f}; got {reprlib.repr(value)}. Give it "
            "in radians."
        )
    return float(number)


def as_draws(value: Any) -> int:
    """Return a number of draws: each has a partner in Algorithm 1, and both a mirror image."""
    if (draws := as_integer(value, "phase_draws", 4)) % 4:
        raise ValueError(f"phase_draws must be a multiple of 4, such as 64; got {value!r}.")
    return draws


def by_input(rates: Rates, name: str, input_state: Counts) -> Rates:
    """Return a source's setting for each input mode, and then their mean for injected photons."""
    if not isinstance(rates, tuple):
        return rates
    sources = np.repeat(np.arange(len(input_state)), input_state)
    if len(rates) not in (len(sources), len(input_state)):
        raise ValueError(
            f"{name} has {len(rates)} entries, but {len(sources)} photons enter {len(input_state)} "
            "modes. Give one for each photon or for each mode, or a single number for all."
        )
    by_mode = np.array(rates)
    if len(rates) == len(sources):
        by_mode = np.zeros(len(input_state))
        by_mode[sources] = rates
        if by_mode[sources].tolist() != list(rates):
            raise ValueError(
                f"{name}={reprlib.repr(rates)} differs between photons that enter one mode of "
                f"{input_state}, and those are one state. Give them the same value."
            )
    return (*by_mode.tolist(), float(by_mode[sources].mean()) if len(sources) else rates[0])


def as_transmittance(value: Any) -> float | tuple[Rates, ...]:
    """Return one share for the whole path, or the shares of each stage."""
    if not is_sequence(value):
        return as_rate(value, "transmittance", excluded=0)
    stages = value.to_numpy() if hasattr(value, "columns") else value  # a DataFrame
    return tuple(as_rates(stage, f"transmittance[{j}]", 0) for j, stage in enumerate(stages))


def as_detectors(value: Any) -> Any:
    """Return one kind of detector for all modes, or one for each."""
    return tuple(map(as_detector, value)) if is_sequence(value) else as_detector(value)


def as_overlaps(value: Any) -> tuple[tuple[complex, ...], ...] | None:
    """Return the Gram matrix of some unit vectors, made exactly Hermitian, or None."""
    if value is None:
        return None
    try:
        gram = np.ma.filled(np.ma.asarray(value).astype(np.complex128, casting="same_kind"), np.nan)
    except (TypeError, ValueError):
        gram = np.zeros(0, dtype=np.complex128)
    if gram.ndim != 2 or not 0 < len(gram) == gram.shape[1] or not np.isfinite(gram).all():
        raise ValueError(
            "overlaps must be a square matrix of finite numbers, with a row for each photon; got "
            f"{reprlib.repr(value)}. For one number, use indistinguishability."
        )
    if (defect := abs(gram - gram.conj().T).max()) > _GRAM_TOLERANCE:
        raise ValueError(
            f"overlaps is not a Gram matrix: it is not Hermitian, by {defect:.2g}. Make "
            "overlaps[k, j] the conjugate of overlaps[j, k]."
        )
    if (defect := abs(gram.diagonal() - 1).max()) > _GRAM_TOLERANCE:
        raise ValueError(
            f"overlaps is not a Gram matrix of normalised states: its diagonal differs from 1 by "
            f"{defect:.2g}. Put ones there."
        )
    gram = (gram + gram.conj().T) / 2
    np.fill_diagonal(gram, 1.0)
    if (least := np.linalg.eigvalsh(gram)[0]) < -_GRAM_TOLERANCE:
        raise ValueError(
            f"overlaps is not a Gram matrix: it is not positive semi-definite, with an eigenvalue "
            f"of {least:.2g}, so no photons have these overlaps. Its entries are amplitudes: take "
            "the square roots of Hong-Ou-Mandel visibilities, and check their phases."
        )
    return tuple(map(tuple, (gram if gram.imag.any() else gram.real).tolist()))


def transmittance_table(
    transmittance: float | tuple[Rates, ...], ports: Ports
) -> tuple[tuple[float, ...], ...]:
    """Return the share that survives each stage, for each row of a branch."""
    measured, num_modes = ports.measured_modes, len(ports.input_state)
    stages = transmittance if isinstance(transmittance, tuple) else (1.0,) * (len(measured) + 1)
    if len(stages) != len(measured) + 1:
        raise ValueError(
            f"transmittance has {len(stages)} entries, but the circuit has {len(measured) + 1} "
            "stages. Give one number for the whole path, or an entry for each stage: a number, or "
            "a list with one for each mode."
        )
    table = np.ones((len(stages), len(ports.row_modes)))
    for j, stage in enumerate(stages):
        live, shares = ports.live_modes(j), np.ones(num_modes)
        if not isinstance(stage, tuple) or len(stage) == len(live):
            shares[live] = stage
        elif len(stage) == num_modes:
            shares[:] = stage
        else:
            raise ValueError(
                f"transmittance[{j}] has {len(stage)} entries, but stage {j} acts on {len(live)} "
                f"of the {num_modes} modes. Give one for each of them, or a single number."
            )
        for mode in set(measured[:j]).difference(live):
            if shares[mode] != 1:
                raise ValueError(
                    f"transmittance[{j}][{mode}] is {shares[mode]}, but mode {mode} is measured "
                    f"before stage {j}. Put 1 there, or leave out the measured modes' entries."
                )
        table[j, ports.stage_rows[j]] = shares[live]
    return tuple(map(tuple, table.tolist()))


def is_sequence(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes | Mapping | Set)
