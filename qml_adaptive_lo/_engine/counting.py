"""The hits that a device would count, if it ran each pair's overlap circuit a number of times."""

import numpy as np

from .._types import RealArray
from .branches import Branches
from .routes import Estimate, seeded_rng

DRAW_SECONDS = 8e-8  # for one pair


def binomial_rate(hits: RealArray, shots: int) -> RealArray:
    """Estimate the chance of a hit for an error bar.

    Two hits and two misses are added, so that a count of zero does not claim certainty.
    """
    return (hits + 2) / (shots + 4)


def draw_hits(
    rates: RealArray,
    kept: RealArray | float,
    shots: int,
    seed: int,
    left: Branches,
    right: Branches,
) -> Estimate:
    """Estimate hits per run from `shots` kept runs, which are a share `kept` of all runs.

    The draws are fixed by the seed and the branches, whichever thread asks for them.
    """
    outcomes = np.array(left.shape.outcome + right.shape.outcome, dtype=np.int64)
    rng = seeded_rng(seed, left.columns, right.columns, outcomes)
    kept = np.maximum(kept, np.maximum(rates, np.finfo(float).tiny * shots))  # despite rounding
    hits = rng.binomial(shots, rates / kept)
    rate = binomial_rate(hits, shots)
    return Estimate(kept * hits / shots, kept * np.sqrt(rate * (1 - rate) / shots), shots / kept)
