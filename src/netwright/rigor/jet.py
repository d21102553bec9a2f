"""Truncated Taylor series whose coefficients are intervals."""

from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

from netwright.arrays import Bools
from netwright.rigor import balls
from netwright.rigor.interval import ENTIRE, ONE, ZERO, Interval, Operand

JetOperand: TypeAlias = "Jet | Operand"


class Jet:
    """`jet[k]` encloses f⁽ᵏ⁾(x)/k! for every x in a cell, for k up to `order`.

    Coefficients past the stored ones are exactly zero. Across a kink, the first coefficient
    encloses every difference quotient and the higher ones are unbounded. On a cell that is a
    single point where a root's argument is zero, coefficient k holds only if it is bounded on a
    wider cell around that point, which is how Taylor's theorem uses it.
    """

    __slots__ = ("order", "terms")
    __array_ufunc__ = None

    def __init__(self, terms: Sequence[Interval], order: int) -> None:
        self.terms = tuple(terms[: order + 1])
        self.order = order

    @staticmethod
    def variable(cells: Interval, order: int) -> "Jet":
        return Jet([cells, ONE], order)

    def __getitem__(self, k: int) -> Interval:
        if k < len(self.terms):
            return self.terms[k]
        return ZERO if k <= self.order else ENTIRE

    def _lift(self, operand: JetOperand) -> "Jet":
        return operand if isinstance(operand, Jet) else Jet([Interval.of(operand)], self.order)

    def __neg__(self) -> "Jet":
        return Jet([-term for term in self.terms], self.order)

    def __add__(self, operand: JetOperand) -> "Jet":
        other = self._lift(operand)
        short, long = sorted((self.terms, other.terms), key=len)
        sums = [a + b for a, b in zip(short, long, strict=False)]
        return Jet([*sums, *long[len(short) :]], min(self.order, other.order))

    __radd__ = __add__

    def __sub__(self, operand: JetOperand) -> "Jet":
        return self + -self._lift(operand)

    def __rsub__(self, operand: Operand) -> "Jet":
        return -self + operand

    def __mul__(self, other: JetOperand) -> "Jet":
        if not isinstance(other, Jet):
            return Jet([term * other for term in self.terms], self.order)
        a, b, order = self.terms, other.terms, min(self.order, other.order)
        terms = []
        for k in range(min(len(a) + len(b) - 1, order + 1)):
            parts = [a[i] * b[k - i] for i in range(max(0, k + 1 - len(b)), min(k + 1, len(a)))]
            terms.append(sum(parts[1:], parts[0]))
        return Jet(terms, order)

    __rmul__ = __mul__

    def __truediv__(self, operand: JetOperand) -> "Jet":
        other = self._lift(operand)
        b, order = other.terms, min(self.order, other.order)
        terms: list[Interval] = []
        for k in range(order + 1 if len(b) > 1 else len(self.terms)):
            rest = self[k]
            for i in range(1, min(k + 1, len(b))):
                rest = rest - b[i] * terms[k - i]
            terms.append(rest / b[0])
        return Jet(terms, order).rough_where(b[0].clearance == 0)

    def __pow__(self, exponent: Fraction | int) -> "Jet":
        if exponent == 1:
            return self
        x, p = self[0], Fraction(exponent)
        series, binomial = [balls.power(x, p)], Fraction(1)
        for k in range(1, self.order + 1):
            binomial *= (p - k + 1) / k
            if binomial == 0:
                break
            if p.denominator <= 2 or k == 1:
                series.append(balls.power(x, p - k) * binomial)
            else:
                series.append(series[-1] / x * ((p - k + 1) / k))
        result = self.compose(series)
        if p < 0:
            result = result.rough_where(x.clearance == 0)
        return result if p.denominator == 1 else result.rough_where(x.lo < 0)

    def compose(self, series: Sequence[Interval]) -> "Jet":
        """The jet of g(self), given the Taylor coefficients of g over `self[0]`."""
        result = Jet(series[:1], self.order)
        slope = Jet(self.terms[1:], self.order - 1)  # (self - self[0]) / dx
        power = slope
        for k in range(1, len(series) if slope.terms else 0):
            if k > 1:
                power = Jet(power.terms, self.order - k) * slope
            result = result + Jet([ZERO] * k + [series[k] * t for t in power.terms], self.order)
        return result

    def rough_where(self, rough: Bools, start: int = 1) -> "Jet":
        """Give up the coefficients from `start` on, in the cells where the function is rough."""
        if not rough.any():
            return self
        higher = [Interval.where(rough, ENTIRE, self[k]) for k in range(start, self.order + 1)]
        return Jet([*(self[k] for k in range(start)), *higher], self.order)

    def maximum(self, other: "Jet") -> "Jet":
        first, second = self[0].lo > other[0].hi, other[0].lo > self[0].hi
        terms = [self[0].maximum(other[0])]
        for k in range(1, max(len(self.terms), len(other.terms))):
            either = Interval.where(second, other[k], self[k].hull(other[k]))
            terms.append(Interval.where(first, self[k], either))
        return Jet(terms, min(self.order, other.order)).rough_where(~(first | second), start=2)

    def __abs__(self) -> "Jet":
        return Jet([abs(self[0]), *self.maximum(-self).terms[1:]], self.order)
