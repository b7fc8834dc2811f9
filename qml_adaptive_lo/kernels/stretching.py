"""The exact derivative of every entry of a training matrix by the logarithm of the bandwidth.

Multiplying the bandwidth of feature f by exp(t) moves each row at the velocity x_f - center_f. With
A[i, j] the rate at which K(x_i, x_j) changes when x_i alone moves, the derivative is A + A^T.

Reverse mode gives one number's derivatives in a pass, and here all rows^2 are wanted. There are
two ways to them, and the cheaper is taken:

- One reverse pass for each column of K. That works for any kernel, at the price of sending every
  row backwards through its circuit as many times as there are rows.
- Forward mode on the states of an ideal device. A state is linear in each photon's column of the
  circuit, so its derivative is a sum of states in which one column is replaced by its own
  derivative. Those take one reverse pass for each real number in the columns.
"""

from collections.abc import Iterator

import numpy as np

from .. import _costs as costs
from .._engine.branches import Batch, Branches, matching
from .._engine.exact import StateRoute
from .._runtime.limits import Work
from .._types import ComplexArray, RealArray
from ..feature_maps import FeatureMap
from .base import PhotonicKernel
from .kernel import AdaptiveLinearOpticsKernel

_STATES = StateRoute()


def bandwidth_derivatives(kernel: PhotonicKernel, rows: RealArray, per_feature: bool) -> RealArray:
    """Return dK / d log(bandwidth) on checked rows, of shape (rows, rows, features or 1)."""
    count = rows.shape[1] if per_feature else 1
    one_column = kernel._work(rows, rows[:1], backward=True) + Work(costs.STRETCH_CALL, 0.0)
    feature_map, works = kernel.feature_map, {_by_columns: len(rows) * one_column}
    overlaps = isinstance(kernel, AdaptiveLinearOpticsKernel)
    if overlaps and feature_map.noise_in_force(kernel.noise) is None:
        works[_by_states] = _work_on_states(feature_map, rows, count)
    method = min(works, key=lambda way: (not works[way].allowed, works[way].seconds))
    entries = count * len(rows) ** 2
    (works[method] + Work(costs.STRETCH_ENTRY * entries, 16.0 * entries)).check(
        f"The derivative of a {len(rows)} x {len(rows)} matrix by {count} bandwidths",
        'Use fewer rows, one shared bandwidth, or bandwidth_bounds="fixed".',
    )
    velocities = rows - feature_map.center
    one_sided = method(kernel, rows, velocities, per_feature)
    return np.moveaxis(one_sided + one_sided.swapaxes(1, 2), 0, 2)


def _by_columns(
    kernel: PhotonicKernel, rows: RealArray, velocities: RealArray, per_feature: bool
) -> RealArray:
    """Return A, of shape (bandwidths, rows, rows), from a reverse pass for each column."""
    rates = np.empty((rows.shape[1] if per_feature else 1, len(rows), len(rows)))
    for j, row in enumerate(rows):
        column, pull_back = kernel.vjp(rows, row, by_weights=False)
        rates[:, :, j] = _along(velocities, pull_back(np.ones_like(column)).x, per_feature)
        rates[:, j, j] = 0.0  # the diagonal of a training matrix is 1
    return rates


def _by_states(
    kernel: PhotonicKernel, rows: RealArray, velocities: RealArray, per_feature: bool
) -> RealArray:
    """Return the same from the states, with K = H / sqrt(H(x, x) H(y, y)) as in the engine."""
    batches = kernel.feature_map.branches(rows, "X")
    states = [[_STATES.prepare(branches) for branches in batch.branches] for batch in batches]
    overlaps = np.zeros((len(rows), len(rows)))
    rates = np.zeros((rows.shape[1] if per_feature else 1, *overlaps.shape))
    for left, bras in zip(batches, states, strict=True):
        motions = list(_moving_states(kernel.feature_map, rows, left, velocities, per_feature))
        for right, kets in zip(batches, states, strict=True):
            block = np.ix_(left.rows, right.rows) if len(batches) > 1 else np.s_[:, :]
            for i, j in matching(left, right):
                amplitudes = bras[i].conj() @ kets[j].T
                overlaps[block] += amplitudes.real**2 + amplitudes.imag**2
                for rate, motion in zip(rates, motions[i], strict=True):
                    rate[block] += 2 * (amplitudes * (motion @ kets[j].conj().T)).real
    own = overlaps.diagonal()
    for rate in rates:  # H(x, x) changes twice as fast as the diagonal of A, and its root half
        rate -= overlaps * (rate.diagonal() / own)[:, None]
        rate /= np.sqrt(np.outer(own, own))
    return rates


def _moving_states(
    feature_map: FeatureMap, rows: RealArray, batch: Batch, velocities: RealArray, per_feature: bool
) -> Iterator[list[ComplexArray]]:
    """Yield for each branch the derivatives of its (rows, dimension) states by each bandwidth."""
    probes = [np.zeros_like(branches.columns) for branches in batch.branches]
    count = rows.shape[1] if per_feature else 1
    for branches, probe in zip(batch.branches, probes, strict=True):
        d_columns = np.zeros((count, *probe.shape), dtype=np.complex128)
        for mode, photon in np.ndindex(probe.shape[1:]):
            for unit in (1.0, 1j):  # the real part of that entry, then its imaginary part
                probe[:, mode, photon] = unit / 2
                d_rows = feature_map.vjp(rows, batch, probes, by_weights=False)[0]
                d_columns[:, :, mode, photon] += unit * _along(
                    velocities[batch.rows], d_rows, per_feature
                )
            probe[:, mode, photon] = 0.0
        yield [_state_derivative(branches, part) for part in d_columns]


def _state_derivative(branches: Branches, d_columns: ComplexArray) -> ComplexArray:
    """Apply the product rule to the photons."""
    total = np.zeros((len(branches), branches.shape.dimension), dtype=np.complex128)
    for photon in range(branches.shape.num_photons):
        columns = branches.columns.copy()
        columns[:, :, photon] = d_columns[:, :, photon]
        total += _STATES.prepare(Branches(branches.shape, columns))
    return total


def _along(velocities: RealArray, d_rows: RealArray, per_feature: bool) -> RealArray:
    """Turn (rows, features) derivatives by the rows into (bandwidths, rows) ones."""
    parts = (velocities * d_rows).T
    return parts if per_feature else parts.sum(axis=0, keepdims=True)


def _work_on_states(feature_map: FeatureMap, rows: RealArray, count: int) -> Work:
    """Estimate `_by_states` for `count` bandwidths."""
    total = Work(0.0, 0.0)
    for shapes, members in feature_map.shapes(rows, "X").items():
        one_pass = feature_map.work({shapes: members}, True).seconds + costs.STRETCH_CALL
        for shape in shapes:
            cost, entries = _STATES.cost(shape), shape.num_modes * shape.num_photons
            partners = sum(other.num_remaining == shape.num_remaining for other in shapes)
            row = shape.num_photons * cost.row_seconds + partners * len(rows) * cost.pair_seconds
            total += Work(
                2 * entries * one_pass + (count + 1) * members * row,
                (count + 2) * members * (cost.row_bytes + 16 * entries) + cost.workspace_bytes,
            )
    return total
