"""Probabilities and one-body matrices in polynomial time, when few modes are measured.

Let M be the k measured rows of the inputs' columns, and W the others. Take xi as k standard complex
Gaussians, ``a = xi M``, and ``f_j = 1 - |a_j|^2`` for a single photon. With Laguerre's L,

    Pr[p] = E[w]        w = prod_i L_(p_i)(|xi_i|^2) prod_j f_j
    Pr[p] <a_l^dagger a_i> = (W G W^H)[i, l]
    G_jj = E[w h_j / f_j]        G_jl = -E[w conj(a_j) a_l g_j g_l / (f_j f_l)]

where g = h = 1. In general an input sends l photons that interfere and e lone ones, with the chance
C[l, e]. Its factor is then ``f = sum C[l, e] L_l(x) t^e``, where ``x = |a|^2`` and
``t = 1 + sum_i (z_i - 1) |M_i|^2``. Then g is -df/dx, and h is f with one photon taken away.

Methods, "Few detectors", derives these, and the `quadrature` that takes the means.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import laguerre, polynomial

from .._runtime.tasks import checkpoint
from .._types import ComplexArray, RealArray
from .quadrature import detector_rule, sizes

BLOCK = 2**15  # numbers in each array of a block of nodes, which then stays in the cache
_LEAST_FACTOR = 1e-20  # stands for a factor of 0, so that it can be divided out again
_LEAST_DERIVED = 1e-8  # the same in a derivative, which divides once more and so cancels
_NEGLIGIBLE = 1e-16  # a node that adds less to G is left out of its product
_MOST_SURPLUS = 4.0  # on the diagonal in `one_body`; subtracting more would cost digits


class _Block(NamedTuple):
    """Some nodes xi, as a few intensities with all their phases, at one point z.

    a, x and t are those of the module's docstring, and broadcast to (count, inputs, nodes).
    """

    place: tuple[int, slice]  # among the points and the intensities
    copies: int  # 2 if it stands for the conjugate point too, and otherwise 1
    xi: ComplexArray
    z: Any
    a: ComplexArray
    x: RealArray
    t: Any


class DetectorSum:
    """The integrals of this module's docstring, for several circuits at once.

    Parameters
    ----------
    rows : ndarray of shape (count, detectors, inputs)
        M, with all losses.
    chances : ndarray of shape (interfering, lone, inputs)
        C for each input.
    responses : sequence of ndarray
        For each detector, the chance of each count of interest (rows), given the photons that
        arrive (columns). The last column stands for all larger numbers.

    Attributes
    ----------
    rounding : float
        An estimate of the error of a probability, and of G for each photon.
    """

    def __init__(
        self, rows: ComplexArray, chances: RealArray, responses: Sequence[RealArray]
    ) -> None:
        self._rows, self._f = rows, chances
        photons, means = [], []
        for marginal in (chances.sum(axis=1), chances.sum(axis=0)):
            numbers = np.arange(len(marginal))
            photons.append(int((numbers[:, None] * (marginal > 0)).max(axis=0).sum()))
            # The second factorial moment counts too, since extra photons can come in pairs.
            rates = np.maximum(numbers @ marginal, np.sqrt(numbers * (numbers - 1) @ marginal))
            means.append(np.linalg.eigvalsh(rows * rates @ rows.conj().mT).max())
        size = sizes(photons, means, [_counts_needed(response) for response in responses])
        self._rules = [
            detector_rule(response, degree, size.num_points)
            for response, degree in zip(responses, size.degrees, strict=True)
        ]
        self._radii = np.sqrt(_grid([rule.intensities for rule in self._rules]))
        self._phases = _phases(size.num_phases, len(responses))
        self.rounding = np.finfo(float).eps * (sum(photons) + 2 * sum(size.degrees) + 8)

    def probabilities(self) -> RealArray:
        """Return the chance of each combination of the detectors' counts, for each circuit."""
        count, rules = len(self._rows), self._rules
        points = [len(rule.points) for rule in rules]
        sums = np.zeros((count, math.prod(points), len(self._radii)), rules[0].points.dtype)
        for block in self._blocks():
            products = _value(self._f, block).prod(axis=1).reshape(count, -1, len(self._phases))
            sums[:, *block.place] = block.copies * products.mean(axis=2)
        sums = sums.reshape(count, *points, *(len(rule.intensities) for rule in rules))
        for done, rule in enumerate(rules):
            sums = np.tensordot(sums, rule.weights, ((1, 1 + len(rules) - done), (1, 2)))
        return sums.real

    def matrices(self) -> ComplexArray:
        """Return G for each circuit, for the first count of each detector."""
        count, _, inputs = self._rows.shape
        folded, diagonal = np.zeros((count, inputs, inputs)), np.zeros((count, inputs))
        for on_diagonal, w, u, v in self._factors():
            diagonal += on_diagonal
            if u is v:
                folded -= _real_product(u * ((1 - 1j) * w), u)
            else:  # the conjugate point adds the adjoint
                term = (u * w) @ v.conj().mT
                folded -= (term.real + term.imag + (term.real - term.imag).mT) / 2
        np.einsum("aii->ai", folded)[:] = diagonal
        return _unfolded(folded.mT)

    def one_body(self, remaining: ComplexArray) -> ComplexArray:
        """Return W G W^H for the `remaining` rows W, which must be contiguous.

        With few nodes, G is a diagonal matrix less one of low rank, and is never formed.
        """
        rule, inputs = self._rules[0], self._rows.shape[2]
        if len(self._phases) == len(rule.points) == 1 and 2 * len(self._radii) < inputs:
            diagonals, *factors, _ = zip(*self._factors(), strict=True)
            w, u = (np.concatenate(each, axis=2) for each in factors)
            surplus = w * (u.real**2 + u.imag**2)  # which the product below puts on the diagonal
            if abs(surplus).sum(axis=2).max() < _MOST_SURPLUS:
                diagonal, thin = (
                    (sum(diagonals) + surplus.sum(axis=2))[:, None],
                    remaining @ u.conj(),
                )
                if abs(diagonal).max() * np.finfo(np.float32).eps < self.rounding:
                    diagonal = diagonal.astype(np.float32)  # it has no more digits than that
                    remaining = remaining.astype(np.complex64)
                folded = _real_product(remaining * ((1 - 1j) * diagonal), remaining)
                folded -= _real_product(thin * ((1 - 1j) * w), thin)
                return _unfolded(folded)
        return _unfolded(_real_product(remaining @ ((1 - 1j) * self.matrices()), remaining))

    def vjp(self, d_probabilities: RealArray, d_matrices: ComplexArray) -> ComplexArray:
        """Differentiate ``d_probabilities Pr + Tr[d_matrices G]`` by the conjugate rows.

        `d_matrices` is Hermitian. The sum is linear in each input's f, g and h, so an input's
        derivative needs the sum with that input left out.
        """
        d_diagonal = np.einsum("aii->ai", d_matrices.real)[..., None]
        others = d_matrices - d_diagonal * np.eye(d_diagonal.shape[1])
        tables, d_rows = (self._f, *_lowered(self._f)), np.zeros_like(self._rows)
        by_x = [laguerre.lagder(table) for table in tables]
        by_t = [polynomial.polyder(table, axis=1) for table in tables]
        for block, w, inverse in self._terms(_LEAST_DERIVED):
            a, g = block.a, _value(tables[1], block)
            h = _value(tables[2], block) * inverse * d_diagonal
            left, right = others.mT @ (a * g * inverse), others @ (a.conj() * g * inverse)
            pairs = a.conj() * left + a * right
            total = (h - g * inverse * pairs / 2).sum(axis=1) + d_probabilities[:, None]
            factors = total[:, None] - h + g * inverse * pairs, -pairs, d_diagonal
            w = w * inverse
            d_x, d_t = (
                w * sum(_value(t, block) * c for t, c in zip(by, factors, strict=True) if t.any())
                for by in (by_x, by_t)
            )
            d_a = a * d_x.real - (w * g * left + (w * g * right).conj()) / 2
            d_rows += (d_a @ block.xi.conj()).mT
            d_rows += self._rows * ((block.z - 1)[:, None] * d_t.sum(axis=2)[:, None]).real
        return d_rows

    def _factors(self) -> Iterator[tuple[RealArray, Any, ComplexArray, ComplexArray]]:
        """Yield each block's share of the diagonal of G, and the factors w, u and v of the rest.

        Off the diagonal, G_jl is minus the sum over the nodes of conj(v_j) w u_l.
        """
        g, h = _lowered(self._f)
        for block, w, inverse in self._terms(_LEAST_FACTOR):
            on_diagonal = ((_value(h, block) * inverse) @ w.mT)[..., 0].real
            inverse *= _value(g, block)
            bounds = abs(w[:, 0] * np.einsum("ajn,ajn->an", inverse, inverse.conj()))
            kept = np.flatnonzero(bounds.max(axis=0) > _NEGLIGIBLE)
            a, w, inverse = (array.take(kept, axis=2) for array in (block.a, w, inverse))
            u = a * inverse
            yield on_diagonal, w, u, a * inverse.conj() if np.iscomplexobj(inverse) else u

    def _terms(self, least: float) -> Iterator[tuple[_Block, Any, Any]]:
        """Yield each block with its terms w, and 1 / f."""
        weights = reduce(np.kron, [rule.weights[0] for rule in self._rules]) / len(self._phases)
        for block in self._blocks():
            f = _value(self._f, block)
            f[abs(f) < least] = least
            w = block.copies * np.repeat(weights[block.place], len(self._phases)) * f.prod(axis=1)
            yield block, w[:, None], np.reciprocal(f, out=f)

    def _blocks(self) -> Iterator[_Block]:
        """Yield all nodes, in blocks. Of two conjugate points z, one stands for both."""
        rows, points = self._rows, self._rules[0].points
        intensities = abs(rows) ** 2
        step = max(1, BLOCK // (len(self._phases) * rows[:, 0].size))
        for start in range(0, len(self._radii), step):
            radii = slice(start, start + step)
            xi = (self._radii[radii, None] * self._phases).reshape(-1, rows.shape[1])
            a = rows.mT @ xi.T
            x = a.real**2 + a.imag**2
            for index, turns in enumerate(_turns(len(points), rows.shape[1])):
                if (mirror := [-turn % len(points) for turn in turns]) >= turns:
                    checkpoint()
                    z = points[turns]
                    t = 1 + ((z - 1) @ intensities)[..., None]
                    yield _Block((index, radii), 1 + (mirror != turns), xi, z, a, x, t)


def _counts_needed(response: RealArray) -> int:
    """Return the most photons that a detector's response tells from all larger numbers."""
    return int(np.flatnonzero((response != response[:, -1:]).any(axis=0)).max(initial=0))


def _real_product(left: ComplexArray, right: ComplexArray) -> RealArray:
    """Return the real part of ``left right^H``, in half the time of the whole."""
    return left.view(left.real.dtype) @ right.view(right.real.dtype).mT


def _unfolded(folded: RealArray) -> ComplexArray:
    """Return the Hermitian H for which `folded` is Re H + Im H, the real part of (1 - i) H."""
    matrices = np.empty(folded.shape, dtype=np.complex128)
    half = folded / 2
    np.add(half, half.mT, out=matrices.real)
    np.subtract(half, half.mT, out=matrices.imag)
    return matrices


def _value(table: Any, block: _Block) -> Any:
    """Return ``sum table[l, e] L_l(x) t^e`` for each input."""
    series = [polynomial.polyval(block.t, row[..., None], tensor=False) for row in table]
    if len(series) <= 2:  # single photons, for which the general routine is wasteful
        return series[0] if len(series) == 1 else series[0] + series[1] - series[1] * block.x
    return laguerre.lagval(block.x, series, tensor=False)


def _lowered(f: RealArray) -> tuple[Any, RealArray]:
    """Return the tables of g and h."""
    h = np.zeros_like(f)
    h[:-1] += f[1:] * np.arange(1, len(f))[:, None, None]
    h[:, :-1] += f[:, 1:] * np.arange(1, f.shape[1])[:, None]
    return -laguerre.lagder(f), h if h[-1].any() else h[:-1]


def _grid(axes: Sequence[Any]) -> Any:
    grid = np.empty((*map(len, axes), len(axes)), dtype=np.result_type(*axes))
    for i, axis in enumerate(axes):
        grid.swapaxes(i, -2)[..., i] = axis
    return grid.reshape(-1, len(axes))


def _turns(size: int, detectors: int) -> Iterator[list[int]]:
    """Yield each choice of one of `size` points z for every detector, by their indices."""
    return map(list, itertools.product(range(size), repeat=detectors))


def _phases(size: int, detectors: int) -> ComplexArray:
    """Return the phases of xi. A common phase changes nothing, so the first is 1."""
    roots = np.exp(2j * np.pi * np.arange(size) / size)
    return _grid([np.ones(1, dtype=np.complex128), *[roots] * (detectors - 1)])
