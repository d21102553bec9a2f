"""The deep reduced model of Venturi, section 2.3.1: a network's layers in fixed subspaces."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from netwright.arrays import Floats, finite_array, frozen_array
from netwright.errors import InputError
from netwright.network.layer import Layer, activate
from netwright.network.network import Network
from netwright.network.summary import html_table, shown_list
from netwright.rom.queries import Parameters, range_words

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
    def _units(self) -> Layer:
        """A layer with its activations, and no weights to speak of."""
        zeros = np.zeros(len(self.left))
        options: dict[str, Any] = {"slope": self.slope, "coefficients": self.coefficients}
        return Layer(zeros[:, None], zeros, self.activation, **options)


def needed_rank(energies: Floats, tol: float) -> int:
    """How many leading directions keep every row within `tol`, given its energy in each; not 0."""
    tails = np.sqrt(np.cumsum(energies[:, ::-1], axis=1).max(axis=0))
    return max(int(np.count_nonzero(tails > tol)), 1)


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
            values = activate(layer._units, reduced @ layer.left.T)
        out[start : start + block] = values
    return out


@dataclass(frozen=True, eq=False, repr=False)
class ReducedNetwork:
    """A network for each value p of some parameters, with weights UΓ(p)Vᵀ and biases Uc(p).

    Only the small cores Γ and c depend on p. Get one from `reduce_networks`, or from a model
    built from an equation. It is immutable, and computes in float64.

    Attributes
    ----------
    layers
        The hidden layers and then the output layer, each with its orthonormal `left` U and
        `right` V, its `activation`, and the `ranks` that are the shape of Γ.
    inputs, outputs
        Their names.
    estimated_error, error_measure
        The error to expect at parameters that were not seen, from samples; and, in words, what
        kind of error that is.

    References
    ----------
    Venturi (2021), Architectural properties of neural networks for function approximation,
    section 2.3.1.
    """

    layers: tuple[ReducedLayer, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    estimated_error: float
    error_measure: str
    _parameters: Parameters
    _cores: Callable[[Floats], list[Core]]  # at one row; a repeated layer repeats its arrays

    def __repr__(self) -> str:
        return (
            f"<ReducedNetwork of {len(self._parameters.lows)} parameter(s), depth {self.depth}, "
            f"width {self.width}, size {self.size} of {self.full_size}, "
            f"estimated error {self.estimated_error:.2g} ({self.error_measure})>"
        )

    def _repr_html_(self) -> str:
        return html_table("Reduced network", reduced_network_facts(self))

    @property
    def depth(self) -> int:
        """The number of hidden layers."""
        return len(self.layers) - 1

    @property
    def width(self) -> int:
        """The number of units in the largest hidden layer."""
        return max((len(layer.left) for layer in self.layers[:-1]), default=0)

    @property
    def size(self) -> int:
        """Σ Mₖ over hidden layers: the larger of the ranks entering and leaving each."""
        return sum(max(a.ranks[0], b.ranks[1]) for a, b in pairwise(self.layers))

    @property
    def full_size(self) -> int:
        """Σ Nₖ: the number of units in all hidden layers."""
        return sum(len(layer.left) for layer in self.layers[:-1])

    def cores(self, params: Any) -> tuple[Core, ...]:
        """Each layer's (Γ, c). Rows of `params`, of shape (n, p), add a first axis to both."""
        rows, is_single = self._rows(params)
        shapes = [layer.ranks for layer in self.layers]
        cores = [(np.empty((len(rows), *s)), np.empty((len(rows), s[0]))) for s in shapes]
        for k, row in enumerate(rows):
            for (gammas, cs), core in zip(cores, self._cores(row), strict=True):
                gammas[k], cs[k] = core
        return tuple((gammas[0], cs[0]) if is_single else (gammas, cs) for gammas, cs in cores)

    def at(self, params: Any) -> Network:
        """The full network at one value of the parameters."""
        rows, _ = self._rows(params)
        if len(rows) != 1:
            raise InputError(f"at takes one value of the parameters, not {len(rows)} of them")
        made: dict[tuple[int, int], Layer] = {}
        layers, cores = [], self._cores(rows[0])
        for layer, core in zip(self.layers, cores, strict=True):
            if (key := (id(layer), id(core))) not in made:
                made[key] = expanded(layer, core)
            layers.append(made[key])
        return Network(tuple(layers), inputs=self.inputs, outputs=self.outputs)

    def __call__(self, params: Any, x: Any) -> Floats:
        """Evaluate in reduced coordinates at points `x` (m, inputs), giving (m, outputs).

        With one input, `x` may have shape (m,). Rows of `params` add a first axis to the result.
        """
        rows, is_single = self._rows(params)
        points = checked_points(x, len(self.inputs))
        values = np.empty((len(rows), len(points), len(self.outputs)))
        for k, row in enumerate(rows):
            values[k] = propagated(self.layers, self._cores(row), points)
        return values[0] if is_single else values

    def _rows(self, params: Any) -> tuple[Floats, bool]:
        return self._parameters.checked(params)


def checked_points(x: Any, inputs: int) -> Floats:
    points = finite_array(x, "x")
    if points.ndim == 1 and inputs == 1:
        return points[:, None]
    if points.ndim != 2 or points.shape[1] != inputs:
        raise InputError(f"x has shape {points.shape}, and the networks take (m, {inputs})")
    return points


def reduced_network_facts(model: ReducedNetwork) -> dict[str, str]:
    return {
        "Inputs": shown_list(model.inputs),
        "Outputs": shown_list(model.outputs),
        "Parameters": range_words(model._parameters),
        "Size": f"{model.size:,} of {model.full_size:,}; depth {model.depth:,}, "
        f"width {model.width:,}",
        "Estimated error": f"{model.estimated_error:.2g} ({model.error_measure})",
    }
