"""The population loss and gradient descent on it, compiled, with one run in each SIMD lane.

For standard Gaussian x and vectors at the angle θ, with φ = π − θ,

    2π E[(w·x)₊ (v·x)₊] = ‖w‖‖v‖ sin θ + φ w·v,   whose gradient in w is ‖v‖ sin θ w/‖w‖ + φ v.

The teacher's units are the axes. Matrices have shape (rows, columns, LANES), and are padded with
zeros to whole blocks.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import pi, prod
from typing import Any

import numpy as np

from netwright.arrays import Floats, aligned_zeros
from netwright.jit import compiled
from netwright.jit.simd import LANES, copysign, fma, if_less, load, splat, sqrt, store

BLOCK = 4
FLAT = 1e-7  # every unit's gradient is shorter: the run stops
SOLVED = 1e-6  # the loss is lower: the run stops
DIVERGED = 1e30  # the loss is higher: the run is given up

# arcsin(t)/t in powers of t², interpolated at the Chebyshev points of 0 ≤ t² ≤ 1/2, to 4e-18.
_ARCSIN = (
    *(1.0, 0.16666666666666963, 0.07499999999921603, 0.044642857225197834),
    *(0.030381939881673394, 0.022372313172485805, 0.017349310327158196, 0.01401917204006966),
    *(0.01092934906491237, 0.015091795028583365, -0.026316324552338826, 0.1809574620911065),
    *(-0.6641236302549411, 2.0016041109291547, -4.535791802822955, 7.768165374555008),
    *(-9.669659398550623, 8.32498352944691, -4.438816692066939, 1.1264192878807509),
)

_inlined = partial(compiled, forceinline=True, no_cpython_wrapper=True)


@_inlined
def _angle(cosine: Any) -> tuple[Any, Any]:
    """sin θ and π − θ, by the arcsine of the smaller of sine and cosine."""
    cosine2 = cosine * cosine
    sine2 = if_less(cosine2, 1.0, 1.0 - cosine2, 0.0)
    sine = sqrt(sine2)
    u = if_less(cosine2, sine2, cosine2, sine2)
    u2 = u * u
    u4 = u2 * u2
    a = b = c = d = splat(0.0)  # four short chains instead of one long one
    for k in range(16, -1, -4):
        a, b = fma(a, u4, _ARCSIN[k]), fma(b, u4, _ARCSIN[k + 1])
        c, d = fma(c, u4, _ARCSIN[k + 2]), fma(d, u4, _ARCSIN[k + 3])
    series = fma(fma(d, u, c), u2, fma(b, u, a))
    small = if_less(cosine2, sine2, cosine, copysign(sine, 0.0 - cosine))
    base = if_less(cosine2, sine2, pi / 2, if_less(cosine, 0.0, 0.0, pi))
    return sine, fma(small, series, base)


@_inlined
def _block(
    out: Floats, left: Floats, right: Floats, i: int, j: int, count: int, down: int, across: int
) -> None:
    """out[i:i+2, j:j+4] of left × right, where right[k, j] lies at k × down + j × across."""
    a = b = c = d = e = f = g = h = splat(0.0)
    row, at = i * left.shape[1], j * across
    for k in range(count):
        x, y = load(left, row + k), load(left, row + left.shape[1] + k)
        p, q = load(right, at), load(right, at + across)
        r, s = load(right, at + 2 * across), load(right, at + 3 * across)
        a, b, c, d = fma(x, p, a), fma(x, q, b), fma(x, r, c), fma(x, s, d)
        e, f, g, h = fma(y, p, e), fma(y, q, f), fma(y, r, g), fma(y, s, h)
        at += down
    top = i * out.shape[1] + j
    _store_four(out, top, a, b, c, d)
    _store_four(out, top + out.shape[1], e, f, g, h)


@_inlined
def _store_four(out: Floats, at: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store(out, at, a)
    store(out, at + 1, b)
    store(out, at + 2, c)
    store(out, at + 3, d)


@compiled
def advance(
    weights: Floats,
    gradient: Floats,
    pairs: Floats,
    spare: Floats,
    state: Floats,
    width: int,
    teacher: int,
    most: int,
) -> int:
    """Take at most `most` steps in place, fewer if a lane has to stop, and return how many.

    `state` has three rows of LANES: the step, which is 0 in an idle lane; and on return the loss
    and the longest gradient of a unit at the final weights. `gradient` is then 2π times theirs.
    `pairs` (rows, rows, LANES) and `spare` (rows, columns + 3, LANES) are working space.
    """
    rows, columns = weights.shape[:2]
    lengths = rows * columns
    inverses, sines = lengths + rows, lengths + 2 * rows
    rate = load(state, 0) * (-0.5 / pi)
    taken = 0
    while True:
        for i in range(0, width, 2):
            for j in range(0, i + 2, BLOCK):
                _block(pairs, weights, weights, i, j, teacher, 1, columns)

        loss = splat(teacher * (pi + teacher - 1) / 2)
        for i in range(width):
            square = load(pairs, i * rows + i)
            length = sqrt(if_less(square, 1e-300, 1e-300, square))
            store(spare, lengths + i, length)
            store(spare, inverses + i, 1.0 / length)
            loss = fma(square, pi / 2, loss)

        # The Gram matrix gives way to the angles; `sines` gathers Σ ±‖v‖ sin θ for each unit.
        for i in range(width):
            length, inverse = load(spare, lengths + i), load(spare, inverses + i)
            total = overlap = splat(0.0)
            for j in range(i):
                product = load(pairs, i * rows + j)
                sine, angle = _angle(product * inverse * load(spare, inverses + j))
                store(pairs, i * rows + j, angle)
                store(pairs, j * rows + i, angle)
                store(spare, sines + j, fma(sine, length, load(spare, sines + j)))
                total = fma(sine, load(spare, lengths + j), total)
                overlap = fma(angle, product, overlap)
            for j in range(i * columns, i * columns + teacher):
                product = load(weights, j)
                sine, angle = _angle(product * inverse)
                store(spare, j, angle)
                total, overlap = total - sine, overlap - angle * product
            store(spare, sines + i, total)
            loss = loss + fma(length, total, overlap)

        for i in range(width):
            store(pairs, i * rows + i, fma(load(spare, sines + i), load(spare, inverses + i), pi))
        for i in range(0, width, 2):
            for j in range(0, teacher, BLOCK):
                _block(gradient, pairs, weights, i, j, width, columns, 1)
        longest = splat(0.0)
        for i in range(width):
            square = splat(0.0)
            for j in range(i * columns, i * columns + teacher):
                slope = load(gradient, j) - load(spare, j)
                store(gradient, j, slope)
                square = fma(slope, slope, square)
            longest = if_less(square, longest, longest, square)
        store(state, 1, loss * (0.5 / pi))
        store(state, 2, sqrt(longest) * (0.5 / pi))

        for lane in range(LANES):
            is_going = SOLVED <= state[1, lane] <= DIVERGED and state[2, lane] >= FLAT
            if taken == most or (state[0, lane] > 0 and not is_going):
                return taken
        for j in range(width * columns):
            store(weights, j, fma(rate, load(gradient, j), load(weights, j)))
        taken += 1


# Keep the kernel's lanes full: a run that stops hands its lane to the next.

_WORK = 5e7  # multiplications in one call of the kernel, which Ctrl-C has to wait for


@dataclass(frozen=True)
class Ending:
    """Where a run ended. `has_stopped` says whether it met a stopping rule."""

    run: int
    weights: Floats
    loss: float
    gradient: float
    steps: int
    has_stopped: bool


def start(teacher: int, width: int, seed: int, run: int) -> Floats:
    """The first weights of a run, of shape (width, teacher), each N(0, 1/teacher)."""
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(run,)))
    return np.asarray(random.standard_normal((width, teacher)) / np.sqrt(teacher))


def descend(
    starts: Iterator[tuple[int, Floats]],
    teacher: int,
    width: int,
    step: float,
    max_steps: int,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Iterator[Ending]:
    """Run gradient descent from each numbered start; the endings come in no particular order."""
    rows, columns = (-(-size // BLOCK) * BLOCK for size in (width, teacher))
    weights, state = _zeros(rows, columns), _zeros(3)
    arrays = (weights, _zeros(rows, columns), _zeros(rows, rows), _zeros(rows, columns + 3), state)
    stride = max(int(_WORK / (rows * (rows + columns) * (columns + 30))), 1)
    runs: dict[int, int] = {}  # by lane
    steps = [0] * LANES
    while not is_cancelled():
        for lane in range(LANES):
            if lane not in runs and (following := next(starts, None)):
                runs[lane], weights[:width, :teacher, lane] = following
                steps[lane], state[0, lane] = 0, step
        if not runs:
            return
        most = min(stride, *(max_steps - steps[lane] for lane in runs))
        taken = advance(*arrays, width, teacher, most)
        for lane in list(runs):
            steps[lane] += taken
            loss, gradient = state[1:, lane].tolist()
            has_stopped = loss < SOLVED or gradient < FLAT
            has_diverged = not loss <= DIVERGED
            if has_stopped or has_diverged or steps[lane] == max_steps:
                final = weights[:width, :teacher, lane].copy()
                weights[..., lane] = state[0, lane] = 0
                if has_diverged:
                    loss, gradient, has_stopped = np.inf, np.inf, False
                yield Ending(
                    runs.pop(lane), final, max(loss, 0), gradient, steps[lane], has_stopped
                )


def _zeros(*shape: int) -> Floats:
    return aligned_zeros(prod(shape) * LANES, np.dtype(np.float64)).reshape(*shape, LANES)
