"""First guesses for frames: from quantiles, from moments, and from the speeds of waves.

The straight paths of each trajectory's strongest waves come from matching pursuit in the x-t
plane.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.optimize import linear_sum_assignment

from netwright.arrays import Floats, Ints
from netwright.numerics.least_squares import homogeneous, robust_fit
from netwright.rom.fitting.polylines import Polyline, circular_centres, unwrapped
from netwright.rom.fitting.problem import Level
from netwright.rom.fitting.transport.frames import Frame, LineFrame, PlaneFrame
from netwright.rom.grid import Grid, wrapped
from netwright.rom.regression.tuning import spread_out, trajectories
from netwright.rom.snapshots.mesh import grid_points

_MOST_FRAMES = 4

_MOST_TIMES = 24
_MOST_TRACKS = 32
_WORTH = 0.04  # the share of the slopes' energy that a further wave must explain


def starts(
    raster: Level, points: Floats, polylines: list[Polyline], level: Level
) -> Iterator[list[Frame]]:
    """Each start is a list of frames with nodes for `level`, and no templates yet.

    The `raster` holds the snapshots on a grid, and `points` their parameters.
    """
    most = min(_MOST_FRAMES, max(len(level.u) // 4, 1))  # more could fit any snapshots
    if level.grid.dimensions == 1:
        yield [_from_quantiles(polylines, level)]
        for paths in wave_paths(raster.coarse(256), points, most):
            yield [LineFrame.start(path - path.mean(), level) for path in paths]
    else:
        for frame in _from_moments(raster.coarse(128), points, level):
            yield [frame]
        for paths in wave_paths(raster.coarse(48), points, min(most, _MOST_FRAMES - 1)):
            if len(paths) > 1:
                yield [_along(path, level, len(paths)) for path in paths]


def _from_quantiles(polylines: list[Polyline], level: Level) -> LineFrame:
    """The shift, and the stretch if any, that carry the mean quantiles to each snapshot's."""
    quantiles = np.array(
        [polyline.quantiles(np.linspace(0.02, 0.98, 49)) for polyline in polylines]
    )
    reference = quantiles.mean(0)
    centre, half = (reference[0] + reference[-1]) / 2, 0.75 * (reference[-1] - reference[0])
    moves = quantiles - reference
    if half < 3 * level.grid.spacing or (level.grid.periods[0] and half > 0.35):
        return LineFrame.start(moves.mean(1, keepdims=True), level)
    maps = np.polynomial.polynomial.polyfit((reference - centre) / half, moves.T, 1).T
    return LineFrame.start(maps, level, (centre, half))


def _from_moments(data: Level, points: Floats, level: Level) -> Iterator[PlaneFrame]:
    """Centre, turn and stretch by the moments of the slope's size."""
    grid, count = data.grid, len(data.u)
    assert isinstance(grid, Grid)
    u = data.u.reshape(count, -1, *grid.shape)
    areas = np.outer(np.diff(grid.bounds(0)), np.diff(grid.bounds(1))).ravel()
    is_known = data.point_weights > 0
    across, along = (np.gradient(u, grid.axes[k], axis=k + 2) for k in range(2))
    slopes = np.sqrt(np.sum(across**2 + along**2, 1)).reshape(count, -1)
    noise = np.linalg.norm(data.noise)
    masses = np.maximum(slopes - 3 * noise / grid.spacing, 0) * areas * is_known + 1e-300
    masses /= masses.sum(1, keepdims=True)
    centres = np.column_stack([
        period * circular_centres(masses, x / period, points) if period else masses @ x
        for x, period in zip(grid.points.T, grid.periods, strict=True)
    ])  # fmt: skip

    moments, sizes, reach = np.empty((count, 3), complex), np.empty((count, 3)), 3 * grid.spacing
    for i, centre in enumerate(centres):
        z = wrapped(grid.points - centre, grid.periods) @ [1, 1j]
        powers = np.array([z * z, z * z * z, z * z * z * z])
        moments[i], sizes[i] = powers @ masses[i], np.abs(powers) @ masses[i]
        seen = (np.abs(data.u[i]).max(0) > 3e-4 + 5.5 * noise) & is_known
        reach = max(reach, np.abs(z[seen]).max(initial=0))

    angles = [np.zeros(count)]
    clarity = np.quantile(np.abs(moments) / (sizes + 1e-300), 0.05, axis=0) * [2, 1, 0.5]
    if clarity.max() > 0.05:
        order = 2 + int(clarity.argmax())
        turns = unwrapped(np.angle(moments[:, order - 2]) / (2 * np.pi), points)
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


def _along(path: Floats, level: Level, company: int) -> PlaneFrame:
    """A frame that follows `path`, centred where the snapshots, shifted back, are strongest."""
    middle = level.grid.points.mean(0)
    maps = np.pad(path - path.mean(0) + middle, ((0, 0), (0, 4)))
    frame = PlaneFrame.start(maps, level, 0.75)
    sums, masses = frame.pulled_back(level, level.u)
    weights = ((sums.sum(0) / (masses.sum(0) + masses.sum(0).mean())[:, None]) ** 4).sum(1) + 1e-300
    nodes = np.meshgrid(*frame.chart.nodes(frame.shape), indexing="ij")
    maps[:, :2] += 0.75 * np.array([weights @ axis.ravel() for axis in nodes]) / weights.sum()
    return PlaneFrame.start(maps, level, 0.75, company)


def _power(matrices: Floats, exponent: float) -> Floats:
    values, vectors = np.linalg.eigh(matrices)
    return np.asarray(vectors * values[..., None, :] ** exponent @ vectors.swapaxes(-1, -2))


class _Track:
    """One trajectory's slopes in Fourier space, and the waves found in it so far."""

    def __init__(
        self, times: Floats, spectra: NDArray[np.complex128], waves: list[Floats], lengths: Floats
    ) -> None:
        self.times, self.rest, self.waves, self.lengths = times, spectra, waves, lengths
        self.speeds: list[Floats] = []
        self.shapes: list[NDArray[np.complex128]] = []  # each wave at time 0

    def add(self, candidates: Floats) -> None:
        self.speeds.append(self._strongest(candidates))
        self.shapes.append(np.zeros_like(self.rest[0]))
        step = np.ptp(candidates, axis=0) / len(candidates) ** (1 / len(self.lengths))
        for sweep in range(4):
            for k in reversed(range(len(self.speeds))):
                self.rest = self.rest + self.shapes[k] * self._phases(self.speeds[k])
                if sweep == 2:
                    self.speeds[k] = self._strongest(self.speeds[k] + _lattice(2 * step, 11))
                phases = self._phases(self.speeds[k])
                self.shapes[k] = (self.rest * phases.conj()).mean(0)
                self.rest = self.rest - self.shapes[k] * phases

    def _phases(self, speed: Floats) -> NDArray[np.complex128]:
        phases = np.ones((len(self.times), 1), complex)
        for rate, waves in zip(speed, self.waves, strict=True):
            along = np.exp(-1j * np.outer(self.times, rate * waves))
            phases = phases[..., None] * np.expand_dims(along, tuple(range(1, phases.ndim)))
        return phases

    def _strongest(self, speeds: Floats) -> Floats:
        count, scores = len(self.times), np.zeros(len(speeds))
        axes = tuple(range(-len(self.lengths), 0))
        for lag in sorted({1, 2, 3, count // 3, count // 2, 3 * count // 4} & set(range(1, count))):
            products = (self.rest[lag:] * self.rest[:-lag].conj()).sum(1)
            gaps = (self.times[lag:] - self.times[:-lag]).round(6)
            for gap in np.unique(gaps):
                match = np.fft.ifftn(products[gaps == gap].sum(0), axes=axes).real
                places = (speeds * gap / self.lengths * match.shape).T
                scores += map_coordinates(
                    match, places, order=3 if len(speeds) < 200 else 1, mode="grid-wrap"
                )
        return np.asarray(speeds[(scores * (1 - 1e-4 * np.abs(speeds).sum(1))).argmax()])


def wave_paths(level: Level, points: Floats, most: int) -> Iterator[Floats]:
    """Shifts (waves, n, dimensions) for 1, 2, ... waves, while another explains enough."""
    groups = [rows for rows in trajectories(points) or _neighbourhoods(points) if len(rows) > 2]
    if not groups:
        return
    places = np.array([points[rows, 1:].mean(0) for rows in groups])
    few = spread_out(places, _MOST_TRACKS)
    tracks = [_track(level, points, groups[k]) for k in few]
    lengths, is_line = tracks[0].lengths, level.grid.dimensions == 1
    gap = np.median([np.median(np.diff(track.times)) for track in tracks])
    fastest = np.minimum(
        np.where(level.grid.periods, lengths, 1) / (2 * gap + 1e-9), 8 if is_line else 2
    )
    candidates = _lattice(fastest, 2049 if is_line else 81)
    before = total = sum((np.abs(track.rest) ** 2).sum() for track in tracks)
    for count in range(most):
        for track in tracks:
            track.add(candidates)
        after = sum((np.abs(track.rest) ** 2).sum() for track in tracks)
        if count and before - after < _WORTH * total:
            return
        before = after
        lines = _regressed(places[few], _matched(tracks), points[:, 1:])
        yield np.moveaxis(lines[:, :, 0] + lines[:, :, 1] * points[:, :1, None], 1, 0)


def _neighbourhoods(points: Floats) -> list[Ints]:
    """For scattered samples: rows close in all but the first parameter serve as trajectories."""
    others = points[:, 1:]
    centres = others[spread_out(others, min(max(len(points) // 12, 1), _MOST_TRACKS))]
    return [np.sort(np.argsort(((others - c) ** 2).sum(1), kind="stable")[:12]) for c in centres]


def _track(level: Level, points: Floats, rows: Ints) -> _Track:
    rows = rows[:: -(-len(rows) // (_MOST_TIMES * (4 if any(level.grid.periods) else 1)))]
    grid = level.grid
    assert isinstance(grid, Grid)
    u = level.u[rows].reshape(len(rows), -1, *grid.shape)
    sides = [float(np.ptp(grid.bounds(k))) for k in range(len(grid.axes))]
    for k, axis in enumerate(grid.axes):
        even = (np.arange(len(axis)) + 0.5) * sides[k] / len(axis)
        u = make_interp_spline(axis, u, 1, axis=k + 2)(even)
    slopes = np.concatenate([np.gradient(u, axis=k + 2) for k in range(len(sides))], 1)
    shape = [
        count * (1 if period else 2) for count, period in zip(grid.shape, grid.periods, strict=True)
    ]
    lengths = np.array(sides) * shape / grid.shape
    frequencies: list[Floats] = [
        2 * np.pi * np.fft.fftfreq(n, length / n) for n, length in zip(shape, lengths, strict=True)
    ]
    spectra = np.fft.fftn(slopes, shape, tuple(range(2, u.ndim)))
    return _Track(points[rows, 0], spectra, frequencies, lengths)


def _lattice(reach: Floats, count: int) -> Floats:
    return grid_points([np.linspace(-r, r, count) for r in reach])


def _matched(tracks: list[_Track]) -> Floats:
    """(tracks, waves, start or speed, dimensions), the waves in one order for all tracks."""
    speeds = np.array([track.speeds for track in tracks])
    distances = [
        sum(np.linalg.norm(own[:, None] - other, axis=-1).min(1).sum() for other in speeds)
        for own in speeds
    ]
    model, lines = tracks[int(np.argmin(distances))], []
    for track, own in zip(tracks, speeds, strict=True):
        order = linear_sum_assignment(((np.array(model.speeds)[:, None] - own) ** 2).sum(-1))[1]
        line = []
        for shape, k in zip(model.shapes, order, strict=True):
            line.append([_offset(track.shapes[k], shape, track.lengths), own[k]])
        lines.append(line)
    return np.array(lines)


def _offset(
    shape: NDArray[np.complex128], model: NDArray[np.complex128], lengths: Floats
) -> Floats:
    """How far a wave starts from the model's. Envelopes are compared, since crests repeat."""
    axes = tuple(range(1, shape.ndim))
    energies = ((np.fft.ifftn(wave, axes=axes).real ** 2).sum(0) for wave in (shape, model))
    here, there = (
        np.fft.fftn(gaussian_filter(e, 0.01 * np.array(e.shape) / lengths, mode="wrap"))
        for e in energies
    )
    match = np.fft.ifftn(here * there.conj()).real
    peak = np.array(np.unravel_index(match.argmax(), match.shape)) / match.shape
    return np.asarray(wrapped(peak * lengths, tuple(lengths)) * (match.flat[0] < 0.7 * match.max()))


def _regressed(places: Floats, lines: Floats, wanted: Floats) -> Floats:
    """The lines at the parameters `wanted`, by a low polynomial that ignores stray tracks."""
    known, linear = homogeneous(places - 0.5), homogeneous(wanted - 0.5)
    rows, columns = np.triu_indices(linear.shape[1])
    waves = []
    for wave in lines.reshape(*lines.shape[:2], -1).swapaxes(0, 1):
        fit, is_stray = robust_fit(known, wave, 0.05)
        waves.append(linear @ fit)
        if (~is_stray).sum() >= 3 * len(rows):
            design = (known[:, rows] * known[:, columns])[~is_stray]
            fit = robust_fit(design, wave[~is_stray], 0.01)[0]
            waves[-1] = linear[:, rows] * linear[:, columns] @ fit
    return np.stack(waves, 1).reshape(-1, *lines.shape[1:])
