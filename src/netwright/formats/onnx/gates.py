"""GELU, SiLU, ELU and softplus, as single operators and as exporters spell them out.

Spelled out, GELU and SiLU are z·F(u): a gate F, which is the normal distribution function or a
sigmoid, of u = p₁z + p₃z³. `Powers` knows each factor as a polynomial, so the order of the
operations does not matter. Steps on the way make units too, but no output depends on those.

A file's p₁ and p₃ are rounded. If each is within a share ε ≤ 2⁻¹⁹ of the row's, so are u and z·u′
at every z. In both forms of GELU |z| ≤ |u|/p₁ and |z·u′| ≤ 3|u|, so by the mean value theorem, and
up to a factor (1 - ε)⁻³,

    the value moves by at most ε·sup u²F′(u)/p₁ < 0.295ε,
    the slope F(u) + z·u′·F′(u) by at most ε·(4 sup |u|F′(u) + 3 sup u²|F″(u)|) < 2.4ε.

Those suprema are under 0.294, 0.242 and 0.463 for the normal gate, where p₁ = 1, and under 0.44,
0.224 and 0.44 for the sigmoid, where p₁ > 1.59. The bounds go into the network's `Mismatch`.
"""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from netwright.errors import InputError
from netwright.formats.onnx import arithmetic, shapes
from netwright.formats.onnx.node import Node, Operator
from netwright.formats.onnx.polynomials import POLYNOMIAL, Powers
from netwright.formats.symbolic.signals import Tensor, is_signal
from netwright.network.activations import GELU_CUBIC
from netwright.network.source import Mismatch
from netwright.rigor.interval import PI, Interval, float_bounds
from netwright.rigor.midpoint_radius import Ball, reciprocal

_GATES = ("Erf", "Tanh", "Sigmoid", "Softplus")
ELEMENTWISE = (*POLYNOMIAL, *_GATES, "Greater", "Where")

_CLOSE = 2.0**-19
_VALUE_MOVE, _SLOPE_MOVE = 0.3, 2.5  # for each unit of ε
_GELUS = {b"none": "gelu", b"tanh": "gelu_tanh"}


class _Gate(NamedTuple):
    """An operator's `result`, held so that its id stays its own, and what it was given."""

    result: Tensor
    operator: str
    argument: Tensor
    level: Fraction | None = None  # that Greater compares with


class Gates(Powers):
    """Also remembers which signals are gates of which others."""

    def __init__(self) -> None:
        super().__init__()
        self._gates: dict[int, _Gate] = {}

    def apply(self, operator: str, node: Node) -> Tensor | list[Tensor]:
        """Carry out one of the `ELEMENTWISE` operators."""
        if operator == "Mul" and is_signal(node[0]) and is_signal(node[1]):
            for a, b in permutations(arithmetic.pair(node)):
                if (found := self._gated(node, a, b)) is not None:
                    return found
        if operator in POLYNOMIAL:
            return super().apply(operator, node)
        if operator == "Where":
            found = self._thresholded(node) if is_signal(node[0]) else None
            return shapes.OPERATORS[operator](node) if found is None else found
        result = (OPERATORS if operator == "Greater" else arithmetic.OPERATORS)[operator](node)
        if not isinstance(result, list) and is_signal(node[0]):
            levels = np.unique(node[1]).tolist() if node.has(1) and not is_signal(node[1]) else []
            level = Fraction(levels[0]) if len(levels) == 1 else None
            self._gates[id(result)] = _Gate(result, operator, node[0], level)
        return result

    def _terms(self, x: Tensor) -> dict[int, list[Fraction]]:
        return {key: terms.tolist() for key, terms in self._forms(x, x).items()}

    def _gates_in(self, x: Tensor) -> Iterator[tuple[_Gate, Fraction, Fraction]]:
        """Each way to write x as offset + factor × a gate."""
        for key, terms in self._terms(x).items():
            if key in self._gates and len(terms) == 2:
                yield self._gates[key], terms[0], terms[1]

    def _gated(self, node: Node, a: Tensor, b: Tensor) -> Tensor | None:
        """a·b as a multiple of a row, if a is a multiple of some z and b of its gate."""
        multiples = self._terms(a)
        for gate, offset, factor in self._gates_in(b):
            is_sigmoid = gate.operator == "Sigmoid"
            if not (
                offset == 0 if is_sigmoid else gate.operator in _GATES[:2] and offset == factor
            ):
                continue
            for key, u in self._terms(gate.argument).items():
                own = multiples.get(key, [])
                if len(own) != 2 or own[0] or len(u) not in (2, 4) or any(u[::2]):
                    continue
                z = np.broadcast_to(self._known[key].signal, np.broadcast_shapes(a.shape, b.shape))
                # 1 + erf u = 2Φ(√2·u), and 1 + tanh u = 2·sigmoid 2u.
                rate = (
                    Interval(2.0).sqrt() if gate.operator == "Erf" else Interval(2.0 - is_sigmoid)
                )
                size = Interval.of(own[1] * factor * (2 - is_sigmoid))
                return _row_of(node, z, gate.operator == "Erf", [rate * p for p in u[1::2]], size)
        return None

    def _thresholded(self, node: Node) -> Tensor | None:
        """Where(u > T, k·u, k·softplus u)."""
        test = self._gates.get(id(node[0]))
        if test is None or test.level is None or not all(map(is_signal, node.all)):
            return None
        tested, chosen = self._terms(test.argument), self._terms(node[1])
        for gate, offset, factor in self._gates_in(node[2]):
            for key, u in self._terms(gate.argument).items():
                t = tested.get(key, [])
                if gate.operator != "Softplus" or offset or not len(u) == len(t) == 2:
                    continue
                if chosen.get(key) == [factor * p for p in u] and u[1] * t[1] > 0:
                    threshold = float_bounds(u[0] + u[1] * (test.level - t[0]) / t[1])[0]
                    shape = np.broadcast_shapes(*(x.shape for x in node.all))
                    z = np.broadcast_to(gate.argument, shape)
                    y = node.wiring.softplus(z, threshold)
                    return node.wiring.affine(y, _ball(Interval.of(factor)))
        return None


def _row_of(node: Node, z: Tensor, is_normal: bool, u: list[Interval], size: Interval) -> Tensor:
    """size·z·F(u[0]·z + u[1]·z³), where F is the normal distribution function or a sigmoid."""
    wiring, name, exact = node.wiring, "gelu" if is_normal else "silu", [Interval(1.0)]
    wiring.is_rewritten = True
    if len(u) == 2 and not is_normal:
        name, exact = "gelu_tanh", [(8 / PI).sqrt(), (8 / PI).sqrt() * GELU_CUBIC]
    share = max(float((p / own - 1).magnitude) for p, own in zip(u, exact, strict=False))
    if len(u) == len(exact) and share <= (0 if name == "silu" else _CLOSE):
        value, slope = (Interval(share) * Interval([_VALUE_MOVE, _SLOPE_MOVE])).hi.tolist()
        mismatch = Mismatch(value, slope, threshold=-np.inf)
        y = wiring.activate(z, name, mismatch=mismatch if share else None)
        return wiring.affine(y, _ball(size))
    if len(u) == 2:  # a cubic
        raise InputError(
            "it looks like the tanh form of GELU, but its constants are not sqrt(2/pi) and "
            "0.044715 to six digits; correct them, or use the framework's own GELU"
        )
    return wiring.affine(wiring.activate(wiring.affine(z, _ball(u[0])), name), _ball(size / u[0]))


def _ball(number: Interval) -> Ball:
    return Ball.around(np.asarray(number.middle), number)


def _option(node: Node, name: str, default: Any) -> float:
    return float(np.float32(node.attributes.get(name, default)))


def _gelu(node: Node) -> Tensor:
    if (form := node.attributes.get("approximate", b"none")) not in _GELUS:
        raise InputError(f"its approximation {form!r:.40} is unknown; use none or tanh")
    return node.wiring.activate(node[0], _GELUS[form])


def _stretched(node: Node, name: str, inner: Ball, outer: Ball) -> Tensor:
    y = node.wiring.activate(node.wiring.affine(node[0], inner), name)
    return node.wiring.affine(y, outer)


def _swish(node: Node) -> Tensor:
    """z·sigmoid αz = silu(αz)/α."""
    if not (alpha := _option(node, "alpha", 1)):
        return node.wiring.affine(node[0], 0.5)
    return _stretched(node, "silu", Ball.of(alpha), reciprocal(alpha))


def _celu(node: Node) -> Tensor:
    if not (alpha := _option(node, "alpha", 1)) > 0:
        raise InputError("it is supported only with a positive alpha; check the model")
    return _stretched(node, "elu", reciprocal(alpha), Ball.of(alpha))


def _selu(node: Node) -> Tensor:
    alpha, gamma = (1.6732, 1.0507) if node.opset < 6 else (1.67326319, 1.05070102)
    y = node.wiring.elu(node[0], _option(node, "alpha", alpha))
    return node.wiring.affine(y, _option(node, "gamma", gamma))


def _greater(node: Node) -> Tensor:
    """Of signals, a step unit stands for the truth value."""
    a, b = arithmetic.pair(node)
    if not (is_signal(a) or is_signal(b)):
        node.wiring.allowance.check(np.broadcast_shapes(a.shape, b.shape), 1)
        return np.asarray(a > b)
    return node.wiring.activate(node.wiring.add(a, arithmetic.negated(node, b)), "step")


OPERATORS: Mapping[str, Operator] = {
    "Celu": _celu,
    "Elu": lambda node: node.wiring.elu(node[0], _option(node, "alpha", 1)),
    "Gelu": _gelu,
    "Greater": _greater,
    "Selu": _selu,
    "Swish": _swish,
}
