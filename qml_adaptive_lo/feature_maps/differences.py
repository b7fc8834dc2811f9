"""Finite differences that choose their own step, and notice when they cannot be trusted.

The derivative is the line through two secants ``(f(x + t) - f(x)) / t``, taken at t = 0; see
Methods, "Derivatives of a `build` function".
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from .._types import ComplexArray

_STEP, _WIDE_STEP = 2.0**-14, 2.0**-6
_MOST_SHRINKINGS = 8
_MISMATCH, _NOISE = 1e-3, 1e-9  # allowed between the secants: of their move, and outright


def derivative(
    function: Callable[[float], ComplexArray], value: float, centre: ComplexArray, name: str
) -> ComplexArray:
    """Differentiate `function` at `value`, where it is `centre`. Errors call it `name`."""

    def secant(step: float) -> ComplexArray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return (function(value + step) - centre) / np.float64(value + step - value)

    step, failures = _STEP * max(1.0, abs(value)), []
    for side in (step, -step):
        try:
            slope = _one_sided(secant, side)
        except ValueError as error:
            failures.append(error)
            continue
        if slope is not None and (slope.any() or not _is_staircase(secant)):
            return slope
    if len(failures) == 2:
        failures[0].add_note(f"This happened as {name} was moved by {step:.0e} each way.")
        raise failures[0]
    raise ValueError(
        f"build has no derivative by {name} at {value:g}: its circuit jumps or is rounded there. "
        "Make it smooth, in double precision, or train with an optimizer such as SPSA."
    )


def _one_sided(secant: Callable[[float], ComplexArray], step: float) -> ComplexArray | None:
    """Return the derivative from one side, or None if the secants disagree."""
    for _ in range(_MOST_SHRINKINGS):
        near, far = secant(step / 64), secant(step)
        move = max(_size(near), _size(far)) * abs(step)
        if not move > 16 * _STEP:
            break
        step *= _STEP / move
    else:
        return None
    slope, allowed = near + (near - far) / 63, (_MISMATCH * move + _NOISE) / abs(step)
    if _size(far - near) <= allowed or _size(secant(step / 2) - (slope + far) / 2) <= allowed:
        return slope
    return None


def _is_staircase(secant: Callable[[float], ComplexArray]) -> bool:
    """Say whether a function that is flat nearby moves on both sides of a wider step."""
    with suppress(Exception):  # so wide a step may leave the function's domain in any manner
        return all(_size(secant(step)) > _MISMATCH for step in (_WIDE_STEP, -_WIDE_STEP))
    return False


def _size(values: ComplexArray) -> float:
    return float(abs(values).max(initial=0.0))
