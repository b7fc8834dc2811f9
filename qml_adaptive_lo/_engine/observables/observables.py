"""What can be read from a row's final state, and how it becomes a row of real features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import _costs as costs
from ..._numerics import fock
from ..._runtime.limits import Work, saturate
from ..._types import Counts, IntArray, RealArray
from ..keep import Keep
from ..methods import Values
from ..shapes import BranchShape


class RawFeatures(NamedTuple):
    """What some branches add to their rows' features, before those are normalised."""

    features: RealArray  # (rows, width)
    totals: RealArray  # what each row will be divided by
    rounding: RealArray | float  # of the totals

    def added(self, other: "RawFeatures") -> "RawFeatures":
        """Return the sum for two branches of the same rows."""
        features, totals = self.features + other.features, self.totals + other.totals
        return RawFeatures(features, totals, self.rounding + other.rounding)


class Observable(ABC):
    """Features that are linear in a method's values, and are divided by a power of a total.

    Attributes
    ----------
    num_modes : int
        The unmeasured modes.
    width : int
        The number of features.
    power : float
        That power.
    description, remedy : str
        What errors call the features, and what they advise for a job past the limits.
    """

    num_modes: int
    width: int
    power = 1.0
    description = "the probabilities of patterns"
    remedy = "Use fewer rows, photons or modes."
    total_note = ""  # for errors, if the total is more than a probability

    def quantities(self, shape: BranchShape) -> tuple[str, ...]:
        """Name the quantities from which the features of this shape can be found."""
        return ("patterns",)

    @abstractmethod
    def project(self, shape: BranchShape, quantity: str, found: Values) -> RawFeatures:
        """Turn a method's values into features."""

    @abstractmethod
    def project_vjp(self, shape: BranchShape, quantity: str, d: "RawSlopes") -> Any:
        """Turn derivatives by the result of `project` into those that the method's `vjp` takes."""

    def check(self, shapes: Sequence[BranchShape]) -> None:
        """Refuse the shapes of one row's branches, if they cannot give these features."""
        if (modes := shapes[0].num_final_modes) != self.num_modes:
            raise ValueError(
                f"A row's circuit leaves {modes} modes unmeasured, where another leaves "
                f"{self.num_modes}. Give every circuit the same numbers of modes and of "
                "measurements."
            )

    def work(self, shape: BranchShape, quantity: str, count: int) -> Work:
        """Estimate the work of `project` on `count` branches."""
        return Work(count * costs.ARRAY_PASS * saturate(self.width), 0.0)


class RawSlopes(NamedTuple):
    """A loss's derivatives by `RawFeatures`, and the normalised features at which they hold."""

    features: RealArray
    totals: RealArray
    values: RealArray
    norms: RealArray  # what the features were divided by


class Chance(Observable):
    """The probability that a run is kept."""

    width, power, description = 1, 0.0, "the probability of an outcome"
    remedy = "Use fewer photons. estimate_probability() and sample() reach larger circuits."

    def quantities(self, shape: BranchShape) -> tuple[str, ...]:
        return ("probability",)

    def check(self, shapes: Sequence[BranchShape]) -> None:
        """Take any shapes."""

    def project(self, shape: BranchShape, quantity: str, found: Values) -> RawFeatures:
        return RawFeatures(found.value[:, None], found.value, found.rounding)

    def project_vjp(self, shape: BranchShape, quantity: str, d: RawSlopes) -> RealArray:
        return d.features[:, 0]


class Probabilities(Observable):
    """Pr[s | p] for each kept pattern s of some numbers of photons, the most photons first."""

    def __init__(self, num_modes: int, photon_counts: Iterable[int], keep: Keep | None) -> None:
        self.num_modes, self._space = num_modes, keep or fock
        self._assign_columns(
            [(None, photons) for photons in sorted(set(photon_counts), reverse=True)]
        )

    def patterns(self) -> IntArray:
        """Return the final pattern for each feature."""
        return np.concatenate([self._space.basis(self.num_modes, n) for _, n in self.spans])

    def check(self, shapes: Sequence[BranchShape]) -> None:
        super().check(shapes)
        if unseen := [shape for shape in shapes if self._key(shape) not in self.spans]:
            raise ValueError(
                f"A row leaves {unseen[0].num_remaining} photons, but the features are patterns of "
                f"{[photons for _, photons in self.spans]} photons. Fit on data with such a row."
            )

    def project(self, shape: BranchShape, quantity: str, found: Values) -> RawFeatures:
        features = found.value
        if len(self.spans) > 1:
            features = np.zeros((len(features), self.width))
            features[:, self.spans[self._key(shape)]] = found.value
        return RawFeatures(features, found.value.sum(axis=1), found.rounding)

    def project_vjp(self, shape: BranchShape, quantity: str, d: RawSlopes) -> RealArray:
        return d.features[:, self.spans[self._key(shape)]] + d.totals[:, None]

    def _key(self, shape: BranchShape) -> tuple[Counts | None, int]:
        return None, shape.num_remaining

    def _assign_columns(self, keys: Iterable[tuple[Counts | None, int]]) -> None:
        """Give a range of columns to each pair of an outcome, or None for any, and its photons."""
        self.width, self.spans = 0, {}
        for key in keys:
            start = self.width
            self.width += self._space.dimension(self.num_modes, key[1])
            self.spans[key] = slice(start, self.width)


class Joint(Probabilities):
    """Pr[p, s] itself, for each of some pairs of an outcome p and the photons that it leaves.

    With no pairs, as when the outcome varies by row, the columns are those of `Probabilities`.
    """

    power = 0.0

    def __init__(
        self,
        num_modes: int,
        photon_counts: Iterable[int],
        keep: Keep | None,
        outcomes: Sequence[tuple[Counts, int]],
    ) -> None:
        super().__init__(num_modes, () if outcomes else photon_counts, keep)
        self._by_outcome = bool(outcomes)
        if outcomes:
            self._assign_columns(outcomes)

    def _key(self, shape: BranchShape) -> tuple[Counts | None, int]:
        return shape.outcome if self._by_outcome else None, shape.num_remaining


class Amplitudes(Probabilities):
    """The normalised state, with the real and the imaginary part of each amplitude side by side."""

    power, description = 0.5, "a pure state"

    def __init__(self, num_modes: int, photon_counts: Iterable[int], keep: Keep | None) -> None:
        super().__init__(num_modes, photon_counts, keep)
        self.width *= 2

    def quantities(self, shape: BranchShape) -> tuple[str, ...]:
        return ("amplitudes",)

    def check(self, shapes: Sequence[BranchShape]) -> None:
        super().check(shapes)
        if len(shapes) > 1 or not shapes[0].is_ideal or shapes[0].draws > 1:
            cause = "Several outcomes leave" if len(shapes) > 1 else "noise leaves"
            raise ValueError(
                f'{cause} a mixed state, which has no amplitudes. Use observable="probabilities", '
                "or select one outcome on an ideal device."
            )

    def project(self, shape: BranchShape, quantity: str, found: Values) -> RawFeatures:
        states = found.value
        if len(self.spans) > 1:
            states = np.zeros((len(states), self.width // 2), dtype=np.complex128)
            states[:, self.spans[self._key(shape)]] = found.value
        parts = np.ascontiguousarray(states).view(np.float64)
        return RawFeatures(parts, np.vecdot(parts, parts), found.rounding)

    def project_vjp(self, shape: BranchShape, quantity: str, d: RawSlopes) -> Any:
        d_parts = d.features / 2 + (d.totals * d.norms)[:, None] * d.values
        return d_parts.view(np.complex128)[:, self.spans[self._key(shape)]]


class Bins(Observable):
    """The mean of a function of the final pattern, such as its class (Eq. 24).

    ``table(shape)`` gives the function's `width` values for each pattern in the shape's basis.
    """

    def __init__(
        self, num_modes: int, width: int, table: Callable[[BranchShape], RealArray]
    ) -> None:
        self.num_modes, self.width, self._table = num_modes, width, table

    def project(self, shape: BranchShape, quantity: str, found: Values) -> RawFeatures:
        return RawFeatures(
            found.value @ self._table(shape), found.value.sum(axis=1), found.rounding
        )

    def project_vjp(self, shape: BranchShape, quantity: str, d: RawSlopes) -> Any:
        d_chances = d.features @ self._table(shape).T
        d_chances += d.totals[:, None]
        return d_chances

    def work(self, shape: BranchShape, quantity: str, count: int) -> Work:
        patterns = saturate(shape.dimension)
        seconds = count * patterns * self.width * costs.LARGE_PRODUCT_TERM
        return Work(seconds, 8 * patterns * (self.width + self.num_modes))


class PhotonNumbers(Bins):
    """The mean count in each mode. It is also the diagonal of a one-body matrix."""

    def __init__(self, num_modes: int) -> None:
        super().__init__(num_modes, num_modes, self._counts)
        self._bases: dict[int, RealArray] = {}

    def quantities(self, shape: BranchShape) -> tuple[str, ...]:
        matrix = "one_body" if shape.is_ideal else "coincident_one_body"
        return ("patterns", matrix) if shape.num_remaining > 0 else ("patterns",)

    def project(self, shape: BranchShape, quantity: str, found: Values) -> RawFeatures:
        if quantity == "patterns":
            return super().project(shape, quantity, found)
        diagonals, photons = np.einsum("aii->ai", found.value.real).copy(), shape.num_remaining
        return RawFeatures(diagonals, diagonals.sum(axis=1) / photons, found.rounding / photons)

    def project_vjp(self, shape: BranchShape, quantity: str, d: RawSlopes) -> Any:
        if quantity == "patterns":
            return super().project_vjp(shape, quantity, d)
        d_diagonals = d.features + d.totals[:, None] / shape.num_remaining
        return d_diagonals[:, None] * np.eye(self.num_modes, dtype=np.complex128) / 2

    def work(self, shape: BranchShape, quantity: str, count: int) -> Work:
        return super().work(shape, quantity, count) if quantity == "patterns" else Work(0.0, 0.0)

    def _counts(self, shape: BranchShape) -> RealArray:
        if shape.num_remaining not in self._bases:
            self._bases[shape.num_remaining] = shape.basis().astype(np.float64)
        return self._bases[shape.num_remaining]
