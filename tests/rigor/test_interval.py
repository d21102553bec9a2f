"""Interval arithmetic against exact fractions, and the elementary functions at extreme floats."""

import itertools
import math
import operator
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given, strategies as st

from netwright.formula.operators import OPERATORS
from netwright.rigor import balls
from netwright.rigor.interval import Interval, float_bounds
from netwright.rigor.roundoff import LARGEST, TINY
from netwright.rigor.univariate import Univariate

SIZES = [0.0, 5e-324, 3e-320, TINY, 1e-290, 2.0**-537, 1e-160, 1e-17, 0.1, 1 - 2.0**-53, 1.0]
SIZES += [1 + 2.0**-52, math.pi / 2, 3.0, math.pi, 2.0**26 + 1, 710.0, 1e22, 2.0**512, LARGEST]
AWKWARD = [sign * size for size in [*SIZES, math.inf] for sign in (1, -1)]
SATURATING = ("exp", "sinh", "cosh", "tanh", "erf", "sigmoid")  # no float tells 1e4 from beyond
# The rows that take their enclosures from the checker are tested with it.
FUNCTIONS = [
    name
    for name, row in OPERATORS.items()
    if isinstance(getattr(row.enclose, "__self__", None), Univariate)
]


def intervals(kind, count, seed):
    rng = np.random.default_rng(seed)
    ends = {
        "awkward": rng.choice(AWKWARD, (2, count)),
        "ordinary": rng.normal(size=(2, count)) * 10.0 ** rng.integers(-2, 2, count),
        "short": rng.integers(-(2**27), 2**27, (2, count)) // 2 ** rng.integers(0, 28, count) / 8,
    }[kind]
    lo, hi = np.sort(np.where(rng.random(count) < 0.2, ends[0], ends), axis=0)
    return Interval(np.minimum(lo, LARGEST), np.maximum(hi, -LARGEST))


def members(x):
    """Exact reals in one interval: its ends, its middle, and numbers that no float reaches."""
    lo, hi = float(x.lo), float(x.hi)
    extremes = [Fraction(sign) * size for sign in (1, -1) for size in (0, 10**400)]
    floats = [Fraction(v) for v in (lo, hi, float(x.middle)) if math.isfinite(v)]
    return {v for v in floats + extremes if lo <= v <= hi} | set(floats)


def holds(x, value):
    return float(x.lo) <= value <= float(x.hi)


@pytest.fixture(params=["awkward", "ordinary", "short"])
def kind(request):
    return request.param


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_arithmetic_encloses_the_exact_result(op, kind):
    xs, ys = intervals(kind, 400, 1), intervals(kind, 400, 2)
    together = op(xs, ys)
    for i in range(400):
        # Arrays and single intervals take different paths, as do arrays with extreme entries.
        results = [together[i], op(xs[i], ys[i]), op(xs[i : i + 1], ys[i])[0]]
        for a, b in itertools.product(members(xs[i]), members(ys[i])):
            if b or op is not operator.truediv:
                assert all(holds(result, op(a, b)) for result in results), (xs[i], ys[i])


FINITE = st.floats(allow_nan=False, allow_infinity=False)
OPERATIONS = st.sampled_from([operator.add, operator.sub, operator.mul, operator.truediv])
# An interval, as a single one or in an array, and a float in it.
POINTED = st.builds(
    lambda ends, shape: (Interval(np.full(shape, ends[0]), ends[2]), ends[1]),
    st.lists(FINITE, min_size=3, max_size=3).map(sorted),
    st.sampled_from([(), (1,)]),
)


def ends(x):
    return x.lo.item(), x.hi.item()


@given(OPERATIONS, POINTED, POINTED)
def test_any_result_lies_in_the_interval(op, first, second):
    (x, a), (y, b) = first, second
    lo, hi = ends(op(x, y))
    assert lo <= hi
    if b or op is not operator.truediv:
        assert lo <= op(Fraction(a), Fraction(b)) <= hi


@given(OPERATIONS, FINITE, FINITE.filter(bool), st.sampled_from([(), (1,)]))
def test_one_operation_on_floats_is_tight_to_two_steps(op, a, b, shape):
    below, above = float_bounds(op(Fraction(a), Fraction(b)))
    lo, hi = ends(op(Interval(np.full(shape, a)), Interval(b)))
    for _ in range(2):
        below, above = math.nextafter(below, -math.inf), math.nextafter(above, math.inf)
    assert below <= lo <= hi <= above


@given(POINTED, POINTED)
def test_the_operations_on_sets_keep_their_members(first, second):
    (x, a), (y, b) = first, second
    (lo, hi), (least, most) = ends(x), ends(x.meet(y))
    assert lo <= x.middle <= hi
    assert x.clearance <= abs(a) <= x.magnitude
    assert x.hull(y).lo <= min(a, b) <= max(a, b) <= x.hull(y).hi
    assert x.maximum(y).lo <= max(a, b) <= x.maximum(y).hi
    assert (least <= b <= most) == (lo <= b <= hi)
    lo, hi = map(Fraction, ends(abs(x).sqrt()))
    assert lo**2 <= abs(a) <= hi**2


@pytest.mark.parametrize("number", [0, -1, 3, 10**30 + 1, Fraction(-1, 3), Fraction(10) ** -400])
def test_rational_operands_are_exact(number, kind):
    xs = intervals(kind, 60, 3)
    for i in range(60):
        for a in members(xs[i]):
            assert holds(xs[i] * number, a * number)
            assert holds((number * xs)[i], a * number)
            assert holds(number - xs[i], number - a)


@pytest.mark.parametrize("exponent", [-3, -2, -1, 1, 2, 3, 4, 7])
def test_whole_powers(exponent, kind):
    xs = intervals(kind, 100, 4)
    together = xs**exponent
    for i in range(100):
        for a in members(xs[i]) - ({0} if exponent < 0 else set()):
            assert holds(together[i], a**exponent)
            assert holds(xs[i] ** exponent, a**exponent)


@pytest.mark.parametrize("exponent", [2**40 - 1, 10**300 + 1])
def test_huge_exponents(exponent):
    result = Interval([-1.0, 0.5], [0.5, 2.0]) ** exponent
    assert result.lo.tolist() == [-1, 0]
    assert 0 < result.hi[0] < TINY
    assert result.hi[1] == math.inf


@pytest.mark.parametrize("exponent", ["1/2", "-3/2", "1/3", "-2/7", "123.456"])
def test_fractional_powers(exponent, kind):
    xs, exponent = intervals(kind, 60, 5), Fraction(exponent)
    result = balls.power(xs, exponent)
    with mpmath.workprec(300):
        for i in range(60):
            for a in (a for a in members(xs[i]) if a > 0 or (a == 0 and exponent > 0)):
                assert holds(result[i], real(a) ** real(exponent))


def real(value):
    return mpmath.mpf(value.numerator) / value.denominator


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_enclose_their_values(name, kind):
    function, xs = OPERATORS[name], intervals(kind, 60, 6)
    oracle = (lambda x: mpmath.asin(mpmath.sin(x))) if name == "wave" else getattr(mpmath, name)
    edges = {limit.side: limit.edge for limit in function.domain()}
    excluded = [limit.edge for limit in function.domain() if limit.strict]
    far = 1e4 if name in SATURATING else math.inf
    lo, hi = edges.get(1, -far), edges.get(-1, far)
    result = function.enclose(xs)
    assert (result.lo <= result.hi).all()
    crests = [Fraction(k * math.pi / 2) for k in range(-6, 7)]
    with mpmath.workprec(1200):
        for i in range(60):
            for a in members(xs[i]) | {a for a in crests if holds(xs[i], a)}:
                a = min(max(real(a), lo), hi)
                if a not in excluded:
                    value = oracle(a)
                    assert holds(result[i], value), (xs[i], a)
                    assert holds(function.enclose(xs[i]), value), (xs[i], a)


def test_exact_results_stay_exact():
    for x in (Interval(-1.0, 1.0), Interval([-1.0], [1.0])):
        assert (1 - x**2).lo == 0
        assert ((3 * x) / 3).hi == 1
        assert OPERATORS["acos"].enclose(x).lo == 0
    assert (Interval(3.0) * Fraction(1, 3)).hi == 1


def test_signs_survive_underflow_and_overflow():
    small = Interval([1e-200])
    assert (small * small).lo == 0
    assert (-small / 1e200).hi == 0
    assert (1 / Interval(1.0, math.inf)).lo == 0
    assert OPERATORS["exp"].enclose(Interval(1000.0)).lo == LARGEST


def test_float_bounds_are_neighbours():
    assert float_bounds(Fraction(1, 10)) == (math.nextafter(0.1, 0), 0.1)
    assert float_bounds(Fraction(10) ** -400) == (0, 5e-324)
    assert float_bounds(-Fraction(LARGEST) - 1) == (-math.inf, -LARGEST)
    assert float_bounds(Fraction(10**400)) == (LARGEST, math.inf)
