import math
import re
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
from long_run import quick_then_long

from netwright.compiler.request import Request
from netwright.compiler.result import TooTight
from netwright.compiler.shallow.compile import compile_shallow
from netwright.errors import UnreachableError
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.piecewise.hinges import store
from netwright.rigor.gap import taylor_bounds
from netwright.rigor.interval import Interval

F32, F64 = np.dtype(np.float32), np.dtype(np.float64)


def build_all(texts, box, tol, dtype=F64):
    roots = [Formula.parse(text, box).root for text in texts]
    return compile_shallow(Request(roots, Ranges(box), tol, dtype))


def build(text, lo, hi, tol, dtype=F64):
    return build_all([text], {"x": (float(lo), float(hi))}, tol, dtype)


def units(compiled):
    return sum(len(layer.bias) for layer in compiled.layers[:-1])


def exactly(layers, point):
    """The first output of the stored weights, in rational arithmetic."""
    values = [Fraction(point)]
    for layer in layers:
        values = [
            sum((Fraction(w) * v for w, v in zip(row, values, strict=True) if v), Fraction(b))
            for row, b in zip(layer.weight.tolist(), layer.bias.tolist(), strict=True)
        ]
        if layer.activation == "relu":
            values = [max(value, 0) for value in values]
    return values[0]


def as_computed(layers, x):
    """The first output in the network's dtype, summed in several orders; shape (orders, n)."""
    values = x.astype(layers[0].bias.dtype)[:, None]
    if len(layers) == 2:
        values = np.maximum(values * layers[0].weight[:, 0] + layers[0].bias, 0)
    terms = np.column_stack([values * layers[-1].weight[0], np.repeat(layers[-1].bias, len(x))])
    orders = terms, terms[:, ::-1], np.sort(terms), np.sort(terms)[:, ::-1]
    return np.array([np.cumsum(order, axis=1)[:, -1] for order in orders], np.float64)


def check(compiled, function, lo, hi, tol, extra=()):
    """Hunt for a point that breaks the bound, and return the worst error's share of it."""
    (bound,), layers = compiled.error_bounds, compiled.layers
    assert bound <= tol
    knots = [lo, hi]
    if units(compiled):
        knots += (-layers[0].bias.astype(float) / layers[0].weight[:, 0]).tolist()
    knots = np.unique(np.clip(knots, lo, hi))
    inside = np.linspace(knots[:-1], knots[1:], 9).ravel()
    beside = np.nextafter(knots, [[-np.inf], [np.inf]]).ravel()
    x = np.unique(np.clip(np.concatenate([inside, beside, extra]), lo, hi))
    with mp.workprec(300):
        truth = [function(mp.mpf(point)) for point in x.tolist()]
        worst = max(
            abs(value - true)
            for row in as_computed(layers, x).tolist()
            for value, true in zip(row, truth, strict=True)
        )
        for i in np.linspace(0, len(x) - 1, 6).astype(int):
            value = exactly(layers, x[i])
            assert abs(mp.mpf(value.numerator) / value.denominator - truth[i]) <= bound
    assert worst <= bound
    if units(compiled):
        (bounds,) = compiled.unit_bounds
        assert bounds[0, 0] >= 0
        assert 0.2 < abs(bounds).max(axis=1).min() <= abs(bounds).max() <= 1
        ends = np.array([[lo], [hi]], layers[0].bias.dtype)
        before = ends * layers[0].weight[:, 0] + layers[0].bias
        assert ((bounds[:, 0] <= before) & (before <= bounds[:, 1])).all()
    return worst / bound if bound else 1


@pytest.mark.parametrize(
    ("text", "function", "lo", "hi", "counts"),
    [
        ("ln(x)", mp.log, 1, 32, [3, 4, 9, 13]),
        ("sin(x)", mp.sin, 0, 2 * math.pi, [5, 5, 13, 17]),
        ("exp(-x)*sin(x)", lambda x: mp.exp(-x) * mp.sin(x), -4, 4, [14, 19, 43, 61]),
    ],
)
def test_the_known_fewest_pieces(text, function, lo, hi, counts):
    for tol, count in zip([0.1, 0.05, 0.01, 0.005], counts, strict=True):
        compiled = build(text, lo, hi, tol)
        assert units(compiled) == count
        assert check(compiled, function, lo, hi, tol) > 0.95


@pytest.mark.parametrize(
    ("text", "function", "lo", "hi", "count"),
    [
        ("x^2", lambda x: x**2, 0, 1, 354),
        ("sin(x)", mp.sin, 0, math.pi, 600),
        ("exp(x)", mp.exp, 0, 1, 325),
        ("tanh(x)", mp.tanh, -5, 5, 839),
        ("1/x", lambda x: 1 / x, 1, 10, 484),
        ("sqrt(x)", mp.sqrt, 0, 1, 500),
        ("log(x)", mp.log, 1, 32, 867),
    ],
)
@pytest.mark.long
def test_hundreds_of_pieces(text, function, lo, hi, count):
    compiled = build(text, lo, hi, 1e-6)
    assert units(compiled) == count
    assert check(compiled, function, lo, hi, 1e-6) > 0.999


@pytest.mark.parametrize("pieces", [2, 9, 30])
def test_a_piece_that_hangs_on_the_fifth_digit_of_the_tolerance(pieces):
    least = 1 / (8 * pieces**2)
    assert units(build("x^2", 0, 1, least * (1 + 1e-5))) == pieces
    assert units(build("x^2", 0, 1, least * (1 - 1e-9))) == pieces + 1


def number(text):
    return mp.mpf(text)  # read at the working precision, as formulas read decimals exactly


@pytest.mark.parametrize(
    ("text", "function", "lo", "hi", "tol", "dtype"),
    quick_then_long(
        [
            ("abs(x-0.3)+x^2", lambda x: abs(x - number("0.3")) + x**2, -1, 1, 1e-3, F64),
            ("max(sin(x),cos(3*x))", lambda x: max(mp.sin(x), mp.cos(3 * x)), 0, 6, 1e-3, F32),
            ("asin(x)", mp.asin, -1, 1, 1e-3, F32),
            ("asin(x/3)", lambda x: mp.asin(x / 3), 0, 3, 1e-4, F64),
            ("sqrt(x)", mp.sqrt, 0, 1, 1e-4, F32),
            ("sqrt(abs(x-0.25))", lambda x: mp.sqrt(abs(x - 0.25)), 0, 1, 1e-4, F64),
            ("x^0.125", lambda x: x**0.125, 0, 1, 1e-3, F64),
            ("log(x)", mp.log, 1e-9, 1e9, 1e-2, F64),
            ("sin(200*x)", lambda x: mp.sin(200 * x), 0, 1, 0.05, F64),
            ("x^2+sin(1e9*x)/1e6", lambda x: x**2 + mp.sin(10**9 * x) / 10**6, 0, 1, 0.01, F64),
            ("sin(x)", mp.sin, 1e9, 1e9 + 6, 1e-4, F64),
            ("sin(x)", mp.sin, 1000.1, 1006.1, 2e-4, F32),
            ("sin(1e200*x)", lambda x: mp.sin(10**200 * x), 0, 1e-200, 1e-4, F64),
            ("sqrt(x)", mp.sqrt, 0, 1e300, 1e146, F64),
            ("x^2/1e200", lambda x: x**2 / 10**200, 0, 1, 1e-204, F64),
            ("tanh(x)", mp.tanh, -1e6, 1e6, 1e-4, F64),
            ("exp(x)", mp.exp, 0.1, 0.9, 2e-5, F32),
        ],
        8,
    ),
)
def test_awkward_formulas_and_boxes(text, function, lo, hi, tol, dtype):
    compiled = build(text, lo, hi, tol, dtype)
    assert all(layer.weight.dtype == dtype for layer in compiled.layers)
    check(compiled, function, lo, hi, tol)


def test_the_proof_finds_spikes_that_samples_miss():
    def function(x):
        spikes = (mp.exp(-(10**12) * (x - number(at)) ** 2) for at in ("0.3137", "0.771"))
        return x**2 + next(spikes) - next(spikes) / 100

    compiled = build("x^2 + exp(-1e12*(x-0.3137)^2) - exp(-1e12*(x-0.771)^2)/100", 0, 1, 1e-3)
    near = np.add.outer([0.3137, 0.771], np.linspace(-4e-6, 4e-6, 101)).ravel()
    check(compiled, function, 0, 1, 1e-3, near)


@pytest.mark.parametrize("seed", range(24))
def test_random_formulas_keep_their_bound(seed):
    random = np.random.default_rng(seed)
    table = {"sin": mp.sin, "atan": mp.atan, "abs": abs, "erf": mp.erf, "tanh": mp.tanh}
    f, g, h = random.choice(list(table), 3)
    a, b, c = (random.integers(-40, 41, 3) / 8).tolist()
    lo = random.uniform(-3, 1)
    hi, tol = lo + random.uniform(0.1, 3), 10 ** random.uniform(-2.5, -0.5)
    text = f"{f}({a}*x + {g}(x*x + {b})) * {h}(x + {c})"

    def function(x):
        return table[f](a * x + table[g](x * x + b)) * table[h](x + c)

    check(build(text, lo, hi, tol, [F32, F64][seed % 2]), function, lo, hi, tol)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("pi", lambda x: +mp.pi),
        ("0", lambda x: 0),
        ("1 - x/3", lambda x: 1 - x / 3),
        ("x + x^2/1e6", lambda x: x + x**2 / 10**6),
    ],
)
def test_one_piece_takes_no_hidden_layer(text, function, dtype):
    compiled = build(text, -1, 2, 1e-4, dtype)
    assert (len(compiled.layers), compiled.unit_bounds) == (1, ())
    check(compiled, function, -1, 2, 1e-4)


def test_several_outputs_over_several_variables():
    box = {"u": (5.0, 6.0), "x": (1.0, 32.0), "c": (2.0, 2.0), "y": (0.0, 2 * math.pi)}
    compiled = build_all(["ln(x)", "sin(y)", "c^2", "3*x", "ln(x)"], box, 0.01)
    assert units(compiled) == 9 + 13
    points = np.random.default_rng(0).uniform(*np.array(list(box.values())).T, (2000, 4))
    hidden, output = compiled.layers
    values = np.maximum(points @ hidden.weight.T + hidden.bias, 0) @ output.weight.T + output.bias
    _, x, c, y = points.T
    errors = abs(values.T - [np.log(x), np.sin(y), c**2, 3 * x, np.log(x)]).max(axis=1)
    assert (errors <= compiled.error_bounds).all()


def test_the_same_request_gives_the_same_weights():
    first, second = (build("x*sin(9*x)", 0, 3, 1e-3) for _ in range(2))
    for a, b in zip(first.layers, second.layers, strict=True):
        assert (a.weight.tobytes(), a.bias.tobytes()) == (b.weight.tobytes(), b.bias.tobytes())


@pytest.mark.parametrize("dtype", [F32, F64])
def test_values_enclose_what_the_stored_weights_define(dtype):
    random = np.random.default_rng(0)
    hinges = store(np.sort(random.uniform(-3, 40, 30)), random.normal(size=30), dtype)
    line = hinges.polyline
    terms = np.array([hinges.weights, hinges.hidden_weights, hinges.hidden_biases]).T.tolist()
    for x, lo, hi in zip(line.knots, line.values.lo, line.values.hi, strict=True):
        value = Fraction(float(hinges.bias[0])) + sum(
            Fraction(c) * max(Fraction(w) * Fraction(x) + Fraction(b), 0) for c, w, b in terms
        )
        assert Fraction(lo) <= value <= Fraction(hi)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_gap_bounds_hold_on_single_cells(order):
    random = np.random.default_rng(order)
    for _ in range(40):
        a, b, c, d = (random.normal(size=4) * [1, 1, 3, 0.3]).tolist()
        edges = np.sort(random.uniform(-1, 1, 2))

        def cubic(x, piece=None, a=a, b=b, c=c, d=d):
            return ((x * d + c) * x + b) * x + a

        largest = abs(cubic(np.linspace(*edges, 1001))).max()
        assert (
            taylor_bounds(cubic, Interval(edges[:1], edges[1:]), np.zeros(1), order)[2] >= largest
        )


@pytest.mark.parametrize(
    ("text", "tol", "dtype"),
    [("exp(x)", 1e-9, F32), ("x^2", 1e-6, F32), ("pi", 1e-9, F32), ("sin(40*x)", 1e-4, F32)],
)
def test_the_floor_is_near_a_tolerance_that_works(text, tol, dtype):
    with pytest.raises(TooTight) as refusal:
        build(text, 0, 1, tol, dtype)
    build(text, 0, 1, 3 * refusal.value.floor, dtype)
    with pytest.raises(TooTight):
        build(text, 0, 1, refusal.value.floor / 2, dtype)


def test_rounding_refuses_millions_of_pieces_before_they_are_built():
    with pytest.raises(TooTight) as refusal:
        build("x^2", 0, 1, 1e-14)
    assert 1e-12 < refusal.value.floor < 1e-10


@pytest.mark.parametrize(
    ("text", "tol", "count"), [("x^2", 1e-20, 3.54e9), ("sin(1e9*x)", 1e-3, 6.03e9)]
)
def test_too_many_units_are_estimated_and_refused(text, tol, count):
    with pytest.raises(UnreachableError, match="limit is 10,000,000") as refusal:
        build(text, 0, 1, tol, F32)
    estimate, looser = map(float, re.findall(r"about ([\d.e+-]+)", str(refusal.value)))
    assert estimate == pytest.approx(count, rel=0.15)
    build(text, 0, 1, looser, F32)


def test_overflow_is_named():
    with pytest.raises(UnreachableError, match="overflows float64 at x="):
        build("exp(x)", 0, 1000, 1.0)
