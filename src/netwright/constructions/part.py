"""What a construction leaves on a circuit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from netwright.arrays import Floats
from netwright.network.circuit import Form

# From the assembly's unit errors to the error that they cause here: infinite if they are so
# large that a range stated for one of the units might not hold.
Noise = Callable[[Floats], float]


@dataclass(frozen=True)
class Part:
    """`form` is within `error` + `noise` of a function of the signals that it was built on."""

    form: Form
    error: float
    noise: Noise


def margin_for(size: float) -> float:
    """The room that a stated range leaves for rounding: a power of two near size / 64."""
    return float(2.0 ** (math.frexp(size)[1] - 7))
