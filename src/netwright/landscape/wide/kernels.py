"""The tangent kernel of a network, and its limit as the layers widen (thesis 4.5.2.1)."""

from dataclasses import dataclass
from functools import cache, cached_property
from math import pi

import numpy as np
from numpy.polynomial import hermite_e, polynomial
from numpy.typing import ArrayLike

from netwright.arguments import positive_number
from netwright.arrays import Floats, frozen_array
from netwright.errors import InputError, UnreachableError
from netwright.landscape.data import check_entries, checked_inputs
from netwright.landscape.wide.networks import backward, forward, weights_of
from netwright.network.activations import Hinge, Polynomial
from netwright.network.layer import Layer
from netwright.network.network import Network
from netwright.rigor.roundoff import EPSILON


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel on n points. With m outputs, output j at point i has row i·m + j of `matrix`."""

    matrix: Floats

    @cached_property
    def eigenvalues(self) -> Floats:
        """In rising order. Those too small to tell from rounding are 0."""
        values = np.linalg.eigvalsh(self.matrix)
        noise = max(len(values), 16) * EPSILON * values[-1]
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
    check_entries(rows * outputs * network.width, "the units' slopes", "use fewer rows")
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
            "`network` has an activation on its output, where the kernel stays random at any "
            "width; give the last layer the identity"
        )
    if not all(len(layer.bias) for layer in network.layers):
        raise InputError("`network` has a layer without units, which has no limit; give it one")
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
    check_entries(2 * size**2, f"kernels of {size:,} rows", "keep rows times outputs to 5,000")
    return points, positive_number(bias, "`bias`", or_zero=True)


def _kernel(matrix: Floats) -> Kernel:
    if not np.isfinite(matrix).all():
        raise UnreachableError("the kernel overflows float64; scale x down, or use fewer layers")
    return Kernel(frozen_array(matrix))


# E σ(u)σ(v) and E σ′(u)σ′(v) for centred, jointly Gaussian u and v.

_Pair = tuple[Floats, Floats]


def moments(layer: Layer, covariance: Floats) -> _Pair:
    """Both expectations for all pairs of points, averaged over the layer's units."""
    values, slopes = np.zeros((2, *covariance.shape))
    kinked = ~np.isnan(layer.slopes)
    parts = [(kinked.mean(), _two_lines(layer.slopes[kinked], covariance))] if kinked.any() else []
    for row, units, parameter in layer.groups:
        if isinstance(row, Polynomial):
            terms = np.array(row.terms(parameter), np.float64)
            parts.append((units.mean(), _polynomial(terms, covariance)))
        elif row.name in _CLOSED_FORMS:
            parts.append((units.mean(), _CLOSED_FORMS[row.name](covariance)))
        elif not isinstance(row, Hinge):
            raise InputError(
                f"the Gaussian kernel of {row.name} units is not known; use piecewise linear "
                f"units, polynomials, or {', '.join(_CLOSED_FORMS)}"
            )
    for share, pair in parts:
        values += share * pair[0]
        slopes += share * pair[1]
    return values, slopes


def _correlation(covariance: Floats) -> _Pair:
    """The correlations, and the products of standard deviations.

    Those within rounding of ±1 become ±1: an arcsine would turn 1e-16 into 1e-8, and a repeated
    point would seem to have a positive definite kernel.
    """
    deviations = np.sqrt(covariance.diagonal())
    scale = np.outer(deviations, deviations)
    rho = covariance / np.where(scale > 0, scale, 1)
    return np.where(abs(rho) > 1 - 2e-15, np.sign(rho), rho), scale


def _two_lines(slopes: Floats, covariance: Floats) -> _Pair:
    """σ = az + b|z|, whose odd and even parts are uncorrelated."""
    odd, even = np.mean((1 + slopes) ** 2) / 4, np.mean((1 - slopes) ** 2) / 4
    rho, scale = _correlation(covariance)
    signs = 2 / pi * np.arcsin(rho)
    sizes = scale * (2 / pi * np.sqrt((1 - rho) * (1 + rho)) + rho * signs)
    return odd * covariance + even * sizes, odd + even * signs


def _step(covariance: Floats) -> _Pair:
    rho, scale = _correlation(covariance)
    return (scale > 0) * (0.25 + np.arcsin(rho) / (2 * pi)), np.zeros_like(rho)


def _cos(covariance: Floats) -> _Pair:
    mean = np.add.outer(covariance.diagonal(), covariance.diagonal()) / 2
    near, far = np.exp(np.minimum(covariance - mean, 0)), np.exp(np.minimum(-covariance - mean, 0))
    return (near + far) / 2, (near - far) / 2


def _polynomial(terms: Floats, covariance: Floats) -> _Pair:
    """Mehler's formula: Σₖ ρᵏ/k! × E σ⁽ᵏ⁾(u) × E σ⁽ᵏ⁾(v), with ρ the covariance."""
    nodes, weights = hermite_e.hermegauss(len(terms))
    z = np.outer(np.sqrt(covariance.diagonal()), nodes)
    values, slopes = np.zeros((2, *covariance.shape))
    for k in reversed(range(len(terms))):
        mean = polynomial.polyval(z, polynomial.polyder(terms, k)) @ weights / weights.sum()
        slopes = slopes * covariance / max(k, 1) + np.outer(mean, mean) if k else slopes
        values = values * covariance / (k + 1) + np.outer(mean, mean)
    return values, slopes


@cache
def _mixture() -> _Pair:
    """Variances t and shares p with tanh z = Σ p erf(z/√(2t)) to within 1e-11 on the whole line.

    The logistic law is a scale mixture of normal laws, so few terms are needed.
    """
    from scipy.special import erf

    variances, z = np.geomspace(0.06, 8, 16), np.linspace(0, 25, 1000)
    shares = np.linalg.lstsq(erf(z[:, None] / np.sqrt(2 * variances)), np.tanh(z))[0]
    return variances, shares


def _tanh(covariance: Floats) -> _Pair:
    """The closed form for two error functions, summed over the mixture."""
    variances, shares = _mixture()
    rho, scale = _correlation(covariance)
    spread, area = covariance.diagonal(), scale**2 * (1 - rho) * (1 + rho)
    values, slopes = np.zeros((2, *covariance.shape))
    for a, s in enumerate(variances):
        for b, t in enumerate(variances[: a + 1]):
            # The root of the determinant, in a form without cancellation.
            root = np.sqrt(area + np.add.outer(t * spread, s * spread + s * t))
            share = shares[a] * shares[b] * (1 if a == b else 2) / pi
            values += share * np.arctan(covariance / root)
            slopes += share / root
    return values + values.T, slopes + slopes.T


def _sigmoid(covariance: Floats) -> _Pair:
    values, slopes = _tanh(covariance / 4)
    return (1 + values) / 4, slopes / 16


def _sin(covariance: Floats) -> _Pair:
    cosines, sines = _cos(covariance)
    return sines, cosines


_CLOSED_FORMS = {"step": _step, "cos": _cos, "sin": _sin, "tanh": _tanh, "sigmoid": _sigmoid}
