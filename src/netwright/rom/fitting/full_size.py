"""Take a model of a thinned set back to the whole: its parts, its invariants, and its error."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from netwright.arrays import Floats, Ints
from netwright.rom.fitting.candidate import (
    Trial,
    affine_weights,
    energies_as_given,
    relative_errors,
)
from netwright.rom.fitting.invariants import Invariants, quadratures
from netwright.rom.fitting.model import FittedModel
from netwright.rom.fitting.parts import Part, PodModes, affine, evaluate_all
from netwright.rom.fitting.problem import Level, Normalised, layout_of, points_of
from netwright.rom.fitting.registration.carried import CarriedSnapshots
from netwright.rom.fitting.registration.register import Registration
from netwright.rom.fitting.registration.trial import CARRIED_NOISE, hole_errors
from netwright.rom.fitting.resampling import fill
from netwright.rom.fitting.thinning import thinned, unmasked
from netwright.rom.grid import Grid, Layout, Scatter, Space, evenly
from netwright.rom.snapshots.lazy import memory_limit
from netwright.rom.snapshots.snapshots import Piece, Snapshots

# Values in a model's modes, and in the snapshots of a registration, which take 12 bytes each.
_MOST_STORED = (2**27, 3 * 2**25)
_LITTLE_MEMORY, _MOST_STORED_THERE = 4 * 2**30, (3 * 2**24, 2**24)  # bytes, and the same
# For each kind of check: the values to evaluate, and the fewest and the most snapshots.
_CHECKS, _CARRIED_CHECKS = (2**27, 32, 192), (2**22, 4, 32)
_PATCHES = (2**22, 128, 1024)  # likewise, for the clusters of points where registration is judged
_PATCH = 32  # points in each
_CACHED = 2**17  # values that are combined at once
_BATCH = 2**16  # points that are evaluated at once


def _most_stored() -> tuple[int, int]:
    """This is the one way in which the machine has a say in a model."""
    return _MOST_STORED if memory_limit() >= _LITTLE_MEMORY else _MOST_STORED_THERE


def most_modes(whole: Snapshots) -> int:
    return max(_most_stored()[0] // math.prod(whole.u.shape[1:]) - 1, 1)


class Tally:
    """The least, the greatest and the mean value of each field in every snapshot."""

    def __init__(self, whole: Snapshots, layout: Layout, weights: Floats | None) -> None:
        self._whole, shape = whole, (whole.u.stored_rows, whole.u.shape[1])
        self._extremes = np.stack([np.full(shape, np.inf), np.full(shape, -np.inf)])
        place = Grid(layout.axes, (), layout.edges) if layout.axes else Scatter(whole.points, ())
        self._means: list[tuple[Floats, Floats]] = []
        for rule in quadratures(place, weights):
            if not any(np.allclose(rule, known, 1e-9, 0) for known, _ in self._means):
                self._means.append((rule, np.zeros(shape)))

    def counting(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Pass on the `pieces` of a scan, which are NaN where masked."""
        lows, highs = self._extremes
        for piece in pieces:
            at, span = (piece.rows, piece.field), piece.span
            lows[at] = np.fmin(lows[at], np.fmin.reduce(piece.values, 1))
            highs[at] = np.fmax(highs[at], np.fmax.reduce(piece.values, 1))
            values = unmasked(piece, self._whole.mask)
            for rule, means in self._means:
                means[at] += values @ rule[span]
            yield piece

    def invariants(self, normalised: Normalised) -> Invariants:
        scaling, points = normalised.scaling, points_of(normalised.parameters, self._whole.params)
        rows = self._whole.u.rows

        def scaled(values: Floats) -> Floats:
            return (values - scaling.levels) / scaling.heights

        means = [(rule, scaled(table[rows])) for rule, table in self._means]
        return Invariants.of(points, scaled(self._extremes[:, rows]), means, scaling.units)


@dataclass(frozen=True)
class FullSize:
    """A whole set, and the problem that was made of some of it."""

    whole: Snapshots
    layout: Layout
    weights: Floats | None  # of its points in a norm
    invariants: Invariants
    normalised: Normalised
    kept: Ints  # the snapshot in each of the problem's rows
    seed: int

    @property
    def noise_gain(self) -> float:
        """How much the averages along a line have lowered the noise."""
        size = self.normalised.problem.data.grid.size
        return math.sqrt(self.whole.u.grid[0] / size) if len(self.whole.axes) == 1 else 1.0

    def model(self, sketch: FittedModel, trial: Trial, index: int) -> tuple[FittedModel, int]:
        """The model on the whole grid, and the number of snapshots that it was checked on there.

        `sketch` is the model that `trial` gave on the thinned set, at the size with this `index`.
        """
        parameters, scaling = self.normalised.parameters, self.normalised.scaling
        parts, size, errors = sketch._parts, sketch.coefficients, sketch._errors
        held, dropped = self._samples(isinstance(parts[0], CarriedSnapshots))
        rows, predicted = self.normalised.problem.holdout.rows[held], trial.predicted[held, :size]
        regressed = sketch._regressor(parameters.scaled(self.whole.params[dropped]))
        checked = np.append(self.kept[rows], dropped)
        space, learnt = scaling.space(self.layout), np.zeros(len(checked))
        if is_linear := isinstance(parts[0], PodModes):
            scores = trial.candidate.coefficients
            combinations = affine_weights(scores, np.ones(len(scores), bool))[: 1 + size]
            parts = (PodModes(self._combined(combinations), space),)
            own = combinations[:, rows]
            learnt[: len(held)] = np.clip(own[0] + (predicted * own[1:].T).sum(1), 0, 1)

        if isinstance(coarse := parts[0], CarriedSnapshots):
            fine, sample = self._refined(coarse, space)
            exact = np.vstack([np.eye(len(self.kept))[rows], regressed])
            parts, found = (fine,), self._carried_errors(fine, checked, exact)
            lost = float(found[: len(held)].mean())  # by storing the snapshots
            total = math.hypot(self._between_snapshots(fine, sample), lost)
            errors = replace(errors, total=total, reduction=lost)
        else:
            values = partial(_evaluated, parts, space, np.vstack([predicted, regressed]))
            found = self._errors(checked, values, learnt)
            # Few are checked, so they count by how they compare with themselves when thinned.
            typical = (errors.total + 1e-300) / (trial.by_row[index, 0, held].mean() + 1e-300)
            total = max(errors.total, found[: len(held)].mean() * np.clip(typical, 0.5, 2))
            reduction = math.sqrt(errors.reduction**2 + (total**2 - errors.total**2))
            errors = replace(errors, total=float(total), reduction=reduction)
        if len(dropped):
            errors = replace(errors, total=max(errors.total, float(found[-len(dropped) :].mean())))
        if is_linear:
            errors = replace(errors, pod=errors.pod * errors.total / (sketch.estimated_error or 1))
        if sketch.method == "interpolation":
            errors = replace(errors, spline=errors.total)
        errors = replace(errors, noise=errors.noise * self.noise_gain)
        pieces = sketch.method, parts, sketch._regressor, parameters, scaling, self.layout, errors
        return FittedModel(*pieces, invariants=self.invariants), len(checked)

    def _samples(self, is_carried: bool) -> tuple[Ints, Ints]:
        """Which of the held-out rows to check, and which snapshots of those that were dropped."""
        values, least, most = _CARRIED_CHECKS if is_carried else _CHECKS
        count = min(max(values // math.prod(self.whole.u.shape[1:]), least), most)
        rng = np.random.default_rng(self.seed)
        held = rng.permutation(len(self.normalised.problem.holdout.rows))
        dropped = rng.permutation(np.setdiff1d(np.arange(len(self.whole.params)), self.kept))
        return held[:count], dropped[:count]

    def _refined(self, coarse: CarriedSnapshots, space: Space) -> tuple[CarriedSnapshots, Level]:
        """With finer snapshots, and a sample of those."""
        level = self._finest(space)
        return coarse.with_snapshots(level, space), _patches(level, self.seed)

    def _finest(self, space: Space) -> Level:
        """The kept snapshots on the whole `space`, or on as fine a grid as there is room for."""
        whole, scaling, stored = self.whole, self.normalised.scaling, self.whole.u.rows[self.kept]
        room = _most_stored()[1] // (len(stored) * whole.u.shape[1])
        if not (is_whole := room >= space.size) and whole.mesh:
            room //= 2  # for the raster beside the nodes
        pieces = (replace(piece, rows=stored[piece.rows]) for piece in whole.u.pieces(stored))
        thin = thinned(whole, pieces, self.kept, self.weights, space.size if is_whole else room)
        part = thin.snapshots
        u = part.u.reshape(*part.u.shape[:2], -1)
        if part.mask is not None:
            fill(u, part.points, part.mask)
        u -= scaling.levels[:, None]
        u /= scaling.heights[:, None]
        own = space if is_whole else scaling.space(layout_of(part, has_cells=False))
        noise = self.normalised.problem.data.noise * self.noise_gain
        level = Level(own, u, noise, weights=thin.weights)
        return level if is_whole else level.raster(room)

    def _between_snapshots(self, fine: CarriedSnapshots, sample: Level) -> float:
        """The error of queries, judged afresh on a `sample` of the points of the `fine` snapshots.

        On the thinned set it may be mostly that of a front which too few points resolve.
        """
        bounded = replace(self.invariants, totals=())  # a sample does not show a total
        problem = replace(self.normalised.problem, data=sample, invariants=bounded)
        terms = hole_errors(Registration(problem, replace(fine, grid=sample.grid)))
        energies = np.sum(terms, 0) + (1 + CARRIED_NOISE) * sample.noise_energies
        relative = _relative(energies, energies_as_given(problem), problem.owners)
        return float(relative @ problem.holdout.shares)

    def _carried_errors(self, part: CarriedSnapshots, rows: Ints, weights: Floats) -> Floats:
        """Of the snapshots `rows`. Each is evaluated whole, which costs far less than in pieces."""
        shape = (self.whole.u.shape[1], part.grid.size)
        predictions = (part.evaluate(own[None], part.grid)[0] for own in weights)
        table = np.fromiter(predictions, np.dtype((np.float32, shape)), len(rows))
        return self._errors(rows, lambda p: table[:, p.field, p.span][p.rows].astype(float))

    def _scaled(self, rows: Ints) -> Iterator[Piece]:
        """These snapshots in the model's units, with any finite value where they are masked."""
        scaling = self.normalised.scaling
        for piece in self.whole.u.pieces(self.whole.u.rows[rows]):
            values = unmasked(piece, self.whole.mask) - scaling.levels[piece.field]
            values /= scaling.heights[piece.field]
            yield replace(piece, values=values)

    def _combined(self, combinations: Floats) -> Floats:
        """The `combinations` (k, kept) of the scaled snapshots: (k, fields, size)."""
        whole, step = self.whole, max(_CACHED // len(combinations), 256)
        modes = np.zeros((len(combinations), whole.u.shape[1], math.prod(whole.u.grid)))
        for piece in self._scaled(self.kept):
            shares = combinations[:, piece.rows]
            for start in range(0, len(piece.cells), step):
                batch = replace(piece, cells=piece.cells[start : start + step])
                modes[:, piece.field, batch.span] += shares @ piece.values[:, start : start + step]
        if whole.mask is not None:
            fill(modes, whole.points, whole.mask)
        return modes

    def _errors(
        self, rows: Ints, predicted: Callable[[Piece], Floats], learnt: Floats | None = None
    ) -> Floats:
        """The relative error of each of the snapshots `rows`, as they are `predicted`.

        `learnt` is the share of its own noise that each gave to the model. That is put back.
        """
        problem = self.normalised.problem
        energies, norms = np.zeros((2, len(rows), len(problem.zeros)))
        for piece in self._scaled(rows):
            gaps = predicted(piece)
            np.clip(gaps, *self.invariants.bounds[:, piece.field], out=gaps)
            truth = piece.values
            gaps -= truth
            truth -= problem.zeros[piece.field]
            for sums, values in ((energies, gaps), (norms, truth)):
                weighted = values if self.weights is None else values * self.weights[piece.span]
                sums[piece.rows, piece.field] += np.einsum("nx,nx->n", weighted, values)
        if learnt is not None:
            noise = (problem.data.noise * self.noise_gain) ** 2 * math.prod(self.whole.u.grid)
            energies += 2 * np.outer(learnt, noise)
        return _relative(energies, norms, problem.owners)


def _patches(level: Level, seed: int) -> Level:
    """At random clusters of neighbouring points, which still show how rough an error is."""
    points, weights = level.grid.points, level.weights
    cells = np.flatnonzero(level.point_weights)
    values, least, most = _PATCHES
    count = min(max(values // (math.prod(level.u.shape[:2]) * _PATCH), least), most)
    if len(cells) > count * _PATCH:
        cells = cells[KDTree(points[cells], compact_nodes=False).indices]  # leaf by leaf
        bounds = evenly(len(cells) + 1, count + 1)
        starts = np.random.default_rng(seed).integers(bounds[:-1], bounds[1:] - _PATCH + 1)
        cells = cells[np.add.outer(starts, np.arange(_PATCH)).ravel()]
    weights = None if weights is None else weights[cells] / weights[cells].mean()
    place = Scatter(points[cells], level.grid.periods)
    return Level(place, level.u[..., cells], level.noise, weights=weights)


def _relative(energies: Floats, norms: Floats, owners: Ints) -> Floats:
    """From squares (rows, fields), each row's mean relative error."""
    sums, counts = relative_errors(energies, norms, owners)
    return np.asarray(sums / np.maximum(counts, 1))


def _evaluated(parts: tuple[Part, ...], grid: Space, table: Floats, piece: Piece) -> Floats:
    """The `parts` on the cells of a `piece`, with the coefficients of its rows in `table`."""
    coefficients, cells = table[piece.rows], piece.cells
    if isinstance(pod := parts[0], PodModes):
        modes = pod.modes[:, piece.field]
        batches = np.array_split(cells, -(-len(cells) * len(modes) // _CACHED))
        spans = (replace(piece, cells=batch).span for batch in batches if len(batch))
        return np.hstack([affine(coefficients, modes[:, span]) for span in spans])
    if isinstance(grid, Grid) and grid.dimensions == 1:
        first, end = cells.min(), cells.max() + 1
        edges = None if grid.edges is None else grid.edges[first : end + 1]
        if edges is not None and grid.periods[0] and end - first < grid.size:
            edges = np.append(edges, edges[0] + 1)  # one more cell closes the circle
        part = Grid((grid.axes[0][first:end],), grid.periods, edges)
        return np.asarray(
            evaluate_all(parts, coefficients, part)[:, piece.field].take(cells - first, 1)
        )
    values = []
    for batch in np.array_split(cells, -(-len(cells) // _BATCH)):
        place = Scatter(grid.points[batch], grid.periods)
        values.append(evaluate_all(parts, coefficients, place)[:, piece.field])
    return np.hstack(values)
