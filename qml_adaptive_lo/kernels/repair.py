"""The repair of an estimated training matrix."""

import numpy as np

from .._types import RealArray


def repair_psd(matrix: RealArray) -> RealArray:
    """Make a noisy symmetric matrix positive semi-definite, with a unit diagonal.

    Noise spreads the eigenvalues both ways, as far as the most negative one, -e. Dropping only the
    negative ones would swell the diagonal, and rescaling that would shrink every entry. So each
    eigenvalue v above e becomes sqrt(v^2 - e^2), the others go, and the diagonal is topped up.
    """
    values, vectors = np.linalg.eigh(matrix)
    if (edge := -values.min(initial=0.0)) <= 0:
        return matrix
    factor = vectors[:, values > edge] * (values[values > edge] ** 2 - edge**2) ** 0.25
    factor /= np.maximum(np.linalg.norm(factor, axis=1, keepdims=True), 1.0)
    repaired = factor @ factor.T
    np.fill_diagonal(repaired, 1.0)
    return np.clip(repaired, -1.0, 1.0, out=repaired)
