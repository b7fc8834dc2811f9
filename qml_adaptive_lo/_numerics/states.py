"""Conditional states (Eq. 33), built photon by photon, and their adjoint.

A photon entering by column u multiplies the state's polynomial by sum_i u_i a_i^dagger. The table
of coefficients has a row for each pattern of detections that does not overshoot the outcome, and
a column for each state of the remaining modes.
"""

import math
from typing import Any

import numpy as np

from .._types import ComplexArray, Counts, IntArray
from .fock import ladder, log_factorial
from .jit import compiled, inner


class StateBuilder:
    """Builds the unnormalised states that `input_state` leaves after `outcome`."""

    def __init__(self, input_state: Counts, outcome: Counts) -> None:
        starts, up, roots = ladder(len(input_state) - len(outcome), sum(input_state) - sum(outcome))
        self._tables = (np.array(outcome, dtype=np.int64), starts, up)
        self._shape = (math.prod(count + 1 for count in outcome), starts[-1])
        self._norms = roots * math.exp((log_factorial(outcome) - log_factorial(input_state)) / 2)

    def states(self, columns: ComplexArray) -> ComplexArray:
        """Map (count, modes, photons) columns to (count, dimension) amplitudes."""
        out = np.empty((len(columns), len(self._norms)), dtype=np.complex128)
        _states(columns, self._tables, self._norms, np.empty(self._shape, np.complex128), out)
        return out

    def pull_back(self, columns: ComplexArray, d_states: ComplexArray) -> ComplexArray:
        """Turn derivatives by the conjugate states into derivatives by the conjugate columns."""
        out = np.zeros_like(columns)
        work = np.empty((2, *self._shape), dtype=np.complex128)
        _pull_back(columns, self._tables, d_states * self._norms, work, out)
        return out


@inner
def _detected(pattern: int, outcome: IntArray) -> int:
    """Count the photons in a pattern, which is a number with digits up to the outcome's."""
    total = 0
    for count in outcome:
        total += pattern % (count + 1)
        pattern //= count + 1
    return total


@compiled
def _expand(u: ComplexArray, tables: Any, table: ComplexArray) -> None:
    outcome, starts, up = tables
    measured, remaining = len(outcome), len(starts) - 2
    table.fill(0)
    table[0, 0] = 1
    for pattern in range(len(table)):
        detected = _detected(pattern, outcome)
        for level in range(remaining + 1):
            photon, first, last = detected + level, starts[level], starts[level + 1]
            if level < remaining:
                for mode in range(up.shape[1]):
                    factor = u[measured + mode, photon]
                    for node in range(np.uint64(first), np.uint64(last)):
                        table[pattern, np.uint32(up[node, mode])] += factor * table[pattern, node]
            stride = 1
            for mode in range(measured):
                if pattern // stride % (outcome[mode] + 1) < outcome[mode]:
                    factor = u[mode, photon]
                    for node in range(np.uint64(first), np.uint64(last)):
                        table[pattern + stride, node] += factor * table[pattern, node]
                stride *= outcome[mode] + 1


@compiled
def _states(
    columns: ComplexArray, tables: Any, norms: Any, table: ComplexArray, out: ComplexArray
) -> None:
    top = table.shape[1] - len(norms)
    for row in range(len(columns)):
        _expand(columns[row], tables, table)
        for index in range(len(norms)):
            out[row, index] = norms[index] * table[-1, top + index]


@compiled
def _pull_back(
    columns: ComplexArray, tables: Any, d_top: ComplexArray, work: ComplexArray, out: ComplexArray
) -> None:
    outcome, starts, up = tables
    measured, remaining = len(outcome), len(starts) - 2
    table, slope = work[0], work[1]
    for row in range(len(columns)):
        u = columns[row]
        _expand(u, tables, table)
        slope.fill(0)
        for index in range(d_top.shape[1]):
            slope[-1, starts[remaining] + index] = d_top[row, index]
        for pattern in range(len(table) - 1, -1, -1):
            detected = _detected(pattern, outcome)
            for level in range(remaining, -1, -1):
                photon, stride = detected + level, 1
                for mode in range(len(u)):
                    if mode < measured:
                        child, full = pattern + stride, outcome[mode]
                        possible = pattern // stride % (full + 1) < full
                        stride *= full + 1
                    else:
                        child, possible = pattern, level < remaining
                    if not possible:
                        continue
                    factor, total = u[mode, photon].conjugate(), 0j
                    for node in range(starts[level], starts[level + 1]):
                        above = slope[child, node if mode < measured else up[node, mode - measured]]
                        slope[pattern, node] += factor * above
                        total += table[pattern, node].conjugate() * above
                    out[row, mode, photon] += total
