"""The Qiskit Machine Learning kernel."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_flag, as_n_jobs, as_optional_integer, as_shots
from .._engine.adjoint import gram_vjp
from .._engine.branches import merged
from .._engine.gram import Gram, gram_matrix
from .._engine.plan import Plan, make_plan
from .._engine.routes import Estimate, Route
from .._numerics.draws import seeded_rng
from .._runtime.limits import Work, eigenproblem
from .._runtime.tasks import job
from .._seeds import resolve_seed
from .._types import Gradients, RealArray
from ..backends import Backend
from ..feature_maps import FeatureMap
from ..feature_maps.base import checked_map
from ..optics.noise import Noise
from .base import SIDE_NAMES, PhotonicKernel, PullBack, differentiated, map_gradients
from .cost import CostReport, cost_report
from .repair import repair_psd
from .routing import differentiable_routes, offered_routes
from .shots import counts_work, draw_counts
from .uninformative import warn_if_uninformative

_REPEATS = _REPEAT_DRAWS = 16  # the matrices whose spread gives the error of a mean over phases


class AdaptiveLinearOpticsKernel(PhotonicKernel):
    """The overlap between the states that an adaptive interferometer leaves (Eq. 39).

        ``K(x, y) = |<psi_p(x)|psi_q(y)>|^2 / (Pr[p] Pr[q])``

    Pass it to ``QSVC(quantum_kernel=...)``, or wherever Qiskit Machine Learning takes a kernel. On
    an exact back end with no shots, every entry is within 1e-9 of the truth.

    Parameters
    ----------
    feature_map : FeatureMap
    backend : str or Backend
        "native", "cuda", "gurvits", "thewalrus", "strawberryfields", "perceval", or an instance.
    noise : Noise, optional
        Run Algorithm 1 as this imperfect device would. By default, the noise that the feature
        map's own experiment carries, if any.
    shots : int, optional
        Estimate each entry from this many heralded states, by Algorithm 1. The counts are drawn
        from their exact law, so the time does not grow with `shots`.
    seed : int, optional
        Makes estimates repeatable: the same seed and data give the same matrix. By default,
        seeds follow Qiskit's ``algorithm_globals.random_seed``.
    enforce_psd : bool
        Raise the eigenvalues of an estimated or noisy training matrix to its noise level, which
        lifts its diagonal above 1. An exact one is positive semi-definite already.
    n_jobs : int, optional
        Threads, counted as in joblib. By default, this process's share of the cores.

    Examples
    --------
    >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
    >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(2))
    >>> kernel.evaluate([[0.0, 0.0], [0.1, 0.2], [1.0, -1.0]]).shape
    (3, 3)
    """

    noise: Noise | None = None  # also for kernels saved in format 1
    seed_is_drawn = False  # True on a copy whose `seed` a wrapper drew, since the user chose none

    def __init__(
        self,
        *,
        feature_map: FeatureMap,
        backend: str | Backend = "native",
        noise: Noise | None = None,
        shots: int | None = None,
        seed: int | None = None,
        enforce_psd: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        # The base constructors only store values that would go stale, so they are not called.
        self.feature_map = feature_map
        self.backend = backend
        self.noise = noise
        self.shots = shots
        self.seed = seed
        self.enforce_psd = enforce_psd
        self.n_jobs = n_jobs
        self._check()

    def evaluate(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> RealArray:
        """Return the kernel between each row of `x_vec` and each row of `y_vec`.

        Parameters
        ----------
        x_vec : array of shape (rows, features), or one row
        y_vec : array of shape (columns, features), or one row, optional
            `x_vec` by default.

        Returns
        -------
        ndarray of shape (rows, columns)

        Raises
        ------
        RareOutcomeError
            If a row's outcome is impossible, or too rare for a reliable result.
        TooLargeError
            If the job is past the limits; see `settings`.
        """
        return self._estimate(x_vec, y_vec).value

    def estimate(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> Estimate:
        """Return what `evaluate` does, with standard errors and the number of device runs.

        The errors are those of the entries as measured, before `enforce_psd` moves them. They
        include that of a mean over random phase errors, which takes 256 more draws to find.

        Examples
        --------
        >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
        >>> feature_map = AdaptiveLinearOpticsFeatureMap(2)
        >>> kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map, shots=10_000, seed=1)
        >>> value, error, runs = kernel.estimate([0.0, 0.0], [0.5, 0.5])
        >>> bool(error[0, 0] < 0.03), runs > 20_000
        (True, True)
        """
        drawing = self._drawing_errors(x_vec, y_vec)
        value, error, runs = self._estimate(x_vec, y_vec, with_errors=True)
        if drawing is not None:
            error = drawing if error is None else np.hypot(error, drawing)
        return Estimate(value, np.zeros_like(value) if error is None else error, runs)

    def cost(self, x_vec: ArrayLike, y_vec: ArrayLike | None = None) -> CostReport:
        """Say what `evaluate` would cost, even if it would be refused.

        Examples
        --------
        >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
        >>> feature_map = AdaptiveLinearOpticsFeatureMap(4, num_photons=8, outcome=(2,))
        >>> cost = AdaptiveLinearOpticsKernel(feature_map=feature_map).cost(np.zeros((500, 4)))
        >>> cost.lemma_terms, cost.state_dimension, cost.route
        (784, 38760, 'permanents')
        """
        sides = self._sides(x_vec, y_vec)
        noise = self.feature_map.noise_in_force(self.noise)
        plan, work = self._plan(sides, noise, self._routes(noise))
        return cost_report(self.feature_map, noise, plan, work, sides, self.shots or 1)

    def vjp(
        self,
        x_vec: ArrayLike,
        y_vec: ArrayLike | None = None,
        *,
        by_rows: bool = True,
        by_weights: bool = True,
    ) -> tuple[RealArray, PullBack]:
        """Return the matrix K, and a function from dL/dK to the derivatives of any loss L.

        Reverse mode costs a few matrices, however many weights there are. It works under `noise`,
        where K is the matrix before `enforce_psd`, but not with `shots`. An exact back end with no
        derivatives of its own borrows the native ones.

        Parameters
        ----------
        x_vec, y_vec
            As for `evaluate`.
        by_rows, by_weights : bool
            Set one to False if you will not read those derivatives. That saves time on a map whose
            circuits must be built again for each feature and weight.

        Returns
        -------
        matrix : ndarray of shape (rows, columns)
            The second result reads it, so leave it unchanged.
        pull_back : callable
            Takes dL/dK, and returns the `Gradients` by both tables and by the weights.

        Examples
        --------
        >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
        >>> kernel = AdaptiveLinearOpticsKernel(feature_map=AdaptiveLinearOpticsFeatureMap(2))
        >>> matrix, pull_back = kernel.vjp([[0.0, 0.0], [0.1, 0.2]], [[1.0, -1.0]])
        >>> gradients = pull_back(np.ones((2, 1)))  # of the sum of the entries
        >>> gradients.x.shape, gradients.y.shape
        ((2, 2), (1, 2))
        """
        feature_map = copy.copy(self.feature_map)  # as it is now
        sides = [rows.copy() for rows in self._sides(x_vec, y_vec, merge=False)]
        noise = feature_map.noise_in_force(self.noise)
        plan, work = self._plan(sides, noise, self._routes(noise), (by_rows, by_weights))
        plan.check(work)

        def backward(gram: Gram, d_values: RealArray) -> Gradients:
            slopes = gram_vjp(gram, d_values, SIDE_NAMES)
            return map_gradients(feature_map, sides, slopes, by_rows=by_rows, by_weights=by_weights)

        def forward() -> tuple[RealArray, Callable[[RealArray], Gradients]]:
            gram = self._gram(plan, sides, noise)
            return gram.values, partial(backward, gram)

        return differentiated(forward, work, self.n_jobs)

    def _gram(self, plan: Plan, sides: Sequence[RealArray], noise: Noise | None) -> Gram:
        branches = self.feature_map.branches
        batches = [branches(rows, SIDE_NAMES[i], noise) for i, rows in enumerate(sides)]
        return gram_matrix(plan, batches, SIDE_NAMES)

    def _estimate(
        self, x_vec: ArrayLike, y_vec: ArrayLike | None, with_errors: bool = False
    ) -> Estimate:
        """Plan, build the branches, fill the matrix, then draw the shots and repair."""
        feature_map = checked_map(self.feature_map)
        sides = self._sides(x_vec, y_vec)
        noise = feature_map.noise_in_force(self.noise)
        plan, work = self._plan(sides, noise, self._routes(noise, draw_seed=True))
        draws_shots, repairs = self._later_steps(plan)
        if with_errors and not (draws_shots or plan.estimates):  # a matrix of zeros
            work += Work(0.0, 8.0 * len(sides[0]) * len(sides[-1]))
        plan.check(work)
        with job("Kernel matrix", work.seconds, self.n_jobs):
            gram = self._gram(plan, sides, noise)
            result = Estimate(gram.values, gram.errors, gram.runs)
            if draws_shots and gram.values.size:
                result = self._with_shots(gram, sides)
        if len(sides) == 1:
            warn_if_uninformative(result.value, result.error)
        if repairs:  # outside the job, so that BLAS has its threads back
            result = result._replace(value=repair_psd(result.value, result.error))
        return result

    def _drawing_errors(self, x_vec: ArrayLike, y_vec: ArrayLike | None) -> RealArray | None:
        """Return the standard errors that come of taking only so many draws of the phase errors."""
        noise = checked_map(self.feature_map).noise_in_force(self.noise)
        phases = self.feature_map.split_noise(noise)[0]
        if noise is None or phases is None or phases.draws == 1:
            return None
        sides, exact = self._sides(x_vec, y_vec), copy.copy(self).set_params(shots=None)
        seeds = range(phases.seed + 1, phases.seed + 1 + _REPEATS)
        others = [replace(noise, phase_draws=_REPEAT_DRAWS, phase_seed=seed) for seed in seeds]
        plans, works = zip(*(exact._plan(sides, n, exact._routes(n)) for n in others), strict=True)
        work = _REPEATS * works[0] + Work(0.0, 24.0 * _REPEATS * len(sides[0]) * len(sides[-1]))
        plans[0].check(work)
        with job("Standard errors", work.seconds, self.n_jobs):
            matrices = [self._gram(p, sides, n).values for p, n in zip(plans, others, strict=True)]
        return np.asarray(np.std(matrices, axis=0, ddof=1) * np.sqrt(_REPEAT_DRAWS / phases.draws))

    def _plan(
        self,
        sides: Sequence[RealArray],
        noise: Noise | None,
        routes: Sequence[Route],
        backward: tuple[bool, bool] | None = None,
    ) -> tuple[Plan, Work]:
        """Plan the matrix, and estimate the whole call. Nothing is built, and no size refused.

        For a derivative, `backward` says whether it is by the rows, and whether by the weights.
        """
        feature_map, entries = self.feature_map, len(sides[0]) * len(sides[-1])
        if backward:
            routes = differentiable_routes(routes, self.backend, self.shots)
        shapes = [feature_map.shapes(rows, SIDE_NAMES[i], noise) for i, rows in enumerate(sides)]
        both = shapes[0] if len(sides) == 1 else merged(shapes)  # the map is set up only once
        if noise is not None and both and not callable(feature_map.outcome):
            photons = max(s.num_photons + s.num_detected for each in both for s in each)
            noise.check_sources(photons, "the kernel, with the photons that Algorithm 1 injects,")
        plan = make_plan(routes, shapes)
        if backward:
            wanted = {"by_rows": backward[0], "by_weights": backward[1]}
            return plan, plan.backward_work + feature_map.work(both, True, **wanted)
        work = plan.work + feature_map.work(both)
        draws_shots, repairs = self._later_steps(plan)
        if draws_shots:
            work += counts_work(entries)
        if repairs:
            work += eigenproblem(len(sides[0]), "Use fewer rows, or enforce_psd=False.")
        return plan, work

    def _work(self, x: RealArray, y: RealArray | None = None, backward: bool = False) -> Work:
        noise = self.feature_map.noise_in_force(self.noise)
        by_weights = (False, True) if backward else None
        return self._plan([x] if y is None else [x, y], noise, self._routes(noise), by_weights)[1]

    def _later_steps(self, plan: Plan) -> tuple[bool, bool]:
        """Say whether shots are drawn after the matrix, and whether it is then repaired."""
        exact = plan.ideal and self.shots is None
        draws_shots = self.shots is not None and not plan.estimates  # or the route draws its own
        return draws_shots, self.enforce_psd and len(plan.sides) == 1 and not exact

    def _with_shots(self, gram: Gram, sides: Sequence[RealArray]) -> Estimate:
        symmetric = len(sides) == 1
        rng = seeded_rng(resolve_seed(self.seed), sides[0], sides[0][:0] if symmetric else sides[1])
        chances = gram.probabilities[0], None if symmetric else gram.probabilities[1]
        return draw_counts(gram.values, *chances, int(self.shots or 0), rng)

    def _check(self) -> None:
        self._routes(checked_map(self.feature_map).noise_in_force(self.noise))

    def _routes(self, noise: Noise | None, draw_seed: bool = False) -> Sequence[Route]:
        """Return the routes on offer. The parameters may have been set by hand, so are checked."""
        as_n_jobs(self.n_jobs)
        shots, seed = as_shots(self.shots), as_optional_integer(self.seed, "seed")
        as_flag(self.enforce_psd, "enforce_psd")
        drawn, mixed = seed is None or self.seed_is_drawn, self.feature_map.mixes_outcomes
        phases, rest = self.feature_map.split_noise(noise)

        def offer(shots: int | None, seed: int) -> Sequence[Route]:
            return offered_routes(self.backend, rest, shots, seed, drawn, mixed, phases is not None)

        routes = offer(shots, seed or 0)
        # Drawing a seed advances Qiskit's generator, which an exact kernel should leave alone.
        if draw_seed and seed is None and routes[0].estimates:
            return offer(shots, resolve_seed(None))
        return routes
