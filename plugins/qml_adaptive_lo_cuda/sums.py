"""Glynn's sum and its derivative, as the GPU's threads run them.

This is the sum of ``qml_adaptive_lo._numerics.glynn``, with each sign halved. The first N columns
of M stand once and the others are repeated. With x_j = +-1/2 for j < N, and half of a quadrature
node for the rest,

    Per M = sum_x w(x) prod_i f_i(x),    f_i(x) = sum_j M[i, j] x_j

Each thread takes one *run* of the sum. A *step* of a run covers the 16 choices of the first four
signs, whose 16 products stay in registers while the rows go by. The other signs follow a Gray code
from step to step. Nothing here depends on the size of M, so it is compiled once for all sizes.
"""

from functools import partial
from typing import Any, TypeAlias

from numba import cuda
from numba.cuda.types import complex128

from .device import SIMULATED, WARP, DeviceArray, launched, on_device, own_items, unravel, with_cuda
from .intrinsics import load, reciprocal, store

# The matrices, the nodes, the first run, how many runs of each matrix, and the steps in a run.
Job: TypeAlias = tuple[DeviceArray, DeviceArray, int, int, int]

UNROLLED = 4  # the signs that one step covers

# Added to each factor that will be divided out again, so that none is zero. It is far below the
# smallest Pr[p] that a route accepts, and its square does not underflow.
_NUDGE = 1e-140
_ALIGNMENT = None if SIMULATED else 16  # `load` needs it, and the simulator refuses it

_roomy = partial(launched, registers=168)  # faster on an H100 than 96, 128 or 255


@on_device
def _add_multiple(total: complex, factor: float, value: complex) -> complex:
    """Return ``total + factor * value``. numba would turn `factor` into a complex number."""
    return complex(total.real + factor * value.real, total.imag + factor * value.imag)


@on_device
def _sign(step: int, column: int) -> float:
    """Return x for a column that stands once, in the first term of a step."""
    negative = ((step ^ (step >> 1)) << UNROLLED) | ((1 << UNROLLED) - 1)
    return -0.5 if (negative >> column) & 1 else 0.5


@on_device
def _locate(run: int, steps: int, signs: int) -> tuple[int, int]:
    """Return the node of a run, and its first step."""
    bits = signs - 1 - UNROLLED
    return (run * steps) >> bits, (run * steps) & ((1 << bits) - 1)


@with_cuda
def _flip(step: int, first: int) -> tuple[int, float]:
    """Return the column whose sign changes on reaching `step`, and the change in its x."""
    if step == first:
        return 0, 0.0
    column = UNROLLED + cuda.ffs(step) - 1
    return column, 2.0 * _sign(step, column)


@on_device
def _corners(base: complex, a: complex, b: complex) -> Any:
    """Return a factor for the four choices of two signs, whose columns hold `a` and `b`."""
    return base, base + a, base + b, (base + a) + b


@on_device
def _unrolled(matrix: DeviceArray, i: int) -> Any:
    """Return the first four entries of row i."""
    return load(matrix, (i, 0)), load(matrix, (i, 1)), load(matrix, (i, 2)), load(matrix, (i, 3))


@on_device
def _factors(base: complex, entries: Any, nudge: Any) -> Any:
    """Return f_i for a step's 16 terms, as four groups of four, from row i's `_unrolled`."""
    a, b, c, d = entries
    c0, c1, c2, c3 = _corners(base, c, d)
    return (
        _nudged(_corners(c0, a, b), nudge),
        _nudged(_corners(c1, a, b), nudge),
        _nudged(_corners(c2, a, b), nudge),
        _nudged(_corners(c3, a, b), nudge),
    )


@on_device
def _nudged(f: Any, nudge: Any) -> Any:
    if nudge is None:
        return f
    return (
        complex(f[0].real + _NUDGE, f[0].imag),
        complex(f[1].real + _NUDGE, f[1].imag),
        complex(f[2].real + _NUDGE, f[2].imag),
        complex(f[3].real + _NUDGE, f[3].imag),
    )


@on_device
def _times(p: Any, f: Any) -> Any:
    return p[0] * f[0], p[1] * f[1], p[2] * f[2], p[3] * f[3]


@on_device
def _all_times(p: Any, f: Any) -> Any:
    return _times(p[0], f[0]), _times(p[1], f[1]), _times(p[2], f[2]), _times(p[3], f[3])


@on_device
def _signed(p: Any) -> complex:
    """Add four corners, each times the product of its two signs."""
    return (p[0] + p[3]) - (p[1] + p[2])


@with_cuda
def _shared_factors() -> tuple[DeviceArray, int]:
    """Return the memory in which a warp holds its threads' f_i, and this thread's place in it."""
    return cuda.shared.array(0, complex128, alignment=_ALIGNMENT), cuda.threadIdx.x


@on_device
def _advance(matrix: DeviceArray, shared: Any, i: int, flip: tuple[int, float], kept: Any) -> Any:
    """Move f_i to the next step, and return its `_factors` there."""
    (factors, lane), (column, change) = shared, flip
    base = _add_multiple(load(factors, (WARP * i + lane,)), change, load(matrix, (i, column)))
    store(factors, (WARP * i + lane,), base)
    return _factors(base, _unrolled(matrix, i), kept)


@on_device
def _products(matrix: DeviceArray, shared: Any, flip: tuple[int, float], kept: Any) -> Any:
    """Return the 16 products of the next step. Rows go in pairs, which share addresses."""
    rows = matrix.shape[0]
    products, i = _advance(matrix, shared, 0, flip, kept), 1
    while i + 1 < rows:
        products = _all_times(products, _advance(matrix, shared, i, flip, kept))
        products = _all_times(products, _advance(matrix, shared, i + 1, flip, kept))
        i += 2
    if i < rows:
        products = _all_times(products, _advance(matrix, shared, i, flip, kept))
    return products


@on_device
def _sum_runs(count: int, job: Job, kept: DeviceArray | None, out: DeviceArray) -> None:
    matrices, nodes, first_run, runs, steps = job
    _, rows, columns = matrices.shape
    signs, shared = columns - nodes.shape[1] + 1, _shared_factors()
    for item in own_items(count):
        matrix = matrices[item // runs]
        node, first = _locate(first_run + item % runs, steps, signs)
        own = _kept_place(item, rows, steps)
        for i in range(rows):
            base, j = 0j, 0
            while j < signs:  # numba's range costs more than this loop's body
                base = _add_multiple(base, _sign(first, j), load(matrix, (i, j)))
                j += 1
            while j < columns:
                base += load(nodes, (node, j - signs)) * load(matrix, (i, j))
                j += 1
            store(shared[0], (WARP * i + shared[1],), base)
            if kept is not None:
                store(kept, (own + WARP * i,), base)
        total = 0j
        for step in range(first, first + steps):
            p0, p1, p2, p3 = _products(matrix, shared, _flip(step, first), kept)
            if kept is not None:
                at = own + WARP * (rows + ((step - first) << UNROLLED))
                _keep(kept, at, p0)
                _keep(kept, at + 4 * WARP, p1)
                _keep(kept, at + 8 * WARP, p2)
                _keep(kept, at + 12 * WARP, p3)
            terms = _signed((_signed(p0), _signed(p1), _signed(p2), _signed(p3)))
            total = _add_multiple(total, -1.0 if step & 1 else 1.0, terms)
        store(out, (item, 0, 0), total * load(nodes, (node, columns - signs)))


@on_device
def _kept_place(item: int, rows: int, steps: int) -> int:
    """Return where a run's kept numbers begin. Those of a warp's runs are interleaved."""
    lane = item & (WARP - 1)
    return (item - lane) * (rows + (steps << UNROLLED)) + lane


@on_device
def _keep(kept: DeviceArray, at: int, p: Any) -> None:
    for k in range(4):
        store(kept, (at + k * WARP,), p[k])


@_roomy
def sum_runs(count: int, job: Job, out: DeviceArray) -> None:
    """Set ``out[item]`` to the sum of one run. A thread needs shared memory for each row."""
    _sum_runs(count, job, None, out)


@_roomy
def keep_runs(count: int, job: Job, kept: DeviceArray, out: DeviceArray) -> None:
    """Do the same, and keep the first f_i of each run and then the product in each of its terms."""
    _sum_runs(count, job, kept, out)


@on_device
def _quotient(kept: DeviceArray, at: int, f: complex) -> complex:
    scale = reciprocal(f.real * f.real + f.imag * f.imag)
    return load(kept, (at,)) * complex(scale * f.real, -scale * f.imag)


@on_device
def _moments(g: Any) -> tuple[complex, complex, complex]:
    """Return the signed sum of four corners, and its parts whose first, or second, x is +1/2."""
    second = g[3] - g[2]
    return (g[0] - g[1]) + second, g[3] - g[1], second


@on_device
def _divide_out(kept: DeviceArray, at: int, f: Any) -> Any:
    """Divide four kept products by their factors `f`, and return the `_moments` of the results."""
    g0, g1 = _quotient(kept, at, f[0]), _quotient(kept, at + WARP, f[1])
    g2, g3 = _quotient(kept, at + 2 * WARP, f[2]), _quotient(kept, at + 3 * WARP, f[3])
    return _moments((g0, g1, g2, g3))


@_roomy
def differentiate_runs(count: int, job: Job, kept: DeviceArray, out: DeviceArray) -> None:
    """Set ``out[item, j, i]`` to the derivative of one run of `sum_runs` by M[i, j].

    A thread takes one row of one run. A term's derivative by f_i is its product over f_i. That
    loses no digits however small f_i is, because f_i is rebuilt here bit for bit. A column's sign
    is constant between its flips, so the column draws on the running total only when it flips.
    """
    matrices, nodes, first_run, runs, steps = job
    _, rows, columns = matrices.shape
    signs = columns - nodes.shape[1] + 1
    for index in own_items(count):
        item, _, i = unravel(index, 1, rows)
        matrix, derivative = matrices[item // runs], out[item]
        node, first = _locate(first_run + item % runs, steps, signs)
        own = _kept_place(item, rows, steps)
        for j in range(columns):
            store(derivative, (j, i), 0j)
        base, entries = load(kept, (own + WARP * i,)), _unrolled(matrix, i)
        total = by_0 = by_1 = by_2 = by_3 = 0j
        for step in range(first, first + steps):
            column, change = _flip(step, first)
            base = _add_multiple(base, change, load(matrix, (i, column)))
            drawn = _add_multiple(load(derivative, (column, i)), -change, total)
            f0, f1, f2, f3 = _factors(base, entries, kept)
            at = own + WARP * (rows + ((step - first) << UNROLLED))
            g0, g1 = _divide_out(kept, at, f0), _divide_out(kept, at + 4 * WARP, f1)
            g2, g3 = _divide_out(kept, at + 8 * WARP, f2), _divide_out(kept, at + 12 * WARP, f3)
            store(derivative, (column, i), drawn)  # only now, or the loads above would wait for it
            whole, third, fourth = _moments((g0[0], g1[0], g2[0], g3[0]))
            parity = -1.0 if step & 1 else 1.0
            total = _add_multiple(total, parity, whole)
            by_0 = _add_multiple(by_0, parity, _signed((g0[1], g1[1], g2[1], g3[1])))
            by_1 = _add_multiple(by_1, parity, _signed((g0[2], g1[2], g2[2], g3[2])))
            by_2, by_3 = _add_multiple(by_2, parity, third), _add_multiple(by_3, parity, fourth)
        derivative[0, i], derivative[1, i] = by_0, by_1
        derivative[2, i], derivative[3, i] = by_2, by_3
        weight = nodes[node, columns - signs]
        for j in range(signs):
            last = _sign(first + steps - 1, j)
            store(derivative, (j, i), weight * _add_multiple(load(derivative, (j, i)), last, total))
        for j in range(signs, columns):
            derivative[j, i] = weight * nodes[node, j - signs] * total
