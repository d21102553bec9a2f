"""Fit a sum of few tanh units to a curve. All of this is heuristic; the caller proves the result.

Units are added where they help most, and then all are moved by Levenberg–Marquardt steps with the
outer weights eliminated (variable projection). A curve that takes too many for that gets units
spread evenly over its mesh, and one linear solve.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from netwright.arrays import Floats

MAX_UNITS = 1200
_MOVED_UNITS, _MOVED_CELLS = 40, 96  # past either, units stay where the mesh puts them
_STEPS = 30


Sampler = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Ridges:
    """g(s) = offset + Σ weights[i]·σ(rates[i]·(s − centres[i])), in real arithmetic.

    σ is tanh, with positive rates; in a ReLU network it is the ReLU.
    """

    rates: Floats
    centres: Floats
    weights: Floats
    offset: float

    def __len__(self) -> int:
        return len(self.rates)

    def sample(self, s: Floats) -> Floats:
        """Values with σ = tanh, in plain floating point: for planning, never for proof."""
        return np.tanh(self.rates * (s[:, None] - self.centres)) @ self.weights + self.offset


@dataclass(frozen=True)
class _Solution:
    """The best outer weights for given units; `basis` spans what those can fit."""

    rates: Floats
    centres: Floats
    weights: Floats  # the offset is last
    basis: Floats
    residual: Floats  # the samples' and then the penalty's

    @property
    def cost(self) -> float:
        return float(self.residual @ self.residual)

    @property
    def worst(self) -> float:
        return float(abs(self.residual[: -len(self.rates)]).max())


class _Problem:
    """Least squares on samples of a curve scaled to [-1, 1], with a penalty on outer weights."""

    def __init__(self, f: Sampler, points: Floats, penalty: float) -> None:
        self._f, self._penalty = f, penalty
        self.points, self._values = points, f(points)

    def include(self, points: Floats) -> None:
        self.points = np.union1d(self.points, points)
        self._values = self._f(self.points)

    def solve(self, rates: Floats, centres: Floats) -> _Solution:
        count, units = len(self.points), len(rates)
        matrix = np.zeros((count + units, units + 1))
        matrix[:count, :-1] = np.tanh(rates * (self.points[:, None] - centres))
        matrix[:count, -1] = 1
        np.fill_diagonal(matrix[count:], self._penalty * np.sqrt(count))
        basis, triangle = np.linalg.qr(matrix)
        target = np.concatenate([self._values, np.zeros(units)])
        shares = target @ basis
        weights = np.linalg.solve(triangle, shares)
        return _Solution(rates, centres, weights, basis, target - basis @ shares)

    def improve(self, best: _Solution, error: float) -> _Solution:
        count, units, damping, stalls = len(self.points), len(best.rates), 1.0, 0
        for _ in range(_STEPS):
            if best.worst < 0.9 * error or stalls == 3:
                break
            z = best.rates * (self.points[:, None] - best.centres)
            slopes = best.weights[:-1] * (1 - np.tanh(z) ** 2)
            jacobian = np.zeros((count + units, 2 * units))
            jacobian[:count, :units], jacobian[:count, units:] = slopes * z, slopes
            jacobian -= best.basis @ (best.basis.T @ jacobian)
            left, sizes, right = np.linalg.svd(jacobian, full_matrices=False)
            pull = sizes * (best.residual @ left)
            for _ in range(8):
                step = np.clip((pull / (sizes**2 + damping * best.cost + 1e-300)) @ right, -1, 1)
                rates = best.rates * np.exp(step[:units])
                trial = self.solve(rates, best.centres - step[units:] / rates)
                if trial.cost < best.cost:
                    break
                damping *= 6
            else:
                break
            stalls = stalls + 1 if trial.cost > 0.97 * best.cost else 0
            best, damping = trial, damping / 4
        return best

    def grown(self, known: _Solution) -> _Solution:
        """With one more unit, of any width, near where the residual is largest."""
        points, count = self.points, len(self.points)
        worst = int(abs(known.residual[:count]).argmax())
        span = points[-1] - points[0]
        finest = np.diff(points[max(worst - 1, 0) : worst + 2]).max()
        widths = np.geomspace(2 * finest, 2 * span, 12)
        centres = (points[worst] + widths[:, None] * np.array([-1, -0.4, 0, 0.4, 1])).ravel()
        rates = np.repeat(1 / widths, 5)
        columns = np.zeros((len(known.basis), len(rates)))
        columns[:count] = np.tanh(rates * (points[:, None] - centres))
        columns -= known.basis @ (known.basis.T @ columns)
        norms = (columns**2).sum(axis=0) + self._penalty**2 * count
        pick = ((known.residual @ columns) ** 2 / norms).argmax()
        return self.solve(
            np.append(known.rates, rates[pick]), np.append(known.centres, centres[pick])
        )


def fit_ridges(f: Sampler, edges: Floats, error: float, mass: float) -> Ridges | None:
    """Units that seem to stay within `error` of f, which the cells between `edges` resolve.

    Outer weights are discouraged from passing `mass` times half the range of f.
    """
    checks = subdivided(edges, 48)
    values = f(checks)
    middle, size = float(values.max() / 2 + values.min() / 2), float(np.ptp(values) / 2)
    if size <= error:
        rate = 1 / (edges[-1] - edges[0] or 1.0)
        return Ridges(np.full(1, rate), edges[:1], np.zeros(1), middle)
    problem = _Problem(lambda s: (f(s) - middle) / size, subdivided(edges, 12), error / size / mass)
    for candidates in (_moved, _spread):
        for found in candidates(problem, edges, error / size):
            weights = found.weights * size
            ridges = Ridges(found.rates, found.centres, weights[:-1], float(weights[-1] + middle))
            misses = abs(ridges.sample(checks) - values)
            if misses.max() <= error:
                return ridges
            if misses.max() > 2 * size * found.worst:  # it strays between samples
                problem.include(checks[np.argsort(-misses)[:8]])
    return None


def _moved(problem: _Problem, edges: Floats, error: float) -> Iterator[_Solution]:
    if len(edges) > _MOVED_CELLS:
        return
    best, costs = problem.improve(_fresh(problem, edges, 1), error), []
    while len(best.rates) <= _MOVED_UNITS:
        yield best
        costs.append(best.cost)
        if len(costs) > 8 and costs[-1] > 0.7 * costs[-5] and len(best.rates) > len(edges):
            return
        best = problem.solve(best.rates, best.centres)  # there may be new samples
        for _ in range(1 + len(best.rates) // 8):
            best = problem.grown(best)
        best = problem.improve(best, error)
        if best.worst > error:
            rival = problem.improve(_fresh(problem, edges, len(best.rates)), error)
            best = min(best, rival, key=lambda each: each.cost)


def _fresh(problem: _Problem, edges: Floats, units: int) -> _Solution:
    """A new start, with as many units in each cell as in any other."""
    span, cells = edges[-1] - edges[0], np.linspace(0, 1, len(edges))
    starts = []
    for margin in (0.0, 0.25):
        shares = np.linspace(-margin, 1 + 1.1 * margin, units + 1)
        inside = shares.clip(0, 1)
        ends = np.where(shares < 0, edges[1] - edges[0], edges[-1] - edges[-2]) * (len(edges) - 1)
        knots = np.interp(inside, cells, edges) + (shares - inside) * ends
        sizes = np.maximum(np.diff(knots), 1e-30 * span)
        starts += [problem.solve(1 / (k * sizes), knots[:-1] + 0.48 * sizes) for k in (1, 2, 4)]
    return min(starts, key=lambda each: each.cost)


def _spread(problem: _Problem, edges: Floats, error: float) -> Iterator[_Solution]:
    """Units w spacings wide leave a ripple of about exp(−π²·w) between them."""
    edges, least = balanced(edges), max(-np.log(error) / np.pi**2, 0.7)
    problem.include(subdivided(edges, 12))
    for parts in (0.5, 0.7, 1, 1.4, 2, 2.8, 4, 5.6, 8):
        places = np.linspace(0, len(edges) - 1, int(parts * len(edges)) + 2)
        knots = np.interp(places, np.arange(len(edges)), edges)
        if len(knots) > MAX_UNITS:
            return
        if parts > 4:
            problem.include(subdivided(edges, 24))
        for _ in range(int(2 * parts * parts) + 1):  # sudden changes of spacing cost accuracy
            knots[1:-1] = knots[1:-1] / 2 + (knots[:-2] + knots[2:]) / 4
        beyond = np.arange(1, int(3 * least) + 2)
        before = knots[0] - (knots[1] - knots[0]) * beyond[::-1]
        knots = np.concatenate([before, knots, knots[-1] + (knots[-1] - knots[-2]) * beyond])
        for width in (1.2 * least, 2 * least):
            yield problem.solve(1 / (width * np.gradient(knots)), knots)


# Cells on each of which a curve is nearly a polynomial. They say where to sample it.

MAX_CELLS = 600
_SHARES = np.sin(np.linspace(0, np.pi / 2, 17)) ** 2
_BASIS = np.linalg.qr(chebvander(2 * _SHARES - 1, 7))[0]


def resolve(f: Sampler, edges: Floats, error: float) -> Floats | None:
    """Halve cells until degree 7 fits each within `error`; None if f is not finite or too wild."""
    lo, hi = edges[:-1], edges[1:]
    while len(edges) <= MAX_CELLS:
        # Each is also tried a little past its ends, or a kink on an edge would go unseen.
        start = np.array([lo, np.maximum(lo - (hi - lo) / 16, edges[0])])[:, :, None]
        stop = np.array([hi, np.minimum(hi + (hi - lo) / 16, edges[-1])])[:, :, None]
        values = f(np.minimum(start + (stop - start) * _SHARES, stop))
        if not np.isfinite(values).all():
            return None
        values = values - values[:, :, :1]
        middle = lo / 2 + hi / 2
        rough = abs(values - values @ _BASIS @ _BASIS.T).max(axis=(0, 2)) > error
        rough &= (lo < middle) & (middle < hi)
        if not rough.any():
            return edges
        edges = np.union1d(edges, middle[rough])
        lo, hi = np.append(lo[rough], middle[rough]), np.append(middle[rough], hi[rough])
    return None


def balanced(edges: Floats) -> Floats:
    """Halve cells until none is more than about twice as long as a neighbour."""
    while len(edges) <= 2 * MAX_CELLS:
        sizes = np.diff(edges)
        around = np.pad(sizes, 1, constant_values=np.inf)
        middles = (edges[:-1] + sizes / 2)[sizes > 2.5 * np.minimum(around[:-2], around[2:])]
        if len(finer := np.union1d(edges, middles)) == len(edges):
            break
        edges = finer
    return edges


def subdivided(edges: Floats, parts: int) -> Floats:
    """The edges, with each cell cut into equal parts."""
    inner = edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(parts) / parts)
    return np.union1d(np.minimum(inner, edges[-1]), edges)
