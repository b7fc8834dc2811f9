"""Whole distributions, from the generating function expanded as a polynomial."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ... import _costs as costs
from ..._numerics import arrivals, fock
from ..._numerics.polynomials import Polynomial
from ..._numerics.responses import ReportBlock
from ..._runtime.limits import Work, saturate
from ..._runtime.tasks import run_tasks, thread_count
from ..._types import ComplexArray, IntArray
from ..keep import Rule
from ..methods import Method, Values
from ..runs import Runs
from ..states import MOST_PHOTONS, shared_basis
from .outcome_groups import OutcomeGroup, groups_of

_HOPELESS = 1e10  # patterns; with more, a rough estimate is enough to refuse


class _Expanded(Method):
    """Finds the distribution of the photons that arrive, and passes it through the detectors."""

    quantity = "distribution"
    expand: Callable[..., Polynomial]

    @abstractmethod
    def steps(self, group: OutcomeGroup) -> arrivals.Steps | None:
        """Count the steps of `expand`, or return None if it does not apply."""

    def cost(self, runs: Runs, rows: int) -> Work | None:
        modes, photons = len(runs.circuit.ports.stage_rows[-1]), runs.start.num_photons
        if photons > MOST_PHOTONS:
            return Work(math.inf, 0.0)
        if (size := saturate(fock.dimension(modes, photons))) > _HOPELESS:
            return Work(size * photons * costs.POLYNOMIAL_UPDATE, size * (24 + 4 * modes))
        total, size = Work(0.0, 0.0), 0.0
        for group in groups_of(runs):
            if (work := _group_work(self, group)) is None:
                return None
            total += work
            size += group.size
        if runs.keep is None:
            return total
        asking = costs.BINNING_CALL if isinstance(runs.keep, Rule) else costs.REPORT_STEP
        held = 200 + 32 * modes if isinstance(runs.keep, Rule) else 24 + 12 * modes
        return total + Work(size * asking, size * held)

    def values(self, runs: Runs) -> Values:
        groups, places = groups_of(runs), np.array(runs.circuit.ports.run_rows).argsort()
        chances, share = np.empty(int(sum(group.size for group in groups))), groups[0].share
        patterns: Any
        if share is None:
            patterns = np.empty((len(chances), len(places)), dtype=np.int32)
        else:
            patterns = shared_basis(tuple(places.tolist()), runs.start.num_photons)
        tasks, start, seconds = [], 0, 0.0
        for group in groups:
            seconds += (_group_work(self, group) or group.work()).seconds
            for outcomes, block in zip(group.chunks, group.blocks(), strict=True):
                columns = _columns(runs, group, outcomes)  # here, since stages may be user code
                tasks.append((group, block, columns, slice(start, start := start + block.size)))

        def fill(task: tuple[OutcomeGroup, ReportBlock, ComplexArray, slice]) -> None:
            group, block, columns, rows = task
            found = self.expand(block.layout, columns, group.photons, group.lowest)
            if share is None:
                block.fill(chances[rows], patterns[rows], found, places)
            else:
                np.multiply(found.parts[group.lowest], share, out=chances[rows])

        run_tasks(fill, tasks, seconds)
        if runs.keep is None:
            return Values((chances, patterns))
        kept = runs.kept(patterns[:, places])
        return Values((chances[kept], patterns[kept]))


class InterferingSets(_Expanded):
    """For ideal photons or one visibility, if all loss commutes with the later stages."""

    expand = staticmethod(arrivals.by_interfering_sets)

    def steps(self, group: OutcomeGroup) -> arrivals.Steps | None:
        lossy = group.shape.transmittance is not None
        return None if lossy else arrivals.interfering_sets_steps(group.photons)


class Minors(_Expanded):
    """For any overlaps and any loss."""

    expand = staticmethod(arrivals.by_minors)

    def cost(self, runs: Runs, rows: int) -> Work | None:
        return None if runs.start.is_ideal else super().cost(runs, rows)

    def steps(self, group: OutcomeGroup) -> arrivals.Steps | None:
        return arrivals.minors_steps(group.photons, group.shape.transmittance is not None)


@lru_cache(maxsize=64)
def _group_work(method: _Expanded, group: OutcomeGroup) -> Work | None:
    if (steps := method.steps(group)) is None:
        return None
    shares, seconds = group.degrees()
    at_once = np.sort(group.entries)[-thread_count(None) :].sum()
    held = at_once * (steps.num_bytes @ shares)
    return group.work() + Work(float(steps.products @ seconds), float(held))


def _columns(runs: Runs, group: OutcomeGroup, outcomes: IntArray) -> ComplexArray:
    """Return the photons' columns of U^p for some outcomes, in descending order.

    Each stage is asked once about the counts that neighbouring outcomes share.
    """
    circuit, shape = runs.circuit, group.shape
    first, histories = circuit.columns(shape), list(map(tuple, outcomes.tolist()))
    if shape.transmittance is not None:
        first = first[:, shape.photon_modes]
    columns, ports = first[None].repeat(len(outcomes), axis=0), circuit.ports
    for level, stage in enumerate(circuit.stages[1:], 1):
        matrices: Any = stage
        if callable(stage):
            places: dict[tuple[int, ...], int] = {}
            index = [places.setdefault(counts[:level], len(places)) for counts in histories]
            matrices = circuit.resolved_stages(list(places))
            if len(places) < len(index):
                matrices = matrices[index]
        if matrices is not None:
            rows = ports.stage_rows[level]
            columns[:, rows] = matrices @ columns.take(rows, axis=1)
        if shape.transmittance is not None:
            columns *= np.sqrt(shape.transmittance[level])[:, None]
    return columns
