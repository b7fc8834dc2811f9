"""A device's sources and detectors as random draws, which leave an ideal run between them.

Loss that all paths share is drawn at the source, and each photon gets a label for its internal
state; see Methods, "Samples". The extra photon of g2 is always `LONE`.
"""

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..._numerics import emission, fock
from ..._numerics.chain import LONE
from ..._numerics.counters import Counter
from ..._numerics.draws import Keys
from ..._numerics.emission import Flags, Labels
from ..._numerics.pairs import permanent_moduli
from ..._runtime.limits import Work, saturate
from ..._types import ComplexArray, Counts, IntArray, RealArray
from ..device import Device
from ..keep import Groups
from ..noise.readout import detectors_of
from ..runs import Runs
from ..shapes import BranchShape

_NO_OVERLAPS = np.zeros((0, 0), dtype=np.complex128)
_LARGEST_TAILS = 10**7  # past this many chances, runs with too few counts are drawn and dropped


class Emitted(NamedTuple):
    """Photons that enter a batch of runs."""

    inputs: IntArray  # of each photon: ascending, and then again for the extra photons
    internal: ComplexArray  # F, with no rows if the device has no `overlaps`
    labels: Labels  # (runs, photons)
    present: Flags  # (runs, photons): emitted, and not lost at the source

    def part(self, chosen: Flags) -> "Emitted":
        """Return some of the photons."""
        internal = self.internal.compress(chosen, axis=1) if len(self.internal) else _NO_OVERLAPS
        others = (array.compress(chosen, axis=1) for array in (self.labels, self.present))
        return Emitted(self.inputs[chosen], internal, *others)


class Sources:
    """The sources of some photons, with the detectors' dark counts as further sources.

    Parameters
    ----------
    counts, survival : tuple
        For each input, its photons and the chance that no loss at the source takes one.
    first : int
        The row of `overlaps` for the first photon.
    darks : tuple
        Each detector's chance of a dark count.
    least : int
        Draws are conditioned on this many photons and dark counts, which has the chance `success`.

    Attributes
    ----------
    arrival, extra : float
        The mean chances that a source's photon is left, and that its extra photon is.
    """

    def __init__(
        self,
        device: Device,
        counts: Counts,
        survival: tuple[float, ...],
        first: int = 0,
        darks: tuple[float, ...] = (),
        least: int = 0,
    ) -> None:
        self._device, self._counts, self._first = device, tuple(filter(None, counts)), first
        self._inputs = np.repeat(np.arange(len(counts)), counts)
        none, one, two = device.emissions(self._inputs.tolist()).T
        left, lost = np.repeat(survival, counts), 1 - np.repeat(survival, counts)
        single, dark = one + two * lost, np.array(darks)
        photons = [none + single * lost, single * left, two * left * lost, two * left**2]
        self._chances = np.hstack([photons, [1 - dark, dark, 0 * dark, 0 * dark]]).T.copy()
        self._certain = bool((self._chances[:, 1] == 1).all())
        self.least = least if least * len(self._chances) <= _LARGEST_TAILS else 0
        self._tails = emission.tail_chances(self._chances, self.least)
        self.success = float(self._tails[0, -1])
        self.arrival = float((one + two) @ left / len(left)) if len(left) else 1.0
        self.extra = float(two @ left / max(len(left), 1))

    def draw(self, streams: Keys) -> tuple[Emitted, Flags]:
        """Return the photons of each stream's run, and its dark counts."""
        size, device = len(self._inputs), self._device
        given = np.ones((2, len(streams), len(self._chances)), dtype=np.bool_)
        if not self._certain:
            emission.draw_survivors(self._chances, self._tails, streams, given)
        inputs, internal = self._inputs, _NO_OVERLAPS
        labels = np.zeros((len(streams), size * (1 + bool(self.extra))), dtype=np.int16)
        if device.overlaps is not None or device.indistinguishability < 1:
            internal, cumulative, options = _labelling(device, self._counts, self._first)
            emission.draw_labels(inputs, cumulative, options, streams, labels)
        present = given[0, :, :size].copy()
        if self.extra:
            labels[:, size:], present = LONE, np.hstack([present, given[1, :, :size]])
            inputs, internal = np.tile(inputs, 2), np.tile(internal, 2)
        return Emitted(inputs, internal, labels, present), given[0, :, size:].copy()


class Apparatus:
    """A device, with the loss that all light meets moved to its sources.

    Parameters
    ----------
    start : BranchShape
        The shape before any measurement.
    fresh : tuple
        The photons of each injection, or None where a function decides.
    least : int
        The fewest counts of a run that is kept.

    Attributes
    ----------
    counts : tuple
        The photons for each input, with one for each function that injects.
    late : bool
        Whether any function injects. All injected photons are then drawn as they enter.
    sources : Sources
        Of the photons that are drawn at the start, and of the dark counts.
    shares : ndarray of shape (stages, rows), or None
        Each stage's transmittance, less what was moved to the sources or the detectors.
    reach : float
        Roughly, the chance that a photon passes the loss on which the sources are not conditioned.
    """

    def __init__(self, start: BranchShape, fresh: tuple[int | None, ...], least: int) -> None:
        known, self.late = start.input_state[: start.num_modes - len(fresh)], None in fresh
        counts = known + tuple(1 if count is None else count for count in fresh)
        device, shares = start.device, np.array(start.transmittance or [[1.0]])
        efficiency = detectors_of(start).efficiency.copy()
        if not fresh:  # injected photons would miss the earlier stages
            for level, stage in enumerate(shares):
                peak = stage[level:].max(initial=0.0) or 1.0
                stage[level:] /= peak
                efficiency[level:] *= peak
        common, counters = efficiency.max() or 1.0, detectors_of(start).counters
        if start.terms is not None:  # its photons come from no sources, so no loss is drawn there
            common, least, known = 1.0, 0, (0,) * len(known)
        wires, caps, darks = zip(*counters, strict=True)
        self._detectors = efficiency / common, np.array(wires), np.array(caps)
        self._perfect = efficiency.min() == common and set(counters) == {Counter()}
        before = start.input_transmittance or np.ones(start.num_modes)
        self._survival = tuple(np.multiply(common, before).tolist())
        self.device, self.counts = device, counts
        self.shares = shares if shares.min() < 1 else None
        least = 0 if self.late else min(least, device.most_counts(sum(counts), len(counts)) + 1)
        drawn = known + tuple(0 if self.late else count or 0 for count in fresh)
        self.sources = Sources(device, drawn, self._survival, 0, darks * any(darks), least)
        self.reach = float(self._detectors[0].mean() * shares.mean(axis=1).prod())
        self.reach *= self.sources.arrival if self.late else 1.0

    def fresh(self, entry: int, count: int, first: int) -> Sources:
        """Return the sources of `count` photons for one input, after `first` others."""
        counts = (0,) * entry + (count,)
        return _fresh_sources(self.device, counts, self._survival[: entry + 1], first)

    def report(self, counts: IntArray, rows: range, dark: Flags, streams: Keys) -> None:
        """Turn the photons in some rows into what their detectors report."""
        if not self._perfect:
            emission.report(counts, rows.start, rows.stop, self._detectors, dark, streams)


def apparatus(runs: Runs) -> Apparatus:
    """Return the device of some runs."""
    ports, least = runs.circuit.ports, runs.min_counts
    if isinstance(runs.keep, Groups):
        least = max(least, len(runs.keep.groups))
    fresh = [None if callable(count) else count for count in ports.injected if count is not None]
    return _apparatus(runs.start, tuple(fresh), least)


_apparatus = lru_cache(maxsize=32)(Apparatus)
_fresh_sources = lru_cache(maxsize=512)(Sources)


@lru_cache(maxsize=8)
def _labelling(
    device: Device, counts: Counts, first: int
) -> tuple[ComplexArray, RealArray, Labels]:
    """Return F, and the arguments `cumulative` and `options` of `emission.draw_labels`.

    `counts` holds the photons of each occupied input, and `first` is their first row in `overlaps`.
    """
    size, most, internal = sum(counts), max(counts, default=0), _NO_OVERLAPS
    if device.overlaps is not None:
        values, vectors = np.linalg.eigh(device.gram(max(first + size, len(device.overlaps))))
        factor = (vectors * np.sqrt(values.clip(0))).conj().T[values > 1e-14]
        internal = np.ascontiguousarray(factor[:, first : first + size])
    width = fock.dimension(len(internal) or 2, most)
    seconds = 1e-8 * saturate(width * size * 2**most) if len(internal) else 0.0
    num_bytes = saturate(width * (12 * size + 48 * most**2 * bool(len(internal))))
    remedy = "Use fewer photons in one mode, or indistinguishability in place of overlaps."
    Work(seconds, num_bytes).check(f"The internal state of {most} photons in one mode", remedy)
    cumulative, options = np.ones((size, width)), np.zeros((size, width), dtype=np.int16)
    for start, stop in itertools.pairwise(itertools.accumulate(counts, initial=0)):
        weights, labels = (
            _measured_states(internal[:, start:stop])
            if len(internal)
            else _common_or_lone(device.indistinguishability**0.5, stop - start)
        )
        totals = weights.cumsum()
        cumulative[start:stop, : len(totals)] = totals / totals[-1]
        options[start:stop, : len(totals)] = labels.T
    return internal, cumulative, options


def _common_or_lone(x: float, count: int) -> tuple[RealArray, IntArray]:
    """Return the chances that 0, 1, ... of a mode's photons are `LONE`, and their labels."""
    lone = np.arange(count + 1)
    return np.array(emission.interfering_chances(count, x)[::-1]), LONE * (
        lone[:-1] < lone[:, None]
    )


def _measured_states(states: ComplexArray) -> tuple[RealArray, IntArray]:
    """Return the weight of each set of labels that the photons in one mode can have, and the sets.

    `states` holds their columns of F. The labels a have the weight ``|Per F[a]|^2 / a!``.
    """
    rank, count = states.shape
    labels = np.array(list(itertools.combinations_with_replacement(range(rank), count)))
    repeats = np.tril(labels[:, :, None] == labels[:, None]).sum(axis=2).prod(axis=1, dtype=float)
    return permanent_moduli(states[labels]) ** 2 / repeats, labels
