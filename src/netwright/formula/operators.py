"""The table of operators: all that a node of a formula can be, in every arithmetic.

To add a function, add its row to `OPERATORS` and its mpmath oracle to the contract tests. The
parser, SymPy and tracing then know it, and its ranges and domain are proved.
"""

import importlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple, NoReturn

import numpy as np
from flint import arb, fmpq

from netwright.arrays import Floats
from netwright.checker import remainders
from netwright.checker.formulas import FAMILIES
from netwright.checker.series import bsplines
from netwright.checker.special import BRANCH_POINT
from netwright.checker.taylor import FUNCTIONS, Function
from netwright.checker.untrusted import BadFile
from netwright.errors import InputError
from netwright.rigor import balls
from netwright.rigor.conversion import from_checker, jet_from_checker, jet_to_checker, to_checker
from netwright.rigor.interval import PI, Interval
from netwright.rigor.jet import Jet
from netwright.rigor.roundoff import LARGEST, TINY
from netwright.rigor.univariate import LINE, Univariate, harmonic


class Names(NamedTuple):
    """What a function is called: in text, as a SymPy class, as a ufunc of NumPy or scipy.special.

    Each field holds names between spaces. The first name in `text` is the one that we write.
    """

    text: str = ""
    sympy: str = ""
    numpy: str = ""


class Limit(NamedTuple):
    """One of `arguments` must stay above (side 1), below (side -1) or away from (side 0) `edge`.

    Several arguments can be named only with an `edge` of 0 that is `strict`. They then need a
    `reason`, which says the same to a user.
    """

    arguments: tuple[int, ...]
    edge: float
    side: int
    strict: bool
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Operator:
    """One row. Its four values each take a node's exact `numbers` first, and then its arguments.

    Attributes
    ----------
    arity
        The number of arguments; None if there may be any number, with one rational for each.
    parameters
        The number of rationals that come before the arguments, as a Bessel function's order does;
        None if that varies.
    sample
        The value on floats: for planning, never for proof.
    enclose, expand
        The value on intervals and on jets, which holds wherever the operator is defined.
    ball
        The value on Arb balls inside the domain, at Arb's working precision. It may be NaN.
    domain
        The limits on the arguments, given the numbers.
    has_poles
        Whether it is undefined at 0, −1, −2, … besides, as Γ is.
    arb_calls
        How often one enclosure calls Arb, given the numbers. Budgets of work count these.
    is_positive
        Whether the value is above 0 however small, given for each argument whether that is.
    keeps_zeros
        Whether the value is 0 only where the argument is.
    parity
        1 for an even function of one argument, -1 for an odd one, else 0.
    has_kinks
        Whether the slope jumps, so that a spline should not span the node. Proofs ask `expand`.
    branches
        For a maximum of linear forms, which ReLUs give exactly: each form's coefficients.
    phase
        For a sinusoid, the p with which it is cos(x − p·π).
    is_piecewise
        Whether it may jump, or is defined case by case. `extension` writes such a node out.
    inverse
        The operator g with self(g(x)) = x wherever that is defined.
    """

    name: str
    arity: int | None = 1
    parameters: int | None = 0
    sample: Callable[..., Floats]
    enclose: Callable[..., Interval]
    expand: Callable[..., Jet]
    ball: Callable[..., Any]
    domain: Callable[..., Iterable[Limit]] = lambda *_: ()
    has_poles: bool = False
    names: Names = Names()  # noqa: RUF009 (a tuple)
    arb_calls: Callable[..., int] = lambda *_: 0
    is_positive: Callable[[Sequence[bool]], bool] = lambda _: False
    keeps_zeros: bool = False
    parity: int = 0
    has_kinks: bool = False
    branches: tuple[tuple[int, ...], ...] = ()
    phase: Fraction | None = None
    is_piecewise: bool = False
    inverse: str | None = None


class Tabulated(str):
    """The name of a function that is made from data as the program runs, and brings its own row."""

    @property
    def operator(self) -> Operator:
        raise NotImplementedError


def _unbound(*_: Any) -> NoReturn:
    raise KeyError("a variable was given no value")


def _nearest(number: Fraction) -> float:
    try:
        return number.numerator / number.denominator
    except OverflowError:
        return LARGEST if number > 0 else -LARGEST


def _rational_ball(number: Fraction) -> Any:
    return arb(fmpq(number.numerator, number.denominator))


def _terms(operands: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Each argument of a sum or a product, with its coefficient or its exponent."""
    count = len(operands) // 2
    return zip(operands[count:], operands[:count], strict=True)


def _sum(scalar: Callable[[Fraction], Any], *operands: Any) -> Any:
    return reduce(operator.add, (x * scalar(c) for x, c in _terms(operands)))


def _sample_product(*operands: Any) -> Any:
    powers = (
        (x if p.denominator == 1 else np.maximum(x, 0.0)) ** _nearest(p)
        for x, p in _terms(operands)
    )
    return reduce(np.multiply, powers)


def _product(power: Callable[[Any, Fraction], Any], *operands: Any) -> Any:
    """One division at most, which keeps x/y as tight as a quotient can be."""
    above = [power(x, p) for x, p in _terms(operands) if p >= 0]
    below = [power(x, -p) for x, p in _terms(operands) if p < 0]
    if not above:
        return power(reduce(operator.mul, below), Fraction(-1))
    top = reduce(operator.mul, above)
    return top / reduce(operator.mul, below) if below else top


def _product_domain(*exponents: Fraction) -> Iterator[Limit]:
    for i, exponent in enumerate(exponents):
        if exponent.denominator != 1:
            yield Limit((i,), 0.0, 1, strict=exponent < 0)
        elif exponent < 0:
            yield Limit((i,), 0.0, 0, strict=True)


def _enclose_power(base: Interval, exponent: Interval) -> Interval:
    # The logarithm keeps a finite upper end even where the base is no more than zero.
    logarithm = OPERATORS["log"].enclose(Interval(base.lo, np.maximum(base.hi, math.ulp(0.0))))
    return OPERATORS["exp"].enclose(exponent * logarithm)


def _expand_power(base: Jet, exponent: Jet) -> Jet:
    smooth = OPERATORS["exp"].expand(exponent * OPERATORS["log"].expand(base))
    value = _enclose_power(base[0], exponent[0])
    return Jet([value, *smooth.terms[1:]], smooth.order).rough_where(base[0].lo <= 0)


def _gaussian(x: Jet, _: Jet) -> Jet:
    return OPERATORS["exp"].expand(-(x**2)) * (2.0 / PI.sqrt())


def _logistic(_: Jet, y: Jet) -> Jet:
    """y(1 - y). Written about 1/2 it is tighter, but where y is tiny it drowns in rounding."""
    centred = 0.25 - (y - 0.5) ** 2
    tiny = y[0].hi < 1e-3
    if not tiny.any():
        return centred
    return Jet([Interval.where(tiny, y[0] * (1 - y[0]), centred[0]), *centred.terms[1:]], y.order)


def _each(function: Callable[[float], float], x: Floats) -> Floats:
    return np.asarray(np.frompyfunc(function, 1, 1)(x), np.float64)


def _scipy(name: str, *args: Any) -> Any:
    """A function of scipy.special, which is slow to import and which few formulas need."""
    return getattr(importlib.import_module("scipy.special"), name)(*args)


def _sample_lambertw(x: Floats) -> Floats:
    return np.where(x <= BRANCH_POINT, -1.0, _scipy("lambertw", x).real)


def _sample_remainder(series: Fraction, k: Fraction, order: Fraction, z: Floats) -> Floats:
    name = remainders.SERIES[int(series)]
    numbers = (order,) if name.startswith("bessel") else ()
    terms = np.array([float(c) for c in remainders.coefficients(name, fmpq(int(order)))])
    value = np.log1p(np.maximum(z, -1.0)) if name == "log" else OPERATORS[name].sample(*numbers, z)
    value = value * (np.sqrt(np.pi) / 2 if name == "erf" else 1.0)
    for c in terms[: int(k)]:
        value = (value - c) / z
    near = np.polynomial.polynomial.polyval(z, terms[int(k) : int(k) + remainders.TERMS])
    return np.where(abs(z) <= remainders.radius(name), near, value)


def _sample_at_infinity(which: Fraction, side: Fraction, z: Floats) -> Floats:
    return OPERATORS[remainders.BOUNDED[int(which)]].sample(int(side) / (np.maximum(z, 0.0) + 0.0))


def _elementary(
    name: str, sample: Callable[[Floats], Floats], function: Univariate, **fields: Any
) -> Operator:
    """The row of a function of one argument. Unless told otherwise, it is `name` everywhere."""
    lo, hi = function.domain
    limits = [
        Limit((0,), edge, side, function.is_open)
        for edge, side in ((lo, 1), (hi, -1))
        if math.isfinite(edge)
    ]

    def clamped(x: Floats) -> Floats:
        return sample(np.minimum(np.maximum(x, lo), hi))

    return Operator(
        name=name,
        sample=sample if function.domain == LINE else clamped,
        enclose=function.enclose,
        expand=function.expand,
        ball=function.ball,
        domain=lambda: limits,
        arb_calls=lambda: 1,
        has_kinks=function.slope is None,
        phase=Fraction(function.crest) if function.shape == "sinusoid" else None,
        **{"names": Names(name, name, name), **fields},
    )


def _shared(name: str, sample: Callable[..., Floats], **fields: Any) -> Operator:
    """The row of a function of one argument whose enclosures and series are the checker's."""

    def function(numbers: Sequence[Fraction]) -> Function:
        exact = (fmpq(n.numerator, n.denominator) for n in numbers)
        try:
            return FAMILIES[name](*exact) if name in FAMILIES else FUNCTIONS[name]
        except BadFile as error:
            raise InputError(str(error)) from None

    def domain(*numbers: Fraction) -> list[Limit]:
        f = function(numbers)
        ends = (float(f.domain.lo), 1), (float(f.domain.hi), -1)
        return [Limit((0,), edge, side, f.is_open) for edge, side in ends if math.isfinite(edge)]

    shared: dict[str, Any] = {
        "enclose": lambda *a: from_checker(function(a[:-1]).enclose(to_checker(a[-1]))),
        "expand": lambda *a: jet_from_checker(function(a[:-1]).expand(jet_to_checker(a[-1]))),
        "ball": lambda *a: function(a[:-1]).ball(a[-1]),
        "domain": domain,
        "arb_calls": lambda *_: 1,
    }
    return Operator(name=name, sample=sample, **(shared | fields))


def _bessel(name: str, ufunc: str, arb_calls: int) -> Operator:
    """The row of a Bessel function, which scipy.special calls `ufunc`."""

    def sample(order: Fraction, x: Floats) -> Any:
        is_entire = order.denominator == 1 and name in ("besselj", "besseli")
        return _scipy(ufunc, _nearest(order), x if is_entire else np.maximum(x, 0.0))

    names = Names(name, name, ufunc)
    return _shared(name, sample, parameters=1, names=names, arb_calls=lambda _: arb_calls)


@lru_cache(1024)
def spline_of(*numbers: Fraction) -> bsplines.BSpline:
    """The sum of B-splines with this degree, then these knots, then these coefficients."""
    try:
        return bsplines.checked([fmpq(n.numerator, n.denominator) for n in numbers])
    except BadFile as error:
        raise InputError(str(error)) from None


def _bspline() -> Operator:
    """A spline is slow to set up, so unlike the other functions with numbers it is kept."""

    def function(operands: Sequence[Any]) -> Function:
        return bsplines.as_function(spline_of(*operands[:-1]))

    return Operator(
        name="bspline",
        parameters=None,
        sample=lambda *a: spline_of(*a[:-1]).sample(a[-1]),
        enclose=lambda *a: from_checker(function(a).enclose(to_checker(a[-1]))),
        expand=lambda *a: jet_from_checker(function(a).expand(jet_to_checker(a[-1]))),
        ball=lambda *a: function(a).ball(a[-1]),
    )


def _sample_where(condition: Floats, above: Floats, below: Floats) -> Floats:
    return np.where(condition > 0, above, below)


def _expand_where(*jets: Jet) -> Jet:
    condition, above, below = map(jet_to_checker, jets)
    return jet_from_checker(condition.choose(above, below))


_ROOT = Fraction(-1, 2)
_UNIT = (-1.0, 1.0)
_POSITIVE, _FROM_ONE = (0.0, math.inf), (1.0, math.inf)
_QUARTER_TURN = (-PI.hi.item() / 2, PI.hi.item() / 2)

_ROWS = (
    # The leaves: a variable, the rational numbers[0], and π.
    Operator(
        name="var", arity=0, sample=_unbound, enclose=_unbound, expand=_unbound, ball=_unbound
    ),
    Operator(
        name="const",
        arity=0,
        parameters=1,
        sample=lambda number: np.asarray(_nearest(number)),
        enclose=Interval.of,
        expand=lambda number: Jet([Interval.of(number)], 0),
        ball=_rational_ball,
    ),
    Operator(
        name="pi",
        arity=0,
        sample=lambda: np.asarray(math.pi),
        enclose=lambda: PI,
        expand=lambda: Jet([PI], 0),
        ball=arb.pi,
    ),
    # Σ numbers[i] · args[i]
    Operator(
        name="add",
        arity=None,
        sample=partial(_sum, _nearest),
        enclose=partial(_sum, lambda number: number),
        expand=partial(_sum, lambda number: number),
        ball=partial(_sum, _rational_ball),
    ),
    # Π args[i] ^ numbers[i]
    Operator(
        name="mul",
        arity=None,
        sample=_sample_product,
        enclose=partial(_product, balls.power),
        expand=partial(_product, operator.pow),
        ball=partial(_product, lambda x, p: x ** _rational_ball(p)),
        domain=_product_domain,
        arb_calls=lambda *exponents: sum(p.denominator > 2 for p in exponents),
        is_positive=all,
    ),
    # args[0] ^ args[1], for an exponent that is not a rational
    Operator(
        name="pow",
        arity=2,
        sample=lambda base, exponent: np.maximum(base, 0.0) ** exponent,
        enclose=_enclose_power,
        expand=_expand_power,
        ball=operator.pow,
        domain=lambda: (
            Limit((0,), 0.0, 1, strict=False),
            Limit((1, 0), 0.0, 1, True, "the exponent must be above 0 where the base is 0"),
        ),
        names=Names("pow", numpy="power float_power"),
        arb_calls=lambda: 2,
        is_positive=operator.itemgetter(0),
    ),
    Operator(
        name="abs",
        sample=abs,
        enclose=abs,
        expand=abs,
        ball=abs,
        names=Names("abs", "Abs", "absolute fabs"),
        is_positive=all,
        keeps_zeros=True,
        parity=1,
        has_kinks=True,
        branches=((1,), (-1,)),
    ),
    Operator(
        name="max",
        arity=2,
        sample=np.maximum,
        enclose=Interval.maximum,
        expand=Jet.maximum,
        ball=arb.max,
        names=Names("max", "Max", "maximum fmax"),
        has_kinks=True,
        branches=((1, 0), (0, 1)),
    ),
    # args[1] if args[0] > 0, else args[2]. Only the one that is taken need be defined.
    Operator(
        name="where",
        arity=3,
        sample=_sample_where,
        enclose=lambda *values: _expand_where(*(Jet([value], 0) for value in values))[0],
        expand=_expand_where,
        ball=lambda c, above, below: above if c > 0 else below if c <= 0 else above.union(below),
        has_kinks=True,
        is_piecewise=True,
    ),
    # It is written out before anything relies on its enclosures, so they need not be tight.
    Operator(
        name="atan2",
        arity=2,
        sample=lambda y, x: np.arctan2(y + 0.0, x),
        enclose=lambda y, x: PI.hull(-PI),
        expand=lambda y, x: Jet([PI.hull(-PI)], y.order).rough_where(np.array(True)),
        ball=arb.atan2,
        domain=lambda: [Limit((0, 1), 0.0, 0, True, "its arguments must not both be 0")],
        names=Names("atan2 arctan2", "atan2", "arctan2"),
        has_kinks=True,
        is_piecewise=True,
    ),
    _elementary(
        "exp",
        np.exp,
        Univariate(arb.exp, lambda x, y: y, image=_POSITIVE, is_recurrent=True),
        is_positive=lambda _: True,
        inverse="log",
    ),
    _elementary(
        "log",
        np.log,
        Univariate(arb.log, lambda x, y: x**-1, domain=_POSITIVE, is_open=True),
        inverse="exp",
    ),
    _elementary(
        "sin",
        np.sin,
        Univariate(
            arb.sin, harmonic(lambda x: OPERATORS["cos"].enclose(x), -1), "sinusoid", image=_UNIT
        ),
        parity=-1,
    ),
    _elementary(
        "cos",
        np.cos,
        Univariate(
            arb.cos,
            harmonic(lambda x: -OPERATORS["sin"].enclose(x), -1),
            "sinusoid",
            image=_UNIT,
            crest=0.0,
        ),
        parity=1,
    ),
    _elementary(
        "asin",
        np.arcsin,
        Univariate(arb.asin, lambda x, y: (1 - x**2) ** _ROOT, domain=_UNIT),
        names=Names("asin arcsin", "asin", "arcsin"),
        parity=-1,
    ),
    _elementary(
        "acos",
        np.arccos,
        Univariate(arb.acos, lambda x, y: -((1 - x**2) ** _ROOT), "falling", _UNIT),
        names=Names("acos arccos", "acos", "arccos"),
    ),
    _elementary(
        "atan",
        np.arctan,
        Univariate(arb.atan, lambda x, y: (1 + x**2) ** -1, image=_QUARTER_TURN),
        names=Names("atan arctan", "atan", "arctan"),
        parity=-1,
    ),
    _elementary(
        "sinh",
        np.sinh,
        Univariate(arb.sinh, harmonic(lambda x: OPERATORS["cosh"].enclose(x), 1)),
        parity=-1,
    ),
    _elementary(
        "cosh",
        np.cosh,
        Univariate(
            arb.cosh, harmonic(lambda x: OPERATORS["sinh"].enclose(x), 1), "valley", image=_FROM_ONE
        ),
        parity=1,
    ),
    _elementary(
        "tanh",
        np.tanh,
        Univariate(arb.tanh, lambda x, y: 1 - y**2, image=_UNIT, is_recurrent=True),
        parity=-1,
    ),
    _elementary(
        "asinh",
        np.arcsinh,
        Univariate(arb.asinh, lambda x, y: (1 + x**2) ** _ROOT),
        names=Names("asinh arcsinh arsinh", "asinh", "arcsinh"),
        parity=-1,
    ),
    _elementary(
        "acosh",
        np.arccosh,
        Univariate(arb.acosh, lambda x, y: (x**2 - 1) ** _ROOT, domain=_FROM_ONE),
        names=Names("acosh arccosh arcosh", "acosh", "arccosh"),
    ),
    _elementary(
        "atanh",
        np.arctanh,
        Univariate(arb.atanh, lambda x, y: (1 - x**2) ** -1, domain=_UNIT, is_open=True),
        names=Names("atanh arctanh artanh", "atanh", "arctanh"),
        parity=-1,
    ),
    _elementary(
        "erf", partial(_each, math.erf), Univariate(arb.erf, _gaussian, image=_UNIT), parity=-1
    ),
    _elementary(
        "sigmoid",
        lambda x: 1 / (1 + np.exp(-x)),
        Univariate(lambda b: 1 / (1 + (-b).exp()), _logistic, image=(0.0, 1.0), is_recurrent=True),
        names=Names("sigmoid", numpy="expit"),
        is_positive=lambda _: True,
    ),
    _shared(
        "erfc",
        partial(_each, math.erfc),
        names=Names("erfc", "erfc", "erfc"),
        is_positive=lambda _: True,
    ),
    # `checker.special` defines these. Their `arb_calls` count a slow call as several.
    _shared(
        "erfinv",
        lambda x: _scipy("erfinv", np.clip(x, -1.0, 1.0)),
        names=Names("erfinv", "erfinv", "erfinv"),
        arb_calls=lambda: 8,
        parity=-1,
    ),
    _shared(
        "gamma",
        partial(_scipy, "gamma"),
        has_poles=True,
        names=Names("gamma", "gamma", "gamma"),
        arb_calls=lambda: 12,
    ),
    _shared(
        "lgamma",
        partial(_scipy, "gammaln"),
        has_poles=True,
        names=Names("lgamma", "loggamma", "gammaln"),
        arb_calls=lambda: 12,
    ),
    _shared("lambertw", _sample_lambertw, names=Names("lambertw", "LambertW"), arb_calls=lambda: 3),
    _bessel("besselj", "jv", 12),
    _bessel("bessely", "yv", 50),
    _bessel("besseli", "iv", 12),
    _bessel("besselk", "kv", 50),
    _bspline(),
    # Only `extension` writes these four. `checker.remainders` defines them.
    _shared("step", lambda x: 1.0 * (x > 0), has_kinks=True, arb_calls=lambda: 0),
    _shared("xlogx", lambda x: np.maximum(x, 0.0) * np.log(np.maximum(x, TINY))),
    _shared("remainder", _sample_remainder, parameters=3),
    _shared("at infinity", _sample_at_infinity, parameters=2),
    # log(1 + eˣ), with no step that overflows. Only the compiler writes it.
    _shared("log1pexp", lambda x: np.logaddexp(0.0, x)),
    # The triangle wave that has the same sine as its argument. Only the compiler writes it.
    _elementary(
        "wave",
        lambda x: np.arctan2(np.sin(x), abs(np.cos(x))),
        Univariate(lambda b: arb.atan2(b.sin(), abs(b.cos())), None, "wave", image=_QUARTER_TURN),
        names=Names(),
        parity=-1,
    ),
)
OPERATORS: dict[str, Operator] = {row.name: row for row in _ROWS}
