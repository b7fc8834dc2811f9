"""Exact conditional states from Perceval's SLOS simulator."""

import math
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import exqalibur as xq
import numpy as np

from qml_adaptive_lo.backends import (
    Branches,
    BranchShape,
    ComplexArray,
    Cost,
    VectorRoute,
    check_limits,
)

from .fock import check_size, count_states

_engines_in_use = threading.Lock()


@dataclass(frozen=True)
class SlosRoute(VectorRoute):
    """Compute each row's conditional state (Eq. 33) in one SLOS run, masked to the outcome."""

    name = "perceval"
    thread_safe = False  # exqalibur holds the GIL

    def cost(self, shape: BranchShape) -> Cost:
        """Count the partial states that pass the mask."""
        free_modes = shape.num_modes - shape.num_measurements
        partial_outcomes = min(math.prod(count + 1 for count in shape.outcome), 10**50)
        nodes = partial_outcomes * count_states(free_modes + 1, shape.num_remaining)
        workspace = 120 * nodes + 6 * count_states(shape.num_modes, shape.num_photons)
        return self.vector_cost(shape, 3e-6 + 2e-8 * nodes, workspace)

    def prepare(self, branches: Branches) -> ComplexArray:
        """Return the unnormalised states, in Perceval's order."""
        shape = branches.shape
        states = np.empty((len(branches), shape.dimension), dtype=np.complex128)
        # SLOS reads only the columns by which photons enter.
        matrices = np.zeros((len(branches), shape.num_modes, shape.num_modes), dtype=np.complex128)
        matrices[:, :, list(shape.photon_modes)] = branches.columns
        with _engines_in_use:
            slos = _engine(shape)
            for row, matrix in enumerate(matrices):
                slos.set_unitary(matrix)
                states[row] = slos.all_amplitudes()
        return states


@lru_cache(maxsize=16)
def _engine(shape: BranchShape) -> Any:
    """Return a simulator to reuse, since its first run walks the whole unmasked Fock space."""
    modes, photons = shape.num_modes, shape.num_photons
    check_size(shape.input_state)
    job = f"Setting up Perceval for {photons} photons in {modes} modes"
    check_limits(job, 1.5e-7 * count_states(modes, photons), 0.0, 'Use backend="native".')
    slos = xq.SLOS_V3()
    mask = "".join(chr(ord("0") + count) for count in shape.outcome)
    slos.set_mask(xq.FSMask(modes, photons, [mask.ljust(modes)]))
    slos.set_unitary(np.eye(modes, dtype=np.complex128))
    slos.set_input_state(xq.FockState(shape.input_state))
    return slos
