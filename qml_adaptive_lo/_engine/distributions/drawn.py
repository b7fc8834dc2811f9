"""Samples drawn from the whole distribution, which suits small circuits and rare kept runs."""

import math
from contextlib import suppress

import numpy as np

from ... import _costs as costs
from ..._numerics import fock
from ..._runtime.limits import TooLargeError, Work
from ..methods import Method, RareOutcomeError, Values
from ..noise.readout import detectors_of
from ..runs import Runs

_PATTERNS_PER_SHOT = 500  # with more, the table loses unless most runs are discarded
_FEW_REFILLS = 3  # with more, a circuit is a loop, whose outcomes are slow even to count
_LEAST_SHARE = 1e-14  # of the runs, before loss; less may be only rounding


class FromDistribution(Method):
    """Finds the probability of every kept run, and draws from them."""

    quantity = "samples"
    takes_superposed = takes_phases = True

    def cost(self, runs: Runs, rows: int) -> Work | None:
        modes, ports = runs.start.num_modes, runs.circuit.ports
        photons = runs.start.num_photons + len(ports.refills)
        filters = runs.keep is not None or runs.min_counts
        # A superposed input cannot be sampled photon by photon, so only loops have a quicker way.
        suits = filters or (runs.terms is not None and len(ports.refills) <= _FEW_REFILLS)
        if not suits and fock.dimension(modes, photons) > _PATTERNS_PER_SHOT * rows:
            return None  # and a finer estimate would only take time
        seconds = rows * (costs.TABLE_DRAW + modes * 4 * costs.ARRAY_PASS)
        with suppress(TooLargeError):  # too many outcomes to list
            if best := runs.distribution_method():
                return best[0] + Work(seconds, rows * (16.0 + 12 * modes))
        return None

    def values(self, runs: Runs) -> Values:
        chances, patterns = runs.distribution()
        bounds = chances.cumsum()
        if not (len(bounds) and (bounds[-1] > _LEAST_SHARE or bounds[-1] > _floor(runs, patterns))):
            raise RareOutcomeError(
                f"No run passes min_counts={runs.min_counts} and keep, or too few to tell from "
                "rounding. Loosen one of them."
            )
        draws = np.random.default_rng(runs.seed).random(runs.shots) * bounds[-1]
        picks = bounds[:-1].searchsorted(draws, side="right")
        return Values(patterns.take(picks, axis=0).astype(np.int64))


def _floor(runs: Runs, patterns: np.ndarray) -> float:
    """Return the least share of kept runs that is reliable. Loss lowers it, and costs no digits."""
    start = runs.start
    emitted = 1 - start.device.emissions(start.photon_modes)[:, 0].max(initial=0.0)
    survival = emitted * detectors_of(start).reach.min()
    return _LEAST_SHARE * math.pow(survival, patterns.sum(axis=1).min())
