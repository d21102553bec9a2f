"""Any smooth function of one quantity, as a proved spline."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.circuit.circuit import Circuit, Part, Signal
from netwright.compiler.algebra import Algebra
from netwright.compiler.gadgets.base import Gadget, Unbuildable
from netwright.compiler.gadgets.design import MOST_STRAIGHT, WORTH_TWO_TERMS, Designer, squarers
from netwright.compiler.gadgets.modulus import Modulus
from netwright.compiler.gadgets.pieces import QUADRATIC, QUINTIC, RATIONAL, fit
from netwright.compiler.signed_ranges import SignedRanges
from netwright.compiler.style import IMPOSSIBLE, Size, Style
from netwright.constructions.spline import Spline, build_spline
from netwright.formula.conditions import conditions
from netwright.formula.evaluate import expand, sample
from netwright.formula.expr import Expr, walk
from netwright.rigor.gap import Gap, largest_gap
from netwright.rigor.interval import Interval, quiet, round_up
from netwright.rigor.jet import Jet

LONG_SUM = 8  # terms
_BASES_TRIED = 3
_MOST_PIECES, _PIECES_A_TERM = 6000, 40  # past this, building from the parts is cheaper


class Curve(Gadget):
    """`node` as a spline of `base`.

    Its g is the spline itself, which is defined past the range of `base`; the proved gap between
    the two, on that range, is part of its error.
    """

    def __init__(
        self, node: Expr, base: Expr, ranges: SignedRanges, error: float, steep: bool
    ) -> None:
        super().__init__(node, [base], ranges)
        self._steep = steep  # whether the slope may be infinite somewhere
        span = ranges.tight(base)
        most = _MOST_PIECES + _PIECES_A_TERM * len(node.args)
        self._designer = Designer(self._sample, float(span.lo), float(span.hi), most)
        self.survey = self._designer.survey(RATIONAL, error)
        self._built: Modulus | None = None

    def _sample(self, x: Floats) -> Floats:
        return sample(self.node, {self.args[0]: x})

    def span(self, k: int) -> Interval:
        return Interval(self._designer.lo, self._designer.hi)

    @cached_property
    def _is_mixed(self) -> bool:
        assert self.survey is not None
        fitted = fit(self._sample, self.survey.knots, QUADRATIC)
        sags = fitted.sags[abs(fitted.sags) > 4 * fitted.errors.max()]
        return bool((sags > 0).any() and (sags < 0).any())

    def estimate(self, error: float, style: Style) -> Size:
        assert self.survey is not None
        straight, pieces = self.survey.straight_pieces(error), self.survey.pieces(0.6 * error)
        if straight <= 1:
            return Size(0, 0)
        options = [
            Size(straight + 0.5, 1) if style.layers and straight < MOST_STRAIGHT else IMPOSSIBLE
        ]
        # Each way is its least pieces, its squarers, and whether a last hinge sets the sign.
        ways = [(pieces + 0.5 if pieces > 0.5 else 1.0, 1, self._is_mixed)]
        if style.layers < math.inf and self._is_mixed:
            ways.append((pieces + 1.5, 2, False))
        if pieces > 1.5 * WORTH_TWO_TERMS and style.order >= QUINTIC:
            ways.append((pieces**0.8 * 1.1, 2, self._is_mixed))
        for least, count, turns in ways:
            for more in (1,) if style.layers == math.inf else 1.6 ** np.arange(12):
                knots, carries = least * more, 2 + turns + 1 / count
                size, reserved = (1.2 * straight / knots) ** 2, (knots > 1) + turns
                radices = style.radices(
                    size * count, 0.4, carries, reserved=reserved, sharers=count
                )
                units, layers = style.size(radices, carries)
                options.append(Size(knots + count * (units + 2 * turns), layers + reserved))
        return min(options, key=style.worth)

    @cached_property
    @quiet
    def _sampled(self) -> Modulus:
        assert self.survey is not None
        edges = _subdivide(self.survey.knots)
        if self._steep:
            near = (edges[-1] - edges[0]) * np.geomspace(1e-18, 1e-2, 80)
            edges = np.unique([*edges, *(edges[0] + near), *(edges[-1] - near)])
        values = np.broadcast_to(self._sample(edges), edges.shape)
        return Modulus(edges, 1.05 * abs(np.diff(values) / np.diff(edges)))

    def demands(self, error: float) -> list[float]:
        steps = (self._designer.hi - self._designer.lo) * np.geomspace(1e-20, 1, 120)
        return [float(steps[max(int(np.searchsorted(self._sampled.rise(steps), error)) - 1, 0)])]

    def forget(self) -> None:
        self._built = None

    def gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        if self._built is not None:
            return [self._built.gain(values[0], errors[0])]
        # Samples do not find the place where the slope is infinite.
        return [self._sampled.gain(self.span(0) if self._steep else values[0], errors[0])]

    def build(self, circuit: Circuit, signals: list[Signal], error: float, style: Style) -> Part:
        (z,) = signals
        aim = error
        for _ in range(5):
            spline = self._designer.design(aim, (z.lo, z.hi), style)
            needed = z.span.hull(self.span(0))
            if spline is None or spline.knots[0] > needed.lo or spline.knots[-1] < needed.hi:
                break
            gap = self._prove(spline, error)
            radices, size = squarers(spline, error - gap.upper, style)
            if size.units < math.inf and gap.upper < error * (0.995 if spline.bends else 1):
                part = build_spline(circuit, z.form, spline, radices)
                self._built = _modulus(spline)
                return Part(part.form, round_up(part.error + gap.upper), part.noise)
            if gap.seen > 2 * error:
                self._designer.look_at(gap.where)
            else:
                aim *= 0.7
        raise Unbuildable(self)

    def _prove(self, spline: Spline, error: float) -> Gap:
        edges = np.clip(spline.knots, self._designer.lo, self._designer.hi)
        inside = np.flatnonzero(edges[:-1] < edges[1:])

        def difference(x: Jet, piece: Ints) -> Jet:
            chord, *sags = spline.terms(x, inside[piece])
            return expand(self.node, {self.args[0]: x}) - sum(sags, chord)

        return largest_gap(
            difference,
            edges[inside[0] : inside[-1] + 2],
            # A long sum costs by the cell, and a higher order takes fewer of them.
            order=6 if len(self.node.args) > LONG_SUM else 4 if spline.bends else 2,
            parts=16 if spline.bends else 4,
            enough=0.004 * error,
            hopeless=error,
            slack=0.02,
        )


def _subdivide(knots: Floats) -> Floats:
    inner = knots[:-1, None] + np.diff(knots)[:, None] * np.array(
        [0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98]
    )
    return np.unique(np.concatenate([knots, np.clip(inner.ravel(), knots[0], knots[-1])]))


def _modulus(spline: Spline) -> Modulus:
    """Over a cell, each term's slope lies between those at the ends."""
    edges = _subdivide(spline.knots)
    piece = np.searchsorted(spline.knots, edges[:-1], "right") - 1
    ends = Jet.variable(Interval(np.array([edges[:-1], edges[1:]])), 1)
    slopes = [term[1].broadcast((2, len(piece))) for term in spline.terms(ends, piece)]
    return Modulus(edges, sum((s[0].hull(s[1]) for s in slopes), Interval(0.0)).magnitude)


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    bases = algebra.chain(node)[1:]
    if not bases or (
        _is_affine(node, bases[0]) and len({a for a in node.args if a.variables}) == 1
    ):
        return
    # A base that is only a shifted or scaled copy of the next adds nothing.
    for base in dict.fromkeys([*reversed(bases[-_BASES_TRIED:]), bases[0]]):
        steep = _touches_edge(node, base, algebra.ranges)
        span = algebra.ranges.tight(base)
        if steep is not None and 0 < float(span.hi) - float(span.lo) < math.inf:
            curve = Curve(node, base, algebra.ranges, error, steep)
            if curve.survey is not None:
                yield curve


def _is_affine(node: Expr, base: Expr) -> bool:
    return node.op == "add" or (node.op == "mul" and (base, Fraction(1)) in node.terms)


def _touches_edge(node: Expr, base: Expr, ranges: SignedRanges) -> bool | None:
    """Whether a function between `base` and `node` reaches the edge of its domain.

    None if a spline should not be tried: the edge then lies at an unknown place in the range.
    """
    touches = False
    for inner in walk([node], {base}):
        for need in conditions(inner, ranges) if inner.variables else ():
            if not need.strict and need.argument.variables and ranges.reaches_edge(need):
                if need.argument is not base and base.op != "var":
                    return None
                touches = True
    return touches
