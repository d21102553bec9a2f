"""MPS and LP files, read back and solved by HiGHS."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from _landscapes import LANDSCAPES

import netwright
from netwright import InputError, Layer, Network, UnreachableError
from netwright.optimize.exporting import export, write
from netwright.optimize.milp import encoding
from netwright.optimize.milp.bounds import entering_bounds, limits_of
from netwright.optimize.milp.tightening import tight_bounds

highspy = pytest.importorskip("highspy")


def read(path):
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    assert solver.readModel(str(path)) == highspy.HighsStatus.kOk
    return solver


def solved(solver):
    solver.run()
    assert solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return dict(zip(solver.getLp().col_names_, solver.getSolution().col_value, strict=True))


def reach(path, point, output="output"):
    """The least and greatest output that the file allows at a point."""
    solver = read(path)
    names = list(solver.getLp().col_names_)
    for name, x in point.items():
        solver.changeColBounds(names.index(name), x, x)
    ends = []
    for cost in (1, -1):
        solver.changeColCost(names.index(output), cost)
        ends.append(solved(solver)[output])
    return ends


def trained(sizes, activation="relu", last="identity", **names):
    random = np.random.default_rng(0)
    kinds = [activation] * (len(sizes) - 2) + [last]
    layers = [
        Layer(random.normal(size=(m, n)), random.normal(size=m) / 2, kind, slope=-0.3)
        for (n, m), kind in zip(pairwise(sizes), kinds, strict=True)
    ]
    return Network(layers, **names)


@pytest.mark.parametrize(("name", "file"), [("camel", "m.mps"), ("Branin", "m.LP")])
@pytest.mark.long
def test_exported_landscapes_solve_to_their_minima(cli, tmp_path, name, file):
    formula, box, least = LANDSCAPES[name]
    network = netwright.compile(formula, box, 1e-2)
    netwright.save(network, tmp_path / "f.onnx")

    status, out, _ = cli(
        "export", tmp_path / "f.onnx", "-o", tmp_path / file, "--objective=min", "--json"
    )
    found = solved(read((tmp_path / file).rename(tmp_path / file.lower())))

    assert status == 0
    assert json.loads(out)["binaries"] <= network.switching
    assert found["output"] == pytest.approx(least, abs=1e-2)
    assert network([[found["x"], found["y"]]])[0, 0] == pytest.approx(found["output"], abs=2e-3)


@pytest.mark.parametrize("activation", ["relu", "leaky_relu"])
@pytest.mark.parametrize(
    ("sizes", "last"),
    [
        ((2, 6, 5, 2), "identity"),
        ((2, 5, 2), "relu"),
        ((1, 13, 2), "leaky_relu"),
        ((2, 2), "identity"),
    ],
)
def test_the_feasible_set_is_the_graph(tmp_path, sizes, last, activation):
    network = trained(sizes, activation, last)
    export(network, tmp_path / "m.lp", domain=dict.fromkeys(network.inputs, (-1, 2)))

    for point in [*np.random.default_rng(1).uniform(-1, 2, (4, sizes[0])), [2.0] * sizes[0]]:
        ends = reach(tmp_path / "m.lp", dict(zip(network.inputs, point, strict=True)), "output2")
        np.testing.assert_allclose(ends, network([point])[0, 1], atol=1e-5)


@pytest.mark.filterwarnings("ignore:the error bound")
@pytest.mark.long
def test_exported_peaks_reaches_its_minimum_with_a_close_bound(tmp_path):
    formula, box, least = LANDSCAPES["peaks"]
    export(netwright.compile(formula, box, 1e-2), tmp_path / "m.mps", objective="min")
    solver = read(tmp_path / "m.mps")
    solver.run()

    assert solver.getInfo().objective_function_value == pytest.approx(least, abs=1e-2)
    assert solver.getInfo().mip_dual_bound == pytest.approx(least, abs=1e-2)


@pytest.mark.parametrize(
    ("formulas", "where", "box"),
    [
        ("x*y", (), {"x": (-1, 1), "y": (0, 3)}),
        pytest.param(["x*sin(2*y)", "y^2"], (), {"x": (0, 1), "y": (1, 2)}, marks=pytest.mark.long),
        pytest.param("sqrt(y - x)", "y >= x", {"x": (-1, 1), "y": (0, 3)}, marks=pytest.mark.long),
    ],
)
def test_bounds_from_a_certificate_hold_and_match_those_from_the_weights(formulas, where, box):
    network = netwright.compile(formulas, {"x": (-1, 1), "y": (0, 3)}, 1e-3, where=where)
    limits = limits_of(box)
    grid = np.meshgrid(*np.linspace(limits.lo, limits.hi, 101).T)
    values = np.column_stack([axis.ravel() for axis in grid])
    values = values[values[:, 1] >= values[:, 0]] if where else values

    found, slow = tight_bounds(network, limits), entering_bounds(network, limits, tighten=True)

    for layer, own, other in zip(network.layers, found, slow, strict=True):
        z = values @ layer.weight.T + layer.bias
        values = np.where(z > 0, z, z * layer.slopes)
        is_used = (own.lo < -1e-6) & (own.hi > 1e-6) & (layer.slopes != 1) | (own is found[-1])
        assert np.all((own.lo - 1e-12 <= z) & (z <= own.hi + 1e-12))
        assert np.all((own.hi - own.lo <= 1.1 * (other.hi - other.lo))[is_used])


def test_formulas_that_the_network_does_not_follow_narrow_no_output(tmp_path):
    network = netwright.compile("x*y", {"x": (-1, 1), "y": (-1, 1)}, 1e-3)
    forged = replace(network, certificate=replace(network.certificate, formulas=("x*y/2",)))

    export(forged, tmp_path / "m.mps")

    assert reach(tmp_path / "m.mps", {"x": 1, "y": 1}) == pytest.approx([1, 1], abs=1e-3)


def test_regions_cut_off_no_point_of_the_graph(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_MANY_BINARIES", 0)
    network = netwright.compile("x*sin(2*y)", {"x": (-1, 1), "y": (0, 3)}, 3e-2)
    export(network, tmp_path / "m.mps")

    assert "_region_1 " in (tmp_path / "m.mps").read_text()
    for x, y in [(-1, 0), (1, 3), (0, 1.5), (-1, np.pi / 4), (0.3, 2.2)]:
        ends = reach(tmp_path / "m.mps", {"x": x, "y": y})
        np.testing.assert_allclose(ends, network([[x, y]])[0, 0], atol=1e-4)


@pytest.mark.parametrize("pieces", [1, 2, 3, 5, 8, 9])
def test_the_logarithmic_encoding_allows_one_piece_at_a_time(tmp_path, pieces):
    hidden = Layer(np.ones((pieces, 1)), -np.arange(pieces))
    zigzag = np.r_[1, 2 * (-1) ** np.arange(1, pieces)]
    network = Network([hidden, Layer([zigzag], [0], "identity")])

    file = write(network, tmp_path / "m.mps", domain={"x": (0, pieces)})

    assert file.encoded.program.binary.sum() == np.ceil(np.log2(pieces))
    for x in np.arange(pieces) + 0.5:
        np.testing.assert_allclose(reach(tmp_path / "m.mps", {"x": x}), 0.5, atol=1e-6)


def test_a_smaller_box_needs_fewer_binaries_and_a_larger_one_warns(tmp_path):
    network = netwright.compile("x^2", {"x": (0, 1)}, 1e-4)
    part = write(network, tmp_path / "m.lp", domain={"x": (0.1, 0.11)}, objective="max")

    assert part.encoded.program.binary.sum() < network.switching
    assert solved(read(tmp_path / "m.lp"))["output"] == pytest.approx(0.0121, abs=1e-4)
    with pytest.warns(UserWarning, match="outside the certificate"):
        export(network, tmp_path / "m.lp", domain={"x": (0, 2)})
    np.testing.assert_allclose(reach(tmp_path / "m.lp", {"x": 2}), network([2])[0, 0], atol=1e-5)


@pytest.mark.parametrize("depth", [1, None])
@pytest.mark.parametrize(("unit", "size"), [(1e-5, 1), (1e9, 1), (1, 1e8)])
def test_units_of_measure_do_not_change_the_optimum(tmp_path, unit, size, depth):
    network = netwright.compile(
        f"{size}*sin(x/{unit})", {"x": (0, 6 * unit)}, 1e-3 * size, depth=depth
    )
    export(network, tmp_path / "m.mps", objective="min")
    found = solved(read(tmp_path / "m.mps"))

    assert found["output"] / size == pytest.approx(-1, abs=1.2e-3)
    assert found["x"] / unit == pytest.approx(1.5 * np.pi, abs=0.1)


@pytest.mark.parametrize("file", ["m.lp", "m.mps"])
def test_names_stay_text(tmp_path, file):
    names = (
        *("flow rate", "flow_rate", "θ", "theta", "débit", "流量", "end", "Free", "st", "e1", "E"),
        *("2x", "inflow", "nan", "output", "_share_1", "_on1_1", "RHS", "BOUND", "NAME", "obj"),
        *("a\nENDATA\nend", "x + y <= 3", "'MARKER'", "\\", "*", "w" * 400, "w" * 401, "min"),
    )
    weights = np.arange(1.0, len(names) + 1)
    layers = [Layer([weights], [-9.0]), Layer([[1.0]], [0.0], "identity")]
    domain = {name: (0, k + 1) for k, name in enumerate(names)}

    written = write(Network(layers, inputs=names), tmp_path / file, domain=domain, objective="max")
    found = solved(read(tmp_path / file))

    assert (tmp_path / file).read_bytes().isascii()
    assert [found[written.inputs[name]] for name in names] == pytest.approx(weights)
    assert found["output"] == pytest.approx(weights @ weights - 9)
    assert all(written.inputs[name] == name for name in ("flow_rate", "theta", "E"))


def test_a_bound_below_the_solvers_tolerance_warns(cli, tmp_path):
    for tol, warned in ((1e-3, False), (1e-8, True)):
        netwright.save(netwright.compile("x^2", {"x": (0, 1)}, tol), tmp_path / "f.onnx")
        status, _, errors = cli("export", tmp_path / "f.onnx", "-o", tmp_path / "m.mps")

        assert (status, "solver's own tolerance" in errors) == (0, warned)


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (trained((1, 3, 1)), [], "--on"),
        (trained((1, 3, 1), "tanh"), ["--on=x=0:1"], "tanh units"),
        (trained((1, 3, 1), "step"), ["--on=x=0:1"], "step units"),
        (trained((1, 3, 2)), ["--on=x=0:1", "--objective=min"], "--of"),
        (trained((1, 3, 2)), ["--on=x=0:1", "--objective=min", "--of=z"], "no output 'z'"),
        (trained((1, 3, 3, 1)), ["--on=x=0:1", "--encoding=log"], "one hidden layer"),
        (trained((1, 3, 1)), ["--on=x=0:1", "--name=f"], "for .c files"),
        (trained((1, 3, 1)), ["-o", "m.txt"], ".mps, .lp"),
    ],
)
def test_refusals_name_the_remedy_and_harm_no_file(cli, tmp_path, network, options, message):
    netwright.save(network, tmp_path / "f.onnx")
    (tmp_path / "m.lp").write_text("kept")

    status, _, errors = cli("export", tmp_path / "f.onnx", "-o", tmp_path / "m.lp", *options)

    assert (status, (tmp_path / "m.lp").read_text()) == (2, "kept")
    assert message in errors


def test_what_no_solver_could_read_is_refused(tmp_path):
    network = netwright.compile("x^2", {"x": (0, 1)}, 1e-2, depth=2)
    shifted = [bounds + 1e3 for bounds in network.certificate.unit_bounds]
    forged = replace(network, certificate=replace(network.certificate, unit_bounds=shifted))

    with pytest.raises(InputError, match="do not hold"):
        export(forged, tmp_path / "m.lp", encoding="big-m")
    with pytest.raises(UnreachableError, match="smaller box"):
        export(network, tmp_path / "m.lp", domain={"x": (0, 1e30)})


@pytest.mark.parametrize("file", ["f.C", "f.csv"])
def test_the_extension_picks_the_writer(cli, tmp_path, file):
    netwright.save(netwright.compile("x^2", {"x": (0, 1)}, 1e-2), tmp_path / "f.onnx")

    assert cli("export", tmp_path / "f.onnx", "-o", tmp_path / file)[0] == 0
    assert ("void" in (tmp_path / file).read_text()) == (file == "f.C")


def test_the_conditions_of_a_bound_travel_with_it(cli, tmp_path):
    network = netwright.compile("x^2", {"x": (0, 1)}, 1e-2)
    claim = replace(network.certificate, assumptions=("smooth\nEnd",), clamped=("sqrt(x)",))
    netwright.save(replace(network, certificate=claim), tmp_path / "f.onnx")

    out = cli("export", tmp_path / "f.onnx", "-o", tmp_path / "m.lp")[1]
    text = (tmp_path / "m.lp").read_text()

    assert "proved given its assumptions" in out
    assert "wherever the formula is defined" in out
    assert '\\ Assumed: "smooth\\nEnd"\n\\ Only where defined: "sqrt(x)"\n' in text


def test_the_command_names_the_c_function(cli, tmp_path):
    netwright.save(trained((1, 2, 1)), tmp_path / "f.onnx")
    arguments = ["export", tmp_path / "f.onnx", "-o", tmp_path / "2 pumps.c"]

    assert "function: net_2_pumps_eval\n" in cli(*arguments)[1]
    assert json.loads(cli(*arguments, "--name=head", "--json")[1])["function"] == "head_eval"
