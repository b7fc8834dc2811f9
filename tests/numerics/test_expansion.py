"""Hit rates by expanding the permanent, whether or not that is the cheaper way."""

import numpy as np
import pytest
from devices import DEVICES, noises
from helpers import layouts, possible_outcomes
from hypothesis import assume, given
from hypothesis import strategies as st

from qml_adaptive_lo import Noise
from qml_adaptive_lo._engine.noise.hits import hit_circuit
from qml_adaptive_lo._numerics import generating
from qml_adaptive_lo._numerics.expansion import expansion_size
from qml_adaptive_lo._numerics.generating import ExpansionSum, SeriesSum
from qml_adaptive_lo.testing import noisy_reference, random_circuit

LAB = Noise(
    indistinguishability=0.92,
    g2=0.02,
    brightness=0.9,
    transmittance=[0.8, 0.6],
    efficiency=np.linspace(0.1, 0.3, 8),
    dark_counts=1e-5,
    detectors=["pnr"] + ["threshold"] * 7,
)


def two_branches(input_state, measured, p, q, noise):
    circuits = [random_circuit(input_state, measured, 0, x) for x in ([0.3, -0.5], [-0.8, 0.4])]
    bra, ket = (c.branch(outcome, noise) for c, outcome in zip(circuits, (p, q), strict=True))
    return circuits, hit_circuit(bra.shape, ket.shape), (bra.columns, ket.columns)


def assert_matches_brute_force(input_state, measured, p, q, noise):
    (x, y), circuit, columns = two_branches(input_state, measured, p, q, noise)
    expansion, wiring = circuit.expansion
    found = ExpansionSum(expansion, *wiring.both(*columns), "all").values().item()
    expected = noisy_reference.hit_rate(x, p, y, q, noise)
    np.testing.assert_allclose(circuit.efficiency * found, expected, rtol=1e-10, atol=1e-30)


@pytest.mark.parametrize("name", DEVICES)
def test_each_device_matches_brute_force(name):
    count = 1 if name in ("clicks", "one per cent", "dark stages") else 2
    assert_matches_brute_force((1, 1, 0), (2,), (count,), (count,), DEVICES[name](3, 1, 4))


@pytest.mark.parametrize(
    ("input_state", "measured", "p", "q"),
    [
        ((2, 1, 0), (2,), (2,), (2,)),
        ((3, 0), (1,), (2,), (2,)),
        ((2, 0, 0), (2, 1), (2, 0), (1, 1)),
    ],
)
def test_groups_of_bunched_photons_meet(input_state, measured, p, q):
    noise = Noise(
        indistinguishability=0.7, g2=0.1, brightness=0.6, efficiency=0.3, dark_counts=0.01
    )
    assert_matches_brute_force(input_state, measured, p, q, noise)


@given(layouts(max_modes=3, max_photons=2), st.data())
def test_any_noise_matches_brute_force(layout, data):
    input_state, measured = layout
    assume(sum(input_state))
    p = data.draw(possible_outcomes(input_state, measured))
    sizes = len(input_state), len(measured), sum(input_state) + sum(p)
    noise = data.draw(noises(*sizes, clicks=max(input_state + p) < 2))
    assert_matches_brute_force(input_state, measured, p, p[::-1], noise)


@pytest.mark.parametrize("count", range(5))
def test_at_eight_modes_it_is_chosen_priced_and_equal_to_the_series(count):
    _, circuit, columns = two_branches((1,) * 4 + (0,) * 4, (0,), (count,), (count,), LAB)
    results = []
    for kind, (terms, wiring) in ((ExpansionSum, circuit.expansion), (SeriesSum, circuit.series)):
        sums = kind(terms, *wiring.both(*columns), "all")
        results.append([sums.values(), *wiring.pull(*sums.gradients(np.ones((1, 1))))])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9 * abs(expected).max(), rtol=0)
    pattern, blocks = circuit.pattern, circuit.expansion[0].blocks
    products, _ = expansion_size(tuple(pattern.bunches.values()), pattern.counts, False)
    assert circuit.expansion_work and 0.5 < (blocks[:, 4] - blocks[:, 3]).sum() / products < 2


def test_a_table_of_circuits_can_be_interrupted_between_its_parts(monkeypatch):
    _, circuit, (bra, ket) = two_branches((1, 1, 0), (2,), (2,), (2,), Noise(g2=0.1))
    (expansion, wiring), pauses = circuit.expansion, []
    factors = wiring.both(np.vstack([bra, ket, bra]), np.vstack([ket, bra, ket]))
    whole = ExpansionSum(expansion, *factors, "all").values()
    monkeypatch.setattr(generating, "_NUMBERS_PER_CALL", 1)
    monkeypatch.setattr(generating, "checkpoint", lambda: pauses.append(None))
    parts = ExpansionSum(expansion, *factors, "all").values()
    assert len(pauses) == 3 and (parts == whole).all() and whole[0, 0] == whole[2, 2] > 0
