"""Sums of B-splines in formulas, against Cox and de Boor's recursion in rationals."""

import json
import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from flint import fmpq

import netwright
from netwright.checker.claim import Claim, check_claim
from netwright.checker.intervals import ONE, Interval
from netwright.checker.series import bsplines
from netwright.checker.series.bsplines import bspline
from netwright.checker.taylor import Jet, taylor_enclosure
from netwright.checker.untrusted import BadFile, Rejected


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
def test_series_hold_in_pieces_at_knots_across_them_and_outside(degree, monkeypatch):
    monkeypatch.setattr(bsplines, "_BATCH", 16)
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


@pytest.mark.long
@pytest.mark.parametrize(("degree", "scale"), [(1, 1), (2, 2.0**-400), (3, 2.0**400), (10, 1)])
def test_taylors_theorem_holds_across_knots_at_every_order(degree, scale):
    """For a spline of x², on cells with a knot at an end, at the middle, or off the middle."""
    knots = [Fraction(n * n, 16) * Fraction(scale) for n in range(1, degree + 4)]
    coefficients = [Fraction(3), Fraction(-7, 3)]
    numbers = [Fraction(degree), *knots, *coefficients]
    function = bspline(*(fmpq(n.numerator, n.denominator) for n in numbers))
    steps = np.arange(-2, 3) / 64
    points = (np.array([1, 2, degree + 3])[:, None] / 4 + steps) * scale**0.5
    first, last = np.triu_indices(len(steps))

    for row in points:
        exact = [exact_series(degree, knots, coefficients, Fraction(x) ** 2)[0] for x in row]
        for order in range(9):
            cells = Interval(row[first], row[last])
            whole = taylor_enclosure(lambda x: function.expand(x * x), cells, order)[1]
            for a, b, lo, hi in zip(first, last, whole.lo.tolist(), whole.hi.tolist(), strict=True):
                assert all(lo <= value <= hi for value in exact[a : b + 1])
                assert hi - lo < 4


def test_an_end_that_is_nan_says_nothing():
    function = bspline(*map(fmpq, [1, -1, 0, 1, 2, -2, 1]))

    values = function.enclose(Interval([np.nan, np.nan, 0.5], [np.nan, 0.5, np.nan]))

    assert values.lo == pytest.approx([-2, -2, -0.5], abs=1e-6)
    assert values.hi == pytest.approx([1, 0, 1], abs=1e-6)


def test_a_range_that_starts_from_an_unbounded_node_holds():
    """The formula is 3x − 2, and the network is 0. The mean value theorem is taken in x and in
    exp(1000x), whose cell has no upper end."""
    numbers = ["1", "-1", "0", "1", "2", "-2", "1"]
    formula = f"bspline({', '.join(numbers)}, max(x, -exp(1000*x)))"
    rows = [["var", [0], []], ["add", [0], ["1000"]], ["exp", [1], []], ["add", [2], ["-1"]]]
    rows += [["max", [0, 3], []], ["bspline", [4], numbers]]
    proof = {
        "nodes": rows,
        "ranges": [[5, [[0, 0.0, 1.0]], ".", [2]]],
        "steps": [{"rule": "linear", "node": 5, "args": [], "constants": [5], "weights": ["0"]}],
        "equations": [],
        "offsets": ["0"],
        "outputs": [1],
        "shares": [],
        "layers": [],
        "cells": [[], "."],
    }

    def check(bound):
        claim = Claim([formula], {"x": (0.125, 0.875)}, [bound])
        check_claim([(np.zeros((1, 1)), np.zeros(1))], claim, json.dumps(proof))

    check(1.626)
    with pytest.raises(Rejected, match="only proved within"):
        check(1.624)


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
