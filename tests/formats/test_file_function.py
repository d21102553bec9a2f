"""What is proved of a loaded network holds for the model itself, and survives its rounding."""

import json
from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx_graphs import Graph
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import Pipeline
from torch import nn

import netwright
from netwright import InputError, UnreachableError, load, verify
from netwright.formats.vnnlib import read_property

DECLARED = "(declare-const X_0 Real) (declare-const Y_0 Real)"


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    """A graph that takes one point at a time is searched for as long as the clock allows."""
    monkeypatch.setattr("netwright.verify.witnesses._SECONDS", 0.1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.onnx"


@pytest.fixture
def unsafe(tmp_path):
    def write(condition, lo=0, hi=1, rest=""):
        file = tmp_path / "p.vnnlib"
        file.write_text(f"{DECLARED} (assert (<= {lo} X_0 {hi})) (assert {condition}) {rest}")
        return file

    return write


def replayed(path, x):
    session = onnxruntime.InferenceSession(path)
    (tensor,) = session.get_inputs()
    dtype = np.float64 if "double" in tensor.type else np.float32
    return float(session.run(None, {tensor.name: np.array([[x]], dtype)})[0].item())


LIMITS = {
    "both": lambda g, z: g("Clip", z, -1e20, 1e20),
    "above": lambda g, z: g("Clip", z, 0.0, 1e9),
    "moderate": lambda g, z: g("Clip", z, -1e6, 1e6),
    "min": lambda g, z: g("Min", z, [1e15]),
    "max": lambda g, z: g("Max", [-1e30], z),
    "signals": lambda g, z: g("Max", z, g("Mul", z, -1e25)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)
def test_a_far_limit_erases_no_bias(limit, dtype, path, unsafe):
    g = Graph(dtype=dtype)
    network = load(g.save(path, limit(g, g("Gemm", g.input("n", 1), [[1.0]], [5.0]))))

    assert network([[0.3]])[0, 0] == pytest.approx(5.3, rel=1e-15)
    found = verify.check_property(network, unsafe("(>= Y_0 3)"))
    assert (found.verdict, replayed(path, *found.witness) >= 3) == ("refuted", True)
    assert verify.check_property(network, unsafe("(>= Y_0 6.001)")).verdict == "proved"
    assert verify.check_formula(network, "x + 5", {"x": (0, 1)}, 1e-6).verdict == "proved"


def test_a_limit_holds_for_inputs_of_any_size(path):
    g = Graph(dtype=np.float64)
    network = load(g.save(path, g("Clip", g.input("n", 1), 1e-30, 1e9)))
    points = np.array([-1e300, 0, 1e-20, 0.3, 1e9, 1.5e9, 1e300])

    np.testing.assert_allclose(network(points)[:, 0], points.clip(1e-30, 1e9), rtol=1e-15)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_pytorch_exports_for_clamp(path):
    class Clamped(nn.Module):
        def forward(self, x):
            return (x + 5).clamp(0, 1e15)

    torch.onnx.export(Clamped(), torch.ones(1, 1), path, dynamo=False)

    assert load(path)([[0.25]]) == 5.25


def test_a_large_shift_is_not_folded_over_a_small_one(path, unsafe):
    g = Graph(dtype=np.float64)
    y = g("Sub", g("Relu", g("Add", g("Gemm", g.input("n", 1), [[1.0]], [5.0]), [1e20])), [1e20])
    network = load(g.save(path, y))

    assert verify.check_property(network, unsafe("(>= Y_0 3)")).verdict == "refuted"  # exactly
    assert verify.check_property(network, unsafe("(<= Y_0 3)")).fails_by_rounding  # it gives 0


def third(path):
    """x / 3, whose stored weight is a little below a third."""
    g = Graph(dtype=np.float64)
    return load(g.save(path, g("Div", g.input("n", 1), [3.0])))


def test_what_folding_rounds_counts_in_every_proof(path, unsafe):
    network, box = third(path), {"x": (0, 1)}
    stored = Fraction(network.layers[0].weight.item())
    between = (stored + Fraction(1, 3)) / 2
    condition = f"(>= Y_0 (/ {between.numerator} {between.denominator}))"
    found = verify.inspect(network, box)

    assert stored < between
    assert verify.check_property(network, unsafe(condition), timeout=1).verdict != "proved"
    assert verify.check_property(replace(network, source=None), unsafe(condition)).error_lower < 0
    assert verify.check_formula(network, f"x*{stored}", box, 1e-18, timeout=1).verdict != "proved"
    assert min(Fraction(found.output_bounds[0, 1]), Fraction(found.lipschitz)) >= Fraction(1, 3)
    assert found.pieces_evidence == "estimated"
    with pytest.raises(UnreachableError):
        netwright.separation.flatten(network, box, 1e-18)


def test_the_distance_of_c_code_counts_what_folding_rounds(path):
    g = Graph(dtype=np.float64)
    network = load(g.save(path, g("Mul", g("MatMul", g.input("n", 1), [[0.1]]), [10.0])))
    facts = netwright.export(network, path.with_suffix(".c"), fixed_point=4, domain=(0, 4095))

    assert network.layers[0].weight.item() == 1  # so the code gives x, exactly
    assert 0 < 4095 * (10 * Fraction(0.1) - 1) <= facts["encoding_error"] < 1e-12


def test_a_bias_that_folds_to_zero_is_not_pruned_as_none(path):
    g = Graph(dtype=np.float64)
    sums = g("MatMul", g.input("n", 1), [[1.0, 2.0]])
    sums = g("Add", g("Mul", g("Sub", sums, [0.1]), [3.0]), [0.1 * 3])
    network = load(g.save(path, g("MatMul", g("Relu", sums), [[1.0], [1.0]])))

    assert Fraction(0.1 * 3) > 3 * Fraction(0.1)  # the model is positive at 0
    with pytest.raises(InputError, match="cancel only up to rounding"):
        netwright.zonotopes.prune(network, 1)
    assert netwright.zonotopes.prune(netwright.Network(network.layers), 1).error_bound < 1e-12


def test_a_claim_without_margin_survives_folding(path, unsafe):
    g = Graph()
    y = g("Clip", g("Div", g("Gemm", g.input("n", 1), [[70.0]], [-0.1]), [3.0]), 0.0, 6.0)
    claim = unsafe("(or (< Y_0 0) (> Y_0 6))")

    assert verify.check_property(load(g.save(path, y)), claim).verdict == "proved"


OFFSETS = {
    "layers": lambda g, x: g("Gemm", g("Relu", g("Gemm", x, [[1.0]], [1e4])), [[1.0]], [-1e4]),
    "shifts": lambda g, x: g("Sub", g("Relu", g("Add", x, [1e4])), [1e4]),
    "cancelled": lambda g, x: g("Sub", g("Add", x, [1e4]), [1e4]),
    "one point": lambda g, x: g("Sub", g("Add", g("Reshape", x, [1, 1]), [1e4]), [1e4]),
}


@pytest.mark.parametrize("build", OFFSETS.values(), ids=OFFSETS)
def test_rounding_in_the_files_type_refutes(build, cli, path, unsafe):
    g = Graph()
    g.save(path, build(g, g.input("n", 1)))
    status, words, _ = cli("verify", path, "--property", unsafe("(>= Y_0 0.10055)", hi=0.1005))
    assert (status, "rounding breaks the claim" in words) == (1, True)
    assert replayed(path, float(words.split()[-1])) >= 0.10055

    status, text, _ = cli("verify", path, "x", "--on", "x=0:1", "--tol", "4.8e-4", "--json")
    facts = json.loads(text)
    (x,) = facts["witness"]
    assert (status, facts["fails_by_rounding"], facts["rounding_covered"]) == (1, True, False)
    assert abs(replayed(path, x) - x) > 4.8e-4


def test_the_verdict_says_whether_rounding_is_covered(cli, path, unsafe):
    g = Graph()
    g.save(path, OFFSETS["layers"](g, g.input("n", 1)))
    claim = ["verify", path, "x", "--on", "x=0:1", "--tol"]

    assert "rounding is covered" in cli(*claim, "1e-2")[1]
    assert "rounding is not covered" in cli(*claim, "4.9e-4")[1]
    assert verify.check_property(load(path), unsafe("(>= Y_0 2)")).rounding_covered


def test_what_some_runtime_breaks_is_never_proved(path, unsafe):
    g = Graph()
    g.save(path, g("BatchNormalization", g.input("n", 1), [1.0], [0.0], [1e4], [9.0], epsilon=0.0))
    found = verify.check_formula(load(path), "(x-10000)/3", {"x": (9990, 10010)}, 1e-5)
    assert (found.verdict, found.fails_by_rounding) == ("undecided", True)

    g = Graph()
    g.save(path, g("Sigmoid", g.input("n", 1)))
    assert replayed(path, -20) == 0
    assert verify.check_property(load(path), unsafe("(<= Y_0 0)", -30, 0)).fails_by_rounding
    assert verify.check_property(load(path), unsafe("(<= Y_0 0)", -9, 0)).verdict == "proved"


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
def test_the_noise_of_a_long_sum_is_found_in_any_order(seed, path):
    g = Graph(seed=seed)
    first, bias, last = g.normal(1, 64), g.normal(64) + 1000, g.normal(64, 1)
    g.save(path, g("Gemm", g("Relu", g("Gemm", g.input("n", 1), first, bias)), last))
    offset, slope = ((each.astype(float) @ last).item() for each in (bias, first))
    x = np.linspace(0, 1, 5001, dtype=np.float32)[:, None]
    (theirs,) = onnxruntime.InferenceSession(path).run(None, {"x0": x})
    tol = 0.8 * float(abs(theirs - offset - slope * x.astype(float)).max())

    found = verify.check_formula(load(path), f"{offset} + ({slope})*x", {"x": (0, 1)}, tol)
    assert found.fails_by_rounding


def test_types_are_followed_through_the_graph(path):
    g = Graph(dtype=np.float64)
    scaled = g("Scaler", g.input("n", 1), offset=[0.0], scale=[2.0], domain="ai.onnx.ml")
    g.save(path, g("Cast", scaled, to=11))
    assert verify.check_formula(load(path), "2*x", {"x": (0, 1)}, 1e-12).verdict == "refuted"

    g = Graph()
    least = g("Cast", g("Min", np.uint8([0]), np.uint8([5])), to=1)
    assert load(g.save(path, g("Add", g.input("n", 1), least)))([[1]]) == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g("Gemm", g("Relu", g("Gemm", x, [[1e-3, 1e30]])), [[1.0], [0.0]]),
        lambda g, x: g("Gemm", g("Mul", x, 2.0), [[1e-3]]),
    ],
)
def test_an_overflow_on_the_way_is_seen(build, path, unsafe):
    g = Graph()
    g.save(path, build(g, g.input("n", 1)))

    assert not np.isfinite(replayed(path, 3e38))
    assert verify.check_property(load(path), unsafe("(>= Y_0 1e37)", hi=3e38)).fails_by_rounding


def test_points_are_never_mixed_into_a_batch_that_the_graph_lacks(path):
    g = Graph()
    g.save(path, g("Add", g("Slice", g.input(2), [-1], [-9], [0], [-1]), 1e4))
    box = dict.fromkeys(("x1", "x2"), (0, 1))

    assert verify.check_formula(load(path), ["x2+1e4", "x1+1e4"], box, 1e-2).verdict == "proved"


def test_an_overflow_is_never_proved(path, unsafe):
    g = Graph()
    big = g("Relu", g("Gemm", g.input("n", 1), [[1e30]]))
    network = load(g.save(path, g("Gemm", g("Gemm", big, [[1e30, 1e30]]), [[1.0], [-1.0]])))

    assert verify.check_formula(network, "0", {"x": (0, 1)}, 1e50).verdict == "refuted"
    assert verify.check_property(network, unsafe("(>= Y_0 1e50)")).verdict == "undecided"


def test_a_cast_rounds_when_the_file_is_run(cli, path):
    netwright.save(netwright.compile("exp(x)", {"x": (0, 1)}, 1e-9), path)
    model = onnx.load(path)
    model.graph.node[-1].output[0] = "wide"
    model.graph.node.append(onnx.helper.make_node("Cast", ["wide"], ["output"], to=1))
    model.graph.output[0].type.tensor_type.elem_type = 1
    onnx.save(model, path)
    found = verify.check_formula(load(path), "exp(x)", {"x": (0, 1)}, 1e-9)

    assert cli("verify", path)[0] == 2  # the certificate is for another graph
    assert found.verdict == "refuted"
    assert abs(replayed(path, *found.witness) - np.exp(*found.witness)) > 1e-9


@pytest.mark.parametrize("method", ["__call__", "_call_impl", "forward"])
@pytest.mark.parametrize("base", [nn.Sequential, nn.ReLU])
def test_a_module_that_replaces_its_call_is_refused(base, method):
    module = type("Doubled", (base,), {method: lambda self, x: 2 * x})()

    with pytest.raises(InputError, match=r"Doubled.*not supported"):
        load(nn.Sequential(nn.Linear(1, 1), module))


def test_other_ways_to_change_a_model_in_memory_are_refused():
    borrowed = nn.Linear(1, 1)
    borrowed.forward = nn.Linear(1, 1).forward
    shifted = type("Shifted", (Pipeline,), {"predict": lambda self, x: 1})
    for model in (borrowed, nn.Linear(1, 1).half(), shifted([("last", MLPRegressor())])):
        with pytest.raises(InputError, match=r"not supported|model.float"):
            load(model)
    hook = nn.modules.module.register_module_forward_hook(lambda module, x, y: 2 * y)
    with hook, pytest.raises(InputError, match="hooks"):
        load(nn.Linear(1, 1))


def test_only_the_assertions_before_the_question_count(unsafe):
    whole, later = read_property(unsafe("(>= Y_0 0.5)")), "(assert (>= Y_0 9))"

    for rest in (f"(exit) {later}", f"(check-sat) (exit) {later} (", f"(set-info :a|) {later}|)"):
        assert read_property(unsafe("(>= Y_0 0.5)", rest=rest)) == whole
    with pytest.raises(InputError, match=r"follows the \(check-sat\)"):
        read_property(unsafe("(>= Y_0 0.5)", rest=f"(check-sat) {later}"))
