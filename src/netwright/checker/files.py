"""Read the layers, the claim and the proof from an ONNX file that is a bare chain.

Whatever two readers might take in different ways is refused: a name or a key that is given twice,
and a tensor with two sets of values.
"""

import base64
import json
import os
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .claim import Claim, refusing_damage
from .intervals import Interval
from .rounding import Dense
from .untrusted import BadFile, Floats, Record, at_most, real, require

VERSION = 2
MAX_BYTES = 2**31 - 1  # of one protobuf message
_FIRST_OPSET = 7  # before it, Gemm broadcasts by other rules
_STORES = ("raw_data", "float_data", "double_data")
_GEMM = [helper.make_attribute(*pair) for pair in (("alpha", 1.0), ("beta", 1.0), ("transB", 1))]


def read(path: str | os.PathLike[str]) -> tuple[list[Dense], Claim, str]:
    if not os.path.isfile(path):
        raise BadFile("it is not a file")
    with refusing_damage():
        at_most(os.path.getsize(path), MAX_BYTES, "bytes")
        try:
            model = onnx.load_model(path, "protobuf", load_external_data=False)
        except Exception as error:  # protobuf's own error is not among the checker's imports
            raise BadFile(f"it cannot be read as ONNX ({error!s:.80})") from None
        texts = [entry.value for entry in model.metadata_props if entry.key == "netwright"]
        at_most(len(texts), 1, "certificate")
        record = json.loads(texts[0], object_pairs_hook=_object) if texts else {}
        certificate = record.get("certificate") or {}
        if record.get("version", VERSION) > VERSION:
            raise BadFile(f"it has a format later than version {VERSION}; use a later checker")
        if certificate.get("proof") is None:
            raise BadFile("it carries no proof")
        claim = _claim(certificate)
        if record["inputs"] != list(claim.box):
            raise BadFile("its inputs are not the variables of its claim, in their order")
        return _layers(model), claim, json.dumps(certificate["proof"], separators=(",", ":"))


def _object(pairs: Any) -> Record:
    if len(record := dict(pairs)) < len(pairs):
        raise BadFile("its certificate gives a name twice")
    return record


def _layers(model: onnx.ModelProto) -> list[Dense]:
    """Gemm, Relu, Gemm, …, Gemm, each of which reads the one before, and nothing else."""
    graph, layers = model.graph, []
    names = [value.name for value in (*graph.input, *graph.initializer)]
    names += [name for node in graph.node for name in node.output]
    opsets = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    _require_chain(len(graph.input) == len(graph.output) == len(graph.node) % 2 == len(opsets) == 1)
    _require_chain(_FIRST_OPSET <= opsets[0] <= onnx.defs.onnx_opset_version())
    _require_chain(len(set(names) - {""}) == len(names))
    _require_chain(not (model.functions or model.training_info or graph.sparse_initializer))
    value, element = graph.input[0].name, graph.input[0].type.tensor_type.elem_type
    unread = {tensor.name: tensor for tensor in graph.initializer}
    for i, node in enumerate(graph.node):
        wanted = ("Relu", 1, []) if i % 2 else ("Gemm", 3, _GEMM)
        _require_chain((node.op_type, len(node.input), list(node.attribute)) == wanted)
        _require_chain(node.domain == "" and node.input[0] == value and len(node.output) == 1)
        if i % 2 == 0:  # each tensor is read once, so that the layers are no larger than the file
            weight, bias = (_array(unread.pop(name, None), element) for name in node.input[1:])
            layers.append((weight, bias))
        value = node.output[0]
    _require_chain(graph.output[0].name == value and not unread)
    _require_chain(graph.output[0].type.tensor_type.elem_type == element)
    return layers


def _require_chain(condition: Any) -> None:
    if not condition:
        raise BadFile("its graph is not a bare chain of Gemm and Relu in one floating-point type")


def _array(tensor: Any, element: int) -> Floats:
    is_float = element in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
    _require_chain(is_float and tensor is not None and tensor.data_type == element)
    stores = [field for field, _ in tensor.ListFields() if field.name in _STORES]
    is_inside = not (tensor.data_location or tensor.external_data or tensor.HasField("segment"))
    _require_chain(is_inside and len(stores) <= 1 and min(tensor.dims, default=0) >= 0)
    return numpy_helper.to_array(tensor)


def _claim(record: Record) -> Claim:
    formulas = record["formulas"]
    box = _object([(name, (real(lo), real(hi))) for name, lo, hi in record["domain"]])
    where = record.get("where", [])
    is_listed = type(formulas) is type(where) is list
    if not is_listed or any(type(text) is not str for text in (*formulas, *where, *box)):
        raise BadFile("its formulas, conditions and variables are not all text")
    bounds = [real(bound) for bound in record["error_bounds"]]
    band = None
    if "rtol" in record:
        atols = record["atol"] if type(record["atol"]) is list else [record["atol"]] * len(bounds)
        band = [real(atol) for atol in atols], real(record["rtol"])
    units = record["unit_bounds"]
    if units is not None:
        arrays = [np.frombuffer(base64.b64decode(text, validate=True), "<f8") for text in units]
        require(not any(np.isnan(array).any() for array in arrays), "a unit's bound is no number")
        units = [Interval(*array.reshape(-1, 2).T) for array in arrays]
    side = {None: 0, "upper": 1, "lower": -1}[record.get("side")]
    is_conditional, has_limits = bool(record["clamped"]), bool(record.get("singularities"))
    return Claim(formulas, box, bounds, is_conditional, side, band, units, has_limits, where)
