"""Solvers get the network or nothing, however narrow its features and whatever its units."""

import json
import math
import re
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from long_run import quick_then_long
from solvers import SOLVERS, cbc, glpk, highs, scip

import netwright
from netwright import InputError, Layer, Network, UnreachableError
from netwright.network.certificate import Evidence
from netwright.optimize.bracketing.relaxation import floor_of, relax
from netwright.optimize.breakpoints import Polyline, breakpoints, polyline
from netwright.optimize.exporting import write
from netwright.optimize.milp.encoding import big_m_form
from netwright.optimize.milp.polylines import without_slivers
from netwright.optimize.milp.program import Builder
from netwright.optimize.milp.sensitivity import units_of
from netwright.rigor.interval import Interval

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPIKE, RAMP = "max(0, 1-abs(x-3e8))", "min(max(x, 0), 1)"
RIDGE = "abs(x-y)-3*relu(1-1e9*abs(x-y-0.31234567891))"


@cache
def compiled(formula, tol, depth=None, **box):
    return netwright.compile(formula, box, tol, depth=depth)


def at(path, point, sign, solve, output="output"):
    """Optimise the output of an LP file without an objective, with its inputs fixed."""
    text = re.sub(r" obj: .*", f" obj: {sign:+} {output}", path.read_text())
    for name, x in point.items():
        text = re.sub(rf" \S+ <= {name} <= \S+", f" {name} = {float(x)!r}", text)
    (fixed := path.with_name("fixed.lp")).write_text(text)
    return solve(fixed)[output]


def exported(network, path, goal):
    """Export, and if a refusal asks for a multiple of the output, export that."""
    try:
        return write(network, path, objective=goal)
    except UnreachableError as error:
        if not (asked := re.search(r"'(\S+\*output)'", str(error))):
            raise
    return write(network, path, objective=goal, of=asked[1])


def missed(written, solution, best):
    """How far the output or the objective's value is from the optimum, whichever is further."""
    values = np.array([solution[written.outputs[0]], solution["obj"]])
    return abs(values / written.encoded.factors[0] - best).max()


def between(path, lo, hi, solve):
    """Solve an LP file with narrower bounds on x."""
    text = re.sub(r" \S+ <= x <= \S+", f" {float(lo)!r} <= x <= {float(hi)!r}", path.read_text())
    (narrowed := path.with_name("narrowed.lp")).write_text(text)
    return solve(narrowed)


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize("depth", [1, pytest.param(None, marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("formula", "ends", "tol", "goal", "best"),
    [
        (SPIKE, (2.995e8, 3.005e8), 1e-3, "max", 1),
        ("log(x)", (1e-6, 1), 1e-1, "min", math.log(1e-6)),
        ("1e-4*log(x/1e5 + 1e-3)", (0, 1e5), 1e-6, "max", 1e-4 * math.log(1.001)),
        ("1e11*sin(x)", (0, 6), 1e8, "min", -1e11),
        ("1e3 + x*sin(x)", (0, 12), 1e-2, "min", 1e3 - 11.040708),
        ("sin(1e5*x)", (0, 6e-5), 1e-3, "min", -1),
        ("sin(x-1e9)", (1e9, 1e9 + 6), 1e-3, "min", -1),
        ("x/1.5e9 - max(0, 0.002-abs(x-5e5)/1e7)", (0, 1e6), 1e-6, "max", 1e6 / 1.5e9),
    ],
)
def test_optima(tmp_path, formula, ends, tol, goal, best, depth, solve):
    network = compiled(formula, tol, depth, x=ends)
    (bound,) = write(network, tmp_path / "m.lp", objective=goal).encoded.error_bounds
    found = solve(tmp_path / "m.lp")

    assert bound <= 1.1 * tol
    for value in found["output"], found["obj"], network([np.clip(found["x"], *ends)])[0, 0]:
        assert value == pytest.approx(best, abs=1.01 * bound, rel=0)


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize(
    ("formula", "ends", "tol", "goal", "part", "best"),
    [
        (SPIKE, (2.995e8, 3.005e8), 1e-3, "max", (2.996e8, 3e8 - 0.25), 0.75),
        (SPIKE, (2.995e8, 3.005e8), 1e-3, "max", (3e8 + 2, 3.005e8), 0),
        ("log(x)", (1e-6, 1), 1e-1, "min", (1e-4, 1), math.log(1e-4)),
        ("1e-8*sin(x)", (0, 6), 1e-11, "min", (1, 2), 1e-8 * math.sin(1)),
        ("1e-8*sin(x)", (0, 6), 1e-11, "min", (3.1, 3.13), 1e-8 * math.sin(3.13)),
        ("1e-30*sin(x)", (0, 6), 1e-33, "max", (3.2, 6), 1e-30 * math.sin(3.2)),
        ("4e-5*max(x, 0)", (-3, 1), 1e-8, "max", (-3, -2.5), 0),
    ],
)
def test_optima_under_added_bounds(tmp_path, formula, ends, tol, goal, part, best, solve):
    written = exported(compiled(formula, tol, 1, x=ends), path := tmp_path / "m.lp", goal)

    assert missed(written, between(path, *part, solve), best) <= 3 * tol


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize("depth", [1, pytest.param(None, marks=pytest.mark.long)])
def test_a_tiny_objective_is_refused_until_it_is_given_a_factor(cli, tmp_path, depth, solve):
    netwright.save(compiled("1e-8*sin(x)", 1e-11, depth, x=(0, 6)), tmp_path / "f.onnx")
    command = ["export", tmp_path / "f.onnx", "-o", path := tmp_path / "m.lp", "--objective=min"]
    status, _, errors = cli(*command)
    assert (status, "--of as '1e8*output'" in errors, path.exists()) == (1, True, False)

    status, out, errors = cli(*command, "--of=1e8*output")
    assert (status, "objective: min output_times_1e8\n" in out, errors) == (0, True, "")
    text = path.read_text()
    for row, least in [("x >= 0", -1), ("x <= 4", math.sin(4)), ("output_times_1e8 >= -0.5", -0.5)]:
        path.write_text(text.replace("subject to\n", f"subject to\n added: {row}\n"))
        assert solve(path)["obj"] == pytest.approx(least, abs=1e-3)


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize("file", ["m.lp", "m.mps"])
def test_a_factor_changes_no_other_output(tmp_path, file, solve):
    last = Layer([[1.0, 0.0], [-3e-8, 1e-8]], [0.0, 1e-8], "identity")
    network = Network([Layer([[1.0, -1.0], [1.0, 1.0]], [0.0, 0.0]), last], inputs=("x", "y"))
    box = {"x": (-1, 1), "y": (-1, 1)}
    written = write(network, tmp_path / file, objective="min", of="1e7*output2", domain=box)
    found = solve(tmp_path / file)

    assert written.facts["outputs"] == ["output1", "output2_times_1e7"]
    values = [found[name] for name in ("x", "y", *written.outputs, "obj")]
    np.testing.assert_allclose(values, [1, -1, 2, -0.5, -0.5], rtol=1e-6)


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize(("size", "offset"), [(1e-13, 0), (1e-10, 1), (4e-8, 0), (1e-7, 0)])
def test_a_tiny_output_does_not_hold_the_inputs(tmp_path, size, offset, solve):
    """SCIP would fix the second output, and then find 0 for the first one's maximum, or nothing."""
    *hidden, last = compiled("sin(x)", 1e-2, x=(0, 6)).layers
    both = Layer(last.weight * [[1], [size]], last.bias * [1, size] + [0, offset], "identity")
    network, path = Network([*hidden, both], inputs=("x",)), tmp_path / "m.lp"
    encoded = write(network, path, objective="max", of="output1", domain={"x": (0, 6)}).encoded

    for lo, hi, best in [(0, 6, 1), (1.5, 1.6, 1), (3.1, 3.13, math.sin(3.1))]:
        found = between(path, lo, hi, solve)
        assert found["obj"] == pytest.approx(best, abs=1e-2)
        error = abs(found["output2"] - network([[found["x"]]])[0, 1])
        assert error <= encoded.loss[1] + 1e-9  # SCIP rounds a smaller value to zero


@pytest.mark.parametrize("solve", SOLVERS)
def test_a_product_of_small_numbers_is_right(tmp_path, solve):
    network, path = compiled("x*y", 1e-6, x=(0, 0.01), y=(0, 0.01)), tmp_path / "m.lp"
    stated = write(network, path, objective="max").facts["solver_error"]

    assert solve(path)["output"] == pytest.approx(1e-4, abs=1e-6)
    assert stated == 1e-5  # the least improvement that CBC looks for
    write(network, path)
    for x, y in [(0.002, 0.007), (0.01, 0.005)]:
        assert at(path, {"x": x, "y": y}, 1, solve) == pytest.approx(x * y, abs=1e-6)


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize("x", [0.0002, 0.0008, 0.9995])
def test_an_input_may_be_fixed_near_an_end(tmp_path, x, solve):
    """GLPK's presolver would drop the rows that hold a unit so near its kink."""
    network = compiled("abs(x-0.0001) + abs(x-0.9999) + abs(y)", 1e-6, x=(0, 1), y=(-1, 1))
    write(network, tmp_path / "m.lp")

    for sign in (1, -1):
        found = at(tmp_path / "m.lp", {"x": x, "y": 0.5}, sign, solve)
        assert found == pytest.approx(1.4998, abs=5e-5)


@pytest.mark.parametrize("solve", SOLVERS)
@pytest.mark.parametrize(
    ("formula", "kind"),
    [(RAMP, "big-m"), (RAMP, "log"), ("max(x, 0)", "auto"), (f"{RAMP} + abs(y)", "auto")],
)
def test_a_ramp_is_right_at_every_point(tmp_path, formula, kind, solve):
    box = {"x": (-1e6, 1e6)} | ({"y": (-1, 1)} if "y" in formula else {})
    network = compiled(formula, 1e-3, 1 if kind == "log" else None, **box)
    write(network, tmp_path / "m.lp", encoding=kind)

    for x in (-0.5, 0.25, 1.5):
        point = dict(zip(box, (x, 0.5), strict=False))
        ends = [at(tmp_path / "m.lp", point, sign, solve) for sign in (1, -1)]
        np.testing.assert_allclose(ends, network([[*point.values()]])[0, 0], atol=1e-3, rtol=0)


@pytest.mark.long
@pytest.mark.parametrize(("lo", "step"), [(10, 0.01), (100, 0.1), (1000, 0.001)])
def test_cbc_solves_a_ramp_at_its_kinks(tmp_path, lo, step):
    for foot in lo + np.random.default_rng(0).uniform(0.1, 0.8, 4):
        network = compiled(f"min(max((x-{foot})/{step}, 0), 1)", 1e-2, x=(lo, lo + 1))
        write(network, tmp_path / "m.lp")

        assert at(tmp_path / "m.lp", {"x": foot}, -1, cbc) == pytest.approx(0, abs=1e-3)
        assert at(tmp_path / "m.lp", {"x": foot + step}, 1, cbc) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("height", quick_then_long([1e9, 1e10, 5e11], 1))
def test_cbc_solves_a_large_output_beside_a_knot(tmp_path, height):
    """Unless `_zero` is in the output's row, CBC 2.10 calls most of these programs infeasible."""
    formula = f"{height}*max(0, 1-abs(x-1000.1699774322312)/0.5176396229846854)"
    network = compiled(formula, 1e-3 * height, 1, x=(1000, 1001))
    write(network, tmp_path / "m.lp")

    for x in breakpoints(network)[0][-2] + np.array([-1e-7, -2e-8, 0, 3e-9]):
        found = at(tmp_path / "m.lp", {"x": x}, -1, cbc)
        assert found == pytest.approx(network([x])[0, 0], abs=1e-6 * height)


@pytest.mark.parametrize("depth", [1, None])
def test_a_ramp_is_right_in_pyomo(depth):
    pyo = pytest.importorskip("pyomo.environ")
    model = pyo.ConcreteModel()
    model.x = pyo.Var(bounds=(-1e6, 1e6))
    block = netwright.add_to_pyomo(model, compiled(RAMP, 1e-3, depth, x=(-1e6, 1e6)), model.x)
    model.goal = pyo.Objective(expr=block.output)
    for x in (-1, 0, 0.5, 1, 2):
        for model.goal.sense in (pyo.minimize, pyo.maximize):
            model.x.fix(x)
            pyo.SolverFactory("appsi_highs").solve(model)

            assert block.output.value == pytest.approx(np.clip(x, 0, 1), abs=1e-3)


def test_pyomo_guesses_no_order_for_an_indexed_variable():
    pyo = pytest.importorskip("pyomo.environ")
    model = pyo.ConcreteModel()
    model.v = pyo.Var(["y", "X"], bounds=(0, 1))

    with pytest.raises(InputError, match="only in part"):
        netwright.add_to_pyomo(model, compiled("x*y", 1e-2, x=(-1, 1), y=(-1, 1)), model.v)


@pytest.mark.parametrize(
    ("formula", "tol", "box", "options", "words"),
    quick_then_long(
        [
            (SPIKE, 1e-3, {"x": (0, 1e9)}, [], "too steep"),
            (SPIKE, 1e-3, {"x": (0, 1e9)}, ["--objective=max"], "use minimize"),
            ("log(x)", 1e-1, {"x": (1e-12, 1)}, ["--objective=min"], "use minimize"),
            ("1e6 + sin(x)", 1e-2, {"x": (0, 6)}, ["--objective=min"], "constant part"),
            ("1e-4*sin(x/1e9)", 1e-6, {"x": (0, 6e9)}, ["--objective=min"], "larger units"),
            ("sin(1e10*x)", 1e-3, {"x": (0, 6e-10)}, ["--objective=min"], "smaller units"),
            (RIDGE, 1e-2, {"x": (0, 1), "y": (0, 1)}, ["--objective=min"], "too steep"),
            ("1e-8*sin(x)", 1e-11, {"x": (0, 6)}, [], "multiply it by 1e8"),
            ("1e-8*x*y", 1e-10, {"x": (0, 2), "y": (0, 1)}, ["--objective=min"], "1e8*output"),
            ("1e6 + x*y", 1e-2, {"x": (0, 2), "y": (0, 1)}, ["--objective=min"], "constant part"),
            ("sin(1e10*x)", 1e-3, {"x": (0, 6e-10)}, [], "smaller units"),
        ],
        3,
    ),
)
def test_what_no_solver_resolves_is_refused(cli, tmp_path, formula, tol, box, options, words):
    netwright.save(compiled(formula, tol, **box), tmp_path / "f.onnx")
    status, _, errors = cli("export", tmp_path / "f.onnx", "-o", tmp_path / "m.lp", *options)

    assert (status, words in errors, (tmp_path / "m.lp").exists()) == (1, True, False)


@pytest.mark.parametrize("solve", SOLVERS)
def test_every_solver_reads_both_formats(tmp_path, solve):
    network = compiled("x*y", 1e-2, x=(-1, 1), y=(-1, 1))
    for file, goal, best in [("m.mps", "min", -1), ("m.lp", "min", -1), ("m.lp", "max", 1)]:
        write(network, tmp_path / file, objective=goal)
        assert solve(tmp_path / file)["obj"] == pytest.approx(best, abs=1e-2)
    for file in ("m.mps", "m.lp"):
        write(network, tmp_path / file)
        found = solve(tmp_path / file)
        assert found["output"] == pytest.approx(found["x"] * found["y"], abs=1e-2)
    for x, y in [(0, 0), *np.random.default_rng(0).uniform(-1, 1, (12, 2)).round(3)]:
        assert at(tmp_path / "m.lp", {"x": x, "y": y}, 1, solve) == pytest.approx(x * y, abs=1e-2)


def test_a_maximising_mps_file_names_the_format_for_cbc_and_glpk(cli, tmp_path):
    netwright.save(compiled("x*y", 1e-2, x=(-1, 1), y=(-1, 1)), tmp_path / "f.onnx")
    for goal in ("min", "max"):
        errors = cli("export", tmp_path / "f.onnx", "-o", tmp_path / "m.mps", "--objective", goal)[
            2
        ]

        assert all(word in errors for word in ("CBC", "GLPK", ".lp")) == (goal == "max")
    assert highs(tmp_path / "m.mps")["obj"] == pytest.approx(1, abs=1e-2)


def test_what_is_dropped_is_counted_in_the_stated_error(cli, tmp_path):
    layers = [Layer(np.eye(2), [0.0, 0.0]), Layer([[1.0, 1e-9]], [0.0], "identity")]
    netwright.save(Network(layers, inputs=("x", "y")), tmp_path / "f.onnx")
    box = ["--on=x=-1:1", "--on=y=-1:1"]
    out = cli("export", tmp_path / "f.onnx", "-o", tmp_path / "m.lp", *box, "--json")[1]

    assert 1e-9 <= json.loads(out)["encoding_error"] <= 1.2e-9


def test_a_dropped_term_cuts_off_no_point_of_the_graph():
    """Without its small term, the second unit's input would pass its bound at x = 1."""
    layers = [Layer([[1.0], [1.0]], [0.0, 0.0]), Layer([[1.0, -(2.0**-31)]], [-0.5])]
    network, limits = Network(layers), Interval(np.array([-1.0]), np.array([1.0]))
    bounds = [Interval(-np.ones(2), np.ones(2)), Interval(np.array([-0.5]), 0.5 - 2.0**-31)]
    builder = Builder(0, slack=0.0, residual=1e-11)
    body = big_m_form(network, limits, bounds, np.ones(1)).build(builder)
    program = builder.finish(np.zeros((0, 2)))
    rows = program.matrix @ np.array(["neg" not in name for name in program.names], float)

    assert np.all((program.sides[:, 0] - 1e-11 <= rows) & (rows <= program.sides[:, 1] + 1e-11))
    assert body.loss[0] >= 2 * 2.0**-31


def test_slivers_are_removed_and_counted():
    x, y = np.array([0, 0.5, 0.5 + 1e-9, 1]), np.array([[0], [0], [3e-8], [1]])
    line = without_slivers(Polyline(x, y, np.zeros(1)))
    missed = abs(np.interp(x, line.x, line.y[:, 0]) - y[:, 0]).max()

    assert len(line.x) == 3
    assert 0 < missed <= line.loss[0] <= 1.01 * missed


def test_an_unchecked_claim_excuses_nothing(tmp_path):
    network = compiled(SPIKE, 1e-3, x=(0, 1e9))
    claim = replace(network.certificate, error_bounds=(5.0,), evidence=Evidence.UNCHECKED)

    with pytest.raises(UnreachableError, match="too steep"):
        write(replace(network, certificate=claim), tmp_path / "m.lp")


def test_the_gains_bound_the_slopes_of_every_pattern_of_phases():
    random = np.random.default_rng(0)
    sizes = [(6, 3), (5, 6), (6, 5), (2, 6)]
    layers = [Layer(random.normal(size=s), np.zeros(s[0]), "leaky_relu", slope=-0.4) for s in sizes]
    bounds = [Interval(-np.ones(m), np.ones(m)) for m, _ in sizes]
    units, _ = units_of(Network(layers), bounds, np.zeros(2))
    for _ in range(300):
        slopes = np.eye(2)
        for layer, each in zip(layers[::-1], units[::-1], strict=True):
            assert np.all(abs(slopes) <= each.gains)
            slopes = (slopes * random.choice([1, -0.4], len(layer.bias))) @ layer.weight


def test_a_kink_between_two_floats_tilts_no_other_piece():
    hidden = Layer([[3e14], [3e14]], [-1e14, -1e14 - 1])
    ramp = Network([hidden, Layer([[1.0, -1.0]], [0.0], "identity")])
    x, y = breakpoints(ramp, (0, 1))
    line = polyline(ramp, np.zeros(1), 0, 0.0, 1.0)
    before, after = map(Fraction, line.x[1:3])
    missed = float((Fraction(1, 3) - before) / (after - before)) * line.y[2, 0]

    assert np.interp([0.1, 0.3333, 0.3334, 0.9], x, y).tolist() == [0, 0, 1, 1]
    assert 0 < missed <= line.loss[0]


def test_a_table_keeps_a_relative_error():
    x, y = breakpoints(netwright.compile("exp(x)", {"x": (0, 45)}, rtol=5e-2))
    points = np.linspace(0, 45, 2001)

    np.testing.assert_allclose(np.interp(points, x, y), np.exp(points), rtol=5.01e-2)


@pytest.mark.parametrize(
    ("formula", "ends", "least"),
    [(f"-{SPIKE}", (0, 1e9), -1), ("log(x)", (1e-12, 1), math.log(1e-12))],
)
def test_minimize_finds_the_optima_that_export_refuses(formula, ends, least):
    found = netwright.minimize(formula, {"x": ends}, 1e-6)

    assert least - 2e-6 <= found.lower <= least <= found.upper <= least + 2e-6


@pytest.mark.long
def test_minimize_takes_no_solvers_word_on_a_narrow_ridge():
    box = {"x": (0, 1), "y": (0, 1)}

    assert relax(RIDGE, box, 3e-3) is None
    found = netwright.minimize(RIDGE, box, 1e-2)
    assert (found.converged, found.rests_on_solver) == (True, False)
    assert found.lower <= 0.31234567891 - 3 <= found.upper
    with pytest.raises(UnreachableError, match="cannot resolve"):
        netwright.minimize(RIDGE, box, 1e-2, method="milp")


@pytest.mark.parametrize(
    ("unit", "size"), quick_then_long([(1e-18, 1), (1e10, 1), (1, 1e-12), (1, 1e10)], 2)
)
def test_a_solvers_floor_does_not_depend_on_units(unit, size):
    relaxation = relax(f"{size}*sin(x/{unit})", {"x": (0, 6 * unit)}, 1e-3 * size)
    floor = floor_of(relaxation, 0.0, math.inf)

    assert -1.003 <= floor.lower / size <= -1
    assert floor.point[0] / unit == pytest.approx(1.5 * np.pi, abs=0.1)


def featured(seed):
    """A formula with one feature, its box, its height, and its values at the points that matter.

    The feature's share of the box falls from 1 to 1e-12 as the seed runs through 13 values.
    """
    random = np.random.default_rng(seed)
    width, height = random.choice([1e-4, 1, 1, 1e3, 1e9]), random.choice([1e-8, 1, 1, 1, 1e6])
    lo = width * random.choice([0, -0.5, 10])
    step, centre = width * 10.0 ** -(seed % 13), lo + width * random.uniform(0.1, 0.9)
    t, share = f"((x-({centre}))/{step})", f"((x-({lo}))/{width})"
    text = random.choice(
        [f"max(0, 1-abs{t})", f"min(max({t}, 0), 1)", f"{share}/3 - max(0, 1-abs{t})"]
    )
    box = {"x": (lo, lo + width)} | ({"y": (0, 1)} if seed % 3 == 2 else {})
    text = f"{height}*({text}{' + abs(y-0.5)' * ('y' in box)})"
    xs = np.clip([*(centre + step * np.array([0, 0.5, -1, 1, 30])), *box["x"]], *box["x"])
    points = np.unique([(x, y)[: len(box)] for x in xs for y in (0, 0.5)], axis=0)
    names = {"max": np.maximum, "min": np.minimum, **dict(zip(box, points.T, strict=True))}
    return text, box, height, points, eval(text, names)  # noqa: S307


SEEDS = [pytest.param(k, marks=[pytest.mark.long] * (k not in (3, 6, 12, 16))) for k in range(26)]


@pytest.mark.parametrize("seed", [*SEEDS[:17], pytest.param(69, marks=pytest.mark.long)])
def test_exports_are_right_or_refused(tmp_path, seed):
    """Seeds 16 and 69 fix an input where, with too little slack in the rows, CBC aborts."""
    text, box, height, points, values = featured(seed)
    tol, path = 1e-2 * height, tmp_path / "m.lp"
    network = netwright.compile(text, box, 10 * tol if seed % 13 > 10 else tol)
    for goal, best in (("min", np.min), ("max", np.max), (None, None)):
        try:
            written, refused = exported(network, path, goal), False
        except UnreachableError:
            refused = True
        if refused:
            assert seed % 13 > 4 or height < 1e-3  # ordinary formulas are never refused
            continue
        encoded = written.encoded
        for solve in (highs, scip, cbc, glpk):
            blur = encoded.blur[0] * (10 if solve is glpk else 1)  # for its looser tolerance
            stated = encoded.error_bounds[0] + min(blur, tol)
            if goal:
                assert missed(written, solve(path), best(values)) <= stated
                # Past the feature, and by more than a solver may miss the bound.
                last = points[:, 0] >= np.unique(points[:, 0])[-2]
                if points[last, 0].min() - points[~last, 0].max() < 1e-5:
                    continue
                found = between(path, points[last, 0].min(), box["x"][1], solve)
                assert missed(written, found, best(values[last])) <= stated
                continue
            for k, (point, value) in enumerate(zip(points, values, strict=True)):
                fixed = dict(zip(box, point, strict=True))
                found = at(path, fixed, (-1) ** k, solve, written.outputs[0])
                assert abs(found / encoded.factors[0] - value) <= stated


@pytest.mark.parametrize("seed", SEEDS)
def test_minima_are_right_or_refused(seed):
    text, box, height, _, values = featured(seed)
    for method in ("auto", "milp"):
        try:
            found = netwright.minimize(text, box, 1e-2 * height, method=method, timeout=30)
        except UnreachableError:
            found = None
        if found is None:
            assert method == "milp"  # the intervals answer every one
            assert seed % 13 > 4
        else:
            assert found.converged
            assert found.lower <= values.min() + 1e-9 * height
            assert found.upper >= values.min() - 1e-2 * height
