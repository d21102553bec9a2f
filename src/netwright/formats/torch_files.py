"""Give a network to PyTorch, as a module to train or as a .pt2 file."""

import io
import os
from typing import Any

import numpy as np

from netwright.errors import InputError, optional_module
from netwright.formats.atomic import write_atomically
from netwright.network.activations import ACTIVATIONS, Hinge, Polynomial, horner
from netwright.network.layer import Group, Layer, activations_of
from netwright.network.network import Network, check_network
from netwright.network.softmax import SOFTMAXES


def to_torch(network: Network) -> Any:
    """A `torch.nn.Sequential` with copies of the network's weights, in its dtype.

    Weights and biases are trainable; the slopes of activations are not. The certificate holds for
    the module until its weights change.

    Raises
    ------
    InputError
        If PyTorch is not installed.
    """
    check_network(network, softmax=True)
    torch = torch_library()
    modules = []
    for layer in network.layers:
        linear = torch.nn.Linear(1, 1, device="meta")  # draws no random numbers
        linear.out_features, linear.in_features = layer.weight.shape
        linear.weight = torch.nn.Parameter(torch.tensor(layer.weight))
        linear.bias = torch.nn.Parameter(torch.tensor(layer.bias))
        modules.append(linear)
        if layer.softmax:
            modules.append(getattr(torch.nn, SOFTMAXES[layer.softmax])(dim=-1))
        elif activations_of([layer]) != [ACTIVATIONS["identity"]]:
            modules.append(_activation(torch, layer))
    return torch.nn.Sequential(*modules)


def write_torch(network: Network, path: str | os.PathLike[str]) -> None:
    """Write a file for `torch.export.load(path).module()`, which takes batches of any size."""
    module, torch, buffer = to_torch(network), torch_library(), io.BytesIO()
    example = torch.tensor(np.zeros((2, len(network.inputs)), network.dtype))
    batch = {0: torch.export.Dim("batch")}
    program = torch.export.export(module, (example,), dynamic_shapes=(batch,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds the paths of this installation
    torch.export.save(program, buffer)
    write_atomically(path, [buffer.getvalue()])


def torch_library() -> Any:
    return optional_module("torch", "working with PyTorch")


def _activation(torch: Any, layer: Layer) -> Any:
    if len(layer.groups) == 1:
        row, _, parameter = layer.groups[0]
        if row.torch_module:
            return getattr(torch.nn, row.torch_module)()
        if isinstance(row, Hinge) and isinstance(parameter, float):
            return torch.nn.LeakyReLU(parameter)
    if not all(isinstance(group.row, Hinge) for group in layer.groups):
        return _mixture(torch, layer)
    module = torch.nn.PReLU(len(layer.bias))
    slopes = torch.tensor(layer.slopes.astype(layer.bias.dtype))
    module.weight = torch.nn.Parameter(slopes, requires_grad=False)
    return module


def _mixture(torch: Any, layer: Layer) -> Any:
    """Activations and mixtures that no standard module has, as a graph of standard operations."""
    others = [group for group in layer.groups if not isinstance(group.row, Hinge)]
    masks = [torch.tensor(group.units) for group in others]
    slopes = torch.tensor(np.nan_to_num(layer.slopes).astype(layer.bias.dtype))

    def activate(z: Any) -> Any:
        if len(layer.groups) == 1:
            return _applied(others[0], z)
        values = torch.where(z > 0, z, z * slopes)
        for group, mask in zip(others, masks, strict=True):
            values = torch.where(mask, _applied(group, z), values)
        return values

    return torch.fx.symbolic_trace(activate)


def _applied(group: Group, z: Any) -> Any:
    row = group.row
    if row.torch:
        return row.torch(z)
    if isinstance(row, Polynomial):
        return horner(row.terms(group.parameter), z)
    raise InputError(f"{row.name} units have no form in PyTorch; export to ONNX instead")
