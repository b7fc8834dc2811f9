"""The part of a whole distribution that does not depend on the unitaries, and its size.

Loss that commutes with the later stages is moved into the detectors' responses. It then thins the
distribution of the photons that arrive, and the optics stay unitary.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from ... import _costs as costs
from ..._numerics import fock
from ..._numerics.arrivals import InputPhotons
from ..._numerics.responses import ReportBlock, Reports, response_table
from ..._runtime.limits import TooLargeError, Work, saturate
from ..._runtime.memo import row_cache
from ..._types import Counts, IntArray, RealArray
from ..keep import Groups, Keep, Unbunched
from ..noise.readout import detectors_of
from ..ports import Ports
from ..runs import Runs
from ..shapes import BranchShape
from ..states import MOST_PHOTONS

_BLOCK_ENTRIES = 2**18  # outcomes are taken together up to about this many coefficients


class OutcomeGroup:
    """The outcomes after which the same photons have entered. With no injection, that is all.

    Attributes
    ----------
    shape : BranchShape
        Before any measurement. It keeps any loss that could not be moved to the detectors.
    lowest : int
        The fewest photons whose arrival can lead to a kept run.
    share : float or None
        If the kept runs are just the patterns of all n photons, the chance that all are noticed.
        The detectors then only multiply the distribution by it.
    chunks : list of ndarray
        The outcomes, in the portions that are computed together.
    entries : ndarray
        About how many coefficients each of those has, over all degrees.
    """

    def __init__(
        self,
        shape: BranchShape,
        ports: Ports,
        outcomes: Sequence[Counts],
        min_counts: int,
        keep: Keep | None,
    ) -> None:
        device, count, detectors = shape.device, shape.num_photons, detectors_of(shape)
        emission = device.emissions(shape.photon_modes)
        efficiency, counters = detectors.efficiency, detectors.counters
        if (survival := _survival(shape, ports)) is not None:
            shape, efficiency = BranchShape(shape.input_state, ()), efficiency * survival
        if count and not emission[:, 2].any() and (emission == emission[0]).all():
            emission, efficiency = np.tile([0.0, 1.0, 0.0], (count, 1)), efficiency * emission[0, 1]
        self.shape, most = shape, count + int(np.count_nonzero(emission[:, 2]))
        self.photons = InputPhotons(
            shape.photon_modes, emission, device.gram_of(shape.photon_modes)
        )

        table = response_table(efficiency, [counter.response(most) for counter in counters])
        counting = not any(counter.cap for counter in counters)
        if counting and survival is not None and (efficiency == 1).all():
            min_counts = max(min_counts, int((emission[:, 0] == 0).sum()))
        if isinstance(keep, Unbunched):
            table[len(ports.measured_modes) :, :, 2:] = 0.0
        elif isinstance(keep, Groups):
            table[len(ports.measured_modes) + np.concatenate(keep.groups), :, 2:] = 0.0
            min_counts = max(min_counts, len(keep.groups))
        self.reports = reports = Reports(table, min_counts)
        self.lowest = reports.min_counts - reports.spare
        whole = counting and keep is None and not (ports.refills or device.adds_counts)
        whole = whole and self.lowest == count and (efficiency == efficiency[0]).all()
        self.share = float(efficiency[0] ** count) if whole else None

        listed = np.array(sorted(outcomes, reverse=True), dtype=np.int64)
        sizes = reports.sizes(listed)
        self.size, listed = float(sizes.sum()), listed[sizes > 0]
        terms, entries = reports.coefficients(listed)
        self.terms = float(terms.sum())
        # The stages' matrices, one for each outcome, count too.
        chunk = (entries + shape.num_modes**2).cumsum() // _BLOCK_ENTRIES
        starts = np.flatnonzero(np.diff(chunk, prepend=-1))
        self.chunks: list[IntArray] = np.split(listed, starts)[1:]
        self.entries = np.add.reduceat(entries, starts) if len(starts) else entries

    def blocks(self) -> list[ReportBlock]:
        """Return the tables for each chunk, which are kept for later calls if there is room."""
        return row_cache.get(
            self, (), self._table_bytes, lambda: [ReportBlock(self.reports, c) for c in self.chunks]
        )

    def degrees(self) -> tuple[RealArray, RealArray]:
        """Return each degree's share of the coefficients, and the time to multiply up to it."""
        modes, degrees = self.shape.num_modes, np.arange(self.reports.photons + 1)
        shares = np.array([saturate(fock.dimension(modes, d)) for d in degrees.tolist()])
        shares /= shares.sum()
        parents = 2 + modes * degrees / np.maximum(modes + degrees - 1, 1)
        seconds = self.entries.sum() * shares * parents * costs.POLYNOMIAL_UPDATE
        overhead = len(self.chunks) * costs.POLYNOMIAL_CALL + self.terms * costs.POLYNOMIAL_TERM
        return shares, seconds + overhead

    def work(self) -> Work:
        """Estimate all but the generating function: the stages, the detectors and the result."""
        modes, outcomes = self.shape.num_modes, sum(map(len, self.chunks))
        seconds = outcomes * (costs.DISTRIBUTION_OUTCOME + modes**3 * costs.SMALL_PRODUCT_TERM)
        if self.share is None:
            steps = self.size * (1 + modes / (self.reports.photons + 1))
            seconds += steps * costs.REPORT_STEP + self.entries.sum() * modes * costs.ARRAY_PASS
        columns = 16.0 * outcomes * modes * self.shape.num_photons
        result = self.size * (8 + 4 * modes)
        return Work(seconds + result * costs.ARRAY_PASS, result + columns + self._table_bytes)

    @cached_property
    def _table_bytes(self) -> float:
        measured, degree = self.chunks[0].shape[1] if self.chunks else 0, self.reports.photons
        tail = (self.shape.num_modes - measured + 1) // 2
        ladder = saturate(fock.dimension(tail + 1, degree)) * (8 + 4 * min(tail, degree))
        return 8 * self.terms * (2 * measured + degree + 5) + min(ladder, 16 * self.entries.sum())


def groups_of(runs: Runs) -> list[OutcomeGroup]:
    """Sort a circuit's outcomes into groups, or raise `TooLargeError` if there are too many.

    With no injection, the counts that no later stage or herald reads are treated as final ones.
    """
    ports, stages = runs.circuit.ports, runs.circuit.stages
    keep = runs.keep if isinstance(runs.keep, Unbunched | Groups) else None
    most = runs.most_outcomes
    if not ports.refills:
        read = len(stages) - 1
        while read and not callable(stages[read]):
            read -= 1
        heralds = runs.keep.heralds if runs.keep else ()
        return [_only_group(runs.start, ports, read, runs.min_counts, keep, most, heralds)]
    outcomes: dict[Counts, list[Counts]] = {}
    for outcome in ports.outcomes(runs.start.device, most):
        outcomes.setdefault(ports.entering(outcome), []).append(outcome)
    if (photons := max(map(sum, outcomes))) > MOST_PHOTONS:
        raise TooLargeError(
            f"Up to {photons} photons enter this circuit, and a distribution can be found for at "
            f"most {MOST_PHOTONS}. Inject fewer, or count samples."
        )
    # The groups are kept for later calls, and must not hold the user's functions.
    ports = replace(ports, injected=tuple(None if one is None else 0 for one in ports.injected))
    return [
        _group(replace(runs.start, input_state=state), ports, tuple(listed), runs.min_counts, keep)
        for state, listed in outcomes.items()
    ]


_group = lru_cache(maxsize=64)(OutcomeGroup)


@lru_cache(maxsize=32)
def _only_group(
    start: BranchShape,
    ports: Ports,
    read: int,
    min_counts: int,
    keep: Keep | None,
    most: int,
    heralds: tuple[tuple[int, int], ...],
) -> OutcomeGroup:
    """Return the group of the outcomes that reach to measurement `read`, and pass the heralds."""
    measured = ports.measured_modes[: max([read, *(j + 1 for j, _ in heralds)])]
    free = tuple(mode for j, mode in enumerate(measured) if j not in dict(heralds))
    outcomes = Ports(ports.input_state, free).outcomes(start.device, most)
    for j, count in heralds:
        outcomes = [(*p[:j], count, *p[j:]) for p in outcomes]
    group = OutcomeGroup(start, ports, outcomes, min_counts, keep)
    if heralds:
        group.share = None  # only some patterns of the n photons are listed
    return group


def _survival(shape: BranchShape, ports: Ports) -> RealArray | None:
    """Return the share of the light that reaches each row, if all loss commutes to the end."""
    survival = np.ones(shape.num_modes)
    if shape.transmittance is None:
        return survival
    if ports.lossy:
        return None
    survival[ports.input_rows] = shape.input_transmittance or 1.0
    for level, shares in enumerate(shape.transmittance):
        if level not in ports.idle_stages and len(set(survival[ports.stage_rows[level]])) > 1:
            return None
        survival *= shares
    return survival
