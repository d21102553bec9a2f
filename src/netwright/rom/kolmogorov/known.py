"""The widths of a known equation: of snapshots drawn from its model, and by theorem."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.stats import qmc

from netwright.arrays import Floats
from netwright.rom.equations.model import EquationModel
from netwright.rom.kolmogorov.curvature import curvature_law
from netwright.rom.kolmogorov.fronts import Fronts, linear_law, shallow_law
from netwright.rom.kolmogorov.result import Law, Widths
from netwright.rom.kolmogorov.sets import measure
from netwright.rom.snapshots.snapshots import Snapshots

_SNAPSHOTS, _POINTS = 384, 2049
_CORNERS, _LINES, _SAMPLES = 32, 32, 129


def measure_model(
    model: EquationModel, tol: float | None, progress: Callable[[str], None]
) -> Widths:
    progress("drawing snapshots")
    x = np.linspace(*model.domain["x"], _POINTS)
    params = _scaled(model, _design(len(model.ranges)))
    snapshots = Snapshots((x,), params, model(params, x)[:, None])
    widths = measure(snapshots, False, (False,), tol, progress, model.estimated_error)
    progress("following the fronts")
    return replace(widths, laws=laws(model))


def laws(model: EquationModel) -> tuple[Law, ...]:
    """For each kind of model, the bounds from the sharpest break down to the first that holds."""
    fronts = _fronts(model)
    linear = list(_until_one_holds(linear_law, fronts))
    if not linear:
        reason = "no jump or kink is tracked in the domain, and smooth data may need few modes"
        if model.equation == "burgers":
            reason = "shocks are not tracked; one that moves gives N^-0.5, as any jump does"
        linear = [Law("linear", None, None, None, reason)]
    shallow = list(_until_one_holds(shallow_law, fronts))
    if not any(law.cause == "jump" and law.constant for law in shallow):
        x = np.linspace(*model.domain["x"], _POINTS // 2 + 1)
        u = model(_scaled(model, _design(len(model.ranges))), x) * np.sqrt(x[1] - x[0])
        shallow.append(curvature_law(u, model.estimated_error))
    return (*linear, *shallow)


def _until_one_holds(law_of: Callable[[Fronts, int], Law], fronts: Fronts) -> Iterator[Law]:
    for order in filter(fronts.largest, (0, 1)):
        yield (law := law_of(fronts, order))
        if law.constant is not None:
            return


def _fronts(model: EquationModel) -> Fronts:
    lines = _lines(len(model.ranges))
    found = model._singularities(_scaled(model, lines.reshape(-1, lines.shape[2])))
    if getattr(model._solution, "velocity", None):
        # A jump of a wave's initial velocity makes kinks too, which may cancel the tracked ones.
        found = [each for each in found if each.order == 0]
    shape = (len(found), *lines.shape[:2])
    return Fronts(
        tuple(each.order for each in found),
        np.reshape([each.places for each in found], shape),
        np.reshape([each.strengths for each in found], shape),
        model.domain["x"],
    )


def _lines(dimensions: int) -> Floats:
    """Chords of the unit cube, (lines, samples, dimensions): edges in t, diagonals, and others."""
    corners = _corners(dimensions)
    starts = corners[corners[:, 0] == 0]
    later = starts + np.eye(dimensions)[0]
    pairs = [np.stack([starts, later], 1)]
    if dimensions > 1:
        ends = np.random.default_rng(0).uniform(-0.5, 1.5, (_LINES, 2, dimensions)).clip(0, 1)
        across = np.column_stack([later[:, 0], 1 - later[:, 1:]])
        pairs += [np.stack([starts, across], 1), np.stack([later, across], 1), ends]
    first, last = np.concatenate(pairs).transpose(1, 0, 2)[:, :, None]
    return np.asarray(first + (last - first) * np.linspace(0, 1, _SAMPLES)[:, None])


def _design(dimensions: int) -> Floats:
    """Points of the unit cube, its corners among them."""
    if dimensions == 1:
        return np.linspace(0, 1, _SNAPSHOTS)[:, None]
    corners = _corners(dimensions)
    inner = qmc.Halton(dimensions, scramble=False).random(_SNAPSHOTS - len(corners) + 1)[1:]
    return np.vstack([corners, inner])


def _corners(dimensions: int) -> Floats:
    if 2**dimensions > _CORNERS:
        return np.unique(np.random.default_rng(0).random((_CORNERS, dimensions)).round(), axis=0)
    return 1.0 * (np.arange(2**dimensions)[:, None] >> np.arange(dimensions) & 1)


def _scaled(model: EquationModel, points: Floats) -> Floats:
    lows, highs = model.ranges.T
    return np.asarray(np.clip(lows + points * (highs - lows), lows, highs))
