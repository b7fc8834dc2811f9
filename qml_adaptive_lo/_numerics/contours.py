"""Nodes and weights that read the probability of a pattern off a generating function G(z).

G is a polynomial with real coefficients. For a group of detectors that fire, set z_i = x y_i.

- A counting detector that shows c averages y over the (c + 1)-th roots of unity, with the weights
  y^-c. That keeps its powers c, 2c + 1, and so on. A click detector takes y = 1 minus y = 0, which
  keeps the powers from 1 on.
- What is left is a polynomial in x. A counted pattern is its lowest coefficient, and a click
  pattern is the sum of them all. Both are Fourier sums over a circle of x. Its radius makes up for
  loss, which would otherwise leave the result far below the terms.

A table of nodes has a row (z_0, z_1, ..., weight) for each.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from .._types import ComplexArray, Counts, RealArray


class Contour(NamedTuple):
    """The nodes for one group of detectors that fire.

    Attributes
    ----------
    counts : tuple
        What each detector shows.
    clicks : bool
        Whether they only click.
    degree : int
        The degree of G in their variables, before dark counts.
    dark : float
        The chance of a dark count, which multiplies G by 1 - dark + dark z_i.
    radius : float
    homogeneous : bool
        Whether all terms of G have the degree ``sum(counts)``. One variable can then be fixed.
    """

    counts: Counts
    clicks: bool
    degree: int
    dark: float
    radius: float
    homogeneous: bool = False

    @property
    def degrees(self) -> range:
        """The powers of x that the sum over y leaves."""
        step = 1 if self.clicks else math.gcd(*(count + 1 for count in self.counts))
        return range(sum(self.counts), self.degree + len(self.counts) * bool(self.dark) + 1, step)

    @property
    def direct(self) -> bool:
        """Whether x = 1 is all that is needed."""
        return self.clicks and self.radius == 1

    def size(self, halved: bool) -> int:
        """Count the nodes."""
        points = min(1, len(self.degrees)) if self.direct else len(self.degrees)
        patterns = math.prod(count + 1 for count in self.counts)
        fixed = min(self.counts) + 1 if self.homogeneous else 1
        return (math.ceil(points / 2) if halved else points) * patterns // fixed

    def nodes(self, halved: bool) -> ComplexArray:
        """Return the table of nodes. Only the real part of a `halved` sum is right."""
        degrees = self.degrees
        if self.direct:
            points = np.ones((min(1, len(degrees)), 2), dtype=np.complex128)
        else:
            wanted = np.ones(len(degrees)) if self.clicks else np.arange(len(degrees)) == 0
            points = circle(degrees, wanted, self.radius, halved)
        tables = [_CLICK if self.clicks else _roots(count) for count in self.counts]
        if self.homogeneous:
            tables[self.counts.index(min(self.counts))] = np.ones((1, 2), dtype=np.complex128)
        nodes = combine([points, *tables])
        z = nodes[:, :1] * nodes[:, 1:-1]
        return np.column_stack([z, nodes[:, -1] * (1 - self.dark + self.dark * z).prod(axis=1)])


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


_CLICK = np.array([[1, 1], [0, -1]], dtype=np.complex128)


def _roots(count: int) -> ComplexArray:
    roots = np.exp(2j * np.pi * np.arange(count + 1) / (count + 1))
    return np.column_stack([roots, roots / (count + 1)])  # y^-c is y
