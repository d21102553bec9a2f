"""Prove how far layers of splines, evaluated in float64, are from the exact stages they stand for.

Let z be a layer's exact inputs and ẑ those that are computed, f an exact edge and g its spline. By
induction over the layers, a computed sum is within

    rounding + slip + Σ over its edges of (slope·|ẑ − z| + gap)

of the exact one, where the gap bounds |g − f| on the range of z, and the slope bounds |g′| on that
range widened by |ẑ − z|. An exact edge is only ever read at exact inputs, and a spline is
continuous on the whole line. So nothing need keep ẑ inside an edge's domain, or inside its grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.checker.intervals import exact
from netwright.checker.series.bsplines import BSpline
from netwright.circuit.schedule import ARGUMENT
from netwright.compiler.smooth.prove import Gap, largest
from netwright.formula.evaluate import expand
from netwright.formula.expr import Expr
from netwright.kan.layer import KANLayer
from netwright.kan.layout import LARGEST, Stage
from netwright.rigor.conversion import from_checker, to_checker
from netwright.rigor.gap import cut, taylor_bounds
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import FLOOR, gamma, quiet, round_up

_CELLS = 4  # to a piece, at first
_HOPELESS = 4.0  # times the error that a fit expected


@dataclass(frozen=True)
class Verdict:
    """A bound for each output, and the places (layer, input, value) where a fit misses its edge."""

    bounds: Floats
    misses: list[tuple[int, int, float]]


def rounding(layer: KANLayer) -> Floats:
    """Bound what float64 adds to each sum of a layer of plain splines, here and in pykan.

    Each level of Cox and de Boor's recursion rounds a term 5 times, and no term is negative. A
    B-spline is then multiplied by its coefficient, and goes through a sum in which degree + 1 terms
    are not 0, and a sum over the inputs. The B-splines add up to at most 1. pykan's scales, masks
    and shifts are all 1 or 0, and so are exact. No quotient overflows, by the test on the knots.
    """
    if not (abs(layer.knots).max() < 8 * LARGEST and np.diff(layer.knots).min() > 1 / LARGEST):
        return np.full(layer.sums, np.inf)
    sizes = abs(layer.coefficients).max(axis=2).sum(axis=0)
    return np.asarray(round_up(gamma(6 * layer.degree + 2 + layer.inputs) * sizes + FLOOR))


@quiet
def prove(
    stages: Sequence[Stage],
    layers: Sequence[KANLayer],
    expected: Sequence[Floats],
    negligible: Sequence[Floats],
) -> Verdict:
    """Each edge's `expected` gap, and what is `negligible` in it, only guide the search."""
    strays: Floats = np.zeros(layers[0].inputs)
    misses = []
    for k, (stage, layer) in enumerate(zip(stages, layers, strict=True)):
        errors = stage.slips + rounding(layer)
        for i, edges in enumerate(stage.edges):
            knots, span = layer.knots[i], stage.spans[i]
            reach = span.widen(strays[i])
            if not reach.magnitude < 8 * LARGEST:
                errors += np.inf
            for j, body in edges.items():
                numbers = (
                    list(map(exact, row.tolist())) for row in (knots, layer.coefficients[i, j])
                )
                spline, small = BSpline(layer.degree, *numbers), float(negligible[k][j])
                limit = _HOPELESS * max(float(expected[k][i, j]), 16 * small)
                gap = _gap(body, spline, knots, span, small, limit)
                if gap.seen > 1.1 * expected[k][i, j] + small:
                    misses.append((k, i, gap.where))
                errors[j] += gap.upper + (strays[i] and _slope(spline, knots, reach) * strays[i])
            if np.delete(layer.coefficients[i], list(edges), axis=0).any():
                raise AssertionError("a spline stands for no edge")
        strays = round_up(errors)
    return Verdict(strays, misses)


def _cells(knots: Floats, span: Interval) -> Floats:
    """The edges of cells that cover a span, and each lie in one piece."""
    edges = np.array([span.lo, *knots[(span.lo < knots) & (knots < span.hi)], span.hi])
    lo, hi, _ = cut(edges[:-1], edges[1:], np.arange(len(edges) - 1), _CELLS)
    return np.append(lo, hi[-1])


def _pieces(knots: Floats, cells: Interval) -> Ints:
    return np.searchsorted(knots, cells.lo, "right")


def _gap(
    body: Expr, spline: BSpline, knots: Floats, span: Interval, enough: float, hopeless: float
) -> Gap:
    def difference(x: Jet, piece: Ints) -> Jet:
        terms = from_checker(spline.on_pieces(to_checker(x[0]), piece, x.order))
        return expand(body, {ARGUMENT: x}) - x.compose([terms[r] for r in range(len(terms.lo))])

    def measure(cells: Interval, _: Floats, __: Floats) -> tuple[Floats, Floats]:
        piece, order = _pieces(knots, cells), max(spline.degree + 1, 3)
        _, gaps, bounds = taylor_bounds(difference, cells, piece, order, rescale=True)
        return gaps.magnitude, bounds

    return largest(measure, _cells(knots, span), enough, hopeless)


def _slope(spline: BSpline, knots: Floats, reach: Interval) -> float:
    if not reach.magnitude < np.inf:
        return np.inf
    edges = _cells(knots, reach)
    cells = Interval(edges[:-1], edges[1:])
    return float(spline.on_pieces(to_checker(cells), _pieces(knots, cells), 1)[1].magnitude.max())
