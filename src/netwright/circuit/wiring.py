"""Join finished networks and single units into one chain of layers, with ReLU carries.

A `Circuit` has exact weights and ReLU units only, so that its rounding can be bounded. A `Wiring`
takes blocks in float64 with any activation, steps among them, and proves nothing: the ranges of
its signals are the caller's estimates.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.network.network import Layer

_MOST_WEIGHTS = 100_000_000


@dataclass(frozen=True)
class Signal:
    """An affine form in the outputs of blocks, whose value lies in [low, high]."""

    terms: dict[int, float]
    offset: float
    low: float
    high: float

    def __add__(self, other: "Signal | float") -> "Signal":
        if not isinstance(other, Signal):
            other = fixed(other)
        terms = {k: self.terms.get(k, 0) + other.terms.get(k, 0) for k in self.terms | other.terms}
        terms = {k: weight for k, weight in terms.items() if weight}
        return Signal(
            terms, self.offset + other.offset, self.low + other.low, self.high + other.high
        )

    def __mul__(self, factor: float) -> "Signal":
        terms = {k: factor * weight for k, weight in self.terms.items() if factor}
        return Signal(terms, factor * self.offset, *sorted((factor * self.low, factor * self.high)))

    def __sub__(self, other: "Signal | float") -> "Signal":
        return self + other * -1

    def within(self, low: float, high: float) -> "Signal":
        """The same form, where more is known of its range."""
        return Signal(self.terms, self.offset, low, high)


def fixed(value: float) -> Signal:
    return Signal({}, value, value, value)


def total(signals: Sequence[Signal]) -> Signal:
    return sum(signals, fixed(0))


@dataclass(frozen=True)
class _Block:
    layers: Sequence[Layer]  # the last is affine
    inputs: Sequence[Signal]
    first: int  # the number of its first output


class Wiring:
    """Each block runs as early as its inputs allow, and an output is carried until its last use."""

    def __init__(self, ranges: Sequence[tuple[float, float]]) -> None:
        self._blocks: list[_Block] = []
        self._ready: list[int] = []  # for each output, the hidden layer that it is read from
        self._floors: list[float] = []
        self.inputs = self._outputs(ranges, 0)

    def block(
        self,
        layers: Sequence[Layer],
        inputs: Sequence[Signal],
        ranges: Sequence[tuple[float, float]],
    ) -> list[Signal]:
        """The outputs of a network, which must lie in `ranges`."""
        if len(layers) == 1:
            rows = zip(layers[0].weight.tolist(), layers[0].bias.tolist(), ranges, strict=True)
            return [
                (total([s * w for s, w in zip(inputs, row, strict=True)]) + bias).within(*ends)
                for row, bias, ends in rows
            ]
        self._blocks.append(_Block(layers, inputs, len(self._ready)))
        return self._outputs(ranges, self._depth(inputs) + len(layers) - 1)

    def relu(self, z: Signal) -> Signal:
        return self._unit("relu", z, max(z.high, 0))

    def step(self, z: Signal) -> Signal:
        return self._unit("step", z, 1)

    def clamp(self, z: Signal, low: float, high: float) -> Signal:
        return self.kept((self.relu(z - low) - self.relu(z - high) + low).within(low, high))

    def gate(self, bit: Signal, z: Signal) -> Signal:
        """bit · z, exactly, for a bit that is 0 or 1."""
        product = bit * z.offset
        if z.terms:
            product = self.relu(z - z.low + (bit - 1) * (z.high - z.low)) + bit * z.low
        return product.within(min(z.low, 0), max(z.high, 0))

    def kept(self, z: Signal) -> Signal:
        """The form as one output, so that one unit carries it instead of one for each term."""
        if len(z.terms) < 2:
            return z
        self._blocks.append(
            _Block([Layer(np.ones((1, 1)), np.zeros(1), "identity")], [z], len(self._ready))
        )
        return self._outputs([(z.low, z.high)], self._depth([z]))[0]

    def layers(self, output: Signal) -> tuple[Layer, ...]:
        depth = self._depth([output])
        last_use = dict.fromkeys(output.terms, depth)
        starting: list[list[_Block]] = [[] for _ in range(depth + 1)]
        for block in reversed(self._blocks):
            if any(block.first + k in last_use for k in range(len(block.layers[-1].bias))):
                start = self._depth(block.inputs)
                starting[start].insert(0, block)
                for k in (k for signal in block.inputs for k in signal.terms):
                    last_use[k] = max(last_use.get(k, 0), start)

        # A row is weights on the current layer's units, then a bias.
        width, weights = len(self.inputs), 0
        rows: dict[int, Floats] = dict(enumerate(np.eye(width, width + 1)))
        running: list[tuple[_Block, int, Floats]] = []  # with its next layer and that one's input
        layers = []
        for now in range(depth + 1):
            for block in starting[now]:
                source = np.array([_row(signal, rows, width) for signal in block.inputs])
                if len(block.layers) == 1:
                    rows[block.first] = source[0]
                else:
                    running.append((block, 0, source))
            if now == depth:
                break
            parts = [_applied(block.layers[k], source) for block, k, source in running]
            names = [n for block, k, _ in running for n in _activations(block.layers[k])]
            carried = [k for k in rows if last_use.get(k, 0) > now]
            matrix = np.vstack([*parts, *(rows[k] for k in carried)])
            matrix[len(names) :, -1] -= [self._floors[k] for k in carried]
            if (weights := weights + matrix.size) > _MOST_WEIGHTS:
                raise UnreachableError("the network takes too many weights; raise the tolerance")
            layers.append(Layer(matrix[:, :-1], matrix[:, -1], (*names, *["relu"] * len(carried))))

            width = len(matrix)
            *units, carries = np.split(
                np.eye(width, width + 1), np.cumsum([0, *map(len, parts)])[1:]
            )
            carries[:, -1] = [self._floors[k] for k in carried]
            rows, before, running = dict(zip(carried, carries, strict=True)), running, []
            for (block, k, _), source in zip(before, units, strict=True):
                if k + 2 < len(block.layers):
                    running.append((block, k + 1, source))
                else:
                    rows |= dict(enumerate(_applied(block.layers[-1], source), block.first))
        row = _row(output, rows, width)
        return (*layers, Layer(row[None, :-1], row[-1:], "identity"))

    def _unit(self, activation: str, z: Signal, high: float) -> Signal:
        one, zero = np.ones((1, 1)), np.zeros(1)
        return self.block(
            [Layer(one, zero, activation), Layer(one, zero, "identity")], [z], [(0, high)]
        )[0]

    def _depth(self, signals: Sequence[Signal]) -> int:
        return max((self._ready[k] for signal in signals for k in signal.terms), default=0)

    def _outputs(self, ranges: Sequence[tuple[float, float]], ready: int) -> list[Signal]:
        first = len(self._ready)
        self._ready += [ready] * len(ranges)
        self._floors += [low - (high - low) / 4 for low, high in ranges]
        return [Signal({first + k: 1.0}, 0.0, *ends) for k, ends in enumerate(ranges)]


def _row(signal: Signal, rows: dict[int, Floats], width: int) -> Floats:
    row = np.append(np.zeros(width), signal.offset)
    for k, weight in signal.terms.items():
        row += weight * rows[k]
    return row


def _applied(layer: Layer, source: Floats) -> Floats:
    used, rows = np.flatnonzero(source.any(0)), np.zeros((len(layer.bias), source.shape[1]))
    rows[:, used] = layer.weight @ source[:, used]
    rows[:, -1] += layer.bias
    return rows


def _activations(layer: Layer) -> tuple[str, ...]:
    name = layer.activation
    return (name,) * len(layer.bias) if isinstance(name, str) else name
