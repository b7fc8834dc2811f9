"""What the detectors of a noisy device report, and the one-body matrix that it leaves.

Results are not divided by Pr[p], and come with an estimate of their rounding error.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np

from ... import _costs as costs
from ..._numerics.contours import circle, combine
from ..._numerics.counters import Counter
from ..._numerics.generating import Series, SeriesSum
from ..._runtime.limits import Work, saturate
from ..._types import ComplexArray, Counts, IntArray, RealArray
from ..branches import Branches
from ..methods import Method, Values, whole_lanes
from ..shapes import BranchShape
from .patterns import Pattern

_Group: TypeAlias = tuple[IntArray, Pattern, Series, ComplexArray]

_PATTERNS_PER_CALL = 512
_KEPT_PATTERNS, _KEPT_MODES = 128, 16
_UNDERFLOW = 1e-150  # the least rounding error, since smaller ones vanish when squared
_DERIVATIVE_COST = 4  # a sum's derivative, in sums
_PROBE_RADIUS = 0.5  # small enough that a probe hardly enlarges the terms of the sum


@dataclass(frozen=True, eq=False)
class Detectors:
    """A device's detectors, in the order of the rows of a branch's columns."""

    shape: BranchShape
    efficiency: RealArray
    counters: tuple[Counter, ...]
    survival: RealArray  # roughly, the share of the light that the stages let through to each row

    @cached_property
    def photons(self) -> RealArray:
        """``columns @ photons`` has a column for each photon. An estimate never builds it."""
        if self.shape.transmittance is None:
            return np.eye(self.shape.num_photons)
        return np.eye(self.shape.num_modes)[:, list(self.shape.photon_modes)]

    @cached_property
    def roots(self) -> RealArray:
        """The square roots of the efficiencies, as a column."""
        return np.sqrt(self.efficiency)[:, None]

    @property
    def reach(self) -> RealArray:
        """Roughly, the chance that a photon on its way to each detector is noticed."""
        return self.survival * self.efficiency


@lru_cache(maxsize=256)
def detectors_of(shape: BranchShape) -> Detectors:
    """Match a device's detectors to the rows of a shape."""
    efficiency = shape.device.efficiencies(shape.num_modes)
    counters = shape.device.counters(shape.num_modes)
    if shape.transmittance is None:
        return Detectors(shape, efficiency, counters, np.ones(shape.num_modes))
    modes = list(shape.row_modes)
    entering = [
        shape.input_transmittance[i] for i in shape.photon_modes if shape.input_transmittance
    ]
    table = np.array(shape.transmittance)
    survival = np.full(shape.num_modes, np.mean(entering or 1.0))
    for level, stage in enumerate(table):  # each stage mixes the modes that are left
        if level < shape.num_modes:
            survival[level:] = survival[level:].mean() * stage[level:]
    return Detectors(shape, efficiency[modes], tuple(counters[i] for i in modes), survival)


def faintness(branches: Branches, needs_light: bool = False) -> RealArray:
    """Return the inverse intensity, before loss, of the faintest light that a result rests on.

    That is the light at each detector that fires, and in the unmeasured modes together if photons
    must remain there. Every entry of the columns has a rounding error near 1e-16, so the result
    has a relative error near 1e-16 times the root of this number. Dark counts rest on no light,
    but a result that describes the light itself always `needs_light` in the unmeasured modes.
    """
    shape, detectors = branches.shape, detectors_of(branches.shape)
    photons, measured = branches.columns @ detectors.photons, shape.num_measurements
    intensities = np.vecdot(photons, photons).real / np.maximum(detectors.survival, _UNDERFLOW)
    needed, only_photons = [np.ones(len(branches))], not shape.device.has_dark_counts
    needed += [intensities[:, row] for row in np.flatnonzero(shape.outcome) if only_photons]
    if needs_light or (only_photons and shape.num_remaining > 0):
        needed.append(intensities[:, measured:].sum(axis=1))
    return np.asarray(1 / np.maximum(np.min(needed, axis=0), _UNDERFLOW))


def _pattern_work(shape: BranchShape, counts: Counts) -> Work:
    """Estimate the work of one pattern for one branch, when all lanes are in use."""
    counters = detectors_of(shape).counters[: len(counts)]
    shown = tuple(min(n, counter.cap or n) for n, counter in zip(counts, counters, strict=True))
    return _pattern(shape, shown, counters).work(len(counts))


class SeriesPatterns(Method):
    """The chance of each pattern of all the remaining photons, from the generating function."""

    quantity = "patterns"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        """Price all patterns as the most spread one."""
        if shape.is_ideal:
            return None
        modes, count = shape.num_final_modes, saturate(shape.dimension)
        spread = tuple(len(range(i, shape.num_remaining, modes)) for i in range(modes))
        tables = Work(costs.NOISY_BRANCH_CALL, count * (32.0 * shape.num_modes + 40 * rows))
        return rows * count * _pattern_work(shape, shape.outcome + spread) + tables

    def patterns(self, shape: BranchShape) -> IntArray:
        """List the counts that are asked about, which are those of the first rows."""
        return shape.outputs()

    def values(self, branches: Branches) -> Values:
        patterns = self.patterns(branches.shape)
        watched = _watched(branches, patterns.shape[1])
        values, variance = np.zeros((len(branches), len(patterns))), np.zeros(len(branches))
        for members, pattern, series, orders in _groups(branches.shape, patterns):
            values[:, members] = SeriesSum(series, orders, watched, "all").values().T
            errors = pattern.rounding(series, watched, _largest(series, orders))
            variance += len(members) * errors**2
        return Values(np.maximum(values, 0.0), np.sqrt(variance) + _UNDERFLOW)

    def vjp(self, branches: Branches, d_value: RealArray) -> ComplexArray:
        patterns, d_value = self.patterns(branches.shape), d_value.reshape(len(branches), -1)
        watched = _watched(branches, patterns.shape[1])
        d_watched = np.zeros_like(watched)
        for members, _, series, orders in _groups(branches.shape, patterns):
            d_watched += SeriesSum(series, orders, watched, "all").gradients(d_value.T[members])[1]
        return _watched_vjp(branches, d_watched)


class SeriesProbability(SeriesPatterns):
    """The same for the outcome alone."""

    quantity = "probability"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if shape.is_ideal or shape.keep or not shape.num_measurements:
            return None
        python = Work(costs.NOISY_BRANCH_CALL, 0.0)
        return whole_lanes(rows) * _pattern_work(shape, shape.outcome) + python

    def patterns(self, shape: BranchShape) -> IntArray:
        return np.array([shape.outcome], dtype=np.int64)

    def values(self, branches: Branches) -> Values:
        chances, rounding = super().values(branches)
        return Values(chances[:, 0], rounding)


class SeriesOneBody(Method):
    """The one-body matrix as a derivative of the generating function, with no state.

    With W for the unmeasured rows, it is ``W G W^H``, where G[j, k] is the derivative of Pr[p] by
    the entry T[k, j] of ``_numerics/generating.py``. The light has met all loss, but not the
    detectors of the unmeasured modes.
    """

    quantity = "one_body"
    backward_passes = 2 * costs.BACKWARD_PASSES

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if shape.keep:
            return None
        modes, photons = shape.num_modes, shape.num_photons
        terms = rows * modes * photons * (modes + photons)
        work = Work(costs.NOISY_READOUT_TERM * terms + costs.NOISY_CALL, 96.0 * rows * modes**2)
        if not shape.num_measurements:
            return work
        one = _herald(shape).work(shape.num_measurements + 2 * photons, more_rows=2 * photons)
        python = Work(2 * costs.NOISY_BRANCH_CALL, 0.0)
        return work + _DERIVATIVE_COST * whole_lanes(rows) * one + python

    def values(self, branches: Branches) -> Values:
        remaining = _remaining(branches)
        slopes, errors = _slopes_by_t(branches)
        brightest = np.vecdot(remaining, remaining).real.sum(axis=1)
        matrices = remaining @ slopes @ remaining.conj().mT
        return Values((matrices + matrices.conj().mT) / 2, errors * brightest + _UNDERFLOW)

    def vjp(self, branches: Branches, d_value: ComplexArray) -> ComplexArray:
        shape, remaining = branches.shape, _remaining(branches)
        measured, pulled = shape.num_measurements, (d_value + d_value.conj().mT) @ remaining
        d_remaining = np.sqrt(shape.device.transmittance) * pulled @ _slopes_by_t(branches)[0]
        d_columns = np.zeros_like(branches.columns)
        if measured and not _herald(shape).homogeneous:
            # The rest is the derivative of the sum along T + x Y, which a circle of x picks out.
            sizes, vectors = np.linalg.eigh(remaining.conj().mT @ pulled)
            norms = np.maximum(abs(sizes).max(axis=1, initial=0.0), np.finfo(float).tiny)
            roots = np.sqrt(1 + sizes / norms[:, None])[:, :, None] * vectors.conj().mT
            degrees = range(shape.device.most_counts(shape.num_photons, 0) + 1)
            points = circle(degrees, np.array(degrees) == 1, _PROBE_RADIUS, halved=False)
            d_rows = _probe(branches, roots, points, norms)[0]
            d_columns = _watched_vjp(branches, d_rows[:, :measured])
        d_columns[:, measured:] = d_remaining @ detectors_of(shape).photons.T
        return d_columns


def _watched(branches: Branches, count: int) -> ComplexArray:
    """Return the first rows of the photons' columns, times the roots of their efficiencies."""
    detectors = detectors_of(branches.shape)
    return detectors.roots[:count] * (branches.columns[:, :count] @ detectors.photons)


def _watched_vjp(branches: Branches, d_watched: ComplexArray) -> ComplexArray:
    detectors, count = detectors_of(branches.shape), d_watched.shape[1]
    d_columns = np.zeros_like(branches.columns)
    d_columns[:, :count] = detectors.roots[:count] * d_watched @ detectors.photons.T
    return d_columns


def _remaining(branches: Branches) -> ComplexArray:
    """Return the unmeasured rows of the photons' columns, after all loss."""
    shape, columns = branches.shape, branches.columns[:, branches.shape.num_measurements :]
    return np.sqrt(shape.device.transmittance) * columns @ detectors_of(shape).photons


def _slopes_by_t(branches: Branches) -> tuple[ComplexArray, RealArray]:
    """Return the derivative of Pr[p] by T[k, j] at [j, k], and its rounding."""
    shape, count = branches.shape, len(branches)
    identity = np.tile(np.eye(shape.num_photons, dtype=np.complex128), (count, 1, 1))
    if not shape.num_measurements:
        return identity * (shape.device.emissions(shape.photon_modes) @ (0, 1, 2)), np.zeros(count)
    if _herald(shape).homogeneous:  # no photon is left
        return 0 * identity, np.zeros(count)
    d_rows, errors = _probe(branches, identity, np.ones((1, 2), complex), np.ones(count))
    return d_rows[:, shape.num_measurements :][:, : shape.num_photons], errors


def _probe(
    branches: Branches, rows: ComplexArray, points: ComplexArray, weights: RealArray
) -> tuple[ComplexArray, RealArray]:
    """Add x (rows^H rows - I) to T in Pr[p], and sum over the `points` x.

    Return the derivative by the conjugates of the measured rows, then of `rows`; and the rounding.
    """
    shape, photons = branches.shape, branches.shape.num_photons
    heralds = _watched(branches, shape.num_measurements)
    circuits = np.hstack([heralds, rows, np.broadcast_to(np.eye(photons), rows.shape)])
    series = _herald(shape).series()
    nodes = combine([points, series.nodes])
    x = np.repeat(nodes[:, :1], photons, axis=1)
    series = series._replace(nodes=np.hstack([nodes[:, 1:-1], x, -x, nodes[:, -1:]]))
    order = np.eye(circuits.shape[1], dtype=np.complex128)[None]
    d_circuits = SeriesSum(series, order, circuits, "all").gradients(weights[None])[1]
    return d_circuits, _herald(shape).rounding(series, circuits)


@lru_cache(maxsize=256)
def _herald(shape: BranchShape) -> Pattern:
    """Describe the outcome's counts, with the unmeasured modes left unwatched."""
    counters = detectors_of(shape).counters[: shape.num_measurements]
    return _pattern(shape, shape.outcome, counters, every_row=True)


def _pattern(
    shape: BranchShape, counts: Counts, counters: tuple[Counter, ...], every_row: bool = False
) -> Pattern:
    """Describe counts in the first rows. Those after the heralds may come in any order."""
    reach, heralds = detectors_of(shape).reach[: len(counts)], _heralds(shape, len(counts))
    reach[heralds:] = reach[heralds:].sum() / max(1, len(counts) - heralds)
    uniform = shape.transmittance is None and len(counts) == shape.num_modes
    share = float(reach[0]) if uniform and not every_row else None
    return Pattern(
        shape.device, shape.photon_modes, counts, counters, tuple(reach.tolist()), heralds, share
    )


def _heralds(shape: BranchShape, watched: int) -> int:
    """Count the detectors before the last stage, whose loss may differ from that of the others."""
    return min(watched, len(shape.transmittance) - 1) if shape.transmittance else 0


def _groups(shape: BranchShape, patterns: IntArray) -> Iterable[_Group]:
    """Return `_new_groups`. For a small circuit they cost more than their sums, and are kept."""
    most = patterns.sum(axis=1).max(initial=0)
    if len(patterns) > _KEPT_PATTERNS or max(shape.num_modes, 2 * most) > _KEPT_MODES:
        return _new_groups(shape, patterns)
    return _kept_groups(shape, patterns.shape, tuple(patterns.ravel().tolist()))


@lru_cache(maxsize=32)
def _kept_groups(shape: BranchShape, size: tuple[int, ...], counts: Counts) -> list[_Group]:
    return list(_new_groups(shape, np.array(counts, dtype=np.int64).reshape(size)))


def _new_groups(shape: BranchShape, patterns: IntArray) -> Iterator[_Group]:
    """Yield patterns that share a series, since they differ only in which detectors show what.

    With them come the matrices that put the watched rows in the order of the series.
    """
    watched = patterns.shape[1]
    counters, heralds = detectors_of(shape).counters[:watched], _heralds(shape, watched)
    caps = np.array([counter.cap or np.inf for counter in counters])
    (possible,) = np.nonzero((patterns <= caps).all(axis=1))
    # Number each pair of a count and a detector. One that shows nothing differs only in its dark.
    unlit = tuple(Counter(dark=counter.dark) for counter in counters)
    known = sorted({*counters, *unlit})
    lit_kinds, unlit_kinds = (np.array([*map(known.index, c)], int) for c in (counters, unlit))
    kinds = np.where(patterns[possible], len(known) * patterns[possible] + lit_kinds, unlit_kinds)
    orders = np.tile(np.arange(watched), (len(kinds), 1))
    orders[:, heralds:] = heralds + np.argsort(-kinds[:, heralds:], axis=1, kind="stable")
    keys, labels = np.unique(np.take_along_axis(kinds, orders, 1), axis=0, return_inverse=True)
    for label, key in enumerate(keys):
        counts, places = divmod(key, len(known))
        pattern = _pattern(shape, tuple(counts.tolist()), tuple(known[i] for i in places))
        series, (members,) = pattern.series(), np.nonzero(labels.ravel() == label)
        for start in range(0, len(members) if len(series.nodes) else 0, _PATTERNS_PER_CALL):
            some = members[start : start + _PATTERNS_PER_CALL]
            picks = np.arange(watched)[:, None] == orders[some][:, None, pattern.rows]
            yield possible[some], pattern, series, picks.astype(np.complex128)


def _largest(series: Series, orders: ComplexArray) -> ComplexArray:
    """Return for each watched row the largest value that any order gives it at the first node."""
    values = np.where(orders.any(axis=0), series.nodes[0, :-1], -np.inf)
    largest = values.max(axis=1, initial=-np.inf)  # by real part
    return np.where(np.isfinite(largest), largest, 0.0)
