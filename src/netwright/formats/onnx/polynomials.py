"""Recognise the elementwise arithmetic of a graph that amounts to a polynomial activation.

Each signal that Add, Sub, Mul, Div, Neg or Pow makes is remembered as a polynomial in every
earlier signal that it is one of, with coefficients that all its elements share. So `z + z**2`
and `(1 + z) * z` both become one activation of z. Steps on the way make units too, but no output
depends on those. Coefficients are exact rationals until they are stored. A form whose terms cancel
is forgotten: multiplied out and rounded, (z - 100.1)**10 would be another function.
"""

from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from netwright.errors import InputError
from netwright.formats.onnx.arithmetic import OPERATORS, pair
from netwright.formats.onnx.node import Node
from netwright.formats.symbolic.blocks import cancellation
from netwright.formats.symbolic.signals import Tensor, is_signal
from netwright.network.layer import MAX_DEGREE
from netwright.rigor.interval import float_bounds
from netwright.rigor.midpoint_radius import Ball
from netwright.rigor.roundoff import LARGEST

_Terms: TypeAlias = NDArray[Any]  # fractions, the constant first
_Forms: TypeAlias = dict[int, _Terms]  # by the `id` of a signal, the latest first

POLYNOMIAL = ("Add", "Sub", "Mul", "Div", "Neg", "Pow")
_ITSELF = np.array([Fraction(0), Fraction(1)])
_MAX_FORMS = 8
_MAX_BITS = 2**13  # of a coefficient
_MAX_CANCELLATION = 2.0**20


class _Known(NamedTuple):
    signal: Tensor  # held, so that its id stays its own
    forms: _Forms
    power_of: int | None = None  # the signal of which it is a multiple of one power


class Powers:
    """What is known about the signals of one graph."""

    def __init__(self) -> None:
        self._known: dict[int, _Known] = {}
        self._has_cancelled = False

    def apply(self, operator: str, node: Node) -> Tensor | list[Tensor]:
        """Carry out one of the `POLYNOMIAL` operators."""
        a, b = (node[0], np.array(-1.0)) if operator == "Neg" else pair(node)
        if operator == "Pow" and (is_signal(a) or is_signal(b)):
            _check_exponent(b)
        forms = self._combined(operator, a, b)
        base = self._base(forms)
        is_product = operator == "Mul" and is_signal(a) and is_signal(b)
        if base is None and (is_product or operator == "Pow"):
            base = next(iter(forms), None)
        if base is None and is_product and self._has_cancelled:
            raise InputError(
                "it multiplies two values that depend on the input, and they do not multiply out "
                "to one polynomial that float64 holds accurately; lower the degree, or write the "
                "activation in powers of one centred value"
            )
        power_of = None
        if base is None:
            result = OPERATORS[operator](node)
        else:
            z = np.broadcast_to(self._known[base].signal, np.broadcast_shapes(a.shape, b.shape))
            coefficients = forms[base]
            if coefficients.tolist() == [0, 0, 1]:
                node.wiring.is_rewritten |= a is not b
                result = node.wiring.activate(z, "square")
            else:
                result = node.wiring.activate(z, "polynomial", coefficients=_stored(coefficients))
            power_of = base if np.count_nonzero(coefficients) == 1 else None
        if forms and not isinstance(result, list):
            own = {id(result): _ITSELF, **dict(list(forms.items())[:_MAX_FORMS])}
            self._known.setdefault(id(result), _Known(result, own, power_of))
        return result

    def _forms(self, x: Tensor, other: Tensor) -> _Forms:
        if is_signal(x):
            return self._known.setdefault(id(x), _Known(x, {id(x): _ITSELF})).forms
        if is_signal(other) and x.size and (x == x.flat[0]).all():
            return dict.fromkeys(self._forms(other, x), np.array([Fraction(x.flat[0].item())]))
        return {}

    def _combined(self, operator: str, a: Tensor, b: Tensor) -> _Forms:
        """The result as a polynomial in each signal of which both operands are polynomials."""
        if operator == "Div" and (is_signal(b) or not b.all()):
            return {}
        left, right = self._forms(a, b), self._forms(b, a)
        found = {key: _result(operator, p, right[key]) for key, p in left.items() if key in right}
        found = {key: p for key, p in found.items() if _is_storable(p)}
        kept = {
            k: p for k, p in found.items() if cancellation(p.astype(float)) <= _MAX_CANCELLATION
        }
        self._has_cancelled |= len(kept) < len(found)
        return kept

    def _base(self, forms: _Forms) -> int | None:
        """The latest signal in which the result is not linear; z, if that is a power of z."""
        base = next((key for key, p in forms.items() if len(p) > 2), None)
        while base is not None and (earlier := self._known[base].power_of) in forms:
            base = earlier
        return base


def _result(operator: str, p: _Terms, q: _Terms) -> _Terms:
    if operator == "Div":
        return np.asarray(p / q[0])
    if operator == "Pow":
        bits = max(term.denominator.bit_length() for term in p)
        if (len(p) - 1) * q[0] > MAX_DEGREE or bits * q[0] > _MAX_BITS:
            return p[:0]
        if q[0] == 0:
            return _ITSELF[1:]
        return np.asarray(polynomial.polypow(p, int(q[0]), MAX_DEGREE))
    functions = {"Add": polynomial.polyadd, "Sub": polynomial.polysub}
    return np.asarray(functions.get(operator, polynomial.polymul)(p, q))


def _is_storable(terms: _Terms) -> bool:
    return 0 < len(terms) <= MAX_DEGREE + 1 and all(
        abs(term) <= LARGEST and term.denominator.bit_length() <= _MAX_BITS for term in terms
    )


def _stored(terms: _Terms) -> Ball:
    middle = terms.astype(np.float64) + 0.0
    lost = (abs(term - Fraction(near)) for term, near in zip(terms, middle.tolist(), strict=True))
    return Ball(middle, np.array([float_bounds(each)[1] for each in lost]))


def _check_exponent(exponent: Tensor) -> None:
    values = [] if is_signal(exponent) else np.unique(exponent).tolist()
    if len(values) != 1 or values[0] not in range(MAX_DEGREE + 1):
        raise InputError(
            f"a power is supported only with one constant exponent, a whole number from 0 to "
            f"{MAX_DEGREE}; use a polynomial activation"
        )
