"""Methods that take polynomial time when few modes are measured; see `_numerics.few_detectors`."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .. import _costs as costs
from .._numerics.counters import Counter
from .._numerics.few_detectors import BLOCK, DetectorSum
from .._numerics.moments import one_mode_probability
from .._numerics.quadrature import MOST_DEGREE, sizes, source_chances
from .._runtime.limits import Work
from .._types import ComplexArray, Counts, IntArray, RealArray
from .branches import Branches
from .device import Device
from .floors import UNDERFLOW
from .methods import Method, Values
from .noise.readout import detectors_of
from .shapes import BranchShape

_MOST_DETECTORS = 4  # with more, the exponential methods are quicker wherever either can run
_DECIMAL_DOUBLING = 300  # the photons at which longer decimals double the time of an update


class FewDetectorProbability(Method):
    """Pr[p] as a Gaussian integral over one complex number for each detector."""

    quantity = "probability"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        return _work(shape, rows, shape.outcome)

    def values(self, branches: Branches) -> Values:
        total = _detector_sum(branches, branches.shape.outcome)
        return Values(np.maximum(total.probabilities().ravel(), 0.0), total.rounding)

    def vjp(self, branches: Branches, d_value: RealArray) -> ComplexArray:
        inputs = len(_sources(branches.shape).columns)
        return _pulled_back(branches, d_value, np.zeros((len(branches), inputs, inputs)))


class FewDetectorOneBody(Method):
    """The one-body matrix W G W^H, where G is such an integral.

    The light has met all loss, but not the detectors of the unmeasured modes.
    """

    quantity = "one_body"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if (work := _work(shape, rows, shape.outcome, matrices=True)) is None:
            return None
        modes, inputs = shape.num_modes, shape.num_modes - shape.input_state.count(0)
        entries = rows * modes * (modes + 2 * inputs)
        seconds = entries * (2 * inputs * costs.LARGE_PRODUCT_TERM + 6 * costs.ARRAY_PASS)
        return work + Work(seconds, 48.0 * entries)

    def values(self, branches: Branches) -> Values:
        total, remaining = _detector_sum(branches, branches.shape.outcome), _remaining(branches)
        light = np.einsum("amj,amj->aj", *[remaining.view(np.float64)] * 2)
        light = light @ _sources(branches.shape).means.repeat(2)
        # The root allows for the rounding of the columns, where hardly any light is left.
        errors = total.rounding * (light + np.sqrt(light))
        return Values(total.one_body(remaining), errors + UNDERFLOW)

    def vjp(self, branches: Branches, d_value: ComplexArray) -> ComplexArray:
        shape, remaining = branches.shape, _remaining(branches)
        pulled = (d_value + d_value.conj().mT) @ remaining
        d_columns = _pulled_back(branches, np.zeros(len(branches)), remaining.conj().mT @ pulled)
        d_remaining = pulled @ _detector_sum(branches, shape.outcome).matrices()
        d_remaining *= np.sqrt(shape.device.transmittance)
        d_columns[:, shape.num_measurements :, _sources(shape).columns] = d_remaining
        return d_columns


class FewDetectorCoincidences(Method):
    """The same for the runs that count every photon, in which uniform loss is only a factor."""

    quantity = "coincident_one_body"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        uneven = shape.transmittance is not None or shape.device.counter != Counter()
        if uneven or shape.device.adds_counts:
            return None
        return FewDetectorOneBody().cost(_lossless(shape)[0], rows)

    def values(self, branches: Branches) -> Values:
        shape, share = _lossless(branches.shape)
        matrices, rounding = FewDetectorOneBody().values(Branches(shape, branches.columns))
        return Values(share * matrices, share * rounding + np.finfo(float).tiny)

    def vjp(self, branches: Branches, d_value: ComplexArray) -> ComplexArray:
        shape, share = _lossless(branches.shape)
        return share * FewDetectorOneBody().vjp(Branches(shape, branches.columns), d_value)


class LongMoments(Method):
    """Pr[p] for one detector, from the count's factorial moments in as many decimals as needed.

    The quadrature is quicker, but cannot take hundreds of photons in a mode.
    """

    quantity = "probability"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if not shape.is_plain or shape.num_measurements != 1:
            return None
        updates = shape.num_photons**2 * (1 + shape.num_photons / _DECIMAL_DOUBLING)
        seconds = costs.MOMENT_CALL + costs.MOMENT_DECIMAL_UPDATE * updates
        return Work(rows * seconds, 2.0 * shape.num_photons**2)

    def values(self, branches: Branches) -> Values:
        (_, first, photons), (count,) = branches.shape.occupied, branches.shape.outcome
        rows = abs(branches.columns[:, 0, first]) ** 2
        found = [one_mode_probability(row, photons, count) for row in rows]
        return Values(np.array(found))


def count_tables(branches: Branches, known: Counts, more: int) -> Values:
    """Return the chance of the counts `known`, followed by any counts in the next `more` detectors.

    The value has an axis for the branches, and one for the count of each of those detectors. All
    these outcomes share one quadrature, so no feed-forward may lie between those detectors.
    """
    total = _detector_sum(branches, (*known, *[None] * more))
    chances = total.probabilities()
    return Values(chances.reshape(len(chances), *chances.shape[-more:]), total.rounding)


def count_table_work(shape: BranchShape, detectors: int) -> Work | None:
    """Estimate `count_tables` for one branch and this many detectors, or None if it cannot run."""
    return _work(shape, 1, (shape.num_photons,) * detectors)


class _Sources(NamedTuple):
    """The occupied inputs: a column of each, its chances C[l, e], and its mean photons."""

    columns: IntArray
    chances: RealArray
    means: RealArray


@lru_cache(maxsize=64)
def _sources(shape: BranchShape) -> _Sources:
    return _sources_of(replace(shape, outcome=()))


@lru_cache(maxsize=64)
def _sources_of(shape: BranchShape) -> _Sources:
    modes, first, photons = shape.occupied
    emissions = shape.device.emissions(tuple(modes))
    overlap = shape.device.indistinguishability**0.5
    kinds = zip(photons.tolist(), map(tuple, emissions.tolist()), strict=True)
    tables = [source_chances(count, emission, overlap) for count, emission in kinds]
    chances = np.zeros((*np.max([table.shape for table in tables], axis=0), len(tables)))
    for j, table in enumerate(tables):
        chances[: len(table), : table.shape[1], j] = table
    return _Sources(first, chances, photons * (emissions @ (0, 1, 2)))


def _detector_sum(branches: Branches, counts: tuple[Any, ...]) -> DetectorSum:
    """Set up the sum for these counts in the first detectors. None stands for every count."""
    shape, responses = branches.shape, []
    sources, detectors = _sources(shape), detectors_of(shape)
    # No rule reads more photons than MOST_DEGREE, and the last column stands for all the rest.
    most = min(shape.device.most_counts(shape.num_photons, 1), MOST_DEGREE) + 1
    for counter, count in zip(detectors.counters, counts, strict=False):
        response = counter.response(most).T[:most]
        responses.append(response if count is None else np.eye(1, len(response), count) @ response)
    rows = detectors.roots[: len(counts)] * branches.columns[:, : len(counts), sources.columns]
    return DetectorSum(rows, sources.chances, responses)


def _pulled_back(branches: Branches, d_chances: RealArray, d_matrices: Any) -> ComplexArray:
    """Return derivatives by the conjugate columns, of which only the measured rows are set."""
    shape, d_columns = branches.shape, np.zeros_like(branches.columns)
    d_rows = _detector_sum(branches, shape.outcome).vjp(d_chances, d_matrices)
    measured = shape.num_measurements
    d_columns[:, :measured, _sources(shape).columns] = detectors_of(shape).roots[:measured] * d_rows
    return d_columns


def _remaining(branches: Branches) -> ComplexArray:
    """Return W: the unmeasured rows of each occupied input's column, after all loss."""
    shape, columns = branches.shape, _sources(branches.shape).columns
    remaining = np.ascontiguousarray(branches.columns)[:, shape.num_measurements :]
    if len(columns) < remaining.shape[2]:
        remaining = remaining.take(columns, axis=2)
    share = shape.device.transmittance
    return remaining if share == 1 else np.sqrt(share) * remaining


def _lossless(shape: BranchShape) -> tuple[BranchShape, float]:
    """Return the shape with no loss, and the chance that all photons are emitted and counted."""
    device = shape.device
    shares = device.efficiencies(1) * device.emissions(shape.photon_modes)[:, 1]
    lossless = Device(device.indistinguishability, device.overlaps)
    return replace(shape, device=lossless), shares.prod()


def _work(shape: BranchShape, rows: int, counts: Counts, matrices: bool = False) -> Work | None:
    """Estimate the sum for these `counts`, with G if `matrices`, or return None if it cannot run.

    The columns are not known, so this prices the worst case: all light reaches the detectors.
    """
    device, photons, bunch = shape.device, shape.num_photons, max(shape.input_state)
    unfit = shape.keep or device.overlaps is not None or not shape.ideal.is_plain
    if unfit or not 0 < len(counts) <= _MOST_DETECTORS or not 0 < 2 * bunch <= MOST_DEGREE:
        return None
    extra, apart = float(np.max(device.g2)) / 2, device.indistinguishability < 1
    kinds = int(extra > 0) + apart  # of lone photon
    lone = bunch * (1 - device.indistinguishability**0.5 + extra)
    counters = detectors_of(shape).counters[: len(counts)]
    needed = [photons if c.wires > 1 else count for c, count in zip(counters, counts, strict=True)]
    size = sizes((photons, kinds * photons), (bunch, lone), needed)
    if max(size.degrees) > MOST_DEGREE:
        return None
    inputs, terms = shape.num_modes - shape.input_state.count(0), (bunch + 1) * (kinds * bunch + 1)
    each = costs.QUADRATURE_TERM * (bunch + 1) * (1 + matrices)
    each += matrices * inputs * costs.LARGE_PRODUCT_TERM
    numbers = rows * size.num_nodes * inputs
    blocks = size.num_points ** len(counts) / 2 + numbers / BLOCK
    seconds = numbers * each * (2.5 if kinds else 1) + rows * costs.QUADRATURE_ROW * (1 + kinds)
    seconds += costs.QUADRATURE_CALL * (1 + blocks * terms / 40)
    phases = size.num_phases ** (len(counts) - 1)
    held = (12 + bunch) * (BLOCK + rows * phases * inputs) + 4 * rows * size.num_nodes / phases
    return Work(seconds, 16.0 * held)
