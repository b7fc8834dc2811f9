"""Overlaps estimated in time polynomial in the numbers of photons and modes.

The inner product is one amplitude of the static overlap circuit, which Gurvits' estimator
approximates to an additive error. The kernel divides it by sqrt(Pr[p] Pr[q]), so the number of
draws grows as 1 / (Pr[p] Pr[q]), as the runs of a device do.
"""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .._checks import as_positive
from .._engine.branches import Branches
from .._engine.routes import Cost, Estimate, Route
from .._engine.shapes import BranchShape
from .._engine.table import branch_chances, chance_work
from .._numerics import sign_blocks
from .._numerics.draws import seeded_rng
from .._numerics.fock import log_factorial
from .._numerics.gurvits import AmplitudeDraws, draw_seconds
from .._runtime.limits import TooLargeError
from .._settings import settings
from .._types import ComplexArray, IntArray, RealArray
from ..optics.estimation import Amplitude, Blocks, block_draws_needed, estimate_by_blocks
from .base import Backend

_EXACT_SECONDS = 1.0  # a Pr[p] that would take longer is estimated too
_ROW_SHARE = 0.1  # of the accuracy and of the risk, for each estimated Pr[p]
# Each pair of photons in one mode about doubles the variance of signs. Past this many pairs, roots
# of unity are faster, though they cannot come in blocks that cancel.
_MOST_PAIRS_FOR_SIGNS = 3

# For the cost, measured on the built-in map.
_USUAL_ENTRY = 0.25
_SIGN_VARIANCE = 0.025  # of a draw
_RARE_SIGN_VARIANCE = 0.075  # times the fourth root of Pr[p] Pr[q], where that is less
_ROOT_VARIANCE = 0.25  # times the square root of Pr[p] Pr[q]
_SIGN_SET_UP_DRAWS, _ROOT_SET_UP_DRAWS = 25_000, 4_000  # take as long as setting a pair up
_FASTEST_DRAW_SECONDS = 6e-9  # so that Python's share of a small pair is counted
_ENTRY_BYTES = 100.0  # for each entry of a pair's matrix
_LEAST_PRODUCT = 1e-100  # of two probabilities; keeps the cost of an impossible outcome finite


class GurvitsBackend(Backend):
    """Estimate each entry in polynomial time, for circuits too large to compute exactly.

    ``kernel.estimate`` returns the standard errors, and the kernel's `seed` fixes the draws. A job
    whose outcomes are too rare for the accuracy is refused, with its cost.

    Parameters
    ----------
    accuracy : float
        The most by which an entry may miss, before `enforce_psd` moves it.
    confidence : float
        The least probability with which each entry is that accurate. It rests on Student's interval
        over independent blocks of draws, with a margin. That is tested, but not proven.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
    >>> feature_map = AdaptiveLinearOpticsFeatureMap(2, num_modes=80, num_photons=40)
    >>> backend = GurvitsBackend(accuracy=0.05)
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map, backend=backend, seed=0)
    >>> kernel.evaluate([0.0, 0.0], [0.6, 0.8]).round(1)
    array([[0.6]])
    """

    def __init__(self, accuracy: float = 0.02, confidence: float = 0.95) -> None:
        self.accuracy = accuracy
        self.confidence = confidence

    def routes(self, shots: int | None, seed: int) -> Sequence[Route]:
        """Return a route for each kind of draw. The planner takes the faster."""
        if shots is not None:
            raise ValueError(
                f'shots={shots} does not apply to backend="gurvits", which simulates no device. '
                "Set shots=None, and give GurvitsBackend(accuracy=...)."
            )
        risk = 1 - as_positive(self.confidence, "confidence", below=1)
        accuracy = as_positive(self.accuracy, "accuracy", below=1)
        return [_SignRoute(accuracy, risk, seed), _RootRoute(accuracy, risk, seed)]


class _Side(NamedTuple):
    """One branch's share of the static circuit, with one column for each occupied input."""

    measured: ComplexArray  # the rows of the detectors that count a photon or more
    unmeasured: ComplexArray
    photons: IntArray  # in each of those inputs
    counts: IntArray  # in each of those detectors


@dataclass(frozen=True)
class _GurvitsRoute(Route):
    """Estimate the amplitude of each pair's static circuit. Subclasses say how it is drawn."""

    accuracy: float
    risk: float
    seed: int

    name = "gurvits"
    exact = False
    rare_remedy = "Choose a likelier outcome."
    cost_remedy = "Use fewer rows, or ask for less accuracy with GurvitsBackend(accuracy=...)."

    @abstractmethod
    def usual_draws(self, product: float, radius: float) -> float:
        """Guess a pair's time, as a number of draws, at Pr[p] Pr[q] = `product`."""

    @abstractmethod
    def draw_seconds(self, pattern: IntArray) -> float:
        """Estimate the time of a draw, for the photons in each input of the static circuit."""

    @abstractmethod
    def blocks(self, matrix: ComplexArray, entering: IntArray, leaving: IntArray) -> Blocks:
        """Return the draws for an amplitude between occupied ports."""

    def cost(self, shape: BranchShape) -> Cost:
        """Count the draws for an outcome that is certain; `effort` scales them."""
        pattern = np.array([count for count in shape.input_state + shape.outcome if count], int)
        pair = self._pair_draws(1.0) * self.draw_seconds(pattern)
        row = min(chance_work(shape).seconds, _EXACT_SECONDS)
        return Cost(row, pair, 3 * 8, _ENTRY_BYTES * len(pattern) ** 2)

    def effort(self, left_probability: float, right_probability: float) -> float:
        return self._pair_draws(left_probability * right_probability) / self._pair_draws(1.0)

    def prepare(self, branches: Branches) -> RealArray:
        """Return Pr[p] for each branch, with its standard error and its radius."""
        with suppress(TooLargeError), settings(max_seconds=_EXACT_SECONDS * len(branches)):
            return np.outer(branch_chances(branches), [1.0, 0.0, 0.0])
        relative = partial(operator.mul, _ROW_SHARE * self.accuracy)
        return np.array(
            [self._estimate(row, row, relative, _ROW_SHARE) for row in _sides(branches)]
        )

    def aligned_overlaps(self, left: Branches, right: Branches) -> Estimate:
        """Square Pr[p]. Only routes that take all outcomes are asked about two batches."""
        value, error, _ = left.prepared.T
        return Estimate(value**2, 2 * value * error, np.zeros(len(left)))

    def overlaps(self, left: Branches, right: Branches) -> Estimate:
        """Estimate each pair, or for a batch against itself those above the diagonal."""
        result, bras, kets = np.zeros((3, len(left), len(right))), _sides(left), _sides(right)
        for i, (left_chance, _, left_radius) in enumerate(left.prepared.tolist()):
            for j, (right_chance, _, right_radius) in enumerate(right.prepared.tolist()):
                if left is right and j <= i:
                    continue
                accuracy = self.accuracy - left_radius / left_chance - right_radius / right_chance
                product = (left_chance - left_radius) * (right_chance - right_radius)
                tolerance = partial(_tolerance, accuracy, product)
                found = self._estimate(bras[i], kets[j], tolerance, 1 - 2 * _ROW_SHARE)
                result[:2, i, j] = found.modulus**2, found.square_error
        return Estimate(*result)

    def _estimate(
        self, left: _Side, right: _Side, tolerance: Callable[[float], float], share: float
    ) -> Amplitude:
        """Estimate <psi_p|psi_q> from the occupied part of `overlap_circuit`."""
        leaving = np.concatenate([left.photons, right.counts])
        entering = np.concatenate([right.photons, left.counts])
        rows, columns = len(left.photons), len(right.photons)
        matrix = np.zeros((len(leaving), len(entering)), dtype=np.complex128)
        matrix[:rows, :columns] = left.unmeasured.conj().T @ right.unmeasured
        matrix[:rows, columns:], matrix[rows:, :columns] = left.measured.conj().T, right.measured
        rng = seeded_rng(self.seed, matrix)
        remedy = f"Raise accuracy={self.accuracy}, or choose a likelier outcome."
        blocks = self.blocks(matrix, entering, leaving)
        return estimate_by_blocks(blocks, tolerance, share * self.risk, rng, remedy)

    def _pair_draws(self, product: float) -> float:
        """Return `usual_draws` at the radius that a usual entry needs."""
        product = max(product, _LEAST_PRODUCT)
        radius = _tolerance(self.accuracy, product, math.sqrt(_USUAL_ENTRY * product))
        return self.usual_draws(product, radius)


class _SignRoute(_GurvitsRoute):
    """A sign for each photon, in blocks that cancel most of the variance."""

    def usual_draws(self, product: float, radius: float) -> float:
        variance = min(_SIGN_VARIANCE, _RARE_SIGN_VARIANCE * product**0.25)
        return _SIGN_SET_UP_DRAWS + block_draws_needed(variance, 1.0, self.risk, radius)

    def draw_seconds(self, pattern: IntArray) -> float:
        if _count_pairs(pattern) > _MOST_PAIRS_FOR_SIGNS:
            return math.inf
        return max(sign_blocks.block_draw_seconds(int(pattern.sum())), _FASTEST_DRAW_SECONDS)

    def blocks(self, matrix: ComplexArray, entering: IntArray, leaving: IntArray) -> Blocks:
        bound, size = 1.0, int(entering.sum())
        if matrix.shape != (size, size):  # photons share a port
            scale = math.exp(-(log_factorial(entering) + log_factorial(leaving)) / 2)
            matrix = matrix.repeat(leaving, axis=0).repeat(entering, axis=1) * scale ** (1 / size)
            # The row sums have a squared norm of at most sum(t^2), which bounds their product.
            bound = scale * math.exp(_count_pairs(entering) + leaving @ np.log(leaving) / 2)
        seconds, longest = sign_blocks.block_draw_seconds(size), 4 ** sign_blocks.field_bits(size)
        return Blocks(partial(sign_blocks.block_means, matrix), bound, seconds, longest)


class _RootRoute(_GurvitsRoute):
    """A root of unity for each occupied mode, drawn independently."""

    def usual_draws(self, product: float, radius: float) -> float:
        variance = _ROOT_VARIANCE * math.sqrt(product)
        return _ROOT_SET_UP_DRAWS + block_draws_needed(variance, 1.0, self.risk, radius)

    def draw_seconds(self, pattern: IntArray) -> float:
        return draw_seconds(len(pattern), int((pattern > 1).sum()))

    def blocks(self, matrix: ComplexArray, entering: IntArray, leaving: IntArray) -> Blocks:
        draws = AmplitudeDraws(matrix, tuple(entering), tuple(leaving))
        return Blocks(draws.block_means, draws.bound, draws.seconds, math.inf)


def _sides(branches: Branches) -> list[_Side]:
    (_, first, photons), outcome = branches.shape.occupied, np.array(branches.shape.outcome, int)
    detectors = np.flatnonzero(outcome)
    return [
        _Side(u[detectors], u[len(outcome) :], photons, outcome[detectors])
        for u in branches.columns.take(first, axis=2)
    ]


def _count_pairs(counts: IntArray) -> int:
    """Count the pairs of photons that share a mode."""
    return int(counts @ (counts - 1)) // 2


def _tolerance(accuracy: float, product: float, modulus: float) -> float:
    """Return the r at which Eq. 46's error, r (2 modulus + r), is `accuracy` times `product`.

    `product` is Pr[p] Pr[q]. No inner product exceeds its root, whatever a noisy `modulus` says.
    """
    modulus, allowed = min(modulus, math.sqrt(product)), accuracy * product
    return allowed / (modulus + math.sqrt(modulus**2 + allowed))
