"""Overlaps and probabilities of shallow circuits, whose shapes say where their columns vanish."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from .. import _costs as costs
from .._numerics.lanes import WIDTH
from .._numerics.sparse import SparsePermanent
from .._runtime.memo import row_cache
from .._types import ComplexArray, IntArray, RealArray
from .branches import Branches
from .floors import UNDERFLOW
from .methods import PRECISION
from .routes import Cost, Route
from .shapes import BranchShape


@dataclass(frozen=True)
class SparseRoute(Route):
    """Evaluate Lemma 1's permanent row by row, in a time that grows with the circuit's depth."""

    name = "sparse"
    differentiable = True
    block_rows = WIDTH

    def takes(self, shape: BranchShape) -> bool:
        """True for a plain shape with a `support`."""
        return shape.is_plain and shape.support is not None

    def cost(self, shape: BranchShape) -> Cost:
        """Count the products. A row's own overlap is differentiated too, to find its rounding."""
        products, numbers = _size(shape)
        pair, entries = costs.SPARSE_PRODUCT * products, shape.num_modes * shape.num_photons
        row = costs.BACKWARD_PASSES * pair + costs.COLUMN_ENTRY * entries
        workspace = 48 * WIDTH * numbers + 100 * products
        return Cost(row, pair, 16.0 * entries, workspace, costs.SPARSE_CALL)

    def overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Return one sparse permanent for each pair."""
        wanted = np.ones((len(left), len(right)), dtype=bool)
        wanted, tile = np.triu(wanted) if left is right else wanted, np.zeros(wanted.shape)
        tile[wanted] = _moduli(left, right, np.argwhere(wanted))
        return tile

    def aligned_overlaps(self, left: Branches, right: Branches) -> RealArray:
        """Pair each branch with its partner."""
        return _moduli(left, right, _aligned(left))

    def probability_floor(self, branches: Branches) -> RealArray:
        """Return the floor from the estimated rounding, since many heralds may cost no digits."""
        (permanent, scale), columns = _permanent(branches, branches), branches.columns
        errors = permanent.rounding(columns, columns, _aligned(branches))
        return scale * errors / PRECISION + UNDERFLOW

    def overlaps_vjp(
        self, left: Branches, right: Branches, d_overlaps: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate by the entries of the conjugate columns that can be other than 0."""
        (permanent, scale), wanted = _permanent(left, right), d_overlaps != 0
        pairs, d_moduli = np.argwhere(wanted), scale**2 * d_overlaps[wanted]
        return permanent.gradients(left.columns, right.columns, pairs, d_moduli)


@lru_cache(maxsize=1024)
def _size(shape: BranchShape) -> tuple[float, float]:
    permanent = SparsePermanent(shape.mask, shape.outcome, shape.mask, shape.outcome)
    return permanent.num_products, permanent.num_numbers


def _permanent(left: Branches, right: Branches) -> tuple[SparsePermanent, float]:
    """Return the permanent between two shapes, and the factor that makes it their inner product."""
    bra, ket = left.shape, right.shape
    permanent = row_cache.get(
        ("sparse", bra, ket),
        (),
        20 * max(_size(bra)[0], _size(ket)[0]),
        lambda: SparsePermanent(bra.mask, bra.outcome, ket.mask, ket.outcome),
    )
    return permanent, math.exp(-math.log(bra.factorials * ket.factorials) / 2)


def _moduli(left: Branches, right: Branches, pairs: IntArray) -> RealArray:
    permanent, scale = _permanent(left, right)
    products = scale * permanent.values(left.columns, right.columns, pairs)
    return products.real**2 + products.imag**2


def _aligned(branches: Branches) -> IntArray:
    return np.arange(len(branches)).repeat(2).reshape(-1, 2)
