"""Hit rates of an imperfect device, from Perceval's strong simulator."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import exqalibur as xq
import numpy as np
import perceval as pcvl
from perceval.serialization import serialize_binary

from qml_adaptive_lo.backends import Branches, BranchShape, Cost, Estimate
from qml_adaptive_lo.optics import OverlapCircuit

from .fock import check_size, count_states
from .hits import HitRoute, check_detectors, circuit_rng, from_counts
from .source import SourceSettings, arrival, emissions, mixture

_THRESHOLD = pcvl.Detector.threshold()
_SERIALISED_THRESHOLD = serialize_binary(_THRESHOLD)
# Perceval drops terms below 1e-16, and hits(x, x) is about the square of Pr[p].
_PROBABILITY_FLOOR = 1e-4
_TERM_SECONDS = 6e-8
# Past either of these one pair takes hours, and counting its terms would itself be slow.
_MOST_MIXED_PHOTONS = 10
_HOPELESS_TERMS = 1e11


@dataclass(frozen=True)
class NoisyRoute(HitRoute):
    """Simulate each overlap circuit with an imperfect source, and draw shots from the result."""

    source: SourceSettings
    threshold: bool
    shots: int | None
    seed: int

    name = "perceval noise"

    def cost(self, shape: BranchShape) -> Cost:
        """Count the terms that Perceval merges for a row against itself."""
        return _cost(self.source, self.threshold, shape.input_state + shape.outcome)

    def probability_floor(self, branches: Branches) -> float:
        """Apply the floor to the runs in which the photons arrive, so that loss is harmless."""
        photons = branches.shape.num_photons + branches.shape.num_detected
        return _PROBABILITY_FLOOR * math.sqrt(arrival(self.source, photons))

    def measure(self, circuit: OverlapCircuit) -> Estimate:
        """Find the chances that a run is a hit and that it is kept, then draw the shots."""
        if self.threshold:
            check_detectors([_THRESHOLD] * len(circuit.unitary), circuit)
        photons, occupied = sum(circuit.input_state), _occupied_part(circuit)
        hit = self._chance(occupied, 0.0, heralds=dict(enumerate(occupied.output_state)))
        if self.threshold:  # photons that bunch give too few clicks
            precision = _kept_precision(self.source, circuit.input_state)
            kept = max(hit, self._chance(circuit, precision, min_photons_filter=photons))
        else:
            kept = arrival(self.source, photons)
        if not kept:
            return Estimate(0.0, 0.0, math.inf)
        if self.shots is None:
            return Estimate(hit, 0.0, 1 / kept)
        hits = circuit_rng(self.seed, circuit).binomial(self.shots, min(hit / kept, 1.0))
        return from_counts(hits, self.shots, kept)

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
    return 0.02 / count_states(len(input_state), sum(input_state)) if source.g2 else 0.0


@lru_cache(maxsize=256)
def _cost(source: SourceSettings, threshold: bool, input_state: tuple[int, ...]) -> Cost:
    """Add up, over the source's states, the products of their groups' numbers of patterns."""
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
            pruned = min(1.0, chance / (50 * precision * delivered.max_p)) if precision else 1.0
            terms += math.prod(count_states(ports, size) for size in sizes)
            terms += pruned * math.prod(count_states(modes, size) for size in sizes)
            widest = max(widest, pruned * count_states(modes, sum(sizes)))
        elif sum(sizes) == photons:
            terms += 50 + math.prod(math.comb(photons, size) for size in sizes)
        if terms > _HOPELESS_TERMS:
            break
    walk = count_states(ports, photons)
    seconds = 3e-4 + _TERM_SECONDS * terms + 1.5e-7 * walk + 2e-6 * widest
    return Cost(0.0, seconds, 0.0, 300 * widest + 100 * walk)
