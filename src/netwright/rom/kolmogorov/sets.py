"""The widths of a set of snapshots, and all that is read from them."""

from collections.abc import Callable

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.rom.kolmogorov.bracket import bracket, principal_coordinates
from netwright.rom.kolmogorov.continuum import between_snapshots, within_cells
from netwright.rom.kolmogorov.decay import fitted_decay, modes_for, verdict
from netwright.rom.kolmogorov.quadrature import cell_sizes, root_weights
from netwright.rom.kolmogorov.result import Widths
from netwright.rom.snapshots.snapshots import Snapshots

_SHARES = (1e-1, 1e-2, 1e-3, 1e-4)  # the default tolerances, of the spread; the second is judged
_MOST_RESOLVED = 128


def measure(
    snapshots: Snapshots,
    has_cells: bool,
    periodic: tuple[bool, ...],
    tol: float | None,
    progress: Callable[[str], None],
    model_error: float | None = None,
) -> Widths:
    """`model_error` is the L² error of the snapshots, if a model drew them."""
    progress("decomposing")
    roots = root_weights(cell_sizes(snapshots, has_cells, periodic))
    vectors = snapshots.u * roots
    if not (unit := float(max(vectors.max(), -vectors.min()))):
        raise InputError("Every snapshot is zero, so every width is. Check which data were read.")
    vectors /= unit  # so that squares neither overflow nor vanish
    coordinates = principal_coordinates(vectors.reshape(len(vectors), -1))
    lower, upper = bracket(coordinates, progress)

    resolved = _resolved(lower, min(len(vectors), roots.size))
    hidden = within_cells(vectors, coordinates, roots, resolved)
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
        lower=_frozen(lower[1:]),
        upper=_frozen(upper[1:]),
        continuum_lower=_frozen(unit * np.maximum.accumulate(floor[::-1])[::-1]),
        continuum_upper=_frozen(unit * np.minimum.accumulate(ceiling)),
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


def _frozen(array: Floats) -> Floats:
    array.flags.writeable = False
    return array
