"""Exact samples of a noisy circuit, drawn one detector at a time.

Shots that agree on the counts so far form a group. The generating function gives the chance of
those counts followed by 0, 1, ... in the next detector, and binomial draws split the group among
them. A stage is chosen by the counts that were drawn, which are the reported ones.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _costs as costs
from .._engine.branches import Branches, BranchShape
from .._engine.device import Device
from .._engine.readout import layout, pattern_probabilities, pattern_work
from .._numerics import fock
from .._numerics.lanes import WIDTH
from .._runtime.limits import Work, saturate
from .._runtime.tasks import job, row_slices, run_tasks
from .._types import IntArray, RealArray
from .noise import Noise
from .stages import StagedCircuit

_TRIES = 2  # the counts that are tried for a group, on average
_PRICED_DETECTORS = 32


class _Groups(NamedTuple):
    counts: IntArray  # (groups, detectors so far)
    shots: IntArray
    chances: RealArray  # of the counts

    def part(self, rows: slice | np.ndarray) -> "_Groups":
        return _Groups(self.counts[rows], self.shots[rows], self.chances[rows])


def sample_noisy(
    circuit: StagedCircuit, shots: int, noise: Noise, rng: np.random.Generator
) -> IntArray:
    """Return (shots, m) reported counts, with the measured modes first."""
    shape, device = noise.circuit_shape(circuit.input_state, circuit.measured_modes), noise.device
    work = _work(shape, device, shots)
    work.check(f"Drawing {shots} noisy samples", "Use fewer shots or photons.")
    finished = [np.zeros((0, circuit.num_modes), dtype=np.int64)]
    pending = [_Groups(np.zeros((1, 0), np.int64), np.array([shots]), np.ones(1))] if shots else []
    with job("Sampling", work.seconds):
        while pending:  # each holds one group, whose counts select the next stage
            groups = pending.pop()
            outcome = tuple(groups.counts[0].tolist())
            branch = Branches(shape, circuit.columns(replace(shape, outcome=outcome))[None])
            if len(outcome) < circuit.num_measurements:
                groups = _split(groups, branch, device, rng)
                pending += [groups.part(slice(i, i + 1)) for i in range(len(groups.shots))]
                continue
            for _ in range(circuit.num_modes - len(outcome)):
                groups = _split(groups, branch, device, rng)
            finished.append(np.repeat(groups.counts, groups.shots, axis=0))
    return np.vstack(finished)[rng.permutation(shots)]


def _split(groups: _Groups, branch: Branches, device: Device, rng: np.random.Generator) -> _Groups:
    """Divide each group's shots among the counts of the next detector."""
    clicks = layout(branch.shape, device).clicks[groups.counts.shape[1]]
    most = device.most_counts(branch.shape.num_photons, 1)
    found: list[_Groups] = []
    while len(groups.shots):  # those whose shots have not all been given a count
        (known, shots, chances), count = groups, len(found)
        counts = np.column_stack([known, np.full(len(known), count)])
        # The last count that is possible takes all shots, whatever rounding has left of its chance.
        photons = (known - (known > 0) * bool(device.dark_counts)).sum(axis=1)
        own, unsure = chances.copy(), count < np.minimum(most - photons, 1 if clicks else most)
        own[unsure] = _chances(branch, device, counts[unsure])
        taken = rng.binomial(shots, np.divide(own, chances, np.ones(len(own)), where=own < chances))
        found.append(_Groups(counts, taken, own).part(taken > 0))
        groups = _Groups(known, shots - taken, chances - own).part(shots > taken)
    return _Groups(*map(np.concatenate, zip(*found, strict=True)))


def _chances(branch: Branches, device: Device, patterns: IntArray) -> RealArray:
    if not len(patterns):
        return np.zeros(0)
    seconds = pattern_work(
        branch.shape, device, tuple(patterns[len(patterns) // 2].tolist())
    ).seconds
    parts = run_tasks(
        lambda rows: pattern_probabilities(branch, device, patterns[rows])[0][0],
        row_slices(len(patterns), seconds, most=8192, multiple=8 * WIDTH),
        seconds * len(patterns),
    )
    return np.concatenate(parts)


def _work(shape: BranchShape, device: Device, shots: int) -> Work:
    """Price each detector by a pattern with somewhat more than the mean number of counts."""
    modes, photons = shape.num_modes, shape.num_photons
    noticed = photons * device.brightness * layout(shape, device).reach.mean()
    most = photons + device.adds_counts
    outcomes = min(shots, saturate(fock.dimension(shape.num_measurements + 1, most)))
    seconds, num_bytes, step = (
        costs.NOISY_SAMPLE_CALL * outcomes * modes,
        0.0,
        math.ceil(modes / _PRICED_DETECTORS),
    )
    for watched in range(modes, 0, -step):
        mean = (noticed / modes + device.dark_counts) * watched
        lit = min(watched, max(most - 1, 0), math.ceil(mean))
        work = pattern_work(shape, device, (1,) * lit + (0,) * (watched - lit))
        groups = min(shots, saturate(fock.dimension(watched, most)))
        seconds += (
            step * _TRIES * max(groups, WIDTH) * (work.seconds + costs.NOISY_SAMPLE_COUNT * watched)
        )
        num_bytes = max(num_bytes, work.num_bytes + 64.0 * groups * modes)
    return Work(seconds, num_bytes + 24.0 * shots * modes)
