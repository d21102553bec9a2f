"""Proofs of deep networks that are written out here, with parameters that no builder chooses."""

import json

import numpy as np
import pytest
from oracles import ORDERS, sums_in_order

from netwright.checker.claim import Claim, check_claim
from netwright.checker.formulas import Graph
from netwright.checker.identities import Facts
from netwright.checker.intervals import Interval
from netwright.checker.parser import parse
from netwright.checker.steps import Steps, odd_slopes
from netwright.checker.untrusted import BadFile, Rejected
from netwright.circuit.assembly import assemble

# The proofs' table of nodes. Each has an op, its arguments by name, and its numbers.
NODES = {
    "0": ("const", [], ["0"]),
    "1": ("const", [], ["1"]),
    "abs(x)": ("abs", ["x"], []),
    "max(x, y)": ("max", ["x", "y"], []),
    "x^2": ("mul", ["x"], ["2"]),
    "y^2": ("mul", ["y"], ["2"]),
    "x^2/y": ("mul", ["x", "y"], ["2", "-1"]),
    "x*y": ("mul", ["x", "y"], ["1", "1"]),
    "sqrt(x)": ("mul", ["x"], ["1/2"]),
    "x^2 + y^2": ("add", ["x^2", "y^2"], ["1", "1"]),
    "hypot(x, y)": ("mul", ["x^2 + y^2"], ["1/2"]),
    "x^y": ("pow", ["x", "y"], []),
    "sin(x)": ("sin", ["x"], []),
    "sin(abs(x))": ("sin", ["abs(x)"], []),
    "sqrt(x*y)": ("mul", ["x*y"], ["1/2"]),
    "x/y": ("mul", ["x", "y"], ["1", "-1"]),
    "sin(x/y)": ("sin", ["x/y"], []),
    "y*sin(x/y)": ("mul", ["y", "sin(x/y)"], ["1", "1"]),
    "abs(x) + x": ("add", ["abs(x)", "x"], ["1", "1"]),
    "sin(1)": ("sin", ["1"], []),
}
ROW = {name: row for row, name in enumerate(["x", "y", *NODES])}
TABLE = [["var", [0], []], ["var", [1], []]]
TABLE += [[op, [ROW[arg] for arg in args], numbers] for op, args, numbers in NODES.values()]


def step(rule, node, args, *ranges, held=0, **parameters):
    stated = [[lo, hi, held] for lo, hi in ranges]
    return {"rule": rule, "node": ROW[node], "args": args, "ranges": stated, **parameters}


def off(name, slope="1", offset="0"):
    """An input that is computed wrongly, as slope·input + offset."""
    return step(
        "linear", name, [ROW[name]], constants=[ROW["1"], ROW["0"]], weights=[slope, offset]
    )


def check(records, x, y=(1.0, 2.0), dtype="float64", altered=None):
    """Build the network of some steps, and return it with the bound that the checker proves.

    The last step of the proof that is checked is updated with `altered`.
    """
    formula = list(ROW)[records[-1]["node"]]
    proof = {"nodes": TABLE, "ranges": [], "equations": [], "offsets": ["0"], "cells": [[], "."]}
    steps = Steps(Facts(Graph(2), Interval(*np.transpose([x, y])), proof), np.dtype(dtype))
    for record in records:
        output = steps.add(record).lemma.part.form
    assembly = assemble(steps.circuit, [output])
    records = [*records[:-1], records[-1] | (altered or {})]
    proof |= {"steps": records, "outputs": [len(records) + 1], **assembly.record()}
    layers, claim = assembly.layers(), Claim([formula], {"x": x, "y": y}, [np.inf])
    shown = check_claim([(each.weight, each.bias) for each in layers], claim, json.dumps(proof))
    return layers, float(shown.errors[0].magnitude)


def largest_error(layers, function, x, y=(1.0, 2.0)):
    points = np.array([(a, b) for a in np.linspace(*x, 41) for b in np.linspace(*y, 5)])
    outputs = [sums_in_order(layers, points, order)[-1][:, 0] for order in ORDERS]
    return abs(outputs - function(*points.T)).max()


def a_sine(node, arg, lo, hi):
    knots = np.linspace(lo, hi, 9)
    tables = {"knots": knots.tolist(), "values": np.sin(knots).tolist(), "bends": []}
    return step(
        "spline", node, [arg], (lo, hi), order=3, pivot=2, tree="." * 8, radices=[], **tables
    )


WIDE, FOLDS = (-1.25, 1.25), [5, 4, 3]
SQUARE = step("square", "x^2", [0], WIDE, radices=[FOLDS])
PRODUCT = step("product", "x*y", [0, 1], WIDE, (0.5, 2.5), alpha=-0.7, radices=[FOLDS, FOLDS])
ROOT = step("root", "sqrt(x)", [0], (0, 1.25), least=0.01, radices=[[20]], angles=[0.13, 0.07])
LENGTH = step(
    "length", "hypot(x, y)", [0, 1], WIDE, (0.5, 2.5), radices=[[8]], angles=[0, 0.1, 0.06]
)
SINE = a_sine("sin(x)", 0, -0.1, 1.1)
MEAN = step(
    "geometric mean",
    "sqrt(x*y)",
    [0, 1],
    (0.1, 1.25),
    (0.8, 2.5),
    radices=[[8]],
    angles=[0.26, 0.13],
)
PERSPECTIVE = a_sine("y*sin(x/y)", 0, -1.6, 1.6) | {
    "rule": "perspective",
    "args": [0, 1],
    "ranges": [[*WIDE, 0], [0.8, 2.1, 0]],
    "curve": ROW["sin(x/y)"],
    "base": ROW["x/y"],
    "tree": "." * 6,
}
ODD = [
    step("kink", "abs(x)", [0], WIDE, two_sided=0),
    a_sine("sin(abs(x))", 2, -0.1, 1.1),
    step("linear", "abs(x) + x", [2, 0], constants=[ROW[c] for c in "110"], weights=list("110")),
    step("odd", "sin(x)", [3, 4], WIDE, (-1.5, 2.5), base=ROW["x"], slope=1.01),
]
RULES = {
    "abs": (step("kink", "abs(x)", [0], WIDE, two_sided=1), lambda x, y: abs(x)),
    "max": (step("kink", "max(x, y)", [0, 1], WIDE, (0, 3)), np.maximum),
    "square": (SQUARE, lambda x, y: x * x),
    "quotient": (
        step("square", "x^2/y", [0, 1], WIDE, (0.8, 2.5), radices=[FOLDS]),
        lambda x, y: x * x / y,
    ),
    "product": (PRODUCT, np.multiply),
    "root": (ROOT, lambda x, y: np.sqrt(x)),
    "length": (LENGTH, np.hypot),
    "mean": (MEAN, lambda x, y: np.sqrt(x * y)),
    "perspective": (PERSPECTIVE, lambda x, y: y * np.sin(x / y)),
    "spline": (a_sine("sin(x)", 0, *WIDE), lambda x, y: np.sin(x)),
}


@pytest.mark.parametrize(("dtype", "held"), [("float64", 0), ("float32", 1)])
@pytest.mark.parametrize("rule", RULES)
def test_errors_in_the_arguments_are_passed_on_in_full(rule, dtype, held):
    (record, function), box = RULES[rule], (0.25, 1.0) if rule in ("root", "mean") else (-1.0, 1.0)
    ranges = [[lo, hi, held] for lo, hi, _ in record["ranges"]]
    record = record | {"args": [arg + 2 for arg in record["args"]], "ranges": ranges}

    layers, bound = check([off("x", "1", "1/10"), off("y", "1", "-1/20"), record], box, dtype=dtype)

    assert bound / 5 < largest_error(layers, function, box) <= bound


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("wrong", [None, "x", "y"])
@pytest.mark.parametrize("rule", ["square", "product"])
def test_a_stated_ratio_narrows_the_folds_and_must_hold(rule, side, wrong):
    """x/|y| lies in [1/4, 1], and for a product x + y lies in [3/2, 3] or in [−3/2, 0]."""
    x, y = (0.5, 1.0), tuple(sorted([side, 2.0 * side]))
    record = step("square", "x^2/y", [2, 3], (0, 2), sorted([side / 2, side * 3]), radices=[FOLDS])
    ratios, function = [[0.2, 1.05]], lambda x, y: x * x / y
    if rule == "product":
        record |= {"rule": rule, "node": ROW["x*y"], "alpha": 1, "radices": [FOLDS, FOLDS]}
        ratios, function = [[1.45, 3.05], [-1.55, 0.05]][::side], np.multiply
    inputs = [off(name, "1", "1/10" if name == wrong else "0") for name in "xy"]
    stated = [*inputs, record | {"ratios": ratios, "flats": 1}]

    if wrong:
        with pytest.raises(Rejected, match="may leave its stated range"):
            check(stated, x, y)
        return
    layers, bound = check(stated, x, y)
    assert bound / 3 < largest_error(layers, function, x, y) <= bound
    assert bound < check([*inputs, record], x, y)[1] / 5
    for end, inwards in ((0, 0.06), (1, -0.06)):
        narrow = [[r + inwards * (k == end) for k, r in enumerate(each)] for each in ratios]
        with pytest.raises(Rejected, match="a ratio may leave"):
            check(stated, x, y, altered={"ratios": narrow})


def test_a_root_errs_most_at_zero_if_its_folds_stop_short():
    layers, bound = check([ROOT], (0.0, 1.0))

    assert 0.99 * bound < largest_error(layers, lambda x, y: np.sqrt(x), (0.0, 1.0)) <= bound


@pytest.mark.parametrize("stated", [(0, 1), (1, 1), (1, 2)])
def test_the_gap_at_a_knot_counts_from_either_side(stated):
    """The argument is always the knot 1, where the spline is 0."""
    one = step("linear", "1", [], constants=[ROW["1"]], weights=["1"])
    tables = {"knots": [0, 1, 2], "values": [0, 0, 0], "bends": [], "radices": []}
    zero = step("spline", "sin(1)", [2], stated, order=3, pivot=0, tree=".", by_piece=1, **tables)

    assert np.sin(1) <= check([one, zero], (0.0, 1.0))[1] < 0.85


def test_an_odd_function_is_rebuilt_from_one_side():
    layers, bound = check(ODD, (-1.0, 1.0))

    assert bound / 2 < largest_error(layers, lambda x, y: np.sin(x), (-1.0, 1.0)) <= bound


def test_an_odd_function_may_not_jump_between_two_cells():
    """It is 0 up to 1/2 and 1 after, and its slope is tiny on each of the cells."""
    graph = Graph(1)
    (x,) = graph.variables
    function = parse(graph, "tanh(100*x)*max(0, min(1, 1/(x^2 - 1/4)))", {"x": x})

    with pytest.raises(Rejected, match="may jump"):
        odd_slopes(function, x, Interval(0.75, 1.0), 1)


@pytest.mark.parametrize("lo", [-1.0, -1e17, -1e300])
def test_an_argument_may_not_pass_its_stated_range_however_far(lo):
    """The range would make |x| the identity."""
    with pytest.raises(Rejected, match="may leave its stated range"):
        check([step("kink", "abs(x)", [0], (0.0, 2.0), two_sided=0)], (lo, 1.0))


def test_a_root_that_is_steepest_far_from_zero_passes_errors_on():
    root = step("root", "sqrt(x)", [2], (0, 1), least=0.5, radices=[[2]], angles=[0.3, 1000.0])

    layers, bound = check([off("x", "1", "49/50"), root], (0.0, 0.01))

    assert 1.9 < largest_error(layers, lambda x, y: np.sqrt(x), (0.0, 0.01)) <= bound


def test_a_length_past_the_largest_float_passes_errors_on():
    x, y = (1.78e308, 1.79e308), (3e307, 3.1e307)
    length = step("length", "hypot(x, y)", [2, 1], (0, 1), y, radices=[[]], angles=[0, 0.5])

    _, bound = check([off("x", "0"), length], x, y)  # the output is near y, and not past x

    assert bound > x[0] - y[1]


@pytest.mark.parametrize(
    ("records", "altered", "failure"),
    [
        ([SQUARE], {"args": [1]}, "does not compute its node"),
        ([SQUARE], {"ranges": [[1, -1, 0]]}, "range is empty"),
        ([SQUARE], {"ranges": [[0.1, 1.25, 0]]}, "stated range"),
        ([PRODUCT], {"alpha": 0}, "arithmetic fails"),
        ([PRODUCT], {"args": [0, 0]}, "does not compute its node"),
        ([ROOT], {"ranges": [[0, 0.5, 0]]}, "too short a range"),
        ([LENGTH], {"node": ROW["x*y"]}, "no square root"),
        ([LENGTH], {"args": [1, 1]}, "does not compute its node"),
        ([LENGTH], MEAN, "may have a negative factor"),
        ([LENGTH], PERSPECTIVE | {"args": [1, 0]}, "may not be positive"),
        ([LENGTH], PERSPECTIVE | {"base": ROW["x*y"]}, "does not compute its node"),
        ([LENGTH], PERSPECTIVE | {"curve": ROW["x/y"]}, "does not compute its node"),
        ([LENGTH], PERSPECTIVE | {"ranges": [[*WIDE, 0], [0.5, 2.1, 0]]}, "spline ends too soon"),
        ([SINE], {"ranges": [[-2, 2, 0]]}, "spline ends too soon"),
        ([SINE], a_sine("sin(x)", 0, 0, 0.5), "pieces end too soon"),
        ([SINE], {"node": ROW["x*y"]}, "depends on another"),
        (ODD, {"slope": 0.99}, "too steep"),
        (ODD, {"slope": -1.01}, "too steep"),
        (ODD, {"args": [3, 2]}, "does not compute its node"),
        (ODD, {"node": ROW["sin(abs(x))"]}, "wrong parity"),
        ([off("x")], {"constants": [ROW["1"], ROW["1"]]}, "does not compute its node"),
        ([SQUARE], {"rule": "floored power", "bits": 9}, "only a power"),
        ([SQUARE], {"rule": "floored power", "bits": 9, "node": ROW["x^y"]}, "does not compute"),
    ],
)
def test_a_step_whose_precondition_fails_is_rejected(records, altered, failure):
    with pytest.raises(Rejected, match=failure):
        check(records, (0.0, 1.0), altered=altered)


@pytest.mark.parametrize(
    ("record", "altered"),
    [
        (SQUARE, {"rule": "cube"}),
        (SQUARE, {"args": [2]}),
        (SQUARE, {"args": [-1]}),
        (SQUARE, {"args": [], "ranges": []}),
        (SQUARE, {"args": [0, 1, 1], "ranges": [[1, 2, 0]] * 3}),
        (SQUARE, {"ranges": []}),
        (SQUARE, {"ranges": [[-np.inf, np.inf, 0]]}),
        (SQUARE, {"ranges": [[np.nan, 1, 0]]}),
        (SQUARE, {"radices": [[1]]}),
        (SQUARE, {"radices": [[-2]]}),
        (SQUARE, {"radices": [[2.5]]}),
        (SQUARE, {"radices": [[10**9]]}),
        (SQUARE, {"radices": [[2] * 65]}),
        (SQUARE, {"flats": -1}),
        (SQUARE, {"ratios": []}),
        (SQUARE, {"ratios": [[-np.inf, np.inf]]}),
        (PRODUCT, {"radices": [FOLDS]}),
        (ROOT, {"angles": [0.13]}),
        (LENGTH, {"angles": []}),
        (off("x"), {"weights": ["1"]}),
    ],
)
def test_a_malformed_step_is_a_bad_file(record, altered):
    with pytest.raises(BadFile):
        check([record], (0.0, 1.0), altered=altered)
