"""The rules for the logarithm of a sum, for floors, and for covers that start part of the way."""

import numpy as np
import pytest
from oracles import Reference

from netwright.checker.claim import refusing_damage
from netwright.checker.formulas import Graph
from netwright.checker.gadgets import floors
from netwright.checker.identities import Facts
from netwright.checker.intervals import Interval
from netwright.checker.parser import parse
from netwright.checker.untrusted import Rejected

BOX = {"x": (-2, 2), "p": (0.5, 2), "q": (1, 3), "u": (0, 1), "v": (0, 1)}
LIMITS = Interval(*np.array(list(BOX.values()), float).T)


def facts_on(*texts):
    """Facts whose table holds the nodes of `texts`, of which the first is given to be defined."""
    facts = Facts(Graph(len(BOX)), LIMITS, {"nodes": [], "ranges": []})
    facts.table += [node_of(facts, text) for text in texts]
    with refusing_damage():
        facts.define(facts.table[0], is_given=True)
    return facts


def node_of(facts, text):
    return parse(facts.graph, text, dict(zip(BOX, facts.graph.variables, strict=True)))


def replayed(rule, *texts):
    facts = facts_on(*texts)
    with refusing_damage():
        facts.replay([[rule, *range(len(texts))]])
    return facts


@pytest.mark.parametrize(
    "equation",
    [
        ("exponentials", "cosh(x)"),
        ("exponentials", "sinh(x)"),
        ("exponentials", "sigmoid(x)"),
        ("log sum", "log(p+q)", "p", "q"),
        ("log sum", "log(p+q)", "q", "p"),
        ("log sum from larger", "log(p+q)", "p", "q"),
        ("log sum from larger", "log(p+q)", "q", "p"),
        ("log difference", "log(3*q-p)", "3*q", "p"),
    ],
)
def test_a_rewrite_gives_an_equal_node(equation):
    facts, point = replayed(*equation), np.array([0.3, 0.7, 2.1, 0.5, 0.5])
    at_point = Facts(facts.graph, Interval(point), {"nodes": [], "ranges": []})
    with refusing_damage():
        equals = [node for node in list(facts.defined) if facts.are_equal(node, facts.table[0])]
        values = [float(at_point.of(node).middle) for node in equals]

    assert len(values) > 1
    assert values == pytest.approx(
        [float(Reference(equation[1], BOX).precise(point))] * len(values)
    )


@pytest.mark.parametrize(
    "equation",
    [
        ("exponentials", "tanh(x)"),
        ("log sum", "log(p+q)", "p", "2*q"),
        ("log sum", "exp(p+q)", "p", "q"),
        ("log sum", "log(p+u)", "p", "u"),
        ("log sum", "log(3*q-p)", "3*q", "-p"),
        ("log sum from larger", "log(3*q-p)", "3*q", "p"),
        ("log difference", "log(p+q)", "p", "q"),
        ("log difference", "log(p+q)", "p", "-q"),
    ],
)
def test_a_wrong_rewrite_is_rejected(equation):
    with pytest.raises(Rejected):
        replayed(*equation)


@pytest.mark.parametrize(
    ("shape", "most"),
    [
        ("U^4/(p^4+U^4)", 1e-10),
        ("q*(U^12+v^12)^(1/12)", 0.003),
        ("(U^q+v^q)^(1/q)", 0.1),
        ("sin(30*U)*x+sqrt(U)", 0.1),
        ("max(U, v)^p/(1+U)", 0.04),
        ("U^(v+0.5)", 0.04),
        ("U^(1-U)", 0.002),
    ],
)
def test_a_floor_moves_a_node_by_no_more_than_its_bound(shape, most):
    plain, raised = shape.replace("U", "u"), shape.replace("U", "max(u, 1/1024)")
    facts = facts_on(plain, "u", raised)
    with refusing_damage():
        bound = floors.replay(facts, facts.table[0], facts.table[2], [[0, 1, 10, 0]])
    draw = np.random.default_rng(0).uniform(size=(2, 400, len(BOX)))
    points = LIMITS.lo + (LIMITS.hi - LIMITS.lo) * np.vstack([draw[0].round(), draw[1] ** 12])
    moves = abs(Reference(plain, BOX).rough(points) - Reference(raised, BOX).rough(points))

    assert 0 < moves.max() <= bound <= most


def test_an_exponent_is_narrowed_only_where_its_base_is_below_the_floor():
    """The exponent vanishes where the base is 1/4, so a floor of 1/2 may not ignore that."""
    nodes = [["var", [3], []], ["const", [], ["0"]], ["const", [], ["1"]]]
    nodes += [["add", [2, 0], ["1", "-4"]], ["max", [3, 1], []], ["pow", [0, 4], []]]
    nodes += [["add", [0], ["8"]], ["max", [4, 6], []]]
    cover = [7, [[0, 0.0, 1.0]], "0" * 15 + "." * 16]  # it shows that node 7 is at least 1/2
    facts = Facts(Graph(len(BOX)), LIMITS, {"nodes": nodes, "ranges": [cover]})
    with refusing_damage():
        power, base = facts.define(facts.table[5], is_given=True), facts.table[0]
        low, high = (floors.floored(facts, power, base, bits, 3)[1] for bits in (20, 1))

    assert 2.0**-20 <= low < 2.0**-9
    assert high >= 1


@pytest.mark.parametrize(
    ("first", "written", "part", "last", "cause"),
    [
        ("u^3", "u^2", "u", "max(u, 1/1024)^2", "another node"),
        ("u^3", "u^3", "u", "max(u, 1/512)^3", "do not lead"),
        ("x^3", "x^3", "x", "max(x, 1/1024)^3", "may be negative"),
        ("u^3", "u^3", "v", "u^3", "no part"),
        ("log(u)", "log(u)", "u", "log(max(u, 1/1024))", "without bound"),
    ],
)
def test_a_wrong_floor_is_rejected(first, written, part, last, cause):
    facts = facts_on(first, written, part, last)

    with pytest.raises(Rejected, match=cause), refusing_damage():
        floors.replay(facts, facts.table[0], facts.table[3], [[1, 2, 10, 0]])


@pytest.mark.parametrize("starts", [[1], [0], [1, 2], [0, 1, 2], []])
def test_a_cover_that_starts_part_of_the_way_holds_the_whole_range(starts):
    """s − s²/4 for s = sin u rises from 0, and its plain enclosure starts below that."""
    nodes = [
        ["var", [3], []],
        ["sin", [0], []],
        ["mul", [1], ["2"]],
        ["add", [1, 2], ["1", "-1/4"]],
    ]
    cover = [3, [[1, 0.2, 0.4]], "0..", starts]
    facts = Facts(Graph(len(BOX)), LIMITS, {"nodes": nodes, "ranges": [cover]})
    with refusing_damage():
        span = facts.of(facts.table[3])

    assert span.lo <= 0
    assert span.hi >= np.sin(1) - np.sin(1) ** 2 / 4
    if starts == [1]:
        assert span.lo > -1e-12
