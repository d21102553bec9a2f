"""Any smooth function of one quantity, as a proved spline."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cached_property, partial

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.circuit import Signal
from netwright.checker.gadgets.splines import Bend, Modulus, Spline, subdivided
from netwright.checker.steps import spline_gap
from netwright.checker.untrusted import Record, Rejected
from netwright.compiler.algebra import Algebra, SignedRanges
from netwright.compiler.gadgets.base import IMPOSSIBLE, Estimate, Gadget, Style, Unbuildable
from netwright.compiler.gadgets.spline_fit import (
    LINEAR,
    QUADRATIC,
    QUINTIC,
    RATIONAL,
    Balance,
    Fit,
    Function,
    Survey,
    fit,
    relax,
    survey,
)
from netwright.compiler.witness import Witness, bisect_gap
from netwright.formula.definedness import conditions
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr, walk
from netwright.piecewise.hinges import best_pivot
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

LONG_SUM = 8  # terms
_BASES_TRIED = 3
_STEPS = np.geomspace(1e-20, 1, 120)  # errors of the argument to try, as shares of its range
_SMALL_GAP = 0.004  # of the error allowed: a bound this near the gap needs no finer cells
_GAP_SLACK = 1.02  # nor does one within this factor of it
_BELOW_ROUNDING = 1e-18  # of a node's size: no spline is worth a survey for so small an error
_MOST_PIECES, _PIECES_A_TERM = 6000, 40  # past this, building from the parts is cheaper


class SplineGadget(Gadget):
    """`node` as a spline of `base`. It is flat below `floor`."""

    is_local = True

    def __init__(
        self,
        node: Expr,
        base: Expr,
        ranges: SignedRanges,
        error: float,
        steep: bool,
        floor: float = -math.inf,
    ) -> None:
        super().__init__(node, [base], ranges)
        self._steep = steep  # whether the slope may be infinite somewhere
        self._span = span = ranges.tight(base)
        most = _MOST_PIECES + _PIECES_A_TERM * len(node.args)
        self._designer = Designer(self._sample, max(float(span.lo), floor), float(span.hi), most)
        self.survey = self._designer.survey(RATIONAL, error)

    def _sample(self, x: Floats) -> Floats:
        return sample(self.node, {self.args[0]: x})

    def span(self, k: int) -> Interval:
        return self._span

    def extent(self) -> tuple[float, float]:
        """Samples of the box may miss the stretch of the argument on which the node changes."""
        assert self.survey is not None
        values, (lo, hi) = self._sample(self.survey.knots), super().extent()
        is_missed = np.ptp(values) > 4 * (hi - lo)
        return (float(values.min()), float(values.max())) if is_missed else (lo, hi)

    @cached_property
    def _is_mixed(self) -> bool:
        assert self.survey is not None
        fitted = fit(self._sample, self.survey.knots, QUADRATIC)
        sags = fitted.sags[abs(fitted.sags) > 4 * fitted.errors.max()]
        return bool((sags > 0).any() and (sags < 0).any())

    def estimate(self, error: float, style: Style) -> Estimate:
        assert self.survey is not None
        straight, pieces = self.survey.straight_pieces(error), self.survey.pieces(0.6 * error)
        if straight <= 1:
            return Estimate(0, 0)
        options = [
            Estimate(straight + 0.5, 1) if style.layers and straight < MOST_STRAIGHT else IMPOSSIBLE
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
                options.append(Estimate(knots + count * (units + 2 * turns), layers + reserved))
        return min(options, key=style.worth)

    @cached_property
    @quiet
    def _sampled(self) -> Modulus:
        assert self.survey is not None
        edges = subdivided(self.survey.knots)
        if self._steep:
            near = (edges[-1] - edges[0]) * np.geomspace(1e-18, 1e-2, 80)
            edges = np.unique([*edges, *(edges[0] + near), *(edges[-1] - near)])
        values = np.broadcast_to(self._sample(edges), edges.shape)
        return Modulus(edges, 1.05 * abs(np.diff(values) / np.diff(edges)))

    @cached_property
    @quiet
    def perspective_slopes(self) -> tuple[Modulus, Modulus]:
        """About the slopes of d·f(z/d) in z and in d, which are f′(r) and f(r) − r·f′(r)."""
        assert self.survey is not None
        edges = subdivided(self.survey.knots)
        values = np.broadcast_to(self._sample(edges), edges.shape)
        intercepts = values[1:] - edges[1:] * np.diff(values) / np.diff(edges)
        return self._sampled, Modulus(edges, 1.05 * abs(intercepts))

    def demands(self, error: float) -> list[float]:
        steps = (self._designer.hi - self._designer.lo) * _STEPS
        return [float(steps[max(int(np.searchsorted(self._sampled.rise(steps), error)) - 1, 0)])]

    def estimate_gains(self, values: list[Interval], errors: list[Floats]) -> list[Floats]:
        # Samples do not find the place where the slope is infinite.
        span = self.span(0) if self._steep else self.felt(values, errors)[0]
        return [self._sampled.gain(span.lo, span.hi, errors[0])]

    def _uncertainty(self) -> float:
        """What rounding adds to an enclosure of the node. No gap is proved to be smaller."""
        assert self.survey is not None
        knots = self.survey.knots
        middles = (knots[:-1] / 2 + knots[1:] / 2)[:: 1 + len(knots) // 16]
        values = enclose(self.node, {self.args[0]: Interval(middles)})
        return float(np.median(values.hi - values.lo)) / 4

    def design(self, witness: Witness, signals: list[Signal], error: float, style: Style) -> Record:
        (z,), aim = signals, error
        gap_of = partial(
            spline_gap, witness.facts, witness.node(self.node), witness.node(*self.args)
        )

        def goal(_: Floats, seen: Floats | float) -> Floats | float:
            if np.max(seen) > error * room.max():
                return math.inf
            return np.maximum(_GAP_SLACK * seen, seen + _SMALL_GAP * error)

        if self._uncertainty() > error:
            raise Unbuildable(self)
        self._designer.by_piece = not (self._steep or style.precise)
        for _ in range(6):
            spline = self._designer.design(aim, (z.lo, z.hi), style)
            if spline is None:
                break
            shares, slope = spline.error_shares()
            if self._designer.by_piece and slope * style.stray > 0.01:
                self._designer.by_piece = False
                continue
            # A long sum costs by the cell, and a higher order takes fewer of them.
            order = 6 if len(self.node.args) > LONG_SUM else 4 if spline.bends else 2
            gaps, by_piece = np.zeros(len(shares)), self._designer.by_piece and bool(spline.bends)
            room = self._designer.room(spline.knots, style) if by_piece else np.ones(1)
            halvings = 4 if spline.bends else 2
            cover = bisect_gap(gap_of(spline, order), goal, halvings=halvings, by_piece=by_piece)
            piece = np.searchsorted(spline.knots, cover.points, "right").clip(1, len(gaps)) - 1
            np.maximum.at(gaps, piece, cover.bounds)
            spare = float(((error * room - gaps) / (shares if by_piece else 1)).min())
            radices, size = squarers(spline, spare, style)
            if (
                size.units < math.inf
                and (gaps < error * room * (0.995 if spline.bends else 1)).all()
            ):
                return {
                    "rule": "spline",
                    "knots": spline.knots.tolist(),
                    "values": spline.values.tolist(),
                    "bends": [[table.tolist() for table in bend] for bend in spline.bends],
                    "radices": radices,
                    "flats": style.flats,
                    "pivot": best_pivot(spline.knots.tolist(), spline.tables()),
                    "order": order,
                    "tree": cover.tree,
                    "by_piece": int(by_piece),
                    "gap": gaps,  # for the builder alone
                }
            if cover.seen > 2 * error * room.max():
                self._designer.look_at(cover.where)
            else:
                aim *= 0.7
        raise Unbuildable(self)


def candidates(node: Expr, algebra: Algebra, error: float) -> Iterator[Gadget]:
    bases = algebra.chain(node)[1:]
    if not bases or (
        _is_affine(node, bases[0]) and len({a for a in node.args if a.variables}) == 1
    ):
        return
    if error < _BELOW_ROUNDING * max(map(abs, algebra.ranges.seen(node))):
        return
    if node.op == "log" and (kink := node.args[0]).op == "max" and kink.args[1].op == "const":
        # A unit for this kink would round by more than a low floor is high.
        base, floor = kink.args[0], float(kink.args[1].numbers[0])
        if 0 < floor < float(algebra.ranges.tight(base).hi) < math.inf:
            curve = SplineGadget(node, base, algebra.ranges, error, False, floor)
            if curve.survey is not None:
                yield curve
    tried = set[Expr]()
    for base in dict.fromkeys([*reversed(bases[-_BASES_TRIED:]), bases[0]]):
        if base.op == "add" and len(base.args) == 1 and base.args[0] in tried:
            continue  # a multiple of another base adds nothing
        steep = _touches_edge(node, base, algebra.ranges)
        span = algebra.ranges.tight(base)
        if steep is not None and 0 < float(span.hi) - float(span.lo) < math.inf:
            tried.add(base)
            curve = SplineGadget(node, base, algebra.ranges, error, steep)
            if curve.survey is not None:
                yield curve


def smooth_spline(
    node: Expr, base: Expr, ranges: SignedRanges, error: float
) -> SplineGadget | None:
    """The spline of a node whose slope is bounded, if one is worth trying."""
    span = ranges.tight(base)
    if error < _BELOW_ROUNDING * max(map(abs, ranges.seen(node))):
        return None
    if _touches_edge(node, base, ranges) is not False or not 0 < span.hi - span.lo < math.inf:
        return None
    curve = SplineGadget(node, base, ranges, error, False)
    return None if curve.survey is None else curve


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


# Choose a spline's family and its number of pieces, for the least cost in all.

_SAFETY = 1.03  # the proved error of a fit lies about this far above its sampled one
MOST_STRAIGHT = 50_000  # pieces, where nothing but one layer will do
_MOST_BALANCED = 300  # pieces
WORTH_TWO_TERMS = 30  # pieces, below which a second squarer never pays

Radices = list[tuple[int, ...]]


def _size(bend: Bend) -> float:
    """With K pieces, its squarer errs by at most about size/K²."""
    room = 1 + bend.is_rational * float(bend.scales.min() / bend.scales.max()) / 64
    return float(np.ptp(bend.ratios) ** 2 * bend.scales.max() / 8) * room


def squarers(
    spline: Spline, spare: float, style: Style, shrink: float = 1.0
) -> tuple[Radices, Estimate]:
    """Radices for each bend, to err by `spare` together, and the size of all past the hinges.

    `shrink` predicts the same for a spline with that many times more pieces.
    """
    has_hinges = len(spline.knots) > 2 or shrink > 1
    if not spare > 0 or style.layers < has_hinges:
        return [], IMPOSSIBLE
    count = len(spline.bends)
    radices, units, layers = [], 0.0, 0.0
    for k, bend in enumerate(spline.bends):
        # A divisor that spans many decades is lost in the rounding of its largest values.
        if bend.scales.min() < 1e4 * len(spline.knots) * style.epsilon:
            return [], IMPOSSIBLE
        carries = 1 + bend.is_rational + bend.is_mixed + 1 / count
        size, reserved = _size(bend) * 1.001 / shrink**2, has_hinges + bend.is_mixed
        levels = style.radices(size, spare / (count - k), carries, reserved=reserved, sharers=count)
        if levels is None:
            return [], IMPOSSIBLE
        spare -= size / style.pieces(levels) ** 2
        radices.append(levels)
        units += style.size(levels, carries).units + bend.is_mixed * (1 + style.carry_price)
        layers = max(layers, len(levels) + bend.is_mixed)
    return radices, Estimate(units, layers + has_hinges)


class Designer:
    """Splines for `f` on [lo, hi], of at most `most` curved pieces."""

    def __init__(self, f: Function, lo: float, hi: float, most: int) -> None:
        self.f, self.lo, self.hi, self._most = f, lo, hi, most
        self.by_piece = True  # whether gap and squarers' error are added on each piece
        self._start = list(np.linspace(lo, hi, 8))
        self._surveys: dict[int, tuple[float, Survey | None]] = {}

    def look_at(self, point: float) -> None:
        """Make sure that later designs notice a feature at `point`."""
        near = (self.hi - self.lo) * np.geomspace(1e-15, 0.1, 30)
        self._start += list(np.clip([point, *(point - near), *(point + near)], self.lo, self.hi))
        self._surveys.clear()

    def _limit(self, order: int) -> int:
        return MOST_STRAIGHT if order == LINEAR else self._most

    def survey(self, order: int, error: float) -> Survey | None:
        if order not in self._surveys or not 1 / 30 < self._surveys[order][0] / error < 3:
            most = self._limit(order) * (4 if order == LINEAR else 1)
            self._surveys[order] = error, survey(self.f, self._start, order, error / 2, most)
        return self._surveys[order][1]

    def design(self, error: float, reach: tuple[float, float], style: Style) -> Spline | None:
        """The cheapest spline found that covers `reach` and, with its squarers, meets `error`."""
        rational = self.survey(RATIONAL, error)
        if rational is None:
            return None
        pieces, straight = rational.pieces(error), rational.straight_pieces(error)
        # No family beats the best so far unless its knots alone do.
        least = {RATIONAL: 0.0, QUINTIC: 0.0 if pieces > WORTH_TWO_TERMS else math.inf}
        least |= {QUADRATIC: math.sqrt(pieces * straight) / 3, LINEAR: straight}
        best: tuple[float, Spline | None] = (math.inf, None)
        for order, knots in least.items():
            is_open = order <= style.order and 0.9 * knots < min(best[0], self._limit(order))
            if is_open and (found := self.survey(order, error)):
                with suppress(Rejected, ValueError):  # the function overflows, or knots meet
                    options = self._options(found, error, reach, style, best[0])
                    best = min([best, *options], key=lambda option: option[0])
        return best[1]

    def _options(
        self, found: Survey, error: float, reach: tuple[float, float], style: Style, limit: float
    ) -> list[tuple[float, Spline]]:
        """Splines of one family with their costs: the fewest pieces, then the most promising."""
        order, most = found.order, min(limit, self._limit(found.order))
        options: list[tuple[float, Spline]] = []

        def cost(spline: Spline, pieces: float, spare: float, shrink: float = 1.0) -> float:
            # With one hinge, two carries give all of P₀, P₁ and P₂.
            hinges = pieces * (pieces > 1) - (
                pieces == 2 and any(b.is_rational for b in spline.bends)
            )
            return style.worth(squarers(spline, spare, style, shrink)[1]) + hinges

        def consider(fitted: Fit, target: Floats | float) -> list[Spline]:
            plain = relax(self.f, fitted, np.maximum(target, 0.02 * error)).padded(*reach)
            fits, splines = [plain], [plain.spline()]
            if any(bend.is_mixed for bend in splines[0].bends):
                fits.append(plain.parted())
                splines.append(fits[1].spline())
            for each, spline in zip(fits, splines, strict=True):
                room = 0.99 * self.room(each.knots, style) if spline.bends else 1
                left = error * room - _SAFETY * each.errors
                spare = float((left / self._shares(each)).min())
                # Of equal sizes, the one with the most to spare is the surest.
                size = cost(spline, len(spline.knots) - 1, spare) - 1e-3 * spare / error
                options.append((size, spline))
            return splines

        count = max(1, math.floor(min(found.pieces(error), 2 * most)))
        for _ in range(12):
            if count > most:
                return options
            fitted = self._fit(found, count, reach)
            missed = _SAFETY * float(fitted.errors.max())
            splines = consider(fitted, missed / _SAFETY)
            if missed < error * (1 if order == LINEAR else 1.5 if count > 20 else 0.97):
                break
            count = max(count + 1, math.floor(count * min((missed / error) ** (1 / order), 2.0)))
        if order == LINEAR:
            return options
        # More pieces leave more of the error to the squarers, and less for them to do.
        steps = np.geomspace(1, count + 2 if style.layers == math.inf else most, 40).astype(int)
        counts = [count + step for step in dict.fromkeys(steps.tolist()) if count + step <= most]
        if style.profile:
            counts += range(max(count - 3, 2), count + 1)
        extra, aim = len(splines[0].knots) - 1 - count, 0.99 * error / _SAFETY

        def promising(outlook: Callable[[int], tuple[float, float]]) -> Iterator[int]:
            """`outlook` has how many times shorter the steps are, and the squarers' error."""
            predicted = {
                n: min(cost(spline, n + extra, spare, shrink) for spline in splines)
                for n in counts
                for shrink, spare in [outlook(n)]
            }
            for n in sorted(counts, key=predicted.__getitem__)[: 3 if count < 60 else 2]:
                if predicted[n] < min(limit, *(option[0] for option in options)) + 2:
                    yield n

        if order != QUINTIC and 2 < count < _MOST_BALANCED and missed < math.inf:

            def balanced(fitted: Fit) -> Balance:
                return Balance(
                    fitted, order, aim, self._shares(fitted), self.room(fitted.knots, style)
                )

            balance = balanced(fitted)
            for n in promising(balance.outlook):
                fitted = fit(self.f, balance.knots(n), order)
                for _ in range(3):
                    fitted = fit(self.f, balanced(fitted).knots(n), order)
                shares, most_errors = self._shares(fitted), aim * self.room(fitted.knots, style)
                spare = max(0.98 * float(((most_errors - fitted.errors) / shares).min()), 0.0)
                consider(fitted, np.minimum(most_errors - spare * shares, fitted.errors.max()))
        for n in promising(lambda n: (n / count, 0.99 * error - missed * (count / n) ** order)):
            fitted = self._fit(found, n, reach)
            consider(fitted, float(fitted.errors.max()))
        return options

    def _shares(self, fitted: Fit) -> Floats:
        return fitted.shares() if self.by_piece and len(fitted.sags) else np.ones(1)

    def room(self, knots: Floats, style: Style) -> Floats:
        """How many times the error each piece may make."""
        return style.profile.on(knots) if self.by_piece and style.profile else np.ones(1)

    def _fit(self, found: Survey, count: int, reach: tuple[float, float]) -> Fit:
        """An end piece stretches to `reach` if that is near; otherwise a flat piece follows."""
        lengths = np.diff(found.knots)
        ends = (
            reach[0] if 0 < self.lo - reach[0] <= lengths[0] / 8 else self.lo,
            reach[1] if 0 < reach[1] - self.hi <= lengths[-1] / 8 else self.hi,
        )
        return found.place(self.f, count, ends, rounds=10 if count < 100 else 5)
