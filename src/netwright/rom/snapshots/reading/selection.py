"""Choose the grid, the parameters and the snapshots among the variables of a file."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from netwright.errors import InputError
from netwright.rom.snapshots.assembly import assemble
from netwright.rom.snapshots.grid import read_grid
from netwright.rom.snapshots.labelled import PARAMETER_NAMES, known_axes
from netwright.rom.snapshots.lazy import is_large
from netwright.rom.snapshots.orientation import fitting
from netwright.rom.snapshots.parameters import read_tables, time_name
from netwright.rom.snapshots.reading.numpy_files import ARRAY
from netwright.rom.snapshots.reading.side_files import read_axis, read_parameters
from netwright.rom.snapshots.reading.stacks import listed_by_cell, paired
from netwright.rom.snapshots.reading.variables import (
    Variable,
    contents,
    find,
    leaf,
    matches,
    require,
    visible,
)
from netwright.rom.snapshots.snapshots import Snapshots

_GRID_NAMES = ("x", "grid", "xgrid", "x_grid", "coords", "coordinates", "edges", "x_edges")


@dataclass(frozen=True)
class Request:
    """What the options name."""

    x: str | None
    y: str | None
    params: Sequence[str]
    u: Sequence[str]
    layout: str | None

    def names_files(self, names: Iterable[str]) -> bool:
        known = dict.fromkeys(names)
        return any(is_file(name, known) for name in (self.x, self.y, *self.params) if name)


def is_file(name: str, variables: dict[str, Any]) -> bool:
    return not matches(variables, name) and os.path.exists(name)


def select(variables: dict[str, Variable], request: Request, *, is_npz: bool = False) -> Snapshots:
    used: list[str] = []
    sources: dict[str, str] = {}  # the variable of --x, --y and each parameter in the file

    def take(name: str, option: str) -> Any:
        if is_file(name, variables):
            return read_axis(name, option[2:])
        used.append(require(variables, name, option))
        if option != "--params":
            sources[option] = used[-1]
        return variables[used[-1]].read()

    keys = [require(variables, name, "--u") for name in request.u]
    others = {name: variable for name, variable in visible(variables).items() if name not in keys}
    x = take(request.x or _usual_grid(others, variables), "--x")
    grids = [(x, take(request.y, "--y"))] if request.y else [x]
    if not request.y and (y := _usual_y(others, np.shape(x), [*used, *request.params])):
        grids.insert(0, (x, take(y, "--y")))

    others = {name: variable for name, variable in others.items() if name not in used}
    params: dict[str, Any] = {}
    for name in request.params or _usual_params(others, variables):
        if is_file(name, variables):
            params |= read_parameters(name, alone=len(request.params) == 1)
        else:
            values = take(name, "--params")
            key = used[-1] if leaf(used[-1]) in params else leaf(used[-1])
            params[key], sources[key] = values, used[-1]

    rest = {name: variable for name, variable in visible(variables).items() if name not in used}
    keys = keys or [find(rest, "u", "--u") or _only_fit(rest, grids, params, variables)]
    grid = grids[0]
    if len(grids) > 1 and len(variables[keys[0]].shape) == 2:  # y may be something else
        grid = next((g for g in grids if _fits(variables[keys[0]], g, params)), grid)
    if isinstance(grid, tuple) and not request.layout:
        _refuse_volume(variables[keys[0]], grid, rest)
    if len(cells := variables[keys[0]].cells) > 1:
        params = listed_by_cell(cells, params)
    own = {sources[name]: variables[sources[name]] for name in params if name in sources}
    fields = paired({key: variables[key] for key in keys}, own, read_tables(params)).values()
    is_lazy = is_large(field.shape for field in fields)
    arrays = [field.lazy() if is_lazy else field.read() for field in fields]
    names = list(map(leaf, keys)) if len(set(map(leaf, keys))) == len(keys) else keys
    u = dict(zip(names, arrays, strict=True)) if len(keys) > 1 else arrays[0]
    is_documented = is_npz and keys == ["u"] and set(used) - {"y"} == {"x", "params"}
    axes = 2 if isinstance(grid, tuple) else 1
    along = _along({name: variables[key] for name, key in sources.items()}, axes)
    return assemble(
        grid,
        params,
        u,
        layout=request.layout,
        conventional=is_documented,
        by_columns=variables[keys[0]].by_columns,
        known=[known_axes(field.dims, along, axes) for field in fields],
    )


def _along(sources: dict[str, Variable], axes: int) -> dict[str, str]:
    """Name the coordinate or parameter along each named dimension that has just one."""
    found = defaultdict(list)
    for name, variable in sources.items():
        if len(variable.dims) == 1 and variable.size > 1 and (name != "--y" or axes == 2):
            found[variable.dims[0]].append("n" if name in ("x", "y") else name.removeprefix("--"))
    return {dim: names[0] for dim, names in found.items() if len(names) == 1}


def _usual_grid(others: dict[str, Variable], variables: dict[str, Variable]) -> str:
    found = (key for name in _GRID_NAMES if (key := find(others, name, "--x")))
    if (key := next(found, None)) is None:
        raise _not_found("the grid", "--x", variables)
    return key


def _usual_y(others: dict[str, Variable], x: tuple[int, ...], taken: list[str]) -> str | None:
    """Find y, unless it is a scalar or, as after an ODE solver, the solution."""
    key = find(others, "y", "--y")
    if key is None or key in taken or others[key].size < 2:
        return None
    return key if not others[key].is_matrix or others[key].shape == x else None


def _refuse_volume(u: Variable, grid: tuple[Any, Any], rest: dict[str, Variable]) -> None:
    """A short third axis would otherwise pass for an axis of fields."""
    for name, z in rest.items():
        fits = len(u.shape) > 3 and Counter([*map(np.size, grid), z.size]) <= Counter(u.shape)
        if fits and z.size > 1 and leaf(name).casefold() == "z":
            raise InputError(
                f"the grid has three axes, with {name}. Give one or two, such as a slice of "
                f"it; if {name} is no axis of the snapshots, name their axes with --layout."
            )


def _usual_params(others: dict[str, Variable], variables: dict[str, Variable]) -> list[str]:
    keys = [key for key in others if PARAMETER_NAMES.fullmatch(leaf(key))]
    keys = [key for key in keys if others[key].size > 1] or keys
    time = time_name(map(leaf, keys))
    keys = [key for key in keys if leaf(key) == time or not time_name([leaf(key)])]
    for key in keys:
        find(others, leaf(key), "--params")  # the same name in two groups is an error
    if not keys:
        raise _not_found("the times or parameters", "--params", variables)
    table = next((key for key in keys if leaf(key).casefold() in ("params", "parameters")), None)
    if table is None:
        return keys
    return [key for key in keys if key == table or not _repeats(others[key], others[table])]


def _repeats(part: Variable, table: Variable) -> bool:
    """Say whether a vector such as t only repeats a column of the table of all parameters."""
    with suppress(TypeError):
        values, whole = np.unique(part.read()), np.atleast_2d(table.read())
        columns = whole if len(whole) < whole.shape[1] else whole.T
        return any(np.array_equal(values, np.unique(column)) for column in (whole, *columns))
    return False


def _only_fit(
    rest: dict[str, Variable],
    grids: list[Any],
    params: dict[str, Any],
    variables: dict[str, Variable],
) -> str:
    matrices = [name for name, array in rest.items() if array.is_matrix or name == ARRAY]
    stacks = [
        name
        for name, array in variables.items()
        if array.is_hidden and array.steps and rest.keys() >= set(array.steps.names)
    ]
    if len(matrices) == 1 and not stacks:
        return matrices[0]  # if it does not fit, the shapes will be reported

    def those_that_fit(names: list[str]) -> list[str]:
        return [name for name in names if any(_fits(variables[name], g, params) for g in grids)]

    found = those_that_fit(matrices) or those_that_fit(stacks)
    if len(found) > 1:
        raise InputError(
            f"{', '.join(found[:8])} could each be the snapshots. Name one with --u, or repeat "
            f"--u for several fields."
        )
    if not found:
        raise _not_found("snapshots that fit the grid and the parameters", "--u", variables)
    return found[0]


def _fits(variable: Variable, grid: Any, params: dict[str, Any]) -> bool:
    if len(variable.cells) > 1:
        params = listed_by_cell(variable.cells, params)
    return bool(fitting(variable.shape, read_grid(grid), read_tables(params)))


def _not_found(what: str, option: str, variables: dict[str, Variable]) -> InputError:
    if list(variables) == [ARRAY]:
        return InputError(
            f"it holds one unnamed array of shape {variables[ARRAY].shape}. Give its grid with "
            f"--x FILE and its parameters with --params FILE."
        )
    return InputError(f"cannot find {what}; give a name with {option}. {contents(variables)}")
