"""Turn a network on a box into a program whose feasible set is the network's graph."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box
from netwright.network.network import Network, check_network
from netwright.optimize.milp import big_m, logarithmic, regions
from netwright.optimize.milp.bounds import (
    activated,
    chosen_box,
    entering_bounds,
    is_certified,
    limits_of,
)
from netwright.optimize.milp.program import NEGLIGIBLE, Affine, Builder, Program
from netwright.optimize.milp.sensitivity import amplification, straightening
from netwright.rigor.interval import Interval

Encoding: TypeAlias = Literal["auto", "big-m", "log"]

SOLVER_TOLERANCE = 1e-6  # HiGHS's default for integrality, for rows and for the absolute gap
_MANY_BINARIES, _FEW_INPUTS = 80, 3  # where regions repay the rows that they add
_ORDINARY = 2.0**14  # the widest range that is left in the user's own unit
_NOTICEABLE = 1e-3  # of an output's range: the least loss reported without an error bound
_LARGEST = 1e12  # of an input or output; past it, coefficients leave the range that solvers read


@dataclass(frozen=True)
class Encoded:
    """A network's program.

    Attributes
    ----------
    amplification
        An estimate of the error in an output, for each unit of the solver's tolerance.
    straightened
        An estimate of the error in an output from kinks that big-M cannot resolve.
    error_bound
        The certificate's, if it holds on `box`.
    cautions
        What the user should be told.
    """

    program: Program
    box: Box
    encoding: str
    amplification: float
    straightened: float
    error_bound: float | None
    cautions: tuple[str, ...]

    def warn(self) -> None:
        """Give the cautions to the caller of a public function."""
        for caution in self.cautions:
            warnings.warn(caution, stacklevel=3)


def encode(
    network: Network,
    domain: Mapping[Any, Any] | None = None,
    encoding: Encoding = "auto",
    *,
    tighten: bool = True,
) -> Encoded:
    """Encode the exact function of the stored weights. `tighten` reworks certified bounds."""
    check_piecewise_linear(network)
    encoding = _chosen(network, encoding)
    box = chosen_box(network, domain)
    limits = limits_of(box)
    _check_size(limits, "an input's range")
    inputs, outputs = len(network.inputs), len(network.outputs)
    builder = Builder(inputs + outputs)
    shares = builder.columns("share", np.arange(inputs))
    values = Affine.of(shares, limits.hi - limits.lo, limits.lo)
    builder.equate(values + Affine.of(np.arange(inputs), -1), _row_size(limits))

    last = network.layers[-1]
    if encoding == "log":
        knots, table = logarithmic.polyline(network.layers[0], last, limits.lo[0], limits.hi[0])
        entering = Interval(table.min(axis=0), table.max(axis=0))
        _check_size(entering, "an output")
        values = logarithmic.interpolate(builder, Affine.of(shares), knots, table)
        # Weight may leak to any knot, from which the output follows a chord and not the curve.
        gain, straightened = float((ranges := np.ptp(table, axis=0)).max()), 0.0
        # It moves the input too, which matters on a steep piece, though not to the extremes.
        blur = float(logarithmic.swing(knots, table, SOLVER_TOLERANCE).max())
        lost = logarithmic.swing(knots, table, NEGLIGIBLE)
    else:
        bounds = entering_bounds(network, limits, tighten=tighten)
        values, bounds = _layer_by_layer(builder, network, values, limits, bounds)
        entering, gain = bounds[-1], amplification(network, limits, bounds)
        lost, ranges = straightening(network, limits, bounds)
        straightened, blur = float(lost.max()), 0.0
    if (last.slopes != 1).any():
        values, _ = big_m.activate(builder, values, entering, last.slopes, str(len(network.layers)))
    reach = activated(entering, last.slopes)
    _check_size(reach, "the proved bound on an output")
    # An optimum must not be cut off by a bound that it touches, once both have been rounded.
    reach = reach.widen(1e-6 * (reach.hi - reach.lo) + 1e-12 * reach.magnitude)
    # Large outputs come by way of [0, 1]: with them in the network's rows, HiGHS misses optima.
    large = np.flatnonzero((spans := reach.hi - reach.lo) > _ORDINARY)
    levels = Affine.of(builder.columns("level", large), spans[large], reach.lo[large])
    builder.equate(values[large] + levels.times(-np.ones(len(large))), spans[large])
    values = values.times(1.0 * (spans <= _ORDINARY)) + levels.placed(large, outputs)
    builder.equate(values + Affine.of(inputs + np.arange(outputs), -1), _row_size(reach))
    public = Interval.concatenate([limits, reach])
    program = builder.finish(np.column_stack([public.lo, public.hi]))

    certificate = network.certificate
    bound = certificate.error_bound if certificate and is_certified(network, limits) else None
    blur = max(blur, SOLVER_TOLERANCE * max(gain, 1.0))
    cautions = _cautions(network, bound, blur) + _unresolved(lost, ranges, bound)
    return Encoded(program, box, encoding, gain, straightened, bound, cautions)


def _layer_by_layer(
    builder: Builder, network: Network, values: Affine, limits: Interval, bounds: list[Interval]
) -> tuple[Affine, list[Interval]]:
    """What enters the last layer's activations, and the bounds that were used."""
    binaries = sum(
        big_m.switching(z, layer.slopes).sum()
        for z, layer in zip(bounds, network.layers, strict=True)
    )
    parts = None
    if binaries > _MANY_BINARIES and np.count_nonzero(limits.hi > limits.lo) <= _FEW_INPUTS:
        parts = regions.divide(network, limits, bounds)
    if parts is not None:
        bounds, weights = parts.overall, regions.weigh(builder, parts)
        regions.confine(builder, weights, values, parts.boxes)
    for index, layer in enumerate(network.layers[:-1]):
        z = values.mapped(layer.weight, layer.bias)
        values, switches = big_m.activate(builder, z, bounds[index], layer.slopes, str(index + 1))
        if parts is not None:
            regions.confine_units(builder, weights, switches, parts.entering[index], bounds[index])
    values = values.mapped(network.layers[-1].weight, network.layers[-1].bias)
    if parts is not None:
        regions.confine(builder, weights, values, parts.entering[-1])
    return values, bounds


def check_piecewise_linear(network: Network) -> None:
    check_network(network)
    for index, layer in enumerate(network.layers, start=1):
        if layer.uses("step").any():
            raise InputError(
                f"layer {index} has step units, and a MILP cannot tell the two sides of a jump "
                "apart; use a network of ReLU or leaky ReLU units"
            )
        for unit in np.flatnonzero(np.isnan(layer.slopes))[:1]:
            name = layer.activation if isinstance(layer.activation, str) else layer.activation[unit]
            raise InputError(
                f"layer {index} has {name} units, which are not piecewise linear; "
                "a MILP needs a network of ReLU or leaky ReLU units"
            )


def _chosen(network: Network, encoding: Encoding) -> Encoding:
    if encoding not in get_args(Encoding):
        raise InputError(f"the encoding must be auto, big-m or log, not {encoding!r:.40}")
    is_curve = len(network.inputs) == 1 and network.depth == 1
    if encoding == "log" and not is_curve:
        raise InputError(
            f"the logarithmic encoding needs one input and one hidden layer, not "
            f"{len(network.inputs)} and {network.depth}; use big-m, or compile with --depth 1"
        )
    return encoding if encoding != "auto" else "log" if is_curve else "big-m"


def _row_size(ranges: Interval) -> Floats:
    """Rows that hold a user's variable keep its unit, unless its range is small or very large."""
    spans = np.maximum(ranges.hi - ranges.lo, 1e-6 * ranges.magnitude)
    spans = np.where(spans > 0, np.maximum(spans, 1 / _LARGEST), 1.0)
    return np.maximum(np.minimum(spans, 1.0), spans / _ORDINARY)


def _check_size(ranges: Interval, what: str) -> None:
    if not (size := ranges.magnitude.max()) <= _LARGEST:
        raise UnreachableError(
            f"{what} reaches {size:.3g}, and MILP solvers are not reliable past {_LARGEST:g}; "
            "give a smaller box, or use larger units of measure"
        )


def _cautions(network: Network, bound: float | None, blur: float) -> tuple[str, ...]:
    if network.certificate is None:
        return ()
    if bound is None:
        return ("the box reaches outside the certificate's, where its error bound does not hold",)
    if bound < blur:
        return (
            f"the error bound {bound:.2g} is below the solver's own tolerance: a feasibility "
            f"tolerance of {SOLVER_TOLERANCE:g} can move the output by about {blur:.1g}; "
            "tighten the solver's tolerances, or expect that error",
        )
    return ()


def _unresolved(lost: Floats, ranges: Floats, bound: float | None) -> tuple[str, ...]:
    allowed = _NOTICEABLE * ranges if bound is None else bound
    if not (noticed := lost > np.maximum(allowed, SOLVER_TOLERANCE)).any():
        return ()
    return (
        "the network has features too narrow for a solver to resolve on this box, and the "
        f"program's output can be off by about {lost[noticed].max():.1g} whatever the solver's "
        "tolerances; give a smaller box",
    )
