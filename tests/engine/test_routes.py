"""Both exact routes against brute force, closed forms and a published value."""

import mpmath
import numpy as np
import pytest
from helpers import assert_close, kernel_of, layouts, possible_outcomes, rows, small_map
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag

from qml_adaptive_lo import (
    AdaptiveInterferometer,
    AdaptiveLinearOpticsFeatureMap,
    CustomFeatureMap,
    RareOutcomeError,
    beam_splitter,
    mzi,
    phase_shifter,
)
from qml_adaptive_lo._engine import plan
from qml_adaptive_lo.backends import NativeBackend
from qml_adaptive_lo.optics.components import haar_unitary
from qml_adaptive_lo.testing import CASES, check_case, check_impossible_outcome, reference
from qml_adaptive_lo.testing.conformance import Case

each_route = pytest.mark.parametrize("route", ["auto", "states", "permanents"])


def evaluate(feature_map, route, *data):
    return kernel_of(feature_map, backend=NativeBackend(route)).evaluate(*data)


@each_route
@pytest.mark.parametrize("case", CASES)
def test_conformance(route, case):
    check_case(NativeBackend(route), case)


@each_route
def test_an_impossible_outcome_is_refused(route):
    check_impossible_outcome(NativeBackend(route))


@settings(max_examples=120)
@given(layouts(), st.data())
def test_routes_equal_the_fock_sum(layout, data):
    p, q = (data.draw(possible_outcomes(*layout)) for _ in range(2))
    feature_map = Case(*layout, lambda x: p if x[0] > 0 else q).feature_map()
    x = np.array([[0.4, 0.3], [-0.2, 0.7], [0.9, -1.1]])
    expected = reference.kernel_matrix(feature_map, x)
    assert_close(evaluate(feature_map, "states", x), expected)
    least = min(
        reference.outcome_probability(feature_map.interferometer(row), feature_map.outcome(row))
        for row in x
    )
    assert_close(evaluate(feature_map, "permanents" if least > 2e-3 else "auto", x), expected)


@pytest.mark.parametrize(
    ("modes", "photons", "outcome"), [(8, 4, (1,)), (9, 7, (2, 0, 1)), (13, 12, (2, 1))]
)
@pytest.mark.parametrize("shape", [(1, 70), (70, 1), (9, 33), (301, None)])
def test_routes_agree_across_tiles(modes, photons, outcome, shape):
    feature_map = small_map(num_modes=modes, num_photons=photons, outcome=outcome)
    count = shape[0] if photons < 10 else min(shape[0], 20)
    data = [rows(count), None if shape[1] is None else rows(shape[1], seed=1)]
    states, permanents = (evaluate(feature_map, route, *data) for route in ("states", "permanents"))
    assert_close(states, permanents)


@pytest.mark.parametrize("outcome", [(1,), "all", lambda x: (int(x[0] > 0),)])
def test_small_loads_give_the_same_matrix(monkeypatch, outcome):
    feature_map, x, y = small_map(outcome=outcome), rows(40), rows(25, seed=1)
    expected = evaluate(feature_map, "states", x), evaluate(feature_map, "states", x, y)
    monkeypatch.setattr(plan, "PREPARED_BYTES", 2500)
    assert_close(evaluate(feature_map, "states", x), expected[0])
    assert_close(evaluate(feature_map, "states", x, y), expected[1])


@each_route
def test_different_rows_with_equal_circuits_fill_the_whole_matrix(route):
    feature_map = CustomFeatureMap(
        lambda x: AdaptiveInterferometer([beam_splitter(x[0])], (1, 1)), 2, outcome=()
    )
    x = np.column_stack([np.linspace(0, 0.5, 600), np.zeros(600)])
    expected = np.cos(2 * (x[:, :1] - x[:, 0])) ** 2
    assert_close(evaluate(feature_map, route, x, x + np.array([0, 1])), expected)


@each_route
def test_the_published_kernel_of_hoch_et_al(route):
    """Nature Communications 16, 902 (2025), Fig. 3b."""
    quarter = np.pi / 4

    def column(size, angles):
        unitary = np.eye(size)
        for mode, angle in angles.items():
            unitary = (
                mzi(angle, modes=(mode, mode + 1), num_modes=size)
                @ phase_shifter(quarter, mode, size)
                @ unitary
            )
        return unitary

    def build(x):
        counts = np.eye(4, dtype=int)[int(x[0])]
        a1, a2, a3 = np.pi / 2 * counts.cumsum()[:3]
        columns = [{0: quarter, 2: quarter, 4: quarter}, {1: quarter, 3: quarter}]
        columns += [{2: a1, 4: quarter}, {3: a2}, {4: a3}]
        unitary = np.linalg.multi_dot([column(6, angles) for angles in reversed(columns)])
        return AdaptiveInterferometer([unitary, *[None] * 4], (0, 0, 1, 0, 0, 1), (0, 1, 2, 5))

    def adaptive(_):
        first = column(6, {1: quarter, 3: quarter}) @ column(
            6, {0: quarter, 2: quarter, 4: quarter}
        )
        stages = [
            first,
            None,
            lambda p: column(4, {0: np.pi / 2 * p[0], 2: quarter}),
            lambda p: column(3, {1: np.pi / 2 * sum(p)}) @ column(3, {0: np.pi / 2 * sum(p[:2])}),
            None,
        ]
        return AdaptiveInterferometer(stages, (0, 0, 1, 0, 0, 1), (0, 1, 2, 5))

    for builder in (build, adaptive):
        feature_map = CustomFeatureMap(
            builder, 1, outcome=lambda x: np.eye(4, dtype=int)[int(x[0])]
        )
        matrix = evaluate(feature_map, route, [[3], [2], [1]])
        assert_close(matrix[np.triu_indices(3, 1)], [0.2984, 0.9660, 0.3316], atol=1e-4)


@each_route
def test_feed_forward_changes_the_kernel(route):
    def build(x):  # the photon that is left turns by x times the count
        return AdaptiveInterferometer([None, lambda p: beam_splitter(p[0] * x[0])], (2, 1, 0))

    matrix = evaluate(CustomFeatureMap(build, 1, outcome=(2,)), route, [[0.1], [0.4]])
    assert_close(matrix[0, 1], np.cos(2 * 0.3) ** 2)


def test_the_built_in_feed_forward_is_real():
    feature_map = AdaptiveLinearOpticsFeatureMap(2)
    a, b = (feature_map.interferometer(x) for x in rows(2))
    relative = [a.stage((count,)).conj().T @ b.stage((count,)) for count in (0, 1)]
    assert abs(relative[0] - np.eye(7)).max() > 0.05  # depends on the data
    assert abs(relative[0] - relative[1]).max() > 0.05  # and on the count, without cancelling


def precise_kernel(circuits, outcome):
    """Eq. 39 for two circuits with two single photons, to 50 digits."""
    with mpmath.workdps(50):
        states = []
        for circuit in circuits:
            u = mpmath.matrix(circuit.branch(outcome).columns[0].tolist())
            states.append(
                mpmath.matrix([u[0, 0] * u[i, 1] + u[0, 1] * u[i, 0] for i in range(1, u.rows)])
            )
        a, b = states
        return float(abs((a.H * b)[0]) ** 2 / (mpmath.norm(a) * mpmath.norm(b)) ** 2)


@each_route
@pytest.mark.parametrize("offset", 10.0 ** -np.arange(1, 10))
def test_near_the_dip_entries_are_right_or_refused(route, offset):
    def build(x):
        first = beam_splitter(offset * x[0], 0.3, (1, 2), 4) @ beam_splitter(
            np.pi / 4 + offset, 0.7, num_modes=4
        )
        leak = beam_splitter(offset * x[0], 0.2, (1, 3), 4)
        return AdaptiveInterferometer(
            [first @ leak, haar_unitary(3, np.random.default_rng(0))], (1, 1, 0, 0)
        )

    feature_map, x = CustomFeatureMap(build, 1, outcome=(1,)), [[1.0], [3.0]]
    # Pr[p] is about (2 offset)^2, and the floors are 1e-5 and 1e-12.
    if offset < (2e-3 if route == "permanents" else 5e-7):
        with pytest.raises(RareOutcomeError, match=r"row 0 of x_vec.*probability \d"):
            evaluate(feature_map, route, x)
    else:
        expected = precise_kernel([build(row) for row in x], (1,))
        assert expected < 0.9
        assert_close(evaluate(feature_map, route, x)[0, 1], expected, atol=1e-9)


def test_one_rare_row_among_many_moves_the_matrix_to_the_stable_route():
    mixer = haar_unitary(19, np.random.default_rng(0))

    def build(x):
        turn = beam_splitter(x[1], modes=(1, 10), num_modes=19)
        first = beam_splitter(x[0], num_modes=20)
        return AdaptiveInterferometer([first, mixer @ turn], (1,) * 4 + (0,) * 16)

    feature_map, x = CustomFeatureMap(build, 2, outcome=(1,)), 0.1 * rows(1100)
    assert kernel_of(feature_map).cost(x).route == "permanents"
    x[700, 0] = np.pi / 4 + 1e-4
    assert_close(evaluate(feature_map, "auto", x), np.cos(x[:, 1:] - x[:, 1]) ** 2, atol=1e-9)


@each_route
def test_weak_coupling_costs_no_digits(route):
    def build(x, coupling):
        mixer = block_diag(
            1, Case((1, 1, 1, 0), (), ()).feature_map().interferometer(x).unitary(())
        )
        last = block_diag(1, haar_unitary(4, np.random.default_rng(1)))
        return AdaptiveInterferometer(
            [last @ beam_splitter(coupling, num_modes=5) @ mixer, None], (0, 1, 1, 1, 0)
        )

    feature_map = CustomFeatureMap(lambda x: build(x, 1e-4), 2, outcome=(2,))
    assert feature_map.interferometer([0, 0]).outcome_probability((2,)) < 1e-15
    assert_close(
        evaluate(feature_map, route, rows(3)), reference.kernel_matrix(feature_map, rows(3))
    )


@pytest.mark.parametrize("detected", [5, 12, 19, 24])
def test_many_photons_in_one_mode_follow_the_closed_form(detected):
    """They stay in one mode's worth of light, so the kernel is a power of one photon's."""
    feature_map = Case((24, 0, 0), (1,), (detected,)).feature_map(seed=3)
    x = 0.1 * rows(3)
    photon = np.array(
        [feature_map.interferometer(row).unitary((detected,))[[0, 2], 0] for row in x]
    )
    photon /= np.linalg.norm(photon, axis=1, keepdims=True)
    expected = abs(photon.conj() @ photon.T) ** (2 * (24 - detected))
    assert_close(evaluate(feature_map, "auto", x), expected)
