"""The ONNX operators that compute.

On constants alone they do so in the file's own types, which is also how a graph is run on points.
"""

from collections.abc import Callable, Mapping
from functools import partial, reduce

import numpy as np

from netwright.errors import InputError
from netwright.formats.onnx.node import Node, Operator
from netwright.formats.symbolic.signals import Tensor, is_signal
from netwright.network.activations import ACTIVATIONS, Smooth
from netwright.rigor.midpoint_radius import Ball, normalising_scale, reciprocal

_NEAR = 2.0**12  # b + relu(a - b) loses as many of the digits of a as b is larger
_NOT_LINEAR = (
    "it multiplies or divides by a value that depends on the input, which is not supported; "
    "export the model with constant weights, and with the activations in docs/reference/files.md"
)


def pair(node: Node) -> tuple[Tensor, Tensor]:
    """Both operands, lined up for NumPy's broadcasting; before opset 7 an axis could say how."""
    a, b = node[0], node[1]
    if node.opset < 7 and node.attributes.get("broadcast") and "axis" in node.attributes:
        b = b.reshape(b.shape + (1,) * (a.ndim - node.attributes["axis"] % a.ndim - b.ndim))
    return a, b


def folded(node: Node, function: Callable[..., Tensor], *constants: Tensor) -> Tensor:
    """Compute `function` of constants, and refuse signals."""
    if any(map(is_signal, constants)):
        raise InputError(
            "this operator is supported only on constants, and here it depends on the input; "
            "export the model without it"
        )
    node.wiring.allowance.check(np.broadcast_shapes(*(c.shape for c in constants)), 8)
    result = np.asarray(function(*constants))
    node.wiring.is_rewritten |= result.dtype.kind == "f"  # a runtime may round it otherwise
    return result


def add(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """a + b, of signals or constants."""
    return node.wiring.add(a, b) if is_signal(a) or is_signal(b) else folded(node, np.add, a, b)


def negated(node: Node, x: Tensor) -> Tensor:
    """-x, of a signal or a constant."""
    return node.wiring.affine(x, -1.0) if is_signal(x) else np.asarray(-x)


def _subtract(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return add(node, a, negated(node, b))


def _multiply(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if is_signal(a) and is_signal(b):
        raise InputError(_NOT_LINEAR)
    if is_signal(a) or is_signal(b):
        return node.wiring.affine(a, b) if is_signal(a) else node.wiring.affine(b, a)
    return folded(node, np.multiply, a, b)


def divide(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """a / b, for a constant b."""
    if is_signal(b):
        raise InputError(_NOT_LINEAR)
    if is_signal(a):
        return node.wiring.affine(a, reciprocal(b))
    if a.dtype.kind == "f":
        return folded(node, np.divide, a, b).astype(a.dtype)
    return folded(node, lambda p, q: (p - np.fmod(p, q)) // q, a, b)  # towards zero


def _matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if is_signal(a) and is_signal(b):
        raise InputError(_NOT_LINEAR)
    if not (is_signal(a) or is_signal(b)):
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        node.wiring.allowance.check([*stack, *a.shape[-2:-1], b.shape[-1] if b.ndim > 1 else 1], 8)
        return node.wiring.product(a, b)
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    x, weight = (left, right.mT) if is_signal(a) else (right.mT, left)
    if set(weight.shape[:-2]) - {1}:
        raise InputError("a stack of weight matrices is not supported; export one matrix a layer")
    x = x.reshape((1,) * (weight.ndim - x.ndim) + x.shape)
    product = node.wiring.dense(x, weight.reshape(weight.shape[-2:]))
    product = product if is_signal(a) else product.mT
    return product.squeeze((-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1))


def _gemm(node: Node) -> Tensor:
    a, b, get = node[0], node[1], node.attributes.get
    if node.opset < 7 and a.ndim > 2:  # exporters of that time left the flattening implicit
        a = a.reshape(len(a), -1)
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"it needs two matrices, not shapes {a.shape} and {b.shape}")
    y = _matmul(node, a.T if get("transA") else a, b.T if get("transB") else b)
    if get("alpha", 1) != 1:
        y = _multiply(node, y, np.asarray(get("alpha"), np.float32))
    if not node.has(2):
        return y
    c, beta = np.broadcast_to(node[2], y.shape), np.asarray(get("beta", 1), np.float32)
    if beta == 1:
        return add(node, y, c)
    if is_signal(y) and not is_signal(c):
        node.wiring.is_rewritten = True
        return node.wiring.affine(y, shift=Ball.of(c).times(Ball.of(beta)))
    return add(node, y, _multiply(node, c, beta))


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    """Line `values` up with the axes of `x` from the second on."""
    return values.astype(np.float64).reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim))


def _batch_normalization(node: Node) -> Tensor:
    get = node.attributes.get
    if get("training_mode") or node.outputs > 1:
        raise InputError("it is in training mode; export the model in evaluation mode")
    gain, bias, mean, variance = (_by_channel(node.constant(k), node[0]) for k in range(1, 5))
    scale = normalising_scale(gain, variance, float(get("epsilon", np.float32(1e-5))))
    return node.wiring.normalise(node[0], mean, scale, bias)


def maximum(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """max(a, b) = b + relu(a - b), wherever no large b can swallow a small a."""
    if not (is_signal(a) or is_signal(b)):
        return folded(node, np.maximum, a, b)
    wiring, (a, b) = node.wiring, (a, b) if is_signal(a) else (b, a)
    if is_signal(b):
        free, sizes = np.asarray(False), np.broadcast_arrays(wiring.size(a), wiring.size(b))
        least = np.minimum(*sizes)  # beside an exact zero, such as padding, nothing is lost
        is_near = wiring.folds & ((np.maximum(*sizes) <= _NEAR * least) | (least == 0))
    else:
        free = np.asarray(b <= np.finfo(b.dtype).min)  # how exporters write that there is no limit
        b = np.where(free, 0, b).astype(np.float64)
        # A floor such as 1e-30 shows that values so small matter, and a later limit must keep them.
        wiring.check_ordinary(np.asarray(abs(b[b != 0]).min(initial=1.0)))
        is_near = (b >= 0) | wiring.folds & (-b <= _NEAR * np.minimum(wiring.size(a), 1))
    wiring.needs_float64 |= is_signal(b) or bool(b.any())
    result = add(node, _relu(node, _subtract(node, a, b)), b)
    if not is_near.all():
        result = np.where(is_near, result, _far_maximum(node, a, b))
    return np.where(free, a, result)


def _far_maximum(node: Node, a: Tensor, b: Tensor) -> Tensor:
    """max(a, b) in a form whose rounding is relative to the result, whatever the sizes.

    It is max(a, b)₊ - min(p, q)₊ for p = -a and q = -b. The first is b₊ + (a - b₊)₊, a sum of two
    terms of one sign. The second is (p - 2(p - q)₊)₊ + (q - (2q - p)₊)₊: exactly p + 0 for p ≤ q,
    exactly 0 + q for p ≥ 2q, and in between p and q are of one size.
    """
    two, floor = np.asarray(2.0), _relu(node, b)
    positive = add(node, _relu(node, _subtract(node, a, floor)), floor)
    p, q = negated(node, a), negated(node, b)
    over = _multiply(node, _relu(node, _subtract(node, p, q)), two)
    under = _relu(node, _subtract(node, _multiply(node, q, two), p))
    tent, ramp = _relu(node, _subtract(node, p, over)), _relu(node, _subtract(node, q, under))
    return _subtract(node, positive, add(node, tent, ramp))


def _relu(node: Node, x: Tensor) -> Tensor:
    return node.wiring.activate(x, "relu") if is_signal(x) else np.asarray(np.maximum(x, 0))


def _minimum(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if not (is_signal(a) or is_signal(b)):  # an unsigned one cannot be negated
        return folded(node, np.minimum, a, b)
    return negated(node, maximum(node, negated(node, a), negated(node, b)))


def _clip(node: Node) -> Tensor:
    """min(max(x, low), high). The limit nearer to zero comes last if it can, and so stays exact."""
    steps = []
    for position, name, limit in ((1, "min", maximum), (2, "max", _minimum)):
        if node.has(position):
            steps.append((limit, node[position]))
        elif name in node.attributes:
            steps.append((limit, np.asarray(node.attributes[name], node.types[0])))
    ends = [end for _, end in steps if not is_signal(end)]
    if len(ends) == 2 and (abs(ends[0]) < ends[1]).all():
        steps.reverse()
    return reduce(lambda x, step: step[0](node, x, step[1]), steps, node[0])


def _hard_sigmoid(node: Node) -> Tensor:
    """max(0, min(1, alpha·x + beta)), with the float32 numbers that attributes hold."""
    get, dtype = node.attributes.get, node.types[0]
    alpha, beta = (np.float32(get(*each)).astype(dtype) for each in (("alpha", 0.2), ("beta", 0.5)))
    z = add(node, _multiply(node, node[0], np.asarray(alpha)), np.asarray(beta))
    return _relu(node, _minimum(node, z, np.ones((), dtype)))


def _prelu(node: Node) -> Tensor:
    slope = node.constant(1)
    if node.opset < 7 and slope.ndim == 1:
        slope = _by_channel(slope, node[0])
    return node.wiring.activate(node[0], "leaky_relu", slope)


def _leaky_relu(node: Node) -> Tensor:
    slope = node.attributes.get("alpha", np.float32(0.01))
    return node.wiring.activate(node[0], "leaky_relu", slope)


def absolute(node: Node, x: Tensor) -> Tensor:
    """|x|, as a leaky ReLU."""
    return node.wiring.activate(x, "leaky_relu", -1.0) if is_signal(x) else np.asarray(abs(x))


def _smooth(node: Node, row: Smooth) -> Tensor:
    """A wave of a constant is folded, since Fourier features use it as a weight."""
    if row.is_periodic and not is_signal(node[0]):
        return folded(node, row.value, node[0])
    return node.wiring.activate(node[0], row.name)


def _sign(node: Node) -> Tensor:
    """sign(x) = step(x) - step(-x)."""
    if not is_signal(x := node[0]):
        return np.asarray(np.sign(x))
    return _subtract(node, *(node.wiring.activate(z, "step") for z in (x, negated(node, x))))


OPERATORS: Mapping[str, Operator] = {
    "Abs": lambda node: absolute(node, node[0]),
    "Add": lambda node: add(node, *pair(node)),
    "BatchNormalization": _batch_normalization,
    "Clip": _clip,
    "Div": lambda node: divide(node, *pair(node)),
    "Equal": lambda node: folded(node, np.equal, *pair(node)),
    "Exp": lambda node: folded(node, np.exp, node[0]),
    "Gemm": _gemm,
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": _leaky_relu,
    "Log": lambda node: folded(node, np.log, node[0]),
    "MatMul": lambda node: _matmul(node, node[0], node[1]),
    "Max": lambda node: reduce(partial(maximum, node), node.all),
    "Min": lambda node: reduce(partial(_minimum, node), node.all),
    "Mul": lambda node: _multiply(node, *pair(node)),
    "Neg": lambda node: negated(node, node[0]),
    "Pow": lambda node: folded(node, np.power, *pair(node)).astype(node[0].dtype),
    "PRelu": _prelu,
    "Reciprocal": lambda node: folded(node, np.reciprocal, node[0]),
    "Relu": lambda node: node.wiring.activate(node[0], "relu"),
    "Sign": _sign,
    "Sqrt": lambda node: folded(node, np.sqrt, node[0]),
    "Sub": lambda node: _subtract(node, *pair(node)),
    "Sum": lambda node: reduce(partial(add, node), node.all),
    **{
        row.onnx: partial(_smooth, row=row)
        for row in ACTIVATIONS.values()
        if isinstance(row, Smooth) and isinstance(row.onnx, str)
    },
}
