"""Networks sampled on the cube and on the sphere, against errors measured apart from them."""

import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from long_run import quick_then_long
from scipy.integrate import quad

import netwright
from netwright import InputError, Layer, Network, UnreachableError
from netwright.separation.sampling.cube import CubeFunction, barron_constants, shallow_on_cube
from netwright.separation.sampling.measures import Draws
from netwright.separation.sampling.problem import LeastSquares, Problem
from netwright.separation.sampling.sphere import shallow_on_sphere

FORMS = np.random.default_rng(1).normal(size=(30, 2))


@pytest.fixture(autouse=True)
def _small_grids(monkeypatch):
    monkeypatch.setattr("netwright.harmonics.projection._MAX_ENTRIES", 8e6)


def bell(d):
    return "exp(-(" + "+".join(f"x{k + 1}^2" for k in range(d)) + f")/{d})"


def points_for(build, d, count):
    random = np.random.default_rng(7)
    if build is shallow_on_cube:
        return random.uniform(-1, 1, (count, d))
    x = random.normal(size=(count, d))
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def distance(network, function, x):
    first, last = network.layers
    values = np.maximum(x @ first.weight.T + first.bias, 0) @ last.weight[0] + last.bias
    return np.sqrt(np.mean((values - function(x)) ** 2))


@pytest.mark.parametrize(
    ("formula", "transform"),
    [
        ("3*exp(-2*(x1-1)^2)", lambda w: 3 * np.exp(-w * w / 8) / np.sqrt(8 * np.pi)),
        ("exp(-x1^2)*exp(-x1^2)", lambda w: np.exp(-w * w / 8) / np.sqrt(8 * np.pi)),
        ("1/(4+x1^2)", lambda w: np.exp(-2 * w) / 4),
        ("(1+x1^2)^-2", lambda w: (1 + w) * np.exp(-w) / 4),
        ("sech(2*x1)", lambda w: 1 / (4 * np.cosh(np.pi * w / 4))),
    ],
)
def test_constants_are_the_moments_of_the_textbook_transforms(formula, transform):
    found = barron_constants(formula, 3)
    moments = [2 * quad(lambda w, s=s: w**s * transform(w), 0, 60)[0] for s in range(3)]
    np.testing.assert_allclose([found.v0, found.v1, found.v2], moments, rtol=1e-8)


def test_constants_and_widths_in_many_variables():
    found, mean = barron_constants(bell(100), 100), np.sqrt(4 / (100 * np.pi))
    assert (found.v1, found.v2) == pytest.approx((100 * mean, 2 + 9900 * mean**2))
    waves = barron_constants("sin(x1)^2 + cos(x1)^2 + 2*cos(3*x1 - x2) + 5*x3", 3)
    assert (waves.v1, waves.v2) == pytest.approx((13, 32))
    plain = barron_constants("cos(2*x1)", 1)
    assert [plain.sufficient_width(0.125, a) for a in ("relu", "sigmoid", "cos")] == [
        1026,
        1024,
        64,
    ]


@pytest.mark.parametrize(
    "formula",
    [
        "exp(-(x1-x2+0.3)^2-x2^2)*cos(3*x1+1) - sech(2*x2-1)^2",
        "1/sqrt(2+x1+x1^2+x1*x2+x2^2) + 1/(-1-x2^2)",
        "tanh(x1-2*x2)*sin(x2) + x1^3",
        "exp(x1/2-x2^2)",
    ],
)
@pytest.mark.parametrize("order", [0, 2])
def test_the_transform_inverts_to_the_formula(formula, order):
    """Order 2 weights by the squared frequency, so it is compared on second differences."""
    target, count = CubeFunction(formula, 2), 40_000
    measure = target.transform(order)
    draws = Draws(np.zeros((count, 2)), np.zeros(count), np.zeros(count), np.random.default_rng(0))
    measure.add_to(draws, np.arange(count), np.full(count, order))
    x, stencil = (
        np.array([[-0.5, 0.8], [0.2, 0.1], [0.9, -0.6]]),
        [1, -2, 1] if order else [0, 0, 1],
    )
    terms = np.cos(draws.frequencies @ x.T + draws.phases[:, None]) @ stencil
    terms *= measure.moments[order] / draws.lengths**order
    assert abs(terms.mean() - target(x) @ stencil) < 5 * terms.std() / np.sqrt(count)


@pytest.mark.parametrize("d", quick_then_long([10, 100], 1))
@pytest.mark.parametrize("build", [shallow_on_cube, shallow_on_sphere])
def test_sampled_networks_converge_like_one_over_root_n(build, d):
    formula = bell(d) if build is shallow_on_cube else "x1*x2*x3 + x1*x4/5 + x2 + 1"
    few = [build(formula, d, units=34, refit=False, seed=seed).error for seed in range(3)]
    many = build(formula, d, units=2050, refit=False).error
    slope = np.log(many / np.sqrt(np.mean(np.square(few)))) / np.log(64)
    assert slope == pytest.approx(-0.5, abs=0.08)


@pytest.mark.long
@pytest.mark.parametrize("activation", ["relu", "sigmoid", "cos"])
def test_the_sufficient_width_suffices(activation):
    formula, x = "sin(2*x1-x2)/(1+x2^2)", points_for(shallow_on_cube, 2, 500)
    units = barron_constants(formula, 2).sufficient_width(0.25, activation) + 500
    network = shallow_on_cube(formula, 2, units=units, refit=False, activation=activation).network
    first, last = network.layers
    sigma = {"relu": lambda z: z.clip(0), "sigmoid": lambda z: (1 + np.tanh(z / 2)) / 2}
    hidden = sigma.get(activation, np.cos)(x @ first.weight.T + first.bias)
    misses = hidden @ last.weight[0] + last.bias - np.sin(x @ [2, -1]) / (1 + x[:, 1] ** 2)
    assert (first.activation, network.units) == (activation, units)
    assert np.sqrt(np.mean(misses**2)) < 0.125


@pytest.mark.parametrize("build", [shallow_on_cube, shallow_on_sphere])
def test_a_refit_helps_and_its_error_is_what_onnxruntime_sees(build, tmp_path):
    plain, fitted = (build("cos(3*x1-x3)", 4, units=80, refit=r) for r in (False, True))
    netwright.save(fitted.network, tmp_path / "n.onnx")
    session, x = onnxruntime.InferenceSession(tmp_path / "n.onnx"), points_for(build, 4, 20_000)
    misses = session.run(None, {session.get_inputs()[0].name: x})[0][:, 0] - np.cos(
        x @ [3, 0, -1, 0]
    )
    assert fitted.error < plain.error / 3
    assert abs(np.sqrt(np.mean(misses**2)) - fitted.error) < 6 * fitted.standard_error
    assert fitted.standard_error < 0.03 * fitted.error
    assert (fitted.method, fitted.network.units, fitted.network.certificate) == (
        "refitted",
        80,
        None,
    )
    assert build("cos(3*x1-x3)", 4, units=80).error == fitted.error


@pytest.mark.long
@pytest.mark.parametrize(
    ("build", "formula", "function", "d", "tol", "most"),
    quick_then_long(
        [
            (shallow_on_sphere, "x1*x2*x50", lambda x: x[:, 0] * x[:, 1] * x[:, 49], 100, 2e-4, 30),
            (shallow_on_sphere, None, lambda x: np.prod(x @ FORMS, axis=1), 30, 0.15, 20),
            (shallow_on_cube, "sin(x1*x9)", lambda x: np.sin(x[:, 0] * x[:, 8]), 20, 0.02, 16),
            (shallow_on_cube, None, lambda x: np.tanh(x.sum(1)), 10, 0.02, 12),
        ],
        2,
    ),
)
def test_a_tolerance_is_met_by_few_units(build, formula, function, d, tol, most):
    found = build(formula or function, d, tol=tol)
    seen = distance(found.network, function, points_for(build, d, 40_000))
    assert found.error + 3 * found.standard_error <= tol
    assert seen == pytest.approx(found.error, rel=0.1)
    assert found.network.units <= most


def test_a_network_is_found_again_from_its_own_units():
    first = Layer(FORMS.T, np.array([0.3, -0.2]))
    network = Network((first, Layer(np.array([[2.0, -1.0]]), np.ones(1), "identity")))
    found = shallow_on_sphere(network, tol=1e-4).network
    assert found.units == 4
    x = points_for(shallow_on_sphere, 30, 1000)
    assert distance(found, lambda x: (x @ FORMS + first.bias).clip(0) @ [2, -1] + 1, x) < 1e-6


def test_plain_sampling_meets_a_tolerance_or_gives_the_width():
    assert shallow_on_sphere("x1*x2", 10, tol=0.02, refit=False).error < 0.02
    with pytest.raises(UnreachableError, match=r"takes about \d\.?\d?e\+09"):
        shallow_on_sphere("x1*x2", 10, tol=1e-5, refit=False)
    with pytest.raises(UnreachableError, match=r"up to 6 units .* estimated L2 error of 0\.\d"):
        shallow_on_cube("sin(9*x1)", 2, tol=1e-3, units=6)


def test_growing_and_pruning_agree_with_direct_least_squares():
    random = np.random.default_rng(0)
    x, units = random.uniform(-1, 1, (500, 3)), random.normal(size=(12, 4)) * [1, 1, 1, 0.2]
    y = np.sin(3 * x[:, 0]) * x[:, 1]
    problem = Problem(3, np.arange(3), lambda count: (x, y), random)

    def error(chosen):
        table = np.column_stack([np.ones(500), x, problem.hidden(units[list(chosen)], x)])
        return np.sqrt(np.linalg.lstsq(table, y)[1][0] / 500)

    fit = LeastSquares(problem, units, 500)
    grown = fit.grow(0, 5)
    for k in range(5):
        assert grown[k] == min(
            set(range(12)) - set(grown[:k]), key=lambda j: error([*grown[:k], j])
        )
    kept, left = fit.prune(grown, 4, 0)
    assert left == pytest.approx(error(kept))
    assert left == pytest.approx(min(error(np.delete(grown, k)) for k in range(5)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: barron_constants("x1 + sin(x1*x2)", 2), r"known for sin\(x1\*x2\);"),
        (lambda: barron_constants("exp(x1*x2)", 2), "no Fourier transform"),
        (lambda: barron_constants("sqrt(x1)^2", 2), "sqrt"),
        (lambda: barron_constants("cos(1e200*x1)", 2), "overflow"),
        (lambda: barron_constants("x3", 2), "x3"),
        (lambda: shallow_on_cube(np.sum, 2, units=9), "one value for each"),
        (lambda: shallow_on_cube(Network([Layer([[1.0] * 3], [0.0])]), 2, units=9), "has 3 inputs"),
        (lambda: shallow_on_cube(lambda x: x[:, 0] * np.inf, 2, units=9), "not finite"),
        (lambda: shallow_on_cube(lambda x: x[:, 0], 2, units=9, refit=False), "only a formula"),
        (lambda: shallow_on_cube("x1", 2, units=9, activation="tanh"), "activation"),
        (lambda: shallow_on_cube("x1", 2), "give `units`"),
        (lambda: shallow_on_sphere("x1", 1, units=9), "dimension"),
        (lambda: shallow_on_sphere("x1", 3, units=2), "units"),
        (lambda: shallow_on_sphere("x1", 3, units=10**9), "limit"),
        (lambda: shallow_on_sphere("x1", 3, tol=0), "tolerance"),
        (lambda: shallow_on_sphere("x1", 3, tol=1, seed=-1), "seed"),
        (lambda: shallow_on_sphere("x1", 3, tol=1, refit=False, greedy=True), "greedy"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.long
def test_the_example_catches_the_zonal_harmonic_and_not_the_spread_one(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "figure.png"), "--small"])
    script = Path(__file__).parents[2] / "examples" / "sampled_shallow.py"
    shares = runpy.run_path(str(script))["shares"]

    assert (tmp_path / "figure.png").stat().st_size > 10_000
    assert shares["zonal"][-1] < 0.5 < 0.8 < shares["spread"][-1]
