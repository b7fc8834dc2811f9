"""Conditional states (Eq. 33), and the methods for all that follows from a state."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from .. import _costs as costs
from .._numerics import fock
from .._numerics.states import StateBuilder, lanes_for
from .._runtime.limits import Work, saturate
from .._runtime.memo import SMALL_TABLE_BYTES, cached_table, row_cache
from .._types import ComplexArray, Counts, RealArray
from .branches import Branches
from .floors import AMPLITUDE_FLOOR, amplitude_floor
from .methods import PRECISION, Method, Values, whole_lanes
from .shapes import BranchShape

MOST_PHOTONS = 150  # past this, factorials overflow

# A basis that is too large for the cache is still shared while any result holds it.
_bases_in_use: WeakValueDictionary[tuple[Counts, int], np.ndarray] = WeakValueDictionary()


class StateMethod(Method):
    """A way to build the amplitudes of ``shape.basis()``. Write `cost`, `states` and `vjp`."""

    quantity = "amplitudes"
    keeps_most_digits = True

    @abstractmethod
    def states(self, branches: Branches, squared: bool = False) -> Any:
        """Return the unnormalised state of each branch, or its `squared` moduli."""

    @abstractmethod
    def vjp(self, branches: Branches, d_value: Any, squared: bool = False) -> ComplexArray:
        """Differentiate `states`."""

    def values(self, branches: Branches) -> Values:
        states = self.states(branches)
        return Values(states, _rounding(branches, abs(states[:, :1]) ** 2))


class LadderStates(StateMethod):
    """Adds one photon at a time to the whole state, and then picks the patterns that are kept."""

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if not shape.is_ideal:
            return None
        modes, dimension = shape.num_final_modes, saturate(shape.full_dimension)
        picking = 0.0 if shape.keep is None else 9 * modes * dimension
        return _ladder_work(shape, rows, *_whole_ladder(shape), dimension) + Work(0.0, picking)

    def states(self, branches: Branches, squared: bool = False) -> Any:
        return _picked(branches.shape, _builder(branches.shape).states(branches.columns, squared))

    def vjp(self, branches: Branches, d_value: Any, squared: bool = False) -> ComplexArray:
        d_whole = _in_whole_basis(branches.shape, d_value)
        return _builder(branches.shape).pull_back(branches.columns, d_whole, squared)


class KeptStates(StateMethod):
    """Builds only the patterns from which one that is kept can still grow."""

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if not (shape.keep and shape.is_ideal and shape.num_remaining >= 0 and shape.dimension):
            return None
        (nodes, steps), dimension = _kept_ladder(shape), saturate(shape.dimension)
        # Rows and calls share the list of steps. Only one row alone pays for it, if it is long.
        seconds = costs.KEPT_STEP * steps * (rows == 1 and 12 * steps > SMALL_TABLE_BYTES)
        listing = Work(seconds, 40 * steps + 32 * dimension * shape.num_modes)
        return _ladder_work(shape, rows, nodes, steps, dimension) + listing

    def states(self, branches: Branches, squared: bool = False) -> Any:
        return _kept_builder(branches.shape).states(branches.columns, squared)

    def vjp(self, branches: Branches, d_value: Any, squared: bool = False) -> ComplexArray:
        return _kept_builder(branches.shape).pull_back(branches.columns, d_value, squared)


@dataclass(frozen=True, eq=False)
class Squared(Method):
    """Pr[p, s] as the squared modulus of an amplitude."""

    states: StateMethod

    quantity = "patterns"
    keeps_most_digits = takes_superposed = True

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        return self.states.offer(shape, rows)

    def values(self, branches: Branches) -> Values:
        squares = self.states.states(branches, squared=True)
        return Values(squares, _rounding(branches, squares[:, :1]))

    def vjp(self, branches: Branches, d_value: RealArray) -> ComplexArray:
        return self.states.vjp(branches, d_value, squared=True)


@dataclass(frozen=True, eq=False)
class Summed(Method):
    """Pr[p] as the sum of Pr[p, s]. Under noise, that only holds for the patterns of a `keep`."""

    patterns: Method

    quantity = "probability"
    takes_superposed = True

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        return self.patterns.offer(shape, rows) if shape.is_ideal or shape.keep else None

    def values(self, branches: Branches) -> Values:
        chances, rounding = self.patterns.values(branches)
        return Values(chances.sum(axis=1), rounding)

    def vjp(self, branches: Branches, d_value: RealArray) -> ComplexArray:
        return self.patterns.vjp(branches, np.repeat(d_value[:, None], branches.shape.dimension, 1))


@dataclass(frozen=True, eq=False)
class Lowered(Method):
    """``rho[i, j] = <a_j psi|a_i psi>``, from the state with one photon taken from each mode."""

    states: StateMethod

    quantity = "one_body"
    keeps_most_digits = takes_superposed = True

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if (work := self.states.offer(shape, rows)) is None:
            return None
        modes, photons = shape.num_final_modes, shape.num_remaining
        entries = modes * saturate(fock.dimension(modes, photons - 1)) if photons else 0.0
        seconds = rows * entries * (3 * costs.ARRAY_PASS + modes * costs.SMALL_PRODUCT_TERM)
        return work + Work(seconds + entries * costs.LOWERED_AMPLITUDE, entries * (48 + 64 * rows))

    def values(self, branches: Branches) -> Values:
        lowered, photons = self._lowered(branches), max(1, branches.shape.num_remaining)
        matrices = lowered.mT @ lowered.conj()
        chances = np.einsum("aii->a", matrices.real)[:, None] / photons
        return Values(matrices, photons * _rounding(branches, chances))

    def vjp(self, branches: Branches, d_value: ComplexArray) -> ComplexArray:
        d_lowered = self._lowered(branches) @ (d_value.conj() + d_value.mT)
        d_states = d_lowered.reshape(len(branches), -1) @ _lowering(branches.shape)
        return self.states.vjp(branches, _picked(branches.shape, d_states))

    def _lowered(self, branches: Branches) -> ComplexArray:
        """Return the amplitudes of ``a_i psi`` at [branch, pattern of one photon fewer, i]."""
        shape, steps = branches.shape, _lowering(branches.shape)
        states, modes = _in_whole_basis(shape, self.states.states(branches)), shape.num_final_modes
        lowered = steps.data * states.take(steps.indices, axis=1)  # each row has one entry
        return lowered.reshape(len(states), len(steps.data) // max(modes, 1), modes)


class Unmeasured(Method):
    """With no measurement, the one-body matrix is the sum of u u^H over the photons' columns u."""

    quantity = "one_body"
    keeps_most_digits = True

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if not shape.is_plain or shape.num_measurements:
            return None
        entries = rows * shape.num_modes**2
        each = costs.ARRAY_PASS + shape.num_photons * costs.SMALL_PRODUCT_TERM
        return Work(entries * each, 48.0 * entries)

    def values(self, branches: Branches) -> Values:
        return Values(branches.columns @ branches.columns.conj().mT, PRECISION * AMPLITUDE_FLOOR)

    def vjp(self, branches: Branches, d_value: ComplexArray) -> ComplexArray:
        return (d_value + d_value.conj().mT) @ branches.columns


class UnmeasuredTotal(Method):
    """With no measurement and no `keep`, every run counts."""

    quantity = "probability"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        return None if shape.num_measurements or shape.keep else Work(0.0, 8.0 * rows)

    def values(self, branches: Branches) -> Values:
        return Values(np.ones(len(branches)))


def _rounding(branches: Branches, some_chances: np.ndarray) -> RealArray | float:
    """Return the rounding error of each branch's Pr[p].

    `some_chances` are lower bounds on Pr[p]. If all are above the highest floor, the floors that
    allow for weak coupling need not be worked out.
    """
    if some_chances.size and some_chances.min() > AMPLITUDE_FLOOR:
        return PRECISION * AMPLITUDE_FLOOR
    return PRECISION * amplitude_floor(branches)


@lru_cache(maxsize=256)
def _whole_ladder(shape: BranchShape) -> tuple[float, float]:
    """Count the patterns of up to n - r photons, and the steps that add a photon to them."""
    modes, photons = shape.num_final_modes, shape.num_remaining
    steps = modes * fock.dimension(modes + 1, photons - 1) if photons > 0 else 0
    return saturate(fock.dimension(modes + 1, photons)), saturate(steps)


@lru_cache(maxsize=256)
def _kept_ladder(shape: BranchShape) -> tuple[float, float]:
    """Bound the same for the patterns that a kept one contains."""
    assert shape.keep is not None
    parts = shape.keep.part_counts(shape.num_final_modes, shape.num_remaining)
    return float(parts.sum()), float(parts @ np.arange(len(parts)).clip(max=shape.num_final_modes))


def _ladder_work(shape: BranchShape, rows: int, nodes: float, steps: float, size: float) -> Work:
    """Estimate `StateBuilder.states`, for states of `size` amplitudes."""
    if shape.num_photons > MOST_PHOTONS:
        return Work(math.inf, 0.0)
    detectors = sum(count / (count + 1) for count in shape.outcome)  # mean terms of c(q, s)
    updates = shape.partial_outcomes * (steps + nodes * (1 + detectors))
    lanes = lanes_for(entries := shape.partial_outcomes * nodes, rows)
    each = whole_lanes(rows) * costs.STATE_UPDATE if lanes > 1 else rows * costs.STATE_UPDATE_ALONE
    row = size * costs.STATE_AMPLITUDE + shape.num_modes * shape.num_photons * costs.COLUMN_ENTRY
    held = 16 * lanes * entries + 4 * steps + 24 * nodes + 16 * rows * size
    return Work(updates * each + rows * row, held)


def _builder(shape: BranchShape) -> StateBuilder:
    """Return the builder for a shape, which is kept for later calls if there is room."""
    nodes, steps = _whole_ladder(shape)
    size = 4 * steps + 8 * nodes
    return cached_table(size, StateBuilder, shape.input_state, shape.outcome)


def _kept_builder(shape: BranchShape) -> StateBuilder:
    size = 14 * _kept_ladder(shape)[1] + 8.0 * shape.dimension * shape.num_modes
    return cached_table(size, _new_kept_builder, shape)


def _new_kept_builder(shape: BranchShape) -> StateBuilder:
    return StateBuilder(shape.input_state, shape.outcome, shape.basis())


def shared_basis(columns: Counts, photons: int) -> NDArray[np.int32]:
    """Return `fock.listed`, read-only and cached, since listing takes as long as a state."""

    def listed() -> np.ndarray:
        if (patterns := _bases_in_use.get((columns, photons))) is None:
            patterns = _bases_in_use[columns, photons] = fock.listed(columns, photons)
            patterns.flags.writeable = False
        return patterns

    size = 4.0 * len(columns) * fock.dimension(len(columns), photons)
    return row_cache.get(("basis", columns, photons), (), size, listed)


def _lowering(shape: BranchShape) -> Any:
    modes, photons = shape.num_final_modes, shape.num_remaining
    size = 32.0 * modes * fock.dimension(modes, max(photons - 1, 0))
    return cached_table(size, fock.lowering, modes, photons)


def _picked(shape: BranchShape, whole: np.ndarray) -> np.ndarray:
    """Return the entries, along the last axis, for the patterns that the shape keeps."""
    return whole if shape.keep is None else whole.take(shape.kept_places, axis=1)


def _in_whole_basis(shape: BranchShape, kept: np.ndarray) -> np.ndarray:
    """Undo `_picked`, with zeros for the other patterns."""
    if shape.keep is None:
        return kept
    whole = np.zeros((len(kept), shape.full_dimension), dtype=kept.dtype)
    whole[:, shape.kept_places] = kept
    return whole
