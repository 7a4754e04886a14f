"""Eight float32 values as one number, for kernels that must vectorise whatever the compiler thinks.

These are LLVM's portable vectors: one AVX2 register, or two of SSE or NEON. `+`, `-` and `*` work lane
by lane. Indices count an array's elements in C order and are not checked. The functions exist only
inside kernels, whose cache does not notice a change here: delete `__pycache__` after making one.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
SIGNS = np.array([1, -1] * (LANES // 2), np.float32)
"""Plus for I, and minus for Q."""

Lanes = Any
"""In a kernel's annotations."""

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_INDICES = ir.VectorType(_INDEX, LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _arithmetic(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: _lanes if left == right == _lanes else None)
    lower_builtin(operation, _lanes, _lanes)(
        lambda _, builder, __, values: getattr(builder, instruction)(*values, flags=("contract", "nsz"))
    )


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Of the element that an intrinsic's first two arguments, an array and an index, name."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _everywhere(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, _INDICES([0] * LANES))


def _load(_: Any, array: Any, index: Any) -> Any:
    """Eight neighbouring elements of any real type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
        address = builder.bitcast(_address(context, builder, signature, values), stored.as_pointer())
        loaded = builder.load(address, align=1)
        if isinstance(array.dtype, types.Integer):
            return (builder.sitofp if array.dtype.signed else builder.uitofp)(loaded, _FLOATS)
        return loaded if array.dtype == types.float32 else builder.fptrunc(loaded, _FLOATS)

    return _lanes(array, types.intp), emit


def _store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Into a float32 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), _FLOATS.as_pointer())
        builder.store(values[2], address, align=1)

    return types.none(array, types.intp, _lanes), emit


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching an element's cache line. An index outside the array does no harm."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INDEX(0), _INDEX(2), _INDEX(1))

    return types.none(array, types.intp), emit


def _filtered(_: Any, array: Any, index: Any, taps: Any) -> Any:
    """Sixteen neighbouring outputs of a filter on int16, whose taps are a tuple of int16, even in number.

    x86 multiplies and adds pairs of int16 in one instruction, at twice the rate of float32.
    """
    narrow, wide = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(_INDEX, 2 * LANES)
    both = types.UniTuple(_lanes, 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pick(first: Any, second: Any, lanes: Iterable[int]) -> Any:
            order = list(lanes)
            return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(order))(order))

        start = _address(context, builder, signature, values)
        weights = [_everywhere(builder, tap) for tap in cgutils.unpack_tuple(builder, values[2])]
        in_turn = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
        sums = [_INDICES(None), _INDICES(None)]  # of the even outputs and of the odd
        for offset in range(len(weights)):
            pair = pick(weights[offset & ~1], weights[offset | 1], in_turn)
            elements = builder.load(
                builder.bitcast(builder.gep(start, [_INDEX(offset)]), narrow.as_pointer()), align=1
            )
            products = builder.mul(builder.sext(elements, wide), builder.sext(pair, wide))
            summed = builder.add(*(pick(products, products, range(first, 2 * LANES, 2)) for first in (0, 1)))
            sums[offset % 2] = builder.add(sums[offset % 2], summed)
        even, odd = (builder.sitofp(each, _FLOATS) for each in sums)
        return context.make_tuple(
            builder, both, [pick(even, odd, in_turn[:LANES]), pick(even, odd, in_turn[LANES:])]
        )

    return both(array, types.intp, taps), emit


def _spread(_: Any, number: Any) -> Any:
    """One number in every lane."""
    return _lanes(types.float32), lambda _, builder, __, values: _everywhere(builder, values[0])


def _root(_: Any, lanes: Any) -> Any:
    return _lanes(_lanes), lambda _, builder, __, values: _call(builder, "llvm.sqrt.v8f32", _FLOATS, *values)


def _partners(_: Any, lanes: Any) -> Any:
    """Each even lane swapped with the next: Q for I, and I for Q."""
    order = _INDICES([lane ^ 1 for lane in range(LANES)])
    return _lanes(_lanes), lambda _, builder, __, values: builder.shuffle_vector(values[0], values[0], order)


def _between(_: Any, lanes: Any, start: Any, stop: Any) -> Any:
    """Zero outside lanes start to stop - 1, even where they held NaN."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        lane = _INDICES(list(range(LANES)))
        inside = builder.and_(
            builder.icmp_signed(">=", lane, _everywhere(builder, values[1])),
            builder.icmp_signed("<", lane, _everywhere(builder, values[2])),
        )
        return builder.select(inside, values[0], _FLOATS(None))

    return _lanes(_lanes, types.int32, types.int32), emit


def _total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        sums = values[0]
        for distance in (4, 2, 1):
            order = _INDICES([lane ^ distance for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, order))
        return builder.extract_element(sums, _INDEX(0))

    return types.float32(_lanes), emit


load, store, prefetch = intrinsic(_load), intrinsic(_store), intrinsic(_prefetch)
spread, root, partners = intrinsic(_spread), intrinsic(_root), intrinsic(_partners)
between, total, filtered = intrinsic(_between), intrinsic(_total), intrinsic(_filtered)
