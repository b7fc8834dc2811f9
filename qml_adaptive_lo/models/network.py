"""The explicit method as a Qiskit Machine Learning neural network."""

import copy
from typing import Any

import numpy as np
from qiskit_machine_learning.neural_networks import NeuralNetwork

from .._checks import as_integer, as_reals
from .._dataframes import column_names
from .._engine.observables.reader import Reader
from .._runtime.limits import Work
from .._runtime.saving import Versioned
from .._runtime.tasks import job
from .._types import RealArray
from ..feature_maps import FeatureMap
from ..feature_maps.base import checked_map
from ..optics.noise import Noise
from .explicit import Binning, ExplicitModel, ModelPass, row_gradient_seconds

_NAME = "input_data"


class AdaptiveLinearOpticsNetwork(Versioned, NeuralNetwork):
    """The model of `AdaptiveLinearOpticsClassifier`, for Qiskit's trainers and ``TorchConnector``.

    It maps (rows, features) inputs to (rows, `num_classes`) class probabilities, with analytic
    gradients. Give ``NeuralNetworkClassifier`` ``one_hot=True``. The feature map stays fixed.

    Parameters
    ----------
    feature_map, binning, sharpness, noise
        As for the classifier.
    num_classes : int
    input_gradients : bool
        Also differentiate by the inputs, so that layers before this one can learn.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> network = AdaptiveLinearOpticsNetwork(AdaptiveLinearOpticsFeatureMap(2), num_classes=3)
    >>> network.forward([[0.1, 0.2]], np.ones(network.num_weights)).shape
    (1, 3)
    """

    noise: Noise | None = None  # also for networks saved in format 1

    def __init__(
        self,
        feature_map: FeatureMap,
        num_classes: int = 2,
        *,
        binning: Binning | None = None,
        sharpness: float | None = None,
        noise: Noise | None = None,
        input_gradients: bool = False,
    ) -> None:
        own = copy.copy(checked_map(feature_map))
        classes = as_integer(num_classes, "num_classes", 2)
        example = np.zeros(own.feature_dimension)
        own.shapes(example[None], _NAME, own.noise_in_force(noise))  # refuses noise that misfits
        self._model = ExplicitModel(own, example, classes, binning, sharpness)
        self.noise = noise
        super().__init__(len(example), self._model.num_weights, False, classes, input_gradients)

    def _validate_input(self, input_data: Any) -> Any:
        """Check the data here, since the base class drops masks and names, and converts text."""
        if column_names(input_data):
            self._model.feature_map.checked_rows(input_data, _NAME)
        return super()._validate_input(as_reals(input_data, _NAME))

    def _validate_weights(self, weights: Any) -> RealArray:
        values = as_reals(weights, "weights")
        if values.size != self.num_weights:
            raise ValueError(f"weights must hold {self.num_weights} numbers; got {values.size}.")
        return values.ravel()

    def _forward(self, input_data: RealArray, weights: RealArray) -> RealArray:
        reader, work = self._set_up(input_data, backward=False)
        with job("Predicting", work.seconds):
            return self._run(reader, input_data, weights)[1]

    def _backward(
        self, input_data: RealArray, weights: RealArray
    ) -> tuple[RealArray | None, RealArray]:
        model, classes, count = self._model, self._model.num_classes, len(input_data)
        reader, work = self._set_up(input_data, backward=True)
        d_inputs = np.zeros((count, classes, self.num_inputs if self.input_gradients else 0))
        d_weights = np.zeros((count, classes, self.num_weights))
        with job("Gradient", work.seconds):
            found, outputs = self._run(reader, input_data, weights)
            for output in range(classes - 1):
                d_scores = outputs[:, [output]] * ((np.arange(classes) == output) - outputs)
                d_columns = found.vjp(model.gain * d_scores)
                found.add_row_gradients(d_columns, d_weights[:, output, :-classes])
                d_weights[:, output, -classes:] = d_scores
                if self.input_gradients:
                    d_inputs[:, output] = found.map_gradients(
                        model.feature_map, input_data, d_columns, by_weights=False
                    ).x
                for derivatives in (d_inputs, d_weights):  # the outputs sum to 1
                    derivatives[:, -1] -= derivatives[:, output]
        return d_inputs if self.input_gradients else None, d_weights

    def _set_up(self, rows: RealArray, backward: bool) -> tuple[Reader, Work]:
        """Estimate the whole call, its result included, and refuse it if it is too large."""
        model, feature_map = self._model, self._model.feature_map
        noise = feature_map.noise_in_force(self.noise)
        shapes, reader = feature_map.shapes(rows, _NAME, noise), model.reader()
        passes = model.num_classes - 1 if backward else 0
        work = model.work(reader, shapes, passes) + model.binning_work(shapes)
        by_inputs = backward and self.input_gradients
        light = feature_map.work(shapes, by_inputs, by_weights=False)
        work += passes * light if by_inputs else light
        if backward:
            seconds = sum(count * row_gradient_seconds(each) for each, count in shapes.items())
            width = self.num_weights + by_inputs * self.num_inputs
            work += Work(passes * seconds, 8.0 * len(rows) * model.num_classes * width)
        what = "The Jacobians" if backward else "The class probabilities"
        work.check(f"{what} of {len(rows)} rows", "Pass fewer rows, or use fewer modes or photons.")
        return reader, work

    def _run(
        self, reader: Reader, rows: RealArray, weights: RealArray
    ) -> tuple[ModelPass, RealArray]:
        """Return the pass through the model, and the class probabilities."""
        model, feature_map = self._model, self._model.feature_map
        batches = feature_map.branches(rows, _NAME, feature_map.noise_in_force(self.noise))
        found = model.run(reader, weights, batches, _NAME)
        return found, np.exp(model.log_probabilities(weights, found.bins))
