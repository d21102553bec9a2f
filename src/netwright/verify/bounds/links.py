"""A layer in float64, with enclosures of its activations and lines that bound them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.formula.functions import FUNCTIONS
from netwright.network.network import Layer, Network
from netwright.rigor.interval import Interval, quiet, round_up
from netwright.verify.bounds.shapes import band, shapes_of


class Lines(NamedTuple):
    """low_slope·z + low ≤ activation(z) ≤ high_slope·z + high, exactly, within z's bounds."""

    low_slope: Floats
    low: Floats
    high_slope: Floats
    high: Floats


class _Curve(NamedTuple):
    """A rising function, convex left of zero and concave right of it."""

    derivative: Callable[[Interval], Interval]  # from the function's value
    touch: Callable[[Floats], Floats]  # roughly the z ≥ 0 where the derivative has a given value


_CURVES = {
    "tanh": _Curve(lambda y: 1 - y**2, lambda s: np.arccosh(np.maximum(s**-0.5, 1))),
    "sigmoid": _Curve(
        lambda y: 0.25 - (y - 0.5) ** 2, lambda s: 2 * np.arccosh(np.maximum(s**-0.5 / 2, 1))
    ),
}


class Link:
    """One layer. Its methods take bounds z, of shape (cells, units), on the pre-activations."""

    def __init__(self, layer: Layer) -> None:
        self.weight: Floats = np.asarray(layer.weight, np.float64)
        self.bias: Floats = np.asarray(layer.bias, np.float64)
        self.slopes = layer.slopes
        self.stepped = layer.uses("step")
        self.hinged: Bools = ~np.isnan(self.slopes)  # two lines that meet at the origin
        self.smooth: Bools = ~self.hinged & ~self.stepped
        self.kinked: Bools = self.hinged & (self.slopes != 1)
        self.curves = {name: units for name in _CURVES if (units := layer.uses(name)).any()}
        shapes = shapes_of(layer)
        self.shapes = [(shape, layer.uses(name)) for name, shape in shapes.items()]
        if self.smooth.sum() != sum(layer.uses(name).sum() for name in [*self.curves, *shapes]):
            raise NotImplementedError(f"no bounds are known for an activation of {layer!r}")
        self.left: Floats = np.where(self.hinged, self.slopes, 1.0)

    def switching(self, z: Interval) -> Bools:
        """The units whose kink lies strictly inside their bounds, and the steps that may jump."""
        return self.kinked & (z.lo < 0) & (z.hi > 0) | self.jumping(z)

    def jumping(self, z: Interval) -> Bools:
        """The step units that may take both of their values."""
        return self.stepped & ~(z.lo > 0) & ~(z.hi <= 0)

    @quiet
    def sample(self, z: Floats) -> Floats:
        """The activations in plain floating point."""
        values = np.where(z < 0, self.left * z, z)
        values[:, self.stepped] = z[:, self.stepped] > 0
        for name, units in self.curves.items():
            values[:, units] = FUNCTIONS[name].sample(z[:, units])
        for shape, units in self.shapes:
            values[:, units] = shape.sample(z[:, units])
        return values

    def activate(self, z: Interval) -> Interval:
        values = bend(z, self.left)
        if self.stepped.any():
            values = Interval.where(self.stepped, _step(z), values)
        for name, units in self.curves.items():
            curve = FUNCTIONS[name].enclose(z[:, units])
            values.lo[:, units], values.hi[:, units] = curve.lo, curve.hi
        for shape, units in self.shapes:
            curve = shape.enclose(z[:, units])
            values.lo[:, units], values.hi[:, units] = curve.lo, curve.hi
        return values

    def derivative(self, z: Interval) -> Interval:
        """Enclose the slope between any two points within the bounds."""
        first, last = np.where(z.lo < 0, self.left, 1.0), np.where(z.hi > 0, 1.0, self.left)
        lo, hi = np.minimum(first, last), np.maximum(first, last)
        for name, units in self.curves.items():
            slope = _CURVES[name].derivative(FUNCTIONS[name].enclose(z[:, units]))
            lo[:, units], hi[:, units] = np.maximum(slope.lo, 0.0), slope.hi
        for shape, units in self.shapes:
            slope = shape.derivative.enclose(z[:, units])
            lo[:, units], hi[:, units] = slope.lo, slope.hi
        lo[:, self.stepped] = 0.0
        hi[:, self.stepped] = np.where(self.jumping(z), np.inf, 0.0)[:, self.stepped]
        return Interval(lo, hi)

    @quiet
    def lines(self, z: Interval) -> Lines:
        """At a kink, the chord on one side and the longer of the two pieces on the other."""
        left, switching = self.left, self.switching(z)
        piece = np.where(z.hi > -z.lo, 1.0, left)
        share = np.nan_to_num(np.clip(z.hi / (z.hi - z.lo), 0, 1))
        chord = np.where(switching, left + (1 - left) * share, piece)
        # Whatever the chord's slope, the function is farthest beyond it at an end or at the kink.
        sign = np.where(left < 1, 1.0, -1.0)
        gap = np.maximum(sign * (left - chord) * z.lo, sign * (1 - chord) * z.hi)
        gap = np.where(switching, round_up(np.maximum(gap, 0.0)), 0.0)
        lines = Lines(
            np.where(left < 1, piece, chord),
            np.where(left < 1, 0.0, -gap),
            np.where(left < 1, chord, piece),
            np.where(left < 1, gap, 0.0),
        )
        for name, units in self.curves.items():
            for whole, part in zip(lines, _curve_lines(name, z[:, units]), strict=True):
                whole[:, units] = part
        for shape, units in self.shapes:
            slope, gaps = band(shape, z[:, units])
            lines.low_slope[:, units] = lines.high_slope[:, units] = slope
            lines.low[:, units], lines.high[:, units] = gaps.lo, gaps.hi
        if self.stepped.any():
            levels = _step(z[:, self.stepped])
            lines.low_slope[:, self.stepped] = lines.high_slope[:, self.stepped] = 0.0
            lines.low[:, self.stepped], lines.high[:, self.stepped] = levels.lo, levels.hi
        return lines


def links_of(network: Network) -> list[Link]:
    return [Link(layer) for layer in network.layers]


def bend(z: Interval, slopes: Floats) -> Interval:
    """Enclose z right of zero and slopes·z left of it."""
    right, left = z.clip(0.0, np.inf), z.clip(-np.inf, 0.0)
    if ((slopes == 0) | (slopes == 1)).all():
        return Interval.where(slopes == 0, right, z)
    left = left * Interval(slopes)
    both = Interval.where(z.lo >= 0, right, Interval.where(z.hi <= 0, left, left.hull(right)))
    return Interval.where(slopes == 1, z, both)


def _step(z: Interval) -> Interval:
    return Interval(np.where(z.lo > 0, 1.0, 0.0), np.where(z.hi <= 0, 0.0, 1.0))


def _curve_lines(name: str, z: Interval) -> Lines:
    """Two lines with the chord's slope.

    The curve less that slope is greatest at an end or in the concave part, where it lies under
    its tangent at any point of that part; likewise for the least, in the convex part.
    """
    function, curve = FUNCTIONS[name], _CURVES[name]
    finite = z.magnitude < 1e100
    z = Interval.where(finite, z, Interval(0.0))
    rise = function.sample(z.hi) - function.sample(z.lo)
    slope = np.clip(np.nan_to_num(rise / (z.hi - z.lo)), 1e-100, 1.0)
    concave, convex = z.clip(0.0, np.inf), z.clip(-np.inf, 0.0)
    touch = curve.touch(slope)
    crest, trough = np.clip(touch, concave.lo, concave.hi), np.clip(-touch, convex.lo, convex.hi)
    points = Interval(np.array([z.lo, z.hi, crest, trough]))
    values = function.enclose(points)
    gaps = values - points * Interval(slope)
    tilts = curve.derivative(values) - Interval(slope)
    ends = gaps[0].hull(gaps[1])
    high = np.where(z.hi > 0, (gaps[2] + tilts[2] * (concave - points[2])).hi, -np.inf)
    low = np.where(z.lo < 0, (gaps[3] + tilts[3] * (convex - points[3])).lo, np.inf)
    slope = np.where(finite, slope, 0.0)
    return Lines(
        slope,
        np.where(finite, np.minimum(ends.lo, low), function.image[0]),
        slope,
        np.where(finite, np.maximum(ends.hi, high), function.image[1]),
    )
