"""Domains that conditions cut out of a box, from the request to every reader of the certificate."""

import copy
import json
import math

import mpmath
import numpy as np
import pytest
import sympy

import netwright
from netwright import InputError, UndecidedError, verify
from netwright.compiler import training
from netwright.convert.activation import change_activation
from netwright.formula.box import restricted
from netwright.formula.ranges import NoPoint
from netwright.reports.pages.comparison import compared, sampled

SQUARE, AROUND = {"x": (0, 1), "y": (0, 1)}, {"x": (-1, 1), "y": (-1, 1)}
PRESSURES = {"x": (30, 70), "y": (30, 70)}
ON = ("--on", "x=0:1", "--on", "y=0:1")

# The formula, its box, its conditions, the tolerance, and the formula and its domain in mpmath.
CASES = {
    "pipe": (
        *("sqrt(x^2 - y^2)", PRESSURES, ["x >= y"], 0.05),
        *(lambda x, y: mpmath.sqrt(x * x - y * y), lambda x, y: x >= y),
    ),
    "hemisphere": (
        *("sqrt(1 - x^2 - y^2)", AROUND, ["x^2 + y^2 <= 1"], 1e-3),
        *(lambda x, y: mpmath.sqrt(1 - x * x - y * y), lambda x, y: x * x + y * y <= 1),
    ),
    "mixing": (
        "x*ln(x) + y*ln(y) + (1 - x - y)*ln(1 - x - y)",
        *({"x": (0.001, 0.998), "y": (0.001, 0.998)}, ["x + y <= 0.999"], 1e-3),
        lambda x, y: sum(p * mpmath.log(p) for p in (x, y, 1 - x - y)),
        lambda x, y: 1000 * (x + y) <= 999,
    ),
    "ring": (
        *("log(x^2 + y^2)", AROUND, ["0.1 <= hypot(x, y) <= 1"], 1e-3),
        lambda x, y: mpmath.log(x * x + y * y),
        lambda x, y: 1 <= 100 * (x * x + y * y) <= 100,
    ),
    "log-mean": (
        *("(x - y)/ln(x/y)", PRESSURES, ["x >= y"], 1e-2),
        *(lambda x, y: x if x == y else (x - y) / mpmath.log(x / y), lambda x, y: x >= y),
    ),
    "a jump outside": (
        *("where(x > y + 0.5, 5, x*y)", SQUARE, ["x <= y + 0.25"], 1e-3),
        *(lambda x, y: x * y, lambda x, y: x <= y + 0.25),
    ),
}


def errors(network, function, is_inside):
    """At random points, and at the points on the boundary that the compiler sampled."""
    claim = network.certificate
    lo, hi = np.array(list(claim.domain.values())).T
    points = np.random.default_rng(1).uniform(lo, hi, (400, len(lo)))
    points = np.vstack([points, restricted(claim.domain, claim.where).points.T])
    with mpmath.workprec(200):
        exact = [[mpmath.mpf(x) for x in point] for point in points]
        pairs = zip(exact, network(points)[:, 0].tolist(), strict=True)
        return np.array([float(value - function(*p)) for p, value in pairs if is_inside(*p)])


@pytest.fixture(scope="module")
def root():
    return netwright.compile("sqrt(x - y)", SQUARE, 1e-2, where="x >= y")


@pytest.fixture
def file(root, tmp_path):
    netwright.save(root, tmp_path / "f.onnx")
    return tmp_path / "f.onnx"


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_the_bound_holds_on_the_domain(name):
    text, box, where, tol, *exact = CASES[name]
    network = netwright.compile(text, box, tol, where=where)
    claim, found = network.certificate, errors(network, *exact)

    assert (claim.where, dict(claim.domain), claim.clamped) == (tuple(where), box, ())
    assert len(found) > 300
    assert abs(found).max() <= claim.error_bound <= tol


@pytest.mark.parametrize(
    "options",
    [
        {"side": "upper"},
        {"rtol": 1e-3},
        {"dtype": "float32"},
        {"activation": "tanh"},
        {"depth": 2},
        {"width": 3},
    ],
    ids=str,
)
def test_every_path_keeps_to_the_domain(options):
    network = netwright.compile("log(x - y)", SQUARE, 2e-2, where="x >= y + 0.125", **options)
    found = errors(network, lambda x, y: mpmath.log(x - y), lambda x, y: x >= y + 0.125)

    assert abs(found).max() <= network.certificate.error_bound <= 2.3e-2
    assert "side" not in options or found.min() >= 0


def test_a_condition_on_one_variable_costs_what_its_range_would():
    cut = netwright.compile("log(x)", {"x": (-1, 1)}, 1e-3, where="x >= 0.125", depth=1)

    assert cut.units == netwright.compile("log(x)", {"x": (0.125, 1)}, 1e-3, depth=1).units


@pytest.mark.parametrize("where", [lambda x, y: x >= y, sympy.Symbol("x") >= sympy.Symbol("y")])
def test_conditions_may_be_functions_or_sympy(where, root):
    assert netwright.compile("sqrt(x - y)", SQUARE, 1e-2, where=where).units == root.units


def test_conditions_share_one_limit_on_length():
    with pytest.raises(InputError, match="`where` has 120,000 characters and the limit is 100,000"):
        netwright.compile("x*y", SQUARE, 1e-2, where=["x >= y".ljust(60_000)] * 2)


def test_domains_that_chance_misses_are_found():
    names = [f"x{k}" for k in range(12)]
    simplex = restricted(dict.fromkeys(names, (0.0, 1.0)), [" + ".join(names) + " <= 1"])
    speck = restricted(SQUARE, ["(x - 0.3)^2 + (y - 0.6)^2 <= 1e-10"])

    assert simplex.points.sum(axis=0).max() == pytest.approx(1)
    assert np.hypot(speck.points[0] - 0.3, speck.points[1] - 0.6).max() == pytest.approx(1e-5)


@pytest.mark.parametrize(
    ("text", "where", "error", "message"),
    [
        ("x*y", ["x + y >= 3"], InputError, "the domain is empty:"),
        ("x*y", ["x*y >= 0.3", "x + y <= 1"], InputError, "the domain is empty:"),
        ("x*y", ["x^2 + y^2 >= 0.7", "x^2 + y^2 <= 0.7"], InputError, "empty or too thin"),
        ("x*y", ["x >= 1"], InputError, "leave x only the value 1"),
        ("x*y", ["sqrt(x - y) <= 0.5"], InputError, r"sqrt\(x - y\) is undefined"),
        ("1/(x - y)", ["x >= y"], InputError, "must not be 0"),
        ("1/(x - y)", ["abs(x - y) >= 0.1"], UndecidedError, "in a gap of the domain"),
        (lambda x, y: math.sqrt(float(x - y)), ["x >= y"], InputError, "sampled outside `where`"),
    ],
)
def test_refusals(text, where, error, message):
    with pytest.raises(error, match=message):
        netwright.compile(text, SQUARE, 1e-2, where=where)


def test_an_empty_domain_can_be_reported_by_a_worker():
    assert str(copy.deepcopy(NoPoint(is_proved=True))) == str(NoPoint(is_proved=True))


def test_a_condition_may_rest_on_an_earlier_one():
    ranges = restricted(SQUARE, ["x >= y", "sqrt(x - y) <= 0.5"])

    assert (ranges.points[0] - ranges.points[1]).max() == pytest.approx(0.25)


def test_a_formula_is_refuted_only_inside_the_domain():
    with pytest.raises(InputError, match="undefined at") as caught:
        netwright.compile("sqrt(0.9 - x^2 - y^2)", AROUND, 1e-2, where="x^2 + y^2 <= 1")
    place = str(caught.value).partition(" at ")[2].partition(":")[0]

    assert 0.9 < sum(float(part.partition("=")[2]) ** 2 for part in place.split(",")) <= 1 + 1e-14


def test_files_without_conditions_do_not_mention_them(tmp_path):
    netwright.save(netwright.compile("x*y", SQUARE, 1e-2), tmp_path / "f.onnx")

    assert b'"where"' not in (tmp_path / "f.onnx").read_bytes()
    assert b'"box"' not in (tmp_path / "f.onnx").read_bytes()


def test_the_search_judges_the_domain_and_no_more():
    network = netwright.compile("exp(3*x*y)", SQUARE, 1e-2, where="x + y <= 1")

    def judged(where, tol=1e-2):
        return verify.check_formula(network, "exp(3*x*y)", SQUARE, tol, where=where)

    assert verify.check_certificate(network, method="search").verdict == "proved"
    assert judged("x + y <= 1").verdict == "proved"
    assert judged(()).verdict == "refuted"
    assert 1 < sum(judged("x + y <= 1.3").witness) <= 1.3
    assert sum(judged("x + y <= 1", 1e-4).witness) <= 1


@pytest.mark.long
@pytest.mark.parametrize("name", ["pipe", "hemisphere"])
def test_the_search_proves_a_root_up_to_the_edge_of_its_domain(name):
    text, box, where, tol, *_ = CASES[name]
    network = netwright.compile(text, box, tol, where=where)

    assert verify.check_formula(network, text, box, tol, where=where).verdict == "proved"


@pytest.mark.long
def test_the_search_finds_a_narrow_error_on_the_boundary():
    network = netwright.compile("x + y", SQUARE, 1e-6)
    spike = "x + y + exp(-1e12*((x - 0.375)^2 + (y - 0.625)^2))"
    found = verify.check_formula(network, spike, SQUARE, 0.5, where="x + y <= 1")

    assert found.verdict == "refuted"
    assert sum(found.witness) <= 1
    assert (
        verify.check_formula(network, spike, SQUARE, 0.5, where="x + y <= 0.99").verdict == "proved"
    )


def test_the_search_passes_over_a_gap_in_one_variable():
    network, box = netwright.compile("abs(x)", {"x": (-1, 1)}, 1e-6), {"x": (-1, 1)}

    def verdict(gap):
        where = f"abs(x) >= {gap}"
        return verify.check_formula(network, "max(abs(x), 0.5)", box, 1e-3, where=where).verdict

    assert (verdict(0.5), verdict(0.49)) == ("proved", "refuted")


@pytest.mark.long
@pytest.mark.parametrize("box", [{"x": (0, 1)}, SQUARE])
def test_the_search_sees_both_sides_of_a_jump(box):
    network = netwright.compile("x", box, 1e-6)
    text = "where(abs(x - 0.3) < 1e-9, x + 0.01, x)"

    assert verify.check_formula(network, text, box, 0.009).verdict == "refuted"
    assert verify.check_formula(network, text, box, 0.011).verdict == "proved"


@pytest.mark.parametrize("norm", ["sup", "l2", "l1"])
def test_lower_bounds_count_nothing_outside_the_domain(norm):
    def pieces(text, where):
        return netwright.lower_bound(text, SQUARE, 1e-5, where=where, norm=norm).pieces

    assert pieces("relu(x - y)^2", ()) > 10
    assert pieces("relu(x - y)^2", "x <= y") == 1
    assert pieces("sqrt(x - y)", "x >= y") > 10


def test_a_jump_forces_no_pieces_that_the_tolerance_absorbs():
    text = "where(x > 0.5, x + 0.001, x)"

    assert netwright.lower_bound(text, {"x": (0, 1)}, 6e-4).pieces == 1


def test_the_frontier_keeps_to_the_domain():
    found = netwright.frontier("sqrt(x - y)", SQUARE, 1e-2, where="x >= y", max_depth=2)

    assert found.where == found.points[-1].network.certificate.where == ("x >= y",)
    assert all(1 < point.units_at_least <= point.units for point in found.points)


@pytest.mark.long
def test_training_sees_only_the_domain():
    pytest.importorskip("torch")
    trained = training.train(["abs(x - y)"], SQUARE, [], where=["x >= y"], steps=60)

    assert trained.max_error < 1e-3


def test_derived_networks_keep_the_conditions(root):
    assert change_activation(root, "tanh", 0.05).certificate.where == ("x >= y",)


def test_a_report_compares_only_on_the_domain():
    network = netwright.compile("exp(3*x*y)", SQUARE, 1e-2, where="x + y <= 1")
    found = compared(network.certificate, sampled(network, SQUARE), 0)

    assert found.witness is None
    assert 0 < found.largest <= 1e-2


def test_a_report_raises_no_alarm_where_floats_lose_the_formula():
    box = {"x": (1e-17, 1e-9)}
    network = netwright.compile("(exp(x) - 1)/x", box, 1e-6)
    found = compared(network.certificate, sampled(network, box), 0)

    assert found.witness is None
    assert found.largest <= 1e-6


def test_every_command_names_the_conditions(cli, file, tmp_path):
    (tmp_path / "points.csv").write_text("x,y\n0.5,0.5\n0.25,0.75\n")

    assert "on the box, where x >= y" in cli("verify", file)[1]
    assert "where x >= y" in cli("verify", file, "--tol", 0.02)[1]
    assert "where x >= y" in cli("inspect", file, "--plot", tmp_path / "f.png")[1]
    assert "point 2: 'x >= y' does not hold" in cli("eval", file, tmp_path / "points.csv")[2]
    assert cli("export", file, "-o", tmp_path / "f.c")[0] == 0
    assert 'only where "x >= y"' in (tmp_path / "f.c").read_text()
    assert "where x &gt;= y" in netwright.load(file)._repr_html_()


def test_the_command_line(cli, tmp_path):
    where = ("--where", "x >= y", "--where", "-x + 2*y >= 0")
    status, out, _ = cli("compile", "sqrt(x - y)", *ON, *where, "--tol", 0.01, "--json")
    assert (status, json.loads(out)["where"]) == (0, ["x >= y", "-x + 2*y >= 0"])
    status, _, error = cli("compile", "x*y", *ON, "--where", "x > 2", "--tol", 0.01)
    assert (status, "the conditions in --where" in error) == (2, True)


def test_a_batch_compiles_again_when_the_conditions_change(tmp_path):
    def status(**entries):
        request = {"formula": "x*y", "domain": SQUARE, "tol": 1e-2} | entries
        return netwright.compile_batch([request], tmp_path)[0].status

    statuses = [status(where="x >= y"), status(where=["x >= y"]), status()]
    assert statuses == ["compiled", "kept", "compiled"]
