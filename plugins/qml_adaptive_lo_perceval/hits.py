"""What simulated and sampled devices share: the static circuits that measure a pair of rows."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from qml_adaptive_lo.backends import Batch, Branches, BranchShape

from .source import SourceSettings

_KEY_DECIMALS = 8  # coarse enough that another machine's rounding gives the same key

Side = list[tuple[str, Branches]]  # for each row in order, its key and its branch as a batch of one


def branch_keys(branches: Branches) -> list[str]:
    """Name each branch by its content, in hexadecimal, the same in every process."""
    shape = repr((branches.shape.input_state, branches.shape.outcome)).encode()
    rounded = np.round(branches.columns, _KEY_DECIMALS) + 0.0  # adding zero turns -0.0 into 0.0
    return [hashlib.blake2b(shape + row.tobytes(), digest_size=8).hexdigest() for row in rounded]


def side_of(batches: Sequence[Batch]) -> Side:
    """List the rows of batches that keep one outcome a row."""
    rows = {}
    for batch in batches:
        (branches,) = batch.branches
        for i, key in enumerate(branch_keys(branches)):
            rows[batch.rows[i]] = key, branches[i : i + 1]
    return [rows[number] for number in sorted(rows)]


def count_directions(source: SourceSettings, *shapes: BranchShape) -> int:
    """Return 2 if hits(x, y) and hits(y, x) can differ for branches of these shapes, or else 1.

    One circuit is the other run backwards. That keeps the hit rate, unless the source adds photons,
    or partly distinguishable photons share an input mode.
    """
    bunched = any(count > 1 for shape in shapes for count in shape.input_state + shape.outcome)
    return 2 if source.g2 or (bunched and source.indistinguishability < 1) else 1


def share(total: int, parts: int, part: int) -> int:
    """Return what one of several parts gets of a total that is split as evenly as it can be."""
    return total // parts + (part < total % parts)


def check_detectors(detectors: Sequence[Any], shape: BranchShape) -> None:
    """Refuse an accepted pattern that Perceval detectors, or None for ideal ones, cannot show."""
    pattern = shape.input_state + shape.outcome
    for mode, (detector, count) in enumerate(zip(detectors, pattern, strict=False)):
        if detector is not None and count > (detector.max_detections or count):
            raise ValueError(
                f"The accepted pattern {pattern}, which is input_state followed by "
                f"outcome, has {count} photons in mode {mode}, but the {detector.type.name.lower()}"
                f" detector there cannot resolve more than {detector.max_detections}. Lower that "
                'count, or use detectors that count photons ("pnr").'
            )
