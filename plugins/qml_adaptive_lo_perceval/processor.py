"""Hit rates sampled from a user's own Perceval processor.

The route first works out which circuits a whole matrix still lacks, and sends those. The matrix is
then filled from the counts, so no job depends on how the work is cut into tiles.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qml_adaptive_lo import AdaptiveInterferometer, RareOutcomeError, TooLargeError
from qml_adaptive_lo.backends import (
    Batch,
    Branches,
    BranchShape,
    Cost,
    DrawnSeed,
    Estimate,
    Route,
    overlap_circuit,
    run_tasks,
)
from qml_adaptive_lo.kernels.counts import hit_rates

from .device import PHASE_DRAWS, REMOTE_JOB_SECONDS, ProcessorProfile
from .hits import Side, branch_keys, share, side_of
from .jobs import JobError, Request, collect_pending, run_job
from .ledger import Ledger, Pair, Record, by_pair, pair_of, part_counts

_LOOK_UP_SECONDS = 1e-6
_IMPOSSIBLE_RATE = 1e-15  # one hit in the most shots that a kernel takes

Job = list[Request]


class ProcessorCost(NamedTuple):
    """What a processor still has to measure for one matrix.

    Attributes
    ----------
    circuits, jobs : int
    shots : int
        The runs to keep, in which every photon is detected.
    max_shots : float
        The most that the jobs may spend of what Perceval calls shots, and platforms charge for:
        runs with any detection. Infinite without `max_shots_per_call`.
    seconds : float
        The estimated time, with no wait in a queue.
    """

    circuits: int
    jobs: int
    shots: int
    max_shots: float
    seconds: float


@dataclass(frozen=True, eq=False)
class ProcessorRoute(Route):
    """Sample the overlap circuits on a processor, except those that the ledger holds already."""

    ledger: Ledger
    path: Path | None
    shots: int
    cap: int | None
    max_total_shots: int | None
    circuits_per_job: int
    seed: int
    _devices: dict[int, ProcessorProfile] = field(default_factory=dict)

    name = "perceval processor"
    exact = False
    cost_remedy = (
        "No job was sent. Use fewer rows or shots, and see processor_cost for the jobs. Locally, "
        '"CliffordClifford2017" samples many photons fastest.'
    )

    def cost(self, shape: BranchShape) -> Cost:
        """Price a pair with none of its counts measured yet."""
        device = self._device(shape)
        directions = device.directions(shape, shape)
        parts = self._count_parts(device, directions)
        circuit = device.cost(shape, self.shots // parts, self.cap and self.cap // parts)
        job_seconds = REMOTE_JOB_SECONDS if device.remote else 0.0
        if device.takes_any_unitary:
            jobs = parts / self.circuits_per_job
        else:
            jobs = directions * math.ceil(parts / directions / self.circuits_per_job)
        seconds = parts * circuit.pair_seconds + jobs * job_seconds
        return circuit._replace(pair_seconds=seconds, batch_seconds=job_seconds)

    def begin(self, left: Sequence[Batch], right: Sequence[Batch] | None) -> Route:
        """Measure what is missing, and return a route that looks the hit rates up."""
        collect_pending(self.ledger, self.path)
        sides = [side_of(batches) for batches in (left, right) if batches is not None]
        own_jobs, other_jobs = self._jobs(sides)
        price = self._price(own_jobs + other_jobs)
        if self.max_total_shots is not None and price.max_shots > self.max_total_shots:
            raise TooLargeError(
                f"The {price.circuits} circuits of this matrix, in {price.jobs} jobs, may spend "
                f"{price.max_shots:.3g} shots, but max_total_shots={self.max_total_shots}. Use "
                "fewer rows or a lower max_shots_per_call, or raise max_total_shots."
            )
        self.ledger.add([], self.path)  # files earlier counts; a bad path fails before any job
        # A row with no hit against itself ends the call, so those go before the pairs.
        self._run(own_jobs, later=other_jobs)
        self._check_hits(sides)
        self._run(other_jobs, later=[])
        counts = self._counts()
        pairs = itertools.chain(*_pairs(sides))
        return _LookUpRoute({pair: hit_rates(*part_counts(counts[pair])) for pair in pairs})

    def overlaps(self, left: Branches, right: Branches) -> Estimate:
        """Measure a block of pairs on its own."""
        sides = ([Batch(np.arange(len(side)), (side,))] for side in (left, right))
        return Estimate(*self.begin(*sides).overlaps(left, right))

    def price(self, sides: Sequence[Side]) -> ProcessorCost:
        """Say what `begin` would send."""
        own_jobs, other_jobs = self._jobs(sides)
        return self._price(own_jobs + other_jobs)

    def _device(self, shape: BranchShape) -> ProcessorProfile:
        modes = shape.num_modes + shape.num_measurements
        if modes not in self._devices:
            self._devices[modes] = ProcessorProfile(self.ledger.processor, modes)
        device = self._devices[modes]
        if device.remote and self.cap is None:
            raise ValueError(
                "A remote processor needs max_shots_per_call, the most that one pair of rows may "
                f"spend; got None. Give PercevalBackend at least shots={self.shots}."
            )
        device.check(shape)
        return device

    def _count_parts(self, device: ProcessorProfile, directions: int) -> int:
        """Return between how many circuits a pair's shots are split."""
        return min(self.shots, PHASE_DRAWS if device.phase_noise else directions)

    @property
    def _seed_label(self) -> str:
        return "" if isinstance(self.seed, DrawnSeed) else str(self.seed)

    def _counts(self) -> dict[Pair, list[Record]]:
        """Return the records to use: this device's and this seed's, taken for no more shots."""
        labels, seed = {device.label for device in self._devices.values()}, self._seed_label
        return by_pair(
            record
            for record in self.ledger.read(self.path)
            if record.device in labels and record.seed == seed and record.shots <= self.shots
        )

    def _jobs(self, sides: Sequence[Side]) -> tuple[list[Job], list[Job]]:
        """Return the jobs that compare each row with itself, and those that compare two rows."""
        branches = dict(itertools.chain(*sides))
        devices = {shape: self._device(shape) for shape in {b.shape for b in branches.values()}}
        counts = self._counts()

        def pack(pairs: Iterable[Pair]) -> list[Job]:
            groups = defaultdict(list)
            for pair in pairs:
                device = devices[branches[pair[0]].shape]
                for request in self._requests(device, pair, branches, counts.get(pair, [])):
                    if device.remote and device.takes_any_unitary:
                        group: object = request.right.shape.input_state + request.left.shape.outcome
                    else:
                        group = request.record.left_row, request.record.right_row
                    groups[group].append(request)
            size = self.circuits_per_job
            return [g[i : i + size] for g in groups.values() for i in range(0, len(g), size)]

        own, others = _pairs(sides)
        return pack(own), pack(others)

    def _requests(
        self,
        device: ProcessorProfile,
        pair: Pair,
        branches: dict[str, Branches],
        records: list[Record],
    ) -> Iterator[Request]:
        """Yield the parts of a pair that have neither their shots nor spent their cap."""
        shapes = [branches[key].shape for key in pair]
        directions = 1 if pair[0] == pair[1] else device.directions(*shapes)
        parts = self._count_parts(device, directions)
        for part in range(parts):
            earlier = [record for record in records if record.part == part]
            missing = share(self.shots, parts, part) - sum(record.kept for record in earlier)
            spent = self.cap and any(r.shots == self.shots and r.cap >= self.cap for r in earlier)
            if missing > 0 and not spent:
                left, right = pair[::-1] if part % directions else pair
                entropy = [self.seed, self.shots, int(left, 16), int(right, 16), part, len(earlier)]
                stream = int(np.random.SeedSequence(entropy).generate_state(1)[0])
                record = Record(
                    device.label,
                    self._seed_label,
                    self.shots,
                    left,
                    right,
                    part,
                    stream,
                    self.cap or 0,
                )
                cap = self.cap and share(self.cap, parts, part)
                yield Request(record, branches[left], branches[right], missing, cap)

    def _price(self, jobs: Sequence[Job]) -> ProcessorCost:
        requests, seconds = [request for job in jobs for request in job], 0.0
        for job in jobs:
            device = self._device(job[0].left.shape)
            seconds += REMOTE_JOB_SECONDS * device.remote
            seconds += sum(device.cost(r.left.shape, r.shots, r.cap).pair_seconds for r in job)
        shots, most = sum(r.shots for r in requests), sum(r.cap or math.inf for r in requests)
        return ProcessorCost(len(requests), len(jobs), shots, float(most), seconds)

    def _run(self, jobs: Sequence[Job], later: Sequence[Job]) -> None:
        def run(index: int) -> None:
            device = self._device(jobs[index][0].left.shape)
            try:
                run_job(device, jobs[index], self.ledger, self.path)
            except JobError as error:
                error.add_note(
                    f"{len(jobs) + len(later) - index - 1} later jobs were not sent. The counts "
                    "so far are kept: repeat the call to measure only what is missing."
                )
                raise

        if jobs:
            run_tasks(run, range(len(jobs)), self._price(jobs).seconds, threaded=False)

    def _check_hits(self, sides: Sequence[Side]) -> None:
        """Refuse a row with no hit against itself, and say what would help."""
        counts = self._counts()
        for name, side in zip(("x_vec", "y_vec"), sides, strict=False):
            for number, (key, branch) in enumerate(side):
                if any(record.hits for record in counts[key, key]):
                    continue
                kept = sum(record.kept for record in counts[key, key])
                unitary, entering, leaving = overlap_circuit(branch, branch)
                rate = AdaptiveInterferometer([unitary], entering).probability(leaving)
                limit = f"max_shots_per_call={self.cap}" if kept < self.shots else "shots"
                remedy = (
                    f"An ideal device gives one in {1 / rate:.3g}. Raise {limit}, or choose"
                    if rate > _IMPOSSIBLE_RATE
                    else "It is impossible on an ideal device too, so choose"
                )
                raise RareOutcomeError(
                    f"In row {number} of {name}, the outcome {branch.shape.outcome} gave no hit in "
                    f"{kept} kept runs. {remedy} a likelier outcome."
                )


@dataclass(frozen=True, eq=False)
class _LookUpRoute(Route):
    """Look up hit rates that have been measured."""

    rates: dict[Pair, Estimate]

    name = ProcessorRoute.name
    exact = False

    def cost(self, shape: BranchShape) -> Cost:
        return Cost(0.0, _LOOK_UP_SECONDS)

    def probability_floor(self, branches: Branches) -> float:
        return 0.0  # one hit is enough, however lossy the device

    def overlaps(self, left: Branches, right: Branches) -> Estimate:
        theirs = branch_keys(right)
        found = [[self.rates[pair_of(ours, key)] for key in theirs] for ours in branch_keys(left)]
        return Estimate(*np.moveaxis(np.array(found), -1, 0))


def _pairs(sides: Sequence[Side]) -> tuple[list[Pair], list[Pair]]:
    """List each row against itself, and then each pair of different rows, once."""
    own = {(key, key): None for side in sides for key, _ in side}
    others = {
        pair_of(ours, theirs): None
        for (ours, left), (theirs, right) in itertools.product(sides[0], sides[-1])
        # States with different numbers of photons give no hits.
        if ours != theirs and left.shape.num_remaining == right.shape.num_remaining
    }
    return list(own), list(others)
