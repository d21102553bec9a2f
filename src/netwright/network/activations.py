"""The table of activations: all that the package knows about each, in one row.

There are four kinds of row: a `Hinge`, a `Step`, a `Polynomial` and a `Smooth` function. Code that
reads a network handles kinds and asks the row for the rest, or refuses the row by its name. So a
new activation is one row, at the end of the table, and tests/network/test_activations.py runs it
through everything that reads a network.

A row's functions take the sums z and a parameter, which is the layer's slope or coefficients if
the row has one, and is otherwise ignored. `Layer.groups` pairs each row with its parameter.
Evaluating a network must not load Arb or the parser, so the methods that need them import them.
"""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from netwright.arrays import Floats
from netwright.rigor.interval import Interval

if TYPE_CHECKING:
    from netwright.formula.expr import Expr

_Nodes: TypeAlias = Callable[[Callable[..., str], str], str]

TURN_RADIUS = 2.0**-48  # within which a `Ramp` gives its turning points
GELU_CUBIC = Fraction("0.044715")
_CUBIC, _ROOT_8_BY_PI, _ROOT_HALF = float(GELU_CUBIC), math.sqrt(8 / math.pi), math.sqrt(0.5)


@dataclass(frozen=True, eq=False)
class Activation(ABC):
    """A function σ of one unit's sum z, in every arithmetic and every format.

    Attributes
    ----------
    parameter
        The field of `Layer` that completes it, if any.
    is_rising
        Whether it never falls, whatever its parameter.
    lipschitz
        A bound on its slope over the whole line, whatever its parameter.
    image
        Bounds on its values over the whole line.
    onnx
        The operator that is exactly this function, or else a function of `node` and z that writes
        it with `node(operator, *inputs)`, where an input may be a number. The last node takes the
        row's name and the others need a `stem` of their own. None if its kind and parameter say
        how to write it.
    onnx_float64
        Such a function for float64, if onnxruntime has the operator in float32 alone.
    opset
        The first version of ONNX that has what those write, if that is later than 13.
    c
        C99 that needs no library and keeps NaN: statements that replace z by σ(z), and pass what
        they round through `${name}_barrier`. In a `Smooth` row it is the body of a function of
        `double z`, which may call the helpers of formats/c_source.py, such as `${name}_decay`.
    torch
        σ of a tensor; None if its kind and parameter say how to compute it.
    torch_module
        The class of `torch.nn` that is exactly this function, whatever its options, if any.
    """

    name: str
    _: KW_ONLY
    parameter: Literal["slope", "coefficients"] | None = None
    is_rising: bool = False
    lipschitz: float = math.inf
    image: tuple[float, float] = (-math.inf, math.inf)
    onnx: str | _Nodes | None = None
    onnx_float64: _Nodes | None = None
    opset: int = 0
    c: str
    torch: Callable[[Any], Any] | None = None
    torch_module: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # By name, since its functions cannot be pickled and rows are compared by identity.
        return _row, (self.name,)

    @property
    def code(self) -> int:
        """Its place in the table, by which compiled code and exported C know it."""
        return list(ACTIVATIONS).index(self.name)

    @abstractmethod
    def value(self, z: Floats, parameter: Any = None) -> Floats:
        """σ(z) in plain floating point."""

    @abstractmethod
    def slope(self, z: Floats, parameter: Any = None) -> Floats:
        """σ′(z) in plain floating point: from the left at a kink, and 0 at a jump."""

    @abstractmethod
    def ball(self, z: Any, parameter: Any = None) -> Any:
        """σ of an Arb ball, at the caller's precision. A slope is one float here."""

    @abstractmethod
    def enclose(self, z: Interval, parameter: Any = None) -> Interval:
        """Enclose σ on each interval."""

    @abstractmethod
    def enclose_slope(self, z: Interval, parameter: Any = None) -> Interval:
        """Enclose the slope of σ between any two points of each interval."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Hinge(Activation):
    """Two lines that meet at the origin: z right of it, and `left` × z left of it."""

    left: float | None = None  # None if it is the layer's slope

    def left_slope(self, parameter: Any = None) -> Any:
        return parameter if self.left is None else self.left

    def value(self, z: Floats, parameter: Any = None) -> Floats:
        if self.left == 1:
            return z
        if self.left == 0:  # 0 × −∞ would be NaN
            return np.maximum(z, 0)
        return np.where(z < 0, self.left_slope(parameter) * z, z)

    def slope(self, z: Floats, parameter: Any = None) -> Floats:
        return np.where(z > 0, np.ones_like(z), self.left_slope(parameter))

    def ball(self, z: Any, parameter: Any = None) -> Any:
        return z.max(0) + z.min(0) * self.left_slope(parameter)

    def enclose(self, z: Interval, parameter: Any = None) -> Interval:
        return enclose_hinges(z, np.asarray(self.left_slope(parameter), np.float64))

    def enclose_slope(self, z: Interval, parameter: Any = None) -> Interval:
        left = self.left_slope(parameter)
        first, last = np.where(z.lo < 0, left, 1.0), np.where(z.hi > 0, 1.0, left)
        return Interval(np.minimum(first, last), np.maximum(first, last))


def enclose_hinges(z: Interval, slopes: Floats) -> Interval:
    """Enclose z right of zero and `slopes` × z left of it, for hinges of any rows at once."""
    right = z.clip(0.0, np.inf)
    if ((slopes == 0) | (slopes == 1)).all():
        return Interval.where(slopes == 0, right, z)
    left = z.clip(-np.inf, 0.0) * Interval(slopes)
    both = Interval.where(z.lo >= 0, right, Interval.where(z.hi <= 0, left, left.hull(right)))
    return Interval.where(slopes == 1, z, both)


@dataclass(frozen=True, eq=False, kw_only=True)
class Step(Activation):
    """A jump: 1 where z > 0, and 0 where z ≤ 0."""

    def value(self, z: Floats, parameter: Any = None) -> Floats:
        return np.heaviside(z, 0)

    def slope(self, z: Floats, parameter: Any = None) -> Floats:
        return np.zeros_like(z)

    def ball(self, z: Any, parameter: Any = None) -> Any:
        return z.sgn().max(0)

    def enclose(self, z: Interval, parameter: Any = None) -> Interval:
        return Interval(np.where(z.lo > 0, 1.0, 0.0), np.where(z.hi <= 0, 0.0, 1.0))

    def enclose_slope(self, z: Interval, parameter: Any = None) -> Interval:
        return Interval(0.0, np.where((z.lo > 0) | (z.hi <= 0), 0.0, np.inf))


@dataclass(frozen=True, eq=False, kw_only=True)
class Polynomial(Activation):
    """Σ aₖzᵏ. Its enclosures bound each term on its own, which is sharp for a single power."""

    coefficients: tuple[float, ...] | None = None  # the constant first; None if the layer's

    def terms(self, parameter: Any = None) -> tuple[float, ...]:
        """Its coefficients, the constant first."""
        return self.coefficients or tuple(parameter)

    def value(self, z: Floats, parameter: Any = None) -> Floats:
        return np.asarray(horner(self.terms(parameter), z))

    def slope(self, z: Floats, parameter: Any = None) -> Floats:
        terms = self.terms(parameter)
        return np.asarray(horner(tuple(k * terms[k] for k in range(1, len(terms))), z))

    def ball(self, z: Any, parameter: Any = None) -> Any:
        return horner(self.terms(parameter), z)

    def enclose(self, z: Interval, parameter: Any = None) -> Interval:
        return self._enclose_derivative(0, z, parameter)

    def enclose_slope(self, z: Interval, parameter: Any = None) -> Interval:
        return self._enclose_derivative(1, z, parameter)

    def enclose_curvature(self, z: Interval, parameter: Any = None) -> Interval:
        """Enclose σ″ on each interval."""
        return self._enclose_derivative(2, z, parameter)

    def _enclose_derivative(self, order: int, z: Interval, parameter: Any) -> Interval:
        total = Interval(np.zeros(z.lo.shape))
        for k, term in enumerate(self.terms(parameter)):
            if term and k >= order:
                total = total + z ** (k - order) * Interval.of(Fraction(term) * math.perm(k, order))
        return total


def horner(coefficients: tuple[float, ...], z: Any) -> Any:
    """Σ `coefficients`[k]·zᵏ by Horner's rule, for arrays, tensors and balls alike."""
    *rest, total = (*coefficients, 0.0, 0.0)[: max(len(coefficients), 2)]
    for coefficient in reversed(rest):
        total = z * total + coefficient if coefficient else z * total
    return total


@dataclass(frozen=True, eq=False, kw_only=True)
class Smooth(Activation):
    """A function with a continuous slope and a bounded second derivative. It need not be analytic.

    Attributes
    ----------
    formula, slope_formula
        σ and σ′ as a user would write them, in z. Enclosures are sharpest if z occurs once.
    numpy, numpy_slope
        The same in floating point, without overflow.
    scalar
        σ of one number, for Numba to compile, if `numpy` uses more than ufuncs and arithmetic.
    arb
        σ of an Arb ball.
    is_periodic
        Whether it is a wave, which no finite table resolves on the whole line.
    unimodal_order
        The order of a derivative that is never negative and has a single peak on the whole line,
        if any.
    """

    formula: str
    slope_formula: str
    numpy: Callable[[Floats], Floats]
    numpy_slope: Callable[[Floats], Floats]
    scalar: Callable[[float], float] | None = None
    arb: Callable[[Any], Any]
    is_periodic: bool = False
    unimodal_order: int | None = None

    def expression(self, z: "Expr") -> "Expr":
        """σ(z) in the graph of formulas."""
        return _parsed(self.formula, z)

    def value(self, z: Floats, parameter: Any = None) -> Floats:
        return np.asarray(self.numpy(z))

    def slope(self, z: Floats, parameter: Any = None) -> Floats:
        return np.asarray(self.numpy_slope(z))

    def ball(self, z: Any, parameter: Any = None) -> Any:
        return self.arb(z)

    def enclose(self, z: Interval, parameter: Any = None) -> Interval:
        from netwright.formula.evaluate import enclose
        from netwright.rigor.balls import monotone

        if self.is_rising:
            return monotone(self.arb, z, rising=True).clip(*self.image)
        argument, value, _ = self._graphs
        return enclose(value, {argument: z}).clip(*self.image)

    def enclose_slope(self, z: Interval, parameter: Any = None) -> Interval:
        from netwright.formula.evaluate import enclose

        argument, _, slope = self._graphs
        least = 0.0 if self.is_rising else -self.lipschitz
        return enclose(slope, {argument: z}).clip(least, self.lipschitz)

    def enclose_curvature(self, z: Interval, parameter: Any = None) -> Interval:
        """Enclose σ″ on each interval."""
        from netwright.formula.evaluate import expand
        from netwright.rigor.jet import Jet

        argument, _, slope = self._graphs
        return expand(slope, {argument: Jet.variable(z, 1)})[1].broadcast(z.lo.shape)

    @cached_property
    def _graphs(self) -> tuple["Expr", "Expr", "Expr"]:
        """z, σ(z) and σ′(z)."""
        from netwright.formula.expr import variable

        z = variable("z")
        return z, _parsed(self.formula, z), _parsed(self.slope_formula, z)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ramp(Smooth):
    """A smooth stand-in for a ReLU: it levels off to the left, and tends to z to the right.

    It need not be monotone. Its formula has z several times, which intervals would pay for, so σ,
    σ′ and σ″ are each enclosed from their values at an interval's ends and at their turning points.

    Attributes
    ----------
    arb_slope, arb_curvature
        σ′ and σ″ of an Arb ball. Where σ″ jumps, the second holds both of its values.
    turns
        For σ, σ′ and σ″, rising lists of points. Each function is monotone on every interval that
        stays `TURN_RADIUS` away from its own points.
    level
        The limit of σ to the left.

    Notes
    -----
    The turns of ELU are plain. The other rows have σ(z) - σ(-z) = z, so the turns of σ′ and σ″ are
    symmetric. Right of zero σ is z times a gate that rises, and has none. The tests prove with Arb
    that none is missing on [-8, 0]. There is none further left, since for x ≥ 8 the function
    g(x) = -σ(-x) has g′ < 0, g″ > 0 and g‴ < 0:

    - For GELU these are Φ(-x) - xφ, (x² - 2)φ and x(4 - x²)φ, and Φ(-x) < φ/x.
    - Otherwise g = x·s, where s = sigmoid(-u) < 1/2000 and u is x or the cubic. With q = s(1 - s),
      a = 1 - 2s, b = 1 - 6q and w = x·u′, all of which are positive,

          g′/q = 1/(1 - s) - w,    g″/q = a·w·u′ - x·u″ - 2u′,
          g‴/q = (3a - b·w)·u′² + 3(a·w - 1)·u″ - x·u‴.

      Here 0.99 < a, b < 1. SiLU has u″ = u‴ = 0 and w ≥ 8. The cubic has 0 ≤ x·u″ ≤ 2u′, u‴ > 0
      and w > 49, so g″/q ≥ (a·w - 4)·u′ and g‴/q ≤ (9 - b·w)·u′².
    """

    slope_formula: str = ""
    arb_slope: Callable[[Any], Any]
    arb_curvature: Callable[[Any], Any]
    turns: tuple[tuple[float, ...], tuple[float, ...], tuple[float, ...]]
    level: float = 0.0

    def enclose(self, z: Interval, parameter: Any = None) -> Interval:
        return self._enclose_derivative(0, z, self.level, math.inf).clip(*self.image)

    def enclose_slope(self, z: Interval, parameter: Any = None) -> Interval:
        least = 0.0 if self.is_rising else -self.lipschitz
        return self._enclose_derivative(1, z, 0.0, 1.0).clip(least, self.lipschitz)

    def enclose_curvature(self, z: Interval, parameter: Any = None) -> Interval:
        return self._enclose_derivative(2, z, 0.0, 0.0)

    def _enclose_derivative(self, order: int, z: Interval, left: float, right: float) -> Interval:
        """`left` and `right` are its limits at the two ends of the line."""
        from flint import arb

        from netwright.checker.intervals import precision
        from netwright.rigor.balls import at_points, ball_bounds

        function = (self.arb, self.arb_slope, self.arb_curvature)[order]
        points = z.lo[None] if z.lo is z.hi else np.array([z.lo, z.hi])
        limits = Interval(np.where(points < 0, left, right))
        ends = Interval.where(np.isinf(points), limits, at_points(function, points))
        found = ends[0].hull(ends[-1])
        for turn in self.turns[order]:
            # Rounding moves the ends of this test by far less than the radius.
            is_met = (z.lo <= turn + 2 * TURN_RADIUS) & (z.hi >= turn - 2 * TURN_RADIUS)
            if is_met.any():
                with precision():
                    there = Interval(*ball_bounds(function(arb(turn, TURN_RADIUS))))
                found = Interval.where(is_met, found.hull(there), found)
        return found


def _row(name: str) -> Activation:
    return ACTIVATIONS[name]


def _parsed(formula: str, z: "Expr") -> "Expr":
    from netwright.formula.parser import parse

    return parse(formula, {"z": z})[0]


def _sigmoid(z: Floats) -> Floats:
    small = np.exp(-np.abs(z))
    top = small * (z < 0) + (z >= 0)  # compiled, np.maximum would branch, and take twice as long
    value: Floats = top / (1 + small)
    return value


def _sigmoid_slope(z: Floats) -> Floats:
    small = np.exp(-np.abs(z))
    return np.asarray(small / (1 + small) ** 2)


def _erfc(z: Floats) -> Floats:
    from scipy.special import erfc

    return np.asarray(erfc(z))


def _erf(z: Floats) -> Floats:
    from scipy.special import erf

    return np.asarray(erf(z))


def _bell(z: Floats) -> Floats:
    """exp(-z²), without overflow."""
    return np.asarray(np.exp(-(np.minimum(abs(z), 40) ** 2)))


def _normal_ball(z: Any) -> tuple[Any, Any]:
    """The standard normal distribution function and density of an Arb ball."""
    return (-z / type(z)(2).sqrt()).erfc() / 2, (-z * z / 2).exp() / (2 * z.pi()).sqrt()


def _silu(z: Floats) -> Floats:
    small = np.exp(-np.abs(z))
    value: Floats = np.maximum(z, -1e30) * (small * (z < 0) + (z >= 0)) / (1 + small)
    return value


def _gelu_tanh(z: Floats) -> Floats:
    size = np.minimum(np.abs(z), 40)
    small = np.exp(-_ROOT_8_BY_PI * (size + _CUBIC * size * size * size))
    value: Floats = np.maximum(z, 0) - size * small / (1 + small)
    return value


def _gelu_tanh_slope(z: Floats) -> Floats:
    z = np.clip(z, -40, 40)
    u, rate = _ROOT_8_BY_PI * (z + _CUBIC * z**3), _ROOT_8_BY_PI * (1 + 3 * _CUBIC * z**2)
    return _sigmoid(u) + z * rate * _sigmoid_slope(u)


def _gated_ball(z: Any, order: int, is_cubic: bool) -> Any:
    """A derivative of z·sigmoid(u), where u is z or else the cubic of the tanh form of GELU."""
    u, rate, bend = z, 1, 0
    if is_cubic:
        scale, top, bottom = (8 / z.pi()).sqrt(), GELU_CUBIC.numerator, GELU_CUBIC.denominator
        square = z * z * top / bottom
        u, rate, bend = scale * z * (1 + square), scale * (1 + 3 * square), 6 * scale * square
    small = (-u if u > 0 else u).exp()
    major, minor = 1 / (1 + small), small / (1 + small)
    gate, rest = (major, minor) if u > 0 else (minor, major)
    if order < 2:
        return gate + z * rate * gate * rest if order else z * gate
    return gate * rest * (2 * rate + bend + z * rate * rate * (rest - gate))  # `bend` is z·u″


def _in_float32(operator: str, **attributes: str) -> _Nodes:
    """An operator between two casts, which change nothing in exact arithmetic."""

    def nodes(node: Callable[..., str], z: str, **last: str) -> str:
        narrow = node("Cast", z, to=1, stem=f"narrow_{operator}{attributes.get('approximate', '')}")
        return node("Cast", node(operator, narrow, stem=f"{narrow}_", **attributes), to=11, **last)

    return nodes


def _gelu_nodes(approximate: str) -> dict[str, Any]:
    """In float64 it is max(z, 0) + gelu(-|z|), so that only a small term passes through float32."""
    narrowed: Callable[..., str] = _in_float32("Gelu", approximate=approximate)

    def in_float64(node: Callable[..., str], z: str) -> str:
        left = node("Neg", node("Abs", z, stem=f"size_{approximate}"), stem=f"left_{approximate}")
        dip = narrowed(node, left, stem=f"dip_{approximate}")
        return node("Add", node("Relu", z, stem=f"ramp_{approximate}"), dip)

    return {
        "onnx": lambda node, z: node("Gelu", z, approximate=approximate),
        "onnx_float64": in_float64,
        "opset": 20,
    }


def _elu_nodes(node: Callable[..., str], z: str) -> str:
    rise = node("Exp", node("Min", z, 0.0, stem="elu_left"), stem="elu_rise")
    return node("Add", node("Relu", z, stem="elu_right"), node("Sub", rise, 1.0, stem="elu_dip"))


def _functional() -> Any:
    """torch.nn.functional, which whoever holds a tensor has imported."""
    return sys.modules["torch.nn.functional"]


_ROWS = (
    Hinge("identity", left=1.0, is_rising=True, lipschitz=1.0, c=""),
    Hinge(
        "relu",
        left=0.0,
        is_rising=True,
        lipschitz=1.0,
        image=(0.0, math.inf),
        onnx="Relu",
        c="z = z < 0 ? 0 : z;",
        torch_module="ReLU",
    ),
    Hinge(
        "leaky_relu", parameter="slope", c="z = ${name}_barrier(z < 0 ? *slope * z : z); slope++;"
    ),
    Smooth(
        "tanh",
        formula="tanh(z)",
        slope_formula="1 - tanh(z)^2",
        numpy=np.tanh,
        numpy_slope=lambda z: 4 * _sigmoid_slope(2 * z),
        arb=lambda z: z.tanh(),
        is_rising=True,
        lipschitz=1.0,
        image=(-1.0, 1.0),
        onnx="Tanh",
        c="""
            double scale;
            const double rest = ${name}_decay(z < 0 ? -2 * z : 2 * z, &scale);
            const double fall = (1 - scale) - scale * rest, size = fall / (2 - fall);
            return z > 0 ? size : z < 0 ? -size : z;
        """,
        torch=lambda z: z.tanh(),
        torch_module="Tanh",
    ),
    Smooth(
        "sigmoid",
        formula="sigmoid(z)",
        slope_formula="1/4 - (sigmoid(z) - 1/2)^2",
        numpy=_sigmoid,
        numpy_slope=_sigmoid_slope,
        arb=lambda z: 1 / (1 + (-z).exp()),
        is_rising=True,
        unimodal_order=1,
        lipschitz=0.25,
        image=(0.0, 1.0),
        onnx="Sigmoid",
        c="""
            double scale;
            const double rest = ${name}_decay(z < 0 ? -z : z, &scale);
            const double small = scale + scale * rest, tail = small / (1 + small);
            return z >= 0 ? 1 - tail : z < 0 ? tail : z;
        """,
        torch=lambda z: z.sigmoid(),
        torch_module="Sigmoid",
    ),
    Step(
        "step",
        is_rising=True,
        image=(0.0, 1.0),
        onnx=lambda node, z: node("Sign", node("Relu", z, stem="rectified")),
        c="z = z > 0 ? 1 : z <= 0 ? 0 : z;",
        torch=lambda z: z.relu().sign(),
    ),
    Hinge(
        "abs", left=-1.0, lipschitz=1.0, image=(0.0, math.inf), onnx="Abs", c="z = z < 0 ? -z : z;"
    ),
    Polynomial(
        "square",
        coefficients=(0.0, 0.0, 1.0),
        image=(0.0, math.inf),
        onnx=lambda node, z: node("Mul", z, z),
        c="z = ${name}_barrier(z * z);",
        torch=lambda z: z.square(),
    ),
    Smooth(
        "cos",
        formula="cos(z)",
        slope_formula="-sin(z)",
        numpy=np.cos,
        numpy_slope=lambda z: -np.sin(z),
        arb=lambda z: z.cos(),
        is_periodic=True,
        lipschitz=1.0,
        image=(-1.0, 1.0),
        onnx="Cos",
        c="return ${name}_wave(z, 0);",
        torch=lambda z: z.cos(),
    ),
    Smooth(
        "sin",
        formula="sin(z)",
        slope_formula="cos(z)",
        numpy=np.sin,
        numpy_slope=np.cos,
        arb=lambda z: z.sin(),
        is_periodic=True,
        lipschitz=1.0,
        image=(-1.0, 1.0),
        onnx="Sin",
        c="return ${name}_wave(z, 1);",
        torch=lambda z: z.sin(),
    ),
    Polynomial(
        "polynomial",
        parameter="coefficients",
        c="""{
                const $real at = z;
                k = ${name}_starts[layer + 1];
                for (z = ${name}_coefficients[--k]; k > ${name}_starts[layer];)
                    z = ${name}_barrier(z * at + ${name}_coefficients[--k]);
            }""",
    ),
    Smooth(
        "softplus",
        formula="log(1 + exp(z))",
        slope_formula="sigmoid(z)",
        numpy=lambda z: np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))),
        numpy_slope=_sigmoid,
        arb=lambda z: z.exp().log1p(),
        unimodal_order=2,
        is_rising=True,
        lipschitz=1.0,
        image=(0.0, math.inf),
        onnx="Softplus",
        onnx_float64=lambda node, z: node(  # max(z, 0) − log sigmoid |z|
            "Sub",
            node("Relu", z, stem="ramp"),
            node("Log", node("Sigmoid", node("Abs", z, stem="size"), stem="gate"), stem="excess"),
        ),
        c="""
            double scale, series = 0; /* log(1 + s) = 2 atanh(t), where t = s / (2 + s) <= 1/3 */
            const double rest = ${name}_decay(z < 0 ? -z : z, &scale);
            const double small = scale + scale * rest, t = small / (2 + small);
            int n;
            for (n = 35; n > 0; n -= 2) series = 1.0 / n + t * t * series;
            return (z < 0 ? 0 : z) + 2 * t * series;
        """,
        torch=lambda z: z.logaddexp(0 * z),  # nn.Softplus is z itself beyond a threshold
    ),
    Ramp(
        "gelu",
        formula="z*normcdf(z)",
        numpy=lambda z: np.maximum(z, -40) * (_erfc(-z * _ROOT_HALF) / 2),
        numpy_slope=lambda z: (
            _erfc(-z * _ROOT_HALF) / 2
            + np.clip(z, -60, 60) * _bell(z * _ROOT_HALF) * (_ROOT_8_BY_PI / 4)
        ),
        scalar=lambda z: np.maximum(z, -40.0) * (math.erfc(-z * _ROOT_HALF) / 2),
        arb=lambda z: z * _normal_ball(z)[0],
        arb_slope=lambda z: (normal := _normal_ball(z))[0] + z * normal[1],
        arb_curvature=lambda z: (2 - z * z) * _normal_ball(z)[1],
        turns=((-0.7517915246935645,), (-math.sqrt(2), math.sqrt(2)), (-2.0, 0.0, 2.0)),
        lipschitz=1.129,
        image=(-0.17, math.inf),
        **_gelu_nodes("none"),
        c="""
            const double size = z < 0 ? -z : z;
            return (z < 0 ? 0 : z) - (size < 40 ? size * ${name}_tail(size) : 0);
        """,
        torch=lambda z: _functional().gelu(z),
    ),
    Ramp(
        "gelu_tanh",
        formula="z*sigmoid(sqrt(8/pi)*(z + 0.044715*z^3))",
        numpy=_gelu_tanh,
        numpy_slope=_gelu_tanh_slope,
        arb=lambda z: _gated_ball(z, 0, True),
        arb_slope=lambda z: _gated_ball(z, 1, True),
        arb_curvature=lambda z: _gated_ball(z, 2, True),
        turns=(
            (-0.7524614220710163,),
            (-1.4185040087908283, 1.4185040087908283),
            (-2.013480724624258, 0.0, 2.013480724624258),
        ),
        lipschitz=1.129,
        image=(-0.1701, math.inf),
        **_gelu_nodes("tanh"),
        c="""
            double scale;
            const double size = z < -40 || z > 40 ? 40 : z < 0 ? -z : z;
            const double u = 1.5957691216057308 * (size + 0.044715 * size * size * size);
            const double rest = ${name}_decay(u, &scale), small = scale + scale * rest;
            return (z < 0 ? 0 : z) - size * small / (1 + small);
        """,
        torch=lambda z: _functional().gelu(z, approximate="tanh"),
    ),
    Ramp(
        "silu",
        formula="z*sigmoid(z)",
        numpy=_silu,
        numpy_slope=lambda z: _sigmoid(z) + np.clip(z, -800, 800) * _sigmoid_slope(z),
        arb=lambda z: _gated_ball(z, 0, False),
        arb_slope=lambda z: _gated_ball(z, 1, False),
        arb_curvature=lambda z: _gated_ball(z, 2, False),
        turns=(
            (-1.2784645427610737,),
            (-2.3993572805154675, 2.3993572805154675),
            (-3.435840993535111, 0.0, 3.435840993535111),
        ),
        lipschitz=1.1,
        image=(-0.2785, math.inf),
        onnx=lambda node, z: node("Mul", z, node("Sigmoid", z, stem="silu_gate")),
        c="""
            double scale;
            const double size = z < -800 || z > 800 ? 800 : z < 0 ? -z : z;
            const double rest = ${name}_decay(size, &scale), small = scale + scale * rest;
            return (z < 0 ? 0 : z) - size * small / (1 + small);
        """,
        torch=lambda z: _functional().silu(z),
        torch_module="SiLU",
    ),
    Ramp(
        "elu",
        formula="max(z, 0) + exp(min(z, 0)) - 1",
        numpy=lambda z: np.maximum(z, 0) + np.expm1(np.minimum(z, 0)),
        numpy_slope=lambda z: np.exp(np.minimum(z, 0)),
        arb=lambda z: z.max(0) + z.min(0).expm1(),
        arb_slope=lambda z: z.min(0).exp(),
        arb_curvature=lambda z: z.exp() if z < 0 else 0 * z if z > 0 else z.exp().union(0 * z),
        turns=((), (), (0.0,)),
        level=-1.0,
        is_rising=True,
        lipschitz=1.0,
        image=(-1.0, math.inf),
        onnx=lambda node, z: node("Elu", z),
        onnx_float64=_elu_nodes,
        c="""
            double scale;
            const double rest = ${name}_decay(z < 0 ? -z : 0, &scale);
            return z < 0 ? (scale - 1) + scale * rest : z;
        """,
        torch=lambda z: _functional().elu(z),
    ),
    Smooth(
        "erf",
        formula="erf(z)",
        slope_formula="2/sqrt(pi)*exp(-z^2)",
        numpy=_erf,
        numpy_slope=lambda z: 2 / math.sqrt(math.pi) * _bell(z),
        scalar=lambda z: math.erf(z),  # Numba compiles only Python functions
        arb=lambda z: z.erf(),
        is_rising=True,
        lipschitz=1.129,
        image=(-1.0, 1.0),
        onnx="Erf",
        onnx_float64=_in_float32("Erf"),
        c="""
            const double size = 1 - 2 * ${name}_tail(1.4142135623730951 * (z < 0 ? -z : z));
            return z > 0 ? size : z < 0 ? -size : z;
        """,
        torch=lambda z: z.erf(),
    ),
)

ACTIVATIONS: Mapping[str, Activation] = MappingProxyType({row.name: row for row in _ROWS})
