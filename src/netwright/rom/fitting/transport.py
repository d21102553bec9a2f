"""Fit frames to the snapshots, from a coarse grid to the finest, and from few terms to more."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rom.fitting.candidate import Candidate, principal_components
from netwright.rom.fitting.frame import Frame, energies_of, residual_of
from netwright.rom.fitting.growth import excess, grown
from netwright.rom.fitting.joint import (
    Prior,
    coefficients_of,
    linearise,
    plausible,
    step,
    with_coefficients,
)
from netwright.rom.fitting.problem import Level, Problem
from netwright.rom.fitting.templates import solve_templates, templates_without
from netwright.rom.parts.base import Part
from netwright.rom.regression.robust import robust_fit

_ROUNDS = 6
_COARSE_MODES = 0.02  # below this error a mode on a coarse grid may only mimic its cells
_GOOD_ENOUGH = 5e-5
_COARSE_ENOUGH = 2.5e-3  # below this, averaging over coarse cells is what the maps would fit
_FEW_UNKNOWNS, _MANY_UNKNOWNS = 600, 2200


@dataclass(frozen=True)
class State:
    """Settled frames, with the relative root-mean-square error that they leave beyond noise."""

    frames: list[Frame]
    error: float

    @property
    def size(self) -> int:
        return int(coefficients_of(self.frames).shape[1])

    @property
    def modes(self) -> int:
        return sum(len(frame.templates) for frame in self.frames)


def ladder(data: Level) -> list[Level]:
    """Grids from coarse to the finest."""
    most, levels, strength = 32, [], _strength(data)
    while 1.4 * most < max(data.grid.shape):
        if _strength(coarse := data.coarse(most)) > strength / 2:  # else short waves cancel
            levels.append(coarse)
        most *= 2 if most < 256 else 4
    return [*levels, data]


def _strength(level: Level) -> float:
    return float(np.maximum(np.abs(level.u[::7]) - 3 * level.noise[:, None], 0).mean())


def started(problem: Problem, frames: list[Frame], level: Level) -> list[Frame]:
    """Give a first guess its templates, and the time to find its way."""
    frames = solve_templates(frames, level, 1e-2 * level.norms**2)
    if len(level.grid.axes) == 1:
        frames, _ = _settled(frames, level, _generic(problem), 3 * _ROUNDS, 0.97)
    return frames


def grow(
    problem: Problem, level: Level, frames: list[Frame], most: int, rival: float
) -> list[State]:
    """Ever larger states on one grid, while they gain fast enough to beat the error `rival`."""
    prior = _generic(problem)
    states: list[State] = []
    larger: list[Frame] | None = frames
    while larger is not None:
        frames, residual = _settled(larger, level, prior, _ROUNDS)
        state = State(frames, float(np.sqrt(excess(level, residual) / (level.norms**2).sum())))
        if states and state.error > 0.93 * states[-1].error:
            break
        states.append(state)
        if len(states) > 2:
            rate = (state.error / states[-3].error) ** (1 / (state.size - states[-3].size))
            if state.error * rate ** (most - state.size) > rival:
                break
        if state.error < (4 * _GOOD_ENOUGH if level.is_finest else _COARSE_ENOUGH):
            break
        larger = grown(
            frames,
            level,
            residual,
            most,
            level.is_finest or (state.error > _COARSE_MODES and level.grid.size > 48),
        )
    return states


def repaired(problem: Problem, frames: list[Frame], level: Level) -> list[Frame] | None:
    """Put back on the common trend the snapshots that have locked on to the wrong crest."""
    time, others = (
        problem.points[:, :1],
        np.column_stack([np.ones(len(level.u)), problem.points[:, 1:]]),
    )
    design, result = np.hstack([others, time * others, time**2 * others]), []
    if len(design) < 3 * design.shape[1]:
        return None
    for frame in frames:
        scales = np.append(frame.plausible(), np.full(len(frame.templates), 3.0))
        fit, is_stray = robust_fit(design, frame.coefficients / scales, 0.1)
        trend = design @ fit * scales
        result.append(
            frame.with_coefficients(np.where(is_stray[:, None], trend, frame.coefficients))
        )
    if np.array_equal(coefficients_of(result), coefficients_of(frames)):
        return None
    return started(problem, result, level)


def polished(problem: Problem, frames: list[Frame]) -> list[Frame]:
    """Settle again under the prior that the coefficients themselves suggest."""
    frames = _reseeded(problem, frames)
    for _ in range(2):
        scores = candidate_of(problem, frames).coefficients[:, :3]
        spectrum = problem.tuner.spectrum(problem.tuner.tune(scores))
        nugget = max(float(spectrum.evidence(scores)[0].min()) / 10, 1e-10)
        frames, _ = _settled(frames, problem.data, Prior(spectrum, _MANY_UNKNOWNS, nugget), 2)
    return frames


def _reseeded(problem: Problem, frames: list[Frame]) -> list[Frame]:
    """Predict from the others the snapshots that leave their coefficients open, or fit badly.

    Gauss-Newton cannot follow the curved valley of two equal waves that lie on top of each other.
    """
    data, raw = problem.data, coefficients_of(frames)
    residual = residual_of(frames, data)
    hessians, _ = linearise(frames, data, residual)
    mean, energies = hessians.mean(0), energies_of(residual)
    mean += np.diag(1e-9 * mean.diagonal() + 1e-300)
    doubts = np.trace(np.linalg.solve(hessians + 1e-6 * mean, mean[None]), axis1=1, axis2=2)
    is_sure = (doubts < 30 * np.median(doubts)) & (energies < 30 * energies.mean())
    if is_sure.all() or is_sure.sum() < 4:
        return frames
    tuner, centre = problem.tuner.on(np.flatnonzero(is_sure)), raw[is_sure].mean(0)
    scores = principal_components((raw[is_sure] - centre) * np.sqrt(mean.diagonal()), raw.shape[1])
    tuner.tune(scores[:, :3])
    predicted = tuner.regressor(scores, tuner.settings(scores, search=False))(
        problem.points[~is_sure]
    )
    raw[~is_sure] = centre + predicted @ np.linalg.lstsq(scores, raw[is_sure] - centre)[0]
    moved, prior = with_coefficients(frames, raw), _generic(problem)
    for _ in range(2):
        moved, residual = step(moved, data, residual_of(moved, data), prior)
    is_worse = energies_of(residual) > np.maximum(energies, 30 * energies.mean())
    return with_coefficients(
        frames, np.where(is_worse[:, None], coefficients_of(frames), coefficients_of(moved))
    )


def _generic(problem: Problem) -> Prior:
    return Prior(problem.tuner.spectrum(problem.tuner.generic), _FEW_UNKNOWNS)


def candidate_of(problem: Problem, frames: list[Frame]) -> Candidate:
    """The frames in principal coordinates, measured by what each does to the snapshots."""
    data, raw = problem.data, coefficients_of(frames)
    residual = residual_of(frames, data)
    hessians, _ = linearise(frames, data, residual)
    metric = np.tensordot(data.norms**-2, hessians, 1) / len(raw)
    sizes, axes = np.linalg.eigh(metric + np.diag(1e-8 / plausible(frames) ** 2))
    mean = raw.mean(0)
    scores = principal_components((raw - mean) @ axes * np.sqrt(np.abs(sizes)), raw.shape[1])
    lift = np.vstack([mean, np.linalg.lstsq(scores, raw - mean)[0]])
    lifts = np.split(lift, np.cumsum([frame.coefficients.shape[1] for frame in frames])[:-1], 1)
    energies = energies_of(residual)

    def parts(fitted: list[Frame]) -> tuple[Part, ...]:
        return tuple(frame.part().through(lift) for frame, lift in zip(fitted, lifts, strict=True))

    def without(groups: list[Ints]) -> Iterator[tuple[Part, ...]]:
        return map(parts, templates_without(frames, data, energies, groups))

    return Candidate("transport", parts(frames), scores, np.arange(len(raw)), without)


def _settled(
    frames: list[Frame], level: Level, prior: Prior, rounds: int, stall: float = 0.85
) -> tuple[list[Frame], Floats]:
    """Alternate between the templates and the coefficients while that pays."""
    residual = residual_of(frames, level)
    for done in range(rounds):
        before = excess(level, residual)
        frames = [frame.adapted(level, residual) for frame in frames]
        frames = solve_templates(frames, level, energies_of(residual))
        frames, residual = step(frames, level, residual_of(frames, level), prior)
        after = excess(level, residual)
        if (done and after > stall * before) or after < (_GOOD_ENOUGH / 2) ** 2 * (
            level.norms**2
        ).sum():
            break
    return frames, residual
