"""Samples whose photons are placed one at a time, with no Fock space; see `_numerics.chain`."""

from functools import lru_cache
from itertools import zip_longest

import numpy as np
from scipy.special import gammaln, xlogy

from ... import _costs as costs
from ..._numerics.chain import MOST_PHOTONS, Exits, Photons, move
from ..._numerics.draws import Keys
from ..._runtime.limits import Work, saturate
from ..._runtime.tasks import even_slices, run_tasks
from ..._types import ComplexArray, Counts, IntArray, RealArray
from ..runs import Runs
from .apparatus import Apparatus, Emitted
from .sampler import Sampler


class PhotonByPhoton(Sampler):
    """Clifford and Clifford's algorithm.

    Each measurement whose counts a function reads takes one more pass over the photons.
    """

    def work(self, runs: Runs, rows: int) -> Work:
        """Add the products of the stages, which all runs share."""
        work, counts = super().work(runs, rows), runs.start.input_state
        modes, inputs = len(counts), len(counts) - runs.circuit.ports.input_state.count(0)
        products = len(runs.circuit.stages) * modes**2 * inputs * costs.SMALL_PRODUCT_TERM
        return work + Work(products, 16.0 * modes * (modes + 5 * inputs))

    def run_work(self, runs: Runs, device: Apparatus) -> Work:
        ports, stages, counts = runs.circuit.ports, runs.circuit.stages, device.counts
        passes = sum(
            map(any, zip_longest(map(callable, stages[1:]), map(callable, ports.injected)))
        )
        lossy = ports.lossy or device.shares is not None
        exits = len(counts) + lossy * sum(map(len, ports.stage_rows))
        table = 16.0 * exits * (len(counts) - counts.count(0))
        return Work(
            _run_seconds(device, passes, exits),
            (2 * passes + 4) * table * bool(passes) + 16.0 * sum(counts),
        )

    def light(self, runs: Runs, streams: Keys, seconds: float) -> "_Places":
        return _Places(runs, streams, seconds)


class _Places:
    """Where each photon is. Stages are multiplied together until their counts are needed."""

    eager = False

    def __init__(self, runs: Runs, streams: Keys, seconds: float) -> None:
        ports = runs.circuit.ports
        self._lossy, self._late = ports.lossy, any(map(callable, ports.injected))
        self._streams, self._seconds = streams, seconds
        self._inputs, self._rows, start = _start(ports.input_state, tuple(ports.input_rows))
        # For each different sequence of stages so far: the amplitudes from the inputs to the rows.
        self._columns, self._lost = start.copy(), start[:, :0]
        self._histories = np.zeros(len(streams), dtype=np.int64)
        self._photons: list[Photons] = []

    def enter(self, photons: Emitted) -> None:
        origins = self._inputs.searchsorted(photons.inputs)
        places = np.empty(photons.labels.shape, dtype=np.int32)
        places[:] = origins
        self._photons.append(Photons(origins, *photons[1:], places))

    def stage(
        self, rows: list[int], stack: ComplexArray, which: IntArray | None, shares: RealArray | None
    ) -> None:
        chosen: slice | IntArray = slice(None)
        if which is not None and len(stack) > 1:
            codes, self._histories = np.unique(
                self._histories * len(stack) + which, return_inverse=True
            )
            earlier, chosen = np.divmod(codes, len(stack))
            self._columns, self._lost = self._columns[earlier], self._lost[earlier]
        index = np.array(rows, dtype=np.int64)
        before = self._columns.take(index, axis=1)
        columns = stack[chosen] @ before
        if self._lossy:  # the light that a stage drops goes to exits of its own
            _, gains, right = np.linalg.svd(stack)
            leaks = np.sqrt(1 - gains.clip(max=1) ** 2)[:, :, None] * right
            self._lost = np.hstack([self._lost, leaks[chosen] @ before])
        if shares is not None:
            lost = np.sqrt(1 - shares)[:, None] * columns
            self._lost = np.hstack([self._lost, lost[:, shares < 1]])
            columns *= np.sqrt(shares)[:, None]
        self._columns[:, index] = columns

    def detect(self, rows: range, counts: IntArray) -> None:
        if len(self._photons) > 1:
            self._photons = [Photons(*map(np.hstack, zip(*self._photons, strict=True)))]
        photons, table, first = self._photons[0], self._columns[:, rows.start :], len(self._rows)
        if not table.size:
            return
        in_use = table.shape[1]
        if self._lost.size:
            table, self._lost = np.hstack([table, self._lost]), self._lost[:, :0]
        self._rows = np.concatenate([self._rows, table.reshape(-1, table.shape[2])])
        exits = Exits(self._rows, first, table.shape[1], len(rows), in_use, rows.start)

        labels, moving, places = photons[2:]

        def task(part: slice) -> None:
            some = Photons(*photons[:2], labels[part], moving[part], places[part])
            move(some, exits, self._histories[part], self._streams[part], counts[part])

        seconds = len(counts) * self._pass_seconds(photons, exits.size)
        run_tasks(task, even_slices(len(counts), seconds), seconds)

    def _pass_seconds(self, photons: Photons, exits: int) -> float:
        """Estimate one run's time, now that the photons which functions inject are known."""
        if not self._late:
            return self._seconds
        inside = (photons.moving | (photons.places != photons.origins)) & (photons.labels >= 0)
        fullest = np.bincount(photons.origins[inside[inside.sum(axis=1).argmax()]])
        seconds = _seconds(tuple(fullest.tolist()), 1.0, 0, 1, exits)
        what = f"One sample, after {fullest.sum()} photons have entered it,"
        Work(seconds, 0.0).check(what, "Inject fewer photons.")
        return max(seconds / 4, self._seconds)


@lru_cache(maxsize=4)
def _start(input_state: Counts, input_rows: Counts) -> tuple[IntArray, ComplexArray, ComplexArray]:
    """Return the inputs that can hold photons, an identity on them, and their columns."""
    inputs = np.flatnonzero([*input_state, *[1] * (len(input_rows) - len(input_state))])
    columns = np.arange(len(input_rows))[None, :, None] == np.take(input_rows, inputs)
    return inputs, np.eye(len(inputs), dtype=np.complex128), columns.astype(np.complex128)


@lru_cache(maxsize=32)
def _run_seconds(apparatus: Apparatus, passes: int, exits: int) -> float:
    sources, device, counts = apparatus.sources, apparatus.device, apparatus.counts
    # Photons that share a mode are more alike than V says, or else cannot be left out.
    if max(counts) > 1:
        chance = sources.arrival if device.overlaps is None else 1.0
    else:
        chance = sources.arrival * device.indistinguishability**0.5
    seconds = _seconds(counts, float(chance), min(sources.least, sum(counts)), passes, exits)
    if device.overlaps is not None:  # labels tell apart the repeats of a row or a column
        seconds = max(seconds, _seconds((1,) * sum(counts), float(chance), 0, passes, exits))
    return seconds


@lru_cache(maxsize=256)
def _seconds(counts: Counts, chance: float, least: int, passes: int, exits: int) -> float:
    """Estimate a run's time, averaged over the number k of photons that interfere.

    Each of the photons in `counts` does so with this `chance`, and at least `least` do. They are
    moved 1 + `passes` times, among this many `exits`. A minor is summed over its columns or over
    its rows, whichever is shorter. The latter has prod(s_i + 1) terms, here with its mean over
    random unitaries.
    """
    total = sum(counts)
    k = np.arange(min(total, MOST_PHOTONS) + 1)
    ways = gammaln(total + 1) - gammaln(k + 1) - gammaln(total - k + 1)
    weights = np.exp(ways + xlogy(k, chance) + xlogy(total - k, 1 - chance))
    if weights.sum() < 1 - 1e-9 or least > MOST_PHOTONS:
        return saturate(2**total)
    weights = np.bincount(np.maximum(k, least), weights)
    sizes, numbers = np.unique([t for t in counts if t] or [1], return_counts=True)
    bunches = 1 + np.outer(k / max(total, 1), sizes)  # one more than the photons of each input
    by_columns = np.minimum(np.log(bunches) @ numbers - np.log(bunches[:, 0]), k * np.log(2))

    def step(modes: int) -> RealArray:
        by_rows = gammaln(2 * modes + k) - gammaln(2 * modes) - gammaln(modes + k) + gammaln(modes)
        terms = np.minimum(np.exp(by_columns), 0.7 * np.exp(by_rows))
        factor = costs.SAMPLE_ENTRY * (exits + 8 * k) + costs.SAMPLE_TERM * terms
        return costs.SAMPLE_STEP + k * factor

    return float(weights @ (step(exits).cumsum() + passes * k * step(2 * exits)))
