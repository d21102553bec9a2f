"""One layer of a deep reduced network: all of it that does not depend on the parameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from netwright.arrays import Bools, Floats, frozen_array
from netwright.network.activating import VALUES
from netwright.network.layer import Layer

Core: TypeAlias = tuple[Floats, Floats]  # Γ of shape `ranks`, and c


@dataclass(frozen=True, eq=False, repr=False)
class ReducedLayer:
    """The layers with weight UΓVᵀ and bias Uc, for any Γ and c.

    `left` is U, of shape (units, ranks[0]), and `right` is V, of shape (inputs, ranks[1]). Both
    have orthonormal columns. `activation`, `slope` and `coefficients` are those of a `Layer`.
    """

    left: Floats
    right: Floats
    activation: str | tuple[str, ...]
    slope: float | Floats | None = None
    coefficients: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "left", frozen_array(self.left))
        object.__setattr__(self, "right", frozen_array(self.right))

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, because unpickled arrays are writeable.
        return ReducedLayer, (self.left, self.right, self.activation, self.slope, self.coefficients)

    def __repr__(self) -> str:
        name = self.activation if isinstance(self.activation, str) else "mixed"
        return f"<ReducedLayer {len(self.right)} -> {len(self.left)}, {name}, ranks {self.ranks}>"

    @property
    def ranks(self) -> tuple[int, int]:
        """The shape of Γ."""
        return self.left.shape[1], self.right.shape[1]

    @cached_property
    def _masks(self) -> dict[str, Bools]:
        names = np.array(self.activation)
        return {name: names == name for name in np.unique(names).tolist()}


def expanded(layer: ReducedLayer, core: Core) -> Layer:
    weight = np.linalg.multi_dot([layer.left, core[0], layer.right.T])
    bias = layer.left @ core[1]
    return Layer(weight, bias, layer.activation, slope=layer.slope, coefficients=layer.coefficients)


def propagated(layers: tuple[ReducedLayer, ...], cores: list[Core], points: Floats) -> Floats:
    """B_L(ξ(… ξ(B_0 x))), where B(z) = Γz + c and ξ(z) = Vᵀσ(Uz); shape (points, outputs)."""
    # ΓVᵀ is formed first: the same map, and far cheaper when V has many columns and Γ few rows.
    reads: dict[tuple[int, int], Floats] = {}
    for layer, (gamma, _) in zip(layers, cores, strict=True):
        if (key := (id(layer), id(gamma))) not in reads:
            reads[key] = layer.right @ gamma.T
    out = np.empty((len(points), len(layers[-1].left)))
    block = max(2**16 // max(len(layer.left) for layer in layers), 32)
    for start in range(0, len(points), block):
        values = points[start : start + block]
        for layer, (gamma, c) in zip(layers, cores, strict=True):
            reduced = values @ reads[id(layer), id(gamma)] + c
            values = _activated(layer, reduced @ layer.left.T)
        out[start : start + block] = values
    return out


def _activated(layer: ReducedLayer, z: Floats) -> Floats:
    values = z
    for name, units in layer._masks.items():
        applied = VALUES[name](z, layer.coefficients if name == "polynomial" else layer.slope)
        values = applied if units.all() else np.where(units, applied, values)
    return values
