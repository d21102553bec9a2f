"""Outlier repair: coefficients that Gauss-Newton left in a wrong minimum, or could not decide."""

import numpy as np

from netwright.rom.fitting.candidate import principal_components
from netwright.rom.fitting.frames import Frame, energies_of, residual_of
from netwright.rom.fitting.least_squares import Prior, coefficients_of, step, with_coefficients
from netwright.rom.fitting.problem import Level, Problem
from netwright.rom.fitting.transport import (
    candidate_of,
    generic_prior,
    initialised,
    sensitivities,
    settled,
    sure_rows,
)
from netwright.rom.regression import robust_fit

_MANY_UNKNOWNS = 2200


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
    is_worse = energies_of(residual) > np.maximum(energies, 30 * energies.mean())
    return with_coefficients(
        frames, np.where(is_worse[:, None], coefficients_of(frames), coefficients_of(moved))
    )
