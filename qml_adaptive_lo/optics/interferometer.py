"""The paper's model: interferometers with photon counting and feed-forward (Eq. 13)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._checks import as_integer, as_positive
from .._engine.branches import count_shapes
from .._engine.exact import EXACT_ROUTES, StateRoute
from .._engine.gram import gram_matrix
from .._engine.plan import check_comparable, make_plan
from .._engine.prepare import reliable_states
from .._engine.routes import Estimate
from .._numerics import fock
from .._runtime.limits import check_limits, saturate
from .._seeds import resolve_seed
from .._types import ComplexArray, Counts, IntArray
from . import distributions
from .drawing import draw
from .noise import Noise, as_noise
from .noisy_sampling import sample_noisy
from .one_body import one_body_matrix
from .sampling import sample
from .stages import StagedCircuit, alone
from .static import OverlapCircuit, overlap_circuit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ConditionalState(NamedTuple):
    """A normalised state of the unmeasured modes: ``amplitudes[i]`` belongs to ``basis[i]``."""

    amplitudes: ComplexArray
    basis: IntArray


class AdaptiveInterferometer(StagedCircuit):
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
        batch = reliable_states(alone(branch), "this circuit")
        amplitudes = batch.branches[0].prepared[0] / np.sqrt(batch.probabilities[0])
        return ConditionalState(amplitudes, fock.basis(modes, shape.num_remaining))

    def one_body_matrix(self, outcome: Sequence[int], noise: Noise | None = None) -> ComplexArray:
        """Return ``rho[i, j] = <a_j^dagger a_i>`` on the unmeasured modes, scaled to trace 1.

        This is what tomography finds after the outcome is reported, and for one remaining photon
        it is the density matrix. The unmeasured modes' own detectors are taken to be calibrated.
        The cost is about n^2 2^n steps.

        Raises
        ------
        RareOutcomeError
            If the outcome leaves no photon, or is too rare for the matrix to be right to 1e-9.

        Examples
        --------
        >>> from qml_adaptive_lo.optics import beam_splitter
        >>> circuit = AdaptiveInterferometer([beam_splitter()], (1, 0))
        >>> circuit.one_body_matrix(()).real.round(12).tolist()
        [[0.5, 0.5], [0.5, 0.5]]
        """
        noise = self._noise(noise)
        return one_body_matrix(self, self._shape(outcome, noise), noise)

    def outcome_probability(self, outcome: Sequence[int], noise: Noise | None = None) -> float:
        """Return Pr[p], the probability of an outcome of the adaptive measurements.

        With `noise`, here and below, counts are those that the detectors report.

        Examples
        --------
        Photons that can be told apart do leave a balanced beam splitter by different ports:

        >>> from qml_adaptive_lo.optics import Noise, beam_splitter
        >>> circuit = AdaptiveInterferometer([beam_splitter(), None], (1, 1))
        >>> round(circuit.outcome_probability((1,), Noise(indistinguishability=0.9)), 12)
        0.05
        """
        noise = self._noise(noise)
        return distributions.probability(self, self._outcome(outcome, noise), (), noise)

    def outcome_distribution(self, noise: Noise | None = None) -> dict[Counts, float]:
        """Return Pr[p] for each of the C(n + k, n) outcomes (Eq. 16), or those of `noise`."""
        return distributions.outcome_distribution(self, self._noise(noise))

    def joint_probability(
        self, outcome: Sequence[int], final: Sequence[int], noise: Noise | None = None
    ) -> float:
        """Return ``Pr[p, s] = |Per U^p_((p, s), t)|^2 / (p! s! t!)`` (Eq. 27).

        `final` counts the photons in each unmeasured mode. The cost is that of one permanent, or
        with `noise` of about 2^n.
        """
        noise = self._noise(noise)
        outcome, final = self._outcome(outcome, noise), self._final(final, noise)
        if noise is None and sum(outcome) + sum(final) != self.num_photons:
            return 0.0
        return distributions.probability(self, outcome, final, noise)

    def probability(self, final: Sequence[int], noise: Noise | None = None) -> float:
        """Return the probability of a final pattern, summed over the outcomes (Eq. 28).

        Examples
        --------
        >>> from qml_adaptive_lo.optics import beam_splitter
        >>> round(AdaptiveInterferometer([beam_splitter(), None], (1, 1)).probability((2,)), 12)
        0.5
        """
        noise = self._noise(noise)
        return distributions.final_probability(self, self._final(final, noise), noise)

    def estimate_probability(
        self,
        final: Sequence[int],
        epsilon: float = 0.01,
        delta: float = 0.05,
        seed: int | None = None,
        noise: Noise | None = None,
    ) -> Estimate:
        """Estimate `probability` in time polynomial in n and in its number of terms (Appendix B).

        With probability at least 1 - `delta`, the result's `value` is within its `error` of the
        truth, and that error is at most `epsilon`. The method needs ideal photons: with `noise`
        the value is that of `probability`, at its cost, and the error is 0.

        Examples
        --------
        >>> from qml_adaptive_lo.optics import beam_splitter
        >>> circuit = AdaptiveInterferometer([beam_splitter(), None], (1, 1))
        >>> estimate = circuit.estimate_probability((2,), epsilon=0.01, seed=0)
        >>> abs(estimate.value - 0.5) <= estimate.error <= 0.01
        True
        """
        guarantee = as_positive(epsilon, "epsilon"), as_positive(delta, "delta", below=1)
        seed = resolve_seed(seed)
        if self._noise(noise) is not None:
            return Estimate(self.probability(final, noise), 0.0)
        return distributions.estimate_final_probability(self, self._final(final), *guarantee, seed)

    def sample(self, shots: int, seed: int | None = None, noise: Noise | None = None) -> IntArray:
        """Run the circuit, feed-forward included, and return (shots, m) counts in mode order.

        The samples are exact. Each takes of the order of n 2^n steps and no Fock space. With
        `noise` that is n 4^n, every run is returned, and feed-forward follows the reported counts.

        Examples
        --------
        >>> from qml_adaptive_lo.optics import beam_splitter
        >>> counts = AdaptiveInterferometer([beam_splitter(), None], (1, 1)).sample(100, seed=0)
        >>> np.unique(counts, axis=0).tolist()
        [[0, 2], [2, 0]]
        """
        rng = np.random.default_rng(resolve_seed(seed))
        shots, noise = as_integer(shots, "shots"), self._noise(noise)
        counts = (
            sample(self, shots, rng) if noise is None else sample_noisy(self, shots, noise, rng)
        )
        return counts[:, np.argsort(self.mode_order)]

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
        sides = [[alone(self.branch(outcome))], [alone(other.branch(other_outcome))]]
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

    def _noise(self, noise: Any) -> Noise | None:
        """Return noise that fits this circuit, or None for an ideal device."""
        if (checked := as_noise(noise)) is not None:
            checked.check_sources(self.num_photons, "this circuit")
            checked.circuit_shape(self.input_state, self.measured_modes)
        return checked
