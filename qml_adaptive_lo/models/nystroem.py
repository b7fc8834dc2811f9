"""Features for linear models, for data too large for a Gram matrix."""

import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import as_integer, as_optional_integer
from .._runtime.limits import check_eigenproblem, check_limits
from .._runtime.saving import Versioned
from .._runtime.tasks import job, row_slices, run_tasks
from .._types import RealArray
from ..feature_maps.adaptive import map_for_data
from ..kernels import AdaptiveLinearOpticsKernel

_CHUNK_ROWS = 8192


class AdaptiveLinearOpticsNystroem(
    Versioned, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Map rows to features whose dot products approximate the kernel.

        z(x) = K(x, L) K(L, L)^(-1/2)

    L is a random subset of the training rows. Time is linear in the rows, and memory beyond the
    result is bounded. To stream, transform slices and feed them to a model's ``partial_fit``.

    Parameters
    ----------
    kernel : AdaptiveLinearOpticsKernel, optional
        By default, the built-in map's, sized and calibrated for the training data.
    n_components : int
        The size of L, or all rows if there are fewer.
    seed : int, optional
        Fixes L.

    Attributes
    ----------
    kernel_ : the kernel in use
    components_ : ndarray of shape (n_components, features)
    normalization_ : ndarray of shape (n_components, n_components)

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 3))
    >>> AdaptiveLinearOpticsNystroem(n_components=50).fit_transform(X).shape
    (1000, 50)
    """

    def __init__(
        self,
        kernel: AdaptiveLinearOpticsKernel | None = None,
        *,
        n_components: int = 300,
        seed: int | None = 0,
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Choose the landmarks. If that fails, an earlier fit is kept."""
        if not isinstance(self.kernel, AdaptiveLinearOpticsKernel | None):
            raise ValueError(f"kernel must be an AdaptiveLinearOpticsKernel; got {self.kernel!r}.")
        trial = copy.copy(self)
        rows = validate_data(trial, X, dtype=np.float64)
        count = min(as_integer(self.n_components, "n_components", 1), len(rows))
        check_eigenproblem(count, "Lower n_components.")
        rng = np.random.default_rng(as_optional_integer(self.seed, "seed"))
        kernel = clone(self.kernel or AdaptiveLinearOpticsKernel(feature_map=map_for_data(rows)))
        landmarks = kernel.feature_map.checked_rows(X, "X")[
            rng.choice(len(rows), count, replace=False)
        ]
        matrix, errors, _ = kernel.estimate(landmarks)
        values, vectors = np.linalg.eigh(matrix)
        # Directions weaker than the noise in the matrix would only amplify that noise.
        kept = values > max(1e-10 * values[-1], 2 * np.linalg.norm(errors) / np.sqrt(count))
        if not kept.any():
            raise ValueError(
                f"The landmarks' matrix is lost in its own noise, with errors up to "
                f"{errors.max():.2g}. Give the kernel more shots, or more accuracy."
            )
        self.__dict__ = trial.__dict__
        self.kernel_, self.components_, self._n_features_out = kernel, landmarks, count
        self.normalization_ = vectors[:, kept] / np.sqrt(values[kept]) @ vectors[:, kept].T
        return self

    def transform(self, X: ArrayLike) -> RealArray:
        """Return the (rows, n_components) features."""
        check_is_fitted(self)
        rows, count = validate_data(self, X, reset=False, dtype=np.float64), len(self.components_)
        product_seconds, seconds = 3e-11 * count**2, 0.0
        if len(rows) > _CHUNK_ROWS:
            chunk = self.kernel_.cost(rows[:_CHUNK_ROWS], self.components_)
            seconds = len(rows) * (chunk.seconds / _CHUNK_ROWS + product_seconds)
        remedy = "Transform the rows in slices, or lower n_components."
        check_limits(f"Transforming {len(rows)} rows", seconds, 8.0 * len(rows) * count, remedy)
        features = np.empty((len(rows), count))

        def fill(chunk: slice) -> None:
            matrix, out = self.kernel_.evaluate(rows[chunk], self.components_), features[chunk]
            run_tasks(
                lambda part: np.matmul(matrix[part], self.normalization_, out=out[part]),
                row_slices(len(matrix), product_seconds),
                product_seconds * len(matrix),
            )

        with job("Transforming", max(seconds, 1e-3), self.kernel_.n_jobs):
            for start in range(0, len(rows), _CHUNK_ROWS):
                fill(slice(start, start + _CHUNK_ROWS))
        return features
