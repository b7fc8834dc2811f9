"""The chance of one noisy pattern, by expanding its permanent row by row.

It keeps one number for each set of columns that are taken and each tuple of counts so far; see
Methods, "Noisy counts". Photons that can be exchanged form a *bunch*, of which only the number
taken matters. The products are listed once for a pattern, and the list then runs for every circuit.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from .._types import ComplexArray, Counts, IntArray, RealArray
from .counters import Counter


class Bunches(NamedTuple):
    """The photons, in G bunches that enter by one mode each."""

    sizes: Counts
    overlap: float  # of any two photons in one bunch
    gram: ComplexArray  # (G, G): S between bunches, and 1 within one
    base: ComplexArray  # (G, G): the constant term of S * T
    vacuum: ComplexArray  # (G, G): p0 S * J
    emissions: RealArray  # (G, 3): p0, p1 and p2
    reaches: np.ndarray  # (G, rows): False where W is 0 in every circuit


class Expansion(NamedTuple):
    """A list of products in a table of `size` numbers, the last of which is the result.

    The table starts with ``gram[j, k] conj(W[i, j]) W[i, k]`` in the order (i, j, k). A block
    (t, a, b, start, stop, first) adds number a + da times number b + db to number t + dt, for each
    (dt, da, db, length) in ``offsets[start:stop]``. Equal dt follow each other, `length` at a time.
    The `first` block to reach t overwrites what is there.
    """

    gram: ComplexArray  # (1, G * G)
    blocks: IntArray
    offsets: np.ndarray
    constants: ComplexArray
    places: IntArray  # of the constants
    size: int


def expansion_size(sizes: Counts, counts: Counts, homogeneous: bool) -> tuple[float, float]:
    """Estimate the products and the numbers of an expansion, without listing them."""
    numbers = 2.0 * math.prod(n + 1 for n in sizes + counts)
    moves = 1 + sum(count / (count + 1) for count in counts)
    numbers /= max(1, *counts) ** 0.65  # a high count is out of reach for the first photons
    if homogeneous:  # after j photons, only the counts that add up to j occur
        numbers /= math.sqrt(1 + 1.5 * sum(sizes))
    return 0.42 * numbers * (len(sizes) / 2 + 1) * moves, numbers


def expand(
    bunches: Bunches, counts: Counts, counters: Sequence[Counter], lossy: bool, factor: float
) -> Expansion:
    """List the products for `factor` times the chance that the rows of W show `counts`.

    If `lossy`, the rows are all the detectors, and T has z - 1 in place of z.
    """
    sizes, (_, single, double) = bunches.sizes, bunches.emissions.T
    lit, table = [i for i, n in enumerate(counts) if n], _Table(len(counts) * len(sizes) ** 2)
    moves, mixtures, endings = _moves([counts[i] for i in lit], [counters[i] for i in lit])

    # An entry of T has a coefficient of 1 and of each z_i. They are sums of the table's first rows.
    table.store([*bunches.base.flat, *np.ones(bunches.base.size)])
    linear = np.eye(len(counts) + 2)[[len(counts), *lit]]
    linear[0, : len(counts)], linear[0, -1] = -1.0 * lossy, 1.0
    to_linear, to_moves = table.matrix(linear, bunches.base.size), table.matrix(mixtures, 1)
    mixing = table.store(mixtures[mixtures != 0])

    @cache
    def entry(j: int, k: int, scale: float, shift: float) -> int:
        """Return the place of the factors that ``shift + scale * T[j, k]`` gives the moves."""
        scaled = table.store((linear * ([scale] * (len(counts) + 1) + [shift]))[linear != 0])
        table.add(coefficients := table.reserve(len(linear)), scaled, j * len(sizes) + k, to_linear)
        table.add(factors := table.reserve(len(mixtures)), mixing, coefficients, to_moves)
        return factors

    # Injected photons come last in W. They go first here, while the heralds are still at 0.
    turns = [(j, turn) for j in reversed(range(len(sizes))) for turn in range(sizes[j])]
    steps = []  # for each photon: its own moves, and those of the extra photon of its source
    for j, _ in turns:
        possible = moves[np.append(bunches.reaches[j, lit], True)[moves[:, 3]]]
        steps += [possible, possible if double[j] else moves[moves[:, 3] < 0]]
    live = _live_states(steps, endings != 0)

    # A key holds the columns taken of each bunch. The rows of one bunch take theirs in descending
    # order, so it also holds the bunch of the last column, and how often that came in a row.
    sums = {((0,) * len(sizes), len(sizes) - 1, 0): table.store([1.0])}
    for row, (j, turn) in enumerate(turns):
        before, between, after = live[2 * row : 2 * row + 3]
        arrive = table.moves(steps[2 * row], before, between)
        emit = table.moves(steps[2 * row + 1], between, after)
        skip = table.moves(moves[moves[:, 3] < 0] * np.array([1, 0, 1, 1]), before, after)
        weights, waiting = _bunch_weights(sizes[j], bunches.overlap), sizes[j] - turn
        arrived: dict[Any, int] = defaultdict(partial(table.reserve, int(between.sum())))
        unemitted = []
        for (taken, last, repeats), place in sums.items():
            for k in range(last + 1):
                if taken[k] == sizes[k] or sum(sizes[: k + 1]) - sum(taken[: k + 1]) < waiting:
                    continue
                run = 1 + repeats * (k == last)
                weight = (weights[run] / weights[run - 1] if k == j else 1.0) / run
                more = (*taken[:k], taken[k] + 1, *taken[k + 1 :])
                key = (more, k, run) if waiting > 1 else (more, len(sizes) - 1, 0)
                table.add(arrived[key], entry(j, k, weight, 0.0), place, arrive)
                if bunches.vacuum[j, k]:
                    unemitted.append((key, table.store([weight * bunches.vacuum[j, k]]), place))
        sums = {key: table.reserve(int(after.sum())) for key in arrived}
        for key, place in arrived.items():
            table.add(sums[key], entry(j, j, double[j], single[j]), place, emit)
        for key, chance, place in unemitted:
            table.add(sums[key], chance, place, skip)

    final = factor * math.prod(map(math.factorial, sizes)) ** 2 * endings[live[-1]]
    weighing, total = table.store(final), table.matrix(np.ones((1, len(final))), 1)
    table.add(table.reserve(1), weighing, sums.popitem()[1], total)
    return table.finish(bunches.gram.reshape(1, -1))


def _bunch_weights(size: int, overlap: float) -> list[float]:
    """For s = 0, ..., `size`: the permanent of a bunch's S, with all but s rows replaced by 1."""
    return [
        sum(
            math.comb(s, a) * (1 - overlap) ** a * overlap ** (s - a) * math.factorial(size - a)
            for a in range(s + 1)
        )
        for s in range(size + 1)
    ]


def _moves(counts: list[int], counters: list[Counter]) -> tuple[IntArray, RealArray, RealArray]:
    """Describe what one photon does to the *states*: the tuples of counts up to `counts`.

    Returns
    -------
    moves : ndarray of shape (count, 4)
        The new state, a row of `mixtures`, the old state, and the detector that rises, or -1.
    mixtures : ndarray
        A move's factor is its row times the coefficients of an entry of T, by 1 and by each z_i.
    endings : ndarray
        For each state, the chance that dark counts turn it into `counts`.
    """
    shape = tuple(count + 1 for count in counts)
    states = np.indices(shape).reshape(len(shape), -1).T
    rises = np.column_stack([c.rises(states[:, i]) for i, c in enumerate(counters)])
    short, dark = np.array(counts) - states, np.array([counter.dark for counter in counters])
    endings = ((short == 0) * (1 - dark * rises) + (short == 1) * dark * rises).prod(axis=1)

    detector, old = np.nonzero(short.T)
    strides = len(states) // np.cumprod(shape)
    staying = np.column_stack([np.ones(len(states)), 1 - rises])
    rising = np.eye(1 + len(shape))[1 + detector] * rises[old, detector, None]
    mixtures, kinds = np.unique(np.vstack([staying, rising]), axis=0, return_inverse=True)
    same = np.arange(len(states))
    columns = (
        [same, old + strides[detector]],
        [kinds.ravel()],
        [same, old],
        [0 * same - 1, detector],
    )
    return np.column_stack([np.concatenate(column) for column in columns]), mixtures, endings


def _live_states(steps: list[IntArray], wanted: np.ndarray) -> np.ndarray:
    """Mark the states before each step, and after the last, on a way from no counts to `wanted`."""
    reached, needed = np.zeros((2, len(steps) + 1, len(wanted)), dtype=bool)
    reached[0, 0], needed[-1] = True, wanted
    for step, (early, late) in enumerate(zip(steps, reversed(steps), strict=True)):
        reached[step + 1, early[reached[step, early[:, 2]], 0]] = True
        needed[-step - 2, late[needed[-step - 1, late[:, 0]], 2]] = True
    return np.asarray(reached & needed)


class _Table:
    """An `Expansion` while it is written. A *span* is a (start, stop) in its offsets."""

    def __init__(self, size: int) -> None:
        self.size, self.constants = size, dict[int, complex]()
        self._blocks: list[tuple[int, ...]] = []
        self._offsets, self._written = np.zeros((0, 4), dtype=np.uint32), set[int]()

    def reserve(self, count: int) -> int:
        self.size += count
        return self.size - count

    def store(self, values: Any) -> int:
        self.constants.update(enumerate(values, self.size))
        return self.reserve(len(values))

    def add(self, target: int, a: int, b: int, span: tuple[int, int]) -> None:
        if span[0] < span[1]:
            self._blocks.append((target, a, b, *span, target not in self._written))
            self._written.add(target)

    def matrix(self, matrix: np.ndarray, stride: int) -> tuple[int, int]:
        """Return the span that multiplies a vector by a matrix, stored without its zeros."""
        rows, columns = np.nonzero(matrix)
        return self._span(rows, np.arange(len(rows)), stride * columns)

    def moves(self, moves: IntArray, old: np.ndarray, new: np.ndarray) -> tuple[int, int]:
        """Return the span for the moves between two sets of states, stored without the others."""
        moves = moves[new[moves[:, 0]] & old[moves[:, 2]]]
        return self._span(new.cumsum()[moves[:, 0]] - 1, moves[:, 1], old.cumsum()[moves[:, 2]] - 1)

    def finish(self, gram: ComplexArray) -> Expansion:
        blocks = np.array(self._blocks, dtype=np.int64).reshape(-1, 6)
        constants, places = (
            np.array([*self.constants.values()], complex),
            np.array([*self.constants]),
        )
        return Expansion(gram, blocks, self._offsets, constants, places, self.size)

    def _span(self, targets: IntArray, a: IntArray, b: IntArray) -> tuple[int, int]:
        rows = np.column_stack([targets, a, b, np.bincount(targets)[targets]])
        rows = rows[targets.argsort(kind="stable")]
        self._offsets = np.vstack([self._offsets, rows.astype(np.uint32)])
        return len(self._offsets) - len(rows), len(self._offsets)
