import json
import os
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from netwright import Certificate, InputError, Layer, Network, UnreachableError, load, save
from netwright.formats.atomic import write_atomically

VERSION_1 = Path(__file__).parents[1] / "data" / "version1.onnx"


def sample(dtype=np.float64):
    """The network in `VERSION_1`: |θ| and a third of max(θ, 0)."""
    certificate = Certificate(
        formulas=("abs(θ)", "relu(θ)/3"),
        domain={"θ": (-0.1, 1 / 3)},
        error_bounds=(5e-324, 1e-7 / 3),
        evidence="proved",
        clamped=("sqrt(θ^2)",),
        unit_bounds=(np.array([[-0.1, 1 / 3], [-1 / 3, 0.1]]),),
    )
    layers = (
        Layer(np.array([[1], [-1]], dtype), np.zeros(2, dtype)),
        Layer(np.array([[1, 1], [1 / 3, 0]], dtype), np.zeros(2, dtype), "identity"),
    )
    return Network(layers, outputs=("size", "third"), certificate=certificate)


def unchecked(network):
    return replace(network, certificate=replace(network.certificate, evidence="unchecked"))


def activated(activation, slope, dtype):
    """Two layers of five units, the output layer included, with this activation."""
    rng = np.random.default_rng(0)
    weights, biases = (
        rng.normal(size=(2, 5, 5)).astype(dtype),
        rng.normal(size=(2, 5)).astype(dtype),
    )
    return Network(
        [Layer(*pair, activation, slope=slope) for pair in zip(weights, biases, strict=True)]
    )


ACTIVATED = [
    activated(activation, slope, dtype)
    for dtype in (np.float32, np.float64)
    for activation, slope in [
        ("tanh", None),
        ("sigmoid", None),
        ("leaky_relu", 0.1),
        ("leaky_relu", [0.1, -1, 0, 1, 2.5]),
        (("tanh", "leaky_relu", "identity", "sigmoid", "relu"), 0.1),
        (("leaky_relu", "relu", "leaky_relu", "relu", "relu"), [0.1, 9, 0.3, 9, 9]),
    ]
]


def assert_same(found, expected):
    assert (found.inputs, found.outputs) == (expected.inputs, expected.outputs)
    for ours, theirs in zip(found.layers, expected.layers, strict=True):
        np.testing.assert_array_equal(ours.weight, theirs.weight, strict=True)
        np.testing.assert_array_equal(ours.bias, theirs.bias, strict=True)
        assert ours.activation == theirs.activation
        np.testing.assert_array_equal(ours.slopes, theirs.slopes)
    assert found.certificate == expected.certificate
    if expected.certificate:
        np.testing.assert_equal(found.certificate.unit_bounds, expected.certificate.unit_bounds)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.onnx"


@pytest.mark.parametrize(
    "network",
    [
        sample(),
        sample(np.float32),
        Network([Layer([[1, 2]], [3], "identity")]),
        Network([Layer([[1], [2]], [0, 1], ("relu", "identity")), Layer([[1, 2]], [3])]),
        Network([Layer([[2]], [1], "identity")] * 2),
        Network([Layer([[-0.0], [1]], [-0.0, 0]), Layer([[0, 1]], [0], "identity")]),
        *ACTIVATED,
    ],
)
def test_round_trip(network, path):
    save(network, path)
    first = path.read_bytes()
    onnx.checker.check_model(path, full_check=True)
    assert_same(load(path), network)
    save(load(path), str(path))
    assert path.read_bytes() == first
    points = np.linspace(-2, 2, 6 * len(network.inputs), dtype=network.dtype).reshape(6, -1)
    values = onnxruntime.InferenceSession(path).run(None, {"input": points})[0]
    np.testing.assert_allclose(
        values, network(points), rtol=0, atol=100 * np.finfo(network.dtype).eps
    )


def test_version_1_stays_readable():
    assert_same(load(VERSION_1), unchecked(sample()))


def test_version_2_stays_readable():
    assert_same(load(VERSION_1.with_name("version2.onnx")), sample())


@pytest.mark.parametrize("network", ACTIVATED)
def test_a_certificate_stays_bound_to_any_kind_of_layer(network, path):
    box = dict.fromkeys(network.inputs, (0, 1))
    claim = Certificate(formulas=("0",) * 5, domain=box, error_bounds=(9,) * 5, evidence="proved")
    save(replace(network, certificate=claim), path)
    assert load(path).certificate == claim


def test_the_graph_is_a_bare_named_chain(path):
    save(sample(), path)
    model = onnx.load(path)
    assert (model.ir_version, model.opset_import[0].version) == (8, 13)
    assert [node.name for node in model.graph.node] == ["gemm1", "relu1", "gemm2"]
    for node in model.graph.node[::2]:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        assert (len(node.input), attributes) == (3, {"alpha": 1, "beta": 1, "transB": 1})
    for (tensor,) in (model.graph.input, model.graph.output):
        assert tensor.type.tensor_type.shape.dim[0].dim_param == "n"


def test_a_layer_without_units_is_kept(path):
    empty = Layer(np.empty((0, 1)), np.empty(0), "leaky_relu")
    network = Network([empty, Layer(np.empty((1, 0)), [2.0], "identity")])
    save(network, path)
    assert_same(load(path), network)


def test_every_truncation_is_refused(path):
    data, model = VERSION_1.read_bytes(), onnx.load(VERSION_1)
    del model.metadata_props[:]  # cut just there, it is a whole file without metadata
    for size in set(range(len(data))) - {model.ByteSize()}:
        path.write_bytes(data[:size])
        with pytest.raises(InputError, match="cut short"):
            load(path)


@pytest.mark.long
def test_damaged_bytes_give_a_network_or_an_input_error(path):
    rng = np.random.default_rng(0)
    for _ in range(1500):
        data = bytearray(VERSION_1.read_bytes())
        data[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(data)
        try:
            load(path)
        except InputError:
            continue


def test_files_that_are_not_networks(path, tmp_path):
    with pytest.raises(InputError, match=r"f\.onnx: No such file"):
        load(path)
    with pytest.raises(InputError, match="cannot read"):
        load(tmp_path)
    path.write_text("x,y\n1,2\n")
    with pytest.raises(InputError, match="not an ONNX file"):
        load(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: setattr(g.node[1], "op_type", "Softmax"), r"Softmax \(node 'relu1'\)"),
        (lambda g: g.node[0].input.__setitem__(0, "relu1_out"), "depends on itself"),
        (lambda g: g.node[1].output.__setitem__(0, "bias1"), "defines 'bias1' again"),
        (lambda g: g.initializer.append(g.initializer[0]), "same name"),
        (lambda g: setattr(g.output[0], "name", "absent"), "computes the tensor 'absent'"),
        (lambda g: setattr(g.initializer[0], "data_location", 1), "another file"),
        (lambda g: setattr(g.initializer[0], "raw_data", b"\xff" * 16), "'weight1' holds NaN"),
        (lambda g: setattr(g.initializer[0], "raw_data", b"\0" * 8), "damaged"),
    ],
)
def test_other_graphs_are_refused(edit, message, path):
    model = onnx.load(VERSION_1)
    edit(model.graph)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda r: r.update(version=3), "version 3.*upgrade"),
        (lambda r: r.update(fitted={}), "fitted reduced model.*onnxruntime"),
        (lambda r: r.update(version="1"), "damaged"),
        (lambda r: r.pop("inputs"), "'inputs' is missing"),
        (lambda r: r.update(outputs=["y"]), "damaged"),
        (lambda r: r.update(certificate=[]), "damaged"),
        (lambda r: r["certificate"].update(error_bounds=["0", "0"]), "damaged"),
        (lambda r: r["certificate"].update(unit_bounds=["AAAA"]), "damaged"),
    ],
)
def test_newer_or_damaged_metadata_is_refused(edit, message, path):
    model = onnx.load(VERSION_1)
    record = json.loads(model.metadata_props[0].value)
    edit(record)
    model.metadata_props[0].value = json.dumps(record)
    onnx.save(model, path)
    with pytest.raises(InputError, match=message):
        load(path)


def change_a_weight(graph):
    graph.initializer[0].raw_data = np.array([2.0, -1.0]).tobytes()


def change_alpha(graph):
    graph.node[0].attribute[0].f = 2


def add_a_unit(graph):
    wider = {"weight1": [[1], [-1], [1]], "bias1": [0, 0, -0.1], "weight2": [[1, 1, 5], [1, 0, 0]]}
    for tensor in graph.initializer[:3]:
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.float64(wider[tensor.name]), tensor.name))


def add_a_layer(graph):
    graph.node[1].output[0] = "before"
    graph.node.insert(2, onnx.helper.make_node("Tanh", ["before"], ["relu1_out"]))


@pytest.mark.parametrize(
    ("edit", "bounds_fit"),
    [(change_a_weight, True), (change_alpha, True), (add_a_unit, False), (add_a_layer, False)],
)
def test_an_edited_file_of_version_1_keeps_its_claim_unchecked(edit, bounds_fit, path):
    model = onnx.load(VERSION_1)
    edit(model.graph)
    onnx.save(model, path)
    network, points = load(path), np.linspace(-1, 1, 9)[:, None]
    assert network.certificate == unchecked(sample()).certificate
    assert (network.certificate.unit_bounds is not None) == bounds_fit
    expected = onnxruntime.InferenceSession(path).run(None, {"input": points})[0]
    np.testing.assert_allclose(network(points), expected, atol=1e-12)


@pytest.mark.parametrize("network", ACTIVATED)
def test_renamed_nodes_give_the_same_function(network, path):
    save(network, path)
    model = onnx.load(path)
    for node in model.graph.node:
        node.name += "_renamed"
    onnx.save(model, path)
    points = np.random.default_rng(0).normal(size=(20, 5))
    assert load(path).dtype == network.dtype
    tolerance = 100 * np.finfo(network.dtype).eps
    np.testing.assert_allclose(load(path)(points), network(points), rtol=0, atol=tolerance)


@pytest.mark.parametrize("producer", ["netwright", "other"])
def test_a_chain_without_metadata_loads_without_a_certificate(producer, path):
    model = onnx.load(VERSION_1)
    model.producer_name = producer
    del model.metadata_props[:]
    onnx.save(model, path)
    assert_same(load(path), Network(sample().layers))


def test_too_large_a_network_is_refused(path, monkeypatch):
    monkeypatch.setattr("netwright.formats.onnx.writer.MAX_BYTES", len(VERSION_1.read_bytes()))
    with pytest.raises(UnreachableError, match="2 GiB"):
        save(sample(), path)
    assert not path.exists()


def test_an_interrupted_write_changes_nothing(path):
    def chunks():
        yield b"half"
        raise KeyboardInterrupt

    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_atomically(path, chunks())
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


def test_permissions_and_links_behave_as_in_a_plain_write(path, tmp_path):
    plain, link = tmp_path / "plain", tmp_path / "link"
    plain.touch()
    save(sample(), path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    write_atomically(link, [b"new"])
    assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) == (0o640, b"new")


def test_places_that_cannot_be_written(tmp_path):
    with pytest.raises(InputError, match="folder does not exist"):
        save(sample(), tmp_path / "absent" / "f.onnx")
    for folder in (tmp_path, f"{tmp_path / 'new'}{os.sep}"):
        with pytest.raises(InputError, match="cannot write"):
            save(sample(), folder)
    assert not list(tmp_path.iterdir())
