"""Fit the encoding, so that the kernel falls off equally fast in every direction of the data.

Near the centre, a kernel is exp(-dx^T G dx). Random layers give a lopsided G, which costs accuracy
wherever all features matter. Feeding them with (d G)^(-1/2) x makes it exp(-|dx|^2 / d).
"""

import math
from collections.abc import Callable

import numpy as np

from .._engine.branches import Batch, BranchShape, count_shapes
from .._engine.exact import EXACT_ROUTES
from .._engine.gram import gram_matrix
from .._engine.plan import make_plan
from .._engine.prepare import RareOutcomeError
from .._types import ComplexArray, Counts, RealArray

_WEAKEST = 0.01  # a direction that the state feels less than this is not amplified
_STEP = 0.01
_MOST_TERMS = 10**9  # about a second; fixed here so that retuning the planner changes no map
_ITERATIONS = 6


def encoding_before_selection(
    rows: ComplexArray, input_state: Counts, start: RealArray
) -> RealArray:
    """Return a (phases, features) encoding, whitened for the state before post-selection.

    `rows` holds w_a, the row of the circuit up to each phase shifter a. That state's G is the
    covariance of the photon numbers at the shifters:

        G_ab = Re sum_(i != j) t_i (t_j + 1) w_ai conj(w_bi) conj(w_aj) w_bj

    Subspace iteration turns the random matrix `start` towards the phases that the state feels
    most. Small phases then suffice, and the kernel stays round further from the centre.
    """
    counts, intensities = np.array(input_state), abs(rows) ** 2
    occupied = (rows * counts) @ rows.conj().T
    metric = (occupied * (occupied + rows @ rows.conj().T).conj()).real
    metric -= (intensities * counts * (counts + 1)) @ intensities.T
    encoding = start
    for _ in range(_ITERATIONS):
        left, _, right = np.linalg.svd(metric @ encoding + _WEAKEST * encoding, full_matrices=False)
        encoding = left @ right
    return encoding @ _whitening(encoding.T @ metric @ encoding, 1.0) / math.sqrt(start.shape[1])


def encoding_after_selection(
    encoding: RealArray, signature: tuple[BranchShape, ...], branches: Callable[[RealArray], Batch]
) -> RealArray:
    """Whiten again for the outcomes that are kept, from exact overlaps a small step apart.

    `branches` maps (phases, rows) data phases to their branches. The encoding stays as it is if
    the overlaps are unaffordable; then photons are many, and selecting a few changes little.
    """
    features = encoding.shape[1]
    nodes = sum(math.prod(count + 1 for count in shape.outcome) for shape in signature)
    if (features + 1) ** 2 * 2 ** signature[0].num_photons * nodes * len(signature) > _MOST_TERMS:
        return encoding
    steps = branches(np.column_stack([np.zeros(len(encoding)), _STEP * encoding]))
    try:
        plan = make_plan(EXACT_ROUTES, [count_shapes([steps])])
        kernel = gram_matrix(plan, [[steps]], ["the centre"]).values
    except RareOutcomeError:  # rows that share the fault are refused by name, later
        return encoding
    distances = (1 - kernel) / _STEP**2
    metric = (distances[0, 1:, None] + distances[0, 1:] - distances[1:, 1:]) / 2
    return encoding @ _whitening(metric, features)


def _whitening(metric: RealArray, scale: float) -> RealArray:
    strengths, directions = np.linalg.eigh(metric * scale)
    return directions / np.sqrt(np.where(strengths > _WEAKEST, strengths, 1.0)) @ directions.T
