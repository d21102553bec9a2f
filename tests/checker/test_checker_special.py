"""The special functions' enclosures and Taylor coefficients on cells, checked against mpmath."""

import math
import random

import mpmath
import numpy as np
import pytest
from flint import fmpq

from netwright.checker.intervals import ONE, Interval
from netwright.checker.special import BRANCH_POINT, FAMILIES
from netwright.checker.taylor import FUNCTIONS, Jet
from netwright.checker.untrusted import BadFile, work_limit

mp = mpmath.MPContext()
mp.prec = 200
ORDER = 8
WHOLE, FRACTIONAL = ["0", "1", "2", "-3", "30"], ["1/3", "5/2", "-1/2", "-7/3"]
NAMES = ["erfc", "erfinv", "lambertw", "gamma", "lgamma"]
NAMES += [f"bessel{kind} {order}" for kind in "jyik" for order in WHOLE + FRACTIONAL]
# Where a rule changes, or the function turns or ends.
PLACES = {
    "erfc": [-5, 0, 1, 6, 26],
    "erfinv": [-1, -0.5, 0, 0.9, 1],
    "lambertw": [BRANCH_POINT, -0.2, 0, 3, 1e10, 1e300],
    "gamma": [-20.5, -3, -1.5735, -0.504, 0, 1, 1.4616, 2, 30, 150],
    "lgamma": [-20.5, -3, -2.457, -0.504, 0, 1, 1.4616, 2, 1e6],
    "bessel": [-7, -1, 0, 1 / 3, 0.89, 1, 2.5, 3.83, 30, 42],
}


def function_of(name):
    op, *order = name.split()
    return FAMILIES[op](*map(fmpq, order)) if op in FAMILIES else FUNCTIONS[op]


def bessel_series(op, nu, x, order):
    """A derivative is a sum over neighbouring orders, which the product does not use."""
    fold = abs if op == "besseli" and mp.isint(nu) else mp.mpf  # mpmath is slow below 0
    value = {j: getattr(mp, op)(fold(nu + j), x) for j in range(-order, order + 1)}
    inner, outer = -1 if op[-1] in "jy" else 1, -1 if op[-1] == "k" else 1
    return [
        sum(inner**j * math.comb(k, j) * value[2 * j - k] for j in range(k + 1))
        / ((2 * outer) ** k * math.factorial(k))
        for k in range(order + 1)
    ]


def exact_series(name, x, order):
    op, *numbers = name.split()
    x = mp.mpf(x)
    if numbers:
        nu = fmpq(numbers[0])
        return [c.real for c in bessel_series(op, mp.mpf(int(nu.p)) / int(nu.q), x, order)]
    oracle = {"lgamma": lambda t: mp.log(abs(mp.gamma(t)))}.get(op) or getattr(mp, op)
    scale = max(abs(x), 1)
    series = mp.taylor(lambda t: oracle(x + t * scale), 0, order, chop=False)
    return [c.real / scale**k for k, c in enumerate(series)]


def holds(interval, value):
    noise = 1e-45 * abs(value)
    return float(interval.lo) - noise <= value <= float(interval.hi) + noise


def random_cells(name, seed, count):
    """Cells of every width near the hard places, and in each a point at which it is defined."""
    rng, function, found = random.Random(f"{name} {seed}"), function_of(name), []
    while len(found) < count:
        place = rng.choice(PLACES.get(name, PLACES["bessel"]))
        scale = max(abs(place) / 10, 1)
        x = place + rng.uniform(-1, 1) * scale * 10 ** rng.choice([0, 0, -1, -3, -9])
        lo, hi = (x + side * scale * rng.choice([0, 1e-9, 1e-3, 0.1, 1, 9]) for side in (-1, 1))
        if not function.may_be_undefined(Interval(x)):
            found.append((lo, x, hi))
    return np.array(found).T


def check_cells(name, seed, count, order):
    lo, points, hi = random_cells(name, seed, count)
    cells = Interval([lo, points, points, points * 0 - np.inf], [hi, points, hi + np.inf, points])
    function = function_of(name)
    jet, values = function.expand(Jet([cells, ONE], order)), function.enclose(cells)
    for i, x in enumerate(points):
        series = exact_series(name, x, order)
        for row in range(4):
            assert holds(values[row, i], series[0]), (x, row)
            for k, coefficient in enumerate(series):
                assert holds(jet[k].broadcast(4, count)[row, i], coefficient), (x, row, k)
        at_point = values[1, i]
        assert at_point.hi - at_point.lo <= 1e-12 * abs(series[0]) + 1e-300, x


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_a_cell_holds_the_value_and_the_slope_at_its_points(name):
    check_cells(name, 0, 4 if name.startswith(("bessely", "besselk")) else 12, 1)


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_a_cell_holds_every_taylor_coefficient_at_its_points(name):
    check_cells(name, 1, 4 if name.startswith(("bessely", "besselk", "erfinv")) else 20, ORDER)


@pytest.mark.parametrize("name", ["erfc", "erfinv", "lambertw", "gamma", "lgamma", *NAMES[10::9]])
def test_the_coefficients_at_a_point_are_sharp(name):
    jet = function_of(name).expand(Jet([Interval(0.7), ONE], ORDER))
    for k, coefficient in enumerate(exact_series(name, 0.7, ORDER)):
        assert holds(jet[k], coefficient)
        assert jet[k].hi - jet[k].lo < 1e-9 * abs(coefficient)


@pytest.mark.parametrize("name", [f"bessel{kind} {n}" for kind in "ji" for n in (0, 1, 2, -3)])
def test_a_whole_order_is_smooth_through_zero(name):
    function = function_of(name)
    jet = function.expand(Jet([Interval(-1e-9, 1e-9), ONE], 16))
    for k, coefficient in enumerate(exact_series(name, 0, 16)):
        assert holds(jet[k], coefficient)
        assert jet[k].hi - jet[k].lo < 1e-8
    left, right = (exact_series(name, x, 0)[0] for x in (-2, 2))
    assert mp.almosteq(left, function.parity * right)


@pytest.mark.parametrize(
    ("name", "cell", "limits"),
    [
        ("erfc", (0, 6), (2.1e-17, 1)),
        ("gamma", (0.5, 4), (0.8856, 6.001)),
        ("gamma", (-0.6, -0.4), (-3.73, -3)),
        ("lambertw", (BRANCH_POINT, 1e300), (-1, 684.3)),
        ("besselj 0", (-1e6, 1e6), (-1, 1.001)),
        ("besselj 1/2", (0, 0.25), (0, 0.395)),
        ("bessely 0", (1e-6, 0.5), (-8.87, -0.44)),
        ("besseli 0", (-5, 5), (0.999, 27.3)),
        ("besselk 1", (1e-6, 100), (4e-45, 1e6)),
    ],
)
def test_a_wide_cell_keeps_the_size_and_sign_of_the_values(name, cell, limits):
    assert function_of(name).enclose(Interval(*cell)).is_within(Interval(*limits))


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("gamma", (-0.1, 0.1)),
        ("gamma", (-2.5, -2)),
        ("lgamma", (0, 1)),
        ("lgamma", (-1e20, -1e20)),
        ("erfinv", (0.5, 1)),
        ("lambertw", (-0.5, 0)),
        ("bessely 1", (0, 1)),
        ("besselk 0", (0, 1)),
        ("besselj 1/2", (-1, 1)),
        ("besseli -1/2", (0, 1)),
    ],
)
def test_there_is_no_slope_where_a_function_may_be_undefined(name, cell):
    function = function_of(name)
    assert function.may_be_undefined(Interval(*cell))
    jet = function.expand(Jet([Interval(*cell), ONE], 3))
    assert all((jet[k].lo, jet[k].hi) == (-np.inf, np.inf) for k in (1, 2, 3))


def test_the_constants_lie_on_the_safe_side():
    assert BRANCH_POINT < -1 / mp.e < math.nextafter(BRANCH_POINT, 0)
    least = mp.loggamma(mp.findroot(mp.digamma, 1.46))
    assert least - 1e-14 < float(function_of("lgamma").enclose(Interval(1.0, 2.0)).lo) < least
    assert mp.besselyzero(0, 1) > 0.89


def test_coefficients_past_the_length_of_arbs_series_are_not_taken_for_zero():
    jet = function_of("lgamma").expand(Jet([Interval(2.0), ONE], 14))
    assert all(holds(jet[k], (-1) ** k * mp.zeta(k, 2) / k) for k in range(2, 15))


@pytest.mark.parametrize("name", ["erfinv", "lambertw", "gamma", "besselj 0", "besselk 1/3"])
def test_slow_calls_of_arb_count_as_work(name):
    edges = np.linspace(0.1, 0.9, 20_000)  # of cells, since points may be taken from a table
    with work_limit(20_000), pytest.raises(BadFile, match="more work"):
        function_of(name).enclose(Interval(edges[:-1], edges[1:]))


def test_a_huge_order_is_refused():
    with pytest.raises(BadFile, match="order of besselk is too large"):
        function_of("besselk 1000000")
