"""What simulated and sampled devices share: one static circuit for each pair, and its counts."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from qml_adaptive_lo.backends import (
    Branches,
    Estimate,
    Route,
    checkpoint,
    overlap_circuit,
    seeded_rng,
)
from qml_adaptive_lo.optics import OverlapCircuit

from .fock import check_size
from .interrupts import restore_ctrl_c


class HitRoute(Route):
    """A route that finds how often each pair's overlap circuit shows its accepted pattern."""

    exact = False
    thread_safe = False  # exqalibur holds the GIL

    @abstractmethod
    def measure(self, circuit: OverlapCircuit) -> Estimate:
        """Return the hits per run, their standard error, and the runs."""

    def overlaps(self, left: Branches, right: Branches) -> Estimate:
        """Measure each pair. A batch against itself is measured above the diagonal and mirrored."""
        results = np.empty((len(left), len(right), 3))
        for i, j in np.ndindex(len(left), len(right)):
            if left is right and j < i:
                results[i, j] = results[j, i]
                continue
            checkpoint()
            circuit = overlap_circuit(left[i : i + 1], right[j : j + 1])
            check_size(circuit.input_state)
            try:
                results[i, j] = self.measure(circuit)
            finally:
                restore_ctrl_c()
        return Estimate(*results.transpose(2, 0, 1))


def circuit_rng(seed: int, circuit: OverlapCircuit) -> np.random.Generator:
    """Return the random stream that belongs to a circuit."""
    return seeded_rng(seed, circuit.unitary, np.array(circuit.input_state + circuit.output_state))


def from_counts(hits: int, shots: int, kept: float) -> Estimate:
    """Turn the hits among `shots` kept runs, a share `kept` of all runs, into a rate per run."""
    # Two hits and two misses are added, so that a count of zero does not claim certainty.
    rate = (hits + 2) / (shots + 4)
    return Estimate(kept * hits / shots, kept * math.sqrt(rate * (1 - rate) / shots), shots / kept)


def check_detectors(detectors: Sequence[Any], circuit: OverlapCircuit) -> None:
    """Refuse an accepted pattern that Perceval detectors, or None for ideal ones, cannot show."""
    for mode, (detector, count) in enumerate(zip(detectors, circuit.output_state, strict=True)):
        if detector is not None and count > (detector.max_detections or count):
            raise ValueError(
                f"The accepted pattern {circuit.output_state}, which is input_state followed by "
                f"outcome, has {count} photons in mode {mode}, but the {detector.type.name.lower()}"
                f" detector there cannot resolve more than {detector.max_detections}. Lower that "
                'count, or use detectors that count photons ("pnr").'
            )
