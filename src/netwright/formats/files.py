"""Save and load networks as ONNX files."""

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from netwright.errors import InputError
from netwright.formats import metadata
from netwright.formats.atomic import write_atomically
from netwright.formats.onnx_reader import read_layers
from netwright.formats.onnx_writer import MAX_BYTES, to_model
from netwright.network.network import Network

_NOT_ONNX = "it is not an ONNX file, or it is cut short. Check the path, or copy it again."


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
    if not isinstance(network, Network):
        raise InputError(f"save takes a Network and then a path, not {type(network).__name__}.")
    write_atomically(path, [to_model(network).SerializeToString(deterministic=True)])


def load(path: str | os.PathLike[str]) -> Network:
    """Read a network from an ONNX chain of Gemm and Relu nodes.

    A certificate in the file is checked for its form only: it is the file's claim.

    Raises
    ------
    InputError
        If the file is missing, damaged, or holds anything else.
    """
    try:
        model = _read_model(Path(path))
        layers = read_layers(model.graph)
        for entry in model.metadata_props:
            if entry.key == metadata.KEY:
                return metadata.restore(layers, entry.value)
        if model.producer_name == "netwright":  # the metadata comes last in the file
            raise InputError("its netwright metadata is missing, so it may be cut short.")
        return Network(layers)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from None


def _read_model(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > MAX_BYTES:
        raise InputError("it is larger than the 2 GiB that an ONNX file can hold.")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise InputError(_NOT_ONNX) from None
    if not model.HasField("graph") or not model.opset_import:
        raise InputError(_NOT_ONNX)
    return model
