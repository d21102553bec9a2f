"""Relax a box's switching hinges a few at a time, on ranges that back-substitution narrows."""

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
    WIDTH,
    Kinks,
    new_kinks,
)
from netwright.verify.box.floats import GROW, kernel, subroutine, unsigned
from netwright.verify.box.lanes import CONSTANT, TOTAL_MASS, Lanes, bound_lanes, enlist, new_lanes
from netwright.verify.box.relaxation import ERROR, HEAD, HIGH, LOW, SPREAD, TAIL, Work, relax_hinge
from netwright.verify.box.rows import WIDE
from netwright.verify.box.tape import Tape


class Backward(NamedTuple):
    """One thread's memory for back-substitution. Without it, Numba compiles none of that.

    Hinges wait in `queue`, with what `measure` has `seen` of them, until a node needs one:
    `newest` is each node's last source. The last three fields are for `narrow`.
    """

    kinks: Kinks
    lanes: Lanes
    newest: Ints
    queue: Ints
    seen: Floats
    shares: Floats
    ends: Floats
    blame: Floats


def new_backward(tape: Tape, work: Work) -> Backward | None:
    """None for one or two inputs, where cells are cheap or are cut along the kinks themselves."""
    if tape.inputs <= 2:
        return None
    columns, count = len(work.kinds), len(tape.operations)
    newest = np.zeros(count, np.int64)
    np.maximum.at(newest, np.repeat(np.arange(count), np.diff(tape.starts)), tape.sources)
    return Backward(
        new_kinks(work.radius, columns, tape.floor),
        new_lanes(columns),
        newest,
        np.zeros(WIDE // 2, np.int64),
        np.zeros((WIDE // 2, 3)),
        np.zeros(len(tape.goals)),
        np.zeros((4, tape.inputs)),
        np.zeros(columns),
    )


@kernel
def forget(back: Backward) -> None:
    """Drop the hinges of the cell before."""
    for column in range(len(back.blame)):
        back.kinks.facts[column, SIZE], back.lanes.counts[column] = 0.0, 0


@kernel
def slack_and_mass(nodes: Floats, node: int) -> tuple[float, float]:
    """How far a node can be from its head plus its form, and the size of all three."""
    slack = (nodes[node, ERROR] + abs(nodes[node, TAIL])) * GROW
    return slack, (abs(nodes[node, HEAD]) + slack + nodes[node, SPREAD]) * GROW


@subroutine
def release(lefts: Floats, work: Work, back: Backward, waiting: int, symbol: int) -> int:
    """Narrow and relax the hinges that wait; returns the next symbol's number."""
    nodes, forms, kinks, lanes = work.nodes, work.forms, back.kinks, back.lanes
    rows, totals, facts = lanes.rows, lanes.totals, kinks.facts
    for k in range(waiting):
        node = back.queue[k]
        for column in range(symbol):
            value = forms[node, unsigned(column)]
            rows[unsigned(column), 2 * k], rows[unsigned(column), 2 * k + 1] = value, -value
        slack, mass = slack_and_mass(nodes, node)
        totals[CONSTANT, 2 * k] = slack + nodes[node, HEAD]
        totals[CONSTANT, 2 * k + 1] = slack - nodes[node, HEAD]
        totals[TOTAL_MASS, 2 * k] = totals[TOTAL_MASS, 2 * k + 1] = mass
    bound_lanes(lanes, kinks, symbol, 2 * waiting)
    for k in range(waiting):
        node, most, least = back.queue[k], totals[CONSTANT, 2 * k], -totals[CONSTANT, 2 * k + 1]
        if -math.inf < most < nodes[node, HIGH]:
            nodes[node, HIGH] = most
        if math.inf > least > nodes[node, LOW]:
            nodes[node, LOW] = least
        own, left = symbol, lefts[node]
        if own < len(facts):  # relaxing overwrites z
            for column in range(own):
                kinks.forms[own, unsigned(column)] = forms[node, unsigned(column)]
            facts[own, SLACK], facts[own, MASS] = slack_and_mass(nodes, node)
            facts[own, CENTRE] = nodes[node, HEAD]
            facts[own, WIDTH] = nodes[node, HIGH] - nodes[node, LOW]
        seen = back.seen[k, 0], back.seen[k, 1], back.seen[k, 2]
        symbol, slope, middle = relax_hinge(work, node, left, own, len(kinks.radius), seen)
        if symbol > own and left <= slope <= 1:
            facts[own, SLOPE], facts[own, LEFT] = slope, left
            facts[own, MIDDLE], facts[own, SIZE] = middle, forms[node, own]
            enlist(lanes, kinks, own)
    return symbol
