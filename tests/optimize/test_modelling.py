"""Networks inside other people's tools: Pyomo, OMLT and Marabou."""

import gc
import importlib.util
import json
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest

import netwright
from netwright import InputError, Network
from netwright.optimize.milp import embedding
from netwright.optimize.pyomo_block import add_to_pyomo

pyo = pytest.importorskip("pyomo.environ")
pmo = pytest.importorskip("pyomo.kernel")
pytest.importorskip("highspy")

BOX = {"x": (-1, 1), "y": (-1, 1)}

MARABOU = """
import json, sys
from maraboupy import Marabou

answers = []
for floor in (0.2, 0.3):
    net = Marabou.read_onnx(sys.argv[1])
    (x, y), (output,) = net.inputVars[0].ravel(), net.outputVars[0].ravel()
    for variable in (x, y):
        net.setLowerBound(variable, -1)
        net.setUpperBound(variable, 1)
    net.addEquality([x, y], [1, 1], 1)
    net.setLowerBound(output, floor)
    verdict, values, _ = net.solve(verbose=False, options=Marabou.createOptions(verbosity=0))
    answers.append([verdict, values.get(x), values.get(y)])
print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def product():
    return netwright.compile("x*y", BOX, 1e-3)


def maximised(model, value):
    model.goal = pyo.Objective(expr=value, sense=pyo.maximize)
    pyo.assert_optimal_termination(pyo.SolverFactory("appsi_highs").solve(model))
    return pyo.value(value)


@pytest.mark.parametrize(
    "inputs",
    [
        lambda m: m.v,
        lambda m: [m.v[0], 1 - m.v[0]],
        lambda m: {"y": m.v[1], "x": m.v[0]},
        lambda m: (m.v[0], 0.5 + 0 * m.v[1]),
    ],
)
def test_pyomo_takes_the_models_own_variables(product, inputs):
    model = pyo.ConcreteModel()
    model.v = pyo.Var([0, 1], bounds=(0, 1))
    model.budget = pyo.Constraint(expr=model.v[0] + model.v[1] == 1)
    model.cap = pyo.Constraint(expr=model.v[0] <= 0.5)

    block = add_to_pyomo(model, product, inputs(model))

    assert maximised(model, block.output) == pytest.approx(0.25, abs=1.1e-3)
    assert model.v[0].value == pytest.approx(0.5, abs=0.05)


def test_pyomo_chains_networks_and_takes_a_trained_ones_box_from_the_bounds(product):
    model = pyo.ConcreteModel()
    model.t = pyo.Var(bounds=(0, 0.5))
    curve = Network(netwright.compile("sin(x)", {"x": (0, 3)}, 1e-3, depth=1).layers)

    first = add_to_pyomo(model, curve, model.t)
    second = add_to_pyomo(model, product, [first.output, 0.5])

    assert (first.name, second.name) == ("network", "network_2")
    assert maximised(model, second.output) == pytest.approx(0.2397, abs=2e-3)


def test_an_input_can_be_fixed_where_the_output_is_greatest():
    """The output was then so near its bound that HiGHS's presolve called the model infeasible."""
    text = "sign(x - 0.75)*(abs(x - 0.75)^1.5*x + 8.8e-05)"
    network = netwright.compile(text, {"x": (0.25, 0.75), "y": (0, 1), "z": (-1, 1)}, 0.0021)
    model = pyo.ConcreteModel()
    model.v = pyo.Var([0, 1, 2], bounds=lambda _, k: (0.75, 0.75) if k == 0 else (0, 1))

    block = add_to_pyomo(model, network, model.v)

    assert maximised(model, block.output) == pytest.approx(network([[0.75, 0, 0]]).item(), abs=1e-6)


def test_pyomo_mistakes_leave_the_model_alone(product):
    model = pyo.ConcreteModel()
    model.v = pyo.Var([0, 1])
    for arguments, message in [
        ((product, model.v[0]), "got 1 inputs"),
        ((product, {"x": model.v[0]}), "keys"),
        ((product, ["x", "y"]), "Pyomo variable"),
        ((Network(product.layers), model.v), "no finite bounds"),
    ]:
        with pytest.raises(InputError, match=message):
            add_to_pyomo(model, *arguments)
    assert not hasattr(model, "network")
    model.v[0].setub(5)
    with pytest.warns(UserWarning, match="narrower"):
        add_to_pyomo(model, product, model.v)


@pytest.mark.parametrize(
    "inputs",
    [
        lambda m: m.v,
        lambda m: m.named,
        lambda m: [pmo.expression(1 * m.v[0]), pmo.parameter(0.5)],
    ],
)
def test_kernel_blocks_take_kernel_variables(product, inputs, tmp_path):
    model = pmo.block()
    model.v = pmo.variable_list(pmo.variable(lb=0, ub=1) for _ in range(2))
    model.named = pmo.variable_dict({"y": pmo.variable(ub=0.5), "x": pmo.variable(lb=0, ub=0.5)})
    model.budget = pmo.constraint(model.v[0] + model.v[1] == 1)
    model.cap = pmo.constraint(model.v[0] <= 0.5)
    model.part = pmo.block()

    block = add_to_pyomo(model.part, product, inputs(model))
    model.goal = pmo.objective(block.output, sense=pmo.maximize)
    model.write(str(tmp_path / "m.lp"))
    solver = pytest.importorskip("highspy").Highs()
    solver.setOptionValue("output_flag", False)
    solver.readModel(str(tmp_path / "m.lp"))
    solver.run()

    assert solver.getObjectiveValue() == pytest.approx(0.25, abs=1.1e-3)
    assert block is model.part.network
    assert (copy := model.clone().part.network).output is copy.outputs[0]


def test_kernel_blocks_take_bounds_and_nonlinear_conditions(product):
    model = pmo.block()
    model.t = pmo.variable(lb=0.25, ub=0.5)
    disc = netwright.compile("x*y", BOX, 1e-2, where="x^2 + y^2 <= 1")

    trained = add_to_pyomo(model, Network(product.layers), [model.t, 2 * model.t])
    block = add_to_pyomo(model, disc)
    block.inputs["x"].value, block.inputs["y"].value = 0, 0.5

    assert [each.bounds for each in trained.inputs.values()] == [(0.25, 0.5), (0.5, 1)]
    assert (block.name, block.conditions[0].slack) == ("network_2", 0.75)


def test_a_network_is_encoded_once_for_each_box_and_encoding_and_is_not_kept_alive(monkeypatch):
    calls, encode = [], embedding.encode
    monkeypatch.setattr(embedding, "encode", lambda *a, **k: calls.append(1) or encode(*a, **k))
    network, model = netwright.compile("x^2", {"x": (0, 1)}, 1e-2, depth=1), pyo.ConcreteModel()
    last = network.layers[-1]
    doubled = Network([network.layers[0], replace(last, weight=2 * last.weight)])

    plain, again = add_to_pyomo(model, network), add_to_pyomo(model, network, domain={"x": (0, 1)})
    assert len(calls) == 1
    assert plain.output is not again.output
    half = add_to_pyomo(model, network, domain={"x": (0, 0.5)})
    big_m = add_to_pyomo(model, network, encoding="big-m")
    other = add_to_pyomo(model, doubled, domain={"x": (0, 1)})
    for _ in range(2):
        with pytest.warns(UserWarning, match="outside the certificate's") as caught:
            add_to_pyomo(model, network, domain={"x": (0, 2)})

    assert caught[0].filename == __file__
    assert [each.output.ub for each in (again, half, other)] == pytest.approx(
        [1, 0.25, 2], abs=0.03
    )
    assert len(big_m.rows) != len(plain.rows)
    held = weakref.ref(network)
    del network, caught
    gc.collect()
    assert held() is None


@pytest.mark.long
def test_pyomo_outputs_are_within_the_bound_at_random_points():
    network = netwright.compile(["exp(-2*x^2)*sin(3*y)", "x*y"], BOX, 1e-2)
    for x, y in np.random.default_rng(0).uniform(-1, 1, (4, 2)):
        for sign in (1, -1):
            model = pyo.ConcreteModel()
            block = add_to_pyomo(model, network, [x, y])
            maximised(model, sign * sum(block.outputs.values()))

            found = [each.value for each in block.outputs.values()]
            assert found == pytest.approx([np.exp(-2 * x**2) * np.sin(3 * y), x * y], abs=1e-2)


def test_omlt_loads_the_onnx_file_and_finds_the_optimum(product, tmp_path):
    omlt = pytest.importorskip("omlt")
    import onnx
    from omlt.io import load_onnx_neural_network
    from omlt.neuralnet import ReluBigMFormulation

    netwright.save(product, tmp_path / "f.onnx")
    definition = load_onnx_neural_network(
        onnx.load(tmp_path / "f.onnx"), input_bounds=dict(enumerate(BOX.values()))
    )
    model = pyo.ConcreteModel()
    model.net = omlt.OmltBlock()
    model.net.build_formulation(ReluBigMFormulation(definition))
    model.budget = pyo.Constraint(expr=model.net.inputs[0] + model.net.inputs[1] == 1)

    assert maximised(model, model.net.outputs[0]) == pytest.approx(0.25, abs=1.1e-3)


@pytest.mark.skipif(not importlib.util.find_spec("maraboupy"), reason="maraboupy is not installed")
def test_marabou_loads_the_onnx_file_and_answers_both_ways(product, tmp_path):
    netwright.save(product, tmp_path / "f.onnx")

    # Marabou can ignore its own time-out.
    command = [sys.executable, "-c", MARABOU, tmp_path / "f.onnx"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True)
    (first, x, y), (second, _, _) = json.loads(run.stdout.splitlines()[-1])

    assert (first, second) == ("sat", "unsat")
    assert x + y == pytest.approx(1)
    assert x * y >= 0.2 - 1.1e-3
