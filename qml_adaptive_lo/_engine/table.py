"""The table of native methods. To add one, write its file and give it a row here."""

from .._runtime.limits import Work
from .._types import RealArray
from .averaged import MeanDistribution
from .branches import Branches
from .distributions.drawn import FromDistribution
from .distributions.expanded import InterferingSets, Minors
from .distributions.kept import KeptPatterns
from .few_detectors import (
    FewDetectorCoincidences,
    FewDetectorOneBody,
    FewDetectorProbability,
    LongMoments,
)
from .marginals import OneByOne, SharedQuadrature, SummedRuns
from .methods import Method
from .noise.loss_only import LossOnly
from .noise.purified import Purified, SuperposedRuns
from .noise.readout import SeriesOneBody, SeriesPatterns, SeriesProbability
from .observables.observables import Chance
from .observables.reader import Reader
from .permanents import PermanentRoute, SelfOverlap, SinglePermanent
from .qudits import SeriesTomography, Traced
from .sampling.live_modes import LiveModes
from .sampling.photon_by_photon import PhotonByPhoton
from .shallow import SparseRoute
from .shapes import BranchShape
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
    SelfOverlap(PermanentRoute()),
    SelfOverlap(SparseRoute()),
    SinglePermanent(),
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
    FromDistribution(),
    # "distribution"
    InterferingSets(),
    Minors(),
    KeptPatterns((*_from_states(KeptStates()), SeriesPatterns())),
    SuperposedRuns(),
    MeanDistribution(),
    # "marginals"
    SummedRuns(),
    SharedQuadrature(),
    OneByOne(),
)


def chance_work(shape: BranchShape, rows: int = 1) -> Work:
    """Estimate `branch_chances` for this many branches."""
    return Reader(Chance(), METHODS).work({(shape,): rows})


def branch_chances(branches: Branches) -> RealArray:
    """Return Pr[p] for each branch, as routes need it, or refuse if that is past the limits."""
    reader, count = Reader(Chance(), METHODS), len(branches)
    return reader.read_alone(branches.shape, lambda: branches.columns, count)[:, 0].clip(0.0, 1.0)
