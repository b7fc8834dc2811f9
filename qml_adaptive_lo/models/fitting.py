"""Algorithm 2: the classifier's loss, and the two ways to minimise it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize

from .. import _costs as costs
from .._engine.branches import Batch
from .._engine.observables.reader import Reader
from .._numerics.adam import adam
from .._runtime.limits import Work
from .._runtime.tasks import counted
from .._types import IntArray, RealArray
from ..feature_maps import FeatureMap
from ..feature_maps.linear import LinearFeatureMap
from ..optics.noise import Noise
from .explicit import ExplicitModel, ModelPass

_PROBE = 0.05  # radians by which shot-based training perturbs each angle
_PROBES_PER_STEP = 16
_ADAM_RATE = 0.15
_ENCODING_RATE = 0.02  # for weights that multiply the data
_LINE_SEARCH = 1.2  # the evaluations in a typical iteration of L-BFGS
_SOLVER_BYTES = 300.0  # of L-BFGS, for each parameter; it keeps 10 steps


@dataclass(frozen=True, eq=False)
class TrainingLoss:
    """The weighted mean cross-entropy, as a function of one vector of parameters.

    That holds the model's weights, then the feature map's weights under the mask `trained`. If
    those have moved by v from where they started, ``decay |v|^2 / 2`` is added.
    """

    model: ExplicitModel
    rows: RealArray
    labels: IntArray
    shares: RealArray  # each row's weight; they sum to 1
    trained: np.ndarray
    decay: float
    noise: Noise | None
    shots: int | None

    def work(self, steps: int) -> Work:
        """Estimate `minimize`, with everything that it builds."""
        model, feature_map, exact = self.model, self.model.feature_map, self.shots is None
        shapes = feature_map.shapes(self.rows, "X", self.noise)
        passes = steps * (_LINE_SEARCH if exact else 2 * _PROBES_PER_STEP)
        size = model.num_weights + int(self.trained.sum())
        one = model.work(self._reader, shapes, int(exact))
        one += Work(costs.SOLVER_PARAMETER * size, _SOLVER_BYTES * size)
        if not exact:
            one += Work(costs.RANDOM_COUNT * len(self.rows) * model.num_classes, 0.0)
        if self.trained.any():
            one += feature_map.work(shapes, exact, by_rows=False)
            one.seconds -= feature_map.work({}).seconds  # the map is set up only once
        return passes * one + feature_map.work(shapes) + model.binning_work(shapes)

    def minimize(self, steps: int, rng: np.random.Generator) -> tuple[RealArray, list[float]]:
        """Return the best parameters from a random mesh, and the loss at each iteration."""
        angles = rng.uniform(0, 2 * np.pi, self.model.num_modes**2)
        start = np.concatenate([angles, np.zeros(self.model.num_classes), self._map_start])
        free = np.full((2, self.model.num_weights), [[-np.inf], [np.inf]])
        bounds = np.hstack([free, self.model.feature_map.weight_bounds[:, self.trained]])
        if self.shots is not None:
            rates = np.full(len(start), _ADAM_RATE)
            rates[self._linear[1]] = _ENCODING_RATE
            with counted("Training", partial(self.probe, rng=rng), steps) as probe:
                return adam(probe, start, steps, rates, bounds)
        curve = []

        def record(intermediate_result: Any) -> None:
            curve.append(float(intermediate_result.fun))

        with counted("Training", self.value_and_gradient, steps) as step:
            found = minimize(
                step,
                start,
                jac=True,
                method="L-BFGS-B",
                bounds=Bounds(*bounds),
                callback=record,
                options={"maxiter": steps},
            )
        return found.x, curve or [float(found.fun)]

    def split(self, point: RealArray) -> tuple[RealArray, FeatureMap]:
        """Return the model's weights, and the feature map with its own."""
        feature_map, count = self.model.feature_map, self.model.num_weights
        if len(point) > count:
            weights = feature_map.weight_values
            weights[self.trained] = point[count:]
            feature_map = feature_map.with_weights(weights)
        return point[:count], feature_map

    def value_and_gradient(self, point: RealArray) -> tuple[float, RealArray]:
        """Return the exact loss and its gradient."""
        weights, feature_map = self.split(point)
        found = self._run(weights, feature_map)
        losses, d_scores = self._cross_entropy(weights, found.bins)
        d_columns = found.vjp(self.model.gain * d_scores)
        parts = [found.angle_gradient(d_columns), d_scores.sum(axis=0)]
        if len(point) > len(weights):
            by_map = found.map_gradients(feature_map, self.rows, d_columns, by_rows=False)
            parts.append(by_map.weights[self.trained])
        return self._penalised(point, float(losses.sum()), np.concatenate(parts))

    def probe(self, point: RealArray, rng: np.random.Generator) -> tuple[float, RealArray]:
        """Estimate the loss and its gradient from counts alone, at pairs of nearby angles.

        A linear encoding is not perturbed. Each row's loss shows its slope in the phases' offsets,
        and the chain rule gives the rest, so the estimate's noise does not grow with the features.
        """
        assert self.shots is not None
        biases = slice(self.model.num_modes**2, self.model.num_weights)
        signals, encoding, offsets = self._linear
        totals, gradient = [], np.zeros_like(point)
        for _ in range(_PROBES_PER_STEP):
            direction = rng.choice([-1.0, 1.0], len(point))
            direction[biases] = 0.0  # they are classical, and have an exact derivative
            direction[encoding] = 0.0
            for step in (_PROBE, -_PROBE):
                weights, feature_map = self.split(point + step * direction)
                chances = np.minimum(self._run(weights, feature_map).bins, 1.0)
                bins = rng.multinomial(self.shots, chances) / self.shots  # Eq. 25
                losses, d_scores = self._cross_entropy(weights, bins)
                totals.append(losses.sum())
                gradient += totals[-1] * direction / step
                gradient[encoding] += np.outer(losses @ signals, direction[offsets]).ravel() / step
                gradient[biases] += d_scores.sum(axis=0)
        return self._penalised(point, float(np.mean(totals)), gradient / len(totals))

    def _run(self, weights: RealArray, feature_map: FeatureMap) -> ModelPass:
        fixed = feature_map is self.model.feature_map
        batches = self._fixed_batches if fixed else feature_map.branches(self.rows, "X", self.noise)
        return self.model.run(self._reader, weights, batches, "X")

    def _cross_entropy(self, weights: RealArray, bins: RealArray) -> tuple[RealArray, RealArray]:
        """Return each row's part of the loss, and the derivatives by its scores."""
        logs, truth = self.model.log_probabilities(weights, bins), np.arange(len(bins))
        d_scores = np.exp(logs)
        d_scores[truth, self.labels] -= 1
        return -self.shares * logs[truth, self.labels], self.shares[:, None] * d_scores

    def _penalised(
        self, point: RealArray, loss: float, gradient: RealArray
    ) -> tuple[float, RealArray]:
        moved = point[self.model.num_weights :] - self._map_start
        gradient[self.model.num_weights :] += self.decay * moved
        return loss + self.decay * float(moved @ moved) / 2, gradient

    @cached_property
    def _linear(self) -> tuple[RealArray, slice, slice]:
        """A trained linear map's signals, and where its encoding and offsets lie in a point."""
        feature_map, first = self.model.feature_map, self.model.num_weights
        if not (isinstance(feature_map, LinearFeatureMap) and self.trained.all()):
            return self.rows[:, :0], slice(0), slice(0)
        signals, phases = feature_map.signals(self.rows), np.shape(feature_map.weights)[1]
        end = first + signals.shape[1] * phases
        return signals, slice(first, end), slice(end, end + phases)

    @cached_property
    def _reader(self) -> Reader:
        return self.model.reader()

    @cached_property
    def _fixed_batches(self) -> list[Batch]:
        return self.model.feature_map.branches(self.rows, "X", self.noise)

    @cached_property
    def _map_start(self) -> RealArray:
        return self.model.feature_map.weight_values[self.trained]
