"""The density matrix of qudits: one photon in each group of modes, with all else traced out.

The groups are the shape's `keep`. A qudit's digit is the place of its photon in its group, and the
first group is the most significant.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from .. import _costs as costs
from .._numerics.counters import Counter
from .._runtime.limits import Work, saturate
from .._types import ComplexArray, Counts, IntArray, RealArray
from .branches import Branches
from .keep import Groups
from .methods import Method, Values
from .noise.readout import SeriesProbability, detectors_of
from .shapes import BranchShape
from .states import StateMethod


@dataclass(frozen=True, eq=False)
class Traced(Method):
    """``rho = A A^H``, with the amplitudes arranged as A[qudits, pattern of the other modes]."""

    states: StateMethod

    quantity = "density_matrix"
    keeps_most_digits = takes_superposed = True

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if not isinstance(shape.keep, Groups) or not (work := self.states.offer(shape, rows)):
            return None
        size, amplitudes = saturate(shape.keep.size), rows * saturate(shape.dimension)
        seconds = amplitudes * (2 * costs.ARRAY_PASS + size * costs.SMALL_PRODUCT_TERM)
        return work + Work(seconds, 32 * amplitudes + 48 * rows * size**2)

    def values(self, branches: Branches) -> Values:
        states, rounding = self.states.values(branches)
        table = _arranged(branches.shape, states)
        return Values(table @ table.conj().mT, rounding)

    def vjp(self, branches: Branches, d_value: ComplexArray) -> ComplexArray:
        table = _arranged(branches.shape, self.states.states(branches))
        d_table = ((d_value + d_value.conj().mT) @ table).reshape(len(branches), -1)
        return self.states.vjp(branches, d_table[:, _by_digits(branches.shape).argsort()])


class SeriesTomography(Method):
    """The matrix under noise, from the chances that tomography would measure.

    A qudit of d modes is projected on d^2 states: each mode, and each pair of modes with the
    relative phases 1 and i. Rotating a group's rows turns a projection into a pattern of counts.
    The heralds' detectors are the device's, and those of the groups are perfect.
    """

    quantity = "density_matrix"

    def cost(self, shape: BranchShape, rows: int) -> Work | None:
        if shape.is_ideal or not isinstance(shape.keep, Groups):
            return None
        count = rows * min(shape.keep.size, 10**30) ** 2
        if (work := SeriesProbability().cost(_projected_shape(shape), count)) is None:
            return None
        entries = saturate(count) * shape.num_modes**2
        return work + Work(entries * shape.num_modes * costs.SMALL_PRODUCT_TERM, 96 * entries)

    def values(self, branches: Branches) -> Values:
        count, sizes = len(branches), _sizes(branches.shape)
        chances, rounding = SeriesProbability().values(_projections(branches))
        # One axis for each qudit's projections becomes two, for its row and its column.
        tensor = chances.reshape(count, *(size**2 for size in sizes))
        for size in sizes:
            tensor = np.tensordot(tensor, _inversion(size), axes=(1, 2))
        order = [0, *range(1, 2 * len(sizes), 2), *range(2, 2 * len(sizes) + 1, 2)]
        matrices = tensor.transpose(order).reshape(count, math.prod(sizes), -1)
        errors = np.broadcast_to(rounding, len(chances)).reshape(count, -1)
        return Values(matrices, math.prod(sizes) * errors.max(axis=1))

    def vjp(self, branches: Branches, d_value: ComplexArray) -> ComplexArray:
        shape, count, sizes = branches.shape, len(branches), _sizes(branches.shape)
        tensor = d_value.conj().reshape(count, *sizes, *sizes)
        for done, size in enumerate(sizes):
            tensor = np.tensordot(tensor, _inversion(size), ((1, 1 + len(sizes) - done), (0, 1)))
        d_rotated = SeriesProbability().vjp(_projections(branches), 2 * tensor.real.ravel())
        d_rotated = d_rotated.reshape(count, -1, *d_rotated.shape[1:])
        return (_rotations(shape).conj().mT @ d_rotated).sum(axis=1) @ _widening(shape).T


def _groups(shape: BranchShape) -> tuple[Counts, ...]:
    assert isinstance(shape.keep, Groups)
    return shape.keep.groups


def _sizes(shape: BranchShape) -> list[int]:
    return [len(group) for group in _groups(shape)]


@lru_cache(maxsize=16)
def _by_digits(shape: BranchShape) -> IntArray:
    """Return the places in the basis, sorted by the qudits' digits."""
    basis = shape.basis()
    digits = [basis[:, group].argmax(axis=1) for group in _groups(shape)]
    return np.ravel_multi_index(digits, _sizes(shape)).argsort(kind="stable")


def _arranged(shape: BranchShape, states: ComplexArray) -> ComplexArray:
    """Return the (branches, qudits' digits, patterns of the other modes) table A."""
    size = math.prod(_sizes(shape))
    return states[:, _by_digits(shape)].reshape(len(states), size, shape.dimension // size)


def _rows(shape: BranchShape) -> list[int]:
    """List the rows of the heralds, then those of the groups, then the others."""
    assert isinstance(shape.keep, Groups)
    final = [*itertools.chain(*shape.keep.groups), *shape.keep.other_modes(shape.num_final_modes)]
    return [*range(shape.num_measurements), *(shape.num_measurements + place for place in final)]


@lru_cache(maxsize=64)
def _projected_shape(shape: BranchShape) -> BranchShape:
    """Return the shape in which the groups' modes count as measured too.

    Its outcome is that of `shape`, followed by one photon in the first row of each group.
    """
    detectors, heralds, rows = detectors_of(shape), shape.num_measurements, _rows(shape)
    others = shape.num_final_modes
    device = replace(
        shape.device,
        transmittance=1.0,
        efficiency=(
            *detectors.efficiency[:heralds].tolist(),
            *[shape.device.transmittance] * others,
        ),
        counter=(*detectors.counters[:heralds], *[Counter()] * others),
    )
    found = tuple(int(not place) for size in _sizes(shape) for place in range(size))
    stages = shape.transmittance or ((1.0,) * shape.num_modes,) * (heralds + 1)
    return BranchShape(
        shape.input_state,
        shape.outcome + found,
        device,
        row_modes=tuple(range(shape.num_modes)),
        transmittance=tuple(tuple(stage[row] for row in rows) for stage in stages),
        input_transmittance=shape.input_transmittance,
    )


def _projections(branches: Branches) -> Branches:
    """Return a branch for each of these branches and each product of projections."""
    shape = branches.shape
    rotated = _rotations(shape) @ (branches.columns @ _widening(shape))[:, None]
    return Branches(_projected_shape(shape), rotated.reshape(-1, *rotated.shape[2:]))


def _widening(shape: BranchShape) -> RealArray:
    """Return the matrix that turns a branch's columns into one for each input mode."""
    modes, first = np.unique(np.array(shape.inputs, dtype=int), return_index=True)
    matrix = np.zeros((len(shape.inputs), shape.num_modes))
    matrix[first, modes] = 1.0
    return matrix


@lru_cache(maxsize=4)
def _rotations(shape: BranchShape) -> ComplexArray:
    """Return, for each product of projections, the unitary that sorts and rotates the rows."""
    sizes, order = _sizes(shape), np.eye(shape.num_modes, dtype=np.complex128)[_rows(shape)]
    rotations = np.tile(order, (math.prod(sizes) ** 2, 1, 1))
    choices = np.unravel_index(np.arange(len(rotations)), [size**2 for size in sizes])
    start = shape.num_measurements
    for size, choice in zip(sizes, choices, strict=True):
        rotations[:, start : start + size] = _analysers(size)[choice] @ order[start : start + size]
        start += size
    return rotations


@lru_cache(maxsize=16)
def _analysers(size: int) -> ComplexArray:
    """Return a unitary for each of a qudit's projections. Its first row is that state's bra."""
    modes = np.eye(size, dtype=np.complex128)
    pairs = itertools.combinations(modes, 2)
    states = [*modes, *(a + phase * b for a, b in pairs for phase in (1, 1j))]
    return np.linalg.qr(np.array(states)[:, :, None], mode="complete").Q.conj().mT


@lru_cache(maxsize=16)
def _inversion(size: int) -> ComplexArray:
    """Return the weight of each projection's chance in rho[a, b], at [a, b, projection].

    The pair a < b at the phase f has the chance (rho[a, a] + rho[b, b]) / 2 + Re(f rho[a, b]).
    """
    weights = np.zeros((size, size, size**2), dtype=np.complex128)
    weights[np.diag_indices(size, 3)] = 1.0
    for index, (a, b) in enumerate(itertools.combinations(range(size), 2)):
        real = size + 2 * index
        weights[a, b, [a, b, real, real + 1]] = (1j - 1) / 2, (1j - 1) / 2, 1, -1j
        weights[b, a] = weights[a, b].conj()
    return weights
