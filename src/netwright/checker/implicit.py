"""The root of an equation F(s; p) = 0 between two ends, as a function of the ends and of p.

The root is *defined* where LO ≤ HI, F is defined and continuous on [LO, HI], F(LO)·F(HI) ≤ 0, and F
has just one zero there. F then has a *direction* σ = ±1: σ·F is negative before the root and
positive after it. Every enclosure here rests on that alone.

Points at which to evaluate F are chosen in floating point. A poor choice only widens a result.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from .intervals import ENTIRE, ONE, Interval, quiet
from .taylor import Jet
from .untrusted import Floats

_MAX_ITERATIONS = 100
_SHARPNESS = 1 / 128  # the share of its own width to which an end of an enclosure is sought
_PROBES = np.array([3 / 4, 1 / 2, 1 / 4, 1 / 8, 1 / 32])[
    :, None
]  # shares of the way into a bracket
_GENERATIONS, _PARTS, _MAX_OPEN = 24, 4, 24  # of the pieces into which a bracket is cut
_DISTANCES = np.array([0, 1 / 8, 1 / 2, 1])[:, None]  # of pieces from a root


class Residual(Protocol):
    """F, which takes the unknown and then the parameters."""

    def expand(self, operands: Sequence[Jet]) -> Jet: ...

    def may_be_undefined(self, operands: Sequence[Interval]) -> Any:
        """False only on cells throughout which F is defined and continuous."""


@quiet
def narrowed(
    g: Callable[[Floats, Any], Floats],
    ends: Floats,
    values: Floats,
    accuracy: Callable[[Floats], Floats | float] = lambda ends: 0.0,
) -> Floats:
    """Narrow brackets (2, n) about changes of sign, by Chandrupatla's method.

    A first end moves only to a point where g ≤ 0, and a second only to one where that is not so.
    `g` takes points and the numbers of their brackets, and has the `values` at the `ends`.
    """
    ends, values = ends.copy(), values.copy()
    floor = abs(ends[1] - ends[0]) * 2.0**-80
    newest, (x3, f3) = np.zeros(ends.shape[1], np.intp), np.full(ends.shape, np.nan)
    for _ in range(_MAX_ITERATIONS):
        least = np.maximum(abs(ends).min(axis=0) * 2.0**-52 + floor, accuracy(ends))
        if not (k := np.flatnonzero(abs(ends[1] - ends[0]) > 2.5 * least)).size:
            break
        one, two = (newest[k], k), (1 - newest[k], k)
        x1, x2, f1, f2, x, f = ends[one], ends[two], values[one], values[two], x3[k], f3[k]
        # The inverse parabola through the last three points is used where it is monotone.
        xi, phi = (x1 - x2) / (x - x2), (f1 - f2) / (f - f2)
        share = (f1 / (f2 - f1) * f - (x - x1) / (x2 - x1) * f1 / (f - f1) * f2) / (f2 - f)
        is_monotone = (phi**2 < xi) & ((1 - phi) ** 2 < 1 - xi) & np.isfinite(share)
        is_wide = (x2 / x1 > 16) | (x1 / x2 > 16)
        half = np.where(is_wide & (x1 * x2 > 0), 1 / (1 + np.sqrt(x2 / x1)), 0.5)
        margin = least[k] / abs(x2 - x1)
        x = x1 + np.clip(np.where(is_monotone, share, half), margin, 1 - margin) * (x2 - x1)
        x = np.clip(x, np.minimum(x1, x2), np.maximum(x1, x2))
        f = g(x, k)
        newest[k] = ~(f <= 0)
        moved = newest[k], k
        x3[k], f3[k], ends[moved], values[moved] = ends[moved], values[moved], x, f
    return ends


class Cells:
    """An equation on cells of its arguments: the two ends, and then the parameters.

    The arguments may have any shapes that broadcast. They are flattened, and so are all results.
    """

    def __init__(self, residual: Residual, args: Sequence[Interval]) -> None:
        self.shape = np.broadcast_shapes(*(arg.lo.shape for arg in args))
        self.residual, self.args = residual, [self.flat(arg) for arg in args]
        self.lo, self.hi, *self.parameters = self.args
        self.span = self.lo.hull(self.hi)

    @cached_property
    def at_ends(self) -> Interval:
        return self._values(Interval([self.lo.lo, self.hi.lo], [self.lo.hi, self.hi.hi]))

    def flat(self, value: Interval) -> Interval:
        value = value.broadcast(*self.shape)
        return Interval(value.lo.ravel(), value.hi.ravel())

    def shaped(self, value: Interval) -> Interval:
        return Interval(value.lo.reshape(self.shape), value.hi.reshape(self.shape))

    def _values(self, s: Interval, cells: Any = ...) -> Interval:
        jets = [Jet([s], 0), *(Jet([p[cells]], 0) for p in self.parameters)]
        return self.residual.expand(jets)[0].broadcast(*s.lo.shape)

    def _with_slopes(self, s: Interval, cells: Any = ...) -> tuple[Interval, Interval]:
        """F and its slope, each narrowed by the mean value theorem about the middle of s."""
        middle = s.middle
        both, step = Interval([middle, s.lo], [middle, s.hi]), s - middle
        jets = [Jet([both, ONE], 2), *(Jet([p[cells]], 2) for p in self.parameters)]
        jet = self.residual.expand(jets)
        values, slopes, bends = (jet[k].broadcast(*both.lo.shape) for k in range(3))
        slope = (slopes[0] + bends[1] * step * 2).clip(slopes[1])
        return (values[0] + slope * step).clip(values[1]), slope

    @quiet
    def _directions(self) -> tuple[Floats, Any]:
        """A likely σ, and where it is that of every point of the cell at which the root is defined.

        A strict sign at either end gives σ, and so does a slope of one sign between them. A cell
        whose ends give both directions has no such point.
        """
        first, last = self.at_ends[0], self.at_ends[1]
        rises, falls = (last.lo > 0) | (first.hi < 0), (last.hi < 0) | (first.lo > 0)
        if not (rises | falls).all():
            slopes = self._with_slopes(self.span)[1]
            rises, falls = rises | (slopes.lo > 0), falls | (slopes.hi < 0)
        is_up = np.where(rises != falls, rises, last.middle > first.middle)
        return np.where(is_up, 1.0, -1.0), rises | falls

    @quiet
    def root(self) -> Interval:
        """Enclose the root wherever it is defined.

        If a ≤ HI and σ·F(a) ≤ 0 wherever that is defined, the root is at least a: either a < LO, or
        a is in the bracket and not after the root. Likewise from above. Both are sought at once.
        """
        (signs, is_known), count = self._directions(), len(self.span.lo)
        is_known = np.tile(is_known & np.isfinite(self.span.hi - self.span.lo), 2)
        cells, signs = np.tile(np.arange(count), 2), np.append(signs, -signs)

        def g(x: Floats, k: Any) -> Floats:
            value = self._values(Interval(x), cells[k])
            return np.where(signs[k] > 0, value.hi, -value.lo)

        def accuracy(ends: Floats) -> Floats:
            return np.tile((ends[1, count:] - ends[1, :count]) * _SHARPNESS, 2)

        outer = np.append(self.span.lo, self.span.hi)
        ends = np.array([outer, np.where(is_known, np.append(self.hi.lo, self.lo.hi), outer)])
        if all((end.lo == end.hi).all() for end in (self.lo, self.hi)):
            lo, hi = self.at_ends.lo, self.at_ends.hi
            values = np.where(signs > 0, np.hstack([hi, hi[::-1]]), -np.hstack([lo, lo[::-1]]))
        else:
            values = g(ends.ravel(), np.tile(np.arange(2 * count), 2)).reshape(2, -1)
        ends[0] = np.where(is_known & (values[1] <= 0), ends[1], ends[0])
        # Where the outer end fails the test, a point further in may still pass it.
        if (
            k := np.flatnonzero((values[0] > 0) & (values[0] < np.inf) & (ends[0] != ends[1]))
        ).size:
            tries = ends[0, k] + (ends[1, k] - ends[0, k]) * _PROBES
            tries = np.clip(tries, ends[:, k].min(axis=0), ends[:, k].max(axis=0))
            found = g(tries.ravel(), np.tile(k, len(tries))).reshape(tries.shape)
            best = np.argmax(found <= 0, axis=0), np.arange(len(k))
            is_found = found[best] <= 0
            ends[:, k] = np.where(is_found, [tries[best], ends[1, k]], ends[0, k])
            values[0, k] = found[best]
        lower, upper = narrowed(g, ends, values, accuracy)[0].reshape(2, count)
        return Interval(np.minimum(lower, upper), np.maximum(lower, upper))

    @quiet
    def is_unique(self) -> Any:
        """Where F is defined and continuous between the ends, and has at most one zero there.

        The span is cut into pieces, on each of which either F is never zero or σ·F rises strictly,
        for one σ. Every zero is then a crossing in that direction, and between two such crossings
        there would be one in the other. The hull of all the cells is tried first.
        """
        count = len(self.span.lo)
        if count > 1 and Cells(self.residual, list(map(_hull, self.args))).is_unique().all():
            return np.ones(count, bool)
        signs, holds = self._directions()[0], np.isfinite(self.span.hi - self.span.lo)
        pieces, cells = self.span[holds], np.flatnonzero(holds)
        for _ in range(_GENERATIONS):
            if not cells.size:
                break
            values, slopes = self._with_slopes(pieces, cells)
            is_open = ~((slopes * signs[cells]).lo > 0) & ~(values.clearance > 0)
            operands = [pieces, *(p[cells] for p in self.parameters)]
            is_open |= self.residual.may_be_undefined(operands)
            holds &= np.bincount(cells[is_open], minlength=count) <= _MAX_OPEN
            is_open &= holds[cells]
            pieces, cells = _parts(pieces[is_open]), np.tile(cells[is_open], _PARTS)
        holds[cells] = False
        return holds

    def is_defined(self) -> Any:
        """Where the root is defined throughout the cell."""
        first, last = self.at_ends[0], self.at_ends[1]
        holds = ((first * last).hi <= 0) & (self.lo.hi <= self.hi.lo)
        if holds.any():
            holds[holds] = Cells(self.residual, [arg[holds] for arg in self.args]).is_unique()
        return holds

    @quiet
    def secant(self) -> Interval:
        """Enclose F(x)/(x − root). Here the two ends are x and another number, at which F is zero.

        That is a mean of the slopes between the root and x, if F is continuous there. Clear of the
        root it is also a quotient of two enclosures, which serves where F is not monotone. Both are
        taken piece by piece.
        """
        x, root, reach = self.lo, self.hi, self.span
        above = np.minimum(root.hi + (reach.hi - root.hi) * _DISTANCES, reach.hi)
        below = np.maximum(root.lo + (reach.lo - root.lo) * _DISTANCES, reach.lo)
        # The first piece on either side takes in the root.
        above[0], below[0], above[-1], below[-1] = root.lo, root.hi, reach.hi, reach.lo
        pieces = Interval([above[:-1], below[1:]], [above[1:], below[:-1]])
        values, slopes = self._with_slopes(pieces)
        # A maximum can hide a pole at the edge of a piece. The hull of all cells is tried first.
        if x.lo.size and self.residual.may_be_undefined(
            list(map(_hull, [reach, *self.parameters]))
        ):
            slopes = ENTIRE.where(
                self.residual.may_be_undefined([pieces, *self.parameters]), slopes
            )
        means = Interval(np.minimum.accumulate(slopes.lo, 1), np.maximum.accumulate(slopes.hi, 1))
        steps, is_met = pieces.clip(x) - root, (pieces.lo <= x.hi) & (x.lo <= pieces.hi)
        quotients = (values.clip(self._with_slopes(x)[0]) / steps).where(
            steps.clearance > 0, ENTIRE
        )
        both = quotients.clip(means).where(is_met, Interval(np.inf, -np.inf))
        value = Interval(both.lo.min(axis=(0, 1)), both.hi.max(axis=(0, 1)))
        return value.where(np.isfinite(reach.hi - reach.lo), ENTIRE)


def _hull(cells: Interval) -> Interval:
    return Interval(cells.lo.min(), cells.hi.max())


def _parts(pieces: Interval) -> Interval:
    """Each piece cut evenly, or in equal ratios if it spans decades."""
    shares, lo, hi = np.linspace(0, 1, _PARTS + 1)[:, None], pieces.lo, pieces.hi
    is_wide = (pieces.clearance > 0) & (pieces.magnitude > 16 * pieces.clearance)
    cuts = np.where(is_wide, lo * (hi / lo) ** shares, lo + (hi - lo) * shares)
    cuts = np.maximum.accumulate(np.fmin(np.fmax(cuts, lo), hi))
    cuts[0], cuts[-1] = lo, hi
    return Interval(cuts[:-1].ravel(), cuts[1:].ravel())


def expand_root(residual: Residual, args: Sequence[Jet], order: int) -> Jet:
    """The jet of the root, by implicit differentiation.

    Coefficient k of F(s(t); p(t)) is zero. It is F_s·sₖ, plus what it would be with sₖ left out.
    """
    cells = Cells(residual, [arg[0] for arg in args])
    terms = [cells.shaped(cells.root())]
    if not any(arg.terms[1:] for arg in args):
        return Jet(terms, order)
    parameters = args[2:]
    slope = residual.expand([Jet([*terms, ONE], 1), *(Jet([p[0]], 1) for p in parameters)])[1]
    for k in range(1, order + 1):
        rest = residual.expand([Jet(terms, k), *(Jet(p.terms, k) for p in parameters)])[k]
        terms.append(-rest / slope)
    is_smooth = cells.is_defined().reshape(cells.shape) & (slope.clearance > 0)
    for arg in args:  # an argument that may be undefined has no bounded slope
        is_smooth = is_smooth & np.isfinite(arg[1].magnitude)
    return Jet(terms, order).rough_where(~(is_smooth & np.isfinite(slope.magnitude)))


def expand_unique(residual: Residual, args: Sequence[Jet], order: int) -> Jet:
    """1 where F is defined and continuous between the ends and has at most one zero; else 0."""
    if order:
        return Jet([Interval(0.0, 1.0)], order).rough_where(True)
    cells = Cells(residual, [arg[0] for arg in args])
    return Jet([cells.shaped(Interval(1.0 * cells.is_unique(), 1.0))], order)


def expand_secant(residual: Residual, args: Sequence[Jet], order: int) -> Jet:
    """F(x)/(x − root) from x and the root, which is defined where F(root) = 0 and x ≠ root."""
    if order:
        return Jet([ENTIRE], order).rough_where(True)
    cells = Cells(residual, [arg[0] for arg in args])
    return Jet([cells.shaped(cells.secant())], order)


# The functions of an equation. Each takes two values of the unknown, and then the parameters.
KINDS: dict[str, Callable[[Residual, Sequence[Jet], int], Jet]] = {
    "solve": expand_root,
    "unique": expand_unique,
    "secant": expand_secant,
}
