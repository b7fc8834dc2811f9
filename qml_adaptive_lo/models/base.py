"""What the scikit-learn estimators share."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from sklearn.base import BaseEstimator

from .._runtime.saving import Versioned
from ..kernels.base import with_own_parts


class PhotonicEstimator(Versioned, BaseEstimator):
    """An estimator that a failed `fit` leaves as it was, and that never edits what it shares."""

    def set_params(self, **params: Any) -> Self:
        """Set parameters, nested ones too. A name such as ``noise__g2`` changes a copy."""
        with self._fitting() as trial:
            BaseEstimator.set_params(trial, **with_own_parts(self, params))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @contextmanager
    def _fitting(self) -> Iterator[Self]:
        """Yield a copy to work on, and take its attributes if all goes well."""
        trial = copy.copy(self)
        yield trial
        self.__dict__ = trial.__dict__


def check_input_features(estimator: BaseEstimator, input_features: Any) -> None:
    """Refuse names other than those that a transformer was fitted on, as scikit-learn does."""
    if input_features is None:
        return
    known = getattr(estimator, "feature_names_in_", None)
    if known is not None and list(input_features) != list(known):
        raise ValueError("input_features is not equal to feature_names_in_.")
    if len(input_features) != estimator.n_features_in_:
        raise ValueError(
            "input_features should have length equal to number of features "
            f"({estimator.n_features_in_}); got {len(input_features)}."
        )
