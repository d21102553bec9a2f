"""Claims without margin: ties, contradictions and equalities."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import onnxruntime
import pytest
from scipy.optimize import linprog

import netwright
from netwright import Layer, Network, verify
from netwright.formats.vnnlib import Condition
from netwright.rigor.interval import Interval
from netwright.verify import properties
from netwright.verify.bounds.relaxation import relaxed_layers
from netwright.verify.bounds.substitution import enclose
from netwright.verify.contradictions import Lagrangian, OutputRanges
from netwright.verify.equalities import Equalities, split_equalities


def random_network(inputs, hidden="relu", last="identity", dtype=np.float64):
    random, sizes = np.random.default_rng(0), [inputs, 6, 6, 2]
    weights = [random.normal(size=(b, a)) / a**0.5 for a, b in pairwise(sizes)]
    layers = zip(weights, [hidden, hidden, last], strict=True)
    return Network([Layer(w.astype(dtype), w[:, 0].astype(dtype), kind) for w, kind in layers])


def twins(inputs, activations):
    """Two outputs with the same sum."""
    *hidden, last = random_network(inputs).layers
    return Network([*hidden, Layer(last.weight[[0, 0]], last.bias[[0, 0]], activations)])


def clipped(inputs):
    return Network([Layer(np.ones((2, inputs)), [0, -1.0]), Layer([[1, -1.0]], [0.0], "identity")])


def summed(inputs):
    return Network([Layer(np.ones((1, inputs)), [0.0], "relu")])


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Checks the exact function alone, on [-1, 1] in each input unless told otherwise."""
    monkeypatch.setattr(properties, "find_failure", lambda *_: None)
    monkeypatch.setattr(properties, "sample_count", lambda _: 2048)

    def run(network, unsafe, ends=(-1, 1)):
        names = [f"X_{i}" for i in range(len(network.inputs))]
        bounds = "".join(f"(assert (<= {ends[0]} {name} {ends[1]}))" for name in names)
        names += [f"Y_{j}" for j in range(len(network.outputs))]
        declared = "".join(f"(declare-const {name} Real)" for name in names)
        (tmp_path / "p.vnnlib").write_text(f"{declared}{bounds}(assert {unsafe})")
        found = verify.check_property(network, tmp_path / "p.vnnlib", timeout=20)
        assert not found.timed_out
        return found

    return run


@pytest.mark.parametrize("inputs", [pytest.param(2, marks=pytest.mark.long), 11])
@pytest.mark.parametrize(
    ("make", "unsafe"),
    [
        (lambda n: twins(n, ["relu", "relu"]), "(< (+ Y_0 (* 0.1 Y_1)) 0)"),
        (lambda n: twins(n, "identity"), "(< Y_0 Y_1)"),
        (lambda n: twins(n, ["relu", "identity"]), "(< Y_0 Y_1)"),
        (clipped, "(< Y_0 0)"),
        (clipped, "(< 1 Y_0)"),
        (random_network, "(and (< (* 9 X_0) Y_0) (< Y_0 (* 9 X_0)))"),
    ],
)
def test_a_tie_is_safe_only_if_the_comparison_is_strict(check, inputs, make, unsafe):
    found = check(make(inputs), unsafe)

    assert found.verdict == "proved"
    if "+" not in unsafe:
        assert found.error_upper == 0
        assert check(make(inputs), unsafe.replace("<", "<=")).verdict == "refuted"


def test_a_tie_at_a_corner_is_judged_on_the_exact_box(check):
    assert check(summed(11), "(> Y_0 1.1)", (-0.1, 0.1)).verdict == "proved"
    assert check(summed(11), "(> Y_0 1.09999999999999999999)", (-0.1, 0.1)).verdict != "proved"


def test_a_tie_does_not_hide_a_violation(check):
    assert check(clipped(11), "(> Y_0 0.999999999999999999999999)").verdict == "refuted"
    assert check(summed(11), "(or (< Y_0 0) (> Y_0 10.9))").verdict == "refuted"


def _conditions(rows, strict):
    forms = [{k: Fraction(int(a)) for k, a in enumerate(row[:-1]) if a} for row in rows]
    return [
        Condition(form, {}, Fraction(int(row[-1])), bool(s))
        for form, row, s in zip(forms, rows, strict, strict=True)
    ]


def test_contradictions_agree_with_a_linear_program():
    """With small whole numbers, the best margin of the strict rows is 0 or far from it."""
    random, answers = np.random.default_rng(0), []
    for _ in range(150):
        rows, strict = random.integers(-1, 2, (5, 4)), random.random(5) < 0.5
        ends = [(0, None), (-1, 1), (None, None), (None, 1)]
        matrix = np.column_stack([-rows[:, :-1], strict])
        best = linprog([0, 0, 0, -1], matrix, rows[:, -1], bounds=ends)
        outputs, clause = Interval([0, -1, -np.inf], [np.inf, 1, np.inf]), _conditions(rows, strict)
        answers.append(OutputRanges([], outputs).violation(clause) <= 0)
        assert answers[-1] == (best.status == 2 or best.fun > -1e-6)
    assert 30 < sum(answers) < 120


@pytest.mark.parametrize("seed", range(10))
def test_no_multipliers_rule_out_a_point_that_exists(seed):
    random = np.random.default_rng(seed)
    kinds = ["relu", "abs", "identity"]
    network = Network(
        [
            Layer(random.integers(-2, 3, (3, 3)) / 2, random.integers(-2, 3, 3) / 2, kinds)
            for _ in range(2)
        ]
    )
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 9)] * 3), -1).reshape(-1, 3)
    weights = random.integers(-2, 3, 3)
    best = Fraction(float((network(grid) @ weights + grid[:, 0]).max()))
    outputs = {k: Fraction(int(a)) for k, a in enumerate(weights) if a}
    layers, box = relaxed_layers(network), Interval(-np.ones((1, 3)), np.ones((1, 3)))
    lagrangian = Lagrangian(layers, [(Fraction(-1), Fraction(1))] * 3)
    entering = [step.z for step in enclose(layers, box).steps]

    assert lagrangian.rules_out(Condition(outputs, {0: 1}, -best - 1000, False), entering)
    for hints in [[], *(list(random.integers(-2, 3, (2, 3)) / 2) for _ in range(30))]:
        assert not lagrangian.rules_out(Condition(outputs, {0: 1}, -best, False), entering, hints)


@pytest.mark.parametrize("hidden", ["relu", "tanh"])
@pytest.mark.parametrize("inputs", [3, 11])
def test_a_crossed_level_is_reached_by_continuity(check, tmp_path, hidden, inputs):
    network = random_network(inputs, hidden, dtype=np.float32)
    netwright.save(network, tmp_path / "n.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "n.onnx")
    levels = network(np.full((1, inputs), 0.25))[0].astype(float).round(4)
    both = f"(= Y_0 {levels[0]}) (= Y_1 {levels[1]}) (> (+ X_0 X_1) 0.3)"
    for unsafe, count in ((f"(= Y_0 {levels[0]})", 1), (f"(and {both})", 2)):
        found = check(network, unsafe)
        point = np.array([found.witness], np.float32)
        (values,) = session.run(None, {session.get_inputs()[0].name: point})[0]

        assert (found.verdict, found.error_lower, tuple(point[0])) == ("refuted", 0, found.witness)
        assert 0 < found.witness_miss < 1e-6
        np.testing.assert_allclose(values[:count], levels[:count], rtol=0, atol=1e-6)
    assert point[0, :2].sum() > 0.3


def test_a_level_out_of_range_is_never_reached(check):
    """Three tents of height 0.5, on three of the eleven inputs."""
    hinges = Layer(np.eye(11)[[0, 0, 1, 1, 2, 2]], np.tile([0, -0.5], 3))
    network = Network([hinges, Layer([np.tile([1, -2.0], 3)], [0.0], "identity")])

    assert check(network, "(= Y_0 1.6)").verdict == "proved"
    assert check(network, "(= Y_0 1.4)").verdict == "refuted"
    assert check(network, "(and (= Y_0 1.1) (= (+ X_0 X_1) 0.5))").verdict == "proved"
    assert check(network, "(and (= Y_0 0.9) (= (+ X_0 X_1) 0.5))").verdict == "refuted"


@pytest.mark.parametrize(
    ("level", "others", "error", "jumps", "is_proved"),
    [
        ("0.3", [], 0.0, [], True),
        ("0.3", [], 1e-9, [np.array([0.4])], True),
        ("0.3", [], 1e-9, [np.array([0.3])], False),
        ("0.3", [], 0.5, [], False),
        ("0.3", [Condition({}, {0: 1}, Fraction("-0.3"), True)], 0.0, [], False),
        ("1.00000000000000000001", [], 0.0, [], False),
        ("-1e-30", [], 0.0, [], False),
    ],
)
def test_coming_close_to_a_level_proves_nothing(level, others, error, jumps, is_proved):
    box, level = Interval([-1.0], [1.0]), Fraction(level)
    clause = [Condition({0: sign}, {}, -sign * level, False) for sign in (1, -1)]
    equalities = Equalities(relaxed_layers(summed(1)), *split_equalities(clause + others), box, box)
    point = np.array([max(float(level), 0.0)])
    found = equalities.proves(point, np.eye(1), Interval(point), np.array([error]), jumps)

    assert found == is_proved
