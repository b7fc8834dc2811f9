"""What the modules share: a feature map's weights as tensors, and the step into autograd."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import torch

from qml_adaptive_lo.backends import RealArray
from qml_adaptive_lo.feature_maps import FeatureMap

# From dL/d(output) to the derivatives by x, by y and by all of the map's weights.
PullBack = Callable[[RealArray], tuple[RealArray, RealArray | None, RealArray]]

Method = TypeVar("Method", bound=Callable[..., Any])


def outside_compiler(forward: Method) -> Method:
    """Make ``torch.compile`` call a method as it is, and not translate the engine's NumPy."""
    return torch.compiler.disable(forward)


class PhotonicModule(torch.nn.Module):
    """A module that holds its own copy of a feature map's weights.

    Attributes
    ----------
    weight : Parameter
        The weights that are not frozen. It starts as float64, so that no digit is lost.
    frozen_weight : Tensor
        The others: a buffer, which `state_dict` saves and no optimiser sees.
    trainable : Tensor
        Which of the map's weights are which, so that loading cannot mix them up.
    """

    def __init__(self, feature_map: FeatureMap) -> None:
        super().__init__()
        self._feature_map, self._trainable = feature_map, feature_map.trainable
        values, free = torch.tensor(feature_map.weight_values), torch.tensor(self._trainable)
        self.weight = torch.nn.Parameter(values[free], requires_grad=bool(free.any()))
        self.register_buffer("frozen_weight", values[~free])
        self.register_buffer("trainable", free)

    @property
    def weight_names(self) -> list[str]:
        """The feature map's name for each entry of `weight`."""
        names = self._feature_map.weight_names
        return [names[index] for index in np.flatnonzero(self._trainable)]

    def to_feature_map(self) -> FeatureMap:
        """Return a copy of the feature map, with the weights that this module has now."""
        values = np.empty(len(self._trainable))
        values[self._trainable] = for_engine(self.weight)
        if len(self.weight) < len(values):
            values[~self._trainable] = for_engine(self.frozen_weight)
        return self._feature_map.with_weights(values)

    def extra_repr(self) -> str:
        """Describe the module's size."""
        return f"in_features={self._feature_map.feature_dimension}, weights={len(self.weight)}"

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        saved = state_dict.get(f"{prefix}trainable")
        if saved is not None and saved.tolist() != self._trainable.tolist():
            raise RuntimeError(
                f"{prefix}weight was saved from a map with other weights, or others frozen. Build "
                "this module from the same map, with the same frozen=."
            )
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _wanted(self, *inputs: Any) -> tuple[bool, bool]:
        """Say whether autograd will ask for derivatives by the inputs, and by the weights."""
        recording = torch.is_grad_enabled()
        by_rows = any(getattr(one, "requires_grad", False) is True for one in inputs)
        return recording and by_rows, recording and self.weight.requires_grad

    def _output(self, values: RealArray, pull_back: PullBack | None, x: Any, y: Any = None) -> Any:
        """Return values as a tensor like the inputs, joined to their graph by `pull_back`."""
        if torch.jit.is_tracing():
            raise RuntimeError(
                f"{type(self).__name__} runs in NumPy, so a trace would hold this result as a "
                "constant. Use the module itself, or torch.compile."
            )
        weight = self.weight
        like = [one for one in (x, y) if _is_real(one)] or [weight]
        dtype = reduce(torch.promote_types, (one.dtype for one in like))
        # A copy, since the pull-back reads the values, and users may edit the result in place.
        output = torch.from_numpy(values).to(like[0].device, dtype, copy=pull_back is not None)
        if pull_back is None:
            return output
        return _Join.apply(x, y, weight, (output, pull_back, self._trainable))


class _Join(torch.autograd.Function):
    """Makes an output that is already computed a function of two inputs and the weights."""

    @staticmethod
    def forward(ctx: Any, x: Any, y: Any, weight: Any, result: tuple[Any, ...]) -> Any:
        output, ctx.pull_back, ctx.trainable = result
        ctx.layouts = [
            (one.shape, one.device) if needed else None
            for one, needed in zip((x, y, weight), ctx.needs_input_grad, strict=False)
        ]
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Any) -> tuple[Any, ...]:
        # PyTorch's once_differentiable would let some second derivatives come out as 0.
        if torch.is_grad_enabled():
            raise RuntimeError(
                "TorchKernel and TorchLayer have first derivatives only, so create_graph=True "
                "cannot pass through them. Take differences of gradients instead."
            )
        d_x, d_y, d_weights = ctx.pull_back(for_engine(d_output))
        derivatives = d_x, d_y, d_weights[ctx.trainable]
        tensors = [
            None if layout is None else torch.from_numpy(d.reshape(layout[0])).to(layout[1])
            for d, layout in zip(derivatives, ctx.layouts, strict=True)
        ]
        return (*tensors, None)  # autograd casts each to its input's dtype


def for_engine(data: Any) -> Any:
    """Return a real tensor as float64 in NumPy, and leave other data to the engine's checks."""
    return data.detach().to("cpu", torch.float64).numpy() if _is_real(data) else data


def _is_real(data: Any) -> bool:
    return torch.is_tensor(data) and data.is_floating_point()
