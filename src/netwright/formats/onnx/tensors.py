"""The tensors that an ONNX model stores, in its own file or in files beside it."""

import math
import os
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from netwright.errors import InputError
from netwright.formats.atomic import spare
from netwright.formats.onnx.writer import MAX_BYTES
from netwright.formats.symbolic.allowance import Allowance

_TYPE_NAMES = "FLOAT DOUBLE FLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"
DTYPES = {
    code: helper.tensor_dtype_to_np_dtype(code)
    for code in map(TensorProto.DataType.Value, _TYPE_NAMES.split())
}


class _Extent(NamedTuple):
    path: Path
    offset: int
    length: int


class Tensors:
    """Reads the tensors of a `graph` that came from a file of `size` bytes in `folder`.

    All external data is located and measured at once, before any of it is read.
    """

    def __init__(self, graph: onnx.GraphProto, folder: Path, size: int) -> None:
        self._folder = folder
        self.stored = {tensor.name: tensor for tensor in graph.initializer}
        self._arrays: dict[str, NDArray[Any]] = {}
        if len(self.stored) < len(graph.initializer):
            raise InputError("two of its weights have the same name; export it again")
        if graph.sparse_initializer:
            raise InputError("it has sparse weights, which are not supported; store them dense")
        in_nodes = [a.t for node in graph.node for a in node.attribute if a.HasField("t")]
        extents = [
            self._locate(tensor, tensor.name)
            for tensor in [*graph.initializer, *in_nodes]
            if tensor.data_location == TensorProto.EXTERNAL
        ]
        external = sum(extent.length for extent in extents)
        if size + external > MAX_BYTES:
            raise InputError("with its external data it is larger than the limit of 2 GiB")
        on_disk = sum(path.stat().st_size for path in {extent.path for extent in extents})
        self.allowance = Allowance(size + min(external, on_disk))

    def named(self, name: str) -> NDArray[Any]:
        """Read an initializer, once."""
        if name not in self._arrays:
            self._arrays[name] = self.read(self.stored[name], name)
        return self._arrays[name]

    def read(self, tensor: TensorProto, name: str) -> NDArray[Any]:
        """Give the values of `tensor`, which messages call `name`."""
        dtype = _dtype(tensor, name)
        data = None
        if tensor.data_location == TensorProto.EXTERNAL:
            extent = self._locate(tensor, name)
            self.allowance.spend(extent.length)
            with extent.path.open("rb") as stream:
                stream.seek(extent.offset)
                data = stream.read(extent.length)
        try:
            if data is None:
                return numpy_helper.to_array(tensor)
            values = np.frombuffer(data, dtype.newbyteorder("<")).reshape(tensor.dims)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"the tensor {name!r} is damaged ({error})") from None
        return values.astype(dtype, copy=False)

    def _locate(self, tensor: TensorProto, name: str) -> _Extent:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location")
        if not isinstance(location, str) or not location or "\0" in location:
            raise InputError(f"the tensor {name!r} is kept in another file, but names none")
        where = f"the external data of {name!r}, {location!r},"
        folder = os.path.realpath(self._folder)
        path = Path(os.path.realpath(os.path.join(folder, location)))
        spelled = PureWindowsPath(location)  # splits at both kinds of slash
        if spelled.anchor or ".." in spelled.parts or not path.is_relative_to(folder):
            raise InputError(
                f"{where} is an absolute path or leads outside the model's folder; "
                f"save the model with its data beside it"
            )
        if not path.is_file():
            raise InputError(f"{where} is missing or not a regular file; copy it beside the model")
        spare(path)
        needed = math.prod(tensor.dims) * _dtype(tensor, name).itemsize
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
        except ValueError:
            offset = length = -1
        if offset < 0 or length != needed:
            raise InputError(f"{where} has an offset or a length that does not fit the tensor")
        if offset + length > path.stat().st_size:
            raise InputError(f"{where} is cut short; copy it again")
        return _Extent(path, offset, length)


def type_name(code: int) -> str:
    """Name an ONNX element type, for a message."""
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


def _dtype(tensor: TensorProto, name: str) -> np.dtype[Any]:
    if tensor.data_type not in DTYPES:
        raise InputError(
            f"the tensor {name!r} has type {type_name(tensor.data_type)}, which is not supported; "
            f"export the model in float32 or float64"
        )
    if min(tensor.dims, default=0) < 0 or len(tensor.dims) > 32:
        raise InputError(f"the tensor {name!r} is damaged (its shape is impossible)")
    return np.dtype(DTYPES[tensor.data_type])
