"""Every activation of the table, through everything that reads a network."""

import ctypes
import json
import shutil
import subprocess
from copy import deepcopy
from dataclasses import replace

import mpmath
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.polynomial.polynomial import polyval
from onnx_graphs import Graph, assert_agrees

import netwright
from netwright import InputError, Layer, Network
from netwright.constructions import algebra
from netwright.convert.activation import convert
from netwright.network.activations import ACTIVATIONS
from netwright.network.layer import activate, derivative
from netwright.rigor.interval import Interval
from netwright.rom import reduce_networks
from netwright.verify import Verdict, check_formula, check_property, inspect
from netwright.verify.bounds.links import Link

TERMS, SLOPE = (0.5, -1.0, 0.25, 0.375), 0.125
FORMULAS = {
    "identity": "z",
    "relu": "max(z, 0)",
    "leaky_relu": "max(z, z/8)",
    "tanh": "tanh(z)",
    "sigmoid": "1/(1 + exp(-z))",
    "step": "(z > 0)",
    "abs": "abs(z)",
    "square": "z**2",
    "cos": "cos(z)",
    "sin": "sin(z)",
    "polynomial": "0.5 - z + z**2/4 + 0.375*z**3",
}
ORACLES = {
    "identity": lambda z: z,
    "relu": lambda z: np.maximum(z, 0),
    "leaky_relu": lambda z: np.maximum(z, z * SLOPE),
    "tanh": np.tanh,
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "step": lambda z: 1.0 * (z > 0),
    "abs": np.abs,
    "square": np.square,
    "cos": np.cos,
    "sin": np.sin,
    "polynomial": lambda z: polyval(z, TERMS),
}
HINGES = {"identity", "relu", "leaky_relu", "abs"}
BOX = {"x1": (-1.0, 1.5), "x2": (-1.0, 1.0)}
POINTS = np.random.default_rng(0).uniform(*np.transpose(list(BOX.values())), (300, 2))
every = pytest.mark.parametrize("name", [*ACTIVATIONS, "mixed"])


def network_of(name, dtype=np.float64, inputs=2):
    random = np.random.default_rng(1)
    names, layers = tuple(ACTIVATIONS) if name == "mixed" else (name,) * 4, []
    for kinds in (names, names, ("identity",)):
        weight, bias = random.normal(size=(len(kinds), inputs)), random.normal(size=len(kinds))
        arrays = (weight / inputs**0.5).astype(dtype), (bias / 2).astype(dtype)
        layers.append(Layer(*arrays, kinds, slope=SLOPE, coefficients=TERMS))
        inputs = len(kinds)
    return Network(layers)


def expected(network, values):
    for layer in network.layers:
        z = values @ layer.weight.T.astype(float) + layer.bias
        names = np.broadcast_to(layer.activation, layer.bias.shape)
        values = np.column_stack([ORACLES[name](z[:, k]) for k, name in enumerate(names)])
    return values


def assert_same(network, other):
    for a, b in zip(network.layers, other.layers, strict=True):
        assert (a.activation, a.slope, a.coefficients) == (b.activation, b.slope, b.coefficients)
        assert a.weight.dtype == b.weight.dtype
        assert np.array_equal(a.weight, b.weight)
        assert np.array_equal(a.bias, b.bias)


def in_c(network, path, points):
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    netwright.export(network, path)
    flags = "-std=c99 -Wall -Wextra -pedantic -Werror -Wconversion -Wshadow -Wdouble-promotion"
    flags += " -shared -fPIC -nostdlib -ffreestanding -Wl,--no-undefined"
    subprocess.run(["gcc", *flags.split(), path, "-o", path.with_suffix(".so")], check=True)
    function = getattr(ctypes.CDLL(str(path.with_suffix(".so"))), f"{path.stem}_eval")
    values = np.empty((len(points), len(network.outputs)), network.dtype)
    for point, value in zip(np.array(points, network.dtype), values, strict=True):
        function(point.ctypes, value.ctypes)
    return values


@every
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_runtime_computes_it(tmp_path, name, dtype):
    network, points = network_of(name, dtype), POINTS.astype(dtype)
    netwright.save(network, path := tmp_path / "f.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert_same(network, netwright.load(path))
    assert_same(network, deepcopy(network))

    plain = points
    for layer in network.layers:
        plain = activate(layer, plain @ layer.weight.T + layer.bias)
    session = onnxruntime.InferenceSession(path)
    results = [network(points), plain, *session.run(None, {"input": points})]
    results.append(in_c(network, tmp_path / "f.c", points))
    exact = expected(network, points)
    for values in results:
        assert values.dtype == dtype
        assert abs(values - exact).max() <= 100 * np.finfo(dtype).eps * abs(exact).max()
    assert np.isnan(network([[np.nan, 0]])).all()


@every
def test_torch_computes_it(name):
    torch = pytest.importorskip("torch")
    values = netwright.to_torch(network := network_of(name))(torch.tensor(POINTS))
    np.testing.assert_allclose(values.detach(), expected(network, POINTS), atol=1e-12)


@every
def test_derivatives_match_differences(name):
    layer = network_of(name).layers[0]
    z = np.random.default_rng(0).normal(size=(5, 7, len(layer.bias)))
    differences = (activate(layer, z + 1e-6) - activate(layer, z - 1e-6)) / 2e-6
    np.testing.assert_allclose(derivative(layer, z), differences, atol=1e-8)


@every
def test_the_algebra_and_reduction_keep_it(name):
    network = network_of(name)
    exact, head = expected(network, POINTS), Network(network.layers[:1])
    both = algebra.side_by_side(network, network_of("relu"))
    np.testing.assert_allclose(both(POINTS)[:, :1], exact, atol=1e-12)
    np.testing.assert_allclose(algebra.add(network, network)(POINTS), 2 * exact, atol=1e-12)
    np.testing.assert_allclose(algebra.pad(network, 4)(POINTS), exact, atol=1e-12)
    joined = algebra.compose(Network(network.layers[1:]), head)
    np.testing.assert_allclose(joined(POINTS), exact, atol=1e-12)

    *hidden, last = network.layers
    family = [Network([*hidden, replace(last, bias=last.bias + a)]) for a in range(4)]
    reduced = deepcopy(reduce_networks(range(4), family))
    for values in (reduced(1.0, POINTS), reduced.at(1.0)(POINTS)):
        np.testing.assert_allclose(values, exact + 1, atol=1e-3)


@pytest.mark.parametrize("name", ["step", "abs", "square", "cos", "sin", "polynomial", "mixed"])
def test_inspect_bounds_it(name):
    found = inspect(network := network_of(name), BOX)
    values = expected(network, POINTS)
    ((lo, hi),) = found.output_bounds
    assert lo <= values.min() <= values.max() <= hi
    assert hi - lo < 3 * np.ptp(values)
    slopes = abs(expected(network, POINTS * (1 - 1e-4)) - values)[:, 0] / np.hypot(*POINTS.T) * 1e4
    assert slopes.max() <= found.lipschitz * (1 + 1e-9)
    assert np.isinf(found.lipschitz_everywhere) == (
        name in ("step", "square", "polynomial", "mixed")
    )
    assert (found.pieces_at_most is not None) == (name in HINGES)


@pytest.mark.parametrize("name", sorted(ACTIVATIONS.keys() - HINGES))
def test_enclosures_and_lines_hold_on_ranges_of_every_size(name):
    random = np.random.default_rng(0)
    layer = Layer([[1.0]], [0.0], name, coefficients=(0.3, -2, -1, 0.7, 0, 0.1, -0.02))
    lo = random.normal(size=(300, 1)) * 3
    cells = Interval(lo, lo + 10 ** random.uniform(-6, 1.3, lo.shape) * (lo < 4))
    z = np.linspace(cells.lo, cells.hi, 200).clip(cells.lo, cells.hi).astype(np.longdouble)
    values, slopes, link = activate(layer, z), derivative(layer, z), Link(layer)
    lines, noise = link.lines(cells), 1e-17 * (1 + abs(z) ** 6)

    for found, bounds in ((values, link.activate(cells)), (slopes, link.derivative(cells))):
        assert ((bounds.lo - noise <= found) & (found <= bounds.hi + noise)).all()
    assert (lines.low_slope * z + lines.low - noise <= values).all()
    assert (values <= lines.high_slope * z + lines.high + noise).all()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_verify_proves_what_is_true_and_nothing_else(name):
    hidden = Layer([[3.0, 1.0]], [0.5], name, slope=SLOPE, coefficients=TERMS)
    network = Network([hidden, Layer([[1.0]], [0.0], "identity")])
    formula = FORMULAS[name].replace("z", "(3*x1 + x2 + 0.5)")
    if name == "step":
        with pytest.raises(InputError, match="step units"):
            check_formula(network, "x1", BOX, 1e-2)
        return
    assert check_formula(network, formula, BOX, 1e-2).verdict == Verdict.PROVED
    spike = "max(0, 0.1 - 1e4*abs(x1 - 0.3217) - 1e4*abs(x2 + 0.4121))"  # which samples miss
    assert check_formula(network, f"{formula} + {spike}", BOX, 1e-2).verdict == Verdict.REFUTED


@pytest.mark.parametrize("name", ["abs", "square", "cos", "sin", "polynomial"])
def test_a_property_is_decided_on_both_sides_of_the_maximum(tmp_path, name):
    network, path = network_of(name), tmp_path / "p.vnnlib"
    grid = np.stack(np.meshgrid(*(np.linspace(*ends, 300) for ends in BOX.values())), -1)
    top = expected(network, grid.reshape(-1, 2)).max()
    text = "(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)"
    for k, (lo, hi) in enumerate(BOX.values()):
        text += f"(assert (>= X_{k} {lo})) (assert (<= X_{k} {hi}))"
    for margin, verdict in ((0.02, Verdict.PROVED), (-1e-6, Verdict.REFUTED)):
        path.write_text(f"{text} (assert (>= Y_0 {top + margin}))")
        assert check_property(network, path).verdict == verdict


def test_powers_that_overflow_prove_nothing():
    layer = Layer([[1.0]], [0.0], "polynomial", coefficients=(0, 1, *[0] * 7, 1))
    network = Network([*[layer] * 4, Layer([[1.0]], [0.0], "cos")])
    found = inspect(Network(network.layers[:-1]), {"x": (-9, 9)})
    assert found.output_bounds.tolist() == [[-np.inf, np.inf]]
    assert found.lipschitz == np.inf
    assert inspect(network, {"x": (-9, 9)}).output_bounds.tolist() == [[-1, 1]]
    assert check_formula(network, "0", {"x": (8, 9)}, 0.5, timeout=0.2).verdict != Verdict.PROVED


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_what_needs_pieces_takes_it_or_names_the_cause(tmp_path, name):
    network, box = network_of(name, inputs=1), {"x": (-2, 2)}
    if name not in HINGES:
        for file, words in (("f.mps", f"{name} units"), ("f.csv", "smooth or step units")):
            with pytest.raises(InputError, match=words):
                netwright.export(network, tmp_path / file, domain=box)
        with pytest.raises(InputError, match=name):
            inspect(network, line=(-2, 2))
        return
    as_leaky = [replace(a, activation="leaky_relu", slope=a.slopes) for a in network.layers[:-1]]
    twin = Network([*as_leaky, network.layers[-1]])
    for file in ("f.mps", "f.csv"):
        texts = []
        for each in (network, twin):
            netwright.export(each, tmp_path / file, domain=box)
            texts.append((tmp_path / file).read_text())
        assert texts[0] == texts[1]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_convert_takes_it_or_names_it(name):
    network = network_of(name)
    for source in (network, Network(network.layers[:2])):
        if name in {*HINGES, "tanh", "sigmoid"}:
            values = convert(source, "relu", 0.05, BOX).network(POINTS)
            assert abs(values - expected(source, POINTS)).max() <= 0.05
        else:
            with pytest.raises(InputError, match=f"has {name} units"):
                convert(source, "relu", 0.05, BOX)


def test_the_command_line(tmp_path, cli):
    netwright.save(network := network_of("polynomial"), path := tmp_path / "f.onnx")
    (tmp_path / "x.csv").write_text("x1,x2\n0.5,0.25\n")
    values = json.loads(cli("eval", path, tmp_path / "x.csv", "--json")[1])["values"]
    np.testing.assert_allclose(values, expected(network, np.array([[0.5, 0.25]])))
    status, out, _ = cli("inspect", path, "--on", "x1=0:1", "--on", "x2=0:1")
    assert status == 0
    assert "no Lipschitz bound everywhere" in out
    assert "  Lipschitz constant <= " in out


def test_waves_in_c_are_accurate_at_any_size(tmp_path):
    network = Network([Layer(np.ones((2, 1)), np.zeros(2), ("cos", "sin"))])
    sizes = [*10 ** np.linspace(-20, 308.2, 400), *np.linspace(0, 7, 300), 2.0**24, np.pi / 2]
    z = np.array([*sizes, *np.negative(sizes)])
    values = in_c(network, tmp_path / "f.c", [*z[:, None], [np.inf], [np.nan]])
    assert np.isnan(values[-2:]).all()
    with mpmath.workprec(100):
        for at, (cos, sin) in zip(z.tolist(), values.tolist(), strict=False):
            assert max(abs(cos - mpmath.cos(at)), abs(sin - mpmath.sin(at))) <= 2.0**-51


def test_each_layer_has_its_own_polynomial(tmp_path):
    each = [(2.0,), (0.0, 1.0, 0.0), (0.0,) * 12 + (0.001,), (1.0, -3.0, 0.5)]
    layers = [Layer([[0.5], [1.0]], [0.0, 0.0], ("polynomial", "abs"), coefficients=each[0])]
    layers += [Layer(np.eye(2) / 2 + 0.25, [0, 0], "polynomial", coefficients=a) for a in each[1:]]
    network, x = Network(layers), np.linspace(-1, 1, 9)[:, None]
    exact = np.hstack([2 + 0 * x, abs(x)])
    for terms in each[1:]:
        exact = polyval(exact @ layers[1].weight, terms)
    netwright.save(network, tmp_path / "f.onnx")
    assert_same(network, netwright.load(tmp_path / "f.onnx"))
    assert_agrees(network, tmp_path / "f.onnx")
    np.testing.assert_allclose(network(x), exact)
    np.testing.assert_allclose(in_c(network, tmp_path / "f.c", x), exact)


@pytest.mark.parametrize("terms", [None, (), 2.0, [[1.0]], (1e39,), (np.nan,), "ab", (1,) * 66])
def test_bad_coefficients_are_refused(terms):
    with pytest.raises(InputError, match="coefficients"):
        Layer(np.ones((1, 1), "f"), np.ones(1, "f"), "polynomial", coefficients=terms)


def test_two_polynomials_cannot_share_a_layer():
    network = network_of("polynomial")
    other = Network([replace(layer, coefficients=(0, 1, 1)) for layer in network.layers])
    with pytest.raises(InputError, match="two polynomial activations"):
        algebra.side_by_side(network, other)
    with pytest.raises(InputError, match="coefficients"):
        reduce_networks(range(3), [network, network, other])


def power(k):
    return (0,) * k + (1,)


EXPORTED = {
    "z**2": (lambda z: z**2, "square", None),
    "z*z": (lambda z: z * z, "square", None),
    "square": (lambda z: z.square(), "square", None),
    "z**4": (lambda z: z**4, "polynomial", power(4)),
    "z*z*z": (lambda z: z * z * z, "polynomial", power(3)),
    "(z*z)**3": (lambda z: (z * z) ** 3, "polynomial", power(6)),
    "z + z**2": (lambda z: z + z**2, "polynomial", (0, 1, 1)),
    "cubic": (lambda z: 1 + z + 0.5 * z**3, "polynomial", (1, 1, 0, 0.5)),
    "horner": (lambda z: 1 - z * (2 + z * (0.5 - z / 4)), "polynomial", (1, -2, -0.5, 0.25)),
    "factors": (lambda z: (z - 1) * (z + 2), "polynomial", (-2, 1, 1)),
    "abs": (abs, "leaky_relu", None),
    "cos": (lambda z: z.cos(), "cos", None),
    "sin": (lambda z: z.sin(), "sin", None),
    "linear": (lambda z: z, "identity", None),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", EXPORTED)
@pytest.mark.parametrize(("shape", "bias"), [((4, 3), False), ((4, 1, 3), True)])
def test_what_torch_exports_is_one_activation(tmp_path, case, shape, bias):
    torch = pytest.importorskip("torch")
    function, name, terms = EXPORTED[case]

    class Model(torch.nn.Sequential):
        def forward(self, x):
            return self[2](function(self[1](function(self[0](x)))))

    torch.manual_seed(0)
    model = Model(*(torch.nn.Linear(*sizes, bias) for sizes in ((3, 5), (5, 1), (1, 2))))
    torch.onnx.export(model, torch.ones(shape), path := tmp_path / "f.onnx", dynamo=False)
    network = netwright.load(path)

    assert_agrees(network, path, 4)
    found = [(layer.activation, layer.coefficients) for layer in network.layers]
    assert found == [(name, terms), (name, terms), ("identity", None)]
    assert network.dtype == np.float32
    for layer, module in zip(network.layers, model, strict=True):
        assert np.array_equal(layer.weight, module.weight.detach())


@pytest.mark.parametrize("seed", range(40))
def test_any_elementwise_arithmetic_on_one_value_is_read_right(tmp_path, seed):
    g = Graph(dtype=np.float64, seed=seed)
    values = [g("MatMul", g.input("n", 2), g.normal(2, 3) / 3)]
    for _ in range(5):
        a, b = (values[k] for k in (-1, g.rng.integers(len(values))))
        number = g.rng.choice([0.0, 0.5, 1.0, -1.5])
        options = [("Neg", a), ("Div", a, 4.0), ("Pow", a, g.rng.integers(3))]
        for operator in ("Add", "Sub", "Mul"):
            options += [(operator, b, a), (operator, number, a), (operator, a, np.full(3, number))]
        values.append(g(*options[g.rng.integers(len(options))]))
    path = g.save(tmp_path / "f.onnx", g.dense(g("Mul", values[-1], g.normal(3)), 3, 2))
    assert_agrees(netwright.load(path), path)


def chebyshev(g, z, degree):
    before, value = 1.0, z
    for _ in range(degree - 1):
        before, value = value, g("Sub", g("Mul", g("Mul", z, 2.0), value), before)
    return value


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("build", "centre"),
    [
        (lambda g, z: g("Add", g("Pow", g("Sub", z, 100.1), 10.0), z), 100.1),
        (lambda g, z: chebyshev(g, z, 16), 0),
    ],
)
def test_terms_that_cancel_do_not_change_the_function(tmp_path, dtype, build, centre):
    g, x = Graph(dtype=dtype), np.linspace(centre - 1, centre + 1, 101, dtype=dtype)[:, None]
    path = g.save(tmp_path / "f.onnx", build(g, g.input("n", 1)))
    (values,) = onnxruntime.InferenceSession(path).run(None, {"x0": x})
    assert abs(netwright.load(path)(x) - values).max() < (2e-5 if dtype == np.float32 else 1e-9)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda g, z: g("Pow", z, 0.5), "whole number from 0 to 64"),
        (lambda g, z: g("Pow", z, -1.0), "whole number"),
        (lambda g, z: g("Pow", z, 65.0), "whole number"),
        (lambda g, z: g("Pow", z, [2.0, 3.0]), "one constant exponent"),
        (lambda g, z: g("Pow", 2.0, z), "one constant exponent"),
        (lambda g, z: g("Mul", z, g("Tanh", z)), "it multiplies"),
        (lambda g, z: g("Div", z, z), "divides"),
        (lambda g, z: g("Mul", g("Pow", g("Sub", z, 100.1), 10.0), z), "holds accurately"),
        (lambda g, z: chebyshev(g, z, 60), "holds accurately"),
        (lambda g, z: g("Concat", g("Pow", z, 3.0), g("Pow", z, 4.0), axis=1), "two polynomial"),
    ],
)
def test_other_powers_and_products_are_refused(tmp_path, build, words):
    g = Graph()
    path = g.save(tmp_path / "f.onnx", build(g, g.dense(g.input(1, 2), 2, 2)))
    with pytest.raises(InputError, match=words):
        netwright.load(path)
