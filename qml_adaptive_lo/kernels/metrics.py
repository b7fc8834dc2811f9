"""The two ways in which `ProjectedKernel` compares one-body matrices, with their derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _costs as costs
from .._numerics import fidelity
from .._numerics.lanes import WIDTH
from .._observables.observables import OneBody
from .._runtime.limits import Work
from .._runtime.tasks import row_slices, run_tasks, thread_count
from .._types import RealArray

_TILE_SECONDS = 0.02  # short enough to interrupt
_MOST_TILE_ROWS = 256  # a tile of entries stays in the second-level cache
_TILES_AT_ONCE = 64  # whose derivatives are held before they are summed


class Metric(ABC):
    """A function of two one-body matrices that is 1 if they are equal.

    Attributes
    ----------
    row_seconds, pair_seconds, pair_vjp_seconds : float
        The estimated time of `prepare` for a row, and of `tile` and `tile_vjp` for an entry.
    pair_vjp_bytes : float
        The memory that `tile_vjp` needs for an entry.
    """

    row_seconds: float
    pair_seconds: float
    pair_vjp_seconds: float
    pair_vjp_bytes: float

    def __init__(self, layout: OneBody) -> None:
        self.layout = layout

    @abstractmethod
    def prepare(self, features: RealArray) -> Any:
        """Turn each row's features into a point, in the form that `tile` takes."""

    @abstractmethod
    def tile(self, left: Any, right: Any) -> RealArray:
        """Return the entries between two stacks of points."""

    @abstractmethod
    def tile_vjp(
        self, left: Any, right: Any, tile: RealArray, d_tile: RealArray
    ) -> tuple[RealArray, RealArray]:
        """Turn derivatives by a tile into derivatives by the features on each side."""

    def work(self, counts: Sequence[int], backward: bool) -> Work:
        """Estimate `matrix`, and perhaps `matrix_vjp`, for one or two tables of these lengths."""
        entries = counts[0] * counts[-1]
        pairs = entries if len(counts) == 2 else entries / 2
        seconds = sum(counts) * self.row_seconds + pairs * self.pair_seconds
        num_bytes = 8.0 * entries + 48.0 * sum(counts) * self.layout.width
        if backward:  # dL/dK and the loss's own arrays are as large as K
            tile = min(entries, _tile_rows(self.pair_vjp_seconds) ** 2) * self.pair_vjp_bytes
            seconds += pairs * self.pair_vjp_seconds
            num_bytes += 24.0 * entries + tile * thread_count(None)
        return Work(seconds, num_bytes, "Use fewer rows.")

    def matrix(self, sides: Sequence[Any]) -> RealArray:
        """Return the entries between two stacks of points, or within one."""
        left, right, symmetric = sides[0], sides[-1], len(sides) == 1
        out = np.empty((len(left), len(right)))

        def fill(place: tuple[slice, slice]) -> None:
            rows, columns = place
            tile = self.tile(left[rows], right[columns])
            if symmetric and rows == columns:
                tile = (tile + tile.T) / 2
                np.fill_diagonal(tile, 1.0)
            elif symmetric:
                out[columns, rows] = tile.T
            out[rows, columns] = tile

        places = _places(out.shape, symmetric, self.pair_seconds)
        run_tasks(fill, places, out.size * self.pair_seconds / (1 + symmetric))
        return out

    def matrix_vjp(
        self, sides: Sequence[Any], matrix: RealArray, d_matrix: RealArray
    ) -> list[RealArray]:
        """Turn derivatives by the result of `matrix` into derivatives by each side's features."""
        left, right, symmetric = sides[0], sides[-1], len(sides) == 1
        out = [np.zeros((len(side), self.layout.width)) for side in sides]

        def differentiate(place: tuple[slice, slice]) -> tuple[RealArray, RealArray]:
            rows, columns = place
            d_tile = d_matrix[place]
            if symmetric and rows != columns:
                d_tile = d_tile + d_matrix[columns, rows].T
            return self.tile_vjp(left[rows], right[columns], matrix[place], d_tile)

        # A few tiles at a time, summed in order, so that no thread's timing changes a digit.
        places = _places(matrix.shape, symmetric, self.pair_vjp_seconds)
        seconds = matrix.size * self.pair_vjp_seconds / (1 + symmetric) / len(places)
        for start in range(0, len(places), _TILES_AT_ONCE):
            some = places[start : start + _TILES_AT_ONCE]
            parts = run_tasks(differentiate, some, seconds * len(some))
            for (rows, columns), (d_left, d_right) in zip(some, parts, strict=True):
                out[0][rows] += d_left
                out[-1][columns] += d_right
        return out


class Gaussian(Metric):
    """``exp(-gamma |rho - sigma|^2)``, from one matrix product for each tile."""

    def __init__(self, layout: OneBody, gamma: float) -> None:
        super().__init__(layout)
        # Each feature off the diagonal stands for two entries of the matrix.
        self._scales = np.sqrt(gamma * (2 - np.eye(layout.num_modes))).ravel()
        self.row_seconds = costs.ARRAY_PASS * layout.width
        self.pair_seconds = costs.GAUSSIAN_PAIR + costs.LARGE_PRODUCT_TERM * layout.width
        self.pair_vjp_seconds, self.pair_vjp_bytes = 2 * self.pair_seconds, 16.0

    def prepare(self, features: RealArray) -> RealArray:
        return features * self._scales

    def tile(self, left: RealArray, right: RealArray) -> RealArray:
        left, right = left - left[0], right - left[0]  # so that a large gamma cancels no digits
        exponents = (2 * left) @ right.T
        exponents -= np.vecdot(left, left)[:, None]
        exponents -= np.vecdot(right, right)
        return np.exp(np.minimum(exponents, 0.0, out=exponents), out=exponents)

    def tile_vjp(
        self, left: RealArray, right: RealArray, tile: RealArray, d_tile: RealArray
    ) -> tuple[RealArray, RealArray]:
        pulls = tile * d_tile
        d_left = pulls @ right - pulls.sum(axis=1)[:, None] * left
        d_right = pulls.T @ left - pulls.sum(axis=0)[:, None] * right
        return 2 * self._scales * d_left, 2 * self._scales * d_right


class Fidelity(Metric):
    """Uhlmann's fidelity. `rank` is the highest that the matrices are expected to have."""

    def __init__(self, layout: OneBody, rank: int) -> None:
        super().__init__(layout)
        modes = layout.num_modes
        self.row_seconds = costs.FIDELITY_ROOT * modes**2
        self.pair_seconds = (
            costs.FIDELITY_PAIR * rank**3 + costs.SMALL_PRODUCT_TERM * modes * rank**2
        )
        self.pair_vjp_seconds = (
            costs.FIDELITY_VJP * (1 + rank**2) + 2 * costs.ARRAY_PASS * modes**2 * rank
        )
        self.pair_vjp_bytes = 96.0 * modes * rank

    def prepare(self, features: RealArray) -> Any:
        parts = [features[part] for part in row_slices(len(features), self.row_seconds)]
        seconds = len(features) * self.row_seconds
        roots = run_tasks(lambda f: fidelity.square_roots(self.layout.matrices(f)), parts, seconds)
        return fidelity.trimmed(np.concatenate(roots))

    def tile(self, left: Any, right: Any) -> RealArray:
        return fidelity.fidelities(left, right)

    def tile_vjp(
        self, left: Any, right: Any, tile: RealArray, d_tile: RealArray
    ) -> tuple[RealArray, RealArray]:
        d_left, d_right = fidelity.fidelities_vjp(left, right, d_tile)
        twice = (2 - np.eye(self.layout.num_modes)).ravel()  # as in `Gaussian`
        return twice * self.layout.features(d_left), twice * self.layout.features(d_right)


def _tile_rows(pair_seconds: float) -> int:
    rows = min(_MOST_TILE_ROWS, int((_TILE_SECONDS / pair_seconds) ** 0.5))
    return max(WIDTH, rows - rows % WIDTH)


def _places(
    shape: tuple[int, ...], symmetric: bool, pair_seconds: float
) -> list[tuple[slice, slice]]:
    """Cut a matrix, or its upper triangle, into square tiles."""
    step = _tile_rows(pair_seconds)
    return [
        (slice(top, top + step), slice(start, start + step))
        for top in range(0, shape[0], step)
        for start in range(top if symmetric else 0, shape[1], step)
    ]
