"""Count the linear pieces of a network along a line."""

import math

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats, real_array
from netwright.errors import InputError, UnreachableError
from netwright.network.network import Network, check_network
from netwright.verify.line.chain import Chain, along, slopes_of
from netwright.verify.line.sweep import BATCH, Segments, advance, sweep

MAX_WORK = 2**26  # segments times units, summed over the layers
_QUICK_WORK = 2**18  # past this, a forecast is worth its cost


def count_pieces(
    network: Network, start: ArrayLike | None = None, end: ArrayLike | None = None
) -> int:
    """The exact number of maximal linear pieces on the segment from `start` to `end`.

    The network is the real function of its stored weights, and a piece ends wherever any output
    changes slope. Without the two points, a network of one input is counted on the whole line.

    Raises
    ------
    InputError
        If an activation is not piecewise linear, or the points do not fit the network.
    UnreachableError
        If the segments that reach each layer, times its units, sum to more than `MAX_WORK`, or
        a sample of them forecasts twice that. A sawtooth of 24 levels is within the limit.
    """
    check_network(network)
    slopes_of(network)
    origin, target, lo, hi = _line(network, start, end)
    if lo == hi:
        return 1
    chain = along(network, origin, target, range(len(network.outputs)))
    pieces, work, slopes = 0, 0, None
    for batch, final in sweep(chain, lo, hi):
        before, work = work, work + batch.lines[0].size
        if work > MAX_WORK or (before <= _QUICK_WORK < work and _is_hopeless(chain, lo, hi)):
            raise UnreachableError(
                f"the pieces are too many to count: the limit is {MAX_WORK:,} for the segments "
                f"that reach each layer times its units, in all; take a shorter segment"
            )
        if final:
            pieces += len(batch) - (batch.lines[0, 0].tolist() == slopes)
            slopes = batch.lines[0, -1].tolist()
    return pieces


def most_pieces(network: Network) -> int:
    """Π(n + 1) over the layers, with n units that have a kink: no line has more pieces."""
    return math.prod(int(np.count_nonzero(slopes != 1)) + 1 for slopes in slopes_of(network))


def line_ends(network: Network, start: ArrayLike, end: ArrayLike) -> tuple[Floats, Floats]:
    """Check two points, and give them in float64."""
    first, second = (np.atleast_1d(real_array(p, "an end of the line")) for p in (start, end))
    for point in (first, second):
        if point.shape != (len(network.inputs),):
            raise InputError(
                f"each end of the line needs one number for each input, {len(network.inputs):,} in "
                f"all, but one has {point.size if point.ndim == 1 else point.shape}"
            )
        if not np.isfinite(point).all():
            raise InputError("the ends of the line must be finite")
    return first.astype(np.float64), second.astype(np.float64)


def _line(
    network: Network, start: ArrayLike | None, end: ArrayLike | None
) -> tuple[Floats, Floats, float, float]:
    """The points at t = 0 and t = 1, and the range of t."""
    if start is None and end is None and len(network.inputs) == 1:
        return np.zeros(1), np.ones(1), -math.inf, math.inf
    if start is None or end is None:
        raise InputError("pieces are counted along a line; give both its start and its end")
    origin, target = line_ends(network, start, end)
    moves = origin != target
    if moves.sum() != 1:
        return origin, target, 0.0, float(moves.any())
    lo, hi = sorted([origin[moves].item(), target[moves].item()])
    # With the input itself as t, the digits of the ends stay out of every unit's line.
    return np.where(moves, 0.0, origin), np.where(moves, 1.0, origin), lo, hi


def _is_hopeless(chain: Chain, lo: float, hi: float) -> bool:
    """Forecast the work by following a random few of the segments in each layer. A heuristic."""
    random = np.random.default_rng(0)
    work, stack = 0.0, [(Segments.between(lo, hi), 0, 1.0)]
    while stack:
        segments, depth, share = stack.pop()
        for batch in advance(segments, chain.steps[depth]):
            work += share * batch.lines[0].size
            if work > 2 * MAX_WORK:
                return True
            if depth + 1 < len(chain.steps):
                following = chain.steps[depth + 1]
                growth = (len(following.kinked) + 1) * (len(following.bias) + 1)
                size = min(len(batch), 256, BATCH // growth + 1)
                chosen = np.sort(random.choice(len(batch), size, replace=False))
                stack.append((batch[chosen], depth + 1, share * len(batch) / size))
    return False
