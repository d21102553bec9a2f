"""Change a network's activation at the same depth (Venturi, Lemma 3.1), with a proved bound."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
from numpy.typing import DTypeLike

from netwright.arguments import checked_tolerance
from netwright.checker.rounding import half_ulp
from netwright.circuit.schedule import Stage
from netwright.compiler.request import Activation, check_activation, checked_dtype
from netwright.compiler.result import Compiled, rounding_remedy
from netwright.compiler.smooth.assembly import assemble
from netwright.compiler.smooth.runtime import accuracy, with_assumptions
from netwright.convert.budget import choose, output_slopes
from netwright.convert.replacements import TooFine, Unit
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box
from netwright.network.network import Network, check_network
from netwright.rigor.interval import ZERO, Interval
from netwright.rigor.roundoff import quiet, round_up
from netwright.verify.bounds.deviation import folding_error
from netwright.verify.bounds.unit_bounds import bound_units
from netwright.verify.request import box_for

_TRIES = ((0.97, 1.0), (0.5, 16.0), (0.15, 1000.0))  # the gaps' share, and the caution in weights


@dataclass(frozen=True)
class Conversion:
    """Output k of `network` is proved within `distances[k]` of the source's, throughout `domain`.

    The source is taken in exact arithmetic, and `network` as computed in its dtype.
    """

    network: Network
    domain: Box
    distances: tuple[float, ...]

    @property
    def distance(self) -> float:
        return max(self.distances)


def change_activation(
    network: Network,
    activation: str,
    tol: float,
    domain: Mapping[Any, Any] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Network:
    """A network of the same depth, within `tol` of this one, with `activation` in hidden units.

    The bound is proved, against the exact function of the source's weights, and covers the new
    network's rounding. An activation on the output layer is kept. If the source has a certificate
    that covers the box, so has the result, with the two bounds added.

    Parameters
    ----------
    activation
        "relu", "tanh" or "sigmoid".
    domain
        Each input's (lo, hi); by default, those of the network's certificate.
    dtype
        "float64" or "float32"; by default, the source's.

    Raises
    ------
    InputError
        If the request is malformed, or the network has step, square, polynomial, cos or sin units.
    UnreachableError
        If the result would be too large, or rounding leaves no room for `tol`.
    """
    return convert(network, activation, tol, domain, dtype=dtype).network


@quiet
def convert(
    network: Network,
    activation: str,
    tol: float,
    domain: Mapping[Any, Any] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Conversion:
    """As `change_activation`, with the proved distance to the source."""
    box, kind = _checked(network, activation, domain, dtype)
    tol, limits = checked_tolerance(tol), Interval(*np.array(list(box.values())).T)
    spans = bound_units(network, limits).entering
    if not all((span.magnitude < min(1e100, float(np.finfo(kind).max))).all() for span in spans):
        raise UnreachableError("the units' ranges are too large on this box; shrink the box")
    if compiled := _attempt(network, limits, spans, activation, tol, kind):
        claim = network.certificate and network.certificate.widened(box, compiled.error_bounds)
        certificate = claim and replace(claim, unit_bounds=compiled.unit_bounds)
        result = Network(
            compiled.layers, inputs=tuple(box), outputs=network.outputs, certificate=certificate
        )
        return Conversion(with_assumptions(result), box, compiled.error_bounds)
    reach = "none up to a million times larger was proved either"
    for larger in (float(f"{tol * 10**k:.0e}") for k in range(1, 7)):
        if _attempt(network, limits, spans, activation, larger, kind):
            reach = f"{larger:g} can be met"
            break
    remedy = rounding_remedy(kind)
    if network.certificate:
        remedy += f', or compile the formula with `activation="{activation}"`'
    raise UnreachableError(
        f"a tolerance of {tol:g} was not proved with {activation} units in {kind.name}, rounding "
        f"included; {remedy}, or raise the tolerance: {reach}"
    )


def _checked(
    network: Network, activation: str, domain: Mapping[Any, Any] | None, dtype: DTypeLike | None
) -> tuple[Box, np.dtype[Any]]:
    check_network(network)
    check_activation(activation)
    if any(layer.uses("step").any() for layer in network.layers):
        raise InputError("the network has step units, whose jumps no continuous activation follows")
    for layer in network.layers:
        if unknown := layer.names - {*get_args(Activation), "identity", "leaky_relu", "abs"}:
            raise InputError(
                f"the network has {min(unknown)} units, which cannot be converted; the source may "
                f"have ReLU, leaky ReLU, abs, tanh, sigmoid and identity units"
            )
    if not all(len(layer.bias) for layer in network.layers):
        raise InputError("the network has a layer without units, so there is nothing to convert")
    if domain is None and network.certificate:
        domain = network.certificate.domain
    if domain is None:
        raise InputError("the network carries no box; give `domain`, with a range for each input")
    return box_for(network, domain), checked_dtype(network.dtype if dtype is None else dtype)


def _attempt(
    network: Network,
    limits: Interval,
    spans: tuple[Interval, ...],
    target: str,
    tol: float,
    dtype: np.dtype[Any],
) -> Compiled | None:
    units = []
    for layer, span in zip(network.layers[:-1], spans, strict=False):
        names = np.broadcast_to(np.array(layer.activation), layer.bias.shape)
        units.append(
            list(map(Unit, *(a.tolist() for a in (names, layer.slopes, span.lo, span.hi))))
        )
    folding = Interval(0.0, folding_error(network, limits))
    with suppress(TooFine, OverflowError):
        for share, caution in _TRIES:
            noise = 100 * caution * float(np.finfo(dtype).eps)
            rows = choose(network, units, target, share * tol, noise)
            shifts = [*(Interval([each.shift for each in row]) for row in rows), ZERO]
            stages = []
            for layer, span, shift in zip(network.layers, spans, shifts, strict=True):
                bias = Interval(layer.bias) - shift
                slips = (bias - Interval(bias.middle)).magnitude
                stages.append(Stage(layer.weight.astype(float), bias.middle, slips, span - shift))
            approximants = [[each.approximant for each in row] for row in rows]
            compiled = assemble(limits, stages, approximants, target, dtype)
            compiled = _with_output(compiled, network, spans[-1])
            bounds = (folding + Interval(0.0, compiled.error_bounds)).hi
            compiled = replace(compiled, error_bounds=tuple(bounds.tolist()))
            if max(compiled.error_bounds) <= tol:
                return compiled
            if not max(compiled.error_bounds) < 100 * tol:
                break
    return None


def _with_output(compiled: Compiled, source: Network, span: Interval) -> Compiled:
    """Give the last layer the source's activation."""
    last, plain = source.layers[-1], compiled.layers[-1]
    if last.activation == "identity":
        return compiled
    layer = replace(plain, activation=last.activation, slope=last.slope)
    dtype, sizes = layer.bias.dtype, span.widen(compiled.error_bounds).magnitude
    leak = half_ulp(round_up(abs(layer.slopes) * sizes), dtype)
    leak = leak + (Interval(layer.slopes) - Interval(last.slopes)).magnitude * sizes
    own = np.where(
        np.isnan(layer.slopes), accuracy(dtype), np.where(last.uses("leaky_relu"), leak, 0)
    )
    errors = round_up(output_slopes(source) * compiled.error_bounds + own)
    return Compiled((*compiled.layers[:-1], layer), tuple(errors.tolist()), compiled.unit_bounds)
