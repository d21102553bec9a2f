"""Two encodings of a polyline. In both, every vertex of the linear relaxation is a knot."""

import numpy as np
from scipy import sparse

from netwright.arrays import Floats
from netwright.optimize.breakpoints import Polyline
from netwright.optimize.milp.program import NEGLIGIBLE, Affine, Builder, cells_for


def logarithmic(builder: Builder, line: Polyline, share: Affine) -> tuple[Affine, Floats]:
    """The values at a `share` of the range, with ⌈log₂ pieces⌉ binaries, and what they lose.

    The point is a convex combination of the knots. Pieces are numbered in Gray code, so the two
    beside a knot differ in one bit; each bit on which they agree must have that value for the knot
    to carry weight. Any setting of the bits then leaves at most the two ends of one piece.
    """
    knots = (line.x - line.x[0]) / (line.x[-1] - line.x[0])
    weights = Affine.of(builder.columns("knot", np.arange(len(knots))))
    builder.equate(weights.mapped(np.ones((1, len(knots))), -1))
    # Solvers would drop a knot that close to the origin, so the origin is moved off the range.
    shift = 1.0 if knots[1] < NEGLIGIBLE else 0.0
    builder.equate(share + weights.mapped(-(knots[None] + shift), shift))
    pieces = np.arange(len(knots) - 1)
    places = np.arange(int(pieces[-1]).bit_length())
    bits = builder.columns("bit", places, integer=True)
    codes = np.pad(pieces ^ (pieces >> 1), 1, mode="edge") >> places[:, None] & 1
    beside = codes[:, :-1] + codes[:, 1:]
    builder.limit(weights.mapped(sparse.csr_array(beside == 2)) + Affine.of(bits, -1))
    builder.limit(weights.mapped(sparse.csr_array(beside == 0)) + Affine.of(bits, 1, -1))
    # The weights add up to one, so of the heights that are dropped only the greatest counts.
    heights = line.y - (least := line.y.min(axis=0))
    small = heights * (heights < 2 * NEGLIGIBLE * heights.max(axis=0))
    return weights.mapped((heights - small).T, least), small.max(axis=0)


def incremental(builder: Builder, line: Polyline, cell: float) -> tuple[Affine, Affine]:
    """The point x and the values there, with a binary for each inner knot.

    Each piece is filled to some amount, and the next may begin only once it is full. The amounts
    are counted in cells no longer than `cell`, so a solver's tolerance moves x by that share of a
    cell, where the logarithmic encoding lets it move by that share of the whole range.
    """
    lengths = np.diff(line.x)
    count = len(lengths)
    filled = builder.amounts("fill", np.arange(count), cells_for(lengths, cell))
    full = Affine.of(builder.columns("full", inner := np.arange(count - 1), integer=True))
    builder.fill(filled, full.placed(inner, count))
    builder.cap(filled, full.placed(inner + 1, count).shifted(np.arange(count) == 0))
    x = filled.values.mapped(lengths[None], line.x[0])
    return x, filled.values.mapped(np.diff(line.y, axis=0).T, line.y[0])
