import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from memory import traced
from onnx_graphs import Graph, assert_agrees

from netwright import InputError, load

HALF = onnx.TensorProto.FLOAT16


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model" / "f.onnx"


def plus(g, constant):
    return g("Add", g.input(1, 2), g("Cast", constant, to=onnx.TensorProto.FLOAT))


def scaled(g, *shape):
    return g("Scaler", g.input(*shape), offset=[1.0, 2.0], scale=[1.0, 3.0], domain="ai.onnx.ml")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g("Floor", g.input(1, 2)), r"Floor \(node 'n0'\) is not a supported"),
        (lambda g: g("Relu", g.input(1, 2), domain="mine"), r"mine\.Relu \(node 'n0'\)"),
        (lambda g: g("Mul", g.input(1, 2), g.input(1, 2)), r"Mul \(node 'n0'\): it multiplies"),
        (lambda g: g("MatMul", g.input(1, 2), g.input(2, 2)), "depends on the input"),
        (lambda g: g("Div", 1.0, g.input(1, 2)), "divides"),
        (lambda g: g("Sqrt", g.input(1, 2)), "Sqrt.*only on constants"),
        (lambda g: g("Cast", g.input(1, 2), to=onnx.TensorProto.INT64), "cast to int64"),
        (lambda g: g("Cast", g.input(1, 2), to=onnx.TensorProto.FLOAT16), "cast to float16"),
        (lambda g: g("CastLike", x := g.input(1, 2), g("Greater", x, 0.0)), "CastLike"),
        (lambda g: plus(g, g("Div", g("Relu", [7, 5]), 2)), "Relu.*not supported in int64"),
        (lambda g: plus(g, g("Tanh", g("Cast", 0.7, to=HALF))), "Tanh.*not supported in float16"),
        (lambda g: scaled(g, 1, 2, 1), "Scaler.*2 features do not fit"),
        (lambda g: scaled(g, 1, 3, 2), "Scaler.*2 features do not fit"),
        (lambda g: g("Dropout", g.input(1, 2), 0.5, True), "training mode"),
        (lambda g: g("MatMul", g.input(1, 2), [[1.0], [np.nan]]), "'w0' holds NaN"),
        (lambda g: g("Add", g.input(1, 2), np.inf), "'w0' holds infinity"),
        (lambda g: g("Div", g.input(1, 2), 0.0), "Div.*NaN or infinite"),
        (lambda g: g("Gemm", g.input(1, 2), g.normal(2, 2), alpha=np.nan), "Gemm.*NaN"),
        (lambda g: g("MatMul", g.input(1, 2), g.normal(3, 1)), "MatMul.*do not fit"),
        (lambda g: g("Reshape", g.input(1, 2), [3]), "Reshape.*malformed"),
        (lambda g: g("Gemm", g.input(1, 2)), "operand 2 is missing"),
        (lambda g: g("Relu", [1.0]), "no input"),
    ],
)
def test_graphs_that_are_no_network(build, message, path):
    g = Graph()
    with pytest.raises(InputError, match=message):
        load(g.save(path, build(g)))


def test_inputs_of_other_types(path):
    g = Graph(dtype=np.float16)
    with pytest.raises(InputError, match="'x0' has type float16"):
        load(g.save(path, g("Relu", g.input(1, 2))))


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g("Relu", g.input(1, 10**12)),
        lambda g: g("Relu", g.input(1, 50_000)),
        lambda g: g.dense(g.input(10**10, 2), 2, 1),
        lambda g: g("Expand", g.input(1, 1), [10**6, 10**6]),
        lambda g: g("Add", g.input(1, 1), g("ConstantOfShape", [10**6, 10**6])),
        lambda g: g("Add", g.input(1, 1), g("Add", np.ones((10**5, 1)), np.ones(10**5))),
    ],
)
def test_declared_shapes_cannot_exhaust_memory(build, path):
    g = Graph()
    g.save(path, build(g))
    with (
        traced() as memory,
        pytest.raises(InputError, match=r"shapes need more|limit is 100,000,000"),
    ):
        load(path)
    assert memory.peak < 2**25


def test_damaged_bytes_give_a_network_or_an_input_error(path):
    g, rng = Graph(), np.random.default_rng(0)
    x = g("Reshape", g("Conv", g.input(2, 1, 2), g.normal(2, 1, 2), pads=[0, 0]), [0, -1])
    x = g("BatchNormalization", x, *np.ones((4, 2)))
    x = g("Concat", *g("Split", g("LeakyRelu", x, alpha=0.1), axis=1, outputs=2), axis=1)
    whole = g.save(path, g("Add", g.dense(x, 2, 2), x)).read_bytes()
    for _ in range(1000):
        data = bytearray(whole)
        data[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(data)
        try:
            load(path)
        except InputError:
            continue


class Touch:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(("name", "protocol"), [("f.pkl", 0), ("f.onnx", 4), ("f.zip", None)])
def test_a_pickle_is_never_opened(name, protocol, tmp_path):
    data, path = pickle.dumps(Touch(tmp_path / "ran"), protocol), tmp_path / name
    if protocol is None:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("data.pkl", data)
    else:
        path.write_bytes(data)
    with pytest.raises(InputError, match="export the model to ONNX"):
        load(path)
    assert not (tmp_path / "ran").exists()


def test_a_file_past_2_gib_is_refused_unread(path):
    with path.open("wb") as stream:
        stream.truncate(2**31)  # sparse
    with pytest.raises(InputError, match="2 GiB"):
        load(path)


def with_external_weight(path, dims=(2, 1), **entries):
    g = Graph()
    y = g("MatMul", g.input("n", 2), g.normal(2, 1))
    (weight,) = g.stored
    for folder in (path.parent, path.parent.parent):
        (folder / "data").write_bytes(b"skip" + weight.raw_data)
    weight.ClearField("raw_data")
    weight.data_location, weight.dims[:] = onnx.TensorProto.EXTERNAL, dims
    for key, value in ({"location": "data", "offset": 4} | entries).items():
        weight.external_data.add(key=key, value=str(value))
    return g.save(path, y)


def test_external_data_is_read_from_beside_the_model(path):
    assert_agrees(load(with_external_weight(path, length=8)), path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../data"}, "outside the model's folder"),
        ({"location": "../model/data"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "folder_link/data"}, "outside the model's folder"),
        ({"location": "absent"}, "missing"),
        ({"location": "."}, "not a regular file"),
        ({"offset": -4}, "offset or a length"),
        ({"offset": "four"}, "offset or a length"),
        ({"length": 4}, "offset or a length"),
        ({"offset": 8}, "cut short"),
        ({"dims": (10**6, 10**6)}, "cut short"),
    ],
)
def test_bad_external_data(entries, message, path, tmp_path):
    (path.parent / "link").symlink_to(tmp_path / "data")
    (path.parent / "folder_link").symlink_to(tmp_path)
    with pytest.raises(InputError, match=message):
        load(with_external_weight(path, **entries))


def test_an_absolute_location_is_refused(path):
    with pytest.raises(InputError, match="absolute path"):
        load(with_external_weight(path, location=path.parent / "data"))


def test_external_data_counts_towards_2_gib(path):
    with_external_weight(path, dims=(2, 2**28), offset=0)
    os.truncate(path.parent / "data", 2**31)  # sparse
    with pytest.raises(InputError, match=r"external data.*2 GiB"):
        load(path)
