"""First guesses for frames: from quantiles, from moments, and from the speeds of waves."""

from collections.abc import Iterator

import numpy as np

from netwright.arrays import Floats
from netwright.rom.fitting.curves import Curve
from netwright.rom.fitting.frame import Frame
from netwright.rom.fitting.line_frame import LineFrame
from netwright.rom.fitting.phases import circular_centres, unwrapped
from netwright.rom.fitting.plane_frame import PlaneFrame
from netwright.rom.fitting.problem import Level, Problem
from netwright.rom.fitting.speeds import wave_paths
from netwright.rom.parts.grid import wrapped

_MOST_FRAMES = 4


def starts(problem: Problem, curves: list[Curve], level: Level) -> Iterator[list[Frame]]:
    """Each start is a list of frames with nodes for `level`, and no templates yet."""
    most = min(_MOST_FRAMES, max(len(level.u) // 4, 1))  # more could fit any snapshots
    if len(level.grid.axes) == 1:
        yield [_from_quantiles(curves, level)]
        for paths in wave_paths(problem.data.coarse(256), problem.points, most):
            yield [LineFrame.start(path - path.mean(), level) for path in paths]
    else:
        for frame in _from_moments(problem, level):
            yield [frame]
        for paths in wave_paths(
            problem.data.coarse(48), problem.points, min(most, _MOST_FRAMES - 1)
        ):
            if len(paths) > 1:
                yield [_along(path, level) for path in paths]


def _from_quantiles(curves: list[Curve], level: Level) -> LineFrame:
    """The shift, and the stretch if any, that carry the mean quantiles to each snapshot's."""
    quantiles = np.array([curve.quantiles(np.linspace(0.02, 0.98, 49)) for curve in curves])
    reference = quantiles.mean(0)
    centre, half = (reference[0] + reference[-1]) / 2, 0.75 * (reference[-1] - reference[0])
    moves = quantiles - reference
    if half < 3 * level.grid.spacing or (level.grid.periods[0] and half > 0.35):
        return LineFrame.start(moves.mean(1, keepdims=True), level)
    maps = np.polynomial.polynomial.polyfit((reference - centre) / half, moves.T, 1).T
    return LineFrame.start(maps, level, (centre, half))


def _from_moments(problem: Problem, level: Level) -> Iterator[PlaneFrame]:
    """Centre, turn and stretch by the moments of the slope's size."""
    data = problem.data.coarse(128)
    grid, count = data.grid, len(data.u)
    u = data.u.reshape(count, -1, *grid.shape)
    areas = np.outer(*(np.diff(grid.bounds(k)) for k in range(2))).ravel()
    squares = sum(np.gradient(u, grid.axes[k], axis=k + 2) ** 2 for k in range(2))
    slopes = np.sqrt(np.sum(squares, 1)).reshape(count, -1)
    noise = np.linalg.norm(data.noise)
    masses = np.maximum(slopes - 3 * noise / grid.spacing, 0) * areas + 1e-300
    masses /= masses.sum(1, keepdims=True)
    centres = np.column_stack([
        period * circular_centres(masses, x / period, problem.points) if period else masses @ x
        for x, period in zip(grid.points.T, grid.periods, strict=True)
    ])  # fmt: skip

    moments, sizes, reach = np.empty((count, 3), complex), np.empty((count, 3)), 3 * grid.spacing
    for i, centre in enumerate(centres):
        z = wrapped(grid.points - centre, grid.periods) @ [1, 1j]
        powers = np.array([z * z, z * z * z, z * z * z * z])
        moments[i], sizes[i] = powers @ masses[i], np.abs(powers) @ masses[i]
        seen = np.abs(data.u[i]).max(0) > 3e-4 + 5.5 * noise
        reach = max(reach, np.abs(z[seen]).max(initial=0))

    angles = [np.zeros(count)]
    clarity = np.quantile(np.abs(moments) / (sizes + 1e-300), 0.05, axis=0) * [2, 1, 0.5]
    if clarity.max() > 0.05:
        order = 2 + int(clarity.argmax())
        turns = unwrapped(np.angle(moments[:, order - 2]) / (2 * np.pi), problem.points)
        if np.ptp(turns) / order > 0.02:
            angles.insert(0, 2 * np.pi * (turns - turns.mean()) / order)
    for angle in angles:
        skew, size = moments[:, 0] * np.exp(-2j * angle), sizes[:, 0] + grid.spacing**2 / 6
        spreads = np.array([[size + skew.real, skew.imag], [skew.imag, size - skew.real]]).T
        root, mean = _power(spreads, 0.5), _power(_power(spreads, -1).mean(0), -1)
        inverse = np.linalg.inv(root)
        stretch = inverse @ _power(root @ mean @ root, 0.5) @ inverse - np.eye(2)
        maps = np.column_stack(
            [centres, angle, stretch[:, 0, 0], stretch[:, 0, 1], stretch[:, 1, 1]]
        )
        yield PlaneFrame.start(maps, level, 1.1 * reach)


def _along(path: Floats, level: Level) -> PlaneFrame:
    """A frame that follows `path`, centred where the snapshots, shifted back, are strongest."""
    middle = level.grid.points.mean(0)
    maps = np.pad(path - path.mean(0) + middle, ((0, 0), (0, 4)))
    frame = PlaneFrame.start(maps, level, 0.75)
    sums, masses = frame.pulled_back(level, level.u)
    weights = ((sums.sum(0) / (masses.sum(0) + masses.sum(0).mean())[:, None]) ** 4).sum(1) + 1e-300
    nodes = np.meshgrid(*frame.chart.nodes(frame.shape), indexing="ij")
    maps[:, :2] += 0.75 * np.array([weights @ axis.ravel() for axis in nodes]) / weights.sum()
    return PlaneFrame.start(maps, level, 0.75)


def _power(matrices: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrices)
    return np.asarray(vectors * values[..., None, :] ** exponent @ vectors.swapaxes(-1, -2))
