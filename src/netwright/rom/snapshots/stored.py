"""The fields of a large set of snapshots, left where they are stored."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rom.snapshots.lazy import Lazy, as_lazy


@dataclass(frozen=True)
class Piece:
    """Some snapshots of one field, on some cells of the flat grid."""

    rows: Ints
    field: int
    cells: Ints
    values: Floats  # (rows, cells); NaN where masked
    imaginary: float  # the largest imaginary part, which `values` lacks

    @property
    def span(self) -> slice | Ints:
        """`cells`, as a slice if they are consecutive."""
        first, last = self.cells[[0, -1]]
        is_run = last - first + 1 == len(self.cells) and (np.diff(self.cells) == 1).all()
        return slice(first, last + 1) if is_run else self.cells


@dataclass(frozen=True)
class Stored:
    """Stands for an array (n, fields, *grid) whose values have been neither read nor checked."""

    arrays: dict[str, Lazy]  # each (stored rows, fields, cells), with the fields side by side
    grid: tuple[int, ...]
    cells: Ints | None  # where each stored cell lies on the flat grid, unless they are in order
    rows: Ints  # the stored row of each snapshot
    repeats: tuple[Ints, Ints] | None = None  # rows left out, and those that they must equal

    @staticmethod
    def of(u: Floats) -> "Stored":
        flat = as_lazy(u.reshape(*u.shape[:2], -1))
        return Stored({"u": flat}, u.shape[2:], None, np.arange(len(u)))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), sum(array.shape[1] for array in self.arrays.values()), *self.grid

    @property
    def stored_rows(self) -> int:
        return next(iter(self.arrays.values())).shape[0]

    def pieces(self, wanted: Ints) -> Iterator[Piece]:
        """The distinct stored rows `wanted`, in the order of storage. `rows` count among them."""
        places, offset = np.full(self.stored_rows, -1), 0
        places[wanted] = np.arange(len(wanted))
        for array in self.arrays.values():
            for (rows, fields, cells), block in array.parts(places >= 0):
                kept = np.flatnonzero(places[rows] >= 0)
                cells = cells if self.cells is None else self.cells[cells]
                for k, field in enumerate(fields if len(kept) else ()):
                    values = block[:, k] if len(kept) == len(rows) else block[kept, k]
                    yield Piece(places[rows[kept]], int(offset + field), cells, *_split(values))
            offset += array.shape[1]


def _split(values: Any) -> tuple[Floats, float]:
    imaginary = float(np.abs(values.imag).max()) if np.iscomplexobj(values) else 0.0
    real = np.ma.filled(values.real.astype(np.float64, copy=False), np.nan)
    return (
        real if np.isfinite(imaginary) else np.where(np.isfinite(values), real, np.nan)
    ), imaginary
