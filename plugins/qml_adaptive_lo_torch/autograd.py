"""A simulation as a function that PyTorch can differentiate, in any mode, and batch.

For a function f of a point p, directions v_1 ... v_k and a cotangent g, one operation computes

    ``D^k f(p)[v_1, ..., v_k]``, or with g, the gradient by p of its real inner product with g.

For k = 0 these are the engine's value and its exact gradient. Each is linear in g and in every v,
and its derivative by p adds a direction. So all of the operation's derivatives are itself again.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.autograd.forward_ad import _set_fwd_grad_enabled, unpack_dual
from torch.func import debug_unwrap
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from .differences import differentiate
from .simulation import Arrays, PullBack, Simulation

Tensors = Sequence[Any]  # as `Arrays`, in float64 or complex128 on the CPU


def simulate(simulation: Simulation, point: Tensors) -> Any:
    """Return the simulation's output at a point, whose tensors must be this call's own copies."""
    return _derivative(simulation, point, None, [])[0]


def _derivative(
    simulation: Simulation,
    point: Tensors,
    cotangent: Any,
    directions: Sequence[Tensors],
    wanted: Sequence[bool] = (),
) -> Tensors:
    """Return a derivative of f in a tuple of one, or with a `cotangent` the `wanted` gradients."""
    if torch.jit.is_tracing() or get_proxy_mode() is not None:
        raise RuntimeError(
            "TorchKernel and TorchLayer run in NumPy, so a trace would hold this result as a "
            "constant. Use the module itself, or torch.compile."
        )
    if cotangent is None:  # the gradients that will probably be asked for
        wanted = [p is not None and p.requires_grad and not directions for p in point]
    elif not any(wanted):
        return [None] * len(point)
    tensors = [cotangent, *point, *(part for direction in directions for part in direction)]
    # Inference and an ordinary backward pass record nothing, and skip the overhead of `apply`.
    plain = not torch.is_grad_enabled() and all(map(_is_plain, tensors))
    run = _Derivative.forward if plain else _Derivative.apply
    return run(_Request(simulation, wanted), *tensors)


def _is_plain(tensor: Any) -> bool:
    """Say whether a tensor belongs neither to a transform nor to forward mode."""
    return tensor is None or (debug_unwrap(tensor) is tensor and unpack_dual(tensor)[1] is None)


@dataclass
class _Request:
    """The operation's first argument. The others are g, then p and each v, input by input."""

    simulation: Simulation
    wanted: Sequence[bool]

    def split(self, arguments: Sequence[Any]) -> tuple[Any, Any, list[Any]]:
        """Return the point, the cotangent and the directions."""
        size = len(self.wanted)
        point, *directions = [arguments[i : i + size] for i in range(1, len(arguments), size)]
        return point, arguments[0], directions


class _Derivative(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> Tensors:
        request, *tensors = arguments
        simulation, wanted, size = request.simulation, request.wanted, len(request.wanted)
        arrays: list[Any] = [None if one is None else one.numpy(force=True) for one in tensors]
        # The engine refuses an infinite gradient, but GradScaler expects one to pass through.
        factors = [i for i, a in enumerate(arrays) if a is not None and not 0 < i <= size]
        infinite = [i for i in factors if not np.isfinite(arrays[i]).all()]
        for i in infinite:
            arrays[i] = np.zeros_like(arrays[i])
        point, cotangent, directions = request.split(arrays)
        if directions:
            results = differentiate(simulation, point, cotangent, directions, wanted)
        elif cotangent is not None:
            results = _kept_vjp(request, tensors[1:], point)[1](cotangent)
        else:  # the gradient is prepared first, so that one that is refused costs no shots
            exact = _kept_vjp(request, tensors[1:], point)[0] if any(wanted) else None
            estimated = exact is None or simulation.model.shots is not None
            # A copy, since the pull-back reads the values, and users may edit the result in place.
            results = [simulation.evaluate(point) if estimated else np.array(exact)]
        return tuple(
            None if one is None else torch.from_numpy(np.asarray(one * np.nan if infinite else one))
            for one in results
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
        ctx.request, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *d_outputs: Any) -> Tensors:
        if all(d is None for d in d_outputs):
            return (None,) * len(ctx.needs_input_grad)
        simulation, split = ctx.request.simulation, ctx.request.split
        point, cotangent, directions = split(ctx.saved_tensors)
        by_point, by_cotangent, by_directions = split(ctx.needs_input_grad[1:])
        if cotangent is None:
            (cotangent,) = d_outputs
        else:  # a derivative by the gradient is a direction like the others
            directions.append(d_outputs)
        d_cotangent = _derivative(simulation, point, None, directions)[0] if by_cotangent else None
        found = [None, d_cotangent]  # the request has no derivative
        found += _derivative(simulation, point, cotangent, directions, by_point)
        for i, wanted in enumerate(by_directions):
            others = directions[:i] + directions[i + 1 :]
            found += _derivative(simulation, point, cotangent, others, wanted)
        return tuple(found)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Tensors:
        request = ctx.request
        point, cotangent, directions = request.split(ctx.saved_tensors)
        d_point, d_cotangent, d_directions = request.split(tangents)
        changes = [] if d_cotangent is None else [(d_cotangent, directions)]
        for i, tangent in enumerate([*d_directions, d_point]):  # the last one adds a direction
            if any(part is not None for part in tangent):
                changes.append((cotangent, [*directions[:i], tangent, *directions[i + 1 :]]))
        terms = [_derivative(request.simulation, point, *one, request.wanted) for one in changes]
        # PyTorch turns forward mode off here, and an outer jvp would take the sum for a constant.
        with _set_fwd_grad_enabled(True):
            return tuple(
                None if each[0] is None else sum(each) for each in zip(*terms, strict=True)
            )

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], request: _Request, *tensors: Any) -> tuple[Any, int]:
        simulation, wanted, count = request.simulation, request.wanted, info.batch_size
        _, cotangent, directions = request.split(tensors)
        draws = cotangent is None and not directions and simulation.random
        if draws and info.randomness != "different":
            raise RuntimeError(
                'Each member of a batch draws its own shots. Give vmap randomness="different", or '
                "give the module a seed."
            )

        def call(arguments: Tensors) -> Tensors:
            return _derivative(simulation, *request.split(arguments), wanted)

        pairs = list(zip(tensors, axes[1:], strict=True))
        weights = range(len(wanted), len(tensors), len(wanted))  # in the point and the directions
        shared = all(pairs[i][1] is None for i in weights) and (cotangent is None or not wanted[-1])
        if simulation.rowwise and shared:  # the batch is only more rows
            rows = [
                t if i in weights else _batch(t, axis, count) for i, (t, axis) in enumerate(pairs)
            ]
            return tuple(call(rows)), 0
        members = [
            call([t if axis is None else t.select(axis, i) for t, axis in pairs])
            for i in range(count)
        ]
        outputs = zip(*members, strict=True)
        return tuple(None if each[0] is None else torch.stack(each) for each in outputs), 0


# `apply` reads this signature on every call, and would otherwise work it out each time.
_Derivative.forward.__signature__ = inspect.signature(_Derivative.forward)  # type: ignore[attr-defined]


def _batch(tensor: Any, axis: int | None, count: int) -> Any:
    """Return a tensor with the batch as its first axis."""
    if tensor is None:
        return None
    return tensor.expand(count, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


def _kept_vjp(request: _Request, tensors: Tensors, point: Arrays) -> tuple[np.ndarray, PullBack]:
    """Return the simulation's `vjp`, from an earlier call at this point if there was one.

    It is kept on the point's copy of the weights. So autograd frees the engine's arrays when it
    frees that saved tensor, after a backward pass without ``retain_graph``.
    """
    *inputs, weights = tensors
    key = [*map(id, inputs), *request.wanted]
    if getattr(weights, "kept_vjp", [None])[0] != key:
        weights.kept_vjp = key, inputs, request.simulation.vjp(point, request.wanted)
    return weights.kept_vjp[2]  # `inputs` is held so that no other tensor takes an id in the key
