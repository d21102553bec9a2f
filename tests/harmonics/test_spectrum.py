"""Spectra against moments of the sphere, quadrature, and each other."""

import json
import math

import numpy as np
import pytest
from long_run import quick_then_long
from scipy.integrate import lebedev_rule
from scipy.special import eval_legendre, ive

import netwright
from netwright import InputError, Layer, Network, UnreachableError, harmonics as h
from netwright.harmonics import analysis, circles
from netwright.harmonics.polynomials import envelope
from netwright.harmonics.projection import exact_components
from netwright.harmonics.targets import on_sphere


@pytest.fixture(autouse=True)
def _little_work(monkeypatch):
    monkeypatch.setattr(circles, "_WORK", 4e7)
    monkeypatch.setattr(analysis, "_SPREAD_WORK", 6e6)
    monkeypatch.setattr("netwright.harmonics.projection._MAX_ENTRIES", 2e6)


def shallow(weight, bias, outer, activation="relu", constant=0.0, **extra):
    hidden = Layer(np.array(weight, float), np.array(bias, float), activation, **extra)
    return Network([hidden, Layer(np.array([outer], float), np.array([constant]), "identity")])


def sphere(d, count, seed=3):
    points = np.random.default_rng(seed).normal(size=(count, d))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def lebedev_parts(function, degrees, at=None):
    """f_k in three dimensions by the addition theorem: its energy, or its values `at` points."""
    points, weights = lebedev_rule(59)
    points, weights = points.T, weights / weights.sum()
    masses = weights * function(points).ravel()
    cosines = np.clip((points if at is None else at) @ points.T, -1, 1)
    parts = np.array([(2 * k + 1) * eval_legendre(k, cosines) @ masses for k in degrees])
    return parts @ masses if at is None else parts


def exponential_energies(d, rate, top):
    k, order = np.arange(top + 1), d / 2 - 1
    factor = math.lgamma(d / 2) + order * math.log(2 / rate) + rate
    return np.exp(2 * (factor + np.log(ive(k + order, rate))) + h.log_dimension(d, k))


@pytest.mark.parametrize("d", [3, 100, 10_000])
def test_polynomials_follow_the_moments_of_the_sphere(d):
    found = h.spectrum("x1*x2*x3 + 2*x2^2", d, 4)

    variance = 4 * (3 / (d * (d + 2)) - 1 / d**2)
    expected = [4 / d**2, 0, variance, 1 / (d * (d + 2) * (d + 4)), 0]
    np.testing.assert_allclose(found.energies, expected, rtol=1e-14)
    assert found.evidence == "computed"


def test_the_sphere_itself_is_constant():
    found = h.spectrum("(x1^2 + x2^2 + x3^2)^3", 3, 6)

    assert found.energies.tolist() == [1, 0, 0, 0, 0, 0, 0]
    assert found.gamma1_lower == pytest.approx(2) == found.gamma1_upper


@pytest.mark.parametrize(
    "function",
    [
        "(x1 - 2*x2*x3 + 0.3)^4 - pi*x3^5/sqrt(2)",
        shallow([[1, 2, 0], [0, 1, -1], [0, 0, 0]], [0.3, -0.2, 1], [1, -2, 1], "tanh", 0.5),
        shallow([[1, 2, 0], [0, 1, -1]], [0.3, 0], [1, 2], ("cos", "square")),
        Network([Layer(np.array([[1.0, 2, 3]]), np.ones(1), "identity")]),
        lambda x: np.exp(x[:, 0] * x[:, 1] - x[:, 2]),
    ],
)
def test_components_are_those_of_the_addition_theorem(function):
    target, points = on_sphere(function, 3), sphere(3, 7)

    expected = lebedev_parts(target, range(5), points)
    for k in range(5):
        np.testing.assert_allclose(h.project(function, 3, k)(points), expected[k], atol=1e-9)
    if not callable(function) or isinstance(function, Network):
        found = h.spectrum(function, 3, 2).energies
        np.testing.assert_allclose(found, lebedev_parts(target, range(3)), atol=1e-9)


def test_projection_in_many_dimensions():
    points = sphere(1000, 5)
    eigenvalue = h.funk_hecke("exp", 1000, 3) * h.dimension(1000, 3)
    found = h.project("exp(0.6*x7 + 0.8*x900)", 1000, 3)(points)

    zonal = h.gegenbauer(1000, 3, 0.6 * points[:, 6] + 0.8 * points[:, 899])
    np.testing.assert_allclose(found, eigenvalue * zonal, rtol=1e-8)


def test_projection_by_least_squares_and_its_limit():
    points = sphere(30, 5)
    found = h.project(lambda x: np.exp(x[:, 0] / 10), 30, 1)(points)

    np.testing.assert_allclose(found, points[:, 0] / 10, atol=1e-4)
    with pytest.raises(UnreachableError, match="up to 2"):
        h.project(lambda x: np.exp(x[:, 0]), 30, 3)


@pytest.mark.long
@pytest.mark.parametrize("activation", ["relu", "leaky_relu", "step", "sigmoid"])
def test_a_shallow_network_is_what_great_circles_see(activation):
    random = np.random.default_rng(2)
    sizes = ((6, 8), 6, 6)
    network = shallow(*(random.normal(size=size) for size in sizes), activation, slope=-0.3)
    exact, sampled = h.spectrum(network, None, 5), circles.measure(on_sphere(network, 8), 5, random)

    assert not exact.standard_errors.any()
    assert np.all(abs(exact.energies - sampled.values[:6]) <= 4 * sampled.errors[:6])
    assert np.all(sampled.errors[:6] < 0.05 * exact.total_energy)
    assert exact.total_energy == pytest.approx(np.mean(network(sphere(8, 200_000)) ** 2), rel=0.01)


def test_many_units_are_summed_in_blocks_without_loss():
    random = np.random.default_rng(4)
    weight, outer = sphere(5, 700), random.normal(size=700)
    found = h.spectrum(shallow(weight, np.zeros(700), outer), None, 4).energies

    for k in (0, 1, 2, 4):
        kernel = h.dimension(5, k) * h.gegenbauer(5, k, weight @ weight.T)
        assert found[k] == pytest.approx(h.funk_hecke("relu", 5, k) ** 2 * outer @ kernel @ outer)


def test_huge_units_that_cancel_are_sampled_instead():
    network = shallow([[1, 0, 0], [1, 1e-8, 0]], [2, 2], [-1e8, 1e8])
    found = h.spectrum(network, None, 2)

    assert found.evidence == "estimated"
    assert found.energies[1] == pytest.approx(1 / 3, rel=0.03)


@pytest.mark.parametrize("formula", quick_then_long(["exp(8*x1)", "abs(x1 - 0.05)"], 1))
def test_standard_errors_cover_the_truth_and_are_not_idle(formula):
    if "exp" in formula:
        truth = exponential_energies(100, 8, 5)
    else:
        truth = h.spectrum(shallow([np.eye(100)[0]], [-0.05], [1], "abs"), None, 5).energies
    target = on_sphere(formula, 100)
    runs = [circles.measure(target, 5, np.random.default_rng(seed)) for seed in range(10)]

    scores = np.array([(run.values[:6] - truth) / run.errors[:6] for run in runs])
    assert abs(scores).max() < 4
    assert 0.5 < np.sqrt(np.mean(scores**2)) < 1.5
    assert max(abs(run.values[:6] - truth).max() for run in runs) < 0.02 * truth.sum()


@pytest.mark.parametrize("d", [2, 3, 10_000])
def test_a_kink_in_any_dimension(d):
    found, k = h.spectrum("abs(x2)", d, 6), np.arange(7)

    truth = h.funk_hecke("abs", d, k) ** 2 * np.exp(h.log_dimension(d, k))
    assert np.all(abs(found.energies - truth) <= 4 * found.standard_errors)
    assert 0.9 < found.gamma1_lower < 1.02
    assert found.gamma1_upper == math.inf


def test_a_large_constant_does_not_drown_the_rest():
    found = h.spectrum("1e6 + sin(x1)", 50, 2)

    assert found.energies[1] == pytest.approx(50 * h.funk_hecke("sin", 50, 1) ** 2, rel=0.03)


def test_a_deep_network_is_sampled_in_the_span_of_its_first_layer():
    w = sphere(200, 1)[0]
    first = Layer(np.array([w, -w]), np.zeros(2))
    network = Network([first, *shallow([[1, 1]], [0], [1], "square").layers])
    found = h.spectrum(network, None, 2)

    truth = h.spectrum("x1^2", 200, 2)
    assert np.all(abs(found.energies - truth.energies) <= 4 * found.standard_errors + 1e-30)
    assert found.gamma1_upper == pytest.approx(truth.gamma1_upper, rel=0.03)


def test_gamma1_of_one_unit_is_its_weight():
    w = sphere(30, 1)[0]
    found = h.spectrum(shallow([3 * w, -3 * w], [0, 0], [1, 1]), None, 10, tol=1e-9)

    assert found.gamma1_lower == pytest.approx(3) == found.gamma1_upper
    assert found.rkhs_norm == math.inf
    assert found.verdict.units == 2
    assert found.verdict.gamma1_budget == pytest.approx(3)
    assert found.spreads[4].linf_l2 == pytest.approx(math.sqrt(h.dimension(30, 4)))


def test_gamma1_brackets_that_of_a_zonal_harmonic():
    found = h.spectrum("(10*x1^2 - 1)/9", 10, 4)

    assert found.gamma1_lower < h.zonal_gamma1(10, 2) < found.gamma1_upper < math.inf
    ratio = found.rkhs_norm / h.zonal_gamma1(10, 2)
    assert found.spread.l2_l1 == pytest.approx(ratio, rel=0.02)


@pytest.mark.parametrize("sampled", [False, True])
def test_an_odd_part_makes_gamma1_infinite(sampled):
    cubic = h.spectrum("x1^2 + 1e-6*x1*x2*x3", 5, 2, circles=sampled)
    linear = h.spectrum("x1^2 + x2", 5, 2, circles=sampled)

    assert cubic.gamma1_lower == cubic.gamma1_upper == linear.gamma1_upper == math.inf
    assert 0 < linear.gamma1_lower < math.inf


def test_the_width_is_maureys_and_the_budget_is_tight_for_a_monomial():
    d, formula = 6, "x1*x2*x3*x4*x5*x6"
    norm = math.prod(range(d, d + 12, 2)) ** -0.5
    found = h.spectrum(formula, d, 6, tol=norm / 10)

    maurey = (found.gamma1_upper**2 / d - norm**2) / (norm / 10) ** 2
    assert found.verdict.units <= math.ceil(maurey) + 2
    assert found.spread.linf_l2 == pytest.approx(6.0**-3 / norm, rel=1e-4)
    budget = 0.9 * norm**2 * math.sqrt(h.dimension(d, 6)) / 6.0**-3
    assert found.verdict.weight_budget == pytest.approx(budget)


def test_the_verdict_knows_the_easy_and_the_unresolved():
    assert h.spectrum("1 + x1/100", 9, 2, tol=0.01).verdict.units == 0
    assert h.spectrum("1 + x1", 9, 2, tol=0.01).verdict.units == 2
    assert h.spectrum("abs(x1)", 9, 2, tol=1e-3).verdict.units is None
    odd = h.spectrum("x1*x2*x3", 3, 3, tol=0.01).verdict
    assert "biases" in odd.construction
    assert odd.gamma1_budget == math.inf


def test_units_that_cancel_in_all_low_degrees_are_not_taken_for_nothing():
    angles = np.pi * np.arange(600) / 600
    weight = np.column_stack([np.cos(angles), np.sin(angles)])
    network = shallow(weight, np.zeros(600), (-1) ** np.arange(600), "abs", 100.0)
    found = h.spectrum(network, tol=1e-6)

    assert np.std(network(sphere(2, 1000))) > 1e-3
    assert found.verdict.units is None
    assert found.gamma1_upper >= 600  # each kink takes its own weight


def test_the_late_degrees_of_parallel_units_add_up():
    one = h.spectrum(shallow([[1, 0, 0, 0, 0]], [0], [1], "step"), tol=0.05)
    many = h.spectrum(
        shallow([[1, 0, 0, 0, 0]] * 600, [0] * 600, [1 / 600] * 600, "step"), tol=0.05
    )

    assert many.total_energy == pytest.approx(0.5) == one.total_energy
    assert (many.verdict.units or math.inf) >= one.verdict.units


@pytest.mark.parametrize("d", [2, 3, 30])
def test_the_envelope_holds_all_later_polynomials(d):
    t = np.linspace(-1, 1, 201)

    largest = abs(h.gegenbauer(d, np.arange(17, 60)[:, None], t)).max(axis=0)
    assert np.all(largest <= envelope(d, 17, t) + 1e-12)
    assert d == 2 or envelope(d, 17, t)[100] < 0.25


def test_a_constant_neither_hides_the_rest_nor_costs_weight():
    plain, lifted = (h.spectrum(f"{c} + abs(x1)", 10, 0, tol=1e-3).verdict for c in (0, 1e9))

    assert plain.units is lifted.units is None
    assert lifted.weight_budget == pytest.approx(plain.weight_budget, rel=0.05)


def test_the_sampled_energy_of_later_degrees_errs_upwards():
    exact = h.spectrum(shallow([np.eye(20)[0]], [-0.05], [1], "abs"))
    target, later = on_sphere("abs(x1 - 0.05)", 20), exact.total_energy - exact.energies.sum()

    for seed in range(3):
        assert 1 <= circles.measure(target, 8, np.random.default_rng(seed)).beyond / later < 1.5


@pytest.mark.parametrize("scale", [1e-100, 1e90])
def test_tiny_and_huge_functions_are_sampled_alike(scale):
    plain, scaled = (h.spectrum(f"{c}*abs(x1)", 10, 2) for c in (1, scale))

    np.testing.assert_allclose(scaled.energies / scale**2, plain.energies, rtol=0.01, atol=1e-12)
    assert scaled.standard_errors[2] / scale**2 == pytest.approx(plain.standard_errors[2], rel=0.2)


@pytest.mark.parametrize(("formula", "d"), [("x1^2 + x1^10", 10_000), ("x1^100", 1_000_000)])
def test_gamma1_of_a_polynomial_counts_its_faintest_degrees(formula, d):
    assert 1 <= h.spectrum(formula, d).gamma1_upper < math.inf  # γ₁ is at least the largest value


def test_a_width_is_given_in_the_largest_dimension():
    assert h.spectrum("x1*x2", 1_000_000, tol=1e-7).verdict.units > 2


@pytest.mark.parametrize("seed", range(6))
def test_sup_bounds_of_polynomial_components_hold(seed):
    random = np.random.default_rng(seed)
    d = random.integers(2, 6)
    terms = ["*".join(f"x{i + 1}" for i in random.integers(d, size=n)) for n in (2, 2, 3, 4, 4, 5)]
    target = on_sphere("+".join(f"{random.normal():.2f}*{term}" for term in terms), d)
    parts = exact_components(target, 5)

    largest = abs(parts(target.reduce(sphere(d, 20_000)))).max(axis=1)
    assert np.all(largest <= parts.sup_bounds() * (1 + 1e-12))
    assert parts.sup_bounds()[1] <= 1.01 * largest[1]


def test_the_command_prints_json_draws_and_repeats_itself(cli, tmp_path):
    arguments = ("spectrum", "-exp(x1)*x2", "--dim", 20, "--tol", 0.1, "--json")
    status, output, _ = cli(*arguments, "--plot", tmp_path / "s.png")
    facts = json.loads(output)

    assert status == 0
    assert len(facts["energies"]) == len(facts["standard_errors"]) == 9
    assert facts["gamma1_upper"] is None
    assert facts["evidence"] == facts["verdict"]["evidence"] == "estimated"
    assert (tmp_path / "s.png").stat().st_size > 10_000
    assert json.loads(cli(*arguments)[1])["energies"] == facts["energies"]
    assert json.loads(cli(*arguments, "--seed", 1)[1])["energies"] != facts["energies"]


@pytest.mark.long
def test_the_command_leads_with_a_width_that_was_built(cli):
    lines = cli("spectrum", "x1*x2", "--dim", 1_000_000, "--tol", 2e-7)[1].splitlines()
    first, second = lines[lines.index("for an L2 error of 2e-07 with one hidden layer:") + 1 :][:2]

    assert "ReLUs suffice: built, with an estimated error" in first
    assert int(first.split()[0]) < 20
    assert "guaranteed" in second


@pytest.mark.long
def test_the_verdict_gives_the_guarantee_and_a_network_that_meets_the_tolerance(cli):
    verdict = json.loads(cli("spectrum", "x1*x2*x3", "--dim", 100, "--tol", 1e-4, "--json")[1])[
        "verdict"
    ]
    network = netwright.separation.shallow_on_sphere("x1*x2*x3", 100, tol=1e-4).network
    points = sphere(100, 100_000)
    error = np.sqrt(np.mean((network(points)[:, 0] - points[:, :3].prod(axis=1)) ** 2))

    assert verdict["built"]["units"] == network.units < 40
    assert verdict["units"] == h.spectrum("x1*x2*x3", 100, tol=1e-4).verdict.units > 10**8
    assert error == pytest.approx(verdict["built"]["error"], rel=0.1)


@pytest.mark.long
def test_a_trial_that_falls_short_is_not_said_to_suffice(cli):
    verdict = json.loads(cli("spectrum", "x1*x2", "--dim", 9, "--tol", 1e-9, "--json")[1])[
        "verdict"
    ]

    assert not verdict["built"]["meets_tol"]
    assert verdict["built"]["error"] > 1e-9
    assert verdict["units"] > 10**9


@pytest.mark.long
def test_the_command_reads_a_network_and_builds_one(cli, tmp_path):
    path = tmp_path / "shallow.onnx"
    status, output, _ = cli("spectrum", "x1*x2", "--dim", 12, "--tol", 0.01, "-o", path)
    points = sphere(12, 20_000)

    assert (status, "suffice" in output) == (0, True)
    assert np.std(netwright.load(path)(points)[:, 0] - points[:, 0] * points[:, 1]) < 0.01
    energies = json.loads(cli("spectrum", path, "--json")[1])["energies"]
    assert energies[2] == pytest.approx(1 / (12 * 14), rel=0.1)
    assert "12 inputs" in cli("spectrum", path, "--dim", 5)[2]


@pytest.mark.parametrize(
    ("formula", "d", "cause"),
    [
        ("x1", 1, "from 2"),
        ("x1*x11", 10, "x11 is past x10"),
        ("x1*y", 10, "unknown variable y"),
        ("1/x1", 10, "changes sign"),
        ("log(x1)", 10, "x1=-1"),
        ("1/(1 - x1)", 10, "x1=1"),
        ("1/((x1 - 0.3)^2 + x2^2)", 10, "x1=0.3"),
        ("sqrt(x1 + x2 + 1.41)", 10, "at least 0"),
        ("tan(2*x1)", 10, "denominator"),
        ("exp(1000*x1)", 10, "not finite"),
    ],
)
def test_bad_input_gets_its_cause(cli, formula, d, cause):
    status, output, message = cli("spectrum", formula, "--dim", d)

    assert (status, output) == (2, "")
    assert cause in message


@pytest.mark.parametrize("formula", ["1/(1.5 - x1 - x2)", "sqrt(1 - x1^2 - x2^2)", "1/exp(40*x1)"])
def test_what_fails_only_off_the_sphere_is_accepted(formula):
    assert on_sphere(formula, 5)(sphere(5, 3)).min() > 0


def test_points_and_callables_are_checked():
    with pytest.raises(InputError, match=r"points\[1\] is off the unit sphere"):
        h.project("x1", 2, 1)([[1, 0], [1, 1]])
    with pytest.raises(InputError, match="shape"):
        h.spectrum(lambda x: x, 3)
