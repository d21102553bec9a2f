"""What takes the place of one unit: a few units of another activation, on its proved range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.schedule import ARGUMENT
from netwright.compiler.smooth.approximant import approximate
from netwright.compiler.smooth.prove import Approximant, steepest
from netwright.formula.expr import ZERO, Expr, call
from netwright.network.activations import ACTIVATIONS, Smooth
from netwright.numerics.ridges import Ridges
from netwright.rigor.elementary import TANH_ERROR, tanh
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import EPSILON, TINY, round_up

_TANH_SCALES = {"tanh": 1.0, "sigmoid": 2.0}  # sigmoid z = (1 + tanh(z/2))/2

_LINE = (-math.inf, math.inf)
_RAMP = call("max", ARGUMENT, ZERO)


class TooFine(Exception):
    """A unit cannot be followed as closely as was asked."""


@dataclass(frozen=True)
class Unit:
    """A unit whose exact argument lies in [lo, hi]. `slope` is as in `Layer.slopes`."""

    activation: str
    slope: float
    lo: float
    hi: float

    @property
    def is_smooth(self) -> bool:
        return isinstance(ACTIVATIONS[self.activation], Smooth)

    def is_exact_in(self, target: str) -> bool:
        return self.is_smooth != (target == "relu") or (self.slope == 0 and self.hi <= 0)


@dataclass(frozen=True)
class Replacement:
    """`approximant`, at the unit's argument minus `shift`, stands for the unit."""

    approximant: Approximant
    shift: float = 0.0


def estimated_units(unit: Unit, target: str, error: float) -> float:
    """Roughly how many units `replacement` takes, without building them."""
    if unit.is_smooth and target == "relu":
        scale = _TANH_SCALES[unit.activation]
        return piece_count(unit.lo / scale, unit.hi / scale, error * scale)
    return 1.0


def replacement(unit: Unit, target: str, error: float, noise: float) -> Replacement:
    """Units of `target` within about `error` of `unit`; sigmoids are given in terms of tanh."""
    if not unit.is_smooth:
        return _hinged(unit) if target == "relu" else _smoothed(unit, error, noise)
    scale = _TANH_SCALES[unit.activation]
    if target == "relu":
        span = Interval(unit.lo, unit.hi) / scale
        curve = polygon(float(span.lo), float(span.hi), error * scale)
    else:
        curve = _exact([1.0], [1.0], 1.0)
    if scale == 1:
        return Replacement(curve)
    # Halving the weights is exact, so only the new offset is rounded.
    halved = replace(_stretched(curve, 2.0).ridges, weights=curve.ridges.weights / 2)
    offset = curve.ridges.offset / 2 + 0.5
    gap = round_up(curve.gap / 2 + EPSILON * abs(offset))
    return Replacement(Approximant(replace(halved, offset=offset), gap, curve.slope / 4, _LINE))


def _exact(rates: list[float], weights: list[float], slope: float) -> Approximant:
    ridges = Ridges(np.array(rates), np.zeros(len(rates)), np.array(weights), 0.0)
    return Approximant(ridges, 0.0, slope, _LINE)


def _hinged(unit: Unit) -> Replacement:
    """A unit of two lines, exactly."""
    if unit.slope == 0 or unit.lo >= 0:
        return Replacement(_exact([1.0], [1.0], 1.0))
    if unit.hi <= 0:
        return Replacement(_exact([-1.0], [-unit.slope], abs(unit.slope)))
    if unit.slope == 1:
        line = _exact([1.0], [1.0], 1.0)
        return Replacement(replace(line, ridges=replace(line.ridges, offset=unit.lo)), unit.lo)
    return Replacement(_exact([1.0, -1.0], [1.0, -unit.slope], max(abs(unit.slope), 1.0)))


def _smoothed(unit: Unit, error: float, noise: float) -> Replacement:
    """A unit of two lines, as slope·z + (1 − slope)·relu z, from shared fits on [-1, 1]."""
    bend = Interval(1.0) - unit.slope
    ignored = float((bend * max(min(-unit.lo, unit.hi), 0.0)).magnitude)
    if ignored <= error / 2:  # one line is enough
        slope = 1.0 if unit.hi > -unit.lo else unit.slope
        if slope == 0:
            return Replacement(replace(_exact([1.0], [0.0], 0.0), gap=ignored))
        span = Interval(unit.lo, unit.hi)
        shift = float(span.middle)
        radius = float((span - shift).magnitude)
        line = _fitted(ARGUMENT, radius, (error - ignored) / abs(slope), noise)
        blend = _blended([(line, Interval(slope))], Interval(shift) * slope)
        return Replacement(replace(blend, gap=round_up(blend.gap + ignored)), shift)
    radius, share = max(-unit.lo, unit.hi), 0.9 if unit.slope else 1.0
    parts = [(_fitted(_RAMP, radius, share * error / float(bend.magnitude), noise), bend)]
    if unit.slope:
        line = _fitted(ARGUMENT, radius, 0.1 * error / abs(unit.slope), noise)
        parts.append((line, Interval(unit.slope)))
    return Replacement(_blended(parts, Interval(0.0)))


def _fitted(curve: Expr, radius: float, error: float, noise: float) -> Approximant:
    """For a curve with f(ks) = k·f(s), on [-radius, radius]."""
    power = math.frexp(max(radius, error))[1]
    level = min(math.frexp(error)[1] - 1 - power, -4)
    if abs(power) > 400 or (found := _template(curve, level, noise)) is None:
        raise TooFine
    return _stretched(found, 2.0**power)


@lru_cache(maxsize=256)
def _template(curve: Expr, level: int, noise: float) -> Approximant | None:
    return approximate(curve, (-1.0, 1.0), 2.0**level, stray=math.inf, noise=noise)


def _stretched(approximant: Approximant, k: float) -> Approximant:
    """k·g(s/k), which is exact for a power of two."""
    g, (lo, hi) = approximant.ridges, approximant.reach
    ridges = Ridges(g.rates / k, g.centres * k, g.weights * k, g.offset * k)
    return Approximant(ridges, approximant.gap * k, approximant.slope, (lo * k, hi * k))


def _blended(parts: Sequence[tuple[Approximant, Interval]], constant: Interval) -> Approximant:
    """constant + Σ coefficient·part, for tanh units; rounding the weights adds to gap and slope."""
    weights = Interval.concatenate([Interval(p.ridges.weights) * c for p, c in parts])
    offset = sum((c * p.ridges.offset for p, c in parts), constant)
    rates = np.concatenate([p.ridges.rates for p, _ in parts])
    centres = np.concatenate([p.ridges.centres for p, _ in parts])
    lost = (weights - Interval(weights.middle)).magnitude + TINY
    gap = sum(p.gap * c.magnitude for p, c in parts) + lost.sum()
    gap += (offset - Interval(offset.middle)).magnitude
    slope = sum(p.slope * c.magnitude for p, c in parts) + lost @ rates
    return Approximant(
        Ridges(rates, centres, weights.middle, float(offset.middle)),
        round_up(float(gap)),
        round_up(float(slope)),
        (max(p.reach[0] for p, _ in parts), min(p.reach[1] for p, _ in parts)),
    )


# ReLU units that follow tanh on a range, with a proved gap.
#
# On a piece of length h, tanh minus its chord lies in −tanh″·[0, h²/8], and within the piece's
# rise. The chord minus the polygon lies between its values at the two ends.

_ROUNDS = 12


def piece_count(lo: float, hi: float, error: float) -> float:
    """An estimate of the units that `polygon` takes."""
    return float(_density(lo, hi, error)[1][-1]) + 1


def polygon(lo: float, hi: float, error: float) -> Approximant:
    """Within `error` of tanh on [lo, hi], unless rounding forbids; its gap holds either way."""
    grid, pieces = _density(lo, hi, error)
    inner = np.interp(np.linspace(0, pieces[-1], int(pieces[-1]) + 2), pieces, grid)
    knots = np.union1d(inner.clip(lo, hi), [lo, max(hi, np.nextafter(lo, np.inf))])
    limit = 2 * len(knots) + 16
    for _ in range(_ROUNDS):
        ridges = _hinges(knots, error)
        gaps = _gaps(ridges, knots)
        if gaps.max() <= error or len(knots) > limit:
            break
        knots = np.union1d(knots, (knots[1:] / 2 + knots[:-1] / 2)[gaps > error])
    slope = abs(np.cumsum(ridges.weights)).max() + len(ridges) * EPSILON * steepest(ridges)
    return Approximant(ridges, float(gaps.max()), round_up(float(slope)), (-np.inf, np.inf))


def _density(lo: float, hi: float, error: float) -> tuple[Floats, Floats]:
    """Points where tanh is not yet flat, and about how many pieces lie left of each."""
    flat = max(np.log(4 / error) / 2, 1.0)
    grid = np.linspace(min(max(lo, -flat), flat), min(max(hi, -flat), flat), 257)
    value = np.tanh(grid)
    bend = (1 - value**2) * (2 * abs(value) + 4 * error ** (1 / 3))
    density = np.sqrt(bend / (14 * error)) + 1
    return grid, np.append(0.0, np.cumsum((density[1:] + density[:-1]) / 2 * np.diff(grid)))


def _hinges(knots: Floats, error: float) -> Ridges:
    """Knots are moved off the curve by half the sag of their chords."""
    values, lengths = np.tanh(knots), np.diff(knots)
    around = np.pad(lengths, 1, mode="edge")
    sag = 2 * values * (1 - values**2) * np.maximum(around[1:], around[:-1]).clip(0, 4) ** 2 / 16
    room = np.minimum(0.9 * error, (1 - abs(values)) / 2)
    values = values + sag.clip(-room, room)
    weights = np.diff(np.diff(values) / lengths, prepend=0.0)
    return Ridges(np.ones(len(weights)), knots[:-1], weights, float(values[0]))


def _gaps(ridges: Ridges, knots: Floats) -> Floats:
    """A bound on |tanh − ridges| on each piece."""
    rises = np.cumsum(ridges.weights) * np.diff(knots)
    heights = ridges.offset + np.append(0.0, np.cumsum(rises))
    size = abs(ridges.weights) @ (knots[-1] - knots[:-1]) + abs(ridges.offset)
    exact = Interval(tanh(knots)).widen(TANH_ERROR)
    ends = exact - Interval(heights).widen(round_up((len(knots) + 4) * EPSILON * size))

    values = exact[:-1].hull(exact[1:]).clip(-1.0, 1.0)
    lengths = Interval(knots[1:]) - Interval(knots[:-1])
    rise = (exact[1:] - exact[:-1]).magnitude
    sag = (values * (1 - values**2) * Interval(0.0, (lengths**2).hi) * 0.25).clip(-rise, rise)
    return (ends[:-1].hull(ends[1:]) + sag).magnitude
