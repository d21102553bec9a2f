"""Each rule for equations accepts true cases and rejects false ones."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from oracles import Reference

from netwright.checker.claim import refusing_damage
from netwright.checker.formulas import Graph
from netwright.checker.identities import Facts, mirrored
from netwright.checker.intervals import Interval
from netwright.checker.parser import parse
from netwright.checker.untrusted import BadFile, Rejected, work_limit

BOX = {"x": (-2, 2), "y": (-1, 3), "p": (0.5, 2), "q": (1, 3), "n": (-3, -1), "z": (0, 1)}

SCALED = "(exp((x/q)/(p/q))/(p/q))/q"


class Proof:
    """Facts on `BOX` whose nodes are given as text, where the formulas in `given` are defined."""

    def __init__(self, *given):
        self.graph = Graph(len(BOX))
        box = Interval(*np.array(list(BOX.values()), float).T)
        self.facts = Facts(self.graph, box, {"nodes": [], "ranges": []})
        with refusing_damage():
            for text in given:
                self.facts.define(self.node(text), is_given=True)

    def node(self, text):
        names = dict(zip(BOX, self.graph.variables, strict=True))
        return parse(self.graph, text, names) if isinstance(text, str) else text

    def equation(self, rule, *texts):
        start = len(self.facts.table)
        self.facts.table += map(self.node, texts)
        with refusing_damage():
            self.facts.replay([[rule, *range(start, start + len(texts))]])
        return self

    def knows(self, left, right):
        with refusing_damage():
            return self.facts.are_equal(self.node(left), self.node(right))


def largest_difference(left, right):
    lo, hi = np.array(list(BOX.values())).T
    points = np.random.default_rng(0).uniform(lo, hi, (100, len(BOX)))
    a, b = (Reference(text, BOX).rough(points) for text in (left, right))
    return np.max(abs(a - b) / (1 + abs(a)))


@pytest.mark.parametrize(
    ("rule", "left", "right"),
    [
        ("algebra", "(x+y)^3", "x^3+3*x^2*y+3*x*y^2+y^3"),
        ("algebra", "1/p+1/q", "(p+q)/(p*q)"),
        ("algebra", "p/(p+q)+q/(p+q)", "1"),
        ("algebra", "sqrt(x^2)", "abs(x)"),
        ("algebra", "sqrt(n^2)", "-n"),
        ("algebra", "abs(x)^3", "x^2*abs(x)"),
        ("algebra", "sqrt(z)*sqrt(z)", "z"),
        ("algebra", "sqrt(p^3)", "p^(3/2)"),
        ("algebra", "(p+q)^(3/2)", "p*sqrt(p+q)+q*sqrt(p+q)"),
        ("algebra", "sqrt(2*p)", "sqrt(2)*sqrt(p)"),
        ("algebra", "log(p*q^2/exp(x))", "log(p)+2*log(q)-x"),
        ("algebra", "log(n^2)", "2*log(-n)"),
        ("algebra", "log(abs(-exp(x)))", "x"),
        ("algebra", "((x+1)^2-x^2-2*x-1)*y", "0"),
        ("logarithms", "exp(log(p))", "p"),
        ("logarithms", "p^x", "exp(x*log(p))"),
        ("logarithms", "exp(x+y)", "exp(x)*exp(y)"),
        ("logarithms", "sqrt(p*q)", "sqrt(p)*sqrt(q)"),
    ],
)
def test_a_true_comparison_is_accepted(rule, left, right):
    assert largest_difference(left, right) < 1e-12
    assert Proof().equation(rule, left, right).knows(right, left)


@pytest.mark.parametrize("rule", ["algebra", "logarithms"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("(x+y)^2", "x^2+y^2"),
        ("sqrt(x^2)", "x"),
        ("sqrt(n^2)", "n"),
        ("(n^2)^(3/2)", "n^3"),
        ("abs(x)^3", "x^3"),
        ("abs(n)", "n"),
        ("1/(p+q)", "1/p+1/q"),
        ("sqrt(p+q)", "sqrt(p)+sqrt(q)"),
        ("log(p+q)", "log(p)+log(q)"),
        ("exp(x*y)", "exp(x)*exp(y)"),
        ("p", "-p"),
        ("p", "1.000001*p"),
        ("z^0", "0"),
    ],
)
def test_a_false_comparison_is_rejected(rule, left, right):
    assert largest_difference(left, right) > 1e-7
    with pytest.raises(Rejected, match="is false"):
        Proof().equation(rule, left, right)


@pytest.mark.parametrize(
    ("left", "right"),
    [("x/x", "1"), ("sqrt(x)^2", "x"), ("log(n^2)", "2*log(n)"), ("sqrt(x^2)", "sqrt(x)^2")],
)
def test_both_sides_must_be_defined(left, right):
    for pair in ((left, right), (right, left)):
        with pytest.raises(Rejected, match="outside its domain"):
            Proof().equation("algebra", *pair)


def test_a_conditional_claim_has_the_equations_of_its_own_domain():
    Proof("log(x)").equation("algebra", "abs(x)/x", "1")
    for given_text, left, right in (
        ("1/x", "abs(x)/x", "1"),
        ("sqrt(x)", "x/x", "1"),
        ("sqrt(x*y)", "sqrt(x*y)", "sqrt(x)*sqrt(y)"),
    ):
        with pytest.raises(Rejected):
            Proof(given_text).equation("algebra", left, right)


_FORMS = ["({}+{})", "({}-{})", "({}*{})", "({}/({}))", "({})^2", "({})^3", "({})^-1", "(-{})"]
_FORMS += ["sqrt({})", "sqrt(({})^2)", "({})^(3/2)", "abs({})", "log({})", "exp({})", "(2*{})"]


def test_no_two_different_formulas_are_found_equal():
    """Formulas of the same size at every point are the likeliest to be confused."""
    random, groups = np.random.default_rng(0), {}
    pool, points = (
        ["x", "p", "n"],
        np.array([[-1.3, 0, 0.7, 1, -2.1, 0], [0.6, 0, 1.9, 1, -1.2, 0]]),
    )
    proof = Proof()
    while len(pool) < 500:
        parts = (pool[int(len(pool) * random.random() ** 3)] for _ in range(2))
        text = random.choice(_FORMS).format(*parts)
        with suppress(Rejected), refusing_damage():
            proof.facts.define(proof.node(text))
            pool.append(text)
            values = Reference(text, BOX).rough(points)
            groups.setdefault(f"{abs(values[0]):.6g}", {})[text] = values
    verdicts = []
    for group in groups.values():
        (first, wanted), *others = group.items()
        for text, values in others:
            verdicts.append(proof.knows(first, text))
            assert not verdicts[-1] or np.allclose(values, wanted), (first, text)
    assert 30 < sum(verdicts) < len(verdicts) - 30


@settings(max_examples=30)
@given(st.lists(st.integers(-9, 9), min_size=4, max_size=4), st.integers(-1, 1))
def test_a_product_of_sums_is_multiplied_out_exactly(numbers, slip):
    a, b, c, d = numbers
    left = f"({a}*x+{b}*y)*({c}*x+{d}*y)/(p+q)"
    right = f"({a * c}*x^2+{b * d}*y^2)/(q+p)+({a * d + b * c}+{slip}e-30)*x*y/(p+q)"
    assert Proof().knows(left, right) == (slip == 0)


@pytest.mark.parametrize(
    ("equation", "right"),
    [
        (("arguments", "sin((x+1)^2)", "(x+1)^2", "x^2+2*x+1"), "sin(x^2+2*x+1)"),
        (("arguments", "max(p/p,x)", "p/p", "1"), "max(1,x)"),
        (("larger", "max(n,p)", "p"), "p"),
        (("larger", "max(q,z)", "q"), "q"),
        (("even base", "(x^2)^p"), "abs(x)^(2*p)"),
        (("even", "cos(x)+x*sin(x)*y", "x"), "cos(abs(x))+abs(x)*sin(abs(x))*y"),
        (("even", "cosh(x-y)", "x-y"), "cosh(abs(x-y))"),
        (("homogeneous", "(p^3+z^3)^(1/3)", "p", "p", "1", "z", "z/p"), "p*(1+(z/p)^3)^(1/3)"),
        (("homogeneous", "exp(x/p)/p", "q", "p", "p/q", "x", "x/q"), SCALED),
        (("opposite", "sin(x)"), "-sin(-x)"),
        (("opposite", "cos(x)"), "cos(-x)"),
    ],
)
def test_a_true_rewrite_is_accepted(equation, right):
    assert largest_difference(equation[1], right) < 1e-12
    assert not Proof().knows(equation[1], right)
    assert Proof().equation(*equation).knows(equation[1], right)


@pytest.mark.parametrize(
    ("a", "b", "op", "sign"),
    [
        ("sin(x)", "sin(y)", "cos", -1),
        ("cos(x)", "cos(y)", "cos", 1),
        ("sin(x)", "cos(y)", "sin", 1),
    ],
)
def test_a_product_of_sines_is_a_sum(a, b, op, sign):
    proof, less, more = (
        Proof().equation("product to sum", f"{a}*{b}", a, b),
        f"{op}(x-y)",
        f"{op}(x+y)",
    )
    half = proof.node("1/2").numbers[0]

    assert largest_difference(f"{a}*{b}", f"({less}+({sign})*{more})/2") < 1e-12
    for side in (1, -1):
        total = proof.graph.add([(proof.node(less), half), (proof.node(more), side * half)])
        assert proof.knows(f"{a}*{b}", total) == (side == sign)


@pytest.mark.parametrize(("text", "angle"), [("sin(9*x)", "9*x"), ("cos(x)", "x+pi/2")])
def test_a_sine_is_that_of_the_triangle_wave(text, angle):
    proof = Proof().equation("period", text)
    graph = proof.graph
    shifted = graph.add([(proof.node("x"), 1), (graph.pi, proof.node("1/2").numbers[0])])
    wave = graph.call("wave", proof.node(angle) if text.startswith("sin") else shifted)
    assert proof.knows(wave.args[0], angle)
    assert proof.knows(text, graph.call("sin", wave))
    assert not proof.knows(text, graph.call("cos", wave))


@pytest.mark.parametrize(
    "equation",
    [
        ("arguments", "sin(x)", "x", "-x"),
        ("arguments", "sin(x)", "x", "x*x/x"),
        ("larger", "max(n,p)", "n"),
        ("larger", "max(p,q)", "q"),
        ("larger", "max(n,z)", "q"),
        ("larger", "p+n", "p"),
        ("even base", "(p^3)^x"),
        ("even base", "(p^-2)^x"),
        ("even base", "p^x"),
        ("period", "sinh(x)"),
        ("opposite", "exp(x)"),
        ("product to sum", "sin(x)*cos(y)", "cos(y)", "sin(x)"),
        ("product to sum", "sin(x)*sinh(y)", "sin(x)", "sinh(y)"),
        ("product to sum", "sin(x)*sin(y)*p", "sin(x)", "sin(y)"),
        ("even", "sin(x)", "x"),
        ("even", "x", "x"),
        ("even", "x^3*y", "x"),
        ("even", "cos(x+1)", "x"),
        ("even", "exp(x)", "x"),
        ("even", "max(x,0)", "x"),
        ("even", "sqrt(p)^2*p", "p"),
        ("even", "acos(z)", "z"),
        ("even", "2^x", "x"),
        ("homogeneous", "sqrt(n^2)", "n", "n", "1"),
        ("homogeneous", "z^2", "z", "z", "1"),
        ("homogeneous", "p+q", "p", "p", "1", "q", "p/q"),
        ("homogeneous", "p+q", "p", "p", "1"),
        ("homogeneous", "p+1", "p", "p", "1"),
        ("homogeneous", "p+p^2", "p", "p", "1"),
        ("homogeneous", "sin(p)", "p", "p", "1"),
        ("homogeneous", "2^p", "p", "p", "1"),
    ],
)
def test_a_false_rewrite_is_rejected(equation):
    with pytest.raises(Rejected):
        Proof().equation(*equation)


def test_an_odd_function_is_mirrored_only_as_odd():
    proof = Proof()
    x, odd = proof.node("x"), proof.node("x*cos(x)+tanh(x)^3")
    assert mirrored(proof.graph, odd, x, -1) is proof.node("abs(x)*cos(abs(x))+tanh(abs(x))^3")
    with pytest.raises(Rejected, match="parity"):
        mirrored(proof.graph, proof.node("x*sin(x)"), x, -1)


@pytest.mark.parametrize(
    "equation",
    [
        ("trust", "x", "y"),
        ("algebra", "x"),
        ("period", "sin(x)", "y"),
        ("arguments", "sin(x)", "x"),
    ],
)
def test_a_malformed_equation_is_a_bad_file(equation):
    with pytest.raises(BadFile):
        Proof().equation(*equation)


def test_equal_nodes_share_their_range():
    proof = Proof().equation("algebra", "x^2-2*x+1", "(x-1)^2")
    assert proof.facts.of(proof.node("x^2-2*x+1")).lo == 0


def test_multiplying_out_stops_at_the_limit_on_work():
    with work_limit(1e5), pytest.raises(BadFile, match="more work"):
        Proof().equation("algebra", "(x+y+p+q+n+z)^1000000", "1")
