"""Pr[p] in time polynomial in the number of photons, from the factorial moments of the counts.

With a_i = sum_l z_l u_li over the measured modes l, and b_i the same in w and conj(u),

    E[prod_l C(n_l, c_l)] = c! [z^c w^c] prod_i sum_j C(t_i, j) (a_i b_i)^j / j!
    Pr[p] = sum_(c >= p) (-1)^|c - p| prod_l C(c_l, p_l) E[prod_l C(n_l, c_l)]

For one measurement of single photons, the first line is c! times an elementary symmetric
polynomial. The second line alternates, so its rounding error is returned beside it.
"""

import math
from collections.abc import Callable
from decimal import Decimal, localcontext
from typing import Any

import numpy as np

from .._types import ComplexArray, Counts, IntArray, RealArray
from .fock import basis, ladder
from .jit import in_place

_UPDATES_PER_CALL = 2**25  # about 0.05 s


def moment_probabilities(
    rows: ComplexArray, photons: IntArray, outcome: Counts, pause: Callable[[], None]
) -> tuple[RealArray, RealArray]:
    """Return Pr[p] and its rounding error, for (count, k, inputs) measured rows of U^p."""
    from scipy.special import comb, factorial

    total = int(photons.sum())
    starts, up, _ = ladder(len(outcome), total)
    orders = basis(len(outcome) + 1, total)[:, 1:]  # every c, in the ladder's order
    signs = (-1.0) ** (orders.sum(axis=1) - sum(outcome))
    weights = signs * (comb(orders, outcome) * factorial(orders)).prod(axis=1)
    terms = np.array([_diagonal(u, photons, starts, up, pause) for u in rows]) * weights
    return terms.sum(axis=1), np.finfo(float).eps * total * abs(terms).sum(axis=1)


def one_mode_probability(
    intensities: RealArray, photons: IntArray, count: int, pause: Callable[[], None]
) -> float:
    """Return Pr[p] for one measured row, in as many digits as its terms of up to 3^n need."""
    with localcontext(prec=30 + int(photons.sum()) // 2):
        product = np.array([Decimal(1)])
        for weight, t in zip(map(Decimal, intensities.tolist()), photons.tolist(), strict=True):
            longer, term = np.concatenate([product, [Decimal(0)] * t]), Decimal(1)
            for j in range(1, t + 1):
                pause()
                term *= weight * (t - j + 1) / j**2
                longer[j : j + len(product)] += product * term
            product = longer
        total, factor = Decimal(0), Decimal(math.factorial(count))
        for c in range(count, len(product)):
            total += factor * product[c]
            factor = -factor * (c + 1) ** 2 / (c + 1 - count)
        return float(total)


def _diagonal(
    u: ComplexArray, photons: IntArray, starts: IntArray, up: Any, pause: Callable[[], None]
) -> RealArray:
    """Return the coefficients of z^c w^c. Those of each degree form a square table."""
    sizes = np.diff(starts).tolist()
    tables = [np.zeros((size, size), dtype=np.complex128) for size in sizes]
    tables[0][0, 0] = 1
    places = [up[starts[d] : starts[d + 1]] - int(starts[d + 1]) for d in range(len(sizes) - 1)]
    degree = 0
    for column, count in zip(u.T, photons.tolist(), strict=True):
        intensities = np.outer(column, column.conj())
        for lowest in range(degree, -1, -1):
            term = tables[lowest]
            for j in range(1, count + 1):
                # The last power of an input is not needed again, so it is added in place.
                table, onward = tables[lowest + j], places[lowest + j - 1]
                raised = table if j == count else np.zeros_like(table)
                factors = intensities * ((count - j + 1) / j**2)
                step = max(1, _UPDATES_PER_CALL // (len(term) * factors.size))
                for start in range(0, len(term), step):
                    pause()
                    _add_raised(term[start : start + step], onward[start:], onward, factors, raised)
                if j < count:
                    table += raised
                term = raised
        degree += count
    return np.concatenate([table.diagonal().real for table in tables])


@in_place
def _add_raised(
    term: ComplexArray, rows: Any, columns: Any, factors: ComplexArray, out: ComplexArray
) -> None:
    """Add `term` times sum_ab factors[a, b] z_a w_b. `rows` and `columns` say where each goes."""
    for row in range(term.shape[0]):
        for a in range(len(factors)):
            line = out[rows[row, a]]
            for b in range(len(factors)):
                for column in range(term.shape[1]):
                    line[columns[column, b]] += factors[a, b] * term[row, column]
