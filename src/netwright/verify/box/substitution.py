"""Sharpen an affine form's bound by substituting lines for its kinks, last kink first.

A convex hinge h(z) has the symbol ε = (h(z) - slope·z - middle)/size, and h(z) ≥ αz for any α
between its two slopes. So where a form has c·ε with c < 0, and k = -c/size,

    c·ε ≤ k·middle + k·(slope - α)·z,

and z is itself a form in the inputs and earlier symbols. This is back-substitution, but over the
units that switch on the cell alone. Every α gives a proved bound; choosing them is a heuristic.
It narrows the range of each hinge before that is relaxed, and bounds the goals (`narrowing`).
"""

import math
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.jit import subroutine
from netwright.jit.simd import LANES, load, store
from netwright.rigor.roundoff import GROWTH, UNIT_ROUNDOFF
from netwright.verify.box.affine import (
    ERROR,
    HEAD,
    HIGH,
    LOW,
    SPREAD,
    TAIL,
    Work,
    padded,
    relax_hinge,
)
from netwright.verify.box.arithmetic import SLOPE_FLOOR, kernel, rough_kernel, unsigned
from netwright.verify.box.tape import Tape

# The columns of `Kinks.facts`. z is within SLACK of CENTRE plus its form, and MASS bounds the sum
# of those terms' sizes. The form is zero past LENGTH. SIZE is 0 for a symbol that is not a convex
# hinge's. TURN is how far α turns at first for each unit of z.
CENTRE, SLACK, MASS, LENGTH, SLOPE, MIDDLE, SIZE, LEFT, TURN, ALPHA = range(10)
_STRIDE = 2.0  # how far α turns at first, for a z as large as its range is wide


class Kinks(NamedTuple):
    """For each symbol, the form of its z and its facts.

    `row` is the form being bounded, and `point` the inputs and symbols at which it is largest.
    `gradients` repeats the inputs' columns of `forms`, transposed, and `offsets` holds each z's
    linear part at one corner of the cell.
    """

    forms: Floats
    facts: Floats
    row: Floats
    point: Floats
    gradients: Floats
    offsets: Floats
    radius: Floats
    floor: float


class Backward(NamedTuple):
    """One thread's memory for back-substitution. Without it, Numba compiles none of that.

    The last three fields are for `narrowing.narrow`.
    """

    kinks: Kinks
    shares: Floats
    ends: Floats
    blame: Floats


def new_backward(tape: Tape, work: Work) -> Backward | None:
    """None for one or two inputs, where cells are cheap or are cut along the kinks themselves."""
    if tape.inputs <= 2:
        return None
    columns = len(work.kinds)
    forms, facts = np.zeros((columns, columns)), np.zeros((columns, ALPHA + 1))
    (row, point, offsets), gradients = np.zeros((3, columns)), np.zeros((tape.inputs, columns))
    return Backward(
        Kinks(forms, facts, row, point, gradients, offsets, work.radius, tape.floor),
        np.zeros(len(tape.goals)),
        np.zeros((4, tape.inputs)),
        np.zeros(columns),
    )


@rough_kernel
def at_point(forms: Floats, index: int, point: Floats, columns: int) -> float:
    total = 0.0
    for column in range(columns):
        total += forms[unsigned(index), unsigned(column)] * point[unsigned(column)]
    return total


@kernel
def add_to_row(row: Floats, factor: float, forms: Floats, index: int, columns: int) -> None:
    """Add a multiple of a form's first `columns`, and of the rest of the last vector in them."""
    start = index * (forms.shape[1] // LANES)
    for k in range(padded(columns) // LANES):
        store(row, k, load(row, k) + factor * load(forms, start + k))


@kernel
def reset_slopes(kinks: Kinks, columns: int) -> None:
    facts = kinks.facts
    for symbol in range(len(kinks.radius), columns):
        facts[symbol, ALPHA] = facts[symbol, SLOPE]


@kernel
def _allowance(kinks: Kinks, terms: int, mass: float, exposed: float) -> float:
    """Bounds all rounding in a substitution of `terms` forms, and in bounding its linear result.

    A term's size passes through at most 5 roundings for each form, and a few more.
    """
    return (
        8 * (terms + 4) * UNIT_ROUNDOFF * mass
        + 4 * (terms + 4) * kinks.floor
        + SLOPE_FLOOR * exposed
    ) * GROWTH


@subroutine
def substitute(kinks: Kinks, columns: int, constant: float, mass: float, terms: int) -> float:
    """Eliminate the symbols of `constant` + `row`; returns the constant of a linear upper bound.

    The row is a rounded sum of `terms` forms, and `mass` bounds the sizes of all that went into it
    and the constant. Its inputs' columns become the bound's; the others keep the coefficient that
    each symbol had in its turn. The result may be NaN, after an overflow.
    """
    row, facts, exposed = kinks.row, kinks.facts, 1.0
    for symbol in range(columns - 1, len(kinks.radius) - 1, -1):
        s = unsigned(symbol)
        if row[s] < 0 < facts[s, SIZE]:
            k = -row[s] / facts[s, SIZE]
            factor = k * (facts[s, SLOPE] - facts[s, ALPHA])
            constant += k * facts[s, MIDDLE] + factor * facts[s, CENTRE]
            constant += abs(factor) * facts[s, SLACK]
            mass += abs(k * facts[s, MIDDLE]) + abs(factor) * facts[s, MASS]
            # What multiplies the error in k or in k·(slope - α), should they underflow.
            exposed += facts[s, MASS] * (2 - facts[s, LEFT]) + abs(facts[s, MIDDLE])
            add_to_row(row, factor, kinks.forms, symbol, int(facts[s, LENGTH]))
        else:
            constant += abs(row[s])
            mass += abs(row[s])
    return constant + _allowance(kinks, columns + terms, mass, exposed)


@kernel
def _set_slope(facts: Floats, symbol: int, alpha: float) -> None:
    """Written so that NaN, too, gives a slope between the hinge's own."""
    s = unsigned(symbol)
    left = facts[s, LEFT]
    alpha = alpha if alpha > left else left
    facts[s, ALPHA] = min(alpha, 1.0)


@subroutine
def improve_slopes(kinks: Kinks, columns: int, step: int) -> None:
    """Find the `point` that attains the last bound, and turn each line to suit its z there."""
    row, facts, point = kinks.row, kinks.facts, kinks.point
    for axis in range(len(kinks.radius)):
        point[axis] = math.copysign(kinks.radius[axis], row[axis])
    for symbol in range(len(kinks.radius), columns):
        s = unsigned(symbol)
        if row[s] < 0 < facts[s, SIZE]:
            z = facts[s, CENTRE] + at_point(kinks.forms, symbol, point, int(facts[s, LENGTH]))
            alpha = facts[s, ALPHA]
            _set_slope(facts, symbol, alpha + facts[s, TURN] / (1 + step) * z)
            point[s] = ((alpha - facts[s, SLOPE]) * z - facts[s, MIDDLE]) / facts[s, SIZE]
        else:
            point[s] = math.copysign(1.0, row[s])


@kernel
def forget(kinks: Kinks) -> None:
    """Drop the hinges of the cell before."""
    for symbol in range(len(kinks.facts)):
        kinks.facts[symbol, SIZE] = 0.0


@kernel
def slack_and_mass(nodes: Floats, node: int) -> tuple[float, float]:
    """How far a node can be from its head plus its form, and the size of all three."""
    slack = (nodes[node, ERROR] + abs(nodes[node, TAIL])) * GROWTH
    return slack, (abs(nodes[node, HEAD]) + slack + nodes[node, SPREAD]) * GROWTH


@kernel
def _highest(work: Work, kinks: Kinks, node: int, sign: float, columns: int) -> float:
    """An upper bound on `sign` times a node, or NaN after an overflow.

    The slopes suit the corner of `kinks.offsets`, or for a negative sign the opposite one.
    """
    row, facts, inputs = kinks.row, kinks.facts, len(kinks.radius)
    for column in range(columns):
        row[unsigned(column)] = sign * work.forms[node, unsigned(column)]
    for symbol in range(inputs, columns):
        s = unsigned(symbol)
        z = facts[s, CENTRE] + sign * kinks.offsets[s]
        _set_slope(facts, symbol, facts[s, SLOPE] + facts[s, TURN] * z)
    slack, mass = slack_and_mass(work.nodes, node)
    bound = substitute(kinks, columns, slack + sign * work.nodes[node, HEAD], mass, 1)
    for axis in range(inputs):  # the allowance for rounding covers this sum too
        bound += abs(row[axis]) * kinks.radius[axis]
    return float(bound)


@subroutine
def relax_tightly(
    work: Work, kinks: Kinks, node: int, left: float, symbol: int, seen: tuple[float, float, float]
) -> int:
    """`relax_hinge` on a range that back-substitution has narrowed, noting the new kink's facts."""
    nodes, facts = work.nodes, kinks.facts
    columns = min(work.lengths[node], symbol)
    for column in range(padded(columns)):
        kinks.offsets[unsigned(column)] = 0.0
    for axis in range(len(kinks.radius)):  # at the corner where the node's linear part is largest
        corner = math.copysign(kinks.radius[axis], work.forms[node, axis])
        add_to_row(kinks.offsets, corner, kinks.gradients, axis, columns)
    most = _highest(work, kinks, node, 1.0, columns)
    if -math.inf < most < nodes[node, HIGH]:
        nodes[node, HIGH] = most
    least = -_highest(work, kinks, node, -1.0, columns)
    if math.inf > least > nodes[node, LOW]:
        nodes[node, LOW] = least
    if symbol < len(facts):  # relaxing overwrites z
        for column in range(padded(symbol)):
            kinks.forms[symbol, unsigned(column)] = work.forms[node, unsigned(column)]
        facts[symbol, SLACK], facts[symbol, MASS] = slack_and_mass(nodes, node)
        facts[symbol, CENTRE], facts[symbol, LENGTH] = nodes[node, HEAD], columns
        facts[symbol, TURN] = _STRIDE / (nodes[node, HIGH] - nodes[node, LOW])
        for axis in range(len(kinks.radius)):
            kinks.gradients[axis, symbol] = work.forms[node, axis]
    following, slope, middle = relax_hinge(work, node, left, symbol, len(kinks.radius), seen)
    if following > symbol and left <= slope <= 1:
        facts[symbol, SLOPE], facts[symbol, LEFT] = slope, left
        facts[symbol, MIDDLE], facts[symbol, SIZE] = middle, work.forms[node, symbol]
    return following
