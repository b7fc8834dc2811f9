"""How a row, the weights and the counts set the angles of a `Circuit`."""

from abc import ABC, abstractmethod

import numpy as np

from .._types import Counts, IntArray, RealArray


class Angles(ABC):
    """The angles of a circuit under fixed weights. For each row,

        angles = offsets,    angles[varying] += signals @ encoding

    The *coefficients*, `offsets` and `encoding`, depend on the weights and the counts alone, so
    they are computed once for all rows. The *signals* are the row's features, unless a subclass
    has functions of them. Each ``_by_`` method turns derivatives by a result into derivatives by
    one of its arguments.

    Attributes
    ----------
    varying : ndarray of int
        The angles that depend on the row.
    use_counts : bool
        Whether any angle depends on the counts.
    """

    varying: IntArray
    use_counts: bool

    @abstractmethod
    def coefficients(self, counts: Counts) -> tuple[RealArray, RealArray]:
        """Return the (signals, varying) encoding and the offsets, which must be writable."""

    @abstractmethod
    def coefficients_by_weights(
        self, counts: Counts, d_encoding: RealArray, d_offsets: RealArray
    ) -> RealArray:
        """Return the derivative by all weights."""

    def signals(self, features: RealArray, counts: Counts) -> RealArray:
        """Return the (rows, signals) array for (rows, features) data."""
        return features

    def signals_by_features(
        self, features: RealArray, counts: Counts, d_signals: RealArray
    ) -> RealArray:
        """Return the derivative by the features of each row."""
        return d_signals

    def signals_by_weights(
        self, features: RealArray, counts: Counts, d_signals: RealArray
    ) -> RealArray | float:
        """Return the derivative by all weights, summed over the rows."""
        return 0.0

    def values(self, features: RealArray, counts: Counts) -> RealArray:
        """Return all angles, as a (rows, angles) array."""
        encoding, offsets = self.coefficients(counts)
        phases = np.zeros((len(features), len(offsets)))
        phases[:, self.varying] = self.signals(features, counts).dot(encoding)
        return phases + offsets
