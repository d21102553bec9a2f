"""Enclosures of a piecewise Chebyshev series, against its exact rational polynomials."""

import math
from fractions import Fraction

import numpy as np
import pytest
from flint import fmpq, fmpq_poly, fmpz_poly

from netwright.formula.evaluate import enclose, expand, sample
from netwright.formula.expr import call, variable
from netwright.formula.series import Series
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet

X = variable("x")


def exact(value):
    return fmpq(*Fraction(value).as_integer_ratio())


def polynomial(lo, hi, ends, coefficients):
    terms = (exact(c) * fmpq_poly(fmpz_poly.chebyshev_t(j)) for j, c in enumerate(coefficients))
    p = sum(list(terms)[2:], fmpq_poly())
    left, right = exact(ends[0]) - p(-1), exact(ends[1]) - p(1)
    p += fmpq_poly([right + left, right - left]) / 2
    return p(fmpq_poly([-exact(lo) - exact(hi), 2]) / (exact(hi) - exact(lo)))


@pytest.mark.parametrize(("size", "decay"), [(1, 1.0), (4, 1.0), (20, 0.3), (65, 0.95)])
def test_jets_enclose_the_exact_derivatives(size, decay):
    rng = np.random.default_rng(size)
    breaks, values = np.array([-0.7, 0.1, 0.1 + 1e-9, 3.0]), rng.normal(size=4)
    table = rng.normal(size=(3, size)) * decay ** np.arange(size)
    node = call(Series(breaks, values, table), X)
    pieces = [polynomial(*breaks[p : p + 2], values[p : p + 2], table[p]) for p in range(3)]
    x = np.concatenate([np.tile(breaks, 10), np.interp(rng.uniform(0, 3, 200), range(4), breaks)])
    reach = 10.0 ** rng.uniform(-19, 1, (2, len(x))) * (rng.random(len(x)) < 0.8)
    cells = Interval(x - reach[0], x + reach[1]).clip(breaks[0], breaks[-1])
    jet = expand(node, {X: Jet.variable(cells, 4)})

    for i, point in enumerate(x):
        p = pieces[np.searchsorted(breaks[1:-1], point, "right")]
        assert abs(sample(node, {X: np.array(point)}) - float(p(exact(point)))) < 1e-11
        for k in range(5):
            lo, hi = jet[k].lo[i], jet[k].hi[i]
            true = p(exact(point)) / math.factorial(k)
            assert lo == -np.inf or exact(lo) <= true
            assert hi == np.inf or true <= exact(hi)
            p = p.derivative()
    assert np.isfinite(jet[1].magnitude).all()
    assert np.isinf(jet[2].magnitude[(cells.lo < 0.1) & (cells.hi > 0.1)]).all()


def test_a_wide_range_is_tight_and_nothing_is_claimed_outside():
    table = np.array([[0.0] * 30 + [1.0]])
    node = call(Series(np.array([0.0, 1.0]), np.ones(2), table), X)
    assert 1 <= enclose(node, {X: Interval(0.0, 1.0)}).magnitude < 1.5
    assert enclose(node, {X: Interval(0.5, 1.01)}).magnitude == np.inf
    assert node is call(Series(np.array([0.0, 1.0]), np.ones(2), table.copy()), X)
    assert node is not call(Series(np.array([0.0, 2.0]), np.ones(2), table), X)
