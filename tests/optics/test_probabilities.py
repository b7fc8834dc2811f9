import itertools
import math

import numpy as np
import pytest
from helpers import assert_close, layouts
from hypothesis import given
from scipy.stats import binom, unitary_group

from qml_adaptive_lo import AdaptiveInterferometer, TooLargeError, beam_splitter
from qml_adaptive_lo._engine.few_detectors import FewDetectorProbability
from qml_adaptive_lo._engine.outcomes import Outcomes
from qml_adaptive_lo._engine.permanents import PermanentRoute, SelfOverlap, SinglePermanent
from qml_adaptive_lo._engine.states import LadderStates, Squared, Summed
from qml_adaptive_lo._numerics import moments
from qml_adaptive_lo.testing import random_circuit, reference

BY_STATES = Summed(Squared(LadderStates()))


@given(layouts(max_modes=4, max_photons=3))
def test_equations_27_and_28_equal_the_reference(layout):
    circuit = random_circuit(*layout, 0, [0.3])
    joint = reference.joint_distribution(circuit)
    assert_close([circuit.joint_probability(p, s) for p, s in joint], list(joint.values()))
    finals = {s: circuit.probability(s) for _, s in joint}
    for final, value in finals.items():
        assert_close(value, sum(v for (_, s), v in joint.items() if s == final))
    outcomes = circuit.outcome_distribution()
    assert len(outcomes) == math.comb(sum(layout[0]) + len(layout[1]), len(layout[1]))  # Eq. 16
    assert_close(
        list(outcomes.values()), [reference.outcome_probability(circuit, p) for p in outcomes]
    )
    assert_close([sum(finals.values()), sum(outcomes.values())], 1.0)


@pytest.mark.parametrize(
    "method", [BY_STATES, SelfOverlap(PermanentRoute()), FewDetectorProbability()]
)
@pytest.mark.parametrize(
    "layout", [((1, 1, 1, 1, 0), (3,)), ((2, 0, 1, 0), (2, 0)), ((1, 1, 0, 1), (0, 1, 3))]
)
def test_each_method_gives_the_outcome_probability(method, layout):
    circuit = random_circuit(*layout, 1, [0.3])
    for p in reference.outcomes(circuit):
        found = method.values(circuit.branch(p)).value
        assert_close(found, [reference.outcome_probability(circuit, p)])


def test_counts_that_do_not_conserve_photons_have_no_probability():
    circuit = random_circuit((1, 1, 0), (0,), 0, [0.3])
    assert circuit.joint_probability((1,), (1, 1)) == circuit.joint_probability((0,), (1, 0)) == 0
    static = AdaptiveInterferometer([beam_splitter()], (1, 1))
    assert static.probability((1, 0)) == static.estimate_probability((1, 0)).value == 0


def test_one_detector_is_exact_at_a_hundred_photons():
    circuit = random_circuit((1,) * 100 + (0,) * 100, (0,), 0, [0.0])
    found = np.array([circuit.outcome_probability((r,)) for r in range(20)])
    weights = abs(circuit.unitary((0,))[0, :100]) ** 2
    mean, pairs = weights.sum(), 2 * (weights.sum() ** 2 - (weights**2).sum())
    r = np.arange(20)
    assert_close([found.sum(), found @ r, found @ (r * (r - 1))], [1, mean, pairs], atol=1e-6)


def test_photons_from_one_mode_split_binomially():
    circuit = AdaptiveInterferometer([beam_splitter(0.6), None], (60, 0))
    found = list(circuit.outcome_distribution().values())
    assert_close(found, binom.pmf(range(61), 60, np.cos(0.6) ** 2))


def test_a_large_permanent_equals_the_states():
    circuit = random_circuit((1,) * 13, (), 0, [0.0])
    final = (2, 0, 3, 1, 1, 0, 0, 1, 1, 2, 1, 0, 1)
    every = AdaptiveInterferometer([circuit.unitary(()), *[None] * 13], circuit.input_state).branch(
        final
    )
    np.testing.assert_allclose(
        SinglePermanent().values(every).value, BY_STATES.values(every).value, 1e-9
    )


@pytest.mark.parametrize(
    ("layout", "final"),
    [
        (((1, 1, 1, 0), (0,)), (1, 0, 1)),
        (((2, 1, 1, 0), (3, 1)), (2, 0)),
        (((1, 1, 1), ()), (0, 2, 1)),
    ],
)
def test_appendix_b_keeps_its_guarantee(layout, final):
    circuit = random_circuit(*layout, 0, [0.3])
    truth = sum(v for (_, s), v in reference.joint_distribution(circuit).items() if s == final)
    estimates = [circuit.estimate_probability(final, 0.02, 0.1, seed) for seed in range(60)]
    assert all(estimate.error <= 0.02 for estimate in estimates)
    assert np.mean([abs(e.value - truth) > e.error for e in estimates]) <= 0.1
    assert abs(np.mean([e.value for e in estimates]) - truth) < 0.002
    assert circuit.estimate_probability(final, 0.02, 0.1, seed=0) == estimates[0] != estimates[1]


def test_appendix_b_at_sixty_photons():
    """Weak, separate beam splitters keep the input with a known probability."""
    stage = np.kron(np.eye(30), beam_splitter(0.05, 0.3))
    estimate = AdaptiveInterferometer([stage, None], (1,) * 60).estimate_probability(
        (1,) * 59, seed=0
    )
    assert abs(estimate.value - np.cos(0.1) ** 60) <= estimate.error <= 0.01


@pytest.mark.parametrize("options", [{"epsilon": 0}, {"delta": 1}, {"seed": -1}])
def test_bad_guarantees_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        AdaptiveInterferometer([None], (1,)).estimate_probability((1,), **options)


def test_one_measurement_stays_exact_where_the_moments_cancel():
    """Twin beams leave a balanced beam splitter by the arcsine law, in even numbers only."""
    circuit = AdaptiveInterferometer([beam_splitter(), None], (100, 100))
    expected = math.comb(60, 30) * math.comb(140, 70) / 4**100
    assert_close([circuit.outcome_probability((p,)) for p in (60, 61)], [expected, 0], atol=1e-12)
    full = AdaptiveInterferometer([unitary_group.rvs(100, random_state=0), None], (1,) * 100)
    found = np.array(list(full.outcome_distribution().values()))
    assert_close([found.sum(), found @ np.arange(101)], [1, 1])


def test_a_sum_that_is_too_large_is_refused_before_its_outcomes_are_listed(monkeypatch):
    monkeypatch.setattr(Outcomes, "listed", lambda _: pytest.fail("The outcomes were listed."))
    mixer = unitary_group.rvs(90, random_state=0)
    circuit = AdaptiveInterferometer([mixer, *[None] * 10], (1,) * 45 + (0,) * 45)
    with pytest.raises(TooLargeError, match="outcomes"):
        circuit.probability((1,) * 33 + (0,) * 47)
    with pytest.raises(TooLargeError, match="outcomes"):
        AdaptiveInterferometer([mixer, *[None] * 5], (1,) * 22 + (0,) * 68).outcome_distribution()


@pytest.mark.parametrize("or_fewer", [False, True])
@pytest.mark.parametrize("clicks", [(), (False,) * 3, (True, False, True), (True,) * 4])
def test_a_set_of_outcomes_knows_its_size(clicks, or_fewer):
    every = itertools.product(*(range(2 if click else 4) for click in clicks))
    expected = [p for p in every if sum(p) == 3 or (or_fewer and sum(p) < 3)]
    expected.sort(key=lambda p: (-sum(p), p), reverse=True)
    outcomes = Outcomes(clicks, 3, or_fewer)
    assert outcomes.listed() == expected and outcomes.size == len(expected)


def test_the_moments_pause_for_ctrl_c_throughout(monkeypatch):
    pauses = []
    monkeypatch.setattr(moments, "checkpoint", lambda: pauses.append(None))
    found = moments.one_mode_probability(np.full(12, 0.01), np.ones(12, dtype=int), 1)
    assert_close(found, sum((-1) ** (j - 1) * j * math.perm(12, j) * 0.01**j for j in range(13)))
    assert len(pauses) >= 12
