"""The ways to compute Pr[p, s] for every final pattern s, or Pr[p] times the one-body matrix."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import _costs as costs
from .._engine import readout
from .._engine.branches import Branches, BranchShape
from .._engine.device import Device
from .._engine.exact import StateRoute, state_builder
from .._engine.routes import AMPLITUDE_FLOOR, PRECISION
from .._numerics import fock
from .._numerics.states import StateBuilder
from .._runtime.limits import Work, saturate
from .._types import ComplexArray, IntArray, RealArray


class Values(NamedTuple):
    """What a source finds for each branch."""

    raw: Any  # (count, patterns) probabilities, or (count, modes, modes) matrices
    totals: RealArray  # their sums, or their traces
    floors: RealArray | float  # the least totals that it is safe to divide by


class Source(ABC):
    """Computes one kind of unnormalised values, for branches of one shape.

    Attributes
    ----------
    work : Work
        The time for one branch, and the memory that a call needs for any number of them.
    row_bytes : float
        The memory that a call needs besides, for each branch.
    backward_passes : float
        The time of `vjp`, in calls of `values`.
    gives_matrices : bool
        Whether the raw values are one-body matrices, and not the probabilities of patterns.
    """

    work: Work
    row_bytes: float
    backward_passes = costs.BACKWARD_PASSES
    gives_matrices = False

    def __init__(self, shape: BranchShape, device: Device) -> None:
        self.shape, self.device = shape, device
        self.num_modes = shape.num_modes - shape.num_measurements

    @abstractmethod
    def values(self, branches: Branches) -> Values:
        """Return new arrays for these branches."""

    @abstractmethod
    def vjp(self, branches: Branches, d_raw: Any) -> ComplexArray:
        """Turn derivatives by the raw values, or their conjugates, into ones by the columns'."""


class _StateSource(Source):
    """A source that builds each conditional state (Eq. 33)."""

    @cached_property
    def _builder(self) -> StateBuilder:
        return state_builder(self.shape)

    def _state_work(self, seconds: float, num_bytes: float = 0.0) -> Work:
        cost = StateRoute().cost(self.shape)
        return Work(cost.row_seconds + seconds, cost.workspace_bytes + num_bytes)

    def _floors(self, branches: Branches, chances: RealArray) -> RealArray | float:
        if chances.min() > AMPLITUDE_FLOOR:
            return AMPLITUDE_FLOOR
        return StateRoute().probability_floor(branches)


class IdealPatterns(_StateSource):
    """The squared moduli of the state's amplitudes."""

    def __init__(self, shape: BranchShape, device: Device) -> None:
        super().__init__(shape, device)
        patterns = saturate(shape.dimension)
        self.work, self.row_bytes = self._state_work(costs.ARRAY_PASS * patterns), 8 * patterns

    def values(self, branches: Branches) -> Values:
        raw = self._builder.probabilities(branches.columns)
        totals = raw.sum(axis=1)
        return Values(raw, totals, self._floors(branches, totals))

    def vjp(self, branches: Branches, d_raw: RealArray) -> ComplexArray:
        return self._builder.probabilities_vjp(branches.columns, d_raw)


class NoisyPatterns(Source):
    """The chances that a noisy device reports each pattern of all the remaining photons."""

    def __init__(self, shape: BranchShape, device: Device) -> None:
        super().__init__(shape, device)
        self.work = readout.output_work(shape, device)
        self.row_bytes = 8 * saturate(shape.dimension)

    def values(self, branches: Branches) -> Values:
        raw, rounding = readout.output_probabilities(branches, self.device)
        return Values(raw, raw.sum(axis=1), rounding / PRECISION)

    def vjp(self, branches: Branches, d_raw: RealArray) -> ComplexArray:
        return readout.output_probabilities_vjp(branches, self.device, d_raw)


class StateOneBody(_StateSource):
    """``rho[i, j] = <a_j psi|a_i psi>``, from the state with one photon taken from each mode."""

    gives_matrices = True

    def __init__(self, shape: BranchShape, device: Device) -> None:
        super().__init__(shape, device)
        modes, photons = self.num_modes, shape.num_remaining
        lowered = modes * saturate(fock.dimension(modes, photons - 1)) if photons else 0.0
        seconds = lowered * (3 * costs.ARRAY_PASS + modes * costs.SMALL_PRODUCT_TERM)
        self.work, self.row_bytes = self._state_work(seconds, 32 * lowered), 64 * lowered

    def values(self, branches: Branches) -> Values:
        lowered = self._lowered(branches)
        raw = lowered.mT @ lowered.conj()
        totals, photons = _traces(raw), max(1, self.shape.num_remaining)
        return Values(raw, totals, photons * self._floors(branches, totals / photons))

    def vjp(self, branches: Branches, d_raw: ComplexArray) -> ComplexArray:
        parents, factors = self._lowering
        d_lowered = factors * (self._lowered(branches) @ (d_raw.conj() + d_raw.mT))
        d_states = np.zeros((len(branches), self.shape.dimension), dtype=np.complex128)
        for mode in range(self.num_modes):
            d_states[:, parents[:, mode]] += d_lowered[:, :, mode]
        return self._builder.pull_back(branches.columns, d_states)

    def _lowered(self, branches: Branches) -> ComplexArray:
        parents, factors = self._lowering
        return factors * self._builder.states(branches.columns).take(parents, axis=1)

    @cached_property
    def _lowering(self) -> tuple[IntArray, RealArray]:
        return fock.lowering(self.num_modes, self.shape.num_remaining)


class PermanentOneBody(Source):
    """The derivative of the counts' generating function, on any device and with no state."""

    gives_matrices = True

    def __init__(self, shape: BranchShape, device: Device) -> None:
        super().__init__(shape, device)
        self.work, self.row_bytes = readout.one_body_work(shape, device), 48.0 * self.num_modes**2
        self.backward_passes = max(costs.BACKWARD_PASSES, shape.num_photons)

    def values(self, branches: Branches) -> Values:
        raw, rounding = readout.one_body(branches, self.device)
        return Values(raw, _traces(raw), rounding / PRECISION)

    def vjp(self, branches: Branches, d_raw: ComplexArray) -> ComplexArray:
        return readout.one_body_vjp(branches, self.device, d_raw)


class UnmeasuredOneBody(Source):
    """With no measurement, rho is the sum of u u^H over the photons' columns u."""

    gives_matrices = True

    def __init__(self, shape: BranchShape, device: Device) -> None:
        super().__init__(shape, device)
        entries = self.num_modes**2
        self.work = Work(
            entries * (costs.ARRAY_PASS + shape.num_photons * costs.SMALL_PRODUCT_TERM), 0.0
        )
        self.row_bytes = 48.0 * entries

    def values(self, branches: Branches) -> Values:
        raw = branches.columns @ branches.columns.conj().mT
        return Values(raw, _traces(raw), AMPLITUDE_FLOOR)

    def vjp(self, branches: Branches, d_raw: ComplexArray) -> ComplexArray:
        return (d_raw + d_raw.conj().mT) @ branches.columns


def _traces(matrices: ComplexArray) -> RealArray:
    return np.einsum("aii->a", matrices.real)
