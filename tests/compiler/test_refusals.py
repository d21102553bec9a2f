"""A refusal of `compile` speaks of the user's request, and its advice can be followed."""

import math
import re

import pytest

import netwright
from netwright import UnreachableError

INTERNAL = "tube|band|narrowest|half the|double each|sampling leaves|hidden layer"
UNIT = {"x": (0, 1)}


def refused(formula, box, **options):
    with pytest.raises(UnreachableError) as refusal:
        netwright.compile(formula, box, **options)
    assert not re.search(INTERNAL, str(refusal.value))
    return str(refusal.value)


def number(pattern, message):
    return float(re.search(pattern.replace("N", r"(\d[\d.e+-]*\d|\d)"), message)[1])


def test_values_near_the_largest_float():
    options = {"rtol": 0.1, "side": "upper", "width": 2}
    message = refused("exp(x)", {"x": (700, 709.7)}, **options)
    top = math.log(number("stay below N", message))

    assert "a relative tolerance of 0.1" in message
    assert "reaches 1.65e+308 at x=709.7" in message
    assert netwright.compile("exp(x)", {"x": (700, top)}, **options).width <= 2


@pytest.mark.long
@pytest.mark.parametrize(("formula", "lo"), [("x^0.001", 0), ("log(30*x*(1-x)^4)", 5e-324)])
def test_a_formula_that_changes_among_the_subnormal_numbers(formula, lo):
    message = refused(formula, {"x": (lo, 0.5)}, tol=1e-3)
    network = netwright.compile(formula, {"x": (number("x=N:0.5 can be met", message), 0.5)}, 1e-3)

    assert "a tolerance of 0.001" in message
    assert "too near 0" in message
    assert network.certificate.error_bound <= 1e-3


@pytest.mark.parametrize(
    ("formula", "ends", "options", "cause"),
    [
        ("x", (1, 1.79e308), {"rtol": 0.99}, "reaches 1.79e+308"),
        ("exp(x)", (700, 709.7), {"tol": 1e-3}, "the formula reaches 1.65e+308"),
        ("exp(x)", (80, 88.7), {"rtol": 0.1, "dtype": "float32"}, 'use `dtype="float64"`'),
        ("log(cosh(x))", (1, 800), {"rtol": 0.1}, "past the range of float64 at x=800"),
        ("log(30*x*(1-x)^4)", (5e-324, 0.1), {"rtol": 0.01}, "changes by 36 between x=4.94e-324"),
        ("abs(x-0.5)+1e-320", (0, 1), {"rtol": 0.1}, "falls to 1e-320 at x=0.5"),
        ("(exp(x)-1)/x", (1e-20, 1e-20), {"tol": 1e-3}, "digits to rounding at x=1e-20"),
    ],
)
def test_the_cause_is_named_where_no_tolerance_helps(formula, ends, options, cause):
    message = refused(formula, {"x": ends}, **options)

    assert cause in message
    assert "aise the tolerance" not in message


@pytest.mark.parametrize(
    ("formula", "options", "advice"),
    [
        ("x^2", {"side": "upper"}, "best possible is N"),
        ("x^2", {"side": "lower", "depth": 1}, "best possible is N"),
        ("x^2", {"side": "upper", "activation": "tanh"}, "N can be met"),
        ("exp(x)", {"side": "upper", "activation": "tanh", "rtol": 1e-9}, "`tol=N` it can be met"),
        (lambda x: math.erf(x), {}, "N can be met"),
    ],
)
def test_a_share_of_the_tolerance_is_never_quoted(formula, options, advice):
    message = refused(formula, UNIT, tol=1e-9, dtype="float32", **options)
    tol = number(advice, message)
    network = netwright.compile(formula, UNIT, tol, dtype="float32", **options)

    assert "tolerance of 1e-09 was not proved" in message
    assert network.certificate.error_bound <= tol + 1e-8 < 1e-2


def test_the_advice_on_too_many_units_counts_the_side():
    def advice(**options):
        with pytest.raises(UnreachableError, match="the limit is 10,000,000") as refusal:
            netwright.compile("sin(1e6*x)", UNIT, depth=1, **options)
        return number("tolerance to about N", str(refusal.value))

    assert advice(tol=2e-6, side="upper") == pytest.approx(2 * advice(tol=1e-6), rel=0.1)


def test_a_quotient_near_the_largest_float_is_refused_in_words():
    assert "reaches 1e+308" in refused("x/y", {"x": (-1e300, 1e300), "y": (1e-8, 1)}, tol=1e303)


def test_a_tolerance_past_the_dtype_shifts_nothing_out_of_it():
    network = netwright.compile("x^2", UNIT, 1e300, side="lower", dtype="float32")

    assert -1e300 <= float(network([0.5]).item()) <= 0.25


def test_the_advice_on_a_sampled_function_counts_the_side():
    def rounded(x):
        return round(math.sin(x), 4)

    message = refused(rounded, UNIT, tol=1e-6, side="upper")
    tol = number("tolerance of about N", message)

    assert netwright.compile(rounded, UNIT, tol, side="upper").certificate.error_bound <= tol
    assert "no tolerance below 1 " in refused(lambda x: float(x > 0.3), UNIT, tol=0.1, side="upper")
