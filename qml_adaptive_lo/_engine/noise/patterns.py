"""The chance of one pattern of counts on a noisy device, as a `Series` or as an `Expansion`.

Methods, "Noisy counts", states the generating function G(z), and defines S, J, T, p0, p1 and p2.
For a series, this module chooses the cheapest nodes that keep their digits.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ..._numerics.contours import Contour, circle, combine
from ..._numerics.counters import Counter
from ..._numerics.expansion import Bunches, Expansion, expand
from ..._numerics.generating import Series, series_seconds
from ..._numerics.pairs import permanent_moduli
from ..._runtime.limits import Work, saturate
from ..._types import ComplexArray, Counts, RealArray
from ..device import Device

# The radii to try, in units of 1 / (the chance that a photon is counted).
_GAINS = 2.0 ** np.arange(-4, 4)
_LEAST_REACH = 1e-30
# A radius of 1 saves most of a click pattern's nodes, and may cost this factor in precision.
_DIRECT_LOSS = 16.0
# Heralds get a circle of their own if a shared one could cost this factor in precision.
_SHARED_LOSS = 1e4
# A sum's rounding error for each photon, relative to its terms: four times the worst measured.
_ROUNDING = 16 * np.finfo(float).eps
_TYPICAL_NODES = 6  # at which the size of the terms is sampled


@dataclass(frozen=True)
class Pattern:
    """What some detectors report. Light may also leave by modes that none of them watches.

    Its chance is a function of a matrix W with a row for each of `rows`, which includes the square
    root of that detector's efficiency, and a column for each of `sources`.

    Attributes
    ----------
    device : Device
    sources : tuple
        The input mode of each photon.
    counts, counters : tuple
        What each detector shows, and its kind.
    reach : tuple
        For each detector, roughly the chance that a photon on its way there is noticed. It steers
        the choice of nodes, and does not change the sum.
    heralds : int
        How many of the first detectors may have a very different reach from the others.
    share : float, optional
        If every mode is watched and loses equally much: the share of the light that is noticed.
        The rows of the detectors that show 0 are then not needed.
    photon_reach : tuple, optional
        As `reach`, for each photon, if they differ in it.
    """

    device: Device
    sources: Counts
    counts: Counts
    counters: tuple[Counter, ...]
    reach: tuple[float, ...]
    heralds: int = 0
    share: float | None = None
    photon_reach: tuple[float, ...] | None = None

    @property
    def homogeneous(self) -> bool:
        """Whether the pattern needs every photon, so that only the top degree of G matters."""
        return sum(self.counts) == len(self.sources) and not self.device.adds_counts

    @cached_property
    def emissions(self) -> RealArray:
        """For each of `sources`, the chances that it emits no photon, one, and two."""
        return self.device.emissions(self.sources)

    @cached_property
    def resolution(self) -> float:
        """The chance that the detectors count all photons, if they get just what they show."""
        return math.prod(map(Counter.resolution, self.counters, self.counts))

    @cached_property
    def rows(self) -> list[int]:
        """The detectors that have a row in W."""
        every = self.share is None and not self.homogeneous
        return [i for i, count in enumerate(self.counts) if count or every]

    @cached_property
    def contours(self) -> list[tuple[list[int], Contour]]:
        """The detectors that fire, split into those that share a circle, with their nodes."""
        lit = [i for i, count in enumerate(self.counts) if count]
        if self.homogeneous and lit:  # a click can hide no second photon
            counts, counters = self._of(lit)
            return [(lit, Contour(counts, counters, False, sum(counts), 1.0, homogeneous=True))]
        sides = [[i for i in lit if i < self.heralds], [i for i in lit if i >= self.heralds]]
        if not all(sides) or self._imbalance(*sides) < math.log(_SHARED_LOSS):
            sides = [lit]
        exact = list(map(Counter.is_exact, self.counters, self.counts))
        groups = [[i for i in side if exact[i] == kind] for side in sides for kind in (False, True)]
        return [(group, self._contour(group)) for group in groups if group]

    @cached_property
    def num_nodes(self) -> float:
        """The nodes of `series`, counted without making them."""
        return saturate(math.prod(c.size(halved=not i) for i, (_, c) in enumerate(self.contours)))

    def work(self, inner_size: int, more_rows: int = 0) -> Work:
        """Estimate the work for one circuit, whose two factors have `inner_size` rows."""
        nodes, rows = self.num_nodes, len(self.rows) + more_rows
        seconds = series_seconds(nodes, len(self.sources), rows, inner_size)
        return Work(seconds, 64.0 * nodes * (rows + 1))  # four copies, while they are made

    def series(self) -> Series:
        """Return the series for the pattern's chance. Being real, it needs half of one circle."""
        nodes = combine([c.nodes(halved=not i) for i, (_, c) in enumerate(self.contours)])
        z = np.zeros((len(nodes), len(self.counts)), dtype=np.complex128)
        z[:, [i for group, _ in self.contours for i in group]] = nodes[:, :-1]
        factor = self._silence * (self.resolution if self.homogeneous else 1.0)
        return self._series(z[:, self.rows], factor * nodes[:, -1])

    @cached_property
    def bunches(self) -> dict[int, int]:
        """For each set of photons that can be exchanged: its first photon, and its size."""
        if self.device.overlaps is not None:
            return dict.fromkeys(range(len(self.sources)), 1)
        return {self.sources.index(mode): self.sources.count(mode) for mode in self.sources}

    def expansion(self, reaches: np.ndarray) -> Expansion:
        """Return the products for the pattern's chance, for W with a column for each of `bunches`.

        The (photons, detectors) mask `reaches` is False where W is 0 in every circuit.
        """
        gram, same_mode, norm = self._overlaps
        first, sizes = list(self.bunches), tuple(self.bunches.values())
        gram, same_mode = gram[np.ix_(first, first)], same_mode[np.ix_(first, first)]
        base, emissions = (1 - (self.share or 0.0)) * same_mode, self.emissions[first]
        overlap, vacuum = math.sqrt(self.device.indistinguishability), emissions[:, :1] * same_mode
        seen = reaches[first][:, self.rows]
        bunches = Bunches(sizes, overlap, gram, base, vacuum, emissions, seen)
        return expand(bunches, *self._of(self.rows), self.share is None, self._silence / norm)

    def rounding(
        self, series: Series, circuits: ComplexArray, largest: ComplexArray | None = None
    ) -> RealArray:
        """Estimate the rounding error of a series' sum, for each of (count, rows, N) circuits.

        Glynn's terms are about as large as the product of a matrix's row norms, or larger if
        photons are bunched. The errors of the nodes add in quadrature. The terms are sampled at the
        first node, where they are largest, and at a few others; or only at the node `largest`.
        """
        weights = abs(series.nodes[:, -1])
        if not len(weights):
            return np.zeros(len(circuits))
        places = np.linspace(0, len(weights), _TYPICAL_NODES + 1, endpoint=False).astype(int)
        sizes = []
        for z in series.nodes[places, :-1] if largest is None else [largest]:
            t = series.base + series.gram * (circuits.conj().mT @ (z[:, None] * circuits))
            factors = series.single + series.double * t.diagonal(axis1=1, axis2=2)
            sizes.append(np.linalg.norm(series.vacuum + factors[:, :, None] * t, axis=2).prod(1))
        typical = np.hypot.reduce(sizes[1:] or sizes) / math.sqrt(len(sizes[1:] or sizes))
        size = np.hypot(weights.max() * sizes[0], np.hypot.reduce(weights) * typical)
        bunching = math.prod(
            math.factorial(t) / t ** (t / 2) for t in map(self.sources.count, set(self.sources))
        )
        return _ROUNDING * max(1, len(self.sources)) * bunching * size

    def arrival_series(self) -> Series:
        """Return the series for the chance of at least as many counts as there are sources.

        Every photon that a detector notices is a count here, even if a click hides it.
        """
        photons, degrees = len(self.sources), range(self._degree + 1)
        radius = self._radius(photons, max(self.reach), self.counters, direct=False)
        wanted = _dark_completions(self.counters, photons, len(degrees))
        points = circle(degrees, wanted, radius, halved=True)
        return self._series(np.repeat(points[:, :1], len(self.counts), axis=1), points[:, 1], True)

    def uniform_arrival(self) -> float:
        """Return the sum of `arrival_series` for a pattern with a `share`, in closed form."""
        assert self.share is not None
        noticed = np.array([[1, 0, 0], [1 - self.share, self.share, 0], [0, 0, 0]], dtype=float)
        noticed[2] = np.convolve(noticed[1, :2], noticed[1, :2])
        chances = reduce(np.convolve, self.emissions @ noticed, np.ones(1))
        wanted = _dark_completions(self.counters, len(self.sources), len(chances))
        return float(chances @ wanted)

    @property
    def _degree(self) -> int:
        """The degree of G, before dark counts."""
        return self.device.most_counts(len(self.sources), 0)

    @property
    def _silence(self) -> float:
        """The chance that no detector which shows 0 has a dark count."""
        return math.prod(
            1 - c.dark for c, n in zip(self.counters, self.counts, strict=True) if not n
        )

    @cached_property
    def _overlaps(self) -> tuple[ComplexArray, ComplexArray, float]:
        """S, S * J, and the squared norm Per(S * J) of the input state."""
        sources = np.array(self.sources, dtype=int)
        gram = self.device.gram_of(self.sources)
        same_mode = gram * (sources[:, None] == sources)
        bunched = len(set(self.sources)) < len(sources)
        return gram, same_mode, permanent_moduli(same_mode[None])[0] if bunched else 1.0

    def _mean_reach(self, group: list[int]) -> float:
        logs = [math.log(max(self.reach[i], _LEAST_REACH)) for i in group]
        return math.exp(sum(logs) / len(logs))

    def _imbalance(self, first: list[int], second: list[int]) -> float:
        """Return the logarithm of the factor by which photons would favour one of two groups."""
        return len(self.sources) * abs(math.log(self._mean_reach(first) / self._mean_reach(second)))

    def _of(self, group: list[int]) -> tuple[Counts, tuple[Counter, ...]]:
        return tuple(self.counts[i] for i in group), tuple(self.counters[i] for i in group)

    def _contour(self, group: list[int]) -> Contour:
        counts, counters = self._of(group)
        saturating = not counters[0].is_exact(counts[0])
        radius = self._radius(sum(counts), self._mean_reach(group), counters, direct=saturating)
        return Contour(counts, counters, saturating, self._degree, radius)

    def _radius(
        self, total: int, reach: float, counters: tuple[Counter, ...], direct: bool
    ) -> float:
        """Return the x >= 1 that about minimises G(x) / x^total, which bounds the terms.

        If `direct`, prefer x = 1, which needs no circle.
        """
        p0, p1, p2 = self.emissions.sum(axis=0) / len(self.sources) if self.sources else (1, 0, 0)
        dark = sum(counter.dark for counter in counters) / len(counters)
        x = np.maximum(_GAINS / max((p1 + p2) * reach + dark, _LEAST_REACH), 1.0)
        u = 1 + reach * (x - 1)
        logs = len(self.sources) * np.log(p0 + p1 * u + p2 * u * u) - total * np.log(x)
        logs += len(counters) * np.log1p(dark * (x - 1))
        if direct and logs.min() > -math.log(_DIRECT_LOSS):
            return 1.0
        return float(x[logs.argmin()])

    def _series(self, z: ComplexArray, weights: ComplexArray, lossy: bool = False) -> Series:
        """Return the series for ``sum(weights * G(z))``.

        For a homogeneous pattern, the terms of G that lose a photon are left out, unless `lossy`.
        """
        (gram, same_mode, norm), (p0, p1, p2) = self._overlaps, self.emissions.T
        scales: RealArray = np.ones(len(gram))
        if self.homogeneous and not lossy:
            base, p0 = 0 * same_mode, 0 * p0
        elif self.share is not None:
            base = (1 - self.share) * same_mode
        else:
            if self.photon_reach is not None:  # Glynn's sum needs columns of one size
                scales = np.sqrt(1 + np.array(self.photon_reach) * abs(z).max(initial=1.0))
            base, z = same_mode, z - 1
        nodes = np.column_stack([z, weights * scales.prod() / norm])
        return Series(
            nodes, gram / scales, base / scales, p0[:, None] * same_mode / scales, p1, p2 * scales
        )


def _dark_completions(counters: tuple[Counter, ...], wanted: int, size: int) -> RealArray:
    """For 0, ..., `size` - 1 photons, return the chance that dark counts make up the `wanted`."""
    chances = reduce(np.convolve, ([1 - c.dark, c.dark] for c in counters), np.array([1.0, 0.0]))
    at_least = chances[::-1].cumsum()[::-1]
    return np.asarray(at_least.take(wanted - np.arange(size), mode="clip"))
