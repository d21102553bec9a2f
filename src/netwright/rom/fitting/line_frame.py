"""Frames in one dimension: a polyline template on adaptive nodes, and a short series as map."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.sparse import csr_array

from netwright.arrays import Floats
from netwright.rom.fitting.frame import Frame
from netwright.rom.fitting.problem import Level
from netwright.rom.parts import sweep
from netwright.rom.parts.grid import Grid
from netwright.rom.parts.mesh import Mesh, layout

_MOST_NODES = 500
_MOST_UNKNOWNS = 1000  # nodes times modes
_WIDEST_ARC = 0.7  # of a circle; a template that varies on more of it gets a Fourier series


@dataclass(frozen=True)
class LineFrame(Frame):
    """T(ξ) = ξ + a Chebyshev series on the part of the line where the template varies."""

    nodes: Floats
    is_periodic: bool
    support: tuple[float, float] | None = None  # centre and half-length; a shift needs none

    @staticmethod
    def start(
        maps: Floats, level: Level, support: tuple[float, float] | None = None
    ) -> "LineFrame":
        is_periodic, step = level.grid.periods[0] > 0, 1 / level.grid.size
        if is_periodic:
            nodes = np.arange(level.grid.size) * step
        else:
            stretch = np.abs(maps[:, 1:]).sum(1)
            low, high = (
                -(maps[:, 0] + stretch).max() - step,
                1 + step - (maps[:, 0] - stretch).min(),
            )
            nodes = np.linspace(low, high, min(int((high - low) / step) + 2, _MOST_NODES // 2))
        templates = np.zeros((1, len(nodes), level.u.shape[1]))
        return LineFrame(maps, np.ones((len(maps), 1)), templates, nodes, is_periodic, support)

    def basis(self) -> Floats:
        """(terms, nodes)."""
        terms = self.maps.shape[1]
        if self.support is None:
            return np.ones((1, len(self.nodes)))
        centre, half = self.support
        offsets = self.nodes - centre
        if not self.is_periodic:
            return chebvander((offsets / half).clip(-1, 1), terms - 1).T
        if 2 * half > _WIDEST_ARC:
            k = np.arange(terms)[:, None]
            return np.asarray(np.cos(2 * np.pi * ((k + 1) // 2) * offsets - np.pi / 2 * (k % 2)))
        offsets = (offsets + 0.5) % 1 - 0.5
        series = chebvander((offsets / half).clip(-1, 1), terms - 1).T
        series[1::2] *= np.minimum((0.5 - np.abs(offsets)) / (0.5 - half), 1)  # close the circle
        return series

    def part(self) -> Mesh:
        terms, (modes, nodes, fields) = self.maps.shape[1], self.templates.shape
        places = np.vstack([self.nodes, self.basis(), np.zeros((modes, nodes))])
        values = np.concatenate(
            [np.zeros((1 + terms, fields, nodes)), self.templates.swapaxes(1, 2)]
        )
        return Mesh(places, values)

    def stencil(self, rows: slice, grid: Grid) -> csr_array:
        places = self.nodes + self.maps[rows] @ self.basis()
        starts, columns, weights = sweep.hats(places, *layout(grid))
        return csr_array((weights, columns, starts), (len(starts) - 1, len(self.nodes)))

    def differences(self) -> csr_array:
        count = len(self.nodes)
        left = np.arange(count - 1 + self.is_periodic)
        places = (np.tile(left, 2), np.append(left, (left + 1) % count))
        return csr_array((np.repeat([-1.0, 1.0], len(left)), places), (len(left), count))

    def plausible(self) -> Floats:
        return np.full(self.maps.shape[1], 0.1)

    def raised(self, level: Level) -> list["LineFrame"]:
        centre, half = self._varying()
        cells = 2 * half / level.grid.spacing
        support = self.support or (centre, 1.3 * half)
        return [
            replace(self, maps=np.pad(self.maps, ((0, 0), (0, more))), support=support)
            for more in (1, 2)
            if self.maps.shape[1] + more <= cells / 2
        ]

    def adapted(self, level: Level, residual: Floats) -> "LineFrame":
        """Halve the segments on which more nodes would take a real share off the residual."""
        ends = np.append(self.nodes, self.nodes[0] + 1) if self.is_periodic else self.nodes
        lengths = np.diff(ends)
        thirds = (ends[:-1, None] + lengths[:, None] * np.arange(3) / 3).ravel()
        probe = self._on(thirds if self.is_periodic else np.append(thirds, ends[-1]))
        sums, masses = probe.pulled_back(level, np.concatenate([residual, residual**2], 1))
        sums, squares = np.split(sums, 2, 2)
        gains = (np.tensordot(self.amplitudes.T, sums, 1) ** 2).sum(-1)
        gains = (gains / (0.67 * self.amplitudes.T**2 @ masses + 1e-3)).sum(0)
        scatter = squares.sum((0, 2)) / (masses.sum(0) + 1e-3)
        gains = np.maximum(gains - 5 * len(self.templates) * scatter, 0)
        gains = gains[: len(thirds)].reshape(-1, 3)[:, 1:].sum(1)
        # Inside one cell new nodes show almost no gain until the maps have moved to suit them.
        rises = np.linalg.norm(self.differences() @ self.templates[0], axis=1)
        nearby = scatter[1 : len(thirds) : 3]
        is_jump = (rises > 0.2 * np.abs(self.templates[0]).max()) & (
            lengths < 2 * level.grid.spacing
        )
        gains += is_jump * (nearby - (level.noise**2).sum() * 2).clip(0) * len(residual)

        excess = (residual**2).sum() - len(residual) * level.noise_energy
        least = max(1e-3 * excess, 3e-12 * (level.norms**2).sum())
        is_sharp = level.is_finest and level.grid.edges is not None
        shortest = np.diff(level.grid.bounds()).min() / (32 if is_sharp else 3)
        wanted = np.flatnonzero((gains > least) & (lengths > 2 * shortest))
        room = min(_MOST_NODES, _MOST_UNKNOWNS // len(self.templates)) - len(self.nodes)
        wanted = wanted[np.argsort(-gains[wanted])][: max(room, 0)]
        return self._on(np.sort(np.append(self.nodes, ends[wanted] + lengths[wanted] / 2)))

    def _on(self, nodes: Floats) -> "LineFrame":
        period = 1 if self.is_periodic else None
        templates = np.apply_along_axis(
            lambda values: np.interp(nodes, self.nodes, values, period=period), 1, self.templates
        )
        return replace(self, nodes=nodes, templates=templates)

    def _varying(self) -> tuple[float, float]:
        """The centre and half-length of the interval that holds the template's real slopes."""
        ends = np.append(self.nodes, self.nodes[0] + 1) if self.is_periodic else self.nodes
        sizes = np.sqrt((self.amplitudes**2).mean(0))
        columns = (self.templates * sizes[:, None, None]).swapaxes(0, 1)
        rises = np.linalg.norm(self.differences() @ columns.reshape(len(self.nodes), -1), axis=1)
        weights = rises**2 / (rises + 0.5 * rises.sum() * np.diff(ends) + 1e-300) + 1e-300
        middles = (ends[1:] + ends[:-1]) / 2
        if self.is_periodic:
            mean = np.angle(weights @ np.exp(2j * np.pi * middles)) / (2 * np.pi)
            middles = mean + (middles - mean + 0.5) % 1 - 0.5
        order = np.argsort(middles)
        running = np.cumsum(weights[order])
        low, high = np.interp([0.003, 0.997], running / running[-1], middles[order])
        return float(low + high) / 2, float(high - low) / 2 + 1e-9
