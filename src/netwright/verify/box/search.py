"""Branch and bound over a box, on every core, against the clock.

`Search` keeps the open cells and deals the worst out to threads. Each thread runs the compiled
loop `explore`, which bounds every node of the tape on a cell, and accepts the cell or chooses
where to cut it.
"""

import math
import time
from functools import partial

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.jit import standalone, subroutine
from netwright.parallel import on_threads, thread_limit
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import UNIT_ROUNDOFF
from netwright.verify.box.affine import (
    CROSSING,
    CURVE,
    ERROR,
    HEAD,
    HIGH,
    LEVEL,
    LOW,
    NOISE,
    SLIVER,
    SPREAD,
    Work,
    add_noise,
    gather,
    measure,
    new_work,
    relax_hinge,
    relax_product,
    remember,
    rescale,
)
from netwright.verify.box.arithmetic import above, below
from netwright.verify.box.cells import BOUND, MAX_CORNERS, cut_polygon, enter, halve_box, whole
from netwright.verify.box.curves import Tables, relax_reciprocal, relax_square, relax_table
from netwright.verify.box.narrowing import narrow
from netwright.verify.box.substitution import Backward, forget, new_backward, relax_tightly
from netwright.verify.box.tape import HINGE, PRODUCT, RECIPROCAL, SQUARE, SUM, Tape
from netwright.verify.outcome import Bracket

_ROUND_SECONDS = 0.15
_POOL_FLOATS = 200_000  # cells are taken worst first until the pool is this large
_MAX_DEPTH = 200

# A report: cells bounded, the largest bound of a finished cell, the best value seen, its point.
VISITED, SETTLED, SEEN, POINT = range(4)
_MOST_CROSSINGS = 24  # with more kinks than this across a polygon, halving it gains more


class Search:
    """Brackets the maximum of a tape's quantity on `box`, whose ranges `varying` are its inputs.

    `run` can be called again, with more time or a higher goal.
    """

    def __init__(self, tape: Tape, box: Interval, varying: Ints) -> None:
        self._tape, self._whole, self._varying, self._box = tape, box, varying, box[varying]
        self._sizes = self._box.hi / 2 - self._box.lo / 2
        self._pool = whole(self._box)[None]
        works = [new_work(tape, MAX_CORNERS) for _ in range(thread_limit())]
        self._works = [(work, new_backward(tape, work)) for work in works]
        self._settled, self._steps = -np.inf, 2.0
        self.visited = 0

    def warm_up(self) -> None:
        """Have Numba compile or load the kernel, which `run` would otherwise do on the clock."""
        self._explore(self._works[0], self._pool, 0.0, 0)

    def run(self, goal: float, deadline: float, most: float = np.inf) -> Bracket:
        """Search until the maximum is proved ≤ `goal` or seen above it, or `most` cells are met."""
        seen, point = -np.inf, self._box.middle
        while len(self._pool) and seen <= goal:
            began, before = time.monotonic(), self.visited
            chosen, budget = self._take()
            shares = [chosen[k :: len(self._works)].copy() for k in range(len(self._works))]
            jobs = [
                partial(self._explore, work, share, goal, budget)
                for work, share in zip(self._works, shares, strict=True)
                if len(share)
            ]
            for left, report in on_threads(jobs):
                self._pool = np.vstack([self._pool, left])
                self._settled = max(self._settled, report[SETTLED])
                self.visited += int(report[VISITED])
                if report[SEEN] > seen:
                    seen, point = report[SEEN], report[POINT:]
            now = time.monotonic()
            if now >= deadline or self.visited >= most:
                break
            rate = (self.visited - before) / max(now - began, 1e-4)
            self._steps = max(min(rate * _ROUND_SECONDS, 4 * self._steps), 2.0)
        upper = self._pool[:, BOUND].max(initial=self._settled)
        full = self._whole.middle.copy()
        full[self._varying] = np.clip(point, self._box.lo, self._box.hi)
        return Bracket(float(seen), float(upper), full)

    def _take(self) -> tuple[Floats, int]:
        """The cells with the worst bounds, and the steps that each may take."""
        pool, threads = self._pool, len(self._works)
        crowding = pool.size / _POOL_FLOATS
        budget = 1 if crowding < 1 else int(2 ** min(6 + 2 * crowding, 40))
        count = min(len(pool), max(threads, int(self._steps / budget)))
        order = np.argsort(-pool[:, BOUND], kind="stable")
        self._pool = pool[order[count:]]
        return pool[order[:count]], min(budget, int(self._steps / count) + 1)

    def _explore(
        self, work: tuple[Work, Backward | None], cells: Floats, goal: float, budget: int
    ) -> tuple[Floats, Floats]:
        columns = cells.shape[1]
        stack = np.empty((len(cells) * min(budget + 2, _MAX_DEPTH), columns))
        report = np.concatenate([[0.0, self._settled, -np.inf], self._box.middle])
        scratch = np.empty((2, columns))
        left = explore(self._tape, *work, cells, self._sizes, goal, budget, stack, scratch, report)
        return stack[:left], report


@subroutine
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


@subroutine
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


@subroutine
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
    level, steepest = -1, 0.0
    for axis in range(inputs):
        # Conditions that must hold together part ways even where each is linear.
        blame[axis] = abs(row[axis]) * work.radius[axis] * (0.1 if is_joint else 0.0)
    for symbol in range(inputs, columns):
        size = abs(row[symbol])
        kind = work.kinds[symbol]
        if kind == SLIVER:
            fixed += size
            continue
        if kind == LEVEL and size > steepest:
            level, steepest = symbol, size
        if kind in (CURVE, LEVEL):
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
        limit = 4 * (work.blur[axis] if inputs == 2 else 0.0) + UNIT_ROUNDOFF * abs(
            work.centre[axis]
        )
        if merit > best and work.radius[axis] > limit + 1e-290:
            chosen, best = axis, merit
    if not is_finite or crossings > _MOST_CROSSINGS or kinked < curved / 2:
        crossing = -1
    if is_joint and crossing < 0 and steepest > (kinked + curved) / 2:
        crossing = level  # as along the edge of a domain, where a root is steep
    return chosen, crossing


@subroutine
def _cut_plane(
    cell: Floats, work: Work, axis: int, symbol: int, first: Floats, second: Floats
) -> bool:
    """Cut a polygon along a symbol's line, or else across an axis. Either may be -1, for none."""
    if symbol >= 0:
        a, b, c = work.lines[symbol, 0], work.lines[symbol, 1], work.lines[symbol, 2]
        if cut_polygon(cell, work, a, b, c, first, second):
            return True
    return axis >= 0 and cut_polygon(cell, work, 1.0 - axis, 1.0 * axis, 0.0, first, second)


@standalone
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
            columns = _bound_cell(tape, tape.tables, work, back, corners)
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
                if back is None:  # noqa: SIM102  (with two inputs there is none)
                    if corners:
                        is_cut = _cut_plane(cell, work, axis, symbol, first, second)
                if axis >= 0 and not corners:
                    is_cut = halve_box(cell, work, axis, first, second)
            if is_cut:
                top += 2
            else:
                report[SETTLED] = max(report[SETTLED], cell[BOUND])
        report[VISITED] += steps
    return top


@subroutine
def _bound_cell(
    tape: Tape, tables: Tables | None, work: Work, back: Backward | None, corners: int
) -> int:
    """Bound all nodes on the cell in `work`; returns the number of columns in use."""
    nodes, inputs = work.nodes, tape.inputs
    for node in range(inputs):
        centre, radius = work.centre[node], work.radius[node]
        work.forms[node, node] = 1.0
        nodes[node, HEAD], nodes[node, SPREAD] = centre, radius
        nodes[node, LOW] = below(centre - radius, abs(centre) + radius)
        nodes[node, HIGH] = above(centre + radius, abs(centre) + radius)
    if back is not None:
        forget(back.kinks)
    symbol = inputs
    for node in range(inputs, len(tape.operations)):
        operation = tape.operations[node]
        if tables is not None:  # noqa: SIM102  (Numba prunes only a bare test)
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
        if back is not None:  # noqa: SIM102  (Numba prunes only a bare test)
            if operation == HINGE and lo < 0 < hi:
                symbol = relax_tightly(work, back.kinks, node, tape.parameters[node], symbol, seen)
                continue
        if operation == HINGE:
            symbol = relax_hinge(work, node, tape.parameters[node], symbol, inputs, seen)[0]
        elif operation == SUM:
            continue
        elif tables is not None:
            remember(work, symbol, node, inputs, CURVE)
            if operation == SQUARE:
                relaxation = relax_square(lo, hi)
            elif operation == RECIPROCAL:
                relaxation = relax_reciprocal(lo, hi)
            else:
                relaxation = relax_table(tables, int(tape.parameters[node]), lo, hi)
                if symbol < len(work.kinds) and seen[1] - seen[0] > 2 * nodes[node, NOISE]:
                    work.kinds[symbol] = LEVEL
                    work.lines[symbol, inputs] -= seen[0] / 2 + seen[1] / 2
            slope, pivot, value, bend, fixed, least, most = relaxation
            rescale(work, node, slope, pivot, value)
            nodes[node, ERROR] += fixed
            symbol = add_noise(work, node, symbol, bend)
            nodes[node, LOW], nodes[node, HIGH] = least, most
            measure(work, node, inputs, corners)
    return symbol
