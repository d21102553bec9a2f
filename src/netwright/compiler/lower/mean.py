"""Bounds in L² and L¹ on the whole box, by integrating over parallel lines.

Let p be 2 or 1, and q = 2p + 1. Where |f″| >= c on a stretch of length h, any line g has
∫|f - g|^p >= c^p·h^q/K, with K = 720 or 32 and equality for a parabola. To see it, integrate f - g
against Legendre's P₂, or against the signs +, -, -, + on the quarters. Both are orthogonal to lines
and are second derivatives of a weight that is not negative.

Now take j disjoint blocks of a line, each with its own c and h. If g has M pieces, the blocks are
cut into at most M - 1 + j stretches, and by Hölder's inequality

    ∫|f - g|^p >= (Σ c^(p/q)·h)^q / (K·(M - 1 + j)^(q-1)).

For x² on [0, 1] in L² this is the sharp 1/(√180·M²). A network has at most the same M pieces on
every line, so the bounds of parallel lines add up, by Fubini's theorem, to one for the box.

References
----------
Wu (2024), Deep Neural Networks, Lemma 4; Venturi (2021), Proposition A.9.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.lower.result import LowerBound, Norm
from netwright.compiler.lower.target import Target, cost
from netwright.compiler.lower.tubes import directions, tube_curvature
from netwright.formula.box import Box
from netwright.rigor.interval import Interval

_CONSTANTS = {1: 32.0, 2: 720.0}
_ROUNDING = 1 + 2.0**-20  # covers the few thousand operations on positive floats in a bound
_RATIOS = 2.0 ** np.arange(-6, 4)  # logarithms of how much a block's density may vary
_RIVALS = 3


def mean_bounds(
    targets: Sequence[Target], box: Box, tol: float, norm: Norm
) -> Iterator[LowerBound]:
    """Bounds along the directions in which some output seems to bend the most."""
    power = 2 if norm == "l2" else 1
    for output, direction in directions([target.root for target in targets], box)[:_RIVALS]:
        target = targets[output]
        cells = int(np.clip(2e6 / cost(target.nodes), 64, 2**14))
        curvature, measure = tube_curvature(target, box, direction, cells)
        sums = _block_sums(np.sign(curvature), _density(abs(curvature), tol, power))
        yield LowerBound(_pieces(sums, measure, power), tol, norm, output, direction.line(box))


def _density(curvature: Floats, tol: float, power: int) -> Floats:
    """At most (c/tol)^(p/q), and of a size at which no later step overflows."""
    size = np.minimum((Interval(curvature) / tol).lo, 1e100)
    root = np.maximum(size, 0.0) ** (power / (2 * power + 1)) * (1 - 1e-12)
    proved = (Interval(root) ** (2 * power + 1)).hi <= (Interval(size) ** power).lo
    return np.where(proved & (root > 1e-30), root, 0.0)


def _block_sums(signs: Floats, density: Floats) -> Floats:
    """Σ density·h over the best j blocks, as (ways, tubes, j), from cells (tubes, steps).

    A block is a run of cells of one sign and similar density. Fine blocks follow the density, but
    each costs a piece, so several ways to cut them are tried.
    """
    tubes, steps = density.shape
    logs = np.log(np.maximum(density, 1e-40))
    logs -= logs.max(axis=1, keepdims=True)
    worth = np.zeros((len(_RATIOS), tubes * steps))
    for row, ratio in zip(worth, _RATIOS, strict=True):
        is_first = np.ones(density.shape, bool)
        is_first[:, 1:] = (np.diff(np.ceil(logs / ratio)) != 0) | (np.diff(signs) != 0)
        starts = np.flatnonzero(is_first)
        lengths = np.diff(starts, append=density.size) / steps
        row[starts] = np.minimum.reduceat(density.ravel(), starts) * lengths
    ranked = -np.sort(-worth.reshape(-1, tubes, steps))
    return np.cumsum(ranked[..., : max(np.count_nonzero(ranked, axis=-1).max(), 1)], axis=-1)


def _pieces(sums: Floats, measure: float, power: int) -> int:
    """One more than the most pieces that are proved to miss the tolerance."""
    spare = np.arange(sums.shape[-1], dtype=np.float64)

    def misses(pieces: int) -> bool:
        squares = np.square(sums / (float(pieces) + spare))
        errors = (sums * squares * (squares if power == 2 else 1.0)).max(axis=(0, 2))
        return bool(errors.sum() * measure > _CONSTANTS[power] * _ROUNDING)

    few, enough = 0, 1
    while misses(enough):
        few, enough = enough, 16 * enough
    while enough - few > 1:
        middle = (few + enough) // 2
        few, enough = (middle, enough) if misses(middle) else (few, middle)
    return enough
