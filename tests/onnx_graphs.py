"""Small ONNX graphs for the reader's tests, and onnxruntime as their oracle."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from netwright.formats.onnx.writer import to_chunks


def to_model(network):
    """The model that `save` writes."""
    return onnx.load_model_from_string(b"".join(to_chunks(network)))


class Graph:
    """Collects nodes; an operand that is not a name becomes a stored tensor."""

    def __init__(self, opset=13, dtype=np.float32, seed=0):
        self.opset, self.dtype, self.rng = opset, np.dtype(dtype), np.random.default_rng(seed)
        self.inputs, self.nodes, self.stored = [], [], []

    def input(self, *shape):
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        self.inputs.append(helper.make_tensor_value_info(f"x{len(self.inputs)}", element, shape))
        return self.inputs[-1].name

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(self.dtype)

    def __call__(self, operator, *operands, outputs=1, **attributes):
        name = f"n{len(self.nodes)}"
        results = [f"{name}_{k}" for k in range(outputs)]
        names = [self._name(operand) for operand in operands]
        self.nodes.append(helper.make_node(operator, names, results, name, **attributes))
        return results if outputs > 1 else results[0]

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.stored.append(numpy_helper.from_array(array, f"w{len(self.stored)}"))
        return self.stored[-1].name

    def dense(self, x, inputs, units):
        return self("Gemm", x, self.normal(units, inputs) / 2, self.normal(units), transB=1)

    def save(self, path, *outputs):
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        ends = [helper.make_tensor_value_info(name, element, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, ends, self.stored)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("ai.onnx.ml", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        return path


def assert_agrees(network, path, batch=1):
    """Compare with onnxruntime to float32 accuracy, giving it `batch` points at a time."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, rng = onnxruntime.InferenceSession(path, options), np.random.default_rng(1)
    for _ in range(10):
        feed = {}
        for tensor in session.get_inputs():
            shape = [length if isinstance(length, int) else batch for length in tensor.shape]
            dtype = np.float64 if "double" in tensor.type else np.float32
            feed[tensor.name] = rng.normal(size=shape).astype(dtype)
        points = np.hstack([x.reshape(batch, -1) for x in feed.values()])
        expected = np.hstack([y.reshape(batch, -1) for y in session.run(None, feed)])
        assert network(points).shape == expected.shape
        tolerance = 2e-5 * max(abs(expected).max(), 1)
        np.testing.assert_allclose(network(points), expected, rtol=0, atol=tolerance)
