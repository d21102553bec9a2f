"""Second opinions that share no code with netwright: formulas by mpmath, networks by NumPy."""

import ast
import operator
from fractions import Fraction
from functools import partial, reduce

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


_PRECISE = _names(mp, mp, max, min)
_ROUGH = _names(np, scipy.special, np.maximum, np.minimum)
FUNCTION_NAMES = sorted(_PRECISE.keys() - {"pi", "e"})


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
        self._text, self._variables = text.replace("^", "**"), list(variables)
        self._tree = ast.parse(self._text, mode="eval").body

    def precise(self, point):
        """The value at one point, to 400 bits; raises `Undefined`."""
        names = _PRECISE | dict(zip(self._variables, map(mp.mpf, point.tolist()), strict=True))
        try:
            return self._value(self._tree, names, mp.mpf, _real)
        except ZeroDivisionError:
            raise Undefined from None

    def rough(self, points):
        """Values (n,) in float64, NaN where undefined: good for knowing where to look."""
        names = _ROUGH | dict(zip(self._variables, points.T, strict=True))
        with np.errstate(all="ignore"):
            values = self._value(self._tree, names, np.float64, np.asarray)
        return np.broadcast_to(values, len(points))

    def _value(self, node, names, number, checked):
        value = partial(self._value, names=names, number=number, checked=checked)
        match node:
            case ast.Constant():
                return number(self._text[node.col_offset : node.end_col_offset])
            case ast.Name(name):
                return +names[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, op, right):
                return checked(_OPERATORS[type(op)](value(left), value(right)))
            case ast.Call(ast.Name(name), args):
                return checked(names[name](*map(value, args)))
        raise ValueError(f"cannot read {ast.unparse(node)}")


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
