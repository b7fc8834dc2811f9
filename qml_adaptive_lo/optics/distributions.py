"""A circuit's probabilities, ideal or noisy, and their sums over outcomes (Eq. 27, 28 and 44)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import _costs as costs
from .._engine.branches import Branches, BranchShape
from .._engine.readout import pattern_probabilities, pattern_work
from .._engine.routes import Estimate
from .._numerics.gurvits import draw_seconds
from .._numerics.lanes import WIDTH
from .._runtime.limits import TooLargeError, Work
from .._runtime.tasks import job, run_tasks
from .._types import Counts
from .estimation import draws_needed, estimate_amplitude, square_radius
from .noise import Noise
from .outcomes import Outcomes
from .probabilities import branch_probabilities, probability_work
from .stages import StagedCircuit

_LONGEST_DISTRIBUTION = 100_000


def probability(
    circuit: StagedCircuit, outcome: Counts, final: Counts, noise: Noise | None
) -> float:
    """Return Pr[p], or Pr[p, s] if the final pattern s is not empty."""
    work = _work(circuit, [outcome], final, noise)
    work.check(f"The exact probability of the counts {outcome + final}")
    return _probabilities(circuit, [outcome], final, noise, work)[0]


def outcome_distribution(circuit: StagedCircuit, noise: Noise | None) -> dict[Counts, float]:
    """Return Pr[p] for every outcome that the detectors can report."""
    total = circuit.num_photons
    if noise is not None:
        total = noise.device.most_counts(total, circuit.num_measurements)
    outcomes = Outcomes(_clicks(circuit, noise), total, or_fewer=True)
    if outcomes.size > _LONGEST_DISTRIBUTION:
        raise TooLargeError(
            f"{circuit.num_measurements} measurements of {circuit.num_photons} photons have "
            f"{outcomes.size:.6g} outcomes, and at most {_LONGEST_DISTRIBUTION} can be listed. "
            "Ask for one with outcome_probability(), or count samples."
        )
    return _distribution(circuit, outcomes, (), noise)


def final_probability(circuit: StagedCircuit, final: Counts, noise: Noise | None) -> float:
    """Return the sum of Pr[p, s] over the outcomes p."""
    total = circuit.num_photons - sum(final)
    if noise is not None:
        detectors = circuit.num_measurements + np.count_nonzero(final)
        total = noise.device.most_counts(circuit.num_photons, int(detectors)) - sum(final)
    outcomes = Outcomes(_clicks(circuit, noise), total, or_fewer=noise is not None)
    return min(1.0, math.fsum(_distribution(circuit, outcomes, final, noise).values()))


def estimate_final_probability(
    circuit: StagedCircuit, final: Counts, epsilon: float, delta: float, seed: int | None
) -> Estimate:
    """Estimate each term of Eq. 44 to its share of `epsilon` and of `delta`."""
    outcomes = Outcomes(_clicks(circuit, None), circuit.num_photons - sum(final))
    count = max(1.0, outcomes.size)

    def enough(modulus: float, radius: float) -> bool:
        return square_radius(modulus, radius) <= epsilon / count

    draws = draws_needed(0.0, 1.0, delta / count, lambda radius: enough(0.0, radius))
    work = count * Work(draws * draw_seconds(circuit.num_photons) + costs.BRANCH_CALL, 0.0)
    remedy = "Ask for less accuracy from estimate_probability(), or count samples."
    (work + _listing(outcomes)).check(f"A sum over {count:.3g} outcomes", remedy)
    rng = np.random.default_rng(seed)

    def estimate(outcome: Counts) -> tuple[float, float]:
        term = (circuit.unitary(outcome)[circuit.mode_order], circuit.input_state, outcome + final)
        modulus, _, radius = estimate_amplitude(term, enough, delta / count, rng, "Raise epsilon.")
        return modulus**2, square_radius(modulus, radius)

    with job("Estimating", work.seconds):
        terms = run_tasks(estimate, outcomes.listed(), work.seconds, threaded=False)
    return Estimate(min(1.0, math.fsum(t[0] for t in terms)), math.fsum(t[1] for t in terms))


def _distribution(
    circuit: StagedCircuit, outcomes: Outcomes, final: Counts, noise: Noise | None
) -> dict[Counts, float]:
    """Price a set of outcomes from a sample, and only then list it."""
    work = outcomes.size * _work(circuit, outcomes.typical(), final, noise) + _listing(outcomes)
    work.check(f"Finding exact probabilities for {outcomes.size:.3g} outcomes")
    listed = outcomes.listed()
    return dict(zip(listed, _probabilities(circuit, listed, final, noise, work), strict=True))


def _work(
    circuit: StagedCircuit, outcomes: Sequence[Counts], final: Counts, noise: Noise | None
) -> Work:
    """Estimate the mean work for one of the outcomes."""
    if noise is None:
        remedy = "estimate_probability() and sample() reach larger circuits."
        shapes = [BranchShape(circuit.input_state, outcome + final) for outcome in outcomes]
        works = [probability_work(shape) + Work(costs.BRANCH_CALL, 0.0) for shape in shapes]
    else:  # one circuit takes as long as a full set of lanes
        remedy = "Under noise, use fewer photons or measure fewer modes."
        shape = noise.circuit_shape(circuit.input_state, circuit.measured_modes)
        python = Work(costs.NOISY_BRANCH_CALL, 0.0)
        works = [WIDTH * pattern_work(shape, noise.device, p + final) + python for p in outcomes]
    seconds = sum(work.seconds for work in works) / max(1, len(works))
    return Work(seconds, max((work.num_bytes for work in works), default=0.0), remedy)


def _probabilities(
    circuit: StagedCircuit,
    outcomes: Sequence[Counts],
    final: Counts,
    noise: Noise | None,
    work: Work,
) -> list[float]:
    def ideal(outcome: Counts) -> float:
        shape = BranchShape(circuit.input_state, outcome + final)
        return float(branch_probabilities(Branches(shape, circuit.branch(outcome).columns))[0])

    def noisy(outcome: Counts) -> float:
        assert noise is not None
        counts = outcome + final
        most = noise.device.most_counts(circuit.num_photons, int(np.count_nonzero(counts)))
        if sum(counts) > most or not noise.can_report(outcome, circuit.measured_modes):
            return 0.0  # and no stage is asked about counts that it will never see
        shape = noise.circuit_shape(circuit.input_state, circuit.measured_modes)
        branch = Branches(shape, circuit.columns(replace(shape, outcome=outcome))[None])
        values, _ = pattern_probabilities(branch, noise.device, np.array([counts], dtype=np.int64))
        return min(1.0, values.item())

    compute = ideal if noise is None else noisy
    return run_tasks(compute, outcomes, work.seconds, threaded=False)  # stages may be user code


def _clicks(circuit: StagedCircuit, noise: Noise | None) -> tuple[bool, ...]:
    clicks = (noise or Noise()).device.detectors(circuit.num_modes)[1]
    return tuple(clicks[list(circuit.measured_modes)].tolist())


def _listing(outcomes: Outcomes) -> Work:
    """Estimate the memory of the outcomes, as Python's tuples and their probabilities."""
    return Work(0.0, outcomes.size * (200 + 24 * len(outcomes.clicks)))
