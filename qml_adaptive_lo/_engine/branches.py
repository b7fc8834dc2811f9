"""Branches: what is left of an adaptive circuit once its outcome is fixed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._numerics import fock
from .._runtime.limits import TooLargeError
from .._types import ComplexArray, Counts, IntArray

MAX_OUTCOMES = 2000


@dataclass(frozen=True)
class BranchShape:
    """The photons that enter a branch, and the counts that its detectors show."""

    input_state: Counts
    outcome: Counts

    @property
    def num_modes(self) -> int:
        """The paper's m."""
        return len(self.input_state)

    @property
    def num_photons(self) -> int:
        """The paper's n."""
        return sum(self.input_state)

    @property
    def num_measurements(self) -> int:
        """The paper's k."""
        return len(self.outcome)

    @property
    def num_detected(self) -> int:
        """The paper's r."""
        return sum(self.outcome)

    @cached_property
    def num_remaining(self) -> int:
        """The n - r photons of the conditional state."""
        return self.num_photons - self.num_detected

    @property
    def dimension(self) -> int:
        """The number of amplitudes in the conditional state."""
        return fock.dimension(self.num_modes - self.num_measurements, self.num_remaining)

    @property
    def factorials(self) -> int:
        """The product t! p! over the input state and the outcome."""
        return math.prod(map(math.factorial, self.input_state + self.outcome))

    @cached_property
    def photon_modes(self) -> tuple[int, ...]:
        """The mode by which each photon enters.

        Bunched photons take turns between their modes. Built in this order, a state never passes
        through amplitudes much larger than its final ones, and so loses no digits.
        """
        turns = [((i + 0.5) / t, mode) for mode, t in enumerate(self.input_state) for i in range(t)]
        return tuple(mode for _, mode in sorted(turns))


@dataclass(frozen=True, eq=False)
class Branches:
    """A batch of branches with one shape. Slice it as you would an array.

    Attributes
    ----------
    shape : BranchShape
    columns : ndarray of shape (count, modes, photons)
        For each branch, the column of U^p for each of ``shape.photon_modes``. The measured modes
        come first, in order of measurement, and the others follow in ascending order. The array is
        shared with caches: do not write to it.
    prepared : ndarray with `count` rows, or None
        What the route's `prepare` returned for these branches.
    """

    shape: BranchShape
    columns: ComplexArray
    prepared: Any = None

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, rows: slice | np.ndarray) -> "Branches":
        prepared = None if self.prepared is None else self.prepared[rows]
        return Branches(self.shape, self.columns[rows], prepared)

    def unitaries(self) -> ComplexArray:
        """Complete each branch to an m x m unitary that acts on the input state as U^p does."""
        modes, first = np.unique(np.array(self.shape.photon_modes, dtype=int), return_index=True)
        occupied = self.columns[:, :, first]
        unitaries = np.empty((len(self), *[self.shape.num_modes] * 2), dtype=np.complex128)
        unitaries[:, :, modes] = occupied
        spare = np.linalg.qr(occupied, mode="complete").Q[:, :, len(modes) :]
        unitaries[:, :, np.array(self.shape.input_state) == 0] = spare
        return unitaries


Signature: TypeAlias = tuple[BranchShape, ...]
Census: TypeAlias = Mapping[Signature, int]


class Group(NamedTuple):
    """Rows of data whose branches have the same shapes: one branch each, or one per outcome."""

    rows: IntArray
    branches: tuple[Branches, ...]

    @property
    def signature(self) -> Signature:
        """The shapes of the branches."""
        return tuple(batch.shape for batch in self.branches)

    def part(self, rows: slice | np.ndarray) -> "Group":
        """Return some of the group's rows, by a slice or a mask."""
        return Group(self.rows[rows], tuple(batch[rows] for batch in self.branches))


class Table(NamedTuple):
    """Rows of data on their way to branches, so that a job can be refused before it starts."""

    name: str  # for error messages
    size: int
    census: Census  # how many rows have each signature; possibly from a sample
    groups: Callable[[], Sequence[Group]]
    seconds: float = 0.0  # for `groups`

    @classmethod
    def of(cls, name: str, groups: Sequence[Group]) -> "Table":
        """Wrap groups that exist already."""
        return cls(name, sum(len(group.rows) for group in groups), census(groups), lambda: groups)


def census(groups: Sequence[Group]) -> Census:
    """Count the rows of each signature."""
    return {group.signature: len(group.rows) for group in groups}


def all_outcomes(num_measurements: int, num_photons: int, most: int = MAX_OUTCOMES) -> list[Counts]:
    """List the outcomes of Eq. 16, by the number of photons detected."""
    count = math.comb(num_photons + num_measurements, num_photons)
    if count > most:
        raise TooLargeError(
            f"{num_measurements} measurements of {num_photons} photons have {count} outcomes, and "
            f"at most {most} can be listed. Select one outcome, or measure fewer modes."
        )
    bases = (fock.basis(num_measurements, detected) for detected in range(num_photons + 1))
    return [tuple(outcome) for basis in bases for outcome in basis.tolist()]
