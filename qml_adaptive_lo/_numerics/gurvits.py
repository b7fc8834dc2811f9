"""Unbiased draws of an amplitude: Gurvits' estimator, with Aaronson and Hance's roots of unity.

Draw w_j from the (s_j + 1)-th roots of unity and put y = W (sqrt(s) w). Then

    <t|W|s> = E[ sqrt(s! / (s^s t!)) prod_j w_j prod_i y_i^(t_i) ]

If W has norm at most 1, no draw exceeds sqrt(s! t^t / (s^s t!)) in modulus (Lemma 3).
"""

import math

import numpy as np

from .._types import ComplexArray, Counts, IntArray, RealArray
from .fock import log_factorial
from .jit import compiled

_BATCH_ENTRIES = 2**16  # roots drawn at once, so that a batch stays in the second-level cache
_SIGNS = 1.0 - 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)


def draw_seconds(size: int) -> float:
    """Estimate the time of one draw on this many occupied modes."""
    return 2e-8 + size * (1.2e-9 + 5e-11 * size)


class AmplitudeDraws:
    """Draws for the amplitude of `matrix` from `input_state` to `output_state`."""

    def __init__(self, matrix: ComplexArray, input_state: Counts, output_state: Counts) -> None:
        s, t = np.array(input_state), np.array(output_state)
        if _log_ratio(t) < _log_ratio(s):  # transposing keeps the amplitude, and lowers the bound
            matrix, s, t = matrix.T, t, s
        self.bound = math.exp((_log_ratio(s) - _log_ratio(t)) / 2)
        self.seconds = draw_seconds(int(np.count_nonzero(s) + np.count_nonzero(t)) // 2)
        # The constant is shared between the factors, so that no partial product overflows.
        share = math.exp((_log_ratio(s) - log_factorial(t[t > 1])) / (2 * max(1, t.sum())))
        scaled = (matrix * np.sqrt(s) * share)[t > 0]
        # Most roots are signs. A real matrix product takes half the time of a complex one.
        wide = np.hstack([scaled[:, s == 1], scaled[:, s > 1], 1j * scaled[:, s > 1]])
        self._matrix = np.vstack([wide.real, wide.imag])
        self._singles, self._powers = int((s == 1).sum()), t[t > 0]
        self._roots = [np.exp(2j * np.pi * np.arange(c + 1) / (c + 1)) for c in s[s > 1]]

    def draw(self, rng: np.random.Generator, most: int) -> RealArray:
        """Return a batch of draws, as real and imaginary rows. `most` is a multiple of 256."""
        count = min(most, max(1, _BATCH_ENTRIES // 256 // (len(self._powers) + 2)) * 256)
        bits = rng.bit_generator.random_raw((self._singles, count // 64)).view(np.uint8)
        roots = _SIGNS.take(bits, axis=0).reshape(self._singles, count)
        values = np.zeros((2, count))
        values[0] = _SIGNS.take(np.bitwise_xor.reduce(bits, axis=0), axis=0).ravel()
        if self._roots:
            drawn = np.array([table[rng.integers(len(table), size=count)] for table in self._roots])
            roots, phases = np.vstack([roots, drawn.real, drawn.imag]), values[0] * drawn.prod(0)
            values[:] = phases.real, phases.imag
        _multiply_rows(self._matrix @ roots, self._powers, values[0], values[1])
        return values


def _log_ratio(counts: IntArray) -> float:
    """Return log(s! / s^s)."""
    bunched = counts[counts > 1]
    return log_factorial(bunched) - float(bunched @ np.log(bunched))


@compiled
def _multiply_rows(sums: RealArray, powers: IntArray, real: RealArray, imag: RealArray) -> None:
    for row in range(len(powers)):
        row_real, row_imag = sums[row], sums[len(powers) + row]
        for _ in range(powers[row]):
            for i in range(len(real)):
                a, b = real[i], imag[i]
                real[i] = a * row_real[i] - b * row_imag[i]
                imag[i] = a * row_imag[i] + b * row_real[i]
