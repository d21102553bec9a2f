import numpy as np
import onnx
import pytest
from long_run import quick_then_long
from onnx_graphs import Graph, assert_agrees

from netwright import load


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.onnx"


def test_every_published_sample(shared):
    paths = sorted((shared / "public" / "onnx").glob("*.onnx"))
    assert len(paths) >= 9
    for path in paths:
        network = load(path)
        assert_agrees(network, path)
        folds = "batchnorm" in path.name or "scaler" in path.name
        assert network.dtype == (np.float64 if folds else np.float32)


def test_square_untransposed_weights_and_no_last_bias_are_kept_bit_for_bit(path):
    g = Graph()
    first, bias, second = g.normal(3, 3), g.normal(3), g.normal(3, 3)
    first[0, 1] = bias[2] = -0.0
    y = g("MatMul", g("Relu", g("Gemm", g.input("n", 3), first, bias)), second)
    hidden, last = load(g.save(path, y)).layers
    assert hidden.weight.tobytes() == first.T.tobytes()
    assert hidden.bias.tobytes() == bias.tobytes()
    assert last.weight.tobytes() == second.T.tobytes()
    assert not last.bias.any()
    assert_agrees(load(path), path, 4)


@pytest.mark.parametrize(("factor", "dtype"), [(0.5, np.float32), (0.3, np.float64)])
def test_a_fold_that_float32_cannot_hold_makes_the_network_float64(factor, dtype, path):
    g = Graph()
    weight = g.normal(3, 2)
    network = load(g.save(path, g("MatMul", g("Mul", g.input("n", 3), factor), weight)))
    assert network.dtype == dtype
    exact = weight.T.astype(np.float64) * float(np.float32(factor))
    np.testing.assert_array_equal(network.layers[0].weight, exact)


def test_matrices_in_a_row_and_skips_become_identity_units(path):
    g = Graph()
    x = g.input("n", 3)
    y = g("Add", g.dense(g.dense(g("Relu", g.dense(x, 3, 4)), 4, 2), 2, 3), x)
    network = load(g.save(path, y))
    first = ("relu",) * 4 + ("identity",) * 3
    assert [layer.activation for layer in network.layers] == [first, "identity", "identity"]
    assert network.dtype == np.float32
    assert_agrees(network, path, 3)


def acas_xu(g):
    x = g("Flatten", g("Sub", g.input(1, 1, 1, 5), np.zeros((1, 1, 1, 5))))
    return g("Relu", g("Add", g("MatMul", x, g.normal(5, 4)), g.normal(4)))


def convolutions(g):
    x = g("Sub", g.input(1, 1, 1, 5), g.normal(1, 1, 1, 5))
    x = g("Conv", x, g.normal(4, 1, 1, 5), g.normal(4), pads=[0] * 4, kernel_shape=[1, 5])
    return g("Conv", g("Relu", x), g.normal(2, 4, 1, 1), auto_pad="SAME_UPPER")


def dynamic_flatten(g):
    x = g.input("n", 2, 3)
    count = g("Unsqueeze", g("Gather", g("Shape", x), g("Constant", value_int=0)), [0])
    rest = g("ReduceProd", g("Slice", g("Shape", x), [1], [2**62]))
    return g.dense(g("Reshape", x, g("Concat", count, rest, axis=0)), 6, 2)


def vector(g):
    hidden = g("Tanh", g("MatMul", g.normal(4, 3), g.input(3)))
    return g("Add", g("MatMul", hidden, g.normal(4)), g("Constant", value_floats=[1.5]))


def column(g):
    return g("Gemm", g.normal(2, 3), g.input(3, 1), g.normal(2, 1))


def rows_that_differ(g):
    return g("Add", g.dense(g.input(2, 3), 3, 2), g.normal(2, 2))


def sequence(g):
    x = g("MatMul", g.input("n", 2, 3), g.normal(1, 3, 4))
    x = g("BatchNormalization", x, g.normal(2), g.normal(2), g.normal(2), [0.5, 2.0])
    return g("ReduceMean", g("Sigmoid", x), axes=[1], keepdims=0)


def several_ends(g):
    x = g("Concat", g.input("n", 2), g("Unsqueeze", g.input("n"), [1]), axis=1)
    return g("Split", g("Relu", g.dense(x, 3, 5)), [2, 3], axis=-1, outputs=2)[::-1]


def constants(g):
    weight = g("Transpose", g("Div", g.normal(2, 4), g("Sqrt", [1.0, 2, 3, 4])))
    ones = g("ConstantOfShape", [1, 1], value=onnx.numpy_helper.from_array(np.float32([1])))
    x = g("Concat", g.input(1, 3), ones, axis=1)
    return g("Mul", g("MatMul", x, weight), g("Constant", value_float=3.0))


def unsorted_nodes_and_an_unused_one(g):
    y = g.dense(g("Relu", g.dense(g.input("n", 2), 2, 3)), 3, 1)
    g("Softmax", y)
    g.nodes.reverse()
    return y


def uneven_split(g):
    g.opset = 18
    a, b = g("Split", g.dense(g.input("n", 2), 2, 5), axis=1, num_outputs=2, outputs=2)
    return g("Sub", g("Expand", g("Slice", a, [-9], [-9], [1], [-1]), [1, 2]), b)


def attributes_of_opset_9(g):
    g.opset = 9
    x = g("Squeeze", g("Unsqueeze", g.input("n", 4), axes=[0, 2]), axes=[0, 2])
    x = g("Slice", g("Dropout", x, ratio=0.5), starts=[1], ends=[9], axes=[1])
    x = g("Clip", g.dense(x, 3, 3), min=0.0, max=float(np.finfo(np.float32).max))
    return g("Split", x, split=[1, 2], axis=1, outputs=2)


@pytest.mark.parametrize(
    "build",
    [
        *(acas_xu, convolutions, dynamic_flatten, vector, column, rows_that_differ, sequence),
        *(several_ends, constants, unsorted_nodes_and_an_unused_one, uneven_split),
        attributes_of_opset_9,
        lambda g: g.input("n", 2),
        lambda g: g("Relu", g.input()),
    ],
)
def test_layouts(build, path):
    g = Graph()
    outputs = build(g)
    assert_agrees(load(g.save(path, *np.atleast_1d(outputs).tolist())), path)


def test_opset_6_broadcasts_along_an_axis(path):
    g = Graph(opset=6)
    mean, slope, weight = g.normal(2), g.normal(2), g.normal(4, 1)
    x = g("PRelu", g("Sub", g.input(1, 2, 2), mean, broadcast=1, axis=1), slope)
    y = g("Gemm", g("Dropout", x, is_test=1), weight, [0.5], broadcast=1)
    points = g.normal(9, 4)
    z = points - mean.repeat(2)
    expected = np.where(z < 0, z * slope.repeat(2), z) @ weight + 0.5
    np.testing.assert_allclose(load(g.save(path, y))(points), expected, atol=1e-5)


def random_step(g, x, n, earlier):
    """One of many ways from the value `x` of shape (batch, n) to another; also gives its n."""
    rng, m = g.rng, int(g.rng.integers(1, 5))
    twins = [name for name, width in earlier if width == n]
    twin, (other, k) = rng.choice(twins).item(), earlier[rng.integers(len(earlier))]
    positive = rng.uniform(0.5, 2, n)
    c = [g.normal(*shape) for shape in [(), (1,), (m,), (1, m)]][rng.integers(4)]
    scales = {"alpha": rng.normal(), "beta": rng.normal()}
    to_m = [
        lambda: g.dense(x, n, m),
        lambda: g("MatMul", x, g.normal(n, m)),
        lambda: g("Gemm", x, g.normal(n, m), **scales),
        lambda: g("Gemm", g("Transpose", x), g.normal(m, n), c, transA=1, transB=1, **scales),
        lambda: g("Transpose", g("MatMul", g.normal(m, n), g("Transpose", x))),
        lambda: g("Gather", x, rng.integers(-n, n, m), axis=1),
    ]
    to_n = [
        lambda: g(rng.choice(["Relu", "Tanh", "Sigmoid", "Abs", "Neg", "Identity", "Dropout"]), x),
        lambda: g("Relu", x),
        lambda: g(rng.choice(["Add", "Sub", "Max", "Min", "Sum"]), x, twin),
        lambda: g("Sum", x, twin, g.normal(n)),
        lambda: g(rng.choice(["Add", "Sub", "Mul", "Div", "Max"]), x, positive),
        lambda: g(rng.choice(["Add", "Sub", "Mul", "Min"]), g.normal(1, n), x),
        lambda: g("Clip", x, 0.0, *[1.5] * rng.integers(2)),
        lambda: g("Where", rng.random(n) < 0.5, x, twin),
        lambda: g("Slice", x, [-1], [-(2**63)], [1], [-1]),
        lambda: g("Flatten", g("Reshape", x, [0, 1, -1]), axis=-1),
        lambda: g("Squeeze", g("Unsqueeze", x, [-1]), [2]),
        lambda: g("BatchNormalization", x, *g.normal(3, n), positive, epsilon=0.1),
    ]
    if g.dtype == np.float32:  # onnxruntime has these in no other type
        to_n += [
            lambda: g("LeakyRelu", x, **({"alpha": 0.2} if rng.integers(2) else {})),
            lambda: g("PRelu", x, g.normal(n)),
            lambda: g("Scaler", x, offset=g.normal(n), scale=positive, domain="ai.onnx.ml"),
            lambda: g("Cast", g("Cast", x, to=onnx.TensorProto.DOUBLE), to=onnx.TensorProto.FLOAT),
        ]
    if rng.random() < 0.1:
        return g("Concat", x, other, axis=1), n + k
    return (rng.choice(to_m)(), m) if rng.random() < 0.35 else (rng.choice(to_n)(), n)


@pytest.mark.parametrize("seed", quick_then_long(range(200), 60))
def test_random_graphs_agree_with_onnxruntime(seed, path):
    g = Graph(dtype=np.float32 if seed % 4 else np.float64, seed=seed)
    batch, widths = ["n", 1, 3][g.rng.integers(3)], g.rng.integers(1, 5, 2).tolist()
    values = [(g.input(batch, n), n) for n in widths[: 1 + seed % 2]]
    for _ in range(g.rng.integers(2, 14)):
        values.append(random_step(g, *values[-1], values))
    g.save(path, *[name for name, _ in values[-1 - (seed % 3 == 0) :]])
    assert_agrees(load(path), path, 1 if batch == 1 else 3)
