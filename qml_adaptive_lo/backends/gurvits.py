"""Overlaps estimated in time polynomial in the numbers of photons and modes.

The inner product is one amplitude of the static overlap circuit, which Gurvits' estimator
approximates to an additive error. The kernel divides it by sqrt(Pr[p] Pr[q]), so the number of
draws grows as 1 / (Pr[p] Pr[q]), as the runs of a device do.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._checks import as_positive
from .._engine.branches import Branches, BranchShape
from .._engine.routes import Cost, Estimate, Route, seeded_rng
from .._numerics.gurvits import draw_seconds
from .._runtime.limits import TooLargeError, settings
from .._types import RealArray
from ..optics.estimation import Amplitude, draws_needed, estimate_amplitude, square_radius
from ..optics.probabilities import branch_probabilities, probability_seconds
from ..optics.static import overlap_circuit
from .base import Backend

_EXACT_SECONDS = 1.0  # a Pr[p] that would take longer is estimated too
_ROW_SHARE = 0.1  # of the accuracy and of the risk, for each estimated Pr[p]


class GurvitsBackend(Backend):
    """Estimate each entry in polynomial time, for circuits too large to compute exactly.

    ``kernel.estimate`` returns the standard errors, and the kernel's `seed` fixes the draws. A job
    whose outcomes are too rare for the accuracy is refused, with its cost.

    Parameters
    ----------
    accuracy : float
        The most by which an entry may miss, before `enforce_psd` moves it.
    confidence : float
        The least probability with which each entry is that accurate.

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
        """Return the one route."""
        if shots is not None:
            raise ValueError(
                f'shots={shots} does not apply to backend="gurvits", which simulates no device. '
                "Set shots=None, and give GurvitsBackend(accuracy=...)."
            )
        risk = 1 - as_positive(self.confidence, "confidence", below=1)
        return [_GurvitsRoute(as_positive(self.accuracy, "accuracy", below=1), risk, seed)]


@dataclass(frozen=True)
class _GurvitsRoute(Route):
    accuracy: float
    risk: float
    seed: int

    name = "gurvits"
    exact = False

    def cost(self, shape: BranchShape) -> Cost:
        """Count the draws for an outcome that is certain; `effort` scales them."""
        size, setup = shape.num_modes + shape.num_measurements, 3e-4 + 2e-9 * shape.num_modes**3
        pair = setup + self._typical_draws(1.0) * draw_seconds(
            shape.num_photons + shape.num_detected
        )
        return Cost(min(probability_seconds(shape), _EXACT_SECONDS), pair, 24, 100.0 * size**2)

    def effort(self, left_probability: float, right_probability: float) -> float:
        return self._typical_draws(left_probability * right_probability) / self._typical_draws(1.0)

    def prepare(self, branches: Branches) -> RealArray:
        """Return Pr[p] for each branch, with its standard error and its radius."""
        with suppress(TooLargeError), settings(max_seconds=_EXACT_SECONDS * len(branches)):
            return np.outer(branch_probabilities(branches), [1.0, 0.0, 0.0])

        def enough(modulus: float, radius: float) -> bool:
            return radius <= _ROW_SHARE * self.accuracy * modulus

        rows = (branches[i : i + 1] for i in range(len(branches)))
        return np.array([self._estimate(row, row, enough, _ROW_SHARE) for row in rows])

    def aligned_overlaps(self, left: Branches, right: Branches) -> Estimate:
        """Square Pr[p]. Only exact routes are asked about two different batches."""
        value, error, _ = left.prepared.T
        return Estimate(value**2, 2 * value * error, np.zeros(len(left)))

    def overlaps(self, left: Branches, right: Branches) -> Estimate:
        result = np.zeros((3, len(left), len(right)))
        for i, j in np.ndindex(len(left), len(right)):
            (ours, _, our_radius), (theirs, _, their_radius) = left.prepared[i], right.prepared[j]
            share = self.accuracy - our_radius / ours - their_radius / theirs
            allowed = share * (ours - our_radius) * (theirs - their_radius)
            enough = partial(_square_is_within, allowed)
            found = self._estimate(left[i : i + 1], right[j : j + 1], enough, 1 - 2 * _ROW_SHARE)
            result[:2, i, j] = found.modulus**2, found.square_error
        return Estimate(*result)

    def _estimate(
        self, left: Branches, right: Branches, enough: Callable[[float, float], bool], share: float
    ) -> Amplitude:
        rng = seeded_rng(self.seed, left.columns, right.columns)
        remedy = f"Raise accuracy={self.accuracy}, or choose a likelier outcome."
        return estimate_amplitude(
            overlap_circuit(left, right), enough, share * self.risk, rng, remedy
        )

    def _typical_draws(self, product: float) -> float:
        """Guess the draws at Pr[p] Pr[q] = `product`, for a usual entry and variance."""
        enough = partial(_square_is_within, self.accuracy * product, math.sqrt(0.2 * product))
        return draws_needed(0.1 * math.sqrt(product), 1.0, self.risk, enough)


def _square_is_within(allowed: float, modulus: float, radius: float) -> bool:
    return square_radius(modulus, radius) <= allowed
