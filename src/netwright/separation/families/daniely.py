"""Lower bounds on A_n, the distance from a profile to the polynomials of degree below n.

With ĥ_k the coefficients of h in the orthonormal Gegenbauer polynomials, A_n² = Σ_{k>=n} ĥ_k². A
sum of units whose norms add up to B misses h(⟨x, y⟩) by at least A_n - B/√N_n, for every n >= 1.
Everything here is in ball or interval arithmetic.

References
----------
Wu (2024), Theorems 7 and 8, after Daniely.
"""

import math
from functools import lru_cache
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from flint import acb, arb, fmpq

from netwright.checker.intervals import precision
from netwright.harmonics.counting import dimension, log_dimension
from netwright.rigor.balls import ball_bounds
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import dot_error, round_up
from netwright.separation.families.laws import peak_density, sphere_density
from netwright.separation.families.profiles import Profile, Sinusoid
from netwright.separation.families.waves import Polyline


class Tail(NamedTuple):
    """A lower bound on A_n, and √N_n, as balls."""

    n: int
    distance: Any
    root: Any


def daniely_bound(profile: Profile, budget: Any) -> float:
    """The best A_n - B/√N_n, rounded down; `budget` is B as a ball."""
    found = tails(profile)
    with precision():
        return max(0.0, *(ball_bounds(each.distance - budget / each.root)[0] for each in found))


def distance_at_least(profile: Profile, n: int) -> Any:
    """A ball around a lower bound on A_n, which falls as n rises."""
    wave = profile.sinusoid
    with precision():
        if wave and wave.frequency.clearance > _EXACT_FREQUENCY:
            return _enveloped(wave, profile.d, n).distance
    return next((each.distance for each in tails(profile) if each.n >= n), arb(0))


def printed_square(profile: Profile, budget: Any) -> Any:
    """Theorem 8 with n = d², which bounds the squared error."""
    d = profile.d
    tail = distance_at_least(profile, d * d)
    with precision():
        return tail * (tail - 2 * budget / _count(d, d * d).sqrt())


@lru_cache(maxsize=16)
def tails(profile: Profile) -> list[Tail]:
    """Bounds at rising degrees."""
    wave, d = profile.sinusoid, profile.d
    if wave and (omega := float(wave.frequency.clearance)) > _EXACT_FREQUENCY:
        # The degrees crowd towards ω, as the energy does.
        logs = np.geomspace(0.1 / d, math.log(omega / math.pi), 200)[-21::-1]
        with precision():
            return [_enveloped(wave, d, int(omega * math.exp(-log)) - d // 2) for log in logs]
    return _by_bessel(wave, d) if wave and d <= _EXACT_DIM else _by_polyline(profile)


def lower_root(square: Any) -> Any:
    """A ball around a lower bound on a norm, from one on its square."""
    return square.lower().sqrt() if square > 0 else arb(0)


def _count(d: int, k: int) -> Any:
    """N_k as a ball: at large d the integer has millions of digits."""
    return _binomial(k + d - 2, d - 2) * (2 * k + d - 2) / (k + d - 2)


def _binomial(n: int, k: int) -> Any:
    return (arb(n + 1).lgamma() - arb(k + 1).lgamma() - arb(n - k + 1).lgamma()).exp()


# A sinusoid. With ν = d/2 - 1, |ĥ_k| = √N_k·Γ(d/2)·(2/ω)^ν·|J_(k+ν)(ω)| for the k of its own
# parity, and 0 for the others.

_EXACT_FREQUENCY = 8700  # beyond it, an envelope stands in for the ω Bessel functions
_EXACT_DIM = 64


def _by_bessel(wave: Sinusoid, d: int) -> list[Tail]:
    """At the lower end of ω. As |z| <= 1, the true sinusoid is within the width of ω of that."""
    low, high = float(wave.frequency.clearance), float(wave.frequency.magnitude)
    last = math.ceil(low + 3 * low ** (1 / 3))
    with precision(last + 300):  # the recurrence widens a ball by about a bit a step
        omega, order = arb(low), arb(d) / 2 - 1
        values, step = [omega.bessel_j(order), omega.bessel_j(order + 1)], 2 / omega
        for k in range(1, last):
            values.append((order + k) * step * values[k] - values[k - 1])
        overlap = (2 * omega).bessel_j(order) / 2**order * (1 if wave.is_even else -1)
    with precision():
        factor, slip = _factor(omega, d), high - omega
        rest, found = (1 + factor * overlap) / 2, []
        for k in range(0 if wave.is_even else 1, last, 2):
            count = arb(dimension(d, k))
            if k:
                found.append(Tail(k, (lower_root(rest) - slip).max(0), count.sqrt()))
            rest -= count * (factor * values[k]) ** 2
    return found


def _enveloped(wave: Sinusoid, d: int, degree: int) -> Tail:
    """From J_μ(ω)² <= 2/(π√(ω² - μ²)), and N_k + N_(k-2) + … = C(k + d - 1, d - 1)."""
    n = max(degree, 3)
    n += n % 2 == wave.is_even
    omega = arb(float(wave.frequency.clearance)).union(arb(float(wave.frequency.magnitude)))
    order, factor = arb(d) / 2 - 1, _factor(omega, d)
    envelope = 2 / (arb.pi() * (omega**2 - (n + order) ** 2).sqrt())
    low = _binomial(n + d - 3, d - 1) * factor**2 * envelope
    return Tail(n, lower_root((1 - factor / 2**order) / 2 - low), _count(d, n).sqrt())


def _factor(omega: Any, d: int) -> Any:
    """Γ(d/2)·(2/ω)^ν."""
    return (arb(d) / 2).gamma() * (2 / omega) ** (arb(d) / 2 - 1)


# Any other profile, through a polyline q with the knots cos(πj/M): A_n(h) >= A_n(q) - ‖h - q‖.

MAX_DEGREE = 4096
_FEWEST_KNOTS, _MOST_KNOTS = 2**10, 2**16
# ‖h - q‖ may be this share of the spread of h, times M². That is 1% at the most knots, and far
# less for a profile that few knots resolve.
_COARSENESS = 0.01 / _MOST_KNOTS**2
_SPARE_BITS = 100
_MOST_WORK = 400 * _MOST_KNOTS  # bits of √N_k, times knots
_MOST_BITS = 1500


def _by_polyline(profile: Profile) -> list[Tail]:
    d, fine = profile.d, profile.table.within(0.0, per_cell=_COARSENESS / 8)
    count = _FEWEST_KNOTS
    while True:
        with precision():
            cosines = [arb.cos_pi_fmpq(fmpq(j, count)) for j in range(count // 2, -1, -1)]
        half = 1 + np.array([float(each) for each in cosines])
        knots = np.r_[2 - half[:0:-1], half]
        line = Polyline(knots, fine.line(knots))
        gap = fine.distance(line)
        if gap <= fine.error + _COARSENESS * count**2 * fine.spread or count == _MOST_KNOTS:
            break
        count *= 2
    # The knots of `line` are within 2^-52 of those of q, and so the two are within `slip`.
    slip = round_up(2.0**-51 * float(abs(line.slopes).max()))
    bits = log_dimension(d, np.arange(2, min(MAX_DEGREE, count // 4) + 1)) / math.log(4)
    bits = bits[bits <= min(_MOST_BITS, _MOST_WORK / count)]
    with precision(math.ceil(bits[-1]) + _SPARE_BITS):
        squares = _squared_coefficients(line.values[:, 0].tolist(), d, len(bits) + 1)
    with precision():
        first, second = (lower_root(arb(each)) - slip for each in _from_lines(line, d))
        rest = (lower_root(second * second.max(0)) ** 2 - sum(squares)).max(0)  # past the last
        found = []
        for k in range(len(bits) + 1, 1, -1):
            rest += squares[k - 2]
            found.append(Tail(k, (lower_root(rest) - gap - slip).max(0), _count(d, k).sqrt()))
        return [Tail(1, (first - gap - slip).max(0), arb(d).sqrt()), *found[::-1]]


def _squared_coefficients(values: list[float], d: int, last: int) -> list[Any]:
    """q̂_k² for k from 2 to `last`, where q has these values at the rising knots -cos(πj/M).

    q is a line plus Σ β_j·(z - b_j)₊. Let c be the density of z at 0, λ = d/2 + 1 and m = k - 2.
    Gegenbauer's equation, integrated twice, gives

        E (z - b)₊·P_k(z) = c·(1 - b²)^((d+1)/2)·C_m^λ(b) / (C_m^λ(1)·(d² - 1)).

    And C_m^λ(cos θ) = Σ α_i·α_(m-i)·cos((m - 2i)θ), with α_i = (λ)_i/i!. So one discrete Fourier
    transform sums over the knots for all degrees. The sum over i cancels by a factor of √N_k.
    Here b = cos θ runs the other way, which mirrors q and changes only the signs of q̂_k.
    """
    count = len(values) - 1
    cosines = [arb.cos_pi_fmpq(fmpq(j, count)) for j in range(count // 2 + 1)]
    cosines += [-each for each in cosines[-2::-1]]
    slopes = [
        (arb(values[j + 1]) - values[j]) / (cosines[j + 1] - cosines[j]) for j in range(count)
    ]
    inner = [
        acb((slopes[j - 1] - slopes[j]) * cosines[abs(count // 2 - j)] ** (d + 1))
        for j in range(1, count)
    ]
    sums = [each.real / 2 for each in acb.dft([acb(0), *inner, acb(0), *inner[::-1]])[: last - 1]]
    alphas, at_one, order = [arb(1)], arb(1), arb(d) / 2 + 1
    for i in range(last):
        alphas.append(alphas[-1] * (order + i) / (i + 1))
    front = peak_density(d) / (d * d - 1)
    squares, multiplicity = [], arb(dimension(d, 2))
    for m in range(last - 1):
        weights = map(mul, alphas[: (m + 1) // 2], alphas[m::-1])  # i and m - i give the same term
        total = 2 * sum(map(mul, weights, sums[m:0:-2]))
        if m % 2 == 0:
            total += alphas[m // 2] ** 2 * sums[0]
        coefficient, k = front * total / at_one, m + 2
        squares.append(multiplicity * coefficient * coefficient)
        at_one = at_one * (2 * order + m) / (m + 1)
        multiplicity = multiplicity * ((2 * k + d) * (k + d - 2)) / ((2 * k + d - 2) * (k + 1))
    return squares


def _from_lines(line: Polyline, d: int) -> tuple[float, float]:
    """Lower bounds on the squared distances from `line` to the constants, and to all lines.

    They are those under a step function below the density. It is even, so 1 and z stay orthogonal.
    """
    z, q = line.knots - 1, line.values[:, 0]
    outer, inner = np.maximum(abs(z[:-1]), abs(z[1:])), np.minimum(abs(z[:-1]), abs(z[1:]))
    lowest = inner if d == 2 else outer
    above = sphere_density(d, (1 - lowest) * (1 + lowest))
    masses = Interval(np.maximum(above * (1 - 2.0**-26) - 1e-290, 0)) * Interval(np.diff(z))

    def product(f: Interval, g: Interval) -> Any:
        means, rises = (f[1:] + f[:-1]) * (g[1:] + g[:-1]), (f[1:] - f[:-1]) * (g[1:] - g[:-1])
        terms = masses * (means * 3 + rises) / 12
        middle = terms.middle
        radius = (terms - Interval(middle)).magnitude.sum() + dot_error(len(z)) * abs(middle).sum()
        return arb(float(middle.sum()), round_up(float(radius)))

    one, place, centred = (
        Interval(np.ones_like(z)),
        Interval(z),
        Interval(q) - float(q[len(q) // 2]),
    )
    first = product(centred, centred) - product(centred, one) ** 2 / product(one, one)
    second = first - product(centred, place) ** 2 / product(place, place)
    return max(0.0, ball_bounds(first)[0]), max(0.0, ball_bounds(second)[0])
