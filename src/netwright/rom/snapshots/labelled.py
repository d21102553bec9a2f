"""Find the grid, the parameters and the fields of an xarray dataset by their dimensions.

A file whose dimensions have names, and a user's xarray object, first become the same thing: a
dataset of lazy arrays, which decode their values when they are read.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netwright.errors import InputError, optional_module
from netwright.rom.snapshots.decoding import decoded, floats, seconds_or_floats
from netwright.rom.snapshots.geometry import (
    AXES,
    CELL_NAMES,
    MIN_POINTS,
    NODE_NAMES,
    Geometry,
    is_line,
    readings,
)
from netwright.rom.snapshots.lazy import as_lazy
from netwright.rom.snapshots.sampling import PARAMETER_NAMES, time_name

_AXIS_NAMES = ("x|lon|longitude", "y|lat|latitude", "z")
_VERTICAL_NAMES = "depth|height|alt|altitude|p?lev|level"  # CF gives any other `positive`
_FIELD_NAMES = re.compile(
    r"(.*_)?(field|comp|component|var|variable|channel|vector)s?(_?\d+)?|species", re.IGNORECASE
)


def is_labelled(value: Any) -> bool:
    return hasattr(value, "dims") and hasattr(value, "coords")


def axes_of(u: Any, grid: Geometry) -> dict[int, str]:
    """Label those axes of a DataArray whose names or coordinates say what they are."""
    along = {}
    for dim in set(u.dims) & set(u.coords):
        values = decoded(u[dim])
        same = [k for k, axis in zip(AXES, grid.axes, strict=False) if np.array_equal(values, axis)]
        if len(same) == 1 and not _counts_snapshots(dim):
            along[dim] = same[0]
    return known_axes(u.dims, along, grid)


def known_axes(dims: Sequence[Any], along: Mapping[Any, str], grid: Geometry) -> dict[int, str]:
    """Label dimensions by the coordinate or parameter that lies `along` each, or by their names."""
    known = {}
    for k, dim in enumerate(dims):
        if dim in along:
            known[k] = along[dim]
        elif _counts_snapshots(dim):
            known[k] = str(dim)
        elif (name := str(dim).casefold()) in tuple(AXES[: len(grid.axes)]):
            known[k] = name
    # Two axes that both look like x settle nothing.
    return {k: label for k, label in known.items() if list(known.values()).count(label) == 1}


def _counts_snapshots(dim: Any) -> bool:
    name = str(dim).casefold()
    return bool(PARAMETER_NAMES.fullmatch(name)) or name in ("n", "snapshot", "sample")


def lazy_dataset(variables: Mapping[Any, tuple[Any, ...]], coordinates: Iterable[Any]) -> Any:
    """An `xarray.Dataset` of (dimensions, lazy array, attributes). An index would read values."""
    xarray = optional_module("xarray", "reading arrays with named dimensions")
    own = {name: xarray.Variable(*parts, fastpath=True) for name, parts in variables.items()}
    data = xarray.Coordinates(own, indexes={}).to_dataset()
    return data.reset_coords(own.keys() - {*data.dims, *coordinates})


def lazy_copy(data: Any) -> Any:
    """The lazy dataset of a DataArray or Dataset."""
    if not hasattr(data, "data_vars"):
        data = data.to_dataset(name="u" if data.name is None or data.name in data.coords else None)
    variables = _with_true_zeros(data).variables.items()
    return lazy_dataset({name: (v.dims, as_lazy(v), v.attrs) for name, v in variables}, data.coords)


def unpack(
    data: Any,
    axes: Sequence[Any] = (),
    params: Sequence[str] = (),
    u: Sequence[str] = (),
    table: str | None = None,
    *,
    cells: Any = None,
) -> tuple[list[Geometry], dict[str, Any], Any, str]:
    """Give the arguments of `assemble` for a lazy dataset, with the fields still unread.

    Whatever is not named is looked for. `table` names the cells, unless `cells` gives them.
    """
    table = table or _find_cells(data)
    dims, fields = _find_fields(data, u, [*axes, *params, table])
    corners = data[table] if table else None
    on_cells = [dim for dim in dims if corners is not None and dim in corners.dims]
    axes = axes or _find_axes(data, dims, fields, is_apart=bool(on_cells))
    space = on_cells or list(dict.fromkeys(d for a in axes for d in _dims_along(data[a], dims)))
    rest = [dim for dim in dims if dim not in space]
    others = data.drop_dims(space).drop_vars([*fields, *axes], errors="ignore")
    found = (name for dim in rest for name in _along(others, dim, dims[dim]))
    given = {name: data[name].variable.as_numpy() for name in params or dict.fromkeys(found)}
    outer = {dim: dims[dim] for dim in rest if any(dim in each.dims for each in given.values())}
    for dim in rest:
        if dim not in outer and dims[dim] > 1:
            raise InputError(
                f"no parameter varies along the dimension {dim}; give it a coordinate, or in a "
                f"file name the parameters with `params`"
            )

    x = _grid([data[name].variable.as_numpy() for name in axes], space, data, has_cells=bool(table))
    if cells is None and corners is not None and isinstance(x, np.ndarray):
        cells = corners.variable.transpose(*on_cells, ...).values
    spans = [[dim] for dim in space] if isinstance(x, tuple) else [space] * bool(space)
    groups = {"n": [*dict.fromkeys([*outer, *rest])]} | dict(zip(AXES, spans, strict=False))
    columns = {name: _column(each, name, outer) for name, each in given.items()}
    return readings(x, cells), columns, *_stacked(data, fields, groups)


def _stacked(data: Any, fields: list[str], groups: dict[str, list[Any]]) -> tuple[Any, str]:
    """The fields, with each group of dimensions stacked into one axis, and their layout."""
    variables = {name: data[name].variable for name in fields}
    taken = {dim for group in groups.values() for dim in group}

    def stacked(variable: Any, labels: list[str]) -> Any:
        own = groups | {"f": [dim for dim in variable.dims if dim not in taken]}
        return variable.stack({k: own[label] for k, label in enumerate(labels)}).data

    if len(fields) == 1:
        only, (_, *space) = variables[fields[0]], groups
        spare = [dim for dim in only.dims if dim not in taken]
        if len(spare) == 1 and data[spare[0]].dtype.kind in "OUST":
            names = data[spare[0]].values.astype(object).astype(str)  # StringDType has no width
            variables = {str(name): only[{spare[0]: k}] for k, name in enumerate(names)}
        elif space or spare:  # fields without names come before the grid
            return stacked(only, labels := ["n", "f", *space]), ",".join(labels)
    labels = [*groups, "f"]
    return {name: stacked(each, labels) for name, each in variables.items()}, ",".join(labels)


def _with_true_zeros(data: Any) -> Any:
    """Undecoded, xarray shows the default fill value of Zarr 2 as a _FillValue of 0.

    A coordinate has no gaps, so a store that gives it that value has only kept the default.
    """
    zeros = [
        name
        for name, variable in data.variables.items()
        if "compressors" in variable.encoding
        and np.array_equal(variable.attrs.get("_FillValue"), 0)
    ]
    if not any(name in data.dims for name in zeros):
        return data
    data = data.copy()
    for name in zeros:
        del data.variables[name].attrs["_FillValue"]
    return data


def _find_cells(data: Any) -> str | None:
    """By UGRID's attributes, or by the usual names."""
    roles = ("volume_node_connectivity", "face_node_connectivity")
    named = [array.attrs.get(role) for role in roles for array in data.variables.values()]
    named += data.filter_by_attrs(cf_role=roles.__contains__).variables
    named += [name for name in data.variables if CELL_NAMES.fullmatch(str(name))]
    found = (name for name in named if name in data.variables and data[name].ndim == 2)
    return next((name for name in found if not any(map(_counts_snapshots, data[name].dims))), None)


def _find_fields(
    data: Any, named: Sequence[str], taken: Iterable[Any]
) -> tuple[dict[Any, int], list[str]]:
    """The dimensions of the snapshots and the grid, and the variables that have just those.

    A field may have one more, which counts components.
    """

    def counts_fields(dim: Any) -> bool:
        """By its name, or by having names and no numbers along it."""
        kinds = {array.dtype.kind for array in data.variables.values() if array.dims == (dim,)}
        is_text = bool(kinds) and kinds <= set("OUST") and not _counts_snapshots(dim)
        return is_text or bool(_FIELD_NAMES.fullmatch(str(dim)))

    def sizes(name: str) -> dict[Any, int]:
        return {dim: size for dim, size in data[name].sizes.items() if not counts_fields(dim)}

    names = named or [
        name
        for name, array in data.drop_vars(taken, errors="ignore").data_vars.items()
        if array.dtype.kind in "biufc"
        and not str(array.attrs.get("cf_role")).endswith("_connectivity")
        and not (name.casefold().startswith("param") and PARAMETER_NAMES.fullmatch(name))
        and (name == "T" or array.ndim > 1 or not PARAMETER_NAMES.fullmatch(name))
        and sizes(name)
    ]
    if not names:
        raise InputError("no variable holds snapshots; store them as an array with dimensions")
    dims = max(map(sizes, names), key=lambda own: (len(own) > 1, math.prod(own.values()), len(own)))
    for name in named:
        if sizes(name) != dims:
            raise InputError(
                f"the fields have different dimensions: {name} has {data[name].dims}, and another "
                f"{tuple(dims)}; give fields on one grid"
            )
    return dims, [name for name in names if sizes(name) == dims]


def _find_axes(data: Any, dims: dict[Any, int], fields: list[str], *, is_apart: bool) -> list[Any]:
    """Name the coordinates, which scalars lack. The nodes round cells lie apart from `dims`."""
    arrays = {
        name: array
        for name, array in data.variables.items()
        if array.size > 1 and name not in fields and array.dtype.kind in "iuf"
        if not any(PARAMETER_NAMES.fullmatch(str(dim)) for dim in array.dims)
        if not is_apart or dims.keys().isdisjoint(array.dims)
    }

    def lies_on(name: Any) -> bool:
        return is_apart or set(arrays[name].dims) < set(dims)

    def called(pattern: str, letter: str = "") -> list[Any]:
        return [
            name
            for name, array in arrays.items()
            if re.fullmatch(pattern, str(name), re.IGNORECASE) or array.attrs.get("axis") == letter
        ]

    for mesh in (
        data.filter_by_attrs(cf_role="mesh_topology").variables.values() if is_apart else ()
    ):
        if arrays.keys() >= set(own := mesh.attrs.get("node_coordinates", "?").split()):
            return list(own)
    strict = [called(*pair) for pair in zip(_AXIS_NAMES, AXES.upper(), strict=True)]
    axes = [name for names in strict for name in [*filter(lies_on, names)][:1]]
    spanned = {*strict[0], *strict[1]} & set(dims)  # over which z is a height, and y a profile
    axes = [name for name in axes if name in dims or not spanned.issuperset(arrays[name].dims)]
    if not any(map(lies_on, strict[0])):  # cell edges have a dimension of their own
        axes = [name for name in strict[0] if arrays[name].ndim == 1][:1] + axes
    if len(axes) == 2 and set(axes) <= set(dims):
        is_earth = bool(called("lon|longitude"))
        axes += [
            dim
            for dim in dims
            if dim in arrays and dim not in axes and dims[dim] >= MIN_POINTS
            if "positive" in arrays[dim].attrs or (is_earth and dim in called(_VERTICAL_NAMES))
        ][:1]
    # Names such as node_x, lon_rho and xc count only as a pair.
    loose = [[*filter(lies_on, called(rf"(.*_)?({a})(_.*|c)?"))][:1] for a in _AXIS_NAMES]
    if not axes and all(loose[:2]):
        axes = [*loose[0], *loose[1], *(name for name in loose[2] if name in data.coords)]
    nodes = [n for n in called(NODE_NAMES.pattern) if arrays[n].ndim == 2]
    others = [dim for dim in dims if not PARAMETER_NAMES.fullmatch(str(dim))]
    own = [dim for dim in others if len(others) == 1 < len(dims) and dim in data.coords]
    axes = axes or nodes[:1] or [*filter(lies_on, called("r"))] or own
    if axes and (len(dims) > 1 or axes[0] in dims):
        return axes
    if len(dims) == 1 or all(map(_counts_snapshots, dims)):
        return []
    moving = [name for name in AXES if name in data.variables and data[name].ndim > 1]
    raise InputError(
        f"the mesh changes between snapshots: {moving[0]} has the dimensions "
        f"{data[moving[0]].dims}; give the nodes of one snapshot for all"
        if moving
        else f"no coordinate is recognised as the grid of the dimensions {tuple(dims)}; "
        f"call it x, or in a file name it with `x`"
    )


def _dims_along(axis: Any, dims: dict[Any, int]) -> list[Any]:
    """Find the dimensions of a coordinate; cell edges have their own, one longer."""
    if shared := [dim for dim in axis.dims if dim in dims]:
        return shared
    found = [dim for dim, size in dims.items() if axis.size - size in (0, 1)]
    found = [dim for dim in found if not PARAMETER_NAMES.fullmatch(str(dim))]
    found = [dim for dim in found if dim == axis.name] or found
    if len(found) != 1:
        cause = "is ambiguous" if found else "disagrees"
        raise InputError(
            f"the grid's length {cause}: {axis.name} has {axis.size} points, and the snapshots "
            f"have the dimensions {dims}; name their own coordinate with `x`"
        )
    return found


def _grid(axes: list[Any], space: list[Any], data: Any, *, has_cells: bool) -> Any:
    """A tuple of axes or mesh arrays, an array of nodes, or None for scalars."""
    if not axes:
        return None
    if len(axes) == 1 and axes[0].ndim == 2:
        return axes[0].values
    if len(axes) == len(space) and all(axis.ndim == 1 for axis in axes):
        return tuple(axis.values for axis in axes)
    sizes = {dim: data.sizes[dim] for axis in axes for dim in axis.dims}
    parts = [floats(axis.set_dims(sizes).values, "x") for axis in axes]
    if len(space) == len(axes):
        return tuple(parts)
    parts = [part.ravel() for part in parts]
    if len(space) == 1 and not has_cells:
        if space[0] in data.coords and data[space[0]].dtype.kind in "iuf":
            own = data[space[0]].values
            others = [part for part in parts if not np.array_equal(part, own)]
            only_counts = (np.diff(own) == 1).all() and "units" not in data[space[0]].attrs
            is_height = len(parts) == 3 and np.array_equal(own, parts[2])  # x and y may waver
            if only_counts and any(map(np.ptp, others)):
                parts = others
            elif is_line(own, [] if is_height else parts):
                return (own,)
        varying = [part for part in parts if np.ptp(part)]
        if len(varying) == 1 and is_line(varying[0], []):
            return (varying[0],)
    return np.column_stack(parts)


def _along(data: Any, dim: Any, size: int) -> list[str]:
    """Name the parameters that vary along `dim`, leaving out counters and diagnostics."""
    arrays = {
        str(name): array
        for name, array in data.variables.items()
        if dim in array.dims and (array.dtype.kind in "biufmM" or time_name([str(name)]))
    }
    if marked := [name for name, array in arrays.items() if array.attrs.get("role") == "parameter"]:
        return marked
    usual = [name for name in arrays if PARAMETER_NAMES.fullmatch(name)]
    if size == 1 and not usual:
        return []
    others = [name for name, array in arrays.items() if name != dim and array.dims == (dim,)]
    coordinates = [name for name in others if name in data.coords]
    if dim in arrays and (time_name([dim]) or dim in usual or not _is_counter(data[dim].values)):
        return [dim, *(name for name in usual if name != "T")]
    if time_name([str(dim)]) and usual:
        return usual
    return [*coordinates, *usual] or others or [name for name in arrays if name == dim]


def _is_counter(values: Any) -> bool:
    return values.dtype.kind in "iu" and bool((np.diff(values) == 1).all())


def _column(table: Any, name: str, sizes: dict[Any, int]) -> Any:
    """Repeat a variable for every snapshot; a dimension of its own counts columns."""
    own = {dim: size for dim, size in table.sizes.items() if dim not in sizes}
    values = seconds_or_floats(table.set_dims(sizes | own).values, name)
    return values.reshape(math.prod(sizes.values()), math.prod(own.values()))
