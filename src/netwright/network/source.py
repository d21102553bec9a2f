"""The model that a network was read from, where the reader merged or rewrote its operations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.network.layer import Layer


class Radii(NamedTuple):
    """Bounds on how far a layer's stored numbers are from the model's exact ones."""

    weight: Floats
    bias: Floats
    coefficients: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """The model's exact function is that of `layers`, with each number moved within its radius.

    Attributes
    ----------
    radii
        One for each layer; None if every number is exact.
    run
        Maps points (n, inputs) to values (n, outputs) by the model's own operations and types.
    dtype
        The type of the model's input.
    """

    layers: tuple[Layer, ...]
    radii: tuple[Radii, ...] | None
    run: Callable[[Floats], Floats]
    dtype: np.dtype[Any]
