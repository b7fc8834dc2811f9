"""The distribution of the runs that count every photon, one outcome at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ... import _costs as costs
from ..._numerics import fock
from ..._runtime.limits import Work, saturate
from ..._runtime.tasks import checkpoint
from ..keep import Groups, Unbunched
from ..methods import Method, Values, cheapest
from ..runs import Runs
from ..shapes import BranchShape

_FEW_PATTERNS = 5000  # to find all of so few takes less time than to price this method


@dataclass(frozen=True, eq=False)
class KeptPatterns(Method):
    """Joins Pr[p, s] for each outcome p, by `methods` that skip the patterns which are not kept."""

    methods: Sequence[Method]

    quantity = "distribution"

    def cost(self, runs: Runs, rows: int) -> Work | None:
        start = runs.start
        if not isinstance(runs.keep, Unbunched | Groups) or start.device.adds_counts:
            return None
        if fock.dimension(start.num_modes, start.num_photons) < _FEW_PATTERNS:
            return None
        seconds = scratch = result = 0.0
        for shape in _shapes(runs):
            lacking = not start.is_ideal and shape.num_photons > runs.min_counts
            if lacking or (best := cheapest(self.methods, "patterns", shape, 1)) is None:
                return None
            entries = saturate(shape.dimension) * shape.num_modes
            seconds += best[0].seconds + costs.BRANCH_CALL + entries * costs.LOWERED_AMPLITUDE
            scratch, result = max(scratch, best[0].num_bytes), result + 24 * entries
        return Work(seconds, scratch + result) if seconds else None

    def values(self, runs: Runs) -> Values:
        ports, chances, patterns = runs.circuit.ports, [], []
        places, measured = np.argsort(ports.run_rows), len(ports.measured_modes)
        for shape in _shapes(runs):
            checkpoint()
            best, finals = cheapest(self.methods, "patterns", shape, 1), shape.basis()
            assert best is not None
            chances.append(best[1].values(runs.branch(shape)).value[0])
            counts = np.empty((len(finals), shape.num_modes), dtype=np.int32)
            counts[:, places[:measured]], counts[:, places[measured:]] = shape.outcome, finals
            patterns.append(counts)
        return Values((np.concatenate(chances), np.vstack(patterns)))


def _shapes(runs: Runs) -> list[BranchShape]:
    """Return the branches that keep any pattern of all their photons, in descending order."""
    shapes = runs.shapes(replace(runs.start, keep=runs.keep))
    return [shape for shape in shapes if shape.num_photons >= runs.min_counts and shape.dimension]
