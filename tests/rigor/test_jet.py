"""Jets and proved ranges of whole formulas, against mpmath."""

import math
import random

import mpmath
import numpy as np
import pytest

from netwright.checker import special
from netwright.formula.evaluate import enclose, expand
from netwright.formula.expr import variable, walk
from netwright.formula.operators import OPERATORS
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet

X, ORDER = variable("x"), 4
BOX = {"x": (-2.0, 2.0), "y": (0.0, 1.5)}
UNARY = [name for name, row in OPERATORS.items() if row.arity == 1 and row.names.text]
UNARY = [name for name in UNARY if name not in special.FAMILIES]  # which have tests of their own
UNARY += ["sqrt", "relu", "tan"]
SHAPES = ["{}+{}", "{}-{}", "{}*{}", "{}/{}", "max({},{})", "min({},{})", "hypot({},{})", "{}^{}"]
SHAPES += ["{}^2", "{}^3", "{}^-2", "{}^(1/3)", "{}^2.5", "{}^(-7/3)"]


@pytest.fixture(autouse=True)
def _precision():
    with mpmath.workprec(200):
        yield


def parse(text):
    return Formula.parse(text, BOX).root


def exact(root, **point):
    """The value of a node. It raises ArithmeticError where that is not a moderate real."""
    values = {}
    for node in walk([root]):
        args = [values[arg] for arg in node.args]
        numbers = [mpmath.mpf(n.numerator) / n.denominator for n in node.numbers]
        match node.op:
            case "var":
                value = mpmath.mpf(point[node.name])
            case "const":
                value = numbers[0]
            case "add":
                value = mpmath.fdot(args, numbers)
            case "mul":
                value = mpmath.fprod(map(pow, args, numbers))
            case "pow":
                value = pow(*args) if args[0] > 0 else mpmath.nan
            case "abs" | "max":
                value = {"abs": abs, "max": max}[node.op](*args)
            case _:
                value = getattr(mpmath, node.op)(*args)
        if not (isinstance(value, mpmath.mpf) and abs(value) < 1e40):
            raise ArithmeticError
        values[node] = value
    return values[root]


def random_text(rng, leaves, depth):
    if depth == 0:
        return rng.choice(leaves)
    parts = [f"({random_text(rng, leaves, d)})" for d in (depth - 1, rng.randrange(depth))]
    return rng.choice(UNARY) + parts[0] if rng.random() < 0.4 else rng.choice(SHAPES).format(*parts)


def holds(interval, value):
    noise = 1e-40 * (1 + abs(value))
    return float(interval.lo) - noise <= value <= float(interval.hi) + noise


def jet_on(root, lo, hi, order=ORDER):
    return expand(root, {X: Jet.variable(Interval(lo, hi), order)})


@pytest.mark.parametrize("shape", [f"{name}({{}})" for name in UNARY] + SHAPES)
def test_coefficients_are_the_taylor_coefficients(shape):
    root = parse(shape.format("(1 + x^2)" if "acosh" in shape else "(x/2 + x^3)", "(2 - x^2)"))
    at_point, on_cell = jet_on(root, 0.4, 0.4), jet_on(root, [0.39], [0.42])
    for k, value in enumerate(mpmath.taylor(lambda x: exact(root, x=x), 0.4, ORDER)):
        assert holds(at_point[k], value)
        assert holds(on_cell[k].broadcast((1,))[0], value)
        assert at_point[k].hi - at_point[k].lo < 1e-12 * (1 + abs(value))


@pytest.mark.parametrize("seed", range(100))
def test_taylors_theorem_holds_across_kinks_and_edges(seed):
    rng = random.Random(seed)
    root = parse(random_text(rng, ["x", "x", "x", "1-x", "1", "0.3"], rng.randint(1, 3)))
    middle = np.array([-1, 0, 0, 0.25, 0.5, 1, 1, rng.uniform(-2, 2)])
    lo, hi = (middle + side * np.array(rng.choices([0, 1e-3, 0.25], k=8)) for side in (-1, 1))
    at_middle, on_cells = jet_on(root, middle, middle), jet_on(root, lo, hi)
    for i in range(8):
        for x in (lo[i], hi[i], rng.uniform(lo[i], hi[i])):
            try:
                value, _ = exact(root, x=x), exact(root, x=middle[i])
            except ArithmeticError:
                continue
            step, polynomial = Interval(x) - middle[i], Interval(0.0)
            for k in range(ORDER + 1):
                assert holds(polynomial + on_cells[k].broadcast((8,))[i] * step**k, value)
                polynomial += at_middle[k].broadcast((8,))[i] * step**k


@pytest.mark.parametrize("seed", range(40))
def test_ranges_hold_wherever_the_formula_is_defined(seed):
    rng = random.Random(seed)
    shared = f"({random_text(rng, ['x', 'y', 'x-y'], 1)})"
    root = parse(random_text(rng, ["x", "y", "x*y", shared, shared, "0.7"], 3))
    ranges = Ranges(BOX)
    plain = enclose(root, {variable(name): Interval(*ends) for name, ends in BOX.items()})
    tight = ranges.tight(root)
    for _ in range(40):
        point = {k: rng.choice([*ends, 0, 1, rng.uniform(*ends)]) for k, ends in BOX.items()}
        try:
            value = exact(root, **point)
        except ArithmeticError:
            continue
        assert holds(plain, value)
        assert holds(tight, value)


def test_subdivision_tightens_a_range():
    tight = Ranges(BOX).tight(parse("x^2 - 2*x*y + y^2 + 1"))
    assert 0.5 < tight.lo <= 1
    assert 13.25 <= tight.hi < 14


def test_a_constant_has_a_range():
    assert Ranges(BOX).tight(parse("17")).lo == 17


def test_a_kink_keeps_its_slopes_and_loses_the_rest():
    jet = jet_on(parse("abs(x) + max(x, 0)"), -1.0, 1.0)
    assert (jet[1].lo, jet[1].hi, jet[2].magnitude) == (-1, 2, np.inf)


def test_nothing_is_claimed_past_the_order():
    low, high = (jet_on(parse("exp(x)"), 0.0, 1.0, order) for order in (1, 3))
    for jet in (low, high + low, high * low, high / low, high.maximum(low)):
        assert jet[2].magnitude == np.inf


def test_the_tail_of_a_sigmoid_keeps_its_digits():
    slope = jet_on(parse("log(sigmoid(x))"), -50.0, -50.0)[1]
    assert 1 - 1e-12 < slope.lo <= slope.hi < 1 + 1e-12


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_many_cells_of_a_sinusoid_are_enclosed_and_points_stay_sharp(name):
    random = np.random.default_rng(0)
    lo = random.choice([-1, 1], 300) * 10 ** random.uniform(-12, 7, 300)
    hi = lo + abs(lo) * 10 ** random.uniform(-12, 0, 300) * (np.arange(300) % 2)
    jet = OPERATORS[name].expand(Jet.variable(Interval(lo, hi), 4))
    with mpmath.workprec(200):
        for k in range(5):
            for i, x in [*enumerate(lo), *enumerate(hi), *enumerate(lo / 2 + hi / 2)]:
                exact = getattr(mpmath, name)(x + k * mpmath.pi / 2) / math.factorial(k)
                assert jet[k].lo[i] <= exact <= jet[k].hi[i]

    assert (jet[0].hi - jet[0].lo)[::2].max() < 2e-15
