"""Which runs of a circuit a feature map keeps: its `outcome`, its heralds and its `keep`."""

import reprlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from .._checks import as_counts, as_outcome
from .._engine.ports import MAX_OUTCOMES, Ports
from .._engine.shapes import BranchShape
from .._types import Counts, RealArray
from ..optics.noise import Noise
from ..optics.perceval_objects import is_perceval
from ..optics.post_selection import as_keep

_MOST_OF_TWO = 50_000  # outcomes of up to two detectors, of which features read only the likely


@dataclass(frozen=True)
class PostSelectText:
    """A Perceval ``PostSelect`` in a form that can be saved."""

    text: str


class Selection:
    """Turns a map's parameters into the shapes of its branches, for circuits with these ports.

    Parameters
    ----------
    ports : Ports
    keep
        The map's parameter, after `checked_keep`.
    heralds : sequence of (position in the order of measurement, count)
        The measurements with a fixed count, in order. The map's `outcome` leaves them out.
    largest_error : float or None
        As in `Circuit`.
    """

    def __init__(
        self,
        ports: Ports,
        keep: Any,
        heralds: Sequence[tuple[int, int]] = (),
        largest_error: float | None = None,
    ) -> None:
        if isinstance(keep, PostSelectText):
            keep = import_module("perceval").PostSelect(keep.text)
        self.ports, self.keep, self.heralds = ports, as_keep(keep, ports), tuple(heralds)
        self.num_free = len(ports.measured_modes) - len(self.heralds)
        self.largest_error, self.is_noisy = largest_error, ports.lossy or bool(largest_error)
        self._fixed: dict[Any, tuple[Counts, ...]] = {}
        # The same objects are returned each time, since they remember what is derived from them.
        self._ideal: dict[tuple[Counts, ...], tuple[BranchShape, ...]] = {}

    def with_ports(self, ports: Ports) -> "Selection":
        """Return a selection with this `keep` for another circuit that ends in the same modes."""
        twin = Selection(ports, None)
        twin.keep = self.keep
        return twin

    def outcomes(self, outcome: Any, row: RealArray, where: str) -> tuple[Counts, ...]:
        """Return the full outcomes that a row keeps, given the map's `outcome` parameter."""
        if callable(outcome):
            return (self.completed(outcome(row.copy()), f"outcome({where})"),)
        return self.fixed_outcomes(outcome)

    def fixed_outcomes(self, outcome: Any) -> tuple[Counts, ...]:
        """Return the full outcomes for a tuple of counts, for several, or for "all"."""
        if outcome not in self._fixed:
            listed = outcome if keeps_several(outcome) else [outcome]
            listed = self._every_outcome() if outcome == "all" else listed
            self._fixed[outcome] = tuple(self.completed(each, "outcome") for each in listed)
        return self._fixed[outcome]

    def completed(self, chosen: Any, name: str) -> Counts:
        """Check the counts that a user chose, and put in those of the heralds."""
        if len(counts := as_counts(chosen, name)) != self.num_free:
            heralds = f", besides {len(self.heralds)} heralds" if self.heralds else ""
            raise ValueError(
                f"{name}={counts} has {len(counts)} counts, but the circuit makes {self.num_free} "
                f'measurements{heralds}. Give one count for each, use outcome="all", or change the '
                "number of measurements (num_measurements in the built-in map)."
            )
        for position, count in self.heralds:
            counts = (*counts[:position], count, *counts[position:])
        return as_outcome(counts, name, len(counts), sum(self.ports.entering(counts)))

    def shapes(self, outcomes: tuple[Counts, ...], noise: Noise | None) -> tuple[BranchShape, ...]:
        """Return the shape of each branch. Of several, those that cannot be seen are left out."""
        ports = self.ports
        if (shapes := self._ideal.get(outcomes)) is None:
            shapes = self._ideal[outcomes] = ports.kept_shapes(outcomes, self.keep)
        if noise is None and not self.is_noisy:
            return shapes
        noise = noise or Noise()
        shown = [s for s in shapes if noise.can_report(s.outcome, ports)]
        return tuple(
            noise.branch_shape(shape, ports, self.largest_error) for shape in shown or shapes
        )

    def _every_outcome(self) -> list[Counts]:
        """List the counts that the measurements other than the heralds can give."""
        heralds = dict(self.heralds)
        if not self.ports.refills:
            spare = sum(self.ports.input_state) - sum(heralds.values())
            most = _MOST_OF_TWO if self.num_free <= 2 else MAX_OUTCOMES
            return Ports((max(spare, 0),), (0,) * self.num_free).outcomes(most=most)
        passed = (p for p in self.ports.outcomes() if all(p[j] == n for j, n in self.heralds))
        listed = [tuple(n for j, n in enumerate(p) if j not in heralds) for p in passed]
        return listed or [(0,) * self.num_free]


def among(
    shapes: tuple[BranchShape, ...], outcomes: Collection[Counts] | None
) -> tuple[BranchShape, ...]:
    """Return the shapes that have one of these outcomes, or all for None."""
    return shapes if outcomes is None else tuple(s for s in shapes if s.outcome in outcomes)


def keeps_several(outcome: Any) -> bool:
    """Say whether a checked `outcome` parameter is "all" or a list of outcomes."""
    return outcome == "all" or (isinstance(outcome, tuple) and tuple in map(type, outcome))


def checked_outcome(outcome: Any) -> Any:
    """Return "all", a function, a tuple of counts, or a tuple of two or more of those."""
    if isinstance(outcome, str) and outcome != "all":
        raise ValueError(
            'outcome must be a tuple of counts, a list of them, a function of the row or "all"; '
            f"got {outcome!r}."
        )
    if isinstance(outcome, str) or callable(outcome):
        return outcome
    if hasattr(outcome, "ndim"):  # an array, a DataFrame or a Tensor
        outcome = np.asarray(outcome).tolist()
    if not (isinstance(outcome, Sequence) and any(map(np.iterable, outcome))):
        return as_counts(outcome, "outcome")
    listed = tuple(as_counts(each, "Each outcome in the list") for each in outcome)
    if len(set(listed)) < len(listed):
        raise ValueError(f"outcome={reprlib.repr(outcome)} repeats an outcome. List each once.")
    return listed if len(listed) > 1 else listed[0]


def checked_keep(keep: Any) -> Any:
    """Return `keep` in a form that cannot change and can be saved. `Selection` checks the rest."""
    if is_perceval(keep, "PostSelect"):
        return PostSelectText(str(keep)) if keep.has_condition else None
    if isinstance(keep, str) or not np.iterable(keep):
        return keep
    return tuple(as_counts(group, "Each group of keep") for group in keep)
