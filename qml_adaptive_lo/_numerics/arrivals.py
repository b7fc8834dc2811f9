"""The generating function of the photons that arrive at the detectors, as a polynomial.

Let S hold the overlaps of the photons' internal states, and J[i, j] be 1 if two photons enter by
one mode. Each source gives no photon, one or two with the chances p0, p1 and p2. With * for the
product entry by entry, the generating function is

    G(z) = Per(S * (p0 J + diag(p1 + p2 T_jj) T)) / Per(S * J),    T = J + M^H (diag(z) - I) M

The coefficient of prod z_i^c_i is the chance of the counts c. Each function takes the columns M, of
shape (outcomes, modes, photons), and may leave out the degrees below `lowest`.
"""

import itertools
import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from .._runtime.tasks import checkpoint
from .._types import ComplexArray, Counts, RealArray
from . import fock
from .emission import interfering_chances
from .pairs import permanent_moduli
from .polynomials import Layout, Polynomial, state

_ROUNDING = 1e-14
_MOST_GROWTH = 1e5  # of rounding errors, when the photons of one input mode enter in a row


class InputPhotons:
    """The sources, in the order of the columns.

    Attributes
    ----------
    modes : tuple
        The input mode of each photon.
    emission, gram : ndarray of shapes (n, 3) and (n, n)
        Each one's p0, p1 and p2, which are equal within a mode; and S.
    firsts, sizes : list
        For each occupied input, one of its photons, and how many it has.
    overlap : float or None
        The x that S has everywhere off its diagonal, if there is one from 0 to 1.
    loses_digits : bool
        Whether the inputs are so bunched that, taken one by one, terms grow far beyond their sum.
    """

    def __init__(self, modes: Counts, emission: RealArray, gram: ComplexArray) -> None:
        self.modes, self.emission, self.gram = modes, emission, gram
        inputs = Counter(modes)
        self.firsts, self.sizes = [modes.index(mode) for mode in inputs], list(inputs.values())
        x, *others = set(gram[~np.eye(len(gram), dtype=bool)].tolist()) or {1.0}
        self.overlap: float | None = None if others or x.imag or not 0 <= x.real <= 1 else x.real
        self.are_ideal = self.overlap == 1 and (emission[:, 1] == 1).all()
        growth = sum(t * math.log(t) - math.lgamma(t + 1) for t in self.sizes) / 2
        self.loses_digits = len(inputs) > 1 and growth > math.log(_MOST_GROWTH)


class Steps(NamedTuple):
    """The work of one expansion of G, with an entry for each degree d.

    `products` counts the multiplications by a linear form that give a part of degree d, and
    `num_bytes` is the memory that is held for each coefficient of that degree.
    """

    products: RealArray
    num_bytes: RealArray


def by_interfering_sets(
    layout: Layout, columns: ComplexArray, photons: InputPhotons, lowest: int
) -> Polynomial:
    """Return G if no light is lost, and S is x everywhere off its diagonal.

    Then each photon is in one common internal state with the chance x, and otherwise walks alone.
    The sets of photons that interfere form a tree, with a level for each input mode. Their states
    are built on the way down, and the lone photons' distributions multiply them on the way up.
    """
    count, overlap, emission = len(photons.modes), photons.overlap, photons.emission.tolist()
    assert overlap is not None
    if photons.are_ideal:
        return state(layout, columns).squared(math.exp(-fock.log_factorial(photons.sizes) / 2))
    forms, zero = columns.transpose(2, 0, 1).copy(), Polynomial(layout, {})
    intensities, extra = forms.real**2 + forms.imag**2, any(p2 for _, _, p2 in emission)

    def below(level: int, common: Polynomial, scale: float, left_out: int) -> Polynomial:
        """Sum over the photons of the inputs from `level` on.

        `common`, times `scale`, is the state of the earlier photons that interfere, and `left_out`
        counts the earlier ones that do not.
        """
        if level == len(photons.sizes):
            return common.squared(scale)
        photon, size = photons.firsts[level], photons.sizes[level]
        source = emission[photon], intensities[photon]
        chances = interfering_chances(size, overlap)
        # If every photon is emitted, those in the common state interfere, so weigh them early.
        ones = (1.0,) * (size + 1)
        early, late = (ones, chances) if emission[photon][0] else (chances, ones)
        given = [zero] * (size + 1)  # the sums if 0, 1, ... of this input's photons interfere
        for joined in range(size + 1 if overlap else 1):
            if joined:
                common, scale = common.times(forms[photon]), scale / math.sqrt(joined)
            absent = left_out + size - joined
            if early[joined] and (overlap < 1 or (count - absent) * (1 + extra) >= lowest):
                given[joined] = below(level + 1, common, scale * early[joined] ** 0.5, absent)
        total = given[0].scaled(late[0])
        # Each turn lets one more photon be emitted or not: it mixes neighbouring sums as in
        # Pascal's triangle, and multiplies the total by a lone photon as in Horner's rule.
        for chance in late[1:]:
            checkpoint()
            given = [_emitted(*pair, *source) for pair in itertools.pairwise(given)]
            total = _emitted(total, total.times(source[1]), *source) + given[0].scaled(chance)
        to_come = left_out * (overlap < 1) + extra * sum(photons.sizes[:level])
        return total.from_degree(lowest - to_come)

    return below(0, layout.one(np.complex128), 1.0, 0)


def interfering_sets_steps(photons: InputPhotons) -> Steps | None:
    """Count the work of `by_interfering_sets`, or return None if it does not apply."""
    (p0, _, p2), count, overlap = photons.emission.T, len(photons.modes), photons.overlap
    degrees = np.arange(count + np.count_nonzero(p2) + 1)
    if overlap is None:
        return None
    if photons.are_ideal:
        return Steps(np.ones(len(degrees)), np.where(degrees < count - 1, 0.0, 40.0))
    if photons.loses_digits:
        return None
    products, nodes, later = np.zeros(len(degrees)), np.ones(1), degrees[-1]
    for photon, size in zip(photons.firsts, photons.sizes, strict=True):  # nodes[a] hold a photons
        ways_up = size * (1 + (size + 3) / 2 * bool(p2[photon]))
        products[later : later + len(nodes)] += ways_up * nodes
        joined = np.full(size + 1, float(overlap > 0))
        products[1 : size + len(nodes)] += np.convolve(nodes, joined[1:])
        joined[:size] *= overlap < 1 or p0[photon] > 0
        joined[0] += not overlap
        nodes, later = np.convolve(nodes, joined), later - size * (1 + bool(p2[photon]))
    if p0.any() or p2.any():  # then a polynomial also has about half of its lower degrees
        products = products[::-1].cumsum()[::-1] / 2
    return Steps(products, np.full(len(degrees), 72.0))


def by_minors(
    layout: Layout, columns: ComplexArray, photons: InputPhotons, lowest: int
) -> Polynomial:
    """Return G for any M and S, by expanding the permanent along its rows.

    After j rows, there is a polynomial for each set of j columns: the permanent of that minor.
    """
    modes, emission, gram = photons.modes, photons.emission, photons.gram
    same_mode, zero = np.equal.outer(modes, modes), Polynomial(layout, {})
    lost = same_mode - columns.conj().mT @ columns
    if abs(lost).max(initial=0.0) < _ROUNDING:  # G is then homogeneous, which saves much work
        lost = np.zeros((len(modes),) * 2)
    forms, most_each = columns.transpose(2, 0, 1).copy(), 1 + int(emission[:, 2].any())
    minors: dict[Counts, Polynomial] = {(): layout.one(np.complex128)}
    for row, (p0, p1, p2) in enumerate(emission.tolist()):
        slopes = gram[row, :, None, None] * forms[row].conj() * forms
        constants, smaller, minors = (gram[row] * lost[..., row, :]).T, minors, {}
        needed = lowest - most_each * (len(modes) - row - 1)
        for chosen in itertools.combinations(range(len(modes)), row + 1):
            checkpoint()
            without = given = zero
            for i, column in enumerate(chosen):
                minor = smaller[chosen[:i] + chosen[i + 1 :]]
                constant = minor.from_degree(needed - most_each + 1).scaled(constants[column])
                given = given + minor.times(slopes[column]) + constant
                without = without + minor.scaled(p0 * gram[row, column] * same_mode[row, column])
            extras = given.scaled(p2)
            extras = extras.times(slopes[row]) + extras.scaled(constants[row])
            minors[chosen] = (without + given.scaled(p1) + extras).from_degree(needed)
    bunched = len(photons.sizes) < len(modes)
    norm = permanent_moduli((gram * same_mode)[None])[0] if bunched else 1.0
    (whole,) = minors.values()
    return Polynomial(layout, {d: np.maximum(c.real / norm, 0.0) for d, c in whole.parts.items()})


def minors_steps(photons: InputPhotons, lossy: bool) -> Steps | None:
    """Count the work of `by_minors`, or return None if it would lose digits."""
    if photons.loses_digits:
        return None
    (p0, _, p2), count = photons.emission.T, len(photons.modes)
    products, held = np.zeros((2, count + np.count_nonzero(p2) + 1))
    spread, top = lossy or p0.any() or p2.any(), 0
    for size, extra in enumerate((p2 > 0).tolist(), 1):
        top += 1 + extra
        degrees, minors = slice(0 if spread else top, top + 1), math.comb(count, size)
        products[degrees] += (1.0 if spread else 1.5) * minors * (size + extra)
        held[degrees] = np.maximum(held[degrees], 16.0 * (1 + spread) * (minors + 4))
    return Steps(products, held)


def _emitted(
    without: Polynomial, given: Polynomial, emission: list[float], intensities: RealArray
) -> Polynomial:
    """Return ``p0 without + (p1 + p2 T_jj) given``: the sums without photon j, and given it."""
    p0, p1, p2 = emission
    if p1 == 1:
        return given
    return without.scaled(p0) + given.scaled(p1) + given.scaled(p2).times(intensities)
