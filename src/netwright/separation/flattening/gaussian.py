"""What the tail of a Gaussian adds to a bound that holds on its bulk (Venturi, Prop. B.16)."""

import numpy as np
from flint import arb

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.network.network import Layer, Network
from netwright.rigor.balls import ball_bounds, precision
from netwright.rigor.interval import round_up
from netwright.separation.flattening.curves import grouped

_MOMENT = 2.48  # above the L¹⁶ norm of a standard normal, (15!!)^(1/16) = 2.4786…


def norms(layers: tuple[Layer, ...], sigma: float) -> Floats:
    """Bound each output's L¹⁶ norm, by Minkowski's inequality."""
    sizes: Floats = np.empty(0)
    for index, layer in enumerate(layers):
        weight = abs(layer.weight).astype(np.float64)
        sums = weight @ sizes if index else _MOMENT * sigma * np.linalg.norm(weight, axis=1)
        sizes = round_up(sums + abs(layer.bias) + 1e-100)
        for curve, units in grouped(layer):
            if curve.name == "polynomial":
                raise InputError(
                    "under a Gaussian the activations must grow no faster than a line, and "
                    "squares and polynomials do; use a box or a ball"
                )
            sizes[units] = curve.bound(0, sizes[units])
    return sizes


def folding_norms(network: Network, sigma: float) -> Floats:
    """Bound the L¹⁶ norm of what folding rounded in each output, as `verify.deviation` does."""
    if network.source is None or network.source.radii is None:
        return np.zeros(len(network.outputs))
    errors, sizes = np.zeros(len(network.inputs)), np.full(len(network.inputs), _MOMENT * sigma)
    for depth, (layer, radii) in enumerate(zip(network.layers, network.source.radii, strict=True)):
        moved = abs(layer.weight) @ errors + radii.weight @ (sizes + errors) + radii.bias + 1e-100
        sizes = norms(network.layers[: depth + 1], sigma)
        errors = round_up(moved * np.fmax(abs(layer.slopes), 1.0))  # no smooth unit is steeper
    return errors


def tail(deviations: float, rank: int, slabs: int) -> float:
    """Bound P^(7/16), where P is the chance of leaving any of some slabs or a ball in `rank`-space.

    All have a radius of `deviations`. A rank of 0 stands for no ball.
    """
    with precision():
        half = arb(deviations) ** 2 / 2
        chance = slabs * half.sqrt().erfc()
        if rank:
            chance += half.gamma_upper(arb(rank) / 2, regularized=1)
        return ball_bounds(chance ** (arb(7) / 16))[1]
