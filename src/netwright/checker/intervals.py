"""Arrays of closed intervals, with arithmetic that rounds outward.

Only IEEE 754's +, −, ×, ÷ and √ are trusted here, and Arb for everything else. (Lengths also use
`hypot`, under `round_up`.) An end may be infinite, where it stands for large reals, so 0·∞ = 0. A
result that is seen to be exact stays exact, which is how 1 − x² is proved non-negative on [−1, 1].
"""

import math
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from flint import arb, ctx, fmpq  # noqa: TID251 (the one use, under the lock)

from .untrusted import Exact, Floats

TINY, LARGEST = sys.float_info.min, sys.float_info.max
_BELOW_ALL, _ABOVE_ALL, _INFINITY_BITS = np.array(-np.inf), np.array(np.inf), 0x7FF << 52
_precision = threading.RLock()  # Arb's working precision is one global, shared by threads

Operand: TypeAlias = "Interval | Exact | float | Floats"
quiet = np.errstate(all="ignore")


def exact(value: Any) -> Exact:
    """An integer, a finite float or a rational as an fmpq."""
    return value if isinstance(value, fmpq) else fmpq(*value.as_integer_ratio())


def above(value: Exact) -> float:
    """The least float that is no smaller than a rational."""
    top, bottom = int(value.numerator), int(value.denominator)
    try:
        p, q = (near := top / bottom).as_integer_ratio()
    except OverflowError:
        return math.inf if top > 0 else -LARGEST
    return near if p * bottom >= top * q else math.nextafter(near, math.inf)


def round_up(value: Any) -> Any:
    """Bound the result of up to 2²⁴ rounded sums, products and quotients of non-negative float64s.

    They err by a share of about 2⁻²⁹ at most. NaN or a negative value has no bound: it gives ∞.
    """
    bound = value * (1 + 2.0**-28) + TINY
    if isinstance(bound, float):
        return bound if value >= 0 else math.inf
    return np.where(value >= 0, bound, np.inf)


class Interval:
    """The reals between `lo` and `hi`, element by element; shapes broadcast as NumPy's do.

    No end is NaN, which a comparison or a sort would take for an answer. One that is given as NaN
    is unknown, and so becomes infinite.
    """

    __slots__ = ("hi", "lo")
    __array_ufunc__ = None

    def __init__(self, lo: Any, hi: Any = None) -> None:
        lo = np.asarray(lo, np.float64)
        hi = lo if hi is None else np.asarray(hi, np.float64)
        self.lo: Floats = np.asarray(np.fmax(lo, _BELOW_ALL))
        self.hi: Floats = np.asarray(np.fmin(hi, _ABOVE_ALL))
        if self.lo.shape != self.hi.shape:
            self.lo, self.hi = np.broadcast_arrays(self.lo, self.hi)

    @staticmethod
    def of(value: Operand) -> "Interval":
        if isinstance(value, fmpq | int):
            return Interval(0.0 - above(-value), above(value))
        return value if isinstance(value, Interval) else Interval(value)

    @property
    def magnitude(self) -> Floats:
        """The largest absolute value."""
        return np.maximum(-self.lo, self.hi)

    @property
    def clearance(self) -> Floats:
        """The least absolute value."""
        return np.maximum(np.maximum(self.lo, -self.hi), 0.0)

    @property
    def middle(self) -> Floats:
        """A float inside."""
        lo, hi = np.maximum(self.lo, -LARGEST), np.minimum(self.hi, LARGEST)
        return np.minimum(np.maximum(lo / 2 + hi / 2, lo), hi)

    def __getitem__(self, index: Any) -> "Interval":
        return _between(self.lo[index], self.hi[index])

    def broadcast(self, *shape: int) -> "Interval":
        return _between(np.broadcast_to(self.lo, shape), np.broadcast_to(self.hi, shape))

    def where(self, condition: Any, other: "Interval") -> "Interval":
        """This interval where `condition` holds, and `other` elsewhere."""
        lo, hi = np.where(condition, self.lo, other.lo), np.where(condition, self.hi, other.hi)
        return _between(lo, hi)

    def widen(self, radius: Any) -> "Interval":
        return self + Interval(-radius, radius)

    def clip(self, to: "Interval") -> "Interval":
        """The image under clamping: the intersection, wherever that is not empty."""
        return _between(*(np.minimum(np.maximum(end, to.lo), to.hi) for end in (self.lo, self.hi)))

    def hull(self, other: "Interval") -> "Interval":
        return _between(np.minimum(self.lo, other.lo), np.maximum(self.hi, other.hi))

    def is_within(self, other: "Interval") -> bool:
        return bool(np.all((other.lo <= self.lo) & (self.hi <= other.hi)))

    def __neg__(self) -> "Interval":
        return _between(-self.hi, -self.lo)

    def __abs__(self) -> "Interval":
        return _between(self.clearance, self.magnitude)

    def __add__(self, operand: Operand) -> "Interval":
        other = Interval.of(operand)
        if self is ZERO or other is ZERO:
            return other if self is ZERO else self
        return Interval(0.0 - _sum_above(-self.lo, -other.lo), _sum_above(self.hi, other.hi))

    def __sub__(self, operand: Operand) -> "Interval":
        return self + -Interval.of(operand)

    @quiet
    def __mul__(self, operand: Operand) -> "Interval":
        if isinstance(operand, fmpq | int) and abs(operand) == 1:
            return self if operand > 0 else -self
        if self is ZERO or operand is ZERO:
            return ZERO
        if result := _single(self, operand, operator.mul):
            return result
        a, b = _corners(self, Interval.of(operand))
        products, is_exact = a * b, _are_short(a, b)
        if not is_exact.any() and (abs(products) > TINY).all():  # the same, but quicker
            lo, hi = products.min(axis=(0, 1)), products.max(axis=(0, 1))
            return _between(np.nextafter(lo, -np.inf), np.nextafter(hi, np.inf))
        return _outward(products, is_exact, (a == 0) | (b == 0))

    @quiet
    def __truediv__(self, operand: Operand) -> "Interval":
        """Enclose the quotient wherever it is defined."""
        other = Interval.of(operand)
        if other.clearance.all() and (result := _single(self, other, operator.truediv)):
            return result
        # An end at zero takes the sign of the side that the divisor lies on.
        a, b = _corners(self, Interval(other.lo + 0.0, -(0.0 - other.hi)))
        is_exact = _are_short(q := a / b, b) & (q * b == a) & (abs(a) > TINY)
        is_one_sided = (other.lo >= 0) != (other.hi <= 0)
        return _outward(q, is_exact, (a == 0) | np.isinf(b)).where(is_one_sided, ENTIRE)

    def __pow__(self, exponent: Exact) -> "Interval":
        """A power with a fractional exponent sees only the part that is not negative."""
        n, root = int(exponent.numerator), int(exponent.denominator)
        if root > 2:
            power = self.clip(NON_NEGATIVE).at_ends(
                lambda ball: ball if n > 0 and ball.is_zero() else ball ** arb(exponent)
            )
            least, most = (0, 1) if n > 0 else (1, 0)
            return Interval(power.lo[least], power.hi[most]).clip(NON_NEGATIVE)
        if root == 2:
            near = np.sqrt(ends := np.maximum([self.lo, self.hi], 0.0))
            is_exact = _are_short(near, near) & (near * near == ends) & (ends > TINY)
            return _outward(near[None], is_exact[None], ends[None] == 0) ** n
        if n < 2:
            return ONE / self**-n if n < 0 else self if n else ONE
        # An odd power rises, so its ends are the powers of the ends.
        power = base = Interval([self.lo, self.hi]) if n % 2 else abs(self)
        for bit in f"{n:b}"[1:]:
            power = power * power * base if bit == "1" else power * power
        return Interval(power.lo[0], power.hi[1]) if n % 2 else power

    @quiet
    def at_ends(self, function: Callable[[Any], Any]) -> "Interval":
        """Enclose a function of an Arb ball at `lo` and at `hi`, along a new first axis."""
        points, places = np.unique([self.lo, self.hi], return_inverse=True)
        with precision():
            balls = [function(arb(x)) if math.isfinite(x) else arb.nan() for x in points.tolist()]
            centres = np.fromiter(map(float, balls), np.float64, len(balls))
            bits = np.fromiter(map(arb.rel_accuracy_bits, balls), np.float64, len(balls))
            # Arb converts a centre to the nearest float, so one step covers a radius below 2⁻⁶⁰ of
            # a normal centre. Any other ball, which may be exact, has its two ends converted.
            ends = np.nextafter(centres, [[-np.inf], [np.inf]])
            is_usual = (bits > 60) & (bits < 256) & (abs(centres) > TINY) & (abs(centres) < LARGEST)
            for i in np.flatnonzero(~is_usual):
                ends[:, i] = _ball_ends(balls[i])
        return Interval(*ends)[places.reshape(2, *self.lo.shape)]


def _between(lo: Any, hi: Any) -> Interval:
    """The same as `Interval`, but quicker, for float64 ends of one shape that cannot be NaN."""
    interval = object.__new__(Interval)
    interval.lo, interval.hi = np.asarray(lo), np.asarray(hi)
    return interval


ZERO, ONE = Interval(0.0), Interval(1.0)
NON_NEGATIVE, ENTIRE = Interval(0.0, np.inf), Interval(-np.inf, np.inf)
PI = Interval(math.pi, math.nextafter(math.pi, 4.0))


@contextmanager
def precision(bits: int = 128) -> Iterator[None]:
    """Hold Arb's working precision for a while."""
    with _precision, ctx.workprec(bits):
        yield


def _ball_ends(ball: Any) -> tuple[float, float]:
    """Floats below and above a ball. A conversion is within one step, and keeps the sign."""
    if not ball.is_finite():
        return -math.inf, math.inf
    lo, hi = float(lower := ball.lower()), float(upper := ball.upper())
    if lower >= lo and upper <= hi:
        return lo, hi
    return (
        math.nextafter(lo, 0.0 if lower >= 0 else -math.inf),
        math.nextafter(hi, 0.0 if upper <= 0 else math.inf),
    )


@quiet
def _sum_above(a: Floats, b: Floats) -> Floats:
    """Knuth's two-sum gives exactly what the rounded sum lost, or NaN after an overflow."""
    total = a + b
    part = total - a
    return np.where((a - (total - part)) + (b - part) <= 0, total, np.nextafter(total, np.inf))


def _single(x: Interval, y: Operand, operation: Callable[[Any, Any], Any]) -> Interval | None:
    """The tightest product or quotient of two single finite intervals, in rationals."""
    other = Interval.of(y)
    if x.lo.ndim or other.lo.ndim or not math.isfinite(max(x.magnitude, other.magnitude)):
        return None
    seconds = [y] if isinstance(y, fmpq) else [exact(float(other.lo)), exact(float(other.hi))]
    values = [operation(exact(float(a)), b) for a in (x.lo, x.hi) for b in seconds]
    return Interval(0.0 - above(-min(values)), above(max(values)))


def _corners(x: Interval, y: Interval) -> tuple[Floats, Floats]:
    """The ends of two intervals, shaped so that their four pairs span the two leading axes."""
    axes = max(x.lo.ndim, y.lo.ndim)
    return (
        np.array([x.lo, x.hi]).reshape((2, 1) + (1,) * (axes - x.lo.ndim) + x.lo.shape),
        np.array([y.lo, y.hi]).reshape((1, 2) + (1,) * (axes - y.lo.ndim) + y.lo.shape),
    )


def _are_short(a: Floats, b: Floats) -> Any:
    """Where two floats each have at most 26 significant bits, so that their product is exact."""
    return (a.view(np.int64) | b.view(np.int64)) & (2**27 - 1) == 0


def _outward(values: Floats, is_exact: Any, is_zero: Any) -> Interval:
    """The hull, over two leading axes, of results that were rounded to nearest.

    Each moves one float either way, but not across zero, unless it `is_zero`, or `is_exact` and
    neither underflowed nor overflowed. Neighbouring floats are neighbouring integers in their bits.
    """
    size = np.where(is_zero, 0.0, abs(values))
    step = ~(is_zero | (is_exact & (size > TINY) & (size < LARGEST)))
    less = np.maximum(size.view(np.int64) - step, 0).view(np.float64)
    more = np.minimum(size.view(np.int64) + step, _INFINITY_BITS).view(np.float64)
    is_negative = np.signbit(values)
    lows, highs = np.where(is_negative, -more, less), np.where(is_negative, -less, more)
    return _between(lows.min(axis=(0, 1)), highs.max(axis=(0, 1)))
