"""Sparse real trigonometric polynomials, whose operations say what they lose."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netwright.arrays import Floats, Ints
from netwright.rigor.interval import round_up
from netwright.rigor.matrices import drift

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
    lost = drift(int(np.bincount(places).max(initial=0))) * float(abs(values).sum())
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
    return series, round_up(float(left @ below[skipped]) + drift(0) * a.mass * b.mass)
