"""Taylor models of a sum of tanh units, from IEEE's four operations and one table from Arb.

The k-th Taylor coefficient of tanh at z is Pₖ(tanh z), for polynomials with P₀(T) = T and
Pₖ₊₁ = (1 − T²)·Pₖ′/(k + 1). So one value of tanh gives a unit's whole expansion on a cell.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.polynomial.polynomial import polyval

from netwright.arrays import Floats
from netwright.formula.functions import FUNCTIONS
from netwright.numerics.ridges import Ridges
from netwright.rigor.interval import TINY, Interval, quiet, round_up

ORDER = 8
_EPS = 2.0**-52
TANH_ERROR = 6 * _EPS
_STEPS, _SATURATED = 64, 20  # the table's entries a unit, and its end: 1 − tanh 20 < 1e-17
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
def _table() -> Floats:
    grid = np.arange(_STEPS * _SATURATED + 1) / _STEPS
    return FUNCTIONS["tanh"].enclose(Interval(grid)).middle


@quiet
def tanh(z: Floats) -> Floats:
    """Within `TANH_ERROR` of tanh z, even if z carries two roundings of its own.

    By the addition theorem from the nearest entry of the table. In units of 2⁻⁵², the entry errs
    by under 1, the series by under 0.1 and the last three roundings by under 1.6. Those of z add
    under 0.5, as |z|·sech² z < 0.45.
    """
    size = np.fmin(abs(z), _SATURATED)
    index = np.rint(size * _STEPS)
    h = size - index / _STEPS  # exact, and at most 1/128
    square = h * h
    step = h + h * square * (-1 / 3 + square * (2 / 15 - square * (17 / 315)))
    near = _table()[index.astype(np.intp)]
    return np.where(np.isnan(z), np.nan, np.copysign((near + step) / (1 + near * step), z))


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
    shift = mass * (TANH_ERROR + (count + 2) * _EPS / 2) + _EPS * abs(ridges.offset)
    return Model(terms, round_up(float(shift)), round_up(rest + TINY * mass))


def _expand(ridges: Ridges, middle: Floats, radius: Floats) -> tuple[Floats, Floats]:
    polynomials, top = _polynomials()
    z = ridges.rates * (middle[:, None] - ridges.centres)
    value, reach = tanh(z), ridges.rates * radius[:, None]
    # On the cell, sech² ≤ 4·exp(−2·nearest), and 2/ln 2 > 2.88.
    nearest = np.fmax(abs(z) * (1 - 4 * _EPS) - reach * (1 + 4 * _EPS), 0.0)
    steepness = np.minimum(np.ldexp(4.0, -np.minimum(2.88 * nearest, 1000).astype(np.int32)), 1.0)

    # Term k errs through `value`, Horner's rule, the power and the sum over the units.
    rounding = [
        abs(p).sum() * _EPS * (12 * (k + 2) + len(ridges)) for k, p in enumerate(polynomials)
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
