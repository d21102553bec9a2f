"""Narrow the bounds of a lifted model's columns without losing a feasible point."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.formula.evaluate import enclose
from netwright.formula.expr import Expr
from netwright.optimize.bracketing.loop import check_time
from netwright.optimize.milp import highs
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
_NOISE = 1e-13  # of the largest multiplier: a smaller one is a solver's way of writing 0
_FAR = 1e12  # within which an unbounded column is taken to lie, where rounding gives it a cost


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
    program = replace(scaled.program, integer=np.zeros(len(scaled.units), bool))
    solver, statuses = highs.loaded(program), highs.library().HighsModelStatus
    solver.setOptionValue("presolve", "off")
    solver.setOptionValue("simplex_strategy", 4)  # primal, since only the costs change
    box, transposed = program.bounds.copy(), program.matrix.T.tocsr()
    sizes = abs(transposed)
    is_reached = np.zeros(box.shape, bool)

    def proved(costs: Floats, duals: Floats) -> float:
        """A lower bound on costs · u, since that is duals · (matrix @ u) + reduced · u.

        A reduced cost that is merely small counts in full. Only one whose terms cancel to within
        rounding lets an unbounded column be taken to lie within `_FAR`.
        """
        sides = np.where(duals > 0, *program.sides.T)
        is_used = np.isfinite(sides) & (abs(duals) > _NOISE * abs(duals).max(initial=0))
        duals = np.where(is_used, duals, 0.0)
        error = dot_error(len(duals) + len(costs))
        reduced, terms = costs - transposed @ duals, sizes @ abs(duals) + abs(costs)
        far = np.nan_to_num(box.T, posinf=_FAR, neginf=-_FAR)
        limits, doubt = np.where(abs(reduced) <= RESIDUAL * terms, far, box.T), error * terms
        least = (Interval(reduced - doubt, reduced + doubt) * Interval(*limits)).lo
        parts = np.concatenate([least, (duals * sides)[duals != 0], -RESIDUAL * abs(duals)])
        return float(parts.sum() - error * abs(parts).sum())

    for column in columns:
        for side, sign in enumerate((1, -1)):
            if is_reached[column, side] or (left := deadline - time.monotonic()) <= 0:
                continue
            costs = np.zeros(len(box))
            costs[column] = sign
            solver.changeColCost(column, sign)
            solver.setOptionValue("time_limit", solver.getRunTime() + left)
            solver.run()
            if (status := solver.getModelStatus()) == statuses.kInfeasible:
                _, has_ray, ray = solver.getDualRay()
                if has_ray and proved(0 * costs, np.array(ray)) > 0:
                    return None
                deadline = 0.0
            elif status == statuses.kOptimal:
                solution = solver.getSolution()
                is_reached |= abs(np.array(solution.col_value)[:, None] - box) < 1e-7
                least = proved(costs, np.array(solution.row_dual))
                box[column, side] = sign * np.fmax(least, sign * box[column, side])
            solver.changeColCost(column, 0.0)
    count = len(bounds.lo)
    found = Interval(*box[:count].T) * scaled.units[:count] + scaled.origins[:count]
    return bounds.meet(found)
