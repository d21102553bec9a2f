"""Write a network as the plain ONNX that runtimes, solvers and verifiers all accept."""

import onnx
from onnx import helper, numpy_helper

from netwright.errors import UnreachableError
from netwright.formats.onnx import metadata
from netwright.formats.onnx.chain import Chain
from netwright.network.network import Network

OPSET = 13  # with IR 8; the onnx package's defaults are too new for its consumers
IR_VERSION = 8
MAX_BYTES = 2**31 - 1  # of one protobuf message

_FRAMING_BYTES = 512  # more than one node takes with the names and shapes of its constants


def to_model(network: Network) -> onnx.ModelProto:
    """Build a chain of named nodes from `input` (n, inputs) to `output`."""
    description = metadata.describe(network)
    chain = Chain(network.layers)
    _check_size(chain, len(description))
    model = onnx.ModelProto(
        ir_version=IR_VERSION,
        opset_import=[helper.make_opsetid("", OPSET)],
        producer_name="netwright",
    )
    model.metadata_props.add(key=metadata.KEY, value=description)
    graph = model.graph
    graph.name = "netwright"
    graph.input.append(chain.input)
    graph.output.append(chain.output)
    graph.node.extend(chain.nodes)
    graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in chain.constants.items())
    return model


def _check_size(chain: Chain, description_bytes: int) -> None:
    size = description_bytes + _FRAMING_BYTES * (len(chain.nodes) + 1)
    size += sum(constant.nbytes for constant in chain.constants.values())
    if size > MAX_BYTES:
        raise UnreachableError(
            f"this network takes {size / 2**30:.2f} GiB as ONNX, which stores zero weights too "
            f"and holds 2 GiB at most; loosen the tolerance, allow more depth, or use float32"
        )
