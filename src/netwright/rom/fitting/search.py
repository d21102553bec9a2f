"""Try each method on the snapshots, and make a model of what the held-out ones favour.

The cheap methods come first, so that a good result cuts the others short. Effort is limited by
counts and errors, never by the clock, so that the same data give the same model.
"""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.parallel import Workers
from netwright.progress import Show
from netwright.rom.fitting.candidate import (
    SIZE_EXPONENT,
    Trial,
    by_owner,
    energies_as_given,
    judge,
)
from netwright.rom.fitting.estimates import ErrorMap, Errors
from netwright.rom.fitting.linear import interpolation_trial, pod_trial
from netwright.rom.fitting.model import Example, FittedModel
from netwright.rom.fitting.parts import AffinePart, Part, evaluate_all
from netwright.rom.fitting.problem import Normalised, Problem
from netwright.rom.fitting.registration.trial import registration_trial
from netwright.rom.fitting.template_search import best_rearrangement, transport_trials

_MARGIN = 0.6  # estimates are uncertain, so a rival must be this far ahead of interpolation
_POD_MARGIN = 0.7  # it has the same modes and like misses, so the two estimates err together
_HANDFUL, _WIDE_MARGIN = 4, 0.2  # with so few held out, one chance miss decides a score
_EXACT = 1e-6  # interpolation that is this good needs no rival: kernels' rounding comes close
_POOR = 0.03
_FEW_MODES = 8
_LEAST_HELD_OUT = 10  # for POD to win: with fewer, its kernels are tuned to the very rows scored


@dataclass(frozen=True)
class _Limits:
    modes: int  # the coefficients that POD and rearrangement start with; more follow if they pay
    frames: int  # the most for one or two frames
    enough: float  # without a tolerance, nothing more is tried below this error


_ON_A_LINE, _OTHERWISE = _Limits(20, 12, 3e-4), _Limits(40, 36, 1e-3)


def search(
    problem: Problem, tol: float | None, progress: Show, executor: Workers, stored: int = 2**31
) -> list[Trial]:
    """Thorough trials of the best candidates; interpolation's comes first, and then POD's.

    There is room for `stored` POD modes. The candidates of rearrangement are independent, and go
    to `executor`. The others are cut short by the results before them, so they run in turn.
    """
    limits = _ON_A_LINE if problem.data.grid.dimensions == 1 else _OTHERWISE
    progress("interpolation")
    spline, modes = interpolation_trial(problem, stored)
    progress("rearrangement")
    is_exact = tol is None and spline.score < _EXACT
    rival = None if is_exact else best_rearrangement(problem, limits.modes, executor)
    progress("POD")
    best, rank = min(spline.score, rival.score if rival else np.inf), min(limits.modes, spline.size)
    is_promising = modes.losses[: limits.modes][-1] < best / 2 or spline.score <= 2 * best
    pod = pod_trial(problem, modes, rank, search=is_promising and not is_exact)
    trials = [spline, pod]
    race = _Race(trials, limits, tol)

    if rival and rival.floor < 3 * race.to_beat():
        trials.append(judge(problem, rival.candidate, thorough=True, search=rival.is_regression))
        if _wants_more(trials[-1], limits.modes) and not race.is_done():
            rival = best_rearrangement(problem, 3 * limits.modes, executor) or rival
            trials.append(judge(problem, rival.candidate, thorough=True, search=True))

    # Where a few modes hold far more than can be predicted, nothing moves far.
    needed = modes.rank_for(min(spline.score, pod.score) / 10)
    if tol is None and needed <= min(_FEW_MODES, len(problem.points) / 10):
        return trials

    if not race.is_done() and (tol is None or least_error(trials) > tol):
        progress("registration")
        trials += filter(None, [registration_trial(problem)])

    for most in (limits.frames, 2 * limits.frames):
        if not race.is_done():
            for trial in transport_trials(problem, race.to_beat, most, limits.enough, progress):
                trials.append(trial)
                if race.is_done():
                    break
        if tol is None or least_error(trials) <= tol:
            break
    return trials


@dataclass(frozen=True)
class _Race:
    """What the `trials` so far ask of the next."""

    trials: list[Trial]
    limits: _Limits
    tol: float | None

    def to_beat(self) -> float:
        """A score. A much smaller model may win with a somewhat larger one, or by meeting `tol`."""
        spline, *rivals = self.trials
        by_merit = min(map(_merit, rivals)) / self.limits.frames**SIZE_EXPONENT
        score = min(_MARGIN * spline.score, max(by_merit, min(trial.score for trial in rivals)))
        return float(max(score, (self.tol or 0) * spline.score / (spline.errors[-1] + 1e-300)))

    def is_done(self) -> bool:
        """Registration keeps every snapshot, so a small model is still sought after it."""
        others = [trial for trial in self.trials if trial.candidate.method != "registration"]
        if self.tol is None:
            return min(trial.score for trial in others) < self.limits.enough
        return any(trial.errors.min() <= self.tol for trial in others[2:])


def _wants_more(trial: Trial, most: int) -> bool:
    """Whether the limit on its size is what keeps its error up."""
    return trial.size == most and trial.floors[-1] > trial.score / 2


def least_error(trials: list[Trial]) -> float:
    return min(float(trial.errors.min()) for trial in trials)


def chosen(trials: list[Trial], tol: float | None) -> tuple[Trial, int]:
    """A trial and the index of its size: the most accurate, or the smallest that meets `tol`."""
    if tol is None:
        spline, *rivals = trials
        eligible = [t for t in rivals if _is_ahead(t, spline) and not _is_outdone(t, rivals)]
        best = min(eligible, key=_merit, default=spline)
        return best, best.choice
    options = [(trial, k) for trial in trials for k in range(len(trial.sizes))]
    if enough := [(t, i) for t, i in options if t.errors[i] <= tol]:
        return min(enough, key=_size_then_error)
    trial = trials[int(np.argmin([each.errors.min() for each in trials]))]
    k = int(trial.errors.argmin())
    is_regression = trial.reductions[k] < trial.errors[k] / 2
    raise UnreachableError(
        f"no model reaches {tol:g}: the least estimated error is {trial.errors[k]:.2g}, with "
        f"{trial.sizes[k]} coefficients; raise the tolerance"
        + (", or give more snapshots: most of the error is regression" if is_regression else "")
    )


def _is_ahead(trial: Trial, spline: Trial) -> bool:
    is_pod = trial.candidate.method == "pod"
    if is_pod and len(trial.predicted) < _LEAST_HELD_OUT:
        return False
    is_worse_as_given = trial.errors[trial.choice] > spline.errors[-1]
    margin = _MARGIN if len(trial.predicted) > _HANDFUL else _WIDE_MARGIN
    margin = _POD_MARGIN if is_pod else margin
    return _EXACT < spline.score > trial.score / margin and not is_worse_as_given


def _is_outdone(trial: Trial, rivals: list[Trial]) -> bool:
    """Frames that fit poorly absorb the held-out snapshots, so their small size wins no tie."""
    if trial.candidate.method != "transport" or trial.score < _POOR:
        return False
    return any(t.candidate.method == "registration" and t.score < trial.score for t in rivals)


def _merit(trial: Trial) -> float:
    return float(trial.score * trial.size**SIZE_EXPONENT)


def _size_then_error(option: tuple[Trial, int]) -> tuple[int, float]:
    trial, k = option
    return int(trial.sizes[k]), float(trial.errors[k])


def model_of(normalised: Normalised, trial: Trial, index: int, trials: list[Trial]) -> FittedModel:
    """The model of one of the `trials` that `search` gave, at the size with this `index`."""
    problem, size = normalised.problem, int(trial.sizes[index])
    lift = np.eye(size + 1, trial.regressor.size, -1)
    parts = tuple(
        p.through(lift) if isinstance(p, AffinePart) else p for p in trial.candidate.parts
    )
    return FittedModel(
        trial.candidate.method,
        parts,
        trial.regressor.leading(size),
        normalised.parameters,
        normalised.scaling,
        normalised.layout,
        _errors(problem, trial, index, trials[0], trials[:2][-1]),
        _examples(normalised, trial, index, parts),
        problem.invariants,
    )


def _errors(problem: Problem, trial: Trial, index: int, spline: Trial, pod: Trial) -> Errors:
    data, holdout = problem.data, problem.holdout
    energies = by_owner(energies_as_given(problem).mean(0), problem.owners) + 1e-300
    noise = by_owner(data.noise_energies, problem.owners)
    totals, floors = trial.by_row[index]
    regressed = np.sqrt(np.maximum(totals**2 - floors**2, 0))
    terms = np.vstack([np.minimum(floors, totals), trial.near * regressed])
    spread = float(np.sqrt(data.energies(data.u[holdout.rows].std(0)).sum() / energies.sum()))
    return Errors(
        total=float(trial.errors[index]),
        reduction=float(trial.reductions[index]),
        pod=float(np.exp(np.interp(trial.sizes[index], pod.sizes, np.log(pod.errors + 1e-300)))),
        noise=float(np.sqrt(noise / energies).mean()),
        held_out=len(holdout.rows),
        trajectories=len(holdout.groups) * bool(holdout.times),
        by_size=tuple(zip(trial.sizes.tolist(), trial.errors.tolist(), strict=True)),
        pod_by_size=tuple(zip(pod.sizes.tolist(), pod.errors.tolist(), strict=True)),
        spline=float(spline.errors[-1]),
        local=ErrorMap.of(problem.points, problem.points[holdout.rows], terms, min(spread, 1)),
    )


def _examples(
    normalised: Normalised, trial: Trial, index: int, parts: tuple[Part, ...]
) -> tuple[Example, ...]:
    """The best, the median and the worst of the held-out predictions."""
    problem, scaling, parameters = normalised.problem, normalised.scaling, normalised.parameters
    order = np.argsort(trial.by_row[index, 0], kind="stable")
    picks = order[[0, (len(order) - 1) // 2, -1]]
    rows = problem.holdout.rows[picks]
    values = evaluate_all(parts, trial.predicted[picks, : trial.sizes[index]], problem.data.grid)
    if trial.candidate.shown:
        values = trial.candidate.shown(rows)
    params = np.tile(parameters.lows, (len(rows), 1))
    spans = (parameters.highs - parameters.lows)[parameters.varies]
    params[:, parameters.varies] += problem.points[rows] * spans

    def as_given(u: Floats) -> Floats:
        return np.asarray(u * scaling.heights[:, None] + scaling.levels[:, None])

    predicted = problem.invariants.applied(values, problem.points[rows])
    return tuple(map(Example, params, as_given(problem.data.u[rows]), as_given(predicted)))
