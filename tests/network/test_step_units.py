"""Step units: evaluated, written, read and joined like any other, and bounded or refused."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import netwright
from netwright import InputError, Layer, Network, constructions, verify

PLAIN = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "step": lambda z: np.heaviside(z, 0),
    "tanh": np.tanh,
    "leaky_relu": lambda z: np.where(z < 0, z / 4, z),
}
MIXES = [["step"], ["relu", "step"], [*PLAIN]]


def random_network(names, seed=0, sizes=(2, 7, 6, 2), dtype=np.float64):
    random, layers = np.random.default_rng(seed), []
    for k in range(1, len(sizes)):
        weight = random.normal(size=(sizes[k], sizes[k - 1])).astype(dtype)
        each = tuple(np.resize(names if k < len(sizes) - 1 else ["identity"], sizes[k]).tolist())
        layers.append(Layer(weight, random.normal(size=sizes[k]).astype(dtype), each, slope=0.25))
    return Network(tuple(layers))


def by_hand(network, values):
    """What enters each layer, and the outputs."""
    entering = []
    for layer in network.layers:
        entering.append(z := values @ layer.weight.T + layer.bias)
        values = sum(layer.uses(name) * function(z) for name, function in PLAIN.items())
    return entering, values


def in_onnxruntime(path, points):
    return onnxruntime.InferenceSession(str(path)).run(None, {"input": points})[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_step_is_zero_at_zero(dtype, tmp_path):
    network = Network((Layer(np.ones((1, 1), dtype), np.zeros(1, dtype), "step"),))
    x = np.array([[-np.inf, -1, -0.0, 0, 1e-30, 2, np.inf, np.nan]], dtype).T
    netwright.save(network, tmp_path / "step.onnx")

    np.testing.assert_array_equal(network(x), np.heaviside(x, 0))
    np.testing.assert_array_equal(in_onnxruntime(tmp_path / "step.onnx", x[:-1]), x[:-1] > 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("names", MIXES)
def test_files_run_in_onnxruntime_and_read_back(names, dtype, tmp_path):
    network, path = random_network(names, dtype=dtype), tmp_path / "net.onnx"
    x = np.random.default_rng(1).normal(size=(300, 2)).astype(dtype)
    netwright.save(network, path)
    tol = 100 * np.finfo(dtype).eps

    np.testing.assert_allclose(network(x), by_hand(network, x)[1], atol=tol)
    np.testing.assert_allclose(in_onnxruntime(path, x), network(x), atol=tol)
    for ours, read in zip(network.layers, netwright.load(path).layers, strict=True):
        assert ours.activation == read.activation
        np.testing.assert_array_equal(ours.weight, read.weight)

    model = onnx.load(path)  # as another tool may leave it
    model.ClearField("metadata_props")
    for node in model.graph.node:
        node.name = ""
    onnx.save(model, path)
    np.testing.assert_allclose(netwright.load(path)(x), network(x), atol=tol)


def test_a_wide_shallow_network_is_no_table():
    network, x = random_network(["relu", "step"], sizes=(1, 80, 1)), np.linspace(-3, 3, 600_001)

    np.testing.assert_allclose(network(x)[::99], by_hand(network, x[::99, None])[1], atol=1e-12)


def test_the_algebra_keeps_steps():
    f, g = random_network(["relu", "step"]), random_network(["step"], 1, (2, 3, 2))
    last = Network((Layer(np.eye(2), np.zeros(2), "step"),))
    x = np.random.default_rng(2).normal(size=(200, 2))

    for joined, expected in [
        (constructions.compose(f, last, g), f(last(g(x)))),
        (constructions.add(f, g, last), f(x) + g(x) + last(x)),
        (constructions.side_by_side(f, last), np.hstack([f(x), last(x)])),
        (constructions.pad(g, 4), g(x)),
    ]:
        np.testing.assert_allclose(joined(x), expected, atol=1e-12)


@pytest.mark.parametrize("radius", [1e-3, 0.3, 2])
@pytest.mark.parametrize("names", MIXES)
def test_bounds_hold(names, radius):
    network = random_network(names, seed=3, sizes=(1, 5, 5, 2))
    x = np.linspace(0.1 - radius, 0.1 + radius, 20_001)[:, None]
    found = verify.inspect(network, {"x": (x.min(), x.max())})
    entering, values = by_hand(network, x)

    for bounds, z in zip((*found.unit_bounds, found.output_bounds), entering, strict=True):
        assert (bounds[:, 0] <= z + 1e-12).all()
        assert (z - 1e-12 <= bounds[:, 1]).all()
    slopes = np.linalg.norm(np.diff(values, axis=0) / np.diff(x, axis=0), axis=1)
    assert slopes.max() <= found.lipschitz + 1e-6
    assert found.lipschitz_everywhere == np.inf
    assert found.pieces is None


def test_a_jump_on_the_edge_of_the_box_counts():
    layers = Layer([[1.0]], [0.0], "step"), Layer([[3.0]], [0.0], "identity")
    edge, clear = (verify.inspect(Network(layers), {"x": (lo, 1)}) for lo in (0, 0.5))

    assert (edge.lipschitz, edge.switching) == (np.inf, 1)
    np.testing.assert_allclose(edge.output_bounds, [[0, 3]], atol=1e-12)
    assert clear.lipschitz < 1e-12
    assert clear.switching == 0


def test_proofs_that_need_continuity_refuse(tmp_path):
    network = random_network(["relu", "step"], sizes=(1, 4, 1))

    for call in [
        lambda: verify.check_formula(network, "x", {"x": (0, 1)}, 100),
        lambda: verify.check_certificate(network),
        lambda: verify.check_property(network, tmp_path / "any.vnnlib"),
        lambda: verify.inspect(network, line=(0, 1)),
    ]:
        with pytest.raises(InputError, match="step units"):
            call()


def test_the_commands_take_steps(tmp_path, cli):
    network, path = random_network(["relu", "step"], sizes=(1, 4, 1)), tmp_path / "net.onnx"
    netwright.save(network, path)
    np.savetxt(tmp_path / "x.csv", x := np.linspace(-9, 9, 50))
    values = cli("eval", path, tmp_path / "x.csv")[1].split()[1:]

    np.testing.assert_allclose(np.array(values, float), network(x)[:, 0])
    assert "no Lipschitz bound" in cli("inspect", path, "--on", "x=-9:9")[1]
    assert json.loads(cli("inspect", path, "--on", "x=-9:9", "--json")[1])["lipschitz"] is None
    assert cli("verify", path, "x", "--on", "x=0:1", "--tol", "9")[0] == 2
