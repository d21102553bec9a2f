"""A network's program for a user's own model, in any modelling library. It is encoded once."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np

from netwright.errors import InputError, listed
from netwright.formula.parser import Formula
from netwright.network.network import Network
from netwright.optimize.milp.bounds import chosen_box
from netwright.optimize.milp.encoding import Encoding, chosen_encoding, encode
from netwright.optimize.milp.program import Program

_KEPT = 64  # programs for each network; the one that was used longest ago makes way


@dataclass(frozen=True)
class Embedding:
    """What a model needs of an `Encoded`. It holds no network, and so keeps none alive.

    Attributes
    ----------
    scales
        The factor of the row that ties each input to the user's own expression.
    conditions
        Those of the certificate that are not linear, and that the caller must add.
    """

    program: Program
    scales: tuple[float, ...]
    conditions: tuple[Formula, ...]
    cautions: tuple[str, ...]


# A network is immutable and is equal only to itself, so an entry can never go out of date.
_embedders: WeakKeyDictionary[Network, Callable[..., Embedding]] = WeakKeyDictionary()


def embed(
    network: Network,
    ranges: Sequence[tuple[float, float]],
    domain: Mapping[Any, Any] | None,
    encoding: Encoding,
    *,
    is_linear: bool,
) -> Embedding:
    """The program for inputs that have these `ranges` now, or for none yet.

    Its warnings go to the caller of the public function that calls this.
    """
    chosen_encoding(network, encoding)
    if domain is None and network.certificate is None and ranges:
        domain = dict(zip(network.inputs, ranges, strict=True))
        for name, ends in domain.items():
            if not all(map(math.isfinite, ends)):
                raise InputError(f"the input {name:.40} has no finite bounds; set them, or domain=")
    box = chosen_box(network, domain)
    embedder = _embedders.setdefault(network, lru_cache(_KEPT)(partial(_embedded, ref(network))))
    found = embedder(tuple(box.items()), encoding, is_linear)
    for caution in found.cautions:
        warnings.warn(caution, stacklevel=3)
    for (name, (lo, hi)), ends in zip(box.items(), ranges, strict=False):
        if any(math.isfinite(end) and not lo <= end <= hi for end in ends):
            warnings.warn(
                f"the input {name} is now held to [{lo:g}, {hi:g}], the network's range, "
                "which is narrower than its own bounds",
                stacklevel=3,
            )
    return found


def _embedded(
    held: Callable[[], Any],
    box: tuple[tuple[str, tuple[float, float]], ...],
    encoding: Encoding,
    is_linear: bool,
) -> Embedding:
    encoded = encode(held(), dict(box), encoding, is_linear=is_linear)
    scales = tuple(np.maximum(1 / encoded.input_units, 1).tolist())
    return Embedding(encoded.program, scales, encoded.conditions.others, encoded.cautions)


def by_name(inputs: Mapping[Any, Any], names: tuple[str, ...]) -> list[Any]:
    if set(inputs.keys()) != set(names):
        raise InputError(f"the keys of inputs must be the network's inputs: {listed(names)}")
    return [inputs[name] for name in names]


def by_position(inputs: Sequence[Any], names: tuple[str, ...], hint: str = "") -> list[Any]:
    if len(inputs) != len(names):
        raise InputError(
            f"got {len(inputs)} inputs for a network with {len(names)}: {listed(names)}{hint}"
        )
    return list(inputs)


def free_name(name: str | None, is_taken: Callable[[str], bool], stem: str = "network") -> str:
    """The name of a new block: the one given, or else `stem`, numbered if that is taken."""
    if name is None:
        name, copy = stem, 1
        while is_taken(name):
            copy += 1
            name = f"{stem}_{copy}"
    elif not isinstance(name, str) or is_taken(name):
        raise InputError(f"name={name!r:.40} is taken, or is not a string; choose another")
    return name
