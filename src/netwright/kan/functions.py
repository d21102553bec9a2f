"""The functions that a KAN's edges may hold besides splines, under pykan's names for them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.formula.operators import OPERATORS


class EdgeFunction(NamedTuple):
    """`text` is a formula with {0} for its argument. A base function is a torch.nn `module`."""

    text: str
    sample: Callable[[Floats], Floats]
    module: str = ""


def _power(p: int) -> EdgeFunction:
    return EdgeFunction(f"{{0}}^{p}", lambda x: x ** float(p))


_ROOT = EdgeFunction("sqrt({0})", np.sqrt)
_OVER_ROOT = EdgeFunction("1/sqrt({0})", lambda x: 1 / np.sqrt(x))
_AS_IN_NUMPY = ["exp", "log", "abs", "sin", "cos", "tan", "tanh"]
_AS_IN_NUMPY += ["arcsin", "arccos", "arctan", "arctanh"]
_sigmoid, _erfc = OPERATORS["sigmoid"].sample, OPERATORS["erfc"].sample

BASES = {
    "zero": EdgeFunction("0", np.zeros_like),
    "identity": EdgeFunction("{0}", np.positive, "Identity"),
    "silu": EdgeFunction("{0}*sigmoid({0})", lambda x: x * _sigmoid(x), "SiLU"),
    "relu": EdgeFunction("relu({0})", lambda x: np.maximum(x, 0.0), "ReLU"),
    "gelu": EdgeFunction("{0}*normcdf({0})", lambda x: x * _erfc(-x / np.sqrt(2)) / 2, "GELU"),
    "tanh": EdgeFunction("tanh({0})", np.tanh, "Tanh"),
    "sigmoid": EdgeFunction("sigmoid({0})", _sigmoid, "Sigmoid"),
}

SYMBOLIC = {
    "0": BASES["zero"],
    "x": BASES["identity"],
    **{f"x^{p}": _power(p) for p in range(2, 6)},
    "1/x": _power(-1),
    **{f"1/x^{p}": _power(-p) for p in range(2, 6)},
    "sqrt": _ROOT,
    "x^0.5": _ROOT,
    "x^1.5": EdgeFunction("{0}^(3/2)", lambda x: x**1.5),
    "1/sqrt(x)": _OVER_ROOT,
    "1/x^0.5": _OVER_ROOT,
    "sgn": EdgeFunction("sign({0})", np.sign),
    "gaussian": EdgeFunction("exp(-{0}^2)", lambda x: np.exp(-(x**2))),
    **{name: EdgeFunction(f"{name}({{0}})", getattr(np, name)) for name in _AS_IN_NUMPY},
}
