"""One circuit's probability for each of many outcomes, as Eq. 16 and Eq. 28 need them."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

import numpy as np

from .. import _costs as costs
from .._runtime.limits import TooLargeError, Work
from .._runtime.tasks import checkpoint
from .._types import Counts
from .few_detectors import count_table_work, count_tables
from .methods import Method, Values
from .observables.observables import Chance
from .observables.reader import Reader
from .outcomes import Outcomes
from .runs import MOST_OUTCOMES, Runs
from .shapes import BranchShape

_PRICED_OUTCOMES = 32
_QUICK_SECONDS = 5e-3  # a quicker probability does not pay for a look at the circuit's zeros


class Marginals:
    """A request for Pr[p] or, given a `final` pattern s, for Pr[p, s].

    The value of "marginals" is a list with that probability for each p in `outcomes`.
    """

    def __init__(self, runs: Runs, final: Counts | None = None) -> None:
        self.runs, self.terms, self.phases = runs, runs.terms, runs.phases
        self.final, self.is_joint = final or (), final is not None
        self._ports, self._reader = runs.circuit.ports, Reader(Chance(), runs.methods)

    @cached_property
    def unlisted(self) -> Outcomes:
        """The outcomes that can lead to `final`, if no photons are injected."""
        start, modes = self.runs.start, self._ports.measured_modes
        detectors = len(modes) + len(self.final) - self.final.count(0)
        total = start.device.most_counts(start.num_photons, detectors) - sum(self.final)
        exact = start.is_ideal and self.is_joint
        return Outcomes(start.device.clicks_of(modes), total, or_fewer=not exact)

    @cached_property
    def outcomes(self) -> list[Counts]:
        """The outcomes in question. Listing them may be slow, so `size` counts them."""
        if self.is_joint and not self._ports.refills:
            return self.unlisted.listed()
        return self._ports.outcomes(self.runs.start.device, MOST_OUTCOMES)

    @cached_property
    def size(self) -> float:
        return len(self.outcomes) if self._ports.refills else self.unlisted.size

    @property
    def listing(self) -> Work:
        """The memory of the outcomes, as Python's tuples and their probabilities."""
        return Work(0.0, self.size * (200 + 24 * len(self._ports.measured_modes)))

    def probability(self, outcome: Counts) -> float:
        """Return the probability for one outcome."""
        if (shape := self.shape(outcome)) is None:
            return 0.0  # and no stage is asked about counts that it will never see
        found = self._reader.read_alone(shape, lambda: self.runs.circuit.columns(shape)[None])
        return min(max(found.item(), 0.0), 1.0)

    def mean_work(self, outcomes: Iterable[Counts]) -> Work:
        """Estimate the mean time of `probability` for these outcomes, and its largest memory."""
        shapes = list(map(self.shape, outcomes))
        works = [self._reader.work({(shape,): 1}) for shape in shapes if shape is not None]
        seconds = costs.BRANCH_CALL + sum(work.seconds for work in works) / max(1, len(shapes))
        return Work(seconds, max((work.num_bytes for work in works), default=0.0))

    def shape(self, outcome: Counts) -> BranchShape | None:
        """Return the shape that measures `outcome` and then `final`, or None if none can show."""
        circuit, counts, device = self.runs.circuit, outcome + self.final, self.runs.start.device
        if not device.can_report(counts, self._ports.row_modes):
            return None
        shape = self._ports.shape(counts, self.runs.start)
        if shape.is_ideal and not shape.num_final_modes and shape.num_remaining:
            return None
        if shape.num_detected > device.most_counts(
            shape.num_photons, len(counts) - counts.count(0)
        ):
            return None
        first = circuit.stages[0]
        sparse = shape.may_be_sparse and not (isinstance(first, np.ndarray) and first[0].all())
        if sparse and self._reader.work({(shape,): 1}).seconds > _QUICK_SECONDS:
            return shape.within(circuit.columns(shape) != 0)
        return shape


class OneByOne(Method):
    """Finds each outcome's probability by the cheapest method for that outcome."""

    quantity = "marginals"
    takes_superposed = takes_phases = True

    def least_seconds(self, request: Marginals) -> float:
        return request.size * costs.BRANCH_CALL

    def cost(self, request: Marginals, rows: int) -> Work:
        if request.runs.circuit.ports.refills:
            typical = request.outcomes[:: 1 + len(request.outcomes) // _PRICED_OUTCOMES]
        else:
            typical = request.unlisted.typical(_PRICED_OUTCOMES)
        return request.size * request.mean_work(typical) + request.listing

    def values(self, request: Marginals) -> Values:
        found = []
        for outcome in request.outcomes:  # in this thread, since stages may be the user's code
            checkpoint()
            found.append(request.probability(outcome))
        return Values(found)


class SummedRuns(Method):
    """Adds up the distribution of whole runs."""

    quantity = "marginals"
    takes_superposed = takes_phases = True

    def cost(self, request: Marginals, rows: int) -> Work | None:
        with suppress(TooLargeError):  # too many outcomes to list
            if request.size > 1 and (best := request.runs.distribution_method()):
                return 2 * best[0] + request.listing
        return None

    def values(self, request: Marginals) -> Values:
        found, ports = dict.fromkeys(request.outcomes, 0.0), request.runs.circuit.ports
        chances, runs = request.runs.distribution()
        places, measured = np.argsort(ports.run_rows), len(ports.measured_modes)
        for place, count in zip(places[measured:], request.final, strict=False):
            (matching,) = (runs[:, place] == count).nonzero()
            chances, runs = chances[matching], runs.take(matching, axis=0)
        counts = runs.take(places[:measured], axis=1)
        (firsts,) = np.diff(counts, axis=0, prepend=-1).any(axis=1).nonzero()
        totals = np.add.reduceat(chances, firsts).tolist()  # of neighbours with one outcome
        for outcome, total in zip(map(tuple, counts[firsts].tolist()), totals, strict=True):
            found[outcome] = min(found.get(outcome, 0.0) + total, 1.0)
        return Values([found[outcome] for outcome in request.outcomes])


class SharedQuadrature(Method):
    """For few detectors: finds all at once the outcomes that no feed-forward tells apart."""

    quantity = "marginals"

    def cost(self, request: Marginals, rows: int) -> Work | None:
        ports = request.runs.circuit.ports
        if request.is_joint or ports.refills:
            return None
        each = count_table_work(request.runs.start, len(ports.measured_modes))
        return each and self._histories(request).size * each + request.listing

    def values(self, request: Marginals) -> Values:
        circuit, histories = request.runs.circuit, self._histories(request)
        places, measured = np.transpose(request.outcomes), len(circuit.ports.measured_modes)
        table, rest = np.zeros((histories.total + 1,) * measured), measured - len(histories.clicks)
        for known in histories.listed():
            if shape := request.shape(known + (0,) * (rest - 1)):
                (found,) = count_tables(request.runs.branch(shape), known, rest).value
                table[known][tuple(map(slice, found.shape))] = found
        return Values(table[*places].clip(0.0, 1.0).tolist())

    def _histories(self, request: Marginals) -> Outcomes:
        """Return the counts that a stage before the last detector may read."""
        stages = request.runs.circuit.stages[:-1]
        read = max((j for j, stage in enumerate(stages) if callable(stage)), default=0)
        return request.unlisted._replace(clicks=request.unlisted.clicks[:read])
