"""A spline of rational pieces, for one layer of hinges and a squarer for each of its bends.

With P₁ and P₂ piecewise linear and P₂ > 0, S = P₁²/P₂ is convex on each piece, and P₀ ± S is any
continuous spline of one curvature sign whose pieces are a line plus t²/(1 + bt). For mixed
curvature, P₀ − S + 2(S − G)₊ is P₀ − S where the piecewise-linear G lies above S, and
P₀ − 2G + S where it lies below. Either way an error in S passes on unmagnified.

The perspective d·s(z/d) of a spline s, for d > 0, takes the same units with each knot scaled by d.
That scales P₀, P₁, P₂ and G by d, and with them S and the squarer's error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..intervals import ONE, ZERO, Interval, Operand, above, exact, quiet, round_up
from ..taylor import Jet
from ..untrusted import Exact, Floats, at_most, require, spend
from .circuit import UNIT_SIGNAL, Circuit, Form, Part, Signal, interpolate, margin_for, unit
from .folds import Squarer

MAX_KNOTS = 2**20  # so that no sum over the cells of a spline is too long for `round_up`
_SUBDIVISION = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])  # any shares of a piece would do


class Bend(NamedTuple):
    """One term S. At the knots P₁/P₂ is `ratios` and P₂ is `scales`. `signs` is 1 on the pieces
    where the spline takes it as convex, and −1 on the others."""

    ratios: Floats
    scales: Floats
    signs: Floats

    @property
    def is_rational(self) -> bool:
        return bool((self.scales != self.scales[0]).any())

    @property
    def is_mixed(self) -> bool:
        return bool((self.signs != self.signs[0]).any())

    def sag(self, t: Jet, piece: Any) -> Jet:
        """The chord of ±S less ±S, at the share t of a piece: ±(Δratio)²·d₀·d₁·t(1 − t)/P₂."""
        before, after = Interval(self.scales[piece]), Interval(self.scales[piece + 1])
        height = (Interval(self.ratios[piece + 1]) - self.ratios[piece]) ** 2 * before * after
        bump: Jet = (-((t - 0.5) ** 2) + 0.25) * (height * self.signs[piece])
        return bump / (t * (after - before) + before if self.is_rational else before)


@dataclass(frozen=True)
class Spline:
    """It takes `values` at `knots`; between them it is the chord less the sags of `bends`."""

    knots: Floats
    values: Floats
    bends: tuple[Bend, ...]

    def __post_init__(self) -> None:
        count = len(self.knots)
        at_most(count, MAX_KNOTS, "knots in a spline")
        require(count > 1 and len(self.values) == count, "a spline has the wrong size")
        require(np.diff(self.knots) > 0, "the knots do not increase")
        for ratios, scales, signs in self.bends:
            sizes = len(ratios), len(scales), len(signs) + 1
            require(sizes == (count, count, count), "a bend has the wrong size")
            require((scales > 0).all() and (abs(signs) == 1).all(), "a bend has a wrong sign")
        tables = [self.knots, self.values, *(table for bend in self.bends for table in bend)]
        require(np.isfinite(np.concatenate(tables)), "a spline is not finite")

    def terms(self, x: Jet, piece: Any) -> list[Jet]:
        """Jets that add up to the spline's. Each has a monotone slope on a piece."""
        start, value = self.knots[piece], self.values[piece]
        t = (x - start) / (Interval(self.knots[piece + 1]) - start)
        chord = t * (Interval(self.values[piece + 1]) - value) + value
        return [chord, *(-bend.sag(t, piece) for bend in self.bends)]

    def _cells(self) -> tuple[Floats, Interval, Interval]:
        """The edges of some cells, the value at the start of each, and the slopes on it.

        Over a cell, each term's slope lies between those at the ends.
        """
        spend(100 * len(self.knots) * (1 + len(self.bends)))
        edges = subdivided(self.knots)
        piece = np.searchsorted(self.knots, edges[:-1], "right") - 1
        ends = Jet([Interval([edges[:-1], edges[1:]]), ONE], 1)
        terms = self.terms(ends, piece)
        slopes = [term[1].broadcast(2, len(piece)) for term in terms]
        starts = sum((term[0].broadcast(2, len(piece))[0] for term in terms), ZERO)
        return edges, starts, sum((slope[0].hull(slope[1]) for slope in slopes), ZERO)

    def modulus(self) -> "Modulus":
        edges, _, slopes = self._cells()
        return Modulus(edges, slopes.magnitude)

    def perspective_slopes(self) -> tuple["Modulus", "Modulus"]:
        """Those of d·s(z/d) in z and in d, by r = z/d. They are s′(r) and s(r) − r·s′(r).

        On a cell that starts at a, the second is s(a) − a·s′(r) + (r − a)·(s′(ξ) − s′(r)).
        """
        edges, starts, slopes = self._cells()
        lengths = Interval(edges[:-1], edges[1:]) - edges[:-1]
        intercepts = starts - slopes * edges[:-1] + lengths * (slopes - slopes)
        return Modulus(edges, slopes.magnitude), Modulus(edges, intercepts.magnitude)

    @quiet
    def error_shares(self) -> tuple[Floats, float]:
        """The share of the squarers' `error` that they can make on each piece, and a Lipschitz
        bound of that share as a function of the argument.

        A squarer errs in proportion to its computed P₂, which is off by at most 1/64 of the least.
        """
        shares, slope = np.zeros(len(self.knots) - 1), 0.0
        for _, scales, _ in self.bends:
            tops = np.maximum(scales[:-1], scales[1:]) + round_up(scales.min() / 64)
            shares = np.maximum(shares, round_up(tops / scales.max()))
            rises = round_up(abs(np.diff(scales)) / scales.max())
            slope = max(slope, float(round_up(rises / np.diff(self.knots)).max()))
        return np.minimum(shares, 1.0), slope

    def tables(self) -> list[list[Exact]]:
        """The values at the knots of P₀, and for each bend of P₁, P₂ and, if it is mixed, G."""
        spend(50 * len(self.knots) * (1 + len(self.bends)))
        base, others = [exact(value) for value in self.values.tolist()], []
        for bend in self.bends:
            u, d = ([exact(v) for v in table.tolist()] for table in (bend.ratios, bend.scales))
            p1 = [a * b for a, b in zip(u, d, strict=True)]
            s = [a * b for a, b in zip(u, p1, strict=True)]
            others += [p1, d]
            if bend.is_mixed:
                others.append(g := _switch(u, p1, d, bend.signs.tolist()))
                # At a knot (S − G)₊ = S − G, since G is never above S there.
                base = [y - a + 2 * b for y, a, b in zip(base, s, g, strict=True)]
            else:
                base = [y - int(bend.signs[0]) * a for y, a in zip(base, s, strict=True)]
        return [base, *others]

    def build(
        self,
        circuit: Circuit,
        z: Form,
        radices: Sequence[Sequence[int]],
        pivot: int,
        d: Signal = UNIT_SIGNAL,
        flats: int = 0,
    ) -> Part:
        """d times the spline of z/d, which must lie between its first and last knots.

        The error shrinks in proportion to d, from `error` at d.hi.
        """
        tables, scale = self.tables(), 1 if d is UNIT_SIGNAL else d.span
        lines = zip(
            interpolate(circuit, z, self.knots.tolist(), tables, pivot, d), tables, strict=True
        )
        parts = [next(lines)[0]]
        for bend, levels in zip(self.bends, radices, strict=True):
            (top, p1), (bottom, p2) = next(lines), next(lines)
            square = _square(circuit, bend, top, bottom, levels, flats, scale)
            if bend.is_mixed:
                # S − G is convex on each piece, so it is largest at a knot; and S ≥ 0.
                switch, g = next(lines)
                most = max(a * a / b - c for a, b, c in zip(p1, p2, g, strict=True))
                gap = Interval(-above(max(g)), above(most)) * scale
                parts.append(_turn(circuit, square, switch, gap))
            else:
                parts.append(Part(square.form * int(bend.signs[0]), square.error, square.noise))
        return Part(
            Form.combine((1, part.form) for part in parts),
            round_up(sum(part.error for part in parts)),
            lambda errors: round_up(sum(part.noise(errors) for part in parts)),
        )


def _square(
    circuit: Circuit,
    bend: Bend,
    top: Part,
    bottom: Part,
    radices: Sequence[int],
    flats: int,
    d: Operand,
) -> Part:
    """S = P₁²/P₂. The computed P₂ is within `room`·d of its own, so at most d·(`most` + `room`)."""
    least, most = float(bend.scales.min()), float(bend.scales.max())
    room = margin_for(least) if bend.is_rational else 0.0
    divisor = Signal.within(bottom.form, Interval(least, most).widen(room) * d)
    ratio = Interval(bend.ratios.min(), bend.ratios.max())
    squarer = Squarer(circuit, top.form, divisor, ratio, radices, flats=flats)

    def noise(errors: Floats) -> float:
        slip_top = top.noise(errors)
        slip_bottom = bottom.noise(errors) if bend.is_rational else 0.0  # or it reads no unit
        if not slip_bottom <= (Interval(room) * d).lo:
            return math.inf
        overshoot = round_up(slip_top + float(ratio.magnitude) * slip_bottom)
        reach = round_up(float(ratio.magnitude) + overshoot / divisor.lo)  # bounds |P₁/P₂|
        moved = 2 * reach * slip_top + reach * round_up(reach * slip_bottom)
        return float(round_up(moved + squarer.noise(errors, overshoot)))

    return Part(squarer.form, round_up(squarer.truncation * divisor.hi), noise)


def _turn(circuit: Circuit, square: Part, switch: Part, gap: Interval) -> Part:
    """2(S − G)₊ − S, where S − G lies in `gap`."""
    margin = margin_for(float(gap.hi - gap.lo))
    span = gap.widen(round_up(square.error + margin))
    turn = circuit.relu(Signal.within(square.form - switch.form, span))

    def noise(errors: Floats) -> float:
        moved, gate = square.noise(errors), switch.noise(errors)
        if not round_up(moved + gate) <= margin:
            return math.inf
        return float(round_up(moved + 2 * gate + 2 * float(errors[turn])))

    return Part(unit(turn) * 2 - square.form, square.error, noise)


def _switch(u: list[Exact], p1: list[Exact], d: list[Exact], signs: list[float]) -> list[Exact]:
    """G at the knots: the chord of S on concave pieces, and under a tangent on convex ones."""
    sides = [1, *signs, 1]
    inner = [min(sides[j : j + 2]) > 0 for j in range(len(u))]
    has_tangents = all(sign < 0 or inner[j] or inner[j + 1] for j, sign in enumerate(signs))
    require(has_tangents, "a convex piece lies between two concave ones")
    return [
        min(
            2 * u[k] * p1[j] - u[k] * u[k] * d[j]  # the tangent of S at knot k; S itself at k = j
            for k in (range(max(j - 1, 0), min(j + 2, len(u))) if inner[j] else [j])
        )
        for j in range(len(u))
    ]


def subdivided(knots: Floats) -> Floats:
    inner = knots[:-1, None] + np.diff(knots)[:, None] * _SUBDIVISION
    return np.unique(np.concatenate([knots, np.clip(inner.ravel(), knots[0], knots[-1])]))


class Modulus:
    """How far a continuous function can move, if its slope on cell i of `edges` is at most
    `slopes[i]`."""

    @quiet
    def __init__(self, edges: Floats, slopes: Floats) -> None:
        runs = [slopes]  # row k holds the largest slope of every run of 2ᵏ cells
        while (half := 2 ** (len(runs) - 1)) * 2 <= len(slopes):
            runs.append(np.maximum(runs[-1], np.append(runs[-1][half:], runs[-1][:half])))
        order = np.argsort(-slopes, kind="stable")
        widths = round_up(np.diff(edges)[order])
        self._edges, self._runs, self._steepest = edges, np.array(runs), slopes[order]
        self._lengths = np.cumsum(widths) - widths
        self._rises = np.concatenate([[0.0], round_up(np.cumsum(widths * self._steepest))[:-1]])

    @quiet
    def rise(self, step: Floats) -> Floats:
        """The most that the function moves over any `step`.

        Whatever cells are set aside, it is at most their rises plus the step at the steepest
        slope among the rest. Setting aside the steepest keeps a root cheap at zero.
        """
        count = np.maximum(np.searchsorted(self._lengths, step) - 1, 0)
        return np.asarray(round_up(self._rises[count] + self._steepest[count] * step))

    @quiet
    def gain(self, lo: Floats, hi: Floats, step: Floats) -> Floats:
        """A bound on (how far it moves)/`step`, between points of [lo, hi] that close."""
        return np.asarray(np.fmin(self.steepest(lo, hi), round_up(self.rise(step) / step)))

    def steepest(self, lo: Floats, hi: Floats) -> Floats:
        """The largest slope on [lo, hi]."""
        first, last = pieces_between(self._edges, lo, hi)
        k = np.frexp(last - first + 1)[1] - 1
        return np.asarray(np.maximum(self._runs[k, first], self._runs[k, last + 1 - 2**k]))


def pieces_between(edges: Floats, lo: Any, hi: Any) -> tuple[Any, Any]:
    """The first and the last of the pieces that [lo, hi] needs."""
    first = np.clip(np.searchsorted(edges, lo, "right") - 1, 0, len(edges) - 2)
    return first, np.clip(np.searchsorted(edges, hi, "left") - 1, first, len(edges) - 2)
