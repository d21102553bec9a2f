"""The functions in which limits are written, on random cells, checked against mpmath."""

import math
import random
from fractions import Fraction
from functools import cache

import mpmath
import numpy as np
import pytest
from flint import arb, fmpq

from netwright.checker.intervals import ONE, Interval, precision
from netwright.checker.remainders import (
    BOUNDED,
    FAMILIES,
    MAX_VANISHING,
    SERIES,
    coefficients,
    radius,
)
from netwright.checker.taylor import Jet
from netwright.formula.operators import OPERATORS

mp = mpmath.MPContext()
mp.prec = 300
ORDER, TERMS = 8, 90
KINDS = [(name, n) for name in SERIES for n in ((0, 1, 2, 12) if "bessel" in name else (0,))]
WIDTHS = [0, 0, 1e-12, 1e-3, 0.1, 0.5, 5, math.inf]


def phi(name, n):
    if "bessel" in name:
        return lambda z: getattr(mp, name)(n, z)
    special = {"log": lambda z: mp.log(1 + z), "erf": lambda z: mp.erf(z) * mp.sqrt(mp.pi) / 2}
    return special.get(name) or getattr(mp, name)


@cache
def maclaurin(name, n):
    """By the trapezoidal rule on a circle of radius 1/2, which errs by about 2⁻²⁵⁶."""
    roots, function = mp.unitroots(256), phi(name, n)
    values = [function(root / 2) for root in roots]
    return [
        mp.fdot(values, [roots[-i * j % 256] for i in range(256)]).real * 2**j / 256
        for j in range(TERMS)
    ]


def exact_remainder(name, n, k, z, order):
    """Its Taylor coefficients at z: by the series near 0, and by the definition elsewhere."""
    z, c = mp.mpf(z), maclaurin(name, n)
    if abs(z) < 0.1:
        return [
            mp.polyval([c[k + i] * math.comb(i, j) for i in range(TERMS - k - 1, j - 1, -1)], z)
            for j in range(order + 1)
        ]
    function = phi(name, n)
    return mp.taylor(lambda t: (function(t) - mp.polyval(c[:k][::-1], t)) / t**k, z, order)


def check(function, points, exact, rng, order):
    """Each point is put in three cells, whose enclosures must hold its coefficients."""
    points = np.array([z for z in points if not function.may_be_undefined(Interval(z))])
    lo, hi = (
        points + s * np.reshape(rng.choices(WIDTHS, k=3 * len(points)), (3, -1)) for s in (-1, 1)
    )
    lo[0] = hi[0] = points
    jet = function.expand(Jet([Interval(lo, hi), ONE], order))
    terms = [function.enclose(Interval(lo, hi)), *(jet[j] for j in range(order + 1))]
    for i, z in enumerate(points.tolist()):
        series = exact(z)
        for j, (term, value) in enumerate(zip(terms, [series[0], *series], strict=False), -1):
            cells, noise = term.broadcast(*lo.shape)[:, i], 1e-50 * (1 + abs(value))
            assert cells.lo.max() - noise <= value <= cells.hi.min() + noise, (z, j)
        with precision():
            ball = function.ball(arb(z))
            assert ball.overlaps(arb(mp.nstr(series[0], 60)) + arb(0, 1e-50)), z


def check_remainder(name, n, k, order):
    rng, numbers = random.Random(f"{name} {n} {k}"), (SERIES.index(name), k, n)
    points = [
        0.0,
        radius(name),
        -radius(name),
        rng.choice([1.0, -1.0]),
        rng.choice([-1, 1]) * 1e-200,
    ]
    points += [rng.uniform(-size, size) for size in (1e-6, 0.25, 0.3, 1, 3, 40)]
    function = FAMILIES["remainder"](*map(fmpq, numbers))

    def exact(z):
        is_edge = name == "asin" and abs(z) == 1
        series = exact_remainder(name, n, k, z, 0 if is_edge else order)
        with np.errstate(all="ignore"):
            sampled = OPERATORS["remainder"].sample(*map(Fraction, numbers), np.array(z))
        assert sampled == pytest.approx(float(series[0]), rel=1e-12, abs=1e-14 * 4**k)
        if function.parity:
            mirrored = exact_remainder(name, n, k, -z, 0)[0]
            assert mp.almosteq(mirrored, function.parity * series[0], 1e-40, 1e-40)
        return series

    check(function, points, exact, rng, order)


@pytest.mark.parametrize(("name", "n"), KINDS)
def test_the_coefficients_are_those_of_the_function_and_within_their_bound(name, n):
    for j, c in enumerate(coefficients(name, fmpq(n))):
        assert abs(mp.mpf(int(c.p)) / int(c.q) - maclaurin(name, n)[j]) < 1e-50
        assert abs(c) <= (1 if radius(name) < 1 else fmpq(1, math.factorial(j)))


@pytest.mark.parametrize(("name", "n"), KINDS)
def test_a_remainder_holds_its_value_and_slope(name, n):
    check_remainder(name, n, 2, 1)


@pytest.mark.long
@pytest.mark.parametrize(("name", "n"), KINDS)
def test_every_remainder_holds_its_taylor_coefficients(name, n):
    for k in range(1, MAX_VANISHING + 1):
        check_remainder(name, n, k, ORDER)


@pytest.mark.parametrize(
    ("name", "sign"), [(name, s) for name in BOUNDED for s in (-1, 1) if (name, s) != ("exp", 1)]
)
def test_a_function_of_a_reciprocal_holds_its_limit(name, sign):
    function = FAMILIES["at infinity"](fmpq(BOUNDED.index(name)), fmpq(sign))
    oracle = getattr(mp, name)

    def exact(z):
        return mp.taylor(lambda t: oracle(sign / t), z, 4) if z else [oracle(sign * mp.inf)]

    check(function, [0.0, 0.0, 1e-3, 0.1, 0.7, 3.0, 1e9], exact, random.Random(name), 4)


def test_xlogx_holds_its_limit_and_its_least_value():
    def exact(z):
        return mp.taylor(lambda t: t * mp.log(t), z, ORDER) if z else [mp.mpf(0)]

    points = [0.0, 1e-20, 0.3, 0.36, 1 / math.e, 0.37, 1.0, 1e9] * 4
    check(FAMILIES["xlogx"](), points, exact, random.Random(0), ORDER)


def test_a_step_is_zero_at_zero():
    points = [-1.0, -1e-300, 0.0, 5e-324, 1.0] * 4
    check(FAMILIES["step"](), points, lambda z: [mp.mpf(z > 0), 0, 0], random.Random(0), 2)
