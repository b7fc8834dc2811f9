"""Brute-force references, and the conformance suite for authors of back ends."""

from . import noisy_reference, reference
from .conformance import CASES, check_backend, check_case, check_impossible_outcome, random_circuit

__all__ = [
    "CASES",
    "check_backend",
    "check_case",
    "check_impossible_outcome",
    "noisy_reference",
    "random_circuit",
    "reference",
]
