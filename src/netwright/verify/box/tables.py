"""Proved tables of smooth functions, so that the search kernel need trust no maths library."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.formula.evaluate import expand
from netwright.formula.expr import Expr, variable
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import quiet

ARGUMENT = variable("t")
_MAX_CELLS = 60_000
_FAR = 1e300

# The columns of `cells`: the left edge, the centre, and f and f′ there with their radii.
EDGE, CENTRE, VALUE, VALUE_RADIUS, SLOPE, SLOPE_RADIUS = range(6)
# The columns of `tree`: lower bounds on f, -f, f″/2 and -f″/2 over a run of cells.
LEAST, MINUS_MOST, LEAST_BEND, MINUS_MOST_BEND = range(4)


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


@quiet
def tabulate(function: Expr, span: Interval, accuracy: float, deadline: float = math.inf) -> Table:
    """Tabulate a function of `ARGUMENT` until its quadratics err by a share `accuracy`."""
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
        cuts = lo[coarse, None] + (hi - lo)[coarse, None] * np.linspace(0, 1, 5)
        cuts = np.minimum(cuts, hi[coarse, None])
        cuts[:, -1] = hi[coarse]
        lo, hi = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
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


def _rows(function: Expr, cells: Interval) -> Floats:
    """The columns of `cells` and then of `tree`, as rows."""
    centre, shape = cells.middle, cells.lo.shape
    at_centre = expand(function, {ARGUMENT: Jet.variable(Interval(centre), 1)})
    across = expand(function, {ARGUMENT: Jet.variable(cells, 2)})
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
