"""The model that a network was read from, where that rounds otherwise than its layers do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.network.activations import Activation, Smooth
from netwright.network.layer import Layer
from netwright.network.softmax import SOFTMAXES, apply_softmax
from netwright.rigor.roundoff import quiet


class Runtime(NamedTuple):
    """The choices that ONNX leaves to whatever runs a model, each of which changes the rounding.

    Attributes
    ----------
    sums
        How a matrix product is summed: by the linear algebra library; from the left with fused
        multiply-adds; or from the left or from the right with every product rounded.
    inaccuracy
        Added to every smooth activation but the waves, in units of the dtype's epsilon. Runtimes
        take tanh, sigmoid and erf from rational functions, whose error is absolute. GELU and SiLU
        multiply such an error by z.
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
        if not isinstance(row, Smooth) or row.is_periodic:
            return values
        error = z.dtype.type(self.inaccuracy * np.finfo(z.dtype).eps)
        values = values + (error if row.is_rising else error * abs(z) / 2)
        return np.asarray(np.maximum(values, 0)) if row.image[0] == 0 else values


class Mismatch(NamedTuple):
    """How far a model's own activation is from its row, as when a file's constants are rounded.

    They are the same up to z = `threshold`. Beyond it the values differ by at most `value`. Between
    two points that are not both up to it the slopes differ by at most `slope`, infinite for a jump.
    """

    value: float
    slope: float
    threshold: float


class Radii(NamedTuple):
    """Bounds on how far a layer's stored numbers are from the model's exact ones.

    `mismatches` has the three numbers of a `Mismatch` for each unit, or else three zeros.
    """

    weight: Floats
    bias: Floats
    coefficients: Floats
    mismatches: Floats

    def mismatch(self, highest: Floats) -> tuple[Floats, Floats]:
        """How far each unit's value and slope may be off, if its sum is at most `highest`."""
        value, slope, threshold = self.mismatches.T
        is_same = highest <= threshold
        return np.where(is_same, 0.0, value), np.where(is_same, 0.0, slope)


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """The model's exact function is that of `layers`, with each number moved within its radius,
    and each activation within its mismatch.

    Attributes
    ----------
    radii
        One for each layer; None if every number is exact.
    run
        Maps points (n, inputs) to values (n, outputs) by the model's own operations and types,
        short of a last softmax.
    dtype
        The widest type of the model's inputs.
    singles
        If their types differ, which inputs are float32.
    ending
        Its steps from the logits on, if they may be more than a softmax in `dtype`: the name of a
        softmax, "log", or a type to round to. Where probabilities underflow, they decide the ties.
    """

    layers: tuple[Layer, ...]
    radii: tuple[Radii, ...] | None
    run: Callable[[Floats, Runtime], Floats]
    dtype: np.dtype[Any]
    singles: Bools | None = None
    ending: tuple[str, ...] = ()

    @quiet
    def finish(self, softmax: str, logits: Floats) -> Floats:
        """The model's outputs, from the `logits` that `run` gives short of that `softmax`."""
        values = logits
        for step in self.ending or (self.dtype.name, softmax):
            if step in SOFTMAXES:
                values = apply_softmax(step, values)
            else:
                values = np.log(values) if step == "log" else values.astype(step)
        return values.astype(np.float64)
