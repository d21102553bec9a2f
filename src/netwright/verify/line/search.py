"""Bracket the largest gap between a formula and a stream of linear pieces."""

import math
import time
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.formula.evaluate import evaluate, expand
from netwright.formula.expr import Expr
from netwright.rigor.gap import cut, taylor_bounds
from netwright.rigor.interval import TINY, Interval
from netwright.rigor.jet import Jet
from netwright.verify.line.enclosures import Pieces
from netwright.verify.line.model import BLOCK, Model

_SLACK = 1.01
_ORDER = 3
_SCREENED, _EXPANDED = 2**15, 2**11  # cells at a time
_SCREENINGS = 5
_SPARE = 50_000  # cells that go to tightening a bound that already meets the tolerance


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
        screenings = _SCREENINGS if len(pieces) > 2 * BLOCK else 0
        self._open = [_Cells(pieces.outer, np.arange(len(pieces)), math.inf, screenings)]
        model = Model(self._expand, pieces) if screenings else None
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

    def _screen(self, cells: _Cells, pieces: Pieces, model: Model) -> list[_Cells]:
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
            line = Jet([pieces.values(x[0], piece), x[1] * pieces.slopes(piece)], x.order)
            return self._expand(x) - line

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
