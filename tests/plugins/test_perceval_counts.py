"""Counts are paid for once: in memory, in a file, and in a saved model."""

import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import perceval as pcvl
import pytest
from helpers import kernel_of, run_python
from perceval_cloud import Cloud
from perceval_kernels import MAP, X, assert_same, kernel
from perceval_kernels import no_waiting as no_waiting
from qiskit_machine_learning.algorithms import QSVC
from sklearn.model_selection import GridSearchCV

from qml_adaptive_lo.kernels.counts import kernel_from_counts
from qml_adaptive_lo.testing import CASES
from qml_adaptive_lo_perceval.reports import processor_cost, read_counts


@pytest.mark.slow
def test_another_process_resumes_from_the_file(tmp_path, request):
    path, cloud = tmp_path / "counts.sqlite", Cloud(faults={1: "fails halfway"})
    with pytest.raises(RuntimeError):
        kernel(cloud.processor, counts_file=path).evaluate(X)
    code = f"""
        import sys
        sys.path[:0] = [{str(request.path.parent.parent)!r}]
        from perceval_cloud import Cloud
        from perceval_kernels import X, kernel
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
    with pytest.raises(ValueError, match=r"rows \[1\] of y_vec are not in"):
        read_counts(path, MAP, X, [X[0], X[1] + 1e-3])


def test_counts_that_make_no_single_matrix_are_refused(tmp_path):
    path = tmp_path / "counts.sqlite"
    with pytest.raises(FileNotFoundError, match="counts_file="):
        read_counts(path, MAP, X)
    for name in ("qpu:one", "qpu:two"):
        cloud = Cloud()
        cloud.name = name
        kernel(cloud.processor, counts_file=path).evaluate(X[:1])
    with pytest.raises(ValueError, match=r"several chips.*qpu:one.*qpu:two"):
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


@pytest.mark.parametrize("kind", ["physical", "simulator"])
def test_counts_outlive_a_calibration(kind, tmp_path):
    path, cloud = tmp_path / "counts.sqlite", Cloud(kind=kind)
    computer = cloud.reused_computer()
    sampled = kernel(computer, counts_file=path)
    before = sampled.estimate(X[:3])
    cloud.perfs = {"Transmittance (%)": 40.0, "g2 (%)": 1.0}
    assert computer.noise.transmittance == 0.4
    assert_same(sampled.estimate(X[:3]), before)
    if kind == "physical":  # as Perceval does after a job of the user's own
        computer.noise = pcvl.NoiseModel(transmittance=0.5)
    after = sampled.estimate(X)
    assert len(cloud.measured) == 6 + 1 + 2 * 3
    assert_same(kernel_from_counts(**read_counts(path, MAP, X), enforce_psd=False), after)


@pytest.mark.parametrize(
    "saved", [X.astype(np.float32), (X + 4e-7), X + 3e-9], ids=["float32", "6 decimals", "machine"]
)
def test_rows_are_found_again_after_rounding(saved, tmp_path):
    path, cloud = tmp_path / "counts.sqlite", Cloud()
    expected = kernel(cloud.processor, counts_file=path).estimate(X)
    assert_same(kernel(cloud.processor, counts_file=path).estimate(saved), expected)
    assert_same(kernel_from_counts(**read_counts(path, MAP, saved), enforce_psd=False), expected)
    assert len(cloud.measured) == 10


@pytest.mark.parametrize("with_file", [True, False])
def test_threads_pay_once(with_file, tmp_path):
    cloud = Cloud()
    if with_file:
        kernels = [kernel(cloud.processor, counts_file=tmp_path / "counts") for _ in range(3)]
    else:
        kernels = [kernel(cloud.processor)] * 3
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda each: each.evaluate(X), kernels)
    assert len(cloud.measured) == 10 and all((first == other).all() for other in others)


def test_a_saved_model_with_a_relative_path_pays_nothing_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cloud = Cloud()
    sampled = kernel(cloud.processor, counts_file="counts.sqlite")
    expected = sampled.estimate(X)
    cloud.jobs.clear()  # Perceval's states cannot be pickled
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    loaded = pickle.loads(pickle.dumps(sampled))
    assert_same(loaded.estimate(X), expected)
    assert not loaded.backend.processor.__self__.jobs


def edit(path, script):
    with closing(sqlite3.connect(path)) as file:
        file.executescript(script)


def test_another_database_is_left_as_it_is(tmp_path):
    edit(path := tmp_path / "samples.sqlite", "CREATE TABLE samples (mass)")
    before = path.read_bytes()
    with pytest.raises(ValueError, match='no table "counts"'):
        read_counts(path, MAP, X)
    with pytest.raises(ValueError, match='no table "counts"'):
        kernel(Cloud().processor, counts_file=path).evaluate(X)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_columns_are_found_by_name(tmp_path):
    path, cloud = tmp_path / "counts.sqlite", Cloud()
    kernel(cloud.processor, counts_file=path).evaluate(X[:3])
    edit(
        path,
        """CREATE TABLE moved AS SELECT 'Monday' AS day, device, seed, shots, left_row, right_row,
        part, stream, cap, kept, hits, runs FROM counts;
        DROP TABLE counts; ALTER TABLE moved RENAME TO counts""",
    )
    expected = kernel(cloud.processor, counts_file=path).estimate(X)
    before = path.read_bytes()
    assert_same(kernel_from_counts(**read_counts(path, MAP, X), enforce_psd=False), expected)
    assert_same(expected, kernel(Cloud().processor).estimate(X))
    assert len(cloud.measured) == 10 and path.read_bytes() == before
