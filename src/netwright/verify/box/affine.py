"""Bound one node of a tape on one cell, by affine arithmetic that rounds outward.

On the cell, a node is its centre, plus a linear form in the inputs' offsets from the cell's
centre, plus a multiple of each noise symbol in [-1, 1], to within an error. Each relaxation adds
one symbol, so its effects cancel where they truly do. Centres are kept to twice the working
precision: rounding would otherwise grow with the product of the weights' norms.
"""

import math
from typing import NamedTuple

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.jit import subroutine
from netwright.jit.simd import LANES, load, splat, store
from netwright.rigor.roundoff import FLOOR, GROWTH, UNIT_ROUNDOFF
from netwright.verify.box.arithmetic import above, below, kernel, two_product, two_sum, unsigned
from netwright.verify.box.curves import centred
from netwright.verify.box.tape import PRODUCT, Tape

# The columns of `Work.nodes`. SPREAD bounds the form without its centre, and NOISE its symbols.
HEAD, TAIL, ERROR, SPREAD, NOISE, LOW, HIGH = range(7)
# What a symbol stands for: a kink whose line is known to cross the cell, a kink whose line is not
# known, a kink within rounding of the cell's edge, curvature, or curvature in a table whose
# argument is nearly linear on the cell, so that a cut along its middle level halves its range.
CROSSING, KINK, SLIVER, CURVE, LEVEL = range(5)


class Work(NamedTuple):
    """One thread's memory. The first three fields describe the cell.

    A cell is a box, or with two inputs a polygon: then `corners` are its vertices' offsets from
    `centre`, and it reaches past them by `blur`. For each symbol, `lines` holds the linear form
    that was relaxed, its constant last. A form is zero past its length, which is a whole number of
    vectors. `floor` is the tape's, and the last two fields are for summing one node.
    """

    centre: Floats
    radius: Floats
    corners: Floats
    blur: Floats
    forms: Floats
    lengths: Ints
    nodes: Floats
    kinds: Ints
    lines: Floats
    floor: float
    live: Ints
    factors: Floats


def new_work(tape: Tape, corners: int) -> Work:
    inputs, count = tape.inputs, len(tape.operations)
    symbols = min(2 * count, 1024, max(8, 10_000_000 // count - inputs))
    symbols += -(inputs + symbols) % LANES
    terms = int(np.diff(tape.starts).max(initial=0))
    return Work(
        np.zeros(inputs),
        np.zeros(inputs),
        np.zeros((corners, 2)),
        np.zeros(2),
        np.zeros((count, inputs + symbols)),
        np.zeros(count, np.int64),
        np.zeros((count, 7)),
        np.zeros(inputs + symbols, np.int64),
        np.zeros((inputs + symbols, inputs + 1)),
        tape.floor,
        np.zeros(terms, np.int64),
        np.zeros(terms),
    )


@kernel
def padded(length: int) -> int:
    """The length, raised to a whole number of vectors."""
    return (length + LANES - 1) & -LANES


@kernel
def _add_forms(work: Work, node: int, live: int, length: int) -> None:
    """Set a node's form to the sum of the first `live` of `work.live`, times `work.factors`.

    Most of a dense network's time is spent here, so the sums stay in vector registers.
    """
    forms, sources, factors = work.forms, work.live, work.factors
    for column in range(length, work.lengths[node]):
        forms[node, unsigned(column)] = 0.0
    work.lengths[node] = length
    stride, vectors, done = forms.shape[1] // LANES, length // LANES, 0
    while done + 4 <= vectors:
        a = b = c = d = splat(0.0)
        for k in range(live):
            at, factor = sources[unsigned(k)] * stride + done, factors[unsigned(k)]
            a, b = a + factor * load(forms, at), b + factor * load(forms, at + 1)
            c, d = c + factor * load(forms, at + 2), d + factor * load(forms, at + 3)
        at = node * stride + done
        store(forms, at, a)
        store(forms, at + 1, b)
        store(forms, at + 2, c)
        store(forms, at + 3, d)
        done += 4
    while done < vectors:
        a = splat(0.0)
        for k in range(live):
            a = a + factors[unsigned(k)] * load(forms, sources[unsigned(k)] * stride + done)
        store(forms, node * stride + done, a)
        done += 1


@kernel
def gather(tape: Tape, work: Work, node: int, first: float, second: float) -> None:
    """Sum a node's entries. A product gets the weights `first` and `second`, and -their product."""
    nodes, inputs = work.nodes, tape.inputs
    begin, end = tape.starts[node], tape.starts[node + 1]
    is_product = tape.operations[node] == PRODUCT
    head, tail = two_product(-first, second) if is_product else (tape.biases[node], 0.0)
    error = tape.bias_slacks[node]
    low, high = head - error, head + error
    low_size = high_size = abs(head) + error
    length, spread, lost, live = padded(inputs), 0.0, abs(tail), 0
    for entry in range(begin, end):
        source = unsigned(tape.sources[unsigned(entry)])
        a, b = nodes[source, LOW], nodes[source, HIGH]
        if a == 0 and b == 0 and not is_product:
            continue
        weight = tape.weights[unsigned(entry)]
        if is_product:
            weight = second if entry > begin else first
        product, dropped = two_product(weight, nodes[source, HEAD])
        head, carried = two_sum(head, product)
        small = weight * nodes[source, TAIL]
        tail += dropped + carried + small
        lost += abs(dropped) + abs(carried) + abs(small)
        spread += abs(weight) * nodes[source, SPREAD]
        slip = tape.weight_slacks[unsigned(entry)]
        if slip:
            slip = slip * max(-a, b) + FLOOR
        error += abs(weight) * nodes[source, ERROR] + slip
        sign, size = math.copysign(1.0, weight), abs(weight)  # a branch here would be mispredicted
        a, b = min(sign * a, sign * b), max(sign * a, sign * b)
        low += size * a - slip
        high += size * b + slip
        low_size += size * abs(a) + slip + min(abs(a), FLOOR)  # zero only if the term is
        high_size += size * abs(b) + slip + min(abs(b), FLOOR)
        length = max(length, work.lengths[source])
        work.live[unsigned(live)], work.factors[unsigned(live)] = source, weight
        live += 1
    _add_forms(work, node, live, length)
    terms = end - begin + 1
    nodes[node, HEAD], nodes[node, TAIL] = two_sum(head, tail)
    nodes[node, ERROR] = (
        error + terms * UNIT_ROUNDOFF * (spread + 4 * lost) + terms * work.floor
    ) * GROWTH
    nodes[node, SPREAD] = spread * GROWTH
    nodes[node, LOW], nodes[node, HIGH] = (
        below(low, low_size * terms),
        above(high, high_size * terms),
    )


@kernel
def measure(work: Work, node: int, inputs: int, corners: int) -> tuple[float, float, float]:
    """Narrow a node's range by its form.

    Returns the least and the most of its linear part at the corners, and what rounding adds.
    """
    forms, nodes = work.forms, work.nodes
    reach = noise = 0.0
    for column in range(inputs):
        reach += abs(forms[node, column]) * work.radius[column]
    for column in range(inputs, work.lengths[node]):
        noise += abs(forms[node, unsigned(column)])
    reach, noise = reach * (1 + (inputs + 1) * 2 * UNIT_ROUNDOFF), noise * GROWTH
    least, most, blur = -reach, reach, nodes[node, ERROR] + abs(nodes[node, TAIL])
    if corners:
        a, b = forms[node, 0], forms[node, 1]
        least = most = a * work.corners[0, 0] + b * work.corners[0, 1]
        for k in range(1, corners):
            value = a * work.corners[k, 0] + b * work.corners[k, 1]
            least, most = min(least, value), max(most, value)
        blur += abs(a) * work.blur[0] + abs(b) * work.blur[1]
    head = nodes[node, HEAD]
    blur = (blur + 5 * UNIT_ROUNDOFF * (abs(head) + reach + noise)) * GROWTH + FLOOR
    least, most = head + least, head + most
    # A comparison with NaN is false, so a form that overflowed narrows nothing.
    if least - (noise + blur) > nodes[node, LOW]:
        nodes[node, LOW] = least - (noise + blur)
    if most + (noise + blur) < nodes[node, HIGH]:
        nodes[node, HIGH] = most + (noise + blur)
    nodes[node, SPREAD], nodes[node, NOISE] = (reach + noise) * GROWTH, noise
    return least, most, blur


@kernel
def remember(work: Work, symbol: int, node: int, inputs: int, kind: int) -> None:
    if symbol < len(work.kinds):
        work.kinds[symbol] = kind
        for column in range(inputs):
            work.lines[symbol, column] = work.forms[node, column]
        work.lines[symbol, inputs] = work.nodes[node, HEAD]


@kernel
def rescale(work: Work, node: int, slope: float, pivot: float, value: float) -> None:
    """Replace a node's form z by value + slope·(z - pivot)."""
    nodes = work.nodes
    if slope == 0:
        nodes[node, HEAD] = value
        nodes[node, TAIL] = nodes[node, ERROR] = nodes[node, SPREAD] = 0.0
    else:
        offset, carried = two_sum(nodes[node, HEAD], -pivot)
        product, dropped = two_product(slope, offset)
        small = slope * (carried + nodes[node, TAIL])
        nodes[node, HEAD], rest = two_sum(value, product)
        nodes[node, TAIL] = rest + dropped + small
        nodes[node, SPREAD] *= abs(slope) * GROWTH
        lost = 4 * (abs(rest) + abs(dropped) + abs(small)) + nodes[node, SPREAD]
        nodes[node, ERROR] = (
            abs(slope) * nodes[node, ERROR] + UNIT_ROUNDOFF * lost
        ) * GROWTH + work.floor
    for column in range(work.lengths[node]):
        work.forms[node, column] = work.forms[node, column] * slope if slope else 0.0
    if slope == 0:
        work.lengths[node] = padded(len(work.centre))


@kernel
def add_noise(work: Work, node: int, symbol: int, size: float) -> int:
    """Add a new symbol to a node, if there is room for one; returns the next symbol's number."""
    if symbol >= len(work.kinds) or not 0 < size < math.inf:
        work.nodes[node, ERROR] = (work.nodes[node, ERROR] + size) * GROWTH
        return symbol
    work.forms[node, symbol] = size
    work.lengths[node] = max(work.lengths[node], padded(symbol + 1))
    work.nodes[node, SPREAD] = (work.nodes[node, SPREAD] + size) * GROWTH
    return symbol + 1


@subroutine
def relax_product(tape: Tape, work: Work, node: int, symbol: int, corners: int) -> int:
    """ab = q·a + p·b - pq + (a - p)(b - q)."""
    nodes, inputs = work.nodes, tape.inputs
    a, b = tape.sources[tape.starts[node]], tape.sources[tape.starts[node] + 1]
    p, radius_a = centred(nodes[a, LOW], nodes[a, HIGH])
    q, radius_b = centred(nodes[b, LOW], nodes[b, HIGH])
    gather(tape, work, node, q, p)
    least, most = math.inf, -math.inf
    for x in (nodes[a, LOW], nodes[a, HIGH]):
        for y in (nodes[b, LOW], nodes[b, HIGH]):
            value = x * y if x and y else 0.0
            least, most = min(least, value), max(most, value)
    nodes[node, LOW] = below(least, abs(least) + FLOOR)
    nodes[node, HIGH] = above(most, abs(most) + FLOOR)
    if symbol < len(work.kinds):
        work.kinds[symbol] = CURVE
        for column in range(inputs):
            work.lines[symbol, column] = (
                abs(work.forms[a, column]) * radius_b + abs(work.forms[b, column]) * radius_a
            )
    symbol = add_noise(work, node, symbol, radius_a * radius_b * GROWTH + FLOOR)
    measure(work, node, inputs, corners)
    return symbol


@kernel
def relax_hinge(
    work: Work, node: int, left: float, symbol: int, inputs: int, seen: tuple[float, float, float]
) -> tuple[int, float, float]:
    """z above zero, and `left`·z below it.

    Returns the next symbol's number, and the slope and offset of the line that a new one is about.
    """
    nodes, slope, middle = work.nodes, 0.0, 0.0
    lo, hi = nodes[node, LOW], nodes[node, HIGH]
    if lo >= 0:
        return symbol, slope, middle
    at_lo = left * lo if left else 0.0
    if hi <= 0:
        at_hi = left * hi
        least, most = min(at_lo, at_hi), max(at_lo, at_hi)
        rescale(work, node, left, 0.0, 0.0)
    else:
        least, most = min(at_lo, 0.0), max(at_lo, hi)
        first, last, blur = seen
        kind = KINK
        if min(-first, last) > 8 * (blur + nodes[node, NOISE]):
            kind = CROSSING
        elif min(-lo, hi) < 32 * blur:
            kind = SLIVER
        remember(work, symbol, node, inputs, kind)
        slope = (hi - at_lo) / (hi - lo)
        a, b = (left - slope) * lo, (1 - slope) * hi  # what the chord's slope leaves at the ends
        down, up = min(a, b, 0.0), max(a, b, 0.0)
        if abs(a) + abs(b) < math.inf:
            middle = (down + up) / 2
            rescale(work, node, slope, 0.0, middle)
            size = (up - down) / 2 * GROWTH + FLOOR
            if kind == SLIVER:  # no larger than rounding, so not worth a column
                nodes[node, ERROR] = (nodes[node, ERROR] + size) * GROWTH
            else:
                symbol = add_noise(work, node, symbol, size)
        else:
            nodes[node, ERROR] = math.inf
    nodes[node, LOW] = below(least, abs(least) + FLOOR) if left else least
    nodes[node, HIGH] = above(most, abs(most) + FLOOR) if left else most
    return symbol, slope, middle
