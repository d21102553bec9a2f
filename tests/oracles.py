"""Second opinions that share no code with netwright: formulas by mpmath, networks by NumPy."""

import ast
import operator
import re
from fractions import Fraction
from functools import partial, reduce
from itertools import pairwise

import mpmath
import numpy as np
import onnxruntime
import scipy.special

mp = mpmath.MPContext()
mp.prec = 400

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_RECIPROCAL = ("csc", "sec", "cot", "csch", "sech", "coth")


def _names(library, special, maximum, minimum):
    """The grammar's constants and functions, from those that `library` and `special` have."""
    names = {name: getattr(library, name) for name in ("pi", "e", "exp", "expm1", "log1p", "sqrt")}
    for name, reciprocal in zip(_CIRCULAR, _RECIPROCAL, strict=True):
        forward, inverse = getattr(library, name), getattr(library, f"a{name}")
        names[name], names[f"a{name}"] = forward, inverse
        names[reciprocal] = lambda x, f=forward: 1 / f(x)
        names[f"a{reciprocal}"] = lambda x, f=inverse: f(1 / x)
    return names | {
        "abs": abs,
        "erf": special.erf,
        "erfc": special.erfc,
        "hypot": lambda *xs: library.sqrt(sum(x * x for x in xs)),
        "ln": library.log,
        "log": lambda x, base=library.e: library.log(x) / library.log(base),
        "log2": lambda x: library.log(x) / library.log(2),
        "log10": library.log10,
        "max": lambda *xs: reduce(maximum, xs),
        "min": lambda *xs: reduce(minimum, xs),
        "pow": operator.pow,
        "relu": lambda x: maximum(x, 0 * x),
        "sigmoid": lambda x: 1 / (1 + library.exp(-x)),
    }


def _bspline(degree, *numbers):
    """By Cox and de Boor's recursion, on an array or on one of mpmath's numbers."""
    *numbers, x = numbers
    count = (len(numbers) - int(degree) - 1) // 2
    t, coefficients = numbers[:-count], numbers[-count:]
    rows = [1 * (a <= x) * (x < b) for a, b in pairwise(t)]
    for k in range(1, int(degree) + 1):
        rows = [
            a * (x - t[i]) / (t[i + k] - t[i]) + b * (t[i + k + 1] - x) / (t[i + k + 1] - t[i + 1])
            for i, (a, b) in enumerate(pairwise(rows))
        ]
    return sum(c * row for c, row in zip(coefficients, rows, strict=True))


def _special_names(library, maximum, minimum, **names):
    return names | {
        "clip": lambda x, lo, hi: minimum(maximum(x, lo), hi),
        "exp2": lambda x: 2**x,
        "logaddexp": lambda x, y: library.log(library.exp(x) + library.exp(y)),
        "normpdf": lambda x: library.exp(-x * x / 2) / library.sqrt(2 * library.pi),
        "sign": library.sign,
        "softplus": lambda x: library.log1p(library.exp(x)),
        "sqr": lambda x: x * x,
        "step": lambda x: library.sign(maximum(x, 0 * x)),
    }


_SPECIAL = _special_names(
    mp,
    max,
    min,
    **{name: getattr(mp, name) for name in ("atan2", "erfinv", "gamma", "lambertw")},
    **{f"bessel{kind}": getattr(mp, f"bessel{kind}") for kind in "jyik"},
    cbrt=lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    lgamma=lambda x: mp.log(abs(mp.gamma(x))),
    normcdf=mp.ncdf,
)
_PRECISE = _names(mp, mp, max, min) | _SPECIAL
_ROUGH = _names(np, scipy.special, np.maximum, np.minimum) | _special_names(
    np,
    np.maximum,
    np.minimum,
    **{f"bessel{kind}": getattr(scipy.special, f"{kind}v") for kind in "jyik"},
    **{name: getattr(scipy.special, name) for name in ("cbrt", "erfinv", "gamma")},
    atan2=lambda y, x: np.arctan2(y + 0.0, x),
    lambertw=lambda x: scipy.special.lambertw(x).real,
    lgamma=scipy.special.gammaln,
    normcdf=scipy.special.ndtr,
)
FUNCTION_NAMES = sorted(_PRECISE.keys() - _SPECIAL.keys() - {"pi", "e"})
SPECIAL_NAMES = sorted(_SPECIAL)
_PRECISE["bspline"] = _ROUGH["bspline"] = _bspline  # which random formulas do not draw


class Undefined(ArithmeticError):
    """A formula has no real value at a point."""


def _real(value):
    """An argument that touches its domain's edge may cross it by mpmath's own rounding."""
    if not mp.isfinite(value) or abs(value.imag) > 1e-25:
        raise Undefined
    return mp.mpf(value.real)


class Reference:
    """Formula text, read by Python's parser."""

    def __init__(self, text, variables):
        text = re.sub(r"(solve\([^=]*)=", r"\1==", text.replace("^", "**"))
        self._text = re.sub(r"\bif\(", "where(", text).replace("\n", "; ")
        self._steps, self._variables = ast.parse(self._text).body, list(variables)

    def precise(self, point):
        """The value at one point, to 400 bits; raises `Undefined`."""
        names = _PRECISE | dict(zip(self._variables, map(mp.mpf, point.tolist()), strict=True))
        try:
            return self._last(names, None)
        except (ZeroDivisionError, ValueError):
            raise Undefined from None

    def limit(self, point, towards):
        """The same with bits to spare for cancellation, or else the value just off the point."""
        smallness = -np.log2(abs(point[point != 0]).min(initial=1.0))
        with mp.workprec(1500 + 5 * int(smallness)):
            exact = np.array([mp.mpf(x) for x in point.tolist()])
            try:
                return self.precise(exact)
            except Undefined:
                steps = np.sqrt(np.arange(2, len(point) + 2)) * (
                    towards - point + 0.01 * (towards == point)
                )
                return self.precise(exact + np.array([mp.ldexp(x, -200) for x in steps.tolist()]))

    def rough(self, points):
        """Values (n,) in float64, NaN where undefined: good for knowing where to look."""
        return self.switches(points)[-1]

    def switches(self, points):
        """Rows that change sign where a branch switches or a divisor vanishes; last, the values."""
        names, rows = _ROUGH | dict(zip(self._variables, points.T, strict=True)), []
        with np.errstate(all="ignore"):
            value = self._last(names, rows)
        return [np.broadcast_to(row, len(points)) for row in (*rows, value)]

    def _last(self, names, rows):
        for step in self._steps:
            value = self._value(step.value, names, rows)
            names = names | {target.id: value for target in getattr(step, "targets", ())}
        return value

    def _value(self, node, names, rows):
        """On arrays if there is a list of `rows`, and otherwise by mpmath."""
        value = partial(self._value, names=names, rows=rows)
        number, checked = (mp.mpf, _real) if rows is None else (np.float64, np.asarray)
        note = (rows if rows is not None else []).append
        match node:
            case ast.Constant():
                return number(ast.get_source_segment(self._text, node))
            case ast.Name(name):
                return +names[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return 1 - value(operand)
            case ast.BinOp(left, op, right):
                a, b = value(left), value(right)
                note(b if isinstance(op, ast.Div) else 1.0)
                return checked(_OPERATORS[type(op)](a, b))
            case ast.Compare(left, ops, others):
                sides, result = [value(side) for side in (left, *others)], number(1)
                for op, a, b in zip(ops, sides, sides[1:], strict=False):
                    note(a - b)
                    result = result * _COMPARISONS[type(op)](a, b)
                return result
            case ast.BoolOp(op, parts):
                return names["min" if isinstance(op, ast.And) else "max"](*map(value, parts))
            case ast.IfExp(test, yes, no) | ast.Call(ast.Name("where"), [test, yes, no]):
                if rows is None:
                    return value(yes if value(test) else no)
                return np.where(value(test) > 0, value(yes), value(no))
            case ast.Call(ast.Name("solve"), [ast.Compare(left, _, [right]), ast.Name(s), lo, hi]):
                difference = ast.BinOp(left, ast.Sub(), right)
                return _root(
                    lambda x: self._value(difference, names | {s: x}, None if rows is None else []),
                    value(lo),
                    value(hi),
                )
            case ast.Call(ast.Name(name), args):
                values = list(map(value, args))
                note(values[0] if name in ("sign", "step", "atan2", "cbrt") else 1.0)
                return checked(names[name](*values))
        raise ValueError(f"cannot read {ast.unparse(node)}")


def _root(function, lo, hi):
    is_precise, side = isinstance(lo, mp.mpf), function(hi) > 0
    pick = (lambda condition, yes, no: yes if condition else no) if is_precise else np.where
    for _ in range(120 if is_precise else 70):
        is_past = (function(middle := (lo + hi) / 2) > 0) == side
        lo, hi = pick(is_past, lo, middle), pick(is_past, middle, hi)
    return hi


def rational(number):
    """A float of any width, or one of flint's rationals, as a Fraction."""
    if isinstance(number, float | np.floating):
        return Fraction(float(number))
    return Fraction(int(number.numerator), int(number.denominator))


# Keys by which to sort the terms of a sum. Adding one sign first makes the largest partial sums.
ORDERS = {
    "as stored": lambda terms: np.zeros(terms.shape),
    "positive first": lambda terms: -terms,
    "negative first": lambda terms: terms,
    "large first": lambda terms: -abs(terms),
    "small first": abs,
    "shuffled": lambda terms: np.random.default_rng(0).random(terms.shape),
}


def sums_in_order(layers, points, order):
    """Each ReLU layer's sums (n, units), added one term at a time in the layers' dtype."""
    values, sums = points.astype(layers[0].weight.dtype), []
    for layer in layers:
        most = np.count_nonzero(layer.weight, axis=1).max(initial=0)
        columns = np.argsort(layer.weight == 0, axis=1, kind="stable")[:, :most]
        products = values[:, columns] * np.take_along_axis(layer.weight, columns, axis=1)
        bias = np.broadcast_to(layer.bias[:, None], (*products.shape[:2], 1))
        terms = np.concatenate([products, bias], axis=2)
        terms = np.take_along_axis(terms, np.argsort(ORDERS[order](terms), kind="stable"), axis=2)
        sums.append(np.add.accumulate(terms, axis=2)[:, :, -1])
        values = np.maximum(sums[-1], 0)
    return sums


def sums_by_matrices(layers, points):
    """Each ReLU layer's sums (n, units), in whatever order NumPy's matrix product takes."""
    values, sums = points.astype(layers[0].weight.dtype), []
    for layer in layers:
        sums.append(values @ layer.weight.T + layer.bias)
        values = np.maximum(sums[-1], 0)
    return sums


def run_onnx(path, points):
    """The outputs of an ONNX file by onnxruntime, for points of the file's dtype."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return runtime.run(None, {runtime.get_inputs()[0].name: points})[0]
