"""`widths`: whether a linear model can work."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from threadpoolctl import threadpool_limits

from netwright.errors import InputError
from netwright.formula.box import checked_tolerance
from netwright.rom.equations.model import EquationModel
from netwright.rom.kolmogorov.known import measure_model
from netwright.rom.kolmogorov.result import Widths
from netwright.rom.kolmogorov.sets import measure
from netwright.rom.model import FittedModel
from netwright.rom.sampling import check_values, sampling_of
from netwright.rom.snapshots.assembly import gather
from netwright.rom.snapshots.scanning import loaded


def widths(
    x: Any,
    params: Any = None,
    u: Any = None,
    *,
    values: Literal["points", "cells"] | None = None,
    periodic: bool | Sequence[bool] = False,
    tol: float | None = None,
    layout: str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Widths:
    """Bound the Kolmogorov N-widths of snapshots, and count the modes that a tolerance needs.

    The width d_N is the least L² error, on the worst snapshot, of any linear space of N modes.
    The data are given as to `fit`; `values` and `periodic` set the quadrature. `tol` is an
    absolute L² error; by default four are taken, from 10% of the snapshots' spread down.

    `x` may also be a model from `build`. The snapshots are then drawn from it, and `laws` holds
    the lower bounds that its fronts set for linear models and for shallow networks.

    References
    ----------
    Venturi (2021), Architectural properties of neural networks for function approximation,
    Definition 1.
    """
    check_values(values)
    tol = None if tol is None else checked_tolerance(tol)
    report = progress or (lambda step: None)
    if isinstance(x, FittedModel):
        raise InputError("A fitted model keeps no snapshots. Give those that it was fitted to.")
    if isinstance(x, EquationModel):
        if any(given is not None for given in (params, u, values, layout)) or np.any(periodic):
            raise InputError("A model draws its own snapshots. Give only it and a tolerance.")
        with threadpool_limits(1):
            return measure_model(x, tol, report)
    snapshots = loaded(gather(x, params, u, layout=layout), copies=3)
    has_cells, wraps = sampling_of(snapshots, values, periodic)
    with threadpool_limits(1):  # most of the matrices are small, and threads change the rounding
        return measure(snapshots, has_cells, wraps, tol, report)
