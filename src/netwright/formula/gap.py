"""Prove the largest gap between a function of one variable and a piecewise model of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.formula.interval import Interval, quiet, round_up
from netwright.formula.jet import Jet

_CHUNK = 4096
_MAX_ROUNDS = 600

# The jet of the variable on some cells, and the piece of each, to the jet of function - model.
Difference = Callable[[Jet, Ints], Jet]


@dataclass(frozen=True)
class Gap:
    """`upper` is a proved bound on the gap; about `seen` of it occurs at the point `where`."""

    upper: float
    seen: float
    where: float


@quiet
def largest_gap(
    difference: Difference,
    edges: Floats,
    *,
    order: int,
    parts: int,
    enough: float = 0.0,
    hopeless: float = np.inf,
    slack: float = 0.01,
) -> Gap:
    """Bound |function - model| between the first and the last of `edges`, by Taylor's theorem.

    Piece i lies between edges i and i + 1, and starts as `parts` cells. Cells are cut until the
    bound is below `enough` or within `slack` of the gap seen. Once that gap passes `hopeless`,
    the search stops with an infinite bound.
    """
    pieces = len(edges) - 1
    stack = [
        (edges[:-1][i : i + step], edges[1:][i : i + step], np.arange(pieces)[i : i + step], 0)
        for step in [max(1, _CHUNK // parts)]
        for i in range(0, pieces, step)
    ]
    allowance = 200_000 + 40 * pieces * parts
    upper = seen = 0.0
    where = float(edges[0])
    while stack:
        lo, hi, piece, rounds = stack.pop()
        lo, hi, piece = _cut(lo, hi, piece, 4 if rounds else parts)
        middle, at_middle, bounds = _bound(difference, Interval(lo, hi), piece, order)
        allowance -= len(lo)
        finite = np.where(np.isfinite(at_middle), at_middle, 0.0)
        if finite.max() > seen:
            seen, where = float(finite.max()), float(middle[finite.argmax()])
        if seen > hopeless:
            return Gap(np.inf, seen, where)
        loose = (bounds > max(enough, seen * (1 + slack))) & (lo < middle) & (middle < hi)
        loose &= allowance > 0 and rounds < _MAX_ROUNDS
        upper = max(upper, float(bounds[~loose].max(initial=0.0)))
        index = np.flatnonzero(loose)
        for start in range(0, len(index), _CHUNK // 4):
            some = index[start : start + _CHUNK // 4]
            stack.append((lo[some], hi[some], piece[some], rounds + 1))
    return Gap(upper, seen, where)


def _cut(lo: Floats, hi: Floats, piece: Ints, parts: int) -> tuple[Floats, Floats, Ints]:
    cuts = lo[:, None] + (hi - lo)[:, None] * np.linspace(0, 1, parts + 1)
    cuts = np.minimum(np.maximum.accumulate(cuts, axis=1), hi[:, None])
    cuts[:, 0], cuts[:, -1] = lo, hi
    return cuts[:, :-1].ravel(), cuts[:, 1:].ravel(), np.repeat(piece, parts)


def _bound(
    difference: Difference, cells: Interval, piece: Ints, order: int
) -> tuple[Floats, Floats, Floats]:
    """Each cell's middle, the gap there, and the best Taylor bound of any order on the cell."""
    count, middle = len(piece), cells.middle
    radius = (cells - Interval(middle)).magnitude
    both = Interval.concatenate([Interval(middle), cells])
    jet = difference(Jet.variable(both, order), np.tile(piece, 2))
    sizes = [np.broadcast_to(jet[k].magnitude, 2 * count) for k in range(order + 1)]
    best = np.full(count, np.inf)
    polynomial, power = np.zeros(count), np.ones(count)
    for size in sizes:
        best = np.fmin(best, round_up(polynomial + size[count:] * power))
        polynomial = round_up(polynomial + size[:count] * power)
        power = round_up(power * radius)
    return middle, sizes[0][:count], best
