"""Fit frames to the snapshots, from a coarse grid to the finest, and from few terms to more."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.rom.fitting.frame import Frame, energies_of, residual_of
from netwright.rom.fitting.growth import excess, grown
from netwright.rom.fitting.joint import (
    Prior,
    coefficients_of,
    step,
)
from netwright.rom.fitting.problem import Level, Problem
from netwright.rom.fitting.templates import solve_templates

_ROUNDS = 6
_COARSE_MODES = 0.02  # below this error a mode on a coarse grid may only mimic its cells
_GOOD_ENOUGH = 5e-5
_COARSE_ENOUGH = 2.5e-3  # below this, averaging over coarse cells is what the maps would fit
_FEW_UNKNOWNS = 600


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
        frames = solve_templates(frames, level, energies_of(residual))
        frames, residual = step(frames, level, residual_of(frames, level), prior)
        after = excess(level, residual)
        if (done and after > stall * before) or after < (_GOOD_ENOUGH / 2) ** 2 * (
            level.norms**2
        ).sum():
            break
    return frames, residual
