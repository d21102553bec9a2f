"""Fit splines to a function in floating point. Nothing here is proved; the result is, later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.constructions.spline import Spline, zigzag
from netwright.formula.interval import quiet

Function = Callable[[Floats], Floats]

# The order of a family is the power of a piece's length by which its error falls.
LINEAR, QUADRATIC, RATIONAL = 2, 3, 4

_HALF = [0, 0.002, 0.015, 0.05, 0.09, 0.13, 0.17, 0.21, 0.25, 0.29, 0.31, 0.36, 0.43]
_T = np.array([*_HALF, 0.5, *(1 - t for t in reversed(_HALF))])
_MIDDLE = len(_HALF)
_BUMP = _T * (1 - _T)
# Pairs of places in `_T` where a piece may meet the function; the first pair usually wins.
_MEETINGS = {
    QUADRATIC: [(13, 13), (11, 11), (15, 15), (8, 8), (18, 18)],
    RATIONAL: [
        (9, 17),
        (13, 13),
        (10, 16),
        (8, 15),
        (11, 18),
        (9, 16),
        (10, 17),
        (7, 15),
        (11, 19),
    ],
}
_MAX_GROWTH = 16.0


@dataclass(frozen=True)
class Fit:
    """Piece j is its chord less sags[j]·t(1 - t)/(1 - t + growths[j]·t), for t in [0, 1]."""

    knots: Floats
    values: Floats
    sags: Floats
    growths: Floats
    errors: Floats

    def spline(self) -> Spline:
        knots, values, sags, growths = self.knots, self.values, self.sags, self.growths
        signs = np.where(sags < 0, -1, 1)
        if sags.any():  # a straight piece takes the sign of the last curved one
            curved = np.where(sags != 0, np.arange(len(sags)), np.flatnonzero(sags)[0])
            signs = signs[np.maximum.accumulate(curved)]
        logs = np.concatenate([[0.0], np.cumsum(np.log(growths))])
        scales = np.exp(np.maximum(logs - logs.max(), -600))
        ratios = zigzag(np.sqrt(abs(sags) / scales[1:]))
        # A lone convex piece gets a knot in its middle, which leaves the curve as it is.
        lone = 1 + np.flatnonzero((signs[1:-1] > 0) & (signs[:-2] < 0) & (signs[2:] < 0))

        def middle(table: Floats) -> Floats:
            return (table[lone] + table[lone + 1]) / 2

        middles = (
            middle(knots),
            middle(values) - sags[lone] / (2 + 2 * growths[lone]),
            middle(ratios * scales) / middle(scales),
            middle(scales),
        )
        x, y, u, d = (
            np.insert(table, lone + 1, new)
            for table, new in zip((knots, values, ratios, scales), middles, strict=True)
        )
        return Spline(x, y, u, d, np.insert(signs, lone, 1))


def _sample(f: Function, lo: Floats, hi: Floats) -> Floats:
    x = _chords(lo, hi)
    x[:, -1] = hi
    return np.broadcast_to(f(x), x.shape)


@quiet
def _bend(gaps: Floats, order: int, tries: int | None) -> tuple[Floats, Floats, Floats]:
    """The sags and growths that best match `gaps` (pieces, samples), and what is left over."""
    count = len(gaps)
    if order == LINEAR:
        return np.zeros(count), np.ones(count), gaps
    i, j = np.array(_MEETINGS[order][:tries]).T
    a, b = _BUMP[i] / gaps[:, i], _BUMP[j] / gaps[:, j]  # these are linear in t
    growths = (b * (1 - _T[i]) - a * (1 - _T[j])) / (a * _T[j] - b * _T[i])
    steep = np.where(abs(b) > abs(a), _MAX_GROWTH, 1 / _MAX_GROWTH)
    growths = np.where(growths > 0, np.clip(growths, 1 / _MAX_GROWTH, _MAX_GROWTH), steep)
    growths = np.where((i != j) & (a * b > 0) & np.isfinite(a * b), growths, 1.0)
    shapes = _BUMP / (1 + (growths[..., None] - 1) * _T)
    trial = np.arange(len(i))
    sags = (gaps[:, i] + gaps[:, j]) / (shapes[:, trial, i] + shapes[:, trial, j])
    left = gaps[:, None] - sags[..., None] * shapes
    best = np.arange(count), abs(left).max(axis=2).argmin(axis=1)
    return sags[best], growths[best], left[best]


def _chords(start: Floats, end: Floats) -> Floats:
    return np.asarray(start[:, None] + (end - start)[:, None] * _T)


@quiet
def fit(f: Function, knots: Floats, order: int) -> Fit:
    """The spline on given knots, with its knot values moved to centre the error."""
    samples = _sample(f, knots[:-1], knots[1:])
    values = np.append(samples[:, 0], samples[-1, -1])
    sags, growths, left = _bend(_chords(values[:-1], values[1:]) - samples, order, None)
    if order != QUADRATIC:  # an even order errs to the same side at both ends of a piece
        wish = left[:, _MIDDLE] * (0.5 if order == LINEAR else -0.72)
        before, after = np.append(wish[0], wish), np.append(wish, wish[-1])
        values = values - np.where(before * after > 0, (before + after) / 2, 0.0)
        sags, growths, left = _bend(_chords(values[:-1], values[1:]) - samples, order, None)
    return Fit(knots, values, sags, growths, np.nan_to_num(abs(left).max(axis=1), nan=np.inf))


@quiet
def relax(f: Function, fitted: Fit, target: float) -> Fit:
    """Make each piece as plain as `target` allows: straight, or with a growth nearer 1."""
    gaps = _chords(fitted.values[:-1], fitted.values[1:])
    gaps = gaps - _sample(f, fitted.knots[:-1], fitted.knots[1:])
    sags, growths, errors = fitted.sags, fitted.growths, fitted.errors
    for power in (0.75, 0.5, 0.25, 0.0, None):
        growth = fitted.growths ** (power or 0.0)
        sag = gaps[:, _MIDDLE] * (2 + 2 * growth) * (power is not None)
        error = abs(gaps - sag[:, None] * _BUMP / (1 + (growth[:, None] - 1) * _T)).max(axis=1)
        ok = error <= target
        sags, growths = np.where(ok, sag, sags), np.where(ok, growth, growths)
        errors = np.where(ok, error, errors)
    return Fit(fitted.knots, fitted.values, sags, growths, errors)


@dataclass(frozen=True)
class Survey:
    """Knots fine enough for some error, with each piece's error and its chord's."""

    order: int
    knots: Floats
    errors: Floats
    chord_errors: Floats

    def pieces(self, error: float) -> float:
        """About how many well-placed pieces reach `error`."""
        centring = {LINEAR: 2.0, QUADRATIC: 1.0, RATIONAL: 1.35}[self.order]
        return float(((self.errors / (centring * error)) ** (1 / self.order)).sum())

    def straight_pieces(self, error: float) -> float:
        return float(np.sqrt(self.chord_errors / (2 * error)).sum())

    def place(self, f: Function, count: int, ends: tuple[float, float], rounds: int) -> Fit:
        """The best fit found with `count` pieces, by moving knots to even out the error."""
        weights = self.errors ** (1 / self.order)
        ruler = np.concatenate([[0.0], np.cumsum(weights + 0.02 * weights.mean() + 1e-300)])
        marks = np.linspace(0, ruler[-1], count + 1)
        best = None
        for turn in range(rounds if count > 1 else 1):
            inner = np.interp(marks[1:-1], ruler, self.knots)
            fitted = fit(f, np.unique([ends[0], *inner, ends[1]]), self.order)
            if best is None or fitted.errors.max() < best.errors.max():
                best = fitted
            worst = fitted.errors.max()
            if len(fitted.errors) < count or not 0 < worst < np.inf:
                break
            loads = np.maximum(fitted.errors / worst, 1e-3) ** (
                (1.0 if turn < 2 else 0.6) / self.order
            )
            if loads.min() > 0.997:
                break
            total = np.concatenate([[0.0], np.cumsum(loads)])
            marks = np.interp(np.linspace(0, total[-1], count + 1), total, marks)
        assert best is not None
        return best


@quiet
def survey(
    f: Function, start: Sequence[float] | Floats, order: int, error: float, most: int
) -> Survey | None:
    """Cut the pieces between the knots `start` until each meets `error`; None past `most`."""
    edges = np.unique(start)
    lo, hi = edges[:-1], edges[1:]
    done: list[Floats] = []
    while len(lo):
        if len(lo) + sum(part.shape[1] for part in done) > most:
            return None
        samples = _sample(f, lo, hi)
        if not np.isfinite(samples).all():
            return None
        gaps = _chords(samples[:, 0], samples[:, -1]) - samples
        errors = abs(_bend(gaps, order, 2)[2]).max(axis=1)
        noise = 8 * np.spacing(abs(samples).max(axis=1))
        coarse = (errors > error + noise) & (hi - lo > 8 * np.spacing(np.maximum(-lo, hi)))
        done.append(np.array([lo, errors, abs(gaps).max(axis=1)])[:, ~coarse])
        parts = np.ceil(np.minimum(1.2 * (errors[coarse] / error) ** (1 / order), 4)).astype(int)
        piece = np.repeat(np.arange(len(parts)), parts)
        index = np.arange(len(piece)) - np.repeat(np.cumsum(parts) - parts, parts)
        a, b, n = lo[coarse][piece], hi[coarse][piece], parts[piece]
        lo, hi = (
            a + (b - a) * (index / n),
            np.where(index + 1 < n, a + (b - a) * ((index + 1) / n), b),
        )
    table = np.hstack(done)
    table = table[:, np.argsort(table[0])]
    return Survey(order, np.append(table[0], edges[-1]), table[1], table[2])
