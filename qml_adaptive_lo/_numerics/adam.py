"""Gradient descent that tolerates noisy gradients (Kingma and Ba, 2015)."""

from collections.abc import Callable

import numpy as np

from .._types import RealArray


def adam(
    function: Callable[[RealArray], tuple[float, RealArray]],
    start: RealArray,
    steps: int,
    rate: float,
) -> tuple[RealArray, list[float]]:
    """Return the last point and the value before each step. The rate falls linearly to zero."""
    point, history = start.copy(), []
    mean, square = np.zeros_like(point), np.zeros_like(point)
    for step in range(1, steps + 1):
        value, gradient = function(point)
        history.append(value)
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        point = point - rate * (1 - (step - 1) / steps) * direction
    return point, history
