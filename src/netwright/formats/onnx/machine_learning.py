"""The operators of the domain ai.onnx.ml, as skl2onnx writes them, and a classifier's ending.

A classifier gives a label and a table of scores. The network is the scores, in the order of the
classes, since the label is only the name of the greatest.
"""

import math
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto, helper

from netwright.errors import InputError
from netwright.formats.onnx.arithmetic import add
from netwright.formats.onnx.node import Node, Operator
from netwright.formats.symbolic.signals import Tensor, is_signal

_DOMAIN = "ai.onnx.ml"
_LABELLERS = ("ArgMax", "Binarizer", "LinearClassifier")
_NO_LABEL = (TensorProto.UNDEFINED, TensorProto.FLOAT, TensorProto.DOUBLE)
_TRANSFORMS = {b"LOGISTIC": "Sigmoid", b"SOFTMAX": "Softmax"}

GIVE_FLOAT32 = (f"{_DOMAIN}.Scaler", f"{_DOMAIN}.LinearRegressor")  # whatever type they take


def keep_scores(graph: onnx.GraphProto) -> None:
    """Drop a classifier's labels from the outputs, and spell out its scores, in place."""
    if not any(node.op_type in _LABELLERS for node in graph.node):
        return
    scores = [each for each in graph.output if each.type.tensor_type.elem_type in _NO_LABEL]
    for value in list(graph.output) if scores else ():
        if value not in scores:
            graph.output.remove(value)
    shares: set[str] = set()  # tensors whose rows are positive and sum to 1
    for node in list(graph.node):
        kind = node.op_type if node.domain == _DOMAIN else ""
        if kind == "LinearClassifier" and len(node.output) == 2:
            shares |= _as_regressor(graph, node)
        elif kind == "Normalizer" and shares.intersection(node.input) and _is_l1(node):
            node.op_type, node.domain = "Identity", ""


def _is_l1(node: onnx.NodeProto) -> bool:
    return [(each.name, each.s) for each in node.attribute] == [("norm", b"L1")]


def _as_regressor(graph: onnx.GraphProto, node: onnx.NodeProto) -> set[str]:
    """Make a LinearClassifier a LinearRegressor and a transform. Gives any softmax's output."""
    label, scores = node.output
    sums, attributes = f"{scores}/sums", {each.name: each for each in node.attribute}
    labels = (each for name, each in attributes.items() if name.startswith("classlabels"))
    classes = sum(len(each.ints) + len(each.strings) for each in labels)
    transform = attributes.get("post_transform", onnx.AttributeProto())
    operator = _TRANSFORMS.get(transform.s, "Identity")
    if transform.s in _TRANSFORMS:
        transform.s = b"NONE"
    node.op_type, node.output[:] = "LinearRegressor", [sums]
    node.attribute.append(helper.make_attribute("targets", classes))
    graph.node.append(helper.make_node(operator, [sums], [scores], node.name))
    graph.node.append(helper.make_node("ArgMax", [sums], [label], node.name))
    return {scores} if operator == "Softmax" else set()


def _linear_regressor(node: Node) -> Tensor:
    x, get = node[0], node.attributes.get
    if (transform := get("post_transform", b"NONE")) != b"NONE":
        raise InputError(
            f"its post_transform {transform.decode():.20} is not supported; export raw scores"
        )
    weight = np.array(node.attributes["coefficients"], np.float32)
    if x.ndim not in (1, 2) or weight.size != get("targets", 1) * x.shape[-1]:
        raise ValueError(f"it has not one row of {x.shape[-1]} coefficients for each output")
    if not np.isfinite(weight).all():
        raise InputError("its coefficients hold NaN or infinity; check the model's training")
    node.wiring.is_rewritten |= node.types[0] != np.float32
    x = np.atleast_2d(x if is_signal(x) else x.astype(np.float32))
    y = node.wiring.dense(x, weight.reshape(-1, x.shape[1]))
    if not get("intercepts"):
        return y
    return add(node, y, np.array(get("intercepts"), np.float32).reshape(y.shape[1]))


def _array_feature_extractor(node: Node) -> Tensor:
    """A vector counts as one row, as in onnxruntime and ONNX's reference."""
    x, indices = node[0], node.constant(1).ravel()
    if not x.ndim or indices.min() < 0:
        raise ValueError("it needs an array, and indices that are not negative")
    node.wiring.allowance.check([*x.shape[:-1], len(indices)], x.itemsize)
    return np.take(np.atleast_2d(x), indices, axis=-1)


def _scaler(node: Node) -> Tensor:
    """onnxruntime counts the features on the second axis, but cycles through them on the last."""
    x, get = node[0], node.attributes.get
    offset, scale = np.array(get("offset", 0.0)), np.array(get("scale", 1.0))
    for count in {offset.size, scale.size} - {1}:
        if {*x.shape[1:2], *x.shape[-1:]} != {count}:
            raise ValueError(f"its {count} features do not fit a value {x.shape}")
    y = node.wiring.affine(node.wiring.affine(x, shift=-offset), scale)
    node.wiring.is_rewritten |= node.types[0] != np.float32
    return y if is_signal(y) else y.astype(np.float32)


def _binarizer(node: Node) -> Tensor:
    shifted = node.wiring.affine(node[0], shift=-node.attributes.get("threshold", 0.0))
    return node.wiring.activate(shifted, "step")


def _imputer(node: Node) -> Tensor:
    """No real number is NaN, so an imputer of NaN changes nothing."""
    if not math.isnan(missing := node.attributes.get("replaced_value_float", 0.0)):
        raise InputError(f"it replaces the number {missing}; mark missing values with NaN")
    return node[0]


OPERATORS: Mapping[str, Operator] = {
    f"{_DOMAIN}.ArrayFeatureExtractor": _array_feature_extractor,
    f"{_DOMAIN}.Binarizer": _binarizer,
    f"{_DOMAIN}.Imputer": _imputer,
    f"{_DOMAIN}.LinearRegressor": _linear_regressor,
    f"{_DOMAIN}.Scaler": _scaler,
    f"{_DOMAIN}.ZipMap": lambda node: node[0],
}
