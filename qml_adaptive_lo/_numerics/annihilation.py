"""Amplitudes of a superposed input, from taking its photons out one at a time, and their adjoint.

    <0| b_(i_n) ... b_(i_1) |psi> / sqrt(s!)        b_i = sum_j A_ij a_j

is the amplitude of the pattern s with photons in the rows i_1, ..., i_n of any matrix A. A state v
is held as v[t] = <0| a^t |v>; see Methods, "Superposed inputs". Each lane holds one branch.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._runtime.tasks import checkpoint
from .._types import ComplexArray, IntArray, RealArray
from .fock import root_factorials, steps_down
from .jit import in_place, inner
from .lanes import WIDTH, add, constant, from_lanes, lane_zeros, load, multiply_add, store, to_lanes

_EDGES_PER_PAUSE = 2**27


class Lowering(NamedTuple):
    """The patterns t that remain of some terms as photons leave, numbered from the terms on."""

    starts: IntArray  # where the patterns begin once 0, 1, ..., n photons have left, then the total
    edges: NDArray[np.uint32]  # pairs of t and t + e_j, sorted by the photons gone and then by j
    bounds: NDArray[np.uint64]  # (n, inputs + 1): where the edges of each j begin, then their end
    roots: RealArray  # sqrt(t!) for each term


class Outputs(NamedTuple):
    """The amplitudes that are wanted."""

    rows: IntArray  # (amplitudes, n): the row of each photon
    scales: RealArray  # such as 1 / sqrt(s!)


def lowering(terms: IntArray) -> Lowering:
    """Return the steps down from some (terms, inputs) patterns of equally many photons."""
    starts, edges, bounds = [0, len(terms)], [np.zeros((0, 2), np.uint32)], []
    for below, inputs, above in steps_down(terms):
        bounds.append(sum(map(len, edges)) + inputs.searchsorted(np.arange(terms.shape[1] + 1)))
        edges.append(np.column_stack([starts[-1] + below, starts[-2] + above]).astype(np.uint32))
        starts.append(starts[-1] + below.max() + 1)
    table = np.array(bounds, dtype=np.uint64).reshape(-1, terms.shape[1] + 1)
    return Lowering(np.array(starts), np.vstack(edges), table, root_factorials(terms))


def outputs(patterns: IntArray, photons: int) -> Outputs:
    """Ask for the amplitudes of some patterns. Basis order keeps like lists of rows together."""
    rows = np.tile(np.arange(patterns.shape[1]), len(patterns)).repeat(patterns.ravel())
    return Outputs(rows.reshape(len(patterns), photons), 1 / root_factorials(patterns))


def amplitudes(
    steps: Lowering, wanted: Outputs, matrices: ComplexArray, states: ComplexArray
) -> ComplexArray:
    """Return the `wanted` amplitudes for each branch's matrix, and its amplitudes of the terms."""
    light, out = to_lanes(matrices), np.zeros((len(states), len(wanted.rows)), np.complex128)
    states, table = np.array(states, order="C"), lane_zeros(1, int(steps.starts[-1]))
    for part in _parts(steps, wanted, len(states)):
        _forward(steps, wanted, part, light, states, table, out)
    return out


def amplitudes_vjp(
    steps: Lowering,
    wanted: Outputs,
    matrices: ComplexArray,
    states: ComplexArray,
    d_values: Any,
    squared: bool = False,
) -> tuple[ComplexArray, ComplexArray]:
    """Return derivatives by the conjugate matrices and states.

    `d_values` holds those by the conjugate `amplitudes`, or by their `squared` moduli.
    """
    light, states = to_lanes(matrices), np.array(states, order="C")
    table, d_table = lane_zeros(2, 1, int(steps.starts[-1]))
    slopes = np.array(d_values, np.complex128, order="C")
    out = lane_zeros(*light.shape[:3]), np.zeros_like(states)
    for part in _parts(steps, wanted, len(states)):
        _backward(steps, wanted, part, light, states, table, d_table, slopes, squared, *out)
    return from_lanes(out[0], len(states)).conj(), out[1]


def _parts(steps: Lowering, wanted: Outputs, count: int) -> Iterator[tuple[int, int]]:
    """Cut the lists of rows into parts that are short enough to interrupt."""
    size = max(64, _EDGES_PER_PAUSE * WIDTH // ((1 + len(steps.edges)) * (WIDTH + count)))
    for start in range(0, len(wanted.rows), size):
        checkpoint()
        yield start, min(start + size, len(wanted.rows))


@inner
def _enter(states: ComplexArray, roots: RealArray, table: RealArray) -> None:
    """Put one state in each lane."""
    for lane in range(len(states)):
        for term in range(len(roots)):
            table[0, term, 0, lane] = roots[term] * states[lane, term].real
            table[0, term, 1, lane] = roots[term] * states[lane, term].imag


@inner
def _shared(rows: IntArray, index: int, part: Any) -> int:
    """Count the first photons that a list has in common with the one before it, within a part."""
    depth = 0
    if part[0] < index < part[1]:
        while depth < rows.shape[1] and rows[index, depth] == rows[index - 1, depth]:
            depth += 1
    return depth


@inner
def _descend(steps: Lowering, light: Any, table: Any, rows: IntArray, first: int) -> None:
    """Take out the photons of one list, from the `first` on."""
    starts, edges, bounds, _ = steps
    for depth in range(first, len(rows)):
        for node in range(starts[depth + 1], starts[depth + 2]):
            store(table, 0, node, constant(0.0))
        for mode in range(light.shape[1]):
            factor = load(light, rows[depth], mode)
            for edge in range(bounds[depth, mode], bounds[depth, mode + 1]):
                below, above = edges[edge, 0], load(table, 0, edges[edge, 1])
                store(table, 0, below, multiply_add(factor, above, load(table, 0, below)))


@in_place
def _forward(
    steps: Lowering, wanted: Outputs, part: Any, lights: Any, states: Any, table: Any, out: Any
) -> None:
    (rows, scales), last = wanted, table[0, -1]
    for panel in range(len(lights)):
        own = out[panel * WIDTH : (panel + 1) * WIDTH]
        _enter(states[panel * WIDTH : (panel + 1) * WIDTH], steps.roots, table)
        for index in range(part[0], part[1]):
            _descend(steps, lights[panel], table, rows[index], _shared(rows, index, part))
            for lane in range(len(own)):
                own[lane, index] = complex(
                    scales[index] * last[0, lane], scales[index] * last[1, lane]
                )


@in_place
def _backward(
    steps: Lowering,
    wanted: Outputs,
    part: Any,
    lights: Any,
    states: Any,
    table: Any,
    d_table: Any,
    d_values: Any,
    squared: bool,
    d_lights: Any,
    d_states: Any,
) -> None:
    """Run `_forward` again, and undo each step once the last list that shares it is done."""
    (starts, edges, bounds, roots), (rows, scales) = steps, wanted
    last, d_last = table[0, -1], d_table[0, -1]
    for panel in range(len(lights)):
        light, first = lights[panel], panel * WIDTH
        _enter(states[first : first + WIDTH], roots, table)
        for index in range(part[0], part[1]):
            _descend(steps, light, table, rows[index], _shared(rows, index, part))
            for lane in range(min(WIDTH, len(states) - first)):
                seed = scales[index] * d_values[first + lane, index]
                if squared:
                    seed = seed.real * scales[index] * complex(last[0, lane], last[1, lane])
                d_last[0, lane], d_last[1, lane] = (
                    d_last[0, lane] + seed.real,
                    d_last[1, lane] - seed.imag,
                )
            for depth in range(rows.shape[1] - 1, _shared(rows, index + 1, part) - 1, -1):
                for mode in range(light.shape[1]):
                    factor, total = load(light, rows[index, depth], mode), constant(0.0)
                    for edge in range(bounds[depth, mode], bounds[depth, mode + 1]):
                        slope, above = load(d_table, 0, edges[edge, 0]), edges[edge, 1]
                        total = total + load(table, 0, above) * slope
                        store(
                            d_table, 0, above, multiply_add(factor, slope, load(d_table, 0, above))
                        )
                    add(d_lights[panel], rows[index, depth], mode, total)
                for node in range(starts[depth + 1], starts[depth + 2]):
                    store(d_table, 0, node, constant(0.0))
        for term in range(len(roots)):
            for lane in range(min(WIDTH, len(states) - first)):
                real, imag = d_table[0, term, 0, lane], d_table[0, term, 1, lane]
                d_states[first + lane, term] += complex(roots[term] * real, -roots[term] * imag)
            store(d_table, 0, term, constant(0.0))
