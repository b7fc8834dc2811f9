"""The same tiles on a real Dask cluster, with worker processes on loopback."""

import os

import psutil
import pytest
from distributed import Client
from helpers import assert_close, kernel_of, rows, small_map

from qml_adaptive_lo import settings
from qml_adaptive_lo._runtime.memo import row_cache

pytestmark = pytest.mark.slow

KERNEL = kernel_of(small_map(num_modes=14, num_photons=7))


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with Client(n_workers=2, threads_per_worker=1, processes=True, **options) as started:
        yield started


def test_the_cluster_gives_the_local_result(client):
    x, y = rows(300), rows(90, seed=1)
    with settings(executor=client.get_executor()):
        found = KERNEL.evaluate(x), KERNEL.evaluate(x, y)
    row_cache.clear()
    assert_close(found[0], KERNEL.evaluate(x))
    assert_close(found[1], KERNEL.evaluate(x, y))
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 20


def test_a_worker_may_die_midway(client):
    executor, x = client.get_executor(), rows(500, seed=2)
    victim, submit, submitted = next(iter(client.run(os.getpid).values())), executor.submit, []

    def submit_and_kill(*task):
        submitted.append(submit(*task))
        if len(submitted) == 12:
            submitted[0].result()
            psutil.Process(victim).kill()
        return submitted[-1]

    executor.submit = submit_and_kill
    with settings(executor=executor):
        found = KERNEL.evaluate(x)
    assert len(submitted) > 24 and victim not in client.run(os.getpid).values()
    row_cache.clear()
    assert_close(found, KERNEL.evaluate(x))
