"""A limit on the memory that reading a network may take, whatever shapes it declares."""

import math
from collections.abc import Sequence

from netwright.errors import InputError

MAX_WEIGHTS = 10**8  # of all layers, zeros included, unless the model itself stores about as many

_BASE_BYTES = 2**28
_BYTES_PER_BYTE = 64


class Allowance:
    """What is left of the memory that `stored` bytes of model justify."""

    def __init__(self, stored: int) -> None:
        self._left = self._total = _BASE_BYTES + _BYTES_PER_BYTE * stored
        self._most_weights = max(MAX_WEIGHTS, self._total // 8)
        self._foreseen = 0

    def check(self, shape: Sequence[int], itemsize: int) -> None:
        """Refuse an array that is about to be made, if it does not fit."""
        if math.prod(max(int(length), 1) for length in shape) * itemsize > self._left:
            raise InputError(
                f"its shapes need more than {self._total >> 20:,} MiB, far more than its weights "
                f"account for; check its shapes, or export it with a batch of 1"
            )

    def spend(self, size: int) -> None:
        """Count `size` bytes that will be kept."""
        self.check([size], 1)
        self._left -= size

    def check_weights(self, count: int) -> None:
        """Refuse layers whose dense matrices have `count` entries together, if that is too many."""
        if count > self._most_weights:
            raise InputError(
                f"as dense layers it needs {count:,} weights or more, zeros included, and the "
                f"limit is {self._most_weights:,}; use a smaller input, fewer channels or larger "
                f"strides"
            )

    def foresee(self, count: int) -> None:
        """Count weights that the layers will have, to refuse them before any work is done.

        Weights within the limit justify as much memory as they will take.
        """
        self._foreseen += count
        self.check_weights(self._foreseen)
        self._left += 8 * count
        self._total += 8 * count
