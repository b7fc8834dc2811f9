"""Remote jobs that fail, stop short or are interrupted, and replies that do not come."""

import signal
from functools import partial

import pytest
import requests
from perceval_cloud import Cloud, http_error
from perceval_kernels import EXACT, INTERFACES, X, assert_same, kernel
from perceval_kernels import no_waiting as no_waiting


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("fails", RuntimeError, "the laser is off"),
        ("fails halfway", RuntimeError, "the laser is off"),
        ("returns half", RuntimeError, "1 of a job's 3 circuits"),
        ("empty", RuntimeError, "kept no run"),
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


BLIPS = [
    ("status", requests.ReadTimeout("timed out")),
    ("status", http_error(502)),
    ("status", requests.HTTPError("the reply is not JSON")),
    ("status", requests.ConnectionError("the line is down")),
    ("results", requests.ReadTimeout("timed out")),
    ("results", http_error(502)),
    ("results", "not yet"),
]


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize(("call", "reply"), BLIPS, ids=str)
def test_a_failed_reply_is_asked_for_again_and_the_job_stays_pending(interface, call, reply):
    cloud = Cloud(replies={call: [reply] * 2})
    sampled = kernel(getattr(cloud, interface))
    sampled.evaluate(X[:1])
    cloud.replies[call] = [reply] * 1000
    for _ in range(2):
        with pytest.raises(RuntimeError, match="the next call reads it"):
            sampled.evaluate(X[:2])
    assert cloud.replies.pop(call) and len(cloud.jobs) == 2
    assert_same(sampled.estimate(X[:2]), kernel(Cloud().processor).estimate(X[:2]))
    assert [job.status for job in cloud.jobs] == ["completed"] * 3


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_failed_jobs_counts_survive_a_failed_download(interface):
    cloud = Cloud(faults={0: "fails halfway"}, replies={"results": [http_error(502)] * 15})
    broken = kernel(getattr(cloud, interface))
    with pytest.raises(RuntimeError, match="the laser is off"):
        broken.evaluate(X)
    broken.evaluate(X)
    assert len(cloud.measured) == 10


def test_a_platform_that_never_has_room_is_an_error():
    cloud = Cloud(replies={"room": [requests.ReadTimeout(), None] + [http_error(502)] * 10**4})
    with pytest.raises(RuntimeError, match="no room for a job, or failed to say so"):
        kernel(cloud.computer).evaluate(X)
    assert len(cloud.jobs) == 1
