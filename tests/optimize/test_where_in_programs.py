"""Conditions and singular points in minimize and in exports."""

import math
import re

import highspy
import pytest

import netwright
from netwright import InputError
from netwright.optimize import breakpoints

SQUARE, AROUND = {"x": (0, 1), "y": (0, 1)}, {"x": (-1, 1), "y": (-1, 1)}
DISC = "x^2 + y^2 <= 1"


@pytest.mark.long
@pytest.mark.parametrize(
    ("text", "box", "where", "tol", "least"),
    [
        ("x + y", AROUND, DISC, 1e-8, -math.sqrt(2)),
        ("-sqrt(x^2 - y^2)", {"x": (3, 5), "y": (3, 5)}, "x >= y", 1e-6, -4),
        ("x*ln(x) + y*ln(y) + (1 - x - y)*ln(1 - x - y)", SQUARE, "x + y <= 1", 1e-5, -math.log(3)),
        ("-x*y*z + w^2", SQUARE | {"z": (0, 1), "w": (-1, 1)}, "x + y + z <= 1", 1e-7, -1 / 27),
        ("x", SQUARE, "x >= (y - 0.5)^2 + 0.25", 1e-7, 0.25),
        ("(x - y)/ln(x/y) + z^2", {"x": (5, 9), "y": (5, 9), "z": (-1, 1)}, (), 1e-4, 5),
        ("where(x > 0.3, x - 1, x^2)", {"x": (0, 1)}, (), 1e-6, -0.7),
    ],
)
def test_the_bracket_holds_the_minimum_on_the_domain(text, box, where, tol, least):
    found = netwright.minimize(text, box, tol, where=where)

    assert found.converged
    assert found.lower - 1e-15 <= least <= found.upper + 1e-15


def test_the_solver_is_given_linear_conditions():
    found = netwright.minimize("-x*y", SQUARE, 1e-2, where="x + y <= 1", method="milp")

    assert (found.converged, found.rests_on_solver) == (True, True)
    assert found.lower <= -0.25 <= found.upper
    assert sum(found.point.values()) <= 1


def optimum(network, path, **options):
    netwright.export(network, path, **options)
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.readModel(str(path))
    solver.run()
    return solver.getObjectiveValue()


@pytest.mark.parametrize("where", ["0 <= x + y <= 1", "abs(x) + abs(y) <= 1"])
@pytest.mark.parametrize("suffix", [".lp", ".mps"])
def test_linear_conditions_become_rows(where, suffix, tmp_path):
    network = netwright.compile("-x*y", AROUND, 1e-2, where=where)
    least = optimum(network, tmp_path / f"f{suffix}", objective="min")

    assert least == pytest.approx(-0.25, abs=1e-2)


@pytest.mark.filterwarnings("ignore:the error bound")
@pytest.mark.parametrize("ends", [(0, 1e10), (5e9, 5e9 + 1e4)])
def test_a_condition_holds_though_solvers_would_drop_a_coefficient(ends, tmp_path):
    box, total = {"x": (0, 1), "y": ends}, "x + 1e-10*y"
    network = netwright.compile(total, box, 1e-3, where=f"{total} <= 1")

    assert optimum(network, tmp_path / "f.lp", objective="max") == pytest.approx(1, abs=1e-3)


def test_a_file_takes_a_nonlinear_condition_only_on_a_box_inside_it(tmp_path):
    network, path = netwright.compile("x*y", AROUND, 1e-2, where=DISC), tmp_path / "f.lp"
    inner = {"x": (0, 0.5), "y": (0, 0.5)}

    with pytest.raises(InputError, match="not linear"):
        netwright.export(network, path)
    with pytest.raises(InputError, match="at no point of this box"):
        netwright.export(network, path, domain={"x": (0.9, 1), "y": (0.9, 1)})
    assert not path.exists()
    assert optimum(network, path, objective="max", domain=inner) == pytest.approx(0.25, abs=1e-2)


def test_pyomo_gets_nonlinear_conditions_as_constraints():
    pyo = pytest.importorskip("pyomo.environ")
    network = netwright.compile("x*y", AROUND, 1e-2, where=[DISC, "exp(x) >= y + pi/4"])
    block = netwright.add_to_pyomo(pyo.ConcreteModel(), network)

    def slacks(x, y):
        block.inputs["x"].value, block.inputs["y"].value = x, y
        return [constraint.slack() for constraint in block.conditions.values()]

    assert slacks(0, 0.5) == pytest.approx([0.75, 0.5 - math.pi / 4])
    assert slacks(1, -1) == pytest.approx([-1, math.e + 1 - math.pi / 4])


def test_a_table_covers_the_domain_and_warns_of_a_gap():
    box = {"x": (-1, 1)}
    x, _ = breakpoints.breakpoints(netwright.compile("log(x)", box, 1e-2, where="x >= 0.125"))

    assert (x[0], x[-1]) == (0.125, 1)
    with pytest.warns(UserWarning, match="outside the certificate's domain"):
        breakpoints.breakpoints(netwright.compile("x^2", box, 1e-2, where="abs(x) >= 0.5"))
    with pytest.warns(UserWarning, match="outside the certificate's domain;"):
        breakpoints.breakpoints(netwright.compile("abs(x)", box, 1e-2), (0, 2))


@pytest.mark.parametrize("options", [[], ["--fixed-point=8"]])
def test_the_bound_of_exported_c_is_printed_with_its_conditions(cli, tmp_path, options):
    network = netwright.compile("abs(x)", {"x": (-9, 9)}, 1e-2, where="x >= -4")
    netwright.save(network, tmp_path / "f.onnx")
    status, out, _ = cli("export", tmp_path / "f.onnx", "-o", tmp_path / "f.c", *options)

    assert status == 0
    assert re.search(r"proved: error <= \S+, where x >= -4\n", out)
