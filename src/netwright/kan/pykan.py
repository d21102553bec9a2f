"""Layers to and from the models of pykan 0.2.8, whose module is called `kan`."""

import os
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.kan.functions import BASES, SYMBOLIC
from netwright.kan.layer import KANLayer, SymbolicEdge
from netwright.rigor.roundoff import quiet

_FIXED = ("width", "grid", "k", "mult_arity", "base_fun", "symbolic_enabled", "first_init")
_PROBES = np.array([-1.7, -0.4, 0.3, 0.8, 2.5])


def _array(tensor: Any) -> Floats:
    return np.asarray(tensor.detach().cpu().double().numpy())


def read_model(model: Any) -> tuple[tuple[KANLayer, ...], tuple[int, ...]]:
    """The layers of a model as its `forward` uses them, and the columns that it reads."""
    model = getattr(model, "_orig_mod", model)  # behind torch.compile
    if _source_of_forward(model) != "kan.MultKAN":
        raise InputError(
            f"a {type(model).__name__} is not a KAN that runs pykan's own `forward`; give a "
            "kan.KAN of pykan 0.2, a netwright.kan.KAN, or the file of one"
        )
    for name, module in model.named_modules(prefix="model"):
        if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
            raise InputError(
                f"{name} has a hook or a `forward` of its own, which may change its values; "
                "remove that first"
            )
    layers = []
    for k in range(model.depth):
        try:
            layers.append(_read_layer(model, k))
        except InputError as error:
            raise InputError(f"in layer {k} of the model, {error}") from None
    return tuple(layers), tuple(model.input_id.long().tolist())


def _source_of_forward(module: Any) -> str:
    return getattr(getattr(type(module), "forward", None), "__module__", "")


def _read_layer(model: Any, k: int) -> KANLayer:
    splines, count = model.act_fun[k], model.width[k + 1][1]
    for part, own in ((splines, "KANLayer"), (model.symbolic_fun[k], "Symbolic_KANLayer")):
        if _source_of_forward(part) != f"kan.{own}":
            raise InputError(
                f"a {type(part).__name__} does not run pykan's own `forward`; use its {own}"
            )
    return KANLayer(
        knots=_array(splines.grid),
        coefficients=_array(splines.coef),
        base=_base_name(splines.base_fun),
        base_scale=_array(splines.scale_base),
        spline_scale=_array(splines.scale_sp),
        mask=_array(splines.mask),
        symbolic=tuple(_symbolic_edges(model.symbolic_fun[k])) if model.symbolic_enabled else (),
        products=(model.mult_arity,) * count
        if model.mult_homo
        else model.mult_arity[k + 1][:count],
        sum_affine=np.array([_array(model.subnode_scale[k]), _array(model.subnode_bias[k])]),
        node_affine=np.array([_array(model.node_scale[k]), _array(model.node_bias[k])]),
    )


def _base_name(function: Any) -> str:
    torch = import_module("torch")
    if getattr(function, "inplace", False):
        raise InputError(
            "the base function works in place, so pykan's splines read its values instead of the "
            "layer's inputs; train with inplace=False"
        )
    for name, row in BASES.items():
        is_module = row.module and type(function) is getattr(torch.nn, row.module)
        if is_module and getattr(function, "approximate", "none") == "none":
            return name
        if any(function is getattr(each, name, None) for each in (torch, torch.nn.functional)):
            return name
    if getattr(function, "__qualname__", "") == "MultKAN.__init__.<locals>.<lambda>":
        return "zero"
    return str(getattr(function, "__name__", function)) + "(x)"  # which the layer refuses


def _symbolic_edges(layer: Any) -> Iterator[SymbolicEdge]:
    weights, affine = _array(layer.mask), _array(layer.affine)
    for j, i in np.argwhere(weights).tolist():
        name = layer.funs_name[j][i]
        if name in SYMBOLIC and not _agrees(layer.funs[j][i], name):
            raise InputError(
                f"the symbolic function {name!r} has been redefined; use pykan's own, or make the "
                "edge a spline again with unfix_symbolic"
            )
        a, b, c, d = affine[j, i].tolist()
        yield SymbolicEdge(i, j, name, a, b, c, d, float(weights[j, i]))


@quiet
def _agrees(function: Any, name: str) -> bool:
    """pykan's `add_symbolic` can give any name a new meaning, which may differ only far out."""
    if getattr(function, "__module__", "") not in ("kan.utils", "kan.Symbolic_KANLayer"):
        return False
    theirs = _array(function(import_module("torch").tensor(_PROBES)))
    return np.allclose(theirs, SYMBOLIC[name].sample(_PROBES), 1e-12, 0, equal_nan=True)


@contextmanager
def _random_states_kept(torch: Any) -> Iterator[None]:
    """pykan's constructor seeds the global generators of Python, NumPy and torch."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng():
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002


def _common(values: list[int]) -> int | list[int]:
    return values[0] if len(set(values)) == 1 else values


def build_model(
    layers: Sequence[KANLayer], columns: Sequence[int], options: Mapping[str, Any]
) -> Any:
    try:
        torch, pykan = import_module("torch"), import_module("kan")
    except ImportError as error:
        raise InputError(
            f"pykan cannot be loaded, as {error.name} is missing; install netwright[kan]"
        ) from None
    if fixed := [name for name in _FIXED if name in options]:
        raise InputError(f"`{fixed[0]}` is set by the KAN itself; leave it out")
    arities = [[], *(list(layer.products) for layer in layers)]
    distinct = {arity for each in arities for arity in each} or {2}
    bases = [
        layer.base
        if layer.base in ("silu", "identity", "zero")
        else getattr(torch.nn, BASES[layer.base].module)()
        for layer in layers
    ]
    settings = {
        "width": [[layers[0].inputs, 0]]
        + [[each.nodes - len(each.products), len(each.products)] for each in layers],
        "grid": 1,  # the constructor fits random splines, which is slow on a fine grid
        "k": _common([layer.degree for layer in layers]),
        "mult_arity": distinct.pop() if len(distinct) == 1 else arities,
        "base_fun": bases[0],
        "auto_save": False,
    }
    if len({layer.base for layer in layers}) > 1:
        raise InputError("pykan has one base function for all layers; give them the same")
    with _random_states_kept(torch):
        try:
            model = pykan.MultKAN(**{**options, **settings}).double()
        except TypeError as error:
            raise InputError(f"pykan refuses the options: {error}") from None
    model.grid = _common([layer.intervals for layer in layers])
    model.input_id = torch.tensor(columns)
    for k, layer in enumerate(layers):
        _write_layer(torch, model, k, layer)
    if options.get("auto_save"):  # the first checkpoint is to hold these parameters
        os.makedirs(model.ckpt_path, exist_ok=True)
        model.auto_save = True
        model.saveckpt(os.path.join(model.ckpt_path, f"{model.round}.{model.state_id}"))
    return model


def _write_layer(torch: Any, model: Any, k: int, layer: KANLayer) -> None:
    splines, symbolic = model.act_fun[k], model.symbolic_fun[k]
    splines.num = layer.intervals
    affine, weights = np.zeros((layer.sums, layer.inputs, 4)), np.zeros((layer.sums, layer.inputs))
    for edge in layer.symbolic:
        symbolic.fix_symbolic(edge.source, edge.target, edge.function)
        affine[edge.target, edge.source], weights[edge.target, edge.source] = edge[3:7], edge.weight
    for parameter, values in (
        (splines.grid, layer.knots),
        (splines.coef, layer.coefficients),
        (splines.scale_base, layer.base_scale),
        (splines.scale_sp, layer.spline_scale),
        (splines.mask, layer.mask),
        (symbolic.affine, affine),
        (symbolic.mask, weights),
        (model.subnode_scale[k], layer.sum_affine[0]),
        (model.subnode_bias[k], layer.sum_affine[1]),
        (model.node_scale[k], layer.node_affine[0]),
        (model.node_bias[k], layer.node_affine[1]),
    ):
        parameter.data = torch.tensor(values, dtype=torch.float64, device=parameter.device)
