"""A spline of rational pieces, for one layer of hinges and one or two squarers.

With P₁ and P₂ piecewise linear and P₂ > 0, S = P₁²/P₂ is convex on each piece, and P₀ ± S is any
continuous spline of one curvature sign whose pieces are a line plus t²/(1 + bt). For mixed
curvature, P₀ - S + 2(S - G)₊ is P₀ - S where the piecewise-linear G lies above S, and
P₀ - 2G + S where it lies below. Either way an error in S passes on unmagnified.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.circuit.circuit import (
    Circuit,
    Exact,
    Form,
    Part,
    Signal,
    exact,
    margin_for,
    unit,
)
from netwright.constructions.fold import Squarer
from netwright.constructions.hinges import interpolate
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import float_above, round_up


@dataclass(frozen=True)
class Bend:
    """One term S. At the knots P₁/P₂ is `ratios` and P₂ is `scales`.

    `signs` is 1 on convex pieces and -1 on concave ones. No convex piece may have concave ones
    on both sides.
    """

    ratios: Floats
    scales: Floats
    signs: Ints

    def __post_init__(self) -> None:
        tables = (self.ratios, self.scales)
        if not (
            np.isfinite(tables).all() and (self.scales > 0).all() and all(abs(self.signs) == 1)
        ):
            raise ValueError("a bend needs finite tables and positive scales")

    @property
    def is_rational(self) -> bool:
        return bool((self.scales != self.scales[0]).any())

    @property
    def is_mixed(self) -> bool:
        return bool((self.signs != self.signs[0]).any())

    @property
    def size(self) -> float:
        """With K pieces, its squarer errs by at most about size/K²."""
        room = 1 + self.is_rational * float(self.scales.min() / self.scales.max()) / 64
        return float(np.ptp(self.ratios) ** 2 * self.scales.max() / 8) * room

    def sag(self, t: Jet, piece: Ints) -> Jet:
        """How far it lies below its chord, at the share t of each piece: c·t(1 - t)/P₂."""
        u, d = self.ratios, Interval(self.scales[piece])
        after = Interval(self.scales[piece + 1])
        height = (Interval(u[piece + 1]) - Interval(u[piece])) ** 2 * d * after
        bump = (0.25 - (t - 0.5) ** 2) * (height * Interval(self.signs[piece]))
        return bump / (t * (after - d) + d if self.is_rational else d)


@dataclass(frozen=True)
class Spline:
    """It takes `values` at `knots`; between them it is the chord less the sags of `bends`."""

    knots: Floats
    values: Floats
    bends: tuple[Bend, ...]

    def __post_init__(self) -> None:
        if not (np.isfinite([self.knots, self.values]).all() and (np.diff(self.knots) > 0).all()):
            raise ValueError("a spline needs finite values and rising knots")

    def terms(self, x: Jet, piece: Ints) -> list[Jet]:
        """Jets that add up to the exact spline's. Each has a monotone slope on a piece."""
        start, y = Interval(self.knots[piece]), Interval(self.values[piece])
        t = (x - start) / (Interval(self.knots[piece + 1]) - start)
        chord = t * (Interval(self.values[piece + 1]) - y) + y
        return [chord, *(-bend.sag(t, piece) for bend in self.bends)]


def build_spline(
    circuit: Circuit, z: Form, spline: Spline, radices: Sequence[Sequence[int]]
) -> Part:
    """The spline of z, which must lie between its first and last knots."""
    base = [exact(value) for value in spline.values.tolist()]
    groups = []
    for bend in spline.bends:
        u, d = ([exact(v) for v in table.tolist()] for table in (bend.ratios, bend.scales))
        p1 = [a * b for a, b in zip(u, d, strict=True)]
        s = [a * b for a, b in zip(u, p1, strict=True)]
        if bend.is_mixed:
            g = _switch(u, p1, d, bend.signs.tolist())
            # At a knot (S - G)₊ = S - G, since G is never above S there.
            base = [y - a + 2 * b for y, a, b in zip(base, s, g, strict=True)]
            # S - G is convex on each piece, so it is largest at a knot; and S ≥ 0.
            gap = Interval(
                -float_above(max(g)), float_above(max(a - b for a, b in zip(s, g, strict=True)))
            )
            groups.append(([p1, d, g], gap))
        else:
            base = [y - int(bend.signs[0]) * a for y, a in zip(base, s, strict=True)]
            groups.append(([p1, d], Interval(0.0)))
    tables = [base, *(table for group, _ in groups for table in group)]
    lines = iter(interpolate(circuit, z, spline.knots.tolist(), tables))
    parts = [next(lines)]
    for bend, (group, gap), levels in zip(spline.bends, groups, radices, strict=True):
        top, bottom, *switch = islice(lines, len(group))
        square = _square(circuit, bend, top, bottom, levels)
        signed = Part(square.form * int(bend.signs[0]), square.error, square.noise)
        parts.append(_turn(circuit, square, switch[0], gap) if switch else signed)
    return Part(
        Form.combine((1, part.form) for part in parts),
        round_up(sum(part.error for part in parts)),
        lambda errors: round_up(sum(part.noise(errors) for part in parts)),
    )


def _square(circuit: Circuit, bend: Bend, top: Part, bottom: Part, radices: Sequence[int]) -> Part:
    """S = P₁²/P₂."""
    least, most = float(bend.scales.min()), float(bend.scales.max())
    room = margin_for(least) if bend.is_rational else 0.0
    below = Interval(least, most).widen(room)
    divisor = Signal(bottom.form, float(below.lo), float(below.hi))
    ratio = Interval(bend.ratios.min(), bend.ratios.max())
    squarer = Squarer(circuit, top.form, divisor, ratio, radices)

    def noise(errors: Floats) -> float:
        slip_top = top.noise(errors)
        slip_bottom = bottom.noise(errors) if bend.is_rational else 0.0
        if not slip_bottom <= room:
            return math.inf
        overshoot = round_up(slip_top + float(ratio.magnitude) * slip_bottom)
        reach = float(ratio.magnitude) + overshoot / divisor.lo  # bounds |P₁/P₂| as computed
        moved = 2 * reach * slip_top + reach * reach * slip_bottom
        return round_up(moved + squarer.noise(errors, overshoot))

    return Part(squarer.form, round_up(squarer.truncation * divisor.hi), noise)


def _turn(circuit: Circuit, square: Part, switch: Part, gap: Interval) -> Part:
    """2(S - G)₊ - S, where S - G lies in `gap`."""
    margin = margin_for(float(gap.hi - gap.lo))
    span = gap.widen(round_up(square.error + margin))
    turn = circuit.relu(Signal(square.form - switch.form, float(span.lo), float(span.hi)))

    def noise(errors: Floats) -> float:
        moved, gate = square.noise(errors), switch.noise(errors)
        if not round_up(moved + gate) <= margin:
            return math.inf
        return round_up(moved + 2 * gate + 2 * float(errors[turn]))

    return Part(unit(turn) * 2 - square.form, square.error, noise)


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
