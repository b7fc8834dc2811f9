"""The one-body matrix of one circuit, scaled to trace 1 or refused."""

import math

from .. import _costs as costs
from .._engine import readout
from .._engine.branches import Branches, BranchShape
from .._engine.exact import StateRoute
from .._engine.prepare import RareOutcomeError, reliable_states
from .._engine.routes import PRECISION
from .._numerics import fock
from .._numerics.lanes import WIDTH
from .._runtime.limits import Work, saturate
from .._runtime.tasks import job
from .._types import ComplexArray
from .noise import Noise
from .stages import StagedCircuit, alone


def one_body_matrix(
    circuit: StagedCircuit, shape: BranchShape, noise: Noise | None
) -> ComplexArray:
    """Return the matrix for one branch, from the generating function if that keeps its digits.

    An ideal state is the way out for rarer outcomes, and is quicker for many photons in few modes.
    """
    device = (noise or Noise()).device
    modes = shape.num_modes - shape.num_measurements
    if not modes or (shape.num_remaining <= 0 and not device.adds_counts):
        raise RareOutcomeError(
            f"The outcome {shape.outcome} leaves no photon in an unmeasured mode, so there is no "
            "one-body matrix. Choose an outcome with fewer counts, or measure fewer modes."
        )
    work = WIDTH * readout.one_body_work(shape, device)
    by_state = _state_work(shape) if noise is None else Work(math.inf, 0.0)
    if not by_state.allowed:
        work.check(f"The one-body matrix for outcome {shape.outcome}", "Use fewer photons.")
    branch = Branches(shape, circuit.columns(shape)[None])
    if by_state.allowed and (by_state.seconds < work.seconds or not work.allowed):
        return _from_state(branch)
    with job("One-body matrix", work.seconds):
        (matrix,), (rounding,) = readout.one_body(branch, device)
    if (trace := matrix.trace().real) > rounding / PRECISION:
        return matrix / trace
    if by_state.allowed:
        return _from_state(branch)
    raise RareOutcomeError(
        f"The outcome {shape.outcome} is impossible, or too rare for a reliable one-body matrix: "
        f"Pr[p] times the photons left is {max(trace, 0.0):.3g}, and more than "
        f"{rounding / PRECISION:.3g} is needed. Choose a likelier outcome."
    )


def _state_work(shape: BranchShape) -> Work:
    cost = StateRoute().cost(shape)
    entries = saturate(shape.dimension) * (shape.num_modes - shape.num_measurements)
    lowering = Work(
        entries * (costs.LOWERED_AMPLITUDE + costs.ARRAY_PASS * shape.num_modes), 64 * entries
    )
    return Work(cost.row_seconds, cost.workspace_bytes) + lowering


def _from_state(branch: Branches) -> ComplexArray:
    """Return the inner products of the vectors a_i psi."""
    (state,) = reliable_states(alone(branch), "this circuit").branches[0].prepared
    shape = branch.shape
    parents, factors = fock.lowering(shape.num_modes - shape.num_measurements, shape.num_remaining)
    lowered = factors * state[parents]
    matrix = lowered.T @ lowered.conj()
    return matrix / matrix.trace().real
