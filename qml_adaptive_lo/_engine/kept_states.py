"""Conditional states under a `keep`, at a cost that follows the patterns which are kept."""

from functools import lru_cache, reduce

import numpy as np

from .. import _costs as costs
from .._numerics import fock
from .._numerics.chosen_states import ChosenStates, in_lanes
from .._runtime.limits import Work, saturate
from .._runtime.memo import SMALL_TABLE_BYTES, cached_table
from .._types import ComplexArray, RealArray
from .branches import Branches
from .methods import whole_lanes
from .shapes import BranchShape
from .states import MOST_PHOTONS, StateMethod

_EDGE_BYTES = 6


class KeptStates(StateMethod):
    """Builds only the patterns from which one that is kept can still grow."""

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if (
            shape.keep is None
            or not shape.is_ideal
            or shape.num_remaining < 0
            or not shape.dimension
        ):
            return None
        photons = shape.num_photons
        if photons > MOST_PHOTONS or fock.dimension(shape.num_modes, photons) >= 2**62:
            return None  # the patterns' ranks would overflow
        nodes, edges, widest = _graph_size(shape)
        lanes = whole_lanes(1) if in_lanes(nodes, rows) else 1
        each = whole_lanes(rows) * costs.KEPT_EDGE if lanes > 1 else rows * costs.KEPT_EDGE_ALONE
        amplitudes = saturate(shape.dimension)
        # Rows and calls share the graph. Only a single row pays for it, and only for a large one.
        large = _EDGE_BYTES * edges > SMALL_TABLE_BYTES
        seconds = edges * (each + costs.KEPT_GRAPH_EDGE * (rows == 1 and large))
        setting_up = 56 * widest + 12 * edges + 32 * amplitudes * shape.num_modes
        running = _EDGE_BYTES * edges + 32 * lanes * nodes + 24 * rows * amplitudes
        return Work(seconds + rows * amplitudes * costs.STATE_AMPLITUDE, max(setting_up, running))

    def states(self, branches: Branches) -> ComplexArray:
        return _builder(branches.shape).states(branches.columns)

    def vjp(self, branches: Branches, d_value: ComplexArray) -> ComplexArray:
        return _builder(branches.shape).pull_back(branches.columns, d_value, of_squares=False)

    def squares_vjp(self, branches: Branches, d_squares: RealArray) -> ComplexArray:
        return _builder(branches.shape).pull_back(branches.columns, d_squares, of_squares=True)


@lru_cache(maxsize=256)
def _graph_size(shape: BranchShape) -> tuple[float, float, float]:
    """Return the graph's nodes, its edges, and the most edges into one level."""
    assert shape.keep is not None
    parts = shape.keep.part_counts(shape.num_final_modes, shape.num_remaining)
    levels = reduce(np.convolve, (np.ones(count + 1) for count in shape.outcome), parts)
    edges = levels * np.arange(len(levels))
    return float(levels.sum()), float(edges.sum()), float(edges.max())


def _new_builder(shape: BranchShape) -> ChosenStates:
    scale = np.exp(fock.log_factorial(shape.input_state))
    return ChosenStates(shape.outputs(), scale)


def _builder(shape: BranchShape) -> ChosenStates:
    return cached_table(_EDGE_BYTES * _graph_size(shape)[1], _new_builder, shape)
