"""Proved upper bounds on the law of the one number that each target depends on.

Floats here come from sums, products, quotients and roots of non-negative numbers, which
`round_up` covers. Transcendental values come from Arb, or from `sine`.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb
from numpy.lib.stride_tricks import sliding_window_view

from netwright.arrays import Floats
from netwright.checker.intervals import precision
from netwright.rigor.balls import ball_bounds
from netwright.rigor.roundoff import GROWTH, round_up

SINE_ERROR = 2e-15
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11, -1, -1)]


@dataclass(frozen=True)
class Law:
    """The law of t has at most `density[i]` between `edges[i]` and `edges[i + 1]`.

    Besides, it has the `atoms`: each a place, a radius, and a mass that lies within that radius of
    the place. What is left has at most the mass `beyond`. That lies past the last edge if the first
    edge is 0, and otherwise anywhere.
    """

    edges: Floats
    density: Floats
    beyond: float = 0.0
    atoms: tuple[tuple[float, float, float], ...] = ()

    @property
    def masses(self) -> Floats:
        return self.density * np.diff(self.edges)


def sine(turns: Floats) -> Floats:
    """sin(2π·turns) within `SINE_ERROR`, by an exact reduction and a Taylor polynomial."""
    x = turns - np.rint(turns)
    x = np.where(abs(x) > 0.25, np.copysign(0.5, x) - x, x) * (2 * np.pi)
    square, total = x * x, np.zeros_like(x)
    for coefficient in _SINE_SERIES:
        total *= square
        total += coefficient
    return np.asarray(x * total)


def peak_density(d: int) -> Any:
    """The density of a coordinate on the unit sphere at 0, as a ball of the present precision."""
    return (arb(d) / 2).gamma() / (arb(d - 1) / 2).gamma() / arb.pi().sqrt()


def sphere_density(d: int, gap: Floats) -> Floats:
    """The density of a coordinate t on the unit sphere where 1 - t² = `gap`, rounded up."""
    with precision():
        values = np.full_like(gap, ball_bounds(peak_density(d))[1])
    if d == 2:
        return round_up(values / np.sqrt(gap))
    factor, exponent = np.sqrt(gap), d - 3
    while exponent:
        values = values * factor if exponent & 1 else values
        factor, exponent = factor * factor, exponent >> 1
    return round_up(values) + 1e-300


# The sum t = Σ s_k·|x_k|, where s_k depends on the sign of x_k. Its law is built one input at a
# time, on bins of one width. The inputs so far give either a density, or, while each has added less
# than a bin's width times |x_k|, masses in a few bins around 0.

MAX_INPUTS = 1000
_CHUNK = 1024
_BINS = 3000  # for each input
_WORK = 32e9  # products in all convolutions together
_FINE = 256  # cells of the midpoint rule, for each unit of x
_FURTHEST = 200.0  # that the rule goes
_TAIL = 0.00514  # x³ times the mass past x is at most 1/(2π⁴)
_REMOTE = 1e20  # an x that stands for all larger ones
_NEGLIGIBLE = 1e-100  # added to every density, which keeps subnormal numbers out


def oscillatory_law(scales: Floats, tol: float, *, is_covered: bool = False) -> Law:
    """Row k of `scales` holds s_k for x_k > 0 and for x_k < 0, each at most 1 in size.

    The edges reach further if the network `is_covered` by knots past them, or t has both signs.
    """
    d, is_signed = len(scales), bool((scales < 0).any())
    rarity = 1.3 if is_signed or is_covered else 0.26

    def reach(s: Floats) -> float:
        cubes = rarity * (s**3).sum() / tol**2
        return float(0.12 * s.sum() + 0.7 * math.sqrt((s * s).sum()) + cubes ** (1 / 3) + 1)

    low, high = reach(-scales.clip(max=0)) * is_signed, reach(scales.clip(0))
    fraction, exponent = math.frexp((low + high) / min(_BINS * d, math.sqrt(_WORK / d)))
    step = math.ldexp(math.ceil(256 * fraction), exponent - 8)  # so that the edges are exact
    is_narrow = (scales != 0) & (abs(scales) < step)
    below = max(math.ceil(low / step), int(is_narrow.any()))
    edges = step * np.arange(-below, math.ceil(high / step) + 1)
    count, furthest = len(edges) - 1, min((20 * d / tol**2) ** (1 / 3), _FURTHEST)

    @lru_cache(maxsize=4)
    def half(s: float) -> tuple[Floats, Floats, float]:
        """For one sign of x: each bin's mass and density, and the mass that is left out."""
        masses, peaks = np.zeros((2, count))
        side = slice(below, None) if s > 0 else slice(below - 1, None, -1)
        bins = np.arange(len(masses[side]) + 1)
        x = np.minimum(step * bins, _REMOTE * abs(s)) / abs(s)
        # Past `furthest` the envelope will do. A bin has at most 3/k of the tail from its edge k.
        near = np.minimum(x[: np.searchsorted(x, furthest) + 1], furthest)
        tails = round_up(_TAIL / np.maximum(x, furthest) ** 3)
        masses[side] = tails[:-1] * (3 / np.maximum(bins[:-1], 3)) * (x[1:] > furthest)
        masses[side][len(near) - 2] = tails[0] * (x[-1] > furthest)
        masses[side][: len(near) - 1] += _input_masses(near)
        if abs(s) >= step:
            peaks[side] = _input_peaks(x) / abs(s)
        return masses, peaks, _TAIL / x[-1] ** 3

    # A lump at index i lies between edge i and `blur` bins further on.
    density, lumps, blur, beyond = np.zeros(count), np.eye(1, count, below)[0], 0, 0.0
    for row in sorted(scales.tolist(), key=lambda row: -max(map(abs, row))):
        masses, peaks, narrow = np.zeros((3, count))
        for s in filter(None, row):
            own, own_peaks, left_out = half(s)
            masses, peaks, beyond = masses + own, peaks + own_peaks, beyond + left_out
            narrow += own * (abs(s) < step)
        still = row.count(0) / 2
        moved, outside = _convolved(masses, _widened(density, 1), below)
        started, more = _convolved(lumps, _widened(peaks, blur), below)
        shifted, lost = _convolved(lumps, narrow, below)
        density = round_up(still * density + moved + started) + _NEGLIGIBLE
        lumps, blur = (still * lumps + shifted) * GROWTH, blur + bool(narrow.any())
        beyond = round_up(beyond + step * (outside + more) + lost)
    is_kept = (lumps > 1e-4 * tol**2 / count) & (np.arange(count) + blur <= count)
    is_kept[below] |= not blur
    radius = blur * step / 2
    atoms = tuple((edges[i] + radius, radius, lumps[i]) for i in np.flatnonzero(is_kept))
    return Law(edges, density, round_up(beyond + float(lumps[~is_kept].sum())), atoms)


def _convolved(masses: Floats, other: Floats, zero: int) -> tuple[Floats, float]:
    """The convolution on the bins of `masses`, and the sum of what falls outside them.

    Both arrays have t = 0 at the index `zero`. The sums are direct, so small entries keep their
    relative accuracy, which an FFT would lose.
    """
    count, size = len(masses), len(other)
    full, reached = np.zeros(count + size), np.flatnonzero(masses)
    for start in range(reached[0], reached[-1] + 1, _CHUNK) if len(reached) else ():
        chunk = masses[start : min(start + _CHUNK, reached[-1] + 1)]
        low, high = max(zero - start - len(chunk), 0), zero + count - start
        part = np.convolve(chunk, other[low:high])
        full[start + low :][: len(part)] += part
    before, after = np.r_[0, np.cumsum(other)], np.r_[np.cumsum(other[::-1])[::-1], 0]
    first = zero - np.arange(count)  # the entry of `other` that each mass takes to the first bin
    outside = before[first.clip(0)] + after[(first + count).clip(max=size)]
    return full[zero : zero + count], float(masses @ outside)


def _widened(density: Floats, bins: int) -> Floats:
    """A bound that holds after any shift to the right by up to so many bins."""
    return np.asarray(sliding_window_view(np.pad(density, bins), bins + 1).max(axis=1))


def _input_masses(edges: Floats) -> Floats:
    """Bound the mass of f = 1.5·g⁴, g = sin(πx)/(πx), between edges x >= 0, by the midpoint rule.

    With E = min(1, 1/(πx)), |g| <= E and |g⁽ⁿ⁾| <= 2πⁿE. So |f″| <= 84π²E⁴, and the rule errs by
    under 35·E⁴·width³. The last term covers the rounding of the edges and the middles.
    """
    parts = math.ceil(_FINE * float(np.diff(edges).max()))
    width = np.diff(edges)[:, None] / parts
    left = edges[:-1, None] + width * np.arange(parts)
    envelope = np.square(np.square(1 / np.maximum(np.pi * left, 1)))
    middle = left + width / 2
    value = 1.5 * np.square(np.square((abs(sine(middle / 2)) + SINE_ERROR) / (np.pi * middle)))
    value = np.minimum(value, 1.5)
    cells = width * value + envelope * (35 * width * width * width + 1e-14 * (1 + left))
    return round_up(np.asarray(cells.sum(axis=1)))


def _input_peaks(edges: Floats) -> Floats:
    """Bound f between edges, from g at the middle and a bound on its slope."""
    width = np.diff(edges)
    middle, left = edges[:-1] + width / 2, np.maximum(edges[:-1], 1e-9)
    slope = np.minimum(3.29 * edges[1:], 1 / left + 0.319 / (left * left))
    size = (abs(sine(middle / 2)) + SINE_ERROR) / (np.pi * middle) + slope * width / 2 + 1e-14
    size = np.minimum(size, 1 / np.maximum(np.pi * left, 1))
    return round_up(np.asarray(1.5 * np.square(np.square(size))))


def inner_product_law(d: int) -> Law:
    """1 + ⟨x, y⟩. In the plane its density is infinite at both ends, which become atoms."""
    half = np.linspace(0, 1, 2049)
    atoms: tuple[tuple[float, float, float], ...] = ()
    if d == 2:
        half = np.r_[np.geomspace(2.0**-44, 2.0**-6, 600)[:-1], half[32:]]
        half = 2 - (2 - half)  # so that the mirror image is exact
        atoms = ((0, 2.0**-44, 2.0**-22), (2, 2.0**-44, 2.0**-22))
    ends = sphere_density(d, half * (2 - half))
    density = np.maximum(ends[:-1], ends[1:])
    return Law(np.r_[half, 2 - half[-2::-1]], np.r_[density, density[::-1]], atoms=atoms)


def radial_law(d: int, end: float) -> Law:
    """s, of density d·v²/s² with v = √s·J_(d/2)(s), up to `end`; the rest is left out.

    v rises up to s = d/2, and from a step before it on |v''| <= |v|. In the first bin v/s rises.
    """
    step = 0.125
    edges = step * np.arange(math.ceil(end / step) + 1)
    squares = edges * np.square([_bessel_size(d / 2, s) for s in edges.tolist()])
    peaks = np.maximum(squares[1:-1], squares[2:]) / (1 - step * step / 8) ** 2
    density = np.r_[squares[1] / step**2, peaks / np.square(edges[1:-1])]
    return Law(edges, round_up(d * density) + 1e-300)


def _bessel_size(order: float, s: float) -> float:
    bits = 64
    while True:
        with precision(bits):
            low, high = ball_bounds(arb(s).bessel_j(order))
        if high - low < 1e-12:
            return max(-low, high)
        bits *= 2
