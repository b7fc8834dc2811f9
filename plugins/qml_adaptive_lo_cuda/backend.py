"""The back end."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from qml_adaptive_lo.backends import Backend, NativeBackend, Route

from .device import require_gpu
from .routes import CudaRoute, NoisyCudaRoute


class CudaBackend(Backend):
    """Exact, in double precision, on an NVIDIA GPU: ideal and noisy kernels and their gradients.

    Each entry is Lemma 1 as one permanent, about 8 n 2^(n-1) prod(p + 1) flops for n photons and
    outcome p. The GPU is the first of ``CUDA_VISIBLE_DEVICES``, and a call uses up to about 2 GiB
    of its memory.

    Parameters
    ----------
    route : {"auto", "gpu"}
        By default the planner may also pick a native route: for a job that the processor does
        faster, or for an outcome that is too rare for permanents. "gpu" uses the GPU for every job.

    Raises
    ------
    GpuNotFoundError
        From the kernel that it is given to, if the GPU, its driver or CUDA's compiler is missing.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
    >>> feature_map = AdaptiveLinearOpticsFeatureMap(2)
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map, backend=CudaBackend("gpu"))
    >>> round(kernel([0.1, 0.2], [0.1, 0.2]), 9)
    1.0
    """

    def __init__(self, route: str = "auto") -> None:
        self.route = route

    def routes(self, shots: int | None, seed: int) -> Sequence[Route]:
        """Return the GPU's permanent route and, by default, the native routes."""
        return self._offer(CudaRoute(), NativeBackend().routes(shots, seed))

    def noisy_routes(self, noise: Any, shots: int | None, seed: int) -> Sequence[Route]:
        """Return the GPU's noisy route and, by default, the native one."""
        native = noise.route(shots, seed)
        settings = (getattr(native, field.name) for field in fields(native))
        return self._offer(NoisyCudaRoute(*settings), [native])

    def _offer(self, own: Route, native: Sequence[Route]) -> Sequence[Route]:
        if not isinstance(self.route, str) or self.route not in ("auto", "gpu"):
            raise ValueError(f'route must be "auto" or "gpu"; got {self.route!r}.')
        require_gpu()
        return [own, *native] if self.route == "auto" else [own]
