"""What is assumed of the tanh, the sigmoid and the cosine of whatever runs a network.

IEEE 754 does not fix their accuracy. The bound is absolute, since runtimes that take the sigmoid
from a rational function lose all relative accuracy in its left tail.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from netwright.network.activations import ACTIVATIONS, Smooth
from netwright.network.layer import activations_of
from netwright.network.network import Network


def accuracy(dtype: np.dtype[Any]) -> float:
    """How far a computed tanh, sigmoid or cosine may lie from the true value at its argument."""
    return 2.0**-20 if dtype == np.float32 else 2.0**-48


def with_assumptions(network: Network) -> Network:
    """The same network, whose certificate names what it assumes of each smooth activation."""
    if (claim := network.certificate) is None:
        return network
    texts = dict.fromkeys([*claim.assumptions, *assumptions(network)])
    return replace(network, certificate=replace(claim, assumptions=tuple(texts)))


def assumptions(network: Network) -> list[str]:
    """`accuracy` in words, for each smooth activation that the network uses."""
    power, used = int(np.log2(accuracy(network.dtype))), activations_of(network.layers)
    return [
        f"the runtime's {row.name} errs by at most 2^{power}"
        for row in ACTIVATIONS.values()
        if isinstance(row, Smooth) and row in used
    ]
