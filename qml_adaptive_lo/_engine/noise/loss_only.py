"""Coincidences on a device whose only fault is loss, from the ideal methods."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..._runtime.limits import Work, saturate
from ..._types import ComplexArray, RealArray
from ..branches import Branches
from ..methods import Method, Values
from ..shapes import BranchShape
from .readout import detectors_of

_LEAST_SURVIVAL = 1e-100


@dataclass(frozen=True, eq=False)
class LossOnly(Method):
    """Pr[p, s] for identical photons, none of which is lost.

    The amplitude of such a run is the ideal one of the lossy columns. The sources and the
    detectors only multiply its square by the chance that each of them does its part.
    """

    ideal: Method

    quantity = "patterns"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if shape.is_ideal or not shape.device.only_loses or shape.num_remaining < 0:
            return None
        if (work := self.ideal.cost(shape.ideal, rows)) is None or _is_uniform(shape):
            return work
        return work + Work(0.0, 24.0 * saturate(shape.dimension) * shape.num_modes)

    def values(self, branches: Branches) -> Values:
        weights = _weights(branches.shape)
        chances, rounding = self.ideal.values(_without_loss(branches))
        chances *= weights
        return Values(chances, rounding * np.max(weights, initial=0.0))

    def vjp(self, branches: Branches, d_value: RealArray) -> ComplexArray:
        shape = branches.shape
        d_columns = self.ideal.vjp(_without_loss(branches), d_value * _weights(shape))
        if shape.transmittance is None:
            return d_columns
        return _gains(shape) * d_columns @ detectors_of(shape).photons.T


def _is_uniform(shape: BranchShape) -> bool:
    return shape.transmittance is None and not shape.device.counter_of(0).cap


def _gains(shape: BranchShape) -> RealArray:
    return np.maximum(detectors_of(shape).survival, _LEAST_SURVIVAL)[:, None] ** -0.5


def _without_loss(branches: Branches) -> Branches:
    """Undo the typical loss of each row, so that the ideal floors apply. `_weights` restores it."""
    shape, columns = branches.shape, branches.columns
    if shape.transmittance is not None:
        columns = _gains(shape) * columns @ detectors_of(shape).photons
    return Branches(shape.ideal, columns)


@lru_cache(maxsize=64)
def _weights(shape: BranchShape) -> RealArray | float:
    """Return each pattern's chance that all photons are emitted, survive and are counted."""
    detectors, measured = detectors_of(shape), shape.num_measurements
    reach = detectors.efficiency / _gains(shape)[:, 0] ** 2
    emitted = shape.device.emissions(shape.photon_modes)[:, 1].prod()
    if _is_uniform(shape):
        return float(emitted * reach[0] ** shape.num_photons)
    # The chance that each row's detector gets and counts 0, 1, ... photons.
    counts = range(shape.num_photons + 1)
    table = np.array([[counter.resolution(n) for n in counts] for counter in detectors.counters])
    table *= reach[:, None] ** np.array(counts)
    heralded = emitted * table[range(measured), shape.outcome].prod()
    return heralded * table[range(measured, shape.num_modes), shape.basis()].prod(axis=1)
