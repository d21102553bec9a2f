"""Turn a network on a box into a program whose feasible set is the network's graph."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, UnreachableError
from netwright.formula.box import Box
from netwright.network.activations import Step
from netwright.network.certificate import Evidence
from netwright.network.network import Network, check_network
from netwright.optimize.breakpoints import Polyline, polyline
from netwright.optimize.milp import regions
from netwright.optimize.milp.bounds import chosen_box, entering_bounds, is_certified, limits_of
from netwright.optimize.milp.forms import BigM, Curve, Form
from netwright.optimize.milp.program import LOOSEST, TOLERANCE, Affine, Builder, Program, cells_for
from netwright.optimize.milp.sensitivity import units_of
from netwright.rigor.interval import ENTIRE, Interval
from netwright.rigor.roundoff import quiet
from netwright.verify.bounds.deviation import folding_error

Encoding: TypeAlias = Literal["auto", "big-m", "log"]

_MANY_BINARIES, _FEW_INPUTS = 80, 3  # where regions repay the rows that they add
_ORDINARY = 2.0**14  # the widest range that is left in the user's own unit
_LARGEST = 1e12  # of an input or output; past it, coefficients leave the range that solvers read
_NARROW, _NARROWEST = 1e-7, 1e-10  # an input's least range: in a larger model, and for an optimum
_FLATTEST = 2e-9  # an objective's least range; SCIP reads smaller numbers as zero
_LONGEST = 2.0**27  # of a row's sizes; its reciprocal is a coefficient that solvers still read
_GAP = 1e-4  # the relative gap at which HiGHS and Gurobi stop by default
_FLAT = 1e-2  # of an objective's range: a larger gap makes the objective flat
_HUGE = 1e9  # an output's range past which Gurobi misses optima if the output has bounds
_COPY = 2.0**-16  # the unit in which a tiny input's copy is measured
_FINE, _FINE_ABSOLUTE = 1e-4, 1e-3  # a blur below this share of the range, and this, is left alone
_COARSE = 1e-3  # of an output's range: a blur above this, and above the error bound, is refused
_LOOSE = 10.0  # plain big-M is allowed this much more, since its blur comes from upper bounds
_MAX_COUNTED, _MAX_INCREMENTS = 32, 2000  # units in cells, and pieces; more make solvers slow
_LEAST_COUNTED = 0.1  # of an output's range; below it, solvers take one cell's share for zero
_SAMPLES = 256

_STEEP = (
    "the optimum of this file is the network's, but the network is too steep for a solver to tell "
    "the output from a given input; give a smaller box before adding constraints"
)
_STEEPENED = (
    "the output varies too little for a solver, so the objective is a steeper function of it with "
    "the same optimum and optimal value; set your own objective if you add constraints"
)


@dataclass(frozen=True)
class Encoded:
    """A network's program.

    Attributes
    ----------
    input_units
        The size of the row that holds each input.
    loss
        For each output, a proved bound on how far the program is from the network.
    blur
        For each output, about how far a solver's default tolerances can move it.
    error_bounds
        The certificate's, if it holds on `box`, with the loss added.
    steepened
        Whether the target is too flat to be the objective as it is. The form is then logarithmic.
    cautions
        What the user should be told.
    """

    program: Program
    box: Box
    form: Form
    input_units: Floats
    loss: Floats
    blur: Floats
    error_bounds: tuple[float, ...] | None
    steepened: bool = False
    cautions: tuple[str, ...] = ()

    def warn(self) -> None:
        """Give the cautions to the caller of a public function."""
        for caution in self.cautions:
            warnings.warn(caution, stacklevel=3)


@quiet
def encode(
    network: Network,
    domain: Mapping[Any, Any] | None = None,
    encoding: Encoding = "auto",
    target: int | None = None,
) -> Encoded:
    """Encode the exact function of the stored weights, in the simplest form that a solver resolves.

    `target` is the output that the program is to optimise, if that is known.

    Raises
    ------
    UnreachableError
        If a solver would get another function from every form.
    """
    check_piecewise_linear(network)
    chosen = _chosen(network, encoding)
    box = chosen_box(network, domain)
    limits = limits_of(box)
    _check_size(limits, "an input's range")
    _check_widths(limits, _NARROW if target is None else _NARROWEST)
    claims = np.zeros(len(network.outputs))
    claim = network.certificate
    if claim and claim.evidence != Evidence.UNCHECKED and is_certified(network, limits):
        claims = np.array(claim.error_bounds)

    found = _chosen_form(network, box, chosen, claims, target)
    cautions = found.cautions or _cautions(network, found)
    if encoding not in ("auto", found.form.name):
        cautions += (
            f"a solver could not resolve this network in the {encoding} encoding, "
            f"so the {found.form.name} encoding is used",
        )
    return replace(found, cautions=cautions)


def _chosen_form(
    network: Network, box: Box, encoding: Encoding, claims: Floats, target: int | None
) -> Encoded:
    """The first form that is as fine as is aimed for, or else the finest that is not too coarse."""
    tried: list[Encoded] = []
    usable: list[Encoded] = []
    is_curve = sum(lo < hi for lo, hi in box.values()) == 1
    for form, ranges in _forms(network, limits_of(box), encoding, claims):
        tried.append(found := assemble(network, box, form))
        tiny = (_COARSE * ranges < TOLERANCE) & (claims < TOLERANCE)
        if target is None and np.all(tiny & (_COARSE * form.reach.magnitude < TOLERANCE)):
            raise _too_flat(ranges.max(), TOLERANCE)
        if target is not None:
            # Solvers stop within a gap, and so take any value of a flat objective for the best.
            size, gap = ranges[target], max(TOLERANCE, _GAP * form.reach.clearance[target])
            flat = bool(tiny[target] or gap > max(claims[target], _FLAT * size))
            if flat and size < _FLATTEST:
                raise _too_flat(size, gap)
            if flat or (size > _HUGE and is_curve):
                continue
        errors, looseness = found.loss + found.blur, _looseness(form)
        if np.all(errors <= _aim(claims, ranges, looseness)):
            return found
        if np.all(errors <= np.maximum(claims, looseness * _COARSE * ranges)):
            usable.append(found)

    # Each vertex of the logarithmic form's relaxation is a knot, so its optimum needs no tolerance.
    allowed = np.maximum(claims, _COARSE * ranges)
    curves = [each for each in tried if each.form.name == "log" and np.all(each.loss <= allowed)]
    if curves and target is not None:
        steep = bool(np.any(curves[0].blur > allowed))
        notes = ((_STEEP, steep), (_STEEPENED, flat))
        return replace(curves[0], steepened=flat, cautions=tuple(n for n, due in notes if due))
    if target is not None and (flat or size > _HUGE) and not usable:
        first = tried[0]
        if tiny[target] or (flat and claims[target] and gap > 10 * _FLAT * size):
            raise _too_flat(size, gap)
        if np.all(first.loss + first.blur <= np.maximum(claims, _LOOSE * _COARSE * ranges)):
            return replace(first, blur=first.blur + gap * (np.arange(len(ranges)) == target))
    if usable:
        return min(usable, key=lambda each: ((each.loss + each.blur) / ranges).max())
    errors = np.fmin.reduce([each.loss + each.blur for each in tried])
    raise UnreachableError(
        "the network is too steep on this box for a MILP solver, whose tolerances could move "
        f"the output by {errors[np.nan_to_num(errors / allowed, nan=np.inf).argmax()]:.1g}; "
        f"give a smaller box{', or `objective` for the optimum alone' * bool(curves)}"
    )


def _too_flat(size: float, gap: float) -> UnreachableError:
    remedy = f"multiply it by 1e{-int(np.floor(np.log10(size)))}"
    return UnreachableError(
        f"the output varies by only about {size:.1g}, and solvers take values within {gap:.1g} of "
        f"each other for equal; {remedy if gap <= TOLERANCE else 'subtract its constant part'}"
    )


def _aim(claims: Floats, ranges: Floats, looseness: float = 1.0) -> Floats:
    """The error from a solver that calls for no finer form."""
    fine = np.maximum(np.minimum(_FINE * ranges, _FINE_ABSOLUTE), 1e-9 * ranges)
    aim: Floats = np.maximum(claims, looseness * fine)
    return aim


def _looseness(form: Form) -> float:
    return _LOOSE if isinstance(form, BigM) and form.aim is None else 1.0


def _forms(
    network: Network, limits: Interval, encoding: Encoding, claims: Floats
) -> Iterator[tuple[Form, Floats]]:
    """The forms to try, the quickest to solve first, each with the outputs' ranges as known."""
    varying = np.flatnonzero(limits.hi > limits.lo)
    line = _line(network, limits) if encoding == "log" else None
    if line is None:
        bounds = entering_bounds(network, limits, tighten=True)
        ranges = _sampled_ranges(network, limits, bounds[-1])
        plain = big_m_form(network, limits, bounds, _aim(claims, ranges))
        counted = replace(plain, aim=_aim(claims, ranges))
        goal = _aim(claims, ranges, _LOOSE)
        if len(varying) > 1 and counted.counted > _MAX_COUNTED:
            goal = np.maximum(goal, _LOOSE * _COARSE * ranges)
        yield plain.sharpened(0.9 * goal / TOLERANCE), ranges
        if encoding == "log" or (line := _line(network, limits)) is None:
            if counted.counted <= _MAX_COUNTED and ranges.min() >= _LEAST_COUNTED:
                yield counted, ranges
            return
    curve = Curve(line, limits, int(varying[0]))
    ranges = _nonzero(np.ptp(line.y, axis=0), curve.reach)
    yield curve, ranges
    if len(line.x) <= _MAX_INCREMENTS or np.any(curve.blur(TOLERANCE) > _COARSE * ranges):
        yield curve.in_cells(_aim(claims, ranges)), ranges


def _line(network: Network, limits: Interval) -> Polyline | None:
    """The network's polyline, if one input varies and the pieces are not too many."""
    if len(varying := np.flatnonzero(limits.hi > limits.lo)) != 1:
        return None
    axis = int(varying[0])
    try:
        return polyline(network, limits.lo, axis, float(limits.lo[axis]), float(limits.hi[axis]))
    except UnreachableError:
        return None


def _sampled_ranges(network: Network, limits: Interval, reach: Interval) -> Floats:
    """Each output's range on samples. What they miss only makes the demands stricter."""
    shares = np.random.default_rng(0).uniform(-0.1, 1.1, (_SAMPLES, len(limits.lo))).clip(0, 1)
    values: Floats = limits.lo * (1 - shares) + limits.hi * shares
    for layer in network.layers:
        z = values @ layer.weight.T + layer.bias
        values = np.where(z > 0, z, z * layer.slopes)
    return _nonzero(np.ptp(values, axis=0), reach)


def _nonzero(ranges: Floats, reach: Interval) -> Floats:
    """An output that seems constant is held to its bounds' width, at most 1, or else to 1."""
    widths, noise = reach.hi - reach.lo, 1e-12 * reach.magnitude + 1e-100
    unseen = np.where(widths > noise, np.minimum(widths, 1), np.maximum(reach.magnitude, 1))
    return np.where(ranges > noise, ranges, unseen)


def big_m_form(network: Network, limits: Interval, bounds: list[Interval], aim: Floats) -> BigM:
    """Big-M without cells. What it leaves out is far below `aim`."""
    unnoticed, parts = 1e-3 * aim, None
    layers, gains = units_of(network, bounds, unnoticed)
    binaries = sum(units.switching.sum() for units in layers)
    if binaries > _MANY_BINARIES and np.count_nonzero(limits.hi > limits.lo) <= _FEW_INPUTS:
        parts = regions.divide(network, limits, bounds)
    if parts is not None:
        layers, gains = units_of(network, parts.overall, unnoticed)
    return BigM(network, limits, layers, gains, parts)


def assemble(network: Network, box: Box, form: Form) -> Encoded:
    """Build a form, and tie it to the user's variables."""
    limits, inputs, outputs = limits_of(box), len(box), len(network.outputs)
    _check_size(reach := form.reach, "the proved bound on an output")
    builder = Builder(inputs + outputs)
    body = form.build(builder)
    # A wide input's row is written in shares of its range: in its own unit, SCIP finds it flat.
    widths = limits.hi - limits.lo
    units = np.where(widths > _ORDINARY, np.minimum(widths, _LONGEST), _row_size(limits))
    units = np.minimum(units, body.input_cells)
    moved = _tie_inputs(builder, body.inputs, limits, units)
    # An optimum must not be cut off by a bound that it touches, once both have been rounded.
    reach = reach.widen(body.loss + 1e-6 * (reach.hi - reach.lo) + 1e-12 * reach.magnitude)
    # Large outputs come by way of [0, 1]: with them in the network's rows, HiGHS misses optima.
    spans, values, loss = reach.hi - reach.lo, body.outputs, body.loss.copy()
    large = np.flatnonzero(spans > _ORDINARY)
    counts = cells_for(spans, body.output_cells)[large]
    steps = spans[large] / counts
    levels = Affine.of(builder.columns("level", large, top=counts), steps, reach.lo[large])
    loss[large] += builder.equate(values[large] + -levels, steps)
    loss[large] += 2.0**-52 * builder.size(values[large] + -levels)
    values = values.times(1.0 * (spans <= _ORDINARY)) + levels.placed(large, outputs)
    sizes = np.minimum(_row_size(reach), body.output_cells)
    loss += builder.equate(values + Affine.of(inputs + np.arange(outputs), -1), sizes)
    loss = (Interval(loss) + Interval(form.moved_by(moved)) + folding_error(network, limits)).hi
    public = _resolvable(Interval.concatenate([limits, reach]))
    huge = np.append(np.zeros(inputs, bool), spans > _HUGE)  # its level holds such an output
    public = Interval.where(huge, ENTIRE, public)
    program = builder.finish(np.column_stack([public.lo, public.hi]))

    bounds = None
    if network.certificate and is_certified(network, limits):
        bounds = tuple((Interval(network.certificate.error_bounds) + Interval(loss)).hi.tolist())
    return Encoded(program, box, form, units, loss, form.blur(TOLERANCE), bounds)


def _tie_inputs(builder: Builder, inputs: Affine, limits: Interval, units: Floats) -> Floats:
    """Equate the user's variables to `inputs`. Returns a bound on what dropped terms add to each.

    SCIP fixes a variable once it has narrowed it to 1e-9. So a tiny input is tied to a larger
    copy in the first rows, and is substituted away before that can happen.
    """
    widths, count = limits.hi - limits.lo, len(units)
    is_tiny = (widths > 0) & (widths < TOLERANCE)
    tiny, public = np.flatnonzero(is_tiny), Affine.of(np.arange(count))
    copies = Affine.of(builder.columns("copy", tiny), _COPY, limits.lo[tiny])
    builder.equate(public[tiny] + -copies, _COPY, first=True)
    tied = public.times(1.0 * ~is_tiny) + copies.placed(tiny, count)
    return builder.equate(inputs + -tied, units)


def _resolvable(ranges: Interval) -> Interval:
    """Solvers fix a variable whose bounds are within their tolerance, so those are moved apart.

    The rows still hold it to its range.
    """
    least = 10 * LOOSEST * np.maximum(ranges.magnitude * 1e-3, 1)
    close = (ranges.lo < ranges.hi) & (ranges.hi - ranges.lo < least)
    return Interval.where(close, ranges.widen(least), ranges)


def check_piecewise_linear(network: Network) -> None:
    check_network(network)
    for index, layer in enumerate(network.layers, start=1):
        if layer.of_kind(Step).any():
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
            f"{len(network.inputs)} and {network.depth}; use big-m, or compile with `depth=1`"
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


def _check_widths(limits: Interval, least: float) -> None:
    widths = limits.hi - limits.lo
    if (narrow := (widths > 0) & (widths < least)).any():
        raise UnreachableError(
            f"an input's range is {widths[narrow].min():.3g} wide, and MILP solvers cannot tell "
            "its values apart; use smaller units of measure, or fix that input"
        )


def _cautions(network: Network, found: Encoded) -> tuple[str, ...]:
    if network.certificate is None:
        return ()
    if found.error_bounds is None:
        return ("the box reaches outside the certificate's, where its error bound does not hold",)
    bound, blur = max(found.error_bounds), max(float(found.blur.max()), TOLERANCE)
    if bound < blur:
        return (
            f"the error bound {bound:.2g} is below the solver's own tolerance: a feasibility "
            f"tolerance of {TOLERANCE:g} can move the output by about {blur:.1g}; "
            "tighten the solver's tolerances, or expect that error",
        )
    return ()
