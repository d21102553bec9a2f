"""The lemma of a correction, and the proofs about roots that the checker must reject."""

import json
from dataclasses import replace
from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest

import netwright
from netwright.checker.claim import Claim, check_claim
from netwright.checker.equations import logarithmic
from netwright.checker.formulas import Graph
from netwright.checker.gadgets.corrections import distance_after
from netwright.checker.implicit import Cells
from netwright.checker.intervals import Interval
from netwright.checker.parser import parse
from netwright.checker.ranges import Ranges
from netwright.checker.taylor import Jet
from netwright.checker.untrusted import BadFile, Rejected

TEXT, BOX = "solve(x^2 + b*x = c, x, 0, 10)", {"b": (0.5, 3.0), "c": (0.0, 5.0)}


@pytest.mark.parametrize("slopes", [(0.5, 50.0), (0.9, 1.1), (0.1, 0.5), (2.0, 3.0)])
@pytest.mark.parametrize("limit", [0.1, 0.5, 0.9, 3.0])
@pytest.mark.parametrize("error", [0.0, 0.2, 0.6])
def test_the_bound_on_a_correction_holds_and_is_nearly_attained(slopes, limit, error):
    e, slope, miss = np.meshgrid(np.linspace(-1, 1, 4001), np.linspace(*slopes, 5), [-error, error])
    worst = abs(e - np.clip(slope * e + miss, -limit, limit)).max()
    bound = distance_after(Interval(*slopes), 1.0, limit, error)

    assert worst <= bound + 1e-15
    assert not error <= limit <= slopes[1] or bound <= worst + 1e-3


def test_a_proof_cannot_make_the_unknown_of_an_equation():
    """Two unknowns would then be one node, and an inner equation would capture the outer's."""
    graph = Graph(1)

    with pytest.raises(Rejected, match="negative"):
        graph.read([["slot", [], ["-4"]]])
    assert graph.unknown() is not graph.unknown()


def test_a_secant_sees_a_jump_at_the_edge_of_its_pieces():
    """F rises by 10 at s = 1, which is half way from its root to the end of the cell."""
    graph, text = Graph(1), "solve(s + max(min(1/(s - 1), 5), -5) + 5 = y, s, 0, 0.99)"
    equation = parse(graph, text, {"y": graph.variables[0]}).equation
    slopes = Cells(
        equation, [Interval(0.9375, 1.0625), Interval(0.9375), Interval(0.9375)]
    ).secant()

    assert slopes.hi[0] >= 10 / 0.125


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("solve(x^3 - x = y, x, -2, 2)", "second root"),
        ("solve(1/x = y, x, -2, 20)", "may be undefined"),
        ("solve(x + step(x) = y, x, -2, 2)", "may be undefined"),
        ("solve(x = y, x, 0, 0.25)", "no root"),
        ("solve(x = y, x, 2, -2)", "no root|may be undefined"),
    ],
)
def test_an_undefined_root_is_rejected(text, words):
    graph = Graph(1)
    ranges = Ranges(graph, Interval([0.1], [0.3]), {"nodes": [], "ranges": []})

    with pytest.raises(Rejected, match=words):
        ranges.define(parse(graph, text, {"y": graph.variables[0]}))


@pytest.mark.parametrize("leaf", [["var", [0], []], ["slot", [], ["2"]], ["const", [], ["1"]]])
def test_a_template_has_just_its_own_slots(leaf):
    graph, rows = Graph(1), [["slot", [], ["0"]], leaf, ["add", [0, 1], ["1", "1"]]]

    with pytest.raises(BadFile, match="leaves"):
        graph.rebuild(f"solve {json.dumps(rows)}", [graph.one, graph.one, *graph.variables], ())


def planned(text, box, tol):
    """The network of gadgets, though one hidden layer may be smaller at so coarse a tolerance."""
    with patch("netwright.compiler.search.CONSTRUCTIONS", ()):
        return netwright.compile(text, box, tol)


@pytest.fixture(scope="module")
def proved():
    network = planned(TEXT, BOX, 0.05)
    layers = [(layer.weight, layer.bias) for layer in network.layers]
    claim = Claim([TEXT], BOX, [0.05])
    check_claim(layers, claim, network.certificate.proof)
    return layers, claim, network.certificate.proof


def steps(proof, rule):
    return [step for step in proof["steps"] if step["rule"] == rule]


def nearer_start(proof):
    steps(proof, "correction")[0]["allowances"][2] /= 2


def nearer_iterate(proof):
    steps(proof, "correction")[-1]["allowances"][2] = 0.0
    steps(proof, "correction")[-2]["allowances"][1] = 1.0


def other_weight(proof):
    step = steps(proof, "correction")[-1]
    step["weight"] = str(Fraction(step["weight"]) * 2)


def later_source(proof):
    last, earlier = steps(proof, "correction")[-1], steps(proof, "correction")[1]
    last["args"][2] = earlier["args"][2]


def one_iterate_twice(proof):
    first, second = steps(proof, "iterate")[:2]
    second["node"] = first["node"]


def narrow_sweep(proof):
    row = proof["nodes"][steps(proof, "correction")[0]["sweep"]]
    row[2][1] = str(Fraction(row[2][2]) / 2)


def root_of_the_sweep(proof):
    step, nodes = steps(proof, "correction")[0], proof["nodes"]
    op, args, numbers = nodes[step["root"]]
    nodes.append(["add", [args[-1], step["sweep"]], ["1", "0"]])
    nodes.append([op, [*args[:-1], len(nodes) - 1], numbers])
    step["root"] = len(nodes) - 1


def in_logarithms(proof):
    steps(proof, "correction")[-1]["negative"] = []


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (nearer_start, "not shown to be near"),
        (nearer_iterate, "only proved within|stated range"),
        (other_weight, "does not compute"),
        (later_source, "not shown to be near"),
        (one_iterate_twice, "two values"),
        (root_of_the_sweep, "depends on the iterate"),
        (in_logarithms, "outside its domain"),
        (narrow_sweep, "outside the range of slopes"),
    ],
)
def test_a_wrong_correction_is_rejected(proved, damage, words):
    layers, claim, text = proved
    damage(proof := json.loads(text))

    with pytest.raises(Rejected, match=words):
        check_claim(layers, claim, json.dumps(proof))


@pytest.mark.parametrize("other", ["solve(x^2 + b*x = 2*c, x, 0, 10)", TEXT.replace("10", "1")])
def test_a_proof_is_for_one_equation(proved, other):
    layers, claim, text = proved

    with pytest.raises(Rejected):
        check_claim(layers, replace(claim, formulas=[other]), text)


def test_a_cap_that_may_move_a_root_is_rejected():
    text, box = "solve(x = exp(40*(a - b*x)), x, 0, 2)", {"a": (0.5, 1.0), "b": (1.0, 2.0)}
    network = planned(text, box, 0.15)
    proof = json.loads(network.certificate.proof)
    steps(proof, "correction")[0]["caps"][0][1] = -1
    layers = [(layer.weight, layer.bias) for layer in network.layers]

    with pytest.raises(Rejected, match="a cap may move a root"):
        check_claim(layers, Claim([text], box, [0.15]), json.dumps(proof))


@pytest.mark.parametrize("sign", [1, -1])
def test_logarithms_keep_a_zero_and_are_undefined_with_the_wrong_signs(sign):
    graph = Graph(1)
    text = "solve(-2*y*s^3*exp(s - 2)*s^(s - 1) = 16*s, s, 1, 3)"
    equation = parse(graph, text, {"y": graph.variables[0]}).equation
    template = logarithmic(graph, equation.template, equation.slots[1:] if sign < 0 else ())
    other, at_root = replace(equation, template=template), [Interval(2.0), Interval(-1.0)]

    assert other.may_be_undefined(at_root) == (sign > 0)
    assert sign > 0 or other.expand([Jet([x], 0) for x in at_root])[0].magnitude < 1e-14
