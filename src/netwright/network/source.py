"""The model that a network was read from, where the reader merged or rewrote its operations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.network.activations import Activation, Smooth
from netwright.network.layer import Layer


class Runtime(NamedTuple):
    """The choices that ONNX leaves to whatever runs a model, each of which changes the rounding.

    Attributes
    ----------
    sums
        How a matrix product is summed: by the linear algebra library; from the left with fused
        multiply-adds; or from the left or from the right with every product rounded.
    inaccuracy
        Added to every rising smooth activation, in units of the dtype's epsilon. Runtimes take
        tanh and sigmoid from rational functions, whose error is absolute.
    centres
        Whether batch normalisation subtracts the mean first, or folds it into the shift.
    """

    sums: Literal["library", "fused", "left", "right"] = "library"
    inaccuracy: int = 0
    centres: bool = True

    def product(self, x: Floats, weight: Floats) -> Floats:
        """x @ weight, in their dtype."""
        if self.sums == "library" or x.ndim < 2 or weight.ndim != 2 or x.dtype.kind != "f":
            return np.asarray(x @ weight)
        if x.shape[-1] != len(weight):
            raise ValueError(f"shapes {x.shape} and {weight.shape} do not fit")
        wider = np.float64 if x.dtype == np.float32 else np.longdouble
        factors = x.astype(wider) if self.sums == "fused" else x
        total = np.zeros((*x.shape[:-1], weight.shape[1]), x.dtype)
        for k in range(len(weight))[:: -1 if self.sums == "right" else 1]:
            total = (total + factors[..., k, None] * weight[k]).astype(x.dtype, copy=False)
        return total

    def activate(self, row: Activation, z: Floats, parameter: Any = None) -> Floats:
        """An activation in the dtype of `z`. One that is never negative stays so."""
        values = row.value(z, parameter)
        if not (isinstance(row, Smooth) and row.is_rising):
            return values
        values = values + z.dtype.type(self.inaccuracy * np.finfo(z.dtype).eps)
        return np.asarray(np.maximum(values, 0)) if row.image[0] == 0 else values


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
        The widest type of the model's inputs.
    singles
        If their types differ, which inputs are float32.
    """

    layers: tuple[Layer, ...]
    radii: tuple[Radii, ...] | None
    run: Callable[[Floats, Runtime], Floats]
    dtype: np.dtype[Any]
    singles: Bools | None = None
