"""The product of small float32 matrices, for the kernels that train networks.

BLAS copies both matrices into its own layout first, which for a batch of five rows takes four times as long
as the arithmetic. Here they are read in place. The product is made in tiles of five rows by two vectors,
whose ten sums stay in registers while the inner index runs. A tile that would pass an edge is moved back, and
makes some elements twice.
"""

from itertools import product
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sonograde.models.arrays import Floats
from sonograde.models.kernels.compilation import kernel

LEAST_COLUMNS = 16
"""A product must have this many columns, which fill the widest vector."""

_LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
"""The float32 values in one of this processor's registers. It changes the speed, and not the result."""
_TILE_ROWS, _TILE_VECTORS = 5, 2
_LEFT, _RIGHT, _OUT = range(3)


@kernel
def multiply(left: Floats, right: Floats, out: Floats) -> None:
    """Write `left @ right` to `out`. `left` may be transposed, and the other two are in C order.

    >>> import numpy as np
    >>> out = np.empty((1, 16), np.float32)
    >>> multiply(np.ones((1, 3), np.float32), np.full((3, 16), 2, np.float32), out)
    >>> float(out[0, 0])
    6.0
    """
    rows, columns = out.shape
    if left.shape != (rows, len(right)) or right.shape[1] != columns or columns < LEAST_COLUMNS:
        raise ValueError("the matrices' shapes do not fit")
    for row in range(0, rows, _TILE_ROWS):
        for column in range(0, columns, _TILE_VECTORS * _LANES):
            _write_tile(left, right, out, row, column)


def _tile(_: Any, left: Any, right: Any, out: Any, first_row: Any, first_column: Any) -> Any:
    """Compute the tile of `out` that starts at this row and column."""
    if not (left.dtype == right.dtype == out.dtype == types.float32 and right.layout == out.layout == "C"):
        return None  # numba then refuses to compile the call
    vector, kinds = ir.VectorType(ir.FloatType(), _LANES), (left, right, out)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        matrices = [context.make_array(kind)(context, builder, values[at]) for at, kind in enumerate(kinds)]

        def element(matrix: int, row: Any, column: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[matrix], matrices[matrix], [row, column])

        def vector_at(matrix: int, row: Any, column: Any) -> Any:
            return builder.bitcast(element(matrix, row, column), vector.as_pointer())

        def starts(first: Any, count: int, step: int, end: Any) -> list[Any]:
            """Return `count` indices that are `step` apart, but leave `step` before `end`."""
            last = builder.sub(end, end.type(step))
            wanted = [builder.add(first, end.type(step * number)) for number in range(count)]
            return [builder.select(builder.icmp_signed("<", each, last), each, last) for each in wanted]

        height, width = cgutils.unpack_tuple(builder, matrices[_OUT].shape)
        rows = starts(values[3], _TILE_ROWS, 1, height)
        columns = starts(values[4], _TILE_VECTORS, _LANES, width)
        sums = {place: cgutils.alloca_once_value(builder, vector(None)) for place in product(rows, columns)}
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{_LANES}f32"
        )
        with cgutils.for_range(builder, builder.extract_value(matrices[_RIGHT].shape, 0)) as inner:
            terms = {at: builder.load(vector_at(_RIGHT, inner.index, at), align=1) for at in columns}
            for row in rows:
                factor = builder.load(element(_LEFT, row, inner.index))
                factor = builder.insert_element(vector(None), factor, ir.IntType(32)(0))
                factor = builder.shuffle_vector(factor, factor, ir.VectorType(ir.IntType(32), _LANES)(None))
                for column, term in terms.items():
                    total = sums[row, column]
                    builder.store(builder.call(multiply_add, [factor, term, builder.load(total)]), total)
        for (row, column), total in sums.items():
            builder.store(builder.load(total), vector_at(_OUT, row, column), align=1)

    return types.none(left, right, out, types.intp, types.intp), emit


_write_tile = intrinsic(_tile)
