"""What a path of the compiler hands back: proved layers, or the reason why there are none."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.circuit.chain import StoredChain
from netwright.compiler.witness import Proof
from netwright.errors import UnreachableError
from netwright.network.network import Layer
from netwright.rigor.roundoff import round_up

MAX_UNITS = 10_000_000


@dataclass(frozen=True)
class Compiled:
    """Layers, with an error bound for each output and bounds for each unit.

    With a `proof`, these are what the checker is expected to find, and `compile` takes its word.
    Without one, the path has proved them itself.
    A relative bound needs an absolute part of at least `atol`, which covers underflow.
    """

    layers: tuple[Layer, ...]
    error_bounds: tuple[float, ...]
    unit_bounds: tuple[Floats, ...]
    atol: float = 0.0
    proof: Proof | None = None

    @staticmethod
    def of_chain(chain: StoredChain, gaps: Floats | float) -> "Compiled":
        """For a chain whose exact outputs are proved within `gaps` of the roots."""
        bounds = round_up(gaps + chain.errors)
        return Compiled(chain.layers, tuple(bounds.tolist()), chain.unit_bounds)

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


@dataclass(frozen=True)
class EstimatedErrors:
    """An error for each output that rests on samples, as `method` says. It is no bound."""

    errors: tuple[float, ...]
    method: str


class TooTight(Exception):
    """Rounding leaves no room for the tolerance; `floor` estimates the least that might fit."""

    def __init__(self, floor: float) -> None:
        super().__init__(floor)
        self.floor = floor


class Unmet(UnreachableError):
    """No network was proved. `compile` restates this in terms of the user's request.

    `best` is a tolerance that was met, as the user would give it. If it `is_least`, half of it was
    not. With `overflows`, some value was past the range of the dtype.
    """

    def __init__(
        self,
        dtype: np.dtype[Any],
        best: float | None = None,
        *,
        overflows: bool = False,
        is_least: bool = False,
    ) -> None:
        cause = "its values overflow" if overflows else "rounding leaves no room for the tolerance"
        looser = "" if best is None else f", or raise the tolerance: {best:g} can be met"
        super().__init__(f"{cause}; {rounding_remedy(dtype)}{looser}")
        self.best, self.overflows, self.is_least = best, overflows, is_least


class OverBudget(Exception):
    """Nothing was built within the limits on depth and width; one try came out `width` wide."""

    def __init__(self, width: float = math.inf) -> None:
        super().__init__(width)
        self.width = width


def rounding_remedy(dtype: np.dtype[Any]) -> str:
    """What to advise, besides a larger tolerance, where rounding leaves no room."""
    return 'use `dtype="float64"`' if dtype == np.float32 else "shrink the box"
