"""The CUDA back end: exact kernels from permanents on an NVIDIA GPU."""

from importlib.util import find_spec

# numba may ship an older numba.cuda of its own, so importing that would prove nothing.
if find_spec("numba_cuda") is None:
    raise ModuleNotFoundError(
        'numba-cuda is an optional extra. Run pip install ".[cuda]" in the project\'s folder.',
        name="numba_cuda",
    )

from .backend import CudaBackend
from .device import GpuNotFoundError

__all__ = ["CudaBackend", "GpuNotFoundError"]
