"""A piecewise-linear formula of one variable as a chain, so that it can be subtracted exactly."""

import math
from collections import defaultdict
from fractions import Fraction

import numpy as np

from netwright.arrays import Ints
from netwright.formula.expr import Expr
from netwright.verify.line.chain import Chain, Step
from netwright.verify.linear_forms import CONSTANT, MAX_TERMS, LinearForm, linear_forms

_VARIABLE = 1  # the units after it are absolute values


def linear_chain(root: Expr, variable: Expr, reach: float) -> tuple[Chain, Fraction] | None:
    """A chain, and how far it can be from `root` for |variable| <= `reach`; None if it curves.

    That distance is zero if every constant is rational.
    """
    if (forms := linear_forms(root, {variable: reach})) is None:
        return None
    chain = _lay_out(dict(enumerate(forms, start=_VARIABLE + 1)))
    return None if chain is None else (chain, forms[-1].error)


def _lay_out(forms: dict[int, LinearForm]) -> Chain | None:
    """Unit k is |forms[k]|, and the last form is the output. Each comes as early as it can.

    None if carrying units past layers would make the chain too large.
    """
    depth, needed = {CONSTANT: 0, _VARIABLE: 0}, defaultdict[int, int](int)
    for unit, form in forms.items():
        depth[unit] = 1 + max((depth[used] for used in form.weights), default=0)
    output = max(forms)
    needed[output] = depth[output] + 1
    for unit in reversed(forms):
        for used in forms[unit].weights if needed[unit] else ():
            needed[used] = max(needed[used], depth[unit])
    if sum(max(needed[unit] - depth[unit], 0) for unit in range(_VARIABLE, output)) > MAX_TERMS:
        return None

    steps, scales = [], {_VARIABLE: 1}
    for layer in range(1, depth[output] + 1):
        sums = {
            unit: forms[unit].weights if depth[unit] == layer else {unit: Fraction(1)}
            for unit in range(_VARIABLE, output + 1)
            if depth[unit] <= layer < needed[unit]
        }
        left = [-1 if unit != _VARIABLE and depth[unit] == layer - 1 else 1 for unit in scales]
        step, scales = _step(sums, scales, np.array(left, np.int64))
        steps.append(step)
    return Chain(tuple(steps), scales[output])


def _step(
    sums: dict[int, dict[int, Fraction]], scales: dict[int, int], left: Ints
) -> tuple[Step, dict[int, int]]:
    """One layer in integers, from inputs with these scales, and the scale of each of its units."""
    place = {unit: column for column, unit in enumerate(scales)}
    entries, bias, after = [], [], {}
    for row, (unit, terms) in enumerate(sums.items()):
        offset = terms.get(CONSTANT, Fraction(0))
        weights = {place[u]: weight / scales[u] for u, weight in terms.items() if u != CONSTANT}
        after[unit] = math.lcm(*(number.denominator for number in [offset, *weights.values()]))
        entries += [(row, column, int(w * after[unit])) for column, w in weights.items()]
        bias.append(int(offset * after[unit]))
    table = np.array(entries, object).reshape(-1, 3).T
    rows, columns = table[:2].astype(np.intp)
    return Step(left, abs(left), rows, columns, table[2], np.array(bias, object)), after
