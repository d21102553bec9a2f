"""Two encodings of a polyline. In both, every vertex of the linear relaxation is a knot."""

import numpy as np
from scipy import sparse

from netwright.arrays import Floats
from netwright.optimize.breakpoints import Polyline
from netwright.optimize.milp.program import NEGLIGIBLE, Affine, Builder, whole_cells
from netwright.rigor.roundoff import EPSILON, round_up

_SHORT = 1e-3  # of a neighbour's length
_LEVEL = 1e-6  # of an output's range: a solver tells no smaller height from zero
_SMALL = 1e-3  # an output's range, of which a solver's tolerance is a noticeable share
_ROUNDS = 4  # each of which removes up to half of the knots in a cluster
_INTERPOLATION = 8 * EPSILON  # of the greatest height; six roundings of twice that are less


def without_slivers(line: Polyline) -> Polyline:
    """The line without the short, low pieces into which rounded weights split a kink.

    Their tiny coefficients spoil the scaling of CBC and GLPK, which then stop short of an optimum.
    Two polylines differ most at a vertex, which gives what is added to the loss.
    """
    x, y, allowed = line.x, line.y, _LEVEL * np.ptp(line.y, axis=0)
    for _ in range(_ROUNDS):
        before, after = np.diff(x)[:-1], np.diff(x)[1:]
        chords = y[:-2] + (before / (before + after))[:, None] * (y[2:] - y[:-2])
        is_short = np.minimum(before, after) < _SHORT * np.maximum(before, after)
        is_spare = is_short & np.all(abs(y[1:-1] - chords) <= allowed, axis=1)
        is_spare[1:] &= ~is_spare[:-1]
        x, y = (np.delete(each, np.flatnonzero(is_spare) + 1, axis=0) for each in (x, y))
    if len(x) == len(line.x):
        return line
    piece = np.searchsorted(x, line.x).clip(1) - 1
    shares = (line.x - x[piece]) / np.diff(x)[piece]
    missed = abs(y[piece] + shares[:, None] * np.diff(y, axis=0)[piece] - line.y).max(axis=0)
    return Polyline(x, y, round_up(line.loss + missed + _INTERPOLATION * abs(line.y).max(axis=0)))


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
    # SCIP would replace the one knot that has a height by the output, and then apply its tolerance
    # in the output's unit. So a small output is measured from below its least value.
    spans = np.ptp(line.y, axis=0)
    least = line.y.min(axis=0) - np.where(spans < _SMALL, spans, 0.0)
    # The weights add up to one, so of the heights that are dropped only the greatest counts.
    heights = line.y - least
    small = heights * (heights < 2 * NEGLIGIBLE * heights.max(axis=0))
    return weights.mapped((heights - small).T, least), small.max(axis=0)


def incremental(builder: Builder, line: Polyline, cell: float) -> tuple[Affine, Affine, Floats]:
    """The point x and the values there, with a binary for each inner knot, and what they lose.

    Each piece is filled to some amount, and the next may begin only once it is full. The amounts
    are counted in cells no longer than `cell`, so a solver's tolerance moves x by that share of a
    cell, where the logarithmic encoding lets it move by that share of the whole range.
    """
    lengths = np.diff(line.x)
    count = len(lengths)
    filled = builder.amounts("fill", np.arange(count), whole_cells(lengths, cell))
    full = Affine.of(builder.columns("full", inner := np.arange(count - 1), integer=True))
    builder.fill(filled, full.placed(inner, count))
    builder.cap(filled, full.placed(inner + 1, count).shifted(np.arange(count) == 0))
    x = filled.values.mapped(lengths[None], line.x[0])
    rises = np.diff(line.y, axis=0)
    small = rises * (abs(rises) < _LEVEL * np.ptp(line.y, axis=0) / count)
    return x, filled.values.mapped((rises - small).T, line.y[0]), round_up(abs(small).sum(axis=0))
