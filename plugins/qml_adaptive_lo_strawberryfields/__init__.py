"""Adaptive interferometers on Strawberry Fields, which is imported only when it is first needed."""

from .backend import StrawberryFieldsBackend
from .device import OverlapCounts, run_algorithm1, run_shots
from .feature_map import ProgramFeatureMap
from .loader import import_strawberryfields
from .programs import to_program
from .reader import from_program

__all__ = [
    "OverlapCounts",
    "ProgramFeatureMap",
    "StrawberryFieldsBackend",
    "from_program",
    "import_strawberryfields",
    "run_algorithm1",
    "run_shots",
    "to_program",
]
