"""The largest error of a piecewise-linear network over the range of one input."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formula.box import Box
from netwright.formula.evaluate import enclose, sample
from netwright.formula.expr import Expr, variable
from netwright.network.layer import forward
from netwright.network.network import Network
from netwright.rigor.interval import Interval, float_bounds
from netwright.rigor.roundoff import quiet
from netwright.verify.line.chain import Chain, along_axis, nearest, subtract
from netwright.verify.line.formula import linear_chain
from netwright.verify.line.search import OutOfTime, Search
from netwright.verify.line.sweep import Pieces, sweep
from netwright.verify.outcome import Bracket

_GLANCE = 2**21  # samples times weights, for a first guess at the worst point


@quiet
def line_error(
    network: Network, output: int, root: Expr, box: Box, tol: float, deadline: float
) -> Bracket:
    """Bracket max |output - root| over the reals of a box that has at most one varying input.

    The network's pieces are found exactly. A piecewise-linear formula is subtracted exactly too;
    any other is bounded on each piece by Taylor's theorem, until the bracket is within 1% and
    has `tol` on one side, or rounding prevents that. If `time.monotonic()` passes `deadline`
    before every piece is bounded, `upper` is infinite.
    """
    lows, highs = np.array(list(box.values()), np.float64).T
    varies = lows < highs
    if varies.sum() > 1:
        raise InputError("pieces cover one input at a time; fix every other input to one value")
    axis = int(varies.argmax())
    x, lo, hi = variable(list(box)[axis]), float(lows[axis]), float(highs[axis])
    chain = along_axis(network, lows, axis, output)
    linear = linear_chain(root, x, max(-lo, hi))
    if linear:
        chain = subtract(chain, linear[0])

    def error_at(t: float) -> Interval:
        if not linear:
            return abs(enclose(root, {x: Interval(t)}) - chain.at(t))
        middle, radius = abs(chain.at(t)), linear[1]
        return Interval.of(max(middle - radius, Fraction(0))).hull(Interval.of(middle + radius))

    if lo == hi:
        error = error_at(lo)
        return Bracket(float(error.lo), float(error.hi), lows)
    guess = _glance(network, output, root, x, lows, highs)
    seen, where = float(error_at(guess).lo), guess
    if linear:
        seen, where, upper = _largest(chain, linear[1], lo, hi, deadline, (seen, where))
    else:
        search = Search(root, x, tol, deadline, where)
        search.note(seen, where)
        upper = _bound(search, chain, lo, hi)
        seen, where = search.seen, search.where
    if network.dtype == np.float32:
        seen, where = _in_float32(error_at, seen, where, lo, hi, tol)
    return Bracket(seen, upper, np.where(varies, where, lows))


def _glance(
    network: Network, output: int, root: Expr, x: Expr, lows: Floats, highs: Floats
) -> float:
    """The worst of a few samples in plain floats: it guides the search, and proves nothing."""
    count = min(_GLANCE // sum(layer.weight.size + 1 for layer in network.layers) + 2, 1024)
    shares = np.append(np.random.default_rng(0).random(count), [0.0, 1.0])[:, None]
    points = np.clip(lows * (1 - shares) + highs * shares, lows, highs)
    values = forward(network.layers, points)
    t = points[:, (lows < highs).argmax()]
    return float(t[np.fmax(abs(values[:, output] - sample(root, {x: t})), 0.0).argmax()])


def _bound(search: Search, chain: Chain, lo: float, hi: float) -> float:
    reached = False
    with suppress(OutOfTime):
        for batch, final in sweep(chain, lo, hi):
            search.check_time()
            if final:
                pieces = Pieces(batch, chain.scale)
                reached = bool(pieces.inner.hi[-1] == hi)
                search.take(pieces)
    return search.upper if reached else math.inf


def _largest(
    chain: Chain, doubt: Fraction, lo: float, hi: float, deadline: float, best: tuple[float, float]
) -> tuple[float, float, float]:
    """For a function within `doubt` of a chain: a size it reaches, where, and a bound on all."""
    upper = 0.0
    for batch, final in sweep(chain, lo, hi):
        if time.monotonic() > deadline:
            return *best, math.inf
        if not final:
            continue
        pieces = Pieces(batch, chain.scale)
        tops, bottoms = pieces.corners
        if (peak := float(abs(nearest(tops, bottoms)).max())) < math.inf:
            top, bottom = peak.as_integer_ratio()
            if (abs(tops) * bottom > bottoms * top).any():
                peak = math.nextafter(peak, math.inf)
        upper = max(upper, peak)

        piece = np.tile(np.flatnonzero(pieces.inner.lo <= pieces.inner.hi), (2, 1))
        if piece.size:
            ends = np.array([pieces.inner.lo[piece[0]], pieces.inner.hi[piece[0]]]).ravel()
            k = pieces.values(Interval(ends), piece.ravel()).magnitude.argmax()
            a, b = map(int, batch.lines[:, piece.ravel()[k], 0])
            seen = abs(a * Fraction(ends[k]) + b) / chain.scale - doubt
            if seen > best[0]:
                best = float_bounds(seen)[0], float(ends[k])
    return *best, float((Interval(upper) + doubt).hi)


def _in_float32(
    error_at: Callable[[float], Interval],
    seen: float,
    where: float,
    lo: float,
    hi: float,
    tol: float,
) -> tuple[float, float]:
    """Move to a float32 nearby, if it shows about the same error and gives the same verdict."""
    if float(near := np.float32(where)) == where:
        return seen, where
    other = np.nextafter(near, np.float32(math.copysign(math.inf, where - float(near))))
    options = [(float(error_at(t).lo), t) for t in (float(near), float(other)) if lo <= t <= hi]
    shown, there = max(options, default=(seen, where))
    return (shown, there) if shown >= 0.99 * seen and not shown <= tol < seen else (seen, where)
