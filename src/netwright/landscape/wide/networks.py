"""Random networks in the scaling that has a limit as they widen, and passes through them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from netwright.arguments import positive_number, whole_number
from netwright.arrays import Bools, Floats
from netwright.landscape.data import check_entries
from netwright.network.activations import Step
from netwright.network.layer import Layer, activate, derivative
from netwright.network.network import Network


def random_network(
    inputs: int,
    widths: int | Sequence[int],
    activation: str = "relu",
    *,
    outputs: int = 1,
    bias: float = 1.0,
    slope: float | None = None,
    coefficients: tuple[float, ...] | None = None,
    seed: int = 0,
) -> Network:
    """Draw weights from N(0, 1/fan-in) and biases from N(0, `bias`²).

    `widths` is the width of the one hidden layer, or of each. `slope` and `coefficients` are
    those of `Layer`.
    """
    listed = widths if isinstance(widths, Sequence) or np.ndim(widths) else [widths]
    sizes = [whole_number(inputs, "`inputs`", 1)]
    sizes += [whole_number(width, "`width`", 1) for width in listed]  # type: ignore[union-attr]
    sizes.append(whole_number(outputs, "`outputs`", 1))
    bias = positive_number(bias, "`bias`", or_zero=True)
    check_entries(sum(a * b for a, b in pairwise(sizes)), "the weights", "use fewer units")
    random = np.random.default_rng(whole_number(seed, "`seed`"))
    *hidden, last = (
        (random.standard_normal((b, a)) / np.sqrt(a), bias * random.standard_normal(b))
        for a, b in pairwise(sizes)
    )
    layers = [Layer(*pair, activation, slope=slope, coefficients=coefficients) for pair in hidden]
    return Network((*layers, Layer(*last, "identity")))


# Forward and backward passes in float64, on weights that change while the activations stay.

Weights: TypeAlias = list[tuple[Floats, Floats]]  # each layer's weight and bias


def weights_of(network: Network) -> Weights:
    return [(one.weight.astype(np.float64), one.bias.astype(np.float64)) for one in network.layers]


def with_weights(network: Network, weights: Weights) -> Network:
    """The same architecture, dtype and names; a certificate no longer holds."""
    layers = tuple(
        replace(layer, weight=weight.astype(network.dtype), bias=bias.astype(network.dtype))
        for layer, (weight, bias) in zip(network.layers, weights, strict=True)
    )
    return replace(network, layers=layers, certificate=None)


def kinks(layer: Layer) -> Bools:
    """Mark the units that have a kink or a jump."""
    return np.asarray((~np.isnan(layer.slopes) & (layer.slopes != 1)) | layer.of_kind(Step))


def forward(
    network: Network, weights: Weights, x: Floats, held: list[Floats] | None = None
) -> tuple[list[Floats], list[Floats]]:
    """Each layer's input and then the output; and each layer's sums.

    Given the sums `held` of another pass, units with a kink stay on the line that they had there.
    """
    units = network.units + len(network.outputs)
    check_entries(len(x) * units, "the units' values at all rows", "use fewer rows or units")
    values, sums = [x], list[Floats]()
    for layer, (weight, bias) in zip(network.layers, weights, strict=True):
        sums.append(values[-1] @ weight.T + bias)
        values.append(activate(layer, sums[-1]))
        if held and (kinked := kinks(layer)).any():
            there = held[len(sums) - 1]
            line = activate(layer, there) + derivative(layer, there) * (sums[-1] - there)
            values[-1] = np.where(kinked, line, values[-1])
    return values, sums


def backward(
    network: Network, weights: Weights, sums: list[Floats], slopes: Floats
) -> Iterator[tuple[int, Floats]]:
    """From the output's `slopes` (..., rows, outputs) to those of each layer's sums, last first."""
    for index in reversed(range(len(weights))):
        slopes = slopes * derivative(network.layers[index], sums[index])
        yield index, slopes
        if index:
            slopes = slopes @ weights[index][0]
