"""A function known by samples, and one hidden layer fitted to it by least squares.

The builders for the cube and for the sphere both work on this.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.blas import dger

from netwright.arrays import Floats, Ints
from netwright.network.activations import ACTIVATIONS
from netwright.network.network import Layer, Network

BLOCK = 1 << 21  # numbers in the largest temporary array
_TEST_POINTS = 40_000
_FEWEST_TEST_POINTS = 4000
_VAGUE = 0.02
_TEST_VALUES = 1 << 27  # of units at points, which is about a second


@dataclass(frozen=True)
class Problem:
    """A function of `dim` variables that depends on those in `columns` alone.

    Everything below works in those columns, or in their products with the rows of `rotation`.
    `draw(n)` gives fresh points (n, width), and the function's values at them. Where they are
    not drawn from the measure of the error, `weigh` gives the ratio of its density to theirs.
    """

    dim: int
    columns: Ints
    draw: Callable[[int], tuple[Floats, Floats]]
    random: np.random.Generator
    activation: str = "relu"
    rotation: Floats | None = None
    weigh: Callable[[Floats], Floats] | None = None

    @property
    def width(self) -> int:
        return len(self.columns if self.rotation is None else self.rotation)

    @property
    def linear(self) -> bool:
        """Whether a linear part is to be had for two units: z = z₊ − (−z)₊."""
        return self.activation == "relu"

    def scales(self, points: Floats) -> Floats:
        """The factor on each point's miss that makes their mean square the squared error."""
        return np.sqrt(self.weigh(points)) if self.weigh else np.ones(len(points))

    def batches(self, count: int, room: int) -> Iterator[tuple[Floats, Floats]]:
        """`count` fresh samples, in batches that leave room for so many numbers a point."""
        size = max(256, BLOCK // (room + self.width))
        for start in range(0, count, size):
            yield self.draw(min(size, count - start))

    def hidden(self, units: Floats, points: Floats) -> Floats:
        """The values (points, units) of units whose rows are (weights…, bias)."""
        values = points @ units[:, :-1].T
        values += units[:, -1]
        if self.linear:
            return np.maximum(values, 0, out=values)
        return ACTIVATIONS[self.activation].value(values)


@dataclass(frozen=True)
class Model:
    """x -> hidden(units, x) @ outer + slope·x + offset."""

    units: Floats
    outer: Floats
    slope: Floats
    offset: float

    def at(self, problem: Problem, points: Floats) -> Floats:
        return problem.hidden(self.units, points) @ self.outer + points @ self.slope + self.offset

    def error(self, problem: Problem) -> tuple[float, float, int]:
        """The L² error on fresh points, its standard error, and the number of points."""
        room = len(self.units) + problem.width
        count = int(np.clip(_TEST_VALUES // room, _FEWEST_TEST_POINTS, _TEST_POINTS))
        error, standard_error = self._error(problem, count, room)
        if standard_error > _VAGUE * error:  # it sits in rare places, which more points will find
            count = int(np.clip(_TEST_VALUES // room, 2 * count, 10 * count))
            error, standard_error = self._error(problem, count, room)
        return error, standard_error, count

    def _error(self, problem: Problem, count: int, room: int) -> tuple[float, float]:
        batches = problem.batches(count, room)
        gaps = np.concatenate([(self.at(problem, x) - y) * problem.scales(x) for x, y in batches])
        if not (largest := float(abs(gaps).max())):
            return 0.0, 0.0
        squares = (gaps / largest) ** 2
        root = np.sqrt(squares.mean())
        return float(largest * root), float(largest * squares.std() / (2 * root * count**0.5))

    def network(self, problem: Problem) -> Network:
        units, outer = self.units, self.outer
        if problem.linear:
            length = float(abs(self.slope).max()) or 1.0
            line = np.append(self.slope / length, 0)
            units, outer = np.vstack([units, line, -line]), np.append(outer, [length, -length])
        weight = np.zeros((len(units), problem.dim))
        rotation, local = problem.rotation, units[:, :-1]
        weight[:, problem.columns] = local if rotation is None else local @ rotation
        first = Layer(weight, units[:, -1], problem.activation)
        last = Layer(outer[None], np.array([self.offset], float), "identity")
        return Network((first, last), inputs=tuple(f"x{k + 1}" for k in range(problem.dim)))


Sampler = Callable[[int], Model]  # a network of so many units, drawn from a representation


# Least squares for the output layer, and the greedy choice of units, from one Gram matrix.

_RIDGE = 1e-11  # against a unit diagonal: enough for the factorisation to exist
_NEW = 1e-9  # the least share of a unit's energy that must lie outside the span of the others
_FEWEST_ACTIVE = 16  # points on either side of a kink, or the unit would fit those points alone
POINTS_PER_UNKNOWN = 16


class LeastSquares:
    """The fit of a problem by an affine function and any subset of `units`, on `count` points."""

    def __init__(self, problem: Problem, units: Floats, count: int) -> None:
        self._problem, self._units = problem, units
        self._fixed = 1 + problem.width * problem.linear
        size = self._fixed + len(units) + 1
        gram, active = np.zeros((size, size)), np.zeros(len(units))
        self._middle, self._scale = np.nan, 1.0
        for points, values in problem.batches(count, size // 4):
            if np.isnan(self._middle):
                self._middle = float(values.mean())
                self._scale = float(abs(values - self._middle).max()) or 1.0
            hidden = problem.hidden(units, points)
            active += np.count_nonzero(hidden, axis=0)
            wanted = (values - self._middle) / self._scale
            ones, linear = np.ones(len(points)), points[:, : self._fixed - 1]
            table = np.column_stack([ones, linear, hidden, wanted])
            table *= problem.scales(points)[:, None]
            gram += table.T @ table
        norms = np.sqrt(np.diag(gram))
        self._norms = np.where(norms > 0, norms, 1.0)
        gram /= np.outer(self._norms, self._norms)
        hidden_rows = np.arange(self._fixed, size - 1)
        gram[hidden_rows, hidden_rows] += _RIDGE
        self._gram = gram
        self._energy = self._norms[-1] * self._scale / np.sqrt(count)
        rarer = np.minimum(active, count - active) if problem.linear else active
        self.usable: Ints = np.flatnonzero(rarer >= _FEWEST_ACTIVE)
        # With the affine part projected out: of the units, then of the function.
        head, tail = slice(self._fixed), slice(self._fixed, None)
        explained = cho_solve(cho_factor(gram[head, head]), gram[head, tail])
        self._rest = gram[tail, tail] - gram[tail, head] @ explained

    def model(self, chosen: Ints) -> Model:
        rows = np.concatenate([np.arange(self._fixed), self._fixed + chosen])
        solution = cho_solve(cho_factor(self._gram[np.ix_(rows, rows)]), self._gram[rows, -1])
        solution *= self._scale * self._norms[-1] / self._norms[rows]
        slope = np.zeros(self._problem.width)
        slope[: self._fixed - 1] = solution[1 : self._fixed]
        offset = float(solution[0] + self._middle)
        return Model(self._units[chosen], solution[self._fixed :], slope, offset)

    def grow(self, first: int, size: int) -> Ints:
        """The `first` units, then whichever lowers the error most, and so on up to `size`."""
        rest = self._rest
        factor = np.zeros((size, len(rest)))
        outside, overlap = np.diag(rest)[:-1].copy(), rest[-1, :-1].copy()
        is_open = np.isin(np.arange(len(outside)), self.usable)
        waiting, chosen = iter(range(first)), list[int]()
        while len(chosen) < size and (is_open := is_open & (outside > _NEW)).any():
            best = next((index for index in waiting if is_open[index]), None)
            if best is None:
                best = int(np.argmax(np.where(is_open, overlap**2 / np.maximum(outside, _NEW), -1)))
            done = factor[: len(chosen)]
            row = factor[len(chosen)] = (rest[best] - done[:, best] @ done) / np.sqrt(outside[best])
            outside -= row[:-1] ** 2
            overlap -= row[:-1] * row[-1]
            is_open[best] = False
            chosen.append(best)
        return np.array(chosen, int)

    def prune(self, chosen: Ints, size: int, allowed: float) -> tuple[Ints, float]:
        """Drop the least useful unit while over `size` remain, or the error stays `allowed`.

        Returns the units that are left, and their error on the points of the fit.
        """
        rest, squared = self._rest, self._rest[-1, -1]
        kept = np.ones(len(chosen), bool)
        if len(chosen):
            factor = cho_factor(rest[np.ix_(chosen, chosen)])
            inverse = np.asfortranarray(cho_solve(factor, np.eye(len(chosen))))
            outer = cho_solve(factor, rest[chosen, -1])
            squared -= outer @ rest[chosen, -1]
        while kept.any():
            losses = np.where(kept, outer**2 / np.maximum(np.diag(inverse), 1e-300), np.inf)
            worst = int(np.argmin(losses))
            if kept.sum() <= size and self._error(squared + losses[worst]) > allowed:
                break
            column = inverse[:, worst].copy()
            outer -= column * (outer[worst] / column[worst])
            inverse = dger(-1 / column[worst], column, column, a=inverse, overwrite_a=True)
            squared += losses[worst]
            kept[worst] = False
        return chosen[kept], self._error(squared)

    def _error(self, squared: float) -> float:
        return float(self._energy * np.sqrt(max(squared, 0)))


def refitted(problem: Problem, model: Model) -> Model:
    """The same hidden units under the best output layer; `model` itself if it tests better."""
    unknowns = len(model.units) + problem.width
    fit = LeastSquares(problem, model.units, max(8000, POINTS_PER_UNKNOWN * unknowns))
    best, outer = fit.model(fit.usable), np.zeros(len(model.units))
    outer[fit.usable] = best.outer
    best = Model(model.units, outer, best.slope, best.offset)
    return min(best, model, key=lambda option: option.error(problem)[0])
