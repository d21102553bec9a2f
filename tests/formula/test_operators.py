"""The contract that every row of the table of operators keeps, checked against mpmath."""

import itertools
import math
from fractions import Fraction
from typing import NamedTuple

import mpmath
import numpy as np
import pytest
import scipy.special
import sympy
from flint import arb

from netwright.checker.intervals import precision
from netwright.errors import InputError
from netwright.formula.definedness import check_defined
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr, variable
from netwright.formula.operators import OPERATORS, Limit, Names, Operator
from netwright.formula.parser import Formula, parse
from netwright.formula.ranges import Ranges
from netwright.formula.sources import formula_texts
from netwright.formula.spellings import Spelling
from netwright.rigor.interval import ENTIRE, Interval
from netwright.rigor.jet import Jet

# A row needs an entry here unless mpmath has a function of its name. Each is (oracle, numbers).
ORACLES = {
    "const": (lambda: mpmath.mpf(1) / 3, ["1/3"]),
    "pi": (lambda: +mpmath.pi, []),
    "add": (lambda x, y, z: x / 3 - 2 * y + z, ["1/3", "-2", "1"]),
    "mul": (lambda x, y, z: x**2 / y * z ** (mpmath.mpf(1) / 3), ["2", "-1", "1/3"]),
    "pow": (lambda x, y: x**y if x >= 0 and (x or y) else mpmath.nan, []),
    "abs": (abs, []),
    "max": (max, []),
    "wave": (lambda x: mpmath.asin(mpmath.sin(x)), []),
}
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


@pytest.fixture(params=[name for name in OPERATORS if name != "var"])
def case(request):
    row = OPERATORS[request.param]
    oracle, numbers = ORACLES.get(row.name) or (getattr(mpmath, row.name), [])
    count = len(numbers) if row.arity is None else row.arity
    with mpmath.workprec(200):
        yield Case(row, oracle, tuple(map(Fraction, numbers)), list("xyz"[:count]))


def holds(interval, value):
    return float(interval.lo) - 1e-50 <= value <= float(interval.hi) + 1e-50


def test_values_on_floats_intervals_and_balls(case):
    row, numbers = case.row, case.numbers
    for point, value in case.values():
        near = pytest.approx(float(value), rel=2e-15, abs=1e-100)
        assert row.sample(*numbers, *map(np.array, point)) == near
        enclosure = row.enclose(*numbers, *map(Interval, point))
        assert holds(enclosure, value)
        assert [float(enclosure.lo), float(enclosure.hi)] == [near, near]
        with precision():
            ball = row.ball(*numbers, *map(arb, point))
            assert ball.overlaps(arb(mpmath.nstr(value, 58), 1e-55))
            assert ball.rad() < 1e-30 or 0 in point


def test_an_enclosure_holds_throughout_its_cell(case):
    for (first, a), (second, b) in itertools.islice(itertools.combinations(case.values(), 2), 200):
        cells = [Interval(min(ends), max(ends)) for ends in zip(first, second, strict=True)]
        enclosure = case.row.enclose(*case.numbers, *cells)
        between = case.exact(*(float(cell.middle) for cell in cells))
        assert all(holds(enclosure, value) for value in (a, b, between) if value is not None)


def test_series_are_taylor_series(case):
    smooth = [p for p, _ in case.values() if len({*p, -1.0, 0.0, 1.0}) == len(p) + 3]
    for point in smooth[:4] or [(0.4, -0.3, 1.7)]:
        line = list(zip(point, SLOPES, strict=False))
        jets = [Jet([Interval(x), Interval(slope)], ORDER) for x, slope in line]
        jet = case.row.expand(*case.numbers, *jets)
        series = mpmath.taylor(lambda t: case.exact(*(x + s * t for x, s in line)), 0, ORDER)  # noqa: B023
        for k, coefficient in enumerate(series):
            assert holds(jet[k], coefficient)
            if line and not case.row.has_kinks:
                assert jet[k].hi - jet[k].lo < 1e-11 * (1 + abs(coefficient))


def is_accepted(node, box):
    spans = {part: slice(0, 1) for part in (node, *node.args)}
    try:
        check_defined(Formula("f", node, spans), Ranges(box))
    except InputError:
        return False
    return True


def test_the_domain_is_where_the_value_is_real(case):
    for point in case.grid():
        box = {name: (x, x) for name, x in zip(case.names, point, strict=True)}
        assert is_accepted(case.node, box) == (case.exact(*point) is not None), point


def test_what_a_row_claims_of_itself_is_true(case):
    row, count = case.row, len(case.names)
    assert len(case.numbers) == (count if row.arity is None else row.parameters)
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
    sources = [f"{name}({', '.join(names)})" for name in row.names.text.split()]
    for name in row.names.sympy.split():
        sources.append(getattr(sympy, name)(*symbols))
        assert float(getattr(sympy, name)(*point)) == pytest.approx(float(value))
    for name in row.names.numpy.split():
        sources.append(getattr(np, name, None) or getattr(scipy.special, name))
        assert sources[-1](*point) == pytest.approx(float(value))
    for source in sources:
        assert Formula.parse(formula_texts(source, names)[0], box).root is case.node


def add_row(monkeypatch, name, function, **fields):
    """A row with the loosest of enclosures; and the functions for a parser that knows it."""
    row = Operator(
        name=name,
        sample=function,
        enclose=lambda *_: ENTIRE,
        expand=lambda *_: Jet([ENTIRE], 0),
        ball=lambda *_: arb("nan"),
        names=Names(name),
        **fields,
    )
    monkeypatch.setitem(OPERATORS, name, row)
    return {name: Spelling.of(row)}


XY = {name: variable(name) for name in "xy"}


def test_a_row_may_take_its_order_first(monkeypatch):
    functions = add_row(
        monkeypatch, "besselj", lambda n, x: scipy.special.jv(float(n), x), parameters=1
    )
    root, _ = parse("besselj(1/2, x)", XY, functions)
    assert (root.numbers, root.args) == ((Fraction(1, 2),), (XY["x"],))
    assert sample(root, {XY["x"]: np.array(2.0)}) == pytest.approx(math.sin(2) / math.sqrt(math.pi))
    assert enclose(root, {XY["x"]: Interval(2.0)}) is ENTIRE
    with pytest.raises(InputError, match="must be fixed"):
        parse("besselj(y, x)", XY, functions)


def test_a_row_may_limit_several_arguments_together(monkeypatch):
    origin = Limit((0, 1), 0.0, 0, True, "its arguments must not both be 0")
    functions = add_row(monkeypatch, "atan2", np.arctan2, arity=2, domain=lambda: [origin])
    formula = Formula("atan2(y, x)", *parse("atan2(y, x)", XY, functions))
    assert check_defined(formula, Ranges({"x": (-2.0, -1.0), "y": (-1.0, 1.0)})) == []
    with pytest.raises(InputError, match="must not both be 0"):
        check_defined(formula, Ranges({"x": (-1.0, 1.0), "y": (-1.0, 1.0)}))
