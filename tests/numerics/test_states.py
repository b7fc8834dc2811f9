import tracemalloc
from functools import partial

import numpy as np
import pytest
from helpers import assert_close, layouts, possible_outcomes
from hypothesis import given
from hypothesis import strategies as st

from qml_adaptive_lo._engine.shapes import BranchShape
from qml_adaptive_lo._numerics import fock, states
from qml_adaptive_lo._numerics.lanes import WIDTH
from qml_adaptive_lo._numerics.states import StateBuilder
from qml_adaptive_lo.testing import reference


def complex_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [0.5, 0.5j]


@pytest.fixture(params=["lanes", "one at a time"], scope="module")
def table(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "lanes":
            patch.setattr(states, "CACHED_TABLE_BYTES", 0)
            patch.setattr(states, "MOST_LANE_BYTES", 0)
        yield


@st.composite
def batches(draw):
    input_state, measured = draw(layouts())
    outcome = draw(possible_outcomes(input_state, measured))
    count = draw(st.sampled_from([0, 1, WIDTH, WIDTH + 3]))
    return input_state, outcome, complex_normal(count, len(input_state), len(input_state))


@given(batches())
def test_amplitudes_are_permanents(table, batch):
    input_state, outcome, matrices = batch
    finals = reference.patterns(len(input_state) - len(outcome), sum(input_state) - sum(outcome))
    expected = [
        reference.amplitude(matrix, outcome + final, input_state)
        for matrix in matrices
        for final in finals
    ]
    builder, columns = StateBuilder(input_state, outcome), np.repeat(matrices, input_state, axis=2)
    assert_close(builder.states(columns).ravel(), expected)
    assert_close(builder.states(columns, squared=True).ravel(), np.abs(expected) ** 2)


@given(batches())
def test_both_adjoints_match_finite_differences(table, batch):
    input_state, outcome, matrices = batch
    builder, columns = StateBuilder(input_state, outcome), np.repeat(matrices, input_state, axis=2)
    step = complex_normal(*columns.shape, seed=1)
    seeds = complex_normal(*builder.states(columns).shape, seed=2)

    def check(function, d_values, d_columns):
        change = (function(columns + 1e-6 * step) - function(columns - 1e-6 * step)) / 2e-6
        found = (d_columns.conj() * step).real.sum(axis=(1, 2))
        assert_close(found, np.vecdot(d_values, change).real, atol=1e-6)

    check(builder.states, seeds, builder.pull_back(columns, seeds))
    squares = partial(builder.states, squared=True)
    check(squares, seeds.real / 2, builder.pull_back(columns, seeds.real, squared=True))


def test_one_large_state_is_built_without_lanes():
    builder, columns = StateBuilder((1,) * 7 + (0,) * 7, ()), complex_normal(WIDTH, 14, 7) / 2
    expected = builder.states(columns)[:1]
    builder.states(columns[:1])  # compiles
    tracemalloc.start()
    found = builder.states(columns[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * found.nbytes
    assert_close(found, expected)


@pytest.mark.parametrize(
    ("input_state", "outcome"),
    [((2, 1, 0, 1, 0, 1, 0, 0, 0), (1, 2)), ((1, 1, 1) + (0,) * 20, ()), ((20, 20, 20), (13,))],
)
def test_a_state_built_alone_equals_one_built_in_lanes(monkeypatch, input_state, outcome):
    unitary = np.linalg.qr(complex_normal(len(input_state), len(input_state))).Q
    columns = unitary[None][:, :, BranchShape(input_state, outcome).photon_modes]
    builder = StateBuilder(input_state, outcome)
    monkeypatch.setattr(states, "MOST_LANE_BYTES", 2**27)
    expected = builder.states(columns.repeat(WIDTH, axis=0))[:1]
    monkeypatch.setattr(states, "CACHED_TABLE_BYTES", 0)
    assert_close(builder.states(columns), expected)


@pytest.mark.parametrize(("modes", "photons"), [(1, 3), (2, 0), (3, 4), (6, 3), (0, 0), (0, 2)])
def test_the_basis_can_be_listed_in_any_order_of_columns(modes, photons):
    expected, columns = reference.patterns(modes, photons), np.roll(np.arange(modes), 1)
    assert list(map(tuple, fock.basis(modes, photons).tolist())) == list(expected)
    assert list(map(tuple, fock.listed(columns, photons)[:, columns].tolist())) == list(expected)


@pytest.mark.parametrize("modes", [5, 70])  # the counts of 70 modes do not fit in one integer
def test_chosen_patterns_have_the_amplitudes_of_the_whole_state(table, modes):
    state, basis = (2, 1) + (0,) * (modes - 1), fock.basis(modes, 2)
    places = np.arange(0, len(basis), 3)
    columns = complex_normal(WIDTH + 1, modes + 1, 3)
    expected = StateBuilder(state, (1,)).states(columns)[:, places]
    assert_close(StateBuilder(state, (1,), basis[places]).states(columns), expected)
