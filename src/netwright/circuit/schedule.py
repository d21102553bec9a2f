"""Sums and compositions of functions of one variable, and their layout in layers.

This is the circuit of a network with smooth units. No such unit passes a value on exactly, so
whatever a later layer reads is carried as one more function, the identity, to be approximated
like the others.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from netwright.arrays import Floats
from netwright.formula.expr import Expr, variable
from netwright.rigor.interval import ZERO, Interval
from netwright.rigor.roundoff import round_up

ARGUMENT = variable("s")  # every curve is an expression in this variable alone


@dataclass(frozen=True, eq=False)
class Quantity:
    """A real function of the inputs, with values in `values`: an input, or a `Univariate`."""

    values: Interval


@dataclass(frozen=True)
class ApproximateForm:
    """A quantity that is within `slip` of `constant` + Σ coefficient·signal."""

    terms: dict[Quantity, Fraction] = field(default_factory=dict)
    constant: Fraction = Fraction(0)
    slip: float = 0.0

    @property
    def values(self) -> Interval:
        total = sum((signal.values * c for signal, c in self.terms.items()), ZERO) + self.constant
        return total.widen(self.slip) if self.slip else total

    @property
    def depth(self) -> int:
        return max((s.depth for s in self.terms if isinstance(s, Univariate)), default=0)

    def times(self, factor: Interval) -> "ApproximateForm":
        """The product with a real number of which only an enclosure is known."""
        near = float(factor.middle)
        product = combine([(self, Fraction(near))])
        lost = float(((factor - near) * self.values).magnitude)
        return ApproximateForm(product.terms, product.constant, round_up(product.slip + lost))


@dataclass(frozen=True, eq=False)
class Univariate(Quantity):
    """The function `body` of a quantity that lies in `span`, for which `argument` stands.

    `node` is the subexpression that it computes, if it could also be built from smaller parts.
    """

    body: Expr
    argument: ApproximateForm
    span: Interval
    depth: int
    node: Expr | None = None


def combine(parts: Iterable[tuple[ApproximateForm, Fraction]]) -> ApproximateForm:
    """Σ coefficient·form."""
    terms, constant, slip = defaultdict[Quantity, Fraction](Fraction), Fraction(0), 0.0
    for form, scale in parts:
        constant += scale * form.constant
        for quantity, weight in form.terms.items():
            terms[quantity] += scale * weight
        if form.slip:
            slip = round_up(slip + float(Interval.of(scale).magnitude) * form.slip)
    return ApproximateForm({quantity: c for quantity, c in terms.items() if c}, constant, slip)


_Sum = tuple[tuple[Quantity, Fraction], ...]


@dataclass(frozen=True, eq=False)
class Stage:
    """Exact arguments lie in `spans`, and within `slips` of `weight` @ y + `bias`, in float64."""

    weight: Floats
    bias: Floats
    slips: Floats
    spans: Interval


@dataclass(frozen=True)
class Schedule:
    """The curves of each hidden layer. `stages` has their arguments, and then the outputs."""

    curves: list[list[Univariate]]
    stages: list[Stage]


def schedule(
    inputs: Sequence[Quantity], outputs: Sequence[ApproximateForm], abreast: int | None
) -> Schedule:
    """Put each curve in the earliest layer with room; one holds `abreast` of them, and carries."""
    waiting = {curve: curve.argument for curve in _curves(outputs)}
    results, present = list(outputs), list(inputs)
    rows, stages = [], []
    while waiting:
        known = set(present)
        row = [curve for curve, form in waiting.items() if known >= form.terms.keys()][:abreast]
        arguments = [waiting.pop(curve) for curve in row]
        carries, forms = _carried([*waiting.values(), *results], present)
        waiting, results = dict(zip(waiting, forms, strict=False)), forms[len(waiting) :]
        arguments += [carry.argument for carry in carries]
        row += carries
        rows.append(row)
        stages.append(_stage(present, arguments, [curve.span for curve in row]))
        present = list(row)
    stages.append(_stage(present, results, [form.values for form in results]))
    return Schedule(rows, stages)


def _curves(outputs: Sequence[ApproximateForm]) -> list[Univariate]:
    """Depth first, so that under a limit on width one sum is finished before the next begins."""
    found: dict[Univariate, None] = {}

    def visit(form: ApproximateForm) -> None:
        for signal in form.terms:
            if isinstance(signal, Univariate) and signal not in found:
                visit(signal.argument)
                found[signal] = None

    for form in outputs:
        visit(form)
    return list(found)


def _carried(
    forms: list[ApproximateForm], present: list[Quantity]
) -> tuple[list[Univariate], list[ApproximateForm]]:
    """Identity curves for the part of each form that is `present`, and the forms on those."""
    parts = [[(s, form.terms[s]) for s in present if s in form.terms] for form in forms]
    sums = [tuple((s, c / part[0][1]) for s, c in part) for part in parts]
    # A sum is carried whole, unless its terms are carried anyway, or are fewer than the sums.
    alone = {total[0][0] for total in sums if len(total) == 1}
    whole = {total for total in sums if not alone >= {s for s, _ in total}}
    if len({s for total in whole for s, _ in total} - alone) < len(whole):
        whole = set()
    carries: dict[_Sum, Univariate] = {}
    rewritten, known = [], set(present)
    for form, part, total in zip(forms, parts, sums, strict=True):
        terms = {s: c for s, c in form.terms.items() if s not in known}
        pieces = [(total, part[0][1])] if total in whole else [(_only(s), c) for s, c in part]
        for piece, c in pieces:
            if piece not in carries:
                argument = ApproximateForm(dict(piece))
                carries[piece] = Univariate(argument.values, ARGUMENT, argument, argument.values, 0)
            terms[carries[piece]] = c
        rewritten.append(ApproximateForm(terms, form.constant, form.slip))
    return list(carries.values()), rewritten


def _only(signal: Quantity) -> _Sum:
    return ((signal, Fraction(1)),)


def _stage(present: list[Quantity], forms: list[ApproximateForm], spans: list[Interval]) -> Stage:
    """Round the forms to float64, and add what that loses to their slips."""
    columns = {signal: k for k, signal in enumerate(present)}
    weight, bias = np.zeros((len(forms), len(present))), np.zeros(len(forms))
    slips = np.zeros(len(forms))
    for j, form in enumerate(forms):
        bias[j] = near = float(form.constant)
        lost = Interval.of(form.constant - Fraction(near))
        for signal, c in form.terms.items():
            weight[j, columns[signal]] = near = float(c)
            lost = lost + signal.values * (c - Fraction(near))
        slips[j] = round_up(form.slip + float(lost.magnitude))
    return Stage(weight, bias, slips, Interval([s.lo for s in spans], [s.hi for s in spans]))
