"""√(x² + y²) and √z, by folding an angle with exact reflections.

Reflections keep x² + σy², on the circle (σ = 1) and on the hyperbola (σ = -1), where z is
x² - y² for x ± y = R, z/R. A fold with radix k reflects the sectors of a cone onto its first k-th,
for k - 1 hinges and two carries. In a cone of angle θ a linear form gives the root to within about
θ²/16 of itself. Nothing is squared, so zero is as easy as any other value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.circuit import (
    Circuit,
    Exact,
    Form,
    Noise,
    Part,
    Row,
    Signal,
    exact,
    margin_for,
    unit,
)
from netwright.rigor.roundoff import float_above, round_up

CIRCLE, HYPERBOLA = 1, -1


class _Point(NamedTuple):
    x: Exact
    y: Exact

    def turn(self, by: "_Point", kind: int) -> "_Point":
        return _Point(self.x * by.x - kind * self.y * by.y, self.y * by.x + self.x * by.y)

    def past(self, ray: "_Point") -> Exact:
        """Positive beyond the ray: the form that a hinge on it reads."""
        return self.y * ray.x - self.x * ray.y

    def scaled(self, factor: Exact) -> "_Point":
        return _Point(self.x * factor, self.y * factor)

    def angle(self, kind: int) -> float:
        if kind == HYPERBOLA:
            return math.log1p(float(2 * self.y / (self.x - self.y))) / 2
        size = max(abs(self.x), abs(self.y))
        return math.atan2(float(self.y / size), float(self.x / size))


def _ray(angle: float, kind: int) -> _Point:
    """A rational point of the unit conic, within a share 2^-11 of `angle`."""
    fraction, exponent = math.frexp(math.tan(angle / 2) if kind == CIRCLE else math.expm1(angle))
    t = exact(math.ldexp(round(fraction * 2**12), exponent - 12))
    if kind == CIRCLE:
        return _Point((1 - t * t) / (1 + t * t), 2 * t / (1 + t * t))
    return _Point((1 + t + 1 / (1 + t)) / 2, (1 + t - 1 / (1 + t)) / 2)


def _divide(edge: _Point, parts: int, kind: int) -> list[_Point]:
    """Evenly spaced unit rays from the axis, the last of which is proved to be past `edge`."""
    angle = max(edge.angle(kind) / parts, 1e-150)
    while True:
        angle *= 1 + 2**-11
        rays, step = [_ray(0.0, kind)], _ray(angle, kind)
        for _ in range(parts):
            rays.append(rays[-1].turn(step, kind))
        if rays[-1].past(edge) >= 0:
            return rays


@dataclass(frozen=True)
class _Level:
    """v ↦ v + Σ moves[j]·(v past rays[j])₊, as the `units` that hold its rows."""

    rays: list[_Point]
    moves: list[_Point]
    rows: list[Row]
    margins: list[float]
    units: range

    def apply(self, point: _Point) -> _Point:
        x, y = point
        for ray, move in zip(self.rays, self.moves, strict=True):
            depth = max(point.past(ray), exact(0))
            x, y = x + move.x * depth, y + move.y * depth
        return _Point(x, y)

    def pass_on(self, drift: Floats, errors: Floats) -> Floats:
        """How far (x, y) is from its exact path after this level, given how far it was before."""
        weights = np.array([[float_above(abs(w)) for w in row.weights] for row in self.rows])
        if not (round_up(weights @ drift) <= self.margins).all():
            return np.full(2, np.inf)
        # The rays lie in a half plane, so the active hinges are the first few or the last few.
        stretch = np.eye(2)
        for order in (1, -1):
            slopes = [[exact(1), exact(0)], [exact(0), exact(1)]]
            for ray, move in list(zip(self.rays, self.moves, strict=True))[::order]:
                slopes = [
                    [a - m * ray.y, b + m * ray.x] for (a, b), m in zip(slopes, move, strict=True)
                ]
                stretch = np.maximum(
                    stretch, [[float_above(abs(s)) for s in row] for row in slopes]
                )
        effects = [[float_above(abs(m)) for m in move] for move in self.moves] + [[1, 0], [0, 1]]
        fresh = errors[self.units] @ np.array(effects[: len(self.units)])
        return np.asarray(round_up(stretch @ drift + fresh))


class _Fold:
    """The root of x² + σy², for points up to `radius` in the cone from the axis to `edge`.

    All points start in the hull of `corners`. A level's sectors reach just past its edge. Points
    beyond them lie on a segment out to one of `strays`, along which no hinge switches.
    """

    def __init__(
        self,
        circuit: Circuit,
        x: Form,
        y: Form,
        kind: int,
        edge: _Point,
        radius: Exact,
        corners: list[_Point],
        strays: list[_Point],
        radices: Sequence[int],
    ) -> None:
        self._levels: list[_Level] = []
        floor = float(radius) * math.sqrt(np.finfo(circuit.dtype).eps)
        for i, radix in enumerate(radices):
            rays = _divide(edge, radix, kind)[1:-1]
            # Odd hinges reflect about the first ray, and even ones about the axis.
            odd, even = _Point(2 * kind * rays[0].y, -2 * rays[0].x), _Point(exact(0), exact(2))
            moves = [even if j % 2 else odd for j in range(radix - 1)]
            # At first x and y may be one signal, and at last they go straight into the sum.
            holders = [(exact(1), exact(0)), (exact(0), exact(1))] * (0 < i < len(radices) - 1)
            rows, margins = [], []
            for j, (a, b) in enumerate([*((-ray.y, ray.x) for ray in rays), *holders]):
                values = [a * point.x + b * point.y for point in corners]
                margins.append(margin_for(max(float(max(values)), 128 * floor)))
                room = exact(margins[-1])
                bias = exact(float_above(2 * room - min(values))) if j >= len(rays) else exact(0)
                lo, hi = min(values) + bias - room, max(values) + bias + room
                rows.append(Row((a, b), bias, -float_above(-lo), float_above(hi)))
            units = circuit.relus([x, y], rows)
            if holders:
                x, y = (unit(units[j]).shift(-rows[j].bias) for j in (-2, -1))
            x += Form({n: move.x for n, move in zip(units, moves, strict=False)})
            y += Form({n: move.y for n, move in zip(units, moves, strict=False)})
            self._levels.append(_Level(rays, moves, rows, margins, units))
            edge, strays = rays[0], [self._levels[-1].apply(point) for point in strays]
            # A circle's arc lies within its two tangents, and a hyperbola's within its chord.
            tangents = _Point(exact(1), edge.y / (1 + edge.x))
            outline = [_Point(exact(0), exact(0)), _ray(0.0, kind), tangents, edge]
            corners = [*(point.scaled(radius) for point in outline), *strays]

        self.half = _divide(edge, 2, kind)[1]  # the cone lies within this angle of this ray
        scale = 2 / (1 + self.half.x)
        self._readout = _Point(self.half.x * scale, kind * self.half.y * scale)
        self.form = x * self._readout.x + y * self._readout.y
        self.error = float_above(abs(scale - 1) * radius)

    def value(self, point: _Point) -> Exact:
        for level in self._levels:
            point = level.apply(point)
        return point.x * self._readout.x + point.y * self._readout.y

    def noise(self, errors: Floats, slip: float = 0.0) -> float:
        drift: Floats = np.full(2, slip)
        for level in self._levels:
            drift = level.pass_on(drift, errors)
        total = float(drift @ [float_above(abs(weight)) for weight in self._readout])
        return round_up(total) if total < math.inf else math.inf


def cone_angle(a: tuple[float, float], b: tuple[float, float]) -> float:
    """The angle that a box of non-negative numbers subtends."""
    return math.atan2(b[1], a[0]) - math.atan2(b[0], a[1])


def length(circuit: Circuit, a: Signal, b: Signal, radices: Sequence[int], slip: Noise) -> Part:
    """√(a² + b²), where (a, b) is within `slip` of a point of their ranges, which are ≥ 0.

    The error shrinks in proportion to the length, from `error` at the far corner.
    """
    box = [_Point(exact(p), exact(q)) for p in (a.lo, a.hi) for q in (b.lo, b.hi)]
    start = _ray(math.atan2(b.lo, a.hi) * (1 - 2**-9), CIRCLE)
    if box[2].past(start) < 0:
        start = _ray(0.0, CIRCLE)
    box = [point.turn(_Point(start.x, -start.y), CIRCLE) for point in box]
    x, y = a.form * start.x + b.form * start.y, b.form * start.x - a.form * start.y
    radius = exact(round_up(math.hypot(a.hi, b.hi)))
    fold = _Fold(circuit, x, y, CIRCLE, box[1], radius, box, [], radices)
    return Part(fold.form, fold.error, lambda errors: fold.noise(errors, slip(errors)))


class Root(NamedTuple):
    """`part` is within its noise of a concave function that is within its error of √z for z ≥ 0.

    That function's slope is at most `steepest`, and at most `excess`/(2√z).
    """

    part: Part
    steepest: float
    excess: float


def root(circuit: Circuit, z: Signal, least: float, radices: Sequence[int]) -> Root:
    """√z from tangents at evenly spaced log z, down to `least` > 0; below, the last continues."""
    radius = exact(round_up(math.sqrt(z.hi)))

    def point(value: float) -> _Point:
        return _Point(radius + exact(value) / radius, radius - exact(value) / radius).scaled(
            exact(0.5)
        )

    low = z.form * (1 / radius / 2)
    x, y = low.shift(radius / 2), (low * -1).shift(radius / 2)
    strays = [point(z.lo)] if z.lo < least else []
    ends = [point(z.lo), point(z.hi)]
    fold = _Fold(circuit, x, y, HYPERBOLA, point(least), radius, ends, strays, radices)
    at_zero = fold.value(point(0.0))
    # Along the last tangent the error is convex, so it is largest at an end.
    error = max(fold.error, float_above(at_zero)) if strays else fold.error
    steepest = float_above(at_zero - fold.value(point(-1.0)))
    return Root(
        Part(fold.form, error, fold.noise), steepest, float_above(fold.half.x + fold.half.y)
    )
