"""What each function name that people write means in the expression graph.

An operator's row gives its own names. The functions here are written in terms of operators.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial

from netwright.errors import InputError
from netwright.formula.comparisons import all_of, any_of, choose, compare, where
from netwright.formula.expr import ONE, PI, ZERO, E, Expr, add, call, constant, multiply
from netwright.formula.operators import OPERATORS, Names, Operator

_TWO, _HALF = constant(2), constant(Fraction(1, 2))


@dataclass(frozen=True)
class Spelling:
    """A function that takes from `least` to `most` arguments (None: any number)."""

    build: Callable[..., Expr]
    least: int = 1
    most: int | None = 1
    names: Names = field(default_factory=Names)

    @staticmethod
    def of(operator: Operator) -> "Spelling":
        """An operator as it is written, with its parameters before its arguments."""
        count = operator.parameters

        def build(*written: Expr) -> Expr:
            if any(node.op != "const" for node in written[:count]):
                raise InputError(
                    f"the first {count} argument(s) of {operator.name} must be fixed; "
                    "write rational numbers there"
                )
            numbers = tuple(node.numbers[0] for node in written[:count])
            return Expr(operator.name, written[count:], numbers)

        total = count + (operator.arity or 0)
        return Spelling(build, total, total, operator.names)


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


def _hypot(*args: Expr) -> Expr:
    return _sqrt(add((multiply([(x, 2)]), 1) for x in args))


def _log(x: Expr, base: Expr | None = None) -> Expr:
    return call("log", x) if base is None else _ratio(call("log", x), call("log", base))


def maximum(*args: Expr) -> Expr:
    """A balanced tree, so that n arguments take log₂ n layers."""
    if len(args) == 1:
        return args[0]
    return call("max", maximum(*args[: len(args) // 2]), maximum(*args[len(args) // 2 :]))


def _minimum(*args: Expr) -> Expr:
    return negate(maximum(*map(negate, args)))


def _cbrt(x: Expr) -> Expr:
    """The real cube root, which unlike x^(1/3) takes either sign."""
    above, below = (multiply([(call("max", y, ZERO), Fraction(1, 3))]) for y in (x, negate(x)))
    return add([(above, 1), (below, -1)])


def _log_add_exp(larger: Expr, difference: Expr) -> Expr:
    """log(eˣ + eʸ) from max(x, y) and x − y, with no step that grows exponentially."""
    rest = add([(ONE, 1), (call("exp", negate(call("abs", difference))), 1)])
    return add([(larger, 1), (call("log", rest), 1)])


def _normal_cdf(x: Expr) -> Expr:
    return _ratio(add([(ONE, 1), (call("erf", _ratio(x, _sqrt(_TWO))), 1)]), _TWO)


def _normal_pdf(x: Expr) -> Expr:
    height = call("exp", _ratio(negate(multiply([(x, 2)])), _TWO))
    return _ratio(height, _sqrt(multiply([(_TWO, 1), (PI, 1)])))


def _sign(x: Expr) -> Expr:
    return where(x, ONE, where(negate(x), constant(-1), ZERO))


def _heaviside(x: Expr, at_zero: Expr = _HALF) -> Expr:
    return where(x, ONE, where(negate(x), ZERO, at_zero))


def _one_over(name: str, x: Expr) -> Expr:
    return _ratio(ONE, call(name, x))


def _of_reciprocal(name: str, x: Expr) -> Expr:
    return call(name, _ratio(ONE, x))


def _unary(text: str, build: Callable[[Expr], Expr], *, is_ufunc: bool = False) -> Spelling:
    """A function that SymPy, and perhaps NumPy, knows by its first name in `text`."""
    name = text.split()[0]
    return Spelling(build, names=Names(text, name, name if is_ufunc else ""))


_OWN = {name: Spelling.of(row) for name, row in OPERATORS.items() if row.names.text}
# Three operators are written more freely than their nodes are.
_OWN["log"] = replace(_OWN["log"], build=_log, most=2)
_OWN["max"] = replace(_OWN["max"], build=maximum, most=None)
_OWN["pow"] = replace(_OWN["pow"], build=power)

_DERIVED = (
    Spelling(_log, names=Names("ln")),
    Spelling(_sqrt, names=Names("sqrt", "Sqrt", "sqrt")),
    Spelling(_hypot, 2, None, Names("hypot", "hypot", "hypot")),
    Spelling(_minimum, 2, None, Names("min", "Min", "minimum fmin")),
    Spelling(lambda x: call("max", x, ZERO), names=Names("relu")),
    Spelling(lambda x, lo, hi: _minimum(maximum(x, lo), hi), 3, 3, Names("clip clamp")),
    Spelling(choose, 3, 3, Names("where if ifelse")),
    Spelling(all_of, 2, None, Names("and", "And")),
    Spelling(any_of, 2, None, Names("or", "Or")),
    Spelling(lambda x: compare(x, ">", ZERO), names=Names("step")),
    Spelling(_heaviside, 1, 2, Names("heaviside", "Heaviside", "heaviside")),
    _unary("sign sgn", _sign, is_ufunc=True),
    Spelling(lambda x: multiply([(x, 2)]), names=Names("sqr")),
    Spelling(_cbrt, names=Names("cbrt", numpy="cbrt")),
    Spelling(lambda x: _log_add_exp(maximum(x, ZERO), x), names=Names("softplus")),
    Spelling(
        lambda x, y: _log_add_exp(maximum(x, y), add([(x, 1), (y, -1)])),
        2,
        2,
        Names("logaddexp", "logaddexp", "logaddexp"),
    ),
    Spelling(_normal_cdf, names=Names("normcdf", numpy="ndtr")),
    Spelling(_normal_pdf, names=Names("normpdf")),
    _unary("exp2", partial(power, _TWO), is_ufunc=True),
    _unary("log2", lambda x: _log(x, _TWO), is_ufunc=True),
    _unary("log10", lambda x: _log(x, constant(10)), is_ufunc=True),
    _unary("log1p", lambda x: _log(add([(x, 1), (ONE, 1)])), is_ufunc=True),
    _unary("expm1", lambda x: add([(call("exp", x), 1), (ONE, -1)]), is_ufunc=True),
    _unary("erfc", lambda x: add([(ONE, 1), (call("erf", x), -1)]), is_ufunc=True),
    _unary("tan", lambda x: _ratio(call("sin", x), call("cos", x)), is_ufunc=True),
    _unary("cot", lambda x: _ratio(call("cos", x), call("sin", x))),
    _unary("sec", partial(_one_over, "cos")),
    _unary("csc", partial(_one_over, "sin")),
    _unary("coth", partial(_one_over, "tanh")),
    _unary("sech", partial(_one_over, "cosh")),
    _unary("csch", partial(_one_over, "sinh")),
    _unary("acot arccot", partial(_of_reciprocal, "atan")),
    _unary("asec arcsec", partial(_of_reciprocal, "acos")),
    _unary("acsc arccsc", partial(_of_reciprocal, "asin")),
    _unary("acoth arccoth arcoth", partial(_of_reciprocal, "atanh")),
    _unary("asech arcsech arsech", partial(_of_reciprocal, "acosh")),
    _unary("acsch arccsch arcsch", partial(_of_reciprocal, "asinh")),
)
SPELLINGS: dict[str, Spelling] = {
    name: spelling
    for spelling in (*_OWN.values(), *_DERIVED)
    for name in spelling.names.text.split()
}


def text_names(foreign: Callable[[Names], str]) -> dict[str, str]:
    """For each function's `foreign` names, such as those in SymPy, the name that we write."""
    return {
        name: spelling.names.text.split()[0]
        for spelling in SPELLINGS.values()
        for name in foreign(spelling.names).split()
    }


_PIECES = "it jumps again and again; write the pieces that the box needs with where(c, a, b)"
# Functions that formulas lack, with what to write instead.
_LACKING = {
    **dict.fromkeys(("floor", "ceil", "ceiling", "round", "rint", "trunc", "fix", "int"), _PIECES),
    **dict.fromkeys(("mod", "fmod", "rem", "remainder", "frac"), _PIECES),
    "sinc": "it has two meanings; write sin(x)/x, or sin(pi*x)/(pi*x) for NumPy's and MATLAB's",
    "lg": "it has two meanings; write log10 or log2",
    "piecewise": "write a if c else b, or where(c, a, b)",
    "erfcx": "write exp(x^2)*erfc(x)",
    "factorial": "write gamma(n + 1)",
    **dict.fromkeys(
        ("sind", "cosd", "tand", "asind", "acosd", "atand", "atan2d"),
        "angles are in radians; convert degrees with the factor pi/180",
    ),
}
_LONG_NAMES = {"sine": "sin", "cosine": "cos", "tangent": "tan", "cosec": "csc", "power": "pow"}
_LONG_NAMES |= {"maximum": "max", "minimum": "min", "absolute": "abs", "fabs": "abs"}
_LONG_NAMES |= {"square": "sqr", "signum": "sign", "logistic": "sigmoid"}
_SHORTEST_MISSPELT = 7  # letters; a shorter name that differs by one is often another function


def unknown_function(name: str, known: Iterable[str]) -> str:
    """The refusal of a name. It suggests a function only where it can be no other that is meant."""
    word, refusal = name.lower()[:60], f"unknown function {name[:60]}"
    if word in _LACKING:
        return f"formulas have no function {name}: {_LACKING[word]}"
    if word in _LONG_NAMES:
        return f"{refusal}; did you mean {_LONG_NAMES[word]}?"
    for other in known:
        if _is_misspelt(word, other):
            return f"{refusal}; did you mean {other}?"
    return (
        f"{refusal}; write it with the functions that the manual lists, or write a product with *"
    )


def _is_misspelt(word: str, name: str) -> bool:
    """Whether two neighbouring letters are swapped, or one inside a long name is left out."""
    if any(
        word == name[:k] + name[k + 1] + name[k] + name[k + 2 :]
        for k in range(1, len(name) - 1)
        if name.isalpha()
    ):
        return True
    gaps = (name[:k] + name[k + 1 :] for k in range(2, len(name) - 1))
    return len(name) >= _SHORTEST_MISSPELT and word.replace("_", "") in (name, *gaps)
