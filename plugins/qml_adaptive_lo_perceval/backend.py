"""The settings that a user gives, and the route that they select."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import perceval as pcvl

from qml_adaptive_lo.backends import Backend, Route

from .ideal import SlosRoute
from .noisy import NoisyRoute
from .processor import ProcessorRoute
from .source import source_settings


class PercevalBackend(Backend):
    """Perceval's simulators, or any Perceval processor.

    With no arguments it is exact (Eq. 39), at one SLOS run for each row. With any, it runs the
    static circuit of ``feature_map.overlap_circuit(x, y)``, with N = n + r photons, for each pair:

        K(x, y) = hits(x, y) / sqrt(hits(x, x) hits(y, y))

    The kernel's `shots` then counts the runs that the device keeps, which are those that detect at
    least N photons, and ``kernel.estimate(X).runs`` counts every run. With ``shots=None`` the hit
    rates are exact, and `runs` is the price of one shot for each circuit. Simulating a pair takes
    about 2^N steps with identical photons, and N^N with partly distinguishable ones.

    Parameters
    ----------
    noise : perceval.NoiseModel, optional
        `brightness`, `indistinguishability`, `g2`, `g2_distinguishable` and `transmittance` are
        simulated. Phase noise depends on the chip's mesh, so it needs a `processor`.
    detectors : {"pnr", "threshold"}
        Detectors that count photons, or that only click.
    processor : callable, optional
        Takes a Perceval circuit and returns a processor that holds it, with any noise and
        detectors of its own. It is sampled once for each pair, so the kernel needs `shots`.
    max_shots_per_call : int, optional
        Perceval's cap on what one job of `processor` may spend. Remote processors require it.

    Examples
    --------
    Loss leaves the kernel as it is, and here makes it 2^5 times as expensive to measure:

    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap, AdaptiveLinearOpticsKernel
    >>> backend = PercevalBackend(noise=pcvl.NoiseModel(transmittance=0.5))
    >>> feature_map = AdaptiveLinearOpticsFeatureMap(2, num_photons=4, outcome=(1,))
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map, backend=backend, shots=10**6)
    >>> round(kernel.estimate([[0.0, 0.0], [0.1, 0.2]]).runs / (3 * 10**6))  # three circuits
    32
    """

    def __init__(
        self,
        noise: pcvl.NoiseModel | None = None,
        detectors: str = "pnr",
        processor: Callable[[pcvl.ACircuit], Any] | None = None,
        max_shots_per_call: int | None = None,
    ) -> None:
        self.noise = noise
        self.detectors = detectors
        self.processor = processor
        self.max_shots_per_call = max_shots_per_call

    def routes(self, shots: int | None, seed: int) -> Sequence[Route]:
        """Check the settings, and return the one route that they describe."""
        if self.detectors not in ("pnr", "threshold"):
            raise ValueError(
                f'detectors must be "pnr" or "threshold"; got {self.detectors!r}. '
                "Add detectors of any other kind in a function passed as processor."
            )
        simulated = self.noise is not None or self.detectors == "threshold"
        if self.processor is not None:
            if simulated:
                raise ValueError(
                    f"noise={self.noise} and detectors={self.detectors!r} would not reach your "
                    "processor. Leave both out, and set them in the function that makes it."
                )
            return [_processor_route(self.processor, self.max_shots_per_call, shots, seed)]
        if self.max_shots_per_call is not None:
            raise ValueError(
                f"max_shots_per_call={self.max_shots_per_call!r} caps the jobs of a processor, but "
                "there is none. Pass processor, or leave it out."
            )
        if not simulated:
            return [SlosRoute()]
        source, threshold = source_settings(self.noise), self.detectors == "threshold"
        # Without shots nothing is drawn, and a fixed seed lets later calls reuse the norms.
        return [NoisyRoute(source, threshold, shots, 0 if shots is None else seed)]


def _processor_route(make: Any, cap: Any, shots: int | None, seed: int) -> ProcessorRoute:
    if not callable(make):
        raise ValueError(
            "processor must be a function from a circuit to a processor, such as "
            f'lambda circuit: perceval.Processor("SLOS", circuit); got {make!r}.'
        )
    if shots is None:
        raise ValueError("A processor is sampled, but shots is None. Give the kernel shots.")
    if cap is not None and (not isinstance(cap, Integral) or int(cap) < shots):
        raise ValueError(
            f"max_shots_per_call must be an integer of at least shots={shots}; got {cap!r}."
        )
    return ProcessorRoute(make, shots, None if cap is None else int(cap), seed)
