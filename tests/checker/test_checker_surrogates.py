"""Chebyshev series, and the distance between a node and its surrogate, against known values."""

import math

import mpmath as mp
import numpy as np
import pytest
from flint import fmpq, fmpq_poly, fmpz_poly
from memory import traced

from netwright.checker.formulas import Graph
from netwright.checker.gadgets.surrogates import Distance
from netwright.checker.identities import Facts
from netwright.checker.intervals import ONE, Interval, exact
from netwright.checker.parser import parse, parse_condition
from netwright.checker.series.chebyshev import MAX_ORDER, chebyshev
from netwright.checker.taylor import Jet
from netwright.checker.untrusted import BadFile, work_limit

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize(("degree", "decay"), [(0, 1.0), (1, 1.0), (9, 1.0), (70, 0.7)])
def test_a_series_encloses_its_exact_taylor_coefficients(degree, decay):
    random, (lo, hi) = np.random.default_rng(degree), (-0.3, 2.1)
    numbers = [exact(c) for c in random.normal(size=degree + 1) * decay ** np.arange(degree + 1)]
    in_t = sum(fmpq_poly(fmpz_poly.chebyshev_t(j)) * c for j, c in enumerate(numbers))
    derivative = in_t(fmpq_poly([-exact(lo) - exact(hi), 2]) / (exact(hi) - exact(lo)))
    points = np.r_[lo, hi, random.uniform(lo, hi, 22)]
    reach = 10.0 ** random.uniform(-9, 0.5, (2, 24)) * (np.arange(24) % 3 > 0)
    cells = Interval(points - reach[0], points + reach[1]).clip(Interval(lo, hi))

    jet = chebyshev(exact(lo), exact(hi), *numbers).expand(Jet([cells, ONE], MAX_ORDER))

    for k in range(MAX_ORDER + 1):
        for i, places in enumerate(zip(cells.lo, points, cells.hi, strict=True)):
            values = [derivative(exact(x)) for x in places]
            assert exact(jet[k].lo[i]) <= min(values)
            assert max(values) <= exact(jet[k].hi[i])
        derivative = derivative.derivative() / (k + 1)
    assert (jet[0].hi - jet[0].lo)[::3].max() < 1e-12


def test_a_series_on_many_cells_does_not_hold_all_its_terms_at_once():
    function, x = chebyshev(*map(fmpq, [-1, 1] + [0] * 512 + [1])), np.linspace(-0.9, 0.9, 40_000)
    with traced() as memory:
        found = function.enclose(Interval(x))

    assert abs(found.middle - np.cos(512 * np.arccos(x))).max() < 1e-10
    assert memory.peak < 512 * x.nbytes / 3


def test_the_range_of_a_series_is_tight_and_it_is_rough_past_its_ends():
    function = chebyshev(*map(fmpq, [-1, 1] + [0] * 20 + [1]))

    assert 1 <= function.enclose(Interval(-1.0, 1.0)).magnitude < 1.15
    assert function.expand(Jet([Interval(0.5, 1.5), ONE], 2))[1].magnitude == math.inf


@pytest.mark.parametrize(
    "numbers",
    [(0, 1), (1, 1, 1), (1, 0, 1), (0, 1, fmpq(1, 3)), (0, 1, 2**600), (0, 1, *[1] * 514)],
)
def test_a_malformed_series_is_refused(numbers):
    with pytest.raises(BadFile):
        chebyshev(*map(fmpq, numbers))


def distance(formula, surrogate, points=6, inputs="xy", where=None):
    """On the unit box."""
    graph, ends = Graph(len(inputs)), [[0.0, 1.0]] * len(inputs)
    facts = Facts(graph, Interval(*np.array(ends).T), {"nodes": [], "ranges": []})
    names = dict(zip(inputs, graph.variables, strict=True))
    if where:
        facts.restrict(parse_condition(graph, where, names), ends)
    nodes = (facts.define(parse(graph, f, names), is_given=True) for f in (formula, surrogate))
    return Distance(facts, *nodes, points)


def even(generations, inputs=2):
    return "".join(str(k % inputs) * 2**k for k in range(generations)) + "." * 2**generations


PAIRS = [  # with the largest difference on the unit box
    ("exp(x*y)", "1 + x*y + (x*y)^2/2", mp.e - 2.5),
    ("sin(x + y)", "sin(x)*cos(y) + cos(x)*sin(y) + 1e-9*x*(1 - x)", 0.25e-9),
    ("x*y + sin(9*x)*sin(7*y)/1000", "x*y", 1e-3),
    ("1/(x + 0.5)", "2 - 4*x/3", 8 / 3 - 4 / mp.sqrt(3)),
]


@pytest.mark.parametrize(("formula", "surrogate", "largest"), PAIRS)
def test_the_bound_holds_on_any_cells_and_is_tight_on_fine_ones(formula, surrogate, largest):
    inputs = 1 + ("y" in formula)
    for points, generations in [(2, 0), (2, 4), (3, 2), (5, 1)]:
        assert distance(formula, surrogate, points).replay(even(generations, inputs)) >= largest

    assert largest <= distance(formula, surrogate, 10).replay(even(4, inputs)) < 1.25 * largest


def test_three_inputs_are_each_interpolated():
    bound = distance("exp(x + y - z)", "exp(x)*exp(y)*exp(-z) + z^3*y/1e4", 8, "xyz")

    assert 1e-4 <= bound.replay(even(3, 3)) < 1.35e-4


@pytest.mark.parametrize(
    "hidden",
    [
        "exp(-1e8*((x - 0.3137)^2 + (y - 0.7)^2))",
        "exp(-1e8*(y - 0.7)^2)",
        "max(0, 1 - 1e4*abs(x - 0.3137))",
        "32*x^6 - 48*x^4 + 18*x^2 - 1",
        "cos(6*acos(2*y - 1))",
    ],
)
def test_what_the_points_do_not_see_is_still_bounded(hidden):
    for generations in (0, 4):
        assert distance(f"x*y + {hidden}", "x*y").replay(even(generations)) >= 1


def test_a_polynomial_that_is_zero_at_every_point_is_bounded_by_its_remainder():
    bound = distance("x*y + 8*(2*y - 1)^4 - 8*(2*y - 1)^2 + 1", "x*y", 4)
    cell = bound.box

    assert bound.interpolants(cell) < 1e-12
    assert bound.remainders(cell).ravel() == pytest.approx([0, 3], abs=1e-6)


def test_cells_outside_the_conditions_are_left_out():
    formula, tree = "x*y + exp(-200*((x - 1)^2 + (y - 1)^2))", even(6)

    assert distance(formula, "x*y").replay(tree) >= 1
    assert math.exp(-100) <= distance(formula, "x*y", where="x + y <= 1").replay(tree) < 1e-9


def test_a_part_that_may_be_undefined_on_a_cell_is_not_interpolated():
    bound = distance("x + 0*sqrt(x - y)", "x", where="x >= y")

    assert np.isinf(bound.remainders(bound.box)).all()


def test_sizes_and_work_are_limited():
    for points, inputs in [(1, "xy"), (17, "xy"), (12, "wxyz"), (2, "vwxyz")]:
        with pytest.raises(BadFile):
            distance("*".join(inputs), "0", points, inputs)
    bound = distance("exp(x*y)", "1 + x*y", 16)
    with work_limit(1e6), pytest.raises(BadFile, match="work"):
        bound.replay(even(12))
