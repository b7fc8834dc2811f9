"""The Qiskit Machine Learning kernel."""

import copy
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_n_jobs, as_optional_integer, as_shots
from .._engine import costs
from .._engine.adjoint import gram_vjp
from .._engine.branches import Shapes
from .._engine.gram import Gram, gram_matrix
from .._engine.plan import Plan, make_plan
from .._engine.routes import DrawnSeed, Estimate, Route, seeded_rng
from .._runtime.limits import Work, eigenproblem
from .._runtime.seeds import resolve_seed
from .._runtime.tasks import job
from .._types import Gradients, RealArray
from ..backends import Backend, NativeBackend, get_backend
from ..feature_maps import FeatureMap
from ..feature_maps.base import checked_map
from ..optics.noise import Noise
from . import shots as counting
from .base import PhotonicKernel, PullBack, checked_derivative
from .cost import CostReport, cost_report
from .repair import repair_psd
from .usefulness import warn_if_uninformative

_NAMES = ("x_vec", "y_vec")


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

        The errors are those of the entries as measured, before `enforce_psd` moves them.

        Examples
        --------
        >>> from qml_adaptive_lo import AdaptiveLinearOpticsFeatureMap
        >>> feature_map = AdaptiveLinearOpticsFeatureMap(2)
        >>> kernel = AdaptiveLinearOpticsKernel(feature_map=feature_map, shots=10_000, seed=1)
        >>> value, error, runs = kernel.estimate([0.0, 0.0], [0.5, 0.5])
        >>> bool(error[0, 0] < 0.03), runs > 20_000
        (True, True)
        """
        value, error, runs = self._estimate(x_vec, y_vec)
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
        sides = _sides(*self._rows(x_vec, y_vec))
        plan, work = self._plan(self._routes(), sides)
        return cost_report(self.feature_map, plan, work, sides, self.shots or 1)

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
        feature_map, n_jobs = copy.copy(self.feature_map), self.n_jobs  # as they are now
        sides = [rows.copy() for rows in _sides(*self._rows(x_vec, y_vec, merge=False))]
        plan, work = self._plan(self._differentiable_routes(), sides, backward=True)
        plan.check(work)
        forward_seconds = work.seconds / (1 + costs.BACKWARD_PASSES)
        with job("Kernel matrix", forward_seconds, n_jobs):
            gram = self._gram(plan, sides)

        def pull_back(d_matrix: ArrayLike) -> Gradients:
            d_values = checked_derivative(d_matrix, gram.values.shape)
            d_sides = [np.zeros_like(rows) for rows in sides]
            d_weights = np.zeros_like(feature_map.weight_values)
            with job("Gradient", work.seconds - forward_seconds, n_jobs):
                for side, batch, d_columns in gram_vjp(gram, d_values, _NAMES):
                    d_rows, part = feature_map.vjp(
                        sides[side], batch, d_columns, by_rows=by_rows, by_weights=by_weights
                    )
                    d_sides[side][batch.rows] += d_rows
                    d_weights += part
            return Gradients(d_sides[0], d_sides[1] if len(sides) == 2 else None, d_weights)

        return gram.values, pull_back

    def _estimate(self, x_vec: ArrayLike, y_vec: ArrayLike | None) -> Estimate:
        """Plan, build the branches, fill the matrix, then draw the shots and repair."""
        sides = _sides(*self._rows(x_vec, y_vec))
        plan, work = self._plan(self._routes(draw_seed=True), sides)
        plan.check(work)
        with job("Kernel matrix", work.seconds, self.n_jobs):
            gram = self._gram(plan, sides)
            result = Estimate(gram.values, gram.errors, gram.runs)
            if self._draws_shots(plan) and gram.values.size:
                result = self._with_shots(gram, sides)
        if len(sides) == 1:
            warn_if_uninformative(result.value, result.error)
        if self._repairs(plan, sides):  # outside the job, so that BLAS has its threads back
            result = result._replace(value=repair_psd(result.value, result.error))
        return result

    def _plan(
        self, routes: Sequence[Route], sides: Sequence[RealArray], backward: bool = False
    ) -> tuple[Plan, Work]:
        """Plan the matrix, and estimate the whole call. Nothing is built, and nothing refused."""
        feature_map, noise = self.feature_map, self.feature_map.noise_in_force(self.noise)
        shapes = [feature_map.shapes(rows, _NAMES[i], noise) for i, rows in enumerate(sides)]
        plan = make_plan(routes, shapes)
        entries = len(sides[0]) * len(sides[-1])
        work = plan.work
        if backward:  # dL/dK and the loss's own arrays are as large as K
            work = (1 + costs.BACKWARD_PASSES) * work + Work(0.0, 24.0 * entries)
        work += feature_map.work(_merged(shapes), backward)
        if self._draws_shots(plan):
            work += counting.work(entries)
        if self._repairs(plan, sides) and not backward:
            work += eigenproblem(len(sides[0]), "Use fewer rows, or enforce_psd=False.")
        return plan, work

    def _work(self, x: RealArray, y: RealArray | None = None, backward: bool = False) -> Work:
        routes = self._differentiable_routes() if backward else self._routes()
        return self._plan(routes, _sides(x, y), backward)[1]

    def _gram(self, plan: Plan, sides: Sequence[RealArray]) -> Gram:
        feature_map, noise = self.feature_map, self.feature_map.noise_in_force(self.noise)
        batches = [feature_map.branches(rows, _NAMES[i], noise) for i, rows in enumerate(sides)]
        return gram_matrix(plan, batches, _NAMES)

    def _draws_shots(self, plan: Plan) -> bool:
        """Say whether the shots are left to the kernel. A route that estimates draws its own."""
        return self.shots is not None and not plan.estimates

    def _repairs(self, plan: Plan, sides: Sequence[RealArray]) -> bool:
        return self.enforce_psd and len(sides) == 1 and not (plan.ideal and self.shots is None)

    def _with_shots(self, gram: Gram, sides: Sequence[RealArray]) -> Estimate:
        symmetric = len(sides) == 1
        rng = seeded_rng(resolve_seed(self.seed), sides[0], sides[0][:0] if symmetric else sides[1])
        chances = gram.probabilities[0], None if symmetric else gram.probabilities[1]
        return counting.draw_counts(gram.values, *chances, int(self.shots or 0), rng)

    def _check(self) -> None:
        self._routes()

    def _routes(self, draw_seed: bool = False) -> Sequence[Route]:
        """Return the back end's routes for the parameters, which may have been set by hand."""
        as_n_jobs(self.n_jobs)
        shots, seed = as_shots(self.shots), as_optional_integer(self.seed, "seed")
        if not isinstance(self.enforce_psd, bool | np.bool_):
            raise ValueError(f"enforce_psd must be True or False; got {self.enforce_psd!r}.")
        noise = checked_map(self.feature_map).noise_in_force(self.noise)
        routes = _offered(self.backend, noise, shots, DrawnSeed(0) if seed is None else seed)
        if self.feature_map.outcome == "all" and (
            shots or not all(route.takes_all_outcomes for route in routes)
        ):
            raise ValueError(
                f'outcome="all" needs an exact back end or the native noise, and backend='
                f"{self.backend!r} compares post-selected states. Select an outcome."
            )
        # Drawing a seed advances Qiskit's generator, which an exact kernel should leave alone.
        if draw_seed and seed is None and routes[0].estimates:
            return _offered(self.backend, noise, shots, DrawnSeed(resolve_seed(None)))
        return routes

    def _differentiable_routes(self) -> Sequence[Route]:
        routes = self._routes()
        if self.shots is None and all(route.differentiable for route in routes):
            return routes
        if self.shots is None and all(route.ideal for route in routes):
            return NativeBackend().routes(None, 0)
        setting = f"backend={self.backend!r}" if self.shots is None else f"shots={self.shots}"
        raise ValueError(
            f"Gradients need shots=None and an exact back end or the native noise; got {setting}. "
            "Train such a kernel and then change its settings, or train with Qiskit's SPSA."
        )


def _offered(
    backend: str | Backend, noise: Noise | None, shots: int | None, seed: int
) -> Sequence[Route]:
    if noise is None:
        return get_backend(backend).routes(shots, seed)
    return get_backend(backend).noisy_routes(noise, shots, seed)


def _sides(x: RealArray, y: RealArray | None) -> list[RealArray]:
    return [x] if y is None else [x, y]


def _merged(sides: Sequence[Shapes]) -> Shapes:
    """Count the rows of all sides together, since the map is set up once for both."""
    if len(sides) == 1:
        return sides[0]
    left, right = sides
    return {shapes: left.get(shapes, 0) + right.get(shapes, 0) for shapes in left | right}
