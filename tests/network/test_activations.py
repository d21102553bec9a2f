"""The contract of the activation table: every row, through everything that reads a network.

A new row needs its line in `FORMULAS`, from which NumPy and mpmath give the oracles.
"""

import ctypes
import json
import math
import shutil
import subprocess
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise

import mpmath
import numpy as np
import onnx
import onnxruntime
import pytest
from flint import arb, arb_series
from numpy.polynomial.polynomial import polyval
from onnx_graphs import Graph, assert_agrees

import netwright
from netwright import InputError, Layer, Network
from netwright.checker.intervals import precision
from netwright.circuit import algebra
from netwright.convert.activation import convert
from netwright.formula.evaluate import sample
from netwright.formula.expr import variable
from netwright.network.activations import (
    ACTIVATIONS,
    TURN_RADIUS,
    Hinge,
    Polynomial,
    Ramp,
    Smooth,
    Step,
)
from netwright.network.layer import activate, derivative
from netwright.rigor.balls import ball_bounds
from netwright.rigor.interval import Interval
from netwright.rom import reduce_networks
from netwright.verify import Verdict, check_formula, check_property, inspect
from netwright.verify.bounds.relaxation import RelaxedLayer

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
    "softplus": "log(1 + exp(z))",
    "gelu": "z*erfc(-z/sqrt(2))/2",
    "gelu_tanh": "z/(1 + exp(-sqrt(8/pi)*(z + 44715*z**3/1000000)))",
    "silu": "z/(1 + exp(-z))",
    "elu": "max(z, 0) + expm1(-max(-z, 0))",
    "erf": "erf(z)",
}
IN_NUMPY = {"max": np.maximum} | {f: np.vectorize(getattr(math, f)) for f in ("erf", "erfc")}
THROUGH_FLOAT32 = {"gelu", "gelu_tanh", "erf", "mixed"}  # as onnxruntime has no Erf in float64
HINGES = {name for name, row in ACTIVATIONS.items() if isinstance(row, Hinge)}
BOX = {"x1": (-1.0, 1.5), "x2": (-1.0, 1.0)}
POINTS = np.random.default_rng(0).uniform(*np.transpose(list(BOX.values())), (300, 2))
every = pytest.mark.parametrize("name", [*ACTIVATIONS, "mixed"])
SLOW = {"gelu", "gelu_tanh", "silu", "erf"}


def each_of(names):
    """Arb is slow on some rows, so their searches are long tests."""
    marked = [pytest.param(name, marks=[pytest.mark.long] * (name in SLOW)) for name in names]
    return pytest.mark.parametrize("name", marked)


every_row = pytest.mark.parametrize("row", ACTIVATIONS.values(), ids=ACTIVATIONS)


def oracle(name, z, library=np):
    names = vars(library) | {"z": z, "max": max} | (IN_NUMPY if library is np else {})
    with np.errstate(over="ignore"):
        return 1.0 * eval(FORMULAS[name], names)  # noqa: S307 (the texts above)


def parameter_of(row):
    return {"slope": SLOPE, "coefficients": TERMS}.get(row.parameter)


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
        values = np.column_stack([oracle(name, z[:, k]) for k, name in enumerate(names)])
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


@every_row
@mpmath.workprec(400)
def test_its_values_and_slopes_agree_with_mpmath(row):
    sizes, parameter = np.geomspace(1e-9, 60, 30), parameter_of(row)
    z = np.concatenate([sizes, -sizes])
    exact = [
        [mpmath.diff(lambda x: oracle(row.name, x, mpmath), mpmath.mpf(at), order) for at in z]
        for order in range(3)
    ]
    for function, expected in zip((row.value, row.slope), exact, strict=False):
        tail = 1e-17 * (row.name in THROUGH_FLOAT32)  # where exp(-z²) magnifies the rounding of z²
        np.testing.assert_allclose(function(z, parameter), np.array(expected, float), 1e-14, tail)
    with precision(400):
        balls = [ball_bounds(row.ball(arb(at), parameter)) for at in z.tolist()]
    points = Interval(z)
    enclosures = [(Interval(*np.transpose(balls)), 0), (row.enclose(points, parameter), 0)]
    enclosures.append((row.enclose_slope(points, parameter), 1))
    if isinstance(row, Polynomial | Smooth):
        enclosures.append((row.enclose_curvature(points, parameter), 2))
    noise = mpmath.mpf(2) ** -300  # of mpmath's differences
    for bounds, order in enclosures:
        for lo, value, hi in zip(bounds.lo.tolist(), exact[order], bounds.hi.tolist(), strict=True):
            assert lo - noise <= value <= hi + noise
            assert hi - lo <= 1e-13 * (1 + abs(value))


@every_row
def test_its_shape_and_enclosures_hold_on_ranges_of_every_size(row):
    random, parameter = np.random.default_rng(0), parameter_of(row)
    lo = random.normal(size=200) * 10 ** random.uniform(-2, 3, 200)
    cells = Interval(lo, lo + 10 ** random.uniform(-3, 3.5, lo.shape))
    z = np.linspace(cells.lo, cells.hi, 50).clip(cells.lo, cells.hi).astype(np.longdouble)
    values = oracle(row.name, z)
    slopes, noise = np.diff(values, axis=0) / np.diff(z, axis=0), 1e-9

    for found, bounds in (
        (values, row.enclose(cells, parameter)),
        (values, Interval(*row.image)),
        (slopes, row.enclose_slope(cells, parameter)),
        (slopes, Interval(0.0 if row.is_rising else -row.lipschitz, row.lipschitz)),
    ):
        slack = noise * (1 + abs(found))
        assert ((bounds.lo - slack <= found) & (found <= bounds.hi + slack)).all()
    assert deepcopy(row) is row
    whole = row.enclose(Interval([-np.inf], [np.inf]), parameter)
    assert whole.lo[0] <= values.min() <= values.max() <= whole.hi[0]


SERIES = {
    "gelu": lambda z: z * (-z / arb(2).sqrt()).erfc() / 2,
    "gelu_tanh": lambda z: (
        z / (1 + (-(8 / arb.pi()).sqrt() * (z + z * z * z * 44715 / 10**6)).exp())
    ),
    "silu": lambda z: z / (1 + (-z).exp()),
}


@pytest.mark.parametrize("order", range(3))
@pytest.mark.parametrize("name", SERIES)
def test_a_ramp_has_no_other_turning_points(name, order):
    """Arb proves it on [-8, 0]. The docstring of `Ramp` proves it further left.

    As σ(z) - σ(-z) = z, the turns of σ′ and σ″ are symmetric, and σ′(z) = 1 - σ′(-z) > 0 for z > 0.
    """
    turns = ACTIVATIONS[name].turns[order]
    assert {n for n, row in ACTIVATIONS.items() if isinstance(row, Ramp)} == {*SERIES, "elu"}
    assert turns == tuple(sorted(-turn for turn in turns)) if order else max(turns) < 0
    left = [turn for turn in turns if turn <= 0]
    starts, ends = [-8.0, *(t + TURN_RADIUS / 2 for t in left)], [t - TURN_RADIUS / 2 for t in left]
    cuts = [np.linspace(lo, hi, 40) for lo, hi in zip(starts, [*ends, 0], strict=True) if lo < hi]
    cells = [cell for each in cuts for cell in pairwise(each.tolist())]
    with precision():
        while cells:
            lo, hi = cells.pop()
            cell, middle = arb(lo).union(hi), (lo + hi) / 2
            at, over = (SERIES[name](arb_series([x, 1], prec=5)) for x in (arb(middle), cell))
            change = at[order + 1] + (order + 2) * over[order + 2] * (cell - middle)
            if not (change > 0 or change < 0):
                assert lo < middle < hi
                cells += [(lo, middle), (middle, hi)]


@pytest.mark.parametrize("name", [n for n, row in ACTIVATIONS.items() if isinstance(row, Smooth)])
def test_a_smooth_row_is_its_formula_and_its_operator(tmp_path, name):
    row, z = ACTIVATIONS[name], np.linspace(-30, 30, 601)
    x = variable("x")
    np.testing.assert_allclose(sample(row.expression(x), {x: z}), oracle(name, z), atol=1e-14)
    network = Network([Layer([[1.0]], [0.0], name)])
    z = np.concatenate([z, [1e-300, -800, 800, -1e300, 1e300]])[:, None]
    for values in (network(z), in_c(network, tmp_path / "f.c", z)):
        np.testing.assert_allclose(values, row.value(z), rtol=2.0**-49, atol=2.0**-49)
    assert np.isnan(in_c(network, tmp_path / "g.c", [[np.nan]]))
    if isinstance(row.onnx, str):  # in a file that another program wrote
        g = Graph()
        path = g.save(tmp_path / "f.onnx", g(row.onnx, g.dense(g.input("n", 2), 2, 3)))
        assert netwright.load(path).layers[0].activation == name
        assert_agrees(netwright.load(path), path)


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
        precision = np.float32 if values is results[2] and name in THROUGH_FLOAT32 else dtype
        assert abs(values - exact).max() <= 100 * np.finfo(precision).eps * abs(exact).max()
    assert np.isnan(network([[np.nan, 0]])).all()


@every
def test_torch_computes_it(name):
    torch = pytest.importorskip("torch")
    values = netwright.to_torch(network := network_of(name))(torch.tensor(POINTS))
    np.testing.assert_allclose(values.detach(), expected(network, POINTS), atol=1e-12)
    if name in ACTIVATIONS and ACTIVATIONS[name].torch_module:
        assert_same(network, netwright.load(netwright.to_torch(network)))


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


@each_of([*ACTIVATIONS, "mixed"])
def test_inspect_bounds_it(name):
    found = inspect(network := network_of(name), BOX)
    values = expected(network, POINTS)
    ((lo, hi),) = found.output_bounds
    assert lo <= values.min() <= values.max() <= hi
    assert hi - lo <= 3 * np.ptp(values) + 1e-12
    slopes = abs(expected(network, POINTS * (1 - 1e-4)) - values)[:, 0] / np.hypot(*POINTS.T) * 1e4
    assert slopes.max() <= found.lipschitz * (1 + 1e-9)
    is_steep = network.layers[0].of_kind(Step, Polynomial).any()
    assert np.isinf(found.lipschitz_everywhere) == is_steep
    assert (found.pieces_at_most is not None) == (name in HINGES)


@pytest.mark.parametrize("name", sorted(ACTIVATIONS.keys() - HINGES))
def test_enclosures_and_lines_hold_on_ranges_of_every_size(name):
    random = np.random.default_rng(0)
    layer = Layer([[1.0]], [0.0], name, coefficients=(0.3, -2, -1, 0.7, 0, 0.1, -0.02))
    lo = random.normal(size=(300, 1)) * 3
    cells = Interval(lo, lo + 10 ** random.uniform(-6, 1.3, lo.shape) * (lo < 4))
    z = np.linspace(cells.lo, cells.hi, 200).clip(cells.lo, cells.hi).astype(np.longdouble)
    is_double = name in THROUGH_FLOAT32  # whose constants and erf have no more digits
    z = z.astype(float) if is_double else z
    values, slopes, link = activate(layer, z), derivative(layer, z), RelaxedLayer(layer)
    lines, noise = link.lines(cells), (1e-15 if is_double else 1e-17) * (1 + abs(z) ** 6)

    for found, bounds in ((values, link.activate(cells)), (slopes, link.derivative(cells))):
        assert ((bounds.lo - noise <= found) & (found <= bounds.hi + noise)).all()
    assert (lines.low_slope * z + lines.low - noise <= values).all()
    assert (values <= lines.high_slope * z + lines.high + noise).all()
    lines, z = link.of_units(np.zeros(300, int)).three_lines(cells[:, 0]), z[:, None, :, 0]
    values, noise = values[:, None, :, 0], noise[:, None, :, 0]
    assert (lines.low_slope * z + lines.low - noise <= values).all()
    assert (values <= lines.high_slope * z + lines.high + noise).all()


@each_of(ACTIVATIONS)
def test_verify_proves_what_is_true_and_nothing_else(name):
    hidden = Layer([[3.0, 1.0]], [0.5], name, slope=SLOPE, coefficients=TERMS)
    network = Network([hidden, Layer([[1.0]], [0.0], "identity")])
    formula = FORMULAS[name].replace("z", "(3*x1 + x2 + 0.5)")
    if isinstance(ACTIVATIONS[name], Step):
        with pytest.raises(InputError, match="step units"):
            check_formula(network, "x1", BOX, 1e-2)
        return
    assert check_formula(network, formula, BOX, 1e-2).verdict == Verdict.PROVED
    spike = "max(0, 0.1 - 1e4*abs(x1 - 0.3217) - 1e4*abs(x2 + 0.4121))"  # which samples miss
    assert check_formula(network, f"{formula} + {spike}", BOX, 1e-2).verdict == Verdict.REFUTED


@each_of(name for name, row in ACTIVATIONS.items() if not isinstance(row, Step))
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
