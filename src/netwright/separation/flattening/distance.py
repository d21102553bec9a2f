"""Prove the distance between a network of a few coordinates and a shallow one.

There are two proofs. One encloses both networks in affine forms on cells, which it bisects, and
its error falls with the square of their size. The other, for a smooth network against cosines,
takes their values on an even grid, and its error falls with the fourth power of the step.
"""

import math
from dataclasses import dataclass

import numpy as np

from netwright.arrays import Bools, Floats, Ints
from netwright.network.layer import Layer
from netwright.rigor.bisection import SETTLED, bisect
from netwright.rigor.elementary import phasor
from netwright.rigor.interval import Interval
from netwright.rigor.roundoff import dot_error, round_up
from netwright.separation.flattening.activations import SLACK, grouped, is_smooth
from netwright.separation.flattening.regions import LEAST_LENGTH, Chart, Hull

_CELL_BATCH = 30_000  # cells × units, which stay in the cache
_MAX_CELLS = 4_000_000
FINEST_CELL = 2.0**-40  # a half-width; the centres of finer cells might not be exact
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


class _AffineForms:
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
            rest = rest @ abs(weight) + (
                stray + dot_error(len(weight) + len(half)) * size + LEAST_LENGTH
            )
            if not (size < 1e15).all():
                shape = (len(centres), len(self.layers[-1].bias))
                return np.zeros(shape), np.zeros((1, *shape)), np.full(shape, np.inf)
            if not groups:
                continue
            radius = round_up(abs(slopes).sum(axis=0) + rest)
            gain, own = np.empty_like(value), np.empty_like(value)
            for activation, units in groups:
                line = activation.linear(value[:, units], radius[:, units])
                noise = activation.noise(size[units] + 1)
                value[:, units], gain[:, units], own[:, units] = line[0], line[1], line[2] + noise
            slopes, rest = slopes * gain, round_up(abs(gain) * rest + own)
            size = round_up((abs(value) + abs(gain) * radius + own).max(axis=0))
        return value, slopes, rest + SLACK * size


def prove_on_cells(
    chart: Chart, hull: Hull, shallow: tuple[Layer, ...], limit: float, allowance: float
) -> Outcome:
    """Show that `shallow` is within `limit` of the chart's network throughout `hull`."""
    deep, flat = _AffineForms(chart.layers, chart.stray), _AffineForms(shallow, 0.0)
    cost = sum(len(layer.bias) for layer in (*chart.layers, *shallow)) + len(hull.normals) // 8
    rank, batch, work = len(chart.rows), max(_CELL_BATCH // cost, 64), 0.0
    weights = np.linalg.norm(chart.layers[0].weight, axis=0) + LEAST_LENGTH
    bounds, witnesses = np.zeros(len(shallow[-1].bias)), [np.empty((0, rank))]

    def examine(cells: Interval) -> Ints | None:
        nonlocal work, bounds
        count = cells.lo.shape[1]
        if work + 1.5 * cost * count > allowance or count > _MAX_CELLS:
            return None
        work += cost * count
        # All cells are cut along one axis, so they share their shape. Their ends are dyadic.
        half, is_open, ahead = (cells.hi[:, 0] - cells.lo[:, 0]) / 2, np.zeros(count, bool), 0.0
        for start in range(0, count, batch):
            centres = np.ascontiguousarray(cells.lo[:, start : start + batch].T) + half
            if not len(inside := np.flatnonzero(hull.may_meet(centres, half))):
                continue
            centres = centres[inside]
            (a, da, ra), (b, db, rb) = deep(centres, half), flat(centres, half)
            found = round_up(abs(a - b) + abs(da - db).sum(axis=0) + ra + rb)
            done = (found <= limit).all(axis=1)
            bounds = np.maximum(bounds, found[done].max(axis=0, initial=0.0))
            is_open[start + inside] = ~done
            ahead += float((((ra + rb)[~done].max(axis=1) / limit) ** (rank / 2)).sum())
            wrong = centres[(abs(a - b) - ra - rb > 0.9 * limit).any(axis=1) & ~done]
            if len(wrong := wrong[hull.gauge(wrong) <= 1]):
                witnesses.append(wrong)
        # `ahead` is a guess at the cells to come, if remainders fall with the square of their size.
        # It is too high on coarse cells, but low at a kink.
        doubt = 10 if work < _EARLY * allowance or is_smooth(chart.layers) else 1
        is_hopeless = is_open.sum() > 20_000 and ahead * cost > doubt * allowance
        axis = int(np.argmax(half * weights))
        if is_open.any() and (len(witnesses) > 1 or is_hopeless or half[axis] < FINEST_CELL):
            return None
        return np.where(is_open, axis, SETTLED)

    is_proved = bisect(Interval(-np.ones(rank), np.ones(rank)), examine)
    return Outcome(bounds if is_proved else None, np.concatenate(witnesses), work)


# The proof from values on a grid.

_MAX_VALUES = 2e7  # points × outputs
_MAX_WORK = 4e8  # points × units of the source
_GRID_BATCH = 2048
_FEWEST, _EXTENT = 4, 1.3  # steps from the centre to a face; so no coordinate passes the second


@dataclass(frozen=True)
class Grid:
    """The points steps·k for integers |k| ≤ counts + 1, where steps·counts ≥ 1.

    For each output, `remainder` is the error of interpolating and `noise` that of a value.
    """

    counts: Ints
    steps: Floats
    remainder: Floats
    noise: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((2 * self.counts + 3).tolist())

    def points(self, places: Ints, axes: slice = slice(None)) -> Floats:
        """At these flat indices of the grid of `axes`. Steps have 24 bits, so they are exact."""
        indices = np.unravel_index(places, (1, *self.shape[axes]))
        return np.asarray(
            (np.column_stack(indices)[:, 1:] - self.counts[axes] - 1) * self.steps[axes]
        )


def fourth_derivatives(layers: tuple[Layer, ...], stray: Floats | float) -> tuple[Floats, Floats]:
    """Bound each output's |∂ⱼ²∂ₖ²| on the grids, and what rounding and `stray` do to its value.

    By Faà di Bruno's formula, with bounds a on ∂ⱼ, b on ∂ⱼ∂ₖ, c on ∂ⱼ²∂ₖ and d on ∂ⱼ²∂ₖ².
    """
    rank = layers[0].weight.shape[1]
    size, noise = np.full(rank, _EXTENT), np.zeros(rank)
    a: Floats = np.eye(rank)
    b: Floats = np.zeros((rank, rank, rank))
    c = d = b
    for layer in layers:
        weight = abs(layer.weight)
        a, b, c, d = (round_up(np.tensordot(weight, each, 1)) for each in (a, b, c, d))
        size = weight @ size + abs(layer.bias)
        noise = round_up(weight @ noise + stray + dot_error(weight.shape[1]) * size + LEAST_LENGTH)
        size, stray, known = round_up(size + noise), 0.0, np.empty((5, len(size)))
        for activation, units in grouped(layer):
            known[:, units] = [activation.bound(order, size[units]) for order in range(5)]
            noise[units] = known[1, units] * noise[units] + activation.noise(size[units] + 1)
        size, (f1, f2, f3, f4) = known[0] + noise, known[1:, :, None, None]
        bend = b.diagonal(axis1=1, axis2=2)
        aj, ak, bj, bk = a[:, :, None], a[:, None, :], bend[:, :, None], bend[:, None, :]
        d = (
            f4 * (aj * ak) ** 2
            + f3 * (bj * ak**2 + bk * aj**2 + 4 * b * aj * ak)
            + f2 * (bj * bk + 2 * b * b + 2 * c * ak + 2 * c.transpose(0, 2, 1) * aj)
            + f1 * d
        )
        c = f3 * aj**2 * ak + f2 * (bj * ak + 2 * b * aj) + f1 * c
        a, b = f1[:, 0] * a, f2 * aj * ak + f1 * b
        a, b, c, d = map(round_up, (a, b, c, d))
    return d, round_up(noise)


def grid_for(
    chart: Chart, shallow: tuple[Layer, ...], allowed: float, effort: float = 1.0
) -> Grid | None:
    """A grid whose remainder is at most `allowed`, if there is one within the limits on work."""
    hidden, last = shallow
    if hidden.activation != "cos" or not is_smooth(chart.layers):
        return None
    deep, noise = fourth_derivatives(chart.layers, chart.stray)
    fourth, rank = deep + fourth_derivatives(shallow, 0.0)[0], len(chart.rows)
    fourth *= np.triu(np.ones((rank, rank))) / 64 + np.eye(rank) / 72

    def remainder(steps: Floats) -> Floats:
        return np.asarray(round_up(fourth @ steps**2 @ steps**2))

    pace = fourth.max(axis=0).diagonal() ** 0.25 + 1e-20
    counts = np.ceil(pace * (remainder(1 / pace).max() / allowed) ** 0.25).clip(_FEWEST)
    width = sum(len(layer.bias) for layer in chart.layers)
    most = effort * min(_MAX_VALUES / len(noise), _MAX_WORK / width)
    sides = 2 * counts + 3
    held = sides[(rank + 1) // 2 :].prod() * len(hidden.bias)  # by `_errors`
    if not (sides.prod() <= most and sides.max() < 10_000 and held < _MAX_VALUES / 4):
        return None
    steps = ((1 + 2.0**-20) / counts).astype(np.float32).astype(float)
    sums = _EXTENT * abs(hidden.weight).sum(axis=1) + abs(hidden.bias)
    noise += SLACK * abs(last.weight) @ (2 + sums)
    noise += dot_error(2 * len(sums)) * (abs(last.weight).sum(axis=1) + abs(last.bias))
    return Grid(counts.astype(np.int64), steps, remainder(steps), round_up(noise))


def prove_on_grid(
    chart: Chart, hull: Hull, shallow: tuple[Layer, ...], limit: float, grid: Grid
) -> Outcome:
    """As `prove_on_cells`, but the fit must also hold a step outside `hull`."""
    rank, total = len(grid.shape), math.prod(grid.shape)
    corners = np.zeros(total, bool)  # of the cells that may meet the hull
    inner: Ints = np.flatnonzero(np.pad(np.ones(2 * grid.counts + 1, bool), 1))
    for places in _batches(inner):
        corners[places] = hull.may_meet(grid.points(places), grid.steps)
    strides = [math.prod(grid.shape[axis + 1 :]) for axis in range(rank)]
    errors = _errors(chart.layers, shallow, grid, _with_neighbours(corners, strides))
    # A second difference holds four values' noise, and the source strays from the chart's network.
    extra = grid.remainder + (2 + rank) * grid.noise
    bounds, witnesses = np.zeros(len(extra)), [inner[:0]]
    for places in _batches(np.flatnonzero(corners)):
        here = errors[places]
        bends = sum(abs(errors[places - k] - 2 * here + errors[places + k]) for k in strides)
        found = round_up(abs(here) + bends / 6 + extra)
        bounds = np.maximum(bounds, found.max(axis=0))
        witnesses.append(places[~(found <= limit).all(axis=1)])
    seen = grid.points(np.concatenate(witnesses))
    return Outcome(None if len(seen) else bounds, seen, 0.0)


def _batches(places: Ints) -> list[Ints]:
    return [places[start : start + _GRID_BATCH] for start in range(0, len(places), _GRID_BATCH)]


def _with_neighbours(marked: Bools, strides: list[int]) -> Bools:
    wider = marked.copy()
    for stride in strides:
        wider[stride:] |= marked[:-stride]
        wider[:-stride] |= marked[stride:]
    return wider


def _errors(
    deep: tuple[Layer, ...], shallow: tuple[Layer, ...], grid: Grid, wanted: Bools
) -> Floats:
    """Shallow less deep where `wanted`, with shape (points, outputs).

    By the addition formula, the cosines on the grid are a product of matrices for its two halves.
    """
    (hidden, last), middle = shallow, (len(grid.shape) + 1) // 2
    front, back = slice(middle), slice(middle, None)
    rows, columns = math.prod(grid.shape[front]), math.prod(grid.shape[back])
    cos, sin = phasor(grid.points(np.arange(columns), back) @ hidden.weight[:, back].T)
    right, errors = np.hstack([cos, -sin]).T, np.empty((rows, columns, len(last.bias)))
    for places in _batches(np.arange(rows)):
        left = np.hstack(phasor(grid.points(places, front) @ hidden.weight.T[front] + hidden.bias))
        for k, amplitudes in enumerate(np.tile(last.weight, 2)):
            errors[places, :, k] = (left * amplitudes) @ right + last.bias[k]
    flat, groups = errors.reshape(len(wanted), -1), [grouped(layer) for layer in deep]
    for places in _batches(np.flatnonzero(wanted)):
        values = grid.points(places)
        for layer, activations in zip(deep, groups, strict=True):
            values = values @ layer.weight.T + layer.bias
            for activation, units in activations:
                values[:, units] = activation(values[:, units])
        flat[places] -= values
    return flat
