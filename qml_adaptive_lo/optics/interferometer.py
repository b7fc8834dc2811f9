"""The paper's model: interferometers with photon counting and feed-forward (Eq. 13)."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._checks import (
    as_counts,
    as_integer,
    as_optional_integer,
    as_outcome,
    as_positive,
    check_circuit_size,
)
from .._engine.branches import Batch, Branches, BranchShape, all_outcomes, count_shapes
from .._engine.exact import EXACT_ROUTES, StateRoute
from .._engine.gram import gram_matrix
from .._engine.plan import check_comparable, make_plan
from .._engine.prepare import reliable_states
from .._engine.routes import Estimate
from .._numerics import fock
from .._runtime.limits import check_limits, saturate
from .._types import ComplexArray, Counts, IntArray
from .drawing import draw
from .foreign import photon_counts, stage_matrix
from .probabilities import estimate_final_probability, probabilities, summands
from .sampling import sample
from .static import OverlapCircuit, overlap_circuit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Stage: TypeAlias = ArrayLike | Callable[[Counts], ArrayLike | None] | None


class ConditionalState(NamedTuple):
    """A normalised state of the unmeasured modes: ``amplitudes[i]`` belongs to ``basis[i]``."""

    amplitudes: ComplexArray
    basis: IntArray


class AdaptiveInterferometer:
    """A linear-optical circuit whose later stages depend on photon counts (Eq. 13).

    For the outcome p of k measurements, the circuit is the unitary

        U^p = [1_k + U_k(p_1, ..., p_k)] ... [1_1 + U_1(p_1)] U_0

    where + is the direct sum. Rows are outputs and columns are inputs.

    Parameters
    ----------
    stages : sequence of k + 1 stages
        ``stages[0]`` acts on all m modes. ``stages[j]`` follows the j-th measurement and acts on
        the m - j modes still unmeasured, in ascending order. Each is a unitary, a Perceval circuit,
        None for the identity, or a function that takes the tuple of counts so far and returns one
        of those.
    input_state : sequence of m photon counts
    measured_modes : sequence of k modes, optional
        In order of measurement. By default 0, ..., k - 1.

    Examples
    --------
    Two photons never leave a balanced beam splitter by different ports:

    >>> from qml_adaptive_lo.optics import beam_splitter
    >>> circuit = AdaptiveInterferometer([beam_splitter(), None], input_state=(1, 1))
    >>> [round(circuit.outcome_probability((count,)), 12) for count in range(3)]
    [0.5, 0.0, 0.5]
    """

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
        matrix = self._resolve(as_outcome(counts, "counts", level, self.num_photons))
        return np.eye(self.num_modes - level, dtype=np.complex128) if matrix is None else matrix

    def unitary(self, outcome: Sequence[int]) -> ComplexArray:
        """Return the m x m unitary U^p of Eq. 13, with the modes in their own order."""
        return self._propagate(self._outcome(outcome), range(self.num_modes))

    def branch(self, outcome: Sequence[int]) -> Branches:
        """Return the branch for an outcome as back ends see it: a batch of one."""
        shape = BranchShape(self._input_state, self._outcome(outcome))
        columns = self._propagate(shape.outcome, shape.photon_modes)
        return Branches(shape, np.ascontiguousarray(columns[None, self.mode_order]))

    def state(self, outcome: Sequence[int]) -> ConditionalState:
        """Return the normalised state that an outcome leaves in the unmeasured modes (Eq. 33).

        It has C(m - k + n - r - 1, n - r) amplitudes, from (n - r, 0, ...) to (..., 0, n - r).

        Raises
        ------
        RareOutcomeError
            If the outcome is impossible, or too rare for the state to be right to 1e-9.
        """
        branch, route = self.branch(outcome), StateRoute()
        shape, modes = branch.shape, self.num_modes - self.num_measurements
        cost = route.cost(shape)
        num_bytes = cost.workspace_bytes + saturate(shape.dimension) * (32 + 8 * modes)
        remedy = "overlap(), probability() and sample() need no state."
        check_limits(f"The state for outcome {shape.outcome}", cost.row_seconds, num_bytes, remedy)
        batch = reliable_states(_alone(branch), "this circuit")
        amplitudes = batch.branches[0].prepared[0] / np.sqrt(batch.probabilities[0])
        return ConditionalState(amplitudes, fock.basis(modes, shape.num_remaining))

    def outcome_probability(self, outcome: Sequence[int]) -> float:
        """Return Pr[p], the probability of an outcome of the adaptive measurements."""
        return probabilities(self, [self._outcome(outcome)])[0]

    def outcome_distribution(self) -> dict[Counts, float]:
        """Return Pr[p] for each of the C(n + k, n) outcomes (Eq. 16)."""
        outcomes = all_outcomes(self.num_measurements, self.num_photons, most=100_000)
        return dict(zip(outcomes, probabilities(self, outcomes), strict=True))

    def joint_probability(self, outcome: Sequence[int], final: Sequence[int]) -> float:
        """Return ``Pr[p, s] = |Per U^p_((p, s), t)|^2 / (p! s! t!)`` (Eq. 27).

        `final` counts the photons in each unmeasured mode. The cost is that of one permanent.
        """
        outcome, final = self._outcome(outcome), self._final(final)
        conserved = sum(outcome) + sum(final) == self.num_photons
        return probabilities(self, [outcome], final)[0] if conserved else 0.0

    def probability(self, final: Sequence[int]) -> float:
        """Return the probability of a final pattern, summed over the outcomes (Eq. 28).

        Examples
        --------
        >>> from qml_adaptive_lo.optics import beam_splitter
        >>> round(AdaptiveInterferometer([beam_splitter(), None], (1, 1)).probability((2,)), 12)
        0.5
        """
        final = self._final(final)
        return math.fsum(probabilities(self, summands(self, final, 0.0), final))

    def estimate_probability(
        self,
        final: Sequence[int],
        epsilon: float = 0.01,
        delta: float = 0.05,
        seed: int | None = None,
    ) -> Estimate:
        """Estimate `probability` in time polynomial in n and in its number of terms (Appendix B).

        With probability at least 1 - `delta`, the result's `value` is within its `error` of the
        truth, and that error is at most `epsilon`.

        Examples
        --------
        >>> from qml_adaptive_lo.optics import beam_splitter
        >>> circuit = AdaptiveInterferometer([beam_splitter(), None], (1, 1))
        >>> estimate = circuit.estimate_probability((2,), epsilon=0.01, seed=0)
        >>> abs(estimate.value - 0.5) <= estimate.error <= 0.01
        True
        """
        guarantee = as_positive(epsilon, "epsilon"), as_positive(delta, "delta", below=1)
        seed = as_optional_integer(seed, "seed")
        return estimate_final_probability(self, self._final(final), *guarantee, seed)

    def sample(self, shots: int, seed: int | None = None) -> IntArray:
        """Run the circuit, feed-forward included, and return (shots, m) counts in mode order.

        The samples are exact. Each takes of the order of n 2^n steps and no Fock space.

        Examples
        --------
        >>> from qml_adaptive_lo.optics import beam_splitter
        >>> counts = AdaptiveInterferometer([beam_splitter(), None], (1, 1)).sample(100, seed=0)
        >>> np.unique(counts, axis=0).tolist()
        [[0, 2], [2, 0]]
        """
        rng = np.random.default_rng(as_optional_integer(seed, "seed"))
        return sample(self, as_integer(shots, "shots"), rng)[:, np.argsort(self.mode_order)]

    def overlap(
        self, outcome: Sequence[int], other: "AdaptiveInterferometer", other_outcome: Sequence[int]
    ) -> float:
        """Return ``|<psi_p|psi_q>|^2`` between two normalised conditional states (Eq. 39).

        It is 0 if they hold different numbers of photons. The cheaper exact route is used.

        Examples
        --------
        >>> from qml_adaptive_lo.optics import beam_splitter
        >>> a = AdaptiveInterferometer([beam_splitter(0.0)], (1, 0))
        >>> b = AdaptiveInterferometer([beam_splitter(np.pi / 3)], (1, 0))
        >>> round(a.overlap((), b, ()), 12)
        0.25
        """
        self._check_partner(other)
        sides = [[_alone(self.branch(outcome))], [_alone(other.branch(other_outcome))]]
        plan = make_plan(EXACT_ROUTES, [count_shapes(side) for side in sides])
        plan.check()
        return gram_matrix(plan, sides, ["this circuit", "the other circuit"]).values.item()

    def overlap_circuit(
        self, outcome: Sequence[int], other: "AdaptiveInterferometer", other_outcome: Sequence[int]
    ) -> OverlapCircuit:
        """Return the static interferometer that measures `overlap` with no feed-forward."""
        self._check_partner(other)
        return overlap_circuit(self.branch(outcome), other.branch(other_outcome))

    def draw(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the circuit with Matplotlib, with the measured modes on top, and return the axes."""
        return draw(self, ax)

    def _check_partner(self, other: Any) -> None:
        if not isinstance(other, AdaptiveInterferometer):
            raise ValueError(f"other must be an AdaptiveInterferometer; got {other!r}.")
        check_comparable((one.num_modes, one.num_measurements) for one in (self, other))

    def _outcome(self, outcome: Sequence[int]) -> Counts:
        return as_outcome(outcome, "outcome", self.num_measurements, self.num_photons)

    def _final(self, final: Sequence[int]) -> Counts:
        return as_outcome(final, "final", self.num_modes - self.num_measurements, self.num_photons)

    def _resolve(self, counts: Counts) -> ComplexArray | None:
        level, stage = len(counts), self._stages[len(counts)]
        if callable(stage):
            return stage_matrix(stage(counts), f"stages[{level}]({counts})", self.num_modes - level)
        return stage

    def _propagate(self, outcome: Counts, input_modes: Sequence[int]) -> ComplexArray:
        """Return some columns of U^p."""
        first, inputs = self._resolve(()), list(input_modes)
        columns = (np.eye(self.num_modes, dtype=complex) if first is None else first)[:, inputs]
        modes = list(range(self.num_modes))
        for level, measured in enumerate(self._measured_modes, start=1):
            modes.remove(measured)
            if (matrix := self._resolve(outcome[:level])) is not None:
                columns[modes] = matrix @ columns[modes]
        return columns


def _alone(branch: Branches) -> Batch:
    return Batch(np.zeros(1, dtype=np.int64), (branch,))
