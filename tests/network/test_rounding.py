"""The dense and the closed form of the rounding model, against real sums."""

import numpy as np
import pytest
from oracles import rational
from summation import sums

from netwright.network.rounding import dense_rounding, storable, sum_rounding
from netwright.rigor.interval import Interval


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
        sum(rational(w) * rational(v) for w, v in zip(row, values, strict=True)) + rational(bias[0])
        for row in (intended, weights)
    )
    for computed in map(rational, sums(weights, values, bias[0], rng)):
        assert abs(computed - true) <= rational(dense.before[0])
        assert abs(max(computed, 0) - max(true, 0)) <= rational(dense.after[0])
        assert abs(computed - stored) <= rational(closed)


def test_a_subnormal_weight_has_no_bound():
    bound = dense_rounding(np.float32([[1e-40], [1]]), Interval([1.0]), np.float32([0, 0]))
    assert np.isinf(bound.before).tolist() == [True, False]
