"""What the checker learns from conditions, and the proofs about them that it must reject."""

import json
from dataclasses import replace

import numpy as np
import pytest

import netwright
from netwright.checker import check
from netwright.checker.__main__ import words
from netwright.checker.formulas import Graph
from netwright.checker.intervals import Interval
from netwright.checker.parser import parse, parse_condition
from netwright.checker.ranges import Ranges
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.parser import Formula
from netwright.verify.certificates import proof_failure

SQUARE = {"x": (0.0, 1.0), "y": (0.0, 1.0)}


def range_of(text, where, box):
    graph = Graph(len(box))
    names, ends = dict(zip(box, graph.variables, strict=True)), list(box.values())
    ranges = Ranges(graph, Interval(*np.array(ends, float).T), {"nodes": [], "ranges": []})
    ranges.restrict([c for each in where for c in parse_condition(graph, each, names)], ends)
    span = ranges.of(parse(graph, text, names))
    return float(span.lo), float(span.hi)


@pytest.mark.parametrize(
    ("text", "where", "box", "ends"),
    [
        ("1 - x - y", ["x + y <= 0.75"], SQUARE, (0.25, 1)),
        ("x + y", ["x + y + z <= 1"], SQUARE | {"z": (0.25, 1)}, (0, 0.75)),
        ("1 - x^2/4 - y^2", ["(x/2)^2 + y^2 <= 1"], {"x": (-2, 2), "y": (-1, 1)}, (0, 1)),
        ("x^2 - y^2", ["x >= y"], {"x": (1, 2), "y": (1, 2)}, (0, 3)),
        ("y/x", ["y <= x"], {"x": (1, 2), "y": (1, 2)}, (0.5, 1)),
        ("x", ["x >= y", "y >= 0.5"], SQUARE, (0.5, 1)),
        # Here x + y changes sign, and x may be 0, so neither quotient says anything.
        ("x^2 - y^2", ["x >= y"], {"x": (-2, 2), "y": (-2, 2)}, (-4, 4)),
        ("1 - y", ["x*y <= x"], {"x": (0, 1), "y": (0, 2)}, (-1, 1)),
    ],
)
def test_ranges_that_follow_from_conditions(text, where, box, ends):
    assert range_of(text, where, box) == ends


def test_no_range_leaves_out_a_point_of_the_domain():
    random = np.random.default_rng(0)
    monomials = ["1", "x", "y", "x*y", "x^2", "y^2", "1/(y + 3)", "sin(x)"]

    def polynomial():
        return " + ".join(f"({random.integers(-3, 4)})*{m}" for m in random.choice(monomials, 3))

    narrowed = 0
    for _ in range(80):
        box = {name: tuple(np.sort(random.choice(5, 2, replace=False)) - 2.0) for name in "xy"}
        box = {name: (float(lo), float(hi)) for name, (lo, hi) in box.items()}
        c, factor = f"x + {polynomial()}", random.choice(["2", "-1", "x", "(x + y)", "(y^2 + 1)"])
        text = f"({c})*{factor} + {random.choice(['0', '1', 'y', polynomial()])}"
        points = {variable(name): random.uniform(*ends, 2000) for name, ends in box.items()}
        heights, values = (
            np.broadcast_to(sample(Formula.parse(each, box).root, points), 2000)
            for each in (c, text)
        )
        if (inside := values[heights > 0]).size:
            lo, hi = range_of(text, [f"{c} >= 0"], box)
            assert lo - 1e-9 <= inside.min(), (text, c, box)
            assert inside.max() <= hi + 1e-9, (text, c, box)
            narrowed += values.min() < lo or hi < values.max()
    assert narrowed > 10


def failure(network, **changes):
    return proof_failure(replace(network, certificate=replace(network.certificate, **changes)))


@pytest.mark.parametrize(
    ("text", "where", "wider"),
    [
        ("sqrt(x - y)", "x >= y", "x >= y - 0.01"),
        ("exp(3*x*y)", "x + y <= 1", "x + y <= 1.5"),
        ("log(x)", "x >= 0.25", "x >= 0.125"),
        ("log(x^2 + y^2)", "hypot(x, y) >= 0.25", "hypot(x, y) >= 0.125"),
    ],
)
def test_a_proof_does_not_pass_for_a_larger_domain(text, where, wider):
    network = netwright.compile(text, SQUARE, 1e-2, where=where)

    assert failure(network) is None
    assert failure(network, where=(wider,))
    assert failure(network, where=())


def test_a_proof_cannot_state_too_small_a_box():
    network = netwright.compile("log(x)", {"x": (0, 1)}, 1e-2, where="x >= 0.25", depth=1)
    proof = json.loads(network.certificate.proof)

    assert proof["box"] == [[0.25, 1]]
    assert "leave its box" in failure(network, proof=json.dumps(proof | {"box": [[0.26, 1]]}))


def test_each_output_is_held_to_its_own_band():
    network = netwright.compile(["sin(3*x)", "x^3"], {"x": (0, 1)}, [1e-2, 1e-4], rtol=1e-6)

    assert failure(network) is None
    assert "output 0 is not proved in its band" in failure(network, atol=(1e-4, 1e-2))


def test_the_checker_reads_and_prints_the_conditions(tmp_path):
    network = netwright.compile("sqrt(x - y)", SQUARE, 1e-2, where="x >= y")
    netwright.save(network, tmp_path / "f.onnx")

    assert "  and where 'x >= y'" in words(check(tmp_path / "f.onnx"), "float64")


def test_the_claim_in_words_says_that_a_formula_may_stand_for_its_limit(tmp_path):
    for low, has_limit in ((0, True), (0.5, False)):
        netwright.save(netwright.compile("sin(x)/x", {"x": (low, 1)}, 0.01), tmp_path / "f.onnx")

        assert ("limit" in " ".join(words(check(tmp_path / "f.onnx"), "float64"))) == has_limit
