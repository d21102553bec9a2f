"""The length of a vector, by folding its angle with exact reflections.

A fold with radix k reflects the sectors of a cone onto its first k-th, keeping lengths, for k - 1
hinges and two carries. In a cone of angle θ a linear form gives the length to within tan²(θ/4) of
itself. Nothing is squared, so the origin is as easy as any other point.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.constructions.part import Noise, Part, margin_for
from netwright.formula.interval import round_up
from netwright.network.circuit import Circuit, Exact, Form, Row, Signal, above, exact, unit


class _Ray(NamedTuple):
    x: Exact
    y: Exact

    def turn(self, by: "_Ray") -> "_Ray":
        return _Ray(self.x * by.x - self.y * by.y, self.y * by.x + self.x * by.y)

    @property
    def mirrored(self) -> "_Ray":
        return _Ray(self.x, -self.y)

    @property
    def angle(self) -> float:
        size = max(abs(self.x), abs(self.y))
        return math.atan2(float(self.y / size), float(self.x / size))


def _rotation(angle: float) -> _Ray:
    """A rational point of the unit circle, within a share 2^-11 of `angle`."""
    fraction, exponent = math.frexp(math.tan(angle / 2))
    t = exact(math.ldexp(round(fraction * 2**12), exponent - 12))
    return _Ray((1 - t * t) / (1 + t * t), 2 * t / (1 + t * t))


def cone_angle(a: tuple[float, float], b: tuple[float, float]) -> float:
    """The angle that a box of non-negative numbers subtends."""
    return math.atan2(b[1], a[0]) - math.atan2(b[0], a[1])


def length(circuit: Circuit, a: Signal, b: Signal, radices: Sequence[int], slip: Noise) -> Part:
    """sqrt(a² + b²), where (a, b) is within `slip` of a point of their ranges, which are ≥ 0.

    The error shrinks in proportion to the length, from `error` at the far corner.
    """
    radius = round_up(math.hypot(a.hi, b.hi))
    start = _rotation(math.atan2(b.lo, a.hi) * (1 - 2**-9))
    if _Ray(exact(a.hi), exact(b.lo)).turn(start.mirrored).y < 0:
        start = _rotation(0.0)
    edge = _Ray(exact(a.lo), exact(b.hi)).turn(start.mirrored)  # the cone runs from 0 to here
    x, y = a.form * start.x + b.form * start.y, b.form * start.x - a.form * start.y
    floor = radius * math.sqrt(np.finfo(circuit.dtype).eps)
    sine = 1.0
    levels: list[tuple[range, range, float, float]] = []

    for i, radix in enumerate(radices):
        rays = _divide(edge, radix)
        height = round_up(radius * sine)
        margin = max(margin_for(height), margin_for(64 * floor))
        reach, room = round_up(height + 2 * margin), exact(2 * margin)
        rows = [Row((-ray.y, ray.x), exact(0), -reach, reach) for ray in rays[1:-1]]
        if i + 1 < len(radices):
            rows.append(Row((exact(1), exact(0)), room, margin, round_up(radius + 3 * margin)))
            rows.append(Row((exact(0), exact(1)), room, margin, round_up(height + 3 * margin)))
        units = circuit.relus([x, y], rows)
        hinges, holders = units[: radix - 1], units[radix - 1 :]
        if holders:
            x, y = (unit(number).shift(-room) for number in holders)
        # Odd hinges reflect about the first ray, and even ones about the axis.
        across = dict.fromkeys(hinges[::2], 2 * rays[1].y)
        upward = {n: exact(2) if j % 2 else -2 * rays[1].x for j, n in enumerate(hinges)}
        x, y = x + Form(across), y + Form(upward)
        # Rounding can put a point near the origin opposite the cone, where the fold is no longer
        # an isometry but lengthens by a factor of at most 3, and at most 1 + 2k·sin θ.
        stretch = min(3.0, 1 + 2 * radix * sine) * (1 + sine * sine / 2)
        levels.append((hinges, holders, margin, round_up(stretch)))
        edge = rays[1]
        sine = above(edge.y)

    half = _divide(edge, 2)[1]  # the cone lies within this angle of this ray
    scale = 2 / (1 + half.x)

    def noise(errors: Floats) -> float:
        drift = slip(errors)
        for hinges, holders, margin, stretch in levels:
            if not drift <= margin:
                return math.inf
            fresh = 2 * errors[hinges].sum() + errors[holders].sum()
            drift = round_up(drift * stretch + float(fresh))
        return round_up(drift * above(scale))

    return Part((x * half.x + y * half.y) * scale, round_up(above(scale - 1) * radius), noise)


def _divide(edge: _Ray, parts: int) -> list[_Ray]:
    """Evenly spaced unit rays from the axis, the last of which is proved to be past `edge`."""
    angle = max(edge.angle / parts, 1e-150)
    while True:
        angle *= 1 + 2**-10
        rays, step = [_rotation(0.0)], _rotation(angle)
        for _ in range(parts):
            rays.append(rays[-1].turn(step))
        if rays[-1].turn(edge.mirrored).y >= 0:
            return rays
