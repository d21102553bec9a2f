"""Every function, in the checker's arithmetic and in the compiler's, on cells with extreme ends.

An end may be huge, infinite, or NaN, which says nothing. No result may be NaN or miss a value.
"""

import itertools
import operator
import random
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from flint import fmpq

from netwright.checker import remainders
from netwright.checker.formulas import FAMILIES, Graph, evaluate
from netwright.checker.intervals import LARGEST, ONE, Interval
from netwright.checker.parser import parse
from netwright.checker.taylor import FUNCTIONS, Jet
from netwright.formula.operators import OPERATORS
from netwright.rigor.conversion import jet_from_checker

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # as the checker runs them

mp = mpmath.MPContext()
mp.prec = 300
SIZES = [0.0, 5e-324, 0.5, 1.0, 3.0, 2.0**53, 2.0**53 + 2, 1e200, LARGEST, np.inf]
ENDS = sorted(sign * size for size in SIZES for sign in (1, -1))
PAIRS = [(a, b) for a, b in itertools.combinations_with_replacement(ENDS, 2) if a < np.inf > -b]
PAIRS += [(np.nan, np.nan), (np.nan, -3.0), (np.nan, 3.0), (-3.0, np.nan), (3.0, np.nan)]
LO, HI = np.array(PAIRS).T
_rng = random.Random(0)
POINTS = [
    sign * (start + mp.mpf(_rng.uniform(0.1, 0.4)))
    for start in (0, 0.5, 1, 4, 2**53, 2**53 + 1)
    for sign in (1, -1)
]

ORACLES = {
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "log1pexp": lambda x: mp.log1p(mp.exp(x)),
    "wave": lambda x: mp.asin(mp.sin(x)),
    "erfinv": lambda x: mp.erfinv(x) if abs(x) < 1 else mp.j,
    "lgamma": lambda x: mp.loggamma(x).real,
    "step": lambda x: mp.mpf(x > 0),
    "xlogx": lambda x: x * mp.log(x),
    "bspline": lambda k, a, b, c, height, x: height * max(0, min(x - a, c - x)),
    "chebyshev": lambda lo, hi, a, b, c, x: a + b * x + c * (2 * x * x - 1) if x * x < 1 else mp.j,
    "at infinity": lambda k, s, x: oracle(remainders.BOUNDED[int(k)], s / x) if x > 0 else mp.j,
    "remainder": lambda k, _, order, x: remainder(remainders.SERIES[int(k)], order, x),
}
NUMBERS = {
    "bspline": ["1 -1 0 1 2"],
    "chebyshev": ["-1 1 1 2 3"],
    "at infinity": [f"{k} -1" for k in range(len(remainders.BOUNDED))],
    "remainder": [f"{k} 1 0" for k in range(len(remainders.SERIES))],
    **{f"bessel{kind}": ["1", "1/3", "-1/2"] for kind in "jyik"},
}
SLOW = ("bessel", "remainder", "at infinity", "erfinv")
CASES = [
    pytest.param(op, text, marks=[pytest.mark.long] if op.startswith(SLOW) else [])
    for op in (*FUNCTIONS, *FAMILIES)
    for text in NUMBERS.get(op, [""])
]


def oracle(op, *args):
    """The value, which is complex outside the domain."""
    return (ORACLES.get(op) or getattr(mp, op))(*args)


def remainder(op, order, x):
    numbers, at = [order] * op.startswith("bessel"), int(op == "log")
    slope = (oracle(op, *numbers, at + x) - oracle(op, *numbers, mp.mpf(at))) / x
    return slope * mp.sqrt(mp.pi) / 2 if op == "erf" else slope


def check(jet, function):
    """The value at each point, and a difference quotient there, on all the cells that hold it."""
    ends = [np.broadcast_arrays(jet[k].lo, jet[k].hi, LO)[:2] for k in range(jet.order + 1)]
    for lo, hi in ends:
        assert ((lo <= hi) & (lo < np.inf) & (hi > -np.inf)).all()
    step = mp.ldexp(1, -40)
    for x in POINTS:
        if not isinstance(value := function(x), mp.mpf):
            continue
        holds = np.array([not (x < lo or x > hi) for lo, hi in PAIRS])
        slope = (function(x + step) - value) / step
        for (lo, hi), exact in zip(ends[:2], [value, slope], strict=True):
            noise = 1e-60 * (abs(exact) + abs(value))
            assert lo[holds].max() <= exact + noise, x
            assert hi[holds].min() >= exact - noise, x


@pytest.mark.parametrize(("op", "text"), CASES)
def test_functions_enclose_their_values_and_slopes(op, text):
    numbers = [Fraction(word) for word in text.split()]
    function = FAMILIES[op](*map(fmpq, text.split())) if op in FAMILIES else FUNCTIONS[op]
    exact = [mp.mpf(n.numerator) / n.denominator for n in numbers]
    x = Jet([Interval(LO, HI), ONE], 3)
    jets = [function.expand(x)]
    if op in FUNCTIONS:  # the compiler has its own enclosures only of these
        jets.append(OPERATORS[op].expand(jet_from_checker(x)))
    for jet in jets:
        check(jet, lambda t: oracle(op, *exact, t))


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("x^3 - x^2 + 1/x", lambda x: x**3 - x**2 + 1 / x),
        ("x^(1/3)/sqrt(x)", lambda x: mp.cbrt(x) / mp.sqrt(x)),
        ("x^x", lambda x: x**x),
        ("max(x, 1 - abs(x))", lambda x: max(x, 1 - abs(x))),
        ("where(x > 1, x, -x)", lambda x: x if x > 1 else -x),
        ("solve(s - x = 0, s, x - 1, x + 1)", lambda x: x),
    ],
)
def test_other_nodes_enclose_their_values_and_slopes(text, function):
    graph = Graph(1)
    (x,) = graph.variables
    (jet,) = evaluate([parse(graph, text, {"x": x})], {x: Jet([Interval(LO, HI), ONE], 2)}, 2)
    check(jet, function)


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_no_end_is_nan_even_from_a_point_at_infinity(operation):
    every = Interval([*LO, np.inf, -np.inf], [*HI, np.inf, -np.inf])
    result = operation(every[:, None], every[None])
    assert not np.isnan([result.lo, result.hi]).any()
