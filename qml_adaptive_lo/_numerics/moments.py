"""The chance of a count in one mode, from the count's factorial moments.

If the input j holds t_j photons and has the amplitude u_j in that mode,

    E[C(n, c)] = c! [x^c] prod_j sum_l C(t_j, l) (|u_j|^2 x)^l / l!
    Pr[p] = sum_(c >= p) (-1)^(c - p) C(c, p) E[C(n, c)]
"""

import math
from decimal import Decimal, localcontext

import numpy as np

from .._runtime.tasks import checkpoint
from .._types import IntArray, RealArray


def one_mode_probability(intensities: RealArray, photons: IntArray, count: int) -> float:
    """Return Pr[p] for one measured row, in as many digits as its terms of up to 3^n need."""
    with localcontext(prec=30 + int(photons.sum()) // 2):
        product = np.array([Decimal(1)])
        for weight, t in zip(map(Decimal, intensities.tolist()), photons.tolist(), strict=True):
            longer, term = np.concatenate([product, [Decimal(0)] * t]), Decimal(1)
            for j in range(1, t + 1):
                checkpoint()
                term *= weight * (t - j + 1) / j**2
                longer[j : j + len(product)] += product * term
            product = longer
        total, factor = Decimal(0), Decimal(math.factorial(count))
        for c in range(count, len(product)):
            total += factor * product[c]
            factor = -factor * (c + 1) ** 2 / (c + 1 - count)
        return float(total)
