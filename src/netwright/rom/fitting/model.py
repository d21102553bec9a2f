"""A reduced model fitted to snapshots."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from netwright.arrays import Bools, Floats, finite_array
from netwright.errors import InputError
from netwright.network.summary import counted, html_table, shown_list
from netwright.rom.fitting.estimates import Errors
from netwright.rom.fitting.invariants import Invariants
from netwright.rom.fitting.parts import Part, PodModes, evaluate_all
from netwright.rom.fitting.resampling import nearest
from netwright.rom.grid import Grid, Layout, Scaling, Scatter, Space
from netwright.rom.queries import Parameters, finite, range_words
from netwright.rom.regression.kernels import Regression

METHODS = ("transport", "rearrangement", "registration", "interpolation", "pod")
_BATCH = 2**18  # values computed at once
_PROBES = 8  # queries at which bounds and totals are tried
_MOST_PROBED = 2**20  # points in all of those
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Example:
    """A held-out snapshot (fields, size) and its prediction, in the user's units."""

    params: Floats
    truth: Floats
    predicted: Floats


class FittedModel:
    """u(x; p) = Σ over frames of a(p)·U(T⁻¹(x; p)). Get one from `fit` or `load`."""

    def __init__(
        self,
        method: str,
        parts: tuple[Part, ...],
        regressor: Regression,
        parameters: Parameters,
        scaling: Scaling,
        layout: Layout,
        errors: Errors,
        examples: tuple[Example, ...] = (),  # for a figure; a file does not keep them
        invariants: Invariants | None = None,
    ) -> None:
        self._method, self._parts, self._regressor = method, parts, regressor
        self._parameters, self._scaling, self._layout = parameters, scaling, layout
        self._errors, self._examples = errors, examples
        self._invariants = invariants or Invariants.none(len(scaling.levels))

    @property
    def method(self) -> str:
        """One of transport, rearrangement, registration, interpolation and pod."""
        return self._method

    @property
    def frames(self) -> int:
        return len(self._parts)

    @property
    def coefficients(self) -> int:
        """How many numbers depend on the parameters."""
        return self._regressor.size

    @property
    def estimated_error(self) -> float:
        """The mean relative L² error to expect at unseen parameters, from those held out."""
        return self._errors.total

    @property
    def reduction_error(self) -> float:
        """The part of `estimated_error` that exact coefficients would leave."""
        return self._errors.reduction

    @property
    def regression_error(self) -> float:
        """The rest, which more snapshots would shrink. The two add in squares."""
        return float(np.sqrt(max(self._errors.total**2 - self._errors.reduction**2, 0)))

    @property
    def pod_error(self) -> float:
        """The error of POD with regression, at the same size on the same hold-out."""
        return self._errors.pod

    @property
    def spline_error(self) -> float | None:
        """That of a spline through the snapshots, on the same hold-out; None in version 1 files."""
        return self._errors.spline

    @property
    def x(self) -> Floats | tuple[Floats, ...] | None:
        """The training grid, a tuple of its axes, or a mesh's points (m, d); None for scalars."""
        if self._layout.mesh:
            return self._layout.mesh.points.copy()
        axes = tuple(axis.copy() for axis in self._layout.axes)
        return axes[0] if len(axes) == 1 else axes or None

    @property
    def ranges(self) -> Floats:
        """The least and the greatest trained value of each parameter: shape (p, 2)."""
        return np.column_stack([self._parameters.lows, self._parameters.highs])

    @property
    def param_names(self) -> tuple[str, ...] | None:
        return self._parameters.names

    def __call__(self, params: Any, x: Any = None) -> Any:
        """The solution at `params` (n, p), laid out as the training data were.

        Without `x` it is on the training grid or mesh, as cell averages if those were fitted. With
        `x` it is at those points: any array on a line, and otherwise a tuple of axes or an array
        (m, d). It is NaN where the data were masked. A grid's axes come in the order of their
        coordinates, (nx, ny), even if the data came as `np.meshgrid` gives them, (ny, nx).
        One row of `params` without its batch axis gives one snapshot without it.
        """
        return self._evaluate(params, x, has_derivative=False)

    def jacobian(self, params: Any, x: Any = None) -> Any:
        """The derivatives of `model(params, x)` in the parameters, along a new last axis."""
        return self._evaluate(params, x, has_derivative=True)

    def error_at(self, params: Any) -> Any:
        """The relative L² error to expect at each row of `params`. It is an estimate.

        It grows in gaps between the snapshots, where neighbours differ sharply, and out of range.
        """
        rows, is_single = self._parameters.checked(params, warns=False)
        errors = self._errors.at(self._parameters.scaled(rows), self._regressor)
        return float(errors[0]) if is_single else errors

    def coefficients_at(self, params: Any) -> Floats:
        """The numbers that depend on `params`, of shape (n, `coefficients`)."""
        rows, is_single = self._parameters.checked(params)
        return self._regressor(self._parameters.scaled(rows))[0 if is_single else slice(None)]

    def maps_at(self, params: Any, x: Any = None) -> Floats:
        """Where each point's value is carried from, in the user's units: (n, maps, *points, d).

        A frame has one map, from its template, and it is NaN where the frame is absent.
        Registration has one from each neighbouring snapshot. The others have the identity.
        """
        rows, is_single = self._parameters.checked(params)
        scaling, (grid, order, shape) = self._scaling, self._where(x)
        coefficients = self._regressor(self._parameters.scaled(rows))
        scaled = np.concatenate([part.origins(coefficients, grid) for part in self._parts], 1)
        out = np.empty((*scaled.shape[:-1], self._layout.coordinates))
        out[:] = self._layout.mesh.points[0] if self._layout.mesh else 0
        out[..., list(scaling.columns)] = scaled * scaling.lengths + scaling.origins
        out = out[:, :, order].reshape(*out.shape[:2], *shape, out.shape[-1])
        return out[0] if is_single else out

    def __repr__(self) -> str:
        return (
            f"<FittedModel: {self.method}, {self.coefficients} coefficients, "
            f"estimated error {self.estimated_error:.2g}>"
        )

    def _repr_html_(self) -> str:
        return html_table("Reduced model, fitted to snapshots", fitted_facts(self))

    @cached_property
    def _grid(self) -> Space:
        """The one that a part holds, if any: it knows its own by identity."""
        return getattr(self._parts[0], "grid", None) or self._scaling.space(self._layout)

    def _evaluate(self, params: Any, x: Any, *, has_derivative: bool) -> Any:
        rows, is_single = self._parameters.checked(params)
        with np.errstate(all="ignore"):
            grid, order, shape = self._where(x)
            out = finite(self._evaluated(rows, grid, has_derivative))
        if (mask := self._mask(grid)) is not None:
            out[:, :, mask] = np.nan
        out = out[:, :, order].reshape(*out.shape[:2], *shape, *out.shape[3:])
        out = self._layout.form.restored(out, len(shape))
        if x is None and self._layout.is_stacked:
            out = out.reshape(len(out), out.shape[1] * out.shape[2], *out.shape[3:])
        if not is_single:
            return out
        return {name: u[0] for name, u in out.items()} if isinstance(out, dict) else out[0]

    def _evaluated(self, rows: Floats, grid: Space, has_derivative: bool) -> Floats:
        """Shape (rows, fields, places), and then the parameters for a derivative."""
        scaling, tail = self._scaling, (rows.shape[1],) * has_derivative
        out = np.empty((len(rows), len(scaling.levels), grid.size, *tail))
        size = max(grid.size, self._grid.size, 512)
        step = max(_BATCH // (size * (self.coefficients if has_derivative else 1)), 1)
        for start in range(0, len(rows), step):
            points = self._parameters.scaled(rows[start : start + step])
            values, slopes = self._projected(points, grid, has_derivative)
            batch = out[start : start + step]
            if slopes is None:
                np.multiply(values, scaling.heights[:, None], batch)
                batch += scaling.levels[:, None]
            else:
                np.multiply(slopes, scaling.heights[:, None, None], batch)
        return out

    def _projected(
        self, points: Floats, grid: Space, has_derivative: bool
    ) -> tuple[Floats, Floats | None]:
        """The values in the model's units, and their derivatives in the user's parameters."""
        invariants, rates = self._invariants, self._parameters.rates()
        coefficients = self._regressor(points)

        def values_on(space: Space) -> Floats:
            return evaluate_all(self._parts, coefficients, space)

        values = values_on(grid)
        own = values_on(self._grid) if invariants.totals and grid is not self._grid else values
        shifts = invariants.shifts(own, points)
        invariants.applied(values, points, shifts)
        if not has_derivative:
            return values, None
        along = (rates.T @ self._regressor.gradient(points)).mT

        def slopes_on(space: Space) -> Floats:
            return reduce(np.add, (p.derivative(coefficients, along, space) for p in self._parts))

        slopes = own_slopes = slopes_on(grid)
        if invariants.totals:
            if own is not values:
                own, own_slopes = invariants.applied(own, points, shifts), slopes_on(self._grid)
            slopes = slopes + invariants.shift_rates(own, own_slopes, points, rates)[:, :, None]
        return values, invariants.derivative(values, slopes, points, rates)

    def _confirm_invariants(self) -> None:
        """Drop the bounds and totals that the model itself speaks against."""
        if self._invariants.is_empty:
            return
        rng, space, count = np.random.default_rng(0), self._grid, _PROBES
        points = rng.random((count, self._parameters.varies.sum()))
        # Where a map must be followed from each of very many points, that is what a query costs.
        if space.dimensions > 1 and not isinstance(self._parts[0], PodModes):
            if self._invariants.totals:  # a sample of the points does not show a total
                count = min(max(_MOST_PROBED // space.size, 2), count)
            elif space.size > (most := _MOST_PROBED // count):
                chosen = np.sort(rng.choice(space.size, most, replace=False))
                space = Scatter(space.points[chosen], space.periods)
        zeros, owners = self._scaling.units[0], self._layout.form.owners
        changes, squares = [], []
        for point in points[:count]:
            values = evaluate_all(self._parts, self._regressor(point[None]), space)[0]
            changes.append(self._invariants.changes(values, point))
            squares.append(((values - zeros[:, None]) ** 2).mean(1))
        sizes = np.sqrt(np.bincount(owners, np.mean(squares, 0)))[owners]
        # One field may carry all of the mean error.
        allowed = self.estimated_error * sizes * (owners.max() + 1) + _ROUNDING
        self._invariants = self._invariants.confirmed(np.mean(changes, 0), allowed)

    def _mask(self, grid: Space) -> Bools | None:
        mask = self._layout.mask
        if mask is None or grid is self._grid:
            return mask
        return mask[nearest(self._grid, grid.points)]

    def _where(self, x: Any) -> tuple[Space, Any, tuple[int, ...]]:
        """Where to evaluate, how to put them back in the caller's order, and their shape."""
        scaling, count = self._scaling, self._layout.coordinates
        if x is None and (own := self._layout.places) is not None:
            return self._grid, own.ravel(), own.shape
        if x is None:
            return self._grid, slice(None), self._grid.shape if count else ()
        if not count:
            raise InputError("this model is of scalars, which lie at no point; leave x out")
        if count == 1:
            places = scaling.position(finite_array(x, "x"), 0)
            turned = places.ravel() % 1 if scaling.periods[0] else places.ravel()
            distinct, order = np.unique(
                np.append(turned, turned[:1] if turned.size else 0), return_inverse=True
            )
            return Grid((distinct,), scaling.periods), order[:-1], places.shape
        if isinstance(x, tuple) and len(x) == count:
            axes = [finite_array(axis, "x") for axis in x]
            if all(axis.ndim == 1 for axis in axes):
                axes = list(np.meshgrid(*axes, indexing="ij"))
            x = np.stack(axes, -1) if len({axis.shape for axis in axes}) == 1 else []
        points = finite_array(x, "x")
        if points.shape[-1:] != (count,):
            raise InputError(f"x must be a tuple of {count} axes, or points of shape (m, {count})")
        return scaling.scatter(points.reshape(-1, count)), slice(None), points.shape[:-1]


def fitted_facts(model: FittedModel) -> dict[str, str]:
    layout = model._layout
    kind = "cells" if layout.is_on_cells else "nodes" if layout.mesh else "points"
    place = f"{' × '.join(f'{length:,}' for length in model._grid.shape)} {kind}"
    place += ", periodic" * any(model._scaling.periods)
    place += "" if layout.mask is None else f", {layout.mask.sum():,} masked"
    return {
        "Method": model.method,
        "Size": f"{counted(model.coefficients, 'coefficient')}, {counted(model.frames, 'frame')}",
        "Parameters": range_words(model._parameters),
        **({"Mesh" if layout.mesh else "Grid": place} if layout.coordinates else {}),
        "Fields": shown_list(layout.form.names or ()),
        "Estimated error": f"{model.estimated_error:.2g} (mean relative L², on held-out snapshots)",
        "POD at this size": f"{model.pod_error:.2g}",
        **({} if model.spline_error is None else {"Spline": f"{model.spline_error:.2g}"}),
    }
