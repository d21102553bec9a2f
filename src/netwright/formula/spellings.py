"""What each function name that people write means in the expression graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from netwright.formula.expr import ONE, ZERO, E, Expr, add, call, constant, multiply
from netwright.formula.functions import FUNCTIONS


@dataclass(frozen=True)
class Spelling:
    """A function that takes from `least` to `most` arguments (None: any number)."""

    build: Callable[..., Expr]
    least: int = 1
    most: int | None = 1


def power(base: Expr, exponent: Expr) -> Expr:
    if base is E:
        return call("exp", exponent)
    if exponent.op == "const":
        return multiply([(base, exponent.numbers[0])])
    return call("pow", base, exponent)


def negate(x: Expr) -> Expr:
    return add([(x, -1)])


def _ratio(top: Expr, bottom: Expr) -> Expr:
    return multiply([(top, 1), (bottom, -1)])


def _sqrt(x: Expr) -> Expr:
    return multiply([(x, Fraction(1, 2))])


def _log(x: Expr, base: Expr | None = None) -> Expr:
    return call("log", x) if base is None else _ratio(call("log", x), call("log", base))


def _maximum(args: Sequence[Expr]) -> Expr:
    """A balanced tree, so that n arguments take log₂ n layers."""
    if len(args) == 1:
        return args[0]
    return call("max", _maximum(args[: len(args) // 2]), _maximum(args[len(args) // 2 :]))


def _one_over(name: str, x: Expr) -> Expr:
    return _ratio(ONE, call(name, x))


def _of_reciprocal(name: str, x: Expr) -> Expr:
    return call(name, _ratio(ONE, x))


SPELLINGS: dict[str, Spelling] = {
    **{name: Spelling(partial(call, name)) for name in (*FUNCTIONS, "abs") if name != "wave"},
    "log": Spelling(_log, most=2),
    "ln": Spelling(_log),
    "log2": Spelling(lambda x: _log(x, constant(2))),
    "log10": Spelling(lambda x: _log(x, constant(10))),
    "log1p": Spelling(lambda x: _log(add([(x, 1), (ONE, 1)]))),
    "expm1": Spelling(lambda x: add([(call("exp", x), 1), (ONE, -1)])),
    "erfc": Spelling(lambda x: add([(ONE, 1), (call("erf", x), -1)])),
    "sqrt": Spelling(_sqrt),
    "pow": Spelling(power, 2, 2),
    "hypot": Spelling(lambda *xs: _sqrt(add((multiply([(x, 2)]), 1) for x in xs)), 2, None),
    "max": Spelling(lambda *xs: _maximum(xs), 2, None),
    "min": Spelling(lambda *xs: negate(_maximum([negate(x) for x in xs])), 2, None),
    "relu": Spelling(lambda x: call("max", x, ZERO)),
    "tan": Spelling(lambda x: _ratio(call("sin", x), call("cos", x))),
    "cot": Spelling(lambda x: _ratio(call("cos", x), call("sin", x))),
    "sec": Spelling(partial(_one_over, "cos")),
    "csc": Spelling(partial(_one_over, "sin")),
    "coth": Spelling(partial(_one_over, "tanh")),
    "sech": Spelling(partial(_one_over, "cosh")),
    "csch": Spelling(partial(_one_over, "sinh")),
    "acot": Spelling(partial(_of_reciprocal, "atan")),
    "asec": Spelling(partial(_of_reciprocal, "acos")),
    "acsc": Spelling(partial(_of_reciprocal, "asin")),
    "acoth": Spelling(partial(_of_reciprocal, "atanh")),
    "asech": Spelling(partial(_of_reciprocal, "acosh")),
    "acsch": Spelling(partial(_of_reciprocal, "asinh")),
}
for _name in ("sin", "cos", "tan", "cot", "sec", "csc"):
    SPELLINGS[f"arc{_name}"] = SPELLINGS[f"a{_name}"]
    SPELLINGS[f"arc{_name}h"] = SPELLINGS[f"ar{_name}h"] = SPELLINGS[f"a{_name}h"]
