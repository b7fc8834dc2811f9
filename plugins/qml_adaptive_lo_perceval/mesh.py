"""A circuit whose free parameters can make it any unitary, so that one job can hold many."""

import cmath
import math

import numpy as np
import perceval as pcvl

from qml_adaptive_lo.backends import ComplexArray


def universal_mesh(modes: int) -> pcvl.Circuit:
    """Return the triangle of Reck et al. (1994), less the output phases that no detector sees."""
    circuit = pcvl.Circuit(modes)
    for index, (_, mode) in enumerate(_cells(modes)):
        circuit.add(mode, pcvl.PS(pcvl.P(f"phi{index}")))
        circuit.add(mode, pcvl.BS.Ry(pcvl.P(f"theta{index}")))
    return circuit


def mesh_parameters(unitary: ComplexArray) -> dict[str, float]:
    """Return the values at which `universal_mesh` is `unitary`, up to a phase on each output.

    Each cell is undone from the right, at the angles that clear one entry below the diagonal.
    """
    rest, values = unitary.copy(), {}
    for index, (row, mode) in enumerate(_cells(len(unitary))):
        cleared, beside = rest[row, mode : mode + 2]
        angle = math.atan2(abs(cleared), abs(beside))
        phase = (cmath.phase(cleared) - cmath.phase(beside)) % math.tau
        cos, sin, turn = math.cos(angle), math.sin(angle), cmath.exp(-1j * phase)
        rest[:, mode : mode + 2] @= np.array([[cos * turn, sin * turn], [-sin, cos]])
        values[f"phi{index}"], values[f"theta{index}"] = phase, 2 * angle
    return values


def _cells(modes: int) -> list[tuple[int, int]]:
    """List the entries below the diagonal, in the order in which light meets their cells."""
    return [(row, mode) for row in reversed(range(modes)) for mode in range(row)]
