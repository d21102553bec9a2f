"""The formula that each ufunc of NumPy and of scipy.special stands for."""

import math
from collections.abc import Callable
from functools import partial

from netwright.formula.spellings import text_names
from netwright.formula.writing import (
    Binding,
    Text,
    call,
    difference,
    negative,
    number,
    power,
    product,
    quotient,
    total,
)

_ONE, _TWO, _THIRD = Text("1"), Text("2"), Text("1/3", Binding.PRODUCT)


def _cbrt(x: Text) -> Text:
    """The real cube root, which unlike x^(1/3) takes either sign."""
    return difference(power(call("relu", x), _THIRD), power(call("relu", negative(x)), _THIRD))


UFUNCS: dict[str, Callable[..., Text]] = {
    **{ufunc: partial(call, name) for ufunc, name in text_names(lambda names: names.numpy).items()},
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("power", "float_power"), power),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: product(x, number(math.pi / 180))),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: product(x, number(180 / math.pi))),
    "add": total,
    "subtract": difference,
    "multiply": product,
    "divide": quotient,
    "negative": negative,
    "reciprocal": partial(quotient, _ONE),
    "square": lambda x: power(x, _TWO),
    "cbrt": _cbrt,
    "exp2": partial(power, _TWO),
    "exp10": partial(power, Text("10")),
    "logaddexp": lambda a, b: call("log", total(call("exp", a), call("exp", b))),
    "logaddexp2": lambda a, b: call("log2", total(power(_TWO, a), power(_TWO, b))),
    "log_expit": lambda x: call("log", call("sigmoid", x)),
    "logit": lambda x: call("log", quotient(x, difference(_ONE, x))),
    "ndtr": lambda x: quotient(total(_ONE, call("erf", quotient(x, call("sqrt", _TWO)))), _TWO),
}
