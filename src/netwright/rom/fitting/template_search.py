"""The search among the methods that move a template: rearrangement, and transport.

Effort is limited by counts and errors, never by the clock, so that the same data give the same
model.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from netwright.arrays import Floats, Ints
from netwright.parallel import Workers, mapped
from netwright.progress import Show
from netwright.rom.fitting.candidate import Trial, judge
from netwright.rom.fitting.polylines import Polyline, has_sharp_jumps, polylines_of
from netwright.rom.fitting.problem import Level, Problem
from netwright.rom.fitting.rearrangement import anchor_sets, rearranged
from netwright.rom.fitting.transport.frames import Frame
from netwright.rom.fitting.transport.growth import (
    State,
    candidate_of,
    grid_hierarchy,
    grow,
    initialised,
    polished,
    repaired,
    subsampled,
)
from netwright.rom.fitting.transport.initial_guesses import starts
from netwright.rom.grid import Grid

_FINALISTS = 2
_TIE = 1.002  # within this factor the first variant wins, as it needs the fewest coefficients
_RASTER = 128**2  # the most points of the grid on which a mesh's frames start
_MISSING_WAVE = 0.1  # the least error that a wave without a frame is taken to leave
_CLEAR = {1: 1e-2, 2: 2e-2}  # by dimensions: a small start that fits this well needs no rival


@dataclass(frozen=True)
class _Limits:
    frames: int  # the most coefficients for one or two frames
    clear: float
    enough: float

    def for_frames(self, count: int) -> int:
        return self.frames + self.frames // 3 * max(count - 2, 0)


def best_rearrangement(problem: Problem, most: int, executor: Workers) -> Trial | None:
    """A quick trial with up to `most` coefficients; None unless the snapshots lie on a line.

    One candidate is judged for each set of anchors, on `executor`, and then the other variants of
    the best set.
    """
    if not (polylines := _polylines(problem)):
        return None
    sets = list(anchor_sets(_for_anchors(problem) or polylines))
    trials = mapped(partial(_first_variant, problem, polylines, most), sets, executor)
    best = min(range(len(sets)), key=lambda k: trials[k].score)
    _, *others = rearranged(problem.data, polylines, *sets[best], most)
    variants = [trials[best], *(judge(problem, other) for other in others)]
    return min(variants, key=lambda t: t.score * (1 if t is variants[0] else _TIE))


def transport_trials(
    problem: Problem,
    to_beat: Callable[[], float],
    most: int,
    enough: float,
    progress: Show,
) -> Iterator[Trial]:
    """Thorough trials of frames, as long as they may beat the score that `to_beat` gives.

    One or two frames get up to `most` coefficients. Errors below `enough` count as equal. There
    are no trials in three dimensions.
    """
    grid = problem.data.grid
    polylines = _polylines(problem)
    if not polylines and grid.dimensions != 2:
        return
    limits = _Limits(most, _CLEAR[grid.dimensions], enough)
    raster = problem.data.raster(_RASTER)
    fitted = replace(problem, data=subsampled(problem.data))
    levels, screened = grid_hierarchy(fitted.data, raster), 3 if polylines else 1
    guesses = starts(raster, problem.points, polylines, levels[0])
    for state in _finalists(problem, levels[:screened], guesses, limits, to_beat(), progress):
        best = to_beat()
        for level in levels[screened:] or levels[-1:]:
            progress(f"{len(state.frames)} frame(s) on {level.grid.size:,} points")
            states = grow(problem, level, state.frames, limits.for_frames(len(state.frames)), best)
            state = states[-1]
            if _is_hopeless(state, best):
                break
        else:
            progress("validation")
            yield from _validated(problem, fitted, states, best)


def _polylines(problem: Problem) -> list[Polyline]:
    grid = problem.data.grid
    is_line = isinstance(grid, Grid) and grid.dimensions == 1
    return polylines_of(problem.data, problem.points) if is_line else []


def _for_anchors(problem: Problem) -> list[Polyline]:
    """Through smeared cell averages as if they were point values; none for other data.

    Undoing the averaging magnifies a solver's ripples, which would then be counted as waves.
    """
    data, grid = problem.data, problem.data.grid
    assert isinstance(grid, Grid)
    if grid.edges is None or has_sharp_jumps(data.u):
        return []
    return polylines_of(replace(data, grid=replace(grid, edges=None)), problem.points)


def _first_variant(
    problem: Problem, polylines: list[Polyline], most: int, anchors: tuple[Ints, Floats]
) -> Trial:
    return judge(problem, next(rearranged(problem.data, polylines, *anchors, most)))


def _finalists(
    problem: Problem,
    levels: list[Level],
    guesses: Iterator[list[Frame]],
    limits: _Limits,
    best: float,
    progress: Show,
) -> list[State]:
    """Grow every start on the coarse `levels`, and keep those that fit best for their size."""
    states: list[State] = []
    for frames in guesses:
        progress(f"starting with {len(frames)} frame(s)")
        rival = min([best, *(state.error for state in states)])
        state = _screened(problem, levels, frames, limits, rival)
        states.append(state)
        if state.error < limits.clear and state.size <= 0.6 * limits.frames:
            break
        if levels[0].grid.dimensions == 2 and len(frames) > 1 and _is_in_vain(states):
            break
    # Later starts have more frames, and must be clearly better.
    merits = [(state.error + limits.enough) * state.size * 1.5**k for k, state in enumerate(states)]
    states = [
        state for _, state in sorted(zip(merits, states, strict=True), key=lambda pair: pair[0])
    ]
    close = [
        state for state in states[:_FINALISTS] if state.error < 3 * states[0].error + limits.enough
    ]
    return [state for state in close if not _is_hopeless(state, best)]


def _screened(
    problem: Problem, levels: list[Level], frames: list[Frame], limits: _Limits, rival: float
) -> State:
    """A start, grown while it may beat the error `rival`."""
    frames, most = initialised(problem, frames, levels[0]), limits.for_frames(len(frames))
    for level in levels:
        # Few terms on the coarsest grid of a line, where many would fit anything.
        room = min(most, 3 * len(frames)) if level.grid.size <= 48 and not level.is_finest else most
        state = grow(problem, level, frames, room, rival)[-1]
        is_doubtful = level is levels[0] and state.error > limits.clear
        if is_doubtful and (corrected := repaired(problem, state.frames, level)):
            other = grow(problem, level, corrected, room, rival)[-1]
            state = other if other.error < state.error else state
        frames = state.frames
    return state


def _is_in_vain(states: list[State]) -> bool:
    """Whether the last start, with one more frame, hardly helped although no wave was missing."""
    before = min(state.error for state in states[:-1])
    return before < _MISSING_WAVE and states[-1].error > 0.7 * before


def _is_hopeless(state: State, best: float) -> bool:
    """On a coarse grid a jump alone can leave an error of about a per cent."""
    return state.error > max(3 * best, 0.02)


def _validated(
    problem: Problem, fitted: Problem, states: list[State], best: float
) -> Iterator[Trial]:
    """The largest state, and before it the last with fewer modes, which often regresses better.

    The states are those of the problem `fitted`, which may have fewer points.
    """
    simpler = [state for state in states if state.modes < states[-1].modes]
    quick = [
        (judge(problem, candidate_of(fitted, state.frames)), state)
        for state in [*simpler[-1:], states[-1]]
        if state.error < 1.5 * best
    ]
    for trial, state in sorted(quick, key=lambda pair: pair[0].score):
        if trial.floor > best / 1.2:
            continue
        if trial.is_regression:
            frames = polished(fitted, state.frames)
            trial = min(trial, judge(problem, candidate_of(fitted, frames)), key=lambda t: t.score)
            # A wrong value where a snapshot leaves it open shows only between the snapshots.
            sure = candidate_of(fitted, frames, sure_only=True)
            if len(sure.rows) < len(problem.points):
                other = judge(problem, sure)
                trial = other if other.score < 1.5 * trial.score else trial
        if trial.score < 10 * best:
            trial = judge(problem, trial.candidate, thorough=True, search=trial.is_regression)
            yield trial
        best = min(best, trial.score) / 2
