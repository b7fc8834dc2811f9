"""Circuits written as programs."""

import numpy as np
import pytest
from fock_engine import assert_holds_the_conditional_state, run
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group

from qml_adaptive_lo import (
    AdaptiveInterferometer,
    RareOutcomeError,
    beam_splitter,
)
from qml_adaptive_lo.testing import random_circuit, reference
from qml_adaptive_lo_strawberryfields import (
    from_program,
    import_strawberryfields,
    to_program,
)

pytestmark = pytest.mark.slow

UNITARY = unitary_group.rvs(3, random_state=0)


@pytest.fixture(scope="module")
def sf():
    return import_strawberryfields()


def through_blackbird(sf, program):
    return sf.io.loads(sf.io.to_blackbird(program).serialize())


@pytest.mark.parametrize(
    ("input_state", "measured", "outcome"),
    [((1, 1, 0), (), ()), ((2, 0, 1), (1,), np.array([1])), ((0, 1, 1), (2, 0), (1, 0))],
)
def test_an_exported_branch_leaves_the_conditional_state(sf, input_state, measured, outcome):
    circuit = random_circuit(input_state, measured, 0, [0.3])
    program = to_program(circuit, outcome)
    for one in (program, through_blackbird(sf, program)):
        state = run(sf, one, circuit.num_photons + 1)
        assert_holds_the_conditional_state(state, circuit, tuple(outcome))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.permutations(range(5)), st.lists(st.integers(0, 1), max_size=4), st.integers(0, 99))
def test_a_branch_survives_the_round_trip_through_blackbird(sf, order, outcome, seed):
    circuit = random_circuit((1, 0, 2, 1, 0), tuple(order[: len(outcome)]), seed, [0.3])
    back = from_program(through_blackbird(sf, to_program(circuit, outcome)))
    assert (back.input_state, back.measured_modes) == (circuit.input_state, circuit.measured_modes)
    np.testing.assert_allclose(back.unitary(outcome), reference.unitary(circuit, outcome), 0, 1e-13)


@pytest.mark.parametrize(
    "stages",
    [
        [beam_splitter(1e-17, -3e-9, num_modes=3), None],
        [np.eye(3)[[2, 0, 1]], None, [[-1.0]]],
    ],
    ids=["idle last mode and tiny angles", "permutation and a real 1 x 1 stage"],
)
def test_degenerate_stages_survive_export(sf, stages):
    circuit, outcome = AdaptiveInterferometer(stages, (0, 1, 0)), (0,) * (len(stages) - 1)
    back = from_program(through_blackbird(sf, to_program(circuit, outcome)))
    np.testing.assert_allclose(back.unitary(outcome), reference.unitary(circuit, outcome), 0, 1e-15)


def test_beam_splitters_act_on_ascending_modes():
    program = to_program(random_circuit((0, 1, 0, 1), (2, 0), 0, [0.3]), (0, 1))
    pairs = [[q.ind for q in command.reg] for command in program.circuit if len(command.reg) == 2]
    assert len(pairs) == 6 + 3 + 1
    assert all(first < second for first, second in pairs)


def test_a_circuit_too_large_to_simulate_can_be_exported():
    circuit = random_circuit((1,) * 40, (0,), 0, [0.3])
    back = from_program(to_program(circuit, (1,)))
    np.testing.assert_allclose(back.unitary((1,)), reference.unitary(circuit, (1,)), 0, 1e-13)


def test_to_program_refuses_what_it_cannot_write():
    circuit = AdaptiveInterferometer([beam_splitter(), None], (1, 1))
    with pytest.raises(RareOutcomeError):
        to_program(circuit, (1,))
    with pytest.raises(ValueError, match="one count for each"):
        to_program(circuit, ())
    with pytest.raises(ValueError, match="circuit must be an AdaptiveInterferometer; got ndarray"):
        to_program(UNITARY, ())
