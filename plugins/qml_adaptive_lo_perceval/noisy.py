"""Hit rates of an imperfect device, from Perceval's strong simulator."""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import exqalibur as xq
import numpy as np
import perceval as pcvl
from perceval.serialization import serialize_binary

from qml_adaptive_lo.backends import (
    Branches,
    BranchShape,
    Cost,
    Estimate,
    Route,
    checkpoint,
    overlap_circuit,
)
from qml_adaptive_lo.kernels.counts import hit_rates
from qml_adaptive_lo.optics import OverlapCircuit

from .fock import check_size, count_states
from .hits import branch_keys, check_detectors, count_directions, share
from .interrupts import restore_ctrl_c
from .source import SourceSettings, arrival, emissions, mixture

_THRESHOLD = pcvl.Detector.threshold()
_SERIALISED_THRESHOLD = serialize_binary(_THRESHOLD)
# Perceval drops terms below 1e-16, and hits(x, x) is about the square of Pr[p].
_PROBABILITY_FLOOR = 1e-4
# Measured: to set a circuit up, to merge one term, to walk one state, and to list one pattern.
_CIRCUIT_SECONDS = 3e-4
_TERM_SECONDS = 6e-8
_STATE_SECONDS, _STATE_BYTES = 1.5e-7, 100.0
_PATTERN_SECONDS, _PATTERN_BYTES = 2e-6, 300.0
_GROUP_TERMS = 50  # setting up one state of the source takes as long as this many terms
_KEPT_TOLERANCE = 0.02  # the share of runs kept may be off by about this much, with g2
# Past either of these one pair takes hours, and counting its terms would itself be slow.
_MOST_MIXED_PHOTONS = 10
_HOPELESS_TERMS = 1e11


@dataclass(frozen=True)
class SimulatedNoiseRoute(Route):
    """Simulate each overlap circuit with an imperfect source, and draw shots from the result."""

    source: SourceSettings
    threshold: bool
    shots: int | None
    seed: int

    name = "perceval noise"
    exact = False
    thread_safe = False  # exqalibur holds the GIL

    @property
    def rare_remedy(self) -> str:
        """Say that shots cannot lift a row above the floor."""
        more = " Taking more shots helps only if shots=None accepts the row." if self.shots else ""
        return f"Choose a likelier outcome.{more}"

    def cost(self, shape: BranchShape) -> Cost:
        """Count the terms that Perceval merges for one pair."""
        pattern = shape.input_state + shape.outcome
        if self.threshold:
            check_detectors([_THRESHOLD] * len(pattern), shape)
        cost = _cost(self.source, self.threshold, pattern)
        return cost._replace(pair_seconds=count_directions(self.source, shape) * cost.pair_seconds)

    def probability_floor(self, branches: Branches) -> float:
        """Apply the floor to the runs in which the photons arrive, so that loss is harmless."""
        photons = branches.shape.num_photons + branches.shape.num_detected
        return _PROBABILITY_FLOOR * math.sqrt(arrival(self.source, photons))

    def overlaps(self, left: Branches, right: Branches) -> Estimate:
        """Measure each pair. A batch against itself is measured above the diagonal and mirrored."""
        results = np.empty((len(left), len(right), 3))
        for i, j in np.ndindex(len(left), len(right)):
            mirrored = left is right and j < i
            results[i, j] = (
                results[j, i] if mirrored else self._pair(left[i : i + 1], right[j : j + 1])
            )
        return Estimate(*results.transpose(2, 0, 1))

    def _pair(self, left: Branches, right: Branches) -> Estimate:
        """Return the mean hits per run of a pair's directions, whichever row comes first."""
        by_key = {branch_keys(branch)[0]: branch for branch in (left, right)}
        keys = sorted(by_key)
        first, last = by_key[keys[0]], by_key[keys[-1]]
        directions = count_directions(self.source, left.shape, right.shape)
        directions = min(directions, len(keys), self.shots or directions)
        rng, parts = np.random.default_rng([self.seed, *(int(key, 16) for key in keys)]), []
        for part, pair in enumerate([(first, last), (last, first)][:directions]):
            checkpoint()
            try:
                hit, kept = self._chances(overlap_circuit(*pair))
            finally:
                restore_ctrl_c()
            if not kept:
                parts.append((0.0, 0.0, math.inf))
            elif self.shots is None:
                parts.append((hit, 0.0, 1 / kept / directions))
            else:
                shots = share(self.shots, directions, part)
                hits = rng.binomial(shots, min(hit / kept, 1.0))
                rate, error, _ = hit_rates(np.array([hits]), np.array([float(shots)]))
                parts.append((kept * rate, kept * error, shots / kept))
        rates, errors, runs = zip(*parts, strict=True)
        return Estimate(sum(rates) / directions, math.hypot(*errors) / directions, sum(runs))

    def _chances(self, circuit: OverlapCircuit) -> tuple[float, float]:
        """Return the chances that a run is a hit, and that it is kept."""
        photons, occupied = sum(circuit.input_state), _occupied_part(circuit)
        hit = self._chance(occupied, 0.0, heralds=dict(enumerate(occupied.output_state)))
        if not self.threshold:
            return hit, arrival(self.source, photons)
        precision = _kept_precision(self.source, circuit.input_state)  # bunched photons lose clicks
        return hit, max(hit, self._chance(circuit, precision, min_photons_filter=photons))

    def _chance(self, circuit: OverlapCircuit, precision: float, **rule: Any) -> float:
        """Return the chance that a run passes a rule, given as settings of the simulator."""
        slos = xq.SLOS_V3()
        slos.set_unitary(circuit.unitary)
        simulator = xq.StrongSimulator(slos)
        simulator.rel_precision, simulator.keep_heralds = precision, True
        if self.threshold:
            simulator.set_detectors([_SERIALISED_THRESHOLD] * len(circuit.unitary))
        for name, value in rule.items():
            setattr(simulator, name, value)
        try:  # extra photons spoil a counted pattern, but a click can hide them
            simulator.probs_svd(mixture(self.source, circuit.input_state, self.threshold))
        except RuntimeError as error:
            if "empty distribution" not in str(error):
                raise
            return 0.0
        passes = simulator.get_physical_perf() * simulator.get_logical_perf()
        return passes * arrival(self.source, sum(circuit.input_state))


class NoiseCheckRoute(SimulatedNoiseRoute):
    """The same simulation for the kernel's own `noise`, where the two models agree."""

    def cost(self, shape: BranchShape) -> Cost:
        """Refuse the one kind of circuit on which they do not."""
        pattern = shape.input_state + shape.outcome
        if self.source.indistinguishability < 1 and max(pattern, default=0) > 1:
            raise ValueError(
                f"Perceval cannot honour noise.indistinguishability for the input {pattern}, which "
                "is input_state followed by outcome: it has another model of photons that share a "
                'mode. Use backend="native", or ask for that model with '
                "PercevalBackend(noise=perceval.NoiseModel(...))."
            )
        return super().cost(shape)


def _occupied_part(circuit: OverlapCircuit) -> OverlapCircuit:
    """Drop the empty ports, which play no part in a hit but enlarge the space that SLOS walks."""
    states = np.array([circuit.input_state, circuit.output_state])
    size = max(1, np.count_nonzero(states, axis=1).max())
    ports = np.argsort(-states, axis=1, kind="stable")[:, :size]
    input_state, output_state = map(tuple, np.take_along_axis(states, ports, axis=1).tolist())
    return OverlapCircuit(circuit.unitary[np.ix_(ports[1], ports[0])], input_state, output_state)


def _kept_precision(source: SourceSettings, input_state: tuple[int, ...]) -> float:
    """Return the cut-off for the share of runs kept, which sets the price but not the kernel.

    With g2, nearly all the time would go on terms far smaller than the mean pattern's chance.
    """
    return _KEPT_TOLERANCE / count_states(len(input_state), sum(input_state)) if source.g2 else 0.0


@lru_cache(maxsize=256)
def _cost(source: SourceSettings, threshold: bool, input_state: tuple[int, ...]) -> Cost:
    """Add up, over the source's states, the terms in merging their groups' patterns."""
    modes, photons = len(input_state), sum(input_state)
    check_size(input_state)
    if photons > _MOST_MIXED_PHOTONS and (source.g2 or source.indistinguishability < 1):
        return Cost(0.0, _TERM_SECONDS * photons**photons)
    ports = max(1, modes - input_state.count(0))
    delivered, precision = emissions(source, input_state), _kept_precision(source, input_state)
    terms = widest = 0.0
    for groups, chance in delivered:
        sizes = [group.n for group in groups]
        if threshold:
            cut_off = precision * delivered.max_p / _KEPT_TOLERANCE
            pruned = min(1.0, chance / cut_off) if precision else 1.0
            # A hit is sought on the occupied ports, where the groups are merged one at a time.
            for merged, size in zip(itertools.accumulate([0, *sizes]), sizes, strict=False):
                terms += count_states(ports, merged) * count_states(ports, size)
            terms += pruned * math.prod(count_states(modes, size) for size in sizes)
            widest = max(widest, pruned * count_states(modes, sum(sizes)))
        elif sum(sizes) == photons:
            terms += _GROUP_TERMS + math.prod(math.comb(photons, size) for size in sizes)
        if terms > _HOPELESS_TERMS:
            break
    walk = count_states(ports, photons)
    seconds = (
        _CIRCUIT_SECONDS + _TERM_SECONDS * terms + _STATE_SECONDS * walk + _PATTERN_SECONDS * widest
    )
    return Cost(0.0, seconds, 0.0, _PATTERN_BYTES * widest + _STATE_BYTES * walk)
