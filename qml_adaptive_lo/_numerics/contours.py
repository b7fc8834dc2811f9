"""Nodes and weights that read the probability of a pattern off a generating function G(z).

For a group of detectors that fire, set z_i = x y_i. Each y_i runs over a few values that pick out
its detector's count, and x over a circle that picks out the total. A detector *saturates* if more
photons can show the same count, as on a click detector. Methods, "Noisy counts", has the weights.

A table of nodes has a row (z_0, z_1, ..., weight) for each.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from .._types import ComplexArray, Counts, RealArray
from .counters import Counter

_MOST_CANCELLATION = 1e3  # in the differences between a pseudo-resolving detector's wires


class Contour(NamedTuple):
    """The nodes for one group of detectors that fire.

    Attributes
    ----------
    counts : tuple
        What each detector shows.
    counters : tuple of Counter
        The detectors. A dark count multiplies G by 1 - dark + dark z_i.
    saturating : bool
        Whether more photons than `counts` can show them.
    degree : int
        The degree of G in their variables, before dark counts.
    radius : float
        Of the circle of x. It makes up for loss, which would leave the result far below the terms.
    homogeneous : bool
        Whether all terms of G have the degree ``sum(counts)``. One variable can then be fixed.
    """

    counts: Counts
    counters: tuple[Counter, ...]
    saturating: bool
    degree: int
    radius: float
    homogeneous: bool = False

    @property
    def degrees(self) -> range:
        """The powers of x that the sum over y leaves."""
        step = 1 if self.saturating else math.gcd(*(count + 1 for count in self.counts))
        return range(
            sum(self.counts), self.degree + sum(c.dark > 0 for c in self.counters) + 1, step
        )

    @property
    def direct(self) -> bool:
        """Whether the sum of all coefficients in x is wanted, and simply taken at x = 1."""
        return self.saturating and self.radius == 1

    def size(self, halved: bool) -> int:
        """Count the nodes, without making them."""
        points = min(1, len(self.degrees)) if self.direct else len(self.degrees)
        patterns = math.prod(count + 1 for count in self.counts)
        if self.saturating:
            patterns = math.prod(map(len, self._tables()))
        fixed = min(self.counts) + 1 if self.homogeneous else 1
        return (math.ceil(points / 2) if halved else points) * patterns // fixed

    def nodes(self, halved: bool) -> ComplexArray:
        """Return the table of nodes. If `halved` (see `circle`), take the sum's real part."""
        degrees = self.degrees
        if self.direct:
            points = np.ones((min(1, len(degrees)), 2), dtype=np.complex128)
        else:
            wanted = np.ones(len(degrees)) if self.saturating else np.arange(len(degrees)) == 0
            points = circle(degrees, wanted, self.radius, halved)
        tables = self._tables()
        if self.homogeneous:
            tables[self.counts.index(min(self.counts))] = np.ones((1, 2), dtype=np.complex128)
        nodes = combine([points, *tables])
        z = nodes[:, :1] * nodes[:, 1:-1]
        dark = np.array([counter.dark for counter in self.counters])
        return np.column_stack([z, nodes[:, -1] * (1 - dark + dark * z).prod(axis=1)])

    def _tables(self) -> list[ComplexArray]:
        """Return a table of nodes (y, weight) for each detector."""
        if not self.saturating:
            return [_roots(count) for count in self.counts]
        pairs = zip(self.counters, self.counts, strict=True)
        return [_saturating(counter._replace(dark=0.0), c, self.degree + 1) for counter, c in pairs]


def circle(degrees: range, wanted: RealArray, radius: float, halved: bool) -> ComplexArray:
    """Return nodes for ``sum(wanted * coefficients)`` of a polynomial with these `degrees`.

    The points come in conjugate pairs, of which a `halved` table keeps one.
    """
    count = len(degrees) + (len(degrees) % 2 if halved else 0)
    angles = np.pi * (2 * np.arange(count // 2 if halved else count) + 1) / (count * degrees.step)
    powers = np.array(degrees)
    weights = np.exp(-1j * np.outer(angles, powers)) @ (wanted * radius ** -powers.astype(float))
    return np.column_stack([radius * np.exp(1j * angles), weights / max(1, len(angles))])


def combine(tables: Sequence[ComplexArray]) -> ComplexArray:
    """Return every combination of a node from each table, so that neighbours differ in one."""

    def pair(outer: ComplexArray, fast: ComplexArray) -> ComplexArray:
        slow = np.repeat(outer, len(fast), axis=0)
        there_and_back = np.resize(np.vstack([fast, fast[::-1]]), (len(slow), fast.shape[1]))
        weights = slow[:, -1] * there_and_back[:, -1]
        return np.column_stack([slow[:, :-1], there_and_back[:, :-1], weights])

    return reduce(pair, tables, np.ones((1, 1), dtype=np.complex128))


@lru_cache(maxsize=256)
def _saturating(counter: Counter, count: int, most: int) -> ComplexArray:
    """Return nodes that turn y^n, up to y^most, into the chance that n photons show `count`.

    All n photons fall on j given wires of w with the chance (j / w)^n, so inclusion and exclusion
    needs count + 1 nodes. If that would cancel too much, a Fourier sum takes most + 1.
    """
    wires = counter.wires
    if wires and math.comb(wires, count) * 2**count <= _MOST_CANCELLATION:

        def exactly(fired: int) -> RealArray:
            terms = [(-1) ** (fired + j) * math.comb(fired, j) for j in range(count + 1)]
            return math.comb(wires, fired) * np.array(terms, dtype=float)

        y, weights = np.arange(count + 1) / wires, exactly(count)
        if count == counter.cap:  # all that the lower counts leave
            weights = -np.sum([exactly(fired) for fired in range(count)], axis=0)
            y[-1] = weights[-1] = 1.0
        return np.column_stack([y, weights])[::-1].astype(np.complex128)
    size = max(most, count) + 1
    roots = np.exp(2j * np.pi * np.arange(size) / size)
    return np.column_stack([roots, np.fft.fft(counter.response(size - 1)[:, count]) / size])


def _roots(count: int) -> ComplexArray:
    """Return nodes that keep the powers y^c, y^(2c + 1), and so on, for c = `count`."""
    roots = np.exp(2j * np.pi * np.arange(count + 1) / (count + 1))
    return np.column_stack([roots, roots / (count + 1)])  # y^-c is y
