"""A piecewise-linear network along a line, rewritten exactly in integers.

Every float is an integer over a power of two, and a positive factor passes through a ReLU. So
each layer is scaled to integers, and one division at the end undoes all the scaling. Arrays of
integers are int64 while any two entries can be multiplied, and hold Python's own integers beyond.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netwright.arrays import Floats, Ints
from netwright.errors import InputError
from netwright.network import activations
from netwright.network.network import Network

Whole: TypeAlias = NDArray[Any]

SMALL = 2**31

_PRODUCTS = 2**18  # held at once by a sparse product


def narrow(numbers: Whole) -> Whole:
    """The same numbers, as int64 if all are below `SMALL` in size and otherwise as objects."""
    try:
        fixed = numbers.astype(np.int64, copy=False)
    except OverflowError:
        return numbers
    small = fixed.min(initial=0) > -SMALL and fixed.max(initial=0) < SMALL
    return fixed if small else wide(numbers)


def wide(numbers: Whole) -> Whole:
    """The same numbers as Python's integers, which never overflow."""
    return numbers.astype(object, copy=False)


def integers(values: ArrayLike) -> tuple[Whole, int]:
    """Python integers n and the least k with values = n/2^k; k may be negative."""
    fractions, exponents = np.frexp(np.asarray(values, np.float64))
    digits = np.ldexp(fractions, 53).astype(np.int64)
    used = digits != 0
    if not used.any():
        return wide(digits), 0
    zeros = np.where(used, np.frexp(digits & -digits)[1] - 1, 0)
    places = exponents + zeros - 53
    least = int(places[used].min())
    return wide(digits >> zeros) << wide(np.where(used, places - least, 0)), -least


def over_one_power(values: ArrayLike) -> tuple[Whole, int]:
    """Python integers n and the least power of two d >= 1 with values = n/d."""
    numbers, power = integers(values)
    return (numbers, 1 << power) if power >= 0 else (numbers << -power, 1)


def nearest(tops: Whole, bottoms: Whole | int) -> Floats:
    """Quotients rounded to nearest, which keeps their order; int64 operands must be small."""
    try:
        return np.asarray(tops / bottoms, np.float64)
    except OverflowError:
        return np.asarray(np.frompyfunc(_quotient, 2, 1)(tops, bottoms), np.float64)


def _quotient(top: int, bottom: int) -> float:
    try:
        return top / bottom
    except OverflowError:
        return math.inf if (top > 0) == (bottom > 0) else -math.inf


class Step:
    """Multiply each input by `left` where negative and by `right` where positive, then map it.

    The map has `weights` at (`rows`, `columns`), sorted by row, and adds `bias`. Its numbers are
    int64 only if small inputs cannot overflow it.
    """

    def __init__(
        self, left: Whole, right: Whole, rows: Ints, columns: Ints, weights: Whole, bias: Whole
    ) -> None:
        numbers = [narrow(each) for each in (left, right, weights, bias)]
        if not _is_small(*numbers):
            numbers = [wide(each) for each in numbers]
        self.left, self.right, self.weights, self.bias = numbers
        self.rows, self.columns = rows, columns
        self.kinked = np.flatnonzero(self.left != self.right)

    def times(self, values: Whole) -> Whole:
        """The weights applied to each row of `values`, (n, inputs), giving (n, outputs)."""
        inputs, outputs, count = len(self.left), len(self.bias), len(self.weights)
        dtype = np.result_type(values, self.weights)
        result = np.zeros((len(values), outputs), dtype)
        if not count or not len(values):
            return result
        dense = count > max(8 * (inputs + outputs), inputs * outputs / 16)
        if dense and dtype.hasobject and len(values) > 2:
            product = type(self._matrix)(values.tolist()) * self._matrix
            result.ravel()[:] = list(map(int, product.entries()))
            return result
        firsts = np.flatnonzero(np.diff(self.rows, prepend=-1))
        for start in range(0, len(values), size := max(1, _PRODUCTS // count)):
            terms = values[start : start + size, self.columns] * self.weights
            result[start : start + size, self.rows[firsts]] = np.add.reduceat(terms, firsts, axis=1)
        return result

    def readers(self, units: Ints) -> tuple[Ints, Ints]:
        """Each weight on one of these inputs: the place in `units`, and the place in `weights`."""
        order, starts = self._by_column
        counts = starts[units + 1] - starts[units]
        which = np.repeat(np.arange(len(units)), counts)
        offsets = starts[units] - (np.cumsum(counts) - counts)
        return which, order[np.arange(len(which)) + offsets[which]]

    @cached_property
    def _by_column(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.columns, kind="stable")
        return order, np.searchsorted(self.columns[order], np.arange(len(self.left) + 1))

    @cached_property
    def _matrix(self) -> Any:
        from flint import fmpz_mat  # narrow networks are spared the import

        dense = np.zeros((len(self.left), len(self.bias)), object)
        dense[self.columns, self.rows] = self.weights
        return fmpz_mat(dense.tolist())


def _is_small(left: Whole, right: Whole, weights: Whole, bias: Whole) -> bool:
    if any(each.dtype.hasobject for each in (left, right, weights, bias)):
        return False
    return int((abs(left) + abs(right)).max(initial=1)) * int(abs(weights).sum()) < SMALL


@dataclass(frozen=True)
class Chain:
    """A function of one real t: its `steps` in turn, divided by `scale`."""

    steps: tuple[Step, ...]
    scale: int

    def at(self, t: float) -> Fraction:
        """The first output, exactly."""
        top, bottom = t.as_integer_ratio()
        values = np.array([top], object)
        for step in self.steps:
            active = values * np.where(values > 0, step.right, step.left)
            values = step.times(active[None])[0] + wide(step.bias) * bottom
        return Fraction(values[0], bottom * self.scale)


def slopes_of(network: Network) -> list[Floats]:
    """Each layer's slopes left of zero; raises if the network is not piecewise linear."""
    for layer in network.layers:
        if layer.of_kind(activations.Step).any():
            raise InputError(
                "the network has step units, and pieces are counted for continuous networks "
                "only: those of ReLU, leaky ReLU or identity units"
            )
        for row, _, _ in layer.groups:
            if not isinstance(row, activations.Hinge):
                raise InputError(
                    f"the network has no linear pieces, because its activation {row.name} is not "
                    "piecewise linear; pieces need ReLU, leaky ReLU or identity units"
                )
    return [layer.slopes for layer in network.layers]


def along(network: Network, origin: Floats, target: Floats, outputs: Sequence[int]) -> Chain:
    """Those outputs at origin + t·(target - origin). Units that they do not read are left out."""
    slopes = slopes_of(network)
    read = [np.array(outputs, np.intp)]
    for layer in reversed(network.layers):
        read.insert(0, np.flatnonzero((layer.weight != 0)[read[0]].any(axis=0)))

    ends, scale = over_one_power([origin[read[0]], target[read[0]]])
    one, count = np.ones(1, np.int64), len(read[0])
    steps = [Step(one, one, np.arange(count), np.zeros(count, np.intp), ends[1] - ends[0], ends[0])]
    power = scale.bit_length() - 1
    before: Floats = np.ones(count)
    for layer, after, inputs, units in zip(network.layers, slopes, read, read[1:], strict=False):
        weight = layer.weight[np.ix_(units, inputs)]
        rows, columns = np.nonzero(weight)
        step, power = _step(before, rows, columns, weight[rows, columns], layer.bias[units], power)
        steps.append(step)
        before = after[units]
    if (before != 1).any():
        each = np.arange(len(before))
        step, power = _step(before, each, each, np.ones(len(each)), np.zeros(len(each)), power)
        steps.append(step)
    return Chain(tuple(steps), 1 << power)


def along_axis(network: Network, point: Floats, axis: int, output: int) -> Chain:
    """One output as a function of the input `axis`, with the others as they are at `point`."""
    is_moving = np.arange(len(point)) == axis
    origin, target = (np.where(is_moving, t, point) for t in (0.0, 1.0))
    return along(network, origin, target, [output])


def _step(
    slopes: Floats, rows: Ints, columns: Ints, weights: Floats, bias: Floats, power: int
) -> tuple[Step, int]:
    """The step for inputs that are scaled by 2^power, and the power that scales its outputs."""
    distinct, index = np.unique(slopes, return_inverse=True)
    left, right = over_one_power(distinct)
    (tops, weight_power), (offsets, bias_power) = integers(weights), integers(bias)
    power += right.bit_length() - 1 + weight_power
    common = max(power, bias_power, 0)
    step = Step(
        narrow(left)[index],
        narrow(np.array([right], object)).repeat(len(slopes)),
        rows,
        columns,
        tops << (common - power),
        offsets << (common - bias_power),
    )
    return step, common


def subtract(first: Chain, second: Chain) -> Chain:
    """The difference of two chains of one output each, which run side by side."""
    one, zero = np.ones(1, np.int64), np.zeros(1, np.int64)
    carry = Step(one, one, zero, zero, one, zero)
    depth = max(len(first.steps), len(second.steps))
    pair, twice = np.arange(2), np.zeros(2, np.int64)
    steps = [Step(one, one, pair, twice, twice + 1, twice)]
    padded = (chain.steps + (carry,) * (depth - len(chain.steps)) for chain in (first, second))
    for a, b in zip(*padded, strict=True):
        halves = (
            (a.left, b.left),
            (a.right, b.right),
            (a.rows, b.rows + len(a.bias)),
            (a.columns, b.columns + len(a.left)),
            (a.weights, b.weights),
            (a.bias, b.bias),
        )
        steps.append(Step(*map(np.concatenate, halves)))
    factors = np.array([second.scale, -first.scale], object)
    steps.append(Step(twice + 1, twice + 1, twice, pair, factors, zero))
    return Chain(tuple(steps), first.scale * second.scale)
