"""Three operations for which numba's own code is slow on a GPU.

``array[i, j]`` checks each index for a negative sign and moves a complex number in two halves, and
``1 / x`` branches, which keeps later loads from starting early. On the simulator, which runs no
machine code, these are the plain Python operations.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

from .device import SIMULATED, on_device

_DOUBLE = ir.DoubleType()
_PAIR = ir.VectorType(_DOUBLE, 2)
_REAL, _IMAGINARY = ir.IntType(32)(0), ir.IntType(32)(1)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, index_kind = signature.args[:2]
    array = context.make_array(kind)(context, builder, arguments[0])
    index = zip(cgutils.unpack_tuple(builder, arguments[1]), index_kind, strict=True)
    wide = [context.cast(builder, value, source, types.intp) for value, source in index]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, wide)
    return builder.bitcast(pointer, _PAIR.as_pointer())


def _load(_: Any, array: Any, index: Any) -> Any:
    """Return ``array[index]`` for a complex array and a tuple of indices that are not negative."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = builder.load(_address(context, builder, signature, arguments), align=16)
        value = context.make_complex(builder, types.complex128)
        value.real = builder.extract_element(pair, _REAL)
        value.imag = builder.extract_element(pair, _IMAGINARY)
        return value._getvalue()

    return types.complex128(array, index), emit


def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Set ``array[index] = value``, on the same terms."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = context.make_complex(builder, types.complex128, arguments[2])
        pair = builder.insert_element(_PAIR(None), value.real, _REAL)
        pair = builder.insert_element(pair, value.imag, _IMAGINARY)
        builder.store(pair, _address(context, builder, signature, arguments), align=16)
        return context.get_dummy_value()

    return types.none(array, index, types.complex128), emit


def _estimate_reciprocal(_: Any, value: Any) -> Any:
    """Return the card's estimate of ``1 / value``, which has about 20 correct bits."""

    def emit(__: Any, builder: Any, ___: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_DOUBLE, [_DOUBLE])
        return builder.asm(kind, "rcp.approx.ftz.f64 $0, $1;", "=d,d", arguments, False)

    return types.float64(types.float64), emit


load: Any = operator.getitem if SIMULATED else intrinsic(_load)
store: Any = operator.setitem if SIMULATED else intrinsic(_store)
_estimate: Any = (1.0).__truediv__ if SIMULATED else intrinsic(_estimate_reciprocal)


@on_device
def reciprocal(value: float) -> float:
    """Return ``1 / value`` to rounding, for a value between 1e-300 and 1e300."""
    estimate = _estimate(value)
    error = 1.0 - value * estimate
    return estimate + estimate * (error + error * error)  # triples the correct bits
