"""Run one job on a local or a remote processor, and record all that it measured."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import perceval as pcvl
from perceval.algorithm import Sampler
from requests import HTTPError

from qml_adaptive_lo.backends import Branches, checkpoint, overlap_circuit
from qml_adaptive_lo.optics import OverlapCircuit

from .device import ProcessorProfile, Setup, set_up
from .interrupts import ctrl_c_held, run_seeded
from .ledger import Ledger, Record
from .mesh import mesh_parameters, universal_mesh

POLL_SECONDS = 1.0  # Perceval refreshes a job's status no more often than this
_PRECISION = 1e-6  # Perceval's relative cut-off on probabilities, which it lowers for many shots
_BRIEF_STEPS = 1e7  # about a second of sampling, at 2^N steps for each shot
_CANCEL_POLLS = 10  # a job that takes longer to stop is collected by the next call


class Request(NamedTuple):
    """One circuit to sample."""

    record: Record  # with no counts yet
    left: Branches  # a batch of one, as is the next
    right: Branches
    shots: int  # the runs to keep
    cap: int | None  # the most runs with any detection to spend on it

    @property
    def circuit(self) -> OverlapCircuit:
        """The static circuit of the two branches."""
        return overlap_circuit(self.left, self.right)


class JobError(RuntimeError):
    """A job left some of its circuits without counts."""


def run_job(
    device: ProcessorProfile, requests: Sequence[Request], ledger: Ledger, path: Path | None
) -> None:
    """Sample circuits that have one input state. They may differ only if `device` can batch."""
    circuit = requests[0].circuit
    setup = set_up(ledger.processor, circuit.unitary)
    setup.experiment.with_input(pcvl.FockState(circuit.input_state))
    setup.experiment.min_detected_photons_filter(sum(circuit.input_state))
    if device.remote:
        _run_remotely(device, setup, requests, ledger, path)
        return
    if device.phase_noise and isinstance(setup.target, pcvl.Processor):  # it cannot seed its phases
        computer = pcvl.SimulatedComputer(setup.target.backend)
        computer.noise = setup.noise
        setup = Setup(computer, setup.experiment)
    for request in requests:
        try:
            result = run_seeded(partial(_simulate, setup, request), request.record.stream)
        except Exception as error:
            if "empty distribution" not in str(error):
                raise JobError(f"The processor's job failed: {error}.") from error
            result = {}
        records = _records([request], [result], finished=True)
        ledger.add(records, path)
        _check_complete([request], records)


def collect_pending(ledger: Ledger, path: Path | None) -> None:
    """Read the jobs that an earlier call sent but could not read. Each gets one more try."""
    for job, requests in list(ledger.pending):
        try:
            _wait(job)
            _collect(job, requests, ledger, path)
        except Exception as error:
            ledger.pending = [entry for entry in ledger.pending if entry[0] is not job]
            raise JobError(f"{job} could not be read again, and is given up: {error}.") from error


def _simulate(setup: Setup, request: Request, progress: Callable[..., Any] | None) -> Any:
    target, command = setup.target, setup.command
    perfect = setup.noise == pcvl.NoiseModel() and setup.experiment.detection_type.name == "PNR"
    if perfect and request.shots * 2**setup.experiment.input_state.n < _BRIEF_STEPS:
        progress = None  # given a callback, Perceval's sampler for perfect devices sleeps for 1 s
    if isinstance(target, pcvl.AProcessor):
        if command == "probs":
            return target.probs(min(_PRECISION, 1 / (request.cap or request.shots)), progress)
        return target.samples(request.shots, request.cap, progress)
    computation = pcvl.Computation(target.get_command(command), setup.experiment)
    options = {**_limits(request), "compilation_seed": request.record.stream}
    known = {name for name, *_ in computation.command.signature}
    computation.add_params(**{name: options[name] for name in known & options.keys()})
    # A computer takes the source's noise from the experiment, but not that of the phases.
    with target.apply_configuration(noise=setup.noise):
        return target.execute(computation, progress_callback=progress)


def _run_remotely(
    device: ProcessorProfile,
    setup: Setup,
    requests: Sequence[Request],
    ledger: Ledger,
    path: Path | None,
) -> None:
    job, options = _remote_job(device, setup, requests)
    try:
        while isinstance(setup.target, pcvl.AComputer) and setup.target.available_jobs <= 0:
            _pause()  # Perceval would wait for room too, but while Ctrl-C is held
        with ctrl_c_held():  # a job whose name never came back could not be cancelled
            job.execute_async(**options)
            ledger.pending.append((job, requests))
        _wait(job)
        records = _collect(job, requests, ledger, path)
    except BaseException as error:
        if any(job is sent for sent, _ in ledger.pending):
            with suppress(Exception):  # it stays pending, for the next call to read
                if not job.is_complete:
                    job.cancel()
                if _wait(job, _CANCEL_POLLS):
                    _collect(job, requests, ledger, path)
        if isinstance(error, OSError):  # as are all the errors of the requests library
            raise JobError(f"The platform could not be reached: {error}.") from error
        raise
    if not job.is_success:
        raise JobError(f"The processor's job failed: {job.status.stop_message or job.status}.")
    _check_complete(requests, records)


def _remote_job(
    device: ProcessorProfile, setup: Setup, requests: Sequence[Request]
) -> tuple[Any, dict[str, int]]:
    """Return an unsent job with an iteration for each circuit, and the options that send it."""
    target, experiment = setup
    iterations: list[dict[str, Any]] = [_limits(request) for request in requests]
    most = {name: max(limits[name] for limits in iterations) for name in iterations[0]}
    if len({(r.record.left_row, r.record.right_row) for r in requests}) > 1:
        # Iterations can change a circuit's parameters, and nothing else about it.
        experiment.set_circuit(universal_mesh(experiment.circuit_size))
        for iteration, request in zip(iterations, requests, strict=True):
            iteration["circuit_params"] = mesh_parameters(request.circuit.unitary)
    if device.phase_noise:
        for iteration, request in zip(iterations, requests, strict=True):
            iteration["compilation_seed"] = request.record.stream
    if isinstance(target, pcvl.AProcessor):
        factory = Sampler(target, max_shots_per_call=most["max_shots"])
    else:
        factory = pcvl.ExecutionFactory(target, experiment, most["max_shots"])
    if len(requests) > 1:
        factory.add_iteration_list(iterations)
    factory.default_job_name = "qml_adaptive_lo kernel"
    options = {} if setup.command == "probs" else {"max_samples": most["max_samples"]}
    return getattr(factory, setup.command), options


def _limits(request: Request) -> dict[str, int]:
    return {"max_samples": request.shots} | ({"max_shots": request.cap} if request.cap else {})


def _wait(job: Any, polls: float = np.inf) -> bool:
    """Wait for a remote job, and say whether it ended within this many polls."""
    while not (ended := job.is_complete) and polls > 0:
        polls -= 1
        _pause()
    return bool(ended)


def _pause() -> None:
    time.sleep(POLL_SECONDS)
    checkpoint()


def _collect(
    job: Any, requests: Sequence[Request], ledger: Ledger, path: Path | None
) -> list[Record]:
    """Record the results of a remote job that has ended, well or badly."""
    result = None
    # Perceval raises RuntimeError if there is no result, and a platform may refuse a failed job's.
    with suppress(RuntimeError, *([] if job.is_success else [HTTPError])):
        if isinstance(job, pcvl.Execution):
            result = job.get_results(allow_partial_results=not job.is_success)
        else:
            result = job.get_results()
    results = (result or {}).get("results_list") or [result]
    # Only the last circuit of a job that was stopped may have been cut short.
    whole = len(results) if job.is_success else len(results) - 1
    records = _records(requests[:whole], results, finished=True)
    records += _records(requests[whole:], results[whole:], finished=False)
    with ctrl_c_held():
        ledger.pending = [entry for entry in ledger.pending if entry[0] is not job]
        ledger.add(records, path)
    return records


def _records(
    requests: Sequence[Request], results: Sequence[Any], *, finished: bool
) -> list[Record]:
    """Count the hits and the runs in each result. One that kept no run gives no record."""
    records = []
    for request, result in zip(requests, results, strict=False):
        if not isinstance(result, dict):
            continue
        found, pattern = result.get("results"), pcvl.FockState(request.circuit.output_state)
        # Older platforms report only the two factors of the share of runs kept.
        factors = result.get("physical_perf", 1.0) * result.get("logical_perf", 1.0)
        chance = min(float(result.get("global_perf", factors)), 1.0)
        if not (chance > 0 and found) or isinstance(found, str):  # text is an error message
            continue
        if isinstance(found, pcvl.BSDistribution):
            # Perceval would draw the counts from a clipped normal law, which is biased.
            rng, kept = np.random.default_rng(request.record.stream), request.shots
            hits = rng.binomial(kept, min(found[pattern], 1.0))
        else:
            counts = (
                found if isinstance(found, pcvl.BSCount) else pcvl.samples_to_sample_count(found)
            )
            hits, kept = counts[pattern], counts.total()
        if kept:
            cap = request.record.cap if finished else 0
            records.append(
                request.record._replace(cap=cap, hits=int(hits), kept=kept, runs=kept / chance)
            )
    return records


def _check_complete(requests: Sequence[Request], records: Sequence[Record]) -> None:
    if missing := len(requests) - len(records):
        raise JobError(
            f"The processor kept no run with {sum(requests[0].circuit.input_state)} detections for "
            f"{missing} of a job's {len(requests)} circuits. If that happens again, use fewer "
            f"photons or less loss, or raise max_shots_per_call={requests[0].record.cap or None}."
        )
