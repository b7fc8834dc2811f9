import numpy as np
import pytest
from helpers import assert_close, kernel_of, rows
from qiskit.circuit.library import z_feature_map
from qiskit_machine_learning.kernels import FidelityStatevectorKernel
from scipy.linalg import block_diag

from qml_adaptive_lo import AdaptiveInterferometer, CustomFeatureMap, beam_splitter, phase_shifter
from qml_adaptive_lo.testing import random_circuit, reference


def test_dual_rail_reproduces_qiskit():
    def build(x):
        qubits = [phase_shifter(2 * value, 1, 2) @ beam_splitter() for value in x]
        return AdaptiveInterferometer([block_diag(*qubits)], (1, 0) * len(x))

    x = rows(8, 3)
    expected = FidelityStatevectorKernel(feature_map=z_feature_map(3, reps=1)).evaluate(x)
    assert_close(kernel_of(CustomFeatureMap(build, 3, outcome=())).evaluate(x), expected)


def test_all_outcomes_see_a_change_in_one_branch():
    def matrix(strength, outcome):
        def build(x):
            first = random_circuit((1, 1, 1), (), 0, x).unitary(())
            return AdaptiveInterferometer(
                [first, lambda p: beam_splitter(strength * x[0] * (p == (0,)))], (1, 1, 1)
            )

        feature_map = CustomFeatureMap(build, 2, outcome=outcome)
        found = kernel_of(feature_map).evaluate(rows(4))
        assert_close(found, reference.kernel_matrix(feature_map, rows(4)))
        return found

    assert abs(matrix(0.0, "all") - matrix(1.0, "all")).max() > 0.02
    assert_close(matrix(0.0, (1,)), matrix(1.0, (1,)))


def test_the_input_state_may_depend_on_the_row():
    def build(x):
        return random_circuit((1, 1, 0) if x[0] > 0 else (0, 0, 2), (1,), 0, x)

    feature_map = CustomFeatureMap(build, 2, outcome=(1,))
    assert_close(
        kernel_of(feature_map).evaluate(rows(12)), reference.kernel_matrix(feature_map, rows(12))
    )


def test_a_build_function_may_change_and_may_edit_its_row():
    gain = [1.0]

    def build(x):
        x *= gain[0]
        return AdaptiveInterferometer([beam_splitter(x[0])], (1, 0))

    kernel, x = kernel_of(CustomFeatureMap(build, 1, outcome=())), np.array([[0.0], [0.3]])
    assert_close(kernel.evaluate(x)[0, 1], np.cos(0.3) ** 2)
    gain[0] = 2.0
    assert_close(kernel.evaluate(x)[0, 1], np.cos(0.6) ** 2)
    assert x[1, 0] == 0.3


@pytest.mark.parametrize(
    ("build", "outcome", "message"),
    [
        (lambda x: np.eye(2), (), "must return an AdaptiveInterferometer"),
        (
            lambda x: AdaptiveInterferometer([np.eye(2) * (1 + x[0])], (1, 0)),
            (),
            r"(?s)not unitary.*x_vec\[1\]",
        ),
        (
            lambda x: AdaptiveInterferometer([None, None], (1, 0)),
            lambda x: (2 * x[0],),
            r"outcome\(x_vec\[1\]\)",
        ),
        (
            lambda x: AdaptiveInterferometer([None], (1,) * int(1 + x[0])),
            (),
            "same numbers of modes",
        ),
    ],
)
def test_faults_in_users_functions_name_the_row(build, outcome, message):
    with pytest.raises(ValueError, match=message):
        kernel_of(CustomFeatureMap(build, 1, outcome=outcome)).evaluate([[0.0], [1.0]])
