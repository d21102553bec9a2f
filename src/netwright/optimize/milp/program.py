"""A mixed-integer linear program, and the builder that keeps its rows well scaled."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from netwright.arrays import Bools, Floats, Ints

Sparse: TypeAlias = Any  # a SciPy CSR array

NEGLIGIBLE = 2e-9  # solvers drop coefficients up to 1e-9 as they read them


@dataclass(frozen=True)
class Program:
    """`sides[:, 0] <= matrix @ v <= sides[:, 1]`, for columns v within `bounds` (columns, 2).

    The network's inputs are the first columns and its outputs the next. `names` are the other
    columns' names, and begin with an underscore.
    """

    matrix: Sparse
    sides: Floats
    bounds: Floats
    binary: Bools
    names: tuple[str, ...]


@dataclass(frozen=True)
class Affine:
    """The values `matrix @ v + offset`, where v are the first columns of a program."""

    matrix: Sparse
    offset: Floats

    @staticmethod
    def of(columns: Ints, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> "Affine":
        count = len(columns)
        entries = np.full(count, scale, float), (np.arange(count), columns)
        shape = count, int(columns.max(initial=0)) + 1
        return Affine(sparse.csr_array(entries, shape=shape), np.full(count, offset, float))

    def __getitem__(self, rows: Ints) -> "Affine":
        return Affine(self.matrix[rows], self.offset[rows])

    def __add__(self, other: "Affine") -> "Affine":
        width = max(self.matrix.shape[1], other.matrix.shape[1])
        total = _widened(self.matrix, width) + _widened(other.matrix, width)
        return Affine(total, self.offset + other.offset)

    def mapped(self, weight: Floats | Sparse, bias: ArrayLike = 0.0) -> "Affine":
        weight = sparse.csr_array(weight, dtype=float)
        return Affine(weight @ self.matrix, weight @ self.offset + np.asarray(bias, float))

    def times(self, factors: Floats) -> "Affine":
        return self.mapped(Affine.of(np.arange(len(factors)), factors).matrix[:, : len(factors)])

    def placed(self, rows: Ints, count: int) -> "Affine":
        """These values at `rows` of `count`, and zero at the others."""
        entries = np.ones(len(rows)), (rows, np.arange(len(rows)))
        return self.mapped(sparse.csr_array(entries, shape=(count, len(rows))))


class Builder:
    """Collects columns and rows. Columns that it makes lie in [0, 1]."""

    def __init__(self, public: int) -> None:
        self._public = public
        self._names: list[str] = []
        self._binary: list[bool] = []
        self._rows: list[Sparse] = []
        self._sides: list[Floats] = []

    def columns(self, stem: str, numbers: Ints, *, binary: bool = False) -> Ints:
        start = self._public + len(self._names)
        self._names += [f"_{stem}_{number + 1}" for number in numbers]
        self._binary += [binary] * len(numbers)
        return np.arange(start, start + len(numbers))

    def equate(self, values: Affine, size: ArrayLike = 1.0) -> None:
        """values = 0. A solver's residual in a row is worth `size` times as much in its value."""
        scale = np.exp2(-np.round(np.log2(np.full(len(values.offset), size, float))))
        scaled = values.times(scale)
        self._rows.append(scaled.matrix)
        self._sides.append(np.column_stack([-scaled.offset, -scaled.offset]))

    def limit(self, values: Affine) -> None:
        """values <= 0."""
        self._rows.append(values.matrix)
        self._sides.append(np.column_stack([np.full(len(values.offset), -np.inf), -values.offset]))

    def finish(self, public_bounds: Floats) -> Program:
        own = len(self._names)
        matrix = sparse.vstack([_widened(r, self._public + own) for r in self._rows], format="csr")
        matrix.data[abs(matrix.data) < NEGLIGIBLE] = 0
        matrix.eliminate_zeros()
        matrix.sort_indices()
        return Program(
            matrix=matrix,
            sides=np.concatenate(self._sides) + 0.0,
            bounds=np.concatenate([public_bounds, np.tile([0.0, 1.0], (own, 1))]),
            binary=np.array([False] * self._public + self._binary),
            names=tuple(self._names),
        )


def _widened(matrix: Sparse, width: int) -> Sparse:
    parts = matrix.data, matrix.indices, matrix.indptr
    return sparse.csr_array(parts, shape=(matrix.shape[0], width))
