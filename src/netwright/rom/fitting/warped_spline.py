"""A frame in two dimensions: a cubic spline template seen through a polynomial inverse map."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.jit import compiled
from netwright.rom.archive import Archive
from netwright.rom.fitting.parts import AffinePart, affine, composed
from netwright.rom.grid import Space

POSE = 3  # a map starts with its centre and its angle

Four = tuple[float, float, float, float]

_SIXTH = 1 / 6  # a product is faster than a quotient
_inner = partial(compiled, no_cpython_wrapper=True)  # for kernels to call, and not Python
_inlined = partial(_inner, forceinline=True)


@cache
def exponents(degree: int) -> Ints:
    """The powers (a, b) of the monomials of total degree 1 to `degree`."""
    return np.array([(d - b, b) for d in range(1, degree + 1) for b in range(d + 1)])


@dataclass(frozen=True)
class View:
    """The m points of a grid that one map sends into the template's window."""

    rows: Ints  # increasing
    z: Floats  # (2, m)
    reference: Floats  # (m, 2): S(z)


@dataclass(frozen=True)
class Chart:
    """The maps S(z), polynomials in z = R(-angle)(x - centre) / `scale`.

    A map is the row (centre, angle, coefficients (terms, 2)). The frame is 0 unless |z| ≤ 1 and
    S(z) is inside `window`, so that a polynomial that turns back far away shows no second copy.
    """

    scale: float
    degree: int
    window: Floats  # (2, 2): low and high, on each axis

    def view(self, pose: Floats, grid: Space) -> View:
        periods = np.array(grid.periods, float)
        return View(*_view(grid.points, periods, pose, self.scale, self.degree, self.window))

    def nodes(self, shape: tuple[int, ...]) -> list[Floats]:
        """On each axis, where a template's B-splines peak."""
        return [
            low + (high - low) * np.arange(-1, count - 1) / (count - 3)
            for (low, high), count in zip(self.window, shape, strict=False)
        ]


@dataclass(frozen=True)
class WarpedSpline(AffinePart):
    """Σ over modes of amplitude × template(S(z))."""

    kind = "sheet"

    maps: Floats  # (1 + k, 3 + 2 terms)
    amplitudes: Floats  # (1 + k, modes)
    templates: Floats  # (nodes in x, nodes in y, fields, modes): cubic B-spline coefficients
    chart: Chart

    def evaluate(self, coefficients: Floats, grid: Space) -> Floats:
        out = np.zeros((len(coefficients), self.templates.shape[2], grid.size))
        amplitudes, templates = affine(coefficients, self.amplitudes), self._contiguous
        for i, pose in enumerate(affine(coefficients, self.maps)):
            view = self.chart.view(pose, grid)
            _sample(templates, amplitudes[i], self.chart.window, view.rows, view.reference, out[i])
        return out

    def differentiate(self, coefficients: Floats, grid: Space) -> Floats:
        count, size = coefficients.shape
        out = np.zeros((count, self.templates.shape[2], grid.size, size))
        for i, (rows, columns) in enumerate(self.local_derivatives(coefficients, grid)):
            out[i][:, rows] = np.tensordot(columns, self.rates, (0, 0))
        return out

    @cached_property
    def rates(self) -> Floats:
        """The derivatives of the map's terms and the amplitudes in the k coefficients."""
        return np.hstack([self.maps, self.amplitudes])[1:].T

    def local_derivatives(self, coefficients: Floats, grid: Space) -> Iterator[tuple[Ints, Floats]]:
        """For each query the m points in the frame, and (len(rates), fields, m) derivatives."""
        chart, amplitudes = self.chart, affine(coefficients, self.amplitudes)
        for pose, own in zip(affine(coefficients, self.maps), amplitudes, strict=True):
            view = chart.view(pose, grid)
            columns = np.empty((len(pose) + len(own), self.templates.shape[2], len(view.rows)))
            columns[:2] = 0.0
            _template_derivatives(self._contiguous, own, chart.window, view.reference, columns)
            _map_derivatives(pose, chart.scale, chart.degree, view.z, columns)
            yield view.rows, columns

    def origins(self, coefficients: Floats, grid: Space) -> Floats:
        """The template lies where the mean centre, angle and linear stretch put it.

        The origin is NaN where the frame is absent.
        """
        centre, angle, linear = self.maps[0, :2], self.maps[0, 2], self.maps[0, POSE : POSE + 4]
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        back = np.linalg.pinv(linear.reshape(2, 2)) @ turn * self.chart.scale
        out = np.full((len(coefficients), 1, grid.size, 2), np.nan)
        for i, pose in enumerate(affine(coefficients, self.maps)):
            view = self.chart.view(pose, grid)
            out[i, 0, view.rows] = centre + view.reference @ back
        return out

    def packed(self) -> Archive:
        arrays = {"maps": self.maps, "amplitudes": self.amplitudes, "templates": self.templates}
        entry = {"scale": self.chart.scale, "degree": self.chart.degree}
        return Archive(entry, arrays | {"window": self.chart.window})

    @classmethod
    def unpacked(cls, archive: Archive, coefficients: int, fields: int, grid: Space) -> Self:
        entry, window = archive.header, np.array(archive.array("window", 2, 2))
        chart = Chart(float(entry["scale"]), int(entry["degree"]), window)
        maps = archive.array("maps", 1 + coefficients, POSE + chart.degree * (chart.degree + 3))
        amplitudes = archive.array("amplitudes", len(maps), None)
        templates = archive.array("templates", None, None, fields, amplitudes.shape[1])
        is_sound = 0 < chart.scale < 1e6 and chart.degree > 0 and (np.diff(window) > 0).all()
        if not is_sound or min(templates.shape[:2]) < 4 or grid.dimensions != 2:
            raise ValueError("a frame's window is impossible")
        return cls(maps, amplitudes, templates, chart)

    def through(self, lift: Floats) -> "WarpedSpline":
        maps, amplitudes = composed(lift, self.maps), composed(lift, self.amplitudes)
        return replace(self, maps=maps, amplitudes=amplitudes)

    @cached_property
    def _contiguous(self) -> Floats:
        return np.array(self.templates, order="C")


@_inner
def _polynomial(pose: Floats, degree: int, axis: int, dx: int, dy: int, z: Floats) -> Floats:
    """S(z) on one `axis`, or its derivative if `dx` or `dy` is 1. By Horner's rule, in both."""
    x, y = z[0], z[1]
    total, inner = np.empty(len(x)), np.empty(len(x))
    for i in range(len(x)):
        total[i] = inner[i] = 0.0
    for a in range(degree, dx - 1, -1):
        for b in range(degree - a, dy - 1, -1):
            term = (a + b) * (a + b + 1) // 2 - 1 + b
            value = pose[POSE + 2 * term + axis] if a + b else 0.0
            value = value * (a if dx else 1) * (b if dy else 1)
            for i in range(len(x)):
                inner[i] = inner[i] * y[i] + value
        for i in range(len(x)):
            total[i], inner[i] = total[i] * x[i] + inner[i], 0.0
    return total


@_inner
def _first_columns(z: Floats, count: int) -> Floats:
    """A copy, which Numba compiles sooner than that of a slice."""
    out = np.empty((2, count))
    for i in range(count):
        out[0, i], out[1, i] = z[0, i], z[1, i]
    return out


@compiled
def _view(
    points: Floats, periods: Floats, pose: Floats, scale: float, degree: int, window: Floats
) -> tuple[Ints, Floats, Floats]:
    rows, inside, found = np.empty(len(points), np.int64), np.empty((2, len(points))), 0
    cos, sin = np.cos(pose[2]) / scale, np.sin(pose[2]) / scale
    centre_x, centre_y, period_x, period_y = pose[0], pose[1], periods[0], periods[1]
    for row in range(len(points)):
        x, y = points[row, 0] - centre_x, points[row, 1] - centre_y
        if period_x:
            x -= period_x * np.rint(x / period_x)
        if period_y:
            y -= period_y * np.rint(y / period_y)
        x, y = x * cos + y * sin, y * cos - x * sin
        if x * x + y * y <= 1:
            rows[found], inside[0, found], inside[1, found] = row, x, y
            found += 1
    z = _first_columns(inside, found)
    first, second = _polynomial(pose, degree, 0, 0, 0, z), _polynomial(pose, degree, 1, 0, 0, z)
    reference, kept = np.empty((found, 2)), 0
    for i in range(found):
        if window[0, 0] < first[i] < window[0, 1] and window[1, 0] < second[i] < window[1, 1]:
            rows[kept], z[0, kept], z[1, kept] = rows[i], z[0, i], z[1, i]
            reference[kept, 0], reference[kept, 1] = first[i], second[i]
            kept += 1
    return rows[:kept], _first_columns(z, kept), reference[:kept]


@_inlined
def b_splines(x: float, low: float, rate: float, count: int) -> tuple[int, Four, Four]:
    """Of `count` B-splines from `low`, `rate` to a unit: the first of four at x; values; slopes."""
    place = (x - low) * rate
    first = max(min(int(place), count - 4), 0)
    t = place - first
    s = 1 - t
    values = (
        s * s * s * _SIXTH,
        2 / 3 - t * t * (1 - t / 2),
        2 / 3 - s * s * (1 - s / 2),
        t * t * t * _SIXTH,
    )
    slopes = -rate * s * s / 2, rate * t * (1.5 * t - 2), rate * s * (2 - 1.5 * s), rate * t * t / 2
    return first, values, slopes


@_inlined
def knot_rates(window: Floats, height: int, width: int) -> tuple[float, float]:
    return (height - 3) / (window[0, 1] - window[0, 0]), (width - 3) / (window[1, 1] - window[1, 0])


@_inlined
def _dot(weights: Four, table: Floats, start: int, stride: int) -> float:
    at, step = np.uint64(start), np.uint64(stride)  # unsigned indices need no check of their sign
    near = weights[0] * table[at] + weights[1] * table[at + step]
    far = weights[2] * table[at + step + step] + weights[3] * table[at + step + step + step]
    return near + far  # type: ignore[no-any-return]


@compiled
def _sample(
    templates: Floats,
    amplitudes: Floats,
    window: Floats,
    rows: Ints,
    reference: Floats,
    out: Floats,
) -> None:
    height, width, fields, modes = templates.shape
    table, stride = templates.ravel(), fields * modes
    rate_x, rate_y = knot_rates(window, height, width)
    for f in range(fields):
        for m in range(modes):
            for i in range(len(rows)):
                a, across, _ = b_splines(reference[i, 0], window[0, 0], rate_x, height)
                b, along, _ = b_splines(reference[i, 1], window[1, 0], rate_y, width)
                start, total = (a * width + b) * stride + f * modes + m, 0.0
                for k in range(4):
                    total += across[k] * _dot(along, table, start + k * width * stride, stride)
                out[f, rows[i]] += amplitudes[m] * total


@compiled
def _template_derivatives(
    templates: Floats, amplitudes: Floats, window: Floats, reference: Floats, columns: Floats
) -> None:
    """Add the slopes along the axes of S to the first two `columns`; put the modes in the last."""
    height, width, fields, modes = templates.shape
    table, stride = templates.ravel(), fields * modes
    rate_x, rate_y = knot_rates(window, height, width)
    for f in range(fields):
        for m in range(modes):
            first, second, mode = columns[0, f], columns[1, f], columns[len(columns) - modes + m, f]
            for i in range(len(reference)):
                a, across, da = b_splines(reference[i, 0], window[0, 0], rate_x, height)
                b, along, db = b_splines(reference[i, 1], window[1, 0], rate_y, width)
                value = slope_x = slope_y = 0.0
                for k in range(4):
                    start = ((a + k) * width + b) * stride + f * modes + m
                    line = _dot(along, table, start, stride)
                    value += across[k] * line
                    slope_x += da[k] * line
                    slope_y += across[k] * _dot(db, table, start, stride)
                mode[i] = value
                first[i] += amplitudes[m] * slope_x
                second[i] += amplitudes[m] * slope_y


@compiled
def _map_derivatives(pose: Floats, scale: float, degree: int, z: Floats, columns: Floats) -> None:
    """Turn the template's slopes in the first two `columns` into the derivatives in `pose`."""
    x, y = z[0], z[1]
    cos, sin = np.cos(pose[2]) / scale, np.sin(pose[2]) / scale
    xx, xy = _polynomial(pose, degree, 0, 1, 0, z), _polynomial(pose, degree, 1, 1, 0, z)
    yx, yy = _polynomial(pose, degree, 0, 0, 1, z), _polynomial(pose, degree, 1, 0, 1, z)
    for f in range(columns.shape[1]):
        for d in range(1, degree + 1):
            for b in range(d + 1):
                # Each monomial is one of the degree below, times x or y.
                term, factor = d * (d + 1) // 2 - 1 + b, x if b < d else y
                lower = POSE + 2 * (term - d - (b == d)) if d > 1 else 0
                for axis in range(2):
                    source, target = columns[lower + axis, f], columns[POSE + 2 * term + axis, f]
                    for i in range(len(x)):
                        target[i] = source[i] * factor[i]
        first, second, angle = columns[0, f], columns[1, f], columns[2, f]
        for i in range(len(x)):
            dx, dy = first[i] * xx[i] + second[i] * xy[i], first[i] * yx[i] + second[i] * yy[i]
            first[i], second[i] = sin * dy - cos * dx, -sin * dx - cos * dy
            angle[i] = dx * y[i] - dy * x[i]
