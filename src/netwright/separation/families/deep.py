"""Design the networks with two hidden layers, as two polylines, before any matrix exists.

The first layer computes one sum z. Unit j of the second is relu(knot_j - z), so every unit is off
for large z. The output is then its bias, which is exactly 0 wherever the measure has tails.

References
----------
Venturi (2021), Theorem 3.5; Wu (2024), Theorems 7 and 9.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.errors import UnreachableError
from netwright.network.certificate import Evidence
from netwright.network.network import Layer, Network
from netwright.network.rounding import sum_rounding
from netwright.rigor.interval import PI
from netwright.rigor.roundoff import UNIT_ROUNDOFF, round_up
from netwright.separation.families.laws import (
    MAX_INPUTS,
    Law,
    oscillatory_law,
    radial_law,
    sphere_density,
)
from netwright.separation.families.profiles import Sinusoid, fit_profile
from netwright.separation.families.targets import HardTarget, cutoff, radial_scale
from netwright.separation.families.waves import (
    FEW_PERIODS,
    Polyline,
    Wave,
    fit_wave,
    wave_error,
)

_MOST_ROUNDING = 0.2  # of the tolerance; past it, rounding is estimated instead of bounded
# The oscillatory bound is sharp, and much of the error comes from rare points. This margin lets
# a sample of modest size confirm the tolerance.
_ONLY_SHARE = 0.93
_INPUT_NORM = 0.2757  # of an oscillatory input: E x² = 3/(4π²)

Fit: TypeAlias = Callable[[float], tuple[Polyline, float]]


@dataclass(frozen=True)
class Design:
    """The network outer(Σ inner(|u_i|)), or without `inner` outer of a sum of relu(±x_i)."""

    target: HardTarget
    inner: Polyline | None
    outer: Polyline
    error: float
    evidence: Evidence

    @property
    def widths(self) -> tuple[int, int]:
        return _first_width(self.target, self.inner), len(self.outer.knots)

    def __call__(self, points: Floats) -> Floats:
        """What the network computes, without its matrices."""
        d = self.target.dim
        if self.inner is None:
            inputs, signs, row = _hinges(self.target)
            return self.outer(np.maximum(points[:, inputs] * signs, 0) @ row)
        u = _scale(self.target) * points.reshape(len(points), -1, d).sum(axis=1)
        return self.outer(self.inner(abs(u).ravel()).reshape(-1, d).sum(axis=1))

    def network(self) -> Network:
        d, (first, second) = self.target.dim, self.widths
        if self.inner is None:
            inputs, signs, row = _hinges(self.target)
            weight, bias, offset = np.zeros((first, self.target.inputs)), np.zeros(first), 0.0
            weight[np.arange(first), inputs] = signs
        else:
            knots, bends = self.inner.knots[:-1], np.diff(self.inner.slopes[:-1, 0])
            mix = _scale(self.target) * np.tile(np.eye(d), self.target.inputs // d)
            weight = np.repeat(np.vstack([mix, -mix]), len(knots), axis=0) + 0.0
            bias, row = np.tile(0.0 - knots, 2 * d), np.tile(bends, 2 * d)
            offset = d * self.inner.values[0, 0]
        outputs = self.outer.values.shape[1]
        layers = (
            Layer(weight, bias),
            Layer(np.broadcast_to(-row, (second, first)), self.outer.knots - offset),
            Layer(np.diff(self.outer.slopes, axis=0).T, self.outer.values[-1] + 0.0, "identity"),
        )
        letters = "xy"[: self.target.inputs // d]
        return Network(
            layers,
            inputs=tuple(f"{letter}{k + 1}" for letter in letters for k in range(d)),
            outputs=("real", "imaginary") if outputs == 2 else (),
        )


def rough_widths(target: HardTarget, tol: float) -> tuple[float, float]:
    """The widths of the hidden layers from their scaling laws, to within a small factor."""
    d, fine = target.dim, 1 / math.sqrt(tol)
    if target.family == "inner-product":
        if not (wave := target.outer.sinusoid) or tol >= 1:
            return d, 1
        rate = float(wave.frequency.magnitude) / math.pi
        return 3.4 * d**0.75 * math.sqrt(rate) * fine, 2.5 * rate / math.sqrt(d) * fine
    if tol >= 1:
        return _first_width(target, None), 1
    if target.family == "oscillatory":
        rate, scales = _phase(target)
        squares, cubes = (float((abs(scales) ** power).sum()) for power in (2, 3))
        length = 1.2 * math.sqrt(squares) + 0.5 * (cubes * fine) ** (1 / 3)
        return _first_width(target, None), rate * fine * length
    return 12 * d**1.25 * fine, 0.7 * cutoff(d) * fine


def design(target: HardTarget, tol: float) -> Design:
    """Share `tol` between the two layers and float64, for the fewest units."""
    zero = Polyline(np.zeros(1), np.zeros((1, 1 + (target.family == "oscillatory"))))
    if tol >= 1 and (target.family != "inner-product" or target.outer.sinusoid):
        return Design(target, None, zero, 1.0, Evidence.PROVED)  # no wave is larger
    wave, law, shells, slip = _setting(target, tol)
    if wave and shells and tol > 0.6 and (size := wave_error(wave, law, zero) + slip) <= tol:
        return Design(target, None, zero, round_up(size), Evidence.PROVED)
    fit: Fit = partial(fit_wave, wave, law) if wave else partial(fit_profile, target.outer)
    share, reserve, found = 0.5 if shells else _ONLY_SHARE, 1e-3 * tol, []
    for attempt in range(5):
        outer, error = fit(share * (tol - reserve))
        inner = None
        if shells and outer.slopes.any():
            inner, added = fit_square(shells, outer, (tol - reserve - error) * (1 - 1e-6))
            error += added
        first, evidence = _first_width(target, inner), Evidence.PROVED
        rounding, likely = (each + slip for each in output_rounding(outer, inner, law, target))
        if rounding > _MOST_ROUNDING * tol:
            rounding, evidence = likely, Evidence.ESTIMATED
        if (error := round_up(error + rounding)) <= tol:
            found.append(Design(target, inner, outer, error, evidence))
        if found and (attempt or inner is None):
            break
        if (reserve := max(1.3 * rounding, 1e-3 * tol)) > tol / 2:
            break
        if inner is not None:  # each width goes like the inverse square root of its error
            ratio = (first / len(outer.knots) * math.sqrt(1 / share - 1)) ** (2 / 3)
            share = min(max(1 / (1 + ratio), 0.2), 0.8)
    if not found:
        raise UnreachableError(
            f"rounding in float64 may take {rounding:.2g} of the tolerance {tol:g} here; "
            f"raise the tolerance or lower the dimension"
        )
    return min(found, key=lambda each: (each.evidence != Evidence.PROVED, sum(each.widths)))


class _Setting(NamedTuple):
    """`wave` is within `slip` of the target in L², or None for a profile that is no sinusoid."""

    wave: Wave | None
    law: Law
    shells: "Shells | None"
    slip: float = 0.0


def _setting(target: HardTarget, tol: float) -> _Setting:
    d = target.dim
    if target.family == "oscillatory":
        if d > MAX_INPUTS:
            raise UnreachableError(
                f"the network is designed for up to {MAX_INPUTS:,} inputs; lower the dimension"
            )
        rate, scales = _phase(target)
        law = oscillatory_law(scales, tol)
        if law.edges[0] == 0 and rate * law.edges[-1] < FEW_PERIODS:
            law = oscillatory_law(scales, tol, is_covered=True)
        # The rate is rounded once and each scale twice, and the target moves by 2π for each turn.
        slip = 4 * UNIT_ROUNDOFF * 2 * math.pi * rate * _terms_norm(scales)
        return _Setting(Wave(rate, is_circle=True), law, None, slip)
    if target.family == "inner-product":  # t = ‖x + y‖²/2 = 1 + ⟨x, y⟩ on the spheres
        law, sinusoid = target.outer.law, target.outer.sinusoid
        wave, slip = _shifted(sinusoid) if sinusoid else (None, 0.0)
        return _Setting(wave, law, Shells.of(d, law, np.sqrt(law.edges), is_whole=True), slip)
    end = cutoff(d)
    law = radial_law(d, 1.05 * end)
    ramp = min(0.25, 0.1 * (tol * end) ** 2 / d)  # so that the jump takes little of the tolerance
    wave = Wave(2 / math.pi, 0.25, is_squared=True, end=end, ramp=ramp)
    return _Setting(wave, law, Shells.of(d, law, law.edges, is_whole=False))


def _shifted(sinusoid: Sinusoid) -> tuple[Wave, float]:
    """The sinusoid as a wave in t = 1 + z, and a bound on their difference."""
    omega = sinusoid.frequency
    rate = abs(float(omega.middle)) / (2 * math.pi)
    if abs(round(4 * rate) - 4 * rate) < 1e-12 * rate:
        rate = round(4 * rate) / 4  # so that a zero at an end of [0, 2] is exactly there
    shift = 0.25 if sinusoid.is_even else 0.5 * bool(omega.hi < 0)
    miss = float((abs(omega) - PI * (2 * rate)).magnitude)
    return Wave(rate, (shift - rate % 1) % 1), round_up(miss + 16 * UNIT_ROUNDOFF)


def _phase(target: HardTarget) -> tuple[float, Floats]:
    """The target is exp(2πi·rate·t), where t gains `scales[k]` from relu(x_k) and relu(-x_k)."""
    r, w, v = target.oscillation
    scales = math.copysign(1, r) * np.broadcast_to(np.column_stack([v + w, -v]), (target.dim, 2))
    largest = float(abs(scales).max())
    return abs(r) * largest, scales / largest + 0.0


def _hinges(target: HardTarget) -> tuple[Ints, Floats, Floats]:
    """Each unit's input, its sign and its weight in the sum, for a first layer without `inner`."""
    if target.family != "oscillatory":
        return np.arange(target.dim), np.ones(target.dim), np.ones(target.dim)
    scales = _phase(target)[1]
    inputs, sides = np.nonzero(scales)
    return inputs, 1.0 - 2 * sides, scales[inputs, sides]


def _terms_norm(scales: Floats) -> float:
    """Bound the L² norm of the sum of the sizes of the terms of t."""
    return _INPUT_NORM * float(abs(scales).max(axis=1).sum())


def _scale(target: HardTarget) -> float:
    return radial_scale(target.dim) if target.family == "radial" else math.sqrt(0.5)


def _first_width(target: HardTarget, inner: Polyline | None) -> int:
    return len(_hinges(target)[0]) if inner is None else 2 * target.dim * (len(inner.knots) - 1)


# The first hidden layer: ‖u‖² as a sum of polylines q(u_i), for u = r·θ with θ uniform.
#
# Write e = q - u². Given r, the e(u_i) are correlated by at most 3/(d² - 1), so that
#
#     E[(Σ e(u_i))² | r] <= d·(1 + 3/(d + 1))·E[e² | r] + d²·E[e | r]².
#
# Values at the knots are set so that e has nearly no mean on any cell. The error then grows like
# √d, where that of chords grows like d.

_MAX_KNOTS = 50_000
_GROWTH = 0.12  # of a cell, as a share of its distance from 0
_POWER = 0.18  # widths like density^(-1/5) give the least error; gentler ones, a sharper proof


@dataclass(frozen=True)
class Shells:
    """The radius r lies between `edges[i]` and `edges[i + 1]` with at most `masses[i]`.

    Unless `is_whole`, it may also lie past the last edge, where the output has to be 0.
    """

    d: int
    edges: Floats
    masses: Floats
    is_whole: bool

    @classmethod
    def of(cls, d: int, law: Law, radii: Floats, *, is_whole: bool) -> "Shells":
        """Join the bins of `law`, whose edges have these `radii`, into shells 2% thick."""
        levels = np.floor(50 * np.log(np.maximum(radii[:-1], 1e-3 * radii[-1])))
        starts = np.flatnonzero(np.diff(levels, prepend=-np.inf))
        masses = np.add.reduceat(law.masses, starts)
        masses[[0, -1]] += sum(mass for _, _, mass in law.atoms)
        return cls(d, np.r_[0, radii[starts[1:]], radii[-1]], masses, is_whole)

    def marginal(self, u: Floats) -> Floats:
        """Bounds (shells - 1, len(u)) on a coordinate's density from u on, past the first shell."""
        inner, outer = self.edges[1:-1, None], self.edges[2:, None]
        gap = 1 - np.square(u / outer) + 1e-14
        return np.where(gap > 0, sphere_density(max(self.d, 3), gap.clip(0)) / inner, 0.0)

    def slopes(self, line: Polyline, floor: float, share: float) -> Floats:
        """The steepest that `line` is within floor + share·r² of r², in each shell."""
        squares, slopes = np.square(self.edges), abs(line.slopes[:, 0])
        starts = np.searchsorted(line.knots, squares[:-1] * (1 - share) - floor)
        stops = np.searchsorted(line.knots, squares[1:] * (1 + share) + floor, side="right")
        return np.array([slopes[a : b + 1].max() for a, b in zip(starts, stops, strict=True)])


def fit_square(shells: Shells, outer: Polyline, tol: float) -> tuple[Polyline, float]:
    """q on [0, largest radius], and a bound of at most `tol` on ‖outer(Σq(|u_i|)) - outer(r²)‖."""
    end = float(shells.edges[-1])
    u = np.r_[0, np.geomspace(1e-4 * end, end, 600)]
    weights = shells.masses * np.square(shells.slopes(outer, 0, 0.02))
    density = weights[1:] @ shells.marginal(u) + 1e-300
    shape = density[0] ** _POWER / density**_POWER
    spread = 2 * shells.d * density[0] * float(np.trapezoid(1 / shape, u)) / 180
    width, best = min((tol**2 / spread) ** 0.25, end / 4), None
    for attempt in range(40):
        line = _square_line(u, width * shape)
        error = square_error(shells, outer, line)
        if error <= tol and (best is None or len(line.knots) < len(best[0].knots)):
            best = line, error
        if best and (0.97 * tol < error <= tol or attempt >= 4):
            return best
        factor = math.sqrt(0.99 * tol / error) * (0.95 if attempt >= 4 else 1)
        width = min(width * min(max(factor, 0.5), 2), end / 4)
    raise UnreachableError(
        f"the first layer cannot be proved within {tol:.3g}; raise the tolerance"
    )


def _square_line(u: Floats, wanted: Floats) -> Polyline:
    pace = 1 / np.minimum(wanted, wanted[0] + _GROWTH * u)
    steps = np.r_[0, np.cumsum(np.diff(u) * (pace[1:] + pace[:-1]) / 2)]
    if steps[-1] > _MAX_KNOTS:
        raise UnreachableError(
            f"the first layer needs about {2 * steps[-1]:,.0f} units for each coordinate, and the "
            f"limit is {2 * _MAX_KNOTS:,}; raise the tolerance"
        )
    knots = np.interp(np.linspace(0, steps[-1], math.ceil(steps[-1]) + 1), steps, u)
    sags = np.pad(np.square(np.diff(knots)), 1, mode="edge")
    # The second term keeps the line convex where a wide cell meets a narrow one.
    drops = np.minimum((sags[:-1] + sags[1:]) / 12, np.minimum(sags[:-1], sags[1:]) / 2)
    return Polyline(knots, (knots * knots - drops)[:, None])


def square_error(shells: Shells, outer: Polyline, line: Polyline) -> float:
    """Bound the L² change in `outer` when Σ line(|u_i|) stands for r²; infinite if it cannot."""
    d, knots, widths = shells.d, line.knots, np.diff(line.knots)
    # On a cell, e is width²·(t - t² - 1/6) plus a line from `left` to `right`, for t in [0, 1].
    offsets, sag = line.values[:, 0] - knots * knots, widths * widths / 6
    left, right = offsets[:-1] + sag, offsets[1:] + sag
    slip = 2.0**-48 * (knots[1:] * knots[1:])
    tilt = np.maximum(abs(left), abs(right)) + slip
    peaks = sag + tilt
    floor = float(peaks[0]) * 2
    share = float(((peaks[1:] - floor) / np.square(knots[1:-1])).max(initial=0)) + 1e-9
    is_convex = (np.diff(line.slopes[:-1, 0]) >= 0).all()
    is_open = shells.edges[-1] ** 2 * (1 - share) - d * floor > outer.knots[-1] * (1 + 1e-6)
    if not is_convex or not (is_open or shells.is_whole):
        return math.inf
    reached = np.searchsorted(knots[:-1], shells.edges[1:], side="right") - 1
    squares = np.square(d * np.maximum.accumulate(peaks)[reached])
    if d >= 3:  # the density of a coordinate falls away from 0
        density = 2 * shells.marginal(knots[:-1])
        second = density @ (widths * (sag * sag / 5 + tilt * tilt))
        drift = abs(np.r_[0, np.cumsum(widths * (left + right) / 2)[:-1]])
        drift += np.cumsum(widths * (slip + 1e-10 * tilt))
        primitive = np.maximum.accumulate(drift + widths * (0.0963 * sag + tilt))  # >= |∫e|
        mean = density @ np.diff(primitive, prepend=0)
        sums = d * (1 + 3 / (d + 1)) * second + d * d * np.minimum(mean * mean, second)
        squares[1:] = np.minimum(squares[1:], sums)
    slopes = shells.slopes(outer, d * floor * (1 + 1e-9), share)
    return round_up(math.sqrt(shells.masses @ (slopes * slopes * squares))) + 1e-150


# What float64 adds to the error of a network with two hidden layers.
#
# Each step is taken to first order in the unit roundoff u. A unit that is off both exactly and as
# computed adds no error, so the sizes below need only hold where it is on or nearly so.

_FLOAT64 = np.dtype(np.float64)
# A slope is a rounded quotient of two rounded differences. The differences of the stored slopes
# telescope, so these roundings move a polyline by that many u times its variation.
_ROUNDINGS_OF_A_SLOPE = 3
# A first-layer unit sums s·x_i, s·y_i and -knot. With a = s·(|x_i| + |y_i|) the knot is at most a,
# so by `sum_rounding` the sum errs by 4u·2a. Rounding the input and s adds u·a each.
_ROUNDINGS_OF_A_HINGE = 4 * 2 + 2
# What is left out is a few times n·u of the bound, for sums of n terms, and n is below 2^40.
_HIGHER_ORDERS = 1.01
_NEARLY_ON = 1e-9  # of z: more than the (d + 3)·u by which rounding can move it past a knot


def output_rounding(
    outer: Polyline, inner: Polyline | None, law: Law, target: HardTarget
) -> tuple[float, float]:
    """A bound on its L² norm, and an estimate in which n terms round as √n do at worst."""
    knots, d, first = outer.knots, target.dim, _first_width(target, inner)
    if not outer.slopes.any():  # the output is its bias
        return 0.0, 0.0
    bends = np.linalg.norm(np.diff(outer.slopes, axis=0), axis=1)  # the output weights' sizes
    if inner is None and law.edges[0] < 0:
        # Any unit may be on, with terms that add up to |knot| + S in size. Every error is affine in
        # S, so its norm is at most its value at the norm of S. The input is rounded once.
        z, masses = np.array([-_terms_norm(_phase(target)[1])]), np.ones(1)
        knots = abs(knots)
        sizes = knots - z
        slips, weights = UNIT_ROUNDOFF * sizes, float(first)
    elif inner is None:
        # Unit j is on while z <= knot j. The first layer is exact but for rounding the input.
        z, masses = np.r_[0, law.edges], np.r_[law.atoms[0][2], law.masses, law.beyond]
        sizes, slips, weights = knots, UNIT_ROUNDOFF * knots, float(first)
    else:
        # Every unit is on at the lowest z, and stays so until its other terms outweigh its bias.
        z, masses = d * inner.values[0], np.ones(1)
        sizes, weights = abs(knots - z), 2 * d * float(inner.slopes.max())
        # Its weights are rounded differences of slopes, and its bias is a rounded knot - d·q(0).
        stored = (_ROUNDINGS_OF_A_SLOPE + 1) * sizes + sizes + abs(z)
        slips = UNIT_ROUNDOFF * stored + _first_layer_rounding(inner, d)
    start = np.searchsorted(np.sort(knots), z - _NEARLY_ON * abs(z))

    def over_units_on(values: Floats) -> Floats:
        return np.asarray(np.r_[np.cumsum((bends * values)[::-1])[::-1], 0][start])

    total, moment = over_units_on(np.ones_like(knots)), over_units_on(knots)
    last = moment - z * total + _NEARLY_ON * (abs(moment) + abs(z) * total)  # the output's Σ|terms|
    bias = float(abs(outer.values[-1]).max())
    last += bias
    variation = abs(np.diff(outer.values, axis=0)).sum()
    of_weights = UNIT_ROUNDOFF * (_ROUNDINGS_OF_A_SLOPE * variation + last)

    def norm(second_terms: int, last_terms: Ints) -> float:
        second = slips + sum_rounding(second_terms, sizes, _FLOAT64, weights)
        errors = over_units_on(second) + sum_rounding(last_terms, last, _FLOAT64, total)
        return math.sqrt(masses @ np.square(errors + of_weights))

    count = len(knots) - start + bool(bias)
    likely = norm(math.isqrt(first) + 1, np.ceil(np.sqrt(count)).astype(np.int64))
    return _HIGHER_ORDERS * norm(first + 1, count), likely


def _first_layer_rounding(inner: Polyline, d: int) -> float:
    """Bound what rounding in the first layer does to Σ q(|u_i|), with R the last knot of q.

    The units of coordinate i err by at most a multiple of u·a_i. The weights of those that are on
    add up to q′(|u_i|), and the first unit of the other sign may be on too. With q′(t) <= q′(0) +
    κt, and ‖a‖ and ‖u‖ at most R, Σ a_i·(q′(|u_i|) + q′(0)) is at most R·(2√d·q′(0) + κR).

    A radial point may lie past R, where every unit of the second layer is exactly off. Rounding is
    monotone, so those units are then no further on than at the point scaled back to R.
    """
    slopes, radius = inner.slopes[1:-1, 0], float(inner.knots[-1])
    kappa = ((slopes[1:] - slopes[0]) / inner.knots[1:-1]).max(initial=0.0)
    reach = radius * (2 * math.sqrt(d) * slopes[0] + kappa * radius)
    return float(_ROUNDINGS_OF_A_HINGE * UNIT_ROUNDOFF * reach)
