"""A valley at the height that its construction gives it, and the argument that most share."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lstsq

from netwright.arrays import Floats, Ints
from netwright.errors import UnreachableError
from netwright.landscape.activation import ParsedActivation

MAX_CELLS = 40_000_000  # of the data set
SPREAD = 1 / 8  # of a power's inputs, at which weights curve the loss no more than biases do


@dataclass(frozen=True)
class Units:
    """x -> `output` @ σ(`weight` @ x + `bias`)."""

    weight: Floats
    bias: Floats
    output: Floats

    def features(self, activation: ParsedActivation, x: Floats) -> Floats:
        return activation(x @ self.weight.T + self.bias)

    def values(self, activation: ParsedActivation, x: Floats) -> Floats:
        return self.features(activation, x) @ self.output


@dataclass(frozen=True)
class Construction:
    """Row i of `x` and `y` stands `counts[i]` times in the data set.

    A path from `trapped` to a lower loss rises by `climb` at least while the biases stay as they
    are, and by `climb_with_biases` when they move too.
    """

    x: Floats
    y: Floats
    counts: Ints
    trapped: Units
    better: Units
    climb: float
    climb_with_biases: float

    @property
    def shares(self) -> Floats:
        return np.asarray(self.counts / self.counts.sum())

    def loss(self, activation: ParsedActivation, units: Units) -> float:
        return float(self.shares @ (units.values(activation, self.x) - self.y) ** 2)


def check_size(rows: int, inputs: int) -> None:
    if rows * inputs > MAX_CELLS:
        raise UnreachableError(
            f"this valley exists, but its data set would pass {MAX_CELLS:,} cells; "
            "lower the width or the number of inputs"
        )


def axis_rows(axes: range, inputs: int, size: float = 1.0) -> Floats:
    """The points ±`size` on each of these axes."""
    rows = np.zeros((len(axes), inputs))
    rows[np.arange(len(axes)), axes] = size
    return np.vstack([rows, -rows])


# A valley among the convex networks, after Venturi (2021), Theorem 4.10.
#
# While its output weights keep one sign a network is convex, whatever its biases. The targets are a
# convex network g, plus a concave bump on three points of a line along which g is straight. No
# convex function gains from the bump, so such a network f has the loss of g plus ‖f − g‖² at least.
# To turn a sign it has to switch a unit off, and g needs them all. The same holds of rising
# networks, with a falling bump on two points.


def convex_valley(
    activation: ParsedActivation,
    x: Floats,
    counts: Ints,
    bump: Floats,
    trapped: Units,
    turned: tuple[Floats, float],
    shortfall: float,
) -> Construction:
    """Add as much of `bump` to the values of `trapped` as makes the gap equal the climb.

    `shortfall` bounds from below the sum of squares by which one unit fewer misses `trapped`.
    The better network has the weights and the bias of `turned` in its last unit.
    """
    climb = shortfall / int(counts.sum())
    weight, bias = trapped.weight.copy(), trapped.bias.copy()
    weight[-1], bias[-1] = turned
    better = Units(weight, bias, trapped.output)
    roots = np.sqrt(counts / counts.sum())[:, None]
    features = better.features(activation, x) * roots
    sizes = abs(features).max(axis=0)
    parts = np.column_stack([trapped.values(activation, x), bump])
    fits = lstsq(features / sizes, parts * roots, lapack_driver="gelsy")[0] / sizes[:, None]
    lost, left = (parts * roots - features @ fits).T
    # At height h the gap is ‖h·bump‖² − ‖lost + h·left‖².
    gain = float(np.sum((features @ fits[:, 1]) ** 2))
    cross = float(lost @ left)
    height = (cross + math.sqrt(cross**2 + gain * (float(lost @ lost) + climb))) / gain
    mix = np.array([1, height])
    return Construction(
        x, parts @ mix, counts, trapped, replace(better, output=fits @ mix), climb, climb
    )
