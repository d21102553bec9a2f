"""Frames in two dimensions: a spline template in a window, and a polynomial inverse map."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, kron, vstack

from netwright.arrays import Floats
from netwright.rom.fitting.frame import Frame
from netwright.rom.fitting.problem import Level
from netwright.rom.parts.grid import Grid
from netwright.rom.parts.sheet import POSE, Chart, Sheet, exponents

_MOST_UNKNOWNS = 1700
_MOST_DEGREE = 6


@dataclass(frozen=True)
class PlaneFrame(Frame):
    """A map is (centre, angle, symmetric linear part less the identity, higher terms)."""

    chart: Chart
    shape: tuple[int, ...]  # of a template

    @staticmethod
    def start(maps: Floats, level: Level, scale: float) -> "PlaneFrame":
        chart = Chart(scale, 1, np.array([[-1.0, 1.0]] * 2))
        frame = PlaneFrame(maps, np.ones((len(maps), 1)), np.zeros((1, 0, 0)), chart, ())
        return frame._in(chart.window, level)

    def part(self) -> Sheet:
        terms, (modes, _, fields) = self.maps.shape[1], self.templates.shape
        amplitudes = np.vstack([np.zeros((1 + terms, modes)), np.eye(modes)])
        templates = np.moveaxis(self.templates, 0, -1).reshape(*self.shape, fields, modes)
        return Sheet(np.pad(self._lift(), ((0, modes), (0, 0))), amplitudes, templates, self.chart)

    def stencil(self, rows: slice, grid: Grid) -> csr_array:
        lift = self._lift()
        views = [self.chart.view(pose, grid) for pose in lift[0] + self.maps[rows] @ lift[1:]]
        counts = np.zeros((len(views), grid.size), np.int32)
        for count, view in zip(counts, views, strict=True):
            count[view.rows] = 16
        reference = np.vstack([view.reference for view in views])
        (a, across, _), (b, along, _) = self.chart.splines(reference, self.shape)
        weights, steps = across[:, :, None] * along[:, None], np.arange(4, dtype=np.int32)
        columns = (a * self.shape[1] + b)[:, None] + (
            steps[:, None] * self.shape[1] + steps
        ).ravel()
        starts = np.append(0, counts.cumsum()).astype(np.int32)
        return csr_array(
            (weights.ravel(), columns.ravel(), starts), (counts.size, self.templates.shape[1])
        )

    def differences(self) -> csr_array:
        a, b = (diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n)) for n in self.shape)
        rows = [kron(a, eye_array(self.shape[1])), kron(eye_array(self.shape[0]), b)]
        return csr_array(vstack(rows))

    def plausible(self) -> Floats:
        return np.concatenate([[0.1, 0.1, 0.3], np.full(self.maps.shape[1] - POSE, 0.5)])

    def raised(self, level: Level) -> list["PlaneFrame"]:
        cells = np.ptp(self.chart.window, axis=1).min() * self.chart.scale / level.grid.spacing
        degree = self.chart.degree + 1
        if degree > min(_MOST_DEGREE, cells / 4):
            return []
        maps = np.pad(self.maps, ((0, 0), (0, 2 * (degree + 1))))
        return [replace(self, maps=maps, chart=replace(self.chart, degree=degree))]

    def adapted(self, level: Level, residual: Floats) -> "PlaneFrame":
        """Fit the window to where the template stands out from the residual."""
        sizes = np.abs(np.tensordot(np.abs(self.amplitudes).mean(0), np.abs(self.templates), 1))
        sizes = sizes.max(-1).reshape(self.shape)
        floor = max(2e-4 * sizes.max(), 0.5 * np.sqrt((residual**2).mean()))
        window = []
        for k, nodes in enumerate(self.chart.nodes(self.shape)):
            seen = nodes[sizes.max(1 - k) >= min(floor, sizes.max())]
            window.append([seen[0] - (nodes[1] - nodes[0]), seen[-1] + (nodes[1] - nodes[0])])
        return self._in(np.clip(window, -1.2, 1.2), level)

    def _in(self, window: Floats, level: Level) -> "PlaneFrame":
        counts = np.ptp(window, axis=1) * self.chart.scale / level.grid.spacing + 3
        modes = self.amplitudes.shape[1]
        counts *= min(np.sqrt(_MOST_UNKNOWNS / modes / counts.prod()), 1)
        shape = tuple(int(count) for count in np.maximum(counts, 6))
        templates = np.zeros((modes, shape[0] * shape[1], level.u.shape[1]))
        chart = replace(self.chart, window=window)
        return replace(self, templates=templates, chart=chart, shape=shape)

    def _lift(self) -> Floats:
        """From a row of `maps` to a map as a `Chart` takes it."""
        lift = np.zeros((1 + self.maps.shape[1], POSE + exponents(self.chart.degree).size))
        lift[0, [POSE, POSE + 3]] = 1
        lift[1 : POSE + 3, : POSE + 2] = np.eye(POSE + 2)
        lift[POSE + 2 :, POSE + 2 :] += np.eye(len(lift) - POSE - 2)
        return lift
