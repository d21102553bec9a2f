"""Fit a registration to a problem: the motion first, and then each field's link."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from netwright.arrays import Floats, Ints
from netwright.rom.fitting.problem import Level, Problem
from netwright.rom.fitting.registration.background import background_of, is_prominent, sample_of
from netwright.rom.fitting.registration.carried import CarriedSnapshots
from netwright.rom.fitting.registration.flows import Box
from netwright.rom.fitting.registration.images import Encoding, Images, Raster, Rounded
from netwright.rom.fitting.registration.neighbours import Neighbours
from netwright.rom.fitting.registration.potentials import fitted_motion
from netwright.rom.grid import Grid, evenly
from netwright.rom.regression.interpolation import Interpolant, interpolated

_LEAST_SNAPSHOTS = 3  # for each parameter: with fewer, some flow fits whatever is held out
_MOST_PIXELS = 2**16  # of a mesh's raster, for the fit of the motion
_LONGEST_AXIS = 1024  # in that fit, whose matrices for each axis are dense
_MOST_UNEXPLAINED = 0.9  # of the differences between neighbours
_MOST_LEFT = 0.9  # of a spline's error in the same holes
_MARGINS = (1e3, 0.3, 0.1, 0.03, 0.01)  # of the links to try, from linear to steep
_WORTH = 0.99  # a steeper link must multiply the error by less
_PROBES = 6  # snapshots left out in turn, to choose the links
_ROUNDING = 0.05  # of the model's error
_POTENTIAL_STEP = 8.0  # pixels for a relative error of 1: a field changes by less over a few


@dataclass(frozen=True)
class Registration:
    problem: Problem
    part: CarriedSnapshots

    @property
    def parts(self) -> tuple[CarriedSnapshots]:
        return (self.part,)

    @property
    def regressor(self) -> Interpolant:
        return Interpolant.through(self.problem.points, np.eye(len(self.problem.points)))

    def predicted(self, kept: Ints, points: Floats) -> Floats:
        """The snapshots (m, fields, size) at `points`, from the `kept` rows.

        The other rows had a say in the potentials of the kept ones, and in the links.
        """
        weights = weights_among(self.problem.points, kept, points)
        return self.part.among(kept).evaluate(weights, self.part.grid)

    def compressed(self, error: float) -> "Registration":
        """With what it stores rounded, to well under this relative error."""
        part, tolerance = self.part, _ROUNDING * error
        encoding = replace(part.images.encoding, tolerance=tolerance)
        step = _POTENTIAL_STEP * tolerance * part.images.raster.grid.spacing
        part = replace(part, potentials=Rounded.of(part.potentials[:], step))
        return Registration(self.problem, part.encoded(self.problem.data.u, encoding))


def registered(problem: Problem) -> Registration | None:
    """None if motion explains little of the differences between the snapshots, or does not help."""
    data, (count, parameters) = problem.data, np.unique(problem.points, axis=0).shape
    if not data.grid.dimensions or count < _LEAST_SNAPSHOTS * parameters:
        return None
    neighbours, raster, parts = Neighbours.of(problem.points), Raster.of(data), []
    copy = data.raster(min(raster.grid.size, _MOST_PIXELS)).coarse(_LONGEST_AXIS)
    for has_background, level in _moving_layers(copy):
        assert isinstance(level.grid, Grid)
        box, motion = Box.of(level.grid), fitted_motion(level, neighbours)
        if motion.unexplained < _MOST_UNEXPLAINED:
            encoding = Encoding(has_background, np.full(data.u.shape[1], _MARGINS[0]), 0.0)
            images, potentials = (
                Images.of(data.u, raster, encoding),
                Rounded.of(motion.potentials, 0.0),
            )
            parts.append(CarriedSnapshots(data.grid, neighbours, box, potentials, images))
    if not parts:
        return None
    probes = _Probes.of(problem)
    part, errors = _best(parts, probes)
    return Registration(problem, part) if errors.sum() < _MOST_LEFT * probes.plain.sum() else None


def weights_among(points: Floats, kept: Ints, queries: Floats) -> Floats:
    """The coefficients (m, n) that interpolate between the `kept` rows of `points` alone."""
    return interpolated(points[kept], np.eye(len(points))[kept], queries)


def _moving_layers(level: Level) -> Iterator[tuple[bool, Level]]:
    """The snapshots, and then without their background if it is prominent."""
    yield False, level
    assert isinstance(level.grid, Grid)
    background = background_of(sample := sample_of(level.u), level.grid)
    if is_prominent(background, sample, level.grid):
        yield True, replace(level, u=level.u - background)


@dataclass(frozen=True)
class _Probes:
    """A few snapshots, each to be predicted from all the others."""

    data: Level
    rows: Ints
    others: Ints  # (probes, n - 1)
    weights: list[Floats]

    @staticmethod
    def of(problem: Problem) -> "_Probes":
        points = problem.points
        # A snapshot at the end of a range would test extrapolation.
        ends = ((points == points.min(0)) | (points == points.max(0))).sum(1)
        inner = np.flatnonzero(ends == ends.min())
        rows = inner[evenly(len(inner), _PROBES)]
        others = np.array([np.delete(np.arange(len(points)), i) for i in rows])
        pairs = zip(others, points[rows, None], strict=True)
        return _Probes(problem.data, rows, others, [weights_among(points, *pair) for pair in pairs])

    def errors(self, part: CarriedSnapshots) -> Floats:
        """For each field, summed over the probes."""
        pairs = zip(self.others, self.weights, strict=True)
        return self._errors([part.among(kept).evaluate(w, part.grid) for kept, w in pairs])

    @property
    def plain(self) -> Floats:
        """The `errors` of interpolation without motion."""
        return self._errors([np.tensordot(w, self.data.u, 1) for w in self.weights])

    def _errors(self, predictions: list[Floats]) -> Floats:
        misses = np.sqrt(self.data.energies(np.concatenate(predictions) - self.data.u[self.rows]))
        return np.asarray((misses / self.data.norms[self.rows, None]).sum(0))


def _best(parts: list[CarriedSnapshots], probes: _Probes) -> tuple[CarriedSnapshots, Floats]:
    """The part that predicts best, with each link steepened while that helps, and its errors."""
    least, part = min(((probes.errors(p), p) for p in parts), key=lambda pair: pair[0].sum())
    u, encoding = probes.data.u, part.images.encoding
    margins = encoding.margins
    for margin in _MARGINS[1:]:
        steeper = replace(encoding, margins=np.full(len(margins), margin))
        found = probes.errors(part.encoded(u, steeper))
        if not (is_better := found < _WORTH * least).any():
            break
        margins, least = np.where(is_better, margin, margins), np.where(is_better, found, least)
    return part.encoded(u, replace(encoding, margins=margins)), least
