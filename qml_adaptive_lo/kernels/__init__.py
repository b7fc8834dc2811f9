"""The kernel, its shot statistics and its training."""

from .kernel import AdaptiveLinearOpticsKernel

__all__ = ["AdaptiveLinearOpticsKernel"]
