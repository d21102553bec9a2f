"""Exact comparison with piecewise-linear formulas, and the simplex method under it."""

import itertools
import math

import numpy as np
import pytest
from long_run import quick_then_long
from oracles import Reference
from scipy.optimize import linprog

import netwright
from netwright import Layer, Network, verify
from netwright.checker.intervals import exact
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.verify.identities import Polytope, exact_error

CUBE = dict.fromkeys("xyz", (-1.0, 1.0))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "formula",
    [
        "x",
        "max(x,y)",
        "abs(x-y)+relu(x)",
        "0.1*x+pi*abs(y-z/3)",
        "max(x,y,z)-min(x,y/3)",
        "abs(abs(x+y)-max(z,0.3))",
    ],
)
def test_the_certificate_of_an_exact_network_is_proved(formula, dtype):
    network = netwright.compile(formula, CUBE, 1e-3, dtype=dtype)

    assert verify.check_certificate(network, method="search").verdict == "proved"


def test_many_inputs_cost_little_where_the_kinks_agree():
    box = {f"x{k}": (-1, 2) for k in range(30)}
    network = netwright.compile("+".join(f"abs({name})" for name in box), box, 1e-6)

    assert verify.check_certificate(network, method="search").error_upper == 0


def test_a_differently_nested_maximum_is_the_same_function():
    network = netwright.compile("max(max(x,y),z)", CUBE, 1e-6)

    assert verify.check_formula(network, "max(x,max(y,z))", CUBE, 1e-300).error_upper == 0


def test_a_tiny_bump_in_three_inputs_is_found():
    centre = np.array([0.3, -0.7, 0.123])
    layers = [
        Layer(np.vstack([np.eye(3), -np.eye(3)]), np.concatenate([-centre, centre])),
        Layer(np.array([[-1e9] * 6, [1, 0, 0, -1, 0, 0]]), np.array([1.0, 2.0])),
        Layer(np.ones((1, 2)), np.array([-1.7]), "identity"),
    ]
    result = verify.check_formula(Network(layers), "x", CUBE, 1e-3)

    assert result.verdict == "refuted"
    assert result.witness == pytest.approx(centre, abs=1e-9)


@pytest.mark.parametrize("seed", quick_then_long(range(12), 5))
def test_the_bound_is_the_true_maximum(seed):
    random = np.random.default_rng(seed)
    text = ["max(x,2*y)-abs(z)/3", "e*min(x+y,0.2)", "abs(x-abs(y-z))"][seed % 3]
    layers = [
        Layer(random.integers(-2, 3, (m, n)) / 2, random.integers(-1, 2, m) / 2, name, slope=-0.25)
        for n, m, name in [(3, 4, "relu"), (4, 3, "leaky_relu"), (3, 1, "identity")]
    ]
    network, root = Network(layers), Formula.parse(text, CUBE).root
    points = np.array(list(itertools.product(np.linspace(-1, 1, 25), repeat=3)))

    def error(points):
        return abs(network(points)[:, 0] - Reference(text, CUBE).rough(points))

    tol = 0.5 * error(points).max()
    while (found := exact_error(network, 0, root, Ranges(CUBE), tol, math.inf)).upper > tol:
        assert found.seen == pytest.approx(error(found.point[None])[0])
        tol = found.seen + 1e-9

    assert error(points).max() <= found.upper + 1e-12


@pytest.mark.parametrize("seed", range(8))
def test_the_simplex_method_agrees_with_another_solver(seed):
    random = np.random.default_rng(seed)
    region, cuts = Polytope.box([exact(2)] * 4), [np.array([1, 0, 0, 0, 0])]
    for row in random.integers(-2, 3, (12, 5)):  # small integers make degenerate vertices
        form = {k: exact(int(c)) for k, c in enumerate(row) if c}
        limits = np.array(cuts)
        best = row[0] - linprog(-row[1:], -limits[:, 1:], limits[:, 0], bounds=(0, 2)).fun
        region = region.highest(form)

        assert float(region.value(form)) == pytest.approx(best, abs=1e-9)
        if region.value(form) >= 0:
            region, cuts = region.where(form), [*cuts, row]
