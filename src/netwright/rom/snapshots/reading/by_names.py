"""Choose among a file's variables by their usual names, and by which shapes fit together."""

import logging
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from netwright.errors import InputError
from netwright.rom.snapshots.gather import assemble
from netwright.rom.snapshots.geometry import (
    AXES,
    CELL_NAMES,
    MIN_POINTS,
    NODE_NAMES,
    Geometry,
    is_line,
    readings,
)
from netwright.rom.snapshots.labelled import known_axes
from netwright.rom.snapshots.orientation import fitting
from netwright.rom.snapshots.reading.side_files import Selection, read_axis, read_parameters
from netwright.rom.snapshots.reading.stacks import listed_by_cell, paired
from netwright.rom.snapshots.reading.variables import (
    ARRAY,
    Variable,
    contents,
    find,
    is_file,
    leaf,
    require,
    visible,
)
from netwright.rom.snapshots.reading.vtk_files import SINGLE, read_mesh
from netwright.rom.snapshots.sampling import PARAMETER_NAMES, read_tables, time_name
from netwright.rom.snapshots.snapshots import Snapshots

_GRID_NAMES = ("x", "grid", "xgrid", "x_grid", "coords", "coordinates", "edges", "x_edges")
_LIKE_X = re.compile(r"x(x+|s|c|span|mesh|vec|_\w+)", re.IGNORECASE)


def by_names(
    variables: dict[str, Variable], selection: Selection, *, is_npz: bool = False
) -> Snapshots:
    variables = _with_one_mesh(variables)
    choice = _Choice(variables, selection)
    params = choice.parameters()
    if scalars := choice.scalars(params):
        keys, grids = scalars, readings(None)
    else:
        grids = choice.geometries(params)
        keys = choice.fields(params, grids)
        params = choice.with_time(params, variables[keys[0]], grids)
        grids = choice.fitted(grids, variables[keys[0]], params)
    first = variables[keys[0]]
    own = {key: variables[key] for key in choice.sources.values()}
    params = listed_by_cell(first.cells, params)
    fields = paired({key: variables[key] for key in keys}, own, read_tables(params)).values()
    names = list(map(leaf, keys)) if len(set(map(leaf, keys))) == len(keys) else keys
    arrays = [_squeezed(field) if scalars else field.array for field in fields]
    used = {*choice.axes.values(), *choice.sources.values()} - {"y", "z"}
    along = choice.along(grids[0])
    return assemble(
        grids,
        params,
        dict(zip(names, arrays, strict=True)) if len(keys) > 1 else arrays[0],
        selection.layout,
        conventional=is_npz and keys == ["u"] and used | {"x"} == {"x", "params"},
        by_columns=first.by_columns,
        known=[known_axes(field.dims, along, grids[0]) for field in fields],
    )


def _with_one_mesh(variables: dict[str, Variable]) -> dict[str, Variable]:
    """A grid or mesh that is saved again with every step counts once, if it never changes."""
    found = dict(variables)
    for key, stack in visible(variables).items():
        is_mesh = NODE_NAMES.fullmatch(name := leaf(key)) or CELL_NAMES.fullmatch(name)
        if stack.steps and (is_mesh or name.casefold() in (*AXES, *_GRID_NAMES)):
            first, *others = (variables[step] for step in stack.steps.names)
            values = first.array.read()
            if all(np.array_equal(other.array.read(), values) for other in others):
                found[key] = replace(first, is_hidden=False)
    return found


def _squeezed(field: Variable) -> Any:
    """MATLAB has no vectors."""
    return field.array if field.is_matrix else field.array.regrouped([range(len(field.shape))])


class _Choice:
    """The variables that have been given a role so far, and the `rest`."""

    def __init__(self, variables: dict[str, Variable], selection: Selection) -> None:
        self.variables, self.selection = variables, selection
        self.keys = [require(variables, name, "u") for name in selection.u]
        self.axes = {
            role: require(variables, name, role)
            for role, name in selection.grid.items()
            if not is_file(name, variables)
        }
        self.sources: dict[str, str] = {}  # the variable of each parameter that lies in this file

    @property
    def rest(self) -> dict[str, Variable]:
        used = {*self.keys, *self.axes.values(), *self.sources.values()}
        return {name: each for name, each in visible(self.variables).items() if name not in used}

    def parameters(self) -> dict[str, Any]:
        params: dict[str, Any] = {}
        for name in self.selection.params or _usual_params(self.rest):
            if is_file(name, self.variables):
                params |= read_parameters(name, alone=len(self.selection.params) == 1)
            else:
                key = require(self.variables, name, "params")
                name = key if leaf(key) in params else leaf(key)
                params[name], self.sources[name] = self.variables[key].array.read(), key
        return params

    def scalars(self, params: dict[str, Any]) -> list[str]:
        """The fields, if they are a few numbers for each snapshot and nothing can be their grid."""
        rest = self.rest
        if not params or self.selection.grid:
            return []
        keys = self.keys or [key for key in rest if rest[key].size > 1]
        hidden = self.variables.keys() - visible(self.variables)
        if self._usual_grid() and any(self.variables[key].is_matrix for key in (*keys, *hidden)):
            return []
        keys = [key for key in keys if _fits(self.variables[key], readings(None), params)]
        lengths = {length for key in keys for length in self.variables[key].shape}
        grids = [v for key, v in rest.items() if key not in keys and v.size >= MIN_POINTS]
        if any(not v.is_matrix and {v.size, v.size - 1} & lengths for v in grids):
            return []
        usual = None if self.keys else find(dict.fromkeys(keys), "u", "u")
        matrices = [key for key in keys if self.variables[key].is_matrix]
        if not self.keys and (usual in matrices or len(matrices) == 1):
            return [usual if usual in matrices else matrices[0]]
        return keys

    def geometries(self, params: dict[str, Any]) -> list[Geometry]:
        """The readings with every coordinate that has been found, and then with fewer."""
        given, rest = self.selection.grid, self.rest
        if given.keys() == {"x"} and Path(given["x"]).suffix.lower() in SINGLE:
            mesh = read_mesh(Path(given["x"]))
            # Cells of several kinds have been regrouped, so no array can be matched with them.
            on_cells = [replace(mesh, on_cells=True)] if len(mesh.cells) == 1 else []
            return [readings(each)[0] for each in (mesh, *on_cells)]
        if "x" not in given:
            if (key := self._usual_grid() or self._only_grid(params)) is None:
                raise self._not_found("the grid", "x")
            self.axes["x"] = key
        shape = np.shape(x := self._take("x"))
        for role, before in ("yx", "zy"):
            key = None if role in given else find(self.rest, role, role)
            # y may also be a scalar or, as after an ODE solver, the solution.
            if key and rest[key].size > 1 and before in (*given, *self.axes):
                is_vector = np.squeeze(x).ndim < 2 and not rest[key].is_matrix
                is_mesh = rest[key].shape == shape and AXES.index(role) < np.squeeze(x).ndim
                self.axes |= {role: key} if is_vector or is_mesh else {}
        if not {*given, *self.axes} & {"y", "z"} and (key := self._upright(x)):
            self.axes["y"] = key
        roles = [role for role in AXES if role in (*given, *self.axes)]
        parts = [x, *map(self._take, roles[1:])]
        if "cells" in given:
            return readings(tuple(parts) if parts[1:] else x, self._take("cells"))
        fewest = 1 + max((k for k, role in enumerate(roles) if role in given), default=0)
        fewest = fewest if np.squeeze(x).ndim < 2 else len(parts)
        found = []
        for count in range(len(parts), fewest - 1, -1):
            found += self._readings(parts[:count], is_named=count == fewest)
        return found

    def _upright(self, x: Any) -> str | None:
        """z, if it spans a plane with the vector x, and is no height along a line."""
        if (key := find(rest := self.rest, "z", "z")) is None or rest[key].is_matrix:
            return None
        size, shapes = rest[key].size, [v.shape for v in self.variables.values() if v.is_matrix]
        if np.squeeze(x).ndim != 1 or size < MIN_POINTS:
            return None
        if size == np.size(x):
            is_plane = any(shape.count(size) > 1 and len(shape) > 2 for shape in shapes)
            return key if is_plane or not is_line(np.ravel(x), []) else None
        return key if any(len(s) > 2 and {size, size - 1} & {*s} for s in shapes) else None

    def _readings(self, parts: list[Any], *, is_named: bool) -> list[Geometry]:
        found = readings(x := tuple(parts) if parts[1:] else parts[0])
        if not found[-1].is_listed:
            return found
        tables = [k for k, v in self.rest.items() if CELL_NAMES.fullmatch(leaf(k)) and v.is_matrix]
        if len(tables) == 1:
            self.axes["cells"] = tables[0]
            # Beside the nodes of the cells, x lists their centres.
            nodes = [k for k in self.rest if NODE_NAMES.fullmatch(leaf(k))]
            if nodes and found[-1].sizes[0] in self.variables[tables[0]].shape:
                with suppress(InputError):
                    corners = self.variables[nodes[0]].array.read()
                    on_cells = readings(corners, self._take("cells"))[-1]
                    if np.array_equal(on_cells.points, x):
                        self.axes["nodes"] = nodes[0]
                        return [on_cells]
            try:
                return readings(x, self._take("cells"))
            except InputError as error:  # nobody asked for them, and the nodes will do
                logging.getLogger("netwright").warning("%s is not used: %s", tables[0], error)
        # Along a line, a smooth vector called y is more likely a profile than a coordinate.
        along, *others = map(np.ravel, parts)
        return found[:-1] if not is_named and is_line(along, others) else found

    def fields(self, params: dict[str, Any], grids: list[Geometry]) -> list[str]:
        if self.keys or (key := find(rest := self.rest, "u", "u")):
            return self.keys or [str(key)]
        matrices = [name for name, array in rest.items() if array.is_matrix or name == ARRAY]
        stacks = [
            name
            for name, array in self.variables.items()
            if array.is_hidden and array.steps and rest.keys() >= set(array.steps.names)
        ]
        if len(matrices) == 1 and not stacks:
            return matrices  # if it does not fit, the shapes will be reported

        def those_that_fit(names: list[str]) -> list[str]:
            fit = [name for name in names if _fits(self.variables[name], grids, params)]
            return fit or [n for n in names if self._times(params, self.variables[n], grids)]

        found = those_that_fit(matrices) or those_that_fit(stacks)
        if len(found) > 1:
            raise InputError(
                f"{', '.join(found[:8])} could each be the snapshots; name one with `u`, or "
                f"several as fields"
            )
        if not found:
            raise self._not_found("snapshots that fit the grid and the parameters", "u")
        return found

    def with_time(self, params: dict[str, Any], u: Variable, grids: list[Geometry]) -> Any:
        """Add the one vector that can be the time, if the snapshots lack it."""
        times = self._times(params, u, grids)
        if len(times) > 1:
            raise InputError(f"{', '.join(times)} could each be the time; name one with `params`")
        if not times and not params:
            raise self._not_found("the times or parameters", "params")
        for key, values in times.items():
            logging.getLogger("netwright").warning("%s is taken as the time", key)
            self.sources[leaf(key)] = key
            return {leaf(key): values} | params
        return params

    def _times(self, params: dict[str, Any], u: Variable, grids: list[Geometry]) -> dict[str, Any]:
        """The rising vectors with which the snapshots would fit."""
        is_named = set(self.selection.params) & set(self.sources.values())
        if time_name(params) or is_named or _fits(u, grids, params, is_plain=True):
            return {}
        has_spare_axis = _fits(u, grids, params)  # which the vector must then take
        vectors = {
            key: np.ravel(vector.array.read())
            for key, vector in self.rest.items()
            if not vector.is_matrix and vector.size in u.shape and vector is not u
            if vector.size >= (MIN_POINTS if has_spare_axis else 2)
        }
        return {
            key: values
            for key, values in vectors.items()
            if values.dtype.kind in "iufmM" and (values[1:] > values[:-1]).all()
            if _fits(u, grids, {leaf(key): values} | params, is_plain=has_spare_axis)
        }

    def fitted(self, grids: list[Geometry], u: Variable, params: dict[str, Any]) -> list[Geometry]:
        """Keep the readings with the most coordinates that fit."""
        if self.selection.layout:
            return grids
        by_count = defaultdict(list)
        for grid in grids:
            by_count[grid.coordinates].append(grid)
        most, *fewer = by_count.values()
        for own in (most, *fewer):
            found = fitting(u.shape, own, read_tables(listed_by_cell(u.cells, params)))
            # If y has the wrong length, its axis must not pass for one of fields.
            if found and (own is most or own[0].coordinates > 1 or not found[0].field_axis):
                return own
        return most

    def along(self, grid: Geometry) -> dict[str, str]:
        """Name the coordinate or parameter along each named dimension that has just one."""
        axes = [(role, self.axes.get(role)) for role in AXES[: len(grid.axes)]]
        params = [("n" if name in tuple(AXES) else name, key) for name, key in self.sources.items()]
        found = defaultdict(list)
        for label, key in (*axes, *params):
            if key and len((vector := self.variables[key]).dims) == 1 and vector.size > 1:
                found[vector.dims[0]].append(label)
        return {dim: names[0] for dim, names in found.items() if len(names) == 1}

    def _usual_grid(self) -> str | None:
        rest = self.rest
        usual = (key for name in _GRID_NAMES if (key := find(rest, name, "x")))
        nodes = (key for key in rest if NODE_NAMES.fullmatch(leaf(key)) and rest[key].size > 1)
        return next(usual, None) or next(nodes, None)

    def _only_grid(self, params: dict[str, Any]) -> str | None:
        """The one array called like x, or else the one monotone vector with which a field fits."""
        rest = self.rest
        matrices = [each for each in self.variables.values() if each.is_matrix]
        found = [key for key in rest if _LIKE_X.fullmatch(leaf(key)) and rest[key].size > 1]
        for key in rest if params and not found else ():
            if rest[key].is_matrix or rest[key].size < MIN_POINTS:
                continue
            x = np.ravel(rest[key].array.read())
            is_axis = x.dtype.kind in "iuf" and np.isfinite(x).all() and is_line(x, [])
            if is_axis and any(_fits(u, readings(x), params, is_plain=True) for u in matrices):
                found.append(key)
        if len(found) != 1:
            return None
        logging.getLogger("netwright").warning("%s is taken as the grid", found[0])
        return found[0]

    def _take(self, role: str) -> Any:
        if role in self.axes:
            return self.variables[self.axes[role]].array.read()
        return read_axis(self.selection.grid[role], role)

    def _not_found(self, what: str, argument: str) -> InputError:
        if list(self.variables) == [ARRAY]:
            return InputError(
                f"it holds one unnamed array of shape {self.variables[ARRAY].shape}; give its grid "
                f"with `x=FILE` and its parameters with `params=FILE`"
            )
        return InputError(
            f"cannot find {what}; give a name with `{argument}`; {contents(self.variables)}"
        )


def _usual_params(others: dict[str, Variable]) -> list[str]:
    keys = [key for key in others if PARAMETER_NAMES.fullmatch(leaf(key))]
    if sum(each.is_matrix for each in others.values()) == 1:  # then T is the temperature
        keys = [key for key in keys if leaf(key) != "T" or not others[key].is_matrix]
    keys = [key for key in keys if others[key].size > 1] or keys
    time = time_name(map(leaf, keys))
    keys = [key for key in keys if leaf(key) == time or not time_name([leaf(key)])]
    for key in keys:
        find(others, leaf(key), "params")  # the same name in two groups is an error
    table = next((key for key in keys if re.fullmatch("(?i)params|parameters", leaf(key))), None)
    if table is None:
        return keys
    return [key for key in keys if key == table or not _repeats(others[key], others[table])]


def _repeats(part: Variable, table: Variable) -> bool:
    """Say whether a vector such as t only repeats a column of the table of all parameters."""
    with suppress(TypeError):
        values, whole = np.unique(part.array.read()), np.atleast_2d(table.array.read())
        columns = whole if len(whole) < whole.shape[1] else whole.T
        return any(np.array_equal(values, np.unique(column)) for column in (whole, *columns))
    return False


def _fits(
    u: Variable, grids: list[Geometry], params: dict[str, Any], *, is_plain: bool = False
) -> bool:
    """A plain fit has no spare axis, of fields or of steps without times."""
    if not params:
        return False
    found = fitting(u.shape, grids, read_tables(listed_by_cell(u.cells, params)))
    return any(not is_plain or not (o.sampling.is_counted or o.field_axis) for o in found)
