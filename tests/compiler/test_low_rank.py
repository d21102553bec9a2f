"""Long formulas in few variables are built through a low-rank form, which their proofs cover."""

import itertools

import numpy as np
import pytest
from oracles import Reference, run_onnx

import netwright
from netwright.checker import check
from netwright.compiler import low_rank
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges

SQUARE = {"x": (-0.5, 0.5), "y": (-0.5, 0.5)}


@pytest.fixture(autouse=True)
def without_rivals(monkeypatch):
    """One hidden layer of ridges can be smaller still at these tolerances."""
    monkeypatch.setattr("netwright.compiler.search.CONSTRUCTIONS", ())


def charges(count, names="xy", seed=0):
    random = np.random.default_rng(seed)
    terms = []
    for direction in random.normal(size=(count, len(names))):
        place = direction * random.uniform(4, 8) / np.linalg.norm(direction)
        squares = " + ".join(f"({v}{-a:+.2f})^2" for v, a in zip(names, place, strict=True))
        terms.append(f"{random.uniform(0.5, 2):.2f}/sqrt({squares})")
    return " + ".join(terms)


def gaussians(count):
    rows = np.random.default_rng(1).uniform(-1, 1, (count, 3))
    return "0" + "".join(f"{c:+.2f}*exp(-((x{a:+.2f})^2 + (y{b:+.2f})^2)/3)" for a, b, c in rows)


def errors_of(network, formulas, box, path):
    """Onnxruntime's values less mpmath's, and the latter, once the checker accepts the file."""
    netwright.save(network, path)
    assert list(check(path).formulas) == formulas
    lo, hi = np.array(list(box.values())).T
    inner = np.random.default_rng(0).uniform(lo, hi, (30, len(box)))
    points = np.vstack([list(itertools.product(*box.values())), inner]).astype(network.dtype)
    references = [Reference(formula, box) for formula in formulas]
    exact = np.array([[float(each.precise(p)) for each in references] for p in points])
    return points, run_onnx(path, points) - exact, exact


def surrogates(network):
    return network.certificate.proof.count('"rule":"surrogate"')


def test_a_sum_of_charges_is_proved_in_far_fewer_units(tmp_path, monkeypatch):
    formula = charges(10)
    network = netwright.compile(formula, SQUARE, 1e-4)
    _, errors, _ = errors_of(network, [formula], SQUARE, tmp_path / "f.onnx")
    monkeypatch.setattr(low_rank, "_is_long", lambda *_: False)

    assert surrogates(network) == 1
    assert 2e-5 < abs(errors).max() <= network.certificate.error_bound <= 1e-4
    assert network.units < 0.75 * netwright.compile(formula, SQUARE, 1e-4).units


@pytest.mark.parametrize("formula", ["exp(-x^2/2)*sin(3*y)", "x*y/(3 + x + y)"])
def test_a_short_formula_is_not_put_on_a_grid(formula, monkeypatch):
    monkeypatch.setattr(low_rank, "_tucker", None)

    assert netwright.compile(formula, SQUARE, 1e-4).certificate.error_bound <= 1e-4


@pytest.mark.long
@pytest.mark.parametrize(
    ("formula", "box", "tol", "options"),
    [
        (gaussians(14), SQUARE, 1e-4, {}),
        (charges(12), {"x": (0.0, 0.1), "y": (-0.1, 0.0)}, 1e-9, {}),
        (charges(20, "xyz"), dict.fromkeys("zyx", (0.0, 0.5)), 3e-4, {}),
        (f"sin(x/2)/x*({charges(10)})", SQUARE, 1e-4, {}),
        (charges(10), SQUARE | {"unused": (2.0, 3.0)}, 1e-4, {"dtype": "float32"}),
        (charges(10), SQUARE, 1e-4, {"side": "lower"}),
        (charges(10), SQUARE, None, {"rtol": 3e-5}),
        (charges(10), SQUARE, 1e-4, {"where": "x^2 + y^2 <= 0.25"}),
        (charges(10), SQUARE, 1e-4, {"depth": 2}),
        (charges(10), SQUARE, 1e-4, {"width": 8}),
    ],
    ids=[
        "gaussians",
        "fine",
        "three",
        "limit",
        "float32",
        "side",
        "rtol",
        "where",
        "depth",
        "width",
    ],
)
def test_every_option_keeps_its_claim(formula, box, tol, options, tmp_path):
    network = netwright.compile(formula, box, tol, **options)
    points, errors, exact = errors_of(network, [formula], box, tmp_path / "f.onnx")
    if "where" in options:
        errors = errors[(points**2).sum(axis=1) <= 0.25]

    assert surrogates(network) == 1
    assert (abs(errors) <= (tol or options["rtol"] * exact)).all()
    assert "side" not in options or errors.max() <= 0
    assert network.depth <= options.get("depth", 99)
    assert network.width <= options.get("width", 999)


@pytest.mark.long
def test_only_the_long_ones_of_several_outputs_are_replaced(tmp_path):
    formulas, tols = [charges(10), "abs(x - y)", charges(10, seed=1)], [1e-4, 1e-9, 2e-4]
    network = netwright.compile(formulas, SQUARE, tols)
    _, errors, _ = errors_of(network, formulas, SQUARE, tmp_path / "f.onnx")

    assert surrogates(network) == 2
    assert (abs(errors).max(axis=0) <= tols).all()


def test_a_value_that_overflows_on_the_second_grid_alone_gives_no_form():
    box = dict.fromkeys("xy", (-1, 1))  # x = 1/2 is a node of degree 3, and not of degree 16
    root = Formula.parse("x^3*y^3 + exp(800*exp(-1e9*(x - 0.5)^2))", box).root

    with np.errstate(all="ignore"):
        assert low_rank._tucker(root, Ranges(box), 1e-6, 1e9) is None


@pytest.mark.long
def test_a_spike_that_the_grid_misses_is_built():
    spike = "exp(-1e5*((x - 0.3137)^2 + (y - 0.2)^2))/50"
    formula, peak = f"{charges(5)} + {spike}", np.array([0.3137, 0.2])
    network = netwright.compile(formula, SQUARE, 1e-3)

    assert abs(network(peak[None]).item() - Reference(formula, SQUARE).precise(peak)) <= 1e-3
