"""Roots of equations as nodes: their values in every arithmetic, and where they are refused."""

import mpmath
import numpy as np
import pytest

from netwright.errors import InputError, UndecidedError
from netwright.formula import implicit
from netwright.formula.brackets import check_roots
from netwright.formula.evaluate import enclose, expand, sample
from netwright.formula.expr import variable
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.formula.secants import Secants
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet

Y = variable("y")
# Each with the range of y, and its root in closed form.
ROOTS = [
    ("solve(x*exp(x) = y, x, 0, 3)", (0.1, 10), lambda y: mpmath.lambertw(y).real),
    ("solve(y = 1/x^2, x, 1e-3, 1e3)", (0.1, 10), lambda y: y**-0.5),
    ("solve(x^2 + y*x = 1, x, 0, 1/y)", (0.5, 3), lambda y: (mpmath.sqrt(y * y + 4) - y) / 2),
    ("solve(y*sinh(x) = 1 - y, x, -9, 9)", (0.1, 3), lambda y: mpmath.asinh((1 - y) / y)),
    # Not monotone, and with other roots outside its range.
    ("solve(cos(x) = y, x, -1, 3)", (-0.9, 0.5), mpmath.acos),
    ("solve(solve(x^3 = u, x, 0.1, 9) = y, u, 0.5, 30)", (1, 2), lambda y: y**3),
]


def checked(text, box):
    return check_roots(Formula.parse(text, box), Ranges(box))


@pytest.mark.parametrize(("text", "ends", "exact"), ROOTS)
def test_samples_and_enclosures_hold_the_root(text, ends, exact):
    root, edges = Formula.parse(text, {"y": ends}).root, np.linspace(*ends, 13)
    with mpmath.workdps(40):
        values = [exact(mpmath.mpf(y)) for y in edges]
    at_points = enclose(root, {Y: Interval(edges)})
    on_cells = enclose(root, {Y: Interval(edges[:-1], edges[1:])})

    np.testing.assert_allclose(sample(root, {Y: edges}), np.array(values, float), 1e-13, 1e-15)
    assert all(at_points.lo[k] <= value <= at_points.hi[k] for k, value in enumerate(values))
    assert (at_points.hi - at_points.lo < 1e-13).all()
    for part in (values[:-1], values[1:]):
        assert all(on_cells.lo[k] <= value <= on_cells.hi[k] for k, value in enumerate(part))


@pytest.mark.parametrize(("text", "ends", "exact"), ROOTS[:5])
def test_jets_hold_the_taylor_coefficients(text, ends, exact):
    root, y = Formula.parse(text, {"y": ends}).root, 0.4 * ends[0] + 0.6 * ends[1]
    jet = expand(root, {Y: Jet([Interval(y - 1e-9, y + 1e-9), Interval(1.0)], 4)})

    with mpmath.workdps(40):
        for k, coefficient in enumerate(mpmath.taylor(exact, y, 4)):
            assert float(jet[k].lo) <= coefficient <= float(jet[k].hi) < float(jet[k].lo) + 1e-4


@pytest.mark.parametrize(
    ("text", "cell"),
    [("solve(x = y, x, 0, 1)", (0.9, 1.1)), ("solve(x^3 - x = y, x, -2, 2)", (0.3, 0.5))],
)
def test_a_cell_on_part_of_which_the_root_is_undefined_has_no_slope(text, cell):
    jet = expand(
        Formula.parse(text, {"y": cell}).root, {Y: Jet([Interval(*cell), Interval(1.0)], 1)}
    )

    assert jet[1].magnitude == np.inf


def test_the_range_of_the_secant_holds_its_samples():
    box = {"p": (0.5, 5.0), "t": (1.5, 2.0)}
    root = Formula.parse("solve((p + 3/v^2)*(3*v - 1) = 8*t, v, 0.34, 50)", box).root
    secants, random = Secants(root, Ranges(box)), np.random.default_rng(0)
    given = {variable(name): random.uniform(*ends, 5000) for name, ends in box.items()}
    (p, t), v = given.values(), random.uniform(secants.span.lo, secants.span.hi, 5000)
    slopes = ((p + 3 / v**2) * (3 * v - 1) - 8 * t) / (v - sample(root, given))

    assert 0 < secants.slopes.lo <= slopes.min() <= slopes.max() <= secants.slopes.hi


def test_an_equation_is_brought_to_one_parameter_where_it_can_be():
    box = {"Q": (1.0, 2.0), "n": (1.0, 2.0), "S": (1.0, 2.0)}
    root = Formula.parse("solve(Q = (1/n)*y^(5/3)*sqrt(S), y, 0, 9)", box).root

    assert len(root.args) == 3
    assert root is Formula.parse("solve(Q = (1/n)*h^(5/3)*sqrt(S), h, 0, 9)", box).root


@pytest.mark.parametrize(
    ("text", "box"),
    [
        ("solve(x*exp(x) = y, x, 0, 3)", {"y": (0.0, 10.0)}),
        ("solve(x - k*sin(x) = y, x, 0, pi)", {"y": (0.0, np.pi), "k": (0.0, 0.9)}),
        ("solve(y - x = 1e-12*(exp(x/0.026) - 1), x, 0, 1)", {"y": (0.0, 5.0)}),
        ("solve(x^(5/3) = y, x, 0, 9)", {"y": (1.0, 2.0)}),
    ],
)
def test_roots_are_proved_up_to_their_ends(text, box):
    assert checked(text, box) == []


def test_a_double_root_at_an_end_counts_as_clamped():
    text = "solve(y = (1/M)*((2/2.4)*(1 + 0.2*M^2))^3, M, 1, 10)"

    assert checked(text, {"y": (1.0, 25.0)}) == [text]


@pytest.mark.parametrize(
    ("text", "ends", "words"),
    [
        ("solve(x*exp(x) = y, x, 0, 1)", (0.0, 10.0), "has no root at y=5"),
        ("solve(x^2 = y, x, -3, 3)", (3.0, 5.0), "more than one root at y=4: x=-2 and x=2"),
        ("solve(x^3 - x = y, x, -2, 2)", (0.38, 5.0), "more than one root at y=0.38"),
        ("solve(1/x = y, x, -3, 2)", (1.0, 4.0), "undefined at y=2.5, at or next to x=0;"),
        ("solve(sqrt(x) = y, x, -1, 9)", (1.0, 2.0), "undefined at y=1.5, at or next to x=-1;"),
        ("solve(x = y, x, 3, -3)", (1.0, 2.0), "give its lower end first"),
        ("solve(y = 1, x, 0, 1)", (1.0, 2.0), "does not contain x"),
        ("solve(x + sign(x) = y, x, -9, 9)", (2.0, 3.0), "a branch that depends on x"),
    ],
)
def test_refusals_name_a_point(text, ends, words):
    with pytest.raises(InputError, match=words):
        checked(text, {"y": ends})


def test_a_root_at_which_the_slope_vanishes_is_undecided():
    with pytest.raises(UndecidedError, match="cross only once"):
        checked("solve(x^3 = y, x, -2, 2)", {"y": (-1.0, 1.0)})


def test_roots_of_plain_functions():
    roots = implicit.bracketed_root(lambda x: np.array([2.0, 9.0, 100.0]) - x * x, 0, 3)

    np.testing.assert_allclose(roots, [np.sqrt(2), 3, np.nan], rtol=1e-15)


@pytest.mark.parametrize(
    "text", ["solve(sin(s)*(s - y) = 0, s, 0.5, pi)", "solve((s - 0.1)*(s - y) = 0, s, 0.1, 3)"]
)
def test_a_second_root_at_a_rounded_end_is_not_taken_as_clamped(text):
    with pytest.raises(UndecidedError, match="just one root"):
        checked(text, {"y": (1.0, 2.0)})
