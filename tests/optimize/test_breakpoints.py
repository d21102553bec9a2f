import linopy
import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import netwright
from netwright import InputError, Layer, Network, UnreachableError
from netwright.constructions import sawtooth
from netwright.optimize.breakpoints import breakpoints, write_breakpoints


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "breakpoints.csv"
    write_breakpoints(netwright.compile("sin(x)", {"x": (0, 6)}, 1e-2), path)
    return pd.read_csv(path)


def test_pyomo_takes_the_table(table):
    model = pyo.ConcreteModel()
    model.x, model.y = pyo.Var(bounds=(0, 6)), pyo.Var()
    points = {"pw_pts": list(table.x), "f_rule": list(table.output)}
    model.curve = pyo.Piecewise(model.y, model.x, pw_constr_type="EQ", pw_repn="INC", **points)
    model.goal = pyo.Objective(expr=model.y)

    pyo.SolverFactory("appsi_highs").solve(model)

    assert model.y.value == pytest.approx(-1, abs=1e-2)
    assert model.y.value == pytest.approx(np.sin(model.x.value), abs=1e-2)


@pytest.mark.filterwarnings("ignore:piecewise")
def test_linopy_takes_the_table(table):
    model = linopy.Model()
    x, y = model.add_variables(0, 6, name="x"), model.add_variables(name="y")
    model.add_piecewise_formulation((x, list(table.x)), (y, list(table.output)))
    model.add_objective(1 * y)

    model.solve("highs", reformulate_sos=True, output_flag=False)

    assert model.objective.value == pytest.approx(-1, abs=1e-2)


@pytest.mark.parametrize("depth", [1, None])
def test_the_table_is_the_network_and_has_no_slivers(depth):
    network = netwright.compile(
        ["exp(x)", "x^2"][: 1 + (not depth)], {"x": (0, 1)}, 1e-5, depth=depth
    )
    x, y = breakpoints(network)
    at = np.linspace(0, 1, 5001)

    assert (x[0], x[-1]) == (0, 1)
    assert np.diff(x).min() > 1e-10
    for column, values in zip(y.reshape(len(x), -1).T, network(at).T, strict=True):
        np.testing.assert_allclose(np.interp(at, x, column), values, atol=1e-13, rtol=0)


def test_a_sawtooth_is_exact_and_a_deep_one_is_refused():
    x, y = breakpoints(sawtooth(3), (0, 1))

    assert x.tolist() == [k / 8 for k in range(9)]
    assert y.tolist() == [k % 2 for k in range(9)]
    with pytest.raises(UnreachableError, match="too many pieces"):
        breakpoints(sawtooth(40), (0, 1))


@pytest.mark.parametrize(
    ("layer", "domain", "message"),
    [
        (Layer([[1, 1]], [0]), None, "one input"),
        (Layer([[1]], [0], "tanh"), (0, 1), "smooth or step"),
        (Layer([[1]], [0]), None, "range for x.*`domain`"),
        (Layer([[1]], [0]), {"t": (0, 1)}, "input, x"),
        (Layer([[1]], [0]), (1, 1), "single point"),
    ],
)
def test_refusals(layer, domain, message):
    with pytest.raises(InputError, match=message):
        breakpoints(Network([layer]), domain)


def test_a_name_stays_text(tmp_path):
    network = Network([Layer([[1]], [0])], inputs=("=1+1",), outputs=("a,b",))
    write_breakpoints(network, tmp_path / "f.csv", (-1, 1))

    assert (tmp_path / "f.csv").read_text() == '\'=1+1,"a,b"\n-1.0,0.0\n0.0,0.0\n1.0,1.0\n'
