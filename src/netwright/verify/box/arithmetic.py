"""How the search kernel is compiled, and its error-free and outward-rounded operations."""

from typing import Any, cast

import numba
from numba import types
from numba.extending import intrinsic

from netwright.jit import Function, compiled
from netwright.rigor.roundoff import FLOOR, UNIT_ROUNDOFF

SLOPE_FLOOR = 1e-300  # covers underflow in a slope, which a distance then multiplies


def entry_point(function: Function) -> Function:
    """Compile a function that allocates nothing, so that it need not count references either."""
    return compiled(function, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)


def subroutine(function: Function, **options: Any) -> Function:
    """The same for a part of an entry point; Python cannot call it."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, error_model="numpy", _nrt=False, **options))


def kernel(function: Function) -> Function:
    """A subroutine that is always inlined."""
    return subroutine(function, forceinline=True)


def rough_kernel(function: Function) -> Function:
    """A kernel that may reorder its sums, for heuristics alone."""
    return subroutine(function, forceinline=True, fastmath={"reassoc"})


def _fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fma(*args)

    return types.float64(types.float64, types.float64, types.float64), emit


fused_multiply_add: Any = intrinsic(_fused)


def _unsigned(_: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0]

    return types.uint64(types.int64), emit


unsigned: Any = intrinsic(_unsigned)  # an index that Numba need not test for being negative


@kernel
def two_product(a: float, b: float) -> tuple[float, float]:
    """The rounded product, and exactly what it lost unless that underflows."""
    product = a * b
    return product, fused_multiply_add(a, b, -product)


@kernel
def two_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum, and exactly what it lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@kernel
def below(value: float, size: float) -> float:
    """A lower bound on a `value` that a few roundings of numbers up to `size` gave."""
    if size == 0:
        return value
    bound = value - (8 * UNIT_ROUNDOFF * size + FLOOR)
    return bound if bound == bound else -float("inf")


@kernel
def above(value: float, size: float) -> float:
    return -below(-value, size)
