from fractions import Fraction

import numpy as np
import pytest
from _cases import probing_points

import netwright
from netwright import InputError, UnreachableError, constructions

KNOTS, VALUES = [-1.0, 0.1, 0.3, 2.0], [0.5, -1.0, 3.0, 2.9]
CUBIC = [1.0, -2.0, 0.0, 0.5]

# Each with its target, and the least share of its bound that its error attains.
CONTRACTS = {
    "square": (lambda m: constructions.square(m), np.square, 0.99),
    "product": (lambda m: constructions.product(m), np.multiply, 0.95),
    "offset product": (lambda m: constructions.product(m, (1, 5), (-0.3, 0)), np.multiply, 0.9),
    "quotient": (lambda m: constructions.quotient(m), np.divide, 0.8),
    "negative quotient": (lambda m: constructions.quotient(m, (2, 3), (-4, -1)), np.divide, 0.7),
    "polynomial": (
        lambda m: constructions.polynomial(CUBIC, m, (-1, 2)),
        np.polynomial.Polynomial(CUBIC),
        0.3,
    ),
}


@pytest.mark.parametrize("name", CONTRACTS)
@pytest.mark.parametrize("levels", [1, 3, 6])
def test_each_bound_holds_and_is_tight(name, levels):
    build, function, tightness = CONTRACTS[name]
    network = build(levels)
    points = probing_points(dict(network.certificate.domain), 20_000)
    error = abs(network(points)[:, 0] - function(*points.T)).max()

    assert tightness * network.certificate.error_bound <= error <= network.certificate.error_bound


@pytest.mark.parametrize("levels", range(9))
def test_the_stated_errors(levels):
    x = np.linspace(0, 1, 2**10 + 1)[:, None]  # includes every midpoint
    square, product = constructions.square(levels), constructions.product(levels)

    assert square.depth == product.depth == levels
    assert abs(square(x) - x**2).max() == pytest.approx(4.0 ** -(levels + 1))
    assert square.certificate.error_bound == pytest.approx(4.0 ** -(levels + 1))
    assert product.certificate.error_bound == pytest.approx(4.0**-levels)


@pytest.mark.parametrize("levels", [1, 2, 7, 40, 70])
def test_the_sawtooth_is_exact_in_floating_point(levels):
    network = constructions.sawtooth(levels)
    x = np.random.default_rng(0).uniform(size=300) ** np.linspace(1, 30, 300)
    exact = [1 - abs(Fraction(point) * 2**levels % 2 - 1) for point in x]

    assert (network.depth, network.width, network.certificate.error_bound) == (levels, 2, 0)
    assert [Fraction(value) for value in network(x)[:, 0]] == exact


def test_the_interpolant_takes_one_unit_a_piece():
    network = constructions.interpolant(KNOTS, VALUES)
    x = np.linspace(-1, 2, 1001)

    assert (network.depth, network.units) == (1, 3)
    assert network.certificate.error_bound < 1e-13
    np.testing.assert_allclose(network(x)[:, 0], np.interp(x, KNOTS, VALUES), atol=1e-13)


@pytest.mark.parametrize(
    "network",
    [
        constructions.sawtooth(4),
        constructions.polynomial(CUBIC, 8),
        constructions.interpolant(KNOTS, VALUES),
    ],
    ids=["sawtooth", "polynomial", "interpolant"],
)
def test_the_certificate_states_the_right_formula(network):
    claim = network.certificate
    again = netwright.compile(claim.formulas, claim.domain, 1e-8)
    points = probing_points(dict(claim.domain), 300)

    assert abs(network(points) - again(points)).max() <= claim.error_bound + 1e-8


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: constructions.sawtooth(0), "levels"),
        (lambda: constructions.square(1.5), "levels"),
        (lambda: constructions.product(3, (1, 0)), "reversed"),
        (lambda: constructions.quotient(3, (0, 1), (-1, 1)), "undefined"),
        (lambda: constructions.polynomial([1, np.nan], 3), "finite"),
        (lambda: constructions.polynomial([1] * 102, 3), "degree is 101, and the limit is 100"),
        (lambda: constructions.pad(constructions.square(2), 10**8), "from 2 to 100,000"),
        (lambda: constructions.sobolev("x", {"x": (0, 1)}, 10**400, order=1, bound=1), "finite"),
        (lambda: constructions.interpolant([0, 0, 1], [1, 2, 3]), "increase"),
        (lambda: constructions.interpolant([0, 1], [1, 2, 3]), "values"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_polynomial_without_levels_still_states_its_error():
    network = constructions.polynomial([0, 0, 0, 1], 0, (-10, 10))

    assert abs(network([10.0])[0, 0] - 1000) <= network.certificate.error_bound


@pytest.mark.parametrize(
    "build",
    [
        lambda: constructions.product(3, (0, 1e308), (0, 1e308)),
        lambda: constructions.quotient(3, (0, 1e300), (1e-300, 1)),
        lambda: constructions.polynomial([1e308] * 3, 3),
        lambda: constructions.interpolant([0, 1e-320, 1], [0, 1, 0]),
        lambda: constructions.interpolant([0, 1, 2], [-1e308, 1e308, 0], depth=2),
        lambda: constructions.sobolev("1e300*x^2", {"x": (0, 1e4)}, 1e306, order=3, bound=0),
    ],
)
def test_an_overflow_is_refused_with_its_cause(build):
    with pytest.raises(UnreachableError, match="past the range of float64"):
        build()
