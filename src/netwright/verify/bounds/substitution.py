"""Back-substitution: bound a linear function of a layer by one of the layer before, and so on.

Coefficients are plain floats. What their rounding can change in the function's value is at most
`drift` times the total size of the terms, which is carried along and added at the end.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netwright.arrays import Bools, Floats
from netwright.rigor.interval import Interval, quiet
from netwright.rigor.matrices import FLOOR, above, drift, image, meet
from netwright.verify.bounds.links import Lines, Link

_REACH = 24  # layers that a unit's bound looks back over, so that cost is linear in depth
_BLOCK = 2_000_000  # coefficients held at a time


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
            highest = self.highest(rows, np.concatenate([bias[part], -bias[part]]), reach=_REACH)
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

    def extend(self, link: Link, z: Interval) -> None:
        self.append(link.weight, link.bias, z, link.lines(z), link.activate(z))

    @quiet
    def highest(
        self, rows: Floats, constants: Floats, direct: Floats | None = None, reach: int = 0
    ) -> Floats:
        """Upper bounds, of shape (cells, rows), on rows @ values + direct @ inputs + constants.

        Without `direct`, a positive `reach` stops the substitution after that many layers.
        """
        steps = self.steps[-reach if direct is None else 0 :]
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
        return above(
            bound + (drift(self._widest + 4 * len(steps)) * mass + FLOOR * exposed[:, None])
        )


def enclose(links: Sequence[Link], cells: Interval, known: Sequence[Interval] = ()) -> Chain:
    """Bound every layer on each cell, within the bounds already `known` on its pre-activations."""
    chain = Chain(cells)
    for index, link in enumerate(links):
        z = chain.entering(link.weight, link.bias)
        chain.extend(link, meet(z, known[index]) if known else z)
    return chain


class Cost(NamedTuple):
    """Roughly the nanoseconds that `enclose` takes for each call, and for each cell."""

    call: float
    cell: float


def cost(links: Sequence[Link]) -> Cost:
    sweeps = [link.weight.size / 15 + 8 * sum(link.weight.shape) + 40 for link in links]
    call = cell = 0.0
    for index, link in enumerate(links):
        behind = sweeps[max(0, index - _REACH) : index]
        call += 300_000 + 40_000 * len(behind)
        cell += len(link.bias) * (2 * sum(behind) + 200) + link.weight.size
        cell += 30_000 * int(link.smooth.sum())
    return Cost(call, cell)


def _dot(rows: Floats, values: Floats) -> Floats:
    product: Floats = (rows @ values[:, :, None])[:, :, 0]
    return product
