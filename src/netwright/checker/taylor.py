"""Truncated Taylor series of intervals, the elementary functions on them, and Taylor's theorem."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np
from flint import arb, fmpq
from numpy.polynomial.polynomial import polyval

from .intervals import ENTIRE, NON_NEGATIVE, ONE, PI, ZERO, Interval, Operand, quiet, round_up
from .untrusted import Exact, Floats

# Tables of Taylor coefficients: their spacing and order, and the fewest arguments that repay one.
_SPACING, _TABLE_ORDER, _MANY = 2.0**-7, 7, 2048
# The share of aₖsᵏ that Horner's rule may lose, since it rounds that term 2k + 1 times at most.
_HORNER = np.arange(1, _TABLE_ORDER + 2)[:, None] * 2.0**-52


class Jet:
    """`jet[k]` encloses f⁽ᵏ⁾(x)/k! for every x in a cell, up to `order`; those left out are zero.

    `jet[0]` holds wherever f is defined. On a cell where a part of f may be undefined, that part's
    other coefficients are unbounded. So those of f are too, unless the part does not matter, as in
    0·log(x); and then they are those of f without it. Across a kink `jet[1]` encloses every
    difference quotient, and the rest are unbounded.
    """

    def __init__(self, terms: Sequence[Interval], order: int) -> None:
        self.terms, self.order = tuple(terms[: order + 1]), order

    def __getitem__(self, k: int) -> Interval:
        return self.terms[k] if k < len(self.terms) else ZERO

    def _lift(self, other: "Jet | Operand") -> "Jet":
        return other if isinstance(other, Jet) else Jet([Interval.of(other)], self.order)

    def __neg__(self) -> "Jet":
        return self * -1

    def __add__(self, other: "Jet | Operand") -> "Jet":
        pairs = zip_longest(self.terms, self._lift(other).terms, fillvalue=ZERO)
        return Jet([a + b for a, b in pairs], self.order)

    def __sub__(self, other: "Jet | Operand") -> "Jet":
        return self + -self._lift(other)

    def __mul__(self, other: "Jet | Operand") -> "Jet":
        if not isinstance(other, Jet):
            return Jet([term * other for term in self.terms], self.order)
        count = min(len(self.terms) + len(other.terms) - 1, self.order + 1)
        terms = [ZERO] * count
        for i, a in enumerate(self.terms):
            for k, b in enumerate(other.terms[: count - i], i):
                if a is not ZERO and b is not ZERO:
                    terms[k] += a * b
        return Jet(terms, self.order)

    def __truediv__(self, divisor: "Jet | Operand") -> "Jet":
        other, terms = self._lift(divisor), list[Interval]()
        for k in range(self.order + 1 if other.terms[1:] else len(self.terms)):
            known = sum((other[i] * terms[k - i] for i in range(1, k + 1)), ZERO)
            terms.append((self[k] + known * -1) / other[0])
        return Jet(terms, self.order).rough_where(other[0].clearance == 0)

    def __pow__(self, p: Exact) -> "Jet":
        x, series, binomial = self[0], [self[0] ** p], fmpq(1)
        if p == 1 or not self.terms[1:]:
            return self if p == 1 else Jet(series, self.order)
        for k in range(1, self.order + 1):
            if not (binomial := binomial * (p - k + 1) / k):
                break
            is_cheap = p.denominator <= 2 or k == 1  # other powers call Arb
            series.append(
                x ** (p - k) * binomial if is_cheap else series[-1] / x * ((p - k + 1) / k)
            )
        is_outside = ((p < 0) & (x.clearance == 0)) | ((p.denominator > 1) & (x.lo < 0))
        return self.compose(series).rough_where(is_outside)

    def compose(self, series: Sequence[Interval]) -> "Jet":
        """The jet of g(self), given the Taylor coefficients of g over `self[0]`."""
        result, power = Jet(series[:1], self.order), Jet([ZERO, *self.terms[1:]], self.order)
        change = power
        for k in range(1, len(series)):
            power = power * change if k > 1 else power
            result = result + power * series[k]
        return result

    def rough_where(self, is_rough: Any, start: int = 1) -> "Jet":
        """Give up the coefficients from `start` on, in the cells where the function is rough."""
        if not np.any(is_rough):
            return self
        higher = [ENTIRE.where(is_rough, self[k]) for k in range(start, self.order + 1)]
        return Jet([*(self[k] for k in range(start)), *higher], self.order)

    def maximum(self, other: "Jet") -> "Jet":
        a, b = self[0], other[0]
        first, second = a.lo > b.hi, b.lo > a.hi
        terms = [Interval(np.maximum(a.lo, b.lo), np.maximum(a.hi, b.hi))]
        for k in range(1, max(len(self.terms), len(other.terms))):
            terms.append(self[k].where(first, other[k].where(second, self[k].hull(other[k]))))
        return Jet(terms, self.order).rough_where(~(first | second), start=2)

    def choose(self, above: "Jet", below: "Jet") -> "Jet":
        """`above` where this is positive, and `below` elsewhere."""
        first, second = self[0].lo > 0, self[0].hi <= 0
        terms = [
            above[k].where(first, below[k].where(second, above[k].hull(below[k])))
            for k in range(max(len(above.terms), len(below.terms)))
        ]
        return Jet(terms, self.order).rough_where(~first & ~(self[0].hi < 0))

    def __abs__(self) -> "Jet":
        return Jet([abs(self[0]), *self.maximum(-self).terms[1:]], self.order)


@dataclass(frozen=True)
class Function:
    """A real function of one argument.

    Attributes
    ----------
    ball
        Its value on an Arb ball.
    slope
        Its derivative, from the jets of its argument and of itself. For f″ = ±f it is instead the
        name of g and the signs in f′ = ±g and g′ = ±f; and None for a function with kinks.
    shape
        "rising", "falling" or "valley" (even, and rising from zero); or else the p for which it is
        monotone between crests at (p + 2k)·π and troughs midway between them.
    domain, image, is_open
        Closed intervals, but that the domain is without its ends if it `is_open`.
    parity
        1 if it is even, −1 if it is odd. Either way its domain is symmetric.
    is_recurrent
        False only if `slope` ignores the function's own jet, and so gives all coefficients at once.
    """

    ball: Callable[[Any], Any]
    slope: Callable[[Jet, Jet], Jet] | tuple[str, int, int] | None
    shape: str | float = "rising"
    domain: Interval = ENTIRE
    image: Interval = ENTIRE
    parity: int = 0
    is_open: bool = False
    is_recurrent: bool = True

    def may_be_undefined(self, x: Interval) -> Any:
        is_outside = (x.lo < self.domain.lo) | (x.hi > self.domain.hi)
        is_at_end = (x.lo == self.domain.lo) | (np.isfinite(x.hi) & (x.hi == self.domain.hi))
        return is_outside | (self.is_open & is_at_end)

    def enclose(self, x: Interval) -> Interval:
        if x.lo.size >= _MANY and (value := self._from_table(x)):
            return value
        x = abs(x) if self.shape == "valley" else x.clip(self.domain)
        ends = x.at_ends(self.ball)
        if isinstance(self.shape, str):
            least, most = (1, 0) if self.shape == "falling" else (0, 1)
            return Interval(ends.lo[least], ends.hi[most]).clip(self.image)
        crests = (x / PI - self.shape) * 0.5
        has_trough, has_crest = (np.ceil(turns.lo) <= turns.hi for turns in (crests - 0.5, crests))
        lo, hi = ends.lo.min(axis=0), ends.hi.max(axis=0)
        value = Interval(np.where(has_trough, -np.inf, lo), np.where(has_crest, np.inf, hi))
        return value.clip(self.image)

    @quiet
    def _from_table(self, x: Interval) -> Interval | None:
        """Enclose at many points by Taylor's theorem about a few, which is quicker than Arb.

        With m the middle of an interval and c the multiple of the spacing nearest to it, f(m) is
        its Taylor polynomial at c of degree below n, plus (m − c)ⁿ times a value of coefficient n
        within one spacing of c. The difference m − c is exact. The slope there covers the rest of
        the interval. None unless all this loses next to nothing.
        """
        if not np.all((x.hi - x.lo < 2.0**-40) & (x.magnitude < 2.0**20)):
            return None
        middle, n = x.middle, _TABLE_ORDER
        centres, places = np.unique(np.round(middle / _SPACING) * _SPACING, return_inverse=True)
        if len(centres) > middle.size / 16:
            return None
        around = Interval([centres, centres - _SPACING], [centres, centres + _SPACING])
        jet = self.expand(Jet([around, ONE], n))
        rows = [jet[k].broadcast(2, len(centres))[int(k == n)] for k in range(n + 1)]
        terms = Interval([row.lo for row in rows], [row.hi for row in rows])
        if not np.all(terms[n].magnitude < 2.0**8 * (terms[0].magnitude + terms[1].magnitude)):
            return None
        places, near = places.reshape(middle.shape), terms.middle
        doubts = round_up((terms - near).magnitude + _HORNER * abs(near))
        step, slopes = middle - centres[places], jet[1].broadcast(2, len(centres))[1].magnitude
        doubt = polyval(abs(step), doubts[:, places], tensor=False)
        radius = round_up(doubt + slopes[places] * np.maximum(x.hi - middle, middle - x.lo))
        value = polyval(step, near[:, places], tensor=False)
        return Interval(value).widen(radius).clip(self.image) if np.isfinite(value).all() else None

    @quiet
    def _with_slope(self, x: Interval, order: int) -> list[Interval]:
        """Enclose an f with f″ = ±f, and f′. A sinusoid stays within s²/2 of a tangent s away.

        That is used at high orders, where a cell and its middle then share one point for Arb.
        """
        assert isinstance(self.slope, tuple)
        other, first, second = FUNCTIONS[self.slope[0]], *self.slope[1:]
        if order <= 2 or isinstance(self.shape, str):
            return [self.enclose(x), other.enclose(x) * first]
        grid = np.ldexp(1.0, np.clip(np.frexp(x.middle)[1] - 32, -900, -30))
        point = Interval(np.round(np.clip(x.middle, -1e200, 1e200) / grid) * grid)
        f, g, step = point.at_ends(self.ball)[0], point.at_ends(other.ball)[0] * first, x - point
        bend = round_up(step.magnitude**2 / 2)
        tangents = f + g * step, g + f * step * (first * second)
        return [tangent.widen(bend).clip(self.image) for tangent in tangents]

    def expand(self, x: Jet) -> Jet:
        if not x.terms[1:] or self.slope is None:
            return Jet([self.enclose(x[0])], x.order).rough_where(len(x.terms) > 1)
        if self.ball is arb.exp:  # from y′ = x′·y, which is quicker than composing
            slopes, terms = (
                [term * j for j, term in enumerate(x.terms[1:], 1)],
                [self.enclose(x[0])],
            )
            for k in range(1, x.order + 1):
                terms.append(sum(map(Interval.__mul__, slopes, terms[::-1]), ZERO) * fmpq(1, k))
            return Jet(terms, x.order)
        if isinstance(self.slope, tuple):
            series, sign = self._with_slope(x[0], x.order), self.slope[1] * self.slope[2]
            for k in range(2, x.order + 1):
                series.append(series[k - 2] * fmpq(sign, k * (k - 1)))
        else:  # each coefficient of the derivative gives the next one of the function
            series = [self.enclose(x[0])]
            for known in range(x.order) if self.is_recurrent else [x.order - 1]:
                slope = self.slope(Jet([x[0].clip(self.domain), ONE], known), Jet(series, known))
                series += [slope[k] * fmpq(1, k + 1) for k in range(len(series) - 1, known + 1)]
        return x.compose(series).rough_where(self.may_be_undefined(x[0]))


Series: TypeAlias = Callable[[Interval, int], Jet]  # Taylor coefficients on cells, up to an order


@dataclass(frozen=True, kw_only=True)
class BySeries(Function):
    """A function whose `series` encloses it on cells of its domain, with no `slope` or `shape`."""

    series: Series

    def enclose(self, x: Interval) -> Interval:
        return self.expand(Jet([x], 0))[0]

    @quiet
    def expand(self, x: Jet) -> Jet:
        jet = self.series(x[0].clip(self.domain), x.order if x.terms[1:] else 0)
        terms = [jet[0].clip(self.image), *(jet[k] for k in range(1, jet.order + 1))]
        return x.compose(terms).rough_where(self.may_be_undefined(x[0]) & bool(x.terms[1:]))


def by_parts(parts: Sequence[tuple[Interval, Series]], x: Interval, order: int) -> Jet:
    """The hull of a function's series on the closed parts that a cell meets. They must cover it."""
    cells = Interval(x.lo.ravel(), x.hi.ravel())
    lo = np.full((order + 1, x.lo.size), np.inf)
    hi = -lo
    for part, series in parts:
        if (meets := ~((cells.hi < part.lo) | (cells.lo > part.hi))).any():
            jet = series(cells[meets].clip(part), order)
            for k in range(order + 1):
                lo[k, meets] = np.minimum(lo[k, meets], jet[k].lo)
                hi[k, meets] = np.maximum(hi[k, meets], jet[k].hi)
    terms = Interval(lo.reshape(order + 1, *x.lo.shape), hi.reshape(order + 1, *x.lo.shape))
    return Jet([terms[k] for k in range(order + 1)], order)


def _gaussian(x: Jet, _: Jet) -> Jet:
    return FUNCTIONS["exp"].expand(-(x**2)) * GAUSS


def _logistic(_: Jet, y: Jet) -> Jet:
    """y(1 − y), which is tighter as 1/4 − (y − 1/2)² unless y is tiny."""
    centred = -((y - 0.5) ** 2) + 0.25
    return Jet([centred[0].clip(y[0] * (ONE - y[0])), *centred.terms[1:]], y.order)


def _log1pexp(ball: Any) -> Any:
    return ball + (-ball).exp().log1p() if ball > 0 else ball.exp().log1p()


def _triangle(ball: Any) -> Any:
    return arb.atan2(ball.sin(), abs(ball.cos()))


_ROOT = fmpq(-1, 2)
_UNIT, _FROM_ONE = Interval(-1.0, 1.0), Interval(1.0, math.inf)
_QUARTER = _UNIT * PI * 0.5
GAUSS: Interval = Interval(2.0) / PI ** fmpq(1, 2)  # the slope of erf at 0

FUNCTIONS: dict[str, Function] = {
    "exp": Function(arb.exp, lambda x, y: y, image=NON_NEGATIVE),
    "log": Function(arb.log, lambda x, y: x**-1, domain=NON_NEGATIVE, is_open=True),
    "sin": Function(arb.sin, ("cos", 1, -1), 0.5, image=_UNIT, parity=-1),
    "cos": Function(arb.cos, ("sin", -1, 1), 0.0, image=_UNIT, parity=1),
    "asin": Function(arb.asin, lambda x, y: (-(x**2) + 1) ** _ROOT, domain=_UNIT, parity=-1),
    "acos": Function(arb.acos, lambda x, y: -((-(x**2) + 1) ** _ROOT), "falling", _UNIT),
    "atan": Function(arb.atan, lambda x, y: (x**2 + 1) ** -1, image=_QUARTER, parity=-1),
    "sinh": Function(arb.sinh, ("cosh", 1, 1), parity=-1),
    "cosh": Function(arb.cosh, ("sinh", 1, 1), "valley", image=_FROM_ONE, parity=1),
    "tanh": Function(arb.tanh, lambda x, y: -(y**2) + 1, image=_UNIT, parity=-1),
    "asinh": Function(arb.asinh, lambda x, y: (x**2 + 1) ** _ROOT, parity=-1),
    "acosh": Function(arb.acosh, lambda x, y: (x**2 - 1) ** _ROOT, domain=_FROM_ONE),
    "atanh": Function(
        arb.atanh, lambda x, y: (-(x**2) + 1) ** -1, domain=_UNIT, parity=-1, is_open=True
    ),
    "erf": Function(arb.erf, _gaussian, image=_UNIT, parity=-1, is_recurrent=False),
    "erfc": Function(
        arb.erfc,
        lambda x, y: -_gaussian(x, y),
        "falling",
        image=Interval(0.0, 2.0),
        is_recurrent=False,
    ),
    "sigmoid": Function(lambda ball: 1 / (1 + (-ball).exp()), _logistic, image=Interval(0.0, 1.0)),
    # log(1 + eˣ), with no step that overflows.
    "log1pexp": Function(
        _log1pexp,
        lambda x, y: FUNCTIONS["sigmoid"].expand(x),
        image=NON_NEGATIVE,
        is_recurrent=False,
    ),
    # The triangle wave that has the same sine as its argument. No formula's text can name it.
    "wave": Function(_triangle, None, 0.5, image=_QUARTER, parity=-1),
}


@quiet
def taylor_enclosure(
    function: Callable[[Jet], Jet], cells: Interval, order: int
) -> tuple[Interval, Interval]:
    """Enclose a function at the middle of each cell, and on the whole of it.

    With x = middle + h·radius and |h| ≤ 1, f(x) is its Taylor polynomial of degree below k at the
    middle, plus hᵏ times a value of coefficient k on the cell, for any k at which that is bounded.
    `function` gets the jet of x, of shape (2, cells): at the middles, and on the cells.
    """
    middle = cells.middle
    x = Interval([middle, cells.lo], [middle, cells.hi])
    jet = function(Jet([x, Interval((cells - middle).magnitude)], order))
    terms = [jet[k].broadcast(*x.lo.shape) for k in range(order + 1)]
    enclosures, polynomial = [terms[0][1]], terms[0][0]
    for k, term in enumerate(terms[1:], start=1):
        # The last coefficient counts at the middle in row 0, and on the cell in row 1.
        sums = polynomial.widen(term.magnitude)
        if k == 2:
            slope = terms[1][0].magnitude
            rise = Interval(-_peak(slope, -term.lo), _peak(slope, term.hi))
            sums = (terms[0][0] + rise).where(np.isfinite(term.magnitude), ENTIRE)
        enclosures.append(sums[1])
        polynomial = sums[0]
    return terms[0][0], reduce(Interval.clip, enclosures)


def _peak(slope: Floats, bend: Floats) -> Floats:
    """Bound slope·h + bend·h² on [0, 1], for a slope that is not negative."""
    at_end = (Interval(slope) + bend).hi
    return np.where(slope < -2 * bend, round_up(slope * (slope / -bend / 4)), at_end)
