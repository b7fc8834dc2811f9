"""The paper's model: interferometers with photon counting and feed-forward (Eq. 13)."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from .._checks import as_integer, as_positive
from .._engine.branches import Branches, alone, count_shapes
from .._engine.exact import EXACT_ROUTES
from .._engine.gram import gram_matrix
from .._engine.marginals import Marginals
from .._engine.methods import Method, NoMethodError, cheapest
from .._engine.observables.matrices import DensityMatrix, OneBody
from .._engine.observables.observables import Amplitudes, Chance, Observable
from .._engine.observables.reader import Reader
from .._engine.plan import check_comparable, make_plan
from .._engine.routes import Estimate
from .._engine.runs import Runs
from .._engine.shapes import BranchShape
from .._engine.states import shared_basis
from .._engine.table import METHODS
from .._runtime.limits import Work, saturate
from .._runtime.tasks import job
from .._seeds import resolve_seed
from .._types import ComplexArray, Counts, IntArray, RealArray
from .drawing import draw
from .estimation import estimate_sum
from .noise import Noise, as_noise
from .post_selection import as_groups, as_keep
from .stages import StagedCircuit
from .static import OverlapCircuit, overlap_circuit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ConditionalState(NamedTuple):
    """A normalised state of the unmeasured modes: ``amplitudes[i]`` belongs to ``basis[i]``.

    States share their basis, so it is read-only.
    """

    amplitudes: ComplexArray
    basis: NDArray[np.int32]


class AdaptiveInterferometer(StagedCircuit):
    """A linear-optical circuit whose later stages depend on photon counts (Eq. 13).

    For the outcome p of k measurements, the circuit is the unitary

        U^p = [1_k + U_k(p_1, ..., p_k)] ... [1_1 + U_1(p_1)] U_0

    where + is the direct sum. Rows are outputs and columns are inputs.

    Parameters
    ----------
    stages : sequence of k + 1 stages
        ``stages[0]`` acts on all m modes. ``stages[j]`` follows the j-th measurement and acts on
        the modes still in use, in ascending order. Each is a unitary, a Perceval circuit,
        None for the identity, or a function that takes the tuple of counts so far and returns one
        of those.
    input_state : sequence of m photon counts, or mapping from such tuples to amplitudes
        A mapping, or a ``perceval.StateVector``, is a normalised superposition with one total of
        photons. Loss and detectors apply to it, and source noise is refused.
    measured_modes : sequence of k modes, optional
        In order of measurement. By default 0, ..., k - 1.
    injected : sequence of k entries, optional
        What becomes of each measured mode. With None, the default, it is gone. With a number, or a
        function of the counts so far that returns one, that many fresh photons enter it. It then
        stays in the later stages, and may be measured again.

    Examples
    --------
    Two photons never leave a balanced beam splitter by different ports:

    >>> from qml_adaptive_lo.optics import beam_splitter
    >>> circuit = AdaptiveInterferometer([beam_splitter(), None], input_state=(1, 1))
    >>> [round(circuit.outcome_probability((count,)), 12) for count in range(3)]
    [0.5, 0.0, 0.5]

    Put back the photons that were counted, and they interfere again:

    >>> refill = [lambda counts: counts[-1]]
    >>> circuit = AdaptiveInterferometer([beam_splitter()] * 2, (1, 1), [0], injected=refill)
    >>> round(circuit.probability((1, 1)), 12)
    0.5
    """

    _backend: Any = None  # None stands for the native one

    def with_backend(self, backend: Any) -> Self:
        """Return a copy whose calls use a back end's methods, and for `overlap` its routes.

        Examples
        --------
        >>> from qml_adaptive_lo.backends import NativeBackend
        >>> circuit = AdaptiveInterferometer([None], (1, 1))
        >>> circuit.with_backend(NativeBackend(route="permanents")).overlap((), circuit, ())
        1.0
        """
        if isinstance(backend, type) or not hasattr(backend, "methods"):
            raise ValueError(
                f"backend must be a Backend instance; got {backend!r}. For a name, pass "
                "qml_adaptive_lo.backends.get_backend(name)."
            )
        twin = copy.copy(self)
        twin._backend = backend
        return twin

    def state(self, outcome: Sequence[int]) -> ConditionalState:
        """Return the normalised state that an outcome leaves in the unmeasured modes (Eq. 33).

        It has C(m - k + n - r - 1, n - r) amplitudes, from (n - r, 0, ...) to (..., 0, n - r).

        Raises
        ------
        RareOutcomeError
            If the outcome is impossible, or too rare for the state to be right to 1e-9.
        """
        shape = self._shape(outcome, None)
        if not shape.is_ideal or shape.phases:
            raise NoMethodError("Loss or max_error leaves a mixed state. Ask for density_matrix().")
        modes, photons = shape.num_final_modes, shape.num_remaining
        (amplitudes,) = self._read(_ListedState(modes, [photons], None), shape).view(np.complex128)
        return ConditionalState(amplitudes, shared_basis(tuple(range(modes)), photons))

    def one_body_matrix(self, outcome: Sequence[int], noise: Noise | None = None) -> ComplexArray:
        """Return ``rho[i, j] = <a_j^dagger a_i>`` on the unmeasured modes, scaled to trace 1.

        This is what tomography finds after the outcome is reported, and for one remaining photon
        it is the density matrix. The unmeasured modes' own detectors are taken to be calibrated.
        The cost is polynomial in n for a few measurements, and otherwise about n^2 2^n steps.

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
        shape = self._shape(outcome, self._noise(noise))
        observable = OneBody(shape.num_final_modes)
        return observable.matrices(self._read(observable, shape))[0]

    def density_matrix(
        self, outcome: Sequence[int], groups: Sequence[Sequence[int]], noise: Noise | None = None
    ) -> ComplexArray:
        """Return the state of some qudits, given the outcome and one photon in each, at trace 1.

        Each of the `groups` lists the modes of one qudit, by the circuit's own numbers, from its
        digit 0 on. The first group is the most significant digit. Other modes, and the photons'
        internal states, are traced out. As for `one_body_matrix`, the groups' own detectors are
        taken to be calibrated.

        Raises
        ------
        RareOutcomeError
            If that event is impossible, or too rare for the matrix to be right to 1e-9.

        Examples
        --------
        Two photons in opposite rails that leave a beam splitter by different ports are a singlet:

        >>> from qml_adaptive_lo.optics import Noise, beam_splitter
        >>> circuit = AdaptiveInterferometer([np.kron(beam_splitter(), np.eye(2))], (1, 0, 0, 1))
        >>> rho = circuit.density_matrix((), [(0, 1), (2, 3)], Noise(indistinguishability=0.9))
        >>> singlet = np.array([0, 1, -1, 0]) / np.sqrt(2)
        >>> round(float((singlet @ rho @ singlet).real), 12)
        0.95
        """
        keep = as_groups(groups, "groups", self.ports)
        shape = replace(self._shape(outcome, self._noise(noise)), keep=keep)
        observable = DensityMatrix(shape.num_final_modes, keep)
        return observable.matrices(self._read(observable, shape))[0]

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
        return Marginals(self._runs(noise)).probability(self._outcome(outcome, noise))

    def outcome_distribution(self, noise: Noise | None = None) -> dict[Counts, float]:
        """Return Pr[p] for each of the C(n + k, n) outcomes (Eq. 16), or those of `noise`."""
        request = Marginals(self._runs(self._noise(noise)))
        chances = self._marginals(request)  # which refuses too many outcomes before listing them
        return dict(zip(request.outcomes, chances, strict=True))

    def joint_probability(
        self, outcome: Sequence[int], final: Sequence[int], noise: Noise | None = None
    ) -> float:
        """Return ``Pr[p, s] = |Per U^p_((p, s), t)|^2 / (p! s! t!)`` (Eq. 27).

        `final` counts the photons in each unmeasured mode. The cost is that of one permanent, or
        with `noise` of about 2^n.
        """
        noise = self._noise(noise)
        outcome, final = self._outcome(outcome, noise), self._final(final, noise)
        return Marginals(self._runs(noise), final).probability(outcome)

    def probability(self, final: Sequence[int], noise: Noise | None = None) -> float:
        """Return the probability of a final pattern, summed over the outcomes (Eq. 28).

        Examples
        --------
        >>> from qml_adaptive_lo.optics import beam_splitter
        >>> round(AdaptiveInterferometer([beam_splitter(), None], (1, 1)).probability((2,)), 12)
        0.5
        """
        noise = self._noise(noise)
        request = Marginals(self._runs(noise), self._final(final, noise))
        return min(1.0, math.fsum(self._marginals(request)))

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
        truth, and that error is at most `epsilon`. The method needs ideal photons in a number
        state: otherwise the value is that of `probability`, at its cost, and the error is 0.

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
        runs = self._runs(checked := self._noise(noise))
        if runs.start.draws > 1:
            raise ValueError(
                "estimate_probability() cannot bound the error of a mean over phase_error or "
                "max_error. Use probability(), and compare several values of phase_seed."
            )
        if checked is not None or self._lossy or self._superposition:
            return Estimate(self.probability(final, noise), 0.0)
        return estimate_sum(self, Marginals(runs, self._final(final)), *guarantee, seed)

    def distribution(
        self, noise: Noise | None = None, min_counts: int = 0, keep: Any = None
    ) -> tuple[RealArray, NDArray[np.int32]]:
        """Return the probabilities of whole runs, feed-forward included, and those runs.

        A run lists each mode's last count in mode order, and then the earlier counts of modes that
        were used again, in order of measurement.

        Parameters
        ----------
        noise : Noise, optional
            Counts are then those that the detectors report, and feed-forward follows them.
        min_counts : int
            Keep the runs in which all detectors together report at least this many.
        keep : "unbunched", list of groups of modes, callable or perceval.PostSelect, optional
            Keep the runs whose final pattern has at most one photon in each mode; or one photon in
            each group; or passes the test. A function is given the tuple of the counts in
            `unmeasured_modes`. Groups and a ``PostSelect`` use the circuit's own mode numbers.

        Returns
        -------
        probabilities : ndarray of shape (runs,)
            They are not renormalised, so their sum is the share of the runs that are kept.
        patterns : ndarray of shape (runs, m + injections)
            Which runs are listed, and in what order, does not depend on the unitaries, so some may
            have probability 0. Calls may share this array: copy it before you write to it.

        Examples
        --------
        >>> from qml_adaptive_lo.optics import Noise, beam_splitter
        >>> circuit = AdaptiveInterferometer([beam_splitter()], (1, 1))
        >>> noise = Noise(indistinguishability=0.9, transmittance=0.5)
        >>> chances, patterns = circuit.distribution(noise, min_counts=2, keep="unbunched")
        >>> chances.round(12).tolist(), patterns.tolist()
        ([0.0125], [[1, 1]])
        """
        runs = self._runs(self._noise(noise), min_counts, keep)
        remedy = "Use fewer photons or modes, keep fewer runs, or count samples."
        chances, patterns = self._answer("distribution", runs, "The whole distribution", remedy)
        if not len(chances):
            raise ValueError(
                f"No run passes min_counts={min_counts} and keep={keep!r}. Loosen one of them."
            )
        return chances, patterns

    def sample(
        self,
        shots: int,
        seed: int | None = None,
        noise: Noise | None = None,
        min_counts: int = 0,
        keep: Any = None,
    ) -> IntArray:
        """Run the circuit, feed-forward included, and return `shots` kept runs, one in each row.

        The runs and the other arguments are those of `distribution`. The samples are exact, and
        each takes of the order of n 2^n steps and no Fock space.

        Examples
        --------
        >>> from qml_adaptive_lo.optics import beam_splitter
        >>> counts = AdaptiveInterferometer([beam_splitter(), None], (1, 1)).sample(100, seed=0)
        >>> np.unique(counts, axis=0).tolist()
        [[0, 2], [2, 0]]
        """
        shots, seed = as_integer(shots, "shots"), resolve_seed(seed)
        runs = self._runs(self._noise(noise), min_counts, keep)._replace(shots=shots, seed=seed)
        what, remedy = f"Drawing {shots} samples", "Use fewer shots or photons."
        return self._answer("samples", runs, what, remedy, int(saturate(shots)))

    def overlap(
        self, outcome: Sequence[int], other: "AdaptiveInterferometer", other_outcome: Sequence[int]
    ) -> float:
        """Return ``|<psi_p|psi_q>|^2`` between two normalised conditional states (Eq. 39).

        It is 0 if they hold different numbers of photons. The cheapest route is used.

        Examples
        --------
        >>> from qml_adaptive_lo.optics import beam_splitter
        >>> a = AdaptiveInterferometer([beam_splitter(0.0)], (1, 0))
        >>> b = AdaptiveInterferometer([beam_splitter(np.pi / 3)], (1, 0))
        >>> round(a.overlap((), b, ()), 12)
        0.25
        """
        self._check_partner(other)
        ends = self.branch(outcome), other.branch(other_outcome)
        sides = [[alone(Branches(b.shape.within(b.columns[0] != 0), b.columns))] for b in ends]
        routes = EXACT_ROUTES if self._backend is None else self._backend.routes(None, 0)
        plan = make_plan(routes, [count_shapes(side) for side in sides])
        plan.check()
        return gram_matrix(plan, sides, ["this circuit", "the other circuit"]).values.item()

    def overlap_circuit(
        self, outcome: Sequence[int], other: "AdaptiveInterferometer", other_outcome: Sequence[int]
    ) -> OverlapCircuit:
        """Return the static interferometer that measures `overlap` with no feed-forward."""
        self._check_partner(other)
        if self._superposition or other._superposition:
            raise ValueError("An overlap circuit cannot take a superposed input. Use overlap().")
        return overlap_circuit(self.branch(outcome), other.branch(other_outcome))

    def draw(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the circuit with Matplotlib, with the measured modes on top, and return the axes."""
        return draw(self, ax)

    def _check_partner(self, other: Any) -> None:
        if not isinstance(other, AdaptiveInterferometer):
            raise ValueError(f"other must be an AdaptiveInterferometer; got {other!r}.")
        if any(one._lossy or one._largest_error for one in (self, other)):
            raise ValueError(
                "A loss or a max_error leaves a mixed state. Compare rows with a kernel."
            )
        check_comparable((len(one.ports.row_modes), one.num_measurements) for one in (self, other))

    def _noise(self, noise: Any) -> Noise | None:
        """Return noise that fits this circuit, or None for an ideal device."""
        if (checked := as_noise(noise)) is not None and not self._injected:
            checked.check_sources(self.num_photons, "this circuit")
        return checked

    @property
    def _methods(self) -> Sequence[Method]:
        return METHODS if self._backend is None else self._backend.methods()

    def _runs(self, noise: Noise | None, min_counts: Any = 0, keep: Any = None) -> Runs:
        """Ask about whole runs, under noise that is checked already."""
        start = self._on_device(self.ports.shape(()), noise)
        test = as_keep(keep, self.ports, whole_runs=True)
        return Runs(self, start, self._methods, as_integer(min_counts, "min_counts"), test)

    def _read(self, observable: Observable, shape: BranchShape) -> RealArray:
        """Return an observable's features for one branch, as a row of data would get them."""
        reader = Reader(observable, self._methods)
        return reader.read_alone(shape, lambda: self.columns(shape)[None])

    def _marginals(self, request: Marginals) -> list[float]:
        if request.size == 1:
            return [request.probability(outcome) for outcome in request.outcomes]
        what = f"Finding probabilities for {request.size:.3g} outcomes"
        return self._answer("marginals", request, what, Chance.remedy)

    def _answer(self, quantity: str, request: Any, what: str, remedy: str, rows: int = 0) -> Any:
        """Compute a quantity that belongs to the whole circuit, by the cheapest method."""
        if (best := cheapest(self._methods, quantity, request, rows)) is None:
            raise NoMethodError(f"No method gives this circuit's {quantity} with these settings.")
        best[0].check(what, remedy)
        with job(what, best[0].seconds):
            return best[1].values(request).value


class LossyInterferometer(AdaptiveInterferometer):
    """The circuit of a `CircuitBuilder` that holds a loss. Its stages are contractions."""

    _lossy = True

    def _checked_stage(self, stage: Any, name: str, size: int) -> ComplexArray | None:
        return cast(ComplexArray | None, stage)  # a product of gates that were checked


class _ListedState(Amplitudes):
    """A state that is returned with its basis."""

    remedy = "overlap(), probability() and sample() need no state."

    def work(self, shape: BranchShape, quantity: str, count: int) -> Work:
        return Work(0.0, 4 * saturate(shape.dimension) * self.num_modes)
