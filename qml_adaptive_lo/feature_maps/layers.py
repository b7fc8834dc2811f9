"""The matrices of the built-in map, and the pass of light through them, forwards and backwards.

Each layer is a fixed Haar-random mixer followed by a phase shifter on every mode. The phases are

    encoding @ (scales * features) + offsets + slopes @ counts

where a layer sees only the counts that precede it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .._engine.branches import Batch, Branches, BranchShape
from .._numerics.propagation import propagate
from .._runtime.limits import check_limits
from .._runtime.tasks import row_slices, run_tasks
from .._types import ComplexArray, Counts, IntArray, RealArray
from ..optics.components import haar_unitary
from .whitening import encoding_after_selection, encoding_before_selection


@dataclass(frozen=True)
class Architecture:
    """The sizes and the seed, which fix the matrices."""

    num_features: int
    input_state: Counts
    num_measurements: int
    depth: int  # layers in each stage
    seed: int

    @cached_property
    def stage_widths(self) -> range:
        """The number of modes in each stage that has any."""
        modes = len(self.input_state)
        return range(modes, max(0, modes - self.num_measurements - 1), -1)

    @cached_property
    def num_phases(self) -> int:
        """The number of phase shifters."""
        return self.depth * sum(self.stage_widths)

    @cached_property
    def num_weights(self) -> int:
        """A scale for each feature, and for each phase an offset and a slope per earlier count."""
        slopes = sum(level * width for level, width in enumerate(self.stage_widths))
        return self.num_features + self.num_phases + self.depth * slopes

    @property
    def setup_cost(self) -> tuple[float, float]:
        """The estimated seconds and bytes to draw the matrices and fit an encoding."""
        features, phases, modes = self.num_features, self.num_phases, len(self.input_state)
        return (
            1e-9 * phases * (2 * modes**2 + phases * (modes + features) + 5 * features**2),
            32.0 * phases * (modes + features) + 80.0 * (phases**2 + features**2),
        )

    @cached_property
    def row_seconds(self) -> float:
        """The estimated time to send one row's photons through the layers."""
        per_photon = 5e-10 + 1e-10 * len(self.input_state)
        return self.num_phases * (8e-9 + sum(self.input_state) * per_photon)


@dataclass(frozen=True, eq=False)
class Layers:
    """The matrices of one architecture."""

    mixers: tuple[ComplexArray, ...]
    default_weights: RealArray
    start: RealArray  # random, of shape (phases, features); encodings are fitted from it
    encodings: dict[tuple[Counts, ...], RealArray] = field(default_factory=dict)

    @classmethod
    def draw(cls, architecture: Architecture) -> "Layers":
        """Draw the random matrices from the seed."""
        features, phases = architecture.num_features, architecture.num_phases
        modes, widths = len(architecture.input_state), architecture.stage_widths
        check_limits(
            f"A feature map with {features} features and {phases} phases on {modes} modes",
            *architecture.setup_cost,
            "Use fewer modes or reps, or reduce the features first, for example with PCA.",
        )
        rng = np.random.default_rng(architecture.seed)
        mixers = tuple(haar_unitary(w, rng) for w in widths for _ in range(architecture.depth))
        slopes = rng.uniform(-np.pi, np.pi, architecture.num_weights - features - phases)
        weights = np.concatenate([np.ones(features), np.zeros(phases), slopes])
        return cls(mixers, weights, rng.standard_normal((phases, features)))

    def encoding(self, signature: tuple[BranchShape, ...]) -> RealArray:
        """Return the (phases, features) encoding for rows that keep these outcomes."""
        outcomes = tuple(shape.outcome for shape in signature)
        if outcomes not in self.encodings:
            offsets = self.offsets(self.default_weights, outcomes[len(outcomes) > 1])
            unitary, rows = np.eye(len(self.mixers[0]), dtype=np.complex128), []
            for mixer, level, span, _ in self._spans:
                unitary[level:] = np.exp(1j * offsets[span, None]) * (mixer @ unitary[level:])
                rows.append(unitary[level:].copy())
            rough = encoding_before_selection(np.vstack(rows), signature[0].input_state, self.start)

            def branches(phases: RealArray) -> Batch:
                picks = np.arange(phases.shape[1])
                return self.group(picks, lambda i: phases[:, i], self.default_weights, signature, 0)

            self.encodings[outcomes] = encoding_after_selection(rough, signature, branches)
        return self.encodings[outcomes]

    def offsets(self, weights: RealArray, counts: Counts) -> RealArray:
        """Return the part of the phases that does not depend on the data, up to these counts."""
        phases, features = self.start.shape
        offsets = weights[features : features + phases].copy()
        for _, level, span, slopes in self._spans:
            if 0 < level <= len(counts):
                offsets[span] += weights[slopes].reshape(-1, level) @ counts[:level]
        return offsets

    def stage(self, data_phases: RealArray, weights: RealArray, counts: Counts) -> ComplexArray:
        """Multiply out the layers that follow these counts."""
        shifts = np.exp(1j * (data_phases + self.offsets(weights, counts)))
        unitary = np.eye(len(self.mixers[0]) - len(counts), dtype=np.complex128)
        for mixer, level, span, _ in self._spans:
            if level == len(counts):
                unitary = shifts[span, None] * (mixer @ unitary)
        return unitary

    def group(
        self,
        rows: IntArray,
        data_phases: Callable[[IntArray], RealArray],
        weights: RealArray,
        signature: tuple[BranchShape, ...],
        row_seconds: float,
    ) -> Batch:
        """Return the branches of some rows. `data_phases` maps rows to a (phases, rows) array."""
        offsets = [self.offsets(weights, shape.outcome)[:, None] for shape in signature]
        modes = np.array(signature[0].photon_modes)
        columns = np.empty(
            (len(signature), len(rows), len(self.mixers[0]), len(modes)), np.complex128
        )

        def fill(part: slice) -> None:
            phases = data_phases(rows[part])
            for offset, out in zip(offsets, columns, strict=True):
                propagate(*self._stack, modes, phases + offset, out[part])

        seconds = row_seconds * len(signature)
        run_tasks(fill, row_slices(len(rows), seconds, most=512), seconds * len(rows))
        return Batch(rows, tuple(map(Branches, signature, columns)))

    def pull_back(
        self, data_phases: RealArray, weights: RealArray, branches: Branches, slopes: ComplexArray
    ) -> tuple[RealArray, RealArray]:
        """Turn derivatives by the conjugate columns into derivatives by the phases and weights.

        The layers are unitary, so the light is run backwards beside its derivative, not stored.
        The entries for the scales are left at zero.
        """
        counts, features = branches.shape.outcome, self.start.shape[1]
        undo = np.exp(-1j * (data_phases + self.offsets(weights, counts)[:, None]))[:, None]
        both = np.concatenate([branches.columns, slopes], axis=2).transpose(1, 2, 0).copy()
        light, slope = np.split(both, 2, axis=1)
        d_phases, d_weights = np.empty_like(data_phases), np.zeros_like(weights)
        for mixer, level, span, own_slopes in reversed(self._spans):
            d_phases[span] = 2 * (light[level:].conj() * slope[level:]).imag.sum(axis=1)
            d_weights[features:][span] = total = d_phases[span].sum(axis=1)
            d_weights[own_slopes] = np.outer(total, counts[:level]).ravel()
            if span.start:
                unshifted = (both[level:] * undo[span]).reshape(len(mixer), -1)
                np.matmul(mixer.conj().T, unshifted, out=both[level:].reshape(unshifted.shape))
        return d_phases, d_weights

    @cached_property
    def _spans(self) -> list[tuple[ComplexArray, int, slice, slice]]:
        """Each layer's mixer, level, phases, and slopes among the weights."""
        spans, phase, slope = [], 0, sum(self.start.shape)
        for mixer in self.mixers:
            width, level = len(mixer), len(self.mixers[0]) - len(mixer)
            spans.append(
                (mixer, level, slice(phase, phase + width), slice(slope, slope + width * level))
            )
            phase, slope = phase + width, slope + width * level
        return spans

    @cached_property
    def _stack(self) -> tuple[ComplexArray, IntArray]:
        """The mixers and their levels, as `propagate` takes them."""
        levels = [level for _, level, _, _ in self._spans]
        padded = [
            np.pad(mixer.T, (level, 0)) for mixer, level in zip(self.mixers, levels, strict=True)
        ]
        return np.array(padded, order="C"), np.array(levels)
