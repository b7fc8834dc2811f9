"""Names for the arrays that pass between layers."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

ComplexArray: TypeAlias = NDArray[np.complex128]
RealArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.int64]
Counts: TypeAlias = tuple[int, ...]


class Gradients(NamedTuple):
    """The derivatives of a loss.

    Attributes
    ----------
    x : ndarray of shape (rows, features)
        By the first table.
    y : ndarray of shape (columns, features), or None
        By the second table, if there is one.
    weights : ndarray
        By each of the feature map's `weight_values`, frozen or not.
    """

    x: RealArray
    y: RealArray | None
    weights: RealArray
