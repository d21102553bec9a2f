"""Read the layers, the claim and the proof from an ONNX file that is a bare chain."""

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
from .untrusted import BadFile, real

VERSION = 2
_FIRST_OPSET = 7  # before it, Gemm broadcasts by other rules
_GEMM = [helper.make_attribute(*pair) for pair in (("alpha", 1.0), ("beta", 1.0), ("transB", 1))]


def read(path: str | os.PathLike[str]) -> tuple[list[Dense], Claim, str]:
    try:
        if not os.path.isfile(path):
            raise BadFile("it is not a file")
        model = onnx.load_model(path, "protobuf", load_external_data=False)
    except BadFile:
        raise
    except Exception as error:  # protobuf's own error is not among the checker's imports
        raise BadFile(f"it cannot be read as ONNX ({error!s:.80})") from None
    with refusing_damage():
        texts = [entry.value for entry in model.metadata_props if entry.key == "netwright"]
        record = json.loads(texts[0]) if len(texts) == 1 else {}
        certificate = record.get("certificate") or {}
        if record.get("version", VERSION) > VERSION:
            raise BadFile(f"it has a format later than version {VERSION}; use a later checker")
        if certificate.get("proof") is None:
            raise BadFile("it carries no proof")
        proof = json.dumps(certificate["proof"], separators=(",", ":"))
        return _layers(model), _claim(certificate), proof


def _layers(model: onnx.ModelProto) -> list[Dense]:
    """Gemm, Relu, Gemm, …, Gemm, each of which reads the one before, and nothing else."""
    graph, layers = model.graph, []
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    names = [value.name for value in (*graph.input, *graph.initializer)]
    names += [name for node in graph.node for name in node.output]
    opsets = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    is_chain = (
        len(graph.input) == len(graph.output) == len(graph.node) % 2 == len(opsets) == 1
        and opsets[0] >= _FIRST_OPSET
        and len(set(names) - {""}) == len(names)
        and not (model.functions or model.training_info or graph.sparse_initializer)
        and not any(tensor.data_location or tensor.external_data for tensor in graph.initializer)
    )
    value = graph.input[0].name if is_chain else None
    for i, node in enumerate(graph.node):
        wanted = ("Relu", 1, []) if i % 2 else ("Gemm", 3, _GEMM)
        is_chain &= (node.op_type, len(node.input), list(node.attribute)) == wanted
        if not (
            is_chain and node.domain == "" and node.input[0] == value and len(node.output) == 1
        ):
            raise BadFile("its graph is not a chain of Gemm and Relu")
        if i % 2 == 0:
            weight, bias = (numpy_helper.to_array(tensors[name]) for name in node.input[1:])
            layers.append((weight, bias))
        value = node.output[0]
    types = {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)}
    if (
        not layers
        or graph.output[0].name != value
        or types != {tensors[graph.node[0].input[1]].data_type}
    ):
        raise BadFile("its graph is not a chain of Gemm and Relu in one type")
    return layers


def _claim(record: Any) -> Claim:
    formulas, box = (
        record["formulas"],
        {name: (real(a), real(b)) for name, a, b in record["domain"]},
    )
    bounds = [real(bound) for bound in record["error_bounds"]]
    band = (real(record["atol"]), real(record["rtol"])) if "rtol" in record else None
    if not (
        type(formulas) is list
        and all(type(text) is str for text in (*formulas, *box))
        and len(bounds) == len(formulas)
        and len(box) == len(record["domain"])
        and all(lo <= hi for lo, hi in box.values())
        and min(band or [0]) >= 0
    ):
        raise BadFile("its certificate is malformed")
    units = record["unit_bounds"]
    if units is not None:
        arrays = (np.frombuffer(base64.b64decode(text, validate=True), "<f8") for text in units)
        units = [Interval(*array.reshape(-1, 2).T) for array in arrays]
    side = {None: 0, "upper": 1, "lower": -1}[record.get("side")]
    return Claim(formulas, box, bounds, bool(record["clamped"]), side, band, units)
