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
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.lower.kinks import NOISE
from netwright.compiler.lower.result import Line, LowerBound, Norm, least_count
from netwright.compiler.lower.target import Target, box_arrays, cost
from netwright.formula.box import Box
from netwright.formula.evaluate import evaluate, sample_step
from netwright.formula.expr import Expr
from netwright.rigor.interval import Interval
from netwright.rigor.jet import Jet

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

    return least_count(lambda pieces: not misses(pieces))


# Fill the box with tubes of parallel lines, and prove the curvature along each.
#
# Everything here is in the unit cube's coordinates u, where the box has measure 1. Lines run along
# an axis or along a diagonal of two axes: where the Hessian is not zero, one of those bends.

_POINTS = 128
_STEP = 2.0**-12
_WORK = 1e8  # points times cost


@dataclass(frozen=True)
class Direction:
    """Coordinate `lead` rises at rate 1 and, unless `sign` is 0, `other` at rate `sign`."""

    lead: int
    other: int = -1
    sign: int = 0

    def line(self, box: Box) -> Line:
        """One of the longest lines."""
        _, lo, hi = box_arrays(box)
        start, end = lo.copy(), lo.copy()
        end[self.lead] = hi[self.lead]
        if self.sign:
            (end if self.sign > 0 else start)[self.other] = hi[self.other]
        return tuple(start.tolist()), tuple(end.tolist())


def directions(roots: Sequence[Expr], box: Box) -> list[tuple[int, Direction]]:
    """Outputs with directions, in the order of their sampled curvature."""
    variables, lo, hi = box_arrays(box)
    names = frozenset().union(*(root.variables for root in roots))
    used = [i for i, name in enumerate(box) if name in names]
    random = np.random.default_rng(0)
    options = [Direction(i) for i in used]
    options += [Direction(i, j, sign) for i, j in combinations(used[:64], 2) for sign in (1, -1)]
    count = max(int(_WORK / (3 * _POINTS * (cost(roots) + 20 * len(used)))), 4)
    if len(options) > count:
        options = [options[k] for k in random.choice(len(options), count, replace=False)]
    rates = np.zeros((len(box), len(options), 1, 1))
    for k, option in enumerate(options):
        rates[option.other, k], rates[option.lead, k] = option.sign, 1
    points = {}
    for i in used:
        u = random.uniform(_STEP, 1 - _STEP, _POINTS) + rates[i] * _STEP * np.c_[[-1, 0, 1]]
        points[variables[i]] = lo[i] * (1 - u) + hi[i] * u
    lengths = np.array([0.75 if option.sign else 1.0 for option in options])  # of typical lines
    scored = []
    for output, values in enumerate(evaluate(roots, points, sample_step)):
        before, here, after = np.moveaxis(np.broadcast_to(values, (len(options), 3, _POINTS)), 1, 0)
        bends = np.nan_to_num(abs(before - 2 * here + after) - NOISE * abs(here), posinf=0.0)
        scores = np.sqrt(np.maximum(bends, 0.0)).mean(axis=1) * lengths
        scored += [(s, output, o) for s, o in zip(scores.tolist(), options, strict=True) if s > 0]
    return [(output, option) for _, output, option in sorted(scored, key=lambda row: -row[0])]


def tube_curvature(
    target: Target, box: Box, direction: Direction, cells: int
) -> tuple[Floats, float]:
    """Signed curvatures (tubes, steps) as in `Target.curvature`, and the measure of one tube.

    The steps cut the leading coordinate's [0, 1] evenly. On a diagonal, a line is named by
    w = u - lead, with u the other coordinate or its mirror image; that shear keeps volumes. Cells
    that are not wholly inside the box get 0. Every cut is a multiple of a power of two, so exact.
    """
    variables, lo, hi = box_arrays(box)
    names = frozenset().union(*(node.variables for node in target.nodes))
    across = [direction.other] * abs(direction.sign)
    across += [
        i for i, name in enumerate(box) if name in names and i not in (*across, direction.lead)
    ]
    axes = [*across, direction.lead]
    # The halvings go first to the directions of the lines, and then round all the coordinates.
    order = [direction.lead] * 3 + [direction.other] * 3 * abs(direction.sign)
    order += [direction.lead, *across] * cells.bit_length()
    halvings = order[: cells.bit_length() - 1]
    index = np.arange(1 << len(halvings))
    steps, shares = 1 << halvings.count(direction.lead), {}
    for i in reversed(axes):
        parts = 1 << halvings.count(i)
        index, place = np.divmod(index, parts)
        shares[i] = Interval(place / parts, (place + 1) / parts)
    rates, inside = {direction.lead: 1}, np.ones(len(index), bool)
    measure = steps / len(index)
    if direction.sign:
        u = shares[direction.other] * 2 - 1 + shares[direction.lead]
        inside, u = (u.lo >= 0) & (u.hi <= 1), u.clip(0.0, 1.0)
        shares[direction.other] = u if direction.sign > 0 else 1 - u
        rates[direction.other], measure = direction.sign, 2 * measure
    given = {}
    for i in axes:
        width = Interval(hi[i]) - Interval(lo[i])
        terms = [(shares[i] * width + Interval(lo[i])).clip(lo[i], hi[i])]
        given[variables[i]] = Jet([*terms, width * rates[i]] if i in rates else terms, 2)
    curvature, _ = target.curvature(given)
    return np.where(inside, curvature, 0.0).reshape(-1, steps), measure
