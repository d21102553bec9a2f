"""Bracket the largest gap between a formula and a stream of linear pieces.

Taylor's theorem bounds the gap on a cell, but jets cost tens of microseconds a cell. So many short
pieces are first screened by a Taylor model: one jet serves a block of them, and a cell costs only
some floating-point arithmetic, whose rounding is bounded beforehand.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.formula.evaluate import evaluate, expand
from netwright.formula.expr import Expr
from netwright.rigor.gap import cut, parabola, taylor_bounds
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import TINY, UNIT_ROUNDOFF, round_up
from netwright.verify.line.sweep import Pieces

BLOCK = 24  # pieces
_MODEL_ORDER = 8  # of the remainder on a block

# In a model of order n, no term passes through more than 2n + 4 roundings, and each of the n
# factors in a power of t has one of its own: under 32 in all.
_ROUNDING = 32 * UNIT_ROUNDOFF
_FLOOR = 2.0**-200  # under lengths, so that what they lose to underflow is relatively small

_SLACK = 1.01
_ORDER = 3  # of the jets on single cells
_SCREENED, _EXPANDED = 2**15, 2**11  # cells at a time
_FEW = 2 * BLOCK  # pieces, which are not worth a model
_SCREENINGS = 5
_SPARE = 50_000  # cells that go to tightening a bound that already meets the tolerance


@dataclass(frozen=True)
class Screening:
    """On each cell the gap is at most `upper`; finer cells may take off up to `excess`.

    It is roughly `seen` at `where`, which is on the cell's piece unless `seen` is zero.
    """

    upper: Floats
    excess: Floats
    seen: Floats
    where: Floats


class TaylorModel:
    """On each block, the formula is within `error` of a polynomial in t = (x - centre)/unit."""

    def __init__(self, expand: Callable[[Jet], Jet], pieces: Pieces) -> None:
        self._pieces = pieces
        first = np.arange(0, len(pieces), BLOCK)
        last = np.minimum(first + BLOCK, len(pieces)) - 1
        blocks, count = Interval(pieces.outer.lo[first], pieces.outer.hi[last]), len(first)
        self._centre = blocks.middle
        radius = (blocks - Interval(self._centre)).magnitude
        self._unit = np.ldexp(0.5, np.frexp(radius)[1])
        both = Interval.concatenate([Interval(self._centre), blocks])
        jet = expand(Jet([both, Interval(np.tile(self._unit, 2))], _MODEL_ORDER))
        terms = [jet[k].broadcast((2 * count,)) for k in range(_MODEL_ORDER + 1)]
        self._coefficients = np.array([term[:count].middle for term in terms[:-1]])
        error = terms[-1][count:].magnitude
        for term, middle in zip(terms[-2::-1], self._coefficients[::-1], strict=True):
            error = error * (radius / self._unit) + (term[:count] - middle).magnitude
        self._error = round_up(error)

    def screen(self, cells: Interval, piece: Ints) -> Screening:
        """Bound |formula - line| on cells of these pieces, by a parabola and a cubic remainder."""
        pieces, block, middle = self._pieces, piece // BLOCK, cells.middle
        unit, coefficients = self._unit[block], self._coefficients[:, block]
        radius = np.maximum(cells.hi - middle, middle - cells.lo)
        r = radius / unit * (1 + 8 * UNIT_ROUNDOFF) + _FLOOR
        t = (middle - self._centre[block]) / unit
        height, slope = pieces.height[piece], pieces.slope[piece]
        run = middle - pieces.anchor[piece]

        # The two large terms cancel first, so that later roundings are of small numbers.
        coefficients[0] -= height
        a, b, c = _shifted(coefficients, t, 3)
        a, b = a - slope * run, b - slope * unit
        size, _, _, third = _shifted(abs(coefficients), abs(t) + r, 4)
        size += (abs(slope) + TINY) * (abs(run) + r * unit)
        noise = _ROUNDING * size + UNIT_ROUNDOFF * abs(height) + self._error[block]
        cubic = third * r * r * r
        upper = round_up(parabola(Interval(a), Interval(b), Interval(c), r) + cubic + noise)

        peak = np.clip(np.nan_to_num(-b / (2 * c)), -r, r) * unit + middle
        places = pieces.within(np.array([cells.lo, peak, cells.hi]), piece)
        h = (places - middle) / unit
        gaps = np.fmax(abs(a + h * (b + h * c)) - cubic - noise, 0.0)
        best = gaps.argmax(axis=0), np.arange(len(piece))
        return Screening(np.fmin(upper, np.inf), 2 * cubic, gaps[best], places[best])


def _shifted(coefficients: Floats, t: Floats, count: int) -> list[Floats]:
    """The first Taylor coefficients of polynomials about t, by repeated synthetic division."""
    rows = list(coefficients)
    for done in range(count):
        for k in range(len(rows) - 2, done - 1, -1):
            rows[k] = rows[k] + t * rows[k + 1]
    return rows[:count]


class OutOfTime(Exception):
    """The deadline has passed."""


@dataclass(frozen=True)
class _Cells:
    """Parts of pieces, on which the gap is at most `bound`, to be screened `screenings` times."""

    span: Interval
    piece: Ints
    bound: float
    screenings: int


class Search:
    """The gap is at least `seen` at `where`, and at most `upper` on the pieces taken so far."""

    def __init__(self, root: Expr, variable: Expr, tol: float, deadline: float, at: float) -> None:
        self._root, self._variable, self._tol, self._deadline = root, variable, tol, deadline
        self.seen, self.where = 0.0, at
        self._settled, self._spare = 0.0, _SPARE
        self._open: list[_Cells] = []

    @property
    def upper(self) -> float:
        return max([self._settled, *(cells.bound for cells in self._open)])

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime

    def note(self, seen: float, where: float) -> None:
        if seen > self.seen:
            self.seen, self.where = seen, where

    def take(self, pieces: Pieces) -> None:
        """Bound the gap on more pieces; `upper` holds for them even if time runs out."""
        self._spare += len(pieces) // 4
        screenings = _SCREENINGS if len(pieces) > _FEW else 0
        self._open = [_Cells(pieces.outer, np.arange(len(pieces)), math.inf, screenings)]
        model = TaylorModel(self._expand, pieces) if screenings else None
        while self._open:
            self.check_time()
            cells = self._open[-1]
            if model and cells.screenings:
                self._open[-1:] = self._screen(cells, pieces, model)
            else:
                self._open[-1:] = self._refine(cells, pieces)

    def _enough(self) -> float:
        """A cell with this bound needs no more work."""
        close = _SLACK * self.seen
        if max(self.seen, self._settled) > self._tol:
            # Only a witness is left to find, and rounding hides those just past the tolerance.
            return close if self.seen > self._tol else max(self._tol, min(close, self._settled))
        return min(self._tol, max(close, self._settled)) if self._spare > 0 else self._tol

    def _screen(self, cells: _Cells, pieces: Pieces, model: TaylorModel) -> list[_Cells]:
        found = model.screen(cells.span, cells.piece)
        if found.seen[best := found.seen.argmax(0, keepdims=True)] > self.seen:
            self._look(found.where[best], cells.piece[best], pieces)
        enough = self._enough()
        loose = found.upper > enough
        self._settled = max(self._settled, float(found.upper[~loose].max(initial=0.0)))
        hopeful = loose & (found.upper - found.excess < enough)
        hard, finer = np.flatnonzero(loose & ~hopeful), np.flatnonzero(hopeful)
        return [
            *_batches(cells, hard, found.upper, parts=1, screenings=0),
            *_batches(cells, finer, found.upper, parts=4, screenings=cells.screenings - 1),
        ]

    def _refine(self, cells: _Cells, pieces: Pieces) -> list[_Cells]:
        def difference(x: Jet, piece: Ints) -> Jet:
            return self._expand(x) - pieces.jet(x, piece)

        span, piece = cells.span, cells.piece
        self._spare -= len(piece)
        middle, gaps, bounds = taylor_bounds(difference, span, piece, _ORDER, rescale=True)
        on_piece = pieces.within(middle, piece) == middle
        seen = np.where(on_piece, gaps.clearance, 0.0)
        self.note(float(seen.max()), float(middle[seen.argmax()]))

        # A steep line overshoots between the true end of its piece and the next float.
        divisible = (span.lo < middle) & (middle < span.hi)
        slivers = np.flatnonzero((bounds > self._enough()) & ~(divisible & on_piece))
        if len(slivers):
            reach = pieces.spans(piece[slivers])
            values = pieces.values(span[slivers], piece[slivers]).clip(reach.lo, reach.hi)
            direct = (self._enclose(span[slivers]) - values).magnitude
            bounds[slivers] = np.minimum(bounds[slivers], direct)

        if bounds.max() > self._enough():
            worst = np.argsort(bounds)[-8:]
            self._look(np.append(span.lo[worst], span.hi[worst]), np.tile(piece[worst], 2), pieces)
        # Cutting gains nothing once a bound is within rounding of the gap at the cell's middle.
        rounding = 2.0**-45 if self._spare > 0 else 2.0**-26
        floor = gaps.magnitude * (1 + rounding) + (gaps.hi - gaps.lo) / 4 + 16 * TINY
        drowned = on_piece & (bounds <= floor)
        loose = (bounds > self._enough()) & divisible & ~drowned
        self._settled = max(self._settled, float(bounds[~loose].max(initial=0.0)))
        parts = 4 if loose.sum() > 32 else 16
        return _batches(cells, np.flatnonzero(loose), bounds, parts=parts, screenings=0)

    def _look(self, x: Floats, piece: Ints, pieces: Pieces) -> None:
        """Note the gap at the floats of these pieces that are nearest to x."""
        x = pieces.within(x, piece)
        if (real := ~np.isnan(x)).any():
            at = Interval(x[real])
            seen = (self._enclose(at) - pieces.values(at, piece[real])).clearance
            self.note(float(seen.max()), float(at.lo[seen.argmax()]))

    def _enclose(self, x: Interval) -> Interval:
        return self._expand(Jet([x], 0))[0]

    def _expand(self, x: Jet) -> Jet:
        """The formula's jet, node by node, since a long formula could outlast the deadline."""

        def step(node: Expr, args: list[Jet]) -> Jet:
            self.check_time()
            return expand(node, {self._variable: x, **dict(zip(node.args, args, strict=True))})

        return evaluate([self._root], {self._variable: x}, step)[0]


def _batches(
    cells: _Cells, chosen: Ints, bounds: Floats, *, parts: int, screenings: int
) -> list[_Cells]:
    """The chosen cells, each cut into parts, with the worst last so that they are taken first."""
    chosen = chosen[np.argsort(bounds[chosen])]
    size = (_SCREENED if screenings else _EXPANDED) // parts
    batches = []
    for start in range(0, len(chosen), size):
        some = chosen[start : start + size]
        lo, hi, piece = cut(cells.span.lo[some], cells.span.hi[some], cells.piece[some], parts)
        real, bound = lo < hi, min(cells.bound, float(bounds[some[-1]]))
        batches.append(_Cells(Interval(lo[real], hi[real]), piece[real], bound, screenings))
    return batches
