"""Back-substitution: bound a linear function of a layer by one of the layer before, and so on.

Coefficients are plain floats. What their rounding can change in the function's value is at most
`dot_error` times the total size of the terms, which is carried along and added at the end.

Relaxations are tighter on small cells. So `subdivide` cuts a box of few inputs where that helps
most, for an amount of work that `cost` forecasts.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.rigor.bisection import Partition
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import image
from netwright.rigor.roundoff import FLOOR, dot_error, finite_or_inf, quiet
from netwright.verify.bounds.relaxation import Lines, RelaxedLayer

_LOOKBACK = 24  # layers that a unit's bound looks back over, so that cost is linear in depth
_BLOCK = 2_000_000  # coefficients held at a time

MAX_INPUTS = 8  # that vary, in a box that is worth cutting
_WORK = 1e9  # roughly nanoseconds; counted and not timed, so that results repeat
_ROUNDS = 32


class Step(NamedTuple):
    """z = weight @ source + bias, followed by activations that lie between `lines`."""

    weight: Floats
    bias: Floats
    source: Interval
    z: Interval
    lines: Lines
    size: Floats  # of z and of its terms


class Chain:
    """The first layers of a network on some `cells` (cells, inputs), ending in `values`."""

    def __init__(self, cells: Interval) -> None:
        self.steps: list[Step] = []
        self.values = cells
        self._widest = cells.lo.shape[1]

    def entering(self, weight: Floats, bias: Floats, wanted: Bools | None = None) -> Interval:
        """Enclose weight @ values + bias; units that are not `wanted` get plain intervals."""
        z = image(self.values, weight, bias)
        if not self.steps:
            return z
        units = np.arange(len(bias)) if wanted is None else np.flatnonzero(wanted)
        block = max(1, _BLOCK // (2 * len(z.lo) * self._widest))
        for start in range(0, len(units), block):
            part = units[start : start + block]
            rows = np.concatenate([weight[part], -weight[part]])
            highest = self.highest(
                rows, np.concatenate([bias[part], -bias[part]]), lookback=_LOOKBACK
            )
            z.hi[:, part] = np.minimum(z.hi[:, part], highest[:, : len(part)])
            z.lo[:, part] = np.maximum(z.lo[:, part], -highest[:, len(part) :])
        return z

    @quiet
    def append(
        self, weight: Floats, bias: Floats, z: Interval, lines: Lines, values: Interval
    ) -> None:
        size = z.magnitude + self.values.magnitude @ abs(weight).T + abs(bias) + FLOOR
        self.steps.append(Step(weight, bias, self.values, z, lines, size))
        self.values = values
        self._widest = max(self._widest, len(bias))

    def extend(self, layer: RelaxedLayer, z: Interval) -> None:
        self.append(layer.weight, layer.bias, z, layer.lines(z), layer.activate(z))

    @quiet
    def highest(
        self, rows: Floats, constants: Floats, direct: Floats | None = None, lookback: int = 0
    ) -> Floats:
        """Upper bounds, of shape (cells, rows), on rows @ values + direct @ inputs + constants.

        Without `direct`, a positive `lookback` stops the substitution after that many layers.
        """
        steps = self.steps[-lookback if direct is None else 0 :]
        source = steps[0].source if steps else self.values
        rows = rows[None]
        bound, mass, exposed = constants[None], abs(constants)[None], np.ones(len(source.lo))
        for step in reversed(steps):
            lines, plus, minus = step.lines, np.maximum(rows, 0.0), np.minimum(rows, 0.0)
            rows = plus * lines.high_slope[:, None] + minus * lines.low_slope[:, None]
            high, low = _dot(plus, lines.high), _dot(minus, lines.low)
            bound = bound + high + low + rows @ step.bias
            mass = mass + _dot(plus - minus, np.maximum(abs(lines.high), abs(lines.low)))
            mass = mass + _dot(abs(rows), step.size)
            # A coefficient that underflows is then multiplied by one of these.
            exposed = exposed + step.size.sum(axis=1) + step.source.magnitude.sum(axis=1)
            cells, count, units = rows.shape
            flat = rows.reshape(cells * count, units) @ step.weight
            rows = flat.reshape(cells, count, step.weight.shape[1])
        if direct is not None:
            rows = rows + direct
        plus, minus = np.maximum(rows, 0.0), np.minimum(rows, 0.0)
        bound = bound + _dot(plus, source.hi) + _dot(minus, source.lo)
        mass = mass + _dot(plus - minus, source.magnitude)
        return finite_or_inf(
            bound + (dot_error(self._widest + 4 * len(steps)) * mass + FLOOR * exposed[:, None])
        )


def enclose(
    layers: Sequence[RelaxedLayer], cells: Interval, known: Sequence[Interval] = ()
) -> Chain:
    """Bound every layer on each cell, within the bounds already `known` on its pre-activations."""
    chain = Chain(cells)
    for index, layer in enumerate(layers):
        z = chain.entering(layer.weight, layer.bias)
        chain.extend(layer, z.meet(known[index]) if known else z)
    return chain


class Cost(NamedTuple):
    """Roughly the nanoseconds that `enclose` takes for each call, and for each cell."""

    call: float
    cell: float


def cost(layers: Sequence[RelaxedLayer]) -> Cost:
    sweeps = [layer.weight.size / 15 + 8 * sum(layer.weight.shape) + 40 for layer in layers]
    call = cell = 0.0
    for index, layer in enumerate(layers):
        behind = sweeps[max(0, index - _LOOKBACK) : index]
        call += 300_000 + 40_000 * len(behind)
        cell += len(layer.bias) * (2 * sum(behind) + 200) + layer.weight.size
        cell += 30_000 * int(layer.smooth.sum())
    return Cost(call, cell)


def _dot(rows: Floats, values: Floats) -> Floats:
    product: Floats = (rows @ values[:, :, None])[:, :, 0]
    return product


def subdivide(
    box: Interval,
    whole: Interval,
    enclose: Callable[[Interval], Interval],
    urgency: Callable[[Interval], Floats],
    cost: Cost,
) -> Interval:
    """Tighten `whole` (1, n), an enclosure of n quantities on `box` (1, inputs).

    `enclose` takes cells to enclosures (cells, n), at some `cost`. `urgency` takes those of all
    cells to a score for each, which is positive where a cut is wanted.
    """
    if not 0 < np.count_nonzero(box.hi / 2 - box.lo / 2) <= MAX_INPUTS:
        return whole
    partition = Partition(
        box[0],
        lambda cells: enclose(cells.transpose()).transpose(),
        values=whole.transpose(),
        try_cuts=False,
    )
    cuts = int(min(_WORK / cost.cell / 2, 8000, 1e6 / max(whole.lo.size, 1)))
    for remaining in range(int(min(_ROUNDS, 1 + _WORK / cost.call)), 0, -1):
        scores = urgency(partition.values.transpose())
        count = min(int((scores > 0).sum()), cuts, max(4, 3 * cuts // remaining))
        if not partition.refine(scores, count):
            break
        cuts -= count
    return partition.hull[None]
