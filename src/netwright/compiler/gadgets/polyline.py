"""A function of one quantity that has kinks, as the fewest pieces, in one layer or two."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.circuit import Signal
from netwright.checker.gadgets.polylines import exact_gap
from netwright.checker.gadgets.splines import Modulus, Spline
from netwright.checker.steps import spline_gap
from netwright.checker.untrusted import Record
from netwright.compiler.algebra import Algebra, SignedRanges, enclosed, has_one_term, is_polygonal
from netwright.compiler.gadgets.base import IMPOSSIBLE, Estimate, Gadget, Style, Unbuildable
from netwright.compiler.gadgets.exact import Alias
from netwright.compiler.gadgets.hinges import (
    cheaper_size,
    exact_path,
    polyline_step,
    two_layer_units,
)
from netwright.compiler.shallow.plan import Curve, Polygon, follow
from netwright.compiler.witness import Witness, bisect_gap, within
from netwright.errors import UnreachableError
from netwright.formula.expr import Expr, add, multiply, walk
from netwright.formula.ranges import LONG_CHAIN
from netwright.piecewise.min_link import min_link_path
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

_FINEST = 1e-5  # of the node's range: far below this error, other gadgets take fewer units
_MOST_VERTICES, _VERTICES_A_PIECE = 4000, 60
_SLACKS = (1 / 64, 1 / 16, 1 / 4)  # of the error, left for the polygon and the proof, by attempt


class Polyline(Gadget):
    """`node` as the path of fewest links through a tube around it, over the range of `base`."""

    def __init__(
        self,
        node: Expr,
        base: Expr,
        ranges: SignedRanges,
        finest: float,
        most_vertices: int = 16 * _MOST_VERTICES,
        to_beat: float = math.inf,
    ) -> None:
        super().__init__(node, [base], ranges)
        self._finest, self._counts = finest, dict[int, tuple[float, float]]()
        self._most_vertices, self._to_beat = most_vertices, to_beat

    @cached_property
    def _curve(self) -> Curve:
        return Curve(self.node, self.args[0], float(self.span(0).lo), float(self.span(0).hi))

    @quiet
    def _path(self, polygon: Polygon, room: float) -> tuple[Floats, Floats]:
        return min_link_path(polygon.x, *polygon.walls(room, room / 2, inside=True))

    def _pieces(self, level: int) -> tuple[float, float]:
        """For an error of 2^level: the pieces, and the units that they take in two layers."""
        if level not in self._counts:
            try:
                polygon = follow(self._curve, self._curve.seeds, 2.0**level / 8, _MOST_VERTICES)
                is_followed = max(polygon.above.max(), polygon.below.max()) < 2.0**level / 2
            except UnreachableError:
                is_followed = False
            self._counts[level] = math.inf, math.inf
            if is_followed:
                path = self._path(polygon, 2.0**level)
                self._counts[level] = len(path[0]) - 1, two_layer_units(path)
        return self._counts[level]

    def estimate(self, error: float, style: Style) -> Estimate:
        # One that has units to beat is built whatever it is estimated at, so that is not sampled.
        if not self._finest / 64 < error < 1e290 or self._to_beat < math.inf:
            return IMPOSSIBLE
        level = round(math.log2(error))
        pieces, in_two = self._pieces(level)
        if pieces == 1:
            return Estimate(0, 0)
        more = math.sqrt(2.0**level / error)
        size = cheaper_size(max(pieces * more, 2.0), in_two * math.sqrt(more), style)
        return size if size.units < math.inf else IMPOSSIBLE

    @cached_property
    @quiet
    def _sampled(self) -> Modulus:
        polygon = follow(self._curve, self._curve.seeds, 64 * self._finest, _MOST_VERTICES)
        return Modulus(polygon.x, 1.05 * abs(np.diff(polygon.y) / np.diff(polygon.x)))

    def estimate_gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        (span,) = self.felt(values, errors)
        return [self._sampled.steepest(span.lo, span.hi)]

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        (z,), (base,), curve, points = signals, self.args, self._curve, self._curve.seeds
        style = replace(style, layers=min(style.layers, 1)) if style.precise else style
        ends = min(z.lo, curve.lo), max(z.hi, curve.hi)
        known = (
            exact_path(witness, self.node, base, *ends) if is_polygonal(self.node, base) else None
        )
        for slack in _SLACKS:
            if known:
                polygon = Polygon(*known, *np.zeros((2, len(known[0]) - 1)))
            else:
                polygon = follow(curve, points, error * slack / 4, self._most_vertices)
            knots, values = (np.array(each) for each in self._path(polygon, error * (1 - slack)))
            if not (np.diff(knots) > 0).all() or (len(knots) > 2 and not style.layers):
                break
            for end, inner in ((0, 1), (-1, -2)):
                slope = (values[end] - values[inner]) / (knots[end] - knots[inner])
                values[end], knots[end] = values[end] + slope * (ends[end] - knots[end]), ends[end]
            if len(knots) > self._to_beat <= two_layer_units((knots, values)):
                break
            nodes = witness.node(self.node), witness.node(base)
            if known:
                tree, gap = None, exact_gap(witness.facts, *nodes, knots, values)
            else:
                model = spline_gap(witness.facts, *nodes, Spline(knots, values, ()), 3)
                cover = bisect_gap(model, within(error), halvings=2)
                tree, gap, missed = cover.tree, cover.upper, cover.points[cover.bounds > error]
                points = np.union1d(polygon.x, missed.clip(curve.lo, curve.hi))
            if gap <= error:  # which is passed on for the builder alone
                return polyline_step((knots, values), style) | {
                    "order": 3,
                    "tree": tree,
                    "gap": gap,
                }
        raise Unbuildable(self)


def whole_polyline(
    root: Expr, ranges: SignedRanges, tol: float, pieces: float, to_beat: float
) -> Polyline:
    """For a formula of one variable and about so many `pieces`, if it takes under `to_beat`."""
    vertices = 16 * _MOST_VERTICES + int(_VERTICES_A_PIECE * pieces)
    return Polyline(root, ranges.inputs_of(root)[0], ranges, tol / 64, vertices, to_beat)


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    ranges, base = algebra.ranges, algebra.quantity(node)
    if ranges.height(node) > LONG_CHAIN and node not in algebra.outputs:
        return
    if base is node:
        yield from _grouped(node, algebra)
        return
    if base is algebra.chain(node)[-1] or has_one_term(node):
        return
    # A smooth function has a spline, whose families include the polyline.
    if not any(part.operator.has_kinks and part in algebra.given for part in walk([node], {base})):
        return
    (lo, hi), span = ranges.seen(node), ranges.tight(base)
    finest = (hi - lo) * _FINEST
    if 1e-290 < finest < math.inf and 0 < float(span.hi) - float(span.lo) < math.inf:
        yield Polyline(node, base, ranges, finest)


def _grouped(node: Expr, algebra: Algebra) -> Iterator[Gadget]:
    """A sum or product with its parts in one quantity together. Its normal form has kinks apart."""
    groups: dict[Expr, list[tuple[Expr, Fraction]]] = {}
    for part in node.terms if node.op in ("add", "mul") else ():
        groups.setdefault(algebra.quantity(part[0]), []).append(part)
    if 1 < len(groups) < len(node.args) and all(arg.variables for arg in node.args):
        if node.op == "add":
            parts = (g[0] if len(g) == 1 else (add(g), 1) for g in groups.values())
            yield Alias(node, add(parts), algebra.ranges)
        elif all(p.denominator == 1 for p in node.numbers):
            parts = (g[0] if len(g) == 1 else (enclosed(multiply(g)), 1) for g in groups.values())
            yield Alias(node, multiply(parts), algebra.ranges)
