"""The variational classifier, its Qiskit network, and the transformer for large data."""

from .classifier import AdaptiveLinearOpticsClassifier
from .network import AdaptiveLinearOpticsNetwork
from .nystroem import AdaptiveLinearOpticsNystroem

__all__ = [
    "AdaptiveLinearOpticsClassifier",
    "AdaptiveLinearOpticsNetwork",
    "AdaptiveLinearOpticsNystroem",
]
