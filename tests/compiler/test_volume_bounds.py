"""Bounds by volume hold against convex sets, meshes and networks that exist, and come close."""

import itertools
import json
import math

import numpy as np
import pytest
import sympy
from scipy.optimize import linprog
from scipy.spatial import ConvexHull

import netwright
from netwright import lower_bound
from netwright.compiler.lower import volume
from netwright.compiler.lower.regions import count_regions
from netwright.compiler.lower.result import Regions
from netwright.formula.expr import variable
from netwright.formula.hessian import hessian
from netwright.formula.parser import Formula
from netwright.rigor.interval import Interval

SQUARE = {"x": (-1, 1), "y": (-1, 1)}
CUBE = dict.fromkeys("xyz", (0.5, 1.5))
SMOOTH = [
    "x*y + z^2",
    "x^2*y/z^3 + sqrt(x*z)",
    "exp(-x*y)*sin(3*z + x)",
    "x^y + log(y + z)^2",
    "(x*y + 1)^2/(x*y + z) - pi*tanh(z)",
    "x^2 + 2*y^2 + 3*z^2 + x*y*z/5",
]


def cube(count, span=(-1, 1), name="x"):
    return {f"{name}{k}": span for k in range(count)}


def log2_regions(*request, **options):
    return max((r.log2_count for r in lower_bound(*request, **options).regions), default=0)


def enclosed(text, lo, hi, moving="xyz"):
    cells = {variable(name): Interval(lo[:, j], hi[:, j]) for j, name in enumerate("xyz")}
    return hessian(Formula.parse(text, CUBE).root, cells, list(map(variable, moving)))


@pytest.mark.parametrize("text", SMOOTH)
@pytest.mark.parametrize("moving", ["xyz", "zx"])
def test_hessians_hold_sympys_and_shrink_with_the_cell(text, moving):
    random = np.random.default_rng(0)
    lo, sides = random.uniform(0.5, 1.4, (20, 3)), np.geomspace(1e-9, 0.1, 20)[:, None]
    found = enclosed(text, lo, lo + sides, moving)
    exact = sympy.hessian(sympy.sympify(text), sympy.symbols(list(moving)))
    at = sympy.lambdify(sympy.symbols("x y z"), exact)
    truth = np.array([at(*point) for point in lo + sides * random.uniform(size=lo.shape)])

    assert ((found.lo - 1e-12 <= truth) & (truth <= found.hi + 1e-12)).all()
    assert (found.hi - found.lo)[0].max() < 1e-4


@pytest.mark.parametrize("text", ["abs(x - y)*z", "max(x*z, y*z)", "sqrt((x - y)^2) + x*z"])
def test_a_kink_leaves_the_hessian_unbounded(text):
    lo = np.array([[0.9, 0.9, 0.9], [1.2, 0.6, 0.9]])
    sizes = enclosed(text, lo, lo + 0.1).magnitude.max(axis=(1, 2))

    assert np.isfinite(sizes).tolist() == [False, True]


def affine_error(function, corners, random):
    """No affine function is closer to `function` on the hull of the corners."""
    pairs = [(a + b) / 2 for a, b in itertools.combinations_with_replacement(corners, 2)]
    points = np.vstack([pairs, random.dirichlet(np.ones(len(corners)), 100) @ corners])
    values, ones = function(*points.T), np.ones((len(points), 1))
    plane = np.hstack([points - points.mean(0), ones])
    values = 1e6 * (values - plane @ np.linalg.lstsq(plane, values)[0])
    rows = np.block([[plane, -ones], [-plane, -ones]])
    cost = np.eye(rows.shape[1])[-1]
    return linprog(cost, rows, np.append(values, -values), bounds=(None, None)).fun / 1e6


@pytest.mark.parametrize("text", SMOOTH)
def test_no_convex_set_is_larger_than_the_lemma_allows(text):
    function = sympy.lambdify(sympy.symbols("x y z"), sympy.sympify(text))
    random, shares = np.random.default_rng(1), []
    for _ in range(12):
        lo, side = random.uniform(0.6, 1.3, (1, 3)), 0.001
        corners = random.normal(size=(12, 3))
        corners /= np.linalg.norm(corners, axis=1, keepdims=True)
        corners = corners @ (random.normal(size=(3, 3)) + np.diag(random.uniform(0, 6, 3)))
        corners = lo + side * (corners - corners.min(0)) / np.ptp(corners, axis=0).max()
        tol = affine_error(function, corners, random)
        counts = count_regions(enclosed(text, lo, lo + side), np.full((1, 3), side), tol)
        ball = math.pi / 6 if counts.signs[0] else 1
        shares.append(ConvexHull(corners).volume / side**3 * counts.factors.prod() / ball)
        if counts.signs[0]:
            assert (np.ptp(corners, axis=0) <= counts.extents[0]).all()

    assert 0.005 < max(shares) <= 1


def regions_by_rank(widths, rank):
    if not widths:
        return 1
    n, *later = widths
    off = range(min(n, rank) + 1)
    return sum(math.comb(n, j) * regions_by_rank(later, min(rank, n - j)) for j in off)


def regions_at_full_rank(widths, rank):
    return math.prod(regions_by_rank([n], rank) for n in widths)


@pytest.mark.parametrize(
    ("dimension", "count"), [(2, regions_by_rank), (3, regions_by_rank), (5, regions_at_full_rank)]
)
def test_units_are_the_best_split_among_layers(dimension, count):
    for depth in (1, 2, 3):
        shapes = itertools.product(range(46 if depth == 1 else 12), repeat=depth)
        counts = [(sum(shape), count([n for n in shape if n], dimension)) for shape in shapes]
        for regions in (1, 2, 3, 8, 50, 49 * 7, 1000):
            best = min(units for units, count in counts if count >= regions)
            log2 = math.log2(regions) - 1e-12
            assert Regions(dimension, log2).units_at_least(depth) == best
            if count is regions_at_full_rank:
                assert Regions(dimension, log2).switching_at_least(depth) == best


@pytest.mark.parametrize("widths", [(2, 2), (3, 3), (3, 2, 2), (2, 2, 2), (3, 3, 3), (4, 3, 2)])
def test_no_network_has_more_regions_than_its_units_allow(widths):
    random, seen = np.random.default_rng(0), 0
    points = np.tan(random.uniform(-1.55, 1.55, (4000, 2)))
    for _ in range(40):
        values, patterns = points, 0
        for n in widths:
            sums = values @ random.normal(size=(values.shape[1], n))
            sums -= sums[random.integers(len(sums), size=n), np.arange(n)] + 1e-9
            values, patterns = sums.clip(0), patterns * 2**n + (sums > 0) @ 2 ** np.arange(n)
        seen = max(seen, len(np.unique(patterns)))

    least = Regions(2, math.log2(seen) - 1e-12).units_at_least(len(widths))
    assert sum(widths) - 2 <= least <= sum(widths)


def test_narrow_layers_lose_rank_and_huge_counts_are_kept():
    assert Regions(2, math.log2(250_000)).units_at_least(100) == 21  # 18 at full rank
    assert Regions(1000, 20_000.5).units_at_least(10**9) == 20_001
    assert math.log2(Regions(1000, 1e5).units_at_least(1)) == pytest.approx(108.53, abs=0.01)


@pytest.mark.parametrize(
    ("formula", "box", "count"),
    [
        ("x*y", SQUARE, 4 / 16e-6),
        ("x^2 + y^2", SQUARE, 8 / (4e-6 * math.pi)),
        ("-x^2 - x*y - y^2", SQUARE, 4 * 3**0.5 / (4e-6 * math.pi)),
        ("x*y + 5*z + (x + y)^2", SQUARE | {"z": (0, 1)}, 4 * 5**0.5 / 16e-6),
        ("x*(y + z)", SQUARE | {"z": (0, 1)}, 4 / 16e-6),
        (["x^2", "y^2"], SQUARE, 8 / (8e-6 * math.pi)),
    ],
)
def test_constant_hessians_meet_their_closed_form(formula, box, count):
    assert count * (1 - 1e-6) <= 2 ** log2_regions(formula, box, 1e-6) <= count


def test_counts_beyond_floating_point_are_kept():
    box = cube(150)
    bound = lower_bound("+".join(f"{x}^2" for x in box), box, 1e-6)
    ball = 75 * math.log2(math.pi) - math.lgamma(76) / math.log(2)

    assert bound.regions[-1].log2_count == pytest.approx(150 * math.log2(2**0.5 / 1e-3) - ball)
    assert bound.argument(1) == bound.argument(9) == "volume"


@pytest.mark.parametrize("tol", [1e-3, 1e-7])
@pytest.mark.parametrize("pair", [("exp(x)", "exp(2*y)"), ("sin(5*x)", "y^3"), ("x^4", "-cos(y)")])
def test_a_mesh_of_rectangles_has_more_regions(pair, tol):
    """Each term is within tol/2 of a polyline of about ∫√(|f″|/8 tol) pieces."""
    t, pieces = np.linspace(-1, 1, 10_001), []
    for text, name in zip(pair, "xy", strict=True):
        bend = sympy.lambdify(name, sympy.diff(text, name, 2))(t)
        pieces.append(5 + 2 * np.sqrt(abs(bend) / (8 * tol)).mean())
    share = 2 ** log2_regions(" + ".join(pair), SQUARE, tol) / math.prod(pieces)

    assert (0.1 if tol < 1e-6 else 0.01) < share <= 1


def test_the_counts_of_many_cells_add_up():
    x, y = np.meshgrid(np.linspace(-2, 2, 401), np.linspace(0, np.pi, 401))
    determinants = 9 * np.exp(-x * x) * (np.sin(3 * y) ** 2 - x * x)
    ideal = np.sqrt(determinants.clip(0)).mean() / 1e-6
    found = log2_regions("exp(-x^2/2)*sin(3*y)", {"x": (-2, 2), "y": (0, np.pi)}, 1e-6)

    assert ideal / 2 < 2**found < ideal


def test_regions_are_counted_only_in_the_domain():
    for formula, whole in (("x*y", 4 / 16e-6), ("x^2 + y^2", 8 / (4e-6 * math.pi))):
        found = 2 ** log2_regions(formula, SQUARE, 1e-6, where=["x^2 + y^2 <= 0.25"])
        assert whole / 40 < found <= whole * math.pi / 16


@pytest.mark.parametrize(
    ("formula", "box"),
    [
        ("hypot(x, y)", SQUARE),
        ("sin(x + 3*y)", SQUARE),
        ("abs(x*y) - abs(x*y)", SQUARE),
        ("(x + y)^2 - x^2 - 2*x*y - y^2", dict.fromkeys("xy", (1e8, 2e8))),
        ("x*y", {"x": (0, 1), "y": (2, 2)}),
        (["x*y", "-x*y"], {"x": (0, 5e-324), "y": (0, 1)}),
    ],
)
@pytest.mark.parametrize("tol", [1e-3, 1e-300])
def test_a_hessian_of_rank_one_or_less_gives_no_count(formula, box, tol):
    assert not lower_bound(formula, box, tol).regions


@pytest.mark.parametrize("formula", ["exp(700*x*y)", "1e300*x*y", "sin(1e15*x)*y", "x*y/1e300"])
@pytest.mark.parametrize("tol", [5e-324, 1e-6, 1e300])
def test_extreme_scales_give_a_bound(formula, tol):
    bound = lower_bound(formula, SQUARE, tol)

    assert bound.units_at_least(1) >= bound.units_at_least(2) >= 0


@pytest.mark.parametrize(
    ("formula", "names", "tol"),
    [
        ("1e17*(relu(x+y+z)^2+relu(-x-.3)^2+relu(-y-.3)^2+relu(-z-.3)^2)+x^2+y^2+z^2", "xyz", 1e-6),
        ("2^34*(x + y/2)^2 + (2*y + z)^2", "xyz", 2**-20),
        ("exp((x^2 + y^2 + z^2 + u^2 + v^2 + w^2)/4)", "xyzuvw", 1e-104),
    ],
)
def test_samples_that_are_singular_or_overflow_in_floats_give_a_bound(formula, names, tol):
    assert lower_bound(formula, dict.fromkeys(names, (-1, 1)), tol).units_at_least(2) > 1000


def test_a_part_too_costly_for_a_grid_keeps_its_cell(monkeypatch):
    monkeypatch.setattr(volume, "_WORK", 1)

    assert log2_regions("exp(x) + exp(y)", SQUARE, 1e-6) > 10


@pytest.mark.parametrize("text", ["x^2 + x*y + y^2", "exp(2*x) + exp(y) + exp(x + y)"])
def test_a_maximum_of_tangent_planes_has_more_regions(text):
    """A plane is added where the gap is widest, until half of that is within the tolerance."""
    tol, points = 3e-3, np.mgrid[-1:1:150j, -1:1:150j].reshape(2, -1)
    terms = [text, sympy.diff(text, "x"), sympy.diff(text, "y")]
    values, *slopes = sympy.lambdify(sympy.symbols("x y"), sympy.sympify(terms))(*points)
    gaps, planes = np.full(len(values), np.inf), 0
    while gaps[k := gaps.argmax()] > 2 * tol:
        plane = values[k] + np.array([each[k] for each in slopes]) @ (points - points[:, [k]])
        gaps, planes = np.minimum(gaps, values - plane), planes + 1

    assert planes / 10 < 2 ** log2_regions(text, SQUARE, tol) <= planes


def test_rises_and_falls_on_different_lines_add_up_at_depth_one():
    bound = lower_bound("x*y", SQUARE, 1e-6)

    assert (bound.units_at_least(1), bound.argument(1)) == (1414, "kinks")
    assert lower_bound("x^2 + y^2", SQUARE, 1e-6).kinks == 999
    # One unit can rise in one output and fall in another.
    assert lower_bound(["x^2 + y", "y - x^2"], SQUARE, 1e-6).units_at_least(1) == 707


@pytest.mark.parametrize("formula", ["x*y", "x^2 + y^2", "x^2 - 3*y^2", "exp(x) + sin(4*y)"])
@pytest.mark.parametrize("depth", [1, 2, None])
@pytest.mark.long
def test_no_built_network_is_smaller(formula, depth):
    network = netwright.compile(formula, SQUARE, 1e-3, depth=depth)
    least = lower_bound(formula, SQUARE, network.certificate.error_bound)

    assert least.units_at_least(network.depth) <= network.units
    assert network.switching / 4 <= least.switching_at_least(network.depth) <= network.switching


def test_carries_let_fewer_units_switch_than_the_count_by_rank_needs():
    """Two textbook squarers fold once in each layer, and carry their sum past the folds."""
    network = netwright.compile("x^2 + y^2", SQUARE, 1e-3, minimize="switching")
    least, depth = lower_bound("x^2 + y^2", SQUARE, 1e-3), network.depth

    assert least.switching_at_least(depth) == network.switching == 10
    assert network.switching < least.units_at_least(depth) <= network.units


def test_the_commands_name_the_argument(cli):
    request = "x*y", "--on=x=-1:1", "--on=y=-1:1", "--tol=1e-4"
    words = cli("compile", *request)[1]
    facts = json.loads(cli("frontier", *request, "--json")[1])

    assert "one hidden layer needs at least 140 units, by the kinks of both signs" in words
    assert "units, by the volume of linear regions" in words
    assert [point["argument"] for point in facts["points"][:3]] == ["kinks", "volume", "volume"]
    assert facts["lower_bound"]["regions"][0]["dimension"] == 2
