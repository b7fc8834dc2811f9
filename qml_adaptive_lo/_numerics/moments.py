"""Pr[p] in time polynomial in the number of photons, from the factorial moments of the counts.

With a_i = sum_l z_l u_li over the measured modes l, and b_i the same in w and conj(u),

    E[prod_l C(n_l, c_l)] = c! [z^c w^c] prod_i sum_j C(t_i, j) (a_i b_i)^j / j!
    Pr[p] = sum_(c >= p) (-1)^|c - p| prod_l C(c_l, p_l) E[prod_l C(n_l, c_l)]

For one measurement of single photons, the first line is c! times an elementary symmetric
polynomial. The second line alternates, so its rounding error is returned beside it.
"""

import math
from decimal import Decimal, localcontext
from typing import Any

import numpy as np

from .._types import ComplexArray, Counts, IntArray, RealArray
from .fock import basis, ladder
from .jit import compiled


def moment_probabilities(
    rows: ComplexArray, photons: IntArray, outcome: Counts
) -> tuple[RealArray, RealArray]:
    """Return Pr[p] and its rounding error, for (count, k, inputs) measured rows of U^p."""
    from scipy.special import comb, factorial

    total = int(photons.sum())
    starts, up, _ = ladder(len(outcome), total)
    orders = basis(len(outcome) + 1, total)[:, 1:]  # every c, in the ladder's order
    signs = (-1.0) ** (orders.sum(axis=1) - sum(outcome))
    weights = signs * (comb(orders, outcome) * factorial(orders)).prod(axis=1)
    terms = np.array([_diagonal(u, photons, starts, up) for u in rows]) * weights
    return terms.sum(axis=1), np.finfo(float).eps * total * abs(terms).sum(axis=1)


def one_mode_probability(intensities: RealArray, photons: IntArray, count: int) -> float:
    """Return Pr[p] for one measured row, in as many digits as its terms of up to 3^n need."""
    with localcontext(prec=30 + int(photons.sum()) // 2):
        product = np.array([Decimal(1)])
        for weight, t in zip(map(Decimal, intensities.tolist()), photons.tolist(), strict=True):
            terms = [math.comb(t, j) * weight**j / math.factorial(j) for j in range(1, t + 1)]
            product = np.convolve(product, np.array([Decimal(1), *terms]))
        total, factor = Decimal(0), Decimal(math.factorial(count))
        for c in range(count, len(product)):
            total += factor * product[c]
            factor = -factor * (c + 1) ** 2 / (c + 1 - count)
        return float(total)


@compiled
def _diagonal(u: ComplexArray, photons: IntArray, starts: IntArray, up: Any) -> RealArray:
    """Return the coefficients of z^c w^c. Those of each degree form a square table."""
    sizes = starts[1:] - starts[:-1]
    tables = [np.zeros((size, size), dtype=np.complex128) for size in sizes]
    tables[0][0, 0] = 1
    degree = 0
    for i in range(len(photons)):
        for lowest in range(degree, -1, -1):
            term = tables[lowest]
            for j in range(1, photons[i] + 1):
                first, above = starts[lowest + j - 1], starts[lowest + j]
                raised = np.zeros_like(tables[lowest + j])
                for a in range(len(u)):
                    for b in range(len(u)):
                        factor = u[a, i] * u[b, i].conjugate() * ((photons[i] - j + 1) / j**2)
                        for row in range(len(term)):
                            for column in range(len(term)):
                                place = up[first + row, a] - above, up[first + column, b] - above
                                raised[place] += factor * term[row, column]
                                tables[lowest + j][place] += factor * term[row, column]
                term = raised
        degree += photons[i]
    out = np.empty(starts[-1])
    for level in range(len(sizes)):
        for row in range(sizes[level]):
            out[starts[level] + row] = tables[level][row, row].real
    return out
