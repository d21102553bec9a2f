"""Linear relaxations of curves over any range.

Each is (slope, pivot, value, bend, fixed, least, most), such that on the range

    |f(z) - value - slope·(z - pivot)| ≤ bend + fixed    and    least ≤ f(z) ≤ most.

`bend` shrinks with the range, and `fixed` is rounding and a table's own resolution.

Squares and reciprocals have closed forms. Any other curve is read from a proved table, so that the
search kernel need trust no maths library.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.formula.evaluate import expand
from netwright.formula.expr import Expr, variable
from netwright.jit import subroutine
from netwright.network.activations import Smooth
from netwright.rigor.gap import cut
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import FLOOR, GROWTH, UNIT_ROUNDOFF, quiet
from netwright.verify.box.arithmetic import SLOPE_FLOOR, above, below, kernel

ARGUMENT = variable("t")
_MAX_CELLS = 60_000
_FAR = 1e300

# From cells and an order, 1 or 2, to a function's Taylor coefficients on each cell.
Expansion = Callable[[Interval, int], Jet]

# The columns of `Table.cells`: the left edge, the centre, and f and f′ there with their radii.
EDGE, CENTRE, VALUE, VALUE_RADIUS, SLOPE, SLOPE_RADIUS = range(6)
# The columns of `Table.tree`: lower bounds on f, -f, f″/2 and -f″/2 over a run of cells.
LEAST, MINUS_MOST, LEAST_BEND, MINUS_MOST_BEND = range(4)

Relaxation = tuple[float, float, float, float, float, float, float]


class Table(NamedTuple):
    """A function's argument lies within `limits`, which n cells cover.

    `cells` has one more row, for the last edge. In `tree`, row n + i is cell i, and row k < n is
    the least of rows 2k and 2k + 1.
    """

    limits: tuple[float, float]
    cells: Floats
    tree: Floats


class Tables(NamedTuple):
    """Tables end to end. Table k's cells start at row `starts[k]`, and its tree at twice that."""

    limits: Floats
    starts: Ints
    cells: Floats
    tree: Floats


def formula_expansion(function: Expr) -> Expansion:
    """Of a function of `ARGUMENT`."""
    return lambda cells, order: expand(function, {ARGUMENT: Jet.variable(cells, order)})


def activation_expansion(row: Smooth) -> Expansion:
    """The formula of an unbounded row may overflow or cancel, so its own enclosures are used."""
    if np.isfinite(row.image).all():
        return formula_expansion(row.expression(ARGUMENT))

    def expansion(cells: Interval, order: int) -> Jet:
        terms = [row.enclose(cells), row.enclose_slope(cells)]
        return Jet(terms if order == 1 else [*terms, row.enclose_curvature(cells) * 0.5], order)

    return expansion


@quiet
def tabulate(
    function: Expansion, span: Interval, accuracy: float, deadline: float = math.inf
) -> Table:
    """Tabulate a function until its quadratics err by a share `accuracy`."""
    ends = span.clip(-_FAR, _FAR)
    decades = 10.0 ** np.array([-2, -1, 0, 1, 2, 4, 8, 16, 64])
    even = np.linspace(0, 1, 33)
    marks = [*(ends.lo * (1 - even) + ends.hi * even), 0.0, *decades, *-decades]
    edges = np.unique(np.clip([*marks, span.lo, span.hi], span.lo, span.hi))
    lo, hi = (edges[:-1], edges[1:]) if len(edges) > 1 else (edges, edges)
    done: list[Floats] = []
    scale, room = None, _MAX_CELLS
    while len(lo):
        rows = _rows(function, Interval(lo, hi))
        value, least, most = rows[VALUE], rows[6], -rows[7]
        least_bend, most_bend = rows[8], -rows[9]
        scale = float(np.median(abs(value))) if scale is None else scale
        error = np.fmin(most - least, (most_bend - least_bend) * ((hi - lo) / 2) ** 2)
        excess = np.nan_to_num(error / (accuracy * (abs(value) + scale)), posinf=_FAR)
        excess[(rows[CENTRE] <= lo) | (rows[CENTRE] >= hi) | (lo < -_FAR) | (hi > _FAR)] = 0
        # Room runs out gradually, so that a pole cannot take it all at once.
        coarse = np.argsort(-excess)[: min(np.count_nonzero(excess > 1), room // 4)]
        room -= 3 * len(coarse) + 100
        done.append(np.delete(rows, coarse, axis=1))
        lo, hi, _ = cut(lo[coarse], hi[coarse], coarse, 4)
        lo, hi = lo[lo < hi], hi[lo < hi]
        room = max(room, 0) if time.monotonic() < deadline else 0

    rows = np.hstack(done)
    rows = rows[:, np.argsort(rows[EDGE])].T
    count = len(rows)
    tree = np.vstack([np.zeros((count, 4)), rows[:, 6:], np.zeros((2, 4))])
    top = count
    while top > 1:
        nodes = np.arange((top + 1) // 2, top)
        tree[nodes] = np.minimum(tree[2 * nodes], tree[2 * nodes + 1])
        top = (top + 1) // 2
    cells = np.vstack([rows[:, :6], np.full(6, span.hi)])
    return Table((float(span.lo), float(span.hi)), cells, tree)


def _rows(function: Expansion, cells: Interval) -> Floats:
    """The columns of `cells` and then of `tree`, as rows."""
    centre, shape = cells.middle, cells.lo.shape
    at_centre = function(Interval(centre), 1)
    across = function(cells, 2)
    rows = [cells.lo, centre]
    for k in (0, 1):
        exact = at_centre[k].broadcast(shape)
        middle = np.nan_to_num(exact.middle, posinf=0.0, neginf=0.0)
        rows += [middle, (exact - Interval(middle)).magnitude]
    for k in (0, 2):
        bounds = across[k].broadcast(shape)
        rows += [bounds.lo, -bounds.hi]
    return np.array(rows)


def join(tables: Sequence[Table]) -> Tables:
    return Tables(
        np.array([table.limits for table in tables], np.float64).reshape(-1, 2),
        np.cumsum([0, *(len(table.cells) for table in tables)], dtype=np.int64),
        np.ascontiguousarray(np.vstack([np.empty((0, 6)), *(table.cells for table in tables)])),
        np.ascontiguousarray(np.vstack([np.empty((0, 4)), *(table.tree for table in tables)])),
    )


@kernel
def _locate(cells: Floats, first: int, last: int, x: float) -> int:
    """The last row from `first` to `last` whose edge is at most x, or `first`."""
    while first < last:
        middle = (first + last + 1) >> 1
        if cells[middle, EDGE] <= x:
            first = middle
        else:
            last = middle - 1
    return first


@kernel
def centred(lo: float, hi: float) -> tuple[float, float]:
    """A point of a range, and a bound on its distance from the ends."""
    middle = lo / 2 + hi / 2
    return middle, max(middle - lo, hi - middle) * GROWTH


@kernel
def relax_square(lo: float, hi: float) -> Relaxation:
    pivot, radius = centred(lo, hi)
    bend = radius * radius / 2
    value = pivot * pivot + bend
    near, far = max(lo, -hi, 0.0), max(-lo, hi)
    least, most = max(below(near * near, near * near), 0.0), above(far * far, far * far + FLOOR)
    return 2 * pivot, pivot, value, bend, 4 * UNIT_ROUNDOFF * value + FLOOR, least, most


@kernel
def relax_reciprocal(lo: float, hi: float) -> Relaxation:
    """1/z = 1/p - (z - p)/p² + (z - p)²/(p²z)."""
    near = max(lo, -hi)
    if not (near > 1e-50 and max(-lo, hi) < 1e50):
        least = below(1 / hi, 1 / abs(hi) + FLOOR) if lo >= 0 or hi < 0 else -math.inf
        most = above(1 / lo, 1 / abs(lo) + FLOOR) if hi <= 0 or lo > 0 else math.inf
        return 0.0, 0.0, 0.0, math.inf, 0.0, least, most
    pivot, radius = centred(lo, hi)
    slope = -1 / (pivot * pivot)
    bend = -slope * radius * radius / near / 2 * GROWTH
    value = 1 / pivot + math.copysign(bend, pivot)
    fixed = 4 * UNIT_ROUNDOFF * (abs(value) - slope * radius) + FLOOR
    return slope, pivot, value, bend, fixed, below(1 / hi, 1 / near), above(1 / lo, 1 / near)


@subroutine
def relax_table(tables: Tables, table: int, lo: float, hi: float) -> Relaxation:
    cells, tree = tables.cells, tables.tree
    start = tables.starts[table]
    count = tables.starts[table + 1] - start - 1
    floor, ceiling = tables.limits[table, 0], tables.limits[table, 1]
    lo, hi = min(max(lo, floor), ceiling), min(max(hi, floor), ceiling)
    pivot = min(max(lo / 2 + hi / 2, lo), hi)
    first = _locate(cells, start, start + count - 1, lo)
    step = 1
    while first + step < start + count and cells[first + step, EDGE] <= hi:
        step *= 4
    last = _locate(cells, first, min(first + step, start + count - 1), hi)
    here = _locate(cells, first, last, pivot)

    least = minus_most = least_bend = minus_most_bend = math.inf
    left, right = first - start + count, last - start + count + 1
    while left < right:
        for row in (left if left & 1 else -1, right - 1 if right & 1 else -1):
            if row >= 0:
                least = min(least, tree[2 * start + row, LEAST])
                minus_most = min(minus_most, tree[2 * start + row, MINUS_MOST])
                least_bend = min(least_bend, tree[2 * start + row, LEAST_BEND])
                minus_most_bend = min(minus_most_bend, tree[2 * start + row, MINUS_MOST_BEND])
        left, right = (left + 1) >> 1, right >> 1
    most = -minus_most

    # Taylor's theorem takes f and f′ from the cell's centre to the pivot, and then to the range.
    leaf = here + start + count
    q_lo, q_hi = tree[leaf, LEAST_BEND], -tree[leaf, MINUS_MOST_BEND]
    q, q_size = q_lo / 2 + q_hi / 2, max(-q_lo, q_hi)
    q_radius = (q_hi - q_lo) / 2 + 16 * UNIT_ROUNDOFF * q_size + SLOPE_FLOOR
    shift = pivot - cells[here, CENTRE]
    f, df = cells[here, VALUE], cells[here, SLOPE]
    value, slope = f + shift * (df + q * shift), df + 2 * q * shift
    slope_error = (
        cells[here, SLOPE_RADIUS]
        + 8 * UNIT_ROUNDOFF * abs(df)
        + 2 * q_radius * abs(shift)
        + SLOPE_FLOOR
    )
    radius = max(pivot - lo, hi - pivot) * GROWTH
    sag = min(least_bend, 0.0) * radius * radius
    rise = -min(minus_most_bend, 0.0) * radius * radius
    bend = ((rise - sag) / 2 + slope_error * radius) * GROWTH
    fixed = (
        cells[here, VALUE_RADIUS] + slope_error * abs(shift) + 4 * UNIT_ROUNDOFF * abs(value)
    ) * GROWTH
    half = (most - least) / 2 * GROWTH
    if bend + fixed < half:
        return slope, pivot, value + (rise + sag) / 2, bend, fixed + FLOOR, least, most
    if not half < math.inf:
        return 0.0, 0.0, 0.0, math.inf, 0.0, least, most
    fixed = 2 * UNIT_ROUNDOFF * max(-least, most) + FLOOR
    return 0.0, 0.0, least / 2 + most / 2, half, fixed, least, most
