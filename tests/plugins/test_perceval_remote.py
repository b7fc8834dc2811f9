"""Perceval's remote processors and computers, on a platform that lives in memory."""

from functools import partial

import numpy as np
import perceval as pcvl
import pytest
from helpers import assert_close, rows
from hypothesis import given, settings
from hypothesis import strategies as st
from perceval_cloud import Cloud
from perceval_kernels import EXACT, INTERFACES, X, kernel
from perceval_kernels import no_waiting as no_waiting
from scipy.stats import unitary_group

from qml_adaptive_lo import TooLargeError
from qml_adaptive_lo.testing import CASES
from qml_adaptive_lo.testing.conformance import Case
from qml_adaptive_lo_perceval.mesh import mesh_parameters, universal_mesh
from qml_adaptive_lo_perceval.reports import processor_cost


@settings(max_examples=10, deadline=None, derandomize=True)
@given(modes=st.integers(2, 5), seed=st.integers(0, 1000), sparse=st.booleans())
def test_the_mesh_makes_any_unitary(modes, seed, sparse):
    unitary = unitary_group.rvs(modes, random_state=seed)
    if sparse:
        unitary = np.random.default_rng(seed).permutation(np.diag(1j ** np.arange(modes)))
    made = np.array(universal_mesh(modes).compute_unitary(assign=mesh_parameters(unitary)))
    assert_close(abs(made @ unitary.conj().T), np.eye(modes))


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"commands": ("samples",)},
        {"commands": ("probs",)},
        {"perf_keys": ("physical_perf", "logical_perf")},
        {"new_payloads": True},
    ],
    ids=str,
)
def test_every_form_of_result_gives_the_kernel_in_two_jobs(interface, options):
    cloud = Cloud(**options)
    value, error, runs = kernel(getattr(cloud, interface), shots=5000).estimate(X)
    assert (abs(value - EXACT) <= 4 * error + 1e-12).all() and 0 < error.max() < 0.1
    assert runs == pytest.approx(10 * 5000 * 2**3)
    assert [len(job.circuits) for job in cloud.jobs] == [4, 6]


@pytest.mark.parametrize("perfs", [{}, {"g2 (%)": 2.0}], ids=str)
def test_the_price_is_what_is_sent(perfs):
    cloud = Cloud(perfs=perfs)
    sampled = kernel(cloud.processor, circuits_per_job=4)
    price = processor_cost(sampled, X)
    assert not cloud.jobs and price.seconds >= 3 * price.jobs
    assert price.seconds <= sampled.cost(X).seconds
    assert 1 <= sampled.cost(rows(40)).seconds / processor_cost(sampled, rows(40)).seconds < 1.15
    sampled.evaluate(X)
    circuits = [circuit for job in cloud.jobs for circuit in job.circuits]
    shots, caps = (sum(circuit[i] for circuit in circuits) for i in (1, 2))
    assert price[:4] == (len(circuits), len(cloud.jobs), shots, caps) and caps == 10 * 10**6


def test_a_processor_that_rebuilds_the_circuit_gets_a_job_for_each():
    cloud = Cloud()

    def rebuilt(circuit):
        return cloud.processor(pcvl.Circuit(circuit.m).add(0, circuit).add(0, pcvl.PS(0.3)))

    assert kernel(rebuilt).cost(rows(350)).seconds > 51 * 3600
    value, error, _ = kernel(rebuilt).estimate(X)
    assert len(cloud.jobs) == 10 and (abs(value - EXACT) <= 4 * error + 1e-12).all()


def test_phase_noise_is_drawn_afresh_for_each_iteration():
    cloud = Cloud()

    def noisy(circuit):
        mesh = pcvl.Circuit(circuit.m).add(0, circuit).add(0, pcvl.PS(0, max_error=0.3))
        return cloud.processor(mesh)

    kernel(noisy).evaluate(X[:1])
    (job,) = cloud.jobs
    assert len({circuit[3]["compilation_seed"] for circuit in job.circuits}) == 16


@pytest.mark.parametrize(
    ("options", "count", "error", "message"),
    [
        ({}, 350, TooLargeError, "350 x 350"),
        ({"max_total_shots": 10**7 - 1}, 4, TooLargeError, r"10 circuits.*2 jobs.*1e\+07 shots"),
        ({"max_shots_per_call": None}, 4, ValueError, "needs max_shots_per_call"),
    ],
)
def test_a_refusal_comes_before_the_first_job(options, count, error, message):
    cloud = Cloud()
    with pytest.raises(error, match=message):
        kernel(cloud.processor, **options).evaluate(rows(count))
    assert not cloud.jobs


def test_the_platforms_own_detectors_must_resolve_the_pattern():
    feature_map = CASES["two photons in a detector"].feature_map()
    architecture = pcvl.Experiment(12)
    for mode in range(12):
        architecture.add(mode, pcvl.Detector.threshold())
    cloud = Cloud(specs={"architecture": architecture})
    with pytest.raises(ValueError, match="cannot resolve more than 1"):
        kernel(cloud.processor, feature_map).evaluate(X)
    assert not cloud.jobs


def test_two_errors_cover_under_a_cap():
    scores = []
    for seed in range(25):
        value, error, _ = kernel(Cloud(seed=seed).processor, max_shots_per_call=2000).estimate(X)
        scores += list((value - EXACT)[np.triu_indices(4, 1)] / error[np.triu_indices(4, 1)])
    assert np.mean(np.abs(scores) <= 2) >= 0.9 and np.std(scores) > 0.6


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("keys", [(), ("logical_perf",)])
def test_a_result_without_the_share_of_runs_kept_is_refused_and_paid_for_once(interface, keys):
    cloud = Cloud(perf_keys=keys)
    sampled = kernel(getattr(cloud, interface))
    for _ in range(2):
        with pytest.raises(ValueError, match=r"no global_perf.*relies on it"):
            sampled.evaluate(X[:2])
    assert len(cloud.jobs) == 1


def test_mitigation_is_refused_whoever_turned_it_on():
    cloud = Cloud(new_payloads=True, specs={"default_mitigations": [pcvl.PhotonRecycling()]})

    def recycling(circuit):
        processor = Cloud().processor(circuit)
        processor.set_parameter("photon_recycling", True)
        return processor

    for make in (cloud.processor, cloud.computer, recycling):
        with pytest.raises(ValueError, match=r"ecycling.*computer\.mitigations = \[\]"):
            kernel(make).evaluate(X)
    assert not cloud.jobs
    computer = cloud.reused_computer()
    computer.mitigations = []
    kernel(computer).evaluate(X[:1])


def test_a_remote_chip_that_is_never_the_same_is_refused():
    cloud, rng = Cloud(), np.random.default_rng(0)

    def wobbly(circuit):
        return cloud.processor(circuit).add(0, pcvl.BS(rng.normal(0, 0.1)))

    with pytest.raises(ValueError, match="two different chips"):
        kernel(wobbly).evaluate(X)
    assert not cloud.jobs


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize(
    ("constraints", "message"),
    [({"max_photon_count": 3}, "Too many photons"), ({"support_multi_photon": False}, "1 photon")],
)
def test_the_platforms_constraints_are_checked_before_any_job(interface, constraints, message):
    cloud = Cloud(specs={"constraints": constraints})
    outcome = lambda x: (2,) if x[0] > 0.5 else (1,)  # noqa: E731 (only the last row is too much)
    sampled = kernel(getattr(cloud, interface), Case((1, 0, 1), (1,), outcome).feature_map())
    for call in (partial(processor_cost, sampled), sampled.evaluate):
        with pytest.raises(ValueError, match=f"cannot run the input.*{message}"):
            call(X)
    assert not cloud.jobs


def test_the_price_uses_the_platforms_clock():
    def seconds(megahertz):
        cloud = Cloud(perfs={"Transmittance (%)": 10.0, "Clock (MHz)": megahertz})
        return processor_cost(kernel(cloud.processor, max_shots_per_call=10**9), X).seconds

    assert seconds(1) - seconds(2) == pytest.approx(10 * 2000 * 10**3 / 2e6)


@pytest.mark.parametrize("cap", [10**9, 10**5])
def test_cost_reports_the_runs_that_are_taken(cap):
    sampled = kernel(Cloud(perfs={"Transmittance (%)": 8.0}).processor, max_shots_per_call=cap)
    assert sampled.cost(X).device_runs == pytest.approx(sampled.estimate(X).runs, rel=0.05)
