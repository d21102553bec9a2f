"""KANs as values and files, and as ReLU networks in onnxruntime."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from oracles import run_onnx
from scipy.interpolate import BSpline

import netwright
from netwright import InputError, kan
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.formula.parser import Formula
from netwright.kan.functions import BASES, SYMBOLIC

SAMPLE = Path(__file__).parents[1] / "data" / "version1.kan"
POINTS = np.random.default_rng(0).uniform(-1, 1, (200, 2))
KNOTS = np.array([-1.5, -0.9, -0.6, 0.1, 0.3, 0.8, 0.9])


def plain(**changes):
    return kan.KAN(
        [kan.KANLayer(**{"knots": [KNOTS], "coefficients": [[[1, -2, 3, 1]]]} | changes)]
    )


def by_formula(model, x):
    root = Formula.parse(kan.formulas(model, ["h1"])[0], {"h1": (-9, 9)}).root
    return np.broadcast_to(sample(root, {variable("h1"): x}), x.shape)


def test_a_spline_falls_to_zero_over_its_extension():
    x = np.append(np.linspace(-2, 2, 101), KNOTS)
    parts = [BSpline.basis_element(KNOTS[i : i + 4], extrapolate=False)(x) for i in range(4)]
    expected = np.nan_to_num(parts).T @ [1, -2, 3, 1]

    assert plain()(x[:, None])[:, 0] == pytest.approx(expected, abs=1e-14)
    assert by_formula(plain(), x) == pytest.approx(expected, abs=1e-14)
    assert np.isnan(plain()([[np.nan]]))


def test_each_function_is_written_as_it_is_evaluated():
    x = np.linspace(0.1, 0.9, 5)
    models = [plain(base=name, base_scale=[[-0.3]]) for name in BASES]
    models += [plain(symbolic=[(0, 0, name, -0.5, 0.9, 2, -1, 0.5)]) for name in SYMBOLIC]
    for model in models:
        assert by_formula(model, x) == pytest.approx(model(x[:, None])[:, 0], rel=1e-12)


def test_a_formula_holds_each_float_exactly():
    root = Formula.parse(kan.formulas(plain(), ["x"])[0], {"x": (0, 1)}).root

    assert root.numbers == (2, *KNOTS.tolist(), 1, -2, 3, 1)


def test_a_stored_file_opens_whole_and_is_written_again_the_same(tmp_path):
    model, (x, y) = kan.load(SAMPLE), POINTS.T
    model.save(tmp_path / "again.kan")

    assert model.certificate.formulas == ("f = sin(x)*y",)
    assert list(model.certificate.domain) == ["x", "y"]
    assert abs(model(POINTS)[:, 0] - np.sin(x) * y).max() <= model.certificate.error_bound < 1e-3
    assert (tmp_path / "again.kan").read_bytes() == SAMPLE.read_bytes()


def test_other_coefficients_lose_the_certificate(tmp_path):
    record, model = json.loads(SAMPLE.read_text()), kan.load(SAMPLE)
    record["layers"][0]["coefficients"][0][0][0] += 1e-9
    (tmp_path / "f.kan").write_text(json.dumps(record))
    doubled = replace(model.layers[1], coefficients=2 * model.layers[1].coefficients)

    assert kan.load(tmp_path / "f.kan").certificate is None
    assert replace(model, layers=(model.layers[0], doubled)).certificate is None


@pytest.mark.parametrize(
    "change",
    [
        {"error_bounds": [1e-12]},
        {"domain": [["x", [-9, 9]], ["y", [-1, 1]]]},
        {"formulas": ["f = x*y"]},
    ],
)
def test_an_edited_claim_is_dropped(tmp_path, caplog, change):
    record = json.loads(SAMPLE.read_text())
    record["certificate"] |= change
    (tmp_path / "f.kan").write_text(json.dumps(record))

    assert kan.load(tmp_path / "f.kan").certificate is None
    assert "changed afterwards" in caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda r: r.update(version=2), "upgrade"),
        (lambda r: r.pop("layers"), "damaged"),
        (lambda r: r.update(outputs=["0 # f"]), "different names"),
        (lambda r: r.update(layers=[3]), "damaged"),
        (lambda r: r["layers"].append(r["layers"][0]), "not the nodes"),
        (lambda r: r["layers"][0].update(mask=[[1]]), "mask must have the shape"),
        (lambda r: r["layers"][0].update(base="mish"), "'mish' is not known"),
        (lambda r: r["layers"][0].update(products=[3]), "more factors"),
        (lambda r: r["layers"][0].update(symbolic=[[0, 0, "f(x)", 1, 0, 1, 0, 1]]), "'f\\(x\\)'"),
        (lambda r: r["layers"][0]["knots"][0].__setitem__(0, np.nan), "NaN"),
        (lambda r: r["layers"][0]["knots"][0].reverse(), "do not increase"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, change, cause):
    change(record := json.loads(SAMPLE.read_text()))
    (tmp_path / "f.kan").write_text(json.dumps(record))

    with pytest.raises(InputError, match=cause):
        kan.load(tmp_path / "f.kan")


def test_a_checkpoint_is_never_opened(cli, tmp_path):
    (tmp_path / "0.1_state").write_bytes(pickle.dumps({}))
    (tmp_path / "history.txt").touch()
    for name in ("0.1_state", "0.1", ""):
        status, _, errors = cli("kan", "convert", tmp_path / name, "--tol=1")

        assert (status, "from_pykan(model).save" in errors) == (2, True)


def test_a_network_follows_an_edge_past_its_grid():
    model, x = plain(base_scale=[[0.5]]), np.linspace(-2, 2, 401)[:, None]

    network = kan.to_network(model, {"x": (-2, 2)}, 1e-2, depth=1)

    assert abs(network(x) - model(x)).max() <= network.certificate.error_bound <= 1e-2
    assert network.certificate.proof


@pytest.mark.long
def test_a_network_keeps_a_kans_conditions_and_its_limits():
    model = kan.compile("sin(a)/a + b", {"a": (-1, 1), "b": (-1, 1)}, 1e-4, where="a >= b")
    smaller = {"a": (0, 1), "b": (0, 1)}

    network = kan.to_network(model, smaller, 1e-2)
    narrower = kan.to_network(model, tol=1e-2, where="a + b <= 1")

    assert network.certificate.where == ("a >= b",)
    assert narrower.certificate.where == ("a >= b", "a + b <= 1")
    assert network([[0.0, 0.0]]) == pytest.approx(1, abs=1e-2 + 1e-4)
    with pytest.raises(InputError, match="keep those names"):
        kan.to_network(model, {"u": (0, 1), "v": (0, 1)}, 1e-2)


def test_an_output_may_have_the_name_of_a_hidden_node():
    model, x = kan.KAN(plain().layers * 2, outputs=["h1_0"]), POINTS[:, :1]
    root = Formula.parse(kan.formulas(model, ["x"])[0], {"x": (-1, 1)}).root

    assert sample(root, {variable("x"): x}) == pytest.approx(model(x), abs=1e-13)


@pytest.mark.long
def test_a_converted_kan_is_checked_and_runs_in_onnxruntime(cli, tmp_path):
    file = tmp_path / "f.onnx"

    status, out, _ = cli("kan", "convert", SAMPLE, "--tol=2e-2", "-o", file, "--json")

    facts = json.loads(out)
    assert (status, facts["has_proof"], facts["domain"]["y"]) == (0, True, [-1, 1])
    error = abs(run_onnx(str(file), POINTS) - kan.load(SAMPLE)(POINTS)).max()
    assert error <= facts["error_bound"] <= 2e-2
    assert cli("verify", file)[1].startswith("proved")
    assert netwright.load(file).outputs == ("f",)


@pytest.mark.parametrize(
    ("model", "domain", "cause"),
    [
        (plain(), None, "no box of its own"),
        (SAMPLE, {"x": (0, 1)}, "has 2 inputs, not 1"),
        (SAMPLE, {"y": (0, 1), "x": (0, 1)}, "would be taken for"),
        (object(), {"x": (0, 1)}, "not a KAN"),
        (plain(symbolic=[(0, 0, "log", 1, 0, 1, 0)]), {"x": (-1, 1)}, "undefined"),
        (
            plain(knots=[np.arange(4003) / 7], coefficients=np.full((1, 1, 4000), 0.1)),
            {"x": (0, 1)},
            "prune it",
        ),
    ],
)
def test_conversion_refuses_by_name(model, domain, cause):
    with pytest.raises(InputError, match=cause):
        kan.to_network(model, domain, 1e-2)
