"""A SIMD vector of doubles for compiled code, with +, -, * and / lane by lane.

Numba vectorises only loops, and does it badly when they are short. With plain loops, the kernel of
the teacher experiment takes over twice as long, and the verifier's search a quarter longer.

No operation here mixes lanes or reorders a sum, so a lane's result depends on that lane alone.
Each rounds as it does on floats, and floats stand for constant vectors.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 4

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_lanes = _Lanes("netwright.lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _vector(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _lanewise(emit: Callable[..., Any]) -> Any:
    """The function of vectors or floats whose instructions `emit(builder, *vectors)` writes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_vector(builder, value) for value in values))

    typings = (
        lambda context, a: (_lanes(a), generate),
        lambda context, a, b: (_lanes(a, b), generate),
        lambda context, a, b, c: (_lanes(a, b, c), generate),
        lambda context, a, b, c, d: (_lanes(a, b, c, d), generate),
    )
    return intrinsic(typings[emit.__code__.co_argcount - 2])


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, values)


splat = _lanewise(lambda builder, a: a)
sqrt = _lanewise(lambda builder, a: _call(builder, "sqrt", a))
copysign = _lanewise(lambda builder, a, b: _call(builder, "copysign", a, b))
fma = _lanewise(lambda builder, a, b, c: _call(builder, "fmuladd", a, b, c))
# if_less(a, b, c, d) is c where a < b, and d elsewhere.
if_less = _lanewise(
    lambda builder, a, b, c, d: builder.select(builder.fcmp_ordered("<", a, b), c, d)
)


def _define(symbol: Any, instruction: str) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _lanes in (a, b) else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [values[1]])


def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_row(context, builder, signature, values), align=8)


def _store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    builder.store(values[2], _row(context, builder, signature, values), align=8)


# Vector `index` of a C-contiguous float64 array, which is counted as if it were flat.
load = intrinsic(lambda context, array, index: (_lanes(array, types.intp), _load))
store = intrinsic(lambda context, array, index, a: (types.none(array, types.intp, _lanes), _store))
