"""Lower bounds hold against exact optima and built networks, and come close to them."""

import itertools
import json
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import netwright
from netwright import InputError, UnreachableError, lower_bound
from netwright.compiler.lower import bound as api, kinks, target
from netwright.compiler.lower.kinks import Window, kinks_forced
from netwright.constructions import sawtooth
from netwright.formula.expr import variable
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.verify import count_pieces

UNIT, SQUARE = {"x": (0, 1)}, {"x": (-1, 1), "y": (-1, 1)}


def teeth(levels):
    return sawtooth(levels).certificate.formulas[0]


def test_units_are_the_best_split_among_layers():
    bound = lower_bound("x", UNIT, 1)
    for depth in range(1, 5):
        shapes = list(itertools.combinations_with_replacement(range(40 if depth < 4 else 9), depth))
        for pieces in range(1, 41):
            best = min(sum(s) for s in shapes if math.prod(n + 1 for n in s) >= pieces)
            assert replace(bound, pieces=pieces).units_at_least(depth) == best
    huge = replace(bound, pieces=10**60)
    assert huge.units_at_least(3) == 3 * (10**20 - 1)
    assert replace(huge, pieces=10**60 + 1).units_at_least(3) == 3 * (10**20 - 1) + 1
    assert huge.units_at_least(10**9) == 200


def test_only_windows_of_opposite_signs_may_overlap():
    assert kinks_forced([Window(0, 2, 1, 1), Window(1, 3, 1, 1)]) == {1: 1, -1: 0}
    assert kinks_forced([Window(0, 2, 1, 1), Window(1, 3, -1, 1)]) == {1: 1, -1: 1}
    assert kinks_forced([Window(0, 1, 1, 2), Window(1, 2, 1, 2), Window(0, 2, 1, 3)])[1] == 4


@pytest.mark.parametrize(("norm", "constant"), [("sup", 8), ("l2", 180**0.5), ("l1", 16)])
@pytest.mark.parametrize("pieces", [1, 2, 7, 100, 12345])
def test_the_square_meets_its_closed_form(norm, constant, pieces):
    best = 1 / (constant * pieces**2)
    assert lower_bound("x^2", UNIT, best * (1 + 1e-12), norm=norm).pieces == pieces
    assert lower_bound("x^2", UNIT, best * (1 - 1e-5), norm=norm).pieces == pieces + 1


def test_an_error_equal_to_the_tolerance_is_allowed():
    assert lower_bound("x^2", UNIT, 2.0**-13).pieces == 32
    assert lower_bound("abs(x)", {"x": (-1, 1)}, 0.5).pieces == 1
    assert lower_bound("abs(x)", {"x": (-1, 1)}, 0.499).units_at_least(1) == 1


@pytest.mark.long
@pytest.mark.parametrize("tol", [1e-1, 1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize(
    ("formula", "span"),
    [
        ("exp(x)", (0, 1)),
        ("sqrt(x)", (0, 1)),
        ("log(x)", (1, 32)),
        ("1/x", (1, 10)),
        ("tanh(x)", (-5, 5)),
    ],
)
def test_one_layer_is_within_five_percent(formula, span, tol):
    built = count_pieces(netwright.compile(formula, {"x": span}, tol, depth=1), *zip(span))
    assert 0.95 * built <= lower_bound(formula, {"x": span}, tol).pieces <= built


@pytest.mark.parametrize(
    ("formula", "span", "integral", "share"),
    [
        ("exp(x)", (0, 1), 2 * (math.exp(0.5) - 1), 0.98),
        ("sqrt(x)", (0, 1), 2, 0.98),
        ("1/x", (1e-6, 1), 999 * 8**0.5, 0.98),
        ("sin(1000*x)", (0, 1), 763, 0.85),
    ],
)
def test_huge_counts_follow_the_integral_of_the_root_of_curvature(formula, span, integral, share):
    assert share <= lower_bound(formula, {"x": span}, 1e-12).pieces * 4e-6 / integral <= 1


def random_formula(random, names, levels):
    if not levels:
        return f"({random.uniform(-2, 2):.2f}*{random.choice(names)} + {random.uniform(-1, 1):.2f})"
    forms = ["sin(3*{})", "abs({})", "tanh({})", "{}^2", "sqrt(abs({}))", "max({}, {})"]
    forms += ["{}*{}", "{} + {}", "1/(1 + {}^2)"]
    parts = (random_formula(random, names, levels - 1) for _ in range(2))
    return f"({random.choice(forms).format(*parts)})"


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.long
def test_no_built_network_is_below_its_bound(seed):
    random = np.random.default_rng(seed)
    box = SQUARE if seed % 3 == 0 else {"x": (-1, 2)}
    formula, tol = random_formula(random, list(box), 2), 10 ** random.uniform(-3, -0.5)
    bound = lower_bound(formula, box, tol)
    means = [lower_bound(formula, box, tol, norm=norm) for norm in ("l2", "l1")]
    for depth in (None, 1, 3):
        try:
            network = netwright.compile(formula, box, tol, depth=depth)
        except UnreachableError:
            assert depth
            continue
        assert bound.pieces <= count_pieces(network, *bound.line)
        for each in (bound, *means):
            assert each.units_at_least(max(network.depth, 1)) <= network.units
            assert each.switching_at_least(max(network.depth, 1)) <= network.switching


def test_kinks_are_counted_without_curvature():
    assert lower_bound("abs(abs(abs(x) - 1) - 0.3)", {"x": (-2, 2)}, 1e-9).pieces == 8
    assert lower_bound(f"3*({teeth(7)})", UNIT, 0.5).pieces == 128


def test_the_line_is_searched_for():
    assert lower_bound("x*y", SQUARE, 1e-6).pieces == 708  # as x² on [-1, 1]
    assert lower_bound("(x - y)^2", SQUARE, 1e-6).pieces == 1415
    assert lower_bound("x^2*(1 + y) + abs(y - 1)", SQUARE, 1e-6).pieces >= 1000
    box = {f"x{k}": (0, 1) for k in range(300)}
    assert lower_bound("+".join(f"{x}^2" for x in box), box, 1e-6).pieces == 6124


def test_the_hardest_output_gives_the_bound():
    bound = lower_bound(["x", "y^2", "4*x^2", "1"], SQUARE, 1e-6)
    assert (bound.output, bound.pieces) == (2, 1415)


@pytest.mark.parametrize("norm", ["sup", "l2", "l1"])
@pytest.mark.parametrize(
    ("formula", "box"),
    [
        ("3", UNIT),
        ("x^2", {"x": (1, 1)}),
        ("(x + y)^2 - x^2 - 2*x*y - y^2 + x/3", {"x": (1e8, 2e8), "y": (0.1, 0.7)}),
        ("sin(x)^2 + cos(x)^2", UNIT),
        ("x", {"x": (-1.7e308, 1.7e308)}),
        ("x^2", {"x": (0, 5e-324)}),
    ],
)
def test_rounding_forces_no_kinks(formula, box, norm):
    assert lower_bound(formula, box, 1e-300, norm=norm).pieces == 1


@pytest.mark.parametrize("norm", ["sup", "l2", "l1"])
@pytest.mark.parametrize("formula", ["exp(1000*x)", "1e300*x^2", "sin(1e15*x)"])
def test_extreme_scales_give_a_bound(formula, norm):
    assert lower_bound(formula, UNIT, 5e-324, norm=norm).units_at_least(2) >= 0


def test_misleading_samples_prove_nothing():
    line = target.Target(Formula.parse("x/3", UNIT).root, ())
    along = target.Segment(line, [variable("x")], np.zeros(1), np.ones(1))
    t = np.linspace(0, 1, 200)
    assert not kinks.triple_windows(kinks.Polygon(along, 1e-3, t, np.sin(50 * t)), 100)


@pytest.mark.parametrize("norm", ["sup", "l2"])
def test_only_points_where_every_output_is_defined_count(norm):
    box = {"x": (-1.0, 1.0)}
    roots = [Formula.parse(text, box).root for text in ("x^2", "0*sqrt(x)")]
    half = lower_bound("x^2", UNIT, 1e-6, norm=norm).pieces
    targets = api._targets(roots, roots[1:], ranges := Ranges(box))
    assert 0.8 * half <= api._best(targets, ranges, 1e-6, norm).pieces <= half


def test_the_mean_is_over_the_whole_box():
    # The best function of M pieces in x, with errors weighted by y, where E y² = 1/3.
    best = math.ceil((1e-6 * 540**0.5) ** -0.5)
    box = {"x": (0, 1), "y": (0, 1)}
    assert 0.95 * best <= lower_bound("x^2*y", box, 1e-6, norm="l2").pieces
    wide = {"x": (0, 1), "y": (-50, 50)}
    assert lower_bound("x^2 + y", wide, 1e-6, norm="l2").pieces == 274
    # On a diagonal of length h, xy is t²; the integral of h⁵ over the diagonals is 1/3.
    for formula in ("x*y", "x*(1 - y)"):
        assert 0.95 * best <= lower_bound(formula, box, 1e-6, norm="l2").pieces <= best


@pytest.mark.parametrize(("norm", "power"), [("l2", 2), ("l1", 1)])
@pytest.mark.parametrize(
    ("formula", "function"), [("exp(3*x)", lambda x: np.exp(3 * x)), ("sqrt(x)", np.sqrt)]
)
def test_mean_bounds_are_below_a_good_fit(formula, function, norm, power):
    pieces, x = 60, np.linspace(1e-9, 1, 400_001)
    density = abs(np.gradient(np.gradient(function(x)))) ** (power / (2 * power + 1))
    cuts = np.searchsorted(np.cumsum(density), density.sum() * np.arange(1, pieces) / pieces)
    misses = [
        function(part) - np.polynomial.Polynomial.fit(part, function(part), 1)(part)
        for part in np.split(x, cuts)
    ]
    error = np.mean(abs(np.concatenate(misses)) ** power) ** (1 / power)
    assert 0.5 * pieces <= lower_bound(formula, UNIT, error, norm=norm).pieces <= pieces


def test_the_sawtooth_bound_holds_against_brute_force():
    cells, fine = 32, 16
    x = (np.arange(cells * fine) + 0.5) / (cells * fine)
    y = sawtooth(3)(x[:, None])[:, 0]
    ends = np.array(list(itertools.product(np.linspace(0, 1, 9), repeat=2)))
    cost = np.full((cells + 1, cells + 1), np.inf)
    for i, j in itertools.combinations(range(cells + 1), 2):
        part, shares = y[i * fine : j * fine], (x[i * fine : j * fine] * cells - i) / (j - i)
        cost[i, j] = abs(ends @ [1 - shares, shares] - part).sum(axis=1).min() / len(x)
    errors = cost[0]
    assert errors[-1] == pytest.approx(0.25)
    for pieces in range(1, 8):
        assert lower_bound(teeth(3), UNIT, errors[-1] + 1e-12, norm="l1").pieces <= pieces
        errors = (errors[:, None] + cost).min(axis=0)


def test_the_sawtooth_separates_depths():
    assert lower_bound(teeth(100), UNIT, 0.49).pieces == 2**100
    assert lower_bound(teeth(100), UNIT, 0.5).pieces == 1
    bound = lower_bound(teeth(100), UNIT, 0.125, norm="l1")
    assert Fraction(1, 4) - Fraction(bound.pieces - 1, 2**101) == Fraction(1, 8)
    assert bound.units_at_least(100) <= sawtooth(100).units < bound.units_at_least(10)
    assert lower_bound(teeth(5), {"x": (0, 0.5)}, 0.1).pieces == 16


@pytest.mark.parametrize(
    ("formula", "tol", "norm"), [("x", 0, "sup"), ("x", 1, "l3"), ("log(x - 1)", 1, "sup")]
)
def test_bad_requests_are_refused(formula, tol, norm):
    with pytest.raises(InputError):
        lower_bound(formula, UNIT, tol, norm=norm)


def test_compile_reports_the_bound_and_survives_without_it(cli, monkeypatch):
    request = "compile", "exp(x)", "--on", "x=0:1", "--tol", 1e-6
    assert json.loads(cli(*request, "--json")[1])["shallow_units_at_least"] == 324
    assert "at least 324 units" in cli(*request)[1]

    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(api, "uniform_bound", exhausted)
    assert json.loads(cli(*request, "--json")[1])["shallow_units_at_least"] == 0
