"""Elementary functions of one argument on intervals and on jets.

Arb gives a function's values at the ends of an interval, and its shape gives the range between
them. Its derivative, written in the arithmetic of jets, gives every higher Taylor coefficient.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np
from flint import arb

from netwright.rigor import balls
from netwright.rigor.interval import PI, Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import quiet, round_up

LINE = (-math.inf, math.inf)
_MANY = 128  # cells, from which a sinusoid is expanded about points that they share


@dataclass(frozen=True)
class Univariate:
    """A real function. Outside `domain` it takes its value at the nearer edge.

    Attributes
    ----------
    ball
        Its value on an Arb ball.
    slope
        Its derivative, from the jets of its argument and of itself; None if it has kinks.
    shape
        A "valley" is even and rises from zero. A "wave" has its crests at (`crest` + 2k)·π and
        its troughs midway between. A "sinusoid" is the wave sin or cos.
    is_open
        Whether the edges of `domain` are themselves excluded.
    image
        Floats that enclose all its values.
    is_recurrent
        Whether `slope` needs more of the function's own jet than its value.
    """

    ball: balls.BallFunction
    slope: Callable[[Jet, Jet], Jet] | None
    shape: Literal["rising", "falling", "valley", "wave", "sinusoid"] = "rising"
    domain: tuple[float, float] = LINE
    is_open: bool = False
    image: tuple[float, float] = LINE
    is_recurrent: bool = False
    crest: float = 0.5

    def enclose(self, x: Interval) -> Interval:
        x = x if self.domain == LINE else x.clip(*self.domain)
        if self.shape in ("wave", "sinusoid"):
            result = balls.between_ends(self.ball, x)
            turns = (x / PI - self.crest) * 0.5
            troughs = turns - 0.5
            result = Interval(
                np.where(np.ceil(troughs.lo) <= troughs.hi, -np.inf, result.lo),
                np.where(np.ceil(turns.lo) <= turns.hi, np.inf, result.hi),
            )
        else:
            x = abs(x) if self.shape == "valley" else x
            result = balls.monotone(self.ball, x, rising=self.shape != "falling")
        return result if self.image == LINE else result.clip(*self.image)

    def expand(self, x: Jet) -> Jet:
        cell = x[0]
        if self.shape == "sinusoid" and x.order > 2 and cell.lo.size > _MANY:
            return x.compose(_sinusoid(cell, x.order, is_sine=self.crest != 0))
        series = [self.enclose(cell)]
        if len(x.terms) == 1:
            return Jet(series, x.order)
        if self.slope is None:
            return Jet(series, x.order).rough_where(np.array(True))
        # Each coefficient of the derivative gives the next one of the function. A derivative
        # that does not need the function itself comes out whole at once.
        inside = cell.clip(*self.domain)
        for known in range(x.order) if self.is_recurrent else [x.order - 1]:
            slope = self.slope(Jet.variable(inside, known), Jet(series, known))
            series += [slope[k] * Fraction(1, k + 1) for k in range(len(series) - 1, known + 1)]
        outside = (cell.lo < self.domain[0]) | (cell.hi > self.domain[1])
        return x.compose(series).rough_where(outside)


def harmonic(derivative: Callable[[Interval], Interval], sign: int) -> Callable[[Jet, Jet], Jet]:
    """The `slope` of an f with f″ = sign·f, given an enclosure of f′."""

    def slope(x: Jet, y: Jet) -> Jet:
        cycle = (derivative(x[0]), y[0] * sign)
        series = [
            cycle[k % 2] * Fraction(sign ** (k // 2), math.factorial(k)) for k in range(x.order + 1)
        ]
        return Jet(series, x.order)

    return slope


@quiet
def _sinusoid(x: Interval, order: int, *, is_sine: bool) -> list[Interval]:
    """Taylor coefficients from the tangent at a nearby point, which a cell shares with its middle.

    That takes a quarter of the Arb calls that the ends would.
    """
    centre = np.where(x.magnitude < 1e200, x.middle, 0.0)
    grid = np.ldexp(1.0, np.clip(np.frexp(centre)[1] - 32, -900, -30))
    centre = np.round(centre / grid) * grid
    sine, cosine = balls.at_points(arb.sin, centre), balls.at_points(arb.cos, centre)
    step = x - Interval(centre)
    bend = round_up(step.magnitude**2 / 2)
    sine, cosine = (
        (value + slope * step).widen(bend).clip(-1.0, 1.0)
        for value, slope in ((sine, cosine), (cosine, -sine))
    )
    cycle = (sine, cosine) if is_sine else (cosine, -sine)
    return [cycle[k % 2] * Fraction((-1) ** (k // 2), math.factorial(k)) for k in range(order + 1)]
