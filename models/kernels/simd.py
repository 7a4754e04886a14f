"""Eight float32 values as one number, for kernels that must vectorise whatever the compiler thinks.

These are LLVM's portable vectors: one AVX2 register, or two of SSE or NEON. `+`, `-` and `*` work lane
by lane. Indices count an array's elements in C order and are not checked. The functions exist only
inside kernels.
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
PLACES = np.arange(2 * LANES, dtype=np.float32)
"""Which of 16 neighbouring elements each lane of two vectors holds."""
FILTERED_PLACES = PLACES.reshape(LANES, 2).T.ravel()
TAPS = 6

Lanes = Any
"""In a kernel's annotations."""

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_INDICES = ir.VectorType(_INDEX, LANES)
_FOLDS = (((0, 8, 1, 9, 4, 12, 5, 13), 2), ((0, 1, 8, 9, 4, 5, 12, 13), 2), ((0, 1, 2, 3, 8, 9, 10, 11), 4))
"""Each makes one vector of two, by adding these lanes to those so much further on."""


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
type_callable(operator.neg)(lambda _: lambda lanes: _lanes if lanes == _lanes else None)
lower_builtin(operator.neg, _lanes)(lambda _, builder, __, values: builder.fneg(*values))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


def _read(builder: Any, address: Any, offset: int, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(address, [_INDEX(offset)]), kind.as_pointer()), align=1)


def _pick(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """The second vector's lanes are numbered on from the first's."""
    return builder.shuffle_vector(first, second, _INDICES(list(lanes)))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _everywhere(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INDEX(0))
    return _pick(builder, first, first, [0] * LANES)


def _load(_: Any, array: Any, index: Any) -> Any:
    """Eight neighbouring elements of any real type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(array.dtype), LANES)
        loaded = _read(builder, _address(context, builder, array, *values), 0, stored)
        if isinstance(array.dtype, types.Integer):
            return (builder.sitofp if array.dtype.signed else builder.uitofp)(loaded, _FLOATS)
        return loaded if array.dtype == types.float32 else builder.fptrunc(loaded, _FLOATS)

    return _lanes(array, types.intp), emit


def _store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Into a float32 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, *values[:2])
        builder.store(values[2], builder.bitcast(address, _FLOATS.as_pointer()), align=1)

    return types.none(array, types.intp, _lanes), emit


def _prefetch(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Start fetching a constant number of elements into the cache. Places outside the array do no harm."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = builder.bitcast(_address(context, builder, array, *values[:2]), cgutils.voidptr_t)
        for offset in range(0, count.literal_value * array.dtype.bitwidth // 8, 64):
            line = builder.gep(start, [_INDEX(offset)])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _INDEX(0), _INDEX(2), _INDEX(1))

    return types.none(array, types.intp, count), emit


def _filtered(_: Any, array: Any, index: Any, taps: Any, first_tap: Any) -> Any:
    """Sixteen neighbouring outputs of a filter on int16, as the even ones and the odd. Taps are int16.

    x86 multiplies and adds pairs of int16 in one instruction, at twice the rate of float32.
    """
    narrow, wide = ir.VectorType(ir.IntType(16), 2 * LANES), ir.VectorType(_INDEX, 2 * LANES)
    both = types.UniTuple(_lanes, 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = _address(context, builder, array, *values[:2])
        weights = _address(context, builder, taps, *values[2:])
        sums = [_INDICES(None), _INDICES(None)]
        for offset in range(TAPS):
            pair = builder.bitcast(_everywhere(builder, _read(builder, weights, offset & ~1, _INDEX)), narrow)
            elements = _read(builder, start, offset, narrow)
            products = builder.mul(builder.sext(elements, wide), builder.sext(pair, wide))
            halves = (_pick(builder, products, products, range(first, 2 * LANES, 2)) for first in (0, 1))
            sums[offset % 2] = builder.add(sums[offset % 2], builder.add(*halves))
        return context.make_tuple(builder, both, [builder.sitofp(each, _FLOATS) for each in sums])

    return both(array, types.intp, taps, types.intp), emit


def _plus(_: Any, lanes: Any, factor: Any, other: Any) -> Any:
    """`lanes + factor * other` in one step. LLVM fuses the two itself only if the product has one use."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return _call(builder, "llvm.fmuladd.v8f32", _FLOATS, *values[1:], values[0])

    return _lanes(_lanes, _lanes, _lanes), emit


def _spread(_: Any, number: Any) -> Any:
    """One number in every lane."""
    return _lanes(types.float32), lambda _, builder, __, values: _everywhere(builder, values[0])


def _root(_: Any, lanes: Any) -> Any:
    return _lanes(_lanes), lambda _, builder, __, values: _call(builder, "llvm.sqrt.v8f32", _FLOATS, *values)


def _partners(_: Any, lanes: Any) -> Any:
    """Each even lane swapped with the next: Q for I, and I for Q."""
    order = [lane ^ 1 for lane in range(LANES)]
    return _lanes(_lanes), lambda _, builder, __, values: _pick(builder, values[0], values[0], order)


def _between(_: Any, lanes: Any, places: Any, start: Any, stop: Any) -> Any:
    """Zero in each lane whose place is not from `start` to `stop` - 1, even where it held NaN."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        inside = builder.and_(
            builder.fcmp_ordered(">=", values[1], _everywhere(builder, values[2])),
            builder.fcmp_ordered("<", values[1], _everywhere(builder, values[3])),
        )
        return builder.select(inside, values[0], _FLOATS(None))

    return _lanes(_lanes, _lanes, types.float32, types.float32), emit


def _total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        sums = values[0]
        for distance in (4, 2, 1):
            sums = builder.fadd(sums, _pick(builder, sums, sums, (lane ^ distance for lane in range(LANES))))
        return builder.extract_element(sums, _INDEX(0))

    return types.float32(_lanes), emit


def _totals(_: Any, array: Any, index: Any) -> Any:
    """The `total` of each of eight neighbouring vectors of a float32 array, for the work of three."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = _address(context, builder, array, *values)
        sums = [_read(builder, start, LANES * vector, _FLOATS) for vector in range(LANES)]
        for order, distance in _FOLDS:
            sums = [
                builder.fadd(*(_pick(builder, *two, (lane + by for lane in order)) for by in (0, distance)))
                for two in zip(sums[::2], sums[1::2], strict=True)
            ]
        return sums[0]

    return _lanes(array, types.intp), emit


load, store, prefetch = intrinsic(_load), intrinsic(_store), intrinsic(prefer_literal=True)(_prefetch)
spread, plus, root, partners = intrinsic(_spread), intrinsic(_plus), intrinsic(_root), intrinsic(_partners)
between, total, totals = intrinsic(_between), intrinsic(_total), intrinsic(_totals)
filtered = intrinsic(_filtered)
