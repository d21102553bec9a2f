"""The fit of a set that is too large to search whole: thin it, search, and go back to full size.

Each model is checked on the whole grid. If thinning seems to have cost accuracy, the next round
keeps more times, and the last interpolates as many snapshots as memory holds.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import null_space

from netwright.arrays import Floats, Ints
from netwright.errors import UnreachableError
from netwright.parallel import Workers
from netwright.progress import Show
from netwright.rom.fitting.candidate import Trial, linear_candidate, trial_of
from netwright.rom.fitting.full_size import FullSize, Tally, most_modes
from netwright.rom.fitting.linear import interpolation_trial
from netwright.rom.fitting.model import FittedModel
from netwright.rom.fitting.parts import PodModes
from netwright.rom.fitting.problem import (
    Problem,
    layout_of,
    normalise,
    parameters_of,
    points_of,
    weights_of,
)
from netwright.rom.fitting.search import chosen, least_error, model_of, search
from netwright.rom.fitting.thinning import kept_rows, most_points, most_snapshots, thinned
from netwright.rom.regression.interpolation import Table
from netwright.rom.regression.spline_misses import spline_misses
from netwright.rom.regression.tuning import trajectories
from netwright.rom.snapshots.snapshots import Snapshots, Stored, scan

_MOST_REGRESSED = 2**14  # snapshots; each takes some 50 kB in the regression, whatever its grid
_MOST_REARRANGED = 2**13  # likewise on a line, where each takes 200 kB and 5 ms
_TIMES = (25, 150)  # that a trajectory of a large set keeps: at first, and if the model is poor
_POOR = 0.02
_GOOD = 1e-3  # below this error a model of moving shapes is worth having for its size
_EXACT = 1e-9
_SLACK = 1.1  # over the spline's error
_CLOSE = 0.7  # of registration's error on the thinned set

# For interpolation alone.
_MOST_VALUES = 2**24
_LEAST_POINTS = 512
_MOST_ROWS = 2**18
_MOST_SITES = 4096  # trajectories, or scattered snapshots
_FAINT = 1e-6  # of the first mode: the size of those that the thinned set does not show


@dataclass(frozen=True)
class Thinning:
    """What the search saw of a large set."""

    snapshots: int
    grid: tuple[int, ...]
    checked: int  # snapshots, at full resolution

    def words(self, shape: tuple[int, ...]) -> str:
        """`shape` is that of the whole set."""
        fitted = f"fitted to {self.snapshots:,} of {shape[0]:,} snapshots"
        checked = f"the error was checked on {self.checked} held out"
        if self.grid == shape[2:]:
            return f"{fitted}; {checked}"
        kept, whole = (" × ".join(f"{n:,}" for n in grid) for grid in (self.grid, shape[2:]))
        return f"{fitted}, on {kept} of {whole} points; {checked}, at every point"


@dataclass(frozen=True)
class Outcome:
    model: FittedModel
    sketch: FittedModel  # the same on the grid of the search, with examples for a figure
    thinning: Thinning | None = None


def is_too_large(snapshots: Snapshots) -> bool:
    most = _MOST_REARRANGED if len(snapshots.axes) == 1 else _MOST_REGRESSED
    return isinstance(snapshots.u, Stored) or len(snapshots.params) > most


def of_large_set(
    whole: Snapshots,
    has_cells: bool,
    periodic: tuple[bool, ...],
    tol: float | None,
    seed: int,
    progress: Show,
    executor: Workers,
) -> Outcome:
    if not isinstance(whole.u, Stored):
        whole = replace(whole, u=Stored.of(whole.u))
    rounds = _Rounds(whole, has_cells, periodic, tol, seed, progress, executor)
    points = points_of(parameters_of(whole), whole.params)
    first, second = (kept_rows(points, most_snapshots(whole), times) for times in _TIMES)
    rounds.search(first)
    if rounds.error > (tol or _POOR) and not np.array_equal(first, second):
        rounds.search(second)
    if len(first) < len(points) and rounds.error > (tol or rounds.enough):
        rounds.interpolate(points)
    return rounds.outcome()


@dataclass
class _Rounds:
    """Fits to several thinnings of one set, and the best so far."""

    whole: Snapshots
    has_cells: bool
    periodic: tuple[bool, ...]
    tol: float | None
    seed: int
    progress: Show
    executor: Workers
    error: float = field(default=np.inf, init=False)
    _size: int = field(default=0, init=False)
    _best: Outcome | None = field(default=None, init=False)  # not kept if it misses the tolerance

    @property
    def enough(self) -> float:
        """Without a tolerance, the error below which a spline through more snapshots is no use."""
        return _EXACT if self._best and isinstance(self._best.model._parts[0], PodModes) else _GOOD

    def search(self, rows: Ints) -> None:
        full = self._thinned(rows, most_points(self.whole, len(rows)))
        problem, modes = full.normalised.problem, most_modes(self.whole)
        self._check_best(full, search(problem, self.tol, self.progress, self.executor, modes))

    def interpolate(self, points: Floats) -> None:
        """`points` are the scaled parameters of all the snapshots."""
        fields, sites = self.whole.u.shape[1], len(trajectories(points)) or len(points)
        least = fields * min(np.prod(self.whole.u.grid), _LEAST_POINTS)
        most = min(_MOST_VALUES // least, _MOST_ROWS, _MOST_SITES * len(points) // sites)
        if most > most_snapshots(self.whole):
            rows = kept_rows(points, most, _TIMES[-1])
            full = self._thinned(rows, _MOST_VALUES // (fields * len(rows)))
            self.progress("interpolation")
            trial, _ = interpolation_trial(full.normalised.problem, most_modes(self.whole))
            self._check_best(full, [trial])

    def outcome(self) -> Outcome:
        if self._best is None:
            raise UnreachableError(
                f"no model reaches {self.tol:g}: the least estimated error is {self.error:.2g}, "
                f"with {self._size} coefficients, from a set that had to be thinned; raise the "
                "tolerance"
            )
        self._best.model._confirm_invariants()
        return self._best

    def _thinned(self, rows: Ints, room: int) -> FullSize:
        self.progress("reading every snapshot")
        whole, layout = self.whole, layout_of(self.whole, self.has_cells)
        weights = weights_of(whole, layout)
        tally = Tally(whole, layout, weights)
        thin = thinned(whole, tally.counting(scan(whole)), rows, weights, room)
        normalised = normalise(whole, thin, self.has_cells, self.periodic, self.seed)
        data = replace(normalised.problem.data, weights=thin.weights)
        normalised = replace(normalised, problem=replace(normalised.problem, data=data))
        invariants, kept = tally.invariants(normalised), rows[normalised.order]
        return FullSize(whole, layout, weights, invariants, normalised, kept, self.seed)

    def _check_best(self, full: FullSize, trials: list[Trial]) -> None:
        """The first of the `trials` is interpolation's."""
        tol, spline = self.tol, trials[0]
        # A tolerance that holds on the thinned set may need a margin on the whole.
        aims = [None] if tol is None else [max(a, least_error(trials)) for a in (tol, tol / 2, 0)]
        picks = [chosen(trials, aim) for aim in aims]
        for trial, index in {(id(trial), k): (trial, k) for trial, k in picks}.values():
            noise = self._check(full, trial, index, trials)
            if tol and self.error <= tol:
                return
        # Registration alone gains from the finer grid, so it may yet overtake the others.
        for other in trials:
            is_rival = other.candidate.method == "registration" and other is not trial
            if is_rival and self.error > max(tol or _POOR, _CLOSE * other.errors[-1]):
                self._check(full, other, 0, trials)
        # What was lost with the points may be no trouble for a spline through whole snapshots.
        if self.error <= max(_SLACK * np.hypot(spline.errors[-1], noise), tol or _EXACT):
            return
        if len(full.kept) <= 1 + min(most_modes(self.whole), most_snapshots(self.whole)):
            complete = _completed(full.normalised.problem, spline)
            self._check(full, complete, 0, trials)
        elif trial is not spline:
            self._check(full, spline, spline.choice, trials)

    def _check(self, full: FullSize, trial: Trial, index: int, trials: list[Trial]) -> float:
        """Keep this model if it is the best at full size. Give the share of noise in the data."""
        self.progress("checking at full size")
        sketch = model_of(full.normalised, trial, index, trials)
        model, checked = full.model(sketch, trial, index)
        if self._size == 0 or model.estimated_error < self.error:
            self.error, self._size = model.estimated_error, model.coefficients
            if self.tol is None or self.error <= self.tol:
                sketch._errors = model._errors
                thinning = Thinning(len(full.kept), sketch._grid.shape, checked)
                self._best = Outcome(model, sketch, thinning)
        return model._errors.noise


def _completed(problem: Problem, spline: Trial) -> Trial:
    """Interpolation with a mode for every snapshot, so that none of them loses anything."""
    scores, data, points = spline.candidate.coefficients, problem.data, problem.points
    spanned = np.column_stack([np.ones(len(scores)), scores / (np.abs(scores).max(0) + 1e-300)])
    scores = np.hstack([scores, null_space(spanned.T) * _FAINT * (np.abs(scores).max() or 1)])
    candidate = linear_candidate(
        "interpolation", scores, data.u, np.arange(len(scores)), lambda u: PodModes(u, data.grid)
    )
    table = Table.of(points, scores)
    misses = spline_misses(points, scores, table, problem.holdout)
    plain = replace(candidate, without=None)
    return trial_of(problem, plain, table.interpolant(), misses, thorough=False)
