"""Hit rates sampled from a user's own Perceval processor."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import exqalibur as xq
import perceval as pcvl
from perceval.algorithm import Sampler

from qml_adaptive_lo.backends import Branches, BranchShape, Cost, Estimate, check_limits
from qml_adaptive_lo.optics import OverlapCircuit

from .fock import count_states
from .hits import HitRoute, check_detectors, circuit_rng, from_counts
from .interrupts import interruptible

_JOB_SECONDS = 0.05  # also makes each tile a single pair, so that no circuit is sent twice


@dataclass(frozen=True, eq=False)  # a device drifts, so counts are never reused between calls
class ProcessorRoute(HitRoute):
    """Send each overlap circuit to a processor as one job of Perceval's `Sampler`."""

    make: Callable[[pcvl.ACircuit], Any]
    shots: int
    max_shots_per_call: int | None
    seed: int

    name = "perceval processor"

    def cost(self, shape: BranchShape) -> Cost:
        """Allow for a job and its samples. How fast the processor runs is unknown."""
        modes = shape.num_modes + shape.num_measurements
        return Cost(0.0, _JOB_SECONDS + 2e-6 * self.shots, 0.0, (100.0 + modes) * self.shots)

    def probability_floor(self, branches: Branches) -> float:
        """Accept any row with a hit, however lossy the device."""
        return 0.0

    def measure(self, circuit: OverlapCircuit) -> Estimate:
        """Keep the runs in which every photon is detected, and count the hits among them."""
        processor = self.make(pcvl.Unitary(circuit.unitary))
        _check_processor(processor, circuit)
        processor.with_input(xq.FockState(circuit.input_state))
        processor.min_detected_photons_filter(sum(circuit.input_state))
        try:
            with _seeded(int(circuit_rng(self.seed, circuit).integers(2**32))):
                counts, kept = self._sample(processor)
        except RuntimeError as error:
            if "empty distribution" not in str(error):
                raise
            counts = None
        if not counts:
            raise RuntimeError(
                f"The processor kept no run with {sum(circuit.input_state)} detections. Use fewer "
                f"photons or less loss, or raise max_shots_per_call={self.max_shots_per_call}."
            )
        return from_counts(counts[xq.FockState(circuit.output_state)], counts.total(), kept)

    def _sample(self, processor: Any) -> tuple[Any, float]:
        """Return the counts of the kept runs, and their share of all runs."""
        sampler = Sampler(processor, max_shots_per_call=self.max_shots_per_call)
        # Perceval turns probabilities into counts by a clipped normal law, which is biased, and
        # counts into a list by resampling if there are too few. Each choice avoids one of those.
        listed = "probs" in processor.available_commands
        job = sampler.samples if listed else sampler.sample_count
        with nullcontext() if processor.is_remote else interruptible(job):
            result = job.execute_sync(self.shots)
        if not job.is_success:
            raise RuntimeError(f"The processor's job failed: {job.status.stop_message}")
        counts = pcvl.samples_to_sample_count(result["results"]) if listed else result["results"]
        return counts, result["global_perf"]


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed exqalibur, and hold it to one thread, since on several its samples do not repeat."""
    threads, xq.Config.compute_max_thread_count = xq.Config.compute_max_thread_count, 1
    xq.set_seed(seed)
    try:
        yield
    finally:
        xq.Config.compute_max_thread_count = threads


def _check_processor(processor: Any, circuit: OverlapCircuit) -> None:
    modes, photons = len(circuit.unitary), sum(circuit.input_state)
    if not isinstance(processor, pcvl.AProcessor):
        raise ValueError(f"processor(circuit) must return a Perceval processor; got {processor!r}.")
    if not processor.components or {processor.m, processor.m_in, processor.circuit_size} != {modes}:
        raise ValueError(
            f"processor(circuit) must hold the circuit, on {modes} modes with no heralds; got "
            f"{len(processor.components)} components on {processor.m} free modes. Build it from "
            'the argument, as in perceval.Processor("SLOS", circuit).'
        )
    check_detectors(processor.detectors, circuit)
    if processor.is_remote:
        return
    tunable = any(isinstance(c, pcvl.PS | pcvl.CompiledCircuit) for _, c in processor.flatten())
    for name in ("phase_error", "phase_imprecision"):
        if (value := getattr(processor.noise, name)) and not tunable:
            raise ValueError(
                f"The processor's noise.{name}={value} would have no effect, since its circuit has "
                "no phase shifter. Decompose the circuit into a mesh first."
            )
    if "probs" in processor.available_commands:  # it will list every output pattern
        job, patterns = f"Listing {photons} photons in {modes} modes", count_states(modes, photons)
        check_limits(job, 1e-6 * patterns, 300 * patterns, 'Sample with "CliffordClifford2017".')
