"""Bound a formula's gap from many short pieces at once, through one polynomial a block of them.

Jets cost tens of microseconds a cell. Here one jet serves a block, and a cell costs only some
floating-point arithmetic, whose rounding is bounded beforehand.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rigor.gap import parabola
from netwright.rigor.interval import TINY, Interval, round_up
from netwright.rigor.jet import Jet
from netwright.verify.line.enclosures import Pieces

BLOCK = 24  # pieces
_ORDER = 8  # of the remainder

# No term passes through more than 2·_ORDER + 4 roundings of 2^-53, and each of the _ORDER
# factors in a power of t has one of its own: under 32 in all.
_ROUNDING = 2.0**-48
_FLOOR = 2.0**-200  # under lengths, so that what they lose to underflow is relatively small


@dataclass(frozen=True)
class Screening:
    """On each cell the gap is at most `upper`; finer cells may take off up to `excess`.

    It is roughly `seen` at `where`, which is on the cell's piece unless `seen` is zero.
    """

    upper: Floats
    excess: Floats
    seen: Floats
    where: Floats


class Model:
    """On each block, the formula is within `error` of a polynomial in t = (x - centre)/unit."""

    def __init__(self, expand: Callable[[Jet], Jet], pieces: Pieces) -> None:
        self._pieces = pieces
        first = np.arange(0, len(pieces), BLOCK)
        last = np.minimum(first + BLOCK, len(pieces)) - 1
        blocks, count = Interval(pieces.outer.lo[first], pieces.outer.hi[last]), len(first)
        self._centre = blocks.middle
        radius = (blocks - Interval(self._centre)).magnitude
        self._unit = np.ldexp(0.5, np.frexp(radius)[1])
        both = Interval.concatenate([Interval(self._centre), blocks])
        jet = expand(Jet([both, Interval(np.tile(self._unit, 2))], _ORDER))
        terms = [jet[k].broadcast((2 * count,)) for k in range(_ORDER + 1)]
        self._coefficients = np.array([term[:count].middle for term in terms[:-1]])
        error = terms[-1][count:].magnitude
        for term, middle in zip(terms[-2::-1], self._coefficients[::-1], strict=True):
            error = error * (radius / self._unit) + (term[:count] - middle).magnitude
        self._error = round_up(error)

    def screen(self, cells: Interval, piece: Ints) -> Screening:
        """Bound |formula - line| on cells of these pieces, by a parabola and a cubic remainder."""
        pieces, block, middle = self._pieces, piece // BLOCK, cells.middle
        unit, coefficients = self._unit[block], self._coefficients[:, block]
        radius = np.maximum(cells.hi - middle, middle - cells.lo)
        r = radius / unit * (1 + 2.0**-50) + _FLOOR
        t = (middle - self._centre[block]) / unit
        height, slope = pieces.height[piece], pieces.slope[piece]
        run = middle - pieces.anchor[piece]

        # The two large terms cancel first, so that later roundings are of small numbers.
        coefficients[0] -= height
        a, b, c = _shifted(coefficients, t, 3)
        a, b = a - slope * run, b - slope * unit
        size, _, _, third = _shifted(abs(coefficients), abs(t) + r, 4)
        size += (abs(slope) + TINY) * (abs(run) + r * unit)
        noise = _ROUNDING * size + 2.0**-53 * abs(height) + self._error[block]
        cubic = third * r * r * r
        upper = round_up(parabola(Interval(a), Interval(b), Interval(c), r) + cubic + noise)

        peak = np.clip(np.nan_to_num(-b / (2 * c)), -r, r) * unit + middle
        places = pieces.within(np.array([cells.lo, peak, cells.hi]), piece)
        h = (places - middle) / unit
        gaps = np.fmax(abs(a + h * (b + h * c)) - cubic - noise, 0.0)
        best = gaps.argmax(axis=0), np.arange(len(piece))
        return Screening(np.fmin(upper, np.inf), 2 * cubic, gaps[best], places[best])


def _shifted(coefficients: Floats, t: Floats, count: int) -> list[Floats]:
    """The first Taylor coefficients of polynomials about t, by repeated synthetic division."""
    rows = list(coefficients)
    for done in range(count):
        for k in range(len(rows) - 2, done - 1, -1):
            rows[k] = rows[k] + t * rows[k + 1]
    return rows[:count]
