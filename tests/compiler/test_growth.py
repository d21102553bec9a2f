"""Large jobs are built from parts that stay small. Times and memory are in benchmarks/sizes.py."""

import json
import subprocess
import sys

import numpy as np
import pytest
from _cases import probing_points
from onnx_graphs import to_model

import netwright
from netwright.checker.claim import Claim, check_claim
from netwright.checker.gadgets.circuit import Circuit, Form, Row, unit
from netwright.checker.intervals import exact
from netwright.circuit.assembly import assemble
from netwright.circuit.layout import TooDense, density
from netwright.compiler.deep import build
from netwright.network.network import Layer, Network

UNIT = (0, 1)


def ring(count):
    names = [f"x{k}" for k in range(count)]
    formulas = [f"{names[k - 1]}*sin({names[k]})" for k in range(count)]
    return netwright.compile(formulas, dict.fromkeys(names, UNIT), 1e-3)


@pytest.mark.long
def test_outputs_that_share_nothing_cost_their_sum():
    one, many = netwright.compile("x*sin(y)", {"x": UNIT, "y": UNIT}, 1e-3), ring(40)
    points = np.random.default_rng(0).uniform(size=(2000, 40))
    layers = json.loads(many.certificate.proof)["layers"]

    assert abs(many(points) - np.roll(points, 1, axis=1) * np.sin(points)).max() <= 1e-3
    assert many.units <= 40 * (one.units + 1)
    # A form's number, and a row and a share for each carry that it reads.
    assert max(len(mix) for _, _, mixes in layers for mix in mixes) <= 1 + 2 * 4


@pytest.mark.long
def test_a_factor_is_taken_out_of_a_long_sum():
    terms = [f"abs(x-{k}/70)" for k in range(1, 70)]
    box = {"x": UNIT, "y": UNIT}
    spread = netwright.compile("+".join(f"y*{term}" for term in terms), box, 1e-2)
    factored = netwright.compile(f"y*({'+'.join(terms)})", box, 1e-2)

    assert spread.units <= 1.1 * factored.units


@pytest.mark.long
def test_naming_the_forms_of_a_chain_changes_no_unit(monkeypatch):
    formula, box = "x", {"x": (-1, 1), "y": (-1, 1)}
    x, y = (points := probing_points(box, 300)).T
    for k in range(2, 12):
        formula, x = f"abs({formula}-y/{k})-x/3", abs(x - y / k) - points[:, 0] / 3
    named = netwright.compile(formula, box, 1e-9)
    monkeypatch.setattr(build, "_CHAIN", 1000)
    plain = netwright.compile(formula, box, 1e-9)

    assert any(step.get("named") for step in json.loads(named.certificate.proof)["steps"])
    assert (named.units, named.depth) == (plain.units, plain.depth)
    assert abs(named(points)[:, 0] - x).max() <= named.certificate.error_bound


@pytest.mark.long
def test_a_wrong_weight_before_a_named_form_shows_in_the_bound(monkeypatch):
    monkeypatch.setattr(build, "_CHAIN", 1)
    formula, box = "abs(abs(abs(x-y/2)-x/3-y/3)-x/3-y/4)+x", {"x": (-1, 1), "y": (-1, 1)}
    network, points = netwright.compile(formula, box, 1e-9), probing_points(box, 300)
    claim, proof = Claim([formula], box, [np.inf]), network.certificate.proof
    assert '"named"' in proof
    assert network.certificate.error_bound < 1e-13  # below what a change moves

    for k, layer in enumerate(network.layers):
        for place in zip(*np.nonzero(layer.weight), strict=True):
            weight, layers = layer.weight.copy(), list(network.layers)
            weight[place] *= 1 + 2e-13
            layers[k] = Layer(weight, layer.bias, layer.activation)
            shown = check_claim([(each.weight, each.bias) for each in layers], claim, proof)
            moved = abs(Network(layers)(points) - network(points)).max()

            assert moved <= shown.errors[0].magnitude + network.certificate.error_bound


def test_a_named_form_passes_on_its_offset_and_its_rounding():
    def assembled(name):
        circuit = Circuit([(1000.0, 1001.0), (0.0, 1.0)], np.dtype("float32"))
        (first,) = circuit.relus([unit(1)], [Row((exact(1),), exact(-0.5), -0.5, 0.5)])
        form = (unit(0) + unit(1)) * (exact(1) / 3) + unit(first) + Form(offset=-333)
        for _ in range(2):
            form = (circuit.name(form) if name else form) * 1024
        return assemble(circuit, [form])

    named, plain = assembled(True), assembled(False)

    assert named.output_errors == pytest.approx(plain.output_errors, rel=1e-6)
    for ours, theirs in zip(named.layers(), plain.layers(), strict=True):
        assert np.array_equal(ours.weight, theirs.weight)
        assert np.array_equal(ours.bias, theirs.bias)


@pytest.mark.parametrize("width", [10, 2100])
def test_the_density_of_a_layout_is_known_before_it_is_made(width):
    circuit, form = Circuit([(0.0, 1.0)], np.dtype("float64")), unit(0)
    rows = [Row((exact(1),), exact(-k) / width, -1.0, 1.0) for k in range(1, width + 1)]
    for _ in range(2):
        form = Form(dict.fromkeys(circuit.relus([form], rows), exact(1) / width))

    assert density(circuit) == width**2 / 4_000_000
    if density(circuit) > 1:
        with pytest.raises(TooDense):
            assemble(circuit, [form])
    else:
        assert len(assemble(circuit, [form]).stored[1].weights) == width**2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("units", [0, 3, 300])
def test_a_file_written_in_pieces_has_the_bytes_that_protobuf_gives(tmp_path, dtype, units):
    weight = np.random.default_rng(0).normal(size=(units, 70)).astype(dtype)
    names = ("tanh", "leaky_relu", "relu") * (units // 3)
    hidden = Layer(weight, weight[:, 0], names or "relu", slope=0.1 if units else None)
    network = Network([hidden, Layer(weight.T, np.ones(70, dtype), "leaky_relu", slope=0.3)])
    netwright.save(network, tmp_path / "f.onnx")

    expected = to_model(network).SerializeToString(deterministic=True)
    assert (tmp_path / "f.onnx").read_bytes() == expected
    np.testing.assert_array_equal(netwright.load(tmp_path / "f.onnx").layers[0].weight, weight)


def test_progress_names_each_step_and_the_search_for_advice():
    steps, box = [], {"x": UNIT, "y": UNIT}
    network = netwright.compile("x*y", box, 1e-3, progress=steps.append)
    assert steps[-1] == f"checking the proof of {network.units} units"
    assert "building step 1 of 1" in steps

    with pytest.raises(netwright.UnreachableError):
        netwright.compile("x*y", box, 1e-20, progress=steps.append)
    assert steps[-1].startswith("not met; trying a tolerance of")


@pytest.mark.long
def test_an_ordinary_compilation_loads_no_slow_part_of_scipy():
    script = (
        "import sys, netwright; netwright.compile('x*exp(y)', dict.fromkeys('xy', (0, 1)), 1e-6); "
        "print(*sorted({'scipy.linalg', 'scipy.fft', 'scipy.special'} & set(sys.modules)))"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert not ran.stdout.strip()
