"""The algebra of networks: compose them, set them side by side, add them, and pad them.

Each identity holds on all of Rⁿ, up to the rounding of weights that are multiplied together.
Only `pad` keeps a certificate. A network whose output layer has an activation counts as one
layer deeper wherever an affine map has to follow it.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from netwright.arguments import check_places, whole_number
from netwright.arrays import real_array
from netwright.errors import InputError
from netwright.network.layer import shared_coefficients
from netwright.network.network import Layer, Network

_MAX_DEPTH = 100_000


def compose(*networks: Network) -> Network:
    """Build f ∘ g ∘ …, outermost first. Adjoining affine maps merge, so depths add."""
    _check(networks, "compose")
    for outer, inner in pairwise(networks):
        if len(outer.inputs) != len(inner.outputs):
            raise InputError(
                f"cannot feed {len(inner.outputs)} outputs to a network of {len(outer.inputs)} "
                "inputs; give the outermost network first"
            )
    layers = list(networks[-1].layers)
    for outer in networks[-2::-1]:
        first, *rest = outer.layers
        if layers[-1].activation == "identity":
            first = _merge(first, layers.pop())
        layers += [first, *rest]
    return Network(tuple(layers), inputs=networks[-1].inputs, outputs=networks[0].outputs)


def side_by_side(*networks: Network, shared_inputs: bool = True) -> Network:
    """Build (f, g, …), as deep as the deepest of them, with their outputs concatenated.

    Shared inputs are those of the first network; another's are matched to them by name if it has
    the same names, and else by position. Otherwise the inputs are concatenated too. Names that
    would clash give way to the default ones.
    """
    _check(networks, "side_by_side")
    if shared_inputs:
        networks = _aligned(networks)
    networks = tuple(map(_ending_affine, networks))
    depth = max(network.depth for network in networks)
    levels = zip(*(pad(network, depth).layers for network in networks), strict=True)
    layers = [_stack(parts, shared=shared_inputs and k == 0) for k, parts in enumerate(levels)]
    return Network(
        tuple(layers),
        inputs=networks[0].inputs if shared_inputs else _distinct([n.inputs for n in networks]),
        outputs=_distinct([network.outputs for network in networks]),
    )


def add(*networks: Network, weights: Sequence[float] | None = None) -> Network:
    """Build Σ weights[k] · networks[k], with inputs shared as in `side_by_side`.

    The shallower terms are summed as they finish, so that one running total carries them all.
    """
    _check(networks, "add")
    factors = np.ones(len(networks)) if weights is None else real_array(weights, "the weights")
    if factors.shape != (len(networks),) or not np.isfinite(factors).all():
        raise InputError(f"add needs one finite weight for each of its {len(networks)} networks")
    outputs = networks[0].outputs
    if len(counts := {len(network.outputs) for network in networks}) > 1:
        raise InputError(f"cannot add networks with different numbers of outputs: {sorted(counts)}")

    terms = zip(map(_ending_affine, _aligned(networks)), factors.tolist(), strict=True)
    running: list[tuple[Network, float]] = []
    for _, group in groupby(sorted(terms, key=lambda t: t[0].depth), lambda t: t[0].depth):
        parts, scales = zip(*running, *group, strict=True)
        *hidden, last = side_by_side(*parts).layers
        total = Layer(np.kron(scales, np.eye(len(outputs))), np.zeros(len(outputs)), "identity")
        summed = _merge(total, last)
        running = [(Network((*hidden, summed), inputs=networks[0].inputs, outputs=outputs), 1.0)]
    return running[0][0]


def pad(network: Network, depth: int) -> Network:
    """Build the same function with `depth` hidden layers, the new ones all ReLU.

    They copy whichever is narrowest: a layer of ReLUs, or else the inputs or the outputs as pairs
    (v₊, (-v)₊). The certificate is kept, without its `proof`, and pairs cost it its `unit_bounds`.
    Its bounds still hold: copies are exact, and a pair of outputs summed in two different orders
    gives a value between the two sums.
    """
    _check([network], "pad")
    depth = whole_number(depth, "the padded depth", network.depth, max(network.depth, _MAX_DEPTH))
    if depth == network.depth:
        return network
    layers = list(_ending_affine(network).layers)
    extra = depth + 1 - len(layers)
    certificate = network.certificate
    known = certificate.unit_bounds if certificate and len(layers) == len(network.layers) else None
    bounds = None

    relus = [k for k, layer in enumerate(layers[:-1]) if layer.activation == "relu"]
    k = min(reversed(relus), key=lambda k: len(layers[k].bias), default=None)
    inputs, outputs = len(network.inputs), len(network.outputs)
    if k is not None and len(layers[k].bias) <= 2 * min(inputs, outputs):
        layers[k + 1 : k + 1] = [_copy(layers[k], "relu")] * extra
        if known is not None:
            bounds = (*known[: k + 1], *[np.maximum(known[k], 0.0)] * extra, *known[k + 1 :])
    elif extra and outputs <= inputs:
        last = layers[-1]
        layers[-1:] = _through_pairs(last, _copy(last, "identity"), extra)
    elif extra:
        start = Layer(np.eye(inputs, dtype=network.dtype), np.zeros(inputs, network.dtype))
        layers[:1] = _through_pairs(start, layers[0], extra)
    certificate = certificate and replace(certificate, unit_bounds=bounds, proof=None)
    return replace(network, layers=tuple(layers), certificate=certificate)


def _through_pairs(before: Layer, after: Layer, count: int) -> list[Layer]:
    """Pass the affine part v of `before` to `after` through `count` layers, as v₊ - (-v)₊."""
    split = Layer(
        np.vstack([before.weight, -before.weight]), np.hstack([before.bias, -before.bias])
    )
    join = replace(after, weight=np.hstack([after.weight, -after.weight]))
    return [split, *[_copy(split, "relu")] * (count - 1), join]


def _copy(layer: Layer, activation: str) -> Layer:
    """A layer that takes the units of `layer` as they are."""
    return Layer(
        np.eye(len(layer.bias), dtype=layer.bias.dtype), np.zeros_like(layer.bias), activation
    )


def _ending_affine(network: Network) -> Network:
    last = network.layers[-1]
    if last.activation == "identity":
        return network
    return replace(network, layers=(*network.layers, _copy(last, "identity")), certificate=None)


def _merge(outer: Layer, inner: Layer) -> Layer:
    """The layer outer(inner(x)), for an affine `inner`, in the dtype of `inner`."""
    dtype, wide = inner.bias.dtype, outer.weight.astype(np.float64)
    with np.errstate(all="ignore"):
        weight = (wide @ inner.weight).astype(dtype)
        bias = (wide @ inner.bias + outer.bias).astype(dtype)
    if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
        raise InputError(f"the merged weights overflow {dtype}; scale the networks down")
    return replace(outer, weight=weight, bias=bias)


def _stack(parts: Sequence[Layer], *, shared: bool) -> Layer:
    """One layer with the units of all `parts`, which read the same values if `shared`."""
    if shared:
        weight = np.vstack([part.weight for part in parts])
    else:
        ends = np.cumsum([(0, 0), *(part.weight.shape for part in parts)], axis=0)
        weight = np.zeros(ends[-1], parts[0].weight.dtype)
        for part, (top, left), (bottom, right) in zip(parts, ends, ends[1:], strict=False):
            weight[top:bottom, left:right] = part.weight
    names: list[str] = []
    for part in parts:
        each = part.activation
        names += [each] * len(part.bias) if isinstance(each, str) else each
    slopes = np.hstack([part.slopes for part in parts])
    terms = shared_coefficients(*(part.coefficients for part in parts))
    bias = np.hstack([part.bias for part in parts])
    return Layer(weight, bias, tuple(names), slope=slopes, coefficients=terms)


def _aligned(networks: Sequence[Network]) -> tuple[Network, ...]:
    """The same networks, all with the inputs of the first."""
    names, aligned = networks[0].inputs, []
    for network in networks:
        if len(network.inputs) != len(names):
            raise InputError(
                f"networks of {len(names)} and {len(network.inputs)} inputs cannot share them; "
                "build both on the same inputs, or use side_by_side with shared_inputs=False"
            )
        first, *rest = network.layers
        if network.inputs != names and set(network.inputs) == set(names):
            columns = [network.inputs.index(name) for name in names]
            first = replace(first, weight=first.weight[:, columns])
        else:
            check_places(network.inputs, names, "the input", "build both on the same inputs")
        aligned.append(Network((first, *rest), inputs=names, outputs=network.outputs))
    return tuple(aligned)


def _distinct(groups: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    names = tuple(name for group in groups for name in group)
    return names if len(set(names)) == len(names) else ()


def _check(networks: Sequence[object], operation: str) -> None:
    dtypes = [str(network.dtype) for network in networks if isinstance(network, Network)]
    if not networks or len(dtypes) < len(networks):
        raise InputError(f"{operation} takes Network objects, each as an argument of its own")
    if len(set(dtypes)) > 1:
        raise InputError(f"{operation} cannot mix float32 and float64; build all in one dtype")
