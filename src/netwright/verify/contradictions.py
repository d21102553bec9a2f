"""Rule out clauses in rational arithmetic, where floating point cannot tell < from ≤.

Both arguments add a clause's conditions with weights λ ≥ 0. If the sum is at most B everywhere,
the clause cannot hold where B < 0, nor where B = 0 and a strict condition has weight. How the
weights were found does not matter.

- `OutputRanges` knows only an interval for each input and output. By Motzkin's transposition
  theorem weights exist whenever the conditions contradict those intervals or each other, and the
  simplex method finds them.
- `Lagrangian` also knows the layers, and so settles ties such as relu(z) < z.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq

from netwright.arrays import Floats
from netwright.checker.intervals import exact
from netwright.formats.vnnlib import Condition
from netwright.rigor.interval import Interval, float_bounds
from netwright.rigor.matrices import sharp_image
from netwright.rigor.roundoff import LARGEST
from netwright.verify.bounds.relaxation import RelaxedLayer

Box: TypeAlias = Sequence[tuple[Fraction, Fraction]]

_PIVOT_WORK = 400_000  # entries of simplex tableaux, for all the clauses on one box
_PRODUCTS = 300_000  # for one bound through the layers
_CLOSE = 1e-7  # a solver's multiplier is taken for any simple fraction this near


def plain_ranges(layers: Sequence[RelaxedLayer], box: Interval) -> Interval:
    """Enclose the outputs by interval arithmetic, which keeps ends such as a last ReLU's 0."""
    values = box[None]
    for layer in layers:
        values = layer.activate(sharp_image(values, layer.matrix, layer.bias))
    return values[0]


class OutputRanges:
    """What follows for clauses from the inputs' `box` and an enclosure of the `outputs`."""

    def __init__(self, box: Box, outputs: Interval) -> None:
        ends = zip(outputs.lo.tolist(), outputs.hi.tolist(), strict=True)
        self._box = box
        self._outputs = [[Fraction(x) if math.isfinite(x) else None for x in two] for two in ends]
        self._tops: dict[int, float] = {}
        self._work = _PIVOT_WORK

    def violation(self, clause: Sequence[Condition]) -> float:
        """If `clause` cannot hold, a bound ≤ 0 on its least left side; otherwise infinity."""
        for condition in clause:
            if id(condition) not in self._tops:  # multiplying out repeats the same objects
                self._tops[id(condition)] = self._refutation([condition], [Fraction(1)])
        top = min(self._tops[id(condition)] for condition in clause)
        if top > 0 and len(clause) > 1 and self._work > 0 and (weights := self._weights(clause)):
            return self._refutation(clause, weights)
        return top

    def _ends(self, variable: tuple[bool, int]) -> Sequence[Fraction | None]:
        is_output, index = variable
        return self._outputs[index] if is_output else self._box[index]

    def _refutation(self, clause: Sequence[Condition], weights: Sequence[Fraction]) -> float:
        total = combined(clause, weights)
        top = total.constant
        for variable, factor in _terms(total).items():
            if (end := self._ends(variable)[factor > 0]) is None:
                return math.inf
            top += factor * end
        if top > 0 or (top == 0 and not total.strict):
            return math.inf
        return float_bounds(max(top / sum(weights), Fraction(-LARGEST)))[1]

    def _weights(self, clause: Sequence[Condition]) -> list[Fraction] | None:
        """Weights under which the conditions, the ranges' ends and 1 > 0 add up to 0 > 0."""
        rows = [(_terms(c), c.constant, c.strict) for c in clause]
        signs = {(variable, a > 0) for terms, _, _ in rows for variable, a in terms.items()}
        variables = sorted({variable for variable, _ in signs})
        self._work -= len(signs)
        if len(signs) == len(variables):  # one corner is the best for every condition
            return None
        for variable, is_rising in sorted(signs):
            if (end := self._ends(variable)[is_rising]) is not None:
                sign = Fraction(-1 if is_rising else 1)
                rows.append(({variable: sign}, -sign * end, False))
        rows.append(({}, Fraction(1), True))
        if (size := len(rows) * (len(variables) + 2)) > self._work:
            return None
        table = [[terms.get(variable, 0) for terms, _, _ in rows] for variable in variables]
        table += [[constant for _, constant, _ in rows], [strict for _, _, strict in rows]]
        found, pivots = _nonnegative_solution(table, self._work // size)
        self._work -= size * (pivots + 1)
        return found and found[: len(clause)]


def _nonnegative_solution(table: list[list[Any]], most: int) -> tuple[list[Fraction] | None, int]:
    """λ ≥ 0 with table @ λ = (0, …, 0, 1), if `most` pivots find it; and how many were made.

    This is the first phase of the simplex method, with Bland's rule.
    """
    count = len(table[0])
    rows = [[*map(exact, row), fmpq(row is table[-1])] for row in table]
    costs = [sum(column) for column in zip(*rows, strict=True)]
    basis = list(range(count, count + len(rows)))
    for pivots in range(most):
        if costs[-1] == 0:
            values = {k: _fraction(row[-1]) for k, row in zip(basis, rows, strict=True)}
            return [values.get(k, Fraction(0)) for k in range(count)], pivots
        if (entering := next((k for k in range(count) if costs[k] > 0), None)) is None:
            return None, pivots
        limits = [(r[-1] / r[entering], basis[i], i) for i, r in enumerate(rows) if r[entering] > 0]
        leaving = min(limits)[2]
        pivot = [entry / rows[leaving][entering] for entry in rows[leaving]]
        for row in (*rows, costs):
            if factor := row[entering]:
                row[:] = [a - factor * b for a, b in zip(row, pivot, strict=True)]
        rows[leaving], basis[leaving] = pivot, entering
    return None, most


def combined(clause: Sequence[Condition], weights: Sequence[Fraction]) -> Condition:
    """The weighted sum of the conditions, which holds wherever they all do."""
    used = [(c, weight) for c, weight in zip(clause, weights, strict=True) if weight > 0]

    def total(rows: Iterable[tuple[Any, Fraction]]) -> dict[int, Fraction]:
        sums: dict[int, Fraction] = defaultdict(Fraction)
        for row, weight in rows:
            for k, factor in row.items():
                sums[k] += weight * factor
        return {k: factor for k, factor in sums.items() if factor}

    return Condition(
        total((c.outputs, weight) for c, weight in used),
        total((c.inputs, weight) for c, weight in used),
        sum((c.constant * weight for c, weight in used), Fraction(0)),
        any(c.strict for c, _ in used),
    )


def _terms(condition: Condition) -> dict[tuple[bool, int], Fraction]:
    parts = (False, condition.inputs), (True, condition.outputs)
    return {(is_output, k): a for is_output, row in parts for k, a in row.items() if a}


class Lagrangian:
    """Back-substitution without rounding, on the exact `box`.

    A layer has z = W·u + b and h = σ(z). For any d, c·h = Σ (cⱼσ(zⱼ) - dⱼzⱼ) + d·b + (Wᵀd)·u. For
    a hinge, each term of the sum is greatest at an end of zⱼ's bounds or at 0. For any other unit
    dⱼ is 0, and its enclosure bounds the term. What is left is a function of the layer before.
    """

    def __init__(self, layers: Sequence[RelaxedLayer], box: Box) -> None:
        self._layers = layers
        self._box = [(exact(lo), exact(hi)) for lo, hi in box]

        @cache
        def row(depth: int, unit: int) -> list[tuple[int, Any]]:
            weights = layers[depth].weight[unit]
            return [(k, exact(weights[k])) for k in np.flatnonzero(weights).tolist()]

        self._row = row

    def rules_out(
        self, condition: Condition, entering: Sequence[Interval], hints: Sequence[Floats] = ()
    ) -> bool:
        """Whether `condition` fails wherever each layer's z is within `entering`, (1, units) each.

        `hints` suggest d for each layer. Without them, units that may switch get 0.
        """
        constant, work = exact(condition.constant), 0
        direct = {k: exact(a) for k, a in condition.inputs.items()}
        factors = {k: exact(a) for k, a in condition.outputs.items()}

        def is_refuted(top: Any, on_inputs: dict[int, Any]) -> bool:
            top += sum(a * self._box[k][a > 0] for k, a in on_inputs.items())
            return bool(top < 0 or (top == 0 and condition.strict))

        for depth in reversed(range(len(self._layers))):
            layer, z = self._layers[depth], entering[depth]
            values = layer.activate(z)[0]
            if not (np.isfinite(z.magnitude).all() and np.isfinite(values.magnitude).all()):
                return False
            plain = {
                j: c * exact((values.hi if c > 0 else values.lo)[j]) for j, c in factors.items()
            }
            if is_refuted(constant + sum(plain.values()), direct):
                return True
            before: dict[int, Any] = defaultdict(fmpq)
            hinted = np.flatnonzero(hints[depth]).tolist() if hints else []
            for j in {*factors, *hinted}:
                if not layer.hinged[j]:
                    constant += plain.get(j, 0)
                    continue
                c, slope = factors.get(j, fmpq(0)), exact(layer.slopes[j])
                lo, hi = exact(z.lo[0, j]), exact(z.hi[0, j])
                if hints:
                    d = _snapped(float(hints[depth][j]), c, slope)
                else:
                    d = c if lo >= 0 or slope == 1 else c * slope if hi <= 0 else fmpq(0)
                corners = (lo, fmpq(0), hi) if lo < 0 < hi else (lo, hi)
                constant += max((c * (slope if at < 0 else 1) - d) * at for at in corners)
                if d:
                    constant += d * exact(layer.bias[j])
                    if (work := work + len(row := self._row(depth, j))) > _PRODUCTS:
                        return False
                    for k, weight in row:
                        before[k] += d * weight
            factors = {k: c for k, c in before.items() if c}
        every = {k: direct.get(k, 0) + factors.get(k, 0) for k in {*direct, *factors}}
        return is_refuted(constant, every)


def _snapped(hint: float, factor: Any, slope: Any) -> Any:
    """The multiplier that a solver most likely means: a simple share of the unit's `factor`."""
    if abs(size := float(factor)) < _CLOSE * abs(hint) or not size:
        return exact(simplest(hint))
    share = hint / size
    return factor * (slope if abs(share - float(slope)) < _CLOSE else exact(simplest(share)))


def simplest(value: float) -> Fraction:
    """A fraction with a small denominator if one is close, and otherwise the value itself."""
    near = Fraction(value).limit_denominator(1000)
    return near if abs(near - value) < _CLOSE else Fraction(value)


def _fraction(value: Any) -> Fraction:
    return Fraction(int(value.p), int(value.q))
