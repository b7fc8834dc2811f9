"""Estimate an amplitude to a given accuracy, in time polynomial in its size (Appendix B).

`estimate_amplitude` proves its accuracy. Hoeffding's inequality would fix the number of draws from
their bound alone. Their variance is usually far smaller, so the draws are doubled until the
empirical Bernstein bound of Maurer and Pontil (2009) is met. Round j may fail with probability
delta / ((j + 1)(j + 2)), which sums to delta.

`estimate_by_blocks` needs far fewer draws. It takes Student's interval over independent blocks of
draws, which rests on their means being nearly normal, and so is tested but not proven.
"""

import itertools
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from .. import _costs as costs
from .._engine.marginals import Marginals
from .._engine.routes import Estimate
from .._numerics.gurvits import AmplitudeDraws, draw_seconds
from .._numerics.sign_blocks import TRANSFORM
from .._runtime.limits import Work
from .._runtime.tasks import checkpoint, job, run_tasks
from .._types import ComplexArray, Counts, RealArray
from .stages import StagedCircuit

_FIRST_DRAWS = 2048
_LAST_ROUND = 200
_BERNSTEIN_RANGE_FACTOR = 7 / 3  # Maurer and Pontil's Theorem 4
_ONE_SIDED_BOUNDS = 4  # above and below, for the real and the imaginary part

FEWEST_BLOCKS = 32  # their spread is then known to 13%, and two errors cover 94.5%
_BLOCK_MULTIPLE = 8  # fills the lanes of any processor, so that a seed means the same on each
# The interval is drawn for this share of the risk. The rest allows for looking at it several times,
# and for blocks that are not quite normal.
_STUDENT_RISK_SHARE = 0.02
_MOST_GROWTH = 32  # of the draws from one round to the next, since an early guess is rough
_SPARE_DRAWS = 1.2  # times the guess, so that most estimates end in their second round
_CALL_SECONDS = 0.1  # so that Ctrl-C is prompt
_CALL_DRAWS = 2**19  # and so that the draws of one call fit in a few megabytes
_ROUNDING = 1e-14  # the error of an estimate whose blocks all agree


class Amplitude(NamedTuple):
    """An estimate of the modulus of an amplitude."""

    modulus: float
    error: float  # the standard error
    radius: float  # the truth is this close, with the promised confidence

    @property
    def square_error(self) -> float:
        """The standard error of the squared modulus."""
        return self.error * math.hypot(2 * self.modulus, 2 * self.error)


class Blocks(NamedTuple):
    """A way to draw independent, unbiased estimates of one amplitude, each the mean of a block."""

    means: Callable[[int, int, np.random.Generator], ComplexArray]  # of (blocks, draws in each)
    bound: float  # on the modulus of a draw
    seconds: float  # for a draw
    longest: float  # a block with more draws than this would repeat some


def square_radius(modulus: float, radius: float) -> float:
    """Bound the error of a squared modulus, as Eq. 46 does."""
    return radius * (2 * modulus + radius)


def draws_needed(
    variance: float, bound: float, delta: float, enough: Callable[[float], bool]
) -> float:
    """Return the draws after which the radius would be `enough`, at this variance."""
    rounds = (j for j in range(_LAST_ROUND) if enough(_radius(j, variance, bound, delta)))
    return _draws(next(rounds, _LAST_ROUND))


def estimate_sum(
    circuit: StagedCircuit, request: Marginals, epsilon: float, delta: float, seed: int
) -> Estimate:
    """Estimate each term of Eq. 44, a sum over outcomes, to its share of `epsilon` and `delta`."""
    ports, count, photons = circuit.ports, max(1.0, request.size), circuit.num_photons
    if ports.refills:
        shapes = list(filter(None, map(request.shape, request.outcomes)))
        count, photons = max(1, len(shapes)), max((s.num_photons for s in shapes), default=0)

    def enough(modulus: float, radius: float) -> bool:
        return square_radius(modulus, radius) <= epsilon / count

    def estimate(outcome: Counts) -> tuple[float, float]:
        if sum(counts := outcome + request.final) != sum(entering := ports.entering(outcome)):
            return 0.0, 0.0
        term = circuit.unitary(outcome)[circuit.mode_order], entering, counts
        modulus, _, radius = estimate_amplitude(term, enough, delta / count, rng, "Raise epsilon.")
        return modulus**2, square_radius(modulus, radius)

    draws = draws_needed(0.0, 1.0, delta / count, partial(enough, 0.0))
    work = count * Work(draws * draw_seconds(photons) + costs.BRANCH_CALL, 0.0) + request.listing
    remedy = "Ask for less accuracy from estimate_probability(), or count samples."
    work.check(f"A sum over {count:.3g} outcomes", remedy)
    rng = np.random.default_rng(seed)
    with job("Estimating", work.seconds):
        terms = run_tasks(estimate, request.outcomes, work.seconds, threaded=False)
    return Estimate(min(1.0, math.fsum(t[0] for t in terms)), math.fsum(t[1] for t in terms))


def estimate_amplitude(
    circuit: tuple[ComplexArray, Counts, Counts],
    enough: Callable[[float, float], bool],
    delta: float,
    rng: np.random.Generator,
    remedy: str,
) -> Amplitude:
    """Draw until ``enough(modulus, radius)``, for a (unitary, input state, output state)."""
    draws = AmplitudeDraws(*circuit)
    moments = _Moments()
    for j in itertools.count():
        while moments.count < _draws(j):
            checkpoint()
            moments.add(draws.draw(rng, int(_draws(j)) - moments.count))
        modulus, variance, error = moments.summary()
        radius = _radius(j, variance, draws.bound, delta)
        if enough(modulus, radius):
            break
        needed = draws_needed(variance, draws.bound, delta, partial(enough, modulus))
        Work(needed * draws.seconds, 0.0).check(f"An estimate from {needed:.2g} draws", remedy)
    return Amplitude(modulus, error, radius)


def estimate_by_blocks(
    blocks: Blocks,
    tolerance: Callable[[float], float],
    risk: float,
    rng: np.random.Generator,
    remedy: str,
) -> Amplitude:
    """Draw until the radius of the interval is at most ``tolerance(modulus)``.

    Each round guesses from the last how many draws are needed. Long blocks cancel more variance, so
    a round starts afresh with longer ones where it can, and otherwise adds blocks.
    """
    size, count, moments = TRANSFORM, FEWEST_BLOCKS, _Moments()
    # The draws that one call may take for each of a lane's blocks.
    per_call = min(_CALL_SECONDS / blocks.seconds, _CALL_DRAWS) / _BLOCK_MULTIPLE
    while True:
        while (missing := count - moments.count) > 0:
            checkpoint()
            at_once = _BLOCK_MULTIPLE * math.ceil(per_call / size)
            means = blocks.means(min(missing, at_once), size, rng)
            moments.add(np.array([means.real, means.imag]))
        modulus, variance, error = moments.summary()
        spread, unseen = _interval_terms(count, variance * size, blocks.bound, risk)
        radius = spread / math.sqrt(count * size) + unseen / (count * size)
        if radius <= tolerance(modulus):
            return Amplitude(modulus, max(error, _ROUNDING), radius)
        wanted = tolerance(max(modulus, radius))
        needed = block_draws_needed(variance * size, blocks.bound, risk, wanted)
        Work(needed * blocks.seconds, 0.0).check(f"An estimate from {needed:.2g} draws", remedy)
        draws = min(_SPARE_DRAWS * max(needed, count * size), _MOST_GROWTH * count * size)
        longest = min(draws / FEWEST_BLOCKS, blocks.longest, per_call)
        if longest >= 4 * size:  # at most a quarter of the next round's draws are thrown away
            size, moments = 2 ** int(math.log2(longest)), _Moments()
        count = _BLOCK_MULTIPLE * math.ceil(draws / size / _BLOCK_MULTIPLE)


def block_draws_needed(variance: float, bound: float, risk: float, radius: float) -> float:
    """Return the draws after which the blocks' interval has this `radius`, at this variance."""
    spread, unseen = _interval_terms(FEWEST_BLOCKS, variance, bound, risk)
    root = (spread + math.sqrt(spread**2 + 4 * radius * unseen)) / (2 * radius)
    return max(root * root, FEWEST_BLOCKS * TRANSFORM)


class _Moments:
    """Running sums of complex values, which come as a row of real and a row of imaginary parts."""

    def __init__(self) -> None:
        self.count, self._sums, self._squares = 0, np.zeros(2), np.zeros((2, 2))

    def add(self, values: RealArray) -> None:
        self.count += values.shape[1]
        self._sums += values.sum(axis=1)
        self._squares += values @ values.T

    def summary(self) -> tuple[float, float, float]:
        """Return the modulus of the mean, the variance of a value, and the modulus's error."""
        mean = self._sums / self.count
        covariance = (self._squares - self._sums[:, None] * mean) / (self.count - 1)
        modulus, variance = math.hypot(*mean), max(0.0, covariance[0, 0] + covariance[1, 1])
        radial = mean @ covariance @ mean / modulus**2 if modulus**2 else variance
        return modulus, variance, math.sqrt(max(0.0, radial) / self.count)


def _interval_terms(blocks: int, variance: float, bound: float, risk: float) -> tuple[float, float]:
    """Return a and b, where the radius after n draws of this variance is a / sqrt(n) + b / n.

    The first is Student's interval. It takes the variance of both parts of the complex mean, though
    only one moves the modulus. The second allows for large draws that are too rare to have come up.
    """
    return _student(blocks, risk) * math.sqrt(variance), -bound * math.log(risk)


@lru_cache(maxsize=256)
def _student(blocks: int, risk: float) -> float:
    return -float(stdtrit(blocks - 1, _STUDENT_RISK_SHARE * risk / 2))


def _draws(j: int) -> float:
    return _FIRST_DRAWS * 2.0**j


def _radius(j: int, variance: float, bound: float, delta: float) -> float:
    """Bound the real and imaginary parts on both sides, each within a range of twice `bound`."""
    log, count = math.log(2 * _ONE_SIDED_BOUNDS * (j + 1) * (j + 2) / delta), _draws(j)
    each_part = _BERNSTEIN_RANGE_FACTOR * 2 * bound * log / (count - 1)
    return math.sqrt(2 * variance * log / count) + math.hypot(each_part, each_part)
