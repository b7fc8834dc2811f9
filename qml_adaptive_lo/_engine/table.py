"""The table of native methods. To add one, write its file and give it a row here."""

from collections.abc import Sequence
from typing import Any

from .._runtime.limits import Work
from .averaged import MeanDistribution
from .distributions.drawn import FromDistribution
from .distributions.expanded import InterferingSets, Minors
from .distributions.kept import KeptPatterns
from .few_detectors import FewDetectorCoincidences, FewDetectorOneBody, FewDetectorProbability
from .methods import Method, choose
from .moments import LongMoments
from .noise.loss_only import LossOnly
from .noise.purified import Purified, SuperposedRuns
from .noise.readout import SeriesOneBody, SeriesPatterns, SeriesProbability
from .permanents import LemmaProbability, SinglePermanent
from .qudits import SeriesTomography, Traced
from .sampling.live_modes import LiveModes
from .sampling.photon_by_photon import PhotonByPhoton
from .shallow import SparseProbability
from .states import (
    KeptStates,
    LadderStates,
    Lowered,
    Squared,
    StateMethod,
    Summed,
    Unmeasured,
    UnmeasuredTotal,
)
from .superposed import SuperposedStates


def _from_states(states: StateMethod) -> tuple[Method, ...]:
    """Return a way to build states, and the methods for all that follows from a state."""
    patterns = Squared(states), LossOnly(Squared(states))
    return states, *patterns, *map(Summed, patterns), Lowered(states), Traced(states)


METHODS: tuple[Method, ...] = (
    *_from_states(LadderStates()),
    *_from_states(KeptStates()),
    # A superposed input
    *_from_states(SuperposedStates()),
    *map(Purified, ["probability", "patterns", "one_body", "density_matrix"]),
    Summed(Purified("patterns")),
    # "probability"
    UnmeasuredTotal(),
    LemmaProbability(),
    SinglePermanent(),
    SparseProbability(),
    FewDetectorProbability(),
    LongMoments(),
    SeriesProbability(),
    Summed(SeriesPatterns()),
    # "patterns"
    SeriesPatterns(),
    # "one_body"
    Unmeasured(),
    SeriesOneBody(),
    FewDetectorOneBody(),
    # "coincident_one_body"
    FewDetectorCoincidences(),
    # "density_matrix"
    SeriesTomography(),
    # "samples"
    PhotonByPhoton(),
    LiveModes(),
)
_ONLY_KEPT = (*_from_states(KeptStates()), SeriesPatterns())
_DISTRIBUTIONS = InterferingSets(), Minors(), KeptPatterns(_ONLY_KEPT), SuperposedRuns()
_WITH_PHASES = (*_DISTRIBUTIONS, MeanDistribution(_DISTRIBUTIONS))
METHODS += (*_WITH_PHASES, FromDistribution(_WITH_PHASES))


def cheapest(
    quantity: str, shape: Any, rows: int, methods: Sequence[Method] = METHODS
) -> tuple[Work, Method] | None:
    """Return the method for one call on this many rows, with its work, or None if none can."""
    return choose((one.offer(shape, rows), one) for one in methods if one.quantity == quantity)
