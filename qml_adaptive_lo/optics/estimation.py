"""Estimate an amplitude to a guaranteed accuracy, in time polynomial in its size (Appendix B).

Hoeffding's inequality would fix the number of draws from their bound alone. Their variance is
usually far smaller, so the draws are doubled until the empirical Bernstein bound of Maurer and
Pontil (2009) is met. Round j may fail with probability delta / ((j + 1)(j + 2)), which sums to
delta.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._numerics.gurvits import AmplitudeDraws
from .._runtime.limits import check_limits
from .._runtime.tasks import checkpoint
from .._types import ComplexArray, Counts

_LAST_ROUND = 200


class Amplitude(NamedTuple):
    """An estimate of the modulus of an amplitude."""

    modulus: float
    error: float  # the standard error
    radius: float  # the truth is this close, with the promised confidence

    @property
    def square_error(self) -> float:
        """The standard error of the squared modulus."""
        return self.error * math.hypot(2 * self.modulus, 2 * self.error)


def square_radius(modulus: float, radius: float) -> float:
    """Bound the error of a squared modulus, as Eq. 46 does."""
    return radius * (2 * modulus + radius)


def draws_needed(
    variance: float, bound: float, delta: float, enough: Callable[[float], bool]
) -> float:
    """Return the draws after which the radius would be `enough`, at this variance."""
    rounds = (j for j in range(_LAST_ROUND) if enough(_radius(j, variance, bound, delta)))
    return _draws(next(rounds, _LAST_ROUND))


def estimate_amplitude(
    circuit: tuple[ComplexArray, Counts, Counts],
    enough: Callable[[float, float], bool],
    delta: float,
    rng: np.random.Generator,
    remedy: str,
) -> Amplitude:
    """Draw until ``enough(modulus, radius)``, for a (unitary, input state, output state)."""
    draws = AmplitudeDraws(*circuit)
    sums, squares, count = np.zeros(2), np.zeros((2, 2)), 0
    for j in itertools.count():
        while count < _draws(j):
            checkpoint()
            values = draws.draw(rng, int(_draws(j)) - count)
            sums, squares, count = (
                sums + values.sum(1),
                squares + values @ values.T,
                count + values.shape[1],
            )
        mean = sums / count
        covariance = (squares - count * np.outer(mean, mean)) / (count - 1)
        modulus, variance = math.hypot(*mean), max(0.0, covariance.trace())
        radius = _radius(j, variance, draws.bound, delta)
        if enough(modulus, radius):
            break
        needed = draws_needed(variance, draws.bound, delta, partial(enough, modulus))
        check_limits(f"An estimate from {needed:.2g} draws", needed * draws.seconds, 0.0, remedy)
    radial = mean @ covariance @ mean / modulus**2 if modulus > 1e-150 else variance
    return Amplitude(modulus, math.sqrt(max(0.0, radial) / count), radius)


def _draws(j: int) -> float:
    return 2048 * 2.0**j


def _radius(j: int, variance: float, bound: float, delta: float) -> float:
    """Bound the real and imaginary parts on both sides, each within a range of twice `bound`."""
    log, count = math.log(8 * (j + 1) * (j + 2) / delta), _draws(j)
    return math.sqrt(2 * variance * log / count) + math.sqrt(2) * 14 * bound * log / (
        3 * (count - 1)
    )
