"""Sums, products and ReLUs on a circuit, with an account of how far each is from its ideal."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from netwright.arrays import Floats
from netwright.circuit.circuit import (
    UNIT_SIGNAL,
    Circuit,
    Exact,
    Form,
    Part,
    Signal,
    above,
    exact,
    margin_for,
    unit,
)
from netwright.constructions.fold import radices_for
from netwright.constructions.hinges import interpolate
from netwright.constructions.products import multiply, polarise
from netwright.rigor.interval import Interval, round_up

_MAX_PIECES = 2**30


@dataclass(frozen=True, eq=False)
class Value:
    """`part.form` is near an ideal function whose values lie in `span`.

    The distance is at most the part's own error, plus each source's distance times its gain.
    """

    part: Part
    span: Interval
    sources: tuple[tuple["Value", float], ...] = ()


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
        parts = interpolate(self.circuit, self.circuit.inputs[axis].form, knots, tables)
        return [
            self._enter(part, Interval(-above(-min(table)), above(max(table))))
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
        gains = ((value, above(abs(exact(weight)))) for value, weight in terms)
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
