"""A bias-free network of one hidden layer, as arrays.

A unit of slope s left of zero is σ(z) = (1 - s)/2·|z| + (1 + s)/2·z.
"""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.network.network import Layer, Network
from netwright.rigor.interval import quiet, round_up
from netwright.rigor.matrices import drift
from netwright.zonotopes.folds import LARGEST, Folds
from netwright.zonotopes.vectors import lengths

_NAMES = {0.0: "relu", -1.0: "abs", 1.0: "identity"}


@dataclass(frozen=True, eq=False)
class Units:
    """Σᵢ outer[i]·σᵢ(inner[i]·x), with shapes (units, outputs) and (units, inputs), in float64."""

    inner: Floats
    outer: Floats
    slopes: Floats

    @staticmethod
    def of(network: Network, name: str = "network") -> "Units":
        if not isinstance(network, Network):
            raise InputError(f"{name} must be a Network, not {network!r:.40}.")
        if network.depth != 1:
            raise InputError(f"{name} must have one hidden layer, not {network.depth}.")
        hidden, last = network.layers
        if np.isnan(hidden.slopes).any():
            raise InputError(
                f"{name} must have only relu, leaky_relu, abs or identity units, "
                f"not {', '.join(sorted(hidden.names))}."
            )
        if last.activation != "identity":
            raise InputError(f"{name} must have no activation on its outputs. Take it off first.")
        if hidden.bias.any() or last.bias.any():
            raise InputError(
                f"{name} must have no biases. Make the hidden ones the weights of one more "
                f"input, which is 1, and add those of the outputs afterwards."
            )
        inner, outer = hidden.weight.astype(np.float64), last.weight.T.astype(np.float64)
        units = Units(inner, outer, hidden.slopes)
        if not units.reach <= largest_reach(network.dtype):
            raise InputError(f"{name} has weights so large that its sums may overflow. Scale it.")
        return units

    @property
    @quiet
    def reach(self) -> float:
        """A crude bound on every weight, and on every value met at a point of the sphere."""
        inner, outer = abs(self.inner).sum(axis=1), abs(self.outer).max(axis=1)
        return float(((1 + inner) * (1 + outer) * (1 + abs(self.slopes))).sum())

    @property
    def sizes(self) -> Floats:
        """The largest size of each unit's term on the sphere; shape (units, outputs)."""
        return abs(self.outer) * (np.maximum(abs(self.slopes), 1) * lengths(self.inner))[:, None]

    @property
    def even(self) -> Floats:
        """The coefficients of |inner[i]·x|; shape (units, outputs)."""
        return self.outer * ((1 - self.slopes) / 2)[:, None]

    @property
    def odd(self) -> Floats:
        """The coefficients of inner[i]·x; shape (units, outputs)."""
        return self.outer * ((1 + self.slopes) / 2)[:, None]

    def __add__(self, other: "Units") -> "Units":
        return Units(
            np.vstack([self.inner, other.inner]),
            np.vstack([self.outer, other.outer]),
            np.hstack([self.slopes, other.slopes]),
        )

    def __neg__(self) -> "Units":
        return Units(self.inner, -self.outer, self.slopes)

    def folds(self, output: int) -> Folds:
        even, odd = self.even[:, output], self.odd[:, output]
        slack = drift(len(even)) * float(self.sizes[:, output].sum()) + 1e-300 * self.reach
        return Folds(abs(even)[:, None] * self.inner, np.sign(even), odd @ self.inner, slack)

    def evaluation_error(self, dtype: np.dtype[np.floating]) -> Floats:
        """Bound each output's rounding at ‖x‖ ≤ 1, in any order, subnormals flushed or not."""
        info, (count, inputs) = np.finfo(dtype), self.inner.shape
        share = (count + inputs + 4) * float(info.eps) / 2
        if share > 0.25:
            raise InputError(f"The network has too many units to bound in {dtype}. Use float64.")
        flushed = 8 * (inputs + 2) * float(info.tiny) * self.reach
        errors: Floats = share / (1 - share) * self.sizes.sum(axis=0) + flushed
        return round_up(errors)

    def network(self, dtype: np.dtype[np.floating]) -> Network:
        names = tuple(_NAMES.get(slope, "leaky_relu") for slope in self.slopes.tolist())
        inner, outer = self.inner.astype(dtype), self.outer.T.astype(dtype)
        hidden = Layer(inner, np.zeros(len(inner), dtype), names, slope=self.slopes)
        return Network((hidden, Layer(outer, np.zeros(len(outer), dtype), "identity")))


def largest_reach(dtype: np.dtype[np.floating]) -> float:
    return min(LARGEST, float(np.finfo(dtype).max) / 16)
