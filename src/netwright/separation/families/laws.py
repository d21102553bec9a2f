"""Proved upper bounds on the law of the one number that each target depends on.

Floats here come from sums, products, quotients and roots of non-negative numbers, which
`round_up` covers. Transcendental values come from Arb, or from `sine`.
"""

import math
from dataclasses import dataclass

import numpy as np
from flint import arb, fmpz_poly

from netwright.arrays import Floats
from netwright.checker.intervals import precision
from netwright.rigor.balls import ball_bounds
from netwright.rigor.roundoff import round_up

SINE_ERROR = 2e-15
_BITS = 110  # of the fixed point in which convolutions are exact
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11, -1, -1)]


@dataclass(frozen=True)
class Law:
    """The law of t >= 0 has at most `density[i]` between `edges[i]` and `edges[i + 1]`.

    Besides, it has at most the mass `beyond` past the last edge, and the `atoms`: each a place,
    a radius, and a mass that lies within that radius of the place.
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


def sphere_density(d: int, gap: Floats) -> Floats:
    """The density of a coordinate t on the unit sphere where 1 - t² = `gap`, rounded up."""
    with precision():
        peak = (arb(d) / 2).gamma() / (arb(d - 1) / 2).gamma() / arb.pi().sqrt()
        values = np.full_like(gap, ball_bounds(peak)[1])
    if d == 2:
        return round_up(values / np.sqrt(gap))
    factor, exponent = np.sqrt(gap), d - 3
    while exponent:
        values = values * factor if exponent & 1 else values
        factor, exponent = factor * factor, exponent >> 1
    return round_up(values) + 1e-300


def oscillatory_law(d: int, tol: float) -> Law:
    """The sum of the inputs' positive parts, by convolving step functions above the density."""
    reach = 0.12 * d + 0.7 * math.sqrt(d) + (0.26 * d / tol**2) ** (1 / 3) + 1
    step = 2.0 ** math.floor(math.log2(max(1 / (150 * d + 200), reach / 2**16)))
    edges = step * np.arange(math.ceil(reach / step) + 1)
    middle, left = edges[:-1] + step / 2, np.maximum(edges[:-1], step)
    slope = np.minimum(3.29 * edges[1:], 1 / left + 0.319 / (left * left))  # of sin(πx)/(πx)
    size = (abs(sine(middle / 2)) + SINE_ERROR) / (np.pi * middle) + slope * step / 2
    square, end = size * size, float(edges[-1])
    one = Law(edges, round_up(1.5 * square * square), 0.00514 / (end * end * end), ((0, 0, 0.5),))
    law = one
    for bit in f"{d:b}"[1:]:
        law = _convolved(law, law)
        law = _convolved(law, one) if bit == "1" else law
    return law


def _convolved(first: Law, second: Law) -> Law:
    """Two step functions convolve to a broken line, which peaks at the edges."""
    count, step = len(first.density), first.edges[1]
    one, other = (
        fmpz_poly(list(map(int, np.ceil(np.ldexp(law.density, _BITS)).tolist())))
        for law in (first, second)
    )
    line = step * np.ldexp([float(int(each)) for each in (one * other).coeffs()], -2 * _BITS)
    at_zero = first.atoms[0][2], second.atoms[0][2]
    density = np.maximum(line[:count], np.r_[0, line[: count - 1]])
    density += at_zero[0] * second.density + at_zero[1] * first.density
    beyond = round_up(first.beyond + second.beyond + step * float(line[count - 1 :].sum()))
    return Law(first.edges, round_up(density), beyond, ((0, 0, at_zero[0] * at_zero[1]),))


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
