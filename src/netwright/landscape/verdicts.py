"""`check`: can a network with one hidden layer of this width have spurious valleys?"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from flint import fmpq, fmpq_poly
from numpy.typing import ArrayLike

from netwright.arguments import whole_number
from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.landscape.activation import ParsedActivation, read_activation
from netwright.landscape.data import checked_rows
from netwright.landscape.dimensions import (
    Dimension,
    is_shifted_power,
    lower_dimension_of,
    lower_dimension_on_data,
    upper_dimension,
    upper_dimension_of,
)

MAX_SIZE = 10**12  # of inputs, outputs and width

Verdict: TypeAlias = Literal[
    "no spurious valleys for any data",
    "no spurious valleys on these inputs",
    "valleys for some data",
    "open",
]


@dataclass(frozen=True)
class LandscapeCheck:
    """What is known of the square loss of one architecture.

    Attributes
    ----------
    upper_dimension, lower_dimension
        On the rows if there are any, and otherwise of the activation.
    theorem
        Of Venturi (2021), on which the verdict rests or whose argument it adapts; None if open.
    safe_width
        The least width known to have no spurious valleys, on the rows if there are any; None if no
        width is.
    """

    activation: str
    inputs: int
    width: int
    outputs: int
    bias: bool
    rows: int | None
    upper_dimension: Dimension
    lower_dimension: Dimension
    verdict: Verdict
    reason: str
    theorem: str | None
    safe_width: int | None

    @property
    def is_safe(self) -> bool:
        """Whether spurious valleys are ruled out."""
        return self.verdict.startswith("no ")


class _Guarantee(NamedTuple):
    width: int
    verdict: Verdict
    reason: str
    theorem: str


def check(
    activation: str,
    inputs: int | None,
    width: int,
    *,
    bias: bool = False,
    outputs: int = 1,
    x: ArrayLike | None = None,
) -> LandscapeCheck:
    """Give the intrinsic dimensions, and say whether this width can have spurious valleys.

    `activation` is a name, or a polynomial such as "1+z+z^2". `bias` gives the hidden units and the
    outputs biases. With `x`, of shape (rows, inputs), the dimensions are those on its rows, found
    in float64, and `inputs` may be None.

    References
    ----------
    Venturi (2021), sections 4.2 to 4.4.
    """
    sigma, bias = read_activation(activation), bool(bias)
    rows = None if x is None else _rows(x, inputs)
    if rows is None and inputs is None:
        raise InputError("`inputs` is missing; give their number, or a data set")
    inputs = whole_number(inputs, "`inputs`", 1, MAX_SIZE) if rows is None else rows.shape[1]
    width = whole_number(width, "`width`", 1, MAX_SIZE)
    outputs = whole_number(outputs, "`outputs`", 1, MAX_SIZE)

    upper = upper_dimension_of(sigma, inputs, bias)
    lower = lower_dimension_of(sigma, inputs, bias)
    guarantees = _for_any_data(sigma, inputs, bias, outputs, upper)
    if rows is not None:
        upper = upper_dimension(sigma.layer(np.zeros((1, inputs)), np.zeros(1)), rows, bias)
        lower = lower_dimension_on_data(sigma, inputs, bias, upper)
        guarantees.append(_spanning(upper, bias, on_data=True))
    safe_width = min((guarantee.width for guarantee in guarantees), default=None)

    verdict: Verdict
    theorem: str | None
    if met := next((guarantee for guarantee in guarantees if width >= guarantee.width), None):
        _, verdict, reason, theorem = met
    elif found := _valley(sigma, inputs, width, bias):
        verdict, (reason, theorem) = "valleys for some data", found
        reason += "; whether these inputs allow one is not decided" * (rows is not None)
    else:
        verdict, theorem = "open", None
        reason = "the width is below every known guarantee, and no valley is known for it"
    return LandscapeCheck(
        sigma.text,
        inputs,
        width,
        outputs,
        bias,
        None if rows is None else len(rows),
        Dimension(upper, upper),
        lower,
        verdict,
        reason,
        theorem,
        safe_width,
    )


def _rows(x: ArrayLike, inputs: int | None) -> Floats:
    rows = checked_rows(x, "x")
    if inputs not in (None, rows.shape[1]):
        raise InputError(f"x has {rows.shape[1]} column(s), but `inputs` is {inputs!r:.20}")
    return rows


def _spanning(upper: int, bias: bool, on_data: bool) -> _Guarantee:
    units = "the units and the output bias" if bias else "the units"
    return _Guarantee(
        max(1, upper - bias),
        "no spurious valleys on these inputs" if on_data else "no spurious valleys for any data",
        f"{units} can span the upper intrinsic dimension, {upper:,}, so there is a way down for "
        "any targets and any convex loss that has a minimiser",
        "Theorem 4.5",
    )


def _for_any_data(
    sigma: ParsedActivation, inputs: int, bias: bool, outputs: int, upper: int | None
) -> list[_Guarantee]:
    found = [] if upper is None else [_spanning(upper, bias, on_data=False)]
    safe: Verdict = "no spurious valleys for any data"
    degrees = sigma.degrees[-1:] if bias else sigma.degrees  # biases absorb the lower terms
    if degrees == [1]:
        reason = "a linear network of any width has a way down for the square loss"
        found.append(_Guarantee(1, safe, reason, "Theorem 4.8"))
    if degrees == [2] and outputs == 1:
        least = 2 * (inputs + bias) + 1
        reason = (
            f"a quadratic network with one output has a way down for the square loss from width "
            f"2{'(d+1)' if bias else 'd'}+1 = {least:,}"
        )
        found.append(_Guarantee(least, safe, reason, "Theorem 4.9"))
    return found


def _valley(sigma: ParsedActivation, inputs: int, width: int, bias: bool) -> tuple[str, str] | None:
    """The reason and the theorem, where docs/mathematics/landscape.md derives a valley."""
    needs_all = "some targets need every unit, so that no output weight can change its sign"
    if sigma.slope is not None:
        if inputs + bias > 1:
            return f"at any width, {needs_all} on the way down", "Corollary 4.12"
        return "the one unit must vanish to turn from x > 0 to x < 0", "Theorem 4.10"
    if sigma.unimodal_order and inputs + bias > 1:
        reason = "some targets need every unit, so that none can be turned round on the way down"
        return f"at any width, {reason}", "Corollary 4.12"
    if not sigma.terms:
        return None
    degree = sigma.degrees[-1]
    if sigma.degrees == [0, 1] and width == 1:
        return "the one unit must vanish to change the sign of its constant", "Theorem 4.10"
    is_power = is_shifted_power(sigma) if bias else sigma.degrees == [degree]
    if degree % 2 or inputs == 1 or not (is_power or (not bias and _has_one_sign(sigma))):
        return None
    most = -(-(lower_dimension_of(sigma, inputs - 1, False).least or 0) // 2)
    if is_power:
        most = max(most, widest(degree, inputs))
    theorem = "Corollary 4.11" if is_power else "Theorem 4.10"
    return (
        (f"up to width {most:,}, {needs_all} on the way down", theorem) if width <= most else None
    )


def widest(power: int, inputs: int) -> int:
    """The largest width at which a valley is constructed for this even power."""
    return math.comb(inputs - 2 + power // 2, power // 2) if inputs > 1 else 0


def _has_one_sign(sigma: ParsedActivation) -> bool:
    """Whether the polynomial is 0 at 0 and never changes its sign."""
    polynomial = fmpq_poly([fmpq(term.numerator, term.denominator) for term in sigma.terms])
    roots = polynomial.numer().complex_roots()  # real ones come with an imaginary part of exactly 0
    return not sigma.terms[0] and not any(
        root.imag.is_zero() and times % 2 for root, times in roots
    )
