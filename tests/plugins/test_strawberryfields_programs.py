"""Programs in both directions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import unitary_group

from qml_adaptive_lo import (
    AdaptiveInterferometer,
    AdaptiveLinearOpticsKernel,
    CustomFeatureMap,
    RareOutcomeError,
    beam_splitter,
)
from qml_adaptive_lo.testing import random_circuit, reference
from qml_adaptive_lo_strawberryfields import from_program, import_strawberryfields, to_program

pytestmark = pytest.mark.slow

UNITARY = unitary_group.rvs(3, random_state=0)


@pytest.fixture(scope="module")
def sf():
    return import_strawberryfields()


def program_of(sf, commands, modes=3):
    """Build a program from a function of (ops, q) that lists operations with their modes."""
    program = sf.Program(modes)
    with program.context as q:
        for operation, places in commands(sf.ops, q):
            operation | places
    return program


def through_blackbird(sf, program):
    return sf.io.loads(sf.io.to_blackbird(program).serialize())


def run(sf, program, cutoff, **options):
    engine = sf.Engine("fock", backend_options={"cutoff_dim": cutoff})
    return engine.run(program, compile_options={"warn_connected": False}, **options).state


def assert_holds_the_conditional_state(state, circuit, outcome):
    ket = np.zeros((state.cutoff_dim,) * circuit.num_modes, dtype=complex)
    for final, amplitude in reference.state(circuit, outcome).items():
        pattern = np.zeros(circuit.num_modes, dtype=int)
        pattern[circuit.unmeasured_modes()] = final
        ket[tuple(pattern)] = amplitude
    expected = np.einsum("ace,bdf->abcdef", ket, ket.conj()) / np.vdot(ket, ket)
    np.testing.assert_allclose(state.dm(), expected, 0, 1e-12)


def feed_forward(sf, select=None):
    program = sf.Program(3)
    with program.context as q:
        sf.ops.Fock(1) | q[0]
        sf.ops.Fock(2) | q[2]
        sf.ops.Interferometer(UNITARY) | q
        sf.ops.BSgate(program.params("x"), 0.3) | (q[0], q[1])
        sf.ops.MeasureFock(select=select) | q[1]
        sf.ops.Rgate(sf.math.sin(q[1].par) + 0.2) | q[2]
        sf.ops.BSgate(0.4 * q[1].par + program.params("x") ** 2, 0.7).H | (q[0], q[2])
    return program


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


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_read_program_gives_the_state_that_the_engine_gives(sf, count):
    program = feed_forward(sf, select=count)
    circuit = from_program(program, {"x": 0.6})
    assert (circuit.input_state, circuit.measured_modes) == ((1, 0, 2), (1,))
    assert_holds_the_conditional_state(run(sf, program, 4, args={"x": 0.6}), circuit, (count,))


@pytest.mark.parametrize(
    "gate",
    [
        lambda ops: (ops.Rgate(0.4), 1),
        lambda ops: (ops.Rgate(0.4).H, 1),
        lambda ops: (ops.Fourier, 2),
        lambda ops: (ops.Fourier.H, 2),
        lambda ops: (ops.BSgate(0.4, 0.9), (2, 0)),
        lambda ops: (ops.BSgate(0.4, 0.9).H, (0, 1)),
        lambda ops: (ops.MZgate(0.4, 0.9), (0, 2)),
        lambda ops: (ops.MZgate(0.0, 0.9), (1, 0)),
        lambda ops: (ops.MZgate(0.4, 0.9).H, (0, 2)),
        lambda ops: (ops.sMZgate(0.4, 0.9), (2, 1)),
        lambda ops: (ops.sMZgate(0.4, 0.9).H, (1, 2)),
        lambda ops: (ops.Interferometer(UNITARY), (2, 0, 1)),
    ],
)
def test_each_gate_has_the_matrix_that_the_gaussian_engine_applies(sf, gate):
    alpha = np.array([0.3 + 0.1j, -0.2 + 0.5j, 0.7 - 0.4j])
    light = [(sf.ops.Coherent(abs(a), np.angle(a)), mode) for mode, a in enumerate(alpha)]
    program = program_of(sf, lambda ops, q: [*light, gate(ops)])
    state = sf.Engine("gaussian").run(program, compile_options={"warn_connected": False}).state
    unitary = from_program(program_of(sf, lambda ops, q: [gate(ops)])).unitary(())
    np.testing.assert_allclose(unitary @ alpha, state.displacement(), 0, 1e-12)


@pytest.mark.parametrize("mesh", ["triangular", "rectangular_symmetric"])
def test_an_interferometer_is_read_as_its_matrix_whatever_the_mesh(sf, mesh):
    program = program_of(sf, lambda ops, q: [(ops.Interferometer(UNITARY, mesh=mesh), q)])
    np.testing.assert_allclose(from_program(program).unitary(()), UNITARY, 0, 1e-15)


def test_values_left_by_other_programs_do_not_leak_in(sf):
    program = feed_forward(sf)
    circuit = from_program(program, {"x": 0.6})
    before = circuit.unitary((1,))
    run(sf, feed_forward(sf, select=2), 4, args={"x": -1.0})
    np.testing.assert_array_equal(circuit.unitary((1,)), before)
    np.testing.assert_array_equal(from_program(program, {"x": 0.6}).unitary((1,)), before)
    with pytest.raises(ValueError, match="free parameter 'x'"):
        from_program(program)


def test_one_measurement_of_several_modes_keeps_their_order(sf):
    def commands(ops, q):
        yield from [(ops.Fock(np.int64(2)), 0), (ops.Vac, 1), (ops.MeasureFock(), (2, 0))]
        yield ops.Rgate(q[2].par + 0.25 * q[0].par), 1

    circuit = from_program(program_of(sf, commands))
    assert (circuit.input_state, circuit.measured_modes) == ((2, 0, 0), (2, 0))
    assert np.angle(circuit.unitary((0, 2))[1, 1]) == pytest.approx(0.5)


def test_a_program_is_a_feature_map(sf):
    def by_hand(x):
        def second(counts):
            phase = np.diag([1, np.exp(1j * (np.sin(counts[0]) + 0.2))])
            return beam_splitter(0.4 * counts[0] + x[0] ** 2, 0.7).conj().T @ phase

        first = beam_splitter(x[0], 0.3, num_modes=3) @ UNITARY
        return AdaptiveInterferometer([first, second], (1, 0, 2), (1,))

    program, x = feed_forward(sf), [[-0.7], [0.1], [0.9]]
    read = CustomFeatureMap(lambda row: from_program(program, {"x": row[0]}), 1, outcome="all")
    expected = reference.kernel_matrix(CustomFeatureMap(by_hand, 1, outcome="all"), x)
    found = AdaptiveLinearOpticsKernel(feature_map=read).evaluate(x)
    np.testing.assert_allclose(found, expected, 0, 1e-12)


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        (lambda ops, q: [(ops.Sgate(0.1), 1)], r"Sgate on modes \[1\] \(command 0"),
        (lambda ops, q: [(ops.Kgate(0.1), 0)], "Kgate"),
        (lambda ops, q: [(ops.Coherent(0.1), 0)], "Coherent"),
        (lambda ops, q: [(ops.Ket(np.array([0, 1])), 0)], "Ket"),
        (lambda ops, q: [(ops.LossChannel(0.9), 0)], "LossChannel"),
        (lambda ops, q: [(ops.MeasureX, 0)], "MeasureHomodyne"),
        (lambda ops, q: [(ops.MeasureThreshold(), 0)], "MeasureThreshold"),
        (lambda ops, q: [(ops.Del, 0)], "Delete"),
        (lambda ops, q: [(ops.MeasureFock(dark_counts=0.1), 0)], "dark_counts"),
        (lambda ops, q: [(ops.MeasureFock(), 0), (ops.BSgate(), (0, 1))], "BSgate.*measured mode"),
        (lambda ops, q: [(ops.MeasureFock(), 0)] * 2, "MeasureFock.*measured mode"),
        (lambda ops, q: [(ops.BSgate(), (0, 1)), (ops.Fock(1), 1)], "Fock.*not a fixed input"),
        (lambda ops, q: [(ops.MeasureFock(), 0), (ops.Fock(q[0].par), 1)], "not a fixed input"),
        (lambda ops, q: [(ops.Rgate(q[0].par), 1)], "q0 before it is measured"),
        (lambda ops, q: [(ops.Rgate(np.nan), 1)], "Rgate.*unusable angle"),
        (lambda ops, q: [(ops.Fock(1.5), 1)], "whole number"),
        (lambda ops, q: [(ops.Interferometer(UNITARY / 2), q)], "not unitary"),
    ],
)
def test_anything_else_is_refused_by_name(sf, commands, message):
    with pytest.raises(ValueError, match=message):
        from_program(program_of(sf, commands))


@pytest.mark.parametrize("args", [{"x": 0.1, "y": 0.2}, {"x": np.nan}, {"x": 1j}, [0.1]])
def test_bad_args_are_refused(sf, args):
    with pytest.raises(ValueError, match=r"args must map .*\['x'\]"):
        from_program(feed_forward(sf), args)


def test_only_a_program_can_be_read():
    with pytest.raises(ValueError, match=r"program must be .* got str"):
        from_program("Fock(1) | 0")
