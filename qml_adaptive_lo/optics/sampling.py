"""Exact samples of an adaptive circuit.

A small circuit is sampled from the table of its joint probabilities. A large one follows Clifford
and Clifford (2018): photons are placed one at a time, each by a vector of permanental minors.

Feed-forward splits that into levels. Later stages cannot change earlier counts, so each level keeps
the counts so far and draws the rest afresh from the branch that they select. The photons are
exchangeable, so the detected ones may be placed first; a draw that later adds to their detectors
is rejected.
"""

import itertools
import math

import numpy as np

from .. import _costs as costs
from .._engine.branches import MAX_OUTCOMES, BranchShape, all_outcomes
from .._engine.exact import StateRoute
from .._numerics import fock
from .._numerics.permanents import minors, permanents
from .._runtime.limits import check_limits, saturate
from .._runtime.tasks import checkpoint, job, row_slices, run_tasks
from .._types import ComplexArray, Counts, IntArray, RealArray
from .stages import StagedCircuit

_LARGEST_TABLE = 10**7  # counts
_SUBSETS_PER_PAUSE = 2**16
_REMEDY = "Use fewer shots or photons."


def sample(circuit: StagedCircuit, shots: int, rng: np.random.Generator) -> IntArray:
    """Return (shots, m) counts, with the measured modes first."""
    modes, photons, stages = circuit.num_modes, circuit.num_photons, circuit.stages
    levels = [0, *(j for j in range(1, len(stages)) if callable(stages[j]))]
    seconds = shots * _chain_seconds(modes, photons) * (2 * len(levels) - 1)
    if (table_seconds := _table_seconds(circuit)) < seconds:
        check_limits(f"Drawing {shots} samples", table_seconds, 24.0 * shots * modes, _REMEDY)
        return _sample_table(circuit, shots, rng)
    check_limits(f"Drawing {shots} samples", seconds, 40.0 * shots * modes, _REMEDY)
    samples = np.zeros((shots, modes), dtype=np.int64)
    with job("Sampling", seconds):
        for level, end in itertools.pairwise([*levels, len(stages)]):
            prefixes, labels = np.unique(samples[:, :level], axis=0, return_inverse=True)
            labels = labels.ravel()  # NumPy 2.0.0 returns a column
            groups = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
            for prefix, members in zip(prefixes.tolist(), groups, strict=False):
                # The stages up to the next function are fixed, whatever is counted between them.
                known = (*prefix, *[0] * (end - 1 - level))
                samples[members] = _draw(circuit, known, tuple(prefix), len(members), rng)
    return samples


def _table_seconds(circuit: StagedCircuit) -> float:
    modes, photons, measured = circuit.num_modes, circuit.num_photons, circuit.num_measurements
    too_many = math.comb(photons + measured, photons) > MAX_OUTCOMES
    if too_many or fock.dimension(modes, photons) * modes > _LARGEST_TABLE:
        return math.inf
    shapes = (BranchShape(circuit.input_state, p) for p in all_outcomes(measured, photons))
    return sum(costs.BRANCH_CALL + 2 * StateRoute().cost(shape).row_seconds for shape in shapes)


def _sample_table(circuit: StagedCircuit, shots: int, rng: np.random.Generator) -> IntArray:
    patterns, amplitudes, measured = [], [], circuit.num_measurements
    for outcome in all_outcomes(measured, circuit.num_photons):
        finals = fock.basis(circuit.num_modes - measured, circuit.num_photons - sum(outcome))
        patterns.append(np.hstack([np.full((len(finals), measured), outcome, np.int64), finals]))
        amplitudes.append(StateRoute().prepare(circuit.branch(outcome))[0])
    return np.vstack(patterns)[_choose(abs(np.concatenate(amplitudes)) ** 2, shots, rng)]


def _choose(weights: RealArray, count: int, rng: np.random.Generator) -> IntArray:
    return rng.choice(len(weights), size=count, p=weights / weights.sum())


def _chain_seconds(modes: int, photons: int) -> float:
    entries, terms = photons * (modes + photons), saturate(2**photons)
    return photons * (costs.SAMPLE_STEP + costs.SAMPLE_ENTRY * entries + costs.SAMPLE_TERM * terms)


def _draw(
    circuit: StagedCircuit,
    known: Counts,
    prefix: Counts,
    count: int,
    rng: np.random.Generator,
) -> IntArray:
    """Sample the circuit up to the stage after the `known` counts, given the `prefix` of them."""
    shape = BranchShape(circuit.input_state, known)
    photon_modes, columns = np.array(shape.photon_modes, dtype=int), circuit.columns(shape)
    placed = np.repeat(np.arange(len(prefix)), prefix)
    subsets, weights = _detected_subsets(columns[placed], photon_modes)

    def attempt(task: tuple[IntArray, np.random.Generator]) -> IntArray:
        return _chain(columns, subsets[task[0]], placed, len(prefix), task[1])

    seconds, found, missing, tried = _chain_seconds(*columns.shape), [], count, 0
    while missing > 0:
        rate = (count - missing + 1) / (tried + 1)
        check_limits(f"Sampling after the counts {prefix}", missing / rate * seconds, 0.0, _REMEDY)
        trials = min(max(8, math.ceil(missing / rate)), 2**20)
        starts, slices = _choose(weights, trials, rng), row_slices(trials, seconds, 1024, 8)
        tasks = [
            (starts[s], stream) for s, stream in zip(slices, rng.spawn(len(slices)), strict=True)
        ]
        found.append(np.vstack(run_tasks(attempt, tasks, trials * seconds)))
        missing, tried = missing - len(found[-1]), tried + trials
    return np.vstack(found)[:count]


def _detected_subsets(rows: ComplexArray, photon_modes: IntArray) -> tuple[IntArray, RealArray]:
    """Weigh each set of photons by how likely it is to have made these (r, n) detections."""
    detected, photons = rows.shape
    count = math.comb(photons, detected)
    seconds = saturate(count) * _chain_seconds(0, detected)
    check_limits(f"Tracing {detected} detected photons", seconds, 24.0 * count * detected, _REMEDY)
    choices = itertools.chain.from_iterable(itertools.combinations(range(photons), detected))
    subsets = np.empty((count, detected), dtype=np.int64)
    for start in range(0, count, _SUBSETS_PER_PAUSE):  # NumPy would not stop for Ctrl-C
        part = subsets[start : start + _SUBSETS_PER_PAUSE]
        part[:] = np.fromiter(choices, np.int64, part.size).reshape(part.shape)
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def weigh(part: slice) -> RealArray:
        sources = photon_modes[subsets[part]]
        repeats = np.tril(sources[:, :, None] == sources[:, None]).sum(axis=2).prod(1, dtype=float)
        return abs(permanents(rows.T[subsets[part]], checkpoint)) ** 2 / repeats

    slices = row_slices(count, seconds / count, 4096, 8)
    return subsets, np.concatenate(run_tasks(weigh, slices, seconds))


def _chain(
    columns: ComplexArray,
    subsets: IntArray,
    placed: IntArray,
    closed: int,
    rng: np.random.Generator,
) -> IntArray:
    """Place the other photons, and return the counts of the draws that miss the `closed` modes."""
    modes, photons = columns.shape
    keys = rng.random((len(subsets), photons))
    np.put_along_axis(keys, subsets, -1.0, axis=1)
    order, exits = keys.argsort(axis=1), np.tile(placed, (len(subsets), 1))
    for step in range(len(placed), photons):
        active = order[:, : step + 1]
        cofactors = np.zeros((len(order), photons), dtype=np.complex128)
        values = minors(columns[exits[:, None, :], active[:, :, None]], checkpoint)
        np.put_along_axis(cofactors, active, values, axis=1)
        amplitudes = cofactors @ columns.T
        totals = (amplitudes.real**2 + amplitudes.imag**2).cumsum(axis=1)
        chosen = (totals <= rng.random((len(order), 1)) * totals[:, -1:]).sum(axis=1)
        order, exits = order[chosen >= closed], np.column_stack([exits, chosen])[chosen >= closed]
    places = exits + modes * np.arange(len(exits))[:, None]
    return np.bincount(places.ravel(), minlength=modes * len(exits)).reshape(-1, modes)
