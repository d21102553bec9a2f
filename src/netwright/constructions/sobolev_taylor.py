"""Taylor coefficients at many points: from the user's derivatives, or from a formula's jets."""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from flint import fmpq_mat

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formula.evaluate import expand
from netwright.formula.expr import Expr, variable
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet

Index = tuple[int, ...]
Derivative = Callable[..., Any]


def indices(variables: int, degree: int) -> list[Index]:
    """The multi-indices of one total degree."""
    choices = itertools.combinations_with_replacement(range(variables), degree)
    return [tuple(map(choice.count, range(variables))) for choice in choices]


def factorial(alpha: Index) -> int:
    return math.prod(map(math.factorial, alpha))


def from_user(
    derivative: Derivative, points: Floats, order: int, accuracy: float
) -> dict[Index, Interval]:
    """Enclose Dᵅf/α! for |α| < `order` at points (n, d), given values within `accuracy`."""
    found = {}
    for degree in range(order):
        for alpha in indices(points.shape[1], degree):
            values = np.array([_value(derivative, alpha, point) for point in points.tolist()])
            found[alpha] = Interval(values).widen(accuracy) * Fraction(1, factorial(alpha))
    return found


def _value(derivative: Derivative, alpha: Index, point: list[float]) -> float:
    where = f"the derivative {alpha} at {tuple(point)}"
    try:
        result = derivative(alpha, *point)
        value = math.nan if np.iscomplexobj(result) else float(result)
    except Exception as error:
        raise InputError(f"{where} raised {type(error).__name__}: {error!s:.200}") from error
    if not math.isfinite(value):
        raise InputError(f"{where} is {result!s:.40}; it must be a finite real number")
    return value


def from_formula(root: Expr, names: list[str], points: Floats, order: int) -> dict[Index, Interval]:
    """Enclose Dᵅf/α! for |α| ≤ `order` at points (n, d).

    Along a direction v, the jet's coefficient j is Σ vᵅ·Dᵅf/α! over |α| = j. The directions with
    whole entries that sum to `order` determine those terms, by an exact left inverse.
    """
    directions = indices(len(names), order)
    slopes = np.array(directions, np.float64).T[:, :, None]
    given = {
        variable(name): Jet([Interval(x), Interval(slope)], order)
        for name, x, slope in zip(names, points.T, slopes, strict=True)
    }
    jet, found = expand(root, given), {}
    for degree in range(order + 1):
        alphas = indices(len(names), degree)
        along = jet[degree].broadcast((len(directions), len(points)))
        powers = fmpq_mat([[math.prod(map(pow, v, a)) for a in alphas] for v in directions])
        inverse = (powers.transpose() * powers).solve(powers.transpose())
        for alpha, row in zip(alphas, inverse.tolist(), strict=True):
            terms = (along[i] * Fraction(int(w.p), int(w.q)) for i, w in enumerate(row) if w)
            found[alpha] = sum(terms, Interval(np.zeros(len(points))))
    return found


def check_bound(taylor: dict[Index, Interval], centres: Floats, order: int, bound: float) -> None:
    """Refuse an assumption that is seen to fail at a centre."""
    for alpha, values in taylor.items():
        if sum(alpha) < order and not np.isfinite(values.magnitude).all():
            point = tuple(centres[values.magnitude.argmax()].tolist())
            raise InputError(f"the formula has no derivative {alpha} at {point}; lower the order")
        sizes = (values * factorial(alpha)).clearance
        if sum(alpha) == order and sizes.max() > bound:
            raise InputError(
                f"the bound {bound:g} is false: the derivative {alpha} reaches {sizes.max():.6g} "
                f"at {tuple(centres[sizes.argmax()].tolist())}"
            )
