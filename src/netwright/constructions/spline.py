"""A spline of rational pieces for one layer of hinges and one squarer.

With P₁ and P₂ piecewise linear and P₂ > 0, S = P₁²/P₂ is convex on each piece, and P₀ ± S is any
continuous spline of one curvature sign whose pieces are a line plus t²/(1 + bt). For mixed
curvature, P₀ - S + 2(S - G)₊ is P₀ - S where the piecewise-linear G lies above S, and
P₀ - 2G + S where it lies below. Either way an error in S passes on unmagnified.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.constructions.fold import Squarer
from netwright.constructions.hinges import interpolate
from netwright.constructions.part import Part, margin_for
from netwright.formula.interval import Interval, round_up
from netwright.formula.jet import Jet
from netwright.network.circuit import (
    Circuit,
    Exact,
    Form,
    Signal,
    above,
    exact,
    unit,
)


@dataclass(frozen=True)
class Spline:
    """At `knots` the spline is `values`, P₁/P₂ is `ratios` and P₂ is `scales`.

    `signs` is 1 on convex pieces and -1 on concave ones. No convex piece may have concave ones
    on both sides.
    """

    knots: Floats
    values: Floats
    ratios: Floats
    scales: Floats
    signs: Ints

    def __post_init__(self) -> None:
        if not (
            np.isfinite(self._tables).all()
            and (np.diff(self.knots) > 0).all()
            and (self.scales > 0).all()
            and (abs(self.signs) == 1).all()
        ):
            raise ValueError("a spline needs finite tables, rising knots and positive scales")

    @property
    def is_linear(self) -> bool:
        return bool((self.ratios == self.ratios[0]).all())

    @property
    def is_rational(self) -> bool:
        return bool((self.scales != self.scales[0]).any())

    @property
    def is_mixed(self) -> bool:
        return bool((self.signs != self.signs[0]).any())

    @property
    def size(self) -> float:
        """With K pieces, the squarer errs by about size/K²."""
        return float(np.ptp(self.ratios) ** 2 * self.scales.max() / 8)

    def expand(self, x: Jet, piece: Ints) -> Jet:
        """The exact spline's jet: each piece is its chord less c·t(1 - t)/P₂."""
        start, y, _, d = (Interval(v[piece]) for v in self._tables)
        dx, dy, du, dd = (Interval(v[piece + 1]) - Interval(v[piece]) for v in self._tables)
        t = (x - start) / dx
        chord = t * dy + y
        if self.is_linear:
            return chord
        sag = du**2 * d * Interval(self.scales[piece + 1] * self.signs[piece])
        return chord - (0.25 - (t - 0.5) ** 2) * sag / (t * dd + d if self.is_rational else d)

    @property
    def _tables(self) -> tuple[Floats, ...]:
        return self.knots, self.values, self.ratios, self.scales


def build_spline(circuit: Circuit, z: Form, spline: Spline, radices: Sequence[int]) -> Part:
    """The spline of z, which must lie between its first and last knots."""
    knots, signs = spline.knots.tolist(), spline.signs.tolist()
    y, u, d = ([exact(v) for v in table.tolist()] for table in spline._tables[1:])
    if spline.is_linear:
        return interpolate(circuit, z, knots, [y])[0]
    p1 = [a * b for a, b in zip(u, d, strict=True)]
    s = [a * b for a, b in zip(u, p1, strict=True)]
    if spline.is_mixed:
        g = _switch(u, p1, d, signs)
        # At a knot (S - G)₊ = S - G, since G is never above S there.
        tables = [[a - b + 2 * c for a, b, c in zip(y, s, g, strict=True)], p1, d, g]
    else:
        tables = [[a - signs[0] * b for a, b in zip(y, s, strict=True)], p1, d]
    base, top, bottom, *switch = interpolate(circuit, z, knots, tables)

    least, most = float(spline.scales.min()), float(spline.scales.max())
    room = margin_for(least) if spline.is_rational else 0.0
    below = Interval(least, most).widen(room)
    divisor = Signal(bottom.form, float(below.lo), float(below.hi))
    ratio = Interval(spline.ratios.min(), spline.ratios.max())
    squarer = Squarer(circuit, top.form, divisor, ratio, radices)
    error = round_up(squarer.truncation * divisor.hi)

    def square_noise(errors: Floats) -> float:
        slip_top = top.noise(errors)
        slip_bottom = bottom.noise(errors) if spline.is_rational else 0.0
        if not slip_bottom <= room:
            return math.inf
        overshoot = round_up(slip_top + float(ratio.magnitude) * slip_bottom)
        reach = float(ratio.magnitude) + overshoot / divisor.lo  # bounds |P₁/P₂| as computed
        moved = 2 * reach * slip_top + reach * reach * slip_bottom
        return round_up(moved + squarer.noise(errors, overshoot))

    if not switch:
        form = base.form + squarer.form * signs[0]
        return Part(form, error, lambda e: round_up(base.noise(e) + square_noise(e)))

    # S - G is convex on each piece, so it is largest at a knot; and S ≥ 0.
    lo, hi = -above(max(g)), above(max(a - b for a, b in zip(s, g, strict=True)))
    margin = margin_for(hi - lo)
    span = Interval(lo, hi).widen(round_up(error + margin))
    turn = circuit.relu(Signal(squarer.form - switch[0].form, float(span.lo), float(span.hi)))

    def noise(errors: Floats) -> float:
        square, gate = square_noise(errors), switch[0].noise(errors)
        if not round_up(square + gate) <= margin:
            return math.inf
        return round_up(base.noise(errors) + square + 2 * gate + 2 * float(errors[turn]))

    return Part(base.form - squarer.form + unit(turn) * 2, error, noise)


def _switch(u: list[Exact], p1: list[Exact], d: list[Exact], signs: list[int]) -> list[Exact]:
    """G at the knots: the chord of S on concave pieces, and under a tangent on convex ones."""
    sides = [1, *signs, 1]
    inner = [min(sides[j : j + 2]) > 0 for j in range(len(u))]
    if any(sign > 0 and not (inner[j] or inner[j + 1]) for j, sign in enumerate(signs)):
        raise ValueError("a convex piece lies between two concave ones")
    return [
        min(
            2 * u[k] * p1[j] - u[k] * u[k] * d[j]  # the tangent of S at knot k; S itself at k = j
            for k in (range(max(j - 1, 0), min(j + 2, len(u))) if inner[j] else [j])
        )
        for j in range(len(u))
    ]


def zigzag(steps: Floats) -> Floats:
    """Positions that move by each of `steps` in turn, up or down, within a narrow range about 0."""
    widest = int(steps.argmax())
    lengths = steps.tolist()
    position = [0.0] * (len(lengths) + 1)
    lo, hi = 0.0, lengths[widest]
    position[widest + 1] = hi
    onward = [(j, j + 1, j) for j in range(widest + 1, len(lengths))]
    backward = [(j + 1, j, j) for j in reversed(range(widest))]
    for source, target, j in onward + backward:
        here = position[source]
        position[target] = here + (lengths[j] if hi - here > here - lo else -lengths[j])
        lo, hi = min(lo, position[target]), max(hi, position[target])
    return np.array([place - (lo + hi) / 2 for place in position])
