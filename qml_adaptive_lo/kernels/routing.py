"""From a kernel's settings to the routes that the planner may choose between."""

from collections.abc import Sequence

from .._engine.averaged import MeanRoute
from .._engine.hit_counts import CountedRoute
from .._engine.routes import Route
from ..backends import Backend, NativeBackend, get_backend
from ..optics.noise import Noise


def offered_routes(
    backend: str | Backend,
    noise: Noise | None,
    shots: int | None,
    seed: int,
    seed_is_drawn: bool,
    all_outcomes: bool,
    phase_errors: bool,
) -> Sequence[Route]:
    """Return the back end's routes, or say which setting it cannot honour.

    `noise` is all but the phase errors, which any exact route can be averaged over.
    """
    if noise is not None:
        routes = get_backend(backend).noisy_routes(noise, None if phase_errors else shots, seed)
    elif seed_is_drawn:
        routes = get_backend(backend).unseeded_routes(shots, seed)
    else:
        routes = get_backend(backend).routes(shots, seed)
    if all_outcomes and not all(route.takes_all_outcomes for route in routes):
        raise ValueError(
            'outcome="all" needs an exact back end or the native noise, as a list does, '
            f"and backend={backend!r} compares post-selected states. Select one outcome."
        )
    if not phase_errors and all_outcomes and shots:  # routes that are not ideal draw their own
        return [CountedRoute(route, shots, seed) if route.ideal else route for route in routes]
    if not phase_errors:
        return routes
    if not all(route.ideal if noise is None else not route.estimates for route in routes):
        raise ValueError(
            f"backend={backend!r} cannot average over phase_error, phase_imprecision or max_error, "
            'since it estimates or has a device of its own. Use backend="native".'
        )
    means = [MeanRoute(route) for route in routes]
    return means if shots is None else [CountedRoute(route, shots, seed) for route in means]


def differentiable_routes(
    routes: Sequence[Route], backend: str | Backend, shots: int | None
) -> Sequence[Route]:
    """Return these routes if they have derivatives, and otherwise native ones of equal values."""
    if shots is None and all(route.differentiable for route in routes):
        return routes
    if shots is None and all(route.ideal for route in routes):
        return NativeBackend().routes(None, 0)
    setting = f"backend={backend!r}" if shots is None else f"shots={shots}"
    raise ValueError(
        f"Gradients need shots=None and an exact back end or the native noise; got {setting}. "
        "Train such a kernel and then change its settings, or train with Qiskit's SPSA."
    )
