"""One hidden layer for formulas of several variables, as sums of functions of linear forms.

Each such ridge function becomes a polyline with a unit for each inner knot. A term that takes fewer
units that way gets free hinges instead. All the linear parts of an output share one more unit,
which is always on. The proof is that of `checker.ridges`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.checker.ridges import Direct, Group, along_ridge, stored_rounding
from netwright.checker.untrusted import Record, Rejected
from netwright.compiler.candidates import Candidate
from netwright.compiler.request import Request
from netwright.compiler.result import Compiled, OverBudget
from netwright.compiler.shallow.fits import Free, Surrogate, approximated, linear, stored
from netwright.compiler.shallow.plan import Curve
from netwright.compiler.shallow.polylines import Line, Tube, estimated_pieces, shared_out
from netwright.compiler.shallow.terms import Term, bulge, can_split, plane_of, split, total
from netwright.compiler.witness import Proof, Witness, bisect_gap
from netwright.formula.expr import Expr, add
from netwright.network.network import Layer
from netwright.network.rounding import storable
from netwright.numerics.hinge_fit import estimated_hinges

MAX_UNITS = 50_000
# Unless depth 1 is asked for: the units worth trying to beat, and the most units and inputs tried.
_FEWEST, _MOST_RIVAL, _MOST_INPUTS = 6, 300, 6
_DOUBT = 0.9  # a rough fit may seem to need more hinges than a finished one takes
_FEWEST_POINTS = 100
_ATTEMPTS = 5
_ROOM = 1 + 2.0**-16  # for the additions, and for a checker that rounds otherwise
_NEGLIGIBLE = 1e-3  # the share of the tolerance that a plane may take, to save its unit


def candidates(request: Request, to_beat: float) -> Iterator[Candidate]:
    """Offered at depth 1, and wherever rough fits show that one layer may beat several.

    A parabola that bulges by b takes √(b/tolerance) pieces, which soon rules out a fine tolerance.
    """
    tols = dict(zip(request.roots, request.tols, strict=True))
    counts, ranges = [len(root.variables) for root in tols], request.ranges
    is_only = request.depth == 1
    is_rival = max(counts) <= _MOST_INPUTS and sum(counts) <= 2 * _MOST_INPUTS
    if max(counts) <= 1 or not (is_only or (is_rival and to_beat >= _FEWEST)):
        return
    pieces = math.sqrt(max(bulge(ranges, root) / tol for root, tol in tols.items()))
    most = min(to_beat, request.width or math.inf, MAX_UNITS if is_only else _MOST_RIVAL)
    units = pieces * (0.25 if is_only else 0.6)
    if units <= most and not is_only:
        if request.is_trial or not all(map(can_split, tols)):
            return
        hinges = 0.0
        for root, tol in tols.items():
            if hinges < most:
                hinges += _estimated_hinges(Term(root, ranges), tol, most - hinges)
        units = hinges
    if units <= most:
        yield Candidate(units, partial(compile_ridges, request, most))


def _estimated_hinges(term: Term, tol: float, most: float) -> float:
    """A low estimate. In one variable it is that of a parabola."""
    if len(term.inputs) < 2:
        return 0.6 * math.sqrt(bulge(term.ranges, term.node) / tol)
    centre, radii = term.frame
    points = np.random.default_rng(0).permutation(term.ranges.points_of(term.node).T - centre)
    points = points[np.isfinite(term(points / radii))] / radii
    if len(points) < _FEWEST_POINTS:
        return math.inf
    hinges = estimated_hinges(term, term.contains, points, tol, (most + 1) / _DOUBT)
    return max(_DOUBT * hinges - 1, 0.0)


def compile_ridges(request: Request, most: float = MAX_UNITS) -> Compiled:
    """Raises `OverBudget` if that seems to take over `most` units, or is not proved in time."""
    outputs: dict[Expr, _Output] = {}
    try:
        for root, tol in zip(request.roots, request.tols, strict=True):
            if root not in outputs:
                left = most - sum(each.units for each in outputs.values())
                outputs[root] = _Builder(request, root, tol, left).built()
        return _joined(request, [outputs[root] for root in request.roots])
    except Rejected:  # a weight or a sum overflows
        raise OverBudget from None


@dataclass(frozen=True)
class _Part:
    """A `group` of units for a `node`: along its `base` if it has one, and else directly."""

    node: Expr
    base: Expr | None
    group: Group
    tree: str = "."
    facing: int = 1  # the slope of its first unit's sum in the base


@dataclass(frozen=True)
class _Output:
    parts: list[_Part]
    bias: float
    surrogates: list[Surrogate]
    error: float = math.inf

    @property
    def units(self) -> int:
        return sum(len(part.group.biases) for part in self.parts)


class _Builder:
    """One output. Its terms are approximated once, and the polylines share what that leaves."""

    def __init__(self, request: Request, root: Expr, tol: float, most: float) -> None:
        self._request, self._root, self._tol, self._most = request, root, tol, most
        ranges, parts = request.ranges, split(root, request.ranges, tol)
        # Units go as the square root of a size, so the best shares go as its cube root.
        nodes = [*(term.node for term in parts.terms), *parts.ridges.values()]
        shares = np.cbrt([bulge(ranges, node) + tol / 100 for node in nodes])
        largest = float(abs(ranges.samples(root)).max())
        room = 0.998 * tol - 100 * float(np.finfo(request.dtype).eps) * largest
        if not room > tol / 2:
            raise OverBudget
        work = 1 / max(len(parts.terms), 1) / len(request.roots)
        fits, rest = list[Surrogate | Free](), float(shares.sum())
        for share, term in sorted(zip(shares, parts.terms, strict=False), key=itemgetter(0)):
            own = room * min(share / rest, 1.0)
            fits.append(fit := approximated(term, own, request.dtype, work, most))
            room, rest = room - (fit.error if isinstance(fit, Free) else own), rest - share
        self._free = [fit for fit in fits if isinstance(fit, Free)]
        self._surrogates = [fit for fit in fits if isinstance(fit, Surrogate)]
        self._plane = total([parts.plane, *(fit.plane for fit in fits)])
        ridges = defaultdict(list)
        for each in (parts.ridges, *(fit.ridges for fit in self._surrogates)):
            for base, node in each.items():
                ridges[base].append(node)
        self._spent = sum(fit.error for fit in self._free)
        self._spent += sum(fit.near.distance for fit in self._surrogates)
        self._tubes = [self._tube(base, total(nodes)) for base, nodes in ridges.items()]

    def _tube(self, base: Expr, node: Expr) -> Tube:
        span = self._request.ranges.of(base)
        lo, hi = float(span.lo), float(span.hi)
        if not 0 < hi - lo < math.inf:
            raise OverBudget
        return Tube(Curve(node, base, lo, hi), self._tol / 16)

    def built(self) -> _Output:
        """Plan again with more room while rounding, or the proof, takes more than was left."""
        reserve = _NEGLIGIBLE * self._tol
        for _ in range(_ATTEMPTS):
            left = self._tol / _ROOM - self._spent - reserve
            if not left > 0 or estimated_pieces(self._tubes, left) > 1.2 * self._most + 20:
                break
            lines = shared_out(self._tubes, left)
            output = self._assembled(lines)
            layers = _layers([output], self._request.dtype)[0]
            witness = _witness(self._request, [self._root], [output])
            rounding = float(stored_rounding(layers, witness.facts.box)[0][0])
            if rounding > reserve and self._tubes:
                reserve = 1.1 * rounding + _NEGLIGIBLE * self._tol
                continue
            seeds = sum(len(tube.seeds) for tube in self._tubes)
            output = self._proved(output, lines, witness, rounding)
            if output.error <= self._tol:
                return output
            if not self._tubes or seeds == sum(len(tube.seeds) for tube in self._tubes):
                break
            reserve += self._tol / 200
        raise OverBudget

    def _assembled(self, lines: Sequence[Line]) -> _Output:
        """A part for each polyline, then the free hinges, and last the plane."""
        ranges, dtype = self._request.ranges, self._request.dtype
        parts, planes = [], [self._plane]
        for tube, (x, y, _) in zip(self._tubes, lines, strict=True):
            # The hinges face away from the middle piece, whose line joins the plane.
            base, slopes, middle = tube.curve.variable, np.diff(y) / np.diff(x), (len(x) - 2) // 2
            signs = np.where(np.arange(len(x) - 2) < middle, -1.0, 1.0)
            direction, start = plane_of(base, ranges.variables)
            group = Group(np.outer(signs, direction), signs * (start - x[1:-1]), np.diff(slopes))
            if not all(np.isfinite(each).all() for each in (slopes, *group)):
                raise OverBudget
            intercept = float(y[middle] - slopes[middle] * x[middle])
            planes.append(linear([base], slopes[middle : middle + 1], intercept))
            node = add([(tube.curve.root, 1), (planes[-1], -1)])
            parts.append(_Part(node, base, stored(group, dtype), facing=-1 if middle else 1))
        parts += [_Part(fit.node, None, fit.group, fit.tree) for fit in self._free]
        plane = total(planes)
        exact, bias = plane_of(plane, ranges.variables)
        slopes, box = storable(exact, dtype).astype(np.float64), ranges.limits
        centre, radius = float(slopes @ box.middle), abs(slopes) @ (box.hi / 2 - box.lo / 2)
        if radius <= _NEGLIGIBLE * self._tol / 2:
            group, bias = Group(np.empty((0, len(slopes))), np.empty(0), np.empty(0)), bias + centre
        else:
            lift = 1.01 * radius - centre + 2.0**-16 * (abs(slopes) @ box.magnitude)
            group = stored(Group(slopes[None], np.array([lift]), np.ones(1)), dtype)
            bias -= group.biases[0]
        parts.append(_Part(plane, None, group))
        return _Output(parts, float(storable(np.array(bias), dtype)), self._surrogates)

    def _proved(
        self, output: _Output, lines: Sequence[Line], witness: Witness, rounding: float
    ) -> _Output:
        """With its trees and its bound. A tube is told of the points that its polyline misses."""
        facts, parts = witness.facts, list(output.parts)
        plane = Direct(facts, facts.define(witness.node(parts[-1].node)), parts[-1].group)
        error = self._spent + rounding + float((plane.replay(".") + output.bias).magnitude)
        for k, (tube, line, part) in enumerate(zip(self._tubes, lines, parts, strict=False)):
            node, base = facts.define(witness.node(part.node)), witness.node(tube.curve.variable)
            gap, distance = along_ridge(facts, node, base, part.group, part.facing)
            cover = bisect_gap(gap, partial(_goal, line.error), spare=20_000)
            tube.seeds = np.union1d(tube.seeds, cover.points[cover.bounds > line.error])
            parts[k], error = replace(part, tree=cover.tree), error + cover.upper + distance
        return replace(output, parts=parts, error=error * _ROOM)


def _goal(error: float, at_middle: Floats, _: float) -> Floats:
    return np.asarray(np.maximum(error, 1.002 * at_middle))


def _witness(request: Request, roots: Sequence[Expr], outputs: Sequence[_Output]) -> Witness:
    nodes = [part.node for output in outputs for part in output.parts]
    for output in outputs:
        nodes += [node for fit in output.surrogates for node in (fit.node, fit.near.surrogate)]
    return Witness(request.ranges, roots, nodes)


def _layers(
    outputs: Sequence[_Output], dtype: np.dtype[Any]
) -> tuple[list[tuple[Floats, Floats]], list[list[list[int]]]]:
    """The two layers, and the units of each part of each output. Outputs share equal units."""
    units, places = dict[tuple[bytes, int], int](), []
    for output in outputs:
        uses, own = Counter[bytes](), []
        for part in output.parts:
            keys = []
            for row in np.column_stack(part.group[:2]):
                uses[key := row.tobytes()] += 1
                keys.append((key, uses[key]))
            own.append([units.setdefault(key, len(units)) for key in keys])
        places.append(own)
    hidden = np.zeros((max(len(units), 1), outputs[0].parts[-1].group.rows.shape[1] + 1), dtype)
    weights = np.zeros((len(outputs), len(hidden)), dtype)
    for k, (output, own) in enumerate(zip(outputs, places, strict=True)):
        for part, some in zip(output.parts, own, strict=True):
            hidden[some], weights[k, some] = np.column_stack(part.group[:2]), part.group.weights
    biases = np.array([output.bias for output in outputs], dtype)
    return [(hidden[:, :-1].copy(), hidden[:, -1].copy()), (weights, biases)], places


def _joined(request: Request, outputs: Sequence[_Output]) -> Compiled:
    witness = _witness(request, request.roots, outputs)
    (hidden, last), places = _layers(outputs, request.dtype)
    records, row = list[Record](), witness.row
    for output, own in zip(outputs, places, strict=True):
        pairs = list(zip(output.parts, own, strict=True))
        along = [
            [row(p.node), row(p.base), p.facing, units, p.tree] for p, units in pairs if p.base
        ]
        direct = [[row(p.node), units, p.tree] for p, units in pairs if not p.base]
        near = [
            [row(fit.node), row(fit.near.surrogate), fit.near.points, fit.near.tree]
            for fit in output.surrogates
        ]
        records.append({"along": along, "direct": direct, "near": near})
    sums = stored_rounding([hidden, last], witness.facts.box)[1]
    return Compiled(
        (Layer(*hidden), Layer(*last, "identity")),
        tuple(output.error for output in outputs),
        (np.column_stack([sums.lo, sums.hi]),),
        proof=Proof(witness, {"ridges": records}),
    )
