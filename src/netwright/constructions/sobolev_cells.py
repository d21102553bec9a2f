"""Local polynomials on a partition of unity, as a circuit.

Each axis is cut into cells. A cell's weight is 1 on its plateau and falls to 0 across the ramps at
its edges. Cells of one parity along every axis do not overlap, so they share one polynomial
circuit, whose coefficients and local coordinates are looked up. The 2ᵈ circuits are then blended,
one axis at a time. So a cell costs a unit or two, and the products do not multiply with the cells.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.checker.gadgets.circuit import (
    UNIT_SIGNAL,
    Circuit,
    Form,
    Part,
    Signal,
    interpolate,
    margin_for,
    unit,
)
from netwright.checker.gadgets.folds import multiply
from netwright.checker.intervals import exact
from netwright.checker.untrusted import Exact
from netwright.constructions.fold import polarise, radices_for
from netwright.errors import UnreachableError
from netwright.formula.box import Box
from netwright.piecewise.hinges import best_pivot
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import float_above, round_up

_MAX_CELLS, _MAX_PRODUCTS = 30_000, 200
_MAX_CELLS_ALONG = 2000, 400  # if one axis is cut, and if several are
_REMAINDER = 0.7  # its share of the tolerance
_RAMP = 1 / 6  # how far a cell's weight reaches into the next cell, in cells


Index = tuple[int, ...]


@dataclass(frozen=True)
class Axis:
    """Plateau i lies between knots 2i and 2i + 1. Weight i is 0 past `radius` from centre i."""

    knots: list[float]
    centres: list[float]
    radius: float

    @staticmethod
    def cut(lo: float, hi: float, cells: int) -> Axis:
        marks = np.add.outer(np.arange(1, cells), [-_RAMP, _RAMP]).ravel()
        knots = np.concatenate([[lo], lo + (hi - lo) * (marks / cells), [hi]])
        if not (np.diff(knots) > 0).all():
            raise UnreachableError(f"float64 cannot cut [{lo}, {hi}] into {cells} cells")
        reach = np.clip(np.add.outer([-1, 2], 2 * np.arange(cells)), 0, 2 * cells - 1)
        ends = Interval(*knots[reach])
        radius = float((ends - Interval(ends.middle)).magnitude.max())
        return Axis(knots.tolist(), ends.middle.tolist(), radius)

    @property
    def parities(self) -> range:
        return range(min(len(self.centres), 2))

    def owners(self, parity: int) -> list[int]:
        """For each knot, the cell of this parity whose weight reaches it, or else the nearest."""
        cells = [
            j // 2 + (j // 2 % 2 != parity) * (1 if j % 2 else -1) for j in range(len(self.knots))
        ]
        return [i + 2 * (i < 0) - 2 * (i == len(self.centres)) for i in cells]


def cut_box(box: Box, order: int, bound: float, tol: float) -> list[Axis]:
    """Cells of about one size along every axis, for which the remainder takes its share."""
    reach = (_REMAINDER * tol / bound * math.factorial(order)) ** (1 / order) if bound else math.inf
    counts, left = {}, len(box)
    for name, (lo, hi) in sorted(box.items(), key=lambda item: item[1][1] - item[1][0]):
        # Short axes come first, and leave what they do not need of the reach to the others.
        whole = (hi - lo) / 2 <= reach / left
        wanted = (hi - lo) * (0.5 + _RAMP) / max(reach / left, 1e-300)
        counts[name] = 1 if whole else math.ceil(min(wanted, 1e30))
        reach, left = reach - (hi - lo) * (0.5 if whole else (0.5 + _RAMP) / counts[name]), left - 1
    cut = sum(count > 1 for count in counts.values())
    cells, along = math.prod(counts.values()), _MAX_CELLS_ALONG[cut > 1]
    if cells > _MAX_CELLS or max(counts.values()) > along:
        raise UnreachableError(
            f"that takes {' × '.join(f'{counts[name]:,.6g}' for name in box)} cells, and the "
            f"limits are {_MAX_CELLS:,} in all and {along:,} along an axis; raise the tolerance "
            "or the order, or use netwright.compile"
        )
    if (products := 2**cut * math.comb(order - 1 + len(box), len(box)) - 1) > _MAX_PRODUCTS:
        raise UnreachableError(
            f"that takes {products:,} products, and the limit is {_MAX_PRODUCTS}; lower the order, "
            "or use netwright.compile"
        )
    return [Axis.cut(lo, hi, counts[name]) for name, (lo, hi) in box.items()]


def blend(ledger: Ledger, axes: list[Axis], coefficients: Mapping[Index, Floats]) -> Value:
    """Σ weight·polynomial, where cell m has Σ coefficients[α][m]·((x - centre)/radius)ᵅ."""
    cut = [i for i, axis in enumerate(axes) if len(axis.centres) > 1]
    weights, coordinates, selectors = [], [], []
    for i, axis in enumerate(axes):
        owners = [axis.owners(parity) for parity in axis.parities]
        tables = [[exact(j // 2 % 2) for j in range(len(axis.knots))]]
        for cells in owners:
            offsets = (
                exact(x) - exact(axis.centres[m]) for x, m in zip(axis.knots, cells, strict=True)
            )
            tables.append([exact(max(min(t / exact(axis.radius), 1), -1)) for t in offsets])
        if cut == [i]:  # the coefficients are tables themselves
            for cells, table in itertools.product(owners, coefficients.values()):
                tables.append(list(map(exact, table.ravel()[cells].tolist())))
        elif i in cut:  # 1 wherever cell m has weight; those of one parity sum to 1
            levels = exact(0), exact(1)
            tables += [[levels[n == m] for n in owners[m % 2]] for m in range(len(axis.centres))]
        weight, *values = ledger.tables(i, axis.knots, tables)
        weights.append(weight)
        coordinates.append(values[: len(owners)])
        selectors.append(values[len(owners) :])

    def polynomial(parities: Index) -> Value:
        if len(cut) == 1:
            start = sum(parities) * len(coefficients)
            terms = dict(zip(coefficients, selectors[cut[0]][start:], strict=False))
        else:
            chosen = itertools.product(*(selectors[i][parities[i] :: 2] for i in cut))
            switches = [ledger.all_of(each) for each in chosen if each]
            block = tuple(slice(parity, None, 2) for parity in parities)
            terms = {a: _look_up(ledger, switches, c[block]) for a, c in coefficients.items()}
        return _horner(ledger, terms, [t[p] for t, p in zip(coordinates, parities, strict=True)])

    def blended(parities: Index) -> Value:
        if (i := len(parities)) == len(axes):
            return polynomial(parities)
        even, *odd = (blended((*parities, parity)) for parity in axes[i].parities)
        if not odd:
            return even
        step = ledger.product(ledger.sum([(odd[0], 1), (even, -1)]), weights[i])
        return ledger.sum([(even, 1), (step, 1)], span=even.span.hull(odd[0].span))

    return blended(())


def _look_up(ledger: Ledger, switches: list[Value], table: Floats) -> Value:
    """The entry whose switch is 1. The switches sum to at most 1, so it stays among the entries."""
    span = Interval(table.min(), table.max())
    middle = exact(float(span.middle))
    steps = (exact(entry) - middle for entry in table.ravel().tolist())
    return ledger.sum(zip(switches, steps, strict=False), middle, span)


def _horner(ledger: Ledger, terms: Mapping[Index, Value], t: list[Value]) -> Value:
    """Σ terms[α]·tᵅ, with one product for each term but the constant."""
    if not t:
        return terms[()]
    total, *lower = (
        _horner(ledger, {a[1:]: c for a, c in terms.items() if a[0] == power}, t[1:])
        for power in range(max(a[0] for a in terms), -1, -1)
    )
    for part in lower:
        total = ledger.sum([(ledger.product(total, t[0]), 1), (part, 1)])
    return total


# Sums, products and ReLUs on a circuit, with an account of how far each is from its ideal.

_MAX_PIECES = 2**30


@dataclass(frozen=True, eq=False)
class Value:
    """`part.form` is near an ideal function whose values lie in `span`.

    The distance is at most the part's own error, plus each source's distance times its gain.
    """

    part: Part
    span: Interval
    sources: tuple[tuple[Value, float], ...] = ()


class Ledger:
    """Every product errs by at most `slip`. Values that units read get `room` past their span."""

    def __init__(self, circuit: Circuit, slip: float, room: float) -> None:
        self.circuit, self._slip, self._room = circuit, slip, room
        self._values: list[Value] = []
        self._margins: dict[Value, float] = {}

    def _enter(self, part: Part, span: Interval, *sources: tuple[Value, float]) -> Value:
        self._values.append(Value(part, span, sources))
        return self._values[-1]

    def _signal(self, value: Value, room: float) -> Signal:
        margin = max(margin_for(float(value.span.hi - value.span.lo) or room) / 4, room)
        self._margins[value] = min(margin, self._margins.get(value, math.inf))
        wide = value.span.widen(margin)
        return Signal(value.part.form, float(wide.lo), float(wide.hi))

    def tables(self, axis: int, knots: list[float], tables: Sequence[list[Exact]]) -> list[Value]:
        """Piecewise-linear functions of one input, which share their hinges."""
        x = self.circuit.inputs[axis].form
        parts = interpolate(self.circuit, x, knots, tables, best_pivot(knots, tables))
        return [
            self._enter(part, Interval(-float_above(-min(table)), float_above(max(table))))
            for part, table in zip(parts, tables, strict=True)
        ]

    def sum(
        self,
        terms: Iterable[tuple[Value, Exact]],
        offset: Exact | float = 0,
        span: Interval | None = None,
    ) -> Value:
        """Σ weight·value + offset. Without a `span`, the weights are whole and the offset is 0."""
        terms = list(terms)
        if span is None:
            span = sum((value.span * int(weight) for value, weight in terms), Interval(0.0))
        form = Form.combine(((weight, value.part.form) for value, weight in terms), offset)
        gains = ((value, float_above(abs(exact(weight)))) for value, weight in terms)
        return self._enter(Part(form, 0.0, lambda errors: 0.0), span, *gains)

    def all_of(self, values: Sequence[Value]) -> Value:
        """(Σ values - n + 1)₊, for values in [0, 1]: 1 if all are, and never past their product."""
        least = 1 - len(values)
        total = self.sum(((value, 1) for value in values), least, Interval(least, 1))
        number = self.circuit.relu(self._signal(total, 0.0))
        part = Part(unit(number), 0.0, lambda errors: float(errors[number]))
        return self._enter(part, Interval(0, 1), (total, 1.0))

    def product(self, a: Value, factor: Value) -> Value:
        """a·factor, for a factor of order 1. It errs by |a|·(the factor's error) + the reverse."""
        span = a.span * factor.span
        x, y = self._signal(a, self._room), self._signal(factor, 0.0)
        gains = (a, float(y.span.magnitude)), (factor, float(a.span.magnitude))
        if not x.form.terms:
            return self._enter(Part(y.form * x.form.offset, 0.0, lambda _: 0.0), span, *gains)
        choice = polarise(x[1:], y[1:], UNIT_SIGNAL[1:])
        pieces = (min(math.sqrt(2.01 * size / self._slip), _MAX_PIECES) for size in choice.sizes)
        radices = [radices_for(max(math.ceil(count), 1), 2) for count in pieces]
        part = multiply(self.circuit, x, y, UNIT_SIGNAL, choice.alpha, radices)
        return self._enter(part, span, *gains)

    def distance(self, result: Value, unit_errors: Floats) -> float:
        """How far the computed `result` is from its ideal; infinite if a margin may not hold."""
        distances: dict[Value, float] = {}
        for value in self._values:
            own = value.part.error + value.part.noise(unit_errors)
            distances[value] = round_up(own + sum(distances[v] * gain for v, gain in value.sources))
            if not distances[value] <= self._margins.get(value, math.inf):
                return math.inf
        return distances[result]
