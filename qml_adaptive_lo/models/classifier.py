"""The paper's explicit method, as a scikit-learn classifier."""

import copy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import as_integer, as_labels, as_n_jobs, as_optional_integer, as_shots
from .._engine.routes import seeded_rng
from .._numerics.adam import adam
from .._runtime.saving import Versioned
from .._runtime.tasks import counted, job
from .._types import IntArray, RealArray
from ..feature_maps import FeatureMap
from ..feature_maps.adaptive import map_for_data
from ..feature_maps.base import checked_map
from .explicit import Binning, ExplicitModel

_PROBE = 0.05  # radians by which shot-based training perturbs each angle
_PROBES_PER_STEP = 16


class AdaptiveLinearOpticsClassifier(Versioned, ClassifierMixin, BaseEstimator):
    """Classify by where the photons land after a trained mesh (Algorithms 2 and 3).

    A universal mesh follows the feature map, and each final pattern of counts belongs to one
    class. With Pr(y | p) the probability of class y's patterns given the selected outcome (Eq. 24),

        predict_proba = softmax(sharpness * classes * Pr(y | p) + bias)

    The angles and biases minimise the cross-entropy. A step builds each row's conditional state.

    Parameters
    ----------
    feature_map : AdaptiveLinearOpticsFeatureMap or CustomFeatureMap, optional
        By default, the built-in map, sized and calibrated for the training data.
    binning : callable, optional
        Maps the tuple of counts in the unmeasured modes to a position in `classes_` (Eq. 23). By
        default the patterns, in basis order, are dealt to the classes in turn.
    sharpness : float
        Smaller values regularise more.
    shots : int, optional
        Estimate Pr(y | p) from this many heralded runs per row (Eq. 25). Training then uses counts
        alone, by simultaneous perturbation. Without shots it uses L-BFGS on the exact gradient.
    max_iter : int
    seed : int, optional
        Fixes the initial angles and the counts.
    n_jobs : int, optional
        Threads, as for the kernel.

    Attributes
    ----------
    classes_ : ndarray
    feature_map_ : the map in use
    weights_ : ndarray
        The angles of `mesh`, then the biases. `AdaptiveLinearOpticsNetwork` takes the same.
    loss_curve_ : list of float
        The loss at each iteration.
    n_iter_ : int

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> AdaptiveLinearOpticsClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        feature_map: FeatureMap | None = None,
        *,
        binning: Binning | None = None,
        sharpness: float = 10.0,
        shots: int | None = None,
        max_iter: int = 100,
        seed: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.feature_map = feature_map
        self.binning = binning
        self.sharpness = sharpness
        self.shots = shots
        self.max_iter = max_iter
        self.seed = seed
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train the mesh and the biases (Algorithm 2). If that fails, an earlier fit is kept."""
        trial = copy.copy(self)
        trial._fit(X, y)
        self.__dict__ = trial.__dict__
        return self

    def bin_probabilities(self, X: ArrayLike) -> RealArray:
        """Return Pr(y | p) for each row and class: Eq. 24, or Eq. 25 with shots."""
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False, dtype=np.float64)
        with job("Predicting", 1e-5 * len(rows), as_n_jobs(self.n_jobs)):
            bins = self.model_.bin_probabilities(self.weights_, *self.model_.parts(rows))
        if self.shots is None:
            return bins
        seed = as_optional_integer(self.seed, "seed")
        return self._counted(
            bins, np.random.default_rng() if seed is None else seeded_rng(seed, rows)
        )

    def predict_proba(self, X: ArrayLike) -> RealArray:
        """Return the probability of each class, in the order of `classes_`."""
        bins = self.bin_probabilities(X)
        return np.exp(self.model_.log_probabilities(self.weights_, bins))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the likeliest class for each row (Algorithm 3)."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _fit(self, X: ArrayLike, y: ArrayLike) -> None:
        steps, shots = as_integer(self.max_iter, "max_iter", 1), as_shots(self.shots)
        rng = np.random.default_rng(as_optional_integer(self.seed, "seed"))
        if y is not None and np.asarray(y).dtype.kind != "c":  # scikit-learn words those two errors
            as_labels(y, "y")  # and lets a missing label among text through
        rows, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        classes = len(self.classes_)
        if classes < 2:
            raise ValueError(f"y holds one class, {self.classes_[0]!r}. Give at least two.")
        if self.feature_map is None:
            self.feature_map_: FeatureMap = map_for_data(rows, least_modes=classes + 1)
        else:
            self.feature_map_ = copy.copy(checked_map(self.feature_map))
            self.feature_map_.checked_rows(X, "X")
        model = self.model_ = ExplicitModel(
            self.feature_map_, rows[0], classes, self.binning, self.sharpness
        )
        start = np.concatenate([rng.uniform(0, 2 * np.pi, model.num_modes**2), np.zeros(classes)])
        with job("Training", 1e-3, as_n_jobs(self.n_jobs)):
            data = model.parts(rows, passes=steps * (4 if shots is None else 2 * _PROBES_PER_STEP))
            if shots is None:
                self._fit_exactly(lambda w: model.cross_entropy(w, *data, labels), start, steps)
            else:
                measure = partial(self._probe, data, labels, rng)
                with counted("Training", measure, steps) as step:
                    self.weights_, self.loss_curve_ = adam(step, start, steps, rate=0.15)
        self.n_iter_ = len(self.loss_curve_)

    def _fit_exactly(self, loss: Any, start: RealArray, steps: int) -> None:
        self.loss_curve_ = []

        def record(intermediate_result: Any) -> None:
            self.loss_curve_.append(float(intermediate_result.fun))

        with counted("Training", loss, steps) as step:
            result = minimize(
                step,
                start,
                jac=True,
                method="L-BFGS-B",
                callback=record,
                options={"maxiter": steps},
            )
        self.weights_, self.loss_curve_ = result.x, self.loss_curve_ or [float(result.fun)]

    def _probe(
        self, data: Any, labels: IntArray, rng: np.random.Generator, weights: RealArray
    ) -> tuple[float, RealArray]:
        """Estimate the loss and its gradient from counts at pairs of nearby angles."""
        model, classes = self.model_, len(self.classes_)
        truth, losses = labels[:, None] == np.arange(classes), []
        gradient = np.zeros_like(weights)
        for _ in range(_PROBES_PER_STEP):
            direction = rng.choice([-1.0, 1.0], len(weights))
            direction[-classes:] = 0.0  # the biases are classical, and have an exact derivative
            for step in (_PROBE, -_PROBE):
                bins = self._counted(
                    model.bin_probabilities(weights + step * direction, *data), rng
                )
                logs = model.log_probabilities(weights, bins)
                losses.append(-logs[truth].mean())
                gradient += losses[-1] * direction / step
                gradient[-classes:] += (np.exp(logs) - truth).mean(axis=0)
        return float(np.mean(losses)), gradient / len(losses)

    def _counted(self, bins: RealArray, rng: np.random.Generator) -> RealArray:
        shots = as_shots(self.shots) or 1
        return rng.multinomial(shots, bins) / shots
