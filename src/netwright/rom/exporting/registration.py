"""A registration as ONNX nodes, step for step as `fitting.registration` evaluates it.

The flows are integrated once, for one row of parameters, and then serve any number of points.
Places are of shape (dimensions, snapshots × points): operators are fast along a long last axis.
"""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from netwright.rom.exporting.frames import CUBIC_SPLINES
from netwright.rom.exporting.graph import Operand, Value, joined, solved
from netwright.rom.exporting.places import Place, located
from netwright.rom.fitting.registration.carried import LEAST_TRUST, CarriedSnapshots
from netwright.rom.fitting.registration.flows import STEPS, Box
from netwright.rom.fitting.registration.images import Link, Raster, Rounded
from netwright.rom.fitting.registration.neighbours import LEAST_CUT, RIDGE, TAPER, Neighbours

_LINEAR, _CUBIC = 2, 4  # taps on each axis


def carried_snapshots(part: CarriedSnapshots, weights: Value) -> Callable[[Place], Value]:
    """From `weights` (1, snapshots) to the function from a place to its values (n, fields)."""
    images, raster, count = part.images, part.images.raster, part.neighbours.blended
    (_, dimensions, *lattice), fields = part.potentials.counts.shape, len(images.link.centres)
    rows, local = _localised(part.neighbours, weights)
    moves = _moves(part, weights, rows)
    remainder = None
    if images.remainders:
        own = _picked(images.remainders, rows)
        remainder = local.apply("Gemm", own, transA=1).reshaped(fields, -1).apply("Transpose")

    def values(place: Place) -> Value:
        if place.space is not raster.space:  # the images of a large set are coarser
            place = Place(raster.space, place.points)
        x = place.points.apply("Transpose")
        starts = x.apply("Tile", [1, count])
        each = (x.columns(0, axis=0).zeros() + np.arange(count)[:, None]).reshaped(1, -1)
        places = starts + _sampled(part.box, moves, (dimensions, *lattice), each, starts, _LINEAR)
        places, splines = _evened(raster, places), images.splines
        z = _sampled(
            raster.box, splines.ravel(), splines.shape[1:], each.pick(rows), places, _CUBIC
        )
        trust = _coverage(raster, places).reshaped(1, count, -1)
        z = _blend(local, z.reshaped(fields, count, -1), trust).apply("Transpose")
        if remainder:
            z = z + place.interpolated(remainder, fields)
        u = _linked(images.link, z)
        return (
            u if images.background is None else u + place.interpolated(images.background.T, fields)
        )

    return values


def _picked(table: Rounded, rows: Value) -> Value:
    """These rows of `table` (n, channels, size), flat. It stays in integers, which are smaller."""
    is_small = max(table.counts.max(), -table.counts.min()) <= np.iinfo(np.int16).max
    counts = rows.pick(table.counts.astype(np.int16 if is_small else np.int32, copy=False))
    return (counts.floats() * rows.pick(table.steps[..., None])).shaped(-1)


def _localised(neighbours: Neighbours, weights: Value) -> tuple[Value, Value]:
    """The rows (count,) and their weights (count, 1)."""
    count, (snapshots, parameters) = neighbours.blended, neighbours.points.shape
    if snapshots <= count:
        return weights.graph("Range", 0, snapshots, 1), weights.apply("Transpose")
    relevance = (weights * weights).apply("Gemm", neighbours.affinities)
    relevance, order = weights.graph.several(2, "TopK", relevance, [count + 1], axis=1)
    rows = order.columns(0, count).reshaped(-1)
    cut = relevance.columns(count).apply("Max", LEAST_CUT)
    relevance = relevance.columns(0, count).apply("Transpose")
    ramp = ((relevance / cut - 1.0) / TAPER).clip(0.0, 1.0)
    taper = ramp * ramp * (3.0 - ramp * 2.0)
    shares = taper * relevance + cut * RIDGE
    shares = shares / shares.sum(0)
    kept = taper * rows.pick(weights.apply("Transpose"))
    centre = shares.apply("Gemm", rows.pick(neighbours.points), transA=1)
    every = centre.apply("Neg") + neighbours.points
    offsets = rows.pick(every)
    spread = (offsets * shares).apply("Gemm", offsets, RIDGE * np.eye(parameters), transA=1)
    moment = weights.apply("Gemm", every) - kept.apply("Gemm", offsets, transA=1)
    slopes = solved(spread.reshaped(1, parameters, parameters), moment, parameters)
    return rows, kept + shares * (1.0 - kept.sum(0) + offsets.apply("Gemm", slopes, transB=1))


def _moves(part: CarriedSnapshots, weights: Value, rows: Value) -> Value:
    """The displacements (count, dimensions, *lattice) of the lattice, flat."""
    snapshots, *shape = part.potentials.counts.shape
    potentials, count = part.potentials[:].reshape(snapshots, -1), part.neighbours.blended
    velocities = rows.pick(potentials) - weights.apply("Gemm", potentials)
    steps = (velocities / float(STEPS)).reshaped(-1)
    points = part.box.lattice(shape[1:]).points.T
    each = weights.graph("Expand", np.arange(count)[:, None], [count, points.shape[1]])
    places = start = weights.graph("Tile", points, [1, count])

    def step_at(where: Value) -> Value:
        return _sampled(part.box, steps, tuple(shape), each.reshaped(1, -1), where, _LINEAR)

    for _ in range(STEPS):
        places = places + step_at(places + step_at(places) * 0.5)
    moves = (places - start).reshaped(len(points), count, -1)
    return moves.apply("Transpose", perm=[1, 0, 2]).reshaped(-1)


def _sampled(
    box: Box, tables: Operand, shape: tuple[int, ...], rows: Operand, places: Value, taps: int
) -> Value:
    """Interpolate flat `tables`, each of `shape` (channels, ...), giving (channels, N).

    `rows` (1, N) says which table each of the `places` is in.
    """
    graph, (channels, *lengths) = places.graph, shape
    shares = graph("Gemm", np.diag(1 / box.sides), places, (-box.lows / box.sides)[:, None])
    strides = [math.prod(lengths[k + 1 :]) for k in range(len(lengths))]
    first, weights = graph("Mul", rows, math.prod(shape)), []
    for k, (length, stride) in enumerate(zip(lengths, strides, strict=True)):
        x, cells = shares.columns(k, axis=0), length - taps + 1
        x = (x - x.apply("Floor") if box.periodic[k] else x).clip(0.0, 1.0) * float(cells)
        cell = x.integers().clip(0, cells - 1)
        first, t = first + cell * stride, x - cell.floats()
        if taps == _LINEAR:
            weights.append(joined([1.0 - t, t], 0))
        else:
            powers = joined([t, square := t * t, square * t], 0)
            weights.append(graph("Gemm", CUBIC_SPLINES[1:].T, powers, CUBIC_SPLINES[:1].T))
    corners = np.array(list(product(range(taps), repeat=len(lengths)))) @ strides
    offsets = np.add.outer(corners, math.prod(lengths) * np.arange(channels)).reshape(-1, 1)
    values, left = graph("GatherElements", tables, (first + offsets).reshaped(-1)), len(offsets)
    for own in weights:
        left //= taps
        values = (values.reshaped(taps, left, -1) * own.shaped(1, -1)).sum(0)
    return values


def _evened(raster: Raster, places: Value) -> Value:
    box, lines = raster.box, [places.columns(k, axis=0) for k in range(raster.grid.dimensions)]
    for k, axis in raster.uneven_axes.items():
        x = lines[k].apply("Transpose")
        cell, share = located(x, axis, box.sides[k] * box.periodic[k])
        terms = np.array([[box.lows[k]], [box.sides[k] / (len(axis) - 1)]])
        lines[k] = (cell.floats() + share).affine(terms).apply("Transpose")
    return joined(lines, 0)


def _coverage(raster: Raster, places: Value) -> Value:
    wider, table = raster.box.padded(raster.cover)
    return _sampled(wider, table.ravel(), (1, *table.shape), 0, places, _LINEAR)


def _blend(weights: Value, values: Value, trust: Value) -> Value:
    """(count, 1), (fields, count, n) and (1, count, n) to (fields, n)."""
    shares = (trust + LEAST_TRUST) * (weights * weights)
    mean = (shares * values).sum(1, keep=True) / shares.sum(1, keep=True)
    return mean.shaped(-1) + (weights * trust * (values - mean)).sum(1)


def _linked(link: Link, z: Value) -> Value:
    """By tanh(y) = 1 - 2 / (exp(2y) + 1), as not every runtime has Tanh in float64."""
    centres, reaches = link.centres[:, 0], link.reaches[:, 0]
    doubled = z.affine(2 * np.vstack([link.shifts.T, np.diag(1 / reaches)]))
    falling = (doubled.apply("Exp") + 1.0).apply("Reciprocal")
    return falling.affine(np.vstack([centres + reaches, np.diag(-2 * reaches)]))
