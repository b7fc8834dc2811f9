"""The circuit of the built-in map.

Each layer is a fixed Haar-random mixer followed by a phase shifter on every mode. The phases are

    encoding @ (scales * features) + offsets + slopes @ counts

where a layer sees only the counts that precede it. The weights are the scales, the offsets, and
then the slopes of each phase in turn.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._numerics.gates import RowAngles
from .._types import ComplexArray, Counts, RealArray
from ..optics.components import haar_unitary
from .angles import Angles
from .architecture import Architecture, stage_modes
from .circuit import Circuit, Gate


@dataclass(frozen=True, eq=False)
class Layers:
    """The random matrices of one architecture. They never change, so maps may share them."""

    mixers: tuple[ComplexArray, ...]
    default_weights: RealArray
    start: RealArray  # random, of shape (phases, features); encodings are fitted from it
    num_measurements: int = 0
    # The encoding is fitted under these weights, which always include slopes, so that a map without
    # feed-forward equals the one whose slopes are 0. Up to format 2 they were `default_weights`.
    fitting_weights: RealArray | None = None
    refills: tuple[int, ...] = ()

    @classmethod
    def draw(cls, architecture: Architecture) -> "Layers":
        """Draw the matrices from the seed. Switching the feed-forward off changes none of them."""
        features, phases = architecture.num_features, architecture.num_phases
        modes, widths = len(architecture.input_state), architecture.stage_widths
        job = f"A feature map with {features} features and {phases} phases on {modes} modes"
        (architecture.drawing_work + architecture.whitening_work).check(job)
        rng = np.random.default_rng(architecture.seed)
        mixers = tuple(haar_unitary(w, rng) for w in widths for _ in range(architecture.depth))
        slopes = rng.uniform(-np.pi, np.pi, architecture.num_slopes)
        weights = np.concatenate([np.ones(features), np.zeros(phases), slopes])
        start = rng.standard_normal((phases, features))
        own = weights[: architecture.num_weights]
        return cls(mixers, own, start, architecture.num_measurements, weights, architecture.refills)

    @cached_property
    def circuit(self) -> Circuit:
        """The layers as gates, with their phases numbered in order."""
        modes, count, phases = len(self.mixers[0]), self.num_measurements, 0
        stages: list[list[Gate]] = [[] for _ in range(modes + 1)]
        for index, mixer in enumerate(self.mixers):
            # Without refills a mixer's width tells its stage. With them, every stage has mixers.
            level = index * (count + 1) // len(self.mixers) if self.refills else modes - len(mixer)
            angles = tuple(range(phases, phases + len(mixer)))
            gate = Gate(stage_modes(modes, level, self.refills), mixer, angles, shifter=(0.0, 0.0))
            stages[level].append(gate)
            phases += len(mixer)
        # The gates are the same whatever is injected, so the map's own ports say how much is.
        injected = tuple(0 if j in self.refills else None for j in range(count) if self.refills)
        used = tuple(map(tuple, stages[: count + 1]))
        return Circuit(modes, phases, used, tuple(range(count)), injected=injected)

    @cached_property
    def feed_forward(self) -> list[tuple[slice, slice]]:
        """For each stage after the first: its phases, and their slopes among the weights."""
        spans, phase, slope = [], 0, sum(self.start.shape)
        for level, stage in enumerate(self.circuit.stages):
            count = sum(len(gate.angles) for gate in stage)
            spans.append((slice(phase, phase + count), slice(slope, slope + level * count)))
            phase, slope = phase + count, slope + level * count
        return spans[1:] if len(self.default_weights) > sum(self.start.shape) else []

    def offsets(self, weights: RealArray, counts: Counts) -> RealArray:
        """Return the part of the phases that does not depend on the data."""
        phases, features = self.start.shape
        offsets = weights[features : features + phases].copy()
        for level, (span, slopes) in enumerate(self.feed_forward, start=1):
            offsets[span] += weights[slopes].reshape(-1, level).dot(counts[:level])
        return offsets

    def stage(self, data_phases: RealArray, weights: RealArray, counts: Counts) -> ComplexArray:
        """Return the stage after these counts. Interferometers saved in format 1 call this."""
        layers = replace(self, num_measurements=len(counts))
        return layers.circuit.stage(data_phases + layers.offsets(weights, counts), counts)


class LayerAngles(Angles):
    """The phases of the layers, for fixed weights and one (phases, features) encoding."""

    def __init__(self, layers: Layers, encoding: RealArray, weights: RealArray) -> None:
        self._layers, self._weights, self._unscaled = layers, weights, encoding.T
        self._encoding = self._unscaled * weights[: encoding.shape[1], None]
        self.varying, self.use_counts = np.arange(len(encoding)), bool(layers.feed_forward)

    def of_rows(self, features: RealArray, counts: Counts) -> RowAngles:
        if (offsets := self._offsets.get(counts)) is None:
            offsets = self._offsets[counts] = self._layers.offsets(self._weights, counts)
        return RowAngles(offsets, self.varying, features.dot(self._encoding))

    @cached_property
    def _offsets(self) -> dict[Counts, RealArray]:
        return {}

    def by_features(self, features: RealArray, counts: Counts, d_angles: RealArray) -> RealArray:
        return d_angles @ self._encoding.T

    def by_weights(self, features: RealArray, counts: Counts, d_angles: RealArray) -> RealArray:
        """Return the derivative by the scales, the offsets and the slopes."""
        d_offsets = d_angles.sum(axis=0)
        parts = [(features.T @ d_angles * self._unscaled).sum(axis=1), d_offsets]
        for level, (span, _) in enumerate(self._layers.feed_forward, start=1):
            parts.append(np.outer(d_offsets[span], counts[:level]).ravel())
        return np.concatenate(parts)
