"""Sums of B-splines in formulas, against Cox and de Boor's recursion in rationals."""

import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from flint import fmpq

import netwright
from netwright.checker.intervals import ONE, Interval
from netwright.checker.series.bsplines import bspline
from netwright.checker.taylor import Jet
from netwright.checker.untrusted import BadFile


def exact_series(degree, knots, coefficients, x):
    """The Taylor coefficients at x, from the right, by the recursion on polynomials in a step."""
    zero = np.array([Fraction(0)] * (degree + 2))
    rows = [np.append(Fraction(a <= x < b), zero[1:]) for a, b in pairwise(knots)]

    def ramp(row, start, end):
        return (row * (x - start) + np.append(zero[0], row[:-1])) / (end - start)

    for k in range(1, degree + 1):
        rows = [
            ramp(rows[i], knots[i], knots[i + k])
            + ramp(rows[i + 1], knots[i + k + 1], knots[i + 1])
            for i in range(len(rows) - 1)
        ]
    return sum(row * c for row, c in zip(rows, coefficients, strict=True))


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_series_hold_in_pieces_at_knots_across_them_and_outside(degree):
    random = np.random.default_rng(degree)
    steps = random.integers(1, 40, degree + 4).tolist()
    knots = [Fraction(sum(steps[:n]), 10 if degree % 2 else 16) - 3 for n in range(len(steps))]
    coefficients = [Fraction(each) for each in random.normal(size=3).tolist()]
    numbers = [Fraction(degree), *knots, *coefficients]
    function = bspline(*(fmpq(n.numerator, n.denominator) for n in numbers))
    points = np.sort([*map(float, knots[::2]), *random.uniform(-4, float(knots[-1]) + 1, 4)])
    exact = [exact_series(degree, knots, coefficients, Fraction(x)) for x in points.tolist()]
    first, last = np.triu_indices(len(points))

    jet = function.expand(Jet([Interval(points[first], points[last]), ONE], degree + 1))

    for cell, (a, b) in enumerate(zip(first, last, strict=True)):
        for k in range(degree + 2):
            lo, hi = float(jet[k].lo[cell]), float(jet[k].hi[cell])
            assert all(lo <= series[k] <= hi for series in exact[a : b + 1])
            assert a < b or k >= degree or hi - lo < 1e-9
        if any(points[a] < knot < points[b] for knot in knots):
            assert jet[degree + 1].hi[cell] == math.inf


@pytest.mark.parametrize(
    ("numbers", "cause"),
    [
        ("0,0,1,2,3", "degree"),
        ("3/2,0,1,2,3", "degree"),
        ("1,0,1,2,3,4", "n coefficients"),
        ("1,0,1,1,3", "must increase"),
        ("1,0,1,2,1e200", "too large"),
    ],
)
def test_both_parsers_refuse_a_malformed_spline(numbers, cause):
    with pytest.raises(netwright.InputError, match=cause):
        netwright.compile(f"bspline({numbers},x)", {"x": (0, 1)}, 0.1)
    with pytest.raises(BadFile, match=cause):
        bspline(*(fmpq(*Fraction(n).as_integer_ratio()) for n in numbers.split(",")))
