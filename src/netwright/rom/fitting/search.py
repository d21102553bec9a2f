"""Try each method on the snapshots, and keep what the held-out ones favour.

Effort is limited by counts and errors, never by the clock, so that the same data give the same
model.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from netwright.arrays import Floats, Ints
from netwright.parallel import Workers, mapped
from netwright.rom.fitting.candidate import Trial, judge
from netwright.rom.fitting.coordinates import candidate_of
from netwright.rom.fitting.curves import Curve, curves_of
from netwright.rom.fitting.frame import Frame
from netwright.rom.fitting.mending import polished, repaired
from netwright.rom.fitting.pod import pod
from netwright.rom.fitting.problem import Level, Problem
from netwright.rom.fitting.rearrangement import rearranged
from netwright.rom.fitting.starts import starts
from netwright.rom.fitting.transport import State, grow, ladder, started
from netwright.rom.fitting.waves import anchor_sets

_FINALISTS = 2

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Limits:
    modes: int  # the most coefficients found by SVD
    frames: int  # the most for one or two frames
    clear: float  # a small start that fits a coarse grid this well needs no rival
    enough: float  # without a tolerance, nothing more is tried below this error
    stored: int = 2**31  # the most POD modes that there is room for

    def for_frames(self, count: int) -> int:
        return self.frames + self.frames // 3 * max(count - 2, 0)


def search(
    problem: Problem, limits: Limits, tol: float | None, progress: Progress, executor: Workers
) -> list[Trial]:
    """Thorough trials of the best candidates; POD's comes first.

    The candidates of rearrangement are independent, and go to `executor`. Each one of transport
    is cut short by the results before it, so those run in turn.
    """

    def is_done(trial: Trial) -> bool:
        if tol is not None:
            return trial is not trials[0] and trial.errors.min() <= tol
        is_small = trial is trials[0] or trial.sizes[trial.choice] <= limits.frames
        return is_small and trial.score < limits.enough

    def to_beat() -> float:
        """Frames that are much smaller may win with a larger error."""
        return min(t.score * (2.5 if t.sizes[t.choice] > limits.frames else 1) for t in trials)

    progress("POD")
    linear = judge(problem, pod(problem.data, min(limits.modes, limits.stored)))
    progress("rearrangement")
    curves = curves_of(problem.data, problem.points) if len(problem.data.grid.axes) == 1 else []
    rivals = [_best_rearrangement(problem, curves, limits, executor)] if curves else []
    best = min(trial.score for trial in [linear, *rivals])
    trials = [judge(problem, linear.candidate, thorough=True, search=linear.floor < best / 2)]
    for rival in rivals:
        if rival.floor < trials[0].score:
            trials.append(
                judge(problem, rival.candidate, thorough=True, search=rival.is_regression)
            )
    if any(map(is_done, trials)):
        return trials

    levels, screened = ladder(problem.data), 3 if curves else 1
    for state in _finalists(problem, levels[:screened], curves, limits, to_beat(), progress):
        best = to_beat()
        for level in levels[screened:] or levels[-1:]:
            progress(f"{len(state.frames)} frame(s) on {level.grid.size:,} points")
            states = grow(problem, level, state.frames, limits.for_frames(len(state.frames)), best)
            state = states[-1]
            if _is_hopeless(state, best):
                break
        else:
            progress("validation")
            for trial in _validated(problem, states, best):
                trials.append(trial)
                if is_done(trial):
                    break
        if any(map(is_done, trials)):
            break
    return trials


def _best_rearrangement(
    problem: Problem, curves: list[Curve], limits: Limits, executor: Workers
) -> Trial:
    """Judge one candidate for each set of anchors, and then the other variants of the best set."""
    sets = list(anchor_sets(curves))
    trials = mapped(partial(_first_variant, problem, curves, limits.modes), sets, executor)
    best = min(range(len(sets)), key=lambda k: trials[k].score)
    _, *others = rearranged(problem.data, curves, *sets[best], limits.modes)
    return min([trials[best], *(judge(problem, other) for other in others)], key=lambda t: t.score)


def _first_variant(
    problem: Problem, curves: list[Curve], most: int, anchors: tuple[Ints, Floats]
) -> Trial:
    return judge(problem, next(rearranged(problem.data, curves, *anchors, most)))


def _finalists(
    problem: Problem,
    levels: list[Level],
    curves: list[Curve],
    limits: Limits,
    best: float,
    progress: Progress,
) -> list[State]:
    """Grow every start on the coarse `levels`, and keep those that fit best for their size."""
    states: list[State] = []
    for frames in starts(problem, curves, levels[0]):
        progress(f"starting with {len(frames)} frame(s)")
        rival = min([best, *(state.error for state in states)])
        state = _screened(problem, levels, frames, limits, rival)
        states.append(state)
        if state.error < limits.clear and state.size <= 0.6 * limits.frames:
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
    problem: Problem, levels: list[Level], frames: list[Frame], limits: Limits, rival: float
) -> State:
    """A start, grown while it may beat the error `rival`."""
    frames, most = started(problem, frames, levels[0]), limits.for_frames(len(frames))
    for level in levels:
        # Few terms on the coarsest grid of a line, where many would fit anything.
        room = min(most, 3 * len(frames)) if level.grid.size <= 48 and not level.is_finest else most
        state = grow(problem, level, frames, room, rival)[-1]
        is_doubtful = level is levels[0] and state.error > limits.clear
        if is_doubtful and (mended := repaired(problem, state.frames, level)):
            other = grow(problem, level, mended, room, rival)[-1]
            state = other if other.error < state.error else state
        frames = state.frames
    return state


def _is_hopeless(state: State, best: float) -> bool:
    """On a coarse grid a jump alone can leave an error of about a per cent."""
    return state.error > max(3 * best, 0.02)


def _validated(problem: Problem, states: list[State], best: float) -> Iterator[Trial]:
    """The largest state, and before it the last with fewer modes, which often regresses better."""
    simpler = [state for state in states if state.modes < states[-1].modes]
    quick = [
        (judge(problem, candidate_of(problem, state.frames)), state)
        for state in [*simpler[-1:], states[-1]]
        if state.error < 1.5 * best
    ]
    for trial, state in sorted(quick, key=lambda pair: pair[0].score):
        if trial.floor > best / 1.2:
            continue
        if trial.is_regression:
            frames = polished(problem, state.frames)
            trial = min(trial, judge(problem, candidate_of(problem, frames)), key=lambda t: t.score)
            # A wrong value where a snapshot leaves it open shows only between the snapshots.
            sure = candidate_of(problem, frames, sure_only=True)
            if len(sure.rows) < len(problem.points):
                other = judge(problem, sure)
                trial = other if other.score < 1.5 * trial.score else trial
        if trial.score < 10 * best:
            trial = judge(problem, trial.candidate, thorough=True, search=trial.is_regression)
            yield trial
        best = min(best, trial.score) / 2
