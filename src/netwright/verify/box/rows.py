"""Weighted sums of a matrix's rows in vector registers, which Numba's own loops do not reach."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

NARROW, WIDE = 4, 16


def _summing(width: int) -> Any:
    """f(matrix, target, column, rows, factors, count) sets `width` columns of row `target`.

    They become the sum of factors[k] · matrix[rows[k]] for k < count. Arrays are contiguous.
    """
    vector = ir.VectorType(ir.DoubleType(), width)
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), width), None)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        matrix, rows, factors = (
            context.make_array(signature.args[k])(context, builder, args[k]) for k in (0, 3, 4)
        )
        stride = builder.extract_value(matrix.shape, 1)

        def block(row: Any) -> Any:
            place = builder.add(builder.mul(row, stride), args[2])
            return builder.bitcast(builder.gep(matrix.data, [place]), vector.as_pointer())

        zero = ir.Constant(vector, None)
        total = cgutils.alloca_once_value(builder, zero)
        with cgutils.for_range(builder, args[5]) as loop:
            row, factor = (builder.load(builder.gep(a.data, [loop.index])) for a in (rows, factors))
            first = builder.insert_element(zero, factor, ir.IntType(32)(0))
            spread = builder.shuffle_vector(first, zero, everywhere)
            term = builder.fmul(spread, builder.load(block(row), align=8))
            builder.store(builder.fadd(builder.load(total), term), total)
        builder.store(builder.load(total), block(args[1]), align=8)
        return context.get_dummy_value()

    def typed(
        _: Any, matrix: Any, target: Any, column: Any, rows: Any, factors: Any, count: Any
    ) -> Any:
        index = types.int64
        return types.none(matrix, index, index, rows, factors, index), emit

    return intrinsic(typed)


sum_narrow, sum_wide = _summing(NARROW), _summing(WIDE)
