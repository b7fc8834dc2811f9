"""A photonic kernel as a PyTorch module."""

import copy
from typing import Any

from qml_adaptive_lo.kernels import PhotonicKernel, ProjectedKernel
from qml_adaptive_lo.kernels.base import checked_kernel

from .base import PhotonicModule, for_engine, outside_compiler


class TorchKernel(PhotonicModule):
    """A kernel matrix, with gradients by both of its inputs and by the feature map's weights.

    The module trains its own copy of the weights, and `to_kernel` hands them back. The engine works
    in float64, and a backward pass costs a few matrices, however many weights there are.

    Parameters
    ----------
    kernel : AdaptiveLinearOpticsKernel or ProjectedKernel
        Gradients need ``shots=None``, and an exact back end or the native noise.

    Attributes
    ----------
    weight : Parameter
        The weights that are not frozen, in the order of `weight_names`.

    Examples
    --------
    >>> import torch
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(2))
    >>> model = torch.nn.Sequential(torch.nn.Linear(5, 2), TorchKernel(kernel))
    >>> matrix = model(torch.randn(3, 5))
    >>> matrix.sum().backward()
    >>> matrix.shape, model[0].weight.grad.shape
    (torch.Size([3, 3]), torch.Size([2, 5]))
    """

    def __init__(self, kernel: PhotonicKernel) -> None:
        super().__init__(copy.copy(checked_kernel(kernel, "kernel").feature_map))
        self._kernel = copy.copy(kernel)

    @outside_compiler
    def forward(self, x: Any, y: Any = None) -> Any:
        """Return the kernel between each row of `x` and each row of `y`.

        Parameters
        ----------
        x : Tensor of shape (rows, features), or one row
        y : Tensor of shape (columns, features), or one row, optional
            `x` by default.

        Returns
        -------
        Tensor of shape (rows, columns)
            With the inputs' floating-point type and device, or else those of `weight`. Unless
            its entries are estimates, as with `shots`, it is the matrix before `enforce_psd`.
        """
        y = None if y is x else y
        kernel, tables = self.to_kernel(), (for_engine(x), for_engine(y))
        by_rows, by_weights = self._wanted(x, y)
        if by_rows or by_weights:
            matrix, pull_back = kernel.vjp(*tables, by_rows=by_rows, by_weights=by_weights)
            return self._output(matrix, pull_back, x, y)
        # `vjp` makes no repair, and the same call must give the same matrix under no_grad.
        noisy = kernel.feature_map.noise_in_force(kernel.noise) is not None
        if kernel.shots is None and (noisy or isinstance(kernel, ProjectedKernel)):
            kernel.enforce_psd = False
        return self._output(kernel.evaluate(*tables), None, x, y)

    def to_kernel(self) -> PhotonicKernel:
        """Return a copy of the kernel with the weights that this module has now, as for QSVC."""
        kernel = copy.copy(self._kernel)
        kernel.feature_map = self.to_feature_map()
        return kernel
