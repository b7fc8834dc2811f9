"""Exact probabilities of the counts in ideal branches, each by the cheapest method (Eq. 27)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import _costs as costs
from .._engine.branches import Branches, BranchShape
from .._engine.exact import MOST_PHOTONS, PermanentRoute, StateRoute
from .._engine.routes import PRECISION
from .._numerics import fock
from .._numerics.lanes import WIDTH
from .._numerics.moments import moment_probabilities, one_mode_probability
from .._numerics.permanents import permanents
from .._runtime.limits import Work, check_limits, saturate, within_limits
from .._runtime.tasks import checkpoint
from .._types import ComplexArray, IntArray, RealArray

_TOLERANCE = 1e-11  # the rounding error that a probability may have
_STATE_BYTES = 2**24  # the states that are held at a time
_DECIMAL_DOUBLING = 300  # the photons whose digits double that last time


class _Method(NamedTuple):
    seconds: float  # for one branch
    num_bytes: float
    compute: Callable[[Branches], RealArray | None]  # None if rounding spoils the result


def probability_work(shape: BranchShape) -> Work:
    """Estimate the work of `branch_probabilities` for each branch."""
    best = min(_methods(shape), key=lambda m: (not within_limits(0.0, m.num_bytes), m.seconds))
    return Work(best.seconds if within_limits(0.0, best.num_bytes) else math.inf, best.num_bytes)


def branch_probabilities(branches: Branches) -> RealArray:
    """Return Pr[p] for each branch, by the cheapest exact method that holds its digits."""
    methods = _methods(branches.shape)
    methods.sort(key=lambda m: (not within_limits(m.seconds, m.num_bytes), m.seconds))
    for seconds, num_bytes, compute in methods:
        what = f"The exact probability of the counts {branches.shape.outcome}"
        remedy = "estimate_probability() and sample() reach larger circuits."
        check_limits(what, seconds * len(branches), num_bytes, remedy)
        if (values := compute(branches)) is not None:
            break
    return np.clip(np.asarray(values), 0.0, 1.0)


def _methods(shape: BranchShape) -> list[_Method]:
    photons, measured = shape.num_photons, shape.num_measurements
    if not measured:
        return [_Method(0.0, 0.0, lambda branches: np.ones(len(branches)))]
    states, pairs = StateRoute().cost(shape), PermanentRoute().cost(shape)
    methods = [
        _Method(states.row_seconds, states.workspace_bytes + states.row_bytes, _by_states),
        _Method(WIDTH * pairs.pair_seconds, pairs.workspace_bytes, _by_lemma),
    ]
    if measured == shape.num_modes and not shape.num_remaining:
        alone = PermanentRoute().cost(BranchShape(shape.input_state, ()))
        methods.append(_Method(WIDTH * alone.pair_seconds, 0.0, _by_permanent))
    elif photons <= MOST_PHOTONS:
        entries = saturate(sum(fock.dimension(measured, c) ** 2 for c in range(photons + 1)))
        seconds = costs.MOMENT_CALL + costs.MOMENT_UPDATE * entries * photons * measured
        methods.append(_Method(seconds, 48 * entries, _by_moments))
    if measured == 1:
        updates = photons**2 * (1 + photons / _DECIMAL_DOUBLING)
        seconds = 2 * costs.MOMENT_CALL + costs.MOMENT_DECIMAL_UPDATE * updates
        methods.append(_Method(seconds, 2.0 * photons**2, _by_long_moments))
    return methods


def _by_states(branches: Branches) -> RealArray:
    step = max(1, int(_STATE_BYTES / max(1.0, StateRoute().cost(branches.shape).row_bytes)))
    parts = (StateRoute().prepare(branches[i : i + step]) for i in range(0, len(branches), step))
    return np.concatenate([np.vecdot(states, states).real for states in parts])


def _by_lemma(branches: Branches) -> RealArray | None:
    route = PermanentRoute()
    if route.probability_floor(branches).max() > _TOLERANCE / PRECISION:
        return None
    prepared = Branches(branches.shape, branches.columns, route.prepare(branches))
    return np.sqrt(route.aligned_overlaps(prepared, prepared))


def _by_permanent(branches: Branches) -> RealArray:
    matrices = np.repeat(branches.columns, branches.shape.outcome, axis=1)
    return np.abs(permanents(matrices, checkpoint) / math.sqrt(branches.shape.factorials)) ** 2


def _by_moments(branches: Branches) -> RealArray | None:
    values, errors = moment_probabilities(
        *_measured_rows(branches), branches.shape.outcome, checkpoint
    )
    return values if errors.max() <= _TOLERANCE else None


def _by_long_moments(branches: Branches) -> RealArray:
    (rows, photons), (count,) = _measured_rows(branches), branches.shape.outcome
    return np.array(
        [one_mode_probability(abs(row[0]) ** 2, photons, count, checkpoint) for row in rows]
    )


def _measured_rows(branches: Branches) -> tuple[ComplexArray, IntArray]:
    """Return the measured rows on each occupied input, and the photons in those inputs."""
    shape = branches.shape
    _, first, photons = np.unique(shape.photon_modes, return_index=True, return_counts=True)
    return np.ascontiguousarray(branches.columns[:, : shape.num_measurements, first]), photons
