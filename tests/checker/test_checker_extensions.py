"""Whatever nodes a proof gives a rule of extension, its result keeps the formula's values."""

import itertools
import json
import random
from dataclasses import replace

import numpy as np
import pytest
from flint import fmpq
from oracles import Reference, Undefined

import netwright
from netwright.checker.extensions import RULES, extended
from netwright.checker.formulas import Graph, walk
from netwright.checker.identities import Facts
from netwright.checker.intervals import Interval
from netwright.checker.parser import parse
from netwright.checker.untrusted import BadFile, Rejected
from netwright.verify.certificates import proof_failure

BOX = {"x": (-1.0, 2.0), "y": (0.5, 2.0)}
POINTS = list(itertools.product([-1.0, -0.3, 0.0, 0.5, 1.0, 1.7], [0.5, 1.0, 1.7]))
FORMULAS = [
    "sin(x*y)/x",
    "(1 - cos(x))/x^2*y",
    "(x - y)/(exp(x) - exp(y))",
    "(y^x - 1)/x + (y^1.5 - 1)/(y - 1)",
    "1/x - 1/sinh(x) + erf(x)/x",
    "(x + 1)*log((x + 1)*y) + (x + 1)^(x + 1)",
    "exp(-y/(x + 1)) + tanh(1/(2 - x))",
    "(sin(x + y) - sin(y))/x + (sqrt(y + x^2) - sqrt(y))/x",
    "(sigmoid(x) - 0.5)/x + (tanh(y) - tanh(1))/(y - 1)",
    "abs(x)^1.5/y + sqrt(x + 1)*y - x + sin(x)",
    "where(x > y, (x - y)^2 + 1, sin(x))",
    "sign(x)*(x^2 + y) + where(2*x >= 0, y, 3)",
    "where(abs(x) < y, x^2, where(x == 1, 7, y))",
    "where(max(x, y - 1) > 0.5, log(x + y + 1), cos(x + y))",
    "where(x + y > 1, sqrt(2*x + 2*y + 1), x)*exp(y)",
    "atan2(x, y) + atan2(y, x) + atan2(x, -y)",
]


def step_operands(rule, root, graph, pick):
    """Parts of the formula, but mostly of the kind that the rule expects in that place."""
    nodes = walk([root])
    wheres = [node for node in nodes if node.op in ("where", "atan2")] or nodes
    numbers = [graph.constant(fmpq(n, 2)) for n in (-2, -2, 0, 0, 1, 2, 2, 2, 4, 6, 8)]
    variables, any_node = graph.variables, pick(nodes)
    quantity, where = pick([pick(variables), pick(variables), any_node]), pick(wheres)
    inner = [pick(any_node.args or nodes), pick(numbers), pick(numbers)]
    if rule in ("limit", "factor"):
        return [pick([root, pick(nodes)]), quantity, pick(numbers + variables), pick(numbers)]
    return {
        "clamp": [any_node, *inner],
        "guard": [root, any_node, *inner],
        "split": [where, any_node],
        "restrict": [where, quantity, pick(numbers)],
        "glue": [pick([root, where, any_node]), pick(where.args or nodes), quantity, pick(numbers)],
    }.get(rule, [where, pick(numbers)])


@pytest.mark.parametrize("text", FORMULAS)
def test_steps_chosen_at_random_never_change_a_value(text):
    graph, pick = Graph(2), random.Random(text).choice
    root = parse(graph, text, dict(zip(BOX, graph.variables, strict=True)))
    reference, results = Reference(text, BOX), {root}
    for _ in range(250):
        facts = Facts(graph, Interval(*np.array(list(BOX.values())).T), {"nodes": [], "ranges": []})
        rule, start = pick(list(RULES)), pick(sorted(results, key=lambda node: node.index)[:4])
        facts.table = step_operands(rule, start, graph, pick)
        try:
            with np.errstate(all="ignore"):
                steps = [[rule, *range(len(facts.table))]]
                results.add(extended(facts, start, steps, may_clamp=True, may_limit=True))
        except (Rejected, BadFile):
            continue

    assert len(results) > 1
    for point in map(np.array, POINTS):
        try:
            exact = reference.precise(point)
        except Undefined:
            continue
        at_point = Facts(graph, Interval(point), {"nodes": [], "ranges": []})
        for result in results:
            with np.errstate(all="ignore"):
                value = at_point.of(result)
            assert float(value.lo) - 1e-50 <= exact <= float(value.hi) + 1e-50


def failure(network, **changes):
    return proof_failure(replace(network, certificate=replace(network.certificate, **changes)))


def test_a_limit_must_be_in_the_claim():
    network = netwright.compile("sin(x)/x", {"x": (-1, 1)}, 1e-3)

    assert failure(network) is None
    assert "outside its domain" in failure(network, singularities=())


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("sin(x)/x", "sin(x)/x^2"),
        ("sin(x)/x", "where(x == 0, 2, sin(x)/x)"),
        ("where(x > 0, sqrt(x), 0)", "where(x > -0.5, sqrt(x), 0)"),
        ("where(x > 0, x + 0.001, x)", "where(x > 0, x + 0.1, x)"),
    ],
)
def test_a_proof_does_not_serve_another_formula(text, other):
    assert failure(netwright.compile(text, {"x": (-1, 1)}, 1e-3), formulas=(other,))


def test_a_proof_without_its_steps_is_rejected():
    network = netwright.compile("where(x > 0, sqrt(x), 0)", {"x": (-1, 1)}, 1e-3)
    proof = json.loads(network.certificate.proof)
    del proof["extensions"]

    assert failure(network, proof=json.dumps(proof))
