"""A continuous path of weights, and the loss that falls along it.

A `Problem` is the loss as a function of the weights. A construction adds stages to a `PathBuilder`,
each a continuous map from [0, 1] to the weights, and users get the result as a `DescentPath`.
"""

import numbers
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.landscape.descent.losses import Loss
from netwright.network.layer import activate, derivative
from netwright.network.network import Network
from netwright.rigor.roundoff import UNIT_ROUNDOFF

# One matrix for each layer, (units, inputs + 1), with the bias in its last column.
Weights: TypeAlias = tuple[Floats, ...]


@dataclass(frozen=True)
class Stage:
    name: str
    at: Callable[[float], Weights]


class PathBuilder:
    """Stages so far, and the weights at which they end."""

    def __init__(self, start: Weights) -> None:
        self.stages: list[Stage] = []
        self.end = start

    def follow(self, name: str, at: Callable[[float], Weights]) -> None:
        self.stages.append(Stage(name, at))
        self.end = at(1.0)

    def go_straight(self, name: str, end: Weights) -> None:
        """Add the straight line to `end`, unless that is where the route already is."""
        start = self.end
        if not all(map(np.array_equal, start, end)):
            pairs = list(zip(start, end, strict=True))
            self.follow(
                name, lambda s: tuple(a if a is b else (1 - s) * a + s * b for a, b in pairs)
            )


def hyperbola(product: Floats, s: float) -> tuple[Floats, Floats]:
    """p rising from `product` ≤ 1 to 1, and q falling from 1 to it, with p·q = `product`.

    q − p is linear in s, so neither moves faster than 2 however small the product is. At 0, first
    q falls and then p rises. That trades scale between two layers without changing the function.
    """
    gap = (1 - product) * (1 - 2 * s)
    larger = (abs(gap) + np.sqrt(gap * gap + 4 * product)) / 2
    smaller = product / np.where(larger > 0, larger, 1)
    return (smaller, larger) if s < 0.5 else (larger, smaller)


@dataclass(frozen=True, eq=False)
class Problem:
    """With `bias` unset, biases are no weights: they are 0 and stay 0."""

    network: Network
    x: Floats
    loss: Loss
    bias: bool

    @cached_property
    def start(self) -> Weights:
        layers = self.network.layers
        return tuple(np.column_stack([a.weight, a.bias]).astype(np.float64) for a in layers)

    @cached_property
    def start_loss(self) -> float:
        return self.loss(self.outputs(self.start))

    def features(self, weights: Weights) -> Floats:
        """What the output layer reads, (rows, units + 1). The last column stands for its bias."""
        values = self.x
        for layer, matrix in zip(self.network.layers[:-1], weights[:-1], strict=True):
            values = activate(layer, values @ matrix[:, :-1].T + matrix[:, -1])
        return np.column_stack([values, np.full(len(values), float(self.bias))])

    def rounding(self, weights: Weights) -> Floats:
        """About how much rounding each of the `features` holds."""
        sizes = abs(self.features(weights))
        if len(weights) == 2:  # a sum that cancels on the data is all rounding
            weight, bias = weights[0][:, :-1], weights[0][:, -1]
            slopes = derivative(self.network.layers[0], self.x @ weight.T + bias)
            sizes[:, :-1] += abs(slopes) * (abs(self.x) @ abs(weight.T) + abs(bias))
        return np.asarray(UNIT_ROUNDOFF * sizes)

    def outputs(self, weights: Weights) -> Floats:
        return np.asarray(self.features(weights) @ weights[-1].T)

    def network_at(self, weights: Weights) -> Network:
        layers = tuple(
            replace(layer, weight=matrix[:, :-1], bias=matrix[:, -1])
            for layer, matrix in zip(self.network.layers, weights, strict=True)
        )
        return Network(layers, inputs=self.network.inputs, outputs=self.network.outputs)


@dataclass(frozen=True, eq=False)
class DescentPath:
    """`path(t)` is a `Network` in float64, for 0 ≤ t ≤ 1. Its weights are continuous in t, and
    its loss never rises, up to rounding.

    Attributes
    ----------
    is_global
        Whether the end is known to be a global minimum; `reason` says why, or why not.
    bias
        Whether biases count among the weights.
    """

    is_global: bool
    reason: str
    bias: bool
    _problem: Problem = field(repr=False)
    _stages: tuple[Stage, ...] = field(repr=False)

    @property
    def stages(self) -> tuple[str, ...]:
        """What happens along the path, in equal shares of t. There are none if nothing can."""
        return tuple(stage.name for stage in self._stages)

    def __call__(self, t: float) -> Network:
        return self._problem.network_at(self._weights(t))

    def loss(self, t: float) -> float:
        """The loss of `path(t)` on the data."""
        return self._problem.loss(self._problem.outputs(self._weights(t)))

    def _weights(self, t: float) -> Weights:
        if not isinstance(t, numbers.Real) or not 0 <= t <= 1:
            raise InputError(f"`t` must be a number from 0 to 1, not {t!r:.40}")
        if not t or not self._stages:
            return self._problem.start
        place = float(t) * len(self._stages)
        index = min(int(place), len(self._stages) - 1)
        return self._stages[index].at(place - index)
