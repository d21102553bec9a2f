"""Close the gap of a problem: tighten, solve the relaxation, polish its point, and refine."""

import math
import time
from importlib.util import find_spec

import numpy as np

from netwright.arrays import Floats
from netwright.errors import UnreachableError, listed
from netwright.optimize.bracketing.loop import check_time
from netwright.optimize.bracketing.solving import FINEST, Solver, Task, confirmed
from netwright.optimize.milp.program import DUAL_TOLERANCE, TOLERANCE
from netwright.optimize.models.bounding import Bounding, with_implied_integers
from netwright.optimize.models.duality import by_branching
from netwright.optimize.models.linear import Scaled
from netwright.optimize.models.polishing import Candidate, Polisher
from netwright.optimize.models.problem import Problem
from netwright.optimize.models.tightening import HUGE
from netwright.rigor.interval import Interval

_ROUNDS = 8  # of linear programs, before a MILP
_LEAST_SECONDS = 2.0  # that those may take, however quick the MILPs have been
_QUICK = 0.15  # seconds: while MILPs take no more, no costlier device is used
_SLICES = (3, 6, 12)  # of a probed range: more after each round of probes that gains nothing
_OPEN_TURNS = 3  # in which a feasible point may still bound what the rows do not
_MARGIN = 0.05  # of the gap asked for: the cutoff is this far above the best point
_SOLVER_SHARE = 0.3  # of the gap asked for, or of half the gap so far, that a MILP may leave open
_SHORT = 0.3  # of the gap still to close: a point no further above the bound ends a MILP
_FIRST_GAP = 1e-2  # relative, of a MILP while no feasible point is known
_HIDDEN = 0.25  # of the gap asked for: the most that a solver may overlook along one column
_COSTS = (1.0, 1e4)  # within which a solver takes the objective's coefficient well
_POLISHING = 0.2  # of the time so far: past this share, only a MILP's best point is polished
_POLISHED, _CUT_OFF = 2, 3  # of a MILP's points
_REDRAWN = (1.0, 0.2, 0.2, 0.3, 0.3, 0.5, 0.5, 1.0)  # shares of the best of those, for more starts
_LONGEST_WAIT = 4  # turns, between tightenings that gain little
_NEAR = 10.0  # how far from 0, or from its one bound, an unbounded variable is started
# These programs are solved once each, so HiGHS's costlier devices do not pay. Its heuristics do
# where the model has integers of its own.
_TUNING: dict[str, object] = {
    "mip_heuristic_run_feasibility_jump": False,
    "mip_allow_restart": False,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_pscost_minreliable": 1,
}
_HEURISTICS = [f"mip_heuristic_run_{name}" for name in ("rins", "rens", "root_reduced_cost")]


class Search:
    """The optimum lies in [`lower`, `upper`]. `best` is the point that shows the second."""

    def __init__(self, problem: Problem, gap: float, solver: Solver) -> None:
        self.best: Candidate | None = None
        self._problem, self._gap, self._solver = problem, gap, solver
        self._polisher = Polisher(problem)
        self._built: Bounding | None = None  # once the first turn has lifted the problem
        self._solved = -math.inf  # the best of the solver's bounds that are believed
        self._claimed = -math.inf  # and of the others, which only steer the search
        self._branched = -math.inf  # the best that was proved in place of those
        self._is_careful, self._tolerance = False, TOLERANCE
        self._turns, self._began = 0, time.monotonic()
        self._solving = self._polishing = 0.0  # the seconds of the last MILP, and of all descents
        self._is_whole = True  # whether the last MILP was solved to its end
        self._is_obstructed = True  # whether some term may still have no bounds
        self._tightened, self._wait = 0, 1  # the last turn that tightened, and turns to the next
        self._probes = self._idle = 0  # all so far, and those since the last gain
        self._random = np.random.default_rng(0)

    @property
    def upper(self) -> float:
        return math.inf if self.best is None else self.best.value

    @property
    def lower(self) -> float:
        return min(max(self._proved, self._solved), self.upper)

    @property
    def rests_on_solver(self) -> bool:
        return self._proved < self.lower

    @property
    def is_closed(self) -> bool:
        if self.best is None:
            return self.lower == math.inf
        return self.upper - self.lower <= self._allowed and not self._is_obstructed

    @property
    def _bounding(self) -> Bounding:
        if self._built is None:
            self._built = Bounding(with_implied_integers(self._problem))
        return self._built

    @property
    def _proved(self) -> float:
        if self._built is None:
            return -math.inf
        return math.inf if self._built.is_empty else max(self._built.least, self._branched)

    @property
    def _likely(self) -> float:
        """The lower bound, if the solver were always believed."""
        return max(self.lower, self._claimed) if self._claimed < self._ceiling else self.lower

    @property
    def _allowed(self) -> float:
        """The gap in the objective's own unit, for the least objective that the bracket allows."""
        least = max(self.lower, -self.upper, 1.0)
        return self._gap * (least if math.isfinite(least) else 1.0)

    @property
    def _ceiling(self) -> float:
        """A bound that reaches this says that there is no feasible point, or denies the best."""
        return self.upper + _MARGIN * self._allowed / 2

    def advance(self, deadline: float) -> bool:
        """Take one turn. False if nothing is left to try.

        Raises
        ------
        InputError
            If a term stays unbounded.
        UnreachableError
            If the objective does.
        """
        self._turns += 1
        if self._turns == 1:  # before lifting, so that a large model has a point if time runs out
            start = self._problem.start
            self._try(np.where(np.isfinite(start), start, self._random_point()), deadline)
        refinement = self._bounding.refinement
        before = refinement.size, self.upper, self._likely
        if self._is_obstructed or self._turns >= self._tightened + self._wait:
            self._tighten(deadline)
        if self._solving > _QUICK and not self._is_obstructed:
            self._probe(deadline)
        points = [] if self.is_closed else self._solve(deadline)
        starts = [point[: len(self._problem.names)] for point in points[:_POLISHED]]
        for share in _REDRAWN[: None if self._solving > _QUICK else 1] if starts else ():
            is_kept = self._problem.integer | (self._random.random(len(starts[0])) > share)
            starts.append(np.where(is_kept, starts[0], self._random_point()))
        for place, start in enumerate(starts):
            is_spare = self._polishing < _POLISHING * (time.monotonic() - self._began)
            if not self.is_closed and (is_spare or not place):
                self._try(start, deadline)
        if self.is_closed or self._is_obstructed:
            return True
        for point in points[:_CUT_OFF]:
            refinement.cut_off(point)
        if before != (refinement.size, self.upper, self._likely) or not self._is_whole:
            return True
        # The solver's point is as good as feasible, so only its tolerance can be what is left.
        is_finest, self._tolerance = self._tolerance <= FINEST, max(self._tolerance / 32, FINEST)
        self._wait = 1
        if is_finest and self.lower == -math.inf:
            raise self._unbounded("may be unbounded, by gains too small for a solver to see")
        return not is_finest

    def _unbounded(self, verdict: str) -> UnreachableError:
        names, bounds = self._problem.names, self._bounding.bounds
        is_open = ~np.isfinite(bounds.hi - bounds.lo)[: len(names)]
        which = listed([names[k] for k in np.flatnonzero(is_open)]) or "its variables"
        return UnreachableError(
            f"{self._problem.objective.name:.80} has no bound in the relaxation, so the model "
            f"{verdict}; give bounds within ±{HUGE:g} to {which}"
        )

    def _tighten(self, deadline: float) -> None:
        """Narrow the bounds, less often while that gains little."""
        bounding, now = self._bounding, time.monotonic()
        is_needed = self._is_obstructed and self._turns > 1
        patience = math.inf if is_needed else max(_LEAST_SECONDS, self._solving)
        end = now + min(patience, (deadline - now) / 3)
        is_gain = bounding.tighten(_ROUNDS, end)
        self._tightened = self._turns
        self._wait = 1 if is_gain else min(2 * self._wait, _LONGEST_WAIT)
        if self._is_obstructed and not bounding.is_empty and (obstacle := bounding.obstacle()):
            if self._turns > _OPEN_TURNS and time.monotonic() < end:
                raise obstacle
            self._try(self._random_point(), deadline)
        else:
            self._is_obstructed = False

    def _probe(self, deadline: float) -> None:
        """Probe the terms' variables in turn, until a MILP's time has passed without a gain."""
        bounding, lifted = self._bounding, self._bounding.lifted
        count, gained = len(self._problem.names), time.monotonic()
        columns = sorted({k for term in lifted.terms for k in term.arguments if k < count})
        end = gained + (deadline - gained) / 3
        for _ in range(_ROUNDS * len(columns)):
            if self.is_closed or (now := time.monotonic()) > min(gained + self._solving, end):
                break
            self._probes += 1
            k = columns[self._probes % len(columns)]
            is_wide = lifted.integer[k] < bounding.bounds.hi[k] - bounding.bounds.lo[k] < math.inf
            slices = _SLICES[min(self._idle // len(columns), len(_SLICES) - 1)]
            self._idle += 1
            turn = min(now + max(_LEAST_SECONDS, self._solving), end)
            if is_wide and bounding.probe(k, slices, turn):
                gained, self._idle = time.monotonic(), 0

    def _random_point(self) -> Floats:
        bounds = (self._built or self._problem).bounds[: len(self._problem.names)]
        near, is_open = np.clip(0.0, bounds.lo, bounds.hi), np.isinf(bounds.hi - bounds.lo)
        box = Interval.where(is_open, bounds.meet(Interval(near - _NEAR, near + _NEAR)), bounds)
        return box.lo + (box.hi - box.lo) * self._random.random(len(near))

    def _try(self, start: Floats, deadline: float) -> None:
        """Polish a point, keep it if it is the best so far, and look only below it from then on."""
        began, upper = time.monotonic(), self.upper
        points = self._polisher.polished(start, began + (deadline - began) / 4)
        for point in points:
            ceilings = (self.upper - share * self._allowed for share in (1e-4, 0.5))
            self.best = self._polisher.verified(point, *ceilings) or self.best
            if self.best is not None and self._solved >= self._ceiling:
                self._solved, self._is_careful = -math.inf, True
        self._polishing += time.monotonic() - began
        if self.best is not None and self.upper < upper and not self.is_closed:
            if upper - self.upper > self._allowed:
                self._wait = 1
            self._bounding.cap_objective(self.upper + _MARGIN * self._allowed)
            self._bounding.refinement.touch(self.best.point)

    def _solve(self, deadline: float) -> list[Floats]:
        """Raise the lower bound by the relaxation, and return its best points."""
        scaled = self._bounding.refinement.rows(with_breaks=True).scaled()
        check_time()
        column, began = self._bounding.lifted.objective, time.monotonic()
        origin, unit = float(scaled.origins[column]), float(scaled.units[column])
        cost = float(np.clip(unit * _FIRST_GAP / self._allowed, *_COSTS))
        is_bracketed = math.isfinite(self.upper - self._likely)
        is_refined = self._tolerance == TOLERANCE  # or else a turn has changed nothing
        so_far = (self.upper - self._likely) / 2 if is_bracketed and is_refined else 0.0
        target = self._likely + _SHORT * (2 * so_far - self._allowed) if so_far else -math.inf
        # Time is kept back to polish the solver's point, and more while no point is known.
        share = 1 / 3 if self.best is None and self._is_whole else 0.95
        is_hard = bool(self._problem.integer.any()) and self._solving > _QUICK
        task = Task(
            program=scaled.program,
            column=column,
            cost=cost,
            gap=_SOLVER_SHARE * max(self._allowed, so_far) * cost / unit,
            deadline=began + share * (deadline - began),
            relative_gap=0.0 if is_bracketed or not is_refined else _FIRST_GAP,
            target=(target - origin) * cost / unit,
            tolerance=self._tolerance,
            is_careful=self._is_careful or self._bounding.has_wide_term,
            tuning=_TUNING | dict.fromkeys(_HEURISTICS, is_hard),
        )
        ceiling = (self._ceiling - origin) * cost / unit
        answer = confirmed(self._solver, task, ceiling)
        self._solving, self._is_whole = time.monotonic() - began, answer.is_finished
        if answer.is_unbounded and not self._is_obstructed and self._proved == -math.inf:
            raise self._unbounded("is unbounded or infeasible")
        bound = origin + (answer.bound - TOLERANCE) * unit / cost
        # A solver takes a small reduced cost for 0, however far its column can go.
        hidden = DUAL_TOLERANCE * np.ptp(scaled.program.bounds, axis=1).max()
        allowed = _FIRST_GAP if bound == math.inf else self._allowed * cost / unit
        if hidden > _HIDDEN * allowed:
            self._prove(scaled, bound, deadline)
        # A point that only just counts as feasible may be below the optimum. A close one is not.
        elif answer.bound < ceiling or self.best is None or not self.best.is_close:
            self._solved = max(self._solved, bound - float(hidden) * unit / cost)
        return [scaled.values(point) for point in answer.points]

    def _prove(self, scaled: Scaled, claim: float, deadline: float) -> None:
        """Try to prove a bound that is not believed, and for longer if it would end the search."""
        if claim < self._ceiling:
            self._claimed = max(self._claimed, claim) if self._claimed < self._ceiling else claim
        if claim <= self.lower or not find_spec("highspy"):
            return
        is_last, now = claim >= self.upper - self._allowed, time.monotonic()
        end = now + min(math.inf if is_last else self._solving, (deadline - now) / 2)
        column = self._bounding.lifted.objective
        origin, unit = float(scaled.origins[column]), float(scaled.units[column])
        goal = (min(claim, self.upper - self._allowed / 2) - origin) / unit
        least, is_whole = by_branching(scaled.program, column, goal, end)
        self._is_whole &= is_whole or not is_last
        if math.isfinite(least):
            least = float((Interval(least) * unit + origin).lo)
        self._branched = max(self._branched, least)
