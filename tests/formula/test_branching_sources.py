"""Branches, conditions and equations from Python functions and from SymPy."""

import itertools
import math

import numpy as np
import pytest
import scipy.special
import sympy

import netwright
from netwright.errors import InputError
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.parser import Formula, parse_condition
from netwright.formula.sources import Untraceable, condition_texts, formula_texts

X, Y, S = sympy.symbols("x y s")
BOX = {"x": (-2.0, 2.0), "y": (-2.0, 2.0)}
GRID = np.array(list(itertools.product(np.arange(-2.0, 3.0), repeat=2)))  # every tie is on it


def values(source, points=GRID):
    """One row for each point, and one column for each output."""
    given = {variable(name): column for name, column in zip(BOX, points.T, strict=True)}
    roots = [Formula.parse(text, BOX).root for text in formula_texts(source, list(BOX))]
    return np.column_stack([np.broadcast_to(sample(root, given), len(points)) for root in roots])


def layers(x, y):
    for top in np.linspace(-1.5, 1.5, 20):
        if x <= top:
            return top * y
    return x


def exhaustive(x, y):
    """It would raise on a path that no point takes."""
    if x < -1:
        z = y
    elif -1 <= x < 1 and y >= x:
        z = x
    elif -1.0 <= x < 1 and x > y:
        z = 3
    elif x >= 1:
        z = x * y
    return z


def clauses(x, y):
    z = np.exp(x / 3) + np.sin(y) * np.cos(x + y) + np.tanh(x - y)
    if -1 < x <= 1 and not y:
        z = z * z
    elif x == y or y > 1:
        z += 1
    return z, (y if x > 0 else 3), x


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.where(x <= y, x, 3 * y) + np.where(np.float64(0) < x, 1, y),
        lambda x, y: np.where(x, 1, y) + np.where(True, x, y),
        lambda x, y: np.where((x > 0) & ~(y >= 1) | (x == y), 2, (x != 1) ^ (y < 0)),
        lambda x, y: np.where(np.logical_and(x, np.logical_not(y > 0)), 1, 5),
        lambda x, y: np.where(np.stack([x, y]) > [0, 1], [x, 2], y),
        lambda x, y: np.select([x < 0, x < 2], [y, x * y], 7),
        lambda x, y: np.piecewise(x, [x < 0, x < 2], [3, lambda t: t * t, np.sin]),
        lambda x, y: np.piecewise(x, np.array([x < 0, x >= 1]), [3, np.sin]),
        lambda x, y: np.piecewise(np.stack([x, y]), [x < 0, y < 1], [3, np.sin]),
        lambda x, y: np.piecewise(np.stack([x, y]), np.stack([x, y]) < 1, [3, np.sin]),
        lambda x, y: np.sign(x) * np.heaviside(x - y, 0.25) + np.sign(np.array([x, y])),
        lambda x, y: (x > 0) * y - (y < 0) + 1 * (x < 1) + (y == x) + (x > y).astype(float),
        lambda x, y: 2.0 ** (x > 0) - ((x > 0) * (y > 0)) / 3 + np.maximum(x > 1, y > 1),
        lambda x, y: np.sinc(x + 0.3) + np.arctan2(y, x + 0.5) + np.i0(x),
        lambda x, y: np.real(scipy.special.lambertw(x + 3)) + scipy.special.jn(1, y),
        lambda x, y: scipy.special.softplus(x) + scipy.special.xlogy(0, y),
        lambda x, y: (x if x > 0 else y, x or 1, max(x, y, 0) - min(x, 1)),
        lambda x, y: (np.max([x, y, 1]), sorted([x, y, 0])[1], np.any(np.array([x, y]) > 0)),
        lambda x, y: sum(k for k in range(-5, 5) if k < x),
        lambda x, y: np.where((x > -np.inf) & (x < 1), y, 3) + (2 if y >= np.inf else x),
        layers,
        exhaustive,
        clauses,
    ],
)
def test_a_trace_takes_the_branch_that_the_function_does(function):
    expected = np.array([np.ravel(function(x, y)) for x, y in GRID], float)

    np.testing.assert_allclose(values(function), expected, rtol=1e-12, atol=1e-15)


def test_paths_share_what_they_compute_alike():
    long, _, same = formula_texts(clauses, list(BOX))

    assert (long.count("tanh"), same) == (1, "x")


def positive_only(s, x):
    if s <= 0:
        raise ValueError("not positive")
    return np.log(s) + s - x


@pytest.mark.parametrize(
    "attempt",
    [
        lambda x: netwright.root(lambda s: positive_only(s, x), 0.1, 5),
        lambda x: np.where(x > 0, x, -np.inf),
        lambda x: 1.0 if np.isclose(x, 0) else x,
        lambda x: np.add(x, [1.0], out=np.zeros(1), where=x > 1).sum(),
        lambda x: len(f"{x:.2f}") * x,
    ],
)
def test_a_handler_that_only_tracing_reaches_is_not_taken_for_the_function(attempt):
    def function(x):
        try:
            return attempt(x)
        except (TypeError, ValueError):
            return 0.0

    assert function(1.5) > 0
    with pytest.raises(Untraceable):
        formula_texts(function, ["x"])


def converging(x, y):
    s = x
    for _ in range(20):
        s -= (change := (s * s - y) / (2 * s))
        if abs(change) < 1e-12:
            break
    return s


def halving(x, y):
    while x > 1:
        x = x / 2
    return x


def guarded(x, y):
    if x > 5:
        raise ValueError("too large")
    return x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (converging, "netwright.root"),
        (halving, "64 paths"),
        (
            lambda x, y: sum(k for k in range(10) if x > k) + sum(k for k in range(10) if y > k),
            "64 paths",
        ),
        (guarded, "too large"),
        (lambda x, y: np.where(x < 5, x, np.nan), "not a finite"),
        (lambda x, y: (x, y) if x > 5 else x, "different numbers"),
        (lambda x, y: math.sin(x) if x > 0 else y, "np.sin"),
        (lambda x, y: (x > 0) + (y > 0), "add up to 1 in NumPy"),
        (lambda x, y: (x > 0) * (y > 0) + (x > y), "add up to 1 in NumPy"),
        (lambda x, y: x > 0 & y, "put each in parentheses"),
        (lambda x, y: x.astype(int), "plain number"),
    ],
)
def test_what_no_formula_says_for_certain_is_left_to_sampling(function, cause):
    with pytest.raises(Untraceable, match=cause):
        formula_texts(function, list(BOX))


@pytest.mark.parametrize(
    "expression",
    [
        sympy.Piecewise((X, X < 0), (Y, (X <= 1) & (Y > X)), (3, sympy.Eq(X, Y)), (X * Y, True)),
        sympy.Piecewise((1, ~((X >= 1) | sympy.Ne(Y, 0))), (2, True)) * X - Y,
        sympy.Piecewise((X, X < Y), (7, sympy.Eq(X, Y)), (Y**2, X > Y)),
        sympy.Piecewise((X, X * Y < 0), (5, (X * Y >= 0) & (X * Y < 1.5)), (Y, X * Y >= 1.5)),
        sympy.Piecewise((X, sympy.Interval(0, sympy.oo).as_relational(Y)), (3, True)),
        sympy.Piecewise((sympy.nan, X > 5), (Y, True)),
        sympy.sign(X) + 3 * sympy.Heaviside(Y) + 9 * sympy.Heaviside(X - Y, 1),
        sympy.real_root(X, 3) + sympy.real_root(Y, 5) + sympy.cbrt(Y + 3),
        sympy.sinc(X + 3) + sympy.atan2(Y, X + 0.5) + sympy.LambertW(X + 2) + sympy.erfinv(Y / 3),
        sympy.gamma(X + 0.5) + sympy.loggamma(Y + 3) + sympy.beta(X + 3, Y + 3),
        sympy.besselj(0, X) + sympy.bessely(1, Y + 3) + sympy.factorial(X + 2),
        sympy.besseli(sympy.Rational(1, 3), X + 3) + sympy.besselk(0.5, Y + 3),
    ],
)
def test_sympy_branches_and_special_functions_keep_their_value(expression):
    expected = [[float(expression.subs({X: int(x), Y: int(y)}))] for x, y in GRID]

    np.testing.assert_allclose(values(expression), expected, rtol=1e-12, atol=1e-15)


def test_a_piecewise_is_defined_just_where_a_case_holds():
    curve = sympy.Piecewise((X**2, (X >= 0) & (X < 1)), (2 * X - 1, (X >= 1) & (X <= 3)))
    gap = sympy.Piecewise((X, X < 1), (X, X > 2))

    network = netwright.compile(curve, {"x": (0, 3)}, 1e-3)

    assert abs(network([[0.5], [3.0]])[:, 0] - [0.25, 5]).max() <= network.certificate.error_bound
    for source, ends in ((curve, (0, 4)), (curve, (-1, 3)), (gap, (0, 3))):
        with pytest.raises(InputError, match="a Piecewise has no value here"):
            netwright.compile(source, {"x": ends}, 1e-3)


@pytest.mark.parametrize(
    "source",
    [
        "y <= x <= 1",
        ["x >= y", "x < 1"],
        [X >= Y, lambda x: x <= 1],
        (X >= Y) & (X <= 1),
        lambda x, y: (x >= y) & (x <= 1),
        lambda x, y: y <= x <= 1,
        lambda x, y: x >= y and not x > 1,
        lambda x, y: [x >= y, x <= 1],
    ],
)
def test_conditions_come_from_every_kind_of_source(source):
    texts = condition_texts(source, list(BOX))

    found = {each.root for text in texts for each in parse_condition(text, BOX)}
    assert found == {Formula.parse(text, BOX).root for text in ("x - y", "1 - x")}


@pytest.mark.parametrize(
    "source", [True, 3, {"x": 1}, lambda x, y: math.sin(x) > y, sympy.Eq(X, Y)]
)
def test_a_bad_condition_is_refused_rather_than_sampled(source):
    with pytest.raises(InputError) as caught:
        condition_texts(source, list(BOX))
    assert not isinstance(caught.value, Untraceable)


def kepler(x, y, sin=np.sin):
    anomaly = netwright.root(lambda s: s - y / 4 * sin(s) - x, -4, 4)
    return anomaly + sin(anomaly)


def nested(x, y):
    def residual(s):
        inner = netwright.root(lambda t: t**3 + t - s, -9, 9)
        long = np.tanh(inner + s / 2) + np.arctan(inner + s) + s
        return long + long + np.maximum(s, 2 * s) - x * y

    return netwright.root(residual, -9, 9)


@pytest.mark.parametrize(
    ("source", "function"),
    [
        (kepler, kepler),
        (nested, nested),
        (lambda: kepler(X, Y, sympy.sin), kepler),
        ("s = solve(s - y/4*sin(s) = x, s, -4, 4); s + sin(s)", kepler),
        ("a = solve(x == e - y/4*sin(e), e, -4, 4); a + sin(a) + log(e) - 1", kepler),
        ("s = x; a = solve(s - y/4*sin(s) - x, s, s - 1, s + 1); a + sin(a)", kepler),
    ],
    ids=["traced", "nested", "sympy", "text", "a constant's name", "a step's name"],
)
def test_an_equation_has_the_root_that_numbers_give(source, function, request):
    source, points = source() if "sympy" in request.node.name else source, GRID[[1, 9, 23]]

    expected = [[function(x, y)] for x, y in points]
    np.testing.assert_allclose(values(source, points), expected, rtol=1e-10)


def test_sympy_may_hold_an_equation_whose_unknown_stays_inside():
    root = sympy.Function("solve")(sympy.Eq(S**3, X), S, -2, 2)

    assert formula_texts(root, list(BOX)) == ["solve(s1^3 - x = 0, s1, -2, 2)"]
    with pytest.raises(InputError, match="the variable s has no range"):
        formula_texts(root + S, list(BOX))
