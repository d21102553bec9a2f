"""A frame while it is being fitted: free maps and amplitudes for each snapshot, and templates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from netwright.arrays import Floats, Ints
from netwright.rom.fitting.problem import Level
from netwright.rom.parts.base import Part
from netwright.rom.parts.grid import Grid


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
    def part(self) -> Part:
        """What draws the snapshots from `coefficients`."""

    @abstractmethod
    def stencil(self, rows: slice, grid: Grid) -> csr_array:
        """From a template's nodes to these snapshots' values: (snapshots × size, nodes)."""

    @abstractmethod
    def differences(self) -> csr_array:
        """From a template's nodes to the differences that measure its roughness."""

    @abstractmethod
    def plausible(self) -> Floats:
        """How far each term of a map can be expected to vary."""

    @abstractmethod
    def raised(self, level: Level) -> list[Self]:
        """The same frame with maps of the next degrees, if the grid can tell them apart."""

    @abstractmethod
    def adapted(self, level: Level, residual: Floats) -> Self:
        """The frame with nodes that suit `level`. Its templates must then be solved for."""

    def pulled_back(self, level: Level, values: Floats) -> tuple[Floats, Floats]:
        """Each snapshot of `values` summed onto the nodes (n, nodes, fields), and their masses."""
        sums, masses, nodes = [], [], self.templates.shape[1]
        for rows in replace(level, u=values).chunks():
            stencil, chunk = self.stencil(rows, level.grid), values[rows]
            owners = np.repeat(np.arange(len(chunk)), np.diff(stencil.indptr[:: level.grid.size]))
            shape = (stencil.shape[0], len(chunk) * nodes)
            apart = csr_array(
                (stencil.data, stencil.indices + owners * nodes, stencil.indptr), shape
            )
            flat = chunk.swapaxes(1, 2).reshape(shape[0], -1)
            pulled = apart.T @ np.column_stack([flat, np.ones(shape[0])])
            sums.append(pulled[:, :-1].reshape(len(chunk), nodes, -1))
            masses.append(np.abs(pulled[:, -1]).reshape(len(chunk), nodes))
        return np.concatenate(sums), np.concatenate(masses)


def residual_of(frames: list[Frame], level: Level, rows: slice | Ints = slice(None)) -> Floats:
    residual = level.u[rows].copy()
    for frame in frames:
        residual -= frame.part().draw(frame.coefficients[rows], level.grid)
    return residual


def energies_of(residual: Floats) -> Floats:
    return np.asarray(np.einsum("nfx,nfx->n", residual, residual))
