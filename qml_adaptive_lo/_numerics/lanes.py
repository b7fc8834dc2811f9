"""A numba type that holds `WIDTH` complex numbers in two SIMD registers.

Code written with it reads like scalar complex arithmetic, and does `WIDTH` calculations at once,
one in each *lane*. LLVM maps the vectors to whatever registers the processor has.

A *lane matrix*, or *panel*, holds `WIDTH` complex matrices side by side. It is a float64 array of
shape (rows, columns, 2, WIDTH), with the real parts and then the imaginary parts of each entry. A
longer stack of matrices becomes a stack of panels.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .._types import ComplexArray, RealArray
from .jit import in_place, inner

# numba files cached code under the features of its target, which NUMBA_CPU_NAME can set apart from
# the host's. WIDTH is compiled into that code, so it must follow the same features.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDTH = 8 if "+avx512f" in _FEATURES.split(",") else 4

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_PAIR = ir.LiteralStructType([_VECTOR, _VECTOR])


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _PAIR))


def _split(builder: Any, value: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, value, 2)


def _join(builder: Any, parts: list[Any]) -> Any:
    return cgutils.make_anonymous_struct(builder, parts)


def _broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    fma = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f64")
    return builder.call(fma, [a, b, c])


def _multiply(builder: Any, a: Any, b: Any, addend: Any = None) -> Any:
    (a_re, a_im), (b_re, b_im) = _split(builder, a), _split(builder, b)
    if addend is None:
        re, im = builder.fmul(a_re, b_re), builder.fmul(a_re, b_im)
    else:
        re, im = _split(builder, addend)
        re, im = _fused(builder, a_re, b_re, re), _fused(builder, a_re, b_im, im)
    re, im = _fused(builder, builder.fneg(a_im), b_im, re), _fused(builder, a_im, b_re, im)
    return _join(builder, [re, im])


def _partwise(instruction: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        pairs = zip(_split(builder, a), _split(builder, b), strict=True)
        return _join(
            builder, [getattr(builder, instruction)(*p, flags=["contract"]) for p in pairs]
        )

    return emit


def _scale(builder: Any, factor: Any, value: Any) -> Any:
    return _partwise("fmul")(builder, _join(builder, [_broadcast(builder, factor)] * 2), value)


def _define(symbol: Any, left: Any, emit: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda _: lambda a, b: _LANES if (a, b) == (left, _LANES) else None)
    lower_builtin(symbol, left, _LANES)(lambda _, builder, __, args: emit(builder, *args))


_define(operator.add, _LANES, _partwise("fadd"))
_define(operator.sub, _LANES, _partwise("fsub"))
_define(operator.mul, _LANES, _multiply)
_define(operator.mul, types.float64, _scale)


def _addresses(context: Any, builder: Any, kind: Any, args: Any, part: Any) -> list[Any]:
    """Return pointers to the real and the imaginary `part` of entry ``args[1:3]`` of a matrix."""
    array = context.make_array(kind)(context, builder, args[0])
    strides = cgutils.unpack_tuple(builder, array.strides)
    offset = builder.add(builder.mul(args[1], strides[0]), builder.mul(args[2], strides[1]))
    start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
    real = builder.bitcast(start, part.as_pointer())
    return [real, builder.gep(real, [ir.IntType(32)(1)])]


def _operation(function: Callable[..., Any]) -> Any:
    return intrinsic(function)


@_operation
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Read an entry of a lane matrix, or copy an entry of a complex matrix to every lane."""

    def emit(context: Any, builder: Any, __: Any, args: Any) -> Any:
        part = _VECTOR if matrix.ndim == 4 else ir.DoubleType()
        parts = [builder.load(p, align=8) for p in _addresses(context, builder, matrix, args, part)]
        return _join(builder, [p if part is _VECTOR else _broadcast(builder, p) for p in parts])

    return _LANES(matrix, types.intp, types.intp), emit


@_operation
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Write an entry of a lane matrix, or the first lane to an entry of a complex matrix."""

    def emit(context: Any, builder: Any, __: Any, args: Any) -> Any:
        parts = _split(builder, args[3])
        if matrix.ndim == 2:
            parts = [builder.extract_element(part, ir.IntType(32)(0)) for part in parts]
        pointers = _addresses(context, builder, matrix, args, parts[0].type)
        for part, pointer in zip(parts, pointers, strict=True):
            builder.store(part, pointer, align=8)
        return context.get_dummy_value()

    return types.none(matrix, types.intp, types.intp, _LANES), emit


@_operation
def constant(_: Any, value: Any) -> Any:
    """Return a real number in every lane."""

    def emit(__: Any, builder: Any, ___: Any, args: Any) -> Any:
        return _join(builder, [_broadcast(builder, args[0]), _VECTOR(None)])

    return _LANES(types.float64), emit


@_operation
def conjugate(_: Any, value: Any) -> Any:
    """Return the complex conjugate of each lane."""

    def emit(__: Any, builder: Any, ___: Any, args: Any) -> Any:
        re, im = _split(builder, args[0])
        return _join(builder, [re, builder.fneg(im)])

    return _LANES(_LANES), emit


@_operation
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c`` in four fused instructions."""
    return _LANES(_LANES, _LANES, _LANES), lambda _, builder, __, args: _multiply(builder, *args)


@_operation
def multiply_parts(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c`` for the real parts and for the imaginary parts, each on its own."""

    def emit(__: Any, builder: Any, ___: Any, args: Any) -> Any:
        parts = zip(*(_split(builder, value) for value in args), strict=True)
        return _join(builder, [_fused(builder, *part) for part in parts])

    return _LANES(_LANES, _LANES, _LANES), emit


@_operation
def add_parts(_: Any, a: Any, b: Any) -> Any:
    """Return the number whose two parts are ``a.real + a.imag`` and ``b.real + b.imag``."""

    def emit(__: Any, builder: Any, ___: Any, args: Any) -> Any:
        return _join(builder, [builder.fadd(*_split(builder, value)) for value in args])

    return _LANES(_LANES, _LANES), emit


@_operation
def regroup(_: Any, a: Any, b: Any) -> Any:
    """Return two numbers: one made of the real parts of `a` and `b`, and one of the imaginary."""
    pair = types.UniTuple(_LANES, 2)

    def emit(context: Any, builder: Any, __: Any, args: Any) -> Any:
        parts = zip(*(_split(builder, value) for value in args), strict=True)
        return context.make_tuple(builder, pair, [_join(builder, list(part)) for part in parts])

    return pair(_LANES, _LANES), emit


@inner
def add(matrix: RealArray, i: int, j: int, value: Any) -> None:
    """Add to an entry of a lane matrix."""
    store(matrix, i, j, load(matrix, i, j) + value)


@inner
def clear(matrix: RealArray) -> None:
    """Set a lane matrix to zero."""
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            store(matrix, i, j, constant(0.0))


@in_place
def line_start(buffer: RealArray) -> int:
    """Return the index of the first number that starts a cache line."""
    return int(-np.int64(buffer.ctypes.data) % 64 // 8)


def lane_zeros(*shape: int, allocate: Callable[[int], RealArray] = np.zeros) -> RealArray:
    """Return zeros of shape (*shape, 2, WIDTH) that start on a cache line."""
    buffer = allocate(2 * WIDTH * math.prod(shape) + 8)
    return np.ndarray((*shape, 2, WIDTH), float, buffer, 8 * line_start(buffer))


def panel_count(count: int) -> int:
    """Return how many panels hold `count` matrices."""
    return -(-count // WIDTH)


def to_lanes(matrices: ComplexArray) -> RealArray:
    """Turn (count, rows, columns) complex matrices into a stack of lane matrices, zero-padded."""
    count, rows, columns = matrices.shape
    panels = lane_zeros(panel_count(count), rows, columns, allocate=np.empty)
    packable = np.ascontiguousarray(matrices, np.complex128)
    _pack(packable if packable.flags.writeable else packable.copy(), panels)
    return panels


def from_lanes(panels: RealArray, count: int) -> ComplexArray:
    """Undo `to_lanes`, for any number of axes between the panels and the lanes."""
    values = panels.transpose(0, -1, *range(1, panels.ndim - 1)).copy().view(np.complex128)
    return values.reshape(len(panels) * WIDTH, *panels.shape[1:-2])[:count]


@in_place
def _pack(matrices: ComplexArray, panels: RealArray) -> None:
    for panel in range(len(panels)):
        stack = matrices[panel * WIDTH : (panel + 1) * WIDTH]
        for row in range(matrices.shape[1]):
            for column in range(matrices.shape[2]):
                for lane in range(WIDTH):
                    value = stack[lane, row, column] if lane < len(stack) else 0j
                    panels[panel, row, column, 0, lane] = value.real
                    panels[panel, row, column, 1, lane] = value.imag


@inner
def four_sums(
    a: Any, i0: int, i1: int, b: RealArray, j0: int, j1: int, start: int, stop: int, conj: bool
) -> Any:
    """Return ``sum(a[x, i] * b[x, j] for x in range(start, stop))`` for two i and two j.

    `a` is a complex matrix or a lane matrix, conjugated if `conj`. Three real products make a
    complex one: Re a Re b, Im a Im b and (Re a + Im a)(Re b + Im b). That saves a quarter of the
    multiplications. The third products for j0 and j1 share one number, as its two parts.
    """
    s00 = s01 = s10 = s11 = mixed0 = mixed1 = constant(0.0)
    for x in range(start, stop):
        a0, a1, b0, b1 = load(a, x, i0), load(a, x, i1), load(b, x, j0), load(b, x, j1)
        if conj:
            a0, a1 = conjugate(a0), conjugate(a1)
        sums = add_parts(b0, b1)
        s00, s01 = multiply_parts(a0, b0, s00), multiply_parts(a0, b1, s01)
        mixed0 = multiply_parts(add_parts(a0, a0), sums, mixed0)
        s10, s11 = multiply_parts(a1, b0, s10), multiply_parts(a1, b1, s11)
        mixed1 = multiply_parts(add_parts(a1, a1), sums, mixed1)
    s00, s01 = regroup(add_parts(conjugate(s00), conjugate(s01)), mixed0 - add_parts(s00, s01))
    s10, s11 = regroup(add_parts(conjugate(s10), conjugate(s11)), mixed1 - add_parts(s10, s11))
    return s00, s01, s10, s11


@inner
def product(
    a: Any, b: RealArray, out: RealArray, start: int, stop: int, keep: bool, conj: bool
) -> None:
    """Set, or if `keep` add to, ``out[i, j] = sum(a[x, i] * b[x, j] for x in range(start, stop))``.

    See `four_sums`. At an odd edge, two of the four coincide.
    """
    rows, columns = a.shape[1], b.shape[1]
    for j in range(0, columns, 2):
        j1 = min(j + 1, columns - 1)
        for i in range(0, rows, 2):
            i1 = min(i + 1, rows - 1)
            s00, s01, s10, s11 = four_sums(a, i, i1, b, j, j1, start, stop, conj)
            if keep:
                s00, s01 = s00 + load(out, i, j), s01 + load(out, i, j1)
                s10, s11 = s10 + load(out, i1, j), s11 + load(out, i1, j1)
            store(out, i, j, s00)
            store(out, i, j1, s01)
            store(out, i1, j, s10)
            store(out, i1, j1, s11)
