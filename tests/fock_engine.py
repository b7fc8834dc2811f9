"""Run Strawberry Fields programs, and compare their states with the reference."""

import numpy as np

from qml_adaptive_lo.testing import reference


def run(sf, program, cutoff, **options):
    engine = sf.Engine("fock", backend_options={"cutoff_dim": cutoff})
    return engine.run(program, compile_options={"warn_connected": False}, **options).state


def assert_holds_the_conditional_state(state, circuit, outcome):
    ket = np.zeros((state.cutoff_dim,) * circuit.num_modes, dtype=complex)
    for final, amplitude in reference.state(circuit, outcome).items():
        pattern = np.zeros(circuit.num_modes, dtype=int)
        pattern[circuit.unmeasured_modes()] = final
        ket[tuple(pattern)] = amplitude
    expected = np.einsum("ace,bdf->abcdef", ket, ket.conj()) / np.vdot(ket, ket)
    np.testing.assert_allclose(state.dm(), expected, 0, 1e-12)
