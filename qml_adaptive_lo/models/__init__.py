"""The variational classifier, its Qiskit network, and the two transformers."""

from .classifier import AdaptiveLinearOpticsClassifier
from .features import AdaptiveLinearOpticsFeatures
from .network import AdaptiveLinearOpticsNetwork
from .nystroem import AdaptiveLinearOpticsNystroem

__all__ = [
    "AdaptiveLinearOpticsClassifier",
    "AdaptiveLinearOpticsFeatures",
    "AdaptiveLinearOpticsNetwork",
    "AdaptiveLinearOpticsNystroem",
]
