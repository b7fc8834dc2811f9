"""From rows of data to interferometers and outcomes."""

from .adaptive import AdaptiveLinearOpticsFeatureMap
from .base import FeatureMap
from .custom import CustomFeatureMap

__all__ = ["AdaptiveLinearOpticsFeatureMap", "CustomFeatureMap", "FeatureMap"]
