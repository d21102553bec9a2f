"""The classic constructions as whole networks.

A certificate's bound is the construction's exact error, rounded up, plus the rounding of float64
evaluation.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import whole_number
from netwright.arrays import Floats, real_array
from netwright.checker.gadgets.circuit import UNIT_SIGNAL, Circuit, Form, Part, Signal, interpolate
from netwright.checker.gadgets.folds import Squarer, multiply
from netwright.checker.intervals import Interval, exact
from netwright.circuit.assembly import assemble
from netwright.constructions.fold import polarise
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box, make_box
from netwright.network.certificate import Certificate, Evidence
from netwright.network.network import Layer, Network
from netwright.piecewise.hinges import best_pivot
from netwright.piecewise.two_layers import store_two_layers
from netwright.rigor.roundoff import round_up

_FLOAT64 = np.dtype(np.float64)
_UNIT = (-1.0, 1.0)
_MAX_DEGREE = 100  # the time to lay out the layers grows as its square
Range = tuple[float, float]


@contextmanager
def refusing_overflow() -> Iterator[None]:
    """Restate an overflow while a circuit is built as a refusal."""
    try:
        with np.errstate(all="ignore"):
            yield
    except OverflowError:
        raise UnreachableError(
            "a weight or a sum of this network is past the range of float64; rescale its inputs "
            "or its values"
        ) from None


def sawtooth(levels: int) -> Network:
    """The tent map composed `levels` times: 2^levels linear pieces on [0, 1], at width 2.

    The bound is 0: every sum is exact in float64, in any order, or else negative. That takes
    IEEE's subnormal numbers, unflushed.

    References
    ----------
    Wu (2024), Deep Neural Networks, Theorem 2.
    """
    levels = whole_number(levels, "levels", 1, 150)
    tent, knots = [2.0, -4.0], np.array([0.0, -0.5])
    weights = [np.ones((2, 1))] + [np.array([tent, tent])] * (levels - 1)
    layers = [Layer(weight, knots) for weight in weights]
    layers.append(Layer(np.array([tent]), np.zeros(1), "identity"))
    certificate = Certificate(
        formulas=("1 - " + "abs(2*" * levels + "x" + " - 1)" * levels,),
        domain={"x": (0.0, 1.0)},
        error_bounds=(0.0,),
        evidence=Evidence.PROVED,
        assumptions=("the runtime does not flush subnormal numbers to zero",),
        unit_bounds=(np.array([[0.0, 1.0], [-0.5, 0.5]]),) * levels,
    )
    return Network(tuple(layers), certificate=certificate)


def square(levels: int) -> Network:
    """x² on [0, 1], interpolated at the knots k/2^levels.

    The error is 4^-(levels + 1), attained midway between knots.

    References
    ----------
    Wu (2024), Deep Neural Networks, Proposition 5, with 4^l for the printed 2^l.
    """
    levels = whole_number(levels, "levels", 0, 30)
    box = {"x": (0.0, 1.0)}
    circuit = Circuit(box.values(), _FLOAT64)
    (x,) = circuit.inputs
    squarer = Squarer(circuit, x.form, UNIT_SIGNAL, x.span, [2] * levels, centred=False)
    return _certified(circuit, Part(squarer.form, squarer.truncation, squarer.noise), "x^2", box)


@refusing_overflow()
def product(levels: int, x: Range = _UNIT, y: Range = _UNIT) -> Network:
    """x·y on a box, as the difference of two squares.

    With sides of lengths a and b the error is ab/4^(levels + 1), so 4^-levels by default.
    """
    levels = whole_number(levels, "levels", 0, 30)
    box = make_box({"x": x, "y": y})
    circuit = Circuit(box.values(), _FLOAT64)
    first, second = circuit.inputs
    return _certified(circuit, _times(circuit, first, second, UNIT_SIGNAL, levels), "x*y", box)


@refusing_overflow()
def quotient(levels: int, x: Range = _UNIT, y: Range = (1.0, 2.0)) -> Network:
    """x/y on a box where y keeps one sign, as ((x + α)² - (x - α)²)/(4αy).

    Folds whose thresholds are scaled by |y| divide as they square. With w₊ and w₋ the lengths of
    the ranges of (x ± α)/y, the error is at most max|y|·(w₊² + w₋²)/(32α·4^levels).
    """
    levels = whole_number(levels, "levels", 0, 30)
    box = make_box({"x": x, "y": y})
    circuit = Circuit(box.values(), _FLOAT64)
    top, bottom = circuit.inputs
    if bottom.lo <= 0 <= bottom.hi:
        raise InputError(f"x/y is undefined at y=0, which is in {box['y']}; shrink that range")
    if bottom.hi < 0:
        top, bottom = top.negated(), bottom.negated()
    return _certified(circuit, _times(circuit, top, UNIT_SIGNAL, bottom, levels), "x/y", box)


@refusing_overflow()
def polynomial(coefficients: ArrayLike, levels: int, x: Range = _UNIT) -> Network:
    """Σ coefficients[k]·x^k, the constant first, by Horner's rule with one product a degree.

    The product that is later multiplied by x^k adds its error times max|x|^k. For the fewest
    units at a given error, use `netwright.compile`.
    """
    levels = whole_number(levels, "levels", 0, 30)
    values = _vector(coefficients, "coefficients", 1).tolist()
    if len(values) > _MAX_DEGREE + 1:
        raise InputError(
            f"the degree is {len(values) - 1:,}, and the limit is {_MAX_DEGREE}; "
            "use netwright.compile"
        )
    box = make_box({"x": x})
    circuit = Circuit(box.values(), _FLOAT64)
    (z,) = circuit.inputs
    reach = max(-z.lo, z.hi)
    form, span, error = Form(offset=values[-1]), Interval(values[-1]), 0.0
    steps: list[tuple[Part, float]] = []
    for coefficient in reversed(values[:-1]):
        margin = float(span.magnitude) * 2.0**-30  # for rounding so far
        wide = span.widen(round_up(error + margin))
        if steps or form.terms:
            part = _times(circuit, Signal.within(form, wide), z, UNIT_SIGNAL, levels)
            steps.append((part, margin))
            form, error = part.form, round_up(error * reach + part.error)
        else:
            form = z.form * form.offset
        form, span = form.shift(exact(coefficient)), span * z.span + coefficient

    def noise(errors: Floats) -> float:
        total = 0.0
        for part, margin in steps:
            total = round_up(total * reach + part.noise(errors)) if total <= margin else math.inf
        return total

    text = " + ".join(f"{_text(c)}*x^{k}" for k, c in enumerate(values) if c) or "0"
    return _certified(circuit, Part(form, error, noise), text, box)


@refusing_overflow()
def interpolant(knots: ArrayLike, values: ArrayLike, *, depth: int = 1) -> Network:
    """The piecewise-linear function through (knots[i], values[i]), exactly.

    K pieces take K units in one hidden layer. With `depth=2` they take 3√K to 4√K in two, unless
    that is no fewer or rounds much more.

    If the values come from an f with |f″| ≤ M and knots at most h apart, it is within Mh²/8 of f.

    References
    ----------
    Wu (2024), Deep Neural Networks, Theorem 1.
    """
    x, y = _vector(knots, "knots", 2).tolist(), _vector(values, "values", 2).tolist()
    depth = whole_number(depth, "depth", 1, 2)
    if len(x) != len(y):
        raise InputError(f"there are {len(x)} knots but {len(y)} values; give one value a knot")
    if not (np.diff(x) > 0).all():
        raise InputError("the knots must increase strictly; sort them and drop repeats")
    box = {"x": (x[0], x[-1])}
    ramps = (
        f"{_text(q - p)}*min(1, relu(x - {_text(a)})/{_text(b - a)})"
        for (a, b), (p, q) in zip(*(pairwise(map(Fraction, v)) for v in (x, y)), strict=True)
    )
    formula = " + ".join([_text(y[0]), *ramps])
    if depth == 2 and (two := store_two_layers(np.array(x), np.array(y))):
        return _proved(two.layers, two.unit_bounds, two.error, formula, box)
    circuit = Circuit(box.values(), _FLOAT64)
    tables = [[exact(v) for v in y]]
    (part,) = interpolate(circuit, circuit.inputs[0].form, x, tables, best_pivot(x, tables))
    return _certified(circuit, part, formula, box)


def _times(circuit: Circuit, x: Signal, y: Signal, d: Signal, levels: int) -> Part:
    alpha = polarise(x[1:], y[1:], d[1:]).alpha
    return multiply(circuit, x, y, d, alpha, [[2] * levels] * 2)


def _certified(circuit: Circuit, part: Part, formula: str, box: Box) -> Network:
    assembly = assemble(circuit, [part.form])
    rounding = round_up(part.noise(assembly.unit_errors) + float(assembly.output_errors[0]))
    bound = math.nextafter(part.error + rounding, math.inf)
    if not math.isfinite(bound):
        raise UnreachableError("float64 cannot resolve that many levels on this box; use fewer")
    return _proved(assembly.layers(), assembly.unit_bounds, bound, formula, box)


def _proved(
    layers: tuple[Layer, ...], unit_bounds: tuple[Floats, ...], bound: float, formula: str, box: Box
) -> Network:
    certificate = Certificate(
        formulas=(formula,),
        domain=box,
        error_bounds=(bound,),
        evidence=Evidence.PROVED,
        unit_bounds=unit_bounds,
    )
    return Network(layers, certificate=certificate)


def _text(number: float | Fraction) -> str:
    """A float as formula text with exactly its value."""
    return f"({Fraction(number)})"


def _vector(numbers: ArrayLike, name: str, least: int) -> Floats:
    vector = real_array(numbers, name).astype(np.float64)
    if vector.ndim != 1 or len(vector) < least or not np.isfinite(vector).all():
        raise InputError(f"{name} must be a list of at least {least} finite numbers")
    return vector


# The maximum and the ∞-norm of d inputs, by a knock-out tournament.

_MOST_INPUTS = 4096  # layers are dense, and the first one then takes 200 MB

# A round treats its values in pairs, and an odd one by itself: the rows of the units, and the
# weights that add them up.
_Gadget = tuple[list[list[float]], list[float]]
_LARGER: _Gadget = ([[1, -1], [0, 1], [0, -1]], [1, 1, -1])  # (a - b)₊ + b
_SAME: _Gadget = ([[1], [-1]], [1, -1])
_LARGER_SIZE: _Gadget = ([[1, 1], [-1, -1], [1, -1], [-1, 1]], [0.5] * 4)  # (|a+b| + |a-b|)/2
_SIZE: _Gadget = ([[1], [-1]], [1, 1])
_LARGER_UNSIGNED: _Gadget = ([[1, -1], [0, 1]], [1, 1])
_SAME_UNSIGNED: _Gadget = ([[1]], [1])


def maximum(d: int) -> Network:
    """max(x₁, …, x_d) on all of Rᵈ: ⌈log₂ d⌉ ReLU layers, of at most 3(d - 1 + depth) units.

    The weights are 0 and ±1 and the identity is exact. Evaluation rounds the differences that it
    takes, by a few units in the last place of max|xᵢ| a layer, and they may overflow once
    that passes 4e307.

    References
    ----------
    Venturi (2021), section 5.1.
    """
    d = whole_number(d, "d", 1, _MOST_INPUTS)
    return _tournament(d, [(_LARGER, _SAME)] * (d - 1).bit_length())


def infinity_norm(d: int) -> Network:
    """max(|x₁|, …, |x_d|) on all of Rᵈ, as exact and as deep as `maximum(d)`, but at least 1.

    It is the same tournament, with a first round that compares sizes.
    """
    d = whole_number(d, "d", 1, _MOST_INPUTS)
    later = [(_LARGER_UNSIGNED, _SAME_UNSIGNED)] * ((d - 1).bit_length() - 1)
    return _tournament(d, [(_LARGER_SIZE, _SIZE), *later])


def _tournament(d: int, rounds: list[tuple[_Gadget, _Gadget]]) -> Network:
    from scipy import sparse

    def layer(weight: Floats, activation: str) -> Layer:
        return Layer(weight, np.zeros(len(weight)), activation)

    layers, values = [], sparse.eye_array(d, format="csr")
    for pair, single in rounds:
        pairs, odd = divmod(values.shape[0], 2)
        gadgets = [pair] * pairs + [single] * odd
        units = sparse.block_diag([np.array(rows, float) for rows, _ in gadgets], "csr")
        layers.append(layer((units @ values).toarray(), "relu"))
        values = sparse.block_diag([np.array([sums], float) for _, sums in gadgets], "csr")
    return Network((*layers, layer(values.toarray(), "identity")))
