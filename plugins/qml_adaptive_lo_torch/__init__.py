"""Photonic kernels and features as PyTorch modules, with gradients by inputs and weights."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        'PyTorch is an optional extra. Run pip install ".[torch]" in the project\'s folder.',
        name="torch",
    ) from error

from .kernel import TorchKernel
from .layer import TorchLayer

__all__ = ["TorchKernel", "TorchLayer"]
