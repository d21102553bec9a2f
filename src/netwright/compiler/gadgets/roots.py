"""Square roots, and roots of sums of squares, by folding angles."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.circuit import Signal
from netwright.checker.steps import length_gains, mean_gains
from netwright.checker.untrusted import Record
from netwright.compiler.algebra import Algebra
from netwright.compiler.gadgets.base import IMPOSSIBLE, Estimate, Gadget, Style, Unbuildable
from netwright.compiler.gadgets.squares import halves
from netwright.compiler.rewrites import as_squares, leg_of, legs_of
from netwright.compiler.witness import Witness
from netwright.constructions.fold import Span
from netwright.formula.definedness import Condition
from netwright.formula.expr import Expr
from netwright.rigor.conversion import from_checker
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

_HALF = Fraction(1, 2)
_MAX_RADIX = 600  # the rays are exact powers, whose digits grow with it


def _radices(size: float, error: float, style: Style, reserved: int = 0) -> tuple[int, ...] | None:
    radices = style.radices(size, error, 2, reserved=reserved, is_square=False)
    return None if radices is None or max(radices, default=0) > _MAX_RADIX else radices


class Hypot(Gadget):
    """√(a² + b²), without squaring either."""

    gains = staticmethod(length_gains)

    def _plan(self, spans: list[Interval], error: float, style: Style) -> tuple[int, ...] | None:
        """With K sectors the error is the radius times tan²(angle/4K)."""
        a, b = ((float(span.clearance), float(span.magnitude)) for span in spans)
        size = math.hypot(a[1], b[1]) * (_cone_angle(a, b) * 1.03 / 4) ** 2 * 1.06
        return _radices(size, error, style, any(span.lo < 0 < span.hi for span in spans))

    def estimate(self, error: float, style: Style) -> Estimate:
        spans = [Interval(*self.ranges.seen(arg)) for arg in self.args]
        # An argument that is computed may stray below a range that starts at zero.
        spans = [
            span.widen(1e-9 * span.magnitude) if arg.args else span
            for span, arg in zip(spans, self.args, strict=True)
        ]
        units, layers = style.size(self._plan(spans, error, style), 2)
        signed = sum(bool(span.lo < 0 < span.hi) for span in spans)
        return Estimate(
            units + signed + 2 * bool(signed) * style.carry_price, layers + bool(signed)
        )

    @quiet
    def share(self, values: list[Interval], signals: list[Interval]) -> Floats | float:
        here, most = (np.hypot(a.magnitude, b.magnitude) for a, b in (values, signals))
        return np.fmin(here / most, 1.0)

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        spans = [from_checker(signal.span) for signal in signals]
        if (radices := self._plan(spans, error, style)) is None:
            raise Unbuildable(self)
        a, b = ((float(span.clearance), float(span.magnitude)) for span in spans)
        return {
            "rule": "length",
            "radices": [radices],
            "angles": length_angles(a, b, radices),
        }


class GeometricMean(Gadget):
    """√(ab) of positive a and b, for little more than half the units of their product."""

    gains = staticmethod(mean_gains)

    def _plan(self, a: Span, b: Span, error: float, style: Style) -> tuple[int, ...] | None:
        if not (min(a[0], b[0]) > 1e-100 and max(a[1], b[1]) < 1e100):
            return None
        radius, angle = math.sqrt(a[1] * b[1]), math.log(a[1] / a[0] * (b[1] / b[0])) / 2
        return _radices(radius * angle**2 / 16 * 1.01, min(error, radius / 2000), style)

    def estimate(self, error: float, style: Style) -> Estimate:
        a, b = map(self.ranges.seen, self.args)
        return style.size(self._plan(a, b, error, style), 2)

    def room(self, k: int) -> float:
        return float(self.span(k).clearance) / 4

    @quiet
    def share(self, values: list[Interval], signals: list[Interval]) -> Floats | float:
        here, most = (np.sqrt(a.magnitude * b.magnitude) for a, b in (values, signals))
        return np.fmin(here / most, 1.0)

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        a, b = signals
        if (radices := self._plan(a[1:], b[1:], error, style)) is None:
            raise Unbuildable(self)
        angles = root_angles(a.lo * b.lo, a.hi * b.hi, radices)
        return {"rule": "geometric mean", "radices": [radices], "angles": angles}


class SquareRoot(Gadget):
    """√z from some tangents, the last of which continues straight below zero."""

    def span(self, k: int) -> Interval:
        self.ranges.reaches_edge(Condition(self.args[0], 0.0, 1, strict=False))
        return super().span(k)

    def _plan(
        self, lo: float, hi: float, error: float, style: Style
    ) -> tuple[float, tuple[int, ...] | None]:
        """The least z to fold for, and the radices.

        Its tangent is still close at zero, unless the argument errs by more than that is worth.
        """
        least = min(max(lo, min(1.9 * error, 1e150) ** 2, style.stray, 1e-100 * hi), hi / 1.001)
        if not least > 1e-290:
            return least, None
        radius, angle = math.sqrt(hi), math.log(hi / least) / 2
        return least, _radices(radius * angle**2 / 16 * 1.03, min(error, radius / 200), style)

    def estimate(self, error: float, style: Style) -> Estimate:
        lo, hi = self.ranges.seen(self.args[0])
        return style.size(self._plan(lo, hi, error, style)[1], 2) if hi < math.inf else IMPOSSIBLE

    def demands(self, error: float) -> list[float]:
        return [error * max(2 * math.sqrt(max(float(self.span(0).lo), 0.0)), min(error, 1e150) / 2)]

    def is_steep(self) -> bool:
        return bool(self.span(0).lo < 1e-8 * self.span(0).hi)

    @quiet
    def estimate_gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        # Samples do not find the place where the argument is zero.
        least = values[0].lo if self.span(0).lo > 0 else np.zeros(())
        return [np.fmin(0.5 / np.sqrt(least), 1.05 / np.sqrt(errors[0]))]

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        (z,) = signals
        least, radices = self._plan(z.lo, z.hi, error, style)
        if radices is None:
            raise Unbuildable(self)
        angles = root_angles(least, z.hi, radices)
        return {"rule": "root", "least": least, "radices": [radices], "angles": angles}


def _is_square_root(node: Expr) -> bool:
    return node.op == "mul" and node.numbers == (_HALF,) and bool(node.variables)


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    yield from length_candidates(node, algebra, error)
    if _is_square_root(node):
        yield SquareRoot(node, node.args, algebra.ranges)


def legs(total: Expr, algebra: Algebra) -> list[Expr]:
    """Those of a sum of squares as it is written, or of a positive quadratic form."""
    forms = itertools.chain([total], as_squares(total, algebra))
    return next(filter(None, (legs_of(form, algebra) for form in forms)), [])


def length_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if _is_square_root(node) and (sides := legs(node.args[0], algebra)):
        halves = [sides[: len(sides) // 2], sides[len(sides) // 2 :]]
        args = [
            algebra.product([(algebra.sum((algebra.product([(x, 2)]), 1) for x in half), _HALF)])
            if half[1:]
            else half[0]
            for half in halves
        ]
        yield Hypot(node, args, algebra.ranges)


def mean_candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    if not _is_square_root(node) or len(algebra.chain(node.args[0])) > 1:
        return
    for a, b in _two_factors(node.args[0], algebra):
        if algebra.ranges.sign(a) > 0 and algebra.ranges.sign(b) > 0:
            yield GeometricMean(node, [a, b], algebra.ranges)


def _two_factors(node: Expr, algebra: Algebra) -> Iterator[tuple[Expr, Expr]]:
    """Ways to write a product, or a difference of two squares, as two factors."""
    if node.op == "mul" and all(p.denominator == 1 for p in node.numbers):
        for left, right in halves(node.terms, divided=False):
            yield algebra.product(left), algebra.product(right)
    terms = algebra.terms(node) if node.op == "add" else {}
    if len(terms) == 2 and math.prod(terms.values()) < 0:
        larger, smaller = sorted(terms, key=lambda term: -terms[term])
        a, b = (leg_of(term, abs(terms[term]), algebra) for term in (larger, smaller))
        if a and b:
            yield algebra.sum([(a, 1), (b, 1)]), algebra.sum([(a, 1), (b, -1)])


# The angles of the folds, as `checker.gadgets.conics` takes them.

_BITS = 12  # of each parameter, so that the exact rays stay short
_SPARE = 1 + 2.0**-30  # far more than these angles are rounded by


def _cone_angle(a: Span, b: Span) -> float:
    """The angle that a box of non-negative numbers subtends."""
    return math.atan2(b[1], a[0]) - math.atan2(b[0], a[1])


def length_angles(a: Span, b: Span, radices: Sequence[int]) -> list[float]:
    """For sizes in the box a × b: the angle to turn it back by, and those of the sectors."""
    start = _short(math.tan(math.atan2(b[0], a[1]) * (1 - 2**-9) / 2), math.floor)
    angle, parameters = math.atan2(b[1], a[0]) - 2 * math.atan(start), [start]
    for radix in (*radices, 2):
        parameters.append(_short(math.tan(max(angle * _SPARE / radix, 1e-150) / 2), math.ceil))
        angle = 2 * math.atan(parameters[-1])
    return parameters


def root_angles(least: float, most: float, radices: Sequence[int]) -> list[float]:
    """For z from `least` to a little past `most`."""
    angle, parameters = (math.log(most) - math.log(least)) / 2 + 2.0**-26, []
    for radix in (*radices, 2):
        parameters.append(_short(math.expm1(angle * _SPARE / radix), math.ceil))
        angle = math.log1p(parameters[-1])
    return parameters


def _short(value: float, rounding: Callable[[float], int]) -> float:
    fraction, exponent = math.frexp(value)
    return math.ldexp(rounding(fraction * 2**_BITS), exponent - _BITS)
