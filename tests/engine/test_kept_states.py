"""States restricted to the patterns that are kept."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_close

from qml_adaptive_lo._engine.branches import Branches
from qml_adaptive_lo._engine.states import KeptStates, _kept_builder, _kept_ladder
from qml_adaptive_lo.optics.post_selection import as_keep
from qml_adaptive_lo.testing import random_circuit, reference

# Each has a `keep`, and the same test written on the final pattern.
CASES = [
    ((1, 1, 1, 0, 0), (), (), "unbunched", lambda s: max(s) < 2),
    ((2, 1, 0, 1, 0), (3,), (2,), "unbunched", lambda s: max(s) < 2),
    ((1, 1, 0), (0, 1), (1, 1), "unbunched", lambda s: True),
    ((1, 1, 1, 1, 0, 0), (1,), (0,), [(4, 0), (3,)], lambda s: s[0] + s[3] == s[2] == 1),
    ((0, 3, 1, 0), (2,), (1,), lambda s: s[0] != 1, lambda s: s[0] != 1),
]


def batch(input_state, measured, outcome, keep, count):
    circuits = [random_circuit(input_state, measured, seed, [0.3]) for seed in range(count)]
    parts = [circuit.branch(outcome) for circuit in circuits]
    shape = replace(parts[0].shape, keep=as_keep(keep, circuits[0].ports))
    return circuits, Branches(shape, np.concatenate([part.columns for part in parts]))


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize("case", CASES)
def test_amplitudes_and_derivatives(case, count):
    (circuits, branches), method = batch(*case[:4], count), KeptStates()
    expected = {s: a for s, a in reference.state(circuits[-1], case[2]).items() if case[4](s)}
    assert list(map(tuple, branches.shape.basis().tolist())) == list(expected)
    assert_close(method.states(branches)[-1], list(expected.values()))
    assert _kept_builder(branches.shape).table_size[1] <= _kept_ladder(branches.shape)[0]

    rng = np.random.default_rng(0)
    direction = rng.normal(size=(*branches.columns.shape, 2)) @ [1, 1j]
    ends = [Branches(branches.shape, branches.columns + h * direction) for h in (1e-6, -1e-6)]
    weights = rng.normal(size=(count, len(expected), 2)) @ [1, 1j]
    for squared, d in [(False, weights), (True, weights.real)]:
        above, below = (method.states(end, squared) for end in ends)
        slope = np.vdot(d, above - below).real / 2e-6
        found = np.vdot(method.vjp(branches, d, squared), direction).real * (1 + squared)
        np.testing.assert_allclose(found, slope, rtol=1e-6)
