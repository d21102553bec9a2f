"""The rewrites and searches that make networks small: each keeps the bound, and earns its place."""

import math
import re

import numpy as np
import pytest
from _cases import probing_points
from oracles import Reference

import netwright
from netwright.compiler.shared_squares import fewest_squares

B_SPLINE = "(relu(x+2)^3-4*relu(x+1)^3+6*relu(x)^3-4*relu(x-1)^3)/6"
QUATERNION = ["a*p-b*q-c*r-d*s", "a*q+b*p+c*s-d*r", "a*r-b*s+c*p+d*q", "a*s+b*r-c*q+d*p"]
SIGNED, POSITIVE = (-1, 1), (1, 5)
long = pytest.mark.long


def units(formulas, spans, tol, **limits):
    """Those of a network whose error is seen to lie within its bound, and not far below it."""
    formulas = [formulas] if isinstance(formulas, str) else formulas
    names = sorted(set(re.findall(r"\b[a-z]\b", " ".join(formulas))))
    box = dict(zip(names, spans if isinstance(spans, list) else [spans] * len(names), strict=True))
    network, points = netwright.compile(formulas, box, tol, **limits), probing_points(box, 2000)
    exact = np.transpose([Reference(formula, box).rough(points) for formula in formulas])
    seen, bounds = abs(network(points) - exact).max(axis=0), network.certificate.error_bounds

    assert (seen <= bounds).all()
    assert tol / 10 < seen.max() <= max(bounds) <= tol
    return network.units


@pytest.mark.parametrize(
    ("formula", "spans", "tol", "most"),
    [
        (B_SPLINE, (-2, 2), 1e-2, 8),
        ("max(sin(x),cos(x))", (0, 3), 1e-3, 22),
        (B_SPLINE + "+y", [(-2, 2), SIGNED], 1e-2, 9),
        ("sin(3*x)*sin(3*y)", (0, math.pi), 1e-6, 85),
        ("exp(-x^2/2)*sin(3*y)", [(-2, 2), (0, math.pi)], 1e-6, 133),
        ("sin(x)*cos(y)+cos(x)*sin(y)", (0, 3), 1e-4, 30),
        ("(a*x+b*y)/(a+b)", POSITIVE, 4e-6, 46),
        ("m*v/sqrt(1-v^2/c^2)", [(3, 10), POSITIVE, (1, 2)], 1e-5, 80),
        ("x*tanh(y/x)", [POSITIVE, (-3, 3)], 1e-5, 50),
        ("sqrt(x*y)", POSITIVE, 5e-6, 25),
        ("x^0.3*y^0.7", (0.1, 1), 1e-4, 19),
        ("(x^3+y^3)^(1/3)", (0, 1), 1e-4, 23),
        ("sqrt(x^2-x*y+y^2)", SIGNED, 1e-4, 19),
        pytest.param("1/(1+x*y)", (1, 2), 3e-7, 46, marks=long),
        pytest.param("exp(-x^2-y^2)", (-2, 2), 1e-5, 60, marks=long),
        pytest.param("y*exp(-(x/y)^2)", [(-2, 2), (1, 3)], 1e-6, 55, marks=long),
        pytest.param("x^0.8*y^0.4/z^0.2", POSITIVE, 1e-5, 80, marks=long),
        pytest.param("(x^3+x*y^2+y^3)/(x^2+y^2)", (0.1, 1), 1e-4, 26, marks=long),
        pytest.param("(x^4+y^4+z^4)^(1/4)", SIGNED, 1e-3, 80, marks=long),
        (["a*c-b*d", "a*d+b*c"], SIGNED, 1e-6, 135),
        pytest.param("sin(x)^2*cos(y)", (0, 3), 1e-5, 115, marks=long),
        pytest.param("x^2*y/z^2", POSITIVE, 1e-4, 85, marks=long),
        pytest.param("h*w/(exp(h*w/(6*k*t))-1)", POSITIVE, 2e-4, 135, marks=long),
        pytest.param(QUATERNION, SIGNED, 1e-6, 372, marks=long),
    ],
)
def test_sizes(formula, spans, tol, most):
    assert units(formula, spans, tol) <= most


@pytest.mark.parametrize(
    ("formula", "spans"),
    [("x*y/sqrt(x^2+y^2)", POSITIVE), ("sqrt(x*y)", POSITIVE), (["x*x-y*y", "x*y", "x*x"], SIGNED)],
)
def test_float32_rounding_is_inside_their_bounds(formula, spans):
    assert units(formula, spans, 5e-4, dtype="float32") < 60


@long
@pytest.mark.parametrize("tol", [1e-2, 1e-3])
@pytest.mark.parametrize(
    ("formula", "spans"),
    [("abs(sin(5*x))*x", (0, 3)), ("exp(-x^2)", (-3, 3)), ("min(x^2,exp(-x))*y", (0, 2))],
)
def test_no_limit_gives_a_smaller_network(formula, spans, tol):
    free = units(formula, spans, tol)

    for limits in ({"depth": 2}, {"depth": 3}, {"width": 6}, {"minimize": "switching"}):
        assert free <= units(formula, spans, tol, **limits), limits


@pytest.mark.parametrize(
    ("formula", "spans", "tol"),
    [
        ("x*y*z/w", POSITIVE, 0.125),  # another order of the products wins
        pytest.param("x*y*z", POSITIVE, 1.24, marks=long),
        pytest.param("x*y*z", POSITIVE, 1.24e-4, marks=long),  # a larger network
        pytest.param("sin(x*y)", [(-1, 2), (0.5, 2)], 1e-3, marks=long),
        pytest.param("exp(-x^2-y^2)", [(-1, 2), (0.5, 2)], 1e-2, marks=long),
    ],
)
def test_limits_just_below_the_default_give_no_smaller_network(formula, spans, tol):
    names = sorted(set(re.findall(r"\b[a-z]\b", formula)))
    box = dict(zip(names, spans if isinstance(spans, list) else [spans] * len(names), strict=True))
    free = netwright.compile(formula, box, tol)

    for limit in ({"depth": max(free.depth - 1, 1)}, {"width": free.width - 1}):
        assert free.units <= netwright.compile(formula, box, tol, **limit).units, limit


@pytest.mark.parametrize(
    ("formula", "spans", "tol"),
    [
        ("1/sqrt((x-4)^2+(y-3)^2)", (-0.5, 0.5), 1e-4),
        pytest.param("m/sqrt(1-v^2/c^2)", [(3, 10), POSITIVE, (1, 2)], 5.7e-3, marks=long),
    ],
)
def test_one_layer_is_the_default_where_it_wins_at_a_finer_tolerance(formula, spans, tol):
    assert units(formula, spans, tol) <= units(formula, spans, tol, depth=1)


def test_three_forms_in_two_variables_take_three_squares():
    tensor = np.array([[[1, 0], [0, -1]], [[0, 1], [1, 0]], [[1, 0.5], [0.5, 1]]])

    lines, weights = fewest_squares(tensor, 6)

    assert len(lines) == 3
    assert np.allclose(np.einsum("kj,ja,jb->kab", weights, lines, lines), tensor, 0, 1e-14)
    assert fewest_squares(tensor, 3) is None
