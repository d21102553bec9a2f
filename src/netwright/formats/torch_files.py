"""Give a network to PyTorch, as a module to train or as a .pt2 file."""

import io
import os
from importlib import import_module
from typing import Any

import numpy as np

from netwright.errors import InputError
from netwright.formats.atomic import write_atomically
from netwright.network.network import Layer, Network, check_network

_PLAIN = {"relu": "ReLU", "tanh": "Tanh", "sigmoid": "Sigmoid"}


def to_torch(network: Network) -> Any:
    """A `torch.nn.Sequential` with copies of the network's weights, in its dtype.

    Weights and biases are trainable; the slopes of activations are not. The certificate holds for
    the module until its weights change.

    Raises
    ------
    InputError
        If PyTorch is not installed.
    """
    check_network(network)
    torch = _torch()
    modules = []
    for layer in network.layers:
        linear = torch.nn.Linear(1, 1, device="meta")  # draws no random numbers
        linear.out_features, linear.in_features = layer.weight.shape
        linear.weight = torch.nn.Parameter(torch.tensor(layer.weight))
        linear.bias = torch.nn.Parameter(torch.tensor(layer.bias))
        modules.append(linear)
        if layer.activation != "identity":
            modules.append(_activation(torch, layer))
    return torch.nn.Sequential(*modules)


def write_torch(network: Network, path: str | os.PathLike[str]) -> None:
    """Write a file for `torch.export.load(path).module()`, which takes batches of any size."""
    module, torch, buffer = to_torch(network), _torch(), io.BytesIO()
    example = torch.tensor(np.zeros((2, len(network.inputs)), network.dtype))
    batch = {0: torch.export.Dim("batch")}
    program = torch.export.export(module, (example,), dynamic_shapes=(batch,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds the paths of this installation
    torch.export.save(program, buffer)
    write_atomically(path, [buffer.getvalue()])


def _torch() -> Any:
    try:
        return import_module("torch")
    except ImportError:
        raise InputError("this needs PyTorch; install it with: pip install torch") from None


def _activation(torch: Any, layer: Layer) -> Any:
    if layer.activation in _PLAIN:
        return getattr(torch.nn, _PLAIN[str(layer.activation)])()
    if layer.activation == "leaky_relu" and isinstance(layer.slope, float):
        return torch.nn.LeakyReLU(layer.slope)
    if np.isnan(layer.slopes).any():
        return _mixture(torch, layer)
    module = torch.nn.PReLU(len(layer.bias))
    slopes = torch.tensor(layer.slopes.astype(layer.bias.dtype))
    module.weight = torch.nn.Parameter(slopes, requires_grad=False)
    return module


def _mixture(torch: Any, layer: Layer) -> Any:
    """Activations and mixtures that no standard module has, as a graph of standard operations."""
    functions = {name: getattr(torch, name) for name in ("tanh", "sigmoid", "square", "cos", "sin")}
    functions["step"] = lambda z: z.relu().sign()
    functions["polynomial"] = lambda z: _horner(z, layer.coefficients or ())
    masks = {kind: torch.tensor(layer.uses(kind)) for kind in functions if layer.uses(kind).any()}
    slopes = torch.tensor(np.nan_to_num(layer.slopes).astype(layer.bias.dtype))

    def activate(z: Any) -> Any:
        if isinstance(layer.activation, str):
            return functions[layer.activation](z)
        values = torch.where(z > 0, z, z * slopes)
        for kind, mask in masks.items():
            values = torch.where(mask, functions[kind](z), values)
        return values

    return torch.fx.symbolic_trace(activate)


def _horner(z: Any, coefficients: tuple[float, ...]) -> Any:
    *rest, value = coefficients if len(coefficients) > 1 else (*coefficients, 0.0)
    for coefficient in reversed(rest):
        value = z * value + coefficient
    return value
