"""A user's own processors. All of them are local."""

import pickle
from functools import partial

import numpy as np
import perceval as pcvl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from qml_adaptive_lo import (
    AdaptiveInterferometer,
    AdaptiveLinearOpticsKernel,
    CustomFeatureMap,
    TooLargeError,
)
from qml_adaptive_lo.testing import CASES
from qml_adaptive_lo.testing.conformance import Case
from qml_adaptive_lo_perceval import PercevalBackend

X = np.array([[0.3, -0.8], [0.1, -0.5], [-0.4, 0.2], [0.9, 0.6]])
MAP = Case((1, 0, 1), (1,), (1,)).feature_map()
NOISE = pcvl.NoiseModel(indistinguishability=0.6, transmittance=0.6, g2=0.05)
SIMULATORS = ["SLOS", "CliffordClifford2017"]


def local(circuit, simulator="SLOS", noise=None, detectors="pnr"):
    processor = pcvl.Processor(simulator, circuit, noise=noise)
    for mode in range(circuit.m):
        processor.add(mode, getattr(pcvl.Detector, detectors)())
    return processor


def kernel(processor=local, feature_map=MAP, shots=1000, seed=0, **settings):
    backend = PercevalBackend(processor=processor, **settings)
    return AdaptiveLinearOpticsKernel(
        feature_map=feature_map, backend=backend, shots=shots, seed=seed, enforce_psd=False
    )


@pytest.mark.parametrize("detectors", ["pnr", "threshold"])
@pytest.mark.parametrize("simulator", SIMULATORS)
def test_samples_agree_with_the_simulated_device(simulator, detectors):
    shots = 20_000
    exact = kernel(None, shots=None, noise=NOISE, detectors=detectors).estimate(X[:3])
    make = partial(local, simulator=simulator, noise=NOISE, detectors=detectors)
    value, error, runs = kernel(make, shots=shots).estimate(X[:3])
    assert (abs(value - exact.value) <= 4 * error).all() and 0 < error.max() < 0.05
    assert_allclose(runs, shots * exact.runs, 0.02)


def test_each_circuit_is_sent_once_a_call():
    sent = []

    def record(circuit):
        sent.append(np.asarray(circuit.compute_unitary()).tobytes())
        return local(circuit)

    sampled = kernel(record)
    assert sampled.estimate(X).runs == pytest.approx(10_000)
    assert len(sent) == len(set(sent)) == 4 + 6
    sent.clear()
    sampled.evaluate(X[:1], X[1:])
    assert len(sent) == len(set(sent)) == 4 + 3


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_a_seed_survives_clone_and_pickle(simulator):
    make = partial(local, simulator=simulator, noise=NOISE)
    original = kernel(make)
    expected = original.evaluate(X[:3])
    for copied in (clone(original), pickle.loads(pickle.dumps(original))):
        assert_array_equal(copied.evaluate(X[:3]), expected)
    assert not np.allclose(kernel(make, seed=1).evaluate(X[:3]), expected)


def test_a_capped_job_reports_the_shots_that_it_got():
    make = partial(local, simulator="CliffordClifford2017", noise=NOISE)
    free = kernel(make, shots=4000).estimate(X[0], X[2])
    capped = kernel(make, shots=4000, max_shots_per_call=4000).estimate(X[0], X[2])
    assert capped.runs < free.runs / 3 and capped.error > 1.5 * free.error
    assert abs(capped.value - free.value) < 4 * capped.error


def test_phase_noise_acts_on_a_mesh_and_is_refused_without_one():
    def on_a_mesh(circuit, noise):
        # The phase is rounded away, so the two beam splitters cancel only under noise.
        extra = pcvl.BS.H() // pcvl.PS(1.5) // pcvl.BS.H()
        return local(pcvl.Circuit(circuit.m).add(0, circuit).add(0, extra), noise=noise)

    noise = pcvl.NoiseModel(phase_imprecision=2 * np.pi)
    exact = kernel(None, shots=None).evaluate(X[0], X[2])
    for setting, agrees in ((noise, True), (None, False)):
        value, error, _ = kernel(partial(on_a_mesh, noise=setting), shots=20_000).estimate(
            X[0], X[2]
        )
        assert (abs(value - exact) < 4 * error) == agrees
    with pytest.raises(ValueError, match=r"phase_imprecision=6\.28.*no phase shifter"):
        kernel(partial(local, noise=noise)).evaluate(X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shots": None}, "Give the kernel shots"),
        ({"noise": NOISE}, "would not reach your processor"),
        ({"detectors": "threshold"}, "would not reach your processor"),
        ({"processor": pcvl.Processor("SLOS", 4)}, "must be a function"),
        ({"max_shots_per_call": 10}, "at least shots=1000; got 10"),
        ({"max_shots_per_call": "many"}, "must be an integer"),
        ({"processor": None, "max_shots_per_call": 10}, "there is none"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(ValueError, match=message):
        kernel(**settings)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda circuit: circuit, "must return a Perceval processor"),
        (lambda circuit: pcvl.Processor("SLOS", circuit.m), "must hold the circuit"),
        (lambda circuit: pcvl.Processor("SLOS", 6).add(0, circuit), "on 4 modes"),
        (lambda circuit: pcvl.Processor("SLOS", circuit).add_herald(0, 1), "no heralds"),
    ],
)
def test_an_unusable_processor_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        kernel(make).evaluate(X)


def test_the_processors_detectors_must_resolve_the_pattern():
    feature_map = CASES["two photons in a detector"].feature_map()
    with pytest.raises(ValueError, match="cannot resolve more than 1"):
        kernel(partial(local, detectors="threshold"), feature_map).evaluate(X)


def test_a_failed_job_is_reported_with_its_reason():
    class Faulty(pcvl.Processor):
        def probs(self, *args):
            raise OSError("the laser is off")

    with pytest.raises(RuntimeError, match="the laser is off"):
        kernel(partial(Faulty, "SLOS")).evaluate(X)


@pytest.mark.parametrize("simulator", SIMULATORS)
def test_a_job_that_keeps_no_run_is_reported(simulator):
    make = partial(local, simulator=simulator, noise=pcvl.NoiseModel(transmittance=1e-7))
    with pytest.raises(RuntimeError, match="kept no run"):
        kernel(make, max_shots_per_call=1000).evaluate(X)


def test_a_local_simulation_that_would_not_fit_is_refused():
    circuit = AdaptiveInterferometer([None], (1,) * 15 + (0,) * 15)
    with pytest.raises(TooLargeError, match="CliffordClifford2017"):
        kernel(local, CustomFeatureMap(lambda x: circuit, 2, outcome=())).evaluate(X)
