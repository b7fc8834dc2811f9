"""Back ends, and all that the author of one needs."""

from .._runtime.limits import TooLargeError, check_limits
from .._runtime.tasks import checkpoint
from ..optics.branches import Branches, BranchShape
from ..optics.routes import Cost, Estimate, Route, VectorRoute, seeded_rng
from ..optics.static import overlap_circuit
from .base import (
    Backend,
    BackendNotInstalledError,
    BrokenBackendError,
    available_backends,
    get_backend,
)
from .gurvits import GurvitsBackend
from .native import NativeBackend

__all__ = [
    "Backend",
    "BackendNotInstalledError",
    "BranchShape",
    "Branches",
    "BrokenBackendError",
    "Cost",
    "Estimate",
    "GurvitsBackend",
    "NativeBackend",
    "Route",
    "TooLargeError",
    "VectorRoute",
    "available_backends",
    "check_limits",
    "checkpoint",
    "get_backend",
    "overlap_circuit",
    "seeded_rng",
]
