"""The one value that everything makes, reads or judges."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats
from netwright.network.certificate import Certificate


@dataclass(frozen=True, eq=False)
class Layer:
    """The map x -> activation(weight @ x + bias), with `weight` of shape (units, inputs)."""

    weight: Floats
    bias: Floats
    activation: str = "relu"


@dataclass(frozen=True, eq=False)
class Network:
    """An immutable chain of layers: the hidden ones, then the output layer."""

    layers: tuple[Layer, ...]
    _: KW_ONLY
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    certificate: Certificate | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.layers[0].weight.dtype

    @property
    def depth(self) -> int:
        return len(self.layers) - 1

    @property
    def width(self) -> int:
        return max((len(layer.bias) for layer in self.layers[:-1]), default=0)

    @property
    def units(self) -> int:
        return sum(len(layer.bias) for layer in self.layers[:-1])

    def __call__(self, points: ArrayLike) -> Floats:
        x = np.asarray(points, self.dtype)
        for layer in self.layers:
            x = x @ layer.weight.T + layer.bias
            if layer.activation == "relu":
                x = np.maximum(x, 0)
        return x
