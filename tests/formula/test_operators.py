"""The contract that every row of the table of operators keeps, checked against mpmath."""

import itertools
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import mpmath
import numpy as np
import pytest
import scipy.special
import sympy
from flint import arb

from netwright.checker.intervals import precision
from netwright.checker.remainders import BOUNDED, SERIES
from netwright.errors import InputError
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import sample
from netwright.formula.expr import Expr, variable
from netwright.formula.operators import OPERATORS, Operator
from netwright.formula.parser import Formula
from netwright.formula.ranges import Ranges
from netwright.formula.sources import formula_texts
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet


def remainder_of_sin(z):
    return (mpmath.sin(z) - z) / z**3 if z else -mpmath.mpf(1) / 6


def remainder_of_log(z):
    return mpmath.log1p(z) / z if z else mpmath.mpf(1)


def bessel(name, order):
    exact = Fraction(order)
    function = getattr(mpmath, name)
    return lambda x: function(mpmath.mpf(exact.numerator) / exact.denominator, x), [order]


def quadratic_bsplines(x):
    """3·B₀ − B₁ on the knots −2, −1/2, 1/2, 3/2 and 3, from the truncated powers."""
    total = mpmath.mpf(0)
    for c, knots in ((3, [-2, -0.5, 0.5, 1.5]), (-1, [-0.5, 0.5, 1.5, 3])):
        for t in knots if knots[0] < x < knots[-1] else ():
            spread = mpmath.fprod(s - t for s in knots if s != t)
            total += c * (knots[-1] - knots[0]) * max(x - t, mpmath.mpf(0)) ** 2 / spread
    return total


# A row needs an entry here unless mpmath has a function of its name. Each is (oracle, numbers).
# A key may have a label after a colon, for further cases of one row.
ORACLES = {
    "const": (lambda: mpmath.mpf(1) / 3, ["1/3"]),
    "pi": (lambda: +mpmath.pi, []),
    "add": (lambda x, y, z: x / 3 - 2 * y + z, ["1/3", "-2", "1"]),
    "mul": (lambda x, y, z: x**2 / y * z ** (mpmath.mpf(1) / 3), ["2", "-1", "1/3"]),
    "pow": (lambda x, y: x**y if x >= 0 and (x or y) else mpmath.nan, []),
    "abs": (abs, []),
    "max": (max, []),
    "where": (lambda c, a, b: a if c > 0 else b, []),
    "atan2": (lambda y, x: mpmath.atan2(y, x) if x or y else mpmath.nan, []),
    "lgamma": (lambda x: mpmath.log(abs(mpmath.gamma(x))), []),
    "besselj": bessel("besselj", "3"),
    "besselj: fractional": bessel("besselj", "1/2"),
    "bessely": bessel("bessely", "3/2"),
    "bessely: negative": bessel("bessely", "-1/3"),
    "besseli": bessel("besseli", "0"),
    "besseli: fractional": bessel("besseli", "-1/2"),
    "besselk": bessel("besselk", "1/3"),
    "besselk: negative": bessel("besselk", "-5/2"),
    "bspline": (quadratic_bsplines, ["2", "-2", "-1/2", "1/2", "3/2", "3", "3", "-1"]),
    "step": (lambda x: mpmath.mpf(x > 0), []),
    "xlogx": (lambda x: x * mpmath.log(x) if x else x, []),
    "remainder": (remainder_of_sin, [SERIES.index("sin"), 3, 0]),
    "remainder: of log": (remainder_of_log, [SERIES.index("log"), 1, 0]),
    "at infinity": (
        lambda z: mpmath.nan if z < 0 else mpmath.exp(-1 / z) if z else z,
        [BOUNDED.index("exp"), -1],
    ),
    "log1pexp": (lambda x: mpmath.log1p(mpmath.exp(x)), []),
    "wave": (lambda x: mpmath.asin(mpmath.sin(x)), []),
}
# The relative accuracy at a point of the rows that are not within a few roundings.
ACCURACY = dict.fromkeys(["gamma", "lgamma", *(f"bessel{kind}" for kind in "jyik")], 1e-13)
ACCURACY |= {"remainder": 1e-12, "bspline": 1e-13}
GRID = [-2.25, -1.0, -0.3, 0.0, 0.4, 1.0, 1.7]
SLOPES = [1.0, -0.5, 0.25]  # of the line through each point along which series are taken
ORDER = 4


class Case(NamedTuple):
    row: Operator
    oracle: object
    numbers: tuple[Fraction, ...]
    names: list[str]

    @property
    def node(self):
        return Expr(self.row.name, tuple(map(variable, self.names)), self.numbers)

    def exact(self, *point):
        """The value, or None where it is not a real number."""
        try:
            value = self.oracle(*map(mpmath.mpf, point))
        except (ZeroDivisionError, ValueError):
            return None
        return value if isinstance(value, mpmath.mpf) and mpmath.isfinite(value) else None

    def grid(self):
        return itertools.product(
            GRID if len(self.names) < 3 else GRID[1::2], repeat=len(self.names)
        )

    def values(self):
        """The points of the grid at which it is defined, each with its value."""
        found = [(p, value) for p in self.grid() if (value := self.exact(*p)) is not None]
        assert found
        return found


@pytest.fixture(params=[name for name in OPERATORS | ORACLES if name != "var"])
def case(request):
    row = OPERATORS[request.param.partition(":")[0]]
    oracle, numbers = ORACLES.get(request.param) or (getattr(mpmath, row.name), [])
    count = len(numbers) if row.arity is None else row.arity
    with mpmath.workprec(200):
        yield Case(row, oracle, tuple(map(Fraction, numbers)), list("xyz"[:count]))


def holds(interval, value):
    return float(interval.lo) - 1e-50 <= value <= float(interval.hi) + 1e-50


def test_values_on_floats_intervals_and_balls(case):
    row, numbers = case.row, case.numbers
    for point, value in case.values():
        near = pytest.approx(float(value), rel=ACCURACY.get(row.name, 2e-15), abs=1e-100)
        with np.errstate(all="ignore"):  # as in `evaluate`
            assert row.sample(*numbers, *map(np.array, point)) == near
        enclosure = row.enclose(*numbers, *map(Interval, point))
        assert holds(enclosure, value)
        if row.name != "atan2":  # which is written out before its enclosure matters
            assert [float(enclosure.lo), float(enclosure.hi)] == [near, near]
        with precision():
            ball = row.ball(*numbers, *map(arb, point))
            assert ball.overlaps(arb(mpmath.nstr(value, 58), 1e-55))
            assert ball.rad() < (1e-12 if row.name == "remainder" else 1e-30) or 0 in point


def test_an_enclosure_holds_throughout_its_cell(case):
    for (first, a), (second, b) in itertools.islice(itertools.combinations(case.values(), 2), 200):
        cells = [Interval(min(ends), max(ends)) for ends in zip(first, second, strict=True)]
        enclosure = case.row.enclose(*case.numbers, *cells)
        between = case.exact(*(float(cell.middle) for cell in cells))
        assert all(holds(enclosure, value) for value in (a, b, between) if value is not None)


def test_series_are_taylor_series(case):
    smooth = [p for p, _ in case.values() if len({*p, -1.0, 0.0, 1.0}) == len(p) + 3]
    width = 1e-9 if case.row.name == "remainder" else 1e-11  # which divides by powers of z
    for point in smooth[:4] or [(0.4, -0.3, 1.7)]:
        line = list(zip(point, SLOPES, strict=False))
        jets = [Jet([Interval(x), Interval(slope)], ORDER) for x, slope in line]
        jet = case.row.expand(*case.numbers, *jets)
        series = mpmath.taylor(lambda t: case.exact(*(x + s * t for x, s in line)), 0, ORDER)  # noqa: B023
        for k, coefficient in enumerate(series):
            assert holds(jet[k], coefficient)
            if line and not case.row.has_kinks:
                assert jet[k].hi - jet[k].lo < width * (1 + abs(coefficient))


def is_accepted(node, box):
    spans = {part: slice(0, 1) for part in (node, *node.args)}
    try:
        check_defined(Formula("f", node, spans), Ranges(box))
    except InputError:
        return False
    return True


def test_the_domain_is_where_the_value_is_real(case, monkeypatch):
    # Only `extension` takes a row that is piecewise, so its limits are tried on their own.
    monkeypatch.setitem(OPERATORS, case.row.name, replace(case.row, is_piecewise=False))
    for point in case.grid():
        box = {name: (x, x) for name, x in zip(case.names, point, strict=True)}
        assert is_accepted(case.node, box) == (case.exact(*point) is not None), point


def test_what_a_row_claims_of_itself_is_true(case):
    row, count = case.row, len(case.names)
    assert (count if row.arity is None else row.parameters) in (len(case.numbers), None)
    for point, value in case.values():
        if row.is_positive([x > 0 for x in point]):
            assert value > 0
        if row.keeps_zeros:
            assert (value == 0) == (point == (0,))
        if row.parity:
            assert mpmath.almosteq(case.exact(-point[0]), row.parity * value)
        if row.phase is not None:
            assert abs(value - mpmath.cos(point[0] - float(row.phase) * mpmath.pi)) < 1e-50
        if row.inverse:
            back = OPERATORS[row.inverse].sample(np.array(float(value)))
            assert back == pytest.approx(point[0], abs=1e-15)
        if row.branches:
            given = dict(zip(case.node.args, map(np.array, point), strict=True))
            assert row.has_kinks
            assert max(sample(branch, given) for branch in case.node.branches) == value


def test_each_name_is_read_as_the_operator_and_means_it(case):
    row, names = case.row, case.names
    box, symbols = dict.fromkeys(names, (-9.0, 9.0)), list(map(sympy.Symbol, names))
    point, value = case.values()[-1]
    written, orders = ", ".join([*map(str, case.numbers), *names]), case.numbers
    sources = [f"{name}({written})" for name in row.names.text.split()]
    for name in row.names.sympy.split():
        sources.append(getattr(sympy, name)(*orders, *symbols))
        assert float(getattr(sympy, name)(*orders, *point)) == pytest.approx(float(value))
    for name in row.names.numpy.split():
        ufunc = getattr(np, name, None) or getattr(scipy.special, name)
        sources.append((lambda x, f=ufunc: f(orders[0], x)) if orders else ufunc)
        assert ufunc(*map(float, orders), *point) == pytest.approx(float(value))
    for source in sources:
        assert Formula.parse(formula_texts(source, names)[0], box).root is case.node


def test_an_order_must_be_fixed_and_moderate():
    box = {"x": (1.0, 2.0), "y": (1.0, 2.0)}
    with pytest.raises(InputError, match="must be fixed"):
        Formula.parse("besselj(y, x)", box)
    with pytest.raises(InputError, match="order of besselj is too large"):
        check_defined(Formula.parse("besselj(1000, x)", box), Ranges(box))


@pytest.mark.parametrize(
    ("text", "span", "pole"),
    [
        ("gamma(x)", (-0.5, 3.0), "0"),
        ("gamma(x)", (0.0, 3.0), "0"),
        ("lgamma(x)", (-2.5, -1.75), "-2"),
        ("gamma(1 - x^2)", (1.25, 2.0), "(2|1.41421356237|1.73205080756)"),
    ],
)
def test_a_pole_of_gamma_is_named(text, span, pole):
    with pytest.raises(InputError, match=f"undefined at x={pole}.*pole"):
        check_defined(Formula.parse(text, {"x": span}), Ranges({"x": span}))


def test_scipy_is_not_imported_with_the_table():
    script = "import sys, netwright.formula.operators; sys.exit('scipy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
