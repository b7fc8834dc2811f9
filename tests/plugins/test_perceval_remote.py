"""Perceval's remote processors and computers, on a platform that lives in memory."""

import pickle
import signal
from functools import partial

import numpy as np
import perceval as pcvl
import pytest
from helpers import assert_close, kernel_of, rows, run_python
from hypothesis import given, settings
from hypothesis import strategies as st
from perceval_cloud import Cloud
from qiskit_machine_learning.algorithms import QSVC
from scipy.stats import unitary_group
from sklearn.model_selection import GridSearchCV

from qml_adaptive_lo import TooLargeError
from qml_adaptive_lo.kernels.counts import kernel_from_counts
from qml_adaptive_lo.testing import CASES, reference
from qml_adaptive_lo.testing.conformance import Case
from qml_adaptive_lo_perceval import PercevalBackend, jobs
from qml_adaptive_lo_perceval.mesh import mesh_parameters, universal_mesh
from qml_adaptive_lo_perceval.reports import processor_cost, read_counts

X = np.array([[0.3, -0.8], [0.1, -0.5], [-0.4, 0.2], [0.9, 0.6]])
MAP = Case((1, 0, 1), (1,), (1,)).feature_map()
EXACT = reference.kernel_matrix(MAP, X)
INTERFACES = ["processor", "computer"]


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(jobs, "POLL_SECONDS", 0)
    monkeypatch.setattr(pcvl.RemoteJob, "STATUS_REFRESH_DELAY", -1)


def kernel(make, feature_map=MAP, shots=2000, seed=None, **options):
    backend = PercevalBackend(processor=make, **{"max_shots_per_call": 10**6, **options})
    return kernel_of(feature_map, backend=backend, shots=shots, seed=seed, enforce_psd=False)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)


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
        {"split_perf": True},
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


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("fails", RuntimeError, "the laser is off"),
        ("fails halfway", RuntimeError, "the laser is off"),
        ("returns half", RuntimeError, "1 of a job's 3 circuits"),
        ("empty", RuntimeError, "kept no run"),
        ("no result", RuntimeError, "kept no run"),
        ("unreadable", RuntimeError, "the line is down"),
        ("Ctrl-C", KeyboardInterrupt, None),
    ],
)
def test_a_broken_run_resumes_to_the_same_result(interface, fault, error, message):
    calm, cloud = Cloud(), Cloud(faults={2: fault})
    expected = kernel(getattr(calm, interface), circuits_per_job=3).estimate(X)
    broken = kernel(getattr(cloud, interface), circuits_per_job=3)
    with pytest.raises(error, match=message):
        broken.evaluate(X)
    assert len(cloud.jobs) == 3 and cloud.jobs[2].status != "running"
    assert_same(broken.estimate(X), expected)
    assert sorted(cloud.measured) == sorted(calm.measured)


def test_a_circuit_that_was_cut_short_gets_only_its_missing_shots():
    cloud = Cloud(faults={1: "stops short"})
    broken = kernel(cloud.processor)
    with pytest.raises(RuntimeError, match="repeat the call"):
        broken.evaluate(X)
    value, error, runs = broken.estimate(X)
    assert sorted(kept for _, kept in cloud.measured) == [1000] * 2 + [2000] * 9
    assert (abs(value - EXACT) <= 4 * error + 1e-12).all() and runs == pytest.approx(160_000)


def test_a_job_that_is_slow_to_stop_is_read_by_the_next_call(monkeypatch):
    cloud = Cloud(faults={1: "Ctrl-C"})
    monkeypatch.setattr(cloud, "cancel_job", lambda number: None)
    broken = kernel(cloud.processor)
    with pytest.raises(KeyboardInterrupt):
        broken.evaluate(X)
    cloud.jobs[1].fault = None
    assert_same(broken.estimate(X), kernel(Cloud().processor).estimate(X))
    assert len(cloud.jobs) == 2


@pytest.mark.parametrize("interface", INTERFACES)
def test_ctrl_c_while_a_job_is_being_sent_still_cancels_it(interface):
    cloud = Cloud(faults={0: "hangs"}, on_send=partial(signal.raise_signal, signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            kernel(getattr(cloud, interface)).evaluate(X)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert [job.status for job in cloud.jobs] == ["canceled"]


@pytest.mark.slow
def test_another_process_resumes_from_the_file(tmp_path, request):
    path, cloud = tmp_path / "counts.sqlite", Cloud(faults={1: "fails halfway"})
    with pytest.raises(RuntimeError):
        kernel(cloud.processor, counts_file=path).evaluate(X)
    code = f"""
        import sys
        sys.path[:0] = [{str(request.path.parent)!r}, {str(request.path.parent.parent)!r}]
        from test_perceval_remote import Cloud, X, kernel
        cloud = Cloud()
        kernel(cloud.processor, counts_file=sys.argv[1]).evaluate(X)
        print(len(cloud.measured))
    """
    assert run_python(code, path).split()[-1] == "4"
    found = kernel_from_counts(**read_counts(path, MAP, X), enforce_psd=False)
    assert_same(found, kernel(Cloud().processor).estimate(X))


def test_counts_in_memory_move_to_a_file_that_is_given_later(tmp_path):
    path, cloud = tmp_path / "counts.sqlite", Cloud(perfs={"g2 (%)": 2.0})
    sampled = kernel(cloud.processor)
    sampled.evaluate(X[:3])
    trained = sampled.set_params(backend__counts_file=path).estimate(X[:3])
    assert_same(kernel_from_counts(**read_counts(path, MAP, X[:3]), enforce_psd=False), trained)
    expected = sampled.estimate(X[3:], X[:3])
    assert len(cloud.measured) == 4 + 2 * 6  # with g2, each pair goes both ways
    assert_same(kernel_from_counts(**read_counts(path, MAP, X[3:], X[:3])), expected)
    with pytest.raises(ValueError, match="no hit for entry 0"):
        kernel_from_counts(**read_counts(path, MAP, X + 1))


def test_counts_that_make_no_single_matrix_are_refused(tmp_path):
    path = tmp_path / "counts.sqlite"
    with pytest.raises(FileNotFoundError, match="counts_file="):
        read_counts(path, MAP, X)
    for name in ("qpu:one", "qpu:two"):
        cloud = Cloud()
        cloud.name = name
        kernel(cloud.processor, counts_file=path).evaluate(X[:1])
    with pytest.raises(ValueError, match=r"several devices.*qpu:one.*qpu:two"):
        read_counts(path, MAP, X[:1])
    for case, message in (
        ("all outcomes", "Select one"),
        ("photon numbers differ by row", "no circuit"),
    ):
        with pytest.raises(ValueError, match=message):
            read_counts(path, CASES[case].feature_map(), X)
    with pytest.raises(ValueError, match=r"call kernel\.cost"):
        processor_cost(kernel_of(), X)


@pytest.mark.parametrize("name", ["no folder/counts.sqlite", "notes.txt", "."])
def test_a_file_that_cannot_be_used_is_refused_before_any_job(tmp_path, name):
    cloud, notes = Cloud(), tmp_path / "notes.txt"
    notes.write_text("Some other file, which must stay as it is.")
    with pytest.raises(ValueError, match=r"counts_file=.* cannot be used"):
        kernel(cloud.processor, counts_file=tmp_path / name).evaluate(X)
    assert not cloud.jobs and notes.read_text().startswith("Some other file")


def test_predictions_searches_and_saved_models_pay_for_each_circuit_once():
    cloud = Cloud()
    search = GridSearchCV(QSVC(quantum_kernel=kernel(cloud.processor)), {"C": [1, 10]}, cv=2)
    search.fit(X, [0, 0, 1, 1])
    assert len(cloud.measured) == 10
    cloud.jobs.clear()  # Perceval's states cannot be pickled
    loaded = pickle.loads(pickle.dumps(search.best_estimator_.quantum_kernel))
    assert processor_cost(loaded, X).circuits == 0
    assert processor_cost(loaded, [[0.5, 0.5]], X).circuits == 1 + 4
    search.predict([[0.5, 0.5]])
    assert len(cloud.measured) == 10 + 5


def test_more_shots_or_a_higher_cap_add_to_the_counts():
    cloud = Cloud()
    sampled = kernel(cloud.processor, max_shots_per_call=2000)
    capped = sampled.estimate(X[:2])
    assert processor_cost(sampled, X[:2]).jobs == 0
    full = sampled.set_params(backend__max_shots_per_call=10**6).estimate(X[:2])
    assert capped.error[0, 1] > 2 * full.error[0, 1]
    assert sum(kept for _, kept in cloud.measured) == 3 * 2000
    sampled.set_params(shots=3000).evaluate(X[:2])
    assert sum(kept for _, kept in cloud.measured) == 3 * 3000
    assert processor_cost(sampled.set_params(shots=100), X[:2]).shots == 3 * 100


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
