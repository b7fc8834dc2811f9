"""Photonic features as a PyTorch layer."""

import copy
import math
from functools import cached_property
from typing import Any

import numpy as np
import torch

from qml_adaptive_lo import Noise
from qml_adaptive_lo.feature_maps import FeatureMap
from qml_adaptive_lo.feature_maps.base import checked_map
from qml_adaptive_lo.models import AdaptiveLinearOpticsFeatures

from .base import PhotonicModule, for_engine, outside_compiler


class TorchLayer(PhotonicModule):
    """`AdaptiveLinearOpticsFeatures`, with gradients by its input and by the map's weights.

    The module trains its own copy of the weights, and `to_feature_map` hands them back. Time is
    linear in the rows, and a backward pass costs about two forward ones.

    Parameters
    ----------
    feature_map : FeatureMap
    observable : {"probabilities", "photon_numbers", "one_body"}
    noise, shots, seed, n_jobs
        As for `AdaptiveLinearOpticsFeatures`. Gradients need ``shots=None``.
    example_rows : array or Tensor of shape (rows, in_features), optional
        Rows whose circuits set the width of the output. By default one row of zeros, which serves
        unless a `build` function refuses it or gives other rows more photons.

    Attributes
    ----------
    in_features : int
        The width of a row before the layer.
    weight : Parameter
        The weights that are not frozen, in the order of `weight_names`.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> layer = TorchLayer(AdaptiveLinearOpticsFeatureMap(2), observable="photon_numbers")
    >>> model = torch.nn.Sequential(layer, torch.nn.Linear(layer.out_features, 3))
    >>> model(torch.randn(5, 2)).shape
    torch.Size([5, 3])
    """

    def __init__(
        self,
        feature_map: FeatureMap,
        observable: str = "probabilities",
        *,
        noise: Noise | None = None,
        shots: int | None = None,
        seed: int | None = None,
        n_jobs: int | None = None,
        example_rows: Any = None,
    ) -> None:
        super().__init__(copy.copy(checked_map(feature_map)))
        features = AdaptiveLinearOpticsFeatures(
            feature_map, observable, noise=copy.copy(noise), shots=shots, seed=seed, n_jobs=n_jobs
        )
        self.in_features = feature_map.feature_dimension
        rows = np.zeros((1, self.in_features)) if example_rows is None else for_engine(example_rows)
        try:
            self._features = features.fit(rows)
        except ValueError as error:
            error.add_note("TorchLayer sizes itself on example_rows, by default a row of zeros.")
            raise
        features.set_output(transform="default")  # arrays, whatever scikit-learn's global setting

    @cached_property
    def out_features(self) -> int:
        """The width of a row after the layer."""
        return len(self.feature_names)

    @property
    def feature_names(self) -> list[str]:
        """The name of each output column."""
        return self._features.get_feature_names_out().tolist()

    @outside_compiler
    def forward(self, x: Any) -> Any:
        """Return the features of each row.

        Parameters
        ----------
        x : Tensor of shape (..., in_features)

        Returns
        -------
        Tensor of shape (..., out_features)
            With the input's floating-point type and device, or else those of `weight`.
        """
        if torch.is_tensor(x) and x.ndim not in (0, 2):
            leading = x.shape[:-1]
            table = self.forward(x.reshape(math.prod(leading), x.shape[-1]))
            return table.reshape(*leading, table.shape[1])
        if torch.is_tensor(x) and x.shape == (0, self.in_features):  # which scikit-learn refuses
            return (x[:, :1] + self.weight.sum()).expand(0, self.out_features)
        features = copy.copy(self._features)
        features.feature_map_ = self.to_feature_map()
        by_rows, by_weights = self._wanted(x)
        if by_rows or by_weights:
            values, pull_back = features.vjp(for_engine(x), by_rows=by_rows, by_weights=by_weights)
            return self._output(values, pull_back, x)
        return self._output(features.transform(for_engine(x)), None, x)
