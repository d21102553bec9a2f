import functools
import math
import random
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import scipy.special
import sympy

from netwright.errors import InputError
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.parser import Formula
from netwright.formula.sources import Untraceable, formula_texts
from netwright.formula.tracer import UFUNCS

X, Y = sympy.symbols("x y")
MATRIX = np.array([[1.0, -2.0], [0.5, 3.0]])


def values(source, **point):
    """What the parser makes of a source's text, at one point."""
    box = dict.fromkeys(point, (-9.0, 9.0))
    given = {variable(name): np.array(value) for name, value in point.items()}
    texts = formula_texts(source, list(point))
    return [float(sample(Formula.parse(text, box).root, given)) for text in texts]


def test_strings_numbers_and_lists():
    source = ["x + 1", (2, 0.1), Fraction(-1, 3), np.float32(0.5), Decimal("1.10"), np.sin, X]
    expected = ["x + 1", "2", "0.1", "-1/3", "0.5", "1.10", "sin(x)", "x"]
    assert formula_texts(source, ["x"]) == expected


@pytest.mark.parametrize("source", [None, [], b"x", {"x"}, math.inf, math.nan, 1j, [10**400]])
def test_other_things_are_refused(source):
    with pytest.raises(InputError):
        formula_texts(source, ["x"])


def test_sympy_is_not_imported_for_other_sources():
    code = (
        "import sys; from netwright.formula.sources import formula_texts;"
        "formula_texts(['x', 1, abs], ['x']); sys.exit('sympy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", sorted(UFUNCS))
def test_each_ufunc_means_what_it_computes(name):
    ufunc = getattr(scipy.special, name.lstrip("_"), None) or getattr(np, name)

    def function(x, y):
        if name in ("jv", "yv", "iv", "kv", "yn", "kn"):
            return ufunc(2, x)
        if name == "invert" or name.startswith("bitwise"):
            x, y = np.less(x, 1), np.greater(y, 1)
        return ufunc(*[x + 1 if name == "arccosh" else x, y][: getattr(ufunc, "nin", 1)]).real

    assert values(function, x=0.3, y=0.7) == pytest.approx([float(function(0.3, 0.7))], rel=1e-13)


def accumulate(x, y):
    total = np.zeros_like(x)
    for k in range(3):
        total += np.ones_like(y) * y**k
    return total


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (-x) ** 2 - -(x**2) + (-2.0) ** 3 * y - (x - y) / (x / y) / (x * y),
        lambda x, y: (x**y) ** x + x**y**x + x**-y + 2**-x + x ** Fraction(1, 3),
        lambda x, y: np.float64(2) * x + np.int32(3) ** y + np.float32(0.1) * np.float64(1) * x,
        lambda x, y: np.cbrt(x - y) + abs(x - y) + sum([x, y, 1]) + math.prod([x, y, 2]),
        lambda x, y: (np.clip(x, 0.4, 1), np.clip(y, None, x), np.clip(x, -np.inf, 0.1)),
        lambda x, y: [np.sum([x, y]), np.prod([x, y]), np.mean([x, y, 4]), np.std([x, y, 4])],
        lambda x, y: np.dot([x, y], [2, x]) + np.array([x, y]) @ MATRIX @ np.array([y, x]),
        lambda x, y: [np.linalg.norm([x, -y], order) for order in (None, 1, 2, 3)],
        lambda x, y: np.linalg.norm(np.array([[x, y], [y, 1]]), axis=1),
        lambda x, y: np.polyval([1, -2, y], x) + np.polyval(np.arange(300.0), y),
        lambda x, y: np.poly1d([1, 2, 3])(x) + np.polynomial.Chebyshev([1, 2, 3])(y),
        lambda x, y: np.exp(np.array([x, y])) * np.hypot(np.array([x, y]), y),
        lambda x, y: np.maximum(MATRIX @ np.stack([x, y]) + 0.5, 0),
        lambda x, y: np.sum(np.sin(np.arange(4) * x) / (1 + np.arange(4))),
        lambda x, y: [np.max(np.stack([x, y])), (MATRIX * x).min(), (MATRIX * y).sum()],
        lambda x, y: np.cumsum(np.hstack([x, y, 1])).clip(0.5, 1.5),
        lambda x, y: np.sin(np.asarray(x)) + np.full_like(y, 2.5),
        lambda x, y: 3.5,
        accumulate,
        sympy.lambdify([X, Y], sympy.Max(X, Y) * sympy.erf(X) / sympy.sqrt(Y)),
    ],
)
def test_a_trace_computes_what_the_function_does(function):
    expected = np.ravel(function(0.3, 0.7))
    np.testing.assert_allclose(values(function, x=0.3, y=0.7), expected, rtol=1e-12)


def random_arithmetic(rng, x, y, depth):
    if depth == 0:
        return rng.choice([x, y, x, y, 2, -3, 1, -1])
    a, b = (random_arithmetic(rng, x, y, rng.randrange(depth)) for _ in "ab")
    return rng.choice(
        [
            lambda: a + b,
            lambda: a - b,
            lambda: a * b,
            lambda: -a,
            lambda: a**2,
            lambda: (a + x / 7) ** -1,
            lambda: a / (b * y + x / 7),
            lambda: a / -(y * x),
        ]
    )()


@pytest.mark.parametrize("seed", range(60))
def test_parentheses_keep_the_meaning(seed):
    def function(x, y):
        return random_arithmetic(random.Random(seed), x, y, 6)

    expected = pytest.approx([float(function(Fraction(0.31), Fraction(0.73)))], rel=1e-9, abs=1e-12)
    assert values(function, x=0.31, y=0.73) == expected
    assert values(function(X, Y), x=0.31, y=0.73) == expected


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda y, x: x - y, "x - y"),
        (lambda y, x, /: x - y, "x - y"),
        (lambda *, y, x: x - y, "x - y"),
        (lambda a, b: a - b, "x - y"),
        (lambda x, t: x - t, "x - y"),
        (lambda y: y, "y"),
        (lambda y, x, k=0.1: k * x / y, "0.1*x/y"),
        (lambda *v: v[1], "y"),
        (lambda x, *rest: rest[0], "y"),
        (lambda **v: v["y"], "y"),
        (functools.partial(lambda k, y, x: k * y, 2), "2*y"),
    ],
)
def test_arguments_match_by_name_or_else_by_position(function, text):
    assert formula_texts(function, ["x", "y"]) == [text]


@pytest.mark.parametrize("function", [np.sin, lambda t: t, lambda a, b, c: a, lambda x, y: None])
def test_a_function_that_does_not_fit_the_box_is_refused(function):
    with pytest.raises(InputError) as caught:
        formula_texts(function, ["x", "y"])
    assert not isinstance(caught.value, Untraceable)


@pytest.mark.parametrize(
    "function",
    [
        lambda y, t: y - t,
        lambda t, x: t - x,
        lambda y, *rest: y,
        sympy.Lambda((Y, sympy.Symbol("t")), Y),
    ],
)
def test_position_never_gives_a_name_the_place_of_another(function):
    with pytest.raises(InputError, match=r"by position, the \w+ [xy] would be taken for") as caught:
        formula_texts(function, ["x", "y"])
    assert not isinstance(caught.value, Untraceable)  # or else it would be sampled instead


def swallowing(x):
    try:
        return math.sin(x)
    except ValueError:
        return 0.0


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (swallowing, "np.sin"),
        (math.sin, "np.sin"),
        (lambda x: float(x), "float"),
        (lambda x: np.array([x], float), "dtype"),
        (np.floor, "floor"),
        (scipy.special.digamma, "psi"),
        (lambda x: scipy.special.lambertw(x, -1).real, "principal branch"),
        (lambda x: x % 1, "np.where"),
        (lambda x: x ^ 2, r"\*\*"),
        (lambda x: x[0], "TypeError"),
        (lambda x: {0.5: 1}.get(x, 2), "TypeError"),
    ],
)
def test_what_cannot_be_traced_gets_a_remedy(function, remedy):
    with pytest.raises(Untraceable, match=remedy):
        formula_texts(function, ["x"])


@pytest.mark.long
@pytest.mark.parametrize("step", [np.add, np.multiply, np.maximum, np.minimum, np.hypot])
@pytest.mark.parametrize("order", [1, -1])
def test_long_loops_stay_flat(step, order):
    def function(x):
        return functools.reduce(lambda a, k: step(*[a, 1 + x / k][::order]), range(1, 1000), x)

    assert values(function, x=0.3) == pytest.approx([function(0.3)])


def test_a_value_that_is_used_twice_is_written_once():
    def iterate(x):
        for _ in range(200):
            x = np.sin(x) + x
        return x

    shared = X
    for _ in range(200):
        shared = sympy.Pow(shared, shared, evaluate=False)

    assert values(iterate, x=0.3) == pytest.approx([iterate(0.3)])
    assert max(map(len, formula_texts([iterate, shared], ["x"]))) < 10_000


def test_too_long_a_text_is_refused():
    with pytest.raises(InputError, match="100,000 characters"):
        formula_texts(lambda x: sum(np.sin(np.arange(1e9, 1e9 + 6000) * x)), ["x"])


@pytest.mark.parametrize(
    "expression",
    [
        sympy.exp(-(X**2) / 2) * sympy.sin(3 * Y) / sympy.sqrt(2 * sympy.pi),
        X ** sympy.Rational(-2, 3) - 1 / (X * Y) ** 2 + X**-0.5 + (-2) ** sympy.Integer(3) * 2**-X,
        sympy.Abs(X - Y) + sympy.Max(X, Y, 0.5) - sympy.Min(X, -Y) + sympy.Abs(sympy.exp(X)),
        sympy.log(X, 2) + sympy.log(X, Y, evaluate=False) + sympy.erfc(X) + sympy.acot(Y),
        sympy.sec(X) * sympy.asinh(Y) * sympy.coth(X) * sympy.E * sympy.GoldenRatio,
        sympy.Float("-0.1", 30) * X + sympy.EulerGamma + 1e-30 * Y,
        sympy.Mul(-1, X + Y, sympy.Pow(X, -1, evaluate=False), evaluate=False),
        sympy.Integer(-4),
    ],
)
def test_sympy_expressions_keep_their_value(expression):
    expected = float(expression.subs({X: 0.3, Y: 0.7}))
    assert values(expression, x=0.3, y=0.7) == pytest.approx([expected], rel=1e-13)


def test_sympy_containers_give_several_outputs():
    source = [sympy.Matrix([[X, 1], [2, Y]]), sympy.Tuple(Y, 0.1), sympy.Poly(X**2, X)]
    assert formula_texts(source, ["x", "y"]) == ["x", "1", "2", "y", "y", "0.1", "x^2"]
    assert formula_texts([sympy.sin, sympy.Lambda(Y, 2 * Y)], ["x"]) == ["sin(x)", "2*x"]


def test_sympy_constants_survive_variables_of_the_same_name():
    names = ["gamma", "lambda", "I", "E", "S", "e", "pi", "Pi", "PI", "π", "exp"]
    for count in (7, len(names)):
        point = {name: float(k) for k, name in enumerate(names[:count])}
        source = [*map(sympy.Symbol, point), sympy.E, sympy.pi]
        assert values(source, **point) == [*point.values(), math.e, math.pi]


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        (sympy.Symbol("e") * X, "e has no range"),
        (sympy.Symbol("x+1"), "has no range"),
        (sympy.zeta(X), "zeta"),
        (sympy.I * X, "Symbol"),
        (sympy.oo * X, "Infinity"),
        (sympy.nan, "NaN"),
        (sympy.Float("1e-400") * X, "float64"),
        (sympy.floor(X), "floor; write its pieces"),
        (sympy.LambertW(X, -1), "principal branch"),
        (sympy.Function("sin")(X), "sin"),
        (sympy.Derivative(X**2, X), "doit"),
        (sympy.Eq(Y, X), "right-hand side"),
    ],
)
def test_unsupported_sympy_is_named(expression, named):
    with pytest.raises(InputError, match=named):
        formula_texts(expression, ["x", "y"])
