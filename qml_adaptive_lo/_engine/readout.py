"""What the detectors of a noisy device report, and the one-body matrix that it leaves.

Each function takes branches that were built under the device's noise. Results are not divided by
Pr[p], and come with an estimate of their rounding error. A ``_vjp`` function returns derivatives by
the conjugate columns. All of them pause for Ctrl-C, and none starts threads.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .. import _costs as costs
from .._numerics import fock
from .._numerics.contours import circle, combine
from .._numerics.generating import Series, SeriesSum
from .._runtime.limits import Work, saturate
from .._runtime.tasks import checkpoint
from .._types import ComplexArray, Counts, IntArray, RealArray
from .branches import Branches, BranchShape, LossyShape
from .device import Device
from .patterns import Pattern

_PATTERNS_PER_CALL = 512
_UNDERFLOW = 1e-150  # the least rounding error, since smaller ones vanish when squared
_DERIVATIVE_COST = 4  # a sum's derivative, in sums
_PROBE_RADIUS = 0.5  # small enough that a probe hardly enlarges the terms of the sum


class Detectors(NamedTuple):
    """A device's detectors, in the order of the rows of a branch's columns."""

    photons: RealArray  # ``columns @ photons`` has a column for each of ``shape.photon_modes``
    efficiency: RealArray
    clicks: np.ndarray
    survival: RealArray  # roughly, the share of the light that the stages let through to each row

    @property
    def reach(self) -> RealArray:
        """Roughly, the chance that a photon on its way to each detector is noticed."""
        return self.survival * self.efficiency


@lru_cache(maxsize=256)
def layout(shape: BranchShape, device: Device) -> Detectors:
    """Match a device's detectors to the rows of a shape."""
    efficiency, clicks = device.detectors(shape.num_modes)
    if not isinstance(shape, LossyShape):
        return Detectors(np.eye(shape.num_photons), efficiency, clicks, np.ones(shape.num_modes))
    modes = [*shape.measured_modes, *np.delete(range(shape.num_modes), shape.measured_modes)]
    table, survival = np.array(shape.transmittance), np.ones(shape.num_modes)
    for level, stage in enumerate(table):  # each stage mixes the modes that are left
        if level < shape.num_modes:
            survival[level:] = survival[level:].mean() * stage[level:]
    photons = np.eye(shape.num_modes)[:, list(shape.photon_modes)]
    return Detectors(photons, efficiency[modes], clicks[modes], survival)


def pattern_probabilities(
    branches: Branches, device: Device, patterns: IntArray
) -> tuple[RealArray, RealArray]:
    """Return the (branches, patterns) chances of counts in the first rows, and their rounding.

    The rounding error is that of each branch's sum over the patterns.
    """
    detectors = layout(branches.shape, device)
    columns = branches.columns @ detectors.photons
    watched = (columns * np.sqrt(detectors.efficiency)[:, None])[:, : patterns.shape[1]]
    values, variance = np.zeros((len(branches), len(patterns))), np.zeros(len(branches))
    for members, pattern, series, wiring in _groups(branches.shape, device, patterns):
        values[:, members] = SeriesSum(series, wiring, watched, "all", checkpoint).values().T
        variance += len(members) * pattern.rounding(series, watched, _largest(series, wiring)) ** 2
    return np.maximum(values, 0.0), np.sqrt(variance) + _UNDERFLOW


def pattern_probabilities_vjp(
    branches: Branches, device: Device, patterns: IntArray, d_values: RealArray
) -> ComplexArray:
    """Differentiate ``sum(d_values * pattern_probabilities)``."""
    detectors, count = layout(branches.shape, device), patterns.shape[1]
    roots = np.sqrt(detectors.efficiency)[:count, None]
    watched = roots * (branches.columns[:, :count] @ detectors.photons)
    d_columns = np.zeros_like(branches.columns)
    for members, _, series, wiring in _groups(branches.shape, device, patterns):
        sums = SeriesSum(series, wiring, watched, "all", checkpoint)
        d_columns[:, :count] += (
            roots * sums.gradients(d_values[:, members].T)[1] @ detectors.photons.T
        )
    return d_columns


def pattern_work(shape: BranchShape, device: Device, counts: Counts) -> Work:
    """Estimate the work of one pattern for one branch, when all lanes are in use."""
    clicks = layout(shape, device).clicks[: len(counts)]
    return _pattern(shape, device, counts, tuple(clicks.tolist())).work(len(counts))


def outcome_probabilities(branches: Branches, device: Device) -> tuple[RealArray, RealArray]:
    """Return the chance that each branch's outcome p is reported, and its rounding."""
    if not branches.shape.num_measurements:
        return np.ones(len(branches)), np.zeros(len(branches))
    values, errors = pattern_probabilities(branches, device, _outcome(branches.shape))
    return values[:, 0], errors


def outcome_work(shape: BranchShape, device: Device) -> Work:
    """Estimate the work of `outcome_probabilities` for one branch."""
    return pattern_work(shape, device, shape.outcome) if shape.outcome else Work(0.0, 0.0)


def output_probabilities(branches: Branches, device: Device) -> tuple[RealArray, RealArray]:
    """Return Pr[p, s] for each s in the basis of the ideal state, and the rounding of their sum."""
    return pattern_probabilities(branches, device, _outputs(branches.shape))


def output_probabilities_vjp(
    branches: Branches, device: Device, d_values: RealArray
) -> ComplexArray:
    """Differentiate ``sum(d_values * output_probabilities)``."""
    return pattern_probabilities_vjp(branches, device, _outputs(branches.shape), d_values)


def output_work(shape: BranchShape, device: Device) -> Work:
    """Estimate the work of `output_probabilities` for one branch, from its most spread pattern."""
    modes, count = shape.num_modes - shape.num_measurements, saturate(shape.dimension)
    spread = tuple(len(range(i, shape.num_remaining, modes)) for i in range(modes))
    table = Work(0.0, 32.0 * count * shape.num_modes)
    return count * pattern_work(shape, device, shape.outcome + spread) + table


def one_body(branches: Branches, device: Device) -> tuple[ComplexArray, RealArray]:
    """Return ``Pr[p] <a_j^dagger a_i>`` at [i, j] for the unmeasured modes, and its rounding.

    The light has met all loss, but not the detectors of those modes.
    """
    remaining = _remaining(branches, device)
    response, errors = _response(branches, device)
    brightest = np.vecdot(remaining, remaining).real.sum(axis=1)
    matrices = remaining @ response @ remaining.conj().mT
    return (matrices + matrices.conj().mT) / 2, errors * brightest + _UNDERFLOW


def one_body_vjp(branches: Branches, device: Device, d_matrices: ComplexArray) -> ComplexArray:
    """Differentiate ``2 Re sum(conj(d_matrices) * one_body)``."""
    shape, remaining = branches.shape, _remaining(branches, device)
    detectors, measured = layout(shape, device), shape.num_measurements
    pulled = (d_matrices + d_matrices.conj().mT) @ remaining
    d_photons = np.zeros((len(branches), shape.num_modes, shape.num_photons), dtype=np.complex128)
    d_photons[:, measured:] = (
        np.sqrt(device.transmittance) * pulled @ _response(branches, device)[0]
    )
    if measured and not _herald(shape, device).homogeneous:
        # What is left is the derivative of the sum along T + x Y, which a circle of x picks out.
        sizes, vectors = np.linalg.eigh(remaining.conj().mT @ pulled)
        norms = np.maximum(abs(sizes).max(axis=1, initial=0.0), np.finfo(float).tiny)
        roots = np.sqrt(1 + sizes / norms[:, None])[:, :, None] * vectors.conj().mT
        degrees = range(device.most_counts(shape.num_photons, 0) + 1)
        points = circle(degrees, np.array(degrees) == 1, _PROBE_RADIUS, halved=False)
        d_rows = _probe(branches, device, roots, points, norms)[0][:, :measured]
        d_photons[:, :measured] = np.sqrt(detectors.efficiency[:measured, None]) * d_rows
    return d_photons @ detectors.photons.T


def one_body_work(shape: BranchShape, device: Device) -> Work:
    """Estimate the work of `one_body` for one branch."""
    modes, photons = shape.num_modes, shape.num_photons
    products = Work(costs.NOISY_READOUT_TERM * modes * photons * (modes + photons), 48.0 * modes**2)
    if not shape.num_measurements:
        return products
    rows = shape.num_measurements + 2 * photons
    return products + _DERIVATIVE_COST * _herald(shape, device).work(rows, more_rows=2 * photons)


def _remaining(branches: Branches, device: Device) -> ComplexArray:
    columns = branches.columns[:, branches.shape.num_measurements :]
    return np.sqrt(device.transmittance) * columns @ layout(branches.shape, device).photons


def _response(branches: Branches, device: Device) -> tuple[ComplexArray, RealArray]:
    """Return the derivative of Pr[p] by T[k, j] at [j, k], and its rounding."""
    shape, count = branches.shape, len(branches)
    identity = np.tile(np.eye(shape.num_photons, dtype=np.complex128), (count, 1, 1))
    if not shape.num_measurements:
        return identity * np.dot(device.emission, (0, 1, 2)), np.zeros(count)
    if _herald(shape, device).homogeneous:  # no photon is left
        return 0 * identity, np.zeros(count)
    d_rows, errors = _probe(branches, device, identity, np.ones((1, 2), complex), np.ones(count))
    return d_rows[:, shape.num_measurements :][:, : shape.num_photons], errors


def _probe(
    branches: Branches, device: Device, rows: ComplexArray, points: ComplexArray, weights: RealArray
) -> tuple[ComplexArray, RealArray]:
    """Add x (rows^H rows - I) to T in Pr[p], and sum over the `points` x.

    Return the derivative by the conjugates of the measured rows, then of `rows`; and the rounding.
    """
    shape, detectors = branches.shape, layout(branches.shape, device)
    measured, photons = shape.num_measurements, shape.num_photons
    heralds = branches.columns[:, :measured] @ detectors.photons
    heralds *= np.sqrt(detectors.efficiency[:measured, None])
    circuits = np.hstack([heralds, rows, np.broadcast_to(np.eye(photons), rows.shape)])
    series = _herald(shape, device).series()
    nodes = combine([points, series.nodes])
    x = np.repeat(nodes[:, :1], photons, axis=1)
    series = series._replace(nodes=np.hstack([nodes[:, 1:-1], x, -x, nodes[:, -1:]]))
    wiring = np.eye(circuits.shape[1], dtype=np.complex128)[None]
    d_circuits = SeriesSum(series, wiring, circuits, "all", checkpoint).gradients(weights[None])[1]
    return d_circuits, _herald(shape, device).rounding(series, circuits)


def _outcome(shape: BranchShape) -> IntArray:
    return np.array([shape.outcome], dtype=np.int64)


def _outputs(shape: BranchShape) -> IntArray:
    finals = fock.basis(shape.num_modes - shape.num_measurements, shape.num_remaining)
    return np.hstack([np.repeat(_outcome(shape), len(finals), axis=0), finals])


def _herald(shape: BranchShape, device: Device) -> Pattern:
    clicks = layout(shape, device).clicks[: shape.num_measurements]
    return _pattern(shape, device, shape.outcome, tuple(clicks.tolist()), every_row=True)


def _pattern(
    shape: BranchShape,
    device: Device,
    counts: Counts,
    clicks: tuple[bool, ...],
    every_row: bool = False,
) -> Pattern:
    """Describe counts in the first rows. Those after the heralds may come in any order."""
    reach, heralds = layout(shape, device).reach[: len(counts)], _heralds(shape, len(counts))
    reach[heralds:] = reach[heralds:].sum() / max(1, len(counts) - heralds)
    uniform = not isinstance(shape, LossyShape) and len(counts) == shape.num_modes
    share = float(reach[0]) if uniform and not every_row else None
    return Pattern(
        device, shape.photon_modes, counts, clicks, tuple(reach.tolist()), heralds, share
    )


def _heralds(shape: BranchShape, watched: int) -> int:
    return min(watched, shape.num_measurements) if isinstance(shape, LossyShape) else 0


def _groups(
    shape: BranchShape, device: Device, patterns: IntArray
) -> Iterator[tuple[IntArray, Pattern, Series, ComplexArray]]:
    """Yield patterns that share a series, since they differ only in which detectors show what.

    With them come the matrices that wire the watched rows to the rows of the series.
    """
    watched = patterns.shape[1]
    clicks, heralds = layout(shape, device).clicks[:watched], _heralds(shape, watched)
    (possible,) = np.nonzero(~(clicks & (patterns > 1)).any(axis=1))
    kinds = 2 * patterns[possible] + (clicks & (patterns[possible] > 0))
    orders = np.tile(np.arange(watched), (len(kinds), 1))
    orders[:, heralds:] = heralds + np.argsort(-kinds[:, heralds:], axis=1, kind="stable")
    keys, labels = np.unique(np.take_along_axis(kinds, orders, 1), axis=0, return_inverse=True)
    for label, key in enumerate(keys):
        pattern = _pattern(shape, device, tuple((key // 2).tolist()), tuple((key % 2 > 0).tolist()))
        series, (members,) = pattern.series(), np.nonzero(labels.ravel() == label)
        for start in range(0, len(members) if len(series.nodes) else 0, _PATTERNS_PER_CALL):
            some = members[start : start + _PATTERNS_PER_CALL]
            wiring = np.arange(watched)[:, None] == orders[some][:, None, pattern.rows]
            yield possible[some], pattern, series, wiring.astype(np.complex128)


def _largest(series: Series, wiring: ComplexArray) -> ComplexArray:
    """Return for each watched row the largest value that any wiring gives it at the first node."""
    values = np.where(wiring.any(axis=0), series.nodes[0, :-1], -np.inf)
    largest = values.max(axis=1, initial=-np.inf)  # by real part
    return np.where(np.isfinite(largest), largest, 0.0)
