"""Save and load networks as ONNX files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
from google.protobuf.message import DecodeError

from netwright.errors import InputError
from netwright.formats.atomic import write_atomically
from netwright.formats.objects import read_object
from netwright.formats.onnx import metadata
from netwright.formats.onnx.reader import chain_network, read_graph
from netwright.formats.onnx.tensors import Tensors
from netwright.formats.onnx.writer import MAX_BYTES, read_chain, to_chunks
from netwright.formats.reading import blamed_on, read_limited
from netwright.network.network import Network, check_network

if TYPE_CHECKING:
    from netwright.formats.vnnlib.declarations import Signature

_ARCHIVE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"PK\x03\x04", b"\x89HDF")
_FLOAT_TYPES: dict[int, str] = {
    onnx.TensorProto.FLOAT: "float32",
    onnx.TensorProto.DOUBLE: "float64",
    onnx.TensorProto.UNDEFINED: "float32",  # a map from labels to probabilities
}
_ARCHIVE_SUFFIXES = (".pt", ".pth", ".pkl", ".pickle", ".joblib")


def save(network: Network, path: str | os.PathLike[str]) -> None:
    """Write `network` as ONNX, with its names and certificate in the metadata.

    The same network gives the same bytes. If writing fails, `path` is left as it was.

    Raises
    ------
    InputError
        If the file cannot be written.
    UnreachableError
        If the network does not fit in ONNX's 2 GiB.
    """
    check_network(network, softmax=True)
    write_atomically(path, to_chunks(network))


def load(source: str | os.PathLike[str] | object) -> Network:
    """Read a network from an ONNX file, or from a model in memory.

    A model is a `torch.nn.Sequential`, or a fitted scikit-learn `MLPRegressor` or linear
    regression, alone or in a `Pipeline` behind scalers, PCA or a `ColumnTransformer`. No file is
    ever unpickled. Convolutions and pooling become dense layers, of up to 100 million weights.

    Weights are kept bit for bit, except that scalings and shifts are folded into them in float64.
    If float32 cannot hold the result, the network is float64. What folding rounds is bounded, and
    counts in every proof. A certificate is dropped if the graph or the weights have changed since
    it was written, and its evidence is "unchecked" if the file cannot show that they have not.

    Raises
    ------
    InputError
        If the file is missing or damaged, or the source holds anything else.
    """
    if not isinstance(source, str | os.PathLike):
        return read_object(source)
    with blamed_on(source, "cannot load"):
        path = Path(source)
        model, size = _read_model(path)
        texts = (entry.value for entry in model.metadata_props if entry.key == metadata.KEY)
        record = next(map(metadata.parse, texts), None)
        tensors = Tensors(model.graph, path.parent, size)
        chain = read_chain(model, tensors.named)
        network = chain_network(chain, model, tensors) if chain else read_graph(model, tensors)
        return metadata.restore(network, record, is_chain=bool(chain)) if record else network


def read_signature(path: str | os.PathLike[str]) -> "Signature":
    """The inputs and outputs of a file that `load` reads, less any labels, which it omits."""
    from netwright.formats.vnnlib.declarations import Port

    def ports(values: Iterable[onnx.ValueInfoProto]) -> Iterator[Port]:
        for value in values:
            tensor = value.type.tensor_type
            shape = tuple(max(axis.dim_value, 0) for axis in tensor.shape.dim)
            if kind := _FLOAT_TYPES.get(tensor.elem_type):
                yield Port(value.name, kind, shape if tensor.HasField("shape") else None)

    graph = _read_model(Path(path))[0].graph
    stored = {tensor.name for tensor in graph.initializer}
    stored |= {tensor.values.name for tensor in graph.sparse_initializer}
    return list(ports(v for v in graph.input if v.name not in stored)), list(ports(graph.output))


def _read_model(path: Path) -> tuple[onnx.ModelProto, int]:
    """Parse the file; also gives its size."""
    data = read_limited(path, MAX_BYTES, "no ONNX file holds more, so check the path")
    with suppress(DecodeError):
        model = onnx.load_model_from_string(data)
        if model.HasField("graph") and model.opset_import:
            return model, len(data)
    if path.suffix.lower() == ".nwr":
        raise InputError(
            "it is a reduced model, not a network; use `netwright rom predict` or "
            "`netwright report` on it"
        )
    if data.startswith(_ARCHIVE_STARTS) or path.suffix.lower() in _ARCHIVE_SUFFIXES:
        raise InputError(
            "it looks like a pickle or an archive, which is never opened because that can run "
            "code; export the model to ONNX, with torch.onnx.export, skl2onnx or tf2onnx"
        )
    raise InputError("it is not an ONNX file, or it is cut short; check the path, or copy it again")
