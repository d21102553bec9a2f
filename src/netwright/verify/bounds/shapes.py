"""Enclosures of the activations that rise and fall: waves and polynomials.

Both rest on the error of linear interpolation. Between lo and hi, a function differs from its
chord by -f″(ξ)·(z - lo)(hi - z)/2 for some ξ there, and the product is at most the squared radius.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from numpy.polynomial.polynomial import polyval

from netwright.arrays import Floats
from netwright.formula.functions import FUNCTIONS
from netwright.network.layer import Layer
from netwright.rigor.interval import Interval, quiet
from netwright.rigor.matrices import meet

_PIECES = 8  # on which a polynomial of several terms is bounded
_FAR = 1e100


@dataclass(frozen=True)
class Wave:
    """cos(z - `turns`·π/2)."""

    turns: int

    @property
    def derivative(self) -> "Wave":
        return Wave(self.turns - 1)

    def sample(self, z: Floats) -> Floats:
        values = FUNCTIONS["sin" if self.turns % 2 else "cos"].sample(z)
        return values if self.turns % 4 < 2 else -values

    def enclose(self, z: Interval) -> Interval:
        values = FUNCTIONS["sin" if self.turns % 2 else "cos"].enclose(z)
        return values if self.turns % 4 < 2 else -values

    roughly = enclose


@dataclass(frozen=True)
class Polynomial:
    """Σ `coefficients`[k]·zᵏ."""

    coefficients: Sequence[Fraction]

    @property
    def derivative(self) -> "Polynomial":
        return Polynomial([k * a for k, a in enumerate(self.coefficients)][1:])

    def sample(self, z: Floats) -> Floats:
        return np.asarray(polyval(z, [float(a) for a in self.coefficients]))

    def roughly(self, z: Interval) -> Interval:
        """Enclose each term on its own, which is sharp at a point or for one power."""
        total = Interval(np.zeros(z.lo.shape))
        for k, a in enumerate(self.coefficients):
            if a:
                total = total + z**k * Interval.of(a)
        return total

    @quiet
    def enclose(self, z: Interval) -> Interval:
        whole = self.roughly(z)
        if sum(map(bool, self.coefficients[1:])) < 2:
            return whole
        finite = z.magnitude < _FAR
        z = Interval.where(finite, z, Interval(0.0))
        cuts = np.clip(np.linspace(z.lo, z.hi, _PIECES + 1), z.lo, z.hi)
        cuts[0], cuts[-1] = z.lo, z.hi
        cuts.sort(axis=0)
        pieces, ends = Interval(cuts[:-1], cuts[1:]), self.roughly(Interval(cuts))
        chords = ends[:-1].hull(ends[1:])
        is_monotone = self.derivative.roughly(pieces).clearance > 0
        parts = Interval.where(is_monotone, chords, chords + _sag(self, pieces))
        union = Interval(parts.lo.min(axis=0), parts.hi.max(axis=0))
        return Interval.where(finite, meet(whole, union), whole)


Shape: TypeAlias = Wave | Polynomial


def shapes_of(layer: Layer) -> dict[str, Shape]:
    """The layer's waves and polynomials, by the name of their activation."""
    shapes: dict[str, Shape] = {
        "cos": Wave(0),
        "sin": Wave(1),
        "square": Polynomial([Fraction(a) for a in (0, 0, 1)]),
        "polynomial": Polynomial([Fraction(a) for a in layer.coefficients or ()]),
    }
    return {name: shape for name, shape in shapes.items() if name in layer.names}


@quiet
def band(shape: Shape, z: Interval) -> tuple[Floats, Interval]:
    """A slope, the chord's or 0, and an enclosure of shape(z) - slope·z within the bounds."""
    level, finite = shape.enclose(z), z.magnitude < _FAR
    z = Interval.where(finite, z, Interval(0.0))
    slope = (shape.sample(z.hi) - shape.sample(z.lo)) / (z.hi - z.lo)
    slope = np.where(abs(slope) < _FAR, slope, 0.0)
    points = Interval(np.array([z.lo, z.hi]))
    ends = shape.roughly(points) - points * Interval(slope)
    gaps = ends[0].hull(ends[1]) + _sag(shape, z)
    is_narrower = finite & (gaps.hi - gaps.lo < level.hi - level.lo)
    return np.where(is_narrower, slope, 0.0), Interval.where(is_narrower, gaps, level)


def _sag(shape: Shape, z: Interval) -> Interval:
    """Enclose the function less its chord, on finite bounds."""
    square = (Interval(z.hi) - Interval(z.lo)) ** 2 * 0.125
    return -shape.derivative.derivative.roughly(z) * Interval(0.0, square.hi)
