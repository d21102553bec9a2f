"""The rows that hold a curve or a product to the piece of a range in which its argument lies."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from netwright.arrays import Floats
from netwright.optimize.models.linear import CONSTANT, WIDEST, Form, Rows, combined, times
from netwright.optimize.models.problem import Lifted
from netwright.optimize.models.tubes import SIGNS, Tube
from netwright.rigor.interval import Interval


@dataclass(frozen=True)
class Pieces:
    """A column as a convex combination of the two `breaks` at the ends of one piece.

    `lefts[k]` and `rights[k]` are the weights of the ends of piece k, and are 0 in the others.
    """

    breaks: Floats
    lefts: list[Form]
    rights: list[Form]

    @property
    def weights(self) -> list[Form]:
        """The weight of each break."""
        return [a + b for a, b in zip([[], *self.rights], [*self.lefts, []], strict=True)]


def incremental(rows: Rows, column: int, breaks: Floats) -> Pieces:
    """Each piece is filled to some amount, and a binary lets the next begin once it is full.

    Branching on such a binary cuts the range in two, which suits a few uneven pieces.
    """
    count = len(breaks) - 1
    fills, full = rows.columns(count), rows.columns(count - 1, integer=True)
    lefts = [[(z, 1.0), (fill, -1.0)] for z, fill in zip([CONSTANT, *full], fills, strict=True)]
    rights = [[(fill, 1.0), (z, -1.0)] for fill, z in zip(fills, full, strict=False)]
    for weight in (*lefts[1:], *rights):
        rows.add(weight, lo=0.0)
    return _tied(rows, column, Pieces(breaks, lefts, [*rights, [(fills[-1], 1.0)]]))


def logarithmic(rows: Rows, column: int, breaks: Floats) -> Pieces:
    """The binaries spell the piece's number in Gray code, so there are ⌈log₂ pieces⌉ of them."""
    count = len(breaks) - 1
    if count == 1:
        return incremental(rows, column, breaks)
    lefts, rights = ([[(k, 1.0)] for k in rows.columns(count)] for _ in range(2))
    chosen = [left + right for left, right in zip(lefts, rights, strict=True)]
    rows.equate(combined(chosen, [1.0] * count), 1.0)
    for place, bit in enumerate(rows.columns((count - 1).bit_length(), integer=True)):
        ones = (chosen[k] for k in range(count) if (k ^ k >> 1) >> place & 1)
        rows.equate([(bit, -1.0), *(entry for form in ones for entry in form)])
    return _tied(rows, column, Pieces(breaks, lefts, rights))


def _tied(rows: Rows, column: int, pieces: Pieces) -> Pieces:
    rows.equate([(column, -1.0), *combined(pieces.weights, pieces.breaks.tolist())])
    return pieces


def lifted_rows(lifted: Lifted, bounds: Interval) -> Rows:
    """The linear part of a model."""
    # Products of binaries are whole by their rows, and would only give a solver more to branch on.
    # Those of large integers must be scaled, which an integer column cannot be.
    is_implied = (lifted.owners >= 0) & ((bounds.hi - bounds.lo <= 1) | (bounds.magnitude > WIDEST))
    rows = Rows(bounds, lifted.integer & ~is_implied)
    rows.add_matrix(lifted.matrix, lifted.sides, np.arange(len(lifted.integer)))
    return rows


def add_curve(rows: Rows, column: int, tube: Tube, side: int, pieces: Pieces) -> None:
    """Hold a column to one side of the function's envelope on each piece.

    The breaks must be knots of the tube. Where the envelope is more than one line, a column
    takes the height above the line between the envelope's ends.
    """
    edges = np.searchsorted(tube.knots, pieces.breaks).tolist()
    edges[-1] = len(tube.knots) - 1
    own = [(column, -float(SIGNS[side]))]
    total = list(own)
    for (start, stop), *ends in zip(pairwise(edges), pieces.lefts, pieces.rights, strict=True):
        lines = tube.lines(side, start, stop)
        if len(edges) == 2:
            for line in lines.tolist():
                rows.add(own + combined(ends, line), hi=0.0)
            return
        chord = lines.max(axis=0).tolist()
        total += combined(ends, chord)
        if len(lines) > 1:
            # No line is above the chord, and their maximum is above the lowest end of any.
            depth = float((Interval(lines.max(axis=0)) - lines).hi.max(axis=1).min())
            (dip,) = rows.columns(1, -depth, 0.0)
            total.append((dip, 1.0))
            for line in lines.tolist():
                form = [(dip, -1.0), *combined(ends, line), *times(combined(ends, chord), -1.0)]
                rows.add(form, hi=0.0)
    rows.add(total, hi=0.0)


def add_mccormick(rows: Rows, x: int, y: int, w: int) -> None:
    """w = x·y lies above two planes and below two, by (x − a)(y − b) at the corners (a, b).

    They are exact if either factor is at a bound, and so for a binary.
    """
    for i, a in enumerate((rows.lo[x], rows.hi[x])):
        for j, b in enumerate((rows.lo[y], rows.hi[y])):
            if np.isfinite([a, b]).all():
                plane = [(w, 1.0), (x, -b), (y, -a), (CONSTANT, a * b)]
                rows.add(times(plane, SIGNS[i != j]), lo=0.0)


def add_grid(rows: Rows, axes: list[Pieces]) -> np.ndarray:
    """A weight for each vertex of a grid, which only the corners of the chosen cell can have."""
    shape = [len(axis.breaks) for axis in axes]
    weights = np.array(rows.columns(int(np.prod(shape)))).reshape(shape)
    for index, axis in enumerate(axes):
        for layer, total in zip(np.moveaxis(weights, index, 0), axis.weights, strict=True):
            rows.equate([*((k, -1.0) for k in layer.ravel().tolist()), *total])
    return weights


def add_product(rows: Rows, w: int, first: Pieces, second: Pieces) -> None:
    """Hold w to the convex hull of x·y on the chosen cell. It is exact on the grid's lines."""
    weights = add_grid(rows, [first, second]).ravel().tolist()
    heights = np.outer(first.breaks, second.breaks).ravel().tolist()
    rows.equate([(w, -1.0), *zip(weights, heights, strict=True)])
