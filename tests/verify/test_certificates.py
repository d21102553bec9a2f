"""Every ReLU route of `compile` carries a proof, and `verify` and `report` replay it."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import netwright
from netwright import checker, verify
from netwright.constructions import pad

SQUARE, LINE = {"x": (-1, 1), "y": (0.5, 2)}, {"x": (0.5, 3)}
ROUTES = {
    "deep": ("sin(5*x)*exp(y)", SQUARE, {"tol": 1e-4}),
    "outputs": (["x*y", "hypot(x, y)", "2"], SQUARE, {"tol": 1e-3}),
    "float32": ("x/y", SQUARE, {"tol": 1e-3, "dtype": "float32"}),
    "depth": ("x*sqrt(y)", SQUARE, {"tol": 1e-3, "depth": 3}),
    "width": ("x*y", SQUARE, {"tol": 1e-4, "width": 4}),
    "switching": ("x*y", SQUARE, {"tol": 1e-3, "minimize": "switching"}),
    "one layer": (["log(x)", "pi", "2*x"], LINE, {"tol": 1e-3, "depth": 1}),
    "no hidden layer": ("log(x)", LINE, {"tol": 0.3, "depth": 1}),
    "side": ("x*y", SQUARE, {"tol": 1e-3, "side": "lower"}),
    "side in one layer": ("log(x)", LINE, {"tol": 1e-3, "side": "upper", "depth": 1}),
    "uniform": ("y^2 + x/4", {"x": (0, 1), "y": (1, 2)}, {"rtol": 1e-3}),
    "pieces": ("exp(3*x)", LINE, {"rtol": 1e-2, "depth": 1, "side": "upper"}),
    "rays": ("abs(x) + x/3", SQUARE, {"rtol": 1e-6}),
    "decoded": ("-exp(9*x*y)", SQUARE, {"rtol": 1e-2}),
    "clamped": ("sqrt(x^2 + y^2 - 2*x*y)", SQUARE, {"tol": 1e-2}),
    "fixed variable": ("x*y", {"x": (0, 1), "y": (0.1, 0.1)}, {"tol": 1e-6}),
}


def claiming(network, **changes):
    return replace(network, certificate=replace(network.certificate, **changes))


@pytest.fixture(scope="module")
def product():
    return netwright.compile("x*y", SQUARE, 1e-4)


@pytest.mark.parametrize("route", ROUTES)
def test_the_proof_of_each_route_checks_from_its_file_and_is_sharp(route, tmp_path):
    formula, box, options = ROUTES[route]
    network = netwright.compile(formula, box, **options)
    netwright.save(network, path := tmp_path / "f.onnx")

    assert tuple(checker.check(path).error_bounds) == network.certificate.error_bounds
    found = verify.check_certificate(netwright.load(path))
    assert (found.verdict, found.method, found.rounding_covered) == ("proved", "proof", True)
    smaller = np.multiply(network.certificate.error_bounds, 0.999)
    netwright.save(claiming(network, error_bounds=smaller), path)
    with pytest.raises(checker.Rejected, match="only proved within"):
        checker.check(path)


@pytest.mark.parametrize("name", ["deep", "hinges", "decoder"])
def test_the_stored_proofs_of_version_2_check(name):
    path = Path(__file__).parents[1] / "data" / f"version2_{name}.onnx"

    assert list(checker.check(path).formulas) == list(netwright.load(path).certificate.formulas)


@pytest.mark.parametrize(
    "build",
    [
        lambda: netwright.compile("x^2", LINE, 1e-2, activation="tanh"),
        lambda: netwright.compile("exp(x)", LINE, 1e-1, width=2),
        lambda: pad(netwright.compile("x^2", LINE, 1e-2), 9),
    ],
    ids=["smooth", "narrowest", "padded"],
)
def test_a_file_says_that_it_has_no_proof_and_gets_the_search(build, cli, tmp_path):
    netwright.save(build(), path := tmp_path / "f.onnx")

    assert b'"proof":null' in path.read_bytes()
    with pytest.raises(checker.BadFile, match="no proof"):
        checker.check(path)
    found = json.loads(cli("verify", path, "--json")[1])
    assert (found["method"], found["error_lower"] > 0) == ("search", True)
    status, _, err = cli("verify", path, "--method", "proof")
    assert (status, "no proof" in err) == (2, True)


def test_a_sampled_function_gets_no_proof():
    network = netwright.compile(lambda x: float(x) ** 2, LINE, 1e-3)

    assert (network.certificate.evidence, network.certificate.proof) == ("estimated", None)


@pytest.mark.long
def test_the_command_says_which_method_decided(product, cli, tmp_path):
    netwright.save(product, path := tmp_path / "f.onnx")

    status, out, _ = cli("verify", path)
    assert (status, "by the proof in the file" in out) == (0, True)
    status, out, _ = cli("verify", path, "--method", "search", "--json")
    assert (status, json.loads(out)["method"]) == (0, "search")
    assert json.loads(out)["error_lower"] > 0
    assert cli("verify", path, "x*y", "--tol", 1, "--method", "proof")[0] == 2


@pytest.mark.long
def test_false_unit_bounds_are_never_proved_though_the_search_passes(product, cli, tmp_path):
    narrower = [bounds / 2 for bounds in product.certificate.unit_bounds]
    netwright.save(claiming(product, unit_bounds=narrower), path := tmp_path / "f.onnx")

    status, out, _ = cli("verify", path)
    assert (status, "the proof in the file fails" in out) == (3, True)
    assert cli("verify", path, "--method", "search")[0] == 0


def test_a_false_claim_under_a_failing_proof_is_refuted(product):
    found = verify.check_certificate(claiming(product, formulas=["x*y + x/100"]))

    assert (found.verdict, found.method) == ("refuted", "search")
    assert found.proof_failure
    assert abs(found.witness[0]) > 0.001


def test_a_proof_is_not_replayed_for_another_graph_of_the_same_layers(tmp_path):
    """A record of version 1 is tied to no graph, and adding 2²⁰ and taking it off loses digits."""
    network = netwright.compile("x^2", {"x": (0, 1)}, 1e-3, dtype="float32")
    netwright.save(network, path := tmp_path / "f.onnx")
    model = onnx.load(path)
    graph, (record,) = model.graph, model.metadata_props
    record.value = json.dumps(json.loads(record.value) | {"version": 1})
    graph.node[-1].output[0] = "plain"
    graph.initializer.append(numpy_helper.from_array(np.float32([2**20]), "large"))
    graph.node.append(helper.make_node("Add", ["plain", "large"], ["raised"]))
    graph.node.append(helper.make_node("Sub", ["raised", "large"], [graph.output[0].name]))
    onnx.save(model, path)

    found = verify.check_certificate(netwright.load(path))

    assert (found.verdict, found.method) == ("refuted", "search")
    x = np.float32([found.witness])
    (y,) = onnxruntime.InferenceSession(path).run(None, {graph.input[0].name: x})
    assert abs(y - x * x) > 1e-3


def test_a_report_checks_the_proof(product, tmp_path):
    def page(network):
        netwright.report(network, path := tmp_path / "page.html", timeout=0)
        return path.read_text("utf-8")

    sound, false = page(product), page(claiming(product, error_bounds=[1e-9]))

    assert "the checker replayed its proof" in sound
    assert "said to be" not in sound + false
    assert "the checker rejects its proof" in false
