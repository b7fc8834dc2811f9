"""A superposed input under loss and imperfect detectors, and its whole runs.

Lost photons go to rows of their own. With B for the lossy matrix and E^H E = 1 - B^H B, the matrix
[B; E] keeps every photon, so the state is pure again. Each pattern x that can arrive then counts
with the chance w(x) that it makes the detectors report what is asked.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _costs as costs
from ..._numerics import fock
from ..._numerics.annihilation import Outputs, amplitudes, amplitudes_vjp, outputs
from ..._numerics.responses import response_table
from ..._runtime.limits import Work, saturate
from ..._runtime.memo import cached_table
from ..._runtime.tasks import checkpoint
from ..._types import ComplexArray, IntArray, RealArray
from ..branches import Branches
from ..floors import AMPLITUDE_FLOOR, UNDERFLOW
from ..keep import Groups
from ..methods import PRECISION, Method, Values
from ..runs import Runs
from ..shapes import BranchShape
from ..superposed import SuperposedStates, removal_work, steps_of
from .readout import detectors_of

_LEAST_LOSS = 1e-13  # a smaller eigenvalue of E^H E is rounding


@dataclass(frozen=True)
class Purified(Method):
    """Each quantity as ``sum_x w(x) F[x, e] conj(F[x, f])``, with ``F[x, e] = <x| a_e |psi>``.

    a_e removes the photons whose modes index the result: none for "probability" and "patterns", one
    from any unmeasured mode for "one_body", and one from each group for "density_matrix".
    """

    quantity: str

    takes_superposed = keeps_most_digits = True

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if shape.terms is None or shape.is_ideal:
            return None
        if shape.keep is not None and self.quantity in ("probability", "one_body"):
            return None
        if self.quantity == "patterns" and not shape.device.has_dark_counts:
            return SuperposedStates().cost(shape.ideal, rows)
        removed, modes = self._removed(shape), _purified_modes(shape)
        left = max(shape.num_photons - len(removed), 0)
        lists = [fock.dimension(modes, n) for n in range(left + 1)]
        for choices in removed:
            lists.append(lists[-1] * len(choices))
        weights = saturate(lists[-1] * (shape.dimension if self.quantity == "patterns" else 1))
        weighing = Work(weights * (rows + 10 * modes) * costs.ARRAY_PASS, 24 * weights)
        return removal_work(shape, rows, lists[1:][: shape.num_photons]) + weighing

    def values(self, branches: Branches) -> Values:
        shape, (patterns, _, weights) = branches.shape, self._tables(branches.shape)
        matrices, found = self._found(branches)
        # Amplitudes are right to a share of their usual size, which falls with each photon's loss.
        light = (abs(matrices[:, : shape.num_modes]) ** 2).sum(axis=1).mean(axis=1)
        arrived = shape.num_photons - patterns[:, shape.num_modes :].sum(axis=1)
        largest = weights if weights.ndim == 1 else weights.max(axis=1, initial=0.0)
        usual = (largest * light[:, None] ** arrived).max(axis=1, initial=UNDERFLOW)
        value: np.ndarray
        if self._removed(shape):
            value = (found * weights[:, None]).mT @ found.conj()
        elif self.quantity == "patterns" and weights.ndim == 1:
            value = abs(found[:, :, 0]) ** 2 * weights
        else:
            value = abs(found[:, :, 0]) ** 2 @ weights
        return Values(value, PRECISION * AMPLITUDE_FLOOR * usual)

    def vjp(self, branches: Branches, d_value: Any) -> ComplexArray:
        shape, (_, wanted, weights) = branches.shape, self._tables(branches.shape)
        matrices, found = self._found(branches)
        if self._removed(shape):
            d_found = weights[:, None] * found @ (d_value.conj() + d_value.mT)
        else:
            d_value = d_value.reshape(len(found), -1)
            d_squares = d_value * weights if weights.ndim == 1 else d_value @ weights.T
            d_found = found * d_squares[:, :, None]
        d_matrices, d_amplitudes = amplitudes_vjp(
            steps_of(shape),
            wanted,
            matrices,
            branches.parts[1],
            d_found.reshape(len(found), -1),
        )
        return shape.with_amplitudes(_purified_vjp(shape, matrices, d_matrices), d_amplitudes)

    def arrivals(self, branches: Branches) -> tuple[IntArray, RealArray]:
        """Return the patterns x, and each branch's chance of x together with the outcome."""
        patterns, _, weights = self._tables(branches.shape)
        return patterns, abs(self._found(branches)[1][:, :, 0]) ** 2 * weights

    def _removed(self, shape: BranchShape) -> list[list[int]]:
        """For each photon that a_e removes, list the rows in which it can be."""
        measured = shape.num_measurements
        if self.quantity == "density_matrix":
            assert isinstance(shape.keep, Groups)
            return [[measured + place for place in group] for group in shape.keep.groups]
        return [list(range(measured, shape.num_modes))] * (self.quantity == "one_body")

    def _found(self, branches: Branches) -> tuple[ComplexArray, ComplexArray]:
        """Return the matrices [B; E], and F at [branch, x, e]."""
        shape, (light, states) = branches.shape, branches.parts
        (patterns, wanted, _), matrices = self._tables(shape), _purified(shape, light)
        size = len(branches), len(patterns), math.prod(map(len, self._removed(shape)))
        found = amplitudes(steps_of(shape), wanted, matrices, states)
        return matrices, found.reshape(size)

    def _tables(self, shape: BranchShape) -> tuple[IntArray, Outputs, RealArray]:
        """Return the patterns x, the amplitudes F that are wanted, and w(x)."""
        size = (self.cost(shape, 1) or Work(0.0, math.inf)).num_bytes
        return cached_table(size, Purified._new_tables, self, shape)

    def _new_tables(self, shape: BranchShape) -> tuple[IntArray, Outputs, RealArray]:
        removed, responses = self._removed(shape), _responses(shape)
        measured = shape.num_measurements
        photons, every = shape.num_photons - len(removed), np.arange(shape.num_modes)
        if self.quantity == "patterns" and not shape.device.has_dark_counts:  # none can be missed
            patterns = shape.outputs()
            weights = responses[every, patterns, patterns].prod(axis=1)
            return patterns, outputs(patterns, photons), weights
        chances = np.ones((_purified_modes(shape), shape.num_photons + 1))
        chances[:measured] = responses[every[:measured], :, np.array(shape.outcome, dtype=int)]
        if self.quantity == "density_matrix":
            chances[np.concatenate(removed), 1:] = 0.0
        patterns, weights = _possible(chances, photons)
        if self.quantity == "patterns":
            weights = weights[:, None]
            for row, counts in enumerate(shape.basis().T, measured):
                weights = weights * responses[row, patterns[:, row, None], counts]
        ends = np.array(list(itertools.product(*removed)), dtype=np.int64)
        rows, scales = outputs(patterns.repeat(len(ends), axis=0), max(photons, 0))
        rows = np.hstack([rows, np.tile(ends, (len(patterns), 1))])
        return patterns, Outputs(rows, scales), weights


class SuperposedRuns(Method):
    """The distribution of whole runs, one outcome at a time."""

    quantity = "distribution"
    takes_superposed = True

    def cost(self, runs: Runs, rows: int) -> Work | None:
        if runs.terms is None:
            return None
        seconds = result = scratch = 0.0
        for shape in runs.shapes(runs.start):
            work = SuperposedStates().cost(shape, 1) or Purified("probability").cost(shape, 1)
            assert work is not None
            modes, photons = shape.num_final_modes, shape.num_photons
            most = shape.device.most_counts(photons, modes)
            size = shape.dimension if shape.is_ideal else fock.dimension(modes + 1, most)
            size = min(size, fock.dimension(modes + 1, photons) << modes)
            entries = saturate(size) * shape.num_modes
            seconds += work.seconds + costs.NOISY_BRANCH_CALL + entries * costs.REPORT_STEP
            result, scratch = result + 24 * entries, max(scratch, work.num_bytes + 48 * entries)
        return Work(seconds, result + scratch)

    def values(self, runs: Runs) -> Values:
        found = [_reported(runs.branch(shape)) for shape in runs.shapes(runs.start)]
        patterns, chances = map(np.concatenate, zip(*found, strict=True))
        kept = runs.kept(patterns)
        patterns = patterns[kept].take(runs.circuit.ports.run_rows, axis=1)
        return Values((chances[kept], patterns.astype(np.int32)))


def _reported(branch: Branches) -> tuple[IntArray, RealArray]:
    """Return the runs that begin with a branch's outcome, and their chances."""
    shape = branch.shape
    if shape.is_ideal:
        return shape.outputs(), SuperposedStates().states(branch, squared=True)[0]
    arrivals, (chances,) = Purified("probability").arrivals(branch)
    patterns, responses = arrivals[:, : shape.num_modes].copy(), _responses(shape)
    patterns[:, : shape.num_measurements] = shape.outcome
    for row in range(shape.num_measurements, shape.num_modes):
        checkpoint()
        patterns, chances = _merged(patterns, chances)
        shown = responses[row, patterns[:, row]]
        index, counts = shown.nonzero()
        patterns, chances = patterns[index], chances[index] * shown[index, counts]
        patterns[:, row] = counts
    return _merged(patterns, chances)


def _merged(patterns: IntArray, chances: RealArray) -> tuple[IntArray, RealArray]:
    """Sort patterns in descending order, and add up the chances of equal ones."""
    order = np.lexsort(-patterns.T[::-1])
    (firsts,) = np.nonzero(np.diff(patterns[order], axis=0, prepend=-1).any(axis=1))
    return patterns[order[firsts]], np.add.reduceat(chances[order], firsts)


def _possible(chances: RealArray, photons: int) -> tuple[IntArray, RealArray]:
    """List the patterns x whose product of ``chances[i, x_i]`` is not 0, and those products."""
    patterns, weights = np.zeros((1, 0), dtype=np.int64), np.ones(1)
    for row, row_chances in enumerate(chances):
        checkpoint()
        spare = photons - patterns.sum(axis=1)[:, None] - np.arange(len(row_chances))
        fits = spare >= 0 if row + 1 < len(chances) else spare == 0
        index, counts = ((row_chances > 0) & fits).nonzero()
        patterns = np.column_stack([patterns[index], counts])
        weights = weights[index] * row_chances[counts]
    return patterns[::-1], weights[::-1]


def _responses(shape: BranchShape) -> RealArray:
    """Return the chance at [row, photons, count] that a detector reports this count."""
    detectors = detectors_of(shape)
    noticed = [counter.response(shape.num_photons) for counter in detectors.counters]
    table = response_table(detectors.efficiency / shape.device.transmittance, noticed)
    return np.pad(table, ((0, 0), (0, 0), (0, shape.num_detected)))


def _purified_modes(shape: BranchShape) -> int:
    loses = shape.transmittance is not None or shape.device.transmittance < 1
    return shape.num_modes + loses * len(shape.inputs)


def _purified(shape: BranchShape, light: ComplexArray) -> ComplexArray:
    """Return [B; E], with E = diag(e) V^H for the eigenvalues e^2 and eigenvectors V of E^H E."""
    if _purified_modes(shape) == shape.num_modes:
        return light
    light = math.sqrt(shape.device.transmittance) * light
    losses, vectors = np.linalg.eigh(np.eye(light.shape[2]) - light.conj().mT @ light)
    roots = np.sqrt(np.where(losses > _LEAST_LOSS, losses, 0.0))
    return np.hstack([light, roots[:, :, None] * vectors.conj().mT])


def _purified_vjp(shape: BranchShape, matrices: ComplexArray, d: ComplexArray) -> ComplexArray:
    """Undo `_purified`. Results depend on E through E^H E alone, so d_E = E H for a Hermitian H.

    H is left at 0 between directions that lose nothing, whose loss has no first-order change.
    """
    modes = shape.num_modes
    if matrices.shape[1] == modes:
        return d
    lost = matrices[:, modes:]
    losses, vectors = np.linalg.eigh(lost.conj().mT @ lost)
    half, sums = (
        (lost @ vectors).conj().mT @ d[:, modes:] @ vectors,
        losses[:, None] + losses[..., None],
    )
    slopes = (half + half.conj().mT) / np.where(sums > _LEAST_LOSS, sums, np.inf)
    d_light = d[:, :modes] - matrices[:, :modes] @ vectors @ slopes @ vectors.conj().mT
    return math.sqrt(shape.device.transmittance) * d_light
