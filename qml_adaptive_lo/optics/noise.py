"""The imperfections of a device: its sources, its losses, its phases and its detectors."""

import copy
import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from .._checks import as_integer
from .._engine.device import Device, PhaseErrors
from .._engine.noise.route import NoisyRoute
from .._engine.ports import Ports
from .._engine.shapes import BranchShape
from .._runtime.saving import Versioned
from . import noise_checks as checks
from .detectors import as_detector, counter_for, perceval_detector
from .perceval_objects import is_perceval

_PHASES = ("phase_error", "phase_imprecision")
_PERCEVAL_FIELDS = ("indistinguishability", "brightness", "g2", "transmittance", *_PHASES)
_SOURCES = ("indistinguishability", "overlaps", "brightness", "g2")
_BY_MODE = ("efficiency", "dark_counts", "detectors", "input_transmittance")


@dataclass(frozen=True, kw_only=True, repr=False)
class Noise(Versioned):
    """An imperfect device. Pass it as ``noise=``. The defaults describe an ideal one.

    Results are exact for the generating function on the manual's Methods page, and feed-forward
    follows the counts that the detectors report. Random phase errors are a seeded average.

    Parameters
    ----------
    indistinguishability : float in [0, 1]
        The squared overlap V of any two photons, which is their Hong-Ou-Mandel visibility if `g2`
        is 0. S is sqrt(V) off its diagonal.
    overlaps : array of shape (n, n), optional
        In place of that, ``S[j, k] = <phi_j|phi_k>`` for the photons' internal states, in order of
        input mode. It may be complex. The kernel needs r more rows and columns, for the photons
        that Algorithm 1 injects.
    brightness : float in (0, 1], or one for each source
        The chance b = p1 + p2 that a source emits anything. A list has an entry for each photon, in
        order of input mode, or else for each mode. Injected photons have the mean of those.
    g2 : float in [0, 1], at most 0.5 / brightness, or one for each source
        The source's second-order correlation. As in Perceval, it emits a second, distinguishable
        photon with the chance p2 = (1 - b g2 - sqrt(1 - 2 b g2)) / g2.
    transmittance : float in (0, 1], or a sequence with an entry for each stage
        One number is the share of the light that survives the whole path, as in Perceval. An entry
        for a stage is the share that survives it: one number, or one for each mode.
    efficiency : float in (0, 1], or one for each mode
        The chance that a detector notices a photon.
    dark_counts : float in [0, 1), or one for each mode
        The chance d that a detector adds one count in a run.
    detectors : "pnr", "threshold" or PseudoResolving, or one for each mode
        Detectors that count photons, that only click, or that count the clicks of several wires.
    input_transmittance : float in (0, 1], or one for each mode
        The share of the light that reaches the circuit, before the first stage.
    phase_error : float in [0, pi]
        In each run, every phase shifter of a map or a `CircuitBuilder` is off by an independent,
        uniform amount of at most this many radians, as in Perceval.
    phase_imprecision : float in [0, 2 pi]
        Each shifter's phase, taken in [0, 2 pi] and with its error, is then rounded to a multiple
        of this. Gradients are those at the rounded phases, as if rounding were the identity.
    phase_draws, phase_seed : int
        The state is the mixture of this many draws of the errors, a multiple of 4, from this seed.
        The time grows in proportion.

    Examples
    --------
    >>> Noise(indistinguishability=0.92, transmittance=0.3).set_params(g2=0.01)
    Noise(indistinguishability=0.92, g2=0.01, transmittance=0.3)
    """

    indistinguishability: float = 1.0
    overlaps: Any = None
    brightness: Any = 1.0
    g2: Any = 0.0
    transmittance: Any = 1.0
    efficiency: Any = 1.0
    dark_counts: Any = 0.0
    detectors: Any = "pnr"
    input_transmittance: Any = 1.0
    phase_error: float = 0.0
    phase_imprecision: float = 0.0
    phase_draws: int = 64
    phase_seed: int = 0

    def __post_init__(self) -> None:
        self.__dict__.update(checks.in_order(self.get_params()))
        # Arrays become tuples, so that nothing outside can change a checked setting.
        self.__dict__.update(
            indistinguishability=checks.as_rate(self.indistinguishability, "indistinguishability"),
            overlaps=checks.as_overlaps(self.overlaps),
            brightness=checks.as_rates(self.brightness, "brightness", excluded=0),
            g2=checks.as_rates(self.g2, "g2"),
            transmittance=checks.as_transmittance(self.transmittance),
            efficiency=checks.as_rates(self.efficiency, "efficiency", excluded=0),
            dark_counts=checks.as_rates(self.dark_counts, "dark_counts", excluded=1),
            detectors=checks.as_detectors(self.detectors),
            input_transmittance=checks.as_rates(self.input_transmittance, "input_transmittance", 0),
            phase_error=checks.as_radians(self.phase_error, "phase_error"),
            phase_imprecision=checks.as_radians(
                self.phase_imprecision, "phase_imprecision", math.tau
            ),
            phase_draws=checks.as_draws(self.phase_draws),
            phase_seed=as_integer(self.phase_seed, "phase_seed"),
        )
        if len({len(v) for v in (self.brightness, self.g2) if isinstance(v, tuple)}) > 1:
            raise ValueError(
                f"brightness has {len(self.brightness)} entries, and g2 has {len(self.g2)}. Give "
                "both for the same sources."
            )
        if np.any(np.multiply(self.brightness, self.g2) > 0.5):
            raise ValueError(
                f"g2={self.g2} is too high for brightness={self.brightness}: no source of one or "
                "two photons has brightness * g2 above 0.5. Lower one of them."
            )
        if self.overlaps is not None and self.indistinguishability != 1:
            raise ValueError(
                f"indistinguishability={self.indistinguishability} and overlaps both say how alike "
                "the photons are. Give one of them."
            )

    @classmethod
    def from_perceval(cls, noise_model: Any, detectors: Any = "pnr") -> Self:
        """Convert a ``perceval.NoiseModel``, or None, and refuse what `Noise` cannot describe.

        `detectors` may hold Perceval's own, whose efficiencies are kept, and None for "pnr".
        """
        listed = checks.is_sequence(detectors)
        kinds, shares = zip(
            *map(_kind_and_share, detectors if listed else [detectors]), strict=True
        )
        read = {
            "detectors": kinds if len(set(kinds)) > 1 else kinds[0],
            "efficiency": shares if len(set(shares)) > 1 else shares[0],
        }
        if noise_model is None:
            return cls(**read)
        if not _is_perceval_model(noise_model):
            raise ValueError(f"noise_model must be a perceval.NoiseModel; got {noise_model!r}.")
        ideal = type(noise_model)()
        stored: Any = object.__getstate__(noise_model)  # misspelt and future fields too
        for name in (key.lstrip("_") for key in stored):
            value = getattr(noise_model, name, None)
            known = name in _PERCEVAL_FIELDS or (
                name == "g2_distinguishable" and not noise_model.g2
            )
            if not known and value != getattr(ideal, name, None):
                raise ValueError(
                    f"The NoiseModel has {name}={value!r}, which Noise cannot describe. Leave it "
                    "out, or use PercevalBackend: it simulates indistinguishable extra photons."
                )
        settings = {name: getattr(noise_model, name) for name in _PERCEVAL_FIELDS}
        return cls(**settings, **read)

    @property
    def is_ideal(self) -> bool:
        """Whether every setting has its default, so that the ideal methods apply."""
        return not self._changed

    @property
    def device(self) -> Device:
        """The sources and detectors, as the engine takes them. `branch_shape` places the lists."""
        counter: Any = [self.detectors, self.dark_counts]
        if sizes := [len(value) for value in counter if isinstance(value, tuple)]:
            lists = (v if isinstance(v, tuple) else [v] * sizes[0] for v in counter)
            counter = tuple(map(counter_for, *lists))
        else:
            counter = counter_for(*counter)
        uniform = 1.0 if isinstance(self.transmittance, tuple) else self.transmittance
        sources = self.indistinguishability, self.overlaps, self.brightness, self.g2
        return Device(*sources, uniform, self.efficiency, counter)

    def can_report(self, outcome: Sequence[int], ports: Ports) -> bool:
        """Say whether a circuit's detectors can show this outcome."""
        self._check_lengths(len(ports.input_state))
        return self.device.can_report(outcome, ports.measured_modes)

    def phases(self, largest_error: float | None) -> PhaseErrors | None:
        """Return the phase errors of a circuit, given its shifters' largest ``max_error``.

        That is None if it has no shifters. The result is None if every phase is exact.
        """
        if largest_error is None and (names := [name for name in _PHASES if getattr(self, name)]):
            raise ValueError(
                f"noise.{names[0]}={getattr(self, names[0])} acts on phase shifters, and this "
                "circuit has none: matrices and build functions do not say where theirs are. Write "
                "it with CircuitBuilder.phase, or leave the setting out."
            )
        if not ((random := self.phase_error or largest_error) or self.phase_imprecision):
            return None
        draws = self.phase_draws if random else 1
        return PhaseErrors(self.phase_error, self.phase_imprecision, draws, self.phase_seed)

    def without_phases(self) -> "Noise":
        """Return the other settings."""
        exact = {name: getattr(Noise, name) for name in self._changed if name.startswith("phase_")}
        return replace(self, **exact) if exact else self

    def branch_shape(
        self, shape: BranchShape, ports: Ports, largest_error: float | None = None
    ) -> BranchShape:
        """Check the settings against a circuit, and return the shape of its branches under them.

        Settings that differ by stage or mode need the whole lossy matrix.
        """
        modes, photons = len(ports.input_state), shape.num_photons
        phases = self.phases(largest_error)
        self._check_lengths(modes)
        if ports.terms and (sources := [name for name in _SOURCES if name in self._changed]):
            raise ValueError(
                f"noise sets {' and '.join(sources)}, but source noise has no agreed meaning for a "
                "superposed input. Keep only loss and detectors, or prepare the state from single "
                "photons with the circuit."
            )
        brightness = checks.by_input(self.brightness, "brightness", ports.input_state)
        g2 = checks.by_input(self.g2, "g2", ports.input_state)
        device = replace(self.device, brightness=brightness, g2=g2)
        most = math.inf if ports.refills else 2 * photons
        if self.overlaps is not None and not photons <= len(self.overlaps) <= most:
            raise ValueError(
                f"overlaps has {len(self.overlaps)} rows, but {photons} photons enter the circuit. "
                "Give a row and a column for each, and for the kernel one more for each photon "
                "that the outcome counts."
            )
        if not device.can_report(shape.outcome, ports.measured_modes):
            raise ValueError(
                f'The outcome {shape.outcome} cannot be reported: a "threshold" detector shows 0 '
                "or 1, and a pseudo-resolving one at most its cap. Choose such an outcome, or use "
                'detectors="pnr".'
            )
        uneven = (isinstance(getattr(self, name), tuple) for name in ("transmittance", *_BY_MODE))
        if self.input_transmittance == 1 and not ports.lossy and not any(uneven):
            return replace(shape, device=device, phases=phases)
        entering = np.broadcast_to(self.input_transmittance, modes)[list(ports.input_modes)]
        return replace(
            shape,
            device=device.on_modes(ports.input_modes),
            phases=phases,
            transmittance=checks.transmittance_table(self.transmittance, ports),
            row_modes=ports.row_modes,
            input_transmittance=tuple(entering.tolist()) if (entering < 1).any() else (),
        )

    def _check_lengths(self, modes: int) -> None:
        """Refuse settings by mode that do not have an entry for each."""
        for name in _BY_MODE:
            if isinstance(value := getattr(self, name), tuple) and len(value) != modes:
                raise ValueError(
                    f"{name} has {len(value)} entries, but the circuit has {modes} modes. Give one "
                    "for each mode, or a single value for all."
                )

    def check_sources(self, photons: int, user: str) -> None:
        """Refuse `overlaps` unless it has a row for each of the `photons` that its `user` takes."""
        if self.overlaps is not None and len(self.overlaps) != photons:
            raise ValueError(
                f"overlaps has {len(self.overlaps)} rows, but {user} takes {photons} photons. Give "
                "a row and a column for each."
            )

    def route(self, shots: int | None, seed: int) -> NoisyRoute:
        """Return the route that simulates Algorithm 1 on this device."""
        # Without shots nothing is drawn, and a fixed seed lets later calls reuse earlier work.
        return NoisyRoute(shots, 0 if shots is None else int(seed))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings, as scikit-learn's estimators do."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change settings in place, as scikit-learn expects. If any is refused, none is changed.

        ``kernel.set_params(noise__g2=...)`` changes a copy, so a shared `Noise` is unaffected.
        """
        if unknown := sorted(set(params) - set(self.get_params())):
            raise ValueError(
                f"Noise has no parameter {unknown[0]!r}. It has {', '.join(self.get_params())}."
            )
        self.__dict__.update(replace(self, **params).__dict__)
        return self

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"Noise({', '.join(f'{name}={getattr(self, name)!r}' for name in self._changed)})"

    @property
    def _changed(self) -> list[str]:
        """The settings that differ from their defaults."""
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]


def as_noise(noise: Any) -> Noise | None:
    """Return a ``noise=`` argument as a `Noise`, or None if it describes an ideal device."""
    if noise is None:
        return None
    if _is_perceval_model(noise):
        noise = Noise.from_perceval(noise)
    if not isinstance(noise, Noise):
        raise ValueError(
            "noise must be None, a Noise such as Noise(g2=0.01), or a perceval.NoiseModel; "
            f"got {reprlib.repr(noise)}."
        )
    return None if noise.is_ideal else noise


def _kind_and_share(detector: Any) -> tuple[Any, float]:
    if is_perceval(detector, "IDetector"):
        return perceval_detector(detector), detector.efficiency
    return "pnr" if detector is None else as_detector(detector), 1.0


def _is_perceval_model(value: Any) -> bool:
    return all(hasattr(value, name) for name in (*_PERCEVAL_FIELDS, "g2_distinguishable"))
