"""Turn one branch of a `Circuit` into the wires and gates that the compiled loops take."""

import math
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from .. import _costs as costs
from .._engine.shapes import BranchShape
from .._numerics.gates import RowAngles, Sweep, propagate, propagate_vjp
from .._numerics.lanes import WIDTH
from .._types import ComplexArray, RealArray
from .circuit import Circuit, Gate

MOST_ROWS = 512  # in one call of the compiled loops
_WIDE_GATE = 48  # modes
_MOST_WIRINGS = 512  # kept for one circuit


class CircuitSize(NamedTuple):
    """The counts that decide the time and the memory of a row."""

    modes: int
    wires: int
    entries: int  # in the matrices of the gates
    varying: int  # angles that depend on the row
    encoding: int  # entries
    shared_entries: int = 0  # of `entries`: those that come before any gate that reads a count

    @property
    def is_wide(self) -> bool:
        """Whether the gates are so wide that matrix products suit them; see `wide_columns`."""
        return self.entries >= _WIDE_GATE * self.wires > 0

    @classmethod
    def of(cls, circuit: Circuit, varying: int, encoding: int) -> "CircuitSize":
        """Count the gates of a circuit, with the longest choice of feed-forward in each stage."""
        sizes = []
        for stage in circuit.stages:
            choices = defaultdict(list)
            for gate in stage:
                if len(gate.modes) > 1:
                    choices[gate.conditions].append(len(gate.modes))
            sizes += choices.pop((), [])
            sizes += max(choices.values(), key=sum, default=[])
        wires, entries = sum(sizes) + varying, sum(size**2 for size in sizes)
        return cls(circuit.num_modes, wires, entries, varying, encoding)

    def row_seconds(self, columns: int) -> float:
        """Estimate the time of one branch with this many columns."""
        light = costs.WIRING_ENTRY * self.entries + costs.WIRING_WIRE * self.wires
        angles = costs.WIRING_ANGLE * self.varying + costs.LARGE_PRODUCT_TERM * self.encoding
        return angles + columns * (light + costs.COLUMN_ENTRY * self.modes)

    def branches_seconds(self, shapes: tuple[BranchShape, ...]) -> float:
        """Estimate the time of one row that has a branch of each shape."""
        if shapes[0].phases is not None:  # each draw is a row, in which every angle varies
            drawn = self._replace(varying=self.wires, shared_entries=0)
            return shapes[0].draws * drawn.branches_seconds(tuple(s.single for s in shapes))
        if len(shapes) == 1:
            return self.row_seconds(len(shapes[0].inputs))
        columns = max(len(shape.inputs) for shape in shapes)
        shared = self.is_wide * costs.WIRING_ENTRY * self.shared_entries * columns
        return len(shapes) * (self.row_seconds(columns) - shared) + shared

    def workspace_bytes(self, rows: int, columns: int, backward: bool) -> float:
        """Estimate the memory of one call, besides its result. A derivative keeps every wire."""
        wires, angles = (2 * self.wires, 3 * self.wires) if backward else (self.modes, self.varying)
        reals = min(rows, MOST_ROWS) * angles + (3 if backward else 1) * self.encoding
        return 16.0 * WIDTH * columns * (wires + self.modes) + 8.0 * reals


class Wiring:
    """The gates that act for one choice of the feed-forward, from some input modes to all outputs.

    Whatever needs no work for each row is done here, once. The gates before the first phase
    shifters go into the starting light, permutations only rename wires, and fixed phases and
    losses scale a row of the gate before them.

    Parameters
    ----------
    circuit : Circuit
    choices : tuple of bool
        Whether each of the circuit's conditions holds.
    inputs, transmittance
        As in `BranchShape`.
    """

    def __init__(
        self,
        circuit: Circuit,
        choices: tuple[bool, ...],
        inputs: tuple[int, ...],
        transmittance: tuple[tuple[float, ...], ...] | None,
    ) -> None:
        ports = circuit.ports
        self._num_modes, self._no_angle = len(ports.input_modes), circuit.num_angles
        self._start = np.zeros((self._num_modes, len(inputs)), dtype=np.complex128)
        self._start[list(inputs), range(len(inputs))] = 1
        # The first wires hold the light of each input. The others are numbered as they are made.
        self._current = list(range(circuit.num_modes))  # the last wire of each mode
        self._angles = [self._no_angle] * self._num_modes  # the phase shifter on each wire
        self._makers = list(self._start)  # the row of numbers that makes each wire
        self._origins: list[int] = []  # the wires that the gates read, one for each that they make
        self._matrices: list[ComplexArray] = []
        self._outputs: list[int] = []  # the wire of each row of the branch
        fresh = dict(zip(ports.refills, range(circuit.num_modes, self._num_modes), strict=True))
        for level, stage in enumerate(circuit.stages):
            for gate in stage:
                if all(choices[i] for i in gate.conditions):
                    self._add(gate)
            if transmittance is not None:
                for mode, row in zip(ports.live_modes(level), ports.stage_rows[level], strict=True):
                    self._makers[self._current[mode]] *= math.sqrt(transmittance[level][row])
            for mode in circuit.measured_modes[level : level + 1]:
                self._outputs.append(self._current[mode])
                self._current[mode] = fresh.get(level, -1)
        self._outputs += [self._current[mode] for mode in ports.live_modes()]
        self._forward = self._sweep(self._shared_rows())

    def propagate(self, angles: RowAngles, out: ComplexArray) -> bool:
        """Fill `out` with each row's columns, and say whether the angles were small enough."""
        return propagate(self._start, self._forward, angles, out)

    def vjp(self, angles: RowAngles, d_columns: ComplexArray) -> RealArray:
        """Turn derivatives by the conjugate columns into derivatives by each row's angles."""
        return propagate_vjp(self._start, *self._round_trip, angles, d_columns)

    def _add(self, gate: Gate) -> None:
        if gate.matrix is not None:
            wires = [self._current[mode] for mode in gate.modes]
            if max(wires) < self._num_modes:
                self._start[wires] = gate.matrix @ self._start[wires]
            elif np.count_nonzero(gate.matrix) == len(wires):  # a permutation with phases
                for row, column in zip(*gate.matrix.nonzero(), strict=True):
                    self._current[gate.modes[row]] = wires[column]
                    self._makers[wires[column]] *= gate.matrix[row, column]
            else:
                self._connect(gate.modes, np.array(gate.matrix, order="C"))
        for mode, angle in zip(gate.modes, gate.angles, strict=False):
            wire = self._current[mode]
            if wire < self._num_modes or self._angles[wire] != self._no_angle:
                self._connect((mode,), np.ones((1, 1), dtype=np.complex128))
            self._angles[self._current[mode]] = angle

    def _connect(self, modes: tuple[int, ...], matrix: ComplexArray) -> None:
        self._matrices.append(matrix)
        for mode, row in zip(modes, matrix, strict=True):
            self._origins.append(self._current[mode])
            self._current[mode] = len(self._angles)
            self._angles.append(self._no_angle)
            self._makers.append(row)

    def _shared_rows(self) -> list[int]:
        """Give each wire a row of the workspace, reusing those of wires that have been read."""
        rows, used = list(range(self._num_modes)), self._num_modes
        free: list[int] = []
        for matrix in self._matrices:
            first = len(rows) - self._num_modes
            for _ in range(len(matrix)):
                if not free:
                    free.append(used)
                    used += 1
                rows.append(free.pop())
            read = self._origins[first : first + len(matrix)]
            free += [rows[wire] for wire in read if wire >= self._num_modes]
        return rows

    def _sweep(self, rows: list[int], backward: bool = False) -> Sweep:
        places, angles = np.array(rows, dtype=np.int64), np.array(self._angles, dtype=np.int64)
        origins = np.array(self._origins, dtype=np.int64)
        targets, matrices = np.arange(self._num_modes, len(rows)), self._matrices
        if backward:
            origins, targets = targets[::-1], origins[::-1]
            matrices = [matrix.T[::-1, ::-1] for matrix in reversed(matrices)]
        entries = [np.zeros(0, np.complex128), *(matrix.ravel() for matrix in matrices)]
        return Sweep(
            np.array([len(matrix) for matrix in matrices], dtype=np.int64),
            np.column_stack([places[origins], places[targets], angles[targets]]),
            np.concatenate(entries).reshape(-1, 1),
            np.column_stack([places[self._outputs], angles[self._outputs]]),
            max(rows) + 1,
        )

    @cached_property
    def _round_trip(self) -> tuple[Sweep, Sweep]:
        rows = list(range(len(self._angles)))
        return self._sweep(rows), self._sweep(rows, backward=True)


_wirings: WeakKeyDictionary[Circuit, dict[Any, Wiring]] = WeakKeyDictionary()


def wiring_of(circuit: Circuit, shape: BranchShape) -> Wiring:
    """Return the wiring for branches of this shape. It is kept for as long as the circuit is."""
    if (known := _wirings.get(circuit)) is None or len(known) > _MOST_WIRINGS:
        known = _wirings[circuit] = {}
    choices = tuple([condition.holds(shape.outcome) for condition in circuit.conditions])
    key = choices, shape.inputs, shape.transmittance
    if (wiring := known.get(key)) is None:
        wiring = known[key] = Wiring(circuit, *key)
    return wiring
