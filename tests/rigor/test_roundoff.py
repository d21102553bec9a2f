"""Rounding in a chosen direction, and the tabulated functions, against exact arithmetic."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from flint import fmpq
from hypothesis import given, strategies as st

from netwright.checker.rounding import half_ulp
from netwright.rigor import elementary, roundoff
from netwright.rigor.decimals import rounded_down, rounded_up
from netwright.rigor.roundoff import round_up

DTYPES = st.sampled_from([np.dtype(np.float32), np.dtype(np.float64)])
FACTORS = st.floats(2.0**-40, 2.0**40, width=32)


@given(st.lists(st.tuples(st.floats(0, 1e100), st.floats(0, 1e100)), max_size=30))
def test_round_up_bounds_a_sum_of_products(pairs):
    exact = sum(Fraction(a) * Fraction(b) for a, b in pairs)
    assert exact <= round_up(sum((a * b for a, b in pairs), 0.0))


@pytest.mark.parametrize(
    "value",
    [-5e-324, -1, np.array(-1.0), np.array([np.nan, 2, -1]), np.float32(1), np.ones(2, np.float32)],
)
def test_round_up_refuses_what_it_would_not_raise(value):
    with pytest.raises(AssertionError, match="round_up"):
        round_up(value)


def test_round_up_turns_nan_into_infinity():
    assert round_up(math.nan) == round_up(np.array(np.nan)) == math.inf
    assert round_up(np.array([np.nan, np.inf, -0.0])).tolist() == [np.inf, np.inf, roundoff.TINY]
    assert round_up(np.empty((2, 0))).shape == (2, 0)


@given(st.lists(st.tuples(FACTORS, FACTORS, st.sampled_from([1, -1])), min_size=1), DTYPES)
def test_gamma_bounds_the_error_of_a_dot_product(terms, dtype):
    a, b, signs = np.array(terms, dtype).T
    products = [Fraction(x) * Fraction(y) * sign for x, y, sign in terms]
    error = abs(Fraction(float((a * signs) @ b)) - sum(products))
    assert error <= round_up(roundoff.gamma(len(terms), dtype)) * float(sum(map(abs, products)))
    assert roundoff.gamma(len(terms)) < roundoff.dot_error(len(terms)) / 2


def test_gamma_is_infinite_where_the_model_says_nothing():
    assert roundoff.gamma([0, 2**22, 2**23, 2**25], np.float32).tolist() == [
        0,
        1 / 3,
        *[np.inf] * 2,
    ]
    assert roundoff.unit_roundoff(np.float64) == roundoff.UNIT_ROUNDOFF


@given(st.floats(-1e38, 1e38), DTYPES)
def test_rounding_to_a_dtype(value, dtype):
    above = roundoff.ceil_to(value, dtype)
    assert float(np.nextafter(above.astype(dtype), -np.inf, dtype=dtype)) < value <= above
    assert abs(float(dtype.type(value)) - value) <= half_ulp(abs(value), dtype)


@given(st.fractions())
def test_the_float_above_a_rational_is_the_least(value):
    above = roundoff.float_above(value)
    assert math.nextafter(above, -math.inf) < value <= above
    assert roundoff.float_above(fmpq(*value.as_integer_ratio())) == above


@given(st.floats(1e-300, 1e300))
def test_a_bound_in_four_digits_is_still_a_bound(value):
    assert 0.998 * value <= float(rounded_down(value)) <= value
    assert value <= float(rounded_up(value)) <= 1.002 * value


def test_tabulated_functions_are_within_their_errors():
    random = np.random.default_rng(0)
    z = random.choice([-1, 1], 600) * 10 ** random.uniform(-6, 4, 600)
    z = np.concatenate([z, (np.arange(-100, 100) * 51 + 0.5) * elementary.TANH_STEP])
    columns = (z, elementary.tanh(z), *elementary.phasor(z))
    with mpmath.workprec(120):
        for x, tanh, cos, sin in np.column_stack(columns).tolist():
            assert abs(tanh - mpmath.tanh(x)) <= elementary.TANH_ERROR / 2
            error = max(abs(cos - mpmath.cos(x)), abs(sin - mpmath.sin(x)))
            assert error <= elementary.PHASOR_ERROR * (1 + abs(x))
    assert elementary.tanh(np.array([np.inf, np.nan])) == pytest.approx([1, np.nan], nan_ok=True)


def test_the_phasor_of_a_huge_angle_stays_within_one():
    angles = 10 ** np.random.default_rng(0).uniform(15, 308, 1000)
    with np.errstate(all="ignore"):
        assert (abs(np.array(elementary.phasor(np.append(angles, -angles)))) <= 1).all()
