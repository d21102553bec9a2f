"""Sums of functions of one variable each, in one unit for each input and each output.

The hinge (u − k)₊ at the next knot follows from the one at the last, so the unit that carries an
input can be its hinge. Each layer moves it on by a knot, and each output's unit adds its share.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.circuit.chain import Frame, Link, power_of_two, store
from netwright.compiler.algebra import is_multiple
from netwright.compiler.request import Request
from netwright.compiler.result import Compiled
from netwright.compiler.shallow.compile import fit_curve
from netwright.compiler.shallow.plan import Curve, estimate_size
from netwright.formula.expr import ONE, ZERO, Expr, add, multiply
from netwright.formula.ranges import Ranges
from netwright.piecewise.hinges import Hinges
from netwright.rigor.conversion import from_checker
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import EPSILON, round_up

_FLOAT64 = np.dtype(np.float64)
_MAX_BYTES = 2**31  # of weights, which is all that an ONNX file holds
_DOUBT = 1.2  # the factor by which an estimate of the pieces may be too high


def summands(root: Expr) -> dict[str, Expr] | None:
    """The part of a sum in each variable, with "" for the constant; None if it does not split."""
    terms: dict[str, list[tuple[Expr, Fraction]]] = defaultdict(list)
    stack, steps = [(root, Fraction(1), ONE)], 0
    while stack:
        node, factor, scale = stack.pop()  # `scale` is a constant factor such as pi
        if len(node.variables) <= 1:
            term = node if scale is ONE else multiply([(node, 1), (scale, 1)])
            terms[min(node.variables, default="")].append((term, factor))
        elif not (node.op == "add" or is_multiple(node)) or (steps := steps + 1) > 100_000:
            return None
        elif node.op == "add":
            stack += [(arg, factor * number, scale) for arg, number in node.terms]
        else:
            (inner,) = (arg for arg in node.args if arg.variables)
            constants = [term for term in node.terms if not term[0].variables]
            stack.append((inner, factor, multiply([(scale, 1), *constants])))
    return {name: add(parts) for name, parts in terms.items()}


@dataclass(frozen=True)
class _Term:
    """A summand, its `share` of the tolerance, and about how many `pieces` that takes."""

    curve: Curve
    share: float
    pieces: float


@dataclass(frozen=True)
class _Polygons:
    """Output k is `bases[k]` + Σ `bends[i][k, j]`·(u_i − `knots[i][j]`)₊, within `gaps[k]`."""

    knots: list[Interval]
    bends: list[Interval]
    bases: Interval
    gaps: Floats


def ladder(
    request: Request,
    sums: Sequence[dict[str, Expr]],
    frame: Frame,
    width: int,
    deepest: int,
    most: int,
) -> Compiled | None:
    """Within `tol` before rounding, in `deepest` layers, if no term takes much over `most` pieces.

    Room past the least width takes more knots in each layer.
    """
    ranges, dtype = request.ranges, request.dtype
    if (terms := _terms(sums, ranges, frame, request.tols, most)) is None:
        return None
    least = np.array([math.ceil(max(t.pieces for t in each.values()) / _DOUBT) for each in terms])
    if _schedule(least, len(sums), width)[2] * dtype.itemsize > _MAX_BYTES:
        return None
    polygons = _polygons(sums, terms, ranges, frame)
    counts = np.array([len(knots.lo) for knots in polygons.knots])
    paces, depth, weights = _schedule(counts, len(sums), width)
    if depth > deepest or weights * dtype.itemsize > _MAX_BYTES:
        return None
    chain = store(_links(polygons, frame, paces, depth), frame.box, dtype)
    return Compiled.of_chain(chain, polygons.gaps)


def _terms(
    sums: Sequence[dict[str, Expr]], ranges: Ranges, frame: Frame, tols: list[float], most: int
) -> list[dict[int, _Term]] | None:
    """For each input in use, its term in each output that has one."""
    terms: list[dict[int, _Term]] = []
    for column in frame.columns:
        variable = ranges.variables[column]
        terms.append({})
        for k, parts in enumerate(sums):
            if variable.name in parts:
                curve = Curve(parts[variable.name], variable, *ranges.box[variable.name])
                share = tols[k] / len(parts.keys() - {""})
                size = estimate_size(curve, share, _FLOAT64)
                if not (size.pieces <= _DOUBT * most and size.floor <= share):
                    return None
                terms[-1][k] = _Term(curve, share, size.pieces)
    return terms


def _schedule(counts: Ints, outputs: int, width: int) -> tuple[Ints, int, int]:
    """How many of each input's `counts` knots go in a layer, the depth, and about the weights."""
    paces = np.ones(len(counts), int)
    for _ in range(min(width - outputs - len(counts), counts.sum())):
        paces[(counts / paces).argmax()] += 1
    depth = math.ceil((counts / paces).max())
    units = np.full(depth, outputs)
    for count, pace in zip(counts, paces, strict=True):
        units += np.clip(count - pace * np.arange(depth), 0, pace)
    return paces, depth, int(units[1:] @ (units[:-1] + 1))


def _polygons(
    sums: Sequence[dict[str, Expr]], terms: list[dict[int, _Term]], ranges: Ranges, frame: Frame
) -> _Polygons:
    bases = [ranges.of(parts.get("", ZERO)) for parts in sums]
    gaps, all_knots, all_bends = np.zeros(len(sums)), [], []
    for each, start, length in zip(terms, frame.start, frame.length, strict=True):
        fits = {k: fit_curve(t.curve, t.share, _FLOAT64, t.pieces) for k, t in each.items()}
        places = np.unique(np.concatenate([fit.hinges.knots[:-1] for fit in fits.values()]))
        bends = np.zeros((2, len(sums), len(places)))
        for k, fit in fits.items():
            hinges = fit.hinges
            bend = _bends(hinges) * float(length)
            bends[:, k, np.searchsorted(places, hinges.knots[:-1])] = bend.lo, bend.hi
            bases[k], gaps[k] = (
                bases[k] + from_checker(hinges.polyline.values[0]),
                round_up(gaps[k] + fit.error_bound),
            )
        all_knots.append((Interval(places) - float(start)) / float(length))
        all_bends.append(Interval(*bends))
    return _Polygons(all_knots, all_bends, Interval.concatenate([b[None] for b in bases]), gaps)


def _bends(hinges: Hinges) -> Interval:
    """The first slope, and its change at each later knot, whichever way the hinge there faces."""
    first = math.fsum([hinges.weights[0], *-hinges.weights[1 : hinges.anchor + 1]])
    slope = Interval(np.nextafter([first], -np.inf), np.nextafter([first], np.inf))
    return Interval.concatenate([slope, Interval(hinges.weights[1:])]) * hinges.scale


def _links(polygons: _Polygons, frame: Frame, paces: Ints, depth: int) -> Iterator[Link]:
    """Layer n holds the n-th group of hinges of each input, and the sums of the groups before."""
    outputs, inputs = len(polygons.gaps), len(frame.box.lo)
    partial = [_partial_sums(*pair) for pair in zip(polygons.knots, polygons.bends, strict=True)]
    whole = sum((part[:, -1] for part in partial), Interval(np.zeros(outputs)))
    scales = np.array([power_of_two(size) for size in whole.hi - whole.lo])
    first = frame.first_link().matrix
    before: list[tuple[int, int]] = []  # the input and the knot of each hinge in the last layer
    lift = np.zeros(outputs)  # what keeps each sum positive
    for n in range(depth + 1):
        hinges = [
            (i, j)
            for i, (pace, knots) in enumerate(zip(paces, polygons.knots, strict=True))
            for j in range(n * pace, min((n + 1) * pace, len(knots.lo)))
        ]
        columns = len(before) + outputs * (n > 1) if n else inputs
        rows = np.zeros((2, len(hinges) + outputs * (n > 0), columns + 1))
        sums = np.zeros((2, rows.shape[1]))
        latest = {i: (column, j) for column, (i, j) in enumerate(before)}
        for row, (i, j) in enumerate(hinges):
            knot = polygons.knots[i][j]
            if n:
                rows[:, row, latest[i][0]], bias = 1, polygons.knots[i][latest[i][1]] - knot
            else:
                rows[:, row], bias = (first.lo[i], first.hi[i]), first[i, -1] - knot
            rows[:, row, -1] = bias.lo, bias.hi
            sums[:, row] = bias.lo if n else -knot.hi, max((1.0 - knot).hi, bias.hi if n else -1)
        if n:
            factor = 1.0 if n == depth else 1 / scales
            for column, (i, j) in enumerate(before):
                bend = polygons.bends[i][:, j] * factor
                rows[:, -outputs:, column] = bend.lo, bend.hi
            if n > 1:
                rows[:, -outputs:, len(before) : -1] = np.diag(scales * factor)
            done = (
                p[:, min(n * pace, p.lo.shape[1]) - 1]
                for p, pace in zip(partial, paces, strict=True)
            )
            span = sum(done, Interval(np.zeros(outputs))) * (1 / scales)
            if n == depth:
                bias = polygons.bases - Interval(lift) * scales
            else:
                bias, lift = -Interval(span.lo) - lift, -span.lo
            rows[:, -outputs:, -1] = bias.lo, bias.hi
            sums[1, -outputs:] = (span + lift).hi
        yield Link(Interval(*rows), Interval(*sums))
        before = hinges


def _partial_sums(knots: Interval, bends: Interval) -> Interval:
    """The range on [0, 1] of the sum of the first j + 1 hinges, (outputs, j).

    It is a polygon, so its extremes lie at its knots or at 1.
    """
    slopes = _running(bends)
    steps = Interval.concatenate([knots[1:] - knots[:-1], Interval(np.zeros(1))])
    values = _running(slopes * steps) - slopes * steps  # at each knot
    ends = values + slopes * (1.0 - knots)
    seen = Interval(np.minimum.accumulate(values.lo, 1), np.maximum.accumulate(values.hi, 1))
    return seen.hull(ends)


def _running(terms: Interval) -> Interval:
    """Cumulative sums along the last axis."""
    slack = round_up(np.cumsum(terms.magnitude, axis=-1) * (EPSILON * terms.lo.shape[-1]))
    return Interval(np.cumsum(terms.lo, axis=-1), np.cumsum(terms.hi, axis=-1)).widen(slack)
