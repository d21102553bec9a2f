import copy
import itertools
import math
import runpy
from pathlib import Path

import mpmath
import numpy as np
import pytest
from matplotlib.figure import Figure
from pruning import shallow
from scipy.optimize import linprog, lsq_linear
from scipy.spatial import ConvexHull

from netwright import InputError, Layer, Network, constructions
from netwright.zonotopes import (
    Zonotope,
    from_network,
    hausdorff,
    prune,
    sphere_distance,
    to_network,
    zonoid_gap,
)

ACTIVATIONS = [("relu", None), ("abs", None), ("leaky_relu", 0.1), ("leaky_relu", -3.0)]
SQUARE = Zonotope(np.eye(2))
NET = shallow(np.eye(2), [1, -1])


def corners(zonotope):
    signs = np.array(list(itertools.product((-1, 1), repeat=len(zonotope.generators))))
    return zonotope.centre + signs @ zonotope.generators


def random_zonotope(random, count, d):
    return Zonotope(random.standard_normal((count, d)), 0.3 * random.standard_normal(d))


def test_support_and_vertices_are_those_of_the_hull():
    random = np.random.default_rng(0)
    rows = np.vstack([random.standard_normal((5, 2)), [[1, 0], [-2, 0], [0, 0], [0, 1]]])
    zonotope, x = Zonotope(rows, [1, 2]), random.standard_normal((50, 2))
    hull, outline = ConvexHull(corners(zonotope)), zonotope.vertices()
    (a, b), (c, d) = outline.T, np.roll(outline, -1, axis=0).T

    np.testing.assert_allclose(zonotope.support(x), (x @ corners(zonotope).T).max(axis=1))
    np.testing.assert_allclose((x @ outline.T).max(axis=1), zonotope.support(x))
    assert len(outline) == 14
    assert (a @ d - b @ c) / 2 == pytest.approx(hull.volume)  # and so anticlockwise
    assert (zonotope + SQUARE).support([1, 0]) == pytest.approx(zonotope.support([1, 0]) + 1)
    assert not copy.deepcopy(zonotope).generators.flags.writeable


@pytest.mark.parametrize("count", [0, 1, 2])
def test_points_segments_and_squares_are_drawn(count):
    axes = Figure().subplots()
    Zonotope(np.eye(2)[:count]).plot(axes, color="red")

    assert len(np.unique(axes.patches[0].get_xy(), axis=0)) == 2**count


@pytest.mark.parametrize(("activation", "slope"), ACTIVATIONS)
@pytest.mark.parametrize(("d", "units"), [(1, 2), (2, 1), (2, 40), (50, 20)])
def test_the_round_trip_keeps_the_function_and_the_width(activation, slope, d, units):
    random = np.random.default_rng(d)
    inner, outer = random.standard_normal((units, d)), random.standard_normal(units)
    network = shallow(inner, outer, activation, slope=slope)
    plus, minus = from_network(network)
    back = to_network(plus, minus, activation=activation, slope=slope)
    x = random.standard_normal((100, d))

    np.testing.assert_allclose(plus.support(x) - minus.support(x), network(x)[:, 0], atol=1e-11)
    np.testing.assert_allclose(back(x), network(x), atol=1e-11)
    assert back.width <= units
    assert back.layers[0].activation == activation


@pytest.mark.parametrize(
    ("generators", "centre", "activation", "width"),
    [
        ([[1, 0], [-2, 0], [0, 0], [0, 1]], [3, -1], "relu", 2),
        ([[1, 0], [0, 1], [1, 1]], [0, 0], "relu", 3),  # they can face so as to cancel
        ([[1, 0], [0, 1]], [1, 0.3], "relu", 3),
        ([[1, 0], [0, 1]], [0.2, 0.3], "relu", 4),
        ([[1, 0], [0, 1]], [0.2, 0.3], "abs", 3),
        (np.eye(30), (-1) ** np.arange(30), "relu", 30),
        (np.zeros((0, 2)), [1, 2], "relu", 2),
        (np.zeros((0, 2)), [0, 0], "relu", 0),
    ],
)
def test_a_centre_costs_no_needless_units(generators, centre, activation, width):
    zonotope = Zonotope(generators, centre)
    network = to_network(zonotope, activation=activation)
    x = np.random.default_rng(0).standard_normal((20, zonotope.dimension))

    np.testing.assert_allclose(network(x)[:, 0], zonotope.support(x), atol=1e-12)
    assert network.width == width


@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 8])
def test_the_bracket_holds_the_farthest_corner(d):
    random = np.random.default_rng(d)
    pair = random_zonotope(random, 5, d), random_zonotope(random, 4, d)
    exact = max(
        math.sqrt(2 * lsq_linear(b.generators.T, point - b.centre, (-1, 1), "bvls").cost)
        for a, b in (pair, pair[::-1])
        for point in corners(a)
    )
    found = hausdorff(*pair)

    assert 0.999 * exact <= found.lower <= exact <= found.upper
    assert found.upper <= exact * (1 + (1e-12 if d <= 2 else 1.1e-3 if d <= 6 else 0.3))
    assert abs(pair[0].support(found.direction) - pair[1].support(found.direction)) >= found.lower


@pytest.mark.parametrize("d", [3, 7])
@pytest.mark.parametrize("tiny", [5e-324, 1e-323, 2e-323])
def test_a_subnormal_centre_gives_no_long_direction(d, tiny):
    found = hausdorff(Zonotope(np.full((1, d), 0.5), np.full(d, tiny)), Zonotope(np.zeros((0, d))))

    assert found.lower <= math.sqrt(d) / 2 <= found.upper
    assert np.linalg.norm(found.direction) == pytest.approx(1, abs=1e-15)


@pytest.mark.parametrize("d", [2, 3, 40])
def test_a_shift_is_its_own_distance(d):
    zonotope = random_zonotope(np.random.default_rng(0), 60, d)
    shifted = Zonotope(-zonotope.generators[::-1], zonotope.centre + 1e-3)
    found = hausdorff(zonotope, shifted)

    assert (found.lower, found.upper) == pytest.approx([1e-3 * math.sqrt(d)] * 2, rel=1e-6)
    assert hausdorff(zonotope, zonotope).upper < 1e-9


@pytest.mark.parametrize("d", [*range(1, 10), 33, 100])
def test_the_maximum_and_the_norm_are_exact_and_small(d):
    x = np.random.default_rng(d).integers(-(10**12), 10**12, (200, d)).astype(float)
    x = np.vstack([x, -abs(x), x % 3 - 1])
    largest, norm = constructions.maximum(d), constructions.infinity_norm(d)

    assert (largest(x)[:, 0] == x.max(axis=1)).all()
    assert (norm(x)[:, 0] == abs(x).max(axis=1)).all()
    assert largest.depth == math.ceil(math.log2(d))
    assert norm.depth == max(largest.depth, 1)
    for network in largest, norm:
        assert network.units <= 3 * (d - 1 + network.depth)
        assert all(layer.activation == "relu" for layer in network.layers[:-1])


@pytest.mark.parametrize("d", [2, 3, 4, 5])
def test_the_gap_is_what_a_linear_programme_finds(d):
    x = np.array([p for p in itertools.product((-1, 0, 1), repeat=d) if p > (0,) * d], float)
    lines = np.vstack([x, np.random.default_rng(0).standard_normal((100, d))])
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    terms, target, ones = abs(x @ lines.T), abs(x).max(axis=1), np.ones((len(x), 1))
    rows = np.block([[terms, -ones], [-terms, -ones]])
    best = linprog(np.append(np.zeros(len(lines)), 1), rows, np.hstack([target, -target])).fun

    assert zonoid_gap(d) <= best + 1e-9
    assert d > 3 or zonoid_gap(d) == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("d", [1, 3, 11, 999])
def test_the_gap_is_rounded_down(d):
    with mpmath.workdps(50):
        mean = mpmath.mpf(sum(math.comb(d, k) * abs(d - 2 * k) for k in range(d + 1))) / 2**d
        exact = (mean - 1) / (mean + mpmath.sqrt(d))

        assert 0 <= exact - zonoid_gap(d) < 1e-16
    assert zonoid_gap(d + 1) == zonoid_gap(d) > 1 / math.e - d**-0.5


BIASED = Network((Layer(np.eye(2), np.ones(2)), NET.layers[1]))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: Zonotope([1, 2]), "generators"),
        (lambda: Zonotope([[1, np.nan]]), "generators"),
        (lambda: Zonotope([["a"]]), "generators"),
        (lambda: Zonotope([[1, 2]], [1]), "centre"),
        (lambda: Zonotope([[1, 2]], [1, np.inf]), "centre"),
        (lambda: SQUARE.support([[1, 2, 3]]), "directions"),
        (lambda: SQUARE.support([1, np.nan]), "directions"),
        (lambda: SQUARE.plot(None), "axes"),
        (lambda: Zonotope(np.eye(3)).vertices(), "dimension 3"),
        (lambda: hausdorff(SQUARE, Zonotope(np.eye(3))), "second"),
        (lambda: hausdorff(np.eye(2), SQUARE), "first"),
        (lambda: hausdorff(SQUARE, SQUARE, rtol=np.nan), "rtol"),
        (lambda: sphere_distance(NET, shallow(np.eye(3), [1, 1, 1])), "second"),
        (lambda: from_network(BIASED), "`network` must have no biases"),
        (lambda: from_network(constructions.maximum(4)), "`network` must have one hidden"),
        (lambda: from_network(shallow([[1]], [1], "tanh")), "`network` .* not tanh"),
        (lambda: from_network(shallow([[1e300]], [1e300])), "`network` .* overflow"),
        (lambda: from_network(shallow([[1]], [[1], [2]])), "output=0"),
        (lambda: from_network(NET, 1), "output"),
        (lambda: to_network(SQUARE, activation="tanh"), "activation"),
        (lambda: to_network(SQUARE, activation="leaky_relu"), "slope"),
        (lambda: to_network(NET), "plus"),
        (lambda: prune(NET), "width"),
        (lambda: prune(NET, 1, tol=1), "tol"),
        (lambda: prune(NET, -1), "width"),
        (lambda: prune(NET, 0.5), "width"),
        (lambda: prune(NET, tol=np.nan), "tol"),
        (lambda: prune(NET, 1, seed=-1), "seed"),
        (lambda: prune(shallow(np.ones((10_001, 1)), np.ones(10_001)), 5), "at most 10,000"),
        (lambda: constructions.maximum(0), "d must"),
        (lambda: constructions.infinity_norm(2.5), "d must"),
        (lambda: zonoid_gap(10**9), "`d` must"),
    ],
)
def test_bad_input_names_its_argument(call, name):
    with pytest.raises(InputError, match=name):
        call()


@pytest.mark.long
def test_in_the_example_only_a_difference_passes_the_gap(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "figure.png"), "--small"])
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "zonotopes.py"))

    assert (tmp_path / "figure.png").stat().st_size > 10_000
    assert names["distance"].upper == pytest.approx(names["pruned"].error_bound)
    assert names["errors"][-1] < 0.5 * zonoid_gap(3) < 0.501 * names["nearest"][1]
