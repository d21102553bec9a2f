"""Place a spline's knots, in floating point. The result is proved later."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.gadgets.pieces import (
    LINEAR,
    RATIONAL,
    Fit,
    Function,
    chords,
    fit,
    match,
    sample_pieces,
)
from netwright.rigor.interval import quiet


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
