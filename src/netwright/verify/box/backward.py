"""Sharpen an affine form's bound by substituting lines for its kinks, last kink first.

A convex hinge h(z) has the symbol ε = (h(z) - slope·z - middle)/size, and h(z) ≥ αz for any α
between its two slopes. So where a form has c·ε with c < 0, and k = -c/size,

    c·ε ≤ k·middle + k·(slope - α)·z,

and z is itself a form in the inputs and earlier symbols. This is back-substitution, but over the
units that switch on the cell alone. Every α gives a proved bound; choosing them is a heuristic.
"""

import math
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.verify.box.floats import (
    GROW,
    SPECK,
    UNIT,
    kernel,
    rough_kernel,
    subroutine,
    unsigned,
)

# The columns of `Kinks.facts`. z is within SLACK of CENTRE plus its form, and MASS bounds the sum
# of those terms' sizes. SIZE is 0 for a symbol that is not a convex hinge's.
CENTRE, SLACK, MASS, SLOPE, MIDDLE, SIZE, LEFT, WIDTH, ALPHA = range(9)
STRIDE = 2.0  # how far α turns at first, for a z as large as its range is wide


class Kinks(NamedTuple):
    """For each symbol, the form of its z and its facts.

    `row` is the form being bounded, and `point` the inputs and symbols at which it is largest.
    """

    forms: Floats
    facts: Floats
    row: Floats
    point: Floats
    radius: Floats
    floor: float


def new_kinks(radius: Floats, columns: int, floor: float) -> Kinks:
    forms, facts = np.zeros((columns, columns)), np.zeros((columns, ALPHA + 1))
    return Kinks(forms, facts, np.zeros(columns), np.zeros(columns), radius, floor)


@rough_kernel
def at_point(forms: Floats, index: int, point: Floats, columns: int) -> float:
    total = 0.0
    for column in range(columns):
        total += forms[unsigned(index), unsigned(column)] * point[unsigned(column)]
    return total


@kernel
def add_to_row(row: Floats, factor: float, forms: Floats, index: int, columns: int) -> None:
    for column in range(columns):
        row[unsigned(column)] += factor * forms[unsigned(index), unsigned(column)]


@kernel
def reset_slopes(kinks: Kinks, columns: int) -> None:
    facts = kinks.facts
    for symbol in range(len(kinks.radius), columns):
        facts[symbol, ALPHA] = facts[symbol, SLOPE]


@kernel
def exposure(facts: Floats, symbol: int) -> float:
    """What multiplies the error in k or in k·(slope - α), should they underflow."""
    return float(facts[symbol, MASS] * (2 - facts[symbol, LEFT]) + abs(facts[symbol, MIDDLE]))


@kernel
def allowance(kinks: Kinks, terms: int, mass: float, exposed: float) -> float:
    """Bounds all rounding in a substitution of `terms` forms, and in bounding its linear result.

    A term's size passes through at most 5 roundings for each form, and a few more.
    """
    return (8 * (terms + 4) * UNIT * mass + 4 * (terms + 4) * kinks.floor + SPECK * exposed) * GROW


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
            exposed += exposure(facts, symbol)
            add_to_row(row, factor, kinks.forms, symbol, symbol)
        else:
            constant += abs(row[s])
            mass += abs(row[s])
    return constant + allowance(kinks, columns + terms, mass, exposed)


@subroutine
def improve_slopes(kinks: Kinks, columns: int, step: int) -> None:
    """Find the `point` that attains the last bound, and turn each line to suit its z there."""
    row, facts, point = kinks.row, kinks.facts, kinks.point
    for axis in range(len(kinks.radius)):
        point[axis] = math.copysign(kinks.radius[axis], row[axis])
    for symbol in range(len(kinks.radius), columns):
        s = unsigned(symbol)
        if row[s] < 0 < facts[s, SIZE]:
            z = facts[s, CENTRE] + at_point(kinks.forms, symbol, point, symbol)
            alpha = facts[s, ALPHA]
            turned = alpha + STRIDE / (1 + step) * z / facts[s, WIDTH]
            # Written so that NaN, too, gives a slope between the hinge's own.
            facts[s, ALPHA] = min(turned, 1.0) if turned > facts[s, LEFT] else facts[s, LEFT]
            point[s] = ((alpha - facts[s, SLOPE]) * z - facts[s, MIDDLE]) / facts[s, SIZE]
        else:
            point[s] = math.copysign(1.0, row[s])
