"""A limit on the memory that reading a network may take, whatever shapes it declares."""

import math
from collections.abc import Sequence

from netwright.errors import InputError

_BASE_BYTES = 2**28
_BYTES_PER_BYTE = 64


class Allowance:
    """What is left of the memory that `stored` bytes of model justify."""

    def __init__(self, stored: int) -> None:
        self._left = self._total = _BASE_BYTES + _BYTES_PER_BYTE * stored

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
