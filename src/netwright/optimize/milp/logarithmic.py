"""A shallow network of one input, with ⌈log₂ pieces⌉ binaries.

The point is a convex combination of the knots. Pieces are numbered in Gray code, so the two
beside a knot differ in one bit; each bit on which they agree must have that value for the knot
to carry weight. Any setting of the bits then leaves at most the two ends of one piece.
"""

import numpy as np
from scipy import sparse

from netwright.arrays import Floats
from netwright.network.network import Layer
from netwright.optimize.milp.program import Affine, Builder


def interpolate(builder: Builder, share: Affine, knots: Floats, values: Floats) -> Affine:
    """The polyline through `values` (knots, outputs), at `share`; `knots` run from 0 to 1."""
    weights = Affine.of(builder.columns("knot", np.arange(len(knots))))
    builder.equate(weights.mapped(np.ones((1, len(knots))), -1))
    builder.equate(share + weights.mapped(-knots[None]))
    pieces = np.arange(len(knots) - 1)
    places = np.arange(int(pieces[-1]).bit_length())
    bits = builder.columns("bit", places, binary=True)
    codes = np.pad(pieces ^ (pieces >> 1), 1, mode="edge") >> places[:, None] & 1
    beside = codes[:, :-1] + codes[:, 1:]
    builder.limit(weights.mapped(sparse.csr_array(beside == 2)) + Affine.of(bits, -1))
    builder.limit(weights.mapped(sparse.csr_array(beside == 0)) + Affine.of(bits, 1, -1))
    least = values.min(axis=0)
    return weights.mapped((values - least).T, least)


def polyline(hidden: Layer, last: Layer, lo: float, hi: float) -> tuple[Floats, Floats]:
    """The knots as shares of [lo, hi], and there what enters `last`'s activations."""
    weight, bias = hidden.weight[:, 0].astype(np.longdouble), hidden.bias.astype(np.longdouble)
    start, end = weight * lo + bias, weight * hi + bias
    outer, slopes = last.weight.T.astype(np.longdouble), hidden.slopes
    gains = np.where(np.where(start == 0, end, start) > 0, 1, slopes)
    turns = (abs(end - start) * (1 - slopes))[:, None] * outer
    units = np.flatnonzero((np.sign(start) * np.sign(end) < 0) & turns.any(axis=1))
    crossings = (start[units] / (start - end)[units]).astype(float)
    knots, place = np.unique(np.concatenate([[0.0, 1.0], crossings]), return_inverse=True)
    changes = np.zeros((len(knots), outer.shape[1]), np.longdouble)
    changes[0] = (gains * (end - start)) @ outer
    np.add.at(changes, place[2:], turns[units])
    rises = np.cumsum(changes, axis=0)[:-1] * np.diff(knots)[:, None]
    first = (gains * start) @ outer + last.bias
    return knots, np.cumsum(np.vstack([first, rises]), axis=0).astype(float)


def swing(knots: Floats, values: Floats, step: float) -> Floats:
    """The most that each output moves between a knot and a share `step` away from it."""
    near = knots + np.array([[-step], [step]])
    return np.array([abs(np.interp(near, knots, each) - each).max() for each in values.T])
