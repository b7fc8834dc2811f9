"""Read stages and input states that may be Perceval's objects, without importing Perceval."""

from typing import Any

from .._checks import as_counts, as_unitary
from .._types import ComplexArray, Counts


def stage_matrix(stage: Any, name: str, size: int) -> ComplexArray | None:
    """Return a stage as a `size` x `size` unitary, or None for the identity."""
    if hasattr(stage, "compute_unitary"):  # a Perceval circuit
        if not stage.defined:
            raise ValueError(f"{name} has parameters with no value. Call set_value() on each.")
        stage = stage.compute_unitary()
    return None if stage is None else as_unitary(stage, name, size)


def photon_counts(state: Any, name: str) -> Counts:
    """Return the photons in each mode of an input state."""
    return as_counts(state, name)
