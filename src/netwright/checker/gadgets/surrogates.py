"""The distance between a node and its surrogate, by tensor Chebyshev interpolation on cells.

Let h be their difference, on a cell of d inputs. Let Iₖ interpolate along input k at the n zeros of
Tₙ, and let I = I₁…I_d. Then h − Ih = Σₖ I₁…Iₖ₋₁(h − Iₖh), so

    |h| ≤ |Ih| + Σₖ Λᵏ⁻¹·2¹⁻ⁿ·Mₖ,

where Λ is the Lebesgue constant, and Mₖ bounds Taylor coefficient n of h along input k, on the
cell and with its half-width as the unit. Only Ih sees that the two nodes cancel, and it needs h
at points alone. Being of degree below n in each input, it is bounded from its values at the m
zeros of Tₘ, at the cost of a factor 1/cos(π(n − 1)/2m) for each input. That is because at a
distance s from its maximum, p(cos θ) is at least that maximum times cos((n − 1)·s).
"""

from collections import defaultdict
from functools import cache
from math import prod

import numpy as np
from flint import arb, fmpq

from ..formulas import Node, cost, evaluate, walk
from ..intervals import Interval, precision, quiet, round_up
from ..ranges import Ranges, batches, leaves
from ..series.chebyshev import MAX_ORDER
from ..taylor import Jet
from ..untrusted import Floats, at_most, spend, whole

MAX_INPUTS, MAX_POINTS = 4, MAX_ORDER
MAX_GRID = 2**14  # points in a cell
_MAX_VALUES = 2**24  # nodes × points that are evaluated at once
_LEBESGUE = 3.0  # Λ ≤ 1 + (2/π)·log n, which is 2.77 for 16 points
_FINER, _BETWEEN = 4, 1.0824  # m/n, and a bound on 1/cos(π/8)
_ROUNDING = 2.0**-40  # above d·(n + 2)·eps, for d products with a matrix of n rounded columns


@cache
def _rule(n: int) -> tuple[Interval, Floats]:
    """The zeros of Tₙ, and their Lagrange polynomials (m, n) at those of Tₘ, as nearest floats."""
    with precision():
        zeros, finer = (
            [arb.cos_pi_fmpq(fmpq(2 * i + 1, 2 * count)) for i in range(count)]
            for count in (n, _FINER * n)
        )
        matrix = [
            [float(prod((y - z) / (x - z) for z in zeros if z is not x)) for x in zeros]
            for y in finer
        ]
        return Interval([float(x) for x in zeros]).widen(2.0**-52), np.array(matrix)


class Distance:
    """Bounds |node − surrogate| on the domain, where both are defined, from `points` an input.

    Cells are (inputs, n), for those `inputs` that either depends on.
    """

    def __init__(self, facts: Ranges, node: Node, surrogate: Node, points: int) -> None:
        self._facts, self._points = facts, whole(points, 2, MAX_POINTS)
        self._difference = facts.graph.add([(node, 1), (surrogate, -1)])
        self._nodes = walk([self._difference])
        self.inputs = [each for each in self._nodes if each.op == "var"]
        self._grid = points ** whole(len(self.inputs), 1, MAX_INPUTS)
        at_most(self._grid, MAX_GRID, "points in a cell")
        at_most(self._grid * len(self._nodes), _MAX_VALUES, "values in a cell")
        self._batch = min(MAX_GRID, _MAX_VALUES // len(self._nodes)) // self._grid  # cells
        self.box = facts.box[[int(each.numbers[0].p) for each in self.inputs], None]

    def plain(self, cells: Interval) -> Floats:
        """A bound by interval arithmetic, which needs no smoothness; 0 on a cell with no point."""
        bounds = np.empty(cells.lo.shape[1])
        for batch in batches(len(bounds), len(self._nodes)):
            (value,), is_empty = self._facts.enclose(
                [self._difference], self.inputs, cells[:, batch]
            )
            bounds[batch] = np.where(is_empty, 0.0, round_up(value.magnitude))
        return bounds

    @quiet
    def remainders(self, cells: Interval) -> Floats:
        """Each input's term of the sum, on each cell; infinite unless every part is smooth there.

        So where it is finite, h is defined on the whole cell, even outside the domain.
        """
        (d, count), n = cells.lo.shape, self._points
        terms, parts = np.empty((d, count)), list(batches(count, len(self._nodes) * d * n // 4))
        spend(len(parts) * cost(self._nodes, d * count / max(len(parts), 1), n))
        for batch in parts:
            some = cells[:, batch]
            is_smooth, half_widths = np.ones(some.lo.shape, bool), _half_widths(some)

            def note(node: Node, jet: Jet, is_smooth: Floats = is_smooth) -> Jet:
                is_smooth &= np.isfinite(jet[n].magnitude)
                return jet

            # Row k of a jet is along input k.
            given = {
                v: Jet([some[i], half_widths[i] * np.eye(d)[i, :, None]], n)
                for i, v in enumerate(self.inputs)
            }
            (jet,) = evaluate([self._difference], given, n, note)
            terms[:, batch] = np.where(is_smooth, jet[n].magnitude, np.inf)
        return np.asarray(round_up(terms * 2.0 ** (1 - n) * _LEBESGUE ** np.arange(d)[:, None]))

    def work(self, count: int) -> float:
        """About the steps that `interpolants` takes on so many cells."""
        groups, d = defaultdict(list), len(self.inputs)
        for node in self._nodes:  # a node is evaluated only along its own inputs
            groups[self._points ** min(node.inputs.bit_count(), d)].append(node)
        size = min(count, self._batch)
        each = sum(cost(nodes, size * points, 0) for points, nodes in groups.items())
        return count and (each + 200 + size * self._grid * _FINER**d / 100) * -(-count // size)

    @quiet
    def interpolants(self, cells: Interval) -> Floats:
        """A bound on |Ih| on each cell, on the whole of which h must be defined."""
        (d, count), (zeros, matrix) = cells.lo.shape, _rule(self._points)
        spend(self.work(count))
        bounds, size = np.empty(count), self._batch
        for start in range(0, count, size):
            some = cells[:, start : start + size, None]
            places = (_half_widths(some) * (zeros + 1) + some.lo).clip(some)
            given = {
                v: Jet([places[i, :, *(slice(None) if k == i else None for k in range(d))]], 0)
                for i, v in enumerate(self.inputs)
            }
            values = evaluate([self._difference], given, 0)[0][0]
            values = values.broadcast(some.lo.shape[1], *[self._points] * d)
            finer, axes = values.middle, tuple(range(1, d + 1))
            doubt = round_up((values - finer).magnitude + _ROUNDING * abs(finer)).max(axes)
            for _ in range(d):
                finer = np.tensordot(finer, matrix, (1, 1))
            largest = abs(finer).max(axes) + doubt * _LEBESGUE**d
            bounds[start : start + size] = round_up(largest * _BETWEEN**d)
        return bounds

    def replay(self, tree: str) -> float:
        """The bound from the leaves of a tree of cuts of the box."""
        cells = leaves(self.box, tree)[0]
        bounds = self.plain(cells)
        some = np.flatnonzero(bounds > 0)
        remainders = self.remainders(cells[:, some]).sum(axis=0)
        is_hopeful = remainders < bounds[some]
        some, remainders = some[is_hopeful], remainders[is_hopeful]
        tighter = round_up(self.interpolants(cells[:, some]) + remainders)
        bounds[some] = np.minimum(bounds[some], tighter)
        return float(bounds.max())


def _half_widths(cells: Interval) -> Interval:
    return (Interval(cells.hi) - cells.lo) * 0.5
