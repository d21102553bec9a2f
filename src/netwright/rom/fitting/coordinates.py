"""Fitted frames as a candidate: their coefficients in principal coordinates."""

from collections.abc import Iterator

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.rom.fitting.candidate import Candidate, principal_components
from netwright.rom.fitting.frame import Frame, energies_of, residual_of
from netwright.rom.fitting.joint import (
    coefficients_of,
    linearise,
    plausible,
)
from netwright.rom.fitting.problem import Level, Problem
from netwright.rom.fitting.templates import templates_without
from netwright.rom.parts.base import Part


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

    def parts(fitted: list[Frame]) -> tuple[Part, ...]:
        return tuple(frame.part().through(lift) for frame, lift in zip(fitted, lifts, strict=True))

    def without(groups: list[Ints]) -> Iterator[tuple[Part, ...]]:
        return map(parts, templates_without(frames, data, energies, groups))

    return Candidate("transport", parts(frames), scores, rows, without)


def sensitivities(frames: list[Frame], data: Level) -> tuple[Floats, Floats]:
    """Each snapshot's Gauss-Newton matrix, and its squared error."""
    residual = residual_of(frames, data)
    return linearise(frames, data, residual)[0], energies_of(residual)


def sure_rows(hessians: Floats, energies: Floats) -> Bools:
    """The snapshots that fit, and fix their coefficients about as well as most do."""
    mean = hessians.mean(0)
    mean += np.diag(1e-9 * mean.diagonal() + 1e-200)
    doubts = np.trace(np.linalg.solve(hessians + 1e-6 * mean, mean[None]), axis1=1, axis2=2)
    is_sure = (doubts < 30 * np.median(doubts)) & (energies < 30 * energies.mean())
    return np.asarray(is_sure | (is_sure.sum() < 4))
