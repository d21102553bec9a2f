"""Lay curves out in layers, carrying through the activation whatever a later layer reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from netwright.compiler.smooth.assembly import Stage
from netwright.compiler.smooth.bounds import ARGUMENT
from netwright.compiler.smooth.forms import Curve, Form, Signal
from netwright.rigor.interval import Interval, round_up

_Sum = tuple[tuple[Signal, Fraction], ...]


@dataclass(frozen=True)
class Schedule:
    """The curves of each hidden layer. `stages` has their arguments, and then the outputs."""

    curves: list[list[Curve]]
    stages: list[Stage]


def schedule(inputs: Sequence[Signal], outputs: Sequence[Form], abreast: int | None) -> Schedule:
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


def _curves(outputs: Sequence[Form]) -> list[Curve]:
    """Depth first, so that under a limit on width one sum is finished before the next begins."""
    found: dict[Curve, None] = {}

    def visit(form: Form) -> None:
        for signal in form.terms:
            if isinstance(signal, Curve) and signal not in found:
                visit(signal.argument)
                found[signal] = None

    for form in outputs:
        visit(form)
    return list(found)


def _carried(forms: list[Form], present: list[Signal]) -> tuple[list[Curve], list[Form]]:
    """Identity curves for the part of each form that is `present`, and the forms on those."""
    parts = [[(s, form.terms[s]) for s in present if s in form.terms] for form in forms]
    sums = [tuple((s, c / part[0][1]) for s, c in part) for part in parts]
    # A sum is carried whole, unless its terms are carried anyway, or are fewer than the sums.
    alone = {total[0][0] for total in sums if len(total) == 1}
    whole = {total for total in sums if not alone >= {s for s, _ in total}}
    if len({s for total in whole for s, _ in total} - alone) < len(whole):
        whole = set()
    carries: dict[_Sum, Curve] = {}
    rewritten, known = [], set(present)
    for form, part, total in zip(forms, parts, sums, strict=True):
        terms = {s: c for s, c in form.terms.items() if s not in known}
        pieces = [(total, part[0][1])] if total in whole else [(_only(s), c) for s, c in part]
        for piece, c in pieces:
            if piece not in carries:
                argument = Form(dict(piece))
                carries[piece] = Curve(argument.values, ARGUMENT, argument, argument.values, 0)
            terms[carries[piece]] = c
        rewritten.append(Form(terms, form.constant, form.slip))
    return list(carries.values()), rewritten


def _only(signal: Signal) -> _Sum:
    return ((signal, Fraction(1)),)


def _stage(present: list[Signal], forms: list[Form], spans: list[Interval]) -> Stage:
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
