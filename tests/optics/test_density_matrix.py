"""The state of qudits, and the settings of `Noise` that differ by source and by detector."""

from dataclasses import replace

import numpy as np
import perceval as pcvl
import pytest
from devices import DEVICES
from helpers import assert_close

from qml_adaptive_lo import AdaptiveInterferometer, Noise, PseudoResolving, RareOutcomeError
from qml_adaptive_lo._engine.branches import Branches
from qml_adaptive_lo._engine.methods import cheapest
from qml_adaptive_lo._engine.table import METHODS
from qml_adaptive_lo.optics.post_selection import as_groups
from qml_adaptive_lo.testing import noisy_reference, random_circuit

CASES = [
    ((1, 1, 0, 1, 0), (2,), (1,), [(4, 0), (1, 3)]),
    ((2, 0, 1, 0, 0), (1,), (0,), [(3, 0, 2)]),  # photons are left in another mode
]
NAMES = ["ideal", "complex overlaps", "one per cent", "as a lab has it", "everything"]


def noise_for(name, input_state, measured):
    sizes = len(input_state), len(measured), sum(input_state)
    return Noise() if name == "ideal" else DEVICES[name](*sizes)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("input_state", "measured", "outcome", "groups"), CASES)
def test_it_equals_the_reference(input_state, measured, outcome, groups, name):
    circuit = random_circuit(input_state, measured, 0, [0.3])
    noise = noise_for(name, input_state, measured)
    expected = noisy_reference.density_matrix(circuit, outcome, groups, noise)
    assert_close(circuit.density_matrix(outcome, groups, noise), expected)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("input_state", "measured", "outcome", "groups"), CASES)
def test_its_derivative_matches_central_differences(input_state, measured, outcome, groups, name):
    circuit, rng = random_circuit(input_state, measured, 0, [0.3]), np.random.default_rng(0)
    branch = circuit.branch(outcome, noise_for(name, input_state, measured))
    keep = as_groups(groups, "groups", circuit.ports)
    shape = replace(branch.shape, keep=keep)
    method = cheapest(METHODS, "density_matrix", shape, 1)[1]
    direction = (rng.normal(size=(1, 5, 5, 2)) @ [1, 1j])[:, :, list(shape.inputs)]
    ends = [method.values(Branches(shape, branch.columns + h * direction)) for h in (1e-6, -1e-6)]
    slope = (ends[0].value - ends[1].value) / 2e-6
    weights = rng.normal(size=(*slope.shape, 2)) @ [1, 1j]
    d_columns = method.vjp(Branches(shape, branch.columns), weights)
    np.testing.assert_allclose(
        np.vdot(d_columns, direction).real, np.vdot(weights, slope).real, 1e-6
    )


@pytest.mark.parametrize("noise", [Noise(transmittance=0.7), Noise(detectors="threshold")])
def test_noise_can_hide_a_photon_that_no_group_has_room_for(noise):
    circuit, groups = random_circuit((1, 1, 1), (1,), 0, [0.3]), [(2, 0)]
    expected = noisy_reference.density_matrix(circuit, (1,), groups, noise)
    assert_close(circuit.density_matrix((1,), groups, noise), expected)
    with pytest.raises(RareOutcomeError, match="cannot put one in each"):
        circuit.density_matrix((1,), groups)
    with pytest.raises(RareOutcomeError, match=r"^In this circuit, .* likelier outcome\.$"):
        circuit.density_matrix((0,), groups, Noise(indistinguishability=0.9))


def test_a_heralded_bell_pair_has_the_fidelity_of_its_stabilisers():
    gate = np.array(pcvl.catalog["heralded cz"].build_circuit().compute_unitary())
    hadamard, eye = np.array([[1, 1], [1, -1]]) / np.sqrt(2), np.eye(2)
    to_y = hadamard @ np.diag([1, -1j])
    noise, qubits = Noise(indistinguishability=0.92), [(0, 1), (2, 3)]

    def circuit(first, second):
        def local(a, b):
            return np.block([[a, 0 * a, 0 * a], [0 * a, b, 0 * a], [0 * a, 0 * a, eye]])

        unitary = local(first, second) @ gate @ local(hadamard, hadamard)
        return AdaptiveInterferometer([unitary, None, None], (1, 0, 1, 0, 1, 1), (4, 5))

    def parity(*bases):
        finals = [(1, 0, 1, 0), (1, 0, 0, 1), (0, 1, 1, 0), (0, 1, 0, 1)]
        chances = [circuit(*bases).joint_probability((1, 1), final, noise) for final in finals]
        return np.dot(chances, [1, -1, -1, 1]) / sum(chances)

    stabilisers = parity(hadamard, eye) + parity(eye, hadamard) + parity(to_y, to_y)
    pair = np.array([1, 1, 1, -1]) / 2
    assert_close(circuit(eye, eye).density_matrix((1, 1), qubits), np.outer(pair, pair))
    fidelity = pair @ circuit(eye, eye).density_matrix((1, 1), qubits, noise) @ pair
    assert_close(fidelity, (1 + stabilisers) / 4)
    assert 0.91 < fidelity.real < 0.93


@pytest.mark.parametrize(
    ("groups", "error", "message"),
    [
        ([(0, 1), (1, 3)], ValueError, "no mode twice"),
        ([(0, 2)], ValueError, "names mode 2, which is measured"),
        ([0, 1], ValueError, "Each group of groups"),
        ([(0,), (1,), (3,)], RareOutcomeError, "cannot put one in each of 3 groups"),
    ],
)
def test_bad_groups_are_refused(groups, error, message):
    with pytest.raises(error, match=message):
        random_circuit((1, 1, 0, 1), (2,), 0, [0.3]).density_matrix((1,), groups)


@pytest.mark.parametrize(
    "detector",
    [
        pcvl.Detector.ppnr(5, 2, 0.8),
        pcvl.Detector.ppnr(40),
        pcvl.Detector.ppnr(None, 3),
        pcvl.Detector.ppnr(3, 1, 0.5),
        pcvl.BSLayeredPPNR(2),
    ],
)
def test_percevals_detectors_respond_as_they_do_there(detector):
    noise, found = Noise.from_perceval(None, detector), detector.detect(4)
    expected = {s[0]: p for s, p in found.items()} if hasattr(found, "items") else {found[0]: 1}
    circuit = AdaptiveInterferometer([None], (4,))
    chances = [circuit.probability((count,), noise) for count in range(5)]
    assert_close(chances, [expected.get(count, 0) for count in range(5)])


def test_sources_are_listed_by_photon_or_by_mode():
    circuit = random_circuit((0, 1, 0, 2), (2,), 0, [0.3])
    by_photon, by_mode = Noise(brightness=[0.5, 0.8, 0.8]), Noise(brightness=[0, 0.5, 1, 0.8])
    expected = 0.5 * 0.8**2 * circuit.joint_probability((1,), (1, 0, 1))
    for noise in (by_photon, by_mode):
        assert_close(circuit.joint_probability((1,), (1, 0, 1), noise), expected)
    for brightness, message in [([0.5, 0.8], "2 entries"), ([0.5, 0.8, 0.7], "same value")]:
        with pytest.raises(ValueError, match=message):
            circuit.outcome_probability((1,), Noise(brightness=brightness))


def test_bad_detectors_are_refused():
    with pytest.raises(ValueError, match="wires must be a whole number"):
        PseudoResolving(0)
    with pytest.raises(ValueError, match="from_perceval"):
        Noise(detectors=pcvl.Detector.ppnr(4, wire_efficiency=0.9))
    with pytest.raises(ValueError, match="does not spread the light evenly"):
        Noise.from_perceval(None, pcvl.BSLayeredPPNR(2, 0.4))
