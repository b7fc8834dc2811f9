"""Circuits as data: fixed matrices and phase shifters, in stages that end with a measurement.

Every feature map that runs in compiled code has this form. A reader for another library
translates that library's parts into calls on a `CircuitBuilder`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_counts, as_integer, as_unitary, check_circuit_size
from .._types import ComplexArray, Counts, RealArray
from .expressions import Expression, count_symbol, negated, parse, value_of

# A rotation by a is _COUPLER^H diag(exp(i a), exp(-i a)) _COUPLER.
_COUPLER = np.array([[1, 1j], [1, -1j]]) / np.sqrt(2)


class Condition(NamedTuple):
    """Whether the counts of some measurements are among `patterns` must equal `expected`."""

    measurements: tuple[int, ...]
    patterns: tuple[Counts, ...]
    expected: bool

    def holds(self, counts: Counts) -> bool:
        """Test the counts so far."""
        return (tuple(counts[i] for i in self.measurements) in self.patterns) == self.expected


class Gate(NamedTuple):
    """A fixed matrix on some modes, then a phase shifter on each. Either may be left out."""

    modes: tuple[int, ...]
    matrix: ComplexArray | None
    angles: tuple[int, ...] = ()  # positions among the circuit's angles
    conditions: tuple[int, ...] = ()  # positions among the circuit's conditions; all must hold


@dataclass(frozen=True, eq=False)
class Circuit:
    """An adaptive circuit (Eq. 13) whose angles are still open. It never changes.

    Attributes
    ----------
    num_modes, num_angles : int
    stages : tuple of k + 1 tuples of Gate
    measured_modes : tuple of k modes, in order of measurement
    conditions : tuple of Condition
    expressions : tuple of Expression
        A formula for each angle, in circuits that come from a `CircuitBuilder`.
    heralds : dict
        The fixed count of some measurements, by their position in the order of measurement.
    input_state : tuple of photon counts, or None
    ancillas : dict
        The photons that enter some modes, whatever the input state.
    noise : Noise or None
    start : dict
        The values that some parameters held in the user's circuit. Weights start from them.
    bounds : dict
        The (low, high) that the user gave some parameters, which training respects.
    """

    num_modes: int
    num_angles: int
    stages: tuple[tuple[Gate, ...], ...]
    measured_modes: tuple[int, ...]
    conditions: tuple[Condition, ...] = ()
    expressions: tuple[Expression, ...] = ()
    heralds: Mapping[int, int] = field(default_factory=dict)
    input_state: Counts | None = None
    ancillas: Mapping[int, int] = field(default_factory=dict)
    noise: Any = None
    start: Mapping[str, float] = field(default_factory=dict)
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def unmeasured_modes(self, num_measured: int | None = None) -> list[int]:
        """Return the modes that are left after some measurements, or after all of them."""
        gone = set(self.measured_modes[:num_measured])
        return [mode for mode in range(self.num_modes) if mode not in gone]

    def stage(self, angles: RealArray, counts: Counts) -> ComplexArray:
        """Multiply out the gates that follow these counts, on the modes that are left."""
        rows = {mode: row for row, mode in enumerate(self.unmeasured_modes(len(counts)))}
        shifts, unitary = np.exp(1j * angles)[:, None], np.eye(len(rows), dtype=np.complex128)
        for gate in self.stages[len(counts)]:
            if all(self.conditions[i].holds(counts) for i in gate.conditions):
                own = [rows[mode] for mode in gate.modes]
                light = unitary.take(own, axis=0)
                if gate.matrix is not None:
                    light = gate.matrix.dot(light)
                if gate.angles:
                    light *= shifts.take(gate.angles, axis=0)
                unitary[own] = light
        return unitary

    def __repr__(self) -> str:
        return f"<Circuit: {self.num_modes} modes, measuring {self.measured_modes}>"


class CircuitBuilder:
    """Collect gates and measurements in the order in which they act.

    An angle is a number or a real SymPy expression. Its symbols are told apart by name: each is a
    feature, a weight, or a count that `measure` returned.

    Examples
    --------
    >>> import sympy
    >>> builder = CircuitBuilder(3)
    >>> builder.rotation((0, 1), sympy.Symbol("x0"))
    >>> count = builder.measure(0)
    >>> builder.phase(1, count * sympy.Symbol("gain"))
    >>> with builder.when([0], [(1,)]):
    ...     builder.rotation((1, 2), 0.3)
    >>> builder.finish((1, 1, 0))
    <Circuit: 3 modes, measuring (0,)>
    """

    def __init__(self, num_modes: int) -> None:
        self.num_modes = as_integer(num_modes, "num_modes", 1)
        check_circuit_size(self.num_modes, 0)
        self._stages: list[list[Gate]] = [[]]
        self._measured: list[int] = []
        self._heralds: dict[int, int] = {}
        self._angles: dict[Expression, int] = {}
        self._conditions: list[Condition] = []
        self._in_force: tuple[int, ...] = ()

    @property
    def measured_modes(self) -> tuple[int, ...]:
        """The modes measured so far, in order."""
        return tuple(self._measured)

    def unitary(self, matrix: ArrayLike, modes: Sequence[int], name: str = "A gate") -> None:
        """Apply a fixed unitary, whose rows are outputs. Errors call it `name`."""
        self._add(modes, as_unitary(matrix, name, len(modes)))

    def phase(self, mode: int, angle: Any) -> None:
        """Multiply a mode by exp(i angle)."""
        expression = parse(angle)
        if (value := value_of(expression)) is None:
            self._add((mode,), None, expression)
        else:
            self._add((mode,), np.array([[np.exp(1j * value)]]))

    def rotation(self, modes: Sequence[int], angle: Any) -> None:
        """Apply [[cos a, -sin a], [sin a, cos a]] to two modes."""
        expression = parse(angle)
        if (value := value_of(expression)) is None:
            self._add(modes, _COUPLER, expression, negated(expression))
            self._add(modes, _COUPLER.conj().T)
        else:
            cos, sin = np.cos(value), np.sin(value)
            self._add(modes, np.array([[cos, -sin], [sin, cos]], dtype=np.complex128))

    def measure(self, mode: int, select: int | None = None) -> Any:
        """Count the photons in a mode, and return the SymPy symbol that stands for the count.

        With `select` the measurement is a herald: only that count is kept, and the feature map's
        `outcome` leaves it out.
        """
        if self._in_force:
            raise ValueError(
                f"Mode {mode} is measured only for some earlier counts, but every outcome must "
                "measure the same modes. Move the measurement out of the feed-forward."
            )
        (mode,) = self._open_modes((mode,))
        if select is not None:
            self._heralds[len(self._measured)] = as_integer(select, "A herald's count")
        self._measured.append(mode)
        self._stages.append([])
        return count_symbol(mode)

    def when(
        self, modes: Sequence[int], patterns: Iterable[Sequence[int]]
    ) -> AbstractContextManager[None]:
        """Let the gates in a ``with`` block act only if `modes` counted one of `patterns`."""
        return self._only(modes, patterns, expected=True)

    def unless(
        self, modes: Sequence[int], patterns: Iterable[Sequence[int]]
    ) -> AbstractContextManager[None]:
        """Let the gates in a ``with`` block act only if `modes` counted none of `patterns`."""
        return self._only(modes, patterns, expected=False)

    def finish(
        self,
        input_state: Sequence[int] | None,
        ancillas: Mapping[int, int] | None = None,
        noise: Any = None,
        start: Mapping[str, float] | None = None,
        bounds: Mapping[str, tuple[float, float]] | None = None,
    ) -> Circuit:
        """Return the circuit. `Circuit` describes the arguments."""
        return Circuit(
            self.num_modes,
            len(self._angles),
            tuple(map(tuple, self._stages)),
            self.measured_modes,
            tuple(self._conditions),
            tuple(self._angles),
            dict(self._heralds),
            None if input_state is None else as_counts(input_state, "input_state"),
            dict(ancillas or {}),
            noise,
            dict(start or {}),
            dict(bounds or {}),
        )

    def _add(self, modes: Sequence[int], matrix: ComplexArray | None, *angles: Expression) -> None:
        modes = self._open_modes(modes)
        positions = tuple(self._angles.setdefault(angle, len(self._angles)) for angle in angles)
        self._stages[-1].append(Gate(modes, matrix, positions, self._in_force))

    def _open_modes(self, modes: Sequence[int]) -> tuple[int, ...]:
        modes = as_counts(modes, "modes")
        if len(set(modes)) != len(modes) or max(modes) >= self.num_modes:
            raise ValueError(f"modes must be different and below {self.num_modes}; got {modes}.")
        if used := [mode for mode in modes if mode in self._measured]:
            raise ValueError(
                f"Mode {used[0]} is used after it was measured, which destroys its photons. "
                "Measure it later, or use another mode."
            )
        return modes

    @contextmanager
    def _only(
        self, modes: Sequence[int], patterns: Iterable[Sequence[int]], expected: bool
    ) -> Iterator[None]:
        if missing := [mode for mode in modes if mode not in self._measured]:
            raise ValueError(f"Feed-forward reads mode {missing[0]}. Measure that mode first.")
        measurements = tuple(self._measured.index(mode) for mode in modes)
        listed = tuple(as_counts(pattern, "patterns") for pattern in patterns)
        self._conditions.append(Condition(measurements, listed, expected))
        outer, self._in_force = self._in_force, (*self._in_force, len(self._conditions) - 1)
        try:
            yield
        finally:
            self._in_force = outer
