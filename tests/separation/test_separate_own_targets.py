"""The user's own r, w and v, and the user's own profile, against independent computations."""

import json
from fractions import Fraction

import mpmath
import numpy as np
import onnxruntime
import pytest
from long_run import quick_then_long
from scipy import signal, special

from netwright.errors import InputError
from netwright.separation import HardTarget, separate, shallow_bound
from netwright.separation.families import deep
from netwright.separation.families.daniely import tails
from netwright.separation.families.profiles import fit_profile

OSCILLATIONS = [
    {"r": 20, "w": [0.9, -1.4, 0.6], "v": [0.3, 0.5, -1.1]},
    {"r": 20, "w": [1, 1e-6, 1e-3], "v": 0},
    {"r": -15, "w": 2, "v": -1},
    {"r": 12, "w": [1, 0.5, 0.1], "v": 0},
    {"r": 0.02, "w": [1, 1, 0], "v": 0},
    {"r": 900, "w": 1, "v": [1e-4, -1e-9, 0]},
]
PROFILES = {
    "abs(sin(9*z))": lambda z: abs(np.sin(9 * z)),
    "cos(-37*z)": lambda z: np.cos(37 * z),
    "sin(-21.3*z)": lambda z: np.sin(-21.3 * z),
    "100 + sqrt(1 - z^2)*cos(d*z)": None,
    "where(z > 0.1, 1, z)": lambda z: np.where(z > 0.1, 1, z),
    "sin(20*z)/z": lambda z: 20 * np.sinc(20 * z / np.pi),
}


def profile_of(text, d):
    return PROFILES[text] or (lambda z: 100 + np.sqrt(1 - z * z) * np.cos(d * z))


def law_of_the_phase(r, w, v, step):
    """The masses of r·(v·x + w·relu(x)) on a lattice, from a fine rule in x and an FFT."""
    x = (np.arange(-(2**18), 2**18) + 0.5) / 2**13
    weights, total, first = 1.5 * np.sinc(x) ** 4 / 2**13, np.ones(1), 0
    for w_k, v_k in zip(np.broadcast_to(w, 3), np.broadcast_to(v, 3), strict=True):
        places = np.rint(r * (v_k * x + w_k * x.clip(0)) / step).astype(int)
        total = signal.fftconvolve(total, np.bincount(places - places.min(), weights))
        first += places.min()
    return (first + np.arange(len(total))) * step, total


@pytest.mark.parametrize("given", quick_then_long(OSCILLATIONS[:5], 1))
def test_the_oscillatory_error_lies_just_above_its_quadrature(given):
    plan = deep.design(HardTarget("oscillatory", 3, **given), 0.1)
    turns, masses = law_of_the_phase(**given, step=min(0.004, abs(given["r"]) / 1000))
    values = plan.outer(turns / deep._phase(plan.target)[0]) @ [1, 1j]
    exact = np.sqrt(masses @ abs(values - np.exp(2j * np.pi * turns)) ** 2)

    assert 0.85 * plan.error < exact <= plan.error <= 0.1


def saved_error(cli, path, family, dim, options, function):
    """The command's facts, and the mean squared error in onnxruntime with its noise."""
    status, out, _ = cli("separate", family, "--dim", dim, *options, "-o", path, "--json")
    points = HardTarget(family, dim).sample(4000, seed=3)
    session = onnxruntime.InferenceSession(path)
    values = np.vstack([session.run(None, {"input": x})[0] for x in np.split(points, 20)])
    losses = abs(values @ [1, 1j][: values.shape[1]] - function(points)) ** 2
    assert status == 0
    return json.loads(out), losses.mean(), 4 * losses.std() / np.sqrt(len(losses))


@pytest.mark.parametrize("given", quick_then_long(OSCILLATIONS, 1))
def test_the_saved_oscillatory_network_keeps_its_error(cli, tmp_path, given):
    r, w, v = (np.array(given[name]) for name in "rwv")
    options = [f"--{name}={','.join(map(str, np.ravel(given[name])))}" for name in "rwv"]

    def function(x):
        return np.exp(2j * np.pi * r * (v * x + w * x.clip(0)).sum(axis=1))

    path, options = tmp_path / "f.onnx", [*options, "--tol", 0.2]
    facts, square, noise = saved_error(cli, path, "oscillatory", 3, options, function)

    assert facts["evidence"] == "proved"
    assert square - noise <= facts["error"] ** 2 <= 0.2**2
    assert abs(square - facts["sampled_error"] ** 2) <= 1.5 * noise


def test_rounding_is_bounded_where_the_sum_has_both_signs():
    target = HardTarget("oscillatory", 3, **OSCILLATIONS[0])
    plan, points = deep.design(target, 0.1), target.sample(200)
    knots, heights = plan.outer.knots, plan.outer.values[:, 0]
    scales, errors = deep._phase(target)[1], []
    for point, value in zip(points, plan.network()(points)[:, 0], strict=True):
        pairs = zip(scales, point, strict=True)
        z = sum(Fraction(row[int(x < 0)]) * Fraction(abs(x)) for row, x in pairs)
        k = np.clip(np.searchsorted(knots, float(z)), 1, len(knots) - 1)
        a, b, p, q = map(Fraction, (*knots[k - 1 : k + 1], *heights[k - 1 : k + 1]))
        errors.append(float(Fraction(value) - p - (q - p) * (min(max(z, a), b) - a) / (b - a)))
    bound = deep.output_rounding(plan.outer, None, deep._setting(target, 0.1).law, target)[0]

    assert 0 < np.sqrt(np.mean(np.square(errors))) < bound < 1e-6


def test_the_tube_bound_is_above_the_windows_that_an_fft_finds():
    r, w, v = 10, np.array([1.2, -3, 0.3, 9]), np.array([0.5, 1, -2, 0])
    x, windows = (np.arange(2**16) - 2**15 + 0.5) / 512, []
    for w_k, v_k in zip(w, v, strict=True):
        wave = np.exp(2j * np.pi * r * (v_k * x + w_k * x.clip(0)))
        energy = np.fft.fftshift(abs(np.fft.fft(np.sinc(x) ** 2 * wave)) ** 2)
        sums = np.cumsum(energy) / energy.sum()
        windows.append((sums[512:] - sums[:-512]).max())
    most = np.prod(windows) / min(windows)
    share = 1 - shallow_bound("oscillatory", 4, 1, r=r, w=w, v=v).error_at_least ** 2

    assert most <= share < 2.5 * most


def test_the_published_targets_are_instances_of_the_general_ones():
    own = separate("oscillatory", 3, 0.3, r="d^2", w=[1, 1, 1], v="0*k")
    published = separate("oscillatory", 3, 0.3)
    assert (own.deep, own.bound_at(3, 1)) == (published.deep, published.bound_at(3, 1))
    assert [each.holds for each in published.conditions] == [True] * 3

    own = separate("inner-product", 3, 0.3, profile=lambda z: np.sin(27 * np.pi * z), budget=1)
    published = separate("inner-product", 3, 0.3, budget=1)
    assert own.deep.widths == published.deep.widths
    assert own.shallow.error_at_least == pytest.approx(published.shallow.error_at_least)


@pytest.mark.parametrize(
    ("given", "holds"),
    [
        ({"r": 0.5}, [False, False, False]),
        ({"r": 99}, [True, False, False]),
        ({"r": 99, "gamma": 0.9}, [True, True, True]),
        ({"w": "where(k <= 7, 1, 0.5)"}, [True, True, False]),
        ({"w": "where(k <= 8, -1, 0.5)"}, [True, True, True]),
        ({"w": 0, "v": 1}, [True, False, False]),
        ({"r": "d^2.5", "w": "1/sqrt(d)"}, [True, True, True]),
    ],
)
def test_each_condition_of_theorem_3_3_can_fail(given, holds):
    found = separate("oscillatory", 10, 0.1, bounds_only=True, **given)

    assert [each.holds for each in found.conditions] == holds


def on_the_sphere(d, count=2**15):
    """A midpoint rule in the angle, for the law of ⟨x, y⟩."""
    angles = np.pi * (np.arange(count) + 0.5) / count
    weights = np.sin(angles) ** (d - 2)
    return np.cos(angles), weights / weights.sum()


@pytest.mark.long
@pytest.mark.parametrize(("text", "d"), list(zip(PROFILES, [5, 4, 3, 2, 4, 30], strict=True)))
def test_distances_to_polynomials_lie_just_below_those_of_least_squares(text, d):
    z, weights = on_the_sphere(d)
    basis = np.linalg.qr(np.polynomial.chebyshev.chebvander(z, 23) * np.sqrt(weights)[:, None])[0]
    values = profile_of(text, d)(z) * np.sqrt(weights)
    parts = basis.T @ values
    rest = np.sum((values - basis @ parts) ** 2)
    exact = np.sqrt(rest + np.r_[np.cumsum(parts[::-1] ** 2)[::-1], 0])
    found = tails(HardTarget("inner-product", d, profile=text).outer)
    found = {each.n: float(each.distance) for each in found if each.n <= 24}

    assert len(found) >= 12
    for n, distance in found.items():
        assert exact[n] - 0.005 * exact[1] <= distance <= exact[n] + 1e-9


@pytest.mark.parametrize(("text", "d"), [("abs(sin(9*z))", 2), ("where(z > 0.1, 1, z)", 6)])
def test_a_rough_profiles_chebyshev_series_lies_just_above_least_squares(text, d):
    z, weights = on_the_sphere(d, 2**13)
    basis = np.polynomial.chebyshev.chebvander(z, 35) * np.sqrt(weights)[:, None]
    exact = np.sqrt(np.linalg.lstsq(basis, PROFILES[text](z) * np.sqrt(weights))[1][0])
    found = HardTarget("inner-product", d, profile=text).outer.near_series(36, exact)

    assert exact <= found < 1.15 * exact


def test_a_kink_that_polynomials_follow_fails_danielys_condition():
    found = separate("inner-product", 6, 0.01, profile="abs(z) + z^3", bounds_only=True)

    assert [each.holds for each in found.conditions] == [False, True]


def test_danielys_bound_for_a_kink_matches_mpmath():
    d, budget = 7, 0.5
    with mpmath.workdps(20):

        def mean(f):  # of an even function
            return mpmath.quad(lambda z: f(z) * (1 - z * z) ** 2, [0, 1], method="gauss-legendre")

        rest, best = mean(lambda z: z * z) / mean(lambda z: 1), 0
        for k in range(0, 10, 2):
            count = (2 * k + d - 2) * special.comb(k + d - 3, k, exact=True) / (d - 2)
            best = max(best, mpmath.sqrt(rest) - budget / mpmath.sqrt(count)) if k else 0
            p = special.gegenbauer(k, 2.5).coeffs.tolist()
            overlap = mean(lambda z, p=p: z * mpmath.polyval(p, z))
            rest -= overlap**2 / mean(lambda z, p=p: mpmath.polyval(p, z) ** 2) / mean(lambda z: 1)
    found = shallow_bound("inner-product", d, 1, profile="abs(z)", budget=budget).error_at_least

    assert 0.1 < best - 1e-4 < found <= best


@pytest.mark.long
def test_the_envelope_of_a_cosine_lies_below_its_bessel_series():
    d, omega, budget = 6, 9000.5, 1e5
    k = np.arange(0, 9200, 2)
    counts = special.binom(k + d - 2.0, d - 2) * (2 * k + d - 2) / (k + d - 2)
    squares = counts * (2 * (2 / omega) ** 2 * special.jv(k + 2, omega)) ** 2
    exact = (np.sqrt(np.cumsum(squares[::-1])[::-1]) - budget / np.sqrt(counts)).max()
    found = shallow_bound("inner-product", d, 1, profile=f"cos({omega}*z)", budget=budget)

    assert 0.5 < exact - 0.02 < found.error_at_least <= exact


@pytest.mark.parametrize("d", [2, 6])
@pytest.mark.parametrize("text", quick_then_long([*list(PROFILES)[3:], "abs(sin(9*z))"], 1))
def test_the_second_layer_keeps_its_error_under_quadrature(text, d):
    line, bound = fit_profile(HardTarget("inner-product", d, profile=text).outer, 0.01)
    z, weights = on_the_sphere(d, 2**18)
    exact = np.sqrt(weights @ (line(1 + z)[:, 0] - profile_of(text, d)(z)) ** 2)

    assert bound - 0.002 < exact <= bound <= 0.01


@pytest.mark.parametrize("text", quick_then_long([list(PROFILES)[k] for k in (3, 1, 2)], 1))
def test_the_saved_inner_product_network_keeps_its_error(cli, tmp_path, text):
    def function(points):
        return profile_of(text, 3)((points[:, :3] * points[:, 3:]).sum(axis=1))

    options = ["--profile", text, "--tol", 0.05]
    facts, square, _ = saved_error(cli, tmp_path / "f.onnx", "inner-product", 3, options, function)

    assert facts["evidence"] == "proved"
    assert 0.3 * facts["error"] < np.sqrt(square) <= facts["error"] <= 0.05


def test_least_squares_networks_do_not_beat_the_bounds():
    random = np.random.default_rng(0)
    for family, d, given, units in [
        ("inner-product", 12, {"profile": "abs(z)"}, 60),
        ("oscillatory", 6, {"r": 30, "w": "1 + k/d", "v": -0.5}, 8),
    ]:
        target = HardTarget(family, d, **given)
        x = target.sample(20_000)
        features = np.cos(x @ random.normal(0, 1.5, (target.inputs, units)) + np.arange(units))
        features = np.column_stack([features, np.ones(len(x))])
        output = np.linalg.lstsq(features[:10_000], target(x[:10_000]))[0]
        error = np.sqrt(np.mean(np.sum((features @ output - target(x))[10_000:] ** 2, axis=1)))
        budget = np.sqrt(np.mean(features[:, :-1] ** 2, axis=0)) @ abs(output[:-1, 0])
        limit = {"budget": budget} if family == "inner-product" else {}

        assert error >= shallow_bound(family, d, units, **given, **limit).error_at_least > error / 2


def test_the_words_name_the_condition_that_fails(cli, tmp_path):
    arguments = ["separate", "--dim", 4, "--tol", 0.1, "--bounds-only"]
    (tmp_path / "w.txt").write_text("1\n1\n0.1\n0.1\n")
    out = cli(*arguments, "oscillatory", "--w", f"@{tmp_path / 'w.txt'}")[1]
    assert "for 2 of the 4 inputs" in out
    assert "FAILS: (iii)" in out
    assert "Example 1" not in out

    out = cli(*arguments, "inner-product", "--profile", "z^3")[1]
    assert "FAILS: no polynomial of degree below d^2 = 16 meets the tolerance" in out
    assert "holds: the profile is Lipschitz" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("oscillatory --w 1,2", "has 2 entries"),
        ("oscillatory --w 1,nan,2", "finite"),
        ("oscillatory --r 0", "constant"),
        ("oscillatory --r k", "in d alone"),
        ("oscillatory --v sqrt(2-k)", "undefined"),
        ("oscillatory --w j", "in k and d"),
        ("oscillatory --gamma 0", "gamma"),
        ("oscillatory --profile z", "only inner-product"),
        ("radial --r 2", "only oscillatory"),
        ("inner-product --profile log(z)", "from -1 to 1"),
        ("inner-product --profile x+1", "in z and d"),
        ("inner-product --profile d", "constant"),
        ("inner-product --profile exp(200*z)", "scale it"),
    ],
)
def test_a_bad_target_exits_2_with_the_cause(cli, arguments, cause):
    status, out, error = cli("separate", *arguments.split(), "--dim", 3, "--tol", 0.1)

    assert (status, out) == (2, "")
    assert cause in error


@pytest.mark.long
def test_a_profile_whose_rounding_passes_the_tolerance_is_out_of_reach():
    found = separate("inner-product", 3, 0.05, profile="1e13 + sin(5*z)")

    assert found.deep is None
    assert "rounding in float64" in found.obstacle


def test_the_printed_rules_are_kept_to_the_published_targets():
    with pytest.raises(InputError, match="published"):
        shallow_bound("oscillatory", 90, 1, r=2, rule="printed")
