"""Lower bounds on a linear program, and on a MILP, that are proved from a solver's multipliers."""

import heapq
import math
import time
from dataclasses import replace
from fractions import Fraction
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import linalg

from netwright.arrays import Bools, Floats
from netwright.optimize.milp import highs
from netwright.optimize.milp.program import Program
from netwright.optimize.models.linear import RESIDUAL
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import dot_error, quiet

_NOISE = 1e-13  # of the largest multiplier: a smaller one is a solver's way of writing 0
_CORRECTIONS = 6  # of one set of multipliers, each of which can upset more columns
_MOST_ENTRIES = 10**6  # of a system that is solved in floats
_MOST_BITS = 2 * 10**7  # of the rationals that one relaxation's eliminations may compute
_SLIGHT = 1e-8  # a larger correction is worth making exactly
_WHOLE = 1e-9  # a value this close to a whole number is not branched on


class _Corrected(NamedTuple):
    """Multipliers, to within `radii` and a rounding, and the corrected columns' reduced costs."""

    duals: Floats
    radii: Floats
    reduced: Interval


class LinearRelaxation:
    """A program without its integrality. HiGHS only suggests multipliers for the rows."""

    def __init__(self, program: Program) -> None:
        self.solver = highs.loaded(replace(program, integer=np.zeros_like(program.integer)))
        self.solver.setOptionValue("presolve", "off")
        self._sides, self._transposed = program.sides, program.matrix.T.tocsr()
        self._sizes, self.bits_left = abs(self._transposed), _MOST_BITS

    def least(self, costs: Floats, box: Floats, seconds: float) -> tuple[float, Floats | None]:
        """A proved bound on costs · u, which is ∞ if there is no point, and the solver's optimum.

        The solver must hold these costs, and bounds that contain the `box` (columns, 2).
        """
        solver, statuses = self.solver, highs.library().HighsModelStatus
        solver.setOptionValue("time_limit", solver.getRunTime() + seconds)
        solver.run()
        if (status := solver.getModelStatus()) == statuses.kOptimal:
            found = solver.getSolution()
            return self._proved(costs, box, np.array(found.row_dual)), np.array(found.col_value)
        if status == statuses.kInfeasible:
            _, has_ray, ray = solver.getDualRay()
            if has_ray and self._proved(0 * costs, box, np.array(ray)) > 0:
                return math.inf, None
        return -math.inf, None

    @quiet
    def _proved(self, costs: Floats, box: Floats, duals: Floats) -> float:
        """A lower bound on costs · u, since that is duals · (matrix @ u) + reduced · u.

        However small a reduced cost is, it gains without end if its column has no bound on that
        side. The multipliers are then corrected until it is exactly 0, or of the other sign.
        """
        is_used = np.isfinite(np.where(duals > 0, *self._sides.T))
        given = np.where(is_used & (abs(duals) > _NOISE * abs(duals).max(initial=0)), duals, 0.0)
        error = dot_error(len(duals) + len(costs))
        for correct in (self._enclosed, self._eliminated):
            found: _Corrected | None = _Corrected(given, 0 * given, Interval(0 * costs))
            is_exact = np.zeros(len(costs), bool)
            for _ in range(_CORRECTIONS):
                if found is None:
                    break
                duals, radii, exact = found
                doubt = self._sizes @ (error * abs(duals) + 2 * radii) + error * abs(costs)
                reduced = costs - self._transposed @ duals
                rates = Interval.where(is_exact, exact, Interval(reduced - doubt, reduced + doubt))
                least = (rates * Interval(*box.T)).lo
                if not (is_open := ~(least > -np.inf)).any():
                    paid = (Interval(duals).widen(radii) * Interval(*self._sides.T)).lo
                    parts = np.concatenate([least, paid, -RESIDUAL * (abs(duals) + radii)])
                    if (bound := parts.sum() - error * abs(parts).sum()) > -np.inf:
                        return float(bound)
                if not (is_open & ~is_exact).any():
                    break
                is_exact |= is_open
                found = correct(costs, given, is_exact)
        return -math.inf

    def _enclosed(self, costs: Floats, duals: Floats, columns: Bools) -> _Corrected | None:
        """Multipliers that leave these columns no reduced cost, if the columns are independent.

        If ‖I − R·M‖ ≤ 1/2, then M·d = r has a solution, and ‖d‖ ≤ 2·‖R·r‖ in the maximum norm.
        """
        block, is_two_sided = self._transposed[columns], np.isfinite(self._sides).all(axis=1)
        weights = np.where(is_two_sided, abs(duals).max(initial=0), abs(duals))
        rows, size = np.intersect1d(block.indices, np.flatnonzero(weights)), block.shape[0]
        if len(rows) < size or len(rows) * size > _MOST_ENTRIES:
            return None
        dense, error = block[:, rows].toarray(), dot_error(len(duals))
        chosen = linalg.qr(dense * weights[rows], mode="r", pivoting=True)[1][:size]
        try:
            inverse = np.linalg.inv(square := dense[:, chosen])
        except np.linalg.LinAlgError:
            return None
        defect = abs(np.eye(size) - inverse @ square) + error * (abs(inverse) @ abs(square))
        if not defect.sum(axis=1).max() < 0.25:
            return None
        rest = abs(costs[columns] - block @ duals)
        rest += error * (abs(costs[columns]) + abs(block) @ abs(duals))
        radii = np.zeros(len(duals))
        radii[rows[chosen]] = 2 * (abs(inverse) @ rest).max()
        return _Corrected(duals, radii, Interval(0 * costs)) if radii.max() < _SLIGHT else None

    def _eliminated(self, costs: Floats, duals: Floats, columns: Bools) -> _Corrected | None:
        """The same by Gaussian elimination in rationals, or None if that takes too long.

        Only multipliers that are not 0 change. A column that depends on others keeps what is left.
        """
        if self.bits_left < 0:
            return None
        matrix, left = self._transposed, Interval(np.zeros(len(costs)), np.zeros(len(costs)))
        exact = {i: Fraction(duals[i]) for i in np.flatnonzero(duals).tolist()}
        pivots: dict[int, tuple[int, dict[int, Fraction], Fraction]] = {}  # by row, with their turn
        for k in sorted(np.flatnonzero(columns), key=np.diff(matrix.indptr).__getitem__):
            span = slice(*matrix.indptr[k : k + 2])
            entries = zip(matrix.indices[span].tolist(), matrix.data[span].tolist(), strict=True)
            form = {i: Fraction(a) for i, a in entries if a and i in exact}
            rest = Fraction(costs[k]) - sum(a * exact[i] for i, a in form.items())
            while known := [(pivots[i][0], i) for i in form if i in pivots]:
                row = min(known)[1]
                factor, (_, others, value) = form.pop(row), pivots[row]
                rest -= factor * value
                for i, a in others.items():
                    if entry := form.pop(i, 0) - factor * a:
                        form[i] = entry
                        self.bits_left -= entry.denominator.bit_length() + 64
                if self.bits_left < 0:
                    return None
            if form:  # the largest term takes the change, so that no multiplier need change sign
                lead = form.pop(row := max(form, key=lambda i: abs(form[i] * exact[i])))
                pivots[row] = len(pivots), {i: a / lead for i, a in form.items()}, rest / lead
            else:
                kept = Interval.of(rest)
                left.lo[k], left.hi[k] = kept.lo, kept.hi
        changes: dict[int, Fraction] = {}
        corrected = duals.copy()
        for row, (_, others, value) in reversed(pivots.items()):
            changes[row] = value - sum(a * changes[i] for i, a in others.items() if i in changes)
            if (dual := exact[row] + changes[row]) and not 1e-100 < abs(dual) < 1e100:
                return None
            corrected[row] = float(dual)
        return _Corrected(corrected, 0 * duals, left)


def by_branching(program: Program, column: int, goal: float, deadline: float) -> tuple[float, bool]:
    """A proved lower bound on a column of a MILP, by branch and bound as far as the `goal`.

    Also returns whether the search came to its end, so that more time would not raise the bound.
    """
    relaxation, integers = LinearRelaxation(program), np.flatnonzero(program.integer)
    solver, costs = relaxation.solver, np.zeros(len(program.integer))
    costs[column] = 1.0
    solver.changeColCost(column, 1.0)
    solver.setOptionValue("dual_feasibility_tolerance", 1e-10)
    solver.setOptionValue("primal_feasibility_tolerance", 1e-9)
    box, order = program.bounds.copy(), count(0, -1)  # the newest of equal nodes goes first
    nodes = [(float(box[column, 0]), next(order), box[integers])]
    while nodes and nodes[0][0] < goal:
        if (left := deadline - time.monotonic()) <= 0:
            return nodes[0][0], False
        bound, _, ranges = heapq.heappop(nodes)
        box[integers], relaxation.bits_left = ranges, _MOST_BITS
        solver.changeColsBounds(len(integers), integers, *ranges.T.copy())
        least, point = relaxation.least(costs, box, left)
        values = np.zeros(0) if point is None else point[integers].clip(*ranges.T)
        bound, misses = max(bound, least), abs(values - np.round(values))
        if bound >= goal or misses.max(initial=0) <= _WHOLE:
            goal = min(goal, bound)  # no more can be proved of this node, so no more of the others
            heapq.heappush(nodes, (bound, next(order), ranges))
            continue
        k = misses.argmax()
        for side, end in enumerate((np.ceil(values[k]), np.floor(values[k]))):
            part = ranges.copy()
            part[k, side] = end
            if part[k, 0] <= part[k, 1]:
                heapq.heappush(nodes, (bound, next(order), part))
    return (nodes[0][0] if nodes else math.inf), time.monotonic() < deadline
