"""Where initial data jump or kink, as functions of the parameters."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formula.expr import Expr, add, walk
from netwright.rom.equations.setting import Field

_SCAN = 8192
_STAGES = 16
MOST_BREAKS = 64


@dataclass(frozen=True)
class Break:
    """A place where `switch` changes sign, known at the parameters `home`."""

    field: Field
    switch: Expr
    place: float
    home: Floats
    scale: float

    def __call__(self, params: Floats) -> Floats:
        """Follow it by Newton's method along the straight way from `home`; NaN where it is lost."""
        x, step = np.full(len(params), self.place), 1e-6 * self.scale
        if self.switch.variables <= {"x"}:
            return x
        with np.errstate(all="ignore"):
            for share in np.minimum(np.arange(1, 2 * _STAGES + 8) / (2 * _STAGES), 1):
                at = params if share == 1 else self.home + share * (params - self.home)
                left, value, right = self.field(np.add.outer([-step, 0, step], x), at, self.switch)
                move = np.where(value == 0, 0, value * 2 * step / (right - left))
                x = x - move
        return np.where(np.abs(move) <= 1e-9 * self.scale, x, np.nan)


def kink_switches(field: Field) -> list[Expr]:
    return [
        node.args[0] if node.op == "abs" else add([(node.args[0], 1), (node.args[1], -1)])
        for node in walk([field.formula.root])
        if node.op in ("abs", "max") and "x" in node.variables
    ]


def find_breaks(
    field: Field, switches: list[Expr], span: tuple[float, float]
) -> list[Break] | None:
    """All that enter `span`, from left to right; None if parameters make some vanish or cross."""
    params, scale = field.setting.probes(96), span[1] - span[0]
    grid = np.linspace(span[0] - 1e-9 * scale, span[1] + 1e-9 * scale, _SCAN)
    found: list[tuple[Floats, Break]] = []
    for switch in switches:
        for home in params[: 1 if switch.variables <= {"x"} else 40]:
            for place in _sign_changes(field, switch, grid, home):
                row = int((params == home).all(1).argmax())
                if any(b.switch is switch and abs(p[row] - place) < 1e-9 * scale for p, b in found):
                    continue
                new = Break(field, switch, float(place), home, scale)
                found.append((new(params), new))
                if len(found) > 4 * MOST_BREAKS:
                    raise InputError(f"{field.role} has more than {MOST_BREAKS} jumps and kinks")
    if not all(np.isfinite(places).all() for places, _ in found):
        return None
    breaks, last = [], np.full(len(params), -np.inf)
    for places, each in sorted(found, key=lambda pair: float(pair[0].mean())):
        if (places < last - 1e-12 * scale).any():
            return None
        if (places > last + 1e-12 * scale).any():
            breaks.append(each)
        last = places
    if len(breaks) > MOST_BREAKS:
        raise InputError(f"{field.role} has more than {MOST_BREAKS} jumps and kinks")
    return breaks


def _sign_changes(field: Field, switch: Expr, grid: Floats, params: Floats) -> Floats:
    """By bisection from `grid`, with the bottom of each dip added so that close pairs show."""
    values = np.abs(field(grid, params, switch))
    dips = 1 + np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:]))
    fine = grid[dips[: 4 * MOST_BREAKS], None] + (grid[1] - grid[0]) * np.linspace(-1, 1, 1001)
    grid = np.union1d(grid, fine)
    signs = field(grid, params, switch) > 0
    cells = np.flatnonzero(signs[1:] != signs[:-1])
    low, high = grid[cells], grid[cells + 1]
    for _ in range(60 if len(cells) else 0):
        middle = (low + high) / 2
        is_left = (field(middle, params, switch) > 0) == signs[cells]
        low, high = np.where(is_left, middle, low), np.where(is_left, high, middle)
    return np.where(signs[cells], high, low)
