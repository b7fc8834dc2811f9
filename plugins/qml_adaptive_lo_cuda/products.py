"""The matrix v^T conj(u) for each of a list of pairs, and the way back for its derivatives."""

import numpy as np

from qml_adaptive_lo._numerics.generating import Pairs
from qml_adaptive_lo._types import ComplexArray, IntArray

from . import device
from .device import DeviceArray, launched, on_device, own_items, unravel
from .intrinsics import load, store


def list_pairs(pairs: Pairs, height: int, width: int) -> IntArray:
    """Return the flat positions of the wanted pairs in the (height, width) table of all pairs."""
    if pairs == "upper":
        return np.flatnonzero(_upper(width))
    return np.arange(0, height * width, width + 1 if pairs == "aligned" else 1)


def arrange(values: np.ndarray, pairs: Pairs, height: int, width: int) -> np.ndarray:
    """Put the values for `list_pairs` in their table, or in a vector for aligned pairs."""
    if pairs != "upper":
        return values if pairs == "aligned" else values.reshape(height, width)
    table = np.zeros((height, width))
    table[_upper(width)] = values
    return table


def _upper(size: int) -> np.ndarray:
    return ~np.tri(size, k=-1, dtype=bool)


class Products:
    """Two stacks of matrices on the GPU, and the pairs of them that are wanted.

    Parameters
    ----------
    u, v : device arrays of shape (count, modes, columns)
        They have the same number of modes.
    positions : ndarray of int
        Each pair's flat position in the (len(u), len(v)) table. A *batch* is a range of these.
    """

    def __init__(self, u: DeviceArray, v: DeviceArray, positions: IntArray) -> None:
        self._sides = u, v
        self._positions, self._on_gpu = positions, device.upload(positions)

    def fill(self, batch: range, out: DeviceArray) -> None:
        """Set ``out[k]`` to the product for the k-th pair of a batch."""
        _, rows, columns = out.shape
        _multiply(len(batch) * rows * columns, *self._sides, self._on_gpu, batch.start, out)

    def start_gradients(self, batch_size: int) -> None:
        """Make room for `pull_back`, and set its totals to zero."""
        shapes = [side.shape for side in self._sides]
        self._totals = [device.upload(np.zeros(shape, np.complex128)) for shape in shapes]
        self._shares = [device.empty(batch_size, *shape[1:]) for shape in shapes]
        self._members = []  # for each side: the pairs in order of their row, and where rows begin
        for owners, shape in zip(divmod(self._positions, shapes[1][0]), shapes, strict=True):
            order = np.argsort(owners.astype(np.min_scalar_type(shape[0])), kind="stable")
            bounds = np.cumsum([0, *np.bincount(owners, minlength=shape[0])])
            self._members.append((device.upload(order), device.upload(bounds)))

    def pull_back(self, batch: range, derivatives: DeviceArray, factors: DeviceArray) -> None:
        """Add the derivatives of 2 Re sum_k factor_k sum(derivatives[k] * product_k) to the totals.

        `factors` has an entry for every pair, and `derivatives` one for each pair of the batch.
        """
        job = *self._sides, self._on_gpu, batch.start, derivatives, factors
        for side, (total, shares) in enumerate(zip(self._totals, self._shares, strict=True)):
            _pull_back(len(batch) * total.shape[1] * total.shape[2], *job, side == 0, shares)
            _add_by_owner(total.size, shares, *self._members[side], batch.start, batch.stop, total)

    def gradients(self) -> tuple[ComplexArray, ComplexArray]:
        """Return the totals, which are derivatives by conj(u) and by conj(v)."""
        return self._totals[0].copy_to_host(), self._totals[1].copy_to_host()


@launched
def _multiply(
    count: int, u: DeviceArray, v: DeviceArray, pairs: DeviceArray, first: int, out: DeviceArray
) -> None:
    _, rows, columns = out.shape
    for index in own_items(count):
        slot, j, i = unravel(index, rows, columns)
        left, right = pairs[first + slot] // len(v), pairs[first + slot] % len(v)
        total, mode = 0j, 0
        while mode < u.shape[1]:  # numba's range costs more than this loop's body
            total += load(v, (right, mode, j)) * load(u, (left, mode, i)).conjugate()
            mode += 1
        store(out, (slot, j, i), total)


@launched
def _pull_back(
    count: int,
    u: DeviceArray,
    v: DeviceArray,
    pairs: DeviceArray,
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
        left, right = pairs[first + slot] // len(v), pairs[first + slot] % len(v)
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
