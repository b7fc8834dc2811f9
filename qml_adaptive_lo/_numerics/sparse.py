"""Lemma 1's permanent for shallow circuits, in about n 2^w steps; see Methods, "Shallow circuits".

Row by row, it keeps a sum for each set of the w *open* columns, which both earlier and later rows
reach. The products are listed once for a pattern of zeros, and then run with a pair in each lane.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._runtime.tasks import checkpoint
from .._types import ComplexArray, Counts, IntArray, RealArray
from .jit import in_place
from .lanes import WIDTH, add, constant, lane_zeros, load, store

_MOST_OPEN = 40  # columns; a set of them is the bits of an integer
_SUMS_PER_CALL = 2**20  # about 0.05 s


class _Steps(NamedTuple):
    """Number ``targets[s]`` is the sum of the products ``factors[starts[s] : starts[s + 1]]``."""

    targets: Any
    starts: Any
    factors: Any


class SparsePermanent:
    """The permanent of ``pairs.py``, for columns that vanish outside two (modes, photons) masks.

    All that a pair needs is one list of *numbers*: the conjugate entries inside the left mask,
    those inside the right one, a 1, the entries of the matrix, and then the sums. The argument
    `pairs` has a row (left branch, right branch) for each permanent that is wanted.

    Attributes
    ----------
    num_products, num_numbers : float
        Estimates of the work and of the memory for one pair, made without listing the steps.
    """

    def __init__(self, left: np.ndarray, p: Counts, right: np.ndarray, q: Counts) -> None:
        self._masks, self._split = (left, right), int(left.sum())
        self._one = self._split + int(right.sum())
        self._factors = (
            np.vstack(_bordered(left, 0, p, sum(q), self._one)),
            np.vstack(_bordered(right, self._split, q, sum(p), self._one)[::-1]),
        )
        shared = np.matmul(self._factors[0].T >= 0, self._factors[1] >= 0, dtype=np.float32)
        self._pattern = shared > 0
        self._order, sums, products = _ordered(self._pattern)
        self.num_numbers = self._one + int(self._pattern.sum()) + sums
        self.num_products = float(shared.sum()) + products if self._order else 0.0

    def values(self, left: ComplexArray, right: ComplexArray, pairs: IntArray) -> ComplexArray:
        """Return the permanent for each pair."""
        out = np.zeros(len(pairs), dtype=np.complex128)
        if self._order:
            steps = self._steps[1]
            for part, numbers in self._forward(steps, left, right, pairs):
                out[part] = _complex(numbers[steps.targets[-1]], len(out[part]))
        return out

    def gradients(
        self, left: ComplexArray, right: ComplexArray, pairs: IntArray, d_moduli: RealArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """Differentiate ``sum(d_moduli * |values|^2)`` by the conjugate columns in the masks."""
        d_left, d_right = np.zeros_like(left), np.zeros_like(right)
        d_bra, d_ket = d_left[:, self._masks[0]], d_right[:, self._masks[1]]
        for part, numbers, slopes in self._backward(left, right, pairs):
            lanes = len(pairs[part])
            factors = d_moduli[part] * _complex(numbers[-1], lanes).conj()
            terms = (factors * _complex(slopes[: self._one], lanes)).T
            for (i, j), term in zip(pairs[part].tolist(), terms, strict=True):
                d_bra[i] += term[: self._split]
                d_ket[j] += term[self._split :].conj()
        d_left[:, self._masks[0]], d_right[:, self._masks[1]] = d_bra, d_ket
        return d_left, d_right

    def rounding(self, left: ComplexArray, right: ComplexArray, pairs: IntArray) -> RealArray:
        """Estimate the error of `values`, from each number's rounding times the slope by it."""
        out = np.zeros(len(pairs))
        for part, numbers, slopes in self._backward(left, right, pairs):
            sizes = np.einsum("sapl,sapl->sl", numbers, numbers)
            sizes[: self._one] = 1.0  # a small entry of the columns has as large an error as any
            variances = np.einsum("sl,sapl,sapl->l", sizes, slopes, slopes)
            out[part] = np.sqrt(variances[: len(out[part])])
        return 4 * np.finfo(float).eps * out

    def _forward(
        self, steps: _Steps, left: Any, right: Any, pairs: IntArray
    ) -> Iterator[tuple[slice, RealArray]]:
        """Yield `WIDTH` pairs at a time, as a slice, with their numbers."""
        bra, ket = left[:, self._masks[0]].conj(), right[:, self._masks[1]]
        numbers = lane_zeros(int(steps.targets.max()) + 1, 1)
        numbers[self._one, 0, 0] = 1.0
        for first in range(0, len(pairs), WIDTH):
            i, j = pairs[first : first + WIDTH].T
            entries = np.hstack([bra[i], ket[j]]).view(float).reshape(len(i), -1, 2)
            numbers[: self._one, 0, :, : len(i)] = entries.transpose(1, 2, 0)
            for start in range(0, len(steps.targets), _SUMS_PER_CALL):
                checkpoint()
                targets = steps.targets[start : start + _SUMS_PER_CALL]
                _add_up(targets, steps.starts[start:], steps.factors, numbers)
            yield slice(first, first + WIDTH), numbers

    def _backward(
        self, left: Any, right: Any, pairs: IntArray
    ) -> Iterator[tuple[slice, RealArray, RealArray]]:
        """Yield the same, and the derivative of the permanent by each number."""
        if not self._order:
            return
        steps = self._steps[0]
        slopes = lane_zeros(int(steps.targets[-1]) + 1, 1)
        for part, numbers in self._forward(steps, left, right, pairs):
            slopes[:] = 0.0
            slopes[-1, 0, 0] = 1.0
            for start in reversed(range(0, len(steps.targets), _SUMS_PER_CALL)):
                checkpoint()
                targets = steps.targets[start : start + _SUMS_PER_CALL]
                _pull_back(targets, steps.starts[start:], steps.factors, numbers, slopes)
            yield part, numbers, slopes

    @cached_property
    def _steps(self) -> tuple[_Steps, _Steps]:
        """Two lists of the same steps.

        The first keeps every number, as a derivative needs. The second overwrites old sums.
        """
        pattern = self._pattern
        entries = self._one + np.cumsum(pattern).reshape(pattern.shape)  # their places
        terms = [np.zeros((3, 0), dtype=np.int64)]  # each column is a target and its two factors
        for bra, ket in zip(*self._factors, strict=True):
            i, j = np.ix_(bra >= 0, ket >= 0)
            terms.append(np.reshape(np.broadcast_arrays(entries[i, j], bra[i], ket[j]), (3, -1)))
        first = end = int(entries.max()) + 1
        sets, places, longest = np.zeros(1, dtype=np.int64), np.array([self._one]), 1
        bits, waiting = np.zeros(len(pattern), dtype=np.int64), pattern.sum(axis=0)
        for row in self._order:
            (columns,) = np.nonzero(pattern[row])
            for column in columns[bits[columns] == 0]:
                bits[column] = ~bits.sum() & (bits.sum() + 1)  # the lowest that is free
            waiting[columns] -= 1
            closing = bits[waiting == 0].sum()  # no later row can take these columns
            longer = sets[:, None] | bits[columns]
            old, taken = np.nonzero((longer != sets[:, None]) & (longer & closing == closing))
            sets, new = np.unique(longer[old, taken] ^ closing, return_inverse=True)
            terms.append(np.array([end + new, entries[row, columns[taken]], places[old]]))
            places, bits[waiting == 0] = end + np.arange(len(sets)), 0
            end, longest = end + len(sets), max(longest, len(sets))
        every = np.hstack(terms)
        every = every[:, every[0].argsort(kind="stable")]
        targets = np.arange(self._one + 1, end, dtype=np.uint32)
        starts = every[0].searchsorted(np.append(targets, end)).astype(np.uint64)
        factors = np.ascontiguousarray(every[1:].T, np.uint32)
        reused = np.arange(end, dtype=np.uint32)
        reused[first:] = first + (reused[first:] - first) % (2 * longest)
        return _Steps(targets, starts, factors), _Steps(reused[targets], starts, reused[factors])


def _bordered(mask: np.ndarray, first: int, outcome: Counts, extra: int, one: int) -> list[Any]:
    """Return the places of a factor of Lemma 1's matrix ``F_left^H F_right``, with -1 for a zero.

    The blocks of rows are the detectors' with a row for each count, the unmeasured modes, and the
    identity on `extra` more columns, which picks the other side's detectors.
    """
    places = np.where(mask, first + np.cumsum(mask).reshape(mask.shape) - 1, -1)
    places = np.pad(places, [(0, 0), (0, extra)], constant_values=-1)
    units = np.where(np.eye(extra, places.shape[1], mask.shape[1]), one, -1)
    return [places[: len(outcome)].repeat(outcome, axis=0), places[len(outcome) :], units]


def _ordered(pattern: np.ndarray) -> tuple[list[int], float, float]:
    """Order the rows so that few columns are open at once, and count the sums and products.

    Each part of the matrix starts at one of its ends. The next row is always the one that opens the
    fewest columns, less those that it closes. There is no order if the permanent must be 0.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee, structural_rank

    graph = csr_array(pattern.astype(np.int64))
    if structural_rank(graph) < len(pattern):
        return [], 0.0, 0.0
    rank = reverse_cuthill_mckee(graph @ graph.T, symmetric_mode=True).argsort()
    waiting, opened = pattern.sum(axis=0), np.zeros(len(pattern), dtype=bool)
    order: list[int] = []
    sums = products = 0.0
    for done in range(1, len(pattern) + 1):
        growth = graph @ (1 - opened - (waiting == 1))
        scores = np.where(graph @ opened, growth, len(pattern) + 1.0) * len(pattern) + rank
        scores[order] = np.inf
        order.append(row := int(scores.argmin()))
        opened |= pattern[row]
        if (before := int((opened & (waiting > 0)).sum())) > _MOST_OPEN:
            return order, math.inf, math.inf
        waiting -= pattern[row]
        width = int((opened & (waiting > 0)).sum())
        taken = max(0, done - int(opened.sum()) + width)
        sums += math.comb(width, taken)
        products += math.comb(width, taken) * min(pattern[row].sum(), taken + before - width)
    return order, sums, float(products)


def _complex(numbers: RealArray, lanes: int) -> ComplexArray:
    return numbers[..., 0, 0, :lanes] + 1j * numbers[..., 0, 1, :lanes]


@in_place
def _add_up(targets: Any, starts: Any, factors: Any, numbers: RealArray) -> None:
    for step in range(len(targets)):
        total = constant(0.0)
        for term in range(starts[step], starts[step + 1]):
            a, b = factors[term, 0], factors[term, 1]
            total = total + load(numbers, a, 0) * load(numbers, b, 0)
        store(numbers, targets[step], 0, total)


@in_place
def _pull_back(
    targets: Any, starts: Any, factors: Any, numbers: RealArray, slopes: RealArray
) -> None:
    for step in range(len(targets) - 1, -1, -1):
        slope = load(slopes, targets[step], 0)
        for term in range(starts[step], starts[step + 1]):
            a, b = factors[term, 0], factors[term, 1]
            add(slopes, a, 0, slope * load(numbers, b, 0))
            add(slopes, b, 0, slope * load(numbers, a, 0))
