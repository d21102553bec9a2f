"""Flattening: the bounds are hunted through onnxruntime, against sources evaluated by NumPy."""

import json
import re
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from oracles import mp

import netwright
from netwright.errors import InputError, UnreachableError
from netwright.network.network import Layer, Network
from netwright.separation.flattening import expansion, search
from netwright.separation.flattening.activations import SMOOTH
from netwright.separation.flattening.distance import prove_on_cells
from netwright.separation.flattening.flatten import flatten, gaussian_norms, gaussian_tail
from netwright.separation.flattening.radial import flatten_radial
from netwright.separation.flattening.regions import Ball, Gaussian, Hull, Region, rank_chart

CUBE = (-1, 1)
PLAIN = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.where(z < 0, -0.25 * z, z),
    "tanh": np.tanh,
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "abs": abs,
    "square": np.square,
    "cos": np.cos,
    "sin": np.sin,
    "polynomial": lambda z: 0.5 + z - 0.25 * z**3,
}


def deep(sizes, names, *, norm=1, scale=1.0, dtype=np.float64, seed=0):
    """Rows of norm `scale`: in `norm` for the first layer, and in l1 for the others."""
    random, layers = np.random.default_rng(seed), []
    names = [names] * (len(sizes) - 2) + ["identity"] if isinstance(names, str) else names
    for before, units, name in zip(sizes, sizes[1:], names, strict=False):
        weight = random.normal(size=(units, before))
        weight *= scale / np.linalg.norm(weight, 1 if layers else norm, axis=1, keepdims=True)
        parts = weight.astype(dtype), random.normal(0, 0.2, units).astype(dtype)
        layers.append(Layer(*parts, name, slope=-0.25, coefficients=(0.5, 1, 0, -0.25)))
    return Network(tuple(layers))


def values(network, points):
    for layer in network.layers:
        z = points @ layer.weight.T.astype(float) + layer.bias
        names = np.broadcast_to(np.array(layer.activation), layer.bias.shape)
        points = np.column_stack([PLAIN[name](z[:, j]) for j, name in enumerate(names)])
    return points


def hunt(target, rows, done, folder):
    """Each output's largest error, from corners and inner points, and a climb from the worst."""
    netwright.save(done.network, path := folder / "flat.onnx")
    random, dtype = np.random.default_rng(1), done.network.dtype
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runtime = onnxruntime.InferenceSession(path, options)

    def inside(x):
        if isinstance(done.domain, Ball):
            lengths = np.linalg.norm(x, axis=1, keepdims=True) * (1 + 1e-6) / done.domain.radius
            return (x / np.maximum(lengths, 1)).astype(dtype)
        return x.clip(*np.array(list(done.domain.values())).T).astype(dtype)

    def moves(count):
        return random.normal(size=(count, len(rows))) @ rows / abs(rows).max()

    def errors(x):
        return abs(runtime.run(None, {"input": x})[0] - target(x.astype(float)))

    corners = inside(1e6 * moves(600)).astype(float)
    shares = random.uniform(size=(600, 1))
    points = inside(np.vstack([corners, shares * corners + (1 - shares) * corners.mean(axis=0)]))
    worst = (seen := errors(points)).max(axis=0)
    points = points[np.argsort(seen.max(axis=1))[-30:]]
    for step in np.geomspace(0.3, 1e-3, 25):
        tried = inside(points + step * moves(30))
        better = (seen := errors(tried)).max(axis=1) > errors(points).max(axis=1)
        points[better], worst = tried[better], np.maximum(worst, seen.max(axis=0))
    return worst


def check(source, domain, tol, folder, activation="cos", **options):
    done = flatten(source, domain, tol, activation, **options)
    assert [layer.activation for layer in done.network.layers] == [activation, "identity"]
    seen = hunt(lambda x: values(source, x), source.layers[0].weight, done, folder)
    assert (seen <= done.error_bounds).all()
    assert done.error_bound <= tol
    return done, seen.max()


@pytest.fixture
def only_expansion(monkeypatch):
    monkeypatch.setattr(search, "MAX_RANK", 0)
    monkeypatch.setattr(search, "ORDERS", ())


@pytest.mark.parametrize(("domain", "norm"), [(Ball(), 2), (CUBE, 1)])
def test_fifty_inputs_and_four_tanh_units(domain, norm, tmp_path):
    done, seen = check(deep([50, 4, 4, 1], "tanh", norm=norm), domain, 0.01, tmp_path)
    assert done.network.units <= 20
    assert seen > done.error_bound / 5


@pytest.mark.parametrize("method", ["fit", "expansion"])
@pytest.mark.parametrize("seed", range(10))
def test_no_point_breaks_the_bound(seed, method, tmp_path, request, monkeypatch):
    monkeypatch.setattr(search, "ORDERS", ())
    if method == "expansion":
        request.getfixturevalue("only_expansion")
    random, names = np.random.default_rng(seed), list(PLAIN)
    inputs, width = [(1, 3), (7, 2), (2, 5), (20, 2)][seed % 4]
    mixed = tuple(map(str, random.choice(names, 3)))
    last = names[seed - 3] if seed % 3 == 0 else "identity"
    source = deep(
        [inputs, width, 3, 1 + seed % 2],
        [names[seed], mixed, last],
        scale=0.9,
        dtype=(np.float64, np.float32)[seed // 2 % 2],
        seed=seed,
    )
    lows = random.integers(-8, 3, inputs) / 8
    box = {f"u{k}": (lo, lo + (k != 3)) for k, lo in enumerate(lows)}
    domain, activation = Ball(1.5) if seed % 5 == 0 else box, ("cos", "cos", "relu")[seed % 3]
    check(source, domain, 0.05 if method == "fit" else 0.1, tmp_path, activation)


def test_a_wide_first_layer_is_expanded(tmp_path, only_expansion):
    done, _ = check(deep([30, 10, 6, 1], "tanh", scale=0.8), CUBE, 0.01, tmp_path)
    assert done.method == "expansion"


def test_the_expansion_is_fine_and_tight(tmp_path, only_expansion):
    done, seen = check(deep([5, 1, 3, 3, 2], "sigmoid", scale=2), CUBE, 1e-7, tmp_path)
    assert seen > done.error_bound / 20


def test_a_spike_between_the_samples_is_not_missed():
    hat = Layer(np.full((3, 1), 1e6), np.array([1.0, 0, -1]) - 123_456)
    source = Network((hat, Layer([[1.0, -2, 1]], [0.0]), Layer([[1.0]], [0.0], "identity")))
    chart = rank_chart(source.layers, Region(np.zeros(1), np.ones(1), is_round=False))
    zero = (Layer([[0.0]], [0.0], "identity"),)
    outcome = prove_on_cells(chart, Hull(np.eye(1)), zero, 0.9, 1e6)
    assert outcome.bounds is None
    assert abs(outcome.witnesses - 0.123456).max() < 1e-6
    assert 1 <= prove_on_cells(chart, Hull(np.eye(1)), zero, 1.2, 1e6).bounds[0] <= 1.2


def test_relus_follow_a_cosine_fit_at_fine_tolerances(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_MAX_PARAMETERS", 120)
    monkeypatch.setattr(search, "PLANS", ())
    done, _ = check(deep([9, 2, 3, 2], "tanh"), CUBE, 5e-4, tmp_path, "relu")
    assert done.method == "fit"
    assert done.network.units > 120


def test_float32_rounding_is_counted_far_from_the_origin(tmp_path):
    first = Layer([[1.0]], [-4096.0], "tanh")
    source = Network((first, *deep([1, 2, 1], "tanh").layers))
    check(source, (4095, 4097), 0.01, tmp_path, dtype="float32")
    with pytest.raises(UnreachableError, match=r'rounding in float32.*`dtype="float64"`'):
        flatten(source, (4095, 4097), 1e-4, dtype="float32")


@pytest.mark.parametrize("name", ["cos", "relu"])
def test_a_shallow_network_comes_back(name, tmp_path):
    source = deep([9, 30, 2], name)
    done, _ = check(source, CUBE, 1e-9, tmp_path, name)
    assert np.array_equal(done.network.layers[0].weight, source.layers[0].weight)


def test_affine_and_constant_networks(tmp_path):
    check(deep([12, 2], "identity"), CUBE, 1e-3, tmp_path)
    done, _ = check(deep([3, 2, 2, 1], "relu"), (0.5, 0.5), 1e-6, tmp_path, "relu")
    assert done.network.units == 1


@pytest.mark.parametrize(("name", "activation"), [("tanh", "cos"), ("relu", "relu")])
def test_gaussian(name, activation):
    source = deep([25, 2, 4, 1], name, norm=2)
    done = flatten(source, Gaussian(0.2), 0.03, activation)
    points = np.random.default_rng(0).normal(0, 0.2, (20_000, 25))
    error = np.sqrt(np.mean((values(source, points) - values(done.network, points)) ** 2))
    assert error <= done.error_bound <= 0.03
    assert (done.norm, done.network.certificate) == ("L2", None)


def test_the_gaussian_tail_against_closed_forms():
    chance = mp.exp(-4.5) + 3 * mp.erfc(3 / mp.sqrt(2))
    assert gaussian_tail(3.0, 2, 3) == pytest.approx(float(chance ** (7 / 16)), rel=1e-12)
    norm = gaussian_norms((Layer([[3.0, 4.0]], [0.0], "identity"),), 2.0)[0]
    assert 1 <= norm / (10 * 2027025 ** (1 / 16)) < 1.001


@pytest.mark.parametrize(
    ("text", "profile", "dim", "radius", "tol", "activation", "most"),
    [
        ("exp(-r^2)", lambda r: np.exp(-r * r), 20, 1, 0.01, "cos", 420),
        ("sqrt(r)", np.sqrt, 6, 2, 0.4, "cos", 500),
        ("r^2", np.square, 30, 0.5, 0.01, "relu", 1000),
        ("cos(3*r)", lambda r: np.cos(3 * r), 2, 1, 0.01, "cos", 10),
    ],
)
def test_radial(text, profile, dim, radius, tol, activation, most, tmp_path):
    done = flatten_radial(text, dim, tol, activation, radius=radius)
    rows, axis = np.eye(dim), np.linspace(0, radius, 99)[:, None] * np.eye(dim)[0]

    def target(x):
        return profile(np.linalg.norm(x, axis=1, keepdims=True))

    assert hunt(target, rows, done, tmp_path) <= done.error_bound <= tol
    assert abs(values(done.network, axis) - target(axis)).max() <= done.error_bound
    assert done.network.units <= most


@pytest.mark.parametrize("widest", [-2, 1])
@pytest.mark.parametrize("name", ["tanh", "sigmoid", "cos", "sin"])
def test_curves_against_mpmath(name, widest):
    random, curve, exact = np.random.default_rng(0), SMOOTH[name], getattr(mp, name)
    z = random.normal(size=300) * 10 ** random.uniform(-2, 3, 300)
    radius = 10 ** random.uniform(-4, widest, 300)
    for point, value in zip(z.tolist(), curve(z).tolist(), strict=True):
        assert abs(exact(point) - value) <= curve.noise(abs(point)) / 4
    level, slope, rest = curve.linear(z, radius)
    steps = np.linspace(-1, 1, 41)[:, None] * radius
    with np.errstate(over="ignore"):
        errors = abs(PLAIN[name](z + steps) - level - slope * steps)
    assert (errors <= rest + curve.noise(abs(z) + 1)).all()


def test_a_certificate_is_chained_only_on_a_box_that_it_covers():
    source = netwright.compile("x^2", {"x": (-1, 1)}, 0.01)
    done = flatten(source, None, 0.02)
    claim, x = done.network.certificate, np.linspace(-1, 1, 1001)[:, None]
    assert claim.error_bound >= source.certificate.error_bound + done.error_bound
    assert abs(values(done.network, x) - x * x).max() <= claim.error_bound
    assert "cos" in claim.assumptions[0]
    assert claim.proof is None  # the source's is about other layers
    assert flatten(source, (-1, 1.1), 0.1).network.certificate is None
    assert flatten(source, Ball(0.5), 0.1).network.certificate is None


def test_command(cli, tmp_path):
    netwright.save(deep([50, 2, 4, 1], "tanh", dtype=np.float32), source := tmp_path / "deep.onnx")
    ranges, out = [f"--on=x{k}=-1:1" for k in range(1, 51)], tmp_path / "shallow.onnx"
    status, text, _ = cli("flatten", source, *ranges, "--tol", 0.01, "-o", out, "--json")
    facts, network = json.loads(text), netwright.load(out)
    assert (status, facts["depth"], facts["evidence"]) == (0, 1, "proved")
    assert (network.units, network.dtype) == (facts["units"], np.float32)
    short = json.loads(cli("flatten", source, "--on", "-1:1", "--tol", 0.01, "--json")[1])
    assert short["error_bound"] == facts["error_bound"] <= 0.01
    assert "in L2" in cli("flatten", source, "--gaussian", 0.5, "--tol", 0.01)[1]
    assert "whole ball" in cli("flatten", "-r^2", "--dim", 9, "--tol", 0.01)[1]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "carries no box"),
        (["--on", "x=0:1"], 2, "12 inputs"),
        (["--on", "1:0"], 2, "reversed"),
        (["--ball", "nan"], 2, "radius"),
        (["--ball", 1, "--gaussian", 1], 2, "only one"),
        (["--ball", 1e200], 1, "shrink"),
        (["--on", "-1:1", "--max-units", 20], 1, "cos units, and the limit is 20; "),
    ],
)
def test_refusals(arguments, status, words, cli, tmp_path, only_expansion):
    netwright.save(deep([12, 8, 2, 1], "tanh", scale=0.8), source := tmp_path / "deep.onnx")
    found = cli("flatten", source, *arguments, "--tol", 0.01, "-o", tmp_path / "out.onnx")
    assert found[0] == status
    assert words in found[2]
    assert not (tmp_path / "out.onnx").exists()


def test_large_weights_are_refused_with_a_size_and_a_tolerance_that_is_met(monkeypatch):
    monkeypatch.setattr(expansion, "_WORK", 4e5)
    monkeypatch.setattr(search, "ORDERS", search.ORDERS[:2])
    source = deep([12, 12, 3, 1], "tanh", scale=4)
    with pytest.raises(UnreachableError, match=r"about 10\^\d\d frequencies") as refusal:
        flatten(source, CUBE, 1e-3)
    larger = float(re.search(r"; (\S+) can be met", str(refusal.value))[1])
    assert flatten(source, CUBE, larger, max_units=20_000).error_bound <= larger


def test_bad_sources():
    source = deep([2, 2, 1], "square")
    with pytest.raises(InputError, match="Gaussian"):
        flatten(source, Gaussian(), 0.1)
    with pytest.raises(InputError, match="each input's name"):
        flatten(source, [(0, 1), (0, 2)], 0.1)
    with pytest.raises(InputError, match="step"):
        flatten(Network((replace(source.layers[0], activation="step"),)), CUBE, 0.1)
    with pytest.raises(InputError, match="dimension"):
        flatten_radial("r", 1, 0.1)
    with pytest.raises(InputError, match="undefined"):
        flatten_radial("1/r", 3, 0.1)


@pytest.mark.long
def test_a_radial_refusal_in_many_dimensions_takes_no_svd_and_names_the_weights(monkeypatch):
    monkeypatch.setattr("netwright.separation.flattening.search.rank_chart", None)
    with pytest.raises(UnreachableError, match="20,000,000 weights allow 99,502 units"):
        flatten_radial("exp(-4*r^2)", 200, 0.01)


def test_a_smooth_activation_without_proved_values_is_refused_by_name(monkeypatch):
    monkeypatch.delitem(SMOOTH, "sin")
    network = Network((Layer([[1.0]], [0.0], "sin"), Layer([[1.0]], [0.0], "identity")))

    with pytest.raises(InputError, match="has sin units"):
        flatten(network, CUBE, 0.1)
