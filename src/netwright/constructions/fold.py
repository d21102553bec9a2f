"""Choose the radices of a fold, and the α of a product, for `checker.gadgets.folds`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.folds import piece_counts
from netwright.rigor.roundoff import quiet


@lru_cache(maxsize=4096)
def radices_for(
    pieces: int,
    carries: float,
    most_levels: float = math.inf,
    most_radix: float = math.inf,
    flats: int = 0,
) -> tuple[int, ...]:
    """Radices that give at least so many `pieces`, for the least Σ(radix - 1 + `carries`).

    They keep to `most_radix` as far as `most_levels`, which is at least 1, allows.
    """
    counts = range(1, int(min((pieces - 1).bit_length(), most_levels)) + 1)
    options = (even_radices(pieces, levels, flats) for levels in counts)
    return min(options, key=lambda r: (max(r[0], most_radix), fold_price(r, carries)), default=())


@lru_cache(maxsize=4096)
def even_radices(pieces: int, levels: int, flats: int = 0) -> tuple[int, ...]:
    """So many radices, with at least so many `pieces` and the least sum."""
    low = max(2, int(pieces ** (1 / levels)))
    total = max(low * levels - bool(flats), 2 * levels)
    while pieces_of(radices := _parts(total, levels), flats) < pieces:
        total += 1
    return radices


@lru_cache(maxsize=4096)
def _parts(total: int, count: int) -> tuple[int, ...]:
    low, more = divmod(total, count)
    return (low + 1,) * more + (low,) * (count - more)


@lru_cache(maxsize=4096)
def pieces_of(radices: tuple[int, ...], flats: int) -> int:
    return piece_counts(radices, flats)[0]


def fold_price(radices: Sequence[int], carries: float) -> float:
    return sum(radices) + (carries - 1) * len(radices)


Span = tuple[float, float]


_TRIALS = 2.0 ** np.arange(-3, 3.1, 0.25)


@dataclass(frozen=True)
class Polarisation:
    """A choice of α. With K pieces, squarer i errs by about d·`sizes[i]`/K²."""

    alpha: float
    sizes: tuple[float, float]


@quiet
def polarise(x: Span, y: Span, d: Span) -> Polarisation:
    """The α that makes the two squarers cheapest together."""
    if d[0] == d[1]:
        alphas = np.array([np.float64(x[1] - x[0]) / (y[1] - y[0])])
    else:
        alphas = np.float64(max(map(abs, x))) / max(map(abs, y)) * _TRIALS
    alphas = np.where((alphas > 0) & np.isfinite(alphas), alphas, 1.0)
    lo = x[0] + alphas * np.array([[y[0]], [-y[1]]])
    hi = x[1] + alphas * np.array([[y[1]], [-y[0]]])
    widths = np.maximum(hi / d[0], hi / d[1]) - np.minimum(lo / d[0], lo / d[1])
    return _cheapest(alphas, widths)


@quiet
def polarise_samples(x: Floats, y: Floats, d: Floats | float = 1.0) -> Polarisation:
    """The same from samples, for x, y and d that move together."""
    x, y = x / d, y / d
    alphas = np.ptp(x) / np.ptp(y) * _TRIALS[4:-4]
    alphas = np.where((alphas > 0) & np.isfinite(alphas), alphas, 1.0)
    widths = np.ptp(x + np.array([alphas, -alphas])[:, :, None] * y, axis=2)
    # No proof finds a range that is far narrower than its parts.
    return _cheapest(alphas, np.maximum(widths, widths[::-1] / 64))


def _cheapest(alphas: Floats, widths: Floats) -> Polarisation:
    sizes = widths / (32 * alphas) * widths
    best = int((np.sqrt(sizes[0]) * np.sqrt(sizes[1])).argmin())
    fraction, exponent = math.frexp(alphas[best])
    alpha = math.ldexp(round(fraction * 64), exponent - 6)  # few bits, so it is stored exactly
    return Polarisation(alpha, (float(sizes[0, best]), float(sizes[1, best])))
