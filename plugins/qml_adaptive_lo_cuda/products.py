"""Tables of pairs: each pair's matrix u^H v, the values found from it, and the way back."""

import math

import numpy as np

from qml_adaptive_lo._numerics.generating import Pairs
from qml_adaptive_lo._types import ComplexArray, RealArray

from . import device
from .device import DeviceArray, launched, on_device, own_items, unravel
from .intrinsics import load, store


class Products:
    """Stacks u and v of shape (count, modes, columns) on the GPU, and `count` pairs of them.

    A pair is listed by its flat position in a table of `width` columns. With a width of 0, pair k
    is u[k] and v[k]. A *batch* is a range of the list.
    """

    def __init__(self, u: DeviceArray, v: DeviceArray, positions: DeviceArray, width: int) -> None:
        self.u, self.v, self.count = u, v, len(positions)
        self._positions, self._width = positions, width

    def fill(self, batch: range, out: DeviceArray) -> None:
        """Set ``out[k]`` to u^H v for the k-th pair of a batch."""
        given = self.u, self.v, self._positions, self._width, batch.start
        _multiply(len(batch) * out.shape[1] * out.shape[2], *given, out)


class ValueTable(Products):
    """All pairs, the upper triangle or the aligned pairs, with a real number for each."""

    def __init__(self, u: DeviceArray, v: DeviceArray, pairs: Pairs) -> None:
        self._shape = (len(u),) if pairs == "aligned" else (len(u), len(v))
        size, upper = math.prod(self._shape), pairs == "upper"
        positions = device.empty((size + len(u)) // 2 if upper else size, dtype=np.int64)
        super().__init__(u, v, positions, 0 if pairs == "aligned" else len(v))
        self._values = device.empty(size, dtype=np.float64)
        _list_pairs(size, len(v), upper, positions, self._values)

    def store(self, batch: range, results: DeviceArray, squared: bool) -> None:
        """Keep the squared moduli, or else the real parts, of a batch's (count, 1, 1) results."""
        _store(len(batch), results, squared, self._positions, batch.start, self._values)

    def values(self) -> RealArray:
        """Return the table, with 0 for unwanted pairs, or a vector for aligned pairs."""
        out = np.full(self._values.size, 0.0)  # its pages are mapped while the GPU is still busy
        self._values.copy_to_host(out)
        return out.reshape(self._shape)


class GradientTable(Products):
    """The pairs that have a weight, and the derivatives of their weighted sum by both sides.

    Attributes
    ----------
    factors : device array
        A complex number for each pair, at first its weight.
    """

    def __init__(self, u: DeviceArray, v: DeviceArray, weights: RealArray) -> None:
        positions = np.flatnonzero(weights)
        super().__init__(u, v, device.upload(positions), len(v))
        self.factors = device.upload(weights.ravel()[positions].astype(np.complex128))
        self._totals = [device.upload(np.zeros(side.shape, np.complex128)) for side in (u, v)]
        self._shares: list[DeviceArray] = []
        self._members = []  # for each side: the pairs in order of their row, and where rows begin
        for owners, side in zip(divmod(positions, len(v)), (u, v), strict=True):
            order = np.argsort(owners.astype(np.min_scalar_type(len(side))), kind="stable")
            bounds = np.append(0, np.bincount(owners, minlength=len(side)).cumsum())
            self._members.append((device.upload(order), device.upload(bounds)))

    def pull_back(self, batch: range, derivatives: DeviceArray) -> None:
        """Add the derivatives of 2 Re sum_k factor_k Tr(derivatives[k] u_k^H v_k) to the totals."""
        if not self._shares:
            self._shares = [device.empty(len(derivatives), *t.shape[1:]) for t in self._totals]
        given = self.u, self.v, self._positions, batch.start, derivatives, self.factors
        for side, (total, shares) in enumerate(zip(self._totals, self._shares, strict=True)):
            _pull_back(len(batch) * total.shape[1] * total.shape[2], *given, side == 0, shares)
            _add_by_owner(total.size, shares, *self._members[side], batch.start, batch.stop, total)

    def gradients(self) -> tuple[ComplexArray, ComplexArray]:
        """Return the totals, which are derivatives by conj(u) and by conj(v)."""
        return self._totals[0].copy_to_host(), self._totals[1].copy_to_host()


@launched
def _list_pairs(
    count: int, width: int, upper: bool, positions: DeviceArray, values: DeviceArray
) -> None:
    for position in own_items(count):
        values[position] = 0.0
        row = position // width if upper else 0
        if not upper or position - row * width >= row:
            positions[position - row * (row + 1) // 2] = position


@launched
def _store(
    count: int,
    results: DeviceArray,
    squared: bool,
    positions: DeviceArray,
    first: int,
    values: DeviceArray,
) -> None:
    for slot in own_items(count):
        z = results[slot, 0, 0]
        values[positions[first + slot]] = z.real * z.real + z.imag * z.imag if squared else z.real


@on_device
def _rows_of(position: int, width: int) -> tuple[int, int]:
    return (position // width, position % width) if width else (position, position)


@launched
def _multiply(
    count: int,
    u: DeviceArray,
    v: DeviceArray,
    positions: DeviceArray,
    width: int,
    first: int,
    out: DeviceArray,
) -> None:
    _, rows, columns = out.shape
    for index in own_items(count):
        slot, i, j = unravel(index, rows, columns)
        left, right = _rows_of(positions[first + slot], width)
        total, mode = 0j, 0
        while mode < u.shape[1]:  # numba's range costs more than this loop's body
            total += load(u, (left, mode, i)).conjugate() * load(v, (right, mode, j))
            mode += 1
        store(out, (slot, i, j), total)


@launched
def _pull_back(
    count: int,
    u: DeviceArray,
    v: DeviceArray,
    positions: DeviceArray,
    first: int,
    derivatives: DeviceArray,
    factors: DeviceArray,
    by_u: bool,
    out: DeviceArray,
) -> None:
    """Set ``out[k]`` to the k-th pair's share of the derivative by conj(u), or by conj(v)."""
    _, modes, columns = out.shape
    for index in own_items(count):
        slot, mode, column = unravel(index, modes, columns)
        left, right = _rows_of(positions[first + slot], len(v))
        factor, total = load(factors, (first + slot,)), 0j
        if by_u:
            for j in range(v.shape[2]):
                total += load(v, (right, mode, j)) * load(derivatives, (slot, j, column))
            store(out, (slot, mode, column), factor * total)
        else:
            for i in range(u.shape[2]):
                total += load(u, (left, mode, i)).conjugate() * load(derivatives, (slot, column, i))
            store(out, (slot, mode, column), (factor * total).conjugate())


@launched
def _add_by_owner(
    count: int,
    shares: DeviceArray,
    order: DeviceArray,
    bounds: DeviceArray,
    first: int,
    stop: int,
    totals: DeviceArray,
) -> None:
    """Add the shares of pairs `first` to `stop` to the totals of their rows, in a fixed order."""
    _, rows, columns = totals.shape
    for index in own_items(count):
        owner, j, i = unravel(index, rows, columns)
        own = bounds[owner], bounds[owner + 1]
        total = load(totals, (owner, j, i))
        for place in range(_bisect(order, own, first), _bisect(order, own, stop)):
            total += load(shares, (order[place] - first, j, i))
        store(totals, (owner, j, i), total)


@on_device
def _bisect(values: DeviceArray, span: tuple[int, int], least: int) -> int:
    """Return the first place in an ascending `span` of `values` that holds `least` or more."""
    low, high = span
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < least:
            low = middle + 1
        else:
            high = middle
    return low
