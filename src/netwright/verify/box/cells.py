"""Cells as rows of floats, and how to cut them.

A row starts with the best bound known on the cell. A box follows with its lower and its upper
ends. A polygon follows with its number of vertices, its blur in x and y, and the vertices.

A polygon stands for the points that its outline winds around, and those within its blur of them.
Cutting the outline with a chord parts the winding number between the two pieces, so they cover
the cell even where rounding has bent it; the blur grows by the rounding of the new vertices.
"""

import math

import numpy as np

from netwright.arrays import Floats
from netwright.jit import subroutine
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import FLOOR, GROWTH, UNIT_ROUNDOFF
from netwright.verify.box.affine import Work
from netwright.verify.box.arithmetic import kernel

BOUND, COUNT, BLUR, VERTICES = 0, 1, 2, 4
MAX_CORNERS = 10


def whole(box: Interval) -> Floats:
    """The row of the whole box."""
    if len(box.lo) != 2:
        return np.concatenate([[np.inf], box.lo, box.hi])
    (x0, y0), (x1, y1) = box.lo, box.hi
    return np.array([np.inf, 4, 0, 0, x0, y0, x1, y0, x1, y1, x0, y1] + [0, 0] * (MAX_CORNERS - 4))


@subroutine
def enter(cell: Floats, work: Work) -> int:
    """Describe a cell in `work`; returns its number of corners, or 0 for a box."""
    inputs = len(work.centre)
    corners = int(cell[COUNT]) if inputs == 2 else 0
    for axis in range(inputs):
        if corners:
            lo = hi = cell[VERTICES + axis]
            for k in range(1, corners):
                lo = min(lo, cell[VERTICES + 2 * k + axis])
                hi = max(hi, cell[VERTICES + 2 * k + axis])
        else:
            lo, hi = cell[1 + axis], cell[1 + inputs + axis]
        centre = work.centre[axis] = lo / 2 + hi / 2
        radius = max(centre - lo, hi - centre) * (1 + 4 * UNIT_ROUNDOFF)
        if corners:
            for k in range(corners):
                work.corners[k, axis] = cell[VERTICES + 2 * k + axis] - centre
            work.blur[axis] = (cell[BLUR + axis] + UNIT_ROUNDOFF * radius) * GROWTH
            radius = (radius + work.blur[axis]) * (1 + 4 * UNIT_ROUNDOFF)
        work.radius[axis] = radius
    return corners


@kernel
def halve_box(cell: Floats, work: Work, axis: int, first: Floats, second: Floats) -> bool:
    inputs, middle = len(work.centre), work.centre[axis]
    for i in range(len(cell)):
        first[i] = second[i] = cell[i]
    first[1 + inputs + axis] = second[1 + axis] = middle
    return bool(cell[1 + axis] < middle < cell[1 + inputs + axis])


@subroutine
def cut_polygon(
    cell: Floats, work: Work, a: float, b: float, c: float, first: Floats, second: Floats
) -> bool:
    """Cut near the line a·x + b·y + c = 0, in offsets from the centre; False if that fails."""
    corners = int(cell[COUNT])
    rise = fall = -1
    rise_at = fall_at = 0.0
    here = a * work.corners[0, 0] + b * work.corners[0, 1] + c
    for k in range(corners):
        after = k + 1 if k + 1 < corners else 0
        there = a * work.corners[after, 0] + b * work.corners[after, 1] + c
        if here <= 0 < there:
            rise, rise_at = k, here / (here - there)
        elif there <= 0 < here:
            fall, fall_at = k, here / (here - there)
        here = there
    if rise < 0 or fall < 0 or not (0 <= rise_at <= 1 and 0 <= fall_at <= 1):
        return False
    if corners == MAX_CORNERS:  # a chord between vertices keeps both pieces within the limit
        rise, fall, rise_at, fall_at = 0, corners // 2, 0.0, 0.0
    for piece, start, start_at, stop, stop_at in (
        (first, rise, rise_at, fall, fall_at),
        (second, fall, fall_at, rise, rise_at),
    ):
        count = (stop - start) % corners + 2
        piece[BOUND], piece[COUNT] = cell[BOUND], count
        for axis in range(2):
            for k in range(1, count - 1):
                piece[VERTICES + 2 * k + axis] = cell[VERTICES + 2 * ((start + k) % corners) + axis]
            moved = 0.0
            for k, edge, share in ((0, start, start_at), (count - 1, stop, stop_at)):
                origin = cell[VERTICES + 2 * edge + axis]
                step = (cell[VERTICES + 2 * ((edge + 1) % corners) + axis] - origin) * share
                piece[VERTICES + 2 * k + axis] = origin + step
                if not abs(origin + step) + 2 * abs(step) < math.inf:
                    return False
                if step:
                    moved = max(moved, UNIT_ROUNDOFF * (abs(origin + step) + 2 * abs(step)))
            piece[BLUR + axis] = (cell[BLUR + axis] + moved) * GROWTH + FLOOR
    return True
