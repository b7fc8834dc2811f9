"""The parts of an adaptive interferometer, and the unitary that an outcome selects (Eq. 13)."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._checks import MAX_MODES, MAX_PHOTONS, as_counts, as_outcome, check_circuit_size
from .._engine.branches import Batch, Branches, BranchShape
from .._types import ComplexArray, Counts
from .foreign import photon_counts, stage_matrix
from .noise import Noise, as_noise

Stage: TypeAlias = ArrayLike | Callable[[Counts], ArrayLike | None] | None

# Noise can add an extra photon from each source, and a dark count in each mode.
_MOST_COUNTS = 2 * MAX_PHOTONS + MAX_MODES


class StagedCircuit:
    """The description of an `AdaptiveInterferometer`, which is all that its algorithms need."""

    def __init__(
        self,
        stages: Sequence[Stage],
        input_state: Sequence[int],
        measured_modes: Sequence[int] | None = None,
    ) -> None:
        self._input_state = photon_counts(input_state, "input_state")
        modes = len(self._input_state)
        check_circuit_size(modes, sum(self._input_state))
        if not modes:
            raise ValueError("input_state is empty. Give a photon count for each mode.")
        if not isinstance(stages, list | tuple) or not 1 <= len(stages) <= modes + 1:
            got = f"{len(stages)}" if isinstance(stages, list | tuple) else type(stages).__name__
            raise ValueError(
                f"stages must be a list of 1 to {modes + 1} stages, one more than there are "
                f"measurements; got {got}. For a circuit with no measurement, pass [unitary]."
            )
        count = len(stages) - 1
        measured = as_counts(
            range(count) if measured_modes is None else measured_modes, "measured_modes"
        )
        if (
            len(measured) != count
            or len(set(measured)) != count
            or max(measured, default=0) >= modes
        ):
            raise ValueError(
                f"measured_modes must be {count} different modes below {modes}, one for each stage "
                f"after the first; got {measured}."
            )
        self._measured_modes = measured
        self._stages = tuple(
            stage if callable(stage) else stage_matrix(stage, f"stages[{j}]", modes - j)
            for j, stage in enumerate(stages)
        )

    @property
    def stages(self) -> tuple[Any, ...]:
        """The stages: read-only unitaries, None, or the functions that were given."""
        return self._stages

    @property
    def input_state(self) -> Counts:
        """The photons that enter each mode."""
        return self._input_state

    @property
    def measured_modes(self) -> Counts:
        """The measured modes, in order of measurement."""
        return self._measured_modes

    @property
    def num_modes(self) -> int:
        """The paper's m."""
        return len(self._input_state)

    @property
    def num_photons(self) -> int:
        """The paper's n."""
        return sum(self._input_state)

    @property
    def num_measurements(self) -> int:
        """The paper's k."""
        return len(self._measured_modes)

    @property
    def mode_order(self) -> list[int]:
        """The measured modes in order of measurement, then the others."""
        return [*self._measured_modes, *self.unmeasured_modes()]

    def __repr__(self) -> str:
        return (
            f"<AdaptiveInterferometer: {self.num_photons} photons in {self.num_modes} modes, "
            f"measuring {self._measured_modes}>"
        )

    def unmeasured_modes(self, num_measured: int | None = None) -> list[int]:
        """Return the modes that are left after some measurements, or after all of them."""
        gone = set(self._measured_modes[:num_measured])
        return [mode for mode in range(self.num_modes) if mode not in gone]

    def stage(self, counts: Sequence[int]) -> ComplexArray:
        """Return the unitary on ``unmeasured_modes(len(counts))`` that follows these counts."""
        level = min(len(as_counts(counts, "counts")), self.num_measurements)
        matrix = self._resolve(as_outcome(counts, "counts", level, _MOST_COUNTS))
        return np.eye(self.num_modes - level, dtype=np.complex128) if matrix is None else matrix

    def unitary(self, outcome: Sequence[int]) -> ComplexArray:
        """Return the m x m unitary U^p of Eq. 13, with the modes in their own order."""
        return self._propagate(self._outcome(outcome), range(self.num_modes))

    def branch(self, outcome: Sequence[int], noise: Noise | None = None) -> Branches:
        """Return the branch for an outcome as back ends see it: a batch of one."""
        shape = self._shape(outcome, as_noise(noise))
        return Branches(shape, self.columns(shape)[None])

    def columns(self, shape: BranchShape) -> ComplexArray:
        """Return the columns ``shape.inputs`` of U^p, with its rows in `mode_order`.

        The shape's losses are applied. If its outcome is short, so is the circuit.
        """
        columns = self._propagate(shape.outcome, shape.inputs, shape.transmittance)
        return np.ascontiguousarray(columns[self.mode_order])

    def _shape(self, outcome: Sequence[int], noise: Noise | None) -> BranchShape:
        shape = BranchShape(self._input_state, self._outcome(outcome, noise))
        return shape if noise is None else noise.branch_shape(shape, self._measured_modes)

    def _outcome(self, outcome: Sequence[int], noise: Noise | None = None) -> Counts:
        return as_outcome(outcome, "outcome", self.num_measurements, self._most_counts(noise))

    def _final(self, final: Sequence[int], noise: Noise | None = None) -> Counts:
        modes = self.num_modes - self.num_measurements
        return as_outcome(final, "final", modes, self._most_counts(noise))

    def _most_counts(self, noise: Noise | None) -> int:
        """Return the most photons that it makes sense to ask about."""
        return _MOST_COUNTS if noise and noise.device.adds_counts else self.num_photons

    def _resolve(self, counts: Counts) -> ComplexArray | None:
        level, stage = len(counts), self._stages[len(counts)]
        if callable(stage):
            return stage_matrix(stage(counts), f"stages[{level}]({counts})", self.num_modes - level)
        return stage

    def _propagate(
        self,
        outcome: Counts,
        input_modes: Sequence[int],
        transmittance: Sequence[Sequence[float]] | None = None,
    ) -> ComplexArray:
        """Return some columns of U^p, with the modes in their own order."""
        first, inputs = self._resolve(()), list(input_modes)
        columns = (np.eye(self.num_modes, dtype=complex) if first is None else first)[:, inputs]
        modes = list(range(self.num_modes))
        for level in range(len(outcome) + 1):
            if level:
                modes.remove(self._measured_modes[level - 1])
                if (matrix := self._resolve(outcome[:level])) is not None:
                    columns[modes] = matrix @ columns[modes]
            if transmittance is not None:
                columns[self.mode_order] *= np.sqrt(transmittance[level])[:, None]
        return columns


def alone(branch: Branches) -> Batch:
    """Return one branch as the engine takes a row of data."""
    return Batch(np.zeros(1, dtype=np.int64), (branch,))
