"""Piecewise-linear functions of one signal, exactly, in one layer."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.circuit import Circuit, Exact, Form, Part, Row, Signal, exact, unit
from netwright.rigor.roundoff import float_above, quiet, round_up


def interpolate(
    circuit: Circuit, z: Form, knots: Sequence[float], tables: Sequence[Sequence[Exact]]
) -> list[Part]:
    """The interpolants of `tables` at `knots`, between which z must lie. They share their hinges.

    The hinges face away from one piece, chosen so that steep pieces are not made by cancelling
    large terms.
    """
    x = [exact(knot) for knot in knots]
    slopes = [
        [(b - a) / (q - p) for (a, b), (p, q) in zip(pairwise(table), pairwise(x), strict=True)]
        for table in tables
    ]
    bends = [[b - a for a, b in pairwise(slope)] for slope in slopes]
    sizes = np.array([[float_above(abs(bend)) for bend in row] for row in bends])
    pivot = _pivot(np.array(knots), sizes)
    rows = [
        Row((exact(-1),), knot, -float_above(x[-1] - knot), float_above(knot - x[0]))
        if j < pivot
        else Row((exact(1),), -knot, -float_above(knot - x[0]), float_above(x[-1] - knot))
        for j, knot in enumerate(x[1:-1])
    ]
    units = circuit.relus([z], rows)

    def part(k: int) -> Part:
        line = (z.shift(-x[pivot]) * slopes[k][pivot]).shift(tables[k][pivot])
        return Part(
            line + Form(dict(zip(units, bends[k], strict=True))),
            0.0,
            lambda errors: round_up(float(sizes[k] @ errors[units.start : units.stop])),
        )

    return [part(k) for k in range(len(tables))]


@quiet
def _pivot(knots: Floats, sizes: Floats) -> int:
    """The piece for which the hinge terms, each table's against its least, are smallest."""
    inner, start = knots[1:-1], np.zeros((len(sizes), 1))
    leftward = np.hstack([start, np.cumsum(sizes * (inner - knots[0]), axis=1)])
    rightward = np.hstack([start, np.cumsum((sizes * (knots[-1] - inner))[:, ::-1], axis=1)])
    totals = leftward + rightward[:, ::-1]
    return int(np.nan_to_num(totals / totals.min(axis=1, keepdims=True)).sum(axis=0).argmin())


def maximum(circuit: Circuit, a: Signal, b: Signal) -> Part:
    """max(a, b) = b + (a - b)₊."""
    span = a.span - b.span
    number = circuit.relu(Signal(a.form - b.form, float(span.lo), float(span.hi)))
    return Part(b.form + unit(number), 0.0, lambda errors: float(errors[number]))


def absolute(circuit: Circuit, z: Signal, *, two_sided: bool = False) -> Part:
    """|z| = 2z₊ - z, with one switching unit; or z₊ + (-z)₊, which rounds less near 0."""
    if z.lo >= 0 or z.hi <= 0:
        return Part(z.form * (1 if z.lo >= 0 else -1), 0.0, lambda errors: 0.0)
    up = circuit.relu(z)
    if not two_sided:
        return Part(unit(up) * 2 - z.form, 0.0, lambda errors: 2 * float(errors[up]))
    down = circuit.relu(Signal(z.form * -1, -z.hi, -z.lo))
    return Part(unit(up) + unit(down), 0.0, lambda e: round_up(float(e[up] + e[down])))
