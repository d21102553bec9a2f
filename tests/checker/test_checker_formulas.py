"""The checker's parser against the package's, and its ranges and definedness."""

from fractions import Fraction

import numpy as np
import pytest
from flint import fmpq
from hypothesis import given, settings, strategies as st
from oracles import Reference, Undefined, mp

from netwright.checker import formulas, ranges
from netwright.checker.claim import refusing_damage
from netwright.checker.formulas import Graph
from netwright.checker.intervals import Interval
from netwright.checker.parser import parse
from netwright.checker.ranges import Ranges, leaves
from netwright.checker.untrusted import BadFile, Rejected, spend, work_limit
from netwright.errors import InputError
from netwright.formula import parser
from netwright.formula.expr import variable, walk
from netwright.formula.spellings import SPELLINGS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # as the checker runs them


def table(root, names):
    """The package's graph as a proof's table of nodes."""
    rows = {node: row for row, node in enumerate(walk([root]))}
    return [
        ["var", [names.index(node.name)], []]
        if node.op == "var"
        else [node.op, [rows[arg] for arg in node.args], list(map(str, node.numbers))]
        for node in rows
    ]


def check_same_meaning(text, names=("x", "y", "z")):
    """Both refuse the text, or both make the same graph. Returns whether it is a formula."""
    graph = Graph(len(names))
    variables = dict(zip(names, graph.variables, strict=True))
    try:
        theirs, _ = parser.parse(text, {name: variable(name) for name in names})
    except InputError:
        with pytest.raises(BadFile), refusing_damage():
            parse(graph, text, variables)
        return False
    assert parse(graph, text, variables) is graph.read(table(theirs, names))[-1]
    return True


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_means_the_same(name):
    arguments = ("x", "x,y", "x,2,z", "2,x", "x>y,z<1", "x>y,2,z", "1,0,1,2,3,x")
    calls = (f"{word}({args})" for word in (name, name.upper()) for args in arguments)
    assert any([check_same_meaning(text) for text in calls])  # noqa: C419 (all are to be checked)


def test_no_other_function_is_known():
    stems = [stem + h for stem in ("sin", "cos", "tan", "cot", "sec", "csc") for h in ("", "h")]
    words = [prefix + stem for prefix in ("a", "ar", "arc", "arcc", "aarc") for stem in stems]
    for word in [
        *words,
        "wave",
        "pi",
        "add",
        "mul",
        "const",
        "var",
        "step",
        "xlogx",
        "remainder",
        "x",
        "2",
    ]:
        assert check_same_meaning(f"{word}(x)") == (word in SPELLINGS)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "-x^2",
            "x^y^z",
            "x^-y^2",
            "2^-x*y",
            "x/y*z",
            "x-y-z",
            "--x",
            "x*-y",
            "x**y",
            "x²",
            "x⁻¹²",
        ),
        *("x^2²", "x−y–z", "x×y·z⋅2÷3", "0.1", ".5e1", "1.E-3", "0e999999999", "5e-324", "e^x"),
        *(
            "exp(1)^x",
            "π+Pi+PI-pi",
            "x^0",
            "0^0",
            "0^-1",
            "(-8)^(1/3)",
            "(-1)^1e300",
            "2^5000",
            "sqrt(e)",
            "hypot(e,1)",
        ),
        *("x/x", "x-x", "0*log(x)", "x^(y-y)", "x^(4/2)", " x\n+\ty ", "max(x,x,y,1,z)"),
    ],
)
def test_tricky_texts_mean_the_same(text):
    assert check_same_meaning(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "2x",
        "x y",
        "x²^2",
        "x²²y",
        "⁻x",
        "(x",
        "x)",
        "sin()",
        "sin x",
        "x,y",
        "1e400",
        "1e-400",
        "٣",
        "E",
        "X",
        "x^",
    ],
)
def test_bad_texts_are_refused_by_both(text):
    assert not check_same_meaning(text)


@pytest.mark.parametrize("name", ["e", "pi", "sin", "größe", "*", ")", "²", "2", "٣", ""])
def test_a_variable_has_the_same_meaning_whatever_its_name(name):
    for text in (name, f"2^{name}", f"{name}^2", f"sin({name})"):
        check_same_meaning(text, (name,))


_TOKENS = [*"xy+-*/^(),.²⁻e2 ", "**", "0", "1e-3", "pi", "sin(", "max(", "log(", "pow(", ")", ")"]
_FORMS = ["{}+{}", "{}-{}", "{}*{}", "{}/{}", "{}^{}", "{}^-{}", "({})*-({})", "({})²+{}"]
_FORMS += ["min({},{})", "log({},{})", "hypot({},{})", "tan({})/sqrt({})", "pow({},{})"]
texts = st.recursive(
    st.sampled_from(["x", "y", "e", "pi", "0", "1", "2", "0.5"]),
    lambda parts: st.builds(str.format, st.sampled_from(_FORMS), parts, parts),
    max_leaves=6,
)


@settings(max_examples=200)
@given(texts)
def test_random_formulas_mean_the_same(text):
    assert check_same_meaning(text)


def test_random_strings_mean_the_same():
    random = np.random.default_rng(0)
    strings = ("".join(random.choice(_TOKENS, random.integers(1, 7))) for _ in range(2000))
    assert sum(map(check_same_meaning, strings)) > 50


@pytest.mark.parametrize("opening", ["(", "sin(", "x^("])
def test_the_deepest_formula_is_read(opening):
    assert check_same_meaning(opening * parser.MAX_NESTING + "x" + ")" * parser.MAX_NESTING)


# Trees and ranges.


@given(st.lists(st.sampled_from("..0012"), max_size=30), st.sampled_from([-1.0, 1e-9]))
def test_the_leaves_of_any_tree_cover_its_cell(cuts, start):
    tree, open_cells = "", 1
    while open_cells:
        tree += cuts.pop() if cuts else "."
        open_cells += -1 if tree[-1] == "." else 1
    cells, origins = leaves(Interval([[start], [0.0]], [[3.0], [1.0]]), tree)
    assert len(origins) == tree.count(".")
    distinct = set(map(tuple, np.vstack([cells.lo, cells.hi]).T.tolist()))
    if "2" not in tree:  # which is no direction, and so copies its cell
        areas = ((Fraction(c) - Fraction(a)) * Fraction(d - b) for a, b, c, d in distinct)
        assert sum(areas) == 3 - Fraction(start)
    for point in np.random.default_rng(0).uniform([start, 0], [3, 1], (20, 2))[:, :, None]:
        assert ((cells.lo <= point) & (point <= cells.hi)).all(axis=0).any()


@pytest.mark.parametrize("tree", ["", "0", "0.", "00..", "..", "0..."])
def test_a_tree_of_the_wrong_length_is_refused(tree):
    with pytest.raises(BadFile, match="a tree of cuts"):
        leaves(Interval([[0.0]], [[1.0]]), tree)


def facts(text, box, cuts=None, start=None):
    """Ranges with a formula, whose range has a full tree that `cuts` its nodes by their rows."""
    names = list(box)
    rows = table(parser.parse(text, {name: variable(name) for name in names})[0], names)
    trees = []
    if cuts is not None:
        cuts = [row % len(rows) for row in cuts]
        tree = "".join(str(k % len(cuts)) * 2**k for k in range(6)) + "." * 64
        trees.append([len(rows) - 1, [[row, *start] for row in cuts], tree])
    known = Ranges(
        Graph(len(names)),
        Interval(*np.array(list(box.values()), float).T),
        {"nodes": rows, "ranges": trees},
    )
    return known, known.table[-1]


def test_a_tree_tightens_a_range():
    known, root = facts("x*(1-x)", {"x": (0, 1)})
    assert known.of(root).hi == 1
    rows = [row for row, node in enumerate(known.table) if node.op == "var"]
    known, root = facts("x*(1-x)", {"x": (0, 1)}, rows, (0, 1))
    assert 0.25 <= known.of(root).hi < 0.251


@settings(max_examples=60)
@given(
    st.sampled_from(
        ["x*y-x", "sin(3*x)*y-abs(x-y)", "sqrt(x*y)-x", "x*log(x+y)", "max(x,1/y)-y", "x^y-x"]
    ),
    st.lists(st.integers(0, 20), min_size=1, max_size=3),
    st.sampled_from([(-2, 2), (0.5, 0.6), (50, 60), (0, 0), (1e-300, 1e300)]),
    st.booleans(),
)
def test_a_range_holds_whatever_its_tree_cuts(text, cuts, start, is_conditional):
    known, root = facts(text, {"x": (-1, 2), "y": (-1, 1)}, cuts, start)
    span = known.of(known.define(root, is_given=True) if is_conditional else root)
    points = np.stack(np.meshgrid(np.linspace(-1, 2, 25), np.linspace(-1, 1, 17)), -1)
    points, reference = points.reshape(-1, 2), Reference(text, "xy")
    values = reference.rough(points)
    is_defined = np.isfinite(values) & ((points[:, 0] > 0) | (text != "x^y-x"))
    is_defined &= (points[:, 1] != 0) | ("1/y" not in text)
    for pick in (np.argmin, np.argmax):
        value = reference.precise(points[is_defined][pick(values[is_defined])])
        assert float(span.lo) <= value <= float(span.hi)


@pytest.mark.parametrize(
    "function", ["gamma(u)", "lgamma(u)", "besselj(1, u)", "bspline(1, -1, 0, 1, 2, u)"]
)
def test_a_range_holds_if_its_tree_starts_from_an_unbounded_node(function):
    """u is x, but the mean value theorem is also taken in the exponential, which overflows."""
    text = "u = max(x, -1 - exp(-2000*x)); " + function
    rows = table(parser.parse(text, {"x": variable("x")})[0], ["x"])
    x, start = (next(k for k, row in enumerate(rows) if row[0] == op) for op in ("var", "exp"))
    proof = {"nodes": rows, "ranges": [[len(rows) - 1, [[x, -0.9, -0.5]], "0..", [start]]]}
    known = Ranges(Graph(1), Interval([-0.9], [-0.5]), proof)

    span = known.of(known.table[-1])

    oracle = {
        "gamma": mp.gamma,
        "lgamma": lambda u: mp.log(abs(mp.gamma(u))),
        "besselj": lambda u: mp.besselj(1, u),
        "bspline": lambda u: 2 * (1 + mp.mpf(u)),
    }[function.partition("(")[0]]
    assert all(float(span.lo) <= oracle(u) <= float(span.hi) for u in (-0.9, -0.7, -0.5))


@pytest.mark.parametrize(
    ("text", "span"),
    [
        ("sqrt(1-x^2)", (-1, 1)),
        ("asin(x)+acos(x)", (-1, 1)),
        ("acosh(x)", (1, 2)),
        ("x^0", (-1, 1)),
        ("x^(x+1)", (0, 1)),
        ("log(exp(-x))", (0, 1e4)),
        ("1/(exp(-x)+x^2)", (0, 1e4)),
        ("1/(-2*sigmoid(x)^3)", (-1e4, 0)),
        ("atanh(x)", (-0.99, 0.99)),
    ],
)
def test_a_defined_formula_is_proved_so(text, span):
    known, root = facts(text, {"x": span})
    assert known.define(root) in known.defined


@pytest.mark.parametrize(
    ("text", "point"),
    [
        *[(text, 0) for text in ("1/x", "x/x", "0/x", "(1/x)^0", "log(x)", "0*log(x)", "x^-0.5")],
        *[
            (text, 0)
            for text in ("1/abs(x)", "1/(0*exp(x))", "1/(exp(x)-1)", "acosh(x)", "x^(x-1)")
        ],
        *[(text, 1) for text in ("atanh(x)", "atanh(-x)", "asin(2*x)", "sqrt(-x)", "(-1)^(x/2)")],
        ("1/(exp(x)+(x-1)^3)", 0),
        ("log(x^(x+1))", 0),
        ("sqrt(x-1)*sqrt(x-1)", 0),
    ],
)
def test_an_undefined_formula_is_rejected(text, point):
    with pytest.raises(Undefined):
        Reference(text, "x").precise(np.array([float(point)]))
    known, root = facts(text, {"x": (0, 1)})
    with pytest.raises(Rejected):
        known.define(root)


def test_zero_to_a_variable_zero_is_rejected():
    known, root = facts("x^x", {"x": (0, 1)})
    with pytest.raises(Rejected, match="0 to the 0"):
        known.define(root)


@pytest.mark.parametrize(
    ("text", "least"),
    [
        ("sqrt(x)", 0),
        ("sqrt(2*x^3)", 0),
        ("sqrt(x^2)", -2),
        ("sqrt(-x)", -2),
        ("sqrt(0*x)", -2),
        ("1/x", -2),
    ],
)
def test_a_conditional_claim_learns_only_what_follows(text, least):
    known, root = facts(text, {"x": (-2, 2)})
    known.define(root, is_given=True)
    assert known.of(known.graph.variables[0]).lo == least


# Limits.


def test_a_table_cannot_name_later_rows_or_unknown_ops():
    for row in (
        ["sin", [1], []],
        ["sin", [-1], []],
        ["sin", [0.0], []],
        ["sin", [0, 0], []],
        ["log|·|", [0], []],
        ["var", [1], []],
        ["const", [], ["1/0"]],
        ["const", [], ["1e5"]],
    ):
        with pytest.raises(BadFile):
            Graph(1).read([["var", [0], []], row])


def test_repeated_products_meet_the_limit_on_bits():
    rows = [["const", [], ["3" * 1000]], *(["add", [k], ["3" * 50_000]] for k in range(9))]
    with pytest.raises(BadFile, match="bits"):
        Graph(1).read(rows)


def test_a_graph_has_a_limit_on_nodes(monkeypatch):
    monkeypatch.setattr(formulas, "MAX_NODES", 50)
    with pytest.raises(BadFile, match="50 nodes"):
        Graph(1).read([["var", [0], []], *(["sin", [k], []] for k in range(50))])


def test_numbers_with_one_hash_are_not_compared_with_each_other():
    graph = Graph(1)
    for k in range(1, 100):
        graph.constant(fmpq(k * (2**61 - 1)))
    assert len(set(map(hash, graph._nodes))) == len(graph._nodes)


def test_a_tree_has_a_limit_on_its_cells():
    with pytest.raises(BadFile, match="sides of cells"):
        leaves(Interval(np.zeros((ranges.MAX_SIDES // 1000 + 1, 1))), "0" * 1000)


def test_calls_of_arb_are_counted_before_they_are_made():
    known, root = facts("erf(x)", {"x": (0, 1)})
    known.of(root)
    with work_limit(2 * 10_000), pytest.raises(BadFile, match="more work"):
        known.enclose([root], known.graph.variables, Interval(np.zeros((1, 10_000))))


def test_learning_down_a_long_chain_is_counted():
    rows = [["var", [0], []], *(["add", [k], ["2"]] for k in range(200)), ["mul", [200], ["1/2"]]]
    known = Ranges(Graph(1), Interval([0.0], [1.0]), {"nodes": rows, "ranges": []})
    known.define(known.table[-2]), known.of(known.table[-1])
    with work_limit(1000), pytest.raises(BadFile, match="more work"):
        known.define(known.table[-1])


def test_work_that_is_not_a_number_does_not_lift_the_limit():
    with work_limit(10), pytest.raises(BadFile, match="more work"):
        spend(np.nan)
