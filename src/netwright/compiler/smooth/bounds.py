"""Prove how far a sum of tanh units lies from a function, and how steep it is."""

from collections.abc import Callable

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.smooth.approximant import Ridges
from netwright.compiler.smooth.taylor import ORDER, model
from netwright.formula.evaluate import expand
from netwright.formula.expr import Expr, variable
from netwright.rigor.gap import Gap, cut
from netwright.rigor.interval import Interval, quiet, round_up
from netwright.rigor.jet import Jet

ARGUMENT = variable("s")  # every curve is an expression in this variable alone
_MAX_CELLS, _MAX_ROUNDS, _FEW = 60_000, 200, 16

# Cells, their middles and their radii, to a value seen in each and a proved bound on each.
_Measure = Callable[[Interval, Floats, Floats], tuple[Floats, Floats]]


def prove_gap(curve: Expr, ridges: Ridges, edges: Floats, allowed: float) -> Gap:
    """Bound |curve − ridges| between the outer `edges`, wherever the curve is defined.

    The bound is infinite as soon as a gap above `allowed` is seen.
    """

    def measure(cells: Interval, middle: Floats, radius: Floats) -> tuple[Floats, Floats]:
        count, g = len(middle), model(ridges, middle, radius)
        both = Interval.concatenate([Interval(middle), cells])
        f = expand(curve, {ARGUMENT: Jet([both, Interval(np.tile(radius, 2))], ORDER)})
        terms = np.vstack([g.terms, np.zeros(count)])
        gaps = [(f[k] - Interval(np.tile(terms[k], 2))).magnitude for k in range(ORDER + 1)]
        # The curve's expansion may stop at any order: at a kink or a root, the higher are infinite.
        best, lower = np.full(count, np.inf), np.zeros(count)
        for k, gap in enumerate(gaps):
            best = np.fmin(best, lower + gap[count:] + abs(terms[k + 1 :]).sum(axis=0))
            lower = lower + gap[:count]
        return gaps[0][:count] + g.shift, round_up(best + g.shift + g.rest)

    return _largest(measure, edges, allowed / 16, allowed)


def prove_slope(ridges: Ridges, edges: Floats) -> float:
    """A Lipschitz constant of `ridges` between the outer `edges`."""

    def measure(_: Interval, middle: Floats, radius: Floats) -> tuple[Floats, Floats]:
        g = model(ridges, middle, radius)
        rise = np.arange(ORDER) @ abs(g.terms) + ORDER * g.rest
        return abs(g.terms[1]) / radius, np.fmin(round_up(rise / radius), ridges.steepest)

    return _largest(measure, edges, 1e-9 * ridges.steepest, np.inf).upper


@quiet
def _largest(measure: _Measure, edges: Floats, enough: float, hopeless: float) -> Gap:
    """Cut cells until their bounds are below `enough`, or near the largest value seen."""
    lo, hi = edges[:-1], edges[1:]
    upper, seen, where, spent = 0.0, 0.0, float(edges[0]), 0
    for turn in range(_MAX_ROUNDS + 1):
        cells = Interval(lo, hi)
        middle = cells.middle
        values, bounds = measure(cells, middle, (cells - Interval(middle)).magnitude)
        values = np.where(np.isfinite(values), values, 0.0)
        bounds = np.where(np.isnan(bounds), np.inf, bounds)
        if values.max() > seen:
            seen, where = float(values.max()), float(middle[values.argmax()])
        if seen > hopeless:
            return Gap(np.inf, seen, where)
        loose = (bounds > max(enough, min(1.1 * seen, hopeless))) & (lo < middle) & (middle < hi)
        parts = 4 if loose.sum() > _FEW else 16
        spent += parts * int(loose.sum())
        loose &= spent <= _MAX_CELLS and turn < _MAX_ROUNDS
        upper = max(upper, float(bounds[~loose].max(initial=0.0)))
        if not loose.any():
            break
        lo, hi, _ = cut(lo[loose], hi[loose], np.flatnonzero(loose), parts)
    return Gap(upper, seen, where)
