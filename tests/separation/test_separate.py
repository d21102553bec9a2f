"""The deep networks and the command, against onnxruntime and exact integrals."""

import json
import runpy
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import onnx
import onnxruntime
import pytest
from long_run import quick_then_long

import netwright
from netwright.errors import UnreachableError
from netwright.separation.families import deep, laws
from netwright.separation.families.deep import Shells, fit_square
from netwright.separation.families.separate import separate
from netwright.separation.families.targets import HardTarget
from netwright.separation.families.waves import Polyline, Wave, wave_error


def run_onnx(path, points):
    session = onnxruntime.InferenceSession(path)
    return np.vstack([session.run(None, {"input": x})[0] for x in np.array_split(points, 10)])


@pytest.mark.parametrize(
    ("family", "dim", "tol", "most_units"),
    quick_then_long(
        [
            ("oscillatory", 12, 0.1, 2300),
            ("oscillatory", 2, 0.03, 80),
            ("oscillatory", 3, 0.8, 20),
            ("inner-product", 2, 0.01, 400),
            ("inner-product", 5, 0.1, 1050),
            ("radial", 2, 0.1, 600),
            ("radial", 5, 0.1, 800),
            ("radial", 3, 0.85, 4),
            ("inner-product", 4, 1, 5),
        ],
        3,
    ),
)
def test_the_saved_network_keeps_its_error(cli, tmp_path, family, dim, tol, most_units):
    path = tmp_path / "deep.onnx"
    status, out, _ = cli("separate", family, "--dim", dim, "--tol", tol, "-o", path, "--json")
    facts, target, network = json.loads(out), HardTarget(family, dim), netwright.load(path)
    points = target.sample(10_000, seed=7)
    losses = np.square(run_onnx(path, points) - target(points)).sum(axis=1)
    noise = 4 * losses.std() / np.sqrt(len(losses)) + 1e-12

    assert (status, facts["evidence"]) == (0, "proved")
    assert losses.mean() - noise <= facts["error"] ** 2 <= tol**2
    assert abs(losses.mean() - facts["sampled_error"] ** 2) <= 1.5 * noise
    assert (facts["depth"], facts["units"]) == (2, network.units)
    assert network.units <= most_units
    assert network.certificate is None
    assert [node.op_type for node in onnx.load(path).graph.node] == ["Gemm", "Relu"] * 2 + ["Gemm"]


def test_the_radial_network_is_exactly_zero_in_the_tail_that_has_no_variance():
    found = separate("radial", 3, 0.2)
    directions = np.random.default_rng(0).normal(size=(500, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    assert not found.network(directions * np.geomspace(55, 1e200, 500)[:, None]).any()


def test_the_sine_keeps_its_error_bound():
    turns = np.random.default_rng(0).uniform(-1, 1, 500) * np.geomspace(1, 1e7, 500)
    with mpmath.workdps(40):
        errors = [mpmath.sinpi(2 * t) - v for t, v in zip(turns, laws.sine(turns), strict=True)]

    assert max(map(abs, errors)) < laws.SINE_ERROR / 2


def test_the_wave_error_is_the_exact_integral_rounded_up():
    knots = np.r_[0, np.arange(0.25, 3, 0.5), 3]
    line = Polyline(knots, 8 / np.pi**2 * np.sin(2 * np.pi * knots)[:, None])
    uniform = laws.Law(np.array([0.0, 3.0]), np.array([1 / 3]))
    exact = np.sqrt(1 / 2 - 64 / np.pi**4 + 64 / (3 * np.pi**4))

    assert exact <= wave_error(Wave(1.0), uniform, line) <= exact * (1 + 1e-5)


@pytest.mark.parametrize("d", [2, 7])
def test_each_law_lies_above_its_samples_and_has_little_excess(d):
    x = HardTarget("oscillatory", d).sample(40_000)
    pairs = HardTarget("inner-product", d).sample(40_000)
    for law, t in [
        (laws.oscillatory_law(np.tile([1.0, 0.0], (d, 1)), 0.1), x.clip(0).sum(axis=1)),
        (laws.inner_product_law(d), 1 + (pairs[:, :d] * pairs[:, d:]).sum(axis=1)),
    ]:
        edges = np.linspace(1e-9, law.edges[-1], 30)
        allowed = len(t) * np.diff(np.interp(edges, law.edges, np.r_[0, np.cumsum(law.masses)]))

        assert (np.histogram(t, edges)[0] <= allowed + 4 * np.sqrt(allowed) + 1).all()
        assert 1 <= law.masses.sum() + law.beyond + sum(atom[2] for atom in law.atoms) < 1.05


@pytest.mark.parametrize("d", [3, 4, 30])
def test_the_bound_on_a_sum_of_squares_holds_and_is_close(d):
    law = laws.inner_product_law(d)
    identity = Polyline(np.array([-9.0, 9.0]), np.array([[-9.0], [9.0]]))
    line, bound = fit_square(Shells.of(d, law, np.sqrt(law.edges), is_whole=True), identity, 2e-4)
    pairs = HardTarget("inner-product", d).sample(20_000)
    u = abs(pairs[:, :d] + pairs[:, d:]) / np.sqrt(2)
    errors = (line(u.ravel()).reshape(u.shape) - u * u).sum(axis=1)

    assert 0.55 * bound < np.sqrt(np.mean(errors**2)) < bound <= 2e-4


def exact_polyline(line, z):
    """Its first output at a rational, with its end pieces continued."""
    k = np.clip(np.searchsorted(line.knots, float(z)), 1, len(line.knots) - 1)
    a, b, p, q = map(Fraction, (*line.knots[k - 1 : k + 1], *line.values[k - 1 : k + 1, 0]))
    return p + (q - p) * (z - a) / (b - a)


@pytest.mark.parametrize("family", ["oscillatory", "inner-product", "radial"])
@pytest.mark.parametrize("d", [2, 4])
def test_the_bound_on_rounding_holds_against_exact_arithmetic(family, d):
    target = HardTarget(family, d)
    plan, points = deep.design(target, 0.05), target.sample(300)
    law, scale = deep._setting(target, 0.05)[1], Fraction(deep._scale(target))
    ends, errors = [Fraction(knot) for knot in plan.outer.knots[[0, -1]]], []
    for point, value in zip(points, plan.network()(points)[:, 0], strict=True):
        if plan.inner is None:
            z = sum(map(Fraction, point.clip(0)))
        else:
            u = [scale * sum(map(Fraction, column)) for column in point.reshape(-1, d).T]
            z = sum(exact_polyline(plan.inner, abs(each)) for each in u)
        errors.append(float(Fraction(value) - exact_polyline(plan.outer, np.clip(z, *ends))))
    bound, estimate = deep.output_rounding(plan.outer, plan.inner, law, target)

    assert 0 < np.sqrt(np.mean(np.square(errors))) < estimate < bound < 1e-6


def test_the_sawtooth_is_exact_and_its_rival_may_be_deep(cli, tmp_path):
    path = tmp_path / "deep.onnx"
    options = ["--shallow-units", 20, "--shallow-depth", 2, "-o", path, "--json"]
    facts = json.loads(cli("separate", "sawtooth", "--dim", 10, "--tol", 0.01, *options)[1])
    x = np.arange(4097)[:, None] / 4096

    assert np.array_equal(run_onnx(path, x), 1 - abs(512 * x % 1 * 2 - 1))
    assert (facts["depth"], facts["units"], facts["error"], facts["norm"]) == (10, 20, 0, "l1")
    assert facts["shallow_error_at_least"] == 1 / 4 - 120 / 2048
    assert (facts["positive_from_dim"], facts["too_few_from_dim"]) == (8, 8)


@pytest.mark.parametrize("family", ["oscillatory", "inner-product", "radial", "sawtooth"])
def test_a_network_past_the_limit_is_refused_and_the_bounds_remain(cli, tmp_path, family):
    arguments = ["separate", family, "--dim", 3000, "--tol", 0.1, "--shallow-units", "1e6"]
    status, out, error = cli(*arguments, "-o", tmp_path / "deep.onnx")
    assert (status, out, list(tmp_path.iterdir())) == (1, "", [])
    assert "would take" in error

    status, out, _ = cli(*arguments, "--json")
    assert (status, json.loads(out)["units"]) == (0, None)
    assert json.loads(out)["shallow_error_at_least"] > 0.24


def test_a_tight_radial_tolerance_keeps_the_first_layer_small():
    found = separate("radial", 2, 0.001, shallow_units=1).deep

    assert found.sampled_error < found.error <= 0.001
    assert found.units < 10_000


def test_the_reverse_query_says_what_is_proved(cli):
    arguments = ["separate", "radial", "--dim", 7, "--bounds-only", "--shallow-units"]
    out = cli(*arguments, 1000, "--tol", 0.1)[1]
    assert "estimated: the bound is positive from d = 5 on, and above 0.1 from d = 5 on" in out
    assert "proved: it is above 0.1 from d = 11 on" in out

    out = cli(*arguments, 1, "--tol", 0.7)[1]  # above it here, but not for good
    assert "error >= 0.703" in out
    assert "above 0.7 from no d up to 1,000,000 on" in out


def test_a_design_too_large_for_its_matrices_still_has_its_figures():
    found = separate("inner-product", 30, 0.1)

    assert found.deep.sampled_error < found.deep.error <= 0.1
    with pytest.raises(UnreachableError, match=f"{found.deep.units:,} units"):
        found.network  # noqa: B018


def test_the_words_the_figure_and_the_seed(cli, tmp_path):
    arguments = ["separate", "inner-product", "--dim", 3, "--tol", 0.2]
    out = cli(*arguments, "--plot", tmp_path / "bounds.png")[1]

    assert "trivial at this dimension" in out
    assert "no weight or bias larger than 2^d" in out
    assert (tmp_path / "bounds.png").stat().st_size > 10_000
    assert cli(*arguments)[1] == cli(*arguments)[1] != cli(*arguments, "--seed", 1)[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("radial --dim 1 --tol 0.1", "from 2"),
        ("radial --dim 3 --tol nan", "tolerance"),
        ("spiral --dim 3 --tol 0.1", "spiral"),
        ("radial --dim 3 --tol 0.1 --shallow-units 2.5", "--shallow-units"),
        ("radial --dim 3 --tol 0.1 --shallow-units nan", "--shallow-units"),
        ("radial --dim 3 --tol 0.1 --shallow-depth 2", "only the sawtooth"),
        ("radial --dim 3 --tol 0.1 --max-weight 2", "all weights"),
        ("inner-product --dim 3 --tol 0.1 --budget inf", "finite"),
        ("radial --dim 3 --tol 0.1 --bounds-only -o deep.onnx", "--bounds-only"),
        ("radial --dim 3 --tol 0.1 -o missing/deep.onnx", "folder"),
        ("radial --dim 3 --tol 0.1 --plot figure.txt", ".png"),
    ],
)
def test_bad_input_exits_2_with_the_cause(cli, arguments, cause):
    status, out, error = cli("separate", *arguments.split())

    assert (status, out) == (2, "")
    assert cause in error


@pytest.mark.long
def test_trained_shallow_networks_stay_above_the_bounds(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "figure.png"), "--small"])
    rows = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "separation.py"))["rows"]

    assert len(rows) == 8
    assert all(error + 3 * spread >= bound > 0.1 for _, _, error, spread, bound in rows)
