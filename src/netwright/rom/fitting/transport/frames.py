"""Frames while they are being fitted: free maps and amplitudes for each snapshot, and templates.

On a line, the template is a polyline on adaptive nodes and the map is a short series. In a plane,
the template is a spline in a window and the inverse map is a polynomial.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.linalg import block_diag

from netwright.arrays import Floats, Ints
from netwright.rom.fitting.moving_mesh import MovingMesh, hat_matrix, layout
from netwright.rom.fitting.parts import AffinePart
from netwright.rom.fitting.problem import Level
from netwright.rom.fitting.transport.stencils import LineStencil, PlaneStencil, Stencil
from netwright.rom.fitting.warped_spline import POSE, Chart, WarpedSpline, exponents
from netwright.rom.grid import Grid, Space

_MOST_NODES = 500
_MOST_LINE_UNKNOWNS = 1000  # nodes times modes
_WIDEST_ARC = 0.7  # of a circle; a template that varies on more of it gets a Fourier series

_PLANE_UNKNOWNS = 1700  # of all templates together, until finer ones are seen to pay
_MOST_BANDED = 26_000  # unknowns of a frame on its own, whose normal equations are banded
_MOST_DENSE = 2600  # of several frames together
_MOST_OVERSAMPLING = 2.0  # nodes to a cell of the finest grid: snapshots sample between each other
_GHOSTS = 0.3
_MOST_DEGREE = 6


@dataclass(frozen=True)
class Frame(ABC):
    """Snapshot i gets Σ over modes of amplitudes[i, m] × templates[m], moved by maps[i]."""

    maps: Floats  # (n, terms); a higher degree appends terms
    amplitudes: Floats  # (n, modes)
    templates: Floats  # (modes, nodes, fields)

    @property
    def coefficients(self) -> Floats:
        return np.hstack([self.maps, self.amplitudes])

    def with_coefficients(self, coefficients: Floats) -> Self:
        maps, amplitudes = np.split(coefficients, [self.maps.shape[1]], 1)
        return replace(self, maps=maps, amplitudes=amplitudes)

    @abstractmethod
    def part(self) -> AffinePart:
        """What gives the snapshots from `coefficients`."""

    @abstractmethod
    def stencil(self, rows: slice, grid: Space) -> Stencil:
        """From a template's nodes to these snapshots' values."""

    @abstractmethod
    def neighbours(self) -> tuple[Ints, Ints]:
        """The pairs of nodes whose differences measure a template's roughness."""

    @abstractmethod
    def linearised(
        self, others: list[Self], level: Level, residual: Floats
    ) -> tuple[Floats, Floats]:
        """JᵀJ (n, k, k) and Jᵀr (n, k) in the coefficients of this frame and the `others`."""

    @abstractmethod
    def plausible(self) -> Floats:
        """How far each term of a map can be expected to vary."""

    @abstractmethod
    def raised(self, level: Level) -> list[Self]:
        """The same frame with maps of the next degrees, if the grid can tell them apart."""

    @abstractmethod
    def adapted(self, level: Level, residual: Floats) -> Self:
        """The frame with nodes that suit `level`. Its templates must then be solved for."""

    def refined(self, level: Level) -> Self | None:
        """The same with more nodes than `adapted` would give it, if it may have more."""
        return None

    @property
    def reach(self) -> int | None:
        """How far apart the numbers of two nodes can be that act on one point; None for any."""
        return None

    def pulled_back(self, level: Level, values: Floats) -> tuple[Floats, Floats]:
        """Each snapshot of `values` summed onto the nodes (n, nodes, fields), and their masses."""
        weights, pulled = level.point_weights, []
        for rows in level.chunks():
            ones = np.ones_like(values[rows, :1])
            stencil = self.stencil(rows, level.grid)
            pulled.append(stencil.transposed(np.concatenate([values[rows], ones], 1) * weights))
        both = np.concatenate(pulled)
        return both[..., :-1], np.abs(both[..., -1])


def residual_of(frames: list[Frame], level: Level, rows: slice | Ints = slice(None)) -> Floats:
    residual = level.u[rows].copy()
    for frame in frames:
        residual -= frame.part().evaluate(frame.coefficients[rows], level.grid)
    return residual


def energies_of(residual: Floats, level: Level) -> Floats:
    return np.asarray(level.energies(residual).sum(1))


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

    def part(self) -> MovingMesh:
        terms, (modes, nodes, fields) = self.maps.shape[1], self.templates.shape
        places = np.vstack([self.nodes, self.basis(), np.zeros((modes, nodes))])
        values = np.concatenate(
            [np.zeros((1 + terms, fields, nodes)), self.templates.swapaxes(1, 2)]
        )
        return MovingMesh(places, values)

    def stencil(self, rows: slice, grid: Space) -> LineStencil:
        places = self.nodes + self.maps[rows] @ self.basis()
        return LineStencil(*hat_matrix(places, *layout(grid)), len(self.nodes))

    def neighbours(self) -> tuple[Ints, Ints]:
        left = np.arange(len(self.nodes) - 1 + self.is_periodic)
        return left, (left + 1) % len(self.nodes)

    def linearised(
        self, others: list["LineFrame"], level: Level, residual: Floats
    ) -> tuple[Floats, Floats]:
        pairs = [(frame.part(), frame.coefficients) for frame in (self, *others)]
        hessians, gradients = [], []
        for rows in level.chunks():
            blocks = [part.differentiate(values[rows], level.grid) for part, values in pairs]
            jacobian = np.concatenate(blocks, -1) if others else blocks[0]
            weighted = jacobian if level.weights is None else jacobian * level.weights[:, None]
            shape = len(jacobian), -1, jacobian.shape[-1]
            jacobian, weighted = jacobian.reshape(shape), weighted.reshape(shape)
            hessians.append(weighted.swapaxes(1, 2) @ jacobian)
            gradients.append((residual[rows].reshape(len(jacobian), 1, -1) @ weighted)[:, 0])
        return np.concatenate(hessians), np.concatenate(gradients)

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
        rises = self._rises(self.templates[0])
        nearby = scatter[1 : len(thirds) : 3]
        is_jump = (rises > 0.2 * np.abs(self.templates[0]).max()) & (
            lengths < 2 * level.grid.spacing
        )
        gains += is_jump * (nearby - (level.noise**2).sum() * 2).clip(0) * len(residual)

        excess = level.energies(residual).sum() - len(residual) * level.noise_energy
        least = max(1e-3 * excess, 3e-12 * (level.norms**2).sum())
        assert isinstance(level.grid, Grid)
        is_sharp = level.is_finest and level.grid.edges is not None
        shortest = np.diff(level.grid.bounds()).min() / (32 if is_sharp else 3)
        wanted = np.flatnonzero((gains > least) & (lengths > 2 * shortest))
        room = min(_MOST_NODES, _MOST_LINE_UNKNOWNS // len(self.templates)) - len(self.nodes)
        wanted = wanted[np.argsort(-gains[wanted])][: max(room, 0)]
        return self._on(np.sort(np.append(self.nodes, ends[wanted] + lengths[wanted] / 2)))

    def _on(self, nodes: Floats) -> "LineFrame":
        period = 1 if self.is_periodic else None
        templates = np.apply_along_axis(
            lambda values: np.interp(nodes, self.nodes, values, period=period), 1, self.templates
        )
        return replace(self, nodes=nodes, templates=templates)

    def _rises(self, values: Floats) -> Floats:
        left, right = self.neighbours()
        return np.asarray(np.linalg.norm(values[right] - values[left], axis=1))

    def _varying(self) -> tuple[float, float]:
        """The centre and half-length of the interval that holds the template's real slopes."""
        ends = np.append(self.nodes, self.nodes[0] + 1) if self.is_periodic else self.nodes
        sizes = np.sqrt((self.amplitudes**2).mean(0))
        columns = (self.templates * sizes[:, None, None]).swapaxes(0, 1)
        rises = self._rises(columns.reshape(len(self.nodes), -1))
        weights = rises**2 / (rises + 0.5 * rises.sum() * np.diff(ends) + 1e-300) + 1e-300
        middles = (ends[1:] + ends[:-1]) / 2
        if self.is_periodic:
            mean = np.angle(weights @ np.exp(2j * np.pi * middles)) / (2 * np.pi)
            middles = mean + (middles - mean + 0.5) % 1 - 0.5
        order = np.argsort(middles)
        running = np.cumsum(weights[order])
        low, high = np.interp([0.003, 0.997], running / running[-1], middles[order])
        return float(low + high) / 2, float(high - low) / 2 + 1e-9


@dataclass(frozen=True)
class PlaneFrame(Frame):
    """A map is (centre, angle, symmetric linear part less the identity, higher terms)."""

    chart: Chart
    shape: tuple[int, ...]  # of a template
    company: int  # how many frames share the unknowns, with this one
    refinement: float = 1.0  # of the nodes on each axis

    @staticmethod
    def start(maps: Floats, level: Level, scale: float, company: int = 1) -> "PlaneFrame":
        chart = Chart(scale, 1, np.array([[-1.0, 1.0]] * 2))
        amplitudes, templates = np.ones((len(maps), 1)), np.zeros((1, 0, 0))
        return PlaneFrame(maps, amplitudes, templates, chart, (), company)._in(chart.window, level)

    def part(self) -> WarpedSpline:
        terms, (modes, _, fields) = self.maps.shape[1], self.templates.shape
        amplitudes = np.vstack([np.zeros((1 + terms, modes)), np.eye(modes)])
        templates = np.moveaxis(self.templates, 0, -1).reshape(*self.shape, fields, modes)
        return WarpedSpline(
            np.pad(self._lift(), ((0, modes), (0, 0))), amplitudes, templates, self.chart
        )

    def stencil(self, rows: slice, grid: Space) -> PlaneStencil:
        lift = self._lift()
        views = [self.chart.view(pose, grid) for pose in lift[0] + self.maps[rows] @ lift[1:]]
        return PlaneStencil(views, self.chart.window, self.shape)

    def neighbours(self) -> tuple[Ints, Ints]:
        nodes = np.arange(self.templates.shape[1]).reshape(self.shape)
        return np.append(nodes[:-1], nodes[:, :-1]), np.append(nodes[1:], nodes[:, 1:])

    @property
    def reach(self) -> int:
        return 3 * self.shape[1] + 3

    def linearised(
        self, others: list["PlaneFrame"], level: Level, residual: Floats
    ) -> tuple[Floats, Floats]:
        """Only the points inside a frame count, which are often few."""
        frames = [self, *others]
        parts = [frame.part() for frame in frames]
        derivatives = [
            part.local_derivatives(frame.coefficients, level.grid)
            for part, frame in zip(parts, frames, strict=True)
        ]
        hessians, gradients = [], []
        for misses, *blocks in zip(residual, *derivatives, strict=True):
            rows, columns = _joined(blocks, level.grid.size) if others else blocks[0]
            misses = misses.take(rows, 1)
            if level.weights is not None:
                roots = np.sqrt(level.weights[rows])
                columns *= roots
                misses *= roots
            columns = columns.reshape(len(columns), misses.size)
            hessians.append(columns @ columns.T)
            gradients.append(columns @ misses.ravel())
        rates = block_diag(*(part.rates for part in parts))
        return rates.T @ np.array(hessians) @ rates, np.array(gradients) @ rates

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
        energy = level.energies(residual).sum()
        floor = max(2e-4 * sizes.max(), 0.5 * np.sqrt(energy / residual.size))
        if self.company > 1:  # each template holds ghosts of the others, as large as the error
            floor = max(floor, _GHOSTS * sizes.max() * np.sqrt(energy / (level.norms**2).sum()))
        window = []
        for k, nodes in enumerate(self.chart.nodes(self.shape)):
            seen = nodes[sizes.max(1 - k) >= min(floor, sizes.max())]
            window.append([seen[0] - (nodes[1] - nodes[0]), seen[-1] + (nodes[1] - nodes[0])])
        return self._in(np.clip(window, -1.2, 1.2), level)

    def refined(self, level: Level) -> "PlaneFrame | None":
        finer = replace(self, refinement=self.refinement * np.sqrt(2))._in(self.chart.window, level)
        return finer if finer.templates.size > 1.3 * self.templates.size else None

    def _in(self, window: Floats, level: Level) -> "PlaneFrame":
        counts = np.ptp(window, axis=1) * self.chart.scale / level.grid.spacing + 3
        modes = self.amplitudes.shape[1]
        unknowns = counts.prod() * modes * self.company
        most = _MOST_BANDED / np.sqrt(modes) if self.company == 1 else _MOST_DENSE
        counts *= min(
            self.refinement * min(np.sqrt(_PLANE_UNKNOWNS / unknowns), 1),
            np.sqrt(most / unknowns),
            _MOST_OVERSAMPLING if level.is_finest else 1,
        )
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


def _joined(blocks: list[tuple[Ints, Floats]], size: int) -> tuple[Ints, Floats]:
    """Several frames' points and derivatives, on the points that any of them has."""
    is_seen = np.zeros(size, bool)
    for rows, _ in blocks:
        is_seen[rows] = True
    places, seen = is_seen.cumsum() - 1, np.flatnonzero(is_seen)
    starts = np.cumsum([0, *(len(columns) for _, columns in blocks)])
    joined = np.zeros((starts[-1], blocks[0][1].shape[1], len(seen)))
    for start, (rows, columns) in zip(starts, blocks, strict=False):
        joined[start : start + len(columns), :, places[rows]] = columns
    return seen, joined
