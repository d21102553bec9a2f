"""Convolutions, pooling, padding and reductions, against onnxruntime and exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from long_run import quick_then_long
from memory import traced
from onnx_graphs import Graph, assert_agrees

from netwright import InputError, load
from netwright.network.source import Runtime

OPSETS = (7, 10, 11, 13, 18, 19, 22)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.onnx"


def relus(network):
    return sum(int(layer.uses("relu").sum()) for layer in network.layers)


def windows(g, lengths, *, dilates):
    """Random attributes of windows that fit these lengths, and their kernel."""
    rng, rank = g.rng, len(lengths)
    kernel = rng.integers(1, np.minimum(lengths, 3) + 1)
    if rng.random() < 0.3:
        mode = rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"]).item()
        return {"auto_pad": mode, "strides": rng.integers(1, kernel + 1).tolist()}, kernel.tolist()
    pads = rng.integers(0, np.tile(kernel, 2))
    attributes = {"pads": pads.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    if dilates and rng.random() < 0.5:
        attributes["dilations"] = np.where(2 * kernel <= lengths, 2, 1).tolist()
    return attributes, kernel.tolist()


def conv(g, x, shape):
    attributes, kernel = windows(g, shape[1:], dilates=True)
    groups = int(g.rng.choice([1, 2, shape[0]]))
    units = groups * int(g.rng.integers(1, 3))
    bias = [g.normal(units)] * g.rng.integers(2)
    weight = g.normal(units, shape[0] // groups, *kernel)
    y = g("Conv", x, weight, *bias, group=groups, **attributes)
    if g.rng.random() < 0.3:
        y = g("BatchNormalization", y, *g.normal(3, units), g.rng.uniform(0.5, 2, units))
    return y


def pool(g, x, shape, kind, dilates_from, **options):
    attributes, kernel = windows(g, shape[1:], dilates=g.opset >= dilates_from)
    if g.opset >= 10 and "pads" in attributes:
        attributes["ceil_mode"] = int(g.rng.integers(2))
    return g(kind, x, kernel_shape=kernel, **attributes, **options)


def average_pool(g, x, shape):
    return pool(g, x, shape, "AveragePool", 19, count_include_pad=int(g.rng.integers(2)))


def max_pool(g, x, shape):
    return pool(g, x, shape, "MaxPool", 10)


def pad(g, x, shape):
    mode = g.rng.choice(["constant", "edge", "reflect", *["wrap"] * (g.opset >= 19)]).item()
    lengths, value = np.array(shape[1:]), g.rng.choice([0.0, 1.5]).item()
    before = g.rng.integers(-1, lengths)
    after = g.rng.integers(0, lengths + np.minimum(before, 0))
    if g.opset >= 18:
        y = g("Pad", x, [*before, *after], value, np.arange(-len(lengths), 0), mode=mode)
    elif g.opset >= 11:
        y = g("Pad", x, [0, 0, *before, 0, 0, *after], value, mode=mode)
    else:
        y = g("Pad", x, pads=[0, 0, *before, 0, 0, *after], value=value, mode=mode)
    grown = [shape[0], *(lengths + before + after)]
    return g.rng.choice([conv, max_pool, average_pool, global_pool])(g, y, grown)


def global_pool(g, x, shape):
    return g(g.rng.choice(["GlobalAveragePool", "GlobalMaxPool"]).item(), x)


def reduction(g, x, shape):
    kind = g.rng.choice(["ReduceMax", "ReduceMin", "ReduceL1", "ReduceMean"]).item()
    axes = g.rng.permutation(len(shape))[: g.rng.integers(1, len(shape) + 1)] + 1
    axes -= (len(shape) + 1) * (g.opset >= 11) * g.rng.integers(2, size=len(axes))
    keepdims = int(g.rng.integers(2))
    if g.opset < 18:
        return g(kind, x, axes=axes.tolist(), keepdims=keepdims)
    return g(kind, x, axes, keepdims=keepdims)


@pytest.mark.parametrize("seed", quick_then_long(range(56), 14))
@pytest.mark.parametrize("step", [conv, average_pool, max_pool, pad, global_pool, reduction])
def test_random_attributes_agree_with_onnxruntime(step, seed, path):
    g = Graph(opset=OPSETS[seed % len(OPSETS)], seed=seed)
    rank, batch = g.rng.integers(1, 4), ["n", 1, 2][g.rng.integers(3)]
    shape = [2 * int(g.rng.integers(1, 3)), *g.rng.integers(2, [9, 7, 4][rank - 1], rank).tolist()]
    if g.rng.random() < 0.3:  # channels last, as TensorFlow has them
        x = g(
            "Transpose",
            g.input(batch, *shape[1:], shape[0]),
            perm=[0, rank + 1, *range(1, rank + 1)],
        )
    else:
        x = g.input(batch, *shape)
    for name in g.rng.choice(
        ["Mul", "Add", "Relu", "Tanh", "Abs", "HardSigmoid"], g.rng.integers(3)
    ):
        x = g(name, x, g.normal(shape[0], *[1] * rank)) if name in ("Mul", "Add") else g(name, x)
    network = load(g.save(path, step(g, x, shape)))

    assert_agrees(network, path, 1 if batch == 1 else 2)
    points = g.normal(3, len(network.inputs))
    for runtime in (Runtime(), Runtime("left")) if network.source else ():
        np.testing.assert_allclose(network.source.run(points, runtime), network(points), atol=1e-4)


@pytest.mark.parametrize("kind", ["ReduceMax", "ReduceMin", "ReduceL1", "ReduceMean"])
@pytest.mark.parametrize("is_noop", [0, 1])
def test_a_reduction_without_axes(kind, is_noop, path):
    g = Graph(opset=18)
    y = g(kind, g.input(2, 3), np.zeros(0, np.int64), noop_with_empty_axes=is_noop)
    assert_agrees(load(g.save(path, y)), path, 1 + is_noop)


def test_a_residual_block_keeps_its_weights_and_its_type(path):
    g, same = Graph(), {"pads": [1, 1, 1, 1]}
    first = g.normal(2, 2, 3, 3)
    x = g("Relu", g("Conv", g("Pad", g.input("n", 2, 4, 4), [0, 0, 1, 1] * 2), first))
    y = g("Conv", g("Relu", g("Conv", x, g.normal(2, 2, 3, 3), **same)), first, **same)
    network = load(g.save(path, g("Relu", g("Add", y, x))))

    assert [len(layer.bias) for layer in network.layers] == [32, 64, 32]
    assert (network.dtype, network.source.radii) == (np.float32, None)
    assert set(network.layers[0].weight.flat) == {0, *first.flat}
    assert_agrees(network, path, 2)


@pytest.mark.parametrize(
    ("before", "attributes", "count"),
    [
        ("Identity", {"kernel_shape": [2, 2], "strides": [2, 2]}, 4 * 3),
        ("Relu", {"kernel_shape": [2, 2], "strides": [2, 2]}, 4 * 3 + 4),
        ("Relu", {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4}, 7 + 9),
        ("Identity", {"kernel_shape": [2, 2]}, 3 * 4 + 3 * 3),
    ],
)
def test_a_maximum_takes_one_relu_for_each_value_but_one(before, attributes, count, path):
    g = Graph()
    network = load(g.save(path, g("MaxPool", g(before, g.input(1, 1, 4, 4)), **attributes)))

    assert relus(network) == count
    assert_agrees(network, path)


@pytest.mark.parametrize("slopes", [[0.1, 0.1], [0.1, 2.0], [-0.5, -0.5]])
@pytest.mark.parametrize("kind", ["ReduceMax", "ReduceMin"])
def test_only_one_rising_activation_is_moved_past_an_extreme(kind, slopes, path):
    g = Graph()
    y = g(kind, g("PRelu", g.dense(g.input("n", 3), 3, 2), slopes), axes=[1])
    assert_agrees(load(g.save(path, y)), path, 8)


def test_the_radii_hold_the_exact_weights_of_an_average_and_of_a_reflection(path):
    g, kernel = Graph(dtype=np.float64), [1e-20, 1.0, 0.3]
    x = g("Pad", g.input(1, 1, 3), [0, 0, 1] * 2, mode="reflect")
    y = g("AveragePool", g("Conv", x, [[kernel]]), kernel_shape=[3], pads=[1, 1])
    network = load(g.save(path, y))
    (a, b, c), half, third = map(Fraction, kernel), Fraction(1, 2), Fraction(1, 3)
    truths = (
        [[b, a + c, 0], [a, b, c], [0, a + c, b]],
        [[half, half, 0], [third, third, third], [0, half, half]],
    )

    exact = np.vectorize(Fraction, otypes=[object])
    for layer, radii, truth in zip(network.layers, network.source.radii, truths, strict=True):
        rows = np.array(sorted(zip(layer.weight.tolist(), radii.weight.tolist(), strict=True)))
        errors = abs(exact(rows[:, 0]) - sorted(truth))
        assert errors.any()
        assert (errors <= exact(rows[:, 1])).all()
        assert radii.weight.max() < 1e-15


def test_padding_that_cancels_in_the_bias_still_rounds_in_the_file(path):
    g = Graph()
    padded = g("Pad", g.input(1, 3), [0, 1, 0, 1], 16.0)
    weights = [[1.0], [2.0**16], [-(2.0**16)]]
    network = load(g.save(path, g("MatMul", g("Gather", padded, [2, 0, 4], axis=1), weights)))
    point = np.full((1, 3), 2.0**-6)
    assert (network(point), network.source.run(point, Runtime("left"))) == (2.0**-6, 0)


def image(g):
    return g.input(1, 2, 5, 5)


def pooled(g, **attributes):
    return g("MaxPool", image(g), **{"kernel_shape": [2, 2]} | attributes)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: pooled(g, auto_pad="SAME_UPPER", dilations=[2, 2]), "dilations with auto_pad"),
        (lambda g: pooled(g, auto_pad="VALID", strides=[2, 2], ceil_mode=1), "ceil_mode with"),
        (lambda g: pooled(g, auto_pad="SAME_LOWER", strides=[5, 5]), "negative padding"),
        (lambda g: pooled(g, auto_pad="VALID", pads=[1] * 4), "both pads and auto_pad"),
        (lambda g: pooled(g, pads=[2] * 4), "nothing but padding"),
        (lambda g: pooled(g, kernel_shape=[6, 6]), "longer than its padded input"),
        (lambda g: pooled(g, strides=[0, 1]), "impossible"),
        (lambda g: pooled(g, pads=[10**12] * 4), "shapes need more"),
        (lambda g: pooled(g, outputs=2)[1], r"MaxPool \(node 'n0'\): only its first output"),
        (lambda g: g("Conv", image(g), g.normal(2, 2, 1, 1), group=2), "2 groups do not fit"),
        (lambda g: g("Conv", image(g), g.input(2, 2, 1, 1)), "operand 2 is a constant"),
        (lambda g: g("ConvTranspose", image(g), g.normal(2, 2, 1, 1)), "ConvTranspose.*not a sup"),
        (lambda g: g("Pad", image(g), [1] * 8, -np.inf), "infinity"),
        (lambda g: g("Pad", image(g), [1] * 8, mode="mirror"), "mode is 'mirror'"),
        (lambda g: g("Pad", image(g), [10**12] * 8), "shapes need more"),
    ],
)
def test_what_is_ambiguous_or_malformed_is_refused(build, message, path):
    g = Graph()
    with pytest.raises(InputError, match=message):
        load(g.save(path, build(g)))


def test_a_large_image_is_refused_before_its_layers_are_made(path):
    g = Graph()
    g.save(path, g("Conv", g.input(1, 3, 224, 224), g.normal(64, 3, 7, 7), strides=[2, 2]))
    with traced() as memory, pytest.raises(InputError, match=r"Conv.*limit is 100,000,000"):
        load(path)
    assert memory.peak < 2**25


@pytest.mark.long
def test_a_cifar_network(path):
    g, halving = Graph(), {"strides": [2, 2], "pads": [1] * 4}
    x = g("Relu", g("Conv", g.input(1, 3, 32, 32), g.normal(8, 3, 4, 4) / 7, **halving))
    x = g("Relu", g("Conv", x, g.normal(16, 8, 4, 4) / 11, **halving))
    network = load(g.save(path, g.dense(g("Relu", g.dense(g("Flatten", x), 1024, 100)), 100, 10)))

    assert relus(network) == 3172
    assert_agrees(network, path)
