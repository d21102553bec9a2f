"""Close the bracket on one formula: intervals discard cells, and HiGHS takes what is left."""

import math
import time
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize

from netwright.arrays import Bools, Floats, Ints
from netwright.errors import UnreachableError
from netwright.formula.box import Box
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr, walk
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.optimize.bracketing.relaxation import floor_of, relax
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet

_STARTS = 3
_CUTS = 4096  # in a turn of the intervals, divided by the number of variables
_TURN = 40  # rounds of cutting
_MAX_CELLS = 2**22  # times the number of variables
_MAX_GROUPS = 8
_BISECTIONS = 60
_MAX_KINKS, _SEGMENTS = 16, 256  # that are searched in a turn


class Search:
    """The least value lies in [`lower`, `upper`], and the formula is at most `upper` at `point`."""

    def __init__(self, text: str, box: Box, tol: float, *, intervals: bool) -> None:
        self._text, self._box, self._tol, self._intervals = text, box, tol, intervals
        formula, ranges = Formula.parse(text, box), Ranges(box)
        check_defined(formula, ranges)
        self._root, self._inputs = formula.root, ranges.inputs_of(formula.root)
        self._limits = ranges.limits[[name in formula.root.variables for name in box]]
        self._ranges, self._cells = ranges, ranges.partition(formula.root)
        self._discarded = math.inf  # the least bound on a cell that has been dropped
        self._floors: list[tuple[Interval, float]] = []  # the solver's, each with its box
        self._trusts_solver, self._random = True, np.random.default_rng(0)
        self._patience = 1.0  # seconds for each method's next turn
        self._compiling = 0.0  # the seconds that the last network took
        self._point, self._value = self._limits.middle, Interval(-np.inf, np.inf)
        points = ranges.points_of(formula.root)
        for start in np.argsort(ranges.samples(formula.root), kind="stable")[:_STARTS]:
            self._try(points[:, start])
        self._discard()

    @property
    def point(self) -> dict[str, float]:
        return dict(zip((v.name for v in self._inputs), self._point.tolist(), strict=True))

    @property
    def upper(self) -> float:
        return float(self._value.hi)

    @property
    def lower(self) -> float:
        return min(float(self._cells.values.lo.min(initial=self._discarded)), float(self._value.lo))

    @property
    def is_closed(self) -> bool:
        return not self._cells.values.lo.size

    @property
    def used_solver(self) -> bool:
        return bool(self._floors)

    @property
    def _enough(self) -> float:
        return self.upper - 0.98 * self._tol

    def advance(self, deadline: float) -> None:
        """Take one turn of each method, twice as long as the last."""
        began = time.monotonic()
        self._try_kinks()
        while self._intervals and self._cut(deadline):
            if time.monotonic() - began > self._patience:
                break
        if not np.isfinite(self._value.magnitude):
            raise UnreachableError("the formula overflows float64; give a smaller box")
        if not self._value.hi - self._value.lo < self._tol:
            raise UnreachableError(
                f"float64 fixes the formula near its minimum only to within "
                f"{self._value.hi - self._value.lo:.2g}; give a larger tolerance, or a smaller box"
            )
        if self._trusts_solver and not self.is_closed and time.monotonic() < deadline:
            self._solve(deadline)
        if self._is_solver_wrong:
            # Cells that were dropped on its word are gone, so the intervals begin again.
            self._cells, self._discarded = self._ranges.partition(self._root), math.inf
            self._floors, self._trusts_solver = [], False
            self._discard()
        self._patience *= 2

    @property
    def _is_solver_wrong(self) -> bool:
        """Whether the formula itself, at the best point, is below one of the solver's floors."""
        return any(
            self.upper < floor and np.all((box.lo <= self._point) & (self._point <= box.hi))
            for box, floor in self._floors
        )

    def _try_kinks(self) -> None:
        """Start from the lowest point found on a kink, in the cells that may go lowest."""
        if self.is_closed or not self._inputs:
            return
        lowest = np.resize(np.argsort(self._cells.values.lo, kind="stable"), _SEGMENTS)
        cells = self._cells.cells[: len(self._inputs), lowest]
        points = on_kinks(self._root, self._inputs, cells, self._random)
        values = sample(self._root, dict(zip(self._inputs, points, strict=True)))
        if np.any(is_lower := values < self._value.lo - 0.01 * self._tol):
            self._try(points[:, np.where(is_lower, values, np.inf).argmin()])
            self._discard()

    def _try(self, start: Floats) -> None:
        start = np.clip(start, self._limits.lo, self._limits.hi)
        for point in (start, descend(self._root, self._inputs, self._limits, start)):
            value = enclose(self._root, dict(zip(self._inputs, map(Interval, point), strict=True)))
            if value.hi < self.upper:
                self._point, self._value = point, value

    def _discard(self) -> None:
        cells = self._cells
        live = ~(cells.values.lo >= self._enough)
        self._discarded = float(cells.values.lo[~live].min(initial=self._discarded))
        cells.keep(live)

    def _cut(self, deadline: float) -> bool:
        """Branch and bound for a turn; False if there is no use in another."""
        cells, count = self._cells, len(self._inputs)
        for _ in range(_TURN):
            if self.is_closed or time.monotonic() > deadline or cells.cells.lo.size > _MAX_CELLS:
                return False
            if not cells.refine(self._enough - cells.values.lo, _CUTS // count**2 + 1):
                return False
            middles = cells.cells[:count, -2 * _CUTS :].middle
            values = sample(self._root, dict(zip(self._inputs, middles, strict=True)))
            best = np.nan_to_num(values, nan=np.inf).argmin()
            if values[best] < self._value.lo - 0.01 * self._tol:
                self._try(middles[:, best])
            self._discard()
        return True

    def _solve(self, deadline: float) -> None:
        """Bound each group of cells by a network on its hull, as coarse as its gap allows."""
        cells, names = self._cells.cells[: len(self._inputs)], [v.name for v in self._inputs]
        floors = self._cells.values.lo.copy()
        end = min(deadline, time.monotonic() + self._patience * (1 if self._intervals else 1e9))
        for group in sorted(_groups(cells), key=lambda group: floors[group].min()):
            box = Interval(cells.lo[:, group].min(axis=1), cells.hi[:, group].max(axis=1))
            hull = self._box | dict(zip(names, zip(box.lo, box.hi, strict=True), strict=True))
            while floors[group].min() < self._enough and time.monotonic() < end:
                gap = self.upper - floors[group].min()
                error = max(0.3 * self._tol, min(gap / 100, 1e3 * self._tol))
                began = time.monotonic()
                if self._intervals and began + self._compiling > deadline:
                    break  # a compilation cannot be cut short, so the intervals get what is left
                relaxation = relax(self._text, hull, error)
                self._compiling = time.monotonic() - began
                if relaxation is None:
                    break
                floor = floor_of(relaxation, min(self._enough, self.upper - 3 * error), end)
                if floor.point is not None:
                    self._try(floor.point[[name in names for name in hull]])
                if floor.lower > floors[group].min():
                    self._floors.append((box, floor.lower))
                floors[group] = np.maximum(floors[group], floor.lower)
                if not floor.finished or not self.upper - floors[group].min() < 0.9 * gap:
                    break
        self._cells.values = Interval(floors, np.maximum(floors, self._cells.values.hi))
        self._discard()


def _groups(cells: Interval) -> list[Ints]:
    """Sort cells (variables, n) into a few groups that planes across the axes keep apart."""
    done: list[Ints] = []
    waiting: list[Ints] = [np.arange(cells.lo.shape[1])]
    while waiting and len(done) + len(waiting) < _MAX_GROUPS:
        group = waiting.pop(0)
        for lo, hi in zip(cells.lo[:, group], cells.hi[:, group], strict=True):
            order = np.argsort(lo, kind="stable")
            gaps = lo[order][1:] - np.maximum.accumulate(hi[order])[:-1]
            if gaps.max(initial=0) > 0:
                waiting += np.split(group[order], [gaps.argmax() + 1])
                break
        else:
            done.append(group)
    return done + waiting


@quiet
def on_kinks(
    root: Expr, inputs: Sequence[Expr], cells: Interval, random: np.random.Generator
) -> Floats:
    """Points (variables, n) where two branches of an abs, max or the like meet, in `cells`.

    A ridge along a kink can be too narrow for any sample, but the difference of the branches
    changes sign across it, which bisection follows. This is a heuristic too.
    """
    kinks = [pair for node in walk([root]) if node.variables for pair in pairwise(node.branches)]
    shares = random.uniform(-0.5, 1.5, cells.lo.shape).clip(0, 1)
    ends = cells.lo * (1 - shares) + cells.hi * shares, cells.lo * shares + cells.hi * (1 - shares)

    def is_above(kink: tuple[Expr, Expr], points: Floats) -> Bools:
        given = dict(zip(inputs, points, strict=True))
        return np.broadcast_to(sample(kink[0], given) > sample(kink[1], given), points.shape[1:])

    found = [ends[0]]
    for index in random.permutation(len(kinks))[:_MAX_KINKS]:
        first, second = (is_above(kinks[index], end) for end in ends)
        above, below = (np.where(side, *ends)[:, first != second] for side in (first, second))
        for _ in range(_BISECTIONS if above.size else 0):
            middle = above / 2 + below / 2
            side = is_above(kinks[index], middle)
            above, below = np.where(side, middle, above), np.where(side, below, middle)
        found += [above, below]
    return np.hstack(found)


_STEP = 1e-6  # of a variable's range, for central differences
_HUGE = 1e300


@quiet
def descend(root: Expr, inputs: Sequence[Expr], limits: Interval, start: Floats) -> Floats:
    """A point of the box that is near a local minimum below `start`.

    This is a heuristic: only enclosures at its points are claimed.
    """
    lo, hi, count = limits.lo[:, None], limits.hi[:, None], len(inputs)

    def place(shares: Floats) -> Floats:
        return np.clip(lo * (1 - shares) + hi * shares, lo, hi)

    def at(shares: Floats) -> Floats:
        values = sample(root, dict(zip(inputs, place(shares), strict=True)))
        return np.nan_to_num(values, nan=_HUGE, posinf=_HUGE, neginf=-_HUGE)

    def with_slope(share: Floats) -> tuple[float, Floats]:
        up, down = (np.clip(share[:, None] + s * np.eye(count), 0, 1) for s in (_STEP, -_STEP))
        values = at(np.column_stack([share, up, down]))
        return values[0], (values[1 : count + 1] - values[count + 1 :]) / np.diag(up - down)

    first = np.clip((start / 2 - limits.lo / 2) / (limits.hi / 2 - limits.lo / 2), 0, 1)
    options = {"maxfun": 150, "ftol": 1e-15, "gtol": 0}
    found = minimize(
        with_slope, first, jac=True, method="L-BFGS-B", bounds=[(0, 1)] * count, options=options
    )
    # Random steps of every length get past the kinks at which a gradient method stalls.
    best, random = np.nan_to_num(found.x), np.random.default_rng(0)
    for _ in range(12):
        steps = random.normal(size=(count, 256)) * np.geomspace(1e-1, 1e-13, 256)
        trials = np.column_stack([best, np.clip(best[:, None] + steps, 0, 1)])
        if not (winner := at(trials).argmin()):
            break
        best = trials[:, winner]
    return place(best[:, None])[:, 0]
