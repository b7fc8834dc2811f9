"""Send photons through small matrices and phase shifters, and back again. Rows fill the lanes.

A *wire* is one mode between two gates. It holds an amplitude for each photon. A gate reads some
wires, multiplies them by its matrix, and writes as many new ones, each through a phase shifter:

    light[target_i] = exp(i angle_i) sum_j matrix[i, j] light[origin_j]

The derivative goes through the same loop, with the gates reversed and transposed. No gate is ever
inverted, so the matrices may be lossy.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from .._types import ComplexArray, IntArray, RealArray
from .jit import in_place, inner
from .lanes import WIDTH, add, conjugate, constant, lane_zeros, load, multiply_add, store
from .phasors import MAX_ANGLE, phasor


class Sweep(NamedTuple):
    """Gates in the order in which they act, with their wires numbered as rows of an array."""

    sizes: IntArray  # the number of modes of each gate
    ports: IntArray  # (origin, target, angle) for each mode of each gate
    entries: ComplexArray  # the matrices, row after row, in one column
    outputs: IntArray  # (wire, angle) for each row of the result
    num_wires: int


class RowAngles(NamedTuple):
    """The angles of row r are `offsets`, with ``phases[r]`` added to those listed in `varying`.

    One more angle follows them, which is always 0. Wires with no phase shifter refer to it.
    """

    offsets: RealArray
    varying: IntArray
    phases: RealArray


# numba takes plain tuples in faster than named ones.
_Gates: TypeAlias = tuple[IntArray, IntArray, ComplexArray]  # a `Sweep`'s first three fields
_Angles: TypeAlias = tuple[RealArray, IntArray, RealArray]  # a `RowAngles`


def propagate(start: ComplexArray, sweep: Sweep, angles: RowAngles, out: ComplexArray) -> bool:
    """Fill `out`, of shape (rows, modes, photons), with the light that leaves the last gates.

    `start` holds the light on the first wires. Returns whether all angles are within `MAX_ANGLE`.
    """
    light = lane_zeros(sweep.num_wires, start.shape[1])
    shifts = lane_zeros(len(angles.offsets) + 1, 1)
    return _propagate(start, sweep[:3], sweep.outputs, angles[:], (light, shifts), out)


def propagate_vjp(
    start: ComplexArray, forward: Sweep, backward: Sweep, angles: RowAngles, d_out: ComplexArray
) -> RealArray:
    """Turn derivatives by the conjugate of `propagate`'s result into (rows, angles) real ones.

    Both sweeps must give each wire a row of its own, since the light on all of them is needed.
    """
    light, echo = lane_zeros(2, forward.num_wires, start.shape[1])
    shifts, sums = lane_zeros(2, len(angles.offsets) + 1, 1)
    d_angles = np.empty((len(d_out), len(angles.offsets)))
    d_out = np.require(d_out, np.complex128, ["C", "W"])
    gates, work = (forward[:3], backward[:3], forward.outputs), (light, echo, shifts, sums)
    _propagate_vjp(start, gates, angles[:], work, d_out, d_angles)
    return d_angles


@inner
def _begin(start: ComplexArray, offsets: RealArray, light: RealArray, shifts: RealArray) -> bool:
    """Set the light and the phase shifters that all rows share."""
    for wire in range(start.shape[0]):
        for photon in range(start.shape[1]):
            store(light, wire, photon, load(start, wire, photon))
    valid = True
    for angle in range(len(offsets)):
        valid &= abs(offsets[angle]) <= MAX_ANGLE
        store(shifts, angle, 0, phasor(constant(offsets[angle])))
    store(shifts, len(offsets), 0, constant(1.0))
    return valid


@inner
def _set_shifts(angles: _Angles, first: int, shifts: RealArray) -> bool:
    """Set the phase shifters that differ between rows, for the rows from `first` on."""
    (offsets, varying, phases), valid = angles, True
    for lane in range(min(WIDTH, len(phases) - first)):
        for i in range(len(varying)):
            phase = phases[np.uint64(first + lane), i]
            valid &= abs(phase) <= MAX_ANGLE
            shifts[np.uint64(varying[i]), 0, 0, lane] = phase
    for i in range(len(varying)):
        angle = np.uint64(varying[i])
        store(shifts, angle, 0, phasor(load(shifts, angle, 0) + constant(offsets[angle])))
    return valid


@inner
def _sweep(gates: _Gates, shifts: RealArray, light: RealArray) -> None:
    """Apply the gates. Four sums at a time stay in registers; at an odd edge, two coincide."""
    (sizes, ports, entries), photons, port, entry = gates, light.shape[1], 0, 0
    for gate in range(len(sizes)):
        size = sizes[gate]
        for i in range(0, size, 2):
            i1 = min(i + 1, size - 1)
            upper, lower = np.uint64(port + i), np.uint64(port + i1)
            for p in range(0, photons, 2):
                p1 = min(p + 1, photons - 1)
                s00 = s01 = s10 = s11 = constant(0.0)
                for j in range(size):
                    origin = ports[np.uint64(port + j), 0]
                    a0 = load(entries, entry + i * size + j, 0)
                    a1 = load(entries, entry + i1 * size + j, 0)
                    b0, b1 = load(light, origin, p), load(light, origin, p1)
                    s00, s01 = multiply_add(a0, b0, s00), multiply_add(a0, b1, s01)
                    s10, s11 = multiply_add(a1, b0, s10), multiply_add(a1, b1, s11)
                shift0, shift1 = load(shifts, ports[upper, 2], 0), load(shifts, ports[lower, 2], 0)
                target0, target1 = ports[upper, 1], ports[lower, 1]
                store(light, target0, p, shift0 * s00)
                store(light, target0, p1, shift0 * s01)
                store(light, target1, p, shift1 * s10)
                store(light, target1, p1, shift1 * s11)
        port, entry = port + size, entry + size * size


@in_place
def _propagate(
    start: ComplexArray,
    forward: _Gates,
    outputs: IntArray,
    angles: _Angles,
    work: tuple[RealArray, RealArray],
    out: ComplexArray,
) -> bool:
    """Do `propagate`, with `work` to hold the light on the wires and the phase factors."""
    (rows, modes, photons), (light, shifts) = out.shape, work
    valid = _begin(start, angles[0], light, shifts)
    for first in range(0, rows, WIDTH):
        valid &= _set_shifts(angles, first, shifts)
        _sweep(forward, shifts, light)
        for lane in range(min(WIDTH, rows - first)):
            row = np.uint64(first + lane)
            for mode in range(modes):
                wire = np.uint64(outputs[mode, 0])
                for p in range(photons):
                    out[row, mode, p] = complex(light[wire, p, 0, lane], light[wire, p, 1, lane])
    return valid


@in_place
def _propagate_vjp(
    start: ComplexArray,
    gates: tuple[_Gates, _Gates, IntArray],
    angles: _Angles,
    work: tuple[RealArray, ...],
    d_out: ComplexArray,
    d_angles: RealArray,
) -> None:
    """Send the light forwards, and then the derivatives backwards.

    A wire with the light y, the phase factor s and the derivative d carries the `echo`
    e = s conj(d) back. The derivative by its angle is -2 Im(conj(s) e y), summed over the photons.
    """
    (forward, backward, outputs), (light, echo, shifts, sums) = gates, work
    (rows, modes, photons), ports = d_out.shape, forward[1]
    _begin(start, angles[0], light, shifts)
    for first in range(0, rows, WIDTH):
        lanes = min(WIDTH, rows - first)
        _set_shifts(angles, first, shifts)
        _sweep(forward, shifts, light)
        for mode in range(modes):
            wire = np.uint64(outputs[mode, 0])
            for lane in range(lanes):
                for p in range(photons):
                    value = d_out[np.uint64(first + lane), mode, p]
                    echo[wire, p, 0, lane], echo[wire, p, 1, lane] = value.real, -value.imag
            for p in range(photons):
                store(echo, wire, p, load(shifts, outputs[mode, 1], 0) * load(echo, wire, p))
        _sweep(backward, shifts, echo)
        for angle in range(len(sums)):
            store(sums, angle, 0, constant(0.0))
        for port in range(len(ports)):
            target, shifter, total = ports[port, 1], ports[port, 2], constant(0.0)
            for p in range(photons):
                total = multiply_add(load(echo, target, p), load(light, target, p), total)
            add(sums, shifter, 0, conjugate(load(shifts, shifter, 0)) * total)
        for lane in range(lanes):
            for angle in range(d_angles.shape[1]):
                d_angles[np.uint64(first + lane), angle] = -2 * sums[angle, 0, 1, lane]
