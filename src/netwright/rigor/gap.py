"""Prove the largest gap between a function of one variable and a piecewise model of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import LARGEST, TINY, UNIT_ROUNDOFF, quiet, round_up

_CHUNK = 4096
_MAX_ROUNDS = 600
_PARABOLA_ERROR = 32 * UNIT_ROUNDOFF  # `parabola` rounds at most 8 times on the way to a result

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
    stack: list[tuple[Floats, Floats, Ints, int]] = [
        (edges[:-1][i : i + step], edges[1:][i : i + step], np.arange(pieces)[i : i + step], 0)
        for step in [max(1, _CHUNK // parts)]
        for i in range(0, pieces, step)
    ]
    allowance = 200_000 + 40 * pieces * parts
    upper = seen = 0.0
    where = float(edges[0])
    while stack:
        lo, hi, piece, rounds = stack.pop()
        lo, hi, piece = cut(lo, hi, piece, 4 if rounds else parts)
        middle, gaps, bounds = taylor_bounds(difference, Interval(lo, hi), piece, order)
        allowance -= len(lo)
        finite = np.where(np.isfinite(gaps.magnitude), gaps.magnitude, 0.0)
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


def cut(lo: Floats, hi: Floats, piece: Ints, parts: int) -> tuple[Floats, Floats, Ints]:
    """Cut each cell into about equal parts, which cover it."""
    cuts = lo[:, None] + np.minimum(hi - lo, LARGEST)[:, None] * np.linspace(0, 1, parts + 1)
    cuts = np.minimum(np.maximum.accumulate(cuts, axis=1), hi[:, None])
    cuts[:, 0], cuts[:, -1] = lo, hi
    return cuts[:, :-1].ravel(), cuts[:, 1:].ravel(), np.repeat(piece, parts)


def taylor_bounds(
    difference: Difference, cells: Interval, piece: Ints, order: int, *, rescale: bool = False
) -> tuple[Floats, Interval, Floats]:
    """Each cell's middle, the gap there, and the best Taylor bound of any order on the cell."""
    count, middle = len(piece), cells.middle
    radius = (cells - Interval(middle)).magnitude
    both = Interval.concatenate([Interval(middle), cells])
    variable = Jet.variable(both, order)
    if rescale:
        unit = np.ldexp(0.5, np.frexp(radius)[1])
        variable, radius = Jet([both, Interval(np.tile(unit, 2))], order), radius / unit
    jet = difference(variable, np.tile(piece, 2))
    terms = [jet[k].broadcast((2 * count,)) for k in range(order + 1)]
    best = np.full(count, np.inf)
    polynomial: Floats = np.zeros(count)
    power: Floats = np.ones(count)
    for k, term in enumerate(terms):
        size = term.magnitude
        best = np.fmin(best, round_up(polynomial + size[count:] * power))
        polynomial = round_up(polynomial + size[:count] * power)
        power = round_up(power * radius)
        if k == 2:  # the signs of these three terms count, since a model leaves them all alike
            value, slope = terms[0][:count], terms[1][:count]
            best = np.fmin(best, parabola(value, slope, term[count:], radius))
            polynomial = np.fmin(polynomial, parabola(value, slope, term[:count], radius))
    return middle, terms[0][:count], best


def parabola(a: Interval, b: Interval, c: Interval, radius: Floats) -> Floats:
    """Bound |a + bh + ch²| for |h| <= radius; NaN or infinite where there is no bound."""
    height = np.array([a.hi, -a.lo])
    rise = b.magnitude * radius
    bend = np.array([c.hi, -c.lo]) * radius * radius
    # The peak of rise·s + bend·s² on [0, 1] moves no further than rise and bend do.
    peak = np.where(rise < -2 * bend, rise * (rise / -bend / 4), rise + bend)
    rounding = _PARABOLA_ERROR * (abs(height) + rise + abs(bend)) + 4 * TINY
    bound: Floats = (height + peak + rounding).max(axis=0)
    return bound
