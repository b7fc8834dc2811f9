"""Move the photons of a sample through an interferometer A, one photon at a time.

Photon j sits in a mode, whose row R[j] holds its amplitude from each photon's input. It takes the
exit y with a chance proportional to ``|sum_c A[y, c] minor(j, c)|^2``, and A[y] becomes its row.
Methods, "Samples", shows that this is exact, also under feed-forward.

A photon's internal state, its *label* a, is drawn at the source and never changes. It multiplies
that photon's row by ``internal[a, c]``. A `LONE` photon shares its label with no other.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._runtime.tasks import checkpoint
from .._types import ComplexArray, IntArray, RealArray
from .draws import Keys, uniform
from .emission import Flags, Labels
from .jit import compiled, inner
from .lanes import WIDTH, constant, load, multiply_add, multiply_parts, store
from .minors import FEW, Minors, few_minors, many_minors
from .root_sums import PANELS, empty_lanes, new_sum

LONE = -1
MOST_PHOTONS = 200  # that interfere in one run; the products for more would overflow

_STEPS_PER_CALL = 2**21 // (PANELS * WIDTH)  # about 0.1 s


class Photons(NamedTuple):
    """The photons of some runs. The arrays after the first two have the shape (runs, photons)."""

    origins: IntArray  # the input of each photon
    internal: ComplexArray  # (labels, photons), or empty if those that interfere are identical
    labels: Labels
    moving: Flags  # neither lost nor detected
    places: NDArray[np.int32]  # in `Exits.rows`


class Exits(NamedTuple):
    """Where photons can leave a stretch of the circuit.

    Each *history*, or sequence of stages so far, has `size` exits: the detectors that are read now,
    then the other modes that are still in use, and last the ways to be lost.
    """

    rows: ComplexArray  # (places, inputs): the identity, earlier exits, and from `first` on these
    first: int
    size: int
    detectors: int
    in_use: int  # the detectors and the other modes
    first_detector: int  # its column in the counts


def move(
    photons: Photons, exits: Exits, histories: IntArray, streams: Keys, counts: IntArray
) -> None:
    """Move each run's photons to the exits of its history, and add those detected to `counts`."""
    most = min(len(photons.origins), MOST_PHOTONS)
    totals, cursor = np.zeros((1, 2 * most, 2, WIDTH)), np.zeros(3, np.int64)
    while not _move(photons, exits, histories, streams, counts, totals, cursor, _STEPS_PER_CALL):
        checkpoint()


@compiled
def _move(
    photons: Photons,
    exits: Exits,
    histories: IntArray,
    streams: Keys,
    counts: IntArray,
    totals: RealArray,
    cursor: IntArray,
    budget: int,
) -> bool:
    """Do `move` for about `budget` steps of Glynn's sums, and say whether all runs are done.

    If not, `cursor` is left at the run, the photon's turn and the step from which to go on, and
    `totals` holds the unfinished sum.
    """
    origins, internal, labels, moving, places = photons
    most, panels = totals.shape[1] // 2, (exits.size + WIDTH - 1) // WIDTH
    work, table = new_sum(totals, most, most), empty_lanes(exits.rows.shape[1] + 1, panels)
    lists = np.zeros((9, len(origins) + 1), np.int64)
    waiting, members, inputs = lists[0], lists[1], lists[2]
    values = np.zeros((2, most + 2**FEW), np.complex128)
    matrix = np.zeros((most, most), np.complex128)
    minors = Minors(matrix, values, lists[3:5], lists[5:7], lists[7:])
    step, start = cursor[2], -1
    for run in range(cursor[0], len(places)):
        if start != exits.first + histories[run] * exits.size:
            start = exits.first + histories[run] * exits.size
            _pack(exits.rows, start, exits.size, table)
        left = 0
        for j in range(len(origins)):
            waiting[left] = j
            left += moving[run, j] & (places[run, j] < exits.first)
        while left:
            turn = cursor[1] if step else int(uniform(streams, run) * left)
            photon = waiting[turn]
            size = _gather(photons, run, photon, exits.rows, members, inputs, minors)
            if size <= FEW:
                few_minors(matrix, size, values)
            else:
                stop, steps = many_minors(minors, size, work, step, max(budget, 1))
                budget, step = budget - (stop - step), stop if stop < steps else 0
                if step:
                    cursor[0], cursor[1], cursor[2] = run, turn, step
                    return False
            for c in range(size if len(internal) and labels[run, photon] != LONE else 0):
                values[0, c] *= internal[labels[run, photon], members[c]]
            chosen = _choose(table, inputs, values, size, uniform(streams, run))
            places[run, photon] = start + chosen
            moving[run, photon] = exits.detectors <= chosen < exits.in_use
            if chosen < exits.detectors:
                counts[run, exits.first_detector + chosen] += 1
            left -= 1
            for i in range(turn, left):
                waiting[i] = waiting[i + 1]
    return True


@inner
def _pack(rows: ComplexArray, start: int, size: int, table: RealArray) -> None:
    """Copy one history's exits to `table`, with a row for each input and a lane for each exit."""
    for c in range(rows.shape[1]):
        store(table, c, table.shape[1] - 1, constant(0.0))
        for y in range(size):
            table[c, y // WIDTH, 0, y % WIDTH] = rows[start + y, c].real
            table[c, y // WIDTH, 1, y % WIDTH] = rows[start + y, c].imag


@inner
def _gather(
    photons: Photons,
    run: int,
    photon: int,
    rows: ComplexArray,
    members: IntArray,
    inputs: IntArray,
    minors: Minors,
) -> int:
    """List the photons that `photon` interferes with, and itself last, and fill in their R.

    Those still at their input are left out. With `internal` states, though, the photons of one
    input are not orthogonal, and so all join when the first does. Return the size of R.
    """
    origins, internal, labels, _, places = photons
    size = 0
    for j in range(len(origins) if labels[run, photon] != LONE else 0):
        joins = places[run, j] != origins[j]
        for mate in range(len(origins) if len(internal) else 0):
            if origins[mate] == origins[j] and labels[run, mate] != LONE:
                joins |= mate == photon or places[run, mate] != origins[mate]
        members[size], inputs[size] = j, origins[j]
        size += joins & (labels[run, j] != LONE) & (j != photon)
    members[size], inputs[size] = photon, origins[photon]
    if size >= MOST_PHOTONS:
        raise OverflowError("Too many photons interfere in one run. Use fewer photons.")
    for i in range(size + 1):
        place, label = places[run, members[i]], labels[run, members[i]]
        minors.keys[0, i] = place * (len(internal) + 1) + label
        minors.keys[1, i] = members[i] if len(internal) else inputs[i]
        for c in range(size + 1 if i < size else 0):
            minors.matrix[i, c] = rows[place, inputs[c]]
        for c in range(size + 1 if i < size and len(internal) else 0):
            minors.matrix[i, c] *= internal[label, members[c]]
    return size + 1


@inner
def _choose(
    table: RealArray, inputs: IntArray, minors: ComplexArray, size: int, point: float
) -> int:
    """Draw an exit y with a chance proportional to ``|sum_c A[y, c] minor_c|^2``.

    `point` is uniform between 0 and 1. It picks the exit's lane first, and then its panel.
    """
    last, panels, total = len(table) - 1, table.shape[1], constant(0.0)
    for c in range(size):
        row, minor = inputs[c], load(minors, 0, c)
        for p in range(panels):
            before = load(table, last, p) if c else constant(0.0)
            store(table, last, p, multiply_add(load(table, row, p), minor, before))
    for p in range(panels):
        total = multiply_parts(load(table, last, p), load(table, last, p), total)
        store(table, last, p, total)
    sums, norm = table[last], 0.0
    for i in range(WIDTH):
        norm += sums[panels - 1, 0, i] + sums[panels - 1, 1, i]
    lane, panel, below, rest = 0, 0, 0.0, point * norm
    for i in range(WIDTH - 1):
        below += sums[panels - 1, 0, i] + sums[panels - 1, 1, i]
        lane, rest = (i + 1, point * norm - below) if below <= point * norm else (lane, rest)
    for p in range(panels - 1):
        panel += sums[p, 0, lane] + sums[p, 1, lane] <= rest
    return panel * WIDTH + lane
