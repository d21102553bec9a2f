"""Back-substitution for the ranges of several units at once, each end in a lane of a vector.

The bound is that of `backward.substitute`. A lane's slopes suit the corner where its form's
linear part is largest.
"""

import math
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.verify.box.backward import (
    CENTRE,
    LEFT,
    MASS,
    MIDDLE,
    SIZE,
    SLACK,
    SLOPE,
    STRIDE,
    WIDTH,
    Kinks,
    allowance,
    exposure,
)
from netwright.verify.box.floats import kernel, subroutine, unsigned
from netwright.verify.box.rows import WIDE, sum_wide

# The rows of `Lanes.totals`.
CONSTANT, TOTAL_MASS = range(2)


class Lanes(NamedTuple):
    """Lane k bounds `totals[CONSTANT, k]` plus the form `rows[:, k]`, whose mass is in `totals`.

    Column j enters the z of `counts[j]` convex hinges: `users[j]`, with the coefficients
    `weights[j]`. The last three fields are scratch; the last row of the last two takes a sum.
    """

    rows: Floats
    totals: Floats
    counts: Ints
    users: Ints
    weights: Floats
    order: Ints
    points: Floats
    factors: Floats


def new_lanes(columns: int) -> Lanes:
    return Lanes(
        np.zeros((columns, WIDE)),
        np.zeros((2, WIDE)),
        np.zeros(columns, np.int64),
        np.zeros((columns, columns), np.int64),
        np.zeros((columns, columns)),
        np.arange(columns, dtype=np.int64),
        np.zeros((columns + 1, WIDE)),
        np.zeros((columns + 1, WIDE)),
    )


@kernel
def enlist(lanes: Lanes, kinks: Kinks, symbol: int) -> None:
    """Make a convex hinge a user of every column in its z."""
    for column in range(symbol):
        j = unsigned(column)
        if kinks.forms[symbol, j] != 0:
            place = unsigned(lanes.counts[j])
            lanes.users[j, place], lanes.weights[j, place] = symbol, kinks.forms[symbol, j]
            lanes.counts[j] += 1


@subroutine
def bound_lanes(lanes: Lanes, kinks: Kinks, columns: int, used: int) -> None:
    """Replace the constant of the first `used` lanes by an upper bound, or by NaN."""
    rows, totals, points, factors = lanes.rows, lanes.totals, lanes.points, lanes.factors
    facts, inputs, spare, exposed = kinks.facts, len(kinks.radius), len(rows), 1.0
    for column in range(inputs):
        reach = kinks.radius[column]
        for lane in range(used):
            j, k = unsigned(column), unsigned(lane)
            points[j, k] = math.copysign(reach, rows[j, k])
    for column in range(columns - 1, -1, -1):
        j = unsigned(column)
        sum_wide(factors, spare, 0, lanes.users[column], lanes.weights[column], lanes.counts[j])
        if column < inputs or not facts[j, SIZE] > 0:
            reach = kinks.radius[column] if column < inputs else 1.0
            for lane in range(used):
                k = unsigned(lane)
                term = abs(rows[j, k] + factors[spare, k]) * reach
                totals[CONSTANT, k] += term
                totals[TOTAL_MASS, k] += term
            continue
        sum_wide(points, spare, 0, lanes.order, kinks.forms[column], inputs)
        exposed += exposure(facts, column)
        centre, slack, mass = facts[j, CENTRE], facts[j, SLACK], facts[j, MASS]
        slope, middle, left = facts[j, SLOPE], facts[j, MIDDLE], facts[j, LEFT]
        scale, turn = 1 / facts[j, SIZE], STRIDE / facts[j, WIDTH]
        for lane in range(used):  # without branches, which would be mispredicted
            k = unsigned(lane)
            c = rows[j, k] + factors[unsigned(spare), k]
            alpha = slope + turn * (centre + points[unsigned(spare), k])
            alpha = min(alpha, 1.0) if alpha > left else left
            above, under = (abs(c) + c) / 2, (abs(c) - c) / 2 * scale
            factor = factors[j, k] = under * (slope - alpha)
            totals[CONSTANT, k] += above + under * middle + factor * centre + abs(factor) * slack
            totals[TOTAL_MASS, k] += above + abs(under * middle) + abs(factor) * mass
    for lane in range(used):
        totals[CONSTANT, lane] += allowance(kinks, columns, totals[TOTAL_MASS, lane], exposed)
