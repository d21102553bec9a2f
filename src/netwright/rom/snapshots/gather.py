"""Gather a grid, parameters and fields, in whatever arrays they come, into `Snapshots`."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netwright.errors import InputError
from netwright.rom.snapshots.decoding import is_complex, numbers
from netwright.rom.snapshots.fields import Field, Form, numbered_fields
from netwright.rom.snapshots.geometry import Geometry, readings
from netwright.rom.snapshots.labelled import axes_of, is_labelled, lazy_copy, unpack
from netwright.rom.snapshots.lazy import Lazy, as_lazy, is_large, is_sliceable
from netwright.rom.snapshots.orientation import Orientation, orient
from netwright.rom.snapshots.sampling import read_tables
from netwright.rom.snapshots.snapshots import Snapshots, Stored, checked

_MOST_VALUES = 2**37


def gather(
    x: Any, params: Any = None, u: Any = None, *, cells: Any = None, layout: str | None = None
) -> Snapshots:
    """Check a solver's data and bring it into one layout.

    Parameters
    ----------
    x
        A vector of points or of cell edges; two or three axes, as vectors or mesh arrays; nodes of
        shape (m, 2) or (m, 3), or a `Mesh`; or None for scalars. Alone: `Snapshots`, or an xarray
        object with coordinates.
    params
        Shape (n, p) or (n,), a mapping or frame of columns, or a list of pyMOR `Mu`. A column
        named t or time is moved to the front.
    u
        Shape (n, *grid) or (n, m), in any order that the lengths tell apart, and perhaps with an
        axis of fields. Also a DataArray, a pyMOR `VectorArray`, or a mapping of fields. It may be
        complex. Points that are NaN in every snapshot are a mask.
    cells
        The numbers of the nodes of each cell. `u` may then have a value for each cell instead.
    layout
        The axes of `u`, such as "x,n", where the lengths fit several orders.

    The result shares memory with `u` where that is float64 and in order already. A large
    `u`, which may be an array of Dask, Zarr or h5py, is only sampled, and its values unchecked.

    Raises
    ------
    InputError
        If values outside a fixed mask are not finite, shapes disagree, equal parameters have
        different data, the grid is out of order, or there are too few snapshots or points.
    """
    if params is None and u is None:
        if isinstance(x, Snapshots):
            return x
        if not is_labelled(x):
            raise InputError(
                "`params` and `u` are missing; give the grid, the parameters and the snapshots, "
                "or an xarray object"
            )
        return assemble(*unpack(lazy_copy(x), cells=cells))
    return assemble(readings(x, cells), params, u, layout)


def assemble(
    geometries: list[Geometry],
    params: Any,
    u: Any,
    layout: str | None,
    *,
    conventional: bool = True,
    by_columns: bool = False,
    known: Sequence[Mapping[int, str]] = (),
) -> Snapshots:
    """Gather; unless `u` is `conventional`, a shape that fits in two ways is an error.

    `by_columns`, and what is `known` of the axes of each field, are as in `orient`.
    """
    tables, is_scalar = read_tables(params), not geometries[0].sizes
    is_frame = is_scalar and hasattr(u, "columns") and all(isinstance(c, str) for c in u.columns)
    is_named = is_frame or isinstance(u, Mapping) or hasattr(u, "data_vars")
    fields = {str(name): u[name] for name in getattr(u, "columns", u)} if is_named else {"u": u}
    if not fields:
        raise InputError("`u` has no fields; give at least one array of snapshots")
    is_lazy = is_large(getattr(field, "shape", ()) for field in fields.values())
    found = {name: _values(field, name, geometries[0], is_lazy) for name, field in fields.items()}
    orientations = [
        orient(
            name,
            array,
            geometries,
            tables,
            layout=layout,
            known=known[k] if known else own,
            conventional=conventional,
            by_columns=by_columns,
        )
        for k, (name, (array, own)) in enumerate(found.items())
    ]
    (first := orientations[0]).geometry.check()
    views: list[Lazy] = []
    for (name, (array, _)), orientation in zip(found.items(), orientations, strict=True):
        views += orientation.stored(array).arrays
        if orientation.geometry is not first.geometry or views[-1].shape[0] != views[0].shape[0]:
            raise InputError(
                f"the shapes disagree: the field {name} has shape {array.shape}; give each field "
                f"one value for each snapshot and point of one grid"
            )
        if tuple(orientation.sampling.axes) != tuple(first.sampling.axes):
            raise InputError(
                "the fields list their snapshots in different orders; store them alike"
            )

    rows, grid = np.arange(views[0].shape[0]), first.geometry
    kinds = tuple(is_complex(part for _, part in view.parts(rows >= 0)) for view in views)
    absent = [_has_absent_chunks(field, name) for name, field in fields.items()]
    values = Stored(tuple(views), grid.shape, rows, kinds, has_absent_chunks=any(absent))
    data = Snapshots(
        axes=grid.axes,
        params=first.sampling.rows(),
        u=values,
        form=_form(values, orientations, list(fields) if is_named else None),
        edges=grid.edges,
        param_names=first.sampling.names(),
        mesh=grid.mesh,
        places=first.places,
        is_stacked=first.is_stacked and not is_named,
    )
    return checked(data, is_held=not is_large(view.shape for view in views))


def _has_absent_chunks(field: Any, name: str) -> bool:
    """Nothing tells a Zarr chunk of zeros from one that was never written."""
    if not is_sliceable(field) or not (count := (source := as_lazy(field).source).absent_chunks()):
        return False
    total = math.prod(-(-n // k) for n, k in zip(source.shape, source.chunks, strict=True))
    logging.getLogger("netwright").warning(
        "%d of the %d chunks of %s are not stored, which in Zarr means zeros; check that its "
        "writer has finished",
        *(count, total, name),
    )
    return True


def _form(values: Stored, orientations: list[Orientation], names: list[str] | None) -> Form:
    counts = [w // (1 + kind) for w, kind in zip(values.widths, values.is_complex, strict=True)]
    if names is None:
        own = (Field(name, 0, values.is_complex[0]) for name in numbered_fields(counts[0]))
        return Form(tuple(own), axis=orientations[0].field_axis)
    components = [n if o.field_axis else 0 for n, o in zip(counts, orientations, strict=True)]
    return Form(tuple(map(Field, names, components, values.is_complex)), is_named=True)


def _values(field: Any, name: str, grid: Geometry, is_lazy: bool) -> tuple[Any, dict[int, str]]:
    """Give the numbers of a field, and what it knows of its own axes."""
    if hasattr(field, "space") and hasattr(field, "to_numpy"):
        return numbers(_pymor_rows(field), name), {0: "n"}
    if is_lazy and is_sliceable(field):
        if (size := math.prod(field.shape)) > _MOST_VALUES:
            raise InputError(
                f"{name} has shape {field.shape}, which is {size:,} values; the limit is "
                f"{_MOST_VALUES:,}, or 1,024 GiB in float64; save fewer snapshots"
            )
        array = field if isinstance(field, np.ndarray) else as_lazy(field)
    elif (array := numbers(field.read() if isinstance(field, Lazy) else field, name)).ndim < 2:
        return array.reshape((1, -1) if grid.sizes else -1), {}
    return array, axes_of(field, grid) if is_labelled(field) else {}


def _pymor_rows(vectors: Any) -> Any:
    """Give a row for each vector, which pyMOR stores as rows or columns depending on its age."""
    blocks = getattr(vectors, "blocks", ())
    if len(blocks) > 1 and len({block.dim for block in blocks}) == 1:
        return np.stack([_pymor_rows(block) for block in blocks], axis=1)
    array = vectors.to_numpy()
    return array if vectors[:1].to_numpy().shape[-1] == vectors.dim else array.T
