"""A proved bound on the L² distance between a sinusoid and a broken line.

On a cell where the line is straight and the law's density has one bound, the error e is a
sinusoid minus a polynomial of degree 2 at most. Gauss's rule with n nodes gives the norm of e's
interpolant exactly, and e is within θⁿ·n!/(2n)! of that interpolant, for a cell of θ radians.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from flint import arb

from netwright.arrays import Floats
from netwright.rigor.balls import precision
from netwright.rigor.interval import round_up
from netwright.separation.families.laws import SINE_ERROR, Law, sine

UNIT_ROUNDOFF = 2.0**-53
_NODES = 8
_CHUNK = 2**12


@dataclass(frozen=True)
class Wave:
    """sin(2π·(rate·t + phase)) for t up to `end`, with its cosine in front if `is_circle`.

    The broken line is straight in t, or in t² if `is_squared`. Where the wave ends in a jump,
    the line falls to zero over the length `ramp`.
    """

    rate: float
    phase: float = 0.0
    is_circle: bool = False
    is_squared: bool = False
    end: float = math.inf
    ramp: float = 0.0

    def argument(self, t: Floats) -> Floats:
        return t * t if self.is_squared else t

    def __call__(self, t: Floats) -> Floats:
        """The values (len(t), outputs), as if the wave had no end."""
        shifts = [self.phase + 0.25, self.phase] if self.is_circle else [self.phase]
        return sine(self.rate * t[:, None] + np.array(shifts))


@dataclass(frozen=True)
class BrokenLine:
    """Linear between rising `knots`, with `values` (knots, outputs), and constant outside them."""

    knots: Floats
    values: Floats

    def __call__(self, z: Floats) -> Floats:
        return np.column_stack([np.interp(z, self.knots, column) for column in self.values.T])

    @property
    def slopes(self) -> Floats:
        """Shape (knots + 1, outputs), from the left of the first knot to the right of the last."""
        inner = np.diff(self.values, axis=0) / np.diff(self.knots)[:, None]
        return np.pad(inner, ((1, 1), (0, 0)))


def wave_error(wave: Wave, law: Law, line: BrokenLine) -> float:
    """Bound ‖wave - line‖ under `law`. The line is 0 past the law's last edge."""
    low, high = law.edges[0], law.edges[-1]
    knots = np.sqrt(line.knots) if wave.is_squared else line.knots
    quarters = np.arange(math.ceil(4 * wave.rate * high)) / (4 * wave.rate)
    cuts = np.unique(np.r_[law.edges, knots, quarters, wave.end].clip(low, high))
    slopes = abs(line.slopes).sum(axis=1)
    # How far the computed e can be from the true one: from the place, the sine and the line.
    steepest = 13 * wave.rate + slopes.max() * (2 * high if wave.is_squared else 1)
    slip = 16 * UNIT_ROUNDOFF * (steepest * high + 13 + abs(line.values).max()) + 2 * SINE_ERROR
    nodes, shares = _gauss_rule()
    remainder = 2 * math.factorial(_NODES) / math.factorial(2 * _NODES)
    square = law.beyond
    for start in range(0, len(cuts) - 1, _CHUNK):
        ends = cuts[start : start + _CHUNK + 1]
        left, widths = ends[:-1], np.diff(ends)
        t = (left[:, None] + widths[:, None] * nodes).ravel()
        first, last = np.searchsorted(knots, [ends[0], ends[-1]])
        near = slice(max(first - 2, 0), last + 2)
        errors = wave(t) * np.repeat(left < wave.end, _NODES)[:, None]
        errors -= BrokenLine(line.knots[near], line.values[near])(wave.argument(t))
        norms = np.sqrt(np.square(errors).reshape(len(left), _NODES, -1).sum(axis=2) @ shares)
        norms += remainder * np.square(np.square(np.square(6.2832 * wave.rate * widths))) + slip
        density = law.density[np.searchsorted(law.edges, left, side="right") - 1]
        square += float(density * widths @ np.square(norms))
    for place, radius, mass in law.atoms:
        at = np.array([float(place)])
        gap = math.sqrt(np.square(wave(at) - line(wave.argument(at))).sum())
        square += mass * (gap + slip + steepest * radius) ** 2
    return round_up(math.sqrt(square))


@cache
def _gauss_rule() -> tuple[Floats, Floats]:
    """Nodes in [0, 1] and weights of sum 1, rounded to nearest."""
    with precision():
        roots = [arb.legendre_p_root(_NODES, k, weight=True) for k in range(_NODES)]
        nodes, shares = np.array([(float((1 - x) / 2), float(w / 2)) for x, w in roots]).T
    return nodes, shares
