"""What the route must know about a user's processor: its kind, its noise and its speed."""

import zlib
from typing import Any, NamedTuple

import numpy as np
import perceval as pcvl
from perceval.serialization import serialize_binary

from qml_adaptive_lo.backends import BranchShape, ComplexArray, Cost

from .fock import count_states
from .hits import check_detectors, count_directions
from .source import SourceSettings

# Perceval draws the phase errors once for each circuit that it runs. The spread of this many draws
# is known to about 20%.
PHASE_DRAWS = 16

REMOTE_JOB_SECONDS = 3.0  # to send, poll and fetch: the period at which Perceval itself polls
_REMOTE_CIRCUIT_SECONDS = 0.1  # to check one circuit in Perceval, and to set it on a chip
_SOURCE_HERTZ = 80e6  # the usual rate of a pulsed source; Perceval does not report a platform's
# Measured on local simulators: for a circuit, for each pattern that is listed, and for each sample.
_LOCAL_CIRCUIT_SECONDS = 1e-3
_PATTERN_SECONDS, _MIXED_PATTERN_SECONDS, _PATTERN_BYTES = 3e-7, 3e-6, 300.0
_SAMPLE_SECONDS = 2e-6
_SAMPLE_BYTES = 100.0  # and one more for each mode


class Setup(NamedTuple):
    """A Perceval processor or computer, and the experiment that it is to run."""

    target: Any
    experiment: pcvl.Experiment

    @property
    def noise(self) -> pcvl.NoiseModel:
        """The noise that the user set, or else that which the platform reports."""
        return (
            self.experiment.noise
            or self.target.noise
            or pcvl.perf_dict_to_noise(self.target.performance)
        )

    @property
    def command(self) -> str:
        """The command whose results Perceval will not convert, since that resamples them."""
        target = self.target
        if isinstance(target, pcvl.SimulatedComputer):  # it offers all three, and converts two
            return (
                "probs" if "SV" in target.specs.constraints["accepted_state_kinds"] else "samples"
            )
        offered = (
            target.specs if isinstance(target, pcvl.RemoteComputer) else target
        ).available_commands
        commands = (
            ("sample_count", "samples", "probs") if target.is_remote else ("samples", "probs")
        )
        if command := next((name for name in commands if name in offered), None):
            return command
        raise ValueError(f"The processor must offer one of {commands}; it offers {offered}.")


def set_up(processor: Any, unitary: ComplexArray) -> Setup:
    """Hand a unitary to the user's `processor`, and check what comes back."""
    circuit, modes = pcvl.Unitary(unitary), len(unitary)
    match made := processor(circuit) if callable(processor) else processor:
        case pcvl.AProcessor():
            setup = Setup(made, made.experiment)
        case pcvl.AComputer():
            setup = Setup(made, pcvl.Experiment(circuit))
        case (pcvl.AComputer(), pcvl.Experiment()):
            setup = Setup(*made)
        case _:
            raise ValueError(
                "processor(circuit) must return a Perceval processor, a computer, or a pair "
                f"(computer, experiment); got {made!r}."
            )
    held = setup.experiment
    if not held.components or {held.m, held.m_in, held.circuit_size} != {modes}:
        raise ValueError(
            f"processor(circuit) must hold the circuit, on {modes} modes with no heralds; got "
            f"{len(held.components)} components on {held.m} free modes. Build it from "
            'the argument, as in perceval.Processor("SLOS", circuit).'
        )
    return setup


class ProcessorProfile:
    """What a processor is like on circuits of one size. Finding out sends no job.

    Attributes
    ----------
    label : str
        Counts are reused only under the label that they were measured with.
    remote : bool
    takes_any_unitary : bool
        Whether it holds the circuit as it was given, so that a universal mesh can stand in.
    phase_noise : bool
        Whether its phases are drawn afresh for each circuit.
    """

    def __init__(self, processor: Any, modes: int) -> None:
        sample = np.random.default_rng(0).normal(size=(2, modes, modes))
        unitary = np.linalg.qr(sample[0] + 1j * sample[1]).Q
        setup = set_up(processor, unitary)
        target, experiment, noise = *setup, setup.noise
        components = [component for _, component in experiment.flatten()]
        self.remote, self._command = bool(target.is_remote), setup.command
        self._physical = self.remote and target.type == pcvl.ProcessorType.PHYSICAL
        self._source = SourceSettings(*(getattr(noise, name) for name in SourceSettings._fields))
        self._detectors = [experiment.detectors]
        if self.remote and target.specs.architecture is not None:
            self._detectors.append(target.specs.architecture.detectors)
        self.takes_any_unitary = (
            len(components) == 1
            and isinstance(components[0], pcvl.Unitary)
            and np.allclose(components[0].compute_unitary(), unitary, rtol=0, atol=1e-12)
        )
        self.phase_noise = _has_phase_noise(noise, components)
        self.label = _label(setup)
        _check_mitigations(target)

    def check(self, shape: BranchShape) -> None:
        """Refuse branches whose accepted pattern the detectors cannot show."""
        for detectors in self._detectors:
            check_detectors(detectors, shape)

    def directions(self, left: BranchShape, right: BranchShape) -> int:
        """Return in how many directions a pair of different branches is measured."""
        return count_directions(self._source, left, right)

    def cost(self, shape: BranchShape, shots: int, cap: int | None) -> Cost:
        """Estimate the time and memory of one circuit, less its job's, as those of a pair."""
        pattern = shape.input_state + shape.outcome
        if self.remote:
            seconds = _REMOTE_CIRCUIT_SECONDS + _SAMPLE_SECONDS * shots
            if self._physical:
                seconds += self._runs(sum(pattern), shots, cap) / _SOURCE_HERTZ
            return Cost(0.0, seconds)
        if self._command == "probs":
            patterns = count_states(len(pattern), sum(pattern))
            mixed = self._source.g2 or self._source.indistinguishability < 1
            seconds = patterns * (_MIXED_PATTERN_SECONDS if mixed else _PATTERN_SECONDS)
            return Cost(0.0, _LOCAL_CIRCUIT_SECONDS + seconds, 0.0, _PATTERN_BYTES * patterns)
        seconds = _LOCAL_CIRCUIT_SECONDS + _SAMPLE_SECONDS * shots
        return Cost(0.0, seconds, 0.0, (_SAMPLE_BYTES + len(pattern)) * shots)

    def _runs(self, photons: int, shots: int, cap: int | None) -> float:
        """Count the firings until `shots` runs detect every photon, or `cap` runs detect any."""
        arrives = self._source.brightness * self._source.transmittance
        every, some = arrives**photons, 1 - (1 - arrives) ** photons
        return min(shots / every if every else np.inf, cap / some if cap and some else np.inf)


def _has_phase_noise(noise: pcvl.NoiseModel, components: list[Any]) -> bool:
    """Say whether any phase is random, and refuse phase noise that would act on nothing."""
    tunable = any(isinstance(c, pcvl.PS | pcvl.CompiledCircuit) for c in components)
    for name in ("phase_error", "phase_imprecision"):
        if (value := getattr(noise, name)) and not tunable:
            raise ValueError(
                f"The processor's noise.{name}={value} would have no effect, since its circuit has "
                "no phase shifter. Decompose the circuit into a mesh first."
            )
    shifters = (c for c in components if isinstance(c, pcvl.PS))
    return bool(noise.phase_error) or any(float(c.param("max_error")) for c in shifters)


def _label(setup: Setup) -> str:
    """Describe the platform, the detectors, and the noise that the user set."""
    target, experiment = setup
    name = target.backend.name if isinstance(target, pcvl.Processor) else target.name
    noise = setup.noise
    # What a platform reports of itself changes with each calibration.
    reported = target.is_remote and noise == pcvl.perf_dict_to_noise(target.performance)
    settings = (
        [] if reported else [f"{key}={value}" for key, value in sorted(noise.__dict__().items())]
    )
    if any(experiment.detectors):
        detectors = b"|".join(serialize_binary(d) if d else b"" for d in experiment.detectors)
        settings.append(f"detectors={zlib.crc32(detectors):08x}")
    return " ".join([name, *settings])


def _check_mitigations(target: Any) -> None:
    if isinstance(target, pcvl.AComputer):
        chosen = target.mitigations
        if mitigations := target.specs.default_mitigations if chosen is None else chosen:
            raise ValueError(
                f"The computer's mitigations {[type(m).__name__ for m in mitigations]} rescale its "
                "counts, so their errors would be unknown. Set computer.mitigations = []."
            )
