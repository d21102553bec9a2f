"""Cover the box with cells on each of which a formula is proved near a plane."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.compiler.narrow.chain import Frame
from netwright.formula.evaluate import enclose, expand
from netwright.formula.expr import Expr
from netwright.rigor.interval import Interval, round_up
from netwright.rigor.jet import Jet

SMALLEST = 2.0**-44  # centres and half-widths stay exact, and a centre stays inside the box


@dataclass(frozen=True)
class Patches:
    """Dyadic cells of [0, 1]^d, each with the plane `value` + `slope`·(u − `centre`).

    `centre`, `half` and `slope` have shape (d, cells).
    """

    centre: Floats
    half: Floats
    value: Floats
    slope: Floats

    @property
    def arrays(self) -> tuple[Floats, ...]:
        return self.centre, self.half, self.value, self.slope

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, chosen: Bools | Ints) -> "Patches":
        return Patches(*(np.ascontiguousarray(part[..., chosen]) for part in self.arrays))

    @staticmethod
    def join(parts: list["Patches"]) -> "Patches":
        columns = zip(*(part.arrays for part in parts), strict=True)
        return Patches(*(np.concatenate(column, axis=-1) for column in columns))

    def halves(self, axis: Ints) -> "Patches":
        """Each cell cut in two, on its own plane or, by rounding, just above."""
        step = self.half / 2 * (np.arange(len(self.half))[:, None] == axis)
        rise = (self.slope * step).sum(axis=0)  # a power of two scales the one term exactly
        sides = [
            Patches(
                self.centre + sign * step,
                self.half - step,
                np.nextafter(self.value + sign * rise, np.inf),
                self.slope,
            )
            for sign in (-1, 1)
        ]
        return Patches.join(sides)


def cover(
    root: Expr, variables: list[Expr], frame: Frame, aim: float, most: int
) -> tuple[Patches, Floats] | None:
    """Patches and how far `root` may lie from each, at most `aim`; None past `most` of them."""
    middle = np.full((len(variables), 1), 0.5)
    cells = Patches(middle, middle, np.zeros(1), 0 * middle)
    done, misses, count = [], [], 0
    while len(cells):
        cells, miss, blame = _planes(root, variables, frame, cells)
        is_near = miss <= aim
        done.append(cells[is_near])
        misses.append(miss[is_near])
        cells, count = cells[~is_near].halves(blame[~is_near]), count + int(is_near.sum())
        if count + len(cells) > most or (cells.half < SMALLEST).any():
            return None
    return Patches.join(done), np.concatenate(misses)


def _planes(
    root: Expr, variables: list[Expr], frame: Frame, cells: Patches
) -> tuple[Patches, Floats, Ints]:
    """By the mean value theorem or, where that is worse, a level plane through the plain range.

    Also the axis along which each cell had best be cut.
    """
    start, length = frame.start[:, None], frame.length[:, None]
    limits = frame.box[frame.columns][:, None]
    spans = Interval(cells.centre - cells.half, cells.centre + cells.half) * length + start
    spans = spans.clip(limits.lo, limits.hi)
    centres = (Interval(cells.centre) * length + start).clip(limits.lo, limits.hi)
    axes = np.eye(len(variables))[:, :, None]
    jet = expand(root, {v: Jet([spans[i], Interval(axes[i])], 1) for i, v in enumerate(variables)})
    slopes, values = jet[1].broadcast(spans.lo.shape) * length, jet[0].broadcast((len(cells),))
    there = enclose(root, {v: centres[i] for i, v in enumerate(variables)})
    doubts = (slopes - slopes.middle).magnitude * cells.half
    tilted = round_up((there - there.middle).magnitude + doubts.sum(axis=0))
    level = (values - values.middle).magnitude
    is_tilted = tilted < level
    value = np.where(is_tilted, there.middle, values.middle)
    # A term such as x·y leaves doubt about the slope in x because the cell is wide in y.
    shares = np.nan_to_num(doubts / doubts.max(axis=0), nan=1.0)
    blame = (cells.half * (0.25 + shares)).argmax(axis=0)
    planes = Patches(cells.centre, cells.half, value, np.where(is_tilted, slopes.middle, 0.0))
    return planes, np.where(is_tilted, tilted, level), blame
