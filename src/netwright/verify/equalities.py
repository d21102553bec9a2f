"""Prove that some real input meets a clause with equalities, though no float may.

Newton's method finds a point x where the equalities e nearly hold, and directions V with
e′(x)·V ≈ I. Between x and x + V·t the change of e is S·V·t, for some matrix S of slopes, so

    t - e(x + V·t) = -e(x) + (I - S·V)·t.

If intervals show that this continuous map takes the cube |t| ≤ r into itself, it has a fixed point
by Brouwer's theorem, and there e = 0 (Krawczyk's test). A model that differs from the stored layers
by a bounded continuous function only adds that bound to e(x). The clause's other conditions must
hold on the whole cube.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.formats.vnnlib import Condition
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import image, sharp_image, total
from netwright.rigor.roundoff import FLOOR, LARGEST, quiet
from netwright.verify.bounds.relaxation import RelaxedLayer

_THIN = Fraction(1, 10**5)  # of its level: a narrower band is met along its middle
_SAMPLES, _PAIRS, _HALVINGS, _STEPS = 256, 6, 56, 24
_INSIDE = 1e-7  # the share of its range by which a point keeps within a bound


def _parallel(clause: Sequence[Condition]) -> dict[Any, list[tuple[Fraction, Condition]]]:
    """The conditions by the linear form that they bound, each with its multiple of that form."""
    parallel: dict[Any, list[tuple[Fraction, Condition]]] = defaultdict(list)
    for c in clause:
        outputs, inputs = sorted(c.outputs.items()), sorted(c.inputs.items())
        lead = next((a for _, a in outputs + inputs), Fraction(1))
        key = tuple(tuple((k, a / lead) for k, a in row) for row in (outputs, inputs))
        parallel[key].append((lead, c))
    return parallel


def one_sided(clause: Sequence[Condition], fails: Callable[[Condition], bool]) -> list[Condition]:
    """The clause less the far side of each band of the outputs, as seen from where some `fails`.

    A band's margin is never more than half its width, so it cannot guide a search from afar.
    """
    kept = []
    for (on_outputs, _), group in _parallel(clause).items():
        sides = {lead > 0 for lead, c in group if on_outputs and fails(c)}
        kept += [c for lead, c in group if not sides or (lead > 0) in sides]
    return kept


def split_equalities(clause: Sequence[Condition]) -> tuple[list[Condition], list[Condition]]:
    """Left sides to be 0, and conditions to hold, which together imply `clause`."""
    levels, others = [], []
    for (on_outputs, on_inputs), group in _parallel(clause).items():
        lo = max((-c.constant / lead for lead, c in group if lead > 0), default=None)
        hi = min((-c.constant / lead for lead, c in group if lead < 0), default=None)
        if lo is not None and hi is not None and hi - lo <= _THIN * (1 + abs(lo)):
            middle = (lo + hi) / 2
            sides = ((lead * middle + c.constant, c.strict) for lead, c in group)
            numbers = [middle, *(a for _, a in on_outputs + on_inputs)]
            is_finite = max(map(abs, numbers)) < LARGEST
            if is_finite and all(side > 0 if strict else side >= 0 for side, strict in sides):
                levels.append(Condition(dict(on_outputs), dict(on_inputs), -middle, False))
                continue
        others += [c for _, c in group]
    return levels, others


class Equalities:
    """The points where all `levels` are 0 and the `others` hold, in a box of floats.

    `outer` encloses the exact box, and `inner` lies within it on each axis that varies.
    """

    def __init__(
        self,
        layers: Sequence[RelaxedLayer],
        levels: Sequence[Condition],
        others: Sequence[Condition],
        inner: Interval,
        outer: Interval,
    ) -> None:
        self._layers, self._inner, self._outer = layers, inner, outer
        self._count, rows = len(levels), [*levels, *others]
        self._is_strict = np.array([c.strict for c in others], bool)
        inputs, outputs = len(inner.lo), len(layers[-1].bias)
        ends = np.zeros((2, len(rows), inputs + outputs + 1))
        for i, c in enumerate(rows):
            terms = {inputs + k: a for k, a in c.outputs.items()} | dict(c.inputs)
            for k, a in (terms | {-1: c.constant}).items():
                ends[:, i, k] = (around := Interval.of(a)).lo, around.hi
        self._rows = Interval(*ends)  # times (x, y, 1), these are the left sides
        self._near = self._rows.middle
        self._sizes = inner.hi / 2 - inner.lo / 2

    def _forward(self, points: Floats) -> tuple[Floats, list[Floats]]:
        """The left sides at each point, and what enters each layer."""
        values, entering = points, list[Floats]()
        for layer in self._layers:
            entering.append(values @ layer.weight.T + layer.bias)
            values = layer.sample(entering[-1])
        return np.hstack([points, values, np.ones((len(points), 1))]) @ self._near.T, entering

    def _linearised(self, point: Floats) -> tuple[Floats, Floats]:
        sides, entering = self._forward(point[None])
        gradients = self._near[:, len(point) : -1]
        for layer, z in zip(reversed(self._layers), reversed(entering), strict=True):
            step = 1e-6 * (1 + abs(z))
            smooth = (layer.sample(z + step) - layer.sample(z - step)) / (2 * step)
            slopes = np.where(layer.hinged, np.where(z < 0, layer.slopes, 1.0), smooth)
            gradients = (gradients * slopes) @ layer.weight
        return sides[0], np.nan_to_num(gradients + self._near[:, : len(point)], posinf=0, neginf=0)

    @quiet
    def starts(self, seed: int) -> Floats:
        """Points where the first equality changes its sign, bisected between samples."""
        shares = np.random.default_rng(seed).random((_SAMPLES, len(self._sizes)))
        shares[::2] = shares[::2].round()
        points = self._inner.lo * (1 - shares) + self._inner.hi * shares
        sides = self._forward(points)[0]
        order = np.argsort(-sides[:, self._count :].min(axis=1, initial=np.inf), kind="stable")
        below, above = (points[order[sign * sides[order, 0] > 0]][:_PAIRS] for sign in (-1, 1))
        if not len(below) or not len(above):
            return points[:0]
        below, above = (np.resize(each, (_PAIRS, points.shape[1])) for each in (below, above))
        for _ in range(_HALVINGS):
            middle = below / 2 + above / 2
            is_above = self._forward(middle)[0][:, :1] > 0
            below, above = np.where(is_above, below, middle), np.where(is_above, middle, above)
        return np.unique(above, axis=0)

    @quiet
    def solve(self, point: Floats) -> tuple[Floats, Floats] | None:
        """Newton's method, which also mends the inequalities: x and V, unless it fails."""
        room = _INSIDE * self._sizes
        lo, hi, count = self._inner.lo + room, self._inner.hi - room, self._count
        point = np.clip(point, lo, hi)
        for _ in range(_STEPS):
            sides, gradients = self._linearised(point)
            gradients = gradients * self._sizes
            scales = abs(gradients).sum(axis=1)
            if not (np.isfinite(sides + scales).all() and scales[:count].all()):
                return None
            misses = sides - np.where(np.arange(len(sides)) < count, 0.0, 1e-6 * scales)
            used = (np.arange(len(sides)) < count) | ((misses < 0) & (scales > 0))
            rows, is_free = gradients[used] / scales[used, None], self._sizes > 0
            for _ in range(3):  # an input that would leave the box stays on its face
                step = -np.linalg.lstsq(rows * is_free, misses[used] / scales[used])[0]
                is_free &= ~((point <= lo) & (step < 0) | (point >= hi) & (step > 0))
            last, point = point, np.clip(point + step * self._sizes, lo, hi)
            if (abs(point - last) <= 1e-11 * self._sizes + 4 * abs(np.spacing(point))).all():
                inverse = np.linalg.pinv(gradients[:count] / scales[:count, None]) / scales[:count]
                return point, inverse * self._sizes[:, None]
        return None

    @quiet
    def proves(
        self,
        point: Floats,
        directions: Floats,
        outputs: Interval,
        error: Floats,
        jumps: Sequence[Floats] = (),
    ) -> bool:
        """Krawczyk's test, given the layers' `outputs` at `point`, and their `error` as a model.

        If that model has `jumps`, it is continuous where each layer's sums stay below them.
        """
        levels, others = self._rows[: self._count], self._rows[self._count :]
        varies = self._sizes > 0
        centre = Interval.where(varies, Interval(point), self._outer)
        directions = directions * varies[:, None]
        misses = _sides(levels, centre, outputs.widen(error), 1.0).magnitude + FLOOR
        for radii in (misses * growth for growth in (4.0, 1024.0)):
            reach = image(Interval(radii), abs(directions)).hi
            cube = Interval.where(varies, centre.widen(reach), centre)
            if not (~varies | (self._inner.lo <= cube.lo) & (cube.hi <= self._inner.hi)).all():
                return False
            values, tangents, sums = self._enclosed(cube, directions)
            if not all((z.hi < limit).all() for z, limit in zip(sums, jumps, strict=False)):
                return False
            slopes = _sides(levels, Interval(directions.T), tangents, 0.0).transpose()
            shrunk = (Interval(np.eye(self._count)) - slopes).magnitude
            least = _sides(others, cube, values.widen(error), 1.0).lo
            is_met = np.where(self._is_strict, least > 0, least >= 0).all()
            if is_met and (image(Interval(radii), shrunk, misses).hi <= radii).all():
                return True
        return False

    def _enclosed(
        self, cube: Interval, directions: Floats
    ) -> tuple[Interval, Interval, list[Interval]]:
        """On `cube`: the outputs, their slopes (directions, outputs), and each layer's sums."""
        values, tangents, sums = cube[None], Interval(directions.T), []
        for layer in self._layers:
            sums.append(z := sharp_image(values, layer.weight, layer.bias))
            values = layer.activate(z)
            tangents = image(tangents, layer.weight) * layer.derivative(z)
        return values[0], tangents, sums


def _sides(rows: Interval, x: Interval, y: Interval, one: float) -> Interval:
    last = Interval(np.full((*x.lo.shape[:-1], 1), one))
    return total(Interval.concatenate([x, y, last])[..., None, :] * rows)
