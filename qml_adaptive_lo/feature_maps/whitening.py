"""Fit the encoding, so that the kernel exp(-dx^T G dx) falls off equally fast in every direction.

See Methods, "The built-in map's encoding". This fit is a part of the saved format: a loaded map
repeats it for an outcome whose encoding was not saved, so its steps and constants may not change.
"""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from .._engine.branches import Batch, Branches
from .._engine.exact import EXACT_ROUTES
from .._engine.gram import gram_matrix
from .._engine.methods import RareOutcomeError
from .._engine.plan import make_plan
from .._engine.shapes import BranchShape
from .._numerics.gates import RowAngles
from .._runtime.limits import Work
from .._runtime.tasks import checkpoint
from .._types import ComplexArray, Counts, RealArray
from .architecture import Architecture
from .layers import Layers
from .wiring import wiring_of

_WEAKEST = 0.01  # a direction that moves the state less than this is not amplified
_STEP = 0.01
_ITERATIONS = 6
MOST_TERMS = 10**9  # about a second; fixed here so that retuning the planner changes no map


@lru_cache(maxsize=16)
def fit_encoding(layers: Layers, shapes: tuple[BranchShape, ...]) -> RealArray:
    """Return the (phases, features) encoding for rows that have branches of these shapes."""
    if not layers.start.size:  # there are no features
        return layers.start
    if layers.fitting_weights is not None:
        layers = replace(layers, default_weights=layers.fitting_weights)
    # Of all outcomes, the second is the first that counts a photon.
    typical = shapes[1] if len(shapes) > 1 else shapes[0]
    shifts = np.exp(1j * layers.offsets(layers.default_weights, typical.outcome))[:, None]
    circuit, rows = layers.circuit, []
    unitary = np.eye(typical.num_modes, dtype=np.complex128)[:, circuit.ports.input_rows]
    for live, gates in zip(circuit.ports.stage_rows, circuit.stages, strict=True):
        for gate in gates:
            assert gate.matrix is not None
            rows.append(shifts.take(gate.angles, axis=0) * (gate.matrix @ unitary[live]))
            unitary[live] = rows[-1]
    encoding = _before_selection(np.vstack(rows), typical.input_state, layers.start)
    # Unaffordable overlaps mean many photons, and then selecting a few changes little.
    if overlap_terms(encoding.shape[1], shapes) <= MOST_TERMS:
        encoding = _after_selection(layers, encoding, shapes)
    encoding.flags.writeable = False
    return encoding


def fitting_work(architecture: Architecture, shapes: tuple[BranchShape, ...]) -> Work:
    """Estimate the work of `fit_encoding`."""
    work, features = architecture.whitening_work, architecture.num_features
    if overlap_terms(features, shapes) > MOST_TERMS:
        return work
    return work + make_plan(EXACT_ROUTES, [{shapes: features + 1}]).work


def overlap_terms(features: int, shapes: tuple[BranchShape, ...]) -> int:
    """Count the terms of Glynn's sums in the overlaps that a fit needs."""
    nodes = sum(math.prod(count + 1 for count in shape.outcome) for shape in shapes)
    photons = max(shape.num_photons for shape in shapes)
    return (features + 1) ** 2 * nodes * len(shapes) << photons


def _before_selection(rows: ComplexArray, input_state: Counts, start: RealArray) -> RealArray:
    """Return a (phases, features) encoding, whitened for the state before post-selection.

    `rows` holds w_a, the row of the circuit up to each phase shifter a. That state's G is the
    covariance of the photon numbers at the shifters:

        G_ab = Re sum_(i != j) t_i (t_j + 1) w_ai conj(w_bi) conj(w_aj) w_bj

    Subspace iteration turns the random matrix `start` towards the phases that move the state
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


def _after_selection(
    layers: Layers, encoding: RealArray, shapes: tuple[BranchShape, ...]
) -> RealArray:
    """Whiten again for the outcomes that are kept, from exact overlaps a small step apart."""
    num_phases, features = encoding.shape
    phases = np.zeros((features + 1, num_phases))
    phases[1:] = _STEP * encoding.T
    branches = []
    for shape in shapes:
        checkpoint()
        offsets = layers.offsets(layers.default_weights, shape.outcome)
        columns = np.empty((len(phases), shape.num_modes, shape.num_photons), dtype=np.complex128)
        angles = RowAngles(offsets, np.arange(num_phases), phases)
        wiring_of(layers.circuit, shape).propagate(angles, columns)
        branches.append(Branches(shape, columns))
    steps = Batch(np.arange(len(phases)), tuple(branches))
    try:
        plan = make_plan(EXACT_ROUTES, [{shapes: len(phases)}])
        kernel = gram_matrix(plan, [[steps]], ["the centre"]).values
    except RareOutcomeError:  # rows that share the fault are refused by name, later
        return encoding
    distances = (1 - kernel) / _STEP**2
    metric = (distances[0, 1:, None] + distances[0, 1:] - distances[1:, 1:]) / 2
    return encoding @ _whitening(metric, features)


def _whitening(metric: RealArray, scale: float) -> RealArray:
    strengths, directions = np.linalg.eigh(metric * scale)
    return directions / np.sqrt(np.where(strengths > _WEAKEST, strengths, 1.0)) @ directions.T
