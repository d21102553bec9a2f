"""The table of elementary functions of one argument."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from netwright.arrays import Floats
from netwright.rigor import balls
from netwright.rigor.interval import PI, Interval, quiet, round_up
from netwright.rigor.jet import Jet

_INF = math.inf
_MANY = 128  # cells
_LINE = (-_INF, _INF)
_HALF_PI = math.nextafter(math.pi / 2, 2.0)


@dataclass(frozen=True)
class Function:
    """One function in every arithmetic. Outside `domain` it takes its value at the nearer edge.

    Attributes
    ----------
    shape
        How to enclose it from Arb's values at the ends of an interval. A "valley" is even and
        rises from zero; a "wave" has its crests and troughs at `crest` + kπ.
    slope
        Its derivative, from the jets of its argument and of itself; None if it has kinks.
    is_open
        Whether the edges of `domain` are themselves excluded.
    parity
        1 if it is even, -1 if odd, else 0.
    is_recurrent
        Whether `slope` needs more of the function's own jet than its value.
    """

    sample: Callable[[Floats], Floats]
    ball: balls.BallFunction
    slope: Callable[[Jet, Jet], Jet] | None
    shape: Literal["rising", "falling", "valley", "wave"] = "rising"
    domain: tuple[float, float] = _LINE
    is_open: bool = False
    image: tuple[float, float] = _LINE
    parity: int = 0
    is_recurrent: bool = False
    crest: float = 0.5  # in units of π

    def enclose(self, x: Interval) -> Interval:
        x = x if self.domain == _LINE else x.clip(*self.domain)
        if self.shape == "wave":
            result = balls.between_ends(self.ball, x)
            turns = (x / PI - self.crest) * 0.5
            troughs = turns - 0.5
            result = Interval(
                np.where(np.ceil(troughs.lo) <= troughs.hi, -_INF, result.lo),
                np.where(np.ceil(turns.lo) <= turns.hi, _INF, result.hi),
            )
        else:
            x = abs(x) if self.shape == "valley" else x
            result = balls.monotone(self.ball, x, rising=self.shape != "falling")
        return result if self.image == _LINE else result.clip(*self.image)

    def expand(self, x: Jet) -> Jet:
        cell = x[0]
        if self.shape == "wave" and self.slope and x.order > 2 and cell.lo.size > _MANY:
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


@quiet
def _sinusoid(x: Interval, order: int, *, is_sine: bool) -> list[Interval]:
    """Taylor coefficients from the tangent at a nearby point, which a cell shares with its middle.

    That takes a quarter of the Arb calls that the ends would.
    """
    centre = np.where(x.magnitude < 1e200, x.middle, 0.0)
    grid = np.ldexp(1.0, np.clip(np.frexp(centre)[1] - 32, -900, -30))
    centre = np.round(centre / grid) * grid
    sine, cosine = (balls.at_points(FUNCTIONS[name].ball, centre) for name in ("sin", "cos"))
    step = x - Interval(centre)
    bend = round_up(step.magnitude**2 / 2)
    sine, cosine = (
        (value + slope * step).widen(bend).clip(*_UNIT)
        for value, slope in ((sine, cosine), (cosine, -sine))
    )
    cycle = (sine, cosine) if is_sine else (cosine, -sine)
    return [cycle[k % 2] * Fraction((-1) ** (k // 2), math.factorial(k)) for k in range(order + 1)]


def _paired(name: str, sign: int) -> Callable[[Jet, Jet], Jet]:
    """The derivative of an f with f″ = sign·f, whose first derivative is ±`name`."""

    def slope(x: Jet, y: Jet) -> Jet:
        other = FUNCTIONS[name.lstrip("-")].enclose(x[0])
        cycle = (-other if name.startswith("-") else other, y[0] * sign)
        series = [
            cycle[k % 2] * Fraction(sign ** (k // 2), math.factorial(k)) for k in range(x.order + 1)
        ]
        return Jet(series, x.order)

    return slope


def _gaussian(x: Jet, _: Jet) -> Jet:
    return FUNCTIONS["exp"].expand(-(x**2)) * (2.0 / PI.sqrt())


def _logistic(_: Jet, y: Jet) -> Jet:
    """y(1 - y). Written about 1/2 it is tighter, but where y is tiny it drowns in rounding."""
    centred = 0.25 - (y - 0.5) ** 2
    tiny = y[0].hi < 1e-3
    if not tiny.any():
        return centred
    return Jet([Interval.where(tiny, y[0] * (1 - y[0]), centred[0]), *centred.terms[1:]], y.order)


def _erf(x: Floats) -> Floats:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)


_ROOT = Fraction(-1, 2)
_UNIT = (-1.0, 1.0)
FUNCTIONS: dict[str, Function] = {
    "exp": Function(
        np.exp, lambda b: b.exp(), lambda x, y: y, image=(0.0, _INF), is_recurrent=True
    ),
    "log": Function(
        np.log, lambda b: b.log(), lambda x, y: x**-1, domain=(0.0, _INF), is_open=True
    ),
    "sin": Function(np.sin, lambda b: b.sin(), _paired("cos", -1), "wave", image=_UNIT, parity=-1),
    "cos": Function(
        np.cos, lambda b: b.cos(), _paired("-sin", -1), "wave", image=_UNIT, parity=1, crest=0.0
    ),
    "asin": Function(
        np.arcsin, lambda b: b.asin(), lambda x, y: (1 - x**2) ** _ROOT, domain=_UNIT, parity=-1
    ),
    "acos": Function(
        np.arccos, lambda b: b.acos(), lambda x, y: -((1 - x**2) ** _ROOT), "falling", _UNIT
    ),
    "atan": Function(
        np.arctan,
        lambda b: b.atan(),
        lambda x, y: (1 + x**2) ** -1,
        image=(-_HALF_PI, _HALF_PI),
        parity=-1,
    ),
    "sinh": Function(np.sinh, lambda b: b.sinh(), _paired("cosh", 1), parity=-1),
    "cosh": Function(
        np.cosh, lambda b: b.cosh(), _paired("sinh", 1), "valley", image=(1.0, _INF), parity=1
    ),
    "tanh": Function(
        np.tanh,
        lambda b: b.tanh(),
        lambda x, y: 1 - y**2,
        image=_UNIT,
        parity=-1,
        is_recurrent=True,
    ),
    "asinh": Function(np.arcsinh, lambda b: b.asinh(), lambda x, y: (1 + x**2) ** _ROOT, parity=-1),
    "acosh": Function(
        np.arccosh, lambda b: b.acosh(), lambda x, y: (x**2 - 1) ** _ROOT, domain=(1.0, _INF)
    ),
    "atanh": Function(
        np.arctanh,
        lambda b: b.atanh(),
        lambda x, y: (1 - x**2) ** -1,
        domain=_UNIT,
        is_open=True,
        parity=-1,
    ),
    "erf": Function(_erf, lambda b: b.erf(), _gaussian, image=_UNIT, parity=-1),
    "sigmoid": Function(
        lambda x: 1 / (1 + np.exp(-x)),
        lambda b: 1 / (1 + (-b).exp()),
        _logistic,
        image=(0.0, 1.0),
        is_recurrent=True,
    ),
    # The triangle wave that has the same sine as its argument. Only the compiler writes it.
    "wave": Function(
        lambda x: np.arctan2(np.sin(x), abs(np.cos(x))),
        lambda b: b.atan2(b.sin(), abs(b.cos())),
        None,
        "wave",
        image=(-_HALF_PI, _HALF_PI),
        parity=-1,
    ),
}
