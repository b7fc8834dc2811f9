"""From a Strawberry Fields program to an adaptive interferometer."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from qml_adaptive_lo import AdaptiveInterferometer, beam_splitter, mzi, phase_shifter
from qml_adaptive_lo.backends import ComplexArray

from .loader import import_strawberryfields

# Each gate's documented matrix, from its parameters. The Fock engine departs from MZgate's: it
# skips the gate when the first angle is 0, and takes ".H" to mean negating that angle.
_MATRICES: dict[str, Callable[..., ComplexArray]] = {
    "Rgate": phase_shifter,
    "Fouriergate": phase_shifter,
    "BSgate": beam_splitter,
    "MZgate": mzi,
    "sMZgate": lambda first, second: -1j * np.exp(1j * second) * mzi(first - second),
    "Interferometer": partial(np.array, dtype=np.complex128),
}


class _Gate(NamedTuple):
    """A gate whose angles may be expressions in the counts."""

    name: str
    parameters: list[Any]
    inverted: bool
    modes: list[int]
    where: str

    def matrix(self, counts: Mapping[str, int]) -> ComplexArray:
        """Return the unitary, given the counts under their names q0, q1, ..."""
        values = [_evaluate(parameter, counts) for parameter in self.parameters]
        try:
            matrix = _MATRICES[self.name](*values)
        except ValueError as error:
            raise ValueError(f"{self.where} has an unusable angle: {error}") from None
        return matrix.conj().T if self.inverted else matrix


def from_program(program: Any, args: Mapping[str, float] | None = None) -> AdaptiveInterferometer:
    """Read a Program as an adaptive interferometer (Eq. 13), without running or changing it.

    Parameters
    ----------
    program : strawberryfields.Program
        It may hold ``Fock`` and ``Vacuum`` on modes not yet used, the passive gates ``Rgate``,
        ``Fouriergate``, ``BSgate``, ``MZgate``, ``sMZgate`` and ``Interferometer``, and
        ``MeasureFock``. Angles may depend on earlier counts through ``q[i].par``. Every measurement
        becomes an adaptive one, so leave out the final read-out. ``select=`` is not kept: an
        outcome is given to the feature map or to the circuit's methods.
    args : mapping, optional
        A number for the name of each free parameter, as for ``Engine.run``.

    Raises
    ------
    ValueError
        For any other operation, which it names.

    Examples
    --------
    >>> sf = import_strawberryfields()
    >>> program = sf.Program(3)
    >>> with program.context as q:
    ...     _ = sf.ops.Fock(2) | q[1]
    ...     _ = sf.ops.BSgate(program.params("x")) | (q[0], q[1])
    ...     _ = sf.ops.MeasureFock() | q[0]
    ...     _ = sf.ops.BSgate(0.3 * q[0].par) | (q[1], q[2])
    >>> from_program(program, {"x": 0.7})
    <AdaptiveInterferometer: 2 photons in 3 modes, measuring (0,)>
    """
    if type(program) is not import_strawberryfields().Program:
        raise ValueError(
            f"program must be a strawberryfields.Program; got {type(program).__name__}. "
            "Read Blackbird text with strawberryfields.io.loads first."
        )
    values = _checked_args(args, list(program.free_params))
    input_state, used = [0] * len(program.reg_refs), set[int]()
    measured: list[int] = []
    stages: list[list[_Gate]] = [[]]
    for index, command in enumerate(program.circuit):
        operation, modes = command.op, [register.ind for register in command.reg]
        name = type(operation).__name__
        where = f"{name.lstrip('_')} on modes {modes} (command {index} of the program)"
        if name not in ("Fock", "Vacuum", "MeasureFock", *_MATRICES):
            raise ValueError(
                f"{where} is not adaptive linear optics. Use only Fock, Vacuum, "
                f"{', '.join(_MATRICES)} and MeasureFock."
            )
        if set(modes) & set(measured):
            raise ValueError(f"{where} acts on a measured mode. Give it a fresh mode instead.")
        parameters = [_bind(value, values, measured, where) for value in operation.p]
        if name == "MeasureFock":
            if np.any(operation.dark_counts):
                raise ValueError(f"{where} has dark_counts, but detectors are ideal. Remove them.")
            measured += modes
            stages += [[] for _ in modes]
        elif name in _MATRICES:
            inverted = getattr(operation, "dagger", False)
            stages[-1].append(_Gate(name, parameters, inverted, modes, where))
        elif modes[0] in used or any(map(_symbols, parameters)):
            raise ValueError(
                f"{where} is not a fixed input. Prepare each mode once, before anything acts on "
                "it, with a number of photons that depends on no measurement."
            )
        else:
            input_state[modes[0]] = _evaluate(parameters[0], {}) if parameters else 0
        used.update(modes)
    return AdaptiveInterferometer(
        [_stage(gates, len(input_state), measured[:level]) for level, gates in enumerate(stages)],
        input_state,
        measured,
    )


def _checked_args(args: Any, names: list[str]) -> Mapping[str, float]:
    args = {} if args is None else args
    if not isinstance(args, Mapping) or not all(
        name in names and isinstance(value, Real) and math.isfinite(value)
        for name, value in args.items()
    ):
        raise ValueError(
            f"args must map names of the program's free parameters, {names}, to finite real "
            f"numbers; got {args!r}."
        )
    return {name: float(value) for name, value in args.items()}


def _symbols(parameter: Any) -> set[Any]:
    return getattr(parameter, "free_symbols", set())


def _bind(parameter: Any, args: Mapping[str, float], measured: Sequence[int], where: str) -> Any:
    """Put in the free parameters, and check that only earlier counts are left.

    Symbols are read by name. SymPy shares them between programs, and so the values and registers
    that Strawberry Fields stores on them may be those of another program.
    """
    free = {}
    for symbol in _symbols(parameter):
        if isinstance(symbol, import_strawberryfields().parameters.MeasuredParameter):
            if symbol.name not in map(_count_name, measured):
                raise ValueError(f"{where} uses {symbol} before it is measured. Measure it first.")
        elif symbol.name in args:
            free[symbol] = args[symbol.name]
        else:
            raise ValueError(
                f"{where} has the free parameter {symbol.name!r}. Give its value, as in "
                f"from_program(program, args={{{symbol.name!r}: 0.5}})."
            )
    return parameter.xreplace(free) if free else parameter


def _count_name(mode: int) -> str:
    return f"q{mode}"


def _evaluate(parameter: Any, counts: Mapping[str, int]) -> Any:
    if not hasattr(parameter, "free_symbols"):
        return parameter
    value = complex(parameter.xreplace({s: counts[s.name] for s in parameter.free_symbols}))
    return value if value.imag else value.real


def _stage(gates: list[_Gate], num_modes: int, measured: list[int]) -> Any:
    """Return a matrix, or a function of the counts if any gate needs them."""
    unitary = partial(_unitary, gates, num_modes, measured)
    adaptive = any(_symbols(parameter) for gate in gates for parameter in gate.parameters)
    return unitary if adaptive else unitary(())


def _unitary(
    gates: list[_Gate], num_modes: int, measured: list[int], counts: Sequence[int]
) -> ComplexArray:
    named = dict(zip(map(_count_name, measured), counts, strict=False))
    unitary = np.eye(num_modes, dtype=np.complex128)
    for gate in gates:
        unitary[gate.modes] = gate.matrix(named) @ unitary[gate.modes]
    unmeasured = [mode for mode in range(num_modes) if mode not in measured]
    return unitary[np.ix_(unmeasured, unmeasured)]
