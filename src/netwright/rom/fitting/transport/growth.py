"""Fit frames to the snapshots, from a coarse grid to the finest, and from few terms to more.

Frames grow by the terms that their residual asks for: a higher degree, or one more mode. Fitted
frames become a candidate once their coefficients are in principal coordinates. Outliers are
coefficients that Gauss-Newton left in a wrong minimum, or could not decide.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.numerics.least_squares import homogeneous, robust_fit
from netwright.rom.fitting.candidate import Candidate, principal_components
from netwright.rom.fitting.parts import AffinePart
from netwright.rom.fitting.problem import Level, Problem
from netwright.rom.fitting.transport.frames import Frame, energies_of, residual_of
from netwright.rom.fitting.transport.least_squares import (
    Prior,
    coefficients_of,
    linearise,
    plausible,
    solve_templates,
    step,
    templates_without,
    with_coefficients,
)
from netwright.rom.grid import Scatter

_MOST_VALUES, _LEAST_POINTS = 2**22, 2**13  # that frames in a plane are fitted to
_ROUNDS = 6
_COARSE_MODES = 0.02  # below this error a mode on a coarse grid may only mimic its cells
_GOOD_ENOUGH = 5e-5
_COARSE_ENOUGH = 2.5e-3  # below this, averaging over coarse cells is what the maps would fit
_FEW_UNKNOWNS, _MANY_UNKNOWNS = 600, 2200

_FINE_ENOUGH = 1e-3  # below this error, finer templates are not worth their time
_FINER = 0.8  # the share of the residual's energy that finer templates may leave
_MOST_MODES = 6
_MODE_HANDICAP = 2.5  # a mode can mimic a term of the map, but regresses worse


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


def subsampled(data: Level) -> Level:
    """A large set in a plane at some of its points. Moving frames sample between them."""
    count = _MOST_VALUES // data.u[..., 0].size
    if data.grid.dimensions == 1 or data.grid.size <= max(count, _LEAST_POINTS):
        return data
    known = np.random.default_rng(0).permutation(np.flatnonzero(data.point_weights))
    kept = np.sort(known[: max(count, _LEAST_POINTS)])
    weights = None if data.weights is None else data.weights[kept] / data.weights[kept].mean()
    nodes = Scatter(data.grid.points[kept], data.grid.periods)
    return Level(nodes, data.u.take(kept, 2), data.noise, True, weights)


def grid_hierarchy(data: Level, raster: Level) -> list[Level]:
    """From coarse grids to the `data`, which the `raster` gives on a grid."""
    most, levels, strength = 32, [], _strength(raster)
    while 1.4 * most < max(raster.grid.shape):
        coarse = raster.coarse(most)
        is_strong = _strength(coarse) > strength / 2  # else short waves cancel
        if is_strong and coarse.grid.size < data.grid.size:
            levels.append(coarse)
        most *= 2 if most < 256 else 4
    return [*levels, data]


def _strength(level: Level) -> float:
    return float(np.maximum(np.abs(level.u[::7]) - 3 * level.noise[:, None], 0).mean())


def initialised(problem: Problem, frames: list[Frame], level: Level) -> list[Frame]:
    """Give a first guess its templates, and the time to find its way."""
    frames = solve_templates(frames, level, 1e-2 * level.norms**2)
    if level.grid.dimensions == 1:
        frames, _ = settled(frames, level, generic_prior(problem), 3 * _ROUNDS, 0.97)
    return frames


def grow(
    problem: Problem, level: Level, frames: list[Frame], most: int, rival: float
) -> list[State]:
    """Ever larger states on one grid, while they gain fast enough to beat the error `rival`."""
    prior = generic_prior(problem)
    states: list[State] = []
    larger: list[Frame] | None = frames
    while larger is not None:
        frames, residual = settled(larger, level, prior, _ROUNDS)
        while finer := _refined(frames, level, residual):
            frames, residual = settled(finer, level, prior, _ROUNDS)
        state = State(frames, error_of(level, residual))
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


def _refined(frames: list[Frame], level: Level, residual: Floats) -> list[Frame] | None:
    """With finer templates, if those fit clearly better by generalised cross-validation."""
    if error_of(level, residual) < _FINE_ENOUGH:
        return None
    finer = [frame.refined(level) or frame for frame in frames]
    if all(new is old for new, old in zip(finer, frames, strict=True)):
        return None
    finer = solve_templates(finer, level, energies_of(residual, level))

    def expected(frames: list[Frame], residual: Floats) -> float:
        share = sum(frame.templates.size for frame in frames) / residual.size
        return excess(level, residual) / max(1 - share, 1e-3) ** 2

    pays = expected(finer, residual_of(finer, level)) < _FINER * expected(frames, residual)
    return finer if pays else None


def generic_prior(problem: Problem) -> Prior:
    return Prior(problem.tuner.spectrum(problem.tuner.generic), _FEW_UNKNOWNS)


def settled(
    frames: list[Frame], level: Level, prior: Prior, rounds: int, stall: float = 0.85
) -> tuple[list[Frame], Floats]:
    """Alternate between the templates and the coefficients while that pays."""
    residual = residual_of(frames, level)
    for done in range(rounds):
        before = excess(level, residual)
        frames = [frame.adapted(level, residual) for frame in frames]
        frames = solve_templates(frames, level, energies_of(residual, level))
        frames, residual = step(frames, level, residual_of(frames, level), prior)
        has_stalled = done > 0 and excess(level, residual) > stall * before
        if has_stalled or error_of(level, residual) < _GOOD_ENOUGH / 2:
            break
    return frames, residual


def excess(level: Level, residual: Floats) -> float:
    """The residual's energy beyond the noise, as far as that can be told."""
    noise = len(residual) * level.noise_energy
    return max(float(level.energies(residual).sum()) - noise, 0.01 * noise)


def error_of(level: Level, residual: Floats) -> float:
    return float(np.sqrt(excess(level, residual) / (level.norms**2).sum()))


def grown(
    frames: list[Frame], level: Level, residual: Floats, most: int, with_modes: bool
) -> list[Frame] | None:
    """Larger frames, with at most `most` coefficients; None if nothing is worth adding."""
    room = most - coefficients_of(frames).shape[1]
    moves = _degrees(frames, level, residual)
    if with_modes:
        moves += _modes(frames, level, residual)

    def cost(k: int, frame: Frame) -> int:
        return int(frame.coefficients.shape[1] - frames[k].coefficients.shape[1])

    moves = sorted((move for move in moves if cost(*move[1:]) <= room), key=lambda move: -move[0])
    if not moves or moves[0][0] < (0.05 if level.is_finest else 0.1) * excess(level, residual):
        return None
    result = list(frames)
    for gain, k, frame in moves:
        if gain > moves[0][0] / 3 and result[k] is frames[k] and cost(k, frame) <= room:
            result[k], room = frame, room - cost(k, frame)
    return result


def _degrees(frames: list[Frame], level: Level, residual: Floats) -> list[tuple[float, int, Frame]]:
    options = [frame.raised(level) for frame in frames]
    if not any(options):
        return []
    widest = [(more or [frame])[-1] for frame, more in zip(frames, options, strict=True)]
    hessians, gradients = linearise(widest, level, residual)
    count, variance = len(residual), float((level.noise**2).mean())
    energy = energies_of(residual, level).mean()
    hessians += np.diag(1e-3 * energy / plausible(widest) ** 2 + 1e-300)
    hessians *= 1 + 1e-12 * np.eye(hessians.shape[1])

    def columns(choice: list[Frame]) -> Ints:
        used = [
            np.append(np.arange(wide.maps.shape[1]) < f.maps.shape[1], [True] * len(f.templates))
            for f, wide in zip(choice, widest, strict=True)
        ]
        return np.flatnonzero(np.concatenate(used))

    def gain(index: Ints) -> float:
        g = gradients[:, index, None]
        found = (g * np.linalg.solve(hessians[:, index[:, None], index], g)).sum()
        return float(found - len(index) * variance * (count + 4 * np.sqrt(count)))

    base, moves = gain(columns(frames)), []
    for k, more in enumerate(options):
        for steps, frame in enumerate(more, 1):
            more_gain = gain(columns([*frames[:k], frame, *frames[k + 1 :]])) - base
            moves.append((more_gain / np.sqrt(steps), k, frame))
    return moves


def _modes(frames: list[Frame], level: Level, residual: Floats) -> list[tuple[float, int, Frame]]:
    moves, modes = [], sum(len(frame.templates) for frame in frames)
    for k, frame in enumerate(frames):
        if len(frame.templates) >= _MOST_MODES or modes >= len(residual) // 3:
            continue
        sums, masses = frame.pulled_back(level, residual)
        table = (sums / np.sqrt(np.maximum(masses, 1))[..., None]).reshape(len(sums), -1)
        scores = principal_components(table, 1)
        chance = (level.noise**2).mean() * np.sqrt(table.shape).sum() ** 2
        if (gain := float((scores**2).sum() - chance)) > 0:
            amplitudes = np.hstack([frame.amplitudes, scores / np.sqrt((scores**2).mean())])
            templates = np.pad(frame.templates, ((0, 1), (0, 0), (0, 0)))
            larger = replace(frame, amplitudes=amplitudes, templates=templates)
            moves.append((gain / _MODE_HANDICAP, k, larger))
    return moves


def candidate_of(problem: Problem, frames: list[Frame], *, sure_only: bool = False) -> Candidate:
    """The frames in principal coordinates, measured by what each does to the snapshots."""
    data, raw = problem.data, coefficients_of(frames)
    hessians, energies = sensitivities(frames, data)
    metric = np.tensordot(data.norms**-2, hessians, 1) / len(raw)
    sizes, axes = np.linalg.eigh(metric + np.diag(1e-8 / plausible(frames) ** 2))
    rows = np.flatnonzero(sure_rows(hessians, energies) | (not sure_only))
    raw = raw[rows]
    mean = raw.mean(0)
    scores = principal_components((raw - mean) @ axes * np.sqrt(np.abs(sizes)), raw.shape[1])
    lift = np.vstack([mean, np.linalg.lstsq(scores, raw - mean)[0]])
    lifts = np.split(lift, np.cumsum([frame.coefficients.shape[1] for frame in frames])[:-1], 1)

    def parts(fitted: list[Frame]) -> tuple[AffinePart, ...]:
        return tuple(frame.part().through(lift) for frame, lift in zip(fitted, lifts, strict=True))

    def without(groups: list[Ints]) -> Iterator[tuple[AffinePart, ...]]:
        return map(parts, templates_without(frames, data, energies, groups))

    return Candidate("transport", parts(frames), scores, rows, without)


def sensitivities(frames: list[Frame], data: Level) -> tuple[Floats, Floats]:
    """Each snapshot's Gauss-Newton matrix, and its squared error."""
    residual = residual_of(frames, data)
    return linearise(frames, data, residual)[0], energies_of(residual, data)


def sure_rows(hessians: Floats, energies: Floats) -> Bools:
    """The snapshots that fit, and fix their coefficients about as well as most do."""
    mean = hessians.mean(0)
    mean += np.diag(1e-9 * mean.diagonal() + 1e-200)
    # The last factor keeps them regular where rounding swallows the share of the mean.
    regular = (hessians + 1e-6 * mean) * (1 + 1e-14 * np.eye(len(mean)))
    doubts = np.trace(np.linalg.solve(regular, mean[None]), axis1=1, axis2=2)
    is_sure = (doubts < 30 * np.median(doubts)) & (energies < 30 * energies.mean())
    return np.asarray(is_sure | (is_sure.sum() < 4))


# Outliers


def repaired(problem: Problem, frames: list[Frame], level: Level) -> list[Frame] | None:
    """Put back on the common trend the snapshots that have locked on to the wrong crest."""
    time, others = problem.points[:, :1], homogeneous(problem.points[:, 1:])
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
    return initialised(problem, result, level)


def polished(problem: Problem, frames: list[Frame]) -> list[Frame]:
    """Settle again under the prior that the coefficients themselves suggest."""
    frames = _reseeded(problem, frames)
    for _ in range(2):
        scores = candidate_of(problem, frames).coefficients[:, :3]
        spectrum = problem.tuner.spectrum(problem.tuner.tune(scores))
        nugget = max(float(spectrum.evidence(scores)[0].min()) / 10, 1e-10)
        frames, _ = settled(frames, problem.data, Prior(spectrum, _MANY_UNKNOWNS, nugget), 2)
    return frames


def _reseeded(problem: Problem, frames: list[Frame]) -> list[Frame]:
    """Predict from the others the snapshots that leave their coefficients open, or fit badly.

    Gauss-Newton cannot follow the curved valley of two equal waves that lie on top of each other.
    """
    data, raw = problem.data, coefficients_of(frames)
    hessians, energies = sensitivities(frames, data)
    is_sure, mean = sure_rows(hessians, energies), hessians.mean(0)
    if is_sure.all():
        return frames
    tuner, centre = problem.tuner.on(np.flatnonzero(is_sure)), raw[is_sure].mean(0)
    scores = principal_components((raw[is_sure] - centre) * np.sqrt(mean.diagonal()), raw.shape[1])
    tuner.tune(scores[:, :3])
    predicted = tuner.regressor(scores, tuner.settings(scores, search=False))(
        problem.points[~is_sure]
    )
    raw[~is_sure] = centre + predicted @ np.linalg.lstsq(scores, raw[is_sure] - centre)[0]
    moved, prior = with_coefficients(frames, raw), generic_prior(problem)
    for _ in range(2):
        moved, residual = step(moved, data, residual_of(moved, data), prior)
    is_worse = energies_of(residual, data) > np.maximum(energies, 30 * energies.mean())
    return with_coefficients(
        frames, np.where(is_worse[:, None], coefficients_of(frames), coefficients_of(moved))
    )
