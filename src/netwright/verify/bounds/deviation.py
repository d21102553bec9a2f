"""Proved bounds on how far a model can be from the exact function of a network's layers.

There are two causes: the reader rounded some numbers when it folded them or took an activation for
its row, and a runtime rounds every operation.

One induction bounds either. Let the two functions' values before a layer lie in
X and differ by at most e, and let the cause move the layer's sums by at most r on X. Then their
sums lie in Z = W·X + b ± r and differ by at most d = |W|·e + r, and their activations differ by at
most d times the steepest slope on Z.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from netwright.arrays import Floats
from netwright.checker.rounding import half_ulp
from netwright.network.network import Network
from netwright.network.rounding import dense_rounding
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import sharp_image
from netwright.rigor.roundoff import FLOOR, finite_or_inf, quiet, round_up
from netwright.verify.bounds.relaxation import HUGE, compressed, relaxed_layers

_Cause = Callable[[int, Interval], Floats]  # from a layer's number and the values that it reads


class Deviation(NamedTuple):
    """Bounds on the difference in each layer's sums and in the outputs, on one box.

    `values` encloses the outputs of both functions.
    """

    entering: tuple[Floats, ...]
    outputs: Floats
    values: Interval


def folding_deviation(network: Network, box: Interval) -> Deviation | None:
    """Of the exact function of the model that `network` was read from; None if it is the same."""
    if network.source is None or (radii := network.source.radii) is None:
        return None

    def in_sums(k: int, x: Interval) -> Floats:
        return _sum(_product(compressed(radii[k].weight, HUGE), x.magnitude), radii[k].bias)

    def in_activations(k: int, z: Interval) -> Floats:
        moved = np.zeros(z.lo.shape, bool)
        for row, units, _ in network.layers[k].groups:
            moved[units] = row.parameter == "coefficients" and radii[k].coefficients.any()
        by_terms = round_up(polyval(z.magnitude, radii[k].coefficients + FLOOR))
        return np.where(moved, by_terms, radii[k].mismatch(z.hi)[0])

    return _propagated(network, box, np.zeros_like(box.lo), in_sums, in_activations)


def folding_error(network: Network, box: Interval) -> Floats:
    """The same for the outputs alone, and 0 where nothing was rounded."""
    found = folding_deviation(network, box)
    return np.zeros(len(network.outputs)) if found is None else found.outputs


@quiet
def rounding_error(network: Network, box: Interval) -> Floats:
    """Of each output as evaluated in the network's dtype, the rounding of the input included.

    It is infinite where the layers are not the model's own operations, or a runtime's accuracy
    would have to be assumed.
    """
    layers, dtype = network.layers, network.dtype
    tiny = np.finfo(dtype).tiny
    numbers = (abs(each) for layer in layers for each in (layer.weight, layer.slopes))
    if network.source or not all(((each == 0) | (each >= tiny)).all() for each in numbers):
        return np.full(len(network.outputs), np.inf)

    def in_sums(k: int, x: Interval) -> Floats:
        return dense_rounding(layers[k].weight, x, layers[k].bias).before

    def in_activations(k: int, z: Interval) -> Floats:
        slopes = abs(layers[k].slopes)
        is_exact = (slopes == 0) | (slopes == 1)
        return np.where(is_exact, 0.0, half_ulp(round_up(slopes * z.magnitude), dtype))

    start = half_ulp(box.magnitude, dtype) if dtype == np.float32 else np.zeros_like(box.lo)
    found = _propagated(network, box, start, in_sums, in_activations)
    # Even a weight of zero makes NaN of a unit that has overflowed.
    return found.outputs + (0 if np.isfinite(np.concatenate(found.entering)).all() else np.inf)


@quiet
def _propagated(
    network: Network, box: Interval, errors: Floats, in_sums: _Cause, in_activations: _Cause
) -> Deviation:
    x, entering = box.widen(errors), []
    for k, layer in enumerate(relaxed_layers(network)):
        own = finite_or_inf(in_sums(k, x))
        z = sharp_image(x[None], layer.matrix, layer.bias).widen(own)
        entering.append(moved := _sum(_product(abs(layer.matrix), errors), own))
        steepest, own = layer.derivative(z).magnitude[0], finite_or_inf(in_activations(k, z[0]))
        passed = np.where((steepest == 0) | (moved == 0), 0.0, round_up(steepest * moved))
        x, errors = layer.activate(z)[0].widen(own), _sum(passed, own)
    return Deviation(tuple(entering), errors, x)


def _product(matrix: Any, sizes: Floats) -> Floats:
    """Bound a product of numbers that are not negative; 0 stays 0, even beside infinity."""
    is_finite, used = np.isfinite(sizes), matrix > 0
    total = round_up(matrix @ np.where(is_finite, sizes, 0.0)) + FLOOR
    return np.where(used @ ~is_finite, np.inf, np.where(used @ (sizes > 0), total, 0.0))


def _sum(a: Floats, b: Floats) -> Floats:
    return finite_or_inf(np.where((a == 0) | (b == 0), a + b, round_up(a + b)))
