"""A certificate belongs to one graph and one set of weights."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import highspy
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import netwright
from netwright import load, save, verify
from netwright.constructions import pad


@pytest.fixture(scope="module")
def product():
    return netwright.compile("x*y", {"x": (-1, 1), "y": (-1, 1)}, 1e-2)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("points.csv").write_text("x,y\n0.5,0.5\n")
    return tmp_path / "f.onnx"


def change(model, name, function):
    (tensor,) = (each for each in model.graph.initializer if each.name == name)
    tensor.CopyFrom(numpy_helper.from_array(function(numpy_helper.to_array(tensor)), name))


def shift_the_output(model):
    change(model, model.graph.initializer[-1].name, lambda bias: bias + 1)


def rescale_two_layers(model):
    for name, factor in (("weight2", 1.5), ("bias2", 1.5), ("weight3", 1 / 1.5)):
        change(model, name, lambda values, k=factor: values * k)


def round_in_between(model):
    model.graph.node[-1].output[0] = "wide"
    model.graph.node.append(helper.make_node("Cast", ["wide"], ["narrow"], to=1))
    model.graph.node.append(helper.make_node("Cast", ["narrow"], ["output"], to=11))


def change_an_activation(model):
    model.graph.node[1].op_type = "Abs"


def add_an_output(model):
    model.graph.output.append(helper.make_tensor_value_info("relu1_out", 11, None))


def edit_record(model, edit):
    record = json.loads(model.metadata_props[0].value)
    edit(record)
    model.metadata_props[0].value = json.dumps(record)


def as_version_1(model):
    def edit(record):
        record["version"] = 1
        del record["certificate"]["layers_sha256"], record["certificate"]["claim_sha256"]

    edit_record(model, edit)


def tighten_the_bound(model):
    edit_record(model, lambda record: record["certificate"].update(error_bounds=[1e-9]))


def edited(network, path, *edits):
    save(network, path)
    model = onnx.load(path)
    for edit in edits:
        edit(model)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    "edit",
    [shift_the_output, rescale_two_layers, round_in_between, change_an_activation, add_an_output],
)
def test_an_edited_graph_has_no_certificate(edit, product, cli, path):
    assert load(edited(product, path, edit)).certificate is None
    _, text, notes = cli("eval", path, "points.csv", "--json")
    assert (json.loads(text)["evidence"], "certificate is ignored" in notes) == (None, True)
    assert cli("verify", path)[0] == 2
    assert cli("export", path, "-o", "f.c")[0] == 0
    assert "proved" not in Path("f.c").read_text()


def test_a_file_without_digests_may_gain_an_output(product, path):
    plain = replace(product, certificate=None)
    for network, *edits in [(plain, add_an_output), (product, as_version_1, add_an_output)]:
        found = load(edited(network, path, *edits))
        assert (found.certificate, len(found.outputs)) == (None, 1 + len(product.layers[0].bias))


@pytest.mark.parametrize("edits", [(as_version_1, shift_the_output), (tighten_the_bound,)])
def test_a_claim_that_nothing_binds_is_unchecked(edits, product, cli, path):
    network = load(edited(product, path, *edits))
    assert (network.certificate.evidence, network.switching) == ("unchecked", None)
    assert verify.check_certificate(network).verdict == "refuted"
    assert json.loads(cli("eval", path, "points.csv", "--json")[1])["evidence"] == "unchecked"
    for name in ("f.c", "f.lp"):
        status, words, _ = cli("export", path, "-o", name)
        assert (status, "proved" in words + Path(name).read_text()) == (0, False)
    save(network, path)
    assert load(path).certificate.evidence == "unchecked"


@pytest.mark.parametrize("edits", [(), (as_version_1,)])
def test_stale_unit_bounds_reach_no_solver(edits, product, cli, path):
    edited(product, path, rescale_two_layers, *edits)
    box = ["--on", "x=-1:1", "--on", "y=-1:1"]
    assert cli("export", path, "-o", "f.mps", "--objective", "min", *box)[0] == 0
    solver = highspy.Highs()
    solver.silent()
    solver.readModel("f.mps")
    solver.run()

    assert solver.getObjectiveValue() == pytest.approx(-1, abs=1e-2)


def test_other_metadata_may_change(product, path):
    def annotate(model):
        model.doc_string = "for the pump"
        model.metadata_props.add(key="author", value="us")
        edit_record(model, lambda record: record.update(outputs=["area"]))

    assert load(edited(product, path, annotate)).certificate == product.certificate


def test_a_certificate_does_not_follow_new_layers(product):
    last = product.layers[-1]
    layers = (*product.layers[:-1], replace(last, bias=np.nextafter(last.bias, 9)))
    copied = pickle.loads(pickle.dumps(product.certificate))  # noqa: S301

    assert replace(product, layers=layers).certificate is None
    assert netwright.Network(layers, certificate=copied).certificate is None
    assert netwright.Network(product.layers, certificate=copied).certificate == copied
    assert pad(product, product.depth + 1).certificate == product.certificate
