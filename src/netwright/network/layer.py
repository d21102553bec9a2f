"""A layer of a network: its checks, its digest, and its values in plain NumPy."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Bools, Floats, frozen_array, real_array
from netwright.errors import InputError
from netwright.network.activations import ACTIVATIONS, Activation, Hinge
from netwright.network.certificate import texts
from netwright.network.softmax import SOFTMAXES, apply_softmax, refusal

MAX_DEGREE = 64  # of a polynomial activation


class Group(NamedTuple):
    """The `units` of a layer that have one activation, and the parameter that its `row` takes.

    That is the layer's coefficients, or its slope: one float, or one for each of these units.
    """

    row: Activation
    units: Bools
    parameter: Any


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

    A network's last layer may instead have the one name "softmax" or "log_softmax", which takes all
    of its sums together.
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
        takers = {ACTIVATIONS[name].parameter: name for name in self.names - {*SOFTMAXES}}
        leaky = self.uses(takers["slope"]) if "slope" in takers else np.zeros(len(bias), bool)
        store("slope", _checked_slope(self.slope, leaky, bias.dtype))
        has_terms = "coefficients" in takers
        store("coefficients", _checked_terms(self.coefficients, bias.dtype) if has_terms else None)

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

    @property
    def softmax(self) -> str | None:
        """Its activation, if that is "softmax" or "log_softmax"."""
        return next(iter(self.names & {*SOFTMAXES}), None)

    def uses(self, activation: str) -> Bools:
        """Mark the units that have this activation; shape (units,)."""
        if isinstance(self.activation, str):
            return np.full(len(self.bias), self.activation == activation)
        return np.array([name == activation for name in self.activation])

    def of_kind(self, *kinds: type[Activation]) -> Bools:
        """Mark the units whose activation is of any of these kinds; shape (units,)."""
        marks = np.zeros(len(self.bias), bool)
        for row, units, _ in self.groups:
            if isinstance(row, kinds):
                marks |= units
        return marks

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """Its units by activation, in the table's order."""
        groups = []
        for row in activations_of([self]):
            units = self.uses(row.name)
            units.flags.writeable = False
            parameter = getattr(self, row.parameter) if row.parameter else None
            if isinstance(parameter, np.ndarray):
                parameter = frozen_array(parameter[units])
            elif parameter is None and row.parameter:  # a layer without units stores no slope
                parameter = 0.0
            groups.append(Group(row, units, parameter))
        return tuple(groups)

    @property
    def slopes(self) -> Floats:
        """Each unit's slope left of zero, in float64; shape (units,).

        It is 0 for relu, 1 for identity, -1 for abs and `slope` for leaky_relu. It is NaN for a
        unit that is not two lines meeting at the origin: a smooth one, or a step.
        """
        slopes = np.full(len(self.bias), np.nan)
        for row, units, parameter in self.groups:
            if isinstance(row, Hinge):
                slopes[units] = row.left_slope(parameter)
        return slopes


def activations_of(layers: Iterable[Layer]) -> list[Activation]:
    """The rows of the activations that any of the layers has, in the table's order."""
    names = {name for layer in layers for name in layer.names}
    for name in sorted(names & {*SOFTMAXES}):
        raise refusal(name)
    return [row for name, row in ACTIVATIONS.items() if name in names]


def activate(layer: Layer, z: Floats) -> Floats:
    """Apply each unit's activation to its sums `z`, of shape (..., units), in their dtype.

    An identity layer gives back `z` itself.
    """
    if isinstance(layer.activation, str) and layer.activation in SOFTMAXES:
        return apply_softmax(layer.activation, z)
    return _by_unit(lambda row: row.value, layer, z)


def derivative(layer: Layer, z: Floats) -> Floats:
    """Each activation's derivative at `z` (..., units): from the left at a kink, 0 at a step."""
    return _by_unit(lambda row: row.slope, layer, z)


def forward(layers: Iterable[Layer], points: Floats) -> Floats:
    """Evaluate by matrix products, which suit dense layers and need no compiling."""
    with np.errstate(all="ignore"):
        for layer in layers:
            points = activate(layer, points @ layer.weight.T + layer.bias)
    return points


def _by_unit(
    function_of: Callable[[Activation], Callable[[Floats, Any], Floats]], layer: Layer, z: Floats
) -> Floats:
    z = np.asarray(z, np.result_type(np.asarray(z), 0.0))
    if len(layer.groups) == 1:
        row, _, parameter = layer.groups[0]
        return function_of(row)(z, parameter).astype(z.dtype, copy=False)
    values = np.empty_like(z)
    for row, units, parameter in layer.groups:
        values[..., units] = function_of(row)(z[..., units], parameter)
    return values


def digest_of(layers: Iterable[Layer]) -> str:
    """SHA-256 of all that decides the layers' values, as docs/reference/files.md defines it."""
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
    if isinstance(activation, str) and activation in SOFTMAXES:
        return activation
    names = (activation,) if isinstance(activation, str) else texts(activation, "activation")
    if not isinstance(activation, str) and len(names) != units:
        raise InputError(
            f"a layer of {units} units needs one activation or {units}, not {len(names)}"
        )
    distinct = set(names) or {"relu"}
    for name in sorted(distinct & {*SOFTMAXES}):
        raise InputError(f"{name} takes all the sums of a last layer; give its name once, as text")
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
