"""What can be read from a row's final state, and how it is laid out as real features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .. import _costs as costs
from .._engine.branches import BranchShape
from .._engine.device import Device
from .._numerics import fock
from .._runtime.limits import Work, saturate
from .._types import ComplexArray, RealArray
from .sources import (
    IdealPatterns,
    NoisyPatterns,
    PermanentOneBody,
    Source,
    StateOneBody,
    UnmeasuredOneBody,
    Values,
)


class Observable(ABC):
    """Features that are linear in a `Source`'s raw values, and are divided by a total.

    Attributes
    ----------
    num_modes : int
        The unmeasured modes.
    width : int
        The number of features.
    """

    num_modes: int
    width: int

    @abstractmethod
    def sources(self, shape: BranchShape, device: Device) -> list[Source]:
        """List the sources that can serve this shape. The first keeps the most digits."""

    @abstractmethod
    def project(self, source: Source, found: Values) -> Values:
        """Turn the raw values into a (count, `width`) array."""

    @abstractmethod
    def project_vjp(self, source: Source, d_features: RealArray, d_totals: RealArray) -> Any:
        """Turn derivatives by the result of `project` into derivatives by the raw values."""

    def check(self, shapes: Sequence[BranchShape]) -> None:  # noqa: B027 (most need no check)
        """Refuse the shapes of one row's branches, if they cannot give these features."""

    def work(self, source: Source, count: int) -> Work:
        """Estimate the work of `project` on `count` branches."""
        return Work(count * costs.ARRAY_PASS * saturate(self.width), 0.0)


class Probabilities(Observable):
    """Pr[s | p] for every pattern s of some numbers of photons, from the most to the fewest."""

    def __init__(self, num_modes: int, photon_counts: Iterable[int]) -> None:
        self.num_modes, self.width, self._spans = num_modes, 0, {}
        for photons in sorted(set(photon_counts), reverse=True):
            start, self.width = self.width, self.width + fock.dimension(num_modes, photons)
            self._spans[photons] = slice(start, self.width)

    def patterns(self) -> np.ndarray:
        """Return the pattern of counts for each feature."""
        return np.concatenate([fock.basis(self.num_modes, photons) for photons in self._spans])

    def sources(self, shape: BranchShape, device: Device) -> list[Source]:
        return [_patterns(shape, device)]

    def check(self, shapes: Sequence[BranchShape]) -> None:
        if unseen := [shape for shape in shapes if shape.num_remaining not in self._spans]:
            raise ValueError(
                f"A row leaves {unseen[0].num_remaining} photons, but the features are patterns of "
                f"{list(self._spans)} photons. Fit on data that has such a row."
            )

    def project(self, source: Source, found: Values) -> Values:
        if len(self._spans) == 1:
            return found
        features = np.zeros((len(found.raw), self.width))
        features[:, self._spans[source.shape.num_remaining]] = found.raw
        return found._replace(raw=features)

    def project_vjp(self, source: Source, d_features: RealArray, d_totals: RealArray) -> RealArray:
        return d_features[:, self._spans[source.shape.num_remaining]] + d_totals[:, None]


class Bins(Observable):
    """The mean of a function of the final pattern, such as its class (Eq. 24).

    ``table(photons)`` gives the function's `width` values for each pattern of that many photons.
    """

    def __init__(self, num_modes: int, width: int, table: Callable[[int], RealArray]) -> None:
        self.num_modes, self.width, self._table = num_modes, width, table

    def sources(self, shape: BranchShape, device: Device) -> list[Source]:
        return [_patterns(shape, device)]

    def project(self, source: Source, found: Values) -> Values:
        return found._replace(raw=found.raw @ self._table(source.shape.num_remaining))

    def project_vjp(self, source: Source, d_features: RealArray, d_totals: RealArray) -> Any:
        d_raw = d_features @ self._table(source.shape.num_remaining).T
        d_raw += d_totals[:, None]
        return d_raw

    def work(self, source: Source, count: int) -> Work:
        patterns = saturate(source.shape.dimension)
        seconds = count * patterns * self.width * costs.LARGE_PRODUCT_TERM
        return Work(seconds, 8 * patterns * (self.width + self.num_modes))


class PhotonNumbers(Bins):
    """The mean count in each mode. On an ideal device it is the one-body matrix's diagonal."""

    def __init__(self, num_modes: int) -> None:
        super().__init__(num_modes, num_modes, self._counts)
        self._bases: dict[int, RealArray] = {}

    def sources(self, shape: BranchShape, device: Device) -> list[Source]:
        sources = super().sources(shape, device)
        if shape.num_remaining and _is_ideal(shape, device):
            sources.append(_stateless_one_body(shape, device))
        return sources

    def project(self, source: Source, found: Values) -> Values:
        if not source.gives_matrices:
            return super().project(source, found)
        photons, diagonals = source.shape.num_remaining, np.einsum("aii->ai", found.raw.real)
        return Values(diagonals.copy(), found.totals / photons, found.floors / photons)

    def project_vjp(self, source: Source, d_features: RealArray, d_totals: RealArray) -> Any:
        if not source.gives_matrices:
            return super().project_vjp(source, d_features, d_totals)
        d_diagonals = d_features + d_totals[:, None] / source.shape.num_remaining
        return d_diagonals[:, None] * np.eye(self.num_modes, dtype=np.complex128) / 2

    def work(self, source: Source, count: int) -> Work:
        return Work(0.0, 0.0) if source.gives_matrices else super().work(source, count)

    def _counts(self, photons: int) -> RealArray:
        if photons not in self._bases:
            self._bases[photons] = fock.basis(self.num_modes, photons).astype(np.float64)
        return self._bases[photons]


class OneBody(Observable):
    """rho[i, j] = <a_j^dagger a_i> at trace 1, row by row, as real numbers.

    Entry (i, j) is the real part of rho[i, j] on and above the diagonal, and its imaginary part
    below.
    """

    def __init__(self, num_modes: int) -> None:
        self.num_modes, self.width = num_modes, num_modes**2

    def matrices(self, features: RealArray) -> ComplexArray:
        """Return the Hermitian matrices that rows of features stand for."""
        square = features.reshape(len(features), self.num_modes, self.num_modes)
        lower = square * self._lower
        return np.where(self._lower, square.mT, square) + 1j * (lower - lower.mT)

    def features(self, matrices: ComplexArray) -> RealArray:
        """Undo `matrices`."""
        square = np.where(self._lower, matrices.imag, matrices.real)
        return square.reshape(len(matrices), self.width)

    def sources(self, shape: BranchShape, device: Device) -> list[Source]:
        if not _is_ideal(shape, device):
            return [PermanentOneBody(shape, device)]
        if not shape.num_measurements:
            return [UnmeasuredOneBody(shape, device)]
        by_states: list[Source] = [StateOneBody(shape, device)]
        return [*by_states, PermanentOneBody(shape, device)] if shape.num_remaining else by_states

    def check(self, shapes: Sequence[BranchShape]) -> None:
        if not (self.num_modes and any(shape.num_remaining for shape in shapes)):
            raise ValueError(
                f"The outcome {shapes[0].outcome} leaves no photon in an unmeasured mode, so there "
                "is no one-body matrix. Choose an outcome with fewer counts, or add photons."
            )

    def project(self, source: Source, found: Values) -> Values:
        return found._replace(raw=self.features(found.raw))

    def project_vjp(self, source: Source, d_features: RealArray, d_totals: RealArray) -> Any:
        square = d_features.reshape(-1, self.num_modes, self.num_modes)
        square = square + d_totals[:, None, None] * np.eye(self.num_modes)
        return square * np.where(self._lower, 0.5j, 0.5)

    @cached_property
    def _lower(self) -> np.ndarray:
        return np.tri(self.num_modes, k=-1, dtype=bool)


def _is_ideal(shape: BranchShape, device: Device) -> bool:
    return device == Device() and shape.transmittance is None


def _patterns(shape: BranchShape, device: Device) -> Source:
    return (IdealPatterns if _is_ideal(shape, device) else NoisyPatterns)(shape, device)


def _stateless_one_body(shape: BranchShape, device: Device) -> Source:
    return (PermanentOneBody if shape.num_measurements else UnmeasuredOneBody)(shape, device)
