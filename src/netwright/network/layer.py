"""One link of a network's chain."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Bools, Floats, frozen_array, real_array
from netwright.errors import InputError
from netwright.network.activations import ACTIVATIONS
from netwright.network.certificate import texts

MAX_DEGREE = 64  # of a polynomial activation


@dataclass(frozen=True, eq=False, repr=False)
class Layer:
    """The map x -> activation(weight @ x + bias), with `weight` of shape (units, inputs).

    `weight` and `bias` are finite and share one dtype, float32 or float64; integers become
    float64. `activation` is one name, or one name for each unit. Names that are all alike are
    stored as one.

    A "leaky_relu" unit gives `slope` × z left of zero. The slope is one number or one for each
    unit, of any sign and size, and is rounded to the layer's dtype. Slopes that are all alike are
    stored as one float, and a layer without such units stores None.

    A "step" unit gives 1 where z > 0, and 0 where z ≤ 0.

    A "polynomial" unit gives a₀ + a₁z + … + aₖzᵏ, where `coefficients` is (a₀, …, aₖ) and
    k ≤ 64. They are shared by the layer, rounded to its dtype and stored as a tuple of floats; a
    layer without such units stores None.
    """

    weight: Floats
    bias: Floats
    activation: str | tuple[str, ...] = "relu"
    _: KW_ONLY
    slope: float | Floats | None = None
    coefficients: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        weight, bias = _checked(self.weight, "weight"), _checked(self.bias, "bias")
        if weight.ndim != 2 or bias.shape != weight.shape[:1]:
            raise InputError(
                f"a layer needs a weight of shape (units, inputs) and a bias of shape (units,), "
                f"not {weight.shape} and {bias.shape}"
            )
        if weight.dtype != bias.dtype:
            raise InputError(
                f"a layer's weight is {weight.dtype} but its bias is {bias.dtype}; "
                f"convert both to one dtype"
            )
        store = partial(object.__setattr__, self)
        store("weight", frozen_array(weight))
        store("bias", frozen_array(bias))
        store("activation", _checked_activation(self.activation, len(bias)))
        store("slope", _checked_slope(self.slope, self.uses("leaky_relu"), bias.dtype))
        used = "polynomial" in self.names
        store("coefficients", _checked_terms(self.coefficients, bias.dtype) if used else None)

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, because unpickled arrays are writeable.
        make = partial(Layer, slope=self.slope, coefficients=self.coefficients)
        return make, (self.weight, self.bias, self.activation)

    def __repr__(self) -> str:
        units, inputs = self.weight.shape
        name = self.activation if isinstance(self.activation, str) else "mixed"
        return f"<Layer {inputs} -> {units}, {name}, {self.weight.dtype}>"

    @property
    def names(self) -> frozenset[str]:
        """The activations that it has."""
        return frozenset([self.activation] if isinstance(self.activation, str) else self.activation)

    def uses(self, activation: str) -> Bools:
        """Mark the units that have this activation; shape (units,)."""
        if isinstance(self.activation, str):
            return np.full(len(self.bias), self.activation == activation)
        return np.array([name == activation for name in self.activation])

    @property
    def slopes(self) -> Floats:
        """Each unit's slope left of zero, in float64; shape (units,).

        It is 0 for relu, 1 for identity, -1 for abs and `slope` for leaky_relu. It is NaN for a
        unit that is not two lines meeting at the origin: a smooth one, or a step.
        """
        slopes = np.full(len(self.bias), np.nan)
        slopes[self.uses("relu")] = 0
        slopes[self.uses("identity")] = 1
        slopes[self.uses("abs")] = -1
        if self.slope is not None:
            np.copyto(slopes, self.slope, where=self.uses("leaky_relu"))
        return slopes


def digest_of(layers: Iterable[Layer]) -> str:
    """SHA-256 of everything that decides the layers' values. Files store it: see docs/files.md."""
    digest = hashlib.sha256()
    for layer in layers:
        head = [layer.bias.dtype.name, layer.weight.shape, layer.activation]
        slopes = () if layer.slope is None else np.ravel(layer.slope)
        terms = layer.coefficients or ()
        digest.update(json.dumps([*head, len(slopes), len(terms)], separators=(",", ":")).encode())
        for values in (layer.weight, layer.bias, slopes, terms):
            digest.update(np.asarray(values, layer.bias.dtype.newbyteorder("<")).ravel().data)
    return digest.hexdigest()


def shared_coefficients(*each: tuple[float, ...] | None) -> tuple[float, ...] | None:
    """The one polynomial, if any, of groups of units that are to form one layer."""
    distinct = sorted({terms for terms in each if terms is not None})
    if len(distinct) > 1:
        raise InputError(
            f"two polynomial activations, with coefficients {distinct[0]!s:.60} and "
            f"{distinct[1]!s:.60}, meet in one layer, which holds only one; give them the same"
        )
    return distinct[0] if distinct else None


def _checked(values: ArrayLike, what: str) -> Floats:
    array = real_array(values, f"a layer's {what}")
    dtype = array.dtype.newbyteorder("=") if array.dtype.kind == "f" else np.dtype(np.float64)
    if dtype not in (np.float32, np.float64):
        raise InputError(f"a layer's {what} must be float32 or float64, not {dtype}")
    if not np.isfinite(array).all():
        raise InputError(f"a layer's {what} must be finite, but it holds NaN or infinity")
    return array.astype(dtype, copy=False)


def _checked_activation(activation: str | tuple[str, ...], units: int) -> str | tuple[str, ...]:
    names = (activation,) if isinstance(activation, str) else texts(activation, "activation")
    if not isinstance(activation, str) and len(names) != units:
        raise InputError(
            f"a layer of {units} units needs one activation or {units}, not {len(names)}"
        )
    distinct = set(names) or {"relu"}
    if unknown := distinct - ACTIVATIONS.keys():
        raise InputError(
            f"unknown activation {min(unknown)!r}; choose from {', '.join(ACTIVATIONS)}"
        )
    return distinct.pop() if len(distinct) == 1 else names


def _checked_slope(
    slope: ArrayLike | None, leaky: Bools, dtype: np.dtype[Any]
) -> float | Floats | None:
    if not leaky.any():
        return None
    if slope is None:
        raise InputError("a layer with leaky_relu units needs a slope, such as slope=0.01")
    array = real_array(slope, "a layer's slope")
    if array.shape not in ((), leaky.shape):
        raise InputError(
            f"a layer of {len(leaky)} units needs one slope or {len(leaky)}, "
            f"not shape {array.shape}"
        )
    with np.errstate(over="ignore"):
        slopes = np.where(leaky, array, 0).astype(dtype)
    if not np.isfinite(slopes).all():
        raise InputError(f"a layer's slope must be finite in {dtype}")
    used = slopes[leaky]
    return float(used[0]) if (used == used[0]).all() else frozen_array(slopes)


def _checked_terms(coefficients: ArrayLike | None, dtype: np.dtype[Any]) -> tuple[float, ...]:
    if coefficients is None:
        raise InputError(
            "a layer with polynomial units needs coefficients, the constant first, such as "
            "coefficients=(0, 1, 1) for z + z^2"
        )
    array = real_array(coefficients, "a layer's coefficients")
    if array.ndim != 1 or not 1 <= len(array) <= MAX_DEGREE + 1:
        raise InputError(
            f"a layer needs one sequence of 1 to {MAX_DEGREE + 1} coefficients, the constant "
            f"first, not shape {array.shape}"
        )
    with np.errstate(over="ignore"):
        rounded = array.astype(dtype)
    if not np.isfinite(rounded).all():
        raise InputError(f"a layer's coefficients must be finite in {dtype}")
    return tuple(rounded.tolist())
