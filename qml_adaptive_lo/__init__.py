"""Adaptive-linear-optics kernels for Qiskit Machine Learning and scikit-learn.

Names load on first use, so the optics can be used without importing Qiskit or scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._runtime.limits import TooLargeError as TooLargeError
    from ._runtime.limits import settings as settings
    from .backends import available_backends as available_backends
    from .feature_maps import AdaptiveLinearOpticsFeatureMap as AdaptiveLinearOpticsFeatureMap
    from .feature_maps import CustomFeatureMap as CustomFeatureMap
    from .kernels import AdaptiveLinearOpticsKernel as AdaptiveLinearOpticsKernel
    from .optics import AdaptiveInterferometer as AdaptiveInterferometer
    from .optics import RareOutcomeError as RareOutcomeError
    from .optics import beam_splitter as beam_splitter
    from .optics import mesh as mesh
    from .optics import mzi as mzi
    from .optics import phase_shifter as phase_shifter

__version__ = "0.1.0"

_HOMES = {
    "AdaptiveInterferometer": "optics",
    "AdaptiveLinearOpticsFeatureMap": "feature_maps",
    "AdaptiveLinearOpticsKernel": "kernels",
    "CustomFeatureMap": "feature_maps",
    "RareOutcomeError": "optics",
    "TooLargeError": "_runtime.limits",
    "available_backends": "backends",
    "beam_splitter": "optics",
    "mesh": "optics",
    "mzi": "optics",
    "phase_shifter": "optics",
    "settings": "_runtime.limits",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
