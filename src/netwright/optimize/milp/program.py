"""A mixed-integer linear program, and the builder that keeps its rows well scaled."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from netwright.arrays import Bools, Floats, Ints
from netwright.rigor.roundoff import EPSILON, round_up

Sparse: TypeAlias = Any  # a SciPy CSR array

NEGLIGIBLE = 2e-9  # solvers drop coefficients up to 1e-9 as they read them
TOLERANCE = 1e-6  # the default of HiGHS and SCIP for integrality and for rows
DUAL_TOLERANCE = 1e-7  # the default of HiGHS and SCIP for reduced costs
LOOSEST = 1e-5  # the default of Gurobi and GLPK for integrality
MAX_CELLS = 2**14  # times the loosest tolerance, this is still far from one


@dataclass(frozen=True)
class Program:
    """`sides[:, 0] <= matrix @ v <= sides[:, 1]`, for columns v within `bounds` (columns, 2).

    The network's inputs are the first columns and its outputs the next. `names` are the other
    columns' names, and begin with an underscore. A column has both bounds or neither.
    """

    matrix: Sparse
    sides: Floats
    bounds: Floats
    integer: Bools
    names: tuple[str, ...]

    @property
    def binary(self) -> Bools:
        marks: Bools = self.integer & (self.bounds[:, 1] == 1)
        return marks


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

    def __neg__(self) -> "Affine":
        return Affine(-self.matrix, -self.offset)

    def __getitem__(self, rows: Ints) -> "Affine":
        return Affine(self.matrix[rows], self.offset[rows])

    def __add__(self, other: "Affine") -> "Affine":
        width = max(self.matrix.shape[1], other.matrix.shape[1])
        total = _widened(self.matrix, width) + _widened(other.matrix, width)
        return Affine(total, self.offset + other.offset)

    def mapped(self, weight: Floats | Sparse, bias: ArrayLike = 0.0) -> "Affine":
        weight = sparse.csr_array(weight, dtype=float)
        return Affine(weight @ self.matrix, weight @ self.offset + np.asarray(bias, float))

    def shifted(self, constants: ArrayLike) -> "Affine":
        return Affine(self.matrix, self.offset + np.asarray(constants, float))

    def times(self, factors: Floats) -> "Affine":
        return self.mapped(Affine.of(np.arange(len(factors)), factors).matrix[:, : len(factors)])

    def placed(self, rows: Ints, count: int) -> "Affine":
        """These values at `rows` of `count`, and zero at the others."""
        entries = np.ones(len(rows)), (rows, np.arange(len(rows)))
        return self.mapped(sparse.csr_array(entries, shape=(count, len(rows))))


@dataclass(frozen=True)
class Amounts:
    """Numbers from 0 to 1, each counted in cells so that a binary can hold it at either end.

    A row v <= b with a binary b that is accepted at 1e-6 lets v reach 1e-6, whatever its scale.
    So v is written (m + 2r)/(cells + 1), with a whole number m <= (cells - 1)·b and a remainder
    r <= b. Then m must be zero, and v stays within 1e-6 of two cells. As r spans two cells, a
    solver that rounds a bound on m the wrong way still finds every v.
    """

    cells: Floats
    whole: Affine
    rest: Affine

    @property
    def values(self) -> Affine:
        overlap = 1.0 * (self.cells > 1)  # with one cell, v is r
        return (self.whole + self.rest.times(1 + overlap)).times(1 / (self.cells + overlap))


class Builder:
    """Collects columns and rows. Columns that it makes run from 0 to their `top`.

    Each row that holds an amount to a binary is loosened by `slack`.
    `residual` is the most by which the solver lets a row be missed, if it is run with a tolerance
    as small as what is dropped here. Other solvers take loosened equations worse than exact ones.
    """

    def __init__(self, public: int, *, slack: float, residual: float = np.inf) -> None:
        self.slack = slack
        self._public, self._residual = public, residual
        self._names: list[str] = []
        self._integer: list[bool] = []
        self._tops: Floats = np.zeros(public)  # no coefficient of a public column is dropped
        self._rows: list[Sparse] = []
        self._sides: list[Floats] = []

    def columns(
        self, stem: str, numbers: Ints, *, integer: bool = False, top: ArrayLike = 1.0
    ) -> Ints:
        start = len(self._tops)
        self._names += [f"_{stem}_{number + 1}" for number in numbers]
        self._integer += [integer] * len(numbers)
        self._tops = np.append(self._tops, np.full(len(numbers), top, float))
        return np.arange(start, start + len(numbers))

    def amounts(self, stem: str, numbers: Ints, cells: Floats) -> Amounts:
        """One amount for each of `numbers`. `cells` are powers of two, up to `MAX_CELLS`."""
        rest, some = Affine.of(self.columns(stem, numbers)), np.flatnonzero(cells > 1)
        whole = self.columns(f"{stem}_cells", numbers[some], integer=True, top=cells[some] - 1)
        return Amounts(cells, Affine.of(whole).placed(some, len(numbers)), rest)

    def cap(self, amounts: Amounts, ceilings: Affine) -> None:
        """Each amount is at most `slack` of two cells above its ceiling, which is 0 or 1."""
        self.limit((amounts.rest + -ceilings).shifted(-self.slack))
        self.limit((amounts.whole + ceilings.times(1 - amounts.cells)).shifted(-self.slack))

    def fill(self, amounts: Amounts, floors: Affine) -> None:
        """Each amount is at most `slack` of two cells below its floor, which is 0 or 1."""
        self.limit((floors + -amounts.rest).shifted(-self.slack))
        self.limit((floors.times(amounts.cells - 1) + -amounts.whole).shifted(-self.slack))

    def size(self, values: Affine) -> Floats:
        """The most that the magnitudes of the terms add up to, public columns left aside."""
        total: Floats = abs(values.matrix) @ self._tops[: values.matrix.shape[1]]
        return total + abs(values.offset)

    def equate(
        self,
        values: Affine,
        size: ArrayLike = 1.0,
        *,
        first: bool = False,
        missed: Floats | None = None,
    ) -> Floats:
        """values = 0. Returns a bound on how far from zero the rows let each value be.

        A solver's residual in a row is worth `size` times as much in its value. With `first`, the
        rows go before all others. If points whose values are within `missed` of zero must stay
        feasible, a row that they could miss by more than the solver accepts is loosened.
        """
        scale = np.exp2(-np.round(np.log2(np.full(len(values.offset), size, float))))
        # A small coefficient still matters on a column that counts many cells.
        small = self._negligible(values.times(scale))
        scale = np.where(self.size(small) > TOLERANCE, scale * MAX_CELLS, scale)
        scaled = values.times(scale)
        small = self._negligible(scaled)
        matrix, side, dropped = scaled.matrix - small.matrix, -scaled.offset, self.size(small)
        room = np.zeros(len(side)) if missed is None else round_up(dropped + missed * scale)
        room = np.where(room > self._residual, round_up(room + EPSILON * abs(side)), 0.0)
        exact, loose = np.flatnonzero(room == 0), np.flatnonzero(room)
        place = 0 if first else len(self._rows)
        self._rows.insert(place, matrix[exact])
        self._sides.insert(place, np.column_stack([side, side])[exact])
        for sign in (1, -1):
            self._add_upper(sign * matrix[loose], (sign * side + room)[loose])
        rounded = EPSILON * (abs(side) + room) * (room > 0)
        loss: Floats = round_up((dropped + room + rounded) / scale)
        return loss

    def limit(self, values: Affine) -> None:
        """values <= 0, loosened by what its negligible terms could come to."""
        small = self._negligible(values)
        upper = self.size(small) - values.offset
        matrix = values.matrix - small.matrix
        needed = np.flatnonzero(np.diff(matrix.indptr))
        self._add_upper(matrix[needed], upper[needed])

    def _add_upper(self, matrix: Sparse, upper: Floats) -> None:
        self._rows.append(matrix)
        self._sides.append(np.column_stack([np.full(len(upper), -np.inf), upper]))

    def _negligible(self, values: Affine) -> Affine:
        matrix = values.matrix.copy()
        matrix.data[(abs(matrix.data) >= NEGLIGIBLE) | (matrix.indices < self._public)] = 0
        return Affine(matrix, np.zeros(len(values.offset)))

    def finish(self, public_bounds: Floats) -> Program:
        matrix = sparse.vstack([_widened(r, len(self._tops)) for r in self._rows], format="csr")
        matrix.eliminate_zeros()
        matrix.sort_indices()
        tops = self._tops[self._public :]
        return Program(
            matrix=matrix,
            sides=np.concatenate(self._sides) + 0.0,
            bounds=np.concatenate([public_bounds, np.column_stack([np.zeros(len(tops)), tops])]),
            integer=np.array([False] * self._public + self._integer),
            names=tuple(self._names),
        )


def with_zero(program: Program, large: Ints) -> Program:
    """The same program, with a column in every inequality that is zero, but not in plain sight.

    Once a row has one column left, GLPK's presolver drops it if it moves that column's bound by
    less than 1e-3 (`npp_implied_upper`). A unit near its kink is then free of its binary. The rows
    z + a + b = 0 and a + b = 0, in free columns, give z no bound that this presolver can derive,
    while the other solvers substitute all three away.

    The equations that hold the `large` columns get z too. Without it CBC's preprocessing puts such
    a column in the place of its share, with a coefficient under 1e-9. It then misses that row,
    discards the solution, and calls the program infeasible.
    """
    is_marked = np.isinf(program.sides[:, 0]) | (np.diff(program.matrix[:, large].indptr) > 0)
    ones = sparse.csr_array(np.outer(is_marked, [1.0, 0.0, 0.0]))
    own = sparse.csr_array([[1.0, 1.0, 1.0], [0.0, 1.0, 1.0]])
    return Program(
        matrix=sparse.block_array([[program.matrix, ones], [None, own]], format="csr"),
        sides=np.vstack([program.sides, np.zeros((2, 2))]),
        bounds=np.vstack([program.bounds, np.tile([-np.inf, np.inf], (3, 1))]),
        integer=np.append(program.integer, [False] * 3),
        names=(*program.names, "_zero", "_zero_a", "_zero_b"),
    )


def cells_for(lengths: Floats, longest: ArrayLike) -> Floats:
    """The least powers of two that cut `lengths` into cells no longer than `longest`."""
    cells: Floats = np.exp2(np.ceil(np.log2(np.maximum(lengths / np.asarray(longest), 1.0))))
    return cells


def whole_cells(lengths: Floats, longest: ArrayLike) -> Floats:
    """The same for an amount, whose remainder spans two cells with no count."""
    cells = cells_for(lengths, longest)
    return np.where(cells > 2, cells, 1.0)


def _widened(matrix: Sparse, width: int) -> Sparse:
    parts = matrix.data, matrix.indices, matrix.indptr
    return sparse.csr_array(parts, shape=(matrix.shape[0], width))
