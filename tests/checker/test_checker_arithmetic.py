"""The checker's intervals, jets and Taylor enclosures, against exact rationals and mpmath."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, fmpq
from hypothesis import given, settings, strategies as st
from oracles import Reference, Undefined, mp, rational

from netwright.checker.formulas import Graph, evaluate
from netwright.checker.intervals import (
    LARGEST,
    ONE,
    PI,
    TINY,
    Interval,
    above,
    precision,
    round_up,
)
from netwright.checker.parser import parse
from netwright.checker.taylor import FUNCTIONS, Jet, taylor_enclosure

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # as the checker runs them

SIZES = [0.0, 5e-324, TINY / 2, TINY, 2.0**-537, 1e-160, 0.1, 1.0, 3.0, 2.0**27 - 1, 1e155, LARGEST]
EDGES = [sign * size for size in SIZES for sign in (1, -1)]
floats = st.sampled_from(EDGES) | st.floats(allow_nan=False, allow_infinity=False)
ends = st.tuples(floats, floats).map(sorted)
OPERATIONS = [operator.add, operator.sub, operator.mul, operator.truediv]


def holds(interval, value):
    """Python compares a float with a Fraction or an mpf exactly."""
    return float(interval.lo) <= value <= float(interval.hi)


def inside(lo, hi):
    """The ends of an interval and points between; an infinite end stands for a huge number."""
    lo, hi = (
        Fraction(x) if math.isfinite(x) else Fraction(2**3000 if x > 0 else -(2**3000))
        for x in (lo, hi)
    )
    return {lo, hi, (2 * lo + hi) / 3, min(max(Fraction(0), lo), hi)}


def check_operation(operation, first, second, result):
    for a, b in itertools.product(inside(*first), inside(*second)):
        if b or operation is not operator.truediv:
            assert holds(result, operation(a, b)), (first, second)


@given(ends, ends)
def test_arithmetic_encloses_exact_results(first, second):
    for operation in OPERATIONS:  # single intervals and arrays take different routes
        check_operation(operation, first, second, operation(Interval(*first), Interval(*second)))
        in_array = operation(Interval(*first)[None], Interval(*second))[0]
        check_operation(operation, first, second, in_array)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_arithmetic_at_zeros_overflow_and_infinities(operation):
    spans = [(x, x) for x in (0.0, -0.0, 5e-324, -TINY, 2.0**-537, 0.1, -3.0, LARGEST, -LARGEST)]
    spans += [(-0.0, 1.0), (-1.0, 0.0), (-1.0, 2.0), (0.0, np.inf), (-np.inf, -TINY)]
    spans += [(LARGEST, np.inf), (-np.inf, np.inf)]
    every = Interval(*np.array(spans).T)
    results = operation(every[:, None], every[None])
    assert (results.lo < np.inf).all()
    assert (results.hi > -np.inf).all()
    for (i, first), (j, second) in itertools.product(enumerate(spans), repeat=2):
        check_operation(operation, first, second, results[i, j])


@given(floats, floats)
def test_arithmetic_on_points_is_two_steps_wide_at_most(a, b):
    for operation in OPERATIONS if b else OPERATIONS[:3]:
        result = operation(Interval([a]), Interval([b]))
        assert result.hi <= np.nextafter(np.nextafter(result.lo, np.inf), np.inf)


def test_exact_results_stay_exact():
    room = ONE - Interval([-1.0], [1.0]) ** 2
    assert (room.lo, room.hi) == (0, 1)
    root = (Interval([9.0]) / 4.0) ** fmpq(1, 2)
    assert (root.lo, root.hi) == (1.5, 1.5)


def test_a_long_integer_is_enclosed_and_not_rounded():
    assert holds(Interval.of(2**53 + 1), 2**53 + 1)


@given(ends, st.integers(-7, 7), st.sampled_from([1, 1, 2, 3, 10]))
def test_powers_enclose_exact_results(span, top, bottom):
    p = Fraction(top, bottom)
    result = Interval(*span) ** fmpq(top, bottom)
    lo, hi = float(result.lo), float(result.hi)
    for x in inside(*span):
        if p.denominator == 1 and (x or p >= 0):
            assert lo <= x**p <= hi
        elif x > 0 or (x == 0 and p > 0):
            assert lo <= 0 or Fraction(lo) ** p.denominator <= x**p.numerator
            assert hi == math.inf or x**p.numerator <= Fraction(hi) ** p.denominator


@given(st.fractions(), st.integers(-1200, 1200))
def test_above_is_the_least_float_that_is_no_smaller(fraction, power):
    value = fraction * Fraction(2) ** power
    bound = above(fmpq(value.numerator, value.denominator))
    assert math.nextafter(bound, -math.inf) < value <= bound


def test_round_up_covers_rounding_and_has_no_bound_for_nonsense():
    terms = np.random.default_rng(0).random(1000)
    assert round_up(float(np.cumsum(terms)[-1])) >= sum(map(rational, terms))
    assert round_up(1e-200 * 1e-200) >= Fraction(1e-200) ** 2
    assert round_up(math.nan) == round_up(-1.0) == math.inf
    assert (round_up(np.array([np.nan, -1.0])) == np.inf).all()


def test_an_end_that_is_nan_becomes_infinite():
    given = Interval([np.nan, 1.0, np.nan], [2.0, np.nan, np.nan])
    assert given.lo.tolist() == [-np.inf, 1, -np.inf]
    assert given.hi.tolist() == [2, np.inf, np.inf]
    assert not Interval(np.nan).is_within(Interval(-LARGEST, LARGEST))


def test_arb_converts_a_centre_to_the_nearest_float():
    with precision():
        step = arb(2) ** -70
        assert [float(sign * (1 + side * step)) for sign in (1, -1) for side in (1, -1)] == [
            1,
            1,
            -1,
            -1,
        ]


def test_pi_is_enclosed():
    assert holds(PI, +mp.pi)


# One contract for every function.

ORACLES = {name: getattr(mp, name, None) for name in FUNCTIONS} | {
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "log1pexp": lambda x: mp.log1p(mp.exp(x)),
    "wave": lambda x: mp.asin(mp.sin(x)),
}
every_function = pytest.mark.parametrize("name", FUNCTIONS)


def is_in_domain(function, x):
    lo, hi = float(function.domain.lo), float(function.domain.hi)
    return lo < x < hi if function.is_open else lo <= x <= hi


@every_function
def test_a_function_is_enclosed_on_cells(name):
    function, random = FUNCTIONS[name], np.random.default_rng(1)
    special = [
        0.0,
        5e-324,
        1e-20,
        1 - 2.0**-53,
        1.0,
        1 + 2.0**-52,
        math.pi / 2,
        math.pi,
        710,
        746,
        1e5,
    ]
    points = np.concatenate([special, np.negative(special), random.normal(0, 2, 20)])
    lo, hi = np.sort(random.choice(points, (2, 40)), axis=0)
    lo, hi = np.append(lo, points), np.append(hi, points)
    values = function.enclose(Interval(lo, hi))
    for k in range(len(lo)):
        crest = mp.pi / 2 * mp.ceil(2 * lo[k] / mp.pi)
        for x in map(mp.mpf, (lo[k], hi[k], lo[k] / 2 + hi[k] / 2, crest, crest + mp.pi / 2)):
            if lo[k] <= x <= hi[k] and is_in_domain(function, x):
                assert holds(values[k], ORACLES[name](x)), (lo[k], hi[k])


@every_function
@pytest.mark.parametrize("centre", [-2.5, -0.999, 0.0, 1e-30, 0.5, 1.0, math.pi / 2, 30.0, 709.77])
def test_a_function_is_enclosed_tightly_at_many_points(name, centre):
    """So many are enclosed from a table, unless they lie near a singular point."""
    function, random = FUNCTIONS[name], np.random.default_rng(2)
    if not all(is_in_domain(function, centre + side) for side in (-0.01, 0.01)):
        centre = float(np.clip(centre, function.domain.lo + 0.02, function.domain.hi - 0.02))
    lo = centre + random.uniform(-1, 1, (8, 256)) * (1e-30 if centre == 1e-30 else 0.01)
    hi = lo + abs(lo) * random.choice([0, 2.0**-52, 2.0**-50], lo.shape)
    values, few = function.enclose(Interval(lo, hi)), function.enclose(Interval(lo[0], hi[0]))
    for k in range(12):
        assert all(holds(values[0, k], ORACLES[name](mp.mpf(x[0, k]))) for x in (lo, hi))
    assert ((values.lo[0] <= few.hi) & (few.lo <= values.hi[0])).all()
    allowed = 2 * (few.hi - few.lo) + 1e-11 * few.magnitude + 1e-15 * (centre > 1e-30)
    assert (values.hi[0] - values.lo[0] <= allowed + 1e-300).all()


@every_function
def test_a_function_is_enclosed_at_huge_and_unbounded_arguments(name):
    function = FUNCTIONS[name]
    for side in (1, -1):
        values = function.enclose(Interval([1e15, 0.5], [1e15, np.inf]) * side)
        assert (values.lo < np.inf).all()
        assert (values.hi > -np.inf).all()
        if is_in_domain(function, side * 1e15):
            assert all(holds(values[k], ORACLES[name](mp.mpf(side * 1e15))) for k in (0, 1))


@every_function
def test_a_function_has_its_stated_domain_and_parity(name):
    function, oracle = FUNCTIONS[name], ORACLES[name]
    for x in map(mp.mpf, (-3, -1, -0.5, 0, 0.5, 1, 3)):
        is_real = mp.isfinite(oracle(x)) and not mp.im(oracle(x))
        assert is_in_domain(function, x) == is_real
        assert function.may_be_undefined(Interval(float(x))) != is_real
        if function.parity and is_real:
            assert mp.almosteq(oracle(-x), function.parity * oracle(x))


@every_function
def test_a_function_has_its_taylor_coefficients(name):
    function, order = FUNCTIONS[name], 8
    start = 1.4 if name == "acosh" else 0.3
    cells = Interval([start, start - 0.05], [start, start + 0.1])
    jet = function.expand(Jet([cells, ONE], order))
    for k, coefficient in enumerate(mp.taylor(ORACLES[name], mp.mpf(start), order)):
        at_point, on_cell = (jet[k].broadcast(2)[i] for i in (0, 1))
        assert holds(at_point, coefficient)
        assert holds(on_cell, coefficient)
        if name != "wave" or k == 0:
            assert at_point.hi - at_point.lo < 1e-9


@pytest.mark.parametrize("name", [n for n, f in FUNCTIONS.items() if np.isfinite(f.domain.lo)])
def test_a_function_has_no_slope_where_it_may_be_undefined(name):
    function = FUNCTIONS[name]
    edge = float(function.domain.lo)
    cell = Interval(edge if function.is_open else edge - 0.1, edge + 0.5)
    jet = function.expand(Jet([cell, ONE], 3))
    assert all((jet[k].lo, jet[k].hi) == (-np.inf, np.inf) for k in (1, 2, 3))


# Taylor's theorem.

_UNARY = [f"{name}({{}})" for name in FUNCTIONS if name not in ("wave", "log1pexp")]
_UNARY += [
    "abs({})",
    "sqrt({})",
    "({})^2",
    "({})^3",
    "({})^(-2)",
    "({})^(5/2)",
    "({})^(4/3)",
    "0*{}",
]
_BINARY = ["({}+{})", "({}-{})", "({}*{})", "({}/({}))", "max({},{})", "pow(abs({}),x+2+{}*0)"]
formulas = st.recursive(
    st.sampled_from(["x", "x", "(x-0.5)", "(1-x)", "(3*x)", "0.75"]),
    lambda parts: (
        st.builds(str.format, st.sampled_from(_UNARY), parts)
        | st.builds(str.format, st.sampled_from(_BINARY), parts, parts)
    ),
    max_leaves=4,
)


def enclosures(text, cells, order):
    graph = Graph(1)
    (x,) = graph.variables
    node = parse(graph, text, {"x": x})
    return taylor_enclosure(lambda jet: evaluate([node], {x: jet}, order)[0], cells, order)


def check_enclosures(text, order):
    lo = np.array([-1, -0.25, 0, 0.25, 0.4, 0.5, 0.7, 1, 1.3, -(2.0**-30)])
    hi = np.array([1, 0.25, 0.125, 0.5, 0.6, 0.5, 0.71, 1.5, 1.3001, 2.0**-31])
    cells, reference = Interval(lo, hi), Reference(text, "x")
    middle, whole = enclosures(text, cells, order)
    for k in range(len(lo)):
        for x in (cells.middle[k], lo[k], hi[k], lo[k] + (hi[k] - lo[k]) / 5):
            # mpmath would take for ever over a tower of exponentials.
            if not abs(reference.rough(np.array([[x]]))[0]) < 1e300:
                continue
            try:
                value = reference.precise(np.array([x]))
            except Undefined:
                continue
            slack = 1e-50 * (1 + abs(value))  # the oracle's own rounding
            for enclosure in [whole[k]] + [middle[k]] * bool(x == cells.middle[k]):
                assert float(enclosure.lo) <= value + slack, x
                assert float(enclosure.hi) >= value - slack, x


@settings(max_examples=150)
@given(formulas, st.sampled_from([0, 1, 2, 3, 4]))
def test_taylor_enclosures_hold_for_random_formulas(text, order):
    check_enclosures(text, order)


@pytest.mark.parametrize("order", [1, 2, 3, 8])
@pytest.mark.parametrize(
    "text",
    [
        "abs(x)-x^2",
        "sqrt(x^2)",
        "abs(x)^3",
        "max(x,1-x)*x",
        "sqrt(abs(x))*sqrt(abs(x))",
        "x^(5/2)-x^(4/3)",
        "x*log(abs(x))",
        "x^(x+1)",
        "asin(x)+acos(x)",
        "max(3,log(x))",
        "sin(x)/x",
    ],
)
def test_taylor_enclosures_hold_at_kinks_and_edges(text, order):
    check_enclosures(text, order)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_a_taylor_enclosure_converges_at_its_order(order):
    radii = np.array([2.0**-6, 2.0**-7])
    zero = enclosures("sin(x)^2+cos(x)^2-1", Interval(0.7 - radii, 0.7 + radii), order)[1]
    assert math.log2(zero.magnitude[0] / zero.magnitude[1]) == pytest.approx(order + 1, abs=0.1)
