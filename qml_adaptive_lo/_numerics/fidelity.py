"""Uhlmann's fidelity between small density matrices, for all pairs.

With rho = A A^H and sigma = B B^H, the fidelity is the squared sum of the singular values of
A^H B. They come from one-sided Jacobi rotations, with pairs in the lanes. That keeps small singular
values accurate, which the eigenvalues of sqrt(rho) sigma sqrt(rho) would not.
"""

import math

import numpy as np

from .._types import ComplexArray, RealArray
from .jit import in_place
from .lanes import WIDTH, conjugate, constant, lane_zeros, load, multiply_add, store, to_lanes

_ROUNDING = 1e-14  # an eigenvalue of a matrix of trace 1 that is below this is rounding noise
_ORTHOGONAL = 1e-12  # two columns with this squared cosine add their norms right to that share
_NEGLIGIBLE = 1e-28  # the squared norm of a column that cannot move the sum
_MOST_SWEEPS = 30  # LAPACK's bound for the same method; about five are used
_TINY = 1e-300


def square_roots(matrices: ComplexArray) -> ComplexArray:
    """Return A with A A^H = rho for each matrix. Any columns of zeros come first.

    Negative eigenvalues, which an estimated matrix may have, are dropped. The trace stays 1.
    """
    values, vectors = np.linalg.eigh(matrices)
    values[values < _ROUNDING] = 0.0
    values /= values.sum(axis=1, keepdims=True)
    return vectors * np.sqrt(values[:, None])


def trimmed(roots: ComplexArray) -> ComplexArray:
    """Keep as many columns of some `square_roots` as the highest rank among them."""
    return roots[:, :, roots.any(axis=(0, 1))]


def fidelities(left: ComplexArray, right: ComplexArray) -> RealArray:
    """Return the (len(left), len(right)) fidelities between two stacks of `square_roots`."""
    if right.shape[2] > left.shape[2]:  # more columns than rows cannot be made orthogonal
        return fidelities(right, left).T
    kets = to_lanes(right)
    sums = np.zeros((len(left), len(kets) * WIDTH))
    work = lane_zeros(left.shape[2], right.shape[2]), lane_zeros(1, 3)
    _singular_sums(np.ascontiguousarray(left.conj()), kets, *work, sums)
    return np.minimum(sums[:, : len(right)] ** 2, 1.0)


def fidelities_vjp(
    left: ComplexArray, right: ComplexArray, d_fidelities: RealArray
) -> tuple[ComplexArray, ComplexArray]:
    """Return Hermitian G on each side, such that the weighted sum changes by Tr[G d rho].

    With A^H B = U S V^H, the fidelity changes by ``Tr[S] Tr[B V S^-1 V^H B^H d rho]``. That holds
    while the ranks stay the same, so singular values of zero are left out of the inverse.
    """
    bras, kets = left[:, None], right[None]
    u, singular, vh = np.linalg.svd(bras.conj().mT @ kets, full_matrices=False)
    inverses = (singular > _ROUNDING) / np.maximum(singular, _ROUNDING)
    factors = (d_fidelities * singular.sum(axis=2))[:, :, None, None] * inverses[:, :, None]
    from_right, from_left = kets @ vh.conj().mT, bras @ u
    return (
        np.einsum("abik,abjk->aij", from_right * factors, from_right.conj()),
        np.einsum("abik,abjk->bij", from_left * factors, from_left.conj()),
    )


@in_place
def _singular_sums(
    bras: ComplexArray, kets: RealArray, matrix: RealArray, work: RealArray, out: RealArray
) -> None:
    height, width = matrix.shape[:2]
    for row in range(len(bras)):
        for panel in range(len(kets)):
            bra, ket = bras[row], kets[panel]
            for i in range(height):
                for j in range(width):
                    total = constant(0.0)
                    for mode in range(len(bra)):
                        total = multiply_add(load(bra, mode, i), load(ket, mode, j), total)
                    store(matrix, i, j, total)
            for _ in range(_MOST_SWEEPS):
                if not _sweep(matrix, work):
                    break
            for j in range(width):
                total = constant(0.0)
                for i in range(height):
                    total = multiply_add(conjugate(load(matrix, i, j)), load(matrix, i, j), total)
                store(work, 0, 0, total)
                for lane in range(WIDTH):
                    out[row, np.uint64(panel * WIDTH + lane)] += math.sqrt(work[0, 0, 0, lane])


@in_place
def _sweep(matrix: RealArray, work: RealArray) -> bool:
    """Rotate each pair of columns to a right angle, and say whether any was not at one."""
    height, width = matrix.shape[:2]
    oblique = False
    for q in range(width):
        for p in range(q):
            first = second = inner = constant(0.0)
            for i in range(height):
                a, b = load(matrix, i, p), load(matrix, i, q)
                first = multiply_add(conjugate(a), a, first)
                second = multiply_add(conjugate(b), b, second)
                inner = multiply_add(conjugate(a), b, inner)
            store(work, 0, 0, first)
            store(work, 0, 1, second)
            store(work, 0, 2, inner)
            for lane in range(WIDTH):
                alpha, beta = work[0, 0, 0, lane], work[0, 1, 0, lane]
                gamma = work[0, 2, 0, lane] ** 2 + work[0, 2, 1, lane] ** 2
                oblique |= gamma > _ORTHOGONAL * alpha * beta + _NEGLIGIBLE * (alpha + beta)
                gap = 0.5 * (beta - alpha)
                tangent = 1 / (gap + math.copysign(math.sqrt(gap * gap + gamma + _TINY), gap))
                scale = 1 / math.sqrt(1 + tangent * tangent * gamma)
                work[0, 0, 0, lane], work[0, 0, 1, lane] = scale, 0.0
                work[0, 1, 0, lane], work[0, 1, 1, lane] = scale * tangent, 0.0
            cosine, sine = load(work, 0, 0), load(work, 0, 1) * inner
            for i in range(height):
                a, b = load(matrix, i, p), load(matrix, i, q)
                store(matrix, i, p, cosine * a - conjugate(sine) * b)
                store(matrix, i, q, multiply_add(sine, a, cosine * b))
    return oblique
