"""The explicit method as a Qiskit Machine Learning neural network."""

import copy
from typing import Any

import numpy as np
from qiskit_machine_learning.neural_networks import NeuralNetwork

from .._checks import as_integer, as_rows, as_vector, column_names
from .._engine.branches import Batch
from .._runtime.saving import Versioned
from .._runtime.tasks import run_tasks
from .._types import RealArray
from ..feature_maps import AdaptiveLinearOpticsFeatureMap, FeatureMap
from ..feature_maps.base import checked_map
from ..optics.components import mesh_gradient, mesh_rows
from .explicit import Binning, ExplicitModel


class AdaptiveLinearOpticsNetwork(Versioned, NeuralNetwork):
    """The model of `AdaptiveLinearOpticsClassifier`, for Qiskit's trainers and ``TorchConnector``.

    It maps (rows, features) inputs to (rows, `num_classes`) class probabilities, with analytic
    gradients. Give ``NeuralNetworkClassifier`` ``one_hot=True``.

    Parameters
    ----------
    feature_map, binning, sharpness
        As for the classifier.
    num_classes : int
    input_gradients : bool
        Also differentiate by the inputs, so that layers before this one can learn. That needs the
        built-in feature map.

    Examples
    --------
    >>> network = AdaptiveLinearOpticsNetwork(AdaptiveLinearOpticsFeatureMap(2), num_classes=3)
    >>> network.forward([[0.1, 0.2]], np.ones(network.num_weights)).shape
    (1, 3)
    """

    def __init__(
        self,
        feature_map: FeatureMap,
        num_classes: int = 2,
        *,
        binning: Binning | None = None,
        sharpness: float = 10.0,
        input_gradients: bool = False,
    ) -> None:
        own, classes = (
            copy.copy(checked_map(feature_map)),
            as_integer(num_classes, "num_classes", 2),
        )
        self._model = ExplicitModel(
            own, np.zeros(own.feature_dimension), classes, binning, sharpness
        )
        super().__init__(
            own.feature_dimension, self._model.num_weights, False, classes, input_gradients
        )

    def _validate_input(self, input_data: Any) -> Any:
        """Check a DataFrame's columns here, since the base class drops their names."""
        if column_names(input_data):
            self._model.feature_map.checked_rows(input_data, "input_data")
        return super()._validate_input(input_data)

    def _forward(self, input_data: RealArray, weights: RealArray) -> RealArray:
        model, (rows, weights) = self._model, self._checked(input_data, weights)
        bins = model.bin_probabilities(weights, *model.parts(rows))
        return np.exp(model.log_probabilities(weights, bins))

    def _backward(
        self, input_data: RealArray, weights: RealArray
    ) -> tuple[RealArray | None, RealArray]:
        model, (rows, weights) = self._model, self._checked(input_data, weights)
        feature_map, classes = model.feature_map, model.num_classes
        if self.input_gradients and not isinstance(feature_map, AdaptiveLinearOpticsFeatureMap):
            raise ValueError(
                "input_gradients=True needs an AdaptiveLinearOpticsFeatureMap, since a build "
                "function cannot be differentiated. Set it to False."
            )
        unitary, shifters = mesh_rows(weights[:-classes], model.num_modes)
        by_inputs = np.zeros((len(rows), classes, self.num_inputs))
        by_weights = np.zeros((len(rows), classes, self.num_weights))

        def differentiate(task: tuple[Batch, int]) -> None:
            part, output = task

            def seed(bins: RealArray) -> RealArray:
                outputs = np.exp(model.log_probabilities(weights, bins))
                by_scores = outputs[:, [output]] * (np.eye(classes)[output] - outputs)
                by_weights[part.rows, output, -classes:] = by_scores
                return by_scores

            by_unitary, by_columns = model.backward(unitary, part, seed)
            for row, slopes in zip(part.rows, by_unitary, strict=True):
                by_weights[row, output, :-classes] = mesh_gradient(unitary, shifters, slopes)
            if self.input_gradients:
                assert isinstance(feature_map, AdaptiveLinearOpticsFeatureMap)
                by_inputs[part.rows, output] = feature_map.vjp(rows, part, by_columns)[0]

        parts, seconds = model.parts(rows, passes=4 * classes)
        tasks = [(part, output) for part in parts for output in range(classes - 1)]
        run_tasks(differentiate, tasks, 4 * (classes - 1) * seconds)
        for slopes in (by_inputs, by_weights):  # the outputs sum to 1
            slopes[:, -1] = -slopes.sum(axis=1)
        return by_inputs if self.input_gradients else None, by_weights

    def _checked(self, input_data: RealArray, weights: RealArray) -> tuple[RealArray, RealArray]:
        rows = as_rows(input_data, "input_data", self.num_inputs)
        return rows, as_vector(weights, "weights", self.num_weights)
