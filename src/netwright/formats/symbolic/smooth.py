"""Smooth activations with options, written in the rows of the table, which have none."""

import numpy as np

from netwright.errors import InputError
from netwright.formats.symbolic.signals import Tensor
from netwright.formats.symbolic.wiring import Direct, Wiring
from netwright.network.source import Mismatch
from netwright.rigor.interval import Interval
from netwright.rigor.midpoint_radius import Ball

_LEAST_THRESHOLD = 15.0  # from here on, softplus z and z are the same float32


def elu(wiring: Wiring | Direct, x: Tensor, alpha: float) -> Tensor:
    """z right of zero and α(eᶻ - 1) left of it, which is α·elu(z) + (1 - α)·relu(z)."""
    if not np.isfinite(alpha):
        raise InputError("its alpha is NaN or infinite; check the model")
    plain = wiring.activate(x, "elu")
    if alpha == 1:
        return plain
    if isinstance(wiring, Direct):
        return np.where(x > 0, x, wiring.affine(plain, alpha))
    rest = Ball.of(1.0).plus(Ball.of(-alpha))
    return wiring.add(wiring.affine(plain, alpha), wiring.affine(wiring.activate(x, "relu"), rest))


def softplus(wiring: Wiring | Direct, x: Tensor, threshold: float) -> Tensor:
    """PyTorch's softplus, which is z itself beyond a `threshold`, and so jumps there.

    It differs from the row by log(1 + e⁻ᶻ) ≤ e⁻ᶻ.
    """
    if not threshold >= _LEAST_THRESHOLD:
        raise InputError(
            f"a softplus that jumps to z at a threshold of {threshold:g} is not supported; "
            f"raise the threshold to {_LEAST_THRESHOLD:g} or more"
        )
    if isinstance(wiring, Direct):
        return np.where(x > threshold, x, wiring.activate(x, "softplus"))
    gap = Interval(2.718) ** -int(min(threshold, 600))
    return wiring.activate(x, "softplus", mismatch=Mismatch(float(gap.hi), np.inf, threshold))
