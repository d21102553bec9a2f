"""What a compiler path hands back."""

from dataclasses import dataclass

from netwright.arrays import Floats
from netwright.network.network import Layer

MAX_UNITS = 10_000_000


@dataclass(frozen=True)
class Compiled:
    """Layers, with a proved error bound for each output and proved bounds for each unit."""

    layers: tuple[Layer, ...]
    error_bounds: tuple[float, ...]
    unit_bounds: tuple[Floats, ...]


class TooTight(Exception):
    """Rounding leaves no room for the tolerance; `floor` estimates the least that might fit."""

    def __init__(self, floor: float) -> None:
        super().__init__(floor)
        self.floor = floor
