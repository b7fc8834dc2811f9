"""Build programs from plain numbers, and run them on the Fock engine with a pure state."""

import cmath
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from qml_adaptive_lo.backends import ComplexArray

from .loader import LOCK, import_strawberryfields

Command: TypeAlias = tuple[Any, Sequence[int]]  # an operation and its modes

MAX_MODES = 23  # the Fock engine's own limit
_CACHED_GATES = 128  # the engine keeps this many beam splitters, of cutoff^4 numbers each
_KET_COPIES = 4  # that are alive while a gate is applied
_NEGLIGIBLE_PHASE = 1e-15  # mere rounding

# Times of the Fock engine, as benchmarks/strawberry.py runs it.
RUN_SECONDS = 1e-3  # to compile a program and start an engine
GATE_SECONDS = 1e-4  # to dispatch a gate
GATE_ENTRY_SECONDS = 1e-8  # for each of a beam splitter's cutoff^4 entries
AMPLITUDE_SECONDS = 2e-8  # to move an amplitude
PRODUCT_SECONDS = 2e-9  # for each of the `cutoff` products that make up an amplitude


def cutoff_for(num_photons: int) -> int:
    """Return the exact cutoff, as the Python int that the engine demands.

    A lower one silently loses norm. At a cutoff of 1, a ket is mistaken for a density matrix.
    """
    return max(int(num_photons), 1) + 1


def run_cost(num_modes: int, cutoff: int, num_gates: int) -> tuple[float, float]:
    """Estimate the seconds and bytes of one program on a pure state."""
    if num_modes > MAX_MODES:
        return math.inf, math.inf
    amplitudes = float(cutoff) ** num_modes
    gate = GATE_SECONDS + GATE_ENTRY_SECONDS * cutoff**4
    gate += amplitudes * (AMPLITUDE_SECONDS + PRODUCT_SECONDS * cutoff)
    entries = _KET_COPIES * amplitudes + _CACHED_GATES * cutoff**4
    return RUN_SECONDS + num_gates * gate, 16.0 * entries


def fock_ket(counts: Sequence[int], cutoff: int) -> ComplexArray:
    """Return a Fock state as the tensor that the engine holds."""
    ket = np.zeros((cutoff,) * len(counts), dtype=np.complex128)
    ket[tuple(counts)] = 1.0
    return ket


def prepare(ket: ComplexArray) -> Command:
    """Prepare all modes at once. ``Fock`` on one mode would square the size of the state."""
    return import_strawberryfields().ops.Ket(ket), range(ket.ndim)


def gates(columns: ComplexArray, modes: Sequence[int], *, phases: bool = True) -> list[Command]:
    """Return gates on ascending `modes` whose unitary starts with these orthonormal columns.

    Without `phases`, each column is right up to a phase, which a Fock input makes global.

    ``Interferometer`` is not used: it spends gates on empty inputs, two of its meshes are wrong,
    and it drops the sign of a real 1 x 1 matrix.
    """
    ops, rest = import_strawberryfields().ops, np.array(columns, dtype=np.complex128)
    commands: list[Command] = []
    for column in range(rest.shape[1]):
        for row in range(len(rest) - 1, column, -1):
            upper, lower = rest[row - 1 : row + 1, column].tolist()
            if lower:
                theta = math.atan2(abs(lower), abs(upper))
                phi = cmath.phase(lower) - cmath.phase(upper)
                cos, sin = math.cos(theta), cmath.rect(math.sin(theta), phi)
                inverse = np.array([[cos, sin.conjugate()], [-sin, cos]])
                rest[row - 1 : row + 1] = inverse @ rest[row - 1 : row + 1]
                # Pairs ascend: on a pure state, BSgate is silently wrong if its second mode is 0.
                commands.append((ops.BSgate(theta, phi), (modes[row - 1], modes[row])))
        if phases and abs(angle := cmath.phase(rest[column, column])) > _NEGLIGIBLE_PHASE:
            commands.append((ops.Rgate(angle), (modes[column],)))
    return commands[::-1]


def build(num_modes: int, commands: Iterable[Command]) -> Any:
    """Return a Program. ``with program.context`` is avoided, since all threads share it."""
    program = import_strawberryfields().Program(num_modes, name="adaptive_linear_optics")
    for operation, modes in commands:
        program.append(operation, modes)
    return program


def new_engine(cutoff: int) -> Any:
    """Return a Fock engine. A used one would carry its state into the next program."""
    return import_strawberryfields().Engine("fock", backend_options={"cutoff_dim": cutoff})


def run(engine: Any, num_modes: int, commands: Iterable[Command]) -> Any:
    """Run commands as the engine's next segment, and return its Result."""
    with LOCK:
        # The state comes back whole: run(modes=...) would label a density matrix as a ket.
        return engine.run(build(num_modes, commands), compile_options={"warn_connected": False})
