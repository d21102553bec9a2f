"""Limits on depth and width, what to minimise, and the sizes that the best constructions reach."""

import math
import re

import numpy as np
import pytest
from _cases import SIZE_TABLE, TABLE_FORMULAS, probing_points
from long_run import quick_then_long
from oracles import Reference

import netwright
from netwright import InputError, UnreachableError

SIGNED = (-1, 1)
FORMULAS = {
    "tanh(x)": {"x": (-5, 5)},
    "sqrt(x)": {"x": (0, 2)},
    "x*y/(2+x)": {"x": SIGNED, "y": SIGNED},
    "exp(-x^2/2)*sin(3*y)": {"x": (-2, 2), "y": (0, math.pi)},
    "hypot(x,y)+max(x,y)^2": {"x": SIGNED, "y": SIGNED},
}


def compiled(formula, box, tol, **options):
    """The network, once its bound is seen to hold."""
    network = netwright.compile(formula, box, tol, **options)
    points = probing_points(box, 2000)
    error = abs(network(points)[:, 0] - Reference(formula, box).rough(points)).max()
    assert error <= network.certificate.error_bound <= tol
    return network


@pytest.mark.parametrize("formula", quick_then_long(FORMULAS, 2))
def test_less_depth_costs_more_units(formula):
    networks = [compiled(formula, FORMULAS[formula], 1e-4, depth=depth) for depth in (2, 4, 30)]

    assert [network.depth <= limit for network, limit in zip(networks, (2, 4), strict=False)] == [
        True
    ] * 2
    assert networks[0].units > networks[1].units >= networks[2].units


@pytest.mark.long
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("width", [6, 9])
def test_a_limit_on_width_is_kept(formula, width):
    assert compiled(formula, FORMULAS[formula], 1e-4, width=width).width <= width


def test_both_limits_are_kept_together():
    formula = "exp(-x^2/2)*sin(3*y)"
    network = compiled(formula, FORMULAS[formula], 1e-4, depth=7, width=36)

    assert network.depth <= 7
    assert network.width <= 36


@pytest.mark.parametrize("limits", [{"depth": 1}, {"width": 2}, {"depth": 3, "width": 6}], ids=str)
@pytest.mark.long
def test_a_budget_out_of_reach_names_budgets_that_are_met(limits):
    formula, box = "x*y*z", dict.fromkeys("xyz", (1, 2))
    if limits == {"depth": 1}:  # which takes any smooth term of up to four variables
        formula, box = "x*y*z*u*v", dict.fromkeys("xyzuv", (1, 2))
    with pytest.raises(UnreachableError, match="nearest budget") as refusal:
        netwright.compile(formula, box, 1e-3, **limits)
    offers = str(refusal.value).partition("can be met is")[2].split(", or ")

    for offer in offers:
        budget = {name: int(value) for name, value in re.findall(r"`(\w+)=(\d+)`", offer)}
        network = compiled(formula, box, 1e-3, **budget)
        assert budget.keys() == limits.keys()
        assert all(getattr(network, name) <= value for name, value in budget.items())


@pytest.mark.long
def test_a_depth_far_too_small_is_refused_after_few_builds():
    formula, box = "x", dict.fromkeys("xyzuv", (1, 2))
    for k in range(2):
        formula = f"sin({formula}*{'yzuv'[k % 4]})"
    steps = []
    with pytest.raises(UnreachableError, match="nearest budget") as refusal:
        netwright.compile(formula, box, 1e-5, depth=2, progress=steps.append)
    depth = int(re.findall(r"depth=(\d+)", str(refusal.value))[-1])

    assert steps.count("laying out the layers") <= 1
    assert compiled(formula, box, 1e-5, depth=depth).depth <= depth


@pytest.mark.parametrize("formula", ["tanh(x)", "x*y/(2+x)"])
def test_each_objective_wins_on_its_own_measure(formula):
    names = ("units", "switching", "depth")
    networks = {name: compiled(formula, FORMULAS[formula], 1e-5, minimize=name) for name in names}

    for name in names:
        others = [getattr(networks[other], name) for other in names if other != name]
        assert getattr(networks[name], name) < min(others)


def test_several_outputs_keep_the_limits():
    box = {"x": (0, 1), "y": (1, 2)}
    network = netwright.compile(["exp(x)", "x/y"], box, 1e-3, depth=1)
    points = probing_points(box, 1000)
    x, y = points.T

    assert network.depth == 1
    assert abs(network(points) - np.column_stack([np.exp(x), x / y])).max() <= 1e-3


@pytest.mark.long
@pytest.mark.parametrize(("tol", "depth"), quick_then_long(SIZE_TABLE, 2), ids=str)
def test_no_more_units_than_the_table(tol, depth):
    for (formula, box), most in zip(TABLE_FORMULAS.items(), SIZE_TABLE[tol, depth], strict=True):
        if most is not None:
            units = compiled(formula, box, tol, depth=depth).units
            assert units <= most * (1.1 if tol == 1e-9 else 1), formula


@pytest.mark.parametrize("options", [{"width": 0}, {"width": "wide"}, {"minimize": "weights"}])
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        netwright.compile("x", {"x": SIGNED}, 1e-3, **options)


def test_the_command_line_takes_budgets(cli):
    request = ("compile", "x*y", "--on=x=-1:1", "--on=y=-1:1", "--tol=1e-6")

    assert "depth 10, width 5" in cli(*request, "--width", 5, "--minimize", "switching")[1]
    assert cli(*request, "--depth", 2, "--width", 10)[0] == 1
