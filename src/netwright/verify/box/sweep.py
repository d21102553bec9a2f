"""Bound every node of a tape on one cell, in order."""

from netwright.verify.box.curves import relax_reciprocal, relax_square, relax_table
from netwright.verify.box.floats import above, below, kernel
from netwright.verify.box.relaxation import (
    CURVE,
    ERROR,
    HEAD,
    HIGH,
    LOW,
    NOISE,
    SLIVER,
    SPREAD,
    Work,
    add_noise,
    gather,
    measure,
    relax_hinge,
    relax_product,
    remember,
    rescale,
)
from netwright.verify.box.sharpening import Backward, forget, release
from netwright.verify.box.tape import HINGE, PRODUCT, RECIPROCAL, SQUARE, SUM, Tape


@kernel
def bound_cell(tape: Tape, work: Work, back: Backward | None, corners: int) -> int:
    """Bound all nodes on the cell in `work`; returns the number of columns in use."""
    nodes, inputs = work.nodes, tape.inputs
    for node in range(inputs):
        centre, radius = work.centre[node], work.radius[node]
        work.forms[node, node] = 1.0
        nodes[node, HEAD], nodes[node, SPREAD] = centre, radius
        nodes[node, LOW] = below(centre - radius, abs(centre) + radius)
        nodes[node, HIGH] = above(centre + radius, abs(centre) + radius)
    if back is not None:
        forget(back)
    symbol, waiting, count = inputs, 0, len(tape.operations)
    for node in range(inputs, count + 1):
        if back is not None:  # noqa: SIM102  (Numba prunes only a bare test)
            if waiting and (
                node == count or waiting == len(back.queue) or back.newest[node] >= back.queue[0]
            ):
                symbol, waiting = release(tape.parameters, work, back, waiting, symbol), 0
        if node == count:
            break
        operation = tape.operations[node]
        if operation == PRODUCT:
            symbol = relax_product(tape, work, node, symbol, corners)
            continue
        gather(tape, work, node, 0.0, 0.0)
        seen = measure(work, node, inputs, corners)
        if nodes[node, ERROR] > 2.0**-20 * nodes[node, SPREAD] > 0 and symbol < len(work.kinds):
            # An error that has grown becomes a symbol, so that it stops growing by norms.
            error, nodes[node, ERROR] = nodes[node, ERROR], 0.0
            nodes[node, NOISE] += error
            work.kinds[symbol] = SLIVER
            symbol = add_noise(work, node, symbol, error)
        lo, hi = nodes[node, LOW], nodes[node, HIGH]
        if back is not None:  # noqa: SIM102
            if operation == HINGE and lo < 0 < hi:
                back.queue[waiting] = node
                back.seen[waiting, 0], back.seen[waiting, 1], back.seen[waiting, 2] = seen
                waiting += 1
                continue
        if operation == HINGE:
            symbol = relax_hinge(work, node, tape.parameters[node], symbol, inputs, seen)[0]
        elif operation != SUM:
            remember(work, symbol, node, inputs, CURVE)
            if operation == SQUARE:
                relaxation = relax_square(lo, hi)
            elif operation == RECIPROCAL:
                relaxation = relax_reciprocal(lo, hi)
            else:
                relaxation = relax_table(tape.tables, int(tape.parameters[node]), lo, hi)
            slope, pivot, value, bend, fixed, least, most = relaxation
            rescale(work, node, slope, pivot, value)
            nodes[node, ERROR] += fixed
            symbol = add_noise(work, node, symbol, bend)
            nodes[node, LOW], nodes[node, HIGH] = least, most
            measure(work, node, inputs, corners)
    return symbol
