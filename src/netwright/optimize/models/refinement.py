"""A relaxation that starts coarse, and is made finer where its optimum is not feasible.

A knot only adds tangents. A break cuts a column's range in two, and costs a binary.
"""

import math
from collections import defaultdict
from copy import copy
from functools import cache
from typing import Self

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.optimize.bracketing.loop import check_time
from netwright.optimize.models.linear import Rows
from netwright.optimize.models.pieces import (
    Pieces,
    add_curve,
    add_mccormick,
    add_product,
    incremental,
    lifted_rows,
)
from netwright.optimize.models.problem import Curve, Lifted, Product, Sum, Term
from netwright.optimize.models.tightening import sufficient
from netwright.optimize.models.tubes import SIGNS, Mesh, Tube, far_lines, kinks, refined, tubes_on
from netwright.rigor.interval import ENTIRE, Interval
from netwright.rigor.roundoff import quiet

_FEW_INTEGERS = 16  # a factor with no more values has a break at each, which makes products exact
_COARSE, _FIRST_KNOTS = 4e-3, 128  # of a curve's range: the first depth of its tube
_MET = 1e-9  # of a row's terms: a smaller violation is the solver's own
_NOTABLE = 0.1  # of a violation: a term that causes less of it is left as it is
_CLOSE = 1e-7  # of a range: the least distance between breaks
_APART = 0.03  # of a piece: the least distance of a break at the best point from the others
_MOST_KINKS = 32  # of a curve, that all become breaks along with its first


class Refinement:
    """The knots and breaks so far. They outlast any narrowing of `bounds`."""

    def __init__(self, lifted: Lifted, bounds: Interval) -> None:
        self.lifted, self.bounds = lifted, bounds
        self._breaks: dict[int, set[float]] = defaultdict(set)
        self._knots: dict[Curve, set[float]] = defaultdict(set)
        self._divided: set[tuple[Term, int]] = set()  # the sides that heed their columns' breaks
        self._tubes: dict[Curve, Tube] = {}
        self._kinks: dict[Curve, tuple[float, ...]] = {}
        self._best = np.full(len(bounds.lo), np.nan)  # the best point so far
        self._proved_for: Interval | None = None  # the bounds of the tubes, if no knot is newer

    def copy(self) -> Self:
        """One whose bounds may be changed apart. The knots and breaks are shared."""
        other = copy(self)
        other._tubes = dict(self._tubes)
        return other

    @property
    def size(self) -> int:
        """A count that every refinement raises."""
        return len(self._divided) + sum(map(len, [*self._breaks.values(), *self._knots.values()]))

    def tube(self, curve: Curve) -> Tube | None:
        """None if the curve's argument or its value has no bounds."""
        if self._proved_for is not self.bounds:
            self._prove_tubes()
        tube = self._tubes.get(curve)
        return tube if tube is not None and tube.is_bounded else None

    def _prove_tubes(self) -> None:
        """A curve with new bounds starts from a coarse tube again, and keeps its own knots."""
        new, changed = {}, {}
        for curve in (term for term in self.lifted.terms if isinstance(term, Curve)):
            check_time()
            (x,), function = curve.arguments, curve.function
            lo, hi = float(self.bounds.lo[x]), float(self.bounds.hi[x])
            if not math.isfinite(hi - lo):
                continue
            if curve not in self._kinks:
                self._kinks[curve] = kinks(function, lo, hi)
            knots = [*self._knots[curve], *self._kinks[curve]]
            if not self._divided.isdisjoint([(curve, 0), (curve, 1)]):
                knots += self._breaks[x]
            tube = self._tubes.get(curve)
            if tube is None or (tube.knots[0], tube.knots[-1]) != (lo, hi):
                even = Mesh.even(function, bool(self.lifted.integer[x]), lo, hi)
                new[curve] = even.with_knots(knots)
            elif (mesh := tube.mesh.with_knots(knots)) != tube.mesh:
                changed[curve] = mesh
        tubes = tubes_on([*new.values(), *changed.values()])
        coarse = {tubes[mesh] for mesh in new.values()}
        finer = refined(
            {t: ((_COARSE * t.height,) * 2, len(t.knots) + _FIRST_KNOTS) for t in coarse}
        )
        self._tubes |= {curve: finer[tubes[mesh]] for curve, mesh in new.items()}
        self._tubes |= {curve: tubes[mesh] for curve, mesh in changed.items()}
        self._proved_for = self.bounds

    def breaks(self, column: int, *, is_divided: bool = True) -> Floats:
        lo, hi = self.bounds.lo[column], self.bounds.hi[column]
        inner = sorted(b for b in self._breaks[column] if lo < b < hi) if is_divided else []
        return np.array([lo, *inner, hi])

    def needed_sides(self) -> Bools:
        """For each column, whether the model gains by too low a value, and by too high a one."""
        lifted = self.lifted
        binding = np.isfinite(lifted.sides) & (lifted.sides[:, :1] < lifted.sides[:, 1:])
        binding[: len(lifted.binding)] = lifted.binding
        rising, falling = (lifted.matrix > 0).T, (lifted.matrix < 0).T
        needed: Bools = rising @ binding[:, ::-1] | falling @ binding
        for term in reversed(lifted.terms):
            check_time()
            for column, slope in zip(term.arguments, self.slopes(term), strict=True):
                needed[column] |= needed[term.column] & (slope.hi > 0)
                needed[column] |= needed[term.column, ::-1] & (slope.lo < 0)
        return needed

    def slopes(self, term: Term) -> list[Interval]:
        """Enclosures of a term's derivative by each of its arguments."""
        if isinstance(term, Sum):
            return [Interval(weight) for weight in term.weights]
        if isinstance(term, Curve):
            tube = self.tube(term)
            return [Interval(tube.slopes.lo.min(), tube.slopes.hi.max()) if tube else ENTIRE]
        first, second = (self.bounds[column] for column in term.arguments)
        if term.is_quotient:
            return [1.0 / second, -self.bounds[term.column] / second]
        return [second, first]

    def rows(self, *, with_breaks: bool) -> Rows:
        """The relaxation. A term that has no bounds yet gets only the lines that hold without.

        The one without breaks serves to narrow bounds, for which both sides of a curve count.
        The one with breaks need only keep the optimum.
        """
        bounds = sufficient(self.lifted, self.bounds) if with_breaks else self.bounds
        rows, needed = lifted_rows(self.lifted, bounds), self.needed_sides()

        @cache
        def pieces(column: int, is_divided: bool) -> Pieces:
            if is_divided and len(self.breaks(column)) == 2:
                return pieces(column, False)
            return incremental(rows, column, self.breaks(column, is_divided=is_divided))

        for term in self.lifted.terms:
            check_time()
            is_divided = [with_breaks and (term, side) in self._divided for side in (0, 1)]
            if isinstance(term, Curve) and (tube := self.tube(term)):
                for side in (0, 1):
                    if needed[term.column, side] or not with_breaks:
                        own = pieces(term.arguments[0], is_divided[side])
                        add_curve(rows, term.column, tube, side, own)
            elif isinstance(term, Curve):
                (x,) = term.arguments
                for side, slope, floor in far_lines(term.function, rows.lo[x], rows.hi[x]):
                    rows.add([(term.column, SIGNS[side]), (x, -slope)], lo=floor)
            elif isinstance(term, Product):
                x, y, w = term.identity
                if any(is_divided) and len(self.breaks(x)) + len(self.breaks(y)) > 4:
                    add_product(rows, w, pieces(x, True), pieces(y, True))
                else:
                    add_mccormick(rows, x, y, w)
        return rows

    def touch(self, point: Floats) -> None:
        """Put a knot in every curve at the best point so far, so that tangents meet there."""
        full, self._proved_for = self.lifted.completed(point), None
        self._best = full
        for term in self.lifted.terms:
            if isinstance(term, Curve) and np.isfinite(full[term.arguments[0]]):
                self._knots[term].add(float(full[term.arguments[0]]))

    @quiet
    def cut_off(self, point: Floats) -> None:
        """Refine the terms that let a point of the relaxation break the problem's rows."""
        point = point[: len(self.lifted.integer)].clip(self.bounds.lo, self.bounds.hi)
        products = []
        for term, side in self._blamed(point):
            if isinstance(term, Curve):
                self._refine_curve(term, side, point)
            elif isinstance(term, Product):
                products.append(term)
        self._refine_products(products, point)
        self._proved_for = None

    def _blamed(self, point: Floats) -> list[tuple[Term, int]]:
        """Follow each violation down to the terms that cause it, and say on which side."""
        lifted, count = self.lifted, len(self.lifted.problem.names)
        true = lifted.completed(point[:count])
        true[lifted.objective] = point[lifted.objective]
        errors = np.nan_to_num(true - point, nan=np.inf, posinf=np.inf, neginf=-np.inf)
        is_blamed = np.zeros(len(point), bool)
        matrix = lifted.matrix
        for index, (lo, hi) in enumerate(lifted.sides):
            check_time()
            span = slice(*matrix.indptr[index : index + 2])
            columns, weights = matrix.indices[span], matrix.data[span]
            effects = weights * errors[columns]
            value, size = weights @ true[columns], abs(weights) @ abs(point[columns])
            binds = lifted.binding[index] if index < len(lifted.binding) else (True, True)
            for sign, excess, is_binding in ((-1, lo - value, binds[0]), (1, value - hi, binds[1])):
                if is_binding and not excess <= _MET * size:
                    most = (sign * effects).max(initial=0.0)
                    is_blamed[columns[(sign * effects >= _NOTABLE * most) & (effects != 0)]] = True
        found = []
        for term in reversed(lifted.terms):
            if not is_blamed[term.column]:
                continue
            check_time()
            value, error = term.at(point), errors[term.column]
            own = value - point[term.column]
            if own and not own / error < _NOTABLE:
                found.append((term, int(own < 0)))
            for column in term.arguments:
                if errors[column]:
                    moved = point.copy()
                    moved[column] = true[column]
                    share = (term.at(moved) - value) / error
                    is_blamed[column] |= not share < _NOTABLE / len(term.arguments)
        return found

    def _piece(self, column: int, x: float, *, is_divided: bool = True) -> tuple[float, float]:
        breaks = self.breaks(column, is_divided=is_divided)
        index = int(np.searchsorted(breaks[1:-1], x))
        return float(breaks[index]), float(breaks[index + 1])

    def _refine_curve(self, curve: Curve, side: int, point: Floats) -> None:
        """Add a break if f is above its envelope, and knots if that is above the tube."""
        if (tube := self._tubes.get(curve)) is None or not tube.is_bounded:
            return
        (column,) = curve.arguments
        x, height = float(point[column]), SIGNS[side] * curve.at(point)
        violation = height - SIGNS[side] * point[curve.column]
        ends = self._piece(column, x, is_divided=(curve, side) in self._divided)
        start, stop = np.searchsorted(tube.knots, ends).clip(0, len(tube.knots) - 1).tolist()
        if start == stop:
            return
        gap = height - float(tube.envelope(side, start, stop, np.array(x)))
        if gap > 3 * _NOTABLE * violation:
            self._divided.add((curve, side))
            if len(self._kinks[curve]) <= 2 * _MOST_KINKS and not tube.mesh.is_integer:
                self._breaks[column].update(self._kinks[curve][::2])
            self._divide(column, x)
        if gap < (1 - 2 * _NOTABLE) * violation:
            corners = tube.hull(side, start, stop)[0]
            after = int(np.searchsorted(corners[1:-1], x)) + 1
            near = [*corners[after - 1 : after + 1], *([x] if gap < violation / 2 else [])]
            room = _CLOSE * (ends[1] - ends[0])
            self._knots[curve].update(float(k) for k in near if abs(tube.knots - k).min() > room)

    def _refine_products(self, products: list[Product], point: Floats) -> None:
        """Divide one factor of each: those first whose pieces are wide and serve many products.

        An integer of few values goes before any other, and then all of its products are exact.
        """
        widths = self.bounds.hi - self.bounds.lo
        products = [p for p in products if np.isfinite(widths[list(p.identity[:2])]).all()]
        self._divided.update((product, 0) for product in products)
        pairs = [product.identity[:2] for product in products]
        shares = {}
        for column in {column for pair in pairs for column in pair}:
            lo, hi = self._piece(column, point[column])
            is_whole = self.lifted.integer[column]
            shares[column] = (hi - lo) / widths[column] if widths[column] else 0.0
            if is_whole and hi - lo <= _FEW_INTEGERS:
                shares[column] = 0.0 if hi - lo <= 1 else _FEW_INTEGERS**2 / (hi - lo)
        while pairs:
            check_time()
            counts = np.bincount(np.ravel(pairs))
            column = max(shares, key=lambda k: shares[k] * counts[k] if k < len(counts) else -1)
            if not shares.pop(column):
                break
            self._divide(column, float(point[column]))
            pairs = [pair for pair in pairs if column not in pair]
        for term in self.lifted.terms:
            for k in term.identity[:2] if isinstance(term, Product) else ():
                if self.lifted.integer[k] and 1 < widths[k] < len(self.breaks(k)):
                    self._divided.add((term, 0))

    def _divide(self, column: int, x: float) -> None:
        """Break at x, and at the best point if that is in the same piece, and halve the widest.

        The last keeps the solver from trying one coarse piece after another.
        """
        (lo, hi), breaks = self._piece(column, x), self.breaks(column)
        if self.lifted.integer[column]:
            new = np.arange(lo, hi).tolist() if hi - lo <= _FEW_INTEGERS else [round(x)]
        else:
            new, best = [x], self._best[column]
            if min(best - lo, hi - best, abs(best - x)) > _APART * (hi - lo):
                new.append(best)
            if breaks[widest := np.diff(breaks).argmax()] != lo:
                self._breaks[column].add(float(breaks[widest : widest + 2].mean()))
        room = _CLOSE * (breaks[-1] - breaks[0])
        self._breaks[column].update(float(b) for b in new if lo + room < b < hi - room)
