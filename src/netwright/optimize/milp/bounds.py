"""The box on which a network is encoded, and the proved bounds that give each big M."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box, make_box
from netwright.formula.parser import NAME
from netwright.network.network import Network
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import image
from netwright.rigor.roundoff import quiet
from netwright.verify.bounds.unit_bounds import bound_units
from netwright.verify.request import box_for


def chosen_box(network: Network, domain: Mapping[Any, Any] | None) -> Box:
    if domain is None:
        if network.certificate is None:
            raise InputError(
                "a MILP needs a range for each input, and this network carries none; "
                "give one for each input with `domain`"
            )
        return dict(network.certificate.domain)
    own = isinstance(domain, Mapping) and set(domain) == set(network.inputs)
    if own and not all(map(NAME.fullmatch, network.inputs)):  # names that no formula could use
        ranges = {f"input{k + 1}": domain[name] for k, name in enumerate(network.inputs)}
        return dict(zip(network.inputs, make_box(ranges).values(), strict=True))
    return box_for(network, domain)


def limits_of(box: Mapping[str, tuple[float, float]]) -> Interval:
    return Interval(*np.array(list(box.values()), float).T)


def is_certified(network: Network, limits: Interval) -> bool:
    """Whether the network has a certificate whose box holds `limits`."""
    if network.certificate is None:
        return False
    own = limits_of(network.certificate.domain)
    return bool(np.all((own.lo <= limits.lo) & (limits.hi <= own.hi)))


def certified_bounds(network: Network, limits: Interval) -> tuple[Floats, ...] | None:
    """The certificate's bounds on the hidden units, if they hold on `limits`."""
    # A clamped certificate says nothing of the units at points where its formula is undefined.
    claim = network.certificate
    applies = claim is not None and not claim.clamped and is_certified(network, limits)
    return network.unit_bounds if applies else None


@quiet
def entering_bounds(network: Network, limits: Interval, *, tighten: bool) -> list[Interval]:
    """For each layer, the last included, bounds on what enters its activations.

    They are the certificate's where those apply, met with bounds proved from the weights. So they
    hold only where its conditions do, and a program that relies on them must have those too.
    """
    is_needed = tighten or certified_bounds(network, limits) is None
    return met(network, limits, bound_units(network, limits).entering if is_needed else None)


@quiet
def met(network: Network, limits: Interval, found: Sequence[Interval] | None) -> list[Interval]:
    """The bounds `found` for each layer, met with the certificate's and with plain intervals."""
    claim, given = network.certificate, certified_bounds(network, limits)
    bounds: list[Interval] = []
    values = limits
    for index, layer in enumerate(network.layers):
        z = image(values, layer.weight.astype(float), layer.bias.astype(float))
        if found is not None:
            z = z.clip(found[index].lo, found[index].hi)
        if given is not None and index < len(given):
            lo, hi = given[index].T
            if np.any((lo > z.hi) | (hi < z.lo)) and not (claim and claim.where):
                raise InputError(
                    "the certificate's unit bounds do not hold for these weights; "
                    "compile the network again"
                )
            z = z.clip(lo, hi)
        if not np.isfinite(z.hi - z.lo).all():
            raise UnreachableError(f"the bounds on layer {index + 1} overflow; give a smaller box")
        bounds.append(z)
        values = activated(z, layer.slopes)
    return bounds


def activated(z: Interval, slopes: Floats) -> Interval:
    left = z.clip(-np.inf, 0.0) * Interval(slopes)
    return Interval.where(z.lo >= 0, z, Interval.where(z.hi <= 0, left, left.hull(Interval(z.hi))))
