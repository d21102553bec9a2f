"""Collect the rows of a relaxation, and scale them so that no rounding cuts off a point."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from netwright.arrays import Bools, Floats, Ints
from netwright.optimize.milp.program import NEGLIGIBLE, Program, Sparse
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import EPSILON, quiet, round_up

CONSTANT = -1  # the column whose value is 1
RESIDUAL = 1e-11  # by which a point may miss a scaled equation; solvers allow 1e-9 at the least
WIDEST = 2.0**20  # range of a scaled column
_STEEPEST = 2.0**10  # coefficient of a scaled row
_FAINTEST = 2.0**-12  # coefficient of a scaled column whose range is over 1
_ROUNDINGS = 8  # that a coefficient may have been through before it comes here, and in the shift

Form: TypeAlias = list[tuple[int, float]]  # columns with coefficients; a column may come twice


def times(form: Form, factor: float) -> Form:
    return [(column, factor * weight) for column, weight in form]


def combined(forms: Iterable[Form], factors: Iterable[float]) -> Form:
    return [(k, f * w) for form, f in zip(forms, factors, strict=True) for k, w in form]


@dataclass(frozen=True)
class Scaled:
    """A program in the columns u, which stand for the values `origins + units * u`."""

    program: Program
    origins: Floats
    units: Floats

    def values(self, columns: ArrayLike) -> Floats:
        values: Floats = self.origins + self.units * np.asarray(columns, float)
        return values


class Rows:
    """A linear model that grows. Its first columns have the given bounds."""

    def __init__(self, bounds: Interval, integer: Bools) -> None:
        self.lo: list[float] = bounds.lo.tolist()
        self.hi: list[float] = bounds.hi.tolist()
        self.integer: list[bool] = integer.tolist()
        self._entries: Form = []
        self._lengths: list[int] = []
        self._sides: list[tuple[float, float]] = []

    @property
    def coefficients(self) -> int:
        return len(self._entries)

    def columns(
        self, count: int, lo: float = 0.0, hi: float = 1.0, *, integer: bool = False
    ) -> range:
        start = len(self.lo)
        self.lo += [lo] * count
        self.hi += [hi] * count
        self.integer += [integer] * count
        return range(start, start + count)

    def add(self, form: Form, lo: float = -np.inf, hi: float = np.inf) -> None:
        """lo ≤ form ≤ hi, which is true of coefficients within a few roundings of these."""
        self._entries += form
        self._lengths.append(len(form))
        self._sides.append((lo, hi))

    def equate(self, form: Form, value: float = 0.0) -> None:
        self.add(form, value, value)

    def add_matrix(self, matrix: Sparse, sides: Floats, columns: ArrayLike) -> None:
        """The rows of a matrix whose column k is `columns[k]` here."""
        places = np.asarray(columns)[matrix.indices]
        self._entries += zip(places.tolist(), matrix.data.tolist(), strict=True)
        self._lengths += np.diff(matrix.indptr).tolist()
        self._sides += map(tuple, sides.tolist())

    @quiet
    def scaled(self, public: int = 0, widest: float = WIDEST) -> Scaled:
        """The program, with the first `public` columns and all integers in their own units.

        Units are powers of two, so only the shift to the origins and the merging of entries
        round. Each row is loosened by a bound on that, and by what its negligible entries could
        add. An equation is left exact if that comes to less than `RESIDUAL`. The rounding of a
        coefficient of an unbounded column is the one thing that cannot be made up for.
        """
        lo, hi = np.array([*self.lo, 1.0]), np.array([*self.hi, 1.0])
        integer = np.array([*self.integer, False])
        is_free = ~integer & (np.arange(len(lo)) >= public) & np.isfinite(hi - lo)
        is_free[CONSTANT] = True
        origins = np.where(is_free & (np.maximum(lo, -hi) > hi - lo), lo, 0.0)

        entries = np.array(self._entries, float).reshape(-1, 2)
        rows = np.repeat(np.arange(count := len(self._lengths)), self._lengths)
        columns, weights = entries[:, 0].astype(int) % len(lo), entries[:, 1]
        units = np.where(is_free, _unit(hi - lo, widest), 1.0)
        # Presolve takes a faint coefficient for 0 however wide its column, so that is narrowed.
        strengths = abs(weights) * units[columns] * (hi > lo)[columns]
        strengths *= _row_scales(rows, strengths, count)[rows]
        faintest = np.full(len(lo), _FAINTEST)
        np.minimum.at(faintest, columns[strengths > 0], strengths[strengths > 0])
        raised = np.minimum(units * _unit(_FAINTEST / faintest, 1.0), _unit(hi - lo, 1.0))
        units = np.where(is_free, raised, 1.0)
        bounds = (Interval(lo, hi) - origins) / units

        sides = np.array(self._sides).reshape(-1, 2)
        sizes = np.where(np.isfinite(sides), abs(sides), 0.0).max(axis=1)
        sizes += np.bincount(rows, abs(weights) * _finite_sizes(lo, hi)[columns], count)
        rounding = (np.array(self._lengths) + _ROUNDINGS) * EPSILON * sizes
        sides = sides - np.bincount(rows, weights * origins[columns], count)[:, None]

        is_used = bounds.magnitude[columns] > 0
        places = rows[is_used], columns[is_used]
        merged = sparse.coo_array(((weights * units[columns])[is_used], places), (count, len(lo)))
        merged.sum_duplicates()
        scales = _row_scales(merged.row, abs(merged.data), count)
        merged.data *= scales[merged.row]
        is_small = (abs(merged.data) < NEGLIGIBLE) & (merged.data != 0)
        dropped = Interval(merged.data[is_small]) * bounds[merged.col[is_small]]
        room = np.column_stack(
            [
                np.bincount(merged.row[is_small], np.maximum(end, 0.0), count) + rounding * scales
                for end in (dropped.hi, -dropped.lo)
            ]
        )
        room = round_up(room)
        room[(sides[:, 0] == sides[:, 1]) & (room.max(axis=1) < RESIDUAL)] = 0.0
        merged.data[is_small] = 0.0
        matrix = merged.tocsr()[:, :CONSTANT]
        matrix.eliminate_zeros()
        program = Program(
            matrix=matrix,
            sides=sides * scales[:, None] + room * [-1, 1],
            bounds=np.column_stack([bounds.lo, bounds.hi])[:CONSTANT],
            integer=integer[:CONSTANT],
            names=(),
        )
        return Scaled(program, origins[:CONSTANT], units[:CONSTANT])


def _row_scales(rows: Ints, sizes: Floats, count: int) -> Floats:
    largest = np.zeros(count)
    np.maximum.at(largest, rows, sizes)
    return 1 / _unit(largest, _STEEPEST)


def _unit(sizes: Floats, most: float) -> Floats:
    """The powers of two nearest to 1 that bring `sizes` between about 1 and `most`."""
    units = np.maximum(np.minimum(sizes, 1.0), sizes / most)
    return np.where(sizes > 0, np.exp2(np.round(np.log2(np.maximum(units, 2.0**-200)))), 1.0)


def _finite_sizes(lo: Floats, hi: Floats) -> Floats:
    ends = abs(np.array([lo, hi]))
    sizes: Floats = np.where(np.isfinite(ends), ends, 1.0).max(axis=0)
    return sizes
