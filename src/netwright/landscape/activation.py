"""An activation as a user writes it: a name, or a polynomial in z."""

import math
import re
import sys
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formula.expr import variable
from netwright.formula.parser import parse
from netwright.harmonics.polynomial_parts import expand
from netwright.network.activations import ACTIVATIONS, Activation, Hinge, Polynomial, Smooth
from netwright.network.layer import MAX_DEGREE, Layer

_FORMULAS = {"identity": "z", "linear": "z", "square": "z^2", "quadratic": "z^2", "cubic": "z^3"}
_ALIASES = {"logistic": "sigmoid", "heaviside": "step", "sine": "sin", "cosine": "cos"}
_LEAKY = re.compile(r"leaky[ _-]?relu(?:\(\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*\))?")
_DEFAULT_SLOPE = "0.01"
_STEEPEST = 1e6
_NUDGE = 2.0**-16  # for a central difference of slopes
_REMEDY = (
    f"choose from {', '.join(name for name in ACTIVATIONS if name != 'polynomial')}, or write a "
    f"polynomial of degree 1 to {MAX_DEGREE} such as z^4 or 1+z+z^2"
)


@dataclass(frozen=True)
class ParsedActivation:
    """`name` is the one that `Layer` takes, and `text` the one to print.

    A polynomial, the identity and the square included, has `terms`: its coefficients from the
    constant to the last that is not zero. Two lines that meet in a kink have `slope` on the left.
    """

    name: str
    text: str
    terms: tuple[Fraction, ...] = ()
    slope: float | None = None

    @property
    def row(self) -> Activation:
        return ACTIVATIONS[self.name]

    @property
    def degrees(self) -> list[int]:
        return [k for k, term in enumerate(self.terms) if term]

    def layer(self, weight: Floats, bias: Floats) -> Layer:
        coefficients = tuple(map(float, self.terms))
        return Layer(weight, bias, self.name, slope=self.slope, coefficients=coefficients)

    @property
    def homogeneity(self) -> int:
        """The k with σ(tz) = tᵏσ(z) for t > 0, for a kink or a single power."""
        return len(self.terms) - 1 if self.terms else 1

    @property
    def unimodal_order(self) -> int | None:
        """For a smooth σ >= 0, the order of a derivative that is non-negative with one peak."""
        row = self.row
        return row.unimodal_order if isinstance(row, Smooth) and row.image[0] >= 0 else None

    def __call__(self, z: Floats, derivative: int = 0) -> Floats:
        """σ, σ′ or σ″, for a kink, a single power or a smooth row, whose σ″ is an estimate."""
        if isinstance(row := self.row, Smooth):
            if derivative == 2:
                return (row.slope(z + _NUDGE) - row.slope(z - _NUDGE)) / (2 * _NUDGE)
            return row.slope(z) if derivative else row.value(z)
        if self.slope is not None:
            return np.where(z > 0, 1.0, self.slope) * (z, 1.0, 0.0)[derivative]
        k = self.homogeneity
        return float(self.terms[-1]) * math.perm(k, derivative) * z ** (k - derivative)


def read_activation(text: str) -> ParsedActivation:
    if not isinstance(text, str):
        raise InputError(f"`activation` must be text, not {text!r:.40}; {_REMEDY}")
    name = text.strip().lower()
    name = _ALIASES.get(name, name)
    if leaky := _LEAKY.fullmatch(name):
        slope = float(leaky[1] or _DEFAULT_SLOPE)
        if abs(slope) > _STEEPEST:
            raise InputError(f"the slope of `activation` must be at most {_STEEPEST:g} in size")
        if slope != 1:
            return ParsedActivation("leaky_relu", f"leaky_relu({slope!r})", slope=slope)
        name = "identity"
    if name == "polynomial":
        raise InputError(
            "`activation` names no polynomial; write the polynomial itself, such as z^4 or 1+z+z^2"
        )
    if name in ACTIVATIONS and name not in _FORMULAS:
        row = ACTIVATIONS[name]
        if isinstance(row, Polynomial):
            return ParsedActivation(name, name, tuple(map(Fraction, row.terms())))
        return ParsedActivation(name, name, slope=row.left if isinstance(row, Hinge) else None)
    formula = _FORMULAS.get(name, name)
    terms = _terms(formula)
    if len(terms) < 2:
        raise InputError(f"activation {text!r:.60} is constant; {_REMEDY}")
    if len(terms) <= 3 and terms[-1] == 1 and not any(terms[:-1]):
        name = "identity" if len(terms) == 2 else "square"
        return ParsedActivation(name, name, terms)
    return ParsedActivation("polynomial", " ".join(formula.split()), terms)


def _terms(formula: str) -> tuple[Fraction, ...]:
    unknown = InputError(f"unknown activation {formula!r:.60}; {_REMEDY}")
    letter = "z" if "z" in formula else "x"
    try:
        polynomial = expand(parse(formula, {letter: variable("x1")})[0], [0])
    except InputError:
        raise unknown from None
    if polynomial is None or (degree := max(map(len, polynomial), default=0)) > MAX_DEGREE:
        raise unknown
    if not all(sys.float_info.min <= abs(a) <= sys.float_info.max for a in polynomial.values()):
        raise InputError(f"activation {formula!r:.60} has a coefficient beyond float64; scale it")
    return tuple(polynomial.get((0,) * k, Fraction(0)) for k in range(degree + 1))
