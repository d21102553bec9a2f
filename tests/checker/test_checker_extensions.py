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
from netwright.checker.extensions.limits import Expansion
from netwright.checker.extensions.rules import RULES, extended
from netwright.checker.extensions.substitution import Rewriter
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
    "exp(-y/(x + 1))/(x + 1)^2 + exp(x) - erf(x) + 2*tanh(y) - erfc(x*y)*sigmoid(x)",
    "(1 - cos(x))/x^2*y",
    "(x - y)/(exp(x) - exp(y))",
    "(y^x - 1)/x + (y^1.5 - 1)/(y - 1)",
    "1/x - 1/sinh(x) + erf(x)/x",
    "(x + 1)*log((x + 1)*y) + (x + 1)^(x + 1)",
    "exp(-y/(x + 1)) + tanh(1/(2 - x))",
    "(sin(x + y) - sin(y))/x + (sqrt(y + x^2) - sqrt(y))/x",
    "(sigmoid(x) - 0.5)/x + (tanh(y) - tanh(1))/(y - 1)",
    "abs(x)^1.5/y + sqrt(x + 1)*y - x + sin(x)",
    "x*log(abs(x*y)) + x^2*log(x^2)^3 + (y - 1)*log(abs(1/(1 - y)))",
    "(atan(x + y) - atan(y))/x + (atanh(y/3) - atanh(1/3))/(y - 1)",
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
        factors = [graph.multiply([term]) for n in nodes if n.op == "mul" for term in n.terms]
        quantity = pick([quantity, quantity, pick(factors or nodes), graph.call("log", quantity)])
        return [pick([root, pick(nodes)]), quantity, pick(numbers + variables), pick(numbers)]
    return {
        "clamp": [any_node, *inner],
        "guard": [root, any_node, *inner],
        "reflect": [pick([root, any_node]), any_node, pick(numbers)],
        "split": [where, any_node],
        "restrict": [where, quantity, pick(numbers)],
        "glue": [pick([root, where, any_node]), pick(where.args or nodes), quantity, pick(numbers)],
    }.get(rule, [where, pick(numbers)])


@pytest.mark.long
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


def after_step(text, rule, *operands, **claim):
    """The formula, and what one step on the whole of it makes."""
    graph = Graph(2)
    facts = Facts(graph, Interval(*np.array(list(BOX.values())).T), {"nodes": [], "ranges": []})
    names = dict(zip(BOX, graph.variables, strict=True))
    facts.table = [parse(graph, each, names) for each in (text, *operands)]
    root, steps = facts.table[0], [[rule, *range(len(facts.table))]]
    with np.errstate(all="ignore"):
        return facts, extended(facts, root, steps, may_clamp=False, **claim)


@pytest.mark.parametrize(
    ("text", "u", "k"),
    [("(y^log(y) - y)/(log(y) - 1)", "log(y)", "1"), ("(erfc(y) - erfc(1))/(y - 1)", "1", "2")],
)
def test_no_limit_is_taken_in_a_node_that_the_rule_itself_makes(text, u, k):
    with pytest.raises(Rejected, match="a limit is taken in"):
        after_step(text, "limit", u, k, "1", may_limit=True)


def test_a_factor_of_a_product_is_not_taken_for_the_equal_node():
    """The quotient is one node, which holds sin(1/y) and y. Only the former changes with 1/y."""
    graph = Graph(1)
    node, u = (parse(graph, text, {"y": graph.variables[0]}) for text in ("sin(1/y)/y", "1/y"))
    rewriter = Rewriter(graph, Interval(np.array([1.7])))
    expansion = Expansion(rewriter, u, graph.one, 1)

    ((m, q, _),) = expansion.change(node)

    change = rewriter.product((expansion.s, m), q)
    rest = rewriter.total((node, 1), (expansion.value(node), -1), (change, -1))
    assert rewriter.probe(rest).magnitude < 1e-12


@pytest.mark.parametrize(
    "branch",
    [
        "sqrt(x) + log(x - 5) - log(x - 5)",
        "sqrt(x)*log(x - 5)^0",
        "sqrt(x) + sqrt(x - 5)^2 - sqrt(x - 5)*sqrt(x - 5)",
        "where(x + 0*log(y - 1) > 0, sqrt(x), 1)",
    ],
)
def test_a_branch_that_is_undefined_stays_so(branch):
    facts, result = after_step(f"where(x > 0, {branch}, 0)", "restrict", "x", "1", may_limit=False)

    with np.errstate(all="ignore"), pytest.raises(Rejected, match="outside its domain"):
        facts.define(result)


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
