"""Samples of long loops, from the state of the few modes that are in use at one time.

A mode joins the state when a stage first couples it to another, and its place is free again once it
is measured. Each run has one state for its identical photons, and one for each `LONE` photon.
"""

import math
from collections import defaultdict
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from ... import _costs as costs
from ..._numerics import fock, live_modes
from ..._numerics.chain import LONE
from ..._numerics.draws import Keys
from ..._runtime.limits import Work, saturate
from ..._runtime.tasks import checkpoint, even_slices, run_tasks
from ..._types import ComplexArray, IntArray, RealArray
from ..methods import Values
from ..ports import Ports
from ..runs import Interferometer, Runs
from .apparatus import Apparatus, Emitted, apparatus
from .photon_by_photon import PhotonByPhoton
from .sampler import Sampler

# With few measurements, this method can only win if each mode holds many photons, or if a
# superposed input has too many runs to list.
_FEW_MEASUREMENTS, _CROWDED, _SMALL_TABLE = 3, 4, 1000
_QUICK_SECONDS = 1e-4  # for one stage of one run, below which no other method is tried
_FREE = -1

_estimates: WeakKeyDictionary[Interferometer, tuple[Apparatus, Work]] = WeakKeyDictionary()


class _Outgrown(Exception):
    """The stages have coupled so many modes that placing photons one at a time is quicker."""


class LiveModes(Sampler):
    """Takes a time linear in the measurements, and holds the Fock space of the live modes."""

    takes_superposed = True

    def cost(self, runs: Runs, rows: int) -> Work | None:
        ports = runs.circuit.ports
        crowded = runs.start.num_photons > _CROWDED * len(ports.input_state)
        large = runs.terms is not None and runs.start.dimension > _SMALL_TABLE
        if len(ports.measured_modes) <= _FEW_MEASUREMENTS and not (crowded or large):
            return None
        return self.work(runs, rows) if runs.start.device.overlaps is None else None

    def values(self, runs: Runs) -> Values:
        with suppress(_Outgrown):
            return super().values(runs)
        other = PhotonByPhoton()
        other.work(runs, runs.shots).check(f"Drawing {runs.shots} samples", "Use fewer shots.")
        return other.values(runs)

    def run_work(self, runs: Runs, device: Apparatus) -> Work:
        known = _estimates.get(runs.circuit)
        if known is None or known[0] is not device:
            known = _estimates[runs.circuit] = device, self._estimate(runs, device)
        return known[1]

    def _estimate(self, runs: Runs, device: Apparatus) -> Work:
        """Estimate one run, from the mean photon numbers if every measurement counts 0."""
        ports, counts, sources = runs.circuit.ports, device.counts, device.sources
        means = np.zeros(len(counts))
        lone = 1 - device.device.indistinguishability**0.5 + sources.extra
        arrives = max(sources.arrival, sources.least / (sum(counts) or 1))
        means[ports.input_rows] = np.multiply(counts, arrives)
        live, modes, total = np.zeros(len(counts), dtype=np.bool_), 1, Work(0.0, 0.0)
        live[_superposed_rows(ports)] = True
        for level, rows in enumerate(map(np.array, ports.stage_rows)):
            if (unitary := runs.circuit.resolved_stage((0,) * level)) is not None and len(rows):
                live[rows] |= _coupled(unitary[None])
                means[rows] = abs(unitary) ** 2 @ means[rows]
            modes, mean = max(modes, int(live.sum())), float(means[live].sum())
            states = 1 + mean * lone
            most = min(mean + 2 + 3 * mean**0.5 * bool(level or arrives < 1), 2 * sum(counts))
            seconds = _state_work(modes, math.ceil(mean)).seconds + states * costs.LIVE_STATE
            num_bytes = states * _state_work(modes, math.ceil(most)).num_bytes
            total = Work(total.seconds + seconds, max(total.num_bytes, num_bytes))
            live[level : level + 1] = False
        return total

    def light(self, runs: Runs, streams: Keys, seconds: float) -> "_States":
        ports = runs.circuit.ports
        if ports.superposition is None:
            by_photons = PhotonByPhoton().run_work(runs, apparatus(runs)).seconds
            return _States(ports, streams, max(by_photons, _QUICK_SECONDS))
        states = _States(ports, streams, math.inf)
        states.superpose(ports, runs.start.input_transmittance)
        return states


class _States:
    """The states of the live modes, and the photons that wait in the other modes.

    A *slot* is a mode of the states' basis. It holds one row of the circuit, or is `_FREE`.
    """

    eager = True

    def __init__(self, ports: Ports, streams: Keys, most_seconds: float) -> None:
        self._most_seconds = most_seconds  # for one stage of one state
        self._input_rows, self._lossy, self._streams = ports.input_rows, ports.lossy, streams
        self._waiting: dict[int, list[Emitted]] = defaultdict(list)
        self._pending = np.ones(len(ports.row_modes))  # the transmittance not yet applied
        self._slots = [_FREE]  # the row in each slot
        self._basis = live_modes.new_basis(1, 0)
        self._states = np.ones((len(streams), 1), dtype=np.complex128)
        self._photons, self._runs = np.zeros(len(streams), np.int64), np.arange(len(streams))

    def superpose(self, ports: Ports, transmittance: tuple[float, ...]) -> None:
        """Start from the superposed input, after each mode's loss before the first stage."""
        assert ports.superposition is not None
        terms, self._slots = ports.superposition.terms, _superposed_rows(ports)
        self._make_room(photons := sum(ports.input_state))
        places = live_modes.places(self._basis, terms.patterns[:, terms.occupied])
        self._states[:, 0], self._photons[:] = 0.0, photons
        self._states[:, places] = ports.superposition.vector
        for slot, mode in enumerate(terms.occupied if transmittance else ()):
            self._pending[self._slots[slot]] = transmittance[mode]
            self._apply_loss(slot)

    def enter(self, photons: Emitted) -> None:
        inputs = set(photons.inputs.tolist())
        for entry in inputs:
            entering = photons.part(photons.inputs == entry) if len(inputs) > 1 else photons
            self._waiting[self._input_rows[entry]].append(entering)

    def stage(
        self, rows: list[int], stack: ComplexArray, which: IntArray | None, shares: RealArray | None
    ) -> None:
        for place in np.flatnonzero(_coupled(stack)).tolist():
            self._join(rows[place])
        used = [i for i, row in enumerate(self._slots) if row != _FREE]
        slots, places = np.array([used, [rows.index(self._slots[i]) for i in used]], np.int64)
        blocks = np.eye(len(self._slots), dtype=np.complex128)[None].repeat(len(stack), axis=0)
        blocks[:, slots[:, None], slots] = stack[:, places[:, None], places]
        chosen = 0 * self._runs if which is None else which[self._runs]
        if self._lossy:  # a contraction is a loss in each mode, between two unitaries
            blocks, gains, first = np.linalg.svd(blocks)
            self._transform(first, chosen)
            for slot in np.flatnonzero(gains.min(axis=0) < 1 - live_modes.NEGLIGIBLE).tolist():
                self._take(slot, gains[chosen, slot].clip(max=1) ** 2)
        self._transform(blocks, chosen)
        if shares is not None:
            self._pending[rows] *= shares
            for slot in used:
                self._apply_loss(slot)

    def detect(self, rows: range, counts: IntArray) -> None:
        for row in sorted(rows, key=lambda row: row not in self._slots):  # free some slots first
            self._join(row)
            slot = self._slots.index(row)
            counts[:, row], self._slots[slot] = self._take(slot, np.zeros(len(self._runs))), _FREE
            checkpoint()
        if len(self._runs) > len(counts):  # drop the states of lone photons that are gone
            kept = (self._photons > 0) | (np.arange(len(self._runs)) < len(counts))
            self._states, self._photons = self._states[kept], self._photons[kept]
            self._runs = self._runs[kept]

    def _join(self, row: int) -> None:
        """Give a row a slot, and put its waiting photons there."""
        if row in self._slots:
            return
        if _FREE not in self._slots:
            self._slots.append(_FREE)
        self._slots[slot := self._slots.index(_FREE)] = row
        added = np.zeros(len(self._runs), dtype=np.int64)
        for _, _, labels, present in self._waiting.pop(row, []):
            lone = present & (labels == LONE)
            added[: len(present)] += (present ^ lone).sum(axis=1)
            if lone.any():
                runs = np.nonzero(lone)[0]
                vacua = np.zeros((len(runs), self._states.shape[1]), dtype=np.complex128)
                vacua[:, 0], added = 1.0, np.concatenate([added, np.ones_like(runs)])
                self._states = np.vstack([self._states, vacua])
                self._runs = np.concatenate([self._runs, runs])
                self._photons = np.concatenate([self._photons, 0 * runs])
        self._make_room(int((self._photons + added).max()))
        live_modes.put(self._states, self._photons, self._basis, slot, added)
        self._apply_loss(slot)

    def _make_room(self, photons: int) -> None:
        """Enlarge the basis, if it must be, to this many photons and to all the slots."""
        old, modes = self._basis, len(self._slots)
        if photons > old.tails[0, 0] or modes >= len(old.offsets):
            photons = max(photons, int(old.tails[0, 0]))
            work = _state_work(modes, photons)
            if work.seconds > self._most_seconds:
                raise _Outgrown
            tables = 16.0 * photons**3 * (modes > 1) + work.num_bytes * modes
            Work(work.seconds, len(self._runs) * work.num_bytes + tables).check(
                f"Sampling {photons} photons in {modes} coupled modes",
                "Couple fewer modes at a time, or use fewer photons.",
            )
            self._basis = live_modes.new_basis(modes, photons)
            self._states = live_modes.enlarged(self._states, old, self._basis)

    def _transform(self, unitaries: ComplexArray, chosen: IntArray) -> None:
        def task(part: slice) -> None:
            states, photons = self._states[part], self._photons[part]
            live_modes.transform(states, photons, self._basis, unitaries.copy(), chosen[part])

        seconds = _state_work(len(self._slots), 1 + int(self._photons.sum()) // len(chosen)).seconds
        run_tasks(task, even_slices(len(chosen), seconds * len(chosen)), seconds * len(chosen))

    def _apply_loss(self, slot: int) -> None:
        """Apply the loss that a mode has met since the last time."""
        if (share := self._pending[self._slots[slot]]) < 1:
            self._take(slot, np.full(len(self._runs), share))
            self._pending[self._slots[slot]] = 1.0

    def _take(self, slot: int, survival: RealArray) -> IntArray:
        state = self._states, self._photons, self._basis
        return live_modes.take(*state, slot, survival, self._runs, self._streams)


def _superposed_rows(ports: Ports) -> list[int]:
    return [ports.input_rows[mode] for mode in ports.terms.occupied] if ports.terms else []


def _coupled(stack: ComplexArray) -> np.ndarray:
    """Say to which modes any of the matrices does more than give a phase."""
    links = abs(abs(stack) - np.eye(stack.shape[1])).max(axis=0) > live_modes.NEGLIGIBLE
    return np.asarray(links.any(axis=0) | links.any(axis=1))


def _state_work(modes: int, photons: int) -> Work:
    """Estimate one stage and one measurement of one state."""
    size = saturate(fock.dimension(modes, photons))
    return Work(costs.LIVE_TERM * size * modes * (modes + photons + 4), 32.0 * size)
