"""Networks inside other people's tools: Pyomo, OMLT and Marabou."""

import importlib.util
import json
import subprocess
import sys

import pytest

import netwright
from netwright import InputError, Network
from netwright.optimize.pyomo_block import add_to_pyomo

pyo = pytest.importorskip("pyomo.environ")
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
