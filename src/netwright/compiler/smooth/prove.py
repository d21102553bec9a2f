"""Prove how far a sum of tanh units lies from a function, and how steep it is."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyval

from netwright.arrays import Floats
from netwright.circuit.schedule import ARGUMENT
from netwright.formula.evaluate import expand
from netwright.formula.expr import Expr
from netwright.numerics.ridges import Ridges
from netwright.rigor.elementary import TANH_ERROR, tanh
from netwright.rigor.gap import cut
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import EPSILON, TINY, quiet, round_up

_MAX_CELLS, _MAX_ROUNDS, _FEW = 60_000, 200, 16

# Cells, their middles and their radii, to a value seen in each and a proved bound on each.
_Measure = Callable[[Interval, Floats, Floats], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Gap:
    """`upper` is a proved bound on the gap; about `seen` of it occurs at the point `where`."""

    upper: float
    seen: float
    where: float


@dataclass(frozen=True, eq=False)
class Approximant:
    """`ridges` is within `gap` of a function on its argument's exact range.

    A computed argument strays from that range. Throughout `reach`, `ridges` has the Lipschitz
    constant `slope`.
    """

    ridges: Ridges
    gap: float
    slope: float
    reach: tuple[float, float]


def steepest(ridges: Ridges) -> float:
    """A Lipschitz constant on the whole line."""
    return round_up(float(abs(ridges.weights) @ abs(ridges.rates)))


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

    return largest(measure, edges, allowed / 16, allowed)


def prove_slope(ridges: Ridges, edges: Floats) -> float:
    """A Lipschitz constant of `ridges` between the outer `edges`."""

    def measure(_: Interval, middle: Floats, radius: Floats) -> tuple[Floats, Floats]:
        g = model(ridges, middle, radius)
        rise = np.arange(ORDER) @ abs(g.terms) + ORDER * g.rest
        return abs(g.terms[1]) / radius, np.fmin(round_up(rise / radius), steepest(ridges))

    return largest(measure, edges, 1e-9 * steepest(ridges), np.inf).upper


@quiet
def largest(measure: _Measure, edges: Floats, enough: float, hopeless: float) -> Gap:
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


# Taylor models of a sum of tanh units.
#
# The k-th Taylor coefficient of tanh at z is Pₖ(tanh z), for polynomials with P₀(T) = T and
# Pₖ₊₁ = (1 − T²)·Pₖ′/(k + 1). So one value of tanh gives a unit's whole expansion on a cell.

ORDER = 8
_ENTRIES = 2**17  # cells × units in one pass


@dataclass(frozen=True)
class Model:
    """On cell j, g(middle + radius·τ) = Σₖ terms[k, j]·τᵏ + e(τ) for |τ| ≤ 1, with k < ORDER.

    |e| ≤ `shift` + `rest`, and |e′| ≤ ORDER·`rest`.
    """

    terms: Floats
    shift: float
    rest: Floats


@cache
def _polynomials() -> tuple[list[Floats], float]:
    """Pₖ for k < ORDER, and a bound on |P_ORDER(T)|/(1 − T²) for |T| ≤ 1."""
    zero = Fraction(0)
    rows, factor = [[zero, Fraction(1)]], [zero]
    for k in range(1, ORDER + 1):
        factor = [j * c / k for j, c in enumerate(rows[-1])][1:]
        pairs = zip([*factor, zero, zero], [zero, zero, *factor], strict=True)
        rows.append([a - b for a, b in pairs])
    grid = np.arange(-512, 513) / 512
    cells, value = Interval(grid[:-1], grid[1:]), Interval(0.0)
    for c in reversed(factor):
        value = value * cells + c
    return [np.array([float(c) for c in row]) for row in rows[:-1]], float(value.magnitude.max())


@quiet
def model(ridges: Ridges, middle: Floats, radius: Floats) -> Model:
    """Expand about each `middle`. A figure that overflows is infinite or NaN."""
    count, mass = len(ridges), abs(ridges.weights).sum()
    terms, rest = np.empty((ORDER, len(middle))), np.empty(len(middle))
    step = max(_ENTRIES // count, 1)
    for start in range(0, len(middle), step):
        some = slice(start, start + step)
        terms[:, some], rest[some] = _expand(ridges, middle[some], radius[some])
    shift = mass * (TANH_ERROR + (count + 2) * EPSILON / 2) + EPSILON * abs(ridges.offset)
    return Model(terms, round_up(float(shift)), round_up(rest + TINY * mass))


def _expand(ridges: Ridges, middle: Floats, radius: Floats) -> tuple[Floats, Floats]:
    polynomials, top = _polynomials()
    z = ridges.rates * (middle[:, None] - ridges.centres)
    value, reach = tanh(z), ridges.rates * radius[:, None]
    # On the cell, sech² ≤ 4·exp(−2·nearest), and 2/ln 2 > 2.88.
    nearest = np.fmax(abs(z) * (1 - 4 * EPSILON) - reach * (1 + 4 * EPSILON), 0.0)
    steepness = np.minimum(np.ldexp(4.0, -np.minimum(2.88 * nearest, 1000).astype(np.int32)), 1.0)

    # Term k errs through `value`, Horner's rule, the power and the sum over the units.
    rounding = [
        abs(p).sum() * EPSILON * (12 * (k + 2) + len(ridges)) for k, p in enumerate(polynomials)
    ]
    expanded = polyval(reach, [0.0, *rounding[1:]]) + top * steepness * reach**ORDER
    frozen = steepness * reach  # a unit that is sharp, but far from the cell, counts as constant
    is_expanded = expanded < frozen
    scale = np.where(is_expanded, reach, 0.0)

    terms, power = [value @ ridges.weights + ridges.offset], scale
    for polynomial in polynomials[1:]:
        terms.append((polyval(value, polynomial) * power) @ ridges.weights)
        power = power * scale
    return np.array(terms), np.where(is_expanded, expanded, frozen) @ abs(ridges.weights)
