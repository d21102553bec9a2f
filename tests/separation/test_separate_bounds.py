"""The targets, their samplers and the lower bounds, against independent computations."""

import itertools
import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, special, stats

from netwright.errors import InputError, UnreachableError
from netwright.separation.families.bounds import (
    radial_square_by_quadrature,
    separating_dimension,
    shallow_bound,
)
from netwright.separation.families.targets import FAMILIES, LANDAU, HardTarget


@pytest.mark.parametrize(
    ("rule", "dims"),
    [("printed", [53, 80, 106]), ("appendix", [79, 106, 132]), ("derived", [3, 12, 22])],
)
def test_the_thresholds_of_example_1(rule, dims):
    assert [separating_dimension("oscillatory", n, rule=rule) for n in (1, 10**3, 10**6)] == dims


def test_the_thresholds_of_daniely():
    def onsets(rule):
        return [
            separating_dimension("inner-product", 1, budget=b, rule=rule) for b in (1e3, 1e6, 1e9)
        ]

    assert onsets("derived") == [5, 7, 9]
    assert onsets("printed") == [8, 11, 14]
    assert [separating_dimension("inner-product", m) for m in (1, 10**3, 10**6)] == [5, 9, 11]


def test_the_oscillatory_bound_is_a_norm_rounded_down():
    with mpmath.workdps(40):
        share = (1 / mpmath.sqrt(2) + mpmath.sqrt(6) / (mpmath.pi * 138)) ** 22
        gap = mpmath.sqrt(1 - 1000 * share) - shallow_bound("oscillatory", 12, 1000).error_at_least

    assert 0 <= gap < 1e-15


@pytest.mark.parametrize("d", [3, 5])
def test_no_window_of_length_4_holds_more_energy_than_the_bound_says(d):
    x = (np.arange(2**17) - 2**16 + 0.5) / 1024
    energy = abs(np.fft.fft(np.sinc(x) ** 2 * np.exp(2j * np.pi * d * d * x.clip(0)))) ** 2
    sums = np.cumsum(np.fft.fftshift(energy)) / energy.sum()
    most = (sums[512:] - sums[:-512]).max()
    share = 1 - shallow_bound("oscillatory", d, 1).error_at_least ** 2

    assert 0.45 < most <= share ** (1 / (d - 1))


def test_danielys_bound_matches_coefficients_found_by_quadrature():
    d, budget = 4, 20.0
    angles = np.pi * np.arange(1, 2000) / 2000  # the orthonormal polynomials are Chebyshev's U_k
    weighted = np.sin(np.pi * d**3 * np.cos(angles)) * np.sin(angles)
    coefficients = np.sin(np.outer(np.arange(1, 400), angles)) @ weighted / 1000
    tails = np.sqrt(np.cumsum(coefficients[::-1] ** 2)[::-1])
    expected = (tails - budget / np.arange(1, 400)).max()

    found = shallow_bound("inner-product", d, 1, budget=budget)
    assert found.error_at_least == pytest.approx(expected, rel=1e-9)


def test_danielys_envelope_is_below_the_exact_sum_and_close_to_it():
    d, budget = 15, 1e20
    omega, k = np.pi * d**3, np.arange(1, 10_800, 2)
    counts = special.binom(k + d - 2.0, d - 2) * (2 * k + d - 2) / (k + d - 2)
    factor = special.gamma(d / 2) * (2 / omega) ** (d / 2 - 1)
    squares = counts * (factor * special.jv(k + d / 2 - 1, omega)) ** 2
    exact = (np.sqrt(np.cumsum(squares[::-1])[::-1]) - budget / np.sqrt(counts)).max()

    found = shallow_bound("inner-product", d, 1, budget=budget).error_at_least
    assert 0.1 < exact - 0.07 < found <= exact


def test_a_limit_is_stated_with_all_its_digits():
    assert shallow_bound("inner-product", 9, 1, budget=1234567).assumption.endswith(" 1234567.0")


def test_the_radial_bound_at_a_billion_units():
    found = shallow_bound("radial", 20, 10**9)

    assert found.error_at_least**2 == pytest.approx(0.473, abs=5e-4)
    assert found.evidence == "estimated"


def test_the_radial_bound_matches_a_direct_quadrature():
    s, rho = np.arange(0.04, 200, 0.08), np.arange(1.003, 8, 0.006)
    table = np.arange(0, 1601, 0.01)
    kernel = np.interp(np.outer(rho, s), table, special.jv(2, table))
    transform = 0.08 * kernel @ (np.cos(4 * s) * special.jv(3, s))
    free = np.maximum(1 - 1000 * special.betainc(2.5, 0.5, rho**-2), 0)

    expected = 6 * 0.006 * (free * rho) @ transform**2
    assert expected - 5e-4 < shallow_bound("radial", 6, 1000).error_at_least ** 2 <= expected


@pytest.mark.parametrize("d", [2, 3, 7, 20, 45])
def test_the_proved_radial_bound_stays_below_the_quadrature(d):
    for units in (1, 30, 10**4, 10**8, 10**17):
        sharp = radial_square_by_quadrature(d, units) + 1e-4
        assert shallow_bound("radial", d, units).proved_at_least ** 2 <= max(sharp, 0)


@pytest.mark.parametrize("order", [1, 1.5, 10, 500])
def test_the_bessel_envelopes_hold(order):
    s = np.linspace(0, 3 * order + 30, 5000)
    squares = special.jv(order, s) ** 2

    assert squares.max() <= LANDAU * order ** (-2 / 3)
    assert (s * squares).max() <= 2 * LANDAU * order ** (1 / 3)


@pytest.mark.parametrize("depth", [1, 2, 3, 9])
def test_the_sawtooth_bound_takes_the_best_split_of_the_units(depth):
    splits = itertools.combinations_with_replacement(range(8), min(depth, 7))
    pieces = max(math.prod(n + 1 for n in split) for split in splits if sum(split) == 7)

    assert shallow_bound("sawtooth", 9, 7, depth=depth).error_at_least == 0.25 - (pieces - 1) / 1024


@pytest.mark.parametrize(
    ("family", "limit"), list(zip(FAMILIES, [1, 0.5**0.5, 0.6958, 0.25], strict=True))
)
def test_bounds_are_proved_and_sharp_in_thousands_of_dimensions(family, limit):
    found = shallow_bound(family, 5000, 10**400)

    assert found.evidence == "proved"
    assert 0.998 * limit < found.error_at_least <= limit


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reverse_query_is_where_the_bound_crosses_for_good(family):
    first = separating_dimension(family, 5000, 0.2)
    above = [shallow_bound(family, d, 5000).error_at_least > 0.2 for d in range(2, 21)]

    assert above == [d >= first for d in range(2, 21)]
    assert separating_dimension(family, 5000, 1.0) is None


def test_the_oscillatory_sampler_has_the_right_density_and_tails():
    x = HardTarget("oscillatory", 4).sample(100_000, seed=1).ravel()
    edges = np.array([-6, -3, -2, -1, -0.5, -0.2, 0, 0.1, 0.4, 1, 1.5, 2, 6])
    masses = [
        integrate.quad(lambda t: 1.5 * np.sinc(t) ** 4, *ends)[0]
        for ends in itertools.pairwise(edges)
    ]
    counts = np.histogram(x, edges)[0]

    assert (abs(counts - len(x) * np.array(masses)) < 4 * np.sqrt(len(x) * np.array(masses))).all()


@pytest.mark.parametrize("d", [2, 20])
def test_the_radial_sampler_follows_the_exact_distribution(d):
    radius = math.gamma(d / 2 + 1) ** (1 / d) / math.sqrt(math.pi)
    s = 2 * np.pi * radius * np.linalg.norm(HardTarget("radial", d).sample(5000), axis=1)

    def distribution(s):
        weights = np.r_[1, [2] * (d // 2 - 1), 1]
        return 1 - special.jv(np.arange(d // 2 + 1), s[:, None]) ** 2 @ weights

    assert stats.kstest(s, distribution).pvalue > 0.01


def test_the_targets_at_known_points():
    assert HardTarget("oscillatory", 2)([[1 / 16, -3]])[0] == pytest.approx([0, 1])
    point = [1, 0, 1 / 16, math.sqrt(255) / 16]
    assert HardTarget("inner-product", 2)([point])[0] == pytest.approx([1])
    points = [[math.sqrt(math.pi) / 8, 0], [1e300, 0]]
    assert HardTarget("radial", 2)(points)[:, 0] == pytest.approx([-1, 0])
    assert HardTarget("sawtooth", 3)([0, 1 / 8, 5 / 16])[:, 0].tolist() == [0, 1, 0.5]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: HardTarget("radial", 1), "from 2"),
        (lambda: HardTarget("radial", 2.5), "whole number"),
        (lambda: HardTarget("spiral", 3), "unknown family"),
        (lambda: HardTarget("inner-product", 2)([[1, 0, 1, 1]]), "off the unit sphere"),
        (lambda: HardTarget("inner-product", 2)([[1, 0]]), "x and then y"),
        (lambda: HardTarget("radial", 2)([[1, np.nan]]), "finite"),
        (lambda: HardTarget("sawtooth", 2)([1.5]), "outside"),
        (lambda: HardTarget("sawtooth", 2).sample(5, seed=-1), "seed"),
        (lambda: shallow_bound("radial", 5, 0), "units"),
        (lambda: shallow_bound("radial", 5, 1, rule="printed"), "rule"),
        (lambda: shallow_bound("inner-product", 5, 1, max_weight=1, budget=1), "not both"),
        (lambda: separating_dimension("radial", 5, -1), "tolerance"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_sample_too_large_for_memory_is_refused():
    with pytest.raises(UnreachableError, match="batches"):
        HardTarget("radial", 1000).sample(10**9)
