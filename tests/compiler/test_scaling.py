"""Badly scaled sums compile as they are written, in about the units of a form written by hand."""

import random

import numpy as np
import pytest
from oracles import Reference

import netwright
from netwright.compiler.algebra import Algebra, SignedRanges
from netwright.compiler.scaling import Rescaler
from netwright.compiler.witness import Witness
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges

HILL = {"x": (0, 100), "K": (0.1, 10)}
CHURCHILL = "8*((8/Re)^12+1/((2.457*ln(1/((7/Re)^0.9+0.27*r)))^16+(37530/Re)^16)^1.5)^(1/12)"


def cube(lo, hi, names):
    return dict.fromkeys(names, (lo, hi))


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.long)


def points_in(box):
    """Corners, and points that are uniform or crowd towards zero and the lower end."""
    lo, hi = np.array(list(box.values()), float).T
    draw = np.random.default_rng(0).uniform(size=(4, 40, len(box)))
    shares = np.vstack([draw[0].round(), draw[1], 1e-9 ** draw[2]])
    points = np.vstack([lo + (hi - lo) * shares, (lo + (hi - lo) * draw[3]) * 1e-6 ** draw[2]])
    return np.clip(points, lo, hi)


def assert_holds(network, text, box, rtol=0.0):
    points = points_in(box)
    wanted = np.array([float(Reference(text, box).precise(point)) for point in points])
    allowed = rtol * abs(wanted) if rtol else network.certificate.error_bound

    assert network.certificate.proof is not None
    assert (abs(network(points)[:, 0] - wanted) <= allowed).all()


@pytest.mark.parametrize(
    ("text", "box", "by_hand"),
    [
        ("x^4/(K^4+x^4)", HILL, "sigmoid(4*(log(max(x,0.01))-log(K)))"),
        ("exp(x)/(exp(x)+exp(y))", cube(-15, 15, "xy"), "sigmoid(x-y)"),
        ("log(exp(x)+exp(y))", cube(-3000, 3000, "xy"), "logaddexp(x,y)"),
        ("log(cosh(x))", cube(-1000, 1000, "x"), "logaddexp(x,-x)-log(2)"),
        ("(exp(x)-exp(-x))/(exp(x)+exp(-x))", cube(-800, 800, "x"), "tanh(x)"),
        slow("(x^12+y^12)^(1/12)", cube(0.01, 1, "xy"), "exp(logaddexp(12*log(x),12*log(y))/12)"),
        slow("1/(1+(x/K)^n)", HILL | {"n": (1, 4)}, "sigmoid(n*(log(K)-log(max(x,1e-5))))"),
        slow("exp(x)/(exp(x)+exp(y)+exp(z))", cube(-9, 9, "xyz"), "sigmoid(x-logaddexp(y,z))"),
        slow("(x*exp(x)+y*exp(y))/(exp(x)+exp(y))", cube(-30, 30, "xy"), "y+(x-y)*sigmoid(x-y)"),
        slow(
            "T*log(exp(x/T)+exp(y/T))",
            cube(-5, 5, "xy") | {"T": (0.05, 2)},
            "x+T*softplus((y-x)/T)",
        ),
    ],
)
def test_a_formula_as_written_is_about_as_small_as_by_hand(text, box, by_hand):
    network = netwright.compile(text, box, 1e-3)

    assert_holds(network, text, box)
    assert network.units <= 1.5 * netwright.compile(by_hand, box, 1e-3).units


@pytest.mark.long
def test_a_norm_through_the_origin_needs_no_rewriting():
    text, box = "(x^12+y^12)^(1/12)", cube(-1, 1, "xy")
    network = netwright.compile(text, box, 1e-3)

    assert_holds(network, text, box)
    assert network.units <= 20  # one perspective, after the sizes and a floor


@pytest.mark.parametrize(
    ("text", "box"),
    [
        ("(x+y)^(1-x)", cube(0, 1, "xy")),
        slow("relu(x*(1-x)+y*(1-y)-0.5)^3+x", cube(-1, 1, "xy")),
        slow("sinh(m*x)/cosh(m)", {"m": (0.1, 50), "x": (-1, 1)}),
        slow("x^3/(exp(x/T)-1)", {"x": (0.1, 20), "T": (0.01, 2)}),
        slow("x^n/(K^n+x^n)", HILL | {"n": (0.5, 4)}),
        slow("x^3/(-K^4-x^4)", {"x": (-100, -0.01), "K": (0.1, 10)}),
    ],
)
def test_a_formula_with_extreme_parts_is_proved(text, box):
    assert_holds(netwright.compile(text, box, 1e-3), text, box)


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "box"),
    [
        (CHURCHILL, {"Re": (100, 1e8), "r": (1e-6, 0.05)}),
        ("exp(x)/(exp(x)+exp(y))", cube(-15, 15, "xy")),
        ("exp(39*a*n)-exp(-39*(1-a)*n)", {"n": (0.001, 0.5), "a": (0.3, 0.7)}),
    ],
)
def test_a_badly_scaled_sum_is_proved_to_a_relative_error(text, box):
    assert_holds(netwright.compile(text, box, rtol=1e-2), text, box, 1e-2)


TERMS = ["exp({k}*{a})", "{a}^{p}", "3", "0.2*{a}^{p}*exp({k}*{b})", "cosh({k}*{a})", "({a}/{b})^4"]
TERMS += ["pi*exp({k}*{a}/{b})", "({a}^2)^{b}", "2^({k}*{a})"]
SHAPES = ["log({s})", "{t}/({s})", "({s})^(1/3)", "({t}-{u})/({s})", "({t}+{u})/({s})^2"]
SHAPES += ["y*log({s})", "({s})^(1/y)", "x^3/(-{t}-{u})", "({t}*x+{u})/({t}+{u})", "log({t}/({s}))"]


def draw(seed):
    choose = random.Random(seed).choice
    box = {"x": choose([(0.1, 9), (-9, -0.1)]), "y": (0.5, 3), "z": choose([(0.01, 2), (-4, -1)])}

    def term():
        k, p = choose(["7", "(-5)", "30"]), choose(["2", "8", "-6"])
        return choose(TERMS).format(a=choose("xyz"), b=choose("xyz"), k=k, p=p)

    t, u = term(), term()
    total = "+".join([t, *(term() for _ in range(choose([1, 2, 3])))])
    return choose(SHAPES).format(s=total, t=t, u=u), box


@pytest.mark.parametrize("seeds", [range(12), slow(range(12, 200))])
def test_a_rewritten_formula_keeps_its_value_and_the_checker_agrees(seeds):
    rewritten = 0
    for text, box in map(draw, seeds):
        ranges, root = SignedRanges(Ranges(box)), Formula.parse(text, box).root
        algebra = Algebra(ranges)
        with np.errstate(all="ignore"):
            (simple,) = algebra.simplify([root])
            result = algebra.why.chain(root, simple, Rescaler(algebra).rewrite(simple))
            witness = Witness(ranges, [root], [result], [(root, result)], algebra.why)
        before, after = ranges.samples(root), ranges.samples(result)
        is_usual = (abs(before) < 1e100) & (abs(before) > 1e-100)
        rewritten += result is not simple

        assert witness.facts.are_equal(witness.node(root), witness.node(result)), text
        assert np.allclose(after[is_usual], before[is_usual], rtol=1e-6, atol=1e-6), text
    assert rewritten > 0.6 * len(seeds)
