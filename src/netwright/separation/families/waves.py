"""The second hidden layer: a polyline that follows a sinusoid where the measure has mass.

The polyline is cut into blocks, each a period of the circle or half a period of the sine. Knots
are shared out so that the last one added to each block removes the same error, and a block may
get none. The values at the knots are the L² projection, and `wave_error` bounds the outcome.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from flint import arb
from scipy.linalg import solve_banded
from scipy.special import betaincinv

from netwright.arrays import Bools, Floats, Ints
from netwright.checker.intervals import precision
from netwright.errors import UnreachableError
from netwright.rigor.roundoff import UNIT_ROUNDOFF, round_up
from netwright.separation.families.laws import SINE_ERROR, Law, sine

# A proved bound on the L² distance between a sinusoid and a polyline.
#
# On a cell where the line is straight and the law's density has one bound, the error e is a
# sinusoid minus a polynomial of degree 2 at most. Gauss's rule with n nodes gives the norm of e's
# interpolant exactly, and e is within θⁿ·n!/(2n)! of that interpolant, for a cell of θ radians.

_NODES = 8
_CHUNK = 2**12


@dataclass(frozen=True)
class Wave:
    """sin(2π·(rate·t + phase)) for t up to `end`, with its cosine in front if `is_circle`.

    The polyline is straight in t, or in t² if `is_squared`. Where the wave ends in a jump,
    the line falls to zero over the length `ramp`.
    """

    rate: float
    phase: float = 0.0
    is_circle: bool = False
    is_squared: bool = False
    end: float = math.inf
    ramp: float = 0.0

    def argument(self, t: Floats) -> Floats:
        return t * t if self.is_squared else t

    def __call__(self, t: Floats) -> Floats:
        """The values (len(t), outputs), as if the wave had no end."""
        shifts = [self.phase + 0.25, self.phase] if self.is_circle else [self.phase]
        return sine(self.rate * t[:, None] + np.array(shifts))


@dataclass(frozen=True)
class Polyline:
    """Linear between rising `knots`, with `values` (knots, outputs), and constant outside them."""

    knots: Floats
    values: Floats

    def __call__(self, z: Floats) -> Floats:
        return np.column_stack([np.interp(z, self.knots, column) for column in self.values.T])

    @property
    def slopes(self) -> Floats:
        """Shape (knots + 1, outputs), from the left of the first knot to the right of the last."""
        inner = np.diff(self.values, axis=0) / np.diff(self.knots)[:, None]
        return np.pad(inner, ((1, 1), (0, 0)))


def wave_error(wave: Wave, law: Law, line: Polyline) -> float:
    """Bound ‖wave - line‖ under `law`. The line ends at 0."""
    low, high = law.edges[0], law.edges[-1]
    knots = np.sqrt(line.knots) if wave.is_squared else line.knots
    turns = 4 * wave.rate
    quarters = np.arange(math.floor(turns * low), math.ceil(turns * high)) / turns
    far = max(high, -low)
    cuts = np.unique(np.r_[law.edges, knots, quarters, wave.end].clip(low, high))
    slopes = abs(line.slopes).sum(axis=1)
    # How far the computed e can be from the true one: from the place, the sine and the line.
    steepest = 13 * wave.rate + slopes.max() * (2 * high if wave.is_squared else 1)
    slip = 16 * UNIT_ROUNDOFF * (steepest * far + 13 + abs(line.values).max()) + 2 * SINE_ERROR
    nodes, shares = _gauss_rule()
    remainder = 2 * math.factorial(_NODES) / math.factorial(2 * _NODES)
    is_clear = low == 0 and knots[-1] <= high  # the mass beyond meets only the wave
    square = law.beyond * (1 if is_clear else 1 + np.linalg.norm(line.values, axis=1).max()) ** 2
    all_norms = []
    for start in range(0, len(cuts) - 1, _CHUNK):
        ends = cuts[start : start + _CHUNK + 1]
        left, widths = ends[:-1], np.diff(ends)
        t = (left[:, None] + widths[:, None] * nodes).ravel()
        first, last = np.searchsorted(knots, [ends[0], ends[-1]])
        near = slice(max(first - 2, 0), last + 2)
        errors = wave(t) * np.repeat(left < wave.end, _NODES)[:, None]
        errors -= Polyline(line.knots[near], line.values[near])(wave.argument(t))
        norms = np.sqrt(np.square(errors).reshape(len(left), _NODES, -1).sum(axis=2) @ shares)
        norms += remainder * np.square(np.square(np.square(6.2832 * wave.rate * widths))) + slip
        density = law.density[np.searchsorted(law.edges, left, side="right") - 1]
        square += float(density * widths @ np.square(norms))
        all_norms.append(norms)
    # A polynomial of degree below n is at most n times its root mean square (Nikolskii).
    peaks = _NODES * np.concatenate(all_norms)
    for place, radius, mass in law.atoms:
        at = np.array([float(place)])
        gap = math.sqrt(np.square(wave(at) - line(wave.argument(at))).sum())
        gap += slip + steepest * radius
        if radius and low <= place - radius and place + radius <= high:
            first = np.searchsorted(cuts, place - radius, side="right") - 1
            gap = min(gap, peaks[first : np.searchsorted(cuts, place + radius)].max())
        square += mass * gap**2
    return round_up(math.sqrt(square))


@cache
def _gauss_rule() -> tuple[Floats, Floats]:
    """Nodes in [0, 1] and weights of sum 1, rounded to nearest."""
    with precision():
        roots = [arb.legendre_p_root(_NODES, k, weight=True) for k in range(_NODES)]
        nodes, shares = np.array([(float((1 - x) / 2), float(w / 2)) for x, w in roots]).T
    return nodes, shares


# The choice of knots and values. None of it is trusted: `wave_error` judges the result.

MAX_KNOTS = 2_000_000
FEW_PERIODS = 8  # within a law's edges: with fewer, the last one cannot be left out
_KNOT_COUNTS = np.unique(np.r_[0:16, np.geomspace(16, 2**17, 120).astype(np.int64)])


@dataclass(frozen=True)
class _Blocks:
    edges: Floats
    masses: Floats
    counts: Ints  # the knots that a block may get
    squares: Floats  # the mean squared error that each count leaves
    is_pinned: bool = False  # whether t = 0 has mass, so that the circle should be exact there

    def choose(self, price: float) -> Ints:
        """For each block, the index of the count with the least count·price + mass·square."""
        worth = np.diff(self.counts) / -np.diff(self.squares)
        return np.searchsorted(np.maximum.accumulate(worth), self.masses / price)

    def spend(self, allowance: float) -> Ints:
        """The counts at the highest price that is expected to keep within `allowance`."""
        low, high = math.log(1e-40), 0.0
        for _ in range(30):
            middle = (low + high) / 2
            fits = self.masses @ self.squares[self.choose(math.exp(middle))] <= allowance
            low, high = (middle, high) if fits else (low, middle)
        return self.counts[self.choose(math.exp(low))]


def fit_wave(wave: Wave, law: Law, tol: float) -> tuple[Polyline, float]:
    """A polyline with few knots, and a bound of at most `tol` on its L² error."""
    blocks, best = _blocks(wave, law), None
    allowance = max(0.98 * tol**2 - law.beyond, 0.1 * tol**2)
    for attempt in range(12):
        counts = blocks.spend(allowance)
        if counts.sum() > MAX_KNOTS:
            raise UnreachableError(
                f"the second layer needs about {counts.sum():,} units, and the limit is "
                f"{MAX_KNOTS:,}; raise the tolerance or lower the dimension"
            )
        line = _projected(wave, blocks, counts)
        error = wave_error(wave, law, line)
        if error <= tol and (best is None or len(line.knots) < len(best[0].knots)):
            best = line, error
        if best and (0.98 * tol < error <= tol or attempt >= 3):
            break
        allowance *= (0.995 * tol / error) ** 2 * 0.8 ** max(attempt - 2, 0)
    if best is None:
        raise UnreachableError(
            f"the second layer cannot be proved to come within {tol:.3g} in float64; "
            f"raise the tolerance"
        )
    return best


def _blocks(wave: Wave, law: Law) -> _Blocks:
    turns, end = 1.0 if wave.is_circle else 0.5, min(wave.end, law.edges[-1])
    count = (end * wave.rate + wave.phase) / turns
    is_cut = law.beyond > 0 and law.edges[0] == 0 and count >= FEW_PERIODS
    last = math.floor(count + 1e-9) if is_cut else math.ceil(count - 1e-9 * (count > 1))
    edges = np.arange(math.floor(law.edges[0] * wave.rate / turns), last + 1)
    edges = (edges * turns - wave.phase) / wave.rate
    tails = np.r_[np.cumsum(law.masses[::-1])[::-1], 0]  # from the right, to keep small masses
    masses = np.maximum(-np.diff(np.interp(edges, law.edges, tails)), 0)
    for place, radius, mass in law.atoms:
        first = np.searchsorted(edges, place - radius)
        stop = np.searchsorted(edges, place + radius, side="right")
        is_spread = wave.rate * radius > 1e-3  # its error is then taken at the worst place
        masses[max(first - 1, 0) : stop] += mass * (_NODES**2 if is_spread else 1)
    if wave.is_circle:
        counts = _KNOT_COUNTS[3:]
        half = np.pi / counts
        exact = 1 - 3 * np.sinc(1 / counts) ** 4 / (2 + np.cos(2 * half))
        squares = np.where(counts < 200, exact, half**4 / 45)
        is_pinned = any(mass and not radius for _, radius, mass in law.atoms)
        return _Blocks(edges, masses, np.r_[0, counts], np.r_[1, squares], is_pinned)
    squares = [_arch(min(m, 12))[1] * (12.5 / (max(m, 12) + 0.5)) ** 4 for m in _KNOT_COUNTS[1:]]
    return _Blocks(edges, masses, _KNOT_COUNTS, np.r_[0.5, squares])


def _arch_knots(count: int, margin: float) -> Floats:
    """Knots in (0, 1) for sin(πt), with a density like sin^(2/5), and `margin` steps to spare."""
    shares = (np.arange(count) + margin) / (count - 1 + 2 * margin)
    return np.asarray(np.arccos(1 - 2 * betaincinv(0.7, 0.7, shares)) / np.pi)


@cache
def _arch(count: int) -> tuple[float, float]:
    """The best margin for so many knots, and the mean squared error that it leaves."""
    t, trials = (np.arange(600) + 0.5) / 600, []
    for margin in np.linspace(0.5, 1.5, 21).tolist():
        knots = np.r_[0, _arch_knots(count, margin), 1]
        hats = np.column_stack([np.interp(t, knots, row) for row in np.eye(count + 2)[1:-1]])
        trials.append((float(np.linalg.lstsq(hats, np.sin(np.pi * t))[1][0]) / len(t), margin))
    return min(trials)[::-1]


def _projected(wave: Wave, blocks: _Blocks, counts: Ints) -> Polyline:
    if not counts.any():
        return Polyline(np.zeros(1), np.zeros((1, 1 + wave.is_circle)))
    edges, width = blocks.edges, blocks.edges[1] - blocks.edges[0]
    zero_ends = edges[1:][np.diff(np.r_[counts > 0, False])]  # where the line leaves or joins zero
    places = []
    for m in np.unique(counts[counts > 0]).tolist():
        pattern = np.arange(m) / m if wave.is_circle else _arch_knots(m, _arch(min(m, 12))[0])
        places.append((edges[:-1][counts == m, None] + width * pattern).ravel())
    t = np.concatenate([*places, zero_ends, edges[:1][counts[:1] > 0]])
    t = np.unique(t.clip(0 if wave.is_squared else -np.inf, wave.end))
    weights = blocks.masses[np.searchsorted(edges, t[:-1] + np.diff(t) / 2) - 1] + 1e-200
    values = _least_squares(wave, t, weights, np.isin(t, zero_ends))
    if blocks.is_pinned and 0 in t[:-1]:
        values[t == 0] = 1, 0
    if values[-1].any():  # the target ends in a jump
        t, values = np.r_[t, t[-1] + wave.ramp], np.vstack([values, 0 * values[0]])
    return Polyline(wave.argument(t), values)


def _least_squares(wave: Wave, t: Floats, weights: Floats, is_zero: Bools) -> Floats:
    """The values at `t` with the least error, each cell weighted; those `is_zero` are 0."""
    bands, moments = np.zeros((3, len(t))), np.zeros((len(t), 1 + wave.is_circle))
    knots, widths = wave.argument(t), np.diff(t)
    for node, share in zip(*np.polynomial.legendre.leggauss(4), strict=True):
        at, weight = t[:-1] + widths * (node + 1) / 2, share * weights * widths
        rising = (wave.argument(at) - knots[:-1]) / np.diff(knots)
        falling, wanted = 1 - rising, wave(at)
        bands[1, :-1] += weight * falling**2
        bands[1, 1:] += weight * rising**2
        bands[0, 1:] += weight * rising * falling
        moments[:-1] += (weight * falling)[:, None] * wanted
        moments[1:] += (weight * rising)[:, None] * wanted
    bands[0, 1:][is_zero[1:] | is_zero[:-1]] = 0
    bands[2, :-1], moments[is_zero] = bands[0, 1:], 0
    return np.asarray(solve_banded((1, 1), bands, moments))
