import numpy as np
import pytest
from helpers import assert_close
from scipy.optimize import least_squares

from qml_adaptive_lo import beam_splitter, mesh, mzi, phase_shifter
from qml_adaptive_lo.optics.components import haar_unitary


def test_the_documented_matrices():
    c, s, phase = np.cos(0.3), np.sin(0.3), np.exp(0.8j)
    assert_close(beam_splitter(0.3, 0.8), [[c, -s / phase], [s * phase, c]])
    coupler = np.array([[1, 1j], [1j, 1]]) / np.sqrt(2)
    assert_close(
        mzi(0.3, 0.8), coupler @ np.diag([np.exp(0.3j), 1]) @ coupler @ np.diag([phase, 1])
    )
    assert_close(phase_shifter(0.8, 1, 3), np.diag([1, phase, 1]))
    assert_close(
        beam_splitter(0.3, 0.8, (2, 0), 3)[np.ix_([2, 0], [2, 0])], beam_splitter(0.3, 0.8)
    )


def test_the_mesh_is_its_columns_of_mzis():
    a = np.random.default_rng(0).normal(size=9)
    parts = [
        mzi(*a[2 * i : 2 * i + 2], modes, 3) for i, modes in enumerate([(0, 1), (1, 2), (0, 1)])
    ]
    assert_close(mesh(a, 3), np.diag(np.exp(1j * a[6:])) @ parts[2] @ parts[1] @ parts[0])


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_the_mesh_reaches_a_random_unitary(size):
    rng = np.random.default_rng(size)
    target = haar_unitary(size, rng)
    fits = (
        least_squares(
            lambda a: (mesh(a, size) - target).view(float).ravel(), rng.normal(size=size**2)
        )
        for _ in range(10)
    )
    assert any(fit.cost < 1e-14 for fit in fits)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: beam_splitter(modes=(1, 2)), "num_modes=2"),
        (lambda: beam_splitter(modes=(1, 1)), "different modes"),
        (lambda: phase_shifter(np.nan), "angle is nan"),
        (lambda: mzi([0.1, 0.2]), "one angle"),
        (lambda: mesh(np.zeros(8), 3), "9 numbers"),
    ],
)
def test_bad_parts_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
