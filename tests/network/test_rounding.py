"""The rounding model against real sums, taken in the orders that hurt most."""

from fractions import Fraction

import numpy as np
import pytest

from netwright.network.rounding import dense_rounding, layer_rounding, storable, sum_rounding
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import half_ulp


def exact(value):
    return Fraction(float(value))


def sums(weights, values, bias, rng):
    """One unit's sum in several orders, as a chain and as a tree, with and without flushing."""
    terms = np.append(weights * values, bias)
    tiny = np.finfo(terms.dtype).tiny
    flushed = np.append(weights * np.where(abs(values) < tiny, 0, values), bias)
    flushed[abs(flushed) < tiny] = 0
    for parts in (terms, flushed):
        for key in (parts, -parts, abs(parts), -abs(parts), rng.random(len(parts))):
            ordered = parts[np.argsort(key)]
            yield np.cumsum(ordered)[-1]
            while len(ordered) > 1:
                ordered = np.add.reduceat(ordered, np.arange(0, len(ordered), 2))
            yield ordered[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(40))
def test_no_order_of_summation_breaks_the_bound(dtype, seed):
    rng = np.random.default_rng(seed)
    count, info = int(rng.choice([1, 2, 3, 20])), np.finfo(dtype)
    scale = rng.choice([1, 1, 1, float(info.tiny), float(info.max) / 1e6])
    intended = rng.choice([-1, 1], count) * rng.choice([1, 0.5, rng.uniform(0.1, 30)], count)
    offset = rng.choice([0, 1]) * rng.normal() * scale
    weights, bias = intended.astype(dtype), np.array([offset], dtype)
    lo, hi = np.sort(rng.uniform(-0.3, 1, (2, count)) * scale, axis=0).astype(dtype)
    bound = layer_rounding(
        np.zeros(count, int),
        weights,
        Interval(lo, hi),
        bias,
        weight_slips=abs(intended - weights),
        bias_slips=abs(offset - bias.astype(float)),
    )
    assert bound.after[0] <= bound.before[0] < np.inf
    for _ in range(10):
        shares = rng.choice([0, 1, rng.random()], count)
        values = np.clip((lo + shares * (hi - lo)).astype(dtype), lo, hi)
        true = sum(exact(w) * exact(v) for w, v in zip(intended, values, strict=True))
        true += exact(offset)
        for computed in map(exact, sums(weights, values, bias[0], rng)):
            assert abs(computed - true) <= exact(bound.before[0])
            assert abs(max(computed, 0) - max(true, 0)) <= exact(bound.after[0])
            assert computed >= 0 or not bound.never_negative[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(20))
def test_the_dense_and_the_closed_form_hold(dtype, seed):
    rng, tiny = np.random.default_rng(seed), float(np.finfo(dtype).tiny)
    count, scale = int(rng.choice([1, 3, 20])), rng.choice([1, 1, tiny])
    intended = rng.normal(size=count) * rng.choice([0, tiny / 8, 1, 1], count)
    weights, bias = storable(intended * 1.001, dtype), storable(rng.normal(size=1) * scale, dtype)
    values = (rng.normal(size=count) * scale).astype(dtype)
    slips = abs(intended - weights)[None] * (1 + 1e-9)
    dense = dense_rounding(weights[None], Interval(values), bias, weight_slips=slips)
    terms = np.append(weights.astype(float) * values, bias)
    size = max(terms.clip(0).sum(), -terms.clip(max=0).sum())
    closed = sum_rounding(np.count_nonzero(weights) + 1, size, dtype, abs(weights).sum(dtype=float))

    true, stored = (
        sum(exact(w) * exact(v) for w, v in zip(row, values, strict=True)) + exact(bias[0])
        for row in (intended, weights)
    )
    for computed in map(exact, sums(weights, values, bias[0], rng)):
        assert abs(computed - true) <= exact(dense.before[0])
        assert abs(max(computed, 0) - max(true, 0)) <= exact(dense.after[0])
        assert abs(computed - stored) <= exact(closed)


def test_a_subnormal_weight_has_no_bound():
    bound = dense_rounding(np.float32([[1e-40], [1]]), Interval([1.0]), np.float32([0, 0]))
    assert np.isinf(bound.before).tolist() == [True, False]


def test_the_bound_is_nearly_attained():
    values = np.array([1] + [2.0**-24] * 100, np.float32)  # each small term is a tie, and is lost
    bound = layer_rounding(
        np.zeros(101, int), np.ones(101, np.float32), Interval(values), np.zeros(1, np.float32)
    )
    lost = values.sum(dtype=float) - float(np.cumsum(values)[-1])
    assert lost <= bound.before[0] < 1.001 * lost


def test_a_relu_hides_the_rounding_of_large_negative_terms():
    bound = layer_rounding(
        np.zeros(1, int), np.float32([-3.3]), Interval([0.0], [1e6]), np.float32([0.9])
    )
    assert bound.after[0] < 1e-7 < 0.1 < bound.before[0]


@pytest.mark.parametrize("size", [2e38, np.inf])
def test_a_sum_that_may_overflow_has_no_bound(size):
    bound = layer_rounding(
        np.zeros(2, int), np.float32([-1, -1]), Interval([0.0, 0.0], size), np.float32([0, 1])
    )
    assert bound.before[0] == bound.after[0] == np.inf
    assert bound.before[1] < 1e-30


def test_half_ulp():
    bounds = half_ulp(np.array([1.0, 1.5, 2.0, 1e39]), np.dtype(np.float32))
    assert bounds.tolist() == [2.0**-25, 2.0**-24, 2.0**-24, np.inf]
