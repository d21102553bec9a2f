"""A Chebyshev series as a function of one argument, and its Taylor coefficients on cells.

With t mapping [lo, hi] onto [−1, 1], the function is p(t) = Σ cⱼ·Tⱼ(t). It is defined only there.
"""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from flint import arb, fmpq

from ..intervals import ENTIRE, ONE, Interval, above, exact, quiet, round_up
from ..taylor import BySeries, Function, Jet
from ..untrusted import BadFile, Exact, Floats, spend, whole

MAX_DEGREE, MAX_ORDER = 512, 16
LARGEST_NUMBER = 2.0**500  # so that no derivative overflows
_EPS = 2.0**-52
_TERMS = 4  # of the Taylor polynomial that encloses each coefficient, before its remainder
_CELLS_A_DEGREE = 8
_BATCH = 2**13  # points at which all the Tⱼ are held at once
_UNIT = Interval(-1.0, 1.0)


class Polynomial:
    """Encloses p⁽ᵏ⁾(x)/k! for k up to `MAX_ORDER`. Its `coefficients` are rationals.

    Each pₖ = p⁽ᵏ⁾(t)/k! is found exactly as a series Σ aⱼ·Tⱼ, so |pₖ| ≤ Σ|aⱼ|. At a float t, step i
    of the recurrence for Tⱼ errs by under 2·eps, which reaches Tⱼ times |Uⱼ₋ᵢ| ≤ j − i + 1; that is
    under j²·eps in all. Rounding the n numbers aⱼ, and their products and sum, adds a share of
    under (n + 2)·eps. So the computed pₖ(t) is within eps·Σ(j² + n + 2)·|aⱼ| of the true one.
    """

    def __init__(self, lo: float, hi: float, coefficients: Sequence[Exact]) -> None:
        self._lo, count = lo, len(coefficients)
        self._rate = Interval.of(2 / (exact(hi) - exact(lo)))
        rows, row = [], list(coefficients)
        for k in range(1, MAX_ORDER + _TERMS + 2):
            rows.append([above(a) if a else 0.0 for a in row])
            slope = [fmpq(0)] * (count + 1)
            for j in range(count - k, 0, -1):
                slope[j - 1] = slope[j + 1] + row[j] * fmpq(2 * j, k)
            row = [slope[0] / 2, *slope[1:count]]
        self._series = np.array(rows)
        self._sizes = round_up(abs(self._series).sum(axis=1))
        self._errors = round_up(abs(self._series) @ (np.arange(count) ** 2 + count + 2) * _EPS)

    def _about_middle(self, t: Interval, order: int) -> Interval:
        """The pₖ (order + 1, n) by Taylor's theorem, in which pₖ has the terms C(k + i, i)·pₖ₊ᵢ."""
        middle, count = t.middle, self._series.shape[1]
        spend(300 + 2 * count + len(middle) * (count + 20) * (order + 8) / 2000)
        parts = np.array_split(middle, 1 + len(middle) // _BATCH)
        values = np.hstack([self._series[: order + _TERMS] @ _basis(x, count) for x in parts])
        errors, radius = self._errors[: order + _TERMS, None], (t - middle).magnitude
        sizes, rest = abs(values) + errors, np.zeros((order + 1, 1))
        for i in range(_TERMS, 0, -1):
            binomials = np.array([[math.comb(k + i, i)] for k in range(order + 1)])
            terms = (self._sizes[:, None] if i == _TERMS else sizes)[i : i + order + 1]
            rest = round_up(radius * (binomials * terms + rest))
        return Interval(values[: order + 1]).widen(round_up(errors[: order + 1] + rest))

    @cached_property
    def _table(self) -> tuple[Floats, Interval]:
        """The inner edges of short cells that cover [−1, 1], and the pₖ on those cells."""
        count = _CELLS_A_DEGREE * max(self._series.shape[1], 8)
        edges = np.union1d(np.cos(np.linspace(0, np.pi, count)).clip(-1, 1), [-1.0, 1.0])
        return edges[1:-1], self._about_middle(Interval(edges[:-1], edges[1:]), MAX_ORDER)

    def _over_cells(self, t: Interval, order: int) -> Interval:
        """The hull of the table over the cells that each t meets."""
        edges, table = self._table
        runs = np.searchsorted(edges, np.column_stack([t.lo, t.hi]), "right") + np.arange(2)
        spend(100 + abs(np.diff(runs.ravel())).sum() * (order + 1) / 200)
        # `reduceat` reads up to the next index, which must itself lie in the array.
        lo, hi = (np.hstack([end, end[:, -1:]])[: order + 1] for end in (table.lo, table.hi))
        return Interval(
            np.minimum.reduceat(lo, runs.ravel(), axis=1)[:, ::2],
            np.maximum.reduceat(hi, runs.ravel(), axis=1)[:, ::2],
        )

    @quiet
    def series(self, x: Interval, order: int) -> Jet:
        """On cells of any shape in [lo, hi]."""
        t = ((Interval(x.lo.ravel(), x.hi.ravel()) - self._lo) * self._rate - ONE).clip(_UNIT)
        found = self._about_middle(t, known := min(order, MAX_ORDER))
        # The table is tighter only on a cell that is longer than its own.
        is_long = (t.hi - t.lo) * _CELLS_A_DEGREE * self._series.shape[1] > np.sqrt(1 - t.lo**2)
        if is_long.any():
            tighter = found[:, is_long].clip(self._over_cells(t[is_long], known))
            found.lo[:, is_long], found.hi[:, is_long] = tighter.lo, tighter.hi
        found = found * self._rates[: known + 1]
        shape = known + 1, *x.lo.shape
        found = Interval(found.lo.reshape(shape), found.hi.reshape(shape))
        return Jet([found[k] if k <= known else ENTIRE for k in range(order + 1)], order)

    @cached_property
    def _rates(self) -> Interval:
        """The powers of dt/dx, as a column."""
        powers = [ONE]
        for _ in range(MAX_ORDER):
            powers.append(powers[-1] * self._rate)
        return Interval([[p.lo] for p in powers], [[p.hi] for p in powers])


def _basis(t: Floats, count: int) -> Floats:
    """The first Tⱼ(t), by their recurrence."""
    basis = np.empty((count + 1, len(t)))
    basis[0], basis[1], twice = 1.0, t, 2 * t
    for j in range(2, count):
        basis[j] = twice * basis[j - 1] - basis[j - 2]
    return basis[:count]


def _no_ball(_: Any) -> Any:
    return arb.nan()


@lru_cache(maxsize=256)
def _function(lo: float, hi: float, *coefficients: float) -> Function:
    polynomial = Polynomial(lo, hi, list(map(exact, coefficients)))
    return BySeries(_no_ball, None, "", Interval(lo, hi), series=polynomial.series)


def chebyshev(*numbers: Exact) -> Function:
    """The function of a node whose numbers are lo, hi and the cⱼ, each of them a float."""
    whole(len(numbers), 3, MAX_DEGREE + 3)
    spend(2000 + 200 * len(numbers))
    floats = [above(number) for number in numbers]
    is_moderate = all(abs(each) <= LARGEST_NUMBER for each in floats)
    if not (is_moderate and tuple(map(exact, floats)) == numbers and floats[0] < floats[1]):
        raise BadFile(
            "a Chebyshev series has an empty range, or a number that is no moderate float"
        )
    return _function(*floats)
