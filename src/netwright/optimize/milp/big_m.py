"""The big-M encoding of one layer: a binary for each unit that can switch, and for no other."""

from typing import NamedTuple

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.optimize.milp.program import NEGLIGIBLE, Affine, Builder
from netwright.rigor.interval import Interval


class Switches(NamedTuple):
    """A layer's switching units, and their columns p, n and b."""

    units: Ints
    plus: Ints
    minus: Ints
    on: Ints


def switching(bounds: Interval, slopes: Floats) -> Bools:
    """Mark the units with a kink inside their bounds, farther in than a solver can resolve."""
    reach = NEGLIGIBLE * (bounds.hi - bounds.lo)
    kinked: Bools = (slopes != 1) & (bounds.lo < -reach) & (bounds.hi > reach)
    return kinked


def activate(
    builder: Builder, z: Affine, bounds: Interval, slopes: Floats, label: str
) -> tuple[Affine, Switches]:
    """The values of units that give z right of zero and `slopes` × z left of it, and their columns.

    A switching unit has z = hi·p + lo·n with p <= b and n <= 1 - b, for a binary b. A unit that
    keeps to one side is linear, and is substituted into the layers that follow.
    """
    count, lo, hi = len(slopes), bounds.lo, bounds.hi
    kinked = switching(bounds, slopes)
    units = np.flatnonzero(kinked)
    plus, minus = builder.columns(f"pos{label}", units), builder.columns(f"neg{label}", units)
    on = builder.columns(f"on{label}", units, binary=True)
    parts = Affine.of(plus, -hi[units]) + Affine.of(minus, -lo[units])
    builder.equate(z[units] + parts, (hi - lo)[units] / 2)
    builder.limit(Affine.of(plus) + Affine.of(on, -1))
    builder.limit(Affine.of(minus) + Affine.of(on, 1, -1))
    values = Affine.of(plus, hi[units]) + Affine.of(minus, (slopes * lo)[units])
    values = values.placed(units, count)

    gains = np.where(kinked, 0.0, np.where(hi > -lo, 1.0, slopes))
    return values + z.times(gains), Switches(units, plus, minus, on)
