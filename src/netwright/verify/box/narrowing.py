"""Bound a box's clauses by back-substitution, and cut off the parts where none can pass a level.

The least of a clause's nodes is at most any weighted mean of them. Weights and slopes take turns
at lowering the bound on that mean. Each turn gives a linear upper bound, and the box shrinks to
the part where it is above the level.
"""

import math

from netwright.arrays import Floats, Ints
from netwright.jit import subroutine
from netwright.rigor.roundoff import FLOOR, GROWTH, UNIT_ROUNDOFF
from netwright.verify.box.affine import HEAD, HIGH, Work
from netwright.verify.box.arithmetic import above, below, kernel
from netwright.verify.box.substitution import (
    MASS,
    SIZE,
    Backward,
    add_to_row,
    at_point,
    improve_slopes,
    reset_slopes,
    slack_and_mass,
    substitute,
)
from netwright.verify.box.tape import Tape

_STEPS = 12  # turns of the weights and slopes, for one clause on one cell
_PASSED_ON = 2.0  # above 1, since an early kink loosens every range after it
_MOST_OPEN = 8  # once this many clauses stay above the level, the rest keep their plain bounds
# The rows of `Backward.ends`, in offsets from the centre: what is left for one clause, and for any.
_LO, _HI, _ANY_LO, _ANY_HI = range(4)


@kernel
def _mean(
    goals: Ints, nodes: Floats, forms: Floats, back: Backward, first: int, last: int, columns: int
) -> float:
    """Bound the mean of some goals, by `back.shares`, with a linear form; returns its constant."""
    row = back.kinks.row
    constant = mass = total = 0.0
    for column in range(columns):
        row[column] = 0.0
    for k in range(first, last):
        node, share = goals[k], back.shares[k]
        if share > 0:
            slack, size = slack_and_mass(nodes, node)
            constant += share * (nodes[node, HEAD] + slack)
            mass += share * size
            total += share
            add_to_row(row, share, forms, node, columns)
    constant += 2 * abs(1 - total) * mass  # the shares add up to 1 only within rounding
    return substitute(back.kinks, columns, constant, mass, last - first)


@kernel
def _shift_shares(
    goals: Ints,
    nodes: Floats,
    forms: Floats,
    back: Backward,
    first: int,
    last: int,
    columns: int,
    excess: float,
    most: float,
) -> None:
    """Move weight to the goal that is least at the point where the mean is largest."""
    least, lowest, mean = math.inf, first, 0.0
    for k in range(first, last):
        node = goals[k]
        value = nodes[node, HEAD] + at_point(forms, node, back.kinks.point, columns)
        mean += back.shares[k] * value
        if value < least:
            least, lowest = value, k
    step = 2 * excess / (mean - least)
    if mean > least and step > 0:
        step = min(step, most)
        for k in range(first, last):
            back.shares[k] *= 1 - step
        back.shares[lowest] += step


@kernel
def _clip(back: Backward, constant: float, level: float) -> tuple[float, float]:
    """Drop what `constant` + the row keeps under `level`; bounds it on the cell and on the rest."""
    row, ends = back.kinks.row, back.ends
    everywhere = top = constant  # whose allowance for rounding covers these sums too
    for axis in range(len(back.kinks.radius)):
        everywhere += abs(row[axis]) * back.kinks.radius[axis]
        top += max(row[axis] * ends[_LO, axis], row[axis] * ends[_HI, axis])
    if not abs(everywhere) + abs(top) < math.inf:
        return math.inf, math.inf
    for axis in range(len(back.kinks.radius) if top > level else 0):
        keep = (
            (top - level) / abs(row[axis]) + 4 * UNIT_ROUNDOFF * back.kinks.radius[axis]
        ) * GROWTH + FLOOR
        if row[axis] > 0:
            ends[_LO, axis] = max(ends[_LO, axis], ends[_HI, axis] - keep)
        elif row[axis] < 0:
            ends[_HI, axis] = min(ends[_HI, axis], ends[_LO, axis] + keep)
    return everywhere, top


@kernel
def _bound_clause(
    goals: Ints,
    nodes: Floats,
    forms: Floats,
    back: Backward,
    first: int,
    last: int,
    tightest: int,
    columns: int,
    level: float,
    steps: int,
) -> float:
    bound = nodes[goals[tightest], HIGH]
    for axis in range(len(back.kinks.radius)):
        back.ends[_LO, axis], back.ends[_HI, axis] = (
            -back.kinks.radius[axis],
            back.kinks.radius[axis],
        )
    for k in range(first, last):
        back.shares[k] = 1.0 if k == tightest else 0.0
    reset_slopes(back.kinks, columns)
    for step in range(steps):
        everywhere, top = _clip(back, _mean(goals, nodes, forms, back, first, last, columns), level)
        bound = min(bound, everywhere, max(top, level))
        if bound <= level or step == steps - 1:
            break
        improve_slopes(back.kinks, columns, step)
        if last - first > 1:
            _shift_shares(
                goals, nodes, forms, back, first, last, columns, everywhere - level, 1 / (2 + step)
            )
    return float(bound)


@kernel
def _blame(back: Backward, columns: int) -> None:
    """Set `back.blame` to the row, each kink passing blame to the symbols that widen it."""
    kinks, blame = back.kinks, back.blame
    for column in range(columns):
        blame[column] = abs(kinks.row[column])
    for symbol in range(columns - 1, len(back.kinks.radius) - 1, -1):
        if kinks.facts[symbol, SIZE] > 0:
            share = _PASSED_ON * blame[symbol] / kinks.facts[symbol, MASS]
            for column in range(len(back.kinks.radius), symbol):
                blame[column] += share * abs(kinks.forms[symbol, column])


@subroutine
def narrow(
    tape: Tape, work: Work, back: Backward, cell: Floats, columns: int, level: float
) -> float:
    """Shrink a bounded box, dropping only points at or under `level`; returns a bound on all of it.

    `back.blame` is left with how much each column adds to the worst clause above the level.
    """
    inputs, ends = tape.inputs, back.ends
    bound, still_open = -math.inf, 0
    for axis in range(inputs):
        ends[_ANY_LO, axis], ends[_ANY_HI, axis] = math.inf, -math.inf
    for clause in range(len(tape.clauses) - 1):
        first, last = tape.clauses[clause], tape.clauses[clause + 1]
        tightest = first
        for k in range(first + 1, last):
            if work.nodes[tape.goals[k], HIGH] < work.nodes[tape.goals[tightest], HIGH]:
                tightest = k
        high = work.nodes[tape.goals[tightest], HIGH]
        if not high <= level:
            steps = _STEPS if still_open < _MOST_OPEN else 1
            high = _bound_clause(
                tape.goals,
                work.nodes,
                work.forms,
                back,
                first,
                last,
                tightest,
                columns,
                level,
                steps,
            )
            high = high if high == high else math.inf
        if high > level:
            still_open += 1
            if high > bound:
                _blame(back, columns)
            for axis in range(inputs):
                ends[_ANY_LO, axis] = min(ends[_ANY_LO, axis], ends[_LO, axis])
                ends[_ANY_HI, axis] = max(ends[_ANY_HI, axis], ends[_HI, axis])
        bound = max(bound, high)
    for axis in range(inputs if still_open else 0):
        centre, size = work.centre[axis], abs(work.centre[axis]) + work.radius[axis]
        lo, hi = cell[1 + axis], cell[1 + inputs + axis]
        cell[1 + axis] = min(max(lo, below(centre + ends[_ANY_LO, axis], size)), hi)
        cell[1 + inputs + axis] = max(min(hi, above(centre + ends[_ANY_HI, axis], size)), lo)
    return bound
