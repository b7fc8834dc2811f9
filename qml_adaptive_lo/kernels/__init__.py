"""The kernel, its shot statistics and its training."""

from .cost import CostReport
from .gaussian_process import GaussianProcessKernel
from .kernel import AdaptiveLinearOpticsKernel
from .losses import AlignmentLoss, SVMLoss
from .training import GradientOptimizer, train_kernel

__all__ = [
    "AdaptiveLinearOpticsKernel",
    "AlignmentLoss",
    "CostReport",
    "GaussianProcessKernel",
    "GradientOptimizer",
    "SVMLoss",
    "train_kernel",
]
