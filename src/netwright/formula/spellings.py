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
from netwright.formula.operators import OPERATORS, Names, Operator, spline_of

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
        count = operator.parameters or 0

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
    """Written with erfc, so that its lower tail is not a difference of nearly equal numbers."""
    return _ratio(call("erfc", _ratio(negate(x), _sqrt(_TWO))), _TWO)


def _normal_quantile(p: Expr) -> Expr:
    centred = add([(multiply([(_TWO, 1), (p, 1)]), 1), (ONE, -1)])
    return multiply([(_sqrt(_TWO), 1), (call("erfinv", centred), 1)])


def _x_log_y(x: Expr, y: Expr) -> Expr:
    return multiply([(x, 1), (call("log", y), 1)])


def _expm1(x: Expr) -> Expr:
    return add([(call("exp", x), 1), (ONE, -1)])


def _from_one(x: Expr) -> Expr:
    return add([(ONE, 1), (x, -1)])


def _normal_pdf(x: Expr) -> Expr:
    height = call("exp", _ratio(negate(multiply([(x, 2)])), _TWO))
    return _ratio(height, _sqrt(multiply([(_TWO, 1), (PI, 1)])))


def _sign(x: Expr) -> Expr:
    return where(x, ONE, where(negate(x), constant(-1), ZERO))


def _heaviside(x: Expr, at_zero: Expr = _HALF) -> Expr:
    return where(x, ONE, where(negate(x), ZERO, at_zero))


def _bspline(*written: Expr) -> Expr:
    if any(node.op != "const" for node in written[:-1]):
        raise InputError(
            "the degree, knots and coefficients of bspline must be fixed; write rational numbers"
        )
    numbers = tuple(node.numbers[0] for node in written[:-1])
    spline_of(*numbers)  # which checks them
    return Expr("bspline", written[-1:], numbers)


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
    Spelling(all_of, 2, None, Names("and")),
    Spelling(any_of, 2, None, Names("or")),
    Spelling(lambda x: compare(x, ">", ZERO), names=Names("step")),
    Spelling(_heaviside, 1, 2, Names("heaviside", "Heaviside", "heaviside")),
    _unary("sign sgn", _sign, is_ufunc=True),
    Spelling(lambda x: multiply([(x, 2)]), names=Names("sqr")),
    Spelling(_cbrt, names=Names("cbrt", "Cbrt", "cbrt")),
    Spelling(lambda x: _log_add_exp(maximum(x, ZERO), x), names=Names("softplus")),
    Spelling(
        lambda x, y: _log_add_exp(maximum(x, y), add([(x, 1), (y, -1)])),
        2,
        2,
        Names("logaddexp", "logaddexp", "logaddexp"),
    ),
    Spelling(_bspline, 6, None, Names("bspline")),
    Spelling(_normal_cdf, names=Names("normcdf ndtr norm.cdf", numpy="ndtr")),
    Spelling(lambda x: _normal_cdf(negate(x)), names=Names("norm.sf")),
    Spelling(_normal_pdf, names=Names("normpdf norm.pdf")),
    Spelling(_normal_quantile, names=Names("norminv ndtri norm.ppf", numpy="ndtri")),
    Spelling(_x_log_y, 2, 2, Names("xlogy", numpy="xlogy")),
    Spelling(lambda *xs: _log(add((call("exp", x), 1) for x in xs)), 2, None, Names("logsumexp")),
    Spelling(partial(call, "sigmoid"), names=Names("expit")),
    Spelling(partial(call, "lgamma"), names=Names("gammaln loggamma")),
    _unary("exp2", partial(power, _TWO), is_ufunc=True),
    _unary("log2", lambda x: _log(x, _TWO), is_ufunc=True),
    _unary("log10", lambda x: _log(x, constant(10)), is_ufunc=True),
    _unary("log1p", lambda x: _log(add([(x, 1), (ONE, 1)])), is_ufunc=True),
    _unary("expm1", _expm1, is_ufunc=True),
    _unary("exprel", lambda x: _ratio(_expm1(x), x), is_ufunc=True),
    _unary("logit", lambda x: _log(_ratio(x, _from_one(x))), is_ufunc=True),
    _unary("entr", lambda x: negate(_x_log_y(x, x)), is_ufunc=True),
    _unary("erfcinv", lambda x: call("erfinv", _from_one(x)), is_ufunc=True),
    _unary("factorial", lambda x: call("gamma", add([(x, 1), (ONE, 1)]))),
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
# SciPy's names of Bessel functions. Variables often have them too, and then hide the function.
SHORT_NAMES = {
    **{f"{kind}v": replace(_OWN[f"bessel{kind}"], names=Names(f"{kind}v")) for kind in "jyik"},
    **{
        f"{kind}{order}": Spelling(
            partial(_OWN[f"bessel{kind}"].build, constant(order)), names=Names(f"{kind}{order}")
        )
        for kind in "jyik"
        for order in (0, 1)
    },
}
SPELLINGS: dict[str, Spelling] = {
    name: spelling
    for spelling in (*_OWN.values(), *_DERIVED, *SHORT_NAMES.values())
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
    "beta": "write gamma(a)*gamma(b)/gamma(a + b), or beta*(...) for a product",
    **dict.fromkeys(
        ("jn", "yn", "kn"),
        "such a name is also that of a spherical function; write besselj, bessely or besselk(n, x)",
    ),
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
    return f"{refusal}; write it with those that the manual lists, or write a product with *"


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
