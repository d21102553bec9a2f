"""A layer in float64, with enclosures of its activations and linear relaxations of them.

The table of activations gives each row's values and derivatives. A relaxation is a pair of lines
between which the activation lies, and each kind of row has its own:

- A hinge lies between its chord and one of its two pieces, and a step between its two levels.
- A curve that is made of a few convex and concave arcs, as an S-shaped one or GELU is, lies between
  lines of the chord's slope that pass through an end or touch it.
- Any other curve lies in a band around its chord. Between lo and hi, a function differs from its
  chord by -f″(ξ)·(z - lo)(hi - z)/2 for some ξ there, and the product is at most the squared
  radius.
"""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.network.activations import (
    TURN_RADIUS,
    Activation,
    Hinge,
    Polynomial,
    Ramp,
    Smooth,
    Step,
)
from netwright.network.layer import Layer, activate, derivative
from netwright.network.network import Network
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import quiet, round_up

_FAR = 1e100  # past this, a range or a slope is treated as infinite
_SPARSE, _LARGE = 0.1, 20_000  # share and number of entries, where a sparse product is quicker
HUGE = 10**6  # entries, from where one sparse product pays for loading SciPy
_PIECES = 8  # on which a polynomial of several terms is bounded
_HALVINGS = 28  # towards a point of tangency; a secant step then doubles the digits


class Lines(NamedTuple):
    """low_slope·z + low ≤ activation(z) ≤ high_slope·z + high, exactly, within z's bounds."""

    low_slope: Floats
    low: Floats
    high_slope: Floats
    high: Floats


class RelaxedLayer:
    """One layer. Its methods take bounds z, of shape (cells, units), on the pre-activations."""

    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self.bias: Floats = np.asarray(layer.bias, np.float64)
        self.slopes = layer.slopes
        self.hinged = layer.of_kind(Hinge)
        self.stepped = layer.of_kind(Step)
        self.smooth = layer.of_kind(Polynomial, Smooth)
        self.kinked: Bools = self.hinged & (self.slopes != 1)

    @cached_property
    def weight(self) -> Floats:
        return np.asarray(self._layer.weight, np.float64)

    @cached_property
    def matrix(self) -> Any:
        """The weight, as a sparse array if it is huge and mostly zeros, as a convolution's is."""
        return compressed(self._layer.weight, HUGE).astype(np.float64, copy=False)

    def of_units(self, units: Ints) -> "RelaxedLayer":
        """The activations of some units, without their weights."""
        layer = self._layer
        names = layer.activation
        names = names if isinstance(names, str) else tuple(names[k] for k in units)
        slope = np.nan_to_num(self.slopes[units])
        empty = np.zeros((len(units), 0)), np.zeros(len(units))
        return RelaxedLayer(Layer(*empty, names, slope=slope, coefficients=layer.coefficients))

    def switching(self, z: Interval) -> Bools:
        """The units whose kink lies strictly inside their bounds, and the steps that may jump."""
        return self.kinked & (z.lo < 0) & (z.hi > 0) | self.jumping(z)

    def jumping(self, z: Interval) -> Bools:
        """The step units that may take both of their values."""
        return self.stepped & ~(z.lo > 0) & ~(z.hi <= 0)

    @quiet
    def sample(self, z: Floats) -> Floats:
        """The activations in plain floating point."""
        return activate(self._layer, z)

    @quiet
    def sample_slopes(self, z: Floats) -> Floats:
        """Their derivatives in plain floating point."""
        return derivative(self._layer, z)

    def activate(self, z: Interval) -> Interval:
        """Enclose the activations."""
        return self._by_group(_enclose, z)

    def derivative(self, z: Interval) -> Interval:
        """Enclose the slope between any two points within the bounds."""
        return self._by_group(_enclose_slope, z)

    @quiet
    def lines(self, z: Interval) -> Lines:
        """Relax every unit."""
        lines = _hinge_lines(z, np.where(self.hinged, self.slopes, 1.0), self.switching(z))
        for row, units, parameter in self._layer.groups:
            if not isinstance(row, Hinge):
                slope, gaps = _parallel_lines(row, z[:, units], parameter)
                lines.low_slope[:, units] = lines.high_slope[:, units] = slope
                lines.low[:, units], lines.high[:, units] = gaps.lo, gaps.hi
        return lines

    @quiet
    def three_lines(self, z: Interval) -> Lines:
        """Three relaxations (3, units) on finite bounds (units,), from the left to the right.

        The outer ones have a hinge's two pieces, or the least and the greatest slope of a curve.
        """
        z, shares = z.broadcast((3, len(self.bias))), np.array([[0.0], [0.5], [1.0]])
        left, switching = np.where(self.hinged, self.slopes, 1.0), self.switching(z)
        lines, between = _hinge_lines(z, left, switching), left * (1 - shares) + shares
        np.copyto(lines.low_slope, between, where=switching & (left < 1))
        np.copyto(lines.high_slope, between, where=switching & (left > 1))
        for row, units, parameter in self._layer.groups:
            if not isinstance(row, Hinge):
                own = z[:, units]
                seen = row.slope(np.linspace(own.lo[0], own.hi[0], 9), parameter)
                wanted = np.array(
                    [seen.min(axis=0), np.full(units.sum(), np.nan), seen.max(axis=0)]
                )
                slope, gaps = _parallel_lines(row, own, parameter, wanted)
                lines.low_slope[:, units] = lines.high_slope[:, units] = slope
                lines.low[:, units], lines.high[:, units] = gaps.lo, gaps.hi
        return lines

    def _by_group(
        self, enclose: Callable[[Activation, Interval, Any], Interval], z: Interval
    ) -> Interval:
        lo, hi = np.empty(z.lo.shape), np.empty(z.lo.shape)
        for row, units, parameter in self._layer.groups:
            chosen = slice(None) if units.all() else units
            found = enclose(row, z[:, chosen], parameter)
            lo[:, chosen], hi[:, chosen] = found.lo, found.hi
        return Interval(lo, hi)


def relaxed_layers(network: Network) -> list[RelaxedLayer]:
    return [RelaxedLayer(layer) for layer in network.layers]


def compressed(matrix: Any, least: int = _LARGE) -> Any:
    """A dense or sparse matrix, in whichever form multiplies more quickly; dense if it has fewer
    than `least` entries."""
    is_dense, size = isinstance(matrix, np.ndarray), matrix.shape[0] * matrix.shape[1]
    if not is_dense:
        return matrix if size >= least and matrix.nnz <= _SPARSE * size else matrix.toarray()
    if size < least or np.count_nonzero(used := matrix != 0) > _SPARSE * size:
        return matrix
    from scipy.sparse import csr_array

    places = np.divmod(np.flatnonzero(used), matrix.shape[1])
    return csr_array((matrix[places], places), matrix.shape)


def _enclose(row: Activation, z: Interval, parameter: Any) -> Interval:
    if isinstance(row, Polynomial):
        return _enclose_polynomial(row, z, [Fraction(a) for a in row.terms(parameter)])
    return row.enclose(z, parameter)


def _enclose_slope(row: Activation, z: Interval, parameter: Any) -> Interval:
    if isinstance(row, Polynomial):
        terms = [k * Fraction(a) for k, a in enumerate(row.terms(parameter))]
        return _enclose_polynomial(row, z, terms[1:])
    return row.enclose_slope(z, parameter)


@quiet
def _enclose_polynomial(row: Polynomial, z: Interval, terms: list[Fraction]) -> Interval:
    """Enclose Σ `terms`[k]·zᵏ piece by piece, since the row bounds each term on its own."""
    row = replace(row, coefficients=None)
    whole = row.enclose(z, terms)
    if sum(map(bool, terms[1:])) < 2:
        return whole
    finite = z.magnitude < _FAR
    z = Interval.where(finite, z, Interval(0.0))
    cuts = np.clip(np.linspace(z.lo, z.hi, _PIECES + 1), z.lo, z.hi)
    cuts[0], cuts[-1] = z.lo, z.hi
    cuts.sort(axis=0)
    pieces, ends = Interval(cuts[:-1], cuts[1:]), row.enclose(Interval(cuts), terms)
    chords = ends[:-1].hull(ends[1:])
    is_monotone = row.enclose_slope(pieces, terms).clearance > 0
    parts = Interval.where(is_monotone, chords, chords + _sag(row, pieces, terms))
    union = Interval(parts.lo.min(axis=0), parts.hi.max(axis=0))
    return Interval.where(finite, whole.meet(union), whole)


def _hinge_lines(z: Interval, left: Floats, switching: Bools) -> Lines:
    """At a kink, the chord on one side and the longer of the two pieces on the other."""
    piece = np.where(z.hi > -z.lo, 1.0, left)
    share = np.nan_to_num(np.clip(z.hi / (z.hi - z.lo), 0, 1))
    chord = np.where(switching, left + (1 - left) * share, piece)
    # Whatever the chord's slope, the function is farthest beyond it at an end or at the kink.
    sign = np.where(left < 1, 1.0, -1.0)
    gap = np.maximum(sign * (left - chord) * z.lo, sign * (1 - chord) * z.hi)
    gap = np.where(switching, round_up(np.maximum(gap, 0.0)), 0.0)
    return Lines(
        np.where(left < 1, piece, chord),
        np.where(left < 1, 0.0, -gap),
        np.where(left < 1, chord, piece),
        np.where(left < 1, gap, 0.0),
    )


def _parallel_lines(
    row: Activation, z: Interval, parameter: Any, wanted: Floats | float = np.nan
) -> tuple[Floats, Interval]:
    """A slope, and an enclosure of σ(z) - slope·z within the bounds.

    The slope is the `wanted` one, or where that is NaN the chord's, or 0 if that is tighter.
    """
    if not isinstance(row, Polynomial | Smooth):
        return np.zeros(z.lo.shape), row.enclose(z, parameter)
    whole, is_sloped = z, z.magnitude < _FAR
    z = Interval.where(is_sloped, z, Interval(0.0))
    slope = (row.value(z.hi, parameter) - row.value(z.lo, parameter)) / (z.hi - z.lo)
    slope = np.where(np.isnan(wanted), slope, wanted)
    slope = np.clip(np.where(abs(slope) < _FAR, slope, 0.0), -row.lipschitz, row.lipschitz)
    points = Interval(np.array([z.lo, z.hi]))
    ends = row.enclose(points, parameter) - points * Interval(slope)
    gaps = ends[0].hull(ends[1])
    if isinstance(row, Smooth) and _arcs(row):
        gaps = _with_tangents(row, z, slope, gaps)
        if is_sloped.all():
            return slope, gaps
        level = row.enclose(whole)
    else:
        gaps, level = gaps + _sag(row, z, parameter), _enclose(row, whole, parameter)
        is_sloped &= gaps.hi - gaps.lo < level.hi - level.lo
    return np.where(is_sloped, slope, 0.0), Interval.where(is_sloped, gaps, level)


def _sag(row: Polynomial | Smooth, z: Interval, parameter: Any) -> Interval:
    """Enclose the function less its chord, on finite bounds."""
    square = (Interval(z.hi) - Interval(z.lo)) ** 2 * 0.125
    return -row.enclose_curvature(z, parameter) * Interval(0.0, square.hi)


class _Arc(NamedTuple):
    """A part of the line on which a curve is convex (`sign` is 1) or concave (-1).

    A sign of 0 marks a tiny part around a point of inflection, where the curve is within `values`.
    """

    lo: float
    hi: float
    sign: int
    values: Interval | None = None


@cache
def _arcs(row: Smooth) -> tuple[_Arc, ...]:
    """Arcs that cover the whole line, or none if the signs of its curvature are not known."""
    if not isinstance(row, Ramp):
        curvature = row.enclose_curvature(Interval([-np.inf, 0.0], [0.0, np.inf]))
        left, right = np.where(curvature.lo >= 0, 1, np.where(curvature.hi <= 0, -1, 0)).tolist()
        return (_Arc(-np.inf, 0.0, left), _Arc(0.0, np.inf, right)) if left and right else ()
    turns = Interval(row.turns[1]).widen(TURN_RADIUS)
    values = row.enclose(turns)
    arcs = [_Arc(turns.lo[k], turns.hi[k], 0, values[k]) for k in range(len(turns.lo))]
    for lo, hi in zip([-np.inf, *turns.hi], [*turns.lo, np.inf], strict=True):
        slopes = row.enclose_slope(Interval([lo, hi]))  # it is monotone in between
        arcs.append(_Arc(lo, hi, 1 if slopes.hi[0] < slopes.lo[1] else -1))
    return tuple(arcs)


def _with_tangents(row: Smooth, z: Interval, slope: Floats, ends: Interval) -> Interval:
    """Enclose g = σ(z) - slope·z on finite bounds, given its values at their `ends`.

    g is greatest at an end, at an inflection or on a concave arc, and there it lies under its
    tangent at any point of that arc. Likewise it is least at one of those or on a convex arc.
    """
    low, high = ends.lo.copy(), ends.hi.copy()
    for lo, hi, sign, values in _arcs(row):
        if not (is_met := (z.lo < hi) & (z.hi > lo)).any():
            continue
        part, own = z[is_met].clip(lo, hi), Interval(slope[is_met])
        if values is None:
            points = Interval(_tangent_points(row, sign, part, own.lo))
            tilts = row.enclose_slope(points) - own
            found = row.enclose(points) - points * own + tilts * (part - points)
        else:
            found = values - part * own
        if sign >= 0:
            low[is_met] = np.minimum(low[is_met], found.lo)
        if sign <= 0:
            high[is_met] = np.maximum(high[is_met], found.hi)
    return Interval(low, high)


def _tangent_points(row: Smooth, sign: int, z: Interval, slope: Floats) -> Floats:
    """Roughly where σ′ is nearest to `slope`, on bounds where σ″ has that `sign`.

    Any point within them gives a valid bound.
    """
    lo, hi = np.arcsinh(z.lo), np.arcsinh(z.hi)  # so that huge ranges take no longer
    for _ in range(_HALVINGS):
        middle = (lo + hi) / 2
        is_past = sign * (row.slope(np.sinh(middle)) - slope) > 0
        lo, hi = np.where(is_past, lo, middle), np.where(is_past, middle, hi)
    lo, hi = np.sinh(lo), np.sinh(hi)
    share = np.nan_to_num((slope - row.slope(lo)) / (row.slope(hi) - row.slope(lo)))
    points: Floats = np.clip(lo + np.clip(share, 0, 1) * (hi - lo), z.lo, z.hi)
    return points
