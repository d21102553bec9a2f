"""The inner loop of branch and bound: bound a cell, and accept it or choose where to cut."""

import math

from netwright.arrays import Floats
from netwright.verify.box.cells import BOUND, cut_polygon, enter, halve_box
from netwright.verify.box.floats import UNIT, entry_point, kernel
from netwright.verify.box.narrowing import narrow
from netwright.verify.box.relaxation import CROSSING, CURVE, ERROR, HEAD, HIGH, NOISE, SLIVER, Work
from netwright.verify.box.sharpening import Backward
from netwright.verify.box.sweep import bound_cell
from netwright.verify.box.tape import Tape

# A report: cells bounded, the largest bound of a finished cell, the best value seen, its point.
VISITED, SETTLED, SEEN, POINT = range(4)
_MOST_CROSSINGS = 24  # with more kinks than this across a polygon, halving it gains more


@kernel
def _worst(tape: Tape, work: Work) -> tuple[float, int, int]:
    """The cell's bound, the clause that gives it, and that clause's tightest node."""
    bound, worst, critical = -math.inf, 0, tape.goals[0]
    for clause in range(len(tape.clauses) - 1):
        tightest = tape.goals[tape.clauses[clause]]
        for k in range(tape.clauses[clause] + 1, tape.clauses[clause + 1]):
            if work.nodes[tape.goals[k], HIGH] < work.nodes[tightest, HIGH]:
                tightest = tape.goals[k]
        high = work.nodes[tightest, HIGH]
        if not high <= bound:
            bound, worst, critical = high if high == high else math.inf, clause, tightest
    return bound, worst, critical


@kernel
def _observe(
    tape: Tape, work: Work, clause: int, node: int, corners: int, offset: Floats, report: Floats
) -> None:
    """Record what the clause is at least, where `node`'s linear part is largest."""
    inputs, forms = tape.inputs, work.forms
    for axis in range(inputs):
        offset[axis] = math.copysign(work.radius[axis], forms[node, axis])
    best = -math.inf
    for k in range(corners):
        value = forms[node, 0] * work.corners[k, 0] + forms[node, 1] * work.corners[k, 1]
        if value > best:
            best, offset[0], offset[1] = value, work.corners[k, 0], work.corners[k, 1]
    least = math.inf
    for k in range(tape.clauses[clause], tape.clauses[clause + 1]):
        goal = tape.goals[k]
        value = work.nodes[goal, HEAD] - work.nodes[goal, NOISE] - work.nodes[goal, ERROR]
        for axis in range(inputs):
            value += forms[goal, axis] * offset[axis]
        if not value >= least:
            least = value if value == value else -math.inf
    if least > report[SEEN]:
        report[SEEN] = least
        for axis in range(inputs):
            report[POINT + axis] = work.centre[axis] + offset[axis]


@kernel
def _choose(
    tape: Tape,
    work: Work,
    node: int,
    row: Floats,
    columns: int,
    is_joint: bool,
    sizes: Floats,
    blame: Floats,
) -> tuple[int, int]:
    """The axis to halve (-1 if no cut can help), and the symbol to cut along (-1 if none).

    `row` is the form to blame.
    """
    inputs = tape.inputs
    fixed, kinked, curved = work.nodes[node, ERROR], 0.0, 0.0
    crossing, crossings, largest = -1, 0, -1.0
    for axis in range(inputs):
        # Conditions that must hold together part ways even where each is linear.
        blame[axis] = abs(row[axis]) * work.radius[axis] * (0.1 if is_joint else 0.0)
    for symbol in range(inputs, columns):
        size = abs(row[symbol])
        kind = work.kinds[symbol]
        if kind == SLIVER:
            fixed += size
            continue
        if kind == CURVE:
            curved += size
        else:
            kinked += size
        if kind == CROSSING and size > 0:
            crossings += 1
            if size > largest:
                crossing, largest = symbol, size
        reach = 0.0
        for axis in range(inputs):
            reach += abs(work.lines[symbol, axis]) * work.radius[axis]
        for axis in range(inputs if 0 < reach < math.inf else 0):
            blame[axis] += size * abs(work.lines[symbol, axis]) * work.radius[axis] / reach

    is_finite = fixed + kinked + curved < math.inf
    total = widest = 0.0
    for axis in range(inputs):
        total += blame[axis]
        widest = max(widest, work.radius[axis] / sizes[axis])
    only_rounding = kinked + curved <= fixed / 8 and columns < len(work.kinds)
    if is_finite and only_rounding and not is_joint and widest < 2.0**-10:
        return -1, -1
    chosen, best = -1, -1.0
    for axis in range(inputs):
        # An axis that has long gone uncut wins in the end.
        merit = work.radius[axis] / sizes[axis] / widest * 0.2 / inputs
        if is_finite and total > 0:
            merit += blame[axis] / total
        limit = 4 * (work.blur[axis] if inputs == 2 else 0.0) + UNIT * abs(work.centre[axis])
        if merit > best and work.radius[axis] > limit + 1e-290:
            chosen, best = axis, merit
    if not is_finite or crossings > _MOST_CROSSINGS or kinked < curved / 2:
        crossing = -1
    return chosen, crossing


@entry_point
def explore(
    tape: Tape,
    work: Work,
    back: Backward | None,
    cells: Floats,
    sizes: Floats,
    goal: float,
    budget: int,
    stack: Floats,
    scratch: Floats,
    report: Floats,
) -> int:
    """Search each of `cells` depth first for up to `budget` steps, until bounds are ≤ `goal`.

    Returns how many unfinished cells are left in `stack`, which has a share of rows for each of
    `cells`. `sizes` are the whole box's radii, and `scratch` has two rows as long as a cell.
    """
    cell, spare = scratch[0], scratch[1]
    depth, top = len(stack) // len(cells), 0
    for root in range(len(cells)):
        base, steps = top, 0
        for i in range(len(cell)):
            stack[top, i] = cells[root, i]
        top += 1
        while base < top < base + depth and steps < budget and report[SEEN] <= goal:
            steps += 1
            top -= 1
            for i in range(len(cell)):
                cell[i] = stack[top, i]
            corners = enter(cell, work)
            columns = bound_cell(tape, work, back, corners)
            bound, clause, node = _worst(tape, work)
            cell[BOUND] = min(cell[BOUND], bound)
            if bound > report[SEEN]:
                _observe(tape, work, clause, node, corners, spare, report)
            is_cut, enough = False, max(goal, report[SETTLED])
            row = work.forms[node]
            if back is not None:  # noqa: SIM102  (Numba prunes only a bare test)
                if cell[BOUND] > enough:
                    row = back.blame
                    # Just under the goal, so that what is proved in the end has a margin to show.
                    level = max(goal - (cell[BOUND] - goal) / 1024, report[SETTLED])
                    cell[BOUND] = min(cell[BOUND], narrow(tape, work, back, cell, columns, level))
                    report[SETTLED] = level
                    enter(cell, work)
            if cell[BOUND] > enough:
                is_joint = tape.clauses[clause + 1] - tape.clauses[clause] > 1
                axis, symbol = _choose(tape, work, node, row, columns, is_joint, sizes, spare)
                first, second = stack[top], stack[top + 1]
                if corners and symbol >= 0:
                    a, b, c = work.lines[symbol, 0], work.lines[symbol, 1], work.lines[symbol, 2]
                    is_cut = cut_polygon(cell, work, a, b, c, first, second)
                if axis >= 0 and not is_cut and corners:
                    is_cut = cut_polygon(cell, work, 1.0 - axis, 1.0 * axis, 0.0, first, second)
                elif axis >= 0 and not is_cut:
                    is_cut = halve_box(cell, work, axis, first, second)
            if is_cut:
                top += 2
            else:
                report[SETTLED] = max(report[SETTLED], cell[BOUND])
        report[VISITED] += steps
    return top
