"""Functions that are local to a model, and a first axis that is no batch."""

import pickle
from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx_graphs import Graph, assert_agrees

from netwright import InputError, load, verify

HEAD = '<ir_version: 10, opset_import: ["": 18, "m": 1]> g (float[n, 2] x) => (float[n, 2] y)'
LOCAL = '<domain: "m", opset_import: ["": 18, "m": 1]>'
LEAKY = f"{LOCAL} leaky <a: float = 0.5> (x) => (y) {{ y = LeakyRelu<alpha: float = @a>(x) }}"


@pytest.fixture
def model(tmp_path):
    def write(body, *functions):
        onnx.save(onnx.parser.parse_model(f"{HEAD} {{ {body} }} {' '.join(functions)}"), path)
        return path

    path = tmp_path / "f.onnx"
    return write


def test_attributes_are_given_passed_on_or_left_at_their_defaults(model):
    outer = f"{LOCAL} outer <b> (x) => (y) {{ t = m.leaky<a: float = @b>(x) y = Add(t, x) }}"
    body = "t = m.leaky(x) u = m.outer<b = 0.25>(t) v = m.outer(u) y = m.leaky<a = 2.0>(v)"
    path = model(body, LEAKY, outer)

    np.testing.assert_array_equal(load(path)([[-1, 1]]), [[-0.5 * 1.25 * 1.5 * 2, 4]])
    assert_agrees(load(model("t = m.leaky(x) y = m.outer<b = 0.25>(t)", LEAKY, outer)), path, 2)


def test_operands_may_be_left_out(model):
    clip = f"{LOCAL} clip (x, low, high) => (y, z) {{ y = Clip(x, low, high) z = Neg(y) }}"
    path = model("c = Constant<value = float {0.5}>() t, u = m.clip(x, c) y = Sub(t, u)", clip)
    assert_agrees(load(path), path, 2)


def doubling(count):
    """Functions that expand to 2^count nodes."""
    calls = "{} f{} (x) => (y) {{ t = m.f{k}(x) y = m.f{k}(t) }}"
    last = f"{LOCAL} f{count} (x) => (y) {{ y = Neg(x) }}"
    return [*(calls.format(LOCAL, k, k=k + 1) for k in range(count)), last]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([f"{LOCAL} f0 (x) => (y) {{ y = m.f0(x) }}"], "'f0' calls itself"),
        ([f"{LOCAL} f0 (x) => (y) {{ y = Floor(x) }}"], r"Floor \(node 'f0#1/"),
        ([f"{LOCAL} f0 () => (y) {{ y = Neg(x) }}"], "too many inputs"),
        ([f"{LOCAL} f0 (z) => (y) {{ y = Neg(x) }}"], "nothing supported computes"),
        ([f"{LOCAL.replace('18', '6')} f0 (x) => (y) {{ y = Add(x, x) }}"], "Add from opset 6"),
        pytest.param(doubling(60), "need more than", marks=pytest.mark.long),
    ],
)
def test_bad_functions_are_refused(functions, message, model):
    with pytest.raises(InputError, match=message):
        load(model("y = m.f0(x)", *functions))


def test_a_property_may_cover_every_row_of_a_fixed_first_axis(tmp_path):
    g, claim = Graph(), tmp_path / "p.vnnlib"
    y = g("Relu", g("MatMul", g("Div", g.input(2, 6), 3.0), np.ones((6, 1))))
    path = g.save(tmp_path / "f.onnx", y)
    network = pickle.loads(pickle.dumps(load(path)))  # noqa: S301

    def checked(unsafe):
        box = (f"(declare-const X_{i} Real) (assert (<= 0 X_{i} {1 + i // 6}))" for i in range(12))
        ends = "(declare-const Y_0 Real) (declare-const Y_1 Real)"
        claim.write_text(f"{' '.join(box)} {ends} (assert {unsafe})")
        return verify.check_property(network, claim)

    assert (len(network.inputs), network.batch.rows) == (6, 2)
    assert checked("(>= Y_0 2.1)").verdict == "proved"
    found = checked("(>= (- Y_1 Y_0) 3)")
    witness = np.float32(found.witness).reshape(2, 6)
    first, second = onnxruntime.InferenceSession(path).run(None, {"x0": witness})[0].ravel()
    assert (found.verdict, second - first >= 3) == ("refuted", True)
    assert replace(network, layers=(replace(network.layers[0], activation="tanh"),)).batch is None
