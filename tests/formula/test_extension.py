"""Branches and removable singularities, against mpmath, in every command that takes them."""

import json
import math
import re

import _hunt
import numpy as np
import pytest
import sympy

import netwright
from netwright import verify
from netwright.errors import InputError, UnreachableError

X = {"x": (-2.0, 3.0)}
FROM_ZERO = {"x": (0.0, 2.0)}
XY = {"x": (-2.0, 2.0), "y": (-1.0, 2.0)}
AB = {"a": (1.0, 5.0), "b": (1.0, 5.0)}

LIMITS = [
    ("sin(x)/x", X, ["x = 0"]),
    ("(x - sin(x))/x^3", X, ["x = 0"]),
    ("coth(x) - 1/x", X, ["x = 0"]),
    ("1/log(x) - 1/(x - 1)", {"x": (0.5, 2)}, ["x = 1"]),
    ("0.1*(x + 0.4)/(1 - exp(-(x + 0.4)/10))", X, ["x = -0.4"]),
    ("(sqrt(4 + 2*x) - 2)/x", X, ["x = 0"]),
    ("(x^3 - 8)/(x - 2)", X, ["x = 2"]),
    ("(2*besselj(1, x)/x)^2 + erf(x)/x", X, ["x = 0"]),
    ("cos(pi*x)/(1 - 4*x^2)", {"x": (-1, 1)}, ["x = -0.5", "x = 0.5"]),
    ("-x*log2(x) - (1 - x)*log2(1 - x)", {"x": (0, 1)}, ["x = 0", "x = 1"]),
    ("x^x + sqrt(x)*log(x)^2", FROM_ZERO, ["x = 0"]),
    ("(1 + x)^(1/x)", FROM_ZERO, ["x = 0"]),
    ("exp(-1/x) + atan(1/x)", FROM_ZERO, ["x = 0"]),
    ("1/(1 + (2/x)^2.5)", FROM_ZERO, ["x = 0"]),
    ("(a - b)/(log(a) - log(b))", AB, ["a = b"]),
    ("(sin(a + b - 3) - sin(a))/(b - 3)", AB, ["b = 3"]),
    ("(a^(b - 2) - 1)/(b - 2)", AB, ["b = 2"]),
    ("(1 - exp(-x*y))/(x*y)", XY, ["x = 0", "y = 0"]),
    ("x*log(abs(x)) + x^2*log(x^2)^2", X, ["x = 0"]),
    ("(1 - x^2)/(4*x)*log(abs((1 + x)/(1 - x)))", {"x": (0.5, 2)}, ["x = 1"]),
    ("abs(x)*log(abs(x))", X, ["abs(x) = 0"]),
    ("(atan(a) - atan(b))/(a - b)", AB, ["a = b"]),
    ("(1 - sin(x))/cos(x)", FROM_ZERO, ["x = 1.5707963267948966"]),
    ("where(x > 0, sin(sqrt(x))/sqrt(x), sinh(sqrt(-x))/sqrt(-x))", X, ["x = 0"]),
    ("1/(x^5*(exp(1/x) - 1))", FROM_ZERO, ["x = 0"]),
    ("exp(3/x)/(x*(exp(3/x) - 1))^2", FROM_ZERO, ["x = 0"]),
    ("exp(-a^2/(4*x))/sqrt(x)", FROM_ZERO | {"a": (0.5, 2)}, ["x = 0"]),
    ("2*(exp(-x^2) + x^2 - 1)/x^4", FROM_ZERO, ["x = 0"]),
    ("normpdf(x)/(1 - normcdf(x))", {"x": (0, 7)}, []),
    ("expm1(x)/x", {"x": (1e-12, 1)}, []),
]
BRANCHES = [
    ("where(x == 0, 1, sin(x)/x)", X),
    ("1 if abs(x) < 1e-8 else sin(x)/x", X),
    ("where(x > 0, x*log(x), 0)", X),
    ("where(x > 1, 1/x, x)", X),
    ("where(x >= 0, sqrt(x), log(x))", FROM_ZERO),
    ("where(abs(x) < 1, exp(-1/(1 - x^2)), 0)", X),
    ("0 if x < 0 else x^2 if x < 1 else 2*x - 1 if x < 2 else 3", X),
    ("where(x < 0 or x > 1, 0, sqrt(x*(1 - x)))", X),
    ("where(x^2 < 2, cos(pi*x/sqrt(8)), 0)", X),
    ("(x > 0)*x^2 + (x <= 0)*sin(x)", X),
    ("sign(x)*(abs(x)^1.5 + 0.008)", X),
    ("where(x > 0, x + 0.01*y/2, x^2)", XY),
    ("where(x > 0 and y > 0, x*y, 0)", XY),
    ("where(x^2 + y^2 < 1, sqrt(1 - x^2 - y^2), 0)", XY),
    ("where(x > 1, log(x + y + 1), log(y + 2)*x)", {"x": (-3, 2), "y": (0, 1)}),
    ("where(a == b, a, (a - b)/log(a/b))", AB),
    ("atan2(y, x)", {"x": (-2, -1), "y": (0, 1)}),
    ("cos(2*atan2(y, x))", {"x": (-2, -1), "y": (-1, 1)}),
]


def hunted(network, folder):
    netwright.save(network, folder / "f.onnx")
    return _hunt.hunt(folder / "f.onnx", _hunt.QUICK)


@pytest.mark.long
@pytest.mark.parametrize(("text", "box", "places"), LIMITS)
def test_a_removable_singularity_takes_its_limit(text, box, places, tmp_path):
    network = netwright.compile(text, box, 1e-2)

    assert sorted(network.certificate.singularities) in (places, ["b = a"] * len(places))
    assert not network.certificate.clamped
    assert 0 < hunted(network, tmp_path) <= 1
    assert netwright.load(tmp_path / "f.onnx").certificate == network.certificate


@pytest.mark.long
@pytest.mark.parametrize(("text", "box"), BRANCHES)
def test_a_branch_need_be_defined_only_where_it_is_taken(text, box, tmp_path):
    assert 0 < hunted(netwright.compile(text, box, 1e-2), tmp_path) <= 1


@pytest.mark.parametrize(
    ("text", "box", "place"),
    [
        ("sin(x)/x^2", X, "x=0"),
        ("x/abs(x)", X, "x=0"),
        ("exp(-1/x)", X, "x=0"),
        ("x*exp(1/x)", FROM_ZERO, "x=0"),
        ("log(x)", FROM_ZERO, "x=0"),
        ("x*log(x)", X, "x=-2"),
        ("sin(x)/x/(x - 1)", X, "x=[01]"),
        ("relu(x)/relu(x)", X, "x="),
        ("(x - x)/(x - x)", X, "x="),
        ("relu(x + 1.99999)/relu(x + 1.99999)", X, "x=-2"),
        ("1/x - 1/x + 1/relu(y) - 1/relu(y)", XY, "x=0"),
        ("x^1.5*x^-0.5", {"x": (-0.01, 1)}, "x=-0.01"),
        ("log(x) - log(x) + x", {"x": (-0.01, 1)}, "x=-0.01"),
        ("where(x > 0, sqrt(x)*log(x - 5)^0, 0)", X, "x="),
        ("x*y/(x^2 + y^2)", XY, "x=0, y=0"),
        ("where(x > 0, log(x), 0)", X, "x=0"),
        ("where(x > 0.5, log(x - 1), 0)", X, r"x=0\.[5-9]"),
        ("where(x > 0, 1/(x - 1), -1)", X, "x=1"),
        ("atan2(y, x)", XY, "x=0, y=0, and jumps"),
    ],
)
def test_a_pole_or_a_gap_is_bad_input(text, box, place):
    with pytest.raises(InputError, match=f"undefined.* at {place}"):
        netwright.compile(text, box, 1e-2)


def test_an_equation_in_a_condition_that_is_dropped_must_have_its_root():
    with pytest.raises(InputError, match="has no root"):
        netwright.minimize("where(solve(s^3 + s = x, s, 0, 2) > -1, x, 0)", X, 1e-2)


@pytest.mark.parametrize(
    ("text", "box", "options", "words"),
    [
        ("sign(x)", X, {"tol": 0.1}, "by 2 at x=0,"),
        ("sin(x) + 0.1*(x > 1)", X, {"tol": 0.01}, "by 0.1 at x=1,"),
        ("sin(x) + 0.1*(x > 1)", X, {"tol": 0.06, "side": "upper"}, "by 0.1 at x=1,"),
        ("where(x == 0, 1, x*y)", XY, {"tol": 0.1}, "by 1 at x=0,"),
        ("a*b + (a > 2) + (a > 3) - (b > 2)/2", AB, {"tol": 0.1}, "by 1 at a=[23],"),
        ("where(a < 2, a*b, 2.1*b)", AB, {"rtol": 0.01}, "at a=2,"),
        ("atan2(y, x)", {"x": (-2, -1), "y": (-1, 1)}, {"tol": 1}, "by 6.28 at .*y=0,"),
    ],
)
def test_a_jump_is_refused_with_a_tolerance_that_does(text, box, options, words, tmp_path):
    with pytest.raises(UnreachableError, match=f"jumps .*{words}") as refusal:
        netwright.compile(text, box, **options)

    name, value = re.search(r"`(r?tol)=([^`]*)` would do", str(refusal.value)).groups()
    assert hunted(netwright.compile(text, box, **options | {name: float(value)}), tmp_path) > 0.5


def test_a_switch_that_its_branches_do_not_name_costs_few_units():
    network = netwright.compile("where(x^2 < 2, cos(pi*x/sqrt(8)), 0)", X, 1e-6)

    assert network.units < 150  # one layer takes 600


def test_smooth_units_absorb_a_jump_along_a_line():
    network = netwright.compile("x*y + 0.004*(x > y)", XY, 0.05, activation="tanh")
    x, y = np.random.default_rng(0).uniform([-2, -1], [2, 2], (2000, 2)).T

    errors = network(np.column_stack([x, y]))[:, 0] - x * y - 0.004 * (x > y)
    assert abs(errors).max() <= network.certificate.error_bound


BOTH = "where(x > 0, sin(x)/x + 0.004, 1 + x^2)"


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [{"depth": 1}, {"width": 4}, {"side": "lower"}, {"rtol": 0.01}, {"dtype": "float32"}],
)
def test_every_path_takes_a_limit_and_a_small_jump(options, tmp_path):
    assert 0 < hunted(netwright.compile(BOTH, X, 0.02, **options), tmp_path) <= 1


def test_smooth_units_take_them_too():
    network, x = netwright.compile(BOTH, X, 0.02, activation="tanh"), np.linspace(-2, 3, 501)

    exact = np.where(x > 0, np.sinc(x / np.pi) + 0.004, 1 + x**2)
    assert abs(network(x[:, None])[:, 0] - exact).max() <= network.certificate.error_bound


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "box"),
    [
        ("x - sin(x)", {"x": (1e-3, 1)}),
        ("sqrt(1 + x) - 1", {"x": (1e-30, 1)}),
        ("(sqrt(1 + x) - 1)/x", {"x": (1e-14, 1)}),
        ("1 - sqrt(1 - x^2)", {"x": (1e-10, 1)}),
        ("log(1 + x)", {"x": (1e-12, 10)}),
        ("1 - erf(x)", {"x": (0, 5)}),
        ("1 + tanh(x)", {"x": (-15, 0)}),
        ("2 - 2*sigmoid(x)", {"x": (0, 35)}),
        ("(-b + sqrt(b^2 - 4*c))/2", {"b": (10, 1e6), "c": (0.1, 1)}),
    ],
)
def test_a_relative_error_survives_cancellation(text, box, tmp_path):
    assert 0 < hunted(netwright.compile(text, box, rtol=1e-2), tmp_path) <= 1


def test_a_multiple_of_a_product_may_reach_the_edge_of_a_domain(tmp_path):
    network = netwright.compile("acos(2*x*y)", {"x": (0, 1), "y": (0, 0.5)}, 1e-2)

    assert 0 < hunted(network, tmp_path) <= 1


@pytest.mark.parametrize(
    ("text", "box"), [(BOTH, X), pytest.param("(a - b)/log(a/b)", AB, marks=pytest.mark.long)]
)
def test_the_search_proves_and_refutes(text, box):
    network = netwright.compile(text, box, 0.02)

    assert verify.check_formula(network, text, box, 0.03).verdict == "proved"
    assert verify.check_formula(network, text, box, 1e-3).verdict == "refuted"


@pytest.mark.parametrize(
    ("text", "box", "least"),
    [
        ("x*log(x)", FROM_ZERO, -1 / math.e),
        ("-sin(x)/x", X, -1.0),
        ("where(x > 1, x - 3, x^2)", X, -2.0),
        ("(a - b)/log(a/b)", AB, 1.0),
    ],
)
def test_minimize_brackets_the_least_value(text, box, least):
    found = netwright.minimize(text, box, 1e-3)

    assert found.lower <= least <= found.upper <= found.lower + 1e-3


def test_the_frontier_and_its_lower_bounds(cli):
    status, out, _ = cli("frontier", BOTH, "--on", "x=-2:3", "--tol", 0.01, "--json")

    points = json.loads(out)["points"]
    assert status == 0
    assert points[0]["depth"] == 1
    assert 2 <= netwright.lower_bound(BOTH, X, 0.01).units_at_least(1) <= points[0]["units"]


def test_sympy_and_numpy_give_the_same_network():
    x = sympy.Symbol("x")
    sources = (
        "where(x > 0, sin(x)/x, 1)",
        sympy.Piecewise((sympy.sin(x) / x, x > 0), (1, True)),
        lambda x: np.where(x > 0, np.sin(x) / x, 1),
    )

    text, *others = (netwright.compile(source, X, 1e-3) for source in sources)

    assert [other.certificate.error_bound for other in others] == [text.certificate.error_bound] * 2


def test_the_command_lists_the_limits(cli):
    status, out, _ = cli("compile", "sin(x)/x", "--on", "x=-1:1", "--tol", 1e-3)

    assert (status, "the limit is taken at x = 0" in out) == (0, True)
