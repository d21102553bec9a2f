"""The tangent kernel of a network, and its limit as the layers widen (thesis 4.5.2.1)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from netwright.arguments import positive_number
from netwright.arrays import Floats, frozen_array
from netwright.errors import InputError, UnreachableError
from netwright.landscape.data import checked_inputs
from netwright.landscape.wide.gaussian import moments
from netwright.landscape.wide.networks import check_size
from netwright.landscape.wide.passes import backward, forward, weights_of
from netwright.network.network import Network


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel on n points. With m outputs, output j at point i has row i·m + j of `matrix`."""

    matrix: Floats

    @cached_property
    def eigenvalues(self) -> Floats:
        """In rising order. Those too small to tell from rounding are 0."""
        values = np.linalg.eigvalsh(self.matrix)
        noise = max(len(values), 16) * np.finfo(np.float64).eps * values[-1]
        return frozen_array(np.where(values > noise, values, 0))

    @property
    def smallest_eigenvalue(self) -> float:
        """While it stays above λ, gradient flow on n points cuts the loss by exp(−4λt/n)."""
        return float(self.eigenvalues[0])


def tangent_kernel(
    network: Network, x: ArrayLike, *, scaled: bool = False, bias: float = 1.0
) -> Kernel:
    """J Jᵀ, where J is the Jacobian of the outputs at the rows of `x` in all weights and biases.

    With `scaled`, a layer's weight counts as V/√fan-in and J is taken in V, which is the scaling
    that has a limit. A bias counts as `bias` × c, so 0 leaves the biases out. J is never formed.
    """
    points, bias = _checked(network, x, bias)
    rows, outputs = len(points), len(network.outputs)
    check_size(rows * outputs * network.width, "the units' slopes", "use fewer rows")
    weights, total = weights_of(network), np.zeros((rows, outputs, rows, outputs))
    with np.errstate(over="ignore", invalid="ignore"):
        values, sums = forward(network, weights, points)
        for index, slopes in backward(network, weights, sums, np.eye(outputs)[:, None]):
            inputs, flat = values[index], slopes.swapaxes(0, 1).reshape(rows * outputs, -1)
            gram = inputs @ inputs.T / (max(inputs.shape[1], 1) if scaled else 1) + bias * bias
            total += (flat @ flat.T).reshape(total.shape) * gram[:, None, :, None]
    return _kernel(total.reshape(rows * outputs, -1))


def limiting_kernel(network: Network, x: ArrayLike, *, bias: float = 1.0) -> Kernel:
    """The limit of the `scaled` tangent kernel of a `random_network` as every layer widens.

    Only the depth, the activations and the number of outputs of `network` matter, not its
    weights. A layer of mixed activations keeps their shares.
    """
    points, bias = _checked(network, x, bias)
    if network.layers[-1].names != {"identity"}:
        raise InputError(
            "network has an activation on its output, where the kernel stays random at any "
            "width; give the last layer the identity"
        )
    if not all(len(layer.bias) for layer in network.layers):
        raise InputError("network has a layer without units, which has no limit; give it one")
    with np.errstate(over="ignore", invalid="ignore"):
        total = covariance = first_covariance(points, bias)
        for layer in network.layers[:-1]:
            values, slopes = moments(layer, covariance)
            covariance = values + bias * bias
            total = covariance + total * slopes
        return _kernel(np.kron(total, np.eye(len(network.outputs))))


def first_covariance(points: Floats, bias: float) -> Floats:
    """The covariance of a random first-layer unit's sums."""
    return np.asarray(points @ points.T / points.shape[1] + bias * bias)


def _checked(network: Network, x: ArrayLike, bias: float) -> tuple[Floats, float]:
    points = checked_inputs(network, x)
    size = len(points) * len(network.outputs)
    check_size(2 * size**2, f"kernels of {size:,} rows", "keep rows times outputs to 5,000")
    return points, positive_number(bias, "bias", or_zero=True)


def _kernel(matrix: Floats) -> Kernel:
    if not np.isfinite(matrix).all():
        raise UnreachableError("the kernel overflows float64; scale x down, or use fewer layers")
    return Kernel(frozen_array(matrix))
