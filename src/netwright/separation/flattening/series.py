"""Series that stand for a network's units, each with a proved bound on what it leaves out.

Sums and products of sparse real trigonometric polynomials say what they lose. An activation
enters as a trigonometric or a Chebyshev series on its range.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

from netwright.arrays import Floats, Ints
from netwright.numerics.least_squares import lawson_fit
from netwright.rigor.elementary import phasor
from netwright.rigor.roundoff import dot_error, round_up
from netwright.separation.flattening.activations import SLACK, ProvedActivation

_MAX_PAIRS = 1_500_000  # in one product
_MAX_INDEX = 10_000  # so that the sum of two fits 16 bits


class TooLarge(Exception):
    """An expansion passed a limit on its degree, its size or its work."""


@dataclass(frozen=True)
class Series:
    """The real part of Σ values[n]·exp(i keys[n]·θ)."""

    keys: Ints
    values: NDArray[np.complexfloating[Any, Any]]

    @staticmethod
    def constant(value: float, rank: int) -> "Series":
        return Series(np.zeros((1, rank), np.int16), np.array([value], complex))

    @property
    def mass(self) -> float:
        """A bound on its absolute value."""
        return round_up(float(abs(self.values).sum()))


@cache
def _multipliers(rank: int) -> Ints:
    return np.random.default_rng(0).integers(1, 2**62, rank)


def merged(keys: Ints) -> tuple[Ints, Ints, NDArray[np.bool_]]:
    """The distinct keys up to sign, the place of each key among them, and which were negated.

    A hash only orders the keys: a collision might leave equal keys apart, never join others.
    """
    hashes = np.einsum("np,p->n", keys, _multipliers(keys.shape[1]))
    flipped, order = hashes < 0, np.argsort(abs(hashes))
    keys = (keys * np.where(flipped, -1, 1).astype(keys.dtype)[:, None])[order]
    starts = np.ones(len(keys), bool)
    starts[1:] = (keys[1:] != keys[:-1]).any(axis=1)
    places = np.empty(len(keys), np.int64)
    places[order] = np.cumsum(starts) - 1
    return keys[starts], places, flipped


def combine(parts: Sequence[Series], factors: Sequence[float]) -> tuple[Series, float]:
    """Σ factor·part, and a bound on its rounding."""
    values = np.concatenate([p.values * f for p, f in zip(parts, factors, strict=True)])
    keys, places, flipped = merged(np.concatenate([part.keys for part in parts]))
    real = np.bincount(places, values.real, len(keys))
    imag = np.bincount(places, np.where(flipped, -values.imag, values.imag), len(keys))
    lost = dot_error(int(np.bincount(places).max(initial=0))) * float(abs(values).sum())
    sums = np.asarray(real + 1j * imag * keys.any(axis=1), complex)
    return Series(keys, sums), round_up(2 * lost)


def smallest(sizes: Floats, allowed: float) -> Ints:
    """The places of as many of `sizes` as add up to no more than `allowed`."""
    order = np.argsort(sizes)
    return order[: np.searchsorted(np.cumsum(sizes[order]), allowed, side="right")]


def pruned(series: Series, allowed: float) -> tuple[Series, float]:
    """Without its smallest terms, and their mass."""
    sizes = abs(series.values)
    gone = smallest(sizes, allowed)
    kept = Series(np.delete(series.keys, gone, axis=0), np.delete(series.values, gone))
    return kept, round_up(float(sizes[gone].sum()))


def product(a: Series, b: Series, allowed: float, most: float) -> tuple[Series, float]:
    """The product with its terms unmerged, less pairs of mass up to `allowed`; and the loss."""
    if max(abs(each.keys).max(initial=0) for each in (a, b)) > _MAX_INDEX:
        raise TooLarge
    order = np.argsort(abs(b.values))
    left, right = abs(a.values), abs(b.values)[order]
    below = np.concatenate([[0.0], np.cumsum(right)])
    skipped, low, high = np.zeros(len(left), np.int64), -60.0, 0.0
    for _ in range(9):
        middle = (low + high) / 2
        tried = np.searchsorted(right, allowed * 2**middle / (left + 1e-300))
        if left @ below[tried] <= allowed:
            skipped, low = tried, middle
        else:
            high = middle
    counts = len(right) - skipped
    if counts.sum() * max(1, a.keys.shape[1] / 32) > min(most, _MAX_PAIRS):
        raise TooLarge
    i = np.repeat(np.arange(len(left)), counts)
    j = order[len(right) - np.repeat(np.cumsum(counts), counts) + np.arange(len(i))]
    (k, u), (m, v) = (a.keys[i], a.values[i] / 2), (b.keys[j], b.values[j])
    series = Series(np.concatenate([k + m, k - m]), np.concatenate([u * v, u * v.conj()]))
    return series, round_up(float(left @ below[skipped]) + dot_error(0) * a.mass * b.mass)


# One activation on its range, as a trigonometric or a Chebyshev series with a proved gap.

MAX_DEGREE = 160
_MAX_GRID = 2**17


def _degrees() -> Iterator[int]:
    degree = 0
    while degree <= MAX_DEGREE:
        yield degree
        degree += 1 + degree // 4
    raise TooLarge


def _nodes(degree: int) -> Floats:
    return np.cos(np.linspace(0, np.pi, 5 * degree + 41))


def activation_range(
    activation: ProvedActivation, centre: float, radius: float
) -> tuple[float, float]:
    """Bound the activation where |z − centre| ≤ radius."""
    values = activation(centre + radius * np.linspace(-1, 1, 1025))
    margin = between(activation, centre, radius, 2.0**-9)
    return float(values.min()) - margin, float(values.max()) + margin


def between(activation: ProvedActivation, centre: float, radius: float, step: float) -> float:
    """What the activation's values on a grid in [−1, 1] leave out: its sag, and their rounding."""
    sag = activation.sag(centre - radius, centre + radius, radius * step)
    return round_up(sag + 2 * float(activation.noise(abs(centre) + radius)))


def _gap(
    activation: ProvedActivation,
    centre: float,
    radius: float,
    series: Callable[[Floats], Floats],
    bend: float,
    allowed: float,
) -> float:
    """Bound |σ(centre + radius·t) − series(t)| on [−1, 1], where |series″| ≤ bend."""

    def unseen(count: int) -> float:
        return between(activation, centre, radius, 1 / count) + bend / count**2 / 8

    if not unseen(_MAX_GRID) <= allowed:
        raise TooLarge
    count = 64
    while unseen(count) > allowed / 8 and count < _MAX_GRID:
        count *= 2
    t = np.arange(-count, count + 1) / count
    return round_up(float(abs(activation(centre + radius * t) - series(t)).max()) + unseen(count))


def wave_values(terms: NDArray[Any], orders: Floats, angles: Floats) -> Floats:
    """Re Σ terms·exp(i·orders·angle), within SLACK·Σ|terms|·(1 + |orders·angle| + len(terms))."""
    total = np.zeros(len(angles))
    for term, order in zip(terms, orders, strict=True):
        cos, sin = phasor(order * angles)
        total += term.real * cos - term.imag * sin
    return total


def trigonometric_terms(
    activation: ProvedActivation, centre: float, radius: float, rate: float, allowed: float
) -> tuple[NDArray[Any], float]:
    """Terms cₖ with Re Σ cₖ·exp(ik·rate·t) near σ(centre + radius·t), and the proved gap."""
    for degree in _degrees():
        t, orders = _nodes(degree), rate * np.arange(degree + 1.0)
        values, angles = activation(centre + radius * t), np.outer(t, orders)
        basis = np.hstack([np.cos(angles), -np.sin(angles[:, 1:])])
        # The ridge keeps the series small off its range, where it still counts in every mass.
        ridge = 0.1 * allowed / (np.ptp(values) + allowed) * math.sqrt(len(t))
        system = np.vstack([basis, ridge * np.eye(2 * degree + 1)[1:]])
        found = np.linalg.lstsq(system, np.concatenate([values, np.zeros(2 * degree)]))[0]
        if abs(basis @ found - values).max() <= 0.9 * allowed:
            break
    terms = found[: degree + 1] + 1j * np.concatenate([[0], found[degree + 1 :]])
    bend = float(abs(terms) @ orders**2)
    gap = _gap(activation, centre, radius, lambda t: wave_values(terms, orders, t), bend, allowed)
    return terms, round_up(gap + SLACK * float(abs(terms) @ (2 + orders + degree)))


def chebyshev_terms(
    activation: ProvedActivation, centre: float, radius: float, allowed: float
) -> tuple[Floats, float]:
    """Terms aₖ with Σ aₖTₖ(t) near σ(centre + radius·t), and the proved gap."""
    for degree in _degrees():
        t = _nodes(degree)
        terms, error = chebyshev_fit(t, activation(centre + radius * t), degree)
        if error <= 0.9 * allowed:
            break
    k = np.arange(degree + 1.0)
    bend = float(abs(terms) @ (k * k * (k * k - 1) / 3))
    gap = _gap(activation, centre, radius, lambda t: chebyshev.chebval(t, terms), bend, allowed)
    return terms, round_up(gap + SLACK * (degree + 1) ** 2 * float(abs(terms).sum()))


def chebyshev_fit(t: Floats, values: Floats, degree: int) -> tuple[Floats, float]:
    """A series with nearly the least largest error at `t`, and that error."""
    return lawson_fit(chebyshev.chebvander(t, degree), values, damping=0.1)[:2]
