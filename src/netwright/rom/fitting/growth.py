"""Give frames the terms that their residual asks for: a higher degree, or one more mode."""

from dataclasses import replace

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rom.fitting.candidate import principal_components
from netwright.rom.fitting.frame import Frame
from netwright.rom.fitting.joint import coefficients_of, linearise, plausible
from netwright.rom.fitting.problem import Level

_MOST_MODES = 6
_MODE_HANDICAP = 2.5  # a mode can mimic a term of the map, but regresses worse


def excess(level: Level, residual: Floats) -> float:
    """The residual's energy beyond the noise, as far as that can be told."""
    noise = len(residual) * level.noise_energy
    return max(float((residual**2).sum()) - noise, 0.01 * noise)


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
    hessians += np.diag(1e-3 * (residual**2).sum() / count / plausible(widest) ** 2 + 1e-300)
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
