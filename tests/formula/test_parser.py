import math
import operator
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fractions import Fraction
from functools import partial
from statistics import NormalDist

import mpmath
import numpy as np
import pytest
from hypothesis import assume, given, settings, strategies as st

from netwright.errors import InputError
from netwright.formula import writing
from netwright.formula.box import make_box, parse_box
from netwright.formula.evaluate import sample
from netwright.formula.expr import constant, variable
from netwright.formula.parser import Formula, parse_all
from netwright.formula.spellings import SPELLINGS

BOX = {"x": (0.0, 1.0), "y": (0.0, 1.0)}
X, Y = 0.3, 0.7


def parse(text, box=BOX):
    return Formula.parse(text, box).root


def value(text, x=X):
    return float(sample(parse(text), {variable("x"): np.array(x), variable("y"): np.array(Y)}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -(X**2)),
        ("2^3**2", 512),
        ("2^-x^2*y", 2 ** -(X**2) * Y),
        ("x^1/2", X / 2),
        ("x/y/2*3", X / Y / 2 * 3),
        ("x-y-1", X - Y - 1),
        ("x*-y - -+-x", X * -Y - X),
        ("(-2)^3 + (x^2)^y", -8 + (X**2) ** Y),
        ("1.e1 + .5 + 2E-1*e + pi", 10.5 + 0.2 * math.e + math.pi),
        ("−x² × y⁻¹ ÷ π", -(X**2) / Y / math.pi),
        ("Max(x, y, 0.5) - min(x,y)\n+ relu(-x)", Y - X),
        ("log(x, 2) + pow(x, y) + hypot(x, y, 1)", math.log2(X) + X**Y + math.hypot(X, Y, 1)),
    ],
)
def test_precedence_and_notation(text, expected):
    assert value(text) == pytest.approx(expected, rel=1e-14)


# The functions of one argument that mpmath has under another name, or not at all.
ORACLES = {
    "abs": abs,
    "relu": lambda x: max(x, 0),
    "sqr": lambda x: x * x,
    "step": lambda x: x > 0,
    "heaviside": lambda x: x > 0,
    "sgn": mpmath.sign,
    "cbrt": np.cbrt,
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "softplus": lambda x: mpmath.log1p(mpmath.exp(x)),
    "exprel": lambda x: mpmath.expm1(x) / x,
    "expit": mpmath.sigmoid,
    "logit": lambda x: mpmath.log(x / (1 - x)),
    "entr": lambda x: -x * mpmath.log(x),
    "erfcinv": lambda x: mpmath.erfinv(1 - x),
    "norm.sf": lambda x: mpmath.ncdf(-x),
    **dict.fromkeys(("normcdf", "ndtr", "norm.cdf"), mpmath.ncdf),
    **dict.fromkeys(("normpdf", "norm.pdf"), mpmath.npdf),
    **dict.fromkeys(("norminv", "ndtri", "norm.ppf"), NormalDist().inv_cdf),
    **dict.fromkeys(("lgamma", "gammaln"), math.lgamma),
    **{f"{k}{n}": partial(getattr(mpmath, f"bessel{k}"), n) for k in "jyik" for n in (0, 1)},
}


@pytest.mark.parametrize("name", [n for n, s in SPELLINGS.items() if s.least == 1])
def test_each_spelling_means_what_mpmath_does(name):
    short = re.sub("^arc?(?=(sin|cos|tan|cot|sec|csc)h?$)", "a", name)
    oracle, expected = ORACLES.get(name) or getattr(mpmath, short), {}
    for x in (-1.5, -0.3, 0.3, 1.5):
        with suppress(ValueError, TypeError):  # outside the domain, or complex
            expected[x] = float(oracle(x))

    assert expected
    assert {x: value(f"{name}(x)", x) for x in expected} == pytest.approx(expected, rel=1e-13)


def test_numbers_are_exact():
    assert parse("0.1 + 0.2 - 3e-1 + 1/3") is constant(Fraction(1, 3))
    assert parse("x^n", {"x": (0, 1), "n": (2.0, 2.0)}) is parse("x*x")


def test_order_does_not_matter():
    assert parse("x^-1 + x^-2 + y*x") is parse("x*y + x^-2 + x^-1")


@pytest.mark.parametrize("name", ["gamma", "lambda", "I", "E", "S", "e", "pi", "sin", "θ_1"])
def test_a_name_in_the_box_is_a_variable(name):
    assert parse(f"sin({name})", {name: (0, 1)}).args == (variable(name),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "position 1"),
        ("x + * y", "position 5"),
        ("(x", r"expected '\)'"),
        ("x)", "position 2"),
        ("2x", r"product with \*"),
        ("x(y)", r"product with \*"),
        ("y = x", "right-hand side"),
        ("|x|", "abs"),
        ("np.sin(x)", "leave out 'np.'"),
        ("sine(x)", "did you mean sin"),
        ("wave(x)", "unknown function"),
        *((f"{name}(x)", f"no function {name}: it jumps") for name in ("Floor", "ceil", "round")),
        ("mod(x, 2)", "no function mod: it jumps"),
        ("x % 2", "no remainder or floor"),
        ("x // 2", "no remainder or floor"),
        ("x!", "factorial"),
        ("sinc(x)", r"sin\(x\)/x, or sin\(pi\*x\)/\(pi\*x\)"),
        ("sqtr(x)", "did you mean sqrt"),
        ("besselj(y, x)", "must be fixed"),
        ("k0 = 2; k0(1 - x)", r"product with \*"),
        ("__import__('os')", "unknown function"),
        ("sin(x, y)", "takes 1 arg"),
        ("max(x)", "2 or more"),
        ("z", "z has no range"),
        ("1e999999999999", "range of float64"),
    ],
)
def test_errors_say_what_and_where(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


@pytest.mark.parametrize(
    "name", ["erfi", "expi", "log3", "sinhc", "tanpi", "digamma", "gammainc", "besselh", "softmax"]
)
def test_a_function_that_formulas_lack_is_not_taken_for_a_misspelling(name):
    with pytest.raises(InputError, match=f"unknown function {name}; write it with"):
        parse(f"{name}(x)")


PIECES = [*"xy()()+-*/^,.e019 ²⁻٣\0", "**", "sin(", "max(", "1e308", "pi"]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES) | st.characters(), max_size=8).map("".join))
def test_any_text_parses_or_is_refused_with_its_place(text):
    try:
        value(text)
    except InputError as error:
        message = str(error)
    else:
        return
    assert "(position " in message


def written(operands):
    """Strategies for the text of an operation on `operands`, each beside its exact value."""

    def binary(write, compute):
        pairs = st.tuples(operands, operands).filter(lambda p: p[1][1] or write is not DIVIDE)
        return pairs.map(lambda p: (write(p[0][0], p[1][0]), compute(p[0][1], p[1][1])))

    return st.one_of(
        binary(writing.total, operator.add),
        binary(writing.difference, operator.sub),
        binary(writing.product, operator.mul),
        binary(DIVIDE, operator.truediv),
        operands.map(lambda a: (writing.negative(a[0]), -a[1])),
        operands.map(lambda a: (writing.power(a[0], writing.number(2)), a[1] ** 2)),
    )


DIVIDE = writing.quotient
NUMBERS = st.fractions(-9, 9, max_denominator=9).map(lambda q: (writing.number(q), q))
ARITHMETIC = st.recursive(NUMBERS | st.just((writing.Text("x"), Fraction(3, 8))), written)


@given(ARITHMETIC)
def test_written_arithmetic_parses_to_its_exact_value(example):
    text, exact = example
    assume(max(abs(exact.numerator), exact.denominator) < 2**1000)
    assert parse(text.words, {"x": (0.375, 0.375)}) is constant(exact)


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_float_survives_writing_and_parsing(number):
    assert value(writing.number(number).words) == number


@given(st.permutations(["x", "2*y", "sin(x)", "x^-1", "y^0.5", "pi"]), st.sampled_from("+*"))
def test_any_order_of_terms_or_factors_gives_one_node(parts, sign):
    assert parse(sign.join(parts)) is parse(f" {sign} ".join(sorted(parts)))


@pytest.mark.parametrize(("before", "after"), ["()", ("sin(1+", ")"), ("x^", ""), ("x^(", ")")])
def test_the_limit_on_nesting(before, after):
    parse(before * 200 + "x" + after * 200)
    for levels in (201, 10_000):
        with pytest.raises(InputError, match="200 levels"):
            parse(before * levels + "x" + after * levels)


def test_threads_share_the_room_to_recurse():
    limit = sys.getrecursionlimit()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(parse, ["sin(x+" * 200 + "x" + ")" * 200] * 12))) == 1
    assert sys.getrecursionlimit() == limit


@pytest.mark.long
@pytest.mark.parametrize(("link", "expected"), [("+x", 50_000), ("*x", 1), ("/x", 1), ("--", 1)])
def test_flat_formulas_may_fill_the_limit(link, expected):
    assert value(link * 49_999 + "x" if link == "--" else "x" + link * 49_999, 1.0) == expected


def test_huge_rationals_stay_unexpanded():
    assert parse("9^9^9^9").op == "pow"
    assert parse("+".join(f"1/{k}^400" for k in range(1000, 1500))).op == "add"


def test_the_limit_on_length_is_shared():
    with pytest.raises(InputError, match="100,000"):
        parse("x" + " " * 100_000)
    with pytest.raises(InputError, match="100,000"):
        parse_all(["x" + " " * 60_000] * 2, BOX)


def test_boxes():
    box = parse_box(["y = -pi/2 : 2*pi", "x=0.1:0.1"])
    assert list(box.items()) == [("y", (-math.pi / 2, 2 * math.pi)), ("x", (0.1, 0.1))]
    assert make_box({"x": np.array([0, 1]), "y": ["1/4", Fraction(1, 2)]})["y"] == (0.25, 0.5)
    assert len(make_box({f"x{k}": (0, 1) for k in range(1000)})) == 1000
    with pytest.raises(InputError, match="1,000"):
        make_box({f"x{k}": (0, 1) for k in range(1001)})


@pytest.mark.parametrize(
    "option",
    ["x=1:0", "x=0:inf", "x=nan:1", "x=0:10^400", "x=0:1/0", "x=0:y", "x=0", "x=:1", "2x=0:1"],
)
def test_bad_options(option):
    with pytest.raises(InputError):
        parse_box([option])


@pytest.mark.parametrize(
    "ends", [1, "01", b"01", np.array(1), (0,), (0, None), (0, 10**400), (0, np.complex64(1j))]
)
def test_bad_ranges(ends):
    with pytest.raises(InputError):
        make_box({"x": ends})
