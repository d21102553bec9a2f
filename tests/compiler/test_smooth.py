import json
import re

import numpy as np
import pytest
from long_run import quick_then_long
from oracles import Reference, mp
from smooth_networks import assert_units_bounded, evaluations, points_in, precise

import netwright
from netwright.compiler.request import Request
from netwright.compiler.smooth import prove
from netwright.compiler.smooth.compile import compile_smooth
from netwright.compiler.smooth.runtime import accuracy
from netwright.errors import UnreachableError
from netwright.formula.parser import parse_all
from netwright.formula.ranges import Ranges
from netwright.network.network import Layer, Network
from netwright.numerics.ridges import Ridges
from netwright.rigor.elementary import TANH_ERROR, tanh

SQUARE = {"x": (-1.0, 1.0), "y": (-1.0, 1.0)}
CUBE = {"x": (1.0, 3.0), "y": (-2.0, -1.0), "z": (-1.0, 2.0)}


def build(texts, box, tol, activation="tanh", dtype="float64", **limits):
    roots = [each.root for each in parse_all(texts, box)]
    return compile_smooth(
        Request(roots, Ranges(box), tol, np.dtype(dtype), activation=activation, **limits)
    )


def check(texts, box, tol, folder, activation="tanh", dtype="float64", also=(), **limits):
    compiled = build(texts, box, tol, activation, dtype, **limits)
    bounds, references = np.array(compiled.error_bounds), [Reference(t, box) for t in texts]
    assert (bounds <= tol).all()
    assert [layer.activation for layer in compiled.layers[:-1]] == [activation] * compiled.depth
    points = np.vstack([points_in(box, 2000, dtype), *also]).astype(dtype)
    rough = np.column_stack([each.rough(points.astype(float)) for each in references])
    for values in evaluations(Network(compiled.layers), points, folder):
        errors = abs(values - rough)
        assert (errors <= bounds + 1e-15 * abs(rough)).all()
    for k, reference in enumerate(references):
        worst = points[errors[:, k].argmax()]
        assert abs(precise(compiled.layers, worst)[k] - reference.precise(worst)) <= bounds[k]
    assert_units_bounded(compiled.layers, compiled.unit_bounds, points)
    return compiled


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_runtimes_are_well_inside_the_assumed_accuracy(activation, dtype, tmp_path):
    one, zero = np.ones((1, 1), dtype), np.zeros(1, dtype)
    network = Network([Layer(one, zero, activation), Layer(one, zero, "identity")])
    far = np.geomspace(1e-30, 1e30, 2001)
    z = np.concatenate([np.linspace(-25, 25, 200_001), far, -far]).astype(dtype)[:, None]
    wide = z.astype(np.longdouble)
    exact = np.tanh(wide) if activation == "tanh" else (1 + np.tanh(wide / 2)) / 2
    for values in evaluations(network, z, tmp_path):
        assert abs(values - exact).max() <= accuracy(np.dtype(dtype)) / 2


def test_the_tanh_of_the_proof_is_within_its_bound():
    random = np.random.default_rng(0)
    z = np.concatenate([random.normal(0, 1, 1500), random.uniform(-25, 25, 500), [0, 1e300]])
    for x, value in zip(z.tolist(), tanh(z).tolist(), strict=True):
        assert abs(mp.tanh(x) - value) <= TANH_ERROR / 2


def test_taylor_models_enclose_values_and_slopes():
    random = np.random.default_rng(1)
    for _ in range(60):
        rates, centres = 10 ** random.uniform(-1, 2, 3), random.uniform(-1, 1, 3)
        weights, radius = random.normal(size=3), 10 ** random.uniform(-5, 0, 1)
        middle = random.uniform(-1, 1, 1)
        model = prove.model(Ridges(rates, centres, weights, 0.3), middle, radius)
        for tau in (-1, 0.3, 1):
            s = mp.mpf(middle[0]) + mp.mpf(radius[0]) * tau
            units = [mp.tanh((s - m) * a) for a, m in zip(rates, centres, strict=True)]
            value, slope = mp.polyval(model.terms[::-1, 0].tolist(), mp.mpf(tau), derivative=True)
            assert abs(mp.fdot(weights, units) + 0.3 - value) <= model.shift + model.rest[0]
            rise = mp.fdot(weights, [(1 - t * t) * a for a, t in zip(rates, units, strict=True)])
            assert abs(rise * radius[0] - slope) <= prove.ORDER * model.rest[0]


@pytest.mark.parametrize(
    ("texts", "box", "tol", "activation", "most"),
    quick_then_long(
        [
            (["sin(x)"], {"x": (0.0, 6.3)}, 1e-6, "tanh", 10),
            (["exp(x)"], {"x": (0.0, 1.0)}, 1e-11, "sigmoid", 20),
            (["x*y"], SQUARE, 1e-6, "sigmoid", 10),
            (["exp(-x^2/2)*sin(3*y)", "pi*x - y", "sqrt(2)"], SQUARE, 1e-5, "tanh", 45),
            (["x^2/y^3*z"], CUBE, 1e-4, "sigmoid", 50),
            (["max(x, y) - abs(x)/3"], SQUARE, 1e-3, "tanh", 40),
            (["sqrt(x^2 + y^2)"], SQUARE, 1e-2, "tanh", 25),
            (["x^y"], {"x": (0.0, 1.0), "y": (1.0, 2.0)}, 1e-2, "tanh", 60),
            (["sin(x*y)"], {"x": (1000.0, 1001.0), "y": (1e-3, 2e-3)}, 1e-4, "tanh", 20),
            (["x + sin(1000*x)"], {"x": (0.0, 1.0)}, 1e-3, "tanh", 180),
            (["2*x - y/3 + 1"], SQUARE, 1e-14, "tanh", 0),
        ],
        4,
    ),
)
def test_bounds_hold_with_few_units(texts, box, tol, activation, most, tmp_path):
    centre = np.mean(list(box.values()), axis=1)
    assert check(texts, box, tol, tmp_path, activation, also=[centre]).units <= most


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_float32(activation, tmp_path):
    check(["sin(x)*y"], SQUARE, 2e-3, tmp_path, activation, "float32")


def test_a_spike_between_the_samples_is_found(tmp_path):
    spike = ["x + exp(-1e9*(x - 0.3137)^2)"]
    check(spike, {"x": (0.0, 1.0)}, 1e-2, tmp_path, also=[[0.3137], [0.31372]])


def test_limits_are_met(tmp_path):
    assert check(["x*y*z"], CUBE, 1e-3, tmp_path, depth=1).depth == 1
    assert build(["x*y*z"], CUBE, 1e-3, minimize="depth").depth == 1
    assert check(["sin(x) + cos(y) + exp(z)"], CUBE, 1e-3, tmp_path, width=6).width <= 6


def test_refusals_name_what_can_be_met():
    with pytest.raises(UnreachableError, match="can be met is `depth=2`"):
        build(["sin(x*y)"], SQUARE, 1e-3, depth=1)
    with pytest.raises(UnreachableError, match='use `dtype="float64"`') as refusal:
        build(["x^2"], SQUARE, 1e-9, dtype="float32")
    met = float(re.search(r"(\S+) can be met", str(refusal.value))[1])
    assert met < 1e-3
    build(["x^2"], SQUARE, met, dtype="float32")


def random_formula(random, depth):
    if depth == 0:
        return f"({random.uniform(0.2, 1.5):.2f}*{random.choice(list(CUBE))})"
    a, b = (random_formula(random, depth - 1) for _ in range(2))
    shapes = [f"({a} - {b})", f"({a}*{b})", f"({a}/(1 + {b}^2))", f"max({a}, {b})"]
    return random.choice([*shapes, f"sin({a})", f"sqrt(1 + {a}^2)", f"atan({a} + {b})"])


@pytest.mark.parametrize("seed", range(8))
def test_random_formulas(seed, tmp_path):
    random = np.random.default_rng(seed)
    text, tol = str(random_formula(random, 2)), 10 ** random.uniform(-4, -1)
    check([text], CUBE, tol, tmp_path, ["tanh", "sigmoid"][seed % 2])


@pytest.mark.parametrize(
    ("formula", "activation", "dtype", "assumes"),
    [
        ("x^2", "tanh", "float64", ["the runtime's tanh errs by at most 2^-48"]),
        ("x^2", "sigmoid", "float32", ["the runtime's sigmoid errs by at most 2^-20"]),
        ("2*x", "tanh", "float64", []),
        ("x^2", "relu", "float64", []),
    ],
)
def test_the_command_states_what_it_assumes(formula, activation, dtype, assumes, cli):
    request = ["compile", formula, "--on", "x=0:1", "--tol", "1e-2"]
    request += ["--activation", activation, "--dtype", dtype]
    assert re.findall(r"^assumed: (.*)", cli(*request)[1], re.MULTILINE) == assumes
    assert json.loads(cli(*request, "--json")[1])["assumes"] == assumes
    network = netwright.compile(formula, {"x": (0, 1)}, 1e-2, activation=activation, dtype=dtype)
    assert list(network.certificate.assumptions) == assumes


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_omlt_loads_the_file_and_reproduces_its_values(activation, tmp_path):
    omlt = pytest.importorskip("omlt")
    import onnx
    import pyomo.environ as pyo
    from omlt.io import load_onnx_neural_network
    from omlt.neuralnet import ReducedSpaceSmoothNNFormulation
    from pyomo.core.expr import identify_variables
    from pyomo.util.calc_var_value import calculate_variable_from_constraint

    network = netwright.compile("sin(x*y) + x", SQUARE, 1e-3, activation=activation)
    netwright.save(network, tmp_path / "f.onnx")
    definition = load_onnx_neural_network(
        onnx.load(tmp_path / "f.onnx"), input_bounds=dict(enumerate(SQUARE.values()))
    )
    model = pyo.ConcreteModel()
    model.net = omlt.OmltBlock()
    model.net.build_formulation(ReducedSpaceSmoothNNFormulation(definition))
    equations = list(model.component_data_objects(pyo.Constraint))

    points = points_in(SQUARE, 5)
    for (x, y), (expected,) in zip(points.tolist(), network(points), strict=True):
        for variable in model.component_data_objects(pyo.Var):
            variable.set_value(None)
        model.net.inputs[0].set_value(x)
        model.net.inputs[1].set_value(y)
        # Each equation is explicit in one variable, so no solver is needed.
        for equation in equations * len(equations):
            unknown = [v for v in identify_variables(equation.body) if v.value is None]
            if len(unknown) == 1:
                calculate_variable_from_constraint(unknown[0], equation, eps=1e-12)
        found = model.net.outputs[0].value
        assert found == pytest.approx(expected, abs=1e-9)
        assert abs(found - np.sin(x * y) - x) <= network.certificate.error_bound


def test_too_many_periods_are_named():
    with pytest.raises(UnreachableError, match=r"10,186 periods, and the limit .* is 10,000"):
        netwright.compile("sin(64000*x)", {"x": (0, 1)}, 0.1, activation="tanh")
