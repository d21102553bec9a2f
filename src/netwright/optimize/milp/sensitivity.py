"""How far an error at one unit of the big-M program can move the outputs, from the weights alone.

In the program a unit that does not switch is linear everywhere, and one that does has slopes
between its two. So between any two solutions an output changes by a product of the weights and of
such slopes, which affine arithmetic encloses. No sample is taken, so no feature is too narrow.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.network.network import Network
from netwright.optimize.milp.program import NEGLIGIBLE
from netwright.rigor.bisection import halve
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import FLOOR, dot_error, finite_or_inf, quiet, round_up
from netwright.verify.bounds.relaxation import relaxed_layers
from netwright.verify.bounds.substitution import MAX_INPUTS, cost, enclose

_MAX_TERMS = 2**22  # held at once; past this, plain intervals take over
_ROUNDS, _CUTS = 24, 8  # of halving, and the parts that are halved in each
_WORK = 2e8  # as `cost` counts it, for one part in every round


@dataclass(frozen=True)
class Units:
    """One layer's units, as the program has them.

    Attributes
    ----------
    bounds
        On what enters the activations.
    slopes
        Left of zero for a unit that is `switching`, and everywhere for one that is not.
    overhang
        The most by which a unit that is not `switching` differs from its activation.
    gains
        A bound on the magnitude of each output's slope by each unit's value: (outputs, units).
    """

    bounds: Interval
    switching: Bools
    slopes: Floats
    overhang: Floats
    gains: Floats

    @property
    def steepest(self) -> Floats:
        """The greatest slope of each activation, in magnitude."""
        return np.maximum(abs(self.slopes), self.switching)


@quiet
def units_of(
    network: Network, bounds: Sequence[Interval], unnoticed: Floats
) -> tuple[list[Units], Floats]:
    """Each layer's units, and the gains (outputs, inputs) of the inputs.

    A kink at the very end of a unit's range, where rounding often puts one, is left out if that
    moves no output by more than its `unnoticed`.
    """
    slopes, found = _AffineForms(len(network.outputs)), []
    for layer, z in reversed([*zip(network.layers, bounds, strict=True)]):
        gains, inward = slopes.magnitude, np.maximum(np.minimum(z.hi, -z.lo), 0)
        overhang = abs(1 - layer.slopes) * inward
        noticed = (gains * overhang > unnoticed[:, None]).any(axis=0)
        switching = (overhang > 0) & (noticed | (inward > NEGLIGIBLE * (z.hi - z.lo)))
        left = np.where(switching | (z.hi <= -z.lo), layer.slopes, 1.0)
        found.append(Units(z, switching, left, overhang * ~switching, gains))
        slopes.pass_back(left, np.where(switching, 1.0, left), layer.weight.astype(float))
    return found[::-1], slopes.magnitude


def amplification(gains: Sequence[Units], big_m: Sequence[Floats]) -> Floats:
    """The most that each output moves, for each unit by which one binary misses 0 or 1.

    A binary that is off by ε lets its unit stray by ε times its big M.
    """
    moves = [(each.gains * m).max(axis=1, initial=0) for each, m in zip(gains, big_m, strict=True)]
    most: Floats = np.max(moves, axis=0)
    return most


@quiet
def local_amplification(
    network: Network,
    limits: Interval,
    layers: Sequence[Units],
    big_m: Sequence[Floats],
    goal: Floats,
) -> Floats:
    """The same from the gains on parts of the box, where fewer units switch.

    The worst parts are halved until it is within `goal`, or a fixed amount of work is spent.
    """
    relaxed, known = relaxed_layers(network), [each.bounds[None] for each in layers]
    boxes, found = limits[None], amplification(layers, big_m)[None]
    few = 0 < np.count_nonzero(limits.hi > limits.lo) <= MAX_INPUTS
    for _ in range(int(min(_ROUNDS, _WORK / cost(relaxed).cell)) * few):
        excess = (found / goal).max(axis=1)
        if not (count := min(int(np.count_nonzero(excess > 1)), _CUTS)):
            break
        cut, kept = np.split(np.argsort(-excess, kind="stable"), [count])
        sides = np.nan_to_num((boxes.hi - boxes.lo)[cut] / (limits.hi - limits.lo))
        halves = halve(boxes[cut].transpose(), sides.argmax(axis=1)).transpose()
        steps = enclose(relaxed, halves, known).steps
        on_halves = [
            amplification(units_of(network, [step.z[k] for step in steps], 0 * goal)[0], big_m)
            for k in range(2 * count)
        ]
        boxes = Interval.concatenate([boxes[kept], halves], axis=0)
        found = np.vstack([found[kept], np.fmin(on_halves, found[np.tile(cut, 2)])])
    most: Floats = found.max(axis=0)
    return most


class _AffineForms:
    """Slopes `terms[0]` + Σ εₖ·`terms[k]` ± `radius`, each (outputs, units), for some |εₖ| <= 1.

    Each switching unit adds one ε. Unlike intervals, these cancel along the linear units that
    carry values past a layer.
    """

    def __init__(self, outputs: int) -> None:
        self._terms: Floats = np.eye(outputs)[None]
        self._radius: Floats = np.zeros((outputs, outputs))

    @property
    def magnitude(self) -> Floats:
        return finite_or_inf(round_up(abs(self._terms).sum(axis=0) + self._radius))

    def pass_back(self, left: Floats, right: Floats, weight: Floats) -> None:
        """Multiply by slopes between `left` and `right`, and then by `weight`."""
        magnitude, middle, spread = self.magnitude, (left + right) / 2, abs(left - right) / 2
        units, fresh = np.flatnonzero(spread), magnitude * spread
        terms, radius = self._terms * middle, self._radius * abs(middle)
        radius += dot_error(len(weight)) * magnitude * (abs(middle) + spread)  # all rounding
        if (len(terms) + len(units)) * len(radius) * max(weight.shape) > _MAX_TERMS:
            radius += fresh + abs(terms[1:]).sum(axis=0)
            terms, units = terms[:1], units[:0]
        new = fresh.T[units, :, None] * weight[units, None, :]
        self._terms = np.concatenate([terms @ weight, new])
        self._radius = round_up(radius @ abs(weight)) + FLOOR
