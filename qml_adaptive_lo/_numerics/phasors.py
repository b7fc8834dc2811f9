"""exp(i a) in every lane, by a polynomial. It is within 1e-15 for angles up to `MAX_ANGLE`."""

import math
from typing import Any

from llvmlite import ir

from .lanes import _LANES, _VECTOR, _broadcast, _fused, _join, _operation, _split

MAX_ANGLE = 1e5  # radians; the rounding of a larger angle would show in a kernel at 1e-9

# Pi in two parts (Cody and Waite). The first has 33 bits, so its multiples are exact.
_PI_HIGH, _PI_LOW = 3.1415926534682512, 1.2154201013012384e-10
_ROUNDER = 1.5 * 2.0**52  # adding and subtracting this rounds to the nearest whole number
_TERMS = 11  # of Taylor's series; the first one left out is below 2e-17 up to pi / 2


@_operation
def phasor(_: Any, angles: Any) -> Any:
    """Return exp(i a), where a is the real part of each lane."""

    def emit(__: Any, builder: Any, ___: Any, args: Any) -> Any:
        def number(value: float) -> Any:
            return _broadcast(builder, ir.DoubleType()(value))

        def series(square: Any, first_power: int) -> Any:
            total = _VECTOR(None)
            for term in reversed(range(_TERMS)):
                coefficient = (-1) ** term / math.factorial(2 * term + first_power)
                total = _fused(builder, total, square, number(coefficient))
            return total

        half = builder.fmul(_split(builder, args[0])[0], number(0.5))
        turns = _fused(builder, half, number(1 / math.pi), number(_ROUNDER))
        turns = builder.fsub(turns, number(_ROUNDER))
        for part in (_PI_HIGH, _PI_LOW):
            half = _fused(builder, turns, number(-part), half)
        square = builder.fmul(half, half)
        cos, sin = series(square, 0), builder.fmul(half, series(square, 1))
        real = builder.fmul(builder.fadd(cos, sin), builder.fsub(cos, sin))
        return _join(builder, [real, builder.fmul(builder.fadd(cos, cos), sin)])

    return _LANES(_LANES), emit
