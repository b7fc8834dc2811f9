"""Permanents and permanental minors of a batch of matrices."""

from collections.abc import Callable, Iterator

import numpy as np

from .._types import ComplexArray, RealArray
from . import glynn
from .jit import in_place
from .lanes import add, from_lanes, lane_zeros, to_lanes

_RUNS_PER_CALL = 4096  # about 0.1 s


def run_ranges(
    count: int, runs_each: int, pause: Callable[[], None], least: int = 16
) -> Iterator[tuple[int, int]]:
    """Cut `count` pieces of Glynn's sums into compiled calls, with a `pause` for Ctrl-C between."""
    step = max(least, _RUNS_PER_CALL // max(1, runs_each))
    for start in range(0, count, step):
        yield start, min(start + step, count)
        pause()


def permanents(matrices: ComplexArray, pause: Callable[[], None]) -> ComplexArray:
    """Return the permanent of each matrix in a (count, n, n) array."""
    panels, signs = _padded(matrices)
    nodes = glynn.quadrature((), signs)
    work, out = lane_zeros(glynn.WORKSPACE_ROWS, signs), lane_zeros(len(panels), 1)
    for start, stop in run_ranges(glynn.run_count(nodes, signs), len(panels), pause):
        _add_permanents(panels, nodes, start, stop, work, out)
    return from_lanes(out, len(matrices))[:, 0]


def minors(matrices: ComplexArray, pause: Callable[[], None]) -> ComplexArray:
    """For (count, n + 1, n) matrices, return the permanents with each row left out in turn."""
    count, rows, _ = matrices.shape
    # They are the derivatives by one more column, which needs no signs of its own.
    panels, signs = _padded(matrices, spare_columns=1)
    nodes = np.array([[1.0, 2.0 ** (1 - signs)]], dtype=np.complex128)
    work, out = lane_zeros(glynn.WORKSPACE_ROWS, signs + 1), lane_zeros(*panels.shape[:3])
    for start, stop in run_ranges(glynn.run_count(nodes, signs), len(panels), pause):
        _add_derivatives(panels, nodes, start, stop, work, out)
    return from_lanes(out[:, :rows, -1], count)


def _padded(matrices: ComplexArray, spare_columns: int = 0) -> tuple[RealArray, int]:
    count, rows, columns = matrices.shape
    pad = max(0, glynn.MIN_SIGNS - columns)
    padded = np.zeros((count, rows + pad, columns + pad + spare_columns), dtype=np.complex128)
    padded[:, :rows, :columns] = matrices
    padded[:, rows:, columns : columns + pad] = np.eye(pad)
    return to_lanes(padded), columns + pad


@in_place
def _add_permanents(
    panels: RealArray, nodes: ComplexArray, start: int, stop: int, work: RealArray, out: RealArray
) -> None:
    for index in range(len(panels)):
        value = glynn.permanent(panels[index], nodes, start, stop, work)
        add(out, index, 0, value)


@in_place
def _add_derivatives(
    panels: RealArray, nodes: ComplexArray, start: int, stop: int, work: RealArray, out: RealArray
) -> None:
    for index in range(len(panels)):
        glynn.add_derivative(panels[index], nodes, start, stop, work, out[index])
