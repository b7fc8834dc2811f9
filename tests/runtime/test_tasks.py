"""Threads, forks, Ctrl-C and progress."""

import _thread
import io
import itertools
import multiprocessing
import os
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import assert_close, ctrl_c_after, kernel_of, rows, run_python, small_map
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_info

import qml_adaptive_lo
from qml_adaptive_lo._engine.exact import StateRoute
from qml_adaptive_lo._runtime import progress, tasks
from qml_adaptive_lo.backends import Backend, Cost, NativeBackend


class Watched(Backend):
    """Calls `watch` in every tile, and claims that tiles are slow enough to share."""

    def __init__(self, watch):
        self.watch = watch

    def routes(self, shots, seed):
        watch = self.watch

        class Route(StateRoute):
            def cost(self, shape):
                return Cost(1e-6, 1e-4)

            def overlaps(self, left, right):
                watch()
                return super().overlaps(left, right)

        return [Route()]


@pytest.mark.parametrize("n_jobs", [1, 3, 2.0])
def test_n_jobs_is_respected(n_jobs):
    threads, meeting = set(), threading.Barrier(int(n_jobs))

    def watch():
        if threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            meeting.wait(timeout=60)

    found = kernel_of(backend=Watched(watch), n_jobs=n_jobs).evaluate(rows(100))
    assert len(threads) == n_jobs
    assert_close(found, kernel_of().evaluate(rows(100)))


def test_blas_has_one_thread_during_a_job_and_its_own_number_after():
    def blas_threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before, during = blas_threads(), []
    kernel_of(backend=Watched(lambda: during or during.extend(blas_threads())), n_jobs=1).evaluate(
        rows(50)
    )
    if not before:
        pytest.skip("threadpoolctl cannot see this BLAS, as with Apple's Accelerate")
    assert max(during) == 1 and blas_threads() == before


@pytest.mark.slow
def test_joblib_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    shares = Parallel(n_jobs=2)(delayed(tasks.thread_count)(None) for _ in range(2))
    assert shares == [max(1, cpu_count() // 2)] * 2


def test_one_kernel_serves_several_threads():
    kernel, batches = kernel_of(), [rows(150, seed=seed % 3) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(kernel.evaluate, batches))
    assert_close(found, [kernel_of(backend=Watched(lambda: None)).evaluate(x) for x in batches])


@pytest.mark.skipif(sys.platform != "linux", reason="forking is missing or unsafe elsewhere")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_the_kernel():
    kernel = kernel_of()
    kernel.evaluate(rows(600))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found = pool.apply_async(kernel.evaluate, (rows(600, seed=1),)).get(timeout=120)
    assert_close(found, kernel.evaluate(rows(600, seed=1)))


def test_ctrl_c_stops_the_tiles_and_leaves_the_kernel_usable():
    calls, tickets, handled = [], itertools.count(), threading.Event()

    def watch():
        calls.append(handled.is_set())
        if next(tickets) == 2:
            _thread.interrupt_main()
        # Real tiles last this long. With shorter ones, a busy machine can keep the GIL from the
        # main thread for the few milliseconds that all of them take.
        time.sleep(1e-3)

    kernel = kernel_of(backend=Watched(watch), n_jobs=2)
    with pytest.raises(KeyboardInterrupt):
        kernel.evaluate(rows(1500))
    handled.set()
    time.sleep(0.1)  # a thread that was left running would go on counting
    assert len(calls) < 300 and not any(calls)  # of over 1,000 tiles
    assert_close(kernel.evaluate(rows(20)), kernel_of().evaluate(rows(20)))


def test_a_thread_that_starts_after_ctrl_c_does_nothing(monkeypatch):
    late, done = [], []

    def interrupted_start(work):
        late.append(work)
        raise KeyboardInterrupt

    monkeypatch.setattr(tasks, "_hand_over", interrupted_start)
    with tasks.job("Outer", 1.0, n_jobs=2):
        with pytest.raises(KeyboardInterrupt):
            tasks.run_tasks(done.append, range(100), 1.0)
        (work,) = late
        work()
        assert not done
        assert tasks.run_tasks(abs, [-1, -2], 1.0, threaded=False) == [1, 2]  # the job goes on


def test_ctrl_c_while_waiting_for_another_thread_ends_the_call():
    """The signal arrives just as that thread finishes, and so wakes the waiting caller."""
    caller, meeting = threading.get_ident(), threading.Barrier(2)

    def task(_):
        meeting.wait(timeout=60)
        if threading.get_ident() != caller:
            time.sleep(0.02)
            _thread.interrupt_main()

    with tasks.job("Outer", 1.0, n_jobs=2), pytest.raises(KeyboardInterrupt):
        tasks.run_tasks(task, range(2), 1.0)
        time.sleep(1)  # in case the call had just ended


def test_an_error_in_another_thread_reaches_the_caller_and_stops_its_task():
    caller, meeting = threading.get_ident(), threading.Barrier(2)

    def task(_):
        meeting.wait(timeout=60)
        if threading.get_ident() != caller:
            raise KeyError("from the other thread")
        for _ in range(60_000):
            tasks.checkpoint()
            time.sleep(1e-3)
        pytest.fail("never cancelled")

    with tasks.job("Outer", 1.0, n_jobs=2), pytest.raises(KeyError, match="other thread"):
        tasks.run_tasks(task, range(2), 1.0)


def test_ctrl_c_stops_one_long_permanent():
    kernel_of(backend=NativeBackend("permanents")).evaluate(rows(9))  # so that nothing compiles
    kernel = kernel_of(small_map(num_modes=32, num_photons=30), n_jobs=2)  # minutes of work
    with ctrl_c_after(1.0):
        kernel.evaluate(rows(9))


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_in_a_terminal_only(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "_DELAY", 0.0)
    kernel_of(n_jobs=1).evaluate(rows(900, seed=5))
    assert ("Kernel matrix" in stream.getvalue()) == terminal == bool(stream.getvalue())


@pytest.mark.slow
def test_an_install_that_cannot_keep_compiled_code_still_works(tmp_path):
    package = shutil.copytree(
        Path(qml_adaptive_lo.__file__).parent,
        tmp_path / "qml_adaptive_lo",
        ignore=lambda *_: ["__pycache__"],
    )
    for blocked in (package / "_numerics" / "__pycache__", tmp_path / "home"):
        blocked.touch()  # a file in a folder's place stops even root
    home = str(tmp_path / "home")
    code = """
        import qml_adaptive_lo as q
        circuit = q.AdaptiveInterferometer([q.beam_splitter(), None], (1, 1))
        print(q.__file__, circuit.state((2,)).basis)
    """
    environment = {**os.environ, "HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    assert run_python(code, cwd=tmp_path, env=environment).split() == [
        str(package / "__init__.py"),
        "[[0]]",
    ]
