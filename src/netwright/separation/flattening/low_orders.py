"""The low orders: a constant, an affine function, a quadratic, and the first layer's bends added.

Each is the function of its kind whose proved distance from the network is least. It is a line plus
profiles along a few directions, so it takes few units whatever the number of coordinates.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.network.layer import Layer, forward
from netwright.numerics.least_squares import lawson_fit
from netwright.rigor.elementary import phasor
from netwright.rigor.roundoff import dot_error, round_up
from netwright.separation.flattening.activations import SLACK
from netwright.separation.flattening.regions import (
    LEAST_LENGTH,
    Chart,
    Region,
    hull_of,
    input_chart,
)
from netwright.separation.flattening.relaxation import (
    KNOTS,
    Relaxation,
    best_multipliers,
    relax,
    upper_bound,
)
from netwright.separation.flattening.ridges import Ridges
from netwright.separation.flattening.series import TooLarge

_MAX_INPUTS = 128  # of a box, for each to be a coordinate
_MAX_VARIABLES, _QUICK_VARIABLES = 1750, 950  # of a semidefinite program for one output
_SAMPLES = 1500
_MAX_PROFILES, _MAX_PROFILE_UNITS = 512, 16
_RATES = (0.25, 1.25, 1.75, 2.25, 2.75)  # of a profile's lowest cosine; their multiples are exact
_STEP = float(KNOTS[1] - KNOTS[0])


class Order(NamedTuple):
    name: str
    is_affine: bool = True
    is_quadratic: bool = False
    has_bends: bool = False


ORDERS = (
    Order("constant", is_affine=False),
    Order("affine"),
    Order("quadratic", is_quadratic=True),
    Order("first layer", has_bends=True),
    Order("first layer", is_quadratic=True, has_bends=True),
)


@dataclass(frozen=True)
class Approximation:
    """One output is within `gap` of level + slope·t + Σ profiles[k](directions[k]·t).

    A profile is the polyline through its values at `KNOTS`, and its argument stays within ±1.
    """

    level: float
    slope: Floats
    directions: Floats
    profiles: Floats
    gap: float


class LowOrders:
    """The low orders on one region. Each is proved once, since no tolerance enters its proof.

    `spread` is an error that samples show every constant to reach. For the bulk of a Gaussian it is
    an L² norm, while the proofs, and the samples that rule them out, are for the whole ball.
    """

    def __init__(self, layers: tuple[Layer, ...], least: Chart, seed: int) -> None:
        region, random, self._chart = least.region, np.random.default_rng(seed), least
        if not region.is_round and len(least.rows) < len(region.radii) <= _MAX_INPUTS:
            self._chart = input_chart(layers, region)
        radius = hull_of(least, random).radius if region.is_round else np.inf
        self._relaxed: Relaxation | None = None
        with suppress(TooLarge):
            self._relaxed = relax(self._chart, radius)
        self._points = _sample(region, layers[0].weight, random) @ self._chart.rows.T
        self._values = forward(self._chart.layers, self._points)
        self.spread = self._swing = float(np.ptp(self._values, axis=0).max() / 2)
        if region.deviation:
            normal = region.deviation * random.standard_normal((_SAMPLES, len(region.radii)))
            self.spread = float(forward(layers, normal).std(axis=0).max())
        self._proved: dict[Order, list[Approximation]] = {}
        self._floors: dict[Order, float] = {}

    def within(
        self, limit: float, activation: str, orders: tuple[Order, ...], is_quick: bool
    ) -> Iterator[tuple[Ridges, str]]:
        """The units of each of `orders` that is proved within `limit`, and its name."""
        for order in orders:
            if self._relaxed is None or (self._swing > limit and not order.is_affine):
                continue
            found = self._approximations(self._relaxed, order, limit, is_quick)
            if found and max(each.gap for each in found) < limit:
                ridges = _ridges(self._chart, self._relaxed, found, activation, limit)
                if ridges.gaps.max() <= limit:
                    yield ridges, order.name

    def gaps(self, orders: tuple[Order, ...], limit: float = np.inf) -> list[float]:
        """What a quick look proves of each of `orders`, where that is below `limit`."""
        if (relaxed := self._relaxed) is None:
            return []
        found = (self._approximations(relaxed, order, limit, True) for order in orders)
        gaps = (max(each.gap for each in outputs) for outputs in found if outputs)
        return [gap for gap in gaps if gap < limit]

    def _approximations(
        self, relaxed: Relaxation, order: Order, limit: float, is_quick: bool
    ) -> list[Approximation]:
        """One for each output; none if samples show that `limit` is out of this order's reach."""
        if order in self._proved:
            return self._proved[order]
        rank, outputs = relaxed.rank, len(relaxed.outputs.rows)
        free = 1 + rank * order.is_affine + relaxed.first * order.has_bends
        variables = 12 * len(relaxed.bends) + free + order.is_quadratic * rank * (rank + 1) // 2
        variables += 2 * rank * (relaxed.radius == np.inf)
        most = _QUICK_VARIABLES if is_quick or order not in ORDERS[:2] else _MAX_VARIABLES
        is_searched = outputs * variables**3 <= most**3
        if order.is_quadratic and not is_searched:
            return []
        if order.has_bends and outputs * relaxed.first > _MAX_PROFILES:
            return []
        if is_searched and limit < np.inf and self._floor(relaxed, order, free) > limit:
            return []
        found = [_approximate(relaxed, k, free, order, is_searched) for k in range(outputs)]
        if is_searched:
            self._proved[order] = found
        return found

    def _floor(self, relaxed: Relaxation, order: Order, free: int) -> float:
        """No function errs by less, at worst, than the best one does in a weighted mean square."""
        if order not in self._floors:
            t = self._points
            sums = relaxed.sums[: relaxed.first, 1 : 1 + relaxed.rank] @ t.T
            bends = (np.interp(s, KNOTS, e) for s, e in zip(sums, relaxed.bends, strict=False))
            basis = np.column_stack([np.ones(len(t)), t, *bends])[:, :free]
            if order.is_quadratic:
                one, other = np.triu_indices(relaxed.rank)
                basis = np.hstack([basis, t[:, one] * t[:, other]])
            self._floors[order] = max(lawson_fit(basis, each).floor for each in self._values.T)
        return self._floors[order]


def _sample(region: Region, weight: Floats, random: np.random.Generator) -> Floats:
    """Offsets from the centre, half of them on the boundary where the first layer varies most."""
    rays = random.standard_normal((_SAMPLES, len(weight))) @ (weight * region.radii)
    lengths = np.linalg.norm(rays, axis=1, keepdims=True) if region.is_round else abs(rays)
    depths = random.uniform(0, 2, (_SAMPLES, 1)).clip(0, 1)
    return np.asarray(rays / (lengths + LEAST_LENGTH) * depths * region.radii)


def _approximate(
    relaxed: Relaxation, output: int, free: int, order: Order, is_searched: bool
) -> Approximation:
    """The first `free` entries of v, and perhaps products of coordinates, stand for the output."""
    rank, form = relaxed.rank, relaxed.outputs.rows[output]
    kept = np.append(form[:free], 0 * form[free:])
    square: Floats = np.zeros((rank, rank))
    gap = float(relaxed.reach((form - kept)[None])[0])
    if is_searched and len(relaxed.bends) and form[free:].any():  # with no bend, `gap` is sharp
        terms, products, sides = best_multipliers(relaxed, form, free, order.is_quadratic)
        terms = np.append(terms, 0 * form[free:])
        above = upper_bound(relaxed, form - terms, products, sides[0])
        below = upper_bound(relaxed, terms - form, -products, sides[1])
        terms[0] += (above - below) / 2
        lost = dot_error(0) * (abs(form).sum() + abs(terms).sum() + abs(above) + abs(below))
        if (searched := (above + below) / 2 + lost) < gap:
            kept, square, gap = terms, products, searched
    used = np.flatnonzero(kept[1 + rank :])
    directions = relaxed.sums[used, 1 : 1 + rank]
    profiles = kept[1 + rank + used, None] * relaxed.bends[used]
    gap += dot_error(0) * abs(kept).sum()
    if square.any():  # a sum of squares, and a polyline is within a quarter step² of each
        sizes, axes = np.linalg.eigh(square)
        scales = _scales(relaxed, axes.T)
        axes, sizes = axes.T / scales[:, None], sizes * scales**2
        gap += abs(square - (axes.T * sizes) @ axes).sum() + abs(sizes).sum() * _STEP**2 / 4
        gap += dot_error(rank) * abs(sizes) @ (1 + abs(axes).sum(axis=1) ** 2)
        directions = np.vstack([directions, axes])
        profiles = np.vstack([profiles, sizes[:, None] * KNOTS**2])
    gap = round_up(float(gap + relaxed.outputs.errors[output]))
    return Approximation(float(kept[0]), kept[1 : 1 + rank], directions, profiles, gap)


def _scales(relaxed: Relaxation, directions: Floats) -> Floats:
    """Bound each |direction·t|, with room for the rounding of a division by the bound."""
    rows = np.column_stack([np.zeros(len(directions)), directions])
    return relaxed.reach(rows) * (1 + 2.0**-20) + LEAST_LENGTH


# From profiles to units.


@dataclass(frozen=True)
class _Units:
    """A profile is within `gap` of line·(1, s) + amplitudes @ activation(rates·s + phases)."""

    line: Floats
    rates: Floats
    phases: Floats
    amplitudes: Floats
    gap: float

    @property
    def mass(self) -> float:
        """Above the size and the slope of the sum, and of every step in working it out."""
        return float(abs(self.line).sum() + abs(self.amplitudes) @ (5 + self.rates))


def _units(profile: Floats, activation: str, rates: Floats, phases: Floats) -> _Units:
    """Fit the line and the amplitudes. The kinks of ReLUs must be among the knots."""
    sums = KNOTS[:, None] * rates + phases
    hidden = phasor(sums)[0] if activation == "cos" else sums.clip(0)
    basis = np.column_stack([np.ones(len(KNOTS)), KNOTS, hidden])
    terms = lawson_fit(basis[::8], profile[::8]).terms
    sag = abs(terms[2:]) @ rates**2 * _STEP**2 / 8 if activation == "cos" else 0.0
    gap = float(abs(basis @ terms - profile).max() + sag)
    return _Units(terms[:2], rates, phases, terms[2:], gap)


def _one_more(profile: Floats, activation: str, units: _Units) -> _Units:
    count = len(units.rates) + 1
    if activation == "relu":  # a kink where the interpolant through the others errs most
        knots = np.sort(np.r_[-1, -units.phases, 1])
        errors = abs(profile - np.interp(KNOTS, knots, np.interp(knots, KNOTS, profile)))
        phases = np.append(units.phases, -KNOTS[errors.argmax()])
        return _units(profile, activation, np.ones(count), phases)
    tried, s = [], KNOTS[::16]
    for rate in _RATES if count == 1 else _RATES[1:]:
        angles = s[:, None] * (rates := rate * np.arange(1.0, count + 1))
        basis = np.column_stack([np.ones(len(s)), s, np.cos(angles), np.sin(angles)])
        terms, _, error = lawson_fit(basis, profile[::16])
        tried.append((error, rate, rates, -np.arctan2(terms[2 + count :], terms[2 : 2 + count])))
    return _units(profile, activation, *min(tried)[2:])


def _refined(found: Approximation, activation: str, allowed: float) -> list[_Units]:
    """Add a unit to whichever profile errs most, until together they are within `allowed`."""
    parts = [_units(each, activation, np.empty(0), np.empty(0)) for each in found.profiles]
    while sum(gaps := [part.gap for part in parts]) > allowed:
        if len(parts[worst := int(np.argmax(gaps))].rates) == _MAX_PROFILE_UNITS:
            break
        parts[worst] = _one_more(found.profiles[worst], activation, parts[worst])
    return parts


def _ridges(
    chart: Chart, relaxed: Relaxation, found: list[Approximation], activation: str, limit: float
) -> Ridges:
    """The units of every profile, and then those of the lines, which are added up."""
    outputs, rank = len(found), relaxed.rank
    slopes = np.array([each.slope for each in found])
    offsets, gaps = np.array([[each.level, each.gap] for each in found]).T
    spare = min(0.002 * limit, (limit - gaps.max()) / 4)  # for the lines
    rates, phases, amplitudes = [], [], []
    for k, each in enumerate(found):
        parts = _refined(each, activation, limit - each.gap - 2 * spare)
        mass = abs(each.level) + abs(each.slope).sum()
        for part, direction in zip(parts, each.directions, strict=True):
            offsets[k] += part.line[0]
            slopes[k] += part.line[1] * direction
            gaps[k] += part.gap
            mass += part.mass * (1 + abs(direction).sum())
            rates.append(np.outer(part.rates, direction))
            phases.append(part.phases)
            amplitudes.append(np.outer(np.eye(outputs)[k], part.amplitudes))
        gaps[k] += (4 * SLACK + dot_error(len(parts))) * mass

    lines, mixing = (slopes, np.eye(outputs)) if outputs <= rank else (np.eye(rank), slopes)
    if not slopes.any():  # one idle unit, so that there is still a hidden layer
        lines, mixing = np.eye(1, rank), np.zeros((outputs, 1))
    reach = _scales(relaxed, lines)
    sizes = abs(mixing) @ reach
    if activation == "relu":  # z = (z + reach)₊ − reach
        offsets, shifts = offsets - mixing @ reach, reach
        gaps += dot_error(len(reach)) * (sizes + abs(offsets))
    else:  # z is within c²z³/6 of sin(cz)/c, and a power of two c scales exactly
        angle = min(math.sqrt(6 * spare / (sizes.max() + LEAST_LENGTH)), 1.0)
        factors = np.ldexp(0.5, np.frexp(angle / reach)[1])
        gaps += abs(mixing) @ (factors**2 * reach**3 / 6 + SLACK / factors)
        lines, mixing, shifts = lines * factors[:, None], mixing / factors, 0 * reach - math.pi / 2
    hidden = np.vstack([*rates, lines]), np.concatenate([*phases, shifts])
    outer = np.hstack([*amplitudes, mixing])
    return Ridges(activation, chart.rows, *hidden, outer, offsets, round_up(gaps))
