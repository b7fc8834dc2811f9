"""The matrices of the built-in map, and the pass of light through them, forwards and backwards.

Each layer is a fixed Haar-random mixer followed by a phase shifter on every mode. The phases are

    encoding @ features + offsets + feed_forward @ counts

where a layer sees only the counts that precede it. Arrays of light have shape
(modes, photons, rows), so that a layer is one matrix product.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._runtime.limits import check_limits
from .._types import ComplexArray, Counts, RealArray
from ..optics.components import haar_unitary

_WEAKEST_DIRECTION = 1e-3  # directions that the state feels less than this are not amplified


class Architecture(NamedTuple):
    """The sizes and the seed, which fix the matrices."""

    num_features: int
    input_state: Counts
    num_measurements: int
    depth: int  # layers in each stage
    seed: int

    @property
    def levels(self) -> list[int]:
        """For each layer, the number of measurements before it."""
        stages = min(self.num_measurements + 1, len(self.input_state))
        return [level for level in range(stages) for _ in range(self.depth)]

    @property
    def widths(self) -> list[int]:
        """For each layer, the number of its modes."""
        return [len(self.input_state) - level for level in self.levels]

    @property
    def num_weights(self) -> int:
        """A scale for each feature, and for each phase an offset and a slope per earlier count."""
        sizes = zip(self.levels, self.widths, strict=True)
        return self.num_features + sum((1 + level) * width for level, width in sizes)


@dataclass(frozen=True, eq=False)
class Layers:
    """The matrices of one architecture."""

    mixers: tuple[ComplexArray, ...]
    encoding: RealArray  # (phases, features)
    default_weights: RealArray

    @classmethod
    def draw(cls, architecture: Architecture) -> "Layers":
        """Draw the mixers, then fit the encoding to them."""
        features, widths = architecture.num_features, architecture.widths
        modes, phases = widths[0], sum(widths)
        check_limits(
            f"A feature map with {features} features and {len(widths)} layers on {modes} modes",
            2e-9 * (len(widths) * modes**3 + features**3) + 1e-9 * phases**2 * (modes + features),
            32.0 * len(widths) * modes**2 + 80.0 * phases**2 + 32.0 * phases * features,
            "Use fewer modes or reps, or reduce the features first, for example with PCA.",
        )
        rng = np.random.default_rng(architecture.seed)
        mixers = tuple(haar_unitary(width, rng) for width in widths)
        slopes = rng.uniform(-np.pi, np.pi, architecture.num_weights - features - phases)
        weights = np.concatenate([np.ones(features), np.zeros(phases), slopes])
        raw = cls(mixers, rng.standard_normal((phases, features)), weights)
        reference = ((1,) + (0,) * modes)[: architecture.num_measurements]
        metric = raw._metric(raw.offsets(weights, reference), architecture.input_state)
        strengths, directions = np.linalg.eigh(raw.encoding.T @ metric @ raw.encoding)
        felt = strengths > max(_WEAKEST_DIRECTION * strengths[-1], 1e-9)
        whitening = (
            directions[:, felt] / np.sqrt(strengths[felt] * felt.sum()) @ directions[:, felt].T
        )
        return cls(mixers, raw.encoding @ whitening, weights)

    def spans(self) -> Iterator[tuple[ComplexArray, int, slice, slice]]:
        """Yield each layer's mixer, level, phases, and slopes among the weights."""
        phases, features = self.encoding.shape
        phase, slope = 0, features + phases
        for mixer in self.mixers:
            width, level = len(mixer), len(self.mixers[0]) - len(mixer)
            yield mixer, level, slice(phase, phase + width), slice(slope, slope + width * level)
            phase, slope = phase + width, slope + width * level

    def offsets(self, weights: RealArray, counts: Counts) -> RealArray:
        """Return the part of the phases that does not depend on the data, up to these counts."""
        phases, features = self.encoding.shape
        offsets = weights[features : features + phases].copy()
        for _, level, span, slopes in self.spans():
            if 0 < level <= len(counts):
                offsets[span] += weights[slopes].reshape(-1, level) @ counts[:level]
        return offsets

    def stage(self, phases: RealArray, level: int) -> ComplexArray:
        """Multiply out the layers that follow `level` measurements."""
        unitary = np.eye(len(self.mixers[0]) - level, dtype=np.complex128)
        for mixer, own_level, span, _ in self.spans():
            if own_level == level:
                unitary = np.exp(1j * phases[span, None]) * (mixer @ unitary)
        return unitary

    def columns(self, shifts: ComplexArray, photon_modes: Sequence[int]) -> ComplexArray:
        """Map (phases, rows) phase factors to (rows, modes, photons) columns of U^p."""
        (first, _, span, _), *later = self.spans()
        light = first[:, list(photon_modes), None] * shifts[span, None]
        for mixer, level, span, _ in later:
            np.multiply(_mix(mixer, light[level:]), shifts[span, None], out=light[level:])
        return np.ascontiguousarray(light.transpose(2, 0, 1))

    def pull_back(
        self, shifts: ComplexArray, columns: ComplexArray, slopes: ComplexArray
    ) -> RealArray:
        """Turn derivatives by the conjugate columns into (phases, rows) derivatives by the phases.

        The layers are unitary, so the light is run backwards beside its derivative, not stored.
        """
        both = np.concatenate([columns, slopes], axis=2).transpose(1, 2, 0).copy()
        light, slope = np.split(both, 2, axis=1)
        result = np.empty(shifts.shape)
        for mixer, level, span, _ in reversed(list(self.spans())):
            result[span] = 2 * (light[level:].conj() * slope[level:]).imag.sum(axis=1)
            both[level:] = _mix(mixer.conj().T, both[level:] * shifts[span, None].conj())
        return result

    def weight_gradient(
        self, d_phases: RealArray, features: RealArray, counts: Counts
    ) -> RealArray:
        """Turn derivatives by the phases into a derivative by the weights."""
        gradient, total = np.zeros_like(self.default_weights), d_phases.sum(axis=1)
        scales = ((d_phases @ features) * self.encoding).sum(axis=0)
        gradient[: len(scales) + len(total)] = np.concatenate([scales, total])
        for _, level, span, slopes in self.spans():
            gradient[slopes] = np.outer(total[span], counts[:level]).ravel()
        return gradient

    def _metric(self, phases: RealArray, input_state: Counts) -> RealArray:
        """Return G, such that changing the phases by d leaves a fidelity of 1 - d^T G d.

        Before post-selection, G is the covariance of the photon numbers at the phase shifters.
        With w_a the row of the circuit up to shifter a, it is
        Re sum_(i != j) t_i (t_j + 1) w_ai w_bi^* w_aj^* w_bj.
        """
        unitary, parts = np.eye(len(input_state), dtype=np.complex128), []
        for mixer, level, span, _ in self.spans():
            unitary[level:] = np.exp(1j * phases[span, None]) * (mixer @ unitary[level:])
            parts.append(unitary[level:].copy())
        rows, counts = np.concatenate(parts), np.array(input_state)
        occupied, intensities = (rows * counts) @ rows.conj().T, abs(rows) ** 2
        pairs = (occupied * (occupied + rows @ rows.conj().T).conj()).real
        return pairs - (intensities * counts * (counts + 1)) @ intensities.T


def _mix(mixer: ComplexArray, light: ComplexArray) -> ComplexArray:
    return (mixer @ light.reshape(len(mixer), -1)).reshape(light.shape)
