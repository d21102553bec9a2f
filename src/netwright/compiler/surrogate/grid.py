"""Piecewise Chebyshev interpolation along one axis."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from numpy.polynomial import chebyshev
from scipy.fft import dct

from netwright.arrays import Floats
from netwright.formula.expr import ONE, ZERO, Expr, add, call
from netwright.formula.series import Series

_LEAST_SIDE = 1e-4  # of the axis; a break with a shorter piece beside it is a cusp, not a kink


def nodes_of(lo: float, hi: float, degree: int) -> Floats:
    """Chebyshev points, ends included. Those of a power of two are among those of its double."""
    t = np.sin(np.pi * (np.arange(degree + 1) / degree - 0.5))
    nodes = np.clip((lo / 2 + hi / 2) + (hi / 2 - lo / 2) * t, lo, hi)
    nodes[[0, -1]] = lo, hi
    return nodes


@lru_cache
def transform(degree: int) -> Floats:
    """The matrix from values at `nodes_of` to Chebyshev coefficients."""
    matrix: Floats = dct(np.eye(degree + 1)[::-1], type=1, axis=0) / degree
    matrix[[0, -1]] /= 2
    return matrix


def interpolation(lo: float, hi: float, degree: int, x: Floats) -> Floats:
    """The matrix from values at `nodes_of` to the interpolant's at x."""
    return chebyshev.chebvander(((x - lo) - (hi - x)) / (hi - lo), degree) @ transform(degree)


@dataclass(frozen=True, eq=False)
class Grid:
    """A continuous function is held as its values at `nodes`; pieces share their end nodes."""

    breaks: tuple[float, ...]
    degrees: tuple[int, ...]

    @cached_property
    def pieces(self) -> list[tuple[float, float, int, slice]]:
        """Each piece's ends, its degree, and its rows of `nodes`."""
        starts = np.cumsum([0, *self.degrees]).tolist()
        return [
            (lo, hi, last - first, slice(first, last + 1))
            for (lo, hi), (first, last) in zip(pairwise(self.breaks), pairwise(starts), strict=True)
        ]

    @cached_property
    def nodes(self) -> Floats:
        inner = [nodes_of(lo, hi, degree)[:-1] for lo, hi, degree, _ in self.pieces]
        return np.concatenate([*inner, self.breaks[-1:]])

    def at(self, values: Floats, x: Floats) -> Floats:
        """The functions (nodes, m) at x, as (len(x), m)."""
        result = np.empty((len(x), values.shape[1]))
        piece = np.searchsorted(self.breaks[1:-1], x, "right")
        for p in np.unique(piece):
            lo, hi, degree, rows = self.pieces[p]
            result[piece == p] = interpolation(lo, hi, degree, x[piece == p]) @ values[rows]
        return result

    def expression(self, values: Floats, x: Expr, accuracy: float) -> Expr:
        """One function as a series in x, plus a hinge for each kink that matters at `accuracy`.

        A hinge is exact and costs a unit or two, where a spline would close in on the kink.
        """
        breaks = np.array(self.breaks)
        lengths, table = np.diff(breaks), self._coefficients(values)
        j = np.arange(table.shape[1])
        arriving, leaving = table @ j**2 * 2 / lengths, table @ (j**2 * -((-1) ** j)) * 2 / lengths
        bends, sides = leaving[1:] - arriving[:-1], np.minimum(lengths[1:], lengths[:-1])
        steepest = 20 * np.ptp(values) / sides
        kinks = (abs(bends) * sides > 1000 * accuracy) & (abs(bends) < steepest)
        kinks &= sides > _LEAST_SIDE * lengths.sum()
        terms: list[tuple[Expr, Fraction | int]] = []
        for place, bend in zip(breaks[1:-1][kinks].tolist(), bends[kinks].tolist(), strict=True):
            values = values - bend * np.maximum(self.nodes - place, 0)
            terms.append(
                (call("max", add([(x, 1), (ONE, -Fraction(place))]), ZERO), Fraction(bend))
            )
        ends = values[np.cumsum([0, *self.degrees])]
        return add([(call(Series(breaks, ends, self._coefficients(values)), x), 1), *terms])

    def _coefficients(self, values: Floats) -> Floats:
        table = np.zeros((len(self.degrees), max(self.degrees) + 1))
        for row, (_, _, degree, rows) in zip(table, self.pieces, strict=True):
            row[: degree + 1] = transform(degree) @ values[rows]
        return table
