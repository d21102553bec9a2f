"""`widths`: whether a linear model can work.

The bounds hold for the snapshots. `between_snapshots` and `within_cells` estimate how far the
widths of the solutions that they sample lie from those. Both are squared distances, for N = 1 to
`count`, read from what N POD modes leave of the snapshots. So they fall as fast as the widths do
where the data are smooth.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal

import numpy as np
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits

from netwright.arguments import checked_tolerance
from netwright.arrays import Floats, Ints, frozen_array
from netwright.errors import InputError
from netwright.progress import Show, shown
from netwright.rom.equations.model import EquationModel
from netwright.rom.fitting.model import FittedModel
from netwright.rom.fitting.resampling import fill
from netwright.rom.grid import edges_around, evenly, repeats_seam, sampling_of
from netwright.rom.kolmogorov.bounds import bracket, principal_coordinates, tails
from netwright.rom.kolmogorov.laws import model_laws, sampled_solutions
from netwright.rom.kolmogorov.result import Widths, fitted_decay, modes_for, verdict
from netwright.rom.snapshots.gather import gather
from netwright.rom.snapshots.snapshots import Snapshots, loaded

_SHARES = (1e-1, 1e-2, 1e-3, 1e-4)  # the default tolerances, of the spread; the second is judged
_MOST_RESOLVED = 128

_ROWS = 96  # the snapshots looked at, evenly spread


def widths(
    x: Any,
    params: Any = None,
    u: Any = None,
    *,
    cells: Any = None,
    values: Literal["points", "cells"] | None = None,
    periodic: bool | Sequence[bool] = False,
    tol: float | None = None,
    layout: str | None = None,
    progress: Show | bool | None = None,
) -> Widths:
    """Bound the Kolmogorov N-widths of snapshots, and count the modes that a tolerance needs.

    The width d_N is the least L² error, on the worst snapshot, of any linear space of N modes.
    The data are given as to `fit`; `values` and `periodic` set the quadrature on a grid, and the
    cells on a mesh. Masked points do not count. Without cells the norm is the root mean square over
    the nodes, and for scalars it is Euclidean. `tol` is an absolute L² error; by default four are
    taken, from 10% of the snapshots' spread down. The modes of complex fields have real
    coefficients.

    `x` may also be a model from `build`. The snapshots are then drawn from it, and `laws` holds
    the lower bounds that its fronts set for linear models and for shallow networks.

    References
    ----------
    Venturi (2021), Architectural properties of neural networks for function approximation,
    Definition 1.
    """
    tol = None if tol is None else checked_tolerance(tol)
    if isinstance(x, FittedModel):
        raise InputError("a fitted model keeps no snapshots; give those that it was fitted to")
    if isinstance(x, EquationModel):
        others = params, u, cells, values, layout
        if np.any(periodic) or any(given is not None for given in others):
            raise InputError("a model draws its own snapshots; give only it and a tolerance")
        with threadpool_limits(1), shown(progress) as show:
            return measure_model(x, tol, show)
    snapshots = loaded(gather(x, params, u, cells=cells, layout=layout), copies=3)
    has_cells, wraps = sampling_of(snapshots, values, periodic)
    # Most of the matrices are small, and threads change the rounding.
    with threadpool_limits(1), shown(progress) as show:
        return measure(snapshots, has_cells, wraps, tol, show)


def measure_model(model: EquationModel, tol: float | None, progress: Show) -> Widths:
    progress("drawing snapshots")
    snapshots = sampled_solutions(model)
    widths = measure(snapshots, False, (False,), tol, progress, model.estimated_error)
    progress("following the fronts")
    return replace(widths, laws=model_laws(model))


def measure(
    snapshots: Snapshots,
    has_cells: bool,
    periodic: tuple[bool, ...],
    tol: float | None,
    progress: Show,
    model_error: float | None = None,
) -> Widths:
    """`model_error` is the L² error of the snapshots, if a model drew them."""
    progress("decomposing")
    roots = np.sqrt(point_weights(snapshots, has_cells, periodic))
    vectors = snapshots.u.reshape(*snapshots.u.shape[:2], -1) * roots
    vectors[..., roots == 0] = 0
    if not (unit := float(max(vectors.max(), -vectors.min()))):
        raise InputError("every snapshot is zero, so every width is; check which data were read")
    vectors /= unit  # so that squares neither overflow nor vanish
    coordinates = principal_coordinates(vectors.reshape(len(vectors), -1))
    lower, upper = bracket(coordinates, progress)

    size = int((roots > 0).sum()) if snapshots.axes or snapshots.mesh else len(vectors)
    resolved = _resolved(lower, min(len(vectors), size))
    hidden = within_cells(vectors, coordinates, roots, _neighbours(snapshots, roots), resolved)
    missed = between_snapshots(coordinates, snapshots.params, resolved)
    # Averaging over cells is a projection, which cannot raise a width.
    floor = np.sqrt(np.maximum(lower[1 : resolved + 1] ** 2 - (not has_cells) * hidden, 0))
    ceiling = np.sqrt(upper[1 : resolved + 1] ** 2 + hidden + missed)
    slack = (model_error or 0) / unit
    floor, ceiling = np.maximum(floor - slack, 0), ceiling + slack

    lower, upper = unit * lower, unit * upper
    spread = unit * float(np.linalg.norm(coordinates - coordinates.mean(0), axis=1).max())
    scale = spread if spread > 1e4 * upper[-1] else upper[0]
    tolerances = [float(f"{scale * share:.2g}") for share in _SHARES] if tol is None else [tol]
    modes = tuple(modes_for(tolerance, lower, upper) for tolerance in tolerances)
    judged = modes[1 if tol is None else 0]
    fit = fitted_decay(lower, upper, resolved, max(1e-6 * upper[0], model_error or 0))
    decay, rate, constant, fit_range = fit or (None,) * 4
    return Widths(
        n=range(1, len(lower)),
        lower=frozen_array(lower[1:]),
        upper=frozen_array(upper[1:]),
        continuum_lower=frozen_array(unit * np.maximum.accumulate(floor[::-1])[::-1]),
        continuum_upper=frozen_array(unit * np.minimum.accumulate(ceiling)),
        decay=decay,
        rate=rate,
        constant=constant,
        fit_range=fit_range,
        spread=spread,
        modes=modes,
        verdict=verdict(judged, len(lower) - 1, model_error or 0),
        tol=judged.tol,
        snapshots=len(vectors),
        model_error=model_error,
    )


def _resolved(lower: Floats, size: int) -> int:
    """The N up to which the set's widths say something of the continuum's: a quarter of its size.

    Widths that fall off a cliff mark the true size, as when many snapshots coincide.
    """
    rank = int((lower > 0).sum())
    if lower[rank - 1] > 1e-4 * lower[0]:
        size = min(size, rank)
    return int(np.clip(size // 4, 1, _MOST_RESOLVED))


def point_weights(snapshots: Snapshots, has_cells: bool, periodic: tuple[bool, ...]) -> Floats:
    """Of the square of each value in the L² norm, of shape (m,)."""
    is_held = np.ones(snapshots.u[0, 0].size) if snapshots.mask is None else 1.0 - snapshots.mask
    if snapshots.axes:
        return is_held * np.ravel(reduce(np.outer, cell_sizes(snapshots, has_cells, periodic)))
    sizes = snapshots.mesh.sizes if snapshots.mesh else None
    return np.asarray(is_held / is_held.sum() if sizes is None else is_held * sizes)


def cell_sizes(snapshots: Snapshots, has_cells: bool, periodic: tuple[bool, ...]) -> list[Floats]:
    """For each axis, the length that each of its points stands for.

    Points get the trapezoid rule, so the domain ends at the outer ones. It reaches half a cell
    further for cell averages, on a periodic axis that lists its seam once, and on an axis that
    starts half a cell from zero, as cell centres do.
    """
    sizes, u = [], snapshots.u
    if any(periodic) and snapshots.mask is not None:  # as `fit` does before it looks at a seam
        u = u.copy()
        fill(u.reshape(*u.shape[:2], -1), snapshots.points, snapshots.mask)
    for k, axis in enumerate(snapshots.axes):
        edges = edges_around(axis) if snapshots.edges is None else snapshots.edges[k].copy()
        if periodic[k]:
            is_closed = not has_cells and repeats_seam(u, k + 2)
        else:
            is_centred = np.abs(edges[[0, -1]]).min() < 1e-3 * np.abs(np.diff(axis)).min()
            is_closed = snapshots.edges is None and not (has_cells or is_centred)
        if is_closed:
            edges[[0, -1]] = axis[[0, -1]]
        sizes.append(np.abs(np.diff(edges)))
    return sizes


def between_snapshots(coordinates: Floats, params: Floats, count: int) -> Floats:
    """What a solution midway between two neighbouring snapshots may add.

    A step midway between two others is half their distance from their mean, at right angles.
    """
    rows = evenly(len(params), 4 * _ROWS)
    points = (params - params.min(0)) / np.where(np.ptp(params, 0) > 0, np.ptp(params, 0), 1)
    distances = sum((column[rows, None] - column) ** 2 for column in points.T)
    largest = np.zeros(count)
    for column in points.T[np.ptp(points, 0) > 0]:
        differs = np.abs(column[rows, None] - column) > 1e-9
        neighbours = np.where(differs, distances, np.inf).argmin(1)
        gaps = tails(coordinates[rows] - coordinates[neighbours]).max(0)
        largest = np.maximum(largest, gaps[1 : count + 1] / 4)
    return largest


def within_cells(
    vectors: Floats, coordinates: Floats, roots: Floats, pairs: Ints, count: int
) -> Floats:
    """What the grid may hide: a jump J, anywhere in a cell of length h, moves the norm by hJ²/2.

    `vectors` are the snapshots (n, fields, m) times `roots`, the roots of the cells' sizes.
    `pairs` (2, count) are neighbouring points.
    """
    (one, other), weights = pairs, roots[pairs].max(0)

    def steps(values: Floats) -> Floats:
        differences = values[..., one] / roots[one] - values[..., other] / roots[other]
        return np.asarray(differences * weights).reshape(len(values), values.shape[1] * len(one))

    leading = coordinates[:, :count]
    modes = np.tensordot((leading / np.maximum((leading**2).sum(0), 1e-300)).T, vectors, 1)
    rows = evenly(len(vectors), _ROWS)
    residuals, changes = steps(vectors[rows]), steps(modes)
    largest = np.zeros(count)
    for k in range(count):
        residuals -= leading[rows, k, None] * changes[k]
        largest[k] = np.einsum("ij,ij->i", residuals, residuals).max() / 2
    return largest


def _neighbours(snapshots: Snapshots, roots: Floats) -> Ints:
    """Pairs of points that have weight: along each axis, or as many of the nearest nodes."""
    if snapshots.mesh:
        points = snapshots.points
        count = int((np.ptp(points, axis=0) > 0).sum())
        nearest = KDTree(points, balanced_tree=False).query(points, count + 1)[1]
        pairs = np.array([np.repeat(nearest[:, 0], count), nearest[:, 1:].ravel()])
    else:
        grid = np.arange(len(roots)).reshape(snapshots.u.shape[2:])
        along = [[np.delete(grid, end, k).ravel() for end in (0, -1)] for k in range(grid.ndim)]
        pairs = np.concatenate(along, axis=1)
    return np.asarray(pairs[:, roots[pairs].all(axis=0)])
