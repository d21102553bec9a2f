"""The big-M encoding: a binary for each unit that can switch, and for no other."""

from collections.abc import Sequence

import numpy as np

from netwright.arrays import Floats
from netwright.network.network import Network
from netwright.optimize.milp import regions
from netwright.optimize.milp.program import Affine, Builder, whole_cells
from netwright.optimize.milp.sensitivity import Units
from netwright.rigor.roundoff import dot_error, round_up

# Of a term, beside its sum: two for an input's range or a unit's cells, a slope, and an offset.
_OWN_ROUNDINGS = 4


def layer_by_layer(
    builder: Builder,
    network: Network,
    values: Affine,
    layers: Sequence[Units],
    cells: Sequence[Floats],
    parts: regions.Regions | None,
) -> tuple[Affine, Floats]:
    """The outputs at the inputs `values`, and a bound on how far they are from the network's.

    A switching unit has z = hi·p + lo·n with p <= b and n <= 1 - b, for a binary b. If its range
    is longer than its entry in `cells`, p and n are counted in cells of that length. Any other
    unit is linear, and is substituted into the layers that follow.

    Each rounding, dropped term and straightened kink is an error in one unit's value, which the
    proved slopes carry to the outputs. No point of the graph is cut off either: with p and n set
    from the network's own units, each linear unit is within `drift` of the network's, which bounds
    what the next rows are missed by.
    """
    loss = np.zeros(len(network.outputs))
    drift: Floats = np.zeros(len(network.inputs))
    if parts is not None:
        weights = regions.weigh(builder, parts)
        regions.confine(builder, weights, values, parts.boxes)
    for index, (layer, units, cell) in enumerate(zip(network.layers, layers, cells, strict=True)):
        z = values.mapped(layer.weight, layer.bias)
        terms = int(np.count_nonzero(layer.weight, axis=1).max(initial=0)) + _OWN_ROUNDINGS
        error = dot_error(terms) * (abs(layer.weight) @ builder.size(values) + abs(layer.bias))
        drift = round_up(abs(layer.weight) @ drift + error)

        which, label = np.flatnonzero(units.switching), index + 1
        lo, hi = units.bounds.lo[which], units.bounds.hi[which]
        plus = builder.amounts(f"pos{label}", which, whole_cells(hi, cell[which]))
        minus = builder.amounts(f"neg{label}", which, whole_cells(-lo, cell[which]))
        on = Affine.of(builder.columns(f"on{label}", which, integer=True))
        sides = plus.values.times(-hi) + minus.values.times(-lo)
        size = np.minimum((hi - lo) / 2, cell[which])
        error[which] += builder.equate(z[which] + sides, size, missed=drift[which])
        # The slack frees two cells of one side, on which the slopes differ by twice the steeper.
        error[which] += 4 * builder.slack * np.minimum(hi - lo, cell[which])
        builder.cap(plus, on)
        builder.cap(minus, (-on).shifted(1))
        values = plus.values.times(hi) + minus.values.times(units.slopes[which] * lo)
        values = values.placed(which, len(layer.bias)) + z.times(units.slopes * ~units.switching)
        loss += units.gains @ (error * units.steepest + units.overhang)
        drift = np.where(units.switching, 0.0, drift * units.steepest + units.overhang)

        if parts is not None:
            local, overall = parts.entering[index][:, which], units.bounds[which]
            regions.confine_units(builder, weights, plus.values, minus.values, on, local, overall)
    if parts is not None:
        regions.confine(builder, weights, values, parts.entering[-1].widen(round_up(drift)))
    return values, round_up(loss)
