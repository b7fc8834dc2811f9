"""Permanents of many matrices, cut into launches that bound both time and memory."""

import math
from collections.abc import Iterator

import numpy as np
from numba import cuda

from qml_adaptive_lo._numerics.glynn import quadrature
from qml_adaptive_lo._types import Counts
from qml_adaptive_lo.backends import checkpoint

from . import device, sums
from .device import DeviceArray, launched, own_items, unravel
from .intrinsics import load, store

MIN_SIGNS = sums.UNROLLED + 1  # pad a smaller matrix with an identity block
MOST_SIGNS = 48  # a matrix has at most twice as many rows, whose factors fill shared memory

WORKSPACE_BYTES = 2**30
LAUNCH_SECONDS = 0.02  # short enough for Ctrl-C, and for the watchdog of a card with a display

_MOST_STEPS = 64  # in a run; longer runs leave too few threads in a launch
_LEAST_STEPS = 8  # so that starting a run is a small part of it
_LEAST_RUNS = 8  # for a node; threads that read the same matrix share their loads
_FAN_IN = 128  # the runs that one thread adds up
# The times of an H100, counted in instructions at its peak rate. A term does 6 for each row.
_TERM_INSTRUCTIONS = 8
_ENTRY_INSTRUCTIONS = 500  # to make an entry of a matrix, and to read it
_BACKWARD = 5  # the cost of the derivatives, in forward passes


def permanent_seconds(signs: int, nodes: float, rows: int) -> float:
    """Estimate the time of one permanent on this card, from its peak rate."""
    if signs > MOST_SIGNS:
        return math.inf
    terms = nodes * 2.0 ** (signs - 1)
    instructions = _TERM_INSTRUCTIONS * terms * rows + _ENTRY_INSTRUCTIONS * signs * rows
    return instructions / device.instruction_rate()


class Permanents:
    """The GPU's memory for the permanents of `count` matrices, which it takes a batch at a time.

    For each batch of at most `size`, fill the first entries of `matrices`, and call `compute`.

    Parameters
    ----------
    count : int
    signs : int
        How many columns of a matrix stand once: at least `MIN_SIGNS`.
    repeats : tuple of int
        How often each further column stands.
    derivatives : bool
        Whether to find the derivative by each entry, in place of the permanent.
    spare_bytes : int
        What the caller needs for each matrix of a batch.
    """

    def __init__(
        self, count: int, signs: int, repeats: Counts, derivatives: bool, spare_bytes: int = 0
    ) -> None:
        rows, columns = signs + sum(repeats), signs + len(repeats)
        nodes = quadrature(repeats, signs) * np.array([0.5] * len(repeats) + [2.0**rows])
        node_steps = 2 ** (signs - MIN_SIGNS)
        self._steps = min(node_steps, _MOST_STEPS, max(_LEAST_STEPS, node_steps // _LEAST_RUNS))
        self._runs = len(nodes) * node_steps // self._steps

        result = (columns, rows) if derivatives else (1, 1)
        kept = rows + (self._steps << sums.UNROLLED) if derivatives else 0
        run_bytes = 16 * (kept + result[0] * result[1])
        run_bytes += (32 * rows * columns + spare_bytes) // self._runs
        run_seconds = permanent_seconds(signs, len(nodes), rows) / self._runs
        run_seconds *= _BACKWARD if derivatives else 1
        most = min(WORKSPACE_BYTES // run_bytes, int(LAUNCH_SECONDS / run_seconds))
        # A launch holds either several whole matrices, or some of the runs of one.
        self.size = even_part(count, most // self._runs)
        self._runs_at_once = even_part(self._runs, most)

        items = self.size * self._runs_at_once
        self.matrices = device.empty(self.size, rows, columns)
        self._nodes, self._marks = device.upload(nodes), [cuda.event(), cuda.event()]
        self._kept = device.empty(kept * (items + device.WARP)) if derivatives else None
        self._parts, self._results = device.empty(items, *result), device.empty(self.size, *result)

    def compute(self, count: int) -> DeviceArray:
        """Return the results for the first `count` matrices, in an array that the next call reuses.

        Its shape is (size, 1, 1) for permanents. The derivative by M[i, j] is at [:, j, i].
        """
        rows = self.matrices.shape[1]
        for first in range(0, self._runs, self._runs_at_once):
            runs = min(self._runs_at_once, self._runs - first)
            job = self.matrices, self._nodes, first, runs, self._steps
            self._keep_pace()
            if self._kept is None:
                sums.sum_runs(count * runs, job, self._parts, shared=rows)
            else:
                sums.keep_runs(count * runs, job, self._kept, self._parts, shared=rows)
                sums.differentiate_runs(count * runs * rows, job, self._kept, self._parts)
            add_up(self._parts, count, runs, self._results, keep=first > 0)
        return self._results

    def _keep_pace(self) -> None:
        """Wait for the launch before last, so that the GPU is never idle and Ctrl-C is prompt."""
        self._marks.reverse()
        self._marks[0].record()
        self._marks[1].synchronize()
        checkpoint()


def add_up(parts: DeviceArray, count: int, each: int, out: DeviceArray, keep: bool) -> None:
    """Set ``out[k]`` to the sum of the k-th run of `each` parts, or add to it if `keep`.

    The order is fixed, so results repeat to the last bit. `parts` is overwritten.
    """
    entries, left = count * parts.shape[1] * parts.shape[2], each
    while left > _FAN_IN:
        groups = -(-left // _FAN_IN)
        _add_parts(entries * groups, parts, (each, left, groups), False, parts)
        left = groups
    _add_parts(entries, parts, (each, left, 1), keep, out)


def batches(count: int, size: int) -> Iterator[range]:
    """Cut ``range(count)`` into ranges of at most `size`."""
    return (range(start, min(start + size, count)) for start in range(0, count, size))


def even_part(count: int, most: int) -> int:
    """Return the size of the fewest equal parts of `count` that have at most `most` items."""
    parts = -(-count // max(1, most))
    return -(-count // parts)


@launched
def _add_parts(
    count: int, parts: DeviceArray, sizes: tuple[int, int, int], keep: bool, out: DeviceArray
) -> None:
    """Reduce the first `left` of each run of parts to `groups` sums, in place unless it is one."""
    each, left, groups = sizes
    _, rows, columns = parts.shape
    for index in own_items(count):
        line, j, i = unravel(index, rows, columns)
        owner, _, group = unravel(line, 1, groups)
        target = owner if groups == 1 else owner * each + group
        total = load(out, (target, j, i)) if keep else 0j
        for part in range(group, left, groups):
            total += load(parts, (owner * each + part, j, i))
        store(out, (target, j, i), total)
