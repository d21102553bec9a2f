"""What a compiler path hands back."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.compiler.options import rounding_remedy
from netwright.errors import UnreachableError
from netwright.network.network import Layer

MAX_UNITS = 10_000_000


@dataclass(frozen=True)
class Compiled:
    """Layers, with a proved error bound for each output and proved bounds for each unit."""

    layers: tuple[Layer, ...]
    error_bounds: tuple[float, ...]
    unit_bounds: tuple[Floats, ...]

    @property
    def depth(self) -> int:
        return len(self.unit_bounds)

    @property
    def width(self) -> int:
        return max(map(len, self.unit_bounds), default=0)

    @property
    def units(self) -> int:
        return sum(map(len, self.unit_bounds))

    @property
    def switching(self) -> int:
        return sum(int(((b[:, 0] < 0) & (b[:, 1] > 0)).sum()) for b in self.unit_bounds)


class TooTight(Exception):
    """Rounding leaves no room for the tolerance; `floor` estimates the least that might fit."""

    def __init__(self, floor: float) -> None:
        super().__init__(floor)
        self.floor = floor


class Unmet(UnreachableError):
    """No network was proved. `compile` restates this in terms of the user's request.

    `best` is a tolerance that was met, as the user would give it. With `overflows`, some value was
    past the range of the dtype.
    """

    def __init__(
        self, dtype: np.dtype[Any], best: float | None = None, *, overflows: bool = False
    ) -> None:
        cause = "its values overflow" if overflows else "rounding leaves no room for the tolerance"
        reach = "" if best is None else f"{best:g} can be met, or "
        super().__init__(f"{cause}; {reach}{rounding_remedy(dtype)}")
        self.best, self.overflows = best, overflows


class OverBudget(Exception):
    """Nothing was built within the limits on depth and width; one try came out `width` wide."""

    def __init__(self, width: float = math.inf) -> None:
        super().__init__(width)
        self.width = width
