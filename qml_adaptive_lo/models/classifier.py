"""The paper's explicit method, as a scikit-learn classifier."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from .._checks import as_flag, as_integer, as_labels, as_n_jobs, as_shots, as_vector, finite_number
from .._dataframes import check_same_rows
from .._engine.observables.shots import draw_work, frequencies
from .._runtime.tasks import job
from .._seeds import resolve_seed, row_seed
from .._types import RealArray
from ..feature_maps import FeatureMap
from ..feature_maps.adaptive import map_for_data
from ..feature_maps.base import checked_map
from ..feature_maps.linear import linear_map_for_data
from ..optics.noise import Noise
from .base import PhotonicEstimator
from .explicit import Binning, ExplicitModel
from .fitting import TrainingLoss
from .inputs import estimator_classes, estimator_rows


class AdaptiveLinearOpticsClassifier(ClassifierMixin, PhotonicEstimator):
    """Classify by where the photons land after a trained mesh (Algorithms 2 and 3).

    A universal mesh follows the feature map, and each final pattern of counts belongs to one
    class. With Pr(y | p) the probability of class y's patterns given the selected outcome (Eq. 24),

        ``predict_proba = softmax(sharpness * classes * Pr(y | p) + bias)``

    The angles and biases minimise the cross-entropy. A step builds each row's conditional state.

    Parameters
    ----------
    feature_map : FeatureMap, optional
        By default three photons in eight modes, with one measurement whose every outcome is kept.
        Its phases are a trained linear function of the standardised features, of their distance
        from the centre, and of the count. With ``train_feature_map=False``, the built-in map, sized
        and calibrated for the data. A map's `keep` tests the patterns after the mesh.
    binning : callable, optional
        Maps the tuple of counts in the unmeasured modes to a position in `classes_` (Eq. 23). By
        default the patterns, in basis order, are dealt to the classes in turn.
    sharpness : float, optional
        Smaller values regularise more. By default 3 on the default map, and 10 on any other.
    train_feature_map : bool, optional
        Whether to train the map's weights too, apart from frozen ones. By default, only if there
        is no `feature_map`. The map that you pass is never changed.
    feed_forward : bool
        False gives the control: the default map, from the same start, with no use of the count.
    weight_decay : float
        If the map's weights move by v, ``weight_decay |v|^2 / 2`` is added to the summed loss.
    noise : Noise, optional
        Train and predict on this imperfect device. Only runs that report every photon count.
    shots : int, optional
        Estimate Pr(y | p) from this many kept runs per row (Eq. 25). Training then uses counts
        alone, by simultaneous perturbation. Without shots it uses L-BFGS on the exact gradient.
    max_iter : int
    seed : int, optional
        Fixes the initial angles and the counts. With None, they follow Qiskit's
        ``algorithm_globals.random_seed``.
    n_jobs : int, optional
        Threads, as for the kernel.

    Attributes
    ----------
    classes_ : ndarray
    feature_map_ : the map in use, with any training
    weights_ : ndarray
        The angles of `mesh`, then the biases. `AdaptiveLinearOpticsNetwork` takes the same.
    loss_curve_ : list of float
        The mean loss at each iteration.
    n_iter_ : int

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> AdaptiveLinearOpticsClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    # Classifiers saved in earlier formats lack these. In format 1 they kept their map fixed.
    feed_forward = True
    train_feature_map: bool | None = False
    weight_decay = 200.0
    noise: Noise | None = None

    def __init__(
        self,
        feature_map: FeatureMap | None = None,
        *,
        binning: Binning | None = None,
        sharpness: float | None = None,
        train_feature_map: bool | None = None,
        feed_forward: bool = True,
        weight_decay: float = 80.0,
        noise: Noise | None = None,
        shots: int | None = None,
        max_iter: int = 100,
        seed: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.feature_map = feature_map
        self.binning = binning
        self.sharpness = sharpness
        self.train_feature_map = train_feature_map
        self.feed_forward = feed_forward
        self.weight_decay = weight_decay
        self.noise = noise
        self.shots = shots
        self.max_iter = max_iter
        self.seed = seed
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the model (Algorithm 2). If that fails, an earlier fit is kept.

        A row whose `sample_weight` is 2 counts as two rows, and one with 0 is left out.
        """
        with self._fitting() as trial:
            trial._fit(X, y, sample_weight)
        return self

    def bin_probabilities(self, X: ArrayLike) -> RealArray:
        """Return Pr(y | p) for each row and class: Eq. 24, or Eq. 25 with shots.

        It follows the present `noise` and `shots`, which may differ from those of the training.
        """
        check_is_fitted(self)
        model, feature_map, shots = self.model_, self.feature_map_, as_shots(self.shots)
        rows = estimator_rows(self, X, feature_map, reset=False)
        noise = feature_map.noise_in_force(self.noise)
        shapes, reader = feature_map.shapes(rows, "X", noise), model.reader()
        work = feature_map.work(shapes) + model.work(reader, shapes) + model.binning_work(shapes)
        if shots is not None:
            work += draw_work(len(rows), model.num_classes)
        work.check(f"Classifying {len(rows)} rows")
        with job("Predicting", work.seconds, as_n_jobs(self.n_jobs)):
            batches = feature_map.branches(rows, "X", noise)
            bins = model.run(reader, self.weights_, batches, "X").bins
        return bins if shots is None else frequencies(bins, rows, shots, row_seed(self.seed))

    def predict_proba(self, X: ArrayLike) -> RealArray:
        """Return the probability of each class, in the order of `classes_`."""
        bins = self.bin_probabilities(X)
        return np.exp(self.model_.log_probabilities(self.weights_, bins))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the likeliest class for each row (Algorithm 3), in the form of the labels."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of the rows that are classified correctly."""
        check_same_rows(X=X, y=y, sample_weight=sample_weight)
        found, truth = as_labels(self.predict(X), "y"), as_labels(y, "y")
        if truth.dtype == object:  # intervals, which scikit-learn's metrics refuse
            found, truth = found.astype(str), truth.astype(str)
        weights = None if sample_weight is None else _as_weights(sample_weight, len(found))
        return float(accuracy_score(truth, found, sample_weight=weights))

    def _fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> None:
        steps, shots = as_integer(self.max_iter, "max_iter", 1), as_shots(self.shots)
        trains = self.feature_map is None
        if self.train_feature_map is not None:
            trains = as_flag(self.train_feature_map, "train_feature_map")
        if (decay := finite_number(self.weight_decay)) is None or decay < 0:
            raise ValueError(
                f"weight_decay must be a number, 0 or more; got {self.weight_decay!r}."
            )
        feed_forward = as_flag(self.feed_forward, "feed_forward")
        if not feed_forward and (self.feature_map is not None or not trains):
            raise ValueError(
                "feed_forward=False is the control of the default, trained map. Leave it out, and "
                "pass a feature_map that has no feed-forward."
            )
        check_same_rows(X=X, y=y, sample_weight=sample_weight)
        given = None if self.feature_map is None else copy.copy(checked_map(self.feature_map))
        rows = estimator_rows(self, X, given, reset=True)
        self.classes_, labels = estimator_classes(y, len(rows))
        classes, weights = len(self.classes_), np.ones(len(rows))
        if sample_weight is not None:
            weights = _as_weights(sample_weight, len(rows))
            rows, labels, weights = rows[weights > 0], labels[weights > 0], weights[weights > 0]
        if given is not None:
            feature_map = given
        elif trains:
            feature_map = linear_map_for_data(rows, weights, classes, feed_forward)
        else:
            feature_map = map_for_data(rows, classes + 1, weights)
        feature_map = feature_map._with_columns(X)
        trained = feature_map.trainable & trains
        if trains and not trained.any():
            raise ValueError(
                "train_feature_map=True, but feature_map has no weights that are not frozen. Give "
                "it some, or leave train_feature_map out."
            )
        model = ExplicitModel(feature_map, rows[0], classes, self.binning, self.sharpness)
        total, noise = weights.sum(), feature_map.noise_in_force(self.noise)
        loss_function = TrainingLoss(
            model, rows, labels, weights / total, trained, decay / total, noise, shots
        )
        loss_function.work(steps).check(
            f"Training on {len(rows)} rows of {classes} classes for {steps} iterations",
            "Lower max_iter, or use fewer rows, classes, photons or modes.",
        )
        with job("Training", loss_function.work(1).seconds, as_n_jobs(self.n_jobs)):
            rng = np.random.default_rng(resolve_seed(self.seed))
            point, self.loss_curve_ = loss_function.minimize(steps, rng)
        self.weights_, model.feature_map = loss_function.split(point)
        self.model_, self.feature_map_ = model, model.feature_map
        self.n_iter_ = len(self.loss_curve_)


def _as_weights(values: Any, count: int) -> RealArray:
    weights = as_vector(values, "sample_weight", count)
    if (negative := np.flatnonzero(weights < 0)).size:
        row = negative[0]
        raise ValueError(f"sample_weight[{row}] is {weights[row]}. Give weights of 0 or more.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some row a weight above zero.")
    return weights
