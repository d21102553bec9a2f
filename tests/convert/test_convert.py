import json
import re
from itertools import pairwise

import numpy as np
import pytest
from smooth_networks import assert_units_bounded, evaluations, forward, points_in

import netwright
from netwright.convert.activation import change_activation, convert
from netwright.convert.replacements import polygon
from netwright.errors import InputError, UnreachableError
from netwright.network.network import Layer, Network

BOX = {"a": (-1.0, 2.0), "b": (0.0, 1.0)}
SOURCES = ("relu", "leaky_relu", "tanh", "sigmoid", "identity")


def random_network(seed, names, last="identity", dtype=np.float64, sizes=(2, 5, 4, 2)):
    random, layers = np.random.default_rng(seed), []
    for k, (inputs, units) in enumerate(pairwise(sizes), start=2):
        weight = (random.normal(size=(units, inputs)) / np.sqrt(inputs)).astype(dtype)
        activation = last if k == len(sizes) else tuple(map(str, random.choice(names, units)))
        slope = random.uniform(-0.5, 1.5, units)
        layers.append(
            Layer(weight, random.normal(size=units).astype(dtype), activation, slope=slope)
        )
    return Network(layers)


def check(source, target, tol, folder, box=BOX, **options):
    done = convert(source, target, tol, box, **options)
    network = done.network
    assert done.distance <= tol
    assert [layer.activation for layer in network.layers[:-1]] == [target] * source.depth
    assert network.layers[-1].activation == source.layers[-1].activation
    points = points_in(box, 1000, network.dtype)
    exact = forward(source.layers, points, np.longdouble)[0]
    for values in evaluations(network, points, folder):
        assert (abs(values - exact) <= done.distances).all()
    return done


@pytest.mark.parametrize("target", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("source", SOURCES)
def test_every_pair_of_activations(source, target, tmp_path):
    assert check(random_network(0, [source]), target, 1e-2, tmp_path).network.certificate is None


@pytest.mark.parametrize("seed", range(9))
def test_mixed_layers_and_output_activations(seed, tmp_path):
    dtype = np.float32 if seed % 2 else np.float64
    source = random_network(seed, SOURCES, SOURCES[seed % 5], dtype)
    check(source, ["relu", "tanh", "sigmoid"][seed % 3], 2e-2, tmp_path)


def test_tanh_and_sigmoid_trade_unit_for_unit(tmp_path):
    source = random_network(0, ["tanh"])
    assert check(source, "sigmoid", 1e-12, tmp_path).network.units == source.units


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["relu", "identity"])
def test_a_unit_whose_weights_have_decayed_is_no_obstacle(name, dtype, tmp_path):
    hidden = Layer(np.array([[1e-200, -1e-200], [1.0, -1.0]]), np.zeros(2), name)
    source = Network([hidden, Layer(np.ones((1, 2)), np.zeros(1), "identity")])
    check(source, "tanh", 1e-2, tmp_path, dtype=dtype)


@pytest.mark.parametrize(("lo", "hi"), [(-1e6, 50.0), (0.2, 0.7), (30.0, 40.0), (1.0, 1.0)])
@pytest.mark.parametrize("error", [0.2, 1e-3, 1e-6])
def test_polygons_hold_their_gap(lo, hi, error):
    found = polygon(lo, hi, error)
    g = found.ridges
    s = np.concatenate([np.linspace(lo, hi, 200), np.linspace(-8, 8, 1001).clip(lo, hi)])
    values = np.maximum(s[:, None] - g.centres, 0) @ g.weights + g.offset
    assert abs(values - np.tanh(s)).max() <= found.gap <= error
    assert len(g) <= 1.3 / error**0.5 + 8


def test_certificates_add_up_only_on_their_box():
    source = netwright.compile("x^2", {"x": (0, 1)}, 1e-2)
    done = convert(source, "tanh", 1e-2, {"x": (0, 0.9)})
    claim, x = done.network.certificate, np.linspace(0, 0.9, 2001)[:, None]
    assert claim.error_bound >= source.certificate.error_bound + done.distance
    assert abs(done.network(x) - x**2).max() <= claim.error_bound <= 0.02
    assert_units_bounded(done.network.layers, claim.unit_bounds, x)
    assert change_activation(source, "tanh", 0.1, {"x": (0, 1.1)}).certificate is None


def test_refusals():
    source = random_network(0, ["tanh"])
    with pytest.raises(UnreachableError, match=r"about \S+ weights, and the limit") as refusal:
        change_activation(source, "relu", 1e-8, BOX)
    assert 1e-7 < float(re.search(r"to about (\S+)", str(refusal.value))[1]) < 1e-3
    with pytest.raises(UnreachableError, match="can be met"):
        change_activation(source, "sigmoid", 1e-16, BOX)
    with pytest.raises(InputError, match="no box"):
        change_activation(source, "relu", 1e-2)
    with pytest.raises(InputError, match="relu, tanh or sigmoid"):
        change_activation(source, "gelu", 1e-2, BOX)
    with pytest.raises(InputError, match="step"):
        change_activation(random_network(0, ["step"]), "tanh", 1e-2, BOX)
    empty = [Layer(np.ones((0, 2)), np.ones(0)), Layer(np.ones((1, 0)), np.ones(1), "identity")]
    with pytest.raises(InputError, match="without units"):
        change_activation(Network(empty), "tanh", 1e-2, BOX)


def test_command(cli, tmp_path):
    netwright.save(random_network(0, ["relu"], dtype=np.float32), tmp_path / "in.onnx")
    request = ["convert", tmp_path / "in.onnx", "--activation", "tanh", "--tol", "1e-2"]
    request += ["-o", tmp_path / "out.onnx"]
    assert cli(*request)[0] == 2
    assert not (tmp_path / "out.onnx").exists()
    request += ["--on", "a=-1:2", "--on", "b=0:1", "--dtype", "float64"]
    assert "proved: within" in cli(*request)[1]
    status, out, _ = cli(*request, "--json")
    facts, network = json.loads(out), netwright.load(tmp_path / "out.onnx")
    assert (status, facts["error_bound"], facts["units"]) == (0, None, network.units)
    assert facts["distance"] <= 1e-2
    assert (network.inputs, network.dtype) == (("a", "b"), np.float64)
