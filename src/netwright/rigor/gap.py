"""Bound the gap between a function of one variable and a piecewise model of it, cell by cell."""

from collections.abc import Callable

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import LARGEST, TINY, UNIT_ROUNDOFF, round_up

_PARABOLA_ERROR = 32 * UNIT_ROUNDOFF  # `parabola` rounds at most 8 times on the way to a result

# The jet of the variable on some cells, and the piece of each, to the jet of function - model.
Difference = Callable[[Jet, Ints], Jet]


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
