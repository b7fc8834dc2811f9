"""The conditional states (Eq. 33) of a superposed input."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from .. import _costs as costs
from .._numerics import fock
from .._numerics.annihilation import (
    Lowering,
    Outputs,
    amplitudes,
    amplitudes_vjp,
    lowering,
    outputs,
)
from .._numerics.lanes import WIDTH
from .._runtime.limits import TooLargeError, Work, saturate
from .._runtime.memo import cached_table
from .._types import ComplexArray, Counts, RealArray
from .branches import Branches
from .methods import whole_lanes
from .shapes import BranchShape
from .states import StateMethod
from .superposition import MOST_SUPERPOSED, Terms


class SuperposedStates(StateMethod):
    """Takes the photons of each kept pattern out of the input state, the measured ones first."""

    takes_superposed = True

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if shape.terms is None or not shape.is_ideal:
            return None
        finals = (fock.dimension(shape.num_final_modes, n + 1) for n in range(shape.num_remaining))
        lists = [1] * shape.num_detected + [min(size, shape.dimension) for size in finals]
        return removal_work(shape, rows, lists)

    def states(self, branches: Branches, squared: bool = False) -> Any:
        states = amplitudes(steps_of(branches.shape), _outputs(branches.shape), *branches.parts)
        return states.real**2 + states.imag**2 if squared else states

    def vjp(self, branches: Branches, d_value: Any, squared: bool = False) -> ComplexArray:
        shape = branches.shape
        slopes = amplitudes_vjp(steps_of(shape), _outputs(shape), *branches.parts, d_value, squared)
        return shape.with_amplitudes(*slopes)


def removal_work(shape: BranchShape, rows: int, lists: Iterable[int]) -> Work:
    """Estimate `amplitudes`, given how many lists of rows differ in their first 1, 2, ... rows."""
    if shape.num_photons > MOST_SUPERPOSED:
        raise TooLargeError(
            f"{shape.num_photons} photons enter, and with a superposed input the limit is "
            f"{MOST_SUPERPOSED}. Inject fewer."
        )
    (nodes, edges), counts = _graph_size(shape), np.array([1.0, *map(saturate, lists)])
    entries = counts[-1] + nodes[0]
    seconds = whole_lanes(rows) * (costs.SUPERPOSED_STEP * counts[1:] @ edges[:-1])
    seconds += rows * entries * 2 * costs.STATE_AMPLITUDE + costs.READER_CALL
    tables = (32 + 4 * shape.num_modes) * edges.sum() + 32 * counts[-1] * shape.num_modes
    return Work(seconds, tables + 32 * WIDTH * nodes.sum() + 32 * rows * entries)


@lru_cache(maxsize=256)
def _graph_size(shape: BranchShape) -> tuple[RealArray, RealArray]:
    """Bound the input's patterns once 0, 1, ..., n photons have left, and the steps from them."""
    assert shape.terms is not None
    photons, inputs, terms = shape.num_photons, len(shape.inputs), len(shape.terms.patterns)
    left = range(photons, -1, -1)
    sizes = (min(fock.dimension(inputs, n), terms * math.comb(photons, n)) for n in left)
    nodes = np.array([*map(saturate, sizes)])
    return nodes, np.minimum(nodes * left, inputs * np.append(nodes[1:], 0))


def steps_of(shape: BranchShape) -> Lowering:
    """Return the steps down from the input's terms, injected photons included."""
    assert shape.terms is not None
    fresh = tuple(filter(None, shape.input_state[shape.terms.num_modes :]))
    return cached_table(8.0 * _graph_size(shape)[1].sum(), _new_steps, shape.terms, fresh)


def _new_steps(terms: Terms, fresh: Counts) -> Lowering:
    injected = np.full((len(terms.patterns), len(fresh)), fresh, dtype=np.int64)
    return lowering(np.hstack([terms.patterns[:, terms.occupied], injected]))


def _outputs(shape: BranchShape) -> Outputs:
    return cached_table(8.0 * shape.dimension * (shape.num_photons + 1), _new_outputs, shape)


def _new_outputs(shape: BranchShape) -> Outputs:
    return outputs(shape.outputs(), shape.num_photons)
