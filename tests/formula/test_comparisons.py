"""Branches and conditions in text, against Python's own reading and in both parsers alike."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from netwright.checker import parser as checkers
from netwright.checker.claim import refusing_damage
from netwright.checker.formulas import Graph
from netwright.checker.untrusted import BadFile
from netwright.errors import InputError
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable, walk
from netwright.formula.parser import Formula, output_name, parse_condition
from netwright.rom.equations.setting import Field, Setting

BOX = {"x": (-2.0, 2.0), "y": (-2.0, 2.0)}
GRID = np.array(list(itertools.product(np.arange(-2.0, 3.0), repeat=2)))  # every tie is on it


def in_checker(graph, names, root):
    done = {}
    for node in walk([root]):
        numbers = [checkers.fmpq(n.numerator, n.denominator) for n in node.numbers]
        args = [done[arg] for arg in node.args]
        done[node] = names[node.name] if node.name else graph.rebuild(node.op, args, numbers)
    return done[root]


def read(text, box=BOX):
    """The formula's graph, which must be the checker's too."""
    root, graph = Formula.parse(text, box).root, Graph(len(box))
    names = dict(zip(box, graph.variables, strict=True))
    assert checkers.parse(graph, text, names) is in_checker(graph, names, root)
    return root


def values(root):
    given = {variable(name): column for name, column in zip(BOX, GRID.T, strict=True)}
    return np.broadcast_to(sample(root, given), len(GRID)).tolist()


@pytest.mark.parametrize(
    ("text", "oracle"),
    [
        ("where(x <= y, x, 3*y)", lambda x, y: x if x <= y else 3 * y),
        ("IF(x>1, 7, ifelse(x≥0, y, 5))", lambda x, y: 7 if x > 1 else y if x >= 0 else 5),
        ("x ≠ y ? 3 : x ≤ 0 ? 4 : 5", lambda x, y: 3 if x != y else 4 if x <= 0 else 5),
        ("(x > 0)*y + (x ~= 1)", lambda x, y: (x > 0) * y + (x != 1)),
        ("(x > 0) & ~(y > 0) | (x == y)", lambda x, y: (x > 0 >= y) or x == y),
        ("x > 0 && !(y > 0) || x == y", lambda x, y: (x > 0 >= y) or x == y),
        ("~(x > 0)*y", lambda x, y: (x <= 0) * y),
        ("Or(And(x > 0, Not(y > 0)), x == y)", lambda x, y: (x > 0 >= y) or x == y),
        ("sign(x) + 3*sgn(x - y)", lambda x, y: np.sign(x) + 3 * np.sign(x - y)),
        ("step(x) + 3*heaviside(y)", lambda x, y: (x > 0) + 3 * np.heaviside(y, 0.5)),
        ("heaviside(x, y) + clamp(x, -1, 1)", lambda x, y: np.heaviside(x, y) + np.clip(x, -1, 1)),
        ("low = x < y\nz = 2 if low else 3", lambda x, y: 2 if x < y else 3),
        ("a = (x if x > 0\nelse y)\nif(a >= 1, 2, 3)", lambda x, y: 3 - ((x if x > 0 else y) >= 1)),
        ("a = x if x > 0 and\ny > 0\n  else 5\na", lambda x, y: x if x > 0 and y > 0 else 5),
        ("x >= 1\n- y", lambda x, y: x >= 1 - y),
    ],
)
def test_branches_mean_what_they_say(text, oracle):
    assert values(read(text)) == [oracle(x, y) for x, y in GRID]


def _forms(*forms, parts):
    return st.builds(str.format, st.sampled_from(forms), *parts)


SUMS = st.sampled_from(["x", "y", "0", "1", "x + y", "-x", "2*y - 1"])
RELATIONS = st.sampled_from(["<", "<=", ">", ">=", "==", "!="])
CONDITIONS = st.recursive(
    _forms("{} {} {}", "{} {} {} {} {}", parts=[SUMS, RELATIONS] * 2 + [SUMS]),
    lambda c: _forms("{} and {}", "{} or {}", "not {}", "({})", "({}) == ({})", parts=[c, c]),
    max_leaves=4,
)
CHOICES = st.recursive(
    SUMS,
    lambda v: _forms("({}) if {} else {}", "({})*({}) - ({})", parts=[v, CONDITIONS, v]),
    max_leaves=4,
)


@settings(max_examples=60)
@given(CHOICES)
def test_any_choice_means_what_it_does_in_python(text):
    expected = [eval(text, {"x": x, "y": y}) for x, y in GRID.tolist()]  # noqa: S307 (our own text)

    assert values(read(text)) == expected


WORDS = [*"xy01<>=?:&|~(),;-*\n", "==", ">=", "if", "else", "and", "not", "where(", "x > y", "a"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(WORDS), max_size=7).map(" ".join))
def test_any_text_is_read_alike_or_refused_with_its_place(text):
    try:
        read(text)
    except InputError as error:
        message = str(error)
    else:
        return
    assert "(position " in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("where(x, 1, 2)", "must be a comparison"),
        ("1 if x - y else 2", "must be a comparison"),
        ("x & y", "must be a comparison"),
        ("~x > 0", "must be a comparison"),
        ("not sign(x)", "must be a comparison"),
        ("x if x > 0", "expected 'else'"),
        ("x > 0 ? y", "expected ':'"),
        ("if(x = 0, 1, 2)", "write == to compare"),
        ("x > not y > 0", "not has no range"),
        ("if x > 0 then 1 else 2", r"write if\(c, a, b\)"),
        ("where(x > 0, 1)", "takes 3"),
    ],
)
def test_both_parsers_refuse_bad_branches(text, cause):
    with pytest.raises(InputError, match=cause):
        Formula.parse(text, BOX)
    graph = Graph(2)
    with pytest.raises(BadFile), refusing_damage():
        checkers.parse(graph, text, dict(zip(BOX, graph.variables, strict=True)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("solve(s = x)", "needs the name of its unknown"),
        ("solve(s = x, 0, 1)", "needs the name of its unknown"),
        ("solve(s = x, s)", "write solve"),
        ("solve(s = x, s, 0, 1, 2)", "write solve"),
        ("solve(s > x, s, 0, 1)", "write solve"),
        ("solve(s = x, s, 0, s)", "s has no range"),
        ("solve(s = x, s, 0, 1) + s", "s has no range"),
    ],
)
def test_both_parsers_refuse_bad_equations(text, cause):
    test_both_parsers_refuse_bad_branches(text, cause)


@pytest.mark.parametrize("name", ["if", "else", "and", "or", "not", "step", "sign", "solve", "Not"])
def test_a_keyword_in_the_box_is_a_variable(name):
    assert read(f"{name} - sin({name})*{name}", {name: (0, 1)}).variables == {name}


def test_the_checker_binds_an_unknown_in_its_equation_alone():
    graph = Graph(2)
    names = dict(zip(BOX, graph.variables, strict=True))
    texts = (
        "solve(s^3 + solve(t + s = y, t, -9, 9) = x, s, x - 9, 9)",
        "s = x - 9; solve(s^3 + solve(e + s == y, e, -9, 9) == x, s, s, 9)",
    )

    assert len({checkers.parse(graph, text, names) for text in texts}) == 1
    assert len({Formula.parse(text, BOX).root for text in texts}) == 1


def test_a_constant_condition_leaves_only_the_branch_taken():
    assert Formula.parse("log(x) if n > 2 else x", {"x": (-1, 1), "n": (2, 2)}).root.op == "var"


def test_a_comparison_does_not_name_the_output():
    assert [output_name(text) for text in ("x == y", "x >= y", "z = x == y")] == [None, None, "z"]


def test_a_condition_cannot_double_without_end():
    text = "c = x > 0; " + "; ".join(
        f"c = c if x > {k}*y else not c and y > {k}" for k in range(60)
    )
    with pytest.raises(InputError, match="more than 500 comparisons"):
        Formula.parse(text, BOX)


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("x >= y", ["x - y"]),
        ("x < y", ["y - x"]),
        ("x > 0", ["x"]),
        ("x ≥ 0", ["x"]),
        ("0 <= x < y", ["x", "y - x"]),
        ("(x^2 <= 1) & (y > x) and not y > 1", ["1 - x^2", "y - x", "1 - y"]),
        ("d = x*y; d >= 1", ["x*y - 1"]),
        ("2 > 1", []),
    ],
)
def test_a_condition_is_nodes_that_are_not_negative(text, nodes):
    found, graph = parse_condition(text, BOX), Graph(2)
    names = dict(zip(BOX, graph.variables, strict=True))

    assert [formula.root for formula in found] == [read(node) for node in nodes]
    assert all(formula.quote(node) for formula in found for node in walk([formula.root]))
    expected = [checkers.parse(graph, node, names) for node in nodes]
    assert checkers.parse_condition(graph, text, names) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x > 0 or y > 0", r"max\(a, b\)"),
        ("x != y", "leave != out"),
        ("x == y", "cannot be an equation"),
        ("x == 0", "cannot be an equation"),
        ("x + y == 0", "cannot be an equation"),
        ("x + y = 1", "cannot be an equation"),
        ("x - y", "must be a comparison"),
        ("1 > 2", "domain is empty"),
    ],
)
def test_other_conditions_are_refused_with_a_remedy(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_condition(text, BOX)


@pytest.mark.parametrize("text", ["x > 0 or y > 0", "x != y", "x - y", "where(x > 0, 2, 0)"])
def test_the_checker_takes_no_other_condition_for_inequalities(text):
    graph = Graph(2)
    with pytest.raises(BadFile):
        checkers.parse_condition(graph, text, dict(zip(BOX, graph.variables, strict=True)))


@pytest.mark.parametrize("text", ["sign(x)", "1 if x > t else 0", "step(sign(x))", "atan2(x, 1)"])
def test_a_reduced_model_takes_a_jump_only_as_a_step(text):
    setting = Setting.of({"x": (-1.0, 1.0), "t": (0.0, 1.0)})

    assert len(Field.parse("the speed", "step(x) + heaviside(x - t)", setting).steps) == 2
    with pytest.raises(InputError, match=r"the speed: .*x.* only as step\(z\)"):
        Field.parse("the speed", text, setting)
