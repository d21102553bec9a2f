"""Samples along a segment, dense where the formula bends. They guide proofs and enter none."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.compiler.lower.segment import Segment

NOISE = 8 * 2.0**-52  # of a sampled value, relative to its size
_SURVEY = 256


@dataclass(frozen=True)
class Polygon:
    """Values `y` at increasing `t`."""

    segment: Segment
    tol: float
    t: Floats
    y: Floats

    @staticmethod
    def survey(segment: Segment, tol: float, rounds: int) -> "Polygon":
        """A thousand points or so, which close in on singularities."""
        shares = np.linspace(0, 1, _SURVEY + 1)
        # Every eighth point stays on the grid, where kinks are likely; the rest avoid aliasing.
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(shares)) / _SURVEY
        shares += jitter * (np.arange(len(shares)) % 8 > 0)
        t = segment.lo * (1 - shares) + segment.hi * shares
        t = np.unique(np.clip(t, segment.lo, segment.hi))
        polygon = Polygon(segment, tol, t, segment.sample(t)).refined(2 * _SURVEY)
        for _ in range(rounds):
            if polygon.worth.max() <= max(polygon.pieces / _SURVEY, 0.01):
                break
            polygon = polygon.refined(_SURVEY)
        return polygon

    @cached_property
    def worth(self) -> Floats:
        """About how many pieces each cell takes: its width times √(|f″|/16 tol)."""
        t, y, widths = self.t, self.y, np.diff(self.t)
        sags = abs(y[:-2] - y[1:-1] + (y[2:] - y[:-2]) * (widths[:-1] / (t[2:] - t[:-2])))
        sags = np.where(np.isfinite(sags) & (sags > NOISE * abs(y[1:-1])), sags, 0.0)
        ratio = np.sqrt(widths[:-1] / widths[1:])
        size = np.sqrt(sags / 8) / np.sqrt(self.tol)
        worth = np.zeros(len(widths))
        worth[:-1] += size * ratio / 2
        worth[1:] += size / ratio / 2
        worth[[0, -1]] *= 2
        return np.nan_to_num(worth, posinf=1e300)

    @property
    def pieces(self) -> float:
        return float(self.worth.sum())

    def refined(self, extra: int) -> "Polygon":
        """With at most `extra` more points, shared among the cells by their worth."""
        if not self.pieces:
            return self
        t = split(self.t, 1 + (self.worth / self.pieces * extra).astype(np.intp))
        return Polygon(self.segment, self.tol, t, self.segment.sample(t))


def split(edges: Floats, parts: Ints) -> Floats:
    """Increasing edges that cut each cell into so many equal parts."""
    cell = np.repeat(np.arange(len(parts)), parts)
    shares = (np.arange(len(cell)) - (np.cumsum(parts) - parts)[cell]) / parts[cell]
    lo, hi = edges[cell], edges[cell + 1]
    return np.unique(np.append(np.clip(lo * (1 - shares) + hi * shares, lo, hi), edges[-1]))
