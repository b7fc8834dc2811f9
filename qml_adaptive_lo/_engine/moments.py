"""Pr[p] for one detector, however rare the outcome and however bunched the photons."""

import numpy as np

from .. import _costs as costs
from .._numerics.moments import one_mode_probability
from .._runtime.limits import Work
from .branches import Branches
from .methods import Method, Values
from .shapes import BranchShape

_DECIMAL_DOUBLING = 300  # the photons at which longer decimals double the time of an update


class LongMoments(Method):
    """An alternating sum of the count's factorial moments, in as many decimals as it needs.

    The quadrature of ``few_detectors.py`` is quicker, but cannot take hundreds of photons in a
    mode.
    """

    quantity = "probability"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if not shape.is_plain or shape.num_measurements != 1:
            return None
        updates = shape.num_photons**2 * (1 + shape.num_photons / _DECIMAL_DOUBLING)
        seconds = costs.MOMENT_CALL + costs.MOMENT_DECIMAL_UPDATE * updates
        return Work(rows * seconds, 2.0 * shape.num_photons**2)

    def values(self, branches: Branches) -> Values:
        shape, (count,) = branches.shape, branches.shape.outcome
        _, first, photons = np.unique(shape.photon_modes, return_index=True, return_counts=True)
        rows = abs(branches.columns[:, 0, first]) ** 2
        found = [one_mode_probability(row, photons, count) for row in rows]
        return Values(np.array(found))
