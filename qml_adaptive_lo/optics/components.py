"""The parts that stages are built from. Each is a plain unitary: combine them with ``@``.

Rows are outputs, so ``second @ first`` applies `first` first.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._checks import as_counts, as_integer, as_reals, as_vector
from .._runtime.limits import Work
from .._types import ComplexArray, RealArray

_COUPLER = np.array([[1, 1j], [1j, 1]]) / np.sqrt(2)


def phase_shifter(angle: float, mode: int = 0, num_modes: int = 1) -> ComplexArray:
    """Multiply one of `num_modes` modes by ``exp(i angle)``.

    Examples
    --------
    >>> phase_shifter(np.pi, 1, num_modes=2).real
    array([[ 1.,  0.],
           [ 0., -1.]])
    """
    return _embed([[np.exp(1j * _angle(angle, "angle"))]], (mode,), num_modes)


def beam_splitter(
    theta: float = np.pi / 4, phi: float = 0.0, modes: Sequence[int] = (0, 1), num_modes: int = 2
) -> ComplexArray:
    """Apply ``[[cos theta, -exp(-i phi) sin theta], [exp(i phi) sin theta, cos theta]]``.

    This is Strawberry Fields' ``BSgate``. It is balanced by default.

    Examples
    --------
    >>> abs(beam_splitter(modes=(0, 2), num_modes=3)) ** 2
    array([[0.5, 0. , 0.5],
           [0. , 1. , 0. ],
           [0.5, 0. , 0.5]])
    """
    theta, phase = _angle(theta, "theta"), np.exp(1j * _angle(phi, "phi"))
    cos, sin = np.cos(theta), np.sin(theta)
    return _embed([[cos, -sin / phase], [sin * phase, cos]], modes, num_modes)


def mzi(
    theta: float, phi: float = 0.0, modes: Sequence[int] = (0, 1), num_modes: int = 2
) -> ComplexArray:
    """Apply the Mach-Zehnder interferometer ``B diag(exp(i theta), 1) B diag(exp(i phi), 1)``.

    B is ``[[1, i], [i, 1]] / sqrt(2)``, so `theta` = 0 swaps the modes and pi keeps them.

    Examples
    --------
    >>> abs(mzi(0.0)).round(12)
    array([[0., 1.],
           [1., 0.]])
    """
    angles = np.array([_angle(theta, "theta"), _angle(phi, "phi"), 0.0, 0.0])
    return _embed(mesh_rows(angles, 2)[0], modes, num_modes)


def mesh(angles: ArrayLike, num_modes: int) -> ComplexArray:
    """Return the rectangular mesh of `mzi`, which reaches every unitary on `num_modes` modes.

    Parameters
    ----------
    angles : array of ``num_modes ** 2`` numbers
        (theta, phi) for each MZI, then a phase for each output. There are `num_modes` columns of
        MZIs, each listed from the top; even columns start on mode 0 and odd ones on mode 1.
    num_modes : int

    Examples
    --------
    >>> unitary = mesh(np.arange(9.0), 3)
    >>> np.allclose(unitary.conj().T @ unitary, np.eye(3))
    True
    """
    num_modes = as_integer(num_modes, "num_modes", 1)
    check_mesh_size(num_modes)
    return mesh_rows(as_vector(angles, "angles", num_modes**2), num_modes)[0]


def check_mesh_size(num_modes: int) -> None:
    """Refuse a mesh whose `mesh_rows` and `mesh_gradient` would not fit in memory."""
    Work(0.0, 32.0 * num_modes**3).check(f"A mesh on {num_modes} modes", "Use fewer modes.")


def mesh_rows(angles: RealArray, num_modes: int) -> tuple[ComplexArray, ComplexArray]:
    """Return the mesh and, for each angle, the row of the circuit up to its phase shifter."""
    shifts, start = np.exp(1j * angles)[:, None], 0
    unitary = np.eye(num_modes, dtype=np.complex128)
    rows = np.empty((len(angles), num_modes), dtype=np.complex128)
    for column in range(num_modes):
        first, count = column % 2, (num_modes - column % 2) // 2
        pairs = unitary[first : first + 2 * count].reshape(count, 2, num_modes)
        for offset in (1, 0):  # phi, then theta
            span = slice(start + offset, start + 2 * count, 2)
            pairs[:, 0] = rows[span] = shifts[span] * pairs[:, 0]
            pairs[:] = _COUPLER @ pairs
        start += 2 * count
    rows[start:] = unitary = shifts[start:] * unitary
    return unitary, rows


def mesh_gradient(rows: ComplexArray, light: ComplexArray, d_light: ComplexArray) -> RealArray:
    """Return the derivatives of a loss by a mesh's angles, for one circuit or a stack of them.

    `rows` comes from `mesh_rows`. `light` holds the (modes, photons) columns that enter the mesh,
    and `d_light` the derivatives by their conjugates. Turning the shifter that row w reaches acts
    as if each column c had changed at the rate i w^H w c.
    """
    return 2 * np.vecdot(rows @ light, rows @ d_light).imag


def haar_unitary(num_modes: int, rng: np.random.Generator) -> ComplexArray:
    """Draw a unitary uniformly."""
    q, r = np.linalg.qr(rng.standard_normal((num_modes, 2 * num_modes)).view(np.complex128))
    return np.asarray(q * np.sign(r.diagonal()), dtype=np.complex128)


def _angle(value: Any, name: str) -> float:
    angle = as_reals(value, name)
    if angle.size != 1:
        raise ValueError(f"{name} must be one angle in radians; got shape {angle.shape}.")
    return angle.item()


def _embed(block: Any, modes: Sequence[int], num_modes: int) -> ComplexArray:
    num_modes = as_integer(num_modes, "num_modes", 1)
    modes, size = as_counts(modes, "modes"), len(block)
    if len(modes) != size or len(set(modes)) != size or max(modes) >= num_modes:
        raise ValueError(
            f"This part acts on {size} different modes below num_modes={num_modes}; got {modes}. "
            "Change the modes, or raise num_modes."
        )
    Work(0.0, 16.0 * num_modes**2).check(f"A unitary on {num_modes} modes", "Use fewer modes.")
    unitary = np.eye(num_modes, dtype=np.complex128)
    unitary[np.array(modes)[:, None], modes] = block
    return unitary
