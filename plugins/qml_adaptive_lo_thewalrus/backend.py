"""The back end, and its two routes through Lemma 1."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qml_adaptive_lo.backends import (
    Backend,
    Branches,
    BranchShape,
    ComplexArray,
    Cost,
    RealArray,
    Route,
)

from . import lemma
from .permanents import permanent_error

# Eq. 39 has four inner products in all, and an entry must be right to 1e-9.
_TOLERANCE = 1e-9 / 4
# Amplitudes with errors near 1e-16 need this Pr[p], as on the native route by states.
_AMPLITUDE_FLOOR = 1e-12


class WalrusBackend(Backend):
    """Exact: Lemma 1 (Eq. 35) for each pair of rows, with permanents from The Walrus.

    Parameters
    ----------
    route : {"auto", "terms", "single"}
        "terms" adds the lemma's C(n, r)^2 products, with Per(A) and Per(B) found once for each row.
        "single" takes the one permanent of size n + r of which they are the expansion. By default
        the cheaper is used, and "terms" takes over when an outcome is too rare for "single".

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
    >>> feature_map = AdaptiveLinearOpticsFeatureMap(2)
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map, backend=WalrusBackend("terms"))
    >>> round(kernel([0.1, 0.2], [0.1, 0.2]), 9)
    1.0
    """

    def __init__(self, route: str = "auto") -> None:
        self.route = route

    def routes(self, shots: int | None, seed: int) -> Sequence[Route]:
        """Return both routes, or the one that was asked for."""
        routes = [one for one in (TermRoute(), SingleRoute()) if self.route in ("auto", one.name)]
        if not routes:
            raise ValueError(f'route must be "auto", "terms" or "single"; got {self.route!r}.')
        return routes


class _LemmaRoute(Route):
    """What follows from a way to find inner products."""

    @abstractmethod
    def _products(self, left: Branches, right: Branches) -> ComplexArray:
        """Return <psi_p|psi_q> for prepared batches whose leading axes broadcast."""

    @abstractmethod
    def _error(self, branches: Branches) -> RealArray:
        """Bound the rounding error of each Pr[p]."""

    def overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Broadcast the left rows against the right ones."""
        column = Branches(left.shape, left.columns[:, None], left.prepared[:, None])
        return self.aligned_overlaps(column, right)

    def aligned_overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Return the numerator of Eq. 39."""
        products = self._products(left, right)
        return products.real**2 + products.imag**2

    def probability_floor(self, branches: Branches) -> RealArray:
        """Keep the rounding of the sum, and that of the unitary itself, below 1e-9 of Pr[p]."""
        couplings = lemma.couplings(branches.columns, branches.shape)
        # An error of 1e-16 in one entry of the unitary is multiplied by the other couplings.
        unitary = (
            _AMPLITUDE_FLOOR * (couplings.prod(axis=1) / couplings.min(axis=1, initial=1.0)) ** 2
        )
        return np.maximum(self._error(branches) / _TOLERANCE, np.maximum(unitary, lemma.TINY))


@dataclass(frozen=True)
class TermRoute(_LemmaRoute):
    """Eq. 35 as it is printed."""

    name = "terms"

    def cost(self, shape: BranchShape) -> Cost:
        """Count the permanents."""
        return lemma.term_by_term_cost(shape)

    def prepare(self, branches: Branches) -> ComplexArray:
        """Return Per(B^j) for each row. It gives Per(A^i) too, when the row is on the left."""
        return lemma.detector_permanents(branches.columns, branches.shape)

    def _products(self, left: Branches, right: Branches) -> ComplexArray:
        return lemma.term_by_term(
            left.columns, left.shape, left.prepared, right.columns, right.shape, right.prepared
        )

    def _error(self, branches: Branches) -> RealArray:
        shape = branches.shape
        terms = lemma.incoherent_bound(branches.columns, shape, branches.prepared)
        return terms * permanent_error(max(shape.num_detected, shape.num_remaining))


@dataclass(frozen=True)
class SingleRoute(_LemmaRoute):
    """Eq. 35 as one permanent."""

    name = "single"

    def cost(self, shape: BranchShape) -> Cost:
        """Count the terms of the permanent."""
        return lemma.single_permanent_cost(shape)

    def _products(self, left: Branches, right: Branches) -> ComplexArray:
        return lemma.single_permanent(left.columns, left.shape, right.columns, right.shape)

    def _error(self, branches: Branches) -> RealArray:
        shape = branches.shape
        terms = lemma.couplings(branches.columns, shape).prod(axis=1) ** 2
        return terms * permanent_error(shape.num_photons + shape.num_detected)
