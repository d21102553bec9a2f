"""The spread harmonic against SciPy's Gegenbauer polynomials and a product Gauss rule."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import eval_gegenbauer

from netwright import InputError, UnreachableError
from netwright.separation.sampling.spread import SpreadHarmonic


def diagonals(d):
    return np.array([(1, *signs) for signs in itertools.product((1, -1), repeat=d - 1)]) / d**0.5


def zonal(d, k, t):
    return eval_gegenbauer(k, d / 2 - 1, t) / eval_gegenbauer(k, d / 2 - 1, 1)


def count(d, k):
    return math.comb(k + d - 1, k) - math.comb(k + d - 3, k - 2)


@pytest.mark.parametrize(("d", "k"), [(3, 4), (3, 144), (4, 30), (5, 400), (6, 12), (7, 100)])
def test_values_norm_and_sup_bound(d, k):
    harmonic, w, beta = SpreadHarmonic(d, k), diagonals(d), 2 / math.sqrt(2**d + 2)
    x = np.random.default_rng(0).normal(size=(600, d))
    x = np.vstack([x, np.tril(np.ones((d, d)))])  # an axis, a diagonal, and those between
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    values = beta * math.sqrt(count(d, k)) * zonal(d, k, x @ w.T).sum(1)

    np.testing.assert_allclose(harmonic(x), values, atol=1e-9 * harmonic.sup_bound)
    assert harmonic.norm**2 == pytest.approx(beta**2 * zonal(d, k, w @ w.T).sum())
    assert abs(values).max() <= harmonic.sup_bound
    assert k < 16 * d * d or harmonic.sup_bound < 1.5 * abs(values).max()


def test_the_norm_is_the_integral():
    (z, weights), angle = np.polynomial.legendre.leggauss(12), np.arange(24) * np.pi / 12
    ring = np.sqrt(1 - z * z)[:, None]
    x = np.stack(np.broadcast_arrays(ring * np.cos(angle), ring * np.sin(angle), z[:, None]), -1)
    harmonic = SpreadHarmonic(3, 10)
    squares = harmonic(x.reshape(-1, 3)).reshape(12, 24) ** 2
    assert weights @ squares.mean(1) / 2 == pytest.approx(harmonic.norm**2)
    assert SpreadHarmonic(2, 6).norm == SpreadHarmonic(2, 6).weight_budget(0.1) == 0


@pytest.mark.parametrize("d", [8, 12])
def test_the_budget_is_near_the_weight_of_the_defining_sum(d):
    """That sum is a shallow network itself, of 2^(d−1) units with norm 1 and weight β."""
    harmonic, weight = SpreadHarmonic(d, 16 * d * d), 2**d / math.sqrt(2**d + 2)
    assert harmonic.norm**2 == pytest.approx(2, abs=0.02)
    assert 0.98 * weight < harmonic.weight_budget(1e-9) <= weight
    assert harmonic.weight_budget(2) == 0


def test_refusals():
    with pytest.raises(InputError, match="even"):
        SpreadHarmonic(4, 7)
    with pytest.raises(InputError, match="off the unit sphere"):
        SpreadHarmonic(3, 4)([[1, 1, 0]])
    with pytest.raises(UnreachableError, match="limit"):
        SpreadHarmonic(20, 6400)(np.eye(20))
