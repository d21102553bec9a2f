"""Prove a distance between two networks of a few coordinates, by bisecting cells."""

from dataclasses import dataclass

import numpy as np

from netwright.arrays import Floats
from netwright.network.layer import Layer
from netwright.rigor.interval import round_up
from netwright.rigor.matrices import drift
from netwright.separation.flattening.curves import SLACK, grouped, is_smooth
from netwright.separation.flattening.hulls import Hull
from netwright.separation.flattening.regions import FLOOR, Chart

_BATCH = 30_000  # cells × units, which stay in the cache
_MAX_CELLS = 4_000_000
_EARLY = 0.08  # of the work allowed


@dataclass(frozen=True)
class Outcome:
    """Proved `bounds`; or else points where the limit fails, of which none if `work` ran out."""

    bounds: Floats | None
    witnesses: Floats
    work: float

    @property
    def ran_out(self) -> bool:
        return self.bounds is None and not len(self.witnesses)


class _Forms:
    """Encloses a network on the cells centre + half·e, |e| ≤ 1, as value + slopes·e ± rest."""

    def __init__(self, layers: tuple[Layer, ...], stray: Floats | float) -> None:
        self.layers, self.stray = layers, stray
        self.groups = [[] if each.activation == "identity" else grouped(each) for each in layers]

    def __call__(self, centres: Floats, half: Floats) -> tuple[Floats, Floats, Floats]:
        """Shapes (cells, outputs), (p, cells, outputs) and (cells, outputs)."""
        value, slopes = centres, np.diag(half)[:, None, :]
        rest: Floats = np.zeros((1, len(half)))
        size = np.ones(len(half))
        for index, (layer, groups) in enumerate(zip(self.layers, self.groups, strict=True)):
            # `size` bounds |value| + Σ|slopes| + rest, so that it bounds their rounding too.
            weight, stray = layer.weight.T, self.stray if index == 0 else 0.0
            size = size @ abs(weight) + abs(layer.bias) + stray
            value, slopes = value @ weight + layer.bias, slopes @ weight
            rest = rest @ abs(weight) + (stray + drift(len(weight) + len(half)) * size + FLOOR)
            if not (size < 1e15).all():
                shape = (len(centres), len(self.layers[-1].bias))
                return np.zeros(shape), np.zeros((1, *shape)), np.full(shape, np.inf)
            if not groups:
                continue
            radius = round_up(abs(slopes).sum(axis=0) + rest)
            gain, own = np.empty_like(value), np.empty_like(value)
            for curve, units in groups:
                line = curve.linear(value[:, units], radius[:, units])
                noise = curve.noise(size[units] + 1)
                value[:, units], gain[:, units], own[:, units] = line[0], line[1], line[2] + noise
            slopes, rest = slopes * gain, round_up(abs(gain) * rest + own)
            size = round_up((abs(value) + abs(gain) * radius + own).max(axis=0))
        return value, slopes, rest + SLACK * size


def prove(
    chart: Chart, hull: Hull, shallow: tuple[Layer, ...], limit: float, allowance: float
) -> Outcome:
    """Show that `shallow` is within `limit` of the chart's network throughout `hull`."""
    deep, flat = _Forms(chart.layers, chart.stray), _Forms(shallow, 0.0)
    cost = sum(len(layer.bias) for layer in (*chart.layers, *shallow)) + len(hull.normals) // 8
    rank, batch, work = len(chart.rows), max(_BATCH // cost, 64), 0.0
    centres, half = np.zeros((1, rank)), np.ones(rank)
    weights = np.linalg.norm(chart.layers[0].weight, axis=0) + FLOOR
    bounds = np.zeros(len(shallow[-1].bias))
    while work + 1.5 * cost * len(centres) <= allowance and len(centres) <= _MAX_CELLS:
        work += cost * len(centres)
        undecided, witnesses, ahead = [], [], 0.0
        for start in range(0, len(centres), batch):
            cells = centres[start : start + batch]
            if not len(cells := cells[hull.may_meet(cells, half)]):
                continue
            (a, da, ra), (b, db, rb) = deep(cells, half), flat(cells, half)
            found = round_up(abs(a - b) + abs(da - db).sum(axis=0) + ra + rb)
            done = (found <= limit).all(axis=1)
            bounds = np.maximum(bounds, found[done].max(axis=0, initial=0.0))
            wrong = (abs(a - b) - ra - rb > 0.9 * limit).any(axis=1) & ~done
            ahead += float((((ra + rb)[~done].max(axis=1) / limit) ** (rank / 2)).sum())
            undecided.append(cells[~done])
            witnesses.append(cells[wrong][hull.gauge(cells[wrong]) <= 1])
        centres = np.concatenate([centres[:0], *undecided])
        seen = np.concatenate([centres[:0], *witnesses])
        if len(seen) or not len(centres):
            return Outcome(None if len(seen) else bounds, seen, work)
        # A guess at the cells to come, if remainders fall with the square of their size. It is too
        # high on coarse cells, but low at a kink.
        doubt = 10 if work < _EARLY * allowance or is_smooth(chart.layers) else 1
        if len(centres) > 20_000 and ahead * cost > doubt * allowance:
            break
        axis = int(np.argmax(half * weights))
        if half[axis] < 2.0**-40:  # further centres might not be exact
            break
        half[axis] /= 2
        step = half * (np.arange(rank) == axis)
        centres = np.concatenate([centres - step, centres + step])
    return Outcome(None, centres[:0], work)
