"""What a kernel matrix would cost, from the planner's own model."""

import math
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._engine.observables.observables import Chance
from .._engine.observables.reader import Reader
from .._engine.plan import Plan
from .._engine.table import METHODS, chance_work
from .._numerics import fock
from .._runtime.limits import TooLargeError, Work
from .._types import RealArray
from ..feature_maps import FeatureMap
from ..optics.noise import Noise
from .shots import circuit_runs, expected_runs, runs_whole_circuits

_SAMPLE_SECONDS = 1.0
_SAMPLE_ROWS = 256


class CostReport(NamedTuple):
    """The paper's counts for a configuration, and the estimated price of one matrix.

    Where outcomes differ between rows, each count is the largest.

    Attributes
    ----------
    num_outcomes : int
        C(n + k, n), the outcomes of the adaptive measurements (Eq. 16).
    probability_terms : int
        C(k + r - 1, r), the permanents in one final probability (Eq. 28, Table 2).
    lemma_terms : int
        C(n, r)^2, the terms in one inner product (Lemma 1, Tables 3 and 4).
    state_dimension : int
        The amplitudes of a conditional state.
    route : str
        The planner's choice.
    seconds, num_bytes : float
        The estimated time on one core, and the memory.
    allowed : bool
        Whether those are within the limits.
    device_runs : float
        The mean runs of the device under Algorithm 1, discarded ones included, for the kernel's
        `shots` or else for one. NaN for an ideal ``outcome="all"`` without shots, or if finding
        them would take over a second. The time of an estimate then assumes a likely outcome.
    """

    num_outcomes: int
    probability_terms: int
    lemma_terms: int
    state_dimension: int
    route: str
    seconds: float
    num_bytes: float
    allowed: bool
    device_runs: float

    def __str__(self) -> str:
        def text(value: Any) -> str:
            rounded = isinstance(value, float) or (isinstance(value, int) and value > 10**9)
            return f"{Decimal(value):.3g}" if rounded else str(value)

        return "\n".join(f"{name:18}{text(value)}" for name, value in self._asdict().items())


def cost_report(
    feature_map: FeatureMap,
    noise: Noise | None,
    plan: Plan,
    work: Work,
    sides: Sequence[RealArray],
    shots: int,
) -> CostReport:
    """Report on a planned call, whose whole estimate is `work`."""
    if not all(map(len, sides)):
        raise ValueError("A cost needs at least one row on each side; got an empty table.")
    shapes = [shape for side in plan.sides for each in side for shape in each]
    seconds, runs = work.seconds, math.nan
    slowest = max(chance_work(shape).seconds for shape in shapes)
    wait = feature_map.work(dict.fromkeys(plan.sides[0], 1)).seconds
    if plan.estimates and not runs_whole_circuits(plan):
        wait = 0.0  # its time depends on Pr[p], which is worth the wait for a large map
    if runs_whole_circuits(plan):
        if wait <= _SAMPLE_SECONDS:
            with suppress(TooLargeError), np.errstate(divide="ignore"):
                build = partial(feature_map.branches, name="X", noise=noise)
                runs = circuit_runs(plan, sides, build, shots)
    elif not feature_map.mixes_outcomes and max(slowest, wait) <= _SAMPLE_SECONDS:
        count = min(_SAMPLE_ROWS, int(_SAMPLE_SECONDS / max(slowest, 1e-6)))
        with suppress(TooLargeError), np.errstate(divide="ignore", invalid="ignore"):
            first, *second = (_sampled_probabilities(feature_map, rows, count) for rows in sides)
            runs = expected_runs(first, second[0] if second else None, shots)
            effort = plan.effort(first, second[0] if second else first)
            seconds += plan.work.seconds * (effort - 1) if effort > 1 else 0.0
    return CostReport(
        max(math.comb(s.num_photons + s.num_measurements, s.num_photons) for s in shapes),
        max(fock.dimension(s.num_measurements, s.num_detected) for s in shapes),
        max(math.comb(s.num_photons, s.num_detected) ** 2 for s in shapes),
        max(s.dimension for s in shapes),
        " and ".join(sorted({route.name for route in plan.routes.values()})),
        seconds,
        work.num_bytes,
        Work(seconds, work.num_bytes).allowed,
        runs,
    )


def _sampled_probabilities(feature_map: FeatureMap, rows: RealArray, count: int) -> RealArray:
    """Return Pr[p] for every row, copied from the nearest of `count` evenly spaced rows."""
    step = math.ceil(len(rows) / count)
    return np.repeat(outcome_probabilities(feature_map, rows[::step]), step)[: len(rows)]


def outcome_probabilities(
    feature_map: FeatureMap, rows: RealArray, noise: Noise | None = None
) -> RealArray:
    """Return the probability that each checked row gives a run that the map keeps."""
    shapes, reader = feature_map.shapes(rows, "X", noise), Reader(Chance(), METHODS)
    (feature_map.work(shapes) + reader.work(shapes)).check(f"Pr[p] for {len(rows)} rows")
    return reader.read(feature_map.branches(rows, "X", noise), "X").values[:, 0].clip(0.0, 1.0)
