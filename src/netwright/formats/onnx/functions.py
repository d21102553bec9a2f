"""Replace each call of a function that is local to a model by the function's own nodes.

`onnx.inliner` is not used, because it drops the default values of attributes, and so changes what
the model computes.
"""

from collections.abc import Iterator

import onnx
from onnx import helper

from netwright.errors import InputError
from netwright.formats.symbolic.allowance import Allowance

STANDARD = ("", "ai.onnx")

_MAX_DEPTH = 100
_NODE_BYTES = 2**13  # about what reading a node takes, beyond its numbers


def opset_of(owner: onnx.ModelProto | onnx.FunctionProto) -> int:
    """The version of the standard operators that it imports, or 0."""
    return max((each.version for each in owner.opset_import if each.domain in STANDARD), default=0)


def inline_functions(model: onnx.ModelProto, allowance: Allowance) -> None:
    """Change the model in place. A function that has a standard operator's name stays a call."""
    functions = {
        (each.domain, each.name, each.overload): each
        for each in model.functions
        if not onnx.defs.has(each.name, "" if each.domain in STANDARD else each.domain)
    }
    if not functions:
        return
    if not opset_of(model):
        model.opset_import.add(domain="", version=max(map(opset_of, functions.values())))
    nodes, calls = [], 0
    pending = [(node, 0) for node in reversed(model.graph.node)]
    while pending:
        node, depth = pending.pop()
        if (function := functions.get((node.domain, node.op_type, node.overload))) is None:
            nodes.append(node)
            continue
        if depth == _MAX_DEPTH:
            raise InputError(f"{function.name!r} calls itself, or is nested over {depth} deep")
        _check_opset(function, opset_of(model))
        allowance.spend(function.ByteSize() + (node.ByteSize() + _NODE_BYTES) * len(function.node))
        calls += 1
        body = list(_body(function, node, f"{function.name}#{calls}/"))
        pending += [(each, depth + 1) for each in reversed(body)]
    flat = onnx.GraphProto(node=nodes)
    model.graph.ClearField("node")
    model.graph.node.extend(flat.node)


def _body(
    function: onnx.FunctionProto, call: onnx.NodeProto, prefix: str
) -> Iterator[onnx.NodeProto]:
    """The function's nodes, with the call's operands and attributes, and names of their own."""
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise InputError(f"a call of {function.name!r} has too many inputs or outputs")
    operands = dict.fromkeys(["", *function.input], "")
    operands.update(zip(function.input, call.input, strict=False))
    given = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    for node in function.node:
        inputs, outputs = (
            [operands.get(name, prefix + name) for name in names]
            for names in (node.input, node.output)
        )
        copy = helper.make_node(node.op_type, inputs, outputs, prefix + node.name)
        copy.domain, copy.overload = node.domain, node.overload
        for attribute in node.attribute:
            value = given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if value is not None:
                copy.attribute.append(value)
                copy.attribute[-1].name = attribute.name
        yield copy
    for own, name in zip(function.output, call.output, strict=False):
        yield helper.make_node("Identity", [operands.get(own, prefix + own)], [name])


def _check_opset(function: onnx.FunctionProto, opset: int) -> None:
    """A function may import another opset only if its operators are the same in both."""
    own = opset_of(function)
    for name in (node.op_type for node in function.node if node.domain in STANDARD):
        if own != opset and onnx.defs.has(name) and _since(name, own) != _since(name, opset):
            raise InputError(
                f"{function.name!r} takes {name} from opset {own}, but the model has opset "
                f"{opset}; export it with one opset"
            )


def _since(operator: str, opset: int) -> int | None:
    try:
        return int(onnx.defs.get_schema(operator, opset).since_version)
    except onnx.defs.SchemaError:
        return None
