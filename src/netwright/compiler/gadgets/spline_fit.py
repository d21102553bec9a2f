"""Fit a spline of rational pieces, and place its knots, in floating point.

Nothing here enters a bound: the checker proves the gap of whatever is found.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.splines import Bend, Spline
from netwright.rigor.roundoff import quiet

Function = Callable[[Floats], Floats]

# The order of a family is the power of a piece's length by which its error falls. The last has
# two terms, a rational and a quadratic one.
LINEAR, QUADRATIC, RATIONAL, QUINTIC = 2, 3, 4, 5

_HALF = [0, 0.002, 0.015, 0.05, 0.09, 0.13, 0.19, 0.21, 0.25, 0.29, 0.31, 0.36, 0.43]
_T = np.array([*_HALF, 0.5, *(1 - t for t in reversed(_HALF))])
_MIDDLE = len(_HALF)
_BUMP = _T * (1 - _T)
# Places in `_T` where a piece may meet the function. The first choice usually wins.
_MEETINGS = {
    QUADRATIC: ([13, 11, 15, 8, 18], [13, 11, 15, 8, 18]),
    RATIONAL: ([9, 13, 10, 8, 11, 9, 10, 7, 11], [17, 13, 16, 15, 18, 16, 17, 15, 19]),
    QUINTIC: ([6, 5, 7], [13, 12, 14], [20, 19, 21]),
}
_MAX_GROWTH = 16.0


@dataclass(frozen=True)
class Fit:
    """Piece j is its chord less Σₖ sags[k, j]·t(1 - t)/(1 - t + growths[k, j]·t), t in [0, 1]."""

    knots: Floats
    values: Floats
    sags: Floats
    growths: Floats
    errors: Floats

    def parted(self) -> "Fit":
        """The same curve with its convex and its concave pieces as terms of their own."""
        sags = np.vstack([np.maximum(self.sags, 0), np.minimum(self.sags, 0)])
        growths = np.where(sags == 0, 1.0, np.vstack([self.growths] * 2))
        return replace(self, sags=sags, growths=growths)

    def padded(self, lo: float, hi: float) -> "Fit":
        """With a flat piece out to `lo` and to `hi`, where they lie outside."""
        pad = (int(lo < self.knots[0]), int(hi > self.knots[-1]))
        return Fit(
            np.pad(self.knots, pad, constant_values=(lo, hi)),
            np.pad(self.values, pad, mode="edge"),
            np.pad(self.sags, ((0, 0), pad)),
            np.pad(self.growths, ((0, 0), pad), constant_values=1.0),
            np.pad(self.errors, pad),
        )

    def _scales(self) -> Floats:
        """Each term's P₂ at the knots, as a share of its largest."""
        logs = np.pad(np.cumsum(np.log(self.growths), axis=1), ((0, 0), (1, 0)))
        return np.asarray(np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -600)))

    def shares(self) -> Floats:
        """The share of the squarers' error that falls on each piece."""
        scales = self._scales()
        tops = np.maximum(scales[:, :-1], scales[:, 1:]) + scales.min(axis=1, keepdims=True) / 64
        return np.asarray(np.minimum(tops.max(axis=0, initial=1e-9), 1.0))

    def steps(self) -> Floats:
        """How far P₁/P₂ moves on each piece, for one term. Its squarer must fold the longest."""
        return np.asarray(np.sqrt(abs(self.sags[0]) / self._scales()[0, 1:]))

    def spline(self) -> Spline:
        curved = self.sags.any(axis=1)
        knots, values, sags, growths = (
            self.knots,
            self.values,
            self.sags[curved],
            self.growths[curved],
        )
        # A straight piece takes the sign of the last curved one.
        first = (sags != 0).argmax(axis=1)[:, None]
        source = np.maximum.accumulate(
            np.where(sags != 0, np.arange(len(knots) - 1), first), axis=1
        )
        signs = np.where(np.take_along_axis(sags, source, axis=1) < 0, -1, 1)
        # A lone convex piece is halved, which leaves the curve as it is.
        is_lone = (signs[:, 1:-1] > 0) & (signs[:, :-2] < 0) & (signs[:, 2:] < 0)
        lone = 1 + np.flatnonzero(is_lone.any(axis=0))
        c, growth = sags[:, lone], growths[:, lone]
        middle = (1 + growth) / 2
        centres = (values[lone] + values[lone + 1]) / 2 - (c / (4 * middle)).sum(axis=0)
        sags[:, lone], growths[:, lone] = c / (4 * middle**2), growth / middle
        sags = np.insert(sags, lone, c * growth / (4 * middle), axis=1)
        growths = np.insert(growths, lone, middle, axis=1)
        signs = np.insert(signs, lone, signs[:, lone], axis=1)

        bends = []
        for k in range(len(sags)):
            logs = np.concatenate([[0.0], np.cumsum(np.log(growths[k]))])
            scales = np.exp(np.maximum(logs - logs.max(), -600))
            bends.append(Bend(_zigzag(np.sqrt(abs(sags[k]) / scales[1:])), scales, signs[k]))
        knots = np.insert(knots, lone + 1, (knots[lone] + knots[lone + 1]) / 2)
        return Spline(knots, np.insert(values, lone + 1, centres), tuple(bends))


def _zigzag(steps: Floats) -> Floats:
    """Positions that move by each of `steps` in turn, up or down, within a narrow range about 0."""
    widest = int(steps.argmax())
    lengths = steps.tolist()
    position = [0.0] * (len(lengths) + 1)
    lo, hi = 0.0, lengths[widest]
    position[widest + 1] = hi
    onward = [(j, j + 1, j) for j in range(widest + 1, len(lengths))]
    backward = [(j + 1, j, j) for j in reversed(range(widest))]
    for source, target, j in onward + backward:
        here = position[source]
        position[target] = here + (lengths[j] if hi - here > here - lo else -lengths[j])
        lo, hi = min(lo, position[target]), max(hi, position[target])
    return np.array([place - (lo + hi) / 2 for place in position])


def chords(start: Floats, end: Floats) -> Floats:
    """Lines from `start` to `end`, at the places where pieces are sampled."""
    return np.asarray(start[:, None] + (end - start)[:, None] * _T)


def sample_pieces(f: Function, lo: Floats, hi: Floats) -> Floats:
    x = chords(lo, hi)
    x[:, -1] = hi
    return np.broadcast_to(f(x), x.shape)


def _shapes(growths: Floats) -> Floats:
    return np.asarray(_BUMP / (1 + (growths[..., None] - 1) * _T))


@quiet
def match(gaps: Floats, order: int, shares: Floats, tries: int | None) -> tuple[Floats, ...]:
    """The sags and growths that best match `gaps` (pieces, samples), and what is left over.

    `shares` are the pieces' lengths as shares of the whole range.
    """
    count = len(gaps)
    if order == LINEAR:
        return np.zeros((0, count)), np.ones((0, count)), gaps
    places = np.array(_MEETINGS[order])[:, :tries]
    t, g = _T[places], [gaps[:, i] / _BUMP[i] for i in places]
    if order == QUINTIC:  # g = q + c/(1 + bt), so its slopes give (1 + b·t₂)/(1 + b·t₀)
        ratio = (g[0] - g[1]) / (g[1] - g[2]) * (t[2] - t[1]) / (t[1] - t[0])
    else:
        ratio = g[0] / g[1]
    growths = 1 + (ratio - 1) / (t[-1] - ratio * t[0])
    steep = np.where(abs(ratio) > 1, _MAX_GROWTH, 1 / _MAX_GROWTH)
    growths = np.where(growths > 0, np.clip(growths, 1 / _MAX_GROWTH, _MAX_GROWTH), steep)
    growths = np.where((t[0] != t[-1]) & (ratio > 0) & np.isfinite(ratio), growths, 1.0)
    if order == QUINTIC:  # as b nears 0 the two terms would grow and cancel
        b = np.copysign(np.maximum(abs(growths - 1), shares[:, None] / 4), growths - 1)
        h = [1 / (1 + b * place) for place in t]
        c = (g[0] - g[2]) / (h[0] - h[2])
        sags = np.array([c, (g[1] - c * h[1] + g[0] - c * h[0]) / 2])
        growths = np.array([1 + b, np.ones_like(b)])
    else:
        h = [1 / (1 + (growths - 1) * place) for place in t]
        sags, growths = ((g[0] + g[1]) / (h[0] + h[1]))[None], growths[None]
    left = gaps[:, None] - (sags[..., None] * _shapes(growths)).sum(axis=0)
    piece, best = np.arange(count), abs(left).max(axis=2).argmin(axis=1)
    return sags[:, piece, best], growths[:, piece, best], left[piece, best]


@quiet
def fit(f: Function, knots: Floats, order: int) -> Fit:
    """The spline on given knots, with its knot values moved to centre the error."""
    samples = sample_pieces(f, knots[:-1], knots[1:])
    values = np.append(samples[:, 0], samples[-1, -1])
    shares = np.diff(knots) / (knots[-1] - knots[0])
    sags, growths, left = match(chords(values[:-1], values[1:]) - samples, order, shares, None)
    if order % 2 == 0:  # an even order errs to the same side at both ends of a piece
        wish = left[:, _MIDDLE] * (0.5 if order == LINEAR else -0.72)
        before, after = np.append(wish[0], wish), np.append(wish, wish[-1])
        values = values - np.where(before * after > 0, (before + after) / 2, 0.0)
        sags, growths, left = match(chords(values[:-1], values[1:]) - samples, order, shares, None)
    return Fit(knots, values, sags, growths, np.nan_to_num(abs(left).max(axis=1), nan=np.inf))


@quiet
def relax(f: Function, fitted: Fit, target: Floats | float) -> Fit:
    """Make each piece as plain as `target` allows: straight, or with a growth nearer 1."""
    if len(fitted.sags) != 1:
        return fitted
    gaps = chords(fitted.values[:-1], fitted.values[1:])
    gaps = gaps - sample_pieces(f, fitted.knots[:-1], fitted.knots[1:])
    sags, growths, errors = fitted.sags, fitted.growths, fitted.errors
    for power in (0.75, 0.5, 0.25, 0.0, None):
        growth = fitted.growths[0] ** (power or 0.0)
        sag = gaps[:, _MIDDLE] * (2 + 2 * growth) * (power is not None)
        error = abs(gaps - sag[:, None] * _shapes(growth)).max(axis=1)
        ok = error <= target
        sags, growths = np.where(ok, sag, sags), np.where(ok, growth, growths)
        errors = np.where(ok, error, errors)
    return Fit(fitted.knots, fitted.values, sags, growths, errors)


# Placing the knots.

_SQUARER_SHARES = np.c_[[0.4, 0.6, 0.75, 0.87, 0.95]]  # of the error, where P₂ is largest


class Balance:
    """Knots for a spline of one term that leave its squarer the least to do, from an earlier fit.

    A piece must be short enough for its gap and its share of the squarer's error to meet `error`,
    times its `room`. The pieces that are left over shorten the longest steps.
    """

    @quiet
    def __init__(self, fitted: Fit, order: int, error: float, shares: Floats, room: Floats) -> None:
        tightest = float((shares / room).max())
        self._error, left = error / tightest, room - _SQUARER_SHARES * shares / tightest
        self._knots, self._steps = fitted.knots, np.maximum(fitted.steps(), 1e-150)
        # For each share and each old piece, the new pieces that the gap needs there.
        self._needs = (fitted.errors / (error * left)) ** (1 / order)
        self._needs = np.maximum(self._needs, 0.05)

    @quiet
    def _loads(self, count: int) -> tuple[Floats, float, float]:
        density = np.full((len(self._needs), 1), count / self._steps.sum())  # pieces a unit step
        for _ in range(4):  # Newton's method, from above, on a convex sum
            is_free = self._steps * density > self._needs
            left = count - (self._needs * ~is_free).sum(axis=1, keepdims=True)
            density = np.fmax(left / (self._steps * is_free).sum(axis=1, keepdims=True), 0.0)
            density[~np.isfinite(density)] = 0.0
        loads = np.maximum(self._needs, self._steps * density)
        shrinks = self._steps.max() / (self._steps / loads).max(axis=1)
        is_met = self._needs.sum(axis=1) <= count
        best = int((shrinks**2 * _SQUARER_SHARES[:, 0] * is_met).argmax())
        return loads[best], float(shrinks[best]), float(_SQUARER_SHARES[best, 0] * is_met[best])

    def outlook(self, count: int) -> tuple[float, float]:
        """With `count` pieces: how many times shorter the longest step, and the squarer's error."""
        _, shrink, share = self._loads(count)
        return shrink, share * self._error

    def knots(self, count: int) -> Floats:
        total = np.concatenate([[0.0], np.cumsum(self._loads(count)[0])])
        inner = np.interp(np.linspace(0, total[-1], count + 1)[1:-1], total, self._knots)
        return np.unique([self._knots[0], *inner, self._knots[-1]])


@dataclass(frozen=True)
class Survey:
    """Knots fine enough for some error, with each piece's error and its chord's."""

    order: int
    knots: Floats
    errors: Floats
    chord_errors: Floats

    def pieces(self, error: float) -> float:
        """About how many well-placed pieces reach `error`."""
        centring = {LINEAR: 2.0, RATIONAL: 1.35}.get(self.order, 1.0)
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
        samples = sample_pieces(f, lo, hi)
        if not np.isfinite(samples).all():
            return None
        gaps = chords(samples[:, 0], samples[:, -1]) - samples
        errors = abs(match(gaps, order, (hi - lo) / (edges[-1] - edges[0]), 2)[2]).max(axis=1)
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
