import math

import numpy as np
import pytest
from devices import DEVICES, noises
from helpers import assert_close, preferring
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.stats import binom, unitary_group

from qml_adaptive_lo import AdaptiveInterferometer, Noise, RareOutcomeError, beam_splitter
from qml_adaptive_lo._engine.few_detectors import FewDetectorOneBody, FewDetectorProbability
from qml_adaptive_lo._engine.marginals import SharedQuadrature
from qml_adaptive_lo._engine.noise.readout import SeriesOneBody, SeriesProbability
from qml_adaptive_lo._engine.permanents import PermanentRoute, SelfOverlap
from qml_adaptive_lo._engine.states import LadderStates, Lowered
from qml_adaptive_lo._numerics import few_detectors
from qml_adaptive_lo._numerics.quadrature import Sizes, source_chances
from qml_adaptive_lo.testing import noisy_reference, random_circuit

CHANCE, MATRIX = FewDetectorProbability(), FewDetectorOneBody()
LAB = Noise(indistinguishability=0.92, g2=0.02, transmittance=0.6, dark_counts=1e-3)
WITHOUT_OVERLAPS = [name for name in DEVICES if DEVICES[name](4, 1, 3).overlaps is None]


def haar_circuit(input_state, measured=1, seed=0):
    unitary = unitary_group.rvs(len(input_state), random_state=seed)
    return AdaptiveInterferometer([unitary, *[None] * measured], input_state)


def normalised(method, branch):
    (matrix,) = method.values(branch).value
    return matrix / matrix.trace()


@pytest.mark.parametrize("device", WITHOUT_OVERLAPS)
@pytest.mark.parametrize(
    ("layout", "outcome"), [(((1, 1, 0, 1), (2,)), (1,)), (((2, 0, 1, 0), (3, 0)), (0, 1))]
)
def test_every_device_equals_the_fock_sum(device, layout, outcome):
    circuit, noise = random_circuit(*layout, 0, [0.3]), DEVICES[device](4, len(outcome), 3)
    branch = circuit.branch(outcome, noise)
    chance = noisy_reference.joint_probability(circuit, outcome, None, noise)
    assert_close(CHANCE.values(branch).value, [chance], atol=1e-14)
    expected = noisy_reference.one_body_matrix(circuit, outcome, noise)
    assert_close(normalised(MATRIX, branch), expected)


@pytest.mark.parametrize("device", ["clicks", "as a lab has it", "uneven loss"])
@pytest.mark.parametrize("feed_forward", [False, True])
def test_outcomes_that_share_their_nodes_equal_the_fock_sum(device, feed_forward):
    circuit, noise = random_circuit((1, 0, 1, 0), (3, 0), 0, [0.3]), DEVICES[device](4, 2, 2)
    if not feed_forward:
        stages = [circuit.stage((0,) * level) for level in range(3)]
        circuit = AdaptiveInterferometer(stages, circuit.input_state, circuit.measured_modes)
    with preferring(SharedQuadrature):
        found = circuit.outcome_distribution(noise)
    expected = [noisy_reference.joint_probability(circuit, p, None, noise) for p in found]
    assert_close([*found.values(), 1], [*expected, sum(expected)], atol=1e-14)


@settings(max_examples=20)
@given(st.data(), st.sampled_from([(1,), (0,), (1, 1), (1, 0, 1)]))
def test_values_and_derivatives_equal_the_generating_function(data, outcome):
    state = data.draw(st.sampled_from([(1, 1, 1, 0, 0), (0, 2, 0, 0, 1)]))
    noise = data.draw(noises(5, len(outcome), 0))
    branch = random_circuit(state, (4, 0, 2)[: len(outcome)], 1, [0.3]).branch(outcome, noise)
    d_matrix = unitary_group.rvs(5 - len(outcome), random_state=0)[None]
    inputs = np.equal.outer(branch.shape.inputs, range(5))  # photons of one mode share a column
    pairs = (CHANCE, SeriesProbability(), np.ones(1)), (MATRIX, SeriesOneBody(), d_matrix)
    for ours, theirs, d_value in pairs:
        assert_close(ours.values(branch).value, theirs.values(branch).value)
        assert_close(ours.vjp(branch, d_value) @ inputs, theirs.vjp(branch, d_value) @ inputs)


@pytest.mark.parametrize(
    ("state", "outcome"), [((1,) * 14 + (0,) * 6, (2, 1)), ((7, 0, 8, 5), (6,)), ((5,) * 4, (3, 4))]
)
def test_up_to_twenty_photons_equal_the_exponential_methods(state, outcome):
    branch = random_circuit(state, (1, 3)[: len(outcome)], 0, [0.3]).branch(outcome)
    exponential = Lowered(LadderStates()) if len(state) == 4 else SeriesOneBody()
    (expected,) = exponential.values(branch).value
    assert_close(normalised(MATRIX, branch), expected / expected.trace())
    assert_close(CHANCE.values(branch).value, expected.trace().real / branch.shape.num_remaining)


def test_twenty_single_photons_equal_lemma_1():
    branch = haar_circuit((1,) * 20 + (0,) * 4).branch((1,))
    assert_close(
        CHANCE.values(branch).value, SelfOverlap(PermanentRoute()).values(branch).value, atol=1e-13
    )


def test_twelve_noisy_photons_equal_the_generating_function():
    branch = haar_circuit((1,) * 12 + (0,) * 4).branch((1,), LAB)
    assert_close(normalised(MATRIX, branch), normalised(SeriesOneBody(), branch))


@pytest.mark.parametrize(
    ("rows", "photons", "counts"),
    [
        (np.ones((1, 200)) / 200**0.5, 1, (12,)),
        (np.ones((2, 40)) / 80**0.5, 1, (1, 1)),
        (np.array([[1, 1], [1, -1]]) / 10, 20, (3, 0)),
    ],
)
def test_a_shortened_rule_is_within_its_rounding_of_the_exact_one(
    rows, photons, counts, monkeypatch
):
    chances = source_chances(photons, (0, 1, 0), 1.0)[..., None].repeat(rows.shape[1], axis=2)
    responses, total = [np.eye(1, count + 2, count) for count in counts], photons * rows.shape[1]
    short = few_detectors.DetectorSum(rows[None] + 0j, chances, responses)
    exact = Sizes(tuple(total + count for count in counts), 1, total + 1)
    monkeypatch.setattr(few_detectors, "sizes", lambda *_: exact)
    whole = few_detectors.DetectorSum(rows[None] + 0j, chances, responses)
    assert_close(short.probabilities(), whole.probabilities(), atol=short.rounding)
    assert_close(short.matrices(), whole.matrices(), atol=photons * short.rounding)


@pytest.mark.parametrize(("photons", "noise"), [(100, None), (200, None), (100, LAB)])
def test_the_outcomes_add_up_to_the_unmeasured_light(photons, noise):
    circuit = haar_circuit((1,) * photons + (0,) * 10)
    chances = circuit.outcome_distribution(noise)
    columns = circuit.unitary((0,))[:, :photons]
    mean = 1.0 if noise is None else 0.6 * noise.device.emissions([0])[0] @ (0, 1, 2)
    assert_close(sum(chances.values()), 1)
    counted = mean * np.vdot(columns[0], columns[0]).real + (1e-3 if noise else 0)
    assert_close(sum(p * chance for (p,), chance in chances.items()), counted)
    total = sum(MATRIX.values(circuit.branch((p,), noise)).value[0] for p in range(50))
    assert_close(total, mean * columns[1:] @ columns[1:].conj().T)


@pytest.mark.parametrize("noise", [None, Noise(indistinguishability=0.9, detectors="threshold")])
@pytest.mark.parametrize(("photons", "measured"), [(200, (0,)), (100, (0, 5))])
def test_separate_blocks_keep_their_own_light(photons, measured, noise):
    blocks = [unitary_group.rvs(5, random_state=seed) for seed in range(photons // 4)]
    state, outcome = (1, 1, 1, 1, 0), (1,) * len(measured)
    stages = [block_diag(*blocks), *[None] * len(measured)]
    circuit = AdaptiveInterferometer(stages, state * len(blocks), measured)
    parts, chance = [block[:, :4] @ block[:, :4].conj().T for block in blocks], 1.0
    for i in range(len(measured)):
        small = AdaptiveInterferometer([blocks[i], None], state).branch((1,), noise)
        own = SeriesProbability().values(small).value[0]
        parts[i], chance = SeriesOneBody().values(small).value[0] / own, chance * own
    expected = block_diag(*parts)
    assert_close(circuit.one_body_matrix(outcome, noise), expected / expected.trace())
    assert_close(circuit.outcome_probability(outcome, noise), chance)


def test_two_detectors_have_the_marginals_of_one():
    both = haar_circuit((1,) * 100 + (0,) * 60, 2).outcome_distribution()
    first = np.bincount([p for p, _ in both], list(both.values()))
    one = haar_circuit((1,) * 100 + (0,) * 60).outcome_distribution()
    assert_close(first, list(one.values()))


@pytest.mark.parametrize("photons", [300, 400])
def test_hundreds_of_photons_from_one_mode_split_binomially(photons):
    circuit = AdaptiveInterferometer([beam_splitter(0.8), None], (photons, 0))
    expected = binom.pmf(150, photons, math.cos(0.8) ** 2)
    assert_close(circuit.outcome_probability((150,)), expected, atol=1e-12)


def test_a_factor_that_vanishes_at_a_node_costs_no_digits():
    angle = math.acos((2 + math.sqrt(2)) ** -0.5)  # the rule of two nodes has r = 2 + sqrt(2)
    unitary = block_diag(1, unitary_group.rvs(2, random_state=0))
    unitary = unitary @ block_diag(beam_splitter(angle), 1)
    branch = AdaptiveInterferometer([unitary, None], (1, 1, 0)).branch((1,))
    states, d_value = Lowered(LadderStates()), unitary_group.rvs(2, random_state=1)[None]
    assert_close(MATRIX.values(branch).value, states.values(branch).value, atol=1e-14)
    # Derivatives agree along the changes that keep the columns orthonormal.
    change = 1j * (unitary + unitary.conj().T) @ branch.columns[0]
    ours, theirs = (np.vdot(m.vjp(branch, d_value), change).real for m in (MATRIX, states))
    assert_close(ours, theirs, atol=1e-7)


def test_a_rare_outcome_falls_back_or_is_refused():
    rare = AdaptiveInterferometer([block_diag(beam_splitter(1e-4), 1), None], (0, 1, 1))
    with preferring(FewDetectorOneBody):
        assert_close(rare.one_body_matrix((1,)), np.diag([0, 1]), atol=1e-14)
    with pytest.raises(RareOutcomeError, match="too rare"):
        haar_circuit((1,) * 100 + (0,) * 100).one_body_matrix((20,))


def test_the_sum_pauses_for_ctrl_c_throughout(monkeypatch):
    pauses, rows = [], unitary_group.rvs(60, random_state=0)[None, :2, :40]
    chances = source_chances(1, (0, 1, 0), 1.0)[..., None].repeat(40, axis=2)
    monkeypatch.setattr(few_detectors, "checkpoint", lambda: pauses.append(0))
    few_detectors.DetectorSum(rows, chances, [np.eye(1, 3, 1)] * 2).probabilities()
    assert len(pauses) >= 5
