"""Compare a network with a piecewise-linear formula in exact arithmetic, for any number of inputs.

This is for networks that are the formula up to the rounding of their weights, where rounding in a
search would exceed the tolerance. The difference is a linear form in the inputs and in ReLUs of
such forms. ReLUs of proportional forms are one term, so most cancel; the box is cut along the rest.
Each part is a polytope, on which the simplex method runs in rationals.
"""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from netwright.checker.intervals import exact
from netwright.checker.untrusted import Exact
from netwright.formula.expr import Expr
from netwright.formula.ranges import Ranges
from netwright.network.network import Network
from netwright.rigor.interval import Interval
from netwright.verify.linear_forms import LinearForm, linear_forms
from netwright.verify.outcome import Bracket

# Key 0 holds the constant, and key k the coefficient of variable k.
Form: TypeAlias = Mapping[int, Exact]

ZERO, ONE = exact(0), exact(1)


_Key: TypeAlias = tuple[tuple[int, Exact], ...]  # a form whose last coefficient is 1
_Region: TypeAlias = tuple["Polytope", dict[_Key, bool]]  # with forms known to be ≥ 0 or ≤ 0


def combine(terms: Sequence[tuple[Form, Exact]]) -> Form:
    """Σ weight · form, without the coefficients that cancel."""
    total: dict[int, Exact] = {}
    for form, weight in terms:
        for key, value in form.items():
            total[key] = total.get(key, ZERO) + weight * value
    return {key: value for key, value in total.items() if value}


@dataclass(frozen=True)
class Polytope:
    """Where every one of `rows` is ≥ 0, seen from one vertex. It is never empty.

    Row k - 1 is the quantity numbered k, and the first quantities are the coordinates. A row is a
    form in the quantities that are zero at the vertex, so its constant is its value there.
    """

    rows: tuple[Form, ...]

    @staticmethod
    def box(widths: Sequence[Exact]) -> "Polytope":
        """Coordinate k runs from 0 to `widths[k - 1]`."""
        floors = [{k: ONE} for k in range(1, len(widths) + 1)]
        return Polytope((*floors, *({0: w, k: -ONE} for k, w in enumerate(widths, start=1))))

    def value(self, form: Form) -> Exact:
        """A form in the coordinates, at the vertex."""
        return sum((c * self.rows[k - 1].get(0, ZERO) if k else c for k, c in form.items()), ZERO)

    def where(self, form: Form) -> "Polytope":
        """The part where a form is ≥ 0, as it must be at the vertex."""
        return Polytope((*self.rows, self._row(form)))

    def highest(self, form: Form) -> "Polytope":
        """The same set, from a vertex where a form is largest. Bland's rule prevents cycling."""
        rows = [*self.rows, self._row(form)]
        while rising := [k for k, gain in rows[-1].items() if k and gain > 0]:
            freed = min(rising)
            _, stop = min(
                (row.get(0, ZERO) / -row[freed], k)
                for k, row in enumerate(rows[:-1], start=1)
                if row.get(freed, ZERO) < 0
            )
            nothing = combine([(rows[stop - 1], ONE), ({stop: ONE}, -ONE)])
            rows = [
                combine([(row, ONE), (nothing, -row[freed] / nothing[freed])])
                if freed in row
                else row
                for row in rows
            ]
        return Polytope(tuple(rows[:-1]))

    def _row(self, form: Form) -> Form:
        return combine([(self.rows[k - 1] if k else {0: ONE}, c) for k, c in form.items()])


class _Step(NamedTuple):
    """A sum of earlier values, times `left` where negative. Value 0 is 1; the inputs follow."""

    terms: list[tuple[int, Exact]]
    left: Exact = ONE


def exact_error(
    network: Network, output: int, root: Expr, ranges: Ranges, tol: float, deadline: float
) -> Bracket | None:
    """Bracket max |output - root| for a network without smooth units.

    Stops at the first error above `tol`, or at `deadline`, with an infinite upper end. Returns
    None unless the formula is piecewise linear.
    """
    reaches = dict(zip(ranges.variables, ranges.limits.magnitude.tolist(), strict=True))
    if (forms := linear_forms(root, reaches)) is None:
        return None
    steps, doubt = _difference(network, output, forms), exact(forms[-1].error)
    lows = [exact(lo) for lo, _ in ranges.box.values()]
    widths = [exact(hi) - exact(lo) for lo, hi in ranges.box.values()]
    inputs = [{0: lo, k: ONE} if widths[k - 1] else {0: lo} for k, lo in enumerate(lows, start=1)]
    upper, room = ZERO, exact(min(tol, 1e308)) - doubt
    regions: list[_Region] = [(Polytope.box(widths), {})]
    while regions:
        region, signs = regions.pop()
        terms = _Terms(widths, signs)
        if (error := terms.evaluate(steps, inputs, deadline)) is None:
            return Bracket(0.0, math.inf, ranges.limits.middle)
        least, most = terms.span(error)
        if max(-least, most) <= room:
            upper = max(upper, -least, most)
        elif kinks := terms.kinks_under(error):
            regions += _parts(region, signs, kinks)
        else:
            for side in (error, combine([(error, -ONE)])):
                vertex = region.highest(side)
                upper = max(upper, vertex.value(side))
                if upper > room:
                    point = np.array([float(vertex.value(x)) for x in inputs])
                    return Bracket(float(Interval.of(upper - doubt).lo), math.inf, point)
    return Bracket(0.0, float(Interval.of(upper + doubt).hi), ranges.limits.middle)


def _parts(region: Polytope, signs: dict[_Key, bool], kinks: list[_Key]) -> list[_Region]:
    """The region with more signs known: those of the kinks that miss it, or else one by a cut."""
    known: dict[_Key, bool] = {}
    halves: list[_Region] = []
    for kink in kinks:
        rising, falling = dict(kink), {k: -c for k, c in kink}
        high, low = region.highest(rising), region.highest(falling)
        if high.value(rising) <= 0 or low.value(falling) <= 0:
            known[kink] = high.value(rising) > 0
        elif not halves:
            halves = [
                (high.where(rising), signs | {kink: True}),
                (low.where(falling), signs | {kink: False}),
            ]
    return [(region, signs | known)] if known else halves


class _Terms:
    """The variables of forms on one region: the inputs' offsets, then ReLUs. All are ≥ 0."""

    def __init__(self, widths: list[Exact], signs: dict[_Key, bool]) -> None:
        self._inputs, self._signs = len(widths), signs
        self._tops = [ONE, *widths]
        self._relus: dict[_Key, int] = {}

    def evaluate(self, steps: list[_Step], inputs: Sequence[Form], deadline: float) -> Form | None:
        """The last step's form, unless time runs out."""
        values: list[Form] = [{0: ONE}, *inputs]
        for terms, left in steps:
            if time.monotonic() > deadline:
                return None
            z = combine([(values[source], weight) for source, weight in terms])
            values.append(z if left == 1 else combine([(z, left), (self._relu(z), 1 - left)]))
        return values[-1]

    def span(self, form: Form) -> tuple[Exact, Exact]:
        reaches = [c * self._tops[k] for k, c in form.items() if k]
        start = form.get(0, ZERO)
        return sum((r for r in reaches if r < 0), start), sum((r for r in reaches if r > 0), start)

    def _relu(self, z: Form) -> Form:
        least, most = self.span(z)
        if least >= 0 or most <= 0:
            return z if least >= 0 else {}
        lead = z[max(z)]
        key = tuple((k, z[k] / lead) for k in sorted(z))
        if key in self._signs:
            return z if self._signs[key] == (lead > 0) else {}
        if key not in self._relus:
            self._relus[key] = len(self._tops)
            self._tops.append((most if lead > 0 else least) / lead)
        term = {self._relus[key]: abs(lead)}
        return term if lead > 0 else combine([(term, ONE), (z, ONE)])  # z₊ = (-z)₊ + z

    def kinks_under(self, form: Form) -> list[_Key]:
        """The ReLUs of the inputs alone that a form depends on, directly or not."""
        needed, kinks = set(form), []
        for key, number in reversed(self._relus.items()):
            if number in needed:
                needed.update(k for k, _ in key)
                if key[-1][0] <= self._inputs:
                    kinks.append(key)
        return kinks[::-1]


def _difference(network: Network, output: int, forms: list[LinearForm]) -> list[_Step]:
    """Steps that end in the network's output less the formula that has these `linear_forms`."""
    steps: list[_Step] = []
    count = len(network.inputs)

    def write(terms: list[tuple[int, Exact]], left: Exact = ONE) -> int:
        steps.append(_Step(terms, left))
        return count + len(steps)

    *arguments, whole = ([(k, exact(c)) for k, c in form.weights.items()] for form in forms)
    for terms in arguments:
        write(terms, -ONE)
    target = write(whole)
    values = list(range(1, count + 1))
    for layer in network.layers:
        values = [
            write(
                [(0, exact(bias)), *((values[k], exact(row[k])) for k in np.flatnonzero(row))],
                exact(left),
            )
            for row, bias, left in zip(layer.weight, layer.bias, layer.slopes, strict=True)
        ]
    write([(values[output], ONE), (target, -ONE)])
    return steps
