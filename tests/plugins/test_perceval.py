"""The noiseless back end, circuits to and from Perceval, and life as a scikit-learn object."""

import importlib
import pickle
import sys

import numpy as np
import perceval as pcvl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qiskit_machine_learning.algorithms import QSVC
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from qml_adaptive_lo import (
    AdaptiveInterferometer,
    AdaptiveLinearOpticsFeatureMap,
    AdaptiveLinearOpticsKernel,
    CustomFeatureMap,
    TooLargeError,
    beam_splitter,
    settings,
)
from qml_adaptive_lo.testing import (
    CASES,
    check_case,
    check_impossible_outcome,
    random_circuit,
    reference,
)
from qml_adaptive_lo_perceval import PercevalBackend, to_perceval

X = np.random.default_rng(0).normal(size=(12, 2))


def kernel(feature_map, backend="perceval", **options):
    return AdaptiveLinearOpticsKernel(feature_map=feature_map, backend=backend, **options)


@pytest.mark.parametrize("name", CASES)
def test_conformance(name):
    check_case("perceval", name)


def test_impossible_outcome():
    check_impossible_outcome("perceval")


def test_many_rows_match_the_native_back_end():
    feature_map = AdaptiveLinearOpticsFeatureMap(2, num_modes=10, num_photons=5, outcome=(2, 0))
    rows = np.random.default_rng(1).normal(size=(70, 2))
    expected = kernel(feature_map, "native").evaluate(rows)
    assert_allclose(kernel(feature_map).evaluate(rows), expected, 0, 1e-9)


def test_a_count_above_nine_is_masked():
    def build(x):
        stages = [beam_splitter(0.3, num_modes=3), beam_splitter(x[0])]
        return AdaptiveInterferometer(stages, (13, 0, 0))

    # The two photons that remain share one mode, which is then rotated.
    matrix = kernel(CustomFeatureMap(build, 1, outcome=(11,))).evaluate([[0.1], [0.6]])
    assert_allclose(matrix[0, 1], np.cos(0.5) ** 4, 0, 1e-9)


@pytest.mark.parametrize("backend", ["perceval", PercevalBackend(noise=pcvl.NoiseModel())])
@pytest.mark.parametrize("input_state", [(32, 0), (1,) + (0,) * 256])
def test_sizes_that_perceval_cannot_represent_are_refused(backend, input_state):
    feature_map = CustomFeatureMap(
        lambda x: AdaptiveInterferometer([None], input_state), 1, outcome=()
    )
    with pytest.raises(ValueError, match="at most 31 photons and 256 modes"):
        kernel(feature_map, backend).evaluate([[0.0]])


@pytest.mark.parametrize(
    ("backend", "outcome"),
    [
        ("perceval", (1,)),
        ("perceval", (1,) * 13 + (0,) * 13),  # a small state, but SLOS walks the whole space
        (PercevalBackend(noise=pcvl.NoiseModel(indistinguishability=0.9)), (1,)),
        (PercevalBackend(detectors="threshold"), (1,)),
    ],
)
def test_huge_jobs_are_refused(backend, outcome):
    circuit = AdaptiveInterferometer([None] * (len(outcome) + 1), (1,) * 15 + (0,) * 15)
    with pytest.raises(TooLargeError):
        kernel(CustomFeatureMap(lambda x: circuit, 2, outcome=outcome), backend).evaluate(X)


def test_the_time_to_set_up_counts_against_the_limit():
    circuit = AdaptiveInterferometer([None] * 9, (1,) * 10 + (0,) * 10)
    feature_map = CustomFeatureMap(lambda x: circuit, 2, outcome=(1,) * 8)
    with settings(max_seconds=0.5), pytest.raises(TooLargeError, match="Setting up"):
        kernel(feature_map).evaluate(X[:1])


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "perceval", None)
    monkeypatch.delitem(sys.modules, "qml_adaptive_lo_perceval")
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[perceval\]"') as caught:
        importlib.import_module("qml_adaptive_lo_perceval")
    assert caught.value.name == "perceval"


@pytest.mark.parametrize("input_state", [(1, 1, 1, 0, 0), (0, 2, 0, 1, 0)])
def test_feed_forward_matches_percevals_own(input_state):
    circuit = random_circuit(input_state, (0, 1), 5, [0.4, -0.7])

    def provider(counts):
        """Choose the stage, and the measurement after it, by the next count."""
        size = circuit.num_modes - len(counts) - 1
        choices = pcvl.FFCircuitProvider(1, 0, pcvl.Circuit(size))
        for count in range(circuit.num_photons - sum(counts) + 1):
            choices.add_configuration([count], stage((*counts, count)))
        return choices

    def stage(counts):
        experiment = pcvl.Experiment(pcvl.Unitary(circuit.stages[len(counts)](counts)))
        if len(counts) < 2:
            experiment.add(0, pcvl.Detector.pnr()).add(0, provider(counts))
        return experiment

    processor = pcvl.Processor("SLOS", stage(()))
    processor.with_input(pcvl.FockState(input_state))
    theirs = {tuple(state): p for state, p in processor.probs(precision=0)["results"].items()}
    ours = {}
    for outcome in reference.outcomes(circuit):
        amplitudes, basis = circuit.state(outcome)
        chances = circuit.outcome_probability(outcome) * abs(amplitudes) ** 2
        ours |= {(*outcome, *final): p for final, p in zip(basis.tolist(), chances, strict=True)}
    assert len(ours) == 35
    assert ours == pytest.approx(theirs, abs=1e-12)


def coupler(theta, phi):
    """A Perceval circuit, and its matrix from the documented conventions."""
    c, s = np.cos(theta / 2), np.sin(theta / 2)
    matrix = np.diag([1, np.exp(1j * phi)]) @ np.array([[c, 1j * s], [1j * s, c]])
    return pcvl.Circuit(2).add(0, pcvl.BS.Rx(theta)).add(1, pcvl.PS(phi)), matrix


def test_perceval_circuits_as_fixed_and_feed_forward_stages():
    (first, a), (second, b) = coupler(0.7, 0.4), coupler(1.9, -1.1)
    circuit = AdaptiveInterferometer(
        [pcvl.Circuit(3).add(0, first).add(1, second), lambda p: coupler(1 + p[0], 0.3)[0]],
        (1, 1, 0),
    )
    for count in range(3):
        expected = np.eye(3, dtype=complex)
        for modes, matrix in (([0, 1], a), ([1, 2], b), ([1, 2], coupler(1 + count, 0.3)[1])):
            expected[modes] = matrix @ expected[modes]
        assert_allclose(circuit.unitary((count,)), expected, 0, 1e-12)


def test_a_stage_is_a_snapshot_of_its_parameters():
    phase = pcvl.P("phi")
    phase.set_value(0.5)
    circuit = AdaptiveInterferometer([pcvl.Circuit(2).add(0, pcvl.PS(phase))], (1, 0))
    phase.set_value(2.0)
    assert_allclose(circuit.unitary(()), np.diag([np.exp(0.5j), 1]), 0, 1e-12)


def test_a_stage_of_the_wrong_size_is_named():
    with pytest.raises(ValueError, match=r"stages\[0\] has shape \(2, 2\), but it acts on 3"):
        AdaptiveInterferometer([pcvl.BS()], (1, 1, 0))
    circuit = AdaptiveInterferometer([None, lambda p: pcvl.Circuit(3)], (1, 1, 0))
    with pytest.raises(ValueError, match=r"stages\[1\]\(\(1,\)\) has shape \(3, 3\)"):
        circuit.unitary((1,))


@pytest.mark.parametrize("nested", [False, True])
def test_a_stage_with_an_unset_parameter_is_refused(nested):
    stage = pcvl.BS(pcvl.P("theta"))
    with pytest.raises(ValueError, match=r"stages\[0\] has parameters"):
        AdaptiveInterferometer([pcvl.Circuit(2).add(0, stage) if nested else stage], (1, 0))


@pytest.mark.parametrize(
    ("input_state", "measured", "outcome"),
    [
        ((0, 1, 1, 1), (3, 1), (0, 1)),
        ((2, 0, 1, 0), (1,), (2,)),
        ((1, 1, 0), (), ()),
        ((1, 1, 0), (1,), (2,)),
    ],
)
def test_an_exported_branch_simulates_to_its_conditional_state(input_state, measured, outcome):
    circuit = random_circuit(input_state, measured, 2, [0.3, 0.9])
    experiment = to_perceval(circuit, outcome)
    unitary = experiment.unitary_circuit().compute_unitary()
    assert_allclose(unitary, reference.unitary(circuit, outcome), 0, 1e-12)
    result = pcvl.Processor("SLOS", experiment).probs(precision=0)
    joint = {tuple(state): p * result["global_perf"] for state, p in result["results"].items()}
    expected = {final: abs(a) ** 2 for final, a in reference.state(circuit, outcome).items()}
    assert joint == pytest.approx(expected, abs=1e-12)


def test_export_refuses_bad_arguments():
    feature_map = AdaptiveLinearOpticsFeatureMap(2)
    with pytest.raises(ValueError, match=r"feature_map\.interferometer\(x\)"):
        to_perceval(feature_map, (1,))
    with pytest.raises(ValueError, match="outcome"):
        to_perceval(feature_map.interferometer([0, 0]), (1, 1))


def test_clone_and_pickle_keep_the_noise():
    noise = pcvl.NoiseModel(indistinguishability=0.8, g2=0.05, g2_distinguishable=False)
    backend = PercevalBackend(noise, "threshold")
    original = kernel(CASES["one measurement"].feature_map(), backend, shots=1000, seed=3)
    expected = original.evaluate(X[:3])
    for copied in (clone(original), pickle.loads(pickle.dumps(original))):
        assert copied.backend.noise == noise and copied.backend.noise is not noise
        assert_array_equal(copied.evaluate(X[:3]), expected)


def test_each_candidate_of_a_grid_search_uses_its_own_settings():
    feature_map = AdaptiveLinearOpticsFeatureMap(2, num_modes=4, num_photons=2)
    noises = [pcvl.NoiseModel(indistinguishability=v, g2=0.1) for v in (0.2, 0.9)]
    grid = {
        "quantum_kernel__backend__noise": noises,
        "quantum_kernel__backend__detectors": ["pnr", "threshold"],
    }
    search = GridSearchCV(
        QSVC(quantum_kernel=kernel(feature_map, PercevalBackend())),
        grid,
        cv=2,
        scoring=lambda model, *_: model.quantum_kernel.evaluate(X[:1], X[1:2]).item(),
        error_score="raise",
    ).fit(X[:6], [0, 1] * 3)
    scores = search.cv_results_["mean_test_score"]
    for params, score in zip(search.cv_results_["params"], scores, strict=True):
        backend = PercevalBackend(**{name.split("__")[-1]: v for name, v in params.items()})
        assert score == pytest.approx(kernel(feature_map, backend).evaluate(X[:1], X[1:2]).item())
    assert len(set(scores.round(9))) == 4
