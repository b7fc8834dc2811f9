"""A request for whole runs of one circuit, feed-forward included: samples or their distribution."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._runtime.limits import Work
from .._types import ComplexArray, Counts, IntArray
from .branches import Branches
from .device import PhaseErrors
from .keep import Keep
from .methods import Method, cheapest
from .ports import Ports
from .shapes import BranchShape
from .superposition import Terms

MOST_OUTCOMES = 100_000  # that are listed for one circuit
_FEW_OUTCOMES = 256  # so many may be listed to price any number of samples


class Interferometer(Protocol):
    """What the engine asks of an `AdaptiveInterferometer`. Only the calling thread may ask."""

    @property
    def ports(self) -> Ports:
        """Its sources and detectors."""

    @property
    def stages(self) -> tuple[Any, ...]:
        """Unitaries, None for the identity, or the user's functions."""

    def resolved_stage(self, counts: Counts) -> ComplexArray | None:
        """Return the checked unitary that follows these counts, or None for the identity."""

    def resolved_stages(self, histories: Sequence[Counts]) -> ComplexArray:
        """Stack the stages that one function gives for several tuples of counts."""

    def drawn(self, phases: PhaseErrors) -> Sequence["Interferometer"]:
        """Return the circuit under each draw of the phase errors."""

    def columns(self, shape: BranchShape) -> ComplexArray:
        """Return the columns of a branch. If its outcome is short, so is the circuit."""


class Runs(NamedTuple):
    """Which runs of a circuit are wanted.

    A method returns each run with its counts in the order of ``circuit.ports.run_rows``. The
    value of "samples" is the (shots, counts) array, and that of "distribution" is the pair of the
    probabilities and their runs.

    Attributes
    ----------
    circuit : Interferometer
    start : BranchShape
        The shape before any measurement, which carries the device and the stages' losses.
    methods : sequence of Method
        Those of the back end.
    min_counts : int
        A run is kept if all its detectors together report at least this many.
    keep : Keep or None
    shots, seed : int
        For samples: how many kept runs to draw, and from which seed.
    """

    circuit: Interferometer
    start: BranchShape
    methods: Sequence[Method]
    min_counts: int = 0
    keep: Keep | None = None
    shots: int = 0
    seed: int = 0

    @property
    def terms(self) -> Terms | None:
        """The number states of the input, if it is superposed."""
        return self.start.terms

    @property
    def phases(self) -> PhaseErrors | None:
        """The errors of the phase shifters, if they have any."""
        return self.start.phases

    def draws(self) -> list["Runs"]:
        """Return the same request for each draw of the phase errors, or else this one alone."""
        circuits = self.circuit.drawn(self.phases) if self.phases else [self.circuit]
        return [self._replace(circuit=circuit, start=self.start.single) for circuit in circuits]

    @property
    def most_outcomes(self) -> int:
        """How many outcomes may be listed. Samples need no table with more than the shots."""
        return min(max(self.shots, _FEW_OUTCOMES), MOST_OUTCOMES) if self.shots else MOST_OUTCOMES

    def distribution_method(self) -> tuple[Work, Method] | None:
        """Return the cheapest method for the distribution, or raise `TooLargeError`."""
        return cheapest(self.methods, "distribution", self, 0)

    def distribution(self) -> Any:
        """Return the value of that method."""
        best = self.distribution_method()
        assert best is not None
        return best[1].values(self).value

    def shapes(self, like: BranchShape) -> list[BranchShape]:
        """Return a shape for each outcome, in descending order, with the settings of `like`."""
        outcomes = self.circuit.ports.outcomes(like.device, self.most_outcomes)
        return [self.circuit.ports.shape(p, like) for p in sorted(outcomes, reverse=True)]

    def branch(self, shape: BranchShape) -> Branches:
        """Return the circuit's branch of this shape, as a batch of one."""
        return Branches(shape, self.circuit.columns(shape)[None])

    def kept(self, counts: IntArray) -> np.ndarray:
        """Say which runs are kept, given their counts in the order of a branch's rows."""
        mask = counts.sum(axis=1) >= self.min_counts
        if self.keep is not None:
            measured = len(self.circuit.ports.measured_modes)
            mask[mask] = self.keep.mask(counts[mask, measured:], counts[mask, :measured])
        return np.asarray(mask)
