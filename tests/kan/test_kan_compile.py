"""Formulas as KANs: their bounds against mpmath, their sizes, and their refusals."""

import json
from dataclasses import replace

import numpy as np
import pytest
import sympy
from _cases import exact_values, probing_points, published_formulas
from oracles import Reference

from netwright import InputError, UnreachableError, kan
from netwright.circuit.schedule import ARGUMENT
from netwright.formula.expr import call
from netwright.kan.fitting import fit_layer
from netwright.kan.layout import Stage
from netwright.kan.proof import prove
from netwright.rigor.interval import Interval

LINE, UNIT, SQUARE = {"x": (-1, 1)}, {"x": (0, 1)}, {"x": (-1, 1), "y": (-1, 1)}
CUBE = dict.fromkeys("xyz", (1, 3))
long = pytest.mark.long


def check(model, text, domain, extra=(), output=0):
    """The error at some points as a share of the bound, which it must not pass."""
    points = np.vstack([probing_points(domain, 12), *extra])
    reference, centre = Reference(text, domain), np.mean(list(domain.values()), axis=1) + 0.01
    values = model(points)[:, output].tolist()
    error = max(abs(reference.limit(p, centre) - y) for p, y in zip(points, values, strict=True))
    assert error <= model.certificate.error_bounds[output]
    return float(error / model.certificate.error_bounds[output])


@pytest.mark.parametrize(
    ("text", "domain", "tol", "width", "coefficients"),
    [
        ("x + x^2", LINE, 1e-12, (1, 1), 3),
        ("x*y", SQUARE, 1e-12, (2, 2, 1), 14),
        ("max(x, y)", SQUARE, 1e-12, (2, 2, 1), 14),
        ("pi", SQUARE, 1e-12, (2, 1), 4),
        ("x*y", {"x": (2, 2), "y": (0, 1)}, 1e-12, (2, 1), 4),
        ("exp(-x^2/2)*sin(3*y)", {"x": (-2, 2), "y": (0, np.pi)}, 1e-6, (2, 2, 1), 110),
        ("x*y^2/z", CUBE, 1e-5, (3, 1, 1), 56),
        ("x*y*sin(3*z)", CUBE, 1e-4, (3, 2, 1), 170),
        ("sqrt(x)", UNIT, 1e-6, (1, 1), 42),
        ("sin(x)/x", LINE, 1e-9, (1, 1), 15),
        ("sin(2*pi*x*y) + x", SQUARE, 1e-4, (2, 3, 2, 1), 130),
        pytest.param(
            "x^4/(y^4 + x^4)", {"x": (0, 100), "y": (0.1, 10)}, 1e-3, (2, 2, 1, 1), 150, marks=long
        ),
        pytest.param("log(exp(30*x) + exp(30*y))", SQUARE, 1e-3, (2, 2, 1), 48, marks=long),
        pytest.param("hypot(x, y)", SQUARE, 1e-6, (2, 1, 1), 52, marks=long),
        pytest.param("abs(sin(5*x))", LINE, 1e-6, (1, 1), 42, marks=long),
        pytest.param("x^2 if x > 0 else sin(x)", LINE, 1e-7, (1, 1), 14, marks=long),
        pytest.param("x^y", {"x": (0, 1), "y": (1, 2)}, 1e-4, (2, 2, 1, 1), 260, marks=long),
        pytest.param("solve(s + exp(s) = x, s, -3, 3)", LINE, 1e-6, (1, 1), 8, marks=long),
        pytest.param("exp(x)", LINE, 1e-13, (1, 1), 85, marks=long),
        pytest.param(
            "x*y*1e-34", {"x": (1e14, 1e15), "y": (1e-9, 2e-9)}, 1e-35, (2, 1, 1), 66, marks=long
        ),
    ],
)
def test_a_small_kan_stays_within_its_bound(text, domain, tol, width, coefficients):
    model = kan.compile(text, domain, tol)
    origin = np.clip(0.0, *np.array(list(domain.values())).T)

    check(model, text, domain, [origin])
    assert model.certificate.error_bound <= tol
    assert model.certificate.evidence == "proved"
    assert model.width == width
    assert model.coefficients <= coefficients


@long
def test_a_divisor_whose_plain_range_reaches_zero():
    text, box = "1/sqrt(r^2 + d^2 - 2*r*d*cos(a))", {"r": (1, 3), "d": (4, 6), "a": (0, 6)}

    check(kan.compile(text, box, 1e-5), text, box)


def test_the_bound_is_near_the_error():
    assert check(kan.compile("exp(3*x)", LINE, 1e-6), "exp(3*x)", LINE) > 0.5


@pytest.mark.parametrize("sharpness", ["1e6", pytest.param("1e10", marks=long)])
def test_a_peak_that_samples_miss_is_found(sharpness):
    text = f"exp(-{sharpness}*(x - 0.123)^2)"
    near = 0.123 + np.linspace(-3, 3, 31)[:, None] / float(sharpness) ** 0.5

    check(kan.compile(text, LINE, 1e-4), text, LINE, [near])


def test_the_proof_does_not_take_the_fits_word():
    stage = Stage(Interval([0.0], [3.0]), [{0: call("sin", ARGUMENT)}], np.zeros(1), [set()], True)
    fit = fit_layer(stage, np.array([[1e6]]), [3], [[]])
    coefficients = fit.layer.coefficients.copy()
    coefficients[0, 0, 7] += 1e-3
    layers = fit.layer, replace(fit.layer, coefficients=coefficients)

    good, bad = (prove([stage], [layer], [fit.errors], [np.array([1e-8])]) for layer in layers)

    assert good.bounds[0] < 1.2e-6
    assert bad.bounds[0] > 5e-4
    assert bad.misses


def test_outputs_share_nodes_and_keep_their_tolerances_and_names():
    texts = ["u = sin(x + y)", "v = cos(2*x + 2*y + 1) + x"]
    model = kan.compile(texts, SQUARE, [1e-3, 1e-7])

    check(model, texts[0], SQUARE), check(model, texts[1], SQUARE, output=1)
    assert (model.width, model.outputs) == ((2, 2, 2), ("u", "v"))
    assert np.all(np.array(model.certificate.error_bounds) <= [1e-3, 1e-7])


def test_a_condition_keeps_a_root_defined():
    box = {"a": (1, 2), "b": (1, 2)}
    model = kan.compile("sqrt(a - b)", box, 1e-3, where="a >= b")
    a, b = np.sort(np.random.default_rng(0).uniform(1, 2, (2, 500)), axis=0)[::-1]

    errors = model(np.column_stack([[*a, *a], [*b, *a]]))[:, 0] - np.sqrt([*(a - b), *(a - a)])
    assert abs(errors).max() <= model.certificate.error_bound
    assert model.certificate.where == ("a >= b",)


def test_functions_and_sympy_are_read_and_a_degree_is_kept():
    sources = lambda x, y: np.tanh(x) + y, sympy.tanh(sympy.Symbol("x")) + sympy.Symbol("y")
    for source in sources:
        model = kan.compile(source, SQUARE, 1e-4, degree=3)

        check(model, "tanh(x) + y", SQUARE)
        assert [layer.degree for layer in model.layers] == [3]


@pytest.mark.parametrize(
    ("formula", "domain", "options", "error", "cause"),
    [
        ("log(x)", LINE, {}, InputError, "undefined"),
        ("sign(x)", LINE, {}, UnreachableError, "jumps by 2"),
        (lambda x: float(x), LINE, {}, InputError, "built from a formula"),
        ("x", LINE, {"degree": 0}, InputError, "the degree"),
        ("x", LINE, {"tol": None}, InputError, "no tolerance"),
        ("x", LINE, {"tol": [1, 2]}, InputError, "2 tolerances"),
        ("exp(x)", {"x": (0, 700)}, {}, UnreachableError, "rescale"),
        (
            "solve(s = x + y*sin(s)/2, s, -3, 3)",
            SQUARE,
            {},
            UnreachableError,
            "root of an equation",
        ),
        pytest.param(
            "exp(3*(x + y + sign(x*y)/1e6))",
            SQUARE,
            {"tol": 1e-2},
            UnreachableError,
            "jumps",
            marks=long,
        ),
        pytest.param("sin(1e7*x)", UNIT, {}, UnreachableError, "10,000 intervals", marks=long),
    ],
)
def test_refusals_name_their_cause(formula, domain, options, error, cause):
    with pytest.raises(error, match=cause):
        kan.compile(formula, domain, **{"tol": 1e-3} | options)


@long
def test_the_tolerance_that_a_refusal_offers_is_met():
    with pytest.raises(UnreachableError, match="can be met") as refusal:
        kan.compile("exp(x)", LINE, 1e-18)
    tol = float(str(refusal.value).split()[-4])

    assert kan.compile("exp(x)", LINE, tol).certificate.error_bound <= tol < 1e-12


@long
@pytest.mark.usefixtures("shared")
def test_some_published_formulas():
    for case in published_formulas()[2::12]:
        model = kan.compile(case["formula"], case["domain"], case["tol"])
        points = probing_points(case["domain"], 300)

        error = abs(model(points)[:, 0] - exact_values(case, points)).max()
        assert error <= model.certificate.error_bound <= case["tol"], case["name"]


def test_the_command_writes_a_kan_and_its_drawing(cli, tmp_path):
    file, plot = tmp_path / "f.kan", tmp_path / "f.svg"
    request = "kan", "compile", "-x*y", "--on=x=-1:1", "--on=y=0:1"

    status, out, _ = cli(*request, "--tol=1e-9", "-o", file, "--plot", plot, "--json")

    assert (status, json.loads(out)["width"], json.loads(out)["evidence"]) == (
        0,
        [2, 2, 1],
        "proved",
    )
    assert kan.load(file)([[0.5, 0.25]]) == pytest.approx(-0.125, abs=1e-9)
    assert b"<svg" in plot.read_bytes()
    assert cli(*request, "--tol=1e-9")[1].startswith("proved: error <= ")
    assert cli(*request)[::2] == (2, "error: no tolerance is given; give --tol\n")
