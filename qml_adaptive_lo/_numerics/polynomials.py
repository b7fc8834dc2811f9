"""Polynomials with one variable for each mode, for many outcomes at once.

States and distributions are both products of linear forms; see Methods, "Whole distributions".
A *term* is an outcome with powers q of the measured modes' variables that can lead to it. The part
of degree d has a block for each term: the coefficients of the other, *free* modes, for d - |q|
photons in basis order. Patterns that agree on the first half of the free modes (the *head*) are one
contiguous range, so only the other half (the *tail*) needs a table of indices.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .._types import ComplexArray, IntArray, RealArray
from . import fock
from .jit import in_place, inner

_ROOT_FACTORIALS = np.array([math.exp(math.lgamma(count + 1) / 2) for count in range(301)])


class Layout:
    """Where the coefficients are, for polynomials of degree up to `degree`.

    An outcome needs between `least` and `most` photons in the measured modes. Both are of shape
    (outcomes, k).

    Attributes
    ----------
    owners, powers : ndarray of shapes (terms,) and (terms, k)
        Each term's outcome, and its q.
    starts : ndarray of shape (degree + 1, terms + 1)
        Where each term's block begins in the part of each degree.
    """

    def __init__(self, least: IntArray, most: IntArray, free_modes: int, degree: int) -> None:
        self._ones, self.free_modes = np.ones(len(least)), free_modes
        self.owners, self.powers, fewer, room = _terms(least, most, degree)
        detected, depth = self.powers.sum(axis=1), int(room.max())
        sizes = np.array([fock.dimension(free_modes, level) for level in range(depth + 1)])
        levels = np.arange(degree + 1)[:, None] - detected
        blocks = sizes[levels.clip(0, depth)] * ((levels >= 0) & (levels <= room))
        self.starts = np.zeros((degree + 1, len(detected) + 1), dtype=np.int64)
        blocks.cumsum(axis=1, out=self.starts[:, 1:])
        self.sizes: list[int] = self.starts[:, -1].tolist()

        tail = (free_modes + 1) // 2
        tail_starts, up, _ = fock.ladder(tail, depth)
        tail_roots = _ROOT_FACTORIALS[fock.basis(tail + 1, depth)[:, 1:]].prod(axis=1)
        self.head = free_modes - tail
        # What `_multiply` and `_normalise` read, as tuples for compiled code.
        self.steps = self.owners, detected, fewer, self.starts, tail_starts, up
        self.roots = detected, self.starts, tail_starts, tail_roots, _ROOT_FACTORIALS
        self.term_roots = _ROOT_FACTORIALS[self.powers].prod(axis=1)

    def one(self, dtype: Any) -> "Polynomial":
        """Return the constant 1, for every outcome."""
        return Polynomial(self, {0: self._ones.astype(dtype)})


class Polynomial:
    """For each outcome of a layout, a real or complex polynomial: its `parts`, by degree."""

    __slots__ = ("layout", "parts")

    def __init__(self, layout: Layout, parts: dict[int, np.ndarray]) -> None:
        self.layout, self.parts = layout, parts

    def __add__(self, other: "Polynomial") -> "Polynomial":
        if not (self.parts and other.parts):
            return self if self.parts else other
        parts = {**self.parts, **other.parts}
        for degree in self.parts.keys() & other.parts.keys():
            parts[degree] = self.parts[degree] + other.parts[degree]
        return Polynomial(self.layout, parts)

    def scaled(self, factor: complex | np.ndarray) -> "Polynomial":
        """Multiply by a number, or by one for each outcome."""
        layout, parts = self.layout, self.parts.items()
        if isinstance(factor, np.ndarray):
            each = factor[layout.owners]
            scaled = {d: part * each.repeat(np.diff(layout.starts[d])) for d, part in parts}
            return Polynomial(layout, scaled)
        if factor == 1:
            return self
        return Polynomial(layout, {d: factor * part for d, part in parts} if factor else {})

    def times(self, *forms: np.ndarray) -> "Polynomial":
        """Multiply by ``sum_i form[outcome, i] z_i`` for each form. Measured modes come first."""
        if not self.parts:
            return self
        layout, parts = self.layout, {}
        work = np.empty((layout.head + 1, 3), dtype=np.int64)
        for degree, part in self.parts.items():
            product = part
            for raised, form in enumerate(forms, degree + 1):
                operand, product = product, np.zeros(layout.sizes[raised], dtype=part.dtype)
                _multiply(product, operand, form, raised, layout.steps, work)
            parts[degree + len(forms)] = product
        return Polynomial(layout, parts)

    def from_degree(self, lowest: int) -> "Polynomial":
        """Drop the parts of lower degree."""
        return Polynomial(self.layout, {d: part for d, part in self.parts.items() if d >= lowest})

    def amplitudes(self, scale: float) -> np.ndarray:
        """Turn a state's only part into its amplitudes times `scale`, in place, and return it."""
        ((degree, part),) = self.parts.items()
        self._normalise(degree, scale, None)
        return part

    def squared(self, scale: float, out: RealArray | None = None) -> "Polynomial":
        """Return the squared moduli of `amplitudes`, as a generating function."""
        ((degree, part),) = self.parts.items()
        squares = np.empty(len(part)) if out is None else out
        self._normalise(degree, scale, squares)
        return Polynomial(self.layout, {degree: squares})

    def _normalise(self, degree: int, scale: float, squares: RealArray | None) -> None:
        layout, work = self.layout, np.empty((self.layout.head + 1, 3), dtype=np.int64)
        _normalise(
            self.parts[degree], squares, degree, scale, layout.term_roots, layout.roots, work
        )


def state(layout: Layout, columns: ComplexArray) -> Polynomial:
    """Return ``prod_j sum_i M_ij a_i^dagger`` for the (outcomes, modes, photons) columns M."""
    forms = np.array(columns.transpose(2, 0, 1), dtype=np.complex128, order="C")
    return layout.one(np.complex128).times(*forms)


def _terms(least: IntArray, most: IntArray, degree: int) -> tuple[IntArray, ...]:
    """List the terms, one measured mode at a time.

    Return their outcomes, their powers, the term with one photon fewer in each mode (or -1), and
    the most photons that each can have in the free modes and still reach its outcome.
    """
    owners, room = np.arange(len(least)), degree - least.sum(axis=1)
    powers = fewer = np.zeros((len(least), 0), dtype=np.int64)
    for low, high in zip(least.T, most.T, strict=True):
        children = 1 + np.minimum(high[owners], low[owners] + room)
        first, parents = children.cumsum() - children, np.arange(len(owners)).repeat(children)
        terms, owners = np.arange(len(parents)), owners[parents]
        power = terms - first[parents]
        earlier = np.where(fewer[parents] < 0, -1, first[fewer[parents]] + power[:, None])
        fewer = np.column_stack([earlier, np.where(power > 0, terms - 1, -1)])
        powers = np.column_stack([powers[parents], power])
        room = room[parents] - np.maximum(power - low[owners], 0)
    return owners, powers, np.ascontiguousarray(fewer), room


@intrinsic  # type: ignore[untyped-decorator]
def _add_product(_: Any, out: Any, place: Any, factor: Any, operand: Any, origin: Any) -> Any:
    """Do ``out[place] += factor * operand[origin]``, with a complex number in one register."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, entry = (
            builder.gep(context.make_array(signature.args[i])(context, builder, args[i]).data, [j])
            for i, j in ((0, args[1]), (3, args[4]))
        )
        if factor == types.float64:
            product = builder.fmul(args[2], builder.load(entry))
            builder.store(builder.fadd(builder.load(target), product), target)
            return context.get_dummy_value()
        pair = ir.VectorType(ir.DoubleType(), 2)

        def vector(first: Any, second: Any) -> Any:
            half = builder.insert_element(pair(None), first, ir.IntType(32)(0))
            return builder.insert_element(half, second, ir.IntType(32)(1))

        (a, b), (c, d) = (
            cgutils.unpack_tuple(builder, z, 2) for z in (args[2], builder.load(entry))
        )
        target = builder.bitcast(target, pair.as_pointer())
        total = builder.load(target, align=8)
        for left, right in (
            (vector(a, b), vector(c, c)),
            (vector(builder.fneg(b), a), vector(d, d)),
        ):
            product = builder.fmul(left, right, flags=["contract"])
            total = builder.fadd(total, product, flags=["contract"])
        builder.store(total, target, align=8)
        return context.get_dummy_value()

    return types.none(out, types.intp, factor, operand, types.intp), emit


@inner
def add_multiple(out: Any, start: int, factor: Any, operand: Any, origin: int, count: int) -> None:
    """Do ``out[start:][:count] += factor * operand[origin:][:count]``."""
    for i in range(count):
        _add_product(out, start + i, factor, operand, origin + i)


@inner
def _next_state(occupied: IntArray, size: int, last: int) -> int:
    """Step to the next basis state of the modes 0 to `last`, and return its size, or 0 at the end.

    The first `size` rows of `occupied` hold each occupied mode, ascending, and its photons.
    """
    moved = 1
    if occupied[size - 1, 0] == last:
        size, moved = size - 1, 1 + occupied[size - 1, 1]
        if not size:
            return 0
    mode = occupied[size - 1, 0]
    occupied[size - 1, 1] -= 1
    if not occupied[size - 1, 1]:
        size -= 1
    occupied[size, 0], occupied[size, 1] = mode + 1, moved
    return size + 1


@in_place
def _multiply(out: Any, operand: Any, forms: Any, degree: int, steps: Any, work: IntArray) -> None:
    """Add the forms times the part `operand` to the part `out`, which has this `degree`.

    `work` holds the head's pattern, as `_next_state` takes it, with the tail as one last mode.
    Its third column is, for each of those modes, the next range of `operand` that it raises.
    """
    owners, detected, fewer, starts, tail_starts, up = steps
    measured, head = fewer.shape[1], len(work) - 1
    for term in range(len(owners)):
        start, stop, form = starts[degree, term], starts[degree, term + 1], forms[owners[term]]
        if start == stop:
            continue
        for mode in range(measured):
            if fewer[term, mode] >= 0:
                origin = starts[degree - 1, fewer[term, mode]]
                add_multiple(out, start, form[mode], operand, origin, stop - start)
        if degree == detected[term]:
            continue
        for mode in range(head + 1):
            work[mode, 2] = starts[degree - 1, term]
        work[0, 0], work[0, 1], size = 0, degree - detected[term], 1
        tail_form = form[measured + head :]
        while size:
            in_tail = work[size - 1, 1] if work[size - 1, 0] == head else 0
            length = tail_starts[in_tail + 1] - tail_starts[in_tail]
            for i in range(size - (in_tail > 0)):
                mode = work[i, 0]
                add_multiple(out, start, form[measured + mode], operand, work[mode, 2], length)
                work[mode, 2] += length
            if in_tail:
                shift, origin = start - tail_starts[in_tail], work[head, 2]
                for node in range(tail_starts[in_tail - 1], tail_starts[in_tail]):
                    value, children = operand[np.uint64(origin)], up[np.uint64(node)]
                    for mode in range(len(children)):
                        _add_product(out, shift + children[mode], value, tail_form, mode)
                    origin += 1
                work[head, 2] = origin
            start, size = start + length, _next_state(work, size, head)


@in_place
def _normalise(
    part: Any, squares: Any, degree: int, scale: float, term_roots: Any, roots: Any, work: IntArray
) -> None:
    """Multiply the coefficient of each pattern s by scale sqrt(s!), or write that squared."""
    detected, starts, tail_starts, tail_roots, root_factorials = roots
    head = len(work) - 1
    for term in range(len(detected)):
        start = starts[degree, term]
        work[0, 0], work[0, 1], size = 0, degree - detected[term], 1
        while start < starts[degree, term + 1]:
            in_tail = work[size - 1, 1] if work[size - 1, 0] == head else 0
            factor = scale * term_roots[term]
            for i in range(size - (in_tail > 0)):
                factor *= root_factorials[work[i, 1]]
            for node in range(tail_starts[in_tail], tail_starts[in_tail + 1]):
                root, value = factor * tail_roots[np.uint64(node)], part[np.uint64(start)]
                real, imag = root * value.real, root * value.imag
                if squares is None:
                    part[np.uint64(start)] = complex(real, imag)
                else:
                    squares[np.uint64(start)] = real * real + imag * imag
                start += 1
            size = _next_state(work, size, head)
