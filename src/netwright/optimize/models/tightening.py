"""Narrow the bounds of a lifted model's columns without losing a feasible point."""

import time
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.formula.evaluate import enclose
from netwright.formula.expr import Expr
from netwright.optimize.bracketing.loop import check_time
from netwright.optimize.milp import highs
from netwright.optimize.models.duality import LinearRelaxation
from netwright.optimize.models.linear import RESIDUAL, Scaled
from netwright.optimize.models.problem import ARGUMENT, Curve, Lifted, Product, whole_bounds
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import dot_error, quiet

HUGE = 1e15  # a bound past this is of no use to a solver, and counts as none
_ROUNDS = 30
_PROGRESS = 1e-2  # of a range: what a round must gain somewhere for another to follow
_NEAR_END = 10.0 ** np.array([-12, -9, -6, -4, -3, -2])
_SHARES = np.sort(np.concatenate([np.linspace(0, 1, 25), _NEAR_END, 1 - _NEAR_END]))
_DECADES = np.concatenate([[0.0], np.geomspace(1e-9, HUGE, len(_SHARES) - 1)])
_LARGE = 1e4  # a variable that stays below this is not worth a `sufficient` bound


@quiet
def propagate(lifted: Lifted, bounds: Interval, last: Interval | None = None) -> Interval | None:
    """Pass bounds through the rows and terms, both ways. None if no point is left.

    Curves whose columns have hardly moved since the `last` result are passed over.
    """
    lo, hi = _usable(bounds)
    products = [term.identity for term in lifted.terms if isinstance(term, Product)]
    x, y, w = np.array(products, int).reshape(-1, 3).T
    curves: dict[Expr, list[tuple[int, int]]] = defaultdict(list)
    for term in lifted.terms:
        if isinstance(term, Curve):
            curves[term.function].append((term.arguments[0], term.column))

    def narrow(columns: Ints, found: Interval) -> None:
        (below, above), old = _usable(found), Interval(lo.copy(), hi.copy())
        np.fmax.at(lo, columns, below)
        np.fmin.at(hi, columns, above)
        # Ends that cross only by the rounding in a model's data leave a point.
        is_near = (lo > hi) & (lo - hi < _slack(lo))
        ends = Interval.where(is_near, Interval(hi, lo).clip(old.lo, old.hi), Interval(lo, hi))
        ends = whole_bounds(ends, lifted.integer)
        lo[:], hi[:] = ends.lo, ends.hi

    moved = np.ones(len(lo), bool) if last is None else has_shrunk(last, bounds, _PROGRESS)
    for _ in range(_ROUNDS):
        before = Interval(lo.copy(), hi.copy())
        now = Interval(lo, hi)  # which sees every change
        narrow(lifted.matrix.indices, _by_rows(lifted, now))
        if products and np.all(lo <= hi):
            narrow(w, now[x] * now[y])
            narrow(np.append(x, y), _factors(now[np.append(w, w)], now[np.append(y, x)]))
        moved |= has_shrunk(before, now, _PROGRESS)
        for function, pairs in curves.items():
            check_time()
            arguments, values = np.array(pairs)[moved[np.array(pairs)].any(axis=1)].T
            if arguments.size and np.all(lo <= hi):
                found = _by_curve(function, now[arguments], now[values])
                narrow(np.append(arguments, values), Interval.concatenate(found))
        if np.any((lo > hi) | (lo == np.inf) | (hi == -np.inf)):
            return None
        if not (moved := has_shrunk(before, now, _PROGRESS)).any():
            break
    return Interval(lo + 0.0, hi + 0.0)


def _slack(sizes: Floats) -> Floats:
    slack: Floats = RESIDUAL * np.maximum(abs(sizes), 1.0)
    return slack


def _usable(bounds: Interval) -> tuple[Floats, Floats]:
    """Ends that are no tighter, and are either infinite or within `HUGE`."""
    lo, hi = (np.where((end > HUGE) & (end < np.inf), HUGE, end) for end in (bounds.lo, -bounds.hi))
    return np.where(lo < -HUGE, -np.inf, lo), np.where(hi < -HUGE, np.inf, -hi)


@quiet
def has_shrunk(before: Interval, after: Interval, share: float) -> Bools:
    """Where an end has moved by a share of the range, or of its own size if there is no range."""
    widths = before.hi - before.lo
    marks = np.zeros(len(widths), bool)
    for old, new in ((before.lo, after.lo), (before.hi, after.hi)):
        marks |= abs(new - old) > share * np.where(np.isfinite(widths), widths, abs(new))
    return marks


def _by_rows(lifted: Lifted, bounds: Interval) -> Interval:
    """For each entry of the matrix, what the rest of its row leaves to its column."""
    matrix, count = lifted.matrix, len(lifted.sides)
    lengths = np.diff(matrix.indptr)
    rows = np.repeat(np.arange(count), lengths)
    terms = bounds[matrix.indices] * matrix.data
    ends = []
    for sign, parts, sides in (
        (-1, terms.hi, lifted.sides[:, 0]),
        (1, terms.lo, lifted.sides[:, 1]),
    ):
        is_open = np.isinf(parts)
        finite = np.where(is_open, 0.0, parts)
        sizes = np.bincount(rows, abs(finite), count) + abs(sides)
        left = (sides - np.bincount(rows, finite, count))[rows] + finite
        left += sign * (dot_error(int(lengths.max())) * sizes)[rows]
        ends.append(
            np.where(np.bincount(rows, is_open, count)[rows] > is_open, sign * np.inf, left)
        )
    # A row that is missed only by the rounding in a model's data is taken to be met.
    found, own = Interval(*ends) / matrix.data, bounds[matrix.indices]
    loose = found.widen(RESIDUAL / abs(matrix.data))
    is_near = (loose.lo <= own.hi) & (own.lo <= loose.hi) & ~lifted.integer[matrix.indices]
    return Interval.where(is_near, found.clip(own.lo, own.hi), loose)


@quiet
def sufficient(lifted: Lifted, bounds: Interval) -> Interval:
    """Bounds that lose points, but no value of the objective.

    Let a variable be in no term, and let it outweigh the side and all else in each of its rows once
    it passes ±r. A point stays feasible, at the same objective, if it is moved back to ±r.
    """
    matrix, count = lifted.matrix, len(lifted.sides)
    rows = np.repeat(np.arange(count), np.diff(matrix.indptr))
    sizes, largest = abs(matrix.data) * bounds.magnitude[matrix.indices], np.zeros(count)
    np.maximum.at(largest, rows, sizes)
    is_largest = sizes == largest[rows]
    rest = np.bincount(rows, np.where(is_largest, 0.0, sizes), count)
    rest += np.where(np.isfinite(lifted.sides), abs(lifted.sides), 0.0).max(axis=1)
    is_alone = is_largest & (np.bincount(rows, is_largest, count) == 1)[rows]
    reach = np.ones(len(bounds.lo))
    needs = np.ceil(2 * rest[rows] / abs(matrix.data))  # the factor makes up for all rounding
    np.maximum.at(reach, matrix.indices, np.where(is_alone, needs, np.inf))
    is_cut = (lifted.owners < 0) & (bounds.magnitude > _LARGE) & (reach <= HUGE)
    is_cut[[k for term in lifted.terms for k in term.arguments]] = False
    return Interval.where(is_cut, Interval(-reach, reach).clip(bounds.lo, bounds.hi), bounds)


def _factors(products: Interval, others: Interval) -> Interval:
    """Where both may be zero, a factor can be anything."""
    is_free = (products.clearance == 0) & (others.clearance == 0)
    return Interval.where(is_free, Interval(-np.inf, np.inf), products / others)


def _by_curve(function: Expr, arguments: Interval, values: Interval) -> list[Interval]:
    """Cut each argument's range into cells, and keep those on which the value may be allowed."""
    lo, hi = arguments.lo[:, None], arguments.hi[:, None]
    whole = np.concatenate([-_DECADES[:0:-2], _DECADES[::2]])
    open_ended = np.where(np.isfinite(lo), lo + _DECADES, hi - _DECADES[::-1])
    edges = np.where(np.isfinite(hi - lo), lo + (hi - lo) * _SHARES, open_ended)
    edges = np.where(np.isfinite(edges), edges, whole).clip(lo, hi)
    edges = np.hstack([lo, edges[:, 1:-1], hi])
    cells = Interval(edges[:, :-1], edges[:, 1:])
    images, values = enclose(function, {ARGUMENT: cells}), values[:, None]
    met = images.meet(values)
    is_kept = met.lo <= met.hi
    # If no cell is left, the rounding in a model's data may be the cause.
    is_kept |= (met.lo - met.hi < _slack(met.lo)) & ~is_kept.any(axis=1, keepdims=True)
    images = images.clip(values.lo, values.hi)
    return [
        Interval(
            each.lo.min(axis=1, where=is_kept, initial=np.inf),
            each.hi.max(axis=1, where=is_kept, initial=-np.inf),
        )
        for each in (cells, images)
    ]


@quiet
def by_linear_programs(
    scaled: Scaled, columns: Sequence[int], bounds: Interval, deadline: float
) -> Interval | None:
    """Minimise and maximise each of `columns` over a linear relaxation. None if it is empty.

    The solver only suggests multipliers for the rows, from which the bound is then proved.
    """
    relaxation, box = LinearRelaxation(scaled.program), scaled.program.bounds.copy()
    solver, is_reached = relaxation.solver, np.zeros(box.shape, bool)
    solver.setOptionValue("simplex_strategy", 4)  # primal, since only the costs change
    for column in columns:
        for side, sign in enumerate((1, -1)):
            if is_reached[column, side] or (left := deadline - time.monotonic()) <= 0:
                continue
            costs = np.zeros(len(box))
            costs[column] = sign
            solver.changeColCost(column, sign)
            least, point = relaxation.least(costs, box, left)
            if least == np.inf:
                return None
            if point is not None:
                is_reached |= abs(point[:, None] - box) < 1e-7
                box[column, side] = sign * max(least, sign * box[column, side])
            elif solver.getModelStatus() == highs.library().HighsModelStatus.kInfeasible:
                deadline = 0.0
            solver.changeColCost(column, 0.0)
    count = len(bounds.lo)
    found = Interval(*box[:count].T) * scaled.units[:count] + scaled.origins[:count]
    return bounds.meet(found)
