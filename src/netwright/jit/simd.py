"""A SIMD vector of doubles for compiled code, with +, -, * and / lane by lane.

Numba vectorises only loops, and does it badly when they are short. With plain loops, the kernel of
the teacher experiment takes over twice as long, and the verifier's search a quarter longer.

No operation here mixes lanes or reorders a sum, so a lane's result depends on that lane alone.
Each rounds as it does on floats, and floats stand for constant vectors. Numba is imported only when
a caller is compiled.
"""

from collections.abc import Callable
from typing import Any

from netwright.jit import intrinsic

LANES = 4


def _lanes() -> Any:
    from numba import float64

    from netwright.jit.lowering import Vector

    return Vector(float64, LANES)


def _lanewise(emit: Callable[..., Any]) -> Any:
    """The function of vectors or floats whose instructions `emit(builder, *vectors)` writes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        from netwright.jit.lowering import broadcast

        kind = context.get_value_type(signature.return_type)
        return emit(builder, *(broadcast(builder, kind, value) for value in values))

    typings = (
        lambda context, a: (_lanes()(a), generate),
        lambda context, a, b: (_lanes()(a, b), generate),
        lambda context, a, b, c: (_lanes()(a, b, c), generate),
        lambda context, a, b, c, d: (_lanes()(a, b, c, d), generate),
    )
    return intrinsic(typings[emit.__code__.co_argcount - 2])


def call(builder: Any, name: str, *vectors: Any) -> Any:
    """Apply one of LLVM's own functions to vectors of one type."""
    from llvmlite import ir
    from numba.core.cgutils import get_or_insert_function

    vector = vectors[0].type
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    kind = ir.FunctionType(vector, [vector] * len(vectors))
    return builder.call(get_or_insert_function(builder.module, kind, name), vectors)


splat = _lanewise(lambda builder, a: a)
sqrt = _lanewise(lambda builder, a: call(builder, "sqrt", a))
copysign = _lanewise(lambda builder, a, b: call(builder, "copysign", a, b))
fma = _lanewise(lambda builder, a, b, c: call(builder, "fmuladd", a, b, c))
# if_less(a, b, c, d) is c where a < b, and d elsewhere.
if_less = _lanewise(
    lambda builder, a, b, c, d: builder.select(builder.fcmp_ordered("<", a, b), c, d)
)


def _row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    rows = builder.bitcast(data, context.get_value_type(_lanes()).as_pointer())
    return builder.gep(rows, [values[1]])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Vector `index` of a C-contiguous float64 array, which is counted as if it were flat."""
    from numba import intp

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, signature, values), align=8)

    return _lanes()(array, intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    from numba import intp, none

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _row(context, builder, signature, values), align=8)

    return none(array, intp, _lanes()), emit
