"""What can be said of a network from its weights alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netwright.arrays import Floats, frozen_array
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box
from netwright.network.certificate import Evidence
from netwright.network.network import Layer, Network, check_network
from netwright.network.softmax import enclose_softmax, refusal, softmax_lipschitz
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import frobenius_norm, spectral_norm
from netwright.verify.bounds.lipschitz import lipschitz_everywhere, lipschitz_on_box
from netwright.verify.bounds.unit_bounds import bound_units
from netwright.verify.line.counting import count_pieces, line_ends, most_pieces
from netwright.verify.request import box_for, has_steps, is_smooth

Line: TypeAlias = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass(frozen=True)
class LayerSummary:
    """A layer's size, and proved upper bounds on two norms of its weight matrix."""

    units: int
    activations: tuple[str, ...]
    spectral_norm: float
    frobenius_norm: float


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """Facts about the exact real function of a network, and of the model it was read from.

    Every bound is proved.

    Attributes
    ----------
    lipschitz, lipschitz_everywhere
        Bounds on ‖f(x) - f(y)‖₂ / ‖x - y‖₂: on `domain` if there is one, and on all of space.
        Infinite where a step unit may jump, and on all of space for squares and polynomials.
        PyTorch's softplus jumps too, at its threshold.
    unit_bounds, output_bounds
        On `domain`: for each hidden layer an array (units, 2) of lower and upper bounds on what
        enters its activations, and an array (outputs, 2).
    switching
        At most this many hidden units cross their kink, or jump, on `domain`.
    pieces, pieces_at_most
        The exact number of linear pieces along `line`, or on the whole axis of a single input if
        `line` is None; and a bound on that number for any weights of this architecture.
    pieces_reason
        Why `pieces` is None.
    pieces_evidence
        Estimated where the reader rounded folded weights, which can part kinks that coincide.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    dtype: str
    depth: int
    width: int
    units: int
    weights: int
    layers: tuple[LayerSummary, ...]
    domain: Box | None
    lipschitz: float
    lipschitz_everywhere: float
    unit_bounds: tuple[Floats, ...] | None = field(repr=False, compare=False)
    output_bounds: Floats | None = field(compare=False)
    switching: int | None
    line: Line | None
    pieces: int | None
    pieces_at_most: int | None
    pieces_reason: str | None
    pieces_evidence: Evidence | None


def inspect(
    network: Network,
    domain: Mapping[Any, Any] | None = None,
    *,
    line: tuple[ArrayLike, ArrayLike] | None = None,
) -> Inspection:
    """Measure a network, bound it on `domain`, and count its linear pieces along `line`.

    `domain` maps a name to (lo, hi) for each input: by name if the names are the network's own,
    else in order. It defaults to the certificate's box; nothing else is taken from a certificate.
    `line` is a pair of points, and for one input defaults to that input's range.

    Raises
    ------
    InputError
        If `domain` or `line` does not fit the network, or `line` is given for a network with
        smooth or step units.
    UnreachableError
        If the given `line` has too many pieces to count.
    """
    check_network(network, softmax=True)
    if network.softmax:
        if line is not None:
            raise refusal(network.softmax)
        return _through_softmax(network.softmax, _inspect(network.logits, domain, None, False))
    return _inspect(network, domain, line, True)


def _through_softmax(name: str, logits: Inspection) -> Inspection:
    """Carry what is known of a classifier's logits on to its outputs."""
    factor, bounds = softmax_lipschitz(name, len(logits.outputs)), logits.output_bounds
    return replace(
        logits,
        layers=(*logits.layers[:-1], replace(logits.layers[-1], activations=(name,))),
        lipschitz=float((factor * Interval(0.0, logits.lipschitz)).hi),
        lipschitz_everywhere=float((factor * Interval(0.0, logits.lipschitz_everywhere)).hi),
        output_bounds=None
        if bounds is None
        else _pairs(enclose_softmax(name, Interval(*bounds.T))),
        pieces_reason=f"the network ends in {name}",
    )


def _inspect(
    network: Network,
    domain: Mapping[Any, Any] | None,
    line: tuple[ArrayLike, ArrayLike] | None,
    counts_pieces: bool,
) -> Inspection:
    box = None if network.certificate is None else dict(network.certificate.domain)
    if domain is not None:
        box = box_for(network, domain)
    has_pieces = counts_pieces and not is_smooth(network)
    ends = pieces = reason = None
    if line is not None:
        ends = _checked_line(network, line)
        pieces = count_pieces(network, *ends)
    elif not has_pieces:
        reason = f"the network has {'step units' if has_steps(network) else 'smooth activations'}"
    elif len(network.inputs) != 1:
        reason = "with several inputs, pieces are counted along a line"
    else:
        ends = next((((lo,), (hi,)) for lo, hi in (box or {}).values()), None)
        try:
            pieces = count_pieces(network, *ends or ())
        except UnreachableError as error:
            reason = str(error)

    layers = tuple(map(_summary, network.layers))
    lipschitz = everywhere = lipschitz_everywhere(network, [s.spectral_norm for s in layers])
    bounds = None
    if box is not None:
        cell = Interval(*np.reshape(list(box.values()), (-1, 2)).T)
        bounds = bound_units(network, cell)
        lipschitz = min(everywhere, lipschitz_on_box(network, cell, bounds.entering))
    is_rounded = network.source is not None and network.source.radii is not None
    evidence = Evidence.ESTIMATED if is_rounded else Evidence.PROVED
    return Inspection(
        inputs=tuple(box or network.inputs),
        outputs=network.outputs,
        dtype=network.dtype.name,
        depth=network.depth,
        width=network.width,
        units=network.units,
        weights=network.weights,
        layers=layers,
        domain=box,
        lipschitz=lipschitz,
        lipschitz_everywhere=everywhere,
        unit_bounds=None if bounds is None else tuple(map(_pairs, bounds.entering[:-1])),
        output_bounds=None if bounds is None else _pairs(bounds.outputs),
        switching=None if bounds is None else bounds.switching,
        line=ends,
        pieces=pieces,
        pieces_at_most=most_pieces(network) if has_pieces else None,
        pieces_reason=reason,
        pieces_evidence=None if pieces is None else evidence,
    )


def _checked_line(network: Network, line: tuple[ArrayLike, ArrayLike]) -> Line:
    try:
        first, second = line
    except (TypeError, ValueError):
        raise InputError("the line must be a pair of points (start, end)") from None
    start, end = line_ends(network, first, second)
    return tuple(start.tolist()), tuple(end.tolist())


def _summary(layer: Layer) -> LayerSummary:
    spectral, frobenius = float(spectral_norm(layer.weight)), float(frobenius_norm(layer.weight))
    return LayerSummary(len(layer.bias), tuple(sorted(layer.names)), spectral, frobenius)


def _pairs(bounds: Interval) -> Floats:
    return frozen_array(np.column_stack([bounds.lo, bounds.hi]) + 0.0)
