"""Observables that are Hermitian matrices of trace 1: the one-body and the density matrix."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..._runtime.limits import Work, saturate
from ..._types import ComplexArray, RealArray
from ..keep import Groups, Keep
from ..methods import RareOutcomeError, Values
from ..shapes import BranchShape
from .observables import Observable, RawFeatures, RawSlopes


class Hermitian(Observable):
    """A `size` x `size` Hermitian matrix at trace 1, row by row, as real numbers.

    Entry (i, j) is the real part of rho[i, j] on and above the diagonal, and its imaginary part
    below.
    """

    def __init__(self, num_modes: int, size: int) -> None:
        self.num_modes, self.size, self.width = num_modes, size, size**2

    def matrices(self, features: RealArray) -> ComplexArray:
        """Return the Hermitian matrices that rows of features stand for."""
        square = features.reshape(len(features), self.size, self.size)
        lower = square * self._lower
        return np.where(self._lower, square.mT, square) + 1j * (lower - lower.mT)

    def features(self, matrices: ComplexArray) -> RealArray:
        """Undo `matrices`."""
        square = np.where(self._lower, matrices.imag, matrices.real)
        return square.reshape(len(matrices), self.width)

    def project(self, shape: BranchShape, quantity: str, found: Values) -> RawFeatures:
        traces = np.einsum("aii->a", found.value.real)
        return RawFeatures(self.features(found.value), traces, found.rounding)

    def project_vjp(self, shape: BranchShape, quantity: str, d: RawSlopes) -> Any:
        square = d.features.reshape(-1, self.size, self.size)
        square = square + d.totals[:, None, None] * np.eye(self.size)
        return square * np.where(self._lower, 0.5j, 0.5)

    def work(self, shape: BranchShape, quantity: str, count: int) -> Work:
        """Add the temporary arrays of `features` and `matrices` for one row."""
        return super().work(shape, quantity, count) + Work(0.0, 48 * saturate(self.width))

    @cached_property
    def _lower(self) -> np.ndarray:
        return np.tri(self.size, k=-1, dtype=bool)


class OneBody(Hermitian):
    """``rho[i, j] = <a_j^dagger a_i>``."""

    description, total_note = "the one-body matrix", ", when multiplied by the photons left"

    def __init__(self, num_modes: int) -> None:
        super().__init__(num_modes, num_modes)

    def quantities(self, shape: BranchShape) -> tuple[str, ...]:
        return ("one_body",)

    def check(self, shapes: Sequence[BranchShape]) -> None:
        super().check(shapes)
        lit = any(shape.num_remaining > 0 or shape.device.adds_counts for shape in shapes)
        if not (self.num_modes and lit):
            raise RareOutcomeError(
                f"The outcome {shapes[0].outcome} leaves no photon in an unmeasured mode, so there "
                "is no one-body matrix. Choose an outcome with fewer counts, or add photons."
            )


class DensityMatrix(Hermitian):
    """The state of the qudits that the groups of `keep` hold."""

    description = "the density matrix"

    def __init__(self, num_modes: int, keep: Keep | None) -> None:
        if not isinstance(keep, Groups):
            raise ValueError(
                'observable="density_matrix" needs the modes of each qudit. Give them to the '
                "feature map, as in keep=[(0, 1), (2, 3)]."
            )
        super().__init__(num_modes, keep.size)
        self.groups = keep.groups

    def quantities(self, shape: BranchShape) -> tuple[str, ...]:
        return ("density_matrix",)

    def check(self, shapes: Sequence[BranchShape]) -> None:
        super().check(shapes)
        # Under noise, photons that are too many for the groups may be lost, or go uncounted.
        spare = any(s.num_remaining > len(self.groups) and not s.is_ideal for s in shapes)
        if not (spare or any(shape.dimension or shape.device.adds_counts for shape in shapes)):
            raise RareOutcomeError(
                f"The outcome {shapes[0].outcome} leaves {shapes[0].num_remaining} photons, which "
                f"cannot put one in each of {len(self.groups)} groups and the rest elsewhere. "
                "Choose another outcome, or other groups."
            )
