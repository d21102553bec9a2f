"""How the search kernel is compiled, and its error-free and outward-rounded operations."""

from typing import Any

from netwright.jit import intrinsic, subroutine
from netwright.jit.cache import Function
from netwright.rigor.roundoff import FLOOR, UNIT_ROUNDOFF

SLOPE_FLOOR = 1e-300  # covers underflow in a slope, which a distance then multiplies


def kernel(function: Function) -> Function:
    """A subroutine that is always inlined."""
    return subroutine(function, forceinline=True)


def rough_kernel(function: Function) -> Function:
    """A kernel that may reorder its sums, for heuristics alone."""
    return subroutine(function, forceinline=True, fastmath={"reassoc"})


@intrinsic
def fused_multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    from numba import float64

    return float64(float64, float64, float64), lambda _, builder, __, args: builder.fma(*args)


@intrinsic
def unsigned(_: Any, index: Any) -> Any:
    """An index that Numba need not test for being negative."""
    from numba import int64, uint64

    return uint64(int64), lambda _, __, ___, args: args[0]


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
