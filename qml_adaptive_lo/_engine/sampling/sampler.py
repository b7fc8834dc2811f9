"""What the samplers share: walk a batch of runs through the stages, until enough are kept."""

import math
from abc import abstractmethod
from typing import Protocol

import numpy as np

from ... import _costs as costs
from ..._numerics import fock
from ..._numerics.chain import LONE
from ..._numerics.draws import Keys, run_keys, scrambled
from ..._runtime.limits import Work, current
from ..._runtime.tasks import checkpoint
from ..._types import ComplexArray, IntArray, RealArray
from ..keep import Rule
from ..methods import Method, Values
from ..runs import Runs
from .apparatus import Apparatus, Emitted, apparatus
from .histories import Histories

_BATCH_RUNS, _BATCH_BYTES = 2**13, 2**29
_PATIENCE_SECONDS, _PATIENCE_RUNS = 2.0, 1000  # to look for a first run that is kept
_RULE_SHARE = 0.03  # a guess at the share of runs that the user's own test passes


class Light(Protocol):
    """A sampler's record of the light in some runs. Rows and inputs are those of `Ports`."""

    eager: bool  # whether it wants each detection at once, or only when a function needs the counts

    def enter(self, photons: Emitted) -> None:
        """Take in photons."""

    def stage(
        self, rows: list[int], stack: ComplexArray, which: IntArray | None, shares: RealArray | None
    ) -> None:
        """Apply ``stack[which[run]]``, or the only matrix, to some rows. Then apply `shares`."""

    def detect(self, rows: range, counts: IntArray) -> None:
        """Count the photons in some rows, and write them to those columns."""


class Sampler(Method):
    """Draws whole runs. Run i depends only on the seed and on i, not on batches or threads."""

    quantity = "samples"
    takes_phases = True

    @abstractmethod
    def run_work(self, runs: Runs, device: Apparatus) -> Work:
        """Estimate the work of the `Light` for one run."""

    @abstractmethod
    def light(self, runs: Runs, streams: Keys, seconds: float) -> Light:
        """Return the vacuum for each stream's run, which is expected to take `seconds`."""

    def cost(self, runs: Runs, rows: int) -> Work | None:
        return self.work(runs, rows)

    def work(self, runs: Runs, rows: int) -> Work:
        """Return the `cost` of runs that this method can draw."""
        each = self._each(runs, device := apparatus(runs))
        seconds, batch = rows * each.seconds, _batch_size(each)
        if _filters(runs):  # a guess may steer the choice, but must not get a job refused
            share = max(_guessed_share(runs) * device.reach**runs.min_counts, 1e-12)
            seconds = max(seconds, min(seconds / share, _PATIENCE_SECONDS))
        walks = (1 + rows // batch) * runs.start.draws
        seconds += walks * (1 + len(runs.circuit.stages)) * costs.SAMPLE_STAGE
        held = (batch if _filters(runs) else min(rows, batch)) * each.num_bytes
        return Work(seconds, 8.0 * rows * runs.start.num_modes + held)

    def values(self, runs: Runs) -> Values:
        device, order, shots = apparatus(runs), runs.circuit.ports.run_rows, runs.shots
        each, draws = self._each(runs, device), runs.draws()
        if not device.sources.success:
            raise ValueError(f"No run passes {_wanted(runs)}: too few photons enter. Ask for less.")
        largest = _batch_size(each)
        samples, found, tried = np.empty((shots, len(order)), dtype=np.int64), 0, 0
        while found < shots:
            tries = 1.1 * (tried + 1) / (found + 1) if tried > found else 1  # for each kept run
            size = min(largest, math.ceil((shots - found) * tries))
            streams = run_keys(runs.seed, tried, size)
            counts = self._mixed_walk(draws, device, streams, each.seconds)
            if _filters(runs):
                counts = counts[runs.kept(counts)][: shots - found]
            if not found and len(counts) == shots and order == list(range(len(order))):
                return Values(counts)
            counts.take(order, axis=1, out=samples[found : found + len(counts)], mode="clip")
            found, tried = found + len(counts), tried + size
            if found < shots:
                _check_progress(runs, found, tried, each.seconds)
        return Values(samples)

    def _mixed_walk(
        self, draws: list[Runs], device: Apparatus, streams: Keys, seconds: float
    ) -> IntArray:
        """Send each stream's run through the circuit of one draw of the phase errors."""
        if len(draws) == 1:
            return _walk(draws[0], device, self.light(draws[0], streams, seconds), streams)
        which = scrambled(~streams) % np.uint64(len(draws))
        counts = np.empty((len(streams), len(draws[0].circuit.ports.row_modes)), dtype=np.int64)
        for draw in np.unique(which):
            chosen = which == draw
            counts[chosen] = self._mixed_walk([draws[draw]], device, streams[chosen], seconds)
        return counts

    def _each(self, runs: Runs, device: Apparatus) -> Work:
        """Estimate all the work of one run."""
        light, ports, stages = self.run_work(runs, device), runs.circuit.ports, runs.circuit.stages
        numbers = len(ports.row_modes) + sum(device.counts)
        asked = [len(ports.stage_rows[j]) for j in range(1, len(stages)) if callable(stages[j])]
        seconds = costs.SAMPLE_COUNT * numbers + costs.SAMPLE_HISTORY * len(asked)
        num_bytes = 40.0 * numbers + 48.0 * max(asked, default=0) ** 2
        return Work(light.seconds + seconds, light.num_bytes + num_bytes)


def _walk(runs: Runs, device: Apparatus, light: Light, streams: Keys) -> IntArray:
    """Send a batch of runs through the circuit, and return their counts in the order of the rows.

    Before each stage, the detectors so far are read if a function needs their counts, and any fresh
    photons enter. Each run draws from its own stream.
    """
    circuit, ports = runs.circuit, runs.circuit.ports
    counts = np.zeros((len(streams), len(ports.row_modes)), dtype=np.int64)
    histories, (photons, dark) = Histories(circuit, len(streams)), device.sources.draw(streams)
    entry, done = len(ports.input_state), 0
    entered = np.full(len(streams), sum(ports.input_state)) if device.late else None
    light.enter(photons.part(photons.inputs < entry) if ports.refills else photons)
    for level, rows in enumerate(ports.stage_rows):
        stage = circuit.stages[level]
        injected = ports.injected[level - 1] if level and ports.injected else None
        if level and ((asks := callable(stage) or callable(injected)) or light.eager):
            light.detect(range(done, level), counts)
            device.report(counts, range(done, level), dark, streams)
            done = level
            if asks:
                histories.extend(counts[:, :level])
        if injected is not None and entered is not None:
            fresh = histories.fresh_photons() if callable(injected) else 0 * entered + injected
            _inject(light, device, entry, fresh, entered, streams)
            entered += fresh
        elif injected:
            light.enter(photons.part(photons.inputs == entry))
        entry += injected is not None
        matrices, which = histories.stages(level) if callable(stage) else ([stage], None)
        shares = None if device.shares is None else device.shares[level, rows]
        if rows and (shares is not None or any(matrix is not None for matrix in matrices)):
            stack = [np.eye(len(rows)) if matrix is None else matrix for matrix in matrices]
            light.stage(rows, np.array(stack, dtype=np.complex128), which, shares)
        checkpoint()
    light.detect(range(done, counts.shape[1]), counts)
    device.report(counts, range(done, counts.shape[1]), dark, streams)
    return counts


def _inject(
    light: Light, device: Apparatus, entry: int, fresh: IntArray, before: IntArray, streams: Keys
) -> None:
    """Send `fresh` photons into one input of each run, which has had `before` others."""
    radix, ordered = int(fresh.max()) + 1, device.device.overlaps is not None
    codes, which = np.unique(fresh + radix * before * ordered, return_inverse=True)
    for index, code in enumerate(codes.tolist()):
        if code % radix:
            chosen, advanced = which == index, streams.copy()
            photons, _ = device.fresh(entry, code % radix, code // radix).draw(advanced)
            streams[chosen] = advanced[chosen]
            photons.present[~chosen], photons.labels[~chosen] = False, LONE  # the other runs
            light.enter(photons)


def _batch_size(each: Work) -> int:
    room = min(_BATCH_BYTES, current.get().max_bytes / 4)
    return max(1, min(_BATCH_RUNS, int(room / each.num_bytes)))


def _filters(runs: Runs) -> bool:
    """Say whether some runs may be discarded."""
    return runs.keep is not None or runs.min_counts > 0


def _wanted(runs: Runs) -> str:
    return f"min_counts={runs.min_counts}" + " and keep" * (runs.keep is not None)


def _guessed_share(runs: Runs) -> float:
    """Return the share of the runs that `keep` would pass if all patterns were equally likely."""
    if runs.keep is None or isinstance(runs.keep, Rule):
        return _RULE_SHARE if runs.keep else 1.0
    modes = len(runs.circuit.ports.row_modes) - len(runs.circuit.ports.measured_modes)
    photons = min(runs.start.num_photons, modes)
    return runs.keep.dimension(modes, photons) / fock.dimension(modes, photons)


def _check_progress(runs: Runs, found: int, tried: int, seconds: float) -> None:
    """Stop if no run is kept, or if so few are that the rest would take too long."""
    if not found and tried >= max(_PATIENCE_RUNS, _PATIENCE_SECONDS / seconds):
        raise ValueError(
            f"No run passes {_wanted(runs)}, of {tried:,} that were drawn. Ask for less, or find "
            "such rare runs with distribution()."
        )
    what = f"Drawing {runs.shots} samples, when {found} of {tried:,} runs pass {_wanted(runs)},"
    rest = (runs.shots - found) * tried / (found + 3) * seconds  # on the low side, if few are found
    Work(rest, 0.0).check(what, "Ask for fewer shots, or keep more of the runs.")
