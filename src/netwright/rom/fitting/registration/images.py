"""The snapshots as registration keeps them: transformed, rounded, and ready to be read anywhere."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from netwright.arrays import Floats, Ints
from netwright.rom.archive import Archive
from netwright.rom.fitting.problem import Level
from netwright.rom.fitting.registration.background import background_of, sample_of
from netwright.rom.fitting.registration.flows import Box, Numbers, closed
from netwright.rom.fitting.resampling import interpolation, resampled
from netwright.rom.grid import Grid, Scatter, Space

_MOST_PIXELS = 2**18  # of a mesh's raster, unless the mesh is huge
_PIXELS_A_NODE = 4  # at most; the finest cells of a graded mesh would ask for far more
_MOST_VALUES = 2**24  # in the rasters of all snapshots
_CORRECTIONS = 2
_SPLINE_ERROR = 1 / (24 * math.sqrt(630))  # the root mean square of t²(1 - t)² / 24
_LEAST_STEP = 1e-7  # so that every count fits in 32 bits


@dataclass(frozen=True)
class Rounded:
    """An array (n, channels, ...) as whole multiples of a step. A file holds them deflated."""

    counts: NDArray[np.int32]
    steps: Floats  # (n, channels)

    @staticmethod
    def of(values: Floats, step: float) -> "Rounded":
        step = max(step, _LEAST_STEP * max(np.abs(values).max(), 1))
        return Rounded(np.rint(values / step).astype(np.int32), np.full(values.shape[:2], step))

    def __getitem__(self, rows: Ints | slice) -> Floats:
        steps = self.steps[rows]
        return self.counts[rows] * steps.reshape(*steps.shape, *[1] * (self.counts.ndim - 2))

    def packed(self, name: str) -> dict[str, Any]:
        """Differences along each axis of space are small, and their high bytes mostly 0."""
        stream, pieces = zlib.compressobj(), []
        for row in self.counts:
            for axis in range(1, row.ndim):
                row = np.diff(row, axis=axis, prepend=np.int32(0))
            folded = ((row << 1) ^ (row >> 31)).astype("<u4")  # 0, -1, 1, ... to 0, 1, 2, ...
            pieces.append(stream.compress(folded.reshape(-1, 1).view(np.uint8).T.tobytes()))
        deflated = np.frombuffer(b"".join([*pieces, stream.flush()]), np.uint8)
        return {name: deflated, f"{name}_steps": self.steps}

    @staticmethod
    def unpacked(archive: Archive, name: str, *shape: int) -> "Rounded":
        steps, size = archive.array(f"{name}_steps", *shape[:2]), 4 * math.prod(shape)
        stream = zlib.decompressobj()
        planes = np.frombuffer(stream.decompress(archive.arrays[name].tobytes(), size), np.uint8)
        if len(planes) != size or not stream.eof:
            raise ValueError(f"{name} does not hold an array of shape {shape}")
        counts = np.empty(shape, np.int32)
        for row, own in zip(counts, planes.reshape(len(counts), 4, -1), strict=True):
            folded = np.ascontiguousarray(own.T).view("<u4").reshape(row.shape)
            row[:] = (folded >> 1).astype(np.int32) ^ -(folded & 1).astype(np.int32)
            for axis in range(1, row.ndim):
                np.cumsum(row, axis, np.int32, row)
        return Rounded(counts, steps)


@dataclass(frozen=True)
class Link:
    """u = centre + reach · tanh(z / reach + shift) for each field, with u = 0 at z = 0.

    Snapshots are interpolated in z. Between two plateaus z is like the distance from the front,
    which a grid resolves far better than the front itself. A long reach makes the link linear.
    """

    centres: Floats  # (fields, 1)
    reaches: Floats

    @staticmethod
    def of(snapshots: Iterable[Floats], margins: Floats) -> "Link":
        """It reaches past the range of each field by this share of the range."""
        ends = np.array([(u.min(1), u.max(1)) for u in snapshots])
        lows, highs = np.minimum(ends.min((0, 1)), 0), np.maximum(ends.max((0, 1)), 0)
        reaches = np.where(highs > lows, highs - lows, 1) * (0.5 + margins)
        return Link((lows + highs)[:, None] / 2, reaches[:, None])

    @property
    def shifts(self) -> Floats:
        return np.asarray(-np.arctanh(self.centres / self.reaches))

    def __call__(self, z: Numbers) -> Numbers:
        return np.asarray(self.centres + self.reaches * np.tanh(z / self.reaches + self.shifts))

    def inverse(self, u: Floats) -> Floats:
        turned = np.arctanh((u - self.centres) / self.reaches)
        return np.asarray(self.reaches * (turned - self.shifts))


@dataclass(frozen=True)
class Raster:
    """The grid that holds the snapshots: their own, or an even one laid over their mesh."""

    space: Space
    grid: Grid
    cover: Floats  # (*closed shape): 1 where there are data, else 0

    @staticmethod
    def of(data: Level) -> "Raster":
        count, fields, size = data.u.shape
        most = min(_MOST_PIXELS, _PIXELS_A_NODE * size, _MOST_VALUES // (count * fields))
        first = Level(data.grid, data.u[:1, :1], data.noise, weights=data.weights)
        level = first.raster(max(most, size // 2))  # the remainders take more room than that
        assert isinstance(level.grid, Grid)
        return Raster(data.grid, level.grid, closed(level.grid, np.sign(level.point_weights)))

    @cached_property
    def box(self) -> Box:
        return Box.of(self.grid)

    @cached_property
    def uneven_axes(self) -> dict[int, Floats]:
        axes = enumerate(self.grid.closed_axes)
        return {k: x for k, x in axes if np.ptp(np.diff(x)) > 1e-9 * self.box.sides[k]}

    @cached_property
    def from_nodes(self) -> csr_array:
        return interpolation(self.space, self.grid.points)

    def background(self, u: Floats) -> Floats:
        """What stays still in `u` (n, fields, space.size)."""
        sample = sample_of(u)
        if isinstance(self.space, Grid):
            return background_of(sample, self.grid)
        pixels = resampled(self.from_nodes, sample)
        to_nodes = interpolation(self.grid, self.space.points)
        sample -= resampled(to_nodes, pixels)  # the detail that is too fine for the raster
        return np.asarray(
            resampled(to_nodes, background_of(pixels, self.grid)) + np.median(sample, 0)
        )

    def split(self, z: Floats) -> tuple[Floats, Floats]:
        """Whole numbers on the raster, and at the nodes, that add up to `z` (fields, nodes).

        The second do not move, so the raster is corrected by what its spline misses of `z`.
        """
        nodes, first = np.ascontiguousarray(self.space.points.T)[None], np.zeros(1, np.int64)
        pixels, missed = np.zeros((len(z), *self.cover.shape)), z
        for _ in range(1 + _CORRECTIONS):
            pixels += np.rint(closed(self.grid, resampled(self.from_nodes, missed)))
            missed = z - self.box.cubic(self.box.splines(pixels[None]), first, nodes)[0]
        return pixels, np.rint(missed)

    def evened(self, places: Numbers) -> Numbers:
        """Where `places` (k, dimensions, m) would be if the grid's lines were evenly spaced."""
        places = places.copy() if self.uneven_axes else places
        for k, axis in self.uneven_axes.items():
            x, low, side = places[:, k], self.box.lows[k], self.box.sides[k]
            if self.box.periodic[k]:
                x = x - side * np.floor((x.real - low) / side)
            cells = np.searchsorted(axis[1:-1], x.real, "right")
            index = cells + (x - axis[cells]) / np.diff(axis)[cells]
            places[:, k] = low + index * side / (len(axis) - 1)
        return places


@dataclass(frozen=True)
class Encoding:
    """The choices that turn snapshots of any resolution into `Images`."""

    has_background: bool  # whether what stays still is taken out
    margins: Floats  # (fields,): of the links
    tolerance: float  # rounding changes a field of a snapshot by a smaller relative error


@dataclass(frozen=True)
class Images:
    """z = link⁻¹(u - background) on a raster, and on a mesh what the raster misses at the nodes."""

    raster: Raster
    encoding: Encoding
    background: Floats | None  # (fields, space.size)
    link: Link
    pixels: Rounded  # (n, fields, *raster.cover.shape)
    remainders: Rounded | None  # (n, fields, nodes)

    @staticmethod
    def of(u: Floats, raster: Raster, encoding: Encoding) -> "Images":
        """Snapshots are taken one at a time, as `u` (n, fields, size) may fill the memory."""
        background = raster.background(u) if encoding.has_background else None
        still = np.zeros(u.shape[1:]) if background is None else background
        link = Link.of((snapshot - still for snapshot in u), encoding.margins)
        is_mesh, steps = isinstance(raster.space, Scatter), np.empty(u.shape[:2])
        pixels = Rounded(np.empty((*u.shape[:2], *raster.cover.shape), np.int32), steps)
        remainders = Rounded(np.empty(u.shape, np.int32), steps) if is_mesh else None
        for i, snapshot in enumerate(u):
            z = link.inverse(snapshot - still)
            sizes = np.sqrt((snapshot**2).mean(1))
            steps[i] = np.maximum(2 * encoding.tolerance * sizes, _LEAST_STEP)
            z /= steps[i, :, None]
            if remainders:
                pixels.counts[i], remainders.counts[i] = raster.split(z)
            else:
                pixels.counts[i] = np.rint(closed(raster.grid, z))
        return Images(raster, encoding, background, link, pixels, remainders)

    @cached_property
    def splines(self) -> Floats:
        """Shape (n, fields, ...), with 2 more than the pixels along each axis."""
        count, fields, *shape = self.pixels.counts.shape
        splines = np.empty((count, fields, *(length + 2 for length in shape)))
        for i in range(count):
            splines[i] = self.raster.box.splines(self.pixels[i : i + 1])[0]
        return splines

    def read(self, rows: Ints, places: Numbers) -> tuple[Numbers, Numbers]:
        """z (k, fields, m) at `places` (k, dimensions, m), and the trust in it (k, 1, m)."""
        box, places = self.raster.box, self.raster.evened(places)
        return box.cubic(self.splines, rows, places), box.coverage(self.raster.cover, places)

    def resampling_error(self, row: int) -> Floats:
        """The mean square (fields,) of what `read` misses of a smooth snapshot between its pixels.

        A cubic spline errs by t²(1 - t)² h⁴ z'''' / 24 at the share t of a cell. The fourth
        differences of its coefficients give h⁴ z''''.
        """
        cover, splines = self.raster.cover, self.splines[row]
        inner, squares = (slice(1, -1),) * cover.ndim, np.zeros(1)
        for axis in range(1, splines.ndim):
            others = [slice(None) if k in (0, axis) else slice(2, -2) for k in range(splines.ndim)]
            squares = squares + np.diff(splines[tuple(others)], 4, axis) ** 2
        z = self.pixels[row : row + 1][0][:, *inner].reshape(len(splines), -1)
        misses = self.link(z + _SPLINE_ERROR * np.sqrt(squares).reshape(z.shape)) - self.link(z)
        return np.asarray(misses**2 @ cover[inner].ravel() / cover.sum())

    def packed(self) -> Archive:
        cover = Rounded.of(self.raster.cover[None, None], 1.0)
        link = np.column_stack([self.link.centres, self.link.reaches, self.encoding.margins])
        arrays = {"link": link} | ({} if self.background is None else {"still": self.background})
        arrays |= self.pixels.packed("pixels") | cover.packed("cover")
        if self.remainders:
            arrays |= self.remainders.packed("remainders")
            arrays["box"] = np.array([self.raster.box.lows, self.raster.box.sides])
        header = {"raster": self.raster.cover.shape, "tolerance": self.encoding.tolerance}
        return Archive(header, arrays)

    @staticmethod
    def unpacked(archive: Archive, count: int, fields: int, space: Space) -> "Images":
        shape, remainders = checked_shape(archive.header["raster"], space.dimensions), None
        cover = Rounded.unpacked(archive, "cover", 1, 1, *shape)[:][0, 0]
        if isinstance(space, Grid):
            grid = space
        else:
            lows, sides = archive.array("box", 2, space.dimensions)
            grid = Box(lows, sides, (False,) * len(shape)).lattice(shape)
            remainders = Rounded.unpacked(archive, "remainders", count, fields, space.size)
        is_ordered = all((np.diff(axis) > 0).all() for axis in grid.axes)
        is_cover = np.isin(cover, (0, 1)).all()
        if not is_ordered or not is_cover or shape != tuple(map(len, grid.closed_axes)):
            raise ValueError("the raster of the snapshots is impossible")
        centres, reaches, margins = np.hsplit(archive.array("link", fields, 3), 3)
        if not (np.abs(centres) < reaches).all():
            raise ValueError("the range of a field is impossible")
        pixels = Rounded.unpacked(archive, "pixels", count, fields, *shape)
        still = archive.array("still", fields, space.size) if "still" in archive.arrays else None
        encoding = Encoding(still is not None, margins[:, 0], float(archive.header["tolerance"]))
        raster, link = Raster(space, grid, cover), Link(centres, reaches)
        return Images(raster, encoding, still, link, pixels, remainders)


def checked_shape(entry: Any, dimensions: int) -> tuple[int, ...]:
    """The shape of a lattice, from a file's header."""
    if not 0 < len(entry) == dimensions or not all(type(n) is int and n > 1 for n in entry):
        raise ValueError("the shape of a lattice is impossible")
    return tuple(entry)
